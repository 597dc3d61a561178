"""Counts as an `nnx.Metric`. Importing this module also registers counts with `flax.serialization` and as pytrees."""

import inspect
import json
from typing import Any

from xpmetrics.errors import import_optional_module

import_optional_module("flax", "flax")

import jax
import jax.numpy as jnp
from flax import nnx, serialization

from xpmetrics.aliases import ArrayLike, MetricLike, ZeroDivision
from xpmetrics.core import Arrays, State
from xpmetrics.core.options import check_same_settings
from xpmetrics.core.serialization import FORMAT_VERSION
from xpmetrics.counts.base import Counts
from xpmetrics.integrations.count_arrays import VariableLayout, get_format_key
from xpmetrics.integrations.jax import COUNTS_CLASSES
from xpmetrics.integrations.outputs import select_keywords
from xpmetrics.integrations.single_metric import create_template
from xpmetrics.result_types import MetricValue

__all__ = ["CountsMetric"]


class CountsMetric(nnx.Metric):
    """An `nnx.Metric` that computes one metric from counts, alone or in an `nnx.MultiMetric`.

    Args:
        counts: Counts of a fixed size. They are not modified. The default class axis is the last.
        name: The metric: a name such as "f1_macro", or a function of the counts.
        zero_division: The value of a ratio that is undefined.

    Example:
        >>> from flax import nnx
        >>> metrics = nnx.MultiMetric(loss=nnx.metrics.Average("loss"), f1=CountsMetric(xpm.ClassCounts(2), "f1"))
        >>> metrics.update(loss=0.5, logits=np.eye(2), labels=np.array([1, 1]))
        >>> float(metrics.compute()["f1"])
        0.666...
    """

    def __init__(self, counts: Counts, name: MetricLike, *, zero_division: ZeroDivision = "warn") -> None:
        self._layout = VariableLayout.from_counts(create_template(counts, name))
        self._name, self._zero_division = name, zero_division
        self._format_key = get_format_key(counts.spec, FORMAT_VERSION)
        shapes = self._layout.get_shapes(jax.dtypes.canonicalize_dtype(float) == jnp.float32)
        variables = {key: nnx.metrics.MetricState(jnp.zeros(shape, float)) for key, shape in shapes.items()}
        setattr(self, self._format_key, nnx.Dict(variables))

    @property
    def counts(self) -> Counts:
        """What has been counted since the last `reset`.

        Returns:
            A copy of the counts, for reports, plots and other metrics.

        Example:
            >>> metric = CountsMetric(xpm.ConfusionMatrix(2), "accuracy")
            >>> metric.update(labels=[0, 0], y_pred=[0, 1])
            >>> metric.counts.to_array().tolist()
            [[1, 1], [0, 0]]
        """
        return self._layout.read_counts(self._get_totals())

    def update(self, *, labels: ArrayLike, **keywords: Any) -> None:
        """Count a batch.

        Args:
            labels: The true labels.
            **keywords: One of `logits`, `proba` and `y_pred`, and optionally `sample_weight`, `mask` and `group`, as
                in `Counts.update`. Other keywords are for the other metrics of a `MultiMetric`, and are ignored.

        Example:
            >>> metric = CountsMetric(xpm.ClassCounts(2), "accuracy")
            >>> metric.update(labels=[0, 0], y_pred=[0, 1], sample_weight=[3, 1])
            >>> float(metric.compute())
            0.75
        """
        batch = self._layout.counts_class.from_state(self._layout.batch_spec)
        _, *parameters = inspect.signature(batch.update).parameters
        self._add_state(batch.update(labels, **select_keywords(keywords, parameters)).state)

    def compute(self) -> MetricValue:
        """Compute the metric of all batches since the last `reset`.

        Returns:
            The metric. If a compiled step had invalid input, this raises, or is NaN inside `nnx.jit`.

        Example:
            >>> metric = CountsMetric(xpm.ClassCounts(2), "recall_per_class")
            >>> metric.update(labels=[0, 0, 1], y_pred=[0, 1, 1])
            >>> metric.compute().tolist()
            [0.5, 1.0]
        """
        return self.counts.compute(self._name, zero_division=self._zero_division)

    def reset(self) -> None:
        """Discard all accumulated batches.

        Example:
            >>> metric = CountsMetric(xpm.ClassCounts(2), "accuracy")
            >>> metric.update(labels=[0], y_pred=[1])
            >>> metric.reset()
            >>> float(metric.counts.total_weight)
            0.0
        """
        self._set_totals({key: jnp.zeros_like(total) for key, total in self._get_totals().items()})

    def add_counts(self, counts: Counts) -> None:
        """Add what `counts` contain, such as the result of `restore_counts`.

        Args:
            counts: Counts with the same settings. They are not modified.

        Example:
            >>> metric = CountsMetric(xpm.ClassCounts(2), "accuracy")
            >>> metric.add_counts(xpm.ClassCounts(2).update([0, 0], [0, 1]))
            >>> float(metric.compute())
            0.5
        """
        check_same_settings(self._layout.spec.get_settings(), counts.spec.get_settings())
        self._add_state(counts.state)

    def _add_state(self, state: State) -> None:
        totals = self._get_totals()
        self._set_totals(self._layout.add_state(totals, state, lambda a: jnp.asarray(a, totals["flags"].dtype)))

    def _get_totals(self) -> Arrays:
        return {key: variable[...] for key, variable in getattr(self, self._format_key).items()}

    def _set_totals(self, totals: Arrays) -> None:
        for key, total in totals.items():
            getattr(self, self._format_key)[key].set_value(total)


for _counts_class in COUNTS_CLASSES:
    # One string passes unchanged through every checkpoint format, unlike None, empty dicts and lists.
    serialization.register_serialization_state(
        _counts_class,
        lambda counts: {"json": json.dumps(counts.state_dict())},
        lambda target, saved: target.empty().load_state_dict(json.loads(saved["json"])),
    )
