"""Count rows that have one label each.

Rows are converted to cell indices eight at a time, and then scattered into the table.
"""

from typing import Any

import numpy as np
from numba import types

from xpmetrics.aliases import Array
from xpmetrics.kernels.numba.intrinsics import keep_alive, offset_pointer, prefetch_ahead
from xpmetrics.kernels.numba.jit_decorators import compile_helper, compile_inline, compile_kernel, define_overload
from xpmetrics.kernels.numba.simd import (
    LANE_COUNT,
    broadcast_scalar,
    get_lane_indices,
    load_label_vector,
    load_vector,
    reduce_max,
    select_lanes,
    select_max,
    select_min,
    store_vector,
    to_bitmask,
    to_strided_pointer,
)
from xpmetrics.kernels.numba.validation import get_row_weight, validate_lanes
from xpmetrics.kernels.tables import FALSE_NEGATIVES, FALSE_POSITIVES, TRUE_POSITIVES, ZERO_WEIGHT_COUNTS

_LOOKAHEAD = 32  # Cell indices are computed this many rows before their scatter, so that the CPU overlaps both.
_RING_MASK = 2 * _LOOKAHEAD - 1
_MIN_ROWS_PER_COUNTER = 3  # Rows needed to amortize clearing and summing each private counter.


@compile_inline
def _compute_cell_indices(
    y_true: Any, y_pred: Any, weight: Any, mask: Any, group: Any, ignore_index: Any,
    start: int, row_count: int, layout: Any,
) -> tuple[Any, Any, Any]:  # fmt: skip
    """Return the cell indices, false-positive cell indices ("classes" tables) and maximum classes of up to 8 rows.

    An excluded row gets an index past the end of the table. An invalid row may get any index up to
    `discard_index`, and is detected by a maximum class of at least `class_count`.
    """
    label_offset, pred_offset, group_count, table_height, class_count, per_class = layout
    labels = load_label_vector(y_true, start, row_count)
    # Labels below the range wrap around as unsigned numbers, so one comparison checks both ends.
    true_class, predicted_class = labels - label_offset, load_label_vector(y_pred, start, row_count) - pred_offset
    keep_mask, valid_mask, group_indices = validate_lanes(
        labels, weight, mask, group, ignore_index, group_count, start, row_count
    )
    group_offsets = group_indices * (table_height * class_count)
    discard_index = group_count * table_height * class_count
    cell_indices = group_offsets + (
        select_lanes(true_class != predicted_class, true_class + FALSE_NEGATIVES * class_count, true_class)
        if per_class
        else true_class * class_count + predicted_class
    )
    fp_indices = select_min(group_offsets + predicted_class + FALSE_POSITIVES * class_count, discard_index)
    return (
        select_lanes(keep_mask, select_min(cell_indices, discard_index), discard_index),
        # Each lane has a separate discard cell for true positives, which avoids a store-to-load dependency chain.
        select_lanes(keep_mask & (true_class != predicted_class), fp_indices, get_lane_indices() + discard_index),
        select_lanes(keep_mask, select_lanes(valid_mask, select_max(true_class, predicted_class), class_count), 0),
    )


@compile_inline
def _scatter_add(table: Any, cells: Any, weight_ptr: Any, per_class: bool, cell_count: int) -> None:
    for lane in range(LANE_COUNT):
        if cells[lane] < cell_count:
            table[cells[lane]] += get_row_weight(weight_ptr, lane)
    if per_class:
        for lane in range(LANE_COUNT):
            if cells[LANE_COUNT + lane] < cell_count:
                table[cells[LANE_COUNT + lane]] += get_row_weight(weight_ptr, lane)


@compile_helper
def _count_zero_weight_rows(
    table: Any, layout: Any, cells: Any, weight: Any, row_count: int, copy_count: int, copy_stride: int
) -> None:
    _, _, group_count, table_height, class_count, per_class = layout
    group_stride = table_height * class_count
    for i in range(row_count):
        group, cell = divmod(cells[i] - i % copy_count * copy_stride, group_stride)
        if weight[i] == 0 and group < group_count:
            zero_weight_counts = offset_pointer(table, (group + 1) * group_stride - class_count)
            second_class, first_class = divmod(cell, class_count)
            if per_class:
                second_class = (
                    cells[LANE_COUNT + i] % class_count
                    if cells[LANE_COUNT + i] < group_count * group_stride
                    else first_class
                )
            zero_weight_counts[first_class] += 1
            # The index is clamped because the row may be invalid, which is detected only later.
            zero_weight_counts[min(second_class, class_count - 1)] += 1


