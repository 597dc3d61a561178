"""Counts of the ranks of relevant items, for search, recommenders and extreme multilabel classification."""

from typing import Self

from xpmetrics.aliases import ArrayLike, ZeroDivision
from xpmetrics.core.specs.queries import QuerySpec
from xpmetrics.counts.base import Counts
from xpmetrics.evaluators.ranking import check_cutoff
from xpmetrics.result_types import MetricValue


class RankingCounts(Counts):
    """Precision, recall, hit rate, MRR, MAP and NDCG at every k up to `max_k`, as trec_eval defines them.

    Each metric is a mean over queries, named like "ndcg_at_10" or "ndcg@10". Tied scores get the expected value over
    their orders. A query with no relevant item is skipped unless `zero_division` says otherwise, and "warn" warns only
    if every query is skipped. The memory of the counts depends only on `max_k` and the groups.

    Args:
        max_k: The largest cutoff, at most 10,000.
        groups: A number or names of groups, "auto" to infer them, or "per_row" for one group per query, which
            confidence intervals over queries need.

    Example:
        >>> ranking = xpm.RankingCounts(max_k=2).update([0, 2], scores=[[0.9, 0.5, 0.1], [0.3, 0.1, 0.2]])
        >>> ranking.scalars(["hit_rate_at_1", "mrr@2"])
        {'hit_rate_at_1': 0.5, 'mrr@2': 0.75}
    """

    _spec: QuerySpec
    _records_metrics = True

    def __init__(self, max_k: int = 10, *, groups: int | ArrayLike = None) -> None:
        super().__init__(QuerySpec.from_options(2, {"max_k": max_k}, one_hot=False, groups=groups))

    def update(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike = None,
        *,
        scores: ArrayLike = None,
        logits: ArrayLike = None,
        proba: ArrayLike = None,
        sample_weight: ArrayLike = None,
        mask: ArrayLike = None,
        group: ArrayLike = None,
    ) -> Self:
        """Count a batch that has one row for each query. The number of items may differ between batches.

        On the CPU, invalid input raises immediately and nothing is counted. On a GPU or inside `torch.compile`, an
        invalid query is excluded, and raises at the next metric computation.

        Args:
            y_true: The relevance of each item in the shape of `scores`, dense or as a SciPy sparse matrix, or the
                index of each query's one relevant item. Relevance is 0, or a positive gain for a relevant item.
            y_pred: The same as `scores`, but only floats, so that the ids of ranked items are never read as scores.
            scores: An array of shape (queries, items), or a list of rows of different lengths. Higher ranks first.
            logits: The same as `scores`.
            proba: The same as `scores`.
            sample_weight: A finite, non-negative weight for each query.
            mask: True for the items, or the queries, to count. A masked item is neither ranked nor relevant, and may
                contain any value. A query whose items are all masked is not counted.
            group: The group of each query, for counts that were created with "auto", an integer or names as `groups`.

        Returns:
            These counts, so that calls can be chained.

        Example:
            >>> unseen = [[False, True, True]]
            >>> xpm.RankingCounts(max_k=1).update([[0, 1, 0]], scores=[[0.9, 0.5, 0.1]], mask=unseen).precision()
            1.0
        """
        if (y_pred is None) + (scores is None) + (logits is None) + (proba is None) != 3:
            raise ValueError("update takes the scores once: as scores=, or as one of y_pred, logits= and proba=.")
        logits = logits if scores is None else scores
        return super().update(
            y_true, y_pred, logits=logits, proba=proba, sample_weight=sample_weight, mask=mask, group=group
        )

    @property
    def max_k(self) -> int:
        """The largest cutoff.

        Returns:
            The constructor's `max_k`.

        Example:
            >>> xpm.RankingCounts(max_k=20).max_k
            20
        """
        return int(self._spec.max_k)

    @property
    def weight_without_relevant(self) -> MetricValue:
        """The number, or the total weight, of the queries with no relevant item. `total_weight` includes them.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> ranking = xpm.RankingCounts().update([[0, 0], [0, 1]], scores=[[0.9, 0.1], [0.9, 0.1]])
            >>> ranking.weight_without_relevant, ranking.total_weight
            (1.0, 2.0)
        """
        return self._call_evaluator("compute_weight_without_relevant")

    def _compute_mean(self, metric_name: str, k: int | None, zero_division: ZeroDivision) -> MetricValue:
        k = self.max_k if k is None else k
        check_cutoff(k, self.max_k)
        return self.compute(f"{metric_name}_at_{k}", zero_division=zero_division)

    def precision(self, k: int | None = None, *, zero_division: ZeroDivision = "warn") -> MetricValue:
        """Compute the number of relevant items in the top `k` divided by `k`, even if a query has fewer items.

        Args:
            k: The cutoff, at most `max_k`, which is the default.
            zero_division: The value of a query with no relevant item: 0 or 1, "warn" or nan to skip it, or "raise".

        Returns:
            The mean over queries: a float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> ranking = xpm.RankingCounts(max_k=3).update([[0, 1, 0, 1]], scores=[[0.9, 0.8, 0.3, 0.1]])
            >>> ranking.precision(3)
            0.333...
        """
        return self._compute_mean("precision", k, zero_division)

    def recall(self, k: int | None = None, *, zero_division: ZeroDivision = "warn") -> MetricValue:
        """Compute the fraction of a query's relevant items that are in the top `k`.

        Args:
            k: The cutoff, at most `max_k`, which is the default.
            zero_division: The value of a query with no relevant item: 0 or 1, "warn" or nan to skip it, or "raise".

        Returns:
            The mean over queries: a float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> ranking = xpm.RankingCounts(max_k=3).update([[0, 1, 0, 1]], scores=[[0.9, 0.8, 0.3, 0.1]])
            >>> ranking.recall(3)
            0.5
        """
        return self._compute_mean("recall", k, zero_division)

    def hit_rate(self, k: int | None = None, *, zero_division: ZeroDivision = "warn") -> MetricValue:
        """Compute whether any relevant item is in the top `k`, which trec_eval calls success.

        Args:
            k: The cutoff, at most `max_k`, which is the default.
            zero_division: The value of a query with no relevant item: 0 or 1, "warn" or nan to skip it, or "raise".

        Returns:
            The mean over queries: a float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> ranking = xpm.RankingCounts(max_k=3).update([[0, 1, 0, 1]], scores=[[0.9, 0.8, 0.3, 0.1]])
            >>> ranking.hit_rate(3)
            1.0
        """
        return self._compute_mean("hit_rate", k, zero_division)

    def mrr(self, k: int | None = None, *, zero_division: ZeroDivision = "warn") -> MetricValue:
        """Compute the mean reciprocal rank of the first relevant item, which is 0 if that is not in the top `k`.

        Args:
            k: The cutoff, at most `max_k`, which is the default.
            zero_division: The value of a query with no relevant item: 0 or 1, "warn" or nan to skip it, or "raise".

        Returns:
            The mean over queries: a float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> ranking = xpm.RankingCounts(max_k=3).update([[0, 1, 0, 1]], scores=[[0.9, 0.8, 0.3, 0.1]])
            >>> ranking.mrr(3)
            0.5
        """
        return self._compute_mean("mrr", k, zero_division)

    def map(self, k: int | None = None, *, zero_division: ZeroDivision = "warn") -> MetricValue:
        """Compute MAP: the sum of the precisions at the hits in the top `k`, over all relevant items.

        Args:
            k: The cutoff, at most `max_k`, which is the default.
            zero_division: The value of a query with no relevant item: 0 or 1, "warn" or nan to skip it, or "raise".

        Returns:
            The mean over queries: a float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> ranking = xpm.RankingCounts(max_k=3).update([[0, 1, 0, 1]], scores=[[0.9, 0.8, 0.3, 0.1]])
            >>> ranking.map(3)
            0.25
        """
        return self._compute_mean("map", k, zero_division)

    def ndcg(self, k: int | None = None, *, zero_division: ZeroDivision = "warn") -> MetricValue:
        """Compute the normalized discounted cumulative gain, in which an item adds relevance / log2(rank + 1).

        Args:
            k: The cutoff, at most `max_k`, which is the default.
            zero_division: The value of a query with no relevant item: 0 or 1, "warn" or nan to skip it, or "raise".

        Returns:
            The mean over queries: a float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> ranking = xpm.RankingCounts(max_k=3).update([[0, 1, 0, 1]], scores=[[0.9, 0.8, 0.3, 0.1]])
            >>> ranking.ndcg(3)
            0.386...
        """
        return self._compute_mean("ndcg", k, zero_division)
