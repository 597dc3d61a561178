"""Bootstrap confidence intervals."""

import copy
import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from xpmetrics.aliases import MetricOf
from xpmetrics.backends import to_host
from xpmetrics.core.resampling import Floats
from xpmetrics.counts.base import Counts
from xpmetrics.counts.ratios import RatioCounts
from xpmetrics.errors import UndefinedMetricWarning, check_choice, emit_warning
from xpmetrics.evaluators.report import DEFAULT_METRICS, Report
from xpmetrics.kernels import Batch
from xpmetrics.result_types import MetricValue
from xpmetrics.uncertainty.bootstrap_metric import BootstrapMetric
from xpmetrics.uncertainty.bounds import Bounds, Seed, Statistic, check_bootstrap_options, compute_confidence_bounds
from xpmetrics.uncertainty.groups import compute_estimate
from xpmetrics.uncertainty.resampler_selection import Resample, UpdateArguments, select_resampler
from xpmetrics.uncertainty.results import Interval, unwrap_scalar


def bootstrap[CountsType: Counts](
    counts: CountsType,
    metric: MetricOf[CountsType],
    *,
    n_resamples: int = 2000,
    confidence_level: float = 0.95,
    rng: Seed = None,
    resample: Resample = None,
    rows: UpdateArguments | None = None,
    progress: bool = False,
) -> Interval[MetricValue]:
    """Compute a metric with a confidence interval for its value in the population that the data was sampled from.

    Args:
        counts: The accumulated counts.
        metric: A name such as "f1_macro", or a function of counts, which is called once per resample.
        n_resamples: The number of resamples to draw, at most 1,000,000.
        confidence_level: The probability that such an interval contains the true value.
        rng: A seed or a NumPy generator.
        resample: The independent units: "groups" or "rows". By default it is the groups, unless there are none or the
            metric names or compares them. It is required for a function that reduces `by_group()` values itself.
        rows: The data, as the keywords of `update`, for counts that do not store enough to resample. Its first axis is
            resampled. `counts` must be empty, or contain exactly this data.
        progress: Show a progress bar, which needs tqdm.

    Returns:
        The estimate, its bounds and its standard error: floats, or NumPy arrays for a metric with several values.
        Of several values, those that have no valid interval get NaN bounds and a warning.

    Raises:
        ValueError: If no method gives a valid interval. The message states the reason.

    Example:
        >>> counts = xpm.ConfusionMatrix(2).update([0, 1] * 100, [0, 1] * 80 + [1, 0] * 20)
        >>> [round(value, 1) for value in xpm.bootstrap(counts, "accuracy", rng=0)]
        [0.8, 0.7, 0.9]
    """
    check_bootstrap_options(n_resamples, confidence_level)
    bootstrap_metric = BootstrapMetric.from_metric(metric)
    estimate, bounds = compute_bootstrap_bounds(
        resolve_counts(counts, rows, bootstrap_metric),
        bootstrap_metric,
        n_resamples,
        confidence_level,
        rng,
        resample,
        rows,
        progress,
    )
    if bounds.nan_reason:
        if not estimate.ndim:
            raise ValueError(bounds.nan_reason)
        emit_warning(f"Some bounds are NaN. {bounds.nan_reason}", UndefinedMetricWarning)
    return Interval(*map(unwrap_scalar, (estimate, bounds.low, bounds.high, bounds.standard_error)))


