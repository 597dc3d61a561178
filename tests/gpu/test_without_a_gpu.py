"""Tests of the GPU code path that run on a CPU. The `torch-triton` backend checks its values."""

import functools
import itertools
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import sklearn.metrics
import torch
from backends import FakeCudaBackend, assert_results_close, interpreter_only, patch_backend_lookup
from samples import FIXED_SIZE_SAMPLES, SAMPLES, SYNC_FREE_SAMPLES, make_batch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import xpmetrics as xpm
from xpmetrics.kernels import dispatcher
from xpmetrics.kernels.triton import CompileError, launch, queries


class OperationRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.calls.append((operation, kwargs or {}))
        return operation(*args, **(kwargs or {}))


def run_with_mock_driver(script, argument):
    process = subprocess.run(
        [sys.executable, Path(__file__).with_name(script), argument], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


@pytest.fixture
def deferred_launches(monkeypatch):
    """A list that receives each launch as a callable, instead of the launch being run."""
    pending_launches, load_kernel = [], launch.load_kernel

    def load_deferred_kernel(*variant):
        run_kernel = load_kernel(*variant)
        return lambda *arguments: pending_launches.append(functools.partial(run_kernel, *arguments))

    monkeypatch.setattr(launch, "load_kernel", load_deferred_kernel)
    launch_kernel = queries.launch_kernel
    monkeypatch.setattr(
        queries, "launch_kernel", lambda *a, **k: pending_launches.append(functools.partial(launch_kernel, *a, **k))
    )
    return pending_launches


@pytest.fixture
def unforced_backend(monkeypatch):
    """A CUDA backend with no forced tier and no compiled variant. Each portable call takes 0.4 s on a fake clock."""
    monkeypatch.setattr(dispatcher, "time", types.SimpleNamespace(perf_counter=itertools.count(0, 0.4).__next__))
    monkeypatch.setattr(dispatcher, "_elapsed_seconds", {})
    monkeypatch.setattr(dispatcher, "_started_tiers", set())
    backend = FakeCudaBackend(triton=True)
    with patch_backend_lookup(torch.Tensor, backend):
        yield backend


@pytest.mark.slow
@interpreter_only
@pytest.mark.parametrize("capability", ["80", "90"])
def test_variants_compile(capability):
    assert run_with_mock_driver("compile_variants.py", capability) == "compiled 62 variants"


@pytest.mark.slow
@interpreter_only
@pytest.mark.parametrize("setup", ["torch", "cupy-alone", "cupy-beside-cpu-torch"])
def test_launcher_with_mock_driver(setup):
    assert run_with_mock_driver("launcher_checks.py", setup) == "passed"


@pytest.mark.parametrize("name", SYNC_FREE_SAMPLES)
def test_portable_update_does_not_sync(name):
    # Fake tensors have no values, so any operation that needs one raises.
    with FakeTensorMode(allow_non_fake_inputs=True):
        inputs = {
            argument_name: torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device="meta")
            for argument_name, array in make_batch(name).items()
        }
        counts = SAMPLES[name][0]()
        with OperationRecorder() as recorder:
            counts.update(**inputs).update(**inputs, mask=torch.empty(6, dtype=torch.int64, device="meta"))
    assert counts.state.error_log.device.type == "meta"
    for operation, options in recorder.calls:
        assert str(options.get("device", "meta")) == "meta"
        assert "index_put" not in str(operation)


@interpreter_only
@pytest.mark.parametrize("name", FIXED_SIZE_SAMPLES)
@pytest.mark.parametrize("array_backend", ["torch-triton"], indirect=True)
def test_triton_update_is_one_launch(array_backend, name, deferred_launches):
    inputs = make_batch(name, array_backend)
    counts = SAMPLES[name][0]().update(**inputs)
    with OperationRecorder() as recorder:
        counts.update(**inputs).update(**inputs)  # The first call caches a launch, and the second reuses it.
    assert len(deferred_launches) == 3
    assert all(operation.is_view for operation, _ in recorder.calls)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (xpm.f1_score, {"average": "macro"}),
        (xpm.f1_score, {"average": None}),
        (xpm.f1_score, {}),
        (xpm.accuracy_score, {}),
        (xpm.confusion_matrix, {"normalize": "true"}),
        (xpm.matthews_corrcoef, {}),
        (xpm.classification_report, {}),
        (xpm.roc_auc_score, {}),
    ],
)
def test_function_makes_at_most_three_small_device_to_host_copies(function, options):
    backend, host_copies = FakeCudaBackend(triton=False), []
    to_numpy = backend.to_numpy
    backend.to_numpy = lambda array: host_copies.append(array.numel()) or to_numpy(array)
    labels = torch.arange(10_000) % 2
    with patch_backend_lookup(torch.Tensor, backend), OperationRecorder() as recorder:
        function(labels, labels.flip(0), **options)
    sync_operations = [
        operation
        for operation, _ in recorder.calls
        if "local_scalar" in str(operation) or "nonzero.d" in str(operation)
    ]
    assert len(host_copies) + len(sync_operations) <= 3
    assert sum(host_copies) < 100


