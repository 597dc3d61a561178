"""Confusion matrices."""

from typing import overload

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label, Normalize
from xpmetrics.core.class_inference import count_predictions, drop_absent_classes, reindex_classes
from xpmetrics.core.specs.labels import ClassSpec, MatrixSpec
from xpmetrics.core.state_operations import move_small_state_to_host
from xpmetrics.errors import check_choice, emit_warning
from xpmetrics.evaluators.single_label import SingleLabelEvaluator
from xpmetrics.functions.common import (
    count_single_label,
    create_nonempty_evaluator,
    evaluate_predictions,
    evaluate_single_label,
    to_per_class_results,
)
from xpmetrics.functions.fast_path import add_recorded_fast_path
from xpmetrics.inputs.arrays import get_backend_or_host, read_numbers
from xpmetrics.inputs.classes import read_unique_labels
from xpmetrics.inputs.lazy_arrays import compute_lazy_arguments, is_dask_array
from xpmetrics.result_types import DeviceArray, HostArray


@overload
def confusion_matrix(
    y_true: ArrayLike,
    y_pred: DeviceArray,
    *,
    labels: ArrayLike = None,
    sample_weight: ArrayLike = None,
    normalize: Normalize = None,
) -> DeviceArray: ...
@overload
def confusion_matrix(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    sample_weight: ArrayLike = None,
    normalize: Normalize = None,
) -> HostArray: ...
@add_recorded_fast_path(is_matrix=True, has_kernel=True)
def confusion_matrix(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike = None,
    sample_weight: ArrayLike = None,
    normalize: Normalize = None,
) -> Array:
    """Compute the confusion matrix, with one row per true class and one column per predicted class.

    Args:
        y_true: The true label of each row.
        y_pred: The predicted label of each row.
        labels: The classes, in order. Rows with any other label are excluded. By default, those that occur, sorted.
        sample_weight: One weight per row. By default every row counts once.
        normalize: Divide by the total of each row ("true"), of each column ("pred") or of "all" cells.

    Returns:
        A K by K array. If `y_pred` is a torch, CuPy or JAX array, the result keeps its library and device; otherwise it
        is NumPy.

    Example:
        >>> xpm.confusion_matrix([0, 1, 2, 2], [0, 1, 2, 1])
        array([[1, 0, 0],
               [0, 1, 0],
               [0, 1, 1]])
    """
    check_choice("normalize", normalize, ("true", "pred", "all", None))
    evaluator = evaluate_matrix("confusion_matrix", y_true, y_pred, labels, sample_weight)
    if labels is None and evaluator.classes.count == 1:
        evaluator.cancel_recording()
        emit_warning("Only one label occurs, so the matrix is 1 by 1. Pass labels= to get every class.")
    matrix = evaluator.get_matrix(normalize, copy=False)
    if normalize is None and sample_weight is not None:
        weight_template = np.empty(0, sample_weight.dtype) if is_dask_array(sample_weight) else sample_weight
        backend = get_backend_or_host(y_pred)
        if backend.get_dtype_kind(read_numbers(weight_template, "sample_weight", backend)[0]) in "biu":
            matrix = _to_integer_counts(evaluator, matrix, y_true, y_pred, sample_weight)
    return evaluator.backend.to_native_array(matrix)


def _to_integer_counts(evaluator: SingleLabelEvaluator, matrix: Array, *data: ArrayLike) -> Array:
    """Convert `matrix`, a sum of integer weights, to integers. Recount it if a cell is too large to be exact."""
    backend, xp, labels = evaluator.backend, evaluator.xp, evaluator.classes.values
    max_count, limits = float(xp.max(matrix)), xp.iinfo(backend.int_dtype)
    if max_count < 2 / xp.finfo(backend.float_dtype).eps:
        return xp.astype(matrix, backend.int_dtype)
    y_true, y_pred, sample_weight = compute_lazy_arguments(data)
    input_backend = get_backend_or_host(y_pred)
    weights = input_backend.xp.astype(
        read_numbers(sample_weight, "sample_weight", input_backend)[0], input_backend.int_dtype
    )
    total = xp.zeros_like(matrix, dtype=backend.int_dtype)
    # Sum each byte of the weights separately, so that the floating-point sums are exact.
    for shift in range(0, input_backend.xp.iinfo(input_backend.int_dtype).bits, 8):
        _, state = count_predictions(MatrixSpec, y_true, y_pred, (weights >> shift) & 255, selected_labels=labels)
        total += xp.astype(state.to_backend(backend).parts[0]["table"][0, :-1, :], backend.int_dtype) << shift
    if max_count > 1.5 * limits.max or xp.any(total < 0):
        raise ValueError(f"The counts overflow {limits.bits}-bit integers. Pass sample_weight as floats.")
    return total


