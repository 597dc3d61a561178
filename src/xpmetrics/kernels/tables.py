"""The layout of each counting operation's table, for one group of K classes.

matrix      (K + 1, K)       True class by predicted class, then one row of zero-weight counts.
classes     (4, K)           True positives, false negatives, false positives, zero-weight counts.
indicators  flat             (tn, fp, fn, tp) by label, then the sections of `RowSumLayout`.
bins        (columns, 2B, 2) Negatives and positives by slot. `sums` accumulates their probabilities.
ranks       (R,)             Row counts by the rank of the true class. The last cell includes all later ranks.
spans       flat             tp, fn and fp by entity type, then the incorrect and the correct token counts.
queries     (2,)             Queries with and without a relevant item. `sums` accumulates (max_k, metrics) values.

The zero-weight counts record rows of weight 0, which affect no other count but make their classes present.

Each of the B bins has two slots: one for scores equal to its lower edge, and one for all other scores. A threshold
assigns the first slot to the bin above the edge, and scikit-learn's calibration curve assigns it to the bin below.
If the table has more slots than `sums`, the remaining ones are described in `key_tables`.
"""

from functools import cache
from math import isqrt, prod
from typing import NamedTuple

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend

TRUE_POSITIVES, FALSE_NEGATIVES, FALSE_POSITIVES, ZERO_WEIGHT_COUNTS = range(4)
# The `sums` of "ranks" are weighted totals of: the log loss, the rows whose argmax is not the true class, the byte
# lengths of the true classes, the rows without a rank (which are in the last cell), and the rows without an argmax.
RANK_SUM_COUNT = 5
LOSS_SUM, ERROR_SUM, BYTE_SUM, UNRANKED_SUM, UNPREDICTED_SUM = range(RANK_SUM_COUNT)
MAX_PAIR_TABLE_WIDTH = 128
SMALL_MATRIX_THRESHOLD = 1 << 15  # Up to this cell count, the "matrix" operation is faster than "classes".
MAX_CELL_COUNT = 1 << 29  # 4 GiB.


def check_table_size(shape: tuple[int, ...], operation: str) -> None:
    """Raise ValueError if `shape`, whose first axis is the group, exceeds `MAX_CELL_COUNT`. Call before allocating."""
    cell_count = prod(shape) // (2 if operation == "bins" else 1)  # The two slots of a bin count as one.
    if cell_count > MAX_CELL_COUNT:
        hint = "Use fewer classes, groups or bins."
        if operation == "matrix":
            hint = (
                f"One matrix supports at most {isqrt(MAX_CELL_COUNT) - 1:,} classes; got {shape[-1]:,}. "
                "ClassCounts, and functions such as f1_score, use memory that is linear in the class count."
            )
        elif operation == "ranks":
            hint = "Pass max_k to store only the first ranks, or use fewer classes or groups."
        raise ValueError(f"These counts need {cell_count:,} cells, but the limit is {MAX_CELL_COUNT:,}. {hint}")


class RowSumLayout(NamedTuple):
    """The start offsets of the table sections that `average="samples"` needs for multilabel data.

    The score of a row is its true positive count divided by a size. Each section sums true positives by that size, so
    the sums stay integers. A row of size 0 has no true positives, so slot 0 of a section counts those rows instead.
    """

    exact_match: int  # Two slots: rows with an error, and exact matches.
    by_predicted: int
    by_true: int
    by_union: int
    by_size_sum: int  # The size is the true label count plus the predicted label count.
    by_pair: int  # (true, predicted) label counts, each clamped to `pair_width` - 1.
    pair_width: int
    size: int


@cache
def get_row_sum_layout(label_count: int) -> RowSumLayout:
    pair_width = min(label_count + 2, MAX_PAIR_TABLE_WIDTH)
    starts = [4 * label_count]
    for length in (2, label_count + 1, label_count + 1, label_count + 1, 2 * label_count + 1, pair_width * pair_width):
        starts.append(starts[-1] + length)
    return RowSumLayout._make((*starts[:-1], pair_width, starts[-1]))


def get_diagonal(backend: Backend, table: Array) -> Array:
    """Return the true positives of "matrix" tables."""
    class_count = table.shape[-1]
    return backend.xp.reshape(table, (*table.shape[:-2], (class_count + 1) * class_count))[..., :: class_count + 1]


def reduce_matrix_to_classes(backend: Backend, table: Array) -> Array:
    """Reduce "matrix" tables to "classes" tables."""
    xp, class_count = backend.xp, table.shape[-1]
    matrix = table[..., :class_count, :]
    tp = get_diagonal(backend, table)
    if table.dtype == backend.int_dtype:
        fn, fp = xp.sum(matrix, axis=-1) - tp, xp.sum(matrix, axis=-2) - tp
    else:
        # Subtracting a large diagonal would lose small off-diagonal weights to rounding.
        off_diagonal = xp.where(xp.eye(class_count, dtype=xp.bool, device=backend.device), 0.0, matrix)
        fn, fp = xp.sum(off_diagonal, axis=-1), xp.sum(off_diagonal, axis=-2)
    return xp.stack((tp, fn, fp, table[..., class_count, :]), axis=-2)


def take_classes(backend: Backend, table: Array, index: list[int], *, is_matrix: bool) -> Array:
    """Return the tables of the classes at `index`. The index `class_count` selects an absent class."""
    xp, class_count = backend.xp, table.shape[-1]
    class_indices = np.array(index, np.int64)
    if len(index) == class_count and (class_indices == np.arange(class_count)).all():
        return table
    if is_matrix and index[-1] < class_count and index == list(range(index[0], index[-1] + 1)):
        class_slice = slice(index[0], index[-1] + 1)
        return xp.concat((table[..., class_slice, class_slice], table[..., class_count:, class_slice]), axis=-2)
    is_present, class_indices = class_indices < class_count, np.minimum(class_indices, class_count - 1)
    if is_matrix:
        table = xp.take(table, backend.from_numpy(np.append(class_indices, class_count)), axis=-2)
    table = xp.take(table, backend.from_numpy(class_indices), axis=-1)
    if is_present.all():
        return table
    keep_mask = backend.from_numpy(is_present)
    if is_matrix:
        keep_mask = keep_mask & backend.from_numpy(np.append(is_present, True))[:, None]
    return xp.where(keep_mask, table, 0)


def get_label_table_shape(operation: str, class_count: int) -> tuple[int, int]:
    return (class_count + 1 if operation == "matrix" else 4, class_count)


def get_span_table_size(type_count: int) -> int:
    return 3 * type_count + 2


def get_span_type_count(cell_count: int) -> int:
    return cell_count // 3


def get_bins_shape(class_count: int, is_multilabel: bool, bin_count: int) -> tuple[int, int, int]:
    """Return the "bins" table shape. Binary data has one column; multiclass data has an extra one for the max score."""
    return (class_count if is_multilabel else 1 if class_count == 2 else class_count + 1, 2 * bin_count, 2)
