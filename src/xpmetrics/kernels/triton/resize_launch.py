"""Launch the kernel for labels on a batch whose scores it interpolates."""

from dataclasses import replace
from math import prod
from types import NotImplementedType
from typing import Any, cast

from xpmetrics.backends import CudaBackend
from xpmetrics.kernels.batch import Batch, CachedLaunch, Operation, Tables
from xpmetrics.kernels.triton.arguments import THREAD_COUNT, ResizeAxis
from xpmetrics.kernels.triton.config import select_kernel
from xpmetrics.kernels.triton.launch import KernelLaunch, LaunchPlan

_MAX_PIXEL_COUNT = 1 << 30  # The index of a pixel within its image is 32-bit.


def count_resized_batch(operation: Operation, batch: Batch, tables: Tables) -> CachedLaunch | NotImplementedType:
    """Count a `batch` whose `y_pred` is `ResizedScores`, and return a launch for arrays of exactly this layout."""
    if batch.is_multilabel or prod(batch.shape[1:]) > _MAX_PIXEL_COUNT:
        return NotImplemented
    backend, scores = cast(CudaBackend, batch.backend), batch.y_pred
    source = scores.source if scores.ndim > len(batch.shape) else scores.source[..., None]
    image_stride, *spatial_strides, column_stride = backend.get_strides(source)
    resize_axes = tuple(
        ResizeAxis(stride, axis.source_length, axis.target_length, int(axis.align_corners))
        for stride, axis in zip(spatial_strides, scores.axes, strict=True)
    )
    batch = replace(replace(batch, y_pred=None).flatten_rows(1), y_pred=source)
    strides: list[Any] = [None if array is None else (*backend.get_strides(array), 0) for array in batch.arrays]
    strides[1] = (0, 0, 0)  # No axis of the resized scores is contiguous.
    layout = batch.shape[0], batch.shape[1], strides
    kernel, config = select_kernel(operation, batch, tables, strides, layout)
    strides[1] = (image_stride, 0, column_stride)
    # The neighbors and weights of each row need many registers, so the tile is small.
    config = config._replace(contiguous_axis="neither", BLOCK_ROWS=2 * THREAD_COUNT)
    kernel_launch = KernelLaunch(LaunchPlan(kernel, config, batch, tables, resize_axes), layout)
    kernel_launch(batch.arrays, tables)
    return kernel_launch.__call__  # It is not a `ResizableLaunch`, because the plan contains the sizes.
