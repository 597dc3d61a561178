"""Invalid input is never counted, and raises an error that names the argument and the value."""

import math

import numpy as np
import pytest
from backends import assert_results_close

import xpmetrics as xpm

parametrize_counts_class = pytest.mark.parametrize("counts_class", [xpm.ConfusionMatrix, xpm.ClassCounts])


def test_large_unsigned_label_does_not_match_a_negative_ignore_index(host_backend):
    with pytest.raises(ValueError, match=str(2**64 - 100)):
        xpm.ClassCounts(2, ignore_index=-100).update(host_backend([2**64 - 100], "uint64"), [0])


@parametrize_counts_class
@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"y_true": [0, 1], "y_pred": [3, 1]}, "y_pred contains 3"),
        ({"y_true": [0, 1], "y_pred": [-1, 1]}, "y_pred contains -1"),
        ({"y_true": [255, 1], "y_pred": [0, 1]}, "y_true contains 255.*ignore_index"),
        ({"y_true": [2**32, 1], "y_pred": [0, 1]}, "y_true contains 4294967296"),
        ({"y_true": [0, 1], "y_pred": [0.5, 1]}, "y_pred contains 0.5.*scores"),
        ({"y_true": [math.nan, 1], "y_pred": [0, 1]}, "y_true contains a missing value"),
        ({"y_true": [0, 1], "logits": [[math.nan] * 3, [0, 1, 0]]}, "logits contains NaN"),
        ({"y_true": [0, 1], "proba": [[0, 1, -math.nan], [0, 1, 0]]}, "proba contains NaN"),
        ({"y_true": [0, 1], "y_pred": [0, 1], "sample_weight": [-1, 1]}, "sample_weight contains -1"),
        ({"y_true": [0, 1], "y_pred": [0, 1], "sample_weight": [math.nan, 1]}, "sample_weight contains nan"),
        ({"y_true": [0, 1], "y_pred": [0, 1], "sample_weight": [math.inf, 1]}, "sample_weight contains inf"),
        ({"y_true": [0, 1], "y_pred": [0, 1], "mask": [7, 1]}, "mask contains 7"),
    ],
)
def test_invalid_row_is_never_counted(array_backend, counts_class, batch, message):
    counts = counts_class(3).update(array_backend([2]), array_backend([2]))
    batch = {name: array_backend(v) for name, v in batch.items()}
    if array_backend.is_asynchronous:
        counts.update(**batch)
        for method in (counts.accuracy, counts.state_dict, counts.support, (counts + counts).accuracy):
            with pytest.raises(ValueError, match=message):
                method()
        assert_results_close(counts.discard_invalid().support(), [0, 1, 1])
    else:
        with pytest.raises(ValueError, match=message):
            counts.update(**batch)
        assert_results_close(counts.support(), [0, 0, 1])


@parametrize_counts_class
def test_invalid_last_row_of_a_large_batch_leaves_state_unchanged(host_backend, counts_class):
    counts, y_true = counts_class(3).update([2], [2]), np.ones(3_000_000, np.int64)
    y_true[-1] = 9
    with pytest.raises(ValueError, match="y_true contains 9"):
        counts.update(y_true, np.ones_like(y_true))
    assert_results_close(counts.support(), [0, 0, 1])


@parametrize_counts_class
def test_ignored_and_masked_rows_are_not_validated(array_backend, counts_class):
    counts = counts_class(2, ignore_index=255).update(
        array_backend([255, 77, 1]),
        logits=array_backend([[math.nan, 0], [math.nan, 0], [0, 1]]),
        sample_weight=array_backend([-1, math.nan, 2]),
        mask=array_backend([True, False, True]),
    )
    assert_results_close(counts.support(), [0, 2])


@pytest.mark.parametrize("function", [xpm.f1_score, xpm.accuracy_score, xpm.confusion_matrix])
def test_only_integral_floats_are_valid_labels(array_backend, function):
    assert_results_close(
        function(array_backend([0.0, 1, 0]), array_backend([0.0, 1, 1])), function([0, 1, 0], [0, 1, 1])
    )
    for invalid_label, message in ((0.5, "scores"), (math.inf, "not an integer"), (math.nan, "missing")):
        with pytest.raises(ValueError, match=message):
            function(array_backend([0.0, 1, 0]), array_backend([0.0, 1, invalid_label]))


def test_duplicate_labels_raise():
    for function in (xpm.confusion_matrix, xpm.precision_recall_fscore_support):
        with pytest.raises(ValueError, match="more than once"):
            function([0, 1], [0, 1], labels=[0, 1, 1])


@pytest.mark.parametrize(("negative_label", "positive_label"), [(-1, 1), (1, 2), (0, 16)])
def test_multilabel_must_be_zero_and_one(array_backend, negative_label, positive_label):
    with pytest.raises(ValueError, match="must be 0 or 1"):
        xpm.f1_score(
            array_backend([[negative_label, positive_label], [positive_label, negative_label]]),
            array_backend([[positive_label, negative_label], [negative_label, positive_label]]),
            average="macro",
        )


@pytest.mark.parametrize(
    "function",
    [
        xpm.roc_auc_score,
        xpm.roc_curve,
        xpm.average_precision_score,
        xpm.log_loss,
        xpm.hinge_loss,
        xpm.calibration_curve,
    ],
)
def test_a_nan_score_is_an_error(array_backend, function):
    with pytest.raises(ValueError, match="contains NaN"):
        function(array_backend([0, 1, 1]), array_backend([0.1, math.nan, 0.3]))


def test_multidimensional_scores_require_class_axis(array_backend):
    with pytest.raises(ValueError, match="class_axis"):
        xpm.ConfusionMatrix(4).update(array_backend(np.zeros((2, 4), int)), logits=array_backend(np.zeros((2, 4, 4))))
    with pytest.raises(ValueError, match="ConfusionMatrix"):
        xpm.f1_score(array_backend([[0, 3], [2, 1]]), array_backend([[0, 3], [2, 1]]), average="macro")
    with pytest.raises(ValueError, match="one-hot"):
        xpm.ConfusionMatrix(2).update(array_backend([[0, 1], [1, 0]]), logits=array_backend([[0.0, 1], [1, 0]]))
