"""The kernel for top-k counts: the rank of each row's true class and its log loss, in one pass."""

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.kernels import tables
from xpmetrics.kernels.triton.arguments import KernelInputs, KernelOutputs, StridedArray
from xpmetrics.kernels.triton.atomics import (
    add_atomically,
    add_rows,
    create_histogram,
    flush_histogram,
    flush_private_table,
    init_private_table,
)
from xpmetrics.kernels.triton.input_errors import log_input_errors
from xpmetrics.kernels.triton.row_reductions import (
    compute_argmax,
    compute_softmax_denominator,
    create_filled_tensor,
    reduce_aligned_columns,
    reduce_unaligned_columns,
)
from xpmetrics.kernels.triton.row_splits import RowSplit, exchange_partial_results, get_first_tile_index, get_row_split
from xpmetrics.kernels.triton.tile_loads import (
    INFINITY,
    LabelRows,
    Tile,
    get_row_pointers,
    get_tile,
    has_any,
    is_invalid_score,
    load_label_rows,
    promote_to_float,
)

_SUM_COUNT, _LOSS_SUM, _ERROR_SUM, _BYTE_SUM = map(
    tl.constexpr, (tables.RANK_SUM_COUNT, tables.LOSS_SUM, tables.ERROR_SUM, tables.BYTE_SUM)
)
# This bit of a rank is set if the argmax is known not to be the true class. Split rows exchange only one integer.
_ERROR_FLAG = tl.constexpr(1 << 30)


@triton.jit
def count_ranks_kernel(batch: KernelInputs, outputs: KernelOutputs, CONFIG: tl.constexpr) -> None:
    table_ptr, histogram = init_private_table(outputs.table_ptr, outputs), create_histogram(CONFIG)
    if outputs.sums_ptr is not None:
        sums_ptr = init_private_table(outputs.sums_ptr, outputs, IS_SUMS=True)
    losses = tl.zeros([CONFIG.BLOCK_ROWS], tl.float64)
    errors, byte_counts = losses, losses
    has_error, tile_index = tl.zeros([CONFIG.BLOCK_ROWS], tl.int1), get_first_tile_index(batch)
    row_split = None if batch.split_count is None else get_row_split(batch, outputs)
    while tile_index < batch.tile_count:
        tile = get_tile(batch, tile_index, CONFIG)
        rows = load_label_rows(batch, tile, CONFIG)
        is_valid = rows.keep_mask & ~rows.is_invalid
        rank, loss, has_invalid_score, is_last = _compute_rank_and_loss(
            batch.y_pred, tile, rows.label, is_valid, row_split, CONFIG
        )
        has_error |= is_last & (rows.is_invalid | (is_valid & has_invalid_score))
        is_valid &= is_last & ~has_invalid_score
        cells = rows.group * batch.cells_per_group + tl.minimum(rank & (_ERROR_FLAG - 1), batch.cells_per_group - 1)
        histogram = add_rows(table_ptr, histogram, tl.where(is_valid, cells, -1), rows.weight, CONFIG)
        if outputs.sums_ptr is not None:
            is_valid &= rows.weight > 0  # A row with weight 0 contributes 0, even if its loss is infinite.
            losses = _add_row_values(sums_ptr + _LOSS_SUM, losses, loss, is_valid, rows, batch)
            errors = _add_row_values(sums_ptr + _ERROR_SUM, errors, 1, is_valid & (rank >= _ERROR_FLAG), rows, batch)
            if batch.byte_lengths_ptr is not None:
                byte_lengths = tl.load(batch.byte_lengths_ptr + rows.label, mask=is_valid)
                byte_counts = _add_row_values(sums_ptr + _BYTE_SUM, byte_counts, byte_lengths, is_valid, rows, batch)
        tile_index += tl.num_programs(0)
    flush_histogram(table_ptr, histogram, CONFIG)
    flush_private_table(outputs.table_ptr, table_ptr, outputs.private_table_size)
    if outputs.sums_ptr is not None:
        flush_private_table(outputs.sums_ptr, sums_ptr, outputs.private_sums_size)
        if batch.group is None:
            tl.atomic_add(outputs.sums_ptr + _LOSS_SUM, tl.sum(losses), sem="relaxed")
            tl.atomic_add(outputs.sums_ptr + _ERROR_SUM, tl.sum(errors), sem="relaxed")
            if batch.byte_lengths_ptr is not None:
                tl.atomic_add(outputs.sums_ptr + _BYTE_SUM, tl.sum(byte_counts), sem="relaxed")
    log_input_errors(batch, outputs.error_log_ptr, has_error, CONFIG)


