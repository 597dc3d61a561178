"""Read a `group=` argument whose groups are not declared. A group key is a string, a number, or a tuple of those."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import HOST, find_backend, is_subclass_by_name, to_host
from xpmetrics.inputs import labels
from xpmetrics.inputs.arrays import RaggedInputError, convert_array
from xpmetrics.inputs.column_names import convert_records, get_column_names, is_data_frame
from xpmetrics.inputs.items import find_items
from xpmetrics.inputs.labels import Categorical
from xpmetrics.inputs.lazy_arrays import compute_lazy_arguments
from xpmetrics.inputs.ragged import get_batch_shape
from xpmetrics.kernels import factorize_values

type GroupCountValidator = Callable[[int], None]
_KEY_SAMPLE_SIZE = 5 << 18  # Slightly more rows than the maximum group count.
_NUMBER_PATTERN = r"(-?(?:inf|\d+(?:\.\d+)?(?:e[+-]?\d+)?))"
_INTERVAL_PATTERN = re.compile(rf"[(\[]{_NUMBER_PATTERN}, {_NUMBER_PATTERN}[)\]]")


class KeyColumns(list[ArrayLike]):
    """Unnamed columns, whose rows are tuple keys."""


class BatchKeys(NamedTuple):
    """The keys of one batch."""

    argument: ArrayLike
    codes: Array  # A host array with the shape of `argument`.
    keys: list[Label]  # The key for each code. None is a missing value.
    columns: tuple[str, ...] | None  # The names of the columns that the keys came from.

    def to_group_indices(self, index_by_key: Mapping[Label, int]) -> ArrayLike:
        """Return `argument` with each key replaced by its group index.

        A key that is not in `index_by_key` becomes NaN, which the kernels reject only in unmasked rows.
        """
        if len(index_by_key) == len(self.keys) and list(index_by_key) == self.keys:
            indices = self.codes
        else:
            indices = np.array(list(map(index_by_key.get, self.keys, repeat(np.nan))) or [0])
            indices = np.asarray(indices.astype(np.int32 if indices.dtype.kind == "i" else float).take(self.codes))
        if isinstance(self.argument, np.ma.MaskedArray):
            return np.ma.MaskedArray(indices, self.argument.mask)
        return (
            self.argument.copy(data=indices)
            if is_subclass_by_name(self.argument.__class__, "xarray", "DataArray")
            else indices
        )


def read_keys(group: ArrayLike, check_group_count: GroupCountValidator) -> BatchKeys:
    """Factorize the keys in an array or a column, or in the rows of a data frame or of a dict of columns.

    `check_group_count` receives the number of unique keys, and may raise before they are converted to Python objects.
    """
    if group is None:
        raise ValueError("These counts have groups, so update needs group=.")
    (group,) = compute_lazy_arguments((group,))
    names, columns = _split_columns(group)
    if not columns:
        raise ValueError("group has no columns. Pass at least one.")
    try:
        (codes, keys), *other_columns = (_factorize_column(column, check_group_count) for column in columns)
    except (TypeError, RaggedInputError) as error:
        raise ValueError(
            "group must contain strings, numbers or tuples of those. Items of different sizes take one key each."
        ) from error
    if other_columns:
        keys = [(key,) for key in keys]
    for column_codes, values in other_columns:
        if column_codes.shape != codes.shape:
            raise ValueError(f"The columns of group have shapes {codes.shape} and {column_codes.shape}, which differ.")
        codes, pair_codes = _factorize_numbers(codes.astype(np.int64) * len(values) + column_codes, check_group_count)
        keys = [(*keys[pair_code // len(values)], values[pair_code % len(values)]) for pair_code in pair_codes]
    if tuple in set(map(type, keys)):
        keys = [None if isinstance(key, tuple) and None in key else key for key in keys]
    masks = [np.ma.getmaskarray(column) for column in columns if isinstance(column, np.ma.MaskedArray)]
    if masks:
        group = np.ma.MaskedArray(codes, np.logical_or.reduce(masks))
    return BatchKeys(group, codes, keys, None if names is None else tuple(map(str, names)))


def normalize_key(value: Any) -> Label:
    """Convert a key to Python strings and numbers. Intervals, such as the bins of `pandas.cut`, become strings."""
    if isinstance(value, tuple):
        return tuple(map(normalize_key, value))
    return labels.normalize_label(value, "group")


def sort_keys(keys: Collection[Label]) -> list[Label]:
    """Sort `keys`. The strings of numeric intervals are sorted by their bounds, so "(5, 10]" precedes "(10, 20]"."""

    def get_sort_key(key: Label) -> Any:
        if isinstance(key, tuple):
            return tuple(map(get_sort_key, key))
        match = isinstance(key, str) and _INTERVAL_PATTERN.fullmatch(key)
        return (0, float(match[1]), float(match[2]), key) if match else (1, key)

    sorted_keys = sorted(keys)
    parts = sorted_keys[:1] + sorted_keys[-1:]
    parts = [part for key in parts for part in (key if isinstance(key, tuple) else [key])]
    has_intervals = any(isinstance(part, str) and _INTERVAL_PATTERN.fullmatch(part) for part in parts)
    return sorted(sorted_keys, key=get_sort_key) if has_intervals else sorted_keys


def split_key_matrix(group: ArrayLike, y_true: ArrayLike, has_class_axis: bool) -> ArrayLike:
    """Return a 2-D array as `KeyColumns`, unless the rows of `y_true` are 2-D too, so that it has one key per label."""
    if (
        getattr(group, "ndim", 0) != 2
        or group.shape[1] < 2
        or not (isinstance(group, np.ndarray) or find_backend(group))
    ):
        return group
    shape = get_batch_shape(y_true)
    if isinstance(group, np.ma.MaskedArray) or shape[:1] != (group.shape[0],) or len(shape) - has_class_axis == 2:
        return group
    return KeyColumns(to_host(group).T)


def get_key_type(key: Label) -> Any:
    """Return a value that is equal for keys that are mutually comparable."""
    if isinstance(key, tuple):
        return tuple(map(get_key_type, key))
    if not isinstance(key, str | int | float):
        raise ValueError(f"group contains {key!r}, but keys must be strings or numbers. Convert it to a string.")
    return isinstance(key, str)


def check_key_types(keys: Iterable[Label]) -> None:
    """Raise `ValueError` if `keys` are not mutually comparable, which usually means one key in two types (1, "1")."""
    keys = list(keys)
    if set(map(type, keys)) in ({str}, {int}):
        return
    first, second, *_ = *{get_key_type(key): key for key in keys}.values(), None, None
    if second is not None:
        raise ValueError(
            f"group has keys of different types, such as {first!r} and {second!r}. "
            "Pass the same columns in every update, each with only strings or only numbers."
        )


def _split_columns(group: ArrayLike) -> tuple[list[Any] | None, list[ArrayLike]]:
    if isinstance(group, KeyColumns):
        return None, group
    if isinstance(group, Mapping):
        return list(group), list(group.values())
    group = group if isinstance(group, list | tuple) else convert_records(group)  # A list may have a key per label.
    if not is_data_frame(group):
        return None, [group]
    if is_subclass_by_name(group.__class__, "pandas", "DataFrame"):
        return get_column_names(group), [column for _, column in group.items()]
    names = get_column_names(group) or []
    return names, [group[name] for name in names]


def _factorize_column(column: ArrayLike, check_group_count: GroupCountValidator) -> tuple[Array, list[Label]]:
    """Return zero-based codes for `column`, and the unique values that they index."""
    is_pandas = is_subclass_by_name(column.__class__, "pandas", "Series", "Index", "Categorical")
    if is_pandas and column.dtype.kind not in "biuf" and getattr(column.dtype, "storage", None) != "pyarrow":
        # factorize omits unused categories, which in every batch may include all case IDs of the dataset.
        codes, values = column.factorize(use_na_sentinel=False)
        check_group_count(len(values))
        return codes, list(map(normalize_key, values.tolist()))
    if isinstance(column, np.ndarray) and column.dtype == object:
        column = find_items(column) or column
    if isinstance(column, list | tuple) and column and isinstance(column[0], tuple):
        if not all(isinstance(key, tuple) for key in column):
            raise ValueError("group mixes tuples with scalars. Use the same columns for every row.")
        code_by_key = {key: code for code, key in enumerate(dict.fromkeys(column))}
        check_group_count(len(code_by_key))
        return np.array([code_by_key[key] for key in column]), list(map(normalize_key, code_by_key))
    array, _ = convert_array(column if find_backend(column) is None else to_host(column), "group", HOST)
    if isinstance(array, Categorical):
        if (
            len(array.values) <= array.codes.size
            and np.bincount(array.codes.ravel(), minlength=len(array.values)).all()
        ):
            check_group_count(len(array.values))
            return array.codes, array.values
        codes, present_codes = _factorize_numbers(array.codes, check_group_count)
        return codes, [array.values[code] for code in present_codes]
    codes, numbers = _factorize_numbers(array, check_group_count)
    return codes, labels.from_codes(codes, numbers, "group").values


def _factorize_numbers(numbers: Array, check_group_count: GroupCountValidator) -> tuple[Array, list[Any]]:
    """Return consecutive codes for `numbers`, and the unique numbers that they index."""
    if not numbers.size:
        return numbers.astype(np.int64), []
    if numbers.size > 8 * _KEY_SAMPLE_SIZE:  # Detect row IDs in a prefix, before factorizing all rows.
        check_group_count(factorize_values(numbers.flat[:_KEY_SAMPLE_SIZE])[1].size)
    codes, unique_values = factorize_values(numbers.ravel())
    check_group_count(unique_values.size)
    return codes.reshape(numbers.shape), unique_values.tolist()
