"""Convert scores to predicted classes. A row with an invalid score gets -1."""

from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.kernels.numba.floats import (
    WINDOW_SIZE,
    find_key_index,
    find_max_key,
    get_infinity_key,
    load_key,
    load_key_vector,
    widen_score,
)
from xpmetrics.kernels.numba.intrinsics import cast_like, keep_alive, offset_pointer, prefetch_ahead, prefetch_range
from xpmetrics.kernels.numba.jit_decorators import compile_helper, compile_inline, compile_kernel
from xpmetrics.kernels.numba.simd import (
    LANE_COUNT,
    get_lane_indices,
    reduce_max,
    reduce_min,
    select_lanes,
    select_max,
    to_bitmask,
)

MIN_VECTOR_CLASS_COUNT = LANE_COUNT
_NAN_LABEL = np.int32(2**31 - 1)
_GATHER_SIZE = 256


@compile_inline
def _compute_lane_argmax(row: Any, class_count: int) -> int:
    """Return the argmax of `row`. Each lane tracks a running maximum, so only one horizontal reduction is needed."""
    max_keys, labels = load_key_vector(row), get_lane_indices()
    not_nan_mask = max_keys == max_keys
    for end in range(2 * LANE_COUNT, class_count + LANE_COUNT, LANE_COUNT):
        # The last vector overlaps the previous one, which cannot change the maximum.
        start = min(end, class_count) - LANE_COUNT
        keys = load_key_vector(offset_pointer(row, start))
        prefetch_ahead(offset_pointer(row, start))
        max_keys, labels = select_max(keys, max_keys), select_lanes(keys > max_keys, get_lane_indices() + start, labels)
        not_nan_mask = not_nan_mask & (keys == keys)
    max_key = reduce_max(max_keys)
    return (
        int(reduce_min(select_lanes(max_keys == max_key, labels, class_count)))
        if max_key <= get_infinity_key(row) and not to_bitmask(~not_nan_mask)
        else -1
    )


@compile_helper
def _compute_window_argmax(row: Any, class_count: int) -> int:
    """Return the argmax of `row`. Only the window that contains the maximum is searched for its index."""
    infinity = get_infinity_key(row)
    max_key, max_window_start, is_valid = cast_like(-infinity, infinity), 0, True
    for end in range(WINDOW_SIZE, class_count + WINDOW_SIZE, WINDOW_SIZE):
        start = min(end, class_count) - WINDOW_SIZE
        prefetch_range(offset_pointer(row, start), WINDOW_SIZE)
        key = find_max_key(offset_pointer(row, start))
        max_window_start = start if key > max_key else max_window_start
        max_key = key if key > max_key else max_key
        is_valid = is_valid & (key <= infinity)
    return max_window_start + find_key_index(offset_pointer(row, max_window_start), max_key) if is_valid else -1


@compile_kernel
def compute_row_argmax(scores: Array, out: Array) -> None:
    """Compute the argmax of `scores` (outer, rows, classes) with at least MIN_VECTOR_CLASS_COUNT contiguous classes."""
    outer_count, row_count, class_count = scores.shape
    outer_stride, row_stride = scores.strides[0] // scores.itemsize, scores.strides[1] // scores.itemsize
    for outer_index in range(outer_count):
        base_ptr = offset_pointer(scores, outer_index * outer_stride)
        labels = offset_pointer(out, outer_index * row_count)
        # With a smaller item size, the windowed search is faster from a lower class count.
        if class_count < WINDOW_SIZE * scores.itemsize**2 // 4:
            for i in range(row_count):
                labels[i] = _compute_lane_argmax(offset_pointer(base_ptr, i * row_stride), class_count)
        else:
            for i in range(row_count):
                labels[i] = _compute_window_argmax(offset_pointer(base_ptr, i * row_stride), class_count)


