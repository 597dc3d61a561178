"""Read and validate the inputs of a metric function on scores."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from xpmetrics.aliases import Array, ArrayLike
from xpmetrics.backends import is_sparse
from xpmetrics.formulas.confusion_counts import divide_by_count
from xpmetrics.inputs.arguments import Arguments
from xpmetrics.inputs.batch_builder import PROBA_TOLERANCE, get_log_loss_epsilon, read_batch
from xpmetrics.inputs.error_messages import format_input_error
from xpmetrics.kernels import Batch, InputErrorCode, compute_input_statistics
from xpmetrics.kernels.blocks import map_row_blocks


class ScoreInputs:
    """Validated `y_true` and scores. A single column of either is flattened to 1-D, and masked rows are dropped.

    Attributes:
        statistics: The minimum and maximum of the scores, the weights and integer `y_true`, computed in one pass.
        input_epsilon: The machine epsilon of the scores' original dtype, or 0 for integers.
    """

    def __init__(
        self,
        y_true: ArrayLike,
        y_score: ArrayLike,
        sample_weight: ArrayLike,
        argument_name: str = "y_score",
        *,
        needs_row_sums: bool = False,
        keep_float_dtype: bool = False,
        defer_nan_check: bool = False,
    ) -> None:
        """Validate the inputs. The keyword options describe the caller, so that redundant passes are skipped.

        Args:
            needs_row_sums: The caller checks that the rows of scores sum to 1.
            keep_float_dtype: On a device, the caller accepts floats of any precision.
            defer_nan_check: On an asynchronous backend, the caller detects NaN in a float matrix while it ranks it.
        """
        self.batch = batch = _read_score_batch(Arguments(y_true, y_score, sample_weight, name=argument_name))
        self.argument_name, self.arguments, self.backend = argument_name, batch.arguments, batch.backend
        self.row_count, self.is_multilabel, self.y_true = batch.shape[0], batch.is_multilabel, batch.y_true
        backend, dtype_kind = batch.backend, batch.backend.get_dtype_kind(batch.y_pred)
        self.input_epsilon = backend.get_epsilon(batch.y_pred.dtype) if dtype_kind == "f" else 0.0
        # Integer scores are not converted, since distinct large integers could round to the same float.
        self.scores = (
            batch.y_pred
            if dtype_kind in "iu" or (dtype_kind == "f" and keep_float_dtype and not backend.is_host)
            else backend.to_float_array(batch.y_pred)
        )
        self.weight = None
        if batch.weight is not None:
            self.weight = backend.xp.astype(backend.to_float_array(batch.weight), backend.float_dtype, copy=False)
        has_integer_labels = not (
            self.is_multilabel or self.arguments.categories or backend.get_dtype_kind(self.y_true) == "f"
        )
        self._has_row_sums = needs_row_sums and self.scores.ndim == 2
        scanned_scores = (
            self.scores[:1, :]
            if defer_nan_check and backend.is_asynchronous and dtype_kind == "f" and self.scores.ndim == 2
            else self.scores
        )
        self.statistics = compute_input_statistics(
            backend,
            self.y_true if has_integer_labels else None,
            scanned_scores,
            self.weight,
            batch.class_count,
            self._has_row_sums,
        )
        if self.weight is not None:
            self._check_range(InputErrorCode.WEIGHT)
            if self.statistics.max_weight == 0:
                raise ValueError("There are no rows to score: sample_weight is all zero.")

    # The scores.

    @property
    def clip_epsilon(self) -> float:
        return get_log_loss_epsilon(self.backend, self.batch.y_pred)

    def check_scores(self, *, proba: bool = False) -> None:
        if proba and self.scores.shape[1:] == (2,) and 1 < self.statistics[1] <= 1 + PROBA_TOLERANCE:
            self.scores = self.backend.xp.clip(self.scores, None, 1.0)
            self.statistics = self.statistics._replace(max_score=1.0)
        if not self.statistics.is_valid("proba" if proba else "logits"):
            self._check_range(InputErrorCode.PROBA if proba else InputErrorCode.LOGITS)

    def _check_range(self, error_code: InputErrorCode) -> None:
        if (value := self.statistics.find_invalid_value(error_code)) is not None:
            raise ValueError(format_input_error(error_code, value, None, score_argument_name=self.argument_name))

    def check_exact_as_floats(self) -> None:
        """Raise `ValueError` if integer scores are too large to be represented exactly as floats."""
        if not self.input_epsilon and max(map(abs, self.statistics[:2])) >= 2 / self.backend.get_epsilon(
            self.backend.float_dtype
        ):
            raise ValueError(f"{self.argument_name} contains integers that exceed float precision. Rank them first.")

    def has_normalized_rows(self, tolerance: float) -> bool:
        statistics = (
            self.statistics
            if self._has_row_sums
            else compute_input_statistics(self.backend, None, self.scores, None, 0, True)
        )
        return statistics.sum_error <= max(tolerance, self.input_epsilon)

    def divide_by_total_weight(self, total: Array) -> Array:
        """Return `total`, a weighted sum over the rows, divided by the total weight of the rows."""
        xp = self.backend.xp
        return divide_by_count(xp, total, self.row_count) if self.weight is None else total / xp.sum(self.weight)

    # Multilabel y_true.

    def check_multilabel(self) -> None:
        if not self.is_multilabel:
            raise _make_multilabel_shape_error(self.arguments)

    def get_indicators(self) -> Array:
        """Return multilabel `y_true` as a dense or sparse int8 matrix."""
        backend, y_true = self.backend, self.y_true
        self.check_multilabel()
        dtype_kind = backend.get_dtype_kind(y_true)
        is_dense_integer = dtype_kind in "iu" and not is_sparse(y_true)  # Then min and max suffice, with no mask.
        if dtype_kind != "b" and not (is_dense_integer and set(self.compute_min_max(y_true)) <= {0, 1}):
            map_row_blocks(backend, self._check_indicators, y_true.data if is_sparse(y_true) else y_true)
        return backend.xp.astype(y_true, backend.xp.int8)

    def compute_min_max(self, array: Array) -> tuple[float, float]:
        """Return the minimum and maximum of an array that `statistics` does not cover."""
        backend = self.backend
        return (
            backend.compute_min_max([array])[0]
            if backend.is_host
            else compute_input_statistics(backend, None, array, None, 0, False)[:2]
        )

    def _check_indicators(self, block: Array) -> None:
        is_invalid = (block != 0) & (block != 1)
        if self.backend.xp.any(is_invalid):
            raise ValueError(
                format_input_error(InputErrorCode.Y_TRUE, self.backend.to_numpy(block[is_invalid][:1]).item(), None)
            )


def _read_score_batch(arguments: Arguments) -> Batch:
    backend, argument_name = arguments.backend, arguments.prediction_name
    y_true_shape, score_shape = arguments.y_true.shape, arguments.y_pred.shape
    if not (0 < len(y_true_shape) <= 2 and 0 < len(score_shape) <= 2 and y_true_shape[0] == score_shape[0]):
        raise ValueError(
            f"y_true has shape {tuple(y_true_shape)} and {argument_name} has shape {tuple(score_shape)}, "
            "but each needs one entry or one row of entries per sample. For scores with more dimensions, use "
            "ScoreCounts or TopKCounts."
        )
    if 0 in y_true_shape or 0 in score_shape:
        raise ValueError(f"y_true and {argument_name} are empty. A metric needs at least one row.")
    is_multilabel = len(y_true_shape) == 2 and y_true_shape[1] > 1
    if is_multilabel:
        if y_true_shape != score_shape:
            raise _make_multilabel_shape_error(arguments)
        arguments.y_true = arguments.decode_numbers(arguments.y_true, "y_true")
        arguments.reorder_columns()
    if is_sparse(arguments.y_true):
        arguments.y_true = arguments.y_true.copy() if is_multilabel else arguments.y_true.toarray()
        if is_multilabel:
            arguments.y_true.sum_duplicates()
    elif backend.get_dtype_kind(arguments.y_true) == "f":
        arguments.y_true = backend.to_float_array(arguments.y_true)
    if len(y_true_shape) == 2 and not is_multilabel:
        arguments.y_true = arguments.y_true[:, 0]
    batch = read_batch(arguments, "logits", max(2, math.prod(score_shape[1:])), is_multilabel)
    return batch if batch.mask is None else _drop_masked_rows(batch)


def _make_multilabel_shape_error(arguments: Arguments) -> ValueError:
    return ValueError(
        f"y_true has shape {tuple(arguments.y_true.shape)} and {arguments.prediction_name} has shape "
        f"{tuple(arguments.y_pred.shape)}, but this metric needs both as (rows, labels), with two or more labels."
    )


def _drop_masked_rows(batch: Batch) -> Batch:
    backend = batch.backend
    keep_mask = backend.to_numpy(batch.mask).reshape(batch.shape[0], -1)
    if (keep_mask.any(axis=1) != keep_mask.all(axis=1)).any():
        raise ValueError("A masked array masks only part of a multilabel row. For per-label masks, use ScoreCounts.")
    index = np.flatnonzero(keep_mask[:, 0])
    if not index.size:
        raise ValueError("There are no rows to score: every row is masked.")

    def take_rows(array: Any) -> Array:
        if array is None or backend.is_host:
            return array if array is None else array[index]
        return backend.xp.take(array, backend.from_numpy(index), axis=0)

    y_true, y_pred, weight = map(take_rows, (batch.y_true, batch.y_pred, batch.weight))
    return replace(batch, shape=(index.size,), y_true=y_true, y_pred=y_pred, weight=weight, mask=None)
