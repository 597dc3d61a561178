"""A host backend that records array API code as a program of scalar instructions, which a compiled loop can replay.

On a small table, NumPy's overhead per call is most of a metric's time, and a replay has none. Each array carries the
slot (memory address) of every element along with its value. Indexing and reshaping only rearrange slots. When the code
branches on a value, a guard is recorded, so a program applies to every table that takes the same branches.

An operation that cannot be recorded raises `NotImplementedError`.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends.numpy import HOST, HostBackend

# An instruction is a row (opcode, a, b, c). It writes to the next slot, and the table's cells fill the first slots.
# The operands are slots, except that `a` of CONSTANT is a value, and `b` of GUARD is the expected value of slot `a`.
_ELEMENTWISE_FUNCTIONS = (
    "add", "subtract", "multiply", "divide", "equal", "not_equal", "less", "less_equal", "minimum", "maximum", "where",
    "sqrt", "floor", "log2", "pow",
)  # fmt: skip
(
    ADD, SUBTRACT, MULTIPLY, DIVIDE, EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, MINIMUM, MAXIMUM, WHERE,
    SQRT, FLOOR, LOG2, POW, CONSTANT, GUARD, OUTPUT,
) = range(18)  # fmt: skip
_OPCODES = {name: opcode for opcode, name in enumerate(_ELEMENTWISE_FUNCTIONS)} | {
    "logical_and": MINIMUM,
    "logical_or": MAXIMUM,
}
_LAYOUT_FUNCTIONS = ("take", "flip", "reshape")
_MAX_FLOAT_SUM_SIZE = 1024  # `NumPyNamespace.sum` adds larger arrays in another order.


def _make_operator(name: str, *, is_reflected: bool = False) -> Callable[..., Any]:
    def apply_operator(self: "RecordedArray", other: Any) -> Any:
        return self.recorder.apply_elementwise(name, *((other, self) if is_reflected else (self, other)))

    return apply_operator


class RecordedArray:
    """A NumPy `value`, and the slot that holds each of its elements as a float64."""

    __array_ufunc__ = None  # NumPy operands defer to the reflected operators.

    def __init__(self, recorder: "Recorder", value: Array, slots: Array) -> None:
        self.recorder, self.value, self.slots = recorder, np.asarray(value), np.asarray(slots)
        self.shape, self.ndim, self.dtype = self.value.shape, self.value.ndim, self.value.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Return the values of a mask, and guard them."""
        if self.dtype != bool:
            raise NotImplementedError("Only boolean values can be guarded.")
        self.recorder.emit_instructions(GUARD, self.slots, self.value)
        return np.array(self.value, dtype)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __getitem__(self, index: Any) -> "RecordedArray":
        index = np.asarray(index) if isinstance(index, RecordedArray) else index
        return RecordedArray(self.recorder, self.value[index], self.slots[index])

    def __invert__(self) -> Any:
        return self == 0

    def __neg__(self) -> Any:
        return self * -1

    __add__, __radd__ = _make_operator("add"), _make_operator("add", is_reflected=True)
    __sub__, __rsub__ = _make_operator("subtract"), _make_operator("subtract", is_reflected=True)
    __mul__, __rmul__ = _make_operator("multiply"), _make_operator("multiply", is_reflected=True)
    __truediv__, __rtruediv__ = _make_operator("divide"), _make_operator("divide", is_reflected=True)
    __lt__, __gt__ = _make_operator("less"), _make_operator("less", is_reflected=True)
    __le__, __ge__ = _make_operator("less_equal"), _make_operator("less_equal", is_reflected=True)
    __eq__, __ne__ = _make_operator("equal"), _make_operator("not_equal")
    __and__ = __rand__ = _make_operator("logical_and")
    __or__ = __ror__ = _make_operator("logical_or")
    __rpow__ = _make_operator("pow", is_reflected=True)


def _get_value(array: Any) -> Any:
    return array.value if isinstance(array, RecordedArray) else array


