"""Confidence bounds for any statistic of weighted units, by a Bayesian bootstrap.

A unit is an independent observation: a row or a cluster. Each resample assigns every unit a random positive weight, so
every class is present in every resample. Three corrections improve coverage over an uncorrected bootstrap:

- The two units that most increase and most decrease the statistic are added with mean weight 0.5 each, which accounts
  for an outcome that is absent from the sample. For a rate, this is close to Jeffreys' interval. A few clusters
  underrepresent a long tail, so the added cluster on the side of that tail is more extreme than any observed one.
- The standard deviation is inflated where the statistic depends on few units.
- The interval is extended by the statistic's bias, so that it contains the estimate and the bias-corrected estimate.

The constants were chosen by simulation: see benchmarks/interval_coverage.py.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Integral
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xpmetrics.core.resampling import Floats
from xpmetrics.uncertainty.progress import evaluate_chunks

type Seed = int | np.random.Generator | None

MIN_UNIT_COUNT = 10
_MAX_RESAMPLE_COUNT = 10**6
_MAX_VALUE_COUNT = 1 << 27  # The limit on the values that are stored for all outputs: 1 GiB.
_ELEMENTS_PER_CHUNK = 1 << 20
_PRIOR_WEIGHT = 0.5  # The mean weight of each of the two added units, as in Jeffreys' prior.
_MAX_CANDIDATE_COLUMN_COUNT = 200  # Up to this many, observed units are also candidates to add.
_PROBE_COUNT, _PROBE_STEP = 64, 1e-3  # The resample count and step size of the finite differences.
_NONSMOOTH_BIAS_FACTOR = 3.2  # At a non-smooth point, the bias can be this multiple of the bootstrap bias.
_MAX_INFLATION_FACTOR = 1.5
_RARE_CLASS_COUNT_THRESHOLD = 12
_NORMAL = NormalDist()
_UNDEFINED_MESSAGE = "The metric is undefined, or the same in every resample, so a bootstrap gives no interval."
_RARE_CLASSES_MESSAGE = (
    "The metric averages over many classes that have only one or two rows, which biases it by more than a bootstrap "
    "can estimate. Collect more rows, average over the larger classes with labels=, or use a micro average."
)


@dataclass(frozen=True)
class Statistic:
    """A vector-valued function of the weight of each unit."""

    # Maps weights of shape (resamples, columns) to values of shape (resamples, outputs).
    compute_values: Callable[[Floats], Floats]
    # The number of identical units that each column represents. It is 0 for a pseudo-observation.
    multiplicities: NDArray[np.int64]
    # The number of array elements needed to evaluate one resample.
    elements_per_resample: int
    is_clustered: bool  # Whether a unit is a cluster of rows.
    # The true class of each column, if the number of rows in each class may have been fixed in advance.
    strata: NDArray[np.int64] | None
    is_signed: bool = False  # Whether the values may cross 0, as a difference does.

    def split_resamples(self, resample_count: int) -> Iterator[range]:
        """Split `resample_count` resamples into chunks that bound the memory use."""
        chunk_size = max(1, _ELEMENTS_PER_CHUNK // self.elements_per_resample)
        return (range(start, min(start + chunk_size, resample_count)) for start in range(0, resample_count, chunk_size))


class Bounds(NamedTuple):
    """The bounds of each output, in the shape of the estimate."""

    low: Floats
    high: Floats
    standard_error: Floats
    nan_reason: str  # Why some bounds are NaN. It is empty if none is.


def check_confidence_level(confidence_level: float) -> None:
    if not 0 < confidence_level < 1:
        raise ValueError(f"confidence_level must be between 0 and 1, such as 0.95; got {confidence_level!r}.")


def check_bootstrap_options(n_resamples: int, confidence_level: float) -> None:
    check_confidence_level(confidence_level)
    min_resample_count = math.ceil(4 / (1 - confidence_level) - 1e-6)
    if not isinstance(n_resamples, Integral) or n_resamples < min_resample_count:
        raise ValueError(
            f"n_resamples must be at least {min_resample_count} for confidence_level={confidence_level!r}; got "
            f"{n_resamples!r}."
        )
    if n_resamples > _MAX_RESAMPLE_COUNT:
        raise ValueError(f"n_resamples must be at most {_MAX_RESAMPLE_COUNT:,}; got {n_resamples:,}.")


def compute_student_factor(confidence_level: float, degrees_of_freedom: float) -> float:
    """Return the ratio of Student's t quantile to the normal quantile, as a series in 1 / `degrees_of_freedom`."""
    z_squared = _NORMAL.inv_cdf(0.5 + confidence_level / 2) ** 2
    return (
        1
        + (z_squared + 1) / (4 * degrees_of_freedom)
        + (5 * z_squared**2 + 16 * z_squared + 3) / (96 * degrees_of_freedom**2)
    )


