"""Read two clusterings of the same rows, each with an independent set of labels."""

from typing import NamedTuple

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import Backend, call_without_float_warnings, is_sparse, is_subclass_by_name
from xpmetrics.inputs.arguments import Arguments
from xpmetrics.inputs.arrays import get_backend_or_host, read_numbers
from xpmetrics.inputs.batch_builder import mask_unencoded_labels, read_label_arrays
from xpmetrics.inputs.classes import read_unique_labels
from xpmetrics.inputs.error_messages import format_input_error
from xpmetrics.inputs.frames import drop_category_order
from xpmetrics.inputs.labels import Categorical
from xpmetrics.inputs.matrix import has_margins
from xpmetrics.inputs.one_hot import OneHotMargins, compute_one_hot_margins, copy_margins_to_host
from xpmetrics.inputs.ragged import BatchArguments
from xpmetrics.inputs.shapes import is_multidimensional
from xpmetrics.kernels import InputErrorCode
from xpmetrics.kernels.contingency import ContingencyTable, factorize_sorted, find_nonzero_cells

MAX_ROW_COUNT = 1 << 53  # float64 represents every integer up to this value exactly.


class EncodedLabels(NamedTuple):
    """A flat array of integer `codes`: indices into `label_values`, or the labels themselves if that is None."""

    codes: Array
    label_values: list[Label] | None


class ClusterArguments(BatchArguments):
    """Arguments with independent label sets, so strings in one are never parsed as dates to match the other."""

    __slots__ = ()

    def _read_argument(
        self, data: ArrayLike, name: str, contains_labels: bool
    ) -> tuple[Array | Categorical, Array | None]:
        array, masked_entries = super()._read_argument(drop_category_order(data), name, contains_labels)
        return array._replace(is_datetime=False) if isinstance(array, Categorical) else array, masked_entries


def read_cluster_labels(
    arguments: Arguments, ignored_labels: tuple[Label, ...], reject_one_hot: bool
) -> tuple[EncodedLabels, EncodedLabels, bool, OneHotMargins | None]:
    """Return the true and predicted labels of unmasked rows, whether they are multidimensional, and the margins."""
    backend, xp = arguments.backend, arguments.backend.xp
    if backend.is_traced or (backend.is_cuda and backend.is_capturing_graph()):
        raise TypeError("A contingency table has a data-dependent shape, which jax.jit and CUDA graphs do not support.")
    batch = read_label_arrays(arguments)
    margins = compute_one_hot_margins(arguments, arguments.y_true, None, ignored_labels) if reject_one_hot else None
    if ignored_labels and 0 not in batch.shape:
        mask_unencoded_labels(batch, ignored_labels)
    row_indices = None if batch.mask is None else _find_unmasked_rows(backend, xp.reshape(batch.mask, (-1,)))

    def encode_argument(labels: Array, name: str) -> EncodedLabels:
        labels = xp.reshape(labels, (-1,))
        labels = labels if row_indices is None else xp.take(labels, row_indices)
        if name in arguments.categories:
            return EncodedLabels(labels, arguments.categories[name].values)
        if (integers := _to_exact_integers(backend, labels)) is not None:
            return EncodedLabels(integers, None)
        codes, values = factorize_sorted(
            backend, backend.to_float_array(labels) if backend.get_dtype_kind(labels) == "f" else labels
        )
        return EncodedLabels(codes, backend.to_numpy(values).tolist())

    return (
        encode_argument(batch.y_true, "y_true"),
        encode_argument(batch.y_pred, "y_pred"),
        is_multidimensional(batch.shape),
        copy_margins_to_host(margins),
    )


def read_table(table: ArrayLike, name: str) -> tuple[Backend, ContingencyTable]:
    """Return the backend and the nonzero cells, in any order, of a dense or SciPy sparse table of counts."""
    backend, masked_entries = get_backend_or_host(table), None
    frame = table if _is_pandas_frame(table) else None
    if frame is not None and frame.empty:  # A frame without columns would be converted to a 1-d array.
        table = np.zeros((0, 0), np.int64)
    if not is_sparse(table):
        table, masked_entries = read_numbers(table, name, backend)
    if table.ndim != 2:
        raise ValueError(f"{name} has shape {tuple(table.shape)}, but needs a row per class and a column per cluster.")
    if is_sparse(table):
        coo_table = table.tocoo()
        cells = ContingencyTable(
            *(array[coo_table.data != 0] for array in (*np.array(coo_table.coords, np.int64), coo_table.data))
        )
    else:
        table = backend.to_float_array(table) if backend.get_dtype_kind(table) == "f" else table
        cells = find_nonzero_cells(
            backend, table if masked_entries is None else backend.xp.where(masked_entries, 0, table)
        )
    counts = _to_exact_integers(backend, cells.table)
    if counts is None or backend.xp.any((counts := backend.xp.astype(counts, backend.int_dtype)) < 0):
        raise ValueError(f"{name} must contain row counts: non-negative integers.")
    if frame is not None and counts.shape[0]:
        _validate_no_margins(frame, table, name)
    return backend, cells._replace(table=counts)


def read_axis_labels(table: ArrayLike, name: str) -> tuple[list[Label] | None, ...]:
    """Return the row and column labels of a pandas frame, or (None, None) for any other table."""
    if not _is_pandas_frame(table) or table.empty:
        return None, None
    return read_unique_labels(table.index, f"{name}.index"), read_unique_labels(table.columns, f"{name}.columns")


def _is_pandas_frame(table: ArrayLike) -> bool:
    return is_subclass_by_name(table.__class__, "pandas", "DataFrame")


def _validate_no_margins(frame: ArrayLike, cells: Array, name: str) -> None:
    """Raise `ValueError` if `frame` has margins. pandas gives the row and the column of totals one string name."""
    row, column = (axis.get_level_values(0)[-1] for axis in frame.axes)
    if isinstance(row, str) and isinstance(column, str) and row == column and has_margins(cells, row):
        raise ValueError(
            f"The row and the column {row!r} of {name} are the totals of the others. Drop those margins. "
            "If they are ordinary counts, pass an array."
        )


def _find_unmasked_rows(backend: Backend, mask: Array) -> Array:
    if backend.get_dtype_kind(mask) != "b":
        mask = backend.to_float_array(mask)
        if (invalid_values := mask[(mask != 0) & (mask != 1)]).shape[0]:
            raise ValueError(format_input_error(InputErrorCode.MASK, float(invalid_values[0]), None))
    return backend.xp.nonzero(mask)[0]


def _to_exact_integers(backend: Backend, numbers: Array) -> Array | None:
    """Return the flat `numbers` in a dtype that fits `backend.int_dtype`, or None if that would change a value."""
    xp, kind, max_integer = backend.xp, backend.get_dtype_kind(numbers), backend.xp.iinfo(backend.int_dtype).max
    if kind in "bi":
        return numbers
    if kind == "u":
        is_in_range = (
            xp.iinfo(numbers.dtype).max <= max_integer or not numbers.shape[0] or int(xp.max(numbers)) <= max_integer
        )
        return numbers if is_in_range else None
    numbers = backend.to_float_array(numbers)
    integers = call_without_float_warnings(xp.astype, numbers, backend.int_dtype)
    # A GPU saturates an out-of-range float to the maximum integer, which may round back to the same float.
    return integers if xp.all((xp.astype(integers, numbers.dtype) == numbers) & (integers != max_integer)) else None
