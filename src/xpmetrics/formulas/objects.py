"""The qualities of matched objects (Kirillov et al. 2019), and the aggregated Jaccard index (Kumar et al. 2017)."""

from collections.abc import Callable

from xpmetrics.aliases import Array, Namespace
from xpmetrics.formulas import ratios
from xpmetrics.formulas.confusion_counts import ConfusionCounts


class MatchCounts(ConfusionCounts):
    """Matched (tp), spurious (fp) and missed (fn) objects, and the sum of the IoUs of the matches."""

    __slots__ = ("iou_sum",)

    def __init__(self, xp: Namespace, tp: Array, fp: Array, fn: Array, iou_sum: Array) -> None:
        super().__init__(xp, tp, fp, fn)
        self.iou_sum = iou_sum

    def map_arrays(self, transform: Callable[[Array], Array]) -> "MatchCounts":
        return MatchCounts(self.xp, *map(transform, (self.tp, self.fp, self.fn, self.iou_sum)))


def _get_iou_sum(counts: ConfusionCounts) -> Array:
    """Return the IoU sum. Other counts are those of a perfect prediction, in which every IoU is 1."""
    return counts.iou_sum if isinstance(counts, MatchCounts) else counts.tp


def _compute_panoptic_terms(counts: ConfusionCounts) -> tuple[Array, Array]:
    return _get_iou_sum(counts), counts.tp + (counts.fp + counts.fn) / 2


def _compute_segmentation_terms(counts: ConfusionCounts) -> tuple[Array, Array]:
    """Return the terms of the mean IoU of the matches. As in COCO, it is 0 if there are objects but no matches."""
    return _get_iou_sum(counts), counts.xp.where(counts.tp > 0, counts.tp, counts.fp + counts.fn)


NO_OBJECTS = "no true or predicted objects"
OBJECT_RATIOS = {
    ratio.name: ratio
    for ratio in (
        ratios.precision._replace(undefined_reason="no predicted objects"),
        ratios.recall._replace(undefined_reason="no true objects"),
        ratios.f1._replace(undefined_reason=NO_OBJECTS),
        ratios.jaccard._replace(undefined_reason=NO_OBJECTS),
        ratios.Ratio("panoptic_quality", _compute_panoptic_terms, NO_OBJECTS),
        ratios.Ratio("segmentation_quality", _compute_segmentation_terms, NO_OBJECTS),
        ratios.Ratio("recognition_quality", ratios.f1.compute_terms, NO_OBJECTS),
    )
}
# The Jaccard index of pixel counts, in which tp is the summed intersection and fn is the rest of the summed union.
AGGREGATED_JACCARD_INDEX = ratios.Ratio("aggregated_jaccard_index", ratios.jaccard.compute_terms, NO_OBJECTS)
