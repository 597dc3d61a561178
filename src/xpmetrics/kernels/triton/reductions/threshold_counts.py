"""Sum the row weights at each distinct score, or an AUC over those sums, after the array library's sort.

Each program scans one chunk of one column in descending score order. The first pass gathers each sorted row's signed
weight and sums its chunk. The second pass derives prefix sums from those chunk sums, so it can complete each segment
of tied scores at the segment's last row, however many chunks the segment spans.
"""

from collections.abc import Sequence
from math import prod
from types import NotImplementedType
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.aliases import Array
from xpmetrics.backends import CudaBackend
from xpmetrics.kernels.operations import AucMetric
from xpmetrics.kernels.triton.reductions.launcher import (
    allocate_array,
    choose_program_count,
    get_strided_arguments,
    launch_kernel,
)
from xpmetrics.kernels.triton.reductions.rows import MAX_SHORT_ROW_LENGTH

# The interpreter scans one entry at a time, and small tiles also let small tests cross tile boundaries.
_BLOCK_SIZE = tl.constexpr(32 if triton.knobs.runtime.interpret else 256)
_MAX_CHUNK_COUNT = tl.constexpr(512)
# The fields of a chunk summary: its sums, those of the segment that continues into the next chunk, and two AUC terms.
_NEGATIVES, _POSITIVES, _CARRY_NEGATIVES, _CARRY_POSITIVES, _NUMERATOR, _DENOMINATOR, _FIELD_COUNT = (
    tl.constexpr(i) for i in range(7)
)
_MIN_DIVISOR = tl.constexpr(1e-300)


class _SortedColumns(NamedTuple):
    """Sorted columns after the first pass."""

    scores: Array
    program_count: int
    arguments: tuple[Any, ...]  # The leading arguments of the second pass.
    summaries: Array
    chunk_count: int
    output_buffer: Array


def compute_binary_auc(
    backend: CudaBackend, metric: AucMetric, scores: Array, outcomes: Array, weight: Array | None, thread_count: int
) -> Sequence[Array] | NotImplementedType:
    if _has_short_rows(scores):
        return NotImplemented
    return _compute_auc(backend, metric, scores, outcomes, weight, None)


def compute_ovr_auc(
    backend: CudaBackend, metric: AucMetric, scores: Array, labels: Array, first_class: int, weight: Array | None
) -> Sequence[Array]:
    return _compute_auc(backend, metric, scores, labels, weight, first_class)


def count_rows_by_score(
    backend: CudaBackend, scores: Array, outcomes: Array, weight: Array | None, allows_pooling: bool, thread_count: int
) -> Sequence[Array] | NotImplementedType:
    if allows_pooling and _has_short_rows(scores):
        return NotImplemented
    size, is_weighted = prod(scores.shape), weight is not None
    sorted_columns = _sort_columns(backend, scores, outcomes, weight, None, 2 * size)
    launch_kernel(
        backend,
        _scan_tie_segments_kernel,
        sorted_columns.program_count,
        *sorted_columns.arguments,
        sorted_columns.output_buffer,
        size,
        None,
        IS_WEIGHTED=is_weighted,
        OUTPUT_MODE="tie_counts",
    )
    return (
        sorted_columns.scores,
        sorted_columns.output_buffer[:size].reshape(scores.shape),
        sorted_columns.output_buffer[size:].reshape(scores.shape),
    )


