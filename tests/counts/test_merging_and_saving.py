"""Merging, serialization, and the absence of aliasing between the state and the caller's arrays."""

import base64
import copy
import gc
import io
import json
import math
import pickle
import weakref
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from backends import assert_results_close
from processes import measure_peak_memory
from samples import SAMPLES, SCORE_SAMPLES, make_batch, make_updated_counts

import xpmetrics as xpm

pytestmark = pytest.mark.filterwarnings("ignore:ROC AUC.*may be off")
parametrize_sample = pytest.mark.parametrize("name", SAMPLES)


def assert_sample_metric(counts, name, batch_count=1):
    assert_results_close(counts.compute(SAMPLES[name][2]), SAMPLES[name][3])
    assert_results_close(counts.total_weight, batch_count * (7.5 if name == "weighted" else 6))


@parametrize_sample
def test_merging(array_backend, name):
    create_counts = SAMPLES[name][0]
    first, second = (
        create_counts().update(**make_batch(name, array_backend, rows)) for rows in (slice(2), slice(2, None))
    )
    merged = create_counts() + first + second
    first.reset()
    assert_sample_metric(merged, name)
    assert_sample_metric(make_updated_counts(name) + merged, name, batch_count=2)
    assert array_backend.is_native_result(merged.compute(SAMPLES[name][2]))


@parametrize_sample
def test_copies_are_independent(array_backend, name):
    counts = make_updated_counts(name, array_backend)
    for counts_copy in (copy.copy(counts), copy.deepcopy(counts), pickle.loads(pickle.dumps(counts))):
        assert_sample_metric(counts_copy.update(**make_batch(name, array_backend)), name, batch_count=2)
    if array_backend.name != "jax-gpu":  # JAX unpickles to its default device, which is the CPU in these tests.
        assert array_backend.is_native_result(pickle.loads(pickle.dumps(counts)).total_weight)
    assert_sample_metric(counts, name)


@parametrize_sample
def test_state_dict_round_trip(array_backend, name):
    buffer = io.BytesIO()
    torch.save(make_updated_counts(name, array_backend).state_dict(), buffer)
    buffer.seek(0)
    state = json.loads(json.dumps(torch.load(buffer, weights_only=True)))
    counts = make_updated_counts(name, array_backend).load_state_dict(state)
    assert_sample_metric(counts, name)
    assert_sample_metric(counts.update(**make_batch(name, array_backend)), name, batch_count=2)
    assert_results_close(counts.load_state_dict(SAMPLES[name][0]().state_dict()).total_weight, 0)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("saved/*/*.json")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_states_of_released_formats_load(path):
    assert_sample_metric(SAMPLES[path.stem][0]().load_state_dict(json.loads(path.read_text())), path.stem)


def test_every_sample_has_a_saved_state_in_the_current_format():
    state_directory = (
        Path(__file__).parents[1] / "saved" / f"format-{make_updated_counts('matrix').state_dict()['format']}"
    )
    assert {path.stem for path in state_directory.iterdir()} == set(SAMPLES)


@pytest.mark.parametrize(
    ("corrupt_state", "message"),
    [
        (lambda state: state["arrays"]["table"].update(data=state["arrays"]["table"]["data"][:-8]), "corrupt"),
        (lambda state: state["arrays"]["table"].update(dtype="<f8"), "corrupt"),
        (lambda state: state.pop("arrays"), "corrupt"),
        (lambda state: state.update(arrays=torch.ones(2)), "corrupt"),
        (lambda state: state.update(format=99), "Upgrade"),
        (lambda state: state.clear(), "not a state_dict"),
        (lambda state: state.update(xpm.ConfusionMatrix(4).state_dict()), "classes 3.*have 4"),
        (lambda state: state.update(xpm.ConfusionMatrix(3).state_dict()), "ignore_index"),
        (lambda state: state.update(xpm.ClassCounts(3).state_dict()), "ClassCounts"),
    ],
)
def test_failed_load_leaves_state_unchanged(corrupt_state, message):
    counts = make_updated_counts("matrix")
    state = (counts + counts).state_dict()
    corrupt_state(state)
    with pytest.raises(ValueError, match=message):
        counts.load_state_dict(state)
    assert_sample_metric(counts, "matrix")


