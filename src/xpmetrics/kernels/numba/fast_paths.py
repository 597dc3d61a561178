"""Fast paths that run the most common functions directly on the kernels. `functions.fast_path` decides when.

Each factory takes a call's validated options and returns a fast path, or None if it does not support them. A fast path
takes contiguous `y_true` and predictions, and a weighted one also takes float64 weights. It handles only the case in
which every value is valid and the result is defined. Otherwise it returns None, and the general path computes the
result or raises the error.
"""

import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import HOST
from xpmetrics.formulas import clustering
from xpmetrics.formulas.probabilities import compute_log_loss
from xpmetrics.kernels.batch import PredictionType
from xpmetrics.kernels.numba import programs
from xpmetrics.kernels.numba.agreement import count_errors
from xpmetrics.kernels.numba.clustering import count_pairs, sum_information
from xpmetrics.kernels.numba.count_dispatch import SCORE_LIMITS
from xpmetrics.kernels.numba.jit_decorators import compile_kernel
from xpmetrics.kernels.numba.labels import count_streaming
from xpmetrics.kernels.numba.pairwise_areas import MAX_SHORT_ROW_LENGTH, compute_short_weighted_auc
from xpmetrics.kernels.numba.range_counts import count_columns
from xpmetrics.kernels.numba.ranks import rank_rows
from xpmetrics.kernels.numba.scan import scan_arrays, sum_unweighted_log_loss
from xpmetrics.kernels.numba.threshold_counts import compute_binary_auc
from xpmetrics.kernels.numba.trapezoids import sum_trapezoids
from xpmetrics.kernels.operations import AucMetric, InputStatistics
from xpmetrics.threads import choose_thread_count

type FastPath = Callable[..., Any]

_MAX_SMALL_CLASS_COUNT, _MAX_CLASS_COUNT = 128, 1024
_INFORMATION_SCORES = (
    "mutual_info_score", "normalized_mutual_info_score", "adjusted_mutual_info_score", "variation_of_information",
    "homogeneity_score", "completeness_score", "v_measure_score",
)  # fmt: skip
# The array API functions that the formulas need, for Python floats. NumPy takes a microsecond for each on a scalar.
_SCALARS: Any = SimpleNamespace(
    is_host_memory=True, any=bool, minimum=min, maximum=max, sqrt=math.sqrt, ones_like=lambda _: 1.0,
    where=lambda condition, x, y: x if condition else y,
)  # fmt: skip


def _make_agreement_path(metric: str, *, normalize: bool = True, **_: Any) -> FastPath:
    def run_fast_path(y_true: Array, y_pred: Array) -> Any:
        if y_true.ndim != y_pred.ndim or y_true.dtype.kind not in "biu" or y_pred.dtype.kind not in "biu":
            return None
        wrong_row_count, wrong_label_count, is_binary = count_errors(y_true, y_pred)
        # 1-D integer arrays of the same dtype contain only valid labels. Indicators must be 0 or 1.
        if not (is_binary or (y_true.ndim == 1 and y_true.dtype == y_pred.dtype)):
            return None
        if metric == "hamming_loss":
            return wrong_label_count / y_true.size
        return (len(y_true) - wrong_row_count if metric == "accuracy_score" else wrong_row_count) / (
            len(y_true) if normalize else 1
        )

    return run_fast_path


def _make_confusion_matrix_path(**_: Any) -> FastPath:
    def run_fast_path(y_true: Array, y_pred: Array) -> Any:
        if y_pred.ndim > 1:
            return None
        table, _, has_all_classes = count_columns(y_true, y_pred, None, None, True, _MAX_SMALL_CLASS_COUNT)
        if not table.size:  # A large matrix is allocated only when per-class counts show that no class is absent.
            class_table, offset, has_all_classes = count_columns(y_true, y_pred, None, None, False, _MAX_CLASS_COUNT)
            if has_all_classes:
                table = _allocate_aligned_matrix(class_table.shape[2])
                count_streaming(y_true, y_pred, None, None, None, None, offset, offset, table, False)
        return table[0, :-1] if has_all_classes and table.shape[2] > 1 else None

    return run_fast_path


