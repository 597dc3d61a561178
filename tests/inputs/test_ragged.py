"""Batches whose items differ in size."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn.metrics as sk
import torch
from backends import assert_results_close
from optional_packages import import_optional

import xpmetrics as xpm

pl = import_optional("polars")
datasets = import_optional("datasets")

RNG = np.random.default_rng(0)
SIZES = [(4, 5), (2, 7), (0, 3), (6, 1)]
Y_TRUE = [RNG.integers(0, 3, size) for size in SIZES]
LOGITS = [RNG.normal(size=(3, *size)) for size in SIZES]
Y_PRED = [logits.argmax(0) for logits in LOGITS]
TAGS = [["O", "PER", "O"], [], ["LOC"], ["O", "O"]], [["O", "O", "O"], [], ["LOC"], ["PER", "O"]]


def flatten_items(items):
    return np.concatenate([np.ravel(item) for item in items])


def encode_one_hot(items):
    return [np.moveaxis(np.eye(3, dtype="f4")[item], -1, 0) for item in items]


def test_ragged_images_equal_their_flattened_pixels(array_backend):
    y_true, y_pred, logits, one_hot_true, one_hot_pred = (
        list(map(array_backend, items))
        for items in (Y_TRUE, Y_PRED, LOGITS, encode_one_hot(Y_TRUE), encode_one_hot(Y_PRED))
    )
    for counts in (
        xpm.ConfusionMatrix(3).update(y_true, y_pred),
        xpm.ConfusionMatrix(3, class_axis=1).update(y_true, logits=logits),
        xpm.ConfusionMatrix(3, class_axis=1).update([item[None, ...] for item in y_true], logits=logits),
        xpm.ConfusionMatrix(3, class_axis=1, one_hot=True).update(one_hot_true, one_hot_pred),
        xpm.ConfusionMatrix.from_predictions(y_true, y_pred),
        xpm.ConfusionMatrix.from_predictions(one_hot_true, one_hot_pred, class_axis=1, one_hot=True),
    ):
        assert_results_close(counts.to_array(), sk.confusion_matrix(flatten_items(Y_TRUE), flatten_items(Y_PRED)))
        assert array_backend.is_native_result(counts.to_array()) or not array_backend.is_asynchronous
    multilabel_counts = xpm.MultilabelCounts(3, class_axis=1).update(one_hot_true, one_hot_pred)
    assert_results_close(
        multilabel_counts.dice(average=None), sk.f1_score(flatten_items(Y_TRUE), flatten_items(Y_PRED), average=None)
    )
    with pytest.raises(ValueError, match="one_hot=True"):
        xpm.ConfusionMatrix(3).update(one_hot_true, one_hot_pred).accuracy()


def test_options_per_item_and_per_label(array_backend):
    y_true, y_pred = list(map(array_backend, Y_TRUE)), list(map(array_backend, Y_PRED))
    weights, masks = [np.full(size, i + 1.0) for i, size in enumerate(SIZES)], [item > 0 for item in Y_PRED]
    expected = sk.confusion_matrix(
        flatten_items(Y_TRUE), flatten_items(Y_PRED), sample_weight=flatten_items(weights) * flatten_items(masks)
    )
    for weight in (array_backend([1.0, 2, 3, 4]), list(map(array_backend, weights))):
        counts = xpm.ConfusionMatrix(3).update(
            y_true, y_pred, sample_weight=weight, mask=list(map(array_backend, masks))
        )
        assert_results_close(counts.to_array(), expected)
    counts = xpm.ClassCounts(3, groups=["a", "b"]).update(y_true, y_pred, group=list("abba"), mask=[1, 1, 1, 0])
    assert_results_close(counts.by_group().total_weight, [20, 14])
    counts = xpm.ClassCounts(3, groups="per_row").update(y_true, y_pred).update(y_true[:2], y_pred[:2])
    assert_results_close(counts.by_group().total_weight, [20, 14, 0, 6, 20, 14])
    assert_results_close(counts.group(1).accuracy(), np.mean(Y_TRUE[1] == Y_PRED[1]))


@pytest.mark.parametrize(
    "form",
    [
        list,
        pd.Series,
        pl.Series,
        pa.array,
        lambda rows: [np.array(row) for row in rows],
        lambda rows: datasets.Dataset.from_dict({"tags": rows})["tags"],
    ],
)
def test_token_lists(host_backend, form):
    expected = sk.confusion_matrix(*map(flatten_items, TAGS))
    assert_results_close(xpm.ConfusionMatrix.from_predictions(*map(form, TAGS)).to_array(), expected)
    assert_results_close(xpm.ConfusionMatrix(["LOC", "O", "PER"]).update(*map(form, TAGS)).to_array(), expected)


def test_padding_is_not_counted_as_a_label():
    assert xpm.ConfusionMatrix.from_predictions([[5, 6], [6]], [[5, 5], [6]]).labels == [5, 6]
    # With zero padding, this y_true would be one-hot.
    assert xpm.ConfusionMatrix(2).update([[0, 1], [1]], [[0, 1], [0]]).total_weight == 3
    assert xpm.TopKCounts(2, class_axis=-1).update([[], [1]], logits=[[], [[0.0, 1.0]]]).top_k_accuracy(1) == 1


def test_masked_items():
    y_true = [np.ma.masked_equal([0, 9, 1], 9), np.array([1])]
    assert_results_close(xpm.ConfusionMatrix(2).update(y_true, [[0, 0, 0], [1]]).to_array(), [[1, 0], [1, 1]])


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
def test_nested_tensors(host_backend, layout):
    y_true = [torch.tensor([0, 2, -100]), torch.tensor([1])]
    logits = [torch.eye(3, dtype=torch.bfloat16)[[0, 1, 1]], torch.eye(3, dtype=torch.bfloat16)[[1]]]
    y_true, logits = (torch.nested.nested_tensor(items, layout=layout) for items in (y_true, logits))
    counts = xpm.ClassCounts(3, ignore_index=-100, class_axis=-1, groups="per_row").update(y_true, logits=logits)
    assert_results_close(counts.by_group().accuracy(), [0.5, 1])
    assert torch.is_tensor(counts.accuracy())


@pytest.mark.parametrize("bins", [None, 10])
def test_scores(host_backend, bins):
    counts = xpm.ScoreCounts(2, bins=bins).update([[0, 1, 1], [0]], proba=[[0.15, 0.95, 0.35], [0.55]])
    assert_results_close((counts.roc_auc(), counts.total_weight), (0.75, 4))


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"y_pred": [[0], [1, 2]]}, r"Item 0 has shape \(2,\) in y_true but \(1,\) in y_pred"),
        ({"y_pred": [[0, 1], [1, 2]]}, "Item 1"),
        ({"y_pred": [[0, 1], [1], [1]]}, "2 items but y_pred has 3"),
        ({"y_pred": [[0, 1], [7]]}, "y_pred contains 7"),
        ({"y_pred": [[0, 1], None]}, "mixes lists"),
        ({"y_pred": [{0, 1}, {1}]}, "MultilabelCounts"),
        ({"y_pred": [np.zeros(2), np.zeros((1, 1))]}, "number of dimensions"),
        ({"y_pred": [[0, 1], [1]], "mask": [[1], [1, 1]]}, "in mask"),
        ({"y_pred": [[0, 1], [1]], "sample_weight": [[1, 1], [-1]]}, "sample_weight contains -1"),
        ({"logits": [np.zeros((2, 3)), np.zeros((1, 2))]}, "class axis"),
    ],
)
def test_invalid_item_leaves_state_unchanged(host_backend, batch, message):
    counts = xpm.ConfusionMatrix(3, class_axis=-1).update([0], [0])
    with pytest.raises(ValueError, match=message):
        counts.update([[0, 1], [2]], **batch)
    assert counts.total_weight == 1


def test_ragged_axis_as_class_axis_raises():
    items = [np.ones((3, 2), int), np.ones((2, 2), int)]
    with pytest.raises(ValueError, match="axis 1 cannot be the class axis"):
        xpm.MultilabelCounts(3, class_axis=1).update(items, items)


def test_dynamic_groups_require_one_key_per_item():
    counts = xpm.ClassCounts(3, groups="auto").update(Y_TRUE, Y_PRED, group=list("abba"))
    with pytest.raises(ValueError, match="one key each"):
        counts.update(Y_TRUE, Y_PRED, group=Y_TRUE)
    assert_results_close(counts.by_group().total_weight, [26, 14])


def test_items_of_mixed_dtypes_preserve_large_integers():
    large_integers, y_pred = np.array([2**60, 2**60 + 1]), [[2**60, 2**60], [3]]
    counts = xpm.ConfusionMatrix([3, *large_integers])
    assert counts.update([large_integers, np.array([3], "i4")], y_pred).accuracy() == 2 / 3
    with pytest.raises(ValueError, match="exceed float precision"):
        counts.update([large_integers, np.array([3.0])], y_pred)


def test_binary_scores_of_two_tokens_are_not_class_scores(array_backend):
    y_true, proba = [[1, 0], [1]], [[0.7, 0.7], [0.7]]
    ragged_counts = xpm.ConfusionMatrix(2).update(y_true, proba=list(map(array_backend, proba)))
    assert_results_close(ragged_counts.to_array(), [[0, 1], [0, 2]])
    rows = {"y_true": array_backend(y_true[:1]), "proba": array_backend(proba[:1])}
    assert_results_close(xpm.ConfusionMatrix(2, one_hot=False).update(**rows).to_array(), [[0, 1], [0, 1]])
    with pytest.raises(ValueError, match="one_hot=False"):
        xpm.ConfusionMatrix(2).update(**rows)
