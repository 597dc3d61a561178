"""Count labels on a device into the label range of earlier calls, with one launch and one device-to-host copy.

Finding the range takes another pass and another synchronization. If a label is outside the predicted range, the error
log records it, and the general path counts the labels again.
"""

from collections.abc import Hashable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xpmetrics.aliases import Array, ArrayLike
from xpmetrics.backends import HOST, Backend, find_backend
from xpmetrics.backends.numpy import get_host_proxy_backend
from xpmetrics.core.class_inference import SpecAndState, count_predictions, get_label_dtypes, get_range_spec
from xpmetrics.core.specs.labels import ClassSpec, MatrixSpec
from xpmetrics.core.state import State
from xpmetrics.core.table_spec import TableSpec
from xpmetrics.evaluators.host_transfer import MAX_HOST_ELEMENT_COUNT
from xpmetrics.inputs.signature_cache import SignatureCache, are_device_vectors
from xpmetrics.kernels import ERROR_LOG_SHAPE
from xpmetrics.kernels.batch import LABEL_LIMIT
from xpmetrics.kernels.tables import get_label_table_shape, reduce_matrix_to_classes, take_classes

_ERROR_LOG_SIZE = prod(ERROR_LOG_SHAPE)
_MAX_WORKSPACE_COUNT = 8  # Each has up to 512 KiB of device memory.
# A matrix takes one addition per row, where per-class counts take two. Up to this class count it fits in a histogram.
_MAX_MATRIX_CLASS_COUNT, _MIN_MATRIX_ROW_COUNT = 15, 1 << 22


class _Prediction(NamedTuple):
    labels: range
    is_reliable: bool  # Whether the last two calls had similar ranges. Calls that alternate between tasks do not.


class _Workspace(NamedTuple):
    spec: TableSpec
    state: State
    buffer: Array  # The error log and the table of `state` are views of it, so they take one fill and one copy.


_predictions: SignatureCache[_Prediction] = SignatureCache()
_idle_workspaces: dict[Hashable, _Workspace] = {}


def count_for_evaluation(
    spec_class: type[ClassSpec], y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike, **options: Any
) -> SpecAndState:
    """Return the result of `count_predictions`, whose state may be a read-only copy on the host."""
    backend, arrays = find_backend(y_pred), (y_true, y_pred, sample_weight)
    if not (
        backend
        and are_device_vectors(backend, arrays)
        and not any(options.values())
        and backend.get_dtype_kind(y_true) in "biu"
        and backend.get_dtype_kind(y_pred) in "biu"
    ):
        return count_predictions(spec_class, *arrays, **options)
    key: Any = spec_class, backend, y_true.dtype, y_pred.dtype, y_true.shape[0].bit_length()
    prediction = _predictions.get(key)
    spec, state = (
        prediction and prediction.is_reliable and _count_in_range(spec_class, backend, prediction.labels, arrays)
    ) or count_predictions(spec_class, *arrays)
    labels = range(int(spec.classes.values[0]), int(spec.classes.values[-1]) + 1)
    if prediction != (labels, True):
        _predictions.store_entry(key, _predict_range(spec_class, labels, prediction))
    return spec, state


def _predict_range(spec_class: type[ClassSpec], labels: range, previous: _Prediction | None) -> _Prediction:
    """Return the prediction for the next call, after a call with `labels`."""
    if previous is not None:
        start, stop = min(labels.start, previous.labels.start), max(labels.stop, previous.labels.stop)
        if (
            max(-start, stop) < LABEL_LIMIT // 2
            and stop - start <= 2 * min(len(labels), len(previous.labels))
            and prod(get_label_table_shape(spec_class.operation, stop - start)) <= MAX_HOST_ELEMENT_COUNT
        ):
            return _Prediction(range(start, stop), is_reliable=True)
    return _Prediction(labels, is_reliable=False)


def _count_in_range(
    spec_class: Any, backend: Backend, labels: range, arrays: tuple[Any, Any, Any]
) -> SpecAndState | None:
    """Return the counts on the host, or None if a label is outside `labels` or a weight is invalid."""
    y_true, y_pred, weight = arrays
    dtypes, is_matrix = get_label_dtypes(backend, y_true, y_pred), spec_class is MatrixSpec
    uses_matrix = is_matrix or (
        weight is None and len(labels) <= _MAX_MATRIX_CLASS_COUNT and y_true.shape[0] >= _MIN_MATRIX_ROW_COUNT
    )
    key = backend, MatrixSpec if uses_matrix else ClassSpec, labels, weight is None
    # Another thread cannot get the workspace until it is stored again, after the synchronization.
    spec, state, buffer = workspace = _idle_workspaces.pop(key, None) or _create_workspace(*key)
    buffer[...] = 0
    spec.update_from_arrays(state, "y_pred", (*arrays, None, None))
    host_buffer = backend.to_numpy(buffer).copy()
    if len(_idle_workspaces) >= _MAX_WORKSPACE_COUNT:
        _idle_workspaces.clear()
    _idle_workspaces[key] = workspace
    error_log, table = _split_buffer(host_buffer, spec, np.int64 if weight is None else np.float64)
    if np.count_nonzero(error_log):
        return None
    if uses_matrix and not is_matrix:
        table = reduce_matrix_to_classes(HOST, table)
    # The range is narrowed to the observed one, so that the rounding of a result does not depend on earlier calls.
    is_present = table[0].any(0) | table[0, :-1].any(1) if is_matrix else table[0].any(0)
    present_indices = is_present.nonzero()[0].tolist()
    start, stop = present_indices[0], present_indices[-1] + 1
    if stop - start < len(labels):
        table = take_classes(HOST, table, list(range(start, stop)), is_matrix=is_matrix)
    spec = get_range_spec(spec_class, labels.start + start, stop - start, len(present_indices) == stop - start, dtypes)
    return spec, spec.create_state({"table": table}, get_host_proxy_backend(backend), is_nonempty=weight is None)


def _create_workspace(backend: Backend, spec_class: Any, labels: range, is_unweighted: bool) -> _Workspace:
    spec = get_range_spec(spec_class, labels.start, len(labels), False, ())
    buffer = backend.zeros((_ERROR_LOG_SIZE + prod(spec.fields["table"].shape),), backend.float_dtype)
    error_log, table = _split_buffer(buffer, spec, backend.int_dtype if is_unweighted else backend.float_dtype)
    state = spec.create_state({"table": table}, backend, error_log=error_log, is_nonempty=True, one_hot_margins={})
    return _Workspace(spec, state, buffer)


def _split_buffer(buffer: Array, spec: TableSpec, table_dtype: Any) -> tuple[Array, Array]:
    """Return views of the error log and the table in the float64 `buffer`."""
    error_log, cells = buffer[:_ERROR_LOG_SIZE], buffer[_ERROR_LOG_SIZE:]
    return error_log.reshape(ERROR_LOG_SHAPE), cells.view(table_dtype).reshape(spec.fields["table"].shape)
