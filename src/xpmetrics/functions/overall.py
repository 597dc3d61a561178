"""Metrics with one value for all classes together."""

import math
from typing import overload

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Result
from xpmetrics.evaluators.single_label import KappaWeights, Replacement
from xpmetrics.formulas.confusion_counts import divide_by_count
from xpmetrics.functions.common import evaluate_predictions, evaluate_single_label
from xpmetrics.functions.fast_path import add_recorded_fast_path
from xpmetrics.functions.matrices import evaluate_matrix
from xpmetrics.inputs.arguments import Arguments
from xpmetrics.inputs.arrays import get_backend_or_host
from xpmetrics.inputs.classes import read_unique_labels
from xpmetrics.kernels.blocks import map_row_blocks
from xpmetrics.result_types import DeviceArray, Pair


@overload
def accuracy_score(
    y_true: ArrayLike, y_pred: DeviceArray, *, normalize: bool = True, sample_weight: ArrayLike = None
) -> DeviceArray: ...
@overload
def accuracy_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, normalize: bool = True, sample_weight: ArrayLike = None
) -> float: ...
@add_recorded_fast_path(has_kernel=True)
def accuracy_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, normalize: bool = True, sample_weight: ArrayLike = None
) -> Result:
    """Compute the fraction of rows that are correct. A multilabel row must be correct in every label.

    On imbalanced classes, always predicting the most common one already scores high.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        normalize: If False, return the number (or total weight) of correct rows instead of their fraction.
        sample_weight: One weight per row. By default every row counts once.

    Returns:
        A float. If `y_pred` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.accuracy_score([0, 1, 2, 2], [0, 1, 2, 1])
        0.75
        >>> xpm.accuracy_score(torch.tensor([0, 1]), torch.tensor([0, 0]))
        tensor(0.5000, dtype=torch.float64)
    """
    return _compute_match_metric("accuracy", y_true, y_pred, sample_weight, normalize)


@overload
def zero_one_loss(
    y_true: ArrayLike, y_pred: DeviceArray, *, normalize: bool = True, sample_weight: ArrayLike = None
) -> DeviceArray: ...
@overload
def zero_one_loss(
    y_true: ArrayLike, y_pred: ArrayLike, *, normalize: bool = True, sample_weight: ArrayLike = None
) -> float: ...
@add_recorded_fast_path(has_kernel=True)
def zero_one_loss(
    y_true: ArrayLike, y_pred: ArrayLike, *, normalize: bool = True, sample_weight: ArrayLike = None
) -> Result:
    """Compute the fraction of rows that are incorrect. One incorrect label makes a multilabel row incorrect.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        normalize: If False, return the number (or total weight) of incorrect rows instead of their fraction.
        sample_weight: One weight per row. By default every row counts once.

    Returns:
        A float. If `y_pred` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.zero_one_loss([0, 1, 2, 2], [0, 1, 2, 1])
        0.25
    """
    return _compute_match_metric("zero_one_loss", y_true, y_pred, sample_weight, normalize)


@overload
def hamming_loss(y_true: ArrayLike, y_pred: DeviceArray, *, sample_weight: ArrayLike = None) -> DeviceArray: ...
@overload
def hamming_loss(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike = None) -> float: ...
@add_recorded_fast_path(has_kernel=True)
def hamming_loss(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike = None) -> Result:
    """Compute the fraction of labels that are incorrect. With one label per row, this is 1 - accuracy.

    If few labels are true, predicting none already gives a low loss.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        sample_weight: One weight per row. By default every row counts once.

    Returns:
        A float. If `y_pred` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.hamming_loss([[1, 0], [0, 1]], [[1, 1], [0, 1]])
        0.25
    """
    return _compute_match_metric("hamming_loss", y_true, y_pred, sample_weight, True)


def _compute_match_metric(
    metric_name: str, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike, normalize: bool
) -> Result:
    backend = get_backend_or_host(y_pred)
    if sample_weight is None and backend.get_signature(y_true) and backend.get_signature(y_pred):
        arguments, xp = Arguments(y_true, y_pred), backend.xp
        true_labels, predicted_labels = arguments.y_true, arguments.y_pred
        # In 1-D integer arrays of one dtype every value is a valid label, so no class inference is needed.
        is_comparable = (
            true_labels.dtype == predicted_labels.dtype
            and true_labels.shape == predicted_labels.shape
            and backend.get_dtype_kind(true_labels) in "biu"
        )
        if is_comparable and true_labels.ndim == 1 and true_labels.shape[0] and not arguments.categories:

            def count_rows(true_labels: Array, predicted_labels: Array) -> Array:
                return xp.count_nonzero(
                    true_labels == predicted_labels if metric_name == "accuracy" else true_labels != predicted_labels
                )

            row_count = xp.asarray(
                sum(map_row_blocks(backend, count_rows, true_labels, predicted_labels)), dtype=backend.float_dtype
            )
            return backend.to_native_result(
                divide_by_count(xp, row_count, true_labels.shape[0]) if normalize else row_count
            )
    evaluator = evaluate_predictions(y_true, y_pred, sample_weight)
    return evaluator.to_result(
        getattr(evaluator, metric_name)() if normalize else getattr(evaluator, metric_name)(False)
    )


