"""Per-class ratios and their averages, common to single-label and multilabel counts."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Average, Label, ZeroDivision
from xpmetrics.errors import check_choice, emit_warning
from xpmetrics.evaluators.base import Evaluator
from xpmetrics.formulas.averages import compute_class_mean, evaluate_ratio, intersect_masks, is_undefined_by_truth
from xpmetrics.formulas.confusion_counts import ConfusionCounts, divide_safely
from xpmetrics.formulas.ratios import Ratio
from xpmetrics.inputs.classes import read_unique_labels

AVERAGES = ("binary", "micro", "macro", "present", "weighted", "samples", None)


class ClassSelection(NamedTuple):
    """The classes for which a metric is computed."""

    confusion_counts: ConfusionCounts
    class_mask: Array | None  # The classes that an average includes, or None for all.
    labels: list[Label] | None  # None for all the classes, in their order.


class RatioEvaluator(Evaluator):
    is_multilabel: bool
    micro_is_accuracy = False
    count_dtype: object

    @cached_property
    def confusion_counts(self) -> ConfusionCounts:
        raise NotImplementedError

    def select_classes(self, labels: list[Label] | None) -> ClassSelection:
        raise NotImplementedError

    def select_positive_class(self, pos_label: Label) -> ClassSelection:
        raise NotImplementedError

    def average_over_samples(self, ratio: Ratio, labels: ArrayLike) -> Array:
        raise ValueError("average='samples' needs multilabel data. Use 'micro', 'macro', 'weighted' or None.")

    def compute_row_totals(self) -> tuple[Array, Array]:
        """Return the total weight of the incorrect rows, and that of the correct rows."""
        raise NotImplementedError

    def get_present_class_mask(self) -> Array:
        """Return a mask of the classes that are present in `y_true` or `y_pred`."""
        return self.confusion_counts.support + self.confusion_counts.fp > 0

    def resolve_selection(self, average: Average, labels: ArrayLike, pos_label: Label = 1) -> ClassSelection:
        check_choice("average", average, AVERAGES)
        if average == "binary":
            return self.select_positive_class(pos_label)
        if pos_label not in (None, 1):
            self.cancel_recording()
            emit_warning(f"pos_label is ignored with average={average!r}. For one class, pass labels=[{pos_label!r}].")
        selection = self.select_classes(None if labels is None else read_unique_labels(labels, "labels"))
        if average is None:
            self.has_class_axis, self.result_labels = True, selection.labels
        return selection

    def compute_ratio(
        self,
        ratio: Ratio,
        average: Average = "binary",
        labels: ArrayLike = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Array:
        self.set_zero_division(zero_division)
        return self.average_ratio(ratio, self.resolve_selection(average, labels, pos_label), average)

    def average_ratio(
        self, ratio: Ratio, selection: ClassSelection, average: Average, *, skip_diagnostics: bool = False
    ) -> Array:
        if average == "samples":
            return self.set_nan_if_empty(self.average_over_samples(ratio, selection.labels))
        xp, (confusion_counts, class_mask, labels) = self.xp, selection
        if average == "micro":
            confusion_counts, class_mask = confusion_counts.sum_classes(class_mask), None
        elif average == "present":
            class_mask = intersect_masks(class_mask, confusion_counts.support > 0)
        values, is_undefined = evaluate_ratio(ratio, confusion_counts, self.zero_division_value)
        if is_undefined is not None and self.skips_undefined:
            # A model must not escape a comparison by predicting no positives, so such a ratio is 0.
            is_skipped = is_undefined & is_undefined_by_truth(ratio, confusion_counts)
            values, is_undefined = xp.where(is_undefined & ~is_skipped, 0.0, values), is_skipped

        def format_message(flags: Array) -> str:
            subject = f"over all classes{self.format_group_clause(flags)}"
            if average != "micro":
                subject = self.format_class_clause(flags, self.get_label_names(labels))
            return self.format_undefined_message(ratio, subject)

        if not skip_diagnostics and is_undefined is not None and self.undefined_action is not None:
            warning_mask = self.get_warning_mask(selection) if average is None else class_mask
            self.add_undefined_diagnostic(
                intersect_masks(is_undefined, warning_mask), format_message, self.undefined_action
            )
        if average in ("binary", "micro"):
            values = values[..., 0]
        elif average is not None:
            if is_undefined is not None and math.isnan(self.zero_division_value):
                class_mask = intersect_masks(class_mask, ~is_undefined)
            values = compute_class_mean(
                xp, values, class_mask, confusion_counts.support if average == "weighted" else None
            )
        return self.set_nan_if_empty(values)

    def get_warning_mask(self, selection: ClassSelection) -> Array | None:
        """Return a mask of the classes whose undefined per-class value causes a warning, or None for all."""
        return selection.class_mask

    def format_undefined_message(self, ratio: Ratio, subject: str) -> str:
        suggestion = " It is set to 0; zero_division sets another value." * (self.undefined_action == "warn")
        return f"{ratio.name} is undefined {subject}: there are {ratio.undefined_reason}.{suggestion}"

    def take_class_counts(self, index: list[int]) -> ConfusionCounts:
        has_absent_class = self.classes.count in index
        return self.confusion_counts.select_classes(
            self.backend.from_numpy(np.array(index)), has_absent_class=has_absent_class
        )

    def to_count_dtype(self, values: Array) -> Array:
        """Convert `values`, which are floats, back to `count_dtype`."""
        return self.xp.astype(values, self.count_dtype)

    def support(self, labels: ArrayLike = None) -> Array:
        return self.to_count_dtype(self.resolve_selection(None, labels).confusion_counts.support)

    def compute_ovr_matrices(self, labels: ArrayLike = None) -> Array:
        """Return the matrix [[tn, fp], [fn, tp]] of each class."""
        counts = self.resolve_selection(None, labels).confusion_counts
        cells = self.xp.stack((counts.tn, counts.fp, counts.fn, counts.tp), axis=-1)
        return self.to_count_dtype(self.xp.reshape(cells, (*counts.tp.shape, 2, 2)))

    @cached_property
    def _row_totals(self) -> tuple[Array, Array]:
        return self.compute_row_totals()

    def compute_total_weight(self) -> Array:
        incorrect_weight, correct_weight = self._row_totals
        return incorrect_weight + correct_weight

    def accuracy(self, normalize: bool = True) -> Array:
        return self._normalize_weight(self._row_totals[1], normalize)

    def zero_one_loss(self, normalize: bool = True) -> Array:
        return self._normalize_weight(self._row_totals[0], normalize)

    def hamming_loss(self) -> Array:
        return self.zero_one_loss()

    def _normalize_weight(self, weight: Array, normalize: bool) -> Array:
        return (
            self.set_nan_if_empty(divide_safely(self.xp, weight, self.compute_total_weight())) if normalize else weight
        )
