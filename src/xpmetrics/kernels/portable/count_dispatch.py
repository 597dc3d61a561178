"""Dispatch a batch to the kernel of its operation, in blocks if it is large."""

from math import prod

from xpmetrics.kernels.batch import Batch, Operation, Tables, split_into_blocks
from xpmetrics.kernels.portable.labels import count_classes, count_indicators, count_matrix
from xpmetrics.kernels.portable.ranks import count_ranks
from xpmetrics.kernels.portable.row_values import add_row_values
from xpmetrics.kernels.portable.scores import count_bins
from xpmetrics.kernels.portable.spans import count_spans
from xpmetrics.kernels.portable.validation import BatchValidator

_KERNELS = {
    "matrix": count_matrix,
    "classes": count_classes,
    "indicators": count_indicators,
    "bins": count_bins,
    "ranks": count_ranks,
    "spans": count_spans,
    "row_values": add_row_values,
}
DEVICE_BLOCK_SIZE = 1 << 24  # Scores per block on a device. The temporaries are several times as large.


def count_batch(operation: Operation, batch: Batch, tables: Tables) -> None:
    backend, blocks = batch.backend, []
    # If invalid input raises immediately, blocks could leave a partial update. Traced code needs no blocks.
    if backend.is_asynchronous and not backend.is_traced and tables.per_row_counts is None:
        max_row_count = max(batch.min_block_row_count, DEVICE_BLOCK_SIZE // get_row_width(batch))
        blocks = list(split_into_blocks(batch.shape, max_row_count))
    for block in map(batch.slice_rows, blocks) if len(blocks) > 1 else [batch]:
        count_block(operation, block, tables)


def count_block(operation: Operation, batch: Batch, tables: Tables) -> None:
    validator = BatchValidator(batch.interpolate_scores(), tables.table.shape[0])
    _KERNELS[operation](validator, tables)
    tables.error_log = validator.update_error_log(tables.error_log)


def get_row_width(batch: Batch) -> int:
    return prod(batch.y_pred.shape[len(batch.shape) :])
