"""Device functions that locate a tile of rows, load its values and validate them."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.kernels.batch import LABEL_LIMIT
from xpmetrics.kernels.triton import arguments
from xpmetrics.kernels.triton.arguments import KernelInputs, StridedArray

VECTOR_BYTES = tl.constexpr(arguments.VECTOR_BYTES)
INFINITY = tl.constexpr(float("inf"))
_FLOAT_LABEL_LIMIT = tl.constexpr(float(LABEL_LIMIT))
_INVALID_LABEL = tl.constexpr(-(1 << 31))


class Tile(NamedTuple):
    """`row_count` consecutive rows, starting at (outer_index, first_row)."""

    outer_index: Any
    first_row: Any
    row_count: Any


class LabelRows(NamedTuple):
    """A tile of rows that have one label each."""

    label: Any
    weight: Any
    group: Any
    keep_mask: Any  # Neither masked nor ignored.
    is_invalid: Any


@triton.jit
def get_tile(batch: KernelInputs, tile_index: tensor, CONFIG: tl.constexpr) -> Tile:
    outer_index = tile_index // batch.inner_tile_count
    first_row = (tile_index - outer_index * batch.inner_tile_count).to(tl.int64) * CONFIG.BLOCK_ROWS
    return Tile(
        outer_index.to(tl.int64), first_row, tl.minimum(batch.inner_length - first_row, CONFIG.BLOCK_ROWS).to(tl.int32)
    )


@triton.jit
def get_row_pointers(array: StridedArray, tile: Tile, row: tensor) -> tensor:
    """Return pointers to the rows of `tile` with the indices `row`."""
    return array.base_ptr + tile.outer_index * array.outer_stride + (tile.first_row + row) * array.inner_stride


@triton.jit
def to_byte_count(element_count: tensor, array: StridedArray) -> tensor:
    return element_count * max(array.base_ptr.dtype.element_ty.primitive_bitwidth // 8, 1)


@triton.jit
def is_aligned(array: StridedArray) -> tensor:
    """Return whether the rows of every tile are contiguous, and aligned to `VECTOR_BYTES` in every column."""
    offsets = array.base_ptr.to(tl.int64) | to_byte_count(array.outer_stride | array.column_stride, array)
    return (array.inner_stride == 1) & (offsets % VECTOR_BYTES == 0)


@triton.jit
def load_row_values(
    array: StridedArray, tile: Tile, CONFIG: tl.constexpr, IS_VECTORIZED: tl.constexpr = False
) -> tensor:
    """Load one value per row, undefined past the tile's end. `IS_VECTORIZED` requires a full, aligned tile."""
    row = tl.arange(0, CONFIG.BLOCK_ROWS)
    if IS_VECTORIZED:
        values = tl.load(tl.multiple_of(get_row_pointers(array, tile, 0) + row, VECTOR_BYTES))
    else:
        values = tl.load(get_row_pointers(array, tile, row), mask=row < tile.row_count)
    return values


@triton.jit
def promote_to_float(values: tensor) -> tensor:
    """Convert `values` to float32 or float64, whichever represents them exactly."""
    if values.dtype.is_floating() and values.dtype.primitive_bitwidth <= 32:
        promoted = values.to(tl.float32)
    else:
        promoted = values.to(tl.float64)
    return promoted


@triton.jit
def _to_integers(values: tensor) -> tensor:
    """Convert `values` to signed integers. Non-integral and unrepresentable values become `_INVALID_LABEL`."""
    if values.dtype.is_floating():
        promoted = promote_to_float(values)
        is_integral = (tl.floor(promoted) == promoted) & (tl.abs(promoted) < _FLOAT_LABEL_LIMIT)
        integers = tl.where(is_integral, promoted, _INVALID_LABEL * 1.0).to(tl.int32)
    elif values.dtype == tl.uint64:
        integers = tl.where(values.to(tl.int64) >= 0, values.to(tl.int64), _INVALID_LABEL)
    elif values.dtype == tl.int64 or values.dtype == tl.uint32:
        integers = values.to(tl.int64)
    else:
        integers = values.to(tl.int32)
    return integers


