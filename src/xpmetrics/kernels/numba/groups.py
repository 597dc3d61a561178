"""Count and arrange rows by group, with a counting sort."""

from collections.abc import Sequence

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.kernels.numba.intrinsics import offset_pointer, prefetch_address
from xpmetrics.kernels.numba.jit_decorators import compile_inline, compile_kernel
from xpmetrics.kernels.operations import GroupLayout
from xpmetrics.threads import map_items_in_parallel

_PREFETCH_ROW_COUNT = 16  # The groups are too many write streams for the hardware prefetcher.


def add_group_sizes(backend: Backend, sizes: Array, group: Array) -> Array:
    _count_rows(np.ascontiguousarray(group), sizes)
    return sizes


@compile_kernel
def _count_rows(group: Array, sizes: Array) -> None:
    group_ptr, sizes_ptr = offset_pointer(group, 0), offset_pointer(sizes, 0)
    for row in range(group.size):
        sizes_ptr[group_ptr[row]] += 1


def arrange_rows_by_group(backend: Backend, group: Array, layout: GroupLayout, arrays: Sequence[Array]) -> list[Array]:
    def arrange_array(array: Array) -> Array:
        out = np.empty((layout.row_count, *array.shape[1:]), array.dtype)
        if layout.row_count > group.size:
            out.fill(-1)
        values = np.ascontiguousarray(array).reshape(-1)
        _scatter_rows(np.ascontiguousarray(group), layout.start_offsets.copy(), values, out.reshape(-1))
        return out

    return map_items_in_parallel(arrange_array, arrays, 16 * group.size)


@compile_inline
def _copy_rows(group: Array, next_offsets: Array, values: Array, column_count: int, out: Array) -> None:
    group_ptr, offsets_ptr = offset_pointer(group, 0), offset_pointer(next_offsets, 0)
    values_ptr, out_ptr = offset_pointer(values, 0), offset_pointer(out, 0)
    for row in range(group.size):
        upcoming_group = group_ptr[min(row + _PREFETCH_ROW_COUNT, group.size - 1)]
        prefetch_address(offset_pointer(out_ptr, offsets_ptr[upcoming_group] * column_count))
        offset = offsets_ptr[group_ptr[row]]
        offsets_ptr[group_ptr[row]] = offset + 1
        for column in range(column_count):
            out_ptr[offset * column_count + column] = values_ptr[row * column_count + column]


@compile_kernel
def _scatter_rows(group: Array, next_offsets: Array, values: Array, out: Array) -> None:
    if values.size == group.size:  # The constant removes the loop over columns.
        _copy_rows(group, next_offsets, values, 1, out)
    else:
        _copy_rows(group, next_offsets, values, values.size // group.size, out)
