"""Metrics that have a value per class, and an average."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

from xpmetrics.aliases import ArrayLike, Average, Label, Result, ScalarAverage, ZeroDivision
from xpmetrics.backends import disable_torch_compile
from xpmetrics.evaluators.multilabel import ROW_SECTIONS
from xpmetrics.evaluators.ratios import RatioEvaluator
from xpmetrics.evaluators.report import make_report
from xpmetrics.formulas import ratios
from xpmetrics.formulas.ratios import Ratio
from xpmetrics.functions.common import evaluate_predictions, to_per_class_results
from xpmetrics.functions.fast_path import add_recorded_fast_path
from xpmetrics.inputs.arrays import read_target_names
from xpmetrics.inputs.classes import read_unique_labels
from xpmetrics.result_types import DeviceArray, HostArray


class _Options(TypedDict, total=False):
    """The keywords that do not affect the type of a result, listed once for all the overloads."""

    labels: ArrayLike
    pos_label: Label
    sample_weight: ArrayLike
    zero_division: ZeroDivision


class _FscoreOptions(_Options, total=False):
    beta: float
    warn_for: Collection[str]


class _ReportOptions(TypedDict, total=False):
    labels: ArrayLike
    target_names: Sequence[str] | None
    sample_weight: ArrayLike
    digits: int
    zero_division: ZeroDivision


@overload
def precision_score(
    y_true: ArrayLike, y_pred: DeviceArray, *, average: Average = "binary", **options: Unpack[_Options]
) -> DeviceArray: ...
@overload
def precision_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: ScalarAverage = "binary", **options: Unpack[_Options]
) -> float: ...
@overload
def precision_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: None, **options: Unpack[_Options]
) -> HostArray: ...
@add_recorded_fast_path()
def precision_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    pos_label: Label = 1,
    average: Average = "binary",
    sample_weight: ArrayLike = None,
    zero_division: ZeroDivision = "warn",
) -> Result:
    """Compute precision, tp / (tp + fp): the fraction of predicted positives that are correct.

    It depends on the prevalence of positives, so it does not generalize to data with another prevalence.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        labels: The classes to include, in order. By default, those that occur in `y_true` or `y_pred`.
        pos_label: The class that `average="binary"` reports.
        average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
            "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
            multilabel rows), or None (a value per class).
        sample_weight: One weight per row. By default every row counts once.
        zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (which averages
            exclude), or "raise".

    Returns:
        A float, or with `average=None` a NumPy array of one value per class. If `y_pred` is a torch, CuPy or JAX array,
        the result is always an array of that library, on the same device.

    Example:
        >>> xpm.precision_score([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
        0.666...
        >>> xpm.precision_score([0, 1, 2, 2], [0, 1, 2, 1], average=None)
        array([1. , 0.5, 1. ])
    """
    return _compute_ratio_score(
        ratios.precision, y_true, y_pred, labels, pos_label, average, sample_weight, zero_division
    )


@overload
def recall_score(
    y_true: ArrayLike, y_pred: DeviceArray, *, average: Average = "binary", **options: Unpack[_Options]
) -> DeviceArray: ...
@overload
def recall_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: ScalarAverage = "binary", **options: Unpack[_Options]
) -> float: ...
@overload
def recall_score(y_true: ArrayLike, y_pred: ArrayLike, *, average: None, **options: Unpack[_Options]) -> HostArray: ...
@add_recorded_fast_path()
def recall_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    pos_label: Label = 1,
    average: Average = "binary",
    sample_weight: ArrayLike = None,
    zero_division: ZeroDivision = "warn",
) -> Result:
    """Compute recall, or sensitivity, tp / (tp + fn): the fraction of actual positives that are predicted positive.

    Predicting the class for every row makes it perfect, so report precision or specificity with it.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        labels: The classes to include, in order. By default, those that occur in `y_true` or `y_pred`.
        pos_label: The class that `average="binary"` reports.
        average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
            "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
            multilabel rows), or None (a value per class).
        sample_weight: One weight per row. By default every row counts once.
        zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (which averages
            exclude), or "raise".

    Returns:
        A float, or with `average=None` a NumPy array of one value per class. If `y_pred` is a torch, CuPy or JAX array,
        the result is always an array of that library, on the same device.

    Example:
        >>> xpm.recall_score([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
        0.5
        >>> xpm.recall_score([0, 1, 2, 2], [0, 1, 2, 1], average=None)
        array([1. , 1. , 0.5])
    """
    return _compute_ratio_score(ratios.recall, y_true, y_pred, labels, pos_label, average, sample_weight, zero_division)


@overload
def f1_score(
    y_true: ArrayLike, y_pred: DeviceArray, *, average: Average = "binary", **options: Unpack[_Options]
) -> DeviceArray: ...
@overload
def f1_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: ScalarAverage = "binary", **options: Unpack[_Options]
) -> float: ...
@overload
def f1_score(y_true: ArrayLike, y_pred: ArrayLike, *, average: None, **options: Unpack[_Options]) -> HostArray: ...
@add_recorded_fast_path()
def f1_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    pos_label: Label = 1,
    average: Average = "binary",
    sample_weight: ArrayLike = None,
    zero_division: ZeroDivision = "warn",
) -> Result:
    """Compute F1, or Dice, 2 tp / (2 tp + fp + fn): the harmonic mean of precision and recall.

    Macro F1 is the mean of the classes' F1, and not the F1 of macro precision and macro recall.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        labels: The classes to include, in order. By default, those that occur in `y_true` or `y_pred`.
        pos_label: The class that `average="binary"` reports.
        average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
            "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
            multilabel rows), or None (a value per class).
        sample_weight: One weight per row. By default every row counts once.
        zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (which averages
            exclude), or "raise".

    Returns:
        A float, or with `average=None` a NumPy array of one value per class. If `y_pred` is a torch, CuPy or JAX array,
        the result is always an array of that library, on the same device.

    Example:
        >>> xpm.f1_score([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
        0.571...
        >>> xpm.f1_score([0, 1, 2, 2], [0, 1, 2, 1], average=None)
        array([1. , 0.666..., 0.666...])
    """
    return _compute_ratio_score(ratios.f1, y_true, y_pred, labels, pos_label, average, sample_weight, zero_division)


@overload
def jaccard_score(
    y_true: ArrayLike, y_pred: DeviceArray, *, average: Average = "binary", **options: Unpack[_Options]
) -> DeviceArray: ...
@overload
def jaccard_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: ScalarAverage = "binary", **options: Unpack[_Options]
) -> float: ...
@overload
def jaccard_score(y_true: ArrayLike, y_pred: ArrayLike, *, average: None, **options: Unpack[_Options]) -> HostArray: ...
@add_recorded_fast_path()
def jaccard_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    pos_label: Label = 1,
    average: Average = "binary",
    sample_weight: ArrayLike = None,
    zero_division: ZeroDivision = "warn",
) -> Result:
    """Compute the Jaccard index, or intersection over union (IoU), tp / (tp + fp + fn).

    It ignores true negatives, so it depends on which class is the positive one.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        labels: The classes to include, in order. By default, those that occur in `y_true` or `y_pred`.
        pos_label: The class that `average="binary"` reports.
        average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
            "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
            multilabel rows), or None (a value per class).
        sample_weight: One weight per row. By default every row counts once.
        zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (which averages
            exclude), or "raise".

    Returns:
        A float, or with `average=None` a NumPy array of one value per class. If `y_pred` is a torch, CuPy or JAX array,
        the result is always an array of that library, on the same device.

    Example:
        >>> xpm.jaccard_score([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
        0.4
        >>> xpm.jaccard_score([0, 1, 2, 2], [0, 1, 2, 1], average=None)
        array([1. , 0.5, 0.5])
    """
    return _compute_ratio_score(
        ratios.jaccard, y_true, y_pred, labels, pos_label, average, sample_weight, zero_division
    )


@overload
def specificity_score(
    y_true: ArrayLike, y_pred: DeviceArray, *, average: Average = "binary", **options: Unpack[_Options]
) -> DeviceArray: ...
@overload
def specificity_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: ScalarAverage = "binary", **options: Unpack[_Options]
) -> float: ...
@overload
def specificity_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: None, **options: Unpack[_Options]
) -> HostArray: ...
@add_recorded_fast_path()
def specificity_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    pos_label: Label = 1,
    average: Average = "binary",
    sample_weight: ArrayLike = None,
    zero_division: ZeroDivision = "warn",
) -> Result:
    """Compute specificity, tn / (tn + fp): the fraction of actual negatives that are predicted negative.

    Never predicting the class makes it perfect, so report recall with it.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        labels: The classes to include, in order. By default, those that occur in `y_true` or `y_pred`.
        pos_label: The class that `average="binary"` reports.
        average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
            "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
            multilabel rows), or None (a value per class).
        sample_weight: One weight per row. By default every row counts once.
        zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (which averages
            exclude), or "raise".

    Returns:
        A float, or with `average=None` a NumPy array of one value per class. If `y_pred` is a torch, CuPy or JAX array,
        the result is always an array of that library, on the same device.

    Example:
        >>> xpm.specificity_score([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
        0.666...
    """
    return _compute_ratio_score(
        ratios.specificity, y_true, y_pred, labels, pos_label, average, sample_weight, zero_division
    )


@overload
def npv_score(
    y_true: ArrayLike, y_pred: DeviceArray, *, average: Average = "binary", **options: Unpack[_Options]
) -> DeviceArray: ...
@overload
def npv_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: ScalarAverage = "binary", **options: Unpack[_Options]
) -> float: ...
@overload
def npv_score(y_true: ArrayLike, y_pred: ArrayLike, *, average: None, **options: Unpack[_Options]) -> HostArray: ...
@add_recorded_fast_path()
def npv_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    pos_label: Label = 1,
    average: Average = "binary",
    sample_weight: ArrayLike = None,
    zero_division: ZeroDivision = "warn",
) -> Result:
    """Compute the negative predictive value, tn / (tn + fn): the fraction of predicted negatives that are correct.

    It depends on the prevalence of positives, so it does not generalize to data with another prevalence.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        labels: The classes to include, in order. By default, those that occur in `y_true` or `y_pred`.
        pos_label: The class that `average="binary"` reports.
        average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
            "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
            multilabel rows), or None (a value per class).
        sample_weight: One weight per row. By default every row counts once.
        zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (which averages
            exclude), or "raise".

    Returns:
        A float, or with `average=None` a NumPy array of one value per class. If `y_pred` is a torch, CuPy or JAX array,
        the result is always an array of that library, on the same device.

    Example:
        >>> xpm.npv_score([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
        0.5
    """
    return _compute_ratio_score(ratios.npv, y_true, y_pred, labels, pos_label, average, sample_weight, zero_division)


@overload
def false_positive_rate_score(
    y_true: ArrayLike, y_pred: DeviceArray, *, average: Average = "binary", **options: Unpack[_Options]
) -> DeviceArray: ...
@overload
def false_positive_rate_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: ScalarAverage = "binary", **options: Unpack[_Options]
) -> float: ...
@overload
def false_positive_rate_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: None, **options: Unpack[_Options]
) -> HostArray: ...
@add_recorded_fast_path()
def false_positive_rate_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    pos_label: Label = 1,
    average: Average = "binary",
    sample_weight: ArrayLike = None,
    zero_division: ZeroDivision = "warn",
) -> Result:
    """Compute the false-positive rate, fp / (fp + tn): the fraction of actual negatives that are predicted positive.

    Lower is better, so the default of 0 for an undefined value looks perfect.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        labels: The classes to include, in order. By default, those that occur in `y_true` or `y_pred`.
        pos_label: The class that `average="binary"` reports.
        average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
            "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
            multilabel rows), or None (a value per class).
        sample_weight: One weight per row. By default every row counts once.
        zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (which averages
            exclude), or "raise".

    Returns:
        A float, or with `average=None` a NumPy array of one value per class. If `y_pred` is a torch, CuPy or JAX array,
        the result is always an array of that library, on the same device.

    Example:
        >>> xpm.false_positive_rate_score([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
        0.333...
    """
    return _compute_ratio_score(
        ratios.false_positive_rate, y_true, y_pred, labels, pos_label, average, sample_weight, zero_division
    )


@overload
def false_negative_rate_score(
    y_true: ArrayLike, y_pred: DeviceArray, *, average: Average = "binary", **options: Unpack[_Options]
) -> DeviceArray: ...
@overload
def false_negative_rate_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: ScalarAverage = "binary", **options: Unpack[_Options]
) -> float: ...
@overload
def false_negative_rate_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: None, **options: Unpack[_Options]
) -> HostArray: ...
@add_recorded_fast_path()
def false_negative_rate_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    pos_label: Label = 1,
    average: Average = "binary",
    sample_weight: ArrayLike = None,
    zero_division: ZeroDivision = "warn",
) -> Result:
    """Compute the false-negative rate, fn / (fn + tp): the fraction of actual positives that are predicted negative.

    Lower is better, so the default of 0 for an undefined value looks perfect.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        labels: The classes to include, in order. By default, those that occur in `y_true` or `y_pred`.
        pos_label: The class that `average="binary"` reports.
        average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
            "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
            multilabel rows), or None (a value per class).
        sample_weight: One weight per row. By default every row counts once.
        zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (which averages
            exclude), or "raise".

    Returns:
        A float, or with `average=None` a NumPy array of one value per class. If `y_pred` is a torch, CuPy or JAX array,
        the result is always an array of that library, on the same device.

    Example:
        >>> xpm.false_negative_rate_score([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
        0.5
    """
    return _compute_ratio_score(
        ratios.false_negative_rate, y_true, y_pred, labels, pos_label, average, sample_weight, zero_division
    )


@overload
def informedness_score(
    y_true: ArrayLike, y_pred: DeviceArray, *, average: Average = "binary", **options: Unpack[_Options]
) -> DeviceArray: ...
@overload
def informedness_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: ScalarAverage = "binary", **options: Unpack[_Options]
) -> float: ...
@overload
def informedness_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: None, **options: Unpack[_Options]
) -> HostArray: ...
@add_recorded_fast_path()
def informedness_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    pos_label: Label = 1,
    average: Average = "binary",
    sample_weight: ArrayLike = None,
    zero_division: ZeroDivision = "warn",
) -> Result:
    """Compute informedness, or Youden's J: recall + specificity - 1. Chance gives 0, and a perfect model 1.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        labels: The classes to include, in order. By default, those that occur in `y_true` or `y_pred`.
        pos_label: The class that `average="binary"` reports.
        average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
            "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
            multilabel rows), or None (a value per class).
        sample_weight: One weight per row. By default every row counts once.
        zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (which averages
            exclude), or "raise".

    Returns:
        A float, or with `average=None` a NumPy array of one value per class. If `y_pred` is a torch, CuPy or JAX array,
        the result is always an array of that library, on the same device.

    Example:
        >>> xpm.informedness_score([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
        0.166...
    """
    return _compute_ratio_score(
        ratios.informedness, y_true, y_pred, labels, pos_label, average, sample_weight, zero_division
    )


@overload
def markedness_score(
    y_true: ArrayLike, y_pred: DeviceArray, *, average: Average = "binary", **options: Unpack[_Options]
) -> DeviceArray: ...
@overload
def markedness_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: ScalarAverage = "binary", **options: Unpack[_Options]
) -> float: ...
@overload
def markedness_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: None, **options: Unpack[_Options]
) -> HostArray: ...
@add_recorded_fast_path()
def markedness_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    pos_label: Label = 1,
    average: Average = "binary",
    sample_weight: ArrayLike = None,
    zero_division: ZeroDivision = "warn",
) -> Result:
    """Compute markedness: precision + negative predictive value - 1. Chance gives 0, and a perfect model 1.

    It depends on the prevalence of positives, so it does not generalize to data with another prevalence.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        labels: The classes to include, in order. By default, those that occur in `y_true` or `y_pred`.
        pos_label: The class that `average="binary"` reports.
        average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
            "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
            multilabel rows), or None (a value per class).
        sample_weight: One weight per row. By default every row counts once.
        zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (which averages
            exclude), or "raise".

    Returns:
        A float, or with `average=None` a NumPy array of one value per class. If `y_pred` is a torch, CuPy or JAX array,
        the result is always an array of that library, on the same device.

    Example:
        >>> xpm.markedness_score([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
        0.166...
    """
    return _compute_ratio_score(
        ratios.markedness, y_true, y_pred, labels, pos_label, average, sample_weight, zero_division
    )


@overload
def diagnostic_odds_ratio_score(
    y_true: ArrayLike, y_pred: DeviceArray, *, average: Average = "binary", **options: Unpack[_Options]
) -> DeviceArray: ...
@overload
def diagnostic_odds_ratio_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: ScalarAverage = "binary", **options: Unpack[_Options]
) -> float: ...
@overload
def diagnostic_odds_ratio_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: None, **options: Unpack[_Options]
) -> HostArray: ...
@add_recorded_fast_path()
def diagnostic_odds_ratio_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    pos_label: Label = 1,
    average: Average = "binary",
    sample_weight: ArrayLike = None,
    zero_division: ZeroDivision = "warn",
) -> Result:
    """Compute the diagnostic odds ratio, (tp * tn) / (fp * fn). Chance gives 1.

    It is infinite if fp or fn is 0 while tp and tn are not, and one such class makes a macro average infinite.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        labels: The classes to include, in order. By default, those that occur in `y_true` or `y_pred`.
        pos_label: The class that `average="binary"` reports.
        average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
            "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
            multilabel rows), or None (a value per class).
        sample_weight: One weight per row. By default every row counts once.
        zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (which averages
            exclude), or "raise".

    Returns:
        A float, or with `average=None` a NumPy array of one value per class. If `y_pred` is a torch, CuPy or JAX array,
        the result is always an array of that library, on the same device.

    Example:
        >>> xpm.diagnostic_odds_ratio_score([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
        2.0
    """
    return _compute_ratio_score(
        ratios.diagnostic_odds_ratio, y_true, y_pred, labels, pos_label, average, sample_weight, zero_division
    )


@overload
def geometric_mean_score(
    y_true: ArrayLike, y_pred: DeviceArray, *, average: Average = "binary", **options: Unpack[_Options]
) -> DeviceArray: ...
@overload
def geometric_mean_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: ScalarAverage = "binary", **options: Unpack[_Options]
) -> float: ...
@overload
def geometric_mean_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: None, **options: Unpack[_Options]
) -> HostArray: ...
@add_recorded_fast_path()
def geometric_mean_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    pos_label: Label = 1,
    average: Average = "binary",
    sample_weight: ArrayLike = None,
    zero_division: ZeroDivision = "warn",
) -> Result:
    """Compute the geometric mean of recall and specificity.

    With more than two classes it is computed for each class against the rest, and is not the geometric mean of the
    classes' recalls.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        labels: The classes to include, in order. By default, those that occur in `y_true` or `y_pred`.
        pos_label: The class that `average="binary"` reports.
        average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
            "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
            multilabel rows), or None (a value per class).
        sample_weight: One weight per row. By default every row counts once.
        zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (which averages
            exclude), or "raise".

    Returns:
        A float, or with `average=None` a NumPy array of one value per class. If `y_pred` is a torch, CuPy or JAX array,
        the result is always an array of that library, on the same device.

    Example:
        >>> xpm.geometric_mean_score([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
        0.577...
    """
    return _compute_ratio_score(
        ratios.geometric_mean, y_true, y_pred, labels, pos_label, average, sample_weight, zero_division
    )


@overload
def fbeta_score(
    y_true: ArrayLike, y_pred: DeviceArray, *, beta: float, average: Average = "binary", **options: Unpack[_Options]
) -> DeviceArray: ...
@overload
def fbeta_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, beta: float, average: ScalarAverage = "binary", **options: Unpack[_Options]
) -> float: ...
@overload
def fbeta_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, beta: float, average: None, **options: Unpack[_Options]
) -> HostArray: ...
@add_recorded_fast_path()
def fbeta_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    beta: float,
    labels: ArrayLike = None,
    pos_label: Label = 1,
    average: Average = "binary",
    sample_weight: ArrayLike = None,
    zero_division: ZeroDivision = "warn",
) -> Result:
    """Compute F-beta: a weighted harmonic mean of precision and recall.

    A `beta` of 0 gives precision, 1 gives F1, and infinity gives recall.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        beta: The weight of recall relative to precision.
        labels: The classes to include, in order. By default, those that occur in `y_true` or `y_pred`.
        pos_label: The class that `average="binary"` reports.
        average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
            "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
            multilabel rows), or None (a value per class).
        sample_weight: One weight per row. By default every row counts once.
        zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (which averages
            exclude), or "raise".

    Returns:
        A float, or with `average=None` a NumPy array of one value per class. If `y_pred` is a torch, CuPy or JAX array,
        the result is always an array of that library, on the same device.

    Example:
        >>> xpm.fbeta_score([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0], beta=2)
        0.526...
    """
    return _compute_ratio_score(
        ratios.create_fbeta_ratio(beta), y_true, y_pred, labels, pos_label, average, sample_weight, zero_division
    )


@overload
def precision_recall_fscore_support(
    y_true: ArrayLike, y_pred: DeviceArray, *, average: None = None, **options: Unpack[_FscoreOptions]
) -> tuple[DeviceArray, DeviceArray, DeviceArray, DeviceArray]: ...
@overload
def precision_recall_fscore_support(
    y_true: ArrayLike, y_pred: DeviceArray, *, average: ScalarAverage, **options: Unpack[_FscoreOptions]
) -> tuple[DeviceArray, DeviceArray, DeviceArray, None]: ...
@overload
def precision_recall_fscore_support(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: None = None, **options: Unpack[_FscoreOptions]
) -> tuple[HostArray, HostArray, HostArray, HostArray]: ...
@overload
def precision_recall_fscore_support(
    y_true: ArrayLike, y_pred: ArrayLike, *, average: ScalarAverage, **options: Unpack[_FscoreOptions]
) -> tuple[float, float, float, None]: ...
@add_recorded_fast_path()
def precision_recall_fscore_support(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    beta: float = 1.0,
    labels: ArrayLike = None,
    pos_label: Label = 1,
    average: Average = None,
    warn_for: Collection[str] = ("precision", "recall", "f-score"),
    sample_weight: ArrayLike = None,
    zero_division: ZeroDivision = "warn",
) -> tuple[Result, ...]:
    """Compute precision, recall, F-beta and support in one pass over the data.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        beta: The weight of recall relative to precision.
        labels: The classes to include, in order. By default, those that occur in `y_true` or `y_pred`.
        pos_label: The class that `average="binary"` reports.
        average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
            "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
            multilabel rows), or None (a value per class).
        warn_for: Which of "precision", "recall" and "f-score" warn when they are undefined.
        sample_weight: One weight per row. By default every row counts once.
        zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (which averages
            exclude), or "raise".

    Returns:
        Four arrays of one value per class. With an average, three values and None instead of the support. If `y_pred`
        is a torch, CuPy or JAX array, the result keeps its library and device; otherwise it is NumPy.

    Example:
        >>> xpm.precision_recall_fscore_support([0, 1, 2, 2], [0, 1, 2, 1], average="macro")
        (0.833..., 0.833..., 0.777..., None)
    """
    formulas = {"precision": ratios.precision, "recall": ratios.recall, "f-score": ratios.create_fbeta_ratio(beta)}
    evaluator = _create_ratio_evaluator(formulas["f-score"], y_true, y_pred, labels, average, sample_weight)
    evaluator.set_zero_division(zero_division)
    selection = evaluator.resolve_selection(average, labels, pos_label)
    values = [
        evaluator.average_ratio(
            ratio, selection, average, skip_diagnostics=name not in warn_for and evaluator.undefined_action == "warn"
        )
        for name, ratio in formulas.items()
    ]
    if average is None:
        return to_per_class_results(
            evaluator, labels, *values, evaluator.to_count_dtype(selection.confusion_counts.support)
        )
    return (*evaluator.to_results(values), None)


@overload
def classification_report(
    y_true: ArrayLike, y_pred: ArrayLike, *, output_dict: Literal[False] = False, **options: Unpack[_ReportOptions]
) -> str: ...
@overload
def classification_report(
    y_true: ArrayLike, y_pred: ArrayLike, *, output_dict: Literal[True], **options: Unpack[_ReportOptions]
) -> dict[str, Any]: ...
@overload
def classification_report(
    y_true: ArrayLike, y_pred: ArrayLike, *, output_dict: bool, **options: Unpack[_ReportOptions]
) -> str | dict[str, Any]: ...
@disable_torch_compile
def classification_report(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    target_names: Sequence[str] | None = None,
    sample_weight: ArrayLike = None,
    digits: int = 2,
    output_dict: bool = False,
    zero_division: ZeroDivision = "warn",
) -> Any:
    """Report precision, recall, F1 and support for each class, and their averages.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        labels: The classes to include, in order. By default, those that occur in `y_true` or `y_pred`.
        target_names: The names to show for the classes, in their order.
        sample_weight: One weight per row. By default every row counts once.
        digits: The number of decimal places in the formatted table.
        output_dict: Return a dict of unrounded values instead of a string.
        zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (which averages
            exclude), or "raise".

    Returns:
        The table as a string or, with `output_dict`, a dict that maps each row's name to its values.

    Example:
        >>> print(xpm.classification_report([0, 1, 2, 2], [0, 1, 2, 1]))
                      precision    recall  f1-score   support
        <BLANKLINE>
                   0       1.00      1.00      1.00         1
                   1       0.50      1.00      0.67         1
                   2       1.00      0.50      0.67         2
        <BLANKLINE>
            accuracy                           0.75         4
           macro avg       0.83      0.83      0.78         4
        weighted avg       0.88      0.75      0.75         4
        <BLANKLINE>
    """
    evaluator = _create_ratio_evaluator(ratios.f1, y_true, y_pred, labels, "samples", sample_weight)
    names = None if target_names is None else read_target_names(target_names)
    report = make_report(evaluator, labels, names, digits, zero_division)
    return report.to_dict() if output_dict else str(report)


def _compute_ratio_score(
    ratio: Ratio,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    labels: ArrayLike,
    pos_label: Label,
    average: Average,
    sample_weight: ArrayLike,
    zero_division: ZeroDivision,
) -> Result:
    evaluator = _create_ratio_evaluator(ratio, y_true, y_pred, labels, average, sample_weight)
    value = evaluator.compute_ratio(ratio, average, labels, pos_label, zero_division)
    return to_per_class_results(evaluator, labels, value)[0] if average is None else evaluator.to_result(value)


def _create_ratio_evaluator(
    ratio: Ratio, y_true: ArrayLike, y_pred: ArrayLike, labels: ArrayLike, average: Average, sample_weight: ArrayLike
) -> RatioEvaluator:
    if average != "samples":
        return evaluate_predictions(y_true, y_pred, sample_weight)
    selected_labels = None if labels is None else read_unique_labels(labels, "labels")
    return evaluate_predictions(
        y_true, y_pred, sample_weight, selected_labels=selected_labels, keep_row_counts=ratio.name not in ROW_SECTIONS
    )