@triton.jit
def to_indices(values: tensor, label_offset: tensor, label_count: tensor) -> tensor:
    """Return `values - label_offset` as indices, and the mask of those outside [0, label_count)."""
    index = _to_integers(values)
    if label_offset is not None:
        index -= label_offset
    # Negative indices wrap to large unsigned values, so one comparison checks both bounds.
    unsigned = index.to(tl.uint64 if index.dtype == tl.int64 else tl.uint32)
    return index.to(tl.int32), unsigned >= tl.cast(label_count, tl.uint32)


@triton.jit
def apply_mask(mask: tensor, in_bounds_mask: tensor) -> tensor:
    """Return where `mask` is 1, and where it is neither 0 nor 1, both restricted to `in_bounds_mask`."""
    mask_value, is_invalid = to_indices(mask, None, 2)
    return in_bounds_mask & (mask_value == 1) & ~is_invalid, in_bounds_mask & is_invalid


@triton.jit
def check_y_true(y_true: tensor, keep_mask: tensor, batch: KernelInputs, label_count: tensor) -> tensor:
    """Return `y_true` as indices, `keep_mask` without the ignored labels, and which kept labels are invalid."""
    if batch.ignore_index is not None:
        keep_mask &= _to_integers(y_true) != batch.ignore_index
    label, is_invalid = to_indices(y_true, batch.label_offset, label_count)
    return label, keep_mask, keep_mask & is_invalid


@triton.jit
def is_invalid_score(scores: tensor, CONFIG: tl.constexpr) -> tensor:
    if CONFIG.requires_unit_range:
        is_invalid = ~((scores >= 0) & (scores <= 1))
    else:
        is_invalid = scores != scores
    return is_invalid


@triton.jit
def is_invalid_weight(weight: tensor) -> tensor:
    return ~((weight >= 0) & (weight < INFINITY))


@triton.jit
def load_weight_and_group(batch: KernelInputs, tile: Tile, CONFIG: tl.constexpr) -> tensor:
    """Return each row's weight and group, and whether either is invalid."""
    weight, group = tl.full([CONFIG.BLOCK_ROWS], 1, tl.int32), tl.zeros([CONFIG.BLOCK_ROWS], tl.int32)
    is_invalid = tl.zeros([CONFIG.BLOCK_ROWS], tl.int1)
    if batch.weight is not None:
        raw_weight = promote_to_float(load_row_values(batch.weight, tile, CONFIG))
        weight, is_invalid = raw_weight.to(tl.float64), is_invalid_weight(raw_weight)
    if batch.group is not None:
        group, is_invalid_group = to_indices(load_row_values(batch.group, tile, CONFIG), None, batch.group_count)
        is_invalid |= is_invalid_group
    return weight, group, is_invalid


@triton.jit
def load_label_rows(
    batch: KernelInputs, tile: Tile, CONFIG: tl.constexpr, IS_VECTORIZED: tl.constexpr = False
) -> LabelRows:
    """Load the labels, weights, groups and masks of single-label rows, but not their predictions."""
    keep_mask = tl.arange(0, CONFIG.BLOCK_ROWS) < (CONFIG.BLOCK_ROWS if IS_VECTORIZED else tile.row_count)
    is_invalid = tl.zeros([CONFIG.BLOCK_ROWS], tl.int1)
    if batch.mask is not None:
        keep_mask, is_invalid = apply_mask(load_row_values(batch.mask, tile, CONFIG, IS_VECTORIZED), keep_mask)
    label, keep_mask, is_invalid_y_true = check_y_true(
        load_row_values(batch.y_true, tile, CONFIG, IS_VECTORIZED), keep_mask, batch, batch.class_count
    )
    weight, group, has_invalid_option = load_weight_and_group(batch, tile, CONFIG)
    return LabelRows(label, weight, group, keep_mask, is_invalid | is_invalid_y_true | (keep_mask & has_invalid_option))


@triton.jit
def has_any(flags: tensor, axis: tl.constexpr = None) -> tensor:
    return tl.max(flags.to(tl.int32), axis) > 0
