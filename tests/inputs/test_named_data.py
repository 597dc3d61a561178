"""Input metadata is used: column names, dimension names and category order."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn.metrics as sk
import xarray as xr
from backends import assert_results_close
from optional_packages import import_optional

import xpmetrics as xpm

pl = import_optional("polars")

parametrize_frame_type = pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame, pa.table])
Y_TRUE = ["z", "a", "m", "z"]
COLUMNS = {"z": [0.7, 0.1, 0.2, 0.5], "a": [0.1, 0.8, 0.2, 0.3], "m": [0.2, 0.1, 0.6, 0.2]}
SORTED_PROBA = np.array([COLUMNS[name] for name in "amz"]).T


@parametrize_frame_type
def test_score_columns_are_matched_by_name(create_frame):
    for name, options in (
        ("log_loss", {}),
        ("log_loss", {"labels": ["a", "m", "z"]}),
        ("brier_score_loss", {}),
        ("hinge_loss", {}),
        ("top_k_accuracy_score", {"k": 1}),
        ("roc_auc_score", {"multi_class": "ovr", "average": None}),
        ("average_precision_score", {"average": None}),
    ):
        assert_results_close(
            getattr(xpm, name)(Y_TRUE, create_frame(COLUMNS), **options),
            getattr(sk, name)(Y_TRUE, SORTED_PROBA, **options),
        )
    for counts_class, name in (
        (xpm.ConfusionMatrix, "accuracy"),
        (xpm.TopKCounts, "accuracy"),
        (xpm.ScoreCounts, "roc_auc"),
    ):
        assert counts_class(["a", "m", "z"]).update(Y_TRUE, proba=create_frame(COLUMNS)).compute(name) == 1
        assert (
            counts_class(3, target_names=["a", "m", "z"])
            .update([2, 0, 1, 2], proba=create_frame(COLUMNS))
            .compute(name)
            == 1
        )


@parametrize_frame_type
def test_two_columns_are_matched_by_name(create_frame):
    proba = create_frame({"z": [0.9, 0.2], "a": [0.1, 0.8]})
    assert xpm.ConfusionMatrix(["a", "z"]).update(["z", "a"], proba=proba).accuracy() == 1
    assert xpm.roc_auc_score(["z", "a"], proba) == xpm.roc_auc_score(["z", "a"], proba, labels=["z", "a"]) == 1
    assert xpm.average_precision_score(["z", "a"], proba, pos_label="a") == 1
    assert xpm.roc_auc_score([1, 0], create_frame({"1": [0.9, 0.2], "0": [0.1, 0.8]})) == 1


@parametrize_frame_type
def test_multilabel_columns_are_matched_by_name(create_frame):
    y_true, y_pred = create_frame({"x": [1, 0, 1], "y": [0, 1, 1]}), create_frame({"y": [0, 1, 1], "x": [1, 0, 1]})
    assert xpm.f1_score(y_true, y_pred, average="macro") == xpm.roc_auc_score(y_true, y_pred) == 1
    assert xpm.MultilabelCounts(2).update(y_true, y_pred).accuracy() == 1
    counts = xpm.MultilabelCounts(["y", "x"]).update(
        create_frame({"x": [1, 1], "y": [0, 1]}), proba=create_frame({"y": [0.0, 1.0], "x": [1.0, 0.0]})
    )
    assert_results_close(counts.recall(average=None), [1, 0.5])


def test_unrelated_column_names_match_by_index_and_conflicting_names_raise():
    values = np.array([[0.9, 0.1], [0.2, 0.8]])
    assert xpm.ConfusionMatrix([1, 0]).update([1, 0], proba=pd.DataFrame(values)).accuracy() == 1
    assert (
        xpm.ConfusionMatrix(["z", "a"]).update(["z", "a"], proba=pd.DataFrame(values, columns=["p", "q"])).accuracy()
        == 1
    )
    for proba in (pd.DataFrame(values, columns=["z", "other"]), pd.DataFrame({"a": values[:, 1]})):
        with pytest.raises(ValueError, match="has the columns"):
            xpm.ConfusionMatrix(["a", "z"]).update(["z", "a"], proba=proba)
        with pytest.raises(ValueError, match="has the columns"):
            xpm.log_loss(["z", "a"], proba)


@pytest.mark.parametrize("scores", [[[0.9, 0.1], [0.2, 0.8]], [0.1, 0.8]])
def test_unsorted_binary_labels_raise(scores):
    with pytest.raises(ValueError, match="sorted order"):
        xpm.roc_auc_score(["z", "a"], scores, labels=["z", "a"])


ORDERED_FORMS = {
    "pandas": lambda values, order: pd.Series(pd.Categorical(values, order, ordered=True)),
    "polars": lambda values, order: pl.Series(values, dtype=pl.Enum(order)),
    "arrow": lambda values, order: pa.array(pd.Categorical(values, order, ordered=True)),
}


@pytest.mark.parametrize("form", ORDERED_FORMS)
@pytest.mark.parametrize("order", [["low", "mid", "high"], ["low", "unused", "mid", "high"]])
def test_weighted_kappa_follows_the_declared_order(form, order):
    y_true, y_pred = ["low", "low", "mid", "high"], ["low", "mid", "high", "high"]
    expected = sk.cohen_kappa_score(y_true, y_pred, labels=order, weights="quadratic")
    for data in (
        (ORDERED_FORMS[form](y_true, order), ORDERED_FORMS[form](y_pred, order)),
        (y_true, ORDERED_FORMS[form](y_pred, order)),
    ):
        counts = xpm.ConfusionMatrix.from_predictions(*data)
        loaded = xpm.ConfusionMatrix(counts.labels).load_state_dict(json.loads(json.dumps(counts.state_dict())))
        assert_results_close(xpm.cohen_kappa_score(*data, weights="quadratic"), expected)
        assert_results_close(
            (counts.kappa(weights="quadratic"), (loaded + counts).compute("kappa_quadratic")), (expected, expected)
        )
    with pytest.raises(ValueError, match="one order"):
        xpm.cohen_kappa_score(
            ORDERED_FORMS[form](y_true, order), ORDERED_FORMS[form](y_pred, sorted(order)), weights="linear"
        )


def test_category_order_is_preserved_after_reset_and_in_intervals():
    order = ["low", "mid", "high"]
    y_true, y_pred = (
        ORDERED_FORMS["pandas"]([order[i] for i in category_codes] * 10, order)
        for category_codes in ([0, 0, 1, 2], [0, 1, 2, 2])
    )
    expected = sk.cohen_kappa_score(y_true, y_pred, labels=order, weights="quadratic")
    counts = xpm.ConfusionMatrix.from_predictions(y_true, y_pred)
    assert_results_close(
        xpm.compare(y_true, y_pred, y_true, "kappa_quadratic", n_resamples=200, rng=0)[0], expected - 1
    )
    assert_results_close(
        xpm.bootstrap(counts.empty(), "kappa_quadratic", rows={"y_true": y_true, "y_pred": y_pred}, rng=0)[0], expected
    )
    assert_results_close(counts.reset().update(y_true, y_pred).kappa(weights="quadratic"), expected)


def test_xarray_class_coordinates_are_matched_by_name():
    proba = xr.DataArray(np.array(list(COLUMNS.values())).T, dims=["row", "label"], coords={"label": list(COLUMNS)})
    assert_results_close(xpm.log_loss(Y_TRUE, proba), sk.log_loss(Y_TRUE, SORTED_PROBA))
    assert_results_close(xpm.ConfusionMatrix(list("amz")).update(Y_TRUE, proba=proba).accuracy(), 1)
    image_proba = proba.expand_dims("image").assign_coords(row=[5, 6, 7, 8])
    assert_results_close(
        xpm.ConfusionMatrix(list("amz"), class_axis=-1).update([Y_TRUE], proba=image_proba).accuracy(), 1
    )
    counts = xpm.MultilabelCounts(3, target_names=list("amz")).update(proba > 0.45, proba=proba)
    assert_results_close(counts.compute("recall_per_class"), [1, 1, 1])
    assert_results_close(counts.support(), [1, 1, 2])


def test_report_names_boolean_classes_identically_on_every_backend(array_backend):
    report = xpm.classification_report(array_backend([True, False]), array_backend([True, False]), output_dict=True)
    assert list(report)[:2] == ["False", "True"]


def test_xarray_dimensions_are_matched_by_name():
    rng = np.random.default_rng(0)
    y_true = xr.DataArray(rng.integers(0, 3, (5, 5)), dims=("y", "x"), coords={"x": range(5)})
    weight = xr.DataArray(np.arange(5.0), dims="x")
    logits = xr.DataArray(np.eye(3)[y_true.values], dims=("y", "x", "class")).transpose("class", "x", "y")
    assert xpm.ConfusionMatrix.from_predictions(y_true, y_true.T).accuracy() == 1
    assert xpm.ConfusionMatrix(3, class_axis=0).update(y_true, logits=logits).accuracy() == 1
    assert xpm.f1_score(y_true > 0, (y_true > 0).T, average="macro") == 1
    counts = xpm.ConfusionMatrix(3).update(y_true, y_true.chunk(2), sample_weight=weight)
    assert_results_close(counts.support(), np.bincount(y_true.values.ravel(), np.tile(np.arange(5.0), 5)))
    with pytest.raises(ValueError, match="'x' in different orders"):
        counts.update(y_true, y_true.isel(x=slice(None, None, -1)))


def test_label_mask_and_weight_frames_are_aligned_to_y_true_columns():
    y_true, y_pred = pd.DataFrame({"a": [0, 2], "b": [0, 1]}), pd.DataFrame({"b": [0, 1], "a": [0, 0]})
    assert xpm.ConfusionMatrix.from_predictions(y_true, y_pred).accuracy() == 3 / 4
    correct_entry_mask = pd.DataFrame({"b": [1, 1], "a": [1, 0]})
    for option in ("mask", "sample_weight"):
        assert xpm.ConfusionMatrix(3).update(y_true, y_pred, **{option: correct_entry_mask}).accuracy() == 1
    assert xpm.MultilabelCounts(2).update(y_true > 0, y_pred > 0, mask=correct_entry_mask).accuracy() == 1


@pytest.mark.parametrize("shape", [(20, 3), (8, 3, 3)])
@pytest.mark.parametrize("is_truth_named", [False, True])
def test_xarray_mask_follows_the_class_coordinates(shape, is_truth_named):
    y_true, y_pred, mask = np.random.default_rng(0).random((3, *shape)) < 0.5

    def reorder_classes(array):
        return xr.DataArray(array[..., [2, 0, 1]], {"label": list("cab")}, ["row", "step", "label"][-array.ndim :])

    counts = xpm.MultilabelCounts(list("abc"), class_axis=-1)
    expected = counts.empty().update(y_true, y_pred, mask=mask).recall(average=None)
    y_true = reorder_classes(y_true) if is_truth_named else y_true
    actual = counts.update(y_true, reorder_classes(y_pred), mask=reorder_classes(mask)).recall(average=None)
    np.testing.assert_array_equal(actual, expected)
