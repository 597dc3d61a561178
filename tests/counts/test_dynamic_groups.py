"""Dynamic groups (`groups="auto"`), and the methods that compare groups."""

import json
import math
import zlib

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn.metrics as sk
import torch
import xarray as xr
from backends import assert_results_close, patch_backend_lookup
from optional_packages import import_optional
from processes import measure_peak_memory
from scipy.special import softmax

import xpmetrics as xpm
import xpmetrics.integrations.jax
from xpmetrics.backends.jax import JaxDevice
from xpmetrics.core import dynamic_groups

pl = import_optional("polars")
da = import_optional("dask.array")
fairlearn_metrics = import_optional("fairlearn.metrics")

pytestmark = pytest.mark.filterwarnings("ignore:ROC AUC.*may be off")
RNG = np.random.default_rng(0)
Y_TRUE, PROBA, WEIGHT = RNG.integers(0, 3, 240), softmax(RNG.normal(size=(240, 3)), axis=1), RNG.random(240)
Y_PRED, SITE, BAND = PROBA.argmax(1), np.repeat(["c", "a", "b"], 80), RNG.integers(1, 3, 240)
FRAME = pd.DataFrame({"site": SITE, "band": BAND})
KEYS = [(site, band) for site in "abc" for band in (1, 2)]
COUNTS_CASES = {
    "matrix": (xpm.ConfusionMatrix, "kappa_quadratic"),
    "classes": (xpm.ClassCounts, "f1_macro"),
    "multilabel": (xpm.MultilabelCounts, "f1_samples"),
    "exact": (xpm.ScoreCounts, "roc_auc"),
    "binned": (lambda *a, **k: xpm.ScoreCounts(*a, bins=7, **k), "roc_auc"),
    "top_k": (xpm.TopKCounts, "log_loss"),
    "top_k_per_class": (lambda *a, **k: xpm.TopKCounts(*a, per_class=True, **k), "log_loss"),
}
parametrize_counts_case = pytest.mark.parametrize("case_name", COUNTS_CASES)


def update_counts(counts, rows, group, array_backend=np.asarray, **options):
    y_true = np.eye(3, dtype=int)[Y_TRUE] if isinstance(counts, xpm.MultilabelCounts) else Y_TRUE
    return counts.update(array_backend(y_true[rows]), proba=array_backend(PROBA[rows]), group=group, **options)


def get_group_rows(key):
    return np.flatnonzero((key[0] == SITE) & (key[1] == BAND))


@parametrize_counts_case
def test_keys_merge_across_batches_objects_and_saved_state(array_backend, case_name):
    create_counts, metric = COUNTS_CASES[case_name]
    first, second = create_counts(3, groups="auto"), create_counts(3, groups="auto")
    for counts, rows in ((first, slice(60)), (first, slice(60, 120)), (second, slice(120, 180))):
        update_counts(counts, rows, FRAME[rows], array_backend)
    second = create_counts(3, groups="auto").load_state_dict(json.loads(json.dumps(second.state_dict())))
    update_counts(second, slice(180, 240), FRAME[180:], array_backend, sample_weight=array_backend(WEIGHT[180:]))
    weight = np.where(np.arange(240) < 180, 1, WEIGHT)
    expected = [
        update_counts(create_counts(3), rows, None, sample_weight=weight[rows]).compute(metric)
        for rows in map(get_group_rows, KEYS)
    ]
    for merged in (first + second, second + create_counts(3, groups="auto") + first):
        assert merged.groups == KEYS
        assert_results_close(merged.by_group().compute(metric), expected)
        assert_results_close(merged.group(("b", 2)).compute(metric), expected[3])
        assert_results_close(merged.total_weight, weight.sum())
        assert_results_close(merged.group_mean(lambda c: c.compute(metric)), np.mean(expected))
    assert first.groups == KEYS[:2] + KEYS[4:]
    assert first.reset().groups == []


@pytest.mark.parametrize(
    "group",
    [
        FRAME,
        FRAME.astype("category"),
        pd.MultiIndex.from_frame(FRAME),
        pl.DataFrame({"site": SITE, "band": BAND}),
        pa.table({"site": SITE, "band": BAND}),
        {"site": SITE.tolist(), "band": torch.tensor(BAND)},
        {"site": da.from_array(SITE, 100), "band": da.from_array(BAND, 70)},
        list(zip(SITE, BAND, strict=True)),
    ],
    ids=lambda group: type(group).__name__,
)
def test_several_columns(host_backend, group):
    counts = xpm.ClassCounts(3, groups="auto").update(da.from_array(Y_TRUE, 100), Y_PRED, group=group)
    assert repr(counts.groups) == repr(KEYS)
    assert_results_close(
        counts.by_group().accuracy(), [np.mean((Y_TRUE == Y_PRED)[get_group_rows(key)]) for key in KEYS]
    )


