"""Upper bounds on the difference between a result of binned scores and that of the exact scores.

`negatives` and `positives` have two slots for each bin, in ascending order: the scores equal to its lower edge, which
are exact ties, and its interior scores, whose order is unknown. No bound depends on the positions of the edges.
"""

from collections.abc import Callable

from xpmetrics.aliases import Array, Namespace
from xpmetrics.formulas.confusion_counts import divide_safely
from xpmetrics.formulas.curves import compute_reverse_cumsum, normalize_counts


def sum_slots(counts: Array) -> Array:
    """Return the count of each bin."""
    return counts[..., 0::2] + counts[..., 1::2]


def compute_roc_auc_error(xp: Namespace, negatives: Array, positives: Array) -> Array:
    """Compute an upper bound on the binning error of `compute_roc_auc`, from the two slots of each bin.

    The bound is half the fraction of pairs in the same bin, excluding exact ties in which both scores equal its edge.
    """
    return xp.sum(compute_roc_auc_bin_errors(xp, negatives, positives), axis=-1)


def compute_roc_auc_bin_errors(xp: Namespace, negatives: Array, positives: Array) -> Array:
    """Compute each bin's term of `compute_roc_auc_error`."""
    negatives, positives = normalize_counts(xp, negatives), normalize_counts(xp, positives)
    return 0.5 * (negatives[..., 1::2] * sum_slots(positives) + negatives[..., 0::2] * positives[..., 1::2])


def compute_order_error(
    xp: Namespace, negatives: Array, positives: Array, formula: Callable[[Namespace, Array, Array], Array]
) -> Array:
    """Compute the bound for a `formula` that is monotonic in the order, from the best and worst order of each bin."""
    zeros, shape = xp.zeros_like(negatives[..., 1::2]), (*negatives.shape[:-1], negatives.shape[-1] // 2 * 3)

    def split_interior(counts: Array, is_higher: bool) -> Array:
        interior = (zeros, counts[..., 1::2]) if is_higher else (counts[..., 1::2], zeros)
        return xp.reshape(xp.stack((counts[..., 0::2], *interior), axis=-1), shape)

    value = formula(xp, sum_slots(negatives), sum_slots(positives))
    worst_value, best_value = (
        formula(xp, split_interior(negatives, not is_best), split_interior(positives, is_best))
        for is_best in (False, True)
    )
    return xp.maximum(xp.abs(best_value - value), xp.abs(value - worst_value))


def compute_average_precision_error(xp: Namespace, negatives: Array, positives: Array, row_weight: float) -> Array:
    """Compute the bound for `compute_average_precision`. `row_weight` is 1, or 0 if the rows have unknown weights."""
    tp, fp = compute_reverse_cumsum(xp, positives), compute_reverse_cumsum(xp, negatives)
    interior_positives, interior_tp, interior_fp = positives[..., 1::2], tp[..., 1::2], fp[..., 1::2]
    higher_tp, higher_fp = (xp.concat((x[..., 2::2], xp.zeros_like(interior_tp[..., :1])), axis=-1) for x in (tp, fp))
    # Each of these is a sum over the interior positives of 1 - precision.
    binned_loss = interior_positives * divide_safely(xp, fp[..., 0::2], tp[..., 0::2] + fp[..., 0::2])
    min_loss = interior_positives * divide_safely(xp, higher_fp, interior_tp + higher_fp)
    # In the worst order, positive i follows all interior negatives, and adds interior_fp / (higher_count + i). The
    # first term is exact, and the midpoint rule bounds the sum of the others by a logarithm.
    first_weight, higher_count = xp.clip(interior_positives, None, row_weight), higher_tp + interior_fp
    max_loss = interior_fp * (
        divide_safely(xp, first_weight, higher_count + first_weight)
        + xp.log1p(divide_safely(xp, interior_positives - first_weight, higher_count + first_weight + row_weight / 2))
    )
    gain, drop = xp.sum(binned_loss - min_loss, axis=-1), xp.sum(max_loss - binned_loss, axis=-1)
    return divide_safely(xp, xp.maximum(xp.abs(gain), xp.abs(drop)), tp[..., 0])


def compute_roc_curve_error(xp: Namespace, negatives: Array, positives: Array) -> Array:
    """Compute the maximum distance, in either rate, from a point of the exact ROC or DET curve to the binned curve.

    The binned curve is the diagonal of the rectangle that a bin spans, and the exact curve can reach its corner.
    """
    width, height = (sum_slots(normalize_counts(xp, counts)) for counts in (negatives, positives))
    has_interior = negatives[..., 1::2] + positives[..., 1::2] > 0
    return xp.max(xp.where(has_interior, divide_safely(xp, width * height, width + height), 0.0), axis=-1)


def compute_calibration_error_bound(
    xp: Namespace, bin_counts: Array, positives: Array, lower_edges: Array, upper_edges: Array, total_weight: Array
) -> Array:
    """Compute the bound for `compute_calibration_error`, from the bins that contain an edge of a calibration bin.

    The sum of `y_true - proba` over any rows of such a bin may move from one calibration bin to the next.
    """
    max_moved_sums = xp.maximum(positives * (1 - lower_edges), (bin_counts - positives) * upper_edges)
    return divide_safely(xp, 2 * xp.sum(max_moved_sums, axis=-1), total_weight)
