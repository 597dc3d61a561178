"""Count rows whose log loss is already computed."""

from math import inf

from xpmetrics.aliases import Array
from xpmetrics.kernels.batch import Batch, Operation, Tables
from xpmetrics.kernels.input_errors import InputErrorCode
from xpmetrics.kernels.portable.ranks import add_ranked_rows
from xpmetrics.kernels.portable.validation import BatchValidator

_MIN_LOSS = -0.01  # A fused kernel can round a loss of 0 to a small negative number.
# An invalid loss is reported with the code of logits, which are invalid only if NaN. This value stands for a NaN loss.
NAN_LOSS = inf


def count_losses(y_pred: Array | None, operation: Operation, batch: Batch, tables: Tables) -> None:
    """Count `batch`, whose `y_pred` contains the losses. The argument `y_pred` contains encoded labels."""
    xp, losses = batch.backend.xp, batch.backend.to_float_array(batch.y_pred)
    validator, is_error = BatchValidator(batch, tables.table.shape[0]), None
    validator.report_invalid(
        InputErrorCode.LOGITS, ~(losses >= _MIN_LOSS), xp.where(xp.isnan(losses), NAN_LOSS, losses)
    )
    if y_pred is not None:
        predictions = validator.to_indices(InputErrorCode.Y_PRED, y_pred, batch.label_offset, batch.class_count)
        is_error = predictions != validator.y_true
    add_ranked_rows(validator, tables, xp.where(losses > 0, losses, 0.0), is_error, None)
    tables.error_log = validator.update_error_log(tables.error_log)
