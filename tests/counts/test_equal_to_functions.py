"""Each metric method equals the corresponding function on ties, bin edges, float16, and probabilities of 0 and 1."""

import itertools
import math

import numpy as np
import pytest
import sklearn.metrics as sk
from backends import assert_results_close
from sklearn.calibration import calibration_curve

import xpmetrics as xpm
from xpmetrics.backends import to_host
from xpmetrics.formulas.ratios import RATIOS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
parametrize_dtype = pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])


def assert_matches_function(actual, expected, tolerance=1e-6):
    assert_results_close(
        actual, tuple(map(to_host, expected)) if isinstance(expected, tuple) else to_host(expected), tolerance
    )


def make_binary_data(dtype):
    """Return labels and probabilities in steps of 0.05, so that half of them equal a bin edge for `n_bins=10`."""
    rng = np.random.default_rng(0)
    proba = (np.append(rng.integers(0, 21, 120), [0, 0, 10, 10, 20, 20]) / 20).astype(dtype)
    return np.append(rng.random(120) < proba[:120], [0, 1] * 3).astype(int), proba


def make_multiclass_data(dtype):
    rng = np.random.default_rng(0)
    proba = np.vstack([rng.multinomial(8, [0.25] * 4, 80) / 8, np.eye(4), np.eye(4)]).astype(dtype)
    return np.append(rng.integers(0, 4, 80), [0, 1, 2, 3, 1, 2, 3, 0]), proba


@pytest.mark.parametrize("counts_class", [xpm.ConfusionMatrix, xpm.ClassCounts, xpm.MultilabelCounts])
def test_label_metric_methods(array_backend, counts_class):
    y_true, proba = make_multiclass_data("f2")
    y_pred, weight = proba.argmax(1), array_backend(np.arange(88) % 3 / 2)
    if counts_class is xpm.MultilabelCounts:
        y_true, y_pred = np.eye(4, dtype=int)[y_true], (proba >= 0.5).astype(int)
    counts = counts_class(4).update(
        array_backend(y_true), proba=array_backend(proba.astype("f4")), sample_weight=weight
    )
    function_by_method = {
        "accuracy": "accuracy_score",
        **{n: n for n in ("zero_one_loss", "hamming_loss", "multilabel_confusion_matrix")},
    }
    if counts_class is not xpm.MultilabelCounts:
        function_by_method |= {
            "mcc": "matthews_corrcoef",
            "kappa": "cohen_kappa_score",
            "balanced_accuracy": "balanced_accuracy_score",
        }
    for method, function in function_by_method.items():
        assert_matches_function(
            getattr(counts, method)(),
            getattr(xpm, function)(array_backend(y_true), array_backend(y_pred), sample_weight=weight),
        )
    ratio_names = [name for name in RATIOS if name != "selection_rate"]
    for name, average in zip(ratio_names, itertools.cycle(["macro", None, "weighted", "micro"])):
        function = getattr(xpm, f"{name}_score")
        assert_matches_function(
            getattr(counts, name)(average=average),
            function(array_backend(y_true), array_backend(y_pred), average=average, sample_weight=weight),
        )
    assert str(counts.report()) == xpm.classification_report(
        array_backend(y_true), array_backend(y_pred), sample_weight=weight
    )


def convert_or_skip(array_backend, proba):
    if proba.dtype == "f2" and array_backend.name.startswith("strict"):
        pytest.skip("the array API has no float16")
    return array_backend(proba)


@parametrize_dtype
def test_binary_scores(array_backend, dtype):
    y_true, proba = make_binary_data(dtype)
    data = array_backend(y_true), convert_or_skip(array_backend, proba)
    exact, binned, auto, top_k_counts = (
        counts.update(data[0], proba=data[1])
        for counts in (
            xpm.ScoreCounts(2),
            xpm.ScoreCounts(2, bins=1000),
            xpm.ScoreCounts(2, bins="auto"),
            xpm.TopKCounts(2),
        )
    )
    for name in ("roc_curve", "precision_recall_curve", "det_curve", "confusion_matrix_at_thresholds"):
        assert_matches_function(getattr(exact, name)(), getattr(xpm, name)(*data))
    for counts in (exact, binned, auto):
        assert_matches_function(counts.roc_auc(), xpm.roc_auc_score(*data))
        assert_matches_function(counts.average_precision(), xpm.average_precision_score(*data))
        for n_bins in (2, 5, 10):
            assert_matches_function(
                counts.calibration_curve(n_bins=n_bins), xpm.calibration_curve(*data, n_bins=n_bins)
            )
    assert_results_close(
        exact.calibration_curve(), calibration_curve(y_true, proba, n_bins=10, strategy="uniform"), 1e-6
    )
    assert_matches_function(top_k_counts.top_k_accuracy(1), xpm.top_k_accuracy_score(*data, k=1))
    assert_matches_function(top_k_counts.log_loss(), xpm.log_loss(*data))


@parametrize_dtype
def test_multiclass_scores(array_backend, dtype):
    y_true, proba = make_multiclass_data(dtype)
    data = array_backend(y_true), convert_or_skip(array_backend, proba)
    top_k_counts = xpm.TopKCounts(4).update(data[0], proba=data[1])
    assert_matches_function(top_k_counts.log_loss(), xpm.log_loss(*data))
    assert_results_close(top_k_counts.log_loss(), sk.log_loss(y_true, proba), 1e-3)
    for k in (1, 2, 3):
        assert_matches_function(top_k_counts.top_k_accuracy(k), xpm.top_k_accuracy_score(*data, k=k))
    for bins, average in itertools.product((None, 40), ("macro", "micro", None)):
        counts = xpm.ScoreCounts(4, bins=bins).update(data[0], proba=data[1])
        assert_matches_function(
            counts.roc_auc(average=average), xpm.roc_auc_score(*data, multi_class="ovr", average=average)
        )
        assert_matches_function(
            counts.average_precision(average=average), xpm.average_precision_score(*data, average=average)
        )
        assert_matches_function(
            counts.calibration_curve(1, n_bins=4), xpm.calibration_curve(data[0] == 1, data[1][:, 1], n_bins=4)
        )


def test_log_loss_of_bfloat16(array_backend):
    if not array_backend.name.startswith(("torch", "cuda")):
        pytest.skip("this library has no bfloat16")
    data = array_backend([0, 1]), array_backend([[0.0, 1.0], [0.0, 1.0]]).bfloat16()
    for loss in (xpm.log_loss(*data), xpm.TopKCounts(2).update(data[0], proba=data[1]).log_loss()):
        assert_results_close(loss, 23 * math.log(2) / 2, 1e-6)
