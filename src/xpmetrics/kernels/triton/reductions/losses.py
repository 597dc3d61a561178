"""Sum a loss over the rows, in one pass over the scores. `formulas.row_scores` defines the losses."""

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.aliases import Array
from xpmetrics.backends import CudaBackend
from xpmetrics.kernels.operations import RowLoss
from xpmetrics.kernels.triton.reductions.launcher import (
    allocate_array,
    choose_block_shape,
    choose_program_count,
    get_strided_arguments,
    launch_kernel,
)
from xpmetrics.kernels.triton.tile_loads import INFINITY, promote_to_float

_TILE_SIZE = 1024


def sum_log_loss(backend: CudaBackend, y_true: Array, proba: Array, weight: Array | None, epsilon: float) -> Array:
    return _sum_losses(
        backend, "log_loss", y_true, proba, weight, epsilon, {"BLOCK_ROWS": _TILE_SIZE // 2, "BLOCK_COLUMNS": 1}
    )


def sum_row_loss(backend: CudaBackend, loss: RowLoss, y_true: Array, scores: Array, weight: Array | None) -> Array:
    return _sum_losses(
        backend,
        loss,
        y_true,
        scores,
        weight,
        0.0,
        choose_block_shape(scores.shape[-1] ** (scores.ndim - 1), _TILE_SIZE),
    )


def _sum_losses(
    backend: CudaBackend,
    loss: str,
    y_true: Array,
    scores: Array,
    weight: Array | None,
    epsilon: float,
    block_shape: dict[str, int],
) -> Array:
    row_count, is_binary = y_true.shape[0], scores.ndim == 1
    program_count = choose_program_count(backend, -(-row_count // block_shape["BLOCK_ROWS"]))
    partial_sums = allocate_array(backend, program_count)
    score_arguments = (
        (*get_strided_arguments(backend, scores), 0, None)
        if is_binary
        else (*get_strided_arguments(backend, scores, 2), scores.shape[1])
    )
    arguments = (
        partial_sums,
        *get_strided_arguments(backend, y_true),
        *get_strided_arguments(backend, weight),
        *score_arguments,
        row_count,
    )
    launch_kernel(backend, _sum_losses_kernel, program_count, *arguments, LOSS=loss, EPSILON=epsilon, **block_shape)
    return backend.xp.sum(partial_sums)


@triton.jit
def _sum_losses_kernel(
    output_ptr: tensor,
    y_true_ptr: tensor,
    y_true_stride: tensor,
    weight_ptr: tensor,
    weight_stride: tensor,
    scores_ptr: tensor,
    row_stride: tensor,
    column_stride: tensor,
    column_count: tensor,
    row_count: tensor,
    LOSS: tl.constexpr,
    EPSILON: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Store each program's loss sum. If `column_count` is None, each row has one score, for class 1 of two."""
    total, first_row = tl.zeros([BLOCK_ROWS], tl.float64), tl.program_id(0).to(tl.int64) * BLOCK_ROWS
    while first_row < row_count:
        row = first_row + tl.arange(0, BLOCK_ROWS)
        in_bounds_mask, row = row < row_count, tl.minimum(row, row_count - 1)
        label, row_ptrs = tl.load(y_true_ptr + row * y_true_stride).to(tl.int64), scores_ptr + row * row_stride
        true_class_score = promote_to_float(tl.load(row_ptrs + label * column_stride)).to(tl.float64)
        if LOSS == "log_loss":
            if column_count is None:
                true_class_score = tl.where(label == 0, 1 - true_class_score, true_class_score)
            epsilon = tl.full((), EPSILON, tl.float64)
            loss = -tl.log(tl.minimum(tl.maximum(true_class_score, epsilon), 1 - epsilon))
        elif LOSS == "squared_error":
            if column_count is None:
                error = true_class_score - label.to(tl.float64)
                loss = 2 * error * error
            else:
                loss = (1 - true_class_score) * (1 - true_class_score) + _reduce_other_classes(
                    row_ptrs, column_stride, column_count, label, LOSS, BLOCK_ROWS, BLOCK_COLUMNS
                )
        else:
            if column_count is None:
                margin = tl.where(label == 0, -true_class_score, true_class_score)
            else:
                max_other_score = _reduce_other_classes(
                    row_ptrs, column_stride, column_count, label, LOSS, BLOCK_ROWS, BLOCK_COLUMNS
                )
                margin = tl.where(true_class_score == max_other_score, 0.0, true_class_score) - tl.where(
                    true_class_score == max_other_score, 0.0, max_other_score
                )
            loss = tl.maximum(1 - margin, 0.0)
        if weight_ptr is not None:
            weights = tl.load(weight_ptr + row * weight_stride).to(tl.float64)
            loss = tl.where(weights > 0, loss, 0.0) * weights  # Weight 0 gives 0, even for an infinite loss.
        total += tl.where(in_bounds_mask, loss, 0.0)
        first_row += tl.num_programs(0) * BLOCK_ROWS
    tl.store(output_ptr + tl.program_id(0), tl.sum(total))


@triton.jit
def _reduce_other_classes(
    row_ptrs: tensor,
    column_stride: tensor,
    column_count: tensor,
    label: tensor,
    LOSS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> tensor:
    """Reduce the scores of the classes other than `label`: the maximum for "hinge", otherwise the sum of squares."""
    state = tl.full([BLOCK_ROWS, BLOCK_COLUMNS], -INFINITY if LOSS == "hinge" else 0.0, tl.float64)
    start = tl.zeros((), tl.int64)
    while start < column_count:
        column = start + tl.arange(0, BLOCK_COLUMNS)[None, :]
        is_other_class = (column < column_count) & (column != label[:, None])
        values = promote_to_float(tl.load(row_ptrs[:, None] + column * column_stride, mask=is_other_class, other=0)).to(
            tl.float64
        )
        if LOSS == "hinge":
            state = tl.where(is_other_class & (values > state), values, state)
        else:
            state += values * values
        start += BLOCK_COLUMNS
    if LOSS == "hinge":
        result = tl.max(state, 1)
    else:
        result = tl.sum(state, 1)
    return result