def compute_confidence_bounds(
    statistic: Statistic,
    estimate: Floats,
    n_resamples: int,
    confidence_level: float,
    rng: "np.random.Generator",
    progress: bool = False,
) -> Bounds:
    """Compute the confidence bounds of each output around its `estimate`."""
    unit_count, shape, estimate = int(statistic.multiplicities.sum()), estimate.shape, estimate.ravel()
    if unit_count < MIN_UNIT_COUNT:
        raise ValueError(
            f"A bootstrap of {unit_count} rows or groups gives too narrow an interval. "
            f"It needs {MIN_UNIT_COUNT} or more."
        )
    evaluation_count = max(int(n_resamples), int(np.count_nonzero(statistic.multiplicities == 0)))
    if evaluation_count * estimate.size > _MAX_VALUE_COUNT:
        raise ValueError(
            f"A bootstrap of {estimate.size:,} values evaluates each {evaluation_count:,} times, but the limit on the "
            f"product is {_MAX_VALUE_COUNT:,}. Use an average, select classes with labels=, or lower n_resamples."
        )
    # Outputs above 1 in magnitude, such as odds ratios, have heavy tails, which the arcsinh transform removes.
    # A difference is not transformed, since arcsinh would separate the resamples on either side of 0.
    is_large, raw_statistic = (np.abs(estimate) > 1) & (not statistic.is_signed), statistic

    def transform_values(values: Floats) -> Floats:
        return np.where(is_large, np.arcsinh(values), values)

    if is_large.any():
        statistic = replace(
            raw_statistic, compute_values=lambda weights: transform_values(raw_statistic.compute_values(weights))
        )
    with np.errstate(all="ignore"):  # NaN and infinite outputs get NaN bounds below.
        center, inflation_factor, smooth_bias, stratified_bias = _estimate_derivatives(statistic, rng)
        weight_chunks = (_draw_weights(statistic, len(chunk), rng) for chunk in statistic.split_resamples(n_resamples))
        draws = list(
            evaluate_chunks(statistic.compute_values, weight_chunks, n_resamples, "Bootstrap" if progress else None)
        )
        deviations = np.concatenate(draws) - center
        bias = deviations.mean(axis=0)
        min_effect, max_effect, has_rare_classes = _compute_added_unit_effects(statistic, center)
        # Bias that curvature does not explain comes from a non-smooth point, such as an absolute value or a maximum.
        is_nonsmooth = np.abs(bias - smooth_bias) > np.maximum(np.abs(bias) / 2, deviations.std(axis=0) / 5)

        errors = (deviations - bias) * np.where(is_nonsmooth, 1, inflation_factor)
        # The derivative of sinh converts the standard error of a transformed output back to its own scale.
        standard_error = errors.std(axis=0, ddof=1) * np.where(is_large, np.hypot(1, estimate), 1)
        asymmetry = (min_effect + max_effect) * statistic.is_clustered
        errors += rng.standard_gamma(_PRIOR_WEIGHT, (n_resamples, 1)) * (min_effect + np.minimum(asymmetry, 0))
        errors += rng.standard_gamma(_PRIOR_WEIGHT, (n_resamples, 1)) * (max_effect + np.maximum(asymmetry, 0))
        errors *= compute_student_factor(confidence_level, unit_count - 1)
        # Counts do not record whether the class sizes were random or fixed, so the interval covers both biases.
        # A smooth bias is proportional to the variance, and is underestimated by the same factor.
        biases = np.where(
            is_nonsmooth,
            _NONSMOOTH_BIAS_FACTOR * bias,
            inflation_factor * np.stack((inflation_factor * bias, stratified_bias)),
        )
        negative_bias, positive_bias = -biases.min(axis=0, initial=0), biases.max(axis=0, initial=0)
        lower_quantile, upper_quantile = _compute_quantiles(errors, negative_bias + positive_bias, confidence_level)
        offsets = (
            np.minimum(lower_quantile - positive_bias, 0),
            np.maximum(upper_quantile + negative_bias, 0),
            np.minimum(deviations.min(axis=0), min_effect),
            np.maximum(deviations.max(axis=0), max_effect),
        )
        transformed_bounds = transform_values(estimate) + offsets
        low, high, min_value, max_value = np.where(
            is_large, estimate + (np.sinh(transformed_bounds) - np.sinh(transform_values(estimate))), transformed_bounds
        )
        low, high = _clip_to_metric_range(low, high, min_value, max_value, is_signed=statistic.is_signed)
        # A pseudo-observation estimates the variation between independent rows, but not between clusters.
        value_range = np.ptp(deviations, axis=0) if statistic.is_clustered else max_value - min_value
        is_undefined = ~(np.isfinite(high - low) & (value_range > 1e-13 * np.maximum(np.abs(estimate), 1)))
    low, high, standard_error = (
        np.where(is_undefined | has_rare_classes, math.nan, values).reshape(shape)
        for values in (low, high, standard_error)
    )
    reasons = [
        reason
        for reason, mask in ((_UNDEFINED_MESSAGE, is_undefined), (_RARE_CLASSES_MESSAGE, has_rare_classes))
        if mask.any()
    ]
    return Bounds(low, high, standard_error, " ".join(reasons))


