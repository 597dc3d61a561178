"""Losses and top-k accuracy, each of which is the mean of one value per row."""

import math
from typing import Literal, overload

from xpmetrics.aliases import Array, ArrayLike, Label, Namespace, Result
from xpmetrics.backends import disable_torch_compile
from xpmetrics.core.specs.labels import ClassSpec
from xpmetrics.errors import UndefinedMetricWarning, check_choice, emit_warning
from xpmetrics.evaluators.host_transfer import move_small_arrays_to_host
from xpmetrics.evaluators.top_k import RankEvaluator
from xpmetrics.formulas import probabilities, row_scores
from xpmetrics.functions.fast_path import add_fast_path
from xpmetrics.functions.score_data import ScoreData
from xpmetrics.inputs.batch_builder import PROBA_TOLERANCE
from xpmetrics.inputs.classes import Classes
from xpmetrics.inputs.error_messages import format_input_error
from xpmetrics.kernels import ERROR_LOG_SHAPE, Batch, InputErrorCode, Tables, count_batch, sum_log_loss
from xpmetrics.kernels.blocks import sum_row_formula
from xpmetrics.kernels.operations import sum_row_loss
from xpmetrics.result_types import DeviceArray


@overload
def log_loss(
    y_true: ArrayLike,
    y_proba: DeviceArray,
    *,
    normalize: bool = True,
    sample_weight: ArrayLike = None,
    labels: ArrayLike = None,
) -> DeviceArray: ...
@overload
def log_loss(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    normalize: bool = True,
    sample_weight: ArrayLike = None,
    labels: ArrayLike = None,
) -> float: ...
@add_fast_path
def log_loss(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    normalize: bool = True,
    sample_weight: ArrayLike = None,
    labels: ArrayLike = None,
) -> Result:
    """Compute log loss, or cross-entropy: the mean of -log(the probability of the true class).

    Probabilities are clipped at the machine epsilon, so the cost of a confident error depends on their dtype.

    Args:
        y_true: The true label of each row, or one-hot rows.
        y_proba: Probabilities with one column per sorted label, or the greater label's probability alone.
        normalize: If False, return the sum over the rows instead of the mean.
        sample_weight: One weight per row. By default every row counts once.
        labels: The classes of the columns, sorted. It is required if some do not occur in `y_true`.

    Returns:
        A float. If `y_proba` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.log_loss([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8])
        0.54...
    """
    data = ScoreData(y_true, y_proba, sample_weight, "y_proba", needs_row_sums=True, keep_float_dtype=True)
    total = _sum_log_loss(data, _encode_probability_targets(data, labels))
    return data.backend.to_native_result(data.divide_by_total_weight(total) if normalize else total)


@overload
def brier_score_loss(
    y_true: ArrayLike,
    y_proba: DeviceArray,
    *,
    sample_weight: ArrayLike = None,
    pos_label: Label = None,
    labels: ArrayLike = None,
    scale_by_half: bool | Literal["auto"] = "auto",
) -> DeviceArray: ...
@overload
def brier_score_loss(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    sample_weight: ArrayLike = None,
    pos_label: Label = None,
    labels: ArrayLike = None,
    scale_by_half: bool | Literal["auto"] = "auto",
) -> float: ...
@disable_torch_compile
def brier_score_loss(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    sample_weight: ArrayLike = None,
    pos_label: Label = None,
    labels: ArrayLike = None,
    scale_by_half: bool | Literal["auto"] = "auto",
) -> Result:
    """Compute the Brier score: the mean squared error of the probabilities, summed over the classes.

    By default it is halved for two classes, so its maximum is 1 for two classes and 2 for more.

    Args:
        y_true: The true label of each row, or one-hot rows.
        y_proba: Probabilities with one column per sorted label, or the probability of `pos_label` alone.
        sample_weight: One weight per row. By default every row counts once.
        pos_label: The class of a 1-D `y_proba`. By default, the greater number. It is required for string labels.
        labels: The classes of the columns, sorted. It is required if some do not occur in `y_true`.
        scale_by_half: Whether to halve the score. "auto" does so for two classes.

    Returns:
        A float. If `y_proba` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.brier_score_loss([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8])
        0.1925
    """
    check_choice("scale_by_half", scale_by_half, (True, False, "auto"))
    data = ScoreData(y_true, y_proba, sample_weight, "y_proba", needs_row_sums=True, keep_float_dtype=True)
    total = _sum_squared_error(data, _encode_brier_targets(data, pos_label, labels))
    is_halved = data.batch.class_count == 2 if scale_by_half == "auto" else scale_by_half
    return data.backend.to_native_result(data.divide_by_total_weight(total) / (2 if is_halved else 1))


