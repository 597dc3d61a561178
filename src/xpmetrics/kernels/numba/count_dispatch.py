"""Dispatch a batch's arrays to the kernels of its operation, in blocks if the batch is large."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import HOST, is_sparse
from xpmetrics.kernels.batch import Batch, Index, Operation, PredictionType, Tables, split_into_blocks
from xpmetrics.kernels.blocks import CACHE_BLOCK_SIZE, count_in_blocks, is_small_batch
from xpmetrics.kernels.numba import bins, indicators
from xpmetrics.kernels.numba.argmax import (
    MIN_VECTOR_CLASS_COUNT,
    apply_threshold,
    compute_plane_argmax,
    compute_row_argmax,
)
from xpmetrics.kernels.numba.jit_decorators import compile_kernel
from xpmetrics.kernels.numba.labels import count_in_place, count_streaming
from xpmetrics.kernels.numba.ranks import count_ranks, rank_rows
from xpmetrics.kernels.numba.resize import compute_resized_argmax
from xpmetrics.kernels.numba.simd import LANE_COUNT
from xpmetrics.kernels.numba.spans import count_spans
from xpmetrics.kernels.numba.views import as_column, as_flat_numbers, as_scores, as_weights
from xpmetrics.kernels.numpy.count_dispatch import count_on_host
from xpmetrics.kernels.resize import ResizedScores
from xpmetrics.kernels.tables import get_row_sum_layout, get_span_type_count
from xpmetrics.threads import choose_thread_count, map_items_in_parallel

_MAX_BLOCK_ELEMENT_COUNT = 1 << 22  # At this block size, the Python call overhead is negligible.
SCORE_LIMITS = {
    (source, np.dtype(real)): np.array(limits, real)
    for source, limits in (("logits", (-np.inf, np.inf)), ("proba", (0, 1)), ("y_pred", (0, 1)))
    for real in (np.float32, np.float64)
}


def count_batch(operation: Operation, batch: Batch, tables: Tables) -> Any:
    if batch.logs_errors or (operation == "indicators" and (is_sparse(batch.y_true) or is_sparse(batch.y_pred))):
        return NotImplemented
    # The "indicators" and "bins" kernels increment one cell per score, and the others one per row.
    if not is_small_batch(batch.y_pred.size if operation in ("indicators", "bins") else prod(batch.shape), tables):
        return count_in_blocks(_count_block, operation, batch, tables, _choose_block_row_count)
    # A kernel only reports that the input is invalid. The portable tier then finds the invalid value and raises.
    if not _try_count(_OPERATIONS[operation], batch, tables):
        return NotImplemented
    if operation in ("matrix", "classes") and _is_small_score_batch(batch):
        return partial(
            _run_cached_logits_launch,
            batch.backend.get_numpy_view,
            batch.ignore_index,
            batch.label_offset,
            operation == "classes",
        )
    settings = (batch.class_count, batch.prediction_type, batch.ignore_index, batch.label_offset)
    score_settings = (batch.thresholds, batch.bins_per_logit, batch.epsilon, False, batch.tag_codes, batch.byte_lengths)
    return partial(_run_cached_launch, _OPERATIONS[operation], batch.backend, batch.shape, settings, score_settings)


def _is_small_score_batch(batch: Batch) -> bool:
    """Return whether `batch` is a typical training step: integer labels and a small score matrix, with no options."""
    y_true, scores, *options = batch.arrays
    has_default_options = (
        all(option is None for option in options) and batch.thresholds is None and batch.prediction_type != "y_pred"
    )
    is_small_matrix = scores.ndim == 2 and scores.flags.aligned and choose_thread_count(scores.nbytes) == 1
    return bool(
        has_default_options
        and is_small_matrix
        and scores.dtype.char in "fd"
        and y_true.dtype.kind in "iu"
        and y_true.flags.aligned
    )


def _run_cached_logits_launch(
    get_view: Any, ignore_index: int | None, label_offset: int, per_class: bool, arrays: Sequence[Any], tables: Tables
) -> bool:
    return _count_logits(
        get_view(arrays[0]), get_view(arrays[1])[None], ignore_index, label_offset, tables.table, per_class
    )


@compile_kernel
def _count_logits(
    y_true: Array, scores: Array, ignore_index: Any, label_offset: int, table: Array, per_class: bool
) -> bool:
    """Compute the argmax and count in one call, because Python call overhead exceeds either on a small batch."""
    argmax = np.empty(scores.shape[1], np.int32)
    if scores.shape[2] >= MIN_VECTOR_CLASS_COUNT and scores.strides[2] == scores.itemsize:
        compute_row_argmax(scores, argmax)
    else:
        compute_plane_argmax(scores, argmax)
    return count_in_place(y_true, argmax, None, None, None, ignore_index, label_offset, 0, table, per_class)


def _run_cached_launch(
    count_function: Callable[[Batch, Tables], bool],
    backend: Any,
    shape: tuple[int, ...],
    settings: tuple[int, PredictionType, int | None, int],
    score_settings: tuple[Any, ...],
    arrays: Sequence[Any],
    tables: Tables,
) -> bool:
    y_true, y_pred, weight, mask, group = [
        a if a is None or type(a) is np.ndarray else backend.get_array_view(a) for a in arrays
    ]
    return _try_count(
        count_function, Batch(backend, shape, y_true, y_pred, *settings, weight, mask, group, *score_settings), tables
    )


def _choose_block_row_count(batch: Batch, cell_count: int) -> int:
    # A kernel initializes its counters for each block, so a large table needs many rows to amortize that.
    return min(max(1 << 19, 8 * cell_count), _MAX_BLOCK_ELEMENT_COUNT * prod(batch.shape) // int(batch.y_pred.size))


def _count_block(operation: Operation, block: Batch, workspace: Tables) -> None:
    if _try_count(_OPERATIONS[operation], block, workspace):
        return
    # The portable tier finds the invalid value. Sub-blocks let its search exit early.
    for sub_block in (
        map(block.slice_rows, split_into_blocks(block.shape, max(CACHE_BLOCK_SIZE, block.min_block_row_count)))
        if workspace.per_row_counts is None
        else [block]
    ):
        count_on_host(operation, sub_block, workspace)


def _try_count(count_function: Callable[[Batch, Tables], bool], batch: Batch, tables: Tables) -> bool:
    """Count `batch`, or return False if it contains invalid input."""
    if batch.mask is not None and batch.mask.dtype.kind != "b":
        mask_values = as_flat_numbers(batch.mask)
        mask = mask_values == 1
        batch = replace(batch, mask=mask)
        if np.count_nonzero(mask_values) != np.count_nonzero(mask):
            return False
    if batch.thresholds is not None:  # Only the argmax has a kernel for `ResizedScores`.
        batch = batch.interpolate_scores()
    return count_function(batch, tables)


def _count_labels(batch: Batch, tables: Tables, per_class: bool = False) -> bool:
    if batch.prediction_type == "y_pred":
        y_pred, pred_offset = as_column(batch.y_pred), batch.label_offset
    else:
        y_pred, pred_offset = _predict_labels(batch, use_threads=not tables.is_temporary), 0
    return (count_streaming if tables.is_temporary else count_in_place)(
        as_column(batch.y_true),
        y_pred,
        *_get_optional_arguments(batch),
        batch.label_offset,
        pred_offset,
        tables.table,
        per_class,
    )


def _count_indicators(batch: Batch, tables: Tables) -> bool:
    label_count = batch.class_count
    if batch.thresholds is None:
        y_pred, thresholds = as_flat_numbers(batch.y_pred), None
    else:
        y_pred, thresholds = as_scores(batch.y_pred).ravel(), np.zeros(label_count + LANE_COUNT, batch.thresholds.dtype)
        thresholds[:label_count] = batch.thresholds
    arguments = (
        as_flat_numbers(batch.y_true), y_pred, *_get_optional_arguments(batch), thresholds,
        _get_score_limits(batch), label_count, tuple(get_row_sum_layout(label_count)),
        tables.table, tables.per_row_counts,
    )  # fmt: skip
    count_function = partial(indicators.count_indicators, *arguments)
    # Persistent tables must stay unchanged on invalid input, so a dry run validates first.
    return bool((tables.is_temporary or count_function(True)) and count_function(False))


def _count_bins(batch: Batch, tables: Tables) -> bool:
    arrays = [as_flat_numbers(batch.y_true), as_scores(batch.y_pred).ravel()]
    count_function: Any = bins.count_bins
    if batch.y_pred.shape[-1] > 1 and not batch.is_multilabel:
        count_function = bins.count_class_bins
        arrays.append(_compute_argmax(batch.y_pred))
    # Each column is counted for a whole tile at a time, so that its bins stay in cache.
    # A tile is validated before it is counted, so persistent tables use a single tile for all rows.
    tile_size = prod(batch.shape)
    if tables.is_temporary:
        tile_size = max(1, min(tile_size, 1024, (1 << 16) // batch.y_pred.shape[-1]))
    return count_function(
        *arrays, *_get_optional_arguments(batch), batch.thresholds, _get_score_limits(batch), batch.label_offset,
        batch.prediction_type == "logits", batch.bins_per_logit, tile_size, tables.table, tables.sums,
    )  # fmt: skip


def _count_ranks(batch: Batch, tables: Tables) -> bool:
    ranks, losses, limits = np.empty(batch.shape, np.int32), np.empty(batch.shape), _get_score_limits(batch)
    predictions = np.empty(batch.shape, np.int32)

    def rank_block(index: Index) -> None:
        scores, argmax = batch.y_pred[index], None
        if tables.sums is not None:
            argmax = predictions[index].ravel()
            argmax[:] = _compute_argmax(scores)
        rank_rows(
            as_flat_numbers(batch.y_true[index]), as_scores(scores).ravel(),
            argmax if batch.prediction_type == "logits" else None, limits, batch.label_offset,
            batch.epsilon, ranks[index].ravel(),
            None if tables.sums is None else losses[index].ravel(),
        )  # fmt: skip

    if batch.y_pred.size <= (1 << 19 if tables.is_temporary else 1 << 17):
        rank_block(())
    else:
        blocks = list(split_into_blocks(batch.shape, max(1, (1 << 17) // batch.class_count)))
        map_items_in_parallel(rank_block, blocks, 0 if tables.is_temporary else 8 * batch.y_pred.nbytes)
    return count_ranks(
        as_flat_numbers(batch.y_true), ranks.ravel(), losses.ravel(), predictions.ravel(),
        *_get_optional_arguments(batch), batch.label_offset, batch.byte_lengths, tables.table, tables.sums,
    )  # fmt: skip


def _count_spans(batch: Batch, tables: Tables) -> bool:
    y_pred = (
        batch.y_pred
        if batch.prediction_type == "y_pred"
        else _predict_labels(batch, use_threads=not tables.is_temporary)
    )
    weight, group = (None if array is None else array[:, 0] for array in (batch.weight, batch.group))
    arguments = (
        as_flat_numbers(batch.y_true), as_flat_numbers(y_pred),
        *_get_optional_arguments(replace(batch, weight=weight, group=group)),
        batch.shape[1], batch.tag_codes, get_span_type_count(tables.table.shape[1]), tables.table,
    )  # fmt: skip
    return bool((tables.is_temporary or count_spans(*arguments, True)) and count_spans(*arguments, False))


_OPERATIONS: dict[str, Callable[[Batch, Tables], bool]] = {
    "matrix": _count_labels,
    "classes": lambda batch, tables: _count_labels(batch, tables, True),
    "indicators": _count_indicators,
    "bins": _count_bins,
    "ranks": _count_ranks,
    "spans": _count_spans,
}


def _predict_labels(batch: Batch, *, use_threads: bool) -> Array:
    scores = batch.y_pred
    if batch.thresholds is not None:
        out = np.empty(scores.size, np.int32)
        apply_threshold(as_scores(scores).ravel(), batch.thresholds, _get_score_limits(batch), out)
        return out
    thread_count = choose_thread_count(scores.nbytes) if use_threads else 1
    if thread_count == 1:
        return _compute_argmax(scores)
    block_row_count = -(-prod(batch.shape) // (thread_count * -(-scores.size // (thread_count << 24))))
    blocks = list(split_into_blocks(batch.shape, block_row_count))
    return np.concatenate(map_items_in_parallel(lambda index: _compute_argmax(scores[index]), blocks, scores.nbytes))


def _compute_argmax(scores: Array) -> Array:
    if isinstance(scores, ResizedScores):
        return compute_resized_argmax(scores)
    scores, class_count = as_scores(scores), scores.shape[-1]
    scores = scores[None] if scores.ndim == 2 else scores.reshape(scores.shape[0], -1, class_count)
    out = np.empty(scores.size // class_count, np.int32)
    use_row_kernel = class_count >= MIN_VECTOR_CLASS_COUNT and scores.strides[2] == scores.itemsize
    (compute_row_argmax if use_row_kernel else compute_plane_argmax)(scores, out)
    return out


def _get_optional_arguments(batch: Batch) -> tuple[Array, Array, Array, int | None]:
    mask, group = batch.mask, batch.group
    return (
        as_weights(batch.weight),
        None if mask is None else mask.ravel(),
        None if group is None else as_flat_numbers(group),
        batch.ignore_index,
    )


def _get_score_limits(batch: Batch) -> Array:
    narrow = HOST.get_dtype_kind(batch.y_pred) == "f" and batch.y_pred.itemsize <= 4
    return SCORE_LIMITS[batch.prediction_type, np.dtype(np.float32 if narrow else np.float64)]
