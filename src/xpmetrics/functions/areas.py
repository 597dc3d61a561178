"""Areas under the ROC and precision-recall curves."""

from typing import Literal, TypedDict, Unpack, overload

from xpmetrics.aliases import ArrayLike, Label, Result
from xpmetrics.core.specs.exact_scores import ExactSpec
from xpmetrics.errors import check_choice
from xpmetrics.evaluators.exact import ExactEvaluator
from xpmetrics.evaluators.one_vs_one import compute_ovo_auc
from xpmetrics.evaluators.scores import AreaAverage
from xpmetrics.functions.fast_path import add_fast_path
from xpmetrics.functions.rank_sum_auc import compute_rank_sum_auc
from xpmetrics.functions.score_data import SUM_TOLERANCE, ScoreData, get_exact_spec
from xpmetrics.inputs.classes import Classes
from xpmetrics.result_types import DeviceArray, MetricValue

type _Averaged = Literal["micro", "macro", "weighted", "samples"]


# These list the keywords that do not affect the type of a result, once for all the overloads.
class _RocOptions(TypedDict, total=False):
    sample_weight: ArrayLike
    max_fpr: float | None
    multi_class: Literal["raise", "ovr", "ovo"]
    labels: ArrayLike


class _PrecisionOptions(TypedDict, total=False):
    pos_label: Label
    sample_weight: ArrayLike


@overload
def roc_auc_score(
    y_true: ArrayLike, y_score: DeviceArray, *, average: AreaAverage = "macro", **options: Unpack[_RocOptions]
) -> DeviceArray: ...
@overload
def roc_auc_score(
    y_true: ArrayLike, y_score: ArrayLike, *, average: _Averaged = "macro", **options: Unpack[_RocOptions]
) -> float: ...
@overload
def roc_auc_score(
    y_true: ArrayLike, y_score: ArrayLike, *, average: None, **options: Unpack[_RocOptions]
) -> MetricValue: ...
@add_fast_path
def roc_auc_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    average: AreaAverage = "macro",
    sample_weight: ArrayLike = None,
    max_fpr: float | None = None,
    multi_class: Literal["raise", "ovr", "ovo"] = "raise",
    labels: ArrayLike = None,
) -> Result:
    """Compute the area under the ROC curve: the probability that a positive scores higher than a negative.

    It can be high while precision on a rare class is low, so report average precision with it. It is NaN, with a
    warning, for a class with only one outcome.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_score: For binary data, the greater label's score. For multiclass data, probabilities with one column per
            sorted label. For multilabel data, one score per label.
        average: "macro" (the mean over classes), "weighted" (by positives), "micro" (all scores pooled), "samples" (the
            mean over multilabel rows), or None (a value per class). Binary data always gives one value.
        sample_weight: One weight per row. By default every row counts once.
        max_fpr: Return the standardized area up to this false-positive rate.
        multi_class: Multiclass data needs "ovr" (each class against the rest) or "ovo" (all pairs of classes).
        labels: The classes of the columns, sorted. It is required if some do not occur in `y_true`.

    Returns:
        A float, or with `average=None` a NumPy array of one value per class. If `y_score` is a torch, CuPy or JAX
        array, the result is always an array of that library, on the same device.

    Example:
        >>> xpm.roc_auc_score([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8])
        0.75
    """
    check_choice("multi_class", multi_class, ("raise", "ovr", "ovo"))
    has_default_options = sample_weight is max_fpr is labels is None and average == "macro"
    if has_default_options and (auc := compute_rank_sum_auc(y_true, y_score)) is not None:
        return auc
    data = ScoreData(y_true, y_score, sample_weight, needs_row_sums=multi_class != "raise")
    data.check_scores()
    if data.is_multilabel:
        evaluator = _create_multilabel_evaluator(data)
    elif _is_binary(data):
        classes = data.present_labels if labels is None else data.validate_label_list(labels, must_be_sorted=True)
        evaluator = data.create_binary_evaluator(data.present_labels[-1] if len(classes) != 2 else classes[-1])
    else:
        evaluator = _create_multiclass_evaluator(data, labels)
        _check_multiclass_options(data, average, max_fpr, multi_class)
        if multi_class == "ovo":
            return evaluator.to_result(compute_ovo_auc(evaluator, str(average)))
    return evaluator.to_result(evaluator.roc_auc(average, None, max_fpr))