def _select_recorded_matrix(evaluator: SingleLabelEvaluator, labels: list[Label] | None) -> SingleLabelEvaluator:
    if not evaluator.is_matrix or (labels is None and not evaluator.has_all_classes):
        raise NotImplementedError("A recording needs a matrix whose classes do not depend on the counts.")
    evaluator = evaluator if labels is None else evaluator.filter_labels(labels)
    if not evaluator.xp.any(evaluator.get_matrix(copy=False) > 0):
        raise NotImplementedError("An empty matrix needs the checks of the general path.")
    return evaluator


def evaluate_matrix(
    function_name: str, y_true: ArrayLike, y_pred: ArrayLike, labels: ArrayLike, sample_weight: ArrayLike
) -> SingleLabelEvaluator:
    """Count and check the matrix over `labels`, or over the classes that occur, and return its evaluator."""
    selected_labels = None if labels is None else read_unique_labels(labels, "labels")
    if isinstance(y_true, SingleLabelEvaluator):  # The fast path has counted the labels, and records the caller.
        return _select_recorded_matrix(y_true, selected_labels)
    spec, state = count_single_label(
        function_name, MatrixSpec, y_true, y_pred, sample_weight, selected_labels=selected_labels
    )
    spec_and_state = spec, move_small_state_to_host(spec, state)
    spec, state = (
        drop_absent_classes(*spec_and_state)
        if selected_labels is None
        else reindex_classes(*spec_and_state, selected_labels)
    )
    evaluator: SingleLabelEvaluator = spec.build_state_evaluator(state)
    evaluator.may_be_empty = False
    if (selected_labels or not state.is_nonempty) and not evaluator.copy_to_host(
        evaluator.xp.any(evaluator.get_matrix(copy=False) > 0)
    )[0]:
        evaluate_single_label(
            function_name, y_true, y_pred, sample_weight
        ).copy_to_host()  # This raises if all the weights are 0.
        unweighted_evaluator = evaluate_single_label(function_name, y_true, y_pred, None)
        if not np.any(unweighted_evaluator.copy_to_host(unweighted_evaluator.support(selected_labels))[0]):
            raise ValueError("None of the classes in labels occurs in y_true.")
    return evaluator


@overload
def multilabel_confusion_matrix(
    y_true: ArrayLike,
    y_pred: DeviceArray,
    *,
    sample_weight: ArrayLike = None,
    labels: ArrayLike = None,
    samplewise: bool = False,
) -> DeviceArray: ...
@overload
def multilabel_confusion_matrix(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike = None,
    labels: ArrayLike = None,
    samplewise: bool = False,
) -> HostArray: ...
@add_recorded_fast_path()
def multilabel_confusion_matrix(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike = None,
    labels: ArrayLike = None,
    samplewise: bool = False,
) -> Array:
    """Compute the 2 by 2 matrix [[tn, fp], [fn, tp]] of each class against the rest.

    Args:
        y_true: The true label of each row, or a matrix of 0 and 1 with one column per label.
        y_pred: The predicted labels, in the form of `y_true`.
        sample_weight: One weight per row. By default every row counts once.
        labels: The classes to include, in order. By default, those that occur in `y_true` or `y_pred`.
        samplewise: Return one matrix per multilabel row instead of one per class.

    Returns:
        An array of shape (classes, 2, 2), or (rows, 2, 2) if `samplewise`. If `y_pred` is a torch, CuPy or JAX array,
        the result keeps its library and device; otherwise it is NumPy.

    Example:
        >>> xpm.multilabel_confusion_matrix([0, 1, 2, 2], [0, 1, 2, 1]).tolist()
        [[[3, 0], [0, 1]], [[2, 1], [0, 1]], [[2, 0], [1, 1]]]
    """
    if not samplewise:
        evaluator = evaluate_predictions(y_true, y_pred, sample_weight)
        return to_per_class_results(evaluator, labels, evaluator.compute_ovr_matrices(labels))[0]
    selected_labels = None if labels is None else read_unique_labels(labels, "labels")
    spec, state = count_predictions(
        ClassSpec, y_true, y_pred, sample_weight, selected_labels=selected_labels, keep_row_counts=True
    )
    if not spec.multilabel:
        raise ValueError("samplewise=True requires y_true and y_pred to be multilabel indicator matrices.")
    evaluator = create_nonempty_evaluator(spec, state)
    xp, row_counts = evaluator.xp, evaluator.row_confusion_counts
    if evaluator.row_weights is not None:
        row_counts = xp.astype(row_counts, evaluator.backend.float_dtype) * evaluator.row_weights[:, None]
    return evaluator.to_result(xp.reshape(row_counts, (-1, 2, 2)))
