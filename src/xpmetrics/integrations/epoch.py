"""The logic that all adapters share: accumulate the batches of an epoch, then compute the requested metrics."""

import copy
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from xpmetrics.aliases import MetricLike, MetricsLike, ZeroDivision
from xpmetrics.counts.base import Counts
from xpmetrics.errors import emit_warning
from xpmetrics.evaluators.metric_registry import to_metric_dict
from xpmetrics.integrations.outputs import KEYWORDS

type AnyCounts = Counts | Sequence[Counts]

# The exceptions that a metric function raises for counts of the wrong class, regardless of their data.
_WRONG_CLASS_ERRORS = (AttributeError, TypeError)


class EpochMetrics:
    """Empty copies of the user's counts, and the metrics to compute from each copy.

    A metric is computed from the first counts that support it. It is also computed from later counts whose
    settings can change its value, under a key that ends in their index: "f1/counts_1".
    """

    def __init__(self, counts: AnyCounts, names: MetricsLike, zero_division: ZeroDivision = "warn") -> None:
        self.counts = [item.empty() for item in _to_counts_list(counts)]
        self.zero_division = zero_division
        self.metrics = to_metric_dict(names)
        # Maps each key to the indices of its source counts. An invalid name raises here, not after an epoch.
        self.sources = {key: _find_initial_sources(self.counts, key, metric) for key, metric in self.metrics.items()}
        self.get_output_keys()  # Raises for duplicate keys.

    @property
    def keys_by_source(self) -> list[list[str]]:
        """For each element of `counts`, the keys of the metrics whose first source it is."""
        return [
            [key for key, indices in self.sources.items() if indices[:1] == [index]]
            for index in range(len(self.counts))
        ]

    def copy_with_counts(self, counts: list[Counts]) -> Self:
        """Return a copy that computes the same metrics from `counts`."""
        copied = copy.copy(self)
        copied.counts = counts
        return copied

    def map_counts(self, transform: Callable[[Counts], Counts]) -> Self:
        """Return a copy in which each element of `counts` is replaced by its `transform`."""
        return self.copy_with_counts([transform(counts) for counts in self.counts])

    def create_empty_copy(self) -> Self:
        """Return a copy with the same metrics and empty counts."""
        return self.map_counts(lambda counts: counts.empty())

    @property
    def requires_groups(self) -> bool:
        """Whether any element of `counts` requires `group=`."""
        return any(item.spec.requires_group for item in self.counts)

    def update_counts(
        self, keywords: Mapping[str, Any], *, others_take_groups: bool = False, method_name: str = "update"
    ) -> None:
        """Add a batch, passed as the keywords of `method_name`. Raise if no counts accept its "group" entry."""
        is_group_used = "group" in keywords and (others_take_groups or self.requires_groups)
        for counts in self.counts:
            if is_group_used and not counts.spec.requires_group:
                getattr(counts, method_name)(**{**keywords, "group": None})
            else:
                getattr(counts, method_name)(**keywords)

    def reset_counts(self) -> None:
        """Discard all accumulated batches."""
        for counts in self.counts:
            counts.reset()

    def compute_scalars(self, prefix: str = "") -> dict[str, float]:
        """Return the value of every metric, by `prefix` + key."""
        sources = {key: indices or self._resolve_sources(key) for key, indices in self.sources.items()}
        return self._compute_from_sources(sources, prefix, self.zero_division)

    def compute_group_scalars(self) -> dict[str, float]:
        """Return the value of every named metric in each group, from the counts that have groups."""
        indices = [index for index, counts in enumerate(self.counts) if counts.spec.requires_group]
        results = []
        for key, metric in self.metrics.items():
            sources = [] if callable(metric) else _find_sources([self.counts[i] for i in indices], key, metric)[0]
            for index in (indices[source] for source in sources):
                counts = self.counts[index]
                # The suffix is that of the overall value which these counts have.
                source = next(i for i in self.sources[key] if not _may_differ(self.counts[i], counts, metric))
                suffix = "" if source == self.sources[key][0] else f"/counts_{source}"
                values = counts.by_group().scalars({key: metric}, zero_division=self.zero_division)
                results.append({name + suffix: value for name, value in values.items()})
        return merge_values(results)

    def get_output_keys(self, prefix: str = "") -> set[str]:
        """Return the keys of `compute_scalars` that are known before the first update."""
        with warnings.catch_warnings(action="ignore"):
            known_keys = set(self._compute_from_sources(self.sources, prefix, math.nan))
        return known_keys | {prefix + key for key, indices in self.sources.items() if not indices}

    def _resolve_sources(self, key: str) -> list[int]:
        sources, errors = _find_sources(self.counts, key, self.metrics[key])
        if not sources:
            raise _make_no_source_error(self.counts, key, errors)
        return sources

    def _compute_from_sources(
        self, sources: dict[str, list[int]], prefix: str, zero_division: ZeroDivision
    ) -> dict[str, float]:
        results = []
        for index, counts in enumerate(self.counts):
            first_metrics = {key: self.metrics[key] for key, indices in sources.items() if index in indices[:1]}
            results.append(counts.scalars(first_metrics, prefix, zero_division=zero_division))
            if later_metrics := {key: self.metrics[key] for key, indices in sources.items() if index in indices[1:]}:
                values = counts.scalars(later_metrics, prefix, zero_division=zero_division)
                results.append({f"{key}/counts_{index}": value for key, value in values.items()})
        return merge_values(results)


