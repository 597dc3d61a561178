"""Add the ranking metrics of each query at every cutoff, in one launch and without a sort.

A program visits the distinct scores of its queries' relevant items in descending order, until the rank exceeds `max_k`.
Each visit scans the rows once, and also finds the next gain of the ideal ranking.
"""

from collections.abc import Sequence
from functools import partial
from types import NotImplementedType
from typing import Any, NamedTuple, cast

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.backends import CudaBackend
from xpmetrics.formulas import ranking
from xpmetrics.kernels.batch import Batch, CachedLaunch, Tables
from xpmetrics.kernels.input_errors import InputErrorCode
from xpmetrics.kernels.triton.config import HAS_NESTED_CONSTANTS
from xpmetrics.kernels.triton.launch import needs_deterministic_order
from xpmetrics.kernels.triton.reductions.launcher import choose_block_shape, get_strided_arguments, launch_kernel
from xpmetrics.kernels.triton.tile_loads import (
    INFINITY,
    apply_mask,
    has_any,
    is_invalid_weight,
    promote_to_float,
    to_indices,
)

_TILE_SIZE = 512
# A query can need `max_k` scans. Above this cutoff, the portable tier's selection bounds the cost of long rows.
_MAX_CUTOFF_FOR_LONG_ROWS = 128
_METRIC_COUNT, _ERROR_CODE_COUNT = tl.constexpr(len(ranking.RANKING_METRIC_NAMES)), tl.constexpr(len(InputErrorCode))
_RELEVANCE_ERROR, _SCORE_ERROR = tl.constexpr(InputErrorCode.Y_TRUE.value), tl.constexpr(InputErrorCode.LOGITS.value)
_WEIGHT_ERROR, _GROUP_ERROR = tl.constexpr(InputErrorCode.WEIGHT.value), tl.constexpr(InputErrorCode.GROUP.value)
_MASK_ERROR = tl.constexpr(InputErrorCode.MASK.value)
# The interpreter calls plain functions, and rejects a jit function whose module does not import Triton.
_compile_formula = (lambda function: function) if triton.knobs.runtime.interpret else triton.jit
_compute_rank_terms = _compile_formula(ranking.compute_rank_terms)
_compute_cutoff_values = _compile_formula(ranking.compute_cutoff_values)


class Queries(NamedTuple):
    """Each array is (pointer, *strides). An absent array is None."""

    relevance: Any
    scores: Any
    weight: Any
    mask: Any
    group: Any
    item_indices: Any  # Replaces `relevance` if each query has one relevant item.
    query_count: Any
    item_count: Any
    group_count: Any


class RowScan(NamedTuple):
    """For each query, the result of comparing its items with one score and one gain."""

    above_count: Any
    tie_size: Any
    tie_relevant_count: Any
    tie_gain: Any
    next_score: Any  # The largest smaller score of a relevant item.
    ideal_count: Any  # The number of items with at least that gain.
    next_gain: Any


def count_queries(batch: Batch, tables: Tables) -> CachedLaunch | NotImplementedType:
    backend, has_indices = cast(CudaBackend, batch.backend), batch.y_true.ndim == 1
    max_k = tables.sums.shape[1]  # type: ignore[union-attr]
    if not has_indices and batch.class_count > _TILE_SIZE and max_k > _MAX_CUTOFF_FOR_LONG_ROWS:
        return NotImplemented
    strides = [get_strided_arguments(backend, array, 2)[1:] for array in batch.arrays]
    if not HAS_NESTED_CONSTANTS:
        strides = [tuple(map(int, array_strides)) for array_strides in strides]
    launch = partial(_launch_kernel, backend, strides, has_indices, batch.shape[0], batch.class_count, max_k)
    return launch if launch(batch.arrays, tables) else NotImplemented