def compute_cumulative_counts(
    backend: CudaBackend, scores: Array, outcomes: Array, weight: Array | None, thread_count: int
) -> Sequence[Array] | NotImplementedType:
    if weight is not None:
        return NotImplemented
    sorted_columns = _sort_columns(backend, scores, outcomes, None, None, 0)
    launch_kernel(
        backend,
        _scan_tie_segments_kernel,
        sorted_columns.program_count,
        *sorted_columns.arguments,
        None,
        0,
        None,
        IS_WEIGHTED=False,
        OUTPUT_MODE="point_count",
    )
    point_count = int(backend.to_numpy(sorted_columns.summaries)[_NUMERATOR.value :: _FIELD_COUNT.value].sum())
    totals = allocate_array(backend, 2, point_count)
    thresholds = allocate_array(backend, point_count, dtype=scores.dtype)
    if point_count:
        launch_kernel(
            backend,
            _scan_tie_segments_kernel,
            sorted_columns.program_count,
            *sorted_columns.arguments,
            totals,
            point_count,
            thresholds,
            IS_WEIGHTED=False,
            OUTPUT_MODE="cumulative_counts",
        )
    return totals[0, :], totals[1, :], thresholds


def _has_short_rows(scores: Array) -> bool:
    """Return whether `scores` has many rows that are much shorter than a tile. `sum_weights_by_rank` handles those."""
    return bool(scores.ndim == 2 and scores.shape[1] <= MAX_SHORT_ROW_LENGTH < scores.shape[0])


def _compute_auc(
    backend: CudaBackend,
    metric: AucMetric,
    scores: Array,
    outcomes: Array,
    weight: Array | None,
    first_class: int | None,
) -> Sequence[Array]:
    column_count = prod(scores.shape[:-1])
    sorted_columns = _sort_columns(backend, scores, outcomes, weight, first_class, 3 * column_count)
    launch_kernel(
        backend,
        _scan_tie_segments_kernel,
        sorted_columns.program_count,
        *sorted_columns.arguments,
        None,
        0,
        None,
        IS_WEIGHTED=weight is not None,
        OUTPUT_MODE=metric,
    )
    launch_kernel(
        backend,
        _finalize_auc_kernel,
        column_count,
        sorted_columns.summaries,
        sorted_columns.chunk_count,
        sorted_columns.output_buffer,
        METRIC=metric,
    )
    results = sorted_columns.output_buffer.reshape(3, *scores.shape[:-1])
    return results[0, ...], results[1, ...], results[2, ...]


