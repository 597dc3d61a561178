"""Sum the ranks of the positive rows, after the array library's sort.

A rank depends on no other row's label, so one launch after the sort validates the rows and sums their ranks. The sums
are integers, and therefore exact in any order of the atomic additions.
"""

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.aliases import Array
from xpmetrics.backends import CudaBackend
from xpmetrics.kernels.triton.reductions.launcher import allocate_array, get_strided_arguments, launch_kernel
from xpmetrics.kernels.triton.tile_loads import has_any, promote_to_float

# The interpreter scans one entry at a time, and small tiles also let small tests cross tile boundaries.
_BLOCK_SIZE = tl.constexpr(32 if triton.knobs.runtime.interpret else 1024)
_PROBE_COUNT = tl.constexpr(4 if triton.knobs.runtime.interpret else 128)
_DOUBLE_RANK_SUM, _POSITIVE_COUNT, _INVALID_TILE_COUNT = (tl.constexpr(i) for i in range(3))
_INVALID_LABEL = tl.constexpr(2)
# Labels are gathered in score order. Larger arrays than this would miss the L2 cache, so they are converted to bytes.
_MAX_GATHERED_BYTE_COUNT = 1 << 24


def sum_positive_ranks(backend: CudaBackend, y_true: Array, scores: Array) -> Array:
    row_count = scores.shape[0]
    tile_count = -(-row_count // _BLOCK_SIZE.value)
    if y_true.itemsize > 1 and row_count * y_true.itemsize > _MAX_GATHERED_BYTE_COUNT:
        labels = get_strided_arguments(backend, y_true)
        y_true = allocate_array(backend, row_count, dtype=backend.xp.int8)
        launch_kernel(backend, _narrow_labels_kernel, tile_count, y_true, *labels, row_count)
    sorted_scores, order = backend.sort_with_indices(scores)
    totals = backend.create_temporary((3,), backend.int_dtype)
    labels = get_strided_arguments(backend, y_true)
    launch_kernel(backend, _sum_ranks_kernel, tile_count, totals, sorted_scores, order, *labels, row_count)
    return totals


@triton.jit
def _load_labels(label_ptrs: tensor, mask: tensor) -> tensor:
    """Return 0, 1 or `_INVALID_LABEL` for each label."""
    labels = tl.load(label_ptrs, mask=mask, other=0)
    if labels.dtype.is_floating():
        labels = promote_to_float(labels)
    elif labels.dtype.primitive_bitwidth < 32:
        labels = labels.to(tl.int32)
    return tl.where(labels == 0, 0, tl.where(labels == 1, 1, _INVALID_LABEL))


@triton.jit
def _narrow_labels_kernel(output_ptr: tensor, labels_ptr: tensor, label_stride: tensor, row_count: tensor) -> None:
    rows = tl.program_id(0).to(tl.int64) * _BLOCK_SIZE + tl.arange(0, _BLOCK_SIZE)
    labels = _load_labels(labels_ptr + rows * label_stride, rows < row_count)
    tl.store(output_ptr + rows, labels.to(tl.int8), mask=rows < row_count)


@triton.jit
def _count_ties(score_ptr: tensor, max_count: tensor, DIRECTION: tl.constexpr) -> tensor:
    """Return how many of the `max_count` sorted scores after (`DIRECTION` 1) or before (-1) `score_ptr` equal it."""
    score = tl.load(score_ptr)
    tie_count, step = tl.zeros((), tl.int64), tl.full((), 1, tl.int64)
    while step > 0:  # The step grows until a probe differs, and then shrinks.
        distances = tie_count + (tl.arange(0, _PROBE_COUNT) + 1) * step
        probes = tl.load(score_ptr + DIRECTION * distances, mask=distances <= max_count, other=0)
        match_count = tl.sum(((distances <= max_count) & (probes == score)).to(tl.int32))
        tie_count += match_count * step
        step = tl.where(match_count == _PROBE_COUNT, step * _PROBE_COUNT, step // _PROBE_COUNT)
    return tie_count


@triton.jit
def _take_maximum(first: tensor, second: tensor) -> tensor:
    return tl.maximum(first, second)


@triton.jit
def _sum_ranks_kernel(
    totals_ptr: tensor,
    scores_ptr: tensor,
    order_ptr: tensor,
    labels_ptr: tensor,
    label_stride: tensor,
    row_count: tensor,
) -> None:
    """Add one tile to `totals_ptr`. Twice the rank of a row is the first plus the last index of its tied scores."""
    start, lane = tl.program_id(0).to(tl.int64) * _BLOCK_SIZE, tl.arange(0, _BLOCK_SIZE)
    size = tl.minimum(row_count - start, _BLOCK_SIZE).to(tl.int32)
    scores_ptr += start
    in_bounds_mask = lane < size
    rows = tl.load(order_ptr + start + lane, mask=in_bounds_mask, other=0)
    labels = _load_labels(labels_ptr + rows * label_stride, in_bounds_mask)
    scores = tl.load(scores_ptr + lane, mask=in_bounds_mask, other=0)
    previous_scores = tl.load(scores_ptr + lane - 1, mask=in_bounds_mask & (lane > 0), other=0)
    next_scores = tl.load(scores_ptr + lane + 1, mask=lane + 1 < size, other=0)
    is_segment_end = in_bounds_mask & ((scores != next_scores) | (lane + 1 == size))

    # Each segment of tied scores propagates its first lane and the positives before it, packed into one integer.
    positives = labels & 1
    cumulative_positives = tl.cumsum(positives, 0)
    packed_starts = tl.where(scores != previous_scores, (lane << 16) + cumulative_positives - positives, 0)
    packed_starts = tl.associative_scan(packed_starts, 0, _take_maximum)
    first_lanes = packed_starts >> 16
    segment_positives = tl.where(is_segment_end, cumulative_positives - (packed_starts & 0xFFFF), 0)
    positive_count = tl.sum(positives).to(tl.int64)
    double_rank_sum = 2 * start * positive_count + tl.sum(segment_positives * (first_lanes + lane))

    # The first and the last segment may continue in other tiles.
    double_rank_sum -= tl.sum(tl.where(first_lanes == 0, segment_positives, 0)) * _count_ties(scores_ptr, start, -1)
    double_rank_sum += tl.sum(tl.where(lane + 1 == size, segment_positives, 0)) * _count_ties(
        scores_ptr + size - 1, row_count - start - size, 1
    )
    tl.atomic_add(totals_ptr + _DOUBLE_RANK_SUM, double_rank_sum, sem="relaxed")
    tl.atomic_add(totals_ptr + _POSITIVE_COUNT, positive_count, sem="relaxed")
    if has_any((labels == _INVALID_LABEL) | (scores != scores)):
        tl.atomic_add(totals_ptr + _INVALID_TILE_COUNT, 1, sem="relaxed")
