"""Count multilabel rows when `y_true` or `y_pred` is a SciPy sparse matrix, without densifying it."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, issparse

from xpmetrics.aliases import Array
from xpmetrics.kernels.batch import Batch, Tables
from xpmetrics.kernels.input_errors import InputErrorCode, InvalidInputError
from xpmetrics.kernels.portable.labels import build_row_entries
from xpmetrics.kernels.portable.validation import BatchValidator


def count_sparse_indicators(batch: Batch, tables: Tables) -> None:
    """Add `batch` to `tables`. `batch.mask` must be per row, and `batch.ignore_index` must be None."""
    label_count, group_count = batch.class_count, tables.table.shape[0]
    # A placeholder `y_true` column lets `BatchValidator` check the mask, weights and groups.
    mask = None if batch.mask is None else batch.mask[:, None]
    validator = BatchValidator(replace(batch, y_true=np.zeros((*batch.shape, 1), bool), mask=mask), group_count)
    valid_mask = validator.get_valid_mask()
    keep_mask = np.ones(batch.shape, bool) if valid_mask is None else valid_mask[:, 0]
    y_true = _extract_positives(batch.y_true, InputErrorCode.Y_TRUE, keep_mask)
    y_pred = _extract_positives(
        batch.y_pred if batch.thresholds is None else validator.get_predicted_labels(), InputErrorCode.Y_PRED, keep_mask
    )
    tp = y_true.multiply(y_pred).tocsr()
    outcome_matrices = (y_pred > tp, y_true > tp, tp)
    row_counts = [np.diff(matrix.indptr).astype(np.int64) * keep_mask for matrix in outcome_matrices]
    row_counts.insert(0, label_count * keep_mask - sum(row_counts))

    weight = keep_mask if validator.weight is None else np.where(keep_mask, validator.weight, 0)
    group = np.zeros(batch.shape, np.int64) if validator.group is None else validator.group
    increments = weight.astype(tables.table.dtype)
    membership = csr_array((increments, (group, np.arange(len(keep_mask)))), shape=(group_count, len(keep_mask)))
    label_totals = [(membership @ matrix).toarray() for matrix in outcome_matrices]
    # The subtraction leaves a rounding error where tn should be 0, so integer row counts identify those cells.
    is_member = membership != 0
    non_tn_counts = is_member.astype(np.int64) @ (y_true + y_pred).astype(np.int64)
    tn = np.clip(membership.sum(axis=1)[:, None] - sum(label_totals), 0, None)
    tn[non_tn_counts.toarray() == is_member.sum(axis=1)[:, None]] = 0

    updated_tables = Tables(tables.table.copy())
    validator.add_entries(updated_tables, build_row_entries(validator, *row_counts))
    updated_tables.table[:, : 4 * label_count] += np.concatenate([tn, *label_totals], axis=1)
    tables.table = updated_tables.table
    if tables.per_row_counts is not None:
        tables.per_row_counts += np.stack(row_counts, axis=-1)


def _extract_positives(matrix: Array, error_code: InputErrorCode, keep_mask: Array) -> Array:
    matrix = csr_array(matrix, copy=issparse(matrix))
    matrix.sum_duplicates()
    is_invalid = (matrix.data != 0) & (matrix.data != 1) & np.repeat(keep_mask, np.diff(matrix.indptr))
    if is_invalid.any():
        raise InvalidInputError(error_code, matrix.data[is_invalid][0].item())
    return matrix == 1
