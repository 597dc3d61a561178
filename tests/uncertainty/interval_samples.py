"""Data and reference intervals for the tests in this directory."""

import numpy as np
import pytest
import scipy.stats

CELL_PROBABILITIES = np.array([[0.40, 0.06, 0.04], [0.05, 0.22, 0.03], [0.03, 0.04, 0.13]])


def sample_labels(rng, row_count):
    return np.divmod(rng.choice(9, row_count, p=CELL_PROBABILITIES.ravel()), 3)


def compute_macro_f1(y_true, y_pred, weight=None):
    matrix = np.bincount((y_true * 3 + y_pred).astype(int), weight, 9).reshape(3, 3)
    return np.mean(2 * np.diag(matrix) / (matrix.sum(0) + matrix.sum(1)))


def compute_scipy_interval(statistic, *data):
    return tuple(scipy.stats.bootstrap(data, statistic, paired=True, n_resamples=4000, rng=0).confidence_interval)


def assert_interval_close(interval, expected):
    assert interval[1:3] == pytest.approx(expected, abs=0.1 * (expected[1] - expected[0]))


def simulate_predictions(rng, y_true, class_count, accuracy):
    """Return predictions that equal `y_true` with probability `accuracy`, and are otherwise another random class."""
    return np.where(
        rng.random(y_true.shape) < accuracy, y_true, (y_true + rng.integers(1, class_count, y_true.shape)) % class_count
    )


def make_clustered_labels(rng, cluster_count, cluster_size=20):
    """Return `(y_true, y_pred)` with a mean accuracy of 0.7 that varies between clusters."""
    y_true = rng.integers(0, 2, (cluster_count, cluster_size))
    return y_true, np.where(rng.random(y_true.shape) < rng.beta(3.5, 1.5, (cluster_count, 1)), y_true, 1 - y_true)
