"""Reduce a value per class, or per row, to one number."""

import math

from xpmetrics.aliases import Array, Namespace, Normalize
from xpmetrics.formulas.confusion_counts import ConfusionCounts, divide_by_count, divide_safely, may_contain_true
from xpmetrics.formulas.ratios import Ratio


def evaluate_ratio(ratio: Ratio, counts: ConfusionCounts, zero_division_value: float) -> tuple[Array, Array | None]:
    """Return `ratio` per class, with `zero_division_value` where undefined, and the mask of those classes or None."""
    xp = counts.xp
    numerator, denominator = ratio.compute_terms(counts)
    is_undefined = denominator == 0
    if not may_contain_true(xp, is_undefined):
        return numerator / denominator, None
    values = numerator / xp.where(is_undefined, 1.0, denominator)
    return (values if zero_division_value == 0 else xp.where(is_undefined, zero_division_value, values)), is_undefined


def is_undefined_by_truth(ratio: Ratio, counts: ConfusionCounts) -> Array:
    """Return a mask of the classes for which `ratio` would be undefined even if all predictions were correct."""
    no_errors = counts.xp.zeros_like(counts.tp)
    perfect_counts = ConfusionCounts(counts.xp, counts.support, no_errors, no_errors, lambda: counts.tn + counts.fp)
    return ratio.compute_terms(perfect_counts)[1] == 0


def intersect_masks(first_mask: Array | None, second_mask: Array | None) -> Array | None:
    """Return the logical AND of two masks. A mask of None selects everything."""
    return second_mask if first_mask is None else first_mask if second_mask is None else first_mask & second_mask


def compute_class_mean(xp: Namespace, values: Array, class_mask: Array | None, weights: Array | None = None) -> Array:
    """Average `values` over `class_mask`: NaN if it selects no class, unweighted if the `weights` sum to 0."""
    if (
        class_mask is not None
        and class_mask.ndim == values.ndim == 1
        and getattr(xp, "is_host_memory", False)
        and xp.any(class_mask)
    ):
        values, weights, class_mask = values[class_mask], None if weights is None else weights[class_mask], None
    if class_mask is None:
        unweighted_mean = divide_by_count(xp, xp.sum(values, axis=-1), values.shape[-1])
    else:
        class_count = xp.sum(xp.astype(class_mask, values.dtype), axis=-1)
        unweighted_mean = divide_safely(xp, xp.sum(xp.where(class_mask, values, 0.0), axis=-1), class_count, math.nan)
    if weights is None:
        return unweighted_mean
    if class_mask is not None:
        weights = xp.where(class_mask, weights, 0.0)
    total_weight = xp.sum(weights, axis=-1)
    weighted_mean = divide_safely(xp, xp.sum(xp.where(weights > 0, values, 0.0) * weights, axis=-1), total_weight)
    return xp.where(total_weight > 0, weighted_mean, unweighted_mean)


def compute_sample_mean(
    xp: Namespace, tp_by_size: Array, sizes: Array, row_count: Array, zero_division_value: float
) -> Array:
    """Compute the mean of tp / size over rows. Entry 0 of `tp_by_size` counts the rows of size 0."""
    total, undefined_count = xp.sum(tp_by_size[..., 1:] / sizes[1:], axis=-1), tp_by_size[..., 0]
    if not math.isnan(zero_division_value):
        return divide_safely(xp, total + zero_division_value * undefined_count, row_count, math.nan)
    defined_count = row_count - undefined_count
    return divide_safely(xp, total, xp.where(defined_count > row_count * 1e-12, defined_count, 0.0), math.nan)


def normalize_matrix(xp: Namespace, matrix: Array, normalize: Normalize) -> Array:
    """Divide a float `matrix` by its row sums, column sums or total. The result is 0 where that sum is 0."""
    axis = {"true": -1, "pred": -2}.get(normalize or "", (-2, -1))
    totals = xp.sum(matrix, axis=axis, keepdims=True)
    return matrix / xp.where(totals == 0, 1.0, totals)
