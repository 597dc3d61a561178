"""The host backend, which processes the host arrays of every library as NumPy views."""

import collections
import contextvars
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from xpmetrics.aliases import Array, Result
from xpmetrics.backends.base import Backend, ScatterUpdate
from xpmetrics.backends.numpy_namespace import NumPyNamespace
from xpmetrics.threads import map_items_in_parallel

# NumPy has no bfloat16. This structured dtype stores the bits, and raises an error if it is used in arithmetic.
BFLOAT16 = np.dtype([("bfloat16", np.int16)])
_EPSILON_BY_ITEMSIZE = {2: 2.0**-10, 4: 2.0**-23, 8: 2.0**-52}
_CACHE_BLOCK_BYTES = 1 << 22


@functools.cache
def _get_float16_lookup_table() -> Array:
    """Return the float32 value of each float16 bit pattern."""
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


class HostBackend(Backend):
    """The NumPy backend. Subclasses convert to and from another library's host arrays."""

    is_host = True

    def __init__(self) -> None:
        super().__init__(NumPyNamespace(), "cpu", supports_64_bit=True)

    def get_signature(self, data: Any) -> Hashable | None:
        return (data.dtype, data.shape, data.strides) if type(data) is np.ndarray else None

    def get_numpy_view(self, data: Any) -> Array | None:
        return data if type(data) is np.ndarray else None

    def is_view(self, working_array: Array, array_view: Array, native_array: Any) -> bool:
        return working_array is array_view and (array_view is native_array or type(native_array) is not np.ndarray)

    def to_native_result(self, value: Array) -> Result:
        return value if value.ndim else float(value)

    def to_numpy(self, array: Array) -> Array:
        return self.to_float_array(array) if array.dtype == BFLOAT16 else array

    def from_numpy(self, array: Array) -> Array:
        return np.asarray(array)

    def zeros(self, shape: Sequence[int], dtype: Any) -> Array:
        return np.zeros(shape, dtype)

    def arange(self, stop: int) -> Array:
        return np.arange(stop)

    def get_dtype_kind(self, array: Array) -> str:
        kind: str = array.dtype.kind
        return "f" if kind == "V" and array.dtype == BFLOAT16 else kind

    def get_epsilon(self, dtype: Any) -> float:
        return 2.0**-7 if dtype == BFLOAT16 else _EPSILON_BY_ITEMSIZE[np.dtype(dtype).itemsize]

    def to_float_array(self, array: Array) -> Array:
        if array.dtype.char in "fd":
            return array
        if array.dtype == BFLOAT16:
            return np.left_shift(array.view(np.int16), 16, dtype=np.int32).view(np.float32)
        if array.dtype == np.float16 and array.flags.c_contiguous and 1 << 10 < array.size <= 1 << 19:
            # For a block that fits in the cache, a table lookup is faster than `astype`.
            return _get_float16_lookup_table().take(array.view(np.uint16))
        fits_float32 = array.dtype.kind == "f" and array.itemsize <= 4
        return array.astype(np.float32 if fits_float32 else np.float64, copy=False)

    def compute_logits(
        self, inputs: Array, weight: Array, bias: Array | None, softcap: float | None, buffer: Array | None
    ) -> Array:
        dtype = np.float64 if weight.dtype == np.float64 else np.float32
        inputs = self.to_float_array(inputs).astype(dtype, copy=False)
        logits = np.empty((len(inputs), len(weight)), dtype) if buffer is None else buffer[: len(inputs)]
        # BLAS has no 16-bit floats, so such a weight is converted one block at a time.
        block_size = len(weight) if weight.dtype == dtype else max(1, _CACHE_BLOCK_BYTES // weight.shape[1])
        for start in range(0, len(weight), block_size):
            block = slice(start, start + block_size)
            np.matmul(inputs, self.to_float_array(weight[block]).T, out=logits[:, block])
        if bias is not None:
            logits += self.to_float_array(bias)
        if softcap is not None:
            np.multiply(np.tanh(np.divide(logits, softcap, out=logits), out=logits), softcap, out=logits)
        return logits

    def compute_min_max(self, arrays: Sequence[Array]) -> list[tuple[float, float]]:
        return list(map(self._compute_array_min_max, arrays))

    def _compute_array_min_max(self, array: Array) -> tuple[float, float]:
        if array.nbytes > _CACHE_BLOCK_BYTES and len(array) > 1:  # Per block, `max` reuses what `min` cached.
            blocks = np.array_split(array, min(len(array), -(-array.nbytes // _CACHE_BLOCK_BYTES)))
            min_max = np.array(map_items_in_parallel(self._compute_array_min_max, blocks, array.nbytes))
            return float(min_max.min()), float(min_max.max())
        if array.dtype.kind == "i" and array.ndim == 1 and array.size > 1 << 14 and not array[:1024].all():
            # In an unsigned view, negative values are the largest. If there are none, the 0 above is the minimum.
            max_value = int(array.view(array.dtype.str.replace("i", "u")).max())
            if not max_value >> 8 * array.itemsize - 1:
                return 0.0, float(max_value)
        array = np.ascontiguousarray(array) if array.ndim == 1 else array  # Strided reductions are not vectorized.
        if array.dtype.char in "eV":
            # Non-negative 16-bit floats have the same order as their bit patterns, so only two need conversion.
            bits = array.view(np.int16)
            min_max = np.array([bits.min(), bits.max()])
            array = self.to_float_array(min_max.view(array.dtype) if min_max[0] >= 0 else array)
        return float(self.xp.min(array)), float(self.xp.max(array))

    def scatter_add_tables(self, *updates: tuple[Array, list[ScatterUpdate]]) -> list[Array]:
        # `np.add.at` uses its fast loop only if the increments have the dtype of the table.
        calls = [
            (table.reshape(-1), indices, np.asarray(1 if increments is None else increments, table.dtype))
            for table, table_updates in updates
            for indices, increments in table_updates
        ]
        # This loop runs in C, so a KeyboardInterrupt cannot occur between two updates.
        collections.deque(itertools.starmap(np.add.at, calls), maxlen=0)
        return [table for table, _ in updates]

    def _scatter_add_native(self, table: Array, indices: Array, increments: Array | None) -> Array:
        return self.scatter_add_tables((table, [(indices, increments)]))[0]


HOST = HostBackend()


class _HostProxyBackend(HostBackend):
    def __init__(self, device_backend: Backend) -> None:
        super().__init__()
        self._device_backend = device_backend

    def to_native_array(self, array: Array) -> Array:
        return self._device_backend.convert_numpy_result(array)

    def to_native_result(self, value: Array) -> Result:
        return self.to_native_array(value)


@functools.lru_cache(64)
def get_host_proxy_backend(device_backend: Backend) -> Backend:
    """Return a backend that computes with NumPy and returns its results as arrays of `device_backend`."""
    return _HostProxyBackend(device_backend)


# Entering `np.errstate` on each call costs as much as several operations on a small batch.
with np.errstate(all="ignore"):
    _NO_WARNINGS_CONTEXT = contextvars.copy_context()


def call_without_float_warnings[Value](function: Callable[..., Value], *arguments: Any, **options: Any) -> Value:
    """Call `function` with NumPy's floating-point warnings disabled, because masked rows may contain any value."""
    return _NO_WARNINGS_CONTEXT.copy().run(function, *arguments, **options)
