"""Convert one-hot and soft labels to class labels, in one pass."""

from types import NotImplementedType

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.aliases import Array
from xpmetrics.backends import CudaBackend
from xpmetrics.kernels import operations
from xpmetrics.kernels.triton.reductions.launcher import (
    allocate_array,
    choose_block_shape,
    choose_program_count,
    get_strided_arguments,
    launch_kernel,
)
from xpmetrics.kernels.triton.tile_loads import INFINITY

_TILE_SIZE = 1024
_SUM_TOLERANCE = tl.constexpr(operations.SUM_TOLERANCE)


def decode_one_hot_labels(
    backend: CudaBackend, array: Array, label_offset: int, invalid_label_code: int
) -> Array | NotImplementedType:
    if 0 in array.shape:
        return NotImplemented
    class_count, labels = array.shape[-1], allocate_array(backend, *array.shape[:-1], dtype=backend.xp.int32)
    array_3d = array.reshape(array.shape[0] if array.ndim > 2 else 1, -1, class_count)
    block_shape = choose_block_shape(class_count if backend.get_strides(array_3d)[2] == 1 else 1, _TILE_SIZE)
    tile_count = array_3d.shape[0] * -(-array_3d.shape[1] // block_shape["BLOCK_ROWS"])
    sizes = array_3d.shape[1], tile_count, class_count, label_offset, invalid_label_code
    launch_kernel(
        backend,
        _decode_one_hot_kernel,
        choose_program_count(backend, tile_count),
        labels,
        *get_strided_arguments(backend, array_3d, 3),
        *sizes,
        **block_shape,
    )
    return labels


@triton.jit
def _decode_one_hot_kernel(
    output_ptr: tensor,
    input_ptr: tensor,
    outer_stride: tensor,
    row_stride: tensor,
    class_stride: tensor,
    row_count: tensor,
    tile_count: tensor,
    class_count: tensor,
    label_offset: tensor,
    invalid_label_code: tensor,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    FLOAT_DTYPE: tl.constexpr = tl.float64 if input_ptr.dtype.element_ty == tl.float64 else tl.float32
    tile_index, row_tile_count = tl.program_id(0).to(tl.int64), tl.cdiv(row_count, BLOCK_ROWS)
    while tile_index < tile_count:
        outer_index = tile_index // row_tile_count
        row = tile_index % row_tile_count * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
        row_ptrs, start = input_ptr + outer_index * outer_stride + row[:, None] * row_stride, tl.zeros((), tl.int32)
        lane_sums = tl.zeros([BLOCK_ROWS, BLOCK_COLUMNS], FLOAT_DTYPE)
        lane_maxima = tl.zeros([BLOCK_ROWS, BLOCK_COLUMNS], FLOAT_DTYPE)
        lane_argmaxes = tl.zeros([BLOCK_ROWS, BLOCK_COLUMNS], tl.int32)
        while start < class_count:
            column = start + tl.arange(0, BLOCK_COLUMNS)[None, :]
            in_bounds_mask = (row < row_count)[:, None] & (column < class_count)
            values = tl.load(row_ptrs + column.to(tl.int64) * class_stride, mask=in_bounds_mask, other=0).to(
                FLOAT_DTYPE
            )
            lane_sums += tl.where(values >= 0, values, INFINITY)
            lane_argmaxes = tl.where(values > lane_maxima, column, lane_argmaxes)
            lane_maxima = tl.where(values > lane_maxima, values, lane_maxima)
            start += BLOCK_COLUMNS
        argmax = tl.min(tl.where(lane_maxima == tl.max(lane_maxima, 1)[:, None], lane_argmaxes, start), 1)
        label = tl.where(tl.abs(tl.sum(lane_sums, 1) - 1) <= _SUM_TOLERANCE, argmax + label_offset, invalid_label_code)
        tl.store(output_ptr + outer_index * row_count + row, label.to(tl.int32), mask=row < row_count)
        tile_index += tl.num_programs(0)
