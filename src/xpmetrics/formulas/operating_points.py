"""One rate of a ROC or precision-recall curve at a bound on the other. The arguments are as in `curves`.

Only the equal error rate is interpolated. The others are reached by an actual threshold.
"""

import math

from xpmetrics.aliases import Array, Namespace
from xpmetrics.formulas.confusion_counts import divide_safely
from xpmetrics.formulas.curves import compute_reverse_cumsum, normalize_counts

_MIN_RELATIVE_TOLERANCE = 1e-10  # This covers a running float64 sum of several million weights.


def relax_bound(xp: Namespace, bound: float, values: Array, *, is_upper: bool) -> float:
    """Return `bound`, moved by the rounding error of `values`, so that 95 of 100 rows of weight 0.1 reach 0.95.

    The bounds 0 and 1 stay exact, because the rates that reach them are.
    """
    tolerance = 0.0 if bound == 1 else max(_MIN_RELATIVE_TOLERANCE, 4 * float(xp.finfo(values.dtype).eps))
    return bound * (1 + tolerance if is_upper == (bound > 0) else 1 - tolerance)


def _compute_rates(xp: Namespace, counts: Array) -> Array:
    """Return the fraction of `counts` at or above each threshold, or NaN if their sum is 0."""
    cumulative_counts = compute_reverse_cumsum(xp, counts)
    return divide_safely(xp, cumulative_counts, cumulative_counts[..., :1], math.nan)


def _compute_precision_and_recall(xp: Namespace, negatives: Array, positives: Array) -> tuple[Array, Array]:
    tp = compute_reverse_cumsum(xp, positives)
    return divide_safely(xp, tp, tp + compute_reverse_cumsum(xp, negatives)), divide_safely(xp, tp, tp[..., :1])


def _compute_feasible_max(xp: Namespace, values: Array, slack: Array) -> Array:
    """Return the maximum of `values` where `slack` is not negative: 0 if there is none, and NaN if either is NaN."""
    return xp.max(values * xp.astype(slack >= 0, values.dtype) + 0 * slack, axis=-1)


def compute_equal_error_rate(xp: Namespace, negatives: Array, positives: Array) -> Array:
    """Compute the false-positive rate at which the piecewise linear ROC curve crosses fpr + tpr = 1."""
    negatives = normalize_counts(xp, negatives)
    steps = negatives + normalize_counts(xp, positives)
    step_fractions = divide_safely(xp, 1 - (compute_reverse_cumsum(xp, steps) - steps), steps)
    return xp.sum(negatives * xp.clip(step_fractions, 0.0, 1.0), axis=-1)


def compute_fpr_at_tpr(xp: Namespace, negatives: Array, positives: Array, bound: float) -> Array:
    fpr, tpr = _compute_rates(xp, negatives), _compute_rates(xp, positives)
    min_fpr = xp.min(xp.where(tpr < relax_bound(xp, bound, tpr, is_upper=False), 1.0, fpr) + 0 * tpr, axis=-1)
    return min_fpr if bound else 0 * min_fpr  # Predicting no positives satisfies a bound of 0.


def compute_tpr_at_fpr(xp: Namespace, negatives: Array, positives: Array, bound: float) -> Array:
    fpr, tpr = _compute_rates(xp, negatives), _compute_rates(xp, positives)
    return _compute_feasible_max(xp, tpr, relax_bound(xp, bound, fpr, is_upper=True) - fpr)


def compute_recall_at_precision(xp: Namespace, negatives: Array, positives: Array, bound: float) -> Array:
    precision, recall = _compute_precision_and_recall(xp, negatives, positives)
    return _compute_feasible_max(xp, recall, precision - relax_bound(xp, bound, precision, is_upper=False))


def compute_precision_at_recall(xp: Namespace, negatives: Array, positives: Array, bound: float) -> Array:
    precision, recall = _compute_precision_and_recall(xp, negatives, positives)
    return _compute_feasible_max(xp, precision, recall - relax_bound(xp, bound, recall, is_upper=False))