@overload
def balanced_accuracy_score(
    y_true: ArrayLike, y_pred: DeviceArray, *, sample_weight: ArrayLike = None, adjusted: bool = False
) -> DeviceArray: ...
@overload
def balanced_accuracy_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike = None, adjusted: bool = False
) -> float: ...
@add_recorded_fast_path()
def balanced_accuracy_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike = None, adjusted: bool = False
) -> Result:
    """Compute the mean recall of the classes in `y_true`.

    A class that occurs only in `y_pred` is excluded, with a warning.

    Args:
        y_true: The true label of each row.
        y_pred: The predicted label of each row.
        sample_weight: One weight per row. By default every row counts once.
        adjusted: Rescale the score so that chance gives 0 and a perfect model 1.

    Returns:
        A float. If `y_pred` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.balanced_accuracy_score([0, 0, 0, 1], [0, 0, 0, 0])
        0.5
    """
    evaluator = evaluate_single_label("balanced_accuracy_score", y_true, y_pred, sample_weight)
    return evaluator.to_result(evaluator.balanced_accuracy(adjusted))


@overload
def matthews_corrcoef(y_true: ArrayLike, y_pred: DeviceArray, *, sample_weight: ArrayLike = None) -> DeviceArray: ...
@overload
def matthews_corrcoef(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike = None) -> float: ...
@add_recorded_fast_path()
def matthews_corrcoef(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike = None) -> Result:
    """Compute the Matthews correlation coefficient, from -1 to 1. Chance gives 0.

    It is also 0 if `y_true` or `y_pred` is constant, even if every row is correct.

    Args:
        y_true: The true label of each row.
        y_pred: The predicted label of each row.
        sample_weight: One weight per row. By default every row counts once.

    Returns:
        A float. If `y_pred` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.matthews_corrcoef([0, 1, 2, 2], [0, 1, 2, 1])
        0.7
    """
    evaluator = evaluate_single_label("matthews_corrcoef", y_true, y_pred, sample_weight)
    return evaluator.to_result(evaluator.mcc())


@overload
def cohen_kappa_score(
    y1: ArrayLike,
    y2: DeviceArray,
    *,
    labels: ArrayLike = None,
    weights: KappaWeights = None,
    sample_weight: ArrayLike = None,
    replace_undefined_by: float = math.nan,
) -> DeviceArray: ...
@overload
def cohen_kappa_score(
    y1: ArrayLike,
    y2: ArrayLike,
    *,
    labels: ArrayLike = None,
    weights: KappaWeights = None,
    sample_weight: ArrayLike = None,
    replace_undefined_by: float = math.nan,
) -> float: ...
@add_recorded_fast_path()
def cohen_kappa_score(
    y1: ArrayLike,
    y2: ArrayLike,
    *,
    labels: ArrayLike = None,
    weights: KappaWeights = None,
    sample_weight: ArrayLike = None,
    replace_undefined_by: float = math.nan,
) -> Result:
    """Compute Cohen's kappa: agreement beyond chance, from -1 to 1.

    Weighted kappa measures distance along the classes that occur, or along ordered categories. If a category may be
    absent from the data, pass all the categories as `labels`.

    Args:
        y1: The label that the first rater gives each row.
        y2: The label that the second rater gives each row.
        labels: The classes, in order. Rows with any other label are excluded.
        weights: "linear" or "quadratic" to weight a disagreement by the distance between the classes.
        sample_weight: One weight per row. By default every row counts once.
        replace_undefined_by: The result, with a warning, if `y1` and `y2` contain only one label, and it is the same.

    Returns:
        A float. If `y2` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.cohen_kappa_score([0, 1, 2, 2], [0, 1, 2, 1], weights="quadratic")
        0.8
    """
    if labels is None and weights is None:
        evaluator = evaluate_single_label("cohen_kappa_score", y1, y2, sample_weight)
    else:
        evaluator = evaluate_matrix("cohen_kappa_score", y1, y2, labels, sample_weight)
    all_labels = None if labels is None else evaluator.classes.values
    return evaluator.to_result(evaluator.kappa(all_labels, weights, replace_undefined_by))


@overload
def class_likelihood_ratios(
    y_true: ArrayLike,
    y_pred: DeviceArray,
    *,
    labels: ArrayLike = None,
    sample_weight: ArrayLike = None,
    replace_undefined_by: Replacement = math.nan,
) -> Pair[DeviceArray]: ...
@overload
def class_likelihood_ratios(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    sample_weight: ArrayLike = None,
    replace_undefined_by: Replacement = math.nan,
) -> Pair[float]: ...
@add_recorded_fast_path()
def class_likelihood_ratios(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    sample_weight: ArrayLike = None,
    replace_undefined_by: Replacement = math.nan,
) -> tuple[Result, ...]:
    """Compute the positive and negative likelihood ratios of a binary test.

    LR+ is recall / (1 - specificity), and LR- is (1 - recall) / specificity. A good test has a high LR+ and a low LR-.

    Args:
        y_true: The true label of each row.
        y_pred: The predicted label of each row.
        labels: The negative and the positive label. By default the greater label is positive.
        sample_weight: One weight per row. By default every row counts once.
        replace_undefined_by: The value of an undefined ratio, with a warning: nan, 1, or a dict with the keys "LR+" and
            "LR-".

    Returns:
        LR+ and LR- as floats, or as 0-d arrays if `y_pred` is a torch, CuPy or JAX array.

    Example:
        >>> xpm.class_likelihood_ratios([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
        (1.5, 0.75)
    """
    evaluator = evaluate_single_label("class_likelihood_ratios", y_true, y_pred, sample_weight)
    (present_mask,) = evaluator.copy_to_host(evaluator.get_present_class_mask())
    present_labels = [evaluator.classes.values[i] for i in np.flatnonzero(present_mask)]
    label_pair = present_labels if labels is None else read_unique_labels(labels, "labels")
    if len(label_pair) != 2 or not set(present_labels) <= set(label_pair):
        raise ValueError(
            f"class_likelihood_ratios needs exactly two classes, but has {len(set(present_labels) | set(label_pair))}. "
            "If one does not occur, pass labels=[negative, positive]."
        )
    return evaluator.to_results(evaluator.likelihood_ratios(label_pair[1], replace_undefined_by))
