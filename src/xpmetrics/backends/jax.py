"""JAX arrays."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np

from xpmetrics.aliases import Array, Result
from xpmetrics.backends import find_backend
from xpmetrics.backends.base import Backend, narrow_integers
from xpmetrics.backends.numpy import BFLOAT16, HostBackend

_concrete_types: set[type] = set()  # The array types that are not tracers. A lookup is faster than `isinstance`.


def _is_x64_enabled() -> bool:
    return bool(jax.enable_x64.value)


def _narrow_if_needed(array: Array, supports_64_bit: bool) -> Array:
    """Narrow an int64 `array` with an overflow check unless `supports_64_bit`. JAX would silently wrap around."""
    return narrow_integers(array) if array.dtype == np.int64 and not supports_64_bit else array


def _get_concrete_array(array: Array) -> Array:
    """Return the value of a tracer of an eager transformation such as `jax.grad`, and otherwise `array` itself."""
    value = array.to_concrete_value() if isinstance(array, jax.core.Tracer) else None
    return array if value is None else value


def _convert_jax_dtype(view: Array) -> Array:
    """Return `view` in a working dtype. Only the dtypes that JAX adds to NumPy need a conversion."""
    if view.dtype.isbuiltin != 2:
        return view
    if view.dtype.name.startswith("float8"):
        return view.astype(np.float32)
    return view.view(BFLOAT16) if view.dtype == jnp.bfloat16 else view


@functools.lru_cache(256)
def _get_abstract_value(shape: tuple[int, ...], dtype: Any) -> Any:
    return jax.core.ShapedArray(shape, dtype)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _StaticResult:
    value: Hashable


@functools.partial(jax.jit, static_argnums=(0, 1))
def _call_with_jit(function: Callable[[Any, Any], tuple[Any, Any]], settings: Hashable, arrays: Any) -> Any:
    static_result, array_results = function(settings, arrays)
    return _StaticResult(static_result), array_results


class JaxHost(HostBackend):
    def __init__(self, device: Any) -> None:
        super().__init__()
        self._sharding, self._devices = jax.sharding.make_single_device_sharding(device), [device]
        self._device_set = {device}

    def _view_native_array(self, data: Any) -> Array | None:
        """Return a NumPy view with the dtype of `data`, or None unless it is a JAX array of this backend."""
        if type(data) in _concrete_types and data.sharding.device_set == self._device_set:
            return np.asarray(data)
        is_native = isinstance(data, jax.Array) and get_array_backend(data) is self
        return np.asarray(_get_concrete_array(data)) if is_native else None

    def get_signature(self, data: Any) -> Hashable | None:
        view = self._view_native_array(data)  # Only the view has strides, which DLPack imports can permute.
        return super().get_signature(data) if view is None else (view.dtype, view.shape, view.strides)

    def get_array_view(self, array: Array) -> Array:
        return _convert_jax_dtype(np.asarray(_get_concrete_array(array)))

    def get_numpy_view(self, data: Any) -> Array | None:
        view = self._view_native_array(data)
        if view is None:
            return super().get_numpy_view(data)
        return view if view.dtype.isbuiltin != 2 else _convert_jax_dtype(view)

    def to_native_array(self, array: Array) -> Array:
        if not _is_x64_enabled():
            array = _narrow_if_needed(array, False).astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
        if jax.transfer_guard_host_to_device.value is None:
            return self._commit_array(array)
        with jax.transfer_guard_host_to_device("allow"):
            return self._commit_array(array)

    def _commit_array(self, array: Array) -> Array:
        """Make the call in which `jax.make_array_from_callback` ends, without the checks that take 75% of its time."""
        abstract_value = _get_abstract_value(array.shape, array.dtype)
        return jaxlib.xla_client.batched_device_put(abstract_value, self._sharding, [array], self._devices, True)

    def to_native_result(self, value: Array) -> Result:
        return self.to_native_array(np.asarray(value))


class JaxDevice(Backend):
    """Arrays on one accelerator or sharded over several. New arrays are uncommitted, so they combine with any."""

    is_asynchronous = True

    def __init__(self, description: object, supports_64_bit: bool, single_device: Any = None) -> None:
        super().__init__(jnp, None, supports_64_bit)
        self._description, self._single_device = description, single_device

    def __repr__(self) -> str:
        return f"jax on {self._description}"

    def get_array_view(self, array: Array) -> Array:
        array = _get_concrete_array(array)
        if self.is_traced or self.find_explicit_mesh([array]) is None:
            return array
        mesh = array.sharding.mesh
        auto_mesh = mesh.update(axis_types=(jax.sharding.AxisType.Auto,) * len(mesh.axis_names))
        return jax.device_put(array, jax.sharding.NamedSharding(auto_mesh, array.sharding.spec))

    def should_compile(self, arrays: Sequence[Any]) -> bool:
        # An eager operation takes tens of microseconds on the host, and an update has about a hundred.
        return (
            not (self.is_traced or jax.config.jax_disable_jit)
            and arrays[0] is not None
            and all(array is None or find_backend(array) is self for array in arrays)
            and not any(isinstance(array, jax.core.Tracer) for array in arrays)
            and self.find_explicit_mesh(arrays) is None
        )

    def call_compiled(self, function: Callable[[Any, Any], tuple[Any, Any]], settings: Hashable, arrays: Any) -> Any:
        static_result, array_results = _call_with_jit(function, settings, arrays)
        return static_result.value, array_results

    def find_explicit_mesh(self, arrays: Sequence[Any]) -> Any:
        meshes = (jax.typeof(array).sharding.mesh for array in arrays if isinstance(array, jax.Array))
        return next((mesh for mesh in meshes if mesh.explicit_axes), None)

    def call_with_auto_sharding(
        self, mesh: Any, function: Callable[[Sequence[Any]], Any], arrays: Sequence[Any]
    ) -> Any:
        jax_arrays = {index: array for index, array in enumerate(arrays) if isinstance(array, jax.Array)}
        return jax.sharding.auto_axes(
            lambda resharded: function([resharded.get(index, array) for index, array in enumerate(arrays)]),
            axes=mesh.explicit_axes,
            out_sharding=jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec()),
        )(jax_arrays)

    def find_largest(self, array: Array, count: int) -> Array:
        return jax.lax.top_k(array, count)[1]

    def to_numpy(self, array: Array) -> Array:
        return np.asarray(array.astype(jnp.float32) if array.dtype == jnp.bfloat16 else array)

    def convert_numpy_result(self, value: Array) -> Array:
        return jax.device_put(_narrow_if_needed(value, self.int_dtype == jnp.int64), self._single_device)

    def _upload_array(self, array: Array) -> Array:
        with jax.ensure_compile_time_eval():  # Constants are cached, so they must outlive a trace.
            return super()._upload_array(array)

    def _scatter_add_native(self, table: Array, indices: Array, increments: Array | None) -> Array:
        return table.reshape(-1).at[indices].add(1 if increments is None else increments).reshape(table.shape)

    def _compute_segmented_cumsum(self, indices: Array, increments: Array) -> Array:
        # XLA would keep the result of each step of an unrolled loop in memory.
        def add_preceding_sums(step: Array, sums: Array) -> Array:
            offset = 1 << step
            is_same_run = (jnp.roll(indices, offset) == indices) & (jnp.arange(len(indices)) >= offset)
            return sums + jnp.where(is_same_run, jnp.roll(sums, offset), 0)

        return jax.lax.fori_loop(0, (len(indices) - 1).bit_length(), add_preceding_sums, increments)


class JaxTraced(JaxDevice):
    """The tracers of `jax.jit` and other JAX transformations."""

    is_traced = True

    def to_numpy(self, array: Array) -> Array:
        raise TypeError(
            "This operation requires concrete values, so it cannot be traced. Inside `jax.jit`, use fixed-size counts: "
            "import xpmetrics.integrations.jax, pass the counts as an argument, and return them."
        )


@functools.cache
def _get_backend(devices: frozenset[Any] | None, supports_64_bit: bool) -> Backend:
    # `supports_64_bit` is part of the cache key because `jax_enable_x64` can change at any time.
    if devices is None:
        return JaxTraced("tracers", supports_64_bit)
    first_device = min(devices, key=lambda device: device.id)
    if first_device.platform == "cpu":
        return JaxHost(first_device)
    return JaxDevice(", ".join(sorted(map(str, devices))), supports_64_bit, first_device if len(devices) == 1 else None)


def get_array_backend(array: Array) -> Backend:
    if type(array) not in _concrete_types:
        if isinstance(array := _get_concrete_array(array), jax.core.Tracer):
            return _get_backend(None, _is_x64_enabled())
        _concrete_types.add(type(array))
    return _get_backend(frozenset(array.sharding.device_set), _is_x64_enabled())
