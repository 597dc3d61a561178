"""Count-based metrics at every threshold, and the best threshold."""

import copy
import math
import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from xpmetrics.aliases import Array, Label
from xpmetrics.backends import Backend
from xpmetrics.evaluators.diagnostics import DiagnosticAction, MessageFormatter
from xpmetrics.evaluators.host_transfer import move_small_arrays_to_host
from xpmetrics.evaluators.metric_registry import PER_CLASS_SUFFIX, SINGLE_LABEL_METRICS, Metric, get_metric
from xpmetrics.evaluators.ratios import ClassSelection
from xpmetrics.evaluators.scores import ScoreEvaluator
from xpmetrics.evaluators.single_label import SingleLabelEvaluator
from xpmetrics.formulas.confusion_counts import ConfusionCounts
from xpmetrics.formulas.curves import CumulativeCounts
from xpmetrics.formulas.operating_points import relax_bound
from xpmetrics.inputs.classes import Classes
from xpmetrics.kernels.blocks import map_row_blocks
from xpmetrics.result_types import MetricValue

_MAX_HOST_POINT_COUNT = 1 << 13  # NumPy processes this many in about the time of the avoided kernel launches.
_BINARY_METRICS = {name: metric for name, metric in SINGLE_LABEL_METRICS.items() if not name.endswith(PER_CLASS_SUFFIX)}


class BestThreshold(NamedTuple):
    """A tuned threshold and its metric value. Unless the scores are binary, each contains one entry per class.

    Attributes:
        threshold: The minimum score that predicts the class. It is a logit if binary or multilabel logits were counted.
        value: The metric's value at that threshold, or the total cost.

    Example:
        >>> scores = xpm.ScoreCounts(2).update([0, 0, 1, 1], proba=[0.1, 0.6, 0.4, 0.8])
        >>> scores.best_threshold("f1")
        BestThreshold(threshold=0.4, value=0.8)
    """

    threshold: MetricValue
    value: MetricValue


class ThresholdEvaluator(SingleLabelEvaluator):
    """Binary counts whose leading axis is the threshold."""

    has_declared_classes = False
    may_be_empty = False

    def __init__(self, backend: Backend, classes: Classes, tn: Array, fp: Array, fn: Array, tp: Array) -> None:
        super().__init__(backend, classes, tp, is_matrix=False)
        # The threshold axis stays contiguous in memory, and both classes use views of the same counts.
        xp, cells = backend.xp, backend.xp.stack((tn, tp, fn, fp))
        correct_counts, incorrect_counts = cells[:2, :].T, cells[2:, :].T
        self.confusion_counts = ConfusionCounts(
            xp,
            correct_counts,
            incorrect_counts,
            xp.flip(incorrect_counts, axis=-1),
            lambda: xp.flip(correct_counts, axis=-1),
        )

    def get_present_class_mask(self) -> Array:
        return self.confusion_counts.support + self.confusion_counts.fp > 0


class _CandidateEvaluator(ThresholdEvaluator):
    """Evaluates candidate thresholds. It emits no warnings, as some metric is always undefined at the endpoints."""

    has_declared_classes = True
    positive_label: Label = 1  # The user's label for the scored class.

    def add_diagnostic(
        self, flags: Array, format_message: MessageFormatter, action: DiagnosticAction | None = "warn"
    ) -> None:
        if action in ("value_error", "raise"):
            super().add_diagnostic(flags, format_message, action)

    def select_positive_class(self, pos_label: Label) -> ClassSelection:
        return super().select_positive_class(1 if pos_label == self.positive_label != 0 else pos_label)

    def evaluate_metric(self, metric: Metric, zero_division: float) -> Array:
        self.default_zero_division = zero_division
        return self.compute_metric(metric, zero_division)