@compile_inline
def _record_zero_weights(
    table: Any, layout: Any, cells: Any, weight: Any, row_count: int, copy_count: int, copy_stride: int
) -> None:
    if weight is not None:  # noqa: SIM102 (Numba prunes only a plain test for None.)
        if to_bitmask(load_vector(weight, 0, row_count) == 0):
            _count_zero_weight_rows(table, layout, cells, weight, row_count, copy_count, copy_stride)


@compile_helper
def _count_if_valid(
    y_true: Any, y_pred: Any, weight: Any, mask: Any, group: Any, ignore_index: Any, start: int, end: int,
    layout: Any, table: Any, cells: Any,
) -> bool:  # fmt: skip
    """Count rows `start` to `end` and return True if all are valid. Otherwise leave `table` unchanged."""
    _, _, group_count, table_height, class_count, per_class = layout
    max_labels, cell_count = broadcast_scalar(np.uint32(0)), group_count * table_height * class_count
    for i in range(start, end, LANE_COUNT):
        cell_indices, fp_indices, row_max_labels = _compute_cell_indices(
            y_true, y_pred, weight, mask, group, ignore_index, i, min(end - i, LANE_COUNT), layout
        )
        store_vector(offset_pointer(cells, 2 * (i - start)), cell_indices)
        store_vector(offset_pointer(cells, 2 * (i - start) + LANE_COUNT), fp_indices)
        max_labels = select_max(max_labels, row_max_labels)
    if reduce_max(max_labels) >= class_count:
        return False
    for i in range(start, end, LANE_COUNT):
        cells_ptr, weight_ptr = offset_pointer(cells, 2 * (i - start)), offset_pointer(weight, i)
        _scatter_add(table, cells_ptr, weight_ptr, per_class, cell_count)
        _record_zero_weights(table, layout, cells_ptr, weight_ptr, min(end - i, LANE_COUNT), 1, 0)
    return True


@compile_kernel
def count_in_place(
    y_true: Array, y_pred: Array, weight: Array, mask: Array, group: Array, ignore_index: Any,
    label_offset: int, pred_offset: int, table: Array, per_class: bool,
) -> bool:  # fmt: skip
    """Count a small batch. If any row is invalid, leave `table` unchanged and return False."""
    cells = np.empty(2 * (y_true.size + LANE_COUNT), np.uint32)
    is_valid = _count_if_valid(
        to_strided_pointer(y_true), to_strided_pointer(y_pred),
        offset_pointer(weight, 0), offset_pointer(mask, 0), offset_pointer(group, 0), ignore_index, 0, y_true.size,
        (label_offset, pred_offset, *table.shape, per_class), offset_pointer(table, 0), offset_pointer(cells, 0),
    )  # fmt: skip
    return is_valid & keep_alive(cells)


@define_overload
def _allocate_private_counters(weight: Any, cell_count: Any) -> Any:
    """Allocate zeroed counters. Unweighted ones are int32, which halves cache use and cannot overflow in a block."""
    dtype = np.int32 if isinstance(weight, types.NoneType) else np.float64
    return lambda weight, cell_count: np.zeros(cell_count, dtype)


@define_overload
def _prefetch_labels(column: Any, start: Any) -> Any:
    if not isinstance(column, types.BaseTuple):
        return lambda column, start: prefetch_ahead(offset_pointer(column, start))

    def prefetch_strided(column: Any, start: Any) -> None:
        for row in range(0, LANE_COUNT, 2):
            prefetch_ahead(offset_pointer(column[0], (start + row) * column[1]))

    return prefetch_strided


