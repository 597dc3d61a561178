"""Count logits whose class axis is sharded over processes, which exchange six numbers per row."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend, call_without_float_warnings
from xpmetrics.formulas.probabilities import subtract_row_max
from xpmetrics.kernels.batch import Batch, Operation, Tables, split_into_blocks
from xpmetrics.kernels.blocks import CACHE_BLOCK_SIZE
from xpmetrics.kernels.input_errors import InputErrorCode
from xpmetrics.kernels.portable.count_dispatch import DEVICE_BLOCK_SIZE
from xpmetrics.kernels.portable.ranks import add_ranked_rows
from xpmetrics.kernels.portable.validation import BatchValidator


class Shard(NamedTuple):
    first_class: Array  # The class index of this process's first column, as a 0-d array.
    gather_shards: Callable[[Backend, Array], Array]  # Stacks an array of every process, in the order of the shards.
    label_mismatch_code: int  # The invalid label that replaces a label on which the processes disagree.


def count_sharded_logits(shard: Shard, operation: Operation, batch: Batch, tables: Tables) -> None:
    """Count `batch`, whose `y_pred` contains this process's columns. Every process counts every row."""
    call_without_float_warnings(_count_sharded_logits, shard, batch, tables)


def _count_sharded_logits(shard: Shard, batch: Batch, tables: Tables) -> None:
    backend, xp, float_dtype = batch.backend, batch.backend.xp, batch.backend.float_dtype
    # Validation follows the collectives, so that no process raises while another waits for it.
    labels, width = xp.astype(backend.to_float_array(batch.y_true), float_dtype), batch.y_pred.shape[-1]
    class_index = labels - batch.label_offset
    is_class = (class_index >= 0) & (class_index < batch.class_count)
    true_column = xp.astype(xp.where(is_class, class_index, 0.0), backend.int_dtype) - shard.first_class
    true_logit = xp.zeros_like(labels)
    if width:
        local_logit = xp.take_along_axis(batch.y_pred, xp.clip(true_column, 0, width - 1)[..., None], axis=-1)[..., 0]
        true_logit = xp.where(
            (true_column >= 0) & (true_column < width), backend.to_float_array(local_logit), true_logit
        )
    gathered = shard.gather_shards(backend, xp.stack((true_logit, xp.where(is_class, labels, inf))))
    true_logit = xp.sum(gathered[:, 0, ...], axis=0)
    has_equal_labels = xp.all(gathered == gathered[:1, ...], axis=0)[1, ...]

    block_size = 4 * CACHE_BLOCK_SIZE if backend.is_host else DEVICE_BLOCK_SIZE
    block_summaries = [
        _summarize_shard(backend, batch.y_pred[index], true_logit[index], true_column[index])
        for index in split_into_blocks(batch.shape, max(1, block_size // max(1, width)))
    ]
    summaries = shard.gather_shards(backend, xp.reshape(xp.concat(block_summaries, axis=1), (4, *batch.shape)))
    ranks, errors, maxima, exp_sums = (xp.moveaxis(summaries[:, i, ...], 0, -1) for i in range(4))
    max_logit = xp.max(maxima, axis=-1)
    loss = xp.log(xp.sum(exp_sums * xp.exp(subtract_row_max(xp, maxima)), axis=-1))
    loss += xp.where(true_logit < max_logit, max_logit - true_logit, 0.0)

    batch.y_true = xp.where(has_equal_labels, labels, shard.label_mismatch_code)
    validator = BatchValidator(batch, tables.table.shape[0])
    validator.report_invalid(InputErrorCode.LOGITS, xp.isnan(max_logit), max_logit)
    rank = xp.astype(xp.sum(ranks, axis=-1), backend.int_dtype)
    add_ranked_rows(validator, tables, loss, xp.any(errors > 0, axis=-1), rank)
    tables.error_log = validator.update_error_log(tables.error_log)


def _summarize_shard(backend: Backend, logits: Array, true_logit: Array, true_column: Array) -> Array:
    """Return four numbers for each row, with the shape (4, rows).

    They are the count of columns that rank above the true class, whether a column precedes it in the argmax, the
    maximum, and the sum of exp(logits - maximum).
    """
    xp, logits = backend.xp, backend.to_float_array(logits)
    if logits.shape[-1]:
        true_logit, columns = xp.astype(true_logit, logits.dtype), backend.arange(logits.shape[-1])
        is_later_tie = (logits == true_logit[..., None]) & (columns > true_column[..., None])
        ranks = xp.count_nonzero((logits > true_logit[..., None]) | is_later_tie, axis=-1)
        maximum = xp.max(logits, axis=-1)
        is_error = (maximum > true_logit) | ((maximum == true_logit) & (xp.argmax(logits, axis=-1) < true_column))
        exp_sum = xp.sum(xp.exp(subtract_row_max(xp, logits)), axis=-1, dtype=backend.float_dtype)
        values = ranks, is_error, maximum, exp_sum
    else:
        zeros = xp.zeros_like(true_logit)
        values = zeros, zeros, zeros - inf, zeros
    return xp.reshape(xp.stack([xp.astype(value, backend.float_dtype) for value in values]), (4, -1))
