"""Convert one argument of any supported type to an array of a backend."""

import contextlib
from collections.abc import Iterable, Sequence, Set
from numbers import Real
from typing import Any

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import HOST, Backend, call_without_float_warnings, find_backend, is_sparse, to_host
from xpmetrics.inputs import labels
from xpmetrics.inputs.frames import find_converter
from xpmetrics.inputs.items import are_lists, concatenate_lists, is_dataset_column
from xpmetrics.inputs.labels import Categorical
from xpmetrics.inputs.lazy_arrays import compute_lazy_arguments

NATIVE_DTYPES = frozenset(np.dtype(code) for code in "?bBhHiIlLqQefd")


class RaggedInputError(ValueError):
    """An argument contains sets, or lists or arrays of different sizes. Counts objects catch this and read `rows`."""

    rows: Sequence[Any]


def _make_ragged_error(rows: Sequence[Any], name: str) -> ValueError:
    if not are_lists(rows) and not all(getattr(row, "ndim", 0) or isinstance(row, list | tuple | Set) for row in rows):
        return ValueError(f"{name} mixes lists with scalars or missing values. Use the same type for every row.")
    error = RaggedInputError(
        f"{name} contains sets, or lists of unequal length. If each row lists its labels, use MultilabelCounts. "
        "If each is a sentence or an image, use ConfusionMatrix or another counts object."
    )
    error.rows = rows
    return error


def get_backend_or_host(predictions: ArrayLike) -> Backend:
    """Return the backend of `predictions`, or the host backend if they have none. The call is computed there."""
    return HOST if type(predictions) is np.ndarray else find_backend(predictions) or HOST


def convert_array(data: ArrayLike, name: str, backend: Backend) -> tuple[Array | Categorical, Array | None]:
    """Return `data` as an array of `backend`, and its masked entries if it is a masked array.

    Non-numeric values are returned as a `Categorical`, whose codes are on the host.
    """
    if type(data) is np.ndarray and data.dtype in NATIVE_DTYPES:
        return backend.from_numpy(data), None
    if type(data) is list and data and type(data[0]) in (int, float, str):  # A flat list needs no unwrapping.
        array = _from_sequence(data, name)
        return (array if isinstance(array, Categorical) else backend.from_numpy(array)), None
    source_backend = find_backend(data)
    if source_backend is not None:
        array = source_backend.get_array_view(data)
        is_native = source_backend is backend and source_backend.is_host and array.dtype in NATIVE_DTYPES
        return (array if is_native else _transfer_to_backend(array, name, source_backend, backend)), None
    data, masked_entries = _normalize_array_list(compute_lazy_arguments((data,))[0], name), None
    if isinstance(data, np.ma.MaskedArray) and data.mask.any():
        masked_entries = backend.from_numpy(np.ma.getmaskarray(data))
    array = _to_numpy(data, name)
    return (array if isinstance(array, Categorical) else backend.from_numpy(array)), masked_entries


def read_numbers(data: ArrayLike, name: str, backend: Backend) -> tuple[Array, Array | None]:
    """Convert scores or weights as `convert_array` does. Missing values become NaN."""
    array, masked_entries = convert_array(data, name, backend)
    if isinstance(array, Categorical):
        array = backend.from_numpy(array.map_codes(to_float64_values(array.values, name)))
    return array, masked_entries


def to_float64_values(values: list[Label], name: str) -> Array:
    for value in values:
        if isinstance(value, str):
            raise ValueError(f"{name} contains the string {value!r}, but must be numbers. Convert it first.")
    floats = np.array(values, np.float64)
    if len(set(floats.tolist())) < len(set(values)):
        raise _make_precision_error(name)
    return floats


def read_list(data: ArrayLike, name: str) -> list[Any]:
    """Return a short argument, such as `labels`, as a list of Python values."""
    array = _to_numpy(data if find_backend(data) is None else to_host(data), name)
    if isinstance(array, Categorical):
        array = np.asarray(array.map_codes(np.array(array.values, object)))
    if array.ndim != 1:
        raise ValueError(f"{name} must be a flat sequence; got {data!r}.")
    return array.tolist()  # type: ignore[no-any-return]


def read_target_names(target_names: Iterable[Any]) -> list[str]:
    if isinstance(target_names, str):
        raise ValueError(f"target_names must contain one name per class; got {target_names!r}.")
    return [str(name) for name in target_names]


def _normalize_array_list(data: ArrayLike, name: str) -> ArrayLike:
    """Convert a list of arrays to a form that NumPy can read, preserving their masks."""
    if isinstance(data, list | tuple) and data and hasattr(data[0], "shape") and not isinstance(data[0], np.generic):
        item_types = set(map(type, data))
        if any(issubclass(item_type, np.ma.MaskedArray) for item_type in item_types):
            if len(set(map(np.shape, data))) > 1:
                raise _make_ragged_error(data, name)
            return np.ma.stack(data)
        return data if item_types == {np.ndarray} else [to_host(item) for item in data]
    return data


