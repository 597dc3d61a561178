"""Metrics of matched objects.

A group's table contains tp, fp and fn for each column, and then the image count. Its sums are the IoU sum of each
column and, for instances, the intersection and union of the aggregated Jaccard index.
"""

from collections.abc import Sequence
from typing import ClassVar

from xpmetrics.aliases import Array, Label, ZeroDivision
from xpmetrics.backends import Backend
from xpmetrics.errors import check_choice
from xpmetrics.evaluators.metric_registry import PER_CLASS_SUFFIX, Metric, MetricRegistry, create_method_metric
from xpmetrics.evaluators.ratios import ClassSelection, RatioEvaluator
from xpmetrics.formulas.averages import intersect_masks
from xpmetrics.formulas.confusion_counts import ConfusionCounts
from xpmetrics.formulas.objects import AGGREGATED_JACCARD_INDEX, OBJECT_RATIOS, MatchCounts
from xpmetrics.formulas.ratios import Ratio
from xpmetrics.inputs.classes import Classes


class ObjectEvaluator(RatioEvaluator):
    """Computes ratios of matches. `classes` are the columns, and the rows are images."""

    averages: ClassVar[tuple[str | None, ...]]
    is_multilabel = False

    def __init__(self, backend: Backend, classes: Classes, table: Array, sums: Array) -> None:
        super().__init__(backend, classes)
        self.count_dtype, self._table, self._sums = table.dtype, backend.xp.astype(table, backend.float_dtype), sums
        tp, fp, fn = (self._table[..., i * classes.count : (i + 1) * classes.count] for i in range(3))
        self.confusion_counts = MatchCounts(self.xp, tp, fp, fn, sums[..., : classes.count])

    def compute_total_weight(self) -> Array:
        return self._table[..., -1]

    def get_match_counts(self) -> tuple[Array, ...]:
        counts = self.confusion_counts
        return tuple(map(self.to_count_dtype, (counts.tp, counts.fp, counts.fn)))

    def compute_score(self, name: str, average: str | None, zero_division: ZeroDivision) -> Array:
        self.set_zero_division(zero_division)
        return self.average_columns(OBJECT_RATIOS[name], average)

    def average_columns(self, ratio: Ratio, average: str | None) -> Array:
        check_choice("average", average, self.averages)
        if average is None:
            self.has_class_axis = True
        eligible_mask = self._get_eligible_mask(average)
        class_mask: Array = intersect_masks(self.get_present_class_mask(), eligible_mask)
        # With no objects, the ratio is undefined in every column, so `zero_division` must determine the mean.
        class_mask = class_mask | intersect_masks(~self.xp.any(class_mask, axis=-1, keepdims=True), eligible_mask)
        selection = ClassSelection(self.confusion_counts, class_mask, None)
        return self.average_ratio(
            ratio, selection, None if average is None else "micro" if average == "micro" else "macro"
        )

    def _get_eligible_mask(self, average: str | None) -> Array:
        """Return a mask of the columns that `average` includes if they contain an object, or None for all."""
        return None


class InstanceEvaluator(ObjectEvaluator):
    """Its columns are IoU thresholds."""

    averages = ("macro", None)

    def format_class_clause(self, flags: Array, names: Sequence[Label]) -> str:
        return f"for these images{self.format_group_clause(flags)}"

    def compute_at_threshold(self, ratio: Ratio, index: int) -> Array:
        counts = self.confusion_counts.map_arrays(lambda array: array[..., index : index + 1])
        return self.average_ratio(ratio, ClassSelection(counts, None, None), "binary")

    def compute_aggregated_jaccard_index(self) -> Array:
        intersection, union = self._sums[..., -2:-1], self._sums[..., -1:]
        # `fn` is the whole difference, so the index is undefined by the truth exactly if it is undefined.
        counts = ConfusionCounts(self.xp, intersection, self.xp.zeros_like(union), union - intersection)
        return self.average_ratio(AGGREGATED_JACCARD_INDEX, ClassSelection(counts, None, None), "binary")


class PanopticEvaluator(ObjectEvaluator):
    """Its columns are classes."""

    averages = ("macro", "things", "stuff", "micro", None)

    def __init__(self, backend: Backend, classes: Classes, table: Array, sums: Array, is_thing: Array) -> None:
        super().__init__(backend, classes, table, sums)
        self._is_thing = is_thing

    def _get_eligible_mask(self, average: str | None) -> Array:
        if average not in ("things", "stuff"):
            return super()._get_eligible_mask(average)
        mask = self._is_thing == (average == "things")
        if not mask.any():
            raise ValueError(f"average is {average!r}, but no class is {average}. Check things=.")
        return self.backend.from_numpy(mask)


def _create_metrics(averages_by_suffix: dict[str, str | None]) -> MetricRegistry:
    return {
        name + suffix: create_method_metric("average_columns", ratio=ratio, average=average)
        for name, ratio in OBJECT_RATIOS.items()
        for suffix, average in averages_by_suffix.items()
    }


def create_threshold_metric(name: str, index: int) -> Metric:
    return create_method_metric("compute_at_threshold", ratio=OBJECT_RATIOS[name], index=index)


INSTANCE_METRICS = {
    **_create_metrics({"": "macro"}),
    "aggregated_jaccard_index": create_method_metric("compute_aggregated_jaccard_index"),
}
PANOPTIC_METRICS = _create_metrics(
    {"": "macro", PER_CLASS_SUFFIX: None} | {f"_{a}": a for a in PanopticEvaluator.averages if a is not None}
)
