"""Metrics of a ranked list at every cutoff k, with the definitions of trec_eval.

An item is relevant if its relevance is positive, and its gain is its relevance. Each metric is the expected value over
all orders of the items with equal scores. The last axis is the rank, from 1 to the largest cutoff.

`compute_rank_terms` and `compute_cutoff_values` use only arithmetic operators, so they take scalars or arrays, and
Numba and Triton compile them too. Triton evaluates annotations, and accepts `float` but not `Array`.
"""

from typing import NamedTuple

from xpmetrics.aliases import Array, Namespace

RANKING_METRIC_NAMES = ("precision", "recall", "hit_rate", "mrr", "map", "ndcg")


class RankTies(NamedTuple):
    """For each rank, the run of equal scores that covers it, as float arrays of shape (..., ranks).

    A run is described whole, even if it extends past the last rank. An untied item is a run of size 1. A rank beyond
    the end of the list has `tie_size` 1 and `tie_offset`, `tie_relevant_count` and `tie_gain` 0.
    """

    tie_offset: Array  # The number of earlier ranks that the run covers.
    tie_size: Array
    tie_relevant_count: Array
    tie_gain: Array  # The total relevance of the run.
    relevant_above: Array  # The number of relevant items with a higher score.


def compute_rank_terms(
    rank: float, tie_offset: float, tie_size: float, tie_relevant_count: float, tie_gain: float, relevant_above: float
) -> tuple[float, float, float, float]:
    """Return four expected values for the item at `rank`, from the fields of `RankTies`.

    They are whether it is relevant, its gain, its term of average precision (the precision at `rank` if it is relevant,
    otherwise 0), and whether it is irrelevant given that all earlier items are.
    """
    hit = tie_relevant_count / tie_size
    # The small constant only prevents 0 / 0 for an untied item.
    earlier_tied_hits = tie_offset * (tie_relevant_count - 1) / (tie_size - 1 + 1e-30)
    remaining_count = tie_size - tie_offset
    return (
        hit,
        tie_gain / tie_size,
        hit * (relevant_above + earlier_tied_hits + 1) / rank,
        (remaining_count - tie_relevant_count) / remaining_count,
    )


def compute_cutoff_values(
    k: float,
    hit_count: float,
    miss_probability: float,
    reciprocal_rank: float,
    precision_sum: float,
    dcg: float,
    ideal_dcg: float,
    relevant_count: float,
) -> tuple[float, float, float, float, float, float]:
    """Return the metrics at `k` in the order of `RANKING_METRIC_NAMES`, from the totals over the first `k` ranks."""
    return (
        hit_count / k,
        hit_count / relevant_count,
        1 - miss_probability,
        reciprocal_rank,
        precision_sum / relevant_count,
        dcg / ideal_dcg,
    )


def compute_discounts(xp: Namespace, ranks: Array) -> Array:
    return 1 / xp.log2(ranks + 1)


def compute_ranking_metrics(
    xp: Namespace, ranks: Array, ties: RankTies, ideal_gains: Array, relevant_count: Array
) -> dict[str, Array]:
    """Return each metric by name, with shape (..., ranks). All are 0 for a query that has no relevant item.

    `ranks` contains the floats 1, 2, 3 and so on. `ideal_gains` contains each query's largest relevance values in
    descending order, padded with 0. `relevant_count`, of shape (..., 1), counts its relevant items at any rank.
    """
    terms: tuple[Array, ...] = compute_rank_terms(ranks, *ties)
    hits, gains, precisions, misses = terms
    miss_probabilities = xp.cumulative_prod(misses, axis=-1, include_initial=True)
    first_hits = miss_probabilities[..., :-1] - miss_probabilities[..., 1:]
    discounts, has_relevant = compute_discounts(xp, ranks), relevant_count > 0
    values = compute_cutoff_values(
        ranks,
        xp.cumulative_sum(hits, axis=-1),
        miss_probabilities[..., 1:],
        xp.cumulative_sum(first_hits / ranks, axis=-1),
        xp.cumulative_sum(precisions, axis=-1),
        xp.cumulative_sum(gains * discounts, axis=-1),
        xp.where(has_relevant, xp.cumulative_sum(ideal_gains * discounts, axis=-1), 1.0),
        xp.where(has_relevant, relevant_count, 1.0),
    )
    return dict(zip(RANKING_METRIC_NAMES, values, strict=True))
