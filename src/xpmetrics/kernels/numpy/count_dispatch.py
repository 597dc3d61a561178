"""Count a host batch: sparse indicators directly, and a large batch in cache-sized blocks."""

from dataclasses import replace
from functools import partial

from xpmetrics.backends import call_without_float_warnings, is_sparse
from xpmetrics.kernels.batch import Batch, Operation, Tables
from xpmetrics.kernels.blocks import CACHE_BLOCK_SIZE, count_in_blocks, is_small_batch
from xpmetrics.kernels.numpy.indicators import count_indicators
from xpmetrics.kernels.numpy.pairs import MAX_BLOCK_ROW_COUNT, count_pairs, counts_every_row_once, is_countable_as_pairs
from xpmetrics.kernels.numpy.ranks import count_ranks
from xpmetrics.kernels.portable.count_dispatch import count_block, get_row_width

# These kernels need `counts_every_row_once`. They return False, with the tables unchanged, if they decline a batch.
_UNIFORM_KERNELS = {"indicators": count_indicators, "ranks": count_ranks}
_MIN_UNIFORM_SIZE = 1 << 13  # In elements of `y_true`. On fewer, the portable kernels make fewer calls and are faster.


def count_batch(operation: Operation, batch: Batch, tables: Tables) -> None:
    if is_sparse(batch.y_true) or is_sparse(batch.y_pred):
        from xpmetrics.kernels.numpy.sparse import count_sparse_indicators

        count_sparse_indicators(batch, tables)
    elif batch.logs_errors or is_small_batch(batch.y_pred.size, tables):
        count_on_host(operation, batch, tables)
    else:
        count_in_blocks(count_on_host, operation, batch, tables, partial(_get_max_block_rows, operation))


def count_on_host(operation: Operation, batch: Batch, tables: Tables) -> None:
    if batch.prediction_type == "y_pred" and not batch.is_multilabel and operation != "spans":
        if operation == "matrix" and count_pairs(batch, tables):
            return
        batch = _drop_skipped_rows(batch)
    elif batch.y_true.size >= _MIN_UNIFORM_SIZE:
        batch, kernel = _drop_absent_ignore_index(batch), _UNIFORM_KERNELS.get(operation)
        if kernel and counts_every_row_once(batch) and call_without_float_warnings(kernel, batch, tables):
            return
    call_without_float_warnings(count_block, operation, batch, tables)


def _drop_absent_ignore_index(batch: Batch) -> Batch:
    """Return `batch` without an `ignore_index` that no label equals, so that later steps need no mask."""
    if batch.ignore_index is None or batch.y_true.dtype.kind not in "iu" or (batch.y_true == batch.ignore_index).any():
        return batch
    return replace(batch, ignore_index=None)


def _drop_skipped_rows(batch: Batch) -> Batch:
    """Drop the ignored and masked rows of a host `batch`, which is faster than masking them in every later step."""
    if batch.y_true.dtype.kind not in "iu" or (batch.mask is not None and batch.mask.dtype != bool):
        return batch
    keep_mask = batch.mask
    if batch.ignore_index is not None:
        keep_mask = (
            batch.y_true != batch.ignore_index
            if keep_mask is None
            else (batch.y_true != batch.ignore_index) & keep_mask
        )
    if keep_mask is None or not keep_mask.any():
        return batch
    arrays = {name: getattr(batch, name) for name in ("y_true", "y_pred", "weight", "group")}
    selected_arrays = {name: array[keep_mask] for name, array in arrays.items() if array is not None}
    return replace(batch, shape=selected_arrays["y_true"].shape, mask=None, ignore_index=None, **selected_arrays)


def _get_max_block_rows(operation: Operation, batch: Batch, cell_count: int) -> int:
    if operation in ("matrix", "classes") and cell_count > batch.class_count**2 and is_countable_as_pairs(batch):
        return MAX_BLOCK_ROW_COUNT
    # Most temporaries have one entry per element of `y_true`. Multiclass scores are only reduced, and the entries of
    # `count_indicators` are single bytes.
    if batch.is_multilabel and not (operation == "indicators" and counts_every_row_once(batch)):
        return CACHE_BLOCK_SIZE // get_row_width(batch)
    return min(CACHE_BLOCK_SIZE, 4 * CACHE_BLOCK_SIZE // get_row_width(batch))
