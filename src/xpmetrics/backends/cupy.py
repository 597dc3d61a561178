"""CuPy arrays."""

import functools
from collections.abc import Hashable
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import array_api_compat.cupy
import cupy

from xpmetrics.aliases import Array
from xpmetrics.backends.base import Backend
from xpmetrics.backends.cuda import CudaBackend

# The `clip` of array_api_compat uses boolean indexing, which forces a host synchronization.
xp = SimpleNamespace(**vars(array_api_compat.cupy) | {"clip": cupy.clip})


@functools.cache
def _is_bfloat16(dtype: Any) -> bool:
    return getattr(dtype, "name", None) == "bfloat16"  # A scalar type, such as `cupy.float64`, has no name.


class CuPyDevice(CudaBackend):
    # This also keeps portable temporaries, which the memory pool would reuse, out of a captured CUDA graph.
    compiles_array_operations = True

    def __init__(self, device_index: int) -> None:
        super().__init__(xp, cupy.cuda.Device(device_index), supports_64_bit=True)
        self.device_index = device_index
        self.is_cuda = not cupy.cuda.runtime.is_hip

    def get_signature(self, data: Any) -> Hashable | None:
        if type(data) is not cupy.ndarray or not data.device.id == self.device_index == cupy.cuda.runtime.getDevice():
            return None
        return data.dtype, data.shape, self.get_strides(data), data.data.ptr % 16

    # CuPy uses NumPy's dtype functions, which do not support bfloat16.

    def get_dtype_kind(self, array: Array) -> str:
        return "f" if _is_bfloat16(array.dtype) else super().get_dtype_kind(array)

    def get_epsilon(self, dtype: Any) -> float:
        return 2.0**-7 if _is_bfloat16(dtype) else super().get_epsilon(dtype)

    def to_float_array(self, array: Array) -> Array:
        return array.astype(xp.float32) if _is_bfloat16(array.dtype) else super().to_float_array(array)

    def to_numpy(self, array: Array) -> Array:
        return cupy.asnumpy(self.to_float_array(array) if _is_bfloat16(array.dtype) else array)

    def _upload_array(self, array: Array) -> Array:
        # CuPy may read the host buffer asynchronously, so pass a copy that the caller cannot modify.
        with self.device:
            return cupy.asarray(array.copy())

    def is_capturing_graph(self) -> bool:
        return bool(cupy.cuda.get_current_stream(self.device.id).is_capturing())

    def _scatter_add_native(self, table: Array, indices: Array, increments: Array | None) -> Array:
        cupy.add.at(table.reshape(-1), indices, 1 if increments is None else increments)
        return table

    def sort_with_indices(self, array: Array) -> tuple[Array, Array]:
        array = cupy.ascontiguousarray(array)
        order = cupy.ascontiguousarray(array.argsort())
        if array.ndim == 1:  # `take_along_axis` builds an index array for each axis, in Python.
            return array.take(order), order
        return cupy.ascontiguousarray(cupy.take_along_axis(array, order, axis=-1)), order

    def use_device(self) -> AbstractContextManager[Any]:
        device: AbstractContextManager[Any] = cupy.cuda.Device(self.device.id)
        return device

    def get_current_device_index(self) -> int:
        return int(cupy.cuda.runtime.getDevice())

    def get_current_stream(self, device_index: int) -> int:
        return int(cupy.cuda.get_current_stream(device_index).ptr)

    def get_compute_capability(self, device_index: int) -> tuple[int, ...]:
        return divmod(int(cupy.cuda.Device(device_index).compute_capability), 10)

    def allocate_workspace(self, element_count: int) -> Array | None:
        # The memory pool would reuse the allocation while a captured graph still writes to it.
        if self.is_capturing_graph():
            return None
        with self.use_device():
            return cupy.empty(element_count, dtype=cupy.float64)

    def get_multiprocessor_count(self) -> int:
        return int(self.device.attributes["MultiProcessorCount"])

    def get_address(self, array: Array) -> int:
        return int(array.data.ptr)

    def get_strides(self, array: Array) -> tuple[int, ...]:
        itemsize = array.itemsize
        return tuple([stride // itemsize for stride in array.strides])


_get_device_backend = functools.cache(CuPyDevice)


def get_array_backend(array: Array) -> Backend:
    if array.device.id != cupy.cuda.runtime.getDevice():
        raise ValueError(
            f"This CuPy array is on GPU {array.device.id}, which is not the current device. "
            "Make the call inside `with array.device:`, as CuPy's functions require."
        )
    return _get_device_backend(array.device.id)
