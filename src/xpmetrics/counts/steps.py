"""Add the batch of a training step to running counts, and compute the metric of that batch, in one kernel launch.

The metric's evaluator is recorded as a program for the kernel. The kernel also zeroes the tables of the batch, so the
next step counts into them again.
"""

from collections.abc import Hashable
from math import prod
from typing import Any

import numpy as np

from xpmetrics.aliases import Array, Result
from xpmetrics.backends import call_without_float_warnings
from xpmetrics.backends.parallel_recording import ParallelProgram, ParallelRecorder, ParallelRecordingBackend
from xpmetrics.core import Spec, State
from xpmetrics.counts.base import Counts
from xpmetrics.evaluators.host_transfer import call_without_synchronization
from xpmetrics.kernels.dispatcher import create_step_launch, is_step_kernel_due


class FusedStep:
    """The step of one metric on a GPU, for one thread. A copy of it is empty."""

    def __init__(self) -> None:
        self._launches: dict[Hashable, Any] = {}  # An entry is None if its metric has no program.
        self._zeroed_batch: Counts | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def create_batch(self, total: Counts) -> Counts:
        """Return empty counts like `total`, for the rows of one step."""
        batch, self._zeroed_batch = self._zeroed_batch, None
        state = total._state
        if batch is None or batch.spec is not total.spec or _get_layout(batch._state) != _get_layout(state):
            return total.empty(allocate=True)
        batch._state = state.with_zeros(batch._state.arrays, batch._state.error_log)
        return batch

    def finish_step(
        self, total: Counts, batch: Counts, name: str, zero_division: float
    ) -> tuple[Counts, Result] | None:
        """Return `total + batch` and the metric of `batch`, which must not be used again, or None if unsupported."""
        spec, states = total.spec, (total._state, batch._state)
        if not (launch := self._launches and self._launches.get(_get_key(*states, name, zero_division))):
            return None
        value, error_log, *arrays = launch(*map(_list_arrays, states))
        self._zeroed_batch, metadata = batch, spec.state_type.merge_metadata(states)
        arrays_by_name = dict(zip(spec.fields, arrays, strict=True))
        state = spec.state_type(arrays_by_name, states[0].backend, error_log=error_log, **metadata)
        return total._copy_with_state(state), value

    def register_miss(self, total: Counts, batch: Counts, name: str, zero_division: float, seconds: float) -> None:
        """Prepare a launch for later steps if that is due, after `total + batch` and the metric took `seconds`."""
        spec, state, backend = batch.spec, batch._state, batch._state.backend
        if not backend.is_cuda or spec.has_variable_size:
            return
        key = _get_key(total._state, state, name, zero_division)
        if key is None or key in self._launches or not is_step_kernel_due(backend, seconds):
            return
        program = _record_program(spec, state, name, zero_division)
        self._launches[key] = program and create_step_launch(backend, program, _list_arrays(state))


def _list_arrays(state: State) -> list[Array]:
    """Return the error log, the table and any sums. The order of the dict varies with the origin of `state`."""
    arrays = state.arrays or {}
    return [state.error_log, *[arrays[name] for name in ("table", "sums") if name in arrays]]


def _get_layout(state: State) -> Hashable | None:
    """Return a key that is equal for states whose arrays can be added as they are, or None if some are missing."""
    return (
        (state.get_merge_key(), state.arrays["table"].dtype) if state.arrays and state.error_log is not None else None
    )


def _get_key(total: State, batch: State, name: str, zero_division: float) -> Hashable | None:
    """Return what the launch for `total` and `batch` depends on, or None if there can be none."""
    layout = _get_layout(batch)
    return (name, zero_division, layout, batch.get_update_key()) if layout and layout == _get_layout(total) else None


def _record_program(spec: Spec, state: State, name: str, zero_division: float) -> ParallelProgram | None:
    """Return the program of the metric `name` for states like `state`, or None if it cannot be recorded."""
    arrays = _list_arrays(state)
    if sum(prod(array.shape) for array in arrays) > ParallelRecorder.max_slot_count:
        return None
    backend = ParallelRecordingBackend([np.zeros(a.shape, f"{state.backend.get_dtype_kind(a)}8") for a in arrays])
    error_log, *tables = backend.xp.inputs
    state = state.replace(arrays=dict(zip(spec.fields, tables, strict=True)), error_log=error_log, backend=backend)

    def compute_value() -> Array:
        evaluator = spec.build_state_evaluator(state)
        return evaluator.to_result(evaluator.compute_metric(spec.get_metric(name), zero_division))

    try:
        value = call_without_float_warnings(call_without_synchronization, compute_value)
        return backend.xp.build_program(value) if value.dtype == np.float64 and 0 not in value.shape else None
    except (NotImplementedError, AttributeError, TypeError):  # `RecordedArray` lacks some methods and operators.
        return None
