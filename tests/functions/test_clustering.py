import itertools
import math
from fractions import Fraction

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from backends import assert_results_close, patch_backend_lookup
from optional_packages import import_optional
from scipy import optimize, sparse, stats
from sklearn.metrics import cluster as sk

import xpmetrics as xpm
from xpmetrics.backends.jax import JaxDevice
from xpmetrics.formulas.expected_mutual_info import compute_expected_mutual_info

pl = import_optional("polars")
da = import_optional("dask.array")

SKLEARN_SCORE_NAMES = [name for name in xpm.ContingencyCounts().spec.metrics if hasattr(sk, name)]
SKLEARN_FUNCTION_NAMES = [
    *SKLEARN_SCORE_NAMES,
    "homogeneity_completeness_v_measure",
    "pair_confusion_matrix",
    "contingency_matrix",
]


def make_cluster_labels(row_count, class_count, cluster_count, match_fraction=0.7):
    rng = np.random.default_rng(row_count)
    y_true = rng.integers(class_count, size=row_count)
    return y_true, np.where(
        rng.random(row_count) < match_fraction, y_true % cluster_count, rng.integers(cluster_count, size=row_count)
    )


Y_TRUE, Y_PRED = make_cluster_labels(300, 5, 8)
ARI = sk.adjusted_rand_score(Y_TRUE, Y_PRED)


@pytest.mark.parametrize(
    ("y_true", "y_pred"),
    [
        (Y_TRUE, Y_PRED),
        (Y_TRUE * 10**15 - 7, Y_PRED - 3),
        make_cluster_labels(700, 150, 200),
        (Y_TRUE + 1000, Y_PRED.astype(np.float32)),
    ],
    ids=["small range", "large range", "sparse", "offset and floats"],
)
def test_values_are_those_of_scikit_learn(array_backend, y_true, y_pred):
    assert len(SKLEARN_FUNCTION_NAMES) == 12
    for name in SKLEARN_FUNCTION_NAMES:
        result = getattr(xpm, name)(array_backend(y_true), array_backend(y_pred))
        assert_results_close(result, getattr(sk, name)(y_true, y_pred))
        assert array_backend.is_native_result(result[0] if isinstance(result, tuple) else result)


def test_tables_above_the_host_copy_limit_are_scored_on_the_device(array_backend, monkeypatch):
    monkeypatch.setattr("xpmetrics.evaluators.host_transfer.MAX_HOST_ELEMENT_COUNT", 0)
    y_true, y_pred = np.array([0, 0, 0, 1, 1, 7]), np.array([1, 1, 2, 2, 2, 2])
    for name in SKLEARN_FUNCTION_NAMES:
        assert_results_close(
            getattr(xpm, name)(array_backend(y_true), array_backend(y_pred)), getattr(sk, name)(y_true, y_pred)
        )
    assert_results_close(xpm.clustering_accuracy_score(array_backend(y_true), array_backend(y_pred)), 4 / 6)
    assert_results_close(xpm.rand_score(array_backend([]), array_backend([])), 1.0)


def test_every_pair_of_small_partitions():
    for row_count in range(1, 5):
        partitions = [
            p
            for p in itertools.product(range(row_count), repeat=row_count)
            if all(np.diff([-1, *np.maximum.accumulate(p)]) < 2)
        ]
        for y_true, y_pred, name in itertools.product(partitions, partitions, SKLEARN_SCORE_NAMES):
            if row_count < 4 or "adjusted" in name:
                assert getattr(xpm, name)(y_true, y_pred) == pytest.approx(getattr(sk, name)(y_true, y_pred), abs=1e-12)


def test_options():
    for method in ("min", "geometric", "arithmetic", "max"):
        for name in ("normalized_mutual_info_score", "adjusted_mutual_info_score"):
            assert_results_close(
                *(getattr(library, name)(Y_TRUE, Y_PRED, average_method=method) for library in (xpm, sk))
            )
            assert getattr(xpm, name)(Y_TRUE, 9 - Y_TRUE, average_method=method) == 1
        assert xpm.adjusted_mutual_info_score(Y_TRUE, np.arange(300), average_method=method) == 0
    assert_results_close(xpm.v_measure_score(Y_TRUE, Y_PRED, beta=0.3), sk.v_measure_score(Y_TRUE, Y_PRED, beta=0.3))
    table = sk.contingency_matrix(Y_TRUE, Y_PRED)
    assert_results_close(xpm.contingency_matrix(Y_TRUE, Y_PRED, sparse=True).toarray(), table)
    for contingency in (table, sparse.coo_matrix(table), torch.tensor(table).float(), table.tolist()):
        assert_results_close(
            xpm.mutual_info_score(None, None, contingency=contingency), sk.mutual_info_score(Y_TRUE, Y_PRED)
        )


def test_contingency_options(array_backend):
    table = sk.contingency_matrix(Y_TRUE, Y_PRED)
    assert_results_close(xpm.contingency_matrix(array_backend(Y_TRUE), array_backend(Y_PRED), eps=0.1), table + 0.1)
    assert (
        xpm.contingency_matrix(array_backend(Y_TRUE), array_backend(Y_PRED), dtype=np.int16).dtype
        == array_backend([0], np.int16).dtype
    )
    assert_results_close(
        xpm.mutual_info_score(None, None, contingency=array_backend(table)), sk.mutual_info_score(Y_TRUE, Y_PRED)
    )


