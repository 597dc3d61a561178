"""The kernel for confusion matrices and per-class counts: it predicts, masks, validates and counts in one launch."""

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.kernels import tables
from xpmetrics.kernels.triton.arguments import KernelInputs, KernelOutputs
from xpmetrics.kernels.triton.atomics import (
    THREAD_COUNT,
    add_atomically,
    add_rows,
    create_histogram,
    flush_histogram,
    flush_private_table,
    init_private_table,
)
from xpmetrics.kernels.triton.input_errors import log_input_errors
from xpmetrics.kernels.triton.resize import predict_resized_labels
from xpmetrics.kernels.triton.row_reductions import compute_argmax
from xpmetrics.kernels.triton.row_splits import UNFINISHED_ROW, RowSplit, get_first_tile_index, get_row_split
from xpmetrics.kernels.triton.tile_loads import (
    Tile,
    get_tile,
    has_any,
    is_aligned,
    is_invalid_score,
    load_label_rows,
    load_row_values,
    promote_to_float,
    to_indices,
)

_FALSE_NEGATIVES, _FALSE_POSITIVES = tl.constexpr(tables.FALSE_NEGATIVES), tl.constexpr(tables.FALSE_POSITIVES)
_EXCLUDED_CELL, _INVALID_CELL = tl.constexpr(-1), tl.constexpr(-2)  # Sentinel cell indices for uncounted rows.