def test_merging_counts_with_different_settings_raises():
    with pytest.raises(ValueError, match="threshold"):
        xpm.ConfusionMatrix(2) + xpm.ConfusionMatrix(2, threshold=0.3)
    with pytest.raises(ValueError, match="contain logits"):
        xpm.ScoreCounts(2).update([1], logits=[0.5]) + xpm.ScoreCounts(2).update([1], proba=[0.5])


def test_masked_rows_do_not_affect_stored_scores(array_backend):
    def compute_average_precision(mask):
        counts = xpm.ScoreCounts(2, groups="per_row")
        return counts.update(
            array_backend([1, 0, 1]), proba=array_backend([0.9, 0.3, 0.2]), mask=array_backend(mask)
        ).average_precision()

    assert_results_close(compute_average_precision([False, True, True]), 0.5)
    with pytest.warns(xpm.UndefinedMetricWarning, match="nothing has been counted"):
        assert_results_close(compute_average_precision([False] * 3), math.nan)


@parametrize_sample
def test_empty_counts_return_nan_and_warn(array_backend, name):
    create_counts, _, metric, _ = SAMPLES[name]
    masked = create_counts().update(**make_batch(name, array_backend), mask=array_backend([False] * 6))
    for counts in (
        create_counts(),
        masked,
        make_updated_counts(name, array_backend).reset(),
        create_counts().update(**make_batch(name, array_backend, slice(0))),
    ):
        for zero_division in ("warn", 0):
            with pytest.warns(xpm.UndefinedMetricWarning, match="nothing has been counted"):
                assert_results_close(counts.compute(metric, zero_division=zero_division), math.nan)
        with pytest.raises(xpm.UndefinedMetricError):
            counts.compute(metric, zero_division="raise")


@parametrize_sample
def test_inputs_are_neither_mutated_nor_retained(array_backend, name):
    buffers = make_batch(name)
    counts = SAMPLES[name][0]().update(
        **{keyword: array_backend.convert_array(array) for keyword, array in buffers.items()}
    )
    for keyword, array in buffers.items():
        assert_results_close(array, make_batch(name)[keyword])
        array[...] = 0
    assert_sample_metric(counts, name)


def test_results_do_not_alias_the_state(array_backend):
    counts = make_updated_counts("matrix", array_backend)
    results = [counts.to_array(), counts[0, :], counts[0, 0], counts.support(), counts.total_weight]
    counts.update(**make_batch("matrix", array_backend)).reset()
    assert_results_close(tuple(results), ([[1, 1, 0], [0, 1, 1], [1, 0, 1]], [1, 1, 0], 1, [2, 2, 2], 6))


@pytest.mark.parametrize("name", SCORE_SAMPLES)
@pytest.mark.parametrize("array_backend", ["torch-numba", "torch-scatter"], indirect=True)
def test_autograd_and_inference_mode(array_backend, name):
    with torch.inference_mode():
        counts = make_updated_counts(name, array_backend) + make_updated_counts(name, array_backend)
    batch = make_batch(name, array_backend)
    leaf = batch["proba"].requires_grad_()
    batch["proba"], leaf_reference = leaf * 1, weakref.ref(leaf)
    assert_sample_metric(counts.update(**batch), name, batch_count=3)
    del leaf, batch
    gc.collect()
    assert leaf_reference() is None


def test_a_tensor_can_still_be_resized():
    labels = torch.zeros(2, dtype=torch.int64)
    xpm.ConfusionMatrix(2).update(labels, labels)
    assert labels.resize_(1000).shape == (1000,)


def test_counts_move_to_the_backend_of_the_predictions(array_backend):
    counts = make_updated_counts("matrix").update(**make_batch("matrix", array_backend))
    assert array_backend.is_native_result(counts.to_array())
    assert type(counts.update(**make_batch("matrix")).accuracy()) is float
    assert_sample_metric(counts, "matrix", batch_count=3)


