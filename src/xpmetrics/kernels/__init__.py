"""The primitives that process every row. Each has a portable kernel, and may have a Numba or a Triton kernel."""

from xpmetrics.kernels.batch import Batch, CachedLaunch, Operation, PredictionType, Tables
from xpmetrics.kernels.dispatcher import find_fast_path, get_forced_tier, kernel_tier, use_tier
from xpmetrics.kernels.input_errors import ERROR_LOG_SHAPE, InputErrorCode, InvalidInputError
from xpmetrics.kernels.operations import (
    compute_binary_auc,
    compute_input_statistics,
    count_batch,
    count_in_range,
    count_rows_by_score,
    factorize_values,
    integrate_curve,
    sum_log_loss,
    sum_weights_by_rank,
)

__all__ = [
    "ERROR_LOG_SHAPE",
    "Batch",
    "CachedLaunch",
    "InputErrorCode",
    "InvalidInputError",
    "Operation",
    "PredictionType",
    "Tables",
    "compute_binary_auc",
    "compute_input_statistics",
    "count_batch",
    "count_in_range",
    "count_rows_by_score",
    "factorize_values",
    "find_fast_path",
    "get_forced_tier",
    "integrate_curve",
    "kernel_tier",
    "sum_log_loss",
    "sum_weights_by_rank",
    "use_tier",
]
