"""Count hidden states: compute the logits of one chunk of rows at a time, and count each chunk."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

from xpmetrics.aliases import Array
from xpmetrics.backends import call_without_float_warnings
from xpmetrics.kernels.batch import Batch, Operation, Tables, split_into_blocks

# Logits per chunk: 256 MiB as float32. Each chunk reads the whole weight, so a chunk needs hundreds of rows.
MAX_CHUNK_ELEMENT_COUNT = 1 << 26


class OutputLayer(NamedTuple):
    weight: Array  # (classes, hidden size)
    bias: Array | None
    softcap: float | None


def count_hidden_states(
    layer: OutputLayer,
    count_logits: Callable[[Operation, Batch, Tables], object],
    operation: Operation,
    batch: Batch,
    tables: Tables,
) -> None:
    """Call `count_logits` on the logits of each chunk of `batch`, whose `y_pred` contains the hidden states."""
    backend, xp, target_tables = batch.backend, batch.backend.xp, tables
    chunks = list(
        map(batch.slice_rows, split_into_blocks(batch.shape, max(1, MAX_CHUNK_ELEMENT_COUNT // batch.class_count)))
    )
    if len(chunks) > 1 and not backend.is_asynchronous:  # An invalid chunk raises, and must leave no partial update.
        table, sums = (
            a if a is None else backend.create_temporary(a.shape, a.dtype) for a in (tables.table, tables.sums)
        )
        target_tables = Tables(table, sums)
    logits = None
    for chunk in sorted(chunks, key=lambda chunk: -prod(chunk.shape)):  # The first logits are the buffer of the others.
        inputs = xp.reshape(chunk.y_pred, (prod(chunk.shape), chunk.y_pred.shape[-1]))
        logits = call_without_float_warnings(backend.compute_logits, inputs, *layer, logits)
        chunk.y_pred = xp.reshape(logits, (*chunk.shape, logits.shape[-1]))
        count_logits(operation, chunk, target_tables)
    if target_tables is not tables:
        tables.add_increments(target_tables.table, target_tables.sums)
