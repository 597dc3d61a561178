"""Add the ranking metrics of each query at every cutoff. Only the `max_k` highest scores of a query are sorted."""

from dataclasses import replace
from math import inf, prod

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend, call_without_float_warnings
from xpmetrics.formulas.ranking import RankTies, compute_ranking_metrics
from xpmetrics.kernels.batch import Batch, Tables, split_into_blocks
from xpmetrics.kernels.input_errors import InputErrorCode
from xpmetrics.kernels.portable.count_dispatch import DEVICE_BLOCK_SIZE
from xpmetrics.kernels.portable.validation import BatchValidator


def count_queries(batch: Batch, tables: Tables) -> None:
    backend = batch.backend
    query_size = max(batch.class_count, prod(tables.sums.shape[1:]))  # type: ignore[union-attr]
    blocks = list(split_into_blocks(batch.shape, max(1, DEVICE_BLOCK_SIZE // query_size)))
    # Traced code needs no blocks, and on a device that raises immediately they could leave a partial update.
    is_single_block = len(blocks) == 1 or backend.is_traced or not backend.is_asynchronous
    for block in [batch] if is_single_block else map(batch.slice_rows, blocks):
        call_without_float_warnings(_count_block, block, tables)


def _count_block(batch: Batch, tables: Tables) -> None:
    backend, xp, max_k = batch.backend, batch.backend.xp, tables.sums.shape[1]  # type: ignore[union-attr]
    validator, scores, keep_mask = read_queries(batch, tables.table.shape[0])
    gains = read_gains(validator, batch.y_true, keep_mask)
    rank_count, relevant_count = min(max_k, batch.class_count), _sum_rows(backend, gains > 0)
    ideal_gains = xp.take_along_axis(gains, backend.find_largest(gains, rank_count), axis=-1)
    metrics = compute_ranking_metrics(
        xp,
        xp.astype(backend.arange(max_k) + 1, backend.float_dtype),
        find_rank_ties(backend, scores, gains, keep_mask, backend.find_largest(scores, rank_count), max_k),
        pad_ranks(backend, ideal_gains, max_k),
        relevant_count,
    )
    add_query_metrics(validator, tables, metrics, relevant_count)


def add_query_metrics(
    validator: BatchValidator, tables: Tables, metrics: dict[str, Array], relevant_count: Array
) -> None:
    """Add the `metrics` of each valid query to `tables`, with its weight and group."""
    batch, backend, xp = validator.batch, validator.backend, validator.xp
    values = validator.apply_weights(xp.reshape(xp.stack(list(metrics.values()), axis=-1), (batch.shape[0], -1)))
    valid_mask = validator.get_valid_mask()
    if valid_mask is not None:
        values = xp.where(valid_mask[:, None], values, 0.0)
    if batch.group is None:
        values = xp.sum(values, axis=0, keepdims=True)
    validator.add_entries(
        tables,
        [(xp.astype(relevant_count[:, 0] == 0, backend.int_dtype), validator.weight, valid_mask)],
        [(xp.broadcast_to(backend.arange(values.shape[1]), values.shape), values, None)],
    )
    tables.error_log = validator.update_error_log(tables.error_log)


def read_queries(batch: Batch, group_count: int) -> tuple[BatchValidator, Array, Array | None]:
    """Return the validator of the queries, the scores with masked items at -inf, and the mask as booleans."""
    backend, xp, mask = batch.backend, batch.backend.xp, batch.mask
    keep_mask = mask if mask is None or backend.get_dtype_kind(mask) == "b" else backend.to_float_array(mask) != 0
    item_indices = batch.y_true if batch.y_true.ndim == 1 else xp.zeros_like(backend.arange(batch.shape[0]))
    query_mask = None if keep_mask is None else xp.any(keep_mask, axis=-1)
    validator = BatchValidator(replace(batch, y_true=item_indices, mask=query_mask), group_count)
    if keep_mask is not mask:
        mask = backend.to_float_array(mask)
        validator.report_invalid(InputErrorCode.MASK, keep_mask & (mask != 1), mask)
    scores = backend.to_float_array(batch.y_pred)
    if keep_mask is not None:
        scores = xp.where(keep_mask, scores, -inf)
    validator.check_bounds(InputErrorCode.LOGITS, scores)
    return validator, scores, keep_mask


def read_gains(validator: BatchValidator, relevance: Array, keep_mask: Array | None) -> Array:
    """Return the validated gain of each item as a float, which is 0 for a masked item."""
    backend, xp = validator.backend, validator.xp
    if relevance.ndim == 1:
        gains = xp.astype(backend.arange(validator.batch.class_count) == validator.y_true[:, None], xp.float32)
    else:
        gains = backend.to_float_array(relevance)
    if keep_mask is not None:
        gains = xp.where(keep_mask, gains, 0.0)
    if not (backend.is_host and xp.min(gains) >= 0 and xp.max(gains) < inf):
        validator.report_invalid(InputErrorCode.Y_TRUE, ~((gains >= 0) & (gains < inf)), gains)
    return gains


def find_rank_ties(
    backend: Backend, scores: Array, gains: Array, keep_mask: Array | None, top_indices: Array, max_k: int
) -> RankTies:
    """Describe the ties at `top_indices`, the indices of each query's highest scores in descending order."""
    xp, rank_count = backend.xp, top_indices.shape[1]
    top_scores, top_gains = (xp.take_along_axis(array, top_indices, axis=-1) for array in (scores, gains))

    # Number the runs of equal scores across all queries, and search for the bounds of each run.
    is_run_start = xp.concat(
        (xp.ones_like(top_scores[:, :1], dtype=xp.bool), top_scores[:, 1:] != top_scores[:, :-1]), axis=-1
    )
    run_ids = xp.cumulative_sum(xp.astype(xp.reshape(is_run_start, (-1,)), backend.int_dtype))
    query_starts = backend.arange(scores.shape[0])[:, None] * rank_count
    starts, ends = (
        xp.reshape(xp.searchsorted(run_ids, run_ids, side=side), top_scores.shape) - query_starts
        for side in ("left", "right")
    )

    # The last run may continue past the selected items, so its totals come from the whole row.
    is_last_run, in_last_run = ends == rank_count, scores == top_scores[:, -1:]
    last_run_gains = xp.where(in_last_run, gains, 0.0)

    def sum_runs(top_values: Array, last_run_values: Array) -> tuple[Array, Array]:
        """Return the total above each rank's run, and the total within it."""
        totals = xp.cumulative_sum(xp.astype(top_values, backend.float_dtype), axis=-1, include_initial=True)
        above, through = (xp.take_along_axis(totals, bounds, axis=-1) for bounds in (starts, ends))
        return above, xp.where(is_last_run, _sum_rows(backend, last_run_values), through - above)

    relevant_above, relevant_counts = sum_runs(top_gains > 0, last_run_gains > 0)
    last_run_size = _sum_rows(backend, in_last_run if keep_mask is None else in_last_run & keep_mask)
    sizes = xp.where(is_last_run, last_run_size, xp.astype(ends - starts, backend.float_dtype))
    offsets = xp.astype(backend.arange(rank_count) - starts, backend.float_dtype)
    has_item = offsets < sizes  # Otherwise the rank was filled with a masked item.
    fields = RankTies(offsets, sizes, relevant_counts, sum_runs(top_gains, last_run_gains)[1], relevant_above)
    return RankTies._make(
        pad_ranks(backend, xp.where(has_item, field, fill_value), max_k, fill_value)
        for field, fill_value in zip(fields, RankTies(0.0, 1.0, 0.0, 0.0, 0.0), strict=True)
    )


def _sum_rows(backend: Backend, values: Array) -> Array:
    return backend.xp.sum(backend.xp.astype(values, backend.float_dtype), axis=-1, keepdims=True)


def pad_ranks(backend: Backend, values: Array, max_k: int, fill_value: float = 0.0) -> Array:
    xp, values = backend.xp, backend.xp.astype(values, backend.float_dtype, copy=False)
    padding_shape = (values.shape[0], max_k - values.shape[1])
    if not padding_shape[1]:
        return values
    return xp.concat((values, xp.full(padding_shape, fill_value, dtype=values.dtype, device=backend.device)), axis=-1)
