"""Counts and scores have no integer overflow, accumulated rounding error or loss of precision."""

import numpy as np
import pytest
import sklearn.metrics as sk
import torch
from backends import assert_results_close, open_backend

import xpmetrics as xpm
from xpmetrics.backends import to_host

parametrize_counts_class = pytest.mark.parametrize("counts_class", [xpm.ConfusionMatrix, xpm.ClassCounts])


def test_uint8_cells_do_not_wrap(array_backend):
    labels = array_backend([19, 3], "uint8")
    assert_results_close(
        xpm.ConfusionMatrix(20).update(labels, labels).to_array(), np.diag(np.isin(range(20), [3, 19]))
    )


@parametrize_counts_class
def test_ignore_index_does_not_wrap(array_backend, counts_class):
    assert_results_close(
        counts_class(200, ignore_index=-100)
        .update(array_backend([156, 1], "uint8"), array_backend([0, 1], "uint8"))
        .accuracy(),
        0.5,
    )


def test_counts_are_exact_beyond_the_float32_integer_range(array_backend):
    labels = np.zeros(2**24, np.uint8)
    counts = xpm.ConfusionMatrix(2).update(labels, labels)
    for _ in range(5):
        counts.update(array_backend([0]), array_backend([0]))
    assert int(counts[0, 0]) == 16_777_221


def test_small_integer_weights_do_not_wrap(array_backend):
    assert_results_close(
        xpm.accuracy_score(
            array_backend([0, 1, 1, 0]),
            array_backend([0, 1, 0, 0]),
            sample_weight=array_backend([200] * 4, "uint8"),
            normalize=False,
        ),
        600,
    )


def test_float32_weights_do_not_drift(host_backend):
    y_true, y_pred = (
        torch.tensor(labels).repeat(375_000) for labels in ([0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 1, 1, 1, 1, 0])
    )
    assert_results_close(xpm.f1_score(y_true, y_pred, sample_weight=torch.full((3_000_000,), 0.1)), 0.75)


def test_empty_weighted_cells_are_exactly_zero(array_backend):
    cells = xpm.multilabel_confusion_matrix(
        array_backend([0, 0, 1]), array_backend([0, 1, 0]), sample_weight=array_backend([0.4, 0.3, 0.6])
    )
    assert_results_close(cells, [[[0, 0.6], [0.3, 0.4]], [[0.4, 0.3], [0.6, 0]]])
    assert float(cells[0, 0, 0]) == 0


@pytest.mark.parametrize(
    "cells", [[3e9, 1e9, 1e9, 3e9], [1e12, 1, 1, 1], [3e200, 1e200, 1e200, 3e200], [3e-200, 1e-200, 1e-200, 3e-200]]
)
def test_mcc_is_accurate_for_extreme_weights(array_backend, cells):
    assert_results_close(
        xpm.matthews_corrcoef(
            array_backend([0, 0, 1, 1]), array_backend([0, 1, 0, 1]), sample_weight=array_backend(cells)
        ),
        0.5,
    )


def test_mcc_of_a_constant_prediction_is_zero(array_backend):
    assert float(xpm.matthews_corrcoef(array_backend([1, 1, 1, 0]), array_backend([1, 1, 1, 1]))) == 0
    assert (
        float(
            xpm.matthews_corrcoef(
                array_backend([0, 1]), array_backend([0, 0]), sample_weight=array_backend([14.59, 90.29])
            )
        )
        == 0
    )


def test_logits_are_never_saturated_or_inferred_from_values(array_backend):
    counts = (
        xpm.ScoreCounts(2)
        .update(array_backend([0]), logits=array_backend([0.9]))
        .update(array_backend([1]), logits=array_backend([1.5]))
    )
    assert_results_close(counts.roc_auc(), 1)
    assert_results_close(
        xpm.ScoreCounts(2).update(array_backend([0, 0, 1, 1]), logits=array_backend([20, 21, 22, 23], "f4")).roc_auc(),
        1,
    )
    assert_results_close(xpm.roc_auc_score(array_backend([0, 1]), array_backend([0, 1e-12])), 1)
    with pytest.raises(ValueError, match="contain logits"):
        counts.update(array_backend([1]), proba=array_backend([0.5]))


def test_half_precision_scores():
    y_true = torch.tensor([0, 0, 1, 1])
    assert_results_close(xpm.ScoreCounts(2).update(y_true, logits=torch.tensor([6.5, 7, 8, 9]).bfloat16()).roc_auc(), 1)
    for dtype in (torch.float16, torch.bfloat16):
        proba = (2.3 * torch.eye(3)).softmax(1).to(dtype)
        assert_results_close(xpm.roc_auc_score(torch.arange(3), proba, multi_class="ovr"), 1)


def test_integer_weights_beyond_float64_precision_are_exact(array_backend):
    matrix = xpm.confusion_matrix(
        array_backend([0, 1, 1]), array_backend([0, 1, 1]), sample_weight=array_backend([1, 2**53, 1])
    )
    assert to_host(matrix).tolist() == [[1, 0], [0, 2**53 + 1]]


def test_integer_weights_give_exact_integer_counts_or_an_error(host_backend):
    weights = np.array([2**53 + 1, 2**62, 2**62])
    assert xpm.confusion_matrix([0, 1], [0, 1], sample_weight=weights[:2]).tolist() == [[2**53 + 1, 0], [0, 2**62]]
    assert xpm.confusion_matrix([0, 1], [0, 1], sample_weight=[2**63 - 1, 1])[0, 0] == 2**63 - 1
    for overflowing_weights in (
        weights,
        np.full(3, 2**63 - 1),
        np.array([1, 2**63, 1], "u8"),
        np.full(3, 2**64 - 1, "u8"),
    ):
        with pytest.raises(ValueError, match="overflow"):
            xpm.confusion_matrix([0, 1, 1], [0, 1, 1], sample_weight=overflowing_weights)


