"""Counts that store scores, either exactly or as a histogram."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from xpmetrics.aliases import ArrayLike, Label, MetricLike, Result
from xpmetrics.core.specs.binned_scores import BinnedSpec
from xpmetrics.core.specs.exact_scores import ExactSpec
from xpmetrics.counts.base import Counts
from xpmetrics.counts.single_label import ClassCounts
from xpmetrics.counts.thresholds import create_threshold_metric
from xpmetrics.evaluators.metric_registry import Metric
from xpmetrics.evaluators.scores import AreaAverage, CalibrationStrategy, ScoreEvaluator
from xpmetrics.evaluators.threshold_search import (
    BestThreshold,
    MetricConstraint,
    create_cost_metric,
    find_best_threshold,
    get_binary_metric,
)
from xpmetrics.formulas.curves import CalibrationNorm
from xpmetrics.result_types import Curve, MetricArray, MetricValue, Pair, ThresholdCounts


class ScoreCounts(Counts):
    """Stored scores for curves, areas, calibration and thresholds: binary, one-vs-rest, or multilabel.

    Without `bins`, memory grows with the data. Binary and multilabel counts take either logits or probabilities, but
    not both.

    Args:
        classes: A number of classes, or their labels in the order of the score columns. Of two, the second is positive.
        multilabel: Whether `y_true` contains 0 or 1 for every class, instead of one label per row.
        bins: Count into this many bins of equal width in probability, in fixed memory. "auto" resolves confident
            probabilities, and binary or multilabel scores at any scale. A sequence gives increasing edges in the units
            of the scores, which are probabilities for multiclass data. Scores in one bin are treated as tied, and a
            method warns if that may have changed its result by more than 0.01. By default every score is stored.
        ignore_index: Rows with this true label, or with any in a list, are not counted.
        class_axis: The axis of the classes in scores and one-hot labels. It is needed if they have more than two
            dimensions.
        one_hot: True if `y_true` has a class axis, of which the argmax is the label.
        target_names: The display names of the classes, in class order.
        groups: A number of groups, their names, "auto" to infer them, or "per_row" for one per row of the first axis.

    Example:
        >>> scores = xpm.ScoreCounts(2).update([0, 0, 1, 1], proba=[0.1, 0.6, 0.4, 0.8])
        >>> scores.roc_auc()
        0.75
    """

    def __init__(
        self,
        classes: int | ArrayLike,
        multilabel: bool = False,
        bins: int | Literal["auto"] | ArrayLike | None = None,
        *,
        ignore_index: Label = None,
        class_axis: int | None = None,
        one_hot: bool | None = None,
        target_names: Sequence[str] | None = None,
        groups: int | ArrayLike = None,
    ) -> None:
        spec = (ExactSpec if bins is None else BinnedSpec).from_options(
            classes,
            multilabel=multilabel,
            bins=bins,
            ignore_index=ignore_index,
            class_axis=class_axis,
            one_hot=one_hot,
            target_names=target_names,
            groups=groups,
        )
        super().__init__(spec)

    def roc_auc(
        self, *, average: AreaAverage = "macro", labels: ArrayLike = None, max_fpr: float | None = None
    ) -> MetricValue:
        """Compute the area under the ROC curve: the probability that a positive has a higher score than a negative.

        It can be high while precision on a rare class is poor, so report average precision with it. It is NaN, with a
        warning, for a class with no positives or no negatives. With `bins`, it warns if ties within bins may have
        changed it by more than 0.01.

        Args:
            average: "macro" (the mean over classes), "weighted" (by positives), "micro" (all scores pooled), "samples"
                (the mean over multilabel rows), or None (a value per class). Binary data always has one value.
            labels: The classes to include, in order. By default, all, except that a multiclass average skips those that
                are not in `y_true`.
            max_fpr: Return the standardized partial area up to this false-positive rate.

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> scores = xpm.ScoreCounts(2).update([0, 0, 1, 1], proba=[0.1, 0.6, 0.4, 0.8])
            >>> scores.roc_auc()
            0.75
        """
        return self._call_evaluator("roc_auc", average, labels, max_fpr)

    def roc_auc_error_bound(
        self, *, average: AreaAverage = "macro", labels: ArrayLike = None, max_fpr: float | None = None
    ) -> MetricValue:
        """Compute an upper bound on the error that `bins` causes in `roc_auc()`. Without `bins` it is 0.

        Args:
            average: "macro" (the mean over classes), "weighted" (by positives), "micro" (all scores pooled), "samples"
                (the mean over multilabel rows), or None (a value per class). Binary data always has one value.
            labels: The classes to include, in order. By default, all, except that a multiclass average skips those that
                are not in `y_true`.
            max_fpr: Bound the error of the standardized partial area up to this false-positive rate.

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> scores = xpm.ScoreCounts(2, bins=2).update([0, 0, 1, 1], proba=[0.1, 0.6, 0.4, 0.8])
            >>> scores.roc_auc_error_bound()
            0.25
        """
        return self._call_evaluator("roc_auc_error_bound", average, labels, max_fpr)

    def average_precision(self, *, average: AreaAverage = "macro", labels: ArrayLike = None) -> MetricValue:
        """Compute average precision: the mean of the precision at the score of each positive.

        Its chance level is the fraction of positives, not 0.5. The curve is not interpolated, so this differs from its
        trapezoidal area. With more than two classes, each is scored one-vs-rest.

        Args:
            average: "macro" (the mean over classes), "weighted" (by positives), "micro" (all scores pooled), "samples"
                (the mean over multilabel rows), or None (a value per class). Binary data always has one value.
            labels: The classes to include, in order. By default, all, except that a multiclass average skips those that
                are not in `y_true`.

        Returns:
            A float, or with `average=None` an array of one value per declared class or entry of `labels`. If the latest
            batch was from torch, CuPy or JAX, the result is always an array of that library.

        Example:
            >>> scores = xpm.ScoreCounts(2).update([0, 0, 1, 1], proba=[0.1, 0.6, 0.4, 0.8])
            >>> scores.average_precision()
            0.833...
        """
        return self._call_evaluator("average_precision", average, labels)

    def calibration_error(
        self, *, n_bins: int | None = None, norm: CalibrationNorm = "l1", strategy: CalibrationStrategy = "uniform"
    ) -> MetricValue:
        """Compute the expected calibration error: the mean difference of predicted probability and observed frequency.

        It uses the maximum score for multiclass data, and the mean over labels for multilabel data. It depends on
        `n_bins`, and noise inflates it on small data.

        Args:
            n_bins: The number of bins, 10 by default. With `bins` it must divide that number, or 60 for
                "auto".
            norm: How the bins' differences are combined: "l1" (mean), "l2" (root mean square) or "max".
            strategy: "uniform" for bins of equal width, or "quantile" for bins of equal total weight, which needs exact
                scores.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> scores = xpm.ScoreCounts(2).update([0, 0, 1, 1], proba=[0.1, 0.6, 0.4, 0.8])
            >>> scores.calibration_error(n_bins=2)
            0.224...
        """
        return self._call_evaluator("calibration_error", n_bins, norm, strategy)

    def roc_curve(self, label: Label = None, *, drop_intermediate: bool = True) -> Curve[MetricArray]:
        """Compute the ROC curve: the true-positive rate against the false-positive rate.

        The first point, (0, 0), predicts no positives, and its threshold is infinite.

        Args:
            label: The class to score one-vs-rest. It is optional for binary scores.
            drop_intermediate: Omit the thresholds that do not change the plotted curve.

        Returns:
            The false-positive rates, the true-positive rates and the decreasing thresholds. They are in the library of
            the latest batch.

        Example:
            >>> scores = xpm.ScoreCounts(2).update([0, 0, 1, 1], proba=[0.1, 0.6, 0.4, 0.8])
            >>> fpr, tpr, thresholds = scores.roc_curve()
            >>> fpr, tpr
            (array([0. , 0. , 0.5, 0.5, 1. ]), array([0. , 0.5, 0.5, 1. , 1. ]))
        """
        return self._call_evaluator("roc_curve", label, drop_intermediate)

    def precision_recall_curve(self, label: Label = None, *, drop_intermediate: bool = False) -> Curve[MetricArray]:
        """Compute precision and recall at every threshold.

        The last point, precision 1 at recall 0, has no threshold, so that array is one shorter.

        Args:
            label: The class to score one-vs-rest. It is optional for binary scores.
            drop_intermediate: Omit the thresholds that do not change the plotted curve.

        Returns:
            The precisions, the recalls and the increasing thresholds. They are in the library of the latest batch.

        Example:
            >>> scores = xpm.ScoreCounts(2).update([0, 0, 1, 1], proba=[0.1, 0.6, 0.4, 0.8])
            >>> precision, recall, thresholds = scores.precision_recall_curve()
            >>> recall, thresholds
            (array([1. , 1. , 0.5, 0.5, 0. ]), array([0.1, 0.4, 0.6, 0.8]))
        """
        return self._call_evaluator("precision_recall_curve", label, drop_intermediate)

    def det_curve(self, label: Label = None, *, drop_intermediate: bool = False) -> Curve[MetricArray]:
        """Compute the detection error tradeoff (DET) curve: the false-negative rate against the false-positive rate.

        Args:
            label: The class to score one-vs-rest. It is optional for binary scores.
            drop_intermediate: Omit the thresholds that do not change the plotted curve.

        Returns:
            The false-positive rates, the false-negative rates and the increasing thresholds. They are in the library of
            the latest batch.

        Example:
            >>> scores = xpm.ScoreCounts(2).update([0, 0, 1, 1], proba=[0.1, 0.6, 0.4, 0.8])
            >>> fpr, fnr, thresholds = scores.det_curve()
            >>> fpr, fnr
            (array([0.5, 0.5, 0. ]), array([0. , 0.5, 0.5]))
        """
        return self._call_evaluator("det_curve", label, drop_intermediate)

    def confusion_matrix_at_thresholds(self, label: Label = None) -> ThresholdCounts[MetricArray]:
        """Compute the confusion matrix at every threshold. A score at or above the threshold is predicted positive.

        Args:
            label: The class to score one-vs-rest. It is optional for binary scores.

        Returns:
            Five arrays: tn, fp, fn, tp and the decreasing thresholds. They are in the library of the latest batch.

        Example:
            >>> scores = xpm.ScoreCounts(2).update([0, 0, 1, 1], proba=[0.1, 0.6, 0.4, 0.8])
            >>> tn, fp, fn, tp, thresholds = scores.confusion_matrix_at_thresholds()
            >>> tp, thresholds
            (array([1., 1., 2., 2.]), array([0.8, 0.6, 0.4, 0.1]))
        """
        return self._call_evaluator("compute_threshold_matrices", label)

    def calibration_curve(self, label: Label = None, *, n_bins: int | None = None) -> Pair[MetricArray]:
        """Compute the reliability curve: the observed frequency of a class at each predicted probability.

        Empty bins are omitted, so there can be fewer than `n_bins` points.

        Args:
            label: The class to score one-vs-rest. It is optional for binary scores, and multiclass scores default to
                each row's maximum score.
            n_bins: The number of bins of equal width, 10 by default. With `bins` it must divide that number, or 60 for
                "auto".

        Returns:
            The fraction of positives and the mean probability in each bin. They are in the library of the latest batch.

        Example:
            >>> scores = xpm.ScoreCounts(2).update([0, 0, 1, 1], proba=[0.1, 0.6, 0.4, 0.8])
            >>> scores.calibration_curve(n_bins=2)
            (array([0.5, 0.5]), array([0.25, 0.7 ]))
        """
        return self._call_evaluator("calibration_curve", label, n_bins)

    def best_threshold(
        self,
        metric: str | Callable[[ClassCounts], Any] | None = None,
        *,
        costs: Mapping[str, float] | None = None,
        at_least: Mapping[Any, float] | None = None,
        at_most: Mapping[Any, float] | None = None,
    ) -> BestThreshold:
        """Find the threshold that optimizes a binary metric or minimizes the cost. Ties select the highest threshold.

        The value is optimistic for new data, so tune on a split that you do not report.

        Args:
            metric: The name of a binary metric, such as "f1" (the default), "mcc" or "informedness". Or a function to
                maximize, such as `lambda c: c.fbeta(2)`. It receives binary counts whose metric values have one entry
                per threshold, and whose class 1 is the scored class.
            costs: Instead of `metric`, the cost per row for any of "tp", "fp", "fn" and "tn". A gain is negative.
            at_least: Lower bounds on metrics, by name or function, such as `{"precision": 0.9}`.
            at_most: Upper bounds on metrics, such as `{"false_positive_rate": 0.01}` or `{"alert_rate": 0.05}`.

        Returns:
            The threshold and the metric's value or the total cost there, as arrays with one entry per class unless the
            scores are binary. Both are NaN, with a warning, if no threshold satisfies the bounds. If binary or
            multilabel logits were counted, the threshold is a logit: pass it as `logit_threshold`.

        Example:
            >>> scores = xpm.ScoreCounts(2).update([0, 0, 1, 1], proba=[0.1, 0.6, 0.4, 0.8])
            >>> scores.best_threshold("recall", at_least={"precision": 0.9})
            BestThreshold(threshold=0.8, value=0.5)
            >>> scores.best_threshold(costs={"fp": 1, "fn": 20})
            BestThreshold(threshold=0.4, value=1.0)
        """
        if metric is not None and costs is not None:
            raise ValueError("Pass a metric or costs, not both. To bound a metric, use at_least or at_most.")

        def resolve_metric(name_or_function: MetricLike) -> Metric:
            return (
                create_threshold_metric(name_or_function)
                if callable(name_or_function)
                else get_binary_metric(name_or_function)
            )

        objective = resolve_metric("f1" if metric is None else metric) if costs is None else create_cost_metric(costs)
        lower_bounds, upper_bounds = at_least or {}, at_most or {}
        constraints = [
            MetricConstraint(resolve_metric(name_or_function), bound, is_upper=False)
            for name_or_function, bound in lower_bounds.items()
        ]
        constraints += [
            MetricConstraint(resolve_metric(name_or_function), bound, is_upper=True)
            for name_or_function, bound in upper_bounds.items()
        ]

        def search_thresholds(evaluator: ScoreEvaluator) -> tuple[Result, ...]:
            return evaluator.to_results(find_best_threshold(evaluator, objective, constraints))

        if any(
            map(callable, (metric, *lower_bounds, *upper_bounds))
        ):  # A user-defined metric must not run under the lock.
            return BestThreshold(
                *search_thresholds(self._spec.build_state_evaluator(self._create_snapshot()._state, self._by_group))
            )
        return BestThreshold(*self._run_evaluator(search_thresholds))
