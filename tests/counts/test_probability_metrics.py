"""Losses and calibration of `ScoreCounts`."""

import math

import numpy as np
import pytest
import sklearn.metrics as sk
import torch
from backends import assert_results_close
from scipy.special import expit
from score_data import make_score_data
from torchmetrics.functional.classification import binary_calibration_error, multiclass_calibration_error

import xpmetrics as xpm


def compute_expected_losses(y_true, proba, weight=None):
    return {
        "log_loss": sk.log_loss(y_true, proba, sample_weight=weight),
        "brier_score": sk.brier_score_loss(y_true, proba, sample_weight=weight),
        "normalized_entropy": 1 - sk.d2_log_loss_score(y_true, proba, sample_weight=weight),
    }


@pytest.mark.parametrize("score_type", ["logits", "proba"])
@pytest.mark.parametrize(("seed", "column_count"), [(0, None), (3, None), (0, 4), (2, 3)])
def test_losses_match_scikit_learn(array_backend, score_type, seed, column_count):
    y_true, logits, proba, weight = make_score_data(seed, column_count)
    options = {"sample_weight": None if weight is None else array_backend(weight)}
    options[score_type] = array_backend(logits if score_type == "logits" else proba)
    exact, binned = (
        xpm.ScoreCounts(column_count or 2, bins=bins).update(array_backend(y_true), **options)
        for bins in (None, 100_000)
    )
    for name, expected in compute_expected_losses(y_true, proba, weight).items():
        assert_results_close(exact.compute(name), expected)
        assert float(binned.compute(name)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("bins", [None, 100_000])
def test_losses_by_label_and_group_skip_ignored_entries(array_backend, bins):
    y_true, _, proba, _ = make_score_data(0, 2, multilabel=True)
    y_true[::7, 0], group = -1, np.arange(60) % 2
    counts = xpm.ScoreCounts(2, multilabel=True, bins=bins, ignore_index=-1, groups=2)
    counts.update(array_backend(y_true), proba=array_backend(proba), group=array_backend(group))
    for group_index, label in np.ndindex(2, 2):
        mask = (group == group_index) & (y_true[:, label] >= 0)
        expected = compute_expected_losses(y_true[mask, label], proba[mask, label])
        expected["calibration_ratio"] = proba[mask, label].sum() / y_true[mask, label].sum()
        for name, value in expected.items():
            result = counts.by_group().compute(f"{name}_per_class")[group_index, label]
            assert float(result) == pytest.approx(value, abs=1e-4)


def test_auto_bins_serve_a_click_model():
    rng = np.random.default_rng(0)
    logits = rng.normal(-4, 1.5, 100_000)
    y_true = rng.random(logits.size) < expit(logits)
    counts = xpm.ScoreCounts(2, bins="auto").update(y_true, logits=logits)
    assert counts.compute("log_loss") == pytest.approx(sk.log_loss(y_true, expit(logits)), abs=2e-5)
    assert counts.compute("calibration_ratio") == pytest.approx(expit(logits).sum() / y_true.sum())


def test_extreme_logits_are_not_clipped():
    assert xpm.ScoreCounts(2).update([0, 1, 1], logits=[300.0, math.inf, 300.0]).compute("log_loss") == 100
    with pytest.warns(UserWarning, match="Log loss may be off"):
        xpm.ScoreCounts(2, bins=100).update([0, 1], logits=[300.0, 1.0]).compute("log_loss")


@pytest.mark.parametrize("name", ["normalized_entropy", "calibration_ratio"])
def test_ratio_without_positives_is_nan(name):
    with pytest.warns(xpm.UndefinedMetricWarning, match="lacks an outcome"):
        assert math.isnan(xpm.ScoreCounts(2).update([0, 0], proba=[0.1, 0.2]).compute(name))


def test_worst_calibration_ratio_needs_a_direction():
    counts = xpm.ScoreCounts(2, groups=2).update([1, 1], proba=[0.1, 0.9], group=[0, 1])
    with pytest.raises(ValueError, match="too high or too low"):
        counts.worst_group("calibration_ratio")


@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
@pytest.mark.parametrize("bins", [None, "auto"])
def test_calibration_norms_match_torchmetrics(array_backend, norm, bins):
    for column_count in (None, 3):
        y_true, _, proba, _ = make_score_data(0, column_count)
        counts = xpm.ScoreCounts(column_count or 2, bins=bins).update(array_backend(y_true), proba=array_backend(proba))
        tensors = torch.tensor(proba), torch.tensor(y_true)
        if column_count:
            expected = multiclass_calibration_error(*tensors, column_count, n_bins=10, norm=norm)
        else:
            expected = binary_calibration_error(*tensors, n_bins=10, norm=norm)
        assert float(counts.calibration_error(norm=norm)) == pytest.approx(float(expected), abs=1e-6)


def test_equal_mass_bins_match_sorted_chunks(array_backend):
    y_true, logits, proba, _ = make_score_data(0, 3, row_count=120)
    group = np.arange(120) % 2
    counts = xpm.ScoreCounts(3, groups=2)
    counts.update(array_backend(y_true), logits=array_backend(logits), group=array_backend(group))
    confidence, expected = proba.max(axis=1), []
    differences = (proba.argmax(axis=1) == y_true) - confidence
    for mask in (group == 0, group == 1):
        expected.append(np.abs(differences[mask][np.argsort(confidence[mask])].reshape(10, -1).mean(axis=1)).mean())
    assert_results_close(counts.by_group().compute("calibration_error_quantile"), np.array(expected))


def test_equal_mass_bins_treat_weights_as_repeats_and_keep_ties():
    y_true, _, proba, weight = make_score_data(3)
    repeats = (2 * weight).astype(int)
    weighted = xpm.ScoreCounts(2).update(y_true, proba=proba, sample_weight=weight / 10)
    repeated = xpm.ScoreCounts(2).update(y_true.repeat(repeats)[::-1], proba=proba.repeat(repeats)[::-1])
    assert weighted.calibration_error(strategy="quantile") == pytest.approx(
        repeated.calibration_error(strategy="quantile")
    )
    assert xpm.ScoreCounts(2).update([0, 1] * 10, proba=[0.5] * 20).compute("calibration_error_max_quantile") == 0
    with pytest.raises(ValueError, match="needs exact scores"):
        xpm.ScoreCounts(2, bins=10).calibration_error(strategy="quantile")
