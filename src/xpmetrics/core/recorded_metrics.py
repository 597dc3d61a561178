"""Replay a metric of a small table on the host, instead of running its evaluator again."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from xpmetrics.aliases import Array, Result
from xpmetrics.backends import Backend
from xpmetrics.core.spec import Spec
from xpmetrics.core.state import Arrays, State
from xpmetrics.evaluators.programs import ProgramSet, get_option_key
from xpmetrics.kernels import get_forced_tier

_MAX_CELL_COUNT = 1 << 12
_get_size = attrgetter("size")


def find_programs(spec: Spec, state: State, options: tuple[Any, ...]) -> ProgramSet | None:
    """Return the programs of the metric that `options` identify, or None if `state` or `options` cannot have any.

    The evaluator of `spec` must depend on nothing but the arrays and the update key of `state`.
    """
    if not (state.backend.is_host and state.arrays and state.keys is None) or state.one_hot_margins:
        return None
    table, option_key = state.arrays["table"], get_option_key(options)
    if sum(map(_get_size, state.arrays.values())) > _MAX_CELL_COUNT or option_key is None:
        return None
    key = option_key, table.dtype, state.get_update_key(), get_forced_tier()
    if (programs := spec.program_cache.get(key)) is None:
        spec.program_cache.store_entry(key, programs := ProgramSet())
    return programs


def replay_metric(programs: ProgramSet, state: Any) -> Result:
    """Return the result for `state`, or None if no program applies to it."""
    if programs.kernels is None:
        return None
    return programs.replay_program(programs.kernels.run_programs, state.backend, _join_cells(state.arrays), 0)


def register_miss(
    programs: ProgramSet, spec: Spec, state: Any, metric_function: Callable[[Any], Result], seconds: float
) -> None:
    """Record `metric_function(evaluator)` if that is due, after it took `seconds` to evaluate on `state`."""

    def compute_result(backend: Backend, cells: Array) -> Result:
        xp, arrays, start = backend.xp, {}, 0
        for name, array in sorted(state.arrays.items()):
            arrays[name] = xp.astype(xp.reshape(cells[start : start + array.size], array.shape), array.dtype)
            start += array.size
        return metric_function(spec.build_state_evaluator(state.replace(arrays=arrays, backend=backend)))

    cells = _join_cells(state.arrays)
    if programs.register_miss(cells.dtype, seconds):
        programs.record_program(compute_result, cells, 0)


def _join_cells(arrays: Arrays) -> Array:
    """Return the cells of all `arrays` as one vector, in the order of their names."""
    if len(arrays) == 1:
        return arrays["table"].ravel()
    return np.concatenate([arrays[name] for name in sorted(arrays)], None)
