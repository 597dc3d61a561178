"""Sum ROC AUC and average precision from scores that are already sorted."""

import math
from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.kernels.numba.intrinsics import keep_alive, offset_pointer
from xpmetrics.kernels.numba.jit_decorators import compile_inline, compile_kernel
from xpmetrics.kernels.numba.simd import LANE_COUNT, broadcast_scalar, load_vector, select_lanes, store_vector

MAX_ROW_COUNT = 2**32 - 1  # The vector lanes are uint32 counters.
_BLOCK_SIZE = 2 * LANE_COUNT


@compile_inline
def _count_lower_negatives(
    negatives: Any,
    start: int,
    negative_count: int,
    block: Any,
    block_size: int,
    lower_counts: Any,
    lower_or_equal_counts: Any,
) -> int:
    """Count the negatives below each positive in `block`, and return the `start` of the next block.

    `lower_or_equal_counts` also includes ties, among the negatives visited so far. Negatives before `start` are
    less than every score in `block`. Each later one is compared with all of `block` at once, so the loop has one
    unpredictable branch per block, whereas a merge has one per score.
    """
    first_half = load_vector(block, 0, block_size)
    second_half = load_vector(block, LANE_COUNT, block_size - LANE_COUNT)
    max_positive = block[block_size - 1]
    less_first = less_second = less_equal_first = less_equal_second = broadcast_scalar(np.uint32(start))
    one = broadcast_scalar(np.uint32(1))
    while start < negative_count and negatives[start] < max_positive:
        negative = negatives[start]
        less_first = less_first + select_lanes(first_half > negative, one, 0)
        less_second = less_second + select_lanes(second_half > negative, one, 0)
        less_equal_first = less_equal_first + select_lanes(first_half >= negative, one, 0)
        less_equal_second = less_equal_second + select_lanes(second_half >= negative, one, 0)
        start += 1
    store_vector(lower_counts, less_first)
    store_vector(offset_pointer(lower_counts, LANE_COUNT), less_second)
    store_vector(lower_or_equal_counts, less_equal_first)
    store_vector(offset_pointer(lower_or_equal_counts, LANE_COUNT), less_equal_second)
    return start


@compile_kernel
def sum_auc_terms(
    negatives: Array,
    positives: Array,
    higher_negative_count: int,
    higher_positive_count: int,
    is_average_precision: bool,
) -> float:
    """Sum, over the positives, the precision at their score or (for ROC AUC) the number of higher negatives.

    For ROC AUC, a tie counts as 0.5. `higher_negative_count` and `higher_positive_count` are the rows of other
    partitions whose scores exceed every score in this one.
    """
    negatives_ptr, positives_ptr = offset_pointer(negatives, 0), offset_pointer(positives, 0)
    if (negatives.size and np.isnan(negatives[-1])) or (positives.size and np.isnan(positives[-1])):
        return math.nan
    buffer = np.empty(2 * _BLOCK_SIZE, np.uint32)
    lower_counts, lower_or_equal_counts = offset_pointer(buffer, 0), offset_pointer(buffer, _BLOCK_SIZE)
    precision_sum = 0.0
    negative_total = negatives.size + higher_negative_count
    positive_total = positives.size + higher_positive_count
    lower_end = tie_end = tie_start = half_pair_count = 0
    for start in range(0, positives.size, _BLOCK_SIZE):
        block, block_size = offset_pointer(positives_ptr, start), min(_BLOCK_SIZE, positives.size - start)
        lower_end = _count_lower_negatives(
            negatives_ptr, lower_end, negatives.size, block, block_size, lower_counts, lower_or_equal_counts
        )
        if is_average_precision:
            for j in range(start, start + block_size):
                if j + 1 == positives.size or positives_ptr[j + 1] != positives_ptr[j]:
                    tp = positive_total - tie_start
                    precision_sum += (j + 1 - tie_start) * (
                        tp / (tp + negative_total - np.int64(lower_counts[j - start]))
                    )
                    tie_start = j + 1
            continue
        # Negatives equal to `max_positive` are unvisited, because the next block may need them. Count them here.
        max_positive, tie_end = block[block_size - 1], max(lower_end, tie_end)
        while tie_end < negatives.size and negatives_ptr[tie_end] == max_positive:
            tie_end += 1
        for i in range(block_size):
            half_pair_count += (
                2 * negative_total
                - np.int64(lower_counts[i])
                - (tie_end if block[i] == max_positive else np.int64(lower_or_equal_counts[i]))
            )
    return (precision_sum if is_average_precision else half_pair_count / 2) * keep_alive(buffer)


@compile_kernel
def compute_weighted_auc(negatives: Array, positives: Array, is_average_precision: bool) -> tuple[float, float, float]:
    """Return average precision or ROC AUC and both class totals, from the weights at each score in ascending order."""
    area = fp = tp = 0.0
    # Each weight is multiplied only by a fraction, because a product of two weights could overflow.
    if is_average_precision:
        for i in range(negatives.size - 1, -1, -1):
            fp, tp = fp + negatives[i], tp + positives[i]
            if tp > 0:
                area += tp / (tp + fp) * positives[i]
        return area / tp if tp else 0.0, fp, tp
    negative_total = negatives.sum()
    for i in range(negatives.size):  # Same summation order as `negative_total`: a perfect ranking gives exactly 1.
        area += (fp + 0.5 * negatives[i]) / negative_total * positives[i]
        fp, tp = fp + negatives[i], tp + positives[i]
    return area / tp if fp and tp else math.nan, fp, tp
