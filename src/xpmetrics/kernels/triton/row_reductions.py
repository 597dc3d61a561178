"""Device functions that reduce each row of scores in one pass over its classes.

The `CONFIG.aligned_column_count` scores from a row's first aligned address are loaded as vectors,
`CONFIG.BLOCK_COLUMNS` at a time. The unaligned prefix and suffix are loaded one column at a time, as are short rows
and rows whose class axis is not contiguous. A reduction passes each block to
`STEP_FUNCTION(state, scores, column, in_bounds_mask, row_context, CONFIG)`, which returns the next state.
`in_bounds_mask` is False for padding, and `row_context` contains per-row values.
"""

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.kernels.triton.arguments import StridedArray
from xpmetrics.kernels.triton.row_splits import UNFINISHED_ROW, exchange_partial_results
from xpmetrics.kernels.triton.tile_loads import (
    INFINITY,
    VECTOR_BYTES,
    Tile,
    get_row_pointers,
    is_invalid_score,
    promote_to_float,
    to_byte_count,
)

_NO_CLASS = tl.constexpr(1 << 30)


@triton.jit
def _count_prefix_columns(y_pred: StridedArray, row_ptrs: tensor, CONFIG: tl.constexpr) -> tensor:
    """Return the number of scores before each row's aligned columns."""
    prefix_length = tl.zeros(row_ptrs.shape, tl.int32)
    if CONFIG.aligned_column_count > 0 and CONFIG.aligned_column_count < CONFIG.column_count:
        prefix_length = (-row_ptrs.to(tl.int64).to(tl.int32) & (VECTOR_BYTES - 1)) // to_byte_count(1, y_pred)
    return prefix_length


@triton.jit
def reduce_unaligned_columns(
    y_pred: StridedArray,
    tile: Tile,
    keep_mask: tensor,
    STEP_FUNCTION: tl.constexpr,
    state: tl.tuple,
    row_context: tl.tuple,
    CONFIG: tl.constexpr,
    IS_VECTORIZED: tl.constexpr = False,
) -> tl.tuple:
    """Apply `STEP_FUNCTION` to the unaligned columns, one column at a time."""
    row_ptrs = get_row_pointers(y_pred, tile, tl.arange(0, CONFIG.BLOCK_ROWS))
    in_bounds_mask, zeros = tl.full([CONFIG.BLOCK_ROWS], True, tl.int1), tl.zeros([CONFIG.BLOCK_ROWS], tl.int32)
    if CONFIG.contiguous_axis == "columns":
        prefix_length = _count_prefix_columns(y_pred, row_ptrs, CONFIG)
        for index in tl.static_range(CONFIG.column_count - CONFIG.aligned_column_count):
            column = (
                tl.where(index < prefix_length, index, index + CONFIG.aligned_column_count)
                if CONFIG.aligned_column_count > 0
                else zeros + index
            )
            state = STEP_FUNCTION(
                state,
                promote_to_float(tl.load(row_ptrs + column, mask=keep_mask)),
                column,
                in_bounds_mask,
                row_context,
                CONFIG,
            )
    elif IS_VECTORIZED:
        plane_ptr = get_row_pointers(y_pred, tile, 0)
        for index in tl.range(CONFIG.column_count, loop_unroll_factor=4):
            scores = tl.load(tl.multiple_of(plane_ptr + tl.arange(0, CONFIG.BLOCK_ROWS), VECTOR_BYTES))
            state = STEP_FUNCTION(state, promote_to_float(scores), zeros + index, in_bounds_mask, row_context, CONFIG)
            plane_ptr += y_pred.column_stride
    else:
        for index in range(CONFIG.column_count):
            state = STEP_FUNCTION(
                state,
                promote_to_float(tl.load(row_ptrs, mask=keep_mask)),
                zeros + index,
                in_bounds_mask,
                row_context,
                CONFIG,
            )
            row_ptrs += y_pred.column_stride
    return state


