"""Count the ranks of a large host batch with one total per cell, instead of one increment per row."""

import numpy as np

from xpmetrics.kernels.batch import Batch, Tables
from xpmetrics.kernels.numpy.histograms import compute_histogram
from xpmetrics.kernels.portable.ranks import rank_rows
from xpmetrics.kernels.portable.validation import BatchValidator, ScatterEntry
from xpmetrics.kernels.tables import ERROR_SUM, LOSS_SUM


def count_ranks(batch: Batch, tables: Tables) -> bool:
    """Add `batch`, whose rows all count once, to "ranks" tables. Return False if it has byte lengths."""
    if batch.byte_lengths is not None:
        return False
    validator, last_rank = BatchValidator(batch.interpolate_scores(), 1), tables.table.shape[-1] - 1
    rank, loss, is_error = rank_rows(validator, tables.sums is not None)
    histogram = compute_histogram(rank.ravel().view(f"u{rank.itemsize}"), batch.class_count)
    sum_entries: list[ScatterEntry] = []
    if tables.sums is not None:
        sum_entries = [(np.array([LOSS_SUM, ERROR_SUM]), np.array([loss.sum(), np.count_nonzero(is_error)]), None)]
    validator.add_entries(tables, [(np.minimum(np.arange(batch.class_count), last_rank), histogram, None)], sum_entries)
    return True
