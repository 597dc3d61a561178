"""Count entity spans. `kernels.batch` describes how tag codes define a span."""

from collections.abc import Callable
from typing import NamedTuple

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.kernels.batch import CAN_CONTINUE, CAN_END, CAN_START, IS_CONTINUATION, TYPE_SHIFT, Tables
from xpmetrics.kernels.portable.validation import BatchValidator
from xpmetrics.kernels.tables import FALSE_NEGATIVES, FALSE_POSITIVES, TRUE_POSITIVES, get_span_type_count


class _SpanEnds(NamedTuple):
    """For each position, whether a span ends immediately before it, and that span's entity type and start index."""

    is_end: Array
    entity_type: Array
    start: Array


def count_spans(validator: BatchValidator, tables: Tables) -> None:
    xp, backend, (sentence_count, sequence_length) = validator.xp, validator.backend, validator.batch.shape
    y_pred, valid_mask = validator.get_predicted_labels(), validator.get_valid_mask()
    valid_mask = xp.ones_like(y_pred, dtype=xp.bool) if valid_mask is None else valid_mask

    def flatten_with_sentinel(array: Array, previous_codes: Array) -> Array:
        """Flatten `array`, appending to each sentence one sentinel position that terminates its spans."""
        return xp.reshape(xp.concat((array, previous_codes), axis=1), (-1,))

    keep_mask = flatten_with_sentinel(valid_mask, xp.ones_like(valid_mask[:, :1]))
    get_previous = _build_previous_value_lookup(backend, keep_mask)

    def find_span_ends(labels: Array) -> _SpanEnds:
        codes = xp.reshape(xp.take(validator.batch.tag_codes, xp.reshape(labels, (-1,))), labels.shape)
        codes = flatten_with_sentinel(xp.where(valid_mask, codes, 0), xp.zeros_like(codes[:, :1]))
        previous_codes = get_previous(codes)
        continues_run = (
            (previous_codes & CAN_CONTINUE != 0)
            & (codes & IS_CONTINUATION != 0)
            & (previous_codes >> TYPE_SHIFT == codes >> TYPE_SHIFT)
        )
        is_run_start = keep_mask & ~continues_run
        start_index = _build_previous_value_lookup(backend, is_run_start)(backend.arange(keep_mask.shape[0]))
        is_end = is_run_start & (previous_codes & CAN_END != 0) & (xp.take(codes, start_index) & CAN_START != 0)
        # No span ends before a sentence's first position, so that column is dropped.
        fields = is_end, xp.astype(previous_codes >> TYPE_SHIFT, backend.int_dtype), start_index
        return _SpanEnds(*(xp.reshape(array, (sentence_count, sequence_length + 1))[:, 1:] for array in fields))

    true_spans = find_span_ends(validator.y_true)
    predicted_spans = find_span_ends(y_pred)
    type_count = get_span_type_count(tables.table.shape[1])
    is_match = (
        true_spans.is_end
        & predicted_spans.is_end
        & (true_spans.start == predicted_spans.start)
        & (true_spans.entity_type == predicted_spans.entity_type)
    )
    entries = [
        (
            xp.where(
                is_match,
                true_spans.entity_type + TRUE_POSITIVES * type_count,
                true_spans.entity_type + FALSE_NEGATIVES * type_count,
            ),
            validator.weight,
            true_spans.is_end,
        ),
        (
            predicted_spans.entity_type + FALSE_POSITIVES * type_count,
            validator.weight,
            predicted_spans.is_end & ~is_match,
        ),
        (xp.astype(validator.y_true == y_pred, backend.int_dtype) + 3 * type_count, validator.weight, valid_mask),
    ]
    validator.add_entries(tables, entries)


def _build_previous_value_lookup(backend: Backend, mask: Array) -> Callable[[Array], Array]:
    """Return a function that maps each position to the value at the last earlier True of `mask`, or to 0."""
    xp, size = backend.xp, mask.shape[0]
    ordinal = xp.cumulative_sum(xp.astype(mask, backend.int_dtype), include_initial=True)
    selected_indices = backend.scatter_add(
        backend.create_temporary((size + 1,), backend.int_dtype), ordinal[1:], xp.where(mask, backend.arange(size), 0)
    )
    index = xp.take(selected_indices, ordinal[:-1])
    return lambda values: xp.where(ordinal[:-1] > 0, xp.take(values, index), 0)