def merge_values[Value](mappings: Iterable[Mapping[str, Value]]) -> dict[str, Value]:
    """Return the union of `mappings`. Raise ValueError if two of them have the same key."""
    result: dict[str, Value] = {}
    for mapping in mappings:
        if duplicate_keys := [key for key in mapping if key in result]:
            raise ValueError(
                f"Two values have the key {duplicate_keys[0]!r}, so one would be lost. "
                "Pass names as a mapping with a different key for each metric, or set different target_names."
            )
        result |= mapping
    return result


def create_head_metrics(
    heads: Mapping[str, AnyCounts], names: MetricsLike, zero_division: ZeroDivision
) -> dict[str, EpochMetrics]:
    """Assign each head the metrics that its counts support. Raise if a metric has no head, or a head no metric."""
    all_counts = [item.empty() for counts in heads.values() for item in _to_counts_list(counts)]
    metrics = to_metric_dict(names)
    all_sources = {key: _find_initial_sources(all_counts, key, metric) for key, metric in metrics.items()}
    result = {}
    for head, counts in heads.items():
        if not isinstance(head, str) or head in ("", "loss", *KEYWORDS):
            raise ValueError(f"A head name must be a non-empty string, and not a reserved output key; got {head!r}.")
        empty_counts = [item.empty() for item in _to_counts_list(counts)]
        head_metrics = {
            key: metric
            for key, metric in metrics.items()
            if not all_sources[key] or _should_log_metric(head, empty_counts, key, metric)
        }
        if not head_metrics:
            raise ValueError(f"The counts of head {head!r} support none of the metrics {list(metrics)}.")
        result[head] = EpochMetrics(counts, head_metrics, zero_division)
    return result


def _should_log_metric(head: str, counts: list[Counts], key: str, metric: MetricLike) -> bool:
    """Return whether `head` logs `metric`, which at least one head supports."""
    sources, errors = _find_sources(counts, key, metric)
    failures = {index: error for index, error in errors.items() if not isinstance(error, _WRONG_CLASS_ERRORS)}
    if sources or not callable(metric) or not failures:
        return bool(sources)
    if any(counts[index].spec.has_dynamic_groups for index in failures):  # It may use a group that has no rows yet.
        return True
    emit_warning(
        f"The head {head!r} will not log {key!r}. {_make_no_source_error(counts, key, failures)} "
        "To log a metric for only some heads, use a separate callback for those heads."
    )
    return False


