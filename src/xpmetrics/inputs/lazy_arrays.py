"""Unwrap xarray and Dask arguments."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

from xpmetrics.aliases import ArrayLike
from xpmetrics.backends import is_subclass_by_name


def find_class_coordinates(y_true: ArrayLike, y_pred: ArrayLike) -> tuple[int, list[Any]] | None:
    """Return the candidate class axis of an xarray `y_pred` and its coordinates, or None if there is none."""
    if not is_subclass_by_name(y_pred.__class__, "xarray", "DataArray"):
        return None
    shared_dimensions = getattr(y_true, "dims", ()) if y_pred.ndim > 2 else ()
    names_by_axis = {
        axis: names
        for axis, dimension in enumerate(y_pred.dims)
        if axis and dimension in y_pred.indexes
        if (names := y_pred.indexes[dimension].tolist()) != list(range(len(names)))
    }
    axes = [axis for axis in names_by_axis if y_pred.dims[axis] not in shared_dimensions]
    if len(axes) != 1:
        # Multilabel truth shares the class axis with the predictions.
        is_multilabel = not axes and len(shared_dimensions) == y_pred.ndim
        axes = [axis for axis in (names_by_axis if is_multilabel else axes) if isinstance(names_by_axis[axis][0], str)]
    return (axes[0], names_by_axis[axes[0]]) if axes else None


def is_dask_array(data: ArrayLike) -> bool:
    return is_subclass_by_name(data.__class__, "dask.array", "Array")


@functools.cache
def is_lazy(data_type: type) -> bool:
    """Return whether `data_type` is a Dask collection, or may wrap one as xarray does."""
    return hasattr(data_type, "__dask_graph__")


def compute_lazy_arguments(arguments: Sequence[ArrayLike]) -> Sequence[ArrayLike]:
    """Compute the Dask collections in `arguments` in one call, so that shared tasks run only once."""
    lazy_indices = [
        i for i, data in enumerate(arguments) if is_lazy(data.__class__) and data.__dask_graph__() is not None
    ]
    if not lazy_indices:
        return arguments
    computed = dict(zip(lazy_indices, sys.modules["dask"].compute(*(arguments[i] for i in lazy_indices)), strict=True))
    return [computed.get(i, data) for i, data in enumerate(arguments)]


def match_dimensions(arguments: Sequence[ArrayLike]) -> list[ArrayLike]:
    """Unwrap xarray arguments, with their dimensions transposed to the order of the predictions.

    `arguments` contains `y_true`, the predictions, and then any optional arguments such as `sample_weight`.
    """
    is_data_array = [is_subclass_by_name(data.__class__, "xarray", "DataArray") for data in arguments]
    if not any(is_data_array):
        return list(arguments)
    reference = arguments[1] if is_data_array[1] else arguments[is_data_array.index(True)]

    def transpose_like_reference(data: Any) -> Any:
        for dimension in data.indexes.keys() & reference.indexes.keys():
            data_index, reference_index = data.indexes[dimension], reference.indexes[dimension]
            if not data_index.equals(reference_index) and data_index.sort_values().equals(
                reference_index.sort_values()
            ):
                raise ValueError(f"The arguments list {dimension!r} in different orders. Align them with xarray.align.")
        shared_dimensions = iter([dimension for dimension in reference.dims if dimension in data.dims])
        return data.variable.transpose(
            *(next(shared_dimensions) if name in reference.dims else name for name in data.dims)
        )

    y_true, y_pred, *options = (
        transpose_like_reference(data) if is_xarray else data
        for data, is_xarray in zip(arguments, is_data_array, strict=True)
    )
    for i, option in enumerate(options):
        # Without dimension names, an optional argument with fewer dimensions would be aligned to the leading axes.
        if (
            is_data_array[0]
            and is_data_array[i + 2]
            and set(option.dims) < set(y_true.dims)
            and option.dims != y_true.dims[: option.ndim]
        ):
            options[i] = option.set_dims(y_true.sizes)
    return [
        data.data if is_xarray else data
        for data, is_xarray in zip((y_true, y_pred, *options), is_data_array, strict=True)
    ]
