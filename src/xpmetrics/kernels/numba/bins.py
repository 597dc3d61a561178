"""Count scores into bins."""

from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.kernels import key_tables
from xpmetrics.kernels.batch import IRREGULAR_BINS
from xpmetrics.kernels.key_tables import CELLS_PER_SIGN, KEY_BIAS, KEY_SHIFTS, LEVEL_SIZE, MAX_KEY
from xpmetrics.kernels.numba.floats import estimate_logit, widen_score
from xpmetrics.kernels.numba.intrinsics import cast_bits, cast_like, keep_alive, load_label, offset_pointer
from xpmetrics.kernels.numba.jit_decorators import compile_helper, compile_inline, compile_kernel
from xpmetrics.kernels.numba.scores import are_within_limits, compute_shifted_exp, compute_sigmoid, sum_values
from xpmetrics.kernels.numba.validation import get_group_offset, get_row_weight, is_included_row, is_valid_row

_is_refined_key = compile_inline(key_tables.is_refined_key)


@compile_helper
def _is_valid_tile(
    y_true: Any, scores: Any, weight: Any, mask: Any, group: Any, ignore_index: Any, limits: Array,
    label_offset: int, shape: tuple[int, int, int, int, int],
) -> bool:  # fmt: skip
    """Return whether every included label, and its scores, weight and group, is valid."""
    row_count, labels_per_row, scores_per_label, class_count, group_count = shape
    are_scores_valid, is_valid = are_within_limits(scores, row_count * labels_per_row * scores_per_label, limits), True
    for i in range(row_count * labels_per_row):
        label = load_label(y_true, i)
        is_label_valid = np.uint32(label - label_offset) < np.uint32(class_count)
        is_valid &= is_label_valid | ~is_included_row(label, ignore_index, mask, i)
    for row in range(0 if are_scores_valid and weight is None and group is None else row_count):
        if not (are_scores_valid and is_valid_row(weight, group, group_count, row)):
            for i in range(row * labels_per_row, (row + 1) * labels_per_row):
                if is_included_row(load_label(y_true, i), ignore_index, mask, i):
                    is_valid &= is_valid_row(weight, group, group_count, row)
                    is_valid &= are_within_limits(
                        offset_pointer(scores, i * scores_per_label), scores_per_label, limits
                    )
    return is_valid


@compile_helper
def _find_nearest_edge(position: Any, bin_count: int) -> Any:
    rounded, last_index = position + cast_like(0.5, position), cast_like(bin_count - 1, position)
    return np.int32((rounded if rounded < last_index else last_index) if rounded > 0 else cast_like(0, position))


