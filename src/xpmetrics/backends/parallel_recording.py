"""Record array API code as a branch-free program whose scalar instructions run in parallel steps on a device.

The instructions are those of `backends.recording`. Reductions are trees, so a program has few steps.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends.numpy import HostBackend
from xpmetrics.backends.recording import CONSTANT, GUARD, MINIMUM, OUTPUT, SQRT, RecordedArray, Recorder

STEP_WIDTH = 256  # The number of instructions in one step.
# A device runs the opcodes up to SQRT. Other functions may occur only in unused code, such as that of diagnostics.
_UNSUPPORTED_FUNCTIONS, _UNSUPPORTED_OPCODE = ("exp", "log", "log1p"), OUTPUT + 1


class ParallelProgram(NamedTuple):
    # Integers of shape (steps, 5, STEP_WIDTH): the opcode or -1 for padding, the result slot and three operand slots.
    code: Array
    slots: Array  # The initial value of each slot. The flattened inputs are copied to the first slots.
    output_slots: Array  # It has the shape of the result.


class ParallelRecorder(Recorder):
    """The instructions of one `emit_instructions` call are independent of each other."""

    is_host_memory = False
    max_slot_count = 1 << 16

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._input_size = sum(array.size for array in arrays)
        super().__init__(np.empty(self._input_size))
        slots = np.split(self.table.slots, np.cumsum([array.size for array in arrays[:-1]]))
        self.inputs = [RecordedArray(self, a, s.reshape(a.shape)) for a, s in zip(arrays, slots, strict=True)]

    def __getattr__(self, name: str) -> Any:
        if name not in _UNSUPPORTED_FUNCTIONS:
            return super().__getattr__(name)
        return lambda x: RecordedArray(
            self, getattr(np, name)(x.value), self.emit_instructions(_UNSUPPORTED_OPCODE, x.slots)
        )

    def emit_instructions(self, opcode: int, *operands: Array) -> Array:
        if opcode == GUARD:
            raise NotImplementedError("A device program cannot branch.")
        return super().emit_instructions(opcode, *operands)

    def _emit_scan(self, opcode: int, slots: Array, axis: int) -> Array:
        slots, offset = np.moveaxis(slots, axis, 0), 1
        while offset < len(slots):
            slots = np.concatenate((slots[:offset], self.emit_instructions(opcode, slots[:-offset], slots[offset:])))
            offset *= 2
        return np.moveaxis(slots, 0, axis)

    def _reduce_array(self, name: str, opcode: int, x: Any, axis: Any, keepdims: bool) -> Any:
        if not isinstance(x, RecordedArray) or not x.slots.size:
            return super()._reduce_array(name, opcode, x, axis, keepdims)
        value = getattr(np, name)(x.value, axis=axis, keepdims=keepdims)
        axes = np.arange(x.ndim) if axis is None else np.atleast_1d(axis)
        slots = np.moveaxis(x.slots, axes, np.arange(len(axes))).reshape(-1, *np.shape(value))
        while half := len(slots) // 2:
            slots = np.concatenate((self.emit_instructions(opcode, slots[:half], slots[-half:]), slots[half:-half]))
        return RecordedArray(self, value, slots[0])

    def isdtype(self, dtype: Any, kind: str) -> bool:
        return bool(np.isdtype(dtype, kind))

    def full_like(self, x: Any, value: float) -> Array:
        return np.full(x.shape, value, x.dtype)

    def asarray(self, x: Any, copy: bool | None = None) -> Any:
        return x if isinstance(x, RecordedArray) else np.array(x)

    def abs(self, x: Any) -> Any:
        return self.maximum(x, 0 - x)

    def min(self, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        return self._reduce_array("min", MINIMUM, x, axis, keepdims)

    def build_program(self, result: Array) -> ParallelProgram:
        """Schedule the instructions that `result` depends on, each in the first step after those of its operands."""
        output_slots = self.get_slots(result)
        instructions = np.concatenate([np.full((self._input_size, 4), CONSTANT), *self.instructions])
        is_constant = instructions[:, 0] == CONSTANT
        operands = np.where(is_constant[:, None], 0, instructions[:, 1:]).astype(np.int32)
        stops = np.cumsum([self._input_size, *map(len, self.instructions)]).tolist()
        blocks = list(map(slice, stops[:-1], stops[1:]))
        levels, is_used = np.zeros(len(instructions), int), np.zeros(len(instructions), bool)
        for block in blocks:
            levels[block] = np.where(is_constant[block], 0, levels[operands[block]].max(axis=1) + 1)
        is_used[output_slots] = True
        for block in reversed(blocks):
            is_used[operands[block][is_used[block]]] = True
        if (instructions[is_used & ~is_constant, 0] > SQRT).any():
            raise NotImplementedError("The result depends on an instruction that a device program lacks.")
        rows = np.column_stack((instructions[:, 0], np.arange(len(instructions)), operands)).astype(np.int32)
        code = [np.empty((0, 5), np.int32)]
        for level in range(1, levels[output_slots].max() + 1):
            code.append(rows[is_used & (levels == level)])
            code.append(np.full((-len(code[-1]) % STEP_WIDTH, 5), -1, np.int32))
        steps = np.concatenate(code).reshape(-1, STEP_WIDTH, 5).transpose(0, 2, 1)
        return ParallelProgram(np.ascontiguousarray(steps), instructions[:, 1].copy(), output_slots.astype(np.int32))


class ParallelRecordingBackend(HostBackend):
    """Records the operations of an asynchronous device on `xp.inputs`, which have the dtypes and shapes of `arrays`."""

    is_host, is_asynchronous = False, True

    def __init__(self, arrays: Sequence[Array]) -> None:
        super().__init__()
        self.xp = ParallelRecorder(arrays)
