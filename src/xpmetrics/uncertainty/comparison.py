"""Paired comparisons of two models on the same rows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, MetricLike
from xpmetrics.backends import HOST, to_host
from xpmetrics.core import State
from xpmetrics.core.class_inference import find_classes, get_category_order
from xpmetrics.core.resampling import ClusterUnits, Floats, Resampler, RowUnits, TableResampler, Units
from xpmetrics.core.specs.exact_scores import ExactSpec
from xpmetrics.core.specs.labels import LabelState, MatrixSpec
from xpmetrics.core.specs.multilabel import MultilabelSpec
from xpmetrics.core.specs.ranks import RankSpec
from xpmetrics.counts.base import Counts
from xpmetrics.errors import UndefinedMetricWarning, check_choice, emit_warning
from xpmetrics.evaluators.metric_registry import get_metric
from xpmetrics.evaluators.ranking_names import parse_ranking_name
from xpmetrics.inputs.arguments import Arguments
from xpmetrics.inputs.batch_builder import read_label_arrays, read_predictions
from xpmetrics.inputs.classes import Classes, Encoder
from xpmetrics.inputs.labels import check_label_types
from xpmetrics.kernels import Batch
from xpmetrics.result_types import MetricValue
from xpmetrics.uncertainty.bootstrap_metric import BootstrapMetric
from xpmetrics.uncertainty.bounds import Seed, Statistic, check_bootstrap_options, compute_confidence_bounds
from xpmetrics.uncertainty.paired_scores import ScorePair, ScoreType, needs_scores
from xpmetrics.uncertainty.progress import evaluate_chunks
from xpmetrics.uncertainty.resampler_selection import UpdateArguments
from xpmetrics.uncertainty.results import Comparison, McNemar, unwrap_scalar


def compare(
    y_true: ArrayLike,
    pred_a: ArrayLike,
    pred_b: ArrayLike,
    metric: MetricLike,
    *,
    counts: Counts | None = None,
    scores: ScoreType | None = None,
    sample_weight: ArrayLike = None,
    cluster: ArrayLike = None,
    n_resamples: int = 2000,
    confidence_level: float = 0.95,
    rng: Seed = None,
    progress: bool = False,
) -> Comparison[MetricValue]:
    """Compute a metric of model a minus that of model b, with a paired bootstrap interval and a p-value.

    The p-value is that of a permutation test, which swaps the two models' predictions at random.

    Args:
        y_true: One label per row, or a matrix of indicators.
        pred_a: The first model's predicted labels or, for a metric of scores, its scores: one column for each label in
            sorted order, or the score of the greater of two labels.
        pred_b: The same for the second model.
        metric: A name such as "f1_macro", "average_precision" or "log_loss", or a function of counts.
        counts: For sentences or images, fixed-size counts that define the input format, such as `SpanCounts(tags)`.
            Each row of the first axis is then one resampling unit. The predictions are labels, unless `scores` is set.
        scores: "proba" or "logits". With either and no `counts`, a function is given a `ScoreCounts`. By default, a
            named metric of scores takes probabilities, and binary or multilabel areas take any numbers.
        sample_weight: One weight per row.
        cluster: For rows that are not independent, the cluster of each row, such as a patient ID.
        n_resamples: The number of resamples, and of permutations, to draw, at most 1,000,000.
        confidence_level: The probability that such an interval contains the true difference.
        rng: A seed or a NumPy generator.
        progress: Show a progress bar, which needs tqdm.

    Returns:
        The difference, its bounds and the p-value. Where no valid interval exists, the bounds are NaN and a warning
        states the reason; the p-value is still valid.

    Example:
        >>> truth = [0, 1] * 50
        >>> result = xpm.compare(truth, truth, [0, 1] * 40 + [1, 0] * 10, "accuracy", rng=0)
        >>> round(result.estimate, 2), result.low > 0, result.pvalue < 0.01
        (0.2, True, True)
    """
    check_bootstrap_options(n_resamples, confidence_level)
    bootstrap_metric, generator = BootstrapMetric.from_metric(metric), np.random.default_rng(rng)
    if counts is not None:
        check_choice("scores", scores, (None, "proba", "logits"))
        shared_arguments = {"y_true": y_true, "sample_weight": sample_weight}
        batches: list[UpdateArguments] = [
            shared_arguments | {scores or "y_pred": y_pred} for y_pred in (pred_a, pred_b)
        ]
        (estimate, resampler), strata = _prepare_counts_comparison(counts, batches, bootstrap_metric, cluster), None
    elif ranking_name := parse_ranking_name(bootstrap_metric.name):
        raise ValueError(
            f"{bootstrap_metric.name!r} is a mean over queries. Pass the relevance and the scores with one row or list "
            f"for each query, and counts=RankingCounts({ranking_name.k})."
        )
    elif scores is not None or needs_scores(bootstrap_metric.name):
        pair = ScorePair.from_arguments(y_true, pred_a, pred_b, sample_weight, bootstrap_metric, scores)
        estimate, strata = _compute_metric_difference(bootstrap_metric, pair.to_counts()), None
        resampler = pair.create_resampler(bootstrap_metric, _encode_clusters(cluster, np.ones(len(pair.y_true), bool)))
    else:
        try:
            estimate, resampler, strata = _prepare_label_comparison(
                y_true, pred_a, pred_b, bootstrap_metric, sample_weight, cluster
            )
        except ValueError as error:
            error.add_note("To compare on sentences or images, pass counts=, such as SpanCounts(tags).")
            raise
    multiplicities = resampler.multiplicities[: resampler.multiplicities.size // 2]

    def compute_difference(unswapped_weights: Floats, swapped_weights: Floats) -> Floats:
        """Weight each model's units by `unswapped_weights`, and the other model's units by `swapped_weights`."""
        weights_a = np.hstack((unswapped_weights, swapped_weights))
        weights_b = np.hstack((swapped_weights, unswapped_weights))
        return bootstrap_metric.evaluate_resamples(resampler, weights_a) - bootstrap_metric.evaluate_resamples(
            resampler, weights_b
        )

    is_clustered = cluster is not None or counts is not None
    statistic = Statistic(
        lambda unswapped_weights: compute_difference(unswapped_weights, 0 * unswapped_weights),
        multiplicities,
        resampler.elements_per_resample,
        is_clustered,
        strata,
        is_signed=True,
    )
    bounds = compute_confidence_bounds(statistic, estimate, n_resamples, confidence_level, generator, progress)
    if bounds.nan_reason:
        emit_warning(f"The difference has NaN bounds. {bounds.nan_reason}", UndefinedMetricWarning)
    swap_chunks = (
        generator.binomial(multiplicities, 0.5, (len(chunk), multiplicities.size)).astype(float)
        for chunk in statistic.split_resamples(n_resamples)
    )
    extreme_count = np.zeros(estimate.size)
    for differences in evaluate_chunks(
        lambda swapped_weights: compute_difference(multiplicities - swapped_weights, swapped_weights),
        swap_chunks,
        n_resamples,
        "Permutation test" if progress else None,
    ):
        extreme_count += np.sum(~(np.abs(differences) < np.abs(estimate.ravel()) - 1e-12), axis=0)
    pvalue = np.where(np.isnan(estimate), math.nan, (extreme_count.reshape(estimate.shape) + 1) / (n_resamples + 1))
    return Comparison(
        unwrap_scalar(estimate), unwrap_scalar(bounds.low), unwrap_scalar(bounds.high), unwrap_scalar(pvalue)
    )


def mcnemar_test(y_true: ArrayLike, pred_a: ArrayLike, pred_b: ArrayLike) -> McNemar:
    """Run McNemar's exact test of whether two models are equally accurate on independent rows.

    Args:
        y_true: One label per row.
        pred_a: The first model's predicted labels.
        pred_b: The second model's predicted labels.

    Returns:
        For each model, the number of rows that only that model predicts correctly, and the two-sided p-value.

    Example:
        >>> only_a, only_b, pvalue = xpm.mcnemar_test([1] * 6, [1] * 6, [0] * 5 + [1])
        >>> only_a, only_b, round(pvalue, 4)
        (5, 0, 0.0625)
    """
    _, batch_a, batch_b, _ = _read_prediction_pair(y_true, pred_a, pred_b, None)
    if batch_a.is_multilabel:
        raise ValueError("mcnemar_test needs one label per row. For multilabel data, use compare.")
    is_correct_a, is_correct_b = batch_a.y_true == batch_a.y_pred, batch_b.y_true == batch_b.y_pred
    only_a = int(np.count_nonzero(is_correct_a & ~is_correct_b))
    only_b = int(np.count_nonzero(is_correct_b & ~is_correct_a))
    discordant_count, min_count = only_a + only_b, min(only_a, only_b)
    # Sum the binomial tail in decreasing order, relative to its largest term.
    log_max_term = (
        math.lgamma(discordant_count + 1)
        - math.lgamma(min_count + 1)
        - math.lgamma(discordant_count - min_count + 1)
        - discordant_count * math.log(2)
    )
    steps = np.arange(min_count, 0, -1)
    tail_probability = math.exp(log_max_term) * (1 + float(np.cumprod(steps / (discordant_count - steps + 1)).sum()))
    return McNemar(only_a, only_b, min(1.0, 2 * tail_probability))


def _compute_metric_difference(metric: BootstrapMetric, counts_pair: list[Counts]) -> Floats:
    return np.asarray(np.subtract(*map(metric.compute_values, counts_pair)))


def _prepare_counts_comparison(
    counts: Counts, batches: list[UpdateArguments], metric: BootstrapMetric, cluster: ArrayLike
) -> tuple[Floats, Resampler]:
    """Return the difference and a resampler of both models' units: rows of the first axis, or clusters of those."""
    if not isinstance(counts, Counts) or counts.spec.has_variable_size or counts.spec.requires_group:
        raise ValueError("counts must have a fixed size and no groups, such as SpanCounts(tags).")
    spec: Any = counts.spec.get_minimal_spec(metric.name)
    per_row_counts = [Counts.from_state(spec.replace_settings(groups="per_row")).update(**batch) for batch in batches]
    keep_mask = np.logical_or(*(to_host(model_counts.by_group().total_weight) > 0 for model_counts in per_row_counts))
    cluster_indices = _encode_clusters(cluster, keep_mask)

    def create_cluster_units(state: State) -> ClusterUnits:
        arrays = {
            name: array[keep_mask].astype(float)
            for name, array in spec.get_state_arrays(state.to_backend(HOST)).items()
        }
        if cluster_indices is not None:
            for name, array in arrays.items():
                arrays[name] = np.zeros((cluster_indices.max(initial=-1) + 1, *array.shape[1:]))
                np.add.at(arrays[name], cluster_indices, array)
        return ClusterUnits(arrays)

    units_a, units_b = (create_cluster_units(model_counts.state) for model_counts in per_row_counts)
    parts: list[Units] = [units_a, units_b]
    if batches[0]["sample_weight"] is None:
        only_a, only_b = spec.create_paired_pseudo_units(units_a.arrays["table"] + units_b.arrays["table"])
        parts = [units_a, *only_a, units_b, *only_b]
    return _compute_metric_difference(metric, per_row_counts), TableResampler(spec, per_row_counts[0].state, parts)