@compile_inline
def _update_argmax(base_ptr: Any, plane_offsets: Any, row_count: int, label: int, max_keys: Any, labels: Any) -> None:
    """Update `max_keys` and `labels` with the four classes from `label`, at `plane_offsets` from `base_ptr`."""
    plane_0 = offset_pointer(base_ptr, plane_offsets[0])
    plane_1 = offset_pointer(base_ptr, plane_offsets[1])
    plane_2 = offset_pointer(base_ptr, plane_offsets[2])
    plane_3 = offset_pointer(base_ptr, plane_offsets[3])
    for i in range(row_count):
        max_key, max_label, has_nan = max_keys[i], np.int32(0), False
        for offset, plane in enumerate((plane_0, plane_1, plane_2, plane_3)):
            key = load_key(offset_pointer(plane, i))
            max_key, max_label = (
                (key if key > max_key else max_key),
                (np.int32(label + offset) if key > max_key else max_label),
            )
            has_nan |= key != key
        # A later maximum has a higher label, so `max` selects it. An `if` would compile to a masked store, slow on AMD.
        max_keys[i], labels[i] = max_key, max(labels[i], _NAN_LABEL if has_nan else max_label)


@compile_kernel
def compute_plane_argmax(scores: Array, out: Array) -> None:
    """Compute the argmax for any other strides. Each tile of rows iterates over the classes, four at a time."""
    outer_count, row_count, class_count = scores.shape
    item_size = scores.itemsize
    outer_stride, row_stride, class_stride = (
        scores.strides[0] // item_size, scores.strides[1] // item_size, scores.strides[2] // item_size
    )  # fmt: skip
    tile_size = min(row_count, 16384 if row_stride == 1 else _GATHER_SIZE)
    infinity = get_infinity_key(offset_pointer(scores, 0))
    keys, gathered = np.full(tile_size, infinity), np.empty(4 * _GATHER_SIZE, scores.dtype)
    max_keys, gathered_ptr = offset_pointer(keys, 0), offset_pointer(gathered, 0)
    for outer_index in range(outer_count):
        for start in range(0, row_count, tile_size):
            tile_row_count = min(tile_size, row_count - start)
            labels = offset_pointer(out, outer_index * row_count + start)
            for i in range(tile_row_count):
                max_keys[i], labels[i] = -infinity, 0
            for label in range(0, class_count, 4):
                base_ptr = offset_pointer(
                    scores, outer_index * outer_stride + start * row_stride + label * class_stride
                )
                # If fewer than four classes remain, the last is repeated, which does not change the argmax.
                last_offset = min(3, class_count - 1 - label)
                plane_stride = class_stride if row_stride == 1 else _GATHER_SIZE
                plane_offsets = (
                    0,
                    min(1, last_offset) * plane_stride,
                    min(2, last_offset) * plane_stride,
                    last_offset * plane_stride,
                )
                if row_stride != 1:
                    for offset in range(last_offset + 1):
                        plane = offset_pointer(base_ptr, offset * class_stride)
                        destination = offset_pointer(gathered_ptr, offset * _GATHER_SIZE)
                        for i in range(tile_row_count):
                            destination[i] = plane[i * row_stride]
                    base_ptr = gathered_ptr
                for i in range(0, tile_row_count, WINDOW_SIZE):
                    for plane in plane_offsets:  # The hardware prefetcher is slow to track this many streams.
                        prefetch_range(offset_pointer(base_ptr, plane + i), WINDOW_SIZE if row_stride == 1 else 0)
                    _update_argmax(
                        offset_pointer(base_ptr, i),
                        plane_offsets,
                        min(WINDOW_SIZE, tile_row_count - i),
                        label,
                        offset_pointer(max_keys, i),
                        offset_pointer(labels, i),
                    )
            for i in range(tile_row_count):
                labels[i] |= np.int32(0 if (max_keys[i] <= infinity) & (labels[i] != _NAN_LABEL) else -1)
    keep_alive((keys, gathered))


@compile_kernel
def apply_threshold(scores: Array, thresholds: Array, limits: Array, out: Array) -> None:
    """Write the predicted label of each row that has a single score, or -1 if the score is outside `limits`."""
    scores_ptr = offset_pointer(scores, 0)
    labels = offset_pointer(out, 0)
    threshold = thresholds[0]
    low = limits[0]
    high = limits[1]
    for i in range(scores.size):
        score = widen_score(scores_ptr[i])
        labels[i] = np.int32(score >= threshold) if (score >= low) & (score <= high) else -1
