"""Helpers shared by the metric functions on labels."""

from typing import Any

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Result
from xpmetrics.core import Spec, State
from xpmetrics.core.class_inference import SpecAndState
from xpmetrics.core.range_prediction import count_for_evaluation
from xpmetrics.core.specs.labels import ClassSpec
from xpmetrics.core.state_operations import move_small_state_to_host
from xpmetrics.evaluators.base import Evaluator
from xpmetrics.evaluators.ratios import RatioEvaluator
from xpmetrics.evaluators.single_label import SingleLabelEvaluator


def create_nonempty_evaluator(spec: Spec, state: State) -> Any:
    """Create an evaluator that raises `ValueError` if the total weight is 0, where a counts object returns NaN."""
    return _require_rows(spec.build_state_evaluator(move_small_state_to_host(spec, state)))


def _require_rows[EvaluatorType: Evaluator](evaluator: EvaluatorType) -> EvaluatorType:
    if evaluator.may_be_empty:
        message = "There are no rows to score: every row is masked, or sample_weight is all zero."
        evaluator.add_diagnostic(evaluator.compute_total_weight() == 0, lambda _: message, "value_error")
    return evaluator


def evaluate_predictions(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike, **options: Any
) -> RatioEvaluator:
    """Count single-label or multilabel predictions and return their evaluator."""
    if isinstance(y_true, RatioEvaluator):  # The fast path has counted the labels, and records the caller.
        return _require_rows(y_true)
    return create_nonempty_evaluator(*count_for_evaluation(ClassSpec, y_true, y_pred, sample_weight, **options))  # type: ignore[no-any-return]


def count_single_label(
    function_name: str, spec_type: type[ClassSpec], *data: ArrayLike, **options: Any
) -> SpecAndState:
    spec, state = count_for_evaluation(spec_type, *data, **options)
    if spec.multilabel:
        raise ValueError(
            f"{function_name} needs one label per row, but got indicator matrices. For multilabel data, use "
            "multilabel_confusion_matrix; for segmentation masks and token arrays, use ConfusionMatrix."
        )
    return spec, state


def evaluate_single_label(function_name: str, *data: ArrayLike) -> SingleLabelEvaluator:
    if isinstance(data[0], SingleLabelEvaluator):
        return _require_rows(data[0])
    return create_nonempty_evaluator(*count_single_label(function_name, ClassSpec, *data))  # type: ignore[no-any-return]


def to_per_class_results(evaluator: RatioEvaluator, labels: ArrayLike, *values: Array) -> tuple[Result, ...]:
    """Convert `values`, whose first axis is the class, to results. If `labels` is None, drop the absent classes."""
    if labels is None and not evaluator.is_multilabel:
        index = evaluator.backend.from_numpy(
            np.flatnonzero(evaluator.copy_to_host(evaluator.get_present_class_mask())[0])
        )
        return tuple(evaluator.backend.to_native_array(evaluator.xp.take(value, index, axis=0)) for value in values)
    return evaluator.to_results(values)
