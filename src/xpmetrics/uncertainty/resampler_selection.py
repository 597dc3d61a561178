"""Decide whether the rows or the groups of a counts object are its independent units."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from xpmetrics.aliases import ArrayLike
from xpmetrics.backends import to_host
from xpmetrics.core.dynamic_groups import rebuild_batch
from xpmetrics.core.resampling import RepeatedGroupResampler, Resampler
from xpmetrics.counts.base import Counts
from xpmetrics.inputs.shapes import broadcast_to_rows
from xpmetrics.kernels import Batch
from xpmetrics.uncertainty.bootstrap_metric import BootstrapMetric
from xpmetrics.uncertainty.bounds import MIN_UNIT_COUNT
from xpmetrics.uncertainty.groups import GroupUsage

type Resample = Literal["rows", "groups"] | None
type UpdateArguments = Mapping[str, ArrayLike]


def select_resampler(
    counts: Counts,
    metric: BootstrapMetric,
    group_usage: GroupUsage,
    resample: Resample,
    rows: UpdateArguments | Batch | None,
) -> tuple[Resampler, bool]:
    """Return the resampler and whether its units are clusters. If `rows` is given, `counts` contains exactly those."""
    spec, state, has_groups = counts.spec, counts.state, counts.groups is not None
    spec.validate_row_resampling(state, None)
    if group_usage is GroupUsage.AMBIGUOUS:
        if resample is None:
            raise ValueError(
                "The metric reduces the values of the groups itself, so resample is required. Pass resample='groups' "
                "if they are a sample, as for a median over images, or resample='rows' if they are fixed slices."
            )
        group_usage = GroupUsage.AVERAGE if resample == "groups" else GroupUsage.SLICES
    if group_usage is GroupUsage.SLICES and resample == "groups":
        raise ValueError("The metric names or compares groups, so they cannot be resampled. Pass resample='rows'.")
    if resample == "groups" or (resample is None and has_groups and group_usage is not GroupUsage.SLICES):
        return _create_cluster_resampler(counts, metric, keep_groups_separate=group_usage is GroupUsage.AVERAGE), True
    if state.has_multidimensional_labels and rows is not None and group_usage is GroupUsage.TOTAL:
        return _create_cluster_resampler(_count_per_row(counts, rows), metric, keep_groups_separate=False), True
    # Slices of multidimensional labels can be resampled by the first axis, unless it is the groups or was flattened.
    if resample is None and (rows is None or spec.has_variable_size):
        hint = "To resample whole rows, count with groups='per_row' or pass rows=dict(y_true=..., ...)."
        if has_groups:
            hint = "For a metric that names or compares groups, pass rows= to fixed-size counts with named groups."
        spec.validate_row_resampling(state, hint)
    target_groups = None if group_usage is GroupUsage.TOTAL else counts.groups
    target_spec = spec.get_minimal_spec(metric.name).replace_settings(groups=target_groups)
    batch = rows if rows is None or isinstance(rows, Batch) else rebuild_batch(spec, state, rows)
    resampler = spec.create_row_resampler(state, target_spec, metric.name, batch)
    return resampler, state.has_multidimensional_labels and rows is not None and resampler.has_whole_rows


def _count_per_row(counts: Counts, rows: UpdateArguments | Batch) -> Counts:
    spec: Any = counts.spec.replace_settings(groups="per_row")
    if not isinstance(rows, Batch):
        return counts.from_state(spec).update(**{**rows, "group": None})
    group = broadcast_to_rows(rows.backend.xp, rows.backend.arange(rows.shape[0]), rows.shape, "group")
    return counts.from_state(spec, spec.update_state(spec.create_state(), replace(rows, group=group)))


def _create_cluster_resampler(counts: Counts, metric: BootstrapMetric, *, keep_groups_separate: bool) -> Resampler:
    nonempty_groups = np.flatnonzero(to_host(counts.by_group().total_weight) > 0)
    if nonempty_groups.size < MIN_UNIT_COUNT:
        raise ValueError(
            f"Resampling {nonempty_groups.size} groups would give too narrow an interval. "
            f"It needs {MIN_UNIT_COUNT} or more. "
            "If the groups are slices of independent rows, not clusters, pass resample='rows'."
        )
    if keep_groups_separate:
        return RepeatedGroupResampler(counts.spec, counts.state, nonempty_groups)
    target_spec = counts.spec.get_minimal_spec(metric.name).replace_settings(groups=None)
    return counts.spec.create_cluster_resampler(counts.state, target_spec, nonempty_groups)
