"""Metrics that are a mean of one value per row. `y_true` contains column indices or indicators."""

import math

from xpmetrics.aliases import Array, Namespace
from xpmetrics.formulas import curves
from xpmetrics.formulas.confusion_counts import divide_safely


def get_true_class_scores(xp: Namespace, scores: Array, y_true: Array) -> Array:
    """Return each row's score for its true class. 1-D `scores` are the probabilities of class 1."""
    if scores.ndim == 1:
        # Class 0 gets |p - 1|. Arithmetic is faster than `where`, which causes branch mispredictions.
        return xp.abs(scores - xp.astype(y_true == 0, scores.dtype))
    return xp.take_along_axis(scores, y_true[..., None], axis=-1)[..., 0]


def _encode_one_hot(xp: Namespace, y_true: Array, column_indices: Array) -> Array:
    column_indices, y_true = (xp.astype(x, xp.int32, copy=False) for x in (column_indices, y_true))
    has_few_columns = column_indices.shape[0] <= 32  # Then the long row axis is made contiguous.
    return (column_indices[:, None] == y_true).T if has_few_columns else y_true[:, None] == column_indices


def compute_squared_error(xp: Namespace, proba: Array, y_true: Array, column_indices: Array) -> Array:
    """Compute the squared error between `proba` and the one-hot `y_true`, summed over the classes."""
    if proba.ndim == 1:
        error = proba - xp.astype(y_true, proba.dtype)
        return 2 * error * error
    error = proba - xp.astype(y_true if y_true.ndim == 2 else _encode_one_hot(xp, y_true, column_indices), proba.dtype)
    return xp.sum(error * error, axis=-1)


def compute_max_other_score(xp: Namespace, scores: Array, y_true: Array, column_indices: Array) -> Array:
    """Return the maximum score of each row, excluding the score of its true class."""
    return xp.max(xp.where(_encode_one_hot(xp, y_true, column_indices), -math.inf, scores), axis=-1)


def compute_binary_hinge(xp: Namespace, scores: Array, y_true: Array) -> Array:
    return xp.clip(1 - scores * (2 * xp.astype(y_true, scores.dtype) - 1), 0.0, None)


def compute_hinge(xp: Namespace, true_class_score: Array, max_other_score: Array) -> Array:
    """Compute the multiclass hinge loss of each row. Equal infinite scores have a margin of 0."""
    return xp.clip(
        1 - xp.where(true_class_score == max_other_score, 0.0, true_class_score - max_other_score), 0.0, None
    )


def compute_coverage(xp: Namespace, scores: Array, is_relevant: Array) -> Array:
    """Return the rank of the lowest-scoring relevant label in each row."""
    # Irrelevant labels get a score of infinity, so that the minimum is taken over the relevant labels.
    bounds = (0.5 - xp.astype(is_relevant, scores.dtype)) * math.inf
    min_relevant_score = xp.min(xp.maximum(scores, bounds), axis=-1, keepdims=True)
    depth = xp.sum(xp.astype(scores >= min_relevant_score, scores.dtype), axis=-1)
    return xp.where(xp.min(bounds, axis=-1) < 0, depth, 0.0)


def compute_ranking_precision(xp: Namespace, negatives: Array, positives: Array) -> Array:
    return xp.where(xp.sum(positives, axis=-1) == 0, 1.0, curves.compute_average_precision(xp, negatives, positives))


def compute_ranking_loss(xp: Namespace, negatives: Array, positives: Array) -> Array:
    """Compute the fraction of misordered (relevant, irrelevant) label pairs. A tie counts as misordered."""
    misordered_count = xp.sum(positives * curves.compute_reverse_cumsum(xp, negatives), axis=-1)
    return divide_safely(xp, misordered_count, xp.sum(negatives, axis=-1) * xp.sum(positives, axis=-1))


def compute_discounted_gain(
    xp: Namespace, tie_sizes: Array, gains: Array, cumulative_discounts: Array, ranks: Array
) -> Array:
    """Compute DCG with discounts averaged over ties. `cumulative_discounts[i]` sums those of the i lowest ranks."""
    tie_ends = xp.reshape(ranks + xp.astype(tie_sizes, ranks.dtype), (-1,))
    discount = xp.reshape(xp.take(cumulative_discounts, tie_ends), tie_sizes.shape) - cumulative_discounts[:-1]
    return xp.sum(gains * discount / xp.clip(tie_sizes, 1.0, None), axis=-1)
