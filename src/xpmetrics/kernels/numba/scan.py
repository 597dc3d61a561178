"""Compute the statistics that validate the labels, scores and weights of a score metric, in one call."""

from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.kernels.numba.intrinsics import load_element, offset_pointer, prefetch_ahead
from xpmetrics.kernels.numba.jit_decorators import compile_helper, compile_inline, compile_kernel
from xpmetrics.kernels.numba.simd import (
    LANE_COUNT,
    broadcast_scalar,
    get_lane_indices,
    load_strided_vector,
    load_vector,
    reduce_max,
    reduce_min,
    reduce_sum,
    select_lanes,
    select_max,
    select_min,
    store_vector,
    to_bitmask,
    to_float64,
)
from xpmetrics.kernels.operations import InputStatistics
from xpmetrics.kernels.portable.columns import merge_statistics
from xpmetrics.threads import choose_thread_count, map_items_in_parallel

_TILE_SIZE = 1024


@compile_inline
def _compute_min_max(values: Any, length: int) -> tuple[Any, Any]:
    """Return the minimum and maximum of `length` values. Both are NaN if any value is NaN."""
    tail_start = (length - 1) & -LANE_COUNT
    low = high = select_lanes(
        get_lane_indices() < length - tail_start, load_vector(values, tail_start, length - tail_start), values[0]
    )
    not_nan_mask = low == low
    for start in range(0, tail_start, LANE_COUNT):
        prefetch_ahead(offset_pointer(values, start))
        next_values = load_vector(values, start, LANE_COUNT)
        low = select_min(next_values, low)
        high = select_max(next_values, high)
        not_nan_mask = not_nan_mask & (next_values == next_values)
    return (np.nan, np.nan) if to_bitmask(~not_nan_mask) else (float(reduce_min(low)), float(reduce_max(high)))


@compile_inline
def _sum_row(row: Any, length: int) -> Any:
    tail_start = (length - 1) & -LANE_COUNT
    sums = to_float64(load_vector(row, tail_start, length - tail_start))
    for start in range(0, tail_start, LANE_COUNT):
        sums = sums + to_float64(load_vector(row, start, LANE_COUNT))
    return reduce_sum(sums)


@compile_inline
def _compute_max_sum_error(values: Any, row_count: int, length: int) -> Any:
    max_errors = broadcast_scalar(0.0)
    for row in range(0, row_count, LANE_COUNT):
        sum_errors = broadcast_scalar(-1.0)
        for column in range(length):
            sum_errors = sum_errors + to_float64(
                load_strided_vector(offset_pointer(values, row * length + column), length)
            )
        max_errors = select_max(select_max(sum_errors, sum_errors * -1), max_errors)
    return reduce_max(max_errors)


