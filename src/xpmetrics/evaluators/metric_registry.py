"""The registry of metrics by name. The names follow scikit-learn's scorers."""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from operator import methodcaller
from typing import Any, NamedTuple

from xpmetrics.aliases import Array, Average, MetricLike, MetricsLike
from xpmetrics.errors import format_truncated_list
from xpmetrics.evaluators.multilabel import ROW_SECTIONS
from xpmetrics.formulas.ratios import RATIOS, Ratio

PER_CLASS_SUFFIX = "_per_class"


class Metric(NamedTuple):
    compute_value: Callable[[Any], Array]
    higher_is_better: bool | None = True  # None if neither direction is better.
    ratio: Ratio | None = None
    is_group_mean: bool = False  # Whether its value for grouped counts is a mean over the groups, not of pooled rows.


type MetricRegistry = dict[str, Metric]


_ALIASES = {
    alias: name
    for name, aliases in {
        "accuracy": ("acc",),
        "adjusted_mutual_info_score": ("ami",),
        "adjusted_rand_score": ("ari",),
        "aggregated_jaccard_index": ("aji",),
        "average_precision": ("ap", "auprc", "map"),
        "balanced_accuracy": ("macc",),
        "brier_score": ("brier",),
        "calibration_error": ("ece",),
        "calibration_error_max": ("mce",),
        "dice_macro": ("mdice", "mean_dice"),
        "eer": ("equal_error_rate",),
        "f1": ("f1_score",),
        "false_negative_rate": ("fnr",),
        "false_positive_rate": ("fpr",),
        "fpr_at_tpr_0.95": ("fpr95",),
        "informedness": ("youden",),
        "iou_macro": ("miou", "mean_iou"),
        "kappa": ("cohen_kappa",),
        "kappa_quadratic": ("qwk",),
        "log_loss": ("cross_entropy", "nll"),
        "normalized_mutual_info_score": ("nmi",),
        "panoptic_quality": ("pq",),
        "precision": ("ppv",),
        "recall": ("sensitivity", "tpr", "true_positive_rate"),
        "recognition_quality": ("rq",),
        "roc_auc": ("auc", "auroc"),
        "segmentation_quality": ("sq",),
        "selection_rate": ("alert_rate",),
        "specificity": ("tnr", "true_negative_rate"),
    }.items()
    for alias in aliases
}
_SUFFIXES = ("_micro", "_macro", "_weighted", "_samples", "_things", "_stuff", PER_CLASS_SUFFIX, "")


def normalize_metric_name(name: str) -> str:
    """Return the registry key for `name`. The part before a suffix such as "_macro" may be an alias, in any case."""
    if not isinstance(name, str):
        raise ValueError(f"{name!r:.100} is not a metric. Pass one name or function; scalars takes several.")
    suffix = next(filter(name.endswith, _SUFFIXES))
    stem = name.removesuffix(suffix).lower()
    # Callers detect a per-class metric by the suffix of the unnormalized name, so that suffix is case-sensitive.
    return name if stem.endswith(PER_CLASS_SUFFIX) else _ALIASES.get(stem, stem) + suffix


def get_metric(metrics: MetricRegistry, name: str) -> Metric:
    metric = (isinstance(name, str) and metrics.get(name)) or metrics.get(normalize_metric_name(name))
    if metric is None:
        aliases = [
            alias + suffix
            for alias, canonical_name in _ALIASES.items()
            for suffix in _SUFFIXES
            if canonical_name + suffix in metrics
        ]
        close_matches = get_close_matches(normalize_metric_name(name), [*metrics, *aliases], 3)
        if close_matches:
            hint = f"Did you mean {' or '.join(map(repr, close_matches))}?"
        else:
            hint = f"Known names include {format_truncated_list(list(metrics), 6)}."
        raise ValueError(f"{name!r} is not a metric of these counts. {hint}")
    return metric


def to_metric_dict(requested_metrics: MetricsLike) -> dict[str, MetricLike]:
    """Return `requested_metrics` as a dict. Unless it is a mapping, each key is the name of the metric or function."""
    if isinstance(requested_metrics, Mapping):
        return dict(requested_metrics)
    metrics: dict[str, MetricLike] = {}
    for metric in (
        [requested_metrics] if isinstance(requested_metrics, str) or callable(requested_metrics) else requested_metrics
    ):
        key = getattr(metric, "__name__", "") if callable(metric) else metric
        if callable(metric) and not key.isidentifier():
            raise ValueError("A function without a name needs a key. Pass a mapping: {'f2': lambda c: c.fbeta(2)}.")
        if metrics.setdefault(key, metric) != metric:
            raise ValueError(f"Two metrics are named {key!r}. Pass a mapping with a unique key for each.")
    return metrics


