"""Every public function, class and adapter, over sizes, dtypes and layouts."""

import math
from functools import partial

import adapters
import clusters
import data
import grouped
import jobs
import ranking
import segmentation
import spans
import torch
from harness import BenchmarkCase, TimedCall
from jobs import (
    make_function_case,
    make_rapidstats_baseline,
    make_sklearn_baseline,
    make_stateful_baseline,
    make_torcheval_baseline,
    make_torchmetrics_baseline,
    make_update_case,
)

import xpmetrics as xpm

ROW_COUNTS = (100, 130_000, 1_700_000)
MACRO = {"average": "macro"}
# Maps an xpmetrics function to its options and its names in torchmetrics and torcheval.
LABEL_FUNCTIONS = {
    "accuracy_score": ({}, "accuracy", "accuracy"),
    "balanced_accuracy_score": ({}, "recall", "recall"),
    "classification_report": ({}, None, None),
    "cohen_kappa_score": ({}, "cohen_kappa", None),
    "confusion_matrix": ({}, "confusion_matrix", "confusion_matrix"),
    "fbeta_score": ({"beta": 2.0, **MACRO}, "fbeta_score", None),
    "hamming_loss": ({}, "hamming_distance", None),
    "jaccard_score": (MACRO, "jaccard_index", None),
    "matthews_corrcoef": ({}, "matthews_corrcoef", None),
    "multilabel_confusion_matrix": ({}, None, None),
    "precision_recall_fscore_support": ({}, None, None),
    "precision_score": (MACRO, "precision", "precision"),
    "recall_score": (MACRO, "recall", "recall"),
    "zero_one_loss": ({}, "hamming_distance", None),
}
# The ratios that scikit-learn lacks, by their names in rapidstats.
OTHER_RATIOS = {
    "specificity": "tnr",
    "npv": "npv",
    "false_positive_rate": "fpr",
    "false_negative_rate": "fnr",
    "informedness": "informedness",
    "markedness": "markedness",
    "diagnostic_odds_ratio": "dor",
}


def make_label_case(name, row_count, class_count=7, dtype=torch.int64, only_sklearn=False):
    (options, torchmetrics_name, torcheval_name), baselines = LABEL_FUNCTIONS[name], {}
    y_true, y_pred = data.make_labels(row_count, 2 if dtype == torch.bool else class_count, "accurate")
    baseline_options = {"num_classes": class_count, **options}
    if torchmetrics_name in ("accuracy", "hamming_distance", "recall"):
        baseline_options["average"] = "macro" if torchmetrics_name == "recall" else "micro"
    if torchmetrics_name and not only_sklearn:
        baselines["torchmetrics"] = make_torchmetrics_baseline(
            f"multiclass_{torchmetrics_name}", y_pred, y_true, **baseline_options
        )
    if torcheval_name and not only_sklearn:
        baselines["torcheval"] = make_torcheval_baseline(
            f"multiclass_{torcheval_name}", y_pred, y_true, **baseline_options
        )
    return make_function_case(name, y_true.to(dtype), y_pred.to(dtype), baselines=baselines, **options)


def make_ratio_case(name, row_count):
    y_true, y_pred = (tensor.bool() for tensor in data.make_labels(row_count, 2, "accurate"))
    if name == "geometric_mean":
        baseline = make_rapidstats_baseline(
            "confusion_matrix", y_true, y_pred, postprocess=lambda m: (m.tpr * m.tnr) ** 0.5
        )
    else:
        baseline = make_rapidstats_baseline(
            "confusion_matrix", y_true, y_pred, postprocess=lambda m: getattr(m, OTHER_RATIOS[name])
        )
    case = make_function_case(f"{name}_score", y_true, y_pred)
    case.baselines = {"rapidstats": baseline}
    return case


def make_weighted_case(name, make_inputs, row_count, **options):
    return make_function_case(name, *make_inputs(row_count), sample_weight=torch.rand(row_count), **options)


def make_indicator_case(name, row_count, label_count, **options):
    y_true, proba = data.make_binary_scores((row_count, label_count), positive_fraction=0.2)
    y_pred, baselines = (proba > 0.6).long(), {}
    if name == "accuracy_score":
        baselines["torcheval"] = make_torcheval_baseline("multilabel_accuracy", y_pred, y_true)
    elif options.get("average") == "macro":
        baselines["torchmetrics"] = make_torchmetrics_baseline("multilabel_f1_score", y_pred, y_true, label_count)
    return make_function_case(name, y_true, y_pred, baselines=baselines, **options)


