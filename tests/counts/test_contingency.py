import copy
import json
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import torch
from backends import assert_results_close
from optional_packages import import_optional
from sklearn.metrics import cluster as sk

import xpmetrics as xpm
from xpmetrics.core import serialization

da = import_optional("dask.array")
ignite_engine = import_optional("ignite.engine")

RNG = np.random.default_rng(0)
Y_TRUE = np.sort(RNG.integers(-3, 9, 200))  # Sorted, so that later batches contain new labels.
Y_PRED = np.where(RNG.random(200) < 0.7, Y_TRUE, RNG.integers(20, size=200)) * 10**10
TABLE, ARI = sk.contingency_matrix(Y_TRUE, Y_PRED), sk.adjusted_rand_score(Y_TRUE, Y_PRED)
BATCH_SLICES = [slice(100, 200), slice(0, 0), slice(0, 50), slice(50, 100)]


@pytest.mark.parametrize("y_true", [Y_TRUE, Y_TRUE.astype(str)], ids=["integers", "strings"])
def test_batched_updates_equal_a_single_update(array_backend, y_true):
    streamed = xpm.ContingencyCounts()
    for batch_slice in BATCH_SLICES:
        streamed.update(y_true[batch_slice], array_backend(Y_PRED[batch_slice]))
    merged = sum(
        xpm.ContingencyCounts().update(y_true[batch_slice], array_backend(Y_PRED[batch_slice]))
        for batch_slice in BATCH_SLICES
    )
    loaded = xpm.ContingencyCounts().load_state_dict(json.loads(json.dumps(streamed.state_dict())))
    for counts in (streamed, merged, loaded, pickle.loads(pickle.dumps(streamed))):
        assert_results_close(counts.to_array(), sk.contingency_matrix(y_true, Y_PRED))
        assert (counts.labels, counts.clusters) == (sorted(set(y_true.tolist())), sorted(set(Y_PRED.tolist())))
        assert counts.scalars(["ari"], "val/") == {"val/ari": pytest.approx(ARI)}
    assert array_backend.is_native_result(streamed.compute("adjusted_rand_score"))
    assert streamed.reset().labels == []


def test_metric_methods_equal_the_functions():
    counts = xpm.ContingencyCounts().update(Y_TRUE, Y_PRED)
    assert len(counts.spec.metrics) == 11
    for name in counts.spec.metrics:
        assert counts.compute(name) == getattr(xpm, name)(Y_TRUE, Y_PRED)
    assert counts.v_measure(beta=2) == xpm.v_measure_score(Y_TRUE, Y_PRED, beta=2)
    assert counts.adjusted_mutual_info(average_method="max") < counts.normalized_mutual_info(average_method="max")
    counts.to_sparse().data[:] = 0
    assert_results_close(xpm.ContingencyCounts.from_array(counts.to_sparse()).to_array(), TABLE)


def test_copies_share_no_names():
    counts = xpm.ContingencyCounts().update(["b"], ["x"])
    counts_copy = copy.copy(counts).update(["a"], ["y"])
    assert (counts.update(["c"], ["x"]).labels, counts_copy.labels) == (["b", "c"], ["a", "b"])


def test_equal_labels_of_different_dtypes_are_merged():
    counts = xpm.ContingencyCounts().update([1, 2], [0, 0]).update([1.0, 2.0**70], [False, True]).update([2], [1])
    assert (counts.labels, counts.to_array().tolist()) == ([1, 2, 2**70], [[2, 0], [1, 1], [0, 1]])


def test_masks_and_ignored_labels(array_backend):
    y_true, y_pred = array_backend([[0, 0, -1], [1, 1, np.nan]]), array_backend([[4, 4, 9], [5, 6, np.nan]])
    counts = xpm.ContingencyCounts(ignore_index=-1).update(y_true, y_pred, mask=array_backend([[1, 1, 1], [1, 1, 0]]))
    assert_results_close(
        counts.update(y_true, y_pred, mask=array_backend([False, False])).to_array(), [[2, 0, 0], [0, 1, 1]]
    )