def _draw_weights(statistic: Statistic, resample_count: int, rng: "np.random.Generator") -> Floats:
    """Draw Dirichlet weights of shape (`resample_count`, columns), each row with the same total as the data."""
    weights = rng.standard_gamma(statistic.multiplicities, (resample_count, statistic.multiplicities.size))
    weights *= statistic.multiplicities.sum() / weights.sum(axis=1, keepdims=True)
    return weights


class _DerivativeEstimates(NamedTuple):
    """Estimates derived from the first and second derivatives of each output at the observed weights."""

    center: Floats  # The output at the observed weights. `estimate` may have a lower precision.
    inflation_factor: Floats  # The factor by which resamples underestimate the standard deviation.
    smooth_bias: Floats  # The bias, if the output is smooth.
    stratified_bias: Floats  # The same, if the size of each class was fixed. It is 0 for few classes.


def _estimate_derivatives(statistic: Statistic, rng: "np.random.Generator") -> _DerivativeEstimates:
    multiplicities, strata, values = statistic.multiplicities, statistic.strata, []
    for chunk in statistic.split_resamples(_PROBE_COUNT):
        perturbations = _draw_weights(statistic, len(chunk), rng) - multiplicities
        steps = [perturbations, _PROBE_STEP * perturbations, -_PROBE_STEP * perturbations]
        if strata is not None:
            stratum_means = np.stack(
                [np.bincount(strata, perturbation) for perturbation in perturbations]
            ) / np.maximum(np.bincount(strata, multiplicities), 1)
            stratified_step = _PROBE_STEP * (perturbations - multiplicities * stratum_means[:, strata])
            steps += [stratified_step, -stratified_step]
        outputs = statistic.compute_values(multiplicities + np.vstack((*steps, 0 * multiplicities)))
        center = outputs[-1]
        values.append((outputs[:-1] - center).reshape(len(steps), len(chunk), -1))
    full_change, forward_change, backward_change, *stratified_changes = np.concatenate(values, axis=1)
    # For a rate over m rows, the resample variance is proportional to 1 / (m + 1), and that of the linearized rate to
    # 1 / m. Scaling the standard deviation by their ratio gives the unbiased variance, proportional to 1 / (m - 1).
    # A regression estimates the ratio with little noise.
    linear_change = (forward_change - backward_change) / (2 * _PROBE_STEP)
    variance_ratio = np.sum(linear_change * linear_change, axis=0) / np.sum(linear_change * full_change, axis=0)
    inflation_factor = np.fmin(np.fmax(variance_ratio, 1 + 1 / multiplicities.sum()), _MAX_INFLATION_FACTOR)
    curvature_biases = (
        np.mean(pair, axis=(0, 1)) / _PROBE_STEP**2
        for pair in ((forward_change, backward_change), stratified_changes or [0 * full_change])
    )
    return _DerivativeEstimates(center, inflation_factor, *curvature_biases)


