"""DeLong's interval and paired test for ROC AUC.

A row's placement value is the fraction of its pairs with the other class that are correctly ordered. The AUC is the
mean placement value, and its variance follows from the variance of the placement values in each class.
"""

import math
from statistics import NormalDist

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import Backend
from xpmetrics.counts.scores import ScoreCounts
from xpmetrics.functions.score_data import ScoreData
from xpmetrics.uncertainty.bounds import check_confidence_level, compute_student_factor
from xpmetrics.uncertainty.results import Comparison, Interval

# Both were chosen by simulation: see benchmarks/interval_coverage.py.
_MODEL_WEIGHT = 2.5
_SKEW_WEIGHT = 1.5


def delong_interval(
    y_true: ArrayLike | ScoreCounts,
    y_score: ArrayLike = None,
    *,
    pos_label: Label = None,
    confidence_level: float = 0.95,
) -> Interval[float]:
    """Compute binary ROC AUC with a confidence interval from DeLong's variance, for independent, unweighted rows.

    The interval is computed on the logit scale. Where few pairs are incorrectly ordered, DeLong's variance is usually
    too small, so it is averaged with the variance that Hanley and McNeil's model gives for that AUC. Where a
    few rows account for most of the variance, the bound on the side of 0.5 uses Student's t quantile.

    Args:
        y_true: One of two labels per row. Or exact binary `ScoreCounts`.
        y_score: The scores of the positive class, unless counts are given.
        pos_label: The class that the scores are for. By default it is the greater label.
        confidence_level: The probability that such an interval contains the true value.

    Returns:
        The AUC and its bounds, with DeLong's unadjusted standard error.

    Example:
        >>> interval = xpm.delong_interval([0, 0, 1, 1] * 25, [0.1, 0.4, 0.35, 0.8] * 25)
        >>> [round(value, 2) for value in interval]
        [0.75, 0.64, 0.84]
    """
    check_confidence_level(confidence_level)
    backend, *scores = (
        _extract_class_scores(y_true, pos_label)
        if isinstance(y_true, ScoreCounts)
        else _read_class_scores(y_true, y_score, pos_label)
    )
    # `searchsorted` is many times faster on sorted queries, and the row order does not matter for a single model.
    placements = _compute_placements(backend, *(backend.xp.sort(class_scores, stable=False) for class_scores in scores))
    area, variance, _ = _compute_moments(backend, *placements)
    if not variance > 0:
        raise ValueError(
            "DeLong's variance is 0, so the interval would be too narrow. This happens if all scores are tied or "
            "separate the classes perfectly. For such scores, use bootstrap."
        )
    positive_count, negative_count = (class_scores.shape[0] for class_scores in scores)
    standard_error = math.sqrt(variance)
    student_factor = compute_student_factor(
        confidence_level, _estimate_degrees_of_freedom(backend, variance, *placements)
    )
    # Newcombe's form of the model, which is symmetric in the two classes.
    model_term = (1 - area) / (2 - area) + area / (1 + area)
    model_variance = (
        area
        * (1 - area)
        * (1 + ((positive_count + negative_count) / 2 - 1) * model_term)
        / (positive_count * negative_count)
    )
    empirical_weight = min(positive_count, negative_count) ** 2 * min(area, 1 - area)
    variance = (empirical_weight * variance + _MODEL_WEIGHT * model_variance) / (empirical_weight + _MODEL_WEIGHT)
    logit_half_width = NormalDist().inv_cdf(0.5 + confidence_level / 2) * math.sqrt(variance) / (area * (1 - area))
    half_logit = math.atanh(2 * area - 1)
    # A sample that lacks the rare, badly ranked rows has both too extreme an AUC and too small a variance.
    factors = (-student_factor if area >= 0.5 else -1, student_factor if area <= 0.5 else 1)
    low, high = ((1 + math.tanh(half_logit + factor * logit_half_width / 2)) / 2 for factor in factors)
    return Interval(area, low, high, standard_error)


def delong_test(
    y_true: ArrayLike,
    score_a: ArrayLike,
    score_b: ArrayLike,
    *,
    pos_label: Label = None,
    confidence_level: float = 0.95,
) -> Comparison[float]:
    """Compute the ROC AUC of model a minus that of model b on the same independent rows, with DeLong's test.

    Args:
        y_true: One of two labels per row.
        score_a: The first model's scores of the positive class.
        score_b: The second model's scores of the positive class.
        pos_label: The class that the scores are for. By default it is the greater label.
        confidence_level: The probability that such an interval contains the true difference.

    Returns:
        The difference, its bounds, and DeLong's two-sided p-value. The interval is Student's t interval, extended in
        the direction of the skewness.

    Example:
        >>> result = xpm.delong_test([0, 0, 1, 1] * 25, [1, 2, 3, 4] * 25, [1, 3, 2, 4] * 25)
        >>> result.estimate, result.low > 0, result.pvalue < 0.01
        (0.25, True, True)
    """
    check_confidence_level(confidence_level)
    backend, *class_scores_a = _read_class_scores(y_true, score_a, pos_label)
    backend_b, *class_scores_b = _read_class_scores(y_true, score_b, pos_label)
    if [class_scores.shape for class_scores in class_scores_a] != [
        class_scores.shape for class_scores in class_scores_b
    ]:
        raise ValueError("score_a and score_b must cover the same rows, but their masks differ.")
    pairs = zip(
        _compute_placements(backend, *class_scores_a), _compute_placements(backend_b, *class_scores_b), strict=True
    )
    difference, variance, third_moment = _compute_moments(
        backend,
        *(placements_a - backend.transfer_array(placements_b, backend_b) for placements_a, placements_b in pairs),
    )
    if not variance:
        if difference:
            raise ValueError("DeLong's variance is 0, so there is no valid test. Collect more rows.")
        return Comparison(0.0, 0.0, 0.0, 1.0)
    standard_error = math.sqrt(variance)
    degrees_of_freedom = min(class_scores.shape[0] for class_scores in class_scores_a) - 1
    quantile = NormalDist().inv_cdf(0.5 + confidence_level / 2) * compute_student_factor(
        confidence_level, degrees_of_freedom
    )
    # The first Cornish-Fisher term for a studentized mean.
    skew_correction = _SKEW_WEIGHT * third_moment / variance * (2 * quantile**2 + 1) / 6
    low = difference - quantile * standard_error + min(skew_correction, 0)
    high = difference + quantile * standard_error + max(skew_correction, 0)
    return Comparison(
        difference, max(low, -1.0), min(high, 1.0), math.erfc(abs(difference) / standard_error / math.sqrt(2))
    )


