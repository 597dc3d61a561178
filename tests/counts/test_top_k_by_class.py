"""Top-k accuracy for each true class, and its mean."""

import numpy as np
import pytest
import sklearn.metrics as sk
import torch
from backends import assert_results_close
from scipy.special import softmax
from torchmetrics.functional.classification import multiclass_accuracy

import xpmetrics as xpm

RNG = np.random.default_rng(0)
Y_TRUE, GROUP, LOGITS = RNG.choice(4, 60, p=[0.55, 0.25, 0.1, 0.1]), RNG.integers(0, 2, 60), RNG.normal(size=(60, 4))


def compute_expected_accuracy(average, rows=slice(None)):
    arrays = torch.tensor(LOGITS[rows]), torch.tensor(Y_TRUE[rows])
    return multiclass_accuracy(*arrays, 4, top_k=2, average=average).numpy()


def test_accuracy_equals_torchmetrics_after_batching_and_loading(array_backend):
    counts = xpm.TopKCounts(4, per_class=True)
    for rows in np.arange(60).reshape(3, 20):
        counts.update(array_backend(Y_TRUE[rows]), logits=array_backend(LOGITS[rows]))
    for tested_counts in (counts, counts.empty().load_state_dict((counts + counts).state_dict())):
        assert_results_close(tested_counts.top_k_accuracy(2, average="macro"), compute_expected_accuracy("macro"), 1e-6)
        assert_results_close(tested_counts.compute("top_2_accuracy_per_class"), compute_expected_accuracy(None), 1e-6)
        assert_results_close(tested_counts.compute("top2"), sk.top_k_accuracy_score(Y_TRUE, LOGITS))
        assert_results_close(tested_counts.log_loss(), sk.log_loss(Y_TRUE, softmax(LOGITS, axis=1)), 1e-6)


@pytest.mark.parametrize("dtype", [int, float])
def test_groups_ignored_rows_and_labels_from_one(array_backend, dtype):
    y_true = np.where(np.arange(60) < 5, -100, Y_TRUE + 1)
    counts = xpm.TopKCounts([1, 2, 3, 4], per_class=True, groups=2, ignore_index=-100)
    counts.update(array_backend(y_true, dtype), logits=array_backend(LOGITS), group=array_backend(GROUP, dtype))
    by_group = [compute_expected_accuracy("macro", (group == GROUP) & (y_true > 0)) for group in range(2)]
    assert_results_close(counts.by_group().compute("top_2_accuracy_macro"), by_group, 1e-6)


def test_class_without_rows_is_excluded_from_the_average():
    counts = xpm.TopKCounts(3, per_class=True).update([0, 0, 1], proba=[[1, 0, 0], [0, 1, 0], [0, 1, 0]])
    assert counts.top_k_accuracy(1, average="macro") == 0.75
    with pytest.warns(xpm.UndefinedMetricWarning, match=r"classes \[2\]"):
        assert_results_close(counts.top_k_accuracy(1, average=None), [0.5, 1, np.nan])


@pytest.mark.parametrize(("y_true", "group", "message"), [(4, 0, "y_true contains 4"), (1, 2, "group contains 2")])
def test_invalid_rows_raise_and_are_not_counted(array_backend, y_true, group, message):
    counts = xpm.TopKCounts(4, per_class=True, groups=2).update(
        array_backend(Y_TRUE), logits=array_backend(LOGITS), group=array_backend(GROUP)
    )
    with pytest.raises(ValueError, match=message):
        counts.update(
            array_backend([y_true]), logits=array_backend(LOGITS[:1]), group=array_backend([group])
        ).log_loss()
    assert_results_close(counts.discard_invalid().total_weight, 60)


def test_counts_without_per_class_raise():
    with pytest.raises(ValueError, match="per_class=True"):
        xpm.TopKCounts(4).compute("top_2_accuracy_macro")
    with pytest.raises(ValueError, match="per_class"):
        xpm.TopKCounts(4) + xpm.TopKCounts(4, per_class=True)
