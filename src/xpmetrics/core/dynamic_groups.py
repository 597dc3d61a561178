"""Groups that are inferred from the data, as with `groups="auto"`.

A state's `GroupKeys` assign the next indices to the new keys of each batch, in sorted order. Batches are counted by
group index, into tables whose capacity doubles when they are full. A merge sorts all keys, and drops unused capacity
and empty groups.
"""

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from itertools import filterfalse, islice
from math import prod
from typing import Any

import numpy as np

from xpmetrics.aliases import ArrayLike, Label
from xpmetrics.core.spec import Spec, UpdateFunction
from xpmetrics.core.state import GroupKeys, State, make_writable_copy
from xpmetrics.inputs.arrays import get_backend_or_host
from xpmetrics.inputs.keys import BatchKeys, check_key_types, read_keys, sort_keys, split_key_matrix

MAX_GROUP_COUNT = 1 << 20
MAX_CELL_COUNT = 1 << 27  # 1 GiB. Lower than for declared groups, because resizing and merging make copies.


def update_by_key(update_state: UpdateFunction, spec: Spec, state: State, arrays: Sequence[ArrayLike]) -> State:
    """Assign the next index to each new group key of a batch, and count the batch by group index."""
    backend = get_backend_or_host(arrays[1])
    if backend.is_traced or (backend.is_cuda and backend.is_capturing_graph()):
        raise TypeError("groups='auto' cannot read the group keys inside jax.jit or a CUDA graph. Declare groups=.")
    batch_keys, keys = read_group_keys(spec, arrays[-1], arrays[0]), state.keys or GroupKeys({})
    columns, index_by_key = resolve_key_columns((keys.columns, batch_keys.columns)), keys.index_by_key
    unseen_keys = find_new_keys(spec, keys, batch_keys.keys)
    # Insert the keys first: a KeyboardInterrupt may then leave an empty group (dropped later), but no unkeyed counts.
    index_by_key.update(zip(unseen_keys, range(len(index_by_key), len(index_by_key) + len(unseen_keys)), strict=True))
    try:
        indexed_spec, resized_state = ensure_group_capacity(spec, state, len(index_by_key))
        updated_state = update_state(
            indexed_spec, resized_state, (*arrays[:-1], batch_keys.to_group_indices(index_by_key))
        )
    except Exception:
        for key in unseen_keys:
            del index_by_key[key]
        raise
    return updated_state.replace(keys=GroupKeys(index_by_key, columns, keys.merged_group_count or -1))


def merge_by_key(spec: Spec, states: Sequence[State]) -> State:
    """Reindex the groups of each state by the sorted union of all keys, and merge the states by group index."""
    if len(states) == 1 and (keys := states[0].keys) and keys.is_merged:
        state_copy = get_indexed_spec(spec, keys.merged_group_count).merge_states(states)
        return state_copy.replace(keys=GroupKeys(dict(keys.index_by_key), keys.columns, keys.merged_group_count))
    nonempty_groups = [_find_nonempty_groups(spec, state) for state in states]
    keys = merge_group_keys(spec, states, nonempty_groups)
    merged_keys = list(keys.index_by_key)
    indexed_spec = get_indexed_spec(spec, keys.merged_group_count)
    total: State = spec.create_state(backend=states[0].backend)
    # Merge sequentially, because each reindexed state has the size of all the groups.
    for state, index_by_key in zip(states, nonempty_groups, strict=True):
        reindexed_state = state.replace(arrays=None, pending_batches=None, keys=None)
        if index_by_key:
            old_indices = np.fromiter(index_by_key.values(), np.int64)
            new_indices = (
                np.arange(len(merged_keys))
                if list(index_by_key) == merged_keys
                else np.fromiter(map(keys.index_by_key.__getitem__, index_by_key), np.int64)
            )
            for part in spec.reindex_groups(state, old_indices, new_indices, keys.merged_group_count):
                reindexed_state = reindexed_state.append_part(part)
        total = indexed_spec.merge_states([total, reindexed_state])
    return total.replace(keys=keys)


@functools.lru_cache(64)
def get_indexed_spec(spec: Spec, group_count: int) -> Spec:
    """Return the spec that counts `group_count` groups by index. It is cached to preserve its `launch_cache`."""
    return spec.replace_settings(groups=max(1, group_count))