def _to_counts_list(counts: AnyCounts) -> list[Counts]:
    counts_list = list(counts) if isinstance(counts, Sequence) else [counts]
    if not counts_list or not all(isinstance(item, Counts) for item in counts_list):
        raise TypeError(f"Expected counts such as ConfusionMatrix(10), or a list of counts; got {counts!r}.")
    return counts_list


def _find_initial_sources(counts: list[Counts], key: str, metric: MetricLike) -> list[int]:
    """Return the sources of `metric` among empty `counts`. Raise ValueError if no data can give it one."""
    sources, errors = _find_sources(counts, key, metric)
    # A metric function may depend on data, such as a dynamic group, so `compute_scalars` retries it.
    may_need_data = callable(metric) and not all(isinstance(error, _WRONG_CLASS_ERRORS) for error in errors.values())
    if not sources and not may_need_data:
        raise _make_no_source_error(counts, key, errors)
    return sources


def _find_sources(counts: list[Counts], key: str, metric: MetricLike) -> tuple[list[int], dict[int, Exception]]:
    """Return the indices of the counts to compute `metric` from, and the exception of each index that fails."""
    sources: list[int] = []
    errors: dict[int, Exception] = {}
    for index, item in enumerate(counts):
        error = _find_function_error(item, key, metric) if callable(metric) else item.spec.find_metric_error(metric)
        if error is not None:
            errors[index] = error
        elif all(_may_differ(item, counts[other], metric) for other in sources):
            sources.append(index)
    return sources, errors


def _may_differ(first: Counts, second: Counts, metric: MetricLike) -> bool:
    """Return whether `metric` can have different values for two counts that both support it."""
    first_settings, second_settings = first.spec.get_settings(), second.spec.get_settings()
    # A name includes its cutoff, but a function can call a method whose default cutoff is `max_k`.
    names = ("token_byte_lengths", "max_k") if callable(metric) else ("token_byte_lengths",)
    pairs = [(first_settings.get(name), second_settings.get(name)) for name in names]
    return get_value_settings(first) != get_value_settings(second) or any(
        None not in pair and pair[0] != pair[1] for pair in pairs
    )


def _find_function_error(counts: Counts, key: str, function: Callable[[Any], Any]) -> Exception | None:
    """Return the exception that a user's metric `function` raises for `counts`, if any."""
    try:
        with warnings.catch_warnings(action="ignore"):
            counts.scalars({key: function}, zero_division=math.nan)
    except (ValueError, LookupError, ArithmeticError, *_WRONG_CLASS_ERRORS) as error:
        return error
    return None


def _make_no_source_error(counts: list[Counts], key: str, errors: dict[int, Exception]) -> ValueError:
    reasons = (f"{type(counts[index]).__name__} cannot compute {key!r}. {error}" for index, error in errors.items())
    error = ValueError(" ".join(reasons))
    error.__cause__ = next(iter(errors.values()))
    return error


def get_value_settings(counts: Counts) -> dict[str, Any]:
    """Return the settings that affect a metric's value, unlike those that only decide which metrics exist."""
    spec = counts.spec
    settings = spec.get_settings() | {
        "multilabel": spec.multilabel,
        "class_axis": spec.class_axis,
        "one_hot": spec.one_hot,
        "resize": spec.resize,
        "align_corners": spec.align_corners or None,
    }
    excluded_names = ("kind", "groups", "max_k", "token_byte_lengths")
    return {name: value for name, value in settings.items() if name not in excluded_names and value is not None}


def check_disjoint_keys(keys: set[str], used_keys: set[str], adapter_name: str) -> None:
    """Raise ValueError if `keys` overlaps `used_keys`, the keys of another adapter of the same run."""
    if keys & used_keys:
        raise ValueError(
            f"Two {adapter_name} both write {min(keys & used_keys)!r}, so one value would be lost. Pass prefix= to one "
            "of them."
        )