@triton.jit
def reduce_aligned_columns(
    y_pred: StridedArray,
    tile: Tile,
    keep_mask: tensor,
    STEP_FUNCTION: tl.constexpr,
    state: tl.tuple,
    row_context: tl.tuple,
    CONFIG: tl.constexpr,
    row_split: tl.tuple = None,
) -> tl.tuple:
    """Apply `STEP_FUNCTION` to each block of the aligned columns, or only to the blocks of `row_split`."""
    row_ptrs = get_row_pointers(y_pred, tile, tl.arange(0, CONFIG.BLOCK_ROWS))
    prefix_length, lane = _count_prefix_columns(y_pred, row_ptrs, CONFIG), tl.arange(0, CONFIG.BLOCK_COLUMNS)[None, :]
    vector_ptrs = tl.multiple_of((row_ptrs + prefix_length)[:, None] + lane, [1, VECTOR_BYTES])
    CHUNK_SIZE: tl.constexpr = CONFIG.unroll_factor * CONFIG.BLOCK_COLUMNS
    LAST_CHUNK_SIZE: tl.constexpr = CONFIG.aligned_column_count % CHUNK_SIZE
    LAST_CHUNK_START: tl.constexpr = CONFIG.aligned_column_count - LAST_CHUNK_SIZE
    column, start, step = prefix_length[:, None] + lane, tl.zeros((), tl.int32), CHUNK_SIZE
    if row_split is not None:
        start, step = row_split.part_index * CHUNK_SIZE, row_split.part_count * CHUNK_SIZE
    if LAST_CHUNK_START > 0:  # Triton 3.6 fails to compile a loop that never runs.
        # Each chunk is loaded during the reduction of the previous one.
        blocks = _load_chunk(vector_ptrs + start, keep_mask, CHUNK_SIZE, CONFIG)
        while start < LAST_CHUNK_START:
            # Triton's interpreter cannot broadcast a scalar comparison, so this has the shape [1].
            has_next_chunk = start + step + tl.zeros([1], tl.int32) < LAST_CHUNK_START
            next_blocks = _load_chunk(vector_ptrs + start + step, keep_mask & has_next_chunk, CHUNK_SIZE, CONFIG)
            state = _reduce_chunk(blocks, column + start, STEP_FUNCTION, state, row_context, CHUNK_SIZE, CONFIG)
            start, blocks = start + step, next_blocks
    if LAST_CHUNK_SIZE > 0 and start == LAST_CHUNK_START:  # This is true in one program of a split row.
        last_blocks = _load_chunk(vector_ptrs + start, keep_mask, LAST_CHUNK_SIZE, CONFIG)
        state = _reduce_chunk(last_blocks, column + start, STEP_FUNCTION, state, row_context, LAST_CHUNK_SIZE, CONFIG)
    return state


@triton.jit
def _load_chunk(vector_ptrs: tensor, keep_mask: tensor, CHUNK_SIZE: tl.constexpr, CONFIG: tl.constexpr) -> tl.tuple:
    """Load `CHUNK_SIZE` columns as a tuple of blocks."""
    blocks = ()
    for start in tl.static_range(0, CHUNK_SIZE, CONFIG.BLOCK_COLUMNS):
        load_mask = keep_mask[:, None] & _create_block_mask(CHUNK_SIZE - start, CONFIG)
        blocks += (tl.load(vector_ptrs + start, mask=load_mask),)  # type: ignore[assignment]
    return blocks


