"""An eight-lane SIMD vector type, for loops that LLVM cannot auto-vectorize because they are short or irregular.

Operators are elementwise, and a scalar right operand is broadcast to all lanes.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from xpmetrics.kernels.numba.intrinsics import INVALID_LABEL, call_llvm_intrinsic

LANE_COUNT = 8

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Vector) -> None:
        super().__init__(manager, vector_type, _make_vector_type(manager.lookup(vector_type.dtype).get_value_type()))


_MASK_TYPE = Vector(types.boolean)


def _make_vector_type(element_type: Any) -> Any:
    return ir.VectorType(element_type, LANE_COUNT)


def _format_type_suffix(vector_type: Any) -> str:
    return f"v{LANE_COUNT}{vector_type.element.intrinsic_name}"


def _emit_broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_make_vector_type(value.type)(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(first, first, _make_vector_type(_INT32)(0))


def _to_vector(context: Any, builder: Any, value: Any, value_type: Any, vector_type: Vector) -> Any:
    return (
        value
        if isinstance(value_type, Vector)
        else _emit_broadcast(builder, context.cast(builder, value, value_type, vector_type.dtype))
    )


def _define_operator(
    function: Any, emit_operation: Callable[[Any, Any, Any, Any], Any], *, is_comparison: bool = False
) -> None:
    @type_callable(function)
    def make_typer(context: Any) -> Any:
        def infer_result_type(left: Any, right: Any) -> Any:
            if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
                return _MASK_TYPE if is_comparison else left
            return None

        return infer_result_type

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = signature.args
        return emit_operation(
            builder, left.dtype, arguments[0], _to_vector(context, builder, arguments[1], right, left)
        )

    for right in (Vector, types.Number):
        lower_builtin(function, Vector, right)(generate_code)


def _make_arithmetic_emitter(name: str) -> Any:
    return lambda builder, dtype, a, b: getattr(builder, "f" * isinstance(dtype, types.Float) + name)(a, b)


def _make_comparison_emitter(symbol: str) -> Any:
    def emit_comparison(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
        if isinstance(dtype, types.Float):
            return builder.fcmp_ordered(symbol, a, b)
        return (builder.icmp_signed if getattr(dtype, "signed", False) else builder.icmp_unsigned)(symbol, a, b)

    return emit_comparison


def _make_select_emitter(symbol: str) -> Any:
    return lambda builder, dtype, a, b: builder.select(_make_comparison_emitter(symbol)(builder, dtype, a, b), a, b)


for _operation in ("add", "sub", "mul", "and_", "or_"):
    _define_operator(getattr(operator, _operation), _make_arithmetic_emitter(_operation))
for _operation, _symbol in {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "ge": ">=", "gt": ">"}.items():
    _define_operator(getattr(operator, _operation), _make_comparison_emitter(_symbol), is_comparison=True)


@type_callable(operator.invert)
def _infer_invert_type(context: Any) -> Any:
    return lambda mask: mask if mask == _MASK_TYPE else None


lower_builtin(operator.invert, Vector)(lambda context, builder, signature, mask: builder.not_(*mask))


@intrinsic
def select_max(typing_context: Any, a: Any, b: Any) -> Any:
    """Return the elementwise maximum, or `b` where either is NaN."""
    return a(a, a), lambda context, builder, signature, operands: _make_select_emitter(">")(builder, a.dtype, *operands)


@intrinsic
def select_min(typing_context: Any, a: Any, b: Any) -> Any:
    """Return the elementwise minimum, or `b` where either is NaN."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return _make_select_emitter("<")(builder, a.dtype, operands[0], _to_vector(context, builder, operands[1], b, a))

    return a(a, b), generate_code


