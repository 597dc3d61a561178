"""Multilabel rows given as lists of labels, such as [["news", "sport"], []], instead of 0/1 indicators."""

import importlib.util
from collections.abc import Sequence, Set
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import HOST, find_backend, is_sparse
from xpmetrics.errors import format_truncated_list, import_optional_module
from xpmetrics.inputs import labels
from xpmetrics.inputs.arrays import RaggedInputError, convert_array
from xpmetrics.inputs.items import concatenate_flat_rows
from xpmetrics.inputs.labels import Categorical
from xpmetrics.inputs.lazy_arrays import is_lazy

_MAX_DENSE_CELL_COUNT = 1 << 22


class LabelSets(NamedTuple):
    names: Categorical  # The labels of all rows, concatenated.
    row_lengths: Array  # The number of labels in each row.

    @classmethod
    def from_rows(cls, rows: Sequence[Any], name: str) -> Self | None:
        """Read sets, or lists of different lengths. Return None for multidimensional rows, which are images."""
        if np.ndim(next((next(iter(row)) for row in rows if len(row)), 0)):
            return None
        flat_labels = concatenate_flat_rows(rows)
        if not isinstance(flat_labels, list):
            flat_labels = list(chain.from_iterable(rows)) if flat_labels is None else flat_labels.tolist()
        names = labels.from_objects(flat_labels, (len(flat_labels),), name)
        labels.check_label_types({name: names.values})
        if flat_labels and not isinstance(names.values[0], str) and not all(isinstance(row, Set) for row in rows):
            raise ValueError(
                f"{name} contains lists of numbers of unequal length. A list such as [0, 1] could be two labels or a "
                "row of indicators, so pass each row's labels as a set. For token lists, use ConfusionMatrix."
            )
        return cls(names, np.fromiter(map(len, rows), np.int64, len(rows)))

    @classmethod
    def from_matrix(cls, matrix: Array | Categorical) -> Self | None:
        """Read label lists of equal length, which were converted to a matrix. Return None for indicators."""
        codes = matrix.codes if isinstance(matrix, Categorical) else matrix
        values = matrix.values if isinstance(matrix, Categorical) else []
        value_types = set(map(type, values)) - {type(None)}
        if codes.ndim != 2 or (codes.shape[1] and value_types != {str}):
            return None
        flat_codes = codes.ravel() if values else np.zeros(0, np.int32)
        return cls(Categorical(flat_codes, values), np.full(codes.shape[0], codes.shape[1]))

    def to_indicator_matrix(
        self, name: str, classes: Sequence[Label], target_names: Sequence[str] | None, allow_sparse: bool
    ) -> Array:
        """Return a host matrix with one column per class. A row may refer to a class by label or by target name.

        With `allow_sparse`, a large matrix is a SciPy sparse array, if SciPy is installed.
        """
        column_by_label = {
            label: i for class_names in (target_names or (), classes) for i, label in enumerate(class_names)
        }
        columns = self.names.map_codes(
            np.array([column_by_label.get(label, -1) for label in self.names.values], np.int64)
        )
        if (columns < 0).any():
            label = self.names.values[self.names.codes[np.argmin(columns)]]
            raise ValueError(
                labels.format_label_error(name, label)
                or f"{name} contains {label!r}, which is not one of the labels "
                f"{format_truncated_list(list(target_names or classes))}."
            )
        shape = len(self.row_lengths), len(classes)
        indices = np.repeat(np.arange(shape[0]), self.row_lengths), columns
        if allow_sparse and shape[0] * shape[1] > _MAX_DENSE_CELL_COUNT and importlib.util.find_spec("scipy"):
            sparse = import_optional_module("scipy.sparse", "scipy")
            matrix = sparse.csr_array((np.ones(len(columns), bool), indices), shape)
        else:
            matrix = np.zeros(shape, bool)
            matrix[indices] = True
        if (matrix.nnz if is_sparse(matrix) else np.count_nonzero(matrix)) < len(columns):
            raise ValueError(
                f"Row {np.argmax(matrix.sum(1) < self.row_lengths)} of {name} contains a duplicate label. Pass the "
                "labels of a row as a set, or indicators as the numbers 0 and 1. For token lists, use ConfusionMatrix."
            )
        return matrix


def find_named_labels(y_true: ArrayLike, y_pred: ArrayLike) -> list[Label] | None:
    """Return the sorted labels that the rows list, or None if the rows are indicators."""
    sets_by_argument = {
        name: names
        for name, data in (("y_true", y_true), ("y_pred", y_pred))
        if (names := _read_label_sets(data, name))
    }
    if len(sets_by_argument) == 1:
        raise ValueError(
            f"Only {next(iter(sets_by_argument))} contains label sets, so the column order of the other argument is "
            "unknown. Use MultilabelCounts(labels).update(...)."
        )
    labels_by_argument = {
        name: [names.values[code] for code in np.unique(names.codes).tolist()]
        for name, (names, _) in sets_by_argument.items()
    }
    labels.check_label_types(labels_by_argument)
    return sorted(set().union(*labels_by_argument.values())) or None


def _read_label_sets(data: ArrayLike, name: str) -> LabelSets | None:
    if is_sparse(data) or is_lazy(data.__class__) or find_backend(data) is not None:
        return None
    try:
        return LabelSets.from_matrix(convert_array(data, name, HOST)[0])
    except RaggedInputError as error:
        return LabelSets.from_rows(error.rows, name)