RATIOS_BY_NAME = RATIOS | {"iou": RATIOS["jaccard"], "dice": RATIOS["f1"]}


def _create_ratio_metric(ratio: Ratio, average: Average) -> Metric:
    def compute_value(evaluator: Any) -> Array:
        return evaluator.average_ratio(ratio, evaluator.resolve_selection(average, None), average)

    return Metric(compute_value, ratio.higher_is_better, ratio)


def _create_ratio_metrics(*averages: Average) -> MetricRegistry:
    suffixes: dict[Average, str] = {"binary": "", None: PER_CLASS_SUFFIX}
    return {
        name + suffixes.get(average, f"_{average}"): _create_ratio_metric(ratio, average)
        for name, ratio in RATIOS_BY_NAME.items()
        for average in (*averages, "micro", "macro", "weighted", None)
        if average != "samples" or ratio.name in ROW_SECTIONS
    }


def create_method_metric(name: str, /, *, higher_is_better: bool = True, **options: Any) -> Metric:
    return Metric(methodcaller(name, **options), higher_is_better)


_ROW_METRICS = {
    "accuracy": create_method_metric("accuracy"),
    "zero_one_loss": create_method_metric("zero_one_loss", higher_is_better=False),
    "hamming_loss": create_method_metric("hamming_loss", higher_is_better=False),
}
SINGLE_LABEL_METRICS = {
    **_ROW_METRICS,
    "balanced_accuracy": create_method_metric("balanced_accuracy"),
    "mcc": create_method_metric("mcc"),
    "matthews_corrcoef": create_method_metric("mcc"),
    "kappa": create_method_metric("kappa"),
    "positive_likelihood_ratio": Metric(lambda evaluator: evaluator.compute_likelihood_ratio(0)),
    "negative_likelihood_ratio": Metric(lambda evaluator: evaluator.compute_likelihood_ratio(1), False),
    "neg_negative_likelihood_ratio": Metric(lambda evaluator: -evaluator.compute_likelihood_ratio(1)),
    **_create_ratio_metrics("binary"),
}
MATRIX_METRICS = {
    **SINGLE_LABEL_METRICS,
    "kappa_linear": create_method_metric("kappa", weights="linear"),
    "kappa_quadratic": create_method_metric("kappa", weights="quadratic"),
}
MULTILABEL_METRICS = {**_ROW_METRICS, **_create_ratio_metrics("samples")}
# Spans have no true negatives, and a ratio name without a suffix means the micro average.
_SPAN_RATIO_METRICS = {
    name: metric
    for name, metric in _create_ratio_metrics().items()
    if name.startswith(("precision", "recall", "f1", "jaccard", "iou", "dice", "false_negative_rate"))
}
SPAN_METRICS = {
    **_ROW_METRICS,
    **{name.removesuffix("_micro"): metric for name, metric in _SPAN_RATIO_METRICS.items()},
    **_SPAN_RATIO_METRICS,
}


def parse_top_k_name(name: str) -> dict[str, Any] | None:
    """Return the `k` and `average` in a name such as "top_5_accuracy_macro", or None if `name` does not match."""
    match = re.fullmatch(
        rf"top_?([1-9]\d*|k)(?:_accuracy|_acc)?(?:_(micro|macro)|({PER_CLASS_SUFFIX}))?", normalize_metric_name(name)
    )
    if not match:
        return None
    return {"k": 2 if match[1] == "k" else int(match[1]), "average": None if match[3] else match[2] or "micro"}


def parse_reciprocal_rank_name(name: str) -> int | None:
    """Return the `k` in a name such as "mrr_at_5" or "mrr@5", or None if `name` does not match."""
    match = re.fullmatch(r"mrr(?:_at_|@)([1-9]\d*)", normalize_metric_name(name))
    return int(match[1]) if match else None


# `parse_top_k_name` and `parse_reciprocal_rank_name` accept these names with any other k.
RANK_METRICS = {
    "accuracy": create_method_metric("accuracy"),
    "mrr": create_method_metric("mean_reciprocal_rank"),
    "mrr_at_5": create_method_metric("mean_reciprocal_rank", k=5),
    "bits_per_byte": create_method_metric("bits_per_byte", higher_is_better=False),
    "top_k_accuracy": create_method_metric("top_k_accuracy", k=2),
    "top_1_accuracy": create_method_metric("top_k_accuracy", k=1),
    "top_5_accuracy": create_method_metric("top_k_accuracy", k=5),
    "log_loss": create_method_metric("log_loss", higher_is_better=False),
    "neg_log_loss": Metric(lambda evaluator: -evaluator.log_loss()),
    "perplexity": Metric(lambda evaluator: evaluator.xp.exp(evaluator.log_loss()), False),
}
