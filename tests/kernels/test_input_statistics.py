"""`InputStatistics` accepts exactly the scores and weights that `update` accepts."""

import math

import numpy as np
import pytest

import xpmetrics as xpm
from xpmetrics.backends import HOST
from xpmetrics.kernels import compute_input_statistics

VALUES = [-math.inf, -0.5, 0.0, 1.0, 1.5, math.inf, math.nan]


@pytest.mark.parametrize("prediction_type", ["logits", "proba"])
@pytest.mark.parametrize(
    ("score", "weight"), [*((value, 1.0) for value in VALUES), *((0.5, value) for value in VALUES)]
)
def test_is_valid_agrees_with_update(prediction_type, score, weight):
    y_true, scores, weights = np.array([0, 1]), np.array([0.5, score]), np.array([1.0, weight])
    try:
        xpm.ScoreCounts(2).update(y_true, **{prediction_type: scores}, sample_weight=weights)
        is_accepted = True
    except ValueError:
        is_accepted = False
    assert compute_input_statistics(HOST, y_true, scores, weights, 2, False).is_valid(prediction_type) == is_accepted


def test_zero_total_weight_is_invalid():
    assert not compute_input_statistics(HOST, None, np.ones(2), np.zeros(2), 2, False).is_valid("proba")