def _transfer_to_backend(array: Array, name: str, source_backend: Backend, backend: Backend) -> Array:
    if source_backend.get_dtype_kind(array) not in "biuf":
        raise ValueError(f"{name} has dtype {array.dtype}, but must contain real numbers.")
    if source_backend is backend or (source_backend.is_host and backend.is_host):
        return array
    if source_backend.is_asynchronous and not backend.is_asynchronous:
        raise ValueError(
            f"{name} is in {source_backend}, but the predictions are on the host. "
            f"Move the predictions to that device, or {name} to the host."
        )
    return backend.transfer_array(array, source_backend)


def _to_numpy(data: ArrayLike, name: str) -> Array | Categorical:
    if is_dataset_column(data):
        data = data[:]  # NumPy would fetch the rows one at a time, which takes hundreds of times as long.
    converter = find_converter(data.__class__)
    if converter is not None:
        data = converter(data, name)
        if isinstance(data, Categorical):
            return data
    elif isinstance(data, list | tuple):
        return _from_sequence(data, name)
    elif is_sparse(data):
        raise make_sparse_input_error(name)
    array = np.asarray(data)
    kind = array.dtype.kind
    if array.dtype not in NATIVE_DTYPES and array.dtype.name.startswith(("bfloat16", "float8")):
        return array.astype(np.float32)
    if kind in "biuf":
        return array if array.dtype in NATIVE_DTYPES else _to_native_dtype(array, name)
    if kind == "O" and array.ndim == 0:
        raise ValueError(f"{name} must be an array, a list or a column; got {type(data).__name__}.")
    if kind == "O" and array.size:
        first_item = array.flat[0]
        is_row = isinstance(first_item, list | tuple | Set | np.ndarray) or find_backend(first_item) is not None
        if (is_row and array.ndim == 1) or (isinstance(first_item, Real) and _are_floats(array)):
            return _to_numpy(_normalize_array_list(array.tolist(), name), name)
    if kind in "OUSTM":
        return labels.from_array(array, name)
    raise ValueError(f"{name} has dtype {array.dtype}, but must contain real numbers or strings.")


def to_native_csr(matrix: Any, name: str) -> Array:
    """Return the SciPy sparse `matrix` in CSR format, with its values converted like those of a dense array."""
    matrix = matrix.tocsr()
    if matrix.dtype in NATIVE_DTYPES:
        return matrix
    return type(matrix)((_to_numpy(matrix.data, name), matrix.indices, matrix.indptr), matrix.shape)


def _are_floats(objects: Array) -> bool:
    """Return whether the `objects` are Python floats, perhaps with integers, or all of one NumPy float type."""
    types = set(map(type, objects.ravel().tolist()))
    return types in ({float}, {float, int}) or (len(types) == 1 and issubclass(types.pop(), np.floating))


def make_sparse_input_error(name: str) -> TypeError:
    return TypeError(f"{name} is a sparse matrix, which is accepted only as multilabel indicators.")


def _to_native_dtype(array: Array, name: str) -> Array:
    """Convert `array` to native byte order, and long double to float64. Raise if distinct values could become equal."""
    native = array.astype(f"{array.dtype.kind}{min(array.itemsize, 8)}")
    rounded = np.abs(array[native != array]) if array.itemsize > 8 else native.ravel()[:0]
    if rounded.size and ((rounded >= 2**53).any() or np.unique(native).size < np.unique(array).size):
        raise _make_precision_error(name)
    return native


def _make_precision_error(name: str) -> ValueError:
    return ValueError(f"{name} contains numbers that exceed float64 precision. Convert it to int64 or float64 first.")


def _from_sequence(data: list[Any] | tuple[Any, ...], name: str) -> Array | Categorical:
    if data and isinstance(data[0], str):
        return labels.from_objects(data, (len(data),), name)
    if data and isinstance(data[0], (set, frozenset)):
        raise _make_ragged_error(data, name)
    if data and type(data[0]) is list and data[0] and isinstance(data[0][0], str | int | float) and are_lists(data):
        if len(set(map(len, data))) > 1:
            raise _make_ragged_error(data, name)
        return labels.split_into_rows(_from_sequence(concatenate_lists(data), name), len(data))
    try:
        array = _pack_numbers(data)
    except ValueError:
        raise _make_ragged_error(data, name) from None
    # NumPy coerces numbers mixed with strings to strings, and large integers mixed with floats to floats.
    if array.dtype.kind in "OUS" or (array.dtype.kind == "f" and (np.abs(array) >= 2**53).any()):
        return labels.from_array(np.array(data, object), name)
    return array if array.dtype in NATIVE_DTYPES else _to_numpy(array, name)


def _pack_numbers(data: list[Any] | tuple[Any, ...]) -> Array:
    """Return `np.asarray(data)`. For Python numbers, this saves NumPy's pass to discover the dtype."""
    first_type = type(data[0]) if data else None
    if first_type is int:
        with contextlib.suppress(TypeError, ValueError):  # Most labels fit in a byte.
            return np.asarray(bytearray(data)).astype(np.int64)
    if first_type in (int, float):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            # An element of any other type would change the type of the sum.
            if (sum_type := type(call_without_float_warnings(sum, data))) in (int, float):
                return np.fromiter(data, np.int64 if sum_type is int else np.float64, len(data))
    return np.asarray(data)
