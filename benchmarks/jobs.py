"""The benchmark cases, each with every baseline library that supports it, on that library's preferred input type."""

import importlib
from functools import partial

import data
import numpy as np
import torch
from harness import BenchmarkCase, TimedCall, to_numpy

import xpmetrics as xpm


def import_symbol(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def make_sklearn_baseline(name, *tensors, postprocess=lambda result: result, **options):
    def make_run():
        function = import_symbol(f"sklearn.{'calibration' if name == 'calibration_curve' else 'metrics'}.{name}")
        arrays = [to_numpy(t.float() if t.dtype == torch.bfloat16 else t) for t in tensors]
        converted_options = {k: to_numpy(v) if torch.is_tensor(v) else v for k, v in options.items()}
        return TimedCall(lambda: postprocess(function(*arrays, **converted_options)))

    return make_run


def make_function_baseline(path, *arguments, postprocess=lambda result: result, **options):
    def make_run():
        function = import_symbol(path)
        return TimedCall(lambda: postprocess(function(*arguments, **options)))

    return make_run


def make_torchmetrics_baseline(name, *arguments, **options):
    return make_function_baseline(
        f"torchmetrics.functional.classification.{name}", *arguments, validate_args=False, **options
    )


def make_torcheval_baseline(name, *arguments, **options):
    return make_function_baseline(f"torcheval.metrics.functional.{name}", *arguments, **options)


def make_rapidstats_baseline(name, *tensors, **options):
    def make_run():
        series = [
            import_symbol("polars.Series")(to_numpy(t.float() if t.dtype == torch.bfloat16 else t)) for t in tensors
        ]
        return make_function_baseline(f"rapidstats.metrics.{name}", *series, **options)()

    return make_run


def make_scors_baseline(name, y_true, *tensors):
    return make_function_baseline(f"scors.{name}", *map(to_numpy, (y_true.bool(), *tensors)))


def make_stateful_baseline(path, *batch, postprocess=lambda value: value, **options):
    def make_run():
        metric = import_symbol(path)(**options)
        if "device" not in options:  # Ignite's metrics take the device in their constructor.
            metric = metric.to(batch[0].device)
        return TimedCall(partial(metric.update, *batch), lambda: postprocess(metric.compute()))

    return make_run


def make_ignite_baseline(name, *output, **options):
    """Make a baseline that resets, updates and computes one metric object, because Ignite has no functional API."""

    def make_run():
        metric = import_symbol(f"ignite.metrics.{name}")(**options, device=output[0].device)
        return TimedCall(lambda: (metric.reset(), metric.update(output), metric.compute())[-1])

    return make_run


def make_function_case(name, *tensors, baselines=(), postprocess=lambda result: result, **options):
    """Make a case for the xpmetrics function `name`, against scikit-learn's equivalent and `baselines`."""

    def make_xpmetrics_run(convert):
        arrays = [convert(tensor) for tensor in tensors]
        converted_options = {k: convert(v) if torch.is_tensor(v) else v for k, v in options.items()}
        return TimedCall(lambda: postprocess(getattr(xpm, name)(*arrays, **converted_options)))

    baselines = dict(baselines)
    if (len(tensors[0]) <= 10**7 and tensors[0].is_cpu) or not baselines:
        baselines.setdefault("scikit-learn", make_sklearn_baseline(name, *tensors, postprocess=postprocess, **options))
    return BenchmarkCase(make_xpmetrics_run, baselines, list(tensors))


def make_update_case(make_counts, compute_metric, baselines, y_true, **batch):
    def make_xpmetrics_run(convert):
        counts, inputs = make_counts(), {name: convert(tensor) for name, tensor in batch.items()}
        return TimedCall(partial(counts.update, convert(y_true), **inputs), lambda: compute_metric(counts))

    return BenchmarkCase(make_xpmetrics_run, baselines, [y_true, *batch.values()])


def count_with_bincount(y_true, y_pred, class_count, ignore_index=None):
    if ignore_index is not None:
        y_true, y_pred = y_true[y_true != ignore_index], y_pred[y_true != ignore_index]
    if class_count > 1000:
        return [torch.bincount(x, minlength=class_count) for x in (y_true[y_true == y_pred], y_true, y_pred)]
    return torch.bincount((y_true * class_count + y_pred).view(-1), minlength=class_count**2)


def make_macro_f1_case(row_count, class_count, pattern="uniform", dtype=torch.int64, prepare=lambda tensor: tensor):
    int64_labels = [prepare(tensor) for tensor in data.make_labels(row_count, class_count, pattern)]
    y_true, y_pred = int64_labels if dtype == torch.int64 else (tensor.to(dtype) for tensor in int64_labels)
    baselines = {
        "torcheval": make_torcheval_baseline(
            "multiclass_f1_score", *int64_labels[::-1], num_classes=class_count, average="macro"
        )
    }
    if class_count <= 5000:  # torchmetrics allocates the full matrix.
        baselines["torchmetrics"] = make_torchmetrics_baseline("multiclass_f1_score", *int64_labels[::-1], class_count)
    case = make_function_case("f1_score", y_true, y_pred, average="macro", baselines=baselines)
    case.bincount = partial(count_with_bincount, *int64_labels, class_count)
    return case


def make_report_case(row_count, class_count):
    y_true, y_pred = data.make_labels(row_count, class_count)
    case = make_function_case("classification_report", y_true, y_pred)
    case.bincount = partial(count_with_bincount, y_true, y_pred, class_count)
    return case


def make_f1_metric_baselines(predictions, y_true, class_count, ignore_index=None):
    """Return the baseline libraries' stateful macro F1 metrics that support these arguments."""
    baselines = {}
    if y_true.ndim == 1 and ignore_index is None:
        options = {"num_classes": class_count, "average": "macro"}
        baselines["torcheval"] = make_stateful_baseline(
            "torcheval.metrics.MulticlassF1Score", predictions, y_true, **options
        )
    if class_count <= 5000:  # torchmetrics allocates the full matrix.
        options = {"num_classes": class_count, "ignore_index": ignore_index, "validate_args": False}
        options["compute_with_cache"] = False
        baselines["torchmetrics"] = make_stateful_baseline(
            "torchmetrics.classification.MulticlassF1Score", predictions, y_true, **options
        )
    return baselines


def make_logits_update_case(
    shape, dtype=torch.float32, ignore_index=None, pattern="uniform", prepare=lambda tensor: tensor
):
    """Make a case that updates the counts for macro F1, from logits with the classes on axis 1."""
    (y_true, logits), class_count = data.make_logits(shape, dtype, pattern), shape[1]
    logits = prepare(logits)
    if ignore_index is not None:
        y_true[torch.rand(y_true.shape) < 0.05] = ignore_index

    def compute_macro_f1(matrix):
        sizes = matrix.sum(0) + matrix.sum(1)
        return (2 * matrix.diag() / sizes)[sizes > 0].mean()

    baselines = make_f1_metric_baselines(logits, y_true, class_count, ignore_index)
    if class_count <= 5000:
        baselines["ignite"] = make_stateful_baseline(
            "ignite.metrics.ConfusionMatrix",
            (logits, y_true),
            postprocess=compute_macro_f1,
            num_classes=class_count,
            device=logits.device,
        )
    counts_type = xpm.ConfusionMatrix if class_count <= 1000 else xpm.ClassCounts
    make_counts = partial(counts_type, class_count, ignore_index=ignore_index, class_axis=1)
    case = make_update_case(make_counts, lambda counts: counts.f1(average="macro"), baselines, y_true, logits=logits)
    case.bincount = lambda: count_with_bincount(y_true, logits.argmax(1), class_count, ignore_index)
    return case


def make_label_map_case(shape, class_count, dtype=torch.uint8, pattern="runs"):
    """Make a case for the pixel confusion matrix of segmentation maps, with 5% of the pixels ignored."""
    y_true, y_pred = (tensor.to(dtype) for tensor in data.make_labels(shape, class_count, pattern))
    y_true[..., : shape[-1] // 20] = 255
    options = {"num_classes": class_count, "ignore_index": 255}
    baselines = {
        "hotcoco": make_function_baseline(
            "hotcoco.metrics.pixel_confusion", to_numpy(y_true), to_numpy(y_pred), **options
        ),
        "torchmetrics": make_torchmetrics_baseline("multiclass_confusion_matrix", y_pred, y_true, **options),
    }

    def make_xpmetrics_run(convert):
        inputs = convert(y_true), convert(y_pred)
        return TimedCall(lambda: xpm.ConfusionMatrix(class_count, ignore_index=255).update(*inputs).to_array())

    return BenchmarkCase(
        make_xpmetrics_run,
        baselines,
        [y_true, y_pred],
        partial(count_with_bincount, y_true.long(), y_pred.long(), class_count, 255),
    )


def make_multilabel_f1_case(row_count, label_count, y_true_dtype=torch.int64, dtype=torch.float32):
    y_true, proba = data.make_binary_scores((row_count, label_count), dtype)
    proba[proba == 0.5] = 0.75  # Baselines classify a score equal to the threshold differently.
    cast_y_true = y_true.to(y_true_dtype)

    def make_xpmetrics_run(convert):
        inputs = convert(cast_y_true), convert(proba)
        return TimedCall(
            lambda: xpm.MultilabelCounts(label_count).update(inputs[0], proba=inputs[1]).f1(average="macro")
        )

    baselines = {"torchmetrics": make_torchmetrics_baseline("multilabel_f1_score", proba, y_true, label_count)}
    return BenchmarkCase(
        make_xpmetrics_run,
        baselines,
        [cast_y_true, proba],
        lambda: torch.bincount(
            (y_true * 2 + (proba >= 0.5) + 4 * torch.arange(label_count, device=y_true.device)).view(-1)
        ),
    )


def make_string_f1_case(row_count, container="pandas.Series"):
    names = np.array([f"class {i}" for i in range(10)])
    y_true, y_pred = (import_symbol(container)(names[to_numpy(tensor)]) for tensor in data.make_labels(row_count, 10))
    baselines = {"scikit-learn": make_function_baseline("sklearn.metrics.f1_score", y_true, y_pred, average="macro")}
    return BenchmarkCase(lambda _: TimedCall(partial(xpm.f1_score, y_true, y_pred, average="macro")), baselines)


def make_roc_auc_case(row_count, dtype=torch.float32, positive_fraction=0.5):
    y_true, scores = data.make_binary_scores(row_count, dtype, positive_fraction)
    baselines = {
        "rapidstats": make_rapidstats_baseline("roc_auc", y_true.bool(), scores),
        "torcheval": make_torcheval_baseline("binary_auroc", scores, y_true),
        "torchmetrics": make_torchmetrics_baseline("binary_auroc", scores, y_true),
        "scors": make_scors_baseline("roc_auc", y_true, scores if dtype == torch.float64 else scores.float()),
    }
    return make_function_case("roc_auc_score", y_true, scores, baselines=baselines)


def make_weighted_roc_auc_case(row_count):
    (y_true, scores), weight = data.make_binary_scores(row_count), torch.rand(row_count)
    baselines = {
        "scors": make_scors_baseline("roc_auc", y_true, scores, weight),
        "torcheval": make_torcheval_baseline("binary_auroc", scores, y_true, weight=weight),
    }
    return make_function_case("roc_auc_score", y_true, scores, sample_weight=weight, baselines=baselines)


def make_average_precision_case(row_count):
    y_true, scores = data.make_binary_scores(row_count, positive_fraction=0.3)
    baselines = {
        "rapidstats": make_rapidstats_baseline("average_precision", y_true.bool(), scores),
        "torcheval": make_torcheval_baseline("binary_auprc", scores, y_true),
        "scors": make_scors_baseline("average_precision", y_true, scores),
    }
    return make_function_case("average_precision_score", y_true, scores, baselines=baselines)


def make_ovr_auc_case(row_count, class_count):
    y_true, proba = data.make_class_scores(row_count, class_count)
    baselines = {
        "torchmetrics": make_torchmetrics_baseline("multiclass_auroc", proba, y_true, class_count),
        "torcheval": make_torcheval_baseline("multiclass_auroc", proba, y_true, num_classes=class_count),
    }
    return make_function_case("roc_auc_score", y_true, proba, multi_class="ovr", baselines=baselines)


def make_bootstrap_f1_case(row_count):
    y_true, y_pred = data.make_labels(row_count, 2, "accurate")

    def make_xpmetrics_run(convert):
        inputs = convert(y_true), convert(y_pred)
        return TimedCall(
            lambda: xpm.bootstrap(xpm.ConfusionMatrix.from_predictions(*inputs), "f1", n_resamples=1000, rng=0)[1:]
        )

    def make_baseline_run():
        resampler = import_symbol("rapidstats.Bootstrap")(iterations=1000, seed=0)
        series = [import_symbol("polars.Series")(to_numpy(tensor.bool())) for tensor in (y_true, y_pred)]
        return TimedCall(lambda: resampler.confusion_matrix(*series).fbeta[::2])

    return BenchmarkCase(
        make_xpmetrics_run, {"rapidstats": make_baseline_run}, [y_true, y_pred], tolerance=0.3 / row_count**0.5
    )


def make_binned_update_case(row_count, class_count=2, bin_count=200):
    y_true, proba = (
        data.make_binary_scores(row_count) if class_count == 2 else data.make_class_scores(row_count, class_count)
    )
    metric_name, options = (
        ("BinaryAUROC", {}) if class_count == 2 else ("MulticlassAUROC", {"num_classes": class_count})
    )
    baselines = {
        "torchmetrics": make_stateful_baseline(
            f"torchmetrics.classification.{metric_name}", proba, y_true, thresholds=200, validate_args=False, **options
        )
    }
    case = make_update_case(
        partial(xpm.ScoreCounts, class_count, bins=bin_count),
        lambda counts: counts.roc_auc(),
        baselines,
        y_true,
        proba=proba,
    )
    case.tolerance = 0.02
    return case
