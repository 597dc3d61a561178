"""Non-numeric labels, stored as codes into a list of their unique values."""

import collections
import contextlib
import datetime
import itertools
import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from xpmetrics.aliases import Array, Label
from xpmetrics.backends import is_subclass_by_name
from xpmetrics.kernels import factorize_values


class Categorical(NamedTuple):
    codes: Array
    values: list[Label]  # Python strings and numbers. None is a missing value.
    ordered: bool = False  # Whether the user declared the order of `values`, as in an ordered categorical.
    is_datetime: bool = False  # Whether the values were dates or times before conversion to strings.

    def map_codes(self, table: Array) -> Array:
        """Return `table[codes]`, for a `table` with one entry per element of `values`."""
        return np.take(table, self.codes)


def split_into_rows(values: Array | Categorical, row_count: int) -> Array | Categorical:
    """Split the first axis of `values` into `row_count` rows of equal length."""
    if isinstance(values, Categorical):
        return values._replace(codes=split_into_rows(values.codes, row_count))
    return values.reshape(row_count, len(values) // row_count, *values.shape[1:])


class DefaultLabel(int):
    """The type of a default argument, which distinguishes it from an equal label that the user passed."""


DEFAULT_POS_LABEL = DefaultLabel(1)


def from_array(array: Array, name: str) -> Categorical:
    """Factorize a NumPy array of any dtype."""
    if array.dtype.kind in "OT" or not array.size:
        return from_objects(array.ravel().tolist(), array.shape, name)
    if array.dtype.kind == "M":
        codes, ticks = factorize_values(array.astype(np.int64).ravel())
        dates = ticks.view(array.dtype.newbyteorder("="))
        return Categorical(codes.reshape(array.shape), _format_iso_dates(dates), is_datetime=True)
    codes, values = factorize_values(array.ravel())
    return from_codes(codes.reshape(array.shape), values.tolist(), name)


def from_objects(objects: Any, shape: tuple[int, ...], name: str) -> Categorical:
    code_by_value: dict[Any, int] = collections.defaultdict(itertools.count().__next__)
    try:
        codes = _encode_objects(objects, code_by_value)
    except TypeError:
        raise ValueError(
            f"{name} contains lists of unequal length or other containers. Pass one label per row, "
            "or for multilabel data a matrix of 0 and 1 with one column per label."
        ) from None
    return from_codes(codes.reshape(shape), list(code_by_value), name)


def _encode_objects(objects: Any, code_by_value: dict[Any, int]) -> Array:
    try:  # bytes() is faster than np.fromiter, and works for the usual case of at most 256 unique labels.
        return np.frombuffer(bytes(map(code_by_value.__getitem__, objects)), np.uint8).astype(np.int32)
    except ValueError:
        return np.fromiter(map(code_by_value.__getitem__, objects), np.int32, len(objects))


def from_codes(codes: Array, values: list[Any], name: str, *, ordered: bool = False) -> Categorical:
    value_types = set(map(type, values))
    if value_types not in ({str}, {int}):
        values = [normalize_label(value, name) for value in values]
    return Categorical(
        codes, values, ordered, any(issubclass(value_type, datetime.date | np.datetime64) for value_type in value_types)
    )


def normalize_date_strings(categorical: Categorical, name: str) -> Categorical:
    """Normalize each ISO date string in `categorical` to the label that the equivalent date object would have."""
    values, string_count, parsed_count = list(categorical.values), 0, 0
    for i, value in enumerate(values):
        if isinstance(value, str):
            string_count += 1
            with contextlib.suppress(ValueError):
                values[i], parsed_count = (
                    normalize_label(datetime.datetime.fromisoformat(value), name),
                    parsed_count + 1,
                )
    if string_count and not parsed_count:
        raise ValueError(f"{name} contains strings that are not ISO dates, but the other labels are dates. Convert it.")
    return categorical._replace(values=values)


def normalize_label(value: Any, name: str) -> Label:
    """Return `value` as a Python string or number, or None if it is missing."""
    if value is None or type(value) in (int, str, bool):
        return value
    if type(value) is float:
        return value if value == value else None
    if type(value) is DefaultLabel:
        return int(value)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if is_subclass_by_name(value.__class__, "pandas", "Interval"):
        return str(value)
    if isinstance(value, datetime.date | np.datetime64):
        return _format_iso_dates(np.array([_to_datetime64(value)]))[0]
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise ValueError(f"{name} contains {value!r}, which is not UTF-8. Convert it, as with bytes.hex.") from None
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Real):
        return value if value == value else None
    if type(value).__name__ == "Decimal":
        return None if value.is_nan() else int(value) if value == value.to_integral() else float(value)
    raise ValueError(f"{name} contains {value!r}, a {type(value).__name__}. Labels must be integers or strings.")


def _to_datetime64(date: Any) -> Any:
    """Convert a Python, pandas or NumPy date or time to `datetime64`. A time-zone-aware value is converted to UTC."""
    if hasattr(date, "to_datetime64"):  # Preserves the nanoseconds of a pandas timestamp.
        return date.to_datetime64()
    has_time_zone = getattr(date, "tzinfo", None) is not None
    return np.datetime64(date.astimezone(datetime.UTC).replace(tzinfo=None) if has_time_zone else date)


def _format_iso_dates(dates: Array) -> list[Label]:
    """Format each date as its shortest exact ISO string, which is unit-independent, time-sortable and serializable."""
    return [None if iso_string == "NaT" else iso_string for iso_string in np.datetime_as_string(dates, "auto").tolist()]


def is_integral(label: Label) -> bool:
    return isinstance(label, int) or (isinstance(label, float) and label.is_integer())


def check_label_types(labels_by_argument: dict[str, list[Label]]) -> None:
    """Raise `ValueError` for a value that is not a valid label, or for a mix of strings and numbers."""
    examples: dict[bool, str] = {}
    for name, values in labels_by_argument.items():
        for value in values[:1] if set(map(type, values)) in ({str}, {int}) else values:
            message = format_label_error(name, value)
            if message:
                raise ValueError(message)
            if isinstance(value, str) not in examples:
                examples[isinstance(value, str)] = f"{value!r} in {name}"
    if len(examples) > 1:
        raise ValueError(
            f"The labels mix strings ({examples[True]}) and numbers ({examples[False]}). Convert them all to one type."
        )


def format_label_error(name: str, value: Label) -> str | None:
    if isinstance(value, str) or is_integral(value):
        return None
    if value is None or math.isnan(value):
        return f"{name} contains a missing value (NaN or None). Drop, mask or fill those rows."
    return (
        f"{name} contains {value:.7g}, which is not an integer. If these are scores, take their "
        "argmax or apply a threshold, or pass them to a counts object as proba= or logits=."
    )
