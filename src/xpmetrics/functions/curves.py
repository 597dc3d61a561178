"""The confusion matrix at every threshold, and the curves that are computed from it."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, overload

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label, Result
from xpmetrics.backends import disable_torch_compile
from xpmetrics.errors import check_choice
from xpmetrics.evaluators.exact import ExactEvaluator
from xpmetrics.evaluators.threshold_search import evaluate_at_thresholds
from xpmetrics.formulas import curves
from xpmetrics.functions.at_thresholds import find_threshold_metric
from xpmetrics.functions.fast_path import add_fast_path
from xpmetrics.functions.score_data import ScoreData
from xpmetrics.inputs.arrays import get_backend_or_host, read_numbers
from xpmetrics.kernels import integrate_curve
from xpmetrics.result_types import Curve, DeviceArray, HostArray, Pair, ThresholdCounts


@overload
def confusion_matrix_at_thresholds(
    y_true: ArrayLike, y_score: DeviceArray, *, pos_label: Label = None, sample_weight: ArrayLike = None
) -> ThresholdCounts[DeviceArray]: ...
@overload
def confusion_matrix_at_thresholds(
    y_true: ArrayLike, y_score: ArrayLike, *, pos_label: Label = None, sample_weight: ArrayLike = None
) -> ThresholdCounts[HostArray]: ...
@disable_torch_compile
def confusion_matrix_at_thresholds(
    y_true: ArrayLike, y_score: ArrayLike, *, pos_label: Label = None, sample_weight: ArrayLike = None
) -> tuple[Array, ...]:
    """Compute the confusion matrix at every threshold. A score at or above the threshold is predicted positive.

    Args:
        y_true: The true label of each row, from two classes.
        y_score: The positive class's score for each row, or the probabilities of both classes.
        pos_label: The positive class. It is required unless the labels are 0 and 1, or -1 and 1.
        sample_weight: One weight per row. By default every row counts once.

    Returns:
        Five arrays: tn, fp, fn, tp and the thresholds, in decreasing threshold order. If `y_score` is a torch, CuPy
        or JAX array, the result keeps its library and device; otherwise it is NumPy.

    Example:
        >>> tn, fp, fn, tp, thresholds = xpm.confusion_matrix_at_thresholds([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8])
        >>> tp, thresholds
        (array([1., 1., 2., 2.]), array([0.8, 0.6, 0.4, 0.1]))
    """
    evaluator = _create_binary_evaluator(y_true, y_score, sample_weight, pos_label)
    return evaluator.to_results(evaluator.compute_threshold_matrices())


@overload
def roc_curve(
    y_true: ArrayLike,
    y_score: DeviceArray,
    *,
    pos_label: Label = None,
    sample_weight: ArrayLike = None,
    drop_intermediate: bool = True,
) -> Curve[DeviceArray]: ...
@overload
def roc_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Label = None,
    sample_weight: ArrayLike = None,
    drop_intermediate: bool = True,
) -> Curve[HostArray]: ...
@disable_torch_compile
def roc_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Label = None,
    sample_weight: ArrayLike = None,
    drop_intermediate: bool = True,
) -> tuple[Array, ...]:
    """Compute the ROC curve: the true-positive rate against the false-positive rate.

    The first point, (0, 0), predicts no positives, and its threshold is infinite.

    Args:
        y_true: The true label of each row, from two classes.
        y_score: The positive class's score for each row, or the probabilities of both classes.
        pos_label: The positive class. It is required unless the labels are 0 and 1, or -1 and 1.
        sample_weight: One weight per row. By default every row counts once.
        drop_intermediate: Omit the thresholds that do not change the plotted curve.

    Returns:
        The false-positive rates, the true-positive rates and the decreasing thresholds. If `y_score` is a torch, CuPy
        or JAX array, the result keeps its library and device; otherwise it is NumPy.

    Example:
        >>> fpr, tpr, thresholds = xpm.roc_curve([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8])
        >>> fpr, tpr
        (array([0. , 0. , 0.5, 0.5, 1. ]), array([0. , 0.5, 0.5, 1. , 1. ]))
    """
    evaluator = _create_binary_evaluator(y_true, y_score, sample_weight, pos_label)
    return evaluator.to_results(evaluator.roc_curve(None, drop_intermediate))


@overload
def precision_recall_curve(
    y_true: ArrayLike,
    y_score: DeviceArray,
    *,
    pos_label: Label = None,
    sample_weight: ArrayLike = None,
    drop_intermediate: bool = False,
) -> Curve[DeviceArray]: ...
@overload
def precision_recall_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Label = None,
    sample_weight: ArrayLike = None,
    drop_intermediate: bool = False,
) -> Curve[HostArray]: ...
@disable_torch_compile
def precision_recall_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Label = None,
    sample_weight: ArrayLike = None,
    drop_intermediate: bool = False,
) -> tuple[Array, ...]:
    """Compute precision and recall at every threshold.

    The last point, precision 1 at recall 0, has no threshold, so the array of thresholds is one element shorter.

    Args:
        y_true: The true label of each row, from two classes.
        y_score: The positive class's score for each row, or the probabilities of both classes.
        pos_label: The positive class. It is required unless the labels are 0 and 1, or -1 and 1.
        sample_weight: One weight per row. By default every row counts once.
        drop_intermediate: Omit the thresholds that do not change the plotted curve.

    Returns:
        The precisions, the recalls and the increasing thresholds. If `y_score` is a torch, CuPy or JAX array, the
        result keeps its library and device; otherwise it is NumPy.

    Example:
        >>> precision, recall, thresholds = xpm.precision_recall_curve([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8])
        >>> recall, thresholds
        (array([1. , 1. , 0.5, 0.5, 0. ]), array([0.1, 0.4, 0.6, 0.8]))
    """
    evaluator = _create_binary_evaluator(y_true, y_score, sample_weight, pos_label)
    return evaluator.to_results(evaluator.precision_recall_curve(None, drop_intermediate))


@overload
def det_curve(
    y_true: ArrayLike,
    y_score: DeviceArray,
    pos_label: Label = None,
    sample_weight: ArrayLike = None,
    drop_intermediate: bool = False,
) -> Curve[DeviceArray]: ...
@overload
def det_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    pos_label: Label = None,
    sample_weight: ArrayLike = None,
    drop_intermediate: bool = False,
) -> Curve[HostArray]: ...
@disable_torch_compile
def det_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    pos_label: Label = None,
    sample_weight: ArrayLike = None,
    drop_intermediate: bool = False,
) -> tuple[Array, ...]:
    """Compute the detection error tradeoff (DET) curve: the false-negative rate against the false-positive rate.

    Args:
        y_true: The true label of each row, from two classes.
        y_score: The positive class's score for each row, or the probabilities of both classes.
        pos_label: The positive class. It is required unless the labels are 0 and 1, or -1 and 1.
        sample_weight: One weight per row. By default every row counts once.
        drop_intermediate: Omit the thresholds that do not change the plotted curve.

    Returns:
        The false-positive rates, the false-negative rates and the increasing thresholds. If `y_score` is a torch, CuPy
        or JAX array, the result keeps its library and device; otherwise it is NumPy.

    Example:
        >>> fpr, fnr, thresholds = xpm.det_curve([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8])
        >>> fpr, fnr
        (array([0.5, 0.5, 0. ]), array([0. , 0.5, 0.5]))
    """
    evaluator = _create_binary_evaluator(y_true, y_score, sample_weight, pos_label)
    return evaluator.to_results(evaluator.det_curve(None, drop_intermediate))


@overload
def metric_at_thresholds(
    y_true: ArrayLike,
    y_score: DeviceArray,
    metric_func: Callable[..., Any],
    *,
    sample_weight: ArrayLike = None,
    metric_params: Mapping[str, Any] | None = None,
) -> Pair[DeviceArray]: ...
@overload
def metric_at_thresholds(
    y_true: ArrayLike,
    y_score: ArrayLike,
    metric_func: Callable[..., Any],
    *,
    sample_weight: ArrayLike = None,
    metric_params: Mapping[str, Any] | None = None,
) -> Pair[HostArray]: ...
@disable_torch_compile
def metric_at_thresholds(
    y_true: ArrayLike,
    y_score: ArrayLike,
    metric_func: Callable[..., Any],
    *,
    sample_weight: ArrayLike = None,
    metric_params: Mapping[str, Any] | None = None,
) -> tuple[Array, ...]:
    """Compute a metric of the predictions `y_score >= threshold`, with each distinct score as the threshold.

    This package's functions on labels usually take one pass. Any other function, such as a lambda around one, is called
    once per threshold, which is slow on large data.

    Args:
        y_true: The true label of each row. The predictions that it is compared with are 0 and 1.
        y_score: The positive class's score for each row, or the probabilities of both classes.
        metric_func: A function of `(y_true, y_pred)`. It also gets `sample_weight=` if that is given.
        sample_weight: One weight per row. By default every row counts once.
        metric_params: More keyword arguments for `metric_func`.

    Returns:
        The metric's values and the thresholds, in decreasing threshold order. If `y_score` is a torch, CuPy or JAX
        array, the result keeps its library and device; otherwise it is NumPy.

    Example:
        >>> xpm.metric_at_thresholds([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8], xpm.accuracy_score)
        (array([0.75, 0.5 , 0.75, 0.5 ]), array([0.8, 0.6, 0.4, 0.1]))
    """
    data = ScoreData(y_true, y_score, sample_weight)
    data.check_scores()
    backend = data.backend
    xp = data.backend.xp
    present_labels = data.present_labels
    options = dict(metric_params or {})
    evaluator = data.create_binary_evaluator(1)
    cumulative_counts, threshold_metric = evaluator.compute_curve_counts(), find_threshold_metric(metric_func, options)
    if (
        threshold_metric is not None
        and set(present_labels) <= {0, 1}
        and cumulative_counts.fp[-1] > 0
        and cumulative_counts.tp[-1] > 0
    ):
        return evaluator.to_results(
            (evaluate_at_thresholds(evaluator, cumulative_counts, threshold_metric), cumulative_counts.thresholds)
        )

    true_labels, scores = data.y_true, evaluator.scores[:, 0]
    if "y_true" in data.arguments.categories:
        values = data.arguments.categories["y_true"].values
        true_labels = data.arguments.look_up_codes(
            np.array([present_labels[0] if value is None else value for value in values]), true_labels
        )
    if data.weight is not None:
        keep_mask = data.weight > 0
        true_labels, scores, options["sample_weight"] = (
            true_labels[keep_mask],
            scores[keep_mask],
            backend.to_native_array(data.weight[keep_mask]),
        )
    compute_metric = partial(metric_func, backend.to_native_array(true_labels), **options)
    values = [
        compute_metric(backend.to_native_array(xp.astype(scores >= cumulative_counts.thresholds[i], xp.int32)))
        for i in range(cumulative_counts.tp.shape[0])
    ]
    return evaluator.to_results((_stack_results(backend, values), cumulative_counts.thresholds))


def _create_binary_evaluator(
    y_true: ArrayLike, y_score: ArrayLike, sample_weight: ArrayLike, pos_label: Label
) -> ExactEvaluator:
    data = ScoreData(y_true, y_score, sample_weight)
    data.check_scores()
    return data.create_binary_evaluator(data.resolve_positive_label(pos_label))


def _stack_results(backend: Any, value: Any) -> Array:
    if isinstance(value, list | tuple):
        return backend.xp.stack([_stack_results(backend, part) for part in value])
    return read_numbers(value, "The result of metric_func", backend)[0]


@overload
def auc(x: DeviceArray, y: ArrayLike) -> DeviceArray: ...
@overload
def auc(x: ArrayLike, y: ArrayLike) -> float: ...
@disable_torch_compile
def auc(x: ArrayLike, y: ArrayLike) -> Result:
    """Compute the area under a curve by the trapezoidal rule.

    Linear interpolation is biased for a precision-recall curve, so use `average_precision_score` for that.

    Args:
        x: The x coordinates, which must be non-decreasing or non-increasing.
        y: The y coordinates.

    Returns:
        A float. If `x` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.auc([0, 0.5, 1], [0, 1, 1])
        0.75
    """
    return _compute_curve_area(y, x)


@add_fast_path
def _compute_curve_area(y: ArrayLike, x: ArrayLike) -> Result:
    """Compute `auc`. `x` is second because `add_fast_path` returns results in the library of the second argument."""
    backend = get_backend_or_host(x)
    xp, (x, x_masked), (y, y_masked) = (backend.xp, read_numbers(x, "x", backend), read_numbers(y, "y", backend))
    if x.ndim == 0 or y.ndim == 0 or {x.shape[1:], y.shape[1:]} - {(), (1,)} or x.shape[0] != y.shape[0]:
        raise ValueError(f"x and y must be 1-D and of equal length; got shapes {tuple(x.shape)} and {tuple(y.shape)}.")
    x, y = xp.reshape(backend.to_float_array(x), (-1,)), xp.reshape(backend.to_float_array(y), (-1,))
    if x_masked is not None or y_masked is not None:
        masks = [xp.reshape(mask, (-1,)) for mask in (x_masked, y_masked) if mask is not None]
        x, y = (array[~(masks[0] | masks[-1])] for array in (x, y))
    if x.shape[0] < 2:
        raise ValueError(f"x and y must contain at least 2 points; got {x.shape[0]}.")
    area, has_increase, has_decrease = integrate_curve(backend, x, y)
    if has_increase and has_decrease:
        raise ValueError("x must be monotonic, but it both increases and decreases. Sort the points by x.")
    return backend.to_native_result(-area if has_decrease else area)


@overload
def calibration_curve(
    y_true: ArrayLike,
    y_prob: DeviceArray,
    *,
    pos_label: Label = None,
    n_bins: int | Literal["cube_root"] = 5,
    strategy: Literal["uniform", "quantile"] = "uniform",
) -> Pair[DeviceArray]: ...
@overload
def calibration_curve(
    y_true: ArrayLike,
    y_prob: ArrayLike,
    *,
    pos_label: Label = None,
    n_bins: int | Literal["cube_root"] = 5,
    strategy: Literal["uniform", "quantile"] = "uniform",
) -> Pair[HostArray]: ...
@disable_torch_compile
def calibration_curve(
    y_true: ArrayLike,
    y_prob: ArrayLike,
    *,
    pos_label: Label = None,
    n_bins: int | Literal["cube_root"] = 5,
    strategy: Literal["uniform", "quantile"] = "uniform",
) -> tuple[Array, ...]:
    """Compute the reliability curve: the frequency of the positive class at each predicted probability.

    Empty bins are omitted, so there can be fewer than `n_bins` points.

    Args:
        y_true: The true label of each row, from two classes.
        y_prob: The positive class's probability for each row.
        pos_label: The positive class. It is required unless the labels are 0 and 1, or -1 and 1.
        n_bins: The number of bins, or "cube_root" for the cube root of the number of rows, rounded up.
        strategy: "uniform" for bins of equal width, or "quantile" for bins with equal row counts.

    Returns:
        The fraction of positives and the mean probability in each bin. If `y_prob` is a torch, CuPy or JAX array, the
        result keeps its library and device; otherwise it is NumPy.

    Example:
        >>> xpm.calibration_curve([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8], n_bins=2)
        (array([0.5, 0.5]), array([0.25, 0.7 ]))
    """
    check_choice("strategy", strategy, ("uniform", "quantile"))
    data = ScoreData(y_true, y_prob, None, "y_prob")
    data.check_scores(proba=True)
    if len(data.present_labels) > 2:
        raise ValueError(f"y_true has {len(data.present_labels)} classes, but a calibration curve needs two.")
    evaluator = data.create_binary_evaluator(data.resolve_positive_label(pos_label))
    if isinstance(n_bins, str):
        check_choice("n_bins", n_bins, ("cube_root",))
        n_bins = math.ceil(data.row_count ** (1 / 3))  # `math.cbrt` rounds some cubes up, unlike scikit-learn.
    if strategy == "uniform":
        return evaluator.to_results(evaluator.calibration_curve(None, n_bins))
    return evaluator.to_results(
        curves.compute_calibration_curve(*(total[0, :] for total in evaluator.compute_quantile_calibration(n_bins)))
    )
