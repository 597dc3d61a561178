"""Exact scores with many groups of different sizes, which are evaluated in padded blocks."""

import math

import numpy as np
import pytest
import sklearn.metrics as sk
from backends import assert_results_close

import xpmetrics as xpm
from xpmetrics.evaluators import exact, group_blocks

pytestmark = pytest.mark.filterwarnings("ignore::xpmetrics.UndefinedMetricWarning")


def make_rows(sizes, column_count=None):
    """Return shuffled rows with tied and infinite scores, and weights whose scale differs between the groups."""
    rng = np.random.default_rng(0)
    group = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    shape = group.shape if column_count is None else (group.size, column_count)
    scores = rng.integers(-9, 10, shape).astype(np.float32)
    weight = rng.integers(0, 5, group.size) * 10.0 ** (30 * (group % 3))
    return rng.integers(0, 2, shape), scores, weight, group


def compute_expected(function, y_true, scores, weight, **options):
    if np.unique(y_true if weight is None else y_true[weight > 0]).size < 2:
        return math.nan
    return function(y_true, scores, sample_weight=weight, **options)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("method_name", "options"), [("roc_auc", {}), ("roc_auc", {"max_fpr": 0.3}), ("average_precision", {})]
)
def test_binary_groups_equal_sklearn(array_backend, method_name, options, is_weighted):
    sizes = [20, 0, 1, 1100, 32, 17, 150, 200, 0]
    y_true, scores, weight, group = make_rows(sizes)
    weight, mask = weight if is_weighted else None, np.arange(group.size) % 7 > 0
    counts = xpm.ScoreCounts(2, groups=len(sizes)).update(
        array_backend(y_true),
        logits=array_backend(np.where(np.abs(scores) == 9, np.copysign(np.inf, scores), scores)),
        sample_weight=array_backend(weight),
        mask=array_backend(mask),
        group=array_backend(group),
    )
    function = getattr(sk, f"{method_name}_score")
    expected = np.array(
        [
            compute_expected(function, y_true[rows], scores[rows], weight[rows] if is_weighted else None, **options)
            for rows in (mask & (group == index) for index in range(len(sizes)))
        ]
    )
    actual = xpm.backends.to_host(getattr(counts.by_group(), method_name)(**options))
    is_defined = ~np.isnan(expected)
    np.testing.assert_allclose(actual[is_defined], expected[is_defined])
    assert np.isnan(actual[[1, 8]]).all()


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("is_multilabel", [False, True])
@pytest.mark.parametrize("average", [None, "micro"])
def test_groups_with_several_columns_equal_sklearn(array_backend, average, is_multilabel, is_weighted):
    sizes = [40, 600, 64, 33]
    indicators, scores, weight, group = make_rows(sizes, 3)
    y_true, proba = indicators if is_multilabel else indicators.sum(axis=1) % 3, (scores + 9) / 18
    indicators, weight = indicators if is_multilabel else np.eye(3)[y_true], weight if is_weighted else None
    counts = xpm.ScoreCounts(3, multilabel=is_multilabel, groups=4).update(
        array_backend(y_true), proba=array_backend(proba), sample_weight=array_backend(weight), group=group
    )
    expected = [
        sk.roc_auc_score(
            indicators[rows], proba[rows], average=average, sample_weight=weight[rows] if is_weighted else None
        )
        for rows in (group == index for index in range(4))
    ]
    assert_results_close(counts.by_group().roc_auc(average=average), np.array(expected))


def test_kernel_call_count_does_not_depend_on_group_count(host_backend, monkeypatch):
    shapes, compute_binary_auc = [], exact.compute_binary_auc

    def record_shape(backend, metric, scores, *arguments):
        shapes.append(scores.shape)
        return compute_binary_auc(backend, metric, scores, *arguments)

    monkeypatch.setattr(exact, "compute_binary_auc", record_shape)
    y_true, scores, _, group = make_rows([5, 8, 100] * 300)
    counts = xpm.ScoreCounts(2, groups="auto").update(y_true, logits=scores, group=group)
    expected = counts.by_group().roc_auc()
    assert shapes == [(600, 8), (300, 100)]
    monkeypatch.setattr(group_blocks, "_MAX_HOST_BLOCK_SIZE", 1000)
    assert_results_close(counts.by_group().roc_auc(), expected)
    assert max(map(math.prod, shapes[2:])) <= 1000