@compile_kernel
def count_streaming(
    y_true: Array, y_pred: Array, weight: Array, mask: Array, group: Array, ignore_index: Any,
    label_offset: int, pred_offset: int, table: Array, per_class: bool,
) -> bool:  # fmt: skip
    """Count a large batch in one pass. If any row is invalid, return False; the caller must then discard `table`."""
    row_count, cell_count, layout = y_true.size, table.size, (label_offset, pred_offset, *table.shape, per_class)
    true_ptr, pred_ptr, table_ptr = to_strided_pointer(y_true), to_strided_pointer(y_pred), offset_pointer(table, 0)
    weight_ptr, mask_ptr, group_ptr = offset_pointer(weight, 0), offset_pointer(mask, 0), offset_pointer(group, 0)
    # Private counters are padded with discard cells for excluded rows, which avoids a branch.
    # Lanes increment separate copies of the table, so that repeated labels do not serialize on one counter.
    is_privatized = _MIN_ROWS_PER_COUNTER * cell_count <= row_count
    copy_stride = (cell_count + LANE_COUNT) | 8
    copy_count = LANE_COUNT if cell_count <= 1024 else LANE_COUNT // 2
    while copy_count > 1 and _MIN_ROWS_PER_COUNTER * cell_count * copy_count > row_count:
        copy_count //= 2
    # The ring buffer of cell indices shares the counters' allocation. Separate ones could cause 4K aliasing stalls.
    buffer = _allocate_private_counters(weight, 4 * _LOOKAHEAD + is_privatized * copy_count * copy_stride)
    ring, counters = offset_pointer(buffer.view(np.uint32), 0), offset_pointer(buffer, 4 * _LOOKAHEAD)
    max_labels = broadcast_scalar(np.uint32(0))
    pipelined_row_count = max(row_count - row_count % LANE_COUNT - _LOOKAHEAD, 0)
    for i in range(-_LOOKAHEAD if pipelined_row_count else 0, pipelined_row_count, LANE_COUNT):
        cell_indices, fp_indices, row_max_labels = _compute_cell_indices(
            true_ptr, pred_ptr, weight_ptr, mask_ptr, group_ptr, ignore_index, i + _LOOKAHEAD, LANE_COUNT, layout
        )
        write_ptr = offset_pointer(ring, 2 * (i + _LOOKAHEAD & _RING_MASK))
        read_ptr = offset_pointer(ring, 2 * (i & _RING_MASK))
        max_labels = select_max(max_labels, row_max_labels)
        store_vector(write_ptr, cell_indices + (get_lane_indices() & copy_count - 1) * copy_stride)
        if per_class:
            store_vector(offset_pointer(write_ptr, LANE_COUNT), fp_indices)
        _prefetch_labels(true_ptr, i)
        _prefetch_labels(pred_ptr, i)
        if i < 0:
            continue
        if i & 4095 == 0 and reduce_max(max_labels) >= table.shape[2]:
            return False
        if is_privatized:
            _scatter_add(counters, read_ptr, offset_pointer(weight_ptr, i), per_class, 1 << 32)
        else:
            _scatter_add(table_ptr, read_ptr, offset_pointer(weight_ptr, i), per_class, cell_count)
        _record_zero_weights(
            table_ptr, layout, read_ptr, offset_pointer(weight_ptr, i), LANE_COUNT, copy_count, copy_stride
        )
    for lane in range(is_privatized * copy_count):
        for cell in range(cell_count):
            table_ptr[cell] += counters[lane * copy_stride + cell]
    is_valid = _count_if_valid(
        true_ptr,
        pred_ptr,
        weight_ptr,
        mask_ptr,
        group_ptr,
        ignore_index,
        pipelined_row_count,
        row_count,
        layout,
        table_ptr,
        ring,
    )
    return bool(is_valid & (reduce_max(max_labels) < table.shape[2]) & keep_alive(buffer))


@compile_kernel
def reduce_matrix_to_classes(matrix: Array) -> Array:
    """Reduce "matrix" tables to "classes" tables, in compiled code."""
    group_count, _, class_count = matrix.shape
    table = np.zeros((group_count, 4, class_count), matrix.dtype)
    for group in range(group_count):
        fp_ptr = offset_pointer(table, (4 * group + FALSE_POSITIVES) * class_count)
        for true_class in range(class_count):
            row, fn = offset_pointer(matrix, (group * (class_count + 1) + true_class) * class_count), 0
            for predicted_class in range(class_count):
                error_count = row[predicted_class] * (true_class != predicted_class)
                fn += error_count
                fp_ptr[predicted_class] += error_count
            table[group, TRUE_POSITIVES, true_class], table[group, FALSE_NEGATIVES, true_class] = row[true_class], fn
            table[group, ZERO_WEIGHT_COUNTS, true_class] = matrix[group, class_count, true_class]
    return table