def bootstrap_report(
    counts: RatioCounts,
    *,
    n_resamples: int = 2000,
    confidence_level: float = 0.95,
    rng: Seed = None,
    resample: Resample = None,
    rows: UpdateArguments | None = None,
    digits: int = 2,
    metrics: str | Sequence[str] = DEFAULT_METRICS,
    progress: bool = False,
) -> Report:
    """Return `counts.report()` with a confidence interval for each score.

    Args:
        counts: The accumulated counts.
        n_resamples: The number of resamples to draw, at most 1,000,000.
        confidence_level: The probability that such an interval contains the true value.
        rng: A seed or a NumPy generator.
        resample: The independent units: "groups" (the default if there are any) or "rows".
        rows: The data, as for `bootstrap`.
        digits: The number of decimal places in the formatted report.
        metrics: The columns: names of per-class ratios, such as "iou", "dice" and "specificity".
        progress: Show a progress bar, which needs tqdm.

    Returns:
        The report. A score that has no valid interval gets NaN bounds and a warning.

    Example:
        >>> counts = xpm.ConfusionMatrix(2).update([0, 1] * 100, [0, 1] * 80 + [1, 0] * 20)
        >>> scores = xpm.bootstrap_report(counts, rng=0).to_dict()["1"]
        >>> scores["recall-low"] < scores["recall"] < scores["recall-high"]
        True
    """
    check_bootstrap_options(n_resamples, confidence_level)
    resolved_counts = resolve_counts(counts, rows, BootstrapMetric.from_metric("f1_per_class"))
    if not isinstance(resolved_counts, RatioCounts):
        raise TypeError(f"counts must be counts of labels for a report; got {type(counts).__name__}.")
    report = resolved_counts.report(digits=digits, metrics=metrics)
    index = resolved_counts.spec.result_classes.find_indices(list(report.labels))
    averages = [row.name.replace("accuracy", "micro").split()[0] for row in report.averages]

    def compute_scores(resampled_counts: Counts) -> Floats:
        def compute_column(name: str) -> Floats:
            per_class = to_host(resampled_counts.compute(f"{name}_per_class", zero_division=math.nan))
            means = (to_host(resampled_counts.compute(f"{name}_{average}", zero_division=0)) for average in averages)
            return np.concatenate([per_class[..., index], *(mean[..., None] for mean in means)], axis=-1)

        return np.stack([compute_column(name) for name in report.metrics], axis=-1)

    # The name "f1_macro" fits because these scores need the same tables, and can also be computed per group.
    _, bounds = compute_bootstrap_bounds(
        resolved_counts,
        BootstrapMetric(compute_scores, "f1_macro"),
        n_resamples,
        confidence_level,
        rng,
        resample,
        rows,
        progress,
    )
    if bounds.nan_reason:
        emit_warning(f"Some bounds are NaN. {bounds.nan_reason}", UndefinedMetricWarning)
    pairs = (tuple(zip(*row, strict=True)) for row in zip(bounds.low.tolist(), bounds.high.tolist(), strict=True))
    classes, means = (
        tuple(row._replace(intervals=next(pairs)) for row in section) for section in (report.classes, report.averages)
    )
    return replace(report, classes=classes, averages=means)


def resolve_counts[CountsType: Counts](
    counts: CountsType, rows: UpdateArguments | None, metric: BootstrapMetric
) -> CountsType:
    """Return a snapshot of `counts`, or the counts of `rows` if it is given."""
    if not isinstance(counts, Counts) or counts.is_by_group:
        raise TypeError(
            "bootstrap takes counts, such as ConfusionMatrix.from_predictions(y_true, y_pred) or counts.group(name)."
        )
    if rows is None:
        return copy.copy(counts)
    row_counts = counts.empty().update(**rows)
    if float(counts.total_weight):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            expected_values, actual_values = (
                np.append(metric.compute_values(source_counts), float(source_counts.total_weight))
                for source_counts in (counts, row_counts)
            )
        if not np.allclose(expected_values, actual_values, rtol=1e-4, atol=0, equal_nan=True):
            raise ValueError(
                "rows is not the data that counts contains: its total weight or its metric value differs. "
                "Pass every row, with the same sample_weight and mask. To score other rows, pass counts.empty()."
            )
    return row_counts


def compute_bootstrap_bounds(
    counts: Counts,
    metric: BootstrapMetric,
    n_resamples: int,
    confidence_level: float,
    rng: Seed,
    resample: Resample,
    rows: UpdateArguments | Batch | None,
    progress: bool = False,
) -> tuple[Floats, Bounds]:
    check_choice("resample", resample, ("rows", "groups", None))
    estimate, group_usage = compute_estimate(counts, metric)
    resampler, is_clustered = select_resampler(counts, metric, group_usage, resample, rows)
    statistic = Statistic(
        partial(metric.evaluate_resamples, resampler, counts_type=type(counts)),
        resampler.multiplicities,
        resampler.elements_per_resample,
        is_clustered,
        resampler.get_strata(),
    )
    return estimate, compute_confidence_bounds(
        statistic, estimate, n_resamples, confidence_level, np.random.default_rng(rng), progress
    )
