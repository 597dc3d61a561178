"""The kernels for multilabel counts: each label's confusion counts, and the sums that per-sample averages need."""

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.kernels.triton.arguments import KernelInputs, KernelOutputs
from xpmetrics.kernels.triton.atomics import add_atomically, flush_private_table, init_private_table
from xpmetrics.kernels.triton.input_errors import log_input_errors
from xpmetrics.kernels.triton.multilabel import (
    MultilabelEntries,
    check_rows,
    compute_row_statuses,
    load_multilabel_entries,
)
from xpmetrics.kernels.triton.tile_loads import get_tile, load_weight_and_group


@triton.jit
def count_packed_indicators_kernel(batch: KernelInputs, outputs: KernelOutputs, CONFIG: tl.constexpr) -> None:
    """Count rows that fit in a tile and have no groups, in one pass with per-label counters in registers.

    One integer packs four counters, for tn, fp, fn and tp, so one addition counts an entry with any outcome.
    With weights, each outcome has a float64 sum instead.
    """
    COUNTER_BITS: tl.constexpr = 8 if CONFIG.column_count < 256 else 16
    PACKED_DTYPE: tl.constexpr = tl.uint32 if COUNTER_BITS == 8 else tl.uint64
    INVALID_ROW: tl.constexpr = (1 << 4 * COUNTER_BITS) - 1  # A sentinel: no row has this many entries.
    COUNTERS_SHAPE: tl.constexpr = (CONFIG.BLOCK_ROWS // CONFIG.rows_per_thread, CONFIG.BLOCK_COLUMNS)
    MAX_TILE_COUNT: tl.constexpr = ((1 << COUNTER_BITS) - 1) // CONFIG.rows_per_thread
    table_ptr, thresholds = init_private_table(outputs.table_ptr, outputs), _load_thresholds(batch, 0, CONFIG)
    has_error, tile_index = tl.zeros([CONFIG.BLOCK_ROWS], tl.int1), tl.program_id(0)
    while tile_index < batch.tile_count:
        counters, weight_sums = tl.zeros(COUNTERS_SHAPE, PACKED_DTYPE), (tl.zeros(COUNTERS_SHAPE, tl.float64),) * 4
        accumulated_count = tl.zeros((), tl.int32)
        while (tile_index < batch.tile_count) & (accumulated_count < MAX_TILE_COUNT):
            tile = get_tile(batch, tile_index, CONFIG)
            entries = load_multilabel_entries(batch, tile, 0, CONFIG)
            weight, group_offset, has_invalid_weight = load_weight_and_group(batch, tile, CONFIG)
            increments = tl.where(entries.y_pred >= thresholds, 1 << COUNTER_BITS, 1).to(PACKED_DTYPE)
            increments = tl.where(entries.label == 1, increments << 2 * COUNTER_BITS, increments)
            is_invalid_entry = entries.is_invalid | (entries.keep_mask & has_invalid_weight[:, None])
            is_invalid = tl.max(tl.where(is_invalid_entry, INVALID_ROW, increments), 1) == INVALID_ROW
            increments = tl.where(entries.keep_mask & ~is_invalid[:, None], increments, 0)
            if batch.weight is None:
                counters += _sum_thread_rows(increments, CONFIG)
            else:
                weight_sums = _add_weights(weight_sums, increments, weight, COUNTER_BITS, CONFIG)
            # A row's sum is replicated in every thread that has part of the row. `gather` assigns it to one thread.
            row_counters = tl.gather(
                tl.where(is_invalid, INVALID_ROW, tl.sum(increments, 1)), tl.arange(0, CONFIG.BLOCK_ROWS), 0
            )
            fp = _unpack_counter(row_counters, 1, COUNTER_BITS)
            fn = _unpack_counter(row_counters, 2, COUNTER_BITS)
            tp = _unpack_counter(row_counters, 3, COUNTER_BITS)
            _add_row_sums(
                table_ptr, group_offset, fp, fn, tp, weight, (row_counters != 0) & (row_counters != INVALID_ROW), CONFIG
            )
            has_error |= row_counters == INVALID_ROW
            tile_index += tl.num_programs(0)
            accumulated_count += 1
        for outcome in tl.static_range(4):
            total = tl.sum(
                _unpack_counter(counters, outcome, COUNTER_BITS) if batch.weight is None else weight_sums[outcome], 0
            )
            add_atomically(
                table_ptr, outcome * CONFIG.column_count + tl.arange(0, CONFIG.BLOCK_COLUMNS), total, total > 0
            )
    flush_private_table(outputs.table_ptr, table_ptr, outputs.private_table_size)
    log_input_errors(batch, outputs.error_log_ptr, has_error, CONFIG)


@triton.jit
def _sum_thread_rows(values: tensor, CONFIG: tl.constexpr) -> tensor:
    """Sum the rows of a tile that one thread holds, which needs no communication between threads."""
    return tl.sum(
        values.reshape(CONFIG.rows_per_thread, CONFIG.BLOCK_ROWS // CONFIG.rows_per_thread, CONFIG.BLOCK_COLUMNS), 0
    )


@triton.jit
def _add_weights(
    weight_sums: tl.tuple, increments: tensor, weight: tensor, COUNTER_BITS: tl.constexpr, CONFIG: tl.constexpr
) -> tl.tuple:
    """Add each row's `weight` to the sums of tn, fp, fn or tp, as each entry's packed increment selects."""
    updated_sums = ()
    for outcome in tl.static_range(4):
        weights = tl.where(increments == 1 << outcome * COUNTER_BITS, weight[:, None], 0)
        updated_sums += (weight_sums[outcome] + _sum_thread_rows(weights, CONFIG),)  # type: ignore[assignment]
    return updated_sums


@triton.jit
def count_indicators_kernel(batch: KernelInputs, outputs: KernelOutputs, CONFIG: tl.constexpr) -> None:
    """Count any rows. An invalid entry excludes its row, so each tile is loaded twice, the second time from cache."""
    table_ptr = init_private_table(outputs.table_ptr, outputs)
    has_error, tile_index = tl.zeros([CONFIG.BLOCK_ROWS], tl.int1), tl.program_id(0)
    while tile_index < batch.tile_count:
        tile = get_tile(batch, tile_index, CONFIG)
        fp = tl.zeros([CONFIG.BLOCK_ROWS], tl.int32)
        fn = tl.zeros([CONFIG.BLOCK_ROWS], tl.int32)
        tp = tl.zeros([CONFIG.BLOCK_ROWS], tl.int32)
        row_statuses = tl.zeros([CONFIG.BLOCK_ROWS], tl.int32)
        for start in range(0, CONFIG.column_count, CONFIG.BLOCK_COLUMNS):
            entries = load_multilabel_entries(batch, tile, start, CONFIG)
            outcomes = _encode_outcomes(entries, _load_thresholds(batch, start, CONFIG))
            # Three 10-bit counters are packed into one sum.
            packed = tl.sum(tl.where(outcomes > 0, 1 << 10 * ((outcomes - 1) & 3), 0), 1)
            fp = fp + _unpack_counter(packed, 0, 10)
            fn = fn + _unpack_counter(packed, 1, 10)
            tp = tp + _unpack_counter(packed, 2, 10)
            row_statuses = tl.maximum(row_statuses, compute_row_statuses(entries))
        weight, group, is_valid, is_invalid = check_rows(batch, tile, row_statuses, CONFIG)
        group_offset = group * batch.cells_per_group
        _add_row_sums(table_ptr, group_offset, fp, fn, tp, weight, is_valid, CONFIG)
        for start in range(0, CONFIG.column_count, CONFIG.BLOCK_COLUMNS):
            entries = load_multilabel_entries(batch, tile, start, CONFIG)
            outcomes = tl.where(
                is_valid[:, None], _encode_outcomes(entries, _load_thresholds(batch, start, CONFIG)), -1
            )
            add_atomically(
                table_ptr,
                group_offset[:, None] + outcomes * CONFIG.column_count + entries.column,
                weight[:, None],
                outcomes >= 0,
            )
        has_error |= is_invalid
        tile_index += tl.num_programs(0)
    flush_private_table(outputs.table_ptr, table_ptr, outputs.private_table_size)
    log_input_errors(batch, outputs.error_log_ptr, has_error, CONFIG)


@triton.jit
def _unpack_counter(packed: tensor, counter_index: tensor, COUNTER_BITS: tl.constexpr) -> tensor:
    return ((packed >> counter_index * COUNTER_BITS) & ((1 << COUNTER_BITS) - 1)).to(tl.int32)


@triton.jit
def _load_thresholds(batch: KernelInputs, start: tensor, CONFIG: tl.constexpr) -> tensor:
    """Return the minimum prediction that is positive, for the block of columns that begins at `start`."""
    if CONFIG.prediction_type == "y_pred":
        thresholds = tl.full((), 1, tl.int32)
    elif CONFIG.has_per_label_thresholds:
        # Broadcasting to the tile shape gives the thresholds the same thread layout as the entries.
        column = start + tl.broadcast_to(
            tl.arange(0, CONFIG.BLOCK_COLUMNS)[None, :], CONFIG.BLOCK_ROWS, CONFIG.BLOCK_COLUMNS
        )
        thresholds = tl.load(batch.thresholds_ptr + column, mask=column < CONFIG.column_count)
    else:
        thresholds = tl.load(batch.thresholds_ptr)
    return thresholds


@triton.jit
def _encode_outcomes(entries: MultilabelEntries, thresholds: tensor) -> tensor:
    """Return 0 to 3 for tn, fp, fn and tp, and -1 for excluded entries."""
    return tl.where(entries.keep_mask, 2 * entries.label + (entries.y_pred >= thresholds).to(tl.int32), -1)


@triton.jit
def _add_row_sums(
    table_ptr: tensor,
    group_offset: tensor,
    fp: tensor,
    fn: tensor,
    tp: tensor,
    weight: tensor,
    is_valid: tensor,
    CONFIG: tl.constexpr,
) -> None:
    """Add rows to the sections that `RowSums` describes."""
    PAIR_AXIS_LENGTH: tl.constexpr = CONFIG.row_sums.pair_width
    true_count, predicted_count = tp + fn, tp + fp
    pair_index = tl.minimum(true_count, PAIR_AXIS_LENGTH - 1) * PAIR_AXIS_LENGTH + tl.minimum(
        predicted_count, PAIR_AXIS_LENGTH - 1
    )
    add_atomically(
        table_ptr + CONFIG.row_sums.exact_match, group_offset + (fp + fn == 0).to(tl.int32), weight, is_valid
    )
    _add_by_size(table_ptr + CONFIG.row_sums.by_predicted, group_offset, predicted_count, tp, weight, is_valid)
    _add_by_size(table_ptr + CONFIG.row_sums.by_true, group_offset, true_count, tp, weight, is_valid)
    _add_by_size(table_ptr + CONFIG.row_sums.by_union, group_offset, true_count + fp, tp, weight, is_valid)
    _add_by_size(
        table_ptr + CONFIG.row_sums.by_size_sum, group_offset, true_count + predicted_count, tp, weight, is_valid
    )
    _add_by_size(table_ptr + CONFIG.row_sums.by_pair, group_offset, pair_index, tp, weight, is_valid)


@triton.jit
def _add_by_size(
    section_ptr: tensor, group_offset: tensor, size: tensor, tp: tensor, weight: tensor, is_valid: tensor
) -> None:
    increment = tl.where(size == 0, 1, tp)
    add_atomically(section_ptr, group_offset + size, weight * increment, is_valid & (increment > 0))
