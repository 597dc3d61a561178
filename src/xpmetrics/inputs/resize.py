"""Align scores with labels of another resolution."""

from xpmetrics.aliases import Array
from xpmetrics.inputs.arguments import Arguments
from xpmetrics.inputs.batch_builder import check_class_axis_length, read_batch
from xpmetrics.inputs.shapes import SPATIAL_AXIS_COUNTS, move_axis_to_end, resolve_class_axis
from xpmetrics.kernels import Batch, PredictionType
from xpmetrics.kernels.resize import ResizedAxis, ResizedScores


def read_unresized_batch(
    arguments: Arguments,
    prediction_type: PredictionType,
    class_count: int,
    multilabel: bool,
    class_axis: int | None,
    resize: str,
) -> Batch:
    """Return the result of `read_batch`, but let the spatial axes of the scores differ from those of the labels."""
    xp, scores, name = arguments.backend.xp, arguments.y_pred, arguments.prediction_name
    true_shape, score_shape, row_axis_count = arguments.y_true.shape, scores.shape, 1 + SPATIAL_AXIS_COUNTS[resize]
    axis = None
    if scores.ndim > row_axis_count or class_count != 2 or multilabel or class_axis is not None:
        axis = resolve_class_axis(scores.ndim, class_axis, name)
        check_class_axis_length(scores, axis, name, (2, 1) if class_count == 2 and not multilabel else (class_count,))
    source_shape = [length for i, length in enumerate(score_shape) if i != axis]
    target_shape = [length for i, length in enumerate(true_shape) if i != axis or len(true_shape) <= row_axis_count]
    if (
        axis == 0
        or not len(source_shape) == len(target_shape) == row_axis_count
        or source_shape[0] != target_shape[0]
        or (0 in source_shape and 0 not in target_shape)
    ):
        raise ValueError(
            f"y_true has shape {tuple(true_shape)} and {name} has shape {tuple(score_shape)}, but resize={resize!r} "
            f"needs the same first axis and {row_axis_count - 1} nonempty spatial axes in both, besides "
            f"class_axis={class_axis}. Use 'bilinear' for images, and 'trilinear' for volumes."
        )
    if name in arguments.masked_entries and source_shape != target_shape:
        raise ValueError(f"{name} has masked entries, which resize={resize!r} cannot interpolate. Mask y_true instead.")
    if source_shape != target_shape:  # A placeholder of the resized shape, without memory, validates the other axes.
        resized_shape = (
            target_shape if axis is None else [*target_shape[:axis], score_shape[axis], *target_shape[axis:]]
        )
        element = arguments.backend.zeros((), scores.dtype) if 0 in score_shape else scores[(slice(1),) * scores.ndim]
        arguments.y_pred = xp.broadcast_to(element, tuple(resized_shape))
        if (
            axis is not None
            and not multilabel
            and true_shape[axis : axis + 1] == (1,)
            and len(true_shape) == scores.ndim
        ):
            # With the shape of single-channel scores, y_true would make their class axis an axis of rows.
            arguments.y_true = xp.squeeze(arguments.y_true, axis)
    batch = read_batch(arguments, prediction_type, class_count, multilabel, class_axis)
    if source_shape != target_shape and 0 not in target_shape:
        scores = scores if axis is None else move_axis_to_end(xp, scores, axis)
        batch.y_pred = scores if scores.ndim == batch.y_pred.ndim else scores[..., 0]
    return batch


def resize_scores(batch: Batch, align_corners: bool) -> Array:
    """Return the scores of `batch` as a lazy array of the shape of its labels, or unchanged if they have that shape."""
    lengths = list(zip(batch.y_pred.shape[1:], batch.shape[1:], strict=False))
    if all(source_length == target_length for source_length, target_length in lengths):
        return batch.y_pred
    axes = tuple(ResizedAxis(source, target, align_corners, range(target)) for source, target in lengths)
    return ResizedScores(batch.backend, batch.y_pred, axes)
