"""The operations on the state of any kind of counts. Each returns a state that contains all the counts."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from xpmetrics.aliases import ArrayLike
from xpmetrics.core.dynamic_groups import merge_by_key, update_by_key
from xpmetrics.core.spec import Spec, UpdateFunction
from xpmetrics.core.state import State
from xpmetrics.evaluators.diagnostics import Diagnostic, InputErrorLog, raise_logged_errors
from xpmetrics.evaluators.host_transfer import move_small_arrays_to_host, should_reduce_on_host
from xpmetrics.inputs.batch_splitting import split_images, split_ragged_batch
from xpmetrics.inputs.items import may_be_ragged
from xpmetrics.kernels import PredictionType


def update_from_arrays(
    spec: Spec,
    state: State,
    prediction_type: PredictionType | UpdateFunction,
    arrays: Sequence[ArrayLike],
    logs_errors: bool = False,
) -> State:
    """Call `spec.update_from_arrays`, after converting the keys of dynamic groups to indices.

    If `prediction_type` is a function, it is called instead of that method.
    """
    if state.addends:
        state = merge_states(spec, state)
    if spec.resize or (may_be_ragged(arrays[0]) and not spec.multilabel):
        sub_batches = split_images(arrays) if spec.resize else split_ragged_batch(arrays)
        if len(sub_batches) > 1:
            batch_state = spec.create_state()  # `state` must stay unchanged if a later sub-batch is invalid.
            for sub_batch in sub_batches:
                batch_state = update_from_arrays(spec, batch_state, prediction_type, sub_batch, logs_errors)
            return merge_states(spec, state.to_backend(batch_state.backend), batch_state)
        arrays = sub_batches[0]
    if callable(prediction_type):
        return (
            update_by_key(prediction_type, spec, state, arrays)
            if spec.has_dynamic_groups
            else prediction_type(spec, state, arrays)
        )
    if spec.has_dynamic_groups:
        return update_by_key(partial(_update_by_index, prediction_type, logs_errors), spec, state, arrays)
    return spec.update_from_arrays(state, prediction_type, arrays, logs_errors)


def _update_by_index(
    prediction_type: PredictionType, logs_errors: bool, spec: Spec, state: State, arrays: Sequence[ArrayLike]
) -> State:
    return spec.update_from_arrays(state, prediction_type, arrays, logs_errors)


def merge_states(spec: Spec, *states: State) -> State:
    """Merge `states` into one without pending batches. The result shares no array that an update can mutate."""
    states = tuple(addend for state in states for addend in state.addends or (state,))
    nonempty_backends = [state.backend for state in states if state.arrays] or [states[0].backend]
    backend = next((candidate for candidate in nonempty_backends if candidate.is_traced), nonempty_backends[0])
    colocated_states = [state.to_backend(backend) for state in states]
    return merge_by_key(spec, colocated_states) if spec.has_dynamic_groups else spec.merge_states(colocated_states)


def reset_state(spec: Spec, state: State) -> State:
    """Return an empty state. On a GPU the arrays are zeroed in place, so that captured CUDA graphs stay valid."""
    if not state.backend.is_cuda or spec.has_variable_size:
        return state.to_empty()
    for array in (*(state.arrays or {}).values(), state.error_log):
        if array is not None:
            array[...] = 0
    return state.replace(is_nonempty=False, was_reset=True, one_hot_margins=None)


def clear_error_log(state: State) -> State:
    """Return `state` with an empty error log. On a GPU it is zeroed in place, so that CUDA graphs stay valid."""
    if state.error_log is not None and state.backend.is_cuda:
        state.error_log[...] = 0
    return state.replace(error_log=state.error_log if state.backend.is_cuda else None, is_nonempty=False)


def move_small_state_to_host(spec: Spec, state: State) -> State:
    """Return `state` on the backend that evaluates it fastest. It must be merged, and the result is read-only.

    Computing a metric synchronizes with the device anyway, so small tables are copied to the host, where formulas need
    no kernel launches. On the host, logged invalid rows raise immediately.
    """
    if spec.is_evaluated_on_host and should_reduce_on_host(state.backend):
        arrays, error_logs = state.arrays or {}, [] if state.error_log is None else [state.error_log]
        backend, moved_arrays = move_small_arrays_to_host(state.backend, [*error_logs, *arrays.values()])
        state = state.replace(
            arrays=dict(zip(arrays, moved_arrays[len(error_logs) :], strict=True)) or None,
            error_log=moved_arrays[0] if error_logs else None,
            backend=backend,
        )
    if state.error_log is None or not state.backend.is_host:
        return state
    raise_logged_errors(state.error_log, spec.format_input_error)
    return state.replace(error_log=None)


def compute_metric[Value](
    spec: Spec, state: State, metric_function: Callable[[Any], Value], *, by_group: bool = False
) -> tuple[Value, list[Diagnostic], InputErrorLog | None]:
    """Return `metric_function(evaluator)` for `state`, with the diagnostics and the error log still to be reported."""
    evaluator = spec.build_state_evaluator(merge_states(spec, state) if state.needs_merge else state, by_group)
    with np.errstate(under="ignore"):  # Probabilities of extreme logits round to 0, whatever the caller's setting.
        return metric_function(evaluator), evaluator.diagnostics, evaluator.error_log
