"""Compute the argmax of resized scores, without interpolating most of them.

A cell is the set of target pixels between four neighboring source pixels, its corners. Each of its scores is a convex
combination of the corners' scores. So if the corners share their argmax, the whole cell has it. In any other cell, a
class is interpolated only if it reaches, at some corner, the mean score of the corners' argmax classes.
"""

import functools
from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import HOST, call_without_float_warnings
from xpmetrics.kernels.numba.intrinsics import cast_like, keep_alive, offset_pointer
from xpmetrics.kernels.numba.jit_decorators import compile_helper, compile_inline, compile_kernel
from xpmetrics.kernels.resize import ResizedAxis, ResizedScores

_NOT_FINITE = -1  # The argmax of a source pixel that has an infinite or NaN score.


def compute_resized_argmax(scores: ResizedScores) -> Array:
    """Return the flat argmax of `scores`, which is -1 where an interpolated score is NaN."""
    # A volume is resized in depth first, which leaves a stack of images.
    planes = call_without_float_warnings(scores.interpolate_axes, len(scores.axes) - 2)
    planes = planes.reshape(-1, *planes.shape[-3:])
    planes = planes if planes.flags.aligned else planes.copy()
    row_cells, column_cells = (
        _find_cells(axis, start, planes.dtype)
        for axis, start in zip(scores.axes[-2:], scores.crop_source()[1][-2:], strict=True)
    )
    labels = np.empty((len(planes), *scores.shape[-3:-1]), np.int32)
    _compute_argmax_kernel(planes, row_cells, column_cells, labels)
    return labels.ravel()


@functools.lru_cache(256)
def _find_cells(axis: ResizedAxis, source_start: int, dtype: Any) -> tuple[Array, Array, Array, Array]:
    """Return each cell's target bounds, lower and upper source index, and the upper weight of each target index."""
    lower, upper, weight = axis.compute_samples(HOST, dtype)
    starts = np.flatnonzero(np.diff(lower, prepend=-1))
    return np.append(starts, len(lower)), lower[starts] - source_start, upper[starts] - source_start, weight


@compile_inline
def _update_argmax(score: Any, label: Any, max_score: Any, argmax: Any, finite_check: Any) -> tuple[Any, Any, Any]:
    """Add one class to a running argmax. `finite_check` stays 0 while the scores are finite, and then becomes NaN."""
    is_greater = score > max_score
    return score if is_greater else max_score, label if is_greater else argmax, finite_check + (score - score)


@compile_helper
def _compute_source_argmax(row: Array, maxima: Any, checks: Any, labels: Any) -> None:
    """Write the argmax of each pixel of `row` (pixels, classes) to `labels`. `maxima` and `checks` are workspace."""
    pixel_count, class_count = row.shape
    pixel_stride, class_stride = row.strides[0] // row.itemsize, row.strides[1] // row.itemsize
    for i in range(pixel_count):
        maxima[i], labels[i], checks[i] = -np.inf, 0, 0
    for first_label in range(0, class_count, 4):
        # If fewer than four classes remain, the last is repeated, which does not change the argmax.
        planes = (
            offset_pointer(row, first_label * class_stride),
            offset_pointer(row, min(first_label + 1, class_count - 1) * class_stride),
            offset_pointer(row, min(first_label + 2, class_count - 1) * class_stride),
            offset_pointer(row, min(first_label + 3, class_count - 1) * class_stride),
        )
        for i in range(pixel_count):
            max_score, argmax, check = maxima[i], np.int32(0), checks[i]
            for offset, plane in enumerate(planes):
                max_score, argmax, check = _update_argmax(
                    plane[i * pixel_stride], np.int32(first_label + offset), max_score, argmax, check
                )
            maxima[i], labels[i], checks[i] = max_score, max(labels[i], argmax), check
    for i in range(pixel_count):
        labels[i] |= np.int32(0 if checks[i] == 0 else _NOT_FINITE)


@compile_inline
def _compute_score_bound(image: Array, row: int, column: int, corner_labels: Any, corner_label: int) -> Any:
    """Return the mean score of `corner_labels` at one corner. Rounding must not raise it above the maximum score."""
    total = cast_like(0, image[row, column, 0])
    for label in corner_labels:
        total += image[row, column, label]
    return min(total * cast_like(0.25, total), image[row, column, corner_label])


@compile_inline
def _interpolate_pair(lower_score: Any, upper_score: Any, weight: Any) -> Any:
    return lower_score * (cast_like(1, weight) - weight) + upper_score * weight