def _compute_added_unit_effects(statistic: Statistic, center: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """Return the minimum and maximum effect of one added unit on each output, and whether it has many rare classes."""
    multiplicities = statistic.multiplicities

    def compute_effects(columns: NDArray[np.intp], weight: int) -> Floats:
        values = [np.empty((0, center.size))]
        for chunk in statistic.split_resamples(columns.size):
            values.append(
                statistic.compute_values(
                    multiplicities + float(weight) * (columns[chunk, None] == np.arange(multiplicities.size))
                )
            )
        return np.nan_to_num(np.concatenate(values) - center, posinf=0, neginf=0)

    pseudo_columns = np.flatnonzero(multiplicities == 0)
    candidate_columns = (
        np.concatenate((pseudo_columns, np.flatnonzero(multiplicities)))
        if multiplicities.size - pseudo_columns.size <= _MAX_CANDIDATE_COLUMN_COUNT
        else pseudo_columns
    )
    unit_effects, has_rare_classes = compute_effects(candidate_columns, 1), np.zeros(center.size, bool)
    if pseudo_columns.size >= _RARE_CLASS_COUNT_THRESHOLD:
        effect_sizes = np.abs(unit_effects[: pseudo_columns.size])
        has_effect = effect_sizes > 1e-12
        # A second added row changes a rate over one or two rows by at most half as much as the first did.
        # Small effects are skipped, since they can be the sum of two large effects that cancel.
        is_rare = (effect_sizes > effect_sizes.sum(axis=0) / has_effect.sum(axis=0) / 2) & (
            np.abs(compute_effects(pseudo_columns, 2)) < 1.55 * effect_sizes
        )
        # The biases of rare classes accumulate, while the standard error of a mean of n values scales as 1 / sqrt(n).
        has_rare_classes = is_rare.sum(axis=0) >= np.maximum(
            _RARE_CLASS_COUNT_THRESHOLD, np.sqrt(has_effect.sum(axis=0)) / 2
        )
    return unit_effects.min(axis=0, initial=0), unit_effects.max(axis=0, initial=0), has_rare_classes


def _compute_quantiles(errors: Floats, bias: Floats, confidence_level: float) -> tuple[Floats, Floats]:
    """Return the lower and upper quantile of each column of `errors`, for an interval that is extended by `bias`."""
    tail = np.interp(np.nan_to_num(bias / errors.std(axis=0)), *_compute_tail_probabilities(confidence_level))
    errors = np.sort(errors, axis=0)
    rank = np.clip(np.rint(tail * (len(errors) + 1)).astype(int) - 1, 0, len(errors) // 2)
    outputs = np.arange(errors.shape[1])
    return errors[rank, outputs], errors[-1 - rank, outputs]


@lru_cache(maxsize=8)
def _compute_tail_probabilities(confidence_level: float) -> tuple[Floats, Floats]:
    """Return biases in units of the standard error, and the probability to exclude from each tail at each bias.

    An interval that is extended by a large bias can fail to cover on one side only, so that side may use more of
    `alpha`. This is Imbens and Manski's interval for a partially identified parameter. The tail probability stays
    below their limit of `alpha`, because the bias is itself an estimate.
    """
    alpha = 1 - confidence_level
    tails = alpha * np.linspace(0.5, 0.7, 16)
    return np.array([_NORMAL.inv_cdf(tail) - _NORMAL.inv_cdf(alpha - tail) for tail in tails]), tails


def _clip_to_metric_range(
    low: Floats, high: Floats, min_value: Floats, max_value: Floats, *, is_signed: bool
) -> tuple[Floats, Floats]:
    """Clip the bounds to the usual metric limits -1, 0 and 1, unless `min_value` or `max_value` exceeds the limit."""
    for limit in (-1, 1) if is_signed else (-1, 0, 1):
        low = np.where(
            (min_value > limit - 1e-6) & (limit < max_value), np.maximum(low, np.minimum(limit, min_value)), low
        )
        high = np.where(
            (max_value < limit + 1e-6) & (limit > min_value), np.minimum(high, np.maximum(limit, max_value)), high
        )
    return low, high
