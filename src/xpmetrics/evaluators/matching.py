"""Maximum-weight matching of the rows and columns of a sparse table, with SciPy's assignment solvers on the host."""

import math

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import HOST
from xpmetrics.errors import import_optional_module
from xpmetrics.kernels.contingency import encode_present_labels

_MAX_DENSE_CELL_COUNT = 1 << 22
_MAX_UNMATCHED_LABEL_COUNT = 50_000


def find_max_weight_matching(row: Array, column: Array, weight: Array, limit_hint: str) -> Array:
    """Return the indices of cells with distinct `row` and distinct `column` that maximize the sum of `weight`.

    The cells are unique, and their weights are positive. SciPy is needed unless dominant cells determine the matching.
    """
    # The solvers take time quadratic in the label count, so match the dominant cells first. For an accurate
    # prediction, few cells remain.
    indices, previous_cell_count = np.arange(weight.size), math.inf
    matched_indices = [indices[:0]]
    while 0 < weight.size < 0.98 * previous_cell_count:
        dominant_indices, previous_cell_count = _find_dominant_cells(row, column, weight), weight.size
        matched_indices.append(indices[dominant_indices])
        keep_mask = ~(np.isin(row, row[dominant_indices]) | np.isin(column, column[dominant_indices]))
        row, column, weight, indices = (array[keep_mask] for array in (row, column, weight, indices))
    if weight.size:
        matched_indices.append(indices[_solve_assignment(row, column, weight, limit_hint)])
    return np.concatenate(matched_indices)


def _solve_assignment(row: Array, column: Array, weight: Array, limit_hint: str) -> Array:
    """Return a mask of the cells in a maximum-weight matching."""
    optimize = import_optional_module("scipy.optimize", "scipy")
    axes = sorted(
        (encode_present_labels(HOST, axis_labels) for axis_labels in (row, column)),
        key=lambda axis_labels: axis_labels[1].size,
    )
    (row, row_count), (column, column_count) = ((index, values.size) for index, values in axes)
    if row_count * column_count > _MAX_UNMATCHED_LABEL_COUNT**2:
        raise ValueError(
            f"Matching {row_count:,} by {column_count:,} labels with no dominant match exceeds the limit of "
            f"{_MAX_UNMATCHED_LABEL_COUNT:,} by {_MAX_UNMATCHED_LABEL_COUNT:,}. {limit_hint}"
        )
    if row_count * column_count <= _MAX_DENSE_CELL_COUNT:
        table = np.zeros((row_count, column_count), weight.dtype)
        table[row, column] = weight
        _, column_by_row = optimize.linear_sum_assignment(table, maximize=True)
    else:
        from scipy import sparse

        # This solver must match every row, so each row gets a dummy column. It rejects weights of 0, so add 1 to all.
        graph = sparse.csr_array((weight + 1, (row, column))), sparse.eye_array(row_count)
        _, column_by_row = sparse.csgraph.min_weight_full_bipartite_matching(
            sparse.hstack(graph, format="csr"), maximize=True
        )
    return column_by_row[row] == column


def _find_dominant_cells(row: Array, column: Array, weight: Array) -> Array:
    """Return the indices of cells in some optimal matching: each has at least the `weight` of any two it excludes."""
    dominant_indices = np.flatnonzero(
        weight >= _compute_max_other_weight(row, weight) + _compute_max_other_weight(column, weight)
    )
    for axis_labels in (row, column):  # Keep one of the tied cells in each row and column.
        dominant_indices = dominant_indices[np.unique(axis_labels[dominant_indices], return_index=True)[1]]
    return dominant_indices


def _compute_max_other_weight(axis_indices: Array, weight: Array) -> Array:
    """Return, for each cell, the maximum `weight` of the other cells with the same `axis_indices` value."""
    max_weights, second_max_weights = np.zeros((2, axis_indices.max() + 1), weight.dtype)
    np.maximum.at(max_weights, axis_indices, weight)
    is_max = weight == max_weights[axis_indices]
    np.maximum.at(second_max_weights, axis_indices, weight * ~is_max)
    return np.where(
        is_max & (np.bincount(axis_indices, is_max)[axis_indices] == 1),
        second_max_weights[axis_indices],
        max_weights[axis_indices],
    )
