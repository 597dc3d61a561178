"""Validate scores, and convert logits to probabilities."""

from typing import Any

from xpmetrics.aliases import Array
from xpmetrics.kernels.numba.floats import compute_negative_exp, widen_score
from xpmetrics.kernels.numba.intrinsics import cast_like, offset_pointer
from xpmetrics.kernels.numba.jit_decorators import compile_helper, compile_reduction


@compile_helper
def are_within_limits(scores: Any, count: int, limits: Array) -> bool:
    is_valid, low, high = True, limits[0], limits[1]
    for i in range(count):
        score = widen_score(scores[i])
        is_valid &= (score >= low) & (score <= high)
    return is_valid


@compile_reduction
def sum_values(values: Any, count: int) -> float:
    result = 0.0
    for i in range(count):
        result += values[i]
    return result


@compile_helper
def compute_shifted_exp(logits: Any, row_count: int, class_count: int, argmax: Any, out: Any, out_stride: int) -> None:
    """Write exp(logit - row maximum) to rows of `out_stride` elements. Infinite logits equal to the maximum give 1."""
    for row in range(row_count):
        row_logits, shifted_logits = offset_pointer(logits, row * class_count), offset_pointer(out, row * out_stride)
        max_logit = widen_score(row_logits[max(argmax[row], 0)])
        for i in range(class_count):
            logit = widen_score(row_logits[i])
            shifted_logits[i] = logit - max_logit if logit < max_logit else cast_like(0, max_logit)
    for i in range(row_count * out_stride):  # A single flat loop vectorizes at any row length.
        out[i] = compute_negative_exp(out[i])


@compile_helper
def compute_sigmoid(logit: Any) -> Any:
    exponential, one = compute_negative_exp(-abs(logit)), cast_like(1, logit)
    return (one if logit >= 0 else exponential) / (one + exponential)