def test_ragged_and_masked_arrays():
    counts = xpm.ContingencyCounts(ignore_index=["noise", "?"]).update([["a", "noise"], ["b"]], [[1, 2], [3]])
    counts.update(["a", "c"], np.ma.array([3, 7], mask=[False, True]))
    assert (counts.labels, counts.clusters, counts.total_weight) == (["a", "b"], [1, 3], 3)


def test_dask_chunks_with_a_mask(host_backend):
    keep_mask = Y_TRUE != 2
    counts = xpm.ContingencyCounts().update(
        da.from_array(Y_TRUE, chunks=11), da.from_array(Y_PRED, chunks=30), mask=keep_mask
    )
    assert_results_close(counts.to_array(), sk.contingency_matrix(Y_TRUE[keep_mask], Y_PRED[keep_mask]))


def test_memory_scales_with_cell_count_not_row_count():
    counts, labels = xpm.ContingencyCounts(), np.arange(4000) % 7
    for _ in range(60):
        counts.update(labels, labels.astype(str))
        assert sum(len(part["table"]) for part in counts._state.parts) < 70_000
    assert (len(counts.state.arrays["table"]), counts.total_weight) == (7, 240_000)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y_pred": [0, np.nan]}, "y_pred contains a missing value"),
        ({"y_pred": [0, 0.5]}, "0.5, which is not an integer"),
        ({"y_pred": [0, 1, 2]}, "shape"),
        ({"y_pred": [0, 1], "mask": [1, 2]}, "mask"),
        ({"y_pred": [0, 1], "sample_weight": [1, 2]}, "sample_weight"),
        ({"y_pred": [0, 1], "group": [1, 2]}, "group"),
        ({"logits": [[0, 1], [1, 0]]}, "argmax"),
    ],
)
def test_invalid_batch_leaves_state_unchanged(array_backend, arguments, message):
    counts = xpm.ContingencyCounts().update(["a", "b"], array_backend([0, 1]))
    with pytest.raises(ValueError, match=message):
        counts.update(["c", "d"], **{name: array_backend(values) for name, values in arguments.items()})
    assert counts.labels == ["a", "b"]
    assert_results_close(counts.total_weight, 2)


def test_mixed_string_and_numeric_labels_raise():
    counts = xpm.ContingencyCounts().update(["a"], [1])
    for mix_label_types in (
        lambda: counts.update(["b"], ["1"]),
        lambda: counts + xpm.ContingencyCounts().update([1], [1]),
    ):
        with pytest.raises(ValueError, match="mix strings"):
            mix_label_types()
    assert (counts.labels, counts.total_weight) == (["a"], 1)


@pytest.mark.parametrize("strings", [["a", "b", "c"], ["2024-01-01", "20240101", "c"]])
def test_dates_in_one_argument_do_not_affect_strings_in_the_other(strings):
    days = np.arange(3).astype("datetime64[D]")
    assert xpm.ContingencyCounts().update(days, strings).clusters == strings
    assert xpm.adjusted_rand_score(strings, days) == 1


def test_the_columns_of_frames_are_matched_by_name():
    frame = pd.DataFrame({"a": [0, 0], "b": [0, 1]})
    assert xpm.ContingencyCounts().update(frame, frame[["b", "a"]]).compute("ari") == 1


def test_one_hot_rows_are_not_interpreted_as_a_label_map(array_backend):
    rows = array_backend(np.eye(3, dtype=int))
    with pytest.raises(ValueError, match="looks one-hot"):
        xpm.ContingencyCounts().update(rows, rows).to_array()
    with pytest.raises(ValueError, match="argmax"):
        xpm.ContingencyCounts(one_hot=True)
    label_map_counts = xpm.ContingencyCounts(one_hot=False).empty().update(rows, rows)
    assert_results_close((xpm.ContingencyCounts() + label_map_counts).to_array(), [[6, 0], [0, 3]])


