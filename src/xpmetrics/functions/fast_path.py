"""Let repeated small calls of a function skip the steps that do not depend on the values.

As with `update`, the first calls with a signature take the general path, which validates the options and the layout.
A fast path for that signature is then cached. If it returns None for a call, the general path runs.
"""

import functools
import inspect
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from xpmetrics.aliases import Array, Result
from xpmetrics.backends import HOST, Backend, disable_torch_compile, find_backend, is_torch_compiling
from xpmetrics.core.class_inference import get_range_spec
from xpmetrics.core.specs.multilabel import MultilabelSpec
from xpmetrics.evaluators.multilabel import MultilabelEvaluator
from xpmetrics.evaluators.programs import ProgramSet, get_option_key
from xpmetrics.evaluators.single_label import SingleLabelEvaluator
from xpmetrics.inputs.classes import Classes
from xpmetrics.inputs.frames import read_numeric_series
from xpmetrics.inputs.signature_cache import SignatureCache
from xpmetrics.kernels import find_fast_path, get_forced_tier

_MAX_ELEMENT_COUNT = 1 << 18  # Above this, multithreading makes the general path faster.
_SUPPORTED_DTYPES = frozenset(np.dtype(code) for code in "?bBhHiIlLqQfd")


class _FastPath(Protocol):
    """The fast path of one signature. The arrays are contiguous NumPy views, and `weight` is float64 or None."""

    def compute_result(self, backend: Backend, y_true: Array, y_pred: Array, weight: Array) -> Result:
        """Return the function's result, or None if the general path must run."""

    def register_miss(self, y_true: Array, y_pred: Array, weight: Array, options: Any, seconds: float) -> None:
        """Prepare for later calls, after the general path has accepted this one and computed it in `seconds`."""


class _Decorator(Protocol):
    def __call__[**Parameters, Value](self, function: Callable[Parameters, Value]) -> Callable[Parameters, Value]: ...


class _KernelPath:
    """Calls the function's own entry in the Numba tier's `FAST_PATHS`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function_name = function.__name__
        self._kernel: Any = None

    def compute_result(self, backend: Backend, y_true: Array, y_pred: Array, weight: Array) -> Result:
        if self._kernel is None:
            return None
        value = self._kernel(y_true, y_pred) if weight is None else self._kernel(y_true, y_pred, weight)
        if value is None or (backend is HOST and type(value) is float):
            return value
        return backend.to_native_result(np.asarray(value))

    def register_miss(self, y_true: Array, y_pred: Array, weight: Array, options: Any, seconds: float) -> None:
        if self._kernel is None and options.get("labels") is None:  # The kernels infer the classes.
            variant = y_true.dtype, y_pred.dtype, y_true.ndim, y_pred.ndim
            self._kernel = find_fast_path(self._function_name, variant, seconds, options)


class _RecordedPath:
    """Counts the labels and replays the rest of the general path, in one compiled call."""

    def __init__(self, function: Callable[..., Any], is_matrix: bool) -> None:
        self._function, self._is_matrix, self._programs = function, is_matrix, ProgramSet()

    def compute_result(self, backend: Backend, y_true: Array, y_pred: Array, weight: Array) -> Result:
        if (kernels := self._programs.kernels) is None:
            return None
        return self._programs.replay_program(
            kernels.count_and_run_programs, backend, y_true, y_pred, weight, self._is_matrix
        )

    def register_miss(self, y_true: Array, y_pred: Array, weight: Array, options: Any, seconds: float) -> None:
        dtypes = y_true.dtype, y_pred.dtype
        if y_pred.ndim != 1 or not self._programs.register_miss((*dtypes, weight is None), seconds):
            return
        table, label_offset, has_all_classes, variant = self._programs.kernels.count_labels(
            y_true, y_pred, weight, self._is_matrix
        )

        def compute_result(backend: Backend, table: Array) -> Result:
            classes = Classes(range(label_offset, label_offset + table.shape[-1]), dtypes)
            evaluator = SingleLabelEvaluator(backend, classes, table, is_matrix=self._is_matrix)
            evaluator.has_declared_classes, evaluator.has_all_classes = False, has_all_classes
            evaluator.may_be_empty = weight is not None
            return self._function(evaluator, None, **options)

        if table.size:
            self._programs.record_program(compute_result, table[0], variant)


class _RecordedIndicatorPath:
    """Counts indicator matrices with a cached launch, and replays the rest of the general path."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._programs = function, ProgramSet()

    def compute_result(self, backend: Backend, y_true: Array, y_pred: Array, weight: Array) -> Result:
        if not self._programs.has_programs or (table := _count_indicators(y_true, y_pred)) is None:
            return None
        return self._programs.replay_program(self._programs.kernels.run_programs, backend, table, 0)

    def register_miss(self, y_true: Array, y_pred: Array, weight: Array, options: Any, seconds: float) -> None:
        def compute_result(backend: Backend, table: Array) -> Result:
            evaluator = MultilabelEvaluator(backend, Classes(range(y_true.shape[1])), table)
            evaluator.may_be_empty = False
            return self._function(evaluator, None, **options)

        needs_rows = weight is not None or options.get("average") == "samples" or options.get("samplewise")
        is_due = not needs_rows and self._programs.register_miss(np.dtype(np.int64), seconds)
        if is_due and (table := _count_indicators(y_true, y_pred)) is not None:
            self._programs.record_program(compute_result, table, 0)


