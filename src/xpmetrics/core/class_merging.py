"""Convert a confusion matrix to the counts of coarser or overlapping classes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import HOST
from xpmetrics.core.spec import Spec
from xpmetrics.core.specs.labels import MatrixSpec
from xpmetrics.core.specs.multilabel import MultilabelSpec
from xpmetrics.core.state import State
from xpmetrics.errors import format_truncated_list
from xpmetrics.inputs.classes import Classes, read_unique_labels
from xpmetrics.kernels import Batch, Tables, count_batch

_BLOCK_SIZE = 1 << 22  # The number of indicators that are counted at a time.


def merge_matrix_classes(spec: MatrixSpec, state: State, members: Mapping[Label, ArrayLike]) -> tuple[Spec, State]:
    """Return the counts that `state` would have if each label had been replaced by the merged classes that contain it.

    They are a matrix if each class is in exactly one merged class, and otherwise multilabel counts.
    """
    is_member = _read_membership(spec, members)
    is_partition = bool((is_member.sum(axis=1) == 1).all())
    classes = Classes.from_declaration(list(members), "classes")
    # A merged class of only ignored classes is excluded from averages, as they were.
    is_ignored = ~np.delete(is_member, spec.encoder.ignored_classes, axis=0).any(axis=0) & is_partition
    merged_spec = (MatrixSpec if is_partition else MultilabelSpec).from_options(
        classes.values,
        multilabel=not is_partition,
        ignore_index=[classes.values[i] for i in np.flatnonzero(is_ignored)] or None,
    )
    merged_spec = replace(
        merged_spec,
        groups=spec.groups,
        has_group_per_row=spec.has_group_per_row,
        has_dynamic_groups=spec.has_dynamic_groups,
    )
    merged_state = merged_spec.create_state(keys=state.keys, **State.merge_metadata([state]))
    if not state.arrays:
        return merged_spec, merged_state.to_backend(state.backend)

    # Each nonzero cell is counted as one weighted row. The last row of a table marks classes with only zero weights.
    table = spec.get_host_arrays(state, spec)["table"]
    group, y_true, y_pred = np.nonzero(table)
    is_matrix_cell = y_true < spec.classes.count
    weight, y_true = table[group, y_true, y_pred] * is_matrix_cell, np.where(is_matrix_cell, y_true, y_pred)
    merged_labels = is_member.argmax(axis=1) if is_partition else is_member
    tables = Tables(np.zeros(merged_spec.get_table_shapes(len(table))["table"]))
    block_row_count = max(1, _BLOCK_SIZE // classes.count)
    for start in range(0, len(group), block_row_count):
        rows = slice(start, start + block_row_count)
        batch = Batch(HOST, group[rows].shape, merged_labels[y_true[rows]], merged_labels[y_pred[rows]], classes.count)
        count_batch(merged_spec.operation, replace(batch, weight=weight[rows], group=group[rows]), tables)
    merged_state = merged_state.replace(arrays={"table": tables.table.astype(table.dtype, copy=False)})
    return merged_spec, merged_state.to_backend(state.backend)


def _read_membership(spec: MatrixSpec, members: Mapping[Label, ArrayLike]) -> Array:
    """Return a boolean matrix with a row per class of `spec` and a column per merged class."""
    if not isinstance(members, Mapping) or not members:
        raise ValueError(f"classes must map each new class to a list of the current classes; got {members!r:.100}.")
    index_by_name = {name: i for i, name in enumerate(spec.target_names or ())} | spec.classes.index_by_label
    is_member = np.zeros((spec.classes.count, len(members)), bool)
    for column, (name, labels) in enumerate(members.items()):
        for label in read_unique_labels([labels] if np.isscalar(labels) else labels, f"classes[{name!r}]"):
            if label not in index_by_name:
                raise ValueError(
                    f"classes[{name!r}] contains {label!r}, which is not one of the classes "
                    f"{format_truncated_list(spec.classes.values)}."
                )
            is_member[index_by_name[label], column] = True
    return is_member