@functools.lru_cache(64)
def get_max_group_count(spec: Spec) -> int:
    cells_per_group = sum(map(prod, spec.get_group_shapes().values()))
    return max(1, min(MAX_GROUP_COUNT, MAX_CELL_COUNT // max(1, cells_per_group)))


def check_group_count(spec: Spec, group_count: int) -> None:
    """Raise `ValueError` if `group_count` exceeds the limit, before the tables are allocated."""
    if group_count > get_max_group_count(spec):
        raise ValueError(
            f"group would create more than the {get_max_group_count(spec):,} groups that these counts support. The "
            f"limits are {MAX_GROUP_COUNT:,} groups and {MAX_CELL_COUNT:,} cells in total. If group contains row IDs "
            "or continuous values, bin them. ClassCounts needs fewer cells than ConfusionMatrix, and so do fewer bins "
            "and TopKCounts with max_k."
        )


def read_group_keys(spec: Spec, group: ArrayLike, y_true: ArrayLike) -> BatchKeys:
    """Return the keys of a batch. The group limit is checked approximately here, and exactly by `find_new_keys`."""
    group = split_key_matrix(group, y_true, spec.multilabel or bool(spec.one_hot))
    return read_keys(group, lambda key_count: check_group_count(spec, key_count - 1))  # One may be a missing value.


def resolve_key_columns(column_name_tuples: Iterable[tuple[str, ...] | None]) -> tuple[str, ...] | None:
    """Return the names of the key columns. Multiple columns must keep one order, or tuple keys would change meaning."""
    unique_names = list(dict.fromkeys(column_names for column_names in column_name_tuples if column_names))
    if len(unique_names) > 1 and len(unique_names[0]) > 1:
        raise ValueError(f"group has both the columns {unique_names[0]} and {unique_names[1]}. Use one column order.")
    return unique_names[0] if unique_names else None


def find_new_keys(spec: Spec, keys: GroupKeys, batch_keys: Sequence[Label]) -> list[Label]:
    """Return the `batch_keys` that have no index in `keys`, after validating their number and types."""
    unseen_keys = dict.fromkeys(filterfalse(keys.index_by_key.__contains__, batch_keys))
    unseen_keys.pop(None, None)
    if unseen_keys:
        check_group_count(spec, len(keys.index_by_key) + len(unseen_keys))
        check_key_types([*islice(keys.index_by_key, 1), *unseen_keys])
    return sort_keys(unseen_keys)  # The first batch then needs no reindexing.


def ensure_group_capacity(spec: Spec, state: State, group_count: int) -> tuple[Spec, State]:
    """Return a spec and a state with indexed groups and capacity for at least `group_count` groups."""
    backend, arrays = state.backend, state.arrays
    capacity = arrays["table"].shape[0] if arrays and "table" in arrays else 0
    if capacity < max(1, group_count):
        old_capacity, capacity = capacity, min(get_max_group_count(spec), 1 << max(0, group_count - 1).bit_length())
        if arrays and old_capacity:
            zero_padding = {
                name: backend.zeros((capacity - old_capacity, *a.shape[1:]), a.dtype) for name, a in arrays.items()
            }
            arrays = {
                n: make_writable_copy(backend, backend.xp.concat((a, zero_padding[n])), a.dtype)
                for n, a in arrays.items()
            }
    return get_indexed_spec(spec, capacity), state.replace(arrays=arrays, keys=None)


def rebuild_batch(spec: Any, state: State, update_arguments: Mapping[str, ArrayLike]) -> Any:
    """Call `spec.build_batch` for a batch already counted in `state`. Dynamic groups get their indices in `state`."""
    if not spec.has_dynamic_groups:
        return spec.build_batch(**update_arguments)
    index_by_key = state.keys.index_by_key if state.keys else {}
    batch_keys = read_group_keys(spec, update_arguments.get("group"), update_arguments.get("y_true"))
    group = batch_keys.to_group_indices(index_by_key)
    return spec.replace_settings(groups=max(1, len(index_by_key))).build_batch(**{**update_arguments, "group": group})


def merge_group_keys(spec: Spec, states: Sequence[State], nonempty_groups: Sequence[dict[Label, int]]) -> GroupKeys:
    """Return the sorted union of the keys of `states`, given the result of `find_nonempty_groups` for each."""
    columns = resolve_key_columns(state.keys.columns for state in states if state.keys)
    check_key_types(key for index_by_key in nonempty_groups for key in islice(index_by_key, 1))
    keys = functools.reduce(operator.ior, nonempty_groups, dict[Label, int]())
    check_group_count(spec, len(keys))
    sorted_keys, indices = sort_keys(keys), list(range(len(keys)))
    if sorted_keys != list(keys) or indices != list(keys.values()):  # A single batch already has these indices.
        keys = dict(zip(sorted_keys, indices, strict=True))
    return GroupKeys(keys, columns, len(keys))


def _find_nonempty_groups(spec: Spec, state: State) -> dict[Label, int]:
    """Return the index, by key, of each group with at least one counted row."""
    if state.keys is None or not state.arrays:
        return {}
    if state.keys.is_merged:
        return state.keys.index_by_key
    indices = spec.find_nonempty_groups(state)
    if indices.size == len(state.keys.index_by_key):
        return state.keys.index_by_key
    keys = list(state.keys.index_by_key)
    return {keys[index]: index for index in indices.tolist()}
