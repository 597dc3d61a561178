"""Count pairs of integer labels into a contingency table, in memory proportional to the number of nonzero cells."""

from math import isqrt
from typing import NamedTuple

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.kernels.batch import Batch
from xpmetrics.kernels.operations import count_in_range, count_overlaps, factorize_values

_MIN_OVERLAP_ROW_COUNT, _SAMPLE_COUNT, _MIN_MEAN_RUN_LENGTH = 1 << 12, 500, 4


class ContingencyTable(NamedTuple):
    """Either 1-D integer arrays with one entry per nonzero cell, or a dense table and the labels of its axes."""

    true: Array
    pred: Array
    table: Array  # The row count of each (true, pred) pair.


def to_sparse_table(backend: Backend, contingency: ContingencyTable) -> ContingencyTable:
    """Convert a dense or sparse table to the sparse form, with one entry per nonzero cell."""
    if contingency.table.ndim == 1:
        return contingency
    row, column, table = find_nonzero_cells(backend, contingency.table)
    return ContingencyTable(backend.xp.take(contingency.true, row), backend.xp.take(contingency.pred, column), table)


def count_label_pairs(backend: Backend, y_true: Array, y_pred: Array) -> ContingencyTable:
    """Count the pairs of two nonempty 1-D integer arrays. The table is sorted by label, and dense if it is small."""
    row_count = y_true.shape[0]
    dense = count_in_range(
        "matrix", Batch(backend, (row_count,), y_true, y_pred, 0), min(isqrt(_get_max_dense_size(row_count)), 2048)
    )
    if dense is not None:
        labels = backend.arange(dense.table.shape[-1]) + dense.label_offset
        return ContingencyTable(labels, labels, dense.table[0, :-1, :])
    if row_count < _MIN_OVERLAP_ROW_COUNT or not _has_long_runs(backend, y_true, y_pred):
        return sum_label_pairs(backend, y_true, y_pred, None)
    indices, counts = count_overlaps(backend, (y_true[:, None], y_pred[:, None]), row_count)
    counts = backend.xp.astype(counts, backend.int_dtype, copy=False)
    return sum_label_pairs(backend, backend.xp.take(y_true, indices), backend.xp.take(y_pred, indices), counts)


def sum_label_pairs(backend: Backend, y_true: Array, y_pred: Array, counts: Array | None) -> ContingencyTable:
    """Build the table like `count_label_pairs`, weighting the pairs by the positive `counts` (1 if None)."""
    xp = backend.xp
    (row, true_labels), (column, pred_labels) = encode_labels(backend, y_true), encode_labels(backend, y_pred)
    height, width = true_labels.shape[0], pred_labels.shape[0]
    if height * width <= _get_max_dense_size(row.shape[0]):
        dense = backend.scatter_add(backend.zeros((height, width), backend.int_dtype), row * width + column, counts)
        return ContingencyTable(true_labels, pred_labels, dense)
    if height * width <= xp.iinfo(backend.int_dtype).max:
        keys = row * width + column
        if counts is None:  # `sort` is several times as fast as `argsort`.
            keys = xp.sort(xp.astype(keys, xp.int32) if height * width < 2**31 else keys, stable=False)
        else:
            order = xp.argsort(keys, stable=True)  # A stable sort is faster on presorted runs.
            keys, counts = xp.take(keys, order), xp.take(counts, order)
        run_ends, table = sum_runs(backend, keys[1:] != keys[:-1], counts)
        row, column = _unravel_keys(xp.astype(xp.take(keys, run_ends), backend.int_dtype, copy=False), width)
    else:  # A combined key would overflow, as on a 32-bit device, so sort by column and then by row.
        order = xp.argsort(column)
        order = xp.take(order, xp.argsort(xp.take(row, order), stable=True))
        row, column = xp.take(row, order), xp.take(column, order)
        is_boundary = (row[1:] != row[:-1]) | (column[1:] != column[:-1])
        run_ends, table = sum_runs(backend, is_boundary, None if counts is None else xp.take(counts, order))
        row, column = xp.take(row, run_ends), xp.take(column, run_ends)
    return ContingencyTable(xp.take(true_labels, row), xp.take(pred_labels, column), table)