@overload
def d2_log_loss_score(
    y_true: ArrayLike, y_proba: DeviceArray, *, sample_weight: ArrayLike = None, labels: ArrayLike = None
) -> DeviceArray: ...
@overload
def d2_log_loss_score(
    y_true: ArrayLike, y_proba: ArrayLike, *, sample_weight: ArrayLike = None, labels: ArrayLike = None
) -> float: ...
@add_fast_path
def d2_log_loss_score(
    y_true: ArrayLike, y_proba: ArrayLike, *, sample_weight: ArrayLike = None, labels: ArrayLike = None
) -> Result:
    """Compute the fractional reduction in log loss relative to always predicting the class frequencies.

    A perfect model gives 1, and one that is worse than those frequencies gives less than 0.

    Args:
        y_true: The true label of each row, or one-hot rows.
        y_proba: Probabilities with one column per sorted label, or the greater label's probability alone.
        sample_weight: One weight per row. By default every row counts once.
        labels: The classes of the columns, sorted. It is required if some do not occur in `y_true`.

    Returns:
        A float. If `y_proba` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.d2_log_loss_score([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8])
        0.22...
    """
    data = ScoreData(y_true, y_proba, sample_weight, "y_proba", needs_row_sums=True, keep_float_dtype=True)
    if data.row_count < 2:
        return _report_undefined_d2(data, "fewer than two rows")
    xp, targets = data.backend.xp, _encode_probability_targets(data, labels)
    class_frequencies = _compute_class_frequencies(data, targets)
    baseline = xp.sum(
        class_frequencies
        * probabilities.compute_log_loss(xp, class_frequencies, float(xp.finfo(class_frequencies.dtype).eps))
    )
    return data.backend.to_native_result(1 - data.divide_by_total_weight(_sum_log_loss(data, targets)) / baseline)


@overload
def d2_brier_score(
    y_true: ArrayLike,
    y_proba: DeviceArray,
    *,
    sample_weight: ArrayLike = None,
    pos_label: Label = None,
    labels: ArrayLike = None,
) -> DeviceArray: ...
@overload
def d2_brier_score(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    sample_weight: ArrayLike = None,
    pos_label: Label = None,
    labels: ArrayLike = None,
) -> float: ...
@disable_torch_compile
def d2_brier_score(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    sample_weight: ArrayLike = None,
    pos_label: Label = None,
    labels: ArrayLike = None,
) -> Result:
    """Compute the Brier skill score: the fractional reduction in squared error relative to the class frequencies.

    A perfect model gives 1, and one that is worse than those frequencies gives less than 0.

    Args:
        y_true: The true label of each row, or one-hot rows.
        y_proba: Probabilities with one column per sorted label, or the probability of `pos_label` alone.
        sample_weight: One weight per row. By default every row counts once.
        pos_label: The class of a 1-D `y_proba`. By default, the greater number. It is required for string labels.
        labels: The classes of the columns, sorted. It is required if some do not occur in `y_true`.

    Returns:
        A float. If `y_proba` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.d2_brier_score([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.8])
        0.229...
    """
    data = ScoreData(y_true, y_proba, sample_weight, "y_proba", needs_row_sums=True, keep_float_dtype=True)
    if data.row_count < 2:
        return _report_undefined_d2(data, "fewer than two rows")
    targets = _encode_brier_targets(data, pos_label, labels)
    class_frequencies = _compute_class_frequencies(data, targets)
    baseline = data.backend.xp.sum(class_frequencies * (1 - class_frequencies))
    if baseline == 0:
        return _report_undefined_d2(data, "only one class")
    return data.backend.to_native_result(1 - data.divide_by_total_weight(_sum_squared_error(data, targets)) / baseline)


