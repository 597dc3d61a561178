"""Build a kernel's signature, compile it and load it.

Triton's launcher inspects every argument on every call, and supports only torch's device and stream. This loader
takes the argument types once, and gets the device and stream from the backend, so it supports torch and CuPy.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import triton
from triton.compiler import ASTSource

from xpmetrics.backends import CudaBackend
from xpmetrics.kernels.triton.arguments import VECTOR_BYTES
from xpmetrics.kernels.triton.driver import ensure_driver

_PROGRAMS_PER_MULTIPROCESSOR = 8
_INTERPRETER_PROGRAM_COUNT = 4


class CompileError(Exception):
    """Triton could not build or load a kernel. Nothing was launched."""


class PointerType(NamedTuple):
    """The compile-time properties of an array argument."""

    dtype: Any
    is_aligned: bool = False  # Whether the compiler may assume that the address is a multiple of `VECTOR_BYTES`.


@functools.cache
def get_max_program_count(backend: CudaBackend) -> int:
    """Return the program count that saturates the device."""
    if triton.knobs.runtime.interpret:
        return _INTERPRETER_PROGRAM_COUNT
    return _PROGRAMS_PER_MULTIPROCESSOR * backend.get_multiprocessor_count()


@functools.cache
def get_pointer_converter(backend: CudaBackend) -> Callable[[Any], Any]:
    """Return the function that converts an array to the value of its pointer argument."""
    return (lambda array: array) if triton.knobs.runtime.interpret else backend.get_address


def rebuild_tuple(template: tuple[Any, ...], elements: Iterable[Any]) -> tuple[Any, ...]:
    """Return `elements` as a tuple of the type of `template`, which may be a named tuple."""
    return getattr(template, "_make", tuple)(elements)


@functools.cache
def load_kernel(
    backend: CudaBackend, kernel: Any, argument_types: tuple[Any, ...], named_constants: tuple[tuple[str, Any], ...]
) -> Callable[..., None]:
    """Return a function `(program_count, *values)` that launches `kernel` on the current stream of `backend`.

    `argument_types` has one entry per leading parameter: a `PointerType`, the name of a scalar type such as "i64", a
    tuple of such entries, or None or an integer for a compile-time constant. `named_constants` has the rest.
    """
    constants_by_name = dict(named_constants)
    constants = tuple(constants_by_name[name] for name in kernel.arg_names[len(argument_types) :])
    if triton.knobs.runtime.interpret:
        return lambda program_count, *values: kernel[(program_count,)](
            *_restore_argument(argument_types, values), *constants
        )
    source = _create_source(kernel, argument_types, constants)
    try:
        with backend.use_device():
            ensure_driver(backend)
            # Fused multiply-adds would round differently from the other tiers. With at most 128 registers
            # per thread, four programs fit on a streaming multiprocessor.
            compiled_kernel = triton.compile(source, options={"enable_fp_fusion": False, "maxnreg": 128})
            launcher = compiled_kernel.run  # This loads the kernel onto the current device.
    except Exception as error:  # No C compiler, an old driver, an unknown GPU, and so on.
        raise CompileError(repr(error)) from error

    def run_kernel(program_count: int, *values: Any) -> None:
        if backend.get_current_device_index() != backend.device_index:
            with backend.use_device():
                return run_kernel(program_count, *values)
        stream = backend.get_current_stream(backend.device_index)
        function, metadata = compiled_kernel.function, compiled_kernel.packed_metadata
        return launcher(program_count, 1, 1, stream, function, metadata, None, None, None, *values, *constants)

    return run_kernel


def _restore_argument(argument_type: Any, value: Any) -> Any:
    """Return `value` with the named tuples and constants of `argument_type`, as the interpreter requires."""
    if isinstance(argument_type, PointerType | str):
        return value
    if isinstance(argument_type, tuple):
        return rebuild_tuple(argument_type, map(_restore_argument, argument_type, value))
    return argument_type


def _create_source(kernel: Any, argument_types: tuple[Any, ...], constants: tuple[Any, ...]) -> ASTSource:
    # Triton identifies an argument by its path: its position, followed by its index in each enclosing tuple.
    constants_by_path: dict[tuple[int, ...], Any] = {}
    attributes_by_path: dict[tuple[int, ...], Any] = {}

    def resolve_type(argument_type: Any, *path: int) -> Any:
        is_constant = path[0] >= len(argument_types)
        if isinstance(argument_type, PointerType):
            attributes_by_path[path] = [["tt.divisibility", VECTOR_BYTES]] if argument_type.is_aligned else []
            return _get_pointer_type_name(argument_type.dtype)
        # A tuple within a constant is itself one constant.
        if isinstance(argument_type, tuple) and not (is_constant and len(path) > 1):
            return rebuild_tuple(argument_type, [resolve_type(t, *path, i) for i, t in enumerate(argument_type)])
        if isinstance(argument_type, str) and not is_constant:
            return argument_type
        constants_by_path[path] = argument_type
        return "constexpr"

    type_names = [resolve_type(argument_type, i) for i, argument_type in enumerate(argument_types + constants)]
    signature = dict(zip(kernel.arg_names, type_names, strict=True))
    return ASTSource(kernel, signature, constants_by_path, attributes_by_path)


def _get_pointer_type_name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.").replace("bool", "int1")
    for dtype_prefix, triton_prefix in (("bfloat", "bf"), ("float", "fp"), ("uint", "u"), ("int", "i")):
        if name.startswith(dtype_prefix):
            return f"*{triton_prefix}{name.removeprefix(dtype_prefix)}"
    raise ValueError(f"The Triton kernels do not support arrays of dtype {dtype}.")
