"""Compute the minima and maxima of a call's arguments in one launch and one device-to-host copy."""

import math
from itertools import pairwise
from math import prod
from types import NotImplementedType
from typing import Any, cast

import numpy as np
import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.aliases import Array
from xpmetrics.backends import CudaBackend
from xpmetrics.kernels.batch import Batch, Operation, Tables
from xpmetrics.kernels.input_errors import ERROR_LOG_SHAPE
from xpmetrics.kernels.operations import InputStatistics, RangeCounts
from xpmetrics.kernels.portable.columns import count_with_label_bounds
from xpmetrics.kernels.triton.reductions.launcher import (
    choose_block_shape,
    choose_program_count,
    get_strided_arguments,
    launch_kernel,
)
from xpmetrics.kernels.triton.tile_loads import INFINITY, has_any, promote_to_float

_TILE_SIZE = 2048
# Each program stores a (minimum, maximum) pair at each of these offsets.
_SCORES_OFFSET, _SUMS_OFFSET, _WEIGHTS_OFFSET, _LABELS_OFFSET = (tl.constexpr(2 * i) for i in range(4))
_PARTIAL_RESULT_SIZE = tl.constexpr(8)
_INLINE_TABLE_SIZE = 1 << 14  # A table of up to this size is allocated with the partial results.
# Stores to few addresses cause contention, so programs flag labels in replicas that fill a buffer of this size.
_PRESENCE_BUFFER_SIZE = 1024
# From this row count on, one pass over the rows takes longer than an extra host synchronization.
_MIN_SAMPLING_ROW_COUNT, _SAMPLE_SIZE = 1 << 24, 1 << 18
_ERROR_LOG_SIZE = prod(ERROR_LOG_SHAPE)


def compute_input_statistics(
    backend: CudaBackend,
    y_true: Array | None,
    scores: Array,
    weight: Array | None,
    class_count: int,
    needs_row_sums: bool,
) -> InputStatistics:
    # Consecutive labels differ in their low bits, so flags indexed by those bits work before the minimum is known.
    flag_count = 1 << (class_count - 1).bit_length() if y_true is not None and 2 < class_count <= y_true.shape[0] else 0
    min_max, present_count, _ = _compute_min_max(backend, y_true, scores, weight, needs_row_sums, flag_count, 0)
    min_label, max_label = (-math.inf, math.inf) if y_true is None else min_max[3]
    is_range_complete = (
        max_label - min_label == class_count - 1
        and max(-min_label, max_label) <= 2**24
        and (class_count <= 2 or present_count == class_count)
    )
    sum_error = max(1 - min_max[1][0], min_max[1][1] - 1) if needs_row_sums else math.nan
    min_weight, max_weight = (1, 1) if weight is None else min_max[2]
    return InputStatistics(
        min_max[0][0], min_max[0][1], sum_error, min_weight, max_weight, min_label, max_label, is_range_complete
    )


def count_in_range(operation: Operation, batch: Batch, max_class_count: int) -> RangeCounts | NotImplementedType | None:
    backend = cast(CudaBackend, batch.backend)
    y_true, y_pred = _flatten_without_copy(backend, batch.y_true), _flatten_without_copy(backend, batch.y_pred)
    if y_true.ndim > 1 or y_pred.ndim > 1:
        return NotImplemented
    if y_true.shape[0] >= _MIN_SAMPLING_ROW_COUNT:
        # Estimating the range from a sample saves one of two passes. Only a label outside it causes a full scan.
        sample_stride = y_true.shape[0] // _SAMPLE_SIZE | 1
        range_counts = _count_in_observed_range(
            operation, batch, max_class_count, y_true[::sample_stride], y_pred[::sample_stride]
        )
        if range_counts is not None and not backend.to_numpy(range_counts.error_log).any():
            return range_counts._replace(error_log=None)
    return _count_in_observed_range(operation, batch, max_class_count, y_true, y_pred)


def _count_in_observed_range(
    operation: Operation, batch: Batch, max_class_count: int, y_true: Array, y_pred: Array
) -> RangeCounts | None:
    backend, is_single_array = cast(CudaBackend, batch.backend), batch.y_pred is batch.y_true
    min_max, _, buffer = _compute_min_max(
        backend, None if is_single_array else y_true, y_pred, None, False, 0, _ERROR_LOG_SIZE + _INLINE_TABLE_SIZE
    )

    def allocate_tables(shape: tuple[int, ...], dtype: Any) -> Tables:
        cells = buffer[_ERROR_LOG_SIZE : _ERROR_LOG_SIZE + prod(shape)]
        table = cells.view(dtype).reshape(shape) if prod(shape) <= _INLINE_TABLE_SIZE else backend.zeros(shape, dtype)
        return Tables(table, error_log=buffer[:_ERROR_LOG_SIZE].reshape(ERROR_LOG_SHAPE))

    return count_with_label_bounds(
        operation,
        batch,
        max_class_count,
        [min_max[0]] if is_single_array else [min_max[0], min_max[3]],
        allocate_tables,
    )


