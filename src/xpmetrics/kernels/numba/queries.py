"""Add the ranking metrics of each query at every cutoff, without a sort.

The distinct scores of a query's relevant items are visited in descending order, and the scores above and equal to each
are counted, until the rank exceeds `max_k`. A long row is first reduced to the scores that can reach that rank.
"""

import collections
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from xpmetrics.aliases import Array
from xpmetrics.backends import HOST, is_sparse
from xpmetrics.formulas import ranking
from xpmetrics.kernels.batch import Batch, Tables
from xpmetrics.kernels.numba.floats import widen_score, widen_scores
from xpmetrics.kernels.numba.intrinsics import (
    cast_like,
    keep_alive,
    load_element,
    load_label,
    offset_pointer,
    prefetch_range,
)
from xpmetrics.kernels.numba.jit_decorators import compile_helper, compile_inline, compile_kernel
from xpmetrics.kernels.numba.simd import (
    LANE_COUNT,
    broadcast_scalar,
    count_true_lanes,
    get_lane_indices,
    load_vector,
    reduce_max,
    reduce_min,
    reduce_sum,
    select_lanes,
    select_max,
    to_bitmask,
)
from xpmetrics.kernels.numba.validation import get_group_offset, get_row_weight, is_valid_row
from xpmetrics.kernels.numba.views import as_flat_numbers, as_scores, as_weights
from xpmetrics.kernels.numpy.queries import count_in_threads
from xpmetrics.kernels.portable import queries
from xpmetrics.threads import choose_thread_count

_METRIC_COUNT = len(ranking.RANKING_METRIC_NAMES)
_WORD_SIZE, _BLOCK_SIZE = 64, 512
_VALUES_PER_SLOT = 8  # The initial capacity of a selection. Rows of 8 times that size are worth selecting from.
_compute_rank_terms = compile_inline(ranking.compute_rank_terms)
_compute_cutoff_values = compile_inline(ranking.compute_cutoff_values)


def count_queries(batch: Batch, tables: Tables) -> Any:
    if batch.logs_errors:
        return NotImplemented
    count_in_threads(_count_block, batch, tables)
    is_small = batch.group is None and choose_thread_count(2 * batch.y_pred.nbytes) == 1
    return partial(_run_cached_launch, batch.backend) if is_small else None


def _run_cached_launch(backend: Any, arrays: Sequence[Any], tables: Tables) -> bool:
    relevance, scores, weight, mask = map(backend.get_numpy_view, arrays[:4])
    batch = Batch(backend, scores.shape[:1], relevance, scores, scores.shape[1], "logits", weight=weight, mask=mask)
    totals: tuple[Array, Array] = tables.table, tables.sums
    increments = np.zeros((1, 2), totals[0].dtype), np.zeros(totals[1].shape)
    if is_valid := _try_count(batch, Tables(*increments)):
        # This loop runs in C, so a KeyboardInterrupt cannot occur between the two additions.
        collections.deque(map(np.add, totals, increments, totals), maxlen=0)
    return is_valid


@lru_cache(16)
def _get_discounts(max_k: int) -> Array:
    return ranking.compute_discounts(HOST.xp, np.arange(1.0, max_k + 1))


def _count_block(batch: Batch, tables: Tables) -> None:
    if not _try_count(batch, tables):
        queries.count_queries(batch, tables)  # This finds the invalid value and raises.


def _try_count(batch: Batch, tables: Tables) -> bool:
    relevance, mask, scores = batch.y_true, batch.mask, as_scores(batch.y_pred).ravel()
    if mask is not None and mask.dtype.kind != "b":
        mask_values = as_flat_numbers(mask)
        mask = mask_values == 1
        if np.count_nonzero(mask_values) != np.count_nonzero(mask):
            return False
    if is_sparse(relevance):
        gains, columns, row_starts = relevance.data, relevance.indices, relevance.indptr
    elif relevance.ndim == 1:
        gains, columns, row_starts = np.ones(relevance.size), as_flat_numbers(relevance), np.arange(relevance.size + 1)
    else:
        gains, columns, row_starts = relevance, None, None
    is_boolean = gains.dtype == bool
    gains = as_flat_numbers(gains.view(np.uint8) if is_boolean else gains)
    sums: Array = tables.sums
    return _count_queries(
        scores, gains, columns, row_starts, None if mask is None else mask.ravel(),
        as_weights(batch.weight), None if batch.group is None else as_flat_numbers(batch.group),
        np.empty(batch.class_count, np.float32 if scores.itemsize <= 4 else np.float64),
        _get_discounts(sums.shape[1]), is_boolean, tables.table, sums,
    )  # fmt: skip


