"""Ten times the merges, groups or batches cost about ten times the work and memory."""

import tracemalloc

import numpy as np
import pytest
from backends import assert_results_close

import xpmetrics as xpm
from xpmetrics.core import deferred_sum, state_operations

LABELS = np.arange(100) % 2
VARIABLE_SIZE_COUNTS = {
    "dynamic groups": lambda i: xpm.ClassCounts(2, groups="auto").update(LABELS, LABELS, group=100 * i + LABELS),
    "per_row": lambda i: xpm.ClassCounts(2, groups="per_row").update(LABELS, LABELS),
    "exact scores": lambda i: xpm.ScoreCounts(2).update(LABELS, proba=LABELS / (i + 1)),
    "contingency": lambda i: xpm.ContingencyCounts().update(np.arange(100) + 100 * i, LABELS),
}


@pytest.mark.parametrize("name", VARIABLE_SIZE_COUNTS)
def test_sum_copies_each_element_a_logarithmic_number_of_times(name, monkeypatch):
    merge_states, merged_sizes = state_operations.merge_states, []

    def record_merge(spec, *states):
        merged_sizes.extend(array.size for state in states for array in (state.arrays or {}).values())
        return merge_states(spec, *states)

    def count_copied_elements(operand_count):
        operands = [VARIABLE_SIZE_COUNTS[name](i) for i in range(operand_count)]
        merged_sizes.clear()
        assert sum(operands).total_weight == 100 * operand_count
        return sum(merged_sizes)

    for module in (deferred_sum, state_operations):
        monkeypatch.setattr(module, "merge_states", record_merge)
    assert count_copied_elements(300) < 20 * count_copied_elements(30)


@pytest.mark.parametrize("name", VARIABLE_SIZE_COUNTS)
def test_a_deferred_sum_is_independent_of_its_operands(name):
    operands = [VARIABLE_SIZE_COUNTS[name](i) for i in range(7)]
    total = sum(operands)
    extended_total = total + operands[0]
    for counts in (*operands, extended_total):
        counts.update(LABELS, **({"proba": LABELS / 2} if name == "exact scores" else {"y_pred": LABELS}), **(
            {"group": LABELS} if name == "dynamic groups" else {}
        ))  # fmt: skip
    assert (total.total_weight, extended_total.total_weight) == (700, 900)


def test_a_deferred_sum_keeps_the_order_of_rows():
    total = sum(xpm.ClassCounts(2, groups="per_row").update([[0] * size], [[0] * size]) for size in range(1, 12))
    assert total.groups == list(range(11))
    assert_results_close(total.by_group().total_weight, np.arange(1, 12))


def test_incompatible_operands_raise_at_once():
    scores = sum(VARIABLE_SIZE_COUNTS["exact scores"](i) for i in range(20))
    with pytest.raises(ValueError, match="one score type"):
        scores += xpm.ScoreCounts(2).update([0], logits=[1.0])
    groups = sum(VARIABLE_SIZE_COUNTS["dynamic groups"](i) for i in range(100))
    with pytest.raises(ValueError, match="different types"):
        groups += xpm.ClassCounts(2, groups="auto").update([0], [0], group=["a"])
    assert (scores.total_weight, groups.total_weight) == (2000, 10_000)


@pytest.mark.parametrize("counts_type", [xpm.ClassCounts, xpm.ScoreCounts])
def test_reading_one_group_allocates_no_memory_for_the_others(counts_type):
    def measure_peak_bytes(row_count):
        labels = np.arange(row_count) % 2
        counts = counts_type(2, groups="per_row").update(labels, proba=labels / 2)
        counts.group(0)
        tracemalloc.start()
        assert counts.group(7).total_weight == 1
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(100_000) < 2 * measure_peak_bytes(10_000)


def test_exact_scores_in_batches_of_one_row_stay_compact(host_backend):
    counts, label, score = xpm.ScoreCounts(2), np.ones(1, int), np.ones(1, np.float32)
    for _ in range(100):
        counts.update(label, proba=score)
    tracemalloc.start()
    for _ in range(3000):
        counts.update(label, proba=score)
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < 30 * 3000


def test_a_sum_past_int64_raises(array_backend):
    counts = xpm.ConfusionMatrix.from_array(array_backend([[2**62, 0], [0, 1]]))
    with pytest.raises(OverflowError, match="overflow"):
        (counts + counts).accuracy()
    assert float(counts.accuracy()) == 1
