"""Each result of binned scores is within its error bound of the exact result, and warns if that exceeds 0.01."""

import warnings

import numpy as np
import pytest
from scipy.special import expit

import xpmetrics as xpm
from xpmetrics.evaluators import binned


def make_scores(row_count, positive_fraction, separation, offset):
    rng = np.random.default_rng(0)
    y_true = rng.random(row_count) < positive_fraction
    return y_true, expit(rng.normal(size=row_count) + separation * y_true + offset)


METHODS = {
    "partial_roc_auc": lambda c: c.roc_auc(max_fpr=0.05),
    "average_precision": lambda c: c.average_precision(),
    "best_f1": lambda c: c.best_threshold("f1").value,
    "best_recall": lambda c: c.best_threshold("recall", at_most={"false_positive_rate": 0.1}).value,
    "min_cost": lambda c: c.best_threshold(costs={"fp": 1, "fn": 20}).value,
    "roc_curve": lambda c: c.roc_curve(),
    "det_curve": lambda c: c.det_curve(),
    "precision_recall_curve": lambda c: c.precision_recall_curve(),
}


@pytest.mark.parametrize("name", METHODS)
def test_only_coarse_bins_warn(array_backend, name):
    y_true, proba = map(array_backend, make_scores(4000, 0.1, 3, -10))
    with pytest.warns(UserWarning, match="may be off by more than 0.01"):
        METHODS[name](xpm.ScoreCounts(2, bins=100).update(y_true, proba=proba))
    with warnings.catch_warnings(action="error"):
        METHODS[name](xpm.ScoreCounts(2, bins="auto").update(y_true, proba=proba))


def test_the_partial_area_warns_where_the_whole_area_is_accurate():
    y_true, proba = make_scores(20_000, 0.5, 8, 2.5)
    counts = xpm.ScoreCounts(2, bins=200).update(y_true, proba=proba)
    assert counts.roc_auc_error_bound() < 0.01 < counts.roc_auc_error_bound(max_fpr=0.001)
    with pytest.warns(UserWarning, match="ROC AUC may be off"):
        counts.roc_auc(max_fpr=0.001)


def test_average_precision_warns_if_it_is_too_high():
    y_true, proba = np.arange(2000) < 1000, np.linspace(0.001, 0.999, 2000)
    assert xpm.average_precision_score(y_true, proba) < 0.31
    with pytest.warns(UserWarning, match="Average precision may be off"):
        assert xpm.ScoreCounts(2, bins=2).update(y_true, proba=proba).average_precision() == 0.5


def test_calibration_warns_if_the_default_edges_are_inside_bins(array_backend):
    y_true, proba = map(array_backend, make_scores(500, 0.5, 1, 0))
    counts = xpm.ScoreCounts(2, bins=16).update(y_true, proba=proba)
    for method in (counts.calibration_error, counts.calibration_curve):
        with pytest.warns(UserWarning, match="n_bins that divides 16"):
            method()
        with warnings.catch_warnings(action="error"):
            method(n_bins=8)


@pytest.mark.parametrize("seed", range(30))
def test_the_bound_is_at_least_the_error(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    proba = np.round(rng.beta(*rng.uniform(0.3, 3, 2), 80), rng.choice([1, 2, 8]))
    y_true = np.append([False, True], rng.random(78) < rng.choice([proba[2:], 1 - proba[2:], proba[2:] ** 3]))
    weight = rng.exponential(size=80) if seed % 2 else None
    approximate, exact = (
        xpm.ScoreCounts(2, bins=bins).update(y_true, proba=proba, sample_weight=weight)
        for bins in (int(rng.choice([1, 4, 10, 25, 64, 200])), None)
    )
    for compute_value in (*list(METHODS.values())[:5], lambda c: c.roc_auc(), lambda c: c.calibration_error()):
        scale = 20 * exact.total_weight if compute_value is METHODS["min_cost"] else 1
        with warnings.catch_warnings(action="ignore"):
            value = compute_value(approximate)
            error = abs(value - compute_value(exact)) / scale
        if error > 1e-9:
            monkeypatch.setattr(binned, "_MAX_ERROR_WITHOUT_WARNING", error - 1e-9)
            with pytest.warns(UserWarning, match="may be off"):
                compute_value(approximate)


def test_blocks_of_columns_give_the_same_values(monkeypatch, array_backend):
    rng = np.random.default_rng(0)
    counts = xpm.ScoreCounts(5, bins="auto", groups=2).update(
        array_backend(np.arange(400) % 5), logits=array_backend(rng.normal(size=(400, 5))), group=np.arange(400) % 2
    )
    expected = counts.by_group().scalars("roc_auc_per_class")
    monkeypatch.setattr(binned, "_MAX_BLOCK_CELL_COUNT", 40_000)
    assert counts.by_group().scalars("roc_auc_per_class") == pytest.approx(expected)
