"""Counts of the objects that match between true and predicted id maps."""

from collections.abc import Sequence
from typing import Literal, Self, overload

from xpmetrics.aliases import ArrayLike, Label, Result, ZeroDivision
from xpmetrics.core.specs.objects import InstanceSpec, PanopticSpec
from xpmetrics.counts.base import Counts
from xpmetrics.inputs.id_maps import attach_crowd_mask
from xpmetrics.result_types import MetricArray, MetricValue

type ObjectAverage = Literal["macro", "things", "stuff", "micro"]


class ObjectCounts(Counts):
    """The metric methods that `InstanceCounts` and `PanopticCounts` share."""

    _records_metrics = True

    def match_counts(self) -> tuple[MetricArray, MetricArray, MetricArray]:
        """Return the numbers of matched (tp), spurious (fp) and missed (fn) objects.

        Returns:
            The arrays (tp, fp, fn), each with one entry per IoU threshold or class.

        Example:
            >>> xpm.InstanceCounts().update([[[1, 1, 1, 0, 2, 3]]], [[[5, 5, 0, 7, 0, 0]]]).match_counts()
            (array([1]), array([1]), array([2]))
        """
        return self._call_evaluator("get_match_counts")

    @overload
    def precision(self, *, average: ObjectAverage = ..., zero_division: ZeroDivision = ...) -> MetricValue: ...
    @overload
    def precision(self, *, average: None, zero_division: ZeroDivision = ...) -> MetricArray: ...
    def precision(self, *, average: ObjectAverage | None = "macro", zero_division: ZeroDivision = "warn") -> Result:
        """Compute tp / (tp + fp): the fraction of predicted objects that are matched.

        Args:
            average: "macro" (the mean over the IoU thresholds, or over the classes that occur) or None (a value for
                each). `PanopticCounts` also takes "things", "stuff" and "micro" (all classes pooled).
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan or "raise".

        Returns:
            A float, or an array with `average=None`. If the latest batch was from torch, CuPy or JAX, the result is
            always an array of that library.

        Example:
            >>> xpm.InstanceCounts().update([[[1, 1, 1, 0, 2, 3]]], [[[5, 5, 0, 7, 0, 0]]]).precision()
            0.5
        """
        return self._call_evaluator("compute_score", "precision", average, zero_division)

    @overload
    def recall(self, *, average: ObjectAverage = ..., zero_division: ZeroDivision = ...) -> MetricValue: ...
    @overload
    def recall(self, *, average: None, zero_division: ZeroDivision = ...) -> MetricArray: ...
    def recall(self, *, average: ObjectAverage | None = "macro", zero_division: ZeroDivision = "warn") -> Result:
        """Compute tp / (tp + fn): the fraction of true objects that are matched.

        Args:
            average: "macro" (the mean over the IoU thresholds, or over the classes that occur) or None (a value for
                each). `PanopticCounts` also takes "things", "stuff" and "micro" (all classes pooled).
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan or "raise".

        Returns:
            A float, or an array with `average=None`. If the latest batch was from torch, CuPy or JAX, the result is
            always an array of that library.

        Example:
            >>> xpm.InstanceCounts().update([[[1, 1, 1, 0, 2, 3]]], [[[5, 5, 0, 7, 0, 0]]]).recall()
            0.333...
        """
        return self._call_evaluator("compute_score", "recall", average, zero_division)

    @overload
    def f1(self, *, average: ObjectAverage = ..., zero_division: ZeroDivision = ...) -> MetricValue: ...
    @overload
    def f1(self, *, average: None, zero_division: ZeroDivision = ...) -> MetricArray: ...
    def f1(self, *, average: ObjectAverage | None = "macro", zero_division: ZeroDivision = "warn") -> Result:
        """Compute 2 tp / (2 tp + fp + fn): the harmonic mean of precision and recall.

        Args:
            average: "macro" (the mean over the IoU thresholds, or over the classes that occur) or None (a value for
                each). `PanopticCounts` also takes "things", "stuff" and "micro" (all classes pooled).
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan or "raise".

        Returns:
            A float, or an array with `average=None`. If the latest batch was from torch, CuPy or JAX, the result is
            always an array of that library.

        Example:
            >>> xpm.InstanceCounts().update([[[1, 1, 1, 0, 2, 3]]], [[[5, 5, 0, 7, 0, 0]]]).f1()
            0.4
        """
        return self._call_evaluator("compute_score", "f1", average, zero_division)

    @overload
    def jaccard(self, *, average: ObjectAverage = ..., zero_division: ZeroDivision = ...) -> MetricValue: ...
    @overload
    def jaccard(self, *, average: None, zero_division: ZeroDivision = ...) -> MetricArray: ...
    def jaccard(self, *, average: ObjectAverage | None = "macro", zero_division: ZeroDivision = "warn") -> Result:
        """Compute tp / (tp + fp + fn), which Cellpose calls "average precision" and StarDist "accuracy".

        Args:
            average: "macro" (the mean over the IoU thresholds, or over the classes that occur) or None (a value for
                each). `PanopticCounts` also takes "things", "stuff" and "micro" (all classes pooled).
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan or "raise".

        Returns:
            A float, or an array with `average=None`. If the latest batch was from torch, CuPy or JAX, the result is
            always an array of that library.

        Example:
            >>> xpm.InstanceCounts().update([[[1, 1, 1, 0, 2, 3]]], [[[5, 5, 0, 7, 0, 0]]]).jaccard()
            0.25
        """
        return self._call_evaluator("compute_score", "jaccard", average, zero_division)

    @overload
    def panoptic_quality(self, *, average: ObjectAverage = ..., zero_division: ZeroDivision = ...) -> MetricValue: ...
    @overload
    def panoptic_quality(self, *, average: None, zero_division: ZeroDivision = ...) -> MetricArray: ...
    def panoptic_quality(
        self, *, average: ObjectAverage | None = "macro", zero_division: ZeroDivision = "warn"
    ) -> Result:
        """Compute the IoU sum of the matches, divided by tp + fp / 2 + fn / 2.

        Args:
            average: "macro" (the mean over the IoU thresholds, or over the classes that occur) or None (a value for
                each). `PanopticCounts` also takes "things", "stuff" and "micro" (all classes pooled).
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan or "raise".

        Returns:
            A float, or an array with `average=None`. If the latest batch was from torch, CuPy or JAX, the result is
            always an array of that library.

        Example:
            >>> xpm.InstanceCounts().update([[[1, 1, 1, 0, 2, 3]]], [[[5, 5, 0, 7, 0, 0]]]).panoptic_quality()
            0.266...
        """
        return self._call_evaluator("compute_score", "panoptic_quality", average, zero_division)

    @overload
    def segmentation_quality(
        self, *, average: ObjectAverage = ..., zero_division: ZeroDivision = ...
    ) -> MetricValue: ...
    @overload
    def segmentation_quality(self, *, average: None, zero_division: ZeroDivision = ...) -> MetricArray: ...
    def segmentation_quality(
        self, *, average: ObjectAverage | None = "macro", zero_division: ZeroDivision = "warn"
    ) -> Result:
        """Compute the mean IoU of the matches. It is 0 if there are objects but no matches.

        Args:
            average: "macro" (the mean over the IoU thresholds, or over the classes that occur) or None (a value for
                each). `PanopticCounts` also takes "things", "stuff" and "micro" (all classes pooled).
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan or "raise".

        Returns:
            A float, or an array with `average=None`. If the latest batch was from torch, CuPy or JAX, the result is
            always an array of that library.

        Example:
            >>> xpm.InstanceCounts().update([[[1, 1, 1, 0, 2, 3]]], [[[5, 5, 0, 7, 0, 0]]]).segmentation_quality()
            0.666...
        """
        return self._call_evaluator("compute_score", "segmentation_quality", average, zero_division)

    @overload
    def recognition_quality(
        self, *, average: ObjectAverage = ..., zero_division: ZeroDivision = ...
    ) -> MetricValue: ...
    @overload
    def recognition_quality(self, *, average: None, zero_division: ZeroDivision = ...) -> MetricArray: ...
    def recognition_quality(
        self, *, average: ObjectAverage | None = "macro", zero_division: ZeroDivision = "warn"
    ) -> Result:
        """Compute the panoptic quality with every match at IoU 1, which equals `f1`.

        Args:
            average: "macro" (the mean over the IoU thresholds, or over the classes that occur) or None (a value for
                each). `PanopticCounts` also takes "things", "stuff" and "micro" (all classes pooled).
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan or "raise".

        Returns:
            A float, or an array with `average=None`. If the latest batch was from torch, CuPy or JAX, the result is
            always an array of that library.

        Example:
            >>> xpm.InstanceCounts().update([[[1, 1, 1, 0, 2, 3]]], [[[5, 5, 0, 7, 0, 0]]]).recognition_quality()
            0.4
        """
        return self._call_evaluator("compute_score", "recognition_quality", average, zero_division)


