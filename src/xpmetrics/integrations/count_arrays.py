"""Fixed-size counts as named arrays, for the variables and the checkpoints of a framework.

The arrays of empty counts are zero, and those of two counts can be added, which is how frameworks reset and reduce
them. Saved arrays are stored under `get_format_key`, and later releases must load them:

- `<field>` for each of `Spec.fields`, and with 32-bit floats its rounding error in `<field>_residual`.
- `error_log`, and `flags`, which is positive where `State.get_flags` is true.
- `is_weighted`, which is positive if the counts are not integers.
"""

import json
import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from array_api_compat import array_namespace

from xpmetrics.aliases import Array
from xpmetrics.backends import HOST, Backend, call_without_float_warnings, find_backend
from xpmetrics.core import Arrays, Spec, State
from xpmetrics.core.field_merging import Field
from xpmetrics.core.state import make_writable_copy
from xpmetrics.counts.base import Counts
from xpmetrics.evaluators.host_transfer import move_small_arrays_to_host
from xpmetrics.inputs.one_hot import check_not_one_hot
from xpmetrics.kernels import ERROR_LOG_SHAPE
from xpmetrics.kernels.input_errors import compute_error_log_increment

RESIDUAL_SUFFIX = "_residual"


def get_format_key(spec: Spec, format_version: int) -> str:
    """Return the key of saved arrays. A framework compares keys, so it rejects other formats and other settings."""
    settings = {name: value for name, value in spec.get_settings().items() if value is not None}
    return f"format_{format_version}_settings_{zlib.crc32(json.dumps(settings, sort_keys=True).encode()):08x}"


def has_weights(spec: Spec, arrays: Arrays) -> bool:
    """Return whether a weighted batch has converted the counts in `arrays` to floats."""
    return any("float" in str(arrays[name].dtype) for name, f in spec.fields.items() if f.value_type == "counts")


@dataclass(frozen=True)
class VariableLayout:
    """Counts in float variables, whose shapes and dtypes never change, with or without weights.

    Integer counts are exact up to 2**53 in float64, and up to 2**47 in a float32 total and its residual.
    """

    counts_class: type[Counts]
    spec: Spec

    @classmethod
    def from_counts(cls, counts: Counts) -> Self:
        if counts.spec.has_variable_size:
            raise ValueError(
                f"counts must have a fixed size, but this {type(counts).__name__} grows with the data. "
                "Pass bins='auto' to ScoreCounts, and an integer or a list as groups."
            )
        return cls(type(counts), counts.spec)

    def create_counts(self) -> Counts:
        return self.counts_class.from_state(self.spec)

    def get_shapes(self, is_float32: bool) -> dict[str, tuple[int, ...]]:
        """Return the shape of each variable."""
        suffixes = ("", RESIDUAL_SUFFIX) if is_float32 else ("",)
        shapes = {name + suffix: field.shape for name, field in self.spec.fields.items() for suffix in suffixes}
        flag_count = len(self.spec.create_state().get_flags())
        return shapes | {"error_log": ERROR_LOG_SHAPE, "flags": (flag_count,), "is_weighted": ()}

    @cached_property
    def batch_spec(self) -> Spec:
        """The settings that parse a batch. Keras and Flax have the classes on the last axis."""
        return self.spec.replace_settings(class_axis=-1) if self.spec.class_axis is None else self.spec

    def add_state(self, totals: Arrays, state: State, convert_array: Callable[[Array], Array]) -> Arrays:
        """Return the `totals` that `state` changes. `convert_array` converts to their library, device and dtype."""
        xp = array_namespace(totals["flags"])
        check_not_one_hot(state.one_hot_margins)  # The variables cannot store this evidence.
        arrays, updated = self.spec.get_state_arrays(state), {}
        for name, array in arrays.items():
            if (residual_name := name + RESIDUAL_SUFFIX) in totals:
                addend, addend_residual = map(convert_array, _split_into_float32_pair(state.backend, array))
                total, error = _add_exactly(xp, totals[name], addend)
                residual = error + (totals[residual_name] + addend_residual)
                updated[name], updated[residual_name] = _add_exactly(xp, total, residual)
            else:
                updated[name] = totals[name] + convert_array(array)
        if state.error_log is not None:
            log = totals["error_log"]
            updated["error_log"] = log + compute_error_log_increment(xp, log, convert_array(state.error_log))
        for name, flags in (("flags", state.get_flags()), ("is_weighted", has_weights(self.spec, arrays))):
            updated[name] = xp.maximum(totals[name], convert_array(np.array(flags)))
        if state.traced_metadata is not None:
            updated["flags"] += convert_array(state.traced_metadata)
        return updated

    def read_counts(self, totals: Arrays) -> Counts:
        """Return counts that contain a copy of `totals`."""
        backend = find_backend(totals["flags"]) or HOST
        return self.counts_class.from_state(self.spec, read_state(self.spec, self.spec.fields, totals, backend))


def read_state(spec: Spec, fields: Mapping[str, Field], arrays: Mapping[str, Any], backend: Backend) -> State:
    """Return a copy of `arrays` as a state. Unless they are traced, its totals are 64 bits wide."""
    views = [backend.get_array_view(array) for array in arrays.values()]
    if backend.float_dtype == backend.xp.float32:
        backend, views = move_small_arrays_to_host(backend, views, math.inf)  # type: ignore[assignment]
    arrays, xp = dict(zip(arrays, views, strict=True)), backend.xp
    is_weighted = backend.is_traced or bool(arrays["is_weighted"] > 0)
    totals = {}
    for name, field in fields.items():
        total = xp.astype(arrays[name], backend.float_dtype) + arrays.get(name + RESIDUAL_SUFFIX, 0)
        is_float = is_weighted or field.value_type == "floats"
        totals[name] = make_writable_copy(backend, total, backend.float_dtype if is_float else backend.int_dtype)
    error_log = make_writable_copy(backend, arrays["error_log"], backend.float_dtype)
    state: State = spec.create_state(totals, backend, error_log=error_log)
    if backend.is_traced:
        return state.replace(traced_metadata=arrays["flags"])
    return state.with_flags((backend.to_numpy(arrays["flags"]) > 0).tolist())


def _split_into_float32_pair(backend: Backend, array: Array) -> tuple[Array, Array]:
    """Return `array` rounded to float32, and the rounding error."""
    xp = backend.xp
    rounded = xp.astype(array, xp.float32)
    return rounded, call_without_float_warnings(
        lambda: xp.where(xp.isfinite(rounded), array - xp.astype(rounded, array.dtype), 0)
    )


def _add_exactly(xp: Any, first: Array, second: Array) -> tuple[Array, Array]:
    """Return the rounded sum and its rounding error (Knuth's TwoSum). A sum of losses can be infinite."""
    total = first + second
    second_part = total - first
    return total, xp.where(xp.isfinite(total), (first - (total - second_part)) + (second - second_part), 0)
