"""The kernel for binned binary, multiclass and multilabel scores."""

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.kernels import key_tables
from xpmetrics.kernels.batch import IRREGULAR_BINS
from xpmetrics.kernels.triton.arguments import KernelInputs, KernelOutputs
from xpmetrics.kernels.triton.atomics import add_atomically, flush_private_table, init_private_table
from xpmetrics.kernels.triton.input_errors import log_input_errors
from xpmetrics.kernels.triton.multilabel import check_rows, compute_row_statuses, load_multilabel_entries
from xpmetrics.kernels.triton.row_reductions import (
    compute_argmax,
    compute_shifted_exp,
    compute_softmax_denominator,
    reduce_aligned_columns,
    reduce_unaligned_columns,
)
from xpmetrics.kernels.triton.tile_loads import (
    Tile,
    get_tile,
    is_invalid_score,
    load_label_rows,
    load_row_values,
    promote_to_float,
)

_IRREGULAR_BINS = tl.constexpr(IRREGULAR_BINS)
_MIN_NORMAL_FLOAT32 = tl.constexpr(2.0**-126)
_KEY_BIAS, _MAX_KEY = tl.constexpr(key_tables.KEY_BIAS), tl.constexpr(key_tables.MAX_KEY)
_MIN_REFINED_KEY, _MAX_REFINED_KEY = tl.constexpr(key_tables.MIN_REFINED_KEY), tl.constexpr(key_tables.MAX_REFINED_KEY)
_FIRST_SHIFT, _ROW_BITS = tl.constexpr(key_tables.KEY_SHIFTS[0]), tl.constexpr(key_tables.ROW_SIZE.bit_length() - 1)
_LEVEL_COUNT, _CELLS_PER_SIGN = tl.constexpr(len(key_tables.KEY_SHIFTS)), tl.constexpr(key_tables.CELLS_PER_SIGN)


@triton.jit
def count_bins_kernel(batch: KernelInputs, outputs: KernelOutputs, CONFIG: tl.constexpr) -> None:
    table_ptr = init_private_table(outputs.table_ptr, outputs)
    sums_ptr = init_private_table(outputs.sums_ptr, outputs, IS_SUMS=True)
    bin_context = table_ptr, sums_ptr, batch.thresholds_ptr, batch.threshold_count
    has_error, tile_index = tl.zeros([CONFIG.BLOCK_ROWS], tl.int1), tl.program_id(0)
    while tile_index < batch.tile_count:
        tile = get_tile(batch, tile_index, CONFIG)
        if CONFIG.is_multilabel:
            has_error |= _count_multilabel(batch, tile, bin_context, CONFIG)
        elif CONFIG.has_columns:
            has_error |= _count_multiclass(batch, tile, bin_context, CONFIG)
        else:
            has_error |= _count_binary(batch, tile, bin_context, CONFIG)
        tile_index += tl.num_programs(0)
    flush_private_table(outputs.table_ptr, table_ptr, outputs.private_table_size)
    flush_private_table(outputs.sums_ptr, sums_ptr, outputs.private_sums_size)
    log_input_errors(batch, outputs.error_log_ptr, has_error, CONFIG)


@triton.jit
def _count_binary(batch: KernelInputs, tile: Tile, bin_context: tl.tuple, CONFIG: tl.constexpr) -> tensor:
    """Count `tile`, and return the mask of its invalid rows."""
    rows, scores = load_label_rows(batch, tile, CONFIG), promote_to_float(load_row_values(batch.y_pred, tile, CONFIG))
    is_invalid = rows.is_invalid | (rows.keep_mask & is_invalid_score(scores, CONFIG))
    _add_scores(
        bin_context,
        rows.group,
        scores,
        rows.label,
        rows.weight,
        rows.keep_mask & ~is_invalid,
        CONFIG.prediction_type == "logits",
        CONFIG,
    )
    return is_invalid


@triton.jit
def _count_multilabel(batch: KernelInputs, tile: Tile, bin_context: tl.tuple, CONFIG: tl.constexpr) -> tensor:
    row_statuses = tl.zeros([CONFIG.BLOCK_ROWS], tl.int32)
    for start in range(0, CONFIG.column_count, CONFIG.BLOCK_COLUMNS):
        row_statuses = tl.maximum(
            row_statuses, compute_row_statuses(load_multilabel_entries(batch, tile, start, CONFIG))
        )
    weight, group, is_valid, is_invalid = check_rows(batch, tile, row_statuses, CONFIG)
    for start in range(0, CONFIG.column_count, CONFIG.BLOCK_COLUMNS):
        entries = load_multilabel_entries(batch, tile, start, CONFIG)
        column = group[:, None] * CONFIG.column_count + entries.column
        count_mask = is_valid[:, None] & entries.keep_mask
        _add_scores(
            bin_context,
            column,
            entries.y_pred,
            entries.label,
            weight[:, None],
            count_mask,
            CONFIG.prediction_type == "logits",
            CONFIG,
        )
    return is_invalid


