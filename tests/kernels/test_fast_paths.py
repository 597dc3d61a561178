"""A repeated small call uses a fast path, which must give the same result, warning or error as the general path."""

import inspect
import math
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics as sk
import torch
from backends import assert_results_close
from optional_packages import import_optional

import xpmetrics as xpm
from xpmetrics.formulas.ratios import RATIOS
from xpmetrics.kernels import dispatcher

pl = import_optional("polars")


@pytest.fixture(autouse=True)
def numba_tier():
    with xpm.use_tier("numba"):
        yield


def capture_call_result(function, *arguments, **options):
    with warnings.catch_warnings(record=True) as recorded_warnings:
        warnings.simplefilter("always")
        try:
            result = function(*arguments, **options)
        except ValueError as error:
            return str(error)
    return (
        type(result),
        str(getattr(result, "dtype", "")),
        repr(np.asarray(result).tolist()),
        [str(w.message) for w in recorded_warnings],
    )


def assert_fast_path_matches(function, cases, monkeypatch, **options):
    """Assert that the fast path and the general path of `function` give equal results for each item of `cases`.

    `cases[0]` must be eligible for the fast path. `function.__wrapped__` is the general path.
    """
    for convert_array in (np.asarray, torch.from_numpy):
        data = [tuple(convert_array(np.array(array)) for array in case) for case in cases]
        function(*data[0], **options)
        for y_true, y_pred in data:
            general_path_result = capture_call_result(function.__wrapped__, y_true, y_pred, **options)
            keywords = dict(zip(inspect.signature(function).parameters, (y_true, y_pred), strict=False))
            assert capture_call_result(function, y_true, y_pred, **options) == general_path_result
            assert capture_call_result(function, **keywords, **options) == general_path_result
        function(*data[0], **options)
        with monkeypatch.context() as patch:
            patch.setattr(dispatcher, "_select_tier", None)  # This disables the general path.
            result = function(*data[0], **options)
        if hasattr(sk, function.__name__):
            expected = getattr(sk, function.__name__)(*cases[0], **options)
            if isinstance(expected, tuple):
                result, expected = ([value for value in values if value is not None] for values in (result, expected))
            np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-6)


def make_label_cases(class_count):
    rng = np.random.default_rng(class_count)
    y_true, y_pred = np.append(np.tile(np.arange(class_count), (2, 1)), rng.integers(0, class_count, (2, 900)), axis=1)
    edge_cases = [
        (y_true + 1, y_pred + 1),
        (y_true * 2, y_pred * 2),
        (y_true - 1, y_pred),
        (y_true, y_pred * 0),
        (y_true * 0, y_pred * 0),
    ]
    return [
        (y_true, y_pred),
        *edge_cases,
        (y_true * 0 + 1, y_pred * 0 + 1),
        (y_true * 10**12, y_pred),
        (y_true[:3], y_pred[:3]),
    ]


@pytest.mark.parametrize("name", ["precision_score", "recall_score", "f1_score", "jaccard_score"])
@pytest.mark.parametrize(
    ("average", "class_count"), [("binary", 2), ("micro", 5), ("macro", 7), ("macro", 29), ("weighted", 100)]
)
def test_ratios(name, average, class_count, monkeypatch):
    assert_fast_path_matches(getattr(xpm, name), make_label_cases(class_count), monkeypatch, average=average)


@pytest.mark.parametrize("name", sorted(set(RATIOS) - {"selection_rate"}))
@pytest.mark.parametrize(
    "options",
    [
        {"average": None},
        {"average": "macro", "labels": [3, 0, 1]},
        {"average": "weighted", "labels": np.arange(12), "zero_division": math.nan},
        {"average": "present", "zero_division": 1},
        {"average": "micro", "sample_weight": np.random.default_rng(0).random(910).round(1)},
        {"average": "macro", "sample_weight": np.random.default_rng(0).random(910, np.float32)},
    ],
)
def test_every_ratio_with_options(name, options, monkeypatch):
    if options["average"] == "present":
        monkeypatch.delattr(sk, f"{name}_score", raising=False)  # scikit-learn lacks this average.
    if name == "jaccard" and "zero_division" in options:
        monkeypatch.delattr(sk, "jaccard_score", raising=False)  # It rejects NaN.
    assert_fast_path_matches(getattr(xpm, f"{name}_score"), make_label_cases(10)[:5], monkeypatch, **options)


