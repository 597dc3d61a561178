"""Sum the row weights at each distinct score, and compute the area under the curve of one unweighted column."""

from collections.abc import Sequence

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.kernels.numpy.selection import argsort_scores
from xpmetrics.kernels.operations import AucMetric
from xpmetrics.kernels.portable import threshold_counts

_MIN_MERGED_COUNT = 1 << 10


def count_rows_by_score(
    backend: Backend, scores: Array, outcomes: Array, weight: Array | None, coarse: bool, thread_count: int
) -> Sequence[Array]:
    if scores.ndim > 1:
        return threshold_counts.count_rows_by_score(backend, scores, outcomes, weight, coarse, thread_count)
    order = argsort_scores(scores)
    scores, outcomes = scores.take(order), outcomes.take(order)
    counts = [(outcomes == outcome).astype(np.float64) for outcome in (0, 1)]
    if weight is not None:
        weight = weight.take(order)
        for column in counts:
            column *= weight
    _merge_ties(scores, counts)
    return scores, *counts


def sum_weights_by_rank(
    backend: Backend, scores: Array, first_weights: Array, second_weights: Array
) -> Sequence[Array]:
    order = argsort_scores(scores) + np.arange(0, scores.size, scores.shape[-1]).reshape(*scores.shape[:-1], 1)
    totals = [
        np.broadcast_to(weights, scores.shape).take(order).astype(np.float64, copy=False)
        for weights in (first_weights, second_weights)
    ]
    _merge_ties(scores.take(order), totals)
    return totals


def _merge_ties(sorted_scores: Array, weight_arrays: Sequence[Array]) -> None:
    """Move the weights of each run of equal scores to its first entry, in place. The arrays are C-contiguous."""
    is_tied = np.zeros(sorted_scores.shape, bool)
    np.equal(sorted_scores[..., 1:], sorted_scores[..., :-1], out=is_tied[..., 1:])
    tied_indices = np.flatnonzero(is_tied)
    if tied_indices.size:
        first_indices = tied_indices - 1
        first_indices[1:] *= first_indices[1:] != tied_indices[:-1]
        first_indices = np.maximum.accumulate(first_indices)
        for weights in map(np.ravel, weight_arrays):
            np.add.at(weights, first_indices, weights.take(tied_indices))
            weights[tied_indices] = 0


def compute_binary_auc(
    backend: Backend, metric: AucMetric, scores: Array, outcomes: Array, weight: Array | None, thread_count: int
) -> Sequence[Array]:
    if weight is not None or scores.ndim > 1:
        return threshold_counts.compute_binary_auc(backend, metric, scores, outcomes, weight, thread_count)
    return threshold_counts.compute_auc_from_counts(backend.xp, metric, _compute_coarse_counts(scores, outcomes))


def _compute_coarse_counts(scores: Array, outcomes: Array) -> Sequence[Array]:
    """Compute coarse counts of one unweighted host column, using `sort`, which is much faster than `argsort`."""
    negatives, positives = (np.sort(scores.compress(outcomes == outcome)) for outcome in (0, 1))
    run_starts = np.flatnonzero(np.concatenate(([True], positives[1:] != positives[:-1])))[: positives.size]
    unique_scores = positives[run_starts]
    left_index = right_index = _count_lower_values(negatives, unique_scores)
    if negatives.size and (is_tied := negatives.take(left_index, mode="clip") == unique_scores).any():
        right_index = left_index.copy()
        right_index[is_tied] = negatives.searchsorted(unique_scores[is_tied], "right")
    # There is one entry per distinct positive score, and one for the negatives between two such scores.
    counts = np.zeros((2, 2 * unique_scores.size + 1))
    counts[0, :-1:2], counts[0, -1], counts[0, 1::2] = left_index, negatives.size, right_index - left_index
    counts[0, 2::2] -= right_index
    counts[1, 1:-2:2], counts[1, -2:-1] = run_starts[1:] - run_starts[:-1], positives.size - run_starts[-1:]
    return counts[0], counts[1]


def _count_lower_values(sorted_values: Array, sorted_keys: Array) -> Array:
    """Return `sorted_values.searchsorted(sorted_keys)`. If there are many keys, a merge is faster than searches."""
    if sorted_keys.size < max(_MIN_MERGED_COUNT, sorted_values.size // 8):
        return sorted_values.searchsorted(sorted_keys)
    # A stable sort detects the two runs and merges them. It puts each key before the values that equal it.
    order = np.concatenate((sorted_keys, sorted_values)).argsort(kind="stable")
    return np.flatnonzero(order < sorted_keys.size) - np.arange(sorted_keys.size)
