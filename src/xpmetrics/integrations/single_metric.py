"""The logic that the metric classes of torchmetrics, Keras and Flax share: one counts object and one metric."""

import re

from xpmetrics.aliases import MetricLike
from xpmetrics.counts.base import Counts
from xpmetrics.integrations.epoch import EpochMetrics

# A quoted word is a label or a value of `predictions`, and "logits." ends a sentence about logits in general.
_PREDICTION_ARGUMENT_PATTERN = re.compile(r"(?<!['\w])(y_pred\b|(logits|proba)\b(?![=']|\.$))")


def create_template(counts: Counts, name: MetricLike) -> Counts:
    """Return an empty copy of `counts`. Raise unless they can compute the metric `name`."""
    if not isinstance(counts, Counts):
        raise TypeError(f"counts must be one counts object, such as ConfusionMatrix(10); got {counts!r}.")
    if not (isinstance(name, str) or callable(name)):
        raise TypeError(f"name must be one metric name or function; got {name!r}. Create a CountsMetric for each.")
    return EpochMetrics(counts, {get_display_name(name): name}).counts[0]


def get_display_name(name: MetricLike) -> str:
    """Return the key under which a framework logs the metric `name`. A lambda function has no name of its own."""
    if isinstance(name, str):
        return name
    function_name = getattr(name, "__name__", "")
    return function_name if function_name.isidentifier() else "CountsMetric"


def is_higher_better(counts: Counts, name: MetricLike) -> bool | None:
    """Return whether the metric `name` is maximized, or None for a function."""
    return None if callable(name) else counts.spec.get_metric(name).higher_is_better


def format_settings(counts: Counts, name: MetricLike, **options: object) -> str:
    """Return the arguments of a metric class, for its repr."""
    formatted_counts = repr(counts).removeprefix("<").rpartition(": ")[0]
    formatted_name = repr(name) if isinstance(name, str) else getattr(name, "__name__", repr(name))
    return ", ".join([formatted_counts, formatted_name, *(f"{key}={value!r}" for key, value in options.items())])


def rename_arguments(error: ValueError, y_true_name: str, y_pred_name: str) -> None:
    """Replace the parameters of `Counts.update` in the message of `error` with those of a metric class."""
    if type(error) is ValueError and len(error.args) == 1:
        message = str(error).replace("pass them to a counts object as ", "pass ")
        message = re.sub(r"(?<!['\w])y_true\b", y_true_name, _PREDICTION_ARGUMENT_PATTERN.sub(y_pred_name, message))
        error.args = (re.sub(r"\b(logits|proba)=", r"predictions='\1'", message),)