def _prepare_label_comparison(
    y_true: ArrayLike,
    pred_a: ArrayLike,
    pred_b: ArrayLike,
    metric: BootstrapMetric,
    weight: ArrayLike,
    cluster: ArrayLike,
) -> tuple[Floats, Resampler, Array | None]:
    """Return the difference, a resampler of model a's units followed by model b's, and the strata of one model."""
    if metric.name is not None:  # Report an unknown metric name before any error in the predictions.
        get_metric(MatrixSpec.metrics | MultilabelSpec.metrics | ExactSpec.metrics | RankSpec.metrics, metric.name)
    classes, batch_a, batch_b, keep_mask = _read_prediction_pair(y_true, pred_a, pred_b, weight)
    empty_state = LabelState(category_order=get_category_order([batch_a.arguments, batch_b.arguments], classes.values))
    spec: Any = MatrixSpec(classes).get_minimal_spec(metric.name)
    if batch_a.is_multilabel:
        spec = MultilabelSpec(classes, multilabel=True)
    spec.validate_settings()
    estimate = _compute_metric_difference(
        metric, [Counts.from_state(spec, spec.update_state(empty_state, batch)) for batch in (batch_a, batch_b)]
    )
    observed_units = _create_paired_units(spec, batch_a, batch_b, _encode_clusters(cluster, keep_mask))
    pseudo_units_a, pseudo_units_b = _create_paired_pseudo_units(spec, batch_a, batch_b)
    parts = observed_units[0], pseudo_units_a, observed_units[1], pseudo_units_b
    resampler = TableResampler(spec, empty_state, parts)
    return estimate, resampler, replace(resampler, parts=parts[:2]).get_strata()


