"""Validate and copy a batch of scores in one launch, for counts that store every score."""

from math import prod
from typing import cast

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.aliases import Array
from xpmetrics.backends import CudaBackend
from xpmetrics.kernels.batch import Batch
from xpmetrics.kernels.input_errors import ERROR_LOG_SHAPE
from xpmetrics.kernels.triton.arguments import KernelConfig, KernelInputs, StridedArray
from xpmetrics.kernels.triton.input_errors import load_entries, log_input_errors
from xpmetrics.kernels.triton.reductions.launcher import (
    allocate_array,
    choose_block_shape,
    choose_program_count,
    launch_kernel,
)
from xpmetrics.kernels.triton.tile_loads import (
    INFINITY,
    Tile,
    apply_mask,
    check_y_true,
    get_tile,
    is_invalid_score,
    is_invalid_weight,
    promote_to_float,
    to_indices,
)

_TILE_SIZE = 512


def copy_score_rows(
    batch: Batch, group_count: int, error_log: Array | None, keep_all_rows: bool
) -> tuple[dict[str, Array], Array]:
    backend = cast(CudaBackend, batch.backend)
    xp, row_count, column_count = backend.xp, prod(batch.shape), batch.y_pred.shape[-1]
    is_multiclass = column_count > 1 and not batch.is_multilabel
    stores_log_odds = is_multiclass and batch.prediction_type == "logits"
    fits_float32 = backend.get_dtype_kind(batch.y_pred) == "f" and batch.y_pred.itemsize <= 4 and not stores_log_odds
    scores = allocate_array(backend, row_count, column_count, dtype=xp.float32 if fits_float32 else None)
    y_true = (
        allocate_array(backend, row_count, dtype=xp.int32)
        if is_multiclass
        else allocate_array(backend, row_count, column_count, dtype=xp.int8)
    )
    weight = None if batch.weight is None else allocate_array(backend, row_count)
    group = None if batch.group is None else allocate_array(backend, row_count, dtype=backend.int_dtype)
    error_log = backend.zeros(ERROR_LOG_SHAPE, backend.float_dtype) if error_log is None else error_log
    block_rows, block_columns = choose_block_shape(column_count, _TILE_SIZE).values()
    tile_count, requires_unit_range = -(-row_count // block_rows), batch.prediction_type == "proba"

    def to_strided_matrix(array: Array) -> StridedArray:
        matrix = xp.reshape(array, (row_count, *array.shape[len(batch.shape) :]))
        return StridedArray(matrix, 0, *(*backend.get_strides(matrix), 0)[:2])

    if row_count:
        arrays = [None if array is None else to_strided_matrix(array) for array in batch.arrays]
        sizes = batch.class_count, group_count, 0, 0, None, row_count, tile_count, tile_count, None
        inputs = KernelInputs._make((*arrays, None, None, None, batch.label_offset or None, batch.ignore_index, *sizes))
        options = (
            batch.is_multilabel,
            column_count,
            True,
            requires_unit_range,
            False,
            False,
            0,
            0.0,
            "neither",
            (0, 0, 0),
            block_rows,
            block_columns,
        )
        config = KernelConfig("copy", batch.prediction_type, *options)
        launch_kernel(
            backend,
            _copy_score_rows_kernel,
            choose_program_count(backend, tile_count),
            inputs,
            error_log,
            scores,
            y_true,
            weight,
            group,
            CONFIG=config,
        )
    copies = {"scores": scores, "truth": y_true, "weight": weight, "group": group}
    return {name: array for name, array in copies.items() if array is not None}, error_log


@triton.jit
def _copy_score_rows_kernel(
    batch: KernelInputs,
    error_log_ptr: tensor,
    scores_ptr: tensor,
    y_true_ptr: tensor,
    weight_ptr: tensor,
    group_ptr: tensor,
    CONFIG: tl.constexpr,
) -> None:
    IS_MULTICLASS: tl.constexpr = CONFIG.column_count > 1 and not CONFIG.is_multilabel
    STORES_LOG_ODDS: tl.constexpr = IS_MULTICLASS and CONFIG.prediction_type == "logits"
    has_error, tile_index = tl.zeros([CONFIG.BLOCK_ROWS, 1], tl.int1), tl.program_id(0)
    row = tl.arange(0, CONFIG.BLOCK_ROWS)[:, None]
    while tile_index < batch.tile_count:
        tile = get_tile(batch, tile_index, CONFIG)
        in_bounds_mask, offsets = row < tile.row_count, tile.first_row + row
        entry_statuses = tl.zeros([CONFIG.BLOCK_ROWS, CONFIG.BLOCK_COLUMNS], tl.int32)
        for start in range(0, CONFIG.column_count, CONFIG.BLOCK_COLUMNS):
            _, _, _, keep_mask, is_invalid = _load_score_block(batch, tile, in_bounds_mask, start, CONFIG)
            entry_statuses = tl.maximum(entry_statuses, tl.where(is_invalid, 2, keep_mask.to(tl.int32)))
        # A row is counted if some entry is kept and none is invalid.
        row_status = tl.max(entry_statuses, 1)[:, None]
        has_invalid_option = tl.zeros([CONFIG.BLOCK_ROWS, 1], tl.int1)
        if weight_ptr is not None:
            weights = promote_to_float(load_entries(batch.weight, tile, row, row * 0, in_bounds_mask)).to(tl.float64)
            has_invalid_option |= is_invalid_weight(weights)
        if group_ptr is not None:
            groups, is_invalid_group = to_indices(
                load_entries(batch.group, tile, row, row * 0, in_bounds_mask), None, batch.group_count
            )
            has_invalid_option |= is_invalid_group
            tl.store(group_ptr + offsets, tl.where(is_invalid_group, 0, groups).to(tl.int64), mask=in_bounds_mask)
        is_counted = (row_status == 1) & ~has_invalid_option
        has_error |= (row_status > 0) & ~is_counted
        if weight_ptr is not None:
            tl.store(weight_ptr + offsets, tl.where(is_counted, weights, 0.0), mask=in_bounds_mask)
        if STORES_LOG_ODDS:
            logsumexp_terms = _compute_logsumexp_terms(batch, tile, is_counted, CONFIG)
        for start in range(0, CONFIG.column_count, CONFIG.BLOCK_COLUMNS):
            column, label, score, keep_mask, _ = _load_score_block(batch, tile, is_counted, start, CONFIG)
            if STORES_LOG_ODDS:
                score = _compute_log_odds(score, logsumexp_terms)
            label = tl.where(keep_mask, label, -1).to(y_true_ptr.dtype.element_ty)
            store_mask = in_bounds_mask & (column < CONFIG.column_count)
            tl.store(scores_ptr + offsets * CONFIG.column_count + column, score, mask=store_mask)
            if IS_MULTICLASS:
                tl.store(y_true_ptr + offsets + column, label, mask=in_bounds_mask & (column == 0))
            else:
                tl.store(y_true_ptr + offsets * CONFIG.column_count + column, label, mask=store_mask)
        tile_index += tl.num_programs(0)
    log_input_errors(batch, error_log_ptr, has_error, CONFIG)


@triton.jit
def _load_score_block(
    batch: KernelInputs, tile: Tile, row_mask: tensor, start: tensor, CONFIG: tl.constexpr
) -> tl.tuple:
    """Return a block's column indices, labels, scores (0 if not kept), `keep_mask` and `is_invalid`, in `row_mask`."""
    row, column = tl.arange(0, CONFIG.BLOCK_ROWS)[:, None], start + tl.arange(0, CONFIG.BLOCK_COLUMNS)[None, :]
    keep_mask = row_mask & (column < CONFIG.column_count)
    is_invalid = tl.zeros([CONFIG.BLOCK_ROWS, CONFIG.BLOCK_COLUMNS], tl.int1)
    if batch.mask is not None:
        keep_mask, is_invalid = apply_mask(load_entries(batch.mask, tile, row, column, keep_mask), keep_mask)
    label_count = 2 if CONFIG.is_multilabel else batch.class_count
    label, keep_mask, is_invalid_y_true = check_y_true(
        load_entries(batch.y_true, tile, row, column, keep_mask), keep_mask, batch, label_count
    )
    score = tl.where(keep_mask, promote_to_float(load_entries(batch.y_pred, tile, row, column, keep_mask)), 0.0)
    return column, label, score, keep_mask, is_invalid | is_invalid_y_true | is_invalid_score(score, CONFIG)


@triton.jit
def _load_logits(batch: KernelInputs, tile: Tile, is_counted: tensor, start: tensor, CONFIG: tl.constexpr) -> tl.tuple:
    """Return a block of float64 logits, which are 0 where `is_counted` is false, and its in-bounds column mask."""
    row, column = tl.arange(0, CONFIG.BLOCK_ROWS)[:, None], start + tl.arange(0, CONFIG.BLOCK_COLUMNS)[None, :]
    logits = load_entries(batch.y_pred, tile, row, column, is_counted & (column < CONFIG.column_count))
    return tl.where(is_counted & (column < CONFIG.column_count), promote_to_float(logits), 0.0).to(
        tl.float64
    ), column < CONFIG.column_count


@triton.jit
def _subtract_max(logits: tensor, max_logit: tensor) -> tensor:
    """Return `logits - max_logit`. Infinite logits that equal `max_logit` give 0."""
    return tl.where(logits == max_logit, 0.0, logits) - tl.where(logits == max_logit, 0.0, max_logit)


@triton.jit
def _compute_logsumexp_terms(batch: KernelInputs, tile: Tile, is_counted: tensor, CONFIG: tl.constexpr) -> tl.tuple:
    """Return each row's maximum logit, its multiplicity, the second-largest logit minus it, and a sum.

    The sum is of exp(logit - second-largest logit), over the logits below the maximum.
    """
    negative_infinity = tl.full([CONFIG.BLOCK_ROWS, CONFIG.BLOCK_COLUMNS], -INFINITY, tl.float64)
    lane_maxima = negative_infinity
    for start in range(0, CONFIG.column_count, CONFIG.BLOCK_COLUMNS):
        logits, in_bounds_mask = _load_logits(batch, tile, is_counted, start, CONFIG)
        lane_maxima = tl.where(in_bounds_mask & (logits > lane_maxima), logits, lane_maxima)
    max_logit = tl.max(lane_maxima, 1)[:, None]
    lane_maxima = negative_infinity
    max_count = tl.zeros([CONFIG.BLOCK_ROWS, CONFIG.BLOCK_COLUMNS], tl.int32)
    for start in range(0, CONFIG.column_count, CONFIG.BLOCK_COLUMNS):
        logits, in_bounds_mask = _load_logits(batch, tile, is_counted, start, CONFIG)
        max_count += (in_bounds_mask & (logits == max_logit)).to(tl.int32)
        lane_maxima = tl.where(
            in_bounds_mask & (logits < max_logit),
            tl.maximum(_subtract_max(logits, max_logit), lane_maxima),
            lane_maxima,
        )
    second_shifted_logit = tl.maximum(tl.max(lane_maxima, 1)[:, None], tl.full((), -1.7976931348623157e308, tl.float64))
    odds = tl.zeros([CONFIG.BLOCK_ROWS, CONFIG.BLOCK_COLUMNS], tl.float64)
    for start in range(0, CONFIG.column_count, CONFIG.BLOCK_COLUMNS):
        logits, in_bounds_mask = _load_logits(batch, tile, is_counted, start, CONFIG)
        odds += tl.exp(
            tl.where(in_bounds_mask & (logits < max_logit), _subtract_max(logits, max_logit), -INFINITY)
            - second_shifted_logit
        )
    return max_logit, tl.sum(max_count, 1)[:, None].to(tl.float64), second_shifted_logit, tl.sum(odds, 1)[:, None]


@triton.jit
def _compute_log_odds(logits: tensor, logsumexp_terms: tl.tuple) -> tensor:
    """Compute the log-odds that `formulas.probabilities` defines, from the row's `logsumexp_terms`."""
    max_logit, max_count, second_shifted_logit, lower_exp_sum = logsumexp_terms
    shifted_logits, scale = _subtract_max(logits.to(tl.float64), max_logit), tl.exp(second_shifted_logit)
    is_max = shifted_logits == 0
    is_unique_max = is_max & (max_count == 1)
    odds = tl.exp(tl.where(is_max, -INFINITY, shifted_logits) - second_shifted_logit)
    other_exp_sum = tl.where(
        is_unique_max, lower_exp_sum, max_count - is_max.to(tl.float64) + scale * (lower_exp_sum - odds)
    )
    return tl.where(is_unique_max, -second_shifted_logit, shifted_logits) - tl.where(
        other_exp_sum > 0, tl.log(tl.where(other_exp_sum > 0, other_exp_sum, 1.0)), -INFINITY
    )