@pytest.mark.parametrize(
    ("group", "keys", "sizes"),
    [
        ("case", ["case"], [3]),
        ([2**62 + 1, 2**62, 2**62], [2**62, 2**62 + 1], [2, 1]),
        (np.array([0.5, -0.0, 0.0]), [0, 0.5], [2, 1]),
        (torch.tensor([True, False, True]), [False, True], [1, 2]),
        (pd.Categorical(["b", "a", "b"], ["unused", "b", "a"]), ["a", "b"], [1, 2]),
        (pl.Series(["b", "a", "b"], dtype=pl.Enum(["unused", "b", "a"])), ["a", "b"], [1, 2]),
        (pd.cut(pd.Series([10, 70, 20]), [0, 50, 99]), ["(0, 50]", "(50, 99]"], [2, 1]),
        (pd.DataFrame({"site": ["b", "a", "b"]}), ["a", "b"], [1, 2]),
        (np.ma.MaskedArray([7, 8, 9], [0, 1, 0]), [7, 9], [1, 1]),
    ],
)
def test_one_column(host_backend, group, keys, sizes):
    counts = xpm.ClassCounts(2, groups="auto").update([0, 1, 1], [0, 1, 0], group=group)
    assert counts.groups == keys
    assert_results_close(counts.by_group().total_weight, sizes)


@pytest.mark.parametrize("has_missing_keys", [False, True])
@pytest.mark.parametrize(
    "make_column",
    [
        lambda keys: pl.Series(keys),
        lambda keys: pd.Series(keys, dtype="str"),
        lambda keys: pd.Series(keys, dtype=pd.ArrowDtype(pa.string())),
        lambda keys: pa.chunked_array([keys[:100], keys[100:]]),
    ],
    ids=["polars", "pandas", "pandas-arrow", "arrow"],
)
def test_many_string_keys_equal_those_of_a_list(host_backend, make_column, has_missing_keys):
    rng = np.random.default_rng(0)
    y_true, y_pred = rng.integers(0, 2, (2, 5000))
    mask = rng.random(5000) > 0.1 * has_missing_keys
    keys = [f"{'aZé😀'[key % 4]}{key}" for key in rng.integers(0, 2000, 5000)]
    column = make_column([key if is_counted else None for key, is_counted in zip(keys, mask, strict=True)])
    expected = xpm.ConfusionMatrix(2, groups="auto").update(y_true, y_pred, group=keys, mask=mask)
    actual = xpm.ConfusionMatrix(2, groups="auto").update(y_true, y_pred, group=column, mask=mask)
    assert actual.groups == expected.groups
    np.testing.assert_array_equal(actual.by_group().accuracy(), expected.by_group().accuracy())


def test_multidimensional_labels_accept_a_key_per_row_or_per_label(array_backend):
    y_true, y_pred = array_backend([[1, 1, 0], [1, 0, 0]]), array_backend([[1, 1, 0], [0, 0, 1]])
    counts = xpm.ClassCounts(2, groups="auto", one_hot=False).update(y_true, y_pred, group=array_backend([70, 30]))
    assert_results_close(counts.by_group().accuracy(), [1 / 3, 1])
    assert_results_close(
        counts.reset().update(y_true, y_pred, group=array_backend([[5, 9, 5]] * 2)).by_group().accuracy(), [1 / 2, 1]
    )


def test_ragged_items_accept_one_key_per_item(array_backend):
    y_true, y_pred = [array_backend([1, 1, 0]), array_backend([1])], [array_backend([1, 0, 0]), array_backend([1])]
    assert_results_close(
        xpm.ClassCounts(2, groups="auto").update(y_true, y_pred, group=["b", "a"]).by_group().accuracy(), [1, 2 / 3]
    )


def test_xarray_keys_are_aligned_by_name():
    y_true, y_pred = (xr.DataArray(values, dims=("y", "x")) for values in ([[1, 1], [1, 1]], [[1, 0], [1, 0]]))
    counts = xpm.ClassCounts(2, groups="auto").update(y_true, y_pred, group=xr.DataArray(["west", "east"], dims="x"))
    assert counts.worst_group("accuracy") == ("east", 0)


