"""Ten times the input allocates about ten times the memory."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import xpmetrics as xpm

TAGS = ["O", "B-A", "I-A"]


def measure_peak_bytes(function):
    with xpm.use_tier("scatter"):
        function()  # Imports and caches are not part of the growth.
        tracemalloc.start()
        try:
            function()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def make_sentences(sentence_count, seed):
    rng, lengths = np.random.default_rng(seed), [1 + index % 9 for index in range(sentence_count)]
    lengths[sentence_count // 2] = 10 * sentence_count
    return [rng.choice(TAGS, length).tolist() for length in lengths]


def test_label_sets_are_not_made_dense():
    def measure_size(size):
        y_true, y_pred = ([{i, (i + offset) % size} for i in range(size)] for offset in (1, 2))
        assert xpm.MultilabelCounts.from_predictions(y_true, y_pred).f1(average="micro") == 0.5
        return measure_peak_bytes(lambda: xpm.MultilabelCounts(size).update(y_true, y_pred))

    assert measure_size(20_000) < min(15 * measure_size(2000), 20e6)
    with pytest.raises(ValueError, match="Row 2999 of y_true contains a duplicate"):
        xpm.MultilabelCounts(list(map(str, range(3000)))).update([["0"]] * 2999 + [["1", "1"]], [["0"]] * 3000)


@pytest.mark.parametrize(
    "count_sentences",
    [
        xpm.SpanCounts.from_predictions,
        xpm.ClassCounts.from_predictions,
        lambda *sentences: xpm.SpanCounts(TAGS).update(*sentences),
        lambda *sentences: xpm.ClassCounts(TAGS).update(*map(pd.Series, sentences)),
        lambda *sentences: xpm.ContingencyCounts().update(*sentences),
    ],
)
def test_one_long_sentence_does_not_pad_all_others(count_sentences):
    def measure_size(size):
        sentences = make_sentences(size, 0), make_sentences(size, 1)
        assert count_sentences(*sentences).total_weight == sum(map(len, sentences[0]))
        return measure_peak_bytes(lambda: count_sentences(*sentences))

    assert measure_size(2000) < min(15 * measure_size(200), 50e6)


def test_sub_batches_keep_order_weights_and_atomicity():
    y_true, y_pred, weight = make_sentences(300, 0), make_sentences(300, 1), np.arange(1.0, 301)
    counts = xpm.ClassCounts(TAGS, groups="per_row").update(y_true, y_pred, sample_weight=weight)
    expected = [np.mean(np.array(a) == np.array(b)) for a, b in zip(y_true, y_pred, strict=True)]
    total_weight = weight @ list(map(len, y_true))
    np.testing.assert_allclose(counts.by_group().accuracy(), expected)
    y_pred[-1][0] = "unknown"
    with pytest.raises(ValueError, match="unknown"):
        counts.update(y_true, y_pred)
    assert counts.total_weight == total_weight


@pytest.mark.parametrize(
    "make_column",
    [
        lambda names: pd.Series(names, dtype="category"),
        lambda names: pd.Series(pd.Categorical(names, ordered=True)),
        lambda names: pa.array(names).dictionary_encode(),
        lambda names: pl.Series(names, dtype=pl.Enum(names)),
    ],
)
def test_slice_of_a_categorical_does_not_read_all_categories(make_column):
    def measure_size(size):
        names = [f"id{index}" for index in range(size)]
        column = make_column(names)[100:120]
        assert xpm.ContingencyCounts().update(column, column).labels == sorted(names[100:120])
        return measure_peak_bytes(lambda: xpm.ContingencyCounts().update(column, column))

    assert measure_size(20_000) < 2 * measure_size(2000)
