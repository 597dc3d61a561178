"""The result types of intervals and tests."""

import math
from typing import Any, NamedTuple, Self, cast

from xpmetrics.core.resampling import Floats
from xpmetrics.result_types import MetricValue


class _IntervalTuple[Value: float | Floats](NamedTuple):
    estimate: Value
    low: Value
    high: Value


class Interval[Value: float | Floats](_IntervalTuple[Value]):
    """A metric and its confidence interval: floats, or NumPy arrays for a value per class.

    It is a named tuple of `estimate`, `low` and `high`. `standard_error` is an attribute only.

    Attributes:
        estimate: The metric on the data.
        low: The lower bound.
        high: The upper bound.
        standard_error: The standard deviation of the estimate over samples. The bounds also allow for skewness and
            bias, so they are not a multiple of it.

    Example:
        >>> estimate, low, high = xpm.delong_interval([0, 0, 0, 1, 1, 1], [1, 2, 4, 3, 5, 6])
        >>> low < estimate < high
        True
    """

    standard_error: Value = cast(Any, math.nan)

    def __new__(cls, estimate: Value, low: Value, high: Value, standard_error: Any = math.nan) -> Self:
        interval = tuple.__new__(cls, (estimate, low, high))
        interval.standard_error = standard_error
        return interval


class Comparison[Value: float | Floats](NamedTuple):
    """The difference between two models: floats, or NumPy arrays for a value per class.

    Attributes:
        estimate: Model a's metric minus model b's.
        low: The lower bound of the difference.
        high: The upper bound of the difference.
        pvalue: The two-sided p-value for the null hypothesis of no difference.

    Example:
        >>> xpm.delong_test([0, 0, 1, 1], [1, 2, 3, 4], [1, 3, 2, 4]).estimate
        0.25
    """

    estimate: Value
    low: Value
    high: Value
    pvalue: Value


class McNemar(NamedTuple):
    """The result of McNemar's test.

    Attributes:
        only_a: The number of rows that only model a predicts correctly.
        only_b: The number of rows that only model b predicts correctly.
        pvalue: The two-sided p-value for the null hypothesis of equal accuracy.

    Example:
        >>> xpm.mcnemar_test([0, 1, 1], [0, 1, 1], [0, 1, 0]).only_a
        1
    """

    only_a: int
    only_b: int
    pvalue: float


def unwrap_scalar(values: Floats) -> MetricValue:
    """Return 0-d `values` as a Python float, and any other array unchanged."""
    return cast(MetricValue, values if values.ndim else float(values))
