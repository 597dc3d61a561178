"""A sparse contingency table, whose labels are inferred from the data.

A state lists the nonzero cells, each with its true and predicted label. Labels that do not fit in int64, such as
strings, are stored as indices into `label_values`. An update appends the cells of its batch, and a merge sums the
cells with equal labels.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import HOST, Backend
from xpmetrics.backends.numpy import get_host_proxy_backend
from xpmetrics.core.field_merging import Field
from xpmetrics.core.spec import Spec
from xpmetrics.core.state import Arrays, State
from xpmetrics.evaluators.clustering import CLUSTERING_METRICS, ClusteringEvaluator
from xpmetrics.evaluators.metric_registry import MetricRegistry
from xpmetrics.inputs.arrays import get_backend_or_host
from xpmetrics.inputs.classes import Classes, read_ignored_labels
from xpmetrics.inputs.cluster_labels import (
    MAX_ROW_COUNT,
    ClusterArguments,
    EncodedLabels,
    read_axis_labels,
    read_cluster_labels,
    read_table,
)
from xpmetrics.inputs.labels import check_label_types
from xpmetrics.inputs.lazy_arrays import is_dask_array
from xpmetrics.inputs.one_hot import merge_one_hot_margins
from xpmetrics.kernels import PredictionType
from xpmetrics.kernels.contingency import (
    ContingencyTable,
    count_label_pairs,
    encode_present_labels,
    sum_label_pairs,
    to_sparse_table,
)

_ARGUMENT_NAMES = ("y_true", "y_pred")
_SMALL_BATCH_THRESHOLD = 1 << 12  # A batch with fewer rows is only copied, and is counted by the next merge.
_ONES = np.broadcast_to(np.int64(1), _SMALL_BATCH_THRESHOLD)
_MIN_UNMERGED_CELL_COUNT = 1 << 16
_PART_OVERHEAD_CELL_COUNT = 32  # The memory of the Python objects around one batch's arrays, in cells.


@dataclass(eq=False)
class ContingencyState(State):
    # For each axis of the table, the labels that its codes index, or None if the codes are the labels.
    label_values: tuple[list[Label] | None, ...] = (None, None)
    unmerged_cell_count: int = 0  # The approximate number of cells that are not yet sorted and summed.

    @property
    def needs_merge(self) -> bool:
        return self.unmerged_cell_count > 0 or super().needs_merge

    def get_merge_key(self) -> Hashable:
        return super().get_merge_key(), *map(_has_string_labels, self.label_values)

    def serialize_metadata(self) -> dict[str, Any]:
        return super().serialize_metadata() | {"names": [values and list(values) for values in self.label_values]}

    @classmethod
    def deserialize_metadata(cls, state_dict: Any) -> dict[str, Any]:
        return super().deserialize_metadata(state_dict) | {"label_values": tuple(state_dict["names"])}


class ContingencySpec(Spec):
    kind = "ContingencyCounts"
    accepts_scores = False
    metrics: ClassVar[MetricRegistry] = CLUSTERING_METRICS
    state_type = ContingencyState

    @classmethod
    def from_ignore_index(cls, ignore_index: Label = None, one_hot: bool | None = None) -> Self:
        if one_hot:
            raise ValueError(f"one_hot must be None or False for ContingencyCounts; got {one_hot!r}. Pass the argmax.")
        ignored_labels = read_ignored_labels(ignore_index)
        return cls(
            Classes(range(0)),
            ignored_labels[0] if len(ignored_labels) == 1 else ignored_labels or None,
            one_hot=one_hot,
        )

    def validate_settings(self) -> None:
        if self.requires_group or self.has_group_per_row:
            self.require_groups()

    def require_groups(self) -> None:
        raise ValueError("ContingencyCounts has no groups. Create one object per group.")

    def validate_row_resampling(self, state: State, hint: str | None) -> None:
        raise TypeError(
            "There are no intervals for clustering scores: a row that is drawn twice would pair with itself."
        )

    def get_settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().get_settings().items() if name in ("kind", "ignore_index")}

    @cached_property
    def fields(self) -> dict[str, Field]:
        labels = Field((0,), "concatenate", "labels")
        return {"true": labels, "pred": labels, "table": Field((0,), "concatenate")}

    def sum_groups(self, state: State, arrays: Arrays) -> Arrays:
        return arrays

    def create_evaluator(self, state: ContingencyState, arrays: Arrays) -> ClusteringEvaluator:
        return ClusteringEvaluator(state.backend, self.classes, ContingencyTable(**arrays))

    def get_axis_labels(self, state: Any, axis: int) -> list[Label]:
        """Return the sorted class labels (`axis` 0) or cluster labels (`axis` 1) of a merged state."""
        return _compact_labels(
            state.backend,
            EncodedLabels(self.get_state_arrays(state)[ContingencyTable._fields[axis]], state.label_values[axis]),
        )[1]

    def update_from_arrays(
        self,
        state: ContingencyState,
        prediction_type: PredictionType,
        arrays: Sequence[ArrayLike],
        logs_errors: bool = False,
    ) -> ContingencyState:
        y_true, y_pred, weight, mask, group = arrays
        if prediction_type != "y_pred":
            raise ValueError(
                f"ContingencyCounts requires cluster labels in y_pred; got {prediction_type}=. Pass the argmax."
            )
        if weight is not None or group is not None:
            raise ValueError("ContingencyCounts stores integer counts, so it accepts neither sample_weight nor group.")
        if mask is None and (part := self._copy_small_host_batch(state, y_true, y_pred)):
            return self._append_cells(state, part)
        batch_state = self.count_batch(y_true, y_pred, mask, count_immediately=not state.arrays)
        batch_state = batch_state.replace(
            arrays=batch_state.arrays
            and to_sparse_table(batch_state.backend, ContingencyTable(**batch_state.arrays))._asdict()
        )
        if not (batch_state.arrays and state.arrays):
            return state if state.arrays else batch_state
        if list(map(_has_string_labels, state.label_values)) != list(map(_has_string_labels, batch_state.label_values)):
            return self.merge_states([state.to_backend(batch_state.backend), batch_state])
        state, part = state.to_backend(batch_state.backend), dict(batch_state.arrays)
        for field, state_labels, batch_labels in zip(
            ContingencyTable._fields, state.label_values, batch_state.label_values, strict=False
        ):
            if state_labels and batch_labels:
                part[field] = part[field] + len(state_labels)
                state_labels += batch_labels
        state = state.replace(
            has_multidimensional_labels=state.has_multidimensional_labels or batch_state.has_multidimensional_labels,
            one_hot_margins=merge_one_hot_margins((state.one_hot_margins, batch_state.one_hot_margins)),
        )
        return self._append_cells(state, part)

    def _copy_small_host_batch(self, state: ContingencyState, y_true: ArrayLike, y_pred: ArrayLike) -> Arrays | None:
        """Return one cell per row if the arguments need no parsing and cannot change the metadata of `state`."""
        backend = state.backend
        if not (backend.is_host and state.arrays and get_backend_or_host(y_pred) is backend):
            return None
        may_be_one_hot = self.one_hot is None and state.one_hot_margins != {}
        if self.ignore_index is not None or state.label_values != (None, None) or may_be_one_hot:
            return None
        y_true, y_pred = backend.get_numpy_view(y_true), backend.get_numpy_view(y_pred)
        if y_true is None or y_pred is None or not (y_true.dtype.kind == y_pred.dtype.kind == "i"):
            return None
        if not (y_true.shape == y_pred.shape == (y_true.size,) and 0 < y_true.size < _SMALL_BATCH_THRESHOLD):
            return None
        return {"true": y_true.astype(np.int64), "pred": y_pred.astype(np.int64), "table": _ONES[: y_true.size]}

    def _append_cells(self, state: ContingencyState, part: Arrays) -> ContingencyState:
        unmerged_cell_count = state.unmerged_cell_count + part["table"].shape[0] + _PART_OVERHEAD_CELL_COUNT
        state = state.append_part(part).replace(unmerged_cell_count=unmerged_cell_count)
        # Merging only when the unmerged cells outnumber the table's cells bounds the memory and amortizes the time.
        return (
            self.merge_states([state])
            if unmerged_cell_count > max(_MIN_UNMERGED_CELL_COUNT, self.get_state_arrays(state)["table"].shape[0])
            else state
        )

    def count_batch(
        self, y_true: ArrayLike, y_pred: ArrayLike, mask: ArrayLike = None, count_immediately: bool = True
    ) -> ContingencyState:
        """Return the state of one batch. If it needs no merge, its table may be dense, which only evaluators accept."""
        if is_dask_array(y_true) or is_dask_array(y_pred):
            from xpmetrics.core.dask import reduce_chunks

            return reduce_chunks(self._count_chunk, self.merge_states, (y_true, y_pred, mask), True, "mask")
        arguments = ClusterArguments((y_true, y_pred, None, mask, None), "y_pred")
        backend, xp = arguments.backend, arguments.backend.xp
        *encoded_axes, has_multidimensional_labels, margins = read_cluster_labels(
            arguments, read_ignored_labels(self.ignore_index), self.one_hot is None
        )
        true_codes, y_pred = (encoded_labels.codes for encoded_labels in encoded_axes)
        if not true_codes.shape[0]:
            return ContingencyState(backend=_select_storage_backend(backend))
        if is_counted := count_immediately or true_codes.shape[0] >= _SMALL_BATCH_THRESHOLD:
            cells = count_label_pairs(backend, true_codes, y_pred)
        else:
            true_codes, y_pred = xp.astype(true_codes, backend.int_dtype), xp.astype(y_pred, backend.int_dtype)
            cells = ContingencyTable(true_codes, y_pred, xp.ones_like(true_codes))
        state = ContingencyState(
            cells._asdict(),
            backend=backend,
            has_multidimensional_labels=has_multidimensional_labels,
            is_nonempty=True,
            one_hot_margins=margins,
        ).to_backend(_select_storage_backend(backend))
        if is_counted and not any(encoded_labels.label_values for encoded_labels in encoded_axes):
            return state
        part = to_sparse_table(state.backend, ContingencyTable(**self.get_state_arrays(state)))._asdict()
        label_values = []
        for field, encoded_labels, argument_name in zip(
            ContingencyTable._fields, encoded_axes, _ARGUMENT_NAMES, strict=False
        ):
            part[field], sorted_labels = _concatenate_labels(
                state.backend, [EncodedLabels(part[field], encoded_labels.label_values)], argument_name
            )
            label_values.append(sorted_labels)
        return state.replace(arrays=part, label_values=tuple(label_values), unmerged_cell_count=true_codes.shape[0])

    def _count_chunk(self, y_true: ArrayLike, y_pred: ArrayLike, mask: ArrayLike = None) -> ContingencyState:
        return self.update_from_arrays(ContingencyState(), "y_pred", (y_true, y_pred, None, mask, None))

    def from_table(self, table: ArrayLike, name: str, use_axis_labels: bool = False) -> ContingencyState:
        """Return the state of a dense or sparse table, labeled by index or, if `use_axis_labels`, by a frame's axes."""
        backend, cells = read_table(table, name)
        cell_count = cells.table.shape[0]
        label_values = read_axis_labels(table, name) if use_axis_labels else (None, None)
        return self.merge_states(
            [
                ContingencyState(
                    cells._asdict() if cell_count else None,
                    backend=backend,
                    label_values=label_values,
                    unmerged_cell_count=cell_count,
                )
            ]
        )

    def merge_states(self, states: Sequence[ContingencyState]) -> ContingencyState:
        backend = _select_storage_backend(states[0].backend)
        xp, states = backend.xp, [state.to_backend(backend) for state in states if state.arrays]
        if not states:
            return ContingencyState(backend=backend)
        if len(states) == 1 and not states[0].needs_merge:  # Arrays are immutable, but an update extends the labels.
            return states[0].replace(
                label_values=tuple(label_values and list(label_values) for label_values in states[0].label_values)
            )

        def concatenate_field(state: ContingencyState, field: str) -> Array:
            return xp.concat([part[field] for part in state.parts])

        true_labels, predicted_labels = (
            _concatenate_labels(
                backend,
                [
                    EncodedLabels(concatenate_field(state, ContingencyTable._fields[axis]), state.label_values[axis])
                    for state in states
                ],
                name,
            )
            for axis, name in enumerate(_ARGUMENT_NAMES)
        )
        cell_counts = xp.concat([concatenate_field(state, "table") for state in states])
        if xp.sum(xp.astype(cell_counts, backend.float_dtype)) >= MAX_ROW_COUNT:
            raise ValueError(f"A contingency table must count fewer than {MAX_ROW_COUNT:,} rows.")
        arrays = to_sparse_table(
            backend, sum_label_pairs(backend, true_labels.codes, predicted_labels.codes, cell_counts)
        )._asdict()
        has_multidimensional_labels = any(s.has_multidimensional_labels for s in states)
        return ContingencyState(
            arrays,
            backend=backend,
            has_multidimensional_labels=has_multidimensional_labels,
            is_nonempty=True,
            one_hot_margins=merge_one_hot_margins(state.one_hot_margins for state in states),
            label_values=(true_labels.label_values, predicted_labels.label_values),
        )

    def validate_loaded_state(self, state: ContingencyState, format_version: int, group_count: int) -> ContingencyState:
        super().validate_loaded_state(state, format_version, group_count)
        arrays = self.get_state_arrays(state)
        for field, label_values in zip(ContingencyTable._fields[:2], state.label_values, strict=True):
            if label_values is not None and not (
                type(label_values) is list and ((arrays[field] >= 0) & (arrays[field] < len(label_values))).all()
            ):
                raise ValueError(f"the codes in array {field!r} do not index a list in 'names'")
        if arrays["table"].dtype != np.int64 or not arrays["table"].all():
            raise ValueError("array 'table' must contain positive integers")
        cell_count = len(arrays["table"])
        return self.merge_states([state.replace(arrays=arrays if cell_count else None, unmerged_cell_count=cell_count)])


