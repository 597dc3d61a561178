"""Any split into batches gives the value or the error of one call, for every kind of counts."""

import warnings
from itertools import pairwise

import numpy as np
import pytest
from samples import SAMPLES, make_batch

import xpmetrics as xpm


def compute_outcome(create_counts, metric_name, batches, merge):
    """Return the metric of `batches`, counted into one object or into one each, or the error message."""
    try:
        with warnings.catch_warnings(action="ignore"):
            counts = create_counts()
            for batch in batches:
                counts = counts + create_counts().update(**batch) if merge else counts.update(**batch)
            return counts.scalars(metric_name) | {"total_weight": float(counts.total_weight)}
    except ValueError as error:
        return str(error)


def assert_splits_agree(create_counts, metric_name, arrays, rng, convert_array=lambda rows: rows):
    row_count = len(arrays["y_true"])

    def compute_split(split_indices, merge=False):
        batches = [
            {keyword: convert_array(array[start:stop]) for keyword, array in arrays.items()}
            for start, stop in pairwise([0, *split_indices, row_count])
        ]
        return compute_outcome(create_counts, metric_name, batches, merge)

    expected, random_cuts = compute_split([]), sorted(rng.integers(row_count + 1, size=3).tolist())
    for actual in (compute_split(range(1, row_count)), compute_split(random_cuts), compute_split(random_cuts, True)):
        assert actual == (expected if isinstance(expected, str) else pytest.approx(expected, nan_ok=True))
    return expected


@pytest.mark.parametrize("name", SAMPLES)
def test_splits_of_rows(array_backend, name):
    create_counts, _, metric_name, _ = SAMPLES[name]
    rng = np.random.default_rng(0)
    for is_valid in (True, False):
        arrays = make_batch(name, rows=rng.integers(len(make_batch(name)["y_true"]), size=7))
        if not is_valid:
            arrays["y_true"] = arrays["y_true"].astype(float)
            arrays["y_true"].flat[rng.integers(arrays["y_true"].size)] = 0.5
        outcome = assert_splits_agree(create_counts, metric_name, arrays, rng, array_backend)
        assert isinstance(outcome, dict) or not is_valid


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    ("create_counts", "metric_name"),
    [
        (lambda: xpm.SpanCounts(["O", "B-a", "I-a"]), "f1"),
        (lambda: xpm.ClassCounts(3), "f1_macro"),
        (lambda: xpm.ConfusionMatrix(2), "accuracy"),
        (xpm.ContingencyCounts, "nmi"),
    ],
)
def test_splits_of_short_sentences(create_counts, metric_name, seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 4, size=4) if seed % 2 else [2 + seed % 4 // 2] * 4
    y_true, y_pred = ([rng.integers(2, size=length).tolist() for length in lengths] for _ in range(2))
    assert_splits_agree(create_counts, metric_name, {"y_true": y_true, "y_pred": y_pred}, rng)


@pytest.mark.parametrize("create_counts", [lambda: xpm.ClassCounts(3), xpm.ContingencyCounts])
@pytest.mark.parametrize(("last_row", "is_one_hot"), [([0, 0, 0], True), ([1, 0, 1], False), ([0, 2, 0], False)])
def test_splits_of_one_hot_rows(array_backend, create_counts, last_row, is_one_hot):
    rows = np.array([*np.eye(3, dtype=int), last_row])
    arrays, rng = {"y_true": rows, "y_pred": rows}, np.random.default_rng(0)
    outcome = assert_splits_agree(create_counts, [], arrays, rng, array_backend)
    assert ("looks one-hot" in outcome) == is_one_hot
