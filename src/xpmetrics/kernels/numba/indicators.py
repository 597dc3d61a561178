"""Count multilabel rows.

An entry's outcome is a 32-bit word with a 1 in one of its four bytes: tn, fp, fn or tp. Adding words
counts all four outcomes at once, for up to 255 entries.
"""

from typing import Any

import numpy as np
from numba import types

from xpmetrics.aliases import Array
from xpmetrics.kernels.numba.floats import widen_scores
from xpmetrics.kernels.numba.intrinsics import keep_alive, offset_pointer, prefetch_ahead
from xpmetrics.kernels.numba.jit_decorators import compile_helper, compile_inline, compile_kernel, define_overload
from xpmetrics.kernels.numba.simd import (
    LANE_COUNT,
    broadcast_scalar,
    load_label_vector,
    load_vector,
    reduce_sum,
    select_lanes,
    store_vector,
    to_bitmask,
)
from xpmetrics.kernels.numba.validation import get_group_offset, get_row_weight, is_valid_row, validate_lanes

_MAX_PACKED_COUNT = 248  # Words that can be added without a byte overflowing, as a multiple of LANE_COUNT.
_SMALL_COUNT_THRESHOLD = 16


@compile_inline
def _classify_entries(
    y_true: Any,
    y_pred: Any,
    mask: Any,
    ignore_index: Any,
    thresholds: Any,
    limits: Any,
    start: int,
    entry_count: int,
    column_words: Any,
) -> tuple[Any, Any]:
    """Return the words of up to eight entries and a mask of invalid ones. The words are added to `column_words`."""
    prefetch_ahead(offset_pointer(y_true, start))
    prefetch_ahead(offset_pointer(y_pred, start))
    true_labels = load_label_vector(y_true, start, entry_count)
    if thresholds is None:
        predicted_labels = load_label_vector(y_pred, start, entry_count)
        positive_mask, valid_mask = predicted_labels == 1, predicted_labels < 2
    else:
        scores = load_vector(y_pred, start, entry_count)
        positive_mask = scores >= load_vector(thresholds, start, LANE_COUNT)
        valid_mask = (scores >= limits[0]) & (scores <= limits[1])
    keep_mask = validate_lanes(true_labels, None, mask, None, ignore_index, 1, start, entry_count)[0]
    words = select_lanes(positive_mask, broadcast_scalar(np.uint32(1 << 8)), 1)
    words = select_lanes(keep_mask, select_lanes(true_labels == 1, words * (1 << 16), words), 0)
    store_vector(offset_pointer(column_words, start), load_vector(column_words, start, LANE_COUNT) + words)
    return words, keep_mask & ~(valid_mask & (true_labels < 2))


@compile_inline
def _classify_row(
    y_true: Any,
    y_pred: Any,
    mask: Any,
    ignore_index: Any,
    thresholds: Any,
    limits: Any,
    label_count: int,
    column_words: Any,
) -> tuple[int, int, int, int]:
    """Return a row's tn, fp, fn and tp. If the row is invalid, tn is -1."""
    tn = fp = fn = tp = 0
    tail_start = (label_count - 1) & -LANE_COUNT
    words, invalid_mask = _classify_entries(
        y_true, y_pred, mask, ignore_index, thresholds, limits, tail_start, label_count - tail_start, column_words
    )
    start = 0
    while True:
        end = min(start + _MAX_PACKED_COUNT - LANE_COUNT, tail_start)
        while start < end:
            next_words, next_invalid_mask = _classify_entries(
                y_true, y_pred, mask, ignore_index, thresholds, limits, start, LANE_COUNT, column_words
            )
            words, invalid_mask, start = words + next_words, invalid_mask | next_invalid_mask, start + LANE_COUNT
        word = int(reduce_sum(words))
        tn, fp, fn, tp = tn + (word & 255), fp + (word >> 8 & 255), fn + (word >> 16 & 255), tp + (word >> 24)
        if start == tail_start:
            return -1 if to_bitmask(invalid_mask) else tn, fp, fn, tp
        words = broadcast_scalar(np.uint32(0))


@compile_helper
def _unpack_counts(table: Any, words: Any, label_count: int, increment: Any) -> None:
    """Add the packed counts in `words` to `table`, and reset `words` to 0."""
    for outcome in range(4):
        counters = offset_pointer(table, outcome * label_count)
        for i in range(label_count):
            counters[i] += increment * np.int32(words[i] >> (8 * outcome) & 255)
    for i in range(label_count):
        words[i] = 0


