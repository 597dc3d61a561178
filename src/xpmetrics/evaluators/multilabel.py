"""Metrics of multilabel indicator rows."""

import math
from functools import cached_property

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import Backend
from xpmetrics.errors import format_truncated_list
from xpmetrics.evaluators.ratios import ClassSelection, RatioEvaluator
from xpmetrics.formulas.averages import compute_class_mean, compute_sample_mean, evaluate_ratio
from xpmetrics.formulas.confusion_counts import ConfusionCounts, divide_safely
from xpmetrics.formulas.ratios import Ratio
from xpmetrics.inputs.classes import Classes
from xpmetrics.kernels.tables import get_row_sum_layout

# The ratios whose mean over rows can be computed from the table alone, mapped to the table section that each uses.
ROW_SECTIONS = {"precision": "by_predicted", "recall": "by_true", "jaccard": "by_union", "f1": "by_size_sum"}


class MultilabelEvaluator(RatioEvaluator):
    is_multilabel = True
    # Each row's (tn, fp, fn, tp) and weight, if a metric function has stored them.
    row_confusion_counts: Array | None = None
    row_weights: Array | None = None

    def __init__(self, backend: Backend, classes: Classes, table: Array) -> None:
        super().__init__(backend, classes)
        self.table, self.count_dtype, self._layout = table, table.dtype, get_row_sum_layout(classes.count)

    @cached_property
    def confusion_counts(self) -> ConfusionCounts:
        class_count = self.classes.count
        cells = self.xp.reshape(self._get_section(0, 4 * class_count), (*self.table.shape[:-1], 4, class_count))
        return ConfusionCounts(self.xp, cells[..., 3, :], cells[..., 1, :], cells[..., 2, :], lambda: cells[..., 0, :])

    def _get_section(self, start: int, length: int) -> Array:
        return self.xp.astype(self.table[..., start : start + length], self.backend.float_dtype)

    def select_classes(self, labels: list[Label] | None) -> ClassSelection:
        if labels is None:
            return ClassSelection(self.confusion_counts, None, None)
        return ClassSelection(self.take_class_counts(find_columns(self.classes, labels)), None, labels)

    def select_positive_class(self, pos_label: Label) -> ClassSelection:
        raise ValueError(
            "The data is multilabel, but average='binary'. Choose 'micro', 'macro', 'weighted', 'samples' or None."
        )

    def compute_row_totals(self) -> tuple[Array, Array]:
        row_totals = self._get_section(self._layout.exact_match, 2)
        return row_totals[..., 0], row_totals[..., 1]

    def hamming_loss(self) -> Array:
        pooled_counts = self.confusion_counts.sum_classes(None)
        return self.set_nan_if_empty(
            divide_safely(
                self.xp,
                pooled_counts.fp + pooled_counts.fn,
                pooled_counts.fp + pooled_counts.fn + pooled_counts.tp + pooled_counts.tn,
            )[..., 0]
        )

    def average_over_samples(self, ratio: Ratio, labels: ArrayLike) -> Array:
        if labels is not None and labels != self.classes.values:
            raise ValueError(
                f"Counts do not support average='samples' for some labels only; got labels={labels!r:.100}. "
                "Count only those columns."
            )
        if self.row_confusion_counts is not None:
            value, is_undefined = self._average_row_counts(ratio, self.row_confusion_counts)
        else:
            true_positives, denominators = self._get_tp_by_denominator(ratio)
            if self.skips_undefined and ratio.name == "precision":  # A row with true labels only scores 0.
                empty_row_count = self._get_section(self._layout.by_union, 1)
                true_positives = self.xp.concat((empty_row_count, true_positives[..., 1:]), axis=-1)
            value = compute_sample_mean(
                self.xp, true_positives, denominators, self.compute_total_weight(), self.zero_division_value
            )
            is_undefined = true_positives[..., 0] > 0
        self.add_undefined_diagnostic(
            is_undefined,
            lambda flags: self.format_undefined_message(ratio, f"for some rows{self.format_group_clause(flags)}"),
            self.undefined_action,
        )
        return value

    def _get_tp_by_denominator(self, ratio: Ratio) -> tuple[Array, Array]:
        xp, layout, class_count = self.xp, self._layout, self.classes.count
        if ratio.name in ROW_SECTIONS:
            steps_per_label = 2 if ratio.name == "f1" else 1
            denominators = (
                xp.astype(self.backend.arange(steps_per_label * class_count + 1), self.backend.float_dtype)
                / steps_per_label
            )
            return self._get_section(
                getattr(layout, ROW_SECTIONS[ratio.name]), steps_per_label * class_count + 1
            ), denominators
        if ratio.beta is None:
            raise ValueError(
                f"Counts do not store the per-row totals that {ratio.name} needs for average='samples'. "
                f"Call {ratio.name}_score on the whole data."
            )
        true_positives = self._get_section(layout.by_pair, layout.pair_width**2)
        pair_indices = self.backend.arange(layout.pair_width**2)
        true_counts, predicted_counts = (
            xp.astype(x, self.backend.float_dtype)
            for x in (pair_indices // layout.pair_width, pair_indices % layout.pair_width)
        )
        self.add_diagnostic(
            (true_positives > 0) & (xp.maximum(true_counts, predicted_counts) == layout.pair_width - 1),
            lambda _: (
                f"Counts average F-beta over samples only for rows with fewer than {layout.pair_width - 1} true "
                "and predicted labels, unless beta is 1. Call fbeta_score on the whole data."
            ),
            "value_error",
        )
        return true_positives, (ratio.beta**2 * true_counts + predicted_counts) / (1 + ratio.beta**2)

    def _average_row_counts(self, ratio: Ratio, row_confusion_counts: Array) -> tuple[Array, Array]:
        xp = self.xp
        tn, fp, fn, tp = (xp.astype(row_confusion_counts[:, i], self.backend.float_dtype) for i in range(4))
        values, is_undefined = evaluate_ratio(
            ratio, ConfusionCounts(xp, tp, fp, fn, lambda: tn), self.zero_division_value
        )
        is_counted = tn + fp + fn + tp > 0
        is_undefined = xp.zeros_like(is_counted) if is_undefined is None else is_undefined
        keep_mask = is_counted & ~is_undefined if math.isnan(self.zero_division_value) else is_counted
        return compute_class_mean(xp, values, keep_mask, self.row_weights), xp.any(is_undefined & is_counted)


def find_columns(classes: Classes, labels: list[Label]) -> list[int]:
    index = classes.find_indices(labels)
    if classes.count in index:
        raise ValueError(
            f"labels contains {labels[index.index(classes.count)]!r}, which is not one of the "
            f"columns {format_truncated_list(classes.values)}."
        )
    return index
