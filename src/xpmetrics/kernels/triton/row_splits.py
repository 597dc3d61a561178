"""Split a wide row over several programs, so that a batch of a few rows fills the device.

Each program reduces a part of the row, stores its partial result in the workspace and increments the row's arrival
counter. The last program to arrive combines the partial results and counts the row. No program waits for another.

Every launch has its own uninitialized workspace, so concurrent streams and CUDA graphs share nothing, and no second
launch zeroes it. Instead, an initialized counter has `_COUNTER_TAG` in its upper 56 bits, which the last program
clears. A row has `1 + 2 * part_count` words in the workspace: the counter, and an integer and a float per part.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.kernels.triton import arguments
from xpmetrics.kernels.triton.arguments import KernelInputs, KernelOutputs

# The class or rank that a row reduction returns if another program finishes the row.
UNFINISHED_ROW = tl.constexpr(-2)
_MAX_SPLIT_COUNT = tl.constexpr(arguments.MAX_SPLIT_COUNT)
# A signaling NaN as float64, which arithmetic never produces. Random bits equal it with probability 2**-56.
_COUNTER_TAG, _ARRIVAL_COUNT_MASK = tl.constexpr(0x7FF4_9E37_79B9_7F00), tl.constexpr(0xFF)


class RowSplit(NamedTuple):
    """This program's part of a row, which is part `part_index` of `part_count`."""

    part_index: Any
    part_count: Any
    workspace_ptr: Any  # The words of the row.


@triton.jit
def get_first_tile_index(batch: KernelInputs) -> tensor:
    """Return the index of this program's first tile. If rows are split, it is the program's only tile."""
    tile_index = tl.program_id(0)
    if batch.split_count is not None:
        tile_index //= batch.split_count
    return tile_index


@triton.jit
def get_row_split(batch: KernelInputs, outputs: KernelOutputs) -> RowSplit:
    """Return this program's part of its row. It requires that `batch.split_count` is not None."""
    row_offset = get_first_tile_index(batch) * (1 + 2 * batch.split_count)
    return RowSplit(tl.program_id(0) % batch.split_count, batch.split_count, outputs.workspace_ptr + row_offset)


@triton.jit
def exchange_partial_results(
    row_split: RowSplit, integer_result: tensor, float_result: tensor, FLOAT_IDENTITY: tl.constexpr
) -> tl.tuple:
    """Publish this program's two results of shape [1]. Return those of all parts, and whether it is the last to arrive.

    The returned results have the shape [1, MAX_SPLIT_COUNT], and are padded with 0 and `FLOAT_IDENTITY`. They are only
    padding unless this program is the last.
    """
    integers_ptr = row_split.workspace_ptr + 1
    floats_ptr = integers_ptr + row_split.part_count
    tl.store(integers_ptr + row_split.part_index + tl.arange(0, 1), integer_result.to(tl.float64))
    tl.store(floats_ptr + row_split.part_index + tl.arange(0, 1), float_result.to(tl.float64))
    is_last = _register_arrival(row_split.workspace_ptr.to(tl.pointer_type(tl.int64)), row_split.part_count)
    part = tl.arange(0, _MAX_SPLIT_COUNT)[None, :]
    part_mask = is_last[:, None] & (part < row_split.part_count)
    # Other multiprocessors stored these words, so the loads must not be served from L1.
    integers = tl.load(integers_ptr + part, mask=part_mask, other=0.0, volatile=True)
    floats = tl.load(floats_ptr + part, mask=part_mask, other=FLOAT_IDENTITY, volatile=True)
    return integers.to(tl.int32), floats.to(float_result.dtype), is_last


@triton.jit
def _register_arrival(counter_ptr: tensor, part_count: tensor) -> tensor:
    """Increment the counter, and return whether all `part_count` programs have now done so."""
    tag = tl.full((), _COUNTER_TAG, tl.int64)
    counter = tl.atomic_or(counter_ptr, 0, sem="relaxed")
    if (counter & ~_ARRIVAL_COUNT_MASK) != tag:
        # This fails only if another program has initialized the counter. The counter cannot return to its old value
        # before this program's increment, because it is cleared only after all increments.
        tl.atomic_cas(counter_ptr, counter, tag, sem="relaxed")
    # One thread executes the atomic. The barriers extend its release and acquire to the program's other threads.
    tl.debug_barrier()
    arrival_index = tl.atomic_add(counter_ptr, 1, sem="acq_rel") - tag
    tl.debug_barrier()
    # A graph replay or a later launch may get the same memory.
    tl.store(counter_ptr, 0, mask=arrival_index == part_count - 1)
    # The shape is [1], because Triton's interpreter broadcasts the result of a scalar comparison with the wrong dtype.
    return arrival_index + tl.zeros([1], tl.int64) == part_count - 1