@compile_inline
def _add_row(table: Any, sections: Any, fp: int, fn: int, tp: int, increment: Any) -> None:
    match_start, predicted_start, true_start, union_start, size_sum_start, pair_start, pair_table_size, _ = sections
    true_count, predicted_count = tp + fn, tp + fp
    pair_index = min(true_count, pair_table_size - 1) * pair_table_size + min(predicted_count, pair_table_size - 1)
    table[match_start + (fp + fn == 0)] += increment
    for start, size in (
        (predicted_start, predicted_count),
        (true_start, true_count),
        (union_start, true_count + fp),
        (size_sum_start, true_count + predicted_count),
        (pair_start, pair_index),
    ):
        table[start + size] += increment * (tp if size else 1)


@define_overload
def _prepare_predictions(y_pred: Any, thresholds: Any, label_count: Any, score_buffer: Any) -> Any:
    """Return a pointer to the labels unchanged or, if `thresholds` is given, to the scores as floats."""
    if isinstance(thresholds, types.NoneType):
        return lambda y_pred, thresholds, label_count, score_buffer: y_pred
    return lambda y_pred, thresholds, label_count, score_buffer: widen_scores(y_pred, label_count, score_buffer)


@compile_kernel
def count_indicators(
    y_true: Array, y_pred: Array, weight: Array, mask: Array, group: Array, ignore_index: Any, thresholds: Array,
    limits: Array, label_count: int, sections: Any, table: Array, row_counts: Array, dry_run: bool,
) -> bool:  # fmt: skip
    """Count rows, and return False at the first invalid one. `thresholds` has one per label, plus vector padding."""
    group_count, group_stride = table.shape
    word_buffer, score_buffer = np.zeros(label_count + LANE_COUNT, np.uint32), np.empty(label_count, limits.dtype)
    column_words = offset_pointer(word_buffer, 0)
    weight_ptr = offset_pointer(weight, 0)
    group_ptr = offset_pointer(group, 0)
    bounds = (limits[0], limits[1])
    # Rows with equal (fp, fn, tp) are aggregated in `pattern_counts`, and added to the table after the loop.
    pattern_counts = np.zeros(
        _SMALL_COUNT_THRESHOLD**3 if weight is None and group is None and y_true.size >= 1024 * label_count else 0,
        np.int32,
    )
    pending_row_count = 0
    for row in range(y_true.size // label_count):
        row_offset = row * label_count
        predictions = _prepare_predictions(
            offset_pointer(y_pred, row_offset),
            offset_pointer(thresholds, 0),
            label_count,
            offset_pointer(score_buffer, 0),
        )
        tn, fp, fn, tp = _classify_row(
            offset_pointer(y_true, row_offset),
            predictions,
            offset_pointer(mask, row_offset),
            ignore_index,
            offset_pointer(thresholds, 0),
            bounds,
            label_count,
            column_words,
        )
        if tn | fp | fn | tp == 0:
            continue
        if tn < 0 or not is_valid_row(weight_ptr, group_ptr, group_count, row):
            return False
        if dry_run:
            continue
        counters = offset_pointer(table, get_group_offset(group_ptr, group_stride, row))
        increment = get_row_weight(weight_ptr, row)
        if pattern_counts.size and fp | fn | tp < _SMALL_COUNT_THRESHOLD:
            offset_pointer(pattern_counts, 0)[(fp * _SMALL_COUNT_THRESHOLD + fn) * _SMALL_COUNT_THRESHOLD + tp] += 1
        else:
            _add_row(counters, sections, fp, fn, tp, increment)
        if row_counts is not None:
            row_counts_ptr = offset_pointer(row_counts, 4 * row)
            row_counts_ptr[0], row_counts_ptr[1], row_counts_ptr[2], row_counts_ptr[3] = tn, fp, fn, tp
        pending_row_count += 1
        if weight is not None or group is not None or pending_row_count == _MAX_PACKED_COUNT:
            _unpack_counts(counters, column_words, label_count, increment)
            pending_row_count = 0
    for pattern in range(pattern_counts.size):
        if pattern_counts[pattern]:
            _add_row(
                offset_pointer(table, 0),
                sections,
                pattern // _SMALL_COUNT_THRESHOLD**2,
                pattern // _SMALL_COUNT_THRESHOLD % _SMALL_COUNT_THRESHOLD,
                pattern % _SMALL_COUNT_THRESHOLD,
                pattern_counts[pattern],
            )
    if pending_row_count:
        _unpack_counts(offset_pointer(table, 0), column_words, label_count, 1)
    return keep_alive((word_buffer, score_buffer))
