"""`ConfusionMatrix.from_array` with precomputed matrices."""

import json

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics as sk
from backends import assert_results_close

import xpmetrics as xpm

Y_TRUE, Y_PRED, WEIGHT = np.random.default_rng(0).integers(0, 3, (3, 80))


@pytest.mark.parametrize("weight", [None, WEIGHT / 4])
def test_from_array_equals_update_with_the_rows(array_backend, weight):
    matrix = sk.confusion_matrix(Y_TRUE, Y_PRED, sample_weight=weight)
    input_matrix = array_backend(matrix)
    counts = xpm.ConfusionMatrix.from_array(input_matrix)
    assert array_backend.is_native_result(counts.mcc())
    assert_results_close(counts.mcc(), sk.matthews_corrcoef(Y_TRUE, Y_PRED, sample_weight=weight))
    counts.update(array_backend(Y_TRUE), array_backend(Y_PRED), sample_weight=array_backend(weight))
    loaded = xpm.ConfusionMatrix(3).load_state_dict(json.loads(json.dumps(counts.state_dict())))
    assert_results_close((loaded + counts).to_array(), 4 * matrix)
    assert_results_close(input_matrix, matrix)


def test_small_integer_dtype_is_promoted():
    counts = xpm.ConfusionMatrix.from_array(np.full((2, 2), 255, np.uint8))
    assert counts.update([0], [0])[0, 0] == 256


def test_crosstab_index_provides_class_labels():
    table = pd.crosstab(pd.Series(list("aab")), pd.Series(list("abb")))
    assert xpm.ConfusionMatrix.from_array(table).most_confused() == [("a", "b", 1)]
    assert_results_close(xpm.ConfusionMatrix.from_array(table, ["b", "a"]).to_array(), [[1, 0], [1, 1]])


@pytest.mark.parametrize(
    ("matrix", "labels", "message"),
    [
        ([[1, 2, 3], [4, 5, 6]], None, "square"),
        ([1, 2], None, "square"),
        (pd.crosstab(pd.Series(list("aab")), pd.Series(list("abb")), margins=True), None, "'All'.*margins"),
        ([[0.5, 0.5], [0.25, 0.75]], None, "normalized"),
        ([[0.5, 0.25], [0.5, 0.75]], None, "normalized"),
        ([[1, -2], [0, 1]], None, "contains -2"),
        ([[1, np.nan], [0, 1]], None, "contains nan"),
        (np.full((2, 2), 2**63, np.uint64), None, "64-bit"),
        ([[1, 2], [0, 1]], ["a"], "labels has 1"),
        ([[1, 2], [0, 1]], ["a", "a"], "more than once"),
        (pd.crosstab(pd.Series([0, 2]), pd.Series([0, 1])), None, r"rows \[0, 2\] but the columns \[0, 1\]"),
    ],
)
def test_invalid_matrices_raise(matrix, labels, message):
    with pytest.raises(ValueError, match=message):
        xpm.ConfusionMatrix.from_array(matrix, labels)
