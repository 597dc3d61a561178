"""Curves, areas, losses and thresholds, on seeded random data with ties and weights."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse
import sklearn.metrics as sk
from backends import assert_results_close
from scipy.special import softmax
from score_data import make_score_data
from sklearn.calibration import calibration_curve

import xpmetrics as xpm


def assert_matches_sklearn(array_backend, name, y_true, scores, weight, **options):
    result = getattr(xpm, name)(
        array_backend(y_true), array_backend(scores), sample_weight=array_backend(weight), **options
    )
    assert_results_close(result, getattr(sk, name)(y_true, scores, sample_weight=weight, **options))
    assert array_backend.is_native_result(result[0] if isinstance(result, tuple) else result)


@pytest.mark.parametrize("seed", range(4))
def test_binary(array_backend, seed):
    y_true, logits, proba, weight = make_score_data(seed)
    for name in ("roc_curve", "precision_recall_curve", "det_curve"):
        for drop_intermediate in (True, False):
            assert_matches_sklearn(array_backend, name, y_true, logits, weight, drop_intermediate=drop_intermediate)
    for name in ("confusion_matrix_at_thresholds", "roc_auc_score", "average_precision_score", "hinge_loss"):
        assert_matches_sklearn(array_backend, name, 2 * y_true - 1, logits, weight)
    assert_matches_sklearn(array_backend, "roc_auc_score", y_true, logits, weight, max_fpr=0.3)
    assert_matches_sklearn(array_backend, "average_precision_score", y_true + 4, logits, weight, pos_label=4)
    assert_matches_sklearn(array_backend, "top_k_accuracy_score", y_true, logits, weight, k=1)
    for name in ("log_loss", "brier_score_loss", "d2_log_loss_score", "d2_brier_score"):
        assert_matches_sklearn(array_backend, name, y_true, proba, weight)
    for strategy in ("uniform", "quantile"):
        options = {"n_bins": 4 + seed, "strategy": strategy}
        assert_results_close(
            xpm.calibration_curve(array_backend(y_true), array_backend(proba), **options),
            calibration_curve(y_true, proba, **options),
        )
    fpr, tpr, _ = sk.roc_curve(y_true, logits)
    assert_results_close(xpm.auc(array_backend(fpr[::-1]), array_backend(tpr[::-1])), sk.auc(fpr, tpr))


@pytest.mark.parametrize(("row_count", "bin_count"), [(27, 3), (28, 4), (125, 5)])
@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_calibration_bins_by_cube_root(array_backend, row_count, bin_count, strategy):
    y_true, proba = np.arange(row_count) % 2, np.random.default_rng(0).random(row_count)
    options = {"n_bins": "cube_root", "strategy": strategy}
    assert_results_close(
        xpm.calibration_curve(array_backend(y_true), array_backend(proba), **options),
        calibration_curve(y_true, proba, n_bins=bin_count, strategy=strategy),
    )
    with pytest.raises(ValueError, match="cube_root"):
        xpm.calibration_curve(array_backend(y_true), array_backend(proba), n_bins="cube")


@pytest.mark.parametrize("seed", range(4))
def test_multiclass(array_backend, seed):
    y_true, logits, proba, weight = make_score_data(seed, 4)
    for average in ("micro", "macro", "weighted", None):
        assert_matches_sklearn(
            array_backend, "roc_auc_score", y_true + 2, proba, weight, multi_class="ovr", average=average
        )
        assert_matches_sklearn(array_backend, "average_precision_score", y_true, logits, weight, average=average)
    for average in ("macro", "weighted"):
        assert_matches_sklearn(
            array_backend, "roc_auc_score", y_true[5:] * 3, proba[5:], None, multi_class="ovo", average=average
        )
    for name in ("log_loss", "brier_score_loss", "d2_log_loss_score", "d2_brier_score"):
        assert_matches_sklearn(array_backend, name, y_true * 5, proba, weight)
    assert_matches_sklearn(array_backend, "hinge_loss", y_true, logits, weight)
    assert_matches_sklearn(
        array_backend, "top_k_accuracy_score", y_true, logits, weight, k=1 + seed % 3, normalize=seed > 0
    )


@pytest.mark.parametrize("seed", range(4))
def test_multilabel_and_ranking(array_backend, seed):
    y_true, logits, _, weight = make_score_data(seed, 6, multilabel=True)
    for name in ("coverage_error", "label_ranking_loss", "label_ranking_average_precision_score"):
        assert_matches_sklearn(array_backend, name, np.vstack([[0] * 6, [1] * 6, y_true[2:]]), logits, weight)
    y_true[:, :2] = np.eye(2, dtype=int)[y_true[:, 0]]
    for average in ("micro", "macro", "weighted", "samples", None):
        assert_matches_sklearn(
            array_backend, "roc_auc_score", y_true, logits, weight, average=average, max_fpr=[None, 0.5][seed % 2]
        )
        assert_matches_sklearn(array_backend, "average_precision_score", y_true, logits, weight, average=average)
    relevance = y_true * np.arange(1, 7)
    for name in ("dcg_score", "ndcg_score"):
        assert_matches_sklearn(
            array_backend, name, relevance, logits, weight, k=[None, 3][seed // 2], ignore_ties=seed == 0
        )


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("seed", range(4))
def test_long_columns(host_backend, seed, dtype):
    y_true, logits, _, weight = make_score_data(seed, row_count=150_000)
    scores = (logits * 10).astype(dtype)
    for name in ("roc_auc_score", "average_precision_score", "confusion_matrix_at_thresholds"):
        result = getattr(xpm, name)(host_backend(y_true), host_backend(scores), sample_weight=host_backend(weight))
        # scikit-learn would round its counts and rates to the dtype of the scores.
        assert_results_close(result, getattr(sk, name)(y_true, scores.astype("f8"), sample_weight=weight))
    y_true, _, proba, weight = make_score_data(seed, 19, row_count=3000)
    assert_matches_sklearn(host_backend, "roc_auc_score", y_true, proba, weight, multi_class="ovr", average=None)


@pytest.mark.parametrize("label_count", [5, 40, 700])
def test_ranking_of_many_rows(host_backend, label_count):
    y_true, logits, _, weight = make_score_data(3, label_count, multilabel=True, row_count=100_000 // label_count // 10)
    for name in ("coverage_error", "label_ranking_loss", "label_ranking_average_precision_score", "ndcg_score"):
        assert_matches_sklearn(host_backend, name, y_true, logits, weight)
        assert_results_close(
            getattr(xpm, name)(scipy.sparse.csr_array(y_true), logits), getattr(xpm, name)(y_true, logits)
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("f1_score", {}),
        ("fbeta_score", {"beta": 2, "average": "macro"}),
        ("precision_score", {"average": None, "zero_division": 1}),
        ("accuracy_score", {}),
        ("balanced_accuracy_score", {}),
        ("matthews_corrcoef", {}),
        ("cohen_kappa_score", {"weights": "linear"}),
        ("class_likelihood_ratios", {}),
        ("confusion_matrix", {"normalize": "true"}),
        ("multilabel_confusion_matrix", {}),
        ("precision_recall_fscore_support", {}),
    ],
)
def test_metric_at_thresholds(array_backend, name, options):
    y_true, logits, _, weight = make_score_data(3, row_count=20)
    expected = sk.metric_at_thresholds(y_true, logits, getattr(sk, name), sample_weight=weight, metric_params=options)
    compute_metric = partial(getattr(xpm, name), **options)
    for metric in (compute_metric, lambda *data, **keywords: compute_metric(*data, **keywords)):
        assert_results_close(
            xpm.metric_at_thresholds(
                array_backend(y_true), array_backend(logits), metric, sample_weight=array_backend(weight)
            ),
            expected,
        )


def test_losses_of_indicator_rows(array_backend):
    y_true, logits, _, weight = make_score_data(2, 4, multilabel=True)
    for name in ("log_loss", "brier_score_loss", "d2_log_loss_score", "d2_brier_score"):
        assert_matches_sklearn(array_backend, name, y_true, softmax(logits, axis=1), weight)
        assert_matches_sklearn(
            array_backend, name, np.eye(4, dtype=int)[logits.argmin(1)], softmax(logits, axis=1), None
        )


@pytest.mark.parametrize("average", ["samples", "weighted", None])
def test_binary_auc_accepts_any_average(average):
    assert xpm.roc_auc_score([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8], average=average) == 0.75


@pytest.mark.parametrize("name", ["det_curve", "roc_curve", "precision_recall_curve", "confusion_matrix_at_thresholds"])
@pytest.mark.parametrize("scores", [[0.1, 0.9], [0.5, 0.5]])
def test_curves_of_one_point(array_backend, name, scores):
    assert_results_close(
        getattr(xpm, name)(array_backend([0, 1]), array_backend(scores)), getattr(sk, name)([0, 1], scores)
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_weighted_scores_that_differ_in_their_last_bits_or_in_the_sign_of_zero(host_backend, dtype):
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    scores = np.append((1 + eps * rng.integers(0, 9, 500)) * rng.choice([-1, 1], 500), [0.0, -0.0] * 9).astype(dtype)
    y_true, weight = rng.integers(0, 2, scores.size), rng.random(scores.size)
    for name in ("roc_auc_score", "average_precision_score", "confusion_matrix_at_thresholds"):
        assert_matches_sklearn(host_backend, name, y_true, scores, weight)
