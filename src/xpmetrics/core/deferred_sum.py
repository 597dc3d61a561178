"""Add states so that a chain of `+` takes O(n log n) time, also when the state grows with the data.

Merging at every `+` would copy the running total each time. So a sum of variable-size states keeps a stack of immutable
addends, and merges two only when their sizes are similar. The first use of the sum merges the rest.
"""

from collections.abc import Sequence
from math import prod

from xpmetrics.core.dynamic_groups import get_max_group_count
from xpmetrics.core.spec import Spec
from xpmetrics.core.state import State
from xpmetrics.core.state_operations import merge_states

_STATE_OVERHEAD_ELEMENT_COUNT = 64  # The memory of the Python objects around one state, in array elements.


def add_states(spec: Spec, first: Sequence[State], second: Sequence[State]) -> State:
    """Return the sum of two sequences of merged states, which no update may mutate."""
    if not (spec.has_variable_size and _is_merge_safe(spec, [*first, *second])):
        return merge_states(spec, *first, *second)
    addends = list(first)
    for state in second:
        while addends and _count_elements(addends[-1]) <= 2 * _count_elements(state):
            state = merge_states(spec, addends.pop(), state)
        addends.append(state)
    backend = next((state.backend for state in addends if state.arrays), addends[0].backend)
    return addends[0].to_empty().replace(backend=backend, addends=tuple(addends))


def _is_merge_safe(spec: Spec, states: Sequence[State]) -> bool:
    """Return whether merging `states` cannot raise. Otherwise they are merged now, so that `+` raises."""
    if spec.has_dynamic_groups and sum(len(s.keys.index_by_key) for s in states if s.keys) > get_max_group_count(spec):
        return False
    return len({state.get_merge_key() for state in states if state.arrays}) <= 1


def _count_elements(state: State) -> int:
    return _STATE_OVERHEAD_ELEMENT_COUNT + sum(prod(array.shape) for array in (state.arrays or {}).values())
