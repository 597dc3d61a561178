"""Count rows by the rank of their true class."""

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.backends.numpy_namespace import to_column_major
from xpmetrics.formulas.probabilities import compute_log_loss, subtract_row_max
from xpmetrics.kernels.batch import Tables
from xpmetrics.kernels.portable.validation import BatchValidator, compute_row_argmax
from xpmetrics.kernels.tables import BYTE_SUM, ERROR_SUM, LOSS_SUM, UNPREDICTED_SUM, UNRANKED_SUM


def _compute_ranks(backend: Backend, scores: Array, true_class_score: Array, y_true: Array) -> tuple[Array, bool]:
    """Count the classes that rank above the true class. In a tie, the higher class index ranks first.

    Also return whether a true class may be tied with another class.
    """
    xp, class_count = backend.xp, scores.shape[-1]
    # Narrow integers are compared and summed several times as fast.
    dtype = xp.int8 if class_count < 2**7 else xp.int16 if class_count < 2**15 else backend.int_dtype
    ranks_higher, is_tied = scores > true_class_score, scores == true_class_score
    # Each true class ties with itself. On the host, it is cheap to check that there are no other ties.
    may_have_ties = (
        not backend.is_host or xp.count_nonzero(is_tied) != y_true.size or xp.any(true_class_score != true_class_score)
    )
    if may_have_ties:
        ranks_higher |= is_tied & to_column_major(
            xp.astype(backend.arange(class_count), dtype) > xp.astype(y_true, dtype)
        )
    return xp.sum(xp.astype(ranks_higher, xp.int8), axis=-1, dtype=dtype), may_have_ties


def rank_rows(validator: BatchValidator, needs_losses: bool) -> tuple[Array, Array, Array]:
    """Return each row's rank in a narrow dtype, its loss, and whether its argmax is incorrect.

    The last two are None unless `needs_losses`.
    """
    xp, backend = validator.xp, validator.backend
    scores, y_true = validator.get_scores(), validator.y_true[..., None]
    true_class_score, column_major_scores = xp.take_along_axis(scores, y_true, axis=-1), to_column_major(scores)
    rank, may_have_ties = _compute_ranks(backend, column_major_scores, true_class_score, y_true)
    if not needs_losses:
        return rank, None, None
    if validator.batch.prediction_type == "logits":
        logits = subtract_row_max(xp, column_major_scores)
        exp_sum = xp.sum(xp.exp(logits), axis=-1, dtype=backend.float_dtype)
        loss = xp.log(exp_sum) - xp.take_along_axis(logits, y_true, axis=-1)[..., 0]
    else:
        loss = compute_log_loss(xp, xp.astype(true_class_score[..., 0], backend.float_dtype), validator.batch.epsilon)
    if not may_have_ties:
        return rank, loss, rank != 0
    argmax = compute_row_argmax(scores)[0] if backend.is_host else xp.argmax(scores, axis=-1)
    return rank, loss, argmax != validator.y_true


def count_ranks(validator: BatchValidator, tables: Tables) -> None:
    rank, loss, is_error = rank_rows(validator, tables.sums is not None)
    rank = validator.xp.astype(rank, validator.backend.int_dtype)
    if tables.sums is None:
        return validator.add_entries(tables, [(rank, validator.weight, validator.get_valid_mask())])
    return add_ranked_rows(validator, tables, loss, is_error, rank)


def add_ranked_rows(
    validator: BatchValidator, tables: Tables, loss: Array, is_error: Array | None, rank: Array | None
) -> None:
    """Add each row's `loss`, whether its argmax is incorrect, and its `rank`. None means that it is unknown."""
    xp, y_true, valid_mask = validator.xp, validator.y_true, validator.get_valid_mask()
    last_rank, ones, increments = tables.table.shape[-1] - 1, xp.ones_like(y_true), {LOSS_SUM: loss}
    increments |= {UNPREDICTED_SUM: ones} if is_error is None else {ERROR_SUM: is_error}
    if rank is None:
        rank, increments[UNRANKED_SUM] = ones * last_rank, ones
    if (byte_lengths := validator.batch.byte_lengths) is not None:
        increments[BYTE_SUM] = xp.reshape(xp.take(byte_lengths, xp.reshape(y_true, (-1,))), y_true.shape)
    validator.add_entries(
        tables,
        [(xp.where(rank < last_rank, rank, last_rank), validator.weight, valid_mask)],
        [(xp.full_like(y_true, i), validator.apply_weights(values), valid_mask) for i, values in increments.items()],
    )
