"""An interval for each metric in each group."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np

from xpmetrics.aliases import Label, MetricLike, MetricsOf, ZeroDivision
from xpmetrics.core.dynamic_groups import rebuild_batch
from xpmetrics.counts.base import Counts
from xpmetrics.counts.groups import compute_as_group
from xpmetrics.errors import UndefinedMetricWarning, emit_warning, format_truncated_list
from xpmetrics.evaluators.metric_registry import PER_CLASS_SUFFIX, to_metric_dict
from xpmetrics.kernels import Batch
from xpmetrics.uncertainty.bootstrap_metric import BootstrapMetric
from xpmetrics.uncertainty.bounds import Seed, check_bootstrap_options
from xpmetrics.uncertainty.intervals import compute_bootstrap_bounds, resolve_counts
from xpmetrics.uncertainty.progress import create_progress_bar
from xpmetrics.uncertainty.resampler_selection import UpdateArguments

if TYPE_CHECKING:
    from pandas import DataFrame


def bootstrap_groups[CountsType: Counts](
    counts: CountsType,
    metrics: MetricsOf[CountsType],
    *,
    n_resamples: int = 2000,
    confidence_level: float = 0.95,
    rng: Seed = None,
    rows: UpdateArguments | None = None,
    zero_division: ZeroDivision = math.nan,
    progress: bool = False,
) -> "DataFrame":
    """Return `counts.group_frame(metrics)` with a confidence interval for each value, by resampling each group's rows.

    Args:
        counts: Counts with groups, whose rows are independent.
        metrics: One or more names, or a mapping from column titles to names or to functions of one group's counts.
        n_resamples: The number of resamples to draw, for each group and metric.
        confidence_level: The probability that such an interval contains the true value.
        rng: A seed or a NumPy generator.
        rows: The data, as for `bootstrap`.
        zero_division: The value of an undefined ratio, as for `group_frame`.
        progress: Show a progress bar, which needs tqdm.

    Returns:
        The data frame. A column such as "recall" is followed by "recall-low" and "recall-high". A value that has no
        valid interval, as in a group of fewer than 10 rows, gets NaN bounds and a warning.

    Raises:
        ValueError: If a metric cannot be resampled in any group. The message states the reason.

    Example:
        >>> counts = xpm.ConfusionMatrix(2, groups="auto")
        >>> counts = counts.update([0, 1] * 100, [0, 1] * 80 + [1, 0] * 20, group=["a", "a", "b", "b"] * 50)
        >>> xpm.bootstrap_groups(counts, "accuracy", rng=0).round(1)
           size  accuracy  accuracy-low  accuracy-high
        a   100       0.8           0.7            0.9
        b   100       0.8           0.7            0.9
    """
    check_bootstrap_options(n_resamples, confidence_level)
    metrics = to_metric_dict(metrics)
    for requested_metric in metrics.values():
        counts = resolve_counts(counts, rows, BootstrapMetric.from_metric(requested_metric))
    frame, generator = counts.group_frame(metrics, zero_division=zero_division), np.random.default_rng(rng)
    groups, titles = counts.groups or [], list(frame.columns[1:])
    groups_by_nan_reason: dict[str, dict[Label, None]] = {}

    for key, requested_metric in metrics.items():
        column_count = _count_metric_columns(counts, key, requested_metric, titles)
        metric_titles, titles = titles[:column_count], titles[column_count:]
        metric = _bind_zero_division(requested_metric, zero_division)
        group_bounds = np.full((2, len(groups), column_count), math.nan)
        is_defined, errors = frame[metric_titles].notna().to_numpy(), []
        tracked_groups = create_progress_bar(iterable=groups, desc=key) if progress else groups
        for index, (group, data) in enumerate(zip(tracked_groups, _iter_rows_by_group(counts, rows), strict=False)):
            if not is_defined[index].any():
                continue
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", UserWarning)  # `group_frame` has already emitted these warnings.
                    _, bounds = compute_bootstrap_bounds(
                        counts.group(group), metric, n_resamples, confidence_level, generator, None, data
                    )
                group_bounds[:, index], reason = (np.ravel(bounds.low), np.ravel(bounds.high)), bounds.nan_reason
            except ValueError as error:
                errors.append(error)
                reason = str(error)
            if reason and np.isnan(group_bounds[0, index, is_defined[index]]).any():
                groups_by_nan_reason.setdefault(reason, {})[group] = None
        if errors and len(errors) == is_defined.any(axis=1).sum():
            raise errors[0]
        group_bounds[:, ~is_defined] = math.nan
        for title, (low, high) in zip(metric_titles, group_bounds.transpose(2, 0, 1), strict=True):
            column_index = frame.columns.get_loc(title)
            frame.insert(column_index + 1, f"{title}-low", low)
            frame.insert(column_index + 2, f"{title}-high", high)

    if groups_by_nan_reason:
        nan_groups = list({group: None for reason_groups in groups_by_nan_reason.values() for group in reason_groups})
        emit_warning(
            f"Some bounds are NaN in groups {format_truncated_list(nan_groups)}. {next(iter(groups_by_nan_reason))}",
            UndefinedMetricWarning,
        )
    return frame


def _count_metric_columns(counts: Counts, key: str, metric: MetricLike, titles: list[str]) -> int:
    """Return the number of the frame's remaining `titles` that belong to `metric`."""
    is_per_class = isinstance(metric, str) and metric.endswith(PER_CLASS_SUFFIX)
    return counts.spec.result_classes.count if is_per_class and titles[0] != key.removesuffix(PER_CLASS_SUFFIX) else 1


def _bind_zero_division(metric: MetricLike, zero_division: ZeroDivision) -> BootstrapMetric:
    return BootstrapMetric(
        lambda counts: compute_as_group(counts, metric, zero_division), None if callable(metric) else metric
    )


def _iter_rows_by_group(counts: Counts, rows: UpdateArguments | None) -> Iterator[Batch | None]:
    """Yield, for each group, the batch of `rows` with all other groups masked."""
    if rows is None:
        yield from repeat(None)
        return
    # With any mask, the batch has one in the shape that its kernel takes.
    mask = True if rows.get("mask") is None else rows["mask"]
    batch = rebuild_batch(counts.spec, counts.state, {**rows, "mask": mask})
    xp, group = batch.backend.xp, batch.group
    keep_mask = True if batch.mask is None else xp.astype(batch.mask, xp.bool)
    if batch.mask is not None and batch.mask.ndim > group.ndim:
        group = group[..., None]
    for index in range(len(counts.groups or ())):
        yield replace(batch, mask=(group == index) & keep_mask, group=None)
