"""`ScoreCounts` and `TopKCounts` compared with scikit-learn, and `best_threshold`."""

import math
from functools import partial

import numpy as np
import pytest
import sklearn.metrics as sk
import torch
from backends import assert_results_close
from scipy.special import expit, softmax
from score_data import make_score_data

import xpmetrics as xpm
from xpmetrics.backends import to_host


def update_in_batches(array_backend, counts, y_true, weight, **scores):
    ((score_type, values),) = scores.items()
    for rows in (slice(0, 7), slice(7, 7), slice(7, None)):
        counts.update(
            array_backend(y_true[rows]),
            sample_weight=None if weight is None else array_backend(weight[rows]),
            **{score_type: array_backend(values[rows])},
        )
    return counts


@pytest.mark.parametrize("seed", range(4))
def test_exact_streams(array_backend, seed):
    y_true, logits, _, weight = make_score_data(seed)
    counts = update_in_batches(array_backend, xpm.ScoreCounts(2), y_true, weight, logits=logits)
    for name in ("roc_curve", "precision_recall_curve", "det_curve", "confusion_matrix_at_thresholds"):
        assert_results_close(getattr(counts, name)(), getattr(sk, name)(y_true, logits, sample_weight=weight))
    assert_results_close(counts.roc_auc(), sk.roc_auc_score(y_true, logits, sample_weight=weight))
    assert_results_close(counts.roc_auc_error_bound(), 0)

    y_true, logits, proba, weight = make_score_data(2 * seed, 4)
    counts = update_in_batches(array_backend, xpm.ScoreCounts(4), y_true, weight, logits=logits)
    assert_results_close(counts.roc_auc(), sk.roc_auc_score(y_true, proba, sample_weight=weight, multi_class="ovr"))
    assert_results_close(counts.roc_curve(2), sk.roc_curve(y_true == 2, proba[:, 2], sample_weight=weight))

    y_true, logits, proba, weight = make_score_data(seed, 3, multilabel=True)
    counts = update_in_batches(array_backend, xpm.ScoreCounts(3, multilabel=True), y_true, weight, proba=proba)
    for average in ("micro", "weighted", None):
        assert_results_close(
            counts.average_precision(average=average),
            sk.average_precision_score(y_true, proba, average=average, sample_weight=weight),
        )


def compute_calibration_error(is_correct, confidence, weight, bin_count):
    weight = np.ones(len(is_correct)) if weight is None else weight
    index = np.minimum((confidence * bin_count).astype(int), bin_count - 1)
    return np.abs(np.bincount(index, weight * (is_correct - confidence))).sum() / weight.sum()


@pytest.mark.filterwarnings("ignore:.*may be off")
@pytest.mark.parametrize("score_type", ["logits", "proba"])
@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel"])
@pytest.mark.parametrize("seed", [0, 2])
def test_binned_streams(array_backend, seed, task, score_type):
    column_count, multilabel = None if task == "binary" else 3, task == "multilabel"
    y_true, logits, proba, weight = make_score_data(seed, column_count, multilabel=multilabel)
    scores = {score_type: logits if score_type == "logits" else proba}
    binned, exact = (
        update_in_batches(array_backend, xpm.ScoreCounts(column_count or 2, multilabel, bins), y_true, weight, **scores)
        for bins in (20, None)
    )
    indicators = np.eye(3, dtype=int)[y_true] if task == "multiclass" else y_true
    assert_results_close(binned.roc_auc(), sk.roc_auc_score(indicators, np.floor(proba * 20), sample_weight=weight))
    assert_results_close(
        binned.average_precision(average="micro"),
        sk.average_precision_score(indicators, np.floor(proba * 20), average="micro", sample_weight=weight),
    )
    assert abs(float(binned.roc_auc()) - float(exact.roc_auc())) <= float(binned.roc_auc_error_bound()) < 0.1
    if task == "multiclass":
        expected = compute_calibration_error(proba.argmax(1) == y_true, proba.max(1), weight, 5)
    else:
        pairs = zip(y_true.reshape(60, -1).T, proba.reshape(60, -1).T, strict=True)
        expected = np.mean([compute_calibration_error(*pair, weight, 5) for pair in pairs])
    for counts in (binned, exact):
        assert_results_close(counts.calibration_error(n_bins=5), expected)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("class_count", [3, 70])
def test_top_k_streams(array_backend, seed, class_count):
    y_true, logits, proba, weight = make_score_data(seed, class_count, row_count=80)
    for scores in ({"logits": logits}, {"proba": proba}, {"logits": logits.astype("f4")}):
        counts = update_in_batches(array_backend, xpm.TopKCounts(class_count), y_true, weight, **scores)
        expected = {
            f"top_{k}_accuracy": sk.top_k_accuracy_score(y_true, logits, k=k, sample_weight=weight) for k in (1, 2)
        }
        expected["log_loss"] = sk.log_loss(y_true, proba, sample_weight=weight)
        assert counts.scalars(list(expected)) == pytest.approx(expected)


