"""Replay the programs of `backends.recording` on a table of counts.

`code` is a float64 matrix of concatenated programs. Each starts with the header row (instruction count, output count,
cell count, variant), and applies only to a table with that cell count and variant, for which all its guards hold.
"""

from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import recording as opcodes
from xpmetrics.kernels.numba.intrinsics import keep_alive, offset_pointer
from xpmetrics.kernels.numba.jit_decorators import compile_helper, compile_kernel
from xpmetrics.kernels.numba.range_counts import count_columns

_MAX_CLASS_COUNT, _MAX_MATRIX_CLASS_COUNT = 1024, 128
_MAX_COUNT = 2.0**38  # Up to this, the float64 sum of all integer cells is exact.


@compile_helper
def _run_instructions(instruction: Any, instruction_count: int, slots: Any, first_slot: int, outputs: Any) -> bool:
    """Run `instruction_count` instructions from the pointer `instruction`. Return False at the first failed guard."""
    for slot in range(first_slot, first_slot + instruction_count):
        opcode, first, second, third = int(instruction[0]), instruction[1], instruction[2], instruction[3]
        instruction = offset_pointer(instruction, 4)
        if opcode == opcodes.CONSTANT:
            slots[slot] = first
            continue
        a, b, result = slots[int(first)], slots[int(second)], 0.0
        if opcode == opcodes.ADD:
            result = a + b
        elif opcode == opcodes.SUBTRACT:
            result = a - b
        elif opcode == opcodes.MULTIPLY:
            result = a * b
        elif opcode == opcodes.DIVIDE:
            result = a / b
        elif opcode == opcodes.EQUAL:
            result = 1.0 if a == b else 0.0
        elif opcode == opcodes.NOT_EQUAL:
            result = 1.0 if a != b else 0.0
        elif opcode == opcodes.LESS:
            result = 1.0 if a < b else 0.0
        elif opcode == opcodes.LESS_EQUAL:
            result = 1.0 if a <= b else 0.0
        elif opcode == opcodes.MINIMUM:
            result = np.minimum(a, b)
        elif opcode == opcodes.MAXIMUM:
            result = np.maximum(a, b)
        elif opcode == opcodes.WHERE:
            result = b if a else slots[int(third)]
        elif opcode == opcodes.SQRT:
            result = np.sqrt(a)
        elif opcode == opcodes.FLOOR:
            result = np.floor(a)
        elif opcode == opcodes.LOG2:
            result = np.log2(a)
        elif opcode == opcodes.POW:
            result = a**b
        elif opcode == opcodes.OUTPUT:
            outputs[0], outputs = a, offset_pointer(outputs, 1)
        elif a != second:  # The remaining opcode is GUARD.
            return False
        slots[slot] = result
    return True


@compile_kernel
def run_programs(code: Array, table: Array, variant: int) -> tuple[int, Array]:
    """Return the index and the outputs of the first program that applies to the contiguous `table`, or index -1."""
    row, program_index, cells = 0, 0, offset_pointer(table, 0)
    while row < len(code):
        instruction_count, output_count = int(code[row, 0]), int(code[row, 1])
        if code[row, 2] == table.size and code[row, 3] == variant:
            slots, outputs, is_exact = np.empty(table.size + instruction_count), np.empty(output_count), True
            for cell in range(table.size):
                slots[cell] = cells[cell]
                is_exact &= cells[cell] <= _MAX_COUNT
            if is_exact and _run_instructions(
                offset_pointer(code, 4 * row + 4),
                instruction_count,
                offset_pointer(slots, 0),
                table.size,
                offset_pointer(outputs, 0),
            ) & keep_alive(slots):
                return program_index, outputs
        row, program_index = row + 1 + instruction_count, program_index + 1
    return -1, np.empty(0)


@compile_kernel
def count_labels(y_true: Array, y_pred: Array, weight: Array, is_matrix: bool) -> tuple[Array, int, bool, int]:
    """Return the fields of `RangeCounts`, and a variant number that identifies its label offset and its flag."""
    table, label_offset, has_all_classes = count_columns(
        y_true, y_pred, weight, None, is_matrix, _MAX_MATRIX_CLASS_COUNT if is_matrix else _MAX_CLASS_COUNT
    )
    return table, label_offset, has_all_classes, 2 * label_offset + has_all_classes


@compile_kernel
def count_and_run_programs(
    code: Array, y_true: Array, y_pred: Array, weight: Array, is_matrix: bool
) -> tuple[int, Array]:
    """Call `run_programs` on the result of `count_labels`. No program applies to invalid input."""
    table, _, _, variant = count_labels(y_true, y_pred, weight, is_matrix)
    return run_programs(code, table, variant)
