"""Inspect the containers that hold a batch as separate items, such as sentences or images, which may differ in size."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from xpmetrics.aliases import Array, ArrayLike
from xpmetrics.backends import is_subclass_by_name
from xpmetrics.inputs.frames import find_list_lengths


def are_lists(rows: Iterable[Any]) -> bool:
    return all(issubclass(row_type, list | tuple) for row_type in set(map(type, rows)))


def is_nested_tensor(data: ArrayLike) -> bool:
    """Return whether `data` is a nested torch tensor, in the jagged or the strided layout."""
    return getattr(data, "is_nested", False) is True


def is_dataset_column(data: ArrayLike) -> bool:
    return is_subclass_by_name(data.__class__, "datasets.arrow_dataset", "Column")


def may_be_ragged(data: ArrayLike) -> bool:
    """Return whether `data` is a list, a tuple or a column of objects or lists, whose items can differ in length."""
    if getattr(getattr(data, "dtype", None), "hasobject", False):
        return data.ndim == 1 and hasattr(data, "tolist")
    return isinstance(data, (list, tuple)) or find_list_lengths(data) is not None


def find_items(data: ArrayLike) -> Sequence[Any] | None:
    """Return the rows of a list, a column of lists or arrays, or a nested tensor. Return None for any other `data`."""
    data = data.unbind() if is_nested_tensor(data) else data[:] if is_dataset_column(data) else data
    if isinstance(data, list | tuple):
        return data
    if not may_be_ragged(data):
        return None
    items: list[Any] = next(getattr(data, name) for name in ("to_pylist", "to_list", "tolist") if hasattr(data, name))()
    return items if not items or isinstance(items[0], list | tuple) or getattr(items[0], "ndim", 0) > 0 else None


def concatenate_lists(rows: Iterable[Any]) -> list[Any]:
    """Concatenate `rows`. Extending one list is several times as fast as `itertools.chain`."""
    return functools.reduce(operator.iadd, rows, [])


def concatenate_flat_rows(rows: Sequence[Any]) -> list[Any] | Array | None:
    """Concatenate lists of scalars, or NumPy vectors of one dtype. Return None for any other `rows`."""
    values: list[Any] | Array
    if are_lists(rows):
        values = concatenate_lists(rows)
    elif set(map(type, rows)) == {np.ndarray} and {row.ndim for row in rows} == {1}:
        vectors = list(filter(len, rows))  # An empty vector may have any dtype.
        if len({dtype.kind if dtype.kind == "U" else dtype for dtype in {vector.dtype for vector in vectors}}) != 1:
            return None
        values = np.concatenate(vectors)
    else:
        return None
    return None if len(values) and np.ndim(values[0]) else values
