"""Process large host arrays in cache-sized blocks, in parallel."""

import functools
from collections.abc import Callable, Iterable
from math import prod
from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend, call_without_float_warnings, is_sparse
from xpmetrics.backends.numpy_namespace import to_column_major
from xpmetrics.kernels.batch import Batch, Index, Operation, Tables, split_into_blocks
from xpmetrics.kernels.tables import SMALL_MATRIX_THRESHOLD, reduce_matrix_to_classes
from xpmetrics.threads import choose_thread_count, map_items_in_parallel, map_partitions

CACHE_BLOCK_SIZE = 1 << 17  # In elements. Temporaries fit in the cache; smaller blocks contend for the GIL.
_SMALL_SIZE_THRESHOLD = 1 << 14  # Up to this many cells, buffering updates is cheaper than a temporary table.


@functools.cache
def raise_malloc_thresholds() -> None:
    """Avoid page faults on the temporaries of each block, which take several times as long as the computation.

    glibc returns freed memory to the operating system until freeing a larger allocation raises its dynamic mmap and
    trim thresholds. This allocation is never written to, so it uses no physical memory.
    """
    np.empty(1 << 24, np.uint8)


def is_small_batch(cell_count: int, tables: Tables) -> bool:
    """Return whether a batch of `cell_count` updates should be validated as a whole and then counted in place."""
    return cell_count <= _SMALL_SIZE_THRESHOLD or (cell_count <= tables.table.size and tables.per_row_counts is None)


