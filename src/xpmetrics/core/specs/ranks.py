"""Counts of the rank of the true class: `TopKCounts`."""

import zlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isnan, nan
from typing import Any, Self

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import Backend, call_without_float_warnings, to_host
from xpmetrics.core.field_merging import Field
from xpmetrics.core.rank_cells import create_rank_cell_units
from xpmetrics.core.resampling import ObservedRows, Units
from xpmetrics.core.score_pseudo_observations import create_score_pseudo_units
from xpmetrics.core.state import Arrays, State
from xpmetrics.core.table_spec import TableSpec, get_table_arrays
from xpmetrics.evaluators import metric_registry
from xpmetrics.evaluators.top_k import (
    BYTE_LENGTHS_REQUIRED_MESSAGE,
    PER_CLASS_REQUIRED_MESSAGE,
    RankEvaluator,
    check_rank_limit,
)
from xpmetrics.inputs.arguments import Arguments
from xpmetrics.inputs.batch_builder import get_log_loss_epsilon
from xpmetrics.inputs.choices import ChoiceArguments, flag_absent_choices
from xpmetrics.kernels import Batch, CachedLaunch, InputErrorCode, PredictionType, Tables
from xpmetrics.kernels.batch import LABEL_LIMIT
from xpmetrics.kernels.tables import ERROR_SUM, LOSS_SUM, RANK_SUM_COUNT
from xpmetrics.kernels.token_losses import NAN_LOSS


def read_byte_lengths(token_byte_lengths: ArrayLike) -> bytes:
    """Validate `token_byte_lengths`, and return it as immutable little-endian int32 data."""
    lengths = to_host(token_byte_lengths)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iuf":
        raise ValueError(
            f"token_byte_lengths must contain one number per class; got shape {lengths.shape}, dtype {lengths.dtype}."
        )
    is_valid = (lengths >= 0) & (lengths.astype(float) < LABEL_LIMIT) & (lengths == np.floor(lengths))
    if not is_valid.all():
        raise ValueError(f"token_byte_lengths contains {lengths[~is_valid][0]}. Lengths must be non-negative integers.")
    return bytes(lengths.astype("<i4"))


@dataclass(eq=False)
class RankState(State):
    # The global ranks that have all counted these rows, from sharded logits. It is empty if only this process has, and
    # None if that differs between the rows.
    replica_ranks: tuple[int, ...] | None = ()

    def get_next_replica_ranks(self, batch_ranks: tuple[int, ...]) -> tuple[int, ...] | None:
        """Return `replica_ranks` after an update with rows that `batch_ranks` count."""
        return batch_ranks if not self.arrays or self.was_reset or self.replica_ranks == batch_ranks else None

    def get_update_key(self) -> Hashable:
        return super().get_update_key(), self.replica_ranks

    @classmethod
    def merge_metadata(cls, states: Sequence[Self]) -> dict[str, Any]:
        ranks = {state.replica_ranks for state in states if state.arrays} or {()}
        return super().merge_metadata(states) | {"replica_ranks": ranks.pop() if len(ranks) == 1 else None}

    def serialize_metadata(self) -> dict[str, Any]:
        ranks = self.replica_ranks
        return super().serialize_metadata() | ({} if ranks == () else {"replica_ranks": ranks and list(ranks)})

    @classmethod
    def deserialize_metadata(cls, state_dict: Any) -> dict[str, Any]:
        ranks = state_dict.get("replica_ranks", ())
        return super().deserialize_metadata(state_dict) | {
            "replica_ranks": None if ranks is None else tuple(map(int, ranks))
        }


