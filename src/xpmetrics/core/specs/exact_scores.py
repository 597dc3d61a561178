"""`ScoreCounts` without `bins`, which store every score."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from xpmetrics.aliases import Array, ArrayLike
from xpmetrics.backends import HOST, call_without_float_warnings
from xpmetrics.core.field_merging import Field
from xpmetrics.core.resampling import Floats, Integers, Resampler
from xpmetrics.core.score_pseudo_observations import create_score_rows
from xpmetrics.core.spec import Spec, check_equal_lengths
from xpmetrics.core.specs.scores import ScoreSpec, ScoreState
from xpmetrics.core.state import Arrays, State
from xpmetrics.core.table_spec import PartCounter
from xpmetrics.evaluators.exact import ExactEvaluator
from xpmetrics.formulas.probabilities import compute_logit
from xpmetrics.kernels import Batch, CachedLaunch, PredictionType
from xpmetrics.kernels.operations import add_group_sizes, copy_score_rows

# The row indices of a state sorted by group, and the host offset of each group, so that all groups share one sort.
_row_orders: WeakKeyDictionary[State, tuple[Array, Array]] = WeakKeyDictionary()


class ExactSpec(ScoreSpec):
    """Every score, with the true label, weight and group of its row. A true label of -1 marks an excluded entry."""

    is_evaluated_on_host = False
    silent_zero_division = math.nan  # Queries with no relevant row are skipped.

    @cached_property
    def fields(self) -> dict[str, Field]:
        column_count = 1 if self.task == "binary" else self.classes.count
        fields = {
            "scores": Field((0, column_count), "concatenate", "scores"),
            "truth": Field((0,) if self.task == "multiclass" else (0, column_count), "concatenate", "integers"),
            "weight": Field((0,), "concatenate", "floats", default=1),
        }
        if self.requires_group or self.has_group_per_row:
            # With a group per row, "table" contains the group sizes, which unlike indices stay valid after a merge.
            fields["table" if self.has_group_per_row else "group"] = Field((0,), "concatenate", "integers")
        return fields

    def convert_score_type(self, state: ScoreState, score_type: str) -> ScoreState:
        if self.task != "multiclass":
            return super().convert_score_type(state, score_type)
        if state.score_type == "logits":  # Multiclass scores are merged as log-odds, which is lossless.
            return state
        backend, rescaled = state.backend, state.replace(arrays=None, pending_batches=None, score_type="logits")
        for part in state.parts:
            proba = backend.xp.astype(part["scores"], backend.float_dtype)
            rescaled = rescaled.append_part(
                part | {"scores": call_without_float_warnings(compute_logit, backend.xp, proba)}
            )
        return rescaled

    def count_into_new_arrays(self, batch: Batch, error_log: Array | None) -> tuple[Arrays | None, Array | None]:
        if not batch.shape[0]:
            return None, error_log
        if self.has_group_per_row:
            batch.group = None
        group_count = self.groups.count if self.groups else 1
        arrays, error_log = copy_score_rows(batch, group_count, error_log, self.has_group_per_row)
        if self.has_group_per_row:
            arrays["table"] = batch.backend.zeros(batch.shape[:1], batch.backend.int_dtype) + prod(batch.shape[1:])
        return arrays, error_log

    def create_part_counter(
        self,
        state: ScoreState,
        updated_state: State,
        batch: Batch,
        arrays: Sequence[ArrayLike],
        launch: CachedLaunch | None,
    ) -> PartCounter | None:
        if self.task == "multiclass" or self.has_group_per_row or batch.arguments.views is None:
            return None
        backend, (y_true, scores, *options) = batch.backend, batch.arguments.views
        is_copied_unchanged = (
            backend.is_view(batch.y_true, y_true, arrays[0])
            and backend.is_view(scores, scores, arrays[1])
            and y_true.shape == scores.shape
            and y_true.ndim == 1 + self.multilabel
            and y_true.size
            and y_true.dtype.kind in "biuf"
            and scores.dtype.char in "fd"
            and all(option is None for option in (*options, batch.mask, batch.ignore_index))
            and not batch.label_offset
            and state.score_type in (None, batch.prediction_type)
        )
        return partial(_copy_indicator_rows, backend, batch.prediction_type) if is_copied_unchanged else None

    def get_row_group_indices(self, state: State) -> Array:
        backend, arrays = state.backend, self.get_state_arrays(state)
        if not self.has_group_per_row:
            # The host stores int32, which halves the memory. Not every library can index with it.
            group = arrays["group"]
            return group if backend.is_host else backend.xp.astype(group, backend.int_dtype, copy=False)
        return backend.xp.repeat(backend.arange(arrays["table"].shape[0]), arrays["table"])

    def take_rows(self, state: State, row_indices: Array) -> Arrays:
        """Return the rows at `row_indices`, in the layout of counts without groups."""
        row_arrays = {
            name: array for name, array in self.get_state_arrays(state).items() if name not in ("table", "group")
        }
        return {name: state.backend.xp.take(array, row_indices, axis=0) for name, array in row_arrays.items()}

    def take_group(self, state: State, index: int) -> Arrays:
        if state not in _row_orders:
            backend, xp, group = state.backend, state.backend.xp, self.get_row_group_indices(state)
            order = xp.argsort(group, stable=True)
            group_indices = backend.arange(len(self.get_group_names(state) or ()) + 1)
            _row_orders[state] = order, backend.to_numpy(xp.searchsorted(xp.take(group, order), group_indices))
        order, starts = _row_orders[state]
        return self.take_rows(state, order[int(starts[index]) : int(starts[index + 1])])

    def sum_groups(self, state: State, arrays: Arrays) -> Arrays:
        return arrays

    def create_evaluator(self, state: State, arrays: Arrays) -> ExactEvaluator:
        scores, y_true, weight = arrays["scores"], arrays["truth"], arrays.get("weight")
        evaluator = ExactEvaluator(state.backend, self.classes, self.task, scores, y_true, weight)
        evaluator.has_dropped_rows = self.has_declared_classes
        return evaluator

    def build_state_evaluator(self, state: ScoreState, by_group: bool = False) -> Any:
        evaluator: ExactEvaluator = super().build_state_evaluator(state, by_group)
        evaluator.group = self.get_row_group_indices(state) if by_group else None
        if not by_group and (self.requires_group or self.has_group_per_row):
            evaluator.build_group_evaluator = partial(self.build_state_evaluator, state, by_group=True)
        return evaluator

    def repeat_groups(self, state: State, group_indices: Array, scale: float) -> Arrays:
        backend, group = state.backend, state.backend.to_numpy(self.get_row_group_indices(state))
        group_sizes = np.bincount(group, minlength=len(self.get_group_names(state) or ()))
        sizes = group_sizes[group_indices]
        shifts = np.cumsum(group_sizes)[group_indices] - np.cumsum(sizes)
        row_indices = np.argsort(group)[np.arange(sizes.sum()) + np.repeat(shifts, sizes)]
        arrays = self.take_rows(state, backend.from_numpy(row_indices))
        arrays["group"] = backend.from_numpy(np.repeat(np.arange(group_indices.size), sizes))
        arrays["weight"] = backend.from_numpy(np.full(row_indices.size, scale)) * arrays.get("weight", 1.0)
        return arrays

    def find_nonempty_groups(self, state: State) -> Array:
        def get_counted_groups(part: Arrays) -> Array:
            if backend.is_host and part["truth"].min(initial=0) == 0:
                return part["group"]
            is_counted = part["truth"] >= 0
            return part["group"][is_counted if is_counted.ndim == 1 else backend.xp.any(is_counted, axis=1)]

        backend, sizes = state.backend, np.zeros(len(state.keys.index_by_key) if state.keys else 0, np.int64)
        for part in state.parts:
            sizes = add_group_sizes(HOST, sizes, backend.to_numpy(get_counted_groups(part)))
        return np.flatnonzero(sizes)

    def reindex_groups(self, state: State, old_indices: Array, new_indices: Array, group_count: int) -> list[Arrays]:
        # The rows of a dropped group are all masked, so they can be assigned to group 0.
        target_indices = np.zeros(len(self.get_group_names(state) or ()), np.int64)
        target_indices[old_indices] = new_indices
        if np.array_equal(target_indices, np.arange(target_indices.size)):
            return state.parts
        backend, xp = state.backend, state.backend.xp
        lookup = target_indices.astype(np.int32) if backend.is_host else backend.from_numpy(target_indices)
        return [
            part | {"group": xp.take(lookup, xp.astype(part["group"], backend.int_dtype, copy=False))}
            for part in state.parts
        ]

    def get_saved_fields(self, format_version: int, group_count: int) -> dict[str, Field]:
        return self.fields

    def validate_loaded_state(self, state: State, format_version: int, group_count: int) -> State:
        arrays, class_count = state.arrays or {}, self.classes.count if self.task == "multiclass" else 2
        for name, (low, high) in {
            "truth": (-1, class_count),
            "table": (0, math.inf),
            "group": (0, group_count),
        }.items():
            if name in arrays and not ((arrays[name] >= low) & (arrays[name] < high)).all():
                raise ValueError(f"array {name!r} contains a value outside [{low}, {high})")
        check_equal_lengths({name: int(a.sum()) if name == "table" else len(a) for name, a in arrays.items()})
        return state

    def create_row_resampler(
        self, state: State, target_spec: Any, metric_name: str | None, batch: Batch | None
    ) -> Resampler:
        return self._create_resampler(state, target_spec, by_cluster=False)

    def create_cluster_resampler(self, state: State, target_spec: Any, group_indices: Array) -> Resampler:
        return self._create_resampler(state, target_spec, by_cluster=True)

    def _create_resampler(self, state: State, target_spec: Spec, *, by_cluster: bool) -> Resampler:
        backend, arrays = state.backend, self.get_state_arrays(state)
        y_true = backend.to_numpy(arrays["truth"])
        valid_indices = np.flatnonzero((y_true >= 0).any(axis=tuple(range(1, y_true.ndim))))
        weight = backend.to_numpy(arrays["weight"]) if "weight" in arrays else np.ones(len(y_true))
        group = (
            backend.to_numpy(self.get_row_group_indices(state)).astype(np.int64)
            if self.get_group_names(state)
            else np.zeros(len(y_true), int)
        )
        pseudo_rows = create_score_rows(
            backend, y_true, arrays["scores"], weight, group if target_spec.groups else 0 * group
        )
        row_indices = np.concatenate((valid_indices, pseudo_rows.row_indices))
        arrays = {
            "scores": backend.xp.take(arrays["scores"], backend.from_numpy(row_indices), axis=0),
            "truth": backend.from_numpy(np.concatenate((y_true[valid_indices], pseudo_rows.y_true))),
            "weight": backend.from_numpy(np.concatenate((weight[valid_indices], pseudo_rows.weight))),
            "group": backend.from_numpy(group[row_indices]),
        }
        unit_indices = (
            np.unique(group[valid_indices], return_inverse=True)[1] if by_cluster else np.arange(valid_indices.size)
        )
        unit_count = int(unit_indices.max(initial=-1)) + 1
        unit_indices = np.concatenate((unit_indices, unit_count + np.arange(pseudo_rows.row_indices.size)))
        state = state.replace(arrays={name: arrays[name] for name in target_spec.fields}, keys=None)
        multiplicities = np.repeat([1, 0], [unit_count, pseudo_rows.row_indices.size])
        return ExactScoreResampler(target_spec, state, unit_indices, multiplicities)


def _copy_indicator_rows(backend: Any, prediction_type: PredictionType, arrays: Sequence[ArrayLike]) -> Arrays | None:
    """Copy host labels of 0 and 1 and one score for each. Return None if any value is invalid."""
    y_true, scores = backend.get_numpy_view(arrays[0]), backend.get_numpy_view(arrays[1]).copy()
    is_positive, flat_scores = y_true == 1, scores.ravel()
    min_score = flat_scores[flat_scores.argmin()]  # This is faster than `min` on a small array, and also finds NaN.
    has_valid_scores = (
        min_score >= 0 and flat_scores[flat_scores.argmax()] <= 1
        if prediction_type == "proba"
        else not math.isnan(min_score)
    )
    if not has_valid_scores or np.count_nonzero(is_positive) != np.count_nonzero(y_true):
        return None
    return {"scores": scores.reshape(len(scores), -1), "truth": is_positive.view(np.int8).reshape(len(scores), -1)}


@dataclass
class ExactScoreResampler(Resampler):
    """A resampler of the stored rows, which stay on their device."""

    spec: Spec
    state: State
    unit_indices: Integers  # The column of the weight matrix for each row.
    unit_multiplicities: Integers
    is_paired: bool = False  # Whether these are host rows of two models, of which a resample takes one or the other.

    has_whole_rows = False

    @property
    def multiplicities(self) -> Integers:
        return self.unit_multiplicities

    def iter_resamples(self, weights: Floats, can_vectorize: bool) -> Iterator[tuple[Any, State, bool]]:
        for unit_weights in weights:
            row_weights, arrays = unit_weights[self.unit_indices], self.spec.get_state_arrays(self.state)
            if self.is_paired:  # Half of the rows have weight 0 and need not be sorted.
                row_indices = np.flatnonzero(row_weights > 0)
                row_weights = row_weights[row_indices]
                arrays = {name: array.take(row_indices, axis=0) for name, array in arrays.items()}
            weight = self.state.backend.from_numpy(row_weights) * arrays.get("weight", 1.0)
            yield self.spec, self.state.replace(arrays=arrays | {"weight": weight}), False