@compile_helper
def _find_slots(
    scores: Any, proba: Any, score_count: int, edges: Array, is_logits: bool, bins_per_logit: int, out: Any
) -> None:
    """Compute each score's slot. The nearest edge is estimated, then compared exactly as a threshold would be."""
    bin_count, edges_ptr, prototype = edges.size, offset_pointer(edges, 0), edges[0]
    if bins_per_logit == IRREGULAR_BINS:
        candidate_count = bin_count  # The bin of score i is one of this many, starting at `out[i]`.
        for i in range(score_count):
            out[i] = 0
        while candidate_count > 1:  # All searches advance together, so that their loads overlap.
            step = np.int32(candidate_count // 2)
            for i in range(score_count):
                out[i] += step * np.int32(widen_score(scores[i]) >= edges_ptr[out[i] + step])
            candidate_count -= step
    elif bins_per_logit:
        logit_scale, middle_index = cast_like(bins_per_logit, prototype), cast_like(bin_count // 2, prototype)
        for i in range(score_count):
            logit = cast_like(widen_score(scores[i]), prototype) if is_logits else estimate_logit(proba[i])
            out[i] = _find_nearest_edge(logit * logit_scale + middle_index, bin_count)
    else:
        for i in range(score_count):
            out[i] = _find_nearest_edge(proba[i] * cast_like(bin_count, prototype), bin_count)
    for i in range(score_count):
        score, edge = widen_score(scores[i]), edges_ptr[out[i]]
        out[i] = 2 * out[i] + np.int32(score > edge) - np.int32(score < edge)


@compile_inline
def _add_to_bin(table: Any, sums: Any, index: int, proba: Any, is_positive: Any, increment: Any) -> None:
    table[2 * index + is_positive] += increment
    sums[index] += increment * np.float64(proba)


@compile_helper
def _compute_keys(scores: Any, score_count: int, out: Any) -> None:
    """Write the result of `key_tables.compute_keys` to `out`."""
    for i in range(score_count):
        score = widen_score(scores[i])
        rounded_score = np.float32(score)
        magnitude = np.int32(cast_bits(abs(rounded_score), np.int32(0)) - KEY_BIAS)
        magnitude = min(max(magnitude, np.int32(0)), np.int32(MAX_KEY))
        key = np.int32((-magnitude if score < 0 else magnitude) - np.int32(rounded_score > score))
        out[i] = min(key, np.int32(-1)) if score < 0 else max(key, np.int32(0))


@compile_inline
def _add_to_key_tables(table: Any, key: int, is_positive: Any, increment: Any) -> None:
    first_cell = 2 * CELLS_PER_SIGN * np.int64(key >= 0) + np.int64(is_positive)
    table[first_cell + 2 * ((key >> KEY_SHIFTS[0]) & (CELLS_PER_SIGN - 1))] += increment
    if _is_refined_key(key):
        for level in range(1, len(KEY_SHIFTS)):
            slot = level * LEVEL_SIZE + ((key >> KEY_SHIFTS[level]) & (CELLS_PER_SIGN - 1))
            table[first_cell + 2 * slot] += increment


@compile_kernel
def count_bins(
    y_true: Array, scores: Array, weight: Array, mask: Array, group: Array, ignore_index: Any,
    edges: Array, limits: Array, label_offset: int, is_logits: bool, bins_per_logit: int, tile_size: int,
    table: Array, sums: Array,
) -> bool:  # fmt: skip
    """Count scores that each have a binary label. Return False on invalid input."""
    (group_count, column_count, table_slot_count, _), slot_count = table.shape, 2 * edges.size
    row_count, has_key_tables = scores.size // column_count, table_slot_count > slot_count
    keys = np.empty(tile_size * column_count if has_key_tables else 0, np.int32)
    keys_ptr = offset_pointer(keys, 0)
    proba, slot_buffer = np.empty(tile_size * column_count, edges.dtype), np.empty(tile_size * column_count, np.int32)
    proba_ptr, slots_ptr = offset_pointer(proba, 0), offset_pointer(slot_buffer, 0)
    for start in range(0, row_count, tile_size):
        tile_row_count, tile_offset = min(tile_size, row_count - start), start * column_count
        labels = offset_pointer(y_true, tile_offset)
        scores_ptr = offset_pointer(scores, tile_offset)
        mask_ptr = offset_pointer(mask, tile_offset)
        weight_ptr, group_ptr = offset_pointer(weight, start), offset_pointer(group, start)
        shape = (tile_row_count, column_count, 1, 2, group_count)
        if not _is_valid_tile(
            labels, scores_ptr, weight_ptr, mask_ptr, group_ptr, ignore_index, limits, label_offset, shape
        ):
            return False
        for i in range(tile_row_count * column_count):
            score = widen_score(scores_ptr[i])
            proba_ptr[i] = compute_sigmoid(score) if is_logits else score
        _find_slots(scores_ptr, proba_ptr, tile_row_count * column_count, edges, is_logits, bins_per_logit, slots_ptr)
        if has_key_tables:
            _compute_keys(scores_ptr, tile_row_count * column_count, keys_ptr)
        for column in range(column_count):
            for row in range(tile_row_count):
                i = row * column_count + column
                label = load_label(labels, i)
                if is_included_row(label, ignore_index, mask_ptr, i):
                    flat_column = np.int64(get_group_offset(group_ptr, column_count, row)) + column
                    is_positive, increment = label - label_offset, get_row_weight(weight_ptr, row)
                    table_ptr = offset_pointer(table, 2 * table_slot_count * flat_column)
                    sums_ptr = offset_pointer(sums, slot_count * flat_column)
                    _add_to_bin(table_ptr, sums_ptr, slots_ptr[i], proba_ptr[i], is_positive, increment)
                    if has_key_tables:
                        key_table_ptr = offset_pointer(table_ptr, 2 * slot_count)
                        _add_to_key_tables(key_table_ptr, keys_ptr[i], is_positive, increment)
    return keep_alive((proba, slot_buffer, keys))


@compile_kernel
def count_class_bins(
    y_true: Array, scores: Array, argmax: Array, weight: Array, mask: Array, group: Array,
    ignore_index: Any, edges: Array, limits: Array, label_offset: int, is_logits: bool, bins_per_logit: int,
    tile_size: int, table: Array, sums: Array,
) -> bool:  # fmt: skip
    """Count rows with one score per class, given their `argmax`. Return False on invalid input."""
    group_count, column_count, slot_count, _ = table.shape
    row_count, class_count = y_true.size, column_count - 1
    proba, slot_buffer = np.empty(tile_size * column_count, edges.dtype), np.empty(tile_size * column_count, np.int32)
    for start in range(0, row_count, tile_size):
        tile_row_count = min(tile_size, row_count - start)
        labels = offset_pointer(y_true, start)
        mask_ptr = offset_pointer(mask, start)
        scores_ptr = offset_pointer(scores, start * class_count)
        weight_ptr = offset_pointer(weight, start)
        group_ptr = offset_pointer(group, start)
        shape = (tile_row_count, 1, class_count, class_count, group_count)
        if not _is_valid_tile(
            labels, scores_ptr, weight_ptr, mask_ptr, group_ptr, ignore_index, limits, label_offset, shape
        ):
            return False
        if is_logits:
            compute_shifted_exp(
                scores_ptr,
                tile_row_count,
                class_count,
                offset_pointer(argmax, start),
                offset_pointer(proba, 0),
                column_count,
            )
        for row in range(tile_row_count):
            row_scores = offset_pointer(scores_ptr, row * class_count)
            proba_ptr = offset_pointer(proba, row * column_count)
            max_index = max(argmax[start + row], 0)
            if is_logits:
                total = cast_like(sum_values(proba_ptr, class_count), proba_ptr[0])
                for i in range(class_count):
                    proba_ptr[i] /= total
            else:
                for i in range(class_count):
                    proba_ptr[i] = widen_score(row_scores[i])
            proba_ptr[class_count] = proba_ptr[max_index]
        proba_ptr, slots_ptr = offset_pointer(proba, 0), offset_pointer(slot_buffer, 0)
        _find_slots(proba_ptr, proba_ptr, tile_row_count * column_count, edges, False, bins_per_logit, slots_ptr)
        for column in range(column_count):
            for row in range(tile_row_count):
                i, label = row * column_count + column, load_label(labels, row)
                if is_included_row(label, ignore_index, mask_ptr, row):
                    cell = np.int64(get_group_offset(group_ptr, column_count * slot_count, row)) + column * slot_count
                    is_positive = label - label_offset == (column if column < class_count else argmax[start + row])
                    _add_to_bin(
                        offset_pointer(table, 2 * cell), offset_pointer(sums, cell), slots_ptr[i], proba_ptr[i],
                        is_positive, get_row_weight(weight_ptr, row),
                    )  # fmt: skip
    return keep_alive((proba, slot_buffer))
