"""The metric that a bootstrap computes on each resample."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpmetrics.aliases import ArrayLike, MetricLike
from xpmetrics.backends import HOST
from xpmetrics.core.resampling import Floats, Resampler
from xpmetrics.counts.base import Counts
from xpmetrics.counts.metric_functions import to_float_result
from xpmetrics.evaluators.metric_registry import normalize_metric_name


class BootstrapMetric(NamedTuple):
    """The metric that is computed from the counts of each resample."""

    function: Callable[[Any], ArrayLike]
    name: str | None = None  # None for a user's function. A named metric is vectorized over resamples, as groups.

    @classmethod
    def from_metric(cls, metric: MetricLike) -> "BootstrapMetric":
        return (
            cls(metric)
            if callable(metric)
            else cls(lambda counts: counts.compute(metric), normalize_metric_name(metric))
        )

    def compute_values(self, counts: Counts) -> Floats:
        return np.asarray(to_float_result(self.function(counts), HOST))

    def evaluate_resamples(self, resampler: Resampler, weights: Floats, counts_type: type[Counts] = Counts) -> Floats:
        """Return the values, with shape (resamples, outputs). A user's function is passed a `counts_type`."""
        is_named = self.name is not None
        create_counts = (Counts if is_named else counts_type).from_state
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # Computing the estimate has already emitted these warnings.
            resamples = resampler.iter_resamples(weights, is_named)
            values = [self.compute_values(create_counts(*resample)).ravel() for resample in resamples]
        return np.concatenate(values).reshape(len(weights), -1)
