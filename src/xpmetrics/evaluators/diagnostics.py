"""The warnings and errors of a metric computation, such as the classes for which a metric is undefined.

A diagnostic's condition is a boolean array, so it can be computed on a device or in a compiled step. Only
`emit_diagnostics` copies it to the host.
"""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from xpmetrics.aliases import Array, Namespace
from xpmetrics.backends import Backend
from xpmetrics.errors import UndefinedMetricError, UndefinedMetricWarning, emit_warning
from xpmetrics.evaluators.host_transfer import copy_arrays_to_host
from xpmetrics.inputs.error_messages import TRUNCATED_WEIGHTS, format_input_error
from xpmetrics.kernels import InputErrorCode

# The actions emit, respectively: UndefinedMetricWarning, UndefinedMetricError, ValueError and UserWarning.
type DiagnosticAction = Literal["warn", "raise", "value_error", "user_warning"]
type MessageFormatter = Callable[[Array], str]
type InputErrorFormatter = Callable[[InputErrorCode, float], str]


class Diagnostic(NamedTuple):
    flags: Array  # The diagnostic applies if any element is True.
    format_message: MessageFormatter  # Returns the message for a NumPy copy of `flags`.
    action: DiagnosticAction


class InputErrorLog(NamedTuple):
    """The log of the invalid rows that a device skipped, and the function that formats their error messages."""

    log: Array
    format_error: InputErrorFormatter


def emit_diagnostics(
    backend: Backend, diagnostics: Sequence[Diagnostic], error_log: InputErrorLog | None, *arrays: Array
) -> list[Array]:
    """Raise for `error_log`, raise or warn for `diagnostics`, and return `arrays` on the host, in one transfer."""
    logs = [] if error_log is None else [error_log.log]
    if backend.is_host:
        values = [*arrays, *logs]
    else:
        values = [*arrays, *(backend.xp.any(diagnostic.flags) for diagnostic in diagnostics), *logs]
        values = copy_arrays_to_host(
            backend, [backend.xp.astype(value, backend.float_dtype, copy=False) for value in values]
        )
        diagnostics = [
            diagnostic for diagnostic, is_set in zip(diagnostics, values[len(arrays) :], strict=False) if is_set
        ]
    if error_log is not None:
        raise_logged_errors(values[-1], error_log.format_error)
    if diagnostics:
        _raise_or_warn(backend, diagnostics)
    return values[: len(arrays)]


def set_nan_on_error(
    xp: Namespace, value: Array, diagnostics: Sequence[Diagnostic], error_log: InputErrorLog | None
) -> Array:
    """Return a float `value` as NaN if `emit_diagnostics` would raise. This is for compiled steps, which cannot."""
    flags = [diagnostic.flags for diagnostic in diagnostics if diagnostic.action in ("raise", "value_error")]
    flags += [] if error_log is None else [error_log.log[0, :] > 0]
    for flag in flags if xp.isdtype(value.dtype, "real floating") else ():
        value = xp.where(xp.any(flag), math.nan, value)
    return value


def raise_logged_errors(log: Array, format_error: InputErrorFormatter) -> None:
    """Raise if `log`, an error log on the host, records an overflow or any invalid rows."""
    counts, examples = log.tolist()
    if not any(counts):
        return
    if counts[InputErrorCode.OVERFLOW]:
        raise OverflowError(
            f"{format_error(InputErrorCode.OVERFLOW, 0)} The batches that did not fit were not counted."
        )
    if examples[InputErrorCode.Y_TRUE] == TRUNCATED_WEIGHTS:  # No row is invalid, so none can be discarded.
        raise ValueError(format_input_error(InputErrorCode.Y_TRUE, TRUNCATED_WEIGHTS, None))
    messages = [format_error(error_code, examples[error_code]) for error_code in InputErrorCode if counts[error_code]]
    if messages:
        raise ValueError(
            f"{' '.join(messages)} Invalid values were found in {sum(counts):.0f} rows, which were not "
            "counted. On a counts object, discard_invalid() keeps the other rows and clears this error."
        )


def _raise_or_warn(backend: Backend, diagnostics: Sequence[Diagnostic]) -> None:
    messages: dict[DiagnosticAction, dict[str, None]] = {}
    for flags, format_message, action in diagnostics:
        messages.setdefault(action, {})[format_message(np.asarray(backend.to_numpy(flags)))] = None
    if "value_error" in messages:
        raise ValueError(next(iter(messages["value_error"])))
    if "raise" in messages:
        raise UndefinedMetricError(" ".join(messages["raise"]))
    if "user_warning" in messages:
        emit_warning(" ".join(messages["user_warning"]))
    if "warn" in messages:
        emit_warning(" ".join(messages["warn"]), UndefinedMetricWarning)
