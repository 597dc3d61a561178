"""A backend is an array library together with a device. This base class needs only the array API."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import array_api_compat
import numpy as np

from xpmetrics.aliases import Array, Namespace, Result

# Flat indices into a table, and the increment at each index. None means an increment of 1.
type ScatterUpdate = tuple[Array, Array | None]

_DTYPE_KIND_NAMES = {"b": "bool", "i": "signed integer", "u": "unsigned integer", "f": "real floating"}


class Backend:
    """An array library and a device, with the operations that the array API lacks.

    A native array is what the user passes or receives. A working array is its internal representation.
    """

    is_host = False  # Working arrays are NumPy views of host memory.
    is_asynchronous = False  # Reading a value synchronizes with the device, so errors are raised by metric methods.
    is_traced = False  # Arrays are compiler tracers, which have no concrete values.
    is_cuda = False
    can_record_calls = False  # Whether `torch_recording` applies to the working arrays.
    compiles_array_operations = False  # The library compiles at first use, so deferring Triton would save no time.

    def __init__(self, xp: Namespace, device: Any, supports_64_bit: bool | None = None) -> None:
        self.xp, self.device = xp, device
        dtype_names = ("int64", "float64") if supports_64_bit else xp.__array_namespace_info__().dtypes(device=device)
        self.int_dtype = xp.int64 if "int64" in dtype_names else xp.int32
        self.float_dtype = xp.float64 if "float64" in dtype_names else xp.float32

    def __repr__(self) -> str:
        return f"{self.xp.__name__.rpartition('.')[2]} on {self.device}"

    def __reduce__(self) -> tuple[Any, ...]:
        # Modules cannot be pickled, so an array of this backend is pickled, and the backend is resolved from it.
        return _restore_backend, (self.to_native_array(self.zeros((1,), self.float_dtype)),)

    def get_signature(self, data: Any) -> Hashable | None:
        """Return the properties of `data` that a cached launch depends on, or None if it cannot use one.

        On a CUDA device, they are the dtype, the shape, the strides in elements and the address modulo 16.
        """
        return None

    def get_numpy_view(self, data: Any) -> Array | None:
        """Return a NumPy view if `data` is a regular host array of NumPy or of this library, otherwise None."""
        return None

    def is_view(self, working_array: Array, array_view: Array, native_array: Any) -> bool:
        """Return whether a cached launch can take `native_array` instead of `working_array`.

        `array_view` is the result of `get_array_view(native_array)`, before any axis was moved.
        """
        return False

    def get_array_view(self, array: Array) -> Array:
        """Return the working array for a native `array` of this backend, without a copy."""
        return array

    def to_native_array(self, array: Array) -> Array:
        """Convert a working `array`, which must have no other references, to a native array."""
        return array

    def to_native_result(self, value: Array) -> Result:
        """Convert `value` like `to_native_array`, but also accept a scalar."""
        return value

    def convert_numpy_result(self, value: Array) -> Array:
        """Convert a `value` that NumPy computed to a native array on this device."""
        return self.to_native_array(self.from_numpy(value))

    def to_numpy(self, array: Array) -> Array:
        return np.from_dlpack(array_api_compat.to_device(array, self._get_host_device()))

    def _get_host_device(self) -> Any:
        return self.xp.__array_namespace_info__().default_device()

    def from_numpy(self, array: Array) -> Array:
        array = np.asarray(array)
        if array.dtype.kind == "f" and array.itemsize != 4:
            array = array.astype(
                np.float64 if self.float_dtype != self.xp.float32 and array.itemsize > 4 else np.float32
            )
        elif array.dtype.kind in "iu" and array.itemsize == 8 and self.int_dtype == self.xp.int32:
            array = narrow_integers(array)
        return self._upload_array(array)

    def _upload_array(self, array: Array) -> Array:
        return self.xp.asarray(array, device=self.device, copy=True)

    def transfer_array(self, array: Array, source_backend: "Backend") -> Array:
        """Transfer a working `array` from `source_backend` to this backend."""
        if source_backend is self:
            return array
        if source_backend.is_cuda and self.is_cuda:
            # The copy has no negative strides, on which torch would abort.
            return array_api_compat.to_device(
                self.xp.from_dlpack(source_backend.xp.asarray(array, copy=True)), self.device
            )
        return self.from_numpy(source_backend.to_numpy(array))

    def zeros(self, shape: Sequence[int], dtype: Any) -> Array:
        """Allocate a zero-filled array that supports in-place updates for its whole lifetime.

        A temporary must come from `create_temporary`, which a CUDA graph can record.
        """
        if self.is_cuda and self.is_capturing_graph():
            raise RuntimeError(
                "Counts cannot be allocated during CUDA graph capture, because each replay would "
                "zero them. Call update() once and then reset() before the capture."
            )
        return self.create_temporary(shape, dtype)

    def create_temporary(self, shape: Sequence[int], dtype: Any) -> Array:
        """Allocate a zero-filled array that does not outlive the current update."""
        return self.xp.zeros(tuple(shape), dtype=dtype, device=self.device)

    def add_arrays(self, first: Array, second: Array) -> Array:
        """Return the sum of two arrays as a new array that, like `zeros`, supports in-place updates."""
        return first + second

    def should_compile(self, arrays: Sequence[Any]) -> bool:
        """Return whether an update of `arrays`, which may contain None, should go through `call_compiled`."""
        return False

    def call_compiled(self, function: Callable[[Any, Any], tuple[Any, Any]], settings: Hashable, arrays: Any) -> Any:
        """Return `function(settings, arrays)`, compiled for each value of `settings` and signature of `arrays`.

        `arrays` is a tree of arrays. The result is also a pair of a hashable value and a tree of arrays.
        """
        raise NotImplementedError

    def find_explicit_mesh(self, arrays: Sequence[Any]) -> Any:
        """Return the device mesh of `arrays` if each operation on them would have to state its output sharding."""
        return None

    def call_with_auto_sharding(
        self, mesh: Any, function: Callable[[Sequence[Any]], Any], arrays: Sequence[Any]
    ) -> Any:
        """Return `function(arrays)` replicated over `mesh`, and let the compiler shard the intermediate arrays."""
        raise NotImplementedError

    def is_capturing_graph(self) -> bool:
        """Return whether a CUDA graph is being captured."""
        return False

    def arange(self, stop: int) -> Array:
        return self.xp.arange(stop, dtype=self.int_dtype, device=self.device)

    def get_dtype_kind(self, array: Array) -> str:
        """Return NumPy's kind character for the dtype of `array`, or "?" for an unsupported dtype."""
        return next((k for k, name in _DTYPE_KIND_NAMES.items() if self.xp.isdtype(array.dtype, name)), "?")

    def get_epsilon(self, dtype: Any) -> float:
        """Return the machine epsilon of a floating-point `dtype`."""
        return float(self.xp.finfo(dtype).eps)

    def to_float_array(self, array: Array) -> Array:
        """Convert `array` to float32 if it has floats of at most 32 bits, otherwise to `float_dtype`."""
        if self.get_dtype_kind(array) == "f" and self.xp.finfo(array.dtype).bits <= 32:
            return self.xp.astype(array, self.xp.float32, copy=False)
        return self.xp.astype(array, self.float_dtype, copy=False)

    def compute_logits(
        self, inputs: Array, weight: Array, bias: Array | None, softcap: float | None, buffer: Array | None
    ) -> Array:
        """Apply a linear layer and a soft cap to the matrix `inputs`, in the dtype of `weight`.

        `buffer` is None or an earlier result with at least as many rows, which may be overwritten.
        """
        xp = self.xp
        logits = xp.astype(inputs, weight.dtype, copy=False) @ weight.T
        if bias is not None:
            logits += xp.astype(bias, weight.dtype, copy=False)
        return logits if softcap is None else xp.tanh(logits / softcap) * softcap

    def find_largest(self, array: Array, count: int) -> Array:
        """Return the indices of the `count` largest values in each row of a float matrix, in descending order."""
        return self.xp.argsort(-array, axis=-1, stable=False)[:, :count]

    def view_as_int32(self, array: Array) -> Array:
        """Return the bits of a float32 `array`. The array API has no such function, but most libraries have `view`."""
        if hasattr(array, "view"):
            return array.view(self.xp.int32)
        return self.from_numpy(self.to_numpy(array).view(np.int32))

    def compute_min_max(self, arrays: Sequence[Array]) -> list[tuple[float, float]]:
        """Return the (min, max) of each array, with one device-to-host copy. NaN propagates."""
        xp = self.xp
        arrays = [xp.astype(a, xp.int8) if self.get_dtype_kind(a) == "b" else a for a in arrays]
        min_max = [xp.astype(reduction(a), self.float_dtype) for a in arrays for reduction in (xp.min, xp.max)]
        values = self.to_numpy(xp.stack(min_max)).tolist()
        return list(zip(values[::2], values[1::2], strict=True))

    def scatter_add_tables(self, *updates: tuple[Array, list[ScatterUpdate]]) -> list[Array]:
        """Apply each (table, list of scatter updates) pair in `updates`, and return the updated tables."""
        xp, tables = self.xp, []
        for table, table_updates in updates:
            indices, increments = table_updates[0]
            if len(table_updates) > 1:  # On a device, one large scatter is faster than several small ones.
                indices = xp.concat([indices for indices, _ in table_updates])
                increments = xp.concat(
                    [xp.ones_like(c, dtype=table.dtype) if a is None else a for c, a in table_updates]
                )
            tables.append(self.scatter_add(table, indices, increments))
        return tables

    def scatter_add(self, table: Array, indices: Array, increments: Array | None) -> Array:
        """Add `increments` (1 if None) to `table` at the flat `indices`, in place if the library supports it."""
        # Sequential float32 accumulation loses precision, and stalls when the sum is much larger than the increment.
        if table.dtype == self.xp.float32:
            return self._scatter_add_sorted(table, indices, increments)
        return self._scatter_add_native(table, indices, increments)

    def _scatter_add_native(self, table: Array, indices: Array, increments: Array | None) -> Array:
        return self._scatter_add_sorted(table, indices, increments)

    def _scatter_add_sorted(self, table: Array, indices: Array, increments: Array | None) -> Array:
        xp = self.xp
        order = xp.argsort(indices)
        indices = xp.take(indices, order)
        table_indices = self.arange(array_api_compat.size(table) or 0)
        run_ends = xp.searchsorted(indices, table_indices, side="right")
        sums = run_ends - xp.searchsorted(indices, table_indices)
        if increments is not None and indices.shape[0]:
            cumulative_sums = self._compute_segmented_cumsum(indices, xp.take(increments, order))
            sums = xp.where(sums > 0, xp.take(cumulative_sums, xp.clip(run_ends - 1, 0, None)), 0)
        table += xp.reshape(xp.astype(sums, table.dtype), table.shape)
        return table

    def _compute_segmented_cumsum(self, indices: Array, increments: Array) -> Array:
        # Differences of one global cumulative sum would lose a small run after a large one to rounding.
        xp, offset = self.xp, 1
        while offset < indices.shape[0]:
            preceding_sums = xp.where(indices[offset:] == indices[:-offset], increments[:-offset], 0)
            increments = xp.concat((increments[:offset], increments[offset:] + preceding_sums))
            offset *= 2
        return increments


def _restore_backend(array: Array) -> Backend:
    from xpmetrics.backends import HOST, find_backend

    return find_backend(array) or HOST


def narrow_integers(array: Array) -> Array:
    """Convert 64-bit integers to int32 for a device without 64-bit support. Raise OverflowError if one overflows."""
    narrowed = array.astype(np.int32)
    if (narrowed != array).any():
        raise OverflowError(
            f"{np.abs(array).max()} overflows the 32-bit integers of this device. With JAX, set `jax_enable_x64`."
        )
    return narrowed
