"""One-hot labels are decoded with `one_hot=True`, and raise `ValueError` if `one_hot` is not set."""

import math

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics as sk
from backends import assert_results_close

import xpmetrics as xpm

IDENTITY = np.eye(10, dtype=int)
MASKS = np.random.default_rng(0).integers(0, 3, (2, 4, 5, 6))
parametrize_counts_class = pytest.mark.parametrize("counts_class", [xpm.ConfusionMatrix, xpm.ClassCounts])


def encode_one_hot(masks, axis=1):
    return np.moveaxis(np.eye(3, dtype="u1")[masks], -1, axis)


@parametrize_counts_class
@pytest.mark.parametrize(
    ("class_count", "y_true", "y_pred"),
    [
        (10, IDENTITY[[0, 1, 2]], IDENTITY[[1, 2, 0]]),
        (3, encode_one_hot(MASKS[0]), encode_one_hot(MASKS[1])),
        (3, encode_one_hot(MASKS[0], -1).astype("f4"), encode_one_hot(MASKS[1], -1).astype("f4")),
        (3, encode_one_hot(MASKS[0, 0], 0).astype(bool), encode_one_hot(MASKS[1, 0], 0).astype(bool)),
        (2, IDENTITY[[0, 1, 1], :2], IDENTITY[[1, 1, 0], :2]),
    ],
)
def test_undeclared_one_hot_labels_raise(array_backend, counts_class, class_count, y_true, y_pred):
    counts = counts_class(class_count)
    for _ in range(2):  # A cached launch for the same layout must not skip the one-hot check.
        for _ in range(3):
            counts.update(array_backend(y_true), array_backend(y_pred))
        for read_counts in (counts.accuracy, counts.state_dict, (counts + counts).accuracy):
            with pytest.raises(ValueError, match=r"one_hot=True.*one_hot=False"):
                read_counts()
        assert_results_close(counts.reset().total_weight, 0)
    with pytest.raises(ValueError, match="one_hot=True"):
        counts_class.from_predictions(array_backend(y_true), array_backend(y_pred))
    for label_counts in (
        counts_class(class_count, one_hot=False).update(array_backend(y_true), array_backend(y_pred)),
        counts_class.from_predictions(array_backend(y_true), array_backend(y_pred), one_hot=False),
    ):
        assert_results_close(label_counts.accuracy(), np.mean(y_true == y_pred))


def test_one_hot_labels_are_detected_despite_padding(array_backend):
    y_pred = array_backend(IDENTITY[[1, 2, 0, 0]])
    masked = np.r_[IDENTITY[:3], [[0] * 10]]
    ignored = np.r_[IDENTITY[:3], [[-100] * 10]]
    for call in (
        lambda: xpm.ConfusionMatrix(10).update(array_backend(masked), y_pred, mask=array_backend([1, 1, 1, 0])),
        lambda: xpm.ConfusionMatrix(10, ignore_index=-100).update(array_backend(ignored), y_pred),
        lambda: xpm.ConfusionMatrix.from_predictions(array_backend(ignored), y_pred, ignore_index=-100),
    ):
        with pytest.raises(ValueError, match="one_hot=True"):
            call().accuracy()
    assert_results_close(
        xpm.ConfusionMatrix(10).update(array_backend(masked), y_pred, mask=array_backend([0, 0, 0, 0])).total_weight, 0
    )


@pytest.mark.parametrize("class_count", [2, 3])
def test_one_hot_labels_with_an_all_zero_position_raise(array_backend, class_count):
    masks = np.moveaxis(np.eye(class_count)[MASKS % class_count], -1, 2)
    masks[..., 0] = 0
    y_true, y_pred = map(array_backend, masks)
    for call in (
        lambda: xpm.ClassCounts(class_count).update(y_true, y_pred).accuracy(),
        lambda: xpm.ClassCounts.from_predictions(y_true, y_pred),
        lambda: xpm.ContingencyCounts().update(y_true, y_pred).compute("nmi"),
    ):
        with pytest.raises(ValueError, match="looks one-hot"):
            call()


def test_one_hot_verdict_covers_all_batches(array_backend):
    labels, row = array_backend([[0, 3, 1, 2]]), array_backend([[0, 0, 1, 0]])
    first, second = (xpm.ClassCounts(4).update(batch, batch) for batch in (labels, row))
    for counts in (
        first + second,
        xpm.ClassCounts(4).load_state_dict(first.state_dict()).update(row, row),
        first.update(row, row),
        second.update(labels, labels),
    ):
        assert_results_close(counts.support(), [4, 2, 1, 1])


def test_undeclared_one_hot_frames_raise():
    with pytest.raises(ValueError, match="one_hot=True"):
        xpm.ConfusionMatrix(3).update(
            pd.get_dummies(list("abc")).astype(object), pd.get_dummies(list("bca"))
        ).accuracy()


