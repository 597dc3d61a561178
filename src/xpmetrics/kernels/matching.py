"""Match the true and predicted objects of each image on the host, given the columns of their table of overlaps.

This is NumPy code that Numba also compiles, so it uses only the subset of NumPy that Numba supports. The Numba tier
replaces `group_rows`, `sum_by_index` and `find_max_by_index` with loops.
"""

from typing import NamedTuple

import numpy as np

from xpmetrics.aliases import Array

VOID = -1  # The class index of void pixels.


class Segments(NamedTuple):
    """The distinct segments of one side, sorted by image, then id, then class."""

    indices: Array  # The segment of each entry of the overlaps.
    entry: Array  # The first entry of each segment.
    area: Array


def group_rows(columns: tuple[Array, ...]) -> tuple[Array, Array]:
    """Sort the distinct rows of the int64 `columns`. Return the index of each row, and the first row at each index."""
    order, is_first = np.lexsort(columns[::-1]), np.zeros(columns[0].size, bool)
    is_first[:1] = True
    for column in columns:
        sorted_column = column[order]
        is_first[1:] |= sorted_column[1:] != sorted_column[:-1]
    indices = np.empty_like(order)
    indices[order] = is_first.cumsum() - 1
    return indices, order[is_first]


def sum_by_index(indices: Array, values: Array, length: int) -> Array:
    """Return `length` floats that sum the `values` at each of `indices`."""
    return np.bincount(indices, values, length).astype(float, copy=False)


def find_max_by_index(indices: Array, values: Array, secondary_values: Array) -> Array:
    """Return the first row of maximum (`values`, `secondary_values`) for each distinct one of the sorted `indices`."""
    order, is_first = np.lexsort((-secondary_values, -values, indices)), np.ones(indices.size, bool)
    is_first[1:] = indices[1:] != indices[:-1]
    return order[is_first]


def find_segments(columns: tuple[Array, ...], pixel_counts: Array) -> Segments:
    indices, entries = group_rows(columns)
    return Segments(indices, entries, sum_by_index(indices, pixel_counts, entries.size))


def find_pairs(true: Segments, pred: Segments, pixel_counts: Array, keep_mask: Array) -> tuple[Array, Array, Array]:
    """Return the true segment, the predicted segment and the intersection of each distinct pair in `keep_mask`."""
    entries = keep_mask.nonzero()[0]
    true_indices, pred_indices = true.indices[entries], pred.indices[entries]
    pairs = find_segments((true_indices * pred.entry.size + pred_indices,), pixel_counts[entries])
    return true_indices[pairs.entry], pred_indices[pairs.entry], pairs.area


def pair_instances(
    images: Array, true_ids: Array, pred_ids: Array, pixel_counts: Array, image_count: int
) -> tuple[Array, Array, Array, Array, Array]:
    """Implement `operations.pair_instances`."""
    true, pred = find_segments((images, true_ids), pixel_counts), find_segments((images, pred_ids), pixel_counts)
    pair_true, pair_pred, intersections = find_pairs(true, pred, pixel_counts, (true_ids != 0) & (pred_ids != 0))
    true_images, pred_images = images[true.entry], images[pred.entry]
    is_true_object, is_pred_object = true_ids[true.entry] != 0, pred_ids[pred.entry] != 0
    unions, pair_images = true.area[pair_true] + pred.area[pair_pred] - intersections, true_images[pair_true]
    ious = intersections / unions
    true_counts = sum_by_index(true_images, is_true_object, image_count)
    pred_counts = sum_by_index(pred_images, is_pred_object, image_count)

    # Each true object takes its prediction of highest IoU, even if another has it too. Unused areas join the union.
    best_pairs = find_max_by_index(pair_true, ious, intersections)
    is_true_object[pair_true[best_pairs]] = is_pred_object[pair_pred[best_pairs]] = False
    total_intersections = sum_by_index(pair_images[best_pairs], intersections[best_pairs], image_count)
    total_unions = (
        sum_by_index(pair_images[best_pairs], unions[best_pairs], image_count)
        + sum_by_index(true_images, true.area * is_true_object, image_count)
        + sum_by_index(pred_images, pred.area * is_pred_object, image_count)
    )
    image_totals = np.concatenate((true_counts, pred_counts, total_intersections, total_unions))
    return pair_true, pair_pred, pair_images, ious, image_totals


def match_segments(
    images: Array, true_classes: Array, true_ids: Array, pred_classes: Array, pred_ids: Array, is_crowd: Array,
    pixel_counts: Array, image_count: int, class_count: int,
) -> tuple[Array, Array, Array, Array]:  # fmt: skip
    """Implement `operations.match_segments`."""
    is_void, is_same_class = true_classes == VOID, true_classes == pred_classes
    is_true_segment = ~(is_void | is_crowd)
    true = find_segments((images, true_ids, 2 * true_classes + is_true_segment), pixel_counts)
    pred = find_segments((images, pred_ids, pred_classes), pixel_counts)
    pair_true, pair_pred, intersections = find_pairs(true, pred, pixel_counts, is_true_segment & is_same_class)
    void_areas = sum_by_index(pred.indices, pixel_counts * is_void, pred.entry.size)
    ignored_areas = sum_by_index(pred.indices, pixel_counts * (is_void | (is_crowd & is_same_class)), pred.entry.size)
    unions = true.area[pair_true] + (pred.area - void_areas)[pair_pred] - intersections
    matches = (2 * intersections > unions).nonzero()[0]
    is_spurious = (pred_classes[pred.entry] != VOID) & (2 * ignored_areas <= pred.area)
    is_missed = is_true_segment[true.entry]
    is_missed[pair_true[matches]] = is_spurious[pair_pred[matches]] = False

    # A void segment adds 0, so it may use the cell of any class.
    true_cells = (images * class_count + np.maximum(true_classes, 0))[true.entry]
    pred_cells = (images * class_count + np.maximum(pred_classes, 0))[pred.entry]
    matched_cells, cell_count = true_cells[pair_true[matches]], image_count * class_count
    return (
        sum_by_index(matched_cells, np.ones(matches.size), cell_count),
        sum_by_index(pred_cells, is_spurious, cell_count),
        sum_by_index(true_cells, is_missed, cell_count),
        sum_by_index(matched_cells, (intersections / unions)[matches], cell_count),
    )
