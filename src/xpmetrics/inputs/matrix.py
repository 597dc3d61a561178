"""Read a precomputed confusion matrix."""

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import HOST, find_backend, is_sparse, is_subclass_by_name, to_host
from xpmetrics.errors import format_truncated_list
from xpmetrics.inputs.arrays import read_list, read_numbers
from xpmetrics.inputs.classes import read_unique_labels
from xpmetrics.inputs.column_names import get_column_names


def read_matrix(matrix: ArrayLike, labels: ArrayLike) -> tuple[Array, list[Label]]:
    """Return the cells of `matrix` as an int64 or float64 host array, and the classes in axis order."""
    host_matrix = matrix.toarray() if is_sparse(matrix) else matrix if find_backend(matrix) is None else to_host(matrix)
    cells, masked_entries = read_numbers(host_matrix, "matrix", HOST)
    if cells.ndim != 2 or cells.shape[0] != cells.shape[1] or not cells.size:
        raise ValueError(
            f"matrix has shape {cells.shape}, but must be square, with a row and a column for each class. "
            "Use reindex to add the missing classes to a cross-tabulation."
        )
    cells = cells.astype(np.float64) if cells.dtype.kind == "f" else cells
    if (invalid_values := cells[~(np.isfinite(cells) & (cells >= 0))]).size:
        raise ValueError(f"matrix contains {invalid_values[0]}. Counts must be finite and non-negative.")
    if cells.dtype.kind != "f":
        if cells.sum(dtype=np.float64) >= 2**63:
            raise ValueError("The total of matrix does not fit 64-bit integers. Convert it to floats first.")
        cells = cells.astype(np.int64)
    cells = cells if masked_entries is None else np.where(masked_entries, 0, cells)
    frame_classes = _read_frame_classes(matrix, len(cells))
    _validate_raw_counts(cells, frame_classes)
    classes = (frame_classes or list(range(len(cells)))) if labels is None else read_unique_labels(labels, "labels")
    if len(classes) != len(cells):
        raise ValueError(f"labels has {len(classes)} entries, but matrix has {len(cells)} classes.")
    if frame_classes and set(frame_classes) == set(classes):
        order = [frame_classes.index(label) for label in classes]
        cells = cells[np.ix_(order, order)]
    return cells, classes


def _validate_raw_counts(cells: Array, frame_classes: list[Label] | None) -> None:
    """Raise `ValueError` if `cells` is normalized or has margins, either of which would change the metric values."""
    has_fractions = cells.dtype.kind == "f" and (cells % 1).any()
    if has_fractions and any(np.allclose(totals[totals > 0], 1) for totals in (cells.sum(0), cells.sum(1))):
        raise ValueError("The rows or the columns of matrix sum to 1, so it has been normalized. Pass the counts.")
    if frame_classes and has_margins(cells, frame_classes[-1]):
        raise ValueError(f"The row and the column {frame_classes[-1]!r} of matrix are totals. Drop those margins.")


def has_margins(cells: Array, last_name: Label) -> bool:
    """Return whether the last row and column are totals. Four equal cells are ambiguous, so `last_name` decides."""
    are_totals = np.allclose(cells[:-1].sum(0), cells[-1]) and np.allclose(cells[:, :-1].sum(1), cells[:, -1])
    return bool(are_totals and cells.any() and (cells.size > 4 or last_name == "All"))


def _read_frame_classes(matrix: ArrayLike, class_count: int) -> list[Label] | None:
    """Return the column names of a data frame. Raise if its row labels differ, as a square cross-tabulation's can."""
    names = get_column_names(matrix)
    names = names and read_unique_labels(names, "matrix.columns")
    if is_subclass_by_name(matrix.__class__, "pandas", "DataFrame") and type(matrix.index).__name__ != "RangeIndex":
        rows, columns = read_list(matrix.index, "matrix.index"), names or list(range(class_count))
        if rows != columns:
            raise ValueError(
                f"matrix has the rows {format_truncated_list(rows)} but the columns {format_truncated_list(columns)}. "
                "Give both the same classes with reindex, or pass an array."
            )
    return names
