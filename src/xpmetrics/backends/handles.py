"""Integer handles that identify counts objects inside a compiled graph."""

import itertools
import sys
import weakref
from functools import partial
from typing import Any

import numpy as np

from xpmetrics.aliases import Array

_handle_ids = itertools.count()
_references_by_handle_id: dict[int, weakref.ref[Any]] = {}  # A WeakValueDictionary takes several times as long.


def create_handle(counts: object) -> Array:
    """Register `counts` and return its ID as an array, since `torch.compile` recompiles for each Python int value."""
    handle_id = next(_handle_ids)
    _references_by_handle_id[handle_id] = weakref.ref(counts, partial(_references_by_handle_id.pop, handle_id))
    return getattr(sys.modules.get("torch"), "from_numpy", np.asarray)(np.array(handle_id))


def get_counts(handle_id: int) -> Any:
    return _references_by_handle_id[handle_id]()
