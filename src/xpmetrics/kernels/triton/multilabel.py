"""Device functions that load multilabel rows, `CONFIG.BLOCK_COLUMNS` labels at a time."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.kernels.triton.arguments import KernelInputs, StridedArray
from xpmetrics.kernels.triton.tile_loads import (
    Tile,
    apply_mask,
    check_y_true,
    get_row_pointers,
    is_invalid_score,
    load_weight_and_group,
    promote_to_float,
    to_indices,
)

_ROW_EXCLUDED, _ROW_INCLUDED, _ROW_INVALID = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


class MultilabelEntries(NamedTuple):
    """A matrix of rows by labels."""

    column: Any
    label: Any
    y_pred: Any  # Scores, or predicted labels.
    keep_mask: Any  # Neither masked nor ignored.
    is_invalid: Any


@triton.jit
def load_multilabel_entries(batch: KernelInputs, tile: Tile, start: tensor, CONFIG: tl.constexpr) -> MultilabelEntries:
    """Load the entries of `tile` in the block of columns that begins at `start`."""
    column = start + tl.arange(0, CONFIG.BLOCK_COLUMNS)[None, :]
    in_bounds_mask = (tl.arange(0, CONFIG.BLOCK_ROWS)[:, None] < tile.row_count) & (column < CONFIG.column_count)
    keep_mask, is_invalid = in_bounds_mask, tl.zeros(in_bounds_mask.shape, tl.int1)
    if batch.mask is not None:
        keep_mask, is_invalid = apply_mask(
            _load_block(batch.mask, tile, column, in_bounds_mask, CONFIG.alignments[2], CONFIG), in_bounds_mask
        )
    y_true = _load_block(batch.y_true, tile, column, in_bounds_mask, CONFIG.alignments[0], CONFIG)
    label, keep_mask, is_invalid_y_true = check_y_true(y_true, keep_mask, batch, 2)
    raw_y_pred = _load_block(batch.y_pred, tile, column, in_bounds_mask, CONFIG.alignments[1], CONFIG)
    if CONFIG.prediction_type == "y_pred":
        y_pred, is_invalid_y_pred = to_indices(raw_y_pred, None, 2)
    else:
        y_pred = promote_to_float(raw_y_pred)
        is_invalid_y_pred = is_invalid_score(y_pred, CONFIG)
    return MultilabelEntries(
        column, label, y_pred, keep_mask, is_invalid | is_invalid_y_true | (keep_mask & is_invalid_y_pred)
    )


@triton.jit
def _load_block(
    array: StridedArray,
    tile: Tile,
    column: tensor,
    in_bounds_mask: tensor,
    ALIGNMENT: tl.constexpr,
    CONFIG: tl.constexpr,
) -> tensor:
    row = tl.arange(0, CONFIG.BLOCK_ROWS)[:, None]
    tile_ptr, offsets = get_row_pointers(array, tile, 0), row.to(tl.int64) * array.inner_stride
    if ALIGNMENT > 0:
        entry_ptrs = tl.multiple_of(tile_ptr + (offsets + column), [1, ALIGNMENT])
    else:
        entry_ptrs = tile_ptr + (offsets + column.to(tl.int64) * array.column_stride)
    if CONFIG.contiguous_axis == "rows":
        # Triton distributes threads along the last axis, which must be the contiguous one.
        values = tl.load(entry_ptrs.trans(), mask=in_bounds_mask.trans()).trans()
    else:
        values = tl.load(entry_ptrs, mask=in_bounds_mask)
    return values


@triton.jit
def compute_row_statuses(entries: MultilabelEntries) -> tensor:
    """Return each row's status: invalid if any entry is invalid, else included if any is kept, else excluded."""
    return tl.max(
        tl.where(entries.is_invalid, _ROW_INVALID, tl.where(entries.keep_mask, _ROW_INCLUDED, _ROW_EXCLUDED)), 1
    )


@triton.jit
def check_rows(batch: KernelInputs, tile: Tile, row_statuses: tensor, CONFIG: tl.constexpr) -> tensor:
    """Return each row's weight, group, `is_valid` and `is_invalid`, from the maximum of its `compute_row_statuses`."""
    weight, group, has_invalid_option = load_weight_and_group(batch, tile, CONFIG)
    is_invalid = (row_statuses == _ROW_INVALID) | ((row_statuses == _ROW_INCLUDED) & has_invalid_option)
    return weight, group, (row_statuses == _ROW_INCLUDED) & ~is_invalid, is_invalid
