"""The functional core: a frozen `Spec`, a `State` of arrays, and the functions that operate on a state."""

from xpmetrics.core.spec import Spec
from xpmetrics.core.state import Arrays, State
from xpmetrics.core.state_operations import compute_metric, merge_states, update_from_arrays

__all__ = ["Arrays", "Spec", "State", "compute_metric", "merge_states", "update_from_arrays"]