@pytest.mark.parametrize(
    ("name", "class_count", "options"),
    [
        ("fbeta_score", 300, {"beta": 2.0, "average": "macro"}),
        ("f1_score", 2, {"pos_label": 0}),
        ("precision_recall_fscore_support", 9, {"average": None}),
        ("precision_recall_fscore_support", 9, {"average": "macro", "warn_for": ("recall",)}),
        ("multilabel_confusion_matrix", 9, {"labels": range(1, 4)}),
        ("balanced_accuracy_score", 9, {"adjusted": True}),
        ("matthews_corrcoef", 20, {}),
        ("cohen_kappa_score", 20, {}),
        ("confusion_matrix", 10, {"labels": [4, 0, 12]}),
        ("confusion_matrix", 10, {"normalize": "true"}),
        ("confusion_matrix", 10, {"normalize": "pred", "sample_weight": np.random.default_rng(0).random(910)}),
        ("accuracy_score", 10, {"sample_weight": np.random.default_rng(0).random(910)}),
        ("class_likelihood_ratios", 2, {}),
    ],
)
def test_other_recorded_functions(name, class_count, options, monkeypatch):
    assert_fast_path_matches(getattr(xpm, name), make_label_cases(class_count), monkeypatch, **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("f1_score", {"average": "macro", "pos_label": 2}),
        ("f1_score", {"average": "macro", "labels": [0, 7]}),
        ("f1_score", {"average": "macro", "labels": [0, 7], "zero_division": "raise"}),
        ("cohen_kappa_score", {"weights": "linear"}),
        ("confusion_matrix", {"labels": [2, 0]}),
    ],
)
def test_repeated_call_keeps_its_warnings_and_options(name, options):
    function, labels = getattr(xpm, name), make_label_cases(3)[0]
    for _ in range(3):
        assert capture_call_result(function, *labels, **options) == capture_call_result(
            function.__wrapped__, *labels, **options
        )


@pytest.mark.parametrize("make_series", [pd.Series, lambda values, name=None: pl.Series(name, values)])
def test_series(make_series, monkeypatch):
    y_true, y_pred, scores = [0, 1, 1, 0], [0, 1, 0, 0], [0.1, 0.9, 0.2, 0.3]

    def compute_results(convert):
        return (
            xpm.roc_auc_score(convert(y_true), convert(scores)),
            xpm.confusion_matrix(convert(y_true), np.array(y_pred), sample_weight=convert(scores)).tolist(),
        )

    for _ in range(3):
        compute_results(make_series)
    with pytest.raises(ValueError, match="has the columns"):
        xpm.roc_auc_score(make_series(y_true), make_series(scores, name="0"))
    with pytest.raises(ValueError, match="y_score contains"):
        xpm.roc_auc_score(make_series(y_true), make_series([*scores[:3], None]))
    expected = compute_results(list)
    monkeypatch.setattr(dispatcher, "_select_tier", None)  # This disables the general path.
    assert compute_results(make_series) == expected


def test_matrix_dtype_follows_weights():
    labels = make_label_cases(2)[0]
    for dtype in (np.float64, np.int64) * 3:
        assert xpm.confusion_matrix(*labels, sample_weight=np.ones(902, dtype)).dtype == dtype


def test_recorded_function_validates_weights():
    labels, weight = make_label_cases(2)[0], np.ones(902)
    for last_weight in (1, 1, -1, math.nan, math.inf, 1e308):
        for weight_variant in (np.append(weight[1:], last_weight), weight * 0):
            options = {"sample_weight": weight_variant, "zero_division": math.nan}
            assert capture_call_result(xpm.f1_score, *labels, **options) == capture_call_result(
                xpm.f1_score.__wrapped__, *labels, **options
            )


def test_matrices_and_float_labels(monkeypatch):
    assert_fast_path_matches(xpm.confusion_matrix, make_label_cases(6), monkeypatch)
    labels = np.arange(-3, 300)
    many_class_cases = [(labels, np.roll(labels, 1)), (labels * 2, labels), (labels * 9, labels), (labels, labels * 0)]
    assert_fast_path_matches(xpm.confusion_matrix, many_class_cases, monkeypatch)
    floats = [([0.0, 1, 1], [0, 1, value]) for value in (0.0, 0.5, math.nan, math.inf)]
    assert_fast_path_matches(xpm.f1_score, floats, monkeypatch)