@dataclass(frozen=True, eq=False)
class RankSpec(TableSpec):
    """Row counts by the rank of the true class, and the totals of the log loss and of the argmax errors."""

    max_k: int | None = None  # If not None, all ranks after the first `max_k` share one cell.
    byte_lengths: bytes | None = None  # The result of `read_byte_lengths`.

    kind, operation, metrics = "TopKCounts", "ranks", metric_registry.RANK_METRICS
    state_type, accepts_labels = RankState, False
    per_class = False  # Whether ranks are counted separately for each true class.

    def validate_settings(self) -> None:
        if self.max_k is not None and (type(self.max_k) is not int or self.max_k < 1):
            raise ValueError(f"max_k must be a positive integer or None; got {self.max_k!r}.")
        if self.byte_lengths is not None and len(self.byte_lengths) != 4 * self.classes.count:
            raise ValueError(
                f"token_byte_lengths has {len(self.byte_lengths) // 4} entries for {self.classes.count} classes."
            )
        super().validate_settings()

    @property
    def token_byte_lengths(self) -> tuple[int, ...] | None:
        """The argument of `TopKCounts`, of which `get_settings` has only a checksum."""
        return None if self.byte_lengths is None else tuple(np.frombuffer(self.byte_lengths, "<i4").tolist())

    def get_settings(self) -> dict[str, Any]:
        checksum = self.byte_lengths and f"checksum {zlib.crc32(self.byte_lengths):08x}"
        settings = {"max_k": self.max_k, "token_byte_lengths": checksum, "per_class": self.per_class}
        return super().get_settings() | {name: value for name, value in settings.items() if value}

    def get_group_shapes(self) -> dict[str, tuple[int, ...]]:
        class_count = self.classes.count
        class_axis, rank_count = (class_count,) * self.per_class, min((self.max_k or class_count) + 1, class_count)
        return {"table": (*class_axis, rank_count), "sums": (*class_axis, RANK_SUM_COUNT)}

    @cached_property
    def _byte_lengths_by_backend(self) -> dict[Backend, Array]:
        return {}

    def get_byte_lengths(self, backend: Backend) -> Array | None:
        if self.byte_lengths is not None and backend not in self._byte_lengths_by_backend:
            lengths = np.frombuffer(self.byte_lengths, "<i4").astype(float)
            self._byte_lengths_by_backend[backend] = backend.from_numpy(lengths)
        return self._byte_lengths_by_backend.get(backend)

    def convert_arguments(
        self, arrays: Sequence[ArrayLike], prediction_type: PredictionType, backend: Backend | None = None
    ) -> Arguments:
        if self.class_axis in (0, -2):  # A list then contains columns, not items.
            return super().convert_arguments(arrays, prediction_type, backend)
        return ChoiceArguments(arrays, prediction_type, backend, self.classes.count)

    def apply_batch(self, state: RankState, batch: Batch) -> tuple[State, CachedLaunch | None]:
        if state.replica_ranks != ():
            state = state.replace(replica_ranks=state.get_next_replica_ranks(()))
        return super().apply_batch(state, batch)

    def prepare_batch(self, batch: Batch) -> None:
        self.require_scores(batch)
        if isinstance(batch.arguments, ChoiceArguments) and batch.arguments.choice_counts is not None:
            flag_absent_choices(batch, batch.arguments.choice_counts)
        if batch.prediction_type == "proba":
            batch.epsilon = get_log_loss_epsilon(batch.backend, batch.y_pred)

    def accumulate_batch(self, batch: Batch, tables: Tables) -> CachedLaunch | None:
        batch.byte_lengths = self.get_byte_lengths(batch.backend)
        if batch.count_function is not None or batch.y_pred.ndim > batch.y_true.ndim:
            return super().accumulate_batch(batch, tables)
        super().accumulate_batch(call_without_float_warnings(_expand_binary_scores, batch), tables)
        return None

    def get_saved_fields(self, format_version: int, group_count: int) -> dict[str, Field]:
        fields = super().get_saved_fields(format_version, group_count)
        if format_version > 2:
            return fields
        shape = fields["sums"].shape
        return fields | {"sums": fields["sums"]._replace(shape=shape[:2] if self.per_class else (shape[0], 1))}

    def validate_loaded_state(self, state: State, format_version: int, group_count: int) -> State:
        state = super().validate_loaded_state(state, format_version, group_count)
        if format_version > 2 or not state.arrays:
            return state
        # Earlier formats store only the loss. Their accuracy stays the top-1 accuracy, as it was when they were saved.
        table = state.arrays["table"]
        sums = np.zeros((*table.shape[:-1], RANK_SUM_COUNT))
        sums[..., LOSS_SUM], sums[..., ERROR_SUM] = (
            state.arrays["sums"].reshape(sums.shape[:-1]),
            table[..., 1:].sum(-1),
        )
        return state.replace(arrays={"table": table, "sums": sums})

    def get_metric(self, name: str) -> metric_registry.Metric:
        if (k := metric_registry.parse_reciprocal_rank_name(name)) is not None:
            check_rank_limit(k, self.get_group_shapes()["table"][-1], self.classes.count)
            return metric_registry.create_method_metric("mean_reciprocal_rank", k=k)
        options = metric_registry.parse_top_k_name(name)
        if options is None:
            if metric_registry.normalize_metric_name(name) == "bits_per_byte" and self.byte_lengths is None:
                raise ValueError(BYTE_LENGTHS_REQUIRED_MESSAGE)
            return super().get_metric(name)
        if options["average"] != "micro" and not self.per_class:
            raise ValueError(PER_CLASS_REQUIRED_MESSAGE)
        check_rank_limit(options["k"], self.get_group_shapes()["table"][-1], self.classes.count)
        return metric_registry.create_method_metric("top_k_accuracy", **options)

    def create_evaluator(self, state: State, arrays: Arrays) -> RankEvaluator:
        evaluator = RankEvaluator(state.backend, self.classes, arrays["table"], arrays["sums"], self.per_class)
        evaluator.has_byte_lengths = self.byte_lengths is not None
        return evaluator

    def format_input_error(
        self, error_code: InputErrorCode, value: float, original_labels: dict[str, list[Label]] | None = None
    ) -> str:
        if error_code is not InputErrorCode.LOGITS or isnan(value):
            return super().format_input_error(error_code, value, original_labels)
        if value == NAN_LOSS:
            return "losses contains NaN. Find where the model produces it, or mask or drop those rows."
        return f"losses contains {value:.7g}. Pass negative log-likelihoods, which are never below 0."

    def create_cell_units(self, state: State, target_spec: Any, metric_name: str | None) -> list[Units]:
        units = create_rank_cell_units(self.get_host_arrays(state, self), metric_name, target_spec.groups is not None)
        return [units] if units else super().create_cell_units(state, target_spec, metric_name)

    def create_row_pseudo_units(self, state: State, target_spec: Any, rows: ObservedRows) -> list[Units]:
        return create_score_pseudo_units(rows, self.multilabel)


