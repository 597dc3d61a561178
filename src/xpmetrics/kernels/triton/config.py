"""Select a kernel and its tile shape, and merge a batch's row axes into the two that kernels iterate over."""

import functools
from collections.abc import Sequence
from math import gcd, prod
from typing import Any, NamedTuple, cast

import triton
from triton import next_power_of_2

from xpmetrics.backends import CudaBackend
from xpmetrics.kernels.batch import Batch, Operation, Tables
from xpmetrics.kernels.tables import get_row_sum_layout
from xpmetrics.kernels.triton.arguments import MAX_SPLIT_COUNT, THREAD_COUNT, VECTOR_BYTES, KernelConfig
from xpmetrics.kernels.triton.bins import count_bins_kernel
from xpmetrics.kernels.triton.indicators import count_indicators_kernel, count_packed_indicators_kernel
from xpmetrics.kernels.triton.labels import count_labels_kernel
from xpmetrics.kernels.triton.ranks import count_ranks_kernel
from xpmetrics.kernels.triton.spans import count_spans_kernel

_TILE_SIZE = 16 * THREAD_COUNT  # The number of scores that a program keeps in registers.
_MIN_INNER_LENGTH = 32
_MAX_SHORT_ROW_BYTES = 64  # Rows of up to this size are loaded one column at a time.
# Before Triton 3.9, the per-row cost of a histogram grows with its bin count, and a compile-time constant in a nested
# tuple, such as a unit stride, can be lost.
_HAS_FAST_HISTOGRAM = HAS_NESTED_CONSTANTS = tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 9)


# A batch's rows as two axes: the outer and the inner length, and each array's (outer, inner, column) strides or None.
type Layout = tuple[int, int, list[Any]]


class _TilingHints(NamedTuple):
    """Other inputs to the tile shape. Kernels infer them from their argument types, or do not need them."""

    y_true_itemsize: int
    y_pred_itemsize: int
    cell_count: int  # The size of the table, rounded up to a power of 2.
    diagonal_size: int  # The number of classes over all groups, rounded up to a power of 2.
    has_weight: bool
    has_group: bool
    has_mask: bool


def compute_layout(operation: str, shape: Sequence[int], strides: list[Any]) -> Layout | None:
    """Return the layout of arrays with these `strides`, or None if their rows need more than two axes.

    Each entry of `strides` is None or has a final extra stride of 0, which serves for a missing outer or column axis.
    """
    axis_count = len(shape)
    inner_axis, inner_length, outer_axis, outer_length = axis_count - 1, 1, -1, 1
    if operation == "spans":  # The axes are (sentences, positions), and a span ends with its sentence.
        outer_axis, (outer_length, inner_length) = 0, shape
    else:
        for axis in range(axis_count - 1, -1, -1):
            if (length := shape[axis]) == 1:
                continue
            if inner_length == 1:
                inner_axis, inner_length = axis, length
            elif outer_length > 1:
                if not _can_merge_axis(strides, axis, outer_axis, outer_length):
                    return None
                outer_length *= length
            elif _can_merge_axis(strides, axis, inner_axis, inner_length):
                inner_length *= length
            else:
                outer_axis, outer_length = axis, length
        if outer_length > inner_length < _MIN_INNER_LENGTH:  # Tiles along a short axis would be mostly padding.
            inner_axis, inner_length, outer_axis, outer_length = outer_axis, outer_length, inner_axis, inner_length
    merged_strides = [
        array_strides and (array_strides[outer_axis], array_strides[inner_axis], array_strides[axis_count])
        for array_strides in strides
    ]
    return outer_length, inner_length, merged_strides


def _can_merge_axis(strides: list[Any], axis: int, next_axis: int, next_length: int) -> bool:
    """Return whether, in every array, one step along `axis` equals `next_length` steps along `next_axis`."""
    for array_strides in strides:
        if array_strides and array_strides[axis] != array_strides[next_axis] * next_length:
            return False
    return True


