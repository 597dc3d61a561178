"""Count the queries of a host batch atomically and in parallel."""

import collections
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import HOST, call_without_float_warnings, is_sparse
from xpmetrics.formulas.ranking import RankTies, compute_ranking_metrics
from xpmetrics.kernels.batch import Batch, Index, Tables, split_into_blocks
from xpmetrics.kernels.blocks import CACHE_BLOCK_SIZE, raise_malloc_thresholds
from xpmetrics.kernels.numpy.histograms import count_true_per_row
from xpmetrics.kernels.numpy.indicators import to_booleans
from xpmetrics.kernels.numpy.selection import MAX_SORTED_WIDTH, find_largest, select_largest_values
from xpmetrics.kernels.portable import queries
from xpmetrics.kernels.portable.validation import BatchValidator
from xpmetrics.threads import choose_thread_count, map_partitions

_MAX_BLOCK_SIZE = 1 << 22  # In scores. A kernel may copy a block, and has negligible call overhead at this size.


def count_queries(batch: Batch, tables: Tables) -> None:
    if batch.logs_errors:
        _count_in_blocks(batch, tables)
    else:
        count_in_threads(_count_in_blocks, batch, tables)


def _count_in_blocks(batch: Batch, tables: Tables) -> None:
    raise_malloc_thresholds()
    # The temporaries of a short row are as long as the row. A long row is first reduced to a few candidates.
    max_k = tables.sums.shape[1]  # type: ignore[union-attr]
    query_size = max(min(batch.class_count, MAX_SORTED_WIDTH), batch.class_count // 4, 8 * max_k)
    blocks = list(split_into_blocks(batch.shape, max(1, 4 * CACHE_BLOCK_SIZE // query_size)))
    for block in [batch] if len(blocks) == 1 else map(batch.slice_rows, blocks):
        call_without_float_warnings(_count_block, block, tables)


def _count_block(batch: Batch, tables: Tables) -> None:
    sums: Array = tables.sums
    validator, scores, keep_mask = queries.read_queries(batch, len(sums))
    gains, ranks = _read_gains(validator, batch.y_true, keep_mask), np.arange(1.0, sums.shape[1] + 1)
    relevant_count = count_true_per_row(gains if gains.dtype == bool else gains > 0)[:, None].astype(np.float64)
    if gains.dtype == bool:
        ideal_gains = (ranks[:, None] <= relevant_count.T).T
    else:
        ideal_gains = _pad_columns(select_largest_values(gains, min(len(ranks), batch.class_count)), len(ranks))
    ties = _find_rank_ties(np.ascontiguousarray(scores), gains, keep_mask, len(ranks))
    metrics = compute_ranking_metrics(HOST.xp, ranks, ties, ideal_gains, relevant_count)
    if batch.weight is None and batch.group is None and validator.get_valid_mask() is None:
        scored_count = np.count_nonzero(relevant_count)
        metric_sums = np.array([values.sum(0) for values in metrics.values()]).T
        tables.add_increments(np.array([scored_count, len(gains) - scored_count]), metric_sums)
    else:
        queries.add_query_metrics(validator, tables, metrics, relevant_count)


def _read_gains(validator: BatchValidator, relevance: Array, keep_mask: Array | None) -> Array:
    """Return `queries.read_gains` in C order, or booleans if `relevance` contains indices or the integers 0 and 1."""
    relevance = relevance.toarray() if is_sparse(relevance) else np.ascontiguousarray(relevance)
    gains: Array
    if relevance.ndim == 1:
        gains = np.zeros((len(relevance), validator.batch.class_count), bool)
        gains[np.arange(len(relevance)), validator.y_true] = True
    elif HOST.get_dtype_kind(relevance) == "f" or (gains := to_booleans(relevance)) is None:
        gains = queries.read_gains(validator, relevance, keep_mask)
    return np.ascontiguousarray(gains & keep_mask if keep_mask is not None and gains.dtype == bool else gains)


def _find_rank_ties(scores: Array, gains: Array, keep_mask: Array | None, max_k: int) -> RankTies:
    """Return `queries.find_rank_ties`, which is called only for the queries that have a tie within `max_k` ranks."""
    top_indices = find_largest(scores, min(max_k + 1, scores.shape[1]))
    flat_indices = top_indices.T + np.arange(0, scores.size, scores.shape[1])
    top_scores, top_gains = scores.take(flat_indices), _pad_columns(gains.take(flat_indices[:max_k]).T, max_k)
    is_relevant = (top_gains > 0).astype(np.float64)
    relevant_above = HOST.xp.cumulative_sum(is_relevant, axis=-1) - is_relevant
    rows = np.flatnonzero((top_scores[1:] == top_scores[:-1]).any(0))
    if not rows.size:
        return RankTies(0.0, 1.0, is_relevant, top_gains, relevant_above)
    ties = RankTies(np.zeros_like(top_gains), np.ones_like(top_gains), is_relevant, top_gains, relevant_above)
    keep_mask = None if keep_mask is None else keep_mask[rows]
    row_ties = queries.find_rank_ties(HOST, scores[rows], gains[rows], keep_mask, top_indices[rows, :max_k], max_k)
    for field, row_values in zip(ties, row_ties, strict=True):
        field[rows] = row_values
    return ties


def _pad_columns(values: Array, width: int) -> Array:
    """Return `values` as float64, padded with 0 to `width` columns. In column-major order, scans of rows vectorize."""
    padded = np.zeros((len(values), width), order="F")
    padded[:, : values.shape[1]] = values
    return padded


def count_in_threads(count_block: Callable[[Batch, Tables], None], batch: Batch, tables: Tables) -> None:
    """Let each thread fill temporary tables with `count_block`, and add those to `tables` if no block raises."""
    table: Array = tables.table
    sums: Array = tables.sums
    group_indices: Any = slice(None)
    group_count = len(table)
    if batch.group is not None and group_count > batch.shape[0]:
        group_indices, group = _compact_groups(batch.group, group_count)
        batch, group_count = replace(batch, group=group), len(group_indices)
    thread_count = choose_thread_count(2 * batch.y_pred.nbytes)
    thread_count = min(thread_count, max(1, batch.y_pred.size // (group_count * sums[0].size)))
    max_query_count = max(1, min(-(-batch.shape[0] // thread_count), _MAX_BLOCK_SIZE // batch.class_count))
    blocks = list(split_into_blocks(batch.shape, max_query_count))

    def count_partition(partition: Sequence[Index]) -> Tables:
        partial_tables = Tables(np.zeros((group_count, 2), table.dtype), np.zeros((group_count, *sums.shape[1:])))
        for index in partition:
            count_block(batch.slice_rows(index) if len(blocks) > 1 else batch, partial_tables)
        return partial_tables

    partials: list[Any] = map_partitions(count_partition, blocks, thread_count)
    totals: tuple[Array, Array] = (
        sum((partial.table for partial in partials), table[group_indices]),
        sum((partial.sums for partial in partials), sums[group_indices]),
    )
    # This loop runs in C, so a KeyboardInterrupt cannot occur between the two assignments.
    collections.deque(map(np.ndarray.__setitem__, (table, sums), (group_indices, group_indices), totals), maxlen=0)


def _compact_groups(group: Array, group_count: int) -> tuple[Array, Array]:
    """Return group 0 and those that occur, and `group` as indices into them. Invalid values stay unchanged."""
    group = HOST.to_float_array(group)
    is_valid = (group >= 0) & (group < group_count) & (group == np.floor(group))
    used_groups = np.union1d(group[is_valid], [0])
    return used_groups.astype(np.int64), np.where(is_valid, np.searchsorted(used_groups, group), group)
