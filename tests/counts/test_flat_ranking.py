"""Ranking metrics of flat rows with a query id, from exact `ScoreCounts`."""

import itertools
import math

import numpy as np
import pytest
from backends import assert_results_close

import xpmetrics as xpm

METRIC_NAMES = ("precision", "recall", "hit_rate", "mrr", "map", "ndcg")
RNG = np.random.default_rng(0)
QUERY = RNG.permutation(np.repeat(np.arange(30), RNG.choice([1, 5, 6], 30)))
CLICKED, SCORES = (RNG.random(QUERY.size) < 0.3).astype(int), RNG.choice([-np.inf, -1.0, 0.0, 2.0], QUERY.size)


def compute_by_enumeration(relevance, scores, k):
    """Return each metric's mean over all orders of the items that agree with `scores`."""
    discounts, values = 1 / np.log2(np.arange(k) + 2), []
    for order in itertools.permutations(range(len(scores))):
        if all(scores[a] >= scores[b] for a, b in itertools.pairwise(order)):
            ranks, total = np.flatnonzero(relevance[list(order)][:k]) + 1, relevance.sum()
            precision_sum = sum((i + 1) / rank for i, rank in enumerate(ranks))
            ndcg = discounts[ranks - 1].sum() / discounts[:total].sum()
            reciprocal_rank = 1 / ranks[0] if ranks.size else 0
            values.append(
                [ranks.size / k, ranks.size / total, ranks.size > 0, reciprocal_rank, precision_sum / total, ndcg]
            )
    return np.mean(values, axis=0)


def count_rows(**options):
    return xpm.ScoreCounts(2, groups="auto").update(CLICKED, logits=SCORES, group=QUERY, **options)


@pytest.mark.parametrize("k", [2, 10])
def test_merged_batches_equal_enumeration(array_backend, k):
    counts = sum(
        xpm.ScoreCounts(2, groups="auto").update(
            array_backend(CLICKED[rows]), logits=array_backend(SCORES[rows]), group=QUERY[rows]
        )
        for rows in np.array_split(np.arange(QUERY.size), 3)
    )
    queries = [rows for index in range(30) if CLICKED[rows := index == QUERY].any()]
    expected = np.mean([compute_by_enumeration(CLICKED[rows], SCORES[rows], k) for rows in queries], axis=0)
    actual = counts.scalars([f"{name}_at_{k}" for name in METRIC_NAMES])
    assert list(actual.values()) == pytest.approx(expected)
    assert counts.group_mean(f"ndcg@{k}") == pytest.approx(expected[-1])


@pytest.mark.parametrize("zero_division", [math.nan, 0, 1])
def test_weighted_rows_equal_ranking_counts(array_backend, zero_division):
    rng = np.random.default_rng(1)
    relevance, scores = rng.random((12, 20)) < 0.1, rng.integers(0, 9, (12, 20)).astype(np.float32)
    mask, weight = rng.random((12, 20)) < 0.7, np.arange(12.0)
    ranking = xpm.RankingCounts(max_k=5).update(relevance, scores=scores, mask=mask, sample_weight=weight)
    counts = xpm.ScoreCounts(2, groups=13).update(
        array_backend(relevance.ravel()),
        logits=array_backend(scores.ravel()),
        sample_weight=array_backend((weight[:, None] * mask).ravel()),
        group=np.repeat(np.arange(12), 20),
    )
    expected = ranking.compute("map@5", zero_division=zero_division)
    assert_results_close(counts.compute("map@5", zero_division=zero_division), expected)


def test_queries_without_relevant_rows():
    counts = xpm.ScoreCounts(2, groups="auto").update([0, 1, 0], logits=[2, 1, 3], group=["a", "a", "b"])
    assert counts.compute("mrr@5") == counts.group_mean("mrr@5") == 0.5
    assert counts.group_mean("mrr@5", zero_division=0) == 0.25
    assert counts.group_mean(lambda query: query.compute("mrr@5")) == counts.group("a").compute("mrr@5") == 0.5
    with pytest.raises(xpm.UndefinedMetricError, match="no relevant"):
        counts.compute("mrr@5", zero_division="raise")
    with pytest.warns(xpm.UndefinedMetricWarning, match="nothing has been counted"):
        assert math.isnan(counts.reset().compute("mrr@5"))


def test_counts_without_groups_are_one_ranking():
    assert xpm.ScoreCounts(2).update([1, 0, 1, 1], logits=[4, 3, 2, 1]).compute("precision_at_3") == pytest.approx(
        2 / 3
    )


@pytest.mark.parametrize("metric", ["ndcg@3", lambda counts: counts.scalars("ndcg@3")["ndcg@3"]])
def test_interval_resamples_queries(metric):
    expected = xpm.bootstrap(count_rows(), lambda counts: counts.group_mean("ndcg@3"), n_resamples=100, rng=0)
    assert tuple(xpm.bootstrap(count_rows(), metric, n_resamples=100, rng=0)) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("counts", "name", "message"),
    [
        (xpm.ScoreCounts(2, bins=10), "ndcg@10", "exact scores.*bins=10"),
        (xpm.ScoreCounts(3), "ndcg@10", "binary.*RankingCounts"),
        (xpm.ScoreCounts(2), "ndcg@10001", "10,000"),
        (count_rows(sample_weight=np.arange(QUERY.size)), "ndcg@10", "one sample_weight per query.*in groups"),
    ],
)
def test_ambiguous_requests_raise(counts, name, message):
    with pytest.raises(ValueError, match=message):
        counts.compute(name)
