"""Count a large host batch of multilabel rows as booleans, with one increment per distinct row total."""

from dataclasses import replace
from math import prod

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import HOST
from xpmetrics.kernels.batch import Batch, Tables
from xpmetrics.kernels.numpy.histograms import compute_histogram, count_true_per_row
from xpmetrics.kernels.portable.labels import build_row_entries
from xpmetrics.kernels.portable.validation import BatchValidator, ScatterEntry

_MAX_TRANSPOSED_WIDTH = 48


def count_indicators(batch: Batch, tables: Tables) -> bool:
    """Add `batch`, whose rows all count once, to `tables`. Return False if an indicator is not 0 or 1."""
    row_count, label_count = prod(batch.shape), batch.class_count
    y_true = to_booleans(batch.y_true)
    if y_true is None or tables.per_row_counts is not None:
        return False
    # The placeholder `y_true` leaves only the scores for `BatchValidator` to check.
    validator = BatchValidator(replace(batch.interpolate_scores(), y_true=np.zeros((1, 1), bool)), 1)
    y_pred = to_booleans(batch.y_pred) if batch.thresholds is None else _apply_thresholds(validator)
    if y_pred is None:
        return False
    outcomes = y_true.view(np.uint8) * 2 + y_pred.view(np.uint8)
    if label_count <= _MAX_TRANSPOSED_WIDTH:  # In column-major order, the sums of short rows vectorize.
        outcomes = np.ascontiguousarray(np.moveaxis(outcomes, -1, 0)).reshape(label_count, row_count).T
    outcomes = outcomes.reshape(row_count, label_count)
    masks = [outcomes == outcome for outcome in (1, 2, 3)]  # These are fp, fn and tp.
    label_totals = [count_true_per_row(mask.T).astype(np.int64) for mask in masks]
    label_entry = np.arange(4 * label_count), np.concatenate([row_count - sum(label_totals), *label_totals]), None
    validator.add_entries(tables, [label_entry, *_build_row_entries(validator, *map(count_true_per_row, masks))])
    return True


def to_booleans(indicators: Array) -> Array | None:
    """Return `indicators` as booleans in the same memory order, or None unless all are 0 or 1."""
    if indicators.dtype == bool:
        return indicators.view(np.uint8) != 0  # Some libraries store True as 255.
    if indicators.dtype.kind in "iu":
        return indicators.astype(np.uint8).view(bool) if 0 <= np.bitwise_or.reduce(indicators, None) <= 1 else None
    indicators = HOST.to_float_array(indicators)
    is_one = indicators == 1
    return is_one if ((indicators != 0) == is_one).all() else None


def _apply_thresholds(validator: BatchValidator) -> Array:
    thresholds = np.ravel(validator.batch.thresholds)  # type: ignore[arg-type]
    # A single threshold lets NumPy compare all rows in one loop.
    return validator.get_scores() >= (thresholds[:1] if (thresholds == thresholds[0]).all() else thresholds)


def _build_row_entries(validator: BatchValidator, *row_counts: Array) -> list[ScatterEntry]:
    """Return `build_row_entries` for the (fp, fn, tp) of each row. If few are distinct, each is computed once."""
    shape = [int(counts.max()) + 1 for counts in row_counts]
    if prod(shape) <= 4 * len(row_counts[0]):
        keys = row_counts[0].astype(np.min_scalar_type(prod(shape)))
        for counts, length in zip(row_counts[1:], shape[1:], strict=True):
            keys = keys * length + counts
        histogram = compute_histogram(keys, prod(shape))
        unique_keys = np.flatnonzero(histogram)
        row_counts, repeat_counts = np.unravel_index(unique_keys, shape), histogram[unique_keys]
    else:
        repeat_counts = np.ones(len(row_counts[0]), np.int64)
    fp, fn, tp = (counts.astype(np.int64, copy=False) for counts in row_counts)
    entries = build_row_entries(validator, validator.batch.class_count - fp - fn - tp, fp, fn, tp)
    return [
        (indices, repeat_counts if increments is None else repeat_counts * increments, None)
        for indices, increments, _ in entries
    ]
