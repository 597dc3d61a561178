"""Evaluate a user-defined metric function at all candidate thresholds in one call."""

from collections.abc import Callable
from typing import Any

from xpmetrics.aliases import Array
from xpmetrics.counts.metric_functions import to_float_result
from xpmetrics.counts.single_label import ClassCounts
from xpmetrics.evaluators.metric_registry import Metric
from xpmetrics.evaluators.threshold_search import ThresholdEvaluator


class CountsAtThresholds(ClassCounts):
    """Binary counts whose metric values have a leading axis with one entry per threshold."""

    def __init__(self, evaluator: ThresholdEvaluator) -> None:
        super().__init__(2)
        self._evaluator = evaluator

    def _run_evaluator[Value](self, callback: Callable[[Any], Value], **_: Any) -> Value:
        return callback(self._evaluator)


def create_threshold_metric(function: Callable[[Any], Any]) -> Metric:
    def compute_values(evaluator: ThresholdEvaluator) -> Array:
        values = to_float_result(function(CountsAtThresholds(evaluator)), evaluator.backend)
        expected_shape = evaluator.table.shape
        if values.shape != expected_shape:
            raise ValueError(
                f"The metric function must return one value for each of {expected_shape[0]} thresholds; got shape "
                f"{tuple(values.shape)}. Its metric methods return arrays whose first axis is the threshold."
            )
        return values

    return Metric(compute_values)
