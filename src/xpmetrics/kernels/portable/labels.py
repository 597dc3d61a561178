"""Count predicted labels: one per row, or a row of indicators."""

from math import prod

from xpmetrics.aliases import Array
from xpmetrics.backends.numpy_namespace import to_column_major
from xpmetrics.kernels.batch import Tables
from xpmetrics.kernels.portable.validation import BatchValidator, ScatterEntry
from xpmetrics.kernels.tables import FALSE_NEGATIVES, FALSE_POSITIVES, ZERO_WEIGHT_COUNTS, get_row_sum_layout


def count_matrix(validator: BatchValidator, tables: Tables) -> None:
    class_count, y_pred = validator.batch.class_count, validator.get_predicted_labels()
    indices = validator.y_true * class_count
    indices += y_pred
    validator.add_entries(
        tables,
        [
            (indices, validator.weight, validator.get_valid_mask()),
            *_build_zero_weight_entries(validator, y_pred, class_count * class_count),
        ],
    )


def count_classes(validator: BatchValidator, tables: Tables) -> None:
    class_count, y_pred = validator.batch.class_count, validator.get_predicted_labels()
    is_misclassified = validator.xp.astype(validator.y_true != y_pred, validator.backend.int_dtype)
    valid_mask = validator.get_valid_mask()
    indices = is_misclassified * (FALSE_NEGATIVES * class_count)
    indices += validator.y_true
    fp_entry = (y_pred + FALSE_POSITIVES * class_count, validator.apply_weights(is_misclassified), valid_mask)
    validator.add_entries(
        tables,
        [
            (indices, validator.weight, valid_mask),
            fp_entry,
            *_build_zero_weight_entries(validator, y_pred, ZERO_WEIGHT_COUNTS * class_count),
        ],
    )


def _build_zero_weight_entries(validator: BatchValidator, y_pred: Array, offset: int) -> list[ScatterEntry]:
    """Return the entries that record the classes of the rows of weight 0."""
    if validator.weight is None:
        return []
    has_zero_weight, valid_mask = validator.weight == 0, validator.get_valid_mask()
    if not validator.backend.is_asynchronous and not validator.xp.any(has_zero_weight):
        return []
    return [(labels + offset, has_zero_weight, valid_mask) for labels in (validator.y_true, y_pred)]


def count_indicators(validator: BatchValidator, tables: Tables) -> None:
    xp, backend, label_count = validator.xp, validator.backend, validator.batch.class_count
    outcome = to_column_major(
        2 * xp.astype(validator.y_true, xp.int8) + xp.astype(validator.get_predicted_labels(), xp.int8)
    )
    valid_mask = validator.get_valid_mask()
    if valid_mask is not None:
        outcome = xp.where(valid_mask, outcome, -1)
    outcome_masks = [xp.astype(outcome == i, xp.int8) for i in range(4)]

    def sum_outcomes(axis: int | tuple[int, ...], length: int) -> list[Array]:
        # Sums of narrow integers are several times as fast.
        dtype = next((getattr(xp, f"int{bits}") for bits in (8, 16, 32) if length < 1 << bits - 1), backend.int_dtype)
        return [
            xp.astype(xp.sum(outcome_mask, axis=axis, dtype=dtype), backend.int_dtype) for outcome_mask in outcome_masks
        ]

    row_counts, shape = sum_outcomes(-1, label_count), validator.batch.shape
    if validator.weight is not None or validator.group is not None:
        label_entry = (
            xp.astype(outcome, backend.int_dtype) * label_count + backend.arange(label_count),
            validator.weight,
            valid_mask,
        )
    else:
        label_entry = (
            backend.arange(4 * label_count),
            xp.concat(sum_outcomes(tuple(range(len(shape))), prod(shape))),
            None,
        )
    validator.add_entries(tables, [label_entry, *build_row_entries(validator, *row_counts)])
    if tables.per_row_counts is not None:
        tables.per_row_counts += xp.stack(row_counts, axis=-1)


def build_row_entries(validator: BatchValidator, tn: Array, fp: Array, fn: Array, tp: Array) -> list[ScatterEntry]:
    """Return the entries that multilabel rows with these counts add to the sections of `RowSumLayout`."""
    xp, layout = validator.xp, get_row_sum_layout(validator.batch.class_count)
    valid_mask = tn + fp + fn + tp > 0
    true_count, predicted_count = tp + fn, tp + fp
    pair_index = xp.clip(true_count, 0, layout.pair_width - 1) * layout.pair_width + xp.clip(
        predicted_count, 0, layout.pair_width - 1
    )
    sizes = {
        layout.by_predicted: predicted_count,
        layout.by_true: true_count,
        layout.by_union: true_count + fp,
        layout.by_size_sum: true_count + predicted_count,
        layout.by_pair: pair_index,
    }
    is_exact_match = xp.astype(fp + fn == 0, validator.backend.int_dtype)
    return [
        (layout.exact_match + is_exact_match, validator.weight, valid_mask),
        *(
            (start + size, validator.apply_weights(xp.where(size == 0, 1, tp)), valid_mask)
            for start, size in sizes.items()
        ),
    ]
