"""Read the names of columns and fields, which identify classes and group keys."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpmetrics.aliases import ArrayLike
from xpmetrics.backends import is_subclass_by_name
from xpmetrics.inputs.frames import find_converter


def convert_records(data: ArrayLike) -> ArrayLike:
    """Return rows with named fields as a data frame: a struct column, or a list of pandas series with the same keys.

    Any other `data` is returned unchanged.
    """
    if isinstance(data, list | tuple):
        return sys.modules["pandas"].DataFrame(list(data)) if _are_pandas_rows(data) else data
    if hasattr(getattr(data, "dtype", None), "pyarrow_dtype") and data.dtype.type is dict:
        data = sys.modules["pyarrow"].array(data)
    if is_subclass_by_name(data.__class__, "polars", "Series") and data.dtype == sys.modules["polars"].Struct:
        return data.struct.unnest()
    if hasattr(data, "type") and is_subclass_by_name(data.type.__class__, "pyarrow", "StructType"):
        return sys.modules["pyarrow"].table(data.flatten(), data.type.names)
    return data


def _are_pandas_rows(rows: Sequence[Any]) -> bool:
    """Return whether `rows` are series with one index. Only string keys may differ in order: numbers may be row ids."""
    if not rows or not all(is_subclass_by_name(row.__class__, "pandas", "Series") for row in rows):
        return False
    keys = rows[0].index
    if keys.inferred_type == "string":
        return bool(keys.is_unique) and all(len(row) == len(keys) and set(row.index) == set(keys) for row in rows)
    return keys.tolist() != list(range(len(keys))) and all(row.index.equals(keys) for row in rows)


def is_data_frame(data: ArrayLike) -> bool:
    return find_converter(data.__class__) is not None and len(getattr(data, "shape", ())) == 2


def get_column_names(data: ArrayLike) -> list[Any] | None:
    """Return the column names of a data frame, or None for other data and for the default names 0 to N-1."""
    if not is_data_frame(data):
        return None
    names = list(
        data.column_names if is_subclass_by_name(data.__class__, "pyarrow", "Table", "RecordBatch") else data.columns
    )
    return None if names == list(range(len(names))) else names


def get_series_name(data: ArrayLike) -> list[Any] | None:
    """Return the name of a pandas or Polars series as `get_column_names` would for a frame of that one column."""
    name = getattr(data, "name", None) if find_converter(data.__class__) else None
    return None if name is None or (name == 0 and not isinstance(name, bool | np.bool_)) else [name]
