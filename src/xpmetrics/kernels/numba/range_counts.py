"""Count two label columns whose range is unknown, usually in one pass.

The range is estimated from a sample. If a label is outside it, the exact range is computed and the count is repeated.
"""

from typing import Any

import numpy as np
from numba import types

from xpmetrics.aliases import Array
from xpmetrics.kernels.batch import LABEL_LIMIT, Batch, Operation
from xpmetrics.kernels.numba.intrinsics import offset_pointer
from xpmetrics.kernels.numba.jit_decorators import compile_helper, compile_kernel, define_overload
from xpmetrics.kernels.numba.labels import count_streaming, reduce_matrix_to_classes
from xpmetrics.kernels.numba.simd import (
    LANE_COUNT,
    broadcast_scalar,
    get_lane_indices,
    load_label_vector,
    reduce_max,
    reduce_min,
    select_lanes,
    select_max,
    select_min,
    to_strided_pointer,
)
from xpmetrics.kernels.numba.views import as_column, as_weights
from xpmetrics.kernels.numpy.range_counts import count_range_in_blocks
from xpmetrics.kernels.operations import RangeCounts
from xpmetrics.kernels.tables import SMALL_MATRIX_THRESHOLD
from xpmetrics.threads import choose_thread_count

_SIGN_BIAS = 1 << 31  # Adding this to labels makes unsigned comparisons order them as signed integers.
_SAMPLE_COUNT = 32
_MAX_BLOCK_ROW_COUNT = 1 << 23  # Bounds the memory for weights and labels that need a dtype conversion.


@compile_helper
def _pad_range(low: int, high: int) -> tuple[int, int]:
    """Widen the sampled range [`low`, `high`] to include rare labels that the sample missed."""
    padding = 2 + (high - low) // 16
    return (0 if 0 <= low <= 4 * padding else low - padding), high + padding


@compile_helper
def _sample_label_range(true_ptr: Any, pred_ptr: Any, row_count: int, sample_stride: int) -> tuple[Any, Any]:
    """Return the minimum and maximum label in blocks of eight rows, `sample_stride` apart, starting from the end."""
    low, high = broadcast_scalar(np.uint32(2**32 - 1)), broadcast_scalar(np.uint32(0))
    for end in range(row_count, 0, -sample_stride):
        start, lane_count = max(end - LANE_COUNT, 0), min(row_count, LANE_COUNT)
        true_keys = load_label_vector(true_ptr, start, lane_count) + _SIGN_BIAS
        pred_keys = load_label_vector(pred_ptr, start, lane_count) + _SIGN_BIAS
        in_bounds_mask = get_lane_indices() < lane_count
        low = select_lanes(in_bounds_mask, select_min(select_min(true_keys, pred_keys), low), low)
        high = select_lanes(in_bounds_mask, select_max(select_max(true_keys, pred_keys), high), high)
    return np.int64(reduce_min(low)) - _SIGN_BIAS, np.int64(reduce_max(high)) - _SIGN_BIAS


@define_overload
def _allocate_table(weight: Any, table_height: Any, class_count: Any) -> Any:
    dtype = np.int64 if isinstance(weight, types.NoneType) else np.float64
    return lambda weight, table_height, class_count: np.zeros((1, table_height, class_count), dtype)


@compile_helper
def _is_class_present(table: Any, class_count: int, is_matrix: bool, label: int) -> bool:
    if is_matrix and table[label * class_count + label]:
        return True
    for row in range(class_count + 1 if is_matrix else 4):
        if table[row * class_count + label] or (is_matrix and row < class_count and table[label * class_count + row]):
            return True
    return False


@compile_helper
def _trim_absent_classes(table: Array, weight: Any, is_matrix: bool) -> tuple[Array, int, bool]:
    """Remove the absent classes at both ends of `table`.

    Return the table, the number of classes removed from its start, and whether all remaining classes are present.
    """
    cells, class_count = offset_pointer(table, 0), table.shape[2]
    first_class, last_class, present_count = class_count, 0, 0
    for label in range(class_count):
        if _is_class_present(cells, class_count, is_matrix, label):
            first_class, last_class, present_count = min(first_class, label), label, present_count + 1
    trimmed_count = last_class + 1 - first_class
    if trimmed_count == class_count or not present_count:
        return table, 0, present_count == class_count
    trimmed_table = _allocate_table(weight, trimmed_count + 1 if is_matrix else 4, trimmed_count)
    for row in range(trimmed_table.shape[1]):
        source_row = row if not is_matrix else class_count if row == trimmed_count else first_class + row
        for label in range(trimmed_count):
            trimmed_table[0, row, label] = cells[source_row * class_count + first_class + label]
    return trimmed_table, first_class, present_count == trimmed_count


@compile_kernel
def count_columns(
    y_true: Array, y_pred: Array, weight: Array, mask: Array, is_matrix: bool, max_class_count: int
) -> tuple[Array, int, bool]:
    """Return the fields of `RangeCounts`. The table is empty if the range exceeds the limit or any input is invalid."""
    row_count = y_true.size
    sample_stride = max(LANE_COUNT, row_count // _SAMPLE_COUNT)
    while True:
        low, high = _sample_label_range(
            to_strided_pointer(y_true), to_strided_pointer(y_pred), row_count, sample_stride
        )
        if low <= -LABEL_LIMIT // 2 or high >= LABEL_LIMIT // 2 or high - low >= max_class_count:
            break
        # A sample misses rare labels, so the range is widened. A large matrix is sampled more densely instead.
        if is_matrix and (high - low) ** 2 > SMALL_MATRIX_THRESHOLD:
            dense_stride = max(LANE_COUNT, row_count // (high - low))
            if sample_stride > dense_stride:
                sample_stride = dense_stride
                continue
        elif sample_stride > LANE_COUNT:
            low, high = _pad_range(low, high)
        class_count = high - low + 1
        use_matrix = is_matrix or class_count**2 <= min(SMALL_MATRIX_THRESHOLD, row_count // 4)
        table = _allocate_table(weight, class_count + 1 if use_matrix else 4, class_count)
        if count_streaming(y_true, y_pred, weight, mask, None, None, low, low, table, not use_matrix):
            table, skipped_count, has_all_classes = _trim_absent_classes(
                reduce_matrix_to_classes(table) if use_matrix != is_matrix else table, weight, is_matrix
            )
            return table, low + skipped_count, has_all_classes
        if sample_stride == LANE_COUNT:
            break
        sample_stride = LANE_COUNT
    return _allocate_table(weight, 0, 0), 0, False


def count_in_range(operation: Operation, batch: Batch, max_class_count: int) -> Any:
    def count_block(block: Batch) -> RangeCounts | None:
        columns = as_column(block.y_true), as_column(block.y_pred)
        mask = None if block.mask is None else block.mask.ravel()
        counts = RangeCounts(
            *count_columns(*columns, as_weights(block.weight), mask, operation == "matrix", max_class_count)
        )
        return counts if counts.table.size else None

    thread_count = choose_thread_count(8 * batch.y_true.size)
    counts = count_range_in_blocks(count_block, operation, batch, max_class_count, thread_count, _MAX_BLOCK_ROW_COUNT)
    return NotImplemented if counts is None else counts
