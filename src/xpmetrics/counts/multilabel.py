"""Counts of multilabel rows, which contain 0 or 1 for each label."""

from collections.abc import Sequence
from typing import Self

from xpmetrics.aliases import ArrayLike, Resize
from xpmetrics.core.class_inference import count_predictions
from xpmetrics.core.specs.labels import ClassSpec
from xpmetrics.core.specs.multilabel import MultilabelSpec
from xpmetrics.counts.ratios import RatioCounts
from xpmetrics.inputs.label_sets import find_named_labels
from xpmetrics.result_types import MetricValue


class MultilabelCounts(RatioCounts):
    """Counts of rows that can each have several labels, encoded as 0 or 1 for every label.

    A row may instead list its labels, as a list of strings or as a set. Lists of numbers are always indicators.

    Metric methods require an `average` other than "binary". The "samples" average supports precision, recall, F-scores
    and Jaccard.

    Args:
        classes: The number of labels, or the labels in the order of the columns.
        ignore_index: Entries of `y_true` with this value, or with any in a list, are not counted.
        class_axis: The axis of the labels. It is needed for more than two dimensions.
        target_names: The display names of the classes, in class order.
        threshold: The minimum probability at which a label is predicted: a scalar (0.5 by default), or one per label.
        logit_threshold: The threshold as a logit, to pass instead of `threshold`.
        groups: A number of groups, their names, "auto" to infer them, or "per_row" for one per row of the first axis.
        resize: "bilinear" for images or "trilinear" for volumes, to interpolate scores to the resolution of `y_true`
            while counting. The resized scores are never stored.
        align_corners: With `resize`, the setting of `torch.nn.functional.interpolate`.

    Example:
        >>> counts = xpm.MultilabelCounts(2).update([[1, 0], [0, 1]], proba=[[0.9, 0.6], [0.2, 0.7]])
        >>> counts.precision(average=None)
        array([1. , 0.5])
    """

    def __init__(
        self,
        classes: int | ArrayLike,
        *,
        ignore_index: int | Sequence[int] | None = None,
        class_axis: int | None = None,
        target_names: Sequence[str] | None = None,
        threshold: float | ArrayLike = None,
        logit_threshold: float | ArrayLike = None,
        groups: int | ArrayLike = None,
        resize: Resize = None,
        align_corners: bool = False,
    ) -> None:
        spec = MultilabelSpec.from_options(
            classes,
            multilabel=True,
            ignore_index=ignore_index,
            class_axis=class_axis,
            target_names=target_names,
            threshold=threshold,
            logit_threshold=logit_threshold,
            groups=groups,
            resize=resize,
            align_corners=align_corners,
        )
        super().__init__(spec)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        sample_weight: ArrayLike = None,
        *,
        target_names: Sequence[str] | None = None,
    ) -> Self:
        """Count one set of multilabel predictions, and infer the labels from them.

        Args:
            y_true: A matrix of 0 and 1, with one column per label. Or each row's labels, as a list of strings or as a
                set; the classes are then the sorted labels that are present.
            y_pred: The predictions, in the form of `y_true`.
            sample_weight: One weight per row. By default every row has weight 1.
            target_names: The display names of the classes, in class order.

        Returns:
            New counts, which can be updated further.

        Example:
            >>> xpm.MultilabelCounts.from_predictions([[1, 0], [0, 1]], [[1, 1], [0, 1]]).hamming_loss()
            0.25
        """
        if (label_names := find_named_labels(y_true, y_pred)) is not None:
            return cls(label_names, target_names=target_names).update(y_true, y_pred, sample_weight=sample_weight)
        spec, state = count_predictions(ClassSpec, y_true, y_pred, sample_weight)
        if not spec.multilabel:
            raise ValueError("y_true and y_pred have one label per row. Use ConfusionMatrix or ClassCounts.")
        spec.build_state_evaluator(state).copy_to_host()
        return cls(spec.classes.count, target_names=target_names)._copy_with_state(state)

    def exact_match(self) -> MetricValue:
        """Compute the fraction of rows in which every label is correct. This is an alias of `accuracy`.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> counts = xpm.MultilabelCounts(2).update([[1, 0], [0, 1]], proba=[[0.9, 0.6], [0.2, 0.7]])
            >>> counts.exact_match()
            0.5
        """
        return self.accuracy()
