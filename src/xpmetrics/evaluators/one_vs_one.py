"""One-vs-one ROC AUC of exact multiclass scores."""

import math

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.evaluators.exact import ExactEvaluator
from xpmetrics.formulas.averages import compute_class_mean
from xpmetrics.threads import map_items_in_parallel


def compute_ovo_auc(evaluator: ExactEvaluator, average: str) -> Array:
    """Compute Hand and Till's mean AUC over pairs of the classes in `y_true`, for unweighted rows."""
    xp, backend, class_count = evaluator.xp, evaluator.backend, evaluator.classes.count
    class_indices = xp.astype(evaluator.y_true, backend.int_dtype)
    class_sizes = backend.scatter_add(backend.zeros((class_count,), backend.float_dtype), class_indices, None)
    order = xp.argsort(class_indices, stable=False)
    end_offsets = np.cumsum(backend.to_numpy(class_sizes), dtype=np.int64).tolist()
    class_indices = xp.take(class_indices, order)

    def count_concordant_pairs(column: int) -> Array:
        """Count, for each class, the pairs in which a row of class `column` scores above a row of that class."""
        scores = xp.take(evaluator.scores[:, column], order)
        class_scores = xp.sort(scores[end_offsets[column - 1] if column else 0 : end_offsets[column]], stable=False)
        if not class_scores.shape[0]:
            return xp.zeros_like(class_sizes)
        rank_sums = xp.searchsorted(class_scores, scores) + xp.searchsorted(class_scores, scores, side="right")
        return backend.scatter_add(
            xp.zeros_like(class_sizes),
            class_indices,
            class_scores.shape[0] - 0.5 * xp.astype(rank_sums, backend.float_dtype),
        )

    pair_counts = class_sizes[:, None] * class_sizes
    pair_mask = (pair_counts > 0) & ~xp.eye(class_count, dtype=xp.bool, device=backend.device)
    concordant_counts = xp.stack(
        map_items_in_parallel(
            count_concordant_pairs, range(class_count), 64 * math.prod(evaluator.scores.shape) * backend.is_host
        )
    )
    arrays = (concordant_counts / xp.where(pair_mask, pair_counts, 1.0), pair_mask, class_sizes[:, None] + class_sizes)
    values, pair_mask, weights = (xp.reshape(array, (-1,)) for array in arrays)
    evaluator.add_diagnostic(
        ~xp.any(pair_mask), lambda _: "ROC AUC is undefined, as y_true has only one class. It is NaN."
    )
    return compute_class_mean(xp, values, pair_mask, weights if average == "weighted" else None)
