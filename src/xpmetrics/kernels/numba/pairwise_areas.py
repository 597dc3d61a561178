"""ROC AUC and average precision of short rows, by comparing each positive with the other scores instead of sorting."""

import math
from typing import Any

import numpy as np
from numba import types

from xpmetrics.aliases import Array
from xpmetrics.kernels.input_errors import InputErrorCode, get_valid_range
from xpmetrics.kernels.numba.intrinsics import cast_like, keep_alive, offset_pointer
from xpmetrics.kernels.numba.jit_decorators import compile_inline, compile_kernel, define_overload
from xpmetrics.kernels.numba.simd import LANE_COUNT, broadcast_scalar, load_vector, select_lanes, store_vector
from xpmetrics.threads import choose_thread_count, map_partitions

MAX_ROW_LENGTH = 1024
MAX_SHORT_ROW_LENGTH = 256  # Up to this length, pairwise comparison is faster than sorting even for a single row.
_MIN_WEIGHT, _MAX_WEIGHT = get_valid_range(InputErrorCode.WEIGHT)


def compute_pairwise_auc(scores: Array, outcomes: Array, weight: Array | None, is_average_precision: bool) -> Array:
    """Return the area, the negative weight and the positive weight of each row of `scores`, with shape (3, rows)."""
    scores, outcomes = np.ascontiguousarray(scores), np.ascontiguousarray(outcomes, np.int8)
    weight = None if weight is None else np.ascontiguousarray(np.broadcast_to(weight, scores.shape), np.float64)
    out = np.empty((3, len(scores)))
    weight_buffer_dtype = np.uint32 if weight is None else np.float64

    def compute_rows(rows: Any) -> None:
        weight_buffer = np.empty(scores.shape[1] + 1 + 3 * LANE_COUNT, weight_buffer_dtype)
        _compute_row_areas(scores, outcomes, weight, rows.start, rows.stop, is_average_precision, weight_buffer, out)

    map_partitions(compute_rows, range(len(scores)), choose_thread_count(16 * scores.size))
    return out


@define_overload
def _load_weight(weights: Any, index: Any) -> Any:
    """Return `weights[index]`, or 1 if `weights` is None."""
    if isinstance(weights, types.NoneType):
        return lambda weights, index: np.uint32(1)
    return lambda weights, index: weights[index]


@define_overload
def _select_weights(weights: Any, buffer: Any) -> Any:
    """Return `buffer`, or None if `weights` is None."""
    return (lambda weights, buffer: None) if isinstance(weights, types.NoneType) else lambda weights, buffer: buffer


@compile_inline
def _sum_higher_weights(thresholds: Any, scores: Any, weights: Any, count: int) -> tuple[Any, Any]:
    """Return the total weight of the `scores` above each lane of `thresholds`, and of those above or equal to it."""
    higher = higher_or_equal = broadcast_scalar(cast_like(0, _load_weight(weights, 0)))
    for i in range(count):
        weight = broadcast_scalar(_load_weight(weights, i))
        higher = higher + select_lanes(thresholds < scores[i], weight, 0)
        higher_or_equal = higher_or_equal + select_lanes(thresholds <= scores[i], weight, 0)
    return higher, higher_or_equal


@compile_inline
def _sum_weights(weights: Any, count: int) -> float:
    total = cast_like(0, _load_weight(weights, 0))
    for i in range(count):
        total += _load_weight(weights, i)
    return float(total)


@compile_kernel
def _compute_row_areas(
    scores: Array,
    outcomes: Array,
    weight: Array | None,
    start_row: int,
    stop_row: int,
    is_average_precision: bool,
    weight_buffer: Array,
    out: Array,
) -> None:
    length = scores.shape[1]
    score_buffer = np.empty(length + 1, scores.dtype)
    negatives, weights_ptr = offset_pointer(score_buffer, 0), offset_pointer(weight_buffer, 0)
    negative_weights = _select_weights(weight, weights_ptr)
    first_sums = offset_pointer(weights_ptr, length + 2)
    second_sums = offset_pointer(weights_ptr, length + 2 + LANE_COUNT)
    for row in range(start_row, stop_row):
        row_scores, row_outcomes = offset_pointer(scores, row * length), offset_pointer(outcomes, row * length)
        # Partition the row without branches: negatives at the start of the buffers, and positives at the end.
        negative_count, back = 0, length
        for i in range(length):
            score, outcome = row_scores[i], row_outcomes[i]
            negatives[negative_count], negatives[back] = score, score
            if weight is not None:
                weights_ptr[negative_count] = weights_ptr[back] = weight[row, i]
            negative_count, back = negative_count + (outcome == 0), back - (outcome == 1)
        positives, positive_count = offset_pointer(negatives, back + 1), length - back
        positive_weights = offset_pointer(negative_weights, back + 1)
        negative_total = _sum_weights(negative_weights, negative_count)
        positive_total = _sum_weights(positive_weights, positive_count)
        area = 0.0
        for start in range(0, positive_count, LANE_COUNT):
            thresholds = load_vector(positives, start, positive_count - start)
            higher, fp = _sum_higher_weights(thresholds, negatives, negative_weights, negative_count)
            store_vector(first_sums, fp)
            if is_average_precision:
                higher = _sum_higher_weights(thresholds, positives, positive_weights, positive_count)[1]
            store_vector(second_sums, higher)
            for lane in range(min(LANE_COUNT, positive_count - start)):
                first, second = float(first_sums[lane]), float(second_sums[lane])
                # Each weight is multiplied only by a fraction, because a product of two weights could overflow.
                if is_average_precision:
                    fraction = second / (first + second) if second else 0.0
                else:
                    fraction = (negative_total - (0.5 * first + 0.5 * second)) / negative_total
                area += fraction * _load_weight(positive_weights, start + lane)
        out[0, row] = area / positive_total if positive_total else 0.0 if is_average_precision else math.nan
        out[1, row], out[2, row] = negative_total, positive_total
    keep_alive(score_buffer)


@compile_kernel
def compute_short_weighted_auc(
    scores: Array, labels: Array, weight: Array, is_average_precision: bool
) -> tuple[float, float, float, bool]:
    """Return the area and both class weights of contiguous 1-D arrays, excluding labels other than 0 and 1.

    The last value is True if there are no such labels, and all scores and weights are valid.
    """
    outcomes, out, is_valid = np.empty((1, scores.size), np.int8), np.empty((3, 1)), True
    for i in range(scores.size):
        outcomes[0, i] = 1 if labels[i] == 1 else 0 if labels[i] == 0 else -1
        is_valid &= (outcomes[0, i] >= 0) & (scores[i] == scores[i]) & (_MIN_WEIGHT <= weight[i] <= _MAX_WEIGHT)
    weight_buffer = np.empty(scores.size + 1 + 3 * LANE_COUNT)
    _compute_row_areas(scores[None], outcomes, weight[None], 0, 1, is_average_precision, weight_buffer, out)
    return out[0, 0], out[1, 0], out[2, 0], is_valid
