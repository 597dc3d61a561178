"""Callables, mappings and aliases as alternatives to metric names."""

import math

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics as sk
import torch
from backends import FakeCudaBackend, assert_results_close, patch_backend_lookup
from optional_packages import import_optional

import xpmetrics as xpm

fairlearn_metrics = import_optional("fairlearn.metrics")

RNG = np.random.default_rng(0)
Y_TRUE, Y_PRED, GROUP = RNG.integers(0, 3, (3, 90))
NAMES = ["sky", "road", "car"]


def make_updated_counts(array_backend=np.array):
    counts = xpm.ConfusionMatrix(3, target_names=NAMES, groups=3)
    return counts.update(array_backend(Y_TRUE), array_backend(Y_PRED), group=array_backend(GROUP))


def compute_foreground_dice(counts):
    return counts.dice(average="macro", labels=[1, 2])


def compute_expected_dice(rows=slice(None)):
    return sk.f1_score(Y_TRUE[rows], Y_PRED[rows], average="macro", labels=[1, 2])


def test_callable_is_accepted_as_a_metric(array_backend):
    counts, by_group = make_updated_counts(array_backend), [compute_expected_dice(group == GROUP) for group in range(3)]
    assert_results_close(counts.compute(compute_foreground_dice), compute_expected_dice())
    assert_results_close(counts.by_group().compute(compute_foreground_dice), by_group)
    assert array_backend.is_native_result(counts.by_group().compute(compute_foreground_dice))
    assert counts.by_group().scalars(compute_foreground_dice) == pytest.approx(
        {f"compute_foreground_dice/{group}": value for group, value in enumerate(by_group)}
    )


def test_mapping_determines_keys_and_their_order(array_backend):
    metrics = {"fg": compute_foreground_dice, "acc": "accuracy", "r": "recall_per_class", "one": lambda c: 1}
    recalls = sk.recall_score(Y_TRUE, Y_PRED, average=None)
    expected = {"v/fg": compute_expected_dice(), "v/acc": sk.accuracy_score(Y_TRUE, Y_PRED)}
    expected |= {f"v/r/{name}": value for name, value in zip(NAMES, recalls, strict=True)} | {"v/one": 1}
    actual = make_updated_counts(array_backend).scalars(metrics, "v/")
    assert list(actual) == list(expected)
    assert actual == pytest.approx(expected)


def test_array_valued_callable_is_keyed_by_class_and_group():
    recalls = dict(zip(NAMES, sk.recall_score(Y_TRUE, Y_PRED, average=None), strict=True))
    actual = make_updated_counts().scalars(
        {
            "reversed": lambda c: c.recall(average=None, labels=[2, 1, 0]),
            "site": lambda c: c.by_group().accuracy(),
            "both": lambda c: c.by_group().support(),
            "dict": lambda c: {"rows": c.total_weight},
        }
    )
    assert {name: actual[f"reversed/{name}"] for name in NAMES} == pytest.approx(recalls)
    assert actual["site/2"] == pytest.approx(np.mean((Y_TRUE == Y_PRED)[GROUP == 2]))
    assert actual["both/1/car"] == np.sum((GROUP == 1) & (Y_TRUE == 2))
    assert actual["dict/rows"] == 90


def test_a_result_with_keys_keeps_them():
    def compute_recalls(counts):
        return pd.Series(counts.recall(average=None), counts.target_names)[::-1]

    counts, recalls = make_updated_counts(), sk.recall_score(Y_TRUE, Y_PRED, average=None)
    expected = {f"x/{name}": recall for name, recall in zip(NAMES, recalls, strict=True)}
    assert counts.scalars({"x": compute_recalls}) == pytest.approx(expected)
    assert counts.scalars({"x": lambda c: compute_recalls(c).to_dict()}) == pytest.approx(expected)
    assert counts.scalars({"x": lambda c: compute_recalls(c).to_frame("recall")}) == pytest.approx(
        {f"{key}/recall": recall for key, recall in expected.items()}
    )
    assert list(counts.scalars({"x": lambda c: c.worst_group("accuracy")})) == ["x/group", "x/value"]
    for stack_results in (counts.by_group().compute, lambda function: xpm.bootstrap(counts, function)):
        with pytest.raises(TypeError, match="returned a Series, whose keys"):
            stack_results(compute_recalls)