def evaluate_at_thresholds(
    evaluator: ScoreEvaluator,
    cumulative_counts: CumulativeCounts,
    callback: Callable[[Any], Array],
    evaluator_type: type[ThresholdEvaluator] = ThresholdEvaluator,
) -> Array:
    """Return the result of `callback` at each threshold, and append its diagnostics to `evaluator.diagnostics`."""
    negatives, positives = cumulative_counts.fp[-1], cumulative_counts.tp[-1]
    classes = Classes(range(2))  # The scored class has index 1, regardless of its label.

    def evaluate_block(fp: Array, tp: Array) -> tuple[Array, list[Any]]:
        block_evaluator = evaluator_type(evaluator.backend, classes, negatives - fp, fp, positives - tp, tp)
        return callback(block_evaluator), block_evaluator.diagnostics

    values, diagnostics = zip(
        *map_row_blocks(evaluator.backend, evaluate_block, cumulative_counts.fp, cumulative_counts.tp), strict=True
    )
    evaluator.diagnostics += [diagnostic for block_diagnostics in diagnostics for diagnostic in block_diagnostics]
    return values[0] if len(values) == 1 else evaluator.xp.concat(values)


class MetricConstraint(NamedTuple):
    """A bound on a metric."""

    metric: Metric
    bound: float
    is_upper: bool

    def find_feasible_candidates(self, candidates: _CandidateEvaluator) -> Array:
        xp, values = candidates.xp, candidates.evaluate_metric(self.metric, math.nan if self.is_upper else 0)
        bound = relax_bound(xp, self.bound, candidates.backend.to_float_array(values), is_upper=self.is_upper)
        return values <= bound if self.is_upper else values >= bound


def get_binary_metric(name: str) -> Metric:
    return get_metric(_BINARY_METRICS, name)


def create_cost_metric(costs: Mapping[str, float]) -> Metric:
    """Return a metric that sums tp, fp, fn and tn, each multiplied by its entry in `costs`."""
    if not isinstance(costs, Mapping) or not costs or not costs.keys() <= {"tp", "fp", "fn", "tn"}:
        raise ValueError(f"costs must map some of 'tp', 'fp', 'fn' and 'tn' to numbers; got {costs!r}.")
    if not all(isinstance(cost, Real) and math.isfinite(cost) for cost in costs.values()):
        raise ValueError(f"Each value of costs must be a finite number; got {costs!r}.")

    def compute_cost(evaluator: ThresholdEvaluator) -> Array:
        return sum(
            float(cost) * getattr(evaluator.confusion_counts, count_name)[:, 1] for count_name, cost in costs.items()
        )

    return Metric(compute_cost, higher_is_better=False)


