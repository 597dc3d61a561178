"""An ordered set of classes (or groups), and the encoding of labels as class codes."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence, Set
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import Backend
from xpmetrics.inputs.arrays import read_list
from xpmetrics.inputs.labels import check_label_types, is_integral, normalize_label
from xpmetrics.kernels.batch import LABEL_LIMIT

# Labels that are not classes get codes of at least this value, so that kernels reject them.
UNKNOWN_CODE = LABEL_LIMIT


class Classes:
    """Label values in order. If they are consecutive integers, `range_start` is the first; otherwise it is None."""

    def __init__(self, values: Sequence[Label], dtypes: tuple[Any, ...] = ()) -> None:
        """Store `values`. The elements of a `range` are reported in the common type of `dtypes`, as in NumPy."""
        self._values, self._dtypes, self.count = values, dtypes, len(values)
        self.range_start: int | None = None
        if isinstance(values, range):
            self.range_start = values.start
        elif values and is_integral(values[0]) and abs(values[0]) < LABEL_LIMIT // 2:
            range_start = int(values[0])
            self.range_start = (
                range_start if list(values) == list(range(range_start, range_start + self.count)) else None
            )

    @classmethod
    def from_declaration(cls, classes: int | ArrayLike, name: str) -> Self:
        """Create the classes from a class count or a sequence of labels."""
        if getattr(classes, "shape", None) == ():
            classes = classes.item()  # type: ignore[union-attr]
        if isinstance(classes, (int, Integral)) and not isinstance(classes, bool):
            if int(classes) < 1:
                raise ValueError(f"{name} must be at least 1; got {classes}.")
            return cls(range(int(classes)))
        return cls(read_unique_labels(classes, name))

    @cached_property
    def values(self) -> list[Label]:
        kinds = {dtype.kind for dtype in self._dtypes}
        if kinds == {"b"}:
            return [bool(value) if value < 2 else value for value in self._values]
        return [float(value) for value in self._values] if kinds & {"f", "V"} else list(self._values)

    @property
    def has_string_labels(self) -> bool:
        return isinstance(self._values[0], str)

    def to_declaration(self) -> int | list[Label]:
        """Return the classes as a user would declare them: the count K if they are 0 to K-1, otherwise a list."""
        return self.count if self.range_start == 0 else list(self.values)

    def select_by_index(self, indices: Sequence[int]) -> Self:
        return type(self)([self.values[i] for i in indices])

    def get_index(self, label: Label) -> int:
        """Return the index of `label`, or `count` if it is not a class."""
        if self.range_start is None:
            return self.index_by_label.get(label, self.count)
        is_in_range = is_integral(label) and 0 <= label - self.range_start < self.count
        return int(label) - self.range_start if is_in_range else self.count

    def find_indices(self, labels: list[Label]) -> list[int]:
        """Return the index of each of `labels`, with `count` for a label that is not a class."""
        if isinstance(labels[0], str) != self.has_string_labels:
            raise ValueError(
                f"labels contains {labels[0]!r}, but the data has labels such as {self.values[0]!r}. "
                "Use strings for both or numbers for both."
            )
        return [self.get_index(label) for label in labels]

    @cached_property
    def index_by_label(self) -> dict[Label, int]:
        return {value: index for index, value in enumerate(self._values)}


class Encoder:
    """Encodes labels as the codes that kernels read: `label_offset` plus the class index, or an ignored code.

    Kernels skip one code, `ignored_code`. The caller must mask the rows that have any of `masked_codes`.
    """

    def __init__(self, classes: Classes, ignored_labels: Sequence[Label] = (), *, allow_identity: bool = True) -> None:
        """Build the encoding. With `allow_identity`, consecutive integer classes are used as codes unchanged."""
        self.classes, self.ignored_labels = classes, ignored_labels
        are_ignored_in_range = not ignored_labels or all(
            is_integral(label) and abs(label) < UNKNOWN_CODE for label in ignored_labels
        )
        self.is_identity = allow_identity and are_ignored_in_range and classes.range_start is not None
        self.label_offset = classes.range_start or 0 if self.is_identity else 0
        self._device_tables: dict[Backend, list[Array]] = {}
        self.ignored_classes: tuple[int, ...] = ()
        self.ignored_codes: dict[Label, int] = {}
        for i, label in enumerate(ignored_labels):
            class_index = classes.get_index(label)
            is_class = class_index < classes.count
            self.ignored_classes += (class_index,) * is_class
            self.ignored_codes[label] = int(label) if self.is_identity else class_index if is_class else -1 - i
        codes = list(self.ignored_codes.values())
        self.ignored_code, self.masked_codes = codes[0] if codes else None, codes[1:]

    def encode_on_host(self, labels: list[Label]) -> Array:
        """Return the codes of `labels` as a host array. If `labels[i]` is not a class, its code is UNKNOWN_CODE + i."""
        codes = np.fromiter(map(self.classes.index_by_label.get, labels, itertools.repeat(-1)), np.int32, len(labels))
        unknown_indices = np.flatnonzero(codes < 0).tolist()
        codes += self.label_offset
        for i in unknown_indices:
            codes[i] = self.ignored_codes.get(labels[i], UNKNOWN_CODE + i)
        return codes

    def encode_on_device(self, labels: Array, backend: Backend) -> Array:
        """Return the codes of numeric `labels`, by binary search on the device, without host synchronization."""
        xp = backend.xp
        if backend not in self._device_tables:
            known_labels = sorted(
                {int(v) for v in (*self.classes.values, *self.ignored_labels) if is_integral(v)} or {0}
            )
            self._device_tables[backend] = [
                backend.from_numpy(a) for a in (np.array(known_labels, np.int64), self.encode_on_host(known_labels))
            ]
        known_labels, codes = self._device_tables[backend]
        common_dtype = backend.float_dtype if backend.get_dtype_kind(labels) == "f" else backend.int_dtype
        known_labels = xp.astype(known_labels, common_dtype)
        flat_labels = xp.reshape(xp.astype(labels, common_dtype), (-1,))
        nearest_indices = xp.clip(xp.searchsorted(known_labels, flat_labels), 0, known_labels.shape[0] - 1)
        flat_codes = xp.where(
            xp.take(known_labels, nearest_indices) == flat_labels, xp.take(codes, nearest_indices), UNKNOWN_CODE
        )
        return xp.reshape(flat_codes, labels.shape)


def read_ignored_labels(ignore_index: Label | ArrayLike) -> tuple[Label, ...]:
    """Return `ignore_index` (None, one label or a collection of labels) as sorted unique labels."""
    if ignore_index is None:
        return ()
    is_collection = isinstance(ignore_index, Collection) and not isinstance(ignore_index, str | bytes)
    if getattr(ignore_index, "ndim", is_collection):
        ignored_labels = read_list(
            list(ignore_index) if isinstance(ignore_index, Set) else ignore_index, "ignore_index"
        )
    else:
        ignored_labels = [normalize_label(ignore_index, "ignore_index")]
    if not all(is_integral(label) or isinstance(label, str) for label in ignored_labels):
        raise ValueError(f"ignore_index must be a label or a list of labels; got {ignore_index!r}. Use mask= for NaN.")
    check_label_types({"ignore_index": ignored_labels})
    return tuple(sorted(set(ignored_labels)))


def check_ignored_label_type(ignored_labels: Sequence[Label], labels: Iterable[Label]) -> None:
    """Raise `ValueError` if one of `ignored_labels` and `labels` contains numbers and the other contains strings."""
    if not ignored_labels:
        return
    is_string = isinstance(ignored_labels[0], str)
    if any(label is not None and isinstance(label, str) != is_string for label in labels):
        raise ValueError(
            f"ignore_index contains {ignored_labels[0]!r}, but the labels are {'numbers' if is_string else 'strings'}. "
            "Pass ignore_index in the type of the labels."
        )


def read_unique_labels(labels: ArrayLike, name: str) -> list[Label]:
    """Return `labels` as a list. Raise `ValueError` unless they are unique, and all strings or all integers."""
    values = read_list(labels, name)
    if not values:
        raise ValueError(f"{name} is empty. Pass at least one label.")
    check_label_types({name: values})
    if len(set(values)) < len(values):
        duplicate_label = Counter(values).most_common(1)[0][0]
        raise ValueError(f"{name} contains {duplicate_label!r} more than once. Labels must be unique.")
    return values
