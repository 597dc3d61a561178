"""Count and arrange rows by group."""

from collections.abc import Sequence

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.kernels.operations import GroupLayout


def add_group_sizes(backend: Backend, sizes: Array, group: Array) -> Array:
    return backend.scatter_add(sizes, group, None)


def arrange_rows_by_group(backend: Backend, group: Array, layout: GroupLayout, arrays: Sequence[Array]) -> list[Array]:
    xp = backend.xp
    order = xp.argsort(group, stable=True)
    shifts = backend.from_numpy(layout.start_offsets - (np.cumsum(layout.sizes) - layout.sizes))
    output_indices = backend.arange(group.shape[0]) + xp.take(shifts, xp.take(group, order))
    row_numbers = backend.zeros((layout.row_count,), backend.int_dtype)  # One-based, so that 0 marks padding.
    row_numbers = backend.scatter_add(row_numbers, output_indices, xp.astype(order, backend.int_dtype, copy=False) + 1)
    row_indices, is_padding = xp.clip(row_numbers - 1, 0, None), row_numbers == 0
    return [
        xp.where(is_padding[(..., *[None] * (array.ndim - 1))], -1, xp.take(array, row_indices, axis=0))
        for array in arrays
    ]
