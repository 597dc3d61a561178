"""Pair-counting and information-theoretic measures of the agreement between two partitions."""

from typing import Literal, NamedTuple

from xpmetrics.aliases import Array, Namespace
from xpmetrics.formulas.confusion_counts import divide_safely

type AverageMethod = Literal["min", "geometric", "arithmetic", "max"]


class PairCounts(NamedTuple):
    """Counts of ordered pairs of rows. A pair is positive if both rows have the same label."""

    tn: Array
    fp: Array
    fn: Array
    tp: Array


class EntropyTerms(NamedTuple):
    """The three terms that sum to the joint entropy, in nats."""

    mutual_info: Array
    true_given_pred: Array  # The conditional entropy of the classes, given the clusters.
    pred_given_true: Array


def compute_pair_counts(
    row_count: int, cell_square_sum: int, class_square_sum: int, cluster_square_sum: int
) -> PairCounts:
    """Compute pair counts from the sums of squared cell, class and cluster sizes, in exact Python integers."""
    return PairCounts(
        row_count**2 - class_square_sum - cluster_square_sum + cell_square_sum,
        cluster_square_sum - cell_square_sum,
        class_square_sum - cell_square_sum,
        cell_square_sum - row_count,
    )


def compute_rand_terms(pair_counts: PairCounts) -> tuple[Array, Array]:
    """Return the numerator and the denominator of the Rand index. Only equal partitions give 0 / 0."""
    return pair_counts.tp + pair_counts.tn, pair_counts.tp + pair_counts.tn + pair_counts.fp + pair_counts.fn


def compute_adjusted_rand_terms(pair_counts: PairCounts) -> tuple[Array, Array]:
    """Return the numerator and the denominator of the adjusted Rand index, which is Cohen's kappa of the pairs."""
    return 2 * (pair_counts.tp * pair_counts.tn - pair_counts.fp * pair_counts.fn), (
        pair_counts.tp + pair_counts.fp
    ) * (pair_counts.fp + pair_counts.tn) + (pair_counts.tp + pair_counts.fn) * (pair_counts.fn + pair_counts.tn)


def compute_fowlkes_mallows(xp: Namespace, pair_counts: PairCounts) -> Array:
    return xp.sqrt(
        divide_safely(
            xp, pair_counts.tp * pair_counts.tp, (pair_counts.tp + pair_counts.fp) * (pair_counts.tp + pair_counts.fn)
        )
    )


def compute_entropy_terms(xp: Namespace, cell_sizes: Array, class_sizes: Array, cluster_sizes: Array) -> EntropyTerms:
    """Compute the terms from the size of each nonzero cell, of its class and of its cluster, along the last axis.

    Each term is summed separately, so a term that is mathematically 0 is exactly 0, and a perfect score is exactly 1.
    """
    row_count = xp.sum(cell_sizes, axis=-1, keepdims=True)
    proportions = cell_sizes / row_count
    ratios = (
        cell_sizes * row_count / (class_sizes * cluster_sizes),
        cluster_sizes / cell_sizes,
        class_sizes / cell_sizes,
    )
    # A dot product would start the BLAS threads, which can take longer than the whole call.
    mutual_info, true_given_pred, pred_given_true = (xp.sum(proportions * xp.log(ratio), axis=-1) for ratio in ratios)
    return EntropyTerms(xp.clip(mutual_info, 0.0, None), true_given_pred, pred_given_true)


def compute_homogeneity(xp: Namespace, entropy: EntropyTerms) -> Array:
    return divide_safely(xp, entropy.mutual_info, entropy.mutual_info + entropy.true_given_pred, 1.0)


def compute_completeness(xp: Namespace, entropy: EntropyTerms) -> Array:
    return divide_safely(xp, entropy.mutual_info, entropy.mutual_info + entropy.pred_given_true, 1.0)


def compute_v_measure(xp: Namespace, entropy: EntropyTerms, beta: float) -> Array:
    homogeneity_score, completeness_score = compute_homogeneity(xp, entropy), compute_completeness(xp, entropy)
    return divide_safely(
        xp, (1 + beta) * homogeneity_score * completeness_score, beta * homogeneity_score + completeness_score
    )


def compute_normalized_mutual_info(
    xp: Namespace, entropy: EntropyTerms, method: AverageMethod, expected_mutual_info: Array | float = 0.0
) -> Array:
    """Rescale mutual information from [`expected_mutual_info`, mean entropy] to [0, 1]. Equal partitions score 1."""
    true_entropy = entropy.mutual_info + entropy.true_given_pred
    pred_entropy = entropy.mutual_info + entropy.pred_given_true
    if method in ("min", "max"):
        mean_entropy = (
            xp.minimum(true_entropy, pred_entropy) if method == "min" else xp.maximum(true_entropy, pred_entropy)
        )
    else:
        mean_entropy = (
            xp.sqrt(true_entropy * pred_entropy) if method == "geometric" else (true_entropy + pred_entropy) / 2
        )
    score = divide_safely(xp, entropy.mutual_info - expected_mutual_info, mean_entropy - expected_mutual_info)
    return xp.where(entropy.true_given_pred + entropy.pred_given_true == 0, xp.ones_like(score), score)