@compile_kernel
def _compute_argmax_kernel(images: Array, row_cells: Any, column_cells: Any, out: Array) -> None:
    """Write the argmax of the resized `images` (images, rows, columns, classes) to `out` (images, rows, columns)."""
    row_bounds, tops, bottoms, row_weights = row_cells
    column_bounds, lefts, rights, column_weights = column_cells
    source_width, width = images.shape[2], out.shape[2]
    row_stride, column_stride, class_stride = (
        images.strides[1] // images.itemsize, images.strides[2] // images.itemsize, images.strides[3] // images.itemsize
    )  # fmt: skip
    workspace, source_labels = np.empty((2, source_width), images.dtype), np.empty(images.shape[1:3], np.int32)
    mixed_cells, score_bounds = np.empty((lefts.size, 3), np.int64), np.empty((lefts.size, 4), images.dtype)
    maxima = np.empty(np.diff(row_bounds).max() * width, images.dtype)
    mixed_ptr, bounds_ptr = offset_pointer(mixed_cells, 0), offset_pointer(score_bounds, 0)
    for image_index in range(images.shape[0]):
        image, next_source_row = images[image_index], 0
        for cell_row in range(tops.size):
            top, bottom, first_row = tops[cell_row], bottoms[cell_row], row_bounds[cell_row]
            row_count = row_bounds[cell_row + 1] - first_row
            for row in range(max(top, next_source_row), bottom + 1):
                _compute_source_argmax(
                    image[row], offset_pointer(workspace, 0), offset_pointer(workspace, source_width),
                    offset_pointer(source_labels, row * source_width),
                )  # fmt: skip
            next_source_row, mixed_count = bottom + 1, 0
            top_labels = offset_pointer(source_labels, top * source_width)
            bottom_labels = offset_pointer(source_labels, bottom * source_width)
            labels = offset_pointer(out, (image_index * out.shape[1] + first_row) * width)
            max_scores = offset_pointer(maxima, 0)

            for cell in range(lefts.size):
                left, right = lefts[cell], rights[cell]
                corners = top_labels[left], top_labels[right], bottom_labels[left], bottom_labels[right]
                is_finite = (corners[0] | corners[1] | corners[2] | corners[3]) >= 0
                is_uniform = is_finite & (corners[0] == corners[1]) & (corners[0] == corners[2])
                is_uniform &= corners[0] == corners[3]
                for column in range(column_bounds[cell], column_bounds[cell + 1]):
                    labels[column] = corners[0] if is_uniform else 0
                if is_uniform:
                    continue
                mixed_cells[mixed_count, 0] = cell
                mixed_cells[mixed_count, 1], mixed_cells[mixed_count, 2] = left * column_stride, right * column_stride
                for corner in range(4):
                    score_bounds[mixed_count, corner] = (
                        _compute_score_bound(
                            image,
                            bottom if corner & 2 else top,
                            right if corner & 1 else left,
                            corners,
                            corners[corner],
                        )
                        if is_finite
                        else -np.inf
                    )
                mixed_count += 1
            for i in range(width, row_count * width, width):
                for column in range(width):
                    labels[i + column] = labels[column]
            for i in range(row_count * width if mixed_count else 0):
                max_scores[i] = -np.inf

            # Classes are the outer loop, because the scores of one pixel are usually far apart in memory.
            for label in range(images.shape[3]):
                top_scores = offset_pointer(image, top * row_stride + label * class_stride)
                bottom_scores = offset_pointer(image, bottom * row_stride + label * class_stride)
                for i in range(mixed_count):
                    cell, left, right = mixed_ptr[3 * i], mixed_ptr[3 * i + 1], mixed_ptr[3 * i + 2]
                    scores = top_scores[left], top_scores[right], bottom_scores[left], bottom_scores[right]
                    if (
                        (scores[0] < bounds_ptr[4 * i]) & (scores[1] < bounds_ptr[4 * i + 1])
                        & (scores[2] < bounds_ptr[4 * i + 2]) & (scores[3] < bounds_ptr[4 * i + 3])
                    ):  # fmt: skip
                        continue
                    for row in range(row_count):
                        row_weight = offset_pointer(row_weights, first_row)[row]
                        left_score = _interpolate_pair(scores[0], scores[2], row_weight)
                        right_score = _interpolate_pair(scores[1], scores[3], row_weight)
                        for column in range(column_bounds[cell], column_bounds[cell + 1]):
                            score = _interpolate_pair(
                                left_score, right_score, offset_pointer(column_weights, 0)[column]
                            )
                            pixel = row * width + column
                            if score != score:  # No later score is greater than a maximum of NaN.
                                max_scores[pixel], labels[pixel] = score, -1
                            elif score > max_scores[pixel]:
                                max_scores[pixel], labels[pixel] = score, label
    keep_alive((workspace, source_labels, mixed_cells, score_bounds, maxima))
