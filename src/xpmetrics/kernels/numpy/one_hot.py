"""Decode one-hot and soft labels in cache-sized blocks, in parallel."""

from collections.abc import Callable

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend, call_without_float_warnings
from xpmetrics.kernels.batch import Index, split_into_blocks
from xpmetrics.kernels.portable import one_hot
from xpmetrics.threads import map_items_in_parallel

_BLOCK_SIZE = 1 << 19  # In elements. A block stays in the cache for all decoding passes.


def decode_one_hot(backend: Backend, array: Array, label_offset: int, invalid_label_code: int) -> Array:
    def decode_labels(block: Array) -> Array:
        if array.size > _BLOCK_SIZE and (hard_labels := _decode_hard_labels(backend.to_numpy(block))) is not None:
            return hard_labels + np.int32(label_offset)
        return call_without_float_warnings(one_hot.decode_one_hot, backend, block, label_offset, invalid_label_code)

    return decode_in_blocks(decode_labels, array, _BLOCK_SIZE)


def decode_in_blocks(decode_labels: Callable[[Array], Array], array: Array, block_size: int) -> Array:
    """Decode a host `array` in parallel, in blocks of about `block_size` elements."""
    if array.size <= block_size:
        return decode_labels(array)
    labels = np.empty(array.shape[:-1], np.int32)

    def decode_block(index: Index) -> None:
        labels[index] = decode_labels(array[index])

    map_items_in_parallel(
        decode_block, list(split_into_blocks(labels.shape, max(1, block_size // array.shape[-1]))), array.nbytes
    )
    return labels


def _decode_hard_labels(block: Array) -> Array | None:
    """Decode a host `block` with uint8 operations. Return None unless every row is exactly one-hot."""
    class_count = block.shape[-1]
    if class_count > 255 or block.strides[-1] == block.itemsize:  # Argmax is faster on a contiguous class axis.
        return None
    is_one = block == 1
    if (
        np.count_nonzero((block != 0).ravel("K")) != is_one.size // class_count
        or not is_one.view(np.uint8).max(-1).all()
    ):
        return None
    return (is_one.view(np.uint8) * np.arange(class_count, dtype=np.uint8)).max(-1)
