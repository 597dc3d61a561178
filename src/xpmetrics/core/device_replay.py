"""Replay the array operations of a training step's merge and metric, whose host time is mostly Python overhead."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from xpmetrics.aliases import Array
from xpmetrics.core.state import State
from xpmetrics.evaluators.host_transfer import defers_errors
from xpmetrics.inputs.signature_cache import SignatureCache

type ReplayCache = SignatureCache[tuple[Callable[..., Sequence[Array]] | None]]


def can_replay(spec: Any, states: Sequence[State]) -> bool:
    """Return whether `states` have fixed-size arrays and error logs, on a device that records and must not wait."""
    backend = states[0].backend
    return (
        backend.can_record_calls
        and defers_errors(backend)
        and not spec.has_variable_size
        and all(state.backend is backend and state.arrays and state.error_log is not None for state in states)
    )


def call_with_replay(
    cache: ReplayCache, key: Hashable, function: Callable[[], Sequence[Array]], states: Sequence[State]
) -> Sequence[Array]:
    """Return `function()`, which must depend on nothing but `key` and the arrays of the fixed-size `states`."""
    inputs: list[Array] = [array for state in states for array in (state.error_log, *(state.arrays or {}).values())]
    key = key, states[0].backend, *[array.dtype for array in inputs]
    if (entry := cache.get(key)) is not None:
        return function() if entry[0] is None else entry[0](*inputs)
    if len(set(map(id, inputs))) < len(inputs):
        return function()
    from xpmetrics.backends.torch_recording import record_calls

    outputs, replay = record_calls(function, inputs)
    cache.store_entry(key, (replay,))
    return outputs  # type: ignore[no-any-return]
