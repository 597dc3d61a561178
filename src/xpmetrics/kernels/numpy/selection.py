"""Order floats by sorting integer keys, because `np.argsort` and `np.argpartition` are several times as slow."""

from math import isqrt

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import HOST

MAX_SORTED_WIDTH = 256  # Rows up to this length are sorted whole.
_MIN_GROUP_SIZE = 4
_MIN_KEY_COUNT = 1 << 11  # Below this count, building the keys takes longer than it saves.


def find_largest(matrix: Array, count: int) -> Array:
    """Return the indices of the `count` largest values in each row of a C-contiguous `matrix`, in descending order."""
    candidates = _find_candidates(matrix, count)
    if candidates is None:
        return _find_largest_directly(matrix, count)
    return _take_columns(candidates, _find_largest_directly(_take_columns(matrix, candidates), count))


def select_largest_values(matrix: Array, count: int) -> Array:
    """Return the values at `find_largest(matrix, count)` for a `matrix` without negative values."""
    candidates = _find_candidates(matrix, count)
    values = matrix if candidates is None else _take_columns(matrix, candidates)
    # Non-negative floats have the order of their bit patterns, and integers sort faster.
    return np.sort(values.view(f"i{values.itemsize}")).view(values.dtype)[:, : -count - 1 : -1]


def argsort_scores(scores: Array) -> Array:
    """Return the indices that sort the last axis of `scores`, which contain no NaN."""
    if scores.dtype != np.float32 or scores.size < _MIN_KEY_COUNT:
        return scores.argsort()
    return argsort_integers(_compute_sort_keys(scores, 0))


def argsort_integers(values: Array) -> Array:
    """Return the indices of a stable sort of the last axis of `values`, which are in the range of int32."""
    if values.shape[-1] > 1 << 32:
        return values.argsort(kind="stable")
    keys = np.left_shift(values, 32, dtype=np.int64, order="C")
    keys |= np.arange(values.shape[-1])
    keys.sort()
    keys &= 0xFFFFFFFF
    return keys


def _compute_sort_keys(values: Array, sign_bit_mask: int) -> Array:
    """Return int32 keys in the order of the float32 `values`. The low bits of `sign_bit_mask` repeat the sign bit."""
    bits = values.view(np.int32)
    keys = bits & (0x7FFFFFFF - sign_bit_mask)
    keys ^= bits >> 31
    return keys


def _find_candidates(matrix: Array, count: int) -> Array | None:
    """Return a few column indices per row that include its `count` largest values, or None if the rows are short."""
    row_count, width = matrix.shape
    group_size = isqrt(width // count)
    if width <= MAX_SORTED_WIDTH or group_size < _MIN_GROUP_SIZE:
        return None
    # The largest values are in the `count` groups with the largest maxima, or in the columns that fill no group.
    # A group is a strided set of columns, so that its maximum is an elementwise operation on contiguous slices.
    group_count = width // group_size
    grouped_width = group_count * group_size
    maxima = matrix[:, :grouped_width].reshape(row_count, group_size, group_count).max(1)
    members = _find_largest_directly(maxima, count)[:, :, None] + np.arange(0, grouped_width, group_count)
    remainder = np.broadcast_to(np.arange(grouped_width, width), (row_count, width - grouped_width))
    return np.concatenate((members.reshape(row_count, -1), remainder), axis=1)


def _find_largest_directly(matrix: Array, count: int) -> Array:
    width = matrix.shape[1]
    if width > MAX_SORTED_WIDTH:
        return _find_largest_by_partition(matrix, count)
    # A key has the column index in place of its lowest bits, inverted if the key is negative.
    index_mask = (1 << (width - 1).bit_length()) - 1
    keys = _compute_sort_keys(matrix.astype(np.float32, copy=False), index_mask)
    keys ^= np.arange(width, dtype=np.int32)
    keys.sort()
    top_keys = np.asfortranarray(keys[:, : -count - 2 : -1])
    indices = ((top_keys ^ (top_keys >> 31)) & index_mask)[:, :count].astype(np.intp)
    # The order of two keys that differ only in their indices is unknown, so their rows are selected again.
    rows = np.flatnonzero(((top_keys[:, 1:] ^ top_keys[:, :-1]).view(np.uint32) <= index_mask).any(1))
    if rows.size:
        indices[rows] = _find_largest_by_partition(matrix[rows], count)
    return indices


def _find_largest_by_partition(matrix: Array, count: int) -> Array:
    indices = np.argpartition(matrix, -count, axis=-1)[:, -count:]
    return _take_columns(indices, _take_columns(matrix, indices).argsort(-1)[:, ::-1])


def _take_columns(matrix: Array, indices: Array) -> Array:
    return HOST.xp.take_along_axis(matrix, indices, -1)