class Recorder:
    """The array API namespace of `RecordingBackend`. A replay gives the same bits as `NumPyNamespace`."""

    __name__ = "recorder"
    is_host_memory = True
    max_slot_count = 1 << 14  # NumPy is faster than a longer program.

    def __init__(self, table: Array) -> None:
        self.table = RecordedArray(self, table, np.arange(table.size).reshape(table.shape))
        self.instructions: list[Array] = []
        self._slot_count: int = table.size

    def __getattr__(self, name: str) -> Any:
        if name in _OPCODES:
            return partial(self.apply_elementwise, name)
        if name in _LAYOUT_FUNCTIONS:
            return partial(self._rearrange_array, getattr(HOST.xp, name))
        if name in ("concat", "stack"):
            return partial(self._join_arrays, getattr(HOST.xp, name))
        if name in ("bool", "float32", "eye", "finfo"):
            return getattr(np, name)
        raise NotImplementedError(f"{name} cannot be recorded.")

    def emit_instructions(self, opcode: int, *operands: Array) -> Array:
        """Append one instruction for each element of the broadcast `operands`, and return the slots of the results."""
        slots = self._get_next_slots(np.broadcast(*operands).shape)
        instructions = np.zeros((*slots.shape, 4))
        for column, operand in enumerate((opcode, *operands)):
            instructions[..., column] = operand
        self.instructions.append(instructions.reshape(-1, 4))
        self._slot_count += slots.size
        return slots

    def _get_next_slots(self, shape: tuple[int, ...]) -> Array:
        end = self._slot_count + math.prod(shape)
        if end > self.max_slot_count:
            raise NotImplementedError(f"The program needs more than {self.max_slot_count} slots.")
        return np.arange(self._slot_count, end).reshape(shape)

    def get_slots(self, array: Any) -> Array:
        """Return the slots of `array`. A scalar or a NumPy array is first recorded as a constant."""
        return array.slots if isinstance(array, RecordedArray) else self.emit_instructions(CONSTANT, array)

    def apply_elementwise(self, name: str, *operands: Any) -> RecordedArray:
        value = getattr(np, name)(*map(_get_value, operands))
        return RecordedArray(self, value, self.emit_instructions(_OPCODES[name], *map(self.get_slots, operands)))

    def _rearrange_array(self, function: Callable[..., Array], x: Any, *arguments: Any, **options: Any) -> Any:
        value, slots = (function(array, *arguments, **options) for array in (_get_value(x), self.get_slots(x)))
        return RecordedArray(self, value, slots)

    def _join_arrays(self, function: Callable[..., Array], arrays: Sequence[Any], axis: int = 0) -> RecordedArray:
        value, slots = (function(list(map(get, arrays)), axis=axis) for get in (_get_value, self.get_slots))
        return RecordedArray(self, value, slots)

    def _emit_scan(self, opcode: int, slots: Array, axis: int) -> Array:
        """Accumulate `slots` sequentially along `axis`, and return the slots of all the partial results."""
        slots = np.moveaxis(slots, axis, 0)
        results = np.concatenate((slots[:1], self._get_next_slots(slots[1:].shape)))
        self.emit_instructions(opcode, results[:-1], slots[1:])
        return np.moveaxis(results, 0, axis)

    def _emit_pairwise_sum(self, slots: Array) -> Array:
        """Sum `slots` along the last axis in NumPy's order: by halves down to 128 elements, then in eight lanes."""
        size = slots.shape[-1]
        if size > 128:
            return self.emit_instructions(ADD, *map(self._emit_pairwise_sum, np.split(slots, [size // 16 * 8], -1)))
        if aligned_size := size // 8 * 8:
            lanes = self._emit_scan(ADD, slots[..., :aligned_size].reshape(*slots.shape[:-1], -1, 8), -2)[..., -1, :]
            while lanes.shape[-1] > 1:
                lanes = self.emit_instructions(ADD, lanes[..., ::2], lanes[..., 1::2])
            slots = np.concatenate((lanes, slots[..., aligned_size:]), -1)
        return self._emit_scan(ADD, slots, -1)[..., -1]

    def _reduce_array(self, name: str, opcode: int, x: Any, axis: int | None, keepdims: bool) -> Any:
        value = getattr(np, name)(_get_value(x), axis=axis, keepdims=keepdims)
        if not isinstance(x, RecordedArray):
            return value
        is_float_sum = opcode == ADD and x.dtype.kind == "f"
        if isinstance(axis, tuple) or not x.slots.size or (is_float_sum and x.slots.size > _MAX_FLOAT_SUM_SIZE):
            raise NotImplementedError(f"{name} over axis {axis} of shape {x.shape} cannot be recorded.")
        slots, axis = (x.slots.ravel(), -1) if axis is None else (x.slots, axis)
        if is_float_sum and axis in (-1, slots.ndim - 1):
            slots = self._emit_pairwise_sum(slots)
        else:
            slots = self._emit_scan(opcode, slots, axis).take(-1, axis)
        return RecordedArray(self, value, slots.reshape(np.shape(value)))

    def sum(self, x: Any, axis: int | None = None, keepdims: bool = False) -> Any:
        return self._reduce_array("sum", ADD, x, axis, keepdims)

    def max(self, x: Any, axis: int | None = None, keepdims: bool = False) -> Any:
        return self._reduce_array("max", MAXIMUM, x, axis, keepdims)

    def any(self, mask: Any, axis: int | None = None, keepdims: bool = False) -> Any:
        return self._reduce_array("any", MAXIMUM, mask, axis, keepdims)

    def count_nonzero(self, x: Any, axis: int | None = None) -> Any:
        return self.sum(x != 0, axis)

    def cumulative_sum(self, x: RecordedArray, axis: int, include_initial: bool = False) -> RecordedArray:
        sums = RecordedArray(self, np.cumsum(x.value, axis), self._emit_scan(ADD, x.slots, axis))
        return self.concat((np.zeros_like(x.value.take([0], axis)), sums), axis) if include_initial else sums

    def astype(self, x: Any, dtype: Any, copy: bool = True) -> RecordedArray:
        """Convert `x` to float64, or to int64 if its values are integers. Neither changes the slots."""
        if dtype not in (np.float64, np.int64):
            raise NotImplementedError(f"A conversion to {dtype} cannot be recorded.")
        return RecordedArray(self, _get_value(x).astype(dtype), self.get_slots(x))

    def clip(self, x: Any, low: Any, high: Any) -> Any:
        x = x if low is None else self.maximum(x, low)
        return x if high is None else self.minimum(x, high)

    def zeros_like(self, x: Any) -> Array:
        return np.zeros_like(_get_value(x))


class RecordingBackend(HostBackend):
    """Records the operations on `xp.table`, which wraps `table`."""

    def __init__(self, table: Array) -> None:
        super().__init__()
        self.xp = Recorder(table)

    def to_native_result(self, value: Array) -> Array:
        return value