@parametrize_counts_case
def test_masked_rows_add_no_group(array_backend, case_name):
    counts = COUNTS_CASES[case_name][0](3, groups="auto")
    update_counts(counts, slice(3), ["pad", None, "pad"], array_backend, mask=array_backend([False] * 3))
    assert counts.groups == []
    update_counts(counts, slice(3), ["pad", None, "z"], array_backend, mask=array_backend([False, False, True]))
    assert counts.groups == ["z"]
    assert_results_close(counts.by_group().total_weight, [1])


@parametrize_counts_case
def test_failed_update_leaves_state_and_groups_unchanged(array_backend, case_name):
    counts = update_counts(COUNTS_CASES[case_name][0](3, groups="auto"), slice(80), FRAME[:80], array_backend)
    expected_frame = counts.group_frame(COUNTS_CASES[case_name][1])
    for group, options, message in (
        (FRAME[80:82], {"sample_weight": array_backend([-1, -1])}, "sample_weight"),
        (FRAME[80:83], {}, "group has shape"),
        ([("new", None), ("new", math.nan)], {}, "group contains a missing value"),
        (["new", "newer"], {}, "different types"),
        ([("new", "1"), ("new", "2")], {}, "different types"),
        (FRAME[80:82][["band", "site"]], {}, "columns"),
        ([("new", [1]), ("new", [2])], {}, "must contain strings, numbers"),
        (None, {}, "needs group="),
    ):
        with pytest.raises(ValueError, match=message):
            update_counts(counts, slice(2), group, array_backend, **options).state_dict()
        pd.testing.assert_frame_equal(counts.discard_invalid().group_frame(COUNTS_CASES[case_name][1]), expected_frame)


def test_merging_incompatible_group_keys_raises():
    string_counts, integer_counts = (
        xpm.ClassCounts(2, groups="auto").update([1], [1], group=[key]) for key in ("1", 1)
    )
    with pytest.raises(ValueError, match="different types"):
        string_counts + integer_counts
    with pytest.raises(ValueError, match="groups 'auto'"):
        string_counts + xpm.ClassCounts(2, groups=["1"])
    with pytest.raises(ValueError, match="is not one of the groups"):
        string_counts.group(1)


def test_table_growth_for_new_keys_is_amortized(host_backend, monkeypatch):
    copied_sizes = []
    copy_array = dynamic_groups.make_writable_copy
    monkeypatch.setattr(
        dynamic_groups,
        "make_writable_copy",
        lambda *arguments: copied_sizes.append(len(arguments[1])) or copy_array(*arguments),
    )
    counts = xpm.ClassCounts(2, groups="auto")
    for case in range(500):
        counts.update(np.array([1, 1]), np.array([1, case % 2]), group=-case)
    assert 500 <= sum(copied_sizes) <= 4 * 500
    assert_results_close(counts.by_group().accuracy(), [1, 0.5] * 250)


@pytest.mark.parametrize("new_group_count", [1486, 20_000])
def test_too_many_groups_raise_before_allocation(new_group_count):
    counts = xpm.ConfusionMatrix(300, groups="auto").update([1], [1], group=[-1])
    labels = np.zeros(new_group_count, int)

    def assert_update_raises():
        with pytest.raises(ValueError, match="more than the 1,486 groups"):
            counts.update(labels, labels, group=np.arange(new_group_count))

    with xpm.use_tier("scatter"):
        assert measure_peak_memory(assert_update_raises) < 1_000_000
    assert (counts.groups, counts.total_weight) == ([-1], 1)


@parametrize_counts_case
@pytest.mark.parametrize("values", [["a"], ["a", "a"], ["a", 1], ["a", None]])
def test_invalid_saved_group_keys_raise(case_name, values):
    counts = update_counts(COUNTS_CASES[case_name][0](3, groups="auto"), slice(2), ["a", "b"])
    state = counts.state_dict()
    state["keys"]["values"] = values
    del state["checksum"]
    with pytest.raises(ValueError, match="corrupt"):
        counts.load_state_dict(state | {"checksum": zlib.crc32(json.dumps(state, sort_keys=True).encode())})
    assert counts.groups == ["a", "b"]


def test_dynamic_groups_raise_under_jax_jit():
    counts, labels = xpm.ClassCounts(2, groups="auto"), jax.numpy.array([0, 1])
    with pytest.raises(TypeError, match="a fixed groups="):
        jax.jit(lambda c, y: c.update(y, y, group=y))(counts, labels)
    with pytest.raises(TypeError, match="Declare groups"):
        jax.jit(lambda y: counts.update(y, y, group=y).accuracy())(labels)


