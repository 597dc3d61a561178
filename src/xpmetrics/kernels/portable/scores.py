"""Count scores into bins."""

from xpmetrics.aliases import Array
from xpmetrics.formulas.confusion_counts import may_contain_true
from xpmetrics.formulas.probabilities import compute_logit, compute_sigmoid, compute_softmax
from xpmetrics.kernels.batch import IRREGULAR_BINS, Tables
from xpmetrics.kernels.key_tables import CELLS_PER_SIGN, KEY_SHIFTS, LEVEL_SIZE, compute_keys, is_refined_key
from xpmetrics.kernels.portable.validation import BatchValidator


def count_bins(validator: BatchValidator, tables: Tables) -> None:
    xp, backend, batch = validator.xp, validator.backend, validator.batch
    assert tables.sums is not None
    column_count, slot_count, table_slot_count = batch.y_pred.shape[-1], tables.sums.shape[-1], tables.table.shape[-2]
    scores = proba = validator.get_scores()
    if column_count > 1 and not batch.is_multilabel:
        argmax, y_true = xp.argmax(scores, axis=-1, keepdims=True), validator.y_true[..., None]
        if batch.prediction_type == "logits":
            proba = compute_softmax(xp, scores)
        # For calibration, an extra column contains the maximum score and whether its class is the true class.
        scores = proba = xp.concat((proba, xp.max(proba, axis=-1, keepdims=True)), axis=-1)
        is_positive = xp.concat((y_true == backend.arange(column_count), y_true == argmax), axis=-1)
        column_count += 1
    else:
        is_positive = validator.y_true if batch.is_multilabel else validator.y_true[..., None]
        if batch.prediction_type == "logits":
            proba = compute_sigmoid(xp, scores)
    valid_mask = validator.get_valid_mask()
    slot_indices, column_indices = _compute_slot_indices(validator, scores, proba), backend.arange(column_count)
    first_cells = column_indices * (2 * table_slot_count) + xp.astype(is_positive, backend.int_dtype)
    table_entries = [(first_cells + 2 * slot_indices, validator.weight, valid_mask)]
    if table_slot_count > slot_count:
        keys = xp.astype(compute_keys(backend, scores), backend.int_dtype)
        refined_mask, is_refined = valid_mask, is_refined_key(keys)
        if valid_mask is not None:
            refined_mask = is_refined & (valid_mask if batch.is_multilabel else valid_mask[..., None])
        elif may_contain_true(xp, ~is_refined):
            refined_mask = is_refined
        first_cells = first_cells + xp.astype(keys >= 0, backend.int_dtype) * (2 * CELLS_PER_SIGN)
        for level, shift in enumerate(KEY_SHIFTS):
            key_slots = ((keys >> shift) & (CELLS_PER_SIGN - 1)) + (slot_count + level * LEVEL_SIZE)
            table_entries.append((first_cells + 2 * key_slots, validator.weight, refined_mask if level else valid_mask))
    sum_entry = slot_indices + column_indices * slot_count, validator.apply_weights(proba), valid_mask
    validator.add_entries(tables, table_entries, [sum_entry])


def _compute_slot_indices(validator: BatchValidator, scores: Array, proba: Array) -> Array:
    """Return the slot of each score: estimate the nearest bin edge, then compare with it exactly as a threshold."""
    xp, int_dtype, batch = validator.xp, validator.backend.int_dtype, validator.batch
    assert batch.thresholds is not None
    bin_count = batch.thresholds.shape[0]
    if batch.bins_per_logit == IRREGULAR_BINS:
        flat_scores = xp.astype(xp.reshape(scores, (-1,)), batch.thresholds.dtype, copy=False)
        edge_index = xp.reshape(xp.searchsorted(batch.thresholds[1:], flat_scores, side="right"), scores.shape)
        edge_index = xp.astype(edge_index, int_dtype, copy=False)
    else:
        position = proba * bin_count
        if batch.bins_per_logit:
            logits = compute_logit(xp, proba) if scores is proba else scores
            position = logits * batch.bins_per_logit + bin_count // 2
        position = xp.where(xp.isnan(position), 0.0, position + 0.5)
        edge_index = xp.astype(xp.clip(position, 0.0, bin_count - 1.0), int_dtype)
    edge = xp.reshape(xp.take(batch.thresholds, xp.reshape(edge_index, (-1,))), edge_index.shape)
    return 2 * edge_index + xp.astype(scores > edge, int_dtype) - xp.astype(scores < edge, int_dtype)
