"""Several values of `ignore_index`."""

import json

import numpy as np
import pytest
import sklearn.metrics as sk
from backends import assert_results_close

import xpmetrics as xpm

RNG = np.random.default_rng(0)
Y_TRUE, Y_PRED = RNG.choice([0, 1, 2, 3, 254, 255], (4, 30)).astype("u1"), RNG.integers(0, 4, (4, 30))


@pytest.mark.parametrize("classes", [4, [3, 1, 2, 0]])
@pytest.mark.parametrize(
    "ignore_index", [[254, 255], (255, 0, 254, 2), {-255, -256, 254, 255}, np.array([254, 255, 2**40])]
)
def test_every_ignored_value_is_excluded(array_backend, classes, ignore_index):
    keep_mask, scored_labels = ~np.isin(Y_TRUE, list(ignore_index)), sorted({0, 1, 2, 3} - set(ignore_index))
    counts = xpm.ClassCounts(classes, ignore_index=ignore_index)
    for _ in range(3):  # A repeated layout must not skip the mask.
        counts.update(array_backend(Y_TRUE), array_backend(Y_PRED))
    assert_results_close(counts.total_weight, 3 * keep_mask.sum())
    assert_results_close(
        counts.f1(average="macro"),
        sk.f1_score(Y_TRUE[keep_mask], Y_PRED[keep_mask], labels=scored_labels, average="macro"),
    )
    inferred_counts = xpm.ConfusionMatrix.from_predictions(
        array_backend(Y_TRUE), array_backend(Y_PRED), ignore_index=ignore_index
    )
    assert_results_close(inferred_counts.to_array(), sk.confusion_matrix(Y_TRUE[keep_mask], Y_PRED[keep_mask]))


def test_multilabel_and_score_counts(array_backend):
    multilabel_counts = xpm.MultilabelCounts(2, ignore_index=[-1, 9])
    multilabel_counts.update(
        array_backend([[1, -1], [9, 0], [1, 1]]),
        array_backend([[1, 1], [1, 1], [0, 0]]),
        mask=array_backend([True, True, False]),
    )
    assert_results_close(multilabel_counts.hamming_loss(), 0.5)
    for bins in (None, 10):
        scores = xpm.ScoreCounts(2, ignore_index=[-1, 9], bins=bins)
        assert_results_close(
            scores.update(array_backend([0, 1, 9, -1]), proba=array_backend([0.2, 0.7, np.nan, 1])).roc_auc(), 1
        )


def test_string_values():
    counts = xpm.ConfusionMatrix(["a", "b"], ignore_index=["pad", "void"])
    assert_results_close(counts.update(["a", "pad", "void", "b"], ["a", "void", "b", "a"]).to_array(), [[1, 0], [1, 0]])
    with pytest.raises(ValueError, match="y_pred contains 'void', the ignore_index"):
        counts.update(["a"], ["void"])


def test_settings_are_order_independent_and_saved():
    saved = json.loads(json.dumps(xpm.ClassCounts(4, ignore_index=[255, 254]).update(Y_TRUE, Y_PRED).state_dict()))
    assert xpm.ClassCounts(4, ignore_index=(254, 255)).load_state_dict(saved).total_weight == (Y_TRUE < 4).sum()
    assert xpm.ClassCounts(4, ignore_index=[255]).spec == xpm.ClassCounts(4, ignore_index=255).spec
    with pytest.raises(ValueError, match="ignore_index"):
        xpm.ClassCounts(4, ignore_index=255).load_state_dict(saved)


@pytest.mark.parametrize("ignore_index", [[1, np.nan], [0.5, 1], [1, "a"], [[1, 2]]])
def test_invalid_values_raise(ignore_index):
    with pytest.raises(ValueError, match="ignore_index"):
        xpm.ClassCounts(4, ignore_index=ignore_index)