def find_nonzero_cells(backend: Backend, matrix: Array) -> ContingencyTable:
    """Return the nonzero cells of a dense `matrix`, labeled by their row and column indices."""
    flat = backend.xp.reshape(matrix, (-1,))
    (index,) = backend.xp.nonzero(flat != 0)
    return ContingencyTable(*_unravel_keys(index, max(1, matrix.shape[1])), backend.xp.take(flat, index))


def encode_labels(backend: Backend, labels: Array) -> tuple[Array, Array]:
    """Return the index of each label in an ascending array of values, and that array. It may contain absent values."""
    xp = backend.xp
    labels = xp.astype(labels, backend.int_dtype, copy=False)
    min_label, max_label = (int(xp.min(labels)), int(xp.max(labels))) if labels.shape[0] else (0, -1)
    if max_label - min_label < _get_max_dense_size(labels.shape[0]) // 2:
        return labels - min_label if min_label else labels, backend.arange(max_label - min_label + 1) + min_label
    return factorize_sorted(backend, labels)


def encode_present_labels(backend: Backend, labels: Array) -> tuple[Array, Array]:
    """Encode `labels` like `encode_labels`, but only with the values that are present."""
    xp, (index, values) = backend.xp, encode_labels(backend, labels)
    is_present = sum_counts_by_index(backend, index, values.shape[0], None) > 0
    return xp.take(xp.cumulative_sum(xp.astype(is_present, backend.int_dtype)) - 1, index), values[is_present]


def factorize_sorted(backend: Backend, labels: Array) -> tuple[Array, Array]:
    """Encode `labels` like `encode_present_labels`, for any numeric dtype and any value range."""
    if not backend.is_host:
        unique_result = backend.xp.unique_inverse(labels)
        # The array API does not specify the order of the unique values.
        order = backend.xp.argsort(unique_result.values)
        return backend.xp.take(backend.xp.argsort(order), unique_result.inverse_indices), backend.xp.take(
            unique_result.values, order
        )
    codes, values = factorize_values(labels)
    order, rank = values.argsort(), np.empty(values.size, np.int64)
    rank[order] = np.arange(values.size)
    return rank.take(codes), values[order]


def sum_counts_by_index(backend: Backend, index: Array, length: int, counts: Array | None) -> Array:
    """Return an array of `length` that sums the integer `counts` (1 if None) at each `index`."""
    zeros = backend.zeros((length,), backend.int_dtype)
    return backend.scatter_add(zeros, index, counts) if length else zeros


def _has_long_runs(backend: Backend, y_true: Array, y_pred: Array) -> bool:
    """Return whether, in a sample, most rows have the labels of the previous row, as the pixels of id maps do."""
    stride = y_true.shape[0] // _SAMPLE_COUNT | 1  # An odd stride is unlikely to sample a single image column.
    is_boundary = (y_true[1::stride] != y_true[:-1:stride]) | (y_pred[1::stride] != y_pred[:-1:stride])
    return bool(int(backend.xp.count_nonzero(is_boundary)) * _MIN_MEAN_RUN_LENGTH < is_boundary.shape[0])


def _get_max_dense_size(row_count: int) -> int:
    """Return the maximum cell count of a dense table. Scanning a larger one is slower than sorting `row_count` rows."""
    return min(max(1 << 12, 4 * row_count), 1 << 28)


def _unravel_keys(keys: Array, width: int) -> tuple[Array, Array]:
    row = keys // width
    return row, keys - row * width  # NumPy vectorizes division by a scalar, but not the remainder.


def sum_runs(backend: Backend, is_boundary: Array, counts: Array | None) -> tuple[Array, Array]:
    """Return the last index and the sum of each run. `is_boundary[i]` means that entries i and i + 1 differ."""
    xp = backend.xp
    (run_ends,) = xp.nonzero(xp.concat((is_boundary, xp.ones((1,), dtype=xp.bool, device=backend.device))))
    cumulative_sums = run_ends + 1 if counts is None else xp.take(xp.cumulative_sum(counts), run_ends)
    return run_ends, xp.concat((cumulative_sums[:1], cumulative_sums[1:] - cumulative_sums[:-1]))