def test_hand_computed_values(array_backend):
    y_true, y_pred = array_backend([0, 0, 1, 1]), array_backend([5, 5, 6, 7])
    assert_results_close(xpm.variation_of_information(y_true, y_pred), math.log(2) / 2)
    assert_results_close(xpm.clustering_accuracy_score(y_true, y_pred), 3 / 4)
    # Greedy matching, starting with the largest cell, would give 3 / 7.
    assert_results_close(
        xpm.clustering_accuracy_score(array_backend([0, 0, 0, 0, 0, 1, 1]), array_backend([0, 0, 0, 1, 1, 0, 0])), 4 / 7
    )


@pytest.mark.parametrize("max_dense_cell_count", [0, 1 << 22])
@pytest.mark.parametrize("shape", [(300, 40, 25, 0.0), (90, 30, 70, 0.5), (2000, 300, 300, 0.3), (50, 1, 9, 0.0)])
def test_matching_is_optimal(shape, max_dense_cell_count, monkeypatch):
    monkeypatch.setattr("xpmetrics.evaluators.matching._MAX_DENSE_CELL_COUNT", max_dense_cell_count)
    y_true, y_pred = make_cluster_labels(*shape)
    table = sk.contingency_matrix(y_true, y_pred)
    max_matched_count = table[optimize.linear_sum_assignment(table, maximize=True)].sum()
    assert_results_close(xpm.clustering_accuracy_score(y_true, y_pred), max_matched_count / len(y_true))


def test_the_matching_of_small_tables_with_ties():
    for table in np.random.default_rng(0).poisson(0.6, (300, 4, 5)):
        max_matched_count = table[optimize.linear_sum_assignment(table, maximize=True)].sum()
        assert_results_close(
            xpm.ContingencyCounts.from_array(table).compute("clustering_accuracy_score"),
            max_matched_count / table.sum(),
        )


FORMS = {
    "strings": lambda x: [f"c{label}" for label in x],
    "NumPy strings": lambda x: x.astype(str),
    "categorical": lambda x: pd.Series(pd.Categorical(x, categories=[99, *range(8)][::-1])),
    "polars": lambda x: pl.Series(x.astype(str)),
    "arrow": lambda x: pa.array(x.astype(str)).dictionary_encode(),
    "uint64": lambda x: x.astype(np.uint64) + np.uint64(2**63 - 3),
    "beyond uint64": lambda x: [int(label) << 70 for label in x],
    "large floats": lambda x: x * 1e30,
    "full int64 range": lambda x: np.where(x == 0, -(2**63), 2**63 - 9 + x),
    "int8": lambda x: (x * 36 - 128).astype(np.int8),
    "dates": lambda x: x.astype("datetime64[D]"),
    "column": lambda x: x[:, None],
    "bfloat16": lambda x: torch.tensor(x).bfloat16(),
    "dask": lambda x: da.from_array(x, chunks=23),
    "dask strings": lambda x: da.from_array(x.astype(str), chunks=70),
}


@pytest.mark.parametrize("form", FORMS)
def test_label_formats(host_backend, form):
    convert = FORMS[form]
    for y_true, y_pred in ((convert(Y_TRUE), Y_PRED), (Y_TRUE, convert(Y_PRED)), (convert(Y_TRUE), convert(Y_PRED))):
        assert_results_close(xpm.contingency_matrix(y_true, y_pred), sk.contingency_matrix(Y_TRUE, Y_PRED))


def test_string_and_boolean_labels_with_clusters_on_a_device(array_backend):
    assert_results_close(xpm.adjusted_rand_score(Y_TRUE.astype(str), array_backend(Y_PRED)), ARI)
    assert_results_close(
        xpm.adjusted_rand_score(array_backend(Y_TRUE > 1), array_backend(Y_PRED, np.uint8)),
        sk.adjusted_rand_score(Y_TRUE > 1, Y_PRED),
    )


def test_many_clusters(host_backend):
    y_true, y_pred = make_cluster_labels(300_000, 200_000, 200_000, match_fraction=0.95)
    assert_results_close(xpm.adjusted_rand_score(y_true, y_pred), sk.adjusted_rand_score(y_true, y_pred))
    assert 0.85 < xpm.adjusted_mutual_info_score(y_true, y_pred) < 0.95 < xpm.clustering_accuracy_score(y_true, y_pred)
    with pytest.raises(ValueError, match="sparse=True"):
        xpm.contingency_matrix(y_true, y_pred)


def test_a_device_with_32_bits():
    y_true, y_pred = make_cluster_labels(60_000, 100_000, 100_000)
    with patch_backend_lookup(type(jax.numpy.zeros(1)), JaxDevice("mock device", supports_64_bit=False)):
        counts = xpm.ContingencyCounts().update(y_true, jax.numpy.asarray(y_pred))
        result = (counts + counts).compute("ari")
    assert isinstance(result, jax.Array)
    assert_results_close(result, sk.adjusted_rand_score(np.tile(y_true, 2), np.tile(y_pred, 2)), 1e-6)


