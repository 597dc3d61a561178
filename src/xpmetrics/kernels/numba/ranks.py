"""Count rows by the rank of their true class."""

import math
from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.kernels.numba.floats import widen_scores
from xpmetrics.kernels.numba.intrinsics import keep_alive, load_label, offset_pointer, prefetch_range
from xpmetrics.kernels.numba.jit_decorators import compile_inline, compile_kernel
from xpmetrics.kernels.numba.rows import count_higher_scores, is_ranked_higher
from xpmetrics.kernels.numba.scores import are_within_limits, compute_shifted_exp, sum_values
from xpmetrics.kernels.numba.simd import (
    LANE_COUNT,
    broadcast_scalar,
    load_label_vector,
    load_strided_vector,
    load_vector,
    select_lanes,
    store_vector,
)
from xpmetrics.kernels.numba.validation import get_group_offset, get_row_weight, is_included_row, is_valid_row
from xpmetrics.kernels.tables import BYTE_SUM, ERROR_SUM, LOSS_SUM, RANK_SUM_COUNT

_TILE_SIZE = 1024


@compile_inline
def _rank_short_rows(
    scores_ptr: Any, y_true: Any, label_offset: int, row_count: int, class_count: int, true_scores_ptr: Any, ranks: Any
) -> None:
    for row in range(row_count):
        true_scores_ptr[row] = scores_ptr[
            row * class_count + min(np.uint32(load_label(y_true, row) - label_offset), np.uint32(class_count - 1))
        ]
    for row in range(0, row_count, LANE_COUNT):
        labels = load_label_vector(y_true, row, LANE_COUNT) - label_offset
        true_scores = load_vector(true_scores_ptr, row, LANE_COUNT)
        rank_vector = broadcast_scalar(np.int32(0))
        for column in range(class_count):
            scores = load_strided_vector(offset_pointer(scores_ptr, row * class_count + column), class_count)
            rank_vector = select_lanes(
                is_ranked_higher(scores, true_scores, labels < column), rank_vector + 1, rank_vector
            )
        store_vector(offset_pointer(ranks, row), select_lanes(labels < class_count, rank_vector, -1))


@compile_kernel
def rank_rows(
    y_true: Array, scores: Array, argmax: Array, limits: Array, label_offset: int, epsilon: float, ranks: Array,
    losses: Array,
) -> None:  # fmt: skip
    """Write each row's rank and loss, or rank -1 if the row is invalid. `argmax` is given only for logits."""
    row_count, class_count = y_true.size, scores.size // y_true.size
    tile_size = max(1, _TILE_SIZE // class_count & -LANE_COUNT)
    buffer = np.empty(tile_size * class_count, limits.dtype)
    widened_buffer = np.empty(tile_size * class_count, limits.dtype)
    for start in range(0, row_count, tile_size):
        tile_row_count = min(tile_size, row_count - start)
        labels = offset_pointer(y_true, start)
        ranks_ptr = offset_pointer(ranks, start)
        tile_scores = widen_scores(
            offset_pointer(scores, start * class_count), tile_row_count * class_count, offset_pointer(widened_buffer, 0)
        )
        is_tile_valid = are_within_limits(tile_scores, tile_row_count * class_count, limits)
        vectorized_row_count = tile_row_count & -LANE_COUNT if class_count < LANE_COUNT and is_tile_valid else 0
        _rank_short_rows(
            tile_scores, labels, label_offset, vectorized_row_count, class_count, offset_pointer(buffer, 0), ranks_ptr
        )
        for i in range(vectorized_row_count, tile_row_count):
            row_scores, label = offset_pointer(tile_scores, i * class_count), load_label(labels, i) - label_offset
            prefetch_range(offset_pointer(scores, (start + i) * class_count), min(class_count, _TILE_SIZE))
            is_valid = 0 <= label < class_count and (
                is_tile_valid or are_within_limits(row_scores, class_count, limits)
            )
            ranks_ptr[i] = count_higher_scores(row_scores, class_count, row_scores[label], label) if is_valid else -1
        if argmax is not None:
            compute_shifted_exp(
                tile_scores,
                tile_row_count,
                class_count,
                offset_pointer(argmax, start),
                offset_pointer(buffer, 0),
                class_count,
            )
        if losses is not None:
            for i in range(tile_row_count):
                if ranks_ptr[i] >= 0:
                    row, row_scores = start + i, offset_pointer(tile_scores, i * class_count)
                    score = np.float64(row_scores[load_label(labels, i) - label_offset])
                    if argmax is None:
                        losses[row] = -math.log(min(max(score, epsilon), 1 - epsilon))
                    else:
                        max_score = np.float64(row_scores[argmax[row]])
                        exp_sum = sum_values(offset_pointer(buffer, i * class_count), class_count)
                        losses[row] = math.log(exp_sum) + (max_score - score if score < max_score else 0.0)
    keep_alive((buffer, widened_buffer))


@compile_kernel
def count_ranks(
    y_true: Array, ranks: Array, losses: Array, predictions: Array, weight: Array, mask: Array, group: Array,
    ignore_index: Any, label_offset: int, byte_lengths: Array, table: Array, sums: Array,
) -> bool:  # fmt: skip
    group_count, rank_count = table.shape
    labels = offset_pointer(y_true, 0)
    weight_ptr = offset_pointer(weight, 0)
    mask_ptr = offset_pointer(mask, 0)
    group_ptr = offset_pointer(group, 0)
    ranks_ptr, is_valid = offset_pointer(ranks, 0), True
    for i in range(y_true.size):
        has_valid_values = (ranks_ptr[i] >= 0) & is_valid_row(weight_ptr, group_ptr, group_count, i)
        is_valid &= has_valid_values | ~is_included_row(load_label(labels, i), ignore_index, mask_ptr, i)
    for i in range(y_true.size if is_valid else 0):
        increment = get_row_weight(weight_ptr, i)
        if is_included_row(load_label(labels, i), ignore_index, mask_ptr, i) and increment > 0:
            rank = min(ranks_ptr[i], rank_count - 1)
            offset_pointer(table, get_group_offset(group_ptr, rank_count, i))[rank] += increment
            if sums is not None:
                label = load_label(labels, i) - label_offset
                sums_ptr = offset_pointer(sums, get_group_offset(group_ptr, RANK_SUM_COUNT, i))
                sums_ptr[LOSS_SUM] += increment * losses[i]
                sums_ptr[ERROR_SUM] += increment * (predictions[i] != label)
                if byte_lengths is not None:
                    sums_ptr[BYTE_SUM] += increment * byte_lengths[label]
    return is_valid
