"""Count negatives and positives at each distinct score: sort each class separately, then merge.

Sorting values is several times faster than sorting indices.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.kernels.numba.areas import MAX_ROW_COUNT, compute_weighted_auc, sum_auc_terms
from xpmetrics.kernels.numba.intrinsics import offset_pointer
from xpmetrics.kernels.numba.jit_decorators import compile_kernel
from xpmetrics.kernels.numba.pairwise_areas import (
    MAX_ROW_LENGTH,
    MAX_SHORT_ROW_LENGTH,
    compute_pairwise_auc,
    compute_short_weighted_auc,
)
from xpmetrics.kernels.numba.rows import scatter_add_by_rank
from xpmetrics.kernels.numba.weighted_threshold_counts import sum_weights_by_score
from xpmetrics.kernels.operations import AucMetric
from xpmetrics.threads import map_items_in_parallel

_SAMPLE_SIZE = 1024


def count_rows_by_score(
    backend: Backend, scores: Array, outcomes: Array, weight: Array | None, coarse: bool, thread_count: int
) -> Any:
    if scores.ndim > 1 or (weight is not None and scores.dtype.kind != "f"):
        return NotImplemented
    scores, outcomes = scores.ravel(), outcomes.ravel()

    def count_score_range(bounds: Array, is_first: bool, is_last: bool) -> tuple[Array, ...]:
        if weight is not None:
            return sum_weights_by_score(scores, outcomes, weight.ravel(), bounds, is_first, is_last, coarse)
        negatives, positives = _sort_by_outcome(scores, outcomes, bounds, is_first, is_last)
        max_distinct_count = negatives.size + positives.size
        values, counts = np.empty(max_distinct_count, scores.dtype), np.empty((2, max_distinct_count + 1))
        distinct_count = _merge_sorted_scores(negatives, positives, counts, values)
        return values[:distinct_count], counts[0, :distinct_count], counts[1, :distinct_count]

    partitions = _map_score_ranges(scores, thread_count, count_score_range)
    return partitions[0] if thread_count == 1 else tuple(map(np.concatenate, zip(*partitions, strict=True)))


def compute_binary_auc(
    backend: Backend, metric: AucMetric, scores: Array, outcomes: Array, weight: Array | None, thread_count: int
) -> Any:
    is_average_precision = metric == "average_precision"
    if scores.ndim == 2 and scores.shape[1] <= MAX_ROW_LENGTH and scores.dtype.char in "fd":
        return compute_pairwise_auc(scores, outcomes, weight, is_average_precision)
    if scores.ndim > 1 or scores.size > MAX_ROW_COUNT or (weight is not None and scores.dtype.kind != "f"):
        return NotImplemented
    if weight is not None and scores.size <= MAX_SHORT_ROW_LENGTH:
        return compute_short_weighted_auc(scores.ravel(), outcomes.ravel(), weight.ravel(), is_average_precision)[:3]
    if weight is not None:
        _, negatives, positives = count_rows_by_score(backend, scores, outcomes, weight, True, thread_count)
        return compute_weighted_auc(negatives, positives, is_average_precision)
    scores, outcomes = scores.ravel(), outcomes.ravel()
    if thread_count == 1:
        sorted_scores = _sort_by_outcome(scores, outcomes, scores, True, True)
        total = sum_auc_terms(*sorted_scores, 0, 0, is_average_precision)
        negatives = sorted_scores[0].size
        positives = sorted_scores[1].size
    else:
        partitions = _map_score_ranges(scores, thread_count, partial(_sort_by_outcome, scores, outcomes))
        # Each partition needs the counts of negatives and positives in the partitions with higher scores.
        cumulative_counts = np.cumsum([(0, 0), *((n.size, p.size) for n, p in reversed(partitions))], axis=0).tolist()
        call_arguments = [
            (*partition, *higher_counts, is_average_precision)
            for partition, higher_counts in zip(reversed(partitions), cumulative_counts, strict=False)
        ]
        total = sum(map_items_in_parallel(lambda arguments: sum_auc_terms(*arguments), call_arguments, 1 << 30))
        negatives, positives = cumulative_counts[-1]
    if is_average_precision:
        return total / (positives or 1), negatives, positives
    pair_count = negatives * positives
    return (pair_count - total) / pair_count if pair_count else math.nan, negatives, positives


def sum_weights_by_rank(backend: Backend, scores: Array, first_weights: Array, second_weights: Array) -> Any:
    if (
        scores.ndim != 2
        or scores.shape[1] > MAX_SHORT_ROW_LENGTH
        or not scores.shape == first_weights.shape == second_weights.shape
    ):
        return NotImplemented
    row_count, row_length = scores.shape
    # With many short rows, the row axis is innermost in memory, so that operations along a row vectorize across rows.
    out = (
        np.zeros((2, row_length, row_count)).transpose(0, 2, 1)
        if row_count > 4 * row_length
        else np.zeros((2, row_count, row_length))
    )
    scatter_add_by_rank(
        np.ascontiguousarray(scores), np.ascontiguousarray(first_weights), np.ascontiguousarray(second_weights), out
    )
    return out[0], out[1]


def _map_score_ranges[Value](
    scores: Array, thread_count: int, process_range: Callable[[Array, bool, bool], Value]
) -> list[Value]:
    """Call `process_range(bounds, is_first, is_last)` for one range of `scores` per thread."""
    if thread_count == 1:
        return [process_range(scores, True, True)]
    sample = np.sort(scores[:: scores.size // _SAMPLE_SIZE | 1])
    bounds = sample[np.arange(thread_count + 1) * (sample.size - 1) // thread_count]
    return map_items_in_parallel(
        lambda i: process_range(bounds[i : i + 2], i == 0, i == thread_count - 1), range(thread_count), 1 << 30
    )


def _sort_by_outcome(
    scores: Array, outcomes: Array, bounds: Array, is_first: bool, is_last: bool
) -> tuple[Array, Array]:
    buffer = np.empty(scores.size + 1, scores.dtype)
    negative_end, positive_start = _partition_by_outcome(scores, outcomes, bounds, is_first, is_last, buffer)
    negatives, positives = buffer[:negative_end], buffer[positive_start:]
    negatives.sort()
    positives.sort()
    return negatives, positives


@compile_kernel
def _partition_by_outcome(
    scores: Array, outcomes: Array, bounds: Array, is_first: bool, is_last: bool, out: Array
) -> tuple[int, int]:
    """Partition the scores in (low, high] into `out`: negatives at the start and positives at the end."""
    scores_ptr, outcomes_ptr, out_ptr = offset_pointer(scores, 0), offset_pointer(outcomes, 0), offset_pointer(out, 0)
    low, high, front, back = bounds[0], bounds[min(1, bounds.size - 1)], 0, scores.size
    for i in range(scores.size):
        score = scores_ptr[i]
        is_in_range = (is_first | (score > low)) & (is_last | (score <= high))
        out_ptr[front], out_ptr[back] = score, score
        front += is_in_range & (outcomes_ptr[i] == 0)
        back -= is_in_range & (outcomes_ptr[i] == 1)
    return front, back + 1


@compile_kernel
def _merge_sorted_scores(negatives: Array, positives: Array, counts: Array, distinct_scores: Array) -> int:
    negatives_ptr = offset_pointer(negatives, 0)
    positives_ptr = offset_pointer(positives, 0)
    values = offset_pointer(distinct_scores, 0)
    negative_counts, positive_counts = offset_pointer(counts, 0), offset_pointer(counts, counts.shape[1])
    i = j = start_i = start_j = 0
    out_index = -1
    for step in range(negatives.size + positives.size):
        if i < negatives.size and j < positives.size:
            is_negative, value = negatives_ptr[i] <= positives_ptr[j], min(negatives_ptr[i], positives_ptr[j])
        else:
            is_negative = i < negatives.size
            value = negatives_ptr[i] if is_negative else positives_ptr[j]
        if step == 0 or value != values[out_index]:
            out_index, start_i, start_j = out_index + 1, i, j
        i, j = i + is_negative, j + (not is_negative)
        values[out_index], negative_counts[out_index], positive_counts[out_index] = value, i - start_i, j - start_j
    return out_index + 1
