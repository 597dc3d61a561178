"""Convert arrays to the layouts and dtypes that kernels accept, without a copy where possible."""

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import BFLOAT16, HOST
from xpmetrics.kernels.numba.floats import widen_half_floats

_STORAGE_DTYPES = {BFLOAT16: np.dtype(np.int16), np.dtype(np.float16): np.dtype(np.uint16)}


def as_scores(values: Array) -> Array:
    if values.itemsize == 2 and values.dtype in _STORAGE_DTYPES:
        values = values.view(_STORAGE_DTYPES[values.dtype])
    elif values.dtype.kind != "f":
        return HOST.to_float_array(values)
    # A field of a record array can have strides that are not a multiple of its item size.
    return values if values.flags.aligned else values.copy()


def as_flat_numbers(values: Array) -> Array:
    if values.itemsize == 2 and values.dtype in _STORAGE_DTYPES:
        return widen_half_floats(as_scores(values).ravel())
    return values.ravel()


def as_column(values: Array) -> Array:
    """Convert like `as_flat_numbers`, but keep a strided 1-D array as it is, for kernels that accept any stride."""
    is_readable_in_place = values.ndim == 1 and values.dtype not in _STORAGE_DTYPES and values.flags.aligned
    return values if is_readable_in_place else as_flat_numbers(values)


def as_weights(weight: Array | None) -> Array | None:
    return None if weight is None else as_flat_numbers(weight).astype(np.float64, copy=False)