@triton.jit
def _count_multiclass(batch: KernelInputs, tile: Tile, bin_context: tl.tuple, CONFIG: tl.constexpr) -> tensor:
    rows = load_label_rows(batch, tile, CONFIG)
    argmax, max_score, has_invalid_score = compute_argmax(batch.y_pred, tile, rows.keep_mask, CONFIG)
    is_invalid = rows.is_invalid | (rows.keep_mask & has_invalid_score)
    is_valid, group_offset, confidence = rows.keep_mask & ~is_invalid, rows.group * (CONFIG.column_count + 1), max_score
    if CONFIG.prediction_type == "logits":
        confidence = (1 / compute_softmax_denominator(batch.y_pred, tile, is_valid, max_score, CONFIG)).to(
            max_score.dtype
        )
    row_context = bin_context, group_offset, rows.label, rows.weight, is_valid, max_score, confidence
    reduce_unaligned_columns(
        batch.y_pred, tile, is_valid, _add_class_scores, tl.zeros((), tl.int32), row_context, CONFIG
    )
    if CONFIG.aligned_column_count > 0:
        reduce_aligned_columns(
            batch.y_pred, tile, is_valid, _add_class_scores, tl.zeros((), tl.int32), row_context, CONFIG
        )
    # An extra column records the maximum score and whether its class is correct, for calibration.
    _add_scores(
        bin_context,
        group_offset + CONFIG.column_count,
        confidence,
        argmax == rows.label,
        rows.weight,
        is_valid,
        False,
        CONFIG,
    )
    return is_invalid


@triton.jit
def _add_class_scores(
    state: tl.tuple, scores: tensor, column: tensor, in_bounds_mask: tensor, row_context: tl.tuple, CONFIG: tl.constexpr
) -> tl.tuple:
    bin_context, group_offset, label, weight, is_valid, max_score, confidence = row_context
    if len(scores.shape) == 2:
        group_offset = group_offset[:, None]
        label = label[:, None]
        weight = weight[:, None]
        is_valid = is_valid[:, None]
        max_score, confidence = max_score[:, None], confidence[:, None]
    if CONFIG.prediction_type == "logits":
        scores = compute_shifted_exp(scores, max_score) * confidence
    _add_scores(
        bin_context, group_offset + column, scores, column == label, weight, is_valid & in_bounds_mask, False, CONFIG
    )
    return state


@triton.jit
def _add_scores(
    bin_context: tl.tuple,
    column: tensor,
    scores: tensor,
    is_positive: tensor,
    weight: tensor,
    is_valid: tensor,
    IS_LOGITS: tl.constexpr,
    CONFIG: tl.constexpr,
) -> None:
    """Add probabilities, or log-odds if `IS_LOGITS`, to their bins. `column` is a flat index over all groups."""
    table_ptr, sums_ptr, edges_ptr, edge_count = bin_context
    scores = tl.where(is_valid, scores, 0.0)
    proba = scores
    if IS_LOGITS:
        odds = tl.exp(-tl.abs(scores))
        proba = tl.where(scores >= 0, 1.0, odds) / (1 + odds)
    # Find an adjacent edge, then select the slot by comparing with it, exactly as a threshold does.
    if CONFIG.bins_per_logit == _IRREGULAR_BINS:
        nearest_index, candidate_count = tl.zeros(scores.shape, tl.int32), edge_count
        while candidate_count > 1:
            step = candidate_count // 2
            nearest_index += tl.where(scores >= tl.load(edges_ptr + nearest_index + step), step, 0)
            candidate_count -= step
    else:
        if CONFIG.bins_per_logit == 0:
            position = proba * edge_count
        else:
            logit = (
                scores
                if IS_LOGITS
                else tl.log(tl.maximum(proba, _MIN_NORMAL_FLOAT32) / tl.maximum(1 - proba, _MIN_NORMAL_FLOAT32))
            )
            position = tl.minimum(tl.maximum(logit * CONFIG.bins_per_logit + edge_count // 2, 0.0), edge_count)
        nearest_index = tl.minimum((position + 0.5).to(tl.int32), edge_count - 1)
    edge = tl.load(edges_ptr + nearest_index)
    slot_index = 2 * (column * edge_count + nearest_index) + tl.where(scores > edge, 1, tl.where(scores < edge, -1, 0))
    cell_offset = 2 * CONFIG.key_slot_count * column + is_positive.to(tl.int32)
    add_atomically(table_ptr, 2 * slot_index + cell_offset, weight, is_valid)
    add_atomically(sums_ptr, slot_index, weight * proba.to(tl.float64), is_valid)
    if CONFIG.key_slot_count > 0:
        _add_to_key_tables(table_ptr, 4 * (column + 1) * edge_count + cell_offset, scores, weight, is_valid)


@triton.jit
def _add_to_key_tables(table_ptr: tensor, first_cell: tensor, scores: tensor, weight: tensor, is_valid: tensor) -> None:
    """Add `scores` to the key tables that start at `first_cell`. See `kernels.key_tables`."""
    rounded_scores = scores.to(tl.float32)
    magnitudes = tl.minimum(tl.maximum(tl.abs(rounded_scores).to(tl.int32, bitcast=True) - _KEY_BIAS, 0), _MAX_KEY)
    keys = tl.where(scores < 0, -magnitudes, magnitudes) - (rounded_scores > scores).to(tl.int32)
    keys = tl.where(scores < 0, tl.minimum(keys, -1), tl.maximum(keys, 0))
    first_cell += tl.where(keys >= 0, 2 * _CELLS_PER_SIGN, 0)
    is_refined = is_valid & (keys >= _MIN_REFINED_KEY) & (keys <= _MAX_REFINED_KEY) & (keys >> _FIRST_SHIFT != 0)
    for level in tl.static_range(_LEVEL_COUNT):
        slot = 2 * level * _CELLS_PER_SIGN + ((keys >> (_FIRST_SHIFT - level * _ROW_BITS)) & (_CELLS_PER_SIGN - 1))
        add_atomically(table_ptr, first_cell + 2 * slot, weight, is_valid if level == 0 else is_refined)
