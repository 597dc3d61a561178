"""Multiple-choice items: one label per item, and a list of scores whose length differs between items."""

from collections.abc import Sequence
from math import inf

import numpy as np

from xpmetrics.aliases import Array, ArrayLike
from xpmetrics.backends import Backend
from xpmetrics.inputs.error_messages import ABSENT_CHOICE
from xpmetrics.inputs.items import is_dataset_column, is_nested_tensor, may_be_ragged
from xpmetrics.inputs.ragged import BatchArguments
from xpmetrics.kernels import Batch


class ChoiceArguments(BatchArguments):
    """Arguments in which lists of scores are padded to `class_count` columns. A matrix or frame is not.

    Attributes:
        choice_counts: The number of scores of each item, or None if nothing was padded.
    """

    __slots__ = ("choice_counts",)

    def __init__(self, arrays: Sequence[ArrayLike], name: str, backend: Backend | None, class_count: int) -> None:
        super().__init__(arrays, name, backend)
        self.choice_counts: Array | None = None
        has_lists = any(predicate(arrays[1]) for predicate in (may_be_ragged, is_nested_tensor, is_dataset_column))
        if (
            not (name in self.item_shapes or (has_lists and name not in self.columns))
            or not self._has_one_label_per_item()
        ):
            return
        item_count, width = self.y_pred.shape
        choice_counts = self.item_shapes[name][:, 0] if name in self.item_shapes else np.full(item_count, width)
        if width > class_count:
            raise ValueError(f"An item of {name} has {width} scores, but there are only {class_count} classes.")
        is_binary_column = (width, class_count) == (1, 2)
        if (choice_counts < class_count).any() and not is_binary_column:
            self.choice_counts = self.backend.from_numpy(choice_counts)
            self.y_pred, self.views = self._pad_scores(class_count), None
            self.item_shapes.pop(name, None)

    def _has_one_label_per_item(self) -> bool:
        return (
            self.prediction_name != "y_pred"
            and (self.y_true.ndim, self.y_pred.ndim) == (1, 2)
            and self.y_true.shape[0] == self.y_pred.shape[0]
        )

    def _mask_padding(self) -> None:
        if not self._has_one_label_per_item():
            super()._mask_padding()

    def _pad_scores(self, class_count: int) -> Array:
        backend, xp, scores = self.backend, self.backend.xp, self.backend.to_float_array(self.y_pred)
        limits = xp.finfo(scores.dtype)
        padding, lowest_score = (0.0, limits.smallest_normal) if self.prediction_name == "proba" else (-inf, limits.min)
        # Later classes rank first in a tie, so no score may equal the padding.
        scores = xp.where(scores == padding, float(lowest_score), scores)
        extra_columns = xp.zeros(
            (scores.shape[0], class_count - scores.shape[1]), dtype=scores.dtype, device=backend.device
        )
        is_choice = backend.arange(class_count) < self.choice_counts[:, None]  # type: ignore[index]
        return xp.where(is_choice, xp.concat((scores, extra_columns), axis=1), padding)


def flag_absent_choices(batch: Batch, choice_counts: Array) -> None:
    """Make the kernels reject each row whose label is a class beyond its item's `choice_counts`."""
    backend, xp = batch.backend, batch.backend.xp
    labels = xp.astype(backend.to_float_array(batch.y_true), backend.float_dtype)
    class_index = labels - batch.label_offset
    is_absent = (class_index >= xp.astype(choice_counts, labels.dtype)) & (class_index < batch.class_count)
    if batch.ignore_index is not None:
        is_absent &= labels != batch.ignore_index
    batch.y_true = xp.where(is_absent, ABSENT_CHOICE, labels)
