"""The reference implementation of row selection: masks, ignored labels and value validation."""

from collections.abc import Sequence
from math import inf, prod

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import HOST, call_without_float_warnings
from xpmetrics.backends.base import ScatterUpdate
from xpmetrics.backends.numpy_namespace import to_column_major
from xpmetrics.kernels.batch import LABEL_LIMIT, Batch, Tables
from xpmetrics.kernels.input_errors import (
    ERROR_LOG_SHAPE,
    PREDICTION_ERROR_CODES,
    InputErrorCode,
    InvalidInputError,
    compute_error_log_increment,
    get_valid_range,
)

# Indices into one group's table, their increments (None for 1), and a mask of the valid entries (None for all).
type ScatterEntry = tuple[Array, Array | None, Array | None]

_MIN_VECTORIZED_ARGMAX_BYTES = 128  # On shorter rows, NumPy's argmax is a scalar loop with unpredictable branches.
_FLOAT16_INFINITY_BITS = 0x7C00  # Finite float16 values without a sign bit have smaller bit patterns.


class BatchValidator:
    """Validates the arrays of a batch, and excludes masked, ignored and invalid rows.

    On an asynchronous backend, or if `batch.logs_errors`, invalid rows are logged and skipped. Otherwise the first
    invalid row raises `InvalidInputError` before any table is updated.

    With `keeps_narrow_dtypes`, host indices may keep their signed dtype, so that the caller must not compute with them.
    """

    def __init__(self, batch: Batch, group_count: int, *, keeps_narrow_dtypes: bool = False) -> None:
        self._keeps_narrow_dtypes = keeps_narrow_dtypes and not batch.label_offset
        self.batch, self.backend, self.xp = batch, batch.backend, batch.backend.xp
        self._logs_errors = batch.backend.is_asynchronous or batch.logs_errors
        self._keep_mask: Array | None = None
        self._invalid_mask: Array | None = None
        self._errors: list[tuple[InputErrorCode, Array, Array]] = []
        if batch.mask is not None:
            mask = batch.mask
            if self.backend.get_dtype_kind(mask) != "b":
                mask = self.to_indices(InputErrorCode.MASK, mask, 0, 2) == 1
            self._keep_mask = mask
        y_true, is_integral = self._to_integers(batch.y_true)
        if batch.ignore_index is not None:
            keep_mask = (
                y_true != batch.ignore_index if is_integral is None else (y_true != batch.ignore_index) | ~is_integral
            )
            self._keep_mask = keep_mask if self._keep_mask is None else self._keep_mask & keep_mask
        self.label_count = 2 if batch.is_multilabel else batch.class_count
        self.y_true = self._check_label_range(
            InputErrorCode.Y_TRUE, batch.y_true, y_true, is_integral, batch.label_offset, self.label_count
        )
        self.group = None
        if batch.group is not None:
            self.group = self.to_indices(InputErrorCode.GROUP, batch.group, 0, group_count)
        self.weight = None
        if batch.weight is not None:
            self.weight = self.xp.astype(batch.weight, self.backend.float_dtype, copy=False)
            self.check_bounds(InputErrorCode.WEIGHT, self.weight, self.xp.finfo(self.backend.float_dtype).max)

    def to_indices(self, error_code: InputErrorCode, values: Array, label_offset: int, label_count: int) -> Array:
        """Convert `values` to zero-based indices, rejecting any outside `label_offset` + range(`label_count`)."""
        return self._check_label_range(error_code, values, *self._to_integers(values), label_offset, label_count)

    def get_scores(self) -> Array:
        """Return the scores as floats, rejecting NaN and probabilities outside [0, 1]."""
        scores, error_code = (
            self.backend.to_float_array(self.batch.y_pred),
            PREDICTION_ERROR_CODES[self.batch.prediction_type],
        )
        self.check_bounds(error_code, scores)
        return scores

    def get_predicted_labels(self) -> Array:
        """Return the predicted class indices, from predicted labels, thresholded scores or the argmax."""
        batch, xp = self.batch, self.xp
        if batch.prediction_type == "y_pred":
            return self.to_indices(InputErrorCode.Y_PRED, batch.y_pred, batch.label_offset, self.label_count)
        if batch.thresholds is not None:
            return xp.astype(self.get_scores() >= batch.thresholds, self.backend.int_dtype)
        if self.backend.is_host:
            argmax, max_score = compute_row_argmax(self.backend.to_float_array(batch.y_pred))
        else:
            scores = (
                xp.astype(batch.y_pred, xp.int8) if self.backend.get_dtype_kind(batch.y_pred) == "b" else batch.y_pred
            )
            argmax, max_score = xp.argmax(scores, axis=-1), xp.max(scores, axis=-1)
        self.report_invalid(PREDICTION_ERROR_CODES[batch.prediction_type], max_score != max_score, max_score)
        return xp.astype(argmax, self.backend.int_dtype, copy=False)

    def check_bounds(self, error_code: InputErrorCode, values: Array, max_float: float = inf) -> None:
        """Reject NaN and `values` outside `get_valid_range(error_code, max_float)`."""
        min_value, max_value = get_valid_range(error_code, max_float)
        # Reductions are cheaper than building the mask. The minimum alone detects NaN.
        if (
            self._logs_errors
            or 0 in values.shape
            or not (min_value <= self.xp.min(values) and (max_value == inf or self.xp.max(values) <= max_value))
        ):
            self.report_invalid(error_code, ~((values >= min_value) & (values <= max_value)), values)

    def report_invalid(self, error_code: InputErrorCode, is_invalid: Array, values: Array) -> None:
        xp, keep_mask = self.xp, self._keep_mask
        if keep_mask is not None:
            if keep_mask.ndim > is_invalid.ndim:
                keep_mask = xp.any(keep_mask, axis=-1)
            is_invalid = is_invalid & (keep_mask if keep_mask.ndim == is_invalid.ndim else keep_mask[..., None])
        if not self._logs_errors:
            if xp.any(is_invalid):
                raise InvalidInputError(error_code, self.backend.to_numpy(values[is_invalid][:1]).item())
            return
        invalid_value = xp.max(xp.where(is_invalid, xp.astype(values, self.backend.float_dtype), -xp.inf))
        if is_invalid.ndim > len(self.batch.shape):
            is_invalid = xp.any(is_invalid, axis=-1)
        self._errors.append((error_code, xp.sum(xp.astype(is_invalid, self.backend.float_dtype)), invalid_value))
        self._invalid_mask = is_invalid if self._invalid_mask is None else self._invalid_mask | is_invalid

    def get_valid_mask(self) -> Array | None:
        """Return the mask of the entries to count, in the shape of `y_true`, or None if all are counted."""
        if self._invalid_mask is None:
            return self._keep_mask
        is_valid = ~self._invalid_mask[..., None] if self.batch.is_multilabel else ~self._invalid_mask
        is_valid = self.xp.broadcast_to(is_valid, self.y_true.shape)
        return is_valid if self._keep_mask is None else is_valid & self._keep_mask

    def update_error_log(self, error_log: Array | None) -> Array | None:
        """Return `error_log` with the invalid rows of this batch added, in place if the library supports it."""
        if not self._errors:
            return error_log
        xp, error_codes = self.xp, self.backend.arange(len(InputErrorCode))
        new_errors = sum(
            xp.where(
                (error_codes == int(error_code)) & (error_count > 0),
                xp.stack((error_count, invalid_value))[:, None],
                0.0,
            )
            for error_code, error_count, invalid_value in self._errors
        )
        error_log = self.backend.zeros(ERROR_LOG_SHAPE, self.backend.float_dtype) if error_log is None else error_log
        error_log += compute_error_log_increment(xp, error_log, new_errors)
        return error_log

    def add_entries(
        self, tables: Tables, table_entries: Sequence[ScatterEntry], sum_entries: Sequence[ScatterEntry] = ()
    ) -> None:
        """Scatter-add `table_entries` to `tables.table` and `sum_entries` to `tables.sums`."""
        pairs = [(tables.table, table_entries), (tables.sums, sum_entries)][: 1 + bool(sum_entries)]
        updated = self.backend.scatter_add_tables(
            *[(table, [self._flatten_entry(table, *entry) for entry in entries]) for table, entries in pairs]
        )
        tables.table, tables.sums = updated if sum_entries else (updated[0], tables.sums)

    def _flatten_entry(
        self, table: Array, indices: Array, increments: Array | None, valid_mask: Array | None
    ) -> ScatterUpdate:
        xp = self.xp
        if self.group is not None:
            indices = indices + self._align_rows(self.group, indices) * prod(table.shape[1:])
        if increments is not None or valid_mask is not None:
            increments = xp.ones_like(indices) if increments is None else self._align_rows(increments, indices)
            increments = xp.astype(increments, table.dtype, copy=False)
            increments = increments if increments.shape == indices.shape else xp.broadcast_to(increments, indices.shape)
            if valid_mask is not None:
                valid_mask = self._align_rows(valid_mask, indices)
                indices, increments = xp.where(valid_mask, indices, 0), xp.where(valid_mask, increments, 0)
            increments = xp.reshape(increments, (-1,))
        return xp.reshape(indices, (-1,)), increments

    def apply_weights(self, increments: Array) -> Array:
        if self.weight is None:
            return increments
        increments = self.xp.astype(increments, self.backend.float_dtype, copy=False)
        # A row of weight 0 contributes 0, even if its increment is infinite.
        weight = self._align_rows(self.weight, increments)
        return self.xp.where(weight > 0, increments, 0.0) * weight

    @staticmethod
    def _align_rows(row_values: Array, reference: Array) -> Array:
        return row_values if row_values.ndim == reference.ndim else row_values[..., None]

    def _to_integers(self, values: Array) -> tuple[Array, Array | None]:
        """Return `values` as integers, and a mask of the exact conversions, or None if all are known to be exact."""
        xp, backend = self.xp, self.backend
        kind, is_integral = backend.get_dtype_kind(values), None
        if backend.is_host and values.ndim == 1:  # Several passes follow, and strided ones are not vectorized.
            values = np.ascontiguousarray(values)
        if kind == "i" and self._keeps_narrow_dtypes:
            return values, None
        if kind == "f":
            if backend.is_host and (integers := to_exact_integers(values)) is not None:
                return integers.astype(np.int64), None
            values = backend.to_float_array(values)
            is_integral = (values == xp.floor(values)) & (xp.abs(values) < LABEL_LIMIT)
            values = xp.where(is_integral, values, 0.0)
        integers = xp.astype(values, backend.int_dtype, copy=False)
        if kind == "u" and xp.iinfo(values.dtype).max > xp.iinfo(backend.int_dtype).max:
            is_integral = integers >= 0
        return integers, is_integral

    def _check_label_range(
        self,
        error_code: InputErrorCode,
        values: Array,
        integers: Array,
        is_integral: Array,
        label_offset: int,
        label_count: int,
    ) -> Array:
        xp = self.xp
        index = integers - label_offset if label_offset else integers
        if self.backend.is_host and is_integral is None and index.size:
            is_label = error_code in (InputErrorCode.Y_TRUE, InputErrorCode.Y_PRED)
            limit = min(label_count, 1 << 8 * index.itemsize - 1)  # Negative values exceed it when viewed as unsigned.
            if (is_label and self.batch.has_labels_in_range) or xp.max(index.view(f"u{index.itemsize}")) < limit:
                return index
        is_valid = (index >= 0) & (index < label_count)
        if is_integral is not None:
            is_valid = is_valid & is_integral
        self.report_invalid(error_code, ~is_valid, values)
        return xp.where(is_valid, index, 0)


