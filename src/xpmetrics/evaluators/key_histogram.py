"""Decode the tables of `kernels.key_tables` into a histogram whose bins are narrow where the scores are dense."""

from typing import NamedTuple

from xpmetrics.aliases import Array, Namespace
from xpmetrics.backends import Backend
from xpmetrics.formulas.confusion_counts import divide_safely
from xpmetrics.kernels.key_tables import (
    CELLS_PER_SIGN,
    KEY_SHIFTS,
    LEVEL_SIZE,
    MAX_KEY,
    ROW_COUNT,
    ROW_SIZE,
    is_refined_key,
)

# A bin that shares its row is split only if it contains this fraction of all (positive, negative) pairs, because the
# counts of its parts are then estimates.
_MIN_PAIR_FRACTION = 4e-4
_LEVEL_AXES = (-3, -2, -1)


class KeyHistogram(NamedTuple):
    """Bins in ascending order along the last axis, some of them empty. The leading axes are those of the tables."""

    negatives: Array
    positives: Array
    keys: Array  # The minimum key of each bin.
    # The effect of estimated counts on ROC AUC, and on the sum of the two rates at any edge. Both are upper bounds,
    # and are 0 unless a bin was split by a row that it shares.
    auc_error: Array
    rate_error: Array


def decode_key_tables(backend: Backend, tables: Array, is_weighted: bool) -> KeyHistogram:
    """Decode float `tables` with shape (..., `KEY_SLOT_COUNT`, 2), with no host synchronization."""
    xp, leading_shape = backend.xp, tables.shape[:-2]
    # The axes are (outcome, ..., level, sign, row, index within the row).
    levels = xp.reshape(
        xp.stack((tables[..., 0], tables[..., 1])), (2, *leading_shape, len(KEY_SHIFTS), 2, ROW_COUNT, ROW_SIZE)
    )
    counts, cell_indices = levels[..., 0, :, :, :], backend.arange(ROW_SIZE)
    keys = (backend.arange(LEVEL_SIZE) - CELLS_PER_SIGN) * (1 << KEY_SHIFTS[0])
    keys = xp.broadcast_to(xp.reshape(keys, counts.shape[-3:]), counts.shape[1:])
    totals = xp.sum(counts, axis=_LEVEL_AXES, keepdims=True)
    scale, tolerance = divide_safely(xp, xp.ones_like(totals), totals), 64 * float(xp.finfo(tables.dtype).eps)
    level_counts, level_keys = [], []
    auc_error = rate_error = xp.zeros_like(totals[0, ..., 0, 0, 0])
    for level, shift in enumerate(KEY_SHIFTS[1:], 1):
        # Each row splits the largest of the bins that it shares, unless the others add more error than that saves.
        rows, counts, keys = levels[..., level, :, :, :], _group_by_row(xp, counts), _group_by_row(xp, keys)
        masses = xp.where(is_refined_key(keys), xp.sum(counts * scale, axis=0), 0.0)
        largest_index = xp.astype(xp.argmax(masses, axis=-1, keepdims=True), backend.int_dtype)
        is_largest = (cell_indices == largest_index) & (masses > 0)
        bin_counts = xp.sum(xp.where(is_largest, counts, 0.0), axis=-1, keepdims=True)
        cumulative_counts = xp.cumulative_sum(rows, axis=-1)
        bin_fractions = divide_safely(xp, bin_counts, cumulative_counts[..., -1:])
        errors = bin_counts * xp.abs(1 - bin_fractions)
        errors, fractions = (errors if is_weighted else xp.ceil(errors)) * scale, bin_counts * scale
        pair_fractions = fractions[0, ...] * fractions[1, ...]
        pair_errors = errors[0, ...] * fractions[1, ...] + errors[1, ...] * fractions[0, ...]
        is_split = xp.all(errors <= tolerance * fractions, axis=0) | (
            (pair_fractions > _MIN_PAIR_FRACTION) & (pair_errors < pair_fractions / 2)
        )
        auc_error = auc_error + xp.sum(xp.where(is_split, pair_errors, 0.0), axis=_LEVEL_AXES)
        rate_error = rate_error + xp.max(xp.where(is_split, xp.sum(errors, axis=0), 0.0), axis=_LEVEL_AXES)
        level_counts.append(xp.where(is_split & is_largest, 0.0, counts))
        level_keys.append(keys)

        # The bin's own counts are distributed in proportion to the row, so that their total stays exact.
        bin_fractions = xp.where(is_split, bin_fractions, 0.0)
        if is_weighted:
            counts = rows * bin_fractions
        else:
            counts = xp.round(cumulative_counts * bin_fractions) - xp.round((cumulative_counts - rows) * bin_fractions)
        keys = xp.take_along_axis(keys, largest_index, axis=-1) + cell_indices * (1 << shift)

    counts = xp.concat([xp.reshape(x, (2, *leading_shape, LEVEL_SIZE)) for x in (*level_counts, counts)], axis=-1)
    keys = xp.concat([xp.reshape(x, (*leading_shape, LEVEL_SIZE)) for x in (*level_keys, keys)], axis=-1)
    is_nonempty = xp.any(counts > 0, axis=0)
    order = xp.argsort(xp.where(is_nonempty, keys, MAX_KEY), axis=-1)
    if backend.is_host:  # Most bins are empty, and those are last.
        order = order[..., : xp.count_nonzero(is_nonempty, axis=-1, keepdims=True).max(initial=1)]
    negatives, positives, keys = (xp.take_along_axis(x, order, axis=-1) for x in (counts[0, ...], counts[1, ...], keys))
    return KeyHistogram(negatives, positives, keys, auc_error, rate_error)


def _group_by_row(xp: Namespace, cells: Array) -> Array:
    """Rearrange a level so that the last axis has the bins that share a row of the next level."""
    return xp.matrix_transpose(xp.reshape(cells, (*cells.shape[:-2], ROW_SIZE, ROW_COUNT)))
