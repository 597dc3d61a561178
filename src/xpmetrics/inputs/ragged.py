"""Batches whose items differ in size: lists of images, token lists and jagged tensors.

The items are padded to one shape, and the padding is masked as in a masked array. Each item is then one index of the
first axis, and `sample_weight`, `group` and `class_axis` have the same meaning as for a stacked batch.
"""

import functools
import operator
from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import HOST, Backend, find_backend, is_sparse
from xpmetrics.inputs.arguments import Arguments
from xpmetrics.inputs.arrays import RaggedInputError, convert_array, get_backend_or_host
from xpmetrics.inputs.items import concatenate_flat_rows, concatenate_lists, is_nested_tensor
from xpmetrics.inputs.label_sets import LabelSets
from xpmetrics.inputs.labels import Categorical

# The classes of multilabel counts, their target names, and whether the counts accept sparse indicators.
LabelColumns = tuple[Sequence[Label], Sequence[str] | None, bool]


class BatchArguments(Arguments):
    """The arguments of a counts object. Unlike those of a metric function, they may be ragged or contain label sets.

    Attributes:
        item_shapes: For each argument passed as separate items, a host matrix with the shape of each item.
    """

    __slots__ = ("_label_columns", "item_shapes")

    def __init__(
        self,
        arrays: Sequence[ArrayLike],
        name: str,
        backend: Backend | None = None,
        columns: LabelColumns | None = None,
    ) -> None:
        """Convert `arrays` (y_true, predictions, sample_weight, mask, group). `columns` is None unless multilabel."""
        self._label_columns = columns
        self.item_shapes: dict[str, Array] = {}
        y_true, y_pred, weight, mask, group = arrays
        if type(y_pred) is np.ndarray:
            backend = backend or HOST
        else:
            backend = backend or _select_batch_backend(y_pred)
            if is_nested_tensor(y_pred) or is_nested_tensor(y_true):
                y_true, y_pred, weight, mask, group = (
                    data.unbind() if is_nested_tensor(data) else data for data in arrays
                )
        Arguments.__init__(self, y_true, y_pred, weight, mask, group, name, backend)
        if self.item_shapes:
            self._mask_padding()

    def _read_argument(
        self, data: ArrayLike, name: str, contains_labels: bool
    ) -> tuple[Array | Categorical, Array | None]:
        backend, columns = self.backend, self._label_columns if contains_labels and name != "group" else None
        if not backend.is_host and _are_arrays(data):  # Conversion by NumPy would copy each item to the host.
            return self._pad_items(data, name)
        try:
            array, masked_entries = convert_array(data, name, backend)
        except RaggedInputError as error:
            label_sets = columns and LabelSets.from_rows(error.rows, name)
            if not label_sets:
                if any(issubclass(row_type, Set) for row_type in set(map(type, error.rows))):
                    raise
                return self._pad_items(error.rows, name)
        else:
            label_sets = columns and LabelSets.from_matrix(array)
        if not (columns and label_sets):
            return array, masked_entries
        classes, target_names, accepts_sparse = columns
        matrix = label_sets.to_indicator_matrix(name, classes, target_names, accepts_sparse and backend.is_host)
        return matrix if is_sparse(matrix) else backend.from_numpy(matrix), None

    def _pad_items(self, items: Sequence[Any], name: str) -> tuple[Array | Categorical, Array | None]:
        backend = self.backend
        if (flat_values := concatenate_flat_rows(items)) is not None:  # Convert all tokens in one call.
            self.item_shapes[name] = np.fromiter(map(len, items), np.int64, len(items))[:, None]
            return self._pad_values(flat_values, name), None
        parts, masked_entries = zip(*(convert_array(item, name, backend) for item in items), strict=True)
        shapes = [tuple((part.codes if isinstance(part, Categorical) else part).shape) for part in parts]
        self.item_shapes[name] = _build_shape_matrix(shapes, name)
        if any(isinstance(part, Categorical) for part in parts):
            values = (_to_flat_list(part, backend) for part in parts)
            padded = self._pad_values(concatenate_lists(values), name)
        else:
            padded = _stack_padded(backend, parts, self.item_shapes[name], name)
        if all(item_mask is None for item_mask in masked_entries):
            return padded, None
        item_masks = [
            backend.zeros(s, backend.xp.bool) if item_mask is None else item_mask
            for item_mask, s in zip(masked_entries, shapes, strict=True)
        ]
        return padded, _stack_padded(backend, item_masks, self.item_shapes[name], name)

    def _pad_values(self, values: list[Any] | Array, name: str) -> Array | Categorical:
        """Pad `values`, the concatenated values of all items, to one array."""
        shapes, flat_values = self.item_shapes[name], convert_array(values, name, HOST)[0]
        numbers = flat_values.codes if isinstance(flat_values, Categorical) else flat_values
        if numbers.ndim != 1:
            raise ValueError(f"The items of {name} differ in their number of dimensions.")
        padded = np.zeros((len(shapes), *shapes.max(0)), numbers.dtype)
        padded[~_build_padding_mask(HOST, shapes)] = numbers
        return (
            flat_values._replace(codes=padded)
            if isinstance(flat_values, Categorical)
            else self.backend.from_numpy(padded)
        )

    def _mask_padding(self) -> None:
        """Mask the padding, after checking that each item has the same size in every argument."""
        arrays_by_name = {
            "y_true": self.y_true,
            self.prediction_name: self.y_pred,
            "sample_weight": self.weight,
            "mask": self.mask,
        }
        shapes = {
            name: np.tile(np.array(array.shape[1:], np.int64), (array.shape[0], 1))
            for name, array in arrays_by_name.items()
            if array is not None and array.ndim and name not in self.item_shapes
        } | self.item_shapes
        if not {"y_true", self.prediction_name} <= shapes.keys():
            raise ValueError(
                f"y_true and {self.prediction_name} must both contain one entry for each item of the batch."
            )
        true_shapes = shapes.pop("y_true")
        for name, argument_shapes in shapes.items():
            if len(argument_shapes) != len(true_shapes):
                raise ValueError(f"y_true has {len(true_shapes)} items but {name} has {len(argument_shapes)}.")
            has_one_value_per_item = name != self.prediction_name and (argument_shapes == 1).all()
            if (
                not has_one_value_per_item
                and (item_index := _find_first_mismatch(true_shapes, argument_shapes)) is not None
            ):
                raise ValueError(
                    f"Item {item_index} has shape {tuple(true_shapes[item_index].tolist())} in y_true but "
                    f"{tuple(argument_shapes[item_index].tolist())} in {name}. Each label needs one entry, and a class "
                    "axis must have one length in all items. If the items are sets of labels rather than sequences, "
                    "use MultilabelCounts."
                )
        if (true_shapes != true_shapes[0]).any():
            padding_mask = _build_padding_mask(self.backend, true_shapes)
            self.masked_entries["y_true"] = (
                padding_mask | self.masked_entries["y_true"] if "y_true" in self.masked_entries else padding_mask
            )

    def is_ragged(self, name: str, axis: int) -> bool:
        shapes = self.item_shapes.get(name)
        if shapes is None:
            return False
        is_varying_axis = (shapes != shapes[0]).any(0)
        return bool(is_varying_axis[axis - 1] if axis else is_varying_axis.any())