@parametrize_sample
def test_repr_contains_settings_and_total_weight(name):
    counts = make_updated_counts(name)
    prefixes = {"spans": "tags=", "contingency": ")", "instances": "iou_threshold=", "ranking": "max_k=2"}
    expected_prefix = prefixes.get(name, "classes=3")
    assert repr(counts).startswith(f"<{type(counts).__name__}({expected_prefix}")
    assert f"{counts.total_weight:g} counted" in repr(counts)


def test_loading_state_with_different_target_names_raises():
    state = xpm.ConfusionMatrix(2, target_names=["cat", "dog"]).update([0, 1], [0, 0]).state_dict()
    with pytest.raises(ValueError, match="target_names"):
        xpm.ConfusionMatrix(2, target_names=["dog", "cat"]).load_state_dict(state)
    assert xpm.ConfusionMatrix(2).load_state_dict(state).accuracy() == 0.5


def make_modified_state_dict(name, array_name, values=None, **array_record):
    """Return the state dict of sample `name` with `array_name` replaced or removed, and a valid checksum."""
    state = make_updated_counts(name).state_dict()
    if values is not None:
        data = base64.b64encode(zlib.compress(values.tobytes(), 9)).decode()
        array_record = {"dtype": values.dtype.str, "shape": list(values.shape), "data": data} | array_record
    state["arrays"][array_name] = array_record
    if not array_record:
        del state["arrays"][array_name]
    del state["checksum"]
    return state | {"checksum": zlib.crc32(json.dumps(state, sort_keys=True).encode())}


@pytest.mark.parametrize(
    ("name", "array_name", "values"),
    [
        ("matrix", "table", np.ones((1, 5, 4), "i8")),
        ("matrix", "table", np.ones((2, 4, 3), "i8")),
        ("matrix", "table", -np.ones((1, 4, 3), "i8")),
        ("matrix", "table", np.ones((1, 4, 3), "i1")),
        ("matrix", "sums", np.ones((1, 1))),
        ("weighted", "table", np.full((1, 4, 3), np.nan)),
        ("weighted", "table", np.full((1, 4, 3), np.inf)),
        ("top_k", "sums", None),
        ("exact", "scores", np.ones((5, 3))),
        ("exact", "scores", np.full((6, 3), np.nan)),
        ("exact", "truth", np.full(6, 3, "i4")),
        ("exact", "group", np.full(6, 2, "i8")),
    ],
)
def test_invalid_state_with_valid_checksum_raises(name, array_name, values):
    counts = make_updated_counts(name)
    with pytest.raises(ValueError, match="corrupt"):
        counts.load_state_dict(make_modified_state_dict(name, array_name, values))
    assert_sample_metric(counts, name)


@pytest.mark.parametrize(
    ("name", "shape"), [("matrix", [1, 4, 3]), ("per_row", [6, 4, 3]), ("per_row", [500_000, 4, 3])]
)
def test_oversized_compressed_state_raises_before_allocation(name, shape):
    state = make_modified_state_dict(name, "table", np.zeros(6_000_000, "i8"), shape=shape)

    def assert_load_raises():
        with pytest.raises(ValueError, match="corrupt"):
            make_updated_counts(name).load_state_dict(state)

    assert measure_peak_memory(assert_load_raises) < 1_000_000


def test_state_with_maximum_compression_ratio_loads():
    zeros = np.zeros(4_000_000)
    state = xpm.ScoreCounts(2).update(zeros, proba=zeros).state_dict()
    assert xpm.ScoreCounts(2).load_state_dict(state).total_weight == zeros.size


def test_binned_state_of_format_1_accepts_updates():
    state = json.loads((Path(__file__).parents[1] / "saved/format-1/binned.json").read_text())
    counts = SAMPLES["binned"][0]().load_state_dict(state).update(**make_batch("binned"))
    assert_sample_metric(counts, "binned", batch_count=2)
    assert_results_close(counts.roc_curve(1), make_updated_counts("binned").roc_curve(1))