@intrinsic
def _count_trailing_zeros(typing_context: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, _, operands: builder.cttz(operands[0], cgutils.true_bit)


@compile_inline
def _load_scores(row: Any, mask: Any, item_count: int, buffer: Any) -> tuple[Any, Any]:
    """Return the scores as floats with NaN for masked items, and the number of other items."""
    if mask is None:
        return widen_scores(row, item_count, buffer), item_count
    unmasked_count = np.int32(0)
    for i in range(item_count):
        score, is_kept = widen_score(row[i]), load_element(mask, i)
        buffer[i] = score if is_kept else cast_like(np.nan, score)
        unmasked_count = np.int32(unmasked_count + is_kept)
    return buffer, np.int64(unmasked_count)


@compile_inline
def _count_nan(values: Any, count: int) -> int:
    nan_count = np.int32(0)
    for i in range(count):
        nan_count = np.int32(nan_count + (values[i] != values[i]))
    return int(nan_count)


@compile_inline
def _has_nonzero(values: Any, count: int) -> bool:
    has_nonzero = False
    for i in range(count):
        has_nonzero |= values[i] != cast_like(0, values[i])
    return has_nonzero


@compile_inline
def _find_nonzero(values: Any, count: int, indices: Any) -> int:
    """Write the indices of the nonzero and NaN `values`, and return their number."""
    index_count = 0
    for block_start in range(0, count, _BLOCK_SIZE):
        block_size = min(_BLOCK_SIZE, count - block_start)
        if block_size == _BLOCK_SIZE and not _has_nonzero(offset_pointer(values, block_start), block_size):
            continue
        for start in range(block_start, block_start + block_size, _WORD_SIZE):
            bits, full_size = 0, min(_WORD_SIZE, (count - start) & -LANE_COUNT)
            for i in range(0, full_size, LANE_COUNT):
                bits |= to_bitmask(~(load_vector(values, start + i, LANE_COUNT) == 0)) << i
            for i in range(full_size, min(_WORD_SIZE, count - start)):
                bits |= int(values[start + i] != 0) << i
            while bits:
                indices[index_count] = start + _count_trailing_zeros(bits)
                index_count, bits = index_count + 1, bits & (bits - 1)
    return index_count


@compile_inline
def _find_lower_bound(values: Any, count: int, slot_count: int) -> Any:
    """Return a value that at least `slot_count` values reach: the least maximum of that many interleaved subsets."""
    bound = cast_like(np.inf, values[0])
    for slot in range(0, slot_count, LANE_COUNT):
        maxima = load_vector(values, slot, LANE_COUNT)
        for start in range(slot + slot_count, count - LANE_COUNT + 1, slot_count):
            maxima = select_max(load_vector(values, start, LANE_COUNT), maxima)
        bound = min(bound, reduce_min(maxima))
    return bound


@compile_helper
def _select_largest(values: Any, count: int, slot_count: int, out: Any) -> tuple[int, int]:
    """Copy the values that reach a lower bound of the `slot_count`-th largest. Return their number and that of NaN.

    One pass compares the values with the bound, which is raised whenever `out` reaches its capacity.
    """
    bound, capacity, selected_count, nan_count = cast_like(-np.inf, values[0]), _VALUES_PER_SLOT * slot_count, 0, 0
    for start in range(0, count, _WORD_SIZE):
        prefetch_range(offset_pointer(values, start), _WORD_SIZE)
        if start + _WORD_SIZE > count:
            bits = (1 << (count - start)) - 1
        else:
            bits, is_below = 0, broadcast_scalar(True)
            for i in range(0, _WORD_SIZE, LANE_COUNT):
                is_below = is_below & (load_vector(values, start + i, LANE_COUNT) < bound)
            if not to_bitmask(~is_below):
                continue
            for i in range(0, _WORD_SIZE, LANE_COUNT):
                bits |= to_bitmask(~(load_vector(values, start + i, LANE_COUNT) < bound)) << i
        while bits:
            value, bits = values[start + _count_trailing_zeros(bits)], bits & (bits - 1)
            out[selected_count] = value
            selected_count, nan_count = selected_count + (value >= bound), nan_count + (value != value)
        if selected_count >= capacity:
            bound = _find_lower_bound(out, selected_count, slot_count)
            candidate_count, selected_count = selected_count, 0
            for i in range(candidate_count):
                out[selected_count] = value = out[i]
                selected_count += value >= bound
            capacity = max(capacity, 2 * selected_count)
    return selected_count, nan_count


@compile_inline
def _count_above_and_equal(scores: Any, count: int, score: Any) -> tuple[int, int]:
    tail_start = count & -LANE_COUNT
    tail, is_in_bounds = load_vector(scores, tail_start, count - tail_start), get_lane_indices() < count - tail_start
    above_count = count_true_lanes((tail > score) & is_in_bounds)
    equal_count = count_true_lanes((tail == score) & is_in_bounds)
    for start in range(0, tail_start, LANE_COUNT):
        values = load_vector(scores, start, LANE_COUNT)
        above_count += count_true_lanes(values > score)
        equal_count += count_true_lanes(values == score)
    return above_count, equal_count


@compile_inline
def _scan_run(keys: Any, gains: Any, count: int, key: Any) -> tuple[int, float, Any]:
    """Return the number and the total gain of the `keys` that equal `key`, and the largest smaller key or -inf."""
    equal_count, gain_sums, next_keys = 0, broadcast_scalar(0.0), broadcast_scalar(cast_like(-np.inf, key))
    for start in range(0, count, LANE_COUNT):
        values, is_in_bounds = load_vector(keys, start, LANE_COUNT), get_lane_indices() < count - start
        is_equal = (values == key) & is_in_bounds
        equal_count += count_true_lanes(is_equal)
        gain_sums = gain_sums + select_lanes(is_equal, load_vector(gains, start, LANE_COUNT), 0.0)
        next_keys = select_max(select_lanes((values < key) & is_in_bounds, values, -np.inf), next_keys)
    return equal_count, reduce_sum(gain_sums), reduce_max(next_keys)


@compile_inline
def _add_query_metrics(
    scores: Any, score_count: int, relevant_scores: Any, gains: Any, relevant_count: int, score: Any,
    ideal_gains: Any, ideal_count: int, next_ideal_gain: float, discounts: Any, max_k: int, weight: Any, sums: Any,
) -> None:  # fmt: skip
    """Add one query to `sums`. `score` and `next_ideal_gain` are the largest `relevant_scores` and `ideal_gains`."""
    tie_start = tie_end = tie_relevant_count = relevant_above = ideal_end = 0
    tie_gain = ideal_gain = hit_count = reciprocal_rank = precision_sum = dcg = ideal_dcg = 0.0
    miss_probability = 1.0
    for index in range(max_k):
        if index >= tie_end:
            relevant_above += tie_relevant_count
            tie_start = tie_end = max_k
            if relevant_above < relevant_count:
                tie_start, tie_size = _count_above_and_equal(scores, score_count, score)
                if tie_start >= max_k and not relevant_above:
                    return
                tie_end = tie_start + tie_size
                tie_relevant_count, tie_gain, score = _scan_run(relevant_scores, gains, relevant_count, score)
        if index >= ideal_end:
            ideal_gain, ideal_end = 0.0, max_k
            if index < ideal_count:
                ideal_gain = next_ideal_gain
                run_size, _, next_ideal_gain = _scan_run(ideal_gains, ideal_gains, ideal_count, ideal_gain)
                ideal_end = index + run_size
        rank = index + 1.0
        ideal_dcg += ideal_gain * discounts[index]
        if index >= tie_start:
            hit, gain, precision, miss = _compute_rank_terms(
                rank, index - tie_start, tie_end - tie_start, tie_relevant_count, tie_gain, relevant_above
            )
            hit_count, precision_sum, dcg = hit_count + hit, precision_sum + precision, dcg + gain * discounts[index]
            reciprocal_rank += miss_probability * (1 - miss) / rank
            miss_probability *= miss
        if hit_count:
            values = _compute_cutoff_values(
                rank, hit_count, miss_probability, reciprocal_rank, precision_sum, dcg, ideal_dcg, relevant_count
            )
            for metric_index in range(_METRIC_COUNT):
                sums[index * _METRIC_COUNT + metric_index] += weight * values[metric_index]


@compile_kernel
def _count_queries(
    all_scores: Array, relevance: Array, columns: Array, row_starts: Array, mask: Array, weight: Array, group: Array,
    score_buffer: Array, discounts: Array, is_boolean: bool, table: Array, sums: Array,
) -> bool:  # fmt: skip
    """Return False at the first invalid query. `relevance` is dense, or the data of a CSR matrix."""
    item_count, max_k = score_buffer.size, discounts.size
    slot_count = (max_k + LANE_COUNT - 1) & -LANE_COUNT
    min_selection_size = 8 * _VALUES_PER_SLOT * slot_count
    score_arrays = np.empty((2, item_count + LANE_COUNT), score_buffer.dtype)
    gain_arrays, index_array = np.empty((2, item_count + LANE_COUNT)), np.empty(item_count, np.int32)
    relevant_scores, top_scores = offset_pointer(score_arrays[0], 0), offset_pointer(score_arrays[1], 0)
    gains, top_gains = offset_pointer(gain_arrays[0], 0), offset_pointer(gain_arrays[1], 0)
    indices, weight_ptr, group_ptr = offset_pointer(index_array, 0), offset_pointer(weight, 0), offset_pointer(group, 0)
    for query in range(all_scores.size // item_count):
        start = query * item_count
        scores, unmasked_count = _load_scores(
            offset_pointer(all_scores, start), offset_pointer(mask, start), item_count, offset_pointer(score_buffer, 0)
        )
        if not unmasked_count:
            continue
        if item_count >= min_selection_size:
            ranked_scores = top_scores
            score_count, nan_count = _select_largest(scores, item_count, slot_count, top_scores)
        else:
            ranked_scores, score_count, nan_count = scores, item_count, _count_nan(scores, item_count)
        is_valid = nan_count == item_count - unmasked_count
        if row_starts is None:
            entry_count = _find_nonzero(offset_pointer(relevance, start), item_count, indices)
        else:
            start, entry_count = row_starts[query], row_starts[query + 1] - row_starts[query]
        relevant_count, max_score, max_gain = 0, cast_like(-np.inf, scores[0]), 0.0
        for entry in range(entry_count):
            if columns is None:
                column = np.int64(indices[entry])
                gain: float = np.float64(offset_pointer(relevance, start)[column])
            else:
                column = np.int64(load_label(offset_pointer(columns, start), entry))
                gain = np.float64(relevance[start + entry])
                if not 0 <= column < item_count:
                    return False
            score = scores[column]
            if score == score and gain != 0:
                gain = 1.0 if is_boolean else gain
                is_valid &= (gain > 0) & (gain < np.inf)
                relevant_scores[relevant_count], gains[relevant_count] = score, gain
                relevant_count, max_score, max_gain = relevant_count + 1, max(max_score, score), max(max_gain, gain)
        if not (is_valid and is_valid_row(weight_ptr, group_ptr, len(table), query)):
            return False
        query_weight, group_index = get_row_weight(weight_ptr, query), np.int64(get_group_offset(group_ptr, 1, query))
        table[group_index, np.int64(relevant_count == 0)] += query_weight
        ideal_gains, ideal_count = gains, relevant_count
        if relevant_count >= min_selection_size:
            ideal_gains, ideal_count = top_gains, _select_largest(gains, relevant_count, slot_count, top_gains)[0]
        if relevant_count:
            _add_query_metrics(
                ranked_scores, score_count, relevant_scores, gains, relevant_count, max_score, ideal_gains,
                ideal_count, max_gain, offset_pointer(discounts, 0), max_k, query_weight,
                offset_pointer(sums, group_index * max_k * _METRIC_COUNT),
            )  # fmt: skip
    return keep_alive((score_arrays, gain_arrays, index_array))
