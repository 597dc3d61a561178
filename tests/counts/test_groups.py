"""Metrics for declared groups, and per-image metrics."""

import math

import numpy as np
import pytest
import sklearn.metrics as sk
from backends import assert_results_close
from scipy.special import softmax

import xpmetrics as xpm

RNG = np.random.default_rng(0)
Y_TRUE, PROBA, GROUP = (RNG.integers(0, 3, 90), softmax(RNG.normal(size=(90, 3)), axis=1), RNG.integers(0, 3, 90))
Y_PRED, WEIGHT, ONE_HOT = PROBA.argmax(1), RNG.random(90), np.eye(3, dtype=int)[Y_TRUE]
CASES = {
    "matrix": (
        xpm.ConfusionMatrix,
        "kappa_quadratic",
        lambda s, **w: sk.cohen_kappa_score(Y_TRUE[s], Y_PRED[s], weights="quadratic", **w),
    ),
    "classes": (xpm.ClassCounts, "f1_per_class", lambda s, **w: sk.f1_score(Y_TRUE[s], Y_PRED[s], average=None, **w)),
    "mcc": (xpm.ClassCounts, "mcc", lambda s, **w: sk.matthews_corrcoef(Y_TRUE[s], Y_PRED[s], **w)),
    "multilabel": (
        xpm.MultilabelCounts,
        "f1_samples",
        lambda s, **w: sk.f1_score(ONE_HOT[s], PROBA[s] >= 0.5, average="samples", **w),
    ),
    "labelwise": (
        xpm.MultilabelCounts,
        "recall_macro",
        lambda s, **w: sk.recall_score(ONE_HOT[s], PROBA[s] >= 0.5, average="macro", **w),
    ),
    "exact": (xpm.ScoreCounts, "roc_auc", lambda s, **w: sk.roc_auc_score(ONE_HOT[s], PROBA[s], **w)),
    "binned": (
        lambda *a, **k: xpm.ScoreCounts(*a, bins=7, **k),
        "roc_auc",
        lambda s, **w: sk.roc_auc_score(ONE_HOT[s], np.floor(PROBA[s] * 7), **w),
    ),
    "top_k": (xpm.TopKCounts, "log_loss", lambda s, **w: sk.log_loss(Y_TRUE[s], PROBA[s], **w)),
}


@pytest.mark.filterwarnings("ignore:ROC AUC.*may be off")
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("weighted", [False, True])
def test_slices_equal_sklearn_on_each_slice(array_backend, case, weighted):
    counts_class, metric, compute_reference = CASES[case]
    counts = counts_class(3, groups=["x", "y", "z"])
    y_true = ONE_HOT if counts_class is xpm.MultilabelCounts else Y_TRUE
    # The first batch omits group 1 and passes group names. The second batch passes group indices.
    for rows, group in ((GROUP != 1, np.array(["x", "y", "z"])[GROUP]), (GROUP == 1, GROUP)):
        group = group[rows] if group.dtype.kind == "U" else array_backend(group[rows])
        counts.update(
            array_backend(y_true[rows]),
            proba=array_backend(PROBA[rows]),
            group=group,
            sample_weight=array_backend(WEIGHT[rows]) if weighted else None,
        )

    def compute_expected(rows):
        return compute_reference(rows, sample_weight=WEIGHT[rows] if weighted else None)

    expected_by_group = [compute_expected(g == GROUP) for g in range(3)]
    assert_results_close(counts.by_group().compute(metric), expected_by_group)
    assert_results_close(counts.group("z").compute(metric), expected_by_group[2])
    assert_results_close(counts.compute(metric), compute_expected(slice(None)))
    if case != "classes":
        worst_index = np.argmax(expected_by_group) if metric == "log_loss" else np.argmin(expected_by_group)
        assert counts.worst_group(metric) == ("xyz"[worst_index], pytest.approx(expected_by_group[worst_index]))
        assert_results_close(counts.group_gap(metric), np.ptp(expected_by_group))


def test_empty_group_is_nan_and_is_skipped(array_backend):
    counts = xpm.ConfusionMatrix(2, groups=[10, 11, 12]).update(
        array_backend([1, 1, 1]), array_backend([1, 0, 1]), group=array_backend([10, 12, 12])
    )
    with pytest.warns(xpm.UndefinedMetricWarning, match=r"in groups \[11\]"):
        assert_results_close(counts.by_group().recall(), [1, math.nan, 0.5])
    assert counts.worst_group("recall") == (12, 0.5)
    assert counts.group_mean("recall") == 0.75
    assert counts.by_group().scalars("accuracy", zero_division=math.nan)["accuracy/12"] == 0.5
    with pytest.raises(ValueError, match=r"group contains (13|a value).*Declare it"):
        counts.update(array_backend([1]), array_backend([1]), group=array_backend([13])).accuracy()


