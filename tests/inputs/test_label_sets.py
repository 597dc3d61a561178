"""Multilabel input as lists or sets of label names."""

import pandas as pd
import pyarrow as pa
import pytest
import sklearn.metrics as sk
from backends import assert_results_close
from optional_packages import import_optional
from sklearn.preprocessing import MultiLabelBinarizer

import xpmetrics as xpm

pl = import_optional("polars")

NAMES = ["art", "news", "sport"]
Y_TRUE, Y_PRED = [["news", "sport"], [], ["art"], ["sport"]], [["news"], ["art"], ["art"], ["news"]]
TRUE_MATRIX, PRED_MATRIX = map(MultiLabelBinarizer(classes=NAMES).fit_transform, (Y_TRUE, Y_PRED))
EXPECTED = sk.f1_score(TRUE_MATRIX, PRED_MATRIX, average=None)


@pytest.mark.parametrize("form", [list, pd.Series, pl.Series, pa.array, lambda rows: list(map(frozenset, rows))])
def test_names_equal_the_binarizer(host_backend, form):
    for counts in (
        xpm.MultilabelCounts(NAMES).update(form(Y_TRUE), form(Y_PRED)),
        xpm.MultilabelCounts(3, target_names=NAMES).update(form(Y_TRUE), form(Y_PRED)),
        xpm.MultilabelCounts.from_predictions(form(Y_TRUE), form(Y_PRED)),
    ):
        assert counts.target_names == NAMES
        assert_results_close(counts.f1(average=None), EXPECTED)


def test_label_names_with_scores_in_single_row_batches(array_backend):
    counts = xpm.MultilabelCounts(NAMES)
    for row in range(4):
        counts.update(Y_TRUE[row : row + 1], proba=array_backend(PRED_MATRIX[row : row + 1] * 0.9))
    assert_results_close(counts.f1(average=None), EXPECTED)


def test_numbers_are_labels_only_in_sets():
    assert_results_close(xpm.MultilabelCounts(2).update([{0, 1}, {1}], [[0, 1], [0, 1]]).recall(average=None), [0, 1])


@pytest.mark.parametrize(
    ("y_true", "message"),
    [
        ([[0, 1], [2]], "could be two labels or a row of indicators"),
        ([["art"], ["news", "film"]], "contains 'film'"),
        ([["art"], [None]], "missing value"),
        ([["art"], ["news", 1]], "mix strings"),
        ([["art"], ["news", "news"]], "Row 1 of y_true contains a duplicate label"),
        ([["art"], "news"], "mixes lists"),
        ([["art"], [], []], "shape"),
    ],
)
def test_invalid_rows_leave_state_unchanged(y_true, message):
    counts = xpm.MultilabelCounts(NAMES).update(Y_TRUE, Y_PRED)
    with pytest.raises(ValueError, match=message):
        counts.update(y_true, [["art"], []])
    assert_results_close(counts.f1(average=None), EXPECTED)


def test_ambiguous_label_lists_raise():
    with pytest.raises(ValueError, match=r"MultilabelCounts.*ConfusionMatrix"):
        xpm.f1_score(Y_TRUE, Y_TRUE, average="macro")
    with pytest.raises(ValueError, match="use MultilabelCounts"):
        xpm.ConfusionMatrix(NAMES).update(Y_TRUE, Y_PRED)
    with pytest.raises(ValueError, match="Only y_true contains label sets"):
        xpm.MultilabelCounts.from_predictions(Y_TRUE, PRED_MATRIX)