class InstanceCounts(ObjectCounts):
    """Matches between the objects of true and predicted id maps, as in StarDist and Cellpose.

    `update` takes (batch, *spatial) integers, or a list of images that may differ in size. 0 is the background, and
    other ids are arbitrary and local to their image. Matches are one-to-one, and maximize first their number and then
    their IoU sum. `mask` selects pixels or images. Weights, groups and `total_weight` are by image.

    Args:
        iou_threshold: The minimum IoU of a match, or several, each above 0 and at most 1. One below 0.5 needs SciPy.
        ignore_index: The true ids, one or several, whose pixels are removed from both maps.
        groups: A number or names of groups, "auto" to infer them, or "per_row" for one group per image, which
            per-image values and confidence intervals require.

    Example:
        >>> counts = xpm.InstanceCounts([0.5, 0.75]).update([[[1, 1, 1, 0, 2]]], [[[5, 5, 0, 0, 9]]])
        >>> counts.f1(average=None), counts.compute("f1_at_0.75")
        (array([1. , 0.5]), 0.5)
    """

    _spec: InstanceSpec

    def __init__(
        self, iou_threshold: float | ArrayLike = 0.5, *, ignore_index: Label = None, groups: int | ArrayLike = None
    ) -> None:
        super().__init__(InstanceSpec.from_thresholds(iou_threshold, ignore_index=ignore_index, groups=groups))

    @property
    def iou_thresholds(self) -> list[float]:
        """The IoU thresholds.

        Returns:
            Their values, in the order of every result with `average=None`.

        Example:
            >>> xpm.InstanceCounts(np.arange(0.5, 0.62, 0.05)).iou_thresholds
            [0.5, 0.55, 0.6]
        """
        return list(self._spec.iou_thresholds)

    def aggregated_jaccard_index(self, *, zero_division: ZeroDivision = "warn") -> MetricValue:
        """Compute the aggregated Jaccard index (AJI), as HoVer-Net does. It does not depend on `iou_threshold`.

        Each true object is paired with its prediction of highest IoU. The index is the sum of their intersections,
        divided by the sum of their unions and of the areas of all unpaired objects.

        Args:
            zero_division: The value if there are no objects: "warn" (0, with a warning), 0, 1, nan or "raise".

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> xpm.InstanceCounts().update([[[1, 1, 1, 0, 2]]], [[[5, 5, 0, 7, 0]]]).aggregated_jaccard_index()
            0.4
        """
        return self.compute("aggregated_jaccard_index", zero_division=zero_division)