def _sort_columns(
    backend: CudaBackend,
    scores: Array,
    outcomes: Array,
    weight: Array | None,
    first_class: int | None,
    output_size: int,
) -> _SortedColumns:
    """Sort along the last axis and run the first pass. Allocate `output_size` extra floats for the caller's results."""
    column_count, length = prod(scores.shape[:-1]), scores.shape[-1]
    tile_count = -(-length // _BLOCK_SIZE.value)
    chunk_count = min(
        -(-choose_program_count(backend, column_count * tile_count) // column_count), _MAX_CHUNK_COUNT.value
    )
    chunk_size = -(-tile_count // chunk_count) * _BLOCK_SIZE.value
    chunk_count = -(-length // chunk_size)
    program_count = column_count * chunk_count
    sorted_scores, order = backend.sort_with_indices(scores)
    workspace = allocate_array(backend, output_size + program_count * _FIELD_COUNT.value)
    arguments = sorted_scores, order, workspace[output_size:], length, chunk_size, chunk_count
    launch_kernel(
        backend,
        _gather_weights_kernel,
        program_count,
        *arguments,
        *get_strided_arguments(backend, outcomes, 2),
        *get_strided_arguments(backend, weight, 2),
        first_class,
    )
    return _SortedColumns(
        sorted_scores, program_count, arguments, workspace[output_size:], chunk_count, workspace[:output_size]
    )


@triton.jit
def _get_chunk_range(length: tensor, chunk_size: tensor, chunk_count: tensor) -> tl.tuple:
    """Return this program's column and chunk, the index of the column's maximum, and the chunk's range of ranks."""
    program = tl.program_id(0).to(tl.int64)
    column, chunk = program // chunk_count, program % chunk_count
    return column, chunk, (column + 1) * length - 1, chunk * chunk_size, tl.minimum((chunk + 1) * chunk_size, length)


@triton.jit
def _split_signed_weights(signed_weights: tensor, IS_WEIGHTED: tl.constexpr) -> tl.tuple:
    """Return the increments of the negatives and the positives. Rows of the negative class have negated weights."""
    if IS_WEIGHTED:
        signed = signed_weights.to(tl.float64, bitcast=True)
    else:
        signed = signed_weights.to(tl.int32)
    return tl.where(signed < 0, -signed, 0), tl.where(signed > 0, signed, 0)


@triton.jit
def _gather_weights_kernel(
    scores_ptr: tensor,
    order_ptr: tensor,
    summaries_ptr: tensor,
    length: tensor,
    chunk_size: tensor,
    chunk_count: tensor,
    outcomes_ptr: tensor,
    column_stride: tensor,
    row_stride: tensor,
    weight_ptr: tensor,
    weight_column_stride: tensor,
    weight_row_stride: tensor,
    first_class: tensor,
) -> None:
    """Overwrite each row index at `order_ptr` with that row's signed weight, which avoids another allocation."""
    column, _, max_score_index, start, stop = _get_chunk_range(length, chunk_size, chunk_count)
    if first_class is None:
        positive_label = 1
    else:
        positive_label = first_class + column
    next_chunk_score = tl.load(scores_ptr + max_score_index - tl.minimum(stop, length - 1))
    zeros = tl.zeros([_BLOCK_SIZE], tl.int64 if weight_ptr is None else tl.float64)
    negatives, positives, carry_negatives, carry_positives = zeros, zeros, zeros, zeros
    while start < stop:
        in_bounds_mask = tl.arange(0, _BLOCK_SIZE) < stop - start
        offsets = max_score_index - start - tl.arange(0, _BLOCK_SIZE)
        row = tl.load(order_ptr + offsets, mask=in_bounds_mask, other=0)
        outcome = tl.load(outcomes_ptr + column * column_stride + row * row_stride).to(tl.int64)
        signed_weights = tl.where(in_bounds_mask & (outcome >= 0), tl.where(outcome == positive_label, 1, -1), 0).to(
            tl.int64
        )
        if weight_ptr is not None:
            weight_offsets = column * weight_column_stride + row * weight_row_stride
            weights = tl.load(weight_ptr + weight_offsets, mask=signed_weights != 0, other=0).to(tl.float64)
            signed_weights = tl.where(signed_weights < 0, -weights, weights).to(tl.int64, bitcast=True)
        tl.debug_barrier()  # A lane may be replicated in several threads, and all must load it before the store.
        tl.store(order_ptr + offsets, signed_weights, mask=in_bounds_mask)
        negative, positive = _split_signed_weights(signed_weights, weight_ptr is not None)
        is_carried = tl.load(scores_ptr + offsets, mask=in_bounds_mask) == next_chunk_score
        negatives += negative
        positives += positive
        carry_negatives += tl.where(is_carried, negative, 0)
        carry_positives += tl.where(is_carried, positive, 0)
        start += _BLOCK_SIZE
    summary_ptr = summaries_ptr + tl.program_id(0).to(tl.int64) * _FIELD_COUNT
    tl.store(summary_ptr + _NEGATIVES, tl.sum(negatives).to(tl.float64))
    tl.store(summary_ptr + _POSITIVES, tl.sum(positives).to(tl.float64))
    tl.store(summary_ptr + _CARRY_NEGATIVES, tl.sum(carry_negatives).to(tl.float64))
    tl.store(summary_ptr + _CARRY_POSITIVES, tl.sum(carry_positives).to(tl.float64))


@triton.jit
def _sum_summary_field(summaries_ptr: tensor, field: tl.constexpr, chunk_mask: tensor) -> tensor:
    """Return the sum of `field` over the chunks of a column that `chunk_mask` selects."""
    return tl.sum(
        tl.load(summaries_ptr + tl.arange(0, _MAX_CHUNK_COUNT) * _FIELD_COUNT + field, mask=chunk_mask, other=0.0)
    )


@triton.jit
def _add_within_segments(
    has_segment_start: tensor,
    negatives: tensor,
    positives: tensor,
    is_segment_start: tensor,
    negative: tensor,
    positive: tensor,
) -> tl.tuple:
    return (
        has_segment_start | is_segment_start,
        tl.where(is_segment_start, negative, negatives + negative),
        tl.where(is_segment_start, positive, positives + positive),
    )


@triton.jit
def _scan_tie_segments_kernel(
    scores_ptr: tensor,
    weights_ptr: tensor,
    summaries_ptr: tensor,
    length: tensor,
    chunk_size: tensor,
    chunk_count: tensor,
    output_ptr: tensor,
    size: tensor,
    thresholds_ptr: tensor,
    IS_WEIGHTED: tl.constexpr,
    OUTPUT_MODE: tl.constexpr,
) -> None:
    """Process the segments of tied scores that end in this program's chunk, according to `OUTPUT_MODE`.

    "roc_auc", "average_precision" and "point_count" store their sums in the chunk summary. "tie_counts" stores each
    segment's sums in the two rows at `output_ptr`. "cumulative_counts" stores compacted cumulative sums there, and
    requires an earlier launch with "point_count".
    """
    column, chunk, max_score_index, start, stop = _get_chunk_range(length, chunk_size, chunk_count)
    summaries_ptr += column * chunk_count * _FIELD_COUNT
    chunk_indices = tl.arange(0, _MAX_CHUNK_COUNT)
    is_earlier = chunk_indices < chunk
    next_chunk_score = tl.load(
        scores_ptr + max_score_index - (chunk_indices + 1).to(tl.int64) * chunk_size, mask=is_earlier
    )
    is_tied = is_earlier & (next_chunk_score == tl.load(scores_ptr + max_score_index - start))
    carry_negatives = _sum_summary_field(summaries_ptr, _CARRY_NEGATIVES, is_tied)
    carry_positives = _sum_summary_field(summaries_ptr, _CARRY_POSITIVES, is_tied)
    fp = _sum_summary_field(summaries_ptr, _NEGATIVES, is_earlier)
    tp = _sum_summary_field(summaries_ptr, _POSITIVES, is_earlier)
    if OUTPUT_MODE == "cumulative_counts":
        point_count = _sum_summary_field(summaries_ptr, _NUMERATOR, is_earlier).to(tl.int64)
    # Products of normalized weights cannot overflow or underflow, unlike products of raw weights.
    min_divisor = tl.full((), _MIN_DIVISOR, tl.float64)
    negative_scale = 1 / tl.maximum(
        _sum_summary_field(summaries_ptr, _NEGATIVES, chunk_indices < chunk_count), min_divisor
    )
    positive_scale = 1 / tl.maximum(
        _sum_summary_field(summaries_ptr, _POSITIVES, chunk_indices < chunk_count), min_divisor
    )
    numerator = tl.zeros([_BLOCK_SIZE], tl.float64)
    denominator = tl.zeros([_BLOCK_SIZE], tl.float64)
    lane = tl.arange(0, _BLOCK_SIZE)
    while start < stop:
        remaining_count = tl.minimum(length - start, _BLOCK_SIZE + 1).to(tl.int32)
        offsets = max_score_index - start - lane
        in_bounds_mask = lane < remaining_count
        score = tl.load(scores_ptr + offsets, mask=in_bounds_mask)
        is_segment_start = (
            in_bounds_mask & (lane > 0) & (score != tl.load(scores_ptr + offsets + 1, mask=in_bounds_mask & (lane > 0)))
        )
        is_segment_end = in_bounds_mask & (
            (lane + 1 == remaining_count)
            | (score != tl.load(scores_ptr + offsets - 1, mask=lane + 1 < remaining_count))
        )
        negative, positive = _split_signed_weights(
            tl.load(weights_ptr + offsets, mask=in_bounds_mask, other=0), IS_WEIGHTED
        )
        # A difference of cumulative sums would lose a small segment after a large one, so use a segmented scan.
        has_segment_start, negatives, positives = tl.associative_scan(
            (is_segment_start, negative, positive), 0, _add_within_segments
        )
        negatives = negatives.to(tl.float64) + tl.where(has_segment_start, 0.0, carry_negatives)
        positives = positives.to(tl.float64) + tl.where(has_segment_start, 0.0, carry_positives)
        is_carried = (lane == _BLOCK_SIZE - 1) & ~is_segment_end
        carry_negatives = tl.sum(tl.where(is_carried, negatives, 0.0))
        carry_positives = tl.sum(tl.where(is_carried, positives, 0.0))
        negatives, positives = tl.where(is_segment_end, negatives, 0.0), tl.where(is_segment_end, positives, 0.0)
        fps, tps = fp + tl.cumsum(negative, 0).to(tl.float64), tp + tl.cumsum(positive, 0).to(tl.float64)
        fp += tl.sum(negative).to(tl.float64)
        tp += tl.sum(positive).to(tl.float64)
        is_point = negatives + positives > 0
        if OUTPUT_MODE == "roc_auc":
            # Concordant pairs over all pairs. Summing both makes the AUC of a perfect ranking exactly 1.
            concordant_fraction = (negatives * negative_scale) * ((tps - 0.5 * positives) * positive_scale)
            numerator += concordant_fraction
            denominator += concordant_fraction + (positives * positive_scale) * (
                (fps - 0.5 * negatives) * negative_scale
            )
        elif OUTPUT_MODE == "average_precision":
            numerator += positives * (tps / tl.where(tps > 0, tps + fps, 1.0))
            denominator += positives
        elif OUTPUT_MODE == "tie_counts":
            tl.store(output_ptr + offsets, negatives, mask=in_bounds_mask)
            tl.store(output_ptr + size + offsets, positives, mask=in_bounds_mask)
        elif OUTPUT_MODE == "point_count":
            numerator += is_point.to(tl.float64)
        else:
            point_index = point_count + tl.cumsum(is_point.to(tl.int32), 0) - 1
            point_count += tl.sum(is_point.to(tl.int32))
            tl.store(output_ptr + point_index, fps, mask=is_point)
            tl.store(output_ptr + size + point_index, tps, mask=is_point)
            tl.store(thresholds_ptr + point_index, score, mask=is_point)
        start += _BLOCK_SIZE
    if output_ptr is None:
        tl.store(summaries_ptr + chunk * _FIELD_COUNT + _NUMERATOR, tl.sum(numerator))
        tl.store(summaries_ptr + chunk * _FIELD_COUNT + _DENOMINATOR, tl.sum(denominator))


@triton.jit
def _finalize_auc_kernel(summaries_ptr: tensor, chunk_count: tensor, output_ptr: tensor, METRIC: tl.constexpr) -> None:
    """Store a column's AUC, negative weight and positive weight in the three rows at `output_ptr`."""
    column, column_count = tl.program_id(0).to(tl.int64), tl.num_programs(0).to(tl.int64)
    summaries_ptr += column * chunk_count * _FIELD_COUNT
    chunk_mask = tl.arange(0, _MAX_CHUNK_COUNT) < chunk_count
    denominator = _sum_summary_field(summaries_ptr, _DENOMINATOR, chunk_mask)
    auc = _sum_summary_field(summaries_ptr, _NUMERATOR, chunk_mask) / tl.where(denominator > 0, denominator, 1.0)
    if METRIC == "roc_auc":
        auc = tl.where(denominator > 0, auc, float("nan"))
    tl.store(output_ptr + column, auc)
    tl.store(output_ptr + column_count + column, _sum_summary_field(summaries_ptr, _NEGATIVES, chunk_mask))
    tl.store(output_ptr + 2 * column_count + column, _sum_summary_field(summaries_ptr, _POSITIVES, chunk_mask))