def get_batch_shape(data: ArrayLike) -> tuple[int, ...]:
    """Return the shape of a batch. For a list of items, use the shape of the first item."""
    items = data.unbind() if is_nested_tensor(data) else data
    return (len(items), *np.shape(items[0])) if isinstance(items, list | tuple) and items else tuple(np.shape(items))


def _are_arrays(data: ArrayLike) -> bool:
    """Return whether `data` is a list of non-scalar arrays of torch or another array library."""
    return isinstance(data, (list, tuple)) and bool(data) and find_backend(data[0]) is not None and data[0].ndim > 0


def _select_batch_backend(predictions: ArrayLike) -> Backend:
    """Return the backend that counts the batch. A list of arrays uses the host backend unless they are on a device."""
    if _are_arrays(predictions):
        backend = get_backend_or_host(predictions[0])
        return HOST if backend.is_host else backend
    return get_backend_or_host(predictions)


def _to_flat_list(part: Array | Categorical, backend: Backend) -> list[Any]:
    array = part.map_codes(np.array(part.values, object)) if isinstance(part, Categorical) else backend.to_numpy(part)
    return array.ravel().tolist()  # type: ignore[no-any-return]


def _build_shape_matrix(shapes: list[tuple[int, ...]], name: str) -> Array:
    reference_shape = max(shapes, key=len)
    shapes = [
        (0, *reference_shape[1:]) if shape == (0,) else shape for shape in shapes
    ]  # An empty list has no columns.
    if any(len(shape) != len(reference_shape) for shape in shapes):
        raise ValueError(f"The items of {name} differ in their number of dimensions.")
    return np.array(shapes, np.int64)