@pytest.mark.parametrize(
    "name", ["roc_auc_score", "average_precision_score", "log_loss", "d2_log_loss_score", "hinge_loss"]
)
def test_binary_scores(name, monkeypatch):
    y_true, proba = np.array([0, 1, 1, 0, 1]), np.array([0.0, 0.5, 1, 0.5, 0.25])
    labels = [y_true, y_true * 0, y_true * 0 + 1, y_true + 1, 2 * y_true - 1, np.arange(5), y_true * 2**32]
    scores = [np.where(np.arange(5) == row, value, proba) for row in (0, 4) for value in (math.nan, math.inf, -0.5)]
    assert_fast_path_matches(
        getattr(xpm, name), [(y, proba) for y in labels] + [(y_true, p) for p in scores], monkeypatch
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("log_loss", {"normalize": True}),
        ("log_loss", {"normalize": False}),
        ("top_k_accuracy_score", {"normalize": True}),
        ("top_k_accuracy_score", {"normalize": False}),
        ("d2_log_loss_score", {}),
        ("hinge_loss", {}),
    ],
)
def test_multiclass_scores(name, options, monkeypatch):
    y_true, proba = np.arange(40) % 4, np.random.default_rng(0).multinomial(8, [0.25] * 4, 40) / 8
    edge_cases = [
        (y_true + 1, proba),
        (y_true % 3, proba),
        (y_true, proba / 2),
        (y_true, proba * 2),
        (y_true, proba * math.nan),
    ]
    assert_fast_path_matches(
        getattr(xpm, name),
        [(y_true, proba), *edge_cases, (y_true % 2, proba[:, :2]), (y_true % 2, proba[:, :1])],
        monkeypatch,
        **options,
    )


@pytest.mark.parametrize("shape", [(50,), (50, 4)])
def test_hinge_loss_of_float32_and_infinite_scores(shape):
    rng = np.random.default_rng(0)
    y_true, scores = np.arange(50) % (shape[1:] or (2,))[0], rng.normal(size=shape).astype(np.float32)
    for variant in (scores, scores, np.where(scores > 1, math.inf, scores), np.full_like(scores, -math.inf)):
        assert xpm.hinge_loss(y_true, variant) == pytest.approx(xpm.hinge_loss.__wrapped__(y_true, variant), rel=1e-12)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("f1_score", {"average": "macro"}),
        ("recall_score", {"average": None, "labels": [2, 0]}),
        ("jaccard_score", {"average": "weighted", "zero_division": 1}),
        ("precision_recall_fscore_support", {"average": "micro"}),
        ("multilabel_confusion_matrix", {}),
    ],
)
def test_recorded_functions_of_indicators(name, options, monkeypatch):
    y_true, y_pred = np.random.default_rng(0).integers(2, size=(2, 30, 4))
    function, edge_cases = getattr(xpm, name), [(y_true * 0, y_pred * 0), (y_true * 2, y_pred), (y_true, -y_pred)]
    layout_cases = [(y_true[:, :3], y_pred[:, :3]), (y_true[:, :1], y_pred[:, :1]), (y_true[:1], y_pred[:1])]
    assert_fast_path_matches(function, [(y_true, y_pred), *edge_cases, *layout_cases], monkeypatch, **options)
    row_options = {"samplewise": True} if "matrix" in name else {"average": "samples", "zero_division": 0}
    for extra_options in (row_options, options | {"sample_weight": np.arange(30.0)}) * 2:
        assert capture_call_result(function, y_true, y_pred, **extra_options) == capture_call_result(
            function.__wrapped__, y_true, y_pred, **extra_options
        )


def test_coverage_error(monkeypatch):
    rng = np.random.default_rng(0)
    y_true, scores = rng.integers(2, size=(40, 3)), rng.random((40, 3)).round(1)
    score_cases = [(y_true, np.where(scores > 0.6, value, scores)) for value in (math.nan, math.inf, -math.inf)]
    label_cases = [(labels, scores) for labels in (y_true * 0, y_true * 2, -y_true, y_true[:, 0])]
    cases = [(y_true, scores), *score_cases, *label_cases, (y_true[:, :1], scores[:, :1])]
    assert_fast_path_matches(xpm.coverage_error, cases, monkeypatch)


