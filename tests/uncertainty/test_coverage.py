"""95% intervals contain the true value in 92 to 98% of seeded runs. benchmarks/interval_coverage.py has more cases."""

import numpy as np
import pytest
import scipy.stats
from interval_samples import (
    CELL_PROBABILITIES,
    compute_macro_f1,
    make_clustered_labels,
    sample_labels,
    simulate_predictions,
)

import xpmetrics as xpm

pytestmark = pytest.mark.slow


def assert_coverage(compute_interval, true_value, run_count, max_coverage=0.98):
    rng = np.random.default_rng(0)
    estimate, low, high = np.array([compute_interval(rng)[:3] for _ in range(run_count)]).swapaxes(0, 1)
    assert np.all((low <= estimate) & (estimate <= high))
    assert 0.92 <= np.mean((low <= true_value) & (true_value <= high)) <= max_coverage


def run_bootstrap(counts, metric, rng, **options):
    return xpm.bootstrap(counts, metric, n_resamples=200, rng=rng, **options)


def make_multiclass_counts(rng, y_true, class_count):
    """Return counts whose true precision, recall and F1 are 0.7."""
    return xpm.ConfusionMatrix(class_count).update(y_true, simulate_predictions(rng, y_true, class_count, 0.7))


def compute_mean_separation(auc):
    """Return the difference between the means of two unit normal distributions whose ROC AUC is `auc`."""
    return scipy.stats.norm.ppf(auc) * 2**0.5


def test_independent_rows():
    true_value = compute_macro_f1(*np.divmod(np.arange(9), 3), CELL_PROBABILITIES.ravel())
    assert_coverage(
        lambda rng: run_bootstrap(xpm.ConfusionMatrix(3).update(*sample_labels(rng, 200)), "f1_macro", rng),
        true_value,
        600,
    )


def test_many_classes():
    assert_coverage(
        lambda rng: run_bootstrap(make_multiclass_counts(rng, rng.integers(0, 100, 1000), 100), "f1_macro", rng),
        0.7,
        200,
    )


@pytest.mark.parametrize("rows_per_class", [10, 50])
def test_interval_width_for_1000_classes(rows_per_class):
    rng = np.random.default_rng(0)
    counts = make_multiclass_counts(rng, rng.integers(0, 1000, 1000 * rows_per_class), 1000)
    interval, standard_error = run_bootstrap(counts, "f1_macro", rng), (0.21 / (1000 * rows_per_class)) ** 0.5
    assert interval.low < min(0.7, interval.estimate) < max(0.7, interval.estimate) < interval.high
    assert 3.5 * standard_error < interval.high - interval.low < 8 * standard_error
    macro = xpm.bootstrap_report(counts, n_resamples=200, rng=rng).averages[1]
    assert macro.intervals[2] == pytest.approx(interval[1:], abs=2 * standard_error)


def test_many_classes_of_a_fixed_size():
    y_true = np.arange(1000) % 100
    assert_coverage(
        lambda rng: run_bootstrap(make_multiclass_counts(rng, y_true, 100), "precision_macro", rng), 0.7, 200
    )


def test_each_of_many_small_classes():
    assert_coverage(
        lambda rng: run_bootstrap(make_multiclass_counts(rng, rng.integers(0, 20, 400), 20), "f1_per_class", rng),
        0.7,
        50,
    )


def test_a_score_near_one():
    def compute_interval(rng):
        y_true = rng.integers(0, 2, 500)
        return run_bootstrap(
            xpm.ClassCounts(2).update(y_true, simulate_predictions(rng, y_true, 2, 0.99)), "accuracy", rng
        )

    assert_coverage(compute_interval, 0.99, 600)


def test_a_ratio_with_a_long_tail():
    counts = xpm.ConfusionMatrix(2).update(*np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [50, 10, 10, 50], axis=1))
    woolf = 25 * np.exp(np.array([-1.96, 1.96]) * (2 / 50 + 2 / 10) ** 0.5)
    assert xpm.bootstrap(counts, "diagnostic_odds_ratio", rng=0)[1:] == pytest.approx(woolf, rel=0.2)


