"""The per-group metric methods of every counts class."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, cast

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label, MetricLike, MetricOf, MetricsOf, Result, ZeroDivision
from xpmetrics.backends import disable_torch_compile, find_backend, to_host
from xpmetrics.core import Spec, State, state_operations
from xpmetrics.counts.metric_functions import FunctionCall
from xpmetrics.errors import check_choice, format_truncated_list, import_optional_module
from xpmetrics.evaluators.base import Evaluator
from xpmetrics.evaluators.metric_registry import PER_CLASS_SUFFIX, Metric, to_metric_dict
from xpmetrics.inputs.keys import normalize_key
from xpmetrics.locks import synchronized
from xpmetrics.result_types import MetricValue

if TYPE_CHECKING:
    from pandas import DataFrame

SIZE_COLUMN = "size"


class GroupScore(NamedTuple):
    """A group, and a metric's value in it.

    Attributes:
        group: The group's name or number, or None if the metric is defined in no group.
        value: The metric's value in that group.

    Example:
        >>> counts = xpm.ConfusionMatrix(2, groups=["a", "b"])
        >>> counts = counts.update([0, 1, 0, 1], [0, 1, 1, 1], group=["a", "a", "b", "b"])
        >>> counts.worst_group("accuracy")
        GroupScore(group='b', value=0.5)
    """

    group: Label
    value: float


class GroupMetricsMixin:
    """The methods of `Counts` that compute metrics per group."""

    _group_calls: set[str] | None = None  # Set by `record_group_calls`, and shared with copies of the counts.

    if TYPE_CHECKING:  # `Counts` provides these.
        _spec: Spec
        _state: Any
        _by_group: bool
        _function_call: FunctionCall | None

        @property
        def state(self) -> State: ...
        def _merge_pending_batches(self) -> State: ...
        def _create_snapshot(self) -> Self: ...
        def _iter_groups(self) -> Iterator[Self]: ...
        def _copy_with_state(self, state: State, spec: Spec | None = None, by_group: bool | None = None) -> Self: ...
        def _run_evaluator[Value](self, callback: Callable[[Any], Value], *, by_group: bool = False) -> Value: ...

    @property
    def groups(self) -> list[Label] | None:
        """The groups.

        Returns:
            Their names or numbers, in the order of the leading axis of `by_group()`, or None if there are none.
            Groups that were inferred from the data are sorted.

        Example:
            >>> xpm.ConfusionMatrix(2, groups=3).groups
            [0, 1, 2]
        """
        if not self._by_group:
            self._record_group_call("groups")
        if self._spec.has_variable_size and not self._by_group:
            return self._spec.get_group_names(self._merge_pending_batches())
        return self._spec.get_group_names(self._state)

    def by_group(self) -> Self:
        """Return a snapshot that computes metrics for all groups in one call.

        Returns:
            Read-only counts whose metric values have a leading axis with one entry per group.

        Example:
            >>> counts = xpm.ConfusionMatrix(2, groups=["a", "b"])
            >>> counts = counts.update([0, 1, 0, 1], [0, 1, 1, 1], group=["a", "a", "b", "b"])
            >>> counts.by_group().accuracy()
            array([1. , 0.5])
        """
        self._record_group_call("by_group")
        self._spec.require_groups()
        return self._copy_with_state(self.state, by_group=True)

    @synchronized
    def group(self, name: Label) -> Self:
        """Return the counts of one group.

        Args:
            name: The group's name or number, or a tuple of them if the groups came from several columns.

        Returns:
            A snapshot of that group, as counts without groups.

        Example:
            >>> counts = xpm.ConfusionMatrix(2, groups=["a", "b"])
            >>> counts = counts.update([0, 1, 0, 1], [0, 1, 1, 1], group=["a", "a", "b", "b"])
            >>> counts.group("b").accuracy()
            0.5
        """
        self._record_group_call("group")
        self._spec.require_groups()
        spec = self._spec.replace_settings(groups=None)
        state = self._merge_pending_batches()
        index = self._spec.find_group_index(state, normalize_key(name))
        if index is None:
            raise ValueError(f"{name!r} is not one of the groups {format_truncated_list(self.groups or [])}.")
        state = state.replace(arrays=self._spec.take_group(state, index), is_nonempty=False)
        return self._copy_with_state(state_operations.merge_states(spec, state), spec, by_group=False)

    def worst_group(
        self, metric: MetricOf[Self], *, higher_is_better: bool | None = None, zero_division: ZeroDivision = math.nan
    ) -> GroupScore | Any:
        """Find the group in which a metric is worst: lowest for a score, and highest for a loss.

        Metrics of small groups have high variance, so the worst group is often a small one.

        Args:
            metric: A name such as "f1_macro" or "f1_per_class", or a function that returns one value, or one per
                class, from the counts of one group.
            higher_is_better: Pass False for a function that returns a loss. A named metric defines its own direction.
            zero_division: The value of an undefined ratio: nan, 0, 1, "warn" (0, with a warning) or "raise". With
                nan, a class or group is skipped if its truth leaves the ratio undefined, and scores 0 if only its
                predictions do. It is the default for the metric methods that a function calls.

        Returns:
            The group and its value, or (None, nan) if the metric is defined in no group. A per-class metric gives a
            list with one such pair per class.

        Example:
            >>> counts = xpm.ConfusionMatrix(2, groups=["a", "b"])
            >>> counts = counts.update([0, 1, 0, 1], [0, 1, 1, 1], group=["a", "a", "b", "b"])
            >>> counts.worst_group("accuracy")
            GroupScore(group='b', value=0.5)
        """
        if higher_is_better is None:
            higher_is_better = callable(metric) or self._spec.get_metric(metric).higher_is_better
        if higher_is_better is None:
            raise ValueError(f"{metric!r} can be too high or too low. Pass higher_is_better=True or False.")

        def find_worst_group(snapshot: Self, indices: Array, values: Array) -> GroupScore:
            if not indices.size:
                return GroupScore(None, math.nan)
            worst_index = int(np.argmin(values if higher_is_better else -values))
            return GroupScore((snapshot.groups or [])[indices[worst_index]], float(values[worst_index]))

        return self._summarize_groups("worst_group", metric, zero_division, find_worst_group, list)

    def group_gap(self, metric: MetricOf[Self], *, zero_division: ZeroDivision = math.nan) -> MetricValue:
        """Compute the difference between a metric's maximum and minimum over the groups.

        Args:
            metric: A name such as "f1_macro" or "f1_per_class", or a function that returns one value, or one per
                class, from the counts of one group.
            zero_division: The value of an undefined ratio: nan, 0, 1, "warn" (0, with a warning) or "raise". With
                nan, a class or group is skipped if its truth leaves the ratio undefined, and scores 0 if only its
                predictions do. It is the default for the metric methods that a function calls.

        Returns:
            A float, which is NaN if the metric is defined in fewer than two groups. A per-class metric gives a NumPy
            array of them.

        Example:
            >>> counts = xpm.ConfusionMatrix(2, groups=["a", "b"])
            >>> counts = counts.update([0, 1, 0, 1], [0, 1, 1, 1], group=["a", "a", "b", "b"])
            >>> counts.group_gap("accuracy")
            0.5
        """

        def compute_gap(snapshot: Self, indices: Array, values: Array) -> float:
            return float(np.ptp(values)) if values.size > 1 else math.nan

        return cast(MetricValue, self._summarize_groups("group_gap", metric, zero_division, compute_gap))

    def group_mean(
        self, metric: MetricOf[Self], *, weights: Literal["size"] | None = None, zero_division: ZeroDivision = math.nan
    ) -> MetricValue:
        """Compute the mean of a metric over the groups, such as the mean Dice per image with `groups="per_row"`.

        Each group is evaluated separately, so this differs from the metric of the pooled rows.

        Args:
            metric: A name such as "f1_macro" or "f1_per_class", or a function that returns one value, or one per
                class, from the counts of one group.
            weights: None gives every group equal weight. "size" weights each group by its number of labels, or their
                total sample weight. For ROC AUC per user, that is GAUC.
            zero_division: The value of an undefined ratio: nan, 0, 1, "warn" (0, with a warning) or "raise". With
                nan, a class or group is skipped if its truth leaves the ratio undefined, and scores 0 if only its
                predictions do. It is the default for the metric methods that a function calls.

        Returns:
            A float, which is NaN if the metric is defined in no group. A per-class metric gives a NumPy array of them:
            each class is averaged over the groups in which it is defined.

        Example:
            >>> counts = xpm.ConfusionMatrix(2, groups=["a", "b"])
            >>> counts = counts.update([0, 1, 0, 1], [0, 1, 1, 1], group=["a", "a", "b", "b"])
            >>> counts.group_mean("accuracy")
            0.75
        """
        check_choice("weights", weights, (None, "size"))
        compute_sizes = cache(GroupMetricsMixin._compute_group_sizes)

        def compute_mean(snapshot: Self, indices: Array, values: Array) -> float:
            if not indices.size:
                return math.nan
            return float(np.average(values, weights=compute_sizes(snapshot)[indices] if weights else None))

        return cast(MetricValue, self._summarize_groups("group_mean", metric, zero_division, compute_mean))

    def group_frame(self, metrics: MetricsOf[Self], *, zero_division: ZeroDivision = math.nan) -> "DataFrame":
        """Return a table of groups by metrics, which requires pandas. `bootstrap_groups` adds confidence intervals.

        Args:
            metrics: One or more names, or a mapping from column names to names or to functions of one group's counts.
                A name such as "f1_per_class" produces one column per class, such as "f1/cat".
            zero_division: The value of an undefined ratio: nan, 0, 1, "warn" (0, with a warning) or "raise". With
                nan, a ratio that only the predictions leave undefined is 0, and averages exclude NaN.
                It is the default for the metric methods that a function calls.

        Returns:
            A data frame with one row per group. Its first column, "size", contains the number of labels that were
            counted, or their total weight. Keys from several columns produce a `MultiIndex`.

        Example:
            >>> counts = xpm.ConfusionMatrix(2, groups="auto").update([0, 1, 1], [0, 1, 0], group=["b", "a", "b"])
            >>> counts.group_frame(["accuracy", "recall"])
               size  accuracy  recall
            a     1       1.0     1.0
            b     2       0.5     0.0
        """
        pandas, snapshot = import_optional_module("pandas", "pandas"), self.by_group()
        sizes = snapshot._compute_group_sizes()
        columns = {SIZE_COLUMN: sizes.astype(np.int64) if (sizes % 1 == 0).all() and (sizes < 2**53).all() else sizes}
        for key, metric in to_metric_dict(metrics).items():
            values = snapshot._compute_group_values(metric, zero_division)
            column_names = [key.removesuffix(PER_CLASS_SUFFIX)]
            if values.ndim > 1 and callable(metric):
                raise ValueError(f"The function for {key!r} must return one number per group; got {values.shape[1]}.")
            if values.ndim > 1:
                column_names = [
                    f"{column_names[0]}/{name}" for name in snapshot._run_evaluator(methodcaller("get_column_names"))
                ]
            for column_name, column in zip(column_names, values.reshape(len(sizes), len(column_names)).T, strict=True):
                if column_name in columns:
                    raise ValueError(
                        f"metrics produces two columns named {column_name!r}. Pass a mapping with unique keys."
                    )
                columns[column_name] = column
        frame = pandas.DataFrame(columns, index=pandas.Index(snapshot.groups))
        level_names = snapshot._state.keys and snapshot._state.keys.columns
        return (
            frame.rename_axis(list(level_names)) if level_names and len(level_names) == frame.index.nlevels else frame
        )

    def _get_metric(self, name: str) -> Metric:
        """Return the metric `name`. One that is a mean over the groups is recorded as a call of `group_mean`."""
        metric = self._spec.get_metric(name)
        if metric.is_group_mean and not self._by_group:
            self._record_group_call("group_mean")
        return metric

    def _record_group_call(self, method_name: str) -> None:
        if self._group_calls is not None:
            self._group_calls.add(method_name)

    def _summarize_groups(
        self,
        method_name: str,
        metric: MetricLike,
        zero_division: ZeroDivision,
        summarize: Callable[[Self, Array, Array], Any],
        collect: Callable[[list[Any]], Any] = np.array,
    ) -> Any:
        """Call `summarize` on a snapshot, the indices of the groups in which `metric` is not NaN, and its values.

        For a metric with one value per class, `collect` combines the summaries of the classes.
        """
        self._record_group_call(method_name)
        self._spec.require_groups()
        snapshot = self._copy_with_state(self.state, by_group=True)
        snapshot._group_calls = None
        # A summary has the class axis of its metric, but no group axis.
        snapshot._function_call = self._function_call and replace(self._function_call, group_axes=set())
        values = snapshot._compute_group_values(metric, zero_division)

        def summarize_column(column: Array) -> Any:
            indices = np.flatnonzero(~np.isnan(column))
            return summarize(snapshot, indices, column[indices])

        return summarize_column(values) if values.ndim == 1 else collect(list(map(summarize_column, values.T)))

    @disable_torch_compile
    def _compute_group_values(self, metric: MetricLike, zero_division: ZeroDivision) -> Array:
        """Compute `metric` for each group of a `by_group()` snapshot, as a host array with NaN where undefined."""

        def compute_values(evaluator: Evaluator) -> Array:
            evaluator.is_group_comparison = True
            evaluator.set_zero_division(zero_division)
            value = (
                evaluator.set_nan_if_empty(evaluator.compute_total_weight())
                if named_metric is None
                else named_metric.compute_value(evaluator)
            )
            return np.array(evaluator.copy_to_host(value)[0], float)

        named_metric = None if callable(metric) else self._spec.get_metric(metric)
        values = self._run_evaluator(compute_values)
        if not callable(metric):
            return values
        snapshot, class_axes = self._create_snapshot(), self._function_call.class_axes if self._function_call else set()
        snapshot._function_call = FunctionCall(zero_division, is_group_comparison=True, class_axes=class_axes)
        # A function is never called on a group with no rows.
        groups_and_sizes = zip(snapshot._iter_groups(), values, strict=True)
        results = [_to_values(metric(group)) for group, size in groups_and_sizes if not math.isnan(size)]
        shapes = sorted({result.shape for result in results}) or [()]
        if len(shapes) > 1:
            raise ValueError(f"The metric function must return one shape for all groups; got the shapes {shapes}.")
        group_values = np.full((len(values), *shapes[0]), math.nan)
        group_values[~np.isnan(values)] = results
        return group_values

    def _compute_group_sizes(self) -> Array:
        return self._run_evaluator(lambda evaluator: evaluator.copy_to_host(evaluator.compute_total_weight())[0])


def record_group_calls[Value](counts: GroupMetricsMixin, function: Callable[[Any], Value]) -> tuple[Value, set[str]]:
    """Call `function` on a copy of `counts`. Return its result and the names of the group methods that it used."""
    snapshot = counts._copy_with_state(counts.state)
    calls = snapshot._group_calls = set[str]()
    return function(snapshot), calls


def compute_as_group(counts: Any, metric: MetricLike, zero_division: ZeroDivision) -> Result:
    """Compute `metric` on the counts of one group, with the treatment of undefined values that `group_frame` uses."""
    snapshot = counts._copy_with_state(counts.state)
    snapshot._function_call = FunctionCall(zero_division, is_group_comparison=True)
    return snapshot.compute(metric)


def _to_values(result: ArrayLike) -> Array:
    """Convert the result of a metric function to a host array with one value, or with one value per class."""
    values = to_host(result)
    is_positional = values.size == 1 or isinstance(result, list | np.ndarray) or find_backend(result) is not None
    if not is_positional or values.squeeze().ndim > 1 or values.dtype.kind not in "biuf":
        raise ValueError(
            f"The metric function must return one number, or an array of one per class; got {result!r:.100}."
        )
    return values.squeeze()
