"""Infer the classes from the labels when none are declared, and count the labels.

Integer labels in a small range are counted directly, into a table that covers the range. All other labels are first
encoded as class indices.
"""

import functools
from math import prod
from typing import Any

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import HOST, Backend, is_sparse
from xpmetrics.core.specs.labels import ClassSpec, MatrixSpec
from xpmetrics.core.specs.multilabel import MultilabelRowsSpec, MultilabelSpec
from xpmetrics.core.state import State
from xpmetrics.core.state_operations import merge_states, move_small_state_to_host
from xpmetrics.core.table_spec import TableSpec
from xpmetrics.evaluators.multilabel import find_columns
from xpmetrics.formulas.confusion_counts import may_contain_true
from xpmetrics.inputs.arguments import Arguments
from xpmetrics.inputs.batch_builder import apply_mask, mask_unencoded_labels, read_label_arrays, read_predictions
from xpmetrics.inputs.batch_splitting import split_ragged_batch
from xpmetrics.inputs.classes import Classes
from xpmetrics.inputs.error_messages import format_input_error
from xpmetrics.inputs.labels import check_label_types
from xpmetrics.inputs.lazy_arrays import is_dask_array
from xpmetrics.inputs.one_hot import check_not_one_hot, compute_one_hot_margins
from xpmetrics.inputs.ragged import BatchArguments
from xpmetrics.inputs.shapes import is_multidimensional
from xpmetrics.kernels import Batch, InvalidInputError, count_in_range
from xpmetrics.kernels.tables import get_diagonal, take_classes
from xpmetrics.threads import map_items_in_parallel

SpecAndState = tuple[TableSpec, State]

_DTYPE_BY_KIND = {kind: np.dtype(code) for kind, code in zip("biuf", "?qQd", strict=True)}


def count_predictions(
    spec_class: type[ClassSpec], y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike, **options: Any
) -> SpecAndState:
    """Count a complete dataset with `spec_class`, or as multilabel counts if the arguments are indicator matrices.

    `options` are the keyword arguments of `count_chunk`.
    """
    if is_dask_array(y_pred) or is_dask_array(y_true):
        from xpmetrics.core.dask import reduce_chunks

        count_function = functools.partial(_count_mergeable_chunk, spec_class, options)
        arguments, allow_any_shape = (y_true, y_pred, sample_weight), options.get("allow_any_shape", False)
        count_result = reduce_chunks(count_function, _merge_chunks, arguments, allow_any_shape, "sample_weight")
    elif options.get("allow_any_shape") and len(batches := split_ragged_batch((y_true, y_pred, sample_weight))) > 1:
        count_result = _merge_chunks([_count_mergeable_chunk(spec_class, options, *batch) for batch in batches])
    else:
        count_result = count_chunk(spec_class, y_true, y_pred, sample_weight, **options)
    if count_result is None:
        raise ValueError("y_true and y_pred are empty. A metric needs at least one row.")
    check_not_one_hot(count_result[1].one_hot_margins)
    return count_result


def count_chunk(
    spec_class: type[ClassSpec],
    y_true: ArrayLike,
    y_pred: ArrayLike,
    sample_weight: ArrayLike,
    *,
    allow_any_shape: bool = False,
    reject_one_hot: bool = False,
    ignored_labels: tuple[Label, ...] = (),
    selected_labels: list[Label] | None = None,
    keep_row_counts: bool = False,
) -> SpecAndState | None:
    """Count in-memory data. Return None if there are no rows.

    Args:
        allow_any_shape: Read multidimensional arrays as labels, never as multilabel indicators.
        reject_one_hot: Record in the state whether `y_true` appears to be one-hot encoded.
        ignored_labels: Exclude the rows whose true label is one of these.
        selected_labels: Restrict a confusion matrix to these classes, or multilabel rows to these columns.
        keep_row_counts: Also store the confusion counts of each multilabel row.
    """
    arrays = (y_true, y_pred, sample_weight)
    arguments = BatchArguments((*arrays, None, None), "y_pred") if allow_any_shape else Arguments(*arrays)
    batch = read_label_arrays(arguments) if allow_any_shape else read_predictions(arguments)
    if not prod(batch.y_true.shape):
        return None
    if batch.is_multilabel:
        return _count_indicators(batch, selected_labels, keep_row_counts)
    margins = compute_one_hot_margins(arguments, arguments.y_true, None, ignored_labels) if reject_one_hot else None
    if ignored_labels:
        mask_unencoded_labels(batch, ignored_labels)
    selected_labels = selected_labels if spec_class is MatrixSpec else None
    count_result = _count_integer_range(spec_class, batch)
    if count_result is None:
        count_result = _count_with_classes(spec_class, batch, find_classes(batch), selected_labels)
    elif selected_labels is not None:
        count_result = reindex_classes(*count_result, selected_labels)
    return count_result if margins is None else (count_result[0], count_result[1].replace(one_hot_margins=margins))