def _flatten_without_copy(backend: CudaBackend, array: Array) -> Array:
    """Return `array` flattened if that needs no copy, and otherwise unchanged."""
    axes = [(size, stride) for size, stride in zip(array.shape, backend.get_strides(array), strict=True) if size > 1]
    is_uniform = all(outer_stride == size * inner_stride for (_, outer_stride), (size, inner_stride) in pairwise(axes))
    return array.reshape(-1) if array.ndim > 1 and is_uniform else array


def _compute_min_max(
    backend: CudaBackend,
    labels: Array | None,
    scores: Array,
    weight: Array | None,
    needs_row_sums: bool,
    flag_count: int,
    buffer_size: int,
) -> tuple[list[tuple[float, float]], int, Array]:
    """Return the (min, max) of the scores, row sums, weights and labels, and how many of the label flags are set.

    The third result is a device buffer of `buffer_size` zeros, which saves the caller an allocation.
    """
    row_count = next(array.shape[0] for array in (labels, weight, scores) if array is not None)
    scores = scores if needs_row_sums else _flatten_without_copy(backend, scores)
    program_count = choose_program_count(backend, -(-max(row_count, prod(scores.shape)) // _TILE_SIZE))
    replica_count = min(program_count, max(1, _PRESENCE_BUFFER_SIZE // flag_count)) if flag_count else 0
    result_size = program_count * _PARTIAL_RESULT_SIZE.value + replica_count * flag_count
    output = backend.zeros((result_size + buffer_size,), backend.float_dtype)
    block_shape = (
        choose_block_shape(scores.shape[1], _TILE_SIZE // 2)
        if scores.ndim == 2
        else {"BLOCK_ROWS": 0, "BLOCK_COLUMNS": 0}
    )
    arrays = (
        *get_strided_arguments(backend, labels),
        *get_strided_arguments(backend, weight),
        *get_strided_arguments(backend, scores, 2),
    )
    sizes = row_count, scores.shape[0], scores.shape[-1], flag_count or None, replica_count
    launch_kernel(
        backend,
        _compute_min_max_kernel,
        program_count,
        output[:result_size],
        *arrays,
        *sizes,
        NEEDS_ROW_SUMS=needs_row_sums,
        **block_shape,
    )
    host_output = backend.to_numpy(output[:result_size])
    partial_results = host_output[: program_count * _PARTIAL_RESULT_SIZE.value].reshape(program_count, -1, 2)
    presence_flags = host_output[program_count * _PARTIAL_RESULT_SIZE.value :]
    min_max = zip(partial_results[..., 0].min(0).tolist(), partial_results[..., 1].max(0).tolist(), strict=True)
    return (
        list(min_max),
        int(np.count_nonzero(presence_flags.reshape(replica_count, flag_count).any(0))),
        output[result_size:],
    )


@triton.jit
def _compute_min_max_kernel(
    output_ptr: tensor,
    labels_ptr: tensor,
    label_stride: tensor,
    weight_ptr: tensor,
    weight_stride: tensor,
    scores_ptr: tensor,
    row_stride: tensor,
    column_stride: tensor,
    row_count: tensor,
    score_row_count: tensor,
    column_count: tensor,
    flag_count: tensor,
    replica_count: tensor,
    NEEDS_ROW_SUMS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    partial_result_ptr = output_ptr + tl.program_id(0) * _PARTIAL_RESULT_SIZE
    flags_ptr = output_ptr + tl.num_programs(0) * _PARTIAL_RESULT_SIZE
    if flag_count is not None:
        flags_ptr += tl.program_id(0) % replica_count * flag_count
    if labels_ptr is not None:
        _scan_vector(partial_result_ptr + _LABELS_OFFSET, labels_ptr, label_stride, row_count, flags_ptr, flag_count)
    if weight_ptr is not None:
        _scan_vector(partial_result_ptr + _WEIGHTS_OFFSET, weight_ptr, weight_stride, row_count, flags_ptr, None)
    if BLOCK_COLUMNS == 0:
        _scan_vector(partial_result_ptr + _SCORES_OFFSET, scores_ptr, column_stride, column_count, flags_ptr, None)
    else:
        _scan_matrix(
            partial_result_ptr,
            scores_ptr,
            row_stride,
            column_stride,
            score_row_count,
            column_count,
            NEEDS_ROW_SUMS,
            BLOCK_ROWS,
            BLOCK_COLUMNS,
        )


@triton.jit
def _to_comparable_dtype(values: tensor) -> tensor:
    """Convert `values` to the narrowest dtype that the device compares natively."""
    if values.dtype.is_floating():
        promoted = promote_to_float(values)
    elif values.dtype.primitive_bitwidth < 32:
        promoted = values.to(tl.int32)
    else:
        promoted = values
    return promoted


@triton.jit
def _update_min_max(min_max: tl.tuple, values: tensor) -> tl.tuple:
    min_value, max_value, is_nan = min_max
    return tl.minimum(min_value, values), tl.maximum(max_value, values), is_nan | (values != values)


@triton.jit
def _store_min_max(output_ptr: tensor, min_max: tl.tuple) -> None:
    min_value, max_value, is_nan = min_max
    has_nan = has_any(is_nan)
    tl.store(output_ptr, tl.where(has_nan, float("nan"), tl.min(min_value).to(tl.float64)))
    tl.store(output_ptr + 1, tl.where(has_nan, float("nan"), tl.max(max_value).to(tl.float64)))


@triton.jit
def _scan_vector(
    output_ptr: tensor, array_ptr: tensor, stride: tensor, size: tensor, flags_ptr: tensor, flag_count: tensor
) -> None:
    BLOCK_SIZE: tl.constexpr = 1024 if array_ptr.dtype.element_ty.primitive_bitwidth > 16 else 2048
    lane = tl.arange(0, BLOCK_SIZE)
    # Every program starts with the last tile, padded with its last entry, so the other tiles need no load mask.
    last_tile_start = (size - 1) // BLOCK_SIZE * BLOCK_SIZE
    values = _to_comparable_dtype(
        tl.load(array_ptr + tl.minimum(last_tile_start + lane, size - 1).to(tl.int64) * stride)
    )
    _flag_present_labels(flags_ptr, flag_count, values)
    min_max = values, values, values != values
    start = tl.program_id(0).to(tl.int64) * BLOCK_SIZE
    while start < last_tile_start:
        values = _to_comparable_dtype(tl.load(array_ptr + (tl.multiple_of(start, BLOCK_SIZE) + lane) * stride))
        _flag_present_labels(flags_ptr, flag_count, values)
        min_max = _update_min_max(min_max, values)
        start += tl.num_programs(0) * BLOCK_SIZE
    _store_min_max(output_ptr, min_max)


@triton.jit
def _flag_present_labels(flags_ptr: tensor, flag_count: tensor, labels: tensor) -> None:
    if flag_count is not None:
        flag_ptrs = flags_ptr + (labels.to(tl.int32) & (flag_count - 1).to(tl.int32))
        # Most flags are set in the first tiles. A stale load only causes a redundant store.
        tl.store(flag_ptrs, 1.0, mask=tl.load(flag_ptrs) == 0)


@triton.jit
def _scan_matrix(
    output_ptr: tensor,
    scores_ptr: tensor,
    row_stride: tensor,
    column_stride: tensor,
    row_count: tensor,
    column_count: tensor,
    NEEDS_ROW_SUMS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    first_score = promote_to_float(tl.load(scores_ptr))
    initial_values = tl.full([BLOCK_ROWS, BLOCK_COLUMNS], 0, first_score.dtype) + first_score
    min_max = initial_values, initial_values, initial_values != initial_values
    sum_min_max = (
        tl.full([BLOCK_ROWS], INFINITY, first_score.dtype),
        tl.full([BLOCK_ROWS], -INFINITY, first_score.dtype),
        tl.zeros([BLOCK_ROWS], tl.int1),
    )
    first_row = tl.program_id(0).to(tl.int64) * BLOCK_ROWS
    while first_row < row_count:
        row_ptrs = scores_ptr + tl.minimum(first_row + tl.arange(0, BLOCK_ROWS), row_count - 1)[:, None] * row_stride
        lane_sums, start = tl.zeros([BLOCK_ROWS, BLOCK_COLUMNS], first_score.dtype), tl.zeros((), tl.int64)
        while start < column_count:
            lane = tl.arange(0, BLOCK_COLUMNS)[None, :]
            in_bounds_mask = lane < tl.minimum(column_count - start, BLOCK_COLUMNS).to(tl.int32)
            values = promote_to_float(tl.load(row_ptrs + (start + lane) * column_stride, mask=in_bounds_mask, other=0))
            min_max = _update_min_max(min_max, tl.where(in_bounds_mask, values, first_score))
            lane_sums += values
            start += BLOCK_COLUMNS
        if NEEDS_ROW_SUMS:
            sum_min_max = _update_min_max(sum_min_max, tl.sum(lane_sums, 1))
        first_row += tl.num_programs(0) * BLOCK_ROWS
    _store_min_max(output_ptr + _SCORES_OFFSET, min_max)
    if NEEDS_ROW_SUMS:
        _store_min_max(output_ptr + _SUMS_OFFSET, sum_min_max)
