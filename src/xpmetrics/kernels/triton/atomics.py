"""Device functions that add to tables, combining increments first to reduce atomic contention.

A small table of counts is accumulated in a histogram, and a run of equal cell indices becomes one addition. Other
increments go to the program's private table, if the launch allocated one, which is flushed when the program ends.
"""

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.kernels.triton import arguments
from xpmetrics.kernels.triton.arguments import KernelOutputs

THREAD_COUNT = tl.constexpr(arguments.THREAD_COUNT)
CHUNK_SIZE = tl.constexpr(4 * arguments.THREAD_COUNT)  # The number of elements per iteration outside the main loop.


@triton.jit
def add_atomically(table_ptr: tensor, cells: tensor, increments: tensor, mask: tensor) -> None:
    """Atomically add `increments`, broadcast to the shape of `cells`, where `mask` is true."""
    # Unlike `broadcast_to`, a sum is contiguous in Triton's interpreter, whose atomics need that.
    increments = tl.zeros(cells.shape, table_ptr.dtype.element_ty) + increments.to(table_ptr.dtype.element_ty)
    tl.atomic_add(table_ptr + cells, increments, mask=mask, sem="relaxed")


@triton.jit
def init_private_table(target_ptr: tensor, outputs: KernelOutputs, IS_SUMS: tl.constexpr = False) -> tensor:
    """Zero the program's private table (or sums, if `IS_SUMS`) and return it. Without one, return `target_ptr`."""
    cell_count = outputs.private_sums_size if IS_SUMS else outputs.private_table_size
    private_table_ptr = target_ptr
    if cell_count > 0:
        offset = tl.program_id(0) * (outputs.private_table_size + outputs.private_sums_size) + (
            outputs.private_table_size if IS_SUMS else 0
        )
        private_table_ptr = (outputs.workspace_ptr + offset).to(target_ptr.dtype)
        start = tl.zeros((), tl.int32)
        while start < cell_count:
            offsets = start + tl.arange(0, CHUNK_SIZE)
            tl.store(private_table_ptr + offsets, 0, mask=offsets < cell_count)
            start += CHUNK_SIZE
        tl.debug_barrier()  # All cells must be zeroed before any thread adds to them.
    return private_table_ptr


@triton.jit
def flush_private_table(target_ptr: tensor, private_table_ptr: tensor, cell_count: tensor) -> None:
    """Add the program's private table, if `cell_count` is positive, to `target_ptr`."""
    if cell_count > 0:
        tl.debug_barrier()  # All additions must complete before any thread loads the private table.
        start = tl.zeros((), tl.int32)
        while start < cell_count:
            offsets = start + tl.arange(0, CHUNK_SIZE)
            # Atomics act on the L2 cache, so the load must not be served from L1.
            increments = tl.load(private_table_ptr + offsets, mask=offsets < cell_count, other=0, volatile=True)
            add_atomically(target_ptr, offsets, increments, increments != 0)
            start += CHUNK_SIZE


@triton.jit
def create_histogram(CONFIG: tl.constexpr) -> tensor:
    return tl.zeros([max(CONFIG.histogram_bin_count, 1)], tl.int32)


@triton.jit
def add_rows(table_ptr: tensor, histogram: tensor, cells: tensor, weight: tensor, CONFIG: tl.constexpr) -> tensor:
    """Add each row's `weight` at its index in `cells`, skipping negative indices. Return the updated `histogram`."""
    if CONFIG.histogram_bin_count > 0:
        histogram += tl.histogram(cells, CONFIG.histogram_bin_count, mask=cells >= 0)
    elif CONFIG.contiguous_axis == "rows":
        # Adjacent pixels usually have the same cell index, and each thread processes several adjacent rows.
        SHAPE: tl.constexpr = (THREAD_COUNT, CONFIG.BLOCK_ROWS // THREAD_COUNT)
        cell, total = _add_runs(table_ptr, None, cells.reshape(SHAPE), weight.reshape(SHAPE))
        add_atomically(table_ptr, cell, total, cell >= 0)
    else:
        add_atomically(table_ptr, cells, weight, cells >= 0)
    return histogram


@triton.jit
def _add_runs(table_ptr: tensor, run: tl.tuple, cells: tensor, weights: tensor) -> tl.tuple:
    """Extend each thread's `run`, (cell, total), along its row of `cells`. Add completed runs and return the last."""
    if cells.shape[1] > 1:
        left_cells, right_cells = _split_columns(cells)
        left_weights, right_weights = _split_columns(weights)
        cell, total = _add_runs(
            table_ptr, _add_runs(table_ptr, run, left_cells, left_weights), right_cells, right_weights
        )
    else:
        cell, total = cells.reshape(THREAD_COUNT), weights.reshape(THREAD_COUNT)
        if run is not None:
            add_atomically(table_ptr, run[0], run[1], (run[0] != cell) & (run[0] >= 0))
            total += tl.where(run[0] == cell, run[1], 0)
    return cell, total


@triton.jit
def _split_columns(matrix: tensor) -> tl.tuple:
    """Return the left and right halves of `matrix`. Triton supports `split`, but not tensor indexing."""
    return matrix.reshape(THREAD_COUNT, 2, matrix.shape[1] // 2).permute(0, 2, 1).split()


@triton.jit
def flush_histogram(table_ptr: tensor, histogram: tensor, CONFIG: tl.constexpr) -> None:
    if CONFIG.histogram_bin_count > 0:
        add_atomically(table_ptr, tl.arange(0, CONFIG.histogram_bin_count), histogram, histogram > 0)
