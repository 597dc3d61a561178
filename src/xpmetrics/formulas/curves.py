"""Curves and their areas, computed from the negative and positive counts at each score in ascending order.

An entry is a bin or one distinct score. In both cases, its rows are treated as tied.
"""

import math
from typing import Literal, NamedTuple

from xpmetrics.aliases import Array, Namespace
from xpmetrics.formulas.confusion_counts import divide_safely

type CalibrationNorm = Literal["l1", "l2", "max"]


def compute_reverse_cumsum(xp: Namespace, counts: Array) -> Array:
    """Return the sum of each entry of `counts` and all entries with higher scores."""
    return xp.flip(xp.cumulative_sum(xp.flip(counts, axis=-1), axis=-1), axis=-1)


def compute_monotone_cumsum(xp: Namespace, counts: Array, int_dtype: object) -> Array:
    """Return a cumulative sum of 1-D `counts` that is non-decreasing, and constant where a count is 0.

    A device uses a parallel scan, so its plain cumulative sum can decrease by a rounding error.
    """
    is_nonempty = counts > 0
    totals = xp.sort(xp.cumulative_sum(counts[is_nonempty], include_initial=True))
    return xp.take(totals, xp.cumulative_sum(xp.astype(is_nonempty, int_dtype)))


def compute_placements(xp: Namespace, counts: Array) -> Array:
    """Return, for each entry of `counts`, the sum of all entries with lower scores plus half of the entry."""
    placement_values = xp.cumulative_sum(counts, axis=-1)
    placement_values -= 0.5 * counts
    return placement_values


def normalize_counts(xp: Namespace, counts: Array) -> Array:
    """Divide `counts` by their sum (NaN if it is 0). Unlike products of weights, those of fractions cannot overflow."""
    return divide_safely(xp, counts, xp.sum(counts, axis=-1, keepdims=True), math.nan)


def _average_over_positives(xp: Namespace, values: Array, positives: Array, default: float = math.nan) -> Array:
    """Return the mean of `values` weighted by `positives`. `values` is overwritten."""
    values *= positives
    return divide_safely(xp, xp.sum(values, axis=-1), xp.sum(positives, axis=-1), default)


def compute_roc_auc(xp: Namespace, negatives: Array, positives: Array) -> Array:
    """Compute the fraction of (positive, negative) pairs that are ordered correctly. A tie counts as half."""
    placement_values = compute_placements(xp, negatives)
    total = placement_values[..., -1:] + 0.5 * negatives[..., -1:]
    return _average_over_positives(xp, placement_values / xp.where(total > 0, total, math.nan), positives)


def compute_partial_roc_auc(xp: Namespace, negatives: Array, positives: Array, max_fpr: float) -> Array:
    """Compute the area up to `max_fpr`, with McClish's correction: 0.5 for chance and 1 for a perfect ranking."""
    negatives, positives = normalize_counts(xp, negatives), normalize_counts(xp, positives)
    fpr, tpr = compute_reverse_cumsum(xp, negatives), compute_reverse_cumsum(xp, positives)
    width = xp.minimum(xp.clip(max_fpr - (fpr - negatives), 0.0, None), negatives)
    height = tpr - positives * (1 - 0.5 * divide_safely(xp, width, negatives))
    area, chance_area = xp.sum(width * height, axis=-1), 0.5 * max_fpr**2
    return 0.5 * (1 + (area - chance_area) / (max_fpr - chance_area))


def _compute_precision(xp: Namespace, tp: Array, fp: Array) -> Array:
    # Where tp + fp is 0, the entry has no positives and so no weight. Any nonzero divisor works there.
    return tp / xp.clip(tp + fp, xp.finfo(tp.dtype).smallest_normal, None)


def compute_average_precision(xp: Namespace, negatives: Array, positives: Array) -> Array:
    """Compute the mean precision at the scores of the positives, or 0 if there are no positives."""
    return _average_over_positives(
        xp,
        _compute_precision(xp, compute_reverse_cumsum(xp, positives), compute_reverse_cumsum(xp, negatives)),
        positives,
        0.0,
    )