@compile_helper
def _scan_scores(scores: Array, check_row_sums: bool) -> tuple[float, float, float]:
    row_count = len(scores)
    row_length = scores.size // row_count
    if not check_row_sums:
        low, high = _compute_min_max(offset_pointer(scores, 0), scores.size)
        return low, high, np.nan
    low, high, max_sum_error, tile_size = np.inf, -np.inf, 0.0, max(1, _TILE_SIZE // row_length & -LANE_COUNT)
    for start in range(0, row_count, tile_size):
        tile_row_count, values = min(tile_size, row_count - start), offset_pointer(scores, start * row_length)
        tile_min, tile_max = _compute_min_max(values, tile_row_count * row_length)
        if tile_min != tile_min:
            return np.nan, np.nan, np.nan
        vectorized_row_count = tile_row_count & -LANE_COUNT if row_length < 2 * LANE_COUNT else 0
        low = min(low, tile_min)
        high = max(high, tile_max)
        max_sum_error = max(max_sum_error, _compute_max_sum_error(values, vectorized_row_count, row_length))
        for row in range(vectorized_row_count, tile_row_count):
            max_sum_error = max(max_sum_error, abs(_sum_row(offset_pointer(values, row * row_length), row_length) - 1))
    return low, high, max_sum_error if high - low < np.inf else np.inf


@compile_helper
def _scan_labels(y_true: Array, class_count: int) -> tuple[float, float, bool]:
    """Return the minimum and maximum label, and whether the labels are exactly `class_count` consecutive integers."""
    labels, (low, high) = offset_pointer(y_true, 0), _compute_min_max(offset_pointer(y_true, 0), y_true.size)
    if high - low != class_count - 1 or max(-low, high) > 2**24:
        return low, high, False
    is_present, absent_count = np.zeros(class_count, np.bool_), class_count
    for i in range(y_true.size):
        class_index = np.int64(load_element(labels, i)) - np.int64(low)
        absent_count -= not is_present[class_index]
        is_present[class_index] = True
        if not absent_count:
            break
    return low, high, not absent_count


@compile_kernel
def scan_arrays(y_true: Array, scores: Array, weight: Array, class_count: int, check_row_sums: bool) -> tuple[Any, ...]:
    weight_range, label_statistics = (1.0, 1.0), (-np.inf, np.inf, False)
    if weight is not None:
        weight_range = _compute_min_max(offset_pointer(weight, 0), weight.size)
    if y_true is not None:
        label_statistics = _scan_labels(y_true, class_count)
    return _scan_scores(scores, check_row_sums) + weight_range + label_statistics


def compute_input_statistics(
    backend: Backend, y_true: Array | None, scores: Array, weight: Array | None, class_count: int, check_row_sums: bool
) -> Any:
    if scores.dtype.kind != "f" or not (scores.flags.c_contiguous and scores.flags.aligned):
        return NotImplemented
    y_true, weight = None if y_true is None else y_true.ravel(), None if weight is None else weight.ravel()
    if y_true is not None and y_true.dtype.kind == "b":
        y_true = y_true.view(np.uint8).clip(0, 1)  # Any nonzero byte is True.
    byte_count = scores.nbytes + (0 if y_true is None else y_true.nbytes)
    thread_count = min(choose_thread_count(byte_count), len(scores))
    if thread_count == 1:
        return InputStatistics(*scan_arrays(y_true, scores, weight, class_count, check_row_sums))

    def scan_partition(i: int) -> InputStatistics:
        row_slice = slice(len(scores) * i // thread_count, len(scores) * (i + 1) // thread_count)
        labels, weights = (None if array is None else array[row_slice] for array in (y_true, weight))
        return InputStatistics(*scan_arrays(labels, scores[row_slice], weights, class_count, check_row_sums))

    return merge_statistics(map_items_in_parallel(scan_partition, range(thread_count), byte_count))


@compile_kernel
def sum_unweighted_log_loss(y_true: Array, proba: Array, epsilon: float) -> float:
    """Sum the log losses, with one logarithm per product of 16 clipped probabilities, which cannot underflow."""
    labels, proba_ptr, column_count = offset_pointer(y_true, 0), offset_pointer(proba, 0), proba.size // y_true.size
    log_sum, buffer = 0.0, np.empty(16 * LANE_COUNT)
    true_proba = offset_pointer(buffer, 0)
    for block_start in range(0, y_true.size, 16 * LANE_COUNT):
        block_size = min(y_true.size - block_start, 16 * LANE_COUNT)
        if column_count == 1:
            for i in range(block_size):
                positive_proba = np.float64(proba_ptr[block_start + i])
                true_proba[i] = positive_proba if labels[block_start + i] else 1 - positive_proba
        else:
            for i in range(block_size):
                true_proba[i] = proba_ptr[(block_start + i) * column_count + np.int64(labels[block_start + i])]
        products = broadcast_scalar(1.0)
        for start in range(0, block_size, LANE_COUNT):
            clipped = select_min(
                select_max(load_vector(true_proba, start, LANE_COUNT), broadcast_scalar(epsilon)), 1 - epsilon
            )
            products = products * select_lanes(get_lane_indices() < block_size - start, clipped, 1)
        store_vector(true_proba, products)
        for i in range(LANE_COUNT):
            log_sum += np.log(buffer[i])
    return -log_sum


def sum_log_loss(backend: Backend, y_true: Array, proba: Array, weight: Array | None, epsilon: float) -> Any:
    if weight is not None or proba.dtype.kind != "f" or not (proba.flags.c_contiguous and proba.flags.aligned):
        return NotImplemented
    thread_count, y_true = choose_thread_count(32 * y_true.size), y_true.ravel()
    if thread_count == 1:
        return np.float64(sum_unweighted_log_loss(y_true, proba, epsilon))
    partitions = list(zip(np.array_split(y_true, thread_count), np.array_split(proba, thread_count), strict=True))
    return np.float64(
        sum(
            map_items_in_parallel(
                lambda partition: sum_unweighted_log_loss(*partition, epsilon), partitions, 32 * y_true.size
            )
        )
    )
