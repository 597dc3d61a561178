"""Arrange rows by group in dense blocks, so that one kernel call evaluates many groups.

A block contains consecutive groups, padded to one size. Groups whose sizes round up to the same power of two share
blocks, so padding at most doubles the rows, and the number of blocks does not depend on the number of groups.
"""

from collections.abc import Callable, Sequence

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.kernels.operations import GroupLayout, arrange_rows_by_group

MIN_HOST_SORT_LENGTH = 1024  # Shorter sequences are evaluated together, to amortize the call overhead.
MAX_DEVICE_BLOCK_SIZE = 1 << 25
_MAX_HOST_BLOCK_SIZE = 1 << 20


def map_group_blocks(
    backend: Backend,
    function: Callable[..., Sequence[Array]],
    arrays: Sequence[Array],
    group: Array,
    group_sizes: Array,
    pooled_column_count: int,
) -> list[Array]:
    """Call `function(group_count, *block_arrays)` on each block, and concatenate each of its arrays in group order.

    `arrays` are nonempty, and the first has shape (rows, columns). `function` sorts `pooled_column_count` of those
    columns together. In its arguments, padding is -1. `group_sizes`, a host array, counts the rows of each `group`.
    """
    xp = backend.xp
    group_batches = _batch_groups(group_sizes, arrays[0].shape[1], pooled_column_count, is_host=backend.is_host)
    group_order = np.concatenate(group_batches)
    widths = [max(1, int(group_sizes[batch].max())) for batch in group_batches]
    padded_sizes = np.repeat(widths, [batch.size for batch in group_batches])
    result_indices = np.empty_like(group_order)
    result_indices[group_order] = np.arange(group_order.size)
    layout = GroupLayout(group_sizes, (np.cumsum(padded_sizes) - padded_sizes)[result_indices], int(padded_sizes.sum()))
    arrays, results, stop = arrange_rows_by_group(backend, group, layout, arrays), [], 0
    for batch, width in zip(group_batches, widths, strict=True):
        start, stop = stop, stop + batch.size * width
        results.append(function(batch.size, *(array[start:stop, ...] for array in arrays)))
    result_indices = backend.from_numpy(result_indices)
    return [xp.take(xp.concat(parts), result_indices, axis=0) for parts in zip(*results, strict=True)]


def _batch_groups(group_sizes: Array, column_count: int, pooled_column_count: int, *, is_host: bool) -> list[Array]:
    """Return the group indices of each block. On the host, a group that is sorted separately has its own block."""
    exponents = np.frexp(np.maximum(group_sizes - 1, 0))[1].astype(np.uint8)
    order, batches, start = np.argsort(exponents, kind="stable"), [], 0
    max_block_size = _MAX_HOST_BLOCK_SIZE if is_host else MAX_DEVICE_BLOCK_SIZE
    for exponent, group_count in enumerate(np.bincount(exponents).tolist()):
        is_sorted_separately = is_host and pooled_column_count << exponent > MIN_HOST_SORT_LENGTH
        batch_size = 1 if is_sorted_separately else max(1, max_block_size // (column_count << exponent))
        groups = order[start : start + group_count]
        batches += [groups[i : i + batch_size] for i in range(0, group_count, batch_size)]
        start += group_count
    return batches
