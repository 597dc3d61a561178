"""Decode one-hot and soft masks to class labels, in one pass."""

from types import NotImplementedType
from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.kernels.numba.floats import widen_score
from xpmetrics.kernels.numba.intrinsics import cast_like, keep_alive, load_element, offset_pointer, prefetch_range
from xpmetrics.kernels.numba.jit_decorators import compile_inline, compile_kernel
from xpmetrics.kernels.numba.views import as_scores
from xpmetrics.kernels.numpy.one_hot import decode_in_blocks
from xpmetrics.kernels.operations import SUM_TOLERANCE

_TILE_SIZE, _CHUNK_SIZE = 2048, 256


def decode_one_hot_labels(
    backend: Backend, array: Array, label_offset: int, invalid_label_code: int
) -> Array | NotImplementedType:
    if array.ndim < 3 or array.strides[-2] != array.itemsize or not array.size:  # Needs contiguous pixel planes.
        return NotImplemented

    def decode_block(block: Array) -> Array:
        # Kernels interpret 16-bit integers as the bits of 16-bit floats, so actual 16-bit integers are converted.
        values = (
            block if block.dtype.kind in "biu" and block.itemsize != 2 and block.flags.aligned else as_scores(block)
        )
        planes = np.moveaxis(values, -1, 1).reshape(len(block), block.shape[-1], -1)
        planes = planes if planes.strides[2] == planes.itemsize else np.ascontiguousarray(planes)
        labels, prototype = np.empty(block.shape[:-1], np.int32), np.zeros(1, "d" if block.dtype == "d" else "f")
        _decode_planes(planes, prototype, label_offset, invalid_label_code, SUM_TOLERANCE, labels.reshape(-1))
        return labels

    return decode_in_blocks(decode_block, array, 1 << 22)


@compile_inline
def _accumulate_plane(plane: Any, count: int, label: Any, sums: Any, max_values: Any, labels: Any) -> None:
    for i in range(count):
        value = cast_like(widen_score(load_element(plane, i)), max_values[0])
        sums[i] += value if value >= 0 else cast_like(np.inf, value)
        # A later maximum has a higher label, so `max` selects it. An `if` would compile to a masked store, slow on AMD.
        labels[i] = max(labels[i], label if value > max_values[i] else np.int32(0))
        max_values[i] = value if value > max_values[i] else max_values[i]


@compile_kernel
def _decode_planes(
    planes: Array, prototype: Array, label_offset: int, invalid_label_code: int, tolerance: float, out: Array
) -> None:
    """Decode `planes` (outer, classes, pixels), with contiguous pixels, comparing in the dtype of `prototype`."""
    outer_count, class_count, pixel_count = planes.shape
    outer_stride, class_stride = planes.strides[0] // planes.itemsize, planes.strides[1] // planes.itemsize
    buffer = np.empty(2 * _TILE_SIZE, prototype.dtype)
    sums, max_values = offset_pointer(buffer, 0), offset_pointer(buffer, _TILE_SIZE)
    for outer_index in range(outer_count):
        for start in range(0, pixel_count, _TILE_SIZE):
            count, labels = min(_TILE_SIZE, pixel_count - start), offset_pointer(out, outer_index * pixel_count + start)
            for i in range(count):
                sums[i], max_values[i], labels[i] = 0, 0, 0
            for label in range(class_count):
                for i in range(0, count, _CHUNK_SIZE):
                    plane = offset_pointer(planes, outer_index * outer_stride + label * class_stride + start + i)
                    prefetch_range(plane, _CHUNK_SIZE)
                    _accumulate_plane(
                        plane,
                        min(_CHUNK_SIZE, count - i),
                        np.int32(label),
                        offset_pointer(sums, i),
                        offset_pointer(max_values, i),
                        offset_pointer(labels, i),
                    )
            for i in range(count):
                labels[i] = labels[i] + label_offset if abs(sums[i] - 1) <= tolerance else invalid_label_code
    keep_alive(buffer)