@intrinsic
def broadcast_scalar(typing_context: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    return Vector(value)(value), lambda context, builder, signature, arguments: _emit_broadcast(builder, arguments[0])


@intrinsic
def select_lanes(typing_context: Any, mask: Any, true_values: Any, false_values: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(*arguments[:2], _to_vector(context, builder, arguments[2], false_values, true_values))

    return true_values(mask, true_values, false_values), generate_code


@intrinsic
def to_float64(typing_context: Any, values: Any) -> Any:
    """Convert a float vector to float64."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fpext(arguments[0], _make_vector_type(ir.DoubleType()))

    return Vector(types.float64)(values), generate_code


@intrinsic
def get_lane_indices(typing_context: Any) -> Any:
    """Return the vector [0, 1, ..., LANE_COUNT - 1]."""
    return Vector(types.uint32)(), lambda *_: _make_vector_type(_INT32)(list(range(LANE_COUNT)))


@intrinsic
def to_bitmask(typing_context: Any, mask: Any) -> Any:
    """Pack `mask` into an integer, with lane 0 as the least significant bit."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(LANE_COUNT)), _INT64)

    return types.int64(mask), generate_code


@intrinsic
def count_true_lanes(typing_context: Any, mask: Any) -> Any:
    """Return the number of true lanes in `mask`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(builder.zext(builder.bitcast(arguments[0], ir.IntType(LANE_COUNT)), _INT64))

    return types.int64(mask), generate_code


def _define_reduction(combine: Callable[[Any, Any, Any, Any], Any]) -> Any:
    def resolve_types(typing_context: Any, values: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (vector,) = arguments
            for distance in (4, 2, 1):
                shuffled = builder.shuffle_vector(
                    vector, vector, _make_vector_type(_INT32)([i ^ distance for i in range(LANE_COUNT)])
                )
                vector = combine(builder, values.dtype, vector, shuffled)
            return builder.extract_element(vector, _INT32(0))

        return values.dtype(values), generate_code

    return intrinsic(resolve_types)


reduce_sum = _define_reduction(_make_arithmetic_emitter("add"))
reduce_min = _define_reduction(_make_select_emitter("<"))
reduce_max = _define_reduction(_make_select_emitter(">"))


@intrinsic
def to_strided_pointer(typing_context: Any, array: Any) -> Any:
    """Convert a 1-D array for `load_label_vector`: a pointer if it is contiguous, otherwise (pointer, stride)."""
    pointer_type = types.CPointer(array.dtype)
    column_type = pointer_type if array.is_contig else types.Tuple((pointer_type, types.intp))

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        fields = context.make_array(array)(context, builder, arguments[0])
        stride = builder.sdiv(builder.extract_value(fields.strides, 0), fields.itemsize)
        return fields.data if array.is_contig else context.make_tuple(builder, column_type, (fields.data, stride))

    return column_type(array), generate_code


def _emit_load(context: Any, builder: Any, column_type: Any, arguments: Any) -> Any:
    column, start, count = arguments
    is_strided = isinstance(column_type, types.BaseTuple)
    pointer, stride = cgutils.unpack_tuple(builder, column) if is_strided else (column, _INT64(1))
    vector_type = _make_vector_type(context.get_data_type((column_type[0] if is_strided else column_type).dtype))
    if is_strided:  # Lanes past `count` repeat the last element.
        values = vector_type(ir.Undefined)
        for i in range(LANE_COUNT):
            last_index = builder.sub(count, _INT64(1))
            offset = builder.select(builder.icmp_signed("<", _INT64(i), last_index), _INT64(i), last_index)
            element = builder.load(builder.gep(pointer, [builder.mul(builder.add(start, offset), stride)]))
            values = builder.insert_element(values, element, _INT32(i))
        return values
    in_bounds_mask = builder.icmp_signed(
        "<", _make_vector_type(_INT32)(list(range(LANE_COUNT))), _emit_broadcast(builder, builder.trunc(count, _INT32))
    )
    address = builder.bitcast(builder.gep(pointer, [start]), vector_type.as_pointer())
    return call_llvm_intrinsic(
        builder,
        f"llvm.masked.load.{_format_type_suffix(vector_type)}.p0",
        vector_type,
        address,
        _INT32(1),
        in_bounds_mask,
        vector_type(None),
    )


@intrinsic
def load_vector(typing_context: Any, pointer: Any, start: Any, count: Any) -> Any:
    """Load up to LANE_COUNT of the `count` elements from `start`. Other lanes are 0, and their memory is not read."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_load(context, builder, pointer, arguments)

    dtype = types.uint8 if pointer.dtype == types.boolean else pointer.dtype
    return Vector(dtype)(pointer, types.intp, types.intp), generate_code


@intrinsic
def load_strided_vector(typing_context: Any, pointer: Any, stride: Any) -> Any:
    """Load elements `stride` apart, such as one column of eight rows that are too short to fill a vector."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        column_type = types.Tuple(signature.args)
        load_arguments = context.make_tuple(builder, column_type, arguments), _INT64(0), _INT64(LANE_COUNT)
        return _emit_load(context, builder, column_type, load_arguments)

    return Vector(pointer.dtype)(pointer, types.intp), generate_code


@intrinsic
def load_label_vector(typing_context: Any, column: Any, start: Any, count: Any) -> Any:
    """Load `count` labels as uint32; other lanes are unspecified. A value that is not an int32 gives INVALID_LABEL."""
    dtype = (column[0] if isinstance(column, types.BaseTuple) else column).dtype

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, int32_vector = _emit_load(context, builder, column, arguments), _make_vector_type(_INT32)
        if dtype == types.boolean:
            return builder.zext(builder.icmp_unsigned("!=", values, values.type(None)), int32_vector)
        if dtype.bitwidth < 32 or dtype == types.int32:
            return (builder.sext if dtype.signed else builder.zext)(values, int32_vector)
        if isinstance(dtype, types.Float):
            magnitude = call_llvm_intrinsic(
                builder, f"llvm.fabs.{_format_type_suffix(values.type)}", values.type, values
            )
            is_in_range = builder.fcmp_ordered("<", magnitude, values.type(2.0**31))
            labels = builder.fptosi(builder.select(is_in_range, values, values.type(None)), int32_vector)
            mismatch = builder.fcmp_unordered("!=", builder.sitofp(labels, values.type), values)
            return builder.select(mismatch, int32_vector(int(INVALID_LABEL)), labels)
        labels, high_bits = values, int32_vector(None)
        if dtype.bitwidth == 64:  # Use shuffles: with shifts, LLVM would compare 64-bit lanes.
            halves = builder.bitcast(values, ir.VectorType(_INT32, 2 * LANE_COUNT))
            labels, high_bits = (
                builder.shuffle_vector(halves, halves, int32_vector([*range(i, 2 * LANE_COUNT, 2)])) for i in (0, 1)
            )
        sign_bits = builder.ashr(labels, int32_vector(31))
        mismatch = builder.xor(high_bits, sign_bits) if dtype.signed else builder.or_(high_bits, sign_bits)
        return builder.select(
            builder.icmp_unsigned("==", mismatch, int32_vector(None)), labels, int32_vector(int(INVALID_LABEL))
        )

    return Vector(types.uint32)(column, types.intp, types.intp), generate_code


@intrinsic
def store_vector(typing_context: Any, pointer: Any, values: Any) -> Any:
    """Store all lanes of `values` at `pointer`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[1], builder.bitcast(arguments[0], arguments[1].type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(pointer, values), generate_code