def get_max_split_count(config: KernelConfig) -> int:
    """Return the maximum number of programs that can share one row. Only a tile of a single row can be split."""
    if config.BLOCK_ROWS > 1 or config.operation not in ("matrix", "classes", "ranks"):
        return 1
    return min(config.aligned_column_count // (config.unroll_factor * config.BLOCK_COLUMNS), MAX_SPLIT_COUNT)


def select_kernel(
    operation: Operation, batch: Batch, tables: Tables, strides: list[Any], layout: Layout
) -> tuple[Any, KernelConfig]:
    """Return the kernel for `batch` and its config. Neither depends on the batch size or the sequence length."""
    y_pred, axis_count, is_multilabel = batch.y_pred, len(batch.shape), batch.is_multilabel
    column_count = y_pred.shape[-1] if y_pred.ndim > axis_count else 1
    has_columns = is_multilabel or (y_pred.ndim > axis_count and (column_count > 1 or batch.thresholds is None))
    contiguous_axis, alignments = "rows", (0, 0, 0)
    if has_columns and strides[1][axis_count - 1] != 1:
        contiguous_axis = "columns" if strides[1][axis_count] == 1 else "neither"
    if contiguous_axis == "columns":
        backend, (_, _, merged_strides) = cast(CudaBackend, batch.backend), layout
        alignments = (
            _get_row_alignment(backend, batch.y_true, merged_strides[0], column_count),
            _get_row_alignment(backend, y_pred, merged_strides[1], column_count),
            _get_row_alignment(backend, batch.mask, merged_strides[3], column_count),
        )
    # If only the argmax of the scores is used, they need not be in [0, 1].
    uses_argmax = has_columns and operation in ("matrix", "classes", "spans")
    config = KernelConfig(
        operation,
        batch.prediction_type,
        is_multilabel,
        column_count,
        has_columns,
        requires_unit_range=batch.prediction_type == "proba" and not uses_argmax,
        has_sums=tables.sums is not None,
        has_per_label_thresholds=operation == "indicators"
        and batch.thresholds is not None
        and batch.thresholds.shape[0] > 1,
        bins_per_logit=batch.bins_per_logit,
        epsilon=batch.epsilon,
        contiguous_axis=contiguous_axis,
        alignments=alignments,
        key_slot_count=tables.table.shape[-2] - tables.sums.shape[-1]
        if operation == "bins" and tables.sums is not None
        else 0,
    )
    cell_count = 1 << (prod(tables.table.shape) - 1).bit_length()
    diagonal_size = next_power_of_2(tables.table.shape[0] * batch.class_count)
    option_flags = batch.weight is not None, batch.group is not None, batch.mask is not None
    return (_configure_multilabel if is_multilabel else _configure_single_label)(
        config, _TilingHints(batch.y_true.itemsize, y_pred.itemsize, cell_count, diagonal_size, *option_flags)
    )


def _get_row_alignment(
    backend: CudaBackend, array: Any, strides: tuple[int, int, int] | None, column_count: int
) -> int:
    """Return the byte count that divides every row's address and length, or 0 if rows are not contiguous."""
    if strides is None or strides[2] != 1:
        return 0
    return gcd(VECTOR_BYTES, backend.get_address(array), gcd(strides[0], strides[1], column_count) * array.itemsize)


@functools.lru_cache(1024)
def _configure_single_label(config: KernelConfig, hints: _TilingHints) -> tuple[Any, KernelConfig]:
    """Return the kernel and the completed `config` for single-label rows."""
    kernel = {"bins": count_bins_kernel, "ranks": count_ranks_kernel, "spans": count_spans_kernel}.get(
        config.operation, count_labels_kernel
    )
    has_low_register_use = kernel is count_labels_kernel and hints.y_pred_itemsize < 8  # This allows a larger tile.
    block_columns, aligned_column_count, unroll_factor = 1, 0, 1
    if not config.has_columns:
        has_byte_inputs = hints.y_true_itemsize == hints.y_pred_itemsize == 1 and not (
            hints.has_weight or hints.has_group
        )
        block_rows = (4 if kernel is not count_labels_kernel else VECTOR_BYTES if has_byte_inputs else 8) * THREAD_COUNT
    elif config.contiguous_axis != "columns":
        block_rows = (8 if has_low_register_use else 2) * THREAD_COUNT
    elif config.column_count * hints.y_pred_itemsize <= _MAX_SHORT_ROW_BYTES:
        block_rows = (2 if has_low_register_use else 1) * THREAD_COUNT
    else:
        vector_length = VECTOR_BYTES // hints.y_pred_itemsize
        tile_size, unroll_factor = THREAD_COUNT * vector_length, 8 if has_low_register_use else 4
        # Unless rows are aligned, up to `vector_length - 1` scores precede a row's first aligned address.
        aligned_column_count = (
            config.column_count
            if config.alignments[1] == VECTOR_BYTES
            else (config.column_count - vector_length + 1) // vector_length * vector_length
        )
        block_columns = min(max(next_power_of_2(aligned_column_count) // 8, 2 * vector_length), tile_size)
        block_rows = min(tile_size // block_columns, THREAD_COUNT)
    if kernel is count_spans_kernel:  # For most sentences, a longer tile would be mostly padding.
        return kernel, config._replace(
            BLOCK_ROWS=min(block_rows, THREAD_COUNT),
            BLOCK_COLUMNS=block_columns,
            aligned_column_count=aligned_column_count,
            unroll_factor=unroll_factor,
        )
    affordable_bin_count = min(512, 16 * (hints.y_true_itemsize + config.column_count * hints.y_pred_itemsize))
    max_bin_count = 2 * block_rows if _HAS_FAST_HISTOGRAM else affordable_bin_count
    allows_histogram = kernel is not count_bins_kernel and not hints.has_weight and block_rows >= THREAD_COUNT
    uses_histogram = allows_histogram and hints.cell_count <= max_bin_count
    uses_diagonal = (
        allows_histogram
        and not uses_histogram
        and kernel is count_labels_kernel
        and hints.diagonal_size <= min(max_bin_count, affordable_bin_count)  # Narrow labels in runs need few atomics.
    )
    return kernel, config._replace(
        BLOCK_ROWS=block_rows,
        BLOCK_COLUMNS=block_columns,
        aligned_column_count=aligned_column_count,
        unroll_factor=unroll_factor,
        histogram_bin_count=max(hints.cell_count, 32) if uses_histogram else 0,
        diagonal_bin_count=max(hints.diagonal_size, 32) if uses_diagonal else 0,
    )


@functools.lru_cache(1024)
def _configure_multilabel(config: KernelConfig, hints: _TilingHints) -> tuple[Any, KernelConfig]:
    """Return the kernel and the completed `config` for multilabel rows."""
    # With loads of at most four entries, the distribution of a tile over the threads is independent of the dtypes.
    max_alignments = 4 * hints.y_true_itemsize, 4 * hints.y_pred_itemsize, 4
    alignments, block_columns = tuple(map(min, config.alignments, max_alignments)), next_power_of_2(config.column_count)
    kernel, tile_size = count_packed_indicators_kernel, _TILE_SIZE // 2
    max_packed_columns = _TILE_SIZE // 4 if hints.has_weight else _TILE_SIZE  # Weights need four float64 sums.
    if config.operation == "bins" or block_columns > max_packed_columns or hints.has_group:
        kernel = count_bins_kernel if config.operation == "bins" else count_indicators_kernel
        block_columns = min(block_columns, 512)
    elif block_columns > tile_size or (
        alignments[1] > hints.y_pred_itemsize and not (hints.has_mask or hints.has_weight)
    ):
        # Vectorized loads and small dtypes use fewer registers, which allows a larger tile.
        has_low_register_use = (
            alignments[:2] == max_alignments[:2] and hints.y_true_itemsize + hints.y_pred_itemsize <= 8
        )
        tile_size = (
            2 * _TILE_SIZE
            if has_low_register_use and not (hints.has_mask or config.has_per_label_thresholds)
            else _TILE_SIZE
        )
    block_rows = min(tile_size // block_columns, 4 * THREAD_COUNT)
    return kernel, config._replace(
        alignments=alignments,
        BLOCK_ROWS=block_rows,
        BLOCK_COLUMNS=block_columns,
        rows_per_thread=min(block_rows, 2 if hints.has_weight else 8),
        row_sums=get_row_sum_layout(config.column_count),
    )