@triton.jit
def _add_row_values(
    sum_ptr: tensor, totals: tensor, values: tensor, mask: tensor, rows: LabelRows, batch: KernelInputs
) -> tensor:
    """Add the weighted `values` where `mask` is true: to each row's group at `sum_ptr`, or else to `totals`."""
    increments = tl.where(mask, rows.weight, 0) * tl.where(mask, values, 0)
    if batch.group is None:
        totals += increments
    else:
        add_atomically(sum_ptr, rows.group * _SUM_COUNT, increments, mask)
    return totals


@triton.jit
def _compare_with_true_class(
    state: tl.tuple, scores: tensor, column: tensor, in_bounds_mask: tensor, row_context: tl.tuple, CONFIG: tl.constexpr
) -> tl.tuple:
    """Count the classes ranked above the true class, and find the maximum of the other classes' scores.

    Also sum exp(scores - true_class_score) over those classes, or count invalid scores.
    """
    rank, total, other_max = state
    label, true_class_score, next_score = row_context
    rank += (in_bounds_mask & (scores >= tl.where(column > label, true_class_score, next_score))).to(tl.int32)
    other_scores = tl.where(in_bounds_mask & (column != label), scores, -INFINITY)
    if CONFIG.prediction_type == "logits" and CONFIG.has_sums:
        total += tl.exp(other_scores - true_class_score)
    else:
        total += (in_bounds_mask & is_invalid_score(scores, CONFIG)).to(total.dtype)
    return rank, total, tl.maximum(other_max, other_scores) if CONFIG.has_sums else other_max


@triton.jit
def _get_next_float(values: tensor) -> tensor:
    """Return the smallest float above each of `values`, or NaN for infinity. `>=` it equals `>` the value."""
    bits = values.to(tl.int64 if values.dtype == tl.float64 else tl.int32, bitcast=True)
    return tl.where(values == 0, 1, tl.where(values > 0, bits + 1, bits - 1)).to(values.dtype, bitcast=True)


@triton.jit
def _create_state(y_pred: StridedArray, SHAPE: tl.constexpr) -> tl.tuple:
    """Return the initial state of `_compare_with_true_class`."""
    zeros = create_filled_tensor(y_pred, SHAPE, 0.0)
    return tl.zeros(SHAPE, tl.int32), zeros, zeros - INFINITY


@triton.jit
def _flag_errors(rank: tensor, other_max: tensor, true_class_score: tensor) -> tensor:
    """Set `_ERROR_FLAG` where another class has a higher score, or ties and must precede because `rank` is 0."""
    has_earlier_tie = (other_max == true_class_score) & (other_max > -INFINITY) & (rank == 0)
    return tl.where((other_max > true_class_score) | has_earlier_tie, rank | _ERROR_FLAG, rank)


