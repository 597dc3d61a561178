"""Low-level intrinsics that Numba lacks. Raw pointers allow its loops to vectorize."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from xpmetrics.kernels.numba.jit_decorators import compile_helper, define_overload

INVALID_LABEL = np.int32(-(2**31))
_PREFETCH_DISTANCE = 4096  # Approximately the bytes that a core reads during one memory latency period.


def call_llvm_intrinsic(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    """Emit a call to the LLVM intrinsic `name`."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


@intrinsic
def offset_pointer(typing_context: Any, data: Any, offset: Any) -> Any:
    """Return a pointer `offset` elements past the start of the array or pointer `data`, or None if `data` is None."""
    if isinstance(data, types.NoneType):
        return types.none(data, offset), lambda context, *_: context.get_dummy_value()

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = arguments[0]
        if isinstance(data, types.Array):
            start = context.make_array(data)(context, builder, start).data
        return builder.gep(start, [arguments[1]])

    return types.CPointer(data.dtype)(data, types.intp), generate_code


@intrinsic
def load_element(typing_context: Any, pointer: Any, index: Any) -> Any:
    """Return `pointer[index]`, also for booleans. Any nonzero byte is True, because Pillow's masks contain 255."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.unpack_value(builder, pointer.dtype, builder.gep(arguments[0], arguments[1:]))

    return pointer.dtype(pointer, types.intp), generate_code


@intrinsic
def keep_alive(typing_context: Any, arrays: Any) -> Any:
    """Keep `arrays` allocated, and return True. Numba frees an array after its last use, ignoring raw pointers."""
    return types.boolean(arrays), lambda *_: cgutils.true_bit


@intrinsic
def cast_bits(typing_context: Any, value: Any, prototype: Any) -> Any:
    """Reinterpret the bits of `value` as the type of `prototype`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(prototype))

    return prototype(value, prototype), generate_code


@intrinsic
def count_trailing_zeros(typing_context: Any, bits: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call_llvm_intrinsic(builder, "llvm.cttz.i64", ir.IntType(64), arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate_code


def _define_prefetch(distance: int) -> Any:
    """Define an intrinsic that prefetches the cache line `distance` bytes past any pointer. None is a no-op."""

    def resolve_types(typing_context: Any, pointer: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            if not isinstance(pointer, types.NoneType):
                int32_type = ir.IntType(32)
                address = builder.gep(builder.bitcast(arguments[0], cgutils.voidptr_t), [int32_type(distance)])
                call_llvm_intrinsic(
                    builder, "llvm.prefetch.p0", ir.VoidType(), address, int32_type(0), int32_type(3), int32_type(1)
                )
            return context.get_dummy_value()

        return types.none(pointer), generate_code

    return intrinsic(resolve_types)


prefetch_ahead = _define_prefetch(_PREFETCH_DISTANCE)  # For sequential scans.
prefetch_address = _define_prefetch(0)


@intrinsic
def cast_like(typing_context: Any, value: Any, prototype: Any) -> Any:
    """Cast `value` to the type of `prototype`. Numba promotes arithmetic to 64 bits, which halves the lane count."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[0], value, prototype)

    return prototype(value, prototype), generate_code


@define_overload
def prefetch_range(pointer: Any, count: Any) -> Any:
    """Call `prefetch_ahead` for each cache line of `count` elements."""
    if isinstance(pointer, types.NoneType):
        return lambda pointer, count: None
    elements_per_line = 512 // getattr(pointer.dtype, "bitwidth", 8)

    def prefetch_lines(pointer: Any, count: Any) -> None:
        for i in range(0, count, elements_per_line):
            prefetch_ahead(offset_pointer(pointer, i))

    return prefetch_lines


@define_overload
def _as_label(value: Any) -> Any:
    """Convert `value` to int32, or INVALID_LABEL if it is not exactly representable. 32-bit lanes vectorize best."""
    if isinstance(value, types.Float):

        def from_float(value: Any) -> Any:
            is_in_range = abs(value) < cast_like(2**31, value)
            label = np.int32(value if is_in_range else cast_like(0, value))
            return label if cast_like(label, value) == value else INVALID_LABEL

        return from_float
    if value in (types.uint32, types.uint64):
        return lambda value: np.int32(value) if value >> cast_like(31, value) == 0 else INVALID_LABEL
    if value == types.int64:
        return lambda value: np.int32(value) if np.int32(value) == value else INVALID_LABEL
    return lambda value: np.int32(value)


@compile_helper
def load_label(labels: Any, index: int) -> Any:
    return _as_label(load_element(labels, index))
