"""Align the axes of the arguments of a call."""

from collections.abc import Sequence

from xpmetrics.aliases import Array, Namespace

SPATIAL_AXIS_COUNTS = {"bilinear": 2, "trilinear": 3}  # By `resize` mode.


def match_shapes(xp: Namespace, y_true: Array, y_pred: Array, name: str) -> tuple[Array, Array]:
    """Reshape `y_true` and `y_pred` to one shape. They may differ only by extra axes of length 1."""
    if y_true.shape == y_pred.shape:
        return y_true, y_pred
    if y_true.ndim == y_pred.ndim or _squeeze_shape(y_true.shape) != _squeeze_shape(y_pred.shape):
        may_be_scores = y_pred.ndim > y_true.ndim and name == "y_pred"
        hint = " If y_pred contains scores, take their argmax or pass them to a counts object." * may_be_scores
        hint += format_resize_hint(y_true.shape, y_pred.shape, name, y_pred.ndim - 1)
        raise ValueError(
            f"y_true has shape {tuple(y_true.shape)} but {name} has shape {tuple(y_pred.shape)}. "
            f"Each label needs one prediction.{hint}"
        )
    shape = min(y_true.shape, y_pred.shape, key=len)
    return xp.reshape(y_true, shape), xp.reshape(y_pred, shape)


def format_resize_hint(
    true_shape: Sequence[int], score_shape: Sequence[int], name: str, spatial_axis_count: int
) -> str:
    """Return a sentence for a shape error if `resize` could resolve it, and otherwise an empty string."""
    for mode, axis_count in SPATIAL_AXIS_COUNTS.items():
        if name != "y_pred" and axis_count == spatial_axis_count < len(true_shape) and true_shape[0] == score_shape[0]:
            return f" If only the resolution differs, pass resize={mode!r} to counts such as ConfusionMatrix."
    return ""


def resolve_class_axis(ndim: int, class_axis: int | None, name: str) -> int:
    if class_axis is None:
        if ndim > 2:
            raise ValueError(
                f"{name} has {ndim} dimensions, so class_axis is required: pass class_axis=1 "
                "for (batch, classes, height, width), or class_axis=-1 for (batch, time, classes)."
            )
        return ndim - 1
    if not -ndim <= class_axis < ndim:
        raise ValueError(f"class_axis is {class_axis}, but {name} has only {ndim} dimensions.")
    return class_axis % ndim


def move_axis_to_end(xp: Namespace, array: Array, axis: int) -> Array:
    if axis == array.ndim - 1:
        return array
    return xp.permute_dims(array, (*range(axis), *range(axis + 1, array.ndim), axis))


def broadcast_to_rows(xp: Namespace, array: Array, shape: tuple[int, ...], name: str) -> Array:
    """Broadcast `array` to `shape`. It has one value per element, one per index of the first axis, or is a scalar."""
    array_shape = tuple(array.shape)
    if array_shape == shape:
        return array
    if len(array_shape) > len(shape) and _squeeze_shape(array_shape) == _squeeze_shape(shape):
        return xp.reshape(array, shape)
    if not array_shape or (array_shape[0] == shape[0] and not _squeeze_shape(array_shape[1:])):
        column_shape = (array_shape[0] if array_shape else 1, *[1] * (len(shape) - 1))
        return xp.broadcast_to(xp.reshape(array, column_shape), shape)
    per_row_hint = f", or {shape[:1]} for one value per row" * (len(shape) > 1)
    raise ValueError(f"{name} has shape {array_shape}, but must have shape {shape}{per_row_hint}.")


def is_multidimensional(shape: tuple[int, ...]) -> bool:
    """Return whether each index of the first axis has multiple labels, as for images or sentences."""
    return len(shape) > 1 and bool(_squeeze_shape(shape[1:]))


def _squeeze_shape(shape: Sequence[int]) -> list[int]:
    return [length for length in shape if length != 1]
