"""Two models' scores for the same rows, as units that a bootstrap can reweight and a permutation test can swap."""

from typing import Literal, NamedTuple

import numpy as np

from xpmetrics import core
from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import HOST, is_sparse
from xpmetrics.core.resampling import ClusterUnits, Resampler, RowUnits, TableResampler
from xpmetrics.core.score_pseudo_observations import RelabelledRows, create_score_rows
from xpmetrics.core.specs.exact_scores import ExactScoreResampler, ExactSpec
from xpmetrics.core.specs.ranks import ClassRankSpec, RankSpec
from xpmetrics.core.table_spec import TableSpec
from xpmetrics.counts.base import Counts
from xpmetrics.errors import check_choice, format_truncated_list
from xpmetrics.evaluators.metric_registry import parse_top_k_name
from xpmetrics.evaluators.score_registry import ORDER_BASED_PREFIXES, parse_operating_point
from xpmetrics.functions.score_data import ScoreData
from xpmetrics.inputs.classes import Classes
from xpmetrics.kernels import Batch
from xpmetrics.uncertainty.bootstrap_metric import BootstrapMetric

type ScoreType = Literal["proba", "logits"]


def needs_scores(name: str | None) -> bool:
    """Return whether the metric `name` requires scores rather than predicted labels."""
    if name is None or name == "accuracy":
        return False
    return name in ExactSpec.metrics or _is_rank_metric(name) or parse_operating_point(name) is not None


def _is_rank_metric(name: str | None) -> bool:
    return name is not None and (name in RankSpec.metrics or parse_top_k_name(name) is not None)


class ScorePair(NamedTuple):
    """Validated host arrays of two models. `y_true` contains class indices or indicators."""

    spec: TableSpec
    score_type: ScoreType
    y_true: Array
    scores: tuple[Array, Array]
    weight: Array

    @classmethod
    def from_arguments(
        cls,
        y_true: ArrayLike,
        pred_a: ArrayLike,
        pred_b: ArrayLike,
        weight: ArrayLike,
        metric: BootstrapMetric,
        score_type: ScoreType | None,
    ) -> "ScorePair":
        check_choice("scores", score_type, ("proba", "logits", None))
        data_a, data_b = data_pair = (
            ScoreData(y_true, pred_a, weight, "pred_a"),
            ScoreData(y_true, pred_b, weight, "pred_b"),
        )
        if any(data.row_count != data.arguments.y_true.shape[0] for data in data_pair):
            raise ValueError("compare does not support masked rows with scores. Drop them, or set sample_weight to 0.")
        if data_a.batch.class_count != data_b.batch.class_count:
            raise ValueError(
                f"pred_a scores {data_a.batch.class_count} classes, but pred_b scores {data_b.batch.class_count}."
            )
        if score_type is None:
            # Scores that are only ranked, and need no softmax, may be any real numbers.
            needs_no_softmax = data_a.is_multilabel or data_a.scores.ndim == data_b.scores.ndim == 1
            score_type = "logits" if needs_no_softmax and _is_order_based_metric(metric) else "proba"
        for data in data_pair:
            data.check_exact_as_floats()
            data.check_scores()
            if score_type == "proba" and not 0 <= data.statistics.min_score <= data.statistics.max_score <= 1:
                raise ValueError(
                    f"{data.argument_name} contains scores outside [0, 1]. For logits, pass scores='logits'."
                )
            labels = list(range(data.batch.class_count)) if data.is_multilabel else _resolve_column_labels(data)
        targets = data_a.get_indicators() if data_a.is_multilabel else data_a.get_column_indices(labels)
        targets = targets.toarray() if is_sparse(targets) else data_a.backend.to_numpy(targets)
        scores_a, scores_b = (data.backend.to_numpy(data.backend.to_float_array(data.scores)) for data in data_pair)
        weights = np.ones(data_a.row_count) if data_a.weight is None else data_a.backend.to_numpy(data_a.weight)
        return cls(
            _create_spec(metric, labels, data_a.is_multilabel), score_type, targets, (scores_a, scores_b), weights
        )

    def to_counts(self) -> list[Counts]:
        """Return the counts of each model."""
        return [
            Counts.from_state(
                self.spec,
                self.spec.update_state(self.spec.create_state(), self._create_batch(self.y_true, scores, self.weight)),
            )
            for scores in self.scores
        ]

    def create_resampler(self, metric: BootstrapMetric, cluster: Array | None) -> Resampler:
        """Create a resampler of model a's observed units and pseudo-observations, followed by those of model b."""
        pseudo_rows = self._create_pseudo_observations()
        if self.spec.has_variable_size:
            return self._create_exact_resampler(pseudo_rows, cluster, as_ranks=_is_order_based_metric(metric))
        if cluster is None and self.spec.fields["table"].shape[1:] == (self.spec.classes.count,):
            cluster = np.arange(len(self.y_true))  # Summing a small table per row is faster than recounting.
        parts: list[RowUnits | ClusterUnits] = []
        for scores in self.scores:
            batch = self._create_batch(self.y_true, scores, self.weight)
            parts.append(
                RowUnits(batch, np.ones(batch.shape, int))
                if cluster is None
                else ClusterUnits.from_batch(self.spec, batch, cluster)
            )
            if pseudo_rows.row_indices.size:
                parts.append(
                    RowUnits.from_pseudo_observations(
                        self._create_batch(pseudo_rows.y_true, scores[pseudo_rows.row_indices], pseudo_rows.weight)
                    )
                )
        return TableResampler(self.spec, self.spec.create_state(), parts)

    def _create_batch(self, y_true: Array, scores: Array, weight: Array) -> Batch:
        indexed_spec = self.spec.replace_settings(classes=Classes(range(self.spec.classes.count)))
        return indexed_spec.build_batch(y_true, sample_weight=weight, **{str(self.score_type): scores})

    def _create_pseudo_observations(self) -> RelabelledRows:
        """Create the pseudo-observations with the largest effect on either model."""
        row_count, pseudo_rows_by_model = len(self.y_true), []
        for scores in self.scores:
            y_true = self.y_true[:, None] if scores.ndim == 1 else self.y_true
            pseudo_rows = create_score_rows(
                HOST, y_true, scores.reshape(row_count, -1), self.weight, np.zeros(row_count, int)
            )
            pseudo_rows_by_model.append(
                pseudo_rows._replace(y_true=pseudo_rows.y_true.reshape(-1, *self.y_true.shape[1:]))
            )
        return RelabelledRows(*map(np.concatenate, zip(*pseudo_rows_by_model, strict=True)))

    def _create_exact_resampler(
        self, pseudo_rows: RelabelledRows, cluster: Array | None, *, as_ranks: bool
    ) -> ExactScoreResampler:
        y_true = np.concatenate((self.y_true, pseudo_rows.y_true))
        weight = np.concatenate((self.weight, pseudo_rows.weight))
        states = []
        for scores in self.scores:
            batch = self._create_batch(y_true, np.concatenate((scores, scores[pseudo_rows.row_indices])), weight)
            state = self.spec.update_state(self.spec.create_state(), batch)
            arrays = self.spec.get_state_arrays(state)
            states.append(
                state.replace(arrays=arrays | {"scores": _compute_midranks(arrays["scores"])}) if as_ranks else state
            )
        unit_indices = np.arange(len(self.y_true)) if cluster is None else cluster
        multiplicities = np.repeat([1, 0], [unit_indices.max() + 1, pseudo_rows.row_indices.size])
        unit_indices = np.concatenate((unit_indices, np.flatnonzero(multiplicities == 0)))
        merged_state = core.merge_states(self.spec, *states)
        unit_indices = np.concatenate((unit_indices, multiplicities.size + unit_indices))
        return ExactScoreResampler(self.spec, merged_state, unit_indices, np.tile(multiplicities, 2), is_paired=True)


