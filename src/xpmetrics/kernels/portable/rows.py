"""Validate and copy a batch of scores, for counts that store every score."""

from math import prod

from xpmetrics.aliases import Array
from xpmetrics.backends import call_without_float_warnings
from xpmetrics.formulas.probabilities import compute_ovr_log_odds
from xpmetrics.kernels.batch import Batch
from xpmetrics.kernels.blocks import map_row_blocks
from xpmetrics.kernels.portable.validation import BatchValidator


def copy_score_rows(
    batch: Batch, group_count: int, error_log: Array | None, keep_all_rows: bool
) -> tuple[dict[str, Array], Array | None]:
    return call_without_float_warnings(_copy_rows, batch, group_count, error_log, keep_all_rows)


def _copy_rows(
    batch: Batch, group_count: int, error_log: Array | None, keep_all_rows: bool
) -> tuple[dict[str, Array], Array | None]:
    backend, xp, column_count, row_count = batch.backend, batch.backend.xp, batch.y_pred.shape[-1], prod(batch.shape)
    validator = BatchValidator(batch, group_count, keeps_narrow_dtypes=backend.is_host)
    scores, valid_mask = validator.get_scores(), validator.get_valid_mask()
    is_multiclass = column_count > 1 and not batch.is_multilabel
    y_true = xp.astype(validator.y_true, xp.int32 if is_multiclass else xp.int8)
    arrays = {"scores": scores, "truth": y_true, "weight": validator.weight, "group": validator.group}
    if valid_mask is not None:
        arrays["truth"] = xp.where(valid_mask, y_true, -1)
        arrays["scores"] = xp.where(valid_mask if batch.is_multilabel else valid_mask[..., None], scores, 0.0)
        valid_mask = xp.any(valid_mask, axis=-1) if batch.is_multilabel else valid_mask
        if validator.weight is not None:
            arrays["weight"] = xp.where(valid_mask, validator.weight, 0.0)
    shapes = {
        "scores": (row_count, column_count),
        "truth": (row_count,) if is_multiclass else (row_count, column_count),
    }
    flat_arrays = {name: xp.reshape(a, shapes.get(name, (row_count,))) for name, a in arrays.items() if a is not None}
    if valid_mask is not None and backend.is_host and not keep_all_rows:
        flat_arrays = {name: array[valid_mask.ravel()] for name, array in flat_arrays.items()}
    copies = {}
    if batch.group is not None:
        copies["group"] = xp.astype(flat_arrays.pop("group"), xp.int32 if backend.is_host else backend.int_dtype)
    if is_multiclass and batch.prediction_type == "logits":
        blocks = map_row_blocks(
            backend,
            lambda logits: compute_ovr_log_odds(xp, xp.astype(logits, backend.float_dtype)),
            flat_arrays.pop("scores"),
        )
        copies["scores"] = xp.concat(blocks)
    return copies | {
        name: xp.astype(a, a.dtype, copy=True) for name, a in flat_arrays.items()
    }, validator.update_error_log(error_log)
