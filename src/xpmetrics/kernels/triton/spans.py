"""The kernel for entity spans. `kernels.batch` documents how tag codes define them.

A program scans each of its sentences one tile at a time. A position gets the state of earlier positions from
cumulative maxima of *keys*, which have a position in their high bits and a tag code in their low bits.
"""

import triton
import triton.language as tl
from triton.language import tensor

from xpmetrics.kernels import batch as codes
from xpmetrics.kernels import tables
from xpmetrics.kernels.triton.arguments import KernelInputs, KernelOutputs
from xpmetrics.kernels.triton.atomics import add_atomically, flush_private_table, init_private_table
from xpmetrics.kernels.triton.input_errors import log_tile_errors
from xpmetrics.kernels.triton.labels import load_predicted_labels
from xpmetrics.kernels.triton.tile_loads import Tile, get_tile, has_any, load_label_rows, load_weight_and_group

_LEADS, _FOLLOWS = tl.constexpr(codes.CAN_CONTINUE), tl.constexpr(codes.IS_CONTINUATION)
_OPENS = tl.constexpr(codes.CAN_START)
_CLOSES = tl.constexpr(codes.CAN_END)
_TYPE_SHIFT = tl.constexpr(codes.TYPE_SHIFT)
_TRUE_POSITIVES, _FALSE_NEGATIVES, _FALSE_POSITIVES = map(
    tl.constexpr, (tables.TRUE_POSITIVES, tables.FALSE_NEGATIVES, tables.FALSE_POSITIVES)
)


@triton.jit
def count_spans_kernel(batch: KernelInputs, outputs: KernelOutputs, CONFIG: tl.constexpr) -> None:
    table_ptr, lane = init_private_table(outputs.table_ptr, outputs), tl.arange(0, CONFIG.BLOCK_ROWS)
    type_count = tl.full((), batch.cells_per_group // 3, tl.int32)
    tile_index = tl.program_id(0).to(tl.int64) * batch.inner_tile_count
    while tile_index < batch.tile_count:
        weights, groups, _ = load_weight_and_group(batch, Tile(tile_index // batch.inner_tile_count, 0, 1), CONFIG)
        weight = tl.sum(tl.where(lane == 0, weights, 0))
        group_table_ptr = table_ptr + tl.sum(tl.where(lane == 0, groups, 0)).to(tl.int64) * batch.cells_per_group
        empty_key, end_tile_index = tl.zeros((), tl.int64), tile_index + batch.inner_tile_count
        true_run, predicted_run = (empty_key, empty_key), (empty_key, empty_key)
        incorrect_count, correct_count = tl.zeros((), tl.int32), tl.zeros((), tl.int32)
        while tile_index < end_tile_index:
            tile = get_tile(batch, tile_index, CONFIG)
            rows = load_label_rows(batch, tile, CONFIG)
            predicted_label, is_invalid_y_pred = load_predicted_labels(batch, tile, rows.keep_mask, CONFIG)
            is_invalid = rows.is_invalid | (rows.keep_mask & is_invalid_y_pred)
            keep_mask, position_bits = rows.keep_mask & ~is_invalid, (tile.first_row + lane + 1) << 32
            true_runs, is_true_start, true_run = _scan_tag_runs(
                tl.load(batch.tag_codes_ptr + rows.label, keep_mask, 0), keep_mask, position_bits, true_run
            )
            predicted_runs, is_predicted_start, predicted_run = _scan_tag_runs(
                tl.load(batch.tag_codes_ptr + predicted_label, keep_mask, 0), keep_mask, position_bits, predicted_run
            )
            _add_spans(
                group_table_ptr, type_count, true_runs, is_true_start, predicted_runs, is_predicted_start, weight
            )
            incorrect_count += tl.sum((keep_mask & (rows.label != predicted_label)).to(tl.int32))
            correct_count += tl.sum((keep_mask & (rows.label == predicted_label)).to(tl.int32))
            if has_any(is_invalid):
                log_tile_errors(batch, outputs.error_log_ptr, tile, CONFIG)
            tile_index += 1
        _add_spans(group_table_ptr, type_count, true_run, True, predicted_run, True, weight)
        add_atomically(group_table_ptr, 3 * type_count, weight * incorrect_count, incorrect_count > 0)
        add_atomically(group_table_ptr, 3 * type_count + 1, weight * correct_count, correct_count > 0)
        tile_index += (tl.num_programs(0) - 1).to(tl.int64) * batch.inner_tile_count
    flush_private_table(outputs.table_ptr, table_ptr, outputs.private_table_size)


@triton.jit
def _scan_tag_runs(tag_code: tensor, keep_mask: tensor, position_bits: tensor, carry: tl.tuple) -> tl.tuple:
    """Return the run before each position, whether the position starts a new run, and the carry for the next tile.

    A run is a pair of keys: that of its last tag, and that of its first tag.
    """
    last_key, final_last_key = _compute_exclusive_cummax(tl.where(keep_mask, position_bits | tag_code, 0), carry[0])
    is_continuation = (
        (last_key & _LEADS != 0) & (tag_code & _FOLLOWS != 0) & (_get_entity_type(last_key) == tag_code >> _TYPE_SHIFT)
    )
    is_run_start = keep_mask & ~is_continuation
    first_key, final_first_key = _compute_exclusive_cummax(
        tl.where(is_run_start, position_bits | tag_code, 0), carry[1]
    )
    return (last_key, first_key), is_run_start, (final_last_key, final_first_key)


@triton.jit
def _select_max(first: tensor, second: tensor) -> tensor:
    return tl.maximum(first, second)


@triton.jit
def _compute_exclusive_cummax(keys: tensor, carry: tensor) -> tl.tuple:
    """Return the maximum key before each position, and the overall maximum. Both include `carry`."""
    lane = tl.arange(0, keys.shape[0])
    previous_max = tl.gather(tl.associative_scan(keys, 0, _select_max), tl.maximum(lane - 1, 0), 0)
    return tl.maximum(tl.where(lane > 0, previous_max, 0), carry), tl.maximum(tl.max(keys), carry)


@triton.jit
def _get_entity_type(key: tensor) -> tensor:
    return key.to(tl.int32) >> _TYPE_SHIFT


@triton.jit
def _add_spans(
    group_table_ptr: tensor,
    type_count: tensor,
    true_run: tl.tuple,
    is_true_end: tensor,
    predicted_run: tl.tuple,
    is_predicted_end: tensor,
    weight: tensor,
) -> None:
    is_true = (true_run[0] & _CLOSES != 0) & (true_run[1] & _OPENS != 0) & is_true_end
    is_predicted = (predicted_run[0] & _CLOSES != 0) & (predicted_run[1] & _OPENS != 0) & is_predicted_end
    # The bits of a run's first key above the flags contain the start position and the entity type.
    is_match = is_true & is_predicted & (true_run[1] >> _TYPE_SHIFT == predicted_run[1] >> _TYPE_SHIFT)
    add_atomically(
        group_table_ptr,
        tl.where(is_match, _TRUE_POSITIVES, _FALSE_NEGATIVES) * type_count + _get_entity_type(true_run[0]),
        weight,
        is_true,
    )
    add_atomically(
        group_table_ptr,
        type_count * _FALSE_POSITIVES + _get_entity_type(predicted_run[0]),
        weight,
        is_predicted & ~is_match,
    )
