"""Copy totals from a device to the host, where the remaining steps of a metric need no kernel launches."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from math import prod
from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.backends.numpy import get_host_proxy_backend
from xpmetrics.kernels import ERROR_LOG_SHAPE

# A table of 2**16 cells and its error log. Copying it takes about as long as a few dozen kernel launches.
MAX_HOST_ELEMENT_COUNT = (1 << 16) + prod(ERROR_LOG_SHAPE)
_may_synchronize = ContextVar("may_synchronize", default=True)
_HOST_DTYPES = {"b": np.bool_, "i": np.int64, "u": np.uint64, "f": np.float64}


def should_reduce_on_host(backend: Backend) -> bool:
    """Return whether a metric synchronizes with the device of `backend` anyway, to raise errors and warnings."""
    return backend.is_asynchronous and not defers_errors(backend)


def defers_errors(backend: Backend) -> bool:
    """Return whether a metric on `backend` must not synchronize, and is NaN where it would raise an error."""
    return backend.is_traced or (backend.is_asynchronous and not _may_synchronize.get())


def call_without_synchronization[Value](function: Callable[..., Value], *arguments: Any, **options: Any) -> Value:
    """Call `function` so that the metrics that it computes on a device do not wait for that device."""
    token = _may_synchronize.set(False)
    try:
        return function(*arguments, **options)
    finally:
        _may_synchronize.reset(token)


def move_small_arrays_to_host(
    backend: Backend, arrays: Sequence[Array], max_element_count: float | None = None
) -> tuple[Backend, Sequence[Array]]:
    """Return the backend that evaluates `arrays` fastest, and `arrays` on that backend. They are read-only.

    Up to `max_element_count` elements in total (by default `MAX_HOST_ELEMENT_COUNT`) are copied. The returned backend
    then computes with NumPy, and returns its results on the device of `backend`.
    """
    limit = MAX_HOST_ELEMENT_COUNT if max_element_count is None else max_element_count
    if not should_reduce_on_host(backend) or sum(prod(array.shape) for array in arrays) > limit:
        return backend, arrays
    return get_host_proxy_backend(backend), copy_arrays_to_host(backend, arrays)


def copy_arrays_to_host(backend: Backend, arrays: Sequence[Array]) -> list[Array]:
    """Copy `arrays` from a device to the host, with one transfer per dtype. Numbers are widened to 64 bits."""
    xp, host_arrays = backend.xp, list(arrays)
    indices_by_dtype: dict[Any, list[int]] = {}
    for index, array in enumerate(arrays):
        indices_by_dtype.setdefault(array.dtype, []).append(index)
    for indices in indices_by_dtype.values():
        buffer = backend.to_numpy(
            xp.concat([xp.reshape(arrays[i], (-1,)) for i in indices]) if len(indices) > 1 else arrays[indices[0]]
        )
        buffer, start = buffer.astype(_HOST_DTYPES[buffer.dtype.kind]), 0
        if len(indices) == 1:
            host_arrays[indices[0]] = buffer
            continue
        for index in indices:
            shape = tuple(arrays[index].shape)
            host_arrays[index] = buffer[start : start + prod(shape)].reshape(shape)
            start += prod(shape)
    return host_arrays