def _launch_kernel(
    backend: CudaBackend,
    strides: list[tuple[int, ...]],
    has_indices: bool,
    query_count: int,
    item_count: int,
    max_k: int,
    arrays: Sequence[Any],
    tables: Tables,
) -> bool:
    if needs_deterministic_order(backend, tables):
        return False
    y_true, *others = [
        None if array is None else (array, *array_strides) for array, array_strides in zip(arrays, strides, strict=True)
    ]
    relevance, item_indices = (None, y_true) if has_indices else (y_true, None)
    queries = Queries._make((relevance, *others, item_indices, query_count, item_count, tables.table.shape[0]))
    block_shape = choose_block_shape(max(item_count, 32), _TILE_SIZE)
    launch_kernel(
        backend, _count_queries_kernel, -(-query_count // block_shape["BLOCK_ROWS"]),
        queries, max_k, tables.table, tables.sums, tables.error_log, **block_shape,
    )  # fmt: skip
    return True


@triton.jit
def _load_query_values(array: tensor, query: tensor, keep_mask: tensor) -> tensor:
    return tl.load(array[0] + query * array[2], mask=keep_mask, other=0)


@triton.jit
def _load_item_values(array: tensor, query: tensor, item: tensor, keep_mask: tensor) -> tensor:
    return tl.load(array[0] + query * array[1] + item.to(tl.int64) * array[2], mask=keep_mask, other=0)


@triton.jit
def _load_items(queries: Queries, query: tensor, item: tensor, relevant_item: tensor, is_active: tensor) -> tensor:
    """Return the scores and gains of a block, which are 0 for other items than those kept, and the mask of those."""
    keep_mask = is_active & (item < queries.item_count.to(tl.int32))
    if queries.mask is not None:
        keep_mask &= _load_item_values(queries.mask, query, item, keep_mask) != 0
    if queries.relevance is None:
        gains = (keep_mask & (item == relevant_item)).to(tl.float32)
    elif queries.relevance[0].dtype.element_ty.primitive_bitwidth <= 16:
        gains = _load_item_values(queries.relevance, query, item, keep_mask).to(tl.float32)
    else:
        gains = promote_to_float(_load_item_values(queries.relevance, query, item, keep_mask))
    return promote_to_float(_load_item_values(queries.scores, query, item, keep_mask)), gains, keep_mask


@triton.jit
def _find_invalid_items(
    queries: Queries, query: tensor, item: tensor, scores: tensor, gains: tensor, keep_mask: tensor, log_ptr: tensor
) -> tensor:
    """Return the error bits of each item. With `log_ptr`, also store an invalid value for each error code."""
    error_bits = _flag_errors(log_ptr, _SCORE_ERROR, scores, scores != scores)
    error_bits |= _flag_errors(log_ptr, _RELEVANCE_ERROR, gains, is_invalid_weight(gains))
    if queries.mask is not None:
        mask = _load_item_values(queries.mask, query, item, keep_mask)
        error_bits |= _flag_errors(log_ptr, _MASK_ERROR, mask, apply_mask(mask, keep_mask)[1])
    return error_bits


@triton.jit
def _flag_errors(log_ptr: tensor, ERROR_CODE: tl.constexpr, values: tensor, is_invalid: tensor) -> tensor:
    if log_ptr is not None:
        value_ptr = log_ptr + _ERROR_CODE_COUNT + ERROR_CODE + tl.zeros(is_invalid.shape, tl.int32)
        tl.store(value_ptr, promote_to_float(values).to(tl.float64), mask=is_invalid)
    return is_invalid.to(tl.int32) << ERROR_CODE


@triton.jit
def _summarize_rows(
    queries: Queries,
    query: tensor,
    relevant_item: tensor,
    is_active: tensor,
    log_ptr: tensor,
    BLOCK_COLUMNS: tl.constexpr,
) -> tensor:
    """Return each query's error bits, whether it has items, and its relevant count, top relevant score and top gain."""
    item = tl.arange(0, BLOCK_COLUMNS)[None, :]
    scores, gains, has_items = _load_items(queries, query, item, relevant_item, is_active)
    error_bits = _find_invalid_items(queries, query, item, scores, gains, has_items, log_ptr)
    relevant_counts, max_scores, max_gains = (gains > 0).to(tl.int32), tl.where(gains > 0, scores, -INFINITY), gains
    start = tl.full((), BLOCK_COLUMNS, tl.int32)
    while start < queries.item_count:
        scores, gains, keep_mask = _load_items(queries, query, start + item, relevant_item, is_active)
        error_bits |= _find_invalid_items(queries, query, start + item, scores, gains, keep_mask, log_ptr)
        has_items |= keep_mask
        relevant_counts += (gains > 0).to(tl.int32)
        max_scores = tl.where((gains > 0) & (scores > max_scores), scores, max_scores)
        max_gains = tl.maximum(max_gains, gains)
        start += BLOCK_COLUMNS
    query_error_bits = tl.zeros(query.shape, tl.int32)
    if has_any(error_bits != 0):
        for code in range(_ERROR_CODE_COUNT):
            query_error_bits |= tl.max(error_bits & (1 << code), 1)[:, None]
    return (
        query_error_bits,
        has_any(has_items, 1)[:, None],
        tl.sum(relevant_counts, 1)[:, None],
        tl.max(max_scores, 1)[:, None],
        tl.max(max_gains, 1)[:, None],
    )


@triton.jit
def _scan_rows(
    queries: Queries,
    query: tensor,
    relevant_item: tensor,
    is_active: tensor,
    score: tensor,
    gain: tensor,
    BLOCK_COLUMNS: tl.constexpr,
) -> RowScan:
    zeros = tl.zeros([query.shape[0], BLOCK_COLUMNS], tl.int32)
    above_counts, tie_sizes, tie_relevant_counts, ideal_counts = zeros, zeros, zeros, zeros
    tie_gains, next_scores, next_gains = zeros.to(tl.float64), zeros.to(score.dtype) - INFINITY, zeros.to(gain.dtype)
    start = tl.zeros((), tl.int32)
    while start < queries.item_count:
        item = start + tl.arange(0, BLOCK_COLUMNS)[None, :]
        scores, gains, keep_mask = _load_items(queries, query, item, relevant_item, is_active)
        is_tied = keep_mask & (scores == score)
        above_counts += (keep_mask & (scores > score)).to(tl.int32)
        tie_sizes += is_tied.to(tl.int32)
        tie_relevant_counts += (is_tied & (gains > 0)).to(tl.int32)
        tie_gains += tl.where(is_tied, gains, 0).to(tl.float64)
        next_scores = tl.where((gains > 0) & (scores < score) & (scores > next_scores), scores, next_scores)
        ideal_counts += (gains >= gain).to(tl.int32)
        next_gains = tl.where((gains < gain) & (gains > next_gains), gains, next_gains)
        start += BLOCK_COLUMNS
    return RowScan(
        tl.sum(above_counts, 1)[:, None],
        tl.sum(tie_sizes, 1)[:, None],
        tl.sum(tie_relevant_counts, 1)[:, None],
        tl.sum(tie_gains, 1)[:, None],
        tl.max(next_scores, 1)[:, None],
        tl.sum(ideal_counts, 1)[:, None],
        tl.max(next_gains, 1)[:, None],
    )


@triton.jit
def _add_to_groups(queries: Queries, cell_ptr: tensor, group_offset: tensor, values: tensor) -> None:
    """Add each query's value to the cell of its group."""
    if queries.group is None:
        total = tl.sum(values)
        tl.atomic_add(cell_ptr, total, mask=total != 0, sem="relaxed")
    else:
        tl.atomic_add(cell_ptr + group_offset, values, mask=values != 0, sem="relaxed")


@triton.jit
def _validate_queries(
    queries: Queries, query: tensor, has_items: tensor, error_bits: tensor, error_log_ptr: tensor
) -> tensor:
    """Log the invalid queries. Return each query's weight and group, and whether it is counted."""
    weight, group = tl.full(query.shape, 1, tl.float64), tl.zeros(query.shape, tl.int32)
    if queries.item_indices is not None:
        item_indices = _load_query_values(queries.item_indices, query, has_items)
        is_invalid = to_indices(item_indices, None, queries.item_count)[1]
        error_bits |= _flag_errors(error_log_ptr, _RELEVANCE_ERROR, item_indices, is_invalid)
    if queries.weight is not None:
        weight = promote_to_float(_load_query_values(queries.weight, query, has_items)).to(tl.float64)
        error_bits |= _flag_errors(error_log_ptr, _WEIGHT_ERROR, weight, is_invalid_weight(weight))
    if queries.group is not None:
        group_values = _load_query_values(queries.group, query, has_items)
        group, is_invalid = to_indices(group_values, None, queries.group_count)
        error_bits |= _flag_errors(error_log_ptr, _GROUP_ERROR, group_values, is_invalid)
    if has_any(error_bits != 0):
        for code in range(_ERROR_CODE_COUNT):
            error_count = tl.sum((error_bits >> code) & 1)
            tl.atomic_add(error_log_ptr + code, error_count.to(tl.float64), mask=error_count > 0, sem="relaxed")
    is_counted = has_items & (error_bits == 0)
    return tl.where(is_counted, weight, 0), group.to(tl.int64), is_counted


@triton.jit
def _count_queries_kernel(
    queries: Queries,
    max_k: tensor,
    table_ptr: tensor,
    sums_ptr: tensor,
    error_log_ptr: tensor,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Add BLOCK_ROWS queries to "queries" tables. Their rows are loaded BLOCK_COLUMNS items at a time."""
    query = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    in_bounds_mask, zeros = query < queries.query_count, tl.zeros([BLOCK_ROWS, 1], tl.int32)
    relevant_item = zeros
    if queries.item_indices is not None:
        relevant_item = to_indices(_load_query_values(queries.item_indices, query, in_bounds_mask), None, 1)[0]
    error_bits, has_items, relevant_count, next_score, next_gain = _summarize_rows(
        queries, query, relevant_item, in_bounds_mask, None, BLOCK_COLUMNS
    )
    if has_any(error_bits != 0):
        _summarize_rows(queries, query, relevant_item, in_bounds_mask, error_log_ptr, BLOCK_COLUMNS)
    weight, group, is_counted = _validate_queries(queries, query, has_items, error_bits, error_log_ptr)
    is_ranked, table_weight = is_counted & (relevant_count > 0), weight.to(table_ptr.dtype.element_ty)
    _add_to_groups(queries, table_ptr, 2 * group, tl.where(is_ranked, table_weight, 0))
    _add_to_groups(queries, table_ptr + 1, 2 * group, tl.where(is_ranked, 0, table_weight))

    float_zeros, rank_count = zeros.to(tl.float64), max_k.to(tl.int32)
    tie_start, tie_end, tie_relevant_count, relevant_above, ideal_end = zeros, zeros, zeros, zeros, zeros
    tie_gain, ideal_gain, miss_probability = float_zeros, float_zeros, float_zeros + 1
    hit_count, reciprocal_rank, precision_sum = float_zeros, float_zeros, float_zeros
    dcg, ideal_dcg = float_zeros, float_zeros
    index = tl.where(has_any(is_ranked), 0, rank_count)
    while index < rank_count:
        is_tie_finished, is_gain_finished = index >= tie_end, index >= ideal_end
        relevant_above += tl.where(is_tie_finished, tie_relevant_count, 0)
        needs_tie = is_ranked & is_tie_finished & (relevant_above < relevant_count)
        needs_gain = is_ranked & is_gain_finished & (index < relevant_count)
        tie_start = tl.where(is_tie_finished, rank_count, tie_start)
        tie_end = tl.where(is_tie_finished, rank_count, tie_end)
        ideal_gain = tl.where(is_gain_finished, tl.where(needs_gain, next_gain.to(tl.float64), 0), ideal_gain)
        if has_any(needs_tie | needs_gain):
            scan = _scan_rows(
                queries, query, relevant_item, needs_tie | needs_gain, next_score, next_gain, BLOCK_COLUMNS
            )
            tie_start = tl.where(needs_tie, scan.above_count, tie_start)
            tie_end = tl.where(needs_tie, scan.above_count + scan.tie_size, tie_end)
            tie_relevant_count = tl.where(needs_tie, scan.tie_relevant_count, tie_relevant_count)
            tie_gain = tl.where(needs_tie, scan.tie_gain, tie_gain)
            next_score = tl.where(needs_tie, scan.next_score, next_score)
            ideal_end = tl.where(needs_gain, scan.ideal_count, ideal_end)
            next_gain = tl.where(needs_gain, scan.next_gain, next_gain)
        rank, is_in_tie = (index + 1).to(tl.float64), index >= tie_start
        discount = 1 / tl.log2(rank + 1)
        hit, gain, precision, miss = _compute_rank_terms(
            rank,
            tl.where(is_in_tie, index - tie_start, 0).to(tl.float64),
            tl.where(is_in_tie, tie_end - tie_start, 1).to(tl.float64),
            tl.where(is_in_tie, tie_relevant_count, 0).to(tl.float64),
            tl.where(is_in_tie, tie_gain, 0),
            relevant_above.to(tl.float64),
        )
        hit_count, precision_sum, dcg = hit_count + hit, precision_sum + precision, dcg + gain * discount
        reciprocal_rank += miss_probability * (1 - miss) / rank
        miss_probability, ideal_dcg = miss_probability * miss, ideal_dcg + ideal_gain * discount
        values = _compute_cutoff_values(
            rank,
            hit_count,
            miss_probability,
            reciprocal_rank,
            precision_sum,
            dcg,
            tl.where(is_ranked, ideal_dcg, 1),
            tl.maximum(relevant_count, 1).to(tl.float64),
        )
        for metric_index in tl.static_range(_METRIC_COUNT):
            cell_ptr = sums_ptr + index * _METRIC_COUNT + metric_index
            _add_to_groups(queries, cell_ptr, group * max_k * _METRIC_COUNT, weight * values[metric_index])
        index += 1