def test_equal_option_of_another_type_is_validated():
    y_true, scores = np.arange(3), np.eye(3)
    for _ in range(2):
        assert xpm.top_k_accuracy_score(y_true, scores, k=1) == 1
    with pytest.raises(ValueError, match="k must"):
        xpm.top_k_accuracy_score(y_true, scores, k=1.0)


@pytest.mark.parametrize("name", ["roc_auc_score", "average_precision_score"])
@pytest.mark.parametrize("dtype", [bool, np.uint64, np.int64])
def test_weighted_areas(name, dtype, monkeypatch):
    function, rng = getattr(xpm, name), np.random.default_rng(0)
    y_true, scores, weight = (np.arange(50) % 2).astype(dtype), rng.random(50).round(1), rng.random(50, np.float32)
    edge_cases = [(np.zeros_like(y_true), scores), (y_true + y_true, scores), (y_true, np.append(scores[1:], math.nan))]
    assert_fast_path_matches(
        function,
        [(y_true, scores), *edge_cases, (y_true, np.append(scores[1:], math.inf))],
        monkeypatch,
        sample_weight=weight,
    )
    assert_results_close(
        function(y_true, scores, sample_weight=weight), getattr(sk, name)(y_true, scores, sample_weight=weight)
    )
    assert function(y_true, y_true + scores / 2, sample_weight=weight) == 1
    invalid_weights = [np.append(weight[1:], value) for value in (-1, math.nan, math.inf)]
    layout_cases = [weight[1:], weight[:, None], weight[::-1], weight.tolist(), 2.0, 2.0, torch.from_numpy(weight)]
    for weight_variant in (
        *invalid_weights,
        *layout_cases,
        weight * 0,
        weight * y_true,
        weight > 0.5,
        np.arange(50),
        np.full(50, 1e300),
        None,
    ):
        general_path_result = capture_call_result(function.__wrapped__, y_true, scores, sample_weight=weight_variant)
        assert capture_call_result(function, y_true, scores, sample_weight=weight_variant) == general_path_result


@pytest.mark.parametrize("name", ["f1_score", "confusion_matrix", "log_loss"])
def test_weights_are_never_dropped(name):
    y_true, y_pred, weight = np.array([0, 1, 1]), np.array([0.0, 1, 0]), np.array([1.0, 2, 5])
    for options in ({}, {"sample_weight": weight}) * 3:
        assert_results_close(
            getattr(xpm, name)(y_true, y_pred, **options), getattr(sk, name)(y_true, y_pred, **options)
        )


@pytest.mark.parametrize("name", ["log_loss", "top_k_accuracy_score", "roc_auc_score", "f1_score", "confusion_matrix"])
def test_boolean_labels_and_indicators(name):
    function, proba = getattr(xpm, name), np.array([[0.0, 1], [1, 0], [0, 1]])
    options = {"k": 1} if name.startswith("top") else {}
    for y_true in (np.array([True, False, False]), np.array([[0, 1], [1, 0], [1, 0]])) * 3:
        assert capture_call_result(function, y_true, proba, **options) == capture_call_result(
            function.__wrapped__, y_true, proba, **options
        )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("accuracy_score", {}),
        ("accuracy_score", {"normalize": False}),
        ("zero_one_loss", {}),
        ("zero_one_loss", {"normalize": False}),
        ("hamming_loss", {}),
    ],
)
def test_accuracy_and_label_losses(name, options, monkeypatch):
    function = getattr(xpm, name)
    assert_fast_path_matches(function, make_label_cases(7), monkeypatch, **options)
    y_true, y_pred = np.random.default_rng(0).integers(2, size=(2, 301, 3))
    edge_cases = [
        (y_true * 2, y_pred),
        (y_true, -y_pred),
        (y_true, y_pred << 32),
        (y_true * 0, y_pred * 0),
        (y_true, y_pred / 2),
    ]
    layout_cases = [
        (y_true[:, :1], y_pred[:, :1]),
        (y_true[:, :1], 3 * y_pred[:, :1]),
        (y_true[:, 0], y_pred),
        (y_true[:, :2], y_pred),
    ]
    mixed_dtype_cases = [(y_true > 0, y_pred), (y_true > 0, y_pred > 0), (y_true[:, 0] > 0, 2 * y_pred[:, 0])]
    assert_fast_path_matches(
        function, [(y_true, y_pred), *edge_cases, *layout_cases, *mixed_dtype_cases * 2], monkeypatch, **options
    )
    assert_results_close(function(y_true, y_pred, **options), getattr(sk, name)(y_true, y_pred, **options))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_auc(dtype, monkeypatch):
    x, y = np.sort(np.random.default_rng(0).random((2, 67)).astype(dtype))
    endpoint_cases = [(np.append(x[1:], dtype(last)), y) for last in (0, x[-1], math.nan, math.inf)]
    cases = [(x, y), (-x, y), (x * 0, y), (x[:2], y[:2]), (x[:1], y[:1]), (x, y[1:]), (x[:, None], y), *endpoint_cases]
    for convert_array in (np.asarray, torch.from_numpy):
        for a, b in cases * 2:  # A non-contiguous array selects the general path.
            assert capture_call_result(xpm.auc, convert_array(a), b) == capture_call_result(
                xpm.auc, convert_array(a), np.repeat(b, 2)[::2]
            )
    assert type(xpm.auc(x, torch.from_numpy(y))) is float
    monkeypatch.setattr(dispatcher, "_select_tier", None)
    assert xpm.auc(-x, y) == pytest.approx(sk.auc(-x, y), rel=1e-6)


