"""The Triton tier: CUDA kernels for torch and CuPy arrays. An update is one launch, with no host synchronization."""

from math import prod
from types import NotImplementedType
from typing import cast

from xpmetrics.backends import CudaBackend
from xpmetrics.kernels.batch import Batch, CachedLaunch, Operation, Tables
from xpmetrics.kernels.resize import ResizedScores
from xpmetrics.kernels.triton.config import compute_layout, select_kernel
from xpmetrics.kernels.triton.launch import KernelLaunch, LaunchPlan, needs_deterministic_order
from xpmetrics.kernels.triton.loader import CompileError
from xpmetrics.kernels.triton.queries import count_queries
from xpmetrics.kernels.triton.reductions import losses, one_hot, rank_sum, rows, scan, score_copy, threshold_counts
from xpmetrics.kernels.triton.reductions.steps import StepLaunch
from xpmetrics.kernels.triton.resize_launch import count_resized_batch

__all__ = ["KERNELS", "CompileError", "StepLaunch"]

_MAX_CELL_COUNT = 2**31 - 1  # Cell indices are 32-bit. Only a table with one group per row can be larger.


def count_batch(operation: Operation, batch: Batch, tables: Tables) -> CachedLaunch | NotImplementedType | None:
    """Count `batch` into `tables`, or return NotImplemented if this tier does not support it.

    Return a cached launch for later arrays with the same layout, or None if `batch` had to be copied.
    """
    backend = cast(CudaBackend, batch.backend)
    if (
        tables.per_row_counts is not None
        or prod(tables.table.shape) > _MAX_CELL_COUNT
        or needs_deterministic_order(backend, tables)
    ):
        return NotImplemented
    if isinstance(batch.y_pred, ResizedScores):
        return count_resized_batch(operation, batch, tables)
    arrays = batch.arrays
    strides = [None if array is None else (*backend.get_strides(array), 0) for array in arrays]
    layout = compute_layout(operation, batch.shape, strides)
    if layout is None:  # A cropped view, for example, needs more than two row strides.
        count_batch(operation, batch.flatten_rows(1), tables)
        return None
    kernel, config = select_kernel(operation, batch, tables, strides, layout)
    kernel_launch = KernelLaunch(LaunchPlan(kernel, config, batch, tables), layout)
    kernel_launch(arrays, tables)
    return kernel_launch


KERNELS = {
    "compute_ovr_auc": threshold_counts.compute_ovr_auc,
    "compute_binary_auc": threshold_counts.compute_binary_auc,
    "copy_score_rows": score_copy.copy_score_rows,
    "count_batch": count_batch,
    "count_in_range": scan.count_in_range,
    "count_queries": count_queries,
    "count_rows_by_score": threshold_counts.count_rows_by_score,
    "decode_one_hot": one_hot.decode_one_hot_labels,
    "compute_input_statistics": scan.compute_input_statistics,
    "compute_cumulative_counts": threshold_counts.compute_cumulative_counts,
    "sum_weights_by_rank": rows.sum_weights_by_rank,
    "sum_log_loss": losses.sum_log_loss,
    "sum_positive_ranks": rank_sum.sum_positive_ranks,
    "sum_ranking_metric": rows.sum_ranking_metric,
    "sum_row_loss": losses.sum_row_loss,
}