@pytest.mark.parametrize("bins", [None, 50])
@pytest.mark.parametrize("score_type", ["logits", "proba"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.filterwarnings("ignore:The best threshold.s value may be off")
def test_best_threshold_reproduces_its_metric_value(host_backend, dtype, score_type, bins):
    y_true, logits, proba, _ = make_score_data(0, 3, multilabel=True, row_count=400)
    y_true, scores = (torch.tensor(y_true), torch.tensor(logits if score_type == "logits" else proba).to(dtype))
    keyword = "logit_threshold" if score_type == "logits" else "threshold"
    for metric in ("f1", "mcc", "accuracy", "recall_macro"):
        best = xpm.ScoreCounts(2, bins=bins).update(y_true[:, 0], **{score_type: scores[:, 0]}).best_threshold(metric)
        thresholded_counts = xpm.ConfusionMatrix(2, **{keyword: best.threshold}).update(
            y_true[:, 0], **{score_type: scores[:, 0]}
        )
        assert thresholded_counts.compute(metric) == best.value
    best = xpm.ScoreCounts(3, True, bins).update(y_true, **{score_type: scores}).best_threshold("f1")
    thresholded_counts = xpm.MultilabelCounts(3, **{keyword: best.threshold}).update(y_true, **{score_type: scores})
    assert thresholded_counts.f1(average=None).tolist() == best.value.tolist()


def test_best_threshold_under_a_constraint(array_backend):
    y_true, _, proba, _ = make_score_data(0, row_count=200)
    counts = xpm.ScoreCounts(2).update(array_backend(y_true), proba=array_backend(proba))
    precision, recall, thresholds = sk.precision_recall_curve(y_true, proba)
    best = recall[:-1][precision[:-1] >= 0.8].max()
    assert_results_close(
        tuple(counts.best_threshold("recall", at_least={"precision": 0.8})),
        (thresholds[recall[:-1] == best].max(), best),
    )
    fpr, tpr, _ = sk.roc_curve(y_true, proba, drop_intermediate=False)
    assert_results_close(
        counts.best_threshold("false_negative_rate", at_most={"false_positive_rate": 0.1}).value,
        1 - tpr[fpr <= 0.1].max(),
    )
    with pytest.warns(xpm.UndefinedMetricWarning, match="No threshold"):
        assert_results_close(
            counts.best_threshold("f1", at_least={"precision": 0.99, "recall": 0.99}).threshold, math.nan
        )


def test_best_threshold_can_predict_no_positives():
    assert xpm.ScoreCounts(2).update([0, 0, 1], proba=[0.8, 0.7, 0.1]).best_threshold("accuracy") == (1, 2 / 3)


@pytest.mark.filterwarnings("ignore:The best threshold.s value may be off")
@pytest.mark.parametrize("bins", [None, 4, "auto"])
def test_infinite_threshold_rejects_a_probability_of_one(array_backend, bins):
    rows = {"y_true": array_backend([0, 0, 0, 1]), "proba": array_backend([0.9, 0.9, 1, 0.1])}
    best = xpm.ScoreCounts(2, bins=bins).update(**rows).best_threshold("accuracy")
    assert_results_close(best, (math.inf, 0.75))
    counts = xpm.ConfusionMatrix(2, threshold=best.threshold).update(**rows)
    counts.update(rows["y_true"], logits=array_backend([90.0, 0, 1, 2]))
    assert_results_close(counts.empty().load_state_dict(counts.state_dict()).to_array(), [[6, 0], [2, 0]])


def test_threshold_on_two_logit_columns_is_valid_in_float32():
    import jax.numpy as jnp

    logits = jnp.array([[1.0, 0.0], [0.1, 3.0]])
    best = xpm.ScoreCounts(2).update([0, 1], logits=logits).best_threshold("f1")
    assert xpm.ConfusionMatrix(2, logit_threshold=best.threshold).update([0, 1], logits=logits).f1() == 1


@pytest.mark.parametrize("classes", [[0, 1], [1, 2], [1, 0], [-1, 1], ["b", "a"]])
@pytest.mark.parametrize("bins", [None, 10])
def test_threshold_is_tuned_for_the_scored_class(classes, bins):
    y_true, proba = np.array(classes)[[0, 0, 0, 0, 1, 1]], [0.1, 0.2, 0.3, 0.7, 0.6, 0.9]
    best = xpm.ScoreCounts(classes, bins=bins).update(y_true, proba=proba).best_threshold("f1")
    assert best == (0.6, 0.8)
    assert xpm.ConfusionMatrix(classes, threshold=0.6).update(y_true, proba=proba).f1(pos_label=classes[1]) == 0.8


@pytest.mark.parametrize("invalid_proba", [-7, 55, math.nan])
@pytest.mark.parametrize(
    "create_counts",
    [partial(xpm.ScoreCounts, 2), partial(xpm.ScoreCounts, 2, bins=5), partial(xpm.ConfusionMatrix, 2, threshold=0.3)],
)
def test_both_columns_of_binary_probabilities_are_checked(array_backend, create_counts, invalid_proba):
    with pytest.raises(ValueError, match=f"(?i)proba contains {invalid_proba}"):
        create_counts().update(
            array_backend([0, 1]), proba=array_backend([[invalid_proba, 0.2], [0.1, 0.9]])
        ).state_dict()


def test_multiclass_logits_and_probabilities_can_be_mixed(array_backend):
    y_true, logits, proba, _ = make_score_data(0, 4)
    first = xpm.ScoreCounts(4).update(array_backend(y_true[:20]), proba=array_backend(proba[:20]))
    merged = first + xpm.ScoreCounts(4).update(array_backend(y_true[20:]), logits=array_backend(logits[20:]))
    first.update(array_backend(y_true[20:40]), logits=array_backend(logits[20:40])).update(
        array_backend(y_true[40:]), proba=array_backend(proba[40:])
    )
    for counts in (first, merged):
        assert_results_close(counts.roc_curve(1), sk.roc_curve(y_true == 1, proba[:, 1]))


def make_imbalanced_data(offset, scale=1.0):
    rng = np.random.default_rng(0)
    y_true = rng.random(40_000) < 0.003
    return y_true, offset + scale * (rng.normal(size=y_true.size) + 2 * y_true)


@pytest.mark.parametrize("name", ["roc_auc", "average_precision"])
def test_coarse_bins_warn(host_backend, name):
    y_true, logits = make_imbalanced_data(-9)
    with pytest.warns(UserWarning, match='more than 0.01.*bins="auto"'):
        xpm.ScoreCounts(2, bins=200).update(y_true, logits=logits).scalars(name)


@pytest.mark.filterwarnings("error")
def test_exact_ties_on_bin_edges_have_zero_error_bound(array_backend):
    counts = xpm.ScoreCounts(2, bins=4).update(array_backend([0, 1, 0, 1]), proba=array_backend([0.0, 0.5, 0.5, 0.75]))
    assert_results_close((counts.roc_auc(), counts.roc_auc_error_bound()), (7 / 8, 0))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("offset", "scale"), [(-9, 1), (-20, 3), (9, 1), (-5, 6)])
@pytest.mark.parametrize("score_type", ["logits", "proba"])
def test_auto_bins_resolve_probabilities_near_0_and_1(host_backend, offset, scale, score_type):
    y_true, logits = make_imbalanced_data(offset, scale)
    scores = logits.astype("f4") if score_type == "logits" else expit(logits)
    counts = xpm.ScoreCounts(2, bins="auto").update(y_true, **{score_type: scores})
    assert counts.roc_auc() == pytest.approx(sk.roc_auc_score(y_true, logits), abs=1e-3)


@pytest.mark.parametrize("confidence", [1, 4, 10])
@pytest.mark.parametrize("score_type", ["logits", "proba"])
def test_auto_bins_give_per_class_auc_within_tolerance(host_backend, confidence, score_type):
    rng, class_fractions = np.random.default_rng(0), np.array([0.9, 0.088, 0.01, 0.002])
    y_true = rng.choice(4, 20_000, p=class_fractions)
    logits = confidence * (rng.normal(size=(20_000, 4)) + 2 * np.eye(4)[y_true]) + np.log(class_fractions)
    proba = softmax(logits, axis=1)
    counts = xpm.ScoreCounts(4, bins="auto").update(y_true, **{score_type: logits if score_type == "logits" else proba})
    expected = [sk.roc_auc_score(y_true == column, proba[:, column]) for column in range(4)]
    assert counts.roc_auc(average=None) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("score_type", ["logits", "proba"])
def test_auto_bin_assignment_equals_threshold_comparison(array_backend, dtype, score_type):
    from xpmetrics.inputs.thresholds import compute_bin_edges

    edges = compute_bin_edges("auto")[score_type].astype(dtype)
    inner_edges = edges[1:1450]
    scores = np.concatenate([inner_edges, np.nextafter(inner_edges, -np.inf), np.nextafter(inner_edges, np.inf)])
    if array_backend.name in ("jax-deferred", "jax-gpu", "cupy-scatter"):  # These flush subnormal numbers to 0.
        scores = scores[np.abs(scores) >= np.finfo(dtype).tiny]
    counts = xpm.ScoreCounts(2, bins="auto").update(
        array_backend(np.ones(scores.size, int)), **{score_type: array_backend(scores)}
    )
    *_, tp, thresholds = counts.confusion_matrix_at_thresholds()
    assert_results_close(tp, (scores >= to_host(thresholds).astype(dtype)[:, None]).sum(axis=1))


@pytest.mark.parametrize(("class_count", "groups"), [(50257, None), (1000, 50)])
def test_too_many_bins_raise_in_the_constructor(class_count, groups):
    with pytest.raises(ValueError, match=r"bins='auto'.*limit is 33,554,432"):
        xpm.ScoreCounts(class_count, bins="auto", groups=groups)
