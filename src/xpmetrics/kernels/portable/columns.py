"""Reductions over whole columns: label ranges, input statistics and integrals."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.kernels.batch import LABEL_LIMIT, Batch, Operation, Tables
from xpmetrics.kernels.blocks import map_row_blocks
from xpmetrics.kernels.operations import InputStatistics, RangeCounts, count_batch
from xpmetrics.kernels.tables import get_label_table_shape


def count_in_range(operation: Operation, batch: Batch, max_class_count: int) -> RangeCounts | None:
    backend = batch.backend
    min_max = backend.compute_min_max([batch.y_true] if batch.y_pred is batch.y_true else [batch.y_true, batch.y_pred])
    return count_with_label_bounds(
        operation, batch, max_class_count, min_max, lambda shape, dtype: Tables(backend.zeros(shape, dtype))
    )


def count_with_label_bounds(
    operation: Operation,
    batch: Batch,
    max_class_count: int,
    min_max: list[tuple[float, float]],
    allocate_tables: Callable[..., Tables],
) -> RangeCounts | None:
    """Run `count_in_range` with known label bounds `min_max`. `allocate_tables(shape, dtype)` returns zeroed tables."""
    backend = batch.backend
    # The bounds are floats, and float32 represents integers exactly only up to 2**24.
    limit = 1 << 24 if backend.float_dtype == backend.xp.float32 else LABEL_LIMIT // 2
    if not all(-limit < min_label <= max_label < limit for min_label, max_label in min_max):
        return None
    min_label = math.floor(min(min_max[0][0], min_max[-1][0]))
    class_count = math.ceil(max(min_max[0][1], min_max[-1][1])) - min_label + 1
    if class_count > max_class_count:
        return None
    dtype = backend.int_dtype if batch.weight is None else backend.float_dtype
    tables = allocate_tables((1, *get_label_table_shape(operation, class_count)), dtype)
    batch = replace(batch, class_count=class_count, label_offset=min_label, has_labels_in_range=True)
    count_batch(operation, batch, tables)
    return RangeCounts(tables.table, min_label, error_log=tables.error_log)


def factorize_values(values: Array) -> tuple[Array, Array]:
    unique_values = np.unique(values)
    return np.searchsorted(unique_values, values), unique_values


def compute_input_statistics(
    backend: Backend, y_true: Array | None, scores: Array, weight: Array | None, class_count: int, check_row_sums: bool
) -> InputStatistics:
    def scan_block(scores: Array, y_true: Array | None, weight: Array | None) -> InputStatistics:
        arrays = {"scores": scores, "weight": weight, "truth": y_true}
        arrays["sums"] = backend.xp.sum(backend.to_float_array(scores), axis=-1) if check_row_sums else None
        present_arrays = {name: array for name, array in arrays.items() if array is not None}
        min_max = dict(zip(present_arrays, backend.compute_min_max(list(present_arrays.values())), strict=True))
        (min_sum, max_sum), (min_label, max_label) = (
            min_max.get("sums", (math.nan, math.nan)),
            min_max.get("truth", (-math.inf, math.inf)),
        )
        has_all_labels = max_label - min_label == class_count - 1 and max(-min_label, max_label) <= 2**24
        if has_all_labels and class_count > 2:  # On the host, a sample usually shows that every class is present.
            has_all_labels = (
                backend.is_host
                and y_true is not None
                and _has_all_classes_in_sample(y_true, int(min_label), class_count)
            )
        return InputStatistics(
            *min_max["scores"],
            max(1 - min_sum, max_sum - 1),
            *min_max.get("weight", (1, 1)),
            min_label,
            max_label,
            has_all_labels,
        )

    return merge_statistics(map_row_blocks(backend, scan_block, scores, y_true, weight))


def _has_all_classes_in_sample(labels: Array, min_label: int, class_count: int) -> bool:
    sample = labels[:: len(labels) // (64 * class_count) + 1].astype(np.intp) - min_label
    return bool(np.count_nonzero(np.bincount(sample)) == class_count)


def merge_statistics(block_statistics: list[InputStatistics]) -> InputStatistics:
    """Merge the statistics of several blocks."""
    if len(block_statistics) == 1:
        return block_statistics[0]
    minima, maxima = (
        InputStatistics(*reduce(np.array(block_statistics), axis=0).tolist()) for reduce in (np.min, np.max)
    )
    merged = maxima._replace(min_score=minima.min_score, min_weight=minima.min_weight, min_label=minima.min_label)
    label_range = merged.max_label - merged.min_label
    return merged._replace(
        has_all_labels=any(
            block.has_all_labels and block.max_label - block.min_label == label_range for block in block_statistics
        )
    )


def integrate_curve(backend: Backend, x: Array, y: Array) -> tuple[Array, bool, bool]:
    xp = backend.xp

    def integrate_block(x_left: Array, x_right: Array, y_left: Array, y_right: Array) -> Array:
        widths = x_right - x_left
        results = (
            xp.sum(widths * (y_left + y_right), dtype=backend.float_dtype) / 2,
            xp.any(widths > 0),
            xp.any(widths < 0),
        )
        return xp.stack([xp.astype(result, backend.float_dtype) for result in results])

    first_result, *other_results = map_row_blocks(backend, integrate_block, x[:-1], x[1:], y[:-1], y[1:])
    total = sum(other_results, first_result)
    area, (_, has_increase, has_decrease) = total[0], backend.to_numpy(total)
    return area, bool(has_increase), bool(has_decrease)
