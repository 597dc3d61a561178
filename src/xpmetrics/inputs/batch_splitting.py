"""Split a ragged batch whose padding would be much larger than its data, or would be interpolated."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import prod

import numpy as np

from xpmetrics.aliases import Array, ArrayLike
from xpmetrics.inputs.frames import find_list_lengths
from xpmetrics.inputs.items import find_items, is_nested_tensor, may_be_ragged

_MAX_PADDING_FACTOR = 4
_SMALL_BATCH_SIZE = 1 << 17  # Padding to this many labels takes less time than counting several batches.


def split_ragged_batch(arrays: Sequence[ArrayLike]) -> list[Sequence[ArrayLike]]:
    """Return consecutive sub-batches of `arrays` (y_true first), each with padding proportional to its data."""
    shapes = _find_item_shapes(arrays[0])
    if shapes is None or _fits_padding(len(shapes), shapes.max(0).tolist(), int(shapes.prod(1).sum())):
        return [arrays]
    if not _have_item_count(arrays, len(shapes)):
        return [arrays]  # The conversion reports the mismatch.
    starts, label_count, padded_shape = [0], 0, [0] * shapes.shape[1]
    for index, shape in enumerate(shapes.tolist()):
        label_count, padded_shape = label_count + prod(shape), list(map(max, padded_shape, shape))
        if not _fits_padding(index + 1 - starts[-1], padded_shape, label_count):
            starts.append(index)
            label_count, padded_shape = prod(shape), shape
    return [[_slice_items(data, slice(*bounds)) for data in arrays] for bounds in pairwise([*starts, len(shapes)])]


def split_images(arrays: Sequence[ArrayLike]) -> list[Sequence[ArrayLike]]:
    """Return one sub-batch of `arrays` per image if y_true or the predictions are a list of arrays."""
    arrays = [find_items(data) or data for data in arrays]
    images = next(filter(_is_array_list, arrays[:2]), None)
    if images is None or not _have_item_count(arrays, len(images)):
        return [arrays]
    return [
        [data[i][None, ...] if _is_array_list(data) else _slice_items(data, slice(i, i + 1)) for data in arrays]
        for i in range(len(images))
    ]


def _is_array_list(data: ArrayLike) -> bool:
    return isinstance(data, list | tuple) and bool(data) and all(getattr(item, "ndim", 0) > 1 for item in data)


def _have_item_count(arrays: Sequence[ArrayLike], item_count: int) -> bool:
    columns = [column for data in arrays for column in (data.values() if isinstance(data, Mapping) else [data])]
    return all(_is_scalar(c) or (len(c) if hasattr(c, "__len__") else c.shape[0]) == item_count for c in columns)


def _find_item_shapes(data: ArrayLike) -> Array | None:
    """Return a matrix with the shape of each item, or None unless `data` is a sequence of lists or of arrays."""
    if (lengths := find_list_lengths(data)) is not None:
        return lengths.astype(np.int64)[:, None] if lengths.size else None
    if not may_be_ragged(data):
        return None
    first_item = next(iter(data), None)
    first_ndim: int = getattr(first_item, "ndim", 0)
    try:
        if first_ndim > 1:
            return np.array([item.shape for item in data], np.int64)
        if isinstance(first_item, list | tuple) or first_ndim:
            return np.fromiter(map(len, data), np.int64, len(data))[:, None]
    except (AttributeError, TypeError, ValueError):  # The conversion reports items of different types.
        pass
    return None


def _fits_padding(item_count: int, padded_shape: list[int], label_count: int) -> bool:
    return item_count * prod(padded_shape) <= max(_SMALL_BATCH_SIZE, _MAX_PADDING_FACTOR * label_count)


def _is_scalar(data: ArrayLike) -> bool:
    return isinstance(data, str) or getattr(data, "ndim", hasattr(data, "__len__")) == 0


def _slice_items(data: ArrayLike, items: slice) -> ArrayLike:
    if hasattr(data, "__array_namespace__") and data.ndim:  # The array API requires an index for every axis.
        return data[items, ...]
    if isinstance(data, Mapping):
        return {name: _slice_items(column, items) for name, column in data.items()}
    if is_nested_tensor(data):
        return list(data.unbind()[items])
    if _is_scalar(data):
        return data
    return data.iloc[items] if hasattr(data, "iloc") else data[items]
