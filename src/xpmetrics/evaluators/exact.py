"""Metrics of scores that are stored per row, and sorted when a metric is computed."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from xpmetrics.aliases import Array, Namespace
from xpmetrics.backends import is_sparse
from xpmetrics.backends.numpy_namespace import transpose_tiled
from xpmetrics.evaluators.exact_probabilities import ExactProbabilityEvaluator
from xpmetrics.evaluators.group_blocks import MAX_DEVICE_BLOCK_SIZE, MIN_HOST_SORT_LENGTH, map_group_blocks
from xpmetrics.evaluators.scores import AucResult, Formula, compute_auc_result
from xpmetrics.formulas import curves
from xpmetrics.kernels import compute_binary_auc, count_rows_by_score
from xpmetrics.kernels.blocks import map_row_blocks
from xpmetrics.kernels.operations import AucMetric, compute_cumulative_counts, compute_ovr_auc
from xpmetrics.threads import choose_thread_count, map_items_in_parallel

_AUC_KERNEL_MODES: dict[Formula, AucMetric] = {
    curves.compute_roc_auc: "roc_auc",
    curves.compute_average_precision: "average_precision",
}


class ExactEvaluator(ExactProbabilityEvaluator):
    """Adds the metrics that depend on the order of the scores."""

    block_group_count = 1  # In a block of `map_groups`, the rows are this many consecutive groups of equal size.
    # If the groups are pooled, this returns the evaluator of the same rows by group.
    build_group_evaluator: Callable[[], "ExactEvaluator"] | None = None

    def _take_columns(self, columns: list[int]) -> tuple[Array, Array]:
        """Return the scores and binary labels of `columns`, with the rows on the last axis."""
        xp, backend = self.xp, self.backend
        column_slice = _as_slice(columns)
        index: Array = None if column_slice and self.y_true.ndim == 2 else backend.from_numpy(np.array(columns))

        def take_columns(matrix: Array) -> Array:
            if is_sparse(matrix):
                return matrix[:, columns].toarray().T
            if not backend.is_host:
                return (matrix[:, column_slice] if column_slice else xp.take(matrix, index, axis=1)).T
            if matrix.shape[1] > 1:
                matrix = matrix[:, column_slice or columns]
            return transpose_tiled(matrix)

        if self.y_true.ndim == 2:
            return take_columns(self.scores), take_columns(self.y_true)
        binary_labels = xp.astype(self.y_true == xp.astype(index, self.y_true.dtype)[:, None], xp.int8)
        if self.has_dropped_rows:
            binary_labels -= xp.astype(self.y_true < 0, xp.int8)
        return take_columns(self.scores), binary_labels

    def _compute_auc(
        self, formula: Formula, scores: Array, binary_labels: Array, weight: Array, is_only_task: bool = True
    ) -> AucResult:
        backend, thread_count = self.backend, _choose_sort_thread_count(scores, is_only_task)
        if not scores.shape[-1]:
            return compute_auc_result(
                self.xp, formula, *[backend.zeros((*scores.shape[:-1], 1), backend.float_dtype)] * 2
            )
        if formula in _AUC_KERNEL_MODES:
            return AucResult(
                *compute_binary_auc(backend, _AUC_KERNEL_MODES[formula], scores, binary_labels, weight, thread_count)
            )
        return compute_auc_result(
            self.xp,
            formula,
            *count_rows_by_score(backend, scores, binary_labels, weight, coarse=True, thread_count=thread_count)[1:],
        )

    def map_groups(self, function: Callable[[Self], Sequence[Array]], column_count: int = 1) -> list[Array]:
        """Call `function` on an evaluator of each block of groups. Return its arrays with shape (groups, values).

        `function` returns arrays whose flattened shape is (values, groups). It sorts `column_count` columns together.
        """
        xp, backend = self.xp, self.backend

        def evaluate_block(group_count: int, scores: Array, y_true: Array, weight: Array | None = None) -> list[Array]:
            evaluator = copy.copy(self)
            evaluator.scores, evaluator.y_true, evaluator.weight = scores, y_true, weight
            evaluator.block_group_count, evaluator.has_dropped_rows = group_count, True
            return [xp.reshape(xp.asarray(array), (-1, group_count)).T for array in function(evaluator)]

        if not self.scores.shape[0]:
            rows = (xp.reshape(xp.asarray(array), (1, -1)) for array in function(self))
            return [xp.broadcast_to(row, (len(self.groups or ()), row.shape[1])) for row in rows]
        arrays = [self.scores, self.y_true, *([] if self.weight is None else [self.weight])]
        return map_group_blocks(
            backend, evaluate_block, arrays, self.group, backend.to_numpy(self.group_sizes), column_count
        )

    def _split_groups(self, array: Array, column_count: int) -> Array:
        """Reshape (columns, rows) or (rows,) to (columns * groups, rows per group), if a block has several groups."""
        if array is None or self.block_group_count == 1:
            return array
        array = self.xp.broadcast_to(array, (column_count, array.shape[-1]))
        return self.xp.reshape(array, (column_count * self.block_group_count, -1))

    def compute_column_auc(self, formula: Formula, columns: list[int]) -> AucResult:
        if self.groups is None:
            return self._compute_batched_auc(formula, columns)
        return AucResult(*self.map_groups(lambda evaluator: evaluator._compute_batched_auc(formula, columns)))

    def _compute_batched_auc(self, formula: Formula, columns: list[int]) -> AucResult:
        xp, row_count, is_host = self.xp, self.scores.shape[0], self.backend.is_host
        has_one_group = self.block_group_count == 1
        sorts_separately = is_host and has_one_group and (row_count >= MIN_HOST_SORT_LENGTH or len(columns) == 1)
        batch_size = max(1, ((1 << 16) if is_host else MAX_DEVICE_BLOCK_SIZE) // max(row_count, 1))
        if sorts_separately:  # A batch should use whole cache lines, but every thread needs some batches.
            batch_size = min(16, max(1, len(columns) // 8))
        batches = [columns[i : i + batch_size] for i in range(0, len(columns), batch_size)]
        # On the host, `_take_columns` is faster, because it transposes the scores in cache-sized tiles.
        uses_class_indices = not is_host and self.y_true.ndim == 1 and row_count > 0 and formula in _AUC_KERNEL_MODES

        def compute_batch_auc(batch: list[int]) -> AucResult:
            if uses_class_indices and has_one_group and (column_slice := _as_slice(batch)):
                metric, scores = _AUC_KERNEL_MODES[formula], self.scores[:, column_slice].T
                return AucResult(*compute_ovr_auc(self.backend, metric, scores, self.y_true, batch[0], self.weight))
            scores, binary_labels = self._take_columns(batch)
            if not sorts_separately:
                arrays = (self._split_groups(array, len(batch)) for array in (scores, binary_labels, self.weight))
                return self._compute_auc(formula, *arrays)
            column_results = (
                self._compute_auc(formula, *pair, self.weight, len(batches) == 1)
                for pair in zip(scores, binary_labels, strict=True)
            )
            return AucResult(*map(np.array, zip(*column_results, strict=True)))

        return _concatenate_results(
            xp, map_items_in_parallel(compute_batch_auc, batches, 64 * row_count * len(columns) * is_host)
        )

    def compute_pooled_auc(self, formula: Formula, columns: list[int]) -> AucResult:
        if self.groups is None:
            return self._compute_pooled_auc(formula, columns)
        arrays = self.map_groups(lambda evaluator: evaluator._compute_pooled_auc(formula, columns), len(columns))
        return AucResult(*(array[:, 0] for array in arrays))

    def _compute_pooled_auc(self, formula: Formula, columns: list[int]) -> AucResult:
        xp, weight = self.xp, self.weight
        if self.task == "binary":
            arrays = [self.scores[:, 0], self.y_true[:, 0], weight]
        else:
            scores, binary_labels = self._take_columns(columns)
            arrays = [scores, binary_labels, None if weight is None else xp.broadcast_to(weight, scores.shape)]
            # With rows on the first axis, the values of each group are consecutive.
            arrays = [a if a is None else xp.reshape(a if self.block_group_count == 1 else a.T, (-1,)) for a in arrays]
        return self._compute_auc(formula, *(self._split_groups(array, 1) for array in arrays))

    def compute_row_auc(self, formula: Formula, columns: list[int]) -> tuple[AucResult, Array]:
        if self.task != "multilabel" or self.groups is not None:
            raise ValueError("average='samples' needs multilabel data, and has no group axis.")
        xp, index = self.xp, self.backend.from_numpy(np.array(columns))

        def compute_block_auc(scores: Array, y_true: Array) -> AucResult:
            return self._compute_auc(formula, xp.take(scores, index, axis=1), xp.take(y_true, index, axis=1), None)

        result = _concatenate_results(xp, map_row_blocks(self.backend, compute_block_auc, self.scores, self.y_true))
        row_weights = xp.astype(result.negatives + result.positives > 0, self.backend.float_dtype)
        return result, row_weights if self.weight is None else row_weights * self.weight

    def accumulate_counts(self, column: int) -> Sequence[Array]:
        scores, binary_labels = self._take_columns([column])
        if not scores.shape[-1]:
            return [scores[0, :]] * 3
        thread_count = _choose_sort_thread_count(scores, True)
        return compute_cumulative_counts(self.backend, scores[0, :], binary_labels[0, :], self.weight, thread_count)


def _as_slice(columns: list[int]) -> slice | None:
    """Return `columns` as a slice, or None if they are not consecutive and increasing."""
    is_contiguous = columns and columns == list(range(columns[0], columns[-1] + 1))
    return slice(columns[0], columns[-1] + 1) if is_contiguous else None


def _choose_sort_thread_count(scores: Array, is_only_task: bool) -> int:
    """Return the thread count for sorting one column: 1 unless `is_only_task`.

    Each thread scans the whole column, so the count is limited to 8.
    """
    return min(8, choose_thread_count(64 * math.prod(scores.shape))) if is_only_task else 1


def _concatenate_results(xp: Namespace, results: list[AucResult]) -> AucResult:
    return results[0] if len(results) == 1 else AucResult(*(xp.concat(arrays) for arrays in zip(*results, strict=True)))
