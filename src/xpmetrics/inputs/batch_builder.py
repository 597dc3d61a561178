"""Align the arguments of a call into a `Batch`. All metric functions and counts objects use this module."""

import functools
import operator
from collections.abc import Sequence
from math import prod

from xpmetrics.aliases import Array, Label
from xpmetrics.backends import Backend, is_sparse
from xpmetrics.inputs.arguments import Arguments
from xpmetrics.inputs.arrays import make_sparse_input_error
from xpmetrics.inputs.classes import Classes, Encoder, check_ignored_label_type
from xpmetrics.inputs.error_messages import INEXACT_SCORES
from xpmetrics.inputs.shapes import (
    broadcast_to_rows,
    format_resize_hint,
    is_multidimensional,
    match_shapes,
    move_axis_to_end,
    resolve_class_axis,
)
from xpmetrics.kernels import Batch, PredictionType

# Of two columns of probabilities, a value or a row sum may exceed 1 by this much. fastText adds 1e-5 to each value.
PROBA_TOLERANCE = 5e-5


def read_batch(
    arguments: Arguments,
    prediction_type: PredictionType,
    class_count: int,
    multilabel: bool = False,
    class_axis: int | None = None,
    *,
    may_be_one_hot: bool = True,
) -> Batch:
    """Return a batch whose class axis is last, and whose weights, mask and groups have the shape of its rows.

    Binary scores keep their input form, with one or two scores per label. `class_count` is used only for scores and
    for multilabel rows.
    """
    if len(arguments.columns) > 1 and is_multidimensional(arguments.y_true.shape):
        arguments.align_columns_to_y_true()
    backend, y_true, y_pred, axis = arguments.backend, arguments.y_true, arguments.y_pred, None
    if y_pred.shape == (0,) and (multilabel or prediction_type != "y_pred"):  # An empty list has no columns.
        y_pred = backend.xp.reshape(y_pred, (0, class_count))
        y_true = backend.xp.reshape(y_true, y_pred.shape) if multilabel and y_true.shape == (0,) else y_true
    if multilabel:
        y_true, y_pred, axis = _align_indicators(
            backend, y_true, y_pred, arguments.prediction_name, class_count, class_axis
        )
    elif (y_true.ndim == 2 and is_sparse(y_true)) or (
        prediction_type == "y_pred" and y_pred.ndim == 2 and is_sparse(y_pred)
    ):
        raise make_sparse_input_error("y_true" if is_sparse(y_true) else arguments.prediction_name)
    elif prediction_type == "y_pred":
        y_true, y_pred = match_shapes(backend.xp, y_true, y_pred, arguments.prediction_name)
    elif class_count != 2 or y_true.shape != y_pred.shape:
        y_true, y_pred, axis = _align_scores(
            backend, y_true, y_pred, arguments.prediction_name, class_count, class_axis
        )
    elif (y_pred.ndim > 1 and class_axis is not None) or (
        y_pred.ndim == 2 and may_be_one_hot and not arguments.is_ragged("y_true", 1)
    ):
        _check_no_class_axis(y_pred.shape, arguments.prediction_name, class_axis)
    if axis is not None and arguments.masked_entries:  # Padding is always masked.
        arguments.check_class_axis(arguments.prediction_name, axis)
    if not y_true.ndim:
        y_true, y_pred = y_true[None], y_pred[None, ...]
    batch = Batch(
        backend, tuple(y_true.shape[:-1] if multilabel else y_true.shape), y_true, y_pred, class_count, prediction_type
    )
    batch.arguments = arguments
    if arguments.mask is not None:
        apply_mask(batch, arguments.mask, axis)
    if arguments.weight is not None:
        batch.weight = broadcast_to_rows(backend.xp, arguments.weight, batch.shape, "sample_weight")
    if arguments.group is not None:
        batch.group = broadcast_to_rows(backend.xp, arguments.group, batch.shape, "group")
    for name, masked_entries in arguments.masked_entries.items():
        is_score_mask = name == arguments.prediction_name and axis is not None and not multilabel
        apply_mask(batch, ~(backend.xp.any(masked_entries, axis=axis) if is_score_mask else masked_entries), axis)
    return batch


def read_label_arrays(arguments: Arguments) -> Batch:
    """Return a batch of predicted labels of any shape, whose classes are not declared."""
    if not (arguments.y_true.ndim and arguments.y_pred.ndim):
        raise ValueError("y_true and y_pred must be sequences of labels, not scalars.")
    return read_batch(arguments, "y_pred", 0)


