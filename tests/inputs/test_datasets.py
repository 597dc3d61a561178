"""Columns of Hugging Face datasets."""

import numpy as np
import pytest
import sklearn.metrics as sk
from backends import assert_results_close
from optional_packages import import_optional

import xpmetrics as xpm

datasets = import_optional("datasets")

RNG = np.random.default_rng(0)
Y_TRUE, Y_PRED = RNG.integers(0, 2, (2, 50))
COLUMNS = {"truth": Y_TRUE, "pred": Y_PRED, "score": RNG.integers(0, 9, 50) / 8, "text": np.array(["a", "b"])[Y_PRED]}


@pytest.mark.parametrize("format_type", [None, "numpy", "torch"])
def test_columns_are_read_in_bulk_and_in_dataset_order(format_type, monkeypatch):
    dataset = datasets.Dataset.from_dict(COLUMNS).shuffle(seed=0).select(range(40))
    y_true, y_pred, score, strings = (np.array(dataset[name][:]) for name in COLUMNS)
    dataset = dataset.with_format(format_type)
    monkeypatch.setattr(datasets.Column, "__iter__", lambda _: pytest.fail("The column was read row by row."))
    expected = sk.f1_score(y_true, y_pred, sample_weight=score)
    assert_results_close(xpm.f1_score(dataset["truth"], dataset["pred"], sample_weight=dataset["score"]), expected)
    assert_results_close(xpm.roc_auc_score(dataset["truth"], dataset["score"]), sk.roc_auc_score(y_true, score))
    assert_results_close(xpm.confusion_matrix(dataset["text"], dataset["text"]), sk.confusion_matrix(strings, strings))
    counts = xpm.ConfusionMatrix(2, groups=["a", "b"]).update(dataset["truth"], dataset["pred"], group=dataset["text"])
    assert_results_close(counts.group("a").accuracy(), np.mean(y_true[strings == "a"] == 0))
