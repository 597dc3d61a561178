"""Convert the arguments of `update` to a `Batch`, for the kinds of counts that have declared classes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import Backend, is_sparse
from xpmetrics.core.spec import Spec, select_predictions
from xpmetrics.core.state import State
from xpmetrics.inputs.arguments import Arguments
from xpmetrics.inputs.batch_builder import (
    compute_positive_score,
    flag_inexact_scores,
    flag_invalid_batch,
    mask_ignored_labels,
    read_batch,
)
from xpmetrics.inputs.classes import Classes, Encoder, read_ignored_labels
from xpmetrics.inputs.error_messages import UNDECLARED_ONE_HOT, format_input_error
from xpmetrics.inputs.one_hot import compute_one_hot_margins, merge_one_hot_margins, read_one_hot
from xpmetrics.inputs.ragged import BatchArguments, get_batch_shape
from xpmetrics.inputs.resize import read_unresized_batch, resize_scores
from xpmetrics.inputs.shapes import broadcast_to_rows
from xpmetrics.inputs.thresholds import DEFAULT_THRESHOLDS, Thresholds, from_logits, from_proba
from xpmetrics.kernels import Batch, InputErrorCode, PredictionType


class BatchSpec(Spec):
    """A spec whose kernel takes a `Batch` of encoded labels."""

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(Classes(range(2)) if self.multilabel else self.classes, read_ignored_labels(self.ignore_index))

    @cached_property
    def _group_encoder(self) -> Encoder:
        assert self.groups is not None
        return Encoder(self.groups, allow_identity=self.groups.range_start == 0)

    @cached_property
    def _thresholds(self) -> Thresholds:
        if self.logit_threshold:
            return Thresholds(from_logits(np.array(self.logit_threshold)))
        return Thresholds(from_proba(np.array(self.threshold)) if self.threshold else DEFAULT_THRESHOLDS)

    def build_batch(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike = None,
        *,
        logits: ArrayLike = None,
        proba: ArrayLike = None,
        sample_weight: ArrayLike = None,
        mask: ArrayLike = None,
        group: ArrayLike = None,
    ) -> Batch:
        """Convert the arguments of `Counts.update` to a batch of arrays, which a resampler can index."""
        prediction_type, predictions = select_predictions(y_pred, logits, proba)
        return self.read_arguments(
            self.convert_arguments((y_true, predictions, sample_weight, mask, group), prediction_type), prediction_type
        ).interpolate_scores()

    def convert_arguments(
        self, arrays: Sequence[ArrayLike], prediction_type: PredictionType, backend: Backend | None = None
    ) -> Arguments:
        """Convert `arrays` (y_true, predictions, sample_weight, mask, group) to arrays of one backend."""
        if not self.multilabel:
            return BatchArguments(arrays, prediction_type, backend)
        # Sparse indicators cannot exclude single entries, and scores are dense anyway.
        accepts_sparse = prediction_type == "y_pred" and self.ignore_index is None
        accepts_sparse = accepts_sparse and (arrays[3] is None or len(get_batch_shape(arrays[3])) < 2)
        columns = self.classes.values, self.target_names, accepts_sparse
        return BatchArguments(arrays, prediction_type, backend, columns)

    def read_arguments(self, arguments: Arguments, prediction_type: PredictionType) -> Batch:
        if arguments.columns and (self.multilabel or self.one_hot or prediction_type != "y_pred"):
            arguments.reorder_columns(self.classes.values, self.target_names)
        batch = self.read_rows(arguments, prediction_type, prediction_type)
        if prediction_type != "y_pred":
            flag_inexact_scores(batch)
        self.prepare_batch(batch)
        if self.resize and prediction_type != "y_pred":
            batch.y_pred = resize_scores(batch, self.align_corners)
        return batch

    def read_rows(self, arguments: Arguments, prediction_type: PredictionType, layout: PredictionType) -> Batch:
        """Encode and align `arguments`. With `layout="y_pred"`, the predictions have no class axis."""
        self._encode_labels(arguments, prediction_type)
        if arguments.group is not None or self.requires_group:
            arguments.group = self._encode_groups(arguments)
        settings = layout, self.classes.count, self.multilabel, self.class_axis
        resize = None if layout == "y_pred" else self.resize
        if resize:
            batch = read_unresized_batch(arguments, *settings, resize)
        else:
            batch = read_batch(arguments, *settings, may_be_one_hot=self.one_hot is not False)
        batch.ignore_index, batch.label_offset = self.encoder.ignored_code, self.encoder.label_offset
        if self.encoder.masked_codes:
            mask_ignored_labels(batch, self.encoder.masked_codes)
        if self.has_group_per_row:
            batch.group = broadcast_to_rows(
                batch.backend.xp, batch.backend.arange(batch.shape[0]), batch.shape, "group"
            )
        return batch

    def add_one_hot_margins(self, state: State, batch: Batch) -> State:
        """Return `state` with the evidence that `batch` contains undeclared one-hot labels, for evaluation to check."""
        if self.multilabel or self.one_hot is not None or state.one_hot_margins == {} or 0 in batch.shape:
            return state
        backend, arguments, margins = batch.backend, batch.arguments, None
        if batch.prediction_type == "y_pred":
            margins = compute_one_hot_margins(
                arguments, arguments.views[0], self.classes.count, self.encoder.ignored_labels
            )
        if margins and (backend.is_traced or (backend.is_cuda and backend.is_capturing_graph())):
            # A replayed step cannot change the metadata of a state, so each of its batches is checked separately.
            flag_invalid_batch(batch, backend.xp.any(backend.xp.stack(list(margins.values())) > 0), UNDECLARED_ONE_HOT)
            return state
        state = state.to_backend(backend) if margins else state
        return state.replace(one_hot_margins=merge_one_hot_margins((state.one_hot_margins, margins or {})))

    def prepare_batch(self, batch: Batch) -> None:
        """Convert the scores of `batch` in place to the form that the kernel requires."""
        if batch.prediction_type == "y_pred":
            return
        if batch.y_pred.ndim > batch.y_true.ndim and (self.threshold or self.logit_threshold):
            batch.y_pred = compute_positive_score(batch.backend, batch.y_pred, batch.prediction_type)
        if batch.y_pred.ndim == batch.y_true.ndim:
            batch.thresholds = self._thresholds.cast_for_scores(batch.y_pred, batch.prediction_type, batch.backend)

    def _encode_labels(self, arguments: Arguments, prediction_type: PredictionType) -> None:
        """Encode the labels in place."""
        y_true, encoder = arguments.y_true, self.encoder
        if self.multilabel and encoder.ignored_code is not None and (is_sparse(y_true) or is_sparse(arguments.y_pred)):
            raise ValueError("Sparse indicators cannot be combined with ignore_index.")

        def encode_argument(labels: Array, name: str) -> Array:
            if self.one_hot:
                return read_one_hot(arguments, labels, name, self.classes.count, self.class_axis, encoder.label_offset)
            return arguments.encode_labels(labels, name, encoder)

        arguments.y_true = encode_argument(y_true, "y_true")
        if prediction_type == "y_pred":
            arguments.y_pred = encode_argument(arguments.y_pred, prediction_type)

    def _encode_groups(self, arguments: Arguments) -> Array:
        if arguments.group is None:
            raise ValueError("These counts have groups, so update needs group=.")
        if self.has_dynamic_groups:
            raise ValueError("The indices of groups='auto' are stored in the state. Use update_from_arrays.")
        if self.groups is None:
            raise ValueError("group= requires counts created with groups= set to 'auto', an integer or a list.")
        # A device array cannot contain strings, so named groups can also be passed by index.
        is_by_index = self.groups.has_string_labels and "group" not in arguments.categories
        return (
            arguments.group if is_by_index else arguments.encode_labels(arguments.group, "group", self._group_encoder)
        )

    def format_input_error(
        self, error_code: InputErrorCode, value: float, original_labels: dict[str, list[Label]] | None = None
    ) -> str:
        for label, code in self.encoder.ignored_codes.items():
            if error_code is InputErrorCode.Y_PRED and value == code:
                return f"y_pred contains {label!r}, the ignore_index. To predict it, declare it as a class."
        message = format_input_error(
            error_code, value, None if self.multilabel else self.classes, self.groups, original_labels
        )
        if self.multilabel and not self.has_declared_classes and error_code is not InputErrorCode.WEIGHT:
            message += " For segmentation masks and token sequences, use ConfusionMatrix or ClassCounts."
        return message

    def require_scores(self, batch: Batch) -> None:
        if batch.prediction_type == "y_pred":
            raise ValueError(f"{self.kind} needs scores, but got y_pred. Pass logits= or proba=.")
