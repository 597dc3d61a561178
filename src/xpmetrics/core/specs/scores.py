"""The state and the settings that binned and exact `ScoreCounts` share."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any, Self

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.core.specs.queries import MAX_CUTOFF
from xpmetrics.core.state import Arrays, State
from xpmetrics.core.table_spec import TableSpec
from xpmetrics.errors import check_choice
from xpmetrics.evaluators.flat_ranking import compute_ranking_metric
from xpmetrics.evaluators.metric_registry import Metric
from xpmetrics.evaluators.ranking_names import parse_ranking_name
from xpmetrics.evaluators.score_registry import SCORE_METRICS, parse_operating_point
from xpmetrics.evaluators.scores import ScoreEvaluator, Task
from xpmetrics.inputs.batch_builder import compute_positive_score
from xpmetrics.inputs.thresholds import get_bin_count
from xpmetrics.kernels import Batch, CachedLaunch
from xpmetrics.kernels.tables import get_bins_shape


@dataclass(eq=False)
class ScoreState(State):
    score_type: str | None = None  # "logits" or "proba", or None if no scores were counted.

    def get_update_key(self) -> Hashable:
        return super().get_update_key(), self.score_type

    def get_merge_key(self) -> Hashable:
        return super().get_merge_key(), self.score_type

    @classmethod
    def merge_metadata(cls, states: Sequence[Self]) -> dict[str, Any]:
        score_types = (state.score_type for state in states if state.score_type)
        return super().merge_metadata(states) | {"score_type": next(score_types, None)}

    def serialize_metadata(self) -> dict[str, Any]:
        entries = super().serialize_metadata()
        entries["marks"]["scale"] = self.score_type
        return entries

    @classmethod
    def deserialize_metadata(cls, state_dict: Any) -> dict[str, Any]:
        score_type = state_dict["marks"]["scale"]
        check_choice("'scale'", score_type, (None, "logits", "proba"))
        return super().deserialize_metadata(state_dict) | {"score_type": score_type}

    def get_flags(self) -> list[bool]:
        return [*super().get_flags(), self.score_type == "logits", self.score_type == "proba"]

    def with_flags(self, flags: Sequence[bool]) -> Self:
        # Logits and probabilities share the same bins. If both were counted, thresholds are output as probabilities.
        state = super().with_flags(flags).replace(score_type="proba" if flags[2] else "logits" if flags[1] else None)
        if flags[1] and flags[2] and self.arrays and "sums" in self.arrays:
            return state.replace(arrays=clear_key_tables(self.backend, self.arrays, True))
        return state


def clear_key_tables(backend: Backend, arrays: Arrays, has_both_score_types: Array) -> Arrays:
    """Zero the key tables if they contain both logits and probabilities, whose keys are not comparable."""
    is_key_slot = backend.arange(arrays["table"].shape[-2])[:, None] >= arrays["sums"].shape[-1]
    return arrays | {"table": backend.xp.where(is_key_slot & has_both_score_types, 0, arrays["table"])}


class ScoreSpec(TableSpec):
    """The base class for binned and exact scores. Binary scores are stored as one column, for the second class."""

    kind, operation, metrics = "ScoreCounts", "bins", SCORE_METRICS
    accepts_labels = False
    state_type = ScoreState

    @cached_property
    def task(self) -> Task:
        return "multilabel" if self.multilabel else "binary" if self.classes.count == 2 else "multiclass"

    def validate_settings(self) -> None:
        if self.classes.count < 2 and not self.multilabel:
            raise ValueError(f"classes must be at least 2 for scores; got {self.classes.count}. Binary data has 2.")
        super().validate_settings()

    def get_settings(self) -> dict[str, Any]:
        bins = list(self.bins) if isinstance(self.bins, tuple) else self.bins
        return super().get_settings() | {"multilabel": self.multilabel, "bins": bins}

    def get_metric(self, name: str) -> Metric:
        ranking_name = parse_ranking_name(name)
        if ranking_name is None:
            return parse_operating_point(name) or super().get_metric(name)
        if self.bins is not None:
            raise ValueError(f"{name!r} needs exact scores, but these counts have bins={self.bins!r:.60}. Omit bins.")
        if self.task != "binary":
            raise ValueError(
                f"{name!r} needs binary scores, but these counts are {self.task}. To rank the classes or labels of "
                "each row, use RankingCounts."
            )
        if ranking_name.k > MAX_CUTOFF:
            raise ValueError(f"The cutoff of {name!r} exceeds the limit of {MAX_CUTOFF:,}.")
        return Metric(partial(compute_ranking_metric, name=ranking_name), is_group_mean=True)

    def get_group_shapes(self) -> dict[str, tuple[int, ...]]:
        bin_count = get_bin_count(self.bins or 0)
        shape = get_bins_shape(self.classes.count, self.multilabel, bin_count)
        return {"table": shape, "sums": shape[:-1]}

    def prepare_batch(self, batch: Batch) -> None:
        self.require_scores(batch)
        batch.densify_labels()
        if self.task == "binary":
            has_two_columns = batch.y_pred.ndim > batch.y_true.ndim
            batch.y_pred = (
                compute_positive_score(batch.backend, batch.y_pred, batch.prediction_type)
                if has_two_columns
                else batch.y_pred
            )[..., None]

    def build_state_evaluator(self, state: ScoreState, by_group: bool = False) -> Any:
        evaluator: ScoreEvaluator = super().build_state_evaluator(state, by_group)
        evaluator.score_type, evaluator.skips_absent_classes = state.score_type or "proba", self.has_declared_classes
        evaluator.ignored_classes = () if self.multilabel else self.encoder.ignored_classes
        return evaluator

    @property
    def per_class_shape(self) -> tuple[int, ...]:
        return () if self.task == "binary" else super().per_class_shape

    def get_score_type(self, batch: Batch) -> str:
        """Return the score type in which a state stores the scores of `batch`."""
        return batch.prediction_type

    def convert_score_type(self, state: ScoreState, score_type: str) -> ScoreState:
        """Return `state` converted so that it can be merged with a state whose scores have `score_type`."""
        raise ValueError(
            f"These counts contain {state.score_type}, which cannot be ranked against {score_type}. Use one score type."
        )

    def apply_batch(self, state: ScoreState, batch: Batch) -> tuple[State, CachedLaunch | None]:
        previous_type = None if state.was_reset else state.score_type
        score_type = self.get_score_type(batch) if prod(batch.shape) else previous_type
        if previous_type not in (None, score_type):
            # Count a different score type into a separate state, so that `merge_states` can convert it or raise.
            batch_state: Any = self.update_state(self.create_state(), batch)
            return self.merge_states([state.to_backend(batch.backend), batch_state]), None
        return super().apply_batch(
            state if score_type == state.score_type else state.replace(score_type=score_type), batch
        )

    def merge_states(self, states: Sequence[ScoreState]) -> State:
        if len({state.score_type for state in states} - {None}) > 1:
            other_types = {"logits": "proba", "proba": "logits"}
            states = [self.convert_score_type(s, other_types[s.score_type]) if s.score_type else s for s in states]
        return super().merge_states(states)