def test_scalars_copies_only_the_table_and_the_error_log():
    backend, host_copies = FakeCudaBackend(triton=False), []
    to_numpy = backend.to_numpy
    backend.to_numpy = lambda array: host_copies.append(array) or to_numpy(array)
    with patch_backend_lookup(torch.Tensor, backend):
        counts = xpm.ConfusionMatrix(3).update(torch.arange(3), torch.arange(3))
        assert set(counts.scalars(["accuracy", "f1_macro", "mcc", "recall_per_class"]).values()) == {1}
        with pytest.raises(ValueError, match="Move the predictions"):
            counts.update(torch.arange(3), [0, 1, 2])
    assert [host_copy.shape for host_copy in host_copies] == [
        counts.state.error_log.shape,
        counts.state.arrays["table"].shape,
    ]


@pytest.mark.parametrize("array_backend", ["torch-deferred", "jax-deferred"], indirect=True)
def test_large_table_is_reduced_on_its_device(array_backend, monkeypatch):
    rng = np.random.default_rng(0)
    y_true, y_pred = rng.integers(0, 300, (2, 5000))
    counts = xpm.ConfusionMatrix(300).update(array_backend(y_true), array_backend(y_pred))
    backend, sizes = counts.state.backend, []
    to_numpy = backend.to_numpy
    monkeypatch.setattr(backend, "to_numpy", lambda array: sizes.append(np.prod(array.shape)) or to_numpy(array))
    value = counts.f1(average="macro")
    assert array_backend.is_native_result(value)
    assert float(value) == pytest.approx(sklearn.metrics.f1_score(y_true, y_pred, average="macro"))
    assert sum(sizes) < 100
    with pytest.raises(ValueError, match="300"):
        counts.update(array_backend([300]), array_backend([0])).accuracy()


@interpreter_only
def test_portable_tier_is_used_when_triton_cannot_compile(monkeypatch, unforced_backend):
    def raise_compile_error(*_):
        raise CompileError("no C compiler")

    monkeypatch.setattr(launch, "load_kernel", raise_compile_error)
    monkeypatch.setattr(dispatcher, "_disabled_tiers", set())
    labels, unforced_backend.compiles_array_operations = torch.arange(3), True
    assert xpm.kernel_tier(labels) == "triton"
    with pytest.warns(RuntimeWarning, match="no C compiler"):
        assert_results_close(xpm.ConfusionMatrix(3).update(labels, labels).support(), [1, 1, 1])
    assert xpm.kernel_tier(labels) == "scatter"
    dispatcher._load_tier.cache_clear()


@interpreter_only
@pytest.mark.parametrize("array_backend", ["torch-triton"], indirect=True)
def test_replay_after_reset_keeps_the_score_type(array_backend, deferred_launches):
    y_true, logits, proba = array_backend([0, 1]), array_backend([-1.0, 1.0]), array_backend([0.1, 0.9])
    counts = xpm.ScoreCounts(2, bins=2).update(y_true, logits=logits).reset()
    deferred_launches[0]()
    assert_results_close(counts.confusion_matrix_at_thresholds()[-1], [0, -torch.inf])
    counts.reset().update(y_true, proba=proba)
    deferred_launches[1]()
    assert_results_close(counts.confusion_matrix_at_thresholds()[-1], [0.5, 0])


def get_buffer_addresses(counts):
    return [array.data_ptr() for array in (*counts._state.arrays.values(), counts._state.error_log)]


@interpreter_only
@pytest.mark.parametrize("name", FIXED_SIZE_SAMPLES)
def test_update_switches_to_triton_in_place_once_compiling_is_amortized(unforced_backend, deferred_launches, name):
    inputs, counts, launch_counts = make_batch(name, torch.tensor), SAMPLES[name][0](), []
    addresses = get_buffer_addresses(counts.update(**inputs))
    for _ in range(5):
        counts.update(**inputs)
        launch_counts.append(len(deferred_launches))
    assert launch_counts == [0, 0, 0, 1, 2]
    assert get_buffer_addresses(counts) == addresses
    counts.reset()
    deferred_launches[0]()
    assert_results_close(counts.compute(SAMPLES[name][2]), SAMPLES[name][3])


@interpreter_only
def test_large_input_uses_triton_immediately(unforced_backend, deferred_launches):
    labels = torch.zeros(1, dtype=torch.int64).expand(1 << 24)
    xpm.ConfusionMatrix(3).update(labels, labels)
    assert len(deferred_launches) == 1


@interpreter_only
def test_graph_capture_does_not_switch_tier(unforced_backend, deferred_launches):
    labels = torch.arange(3)
    counts = xpm.ConfusionMatrix(3).update(labels, labels)
    unforced_backend.is_capturing_graph = lambda: True
    for _ in range(9):
        counts.update(labels, labels)
    unforced_backend.is_capturing_graph = lambda: False
    assert (len(deferred_launches), counts.total_weight) == (0, 30)
    counts.update(labels, labels)
    assert len(deferred_launches) == 1


def test_every_operation_has_a_portable_kernel_under_its_name():
    from xpmetrics.kernels import numba, numpy, operations, portable, triton

    assert all(callable(getattr(operations, name)) for name in portable.KERNELS)
    assert numpy.KERNELS.keys() | numba.KERNELS.keys() | triton.KERNELS.keys() <= portable.KERNELS.keys()
    assert portable.KERNELS.keys() - numba.KERNELS.keys() == dispatcher._OPERATIONS_WITHOUT_NUMBA
