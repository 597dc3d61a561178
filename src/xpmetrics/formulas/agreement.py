"""Agreement metrics over all classes. Each function returns a numerator and a denominator.

The terms are sums of products of non-negative counts. The textbook formulas subtract from the squared
total, which causes catastrophic cancellation when one class dominates.
"""

from xpmetrics.aliases import Array, Namespace
from xpmetrics.formulas.confusion_counts import ConfusionCounts


def _compute_covariance(counts: ConfusionCounts) -> Array:
    return counts.xp.sum(counts.tp * counts.tn - counts.fp * counts.fn, axis=-1)


def compute_mcc_terms(counts: ConfusionCounts) -> tuple[Array, Array]:
    xp, counts = counts.xp, counts.rescale_counts()
    true_variance = xp.sum((counts.tp + counts.fn) * (counts.tn + counts.fp), axis=-1)
    predicted_variance = xp.sum((counts.tp + counts.fp) * (counts.tn + counts.fn), axis=-1)
    return _compute_covariance(counts), xp.sqrt(true_variance * predicted_variance)


def compute_kappa_terms(counts: ConfusionCounts) -> tuple[Array, Array]:
    counts = counts.rescale_counts()
    return _compute_covariance(counts), counts.xp.sum((counts.tp + counts.fn) * (counts.tn + counts.fn), axis=-1)


def compute_weighted_kappa_terms(
    xp: Namespace, proportions: Array, class_positions: Array, power: int
) -> tuple[Array, Array]:
    """Compute the terms from `proportions` that sum to 1. An error costs its `class_positions` distance ** `power`."""
    cost = xp.abs(class_positions[..., :, None] - class_positions[..., None, :]) ** power
    expected_proportions = xp.sum(proportions, axis=-1, keepdims=True) * xp.sum(proportions, axis=-2, keepdims=True)
    expected_cost = xp.sum(cost * expected_proportions, axis=(-2, -1))
    return expected_cost - xp.sum(cost * proportions, axis=(-2, -1)), expected_cost


def compute_likelihood_ratio_terms(counts: ConfusionCounts) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Compute the (numerator, denominator) pairs of LR+ and LR- for each class."""
    counts = counts.rescale_counts()
    positives, negatives = counts.tp + counts.fn, counts.tn + counts.fp
    return (counts.tp * negatives, counts.fp * positives), (counts.fn * negatives, counts.tn * positives)
