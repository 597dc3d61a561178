"""Load scores of every precision. Numba has no 16-bit floats: bfloat16 is passed as int16, and float16 as uint16."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from xpmetrics.aliases import Array
from xpmetrics.kernels.numba.intrinsics import call_llvm_intrinsic, cast_bits, cast_like, offset_pointer
from xpmetrics.kernels.numba.jit_decorators import compile_inline, compile_kernel, define_overload
from xpmetrics.kernels.numba.simd import LANE_COUNT, Vector

WINDOW_SIZE = 64
_INFINITY_BITS = {types.int16: 0x7F80, types.uint16: 0x7C00}


@define_overload
def widen_score(score: Any) -> Any:
    """Convert a stored score to float32 or float64."""
    if score == types.int16:
        return lambda score: cast_bits(np.uint32(np.uint32(score) << 16), np.float32(0))
    if score == types.uint16:

        def from_float16(score: Any) -> Any:
            magnitude = np.int32(score & 0x7FFF)
            bias = np.int32(112 << 23 if magnitude < 0x7C00 else 224 << 23)
            normal = cast_bits(np.int32((magnitude << 13) + bias), np.float32(0))
            value = normal if magnitude >= 0x400 else np.float32(magnitude) * np.float32(2.0**-24)
            return -value if score & 0x8000 else value

        return from_float16
    return lambda score: score


@define_overload
def widen_scores(scores: Any, count: Any, buffer: Any) -> Any:
    """Return a pointer to `scores` as float32 or float64. 16-bit scores are converted into `buffer`."""
    if isinstance(scores.dtype, types.Float):
        return lambda scores, count, buffer: scores

    def from_half_floats(scores: Any, count: Any, buffer: Any) -> Any:
        for i in range(count):
            buffer[i] = widen_score(scores[i])
        return buffer

    return from_half_floats


@compile_kernel
def widen_half_floats(half_floats: Array) -> Array:
    """Convert 16-bit floats to float32. This loop vectorizes, whereas NumPy converts one value at a time."""
    widened_values = np.empty(half_floats.size, np.float32)
    widen_scores(offset_pointer(half_floats, 0), half_floats.size, offset_pointer(widened_values, 0))
    return widened_values


@define_overload
def compute_negative_exp(x: Any) -> Any:
    """Compute exp(x) for x <= 0, to the precision of `x`. Unlike the C library's exp, it vectorizes."""
    float_type, int_type, degree = (np.float32, np.int32, 7) if x == types.float32 else (np.float64, np.int64, 13)
    info = np.finfo(float_type)
    mantissa_bit_count, bias, min_argument = info.nmant, 1 - info.minexp, float_type(info.minexp * math.log(2))
    coefficients = tuple(float_type(1 / math.factorial(n)) for n in range(degree, -1, -1))
    # log(2) is split in two. `log2_high` has few enough significant bits that its multiples are exact.
    log2_high, log2_low = float_type(0.693359375), float_type(-2.1219444005469058e-4)
    rounding_bias = float_type(1.5 * 2.0**mantissa_bit_count + bias)

    def compute_exp(x: Any) -> Any:
        biased = x * float_type(1 / math.log(2)) + rounding_bias
        exponent = biased - rounding_bias
        remainder, polynomial = x - exponent * log2_high - exponent * log2_low, float_type(0)
        for coefficient in coefficients:
            polynomial = polynomial * remainder + coefficient
        scale = cast_bits(int_type(cast_bits(biased, int_type(0)) << mantissa_bit_count), x)
        return polynomial * scale if x > min_argument else cast_like(0, x)

    return compute_exp


@compile_inline
def estimate_logit(proba: Any) -> Any:
    """Estimate log(p / (1 - p)) to within 1e-5, or beyond ±80 at 0 and 1. Unlike the C library's log, it vectorizes."""
    odds_bits = cast_bits(np.float32(proba / (cast_like(1, proba) - proba)), np.int32(0)) & np.int32(0x7FFFFFFF)
    # The odds are split into a power of 2 and a factor near 1, whose logarithm is a short series.
    exponent = np.int32(np.int32(odds_bits - np.int32(0x3F3504F3)) >> 23)
    factor, one = cast_bits(np.int32(odds_bits - np.int32(exponent << 23)), np.float32(0)), np.float32(1)
    ratio = (factor - one) / (factor + one)
    series = np.float32(2) + ratio * ratio * (np.float32(2 / 3) + ratio * ratio * np.float32(2 / 5))
    return cast_like(np.float32(exponent) * np.float32(math.log(2)) + ratio * series, proba)


