"""Weighted sums of one value per row of scores: losses and ranking metrics."""

from xpmetrics.aliases import Array, Namespace
from xpmetrics.backends import Backend
from xpmetrics.backends.numpy_namespace import to_column_major
from xpmetrics.formulas import row_scores
from xpmetrics.formulas.probabilities import compute_log_loss
from xpmetrics.kernels.blocks import sum_row_formula, sum_row_values
from xpmetrics.kernels.operations import RankingMetric, RowLoss, sum_weights_by_rank


def get_true_class_proba(backend: Backend, y_true: Array, proba: Array) -> Array:
    xp, proba = backend.xp, backend.to_float_array(proba)
    # Every tier computes 1 - p and the logarithm in float64, so that all tiers give the same value.
    proba = xp.astype(proba, backend.float_dtype, copy=False) if proba.ndim == 1 else proba
    return xp.astype(row_scores.get_true_class_scores(xp, proba, y_true), backend.float_dtype, copy=False)


def sum_log_loss(backend: Backend, y_true: Array, proba: Array, weight: Array | None, epsilon: float) -> Array:
    def compute_losses(y_true: Array, proba: Array) -> Array:
        return compute_log_loss(backend.xp, get_true_class_proba(backend, y_true, proba), epsilon)

    # Only one score per row is read, so `y_true` comes first and determines the block size.
    return sum_row_values(backend, compute_losses, weight, y_true, proba)


def sum_row_loss(backend: Backend, loss: RowLoss, y_true: Array, scores: Array, weight: Array | None) -> Array:
    formula = _compute_hinge_losses if loss == "hinge" else row_scores.compute_squared_error
    return sum_row_formula(backend, formula, y_true, scores, weight)


def _compute_hinge_losses(xp: Namespace, scores: Array, y_true: Array, columns: Array) -> Array:
    if scores.ndim == 1:
        return row_scores.compute_binary_hinge(xp, scores, y_true)
    true_class_score = row_scores.get_true_class_scores(xp, scores, y_true)
    max_other_score = row_scores.compute_max_other_score(xp, scores, y_true, columns)
    return row_scores.compute_hinge(xp, true_class_score, max_other_score)


def sum_ranking_metric(
    backend: Backend, metric: RankingMetric, y_true: Array, scores: Array, weight: Array | None
) -> Array:
    formula = getattr(row_scores, f"compute_{metric}")

    def compute_row_values(scores: Array, indicators: Array) -> Array:
        if metric == "coverage":  # Coverage needs no sort.
            return formula(
                backend.xp, to_column_major(backend.to_float_array(scores)), to_column_major(indicators == 1)
            )
        return formula(backend.xp, *sum_weights_by_rank(backend, scores, indicators == 0, indicators == 1))

    return sum_row_values(backend, compute_row_values, weight, scores, y_true)