def test_32_bit_device_distinguishes_64_bit_keys():
    labels = jax.numpy.array([1, 0])
    with patch_backend_lookup(type(labels), JaxDevice("mock device", supports_64_bit=False)):
        counts = xpm.ClassCounts(2, groups="auto").update(labels, labels, group=[2**40 + 1, 2**40])
        counts.update(labels, 1 - labels, group=[2**40, 3])
        assert counts.group_frame("accuracy").accuracy.to_dict() == {3: 0, 2**40: 0.5, 2**40 + 1: 1}


@pytest.mark.parametrize("weight", [None, WEIGHT])
def test_fairness_gaps_equal_fairlearn(array_backend, weight):
    is_positive, y_pred = (Y_TRUE == 1) * 1, (Y_PRED == 1) * 1
    # In the second iteration, some groups have no positives.
    for y_true in (is_positive, is_positive * (SITE != "a")):
        counts = xpm.ConfusionMatrix(2, groups="auto").update(
            array_backend(y_true), array_backend(y_pred), group=FRAME, sample_weight=array_backend(weight)
        )
        options = {"sensitive_features": FRAME, "sample_weight": weight}
        assert_results_close(
            counts.group_gap("selection_rate"),
            fairlearn_metrics.demographic_parity_difference(y_true, y_pred, **options),
        )
        equalized_odds_gap = max(counts.group_gap(rate, zero_division=0) for rate in ("recall", "false_positive_rate"))
        assert_results_close(equalized_odds_gap, fairlearn_metrics.equalized_odds_difference(y_true, y_pred, **options))


def test_the_frame_equals_fairlearn(array_backend):
    counts = xpm.ConfusionMatrix(3, groups="auto").update(array_backend(Y_TRUE), array_backend(Y_PRED), group=FRAME)
    metrics = {
        "size": fairlearn_metrics.count,
        "acc": sk.accuracy_score,
        "f2": lambda *arrays: sk.fbeta_score(*arrays, beta=2, average="macro"),
        **{f"recall/{k}": lambda *arrays, k=k: sk.recall_score(*arrays, average=None)[k] for k in range(3)},
    }
    expected = fairlearn_metrics.MetricFrame(
        metrics=metrics, y_true=Y_TRUE, y_pred=Y_PRED, sensitive_features=FRAME
    ).by_group
    actual = counts.group_frame(
        {"acc": "accuracy", "f2": lambda c: c.fbeta(2, average="macro"), "recall": "recall_per_class"}
    )
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, check_index_type=False)


def test_frames_of_declared_groups_and_of_none():
    frame = xpm.ClassCounts(2, groups=["b", "a"]).update([1], [1], group=["a"]).group_frame("recall")
    pd.testing.assert_frame_equal(frame, pd.DataFrame({"size": [0, 1], "recall": [math.nan, 1]}, ["b", "a"]))
    assert xpm.ClassCounts(2, groups="auto").group_frame(["f1_per_class", "accuracy"]).shape == (0, 4)
    with pytest.raises(ValueError, match="'size'"):
        xpm.ClassCounts(2, groups="auto").group_frame({"size": "accuracy"})


@pytest.mark.parametrize("zero_division", [math.nan, 0, 1])
def test_callables_and_metric_names_skip_the_same_groups(array_backend, zero_division):
    # "b" has no positives, and "empty" has no rows.
    arguments = {
        "y_true": array_backend([1, 0, 1, 0, 0]),
        "proba": array_backend([0.9, 0.1, 0.3, 0.2, 0.3]),
        "group": array_backend([0, 0, 0, 2, 2]),
    }
    counts, scores = (
        counts_class(2, groups=["a", "empty", "b"]).update(**arguments)
        for counts_class in (xpm.ConfusionMatrix, xpm.ScoreCounts)
    )
    cases = [(counts, "recall", lambda c: c.recall()), (counts, "f1_macro", lambda c: c.f1(average="macro"))]
    if math.isnan(zero_division):
        cases += [(counts, "mcc", lambda c: c.mcc()), (scores, "roc_auc", lambda c: c.roc_auc())]
    for grouped_counts, name, function in cases:
        for aggregate in (grouped_counts.worst_group, grouped_counts.group_gap, grouped_counts.group_mean):
            np.testing.assert_equal(*(aggregate(metric, zero_division=zero_division) for metric in (function, name)))


