"""NumPy as an array API namespace.

These functions return the same results as NumPy's. They skip its Python wrappers, which dominate the time of small
calls, and avoid its slow loops over short rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xpmetrics.aliases import Array

_add: Any = np.add
_minimum: Any = np.minimum
_maximum: Any = np.maximum
_logical_or: Any = np.logical_or
_count_nonzero: Any = getattr(np.count_nonzero, "__wrapped__", np.count_nonzero)
_BOOLS = np.False_, np.True_
_SMALL_SIZE_THRESHOLD = 1024


class NumPyNamespace:
    __name__ = "numpy"
    is_host_memory = True  # Formulas may branch on values. On a device, that forces a host synchronization.

    def __getattr__(self, name: str) -> Any:
        value = getattr(np, name)
        setattr(self, name, value)
        return value

    @staticmethod
    def exp(x: Array) -> Array:
        with np.errstate(over="ignore", under="ignore"):  # Infinity and 0 are the right results for extreme logits.
            return np.exp(x)

    @staticmethod
    def sum(x: Array, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Array:
        x = to_column_major(x) if axis == -1 and x.size > _SMALL_SIZE_THRESHOLD and x.shape[-1] < 8 else x
        if axis == -1 and _has_short_rows(x) and not _is_column_major(x) and (dtype or x.dtype.kind == "f"):
            # `np.add.reduce` has one inner-loop call of overhead per row.
            total = np.einsum("...k->...", x.astype(dtype or x.dtype, copy=False))
            return total[..., None] if keepdims else total
        return _add.reduce(x, axis, dtype, None, keepdims)

    @staticmethod
    def cumulative_sum(x: Array, axis: int = 0, include_initial: bool = False) -> Array:
        if include_initial:
            return np.cumulative_sum(x, axis=axis, include_initial=True)
        if not (axis == -1 and _has_short_rows(x) and _is_column_major(x) and x.dtype.kind == "f"):
            return _add.accumulate(x, axis)
        sums = np.empty(x.shape, x.dtype, "F")
        sums[:, 0] = x[:, 0]
        for column in range(1, x.shape[1]):
            _add(sums[:, column - 1], x[:, column], sums[:, column])
        return sums

    @staticmethod
    def min(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
        if (
            axis is None and x.size <= _SMALL_SIZE_THRESHOLD and not keepdims
        ):  # This avoids the setup cost of a reduction.
            return x.flat[x.argmin()]
        return _minimum.reduce(_prepare_reduction_layout(x, axis), axis, None, None, keepdims)

    @staticmethod
    def max(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
        if axis is None and x.size <= _SMALL_SIZE_THRESHOLD and not keepdims:
            return x.flat[x.argmax()]
        return _maximum.reduce(_prepare_reduction_layout(x, axis), axis, None, None, keepdims)

    @staticmethod
    def argmax(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
        return x.argmax(axis, keepdims=keepdims)

    @staticmethod
    def searchsorted(sorted_values: Array, values: Array, side: str = "left") -> Array:
        return sorted_values.searchsorted(values, side)

    @staticmethod
    def any(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
        if axis is None and x.ndim:
            return _BOOLS[bool(_count_nonzero(x))]
        return _logical_or.reduce(x, axis, None, None, keepdims) if x.ndim else x

    @staticmethod
    def ones_like(x: Array, dtype: Any = None) -> Array:
        ones = np.empty(x.shape, dtype or x.dtype)
        ones.fill(1)
        return ones

    @staticmethod
    def zeros_like(x: Array, dtype: Any = None) -> Array:
        return np.zeros(x.shape, dtype or x.dtype)

    @staticmethod
    def clip(x: Array, low: Any, high: Any) -> Array:
        x = x if low is None else _maximum(x, low)
        return x if high is None else _minimum(x, high)

    @staticmethod
    def astype(x: Array, dtype: Any, copy: bool = True) -> Array:
        return x.astype(dtype, copy=copy)

    @staticmethod
    def reshape(x: Array, shape: Sequence[int]) -> Array:
        return x.reshape(shape)

    @staticmethod
    def take(x: Array, indices: Array, axis: int = 0) -> Array:
        return x.take(indices, axis)

    @staticmethod
    def take_along_axis(x: Array, indices: Array, axis: int) -> Array:
        if x.ndim == 2 and axis == -1 and x.flags.c_contiguous:
            if indices.shape == (len(x), 1):
                return x.take(indices.ravel() + np.arange(0, x.size, x.shape[1]))[:, None]
            return x.take(indices + np.arange(0, x.size, x.shape[1])[:, None])
        if x.ndim == 2 and axis == -1 and x.flags.f_contiguous and indices.shape == (len(x), 1):
            return x.T.take(indices.ravel() * np.intp(len(x)) + np.arange(len(x)))[:, None]
        return np.take_along_axis(x, indices, axis)

    @staticmethod
    def flip(x: Array, axis: int = 0) -> Array:
        return x[..., ::-1] if axis == -1 else x[::-1] if axis == 0 else np.flip(x, axis)

    @staticmethod
    def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
        if axis == 0:
            return np.array(arrays)
        index = (..., None, *[slice(None)] * (-1 - axis)) if axis < 0 else (*[slice(None)] * axis, None)
        return np.concatenate([array[index] for array in arrays], axis)


def to_column_major(block: Array) -> Array:
    """Convert a NumPy matrix with short rows to column-major order, in which row-wise operations vectorize."""
    has_short_rows = isinstance(block, np.ndarray) and block.ndim == 2 and block.shape[1] <= 48 < len(block)
    return np.asfortranarray(block) if has_short_rows else block


def transpose_tiled(matrix: Array) -> Array:
    """Return the C-contiguous transpose of a host `matrix`, copied in tiles that fit in the cache."""
    if matrix.T.flags.c_contiguous:
        return matrix.T
    columns = np.empty(matrix.shape[::-1], matrix.dtype)
    for start in range(0, matrix.shape[0], 2048):
        columns[:, start : start + 2048] = matrix[start : start + 2048].T
    return columns


def _prepare_reduction_layout(x: Array, axis: Any) -> Array:
    return to_column_major(x) if axis == -1 else x


def _has_short_rows(x: Array) -> bool:
    return bool(x.size > _SMALL_SIZE_THRESHOLD and x.shape[-1] <= 128)


def _is_column_major(x: Array) -> bool:
    """Return whether `x` is a matrix with more than 64 rows and contiguous columns."""
    return bool(x.ndim == 2 and x.strides[0] == x.itemsize and len(x) > 64)