def make_binary_case(name, row_count):
    y_true, scores = data.make_binary_scores(row_count, positive_fraction=0.3)
    options, select_result, baselines = {}, (lambda result: result), {}
    if name.endswith(("curve", "thresholds")):
        # The tests compare every point of the curves. This benchmark compares only the midpoint.
        def select_result(result):
            return result[0][len(result[0]) // 2]

    if name == "roc_curve":
        options = {"drop_intermediate": False}
        baselines["torchmetrics"] = make_torchmetrics_baseline("binary_roc", scores, y_true, postprocess=select_result)
    elif name == "precision_recall_curve":
        baselines["torchmetrics"] = make_torchmetrics_baseline(
            "binary_precision_recall_curve", scores, y_true, postprocess=select_result
        )
        baselines["torcheval"] = make_torcheval_baseline(
            "binary_precision_recall_curve", scores, y_true, postprocess=select_result
        )
    elif name == "brier_score_loss":
        baselines["rapidstats"] = make_rapidstats_baseline("brier_loss", y_true.bool(), scores)
    elif name == "log_loss":
        baselines["ignite"] = jobs.make_ignite_baseline("Loss", scores, y_true.float(), loss_fn=torch.nn.BCELoss())
    elif name == "d2_log_loss_score":
        baselines["torcheval"] = make_torcheval_baseline(
            "binary_normalized_entropy", scores, y_true.float(), postprocess=lambda x: 1 - x
        )
    elif name == "hinge_loss":
        baselines["torchmetrics"] = make_torchmetrics_baseline("binary_hinge_loss", scores, y_true)
    return make_function_case(name, y_true, scores, baselines=baselines, postprocess=select_result, **options)


def make_multiclass_case(name, row_count, class_count, **options):
    (y_true, proba), baselines = data.make_class_scores(row_count, class_count), {}
    if name == "top_k_accuracy_score":
        baselines["torcheval"] = make_torcheval_baseline("multiclass_accuracy", proba, y_true, k=2)
    elif name == "log_loss":
        loss = torch.nn.functional.nll_loss
        baselines["ignite"] = jobs.make_ignite_baseline("Loss", proba, y_true, loss_fn=lambda p, t: loss(p.log(), t))
    elif name == "hinge_loss":
        baselines["torchmetrics"] = make_torchmetrics_baseline("multiclass_hinge_loss", proba, y_true, class_count)
    elif name == "average_precision_score":
        baselines["torcheval"] = make_torcheval_baseline("multiclass_auprc", proba, y_true, class_count)
    return make_function_case(name, y_true, proba, baselines=baselines, **options)


def make_ranking_case(name, row_count, label_count):
    y_true, scores = data.make_binary_scores((row_count, label_count), positive_fraction=0.3)
    y_true[:, 0], y_true[:, 1] = 1, 0
    torchmetrics_names = {"coverage_error": "coverage_error", "label_ranking_loss": "ranking_loss"}
    baselines = (
        {
            "torchmetrics": make_torchmetrics_baseline(
                f"multilabel_{torchmetrics_names[name]}", scores, y_true, label_count
            )
        }
        if name in torchmetrics_names
        else {}
    )
    case = make_function_case(name, y_true, scores, baselines=baselines)
    if baselines and name != "coverage_error" and row_count > 1000:
        del case.baselines["scikit-learn"]  # It loops over the rows in Python.
    return case


def make_auc_case(row_count):
    x = torch.rand(row_count, dtype=torch.float64).sort().values
    return make_function_case("auc", x, x.sqrt(), baselines={"torcheval": make_torcheval_baseline("auc", x, x.sqrt())})


def make_threshold_f1_case(row_count):
    y_true, scores = data.make_binary_scores(row_count)

    def make_xpmetrics_run(convert):
        inputs = convert(y_true), convert(scores)
        return TimedCall(lambda: xpm.metric_at_thresholds(*inputs, xpm.f1_score)[0].max())

    return BenchmarkCase(
        make_xpmetrics_run,
        {"scikit-learn": make_sklearn_baseline("precision_recall_curve", y_true, scores, postprocess=compute_max_f1)},
        [y_true, scores],
    )


def compute_max_f1(curve):
    precision, recall = curve[0][:-1], curve[1][:-1]
    return (2 * precision * recall / (precision + recall + 1e-30)).max()


def make_exact_counts_case(method_name, row_count):
    y_true, scores = data.make_binary_scores(row_count)
    baselines = {
        "best_threshold": {
            "torcheval": make_torcheval_baseline(
                "binary_precision_recall_curve", scores, y_true, postprocess=compute_max_f1
            )
        },
        "calibration_error": {
            "torchmetrics": make_torchmetrics_baseline("binary_calibration_error", scores, y_true, n_bins=10)
        },
        "roc_auc": jobs.make_roc_auc_case(row_count).baselines,
    }[method_name]

    def make_xpmetrics_run(convert):
        inputs = convert(y_true), convert(scores)

        def compute_metric():
            result = getattr(xpm.ScoreCounts(2).update(inputs[0], proba=inputs[1]), method_name)()
            return result.value if method_name == "best_threshold" else result

        return TimedCall(compute_metric)

    return BenchmarkCase(make_xpmetrics_run, baselines, [y_true, scores], tolerance=1e-3)


def make_top_k_update_case(row_count, class_count):
    y_true, logits = data.make_logits((row_count, class_count), pattern="accurate")
    max_k = min(5, class_count - 1)

    def make_baseline_run():
        accuracy_metrics = [
            jobs.import_symbol("torcheval.metrics.MulticlassAccuracy")(k=k, device=y_true.device) for k in (1, max_k)
        ]

        def run_updates():
            return [metric.update(logits, y_true) for metric in accuracy_metrics], torch.nn.functional.cross_entropy(
                logits, y_true
            )

        return TimedCall(run_updates, accuracy_metrics[1].compute)

    return make_update_case(
        partial(xpm.TopKCounts, class_count),
        lambda c: c.top_k_accuracy(max_k),
        {"torcheval": make_baseline_run},
        y_true,
        logits=logits,
    )


def make_binary_update_case(shape):
    y_true, proba = data.make_binary_scores(shape)
    baselines = {
        "torcheval": make_stateful_baseline("torcheval.metrics.BinaryF1Score", proba.view(-1), y_true.view(-1))
    }
    return make_update_case(partial(xpm.ConfusionMatrix, 2), lambda c: c.f1(), baselines, y_true, proba=proba)


def make_label_update_case(row_count, class_count):
    y_true, y_pred = data.make_labels(row_count, class_count, "accurate")
    baselines = {
        "torcheval": make_stateful_baseline(
            "torcheval.metrics.MulticlassF1Score", y_pred, y_true, num_classes=class_count, **MACRO
        )
    }
    return make_update_case(
        partial(xpm.ClassCounts, class_count), lambda c: c.f1(**MACRO), baselines, y_true, y_pred=y_pred
    )


def make_uncertainty_case(name, row_count):
    """Make a case for the uncertainty function `name`. Only `bootstrap` has a baseline."""
    if name == "bootstrap":
        return jobs.make_bootstrap_f1_case(row_count)
    y_true, first_scores = data.make_binary_scores(row_count)
    second_scores = first_scores + torch.rand(row_count)
    calls = {
        "bootstrap_report": lambda t, a, _: str(xpm.bootstrap_report(xpm.ConfusionMatrix(2).update(t, a), rng=0)),
        "compare": partial(xpm.compare, metric="f1", rng=0),
        "delong_interval": lambda t, a, _: xpm.delong_interval(t, a),
    }
    tensors = (
        (y_true, first_scores, second_scores)
        if name.startswith("delong")
        else (y_true, first_scores > 0.5, second_scores > 1)
    )
    return BenchmarkCase(
        lambda convert: TimedCall(partial(calls.get(name, getattr(xpm, name)), *map(convert, tensors))), {}
    )


def make_min_cost_case(row_count):
    y_true, proba = data.make_binary_scores(row_count, positive_fraction=0.05)

    def make_xpmetrics_run(convert):
        inputs = convert(y_true), convert(proba)
        costs = {"fp": 1, "fn": 20}
        return TimedCall(
            lambda: xpm.ScoreCounts(2).update(inputs[0], proba=inputs[1]).best_threshold(costs=costs).value
        )

    def compute_min_cost(confusion_counts):
        return (confusion_counts[1] + 20 * confusion_counts[2]).min()

    return BenchmarkCase(
        make_xpmetrics_run,
        {
            "scikit-learn": jobs.make_sklearn_baseline(
                "confusion_matrix_at_thresholds", y_true, proba, postprocess=compute_min_cost
            )
        },
    )


def make_comparison_case(name, row_count):
    y_true, first_scores = data.make_binary_scores(row_count)
    second_scores = (first_scores.logit() + torch.randn(row_count)).sigmoid()

    def make_xpmetrics_run(convert):
        inputs = [convert(tensor) for tensor in (y_true, first_scores, second_scores)]
        return TimedCall(lambda: xpm.compare(*inputs, name, n_resamples=500, rng=0)[1:3])

    def make_baseline_run():
        score = jobs.import_symbol("sklearn.metrics." + name.replace("precision", "precision_score"))
        inputs = [tensor.cpu().numpy() for tensor in (y_true, first_scores, second_scores)]
        options = {"paired": True, "n_resamples": 500, "method": "percentile", "rng": 0}
        resample = partial(
            jobs.import_symbol("scipy.stats.bootstrap"), inputs, lambda y, a, b: score(y, a) - score(y, b)
        )
        return TimedCall(lambda: tuple(resample(**options).confidence_interval))

    return BenchmarkCase(make_xpmetrics_run, {"SciPy": make_baseline_run}, tolerance=0.5 / row_count**0.5)


def make_macro_top_k_case(row_count, class_count):
    y_true, logits = data.make_logits((row_count, class_count), pattern="accurate")
    options = {"num_classes": class_count, "top_k": 5, "validate_args": False}
    baselines = {
        "torchmetrics": make_stateful_baseline(
            "torchmetrics.classification.MulticlassAccuracy", logits, y_true, **options
        )
    }
    make_counts = partial(xpm.TopKCounts, class_count, per_class=True)
    return make_update_case(make_counts, lambda c: c.top_k_accuracy(5, **MACRO), baselines, y_true, logits=logits)


def make_foreground_dice_case(row_count):
    y_true, y_pred = data.make_labels(row_count, 4, "accurate")
    options = {"labels": [1, 2, 3], **MACRO}

    def make_xpmetrics_run(convert):
        inputs, metrics = (convert(y_true), convert(y_pred)), {"dice": lambda c: c.dice(**options)}
        return TimedCall(lambda: xpm.ClassCounts(4).update(*inputs).scalars(metrics)["dice"])

    return BenchmarkCase(
        make_xpmetrics_run, {"scikit-learn": jobs.make_sklearn_baseline("f1_score", y_true, y_pred, **options)}
    )


def iter_cases():
    yield "`scalars` of a function, 100,000", 10**5, partial(make_foreground_dice_case, 10**5)
    yield "`best_threshold` by costs, 1,000,000", 10**6, partial(make_min_cost_case, 10**6)
    yield "`update`, macro top-k, 256, K=1000", 256, partial(make_macro_top_k_case, 256, 1000)
    for name in ("average_precision", "log_loss"):
        yield f"`compare` on scores, {name}, 10,000", 10**4, partial(make_comparison_case, name, 10**4)
    yield from clusters.iter_cases()
    yield from grouped.iter_cases()
    yield from segmentation.iter_cases()
    yield from ranking.iter_cases()
    yield from spans.iter_cases()
    for row_count in ROW_COUNTS:
        for name in LABEL_FUNCTIONS:
            yield f"`{name}`, {row_count:,}", row_count, partial(make_label_case, name, row_count)
        yield (
            f"`class_likelihood_ratios`, {row_count:,}",
            row_count,
            partial(lambda n: make_function_case("class_likelihood_ratios", *data.make_labels(n, 2)), row_count),
        )
        for name in (
            "roc_curve",
            "precision_recall_curve",
            "det_curve",
            "confusion_matrix_at_thresholds",
            "calibration_curve",
            "log_loss",
            "brier_score_loss",
            "d2_log_loss_score",
            "d2_brier_score",
            "hinge_loss",
        ):
            yield f"`{name}`, {row_count:,}", row_count, partial(make_binary_case, name, row_count)
        yield f"`roc_auc_score`, {row_count:,}", row_count, partial(jobs.make_roc_auc_case, row_count)
        yield (
            f"`average_precision_score`, {row_count:,}",
            row_count,
            partial(jobs.make_average_precision_case, row_count),
        )
        yield f"`auc`, {row_count:,}", row_count, partial(make_auc_case, row_count)
        yield f"`metric_at_thresholds`, {row_count:,}", row_count, partial(make_threshold_f1_case, row_count)
        for method_name in ("roc_auc", "best_threshold", "calibration_error"):
            yield (
                f"`ScoreCounts.{method_name}`, {row_count:,}",
                row_count,
                partial(make_exact_counts_case, method_name, row_count),
            )
        yield f"`update`, binary, {row_count:,}", row_count, partial(make_binary_update_case, row_count)
        yield f"`update`, labels, {row_count:,}, K=300", row_count, partial(make_label_update_case, row_count, 300)
        yield (
            f"weighted `f1_score`, {row_count:,}",
            row_count,
            partial(make_weighted_case, "f1_score", partial(data.make_labels, class_count=7), row_count, **MACRO),
        )
        yield f"weighted `roc_auc_score`, {row_count:,}", row_count, partial(jobs.make_weighted_roc_auc_case, row_count)
    for name in (*OTHER_RATIOS, "geometric_mean"):
        yield f"`{name}_score`, 130,000", 130_000, partial(make_ratio_case, name, 130_000)
    for row_count, class_count in (
        (100, 2),
        (100, 50_000),
        (130_000, 2),
        (130_000, 150),
        (130_000, 50_000),
        (6_000_000, 150),
        (6_000_000, 50_000),
        (10**8, 7),
    ):
        yield (
            f"`f1_score`, {row_count:,}, K={class_count:,}",
            row_count,
            partial(jobs.make_macro_f1_case, row_count, class_count, "accurate"),
        )
    for row_count, class_count in (
        (1000, 90),
        (17_000, 600),
        (130_000, 250),
        (130_000, 800),
        (130_000, 2000),
        (6_000_000, 800),
    ):
        yield (
            f"`confusion_matrix`, {row_count:,}, K={class_count}",
            row_count,
            partial(make_label_case, "confusion_matrix", row_count, class_count),
        )
    for pattern in ("skewed", "sorted", "runs"):
        for class_count in (3, 150, 3000):
            yield (
                f"`f1_score`, 6e6 {pattern}, K={class_count}",
                6e6,
                partial(jobs.make_macro_f1_case, 6_000_000, class_count, pattern),
            )
    for dtype in (torch.bool, torch.uint8, torch.int16, torch.int32, torch.float16, torch.float32, torch.float64):
        yield (f"`f1_score`, 130,000 {dtype}", 130_000, partial(jobs.make_macro_f1_case, 130_000, 2, dtype=dtype))
    yield ("`f1_score`, 1e6 strided", 1e6, partial(jobs.make_macro_f1_case, 2_000_000, 7, prepare=lambda t: t[::2]))
    yield (
        "`f1_score`, 1e6 sparse labels",
        1e6,
        lambda: make_function_case("f1_score", *(t * 10**11 for t in data.make_labels(10**6, 7)), **MACRO),
    )
    for container in ("numpy.array", "builtins.list", "polars.Series", "pyarrow.array"):
        yield (
            f"`f1_score`, 130,000 strings, {container}",
            130_000,
            partial(jobs.make_string_f1_case, 130_000, container),
        )
    for shape in (
        (100, 3),
        (64, 21_000),
        (130_000, 2),
        (130_000, 5),
        (130_000, 37),
        (130_000, 130),
        (3, 4, 500, 700),
        (2, 150, 200, 300),
    ):
        yield (
            f"`update`, logits {shape}",
            shape[0] * (shape[2:] or (1,))[0],
            partial(jobs.make_logits_update_case, shape),
        )
    for dtype in (torch.float16, torch.bfloat16, torch.float64):
        for shape in ((130_000, 37), (3, 21, 300, 400)):
            yield f"`update`, {dtype} {shape}", 130_000, partial(jobs.make_logits_update_case, shape, dtype)
        yield f"`roc_auc_score`, 600,000 {dtype}", 600_000, partial(jobs.make_roc_auc_case, 600_000, dtype)
    yield (
        "`update`, channels-last (3, 21, 300, 400)",
        360_000,
        partial(
            jobs.make_logits_update_case, (3, 21, 300, 400), prepare=lambda t: t.to(memory_format=torch.channels_last)
        ),
    )
    yield (
        "`update`, transposed (130000, 37)",
        130_000,
        partial(jobs.make_logits_update_case, (130_000, 37), prepare=lambda t: t.T.contiguous().T),
    )
    yield (
        "`update`, strided (130000, 37)",
        130_000,
        partial(jobs.make_logits_update_case, (130_000, 37), prepare=lambda t: t.repeat_interleave(2, 1)[:, ::2]),
    )
    for shape, class_count, dtype in (
        ((300, 500), 8, torch.uint8),
        ((3, 700, 900), 150, torch.uint8),
        ((700, 900), 33, torch.int64),
    ):
        for pattern in ("runs", "accurate"):
            name = f"label maps {shape}, {dtype}, K={class_count}, {pattern}"
            yield name, math.prod(shape), partial(jobs.make_label_map_case, shape, class_count, dtype, pattern)
    yield (
        "`roc_auc_score`, 600,000, 1% positive",
        600_000,
        partial(jobs.make_roc_auc_case, 600_000, positive_fraction=0.01),
    )
    for row_count, column_count in ((100, 6), (1000, 4), (110_000, 3), (110_000, 6), (110_000, 45)):
        shape_label = f"{row_count:,} x {column_count}"
        yield (
            f"`MultilabelCounts`, {shape_label}",
            row_count,
            partial(jobs.make_multilabel_f1_case, row_count, column_count),
        )
        yield (
            f"one-vs-rest `roc_auc_score`, {shape_label}",
            row_count,
            partial(jobs.make_ovr_auc_case, row_count, column_count),
        )
        yield (
            f"one-vs-one `roc_auc_score`, {shape_label}",
            row_count,
            partial(make_multiclass_case, "roc_auc_score", row_count, column_count, multi_class="ovo"),
        )
        yield f"`TopKCounts`, {shape_label}", row_count, partial(make_top_k_update_case, row_count, column_count)
        yield (
            f"binned `ScoreCounts`, {shape_label}",
            row_count,
            partial(jobs.make_binned_update_case, row_count, column_count),
        )
        for name, options in (("accuracy_score", {}), ("f1_score", MACRO), ("f1_score", {"average": "samples"})):
            yield (
                f"multilabel `{name}` {options.get('average', '')}".strip() + f", {shape_label}",
                row_count,
                partial(make_indicator_case, name, row_count, column_count, **options),
            )
        for name in ("top_k_accuracy_score", "log_loss", "brier_score_loss", "hinge_loss", "average_precision_score"):
            yield f"`{name}`, {shape_label}", row_count, partial(make_multiclass_case, name, row_count, column_count)
        for name in (
            "coverage_error",
            "label_ranking_loss",
            "label_ranking_average_precision_score",
            "dcg_score",
            "ndcg_score",
        ):
            # scikit-learn takes a minute for this metric on more than 10,000 rows.
            limited_row_count = min(row_count, 10_000) if name == "label_ranking_average_precision_score" else row_count
            yield (
                f"`{name}`, {limited_row_count:,} x {column_count}",
                limited_row_count,
                partial(make_ranking_case, name, limited_row_count, column_count),
            )
    yield "multilabel `accuracy_score`, 17,000 x 2", 17_000, partial(make_indicator_case, "accuracy_score", 17_000, 2)
    for row_count, class_count in ((100, 6), (110_000, 45)):
        for name, make_case in adapters.CASE_FACTORIES.items():
            yield f"{name}, {row_count:,} x {class_count}", row_count, partial(make_case, row_count, class_count)
    for row_count in (100, 130_000):
        for name in ("bootstrap", "bootstrap_report", "compare", "mcnemar_test", "delong_interval", "delong_test"):
            yield f"`{name}`, {row_count:,}", row_count, partial(make_uncertainty_case, name, row_count)


def iter_sklearn_cases():
    """Yield a case for every label function on a million labels of each dtype."""
    for dtype in (
        torch.bool,
        torch.uint8,
        torch.int16,
        torch.int32,
        torch.int64,
        torch.float16,
        torch.float32,
        torch.float64,
    ):
        for name in LABEL_FUNCTIONS:
            yield (
                f"`{name}`, 1e6 {dtype}",
                10**6,
                partial(make_label_case, name, 10**6, dtype=dtype, only_sklearn=True),
            )