@overload
def average_precision_score(
    y_true: ArrayLike, y_score: DeviceArray, *, average: AreaAverage = "macro", **options: Unpack[_PrecisionOptions]
) -> DeviceArray: ...
@overload
def average_precision_score(
    y_true: ArrayLike, y_score: ArrayLike, *, average: _Averaged = "macro", **options: Unpack[_PrecisionOptions]
) -> float: ...
@overload
def average_precision_score(
    y_true: ArrayLike, y_score: ArrayLike, *, average: None, **options: Unpack[_PrecisionOptions]
) -> MetricValue: ...
@add_fast_path
def average_precision_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    average: AreaAverage = "macro",
    pos_label: Label = 1,
    sample_weight: ArrayLike = None,
) -> Result:
    """Compute average precision: the mean of the precision at the score of each positive.

    Random scores give the fraction of positives, not 0.5. The curve is not interpolated, so this differs from its
    trapezoidal area. With more than two classes, each is scored against the rest.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_score: The score of `pos_label` for each row, or one column of scores per sorted label.
        average: "macro" (the mean over classes), "weighted" (by positives), "micro" (all scores pooled), "samples" (the
            mean over multilabel rows), or None (a value per class). Binary data always gives one value.
        pos_label: The positive class of binary data.
        sample_weight: One weight per row. By default every row counts once.

    Returns:
        A float, or with `average=None` a NumPy array of one value per class. If `y_score` is a torch, CuPy or JAX
        array, the result is always an array of that library, on the same device.

    Example:
        >>> xpm.average_precision_score([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8])
        0.833...
    """
    data = ScoreData(y_true, y_score, sample_weight)
    data.check_scores()
    if not data.is_multilabel and _is_binary(data):
        evaluator = data.create_binary_evaluator(data.resolve_positive_label(pos_label))
    elif pos_label != 1:
        raise ValueError(f"pos_label is for binary data; got {pos_label!r}. Omit it for multiclass or multilabel data.")
    else:
        evaluator = (
            _create_multilabel_evaluator(data) if data.is_multilabel else _create_multiclass_evaluator(data, None)
        )
        if average == "samples" and not data.is_multilabel:
            one_hot = evaluator.y_true[:, None] == evaluator.xp.astype(
                data.backend.arange(len(data.present_labels)), evaluator.y_true.dtype
            )
            evaluator.task, evaluator.y_true = "multilabel", evaluator.xp.astype(one_hot, evaluator.xp.int8)
    return evaluator.to_result(evaluator.average_precision(average))


def _is_binary(data: ScoreData) -> bool:
    return len(data.present_labels) <= 2 and data.batch.class_count == 2


def _create_multilabel_evaluator(data: ScoreData) -> ExactEvaluator:
    y_true = data.get_indicators()
    return data.create_evaluator(get_exact_spec(y_true.shape[1], multilabel=True), data.scores, y_true)


def _create_multiclass_evaluator(data: ScoreData, labels: ArrayLike) -> ExactEvaluator:
    classes = data.resolve_column_labels(labels, must_be_sorted=True)
    xp, y_true = data.backend.xp, data.get_column_indices(classes)
    y_true = xp.astype(y_true, xp.int32) if data.backend.is_host else y_true  # NumPy compares int32 faster.
    return data.create_evaluator(ExactSpec(Classes(classes), has_declared_classes=False), data.scores, y_true)


def _check_multiclass_options(data: ScoreData, average: AreaAverage, max_fpr: float | None, multi_class: str) -> None:
    if multi_class == "raise":
        raise ValueError("y_true has more than two classes. Pass multi_class='ovr' or multi_class='ovo'.")
    if max_fpr not in (None, 1):
        raise ValueError(f"max_fpr is for binary and multilabel data; got {max_fpr!r} with multiclass data.")
    if not data.has_normalized_rows(SUM_TOLERANCE):
        raise ValueError(
            "Multiclass y_score must be probabilities, with rows that sum to 1. Apply a softmax, "
            "or pass logits= to ScoreCounts."
        )
    if multi_class == "ovo" and average is None:
        raise NotImplementedError("multi_class='ovo' does not support average=None. Pass 'macro' or 'weighted'.")
    if multi_class == "ovo" and data.weight is not None:
        raise ValueError("multi_class='ovo' does not support sample_weight.")
    check_choice("average", average, ("macro", "weighted", *(("micro", None) if multi_class == "ovr" else ())))