def _read_prediction_pair(
    y_true: ArrayLike, pred_a: ArrayLike, pred_b: ArrayLike, sample_weight: ArrayLike
) -> tuple[Classes, Batch, Batch, Array]:
    """Return the classes, a host batch of class indices for each model, and the mask of rows that both include."""
    batches = [read_predictions(Arguments(y_true, y_pred, sample_weight)) for y_pred in (pred_a, pred_b)]
    if not math.prod(batches[0].y_true.shape):
        raise ValueError("y_true and the predictions are empty. A comparison needs at least one row.")
    entry_mask = np.ones(batches[0].y_true.shape, bool)
    for batch in batches:
        batch.densify_labels()
        if batch.mask is not None:
            entry_mask &= batch.backend.to_numpy(batch.mask)
    keep_mask, is_multilabel = entry_mask.reshape(len(entry_mask), -1).any(axis=1), batches[0].is_multilabel
    if is_multilabel:
        classes = Classes(range(batches[0].class_count))
    else:
        for batch in batches:
            batch.mask = None if keep_mask.all() else batch.backend.from_numpy(keep_mask)
        present_labels = {
            name: find_classes(batch).values for name, batch in zip(("pred_a", "pred_b"), batches, strict=True)
        }
        check_label_types(present_labels)
        classes = Classes(sorted(set().union(*present_labels.values())))

    def to_host_batch(batch: Batch) -> Batch:
        true_labels, y_pred = (
            batch.backend.to_numpy(batch.arguments.decode_numbers(labels, name))[keep_mask]
            if is_multilabel
            else _encode_host_labels(batch, labels, name, classes)[keep_mask]
            for labels, name in ((batch.y_true, "y_true"), (batch.y_pred, "y_pred"))
        )
        weight = None if batch.weight is None else batch.backend.to_numpy(batch.weight)[keep_mask]
        mask = None if entry_mask[keep_mask].all() else entry_mask[keep_mask]
        return Batch(
            HOST,
            true_labels.shape[:1],
            true_labels,
            y_pred,
            classes.count,
            weight=weight,
            mask=mask,
            arguments=batch.arguments,
        )

    return classes, to_host_batch(batches[0]), to_host_batch(batches[1]), keep_mask