def _expand_binary_scores(batch: Batch) -> Batch:
    """Return a batch with one score per row as two columns, with the order of the classes reversed.

    On a tie, scikit-learn's top-k accuracy selects the first class and a threshold selects the second. The kernels'
    rank and argmax do the same only for reversed classes.
    """
    backend, xp, first_label = batch.backend, batch.backend.xp, batch.label_offset
    score, is_float = backend.to_float_array(batch.y_pred), backend.get_dtype_kind(batch.y_true) == "f"
    y_true = backend.to_float_array(batch.y_true) if is_float else xp.astype(batch.y_true, backend.int_dtype)
    swapped_labels = {first_label: first_label + 1, first_label + 1: first_label}
    return replace(
        batch,
        y_true=xp.where((y_true == first_label) | (y_true == first_label + 1), 2 * first_label + 1 - y_true, y_true),
        y_pred=xp.stack((score, 1 - score if batch.prediction_type == "proba" else xp.zeros_like(score)), axis=-1),
        ignore_index=batch.ignore_index
        if batch.ignore_index is None
        else swapped_labels.get(batch.ignore_index, batch.ignore_index),
        byte_lengths=None if batch.byte_lengths is None else xp.stack((batch.byte_lengths[1], batch.byte_lengths[0])),
    )


class ClassRankSpec(RankSpec):
    """Rank counts by true class. The kernel treats each (group, true class) pair as a separate group."""

    per_class = True

    def accumulate_batch(self, batch: Batch, tables: Tables) -> None:
        xp = batch.backend.xp
        table, sums = (xp.reshape(a, (-1, a.shape[-1])) for a in get_table_arrays(tables).values())
        flat_tables = Tables(table, sums, tables.error_log)
        super().accumulate_batch(
            replace(batch, group=call_without_float_warnings(self._compute_kernel_groups, batch)), flat_tables
        )
        tables.error_log = flat_tables.error_log
        if flat_tables.table is not table:  # This array library has no in-place addition.
            shape = tables.table.shape
            tables.table = xp.reshape(flat_tables.table, shape)
            tables.sums = xp.reshape(flat_tables.sums, (*shape[:-1], RANK_SUM_COUNT))

    def _compute_kernel_groups(self, batch: Batch) -> Array:
        backend, xp, class_count = batch.backend, batch.backend.xp, self.classes.count

        def to_numeric_array(array: Array) -> Array:
            return (
                backend.to_float_array(array)
                if backend.get_dtype_kind(array) == "f"
                else xp.astype(array, backend.int_dtype)
            )

        # The kernel rejects or ignores a y_true value that is not a class, so any class index is valid for it here.
        true_class_index = xp.clip(
            xp.astype(to_numeric_array(batch.y_true), backend.int_dtype) - batch.label_offset, 0, class_count - 1
        )
        if batch.group is None:
            return true_class_index
        group = to_numeric_array(batch.group)
        if backend.get_dtype_kind(group) != "f":
            return group * class_count + true_class_index
        group = xp.astype(group, backend.float_dtype)
        return xp.where(
            group == xp.floor(group), group * class_count + xp.astype(true_class_index, backend.float_dtype), nan
        )

    def format_input_error(
        self, error_code: InputErrorCode, value: float, original_labels: dict[str, list[Label]] | None = None
    ) -> str:
        return super().format_input_error(
            error_code, value // self.classes.count if error_code is InputErrorCode.GROUP else value, original_labels
        )