def _is_order_based_metric(metric: BootstrapMetric) -> bool:
    return metric.name is not None and metric.name.startswith(ORDER_BASED_PREFIXES)


def _compute_midranks(scores: Array) -> Array:
    """Convert `scores` to midranks, so that rows are exchangeable between models whose score scales differ."""
    _, inverse_indices, tie_sizes = np.unique(scores, return_inverse=True, return_counts=True)
    return (np.cumsum(tie_sizes) - tie_sizes / 2)[inverse_indices].reshape(scores.shape)


def _resolve_column_labels(data: ScoreData) -> list[Label]:
    """Return the class of each score column, and reorder named columns to match."""
    column_count, present_labels = data.batch.class_count, data.present_labels
    if len(present_labels) != column_count and not set(present_labels) <= set(range(column_count)):
        raise ValueError(
            f"y_true contains {format_truncated_list(present_labels)}, but {data.argument_name} "
            f"scores {column_count} classes. Pass one column for each label in sorted order, or number the "
            "classes from 0."
        )
    return data.resolve_column_labels(
        None if len(present_labels) == column_count else range(column_count), must_be_sorted=True
    )


def _create_spec(metric: BootstrapMetric, labels: list[Label], is_multilabel: bool) -> TableSpec:
    if not _is_rank_metric(metric.name):
        return ExactSpec.from_options(labels, multilabel=is_multilabel)
    if is_multilabel:
        raise ValueError(f"{metric.name!r} needs one label per row, but y_true contains indicators.")
    is_per_class = (parse_top_k_name(str(metric.name)) or {}).get("average", "micro") != "micro"
    return (ClassRankSpec if is_per_class else RankSpec).from_options(labels)