@triton.jit
def _reduce_chunk(
    blocks: tl.tuple,
    column: tensor,
    STEP_FUNCTION: tl.constexpr,
    state: tl.tuple,
    row_context: tl.tuple,
    CHUNK_SIZE: tl.constexpr,
    CONFIG: tl.constexpr,
) -> tl.tuple:
    for start in tl.static_range(0, CHUNK_SIZE, CONFIG.BLOCK_COLUMNS):
        scores = promote_to_float(blocks[start // CONFIG.BLOCK_COLUMNS])
        in_bounds_mask = _create_block_mask(CHUNK_SIZE - start, CONFIG)
        state = STEP_FUNCTION(state, scores, column + start, in_bounds_mask, row_context, CONFIG)
    return state


@triton.jit
def _create_block_mask(COLUMN_COUNT: tl.constexpr, CONFIG: tl.constexpr) -> tensor:
    """Return the mask of the first `COLUMN_COUNT` columns of a block, which is a constant if that is all of them."""
    if COLUMN_COUNT >= CONFIG.BLOCK_COLUMNS:
        mask = tl.full([1, CONFIG.BLOCK_COLUMNS], True, tl.int1)
    else:
        mask = tl.arange(0, CONFIG.BLOCK_COLUMNS)[None, :] < COLUMN_COUNT
    return mask


@triton.jit
def create_filled_tensor(y_pred: StridedArray, SHAPE: tl.constexpr, VALUE: tl.constexpr) -> tensor:
    """Return a tensor of `SHAPE` filled with `VALUE`, in the dtype that `y_pred` is promoted to."""
    return promote_to_float(tl.zeros(SHAPE, y_pred.base_ptr.dtype.element_ty)) + VALUE


@triton.jit
def _update_argmax(
    state: tl.tuple, scores: tensor, column: tensor, in_bounds_mask: tensor, row_context: tl.tuple, CONFIG: tl.constexpr
) -> tl.tuple:
    argmax, max_score = state
    if CONFIG.requires_unit_range:
        scores = tl.where(is_invalid_score(scores, CONFIG), float("nan"), scores)
    scores = tl.where(in_bounds_mask, scores, -INFINITY)
    # The maximum propagates NaN, which avoids checking each score.
    return tl.where(scores > max_score, column, argmax), tl.maximum(
        max_score, scores, propagate_nan=tl.PropagateNan.ALL
    )


@triton.jit
def _combine_argmaxes(argmaxes: tensor, maxima: tensor) -> tl.tuple:
    """Reduce the columns of partial results to each row's first argmax and its maximum, which is NaN if any is."""
    max_score = tl.max(maxima, 1)
    argmax = tl.min(tl.where(maxima != maxima, -1, tl.where(maxima == max_score[:, None], argmaxes, _NO_CLASS)), 1)
    return argmax, tl.where(argmax < 0, float("nan"), max_score)


@triton.jit
def compute_argmax(
    y_pred: StridedArray,
    tile: Tile,
    keep_mask: tensor,
    CONFIG: tl.constexpr,
    IS_VECTORIZED: tl.constexpr = False,
    row_split: tl.tuple = None,
) -> tensor:
    """Return each row's first argmax, its maximum score, and whether the row has an invalid score.

    With `row_split`, the argmax is `UNFINISHED_ROW` in every program of the row but one.
    """
    # The argmax is 0 unless some score is greater than -inf.
    state = tl.zeros([CONFIG.BLOCK_ROWS], tl.int32), create_filled_tensor(y_pred, [CONFIG.BLOCK_ROWS], -INFINITY)
    argmax, max_score = reduce_unaligned_columns(
        y_pred, tile, keep_mask, _update_argmax, state, (), CONFIG, IS_VECTORIZED
    )
    is_invalid = max_score != max_score
    if CONFIG.aligned_column_count > 0:
        lane_state = (
            tl.zeros([CONFIG.BLOCK_ROWS, CONFIG.BLOCK_COLUMNS], tl.int32),
            create_filled_tensor(y_pred, [CONFIG.BLOCK_ROWS, CONFIG.BLOCK_COLUMNS], -INFINITY),
        )
        lane_argmaxes, lane_maxima = reduce_aligned_columns(
            y_pred, tile, keep_mask, _update_argmax, lane_state, (), CONFIG, row_split
        )
        aligned_argmax, aligned_max = _combine_argmaxes(lane_argmaxes, lane_maxima)
        is_last = tl.full([CONFIG.BLOCK_ROWS], True, tl.int1)
        if row_split is not None:  # noqa: SIM102 (only this condition is a compile-time constant)
            if row_split.part_count > 1:
                part_argmaxes, part_maxima, is_last = exchange_partial_results(
                    row_split, aligned_argmax, aligned_max, -INFINITY
                )
                aligned_argmax, aligned_max = _combine_argmaxes(part_argmaxes, part_maxima)
        argmax = tl.where(
            (aligned_max > max_score) | ((aligned_max == max_score) & (aligned_argmax < argmax)), aligned_argmax, argmax
        )
        argmax = tl.where(is_last, argmax, UNFINISHED_ROW)
        max_score, is_invalid = tl.maximum(max_score, aligned_max), is_invalid | (aligned_argmax < 0)
    return argmax, max_score, is_invalid


@triton.jit
def compute_shifted_exp(logits: tensor, max_score: tensor) -> tensor:
    """Return exp(logits - max_score). Infinite logits that equal `max_score` give 1."""
    is_below_max = logits < max_score
    return tl.exp(tl.where(is_below_max, logits, 0.0) - tl.where(is_below_max, max_score, 0.0))


@triton.jit
def _add_shifted_exp(
    total: tensor, logits: tensor, column: tensor, in_bounds_mask: tensor, max_score: tensor, CONFIG: tl.constexpr
) -> tensor:
    return total + tl.where(in_bounds_mask, compute_shifted_exp(logits, max_score), 0.0).to(tl.float64)


@triton.jit
def compute_softmax_denominator(
    y_pred: StridedArray, tile: Tile, keep_mask: tensor, max_score: tensor, CONFIG: tl.constexpr
) -> tensor:
    """Return the softmax denominator of each row in float64, given its largest logit `max_score`."""
    total = reduce_unaligned_columns(
        y_pred, tile, keep_mask, _add_shifted_exp, tl.zeros([CONFIG.BLOCK_ROWS], tl.float64), max_score, CONFIG
    )
    if CONFIG.aligned_column_count > 0:
        lane_state = tl.zeros([CONFIG.BLOCK_ROWS, CONFIG.BLOCK_COLUMNS], tl.float64)
        total += tl.sum(
            reduce_aligned_columns(y_pred, tile, keep_mask, _add_shifted_exp, lane_state, max_score[:, None], CONFIG), 1
        )
    return total
