"""The sums behind the clustering scores, for two label columns with a small range."""

import math

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.formulas import clustering
from xpmetrics.kernels.numba.jit_decorators import compile_helper, compile_inline, compile_kernel
from xpmetrics.kernels.numba.range_counts import count_columns

_MAX_LABEL_COUNT = 128
_compute_pair_counts = compile_inline(clustering.compute_pair_counts)


@compile_helper
def _count_table(y_true: Array, y_pred: Array) -> tuple[Array, Array, Array]:
    """Return the table, the class sizes and the cluster sizes. They are empty if the labels could not be counted."""
    table = count_columns(y_true, y_pred, None, None, True, _MAX_LABEL_COUNT)[0][0]
    class_sizes, cluster_sizes = np.zeros(table.shape[1], np.int64), np.zeros(table.shape[1], np.int64)
    for i in range(table.shape[1]):
        for j in range(table.shape[1]):
            class_sizes[i] += table[i, j]
            cluster_sizes[j] += table[i, j]
    return table, class_sizes, cluster_sizes


@compile_kernel
def count_pairs(y_true: Array, y_pred: Array) -> tuple[float, float, float, float]:
    """Return the fields of `PairCounts`. The last is negative if the labels could not be counted."""
    table, class_sizes, cluster_sizes = _count_table(y_true, y_pred)
    cell_square_sum = class_square_sum = cluster_square_sum = 0
    for i in range(class_sizes.size):
        class_square_sum += class_sizes[i] ** 2
        cluster_square_sum += cluster_sizes[i] ** 2
        for j in range(class_sizes.size):
            cell_square_sum += table[i, j] ** 2
    tn, fp, fn, tp = _compute_pair_counts(y_true.size, cell_square_sum, class_square_sum, cluster_square_sum)
    return float(tn), float(fp), float(fn), float(tp)


@compile_helper
def _compute_expectation(a: float, b: float, row_count: float) -> float:
    """Return the expectation of n log(n / mean) as in `formulas.expected_mutual_info`, for the sizes `a` and `b`."""
    mean = a * b / row_count
    radius = 7 * math.sqrt(mean * (row_count - a) * (row_count - b) / (row_count * (row_count - 1))) + 8
    total, probability_sum, probability = 0.0, 0.0, 1.0
    for n in range(int(max(mean - radius, a + b - row_count, 0.0)), math.ceil(min(mean + radius, a, b)) + 1):
        total += probability * n * math.log(max(n, 1) / mean)
        probability_sum += probability
        probability *= (a - n) * (b - n) / ((n + 1) * (n + 1 + row_count - a - b))
    return total / probability_sum


@compile_helper
def _count_equal_sizes(sizes: Array) -> Array:
    """Return the number of occurrences of each positive size at its first index, and 0 at the other indices."""
    multiplicities = np.zeros(sizes.size, np.int64)
    for size in sizes:
        first_index = 0
        while sizes[first_index] != size:
            first_index += 1
        multiplicities[first_index] += size > 0
    return multiplicities


@compile_kernel
def sum_information(y_true: Array, y_pred: Array, is_adjusted: bool) -> Array:
    """Return the fields of `EntropyTerms`, then the expected mutual information if `is_adjusted`, and otherwise 0.

    The result is empty if the labels could not be counted, or if every permutation has the same mutual information.
    """
    table, class_sizes, cluster_sizes = _count_table(y_true, y_pred)
    sums, row_count = np.zeros(4), float(y_true.size)
    class_count = cluster_count = 0
    for i in range(class_sizes.size):
        class_count += class_sizes[i] > 0
        cluster_count += cluster_sizes[i] > 0
        for j in range(class_sizes.size):
            cell_size = table[i, j]
            if cell_size:
                proportion = cell_size / row_count
                sums[0] += proportion * math.log(cell_size * row_count / (class_sizes[i] * cluster_sizes[j]))
                sums[1] += proportion * math.log(cluster_sizes[j] / cell_size)
                sums[2] += proportion * math.log(class_sizes[i] / cell_size)
    sums[0] = max(sums[0], 0.0)
    if min(class_count, cluster_count) <= 1 or max(class_count, cluster_count) == row_count:
        return sums[:0]
    if is_adjusted:
        class_multiplicities = _count_equal_sizes(class_sizes)
        cluster_multiplicities = _count_equal_sizes(cluster_sizes)
        for i in range(class_sizes.size):
            for j in range(class_sizes.size):
                multiplicity = class_multiplicities[i] * cluster_multiplicities[j]
                if multiplicity:
                    expectation = _compute_expectation(float(class_sizes[i]), float(cluster_sizes[j]), row_count)
                    sums[3] += multiplicity * expectation / row_count
    return sums
