"""Rank scores within their rows by pairwise comparison, which for short rows needs one launch and no sort."""

from collections.abc import Sequence
from types import NotImplementedType

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.aliases import Array
from xpmetrics.backends import CudaBackend
from xpmetrics.kernels.operations import RankingMetric
from xpmetrics.kernels.triton.reductions.launcher import (
    allocate_array,
    choose_block_shape,
    choose_program_count,
    get_strided_arguments,
    launch_kernel,
)

MAX_SHORT_ROW_LENGTH = 128


def sum_weights_by_rank(
    backend: CudaBackend, scores: Array, first_weights: Array, second_weights: Array
) -> Sequence[Array] | NotImplementedType:
    if (
        scores.ndim != 2
        or not 0 < scores.shape[1] <= MAX_SHORT_ROW_LENGTH
        or not scores.shape == first_weights.shape == second_weights.shape
    ):
        return NotImplemented
    output = backend.zeros((2, *scores.shape), backend.float_dtype)
    block_shape = choose_block_shape(scores.shape[1], 512)
    arrays = [
        argument
        for array in (scores, first_weights, second_weights)
        for argument in get_strided_arguments(backend, array, 2)
    ]
    program_count = choose_program_count(backend, -(-scores.shape[0] // block_shape["BLOCK_ROWS"]))
    launch_kernel(backend, _sum_weights_by_rank_kernel, program_count, output, *arrays, *scores.shape, **block_shape)
    return output[0, ...], output[1, ...]


def sum_ranking_metric(
    backend: CudaBackend, metric: RankingMetric, y_true: Array, scores: Array, weight: Array | None
) -> Array | NotImplementedType:
    if scores.shape[1] > MAX_SHORT_ROW_LENGTH:
        return NotImplemented
    block_shape = choose_block_shape(scores.shape[1], 512)
    program_count = choose_program_count(backend, -(-scores.shape[0] // block_shape["BLOCK_ROWS"]))
    partial_sums = allocate_array(backend, program_count)
    arrays = (
        *get_strided_arguments(backend, scores, 2),
        *get_strided_arguments(backend, y_true, 2),
        *get_strided_arguments(backend, weight),
    )
    launch_kernel(
        backend,
        _sum_ranking_metric_kernel,
        program_count,
        partial_sums,
        *arrays,
        *scores.shape,
        METRIC=metric,
        **block_shape,
    )
    return backend.xp.sum(partial_sums)


@triton.jit
def _sum_weights_by_rank_kernel(
    output_ptr: tensor,
    scores_ptr: tensor,
    score_row_stride: tensor,
    score_column_stride: tensor,
    first_weights_ptr: tensor,
    first_weights_row_stride: tensor,
    first_weights_column_stride: tensor,
    second_weights_ptr: tensor,
    second_weights_row_stride: tensor,
    second_weights_column_stride: tensor,
    row_count: tensor,
    column_count: tensor,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Store the weight sums of each set of tied scores at its rank, the number of lower scores in the row."""
    row_offset = tl.program_id(0).to(tl.int64) * BLOCK_ROWS
    while row_offset < row_count:
        # Out-of-bounds indices are clamped to the last row or column. Like ties, the duplicates store equal sums.
        row = tl.minimum(row_offset + tl.arange(0, BLOCK_ROWS), row_count - 1)[:, None]
        column = tl.minimum(tl.arange(0, BLOCK_COLUMNS), column_count - 1).to(tl.int64)[None, :]
        column_score = tl.load(scores_ptr + row * score_row_stride + column * score_column_stride)
        rank, other_column = tl.zeros([BLOCK_ROWS, BLOCK_COLUMNS], tl.int32), tl.zeros((), tl.int64)
        first_sums = tl.zeros([BLOCK_ROWS, BLOCK_COLUMNS], tl.float64)
        second_sums = tl.zeros([BLOCK_ROWS, BLOCK_COLUMNS], tl.float64)
        while other_column < column_count:
            other_score = tl.load(scores_ptr + row * score_row_stride + other_column * score_column_stride)
            rank += (other_score < column_score).to(tl.int32)
            first_sums += tl.where(
                other_score == column_score,
                tl.load(
                    first_weights_ptr + row * first_weights_row_stride + other_column * first_weights_column_stride
                ).to(tl.float64),
                0.0,
            )
            second_sums += tl.where(
                other_score == column_score,
                tl.load(
                    second_weights_ptr + row * second_weights_row_stride + other_column * second_weights_column_stride
                ).to(tl.float64),
                0.0,
            )
            other_column += 1
        tl.store(output_ptr + row * column_count + rank, first_sums)
        tl.store(output_ptr + (row_count + row) * column_count + rank, second_sums)
        row_offset += tl.num_programs(0) * BLOCK_ROWS


@triton.jit
def _sum_ranking_metric_kernel(
    output_ptr: tensor,
    scores_ptr: tensor,
    score_row_stride: tensor,
    score_column_stride: tensor,
    y_true_ptr: tensor,
    y_true_row_stride: tensor,
    y_true_column_stride: tensor,
    weight_ptr: tensor,
    weight_stride: tensor,
    row_count: tensor,
    column_count: tensor,
    METRIC: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Sum `METRIC` over rows, from the counts of labels and true labels that score at or above each true label."""
    total, first_row = tl.zeros([BLOCK_ROWS], tl.float64), tl.program_id(0).to(tl.int64) * BLOCK_ROWS
    while first_row < row_count:
        row = tl.minimum(first_row + tl.arange(0, BLOCK_ROWS), row_count - 1)
        column = tl.arange(0, BLOCK_COLUMNS).to(tl.int64)[None, :]
        score_row_ptrs = scores_ptr + row[:, None] * score_row_stride
        y_true_row_ptrs = y_true_ptr + row[:, None] * y_true_row_stride
        column_score = tl.load(score_row_ptrs + column * score_column_stride, mask=column < column_count)
        is_true = tl.load(y_true_row_ptrs + column * y_true_column_stride, mask=column < column_count, other=0) != 0
        rank = tl.zeros([BLOCK_ROWS, BLOCK_COLUMNS], tl.int32)
        true_rank = tl.zeros([BLOCK_ROWS, BLOCK_COLUMNS], tl.int32)
        other_column = tl.zeros((), tl.int64)
        while other_column < column_count:
            is_at_or_above = is_true & (tl.load(score_row_ptrs + other_column * score_column_stride) >= column_score)
            rank += is_at_or_above.to(tl.int32)
            true_rank += (is_at_or_above & (tl.load(y_true_row_ptrs + other_column * y_true_column_stride) != 0)).to(
                tl.int32
            )
            other_column += 1
        positive_count = tl.sum(is_true.to(tl.int32), 1)
        if METRIC == "coverage":
            value = tl.max(rank, 1).to(tl.float64)
        elif METRIC == "ranking_loss":
            pair_count = positive_count * (column_count - positive_count)
            value = tl.sum(rank - true_rank, 1).to(tl.float64) / tl.maximum(pair_count, 1).to(tl.float64)
        else:
            precisions = tl.sum(true_rank.to(tl.float64) / tl.maximum(rank, 1).to(tl.float64), 1)
            value = tl.where(positive_count > 0, precisions / tl.maximum(positive_count, 1).to(tl.float64), 1.0)
        if weight_ptr is not None:
            value *= tl.load(weight_ptr + row * weight_stride).to(tl.float64)
        total += tl.where(first_row + tl.arange(0, BLOCK_ROWS) < row_count, value, 0.0)
        first_row += tl.num_programs(0) * BLOCK_ROWS
    tl.store(output_ptr + tl.program_id(0), tl.sum(total))