class PanopticCounts(ObjectCounts):
    """Matches between true and predicted segments by class, under COCO's panoptic rules.

    A segment is the pixels of an image that have one class and one id. Two segments match if they have the same class
    and an IoU above 0.5. Weights, groups and `total_weight` are by image.

    Args:
        classes: The class count K for labels 0 to K-1, or the integer labels.
        things: The classes of countable objects. The others are stuff.
        ignore_index: The classes, one or several, that mark void pixels in `y_true` and `y_pred`.
        target_names: The display names of the classes.
        groups: A number or names of groups, "auto" to infer them, or "per_row" for one group per image, which
            per-image values and confidence intervals require.

    Example:
        >>> y_true, y_pred = [[[[0, 0], [0, 0], [1, 7], [1, 7]]]], [[[[0, 0], [1, 3], [1, 3], [1, 3]]]]
        >>> counts = xpm.PanopticCounts(2, things=[1]).update(y_true, y_pred)
        >>> counts.panoptic_quality(), counts.panoptic_quality(average="things")
        (0.333..., 0.666...)
    """

    _spec: PanopticSpec

    def __init__(
        self,
        classes: int | ArrayLike,
        things: ArrayLike,
        *,
        ignore_index: Label = None,
        target_names: Sequence[str] | None = None,
        groups: int | ArrayLike = None,
    ) -> None:
        options = {"ignore_index": ignore_index, "target_names": target_names, "groups": groups}
        super().__init__(PanopticSpec.from_classes(classes, things, **options))

    def update(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike = None,
        *,
        crowd_mask: ArrayLike = None,
        logits: ArrayLike = None,
        proba: ArrayLike = None,
        sample_weight: ArrayLike = None,
        mask: ArrayLike = None,
        group: ArrayLike = None,
    ) -> Self:
        """Match and count a batch. Invalid segments raise immediately on any device, and nothing is counted.

        Args:
            y_true: (batch, *spatial, 2) integers, or a list of images that may differ in size. Each pixel has a class
                and a non-negative id. Within an image, an id other than 0 has one class. A third channel may contain
                the crowd mask, for adapters that pass only two arrays.
            y_pred: The predicted segments, in the same form with two channels.
            crowd_mask: (batch, *spatial) booleans that are True for the pixels of true crowds.
            logits: Not supported.
            proba: Not supported.
            sample_weight: One weight per image.
            mask: True for the pixels or images to count. Other pixels are removed from both sides.
            group: The group of each image.

        Returns:
            These counts, so that calls can be chained.

        Example:
            >>> y_true, y_pred = [[[[0, 1], [0, 2], [0, 2]]]], [[[[0, 1], [0, 2], [0, 3]]]]
            >>> counts = xpm.PanopticCounts(1, things=[0])
            >>> counts.update(y_true, y_pred, crowd_mask=[[[False, True, True]]]).panoptic_quality()
            1.0
        """
        y_true = attach_crowd_mask(y_true, crowd_mask)
        return super().update(
            y_true, y_pred, logits=logits, proba=proba, sample_weight=sample_weight, mask=mask, group=group
        )
