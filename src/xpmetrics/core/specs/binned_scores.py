"""`ScoreCounts` with `bins`."""

from functools import cached_property
from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.core.field_merging import Field
from xpmetrics.core.resampling import ObservedRows, Units
from xpmetrics.core.score_pseudo_observations import create_score_pseudo_units
from xpmetrics.core.specs.scores import ScoreSpec, clear_key_tables
from xpmetrics.core.state import Arrays, State
from xpmetrics.evaluators.binned import BinnedEvaluator
from xpmetrics.inputs.thresholds import AUTO_BINS_PER_LOGIT, Bins, Thresholds, compute_bin_edges, format_bins
from xpmetrics.kernels import Batch
from xpmetrics.kernels.batch import IRREGULAR_BINS
from xpmetrics.kernels.key_tables import KEY_SLOT_COUNT

# A bin takes 48 bytes, so the limit is 1.5 GiB, or 5.5 GiB with key tables. Computing a metric takes up to three times
# as much in addition.
_MAX_TOTAL_BIN_COUNT = 1 << 25
_MAX_LABEL_COUNT_FOR_KEY_TABLES = 1024


class BinnedSpec(ScoreSpec):
    """A histogram of the scores of each column."""

    bins: Bins

    @cached_property
    def _edges(self) -> Thresholds:
        return Thresholds(compute_bin_edges(self.bins))

    @cached_property
    def _key_slot_count(self) -> int:
        """The size of each column's key tables. Multiclass scores have none, because a softmax sets their scale."""
        is_supported = self.task != "multiclass" and self.classes.count <= _MAX_LABEL_COUNT_FOR_KEY_TABLES
        return KEY_SLOT_COUNT if self.bins == "auto" and is_supported else 0

    def validate_settings(self) -> None:
        super().validate_settings()
        if self.task == "multiclass":
            self._check_edges_are_probabilities("multiclass scores are counted as probabilities")

    def _check_edges_are_probabilities(self, reason: str) -> None:
        if isinstance(self.bins, tuple) and (self.bins[0] < 0 or self.bins[-1] > 1):
            raise ValueError(f"bins has edges from {self.bins[0]} to {self.bins[-1]}, outside [0, 1], but {reason}.")

    def get_table_shapes(self, group_count: int) -> dict[str, tuple[int, ...]]:
        column_count, slot_count = self.get_group_shapes()["sums"]
        total_bin_count = group_count * column_count * slot_count // 2
        if total_bin_count > _MAX_TOTAL_BIN_COUNT:
            raise ValueError(
                f"{format_bins(self.bins)} for {column_count:,} score columns and {group_count:,} groups needs "
                f"{total_bin_count:,} bins, but the limit is {_MAX_TOTAL_BIN_COUNT:,}. Use fewer classes, groups or "
                "bins. For top-k accuracy and log loss over a vocabulary, use TopKCounts."
            )
        table_shape = (group_count, column_count, slot_count + self._key_slot_count, 2)
        return super().get_table_shapes(group_count) | {"table": table_shape}

    def get_score_type(self, batch: Batch) -> str:
        return "proba" if self.task == "multiclass" else batch.prediction_type

    def prepare_batch(self, batch: Batch) -> None:
        super().prepare_batch(batch)
        batch.thresholds = self._edges.cast_for_scores(batch.y_pred, self.get_score_type(batch), batch.backend)
        batch.bins_per_logit = AUTO_BINS_PER_LOGIT if self.bins == "auto" else 0
        if isinstance(self.bins, tuple):
            batch.bins_per_logit = IRREGULAR_BINS
            if batch.prediction_type == "proba":
                self._check_edges_are_probabilities("the scores are proba=. Pass raw scores as logits=")

    def create_evaluator(self, state: State, arrays: Arrays) -> BinnedEvaluator:
        if self._key_slot_count and state.traced_metadata is not None:
            flags = state.traced_metadata + state.backend.from_numpy(np.array(state.get_flags(), np.float32))
            arrays = clear_key_tables(state.backend, arrays, (flags[1] > 0) & (flags[2] > 0))
        return BinnedEvaluator(state.backend, self.classes, self.task, self.bins, arrays["table"], arrays["sums"])

    def create_row_pseudo_units(self, state: State, target_spec: Any, rows: ObservedRows) -> list[Units]:
        return create_score_pseudo_units(rows, self.multilabel)

    def get_saved_fields(self, format_version: int, group_count: int) -> dict[str, Field]:
        fields = super().get_saved_fields(format_version, group_count)
        if format_version > 2:
            return fields
        slot_count = fields["sums"].shape[2] // (2 if format_version == 1 else 1)
        return {name: f._replace(shape=(*f.shape[:2], slot_count, *f.shape[3:])) for name, f in fields.items()}

    def validate_loaded_state(self, state: State, format_version: int, group_count: int) -> State:
        if format_version <= 2 and (arrays := state.arrays):
            if format_version == 1:
                # Format 1 has no slot for scores equal to a bin edge, so all scores go into the slot for the interior.
                arrays = {name: _expand_to_odd_slots(array) for name, array in arrays.items()}
            # The key tables stay incomplete, so the evaluator does not use them.
            table = np.pad(arrays["table"], ((0, 0), (0, 0), (0, self._key_slot_count), (0, 0)))
            state = state.replace(arrays=arrays | {"table": table})
        return super().validate_loaded_state(state, format_version, group_count)


def _expand_to_odd_slots(array: Array) -> Array:
    slots = np.zeros((*array.shape[:2], 2 * array.shape[2], *array.shape[3:]), array.dtype)
    slots[:, :, 1::2] = array
    return slots
