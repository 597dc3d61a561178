"""The ROC AUC of unweighted binary rows on a device, with one synchronization.

The rows are validated while they are ranked, so the general path must run if that finds anything unusual.
"""

import numpy as np

from xpmetrics.aliases import ArrayLike, Result
from xpmetrics.backends import find_backend
from xpmetrics.inputs.signature_cache import are_device_vectors
from xpmetrics.kernels.operations import sum_positive_ranks

# After labels such as -1 and 1, this many calls go straight to the general path, so that few of them sort twice.
_SKIPPED_CALL_COUNT = 32
_remaining_skip_counts: dict[object, int] = {}


def compute_rank_sum_auc(y_true: ArrayLike, y_score: ArrayLike) -> Result:
    """Return the AUC of device vectors. Return None unless both 0 and 1 are the labels and no score is NaN."""
    backend = find_backend(y_score)
    if backend is None or not are_device_vectors(backend, (y_true, y_score)):
        return None
    if backend.get_dtype_kind(y_score) != "f" or backend.get_dtype_kind(y_true) not in "biuf":
        return None
    key = backend, y_true.dtype, y_true.shape[0].bit_length()
    if skip_count := _remaining_skip_counts.pop(key, 0):
        _remaining_skip_counts[key] = skip_count - 1
        return None
    scores = backend.to_float_array(backend.get_array_view(y_score))
    totals = sum_positive_ranks(backend, backend.get_array_view(y_true), scores)
    double_rank_sum, positive_count, invalid_count = backend.to_numpy(totals).tolist()
    pair_count = positive_count * (scores.shape[0] - positive_count)
    if invalid_count:
        _remaining_skip_counts[key] = _SKIPPED_CALL_COUNT
    if invalid_count or not pair_count:
        return None
    double_u_statistic = double_rank_sum - positive_count * (positive_count - 1)
    return backend.convert_numpy_result(np.array(double_u_statistic / (2 * pair_count)))
