"""Metrics of `ScoreCounts` that sum a value over all entries: losses and the calibration ratio."""

import math
from collections.abc import Callable
from typing import NamedTuple

from xpmetrics.aliases import Array, Namespace
from xpmetrics.evaluators.scores import EntryFormula, EntryTotals, ScoreEvaluator
from xpmetrics.formulas.averages import compute_class_mean
from xpmetrics.formulas.confusion_counts import divide_safely
from xpmetrics.formulas.probabilities import compute_log_loss, compute_sigmoid


def _compute_entry_proba(xp: Namespace, scores: Array, outcomes: Array, epsilon: float | None) -> Array:
    return compute_sigmoid(xp, scores) if epsilon is None else scores


def _compute_entry_squared_error(xp: Namespace, scores: Array, outcomes: Array, epsilon: float | None) -> Array:
    return (_compute_entry_proba(xp, scores, outcomes, epsilon) - outcomes) ** 2


def _compute_entry_log_loss(xp: Namespace, scores: Array, outcomes: Array, epsilon: float | None) -> Array:
    if epsilon is not None:
        return compute_log_loss(xp, xp.abs(scores - (1 - outcomes)), epsilon)
    return xp.clip(scores * (1 - 2 * outcomes), 0.0, None) + xp.log1p(xp.exp(-xp.abs(scores)))


def _compute_true_class_log_loss(xp: Namespace, scores: Array, outcomes: Array, epsilon: float | None) -> Array:
    return xp.where(outcomes > 0, _compute_entry_log_loss(xp, scores, outcomes, epsilon), 0.0)


def _compute_total_entropy(xp: Namespace, totals: EntryTotals, is_joint: bool) -> Array:
    """Return the total log loss of always predicting the observed frequencies."""

    def sum_losses(counts: Array) -> Array:
        return -counts * xp.log(xp.where(counts > 0, divide_safely(xp, counts, totals.weights), 1.0))

    positive_losses = sum_losses(totals.positives)
    return xp.sum(positive_losses, axis=-1) if is_joint else positive_losses + sum_losses(totals.negatives)


def _get_total_weight(xp: Namespace, totals: EntryTotals, is_joint: bool) -> Array:
    return totals.weights[..., 0] if is_joint else totals.weights


class ProbabilityMetric(NamedTuple):
    """The sum of `formula` over the entries of a column, divided by `compute_denominator`."""

    description: str
    formula: EntryFormula
    joint_formula: EntryFormula | None  # Summed over all columns, it gives the multiclass form of the metric.
    compute_denominator: Callable[[Namespace, EntryTotals, bool], Array]


PROBABILITY_METRICS = {
    "log_loss": ProbabilityMetric("Log loss", _compute_entry_log_loss, _compute_true_class_log_loss, _get_total_weight),
    "brier_score": ProbabilityMetric(
        "The Brier score", _compute_entry_squared_error, _compute_entry_squared_error, _get_total_weight
    ),
    "normalized_entropy": ProbabilityMetric(
        "Normalized entropy", _compute_entry_log_loss, _compute_true_class_log_loss, _compute_total_entropy
    ),
    "calibration_ratio": ProbabilityMetric(
        "The calibration ratio", _compute_entry_proba, None, lambda xp, totals, is_joint: totals.positives
    ),
}


def compute_probability_metric(evaluator: ScoreEvaluator, metric: ProbabilityMetric, per_class: bool) -> Array:
    """Compute `metric` for each column against the rest if `per_class`, and otherwise as one value."""
    xp = evaluator.xp
    joint_formula = metric.joint_formula if evaluator.task == "multiclass" and not per_class else None
    totals = evaluator.sum_entry_values(joint_formula or metric.formula)
    denominator = metric.compute_denominator(xp, totals, joint_formula is not None)
    is_undefined = denominator == 0

    def reduce_columns(sums: Array) -> Array:
        values = divide_safely(xp, xp.sum(sums, axis=-1) if joint_formula else sums, denominator, math.nan)
        if joint_formula or (per_class and evaluator.task != "binary"):
            return values
        return compute_class_mean(xp, values, ~is_undefined)

    def format_message(flags: Array) -> str:
        if joint_formula or evaluator.task == "binary":
            subject, fallback = evaluator.format_group_clause(flags), "NaN"
        else:
            subject = " " + evaluator.format_class_clause(flags, evaluator.get_column_names())
            fallback = "NaN" if per_class else "excluded from the mean"
        return f"{metric.description} is undefined{subject}, as y_true lacks an outcome. It is {fallback}."

    evaluator.add_undefined_diagnostic(is_undefined, format_message, evaluator.undefined_action or "warn")
    if totals.error_bounds is not None and metric.formula is not _compute_entry_proba:  # Bins store exact sums.
        evaluator.report_binning_error(metric.description, reduce_columns(totals.error_bounds))
    return evaluator.set_nan_if_empty(reduce_columns(totals.values))
