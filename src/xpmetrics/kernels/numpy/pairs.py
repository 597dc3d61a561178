"""Count a large host batch without weights, mask or groups first, and validate it afterwards.

A histogram of the (true, predicted) pairs shows which labels are present. Ignored and invalid labels are detected in
that small table, which avoids the passes of `BatchValidator` over the rows.
"""

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import HOST, call_without_float_warnings
from xpmetrics.kernels.batch import Batch, Tables
from xpmetrics.kernels.numpy.histograms import compute_joint_histogram
from xpmetrics.kernels.operations import RangeCounts
from xpmetrics.kernels.portable.validation import to_exact_integers

MIN_ROW_COUNT = 1 << 12
MAX_BLOCK_ROW_COUNT = 1 << 18  # The temporaries are narrow, and each block has a histogram of its own.
_PROBE_SIZE = 64
_MAX_PAIR_COUNT = 1 << 16


def counts_every_row_once(batch: Batch) -> bool:
    return batch.has_uniform_rows and batch.ignore_index is None and not batch.logs_errors


def is_countable_as_pairs(batch: Batch) -> bool:
    """Return whether `batch` has one predicted label per row, uniform rows, and many rows per pair of classes."""
    pair_count = batch.class_count**2
    return (
        batch.prediction_type == "y_pred"
        and batch.has_uniform_rows
        and not batch.is_multilabel
        and pair_count <= _MAX_PAIR_COUNT
        and batch.y_true.size >= max(MIN_ROW_COUNT, 2 * pair_count)
    )


def count_pairs(batch: Batch, tables: Tables) -> bool:
    """Add `batch` to a "matrix" table. Return False, with `tables` unchanged, if `batch` is unsupported or invalid."""
    if not is_countable_as_pairs(batch):
        return False
    row_count, class_count = batch.y_true.size, batch.class_count
    start, stop = batch.label_offset, batch.label_offset + class_count
    true_labels, pred_labels = (_narrow_labels(labels, start) for labels in (batch.y_true, batch.y_pred))
    if true_labels is None or pred_labels is None:
        return False
    (rows, true_offset, height), (columns, pred_offset, width) = true_labels, pred_labels
    height, width = max(height, stop - true_offset), max(width, stop - pred_offset)
    if height * width > min(_MAX_PAIR_COUNT, 2 * row_count):
        return False
    histogram = compute_joint_histogram(rows, columns, height, width)
    if batch.ignore_index is not None and true_offset <= batch.ignore_index < true_offset + height:
        row_count -= histogram[batch.ignore_index - true_offset].sum()
        histogram[batch.ignore_index - true_offset] = 0
    matrix = histogram[start - true_offset : stop - true_offset, start - pred_offset : stop - pred_offset]
    if matrix.sum() != row_count:
        return False
    tables.table[0, :class_count] += matrix
    return True


def count_pairs_in_range(y_true: Array, y_pred: Array, max_class_count: int) -> RangeCounts | None:
    """Return the "matrix" table of integer labels, or None unless they are in a range of `max_class_count`."""
    probe = HOST.to_numpy(y_true.flat[:_PROBE_SIZE])  # This avoids a wasted pass over labels of many classes.
    if not float(HOST.xp.max(probe)) - float(HOST.xp.min(probe)) < max_class_count:
        return None
    true_labels = _narrow_labels(y_true, 0)
    pred_labels = true_labels if true_labels is None or y_pred is y_true else _narrow_labels(y_pred, 0)
    if true_labels is None or pred_labels is None:
        return None
    (rows, true_offset, height), (columns, pred_offset, width) = true_labels, pred_labels
    true_start, pred_start = int(rows.min()), int(columns.min())
    start = min(true_offset + true_start, pred_offset + pred_start)
    class_count = max(true_offset + height, pred_offset + width) - start
    if class_count > max_class_count:
        return None
    if start != true_offset or start != pred_offset:
        rows, columns = _shift_indices(rows, true_offset - start), _shift_indices(columns, pred_offset - start)
    table = compute_joint_histogram(rows, columns, class_count, class_count, padding_row_count=1)
    return RangeCounts(table[None], start, bool(table.diagonal().all()))


def _shift_indices(indices: Array, shift: int) -> Array:
    """Add `shift` modulo 2**16, which is exact for results in the range of uint16."""
    return np.add(indices, shift % _MAX_PAIR_COUNT, dtype=np.uint16)


def _narrow_labels(labels: Array, max_start: int) -> tuple[Array, int, int] | None:
    """Return `labels` as flat indices into a range that starts at `max_start` or below, and its start and length.

    Return None if a label is not an integer, or if the indices do not fit in uint16.
    """
    labels = labels.ravel()  # This copies strided labels, whose reductions are not vectorized.
    if (
        labels.dtype.char in "fd"
        and ((indices := call_without_float_warnings(labels.astype, np.uint8)) == labels).all()
    ):
        labels = indices
    labels = to_exact_integers(labels) if HOST.get_dtype_kind(labels) == "f" else labels
    if labels is None:
        return None
    # The bitwise OR is the fastest reduction. It is negative if any label is, and otherwise bounds the labels.
    lower_bound, upper_bound = 0, int(np.bitwise_or.reduce(labels))
    if not 0 <= upper_bound < _MAX_PAIR_COUNT or max_start > 1:
        lower_bound, upper_bound = int(labels.min()), int(labels.max())
    start = min(max_start, lower_bound)
    if upper_bound - start >= _MAX_PAIR_COUNT:
        return None
    indices = labels.astype(np.uint8 if upper_bound - start < 256 else np.uint16, copy=False)
    if start:  # The conversion and the subtraction wrap around, but each result is in range and therefore exact.
        indices = indices - start % (1 << 8 * indices.itemsize)
    return indices, start, int(indices.max()) + 1
