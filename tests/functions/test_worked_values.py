"""Tests with hand-computed expected values."""

import math

import numpy as np
import pytest
from backends import assert_results_close

import xpmetrics as xpm

Y_TRUE, Y_PRED = [1, 1, 1, 1, 0, 0, 0, 0], [1, 1, 0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize(("normalize", "cell"), [(None, 2), ("true", 0.5), ("pred", 2 / 3), ("all", 0.25)])
def test_normalizations(array_backend, normalize, cell):
    matrix = xpm.confusion_matrix(array_backend(Y_TRUE), array_backend(Y_PRED), normalize=normalize)
    assert array_backend.is_native_result(matrix)
    assert_results_close(matrix[1, 1], cell)
    assert_results_close(
        xpm.ConfusionMatrix(2).update(array_backend(Y_TRUE), array_backend(Y_PRED)).to_array(normalize)[1, 1], cell
    )


def test_an_empty_row_or_column_normalizes_to_zero(array_backend):
    counts = xpm.ConfusionMatrix(2).update(array_backend([0]), array_backend([0]))
    for normalize in ("true", "pred", "all"):
        assert_results_close(counts.to_array(normalize), [[1, 0], [0, 0]])
        assert_results_close(xpm.ConfusionMatrix(2).to_array(normalize), np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("name", "value"),
    {
        "precision": 2 / 3,
        "recall": 1 / 2,
        "f1": 4 / 7,
        "jaccard": 2 / 5,
        "specificity": 3 / 4,
        "npv": 3 / 5,
        "false_positive_rate": 1 / 4,
        "false_negative_rate": 1 / 2,
        "informedness": 1 / 4,
        "markedness": 4 / 15,
        "diagnostic_odds_ratio": 3,
        "geometric_mean": math.sqrt(3 / 8),
    }.items(),
)
def test_ratios_as_function_method_and_name(array_backend, name, value):
    result = getattr(xpm, f"{name}_score")(array_backend(Y_TRUE), array_backend(Y_PRED))
    assert array_backend.is_native_result(result)
    assert_results_close(result, value)
    counts = xpm.ClassCounts.from_predictions(array_backend(Y_TRUE), array_backend(Y_PRED))
    assert_results_close(getattr(counts, name)(), value)
    assert counts.scalars([name], prefix="val/") == {f"val/{name}": pytest.approx(value)}


def test_micro_averages_equal_accuracy(array_backend):
    y_true, y_pred = array_backend([0, 1, 2, 2, 1, 0, 2]), array_backend([0, 2, 2, 1, 1, 0, 0])
    assert_results_close(
        xpm.precision_recall_fscore_support(y_true, y_pred, average="micro"), (4 / 7, 4 / 7, 4 / 7, None)
    )
    assert_results_close(xpm.accuracy_score(y_true, y_pred), 4 / 7)


def test_macro_f1_is_the_mean_of_per_class_f1():
    precision, recall, f1, _ = xpm.precision_recall_fscore_support(Y_TRUE, Y_PRED, average="macro")
    assert f1 == pytest.approx((4 / 7 + 2 / 3) / 2)
    assert 2 * precision * recall / (precision + recall) == pytest.approx(0.6291, abs=1e-4)


def test_misclassified_rare_class_dominates_only_macro_recall(array_backend):
    y_true = array_backend(np.repeat([0, 1, 2], [900, 90, 10]))
    y_pred = array_backend(np.repeat([0, 1, 0], [900, 90, 10]))
    assert_results_close(xpm.recall_score(y_true, y_pred, average="micro"), 0.99)
    assert_results_close(xpm.recall_score(y_true, y_pred, average="macro"), 2 / 3)


def test_a_class_never_predicted_warns_once_at_the_caller(array_backend):
    with pytest.warns(
        xpm.UndefinedMetricWarning, match=r"precision is undefined for classes \[2\]"
    ) as recorded_warnings:
        precision = xpm.precision_recall_fscore_support(array_backend([0, 1, 2]), array_backend([0, 1, 3]))[0]
    assert_results_close(precision, [1, 1, 0, 0])
    assert [warning.filename for warning in recorded_warnings] == [__file__]
    assert "recall is undefined for classes [3]" in str(recorded_warnings[0].message)


def test_zero_division_can_raise(array_backend):
    with pytest.raises(xpm.UndefinedMetricError, match="no predicted positives"):
        xpm.precision_score(array_backend([0, 1]), array_backend([0, 0]), zero_division="raise")
    with pytest.raises(ValueError, match="zero_division must be"):
        xpm.precision_score(array_backend([0, 1]), array_backend([0, 1]), zero_division=2)


def test_odds_ratio_without_errors_is_infinite():
    assert xpm.diagnostic_odds_ratio_score([0, 1], [0, 1]) == math.inf


def test_most_confused(array_backend):
    counts = xpm.ConfusionMatrix(3, target_names=["a", "b", "c"])
    counts.update(array_backend([0, 0, 0, 0, 1, 2, 2]), array_backend([0, 0, 0, 1, 1, 0, 0]))
    assert counts.most_confused(5) == [("c", "a", 2), ("a", "b", 1)]
    assert counts.most_confused(1) == [("c", "a", 2)]
