"""Clustering scores."""

import itertools
from functools import partial

import data
import numpy as np
from harness import BenchmarkCase, TimedCall, to_numpy
from jobs import import_symbol, make_function_baseline, make_sklearn_baseline

import xpmetrics as xpm

# Maps an xpmetrics function to its names in genieclust and in torchmetrics.
BASELINE_NAMES = {
    "adjusted_rand_score": ("adjusted_rand_score", "adjusted_rand_score"),
    "rand_score": ("rand_score", "rand_score"),
    "fowlkes_mallows_score": (None, "fowlkes_mallows_index"),
    "mutual_info_score": ("mi_score", "mutual_info_score"),
    "normalized_mutual_info_score": ("normalized_mi_score", "normalized_mutual_info_score"),
    "adjusted_mutual_info_score": ("adjusted_mi_score", "adjusted_mutual_info_score"),
    "v_measure_score": (None, "v_measure_score"),
    "pair_confusion_matrix": (None, None),
    "contingency_matrix": (None, None),
}
_MAX_DENSE_CLUSTER_COUNT = 5000  # Above this, the dense tables of genieclust and torchmetrics take gigabytes.


def make_score_case(name, row_count, cluster_count, pattern="accurate", only_baseline=None):
    y_true, y_pred = data.make_labels(row_count, cluster_count, pattern)
    (genieclust_name, torchmetrics_name), arrays = BASELINE_NAMES[name], (to_numpy(y_true), to_numpy(y_pred))
    baselines = {"scikit-learn": make_sklearn_baseline(f"cluster.{name}", y_true, y_pred)}
    # On larger inputs, torchmetrics and genieclust's information scores are much slower, up to minutes per call.
    is_small = row_count * cluster_count < 5 * 10**7
    if genieclust_name and cluster_count <= _MAX_DENSE_CLUSTER_COUNT and (is_small or "rand" in name):
        baselines["genieclust"] = make_function_baseline(f"genieclust.compare_partitions.{genieclust_name}", *arrays)
    if (
        torchmetrics_name
        and cluster_count <= _MAX_DENSE_CLUSTER_COUNT
        and (is_small or y_true.is_cuda)
        and ("adjusted_mutual" not in name or row_count <= 100)
    ):
        baselines["torchmetrics"] = make_function_baseline(
            f"torchmetrics.functional.clustering.{torchmetrics_name}", y_pred, y_true
        )

    def make_xpmetrics_run(convert):
        return TimedCall(partial(getattr(xpm, name), convert(y_true), convert(y_pred)))

    return BenchmarkCase(
        make_xpmetrics_run, {only_baseline: baselines[only_baseline]} if only_baseline else baselines, [y_true, y_pred]
    )


def _make_encoded_label_case(row_count, cluster_count, encode_labels):
    """Make an adjusted Rand index case with label types that genieclust and torchmetrics do not support."""
    inputs = [encode_labels(to_numpy(labels)) for labels in data.make_labels(row_count, cluster_count, "accurate")]
    baselines = {"scikit-learn": make_function_baseline("sklearn.metrics.adjusted_rand_score", *inputs)}
    return BenchmarkCase(lambda _: TimedCall(partial(xpm.adjusted_rand_score, *inputs)), baselines)


LABEL_ENCODERS = {
    "integers far apart": lambda labels: labels * 0x9E3779B97F4A7C1,
    "floats": lambda labels: labels.astype(float),
    "NumPy text": lambda labels: np.char.add("cluster ", labels.astype("U6")),
    "text in pandas": lambda labels: import_symbol("pandas.Series")(labels).astype(str),
}


def make_streaming_case(row_count, cluster_count, batch_size):
    """Make a case that creates the counts, updates them in batches of `batch_size` rows and computes the score."""
    y_true, y_pred = data.make_labels(row_count, cluster_count, "accurate")
    batches = list(zip(y_true.split(batch_size), y_pred.split(batch_size), strict=True))

    def make_xpmetrics_run(convert):
        inputs = [tuple(map(convert, batch)) for batch in batches]

        def run_epoch():
            counts = xpm.ContingencyCounts()
            for batch in inputs:
                counts.update(*batch)
            return counts.compute("mutual_info_score")

        return TimedCall(run_epoch)

    def make_baseline_run():
        metric = import_symbol("torchmetrics.clustering.MutualInfoScore")()
        return TimedCall(lambda: (metric.reset(), [metric.update(p, t) for t, p in batches], metric.compute())[-1])

    return BenchmarkCase(make_xpmetrics_run, {"torchmetrics": make_baseline_run}, [y_true, y_pred])


def make_matching_case(row_count, cluster_count):
    y_true, y_pred = data.make_labels(row_count, cluster_count, "accurate")

    def compute_with_scipy():
        table = import_symbol("sklearn.metrics.cluster.contingency_matrix")(to_numpy(y_true), to_numpy(y_pred))
        return table[import_symbol("scipy.optimize.linear_sum_assignment")(table, maximize=True)].sum() / row_count

    def make_xpmetrics_run(convert):
        return TimedCall(partial(xpm.clustering_accuracy_score, convert(y_true), convert(y_pred)))

    return BenchmarkCase(
        make_xpmetrics_run, {"scikit-learn and SciPy": lambda: TimedCall(compute_with_scipy)}, [y_true, y_pred]
    )


def iter_cases():
    sizes = [(100, 5), (7000, 30), (130_000, 2), (130_000, 700), (1_700_000, 37), (1_700_000, 200_000), (10**7, 3000)]
    for name, (row_count, cluster_count) in itertools.product(BASELINE_NAMES, sizes):
        is_main_metric = name in ("adjusted_rand_score", "normalized_mutual_info_score")
        # On the larger sizes, scikit-learn's adjusted mutual information takes from minutes to hours.
        if is_main_metric or row_count <= 130_000:
            yield (
                f"clustering, `{name}`, {row_count:,}, K={cluster_count:,}",
                row_count,
                partial(make_score_case, name, row_count, cluster_count),
            )
    for pattern in ("uniform", "skewed", "sorted"):
        make_case = partial(make_score_case, "adjusted_rand_score", 600_000, 300, pattern)
        yield f"clustering, `adjusted_rand_score`, 600,000, K=300, {pattern}", 600_000, make_case
    for (encoding, encode_labels), cluster_count in itertools.product(LABEL_ENCODERS.items(), (40, 50_000)):
        yield (
            f"clustering, {encoding}, 300,000, K={cluster_count:,}",
            300_000,
            partial(_make_encoded_label_case, 300_000, cluster_count, encode_labels),
        )
    for batch_size in (256, 20_000):
        yield (
            f"clustering, 400,000 in batches of {batch_size:,}, K=60",
            batch_size,
            partial(make_streaming_case, 400_000, 60, batch_size),
        )
    yield "clustering, `clustering_accuracy_score`, 400,000, K=900", 400_000, partial(make_matching_case, 400_000, 900)
