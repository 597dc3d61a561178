"""Compile the update of fixed-size counts for each signature, where the library dispatches single operations slowly.

The update is traced as it is inside a user's compiled step. The metadata of the state is static.
"""

from collections.abc import Sequence
from typing import Any

from xpmetrics.aliases import ArrayLike
from xpmetrics.backends import Backend, find_backend
from xpmetrics.core.spec import Spec
from xpmetrics.core.state import State
from xpmetrics.kernels import PredictionType

_ARRAY_FIELDS = ("arrays", "residuals", "error_log", "one_hot_margins")

type _Metadata = tuple[tuple[str, Any], ...]


def update_compiled(
    spec: Spec, state: State, prediction_type: PredictionType, arrays: Sequence[ArrayLike], backend: Backend
) -> State:
    """Return `spec.update_from_arrays(state, prediction_type, arrays)`, computed by one compiled call on `backend`."""
    metadata, array_fields = _split_state(state.to_backend(backend))
    metadata, array_fields = backend.call_compiled(
        _trace_update, (spec, prediction_type, metadata), (array_fields, tuple(arrays))
    )
    return spec.state_type(backend=backend, **dict(metadata), **array_fields)


def _split_state(state: State) -> tuple[_Metadata, dict[str, Any]]:
    """Return the hashable fields of `state` other than its backend, and the fields that can contain arrays."""
    fields = vars(state).copy()
    del fields["backend"]
    array_fields = {name: fields.pop(name) for name in _ARRAY_FIELDS}
    return tuple(fields.items()), array_fields


def _trace_update(settings: tuple[Spec, PredictionType, _Metadata], tracers: Any) -> tuple[_Metadata, dict[str, Any]]:
    (spec, prediction_type, metadata), (array_fields, arrays) = settings, tracers
    state = spec.create_state(backend=find_backend(arrays[1]), **dict(metadata), **array_fields)  # type: ignore[arg-type]
    return _split_state(spec.update_from_arrays(state, prediction_type, arrays))
