"""Paired comparisons of two models' labels."""

import numpy as np
import pytest
import scipy.stats
from backends import assert_results_close
from interval_samples import assert_interval_close, compute_macro_f1, compute_scipy_interval, sample_labels

import xpmetrics as xpm


def test_compare_matches_scipy(array_backend):
    rng = np.random.default_rng(0)
    y_true, a = sample_labels(rng, 300)
    b = np.where(rng.random(300) < 0.2, rng.integers(0, 3, 300), a)
    actual = xpm.compare(array_backend(y_true), array_backend(a), array_backend(b), "f1_macro", n_resamples=2000, rng=0)
    assert_results_close(actual.estimate, compute_macro_f1(y_true, a) - compute_macro_f1(y_true, b))
    assert_interval_close(
        actual, compute_scipy_interval(lambda t, a, b: compute_macro_f1(t, a) - compute_macro_f1(t, b), y_true, a, b)
    )
    assert actual.pvalue < 0.05


def test_compare_accepts_strings_weights_and_indicators():
    rng = np.random.default_rng(0)
    (y_true, a), b, weight = sample_labels(rng, 80), rng.integers(0, 3, 80), rng.random(80)
    expected = compute_macro_f1(y_true, a, weight) - compute_macro_f1(y_true, b, weight)
    results = [
        xpm.compare(*(encoding[x] for x in (y_true, a, b)), "f1_macro", sample_weight=weight, n_resamples=200, rng=0)
        for encoding in (np.array(["x", "y", "z"]), np.eye(3))
    ]
    assert_results_close(results[0].estimate, expected)
    assert_results_close(results[1].estimate, expected)
    assert all(0 < actual.low < expected < actual.high for actual in results)


def test_compare_excludes_only_masked_entries():
    y_true, a, b = np.random.default_rng(0).integers(0, 2, (3, 40, 3))
    y_true = np.ma.array(y_true, mask=np.arange(120).reshape(40, 3) % 5 == 0)
    expected = xpm.f1_score(y_true, a, average="micro") - xpm.f1_score(y_true, b, average="micro")
    for cluster in (None, np.arange(40) // 2):
        assert_results_close(
            xpm.compare(y_true, a, b, "f1_micro", cluster=cluster, n_resamples=100, rng=0).estimate, expected
        )


def test_a_count_difference_has_the_scaled_interval_of_its_fraction():
    y_true, rows = np.arange(300) % 2, np.arange(300)
    a, b = np.where(rows < 45, 1 - y_true, y_true), np.where(rows >= 259, 1 - y_true, y_true)
    errors = xpm.compare(y_true, a, b, lambda c: c.zero_one_loss(normalize=False), n_resamples=400, rng=0)
    assert_interval_close(
        errors, 300 * np.array(xpm.compare(y_true, a, b, "zero_one_loss", n_resamples=400, rng=0)[1:3])
    )


def test_two_discordant_rows_are_not_significant():
    y_true = np.arange(100) % 2
    actual = xpm.compare(y_true, y_true, np.where(np.arange(100) < 2, 1 - y_true, y_true), "accuracy", rng=0)
    assert actual.low < 0 < actual.estimate < actual.high
    assert actual.pvalue == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("by_cluster", [False, True])
def test_compare_has_a_type_1_error_rate_of_5_percent(by_cluster):
    rng, rejected = np.random.default_rng(0), []
    for _ in range(400):
        y_true = rng.integers(0, 2, (30, 10))
        accuracy = rng.beta(3.5, 1.5, (2, 30, 1)) if by_cluster else 0.7
        a, b = np.where(rng.random((2, 30, 10)) < accuracy, y_true, 1 - y_true).reshape(2, -1)
        cluster = np.repeat(np.arange(30), 10) if by_cluster else None
        rejected.append(
            xpm.compare(y_true.ravel(), a, b, "f1_macro", cluster=cluster, n_resamples=199, rng=rng).pvalue <= 0.05
        )
    assert 0.03 <= np.mean(rejected) <= 0.07


@pytest.mark.parametrize(("only_a", "only_b"), [(0, 0), (3, 3), (9, 1), (0, 6), (5200, 5000)])
def test_mcnemar(only_a, only_b):
    a, b = (np.repeat(outcomes, [only_a, only_b, 4]) for outcomes in ([1, 0, 1], [0, 1, 1]))
    expected = scipy.stats.binomtest(only_a, only_a + only_b).pvalue if only_a + only_b else 1
    assert xpm.mcnemar_test(np.ones_like(a), a, b) == (only_a, only_b, pytest.approx(expected))
