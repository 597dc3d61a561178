"""Convert the columns and data frames of pandas, Polars and Arrow, using the conversion methods of each library."""

import functools
import importlib
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from xpmetrics.aliases import Array, ArrayLike
from xpmetrics.backends import is_subclass_by_name
from xpmetrics.inputs import labels
from xpmetrics.inputs.labels import Categorical
from xpmetrics.kernels import factorize_values

# Many distinct strings, such as user ids, are sorted by their own library, which is much faster than Python.
_MIN_PRESORTED_COUNT = 1000
_MIN_HASHED_ROW_COUNT = 4000  # Below this, Polars' call overhead exceeds the cost of Python strings.
_NUMERIC_NAME_PATTERN = re.compile(r"-?[\d.]+(e\+\d+)?|True|False")


def _from_pandas(data: Any, name: str) -> Array | Categorical:
    pandas = sys.modules["pandas"]
    if isinstance(data, pandas.DataFrame):
        dtypes = set(data.dtypes.tolist())
        if len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype):
            return data.to_numpy()
        return _stack_columns([_from_pandas(column, name) for _, column in data.items()])
    dtype = data.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        data = getattr(data, "array", data)
        return _from_dictionary(data.codes, data.categories, name, dtype.ordered)
    if isinstance(dtype, np.dtype | pandas.SparseDtype):
        return data.to_numpy()
    data = getattr(data, "array", data)
    if dtype.kind == "f":
        return data.to_numpy(dtype.numpy_dtype, na_value=np.nan)
    if dtype.kind in "biu" and not data.isna().any():
        return data.to_numpy(dtype.numpy_dtype)
    if getattr(dtype, "storage", None) == "pyarrow":  # The default for strings, and every `ArrowDtype`.
        return _from_arrow(sys.modules["pyarrow"].array(data), name)
    codes, values = data.factorize()
    return _from_dictionary(codes, values, name, ordered=False)


def _from_polars(data: Any, name: str) -> Array | Categorical:
    polars = sys.modules["polars"]
    if isinstance(data, polars.DataFrame):
        return _stack_columns([_from_polars(column, name) for column in data.get_columns()])
    if data.dtype in (polars.String, polars.Categorical):
        return _factorize_polars_strings(data, name)
    if data.dtype == polars.Enum:
        values = data.dtype.categories.to_list()
        codes = data.to_physical().cast(polars.Int32).fill_null(len(values))
        return labels.from_codes(codes.to_numpy(), [*values, None], name, ordered=True)
    if (data.has_nulls() and not data.dtype.is_float()) or data.dtype == polars.Int128:
        return labels.from_objects(data.to_list(), (len(data),), name)
    if data.dtype in (polars.List, polars.Array):
        lists = data if data.dtype == polars.List else data.arr.to_list()
        if lists.dtype.inner == polars.List or (
            lists.dtype.inner.is_integer() and not lists.list.drop_nulls().list.len().equals(lists.list.len())
        ):
            return _to_object_array(data.to_list())
    row_length = _get_common_list_length(data) if data.dtype == polars.List and data.dtype.inner.is_numeric() else 0
    return (data.list.to_array(row_length) if row_length else data).to_numpy()


def _factorize_polars_strings(data: Any, name: str) -> Categorical:
    """Factorize the hashes of the strings, which is several times as fast as Polars' `unique` and a cast to `Enum`."""
    if len(data) >= _MIN_HASHED_ROW_COUNT:
        codes, hashes = factorize_values(data.hash().to_numpy())
        example_rows = np.empty(hashes.size, np.uint32 if codes.size < 1 << 32 else np.uint64)
        example_rows[codes] = np.arange(codes.size, dtype=example_rows.dtype)
        values = data.gather(example_rows)
        if len(values) >= _MIN_PRESORTED_COUNT and data.dtype == sys.modules["polars"].String:
            order = values.arg_sort()
            values, codes = values.gather(order), _reorder_codes(codes, order.to_numpy())
        if values.gather(codes).equals(data):  # Otherwise two strings have the same hash.
            return labels.from_codes(codes, values.to_list(), name)
    return labels.from_objects(data.to_list(), (len(data),), name)


def _from_arrow(data: Any, name: str) -> Array | Categorical:
    arrow = sys.modules["pyarrow"]
    if isinstance(data, arrow.Table | arrow.RecordBatch):
        return _stack_columns([_from_arrow(column, name) for column in data.columns])
    arrow_types = arrow.types
    if isinstance(data.type, arrow.BaseExtensionType):
        data = data.combine_chunks() if isinstance(data, arrow.ChunkedArray) else data
        if data.type.extension_name == "arrow.fixed_shape_tensor" and len(data) and not data.null_count:
            return data.to_numpy_ndarray()
        is_boolean = data.type.extension_name == "arrow.bool8"
        data = data.storage.cast(arrow.bool_()) if is_boolean else data.storage
    if hasattr(data.type, "value_field"):
        flat_data = importlib.import_module("pyarrow.compute").list_flatten(data)
        if _get_common_list_length(data):
            values = _from_arrow(flat_data, name)
            if isinstance(values, Categorical) or values.dtype != object:
                return labels.split_into_rows(values, len(data))
        if arrow_types.is_nested(flat_data.type) or (arrow_types.is_integer(flat_data.type) and flat_data.null_count):
            return _to_object_array(data.to_pylist())
    is_integral = arrow_types.is_integer(data.type) or arrow_types.is_boolean(data.type)
    is_numeric = arrow_types.is_floating(data.type) or (is_integral and not data.null_count)  # A null becomes NaN.
    if arrow_types.is_nested(data.type) or is_numeric or not len(data):
        return data.to_numpy(zero_copy_only=False)
    ordered = arrow_types.is_dictionary(data.type) and data.type.ordered
    is_string = data.type in (arrow.string(), arrow.large_string())
    data = data.dictionary_encode()
    if isinstance(data, arrow.ChunkedArray):
        data = data.combine_chunks()
    codes, values = data.indices.cast("int32").fill_null(-1).to_numpy(), data.dictionary
    if is_string and len(values) >= _MIN_PRESORTED_COUNT:
        order = importlib.import_module("pyarrow.compute").sort_indices(values)
        values, codes = values.take(order), _reorder_codes(codes, order.to_numpy())
    return _from_dictionary(codes, values, name, ordered)


