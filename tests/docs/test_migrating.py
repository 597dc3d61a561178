"""The equivalences and differences that docs/migrating.md states, checked against the other libraries."""

import math

import numpy as np
import pytest
from optional_packages import import_optional
from scipy.special import softmax

import xpmetrics as xpm

torch, classification = import_optional("torch"), import_optional("torchmetrics.classification")

RNG = np.random.default_rng(0)
Y_TRUE, INDICATORS = RNG.integers(0, 4, 200), RNG.integers(0, 2, (200, 4))
PROBA, LABEL_PROBA = softmax(RNG.normal(size=(200, 4)) + np.eye(4)[Y_TRUE], axis=1), RNG.random((200, 4))


def compute_with_torchmetrics(class_name, y_true, proba, *arguments, **options):
    return getattr(classification, class_name)(*arguments, **options)(torch.tensor(proba), torch.tensor(y_true)).numpy()


@pytest.mark.parametrize(
    ("class_name", "options", "counts_class", "metric"),
    [
        ("MulticlassConfusionMatrix", {"normalize": "true"}, xpm.ConfusionMatrix, lambda c: c.to_array("true")),
        ("MulticlassF1Score", {}, xpm.ConfusionMatrix, "f1_macro"),
        ("MulticlassAccuracy", {}, xpm.ConfusionMatrix, "recall_macro"),
        ("MulticlassAccuracy", {"average": "micro"}, xpm.ConfusionMatrix, "accuracy"),
        ("MulticlassAccuracy", {"average": "micro", "top_k": 2}, xpm.TopKCounts, "top_2_accuracy"),
        ("MulticlassJaccardIndex", {}, xpm.ConfusionMatrix, "iou_macro"),
        ("MulticlassCalibrationError", {}, xpm.ScoreCounts, lambda c: c.calibration_error(n_bins=15)),
        ("MultilabelF1Score", {}, xpm.MultilabelCounts, "f1_macro"),
        ("MultilabelAccuracy", {}, xpm.MultilabelCounts, lambda c: 1 - c.hamming_loss()),
        ("MultilabelExactMatch", {}, xpm.MultilabelCounts, "accuracy"),
    ],
)
def test_torchmetrics_equivalents(class_name, options, counts_class, metric):
    y_true, proba = (INDICATORS, LABEL_PROBA) if class_name.startswith("Multilabel") else (Y_TRUE, PROBA)
    expected = compute_with_torchmetrics(class_name, y_true, proba, 4, **options)
    assert counts_class(4).update(y_true, proba=proba).compute(metric) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("class_name", "metric", "ratio"),
    [
        ("MulticlassPrecision", "precision_macro", 3 / 4),
        ("MulticlassRecall", "recall_macro", 3 / 4),
        ("MulticlassAccuracy", "recall_macro", 3 / 4),
        ("MulticlassF1Score", "f1_macro", 3 / 4),
        ("MulticlassJaccardIndex", "iou_macro", 1),
    ],
)
def test_torchmetrics_averages_an_ignored_class_as_zero(class_name, metric, ratio):
    value = xpm.ConfusionMatrix(4, ignore_index=0).update(Y_TRUE, proba=PROBA).compute(metric)
    assert compute_with_torchmetrics(class_name, Y_TRUE, PROBA, 4, ignore_index=0) == pytest.approx(ratio * value)


@pytest.mark.parametrize("multilabel", [False, True])
def test_torchmetrics_averages_the_area_of_an_absent_class_as_zero(multilabel):
    class_name, y_true = (
        ("MultilabelAUROC", INDICATORS * [1, 1, 1, 0]) if multilabel else ("MulticlassAUROC", Y_TRUE % 3)
    )
    counts = xpm.ScoreCounts(4, multilabel).update(y_true, proba=PROBA)
    present_mean = counts.roc_auc(labels=[0, 1, 2])
    with pytest.warns(UserWarning, match="No positive samples"):
        assert compute_with_torchmetrics(class_name, y_true, PROBA, 4) == pytest.approx(3 / 4 * present_mean)
    with pytest.warns(xpm.UndefinedMetricWarning):
        assert counts.roc_auc() == pytest.approx(math.nan if multilabel else present_mean, nan_ok=True)


def test_nnunet_averages_the_cases_before_the_classes():
    y_true, y_pred = np.array([[[1, 1, 2], [1, 1, 0], [1, 0, 0]], [[1, 1, 2], [1, 0, 0], [1, 2, 0]]])
    cases = xpm.ClassCounts(3, groups="per_row").update(y_true, y_pred)
    dice = cases.by_group().dice(average=None, labels=range(1, 3), zero_division=np.nan)
    np.testing.assert_allclose(dice, [[1, 1], [2 / 3, math.nan], [1, 0]])
    assert np.nanmean(dice, axis=0).mean() == pytest.approx((8 / 9 + 1 / 2) / 2)
    assert cases.group_mean(lambda c: c.dice(average="macro", labels=[1, 2])) == pytest.approx((1 + 2 / 3 + 1 / 2) / 3)
