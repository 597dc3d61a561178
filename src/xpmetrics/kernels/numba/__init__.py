"""The "numba" tier: compiled kernels for host memory."""

from numba import config
from numba.core.errors import NumbaError as CompileError

from xpmetrics.kernels.numba.count_dispatch import count_batch
from xpmetrics.kernels.numba.factorize import factorize_values
from xpmetrics.kernels.numba.fast_paths import FAST_PATHS, WEIGHTED_FAST_PATHS
from xpmetrics.kernels.numba.groups import add_group_sizes, arrange_rows_by_group
from xpmetrics.kernels.numba.matching import match_segments, pair_instances
from xpmetrics.kernels.numba.one_hot import decode_one_hot_labels
from xpmetrics.kernels.numba.overlaps import count_overlaps
from xpmetrics.kernels.numba.queries import count_queries
from xpmetrics.kernels.numba.range_counts import count_in_range
from xpmetrics.kernels.numba.scan import compute_input_statistics, sum_log_loss
from xpmetrics.kernels.numba.threshold_counts import compute_binary_auc, count_rows_by_score, sum_weights_by_rank
from xpmetrics.kernels.numba.trapezoids import integrate_curve

__all__ = ["FAST_PATHS", "KERNELS", "WEIGHTED_FAST_PATHS", "CompileError"]

KERNELS = {
    "add_group_sizes": add_group_sizes,
    "arrange_rows_by_group": arrange_rows_by_group,
    "compute_binary_auc": compute_binary_auc,
    "count_batch": count_batch,
    "count_in_range": count_in_range,
    "count_overlaps": count_overlaps,
    "count_queries": count_queries,
    "count_rows_by_score": count_rows_by_score,
    "factorize_values": factorize_values,
    "decode_one_hot": decode_one_hot_labels,
    "compute_input_statistics": compute_input_statistics,
    "match_segments": match_segments,
    "pair_instances": pair_instances,
    "sum_weights_by_rank": sum_weights_by_rank,
    "sum_log_loss": sum_log_loss,
    "integrate_curve": integrate_curve,
}

if config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set")