@pytest.mark.parametrize("cluster_count", [12, 50])
def test_clusters(cluster_count):
    def compute_interval(rng):
        return run_bootstrap(
            xpm.ConfusionMatrix(2, groups="per_row").update(*make_clustered_labels(rng, cluster_count)), "accuracy", rng
        )

    assert_coverage(compute_interval, 0.7, 600)


def test_few_clusters_with_uneven_errors():
    def compute_interval(rng):
        y_true = rng.integers(0, 2, (12, 20))
        y_pred = y_true ^ (rng.random(y_true.shape) > rng.beta(4, 0.2, (12, 1)))
        if (y_pred == y_true).all():  # No interval exists, so draw another sample.
            return compute_interval(rng)
        return run_bootstrap(xpm.ClassCounts(2, groups="per_row").update(y_true, y_pred), "accuracy", rng)

    assert_coverage(compute_interval, 4 / 4.2, 1000)


def test_a_calibration_error_of_zero():
    def compute_interval(rng):
        proba = rng.random(500)
        rows = {"y_true": rng.random(500) < proba, "proba": proba}
        return run_bootstrap(xpm.ScoreCounts(2, bins=10), "calibration_error", rng, rows=rows)

    assert_coverage(compute_interval, 0, 400)


def test_calibration_error():
    def compute_interval(rng):
        proba = rng.random(1000)
        rows = {"y_true": rng.random(1000) < 0.04 + 0.92 * proba, "proba": proba}
        return run_bootstrap(xpm.ScoreCounts(2, bins=10), "calibration_error", rng, rows=rows)

    # Near 0, the true value can fall outside the interval on one side only, so the coverage exceeds 98%.
    assert_coverage(compute_interval, 0.02, 300, max_coverage=1)


def test_the_gap_between_slices():
    def compute_interval(rng):
        y_true, group = rng.integers(0, 2, 1000), np.arange(1000) % 5
        counts = xpm.ClassCounts(2, groups=5).update(
            y_true, simulate_predictions(rng, y_true, 2, 0.9 - 0.02 * group), group=group
        )
        return xpm.bootstrap(counts, lambda c: c.group_gap("accuracy"), n_resamples=120, rng=rng)

    assert_coverage(compute_interval, 0.08, 150)


def test_the_difference_of_two_accurate_models():
    def compute_interval(rng):
        y_true = rng.integers(0, 2, 300)
        a, b = (simulate_predictions(rng, y_true, 2, accuracy) for accuracy in (0.99, 0.98))
        return xpm.compare(y_true, a, b, "accuracy", n_resamples=200, rng=rng)

    assert_coverage(compute_interval, 0.01, 400)


@pytest.mark.parametrize(("positive_count", "row_count", "auc"), [(150, 300, 0.75), (20, 1000, 0.95), (100, 200, 0.99)])
def test_delong_interval(positive_count, row_count, auc):
    y_true = np.arange(row_count) < positive_count
    scores = y_true * compute_mean_separation(auc)
    assert_coverage(lambda rng: xpm.delong_interval(y_true, scores + rng.normal(size=row_count)), auc, 1500)


def test_delong_interval_with_spread_positives():
    y_true = np.arange(1000) < 50
    means = y_true * scipy.stats.norm.ppf(0.95) * 5**0.5
    assert_coverage(lambda rng: xpm.delong_interval(y_true, means + (1 + y_true) * rng.normal(size=1000)), 0.95, 1500)


def test_delong_test():
    y_true = np.arange(500) < 20
    scores = y_true * compute_mean_separation([[0.97], [0.9]])

    def compute_interval(rng):
        return xpm.delong_test(y_true, *scores + 0.8 * rng.normal(size=500) + 0.6 * rng.normal(size=(2, 500)))

    assert_coverage(compute_interval, 0.07, 1000)
