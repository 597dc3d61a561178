"""Counts of one label per row: `ClassCounts` and `ConfusionMatrix`."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from xpmetrics.aliases import Array, Label
from xpmetrics.backends import HOST
from xpmetrics.core.resampling import ObservedRows, RowUnits, Units
from xpmetrics.core.spec import Spec
from xpmetrics.core.state import Arrays, State
from xpmetrics.core.table_spec import ROWS_HINT, TableSpec
from xpmetrics.evaluators import metric_registry
from xpmetrics.evaluators.single_label import SingleLabelEvaluator
from xpmetrics.kernels import Batch, Operation
from xpmetrics.kernels.tables import (
    FALSE_NEGATIVES,
    FALSE_POSITIVES,
    TRUE_POSITIVES,
    get_label_table_shape,
    reduce_matrix_to_classes,
)

# These do not depend on which incorrect class was predicted, which `ClassCounts` does not store.
_DIAGONAL_METRICS = ("accuracy", "balanced_accuracy", "zero_one_loss", "hamming_loss")
_MIN_STRATIFIED_CLASS_COUNT = 10  # With fewer classes, fixed class sizes make no practical difference.


@dataclass(eq=False)
class LabelState(State):
    category_order: tuple[Label, ...] | None = None  # The label order that ordered categoricals declared.

    def to_empty(self) -> Self:
        return type(self)(backend=self.backend, category_order=self.category_order)

    @classmethod
    def merge_metadata(cls, states: Sequence[Self]) -> dict[str, Any]:
        orders = (state.category_order for state in states if state.category_order is not None)
        return super().merge_metadata(states) | {"category_order": next(orders, None)}

    def serialize_metadata(self) -> dict[str, Any]:
        entries = super().serialize_metadata()
        entries["marks"]["grades"] = self.category_order and list(self.category_order)
        return entries

    @classmethod
    def deserialize_metadata(cls, state_dict: Any) -> dict[str, Any]:
        order = state_dict["marks"].get("grades")
        return super().deserialize_metadata(state_dict) | {"category_order": None if order is None else tuple(order)}


class ClassSpec(TableSpec):
    """True positives, false positives and false negatives per class."""

    kind, metrics = "ClassCounts", metric_registry.SINGLE_LABEL_METRICS
    operation: ClassVar[Operation] = "classes"
    state_type = LabelState

    def get_group_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"table": get_label_table_shape(self.operation, self.classes.count)}

    def create_evaluator(self, state: LabelState, arrays: Arrays) -> SingleLabelEvaluator:
        evaluator = SingleLabelEvaluator(
            state.backend, self.classes, arrays["table"], is_matrix=self.operation == "matrix"
        )
        evaluator.has_declared_classes = self.has_declared_classes
        evaluator.has_all_classes = self.all_classes_present
        evaluator.category_order = state.category_order
        evaluator.ignored_classes = self.encoder.ignored_classes
        return evaluator

    @property
    def may_be_stratified(self) -> bool:
        return self.classes.count >= _MIN_STRATIFIED_CLASS_COUNT

    def to_class_table(self, table: Array) -> Array:
        """Convert a host table of this spec to the layout of the "classes" operation."""
        return table

    def create_cell_units(self, state: State, target_spec: Any, metric_name: str | None) -> list[Units]:
        table = self.get_host_arrays(state, self)["table"]
        if table.dtype.kind == "f":
            raise ValueError(f"Weighted counts do not store the number of rows in each cell. {ROWS_HINT}")
        table = table if target_spec.groups else table.sum(axis=0, keepdims=True)
        group, y_true, y_pred, multiplicities = self._find_cells(table, metric_name)
        batch = Batch(HOST, y_true.shape, y_true, y_pred, self.classes.count, group=group)
        pseudo_units = target_spec.create_table_pseudo_units(self.to_class_table(table))
        return [RowUnits(batch, multiplicities.astype(np.int64)), pseudo_units]

    def _find_cells(self, table: Array, metric_name: str | None) -> tuple[Array, Array, Array, Array]:
        """Return the group, true class, predicted class and count of each nonzero cell of the confusion matrix."""
        if self.classes.count > 2 and metric_name not in _DIAGONAL_METRICS:
            raise ValueError(f"ClassCounts does not store off-diagonal counts. Use ConfusionMatrix. Or: {ROWS_HINT}")
        tp_fn_counts = table[:, [TRUE_POSITIVES, FALSE_NEGATIVES]]
        group, is_error, y_true = np.nonzero(tp_fn_counts)
        return group, y_true, (y_true + is_error) % self.classes.count, tp_fn_counts[group, is_error, y_true]

    def create_row_pseudo_units(self, state: State, target_spec: Any, rows: ObservedRows) -> list[Units]:
        class_weights = self.compute_class_weights(rows.y_true.ravel()[rows.keep_mask], rows.weight[rows.keep_mask])
        table = self.to_class_table(self.get_host_arrays(state, self)["table"])
        return [target_spec.create_table_pseudo_units(table, class_weights)]

    def create_cluster_pseudo_units(self, table: Array) -> list[Units]:
        return [self.create_table_pseudo_units(self.to_class_table(table))]

    def create_table_pseudo_units(self, class_table: Array, weight: Array | None = None) -> RowUnits:
        """Create the pseudo-observations for the classes that occur in `class_table`, which has a group axis."""
        table = class_table if self.groups else class_table.sum(axis=0, keepdims=True)
        is_true, is_predicted = (table[:, TRUE_POSITIVES] + table[:, i] > 0 for i in (FALSE_NEGATIVES, FALSE_POSITIVES))
        return RowUnits.from_pseudo_observations(self.create_pseudo_rows(is_true, is_predicted, weight))

    def create_pseudo_rows(
        self, true_class_mask: Array, predicted_class_mask: Array, weight: Array | None = None
    ) -> Batch:
        """Create one correct and one incorrect row for each class that is present.

        `true_class_mask` and `predicted_class_mask` have shape (groups, classes). `weight` has one value per class.
        """
        present_classes = np.flatnonzero((true_class_mask | predicted_class_mask).any(axis=0))
        if present_classes.size < 2:
            present_classes = np.arange(self.classes.count)
        # A class that is absent from a slice must stay undefined there, or a gap between slices would be discontinuous.
        group, class_index = np.nonzero(true_class_mask[:, present_classes] | (self.groups is None))
        y_true = np.tile(present_classes[class_index], 2)
        y_pred = np.concatenate((present_classes[class_index], np.roll(present_classes, -1)[class_index]))
        batch = Batch(HOST, y_true.shape, y_true, y_pred, self.classes.count)
        batch.mask = ~np.isin(y_true, self.encoder.ignored_classes) if self.encoder.ignored_classes else None
        batch.group, batch.weight = np.tile(group, 2), None if weight is None else weight[y_true]
        return batch

    def compute_class_weights(self, y_true: Array, weight: Array) -> Array:
        """Return the mean row weight of each class. A class with no rows gets the mean over all rows."""
        row_counts, weight_sums = (np.bincount(y_true, weights, self.classes.count) for weights in (None, weight))
        return np.where(row_counts, weight_sums / np.maximum(row_counts, 1), weight.mean())


class MatrixSpec(ClassSpec):
    """The full confusion matrix."""

    kind, operation, metrics = "ConfusionMatrix", "matrix", metric_registry.MATRIX_METRICS

    def get_minimal_spec(self, metric_name: str | None) -> Spec:
        if metric_name not in ClassSpec.metrics:
            return self
        return ClassSpec(**{field.name: getattr(self, field.name) for field in fields(self)})

    def to_class_table(self, table: Array) -> Array:
        return reduce_matrix_to_classes(HOST, table)

    def get_host_arrays(self, state: State, target_spec: Any) -> Arrays:
        arrays = super().get_host_arrays(state, target_spec)
        return arrays if target_spec.operation == self.operation else {"table": self.to_class_table(arrays["table"])}

    def _find_cells(self, table: Array, metric_name: str | None) -> tuple[Array, Array, Array, Array]:
        group, y_true, y_pred = np.nonzero(table[:, : self.classes.count])
        return group, y_true, y_pred, table[group, y_true, y_pred]