def _count_indicators(y_true: Array, y_pred: Array) -> Array | None:
    """Return the table of two matrices of equal shape, or None unless they are indicators of several labels."""
    if y_true.shape[1] < 2:
        return None
    spec = get_range_spec(MultilabelSpec, 0, y_true.shape[1], False, ())
    try:
        state = spec.update_from_arrays(spec.create_state(), "y_pred", (y_true, y_pred, None, None, None))
    except ValueError:
        return None
    return spec.get_state_arrays(state)["table"][0]


def add_fast_path[**Parameters, Value](function: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
    """Decorate a function of `(y_true, y_pred)` for which the Numba tier has a kernel in `FAST_PATHS`."""
    return _wrap_function(function, lambda *_: _KernelPath(function))


def add_recorded_fast_path(*, is_matrix: bool = False, has_kernel: bool = False) -> _Decorator:
    """Return a decorator for a function that reads `y_true` and `y_pred` only through `functions.common`.

    To record the function, it is called with an evaluator as `y_true`, which takes the place of counting.

    Args:
        is_matrix: The function needs the full confusion matrix instead of per-class counts.
        has_kernel: Its entry in `FAST_PATHS` handles the calls whose options are all None or booleans.
    """

    def decorate_function[**Parameters, Value](function: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
        def create_path(options: dict[str, Any], true_ndim: int) -> _FastPath:
            uses_kernel = has_kernel and all(option is None or type(option) is bool for option in options.values())
            if uses_kernel:
                return _KernelPath(function)
            return _RecordedPath(function, is_matrix) if true_ndim == 1 else _RecordedIndicatorPath(function)

        return _wrap_function(function, create_path)

    return decorate_function


def _wrap_function[**Parameters, Value](
    function: Callable[Parameters, Value], create_path: Callable[[dict[str, Any], int], _FastPath]
) -> Callable[Parameters, Value]:
    general_path: Callable[..., Any] = disable_torch_compile(function)
    true_name, pred_name, *_ = inspect.signature(function).parameters
    fast_paths: SignatureCache[_FastPath] = SignatureCache()

    @functools.wraps(function)
    def dispatch_call(*arguments: Any, **options: Any) -> Any:
        if is_torch_compiling():
            return general_path(*arguments, **options)
        if len(arguments) == 2:
            y_true, y_pred = arguments
        elif pred_name in options and len(arguments) + (true_name in options) == 1:
            y_true, y_pred = arguments[0] if arguments else options.pop(true_name), options.pop(pred_name)
        else:
            return general_path(*arguments, **options)
        backend = HOST if type(y_pred) is np.ndarray else find_backend(y_pred) or HOST
        if not backend.is_host:
            return general_path(y_true, y_pred, **options)
        true_view, pred_view = backend.get_numpy_view(y_true), backend.get_numpy_view(y_pred)
        if (true_view is None and (true_view := read_numeric_series(y_true)) is None) or (
            pred_view is None and (pred_view := read_numeric_series(y_pred)) is None
        ):
            return general_path(y_true, y_pred, **options)
        true_flags, pred_flags, true_ndim, pred_ndim = true_view.flags, pred_view.flags, true_view.ndim, pred_view.ndim
        if not (
            0 < true_ndim <= pred_ndim <= 2
            and 0 < pred_view.size <= _MAX_ELEMENT_COUNT
            and (len(true_view) == len(pred_view) if true_ndim == 1 else true_view.shape == pred_view.shape)
            and true_flags.c_contiguous
            and true_flags.aligned
            and pred_flags.c_contiguous
            and pred_flags.aligned
        ):
            return general_path(y_true, y_pred, **options)

        # The key excludes the row count, so that calls on folds or slices reuse one fast path.
        key: tuple[Any, ...] = true_view.dtype, pred_view.dtype, true_ndim, pred_ndim, get_forced_tier()
        weight = None
        for name, option in options.items():
            if type(option) is str or option is None:
                key += (name, option)
            elif name == "sample_weight":
                if (weight := _get_contiguous_weights(backend, option, len(true_view))) is None:
                    return general_path(y_true, y_pred, **options)
                key += (name, option.dtype)
            elif (option_key := get_option_key(option)) is not None:
                key += (name, option_key)
            else:
                return general_path(y_true, y_pred, **options)
        fast_path = fast_paths.get(key)
        if (
            fast_path is not None
            and (result := fast_path.compute_result(backend, true_view, pred_view, weight)) is not None
        ):
            return result

        start_time = time.perf_counter()
        result = general_path(y_true, y_pred, **options)
        if true_view.dtype in _SUPPORTED_DTYPES and pred_view.dtype in _SUPPORTED_DTYPES:
            if fast_path is None:
                fast_paths.store_entry(key, fast_path := create_path(options, true_ndim))
            fast_path.register_miss(true_view, pred_view, weight, options, time.perf_counter() - start_time)
        return result

    return dispatch_call


def _get_contiguous_weights(backend: Backend, sample_weight: Any, row_count: int) -> Array | None:
    """Return `sample_weight` as float64, or None unless it is a contiguous numeric array of `row_count` elements."""
    if (weight := backend.get_numpy_view(sample_weight)) is None:
        weight = read_numeric_series(sample_weight)
    if weight is None or weight.shape != (row_count,) or weight.dtype not in _SUPPORTED_DTYPES:
        return None
    flags = weight.flags
    return weight.astype(np.float64, copy=False) if flags.c_contiguous and flags.aligned else None
