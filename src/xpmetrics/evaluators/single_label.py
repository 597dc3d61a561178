"""Metrics of rows that have one label each."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Literal

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label, Normalize
from xpmetrics.backends import Backend
from xpmetrics.errors import check_choice, format_truncated_list
from xpmetrics.evaluators.ratios import ClassSelection, RatioEvaluator
from xpmetrics.formulas import agreement, ratios
from xpmetrics.formulas.averages import compute_class_mean, evaluate_ratio, intersect_masks, normalize_matrix
from xpmetrics.formulas.confusion_counts import ConfusionCounts, divide_safely, may_contain_true
from xpmetrics.inputs.classes import Classes, read_unique_labels
from xpmetrics.inputs.labels import normalize_label
from xpmetrics.kernels.tables import (
    FALSE_NEGATIVES,
    FALSE_POSITIVES,
    TRUE_POSITIVES,
    reduce_matrix_to_classes,
    take_classes,
)

type KappaWeights = Literal["linear", "quadratic"] | None
type Replacement = float | Mapping[str, float]


class SingleLabelEvaluator(RatioEvaluator):
    is_multilabel, micro_is_accuracy = False, True
    has_declared_classes = True  # If False, `classes` is a superset, and only the classes in the data exist.
    has_all_classes = False  # Whether every class is known to be present in the data.
    category_order: Sequence[Label] | None = None  # From ordered categoricals. It is empty if two orders conflict.
    ignored_classes: tuple[int, ...] = ()

    def __init__(self, backend: Backend, classes: Classes, table: Array, *, is_matrix: bool) -> None:
        super().__init__(backend, classes)
        self.table, self.is_matrix, self.count_dtype = table, is_matrix, table.dtype

    @cached_property
    def class_table(self) -> Array:
        """The "classes" table, as floats."""
        table = reduce_matrix_to_classes(self.backend, self.table) if self.is_matrix else self.table
        return self.xp.astype(table, self.backend.float_dtype)

    @cached_property
    def confusion_counts(self) -> ConfusionCounts:
        table, backend = self.class_table, self.backend
        is_exact = self.count_dtype == backend.int_dtype and backend.float_dtype != self.xp.float32
        return ConfusionCounts(
            self.xp,
            table[..., TRUE_POSITIVES, :],
            table[..., FALSE_POSITIVES, :],
            table[..., FALSE_NEGATIVES, :],
            is_integral=is_exact,
        )

    def get_present_class_mask(self) -> Array:
        return self.xp.sum(self.class_table, axis=-2) > 0

    def _mask_ignored_classes(self, class_mask: Array | None, index: list[int] | None = None) -> Array | None:
        if not self.ignored_classes:
            return class_mask
        backend = self.backend
        class_indices = backend.arange(self.classes.count) if index is None else backend.from_numpy(np.array(index))
        for ignored_index in self.ignored_classes:
            class_mask = intersect_masks(class_mask, class_indices != ignored_index)
        return class_mask

    def select_classes(self, labels: list[Label] | None) -> ClassSelection:
        if labels is None:
            # Usually every class has tp > 0, and checking that is faster than computing the mask of present classes.
            class_mask = (
                self.get_present_class_mask()
                if not self.has_all_classes and may_contain_true(self.xp, self.confusion_counts.tp == 0)
                else None
            )
            return ClassSelection(self.confusion_counts, self._mask_ignored_classes(class_mask), None)
        index = self.classes.find_indices(labels)
        return ClassSelection(self.take_class_counts(index), self._mask_ignored_classes(None, index), labels)

    def get_warning_mask(self, selection: ClassSelection) -> Array | None:
        return (
            self._mask_ignored_classes(None)
            if self.has_declared_classes and selection.labels is None
            else selection.class_mask
        )

    def select_positive_class(self, pos_label: Label) -> ClassSelection:
        label = normalize_label(pos_label, "pos_label")
        index, class_count = self.classes.get_index(label), self.classes.count
        if class_count > 2 or index == class_count:
            self._check_binary(label, index)
        if index == class_count:
            return ClassSelection(self.take_class_counts([index]), None, [label])
        return ClassSelection(self.confusion_counts.map_arrays(lambda x: x[..., index : index + 1]), None, [label])

    def select_greater_label(self) -> ClassSelection:
        """Select the greater of two labels, which is the default positive class of the likelihood ratios."""
        labels = [label for i, label in enumerate(self.classes.values) if i not in self.ignored_classes]
        return self.select_positive_class(max(labels) if len(labels) > 1 else 1)

    def _check_binary(self, label: Label, index: int) -> None:
        class_count = self.classes.count
        # Declared classes do not depend on the counts, so this raises immediately even in a compiled step.
        xp, present_mask = (
            (np, np.ones(class_count, bool)) if self.has_declared_classes else (self.xp, self.get_present_class_mask())
        )
        for ignored_index in self.ignored_classes:  # Only declared classes can be ignored.
            present_mask[ignored_index] = False

        def format_message(flags: Array) -> str:
            labels = [self.classes.values[i] for i in np.flatnonzero(flags)]
            if len(labels) > 2:
                return (
                    f"There are {len(labels)} classes, but this metric needs two. "
                    "If it has an average parameter, choose 'micro', 'macro', 'weighted' or None."
                )
            return (
                f"pos_label is {label!r}, which is not one of the labels {format_truncated_list(labels)}. Pass "
                "pos_label; for a metric specified by name, use its '_per_class' form, or the labels 0 and 1."
            )

        present_count = xp.count_nonzero(present_mask)
        is_invalid = (
            present_count >= 2
            if index == class_count
            else (present_count > 2) | ((present_count == 2) & ~present_mask[index])
        )
        if not self.has_declared_classes:
            self.add_diagnostic(present_mask & is_invalid, format_message, "value_error")
        elif is_invalid:
            raise ValueError(format_message(present_mask))

    def compute_row_totals(self) -> tuple[Array, Array]:
        return self.xp.sum(self.confusion_counts.fn, axis=-1), self.xp.sum(self.confusion_counts.tp, axis=-1)

    def balanced_accuracy(self, adjusted: bool = False) -> Array:
        xp, (confusion_counts, class_mask, _) = self.xp, self.select_classes(None)
        recall, has_no_support = evaluate_ratio(ratios.recall, confusion_counts, 0.0)[0], confusion_counts.support == 0
        self.add_undefined_diagnostic(
            intersect_masks(has_no_support, class_mask),
            lambda flags: (
                f"Balanced accuracy excludes recall {self.format_class_clause(flags, self.get_class_names())}, "
                "which are predicted but not in y_true."
            ),
            "user_warning",
        )
        score = compute_class_mean(xp, recall, ~has_no_support)
        if adjusted:
            class_count = xp.sum(xp.astype(~has_no_support, self.backend.float_dtype), axis=-1)
            return self._compute_quotient(
                (score * class_count - 1, class_count - 1), "Adjusted balanced accuracy", "y_true has one class"
            )
        return self.set_nan_if_empty(score)

    def mcc(self) -> Array:
        xp, value = self.xp, divide_safely(self.xp, *agreement.compute_mcc_terms(self.confusion_counts))
        if self.skips_undefined:  # With one class in `y_true`, the MCC is 0 for any prediction.
            value = xp.where(xp.count_nonzero(self.confusion_counts.support, axis=-1) < 2, math.nan, value)
        return self.set_nan_if_empty(value)

    def kappa(
        self, labels: ArrayLike = None, weights: KappaWeights = None, replace_undefined_by: float = math.nan
    ) -> Array:
        check_choice("weights", weights, ("linear", "quadratic", None))
        if not isinstance(replace_undefined_by, Real) or abs(replace_undefined_by) > 1:
            raise ValueError(f"replace_undefined_by must be nan or in [-1, 1]; got {replace_undefined_by!r}.")
        xp, backend = self.xp, self.backend
        if labels is None and weights is None:
            fraction = agreement.compute_kappa_terms(self.confusion_counts)
        elif not self.is_matrix:
            raise ValueError("Kappa with labels or weights needs the full matrix: use ConfusionMatrix.")
        else:
            evaluator = self if labels is None else self.filter_labels(read_unique_labels(labels, "labels"))
            if weights is None:
                fraction = agreement.compute_kappa_terms(evaluator.confusion_counts)
            else:
                class_ranks = (
                    self._compute_class_ranks()
                    if labels is None
                    else xp.astype(backend.arange(evaluator.classes.count), backend.float_dtype)
                )
                fraction = agreement.compute_weighted_kappa_terms(
                    xp, evaluator.get_matrix("all"), class_ranks, 1 if weights == "linear" else 2
                )
        return self._compute_quotient(
            fraction, "Cohen's kappa", "y_true and y_pred contain only one label", replace_undefined_by
        )

    def _compute_class_ranks(self) -> Array:
        """Return each class's rank for weighted kappa: in `category_order` if set, or else among present classes."""
        if self.category_order is None:
            return self.xp.cumulative_sum(
                self.xp.astype(self.get_present_class_mask(), self.backend.float_dtype), axis=-1
            )
        if not self.category_order:
            raise ValueError("The ordered categories do not define one order for all labels. Pass it as labels=.")
        return self.backend.from_numpy(np.array(Classes(self.category_order).find_indices(self.classes.values), float))

    def compute_likelihood_ratio(
        self,
        ratio_index: int,
        positive_class: ClassSelection | None = None,
        replace_undefined_by: Replacement = math.nan,
    ) -> Array:
        """Compute LR+ if `ratio_index` is 0, and LR- if it is 1."""
        numerator, denominator = agreement.compute_likelihood_ratio_terms(
            (positive_class or self.select_greater_label()).confusion_counts
        )[ratio_index]
        name, denominator_name = (("LR+", "false positives"), ("LR-", "true negatives"))[ratio_index]
        reason = f"there are no {denominator_name} or no actual positives"
        replacement = _parse_likelihood_replacements(replace_undefined_by)[ratio_index]
        return self._compute_quotient((numerator[..., 0], denominator[..., 0]), name, reason, replacement)

    def likelihood_ratios(self, pos_label: Label, replace_undefined_by: Replacement) -> tuple[Array, ...]:
        positive_class = self.select_greater_label() if pos_label is None else self.select_positive_class(pos_label)
        return tuple(
            self.compute_likelihood_ratio(ratio_index, positive_class, replace_undefined_by) for ratio_index in range(2)
        )

    def filter_labels(self, labels: list[Label]) -> "SingleLabelEvaluator":
        """Return an evaluator for the rows whose true and predicted labels are both in `labels`."""
        table = take_classes(self.backend, self.table, self.classes.find_indices(labels), is_matrix=True)
        return SingleLabelEvaluator(self.backend, Classes(labels), table, is_matrix=True)

    def get_matrix(self, normalize: Normalize = None, *, copy: bool = True) -> Array:
        check_choice("normalize", normalize, ("true", "pred", "all", None))
        cells = self.table[..., : self.classes.count, :]
        if normalize is None:
            return self.xp.astype(cells, cells.dtype, copy=copy)
        return normalize_matrix(self.xp, self.xp.astype(cells, self.backend.float_dtype, copy=False), normalize)

    def get_cells(self, row: int | slice, column: int | slice) -> Array:
        cells = self.get_matrix(copy=False)[..., row, column]
        return self.xp.astype(cells, cells.dtype, copy=True)

    def _compute_quotient(
        self, fraction: tuple[Array, Array], name: str, reason: str, replacement: float = math.nan
    ) -> Array:
        self.add_undefined_diagnostic(
            fraction[1] == 0,
            lambda flags: (
                f"{name} is undefined{self.format_group_clause(flags)}, as {reason}. It is set to {replacement}."
            ),
        )
        return self.set_nan_if_empty(divide_safely(self.xp, *fraction, float(replacement)))


def _parse_likelihood_replacements(replacement: Replacement) -> tuple[float, float]:
    if isinstance(replacement, Mapping):
        lr_positive, lr_negative = replacement.get("LR+"), replacement.get("LR-")
    else:
        lr_positive = lr_negative = replacement
    if (
        isinstance(lr_positive, Real)
        and isinstance(lr_negative, Real)
        and not (lr_positive < 1 or lr_negative < 0 or lr_negative > 1)
    ):
        return float(lr_positive), float(lr_negative)
    raise ValueError(
        "replace_undefined_by must be nan, 1, or a dict with 'LR+' from 1 to inf and 'LR-' from 0 to 1 "
        f"(or nan); got {replacement!r}."
    )
