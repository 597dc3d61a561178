"""Run a user-defined metric function on the counts, and build a key for each of its values."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xpmetrics.aliases import Array, Label, ZeroDivision
from xpmetrics.backends import HOST, Backend, find_backend, is_subclass_by_name
from xpmetrics.evaluators.base import Evaluator


@dataclass
class FunctionCall:
    """The defaults for the metric methods that a user-defined function calls, and the axes of their results."""

    zero_division: ZeroDivision
    is_group_comparison: bool = False
    group_axes: set[tuple[Label, ...]] = field(default_factory=set)
    class_axes: set[tuple[Label, ...]] = field(default_factory=set)

    def run_callback[Value](self, callback: Callable[[Any], Value], evaluator: Evaluator) -> Value:
        evaluator.default_zero_division, evaluator.is_group_comparison = self.zero_division, self.is_group_comparison
        evaluator.set_zero_division(self.zero_division)
        value = callback(evaluator)
        if evaluator.groups is not None:
            self.group_axes.add(tuple(evaluator.groups))
        if evaluator.has_class_axis:
            self.class_axes.add(tuple(evaluator.get_label_names(evaluator.result_labels)))
        return value

    def iter_keyed_arrays(self, key: str, value: Any, backend: Backend) -> Iterator[tuple[list[str], Array]]:
        """Yield (keys, array) for each array in `value`, a function's result, with one key per element."""
        if (items := _get_keyed_items(value)) is not None:
            for name, entry in items:
                yield from self.iter_keyed_arrays(f"{key}/{name}", entry, backend)
            return
        if isinstance(value, Sequence):
            raise TypeError(
                f"The function for {key!r} returned a {type(value).__name__}, whose values have no keys. Return a "
                "dict or, for one value per class or group, an array."
            )
        array = to_float_result(value, backend)
        shape = tuple(array.shape)
        layouts = [(), *((axis,) for axis in self.group_axes | self.class_axes)]
        layouts += [(groups, classes) for groups in self.group_axes for classes in self.class_axes]
        matching_layouts = [axes for axes in layouts if tuple(map(len, axes)) == shape]
        if len(matching_layouts) != 1:
            raise ValueError(
                f"The function for {key!r} returned values of shape {shape}, which do not match a unique class or "
                "group axis. Select classes with labels=, or return one number or a dict of numbers."
            )
        yield build_element_keys(key, matching_layouts[0]), array


def _get_keyed_items(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """Return the (key, entry) pairs of a mapping, a named tuple or a labelled array, or None for any other value."""
    if is_subclass_by_name(value.__class__, "xarray", "DataArray") and value.ndim:
        value = value.to_pandas()
    if isinstance(value, Mapping) or is_subclass_by_name(value.__class__, "pandas", "Series"):
        return list(value.items())
    if is_subclass_by_name(value.__class__, "pandas", "DataFrame"):
        return list(value.iterrows())
    return value._asdict().items() if isinstance(value, tuple) and hasattr(value, "_asdict") else None


def build_element_keys(key: str, axes: Sequence[Sequence[Label]]) -> list[str]:
    """Return one key, prefixed by `key`, for each element of an array whose axis labels are `axes`."""
    keys = [key]
    for axis in axes:
        keys = [f"{prefix}/{entry}" for prefix in keys for entry in axis]
    return keys


def to_float_result(value: Any, backend: Backend) -> Array:
    """Convert `value`, the result of a user-defined metric, to an array of `backend.float_dtype`."""
    source_backend = find_backend(value)
    if source_backend is None and not isinstance(value, tuple) and _get_keyed_items(value) is not None:
        # Results are stacked by position, and the order of the keys may differ between groups or resamples.
        raise TypeError(
            f"The metric function returned a {type(value).__name__}, whose keys only scalars() keeps. "
            "Return a number, or an array in a fixed order."
        )
    array = np.asarray(value) if source_backend is None else source_backend.get_array_view(value)
    if source_backend is None and array.dtype.kind not in "biuf":
        raise TypeError(f"A metric's function must return a number or an array of numbers; got {value!r:.100}.")
    return backend.xp.astype(backend.transfer_array(array, source_backend or HOST), backend.float_dtype)
