"""The classes that each average includes, and undefined metric values."""

import math

import numpy as np
import pytest
from backends import assert_results_close

import xpmetrics as xpm

parametrize_counts_class = pytest.mark.parametrize("counts_class", [xpm.ConfusionMatrix, xpm.ClassCounts])


@parametrize_counts_class
def test_averages_include_only_present_classes(array_backend, counts_class):
    counts = counts_class(4).update(array_backend([0, 1, 1]), array_backend([0, 1, 1]))
    assert_results_close(counts.recall(average="macro"), 1)
    assert_results_close(counts.recall(average=None, zero_division=math.nan), [1, 1, math.nan, math.nan])


@parametrize_counts_class
def test_ignored_class_is_excluded_from_averages(array_backend, counts_class):
    counts = counts_class(3, ignore_index=0).update(array_backend([0, 1, 1, 2]), array_backend([0, 1, 0, 2]))
    assert_results_close(counts.recall(average="macro"), 0.75)
    assert_results_close(counts.precision(average="micro"), 1)
    assert list(counts.report().to_dict()) == ["1", "2", "micro avg", "macro avg", "weighted avg"]


@parametrize_counts_class
def test_class_with_zero_weight_is_present(array_backend, counts_class):
    counts = counts_class(4).update(
        array_backend([0, 1]), array_backend([0, 2]), sample_weight=array_backend([1.0, 0.0])
    )
    assert_results_close(counts.recall(average="macro", zero_division=0), 1 / 3)


def test_label_with_zero_weight_is_present_in_y_true():
    assert_results_close(xpm.confusion_matrix([0, 1], [0, 1], labels=[1], sample_weight=[1, 0]), [[0]])
    with pytest.raises(ValueError, match="all zero"):
        xpm.confusion_matrix([0, 1], [0, 1], sample_weight=[0, 0])


def test_f1_is_defined_without_true_positives(array_backend):
    assert_results_close(xpm.f1_score(array_backend([1, 1, 0]), array_backend([0, 0, 1]), zero_division=1), 0)


def test_auroc_of_one_class_is_nan(array_backend):
    with pytest.warns(xpm.UndefinedMetricWarning, match="only one outcome"):
        assert_results_close(xpm.roc_auc_score(array_backend([1, 1]), array_backend([0.2, 0.3])), math.nan)
    with pytest.warns(xpm.UndefinedMetricWarning, match=r"classes \[1\]"):
        assert_results_close(
            xpm.roc_auc_score(array_backend([[0, 0], [1, 0]]), array_backend([[0.1, 0.2], [0.3, 0.4]])), math.nan
        )
    counts = xpm.ScoreCounts(3).update(array_backend([0, 1]), logits=array_backend(np.eye(3)[:2]))
    with pytest.warns(xpm.UndefinedMetricWarning, match="excluded from the average"):
        assert_results_close(counts.roc_auc(), 1)