@pytest.mark.parametrize("y_true", [Y_TRUE, Y_TRUE.astype(str)], ids=["integers", "strings"])
def test_crosstabs_merge_by_label(y_true):
    merged = sum(
        xpm.ContingencyCounts.from_array(pd.crosstab(y_true[batch_slice], Y_PRED[batch_slice]))
        for batch_slice in BATCH_SLICES
    )
    assert_results_close(merged.to_array(), sk.contingency_matrix(y_true, Y_PRED))
    assert merged.labels == sorted(set(y_true.tolist()))


def test_crosstab_with_margins_raises():
    table = pd.crosstab(Y_TRUE, Y_PRED, margins=True, margins_name="total")
    for read_table in (
        xpm.ContingencyCounts.from_array,
        lambda table: xpm.mutual_info_score(None, None, contingency=table),
    ):
        with pytest.raises(ValueError, match="margins"):
            read_table(table)
    uniform_table = pd.DataFrame([[5, 5], [5, 5]], ["no", "yes"], ["no", "yes"])
    assert xpm.ContingencyCounts.from_array(uniform_table).total_weight == 20


def test_unsupported_operations_raise():
    counts = xpm.ContingencyCounts().update(Y_TRUE, Y_PRED)
    for call, message in [
        (counts.by_group, "no groups"),
        (lambda: counts.compute("f1_macro"), "Known names"),
        (lambda: counts + xpm.ConfusionMatrix(2), "kind"),
        (lambda: counts + xpm.ContingencyCounts(ignore_index=0), "ignore_index"),
        (lambda: xpm.bootstrap(counts, "ari"), "clustering scores"),
        (lambda: jax.jit(lambda x: xpm.rand_score(x, x))(np.arange(3)), "jax.jit"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    with pytest.warns(xpm.UndefinedMetricWarning, match="nothing has been counted"):
        assert np.isnan(list(counts.empty().scalars(list(counts.spec.metrics)).values())).all()


@pytest.mark.parametrize(
    "corrupt_state",
    [
        lambda state: state.replace(label_values=(["a"], None)),
        lambda state: state.replace(label_values=(["a", 1], None)),
        lambda state: state.replace(label_values=(["a", None], None)),
        lambda state: state.replace(label_values=(["a", "b"],)),
        lambda state: state.replace(arrays=state.arrays | {"table": np.array([1, 0])}),
        lambda state: state.replace(arrays=state.arrays | {"table": np.array([1, 0.5])}),
        lambda state: state.replace(arrays=state.arrays | {"pred": np.array([1])}),
    ],
)
def test_corrupt_state_with_valid_checksum_raises(corrupt_state):
    counts = xpm.ContingencyCounts().update(["a", "b"], [-5, 7])
    with pytest.raises(ValueError, match="corrupt"):
        counts.load_state_dict(serialization.serialize_state(counts.spec, corrupt_state(counts.state)))
    assert counts.clusters == [-5, 7]


def test_adapters():
    batches = [(torch.tensor(Y_PRED[batch_slice]), torch.tensor(Y_TRUE[batch_slice])) for batch_slice in BATCH_SLICES]
    metric = xpm.integrations.torchmetrics.CountsMetric(xpm.ContingencyCounts(), "adjusted_rand_score")
    for batch in batches[2:]:
        metric(*batch)
    metric.update(*batches[0])
    assert_results_close(metric.compute(), ARI, 1e-6)
    engine = ignite_engine.Engine(lambda _, batch: batch)
    xpm.integrations.ignite.attach(engine, xpm.ContingencyCounts(), ["ari"])
    assert engine.run(batches).metrics == {"ari": pytest.approx(ARI)}
    compute_metrics = xpm.integrations.transformers.compute_metrics(xpm.ContingencyCounts(), ["ari"])
    assert compute_metrics((Y_PRED, Y_TRUE)) == {"ari": pytest.approx(ARI)}


@pytest.mark.slow
def test_inside_torch_compile():
    @torch.compile(fullgraph=True, backend="aot_eager")
    def run_step(counts, y_true, y_pred):
        return counts.update(y_true, y_pred + 1).compute("ari")

    assert_results_close(run_step(xpm.ContingencyCounts(), torch.tensor(Y_TRUE), torch.tensor(Y_PRED)), ARI)