def _to_object_array(rows: list[Any]) -> Array:
    """Wrap Python lists. `to_numpy` would round integers beside a null, and nest arrays of objects for deeper lists."""
    return np.fromiter(rows, object, len(rows))


def find_list_lengths(data: ArrayLike) -> Array | None:
    """Return the length of each list in a Polars or Arrow column, or None unless `data` has a list in every row."""
    converter = find_converter(data.__class__)
    if converter is _from_polars:
        has_lists = len(data.shape) == 1 and data.dtype == sys.modules["polars"].List and not data.has_nulls()
        return data.list.len().to_numpy() if has_lists else None
    if converter is _from_pandas and hasattr(getattr(data, "dtype", None), "pyarrow_dtype"):
        return find_list_lengths(sys.modules["pyarrow"].array(data))
    if converter is _from_arrow and hasattr(getattr(data, "type", None), "value_field") and not data.null_count:
        return np.asarray(importlib.import_module("pyarrow.compute").list_value_length(data))
    return None


def _get_common_list_length(data: ArrayLike) -> int:
    """Return the length of every list in the column `data`, or 0 if there is no such length."""
    lengths = find_list_lengths(data)
    return int(lengths[0]) if lengths is not None and lengths.size and (lengths == lengths[0]).all() else 0


def _reorder_codes(codes: Array, order: Array) -> Array:
    """Return `codes` for the values reordered as `values[order]`. The code -1 of a missing value is preserved."""
    new_codes = np.full(order.size + 1, -1, np.int32)
    new_codes[order] = np.arange(order.size)
    return new_codes.take(codes)


def _from_dictionary(codes: Array, values: Any, name: str, ordered: bool) -> Categorical:
    """Read `codes` into the pandas index or Arrow array `values`. A missing value has code -1."""
    if len(values) > len(codes) and not ordered:  # A slice of a column has the categories of the whole column.
        present_codes = np.unique(codes[codes >= 0])
        codes, values = np.where(codes < 0, -1, np.searchsorted(present_codes, codes)), values.take(present_codes)
    values = values.tolist()
    if codes.min(initial=0) < 0:
        codes, values = np.where(codes < 0, np.int32(len(values)), codes), [*values, None]
    return labels.from_codes(codes, values, name, ordered=ordered)


def drop_category_order(data: ArrayLike) -> ArrayLike:
    """Return a column of ordered categories as one whose conversion does not read the unused categories."""
    if is_subclass_by_name(data.__class__, "polars", "Series"):
        polars = sys.modules["polars"]
        return data.cast(polars.String) if isinstance(data.dtype, polars.Enum) else data
    if is_subclass_by_name(data.__class__, "pyarrow", "DictionaryArray"):
        return sys.modules["pyarrow"].DictionaryArray.from_arrays(data.indices, data.dictionary)
    is_ordered = getattr(getattr(data, "dtype", None), "ordered", False)
    return np.asarray(data) if is_ordered and len(data.dtype.categories) > len(data) else data


def _stack_columns(columns: list[Array | Categorical]) -> Array | Categorical:
    if len(columns) == 1:
        (column,) = columns
        return column._replace(codes=column.codes[:, None]) if isinstance(column, Categorical) else column[:, None]
    arrays = [c.map_codes(np.array(c.values, object)) if isinstance(c, Categorical) else c for c in columns]
    return np.array(arrays).T


_CONVERTERS = {"pandas": _from_pandas, "polars": _from_polars, "pyarrow": _from_arrow}


@functools.cache
def find_converter(data_type: type) -> Callable[[Any, str], Array | Categorical] | None:
    libraries = (base.__module__.partition(".")[0] for base in data_type.__mro__)
    return next((_CONVERTERS[library] for library in libraries if library in _CONVERTERS), None)


def read_numeric_series(data: ArrayLike) -> Array | None:
    """Return the values of a pandas or Polars series of numbers, and None for any other `data`.

    A series that is named like a numeric class also gives None, because its name must be checked against the classes.
    """
    converter = find_converter(data.__class__)
    if converter not in (_from_pandas, _from_polars) or type(data).__name__ != "Series":
        return None
    is_numeric = data.dtype.kind in "biuf" if converter is _from_pandas else data.dtype.is_numeric()
    if not is_numeric or _NUMERIC_NAME_PATTERN.fullmatch(str(data.name)):
        return None
    values = converter(data, "")
    return None if isinstance(values, Categorical) else values
