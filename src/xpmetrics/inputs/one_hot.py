"""Decode labels that are declared as one-hot, and detect one-hot labels that are not declared."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from xpmetrics.aliases import Array, Label
from xpmetrics.inputs.arguments import Arguments
from xpmetrics.inputs.error_messages import NOT_ONE_HOT, UNDECLARED_ONE_HOT, format_input_error
from xpmetrics.inputs.shapes import broadcast_to_rows, move_axis_to_end, resolve_class_axis
from xpmetrics.kernels import InputErrorCode
from xpmetrics.kernels.operations import decode_one_hot

# For each (axis, length) that could be an undeclared class axis, the number of one-hot vectors along it, less a penalty
# for all-zero vectors. Any other vector rules the axis out: it is dropped, or on a device its margin becomes -inf.
# Margins add up over batches, and the data is one-hot if a total is positive.
type OneHotMargins = dict[tuple[int, int], float | Array]

_SAMPLED_VECTORS_PER_ROW = 1024
_PREFIX_ROW_COUNT = 64  # These rows usually rule an axis out, so the others are not read.


def read_one_hot(
    arguments: Arguments, array: Array, name: str, class_count: int, class_axis: int | None, label_offset: int
) -> Array:
    """Return the argmax along the class axis plus `label_offset`, or NOT_ONE_HOT for an invalid distribution."""
    backend, xp = arguments.backend, arguments.backend.xp
    axis = resolve_class_axis(max(array.ndim, 1), class_axis, name)
    if array.ndim < 2 or array.shape[axis] != class_count:
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but with one_hot=True it needs a batch axis, and one entry "
            f"for each of the {class_count} classes on axis {axis}."
        )
    arguments.check_class_axis(name, axis)
    if name in arguments.masked_entries:
        arguments.masked_entries[name] = xp.any(arguments.masked_entries[name], axis=axis)
    return decode_one_hot(
        backend, move_axis_to_end(xp, arguments.decode_numbers(array, name), axis), label_offset, NOT_ONE_HOT
    )


def compute_one_hot_margins(
    arguments: Arguments, y_true: Array, class_count: int | None, ignored_labels: Sequence[Label]
) -> OneHotMargins | None:
    """Return the evidence that the unencoded `y_true` is one-hot, or None if it is empty.

    If `class_count` is None, an axis of any length above 1 may be the class axis.
    """
    shape, margins = tuple(y_true.shape), {}
    if 0 in shape:
        return None
    for axis in range(0 if len(shape) > 2 else 1, len(shape)):
        if shape[axis] == 1 or class_count not in (None, shape[axis]) or arguments.is_ragged("y_true", axis):
            continue
        # An all-zero vector is an unlabeled position. It is evidence for ordinary labels only if those could be binary.
        zero_vector_margin = -math.inf if axis == 0 else 0.0 if (class_count or 0) > 2 else -1.0
        compute_margin = functools.partial(_compute_margin, arguments, y_true, axis, zero_vector_margin, ignored_labels)
        if arguments.backend.is_asynchronous:
            margins[axis, shape[axis]] = compute_margin(shape[0])
        elif axis == 0 or shape[0] <= _PREFIX_ROW_COUNT or compute_margin(_PREFIX_ROW_COUNT) > -math.inf:
            margins[axis, shape[axis]] = float(compute_margin(shape[0]))
    return {key: margin for key, margin in margins.items() if not isinstance(margin, float) or margin > -math.inf}


def merge_one_hot_margins(parts: Iterable[OneHotMargins | None]) -> OneHotMargins | None:
    """Return the margins of the concatenated data. An axis remains a candidate only if it is one in every part."""
    total = None
    for part in parts:
        if part is not None:
            total = part if total is None else {key: total[key] + part[key] for key in total if key in part}
    return total


def copy_margins_to_host(margins: OneHotMargins | None) -> OneHotMargins | None:
    return margins and {key: float(margin) for key, margin in margins.items()}


def check_not_one_hot(margins: OneHotMargins | None) -> None:
    if margins and any(float(margin) > 0 for margin in margins.values()):
        raise ValueError(format_input_error(InputErrorCode.Y_TRUE, UNDECLARED_ONE_HOT, None))


def _compute_margin(
    arguments: Arguments,
    y_true: Array,
    axis: int,
    zero_vector_margin: float,
    ignored_labels: Sequence[Label],
    row_count: int,
) -> Array:
    """Return the 0-d margin of the vectors along `axis` in the first `row_count` rows. Padding contributes 0."""
    backend, xp, shape = arguments.backend, arguments.backend.xp, tuple(y_true.shape)
    # Each row is sampled at the same positions, whatever the batch size.
    max_axis_length = round(_SAMPLED_VECTORS_PER_ROW ** (1 / max(1, len(shape) - 2)))
    slices = (
        slice(0, row_count),
        *(slice(None, None, 1 if a == axis else -(-shape[a] // max_axis_length)) for a in range(1, len(shape))),
    )
    sample = y_true[slices]
    if (categories := arguments.categories.get("y_true")) is not None:
        numbers = [math.nan if value is None or isinstance(value, str) else value for value in categories.values]
        sample = arguments.look_up_codes(np.array(numbers, float), sample)
    sample = backend.to_float_array(sample)
    is_one = sample == 1
    one_counts = xp.sum(xp.astype(is_one, xp.int8), axis=axis, dtype=xp.int32)
    is_candidate = xp.all(is_one | (sample == 0), axis=axis) & (one_counts <= 1)
    margins = xp.where(one_counts == 0, zero_vector_margin, xp.astype(one_counts, xp.float32))
    margins = xp.where(is_candidate, margins, -math.inf)
    exclusion_masks = [entries[slices] for entries in arguments.masked_entries.values() if entries.shape == shape]
    if arguments.mask is not None:
        exclusion_masks.append(~xp.astype(broadcast_to_rows(xp, arguments.mask, shape, "mask")[slices], xp.bool))
    exclusion_masks += [
        sample == float(label) for label in ignored_labels if label not in (0, 1) and not isinstance(label, str)
    ]
    if exclusion_masks:
        margins = xp.where(xp.all(functools.reduce(operator.or_, exclusion_masks), axis=axis), 0.0, margins)
    margin = xp.sum(margins)
    if axis:
        return margin
    # A batch of labels may contain one all-ones segmentation mask among all-zeros masks.
    item_axes = tuple(range(1, len(shape)))
    return xp.where(xp.any(xp.any(is_one, axis=item_axes) & ~xp.all(is_one, axis=item_axes)), margin, 0.0)
