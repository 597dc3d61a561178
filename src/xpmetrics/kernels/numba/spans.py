"""Count entity spans in one pass. `kernels.batch` describes how tag codes define them."""

from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.kernels.batch import CAN_CONTINUE, CAN_END, CAN_START, IS_CONTINUATION, TYPE_SHIFT
from xpmetrics.kernels.numba.intrinsics import count_trailing_zeros, load_element, offset_pointer
from xpmetrics.kernels.numba.jit_decorators import compile_inline, compile_kernel
from xpmetrics.kernels.numba.simd import LANE_COUNT, count_true_lanes, load_label_vector, select_max, to_bitmask
from xpmetrics.kernels.numba.validation import get_group_offset, get_row_weight, is_valid_row, validate_lanes
from xpmetrics.kernels.tables import FALSE_NEGATIVES, FALSE_POSITIVES, TRUE_POSITIVES

_COMPLETE_SPAN = CAN_START | CAN_END
_CHUNK_SIZE = 7 * LANE_COUNT  # The tokens of one int64 bitmask, which also needs a bit for a carry.


@compile_inline
def _update_span_state(span: int, code: int) -> tuple[int, bool]:
    """Return the span state after the tag `code`, and whether that tag starts a new span.

    The state is the code of the span's last tag, with the opening flag of its first tag.
    """
    continues_span = (span & CAN_CONTINUE != 0) & (code & IS_CONTINUATION != 0) & ((span ^ code) >> TYPE_SHIFT == 0)
    return (code & ~CAN_START | span & CAN_START if continues_span else code), not continues_span


@compile_inline
def _add_spans(
    cells: Any, type_count: int, true_span: int, predicted_span: int, has_same_start: bool, increment: Any
) -> None:
    """Count the spans that just ended. `true_span` or `predicted_span` is 0 if none ended in that sequence."""
    is_true = true_span & _COMPLETE_SPAN == _COMPLETE_SPAN
    is_predicted = predicted_span & _COMPLETE_SPAN == _COMPLETE_SPAN
    is_match = is_true & is_predicted & has_same_start & ((true_span ^ predicted_span) >> TYPE_SHIFT == 0)
    cells[(TRUE_POSITIVES if is_match else FALSE_NEGATIVES) * type_count + (true_span >> TYPE_SHIFT)] += (
        increment * is_true
    )
    cells[FALSE_POSITIVES * type_count + (predicted_span >> TYPE_SHIFT)] += increment * (is_predicted & (not is_match))


@compile_inline
def _scan_tokens(
    y_true: Any, y_pred: Any, mask: Any, ignore_index: Any, start: int, stop: int, tag_count: int, outside_tag: int
) -> tuple[int, int, int, int, bool]:
    """Return bitmasks of the included tokens from `start` to `stop`, and of those with a tag other than `outside_tag`.

    Also return the numbers of included and of correct tokens, and whether their tags are valid.
    """
    included_bits = tagged_bits = invalid_bits = token_count = correct_count = 0
    for i in range(start, stop, LANE_COUNT):
        lane_count = min(LANE_COUNT, stop - i)
        true_tags, predicted_tags = load_label_vector(y_true, i, lane_count), load_label_vector(y_pred, i, lane_count)
        keep_mask = validate_lanes(true_tags, None, mask, None, ignore_index, 1, i, lane_count)[0]
        is_tagged = (true_tags != outside_tag) | (predicted_tags != outside_tag)
        included_bits |= to_bitmask(keep_mask) << i - start
        tagged_bits |= to_bitmask(keep_mask & is_tagged) << i - start
        invalid_bits |= to_bitmask(keep_mask & (select_max(true_tags, predicted_tags) >= tag_count))
        token_count += count_true_lanes(keep_mask)
        correct_count += count_true_lanes(keep_mask & (true_tags == predicted_tags))
    return included_bits, tagged_bits, token_count, correct_count, not invalid_bits


@compile_kernel
def count_spans(
    y_true: Array, y_pred: Array, weight: Array, mask: Array, group: Array, ignore_index: Any,
    sentence_length: int, tags: Array, type_count: int, table: Array, dry_run: bool,
) -> bool:  # fmt: skip
    """Count flattened sentences, and return False at the first invalid value. Weights and groups are per sentence.

    Most tokens are "O" in both sequences. Vector comparisons find the others, and only those update the span states.
    """
    true_labels, predicted_labels, codes = offset_pointer(y_true, 0), offset_pointer(y_pred, 0), offset_pointer(tags, 0)
    weight_ptr, mask_ptr, group_ptr = offset_pointer(weight, 0), offset_pointer(mask, 0), offset_pointer(group, 0)
    outside_tag = 0
    while outside_tag < tags.size and codes[outside_tag]:
        outside_tag += 1
    for sentence in range(y_true.size // sentence_length):
        is_valid = is_valid_row(weight_ptr, group_ptr, table.shape[0], sentence)
        increment = get_row_weight(weight_ptr, sentence)
        cells = offset_pointer(table, get_group_offset(group_ptr, table.shape[1], sentence))
        true_span, predicted_span, has_same_start, token_count, correct_count, carry_bit = 0, 0, True, 0, 0, 0
        stop = (sentence + 1) * sentence_length
        for start in range(stop - sentence_length, stop, _CHUNK_SIZE):
            included_bits, tagged_bits, chunk_token_count, chunk_correct_count, has_valid_tags = _scan_tokens(
                true_labels, predicted_labels, mask_ptr, ignore_index,
                start, min(stop, start + _CHUNK_SIZE), tags.size, outside_tag,
            )  # fmt: skip
            if included_bits and not (is_valid & has_valid_tags):
                return False
            if dry_run:
                continue
            token_count, correct_count = token_count + chunk_token_count, correct_count + chunk_correct_count
            # The addition carries the bit of each tagged token past the excluded tokens, to the next included one.
            successor_bits = (tagged_bits << 1 | carry_bit) + (~included_bits & (1 << _CHUNK_SIZE) - 1)
            carry_bit = successor_bits >> _CHUNK_SIZE
            while tagged_bits:
                offset = count_trailing_zeros(tagged_bits)
                tagged_bits &= tagged_bits - 1
                # After a skipped "O", neither tag can continue a span.
                code_mask = ~IS_CONTINUATION | (successor_bits >> offset & 1) * IS_CONTINUATION
                true_code = codes[np.int64(load_element(true_labels, start + offset))] & code_mask
                predicted_code = codes[np.int64(load_element(predicted_labels, start + offset))] & code_mask
                next_true, true_starts = _update_span_state(true_span, true_code)
                next_predicted, predicted_starts = _update_span_state(predicted_span, predicted_code)
                ended_true, ended_predicted = true_span * true_starts, predicted_span * predicted_starts
                _add_spans(cells, type_count, ended_true, ended_predicted, has_same_start, increment)
                has_same_start = (true_starts == predicted_starts) & (has_same_start | true_starts)
                true_span, predicted_span = next_true, next_predicted
        if token_count:
            _add_spans(cells, type_count, true_span, predicted_span, has_same_start, increment)
            cells[3 * type_count] += increment * (token_count - correct_count)
            cells[3 * type_count + 1] += increment * correct_count
    return True