def test_label_arrays_with_width_equal_to_class_count_are_accepted(array_backend):
    assert_results_close(
        xpm.ConfusionMatrix(3)
        .update(array_backend([[0, 1, 2], [0, 0, 1]]), array_backend([[0, 1, 1], [0, 0, 1]]))
        .accuracy(),
        5 / 6,
    )
    constant = np.stack([np.ones((4, 4), int), np.zeros((4, 4), int)])
    assert_results_close(xpm.ConfusionMatrix(2).update(array_backend(constant), array_backend(constant)).accuracy(), 1)


@parametrize_counts_class
def test_declared_one_hot_labels_count_as_their_argmax(array_backend, counts_class):
    y_true, y_pred = MASKS
    expected = sk.f1_score(y_true[y_true > 0], y_pred[y_true > 0], average="macro", labels=[1, 2])
    soft_labels = 0.7 * encode_one_hot(y_true) + 0.3 * encode_one_hot(y_pred)
    for predictions in (
        {"y_pred": array_backend(encode_one_hot(y_pred))},
        {"logits": array_backend(encode_one_hot(y_pred) * 3.0)},
    ):
        for target in (encode_one_hot(y_true), soft_labels):
            counts = counts_class([5, 6, 7], one_hot=True, class_axis=1, ignore_index=5).update(
                array_backend(target), **predictions
            )
            assert_results_close(counts.f1(average="macro"), expected)
    assert_results_close(
        counts_class.from_predictions(
            array_backend(IDENTITY[[0, 1, 2]]), array_backend(IDENTITY[[1, 2, 2]]), one_hot=True
        ).accuracy(),
        1 / 3,
    )


def test_score_counts_accept_one_hot_y_true(array_backend):
    proba = array_backend(IDENTITY[:3, :3] * 0.7 + 0.1)
    assert_results_close(
        xpm.TopKCounts(3, one_hot=True).update(array_backend(IDENTITY[:3, :3]), proba=proba).log_loss(), -math.log(0.8)
    )
    assert_results_close(
        xpm.ScoreCounts(3, one_hot=True).update(array_backend(IDENTITY[:3, :3]), proba=proba).roc_auc(), 1
    )


@pytest.mark.parametrize("row", [[0, 0, 0], [1, 1, 0], [2, -1, 0], [math.nan, 1, 0]])
def test_invalid_one_hot_row_raises_unless_masked(array_backend, row):
    valid_rows, invalid_rows = array_backend([[1.0, 0, 0], [0, 1, 0]]), array_backend([[1.0, 0, 0], row])
    for name, data in (("y_true", (invalid_rows, valid_rows)), ("y_pred", (valid_rows, invalid_rows))):
        with pytest.raises(ValueError, match=f"{name} is not one-hot"):
            xpm.ClassCounts(3, one_hot=True).update(*data).accuracy()
        assert_results_close(
            xpm.ClassCounts(3, one_hot=True).update(*data, mask=array_backend([True, False])).total_weight, 1
        )


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("axis", [1, -1])
def test_masks_of_any_dtype_and_layout(array_backend, dtype, axis):
    if dtype == "f2" and array_backend.name.startswith("strict"):
        pytest.skip("the array API has no float16")
    y_true, y_pred = np.random.default_rng(1).integers(0, 3, (2, 2, 30, 75))
    masks = [np.ascontiguousarray(encode_one_hot(labels, axis), dtype) for labels in (y_true, y_pred)]
    counts = xpm.ConfusionMatrix(3, one_hot=True, class_axis=axis)
    assert_results_close(
        counts.update(*map(array_backend, masks)).to_array(), sk.confusion_matrix(y_true.ravel(), y_pred.ravel())
    )
    np.moveaxis(masks[1], axis, -1)[1, 29, 74] = 1
    with pytest.raises(ValueError, match="y_pred is not one-hot"):
        counts.update(*map(array_backend, masks)).accuracy()


@pytest.mark.parametrize("pixel", [[0.5, 0.5, 0], [0.2, 0.4, 0.4], [0.5, 0.5 + 1e-12, 0], [2, -1, 0], [math.nan, 1, 0]])
def test_soft_labels_select_the_first_maximum(array_backend, pixel):
    soft_labels = array_backend(np.broadcast_to(np.reshape(pixel, (1, 3, 1, 1)), (1, 3, 2, 9)).copy())
    counts = xpm.ClassCounts(3, one_hot=True, class_axis=1)
    if all(value >= 0 for value in pixel):
        assert_results_close(counts.update(soft_labels, soft_labels).support(), 18 * np.eye(3)[np.argmax(pixel)])
    else:
        with pytest.raises(ValueError, match="not one-hot"):
            counts.update(soft_labels, soft_labels).support()
