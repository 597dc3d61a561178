"""Rank scores within their rows by pairwise comparison, which is faster than sorting for short rows."""

from typing import Any

from xpmetrics.aliases import Array
from xpmetrics.kernels.numba.intrinsics import load_element, offset_pointer
from xpmetrics.kernels.numba.jit_decorators import compile_inline, compile_kernel
from xpmetrics.kernels.numba.simd import LANE_COUNT, count_true_lanes, get_lane_indices, load_vector


@compile_inline
def is_ranked_higher(scores: Any, reference_score: Any, is_later_class: Any) -> Any:
    """Return which `scores` rank above `reference_score`. On a tie, the higher class index ranks first."""
    return (scores > reference_score) | ((scores == reference_score) & is_later_class)


@compile_inline
def _count_higher_lanes(row: Any, start: int, lane_count: int, reference_score: Any, reference_index: int) -> int:
    higher_mask = is_ranked_higher(
        load_vector(row, start, lane_count), reference_score, get_lane_indices() + start >= reference_index + 1
    )
    return count_true_lanes(higher_mask & (get_lane_indices() < lane_count))


@compile_inline
def count_higher_scores(row: Any, row_length: int, reference_score: Any, reference_index: int) -> int:
    """Count the scores in `row` that exceed `reference_score`, or equal it at an index above `reference_index`."""
    tail_start = (row_length - 1) & -LANE_COUNT
    higher_count = _count_higher_lanes(row, tail_start, row_length - tail_start, reference_score, reference_index)
    for start in range(0, tail_start, LANE_COUNT):
        higher_count += _count_higher_lanes(row, start, LANE_COUNT, reference_score, reference_index)
    return higher_count


@compile_kernel
def scatter_add_by_rank(scores: Array, first_weights: Array, second_weights: Array, out: Array) -> None:
    """Add each score's two weights to `out` (2, rows, row length), indexed by the number of lower scores in its row."""
    row_count, row_length = scores.shape
    row_stride, column_stride = out.strides[1] // out.itemsize, out.strides[2] // out.itemsize
    for row in range(row_count):
        row_scores = offset_pointer(scores, row * row_length)
        first_ptr = offset_pointer(first_weights, row * row_length)
        second_ptr = offset_pointer(second_weights, row * row_length)
        first_sums = offset_pointer(out, row * row_stride)
        second_sums = offset_pointer(out, scores.size + row * row_stride)
        for i in range(row_length):
            # `min` keeps the index in bounds for a NaN, which only an ignored row can contain.
            cell = (
                min(row_length - count_higher_scores(row_scores, row_length, row_scores[i], -1), row_length - 1)
                * column_stride
            )
            first_sums[cell] += load_element(first_ptr, i)
            second_sums[cell] += load_element(second_ptr, i)
