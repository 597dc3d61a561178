"""The portable tier, named "scatter": every operation in array API code and the backend's scatter-add.

It is the reference that the compiled tiers are tested against.
"""

from xpmetrics.kernels.matching import match_segments, pair_instances
from xpmetrics.kernels.portable.columns import (
    compute_input_statistics,
    count_in_range,
    factorize_values,
    integrate_curve,
)
from xpmetrics.kernels.portable.count_dispatch import count_batch
from xpmetrics.kernels.portable.groups import add_group_sizes, arrange_rows_by_group
from xpmetrics.kernels.portable.one_hot import decode_one_hot
from xpmetrics.kernels.portable.overlaps import count_overlaps
from xpmetrics.kernels.portable.queries import count_queries
from xpmetrics.kernels.portable.rank_sum import sum_positive_ranks
from xpmetrics.kernels.portable.row_sums import sum_log_loss, sum_ranking_metric, sum_row_loss
from xpmetrics.kernels.portable.rows import copy_score_rows
from xpmetrics.kernels.portable.threshold_counts import (
    compute_binary_auc,
    compute_cumulative_counts,
    compute_ovr_auc,
    count_rows_by_score,
    sum_weights_by_rank,
)

KERNELS = {
    "add_group_sizes": add_group_sizes,
    "arrange_rows_by_group": arrange_rows_by_group,
    "compute_binary_auc": compute_binary_auc,
    "compute_cumulative_counts": compute_cumulative_counts,
    "compute_input_statistics": compute_input_statistics,
    "compute_ovr_auc": compute_ovr_auc,
    "copy_score_rows": copy_score_rows,
    "count_batch": count_batch,
    "count_in_range": count_in_range,
    "count_overlaps": count_overlaps,
    "count_queries": count_queries,
    "count_rows_by_score": count_rows_by_score,
    "decode_one_hot": decode_one_hot,
    "factorize_values": factorize_values,
    "integrate_curve": integrate_curve,
    "match_segments": match_segments,
    "pair_instances": pair_instances,
    "sum_log_loss": sum_log_loss,
    "sum_positive_ranks": sum_positive_ranks,
    "sum_ranking_metric": sum_ranking_metric,
    "sum_row_loss": sum_row_loss,
    "sum_weights_by_rank": sum_weights_by_rank,
}