def find_classes(batch: Batch) -> Classes:
    """Return the sorted labels of the unmasked rows. Label arrays that needed encoding stay encoded in `batch`."""
    count_result = _count_integer_range(ClassSpec, batch)
    if count_result is not None:
        return drop_absent_classes(*count_result)[0].classes
    backend, arguments = batch.backend, batch.arguments
    batch_field_names = (
        {"y_true": "y_true"} if batch.y_pred is batch.y_true else {"y_true": "y_true", "y_pred": "y_pred"}
    )

    def find_unique_labels(name: str) -> list[Label]:
        labels = getattr(batch, batch_field_names[name])
        if backend.is_host and name not in arguments.categories:
            labels = arguments.factorize_labels(labels, name)
            setattr(batch, batch_field_names[name], labels)
            if batch.mask is None:
                return arguments.categories[name].values  # type: ignore[no-any-return]
        labels = labels if batch.mask is None else labels[batch.mask]
        if name not in arguments.categories:
            return backend.to_numpy(backend.xp.unique_values(labels)).tolist()  # type: ignore[no-any-return]
        values = arguments.categories[name].values
        is_present = np.zeros(len(values), bool)
        is_present[labels if backend.is_host else backend.to_numpy(backend.xp.unique_values(labels))] = True
        return [values[i] for i in np.flatnonzero(is_present).tolist()]

    labels_by_argument = dict(
        zip(
            batch_field_names,
            map_items_in_parallel(
                find_unique_labels, list(batch_field_names), 32 * prod(batch.shape) * backend.is_host
            ),
            strict=True,
        )
    )
    check_label_types(labels_by_argument)
    values = sorted(set().union(*labels_by_argument.values()))
    if any(isinstance(label, float) for labels in labels_by_argument.values() for label in labels[:1]):
        values = [float(value) if float(value) == value else value for value in values]
    return Classes(values or [0])


def drop_absent_classes(spec: TableSpec, state: State) -> SpecAndState:
    """Return single-label counts restricted to the classes that occur."""
    backend = state.backend
    if spec.all_classes_present:
        return spec, state
    if spec.operation == "matrix" and not may_contain_true(
        backend.xp, get_diagonal(backend, spec.get_state_arrays(state)["table"]) == 0
    ):
        return spec, state
    evaluator = spec.build_state_evaluator(move_small_state_to_host(spec, state))
    present_indices = np.flatnonzero(evaluator.copy_to_host(evaluator.get_present_class_mask())[0]).tolist()
    if not present_indices:
        raise ValueError("Cannot infer the classes: every row of y_true is masked or ignored.")
    if len(present_indices) == spec.classes.count:
        return spec, state.replace(error_log=None)
    return reindex_classes(spec, state.replace(error_log=None), [spec.classes.values[i] for i in present_indices])


def reindex_classes(spec: TableSpec, state: State, labels: list[Label]) -> SpecAndState:
    """Return single-label counts whose classes are `labels`. A confusion matrix drops the rows with any other class."""
    reindexed_spec = spec.replace_settings(classes=Classes(labels), all_classes_present=False)
    table, class_indices = spec.get_state_arrays(state)["table"], spec.classes.find_indices(labels)
    table = take_classes(state.backend, table, class_indices, is_matrix=spec.operation == "matrix")
    return reindexed_spec, state.replace(arrays={"table": table})


@functools.lru_cache(256)
def get_range_spec(
    spec_class: Any, label_offset: int, class_count: int, all_classes_present: bool, dtypes: tuple[Any, ...]
) -> TableSpec:
    """Return the spec of inferred classes that are consecutive integers."""
    is_multilabel = issubclass(spec_class, MultilabelSpec)
    spec: TableSpec = spec_class(
        Classes(range(label_offset, label_offset + class_count), dtypes),
        multilabel=is_multilabel,
        has_declared_classes=False,
        all_classes_present=all_classes_present,
    )
    return spec


def get_label_dtypes(backend: Backend, y_true: Array, y_pred: Array) -> tuple[Any, Any]:
    """Return NumPy dtypes of the kinds of `y_true` and `y_pred`."""
    if backend.is_host:
        return y_true.dtype, y_pred.dtype
    return _DTYPE_BY_KIND[backend.get_dtype_kind(y_true)], _DTYPE_BY_KIND[backend.get_dtype_kind(y_pred)]