def to_exact_integers(values: Array) -> Array | None:
    """Convert host floats to int32. Return None if any value is not an integer in the int32 range."""
    if values.dtype == np.float16 and values.size and values.view(np.uint16).max() < _FLOAT16_INFINITY_BITS:
        # NumPy's float16 conversion is not vectorized. Without a sign bit, it suffices to shift the bits to their
        # float32 positions and rebias the exponent. Subnormals (below 2**-14) get wrong values, but stay non-integers.
        half_bits = values.view(np.uint16)
        bits = half_bits.astype(np.int32)
        bits <<= 13
        bits += (127 - 15) << 23
        bits *= half_bits != 0
        values = bits.view(np.float32)
    values = HOST.to_float_array(values)
    integers = call_without_float_warnings(values.astype, np.int32)
    return integers if (integers.astype(values.dtype) == values).all() else None


def compute_row_argmax(scores: Array) -> tuple[Array, Array]:
    """Return the argmax and the maximum of host `scores` along the last axis. NaN propagates to the maximum."""
    class_count = scores.shape[-1]
    if scores.strides[-1] == scores.itemsize and class_count * scores.itemsize < _MIN_VECTORIZED_ARGMAX_BYTES:
        scores = to_column_major(scores.reshape(-1, class_count)).reshape(scores.shape)
    if scores.strides[-1] == scores.itemsize or class_count > 255:
        argmax = scores.argmax(-1)
        return argmax, HOST.xp.take_along_axis(scores, argmax[..., None], axis=-1)[..., 0]
    # If the class axis is strided, NumPy's argmax first transposes the array. Instead, each maximum score is replaced
    # by its reversed class index, and the largest of those identifies the first class with the maximum score.
    max_score = scores.max(-1)
    reversed_indices = (scores == max_score[..., None]) * np.arange(class_count - 1, -1, -1, dtype=np.uint8)
    return class_count - 1 - reversed_indices.max(-1), max_score