def test_a_function_of_scores_is_keyed_by_its_labels(array_backend):
    proba = np.random.default_rng(0).dirichlet(np.ones(3), 90)
    scores = xpm.ScoreCounts(3, target_names=NAMES).update(array_backend(Y_TRUE), proba=array_backend(proba))
    actual = scores.scalars({"auc": lambda c: c.roc_auc(average=None, labels=[2])})
    assert actual == pytest.approx({"auc/car": sk.roc_auc_score(Y_TRUE == 2, proba[:, 2])})


@pytest.mark.parametrize(
    ("metrics", "error", "message"),
    [
        ({"x": lambda c: c.iou(average=None)[1:]}, ValueError, "'x' returned values of shape .2,.*labels="),
        ({"x": lambda c: c.by_group().iou(average=None)[:, 0]}, ValueError, "unique class or group axis"),
        ({"x": lambda c: (c.iou(average=None).min(), 0, 1)}, TypeError, "'x' returned a tuple.*dict"),
        ({"x": lambda c: sorted(c.iou(average=None))}, TypeError, "'x' returned a list.*dict"),
        ({"x": lambda c: None}, TypeError, "must return a number"),
        ([lambda c: 1], ValueError, "Pass a mapping"),
        ({"a/sky": "accuracy", "a": "recall_per_class"}, ValueError, "'a/sky'"),
        ("sensitivty_macro", ValueError, "Did you mean 'sensitivity_macro'"),
    ],
)
def test_invalid_metrics_and_ambiguous_keys_raise(metrics, error, message):
    with pytest.raises(error, match=message):
        make_updated_counts().scalars(metrics)


def test_zero_division_is_the_default_inside_a_function():
    counts = xpm.ClassCounts(2).update([0, 1], [0, 0])
    assert math.isnan(counts.compute(lambda c: c.precision(), zero_division=math.nan))
    metrics = {"default": lambda c: c.precision(), "own": lambda c: c.precision(zero_division=0)}
    assert counts.scalars(metrics, zero_division=1) == {"default": 1, "own": 0}
    with pytest.warns(xpm.UndefinedMetricWarning):
        counts.precision()


def test_transfer_count_is_independent_of_callable_count(monkeypatch):
    device, transfers = FakeCudaBackend(triton=False), []
    with patch_backend_lookup(torch.Tensor, device), xpm.use_tier("scatter"):
        counts, to_numpy = make_updated_counts(torch.from_numpy), device.to_numpy
        monkeypatch.setattr(device, "to_numpy", lambda array: transfers.append(array) or to_numpy(array))
        counts.scalars(compute_foreground_dice)
        single_metric_transfer_count = len(transfers)
        counts.scalars({str(i): compute_foreground_dice for i in range(5)} | {"acc": "accuracy"})
    # Each call transfers at most the table, the error log and the metric values.
    assert len(transfers) == 2 * single_metric_transfer_count <= 6


@pytest.mark.parametrize(
    ("alias", "name"),
    [("sensitivity_macro", "recall_macro"), ("mIoU", "iou_macro"), ("PPV_per_class", "precision_per_class")],
)
def test_aliases(alias, name):
    assert_results_close(make_updated_counts().compute(alias), make_updated_counts().compute(name))


def test_alias_is_preserved_as_key_and_supported_by_bootstrap():
    scores = xpm.ScoreCounts(2).update(Y_TRUE == 1, logits=Y_PRED)
    assert scores.scalars("auroc") == pytest.approx({"auroc": sk.roc_auc_score(Y_TRUE == 1, Y_PRED)})
    counts = xpm.ClassCounts(3).update(Y_TRUE, Y_PRED)
    assert xpm.bootstrap(counts, "acc", rng=0) == xpm.bootstrap(counts, "accuracy", rng=0)


def test_selection_rate(array_backend):
    weight = np.linspace(0, 2, 90)
    expected = [fairlearn_metrics.selection_rate(Y_TRUE, Y_PRED, pos_label=c, sample_weight=weight) for c in range(3)]
    assert_results_close(
        xpm.ClassCounts(3)
        .update(array_backend(Y_TRUE), array_backend(Y_PRED), sample_weight=array_backend(weight))
        .selection_rate(average=None),
        expected,
    )
    multilabel_counts = xpm.MultilabelCounts(3).update(
        array_backend(np.eye(3, dtype=int)[Y_TRUE]), array_backend(np.eye(3, dtype=int)[Y_PRED])
    )
    assert_results_close(multilabel_counts.compute("selection_rate_per_class"), np.bincount(Y_PRED) / 90)