def test_callable_is_evaluated_per_group(array_backend):
    counts = xpm.ConfusionMatrix(2, groups="auto").update(
        array_backend([1, 1, 0, 1]), array_backend([1, 0, 0, 1]), group=list("aabb")
    )
    assert counts.worst_group(lambda c: c.recall(average=None)[1]) == ("a", 0.5)
    assert counts.worst_group(lambda c: c[1, 0]) == ("b", 0)
    assert counts.worst_group(lambda c: c[1, 0], higher_is_better=False) == ("a", 1)
    with pytest.raises(ValueError, match="one number"):
        counts.group_mean(lambda c: c.to_array())


@parametrize_counts_case
def test_intervals_equal_those_of_declared_groups(case_name):
    create_counts, metric = COUNTS_CASES[case_name]
    y_true = np.eye(3, dtype=int)[Y_TRUE] if case_name == "multilabel" else Y_TRUE
    group_index = np.array([KEYS.index(key) for key in zip(SITE, BAND, strict=True)])

    def compute_interval(groups, group, key):
        options = {"rows": {"y_true": y_true, "proba": PROBA, "group": group}, "n_resamples": 100, "rng": 0}
        counts = create_counts(3, groups=groups).update(**options["rows"])
        return xpm.bootstrap(counts, lambda c: c.group(key).compute(metric), **options)

    assert_results_close(tuple(compute_interval("auto", FRAME, ("b", 1))), tuple(compute_interval(6, group_index, 2)))


def test_dynamic_groups_are_resampled_as_clusters():
    case = np.arange(240) // 8
    dynamic_counts, declared_counts = (
        xpm.ClassCounts(3, groups=g).update(Y_TRUE, Y_PRED, group=case) for g in ("auto", 30)
    )
    for metric in ("f1_macro", lambda c: c.group_mean("accuracy")):
        assert xpm.bootstrap(dynamic_counts, metric, n_resamples=100, rng=0) == xpm.bootstrap(
            declared_counts, metric, n_resamples=100, rng=0
        )


def test_intervals_by_group_are_those_of_each_group(array_backend):
    site = np.where(np.arange(240) < 4, "tiny", SITE)
    counts = xpm.ConfusionMatrix(3, groups="auto").update(array_backend(Y_TRUE), array_backend(Y_PRED), group=site)
    metrics = {"acc": "accuracy", "recall": "recall_per_class", "mcc": lambda c: c.mcc()}
    with pytest.warns(xpm.UndefinedMetricWarning, match=r"groups \['tiny'\].*10 or more"):
        frame = xpm.bootstrap_groups(counts, metrics, n_resamples=200, rng=0)
    point_estimates = counts.group_frame(metrics)
    assert list(frame) == [
        "size",
        *(column_name + suffix for column_name in point_estimates.columns[1:] for suffix in ("", "-low", "-high")),
    ]
    pd.testing.assert_frame_equal(frame[point_estimates.columns], point_estimates)
    assert_results_close(
        frame.iloc[0, 1:4].to_numpy(), list(xpm.bootstrap(counts.group("a"), "accuracy", n_resamples=200, rng=0))
    )
    low, value, high = (frame.iloc[:3, start::3].to_numpy() for start in (2, 1, 3))
    assert ((low < value) & (value < high)).all()
    assert frame.filter(like="-").loc["tiny"].isna().all()


@parametrize_counts_case
def test_intervals_by_group_from_weighted_rows(case_name):
    create_counts, metric = COUNTS_CASES[case_name]
    y_true = np.eye(3, dtype=int)[Y_TRUE] if case_name == "multilabel" else Y_TRUE
    rows = {"y_true": y_true, "proba": PROBA, "sample_weight": WEIGHT, "mask": BAND == 1}
    counts = create_counts(3, groups="auto").update(**rows, group=SITE)
    frame = xpm.bootstrap_groups(counts, metric, n_resamples=100, rng=0, rows=rows | {"group": SITE})
    group_rows = {name: array[SITE == "a"] for name, array in rows.items()}
    assert_results_close(
        frame.iloc[0, 1:].to_numpy(),
        list(xpm.bootstrap(create_counts(3), metric, n_resamples=100, rng=0, rows=group_rows)),
    )
    if case_name != "exact":
        with pytest.raises(ValueError, match="rows="):
            xpm.bootstrap_groups(counts, metric)