def test_groups_without_rows(array_backend):
    empty = array_backend(np.zeros((0, 3)))
    counts = xpm.ScoreCounts(3, multilabel=True, groups=2).update(empty, proba=empty, group=np.zeros(0, int))
    assert_results_close(counts.by_group().roc_auc(average=None), np.full((2, 3), math.nan))
    assert xpm.ScoreCounts(2, groups="auto").by_group().roc_auc().shape == (0,)


def test_group_mean_weighted_by_size(array_backend):
    # The AUCs of the users are 1, 0.5 and undefined.
    y_true, scores, user = [0, 1, 0, 1, 0, 1, 1], [1.0, 2.0, 1.0, 2.0, 3.0, 1.0, 2.0], list("aabbbcc")
    counts = xpm.ScoreCounts(2, groups="auto").update(array_backend(y_true), logits=array_backend(scores), group=user)
    assert counts.group_mean("roc_auc") == pytest.approx(0.75)
    assert counts.group_mean("roc_auc", weights="size") == pytest.approx(0.7)
    assert counts.group_mean(lambda user: user.roc_auc(), weights="size") == pytest.approx(0.7)


def test_group_size_is_the_total_sample_weight():
    counts = xpm.ConfusionMatrix(2, groups=3)
    assert math.isnan(counts.group_mean("accuracy", weights="size"))
    counts.update([0, 1, 1], [0, 1, 0], sample_weight=[1, 2, 5], group=[0, 0, 2])
    assert counts.group_mean("accuracy", weights="size") == pytest.approx(3 / 8)
    with pytest.raises(ValueError, match=r"weights.*'size'.*'rows'"):
        counts.group_mean("accuracy", weights="rows")


def test_interval_of_weighted_group_mean_resamples_groups():
    y_true, scores, _, group = make_rows([5, 30] * 20)
    counts = xpm.ScoreCounts(2, groups="auto").update(y_true, logits=scores + 5 * y_true * (group % 2), group=group)
    interval = xpm.bootstrap(counts, lambda c: c.group_mean("roc_auc", weights="size"), n_resamples=200, rng=0)
    assert interval.low < counts.group_mean("roc_auc", weights="size") < interval.high
    assert counts.group_mean("roc_auc") < interval.low


@pytest.mark.parametrize("has_collisions", [False, True])
def test_polars_string_keys(host_backend, monkeypatch, has_collisions):
    polars = pytest.importorskip("polars")
    if has_collisions:
        monkeypatch.setattr(polars.Series, "hash", lambda series: series.str.len_bytes())
    counts = xpm.ScoreCounts(2, groups="auto").update(
        [0, 0, 1, 1, 1], logits=[1, 2, 3, 0, 0], group=polars.Series(["b", "a", "b", "a", None]), mask=[1, 1, 1, 1, 0]
    )
    assert counts.by_group().scalars("roc_auc") == {"roc_auc/a": 0, "roc_auc/b": 1}


@pytest.mark.parametrize("key_type", [np.int64, np.float32, "U4"])
def test_keys_of_a_batch_that_threads_factorize(host_backend, key_type):
    y_true, scores, _, group = make_rows([3000] * 100)
    group = np.where(np.arange(group.size) < group.size // 2, group, group + 50)  # The partitions have different keys.
    keys = (1150 - group).astype(key_type)
    counts = xpm.ScoreCounts(2, groups="auto").update(y_true, logits=scores, group=keys)
    assert counts.groups == np.unique(keys).tolist()
    expected = xpm.ScoreCounts(2, groups=150).update(y_true, logits=scores, group=149 - group)
    assert_results_close(counts.by_group().roc_auc(), expected.by_group().roc_auc())


@pytest.mark.parametrize("name", ["y_true", "group"])
def test_negative_narrow_indices_raise(host_backend, name):
    arguments = {"y_true": np.int8([0, 1]), "group": np.int8([0, 1]), name: np.int8([0, -1])}
    with pytest.raises(ValueError, match=f"{name} contains -1"):
        xpm.ScoreCounts(300, groups=300).update(**arguments, logits=np.zeros((2, 300)))


def test_host_groups_merge_into_counts_on_a_device(array_backend):
    y_true, scores, _, group = make_rows([20, 30])
    host_counts = xpm.ScoreCounts(2, groups=2).update(y_true, logits=scores, group=group)
    counts = xpm.ScoreCounts(2, groups=2).update(array_backend(y_true), logits=array_backend(scores), group=group)
    assert_results_close((counts + host_counts).by_group().roc_auc(), host_counts.by_group().roc_auc())