def read_predictions(arguments: Arguments) -> Batch:
    """Read labels as `read_label_arrays` does, but two or more columns as multilabel indicators, like scikit-learn."""
    shapes = arguments.y_true.shape, arguments.y_pred.shape
    if len(shapes[0]) == len(shapes[1]) == 1 or not all(shapes):
        return read_label_arrays(arguments)
    shapes = tuple(shapes[0]), tuple(shapes[1])
    if max(map(len, shapes)) > 2:
        raise ValueError(
            f"y_true and y_pred have shapes {shapes[0]} and {shapes[1]}, but functions take one label per row or an "
            "indicator matrix. For segmentation masks and token sequences, use ConfusionMatrix or ClassCounts."
        )
    multilabel = any(prod(shape[1:]) != 1 for shape in shapes)
    if multilabel and shapes[0] != shapes[1]:
        raise ValueError(
            f"y_true has shape {shapes[0]} but y_pred has shape {shapes[1]}. Pass one label per row for "
            "both, or indicator matrices of equal shape. For scores or one-hot rows, pass the argmax."
        )
    if multilabel:
        arguments.reorder_columns()
    elif len(shapes[0]) == len(shapes[1]) and not is_sparse(arguments.y_true):
        arguments.y_true = arguments.y_true[:, 0]
    return read_batch(arguments, "y_pred", shapes[0][-1], multilabel)


def apply_mask(batch: Batch, mask: Array, class_axis: int | None = None) -> None:
    """Intersect `batch.mask` with `mask`, in place. A multilabel mask may include the `class_axis`."""
    xp, shape = batch.backend.xp, tuple(batch.y_true.shape)
    if not batch.is_multilabel or is_sparse(batch.y_true) or is_sparse(batch.y_pred):
        mask = broadcast_to_rows(xp, mask, batch.shape, "mask")
    elif class_axis is not None and mask.ndim == len(shape) and move_axis_to_end(xp, mask, class_axis).shape == shape:
        mask = move_axis_to_end(xp, mask, class_axis)
    else:
        mask = xp.broadcast_to(broadcast_to_rows(xp, mask, batch.shape, "mask")[..., None], shape)
    if batch.mask is not None:
        mask = xp.where(xp.astype(mask, xp.bool), batch.mask, xp.zeros_like(batch.mask))
    batch.mask = mask


def mask_ignored_labels(batch: Batch, codes: Sequence[int]) -> None:
    """Mask the true labels that have one of these codes."""
    backend, y_true = batch.backend, batch.y_true
    if backend.get_dtype_kind(y_true) == "f":
        y_true = backend.to_float_array(y_true)
    elif not backend.is_host:  # Unlike NumPy, a device may wrap around a code that overflows a narrow dtype.
        y_true = backend.xp.astype(y_true, backend.int_dtype, copy=False)
    apply_mask(batch, functools.reduce(operator.and_, (y_true != code for code in codes)), y_true.ndim - 1)


def mask_unencoded_labels(batch: Batch, labels: Sequence[Label]) -> None:
    """Mask the rows whose true label is in `labels`, for a batch whose classes are unknown and not yet encoded."""
    categories = batch.arguments.categories.get("y_true")
    check_ignored_label_type(labels, [0] if categories is None else categories.values)
    codes = batch.arguments.encode_labels(batch.y_true, "y_true", Encoder(Classes(labels), allow_identity=False))
    apply_mask(batch, codes >= len(labels))


def flag_invalid_batch(batch: Batch, is_invalid: Array, code: int) -> None:
    """Make the kernels reject every row with the message for `code`, if the 0-d flag `is_invalid` is true."""
    backend, xp = batch.backend, batch.backend.xp
    batch.arguments.views = None  # The flag depends on the values, so the launch must not be cached.
    if backend.is_asynchronous or is_invalid:
        batch.densify_labels()
        is_float = backend.get_dtype_kind(batch.y_true) == "f"
        batch.y_true = xp.where(
            is_invalid,
            code,
            backend.to_float_array(batch.y_true) if is_float else xp.astype(batch.y_true, backend.int_dtype),
        )


def flag_inexact_scores(batch: Batch) -> None:
    """Flag integer scores that the float dtype cannot represent exactly, because kernels compare scores as floats."""
    backend, xp = batch.backend, batch.backend.xp
    if backend.get_dtype_kind(batch.y_pred) in "iu" and prod(batch.y_pred.shape):
        exact_integer_limit = 2 / backend.get_epsilon(backend.float_dtype)
        if xp.iinfo(batch.y_pred.dtype).max > exact_integer_limit:
            min_max = xp.stack(
                [xp.astype(reduction(batch.y_pred), backend.float_dtype) for reduction in (xp.min, xp.max)]
            )
            flag_invalid_batch(batch, xp.any(xp.abs(min_max) >= exact_integer_limit), INEXACT_SCORES)


