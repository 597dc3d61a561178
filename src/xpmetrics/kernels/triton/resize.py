"""Device functions that interpolate scores at the pixels of a tile. Its outer index is the image."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.kernels.triton.arguments import KernelInputs, ResizeAxis
from xpmetrics.kernels.triton.tile_loads import INFINITY, Tile, is_invalid_score, promote_to_float


class AxisSamples(NamedTuple):
    """The two neighbors of each pixel along one axis."""

    lower_offset: Any  # In elements.
    upper_step: Any  # The offset of the upper neighbor from the lower one.
    upper_weight: Any


@triton.jit
def _sample_axis(batch: KernelInputs, axis: ResizeAxis, target_index: tensor) -> AxisSamples:
    """Implement `ResizedAxis.compute_samples`."""
    dtype = promote_to_float(tl.zeros([1], batch.y_pred.base_ptr.dtype.element_ty)).dtype
    source_length, target_length = tl.cast(axis.source_length, tl.int32), tl.cast(axis.target_length, tl.int32)
    align_corners = tl.cast(axis.align_corners, tl.int32)
    # Triton's float32 division is approximate.
    scale = (source_length - align_corners).to(tl.float64) / tl.maximum(target_length - align_corners, 1).to(tl.float64)
    offset = (1 - align_corners).to(dtype) * 0.5
    coordinate = tl.maximum((target_index.to(dtype) + offset) * scale.to(dtype) - offset, 0.0)
    lower = tl.minimum(coordinate.to(tl.int32), source_length - 1)
    has_upper = (lower < source_length - 1) & (source_length != target_length)
    return AxisSamples(
        lower.to(tl.int64) * axis.stride, has_upper.to(tl.int64) * axis.stride, coordinate - lower.to(dtype)
    )


@triton.jit
def locate_samples(batch: KernelInputs, tile: Tile, row: tensor) -> tl.tuple:
    """Return pointers to each row's lowest neighbor in class 0, and (upper step, upper weight), last axis first."""
    pixel, samples = tile.first_row.to(tl.int32) + row, ()
    score_ptrs = batch.y_pred.base_ptr + tile.outer_index * batch.y_pred.outer_stride
    for axis_index in tl.static_range(len(batch.resize_axes) - 1, -1, -1):
        axis = batch.resize_axes[axis_index]
        axis_samples = _sample_axis(batch, axis, pixel % axis.target_length)
        # Triton 3.6 drops the field names of a named tuple that is an element of another tuple.
        samples += ((axis_samples.upper_step, axis_samples.upper_weight),)  # type: ignore[assignment]
        score_ptrs += axis_samples.lower_offset
        pixel //= axis.target_length
    return score_ptrs, samples


@triton.jit
def interpolate_scores(
    score_ptrs: tensor, samples: tl.tuple, keep_mask: tensor, AXIS_INDEX: tl.constexpr = 0
) -> tensor:
    """Return the scores of one class, interpolated along the axes of `samples` from `AXIS_INDEX` on."""
    if len(samples) == AXIS_INDEX:
        scores = promote_to_float(tl.load(score_ptrs, mask=keep_mask))
    else:
        upper_step, upper_weight = samples[AXIS_INDEX]
        lower_scores = interpolate_scores(score_ptrs, samples, keep_mask, AXIS_INDEX + 1)
        upper_scores = interpolate_scores(score_ptrs + upper_step, samples, keep_mask, AXIS_INDEX + 1)
        scores = lower_scores * (1 - upper_weight) + upper_scores * upper_weight
    return scores


@triton.jit
def predict_resized_labels(batch: KernelInputs, tile: Tile, keep_mask: tensor, CONFIG: tl.constexpr) -> tl.tuple:
    """Return each row's predicted class, and whether any of its interpolated scores is invalid."""
    score_ptrs, samples = locate_samples(batch, tile, tl.arange(0, CONFIG.BLOCK_ROWS))
    if CONFIG.has_columns:
        label = tl.zeros([CONFIG.BLOCK_ROWS], tl.int32)
        max_score = tl.full([CONFIG.BLOCK_ROWS], -INFINITY, samples[0][1].dtype)
        for column in range(CONFIG.column_count):
            scores = interpolate_scores(score_ptrs, samples, keep_mask)
            label = tl.where(scores > max_score, column, label)
            max_score = tl.maximum(max_score, scores, propagate_nan=tl.PropagateNan.ALL)
            score_ptrs += batch.y_pred.column_stride
    else:
        max_score = interpolate_scores(score_ptrs, samples, keep_mask)
        label = (max_score >= tl.load(batch.thresholds_ptr)).to(tl.int32)
    return label, is_invalid_score(max_score, CONFIG)
