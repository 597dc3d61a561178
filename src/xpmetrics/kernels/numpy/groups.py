"""Arrange rows by group."""

from collections.abc import Sequence

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.kernels.numpy.selection import argsort_integers
from xpmetrics.kernels.operations import GroupLayout


def arrange_rows_by_group(backend: Backend, group: Array, layout: GroupLayout, arrays: Sequence[Array]) -> list[Array]:
    if (group[1:] < group[:-1]).any():
        # NumPy has a radix sort, which makes one pass per byte, for integers of up to 16 bits.
        dtype = np.min_scalar_type(layout.sizes.size - 1)
        order = group.astype(dtype).argsort(kind="stable") if dtype.itemsize <= 2 else argsort_integers(group)
        arrays = [array.take(order, axis=0) for array in arrays]
    output_indices = np.repeat(layout.start_offsets - (layout.sizes.cumsum() - layout.sizes), layout.sizes)
    output_indices += np.arange(len(group))
    outputs = [np.full((layout.row_count, *array.shape[1:]), np.int8(-1), array.dtype) for array in arrays]
    for output, array in zip(outputs, arrays, strict=True):
        output[output_indices] = array
    return outputs
