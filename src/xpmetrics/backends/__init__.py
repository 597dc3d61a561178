"""All code that is specific to an array library. A backend module is imported on the first use of its array type."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from xpmetrics.aliases import Array, ArrayLike
from xpmetrics.backends.base import Backend
from xpmetrics.backends.cuda import CudaBackend
from xpmetrics.backends.numpy import BFLOAT16, HOST, call_without_float_warnings
from xpmetrics.locks import defer_interrupts

__all__ = [
    "BFLOAT16",
    "HOST",
    "Backend",
    "CudaBackend",
    "call_without_float_warnings",
    "disable_torch_compile",
    "find_backend",
    "is_sparse",
    "is_subclass_by_name",
    "is_torch_compiling",
    "to_host",
]

_ARRAY_TYPE_NAMES = {"torch": "Tensor", "cupy": "ndarray", "jax": "Array"}
_backend_resolvers: dict[type, Callable[[Any], Backend | None]] = {}
_compile_disabled_functions: dict[Callable[..., Any], Callable[..., Any]] = {}
_get_array_api_backend = functools.cache(Backend)


def find_backend(data: ArrayLike) -> Backend | None:
    """Return the backend of `data`, or None for a NumPy array and for data that must be converted to one."""
    try:
        resolve_backend = _backend_resolvers[type(data)]
    except KeyError:
        resolve_backend = _backend_resolvers.setdefault(type(data), _create_backend_resolver(data))
    return resolve_backend(data)


def _create_backend_resolver(data: ArrayLike) -> Callable[[Any], Backend | None]:
    for library, type_name in _ARRAY_TYPE_NAMES.items():
        if isinstance(data, getattr(sys.modules.get(library), type_name, ())):
            with defer_interrupts():
                resolve_backend: Callable[[Any], Backend] = importlib.import_module(
                    f"{__name__}.{library}"
                ).get_array_backend
            return resolve_backend
    # A Dask array also has `__array_namespace__`, but it is lazy and has no values until it is computed.
    is_converted_to_numpy = isinstance(data, np.ndarray | np.generic) or hasattr(type(data), "__dask_graph__")
    if hasattr(type(data), "__array_namespace__") and not is_converted_to_numpy:
        return lambda array: _get_array_api_backend(array.__array_namespace__(), array.device)
    return lambda _: None


def to_host(result: Any) -> Array:
    """Convert an array of any library, or a number, to a NumPy array."""
    backend = find_backend(result)
    return np.asarray(result if backend is None else backend.to_numpy(backend.get_array_view(result)))


def is_sparse(data: ArrayLike) -> bool:
    """Return whether `data` is a SciPy sparse array or matrix."""
    return is_subclass_by_name(data.__class__, "scipy.sparse", "sparray", "spmatrix")


@functools.cache
def is_subclass_by_name(cls: type, module_name: str, *class_names: str) -> bool:
    """Return whether `cls` is a subclass of any of `class_names` in `module_name`, without importing that module."""
    return issubclass(cls, tuple(getattr(sys.modules.get(module_name), name, ()) for name in class_names))


def is_torch_compiling() -> bool:
    """Return whether `torch.compile` is tracing the caller."""
    return "torch.compiler" in sys.modules and bool(sys.modules["torch.compiler"].is_dynamo_compiling())


def disable_torch_compile[**Parameters, Value](function: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
    """Make `torch.compile` break its graph at `function` and run it eagerly, because it cannot trace the kernels."""

    @functools.wraps(function)
    def call_eagerly(*arguments: Parameters.args, **options: Parameters.kwargs) -> Value:
        # At its recompilation limit, torch.compile skips this wrapper and would trace `function` directly.
        # So after tracing has been detected once, every call goes through `torch.compiler.disable`.
        if not _compile_disabled_functions and not is_torch_compiling():
            return function(*arguments, **options)
        if function not in _compile_disabled_functions:
            _compile_disabled_functions[function] = sys.modules["torch.compiler"].disable(function)
        return _compile_disabled_functions[function](*arguments, **options)  # type: ignore[no-any-return]

    return call_eagerly
