"""The arguments of one call, converted to arrays of one backend."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import HOST, Backend, is_sparse
from xpmetrics.errors import format_truncated_list
from xpmetrics.inputs import labels
from xpmetrics.inputs.arrays import NATIVE_DTYPES, convert_array, get_backend_or_host, to_float64_values, to_native_csr
from xpmetrics.inputs.classes import Encoder
from xpmetrics.inputs.column_names import convert_records, get_column_names, get_series_name, is_data_frame
from xpmetrics.inputs.labels import Categorical
from xpmetrics.inputs.lazy_arrays import compute_lazy_arguments, find_class_coordinates, is_lazy, match_dimensions


class Arguments:
    """The converted arguments of a metric function or of `update`. `name` is the parameter name of the predictions.

    Attributes:
        views: The five arrays after the initial conversion, before any later step replaced them.
        categories: For each argument with non-numeric labels, the labels that its codes index.
        original_labels: For each encoded argument, its unique labels, for use in error messages.
        masked_entries: For each masked array, a boolean array that is True for its masked entries.
        columns: For each data frame or series of scores, the names of its columns.
            For xarray, the coordinates of the class axis.
    """

    __slots__ = (
        "_column_axis",
        "backend",
        "categories",
        "columns",
        "group",
        "mask",
        "masked_entries",
        "original_labels",
        "prediction_name",
        "views",
        "weight",
        "y_pred",
        "y_true",
    )  # fmt: skip

    def __init__(
        self,
        y_true: ArrayLike,
        predictions: ArrayLike,
        sample_weight: ArrayLike = None,
        mask: ArrayLike = None,
        group: ArrayLike = None,
        name: str = "y_pred",
        backend: Backend | None = None,
    ) -> None:
        self.columns: dict[str, list[Any]] = {}
        self._column_axis = 1
        if is_lazy(y_true.__class__) or is_lazy(predictions.__class__):
            if coordinates := find_class_coordinates(y_true, predictions):
                self._column_axis, self.columns[name] = coordinates
                for other_name, data in (("y_true", y_true), ("sample_weight", sample_weight), ("mask", mask)):
                    if predictions.dims[self._column_axis] in getattr(data, "dims", ()):
                        self.columns[other_name] = self.columns[name]
            unwrapped_arguments = match_dimensions(
                compute_lazy_arguments((y_true, predictions, sample_weight, mask, group))
            )
            y_true, predictions, sample_weight, mask, group = unwrapped_arguments
        self.backend, self.prediction_name = backend or get_backend_or_host(predictions), name
        self.categories: dict[str, Categorical] = {}
        self.original_labels: dict[str, list[Label]] = {}
        self.masked_entries: dict[str, Array] = {}
        self.y_true = self._convert_argument(y_true, "y_true", True)
        self.y_pred = self._convert_argument(predictions, name, name == "y_pred")
        if len(self.categories) == 2 and self.categories["y_true"].is_datetime != self.categories[name].is_datetime:
            string_argument_name = name if self.categories["y_true"].is_datetime else "y_true"
            self.categories[string_argument_name] = labels.normalize_date_strings(
                self.categories[string_argument_name], string_argument_name
            )
        self.weight = None if sample_weight is None else self._convert_argument(sample_weight, "sample_weight", False)
        self.mask = None if mask is None else self._convert_argument(mask, "mask", False)
        self.group = None if group is None else self._convert_argument(group, "group", True)
        if self.columns:
            self._name_default_columns(
                {"y_true": y_true, name: predictions, "sample_weight": sample_weight, "mask": mask, "group": group}
            )
        self.views: tuple[Array, ...] | None = (self.y_true, self.y_pred, self.weight, self.mask, self.group)

    def _convert_argument(self, data: ArrayLike, name: str, contains_labels: bool) -> Array:
        backend = self.backend
        view = backend.get_numpy_view(data)
        if view is not None and view.dtype in NATIVE_DTYPES:
            return view
        if contains_labels and is_sparse(data) and data.ndim == 2:
            data = to_native_csr(data, name)
            # On a device, the dense array is no larger than the predictions, which are already there.
            return data if backend.is_host else backend.from_numpy(data.toarray())
        data = convert_records(data)
        array, masked_entries = self._read_argument(data, name, contains_labels)
        if masked_entries is not None:
            self.masked_entries[name] = masked_entries
        if (names := get_column_names(data)) is not None:
            self.columns[name] = names
        elif name == self.prediction_name and not contains_labels and (names := get_series_name(data)):
            self.columns |= {name: names} if isinstance(array, Categorical) or array.ndim == 1 else {}
        if not isinstance(array, Categorical):
            return array
        self.categories[name] = array
        codes = array.codes if backend.is_host else backend.from_numpy(array.codes.astype(np.int32))
        if array.ordered and not contains_labels and not _are_increasing_numbers(array.values):
            raise ValueError(
                f"{name} is an ordered categorical whose categories are not increasing numbers. To use their order, "
                "pass the integer codes, such as `column.cat.codes`."
            )
        return codes if contains_labels else self.decode_numbers(codes, name)

    def _name_default_columns(self, data_by_name: dict[str, ArrayLike]) -> None:
        """Treat the default columns 0 to N-1 of a frame as names, if another frame has those names in any order."""
        key_sets = [set(map(format_column_key, names)) for names in self.columns.values()]
        for name, data in data_by_name.items():
            if name not in self.columns and is_data_frame(data) and set(map(str, range(data.shape[1]))) in key_sets:
                self.columns[name] = list(range(data.shape[1]))

    def _read_argument(
        self, data: ArrayLike, name: str, contains_labels: bool
    ) -> tuple[Array | Categorical, Array | None]:
        return convert_array(data, name, self.backend)

    def is_ragged(self, name: str, axis: int) -> bool:
        """Return whether `axis` of the argument `name` is padded, or indexes items of different sizes."""
        return False

    def check_class_axis(self, name: str, axis: int) -> None:
        if self.is_ragged(name, axis):
            raise ValueError(
                f"The items of {name} differ in size, so axis {axis} cannot be the class axis. "
                "For class_axis, axis 0 is the list of items."
            )

    def decode_numbers(self, array: Array, name: str) -> Array:
        """Return `array` with any categorical codes replaced by their numeric values. Missing values become NaN."""
        if name not in self.categories:
            return array
        return self.look_up_codes(to_float64_values(self.categories.pop(name).values, name), array)

    def factorize_labels(self, array: Array, name: str) -> Array:
        """Return the host `array` as codes into `categories[name]`."""
        if name in self.categories:
            return array
        self.categories[name] = labels.from_array(HOST.to_numpy(array), name)
        return self.categories[name].codes

    def encode_labels(self, array: Array, name: str, encoder: Encoder) -> Array:
        """Return the labels in `array` as the codes that kernels read."""
        categories = self.categories.get(name)
        if categories is None:
            if encoder.is_identity:
                return array
            if not self.backend.is_host:
                return encoder.encode_on_device(array, self.backend)
            categories = labels.from_array(HOST.to_numpy(array), name)
            array = categories.codes
        self.original_labels[name] = categories.values
        return self.look_up_codes(encoder.encode_on_host(self.original_labels[name]), array)

    def look_up_codes(self, table: Array, codes: Array) -> Array:
        """Return `table[codes]` on this backend, for a host `table`."""
        if self.backend.is_host:
            return np.asarray(np.take(table, codes))
        xp = self.backend.xp
        flat_codes = xp.astype(xp.reshape(codes, (-1,)), self.backend.int_dtype)
        return xp.reshape(xp.take(self.backend.from_numpy(table), flat_codes), codes.shape)

    def reorder_columns(self, *class_name_lists: Sequence[Label] | None) -> None:
        """Reorder the columns of data frames to the class order, matching them by name.

        Each of `class_name_lists` names the classes in order. If the column names match none of these lists, the
        predictions are reordered to match the columns of `y_true`.
        """
        y_true, self.y_true = self.y_true, self.reorder_array_columns(self.y_true, "y_true", *class_name_lists)
        has_unnamed_mask = "mask" not in self.columns and self.mask is not None and self.mask.shape == y_true.shape
        if self.y_true is not y_true and has_unnamed_mask:
            raise ValueError(
                "The columns of y_true are not in the order of the classes, so those of mask could be in either order. "
                "Pass mask as a data frame with named columns, or reorder y_true."
            )
        self.y_pred = self.reorder_array_columns(
            self.y_pred, self.prediction_name, *class_name_lists, self.columns.get("y_true")
        )

    def align_columns_to_y_true(self) -> None:
        """Reorder the columns of each data frame that has the shape of `y_true` to match the columns of `y_true`."""
        order = self.columns.get("y_true") or self.columns.get(self.prediction_name)
        for name, field in (("y_pred", "y_pred"), ("sample_weight", "weight"), ("mask", "mask"), ("group", "group")):
            if name in self.columns and (array := getattr(self, field)).shape == self.y_true.shape:
                setattr(self, field, self.reorder_array_columns(array, name, order))

    def reorder_array_columns(self, array: Array, name: str, *class_name_lists: Sequence[Label] | None) -> Array:
        """Return `array` with its columns ordered as `reorder_columns` describes."""
        order = _find_column_order(name, self.columns[name], class_name_lists) if name in self.columns else None
        if order is None or order == sorted(order):
            return array
        self.columns[name] = [self.columns[name][i] for i in order]
        return self.backend.xp.take(array, self.backend.from_numpy(np.array(order)), axis=self._column_axis)


def _find_column_order(
    name: str, columns: list[Any], class_name_lists: Sequence[Sequence[Label] | None]
) -> list[int] | None:
    column_keys = list(map(format_column_key, columns))
    class_key_lists = [
        list(map(format_column_key, class_keys)) for class_keys in class_name_lists if class_keys is not None
    ]
    for class_keys in class_key_lists:
        if sorted(class_keys) == sorted(column_keys) and len(set(column_keys)) == len(column_keys):
            return [column_keys.index(key) for key in class_keys]
    for class_keys in class_key_lists:
        # A single score column belongs to the second of two classes. A single label column may have any name.
        expected_keys = (
            class_keys[1:]
            if len(column_keys) == 1 and len(class_keys) == 2 and name not in ("y_true", "y_pred")
            else class_keys
        )
        if len(expected_keys) == len(column_keys) and any(
            a != b and a in class_keys for a, b in zip(column_keys, expected_keys, strict=True)
        ):
            raise ValueError(
                f"{name} has the columns {format_truncated_list(columns)}, but they are read as "
                f"{format_truncated_list(list(expected_keys))}, in that order. Name every column after its class, or "
                "pass an array."
            )
    return None


def _are_increasing_numbers(values: list[Label]) -> bool:
    pairs = pairwise(value for value in values if value is not None)
    return all(not isinstance(first, str) and not isinstance(second, str) and first < second for first, second in pairs)


def format_column_key(label: Label) -> str:
    """Return `label` as a string, such that 1, 1.0 and "1" give the same key."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
