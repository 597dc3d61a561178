"""Log invalid rows. The kernels only exclude them and set a flag, so valid batches skip this second pass."""

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.kernels.input_errors import InputErrorCode
from xpmetrics.kernels.triton.arguments import KernelInputs, StridedArray
from xpmetrics.kernels.triton.atomics import CHUNK_SIZE
from xpmetrics.kernels.triton.resize import interpolate_scores, locate_samples
from xpmetrics.kernels.triton.row_splits import get_first_tile_index
from xpmetrics.kernels.triton.tile_loads import (
    Tile,
    apply_mask,
    check_y_true,
    get_row_pointers,
    get_tile,
    has_any,
    is_invalid_score,
    is_invalid_weight,
    promote_to_float,
    to_indices,
)

_ERROR_CODE_COUNT = tl.constexpr(len(InputErrorCode))
_Y_TRUE_ERROR, _Y_PRED_ERROR = tl.constexpr(InputErrorCode.Y_TRUE.value), tl.constexpr(InputErrorCode.Y_PRED.value)
_LOGITS_ERROR, _PROBA_ERROR = tl.constexpr(InputErrorCode.LOGITS.value), tl.constexpr(InputErrorCode.PROBA.value)
_WEIGHT_ERROR, _GROUP_ERROR = tl.constexpr(InputErrorCode.WEIGHT.value), tl.constexpr(InputErrorCode.GROUP.value)
_MASK_ERROR = tl.constexpr(InputErrorCode.MASK.value)


@triton.jit
def log_input_errors(batch: KernelInputs, error_log_ptr: tensor, has_error: tensor, CONFIG: tl.constexpr) -> None:
    """If any element of `has_error` is true, reload this program's tiles and count invalid rows by error code."""
    if has_any(has_error):
        tile_index = get_first_tile_index(batch)
        while tile_index < batch.tile_count:
            log_tile_errors(batch, error_log_ptr, get_tile(batch, tile_index, CONFIG), CONFIG)
            tile_index += tl.num_programs(0)


@triton.jit
def log_tile_errors(batch: KernelInputs, error_log_ptr: tensor, tile: Tile, CONFIG: tl.constexpr) -> None:
    # Small blocks prevent this pass from increasing the kernel's register usage.
    BLOCK_COLUMNS: tl.constexpr = min(CONFIG.BLOCK_COLUMNS, CHUNK_SIZE)
    BLOCK_ROWS: tl.constexpr = min(CONFIG.BLOCK_ROWS, CHUNK_SIZE // BLOCK_COLUMNS)
    first_row = tl.zeros((), tl.int32)
    while first_row < tile.row_count:
        _log_row_errors(
            batch, error_log_ptr, tile, first_row + tl.arange(0, BLOCK_ROWS)[:, None], BLOCK_COLUMNS, CONFIG
        )
        first_row += BLOCK_ROWS


@triton.jit
def _log_row_errors(
    batch: KernelInputs,
    error_log_ptr: tensor,
    tile: Tile,
    row: tensor,
    BLOCK_COLUMNS: tl.constexpr,
    CONFIG: tl.constexpr,
) -> None:
    # An array with one value per row has a column stride of 0, so every array can be loaded as a matrix.
    error_bits = tl.zeros([row.shape[0], BLOCK_COLUMNS], tl.int32)  # One bit per error code.
    label_count = 2 if CONFIG.is_multilabel else batch.class_count
    for start in range(0, CONFIG.column_count, BLOCK_COLUMNS):
        column = start + tl.arange(0, BLOCK_COLUMNS)[None, :]
        keep_mask = (row < tile.row_count) & (column < CONFIG.column_count)
        if batch.mask is not None:
            mask = load_entries(batch.mask, tile, row, column, keep_mask)
            keep_mask, is_invalid = apply_mask(mask, keep_mask)
            error_bits |= _store_invalid_value(error_log_ptr, _MASK_ERROR, mask, is_invalid)
        y_true = load_entries(batch.y_true, tile, row, column, keep_mask)
        _, keep_mask, is_invalid = check_y_true(y_true, keep_mask, batch, label_count)
        error_bits |= _store_invalid_value(error_log_ptr, _Y_TRUE_ERROR, y_true, is_invalid)
        if batch.resize_axes is None:
            y_pred = load_entries(batch.y_pred, tile, row, column, keep_mask)
        else:
            score_ptrs, samples = locate_samples(batch, tile, row)
            y_pred = interpolate_scores(
                score_ptrs + column.to(tl.int64) * batch.y_pred.column_stride, samples, keep_mask
            )
        if CONFIG.prediction_type == "y_pred":
            error_bits |= _store_invalid_value(
                error_log_ptr, _Y_PRED_ERROR, y_pred, keep_mask & to_indices(y_pred, batch.label_offset, label_count)[1]
            )
        else:
            is_invalid = keep_mask & is_invalid_score(promote_to_float(y_pred), CONFIG)
            error_bits |= _store_invalid_value(
                error_log_ptr, _LOGITS_ERROR if CONFIG.prediction_type == "logits" else _PROBA_ERROR, y_pred, is_invalid
            )
        if batch.weight is not None:
            weight = promote_to_float(load_entries(batch.weight, tile, row, column, keep_mask))
            error_bits |= _store_invalid_value(
                error_log_ptr, _WEIGHT_ERROR, weight, keep_mask & is_invalid_weight(weight)
            )
        if batch.group is not None:
            group = load_entries(batch.group, tile, row, column, keep_mask)
            error_bits |= _store_invalid_value(
                error_log_ptr, _GROUP_ERROR, group, keep_mask & to_indices(group, None, batch.group_count)[1]
            )
    for error_code in range(_ERROR_CODE_COUNT):
        invalid_row_count = tl.sum(tl.max((error_bits >> error_code) & 1, 1))
        tl.atomic_add(
            error_log_ptr + error_code, invalid_row_count.to(tl.float64), mask=invalid_row_count > 0, sem="relaxed"
        )


@triton.jit
def load_entries(array: StridedArray, tile: Tile, row: tensor, column: tensor, keep_mask: tensor) -> tensor:
    return tl.load(get_row_pointers(array, tile, row) + column.to(tl.int64) * array.column_stride, mask=keep_mask)


@triton.jit
def _store_invalid_value(error_log_ptr: tensor, ERROR_CODE: tl.constexpr, values: tensor, is_invalid: tensor) -> tensor:
    """Store one invalid value, and return the `ERROR_CODE` bit where `is_invalid`. Racing stores are harmless."""
    tl.store(
        error_log_ptr + _ERROR_CODE_COUNT + ERROR_CODE + tl.zeros(is_invalid.shape, tl.int32),
        promote_to_float(values).to(tl.float64),
        mask=is_invalid,
    )
    return is_invalid.to(tl.int32) << ERROR_CODE