@triton.jit
def _compute_rank_and_loss(
    y_pred: StridedArray, tile: Tile, label: tensor, keep_mask: tensor, row_split: RowSplit, CONFIG: tl.constexpr
) -> tensor:
    """Return the rank of each row's true class with `_ERROR_FLAG`, its log loss, and whether a score is invalid.

    Also return whether this program finishes the rows. With `row_split`, that is true in one program of the row.
    """
    is_last = tl.full([CONFIG.BLOCK_ROWS], True, tl.int1)
    row_ptrs = get_row_pointers(y_pred, tile, tl.arange(0, CONFIG.BLOCK_ROWS))
    true_class_score = promote_to_float(tl.load(row_ptrs + label.to(tl.int64) * y_pred.column_stride, mask=keep_mask))
    next_score = _get_next_float(true_class_score)
    if CONFIG.aligned_column_count > 0:
        lane_state = _create_state(y_pred, [CONFIG.BLOCK_ROWS, CONFIG.BLOCK_COLUMNS])
        lane_ranks, lane_totals, lane_maxima = reduce_aligned_columns(
            y_pred,
            tile,
            keep_mask,
            _compare_with_true_class,
            lane_state,
            (label[:, None], true_class_score[:, None], next_score[:, None]),
            CONFIG,
            row_split,
        )
        aligned_rank = _flag_errors(tl.sum(lane_ranks, 1), tl.max(lane_maxima, 1), true_class_score)
        aligned_total = tl.sum(lane_totals, 1)
        if row_split is not None:  # noqa: SIM102 (only this condition is a compile-time constant)
            if row_split.part_count > 1:
                part_ranks, part_totals, is_last = exchange_partial_results(row_split, aligned_rank, aligned_total, 0.0)
                aligned_rank = tl.sum(part_ranks & (_ERROR_FLAG - 1), 1) | (tl.max(part_ranks, 1) & _ERROR_FLAG)
                aligned_total = tl.sum(part_totals, 1)
    state = _create_state(y_pred, [CONFIG.BLOCK_ROWS])
    rank, total, other_max = reduce_unaligned_columns(
        y_pred, tile, keep_mask, _compare_with_true_class, state, (label, true_class_score, next_score), CONFIG
    )
    rank = _flag_errors(rank, other_max, true_class_score)
    if CONFIG.aligned_column_count > 0:
        rank = (rank + (aligned_rank & (_ERROR_FLAG - 1))) | (aligned_rank & _ERROR_FLAG)
        total += aligned_total
    if CONFIG.has_sums:
        # The tile is reloaded if the true class ties with a later one for the maximum, which is rare.
        is_unresolved = is_last & keep_mask & (rank < _ERROR_FLAG) & ((rank > 0) | (true_class_score == -INFINITY))
        if has_any(is_unresolved):
            argmax = compute_argmax(y_pred, tile, is_unresolved, CONFIG)[0]
            rank = tl.where(is_unresolved & (argmax != label), rank | _ERROR_FLAG, rank)
    if CONFIG.prediction_type == "logits" and CONFIG.has_sums:
        # Subtracting the true class's logit saves a pass for the maximum, but can overflow. Then the tile is reloaded.
        odds = 1 + total.to(tl.float64)
        logit_shift = tl.zeros([CONFIG.BLOCK_ROWS], tl.float64)
        is_invalid = true_class_score != true_class_score
        has_overflow = is_last & keep_mask & ~(total < INFINITY)
        if has_any(has_overflow):
            _, max_score, is_invalid = compute_argmax(y_pred, tile, keep_mask, CONFIG)
            odds = tl.where(
                has_overflow, compute_softmax_denominator(y_pred, tile, has_overflow, max_score, CONFIG), odds
            )
            needs_shift = has_overflow & (true_class_score < max_score)
            logit_shift = tl.where(needs_shift, max_score, 0.0).to(tl.float64) - tl.where(
                needs_shift, true_class_score, 0.0
            ).to(tl.float64)
        loss = tl.log(odds) + logit_shift
    else:
        epsilon = tl.full((), CONFIG.epsilon, tl.float64)
        loss = -tl.log(tl.minimum(tl.maximum(true_class_score.to(tl.float64), epsilon), 1 - epsilon))
        is_invalid = total > 0
    return rank, loss, is_invalid, is_last