@triton.jit
def count_labels_kernel(batch: KernelInputs, outputs: KernelOutputs, CONFIG: tl.constexpr) -> None:
    table_ptr, histogram = init_private_table(outputs.table_ptr, outputs), create_histogram(CONFIG)
    ROWS_PER_THREAD: tl.constexpr = max(CONFIG.BLOCK_ROWS // THREAD_COUNT, 1)
    min_cell, tile_index = tl.zeros([CONFIG.BLOCK_ROWS // ROWS_PER_THREAD], tl.int32), get_first_tile_index(batch)
    row_split = None if batch.split_count is None else get_row_split(batch, outputs)
    correct_counts = tl.zeros([max(CONFIG.diagonal_bin_count, 1)], tl.int32)
    # Checking alignment at run time lets one compiled kernel handle every shape.
    is_batch_aligned = is_aligned(batch.y_true) & is_aligned(batch.y_pred)
    if batch.mask is not None:
        is_batch_aligned &= is_aligned(batch.mask)
    while tile_index < batch.tile_count:
        tile = get_tile(batch, tile_index, CONFIG)
        if CONFIG.contiguous_axis == "rows" and is_batch_aligned & (tile.row_count == CONFIG.BLOCK_ROWS):
            cells, rows, predicted_label = _compute_cell_indices(batch, tile, row_split, CONFIG, True)
        else:
            cells, rows, predicted_label = _compute_cell_indices(batch, tile, row_split, CONFIG, False)
        min_cell = tl.minimum(min_cell, tl.min(cells.reshape(CONFIG.BLOCK_ROWS // ROWS_PER_THREAD, ROWS_PER_THREAD), 1))
        if CONFIG.diagonal_bin_count > 0:  # Most rows are usually correct, so this avoids most atomic additions.
            is_correct = (cells >= 0) & (rows.label == predicted_label)
            diagonal_indices = rows.group * batch.class_count + rows.label
            correct_counts += tl.histogram(diagonal_indices, CONFIG.diagonal_bin_count, mask=is_correct)
            cells = tl.where(is_correct, _EXCLUDED_CELL, cells)
        histogram = add_rows(table_ptr, histogram, cells, rows.weight, CONFIG)
        group_offset = rows.group * batch.cells_per_group
        if CONFIG.operation == "classes":
            is_incorrect = (cells >= 0) & (rows.label != predicted_label)
            fp_cells = tl.where(
                is_incorrect, group_offset + _FALSE_POSITIVES * batch.class_count + predicted_label, _EXCLUDED_CELL
            )
            histogram = add_rows(table_ptr, histogram, fp_cells, rows.weight, CONFIG)
        if batch.weight is not None:
            zero_weight_counts_ptr = table_ptr + batch.cells_per_group - batch.class_count
            has_zero_weight = (cells >= 0) & (rows.weight == 0)
            _count_zero_weight_rows(
                zero_weight_counts_ptr, group_offset + rows.label, group_offset + predicted_label, has_zero_weight
            )
        tile_index += tl.num_programs(0)
    flush_histogram(table_ptr, histogram, CONFIG)
    if CONFIG.diagonal_bin_count > 0:
        _flush_correct_counts(outputs.table_ptr, correct_counts, batch, CONFIG)
    flush_private_table(outputs.table_ptr, table_ptr, outputs.private_table_size)
    log_input_errors(batch, outputs.error_log_ptr, min_cell == _INVALID_CELL, CONFIG)


@triton.jit
def _flush_correct_counts(table_ptr: tensor, counts: tensor, batch: KernelInputs, CONFIG: tl.constexpr) -> None:
    """Add `counts`, which are indexed by group and class, to the diagonal or to the true positives."""
    indices = tl.arange(0, CONFIG.diagonal_bin_count)
    group, label = indices // batch.class_count, indices % batch.class_count
    cells = label * (batch.class_count + 1) if CONFIG.operation == "matrix" else label
    add_atomically(table_ptr, group * batch.cells_per_group + cells, counts, counts > 0)


@triton.jit
def _compute_cell_indices(
    batch: KernelInputs, tile: Tile, row_split: RowSplit, CONFIG: tl.constexpr, IS_VECTORIZED: tl.constexpr
) -> tl.tuple:
    """Return each row's cell index (in the matrix, or its class's tp or fn), the rows and the predicted labels."""
    rows = load_label_rows(batch, tile, CONFIG, IS_VECTORIZED)
    predicted_label, is_invalid = load_predicted_labels(batch, tile, rows.keep_mask, CONFIG, IS_VECTORIZED, row_split)
    if CONFIG.operation == "matrix":
        cells = rows.label * batch.class_count + predicted_label
    else:
        cells = rows.label + tl.where(rows.label != predicted_label, _FALSE_NEGATIVES * batch.class_count, 0)
    cells = tl.where(rows.keep_mask, rows.group * batch.cells_per_group + cells, _EXCLUDED_CELL)
    cells = tl.where(rows.is_invalid | (rows.keep_mask & is_invalid), _INVALID_CELL, cells)
    if row_split is not None:
        cells = tl.where(predicted_label == UNFINISHED_ROW, _EXCLUDED_CELL, cells)
    return cells, rows, predicted_label


@triton.jit
def load_predicted_labels(
    batch: KernelInputs,
    tile: Tile,
    keep_mask: tensor,
    CONFIG: tl.constexpr,
    IS_VECTORIZED: tl.constexpr = False,
    row_split: tl.tuple = None,
) -> tensor:
    """Return each row's predicted class, and whether its prediction is invalid."""
    if CONFIG.prediction_type == "y_pred":
        predicted_label, is_invalid = to_indices(
            load_row_values(batch.y_pred, tile, CONFIG, IS_VECTORIZED), batch.label_offset, batch.class_count
        )
    elif batch.resize_axes is not None:
        predicted_label, is_invalid = predict_resized_labels(batch, tile, keep_mask, CONFIG)
    elif CONFIG.has_columns:
        predicted_label, _, is_invalid = compute_argmax(batch.y_pred, tile, keep_mask, CONFIG, IS_VECTORIZED, row_split)
    else:
        scores = promote_to_float(load_row_values(batch.y_pred, tile, CONFIG, IS_VECTORIZED))
        predicted_label = (scores >= tl.load(batch.thresholds_ptr)).to(tl.int32)
        is_invalid = is_invalid_score(scores, CONFIG)
    return predicted_label, is_invalid


@triton.jit
def _count_zero_weight_rows(
    zero_weight_counts_ptr: tensor, true_cells: tensor, predicted_cells: tensor, has_zero_weight: tensor
) -> None:
    """Record that the classes of rows with weight 0 occur."""
    if has_any(has_zero_weight):
        add_atomically(zero_weight_counts_ptr, true_cells, has_zero_weight, has_zero_weight)
        add_atomically(zero_weight_counts_ptr, predicted_cells, has_zero_weight, has_zero_weight)