def compute_calibration_error(
    xp: Namespace, bin_counts: Array, positives: Array, probability_sums: Array, norm: CalibrationNorm
) -> Array:
    """Compute the `norm` of the bins' differences between frequency and mean probability, weighted by `bin_counts`."""
    errors, total = xp.abs(positives - probability_sums), xp.sum(bin_counts, axis=-1)
    if norm == "l1":
        return divide_safely(xp, xp.sum(errors, axis=-1), total, math.nan)
    differences = divide_safely(xp, errors, bin_counts)
    if norm == "l2":
        return xp.sqrt(divide_safely(xp, xp.sum(errors * differences, axis=-1), total, math.nan))
    return xp.where(total > 0, xp.max(differences, axis=-1), math.nan)


class CumulativeCounts(NamedTuple):
    """The false and true positive counts of one column at each threshold, in descending order of threshold."""

    fp: Array
    tp: Array
    thresholds: Array

    def drop_intermediate_points(self, xp: Namespace, *, is_roc: bool) -> "CumulativeCounts":
        """Drop the points that do not affect a plot: collinear points if `is_roc`, otherwise those of equal recall."""
        if self.tp.shape[0] <= 2:
            return self
        fp, tp = (x[1:] - x[:-1] for x in (self.fp, self.tp))
        is_corner = (fp[1:] != fp[:-1]) | (tp[1:] != tp[:-1]) if is_roc else (tp[1:] != 0) | (tp[:-1] != 0)
        endpoint_mask = xp.ones_like(is_corner[:1])
        (index,) = xp.nonzero(xp.concat((endpoint_mask, is_corner, endpoint_mask)))
        return CumulativeCounts(*(xp.take(x, index) for x in self))

    def prepend_origin(self, xp: Namespace) -> "CumulativeCounts":
        """Prepend a threshold of infinity, at which no row is predicted positive."""
        zero, thresholds = xp.zeros_like(self.tp[:1]), xp.astype(self.thresholds, self.tp.dtype)
        return CumulativeCounts(
            xp.concat((zero, self.fp)), xp.concat((zero, self.tp)), xp.concat((zero + math.inf, thresholds))
        )


def compute_roc_curve(xp: Namespace, cumulative_counts: CumulativeCounts) -> tuple[Array, Array, Array]:
    fp, tp, thresholds = cumulative_counts.prepend_origin(xp)
    return *(x / xp.where(x[-1] > 0, x[-1], math.nan) for x in (fp, tp)), thresholds


def compute_precision_recall_curve(xp: Namespace, cumulative_counts: CumulativeCounts) -> tuple[Array, Array, Array]:
    fp, tp, thresholds = (xp.flip(x) for x in cumulative_counts)
    recall = tp / tp[0] if tp[0] > 0 else xp.ones_like(tp)
    one = xp.ones_like(tp[:1])
    return xp.concat((tp / (tp + fp), one)), xp.concat((recall, one - 1)), thresholds


def compute_det_curve(xp: Namespace, cumulative_counts: CumulativeCounts) -> tuple[Array, Array, Array]:
    """Compute the curve from the last threshold with no false positive to the first with no false negative.

    `cumulative_counts` must start at the origin.
    """
    fp, tp, thresholds = cumulative_counts
    start, stop = int(xp.count_nonzero(fp == 0)) - 1, int(xp.count_nonzero(tp < tp[-1])) + 1
    return tuple(
        xp.flip(x) for x in (fp[start:stop] / fp[-1], (tp[-1] - tp[start:stop]) / tp[-1], thresholds[start:stop])
    )


def compute_calibration_curve(bin_counts: Array, positives: Array, probability_sums: Array) -> tuple[Array, Array]:
    """Return the fraction of positives and the mean probability in each nonempty bin."""
    is_nonempty = bin_counts > 0
    return positives[is_nonempty] / bin_counts[is_nonempty], probability_sums[is_nonempty] / bin_counts[is_nonempty]


def interpolate_quantiles(xp: Namespace, values: Array, positions: Array, int_dtype: object) -> Array:
    """Interpolate the sorted `values` linearly at the fractional indices `positions`."""
    index = xp.astype(xp.floor(positions), int_dtype)
    low, high = (xp.take(values, xp.clip(i, 0, values.shape[0] - 1)) for i in (index, index + 1))
    low, high, difference = (xp.astype(x, positions.dtype) for x in (low, high, high - low))
    fraction = positions - xp.floor(positions)
    return xp.where(fraction < 0.5, low + difference * fraction, high - difference * (1 - fraction))