def find_best_threshold(
    evaluator: ScoreEvaluator, objective: Metric, constraints: list[MetricConstraint]
) -> tuple[Array, Array]:
    sign, max_threshold = (1 if objective.higher_is_better else -1), ScoreEvaluator.get_max_threshold(evaluator)

    def evaluate_candidates(column: int, candidates: _CandidateEvaluator) -> tuple[Array, list[Array]]:
        """Return the signed objective, and the masks of the candidates at which it is defined and each bound holds."""
        candidates.positive_label = evaluator.classes.values[1 if evaluator.task == "binary" else column]
        values = sign * candidates.evaluate_metric(objective, 0)
        masks = [constraint.find_feasible_candidates(candidates) for constraint in constraints]
        return values, [~candidates.xp.isnan(values), *masks]

    def compute_objective(column: int, candidates: _CandidateEvaluator) -> Array:
        values, masks = evaluate_candidates(column, candidates)
        return candidates.xp.where(reduce(operator.and_, masks), values, -math.inf)

    def compute_error_bound(column: int, cumulative_counts: CumulativeCounts, value: float) -> float:
        """Return how far a threshold inside a bin could exceed the signed `value`.

        For a metric that can exceed 1 in magnitude, such as a cost, the result is a fraction of its maximum magnitude.
        A metric that is monotonic in fp and in tp has its extremes at the corners of the bin.
        """
        if (corners := evaluator.compute_bin_corners(column)) is None:
            return 0.0
        xp, (fp, tp) = evaluator.xp, (evaluator.xp.reshape(counts, (-1,)) for counts in corners)
        tn, fn = (
            xp.clip(float(totals[-1]) - counts, 0.0, None)
            for totals, counts in ((cumulative_counts.fp, fp), (cumulative_counts.tp, tp))
        )
        candidates = _CandidateEvaluator(evaluator.backend, Classes(range(2)), tn, fp, fn, tp)
        values, masks = evaluate_candidates(column, candidates)
        may_be_feasible = reduce(operator.and_, (xp.any(xp.reshape(mask, (4, -1)), axis=0) for mask in masks))
        corner_maxima = xp.max(xp.reshape(xp.where(masks[0], values, -math.inf), (4, -1)), axis=0)
        max_value = float(xp.max(xp.where(may_be_feasible, corner_maxima, -math.inf)))
        if max_value <= value:
            return 0.0
        return (max_value - value) / max(1.0, float(xp.max(xp.where(xp.isfinite(values), xp.abs(values), 0.0))))

    def search_column(column: int) -> tuple[float, float]:
        curve_evaluator, cumulative_counts = _move_small_curve_to_host(
            evaluator, evaluator.compute_curve_counts(column)
        )
        xp, thresholds = curve_evaluator.xp, cumulative_counts.thresholds
        # Predicting no positives is also a candidate. Its threshold is infinite if a probability may be 1.
        are_scores_below_max = float(thresholds[0]) < evaluator.get_max_threshold(column)
        origin_threshold = max_threshold if are_scores_below_max else math.inf
        origin_offset = int(are_scores_below_max or max_threshold < math.inf)
        if origin_offset:
            fp, tp = (xp.concat((xp.zeros_like(x[:1]), x)) for x in (cumulative_counts.fp, cumulative_counts.tp))
            cumulative_counts = CumulativeCounts(fp, tp, thresholds)
        objective_values = evaluate_at_thresholds(
            curve_evaluator, cumulative_counts, partial(compute_objective, column), _CandidateEvaluator
        )
        curve_evaluator.copy_to_host()
        index = int(xp.argmax(objective_values))
        value = float(objective_values[index])
        threshold = (
            min(float(thresholds[index - origin_offset]), max_threshold) if index >= origin_offset else origin_threshold
        )
        error_bounds.append(compute_error_bound(column, cumulative_counts, value))
        return (threshold, sign * value) if value > -math.inf else (math.nan, math.nan)

    error_bounds: list[float] = []
    results = np.array([search_column(column) for column in evaluator.get_column_indices()]).T
    if any(error_bounds):
        evaluator.report_binning_error(
            "The best threshold's value", evaluator.backend.from_numpy(np.array(error_bounds))
        )
    if (is_missing := np.isnan(results[0])).any():
        class_clause = evaluator.format_class_clause(is_missing, evaluator.get_column_names())
        message = f"No threshold has a defined metric value within the constraints {class_clause}. The result is NaN."
        evaluator.add_diagnostic(evaluator.backend.from_numpy(is_missing), lambda _: message)
    results = evaluator.backend.from_numpy(np.ascontiguousarray(results))
    return (results[0, 0], results[1, 0]) if evaluator.task == "binary" else (results[0, :], results[1, :])


def _move_small_curve_to_host(
    evaluator: ScoreEvaluator, cumulative_counts: CumulativeCounts
) -> tuple[ScoreEvaluator, CumulativeCounts]:
    """Copy the counts of a short curve to the host, to avoid kernel launches. The thresholds stay on the GPU."""
    if not evaluator.reduces_on_host:
        return evaluator, cumulative_counts
    backend, (fp, tp) = move_small_arrays_to_host(evaluator.backend, cumulative_counts[:2], 2 * _MAX_HOST_POINT_COUNT)
    if backend is evaluator.backend:
        return evaluator, cumulative_counts
    curve_evaluator = copy.copy(evaluator)
    curve_evaluator.backend, curve_evaluator.xp, curve_evaluator.diagnostics = backend, backend.xp, []
    return curve_evaluator, CumulativeCounts(fp, tp, cumulative_counts.thresholds)