def test_scalar_weight_is_never_dropped():
    labels = np.array([0, 1, 1])
    for _ in range(3):
        assert_results_close(xpm.confusion_matrix(labels, labels, sample_weight=2.0), [[2, 0], [0, 4]])
        assert xpm.accuracy_score(labels, labels, sample_weight=2, normalize=False) == 6


@pytest.mark.parametrize("function", [xpm.rand_score, xpm.adjusted_rand_score, xpm.fowlkes_mallows_score])
def test_pair_scores(function, monkeypatch):
    y_true, y_pred = np.random.default_rng(0).integers(-2, 9, (2, 5000)).astype(float)
    pred_variants = [y_pred + 0.5, y_pred * math.nan, y_pred * 1e6, y_pred * 0, y_true, y_pred[:, None]]
    cases = [
        (y_true, y_pred),
        *((y_true, pred_variant) for pred_variant in pred_variants),
        (y_true * 0, y_pred * 0),
        ([1.0], [2.0]),
    ]
    assert_fast_path_matches(function, cases, monkeypatch)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("counts_type", "settings", "shape"),
    [
        (xpm.ConfusionMatrix, {}, (30,)),
        (xpm.ClassCounts, {"ignore_index": 2}, (30,)),
        (xpm.ClassCounts, {"groups": 2}, (30,)),
        (xpm.MultilabelCounts, {}, (30, 9)),
    ],
)
def test_recorded_methods_follow_the_counts(counts_type, settings, shape, is_weighted):
    rng, counts = np.random.default_rng(0), counts_type(9, **settings)
    methods = [
        lambda: counts.f1(average="macro"),
        lambda: counts.informedness(average=None, labels=[3, 1], zero_division=math.nan),
        lambda: counts.compute("recall_weighted"),
        lambda: counts.compute("precision_per_class", zero_division=1),
        counts.accuracy,
        counts.support,
    ]
    for row_count in (2, 5, 30, 30, 30):
        y_true, y_pred = rng.integers(9 if len(shape) == 1 else 2, size=(2, *shape))[:, :row_count]
        counts.update(
            y_true,
            y_pred,
            sample_weight=rng.random(row_count) if is_weighted else None,
            group=np.arange(row_count) % 2 if "groups" in settings else None,
        )
        for method in methods:
            with xpm.use_tier("scatter"):
                expected = capture_call_result(method)
            assert capture_call_result(method) == capture_call_result(method) == expected


@pytest.mark.parametrize("is_weighted", [False, True])
def test_recorded_ranking_metrics_follow_the_counts(is_weighted, monkeypatch):
    rng, counts = np.random.default_rng(0), xpm.RankingCounts(3)
    methods = [counts.ndcg, lambda: counts.map(2, zero_division=1), lambda: counts.mrr(zero_division="raise")]
    for relevant_fraction in (0, 0.3, 0.9):
        relevance, weight = rng.random((6, 5)) < relevant_fraction, rng.random(6) if is_weighted else None
        counts.update(relevance, scores=rng.random((6, 5)), sample_weight=weight)
        for method in methods:
            with xpm.use_tier("scatter"):
                expected = capture_call_result(method)
            assert capture_call_result(method) == capture_call_result(method) == expected
    expected = counts.ndcg()
    monkeypatch.setattr(type(counts.spec), "create_evaluator", None)
    assert counts.ndcg() == expected


