"""The interface that the Triton tier requires of an array library."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from xpmetrics.aliases import Array
from xpmetrics.backends.base import Backend


class CudaBackend(Backend, ABC):
    """An array library on one CUDA device, with the device, stream and memory queries that a kernel launch needs."""

    is_asynchronous = is_cuda = True
    device_index: int

    def is_view(self, working_array: Array, array_view: Array, native_array: Any) -> bool:
        return self.get_address(working_array) == self.get_address(native_array)

    @abstractmethod
    def get_address(self, array: Array) -> int:
        """Return the device address of the first element of `array`."""

    @abstractmethod
    def get_strides(self, array: Array) -> tuple[int, ...]:
        """Return the strides of `array` in elements."""

    @abstractmethod
    def allocate_workspace(self, element_count: int) -> Array | None:
        """Allocate uninitialized float64 memory for one launch on the current stream. Return None if that is unsafe."""

    @abstractmethod
    def sort_with_indices(self, array: Array) -> tuple[Array, Array]:
        """Sort `array` along the last axis. Return the values and their source indices as new contiguous arrays."""

    @abstractmethod
    def use_device(self) -> AbstractContextManager[Any]:
        """Return a context manager that makes this backend's device the current one."""

    @abstractmethod
    def get_current_device_index(self) -> int: ...

    @abstractmethod
    def get_current_stream(self, device_index: int) -> int:
        """Return the raw handle of the current stream on the device `device_index`."""

    @abstractmethod
    def get_compute_capability(self, device_index: int) -> tuple[int, ...]: ...

    @abstractmethod
    def get_multiprocessor_count(self) -> int: ...

    def allocate_arrays_like(self, arrays: Sequence[Array]) -> list[Array]:
        """Allocate uninitialized arrays like `arrays`. Like those of `zeros`, they support in-place updates."""
        return list(map(self.xp.empty_like, arrays))

    def is_deterministic(self) -> bool:
        """Return whether the user requested deterministic algorithms from the array library."""
        return False
