"""NDCG at 10, against `torch.topk` and a few lines of torch."""

from functools import partial

import torch
from harness import BenchmarkCase, TimedCall

import xpmetrics as xpm


def make_ndcg_case(query_count, item_count, relevant_count=5, input_format="binary"):
    """Make queries with about `relevant_count` relevant items, of which a model ranks about half in its top 10."""
    torch.manual_seed(0)
    indices = torch.randint(item_count, (query_count, 1 if input_format == "indices" else relevant_count))
    relevance = torch.zeros(query_count, item_count, dtype=torch.bool).scatter_(1, indices, True)
    margin = torch.special.ndtri(torch.tensor(1 - 7 / item_count))
    scores = torch.randn(query_count, item_count).scatter_add_(1, indices, margin.expand(indices.shape))
    if input_format == "graded":
        relevance = relevance * torch.randint(1, 4, relevance.shape).float()
    y_true = indices[:, 0] if input_format == "indices" else relevance
    relevant_counts = relevance.count_nonzero(1)  # Users often have these already, so the baseline is not charged.
    discounts = 1 / torch.log2(torch.arange(2.0, 12))

    def compute_with_topk():
        top_items = scores.topk(10).indices
        if input_format == "indices":
            return ((top_items == indices).float() @ discounts).mean()
        if input_format == "graded":
            ideal_dcg = relevance.topk(10).values @ discounts
        else:
            ideal_dcg = discounts.cumsum(0)[relevant_counts.clamp(max=10) - 1]
        return (relevance.gather(1, top_items).float() @ discounts / ideal_dcg).mean()

    def make_xpmetrics_run(convert):
        counts, inputs = xpm.RankingCounts(10), {"y_true": convert(y_true), "scores": convert(scores)}
        return TimedCall(lambda: counts.reset().update(**inputs).ndcg())

    return BenchmarkCase(make_xpmetrics_run, {"torch.topk": lambda: TimedCall(compute_with_topk)}, [y_true, scores])


def iter_cases():
    for query_count, item_count in ((32, 100), (10_000, 100), (1024, 50_000), (16, 10**6)):
        for input_format in ("binary", "graded", "indices"):
            name = f"NDCG at 10, {query_count:,} x {item_count:,}, {input_format} relevance"
            yield name, query_count * item_count, partial(make_ndcg_case, query_count, item_count, 5, input_format)
    yield (
        "NDCG at 10, 10,000 x 100, half of the items relevant",
        10**6,
        partial(make_ndcg_case, 10_000, 100, 70, "graded"),
    )
