"""Ranking metrics of exact binary scores, in which each row is an item and each group is a query."""

from collections.abc import Sequence
from functools import partial

from xpmetrics.aliases import Array
from xpmetrics.evaluators.exact import ExactEvaluator
from xpmetrics.evaluators.ranking import average_over_queries
from xpmetrics.evaluators.ranking_names import RankingName
from xpmetrics.formulas.ranking import RANKING_METRIC_NAMES
from xpmetrics.kernels import Batch, Tables
from xpmetrics.kernels.operations import count_queries


def compute_ranking_metric(evaluator: ExactEvaluator, name: RankingName) -> Array:
    """Compute the metric per group if `evaluator` has a group axis, and otherwise its mean over the groups.

    The rows of counts without groups are one query.
    """
    xp, count_block = evaluator.xp, partial(_count_block, name=name)
    query_evaluator = evaluator.build_group_evaluator() if evaluator.build_group_evaluator else evaluator
    if query_evaluator.groups is None:
        arrays = count_block(evaluator)
    else:
        arrays = [array[:, 0] for array in query_evaluator.map_groups(count_block)]
    *totals, has_unequal_weights = arrays
    evaluator.add_diagnostic(
        has_unequal_weights,
        lambda flags: (
            f"{name.metric_name}_at_{name.k} needs one sample_weight per query, but the rows"
            f"{query_evaluator.format_group_clause(flags)} have different nonzero weights. Resampling rows has the "
            "same effect: for an interval, count with one group per query, and resample the groups."
        ),
        "value_error",
    )
    if evaluator.groups is None:
        totals = [xp.sum(total) for total in totals]
    return average_over_queries(evaluator, name, *totals)


def _count_block(block: ExactEvaluator, name: RankingName) -> Sequence[Array]:
    """Return the totals of `average_over_queries` for each query, and whether its rows have different weights."""
    xp, backend, query_count = block.xp, block.backend, block.block_group_count
    item_count = block.scores.shape[0] // query_count
    zeros = backend.zeros((query_count,), backend.float_dtype)
    has_unequal_weights = zeros != 0
    if not item_count:
        return zeros, zeros, zeros, has_unequal_weights
    scores, y_true = (xp.reshape(array, (query_count, item_count)) for array in (block.scores, block.y_true))
    batch = Batch(backend, (query_count,), y_true == 1, scores, item_count, "logits", mask=y_true >= 0)
    batch.group = backend.arange(query_count)
    if block.weight is not None:
        weights = xp.where(batch.mask, xp.reshape(block.weight, scores.shape), 0.0)
        batch.weight, batch.mask = xp.max(weights, axis=-1), weights > 0
        has_unequal_weights = xp.any(batch.mask & (weights != batch.weight[:, None]), axis=-1)
    # Beyond the last item, only precision depends on the cutoff. This keeps the tables proportional to the rows.
    max_k = min(name.k, item_count)
    tables = Tables(
        backend.zeros((query_count, 2), backend.int_dtype if batch.weight is None else backend.float_dtype),
        backend.zeros((query_count, max_k, len(RANKING_METRIC_NAMES)), backend.float_dtype),
    )
    count_queries(batch, tables)
    assert tables.sums is not None
    scale = max_k / name.k if name.metric_name == "precision" else 1.0
    totals = tables.sums[:, -1, RANKING_METRIC_NAMES.index(name.metric_name)] * scale
    query_weights = xp.astype(tables.table, backend.float_dtype)
    return totals, query_weights[:, 0], query_weights[:, 1], has_unequal_weights
