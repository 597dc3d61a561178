"""The kernels that replace portable ones on host memory, because NumPy offers a faster algorithm."""

from xpmetrics.kernels.numpy.count_dispatch import count_batch
from xpmetrics.kernels.numpy.factorize import factorize_values
from xpmetrics.kernels.numpy.groups import arrange_rows_by_group
from xpmetrics.kernels.numpy.one_hot import decode_one_hot
from xpmetrics.kernels.numpy.queries import count_queries
from xpmetrics.kernels.numpy.range_counts import count_in_range
from xpmetrics.kernels.numpy.row_sums import sum_log_loss
from xpmetrics.kernels.numpy.threshold_counts import compute_binary_auc, count_rows_by_score, sum_weights_by_rank

KERNELS = {
    "arrange_rows_by_group": arrange_rows_by_group,
    "compute_binary_auc": compute_binary_auc,
    "count_batch": count_batch,
    "count_in_range": count_in_range,
    "count_queries": count_queries,
    "count_rows_by_score": count_rows_by_score,
    "decode_one_hot": decode_one_hot,
    "factorize_values": factorize_values,
    "sum_log_loss": sum_log_loss,
    "sum_weights_by_rank": sum_weights_by_rank,
}