@pytest.mark.parametrize("scale", [10**7, 10**9, 10**13])
def test_pair_counts_of_large_tables(array_backend, scale):
    table = np.array([[90, 7, 0], [3, 80, 20]]) * scale + 1
    tp, true_pair_count, predicted_pair_count, total_pair_count = (
        sum(n * (n - 1) for n in np.ravel(sizes).tolist()) for sizes in (table, table.sum(1), table.sum(0), table.sum())
    )
    counts = xpm.ContingencyCounts.from_array(array_backend(table))
    expected_pair_count = Fraction(true_pair_count * predicted_pair_count, total_pair_count)
    assert_results_close(
        counts.compute("ari"),
        float((tp - expected_pair_count) / (Fraction(true_pair_count + predicted_pair_count, 2) - expected_pair_count)),
        1e-14,
    )
    pairs = [
        [total_pair_count - true_pair_count - predicted_pair_count + tp, predicted_pair_count - tp],
        [true_pair_count - tp, tp],
    ]
    assert_results_close(counts.pair_confusion_matrix(), np.array(pairs, float), 1e-15)
    if scale == 10**7:
        assert xpm.ContingencyCounts.from_array(table).pair_confusion_matrix().tolist() == pairs
    assert_results_close(counts.compute("ami"), xpm.ContingencyCounts.from_array(table).compute("nmi"), 1e-8)


@pytest.mark.parametrize(
    ("class_sizes", "cluster_sizes"),
    [
        ([8190, 8190], [8190, 8190]),
        ([8200, 8200], [8200, 8200]),
        ([99_990, 7, 3], [1, 99_999]),
        ([18_000, 2000], [10_000, 9000, 1000]),
    ],
)
def test_expected_mutual_information_equals_the_untruncated_sum(class_sizes, cluster_sizes):
    row_count, expected = sum(class_sizes), 0
    for a, b in itertools.product(class_sizes, cluster_sizes):
        n = np.arange(1, min(a, b) + 1)
        expected += stats.hypergeom.pmf(n, row_count, a, b) @ (n / row_count * np.log(n * row_count / (a * b)))
    actual = compute_expected_mutual_info(np, np.array(class_sizes, float), np.array(cluster_sizes, float))
    assert actual == pytest.approx(expected, rel=1e-8, abs=0)


def test_no_rows(array_backend):
    for name in SKLEARN_SCORE_NAMES:
        assert_results_close(
            getattr(xpm, name)(array_backend([]), array_backend([])),
            float(name not in ("mutual_info_score", "fowlkes_mallows_score")),
        )
    assert_results_close(xpm.clustering_accuracy_score(array_backend([]), array_backend([])), 1.0)
    assert_results_close(xpm.pair_confusion_matrix(array_backend([]), array_backend([])), np.zeros((2, 2)))
    assert_results_close(xpm.contingency_matrix(array_backend([]), array_backend([])), np.zeros((0, 0)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xpm.rand_score([0, 1], [0, 1, 1]), "labels_true has shape"),
        (lambda: xpm.rand_score(np.eye(2), np.eye(2)), "one label per row"),
        (lambda: xpm.rand_score([0, 1], ["a", None]), "labels_pred contains a missing value"),
        (lambda: xpm.rand_score([0, "a"], [0, 1]), "mix strings"),
        (lambda: xpm.rand_score([0, 1], [0, np.inf]), "not an integer"),
        (lambda: xpm.clustering_accuracy_score(*make_cluster_labels(400_000, 60_000, 60_000, 0)), "no dominant match"),
        (lambda: xpm.rand_score(0, 1), "not scalars"),
        (lambda: xpm.v_measure_score([0], [0], beta=-1), "beta"),
        (lambda: xpm.adjusted_mutual_info_score([0], [0], average_method="mean"), "average_method"),
        (lambda: xpm.contingency_matrix([0], [0], eps=1, sparse=True), "eps"),
        (lambda: xpm.contingency_matrix([0] * 200, [0] * 200, dtype=np.int8), "int8 cannot represent"),
        (lambda: xpm.contingency_matrix([0] * 2049, [0] * 2049, dtype=np.float16), "float16 cannot represent"),
        (lambda: xpm.contingency_matrix([0, 0], [0, 0], dtype=bool), "bool cannot represent"),
        (lambda: xpm.mutual_info_score(None, None, contingency=[[1, -1]]), "non-negative integers"),
        (lambda: xpm.mutual_info_score(None, None, contingency=[[1, 0.5]]), "non-negative integers"),
        (lambda: xpm.mutual_info_score(None, None, contingency=[1, 2]), "a row per class"),
        (lambda: xpm.mutual_info_score(None, None, contingency=[[2**62, 2**62]]), "fewer than"),
        (
            lambda: xpm.ContingencyCounts.from_array(sparse.diags_array(np.arange(9000.0))).compute("ami"),
            "pairs of sizes",
        ),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