def count_in_blocks(
    count_block: Callable[[Operation, Batch, Tables], object],
    operation: Operation,
    batch: Batch,
    tables: Tables,
    get_max_block_rows: Callable[[Batch, int], int],
) -> None:
    """Count a large batch atomically: each thread fills temporary tables, which are added to `tables` at the end.

    `get_max_block_rows(batch, cell_count)` returns the maximum row count of a block for a table of that size.
    """
    raise_malloc_thresholds()
    row_count, group_count, class_count = prod(batch.shape), tables.table.shape[0], batch.class_count
    uses_matrix = operation == "classes" and group_count * class_count**2 <= min(SMALL_MATRIX_THRESHOLD, row_count // 4)
    shape = (group_count, class_count + 1, class_count) if uses_matrix else tables.table.shape
    byte_cost = batch.y_true.size * 16 + batch.y_pred.nbytes + row_count * 64 * (operation not in ("matrix", "classes"))
    thread_count = min(choose_thread_count(byte_cost), max(1, batch.y_pred.size // prod(shape)))
    blocks = split_batch_evenly(batch, thread_count, get_max_block_rows(batch, prod(shape)))

    def count_partition(partition: Iterable[Index]) -> Tables:
        sums = None if tables.sums is None else np.zeros(tables.sums.shape)
        partial_tables = Tables(np.zeros(shape, tables.table.dtype), sums, is_temporary=True)
        for index in partition:
            partial_tables.per_row_counts = None if tables.per_row_counts is None else tables.per_row_counts[index]
            block = batch.slice_rows(index) if index or batch.group is not None else batch
            count_block("matrix" if uses_matrix else operation, block, _select_block_tables(block, partial_tables))
        return partial_tables

    try:
        if tables.sums is None and tables.table.dtype.kind == "i":
            # Integer sums do not depend on the order, so the threads balance the load through one shared iterator.
            total, *other_tables = map_partitions(
                lambda queues: count_partition(queues[0]), [iter(blocks)] * thread_count, thread_count
            )
        else:
            total, *other_tables = map_partitions(count_partition, blocks, thread_count)
    finally:
        blocks.clear()  # After an error, this stops the other threads.
    for partial_tables in other_tables:
        total.add_increments(partial_tables.table, partial_tables.sums)
    if uses_matrix:
        total.table = reduce_matrix_to_classes(batch.backend, total.table)
    total.add_increments(tables.table, tables.sums)
    tables.table, tables.sums = total.table, total.sums


def _select_block_tables(block: Batch, tables: Tables) -> Tables:
    """Return the tables for `block`. If all its rows have one group, drop `block.group` and return that slice."""
    group = block.group
    if group is None or any(stride and length > 1 for stride, length in zip(group.strides, group.shape, strict=True)):
        return tables
    group_index = group.flat[0]
    if group.dtype.kind not in "iu" or not 0 <= group_index < len(tables.table):
        return tables
    block.group, group_slice = None, slice(int(group_index), int(group_index) + 1)
    return Tables(
        tables.table[group_slice],
        None if tables.sums is None else tables.sums[group_slice],
        per_row_counts=tables.per_row_counts,
        is_temporary=True,
    )


def split_batch_evenly(batch: Batch, thread_count: int, max_row_count: int) -> list[Index]:
    """Split `batch` into blocks of at most `max_row_count` rows, with an equal block count per thread."""
    if batch.y_true.ndim > 1 and not batch.y_true.flags.c_contiguous:  # Non-contiguous blocks are copied.
        max_row_count = min(max_row_count, CACHE_BLOCK_SIZE)
    row_count = prod(batch.shape)
    block_count = thread_count * -(-row_count // (max(max_row_count, 1) * thread_count))
    return (
        list(split_into_blocks(batch.shape, max(-(-row_count // block_count), batch.min_block_row_count)))
        if block_count > 1
        else [()]
    )


def map_row_blocks[Value](backend: Backend, function: Callable[..., Value], *arrays: Array | None) -> list[Value]:
    """Apply the array API `function` to consecutive blocks of rows. On a device, all rows form one block.

    The first of `arrays` determines the block size. Sparse arrays are densified one block at a time.
    """
    if not backend.is_host:
        return [function(*arrays)]
    shape = arrays[0].shape  # type: ignore[union-attr]
    size, row_count = prod(shape), shape[0]

    def process_block(block_arrays: Iterable[Any]) -> Value:
        return call_without_float_warnings(
            function, *[array.toarray() if is_sparse(array) else array for array in block_arrays]
        )

    if size > _SMALL_SIZE_THRESHOLD:
        raise_malloc_thresholds()
    block_count = max(-(-row_count // CACHE_BLOCK_SIZE), -(-size // (2 * CACHE_BLOCK_SIZE)))
    if block_count <= 1:
        return [process_block(arrays)]
    thread_count = choose_thread_count(16 * size)
    blocks = list(split_into_blocks((row_count,), -(-row_count // (thread_count * -(-block_count // thread_count)))))
    return map_items_in_parallel(
        lambda index: process_block(a if a is None else a[index] for a in arrays), blocks, 16 * size
    )


def sum_row_values(backend: Backend, function: Callable[..., Array], weight: Array | None, *arrays: Array) -> Array:
    """Return the weighted sum of the per-row values that `function` computes from `arrays`."""
    xp = backend.xp

    def sum_block(*block_arrays: Array) -> Array:
        values, weights = function(*block_arrays[:-1]), block_arrays[-1]
        if weights is not None:  # A row of weight 0 contributes 0, even if its value is infinite.
            values = xp.where(weights > 0, xp.astype(values, backend.float_dtype, copy=False), 0.0) * weights
        return xp.sum(values, dtype=backend.float_dtype)

    first_sum, *other_sums = map_row_blocks(backend, sum_block, *arrays, weight)
    return sum(other_sums, first_sum)


def sum_row_formula(
    backend: Backend, formula: Callable[..., Array], y_true: Array, scores: Array, weight: Array | None
) -> Array:
    """Return the weighted sum of `formula(xp, scores, y_true, column_indices)`. 1-D `scores` imply two columns."""
    column_indices = backend.arange(scores.shape[1] if scores.ndim == 2 else 2)

    def compute_row_values(scores: Array, y_true: Array) -> Array:
        return formula(backend.xp, to_column_major(backend.to_float_array(scores)), y_true, column_indices)

    return sum_row_values(backend, compute_row_values, weight, scores, y_true)
