"""The metrics of `ScoreCounts` by name."""

import re
from functools import partial

from xpmetrics.evaluators.metric_registry import (
    PER_CLASS_SUFFIX,
    Metric,
    MetricRegistry,
    create_method_metric,
    normalize_metric_name,
)
from xpmetrics.evaluators.probability_metrics import PROBABILITY_METRICS, compute_probability_metric
from xpmetrics.formulas import operating_points

_AVERAGES = {"": "macro", PER_CLASS_SUFFIX: None} | {f"_{a}": a for a in ("macro", "micro", "weighted", "samples")}
_OPERATING_POINT_FORMULAS = {
    "fpr_at_tpr": operating_points.compute_fpr_at_tpr,
    "tpr_at_fpr": operating_points.compute_tpr_at_fpr,
    "tar_at_far": operating_points.compute_tpr_at_fpr,
    "recall_at_precision": operating_points.compute_recall_at_precision,
    "precision_at_recall": operating_points.compute_precision_at_recall,
}
_OPERATING_POINT_PATTERN = re.compile(
    rf"({'|'.join(_OPERATING_POINT_FORMULAS)})_(\d*\.?\d+(?:e-\d+)?)({'|'.join(_AVERAGES)})"
)
# The metrics whose names start with these depend only on the order of the scores.
ORDER_BASED_PREFIXES = ("roc_auc", "average_precision", "eer", *_OPERATING_POINT_FORMULAS)


def parse_operating_point(name: str) -> Metric | None:
    """Return the metric for a name such as "fpr_at_tpr_0.95", or None if `name` does not match."""
    if not (match := _OPERATING_POINT_PATTERN.fullmatch(normalize_metric_name(name))):
        return None
    stem, bound = match[1], float(match[2])
    if bound > 1:
        raise ValueError(f"The bound in {name!r} must be a fraction in [0, 1], as in '{stem}_0.95'; got {match[2]}.")
    return create_method_metric(
        "compute_operating_point",
        higher_is_better=stem != "fpr_at_tpr",
        description=f"{stem}_{match[2]}",
        formula=partial(_OPERATING_POINT_FORMULAS[stem], bound=bound),
        average=_AVERAGES[match[3]],
        needs_both_classes="precision" not in stem,
    )


def _create_averaged_metrics(name: str, method_name: str, **options: object) -> MetricRegistry:
    higher_is_better = name != "eer"
    return {
        name + suffix: create_method_metric(method_name, higher_is_better=higher_is_better, average=average, **options)
        for suffix, average in _AVERAGES.items()
    }


SCORE_METRICS = {
    **_create_averaged_metrics("roc_auc", "roc_auc"),
    "roc_auc_ovr": create_method_metric("roc_auc"),
    "roc_auc_ovr_weighted": create_method_metric("roc_auc", average="weighted"),
    "roc_auc_error_bound": create_method_metric("roc_auc_error_bound", higher_is_better=False),
    **_create_averaged_metrics("average_precision", "average_precision"),
    **_create_averaged_metrics(
        "eer",
        "compute_operating_point",
        description="The equal error rate",
        formula=operating_points.compute_equal_error_rate,
        needs_both_classes=True,
    ),
    **{
        f"calibration_error{norm_suffix}{strategy_suffix}": create_method_metric(
            "calibration_error", higher_is_better=False, norm=norm, strategy=strategy
        )
        for norm, norm_suffix in {"l1": "", "l2": "_l2", "max": "_max"}.items()
        for strategy, strategy_suffix in {"uniform": "", "quantile": "_quantile"}.items()
    },
    **{
        name + suffix: Metric(
            partial(compute_probability_metric, metric=metric, per_class=bool(suffix)),
            None if name == "calibration_ratio" else False,
        )
        for name, metric in PROBABILITY_METRICS.items()
        for suffix in ("", PER_CLASS_SUFFIX)
    },
    # These are listed so that a misspelled name gets them as suggestions.
    **{
        name: metric
        for name in ("fpr_at_tpr_0.95", "tpr_at_fpr_0.001", "recall_at_precision_0.9", "precision_at_recall_0.9")
        if (metric := parse_operating_point(name))
    },
}