@pytest.mark.parametrize("is_panoptic", [False, True])
def test_recorded_object_metrics_follow_the_counts(is_panoptic, monkeypatch):
    rng = np.random.default_rng(0)
    counts = xpm.PanopticCounts(4, things=[1, 2]) if is_panoptic else xpm.InstanceCounts([0.5, 0.75])
    methods = [counts.f1, lambda: counts.recall(average=None), lambda: counts.precision(zero_division=math.nan)]
    methods += [partial(counts.compute, name) for name in counts.spec.metrics]
    for id_count in (1, 2, 8, 8):
        y_true = rng.integers(id_count, size=(2, 6, 6))
        id_maps = y_true, np.where(rng.random(y_true.shape) < 0.2, 0, y_true)
        counts.update(*(np.stack((ids % 4, ids), axis=-1) if is_panoptic else ids for ids in id_maps))
        for method in methods:
            with xpm.use_tier("scatter"):
                expected = capture_call_result(method)
            assert capture_call_result(method) == capture_call_result(method) == expected
    expected = counts.f1()
    monkeypatch.setattr(type(counts.spec), "create_evaluator", None)
    assert counts.f1() == expected


def test_repeated_method_builds_no_evaluator(monkeypatch):
    counts = xpm.ConfusionMatrix(2).update([1, 1, 0], [1, 0, 0])
    assert counts.recall() == 0.5
    monkeypatch.setattr(type(counts.spec), "create_evaluator", None)
    assert counts.update([1, 1], [1, 1]).recall() == 0.75


def test_equal_settings_share_a_spec():
    labels, tag_by_id = ["cat", "dog"], {0: "O", 1: "B-PER"}
    first_counts, first_spans = xpm.ConfusionMatrix(labels).update(["cat"], ["dog"]), xpm.SpanCounts(tag_by_id)
    assert xpm.ConfusionMatrix(labels).spec is first_counts.spec
    assert xpm.SpanCounts(tag_by_id).spec is first_spans.spec
    assert xpm.ConfusionMatrix(labels).total_weight == 0
    labels[1], tag_by_id[1] = "bird", "B-LOC"
    assert (xpm.ConfusionMatrix(labels).labels, first_counts.labels) == (labels, ["cat", "dog"])
    assert (xpm.SpanCounts(tag_by_id).labels, first_spans.labels) == (["LOC"], ["PER"])