def _encode_host_labels(batch: Batch, labels: Array, name: str, classes: Classes) -> Array:
    """Return `labels`, one of the label arrays of `batch`, as host indices into `classes`."""
    encoder = Encoder(classes)
    with np.errstate(invalid="ignore"):  # A masked entry may contain any value.
        return (
            batch.backend.to_numpy(batch.arguments.encode_labels(labels, name, encoder)).astype(np.int64)
            - encoder.label_offset
        )


def _encode_clusters(cluster: ArrayLike, keep_mask: Array) -> Array | None:
    """Return the zero-based cluster index of each row in `keep_mask`, or None if `cluster` is None."""
    if cluster is None:
        return None
    batch = read_label_arrays(Arguments(cluster, cluster))
    if batch.shape != keep_mask.shape or batch.mask is not None:
        raise ValueError(f"cluster must have one value for each of the {keep_mask.size} rows; got shape {batch.shape}.")
    cluster_labels = find_classes(batch)
    return np.unique(
        _encode_host_labels(batch, batch.y_true, "y_true", cluster_labels)[keep_mask], return_inverse=True
    )[1]


def _create_paired_units(spec: Any, batch_a: Batch, batch_b: Batch, cluster: Array | None) -> list[Units]:
    """Create the same units for each of the two models."""
    if cluster is not None:
        return [ClusterUnits.from_batch(spec, batch, cluster) for batch in (batch_a, batch_b)]
    if batch_a.is_multilabel or batch_a.weight is not None:
        return [RowUnits(batch, np.ones(batch.shape, np.int64)) for batch in (batch_a, batch_b)]
    shape = (batch_a.class_count,) * 3
    keys, multiplicities = np.unique(
        np.ravel_multi_index((batch_a.y_true, batch_a.y_pred, batch_b.y_pred), shape), return_counts=True
    )
    y_true, *predictions = np.unravel_index(keys, shape)
    return [
        RowUnits(Batch(HOST, y_true.shape, y_true, y_pred, batch_a.class_count), multiplicities)
        for y_pred in predictions
    ]


def _create_paired_pseudo_units(spec: Any, batch_a: Batch, batch_b: Batch) -> list[RowUnits]:
    """Create each model's pseudo-observations: rows that only model a predicts correctly, then those for model b."""
    y_true, weight = batch_a.y_true, batch_a.weight
    if batch_a.is_multilabel:
        pseudo_batch = spec.create_pseudo_rows(np.zeros(1, int), None if weight is None else weight.mean())
    else:
        class_mask = np.ones((1, batch_a.class_count), bool)
        class_weights = None if weight is None else spec.compute_class_weights(y_true, weight)
        pseudo_batch = spec.create_pseudo_rows(class_mask, class_mask, class_weights)
    error_indices = np.flatnonzero(
        (pseudo_batch.y_true != pseudo_batch.y_pred).reshape(pseudo_batch.shape[0], -1).any(axis=1)
    )
    y_true = pseudo_batch.y_true[error_indices]
    y_pred = pseudo_batch.y_pred[error_indices]
    repeated_indices = np.tile(error_indices, 2)
    pseudo_batch = replace(
        pseudo_batch,
        shape=repeated_indices.shape,
        y_true=pseudo_batch.y_true[repeated_indices],
        weight=None if pseudo_batch.weight is None else pseudo_batch.weight[repeated_indices],
    )
    return [
        RowUnits.from_pseudo_observations(replace(pseudo_batch, y_pred=np.concatenate(predictions)))
        for predictions in ((y_true, y_pred), (y_pred, y_true))
    ]