def test_per_image_dice_streams(array_backend):
    y_true = np.array([[[1, 1], [1, 1]], [[1, 0], [0, 0]], [[0, 0], [0, 0]]])
    y_pred = np.array([[[1, 1], [1, 1]], [[0, 1], [0, 0]], [[0, 0], [0, 0]]])
    counts = (
        xpm.ClassCounts(2, groups="per_row")
        .update(array_backend(y_true[:2]), array_backend(y_pred[:2]))
        .update(array_backend(y_true[2:]), array_backend(y_pred[2:]))
    )
    assert_results_close(counts.by_group().dice(zero_division=math.nan), [1, 0, math.nan])
    assert_results_close((counts.group_mean("dice", zero_division=math.nan), counts.dice()), (0.5, 0.8))
    scores = xpm.ScoreCounts(2, groups="per_row").update(
        array_backend(y_true[1:2]), proba=array_backend(y_pred[1:2] * 1.0)
    )
    scores = scores + xpm.ScoreCounts(2, groups="per_row").update(
        array_backend(y_true[1:2]), proba=array_backend(y_true[1:2] * 1.0)
    )
    assert_results_close(scores.by_group().roc_auc(), [1 / 3, 1])


def test_many_groups_in_a_large_batch(host_backend):
    rng = np.random.default_rng(0)
    y_true, y_pred, group = (rng.integers(0, 10, 500_000), rng.integers(0, 10, 500_000), rng.integers(0, 100, 500_000))
    counts = xpm.ClassCounts(10, groups=100).update(y_true, y_pred, group=group)
    assert_results_close(counts.by_group().accuracy(), np.bincount(group, y_true == y_pred) / np.bincount(group))


def test_group_aggregates_skip_undefined_values(array_backend):
    group = array_backend([0, 0, 1, 1])
    counts = xpm.ConfusionMatrix(2, groups=["a", "b"]).update(
        array_backend([1, 0, 0, 0]), array_backend([1, 0, 0, 0]), group=group
    )
    scores = xpm.ScoreCounts(2, groups=["a", "b"]).update(
        array_backend([1, 0, 0, 0]), proba=array_backend([0.9, 0.1, 0.2, 0.3]), group=group
    )
    for grouped_counts, names in (
        (counts, ("recall", "f1", "mcc", "kappa")),
        (scores, ("roc_auc", "average_precision")),
    ):
        for name in names:
            assert (grouped_counts.group_mean(name), grouped_counts.worst_group(name)) == (1, ("a", 1))
            assert math.isnan(grouped_counts.group_gap(name))
    assert counts.group_gap("recall", zero_division=0) == 1


@pytest.mark.parametrize(
    ("metric", "constant_label", "expected"),
    [
        ("precision", 0, 0),
        (lambda c: c.precision(), 0, 0),
        ("precision_macro", 0, 0.25),
        ("precision_weighted", 0, 0.25),
        ("markedness", 0, 0),
        ("npv", 1, 0),
    ],
)
def test_a_group_with_constant_predictions_is_not_skipped(array_backend, metric, constant_label, expected):
    counts = xpm.ConfusionMatrix(2, groups="auto").update(
        array_backend([0, 1, 0, 1]), array_backend([0, 1, constant_label, constant_label]), group=list("xxyy")
    )
    assert counts.worst_group(metric) == ("y", expected)
    assert (counts.group_gap(metric), counts.group_mean(metric)) == (1 - expected, (1 + expected) / 2)
    assert counts.group_frame({"value": metric})["value"].tolist() == [1, expected]


def test_a_multilabel_row_with_true_labels_and_no_prediction_scores_zero_in_its_group(array_backend):
    y_true, y_pred = [[1, 0], [1, 0], [0, 1], [0, 0]], [[1, 0], [1, 0], [0, 0], [0, 0]]
    counts = xpm.MultilabelCounts(2, groups=2).update(
        array_backend(y_true), array_backend(y_pred), group=array_backend([0, 1, 1, 1])
    )
    assert counts.worst_group("precision_samples") == (1, 0.5)


@pytest.mark.parametrize("counts_class", [xpm.ClassCounts, xpm.ConfusionMatrix, xpm.TopKCounts])
def test_rows_larger_than_a_block_are_assigned_to_their_groups(host_backend, counts_class):
    rng = np.random.default_rng(0)
    y_true, logits = rng.integers(0, 2, (3, 600_000)), rng.normal(size=(3, 600_000)).astype("f4")
    counts = counts_class(2, groups=3).update(y_true, logits=logits, group=[2, 0, 1])
    for invalid_group in (3, -1, 0.5):
        with pytest.raises(ValueError, match="group contains"):
            counts.update(y_true, logits=logits, group=[0, 1, invalid_group])
    name = "log_loss" if counts_class is xpm.TopKCounts else "accuracy"
    expected = [counts_class(2).update(y_true[row], logits=logits[row]).compute(name) for row in (1, 2, 0)]
    assert_results_close(counts.by_group().compute(name), expected)
