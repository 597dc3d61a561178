"""Infer the classes of a metric function on scores, match them to the score columns, and create evaluators."""

import functools
from functools import cached_property

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.core.class_inference import find_classes
from xpmetrics.core.specs.exact_scores import ExactSpec
from xpmetrics.errors import MissingArgumentError, emit_warning, format_truncated_list
from xpmetrics.evaluators.exact import ExactEvaluator
from xpmetrics.inputs.batch_builder import PROBA_TOLERANCE
from xpmetrics.inputs.classes import Classes, Encoder, read_unique_labels
from xpmetrics.inputs.labels import normalize_label
from xpmetrics.inputs.score_inputs import ScoreInputs
from xpmetrics.kernels import Batch

SUM_TOLERANCE = 1e-5 + 1e-8
_LABEL_TYPES = {"b": bool, "f": float}


class ScoreData(ScoreInputs):
    """Validated inputs, with the classes of a `y_true` that has one label per row."""

    @cached_property
    def present_labels(self) -> list[Label]:
        """The sorted labels that occur in `y_true`."""
        if self.is_multilabel:
            raise ValueError(f"y_true has shape {tuple(self.y_true.shape)}, but this metric needs one label per row.")
        min_label, max_label = self.statistics.min_label, self.statistics.max_label
        if self.statistics.has_all_labels or -(2**24) < min_label <= max_label <= min_label + 1 < 2**24:
            return list(range(int(min_label), int(max_label) + 1))
        label_batch = Batch(self.backend, self.batch.shape, self.y_true, self.y_true, 0, arguments=self.arguments)
        classes, self.y_true = find_classes(label_batch), label_batch.y_true
        return classes.values

    def resolve_column_labels(self, labels: ArrayLike, *, must_be_sorted: bool) -> list[Label]:
        """Return the class of each score column: `labels`, or else `present_labels`, sorted. Reorder named columns."""
        class_labels = self.present_labels if labels is None else self.validate_label_list(labels, must_be_sorted)
        if len(class_labels) != self.batch.class_count:
            raise ValueError(
                f"{'y_true' if labels is None else 'labels'} has {len(class_labels)} classes, but {self.argument_name} "
                f"has shape {tuple(self.scores.shape)}, which implies {self.batch.class_count} classes. Pass one "
                "column per class. If some classes do not occur in y_true, pass all of them as labels=."
            )
        self._reorder_columns(class_labels)
        return class_labels

    def validate_label_list(self, labels: ArrayLike, must_be_sorted: bool) -> list[Label]:
        class_labels = read_unique_labels(labels, "labels")
        column_names = self.arguments.columns.get(self.argument_name, ())
        if class_labels != sorted(class_labels) and set(column_names) != set(class_labels):
            message = (
                f"labels is {format_truncated_list(class_labels)}, but the columns of {self.argument_name} "
                "correspond to the labels in sorted order."
            )
            if must_be_sorted:
                raise ValueError(f"{message} Sort both.")
            emit_warning(message)
        if missing_labels := sorted(set(self.present_labels) - set(class_labels)):
            raise ValueError(f"y_true contains {format_truncated_list(missing_labels)}, which labels omits.")
        return sorted(class_labels)

    def _reorder_columns(self, labels: list[Label]) -> None:
        if self.argument_name in self.arguments.columns:
            self.scores = self.arguments.reorder_array_columns(self.scores, self.argument_name, labels)

    def get_column_indices(self, labels: list[Label]) -> Array:
        """Return each row's true class as an index into `labels`, which must contain every true class."""
        if self.statistics.has_all_labels and self.statistics.min_label == 0:  # Each label equals its index.
            return self.backend.xp.astype(self.y_true, self.backend.int_dtype, copy=False)
        encoder = Encoder(Classes(labels))
        codes = self.backend.xp.astype(
            self.arguments.encode_labels(self.y_true, "y_true", encoder), self.backend.int_dtype, copy=False
        )
        return codes - encoder.label_offset if encoder.label_offset else codes

    def get_label_indicator(self, label: Label) -> Array:
        """Return an int8 array that is 1 where `y_true` equals `label` and 0 elsewhere."""
        xp, is_present = self.backend.xp, label in self.present_labels
        if "y_true" in self.arguments.categories:
            table = np.array([value == label for value in self.arguments.categories["y_true"].values], np.int8)
            return self.arguments.look_up_codes(table, self.y_true)
        if not is_present:
            return xp.zeros_like(self.y_true, dtype=xp.int8)
        is_match = self.y_true == _LABEL_TYPES.get(self.backend.get_dtype_kind(self.y_true), int)(label)
        # The array API has no `view`, but most libraries do, and it avoids a copy.
        return is_match.view(xp.int8) if hasattr(is_match, "view") else xp.astype(is_match, xp.int8)

    def resolve_positive_label(self, pos_label: Label) -> Label:
        """Return `pos_label`. If it is None, return 1 for labels within {0, 1} or {-1, 1}, and raise otherwise."""
        present_labels = self.present_labels
        if pos_label is None and not (set(present_labels) <= {0, 1} or set(present_labels) <= {-1, 1}):
            raise MissingArgumentError(
                f"y_true contains {format_truncated_list(present_labels)}. Specify the positive class with pos_label."
            )
        label = 1 if pos_label is None else normalize_label(pos_label, "pos_label")
        if len(present_labels) > 1 and label not in present_labels:
            raise ValueError(
                f"pos_label is {label!r}, which is not one of the labels {format_truncated_list(present_labels)}."
            )
        return label

    def check_column_name(self, positive_label: Label) -> None:
        """Raise `ValueError` if the one column of scores is named after a class other than `positive_label`."""
        self._reorder_columns([*(label for label in self.present_labels if label != positive_label), positive_label])

    def get_positive_scores(self, label: Label) -> Array:
        """Return one score per row. For two columns of probabilities, return the column of `label`."""
        if self.scores.ndim == 1:
            self.check_column_name(label)
            return self.scores
        if self.scores.shape[1] != 2 or len(self.present_labels) > 2 or not self.has_normalized_rows(PROBA_TOLERANCE):
            raise ValueError(
                f"{self.argument_name} has shape {tuple(self.scores.shape)}, but this metric needs one score per row, "
                "or the probabilities of two classes. For two logits, pass their difference."
            )
        label_pair = sorted({label, *self.present_labels}) if len({label, *self.present_labels}) == 2 else [0, 1]
        self._reorder_columns(label_pair)
        return self.scores[:, label_pair.index(label) if label in label_pair else 1]

    # Evaluators of exact scores. They do not modify the arrays, so no copy is needed.

    def create_evaluator(self, spec: ExactSpec, scores: Array, y_true: Array) -> ExactEvaluator:
        arrays = {"scores": scores, "truth": y_true} | ({} if self.weight is None else {"weight": self.weight})
        return spec.build_state_evaluator(spec.create_state(arrays, self.backend, is_nonempty=True))  # type: ignore[no-any-return]

    def create_binary_evaluator(self, label: Label) -> ExactEvaluator:
        """Create the one-vs-rest evaluator of `label`."""
        return self.create_evaluator(
            get_exact_spec(2), self.get_positive_scores(label)[:, None], self.get_label_indicator(label)[:, None]
        )


@functools.lru_cache(64)
def get_exact_spec(class_count: int, multilabel: bool = False) -> ExactSpec:
    return ExactSpec(Classes(range(class_count)), multilabel=multilabel, has_declared_classes=False)
