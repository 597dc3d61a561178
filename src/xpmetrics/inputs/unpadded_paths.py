"""Align predicted tag sequences that have no padding, as a CRF decodes them, with padded true tags."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from xpmetrics.aliases import ArrayLike, Label
from xpmetrics.backends import find_backend, to_host
from xpmetrics.inputs.frames import find_list_lengths
from xpmetrics.inputs.items import find_items
from xpmetrics.inputs.tags import OUTSIDE_TAG


def pad_predicted_paths(arrays: Sequence[ArrayLike], ignored_labels: Collection[Label]) -> Sequence[ArrayLike]:
    """Return `arrays` (y_true, y_pred, sample_weight, mask, group) with each path padded to the length of its row.

    A short path has either one tag per counted token, or one per token up to trailing padding. `arrays` is returned
    unchanged if no path is short. Otherwise the result is on the host, like the paths.
    """
    y_true, paths, weight, mask, group = arrays
    path_lengths = find_list_lengths(paths)
    if path_lengths is not None and np.array_equal(path_lengths, find_list_lengths(y_true)):  # type: ignore[arg-type]
        return arrays  # This avoids converting the columns to Python lists.
    if not (paths := find_items(paths)):
        return arrays
    y_true, mask = (find_items(data) or data for data in (y_true, mask))
    if not (_has_rows(paths) and _has_rows(y_true)):
        return arrays
    try:
        lengths = [y_true.shape[1]] * y_true.shape[0] if hasattr(y_true, "shape") else list(map(len, y_true))
        if len(lengths) != len(paths) or all(map(int.__le__, lengths, map(len, paths))):
            return arrays
    except TypeError:  # A scalar among the rows, which the conversion reports.
        return arrays
    y_true, weight, mask, group = (a if find_backend(a) is None else to_host(a) for a in (y_true, weight, mask, group))
    mask_rows = mask if _has_rows(mask) and len(mask) == len(paths) else [None] * len(paths)
    padded_paths = [
        _pad_path(_to_list(path), _to_list(true_row), mask_row, ignored_labels, row_index)
        for row_index, (path, true_row, mask_row) in enumerate(zip(paths, y_true, mask_rows, strict=True))
    ]
    return y_true, padded_paths, weight, mask, group


def _has_rows(data: ArrayLike) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and (isinstance(data[0], list | tuple) or getattr(data[0], "ndim", 0) == 1)
    return (isinstance(data, np.ndarray) or find_backend(data) is not None) and data.ndim == 2


def _to_list(row: ArrayLike) -> list[Any]:
    return list(row) if isinstance(row, list | tuple) else to_host(row).tolist()


def _pad_path(
    path: list[Any], true_row: list[Any], mask_row: ArrayLike, ignored_labels: Collection[Label], row_index: int
) -> list[Any]:
    if len(path) >= len(true_row):
        return path
    indices = [i for i, label in enumerate(true_row) if label not in ignored_labels]
    if mask_row is not None and len(mask_values := _to_list(mask_row)) == len(true_row):
        indices = [i for i in indices if mask_values[i]]
    padded_path: list[Any] = [OUTSIDE_TAG if path and isinstance(path[0], str) else 0] * len(true_row)
    if len(path) == len(indices):
        for index, tag in zip(indices, path, strict=True):
            padded_path[index] = tag
    elif not indices or indices[-1] < len(path):
        padded_path[: len(path)] = path
    else:
        raise ValueError(
            f"Item {row_index} of y_pred has {len(path)} tags, but y_true has {len(true_row)} tokens, of which "
            f"{len(indices)} are neither ignored nor masked. Each of those needs a predicted tag."
        )
    return padded_path
