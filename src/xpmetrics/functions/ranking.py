"""Metrics of how well each row's scores rank its labels."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import overload

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Result
from xpmetrics.backends import disable_torch_compile, is_sparse
from xpmetrics.formulas import row_scores
from xpmetrics.formulas.confusion_counts import divide_safely
from xpmetrics.functions.fast_path import add_fast_path
from xpmetrics.functions.score_data import ScoreData
from xpmetrics.kernels import sum_weights_by_rank
from xpmetrics.kernels.blocks import sum_row_values
from xpmetrics.kernels.operations import RankingMetric, sum_ranking_metric
from xpmetrics.result_types import DeviceArray


@overload
def coverage_error(y_true: ArrayLike, y_score: DeviceArray, *, sample_weight: ArrayLike = None) -> DeviceArray: ...
@overload
def coverage_error(y_true: ArrayLike, y_score: ArrayLike, *, sample_weight: ArrayLike = None) -> float: ...
@add_fast_path
def coverage_error(y_true: ArrayLike, y_score: ArrayLike, *, sample_weight: ArrayLike = None) -> Result:
    """Compute the mean number of highest-scoring labels that are needed to cover all the true labels of a row.

    The best value is the mean number of true labels, not 0. Labels that tie with the last true one count too.

    Args:
        y_true: A matrix of 0 and 1, with one column per label.
        y_score: Scores in the shape of `y_true`. Higher scores rank first.
        sample_weight: One weight per row. By default every row counts once.

    Returns:
        A float. If `y_score` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.coverage_error([[1, 0, 1], [0, 1, 0]], [[0.9, 0.6, 0.4], [0.1, 0.8, 0.3]])
        2.0
    """
    data = ScoreData(y_true, y_score, sample_weight)
    data.check_exact_as_floats()
    return _average_ranking_metric(data, "coverage")


@overload
def label_ranking_average_precision_score(
    y_true: ArrayLike, y_score: DeviceArray, *, sample_weight: ArrayLike = None
) -> DeviceArray: ...
@overload
def label_ranking_average_precision_score(
    y_true: ArrayLike, y_score: ArrayLike, *, sample_weight: ArrayLike = None
) -> float: ...
@disable_torch_compile
def label_ranking_average_precision_score(
    y_true: ArrayLike, y_score: ArrayLike, *, sample_weight: ArrayLike = None
) -> Result:
    """Compute average precision within each row.

    This is the fraction of true labels among those that score at least as high as a true label, averaged over each
    row's true labels and then over the rows. A row with no true label scores 1.

    Args:
        y_true: A matrix of 0 and 1, with one column per label.
        y_score: Scores in the shape of `y_true`. Higher scores rank first.
        sample_weight: One weight per row. By default every row counts once.

    Returns:
        A float. If `y_score` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.label_ranking_average_precision_score([[1, 0, 1], [0, 1, 0]], [[0.9, 0.6, 0.4], [0.1, 0.8, 0.3]])
        0.916...
    """
    data = ScoreData(y_true, y_score, sample_weight)
    if np.ndim(y_true) == 2 and not data.is_multilabel and data.scores.ndim == 1:
        data.y_true, data.scores, data.is_multilabel = data.y_true[:, None], data.scores[:, None], True
    return _average_ranking_metric(data, "ranking_precision")


@overload
def label_ranking_loss(y_true: ArrayLike, y_score: DeviceArray, *, sample_weight: ArrayLike = None) -> DeviceArray: ...
@overload
def label_ranking_loss(y_true: ArrayLike, y_score: ArrayLike, *, sample_weight: ArrayLike = None) -> float: ...
@disable_torch_compile
def label_ranking_loss(y_true: ArrayLike, y_score: ArrayLike, *, sample_weight: ArrayLike = None) -> Result:
    """Compute the mean fraction of a row's (true, false) label pairs that are incorrectly ordered or tied.

    A row whose labels are all true or all false has no loss.

    Args:
        y_true: A matrix of 0 and 1, with one column per label.
        y_score: Scores in the shape of `y_true`. Higher scores rank first.
        sample_weight: One weight per row. By default every row counts once.

    Returns:
        A float. If `y_score` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.label_ranking_loss([[1, 0, 1], [0, 1, 0]], [[0.9, 0.6, 0.4], [0.1, 0.8, 0.3]])
        0.25
    """
    return _average_ranking_metric(ScoreData(y_true, y_score, sample_weight), "ranking_loss")


@overload
def dcg_score(
    y_true: ArrayLike,
    y_score: DeviceArray,
    *,
    k: int | None = None,
    log_base: float = 2,
    sample_weight: ArrayLike = None,
    ignore_ties: bool = False,
) -> DeviceArray: ...
@overload
def dcg_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = None,
    log_base: float = 2,
    sample_weight: ArrayLike = None,
    ignore_ties: bool = False,
) -> float: ...
@disable_torch_compile
def dcg_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = None,
    log_base: float = 2,
    sample_weight: ArrayLike = None,
    ignore_ties: bool = False,
) -> Result:
    """Compute discounted cumulative gain: the mean over rows of the sum of relevance / log(1 + rank).

    The gain is the relevance itself, not 2 ** relevance - 1. Tied items each receive their mean gain.

    Args:
        y_true: The relevance of each item, with one row per query.
        y_score: Scores in the shape of `y_true`. Higher scores rank first.
        k: Count only the `k` highest-scoring items of each row. By default, all.
        log_base: The base of the logarithm in the discount.
        sample_weight: One weight per row. By default every row counts once.
        ignore_ties: Assume that no scores in a row are equal. This is faster, but incorrect if some are.

    Returns:
        A float. If `y_score` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.dcg_score([[1, 0, 1], [0, 1, 0]], [[0.9, 0.6, 0.4], [0.1, 0.8, 0.3]])
        1.25
    """
    data = ScoreData(y_true, y_score, sample_weight)
    discounts = _compute_discounts(data, k, log_base, min_relevance=-np.inf)
    return _average_rows(data, _make_gain_function(data, discounts, ignore_ties), data.y_true)


@overload
def ndcg_score(
    y_true: ArrayLike,
    y_score: DeviceArray,
    *,
    k: int | None = None,
    sample_weight: ArrayLike = None,
    ignore_ties: bool = False,
) -> DeviceArray: ...
@overload
def ndcg_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = None,
    sample_weight: ArrayLike = None,
    ignore_ties: bool = False,
) -> float: ...
@disable_torch_compile
def ndcg_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = None,
    sample_weight: ArrayLike = None,
    ignore_ties: bool = False,
) -> Result:
    """Compute normalized discounted cumulative gain: each row's gain divided by its ideal gain, averaged over rows.

    A row with no relevant item scores 0.

    Args:
        y_true: The non-negative relevance of each item, with one row per query.
        y_score: Scores in the shape of `y_true`. Higher scores rank first.
        k: Count only the `k` highest-scoring items of each row. By default, all.
        sample_weight: One weight per row. By default every row counts once.
        ignore_ties: Assume that no scores in a row are equal. This is faster, but incorrect if some are.

    Returns:
        A float. If `y_score` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.ndcg_score([[1, 0, 1], [0, 1, 0]], [[0.9, 0.6, 0.4], [0.1, 0.8, 0.3]])
        0.959...
    """
    data = ScoreData(y_true, y_score, sample_weight)
    backend, xp, discounts = data.backend, data.backend.xp, _compute_discounts(data, k, 2, min_relevance=0)
    compute_gain, ideal_discounts = _make_gain_function(data, discounts, ignore_ties), backend.from_numpy(discounts)

    def compute_normalized_gain(scores: Array, relevance: Array) -> Array:
        ideal_gain = xp.sum(
            xp.sort(xp.astype(relevance, backend.float_dtype), axis=-1, stable=False) * ideal_discounts, axis=-1
        )
        return divide_safely(xp, compute_gain(scores, relevance), ideal_gain)

    return _average_rows(data, compute_normalized_gain, data.y_true)


def _average_rows(data: ScoreData, compute_row_values: Callable[[Array, Array], Array], y_true: Array) -> Result:
    data.check_scores()
    total = sum_row_values(data.backend, compute_row_values, data.weight, data.scores, y_true)
    return data.backend.to_native_result(data.divide_by_total_weight(total))


def _average_ranking_metric(data: ScoreData, metric: RankingMetric) -> Result:
    y_true = data.get_indicators()
    data.check_scores()
    total = sum_ranking_metric(data.backend, metric, y_true, data.scores, data.weight)
    return data.backend.to_native_result(data.divide_by_total_weight(total))


def _compute_discounts(data: ScoreData, k: int | None, log_base: float, min_relevance: float) -> Array:
    """Check the arguments, and return the discount of each rank, from the last rank to the first."""
    data.check_multilabel()
    if not (k is None or (isinstance(k, Integral) and k >= 1)) or not (isinstance(log_base, Real) and log_base > 0):
        raise ValueError(f"k must be a positive integer and log_base positive; got k={k!r}, log_base={log_base!r}.")
    stored_values = np.pad(data.y_true.data, (0, 1)) if is_sparse(data.y_true) else data.y_true
    min_value, max_value = data.compute_min_max(stored_values)
    if not (min_value >= min_relevance and np.isfinite([min_value, max_value]).all()):
        raise ValueError(
            f"y_true contains {max_value if min_value >= 0 else min_value}. Relevance must be finite, and non-negative "
            "for NDCG."
        )
    ranks = np.arange(data.scores.shape[1], 0, -1)
    return np.where(ranks <= (k or ranks[0]), np.log(log_base) / np.log(ranks + 1), 0)


def _make_gain_function(data: ScoreData, discounts: Array, ignore_ties: bool) -> Callable[[Array, Array], Array]:
    backend, xp = data.backend, data.backend.xp
    rank_discounts, cumulative_discounts = (
        backend.from_numpy(x) for x in (discounts, np.append(0, np.cumsum(discounts)))
    )
    rank_indices = backend.arange(len(discounts))

    def compute_gain(scores: Array, relevance: Array) -> Array:
        if ignore_ties:
            sorted_relevance = xp.take_along_axis(relevance, xp.argsort(scores, axis=-1, stable=False), axis=-1)
            return xp.sum(xp.astype(sorted_relevance, backend.float_dtype) * rank_discounts, axis=-1)
        tie_sizes, tie_gains = sum_weights_by_rank(backend, scores, xp.ones_like(scores), relevance)
        return row_scores.compute_discounted_gain(xp, tie_sizes, tie_gains, cumulative_discounts, rank_indices)

    return compute_gain
