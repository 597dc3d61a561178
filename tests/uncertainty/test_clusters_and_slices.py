"""Clusters are resampled as units. Groups that the metric compares or selects stay fixed."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from backends import assert_results_close
from interval_samples import assert_interval_close, compute_scipy_interval, make_clustered_labels, simulate_predictions

import xpmetrics as xpm


def make_grouped_rows(group_count, group_size=100):
    rng = np.random.default_rng(0)
    y_true, group = rng.integers(0, 2, group_size * group_count), np.arange(group_size * group_count) % group_count
    return {
        "y_true": y_true,
        "y_pred": simulate_predictions(rng, y_true, 2, np.linspace(0.95, 0.6, group_count)[group]),
        "group": group,
    }


@pytest.mark.filterwarnings("ignore:ROC AUC may be off")
def test_images_are_resampled_as_clusters():
    y_true, y_pred = make_clustered_labels(np.random.default_rng(0), 40)
    grouped = xpm.bootstrap(xpm.ClassCounts(2, groups="per_row").update(y_true, y_pred), "f1", rng=0)
    assert_results_close(
        tuple(xpm.bootstrap(xpm.ClassCounts(2), "f1", rows={"y_true": y_true, "y_pred": y_pred}, rng=0)), tuple(grouped)
    )
    pixels = xpm.bootstrap(xpm.ClassCounts(2).update(y_true, y_pred), "f1", resample="rows", rng=0)
    assert pixels.high - pixels.low < 0.7 * (grouped.high - grouped.low)
    scores = xpm.bootstrap(xpm.ScoreCounts(2), "roc_auc", rows={"y_true": y_true, "proba": y_pred * 1.0}, rng=0)
    binned = xpm.ScoreCounts(2, bins=2, groups="per_row").update(y_true, proba=y_pred * 1.0)
    assert_interval_close(xpm.bootstrap(binned, "roc_auc", rng=0), scores[1:])


def test_an_interval_for_the_mean_over_images():
    y_true, y_pred = make_clustered_labels(np.random.default_rng(0), 60)
    counts = xpm.ClassCounts(2, groups="per_row").update(y_true, y_pred)
    interval = xpm.bootstrap(counts, lambda c: c.group_mean("dice"), n_resamples=3000, rng=0)
    assert_interval_close(interval, compute_scipy_interval(np.mean, counts.by_group().dice()))


def test_a_function_and_a_name_resample_clusters_identically():
    counts = xpm.ConfusionMatrix(2, groups="per_row").update(*make_clustered_labels(np.random.default_rng(0), 20))
    by_name, by_function = (xpm.bootstrap(counts, m, n_resamples=100, rng=0) for m in ("mcc", lambda c: c.mcc()))
    assert_results_close(tuple(by_function), tuple(by_name))


@pytest.mark.parametrize("names", [list(range(12)), list("abcdefghijkl")])
@pytest.mark.parametrize("with_rows", [False, True])
def test_a_selected_group_is_resampled_from_its_rows(names, with_rows):
    rows = make_grouped_rows(12)
    rows["group"] = np.array(names)[rows["group"]]
    counts = xpm.ConfusionMatrix(2, groups=names).update(**rows)
    actual = xpm.bootstrap(
        counts, lambda c: c.group(names[3]).accuracy(), rows=rows if with_rows else None, n_resamples=1000, rng=0
    )
    assert_interval_close(actual, xpm.bootstrap(counts.group(names[3]), "accuracy", rng=0)[1:])


def test_a_selected_group_of_exact_scores_is_resampled_from_its_rows():
    rows = make_grouped_rows(3)
    counts = xpm.ScoreCounts(2, groups=3).update(rows["y_true"], proba=rows["y_pred"] * 1.0, group=rows["group"])
    actual = xpm.bootstrap(counts, lambda c: c.group(2).roc_auc(), rng=0)
    assert_interval_close(actual, xpm.bootstrap(counts.group(2), "roc_auc", rng=0)[1:])


@pytest.mark.parametrize(
    "metric",
    [lambda c: c.group_gap("accuracy"), lambda c: c.worst_group("accuracy").value, lambda c: c.by_group().accuracy()],
)
def test_groups_that_a_metric_compares_are_slices(metric):
    counts = xpm.ConfusionMatrix(2, groups=10).update(**make_grouped_rows(10))
    default, by_rows = (xpm.bootstrap(counts, metric, n_resamples=100, rng=0, resample=r) for r in (None, "rows"))
    assert_results_close(tuple(default), tuple(by_rows))
    assert np.all((default.low < default.estimate) & (default.estimate < default.high))
    with pytest.raises(ValueError, match="names or compares"):
        xpm.bootstrap(counts, metric, resample="groups")


def test_clusters_without_a_valid_interval_raise():
    y_true, y_pred = make_clustered_labels(np.random.default_rng(0), 20)
    with pytest.raises(ValueError, match="not independent"):
        xpm.bootstrap(xpm.ClassCounts(2, groups="per_row").update(y_true, y_pred), lambda c: c.group_gap("dice"))
    with pytest.raises(ValueError, match="same in every resample"):
        xpm.bootstrap(xpm.ClassCounts(2, groups="per_row").update(y_true, y_true), "accuracy")


@pytest.mark.parametrize(
    "metric",
    [lambda c: np.mean(c.by_group().accuracy()), lambda c: np.mean([c.group(name).accuracy() for name in c.groups])],
)
def test_a_custom_reduction_of_the_groups_requires_resample(metric):
    counts = xpm.ConfusionMatrix(2, groups=10).update(**make_grouped_rows(10))
    with pytest.raises(ValueError, match="resample is required"):
        xpm.bootstrap(counts, metric)
    for resample in ("groups", "rows"):
        actual, expected = (
            xpm.bootstrap(counts, function, n_resamples=80, rng=0, resample=resample)
            for function in (metric, lambda c: c.group_mean("accuracy"))
        )
        assert tuple(actual) == pytest.approx(tuple(expected))


def test_group_usage_does_not_depend_on_the_values():
    rows = make_grouped_rows(1)
    counts = xpm.ConfusionMatrix(2, groups=10)
    for group in range(10):  # Each group has the accuracy of the total.
        counts.update(**rows | {"group": group})
    calls = []

    def compute_worst_accuracy(counts):
        calls.append(counts)
        return counts.scalars({"worst": lambda c: c.worst_group("accuracy").value})["worst"]

    with pytest.raises(ValueError, match="names or compares"):
        xpm.bootstrap(counts, compute_worst_accuracy, resample="groups")
    assert len(calls) == 1


@pytest.mark.parametrize("metric", ["precision_macro", lambda c: c.precision(average="macro")])
def test_the_interval_of_a_group_that_never_predicts_a_class_contains_its_value(metric):
    y_true = np.arange(400) % 2
    counts = xpm.ConfusionMatrix(2, groups=1).update(y_true, 0 * y_true, group=0)
    _, value, low, high = xpm.bootstrap_groups(counts, {"value": metric}, n_resamples=100, rng=0).iloc[0]
    assert low < value == 0.25 < high


@pytest.mark.parametrize("kind", ["spans", "tokens", "queries", "indices", "instances", "frames"])
def test_group_intervals_from_rows_equal_those_of_each_group(kind):
    rng = np.random.default_rng(0)
    y_true, y_pred = rng.integers(3, size=(2, 40, 4, 4))
    y_pred, lengths = np.where(rng.random(y_true.shape) < 0.7, y_true, y_pred), rng.integers(2, 5, 40)
    sentences = [[ids[0, :length] for ids, length in zip(maps, lengths, strict=True)] for maps in (y_true, y_pred)]
    frames = [pd.DataFrame(maps[:, 0] > 0, columns=list("badc")) for maps in (y_true, y_pred)]
    create_counts, metric, keyword, (y_true, y_pred) = {
        "spans": (partial(xpm.SpanCounts, ["O", "B-X", "I-X"]), "f1", "y_pred", sentences),
        "tokens": (partial(xpm.ClassCounts, 3), "accuracy", "y_pred", sentences),
        "queries": (partial(xpm.RankingCounts, 2), "ndcg@2", "scores", sentences),
        "indices": (partial(xpm.RankingCounts, 2), "ndcg@2", "scores", (y_true[:, 0, 0], y_pred[:, 0])),
        "instances": (xpm.InstanceCounts, "f1", "y_pred", (y_true, y_pred)),
        "frames": (partial(xpm.MultilabelCounts, list("abcd")), "f1_micro", "y_pred", frames),
    }[kind]
    rows = {"y_true": y_true, keyword: y_pred, "group": ["a"] * 20 + ["b"] * 20}
    actual = xpm.bootstrap_groups(create_counts(groups="auto"), metric, rows=rows, n_resamples=200, rng=0)
    first_rows = {"y_true": y_true[:20], keyword: y_pred[:20]}
    expected = xpm.bootstrap(create_counts(), metric, rows=first_rows, n_resamples=200, rng=0)
    assert actual.iloc[0, 1:].tolist() == pytest.approx(tuple(expected), abs=0.03)
