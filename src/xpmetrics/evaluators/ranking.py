"""Means of ranking metrics over queries, from their sums at every cutoff."""

import math
from numbers import Integral

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.evaluators.base import Evaluator
from xpmetrics.evaluators.ranking_names import RankingName
from xpmetrics.formulas.confusion_counts import divide_safely
from xpmetrics.formulas.ranking import RANKING_METRIC_NAMES
from xpmetrics.inputs.classes import Classes


def check_cutoff(k: int, max_k: int) -> None:
    if isinstance(k, bool) or not isinstance(k, (int, Integral)) or k < 1:
        raise ValueError(f"k must be a positive integer; got {k!r}.")
    if k > max_k:
        raise ValueError(f"k is {k}, but these counts have max_k={max_k}. Create them with max_k={k} or more.")


class QueryEvaluator(Evaluator):
    def __init__(self, backend: Backend, classes: Classes, table: Array, sums: Array) -> None:
        """Initialize from `table` and `sums` in the "queries" layout of `kernels.tables`."""
        super().__init__(backend, classes)
        self.query_weights, self.sums = self.xp.astype(table, backend.float_dtype), sums

    def compute_total_weight(self) -> Array:
        return self.xp.sum(self.query_weights, axis=-1)

    def compute_weight_without_relevant(self) -> Array:
        return self.query_weights[..., 1]

    def compute_mean(self, metric_name: str, k: int) -> Array:
        check_cutoff(k, self.sums.shape[-2])
        total = self.sums[..., int(k) - 1, RANKING_METRIC_NAMES.index(metric_name)]
        weight, undefined_weight = self.query_weights[..., 0], self.query_weights[..., 1]
        return average_over_queries(self, RankingName(metric_name, k), total, weight, undefined_weight)


def average_over_queries(
    evaluator: Evaluator, name: RankingName, total: Array, weight: Array, undefined_weight: Array
) -> Array:
    """Divide a metric's weighted `total` by the `weight` of the queries that have a relevant item.

    The other queries, which have `undefined_weight`, are skipped unless `zero_division` is a number.
    """

    def format_message(flags: Array, subject: str) -> str:
        return (
            f"{name.metric_name}_at_{name.k} is undefined{evaluator.format_group_clause(flags)}, because {subject} no "
            "relevant item. To give such queries a value, pass zero_division=0 or 1."
        )

    if evaluator.undefined_action == "raise":
        evaluator.add_diagnostic(undefined_weight > 0, lambda flags: format_message(flags, "a query has"), "raise")
    elif evaluator.undefined_action == "warn":
        evaluator.add_undefined_diagnostic(weight == 0, lambda flags: format_message(flags, "every query has"))
    elif not math.isnan(evaluator.zero_division_value):
        total, weight = total + evaluator.zero_division_value * undefined_weight, weight + undefined_weight
    return evaluator.set_nan_if_empty(divide_safely(evaluator.xp, total, weight, math.nan))
