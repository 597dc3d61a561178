"""Record a metric's evaluator code on one table, so that repeated calls can replay it in compiled code."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from xpmetrics.aliases import Array, Result
from xpmetrics.backends import HOST, Backend, call_without_float_warnings
from xpmetrics.backends.recording import OUTPUT, RecordingBackend
from xpmetrics.evaluators.metric_registry import Metric
from xpmetrics.formulas.ratios import Ratio
from xpmetrics.inputs.labels import DefaultLabel
from xpmetrics.kernels import find_fast_path, get_forced_tier

_MAX_PROGRAM_COUNT = 8
_MISSES_PER_RECORDING = 8  # A recording takes about as long as this many evaluations.
_MAX_MISSES_PER_RECORDING = 256
_MAX_OPTION_SIZE = 1024
_HASHABLE_TYPES = frozenset((str, int, bool, type(None), range, Ratio, Metric, DefaultLabel))


class _Output(NamedTuple):
    positions: slice  # In the flat outputs of the program.
    shape: tuple[int, ...]
    dtype: Any


class _Program(NamedTuple):
    code: Array
    outputs: _Output | list[_Output | None]  # A list if the metric returns a tuple.


class ProgramSet:
    """The most recent programs of one metric with fixed options. Each covers one sequence of branches."""

    def __init__(self) -> None:
        self.kernels: Any = None  # The Numba tier's `programs` module, once the time to load it is amortized.
        # One attribute, so that another thread always reads code and programs that match.
        self._code_and_programs: tuple[Array, list[_Program]] = np.empty((0, 4)), []
        self._miss_count, self._misses_per_recording = 0, _MISSES_PER_RECORDING

    @property
    def has_programs(self) -> bool:
        return bool(self._code_and_programs[1])

    def replay_program(self, kernel: Callable[..., tuple[int, Array]], backend: Backend, *arguments: Any) -> Result:
        """Call `kernel(code, *arguments)`. Return the result for `backend`, or None if no program applies."""
        code, programs = self._code_and_programs
        program_index, values = kernel(code, *arguments)
        if program_index < 0:
            return None
        outputs = programs[program_index].outputs
        if isinstance(outputs, list):
            return tuple(output and _convert_output(backend, values[output.positions], output) for output in outputs)
        return _convert_output(backend, values, outputs)

    def register_miss(self, variant: Hashable, seconds: float) -> bool:
        """Count a call that took `seconds` without a program. Return whether to record one, with exponential backoff.

        Calls of one `variant` share compiled code.
        """
        self.kernels = self.kernels or find_fast_path("programs", variant, seconds, {})
        if self.kernels is None:
            return False
        self._miss_count += 1
        if self._miss_count < self._misses_per_recording and get_forced_tier() != "numba":
            return False
        self._miss_count, self._misses_per_recording = 0, min(2 * self._misses_per_recording, _MAX_MISSES_PER_RECORDING)
        return True

    def record_program(self, compute_result: Callable[[Backend, Array], Result], table: Array, variant: int) -> None:
        """Record `compute_result(backend, table)`, unless it warns or uses an operation that cannot be recorded."""
        backend = RecordingBackend(table)
        recorder, output_count = backend.xp, 0

        def emit_output(array: Array) -> _Output:
            nonlocal output_count
            start = output_count
            output_count += recorder.emit_instructions(OUTPUT, recorder.get_slots(array)).size
            return _Output(slice(start, output_count), array.shape, array.dtype)

        try:
            result = call_without_float_warnings(compute_result, backend, recorder.table)
            outputs = (
                [None if array is None else emit_output(array) for array in result]
                if isinstance(result, tuple)
                else emit_output(result)
            )
        except (NotImplementedError, AttributeError, TypeError):  # `RecordedArray` lacks some methods and operators.
            return
        header = [sum(map(len, recorder.instructions)), output_count, table.size, variant]
        program = _Program(np.concatenate([[header], *recorder.instructions]), outputs)
        programs = [program, *self._code_and_programs[1][: _MAX_PROGRAM_COUNT - 1]]
        self._code_and_programs = np.concatenate([program.code for program in programs]), programs


def _convert_output(backend: Backend, values: Array, output: _Output) -> Result:
    if backend is HOST and not output.shape:
        return values.item()
    return backend.to_native_array(values.reshape(output.shape).astype(output.dtype, copy=False))


def get_option_key(option: Any) -> Hashable | None:
    """Return a key that is equal only for options of equal type and value, or None for an unsupported type."""
    option_type: Any = type(option)
    if option_type in _HASHABLE_TYPES:
        return option_type, option
    if option_type is float:
        return option.hex(), None  # NaN does not equal itself.
    if (option_type is list or option_type is tuple) and len(option) <= _MAX_OPTION_SIZE:
        if _HASHABLE_TYPES.issuperset(item_types := tuple(map(type, option))):
            return item_types, tuple(option)
        return None if None in (keys := tuple(map(get_option_key, option))) else keys
    if option_type is dict:
        return (items_key := get_option_key([*option, *option.values()])) and (dict, items_key)
    if (option_type is np.ndarray or isinstance(option, np.generic)) and option.dtype.kind in "biufU":
        return (option_type, option.dtype, option.shape, option.tobytes()) if option.size <= _MAX_OPTION_SIZE else None
    return None
