"""Sums of ranking metrics over queries: `RankingCounts`."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from numbers import Integral
from operator import methodcaller
from typing import Any

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import HOST, Backend, is_sparse
from xpmetrics.core.resampling import ClusterUnits, Floats, Resampler, TableResampler, Units
from xpmetrics.core.state import Arrays, State
from xpmetrics.core.table_spec import TableSpec
from xpmetrics.evaluators.metric_registry import Metric
from xpmetrics.evaluators.ranking import QueryEvaluator, check_cutoff
from xpmetrics.evaluators.ranking_names import RankingName, parse_ranking_name
from xpmetrics.formulas.ranking import RANKING_METRIC_NAMES
from xpmetrics.inputs.arguments import Arguments
from xpmetrics.inputs.arrays import get_backend_or_host
from xpmetrics.inputs.error_messages import INEXACT_SCORES
from xpmetrics.inputs.queries import QueryArguments, densify_on_device, read_queries
from xpmetrics.kernels import Batch, CachedLaunch, InputErrorCode, PredictionType, Tables
from xpmetrics.kernels.operations import count_queries
from xpmetrics.kernels.tables import MAX_CELL_COUNT

MAX_CUTOFF = 10_000  # The time per query can be quadratic in `max_k`.


@dataclasses.dataclass(frozen=True, eq=False)
class QuerySpec(TableSpec):
    """The weight of the queries with and without a relevant item, and each metric's sum at every cutoff."""

    max_k: int = 10

    kind = "RankingCounts"
    operation = "queries"
    accepts_labels, ranks_items = False, True
    silent_zero_division = math.nan

    def validate_settings(self) -> None:
        if isinstance(self.max_k, bool) or not isinstance(self.max_k, Integral) or not 1 <= self.max_k <= MAX_CUTOFF:
            raise ValueError(f"max_k must be an integer from 1 to {MAX_CUTOFF:,}; got {self.max_k!r}.")
        super().validate_settings()

    def get_settings(self) -> dict[str, Any]:
        return {"kind": self.kind, "max_k": int(self.max_k), "groups": super().get_settings()["groups"]}

    def get_group_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"table": (2,), "sums": (int(self.max_k), len(RANKING_METRIC_NAMES))}

    def get_table_shapes(self, group_count: int) -> dict[str, tuple[int, ...]]:
        shapes = super().get_table_shapes(group_count)
        if (cell_count := math.prod(shapes["sums"])) > MAX_CELL_COUNT:
            raise ValueError(
                f"These counts need {cell_count:,} cells, but the limit is {MAX_CELL_COUNT:,}. "
                f"Use fewer than {group_count:,} groups, or a max_k below {self.max_k}."
            )
        return shapes

    # Updates.

    def build_batch(
        self, y_true: ArrayLike, y_pred: ArrayLike = None, *, scores: ArrayLike = None, **options: ArrayLike
    ) -> Batch:
        return super().build_batch(y_true, y_pred, **options, **({} if scores is None else {"logits": scores}))

    def convert_arguments(
        self, arrays: Sequence[ArrayLike], prediction_type: PredictionType, backend: Backend | None = None
    ) -> Arguments:
        relevance, target_backend = arrays[0], backend or get_backend_or_host(arrays[1])
        if is_sparse(relevance) and relevance.ndim == 2 and not target_backend.is_host:
            relevance = densify_on_device(relevance, target_backend)
        return QueryArguments((relevance, *arrays[1:]), "scores", backend)

    def read_arguments(self, arguments: Arguments, prediction_type: PredictionType) -> Batch:
        if prediction_type == "y_pred" and arguments.backend.get_dtype_kind(arguments.y_pred) != "f":
            raise ValueError(
                f"y_pred has dtype {arguments.y_pred.dtype}, but RankingCounts needs a score for each item, not the "
                "ids of ranked items. Convert integer scores to floats, or pass them to update as scores=."
            )
        if len(arguments.columns) > 1:
            arguments.reorder_columns()
            arguments.align_columns_to_y_true()
        if arguments.group is not None or self.requires_group:
            arguments.group = self._encode_groups(arguments)
        batch = read_queries(arguments)
        if self.has_group_per_row:
            batch.group = batch.backend.arange(batch.shape[0])
        return batch

    def accumulate_batch(self, batch: Batch, tables: Tables) -> CachedLaunch | None:
        return count_queries(batch, tables)

    def format_input_error(
        self, error_code: InputErrorCode, value: float, original_labels: dict[str, list[Label]] | None = None
    ) -> str:
        if error_code is InputErrorCode.LOGITS:
            return "scores contains NaN. Find where the model produces it, or exclude those items with mask=."
        if error_code is InputErrorCode.Y_TRUE and value != INEXACT_SCORES:
            return (
                f"y_true contains {value:.15g}. Relevance must be finite and non-negative, and an item index must be "
                "an integer from 0 to the item count minus 1. Exclude padding and unjudged items with mask=."
            )
        return super().format_input_error(error_code, value, original_labels)

    # Evaluation.

    def get_metric(self, name: str) -> Metric:
        parsed_name = parse_ranking_name(name)
        if parsed_name is None:
            raise ValueError(
                f"{name!r} is not a metric of these counts. A name is one of {list(RANKING_METRIC_NAMES)} with a "
                f"cutoff, such as 'ndcg_at_{self.max_k}' or 'ndcg@{self.max_k}'."
            )
        check_cutoff(parsed_name.k, self.max_k)
        return _get_mean_metric(parsed_name)

    def create_evaluator(self, state: State, arrays: Arrays) -> QueryEvaluator:
        return QueryEvaluator(state.backend, self.classes, arrays["table"], arrays["sums"])

    # Resampling.

    def create_row_resampler(
        self, state: State, target_spec: Any, metric_name: str | None, batch: Batch | None
    ) -> Resampler:
        if batch is None:
            raise ValueError(
                "These counts do not store their queries separately. Count with groups='per_row', or pass the data "
                "as rows=dict(y_true=..., scores=...)."
            )
        per_row_spec = self.replace_settings(groups="per_row")
        per_row_batch = dataclasses.replace(batch, group=batch.backend.arange(batch.shape[0]))
        arrays = self.get_state_arrays(per_row_spec.update_state(self.create_state(), per_row_batch).to_backend(HOST))
        weights = arrays["table"].sum(axis=1)
        keep_mask = weights > 0
        group = batch.backend.to_numpy(batch.group)[keep_mask] if target_spec.groups else np.zeros(keep_mask.sum())
        observed_arrays = {name: array[keep_mask].astype(float) for name, array in arrays.items()}
        parts: list[Units] = [_QueryUnits(observed_arrays, True, group)]
        for group_index in np.unique(group):
            pseudo_arrays = self._create_pseudo_arrays([0, 1], weights[keep_mask][group == group_index].mean())
            parts.append(_QueryUnits(pseudo_arrays, False, np.full(2, group_index)))
        return TableResampler(target_spec, state, parts)

    def create_cluster_pseudo_units(self, table: Array) -> list[Units]:
        return [ClusterUnits(self._create_pseudo_arrays([0, 1]), is_observed=False)]

    def create_paired_pseudo_units(self, table: Array) -> tuple[list[Units], list[Units]]:
        return (
            [ClusterUnits(self._create_pseudo_arrays([1, 0]), is_observed=False)],
            [ClusterUnits(self._create_pseudo_arrays([0, 1]), is_observed=False)],
        )

    def _create_pseudo_arrays(self, values: list[int], weight: float = 1.0) -> Arrays:
        """Create the tables of one query for each of `values`, which all its metrics equal."""
        return {
            "table": np.tile([weight, 0.0], (len(values), 1)),
            "sums": np.multiply.outer(values, np.full(self.get_group_shapes()["sums"], weight)),
        }


@functools.lru_cache(256)
def _get_mean_metric(name: RankingName) -> Metric:
    """Return the same object for each call, because it is the key of the metric's recordings."""
    return Metric(methodcaller("compute_mean", *name))


@dataclasses.dataclass
class _QueryUnits(ClusterUnits):
    """Units with one table per query, each of which belongs to the group at its index in `group`."""

    group: Array = None

    def count_resamples(self, spec: TableSpec, weights: Floats) -> Arrays:
        """Return host tables with the leading axes (resamples, groups)."""
        group_masks = [self.group == index for index in range(spec.groups.count if spec.groups else 1)]
        return {
            name: np.stack([np.tensordot(weights[:, mask], array[mask], axes=1) for mask in group_masks], axis=1)
            for name, array in self.arrays.items()
        }
