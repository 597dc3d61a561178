"""Count labels of unknown classes block by block, so that no separate pass over all rows finds their range."""

from collections.abc import Callable, Iterable, Sequence
from math import isqrt

import numpy as np

from xpmetrics.backends import HOST
from xpmetrics.kernels.batch import Batch, Index, Operation
from xpmetrics.kernels.blocks import CACHE_BLOCK_SIZE, raise_malloc_thresholds, split_batch_evenly
from xpmetrics.kernels.numpy.pairs import (
    MAX_BLOCK_ROW_COUNT,
    MIN_ROW_COUNT,
    count_pairs_in_range,
    counts_every_row_once,
)
from xpmetrics.kernels.operations import RangeCounts
from xpmetrics.kernels.portable import columns
from xpmetrics.kernels.tables import get_label_table_shape, reduce_matrix_to_classes
from xpmetrics.threads import choose_thread_count, map_partitions


def count_in_range(operation: Operation, batch: Batch, max_class_count: int) -> RangeCounts | None:
    row_count = batch.y_true.size
    if row_count >= MIN_ROW_COUNT and counts_every_row_once(batch):
        raise_malloc_thresholds()
        # Each block has a matrix of its own, which must be small relative to its rows.
        max_cell_count = min(row_count, CACHE_BLOCK_SIZE) // (1 if operation == "matrix" else 4)
        class_limit = min(max_class_count, isqrt(max_cell_count))
        counts = count_range_in_blocks(
            lambda block: count_pairs_in_range(block.y_true, block.y_pred, class_limit),
            "matrix",
            batch,
            class_limit,
            choose_thread_count(24 * row_count),
            MAX_BLOCK_ROW_COUNT,
        )
        if counts is not None and operation == "matrix":
            return counts
        if counts is not None:
            return RangeCounts(reduce_matrix_to_classes(HOST, counts.table), *counts[1:])
    return columns.count_in_range(operation, batch, max_class_count)


def count_range_in_blocks(
    count_block: Callable[[Batch], RangeCounts | None],
    operation: Operation,
    batch: Batch,
    max_class_count: int,
    thread_count: int,
    max_row_count: int,
) -> RangeCounts | None:
    """Merge the counts of all blocks. Return None if `count_block` does, or if the range exceeds `max_class_count`."""
    if thread_count == 1 and batch.y_true.size <= max_row_count:
        return count_block(batch)

    def merge_all(parts: Iterable[RangeCounts | None]) -> RangeCounts | None:
        total = None
        for part in parts:
            total = part if total is None or part is None else _merge_counts(operation, total, part, max_class_count)
            if total is None:
                break
        return total

    def count_partition(blocks: Sequence[Index]) -> RangeCounts | None:
        return merge_all(count_block(batch.slice_rows(index)) for index in blocks)

    blocks = split_batch_evenly(batch, thread_count, max_row_count)
    return merge_all(map_partitions(count_partition, blocks, thread_count))


def _merge_counts(
    operation: Operation, first: RangeCounts, second: RangeCounts, max_class_count: int
) -> RangeCounts | None:
    """Merge the counts of two blocks, over a label range that covers both."""
    if first.label_offset == second.label_offset and first.table.shape == second.table.shape:
        np.add(first.table, second.table, out=first.table)
        return RangeCounts(first.table, first.label_offset, first.has_all_classes or second.has_all_classes)
    label_offset = min(first.label_offset, second.label_offset)
    class_count = max(part.label_offset + part.table.shape[-1] for part in (first, second)) - label_offset
    if class_count > max_class_count:
        return None
    table = np.zeros((1, *get_label_table_shape(operation, class_count)), first.table.dtype)
    for part in (first, second):
        class_slice = slice(part.label_offset - label_offset, part.label_offset - label_offset + part.table.shape[-1])
        table[:, class_slice if operation == "matrix" else slice(-1), class_slice] += part.table[:, :-1]
        table[:, -1, class_slice] += part.table[:, -1]
    return RangeCounts(table, label_offset)
