"""Launch a reduction kernel. Positional arguments are arrays, integers, None or tuples; keywords are constants."""

import functools
from typing import Any

from xpmetrics.aliases import Array
from xpmetrics.backends import CudaBackend
from xpmetrics.kernels.triton.arguments import VECTOR_BYTES
from xpmetrics.kernels.triton.loader import (
    PointerType,
    get_max_program_count,
    get_pointer_converter,
    load_kernel,
    rebuild_tuple,
)

MAX_PROGRAM_COUNT = 1024  # More programs would only add partial results.


class _UnitStride(int):
    """A stride of 1. It is a compile-time constant, so that contiguous entries can be loaded as vectors."""


_UNIT_STRIDE = _UnitStride(1)
_get_pointer_type = functools.cache(PointerType)


def get_strided_arguments(backend: CudaBackend, array: Array | None, axis_count: int = 1) -> tuple[Any, ...]:
    """Return `array` and `axis_count` strides as kernel arguments. Missing leading axes have the stride 0."""
    strides = () if array is None else backend.get_strides(array)
    return array, *[0] * (axis_count - len(strides)), *[_UNIT_STRIDE if stride == 1 else stride for stride in strides]


def choose_program_count(backend: CudaBackend, tile_count: int) -> int:
    """Return the program count that saturates the device, limited to `tile_count`."""
    return max(1, min(tile_count, MAX_PROGRAM_COUNT, get_max_program_count(backend)))


def choose_block_shape(column_count: int, tile_size: int) -> dict[str, int]:
    """Return the block constants for tiles of `tile_size` entries of a matrix with `column_count` columns."""
    block_columns = min(1 << (column_count - 1).bit_length(), tile_size)
    return {"BLOCK_ROWS": tile_size // block_columns, "BLOCK_COLUMNS": block_columns}


def allocate_array(backend: CudaBackend, *shape: int, dtype: Any = None) -> Array:
    return backend.xp.empty(shape, dtype=backend.float_dtype if dtype is None else dtype, device=backend.device)


def launch_kernel(backend: CudaBackend, kernel: Any, program_count: int, *arguments: Any, **constants: Any) -> None:
    """Run a kernel on the backend's current stream. It is compiled once for each set of dtypes and constants."""
    argument_types, values = _split_arguments(backend, arguments)
    load_kernel(backend, kernel, argument_types, tuple(constants.items()))(program_count, *values)


def _split_arguments(backend: CudaBackend, arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Return the compile-time types of `arguments`, and the values that are passed at each launch."""
    argument_types: list[Any] = []
    values, get_pointer = list(arguments), get_pointer_converter(backend)
    for index, argument in enumerate(arguments):
        if argument is None or argument is _UNIT_STRIDE:
            argument_types.append(argument and 1)
        elif isinstance(argument, int):
            argument_types.append("i64")
        elif isinstance(argument, tuple):
            element_types, values[index] = _split_arguments(backend, argument)
            argument_types.append(rebuild_tuple(argument, element_types))
        else:
            argument_types.append(_get_pointer_type(argument.dtype, backend.get_address(argument) % VECTOR_BYTES == 0))
            values[index] = get_pointer(argument)
    return tuple(argument_types), tuple(values)