def _allocate_aligned_matrix(class_count: int) -> Array:
    """Allocate a zeroed "matrix" table at a multiple of 64 bytes, which JAX takes without a copy."""
    cell_count = (class_count + 1) * class_count
    buffer = np.zeros(cell_count + 8, np.int64)
    return buffer[-buffer.ctypes.data % 64 // 8 :][:cell_count].reshape(1, -1, class_count)


def _make_pair_score_path(formula: Callable[[clustering.PairCounts], tuple[float, float]]) -> FastPath:
    def run_fast_path(y_true: Array, y_pred: Array) -> Any:
        if y_pred.ndim > 1 or (pair_counts := clustering.PairCounts(*count_pairs(y_true, y_pred))).tp < 0:
            return None
        numerator, denominator = formula(pair_counts)
        return numerator / denominator if denominator else None

    return run_fast_path


def _make_fowlkes_mallows_path() -> FastPath:
    return _make_pair_score_path(lambda pair_counts: (clustering.compute_fowlkes_mallows(_SCALARS, pair_counts), 1.0))


def _make_information_path(
    name: str, *, average_method: Any = "arithmetic", beta: float = 1.0, contingency: Any = None
) -> FastPath | None:
    xp = _SCALARS
    formulas: dict[str, Callable[[clustering.EntropyTerms, float], Any]] = {
        "mutual_info_score": lambda terms, _: terms.mutual_info,
        "variation_of_information": lambda terms, _: terms.true_given_pred + terms.pred_given_true,
        "homogeneity_score": lambda terms, _: clustering.compute_homogeneity(xp, terms),
        "completeness_score": lambda terms, _: clustering.compute_completeness(xp, terms),
        "v_measure_score": lambda terms, _: clustering.compute_v_measure(xp, terms, float(beta)),
    }
    formula = formulas.get(name) or (
        lambda terms, expected: clustering.compute_normalized_mutual_info(xp, terms, average_method, expected)
    )

    def run_fast_path(y_true: Array, y_pred: Array) -> Any:
        if y_pred.ndim > 1 or not (sums := sum_information(y_true, y_pred, name == "adjusted_mutual_info_score")).size:
            return None
        *terms, expected_mutual_info = sums.tolist()
        return formula(clustering.EntropyTerms(*terms), expected_mutual_info)

    return run_fast_path if contingency is None else None


def _make_binary_auc_path(
    metric: AucMetric, *, max_fpr: float | None = None, pos_label: Any = 1, **_: Any
) -> FastPath | None:
    def run_fast_path(y_true: Array, scores: Array) -> Any:
        if scores.ndim > 1 or scores.dtype.kind != "f":
            return None
        outcomes = _as_integers(y_true)
        value, negative_count, positive_count = compute_binary_auc(
            HOST, metric, scores, outcomes, None, choose_thread_count(64 * y_true.size)
        )
        # Labels other than 0 and 1 were excluded from the counts, and a NaN score makes `value` NaN.
        return (
            value
            if negative_count and positive_count and negative_count + positive_count == y_true.size and value == value
            else None
        )

    return run_fast_path if max_fpr is None and pos_label == 1 else None


def _make_weighted_auc_path(
    metric: AucMetric, *, max_fpr: float | None = None, pos_label: Any = 1, **_: Any
) -> FastPath | None:
    def run_fast_path(y_true: Array, scores: Array, weight: Array) -> Any:
        if scores.ndim == 1 and scores.size <= MAX_SHORT_ROW_LENGTH and scores.dtype.kind == "f":
            value, negative_total, positive_total, is_valid = compute_short_weighted_auc(
                scores, y_true, weight, metric == "average_precision"
            )
            return value if is_valid and negative_total and positive_total else None
        if scores.ndim > 1 or _compute_score_statistics(y_true, scores, "logits", weight) is None:
            return None
        outcomes = y_true.astype(np.int8)
        value, negative_total, positive_total = compute_binary_auc(
            HOST, metric, scores, outcomes, weight, choose_thread_count(64 * y_true.size)
        )
        return value if negative_total and positive_total and value == value else None

    return run_fast_path if max_fpr is None and pos_label == 1 else None


def _make_curve_area_path() -> FastPath:
    def run_fast_path(y: Array, x: Array) -> Any:
        if x.ndim > 1 or x.size < 2 or x.dtype.kind != "f" or y.dtype.kind != "f":
            return None
        area, has_increase, has_decrease = sum_trapezoids(x, y)
        return None if has_increase and has_decrease else -area if has_decrease else area

    return run_fast_path


def _compute_score_statistics(
    y_true: Array, scores: Array, prediction_type: PredictionType, weight: Array | None = None
) -> InputStatistics | None:
    """Return the statistics, or None unless the inputs are valid and the labels are all the column indices."""
    if y_true.ndim > 1 or y_true.dtype.kind not in "biu" or scores.dtype.kind != "f" or scores.shape[1:] == (1,):
        return None
    class_count, check_row_sums = (scores.shape[1], prediction_type == "proba") if scores.ndim == 2 else (2, False)
    statistics = InputStatistics._make(scan_arrays(_as_integers(y_true), scores, weight, class_count, check_row_sums))
    has_index_labels = statistics.has_all_labels and statistics.min_label == 0
    return statistics if has_index_labels and statistics.is_valid(prediction_type) else None


def _as_integers(y_true: Array) -> Array:
    """Convert booleans to 0 and 1. A view would keep the byte that stores True, which can be any nonzero value."""
    return y_true.astype(np.uint8) if y_true.dtype.kind == "b" else y_true


def _make_log_loss_path(*, normalize: bool = True, **_: Any) -> FastPath:
    def run_fast_path(y_true: Array, proba: Array) -> Any:
        statistics = _compute_score_statistics(y_true, proba, "proba")
        epsilon = 2.0**-23 if proba.itemsize == 4 else 2.0**-52
        if statistics is None or statistics.sum_error > 8 * epsilon:
            return None
        return sum_unweighted_log_loss(_as_integers(y_true), proba, epsilon) / (y_true.size if normalize else 1)

    return run_fast_path


def _make_d2_log_loss_path(**_: Any) -> FastPath:
    sum_losses = _make_log_loss_path(normalize=False)

    def run_fast_path(y_true: Array, proba: Array) -> Any:
        if (total := sum_losses(y_true, proba)) is None:
            return None
        class_frequencies = np.bincount(y_true.astype(np.intp, copy=False)) / y_true.size
        baseline = (class_frequencies * compute_log_loss(HOST.xp, class_frequencies, 2.0**-52)).sum()
        return float(1 - total / y_true.size / baseline)

    return run_fast_path


def _make_hinge_loss_path(**_: Any) -> FastPath:
    def run_fast_path(y_true: Array, scores: Array) -> Any:
        if scores.shape[1:] == (2,) or _compute_score_statistics(y_true, scores, "logits") is None:
            return None
        total = _sum_hinge_losses(_as_integers(y_true), scores.reshape(len(scores), -1), scores.dtype.type(1))
        return total / len(scores) if total == total else None

    return run_fast_path


@compile_kernel
def _sum_hinge_losses(y_true: Array, scores: Array, one: Any) -> float:
    """Sum the losses, each in the dtype of `scores` and of `one`. Equal infinite scores make the sum NaN."""
    total = 0.0
    for row in range(len(scores)):
        label = np.int64(y_true[row])
        if scores.shape[1] == 1:
            margin = scores[row, 0] if label else -scores[row, 0]
        else:
            max_other_score = scores[row, 0 if label else 1]
            for column in range(scores.shape[1]):
                max_other_score = max(max_other_score, max_other_score if column == label else scores[row, column])
            margin = scores[row, label] - max_other_score
        total += 0.0 if margin >= one else one - margin
    return total


def _make_coverage_path(**_: Any) -> FastPath:
    def run_fast_path(y_true: Array, scores: Array) -> Any:
        if y_true.ndim < 2 or y_true.shape[1] < 2 or scores.dtype.kind != "f":
            return None
        total = _sum_coverage(y_true, scores)
        return total / len(y_true) if total >= 0 else None

    return run_fast_path


@compile_kernel
def _sum_coverage(y_true: Array, scores: Array) -> int:
    """Sum the rank of each row's lowest relevant score. Return -1 for a NaN score or a label other than 0 and 1."""
    total, is_valid = 0, True
    for row in range(len(scores)):
        min_relevant_score, has_relevant = np.inf, False
        for column in range(scores.shape[1]):
            label, score = y_true[row, column], scores[row, column]
            is_valid &= ((label == 0) | (label == 1)) & (score == score)
            min_relevant_score = min(min_relevant_score, score if label == 1 else np.inf)
            has_relevant |= label == 1
        for column in range(scores.shape[1]):
            total += has_relevant & (scores[row, column] >= min_relevant_score)
    return total if is_valid else -1


def _make_top_k_accuracy_path(*, k: int = 2, normalize: bool = True, **_: Any) -> FastPath:
    def run_fast_path(y_true: Array, scores: Array) -> Any:
        if scores.ndim < 2 or k >= scores.shape[1] or _compute_score_statistics(y_true, scores, "logits") is None:
            return None
        ranks = np.empty(y_true.size, np.int32)
        rank_rows(_as_integers(y_true), scores.ravel(), None, SCORE_LIMITS["logits", scores.dtype], 0, 0.0, ranks, None)
        return int(np.count_nonzero(ranks < k)) / (y_true.size if normalize else 1)

    return run_fast_path


FAST_PATHS: dict[str, Callable[..., Any]] = {
    "programs": lambda: programs,  # The kernels that replay any recorded metric.
    **{name: partial(_make_agreement_path, name) for name in ("accuracy_score", "zero_one_loss", "hamming_loss")},
    "confusion_matrix": _make_confusion_matrix_path,
    "rand_score": partial(_make_pair_score_path, clustering.compute_rand_terms),
    "adjusted_rand_score": partial(_make_pair_score_path, clustering.compute_adjusted_rand_terms),
    "fowlkes_mallows_score": _make_fowlkes_mallows_path,
    **{name: partial(_make_information_path, name) for name in _INFORMATION_SCORES},
    "roc_auc_score": partial(_make_binary_auc_path, "roc_auc"),
    "average_precision_score": partial(_make_binary_auc_path, "average_precision"),
    "_compute_curve_area": _make_curve_area_path,
    "log_loss": _make_log_loss_path,
    "d2_log_loss_score": _make_d2_log_loss_path,
    "hinge_loss": _make_hinge_loss_path,
    "coverage_error": _make_coverage_path,
    "top_k_accuracy_score": _make_top_k_accuracy_path,
}
WEIGHTED_FAST_PATHS: dict[str, Callable[..., FastPath | None]] = {
    "roc_auc_score": partial(_make_weighted_auc_path, "roc_auc"),
    "average_precision_score": partial(_make_weighted_auc_path, "average_precision"),
}
