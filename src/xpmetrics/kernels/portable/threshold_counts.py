"""Sum the row weights at each distinct score, in ascending order. Every curve and area is computed from these sums."""

import math
from collections.abc import Sequence

from xpmetrics.aliases import Array, Namespace
from xpmetrics.backends import Backend
from xpmetrics.formulas import curves
from xpmetrics.kernels import operations
from xpmetrics.kernels.histograms import accumulate_histogram
from xpmetrics.kernels.operations import AucMetric


def sum_weights_by_score(backend: Backend, scores: Array, weight_arrays: Sequence[Array]) -> list[Array]:
    """Return the sorted `scores`, and each of `weight_arrays` summed per run of equal scores at the run's first index.

    This operates on the last axis. The output shape does not depend on the values, so no host synchronization occurs.
    """
    xp, shape = backend.xp, tuple(scores.shape)
    size = math.prod(shape)
    # Flat indices gather several times faster than `take_along_axis`.
    row_offsets = xp.reshape(backend.arange(size // shape[-1]) * shape[-1], (*shape[:-1], 1))
    order = xp.reshape(xp.argsort(scores, axis=-1, stable=False) + row_offsets, (-1,))

    def gather_sorted(array: Array) -> Array:
        return xp.take(xp.reshape(xp.broadcast_to(array, shape), (-1,)), order)

    values = xp.reshape(gather_sorted(scores), shape)
    totals = [xp.astype(gather_sorted(weights), backend.float_dtype, copy=False) for weights in weight_arrays]
    is_boundary = values[..., 1:] != values[..., :-1]
    if not (backend.is_host and xp.all(is_boundary)):
        is_run_start = xp.reshape(
            xp.concat((xp.ones_like(values[..., :1], dtype=xp.bool), is_boundary), axis=-1), (-1,)
        )
        run_index = xp.cumulative_sum(xp.astype(is_run_start, backend.int_dtype)) - 1
        sums = [backend.scatter_add(xp.zeros_like(total), run_index, total) for total in totals]
        totals = [xp.where(is_run_start, xp.take(total, run_index), 0.0) for total in sums]
    return [values, *(xp.reshape(total, shape) for total in totals)]


def sum_weights_by_rank(
    backend: Backend, scores: Array, first_weights: Array, second_weights: Array
) -> Sequence[Array]:
    return sum_weights_by_score(backend, scores, (first_weights, second_weights))[1:]


def count_rows_by_score(
    backend: Backend, scores: Array, outcomes: Array, weight: Array | None, coarse: bool, thread_count: int
) -> Sequence[Array]:
    weight_arrays = [outcomes == 0, outcomes == 1]
    if weight is not None:
        weight_arrays = [backend.xp.where(mask, weight, 0.0) for mask in weight_arrays]
    if coarse and scores.ndim == 2:
        return None, *operations.sum_weights_by_rank(backend, scores, *weight_arrays)
    return sum_weights_by_score(backend, scores, weight_arrays)


def compute_binary_auc(
    backend: Backend, metric: AucMetric, scores: Array, outcomes: Array, weight: Array | None, thread_count: int
) -> Sequence[Array]:
    counts = operations.count_rows_by_score(backend, scores, outcomes, weight, coarse=True, thread_count=thread_count)
    return compute_auc_from_counts(backend.xp, metric, counts[1:])


def compute_auc_from_counts(xp: Namespace, metric: AucMetric, counts: Sequence[Array]) -> Sequence[Array]:
    """Return the result of `compute_binary_auc` for `counts`: the negatives and the positives at each score."""
    return getattr(curves, f"compute_{metric}")(xp, *counts), *(xp.sum(array, axis=-1) for array in counts)


def compute_ovr_auc(
    backend: Backend, metric: AucMetric, scores: Array, labels: Array, first_class: int, weight: Array | None
) -> Sequence[Array]:
    xp = backend.xp
    classes = xp.astype(backend.arange(scores.shape[0]) + first_class, labels.dtype)
    outcomes = xp.astype(labels == classes[:, None], xp.int8) - xp.astype(labels < 0, xp.int8)
    return operations.compute_binary_auc(backend, metric, scores, outcomes, weight)


def compute_cumulative_counts(
    backend: Backend, scores: Array, outcomes: Array, weight: Array | None, thread_count: int
) -> Sequence[Array]:
    histogram = operations.count_rows_by_score(backend, scores, outcomes, weight, thread_count=thread_count)
    return accumulate_histogram(backend, *histogram, is_weighted=weight is not None)