@overload
def hinge_loss(
    y_true: ArrayLike, pred_decision: DeviceArray, *, labels: ArrayLike = None, sample_weight: ArrayLike = None
) -> DeviceArray: ...
@overload
def hinge_loss(
    y_true: ArrayLike, pred_decision: ArrayLike, *, labels: ArrayLike = None, sample_weight: ArrayLike = None
) -> float: ...
@add_fast_path
def hinge_loss(
    y_true: ArrayLike, pred_decision: ArrayLike, *, labels: ArrayLike = None, sample_weight: ArrayLike = None
) -> Result:
    """Compute the mean of max(0, 1 - margin). With more than two classes, the margin is that of Crammer and Singer.

    Args:
        y_true: The true label of each row.
        pred_decision: Decision values, not probabilities: the greater label's, or one column per sorted label.
        labels: The classes of the columns, sorted. It is required if some do not occur in `y_true`.
        sample_weight: One weight per row. By default every row counts once.

    Returns:
        A float. If `pred_decision` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.hinge_loss([0, 1], [-2, 0.5])
        0.25
    """
    data = ScoreData(y_true, pred_decision, sample_weight, "pred_decision", keep_float_dtype=True)
    data.check_scores()
    data.check_exact_as_floats()
    present_labels = data.present_labels
    if len(present_labels) == 1 and labels is None and data.scores.ndim == 1:
        emit_warning("y_true has one class, which is treated as negative. Pass labels= to specify both classes.")
        targets = data.get_label_indicator(None)
    else:
        targets = data.get_column_indices(data.resolve_column_labels(labels, must_be_sorted=False))
    total = sum_row_loss(data.backend, "hinge", targets, data.scores, data.weight)
    return data.backend.to_native_result(data.divide_by_total_weight(total))


@overload
def top_k_accuracy_score(
    y_true: ArrayLike,
    y_score: DeviceArray,
    *,
    k: int = 2,
    normalize: bool = True,
    sample_weight: ArrayLike = None,
    labels: ArrayLike = None,
) -> DeviceArray: ...
@overload
def top_k_accuracy_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int = 2,
    normalize: bool = True,
    sample_weight: ArrayLike = None,
    labels: ArrayLike = None,
) -> float: ...
@add_fast_path
def top_k_accuracy_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int = 2,
    normalize: bool = True,
    sample_weight: ArrayLike = None,
    labels: ArrayLike = None,
) -> Result:
    """Compute the fraction of rows whose true class is among the `k` highest scores.

    Among tied scores the higher class index ranks first, whereas an argmax selects the lower.

    Args:
        y_true: The true label of each row.
        y_score: Scores with one column per sorted label, or the greater label's score alone.
        k: The number of highest-scoring classes that count as correct.
        normalize: If False, return the number (or total weight) of correct rows instead of their fraction.
        sample_weight: One weight per row. By default every row counts once.
        labels: The classes of the columns, sorted. It is required if some do not occur in `y_true`.

    Returns:
        A float. If `y_score` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.top_k_accuracy_score([0, 1, 2], [[5, 3, 2], [4, 3, 1], [7, 2, 1]], k=2)
        0.666...
    """
    data = ScoreData(y_true, y_score, sample_weight, keep_float_dtype=True, defer_nan_check=True)
    data.check_scores()
    data.check_exact_as_floats()
    classes = data.resolve_column_labels(labels, must_be_sorted=True)
    backend, xp, scores = data.backend, data.backend.xp, data.scores
    scores = scores if data.input_epsilon else backend.to_float_array(scores)
    if scores.ndim == 1:
        min_score, max_score = data.statistics[:2]
        is_positive = xp.astype(scores > (0.5 if min_score >= 0 and max_score <= 1 else 0), xp.float32)
        scores = xp.stack((1 - is_positive, is_positive), axis=-1)
    batch = Batch(
        backend, (data.row_count,), data.get_column_indices(classes), scores, len(classes), "logits", weight=data.weight
    )
    evaluator = _create_rank_evaluator(batch)
    value = evaluator.top_k_accuracy(k, normalize)
    if k >= len(classes):
        emit_warning(f"k is {k} and there are {len(classes)} classes, so every row is correct.", UndefinedMetricWarning)
    return evaluator.to_result(value)