def _select_storage_backend(backend: Backend) -> Backend:
    """Return the backend that stores the table. Pair counts need 64 bits, so a 32-bit device stores it on the host."""
    return (
        backend
        if backend.float_dtype == backend.xp.float64 and backend.int_dtype == backend.xp.int64
        else get_host_proxy_backend(backend)
    )


def _has_string_labels(label_values: list[Label] | None) -> bool | None:
    """Return whether `label_values` are strings, or None if there are none."""
    return isinstance(label_values[0], str) if label_values else None


def _compact_labels(backend: Backend, encoded_labels: EncodedLabels) -> tuple[Array, list[Label]]:
    """Return codes into the list of the labels that occur, and that list."""
    codes, present_codes = encode_present_labels(backend, encoded_labels.codes)
    code_values = backend.to_numpy(present_codes).tolist()
    return codes, code_values if encoded_labels.label_values is None else [
        encoded_labels.label_values[code] for code in code_values
    ]


def _concatenate_labels(backend: Backend, encoded_parts: Sequence[EncodedLabels], argument_name: str) -> EncodedLabels:
    """Concatenate the labels of one axis of several tables. Any `label_values` are validated, unique and sorted."""
    xp = backend.xp
    if all(part.label_values is None for part in encoded_parts):
        return EncodedLabels(
            xp.concat([part.codes for part in encoded_parts]) if len(encoded_parts) > 1 else encoded_parts[0].codes,
            None,
        )
    compacted_parts = [_compact_labels(backend, part) for part in encoded_parts]
    labels = list(dict.fromkeys(chain.from_iterable(part_labels for _, part_labels in compacted_parts)))
    check_label_types({argument_name: labels})
    labels = sorted(labels if isinstance(labels[0], str) else map(int, labels))
    needs_label_table = isinstance(labels[0], str) or labels[0] < -(2**63) or labels[-1] >= 2**63
    code_by_label = dict(zip(labels, range(len(labels)) if needs_label_table else labels, strict=True))
    recoded = [
        xp.take(backend.transfer_array(np.array([code_by_label[x] for x in part_labels]), HOST), codes)
        for codes, part_labels in compacted_parts
    ]
    return EncodedLabels(xp.concat(recoded), labels if needs_label_table else None)