def _count_integer_range(spec_class: type[ClassSpec], batch: Batch) -> SpecAndState | None:
    backend, row_count = batch.backend, prod(batch.shape)
    if batch.arguments.categories:
        return None
    # Absent classes also use memory, so max_class_count keeps the table small relative to the input.
    if spec_class is MatrixSpec:
        max_class_count = max(128, min(row_count // 64, 1024)) if backend.is_host else 2048
    else:
        max_class_count = max(1024, min(row_count, 1 << 18), row_count // 8) if backend.is_host else 1 << 20
    try:
        count_result = count_in_range(spec_class.operation, batch, max_class_count)
    except InvalidInputError as error:
        raise ValueError(format_input_error(error.error_code, error.value, None)) from None
    if count_result is None:
        return None
    table, label_offset, all_classes_present, error_log = count_result
    dtypes = get_label_dtypes(backend, batch.y_true, batch.y_pred)
    spec = get_range_spec(spec_class, label_offset, table.shape[-1], all_classes_present, dtypes)  # type: ignore[arg-type]
    return spec, spec.create_state(
        {"table": table},
        backend,
        error_log=error_log,
        has_multidimensional_labels=is_multidimensional(batch.shape),
        is_nonempty=batch.weight is None and batch.mask is None,
    )


def _count_with_classes(
    spec_class: type[ClassSpec], batch: Batch, inferred_classes: Classes, selected_labels: list[Label] | None
) -> SpecAndState:
    arguments = batch.arguments
    if selected_labels is not None:
        inferred_classes.find_indices(selected_labels)  # Raises if one list contains strings and the other numbers.
    spec = spec_class(
        inferred_classes if selected_labels is None else Classes(selected_labels), has_declared_classes=False
    )
    spec.validate_settings()
    encoder, columns = spec.encoder, [(batch.y_true, "y_true"), (batch.y_pred, "y_pred")]
    work_size = 16 * prod(batch.shape) * batch.backend.is_host
    batch.y_true, batch.y_pred = map_items_in_parallel(
        lambda column: arguments.encode_labels(*column, encoder), columns, work_size
    )
    batch.class_count, batch.label_offset = spec.classes.count, encoder.label_offset
    if selected_labels is not None:  # Mask the rows of other classes, to limit the matrix to the requested size.
        for codes in (batch.y_true, batch.y_pred):
            codes = batch.backend.to_float_array(codes)
            apply_mask(batch, (codes >= batch.label_offset) & (codes < batch.label_offset + batch.class_count))
    state = spec.update_state(spec.create_state(backend=batch.backend), batch)
    return spec, state.replace(category_order=get_category_order([arguments], inferred_classes.values))


def get_category_order(argument_sets: list[Arguments], labels: list[Label]) -> tuple[Label, ...] | None:
    """Return the order that the ordered categoricals declare, or None if there are none.

    The result is empty if the orders conflict, or if the longest order does not contain all `labels`.
    """
    ordered_categoricals = [
        categorical
        for arguments in argument_sets
        for categorical in arguments.categories.values()
        if categorical.ordered
    ]
    orders = [tuple(value for value in categorical.values if value is not None) for categorical in ordered_categoricals]
    if not orders:
        return None
    longest_order = max(orders, key=len)
    is_consistent = all(
        [v for v in longest_order if v in set(order)] == list(order) for order in orders if order is not longest_order
    )
    return longest_order if is_consistent and set(labels) <= set(longest_order) else ()


def _count_indicators(batch: Batch, selected_labels: list[Label] | None, keep_row_counts: bool) -> SpecAndState:
    backend, arguments = batch.backend, batch.arguments
    spec = get_range_spec(MultilabelRowsSpec if keep_row_counts else MultilabelSpec, 0, batch.class_count, False, ())
    batch.y_true, batch.y_pred = (
        arguments.decode_numbers(batch.y_true, "y_true"),
        arguments.decode_numbers(batch.y_pred, "y_pred"),
    )
    if selected_labels is not None:
        column_indices = backend.from_numpy(np.array(find_columns(spec.classes, selected_labels)))

        def select_columns(matrix: Array) -> Array:
            return matrix[:, column_indices] if is_sparse(matrix) else backend.xp.take(matrix, column_indices, axis=1)

        batch.y_true, batch.y_pred, batch.class_count = (
            select_columns(batch.y_true),
            select_columns(batch.y_pred),
            len(selected_labels),
        )
        if batch.mask is not None and batch.mask.ndim == 2:
            batch.mask = select_columns(batch.mask)
        spec = spec.replace_settings(classes=Classes(selected_labels))
    return spec, spec.update_state(spec.create_state(backend=backend), batch)


def _count_mergeable_chunk(
    spec_class: type[ClassSpec], options: dict[str, Any], y_true: ArrayLike, y_pred: ArrayLike, weight: ArrayLike = None
) -> SpecAndState | None:
    count_result = count_chunk(spec_class, y_true, y_pred, weight, **options)
    if count_result is None:
        return None
    spec, state = count_result
    margins, state = state.one_hot_margins, state.replace(one_hot_margins=None)  # Only their total is checked.
    evaluator = spec.build_state_evaluator(state)
    if not spec.multilabel:
        if not evaluator.copy_to_host(evaluator.get_present_class_mask())[0].any():
            return None
        spec, state = drop_absent_classes(spec, state)
    evaluator.copy_to_host()
    return spec, state.replace(error_log=None, one_hot_margins=margins).to_backend(HOST)


def _merge_chunks(chunks: list[SpecAndState | None]) -> SpecAndState | None:
    parts = [chunk for chunk in chunks if chunk is not None]
    if not parts:
        return None
    if not parts[0][0].multilabel:
        labels = set().union(*(spec.classes.values for spec, _ in parts))
        check_label_types({"the labels": list(labels)})
        parts = [reindex_classes(spec, state, sorted(labels)) for spec, state in parts]
    return parts[0][0], merge_states(parts[0][0], *(state for _, state in parts))