def compute_positive_score(backend: Backend, scores: Array, prediction_type: str) -> Array:
    """Reduce two score columns to one: the probability of the second class, or the difference of the logits."""
    xp, scores = backend.xp, backend.to_float_array(scores)
    negative_score, positive_class_score = scores[..., 0], scores[..., 1]
    if prediction_type == "proba":  # Propagate an invalid value in the first column, so that the kernels reject it.
        score = xp.where(
            (negative_score >= 0) & (negative_score <= 1 + PROBA_TOLERANCE), positive_class_score, negative_score
        )
        return xp.where((score > 1) & (score <= 1 + PROBA_TOLERANCE), 1.0, score)
    is_tied = negative_score == positive_class_score
    return xp.where(is_tied, 0.0, positive_class_score) - xp.where(is_tied, 0.0, negative_score)


def get_log_loss_epsilon(backend: Backend, proba: Array) -> float:
    """Return the clipping epsilon of log loss: the machine epsilon of the dtype of `proba`, as in scikit-learn."""
    epsilon = backend.get_epsilon(proba.dtype if backend.get_dtype_kind(proba) == "f" else backend.float_dtype)
    # bfloat16 has the range of float32, and clipping at the bfloat16 epsilon would cap every loss at 4.9.
    return 2.0**-23 if epsilon >= 2.0**-7 else epsilon


def _align_indicators(
    backend: Backend, y_true: Array, y_pred: Array, name: str, class_count: int, class_axis: int | None
) -> tuple[Array, Array, int]:
    xp = backend.xp
    if class_count == 1 and min(y_true.ndim, y_pred.ndim) == 1:
        y_true, y_pred = xp.reshape(y_true, (-1, 1)), xp.reshape(y_pred, (-1, 1))
    if y_true.shape != y_pred.shape or y_true.ndim < 2:
        raise ValueError(
            f"y_true has shape {tuple(y_true.shape)} and {name} has shape {tuple(y_pred.shape)}, "
            f"but multilabel rows need (rows, {class_count}) for both."
            + format_resize_hint(y_true.shape, y_pred.shape, name, y_pred.ndim - 2)
        )
    axis = resolve_class_axis(y_pred.ndim, class_axis, name)
    check_class_axis_length(y_pred, axis, name, (class_count,))
    return move_axis_to_end(xp, y_true, axis), move_axis_to_end(xp, y_pred, axis), axis


def _check_no_class_axis(shape: tuple[int, ...], name: str, class_axis: int | None) -> None:
    """Raise if binary scores in the shape of the labels could also be two class scores for one-hot labels."""
    if shape[resolve_class_axis(len(shape), class_axis, name)] == 2:
        raise ValueError(
            f"y_true and {name} both have shape {tuple(shape)}. If y_true is one-hot, pass one_hot=True or take its "
            "argmax. If every entry is a binary label, flatten both, or pass one_hot=False and no class_axis."
        )


def _align_scores(
    backend: Backend, y_true: Array, scores: Array, name: str, class_count: int, class_axis: int | None
) -> tuple[Array, Array, int | None]:
    xp, shape = backend.xp, scores.shape
    if class_count == 2 and scores.ndim < y_true.ndim:
        return *match_shapes(xp, y_true, scores, name), None
    axis = resolve_class_axis(max(scores.ndim, 1), class_axis, name)
    check_class_axis_length(scores, axis, name, (class_count, 1) if class_count == 2 else (class_count,))
    scores = move_axis_to_end(xp, scores, axis)
    if y_true.shape != scores.shape[:-1]:
        if tuple(y_true.shape) != (*shape[:axis], 1, *shape[axis + 1 :]):
            one_hot_hint = " If y_true is one-hot, pass one_hot=True or take its argmax." * (y_true.shape == shape)
            raise ValueError(
                f"{name} has shape {tuple(shape)} with the classes on axis {axis}, so y_true must "
                f"have shape {tuple(scores.shape[:-1])}, not {tuple(y_true.shape)}.{one_hot_hint}"
                + format_resize_hint(y_true.shape, shape, name, len(shape) - 2)
                * (not one_hot_hint)
            )
        y_true = xp.reshape(y_true, scores.shape[:-1])
    return y_true, scores[..., 0] if class_count == 2 and shape[axis] == 1 else scores, axis


def check_class_axis_length(array: Array, axis: int, name: str, allowed_lengths: tuple[int, ...]) -> None:
    if not array.ndim or array.shape[axis] not in allowed_lengths:
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but axis {axis} must have one entry for each "
            f"of the {allowed_lengths[0]} classes. Check the number of classes and class_axis."
        )