# A score's key has the same sort order as the score. A float32 or float64 is used as its key. A 16-bit float gets an
# integer key, which avoids a conversion: both zeros map to 0, and every NaN maps to a key above that of infinity.


def _get_key_type(score_type: Any) -> Any:
    return types.int16 if score_type in _INFINITY_BITS else score_type


def _load_keys(context: Any, builder: Any, pointer: Any, score_type: Any, lane_count: int) -> Any:
    element_type = context.get_data_type(score_type)
    vector_type = ir.VectorType(element_type, lane_count) if lane_count > 1 else element_type
    values = builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=1)
    if score_type not in _INFINITY_BITS:
        return values
    min_int16 = -(1 << 15)
    is_negative = builder.icmp_signed("<=", values, vector_type(min_int16 + _INFINITY_BITS[score_type]))
    return builder.select(
        is_negative, builder.sub(vector_type(min_int16), values), builder.and_(values, vector_type(~min_int16))
    )


def _split_vector(builder: Any, vector: Any) -> list[Any]:
    half_length = vector.type.count // 2
    index_type = ir.VectorType(ir.IntType(32), half_length)
    return [
        builder.shuffle_vector(vector, vector, index_type([*range(start, start + half_length)]))
        for start in (0, half_length)
    ]


@intrinsic
def get_infinity_key(typing_context: Any, scores: Any) -> Any:
    key_type = _get_key_type(scores.dtype)
    return key_type(scores), lambda context, *_: context.get_constant(
        key_type, _INFINITY_BITS.get(scores.dtype, math.inf)
    )


@intrinsic
def load_key(typing_context: Any, scores: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load_keys(context, builder, arguments[0], scores.dtype, 1)

    return _get_key_type(scores.dtype)(scores), generate_code


@intrinsic
def load_key_vector(typing_context: Any, scores: Any) -> Any:
    """Load the keys of the next LANE_COUNT scores as a vector."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load_keys(context, builder, arguments[0], scores.dtype, LANE_COUNT)

    return Vector(_get_key_type(scores.dtype))(scores), generate_code


@intrinsic
def find_max_key(typing_context: Any, scores: Any) -> Any:
    """Return the maximum key of WINDOW_SIZE scores. For float keys, any NaN gives NaN."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        keys = _load_keys(context, builder, arguments[0], scores.dtype, WINDOW_SIZE)
        if scores.dtype in _INFINITY_BITS:
            return call_llvm_intrinsic(builder, f"llvm.vector.reduce.smax.v{WINDOW_SIZE}i16", ir.IntType(16), keys)
        unordered = builder.fcmp_unordered("uno", *_split_vector(builder, keys))
        has_nan = call_llvm_intrinsic(builder, f"llvm.vector.reduce.or.v{WINDOW_SIZE // 2}i1", ir.IntType(1), unordered)
        while keys.type.count > 1:
            first, second = _split_vector(builder, keys)
            keys = builder.select(builder.fcmp_ordered(">", first, second), first, second)
        return builder.select(has_nan, keys.type.element(math.nan), builder.extract_element(keys, ir.IntType(32)(0)))

    return _get_key_type(scores.dtype)(scores), generate_code


@intrinsic
def find_key_index(typing_context: Any, scores: Any, key: Any) -> Any:
    """Return the index of the first occurrence of `key` among WINDOW_SIZE scores."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        keys = _load_keys(context, builder, arguments[0], scores.dtype, WINDOW_SIZE)
        target_keys = builder.insert_element(keys, arguments[1], ir.IntType(32)(0))
        target_keys = builder.shuffle_vector(target_keys, target_keys, ir.VectorType(ir.IntType(32), WINDOW_SIZE)(0))
        compare = builder.icmp_signed if scores.dtype in _INFINITY_BITS else builder.fcmp_ordered
        return builder.cttz(
            builder.bitcast(compare("==", keys, target_keys), ir.IntType(WINDOW_SIZE)), cgutils.false_bit
        )

    return types.int64(scores, _get_key_type(scores.dtype)), generate_code
