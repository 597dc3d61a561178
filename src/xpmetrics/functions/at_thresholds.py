"""Let `metric_at_thresholds` compute this package's own metrics at all thresholds in one pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

from xpmetrics.aliases import Array, ArrayLike, Normalize
from xpmetrics.evaluators.threshold_search import ThresholdEvaluator
from xpmetrics.formulas import ratios
from xpmetrics.formulas.averages import normalize_matrix
from xpmetrics.functions import matrices, overall, per_class

type ThresholdMetric = Callable[..., Array]


def _make_ratio_metric(ratio: ratios.Ratio) -> ThresholdMetric:
    return lambda evaluator, **options: evaluator.compute_ratio(ratio, **options)


def _compute_confusion_matrices(evaluator: ThresholdEvaluator, normalize: Normalize = None) -> Array:
    confusion_matrices = evaluator.compute_ovr_matrices()[:, 1, :, :]
    return confusion_matrices if normalize is None else normalize_matrix(evaluator.xp, confusion_matrices, normalize)


def _compute_precision_recall_fscore_support(
    evaluator: ThresholdEvaluator, beta: float = 1.0, labels: ArrayLike = None, **options: Any
) -> Array:
    formulas = (ratios.precision, ratios.recall, ratios.create_fbeta_ratio(beta))
    values = [evaluator.compute_ratio(ratio, None, labels, **options) for ratio in formulas]
    return evaluator.xp.stack([*values, evaluator.support(labels)], axis=1)


_THRESHOLD_METRICS: dict[Any, ThresholdMetric] = {
    overall.accuracy_score: ThresholdEvaluator.accuracy,
    overall.zero_one_loss: ThresholdEvaluator.zero_one_loss,
    overall.hamming_loss: ThresholdEvaluator.hamming_loss,
    overall.balanced_accuracy_score: ThresholdEvaluator.balanced_accuracy,
    overall.matthews_corrcoef: ThresholdEvaluator.mcc,
    overall.cohen_kappa_score: lambda evaluator, weights=None, **options: evaluator.kappa(**options),
    overall.class_likelihood_ratios: lambda evaluator, replace_undefined_by=float("nan"): evaluator.xp.stack(
        evaluator.likelihood_ratios(1, replace_undefined_by), axis=-1
    ),
    matrices.confusion_matrix: _compute_confusion_matrices,
    matrices.multilabel_confusion_matrix: ThresholdEvaluator.compute_ovr_matrices,
    per_class.precision_recall_fscore_support: _compute_precision_recall_fscore_support,
    per_class.fbeta_score: lambda evaluator, beta, **options: evaluator.compute_ratio(
        ratios.create_fbeta_ratio(beta), **options
    ),
    **{
        f: _make_ratio_metric(ratio)
        for name, ratio in ratios.RATIOS.items()
        if (f := getattr(per_class, f"{name}_score", None))
    },
}
# These options change which rows are counted or the result's shape, so they need one function call per threshold.
_UNSUPPORTED_OPTIONS: dict[Any, set[str]] = {
    overall.cohen_kappa_score: {"labels"},
    overall.class_likelihood_ratios: {"labels"},
    matrices.confusion_matrix: {"labels"},
    matrices.multilabel_confusion_matrix: {"samplewise"},
    per_class.precision_recall_fscore_support: {"average", "warn_for"},
}


def find_threshold_metric(function: Callable[..., Any], options: dict[str, Any]) -> ThresholdMetric | None:
    """Return a callable that computes `function` from the counts at every threshold, or None if it is unsupported."""
    if isinstance(function, partial) and not function.args:
        options, function = function.keywords | options, function.func
    threshold_metric = next(
        (
            threshold_metric
            for metric_function, threshold_metric in _THRESHOLD_METRICS.items()
            if metric_function is function
        ),
        None,
    )
    if threshold_metric is None or options.keys() & (_UNSUPPORTED_OPTIONS.get(function, set()) | {"sample_weight"}):
        return None
    return partial(threshold_metric, **options)
