"""Operating points of `ScoreCounts`, compared with values read from scikit-learn's curves."""

import math

import numpy as np
import pytest
import sklearn.metrics as sk
from backends import assert_results_close
from scipy.optimize import brentq
from score_data import make_score_data

import xpmetrics as xpm


def compute_expected_points(y_true, scores, weight=None):
    fpr, tpr, _ = sk.roc_curve(y_true, scores, sample_weight=weight, drop_intermediate=False)
    precision, recall, _ = sk.precision_recall_curve(y_true, scores, sample_weight=weight)
    return {
        "eer": brentq(lambda x: 1 - x - np.interp(x, fpr, tpr), 0, 1, xtol=1e-13),
        "fpr_at_tpr_0.95": fpr[tpr >= 0.95].min(),
        "fpr_at_tpr_1": fpr[tpr >= 1].min(),
        "fpr_at_tpr_0": 0.0,
        "tpr_at_fpr_0.1": tpr[fpr <= 0.1].max(),
        "tar_at_far_1e-3": tpr[fpr <= 1e-3].max(),
        "recall_at_precision_0.75": recall[precision >= 0.75].max(),
        "precision_at_recall_0.5": precision[recall >= 0.5].max(),
    }


@pytest.mark.parametrize("seed", range(4))
def test_binary_points_match_curves(array_backend, seed):
    y_true, logits, _, weight = make_score_data(seed)
    counts = xpm.ScoreCounts(2).update(
        array_backend(y_true),
        logits=array_backend(logits),
        sample_weight=None if weight is None else array_backend(weight),
    )
    for name, expected in compute_expected_points(y_true, logits, weight).items():
        assert_results_close(counts.compute(name), expected)


def test_points_by_label_and_by_group(array_backend):
    y_true, logits, _, _ = make_score_data(1, 3, multilabel=True, row_count=120)
    group = np.arange(120) % 2
    counts = xpm.ScoreCounts(3, multilabel=True, groups=2)
    counts.update(array_backend(y_true), logits=array_backend(logits), group=array_backend(group))
    expected = [
        [compute_expected_points(y_true[group == g, i], logits[group == g, i]) for i in range(3)] for g in range(2)
    ]
    for name in expected[0][0]:
        values = np.array([[points[name] for points in group_points] for group_points in expected])
        assert_results_close(counts.by_group().compute(f"{name}_per_class"), values)
        assert_results_close(counts.by_group().compute(name), values.mean(axis=1))


def test_bound_is_inclusive():
    y_true, scores = [1] * 95 + [0] * 10 + [1] * 5, -np.arange(110.0)
    assert xpm.ScoreCounts(2).update(y_true, logits=scores).compute("FPR95") == 0


@pytest.mark.parametrize("name", ["eer", "fpr_at_tpr_0.95", "tpr_at_fpr_0.1"])
@pytest.mark.parametrize("label", [0, 1])
def test_roc_points_are_nan_for_one_class(name, label):
    counts = xpm.ScoreCounts(2).update([label] * 2, proba=[0.2, 0.7])
    with pytest.warns(xpm.UndefinedMetricWarning, match="only one outcome"):
        assert math.isnan(counts.compute(name))


def test_percentage_bound_raises():
    with pytest.raises(ValueError, match=r"must be a fraction in \[0, 1\].*got 95"):
        xpm.ScoreCounts(2).compute("fpr_at_tpr_95")


def test_binned_points_are_close_or_warn(array_backend):
    rng = np.random.default_rng(0)
    y_true = rng.integers(2, size=20_000)
    logits = rng.normal(size=y_true.size) + 3 * y_true
    fine, coarse = (
        xpm.ScoreCounts(2, bins=bins).update(array_backend(y_true), logits=array_backend(logits))
        for bins in ("auto", 3)
    )
    for name, expected in compute_expected_points(y_true, logits).items():
        if name not in ("fpr_at_tpr_1", "tar_at_far_1e-3"):
            assert float(fine.compute(name)) == pytest.approx(expected, abs=0.01)
    with pytest.warns(UserWarning, match="fpr_at_tpr_0.95 may be off"):
        coarse.compute("fpr95")


def test_compare_ranks_scores_of_any_scale():
    rng = np.random.default_rng(0)
    y_true = rng.integers(2, size=300)
    strong, weak = rng.normal(size=(2, 300)) + np.stack([3 * y_true, y_true])
    result = xpm.compare(y_true, 1000 * strong, weak, "fpr_at_tpr_0.9", n_resamples=200, rng=0)
    assert result.high < 0
    assert result.pvalue < 0.05


@pytest.mark.parametrize("weight", [0.1, 0.3, 0.01, 1 / 3])
def test_constant_weight_does_not_move_a_rate_across_its_bound(array_backend, weight):
    y_true = np.repeat([1, 0, 1, 0, 1, 0], [190, 10, 5, 50, 5, 40])
    rows = {"y_true": array_backend(y_true), "logits": array_backend(-np.arange(300.0))}
    counts = xpm.ScoreCounts(2).update(**rows, sample_weight=array_backend(np.full(300, weight)))
    expected = {"fpr_at_tpr_0.95": 0, "tpr_at_fpr_0.1": 0.975, "precision_at_recall_0.95": 1}
    assert counts.scalars(list(expected)) == pytest.approx(expected)
    assert_results_close(counts.best_threshold("precision", at_least={"recall": 0.95}).value, 1)
    assert_results_close(counts.best_threshold("recall", at_most={"false_positive_rate": 0.1}).value, 0.975)