@pytest.mark.parametrize("dtype", ["?", "i1", "u4", "i8", "u8", "f4", "f8", "O"])
def test_a_weighted_matrix_has_the_dtype_of_sklearns(host_backend, dtype):
    data = {
        "y_true": [0, 1, 1],
        "y_pred": [0, 1, 1],
        "sample_weight": np.full(3, 2**32 - 1 if dtype == "u4" else 1, dtype),
    }
    actual, expected = xpm.confusion_matrix(**data), sk.confusion_matrix(**data)
    assert (actual.dtype, actual.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_areas_do_not_depend_on_the_scale_of_the_weights(array_backend, scale):
    y_true, proba, weight = np.array([0, 0, 1, 1, 0]), np.array([0.1, 0.4, 0.35, 0.8, 0.6]), np.arange(1.0, 6)
    data = {"sample_weight": array_backend(weight * scale)}
    for name, options in (("roc_auc", {}), ("roc_auc", {"max_fpr": 0.7}), ("average_precision", {})):
        expected = getattr(sk, f"{name}_score")(y_true, proba, sample_weight=weight, **options)
        assert_results_close(
            getattr(xpm, f"{name}_score")(array_backend(y_true), array_backend(proba), **data, **options), expected
        )
        for bins in (None, 1000):
            assert_results_close(
                getattr(
                    xpm.ScoreCounts(2, bins=bins).update(array_backend(y_true), proba=array_backend(proba), **data),
                    name,
                )(**options),
                expected,
            )


def test_integer_scores_that_tie_as_floats_rank_exactly_or_raise(array_backend):
    scores, y_true = array_backend(2**60 + np.array([[2, 1, 0], [0, 2, 1], [1, 0, 2]])), array_backend([0, 1, 2])
    assert_results_close(xpm.roc_auc_score(y_true == 0, scores[:, 0]), 1)
    assert_results_close(xpm.label_ranking_loss(array_backend(np.eye(3, dtype=int)), scores), 0)
    for call in (
        lambda: xpm.top_k_accuracy_score(y_true, scores, k=1),
        lambda: xpm.hinge_loss(y_true, scores),
        lambda: xpm.coverage_error(array_backend(np.eye(3, dtype=int)), scores),
        lambda: xpm.ConfusionMatrix(3).update(y_true, logits=scores).accuracy(),
        lambda: xpm.TopKCounts(3).update(y_true, logits=scores).log_loss(),
        lambda: xpm.ScoreCounts(3).update(y_true, logits=scores).roc_auc(),
    ):
        with pytest.raises(ValueError, match="integers that exceed float precision"):
            call()


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="long double is float64 here")
def test_scores_that_tie_in_float64_raise():
    ones = np.ones(2, np.longdouble)
    for scores in (ones + np.array([0, 2.0**-60]), [10**30, 10**30 + 1]):
        with pytest.raises(ValueError, match="exceed float64 precision"):
            xpm.roc_auc_score([0, 1], scores)
    assert xpm.roc_auc_score([0, 1], ones / [7, 3]) == 1


def test_large_margin_multiclass_logits_preserve_their_order(array_backend):
    for margin in (40.0, 800.0):
        logits = np.array([[margin, 0, 0], [margin + 1, 0, 0], [0, 0, 1]])
        assert_results_close(
            xpm.ScoreCounts(3).update(array_backend([1, 0, 2]), logits=array_backend(logits)).roc_auc(labels=[0]), 1
        )
        assert_results_close(
            xpm.ScoreCounts(3)
            .update(array_backend([0, 1, 1]), logits=array_backend(-logits - [0, 0, 1]))
            .roc_auc(labels=[0]),
            0.5,
        )


def test_weighted_curves_are_monotone_with_a_parallel_prefix_sum(monkeypatch):
    import array_api_compat.torch as xp

    def compute_parallel_prefix_sum(values, include_initial=False, **_):
        values, stride = torch.cat([values.new_zeros(int(include_initial)), values]), 1
        while stride < len(values):
            values, stride = torch.cat([values[:stride], values[stride:] + values[:-stride]]), 2 * stride
        return values

    rng = np.random.default_rng(0)
    y_true, scores, weight = rng.integers(0, 2, 3000), rng.random(3000), rng.random(3000)
    assert (compute_parallel_prefix_sum(torch.tensor(weight * y_true)).diff() < 0).any()
    with open_backend("torch-deferred") as array_backend:
        monkeypatch.setattr(xp, "cumulative_sum", compute_parallel_prefix_sum)
        fpr, tpr, _ = xpm.roc_curve(
            array_backend(y_true), array_backend(scores), sample_weight=array_backend(weight), drop_intermediate=False
        )
        assert_results_close(xpm.auc(fpr, tpr), sk.roc_auc_score(y_true, scores, sample_weight=weight))
        assert (tpr.diff() >= 0).all()
        assert ((fpr.diff() == 0) != (tpr.diff() == 0)).all()


@pytest.mark.parametrize("column_count", [1, 4])
def test_float32_log_loss_is_equal_on_all_tiers(array_backend, column_count):
    rng = np.random.default_rng(0)
    proba, y_true = rng.dirichlet(np.ones(4), 500).astype(np.float32), rng.integers(4, size=500)
    true_class_proba = proba[np.arange(500), y_true].astype(float)
    if column_count == 1:
        proba, y_true = proba[:, 0], y_true % 2
        true_class_proba = np.where(y_true, proba.astype(float), 1 - proba.astype(float))
    loss = xpm.log_loss(array_backend(y_true), array_backend(proba))
    assert_results_close(loss, -np.log(true_class_proba).mean(), 1e-12)