def _stack_padded(backend: Backend, parts: Sequence[Array], shapes: Array, name: str) -> Array:
    """Stack `parts` along a new first axis, each padded with zeros to the maximum length of every axis."""
    xp, padded_shape = backend.xp, shapes.max(0).tolist()
    dtypes = {part.dtype for part in parts if 0 not in part.shape} or {parts[0].dtype}
    if len(dtypes) > 1:
        parts = _promote_dtypes(backend, parts, name)
        dtypes = {part.dtype for part in parts}
    dtype = xp.result_type(*dtypes) if len(dtypes) > 1 else dtypes.pop()
    if backend.is_host:
        stacked = np.zeros((len(parts), *padded_shape), dtype)
        for row, part in zip(stacked, parts, strict=True):
            if part.size:
                row[tuple(map(slice, part.shape))] = part
        return stacked

    def pad_item(part: Array, shape: list[int]) -> Array:  # Some libraries cannot assign to a slice.
        part = xp.reshape(xp.astype(part, dtype, copy=False), tuple(shape))
        for axis, length in enumerate(padded_shape):
            if shape[axis] < length:
                padding_shape = (*padded_shape[:axis], length - shape[axis], *shape[axis + 1 :])
                part = xp.concat((part, xp.zeros(padding_shape, dtype=dtype, device=backend.device)), axis=axis)
        return part

    return xp.stack(list(map(pad_item, parts, shapes.tolist())))


def _promote_dtypes(backend: Backend, parts: Sequence[Array], name: str) -> list[Array]:
    """Convert `parts` to `backend.int_dtype` if it can represent all their dtypes, and otherwise to floats."""
    xp, nonempty_parts = backend.xp, [part for part in parts if 0 not in part.shape]
    kinds, max_integer = [backend.get_dtype_kind(part) for part in nonempty_parts], xp.iinfo(backend.int_dtype).max
    if all(
        k in "bi" or (k == "u" and xp.iinfo(p.dtype).max < max_integer)
        for k, p in zip(kinds, nonempty_parts, strict=True)
    ):
        return [xp.astype(part, backend.int_dtype) for part in parts]
    integer_parts = [part for kind, part in zip(kinds, nonempty_parts, strict=True) if kind in "iu"]
    if backend.is_host and np.abs(backend.compute_min_max(integer_parts)).max(initial=0) >= 2**53:
        raise ValueError(f"The items of {name} differ in dtype, and some contain integers that exceed float precision.")
    return [backend.to_float_array(part) for part in parts]


def _build_padding_mask(backend: Backend, shapes: Array) -> Array:
    """Return a mask that is True for the padding entries of a batch whose items have `shapes`."""
    if shapes.shape[1] == 1:
        return backend.arange(int(shapes.max())) >= backend.from_numpy(shapes)
    xp, padded_shape, axis_masks = backend.xp, shapes.max(0).tolist(), []
    for axis in np.flatnonzero((shapes != shapes[0]).any(0)).tolist() or [0]:
        is_out_of_bounds = backend.arange(padded_shape[axis]) >= backend.from_numpy(shapes[:, axis : axis + 1])
        axis_masks.append(
            xp.reshape(is_out_of_bounds, (len(shapes), *(n if a == axis else 1 for a, n in enumerate(padded_shape))))
        )
    return xp.broadcast_to(functools.reduce(operator.or_, axis_masks), (len(shapes), *padded_shape))


def _find_first_mismatch(true_shapes: Array, argument_shapes: Array) -> int | None:
    """Return the index of the first item whose shapes differ, ignoring length-1 axes and one class axis, or None."""
    if np.array_equal(true_shapes, argument_shapes):
        return None
    lower_rank_shapes, higher_rank_shapes = sorted(
        (shapes[:, (shapes != 1).any(0)] for shapes in (true_shapes, argument_shapes)), key=np.size
    )
    extra_axis_count = higher_rank_shapes.shape[1] - lower_rank_shapes.shape[1]
    if extra_axis_count not in (0, 1):
        return 0
    if extra_axis_count:
        mismatch_masks = [
            (np.delete(higher_rank_shapes, a, 1) != lower_rank_shapes).any(1)
            | (higher_rank_shapes[:, a] != higher_rank_shapes[0, a])
            for a in range(higher_rank_shapes.shape[1])
        ]
    else:
        mismatch_masks = [(higher_rank_shapes != lower_rank_shapes).any(1)]
    best_mismatch_mask = min(mismatch_masks, key=np.count_nonzero)
    return int(np.argmax(best_mismatch_mask)) if best_mismatch_mask.any() else None
