"""`best_threshold` with costs, with an upper bound on the alert rate and with callable metrics."""

import numpy as np
import pytest
import sklearn.metrics as sk
from backends import assert_results_close
from scipy.special import expit

import xpmetrics as xpm

RNG = np.random.default_rng(0)
Y_TRUE, WEIGHT = RNG.random(80) < 0.2, RNG.integers(1, 4, 80).astype(float)
PROBA = expit(RNG.normal(size=80) + 2 * Y_TRUE - 2).round(2)


def search_thresholds_exhaustively(objective):
    """Return the highest threshold that maximizes `objective`, and that maximum."""
    return max((objective(threshold <= PROBA), threshold) for threshold in np.unique(PROBA))[::-1]


def make_updated_counts(array_backend=np.array):
    return xpm.ScoreCounts(2).update(
        array_backend(Y_TRUE), proba=array_backend(PROBA), sample_weight=array_backend(WEIGHT)
    )


@pytest.mark.parametrize("costs", [{"fp": 1, "fn": 20}, {"tp": -5, "fp": 2, "tn": 0.5}])
def test_threshold_minimizes_cost(array_backend, costs):
    cell_costs = [costs.get(outcome, 0) for outcome in ("tn", "fp", "fn", "tp")]
    threshold, negated_cost = search_thresholds_exhaustively(
        lambda y_pred: -sk.confusion_matrix(Y_TRUE, y_pred, sample_weight=WEIGHT).ravel() @ cell_costs
    )
    assert_results_close(make_updated_counts(array_backend).best_threshold(costs=costs), (threshold, -negated_cost))


def test_minimum_cost_threshold_can_predict_no_positives():
    result = make_updated_counts().best_threshold(costs={"fp": 1, "tp": 1})
    assert result.threshold > PROBA.max()
    assert result.value == 0


def test_upper_bound_on_alert_rate(array_backend):
    def compute_constrained_recall(y_pred):
        return (
            sk.recall_score(Y_TRUE, y_pred, sample_weight=WEIGHT) if np.average(y_pred, weights=WEIGHT) <= 0.1 else -1
        )

    assert_results_close(
        make_updated_counts(array_backend).best_threshold("sensitivity", at_most={"alert_rate": 0.1}),
        search_thresholds_exhaustively(compute_constrained_recall),
    )


def test_callables_as_objective_and_constraint(array_backend):
    def compute_constrained_f2(y_pred):
        is_feasible = sk.precision_score(Y_TRUE, y_pred, sample_weight=WEIGHT) >= 0.6
        return sk.fbeta_score(Y_TRUE, y_pred, beta=2, sample_weight=WEIGHT) if is_feasible else -1

    assert_results_close(
        make_updated_counts(array_backend).best_threshold(
            lambda c: c.fbeta(2), at_least={lambda c: c.precision(): 0.6}
        ),
        search_thresholds_exhaustively(compute_constrained_f2),
    )


def test_callable_accepts_the_scored_class_as_pos_label():
    scores = xpm.ScoreCounts(["ok", "fraud"]).update(np.where(Y_TRUE, "fraud", "ok"), proba=PROBA)
    assert scores.best_threshold(lambda c: c.f1(pos_label="fraud")) == scores.best_threshold("f1")
    with pytest.raises(ValueError, match="pos_label is 'spam'"):
        scores.best_threshold(lambda c: c.f1(pos_label="spam"))


def test_costs_give_a_threshold_per_label():
    y_true, proba = np.stack((Y_TRUE, ~Y_TRUE), 1), np.stack((PROBA, 1 - PROBA), 1)
    result = xpm.ScoreCounts(2, True, "auto").update(y_true, proba=proba).best_threshold(costs={"fp": 1, "fn": 3})
    y_pred = proba >= result.threshold
    assert_results_close(result.value, (y_pred & ~y_true).sum(0) + 3 * (~y_pred & y_true).sum(0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"costs": {"miss": 1}}, "'tp', 'fp', 'fn' and 'tn'"),
        ({"costs": {"fp": np.nan}}, "finite"),
        ({"metric": "f1", "costs": {"fp": 1}}, "not both"),
        ({"metric": lambda c: c.f1().mean()}, "one value for each of"),
    ],
)
def test_invalid_objectives_raise(options, message):
    with pytest.raises(ValueError, match=message):
        make_updated_counts().best_threshold(**options)
