"""Per-class metrics. Each returns a numerator and a denominator, and is undefined where the denominator is 0.

A formula registered here supports every average, `zero_division`, groups and thresholds. Its function name is its
metric name in `scalars`.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from numbers import Real
from typing import NamedTuple

from xpmetrics.aliases import Array
from xpmetrics.formulas.confusion_counts import ConfusionCounts

type RatioFunction = Callable[[ConfusionCounts], tuple[Array, Array]]


class Ratio(NamedTuple):
    name: str
    compute_terms: RatioFunction
    undefined_reason: str
    higher_is_better: bool = True
    beta: float | None = None


RATIOS: dict[str, Ratio] = {}


def _register_ratio(undefined_reason: str, *, higher_is_better: bool = True) -> Callable[[RatioFunction], Ratio]:
    def register_function(compute_terms: RatioFunction) -> Ratio:
        ratio = Ratio(compute_terms.__name__, compute_terms, undefined_reason, higher_is_better)
        return RATIOS.setdefault(ratio.name, ratio)

    return register_function


@_register_ratio("no predicted positives")
def precision(counts: ConfusionCounts) -> tuple[Array, Array]:
    """Precision, tp / (tp + fp): the fraction of predicted positives that are correct."""
    return counts.tp, counts.tp + counts.fp


@_register_ratio("no actual positives")
def recall(counts: ConfusionCounts) -> tuple[Array, Array]:
    """Recall, tp / (tp + fn): the fraction of actual positives that are predicted positive."""
    return counts.tp, counts.tp + counts.fn


@_register_ratio("no actual or predicted positives")
def f1(counts: ConfusionCounts) -> tuple[Array, Array]:
    """F1 or Dice, 2 tp / (2 tp + fp + fn): the harmonic mean of precision and recall."""
    double_tp = counts.tp + counts.tp
    return double_tp, double_tp + counts.fp + counts.fn


@_register_ratio("no actual or predicted positives")
def jaccard(counts: ConfusionCounts) -> tuple[Array, Array]:
    """The Jaccard index or intersection over union, tp / (tp + fp + fn)."""
    return counts.tp, counts.tp + counts.fp + counts.fn


@_register_ratio("no actual negatives")
def specificity(counts: ConfusionCounts) -> tuple[Array, Array]:
    """Specificity, tn / (tn + fp): the fraction of actual negatives that are predicted negative."""
    return counts.tn, counts.tn + counts.fp


@_register_ratio("no predicted negatives")
def npv(counts: ConfusionCounts) -> tuple[Array, Array]:
    """Negative predictive value, tn / (tn + fn): the fraction of predicted negatives that are correct."""
    return counts.tn, counts.tn + counts.fn


@_register_ratio("no actual negatives", higher_is_better=False)
def false_positive_rate(counts: ConfusionCounts) -> tuple[Array, Array]:
    """The false-positive rate, fp / (fp + tn)."""
    return counts.fp, counts.fp + counts.tn


@_register_ratio("no actual positives", higher_is_better=False)
def false_negative_rate(counts: ConfusionCounts) -> tuple[Array, Array]:
    """The false-negative rate, fn / (fn + tp)."""
    return counts.fn, counts.fn + counts.tp


@_register_ratio("no actual positives or no actual negatives")
def informedness(counts: ConfusionCounts) -> tuple[Array, Array]:
    """Informedness or Youden's J: recall + specificity - 1."""
    counts = counts.rescale_counts()
    return counts.tp * counts.tn - counts.fp * counts.fn, (counts.tp + counts.fn) * (counts.tn + counts.fp)


@_register_ratio("no predicted positives or no predicted negatives")
def markedness(counts: ConfusionCounts) -> tuple[Array, Array]:
    """Markedness: precision + negative predictive value - 1."""
    counts = counts.rescale_counts()
    return counts.tp * counts.tn - counts.fp * counts.fn, (counts.tp + counts.fp) * (counts.tn + counts.fn)


@_register_ratio("only one outcome in y_true or y_pred")
def diagnostic_odds_ratio(counts: ConfusionCounts) -> tuple[Array, Array]:
    """The diagnostic odds ratio, (tp tn) / (fp fn). It is infinite if fp or fn is 0 and tp tn is positive."""
    counts = counts.rescale_counts()
    numerator, denominator = counts.tp * counts.tn, counts.fp * counts.fn
    is_infinite = (numerator > 0) & (denominator == 0)
    return counts.xp.where(is_infinite, math.inf, numerator), counts.xp.where(is_infinite, 1.0, denominator)


@_register_ratio("no actual positives or no actual negatives")
def geometric_mean(counts: ConfusionCounts) -> tuple[Array, Array]:
    """The geometric mean of recall and specificity."""
    counts = counts.rescale_counts()
    return counts.xp.sqrt(counts.tp * counts.tn), counts.xp.sqrt((counts.tp + counts.fn) * (counts.tn + counts.fp))


@_register_ratio("no rows")
def selection_rate(counts: ConfusionCounts) -> tuple[Array, Array]:
    """The selection or alert rate, (tp + fp) / total: the fraction of rows that are predicted positive."""
    selected = counts.tp + counts.fp
    return selected, selected + counts.fn + counts.tn


def create_fbeta_ratio(beta: float) -> Ratio:
    """Return the F-beta ratio, which weights recall `beta` times as much as precision."""
    if not isinstance(beta, Real) or not beta >= 0:
        raise ValueError(f"beta must be a number from 0 to infinity; got {beta!r}.")
    return _get_fbeta_ratio(float(beta))


@lru_cache(64)  # Equal ratios share their recorded programs.
def _get_fbeta_ratio(beta: float) -> Ratio:
    beta_squared = beta * beta
    if beta_squared in (0, 1, math.inf):
        return {0: precision, 1: f1, math.inf: recall}[beta_squared]
    recall_weight, precision_weight = beta_squared / (1 + beta_squared), 1 / (1 + beta_squared)

    def compute_terms(counts: ConfusionCounts) -> tuple[Array, Array]:
        return counts.tp, counts.tp + recall_weight * counts.fn + precision_weight * counts.fp

    return Ratio("fbeta", compute_terms, f1.undefined_reason, beta=beta)
