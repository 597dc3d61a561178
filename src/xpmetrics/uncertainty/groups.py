"""Determine how a metric uses the groups, and so whether they can be resampled."""

from enum import Enum, auto

from xpmetrics.core.resampling import Floats
from xpmetrics.counts.base import Counts
from xpmetrics.counts.groups import record_group_calls
from xpmetrics.uncertainty.bootstrap_metric import BootstrapMetric


class GroupUsage(Enum):
    TOTAL = auto()  # The metric uses only the sum over the groups.
    AVERAGE = auto()  # The metric treats the groups as a sample, such as a mean over images.
    SLICES = auto()  # The metric selects a group by name, or takes an extreme such as the worst group or the gap.
    AMBIGUOUS = auto()  # The metric reduces the groups itself, by a median (AVERAGE) or by a minimum (SLICES).


def compute_estimate(counts: Counts, metric: BootstrapMetric) -> tuple[Floats, GroupUsage]:
    """Compute `metric` once, and classify it by the group methods that it calls on `counts`."""
    if counts.groups is None or (metric.name is not None and not counts.spec.get_metric(metric.name).is_group_mean):
        return metric.compute_values(counts), GroupUsage.TOTAL
    estimate, calls = record_group_calls(counts, metric.compute_values)
    if not calls:
        return estimate, GroupUsage.TOTAL
    # `group` selects a fixed group, unless its argument may come from iterating over `groups`.
    if calls & {"worst_group", "group_gap"} or ("group" in calls and "groups" not in calls):
        return estimate, GroupUsage.SLICES
    if calls - {"groups"} == {"group_mean"}:
        return estimate, GroupUsage.AVERAGE
    has_group_axis = estimate.shape[:1] == (len(counts.groups),) and estimate.shape != counts.spec.per_class_shape
    return estimate, GroupUsage.SLICES if has_group_axis else GroupUsage.AMBIGUOUS
