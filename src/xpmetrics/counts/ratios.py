"""The metric methods common to single-label and multilabel counts."""

import math
from collections.abc import Sequence
from typing import TypedDict, Unpack, overload

from xpmetrics.aliases import ArrayLike, Average, Label, Result, ScalarAverage, ZeroDivision
from xpmetrics.counts.base import Counts
from xpmetrics.evaluators.report import DEFAULT_METRICS, Report, make_report
from xpmetrics.formulas import ratios
from xpmetrics.inputs.arrays import read_target_names
from xpmetrics.inputs.labels import DEFAULT_POS_LABEL
from xpmetrics.result_types import MetricArray, MetricValue


class _Options(TypedDict, total=False):
    """The keywords that do not affect the type of a result, listed once for all the overloads."""

    labels: ArrayLike
    pos_label: Label
    zero_division: ZeroDivision


class RatioCounts(Counts):
    """Counts of correct and incorrect predictions per class."""

    _records_metrics = True

    @overload
    def precision(self, *, average: ScalarAverage = "binary", **options: Unpack[_Options]) -> MetricValue: ...
    @overload
    def precision(self, *, average: None, **options: Unpack[_Options]) -> MetricArray: ...
    def precision(
        self,
        *,
        average: Average = "binary",
        labels: ArrayLike = None,
        pos_label: Label = DEFAULT_POS_LABEL,
        zero_division: ZeroDivision = "warn",
    ) -> Result:
        """Compute precision, tp / (tp + fp): the fraction of predicted positives that are correct.

        It depends on the fraction of positives, so it does not generalize to data with a different prevalence.

        Args:
            average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
                "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
                multilabel rows), or None (a value per class).
            labels: The classes to include, in order. By default, an average includes those in the data (all multilabel
                columns).
            pos_label: The class that `average="binary"` reports.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise".

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
            >>> counts.precision()
            0.666...
        """
        return self._call_evaluator("compute_ratio", ratios.precision, average, labels, pos_label, zero_division)

    @overload
    def recall(self, *, average: ScalarAverage = "binary", **options: Unpack[_Options]) -> MetricValue: ...
    @overload
    def recall(self, *, average: None, **options: Unpack[_Options]) -> MetricArray: ...
    def recall(
        self,
        *,
        average: Average = "binary",
        labels: ArrayLike = None,
        pos_label: Label = DEFAULT_POS_LABEL,
        zero_division: ZeroDivision = "warn",
    ) -> Result:
        """Compute recall or sensitivity, tp / (tp + fn): the fraction of actual positives that are predicted positive.

        Predicting the class for every row makes it perfect, so report precision or specificity with it.

        Args:
            average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
                "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
                multilabel rows), or None (a value per class).
            labels: The classes to include, in order. By default, an average includes those in the data (all multilabel
                columns).
            pos_label: The class that `average="binary"` reports.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise".

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
            >>> counts.recall()
            0.5
        """
        return self._call_evaluator("compute_ratio", ratios.recall, average, labels, pos_label, zero_division)

    @overload
    def f1(self, *, average: ScalarAverage = "binary", **options: Unpack[_Options]) -> MetricValue: ...
    @overload
    def f1(self, *, average: None, **options: Unpack[_Options]) -> MetricArray: ...
    def f1(
        self,
        *,
        average: Average = "binary",
        labels: ArrayLike = None,
        pos_label: Label = DEFAULT_POS_LABEL,
        zero_division: ZeroDivision = "warn",
    ) -> Result:
        """Compute F1 or Dice, 2 tp / (2 tp + fp + fn): the harmonic mean of precision and recall.

        Macro F1 is the mean of the classes' F1, and not the F1 of macro precision and macro recall.

        Args:
            average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
                "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
                multilabel rows), or None (a value per class).
            labels: The classes to include, in order. By default, an average includes those in the data (all multilabel
                columns).
            pos_label: The class that `average="binary"` reports.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise".

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
            >>> counts.f1()
            0.571...
        """
        return self._call_evaluator("compute_ratio", ratios.f1, average, labels, pos_label, zero_division)

    dice = f1

    @overload
    def jaccard(self, *, average: ScalarAverage = "binary", **options: Unpack[_Options]) -> MetricValue: ...
    @overload
    def jaccard(self, *, average: None, **options: Unpack[_Options]) -> MetricArray: ...
    def jaccard(
        self,
        *,
        average: Average = "binary",
        labels: ArrayLike = None,
        pos_label: Label = DEFAULT_POS_LABEL,
        zero_division: ZeroDivision = "warn",
    ) -> Result:
        """Compute the Jaccard index or intersection over union (IoU), tp / (tp + fp + fn).

        It ignores true negatives, so it depends on which class is the positive one.

        Args:
            average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
                "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
                multilabel rows), or None (a value per class).
            labels: The classes to include, in order. By default, an average includes those in the data (all multilabel
                columns).
            pos_label: The class that `average="binary"` reports.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise".

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
            >>> counts.jaccard()
            0.4
        """
        return self._call_evaluator("compute_ratio", ratios.jaccard, average, labels, pos_label, zero_division)

    iou = jaccard

    @overload
    def specificity(self, *, average: ScalarAverage = "binary", **options: Unpack[_Options]) -> MetricValue: ...
    @overload
    def specificity(self, *, average: None, **options: Unpack[_Options]) -> MetricArray: ...
    def specificity(
        self,
        *,
        average: Average = "binary",
        labels: ArrayLike = None,
        pos_label: Label = DEFAULT_POS_LABEL,
        zero_division: ZeroDivision = "warn",
    ) -> Result:
        """Compute specificity, tn / (tn + fp): the fraction of actual negatives that are predicted negative.

        Never predicting the class makes it perfect, so report recall with it.

        Args:
            average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
                "weighted" (by true count), or None (a value per class).
            labels: The classes to include, in order. By default, an average includes those in the data (all multilabel
                columns).
            pos_label: The class that `average="binary"` reports.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise".

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
            >>> counts.specificity()
            0.666...
        """
        return self._call_evaluator("compute_ratio", ratios.specificity, average, labels, pos_label, zero_division)

    @overload
    def npv(self, *, average: ScalarAverage = "binary", **options: Unpack[_Options]) -> MetricValue: ...
    @overload
    def npv(self, *, average: None, **options: Unpack[_Options]) -> MetricArray: ...
    def npv(
        self,
        *,
        average: Average = "binary",
        labels: ArrayLike = None,
        pos_label: Label = DEFAULT_POS_LABEL,
        zero_division: ZeroDivision = "warn",
    ) -> Result:
        """Compute the negative predictive value, tn / (tn + fn): the fraction of predicted negatives that are correct.

        It depends on the fraction of positives, so it does not generalize to data with a different prevalence.

        Args:
            average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
                "weighted" (by true count), or None (a value per class).
            labels: The classes to include, in order. By default, an average includes those in the data (all multilabel
                columns).
            pos_label: The class that `average="binary"` reports.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise".

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
            >>> counts.npv()
            0.5
        """
        return self._call_evaluator("compute_ratio", ratios.npv, average, labels, pos_label, zero_division)

    @overload
    def false_positive_rate(self, *, average: ScalarAverage = "binary", **options: Unpack[_Options]) -> MetricValue: ...
    @overload
    def false_positive_rate(self, *, average: None, **options: Unpack[_Options]) -> MetricArray: ...
    def false_positive_rate(
        self,
        *,
        average: Average = "binary",
        labels: ArrayLike = None,
        pos_label: Label = DEFAULT_POS_LABEL,
        zero_division: ZeroDivision = "warn",
    ) -> Result:
        """Compute the false-positive rate, fp / (fp + tn): the fraction of actual negatives predicted positive.

        Lower is better, so the default of 0 for an undefined value looks perfect.

        Args:
            average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
                "weighted" (by true count), or None (a value per class).
            labels: The classes to include, in order. By default, an average includes those in the data (all multilabel
                columns).
            pos_label: The class that `average="binary"` reports.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise".

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
            >>> counts.false_positive_rate()
            0.333...
        """
        return self._call_evaluator(
            "compute_ratio", ratios.false_positive_rate, average, labels, pos_label, zero_division
        )

    @overload
    def false_negative_rate(self, *, average: ScalarAverage = "binary", **options: Unpack[_Options]) -> MetricValue: ...
    @overload
    def false_negative_rate(self, *, average: None, **options: Unpack[_Options]) -> MetricArray: ...
    def false_negative_rate(
        self,
        *,
        average: Average = "binary",
        labels: ArrayLike = None,
        pos_label: Label = DEFAULT_POS_LABEL,
        zero_division: ZeroDivision = "warn",
    ) -> Result:
        """Compute the false-negative rate, fn / (fn + tp): the fraction of actual positives predicted negative.

        Lower is better, so the default of 0 for an undefined value looks perfect.

        Args:
            average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
                "weighted" (by true count), or None (a value per class).
            labels: The classes to include, in order. By default, an average includes those in the data (all multilabel
                columns).
            pos_label: The class that `average="binary"` reports.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise".

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
            >>> counts.false_negative_rate()
            0.5
        """
        return self._call_evaluator(
            "compute_ratio", ratios.false_negative_rate, average, labels, pos_label, zero_division
        )

    @overload
    def informedness(self, *, average: ScalarAverage = "binary", **options: Unpack[_Options]) -> MetricValue: ...
    @overload
    def informedness(self, *, average: None, **options: Unpack[_Options]) -> MetricArray: ...
    def informedness(
        self,
        *,
        average: Average = "binary",
        labels: ArrayLike = None,
        pos_label: Label = DEFAULT_POS_LABEL,
        zero_division: ZeroDivision = "warn",
    ) -> Result:
        """Compute informedness or Youden's J: recall + specificity - 1. It is 0 at chance level and 1 at best.

        Args:
            average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
                "weighted" (by true count), or None (a value per class).
            labels: The classes to include, in order. By default, an average includes those in the data (all multilabel
                columns).
            pos_label: The class that `average="binary"` reports.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise".

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
            >>> counts.informedness()
            0.166...
        """
        return self._call_evaluator("compute_ratio", ratios.informedness, average, labels, pos_label, zero_division)

    @overload
    def markedness(self, *, average: ScalarAverage = "binary", **options: Unpack[_Options]) -> MetricValue: ...
    @overload
    def markedness(self, *, average: None, **options: Unpack[_Options]) -> MetricArray: ...
    def markedness(
        self,
        *,
        average: Average = "binary",
        labels: ArrayLike = None,
        pos_label: Label = DEFAULT_POS_LABEL,
        zero_division: ZeroDivision = "warn",
    ) -> Result:
        """Compute markedness: precision + negative predictive value - 1. It is 0 at chance level and 1 at best.

        It depends on the fraction of positives, so it does not generalize to data with a different prevalence.

        Args:
            average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
                "weighted" (by true count), or None (a value per class).
            labels: The classes to include, in order. By default, an average includes those in the data (all multilabel
                columns).
            pos_label: The class that `average="binary"` reports.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise".

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
            >>> counts.markedness()
            0.166...
        """
        return self._call_evaluator("compute_ratio", ratios.markedness, average, labels, pos_label, zero_division)

    @overload
    def diagnostic_odds_ratio(
        self, *, average: ScalarAverage = "binary", **options: Unpack[_Options]
    ) -> MetricValue: ...
    @overload
    def diagnostic_odds_ratio(self, *, average: None, **options: Unpack[_Options]) -> MetricArray: ...
    def diagnostic_odds_ratio(
        self,
        *,
        average: Average = "binary",
        labels: ArrayLike = None,
        pos_label: Label = DEFAULT_POS_LABEL,
        zero_division: ZeroDivision = "warn",
    ) -> Result:
        """Compute the diagnostic odds ratio, (tp * tn) / (fp * fn). It is 1 at chance level.

        It is infinite if fp or fn is 0 while tp and tn are not, and one such class makes a macro average infinite.

        Args:
            average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
                "weighted" (by true count), or None (a value per class).
            labels: The classes to include, in order. By default, an average includes those in the data (all multilabel
                columns).
            pos_label: The class that `average="binary"` reports.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise".

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
            >>> counts.diagnostic_odds_ratio()
            2.0
        """
        return self._call_evaluator(
            "compute_ratio", ratios.diagnostic_odds_ratio, average, labels, pos_label, zero_division
        )

    @overload
    def geometric_mean(self, *, average: ScalarAverage = "binary", **options: Unpack[_Options]) -> MetricValue: ...
    @overload
    def geometric_mean(self, *, average: None, **options: Unpack[_Options]) -> MetricArray: ...
    def geometric_mean(
        self,
        *,
        average: Average = "binary",
        labels: ArrayLike = None,
        pos_label: Label = DEFAULT_POS_LABEL,
        zero_division: ZeroDivision = "warn",
    ) -> Result:
        """Compute the geometric mean of recall and specificity.

        With more than two classes it is computed one-vs-rest for each class, and is not the geometric mean of the
        classes' recalls.

        Args:
            average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
                "weighted" (by true count), or None (a value per class).
            labels: The classes to include, in order. By default, an average includes those in the data (all multilabel
                columns).
            pos_label: The class that `average="binary"` reports.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise".

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
            >>> counts.geometric_mean()
            0.577...
        """
        return self._call_evaluator("compute_ratio", ratios.geometric_mean, average, labels, pos_label, zero_division)

    @overload
    def selection_rate(self, *, average: ScalarAverage = "binary", **options: Unpack[_Options]) -> MetricValue: ...
    @overload
    def selection_rate(self, *, average: None, **options: Unpack[_Options]) -> MetricArray: ...
    def selection_rate(
        self,
        *,
        average: Average = "binary",
        labels: ArrayLike = None,
        pos_label: Label = DEFAULT_POS_LABEL,
        zero_division: ZeroDivision = "warn",
    ) -> Result:
        """Compute the selection or alert rate, (tp + fp) / all: the fraction of rows that are predicted positive.

        It does not depend on `y_true`. Its range over groups is the demographic parity difference.

        Args:
            average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
                "weighted" (by true count), or None (a value per class).
            labels: The classes to include, in order. By default, an average includes those in the data (all multilabel
                columns).
            pos_label: The class that `average="binary"` reports.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise".

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
            >>> counts.selection_rate()
            0.428...
        """
        return self._call_evaluator("compute_ratio", ratios.selection_rate, average, labels, pos_label, zero_division)

    @overload
    def fbeta(self, beta: float, *, average: ScalarAverage = "binary", **options: Unpack[_Options]) -> MetricValue: ...
    @overload
    def fbeta(self, beta: float, *, average: None, **options: Unpack[_Options]) -> MetricArray: ...
    def fbeta(
        self,
        beta: float,
        *,
        average: Average = "binary",
        labels: ArrayLike = None,
        pos_label: Label = DEFAULT_POS_LABEL,
        zero_division: ZeroDivision = "warn",
    ) -> Result:
        """Compute F-beta: a weighted harmonic mean of precision and recall.

        It equals precision if `beta` is 0, F1 if it is 1, and recall if it is infinite.

        Args:
            beta: The weight of recall relative to precision.
            average: "binary" (class `pos_label` alone), "micro" (all counts pooled), "macro" (the mean over classes),
                "present" (the mean over those in `y_true`), "weighted" (by true count), "samples" (the mean over
                multilabel rows), or None (a value per class).
            labels: The classes to include, in order. By default, an average includes those in the data (all multilabel
                columns).
            pos_label: The class that `average="binary"` reports.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise".

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0])
            >>> counts.fbeta(2)
            0.526...
        """
        return self._call_evaluator(
            "compute_ratio", ratios.create_fbeta_ratio(beta), average, labels, pos_label, zero_division
        )

    def accuracy(self, *, normalize: bool = True) -> MetricValue:
        """Compute the fraction of correct rows. A multilabel row is correct only if every label is correct.

        On imbalanced classes, always predicting the most common one already scores high.

        Args:
            normalize: If False, return the number (or total weight) of correct rows instead of the fraction.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [0, 1, 2, 1]).accuracy()
            0.75
        """
        return self._call_evaluator("accuracy", normalize)

    def zero_one_loss(self, *, normalize: bool = True) -> MetricValue:
        """Compute the fraction of incorrect rows. One incorrect label makes a multilabel row incorrect.

        Args:
            normalize: If False, return the number (or total weight) of incorrect rows instead of the fraction.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [0, 1, 2, 1]).zero_one_loss()
            0.25
        """
        return self._call_evaluator("zero_one_loss", normalize)

    def hamming_loss(self) -> MetricValue:
        """Compute the fraction of incorrect labels. With one label per row, this is 1 - accuracy.

        If few labels are true, a model that predicts none already has a low loss.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> xpm.MultilabelCounts(2).update([[1, 0], [0, 1]], [[1, 1], [0, 1]]).hamming_loss()
            0.25
        """
        return self._call_evaluator("hamming_loss")

    def support(self, *, labels: ArrayLike = None) -> MetricArray:
        """Count the occurrences of each class in `y_true`.

        Args:
            labels: The classes to include, in order. By default, all that were declared.

        Returns:
            An array of one count (or total weight) per class, in the library of the latest batch.

        Example:
            >>> xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [0, 1, 2, 1]).support()
            array([1, 1, 2])
        """
        return self._call_evaluator("support", labels)

    def multilabel_confusion_matrix(self, *, labels: ArrayLike = None) -> MetricArray:
        """Compute the one-vs-rest 2 by 2 matrix [[tn, fp], [fn, tp]] of each class.

        Args:
            labels: The classes to include, in order. By default, all that were declared.

        Returns:
            An array of shape (classes, 2, 2), in the library of the latest batch.

        Example:
            >>> counts = xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [0, 1, 2, 1])
            >>> counts.multilabel_confusion_matrix(labels=[2]).tolist()
            [[[2, 0], [1, 1]]]
        """
        return self._call_evaluator("compute_ovr_matrices", labels)

    def report(
        self,
        *,
        labels: ArrayLike = None,
        target_names: Sequence[str] | None = None,
        digits: int = 2,
        zero_division: ZeroDivision = "warn",
        metrics: str | Sequence[str] = DEFAULT_METRICS,
    ) -> Report:
        """Compute precision, recall and F1, or other `metrics`, and the support for each class, and their averages.

        Args:
            labels: The classes to include, in order. By default, those in the data (all multilabel columns).
            target_names: The display names of the classes, in class order.
            digits: The number of decimal places in the formatted report.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise".
            metrics: The columns: names of per-class ratios, such as "iou", "dice" and "specificity".

        Returns:
            A `Report`, which prints as a table and converts to a dict or a data frame.

        Example:
            >>> xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [0, 1, 2, 1]).report().to_dict()["2"]
            {'precision': 1.0, 'recall': 0.5, 'f1-score': 0.666..., 'support': 2.0}
        """
        if self._by_group:
            raise ValueError("A report has no group axis. Use counts.group(name).report().")
        names = None if target_names is None else read_target_names(target_names)
        return self._run_evaluator(
            lambda evaluator: make_report(evaluator, labels, names, digits, zero_division, metrics)
        )

    def _repr_html_(self) -> str | None:
        if self._by_group or self._spec.result_classes.count > 100:
            return None
        try:
            return self.report(zero_division=math.nan)._repr_html_()
        except (ValueError, OverflowError, TypeError):  # `__repr__` gives the reason.
            return None
