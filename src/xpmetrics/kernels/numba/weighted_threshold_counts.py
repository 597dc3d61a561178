"""Sum the weights of negatives and positives at each distinct score, without an argsort.

Each score and its row index are packed into one 64-bit word. Sorting those is several times faster than an argsort.
"""

from typing import Any

import numpy as np
from numba import types

from xpmetrics.aliases import Array
from xpmetrics.kernels.numba.intrinsics import cast_bits, offset_pointer, prefetch_address
from xpmetrics.kernels.numba.jit_decorators import compile_helper, compile_kernel, define_overload

_PREFETCH_LOOKAHEAD = 24  # Sorted rows are random memory accesses, so each is prefetched this many iterations early.


def sum_weights_by_score(
    scores: Array, outcomes: Array, weight: Array, bounds: Array, is_first: bool, is_last: bool, coarse: bool
) -> tuple[Array, ...]:
    """Return the distinct scores in (low, high], and the total negative and positive weight at each."""
    row_bit_count = scores.size.bit_length() + 1  # The least significant bit stores the outcome.
    words = np.empty(scores.size + 1, np.int64)
    words = words[: _pack_sort_keys(scores, outcomes, bounds, is_first, is_last, row_bit_count, words)]
    words.sort()
    if scores.itemsize * 8 + row_bit_count > 64:
        _sort_key_collisions(words, scores, row_bit_count)
    values, counts = np.empty(words.size, scores.dtype), np.empty((2, words.size + 1))
    distinct_count = _sum_sorted_weights(words, scores, weight, row_bit_count, coarse, values, counts)
    return values[:distinct_count], counts[0, :distinct_count], counts[1, :distinct_count]


@define_overload
def _to_sort_key(score: Any) -> Any:
    """Return an int64 with the same sort order as `score`. Both signed zeros get the same key."""
    if score == types.float32:
        return lambda score: _to_ordered_bits(np.int64(cast_bits(np.float32(score + np.float32(0)), np.int32(0))) << 32)
    return lambda score: _to_ordered_bits(cast_bits(score + 0.0, np.int64(0)))


@compile_helper
def _to_ordered_bits(bits: Any) -> Any:
    """Flip the non-sign bits of a negative float, because its value decreases as those bits increase."""
    return bits ^ (bits >> 63 & 0x7FFFFFFFFFFFFFFF)


@compile_kernel
def _pack_sort_keys(
    scores: Array, outcomes: Array, bounds: Array, is_first: bool, is_last: bool, row_bit_count: int, out: Array
) -> int:
    scores_ptr, outcomes_ptr, words = offset_pointer(scores, 0), offset_pointer(outcomes, 0), offset_pointer(out, 0)
    low, high, word_count = bounds[0], bounds[min(1, bounds.size - 1)], 0
    for i in range(scores.size):
        score = scores_ptr[i]
        words[word_count] = _to_sort_key(score) >> row_bit_count << row_bit_count | i << 1 | outcomes_ptr[i] & 1
        word_count += (is_first | (score > low)) & (is_last | (score <= high)) & (outcomes_ptr[i] >= 0)
    return word_count


@compile_kernel
def _sort_key_collisions(words: Array, scores: Array, row_bit_count: int) -> None:
    """Sort each run of equal truncated keys by the full scores, whose low bits did not fit in the word."""
    start, row_mask = 0, (1 << row_bit_count) - 1
    for end in range(1, words.size + 1):
        if end == words.size or words[end] >> row_bit_count != words[start] >> row_bit_count:
            for i in range(start + 1, end):
                if scores[(words[i] & row_mask) >> 1] < scores[(words[i - 1] & row_mask) >> 1]:
                    words[start:end] = words[start:end][np.argsort(scores[(words[start:end] & row_mask) >> 1])]
                    break
            start = end


@compile_kernel
def _sum_sorted_weights(
    words: Array, scores: Array, weight: Array, row_bit_count: int, coarse: bool, distinct_scores: Array, counts: Array
) -> int:
    packed = offset_pointer(words, 0)
    scores_ptr = offset_pointer(scores, 0)
    weights = offset_pointer(weight, 0)
    out = offset_pointer(distinct_scores, 0)
    negatives = offset_pointer(counts, 0)
    positives = offset_pointer(counts, counts.shape[1])
    row_mask = (1 << row_bit_count) - 1
    has_exact_keys = scores.itemsize * 8 + row_bit_count <= 64
    out_index, negative_sum, positive_sum = -1, 0.0, 0.0
    for i in range(words.size):
        prefetch_row = (packed[min(i + _PREFETCH_LOOKAHEAD, words.size - 1)] & row_mask) >> 1
        prefetch_address(offset_pointer(weights, prefetch_row))
        row, outcome = (packed[i] & row_mask) >> 1, packed[i] & 1
        is_new_score = i == 0 or packed[i] >> row_bit_count != packed[i - 1] >> row_bit_count
        if not (is_new_score or has_exact_keys):
            is_new_score = scores_ptr[row] != scores_ptr[(packed[i - 1] & row_mask) >> 1]
        # Multiplying by 0 or 1 avoids an unpredictable branch.
        out_index, carry_factor = out_index + is_new_score, np.float64(not is_new_score)
        negative_sum = negative_sum * carry_factor + weights[row] * (1 - outcome)
        positive_sum = positive_sum * carry_factor + weights[row] * outcome
        negatives[out_index], positives[out_index] = negative_sum, positive_sum
        if not coarse:
            prefetch_address(offset_pointer(scores_ptr, prefetch_row))
            out[out_index] = scores_ptr[row]
    return out_index + 1