def _read_class_scores(y_true: ArrayLike, y_score: ArrayLike, pos_label: Label) -> tuple[Backend, Array, Array]:
    data = ScoreData(y_true, y_score, None)
    data.check_scores()
    if len(data.present_labels) != 2:
        raise ValueError(
            f"DeLong's method needs two classes, but y_true has {len(data.present_labels)}. For more, use bootstrap."
        )
    label = data.present_labels[1] if pos_label is None else data.resolve_positive_label(pos_label)
    return _split_scores_by_class(data.backend, data.get_label_indicator(label), data.get_positive_scores(label))


def _extract_class_scores(counts: ScoreCounts, pos_label: Label) -> tuple[Backend, Array, Array]:
    spec, state = counts.spec, counts.state
    arrays = spec.get_state_arrays(state)
    is_binary = spec.classes.count == 2 and not spec.multilabel
    if (
        not is_binary
        or spec.bins is not None
        or "weight" in arrays
        or counts.groups is not None
        or state.has_multidimensional_labels
    ):
        raise ValueError(
            "DeLong's method needs exact, unweighted scores of two classes, from independent rows: no "
            "multidimensional labels or groups. Use bootstrap, or counts.group(name) for one slice."
        )
    if pos_label not in (None, counts.labels[1]):
        raise ValueError(f"pos_label is {pos_label!r}, but the scores of these counts are for {counts.labels[1]!r}.")
    if not float(counts.total_weight):  # This also raises for invalid rows in the device's error log.
        raise ValueError("DeLong's method needs rows, but nothing has been counted.")
    return _split_scores_by_class(state.backend, arrays["truth"][:, 0], arrays["scores"][:, 0])


def _split_scores_by_class(backend: Backend, outcomes: Array, scores: Array) -> tuple[Backend, Array, Array]:
    """Return `backend`, the scores of the positives, and the scores of the negatives."""
    xp = backend.xp
    # Gathering by index is several times faster than boolean indexing, which suffers branch mispredictions.
    positives, negatives = (xp.take(scores, xp.nonzero(outcomes == outcome)[0]) for outcome in (1, 0))
    if min(positives.shape[0], negatives.shape[0]) < 2:
        raise ValueError("DeLong's method needs two or more rows of each class.")
    return backend, positives, negatives


def _compute_placements(backend: Backend, positives: Array, negatives: Array) -> tuple[Array, Array]:
    """Return, for each positive and each negative, the fraction of its pairs that are correctly ordered (ties: 0.5)."""
    xp = backend.xp

    def compute_fraction_below(scores: Array, other_scores: Array) -> Array:
        other_scores = xp.sort(other_scores, stable=False)
        doubled_ranks = xp.searchsorted(other_scores, scores) + xp.searchsorted(other_scores, scores, side="right")
        return xp.astype(doubled_ranks, backend.float_dtype) / (2 * other_scores.shape[0])

    return compute_fraction_below(positives, negatives), 1 - compute_fraction_below(negatives, positives)


def _compute_moments(backend: Backend, positives: Array, negatives: Array) -> tuple[float, float, float]:
    """Return the mean placement value, with the variance and the third central moment of that mean."""
    xp, variance, third_moment = backend.xp, 0.0, 0.0
    for placements in (positives, negatives):
        row_count, centered = placements.shape[0], placements - xp.mean(placements)
        squares = centered * centered
        variance += float(xp.sum(squares)) / (row_count * (row_count - 1))
        third_moment += float(xp.sum(squares * centered)) / row_count**3
    return float(xp.mean(positives)), variance, third_moment


def _estimate_degrees_of_freedom(backend: Backend, variance: float, positives: Array, negatives: Array) -> float:
    """Return Satterthwaite's degrees of freedom of DeLong's `variance`, from the kurtosis of the placement values."""
    xp = backend.xp
    variance_of_variance = sum(
        float(xp.var((placements - xp.mean(placements)) ** 2)) / placements.shape[0] ** 3
        for placements in (positives, negatives)
    )
    return 2 * variance**2 / variance_of_variance if variance_of_variance else math.inf
