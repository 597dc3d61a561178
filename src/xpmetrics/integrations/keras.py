"""Counts as a Keras 3 metric, on the torch and JAX backends."""

import inspect
import math
from typing import Any, Self

from xpmetrics.errors import import_optional_module

try:
    import_optional_module("keras", "keras")
except ImportError as import_error:
    import_error.add_note("Keras uses TensorFlow by default. Set the variable KERAS_BACKEND to 'torch' or 'jax'.")
    raise

import keras
from keras.src.backend.common import get_keras_mask, in_stateless_scope, in_symbolic_scope

import xpmetrics
from xpmetrics.aliases import Array, ArrayLike, MetricLike, ZeroDivision
from xpmetrics.backends import disable_torch_compile
from xpmetrics.core import Arrays
from xpmetrics.core.state_operations import update_from_arrays
from xpmetrics.counts.base import Counts
from xpmetrics.integrations.count_arrays import VariableLayout
from xpmetrics.integrations.outputs import (
    Predictions,
    add_predictions_note,
    check_predictions,
    infer_prediction_keyword,
)
from xpmetrics.integrations.single_metric import (
    create_template,
    format_settings,
    get_display_name,
    is_higher_better,
    rename_arguments,
)

__all__ = ["CountsMetric"]


@keras.saving.register_keras_serializable(package="xpmetrics")
class CountsMetric(keras.metrics.Metric):
    """A `keras.metrics.Metric` whose value is that of all batches of the epoch, and not a mean over batches.

    Args:
        counts: Counts of a fixed size, without groups. They are not modified. The default class axis is the last.
        name: The metric: a name such as "f1_macro", or a function of the counts. It is also the key in Keras's logs.
        predictions: What the model outputs: "logits", "proba" after a softmax or a sigmoid, or "labels". It can be
            omitted for labels, and for scores of which only the argmax is used.
        zero_division: The value of a ratio that is undefined. The default gives the values of "warn" without the
            warning, because Keras computes the metric after every batch, and the first batches often lack a class.

    Example:
        >>> metric = CountsMetric(xpm.ClassCounts(2), "recall_macro")
        >>> metric.update_state(np.array([0, 0]), np.eye(2))
        >>> metric.update_state(np.array([1]), np.array([[0.0, 1.0]]))
        >>> float(metric.result())
        0.75
    """

    def __init__(
        self,
        counts: Counts,
        name: MetricLike,
        predictions: Predictions = None,
        *,
        zero_division: ZeroDivision | None = None,
    ) -> None:
        if (backend_name := keras.backend.backend()) not in ("torch", "jax"):
            raise RuntimeError(
                f"CountsMetric does not support Keras's {backend_name!r} backend. "
                "Set the environment variable KERAS_BACKEND to 'torch' or 'jax' before importing Keras."
            )
        check_predictions(predictions)
        template = create_template(counts, name)
        if template.spec.requires_group:
            raise ValueError("counts must not have groups, because Keras passes no group to a metric.")
        super().__init__(name=get_display_name(name))
        self._template, self._layout = template, VariableLayout.from_counts(template)
        self._metric, self._predictions, self._zero_division = name, predictions, zero_division
        if (higher_is_better := is_higher_better(template, name)) is not None:
            self._direction = "up" if higher_is_better else "down"  # `EarlyStopping(mode="auto")` reads this.
        # Keras caps its own operations at 32 bits, but `add_state` uses those of the backend.
        dtype = "float32" if backend_name == "jax" or keras.ops.zeros(()).device.type == "mps" else "float64"
        self._totals = {
            key: keras.Variable("zeros", shape, dtype, trainable=False, autocast=False, aggregation="sum", name=key)
            for key, shape in self._layout.get_shapes(dtype == "float32").items()
        }

    @property
    def counts(self) -> Counts:
        """What has been counted since the last reset, such as the batches of `model.evaluate`.

        Returns:
            A copy of the counts, for reports, plots and other metrics.

        Example:
            >>> metric = CountsMetric(xpm.ConfusionMatrix(2), "accuracy")
            >>> metric.update_state(np.array([0, 0]), np.eye(2))
            >>> metric.counts.to_array().tolist()
            [[1, 1], [0, 0]]
        """
        return self._layout.read_counts(self._get_totals())

    @disable_torch_compile
    def update_state(self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike = None) -> None:
        if _has_placeholder_values():
            return
        spec = self._layout.batch_spec
        prediction_type: Any = infer_prediction_keyword([self._template], y_pred, y_true, self._predictions)
        arrays = y_true, y_pred, sample_weight, get_keras_mask(y_pred), None
        try:
            state = update_from_arrays(spec, spec.create_state(), prediction_type, arrays, logs_errors=_is_jax_step())
        except ValueError as error:
            rename_arguments(error, "y_true", "y_pred")
            add_predictions_note(error, prediction_type)
            raise
        for key, total in self._layout.add_state(self._get_totals(), state, self._convert_array).items():
            self._totals[key].assign(total)

    @disable_torch_compile
    def result(self) -> Array:
        if _has_placeholder_values():
            return keras.ops.zeros(())
        zero_division = self._template.spec.silent_zero_division if self._zero_division is None else self._zero_division
        try:
            return self.counts.compute(self._metric, zero_division=zero_division)
        except ValueError as error:  # Invalid input that was logged raises here.
            if _is_jax_step() and not in_symbolic_scope():
                return keras.ops.full((), math.nan)
            rename_arguments(error, "y_true", "y_pred")
            raise

    def get_config(self) -> dict[str, Any]:
        return {
            "counts": _serialize_settings(self._layout.create_counts()),
            "name": keras.saving.serialize_keras_object(self._metric),
            "predictions": self._predictions,
            "zero_division": self._zero_division,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        name = config["name"]
        name = name if isinstance(name, str) else keras.saving.deserialize_keras_object(name)
        arguments: dict[str, Any] = config | {"counts": _create_counts(**config["counts"]), "name": name}
        return cls(**arguments)

    def _get_totals(self) -> Arrays:
        return {key: variable.value for key, variable in self._totals.items()}

    def _convert_array(self, array: Array) -> Array:
        return keras.ops.convert_to_tensor(array, self._totals["flags"].dtype)

    def __repr__(self) -> str:
        options = {"predictions": self._predictions, "zero_division": self._zero_division}
        return f"{type(self).__name__}({format_settings(self._layout.create_counts(), self._metric, **options)})"


def _has_placeholder_values() -> bool:
    """Return whether Keras is building the metric from torch tensors that have no values, or invalid ones."""
    return in_symbolic_scope() and keras.backend.backend() == "torch"


def _is_jax_step() -> bool:
    """Return whether a JAX step is running, compiled or not. An exception in it would lose the model's weights."""
    return in_stateless_scope() and keras.backend.backend() == "jax"


def _serialize_settings(counts: Counts) -> dict[str, Any]:
    """Return the arguments of `_create_counts` for `counts`, as JSON-serializable values."""
    spec, settings, arguments = counts.spec, counts.spec.get_settings(), {}
    for parameter in inspect.signature(getattr(xpmetrics, spec.kind)).parameters:
        value = getattr(spec, parameter, None)
        if not isinstance(value, int | float | str | tuple):
            value = settings.get(parameter)
        if value is not None:
            arguments[parameter] = list(value) if isinstance(value, tuple) else value
    if _create_counts(spec.kind, arguments).spec != spec:
        raise ValueError(f"The settings of {counts!r} cannot be saved in a Keras config. Use model.save_weights.")
    return {"kind": spec.kind, "arguments": arguments}


def _create_counts(kind: str, arguments: dict[str, Any]) -> Counts:
    counts_class = getattr(xpmetrics, kind, None)
    if not (isinstance(counts_class, type) and issubclass(counts_class, Counts)):
        raise ValueError(f"The config has the kind {kind!r}, which is not a counts class of this release.")
    return counts_class(**arguments)
