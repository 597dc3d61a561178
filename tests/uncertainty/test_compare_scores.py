"""Paired comparisons of two models' scores."""

from functools import partial

import numpy as np
import pytest
import scipy.stats
import sklearn.metrics as sk
from backends import assert_results_close
from interval_samples import assert_interval_close
from scipy.special import expit, softmax

import xpmetrics as xpm

RESAMPLE_OPTIONS = {"n_resamples": 99, "rng": 0}


def make_binary_scores(rng, row_count, separations=(2.0, 1.2)):
    """Return `y_true`, the correlated probabilities of two models, and sample weights."""
    y_true = rng.random(row_count) < 0.2
    noise = 0.8 * rng.normal(size=row_count) + 0.6 * rng.normal(size=(2, row_count))
    return y_true, *expit(noise + np.outer(separations, y_true) - 2), rng.uniform(0.5, 2, row_count)


@pytest.mark.parametrize(
    ("name", "reference"), [("average_precision", sk.average_precision_score), ("log_loss", sk.log_loss)]
)
def test_the_difference_matches_sklearn(array_backend, name, reference):
    y_true, a, b, weight = make_binary_scores(np.random.default_rng(0), 200)
    actual = xpm.compare(
        array_backend(y_true),
        array_backend(a),
        array_backend(b),
        name,
        sample_weight=array_backend(weight),
        **RESAMPLE_OPTIONS,
    )
    assert_results_close(
        actual.estimate, reference(y_true, a, sample_weight=weight) - reference(y_true, b, sample_weight=weight)
    )
    assert actual.low < actual.estimate < actual.high
    assert actual.pvalue < 0.05


def test_the_interval_of_roc_auc_is_close_to_delongs():
    y_true, a, b, _ = make_binary_scores(np.random.default_rng(0), 1000, (1.2, 1.0))
    actual, expected = xpm.compare(y_true, a, b, "auroc", n_resamples=800, rng=0), xpm.delong_test(y_true, a, b)
    assert_interval_close(actual, expected[1:3])
    assert actual.pvalue == pytest.approx(expected.pvalue, abs=0.03)


def test_the_interval_of_log_loss_is_close_to_students():
    y_true, a, b, _ = make_binary_scores(np.random.default_rng(0), 1000)
    expected = scipy.stats.ttest_rel(*(-np.log(np.where(y_true, p, 1 - p)) for p in (a, b)))
    assert_interval_close(xpm.compare(y_true, a, b, "log_loss", rng=0), expected.confidence_interval())


def test_ranking_metrics_are_invariant_to_the_score_scale():
    y_true, a, b, _ = make_binary_scores(np.random.default_rng(0), 200, (1.2, 1.0))
    assert xpm.compare(y_true, a, b, "ap", **RESAMPLE_OPTIONS) == xpm.compare(
        y_true, 50 * a - 70, b, "ap", **RESAMPLE_OPTIONS
    )


@pytest.mark.parametrize("cluster", [None, np.arange(120) // 4])
@pytest.mark.parametrize(
    ("metric", "reference"),
    [
        ("roc_auc", partial(sk.roc_auc_score, multi_class="ovr")),
        ("log_loss", sk.log_loss),
        ("top_2_accuracy", sk.top_k_accuracy_score),
        ("top_1_accuracy_macro", lambda y, p: sk.balanced_accuracy_score(y, np.unique(y)[p.argmax(1)])),
        (lambda c: c.roc_auc(labels=["y"]), lambda y, p: sk.roc_auc_score(y == "y", p[:, 1])),
    ],
)
def test_multiclass_logits_with_string_labels(metric, reference, cluster):
    rng = np.random.default_rng(0)
    index = rng.integers(0, 3, 120)
    y_true, (a, b) = np.array(["x", "y", "z"])[index], rng.normal(size=(2, 120, 3))
    a += 2 * np.eye(3)[index]
    actual = xpm.compare(y_true, a, b, metric, scores="logits", cluster=cluster, **RESAMPLE_OPTIONS)
    assert_results_close(actual.estimate, reference(y_true, softmax(a, axis=1)) - reference(y_true, softmax(b, axis=1)))
    assert actual.low < actual.estimate < actual.high
    assert actual.low * actual.high > 0


def test_multilabel_scores_give_a_difference_per_label():
    rng = np.random.default_rng(0)
    y_true, (a, b) = rng.integers(0, 2, (80, 3)), rng.normal(size=(2, 80, 3))
    actual = xpm.compare(y_true, a + y_true, b, "average_precision_per_class", **RESAMPLE_OPTIONS)
    assert_results_close(
        actual.estimate, np.subtract(*(sk.average_precision_score(y_true, x, average=None) for x in (a + y_true, b)))
    )
    assert all(actual.low < actual.high)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["average_precision", "log_loss"])
def test_weighted_interval_coverage(name):
    rng, reference = np.random.default_rng(0), getattr(sk, f"{name}_score", sk.log_loss)
    y_true, a, b, _ = make_binary_scores(rng, 400_000)
    true_value, covered = reference(y_true, a) - reference(y_true, b), []
    for _ in range(60):
        y_true, a, b, weight = make_binary_scores(rng, 150)
        actual = xpm.compare(y_true, a, b, name, sample_weight=weight, n_resamples=99, rng=rng)
        covered.append(actual.low <= true_value <= actual.high)
    assert np.mean(covered) >= 0.88


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"pred_b": np.linspace(-1, 1, 20)}, "pred_b contains scores outside .* scores='logits'"),
        ({"pred_a": np.full(20, np.nan)}, "pred_a"),
        ({"y_true": np.arange(20) % 3}, "scores 2 classes"),
        ({"pred_a": np.full((20, 4), 0.25)}, "pred_a scores 4 classes"),
        ({"y_true": np.ma.masked_equal(np.arange(20) % 3, 2)}, "masked"),
        ({"scores": "odds"}, "scores must be"),
        ({"metric": "log_los"}, "Did you mean 'log_loss'"),
        ({"metric": ["log_loss"]}, "Pass one name or function"),
    ],
)
def test_invalid_scores_raise(overrides, message):
    arguments = {"y_true": np.arange(20) % 2, "pred_a": np.full(20, 0.3), "pred_b": np.full(20, 0.6)}
    with pytest.raises(ValueError, match=message):
        xpm.compare(**arguments | {"metric": "log_loss"} | overrides)
