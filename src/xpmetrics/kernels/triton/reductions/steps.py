"""Finish a training step in one launch: add its small tables to the totals, clear them, and compute its metric."""

from collections.abc import Sequence
from itertools import chain
from math import prod

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.aliases import Array
from xpmetrics.backends import CudaBackend
from xpmetrics.backends import recording as opcodes
from xpmetrics.backends.parallel_recording import STEP_WIDTH, ParallelProgram
from xpmetrics.kernels.input_errors import ERROR_LOG_SHAPE
from xpmetrics.kernels.triton.loader import PointerType, get_pointer_converter, load_kernel

_BLOCK_SIZE, _ERROR_CODE_COUNT = tl.constexpr(STEP_WIDTH), tl.constexpr(ERROR_LOG_SHAPE[1])
_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _EQUAL, _NOT_EQUAL, _LESS, _LESS_EQUAL, _MINIMUM, _MAXIMUM, _WHERE, _SQRT = (
    tl.constexpr(opcode) for opcode in range(opcodes.SQRT + 1)
)


class StepLaunch:
    """Runs `program` on arrays like `arrays`: the error log, the table and any sums. It is for one thread only."""

    def __init__(self, backend: CudaBackend, program: ParallelProgram, arrays: Sequence[Array]) -> None:
        self._backend, self._get_pointer = backend, get_pointer_converter(backend)
        self._program_arrays = [backend.from_numpy(array.ravel()) for array in program]
        self._value_template = backend.create_temporary(program.output_slots.shape, backend.float_dtype)
        absent_arguments = (None,) * 4 * (3 - len(arrays))
        self._sizes = [prod(array.shape) for array in arrays]
        pointers = map(self._get_pointer, self._program_arrays)
        self._arguments = *absent_arguments, *pointers, len(program.code), program.output_slots.size
        argument_types = (
            PointerType(backend.float_dtype),
            *chain.from_iterable((*[PointerType(array.dtype)] * 3, "i32") for array in arrays),
            *absent_arguments,
            *[PointerType(array.dtype) for array in self._program_arrays],
            "i32",
            "i32",
        )
        self._run_kernel = load_kernel(backend, _finish_step_kernel, argument_types, ())

    def __call__(self, total_arrays: Sequence[Array], batch_arrays: Sequence[Array]) -> list[Array]:
        """Return the value of the program for `batch_arrays`, and their sums with `total_arrays`. Zero the batch."""
        value, *sums = outputs = self._backend.allocate_arrays_like([self._value_template, *total_arrays])
        get_pointer = self._get_pointer
        arguments = [get_pointer(value)]
        for total, batch, output, size in zip(total_arrays, batch_arrays, sums, self._sizes, strict=True):
            arguments += get_pointer(total), get_pointer(batch), get_pointer(output), size
        self._run_kernel(1, *arguments, *self._arguments)
        return outputs


@triton.jit
def _move_cells(
    total_ptr: tensor, batch_ptr: tensor, output_ptr: tensor, size: tensor, slots_ptr: tensor, IS_LOG: tl.constexpr
) -> None:
    """Copy the cells of the batch to `slots_ptr`, store their sums with the total, and zero them."""
    start = tl.zeros((), tl.int32)
    while start < size:
        offsets = start + tl.arange(0, _BLOCK_SIZE)
        cells = tl.load(batch_ptr + offsets, mask=offsets < size)
        tl.store(slots_ptr + offsets, cells.to(tl.float64), mask=offsets < size)
        if IS_LOG:  # As in `compute_error_log_increment`, an invalid value that is already logged is kept.
            has_errors = tl.load(total_ptr + offsets % _ERROR_CODE_COUNT) != 0
            cells = tl.where((offsets >= _ERROR_CODE_COUNT) & has_errors, 0.0, cells)
        tl.store(output_ptr + offsets, tl.load(total_ptr + offsets, mask=offsets < size) + cells, mask=offsets < size)
        tl.debug_barrier()
        tl.store(batch_ptr + offsets, tl.zeros_like(cells), mask=offsets < size)
        start += _BLOCK_SIZE


@triton.jit
def _run_step(step_ptrs: tensor, slots_ptr: tensor) -> None:
    opcode = tl.load(step_ptrs)
    a = tl.load(slots_ptr + tl.load(step_ptrs + 2 * _BLOCK_SIZE), mask=opcode >= 0, other=1.0)
    b = tl.load(slots_ptr + tl.load(step_ptrs + 3 * _BLOCK_SIZE), mask=opcode >= 0, other=1.0)
    c = tl.load(slots_ptr + tl.load(step_ptrs + 4 * _BLOCK_SIZE), mask=opcode == _WHERE, other=1.0)
    is_true = (
        ((opcode == _EQUAL) & (a == b))
        | ((opcode == _NOT_EQUAL) & (a != b))
        | ((opcode == _LESS) & (a < b))
        | ((opcode == _LESS_EQUAL) & (a <= b))
    )
    result = tl.where(opcode == _ADD, a + b, is_true.to(tl.float64))
    result = tl.where(opcode == _SUBTRACT, a - b, result)
    result = tl.where(opcode == _MULTIPLY, a * b, result)
    result = tl.where(opcode == _DIVIDE, a / tl.where(opcode == _DIVIDE, b, 1.0), result)
    result = tl.where(opcode == _MINIMUM, tl.where((a < b) | (a != a), a, b), result)
    result = tl.where(opcode == _MAXIMUM, tl.where((a > b) | (a != a), a, b), result)
    result = tl.where(opcode == _WHERE, tl.where(a != 0, b, c), result)
    result = tl.where(opcode == _SQRT, tl.sqrt(tl.where(opcode == _SQRT, a, 1.0)), result)
    tl.store(slots_ptr + tl.load(step_ptrs + _BLOCK_SIZE), result, mask=opcode >= 0)


@triton.jit
def _finish_step_kernel(
    value_ptr: tensor,
    total_log_ptr: tensor,
    batch_log_ptr: tensor,
    output_log_ptr: tensor,
    log_size: tensor,
    total_table_ptr: tensor,
    batch_table_ptr: tensor,
    output_table_ptr: tensor,
    table_size: tensor,
    total_sums_ptr: tensor,
    batch_sums_ptr: tensor,
    output_sums_ptr: tensor,
    sums_size: tensor,
    code_ptr: tensor,
    slots_ptr: tensor,
    output_slots_ptr: tensor,
    step_count: tensor,
    value_size: tensor,
) -> None:
    """Run as one program, so that a barrier orders the steps."""
    _move_cells(total_log_ptr, batch_log_ptr, output_log_ptr, log_size, slots_ptr, True)
    _move_cells(total_table_ptr, batch_table_ptr, output_table_ptr, table_size, slots_ptr + log_size, False)
    if total_sums_ptr is not None:
        sums_slots_ptr = slots_ptr + log_size + table_size
        _move_cells(total_sums_ptr, batch_sums_ptr, output_sums_ptr, sums_size, sums_slots_ptr, False)
    lane, step = tl.arange(0, _BLOCK_SIZE), tl.zeros((), tl.int32)
    while step < step_count:
        tl.debug_barrier()
        _run_step(code_ptr + step * 5 * _BLOCK_SIZE + lane, slots_ptr)
        step += 1
    tl.debug_barrier()
    start = tl.zeros((), tl.int32)
    while start < value_size:
        in_bounds_mask = start + lane < value_size
        slots = tl.load(output_slots_ptr + start + lane, mask=in_bounds_mask, other=0)
        tl.store(value_ptr + start + lane, tl.load(slots_ptr + slots), mask=in_bounds_mask)
        start += _BLOCK_SIZE
