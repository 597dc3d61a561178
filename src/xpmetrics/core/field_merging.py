"""Merge the arrays of states as their `Field` schemas specify."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.core.state import Arrays, State, make_writable_copy
from xpmetrics.evaluators.host_transfer import defers_errors
from xpmetrics.kernels import ERROR_LOG_SHAPE, InputErrorCode
from xpmetrics.kernels.input_errors import compute_error_log_increment

MAX_INT32_TOTAL = 2**31 - 2**14  # The margin below 2**31 exceeds the rounding error of a float32 sum.
_MAX_INT64_TOTAL = float(2**63 - 2**20)


class Field(NamedTuple):
    """The schema of one state array, which determines how it is merged, serialized and reduced by `all_reduce`."""

    # The first axis has length 0 for an array that is concatenated. That includes the tables of dynamic groups, which
    # are gathered by concatenation and then summed by key.
    shape: tuple[int, ...]
    merge: Literal["sum", "concatenate"] = "sum"
    # "counts" are integers until a batch has weights, and floats afterwards.
    value_type: Literal["counts", "floats", "integers", "labels", "scores"] = "counts"
    default: float | None = None  # If not None, the array is optional, and this is its value in every row if absent.


def merge_arrays(fields: dict[str, Field], states: Sequence[State]) -> dict[str, Any]:
    """Return the `arrays`, `residuals` and `error_log` of the sum of `states`, which have one backend."""
    backend, parts = states[0].backend, [part for state in states for part in state.parts]
    error_logs = [state.error_log for state in states if state.error_log is not None]
    if len(parts) > 1 and "table" in fields and fields["table"].merge == "sum":
        parts = _guard_against_overflow(backend, parts, error_logs)
    arrays, residuals = {}, {}
    for name, field in fields.items():
        if not any(name in part for part in parts):
            continue
        addends = _get_field_arrays(backend, name, field, parts)
        if field.merge == "concatenate":
            arrays[name] = backend.xp.concat(addends) if len(addends) > 1 else addends[0]
        elif addends[0].dtype == backend.xp.float32:
            previous_residuals = [s.residuals[name] for s in states if s.residuals and name in s.residuals]
            arrays[name], residuals[name] = _sum_with_compensation(backend, addends, previous_residuals)
        else:
            arrays[name] = _sum_arrays(backend, addends)
    error_log = make_writable_copy(backend, error_logs[0], backend.float_dtype) if len(error_logs) == 1 else None
    for log in error_logs[1:]:
        total = error_logs[0] if error_log is None else error_log
        error_log = backend.add_arrays(total, compute_error_log_increment(backend.xp, total, log))
    return {"arrays": arrays or None, "residuals": residuals or None, "error_log": error_log}


def _sum_arrays(backend: Backend, addends: list[Array]) -> Array:
    """Return the sum of `addends` as a new array that supports in-place updates."""
    if len(addends) == 1:
        return make_writable_copy(backend, addends[0], addends[0].dtype)
    total = backend.add_arrays(*addends[:2])
    for addend in addends[2:]:
        total += addend
    return total


def _get_field_arrays(backend: Backend, name: str, field: Field, parts: list[Arrays]) -> list[Array]:
    """Return the array `name` of each part, in one dtype."""
    xp = backend.xp

    def make_default_array(part: Arrays) -> Array:
        row_count = next(array.shape[0] for other_name, array in part.items() if other_name != "table")
        return xp.full((row_count,), field.default, dtype=backend.float_dtype, device=backend.device)

    arrays = [part[name] if name in part else make_default_array(part) for part in parts]
    if all(array.dtype == arrays[0].dtype for array in arrays):
        return arrays
    dtype = backend.int_dtype if field.value_type == "integers" else backend.float_dtype
    return [xp.astype(array, dtype, copy=False) for array in arrays]


def _sum_with_compensation(backend: Backend, addends: list[Array], residuals: list[Array]) -> tuple[Array, Array]:
    """Return the sum and its rounding error. A plain float32 total stops growing at 2**24 times the increment."""
    xp, total = backend.xp, make_writable_copy(backend, addends[0], addends[0].dtype)
    residual = sum(residuals, xp.zeros_like(total))
    for addend in addends[1:]:
        increment = addend + residual
        previous_total, total = total, total + increment
        added_part = total - previous_total  # Knuth's TwoSum, which is exact for operands of any magnitude.
        residual = (previous_total - (total - added_part)) + (increment - added_part)
        residual = xp.where(xp.isfinite(residual), residual, 0.0)  # A loss can be infinite.
    return total, residual


def has_32_bit_dtypes(backend: Backend) -> bool:
    """Return whether totals can overflow or lose additions, so that each batch must be merged into them."""
    return not backend.is_host and (backend.int_dtype != backend.xp.int64 or backend.float_dtype != backend.xp.float64)


def _guard_against_overflow(backend: Backend, parts: list[Arrays], error_logs: list[Array]) -> list[Arrays]:
    """Raise if the integer tables of `parts` would overflow. A device logs it, and keeps only the first part."""
    xp = backend.xp
    # A training step adds one batch to its total. Like `update`, it needs no check that int64 can hold that batch.
    is_step_sum = backend.int_dtype == xp.int64 and defers_errors(backend) and not backend.is_traced
    if is_step_sum or any(part["table"].dtype != backend.int_dtype for part in parts):
        return parts
    total = sum(xp.sum(part["table"], dtype=backend.float_dtype) for part in parts)
    has_overflow = total >= (_MAX_INT64_TOTAL if backend.int_dtype == xp.int64 else MAX_INT32_TOTAL)
    if backend.is_host:
        if has_overflow:
            raise OverflowError(f"The sum of these counts is {total:.3g}, which overflows int64. Use float weights.")
        return parts
    error_logs.append(make_overflow_log(backend, has_overflow))
    return [parts[0], *({name: xp.where(has_overflow, 0, a) for name, a in part.items()} for part in parts[1:])]


def make_overflow_log(backend: Backend, has_overflow: Array) -> Array:
    """Return an error log that records an overflow if the 0-d flag `has_overflow` is true."""
    is_overflow_code = backend.arange(len(InputErrorCode)) == int(InputErrorCode.OVERFLOW)
    return backend.xp.where(has_overflow & is_overflow_code, 1.0, backend.zeros(ERROR_LOG_SHAPE, backend.float_dtype))