def _create_rank_evaluator(batch: Batch) -> RankEvaluator:
    """Count the ranks of a nonempty `batch`. On an asynchronous backend, the same pass detects NaN scores."""
    backend, class_count = batch.backend, batch.class_count
    if backend.is_asynchronous:
        buffer = backend.zeros((class_count + math.prod(ERROR_LOG_SHAPE),), backend.float_dtype)
        tables = Tables(buffer[None, :class_count], error_log=backend.xp.reshape(buffer[class_count:], ERROR_LOG_SHAPE))
    else:
        dtype = backend.int_dtype if batch.weight is None else backend.float_dtype
        tables = Tables(backend.zeros((1, class_count), dtype))
    count_batch("ranks", batch, tables)
    table = tables.table
    if tables.error_log is not None:
        backend, (table, error_log) = move_small_arrays_to_host(backend, (table, tables.error_log), math.inf)
        if error_log[0, InputErrorCode.LOGITS]:
            raise ValueError(format_input_error(InputErrorCode.LOGITS, math.nan, None, score_argument_name="y_score"))
    evaluator = RankEvaluator(backend, Classes(range(class_count)), table[0, :], None, per_class=False)
    evaluator.may_be_empty = False
    return evaluator


def _encode_probability_targets(data: ScoreData, labels: ArrayLike) -> Array:
    """Check that the scores are probabilities, and return `y_true` as column indices or, if one-hot, as indicators."""
    data.check_scores(proba=True)
    tolerance = max(math.sqrt(data.input_epsilon or 2.0**-52), PROBA_TOLERANCE * (data.scores.shape[1:] == (2,)))
    if data.scores.ndim == 2 and not data.has_normalized_rows(tolerance):
        emit_warning(f"The rows of {data.argument_name} do not sum to 1. Pass probabilities.")
    if not data.is_multilabel:
        return data.get_column_indices(data.resolve_column_labels(labels, must_be_sorted=False))
    return data.get_indicators()


def _encode_brier_targets(data: ScoreData, pos_label: Label, labels: ArrayLike) -> Array:
    if data.scores.ndim == 2:
        return _encode_probability_targets(data, labels)
    data.check_scores(proba=True)
    present_labels = data.present_labels
    if len(present_labels) > 2:
        raise ValueError(
            f"y_true has {len(present_labels)} classes, but y_proba has one column, which implies two classes."
        )
    if pos_label is None and not isinstance(present_labels[0], str) and present_labels not in ([0], [-1]):
        pos_label = present_labels[-1]
    label = data.resolve_positive_label(pos_label)
    data.check_column_name(label)
    return data.get_label_indicator(label)


def _sum_squared_error(data: ScoreData, y_true: Array) -> Array:
    if y_true.ndim == 2:
        return sum_row_formula(data.backend, row_scores.compute_squared_error, y_true, data.scores, data.weight)
    return sum_row_loss(data.backend, "squared_error", y_true, data.scores, data.weight)


def _sum_log_loss(data: ScoreData, y_true: Array) -> Array:
    epsilon = data.clip_epsilon

    def compute_indicator_losses(xp: Namespace, proba: Array, y_true: Array, _: Array) -> Array:
        return xp.sum(xp.astype(y_true, proba.dtype) * probabilities.compute_log_loss(xp, proba, epsilon), axis=-1)

    if y_true.ndim == 2:
        return sum_row_formula(data.backend, compute_indicator_losses, y_true, data.scores, data.weight)
    return sum_log_loss(data.backend, y_true, data.scores, data.weight, epsilon)


def _compute_class_frequencies(data: ScoreData, y_true: Array) -> Array:
    backend, class_count = data.backend, data.batch.class_count
    if data.is_multilabel:
        indicators = backend.xp.astype(y_true, backend.float_dtype)
        weight = backend.zeros((data.row_count,), backend.float_dtype) + 1 if data.weight is None else data.weight
        return data.divide_by_total_weight(weight @ indicators)
    spec = ClassSpec(Classes(range(class_count)))
    state = spec.update_state(
        spec.create_state(backend=backend),
        Batch(backend, (data.row_count,), y_true, y_true, class_count, weight=data.weight),
    )
    class_weights = spec.build_state_evaluator(state).confusion_counts.tp
    return class_weights / backend.xp.sum(class_weights)


def _report_undefined_d2(data: ScoreData, reason: str) -> Result:
    emit_warning(f"D² is undefined because y_true has {reason}. The result is NaN.", UndefinedMetricWarning)
    return data.backend.to_native_result(data.backend.zeros((), data.backend.float_dtype) + math.nan)
