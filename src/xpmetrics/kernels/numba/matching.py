"""Compile `kernels.matching`, whose time on a few hundred overlaps is otherwise the overhead of its NumPy calls."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload, register_jitable

from xpmetrics.aliases import Array
from xpmetrics.kernels import matching
from xpmetrics.kernels.numba.jit_decorators import compile_helper, compile_kernel

_DIGIT_BIT_COUNT = 8
_DIGIT_MASK = (1 << _DIGIT_BIT_COUNT) - 1


def _replace_function(function: Callable[..., Any]) -> Callable[[Callable[..., Any]], None]:
    """Return a decorator for the implementation that compiled code calls instead of `function`."""

    def register_implementation(implementation: Callable[..., Any]) -> None:
        overload(function, strict=False)(lambda *_: implementation)

    return register_implementation


@compile_helper
def _sort_by_column(order: Array, column: Array) -> Array:
    """Sort the row indices `order` stably by `column`, with a radix sort of the bits that its range needs."""
    min_value = max_value = column[0] if column.size else 0
    for value in column:
        min_value, max_value = min(min_value, value), max(max_value, value)
    buffer = np.empty(order.size, np.int64)
    for shift in range(0, 64, _DIGIT_BIT_COUNT):
        if not (max_value - min_value) >> shift:
            break
        offsets = np.zeros(_DIGIT_MASK + 2, np.int64)
        for value in column:
            offsets[((value - min_value) >> shift & _DIGIT_MASK) + 1] += 1
        for digit in range(_DIGIT_MASK):
            offsets[digit + 1] += offsets[digit]
        for row in order:
            digit = (column[row] - min_value) >> shift & _DIGIT_MASK
            buffer[offsets[digit]] = row
            offsets[digit] += 1
        order, buffer = buffer, order
    return order


@_replace_function(matching.group_rows)
def _group_rows(columns: tuple[Array, ...]) -> tuple[Array, Array]:
    row_count, distinct_count = columns[0].size, 0
    order, indices, first_rows = np.arange(row_count), np.empty(row_count, np.int64), np.empty(row_count, np.int64)
    for i in range(len(columns) - 1, -1, -1):
        order = _sort_by_column(order, columns[i])
    for i in range(row_count):
        is_first = i == 0
        for column in columns:
            is_first |= column[order[i]] != column[order[i - 1]]
        first_rows[distinct_count] = order[i]
        distinct_count += is_first
        indices[order[i]] = distinct_count - 1
    return indices, first_rows[:distinct_count]


@_replace_function(matching.sum_by_index)
def _sum_by_index(indices: Array, values: Array, length: int) -> Array:
    sums = np.zeros(length)
    for row in range(indices.size):
        sums[indices[row]] += values[row]
    return sums


@_replace_function(matching.find_max_by_index)
def _find_max_by_index(indices: Array, values: Array, secondary_values: Array) -> Array:
    max_rows, distinct_count = np.empty(indices.size, np.int64), 0
    for row in range(indices.size):
        if row == 0 or indices[row] != indices[row - 1]:
            max_rows[distinct_count], distinct_count = row, distinct_count + 1
        max_row = max_rows[distinct_count - 1]
        if (values[row], secondary_values[row]) > (values[max_row], secondary_values[max_row]):
            max_rows[distinct_count - 1] = row
    return max_rows[:distinct_count]


register_jitable(matching.find_segments)
register_jitable(matching.find_pairs)
pair_instances = compile_kernel(matching.pair_instances)
match_segments = compile_kernel(matching.match_segments)
