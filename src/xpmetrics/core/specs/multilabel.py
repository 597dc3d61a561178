"""Counts of multilabel rows: `MultilabelCounts`."""

from functools import cached_property
from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import HOST
from xpmetrics.core.field_merging import Field
from xpmetrics.core.resampling import ObservedRows, RowUnits, Units
from xpmetrics.core.state import Arrays, State
from xpmetrics.core.table_spec import TableSpec, get_table_arrays
from xpmetrics.evaluators import metric_registry
from xpmetrics.evaluators.multilabel import MultilabelEvaluator
from xpmetrics.kernels import Batch
from xpmetrics.kernels.tables import get_row_sum_layout


class MultilabelSpec(TableSpec):
    """The four confusion counts of each label, and totals over the rows."""

    kind, operation, metrics = "MultilabelCounts", "indicators", metric_registry.MULTILABEL_METRICS

    def get_group_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"table": (get_row_sum_layout(self.classes.count).size,)}

    def create_evaluator(self, state: State, arrays: Arrays) -> MultilabelEvaluator:
        return MultilabelEvaluator(state.backend, self.classes, arrays["table"])

    def create_row_pseudo_units(self, state: State, target_spec: Any, rows: ObservedRows) -> list[Units]:
        batch = self.create_pseudo_rows(np.unique(rows.group[rows.keep_mask]), rows.weight[rows.keep_mask].mean())
        return [RowUnits.from_pseudo_observations(batch)]

    def create_cluster_pseudo_units(self, table: Array) -> list[Units]:
        return [RowUnits.from_pseudo_observations(self.create_pseudo_rows(np.zeros(1, int)))]

    def create_pseudo_rows(self, groups: Array, weight: float | None = None) -> Batch:
        """Create three rows per label and group, each with one true positive, false negative or false positive."""
        identity = np.eye(self.classes.count, dtype=bool)
        zeros = np.zeros_like(identity)
        y_true, y_pred = (
            np.tile(np.vstack(blocks), (groups.size, 1))
            for blocks in ((identity, identity, zeros), (identity, zeros, identity))
        )
        batch = Batch(
            HOST, y_true.shape[:1], y_true, y_pred, self.classes.count, group=np.repeat(groups, 3 * len(identity))
        )
        batch.weight = None if weight is None else np.full(batch.shape, weight)
        return batch


class MultilabelRowsSpec(MultilabelSpec):
    """Multilabel counts that also store each row's confusion counts, which some per-sample averages require."""

    @cached_property
    def fields(self) -> dict[str, Field]:
        return {
            "table": Field(self.get_table_shapes(1)["table"]),
            "rows": Field((0, 4), "concatenate", "integers"),
            "weight": Field((0,), "concatenate", "floats", default=1),
        }

    def sum_groups(self, state: State, arrays: Arrays) -> Arrays:
        return arrays | {"table": arrays["table"][0, ...]}

    def create_evaluator(self, state: State, arrays: Arrays) -> MultilabelEvaluator:
        evaluator = super().create_evaluator(state, arrays)
        evaluator.row_confusion_counts, evaluator.row_weights = arrays["rows"], arrays.get("weight")
        return evaluator

    def count_into_new_arrays(self, batch: Batch, error_log: Array | None) -> tuple[Arrays, Array | None]:
        backend, tables = batch.backend, self.allocate_tables(batch, error_log)
        tables.per_row_counts = backend.zeros((*batch.shape, 4), backend.int_dtype)
        self.accumulate_batch(batch, tables)
        arrays = get_table_arrays(tables) | {"rows": tables.per_row_counts}
        if batch.weight is not None:
            arrays["weight"] = backend.xp.astype(backend.to_float_array(batch.weight), backend.float_dtype)
        return arrays, tables.error_log
