"""The base class of the evaluators, each of which computes the metrics of one type of counts."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from xpmetrics.aliases import Array, Label, Result, ZeroDivision
from xpmetrics.backends import Backend
from xpmetrics.backends.recording import RecordingBackend
from xpmetrics.errors import format_truncated_list
from xpmetrics.evaluators.diagnostics import (
    Diagnostic,
    DiagnosticAction,
    InputErrorLog,
    MessageFormatter,
    emit_diagnostics,
    set_nan_on_error,
)
from xpmetrics.evaluators.host_transfer import defers_errors
from xpmetrics.formulas.confusion_counts import may_contain_true
from xpmetrics.inputs.classes import Classes


class Evaluator:
    """Computes metrics from tables without modifying them, and collects diagnostics.

    Metric methods return arrays without a host synchronization. `to_result` and `copy_to_host` then synchronize once.
    """

    groups: Sequence[Label] | None = None  # The labels of the tables' leading group axis, if they have one.
    target_names: Sequence[str] | None = None  # The display names of the classes.
    error_log: InputErrorLog | None = None
    may_be_empty = True
    is_group_comparison = False  # Whether the groups will be compared, so that an undefined value must be NaN.
    zero_division_value: float = 0.0
    undefined_action: DiagnosticAction | None = "warn"  # How an undefined ratio is reported.
    default_zero_division: ZeroDivision = "warn"  # The value that replaces `zero_division="warn"`.
    has_class_axis = False  # Whether a result had a value per class.
    result_labels: Sequence[Label] | None = None  # The classes of that result, if `labels` selected them.

    def __init__(self, backend: Backend, classes: Classes) -> None:
        self.backend, self.xp, self.classes = backend, backend.xp, classes
        self.diagnostics: list[Diagnostic] = []

    def compute_total_weight(self) -> Array:
        """Return the total weight of the counted rows."""
        raise NotImplementedError

    def compute_metric(self, metric: Any, zero_division: ZeroDivision) -> Array:
        """Compute `metric`, an entry of the metric registry."""
        self.set_zero_division(zero_division)
        return metric.compute_value(self)

    def get_class_names(self) -> list[Label]:
        return self.classes.values if self.target_names is None else list(self.target_names)

    def get_column_names(self) -> list[Label]:
        """Return the names along the last axis of a per-class result."""
        return self.get_class_names()

    def get_label_names(self, labels: Sequence[Label] | None) -> Sequence[Label]:
        names = self.get_class_names()
        if labels is None:
            return names
        indices = map(self.classes.get_index, labels)
        return [names[i] if i < len(names) else label for i, label in zip(indices, labels, strict=True)]

    def set_zero_division(self, zero_division: ZeroDivision) -> None:
        if zero_division == "warn":
            zero_division = self.default_zero_division
        if isinstance(zero_division, str) and zero_division in ("warn", "raise"):
            self.zero_division_value, self.undefined_action = 0.0, zero_division
        elif zero_division in (0, 1) or zero_division != zero_division:
            self.zero_division_value, self.undefined_action = float(zero_division), None
        else:
            raise ValueError(f"zero_division must be 'warn', 'raise', 0, 1 or nan; got {zero_division!r}.")

    @property
    def skips_undefined(self) -> bool:
        """Whether an undefined value is NaN and needs no warning, because its group will be skipped."""
        return self.is_group_comparison and math.isnan(self.zero_division_value)

    def add_diagnostic(
        self, flags: Array, format_message: MessageFormatter, action: DiagnosticAction | None = "warn"
    ) -> None:
        """Add a diagnostic, unless `flags` is known to be all False without a host synchronization."""
        if action is not None and may_contain_true(self.xp, flags):
            self.cancel_recording()
            self.diagnostics.append(Diagnostic(flags, format_message, action))

    def cancel_recording(self) -> None:
        """Stop a recording of the metric, if one is in progress. A replay cannot emit warnings or raise errors."""
        if isinstance(self.backend, RecordingBackend):
            raise NotImplementedError("A diagnostic cannot be recorded.")

    def add_undefined_diagnostic(
        self, flags: Array, format_message: MessageFormatter, action: DiagnosticAction | None = "warn"
    ) -> None:
        """Add a diagnostic with `flags` cleared where the total weight is 0, which has a separate diagnostic."""
        if action is not None and not self.skips_undefined and may_contain_true(self.xp, flags):
            empty_mask = self._empty_mask
            self.add_diagnostic(
                flags if empty_mask is None else flags & ~_append_axes(empty_mask, flags), format_message, action
            )

    def set_nan_if_empty(self, value: Array) -> Array:
        """Return `value` with NaN where the total weight is 0, and add a diagnostic for those entries."""
        empty_mask = self._empty_mask if self.may_be_empty else None
        if empty_mask is None:
            return value
        if self.is_group_comparison and self.groups is not None:  # Skip empty groups unless all are empty.
            self.add_diagnostic(
                empty_mask & self.xp.all(empty_mask), self._format_empty_message, self.undefined_action or "warn"
            )
        else:
            self.add_diagnostic(
                empty_mask,
                self._format_empty_message,
                self.undefined_action or (None if math.isnan(self.zero_division_value) else "warn"),
            )
        return self.xp.where(_append_axes(empty_mask, value), math.nan, value)

    def format_group_clause(self, flags: Array) -> str:
        """Return the message clause " in groups [...]" for the groups in which `flags` is set, or "" if ungrouped."""
        if self.groups is None:
            return ""
        group_indices = np.flatnonzero(flags.reshape(len(self.groups), -1).any(axis=1)).tolist()
        return f" in groups {format_truncated_list([self.groups[i] for i in group_indices])}"

    def format_class_clause(self, flags: Array, names: Sequence[Label]) -> str:
        class_indices = np.flatnonzero(flags.reshape(-1, flags.shape[-1]).any(axis=0)).tolist()
        return (
            f"for classes {format_truncated_list([names[i] for i in class_indices])}{self.format_group_clause(flags)}"
        )

    def copy_to_host(self, *arrays: Array) -> list[Array]:
        """Emit the pending diagnostics, and return `arrays` on the host."""
        diagnostics, self.diagnostics = self.diagnostics, []
        values = emit_diagnostics(self.backend, diagnostics, self.error_log, *arrays)
        self.error_log = None
        return values

    def to_result(self, value: Array) -> Result:
        """Emit the pending diagnostics, and return `value` in the user's array library."""
        if defers_errors(self.backend):
            return set_nan_on_error(self.xp, value, self.diagnostics, self.error_log)
        if self.diagnostics or self.error_log is not None:
            self.copy_to_host()
        return self.backend.to_native_result(value)

    def to_results(self, values: Iterable[Array]) -> tuple[Result, ...]:
        return tuple(map(self.to_result, tuple(values)))

    @cached_property
    def _empty_mask(self) -> Array | None:
        if not self.may_be_empty:
            return None
        empty_mask = self.compute_total_weight() == 0
        return empty_mask if may_contain_true(self.xp, empty_mask) else None

    def _format_empty_message(self, flags: Array) -> str:
        return (
            f"Metrics are undefined{self.format_group_clause(flags)}, because nothing has been counted: "
            "there were no rows, or all were ignored, masked or of weight 0."
        )


def _append_axes(array: Array, reference: Array) -> Array:
    return array[(..., *[None] * (reference.ndim - array.ndim))]