def test_equal_setting_of_another_type_has_its_own_spec():
    for labels in ([0, 1], [False, True], [0.0, 1.0]):
        assert repr(xpm.ConfusionMatrix(labels).labels) == repr(labels)
    assert xpm.RankingCounts(1).max_k == 1
    with pytest.raises(ValueError, match="max_k"):
        xpm.RankingCounts(True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mutual_info_score", {}),
        ("mutual_info_score", {"contingency": np.array([[3, 1], [0, 2]])}),
        ("normalized_mutual_info_score", {"average_method": "geometric"}),
        ("adjusted_mutual_info_score", {}),
        ("adjusted_mutual_info_score", {"average_method": "max"}),
        ("homogeneity_score", {}),
        ("completeness_score", {}),
        ("v_measure_score", {"beta": 2}),
        ("variation_of_information", {}),
    ],
)
def test_information_scores(name, options, monkeypatch):
    function, rng = getattr(xpm, name), np.random.default_rng(0)
    y_true, y_pred = rng.integers(-2, 9, (2, 300))
    skewed_labels = (rng.random((2, 50_000)) < 0.7).astype(int)
    cases = [
        (y_true, y_pred), (y_true, y_true), (y_true * 3, y_pred // 4), (y_true * 0, y_pred), (y_true * 10**6, y_pred),
        (np.arange(60) % 6, np.arange(60) // 15), (np.arange(5), np.arange(5) // 2), (y_true[:3], y_pred[:3]),
        (y_true[:1], y_pred[:1]), skewed_labels,
    ]  # fmt: skip
    for case in cases * 2:
        expected = function.__wrapped__(*case, **options)
        assert function(*case, **options) == pytest.approx(expected, rel=1e-12, abs=1e-10 * (expected not in (0, 1)))
    if "contingency" not in options:
        monkeypatch.setattr(dispatcher, "_select_tier", None)  # This disables the general path.
        assert type(function(y_true, y_pred, **options)) is float


_RANDOM_SCORES = np.random.default_rng(0).random((6, 3))


@pytest.mark.parametrize("convert_array", [np.array, torch.tensor])
@pytest.mark.parametrize(
    ("create_counts", "y_true", "keyword", "predictions"),
    [
        (lambda: xpm.ConfusionMatrix(3), np.arange(6) % 3, "y_pred", np.arange(6.0) // 2),
        (lambda: xpm.ClassCounts(3), np.arange(6) % 3, "logits", _RANDOM_SCORES),
        (lambda: xpm.TopKCounts(3, max_k=2), np.arange(6) % 3, "logits", _RANDOM_SCORES),
        (lambda: xpm.ScoreCounts(2, bins=4), np.arange(6) % 2, "proba", _RANDOM_SCORES[:, 0]),
        (lambda: xpm.ScoreCounts(2), np.arange(6) % 2, "proba", _RANDOM_SCORES[:, 0]),
        (lambda: xpm.ScoreCounts(2), np.arange(6.0) % 2, "logits", _RANDOM_SCORES[:, 0] - 2),
        (lambda: xpm.ScoreCounts([1, 2]), np.arange(6) % 2 + 1, "logits", _RANDOM_SCORES[:, 0]),
        (lambda: xpm.ScoreCounts(2, ignore_index=0), np.arange(6) % 2, "logits", _RANDOM_SCORES[:, 0]),
        (lambda: xpm.ScoreCounts(3, multilabel=True), np.eye(6, 3, dtype=int), "proba", _RANDOM_SCORES),
        (lambda: xpm.RankingCounts(2), np.eye(6, 3), "scores", _RANDOM_SCORES),
        (lambda: xpm.RankingCounts(2), np.arange(6) % 3, "scores", _RANDOM_SCORES),
        (xpm.ContingencyCounts, np.arange(6) % 3, "y_pred", np.arange(6) // 2),
    ],
)
def test_cached_updates_equal_parsed_updates(create_counts, y_true, keyword, predictions, convert_array):
    def describe_updates(convert_array, last_label, last_prediction):
        counts, errors, arrays = create_counts(), [], [y_true.copy(), predictions.copy()]
        arrays[0].flat[-1], arrays[1].flat[-1] = last_label, last_prediction if arrays[1].dtype == float else 0
        for _ in range(3):
            inputs = list(map(convert_array, arrays))
            try:
                counts.update(inputs[0], **{keyword: inputs[1]})
            except ValueError as error:
                errors.append(str(error))
            if not isinstance(inputs[0], list):  # The counts must not refer to the caller's memory.
                inputs[0][...], inputs[1][...] = 0, 0
        state = counts.state
        return errors, {name: array.tolist() for name, array in (state.arrays or {}).items()}, state.get_flags()

    for last_values in [(1, 1), (1, 0), (7, 1), (-1, 1), (257, 1), (1, math.nan), (1, -1), (1, 5), (1, math.inf)]:
        # Lists have no signature, so they are always parsed.
        assert describe_updates(convert_array, *last_values) == describe_updates(np.ndarray.tolist, *last_values)


def test_first_update_checks_each_batch_for_one_hot_labels():
    labels, one_hot_labels = np.arange(9).reshape(3, 3) % 3, np.eye(3, dtype=int)
    for _ in range(2):
        assert xpm.ConfusionMatrix(3).update(labels, labels).accuracy() == 1
    with pytest.raises(ValueError, match="one_hot"):
        xpm.ConfusionMatrix(3).update(one_hot_labels, one_hot_labels).accuracy()


def test_new_counts_parse_no_arguments(monkeypatch):
    y_true, proba = np.array([0, 1, 1]), np.array([0.2, 0.1, 0.9])
    counts_types = (xpm.ConfusionMatrix, xpm.ScoreCounts)
    expected = [counts_type(2).update(y_true, proba=proba).state_dict() for counts_type in counts_types]
    monkeypatch.setattr(type(xpm.ConfusionMatrix(2).spec), "read_arguments", None)
    monkeypatch.setattr(type(xpm.ScoreCounts(2).spec), "read_arguments", None)
    assert [counts_type(2).update(y_true, proba=proba).state_dict() for counts_type in counts_types] == expected
