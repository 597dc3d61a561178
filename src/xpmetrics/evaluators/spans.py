"""Metrics of entity spans."""

from typing import NoReturn

from xpmetrics.aliases import Array, ArrayLike, Average, Label, ZeroDivision
from xpmetrics.backends import Backend
from xpmetrics.errors import format_truncated_list
from xpmetrics.evaluators.ratios import ClassSelection, RatioEvaluator
from xpmetrics.formulas.confusion_counts import ConfusionCounts
from xpmetrics.formulas.ratios import Ratio
from xpmetrics.inputs.classes import Classes
from xpmetrics.inputs.labels import DEFAULT_POS_LABEL, DefaultLabel, normalize_label
from xpmetrics.kernels.tables import FALSE_NEGATIVES, FALSE_POSITIVES, TRUE_POSITIVES


class SpanEvaluator(RatioEvaluator):
    """Computes span metrics. Its classes are the entity types, and its rows are the tokens."""

    is_multilabel = False

    def __init__(self, backend: Backend, entity_types: Classes, table: Array) -> None:
        super().__init__(backend, entity_types)
        self.count_dtype, self._table = table.dtype, backend.xp.astype(table, backend.float_dtype)
        tp, fp, fn = (
            self._table[..., i * entity_types.count : (i + 1) * entity_types.count]
            for i in (TRUE_POSITIVES, FALSE_POSITIVES, FALSE_NEGATIVES)
        )
        self.confusion_counts = ConfusionCounts(self.xp, tp, fp, fn, _raise_no_true_negatives)

    def compute_row_totals(self) -> tuple[Array, Array]:
        return self._table[..., -2], self._table[..., -1]

    def select_classes(self, labels: list[Label] | None) -> ClassSelection:
        if labels is None:
            return ClassSelection(self.confusion_counts, self.get_present_class_mask(), None)
        if unknown_labels := [label for label in labels if label not in self.classes.index_by_label]:
            raise ValueError(
                f"{unknown_labels[0]!r} is not one of the entity types {format_truncated_list(self.classes.values)}."
            )
        return ClassSelection(self.take_class_counts(self.classes.find_indices(labels)), None, labels)

    def select_positive_class(self, pos_label: Label) -> ClassSelection:
        return self.select_classes([normalize_label(pos_label, "pos_label")])

    def get_warning_mask(self, selection: ClassSelection) -> None:
        return None

    def compute_ratio(
        self,
        ratio: Ratio,
        average: Average = "binary",
        labels: ArrayLike = None,
        pos_label: Label = DEFAULT_POS_LABEL,
        zero_division: ZeroDivision = "warn",
    ) -> Array:
        # The micro average is the standard span metric, so it is the default unless `pos_label` selects a type.
        average = "micro" if average == "binary" and isinstance(pos_label, DefaultLabel) else average
        return super().compute_ratio(ratio, average, labels, pos_label, zero_division)

    def average_ratio(
        self, ratio: Ratio, selection: ClassSelection, average: Average, *, skip_diagnostics: bool = False
    ) -> Array:
        if average in ("macro", "weighted") and selection.class_mask is not None:
            # With no entities, the ratio is undefined for every type, so `zero_division` must determine the mean.
            has_no_entities = ~self.xp.any(selection.class_mask, axis=-1, keepdims=True)
            selection = selection._replace(class_mask=selection.class_mask | has_no_entities)
        return super().average_ratio(ratio, selection, average, skip_diagnostics=skip_diagnostics)


def _raise_no_true_negatives() -> NoReturn:
    raise ValueError("This metric needs true negatives, which spans do not have. Count the tags with ClassCounts.")
