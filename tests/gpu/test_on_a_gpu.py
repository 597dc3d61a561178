"""Tests that require a GPU. The `cuda-*` and `cupy-*` backends check the values of every metric."""

import contextlib
import importlib

import numpy as np
import pytest
import torch
from backends import assert_results_close, requires_gpu
from samples import FIXED_SIZE_SAMPLES, SAMPLES, SYNC_FREE_SAMPLES, make_batch

import xpmetrics as xpm

pytestmark = requires_gpu
with_torch = pytest.mark.parametrize("array_backend", ["cuda-scatter", "cuda-triton"], indirect=True)
with_triton = pytest.mark.parametrize("array_backend", ["cuda-triton", "cupy-triton"], indirect=True)


@contextlib.contextmanager
def patch_torch_setting(set_value, value, default):
    set_value(value)
    try:
        yield
    finally:
        set_value(default)


@pytest.mark.parametrize("array_backend", ["cuda-triton", "cupy-triton"], indirect=True)
def test_triton_tier_is_selected(array_backend):
    assert xpm.kernel_tier(array_backend([0])) == "triton"


@with_torch
@pytest.mark.parametrize("name", SYNC_FREE_SAMPLES)
def test_update_does_not_sync(array_backend, name):
    inputs, counts = make_batch(name, array_backend), SAMPLES[name][0]()
    with patch_torch_setting(torch.cuda.set_sync_debug_mode, "error", "default"):
        counts.update(**inputs).update(**inputs)
    assert_results_close(counts.compute(SAMPLES[name][2]), SAMPLES[name][3])


@with_torch
@pytest.mark.parametrize("name", FIXED_SIZE_SAMPLES)
def test_torch_graph_capture(array_backend, name):
    inputs, counts, graph = make_batch(name, array_backend), SAMPLES[name][0](), torch.cuda.CUDAGraph()
    batch_weight = float(counts.update(**inputs).total_weight)
    with torch.cuda.graph(graph):
        counts.update(**inputs)
    counts.reset()
    for _ in range(3):
        graph.replay()
    assert_results_close(counts.total_weight, 3 * batch_weight)


@pytest.mark.parametrize("array_backend", ["cupy-triton"], indirect=True)
@pytest.mark.parametrize("name", FIXED_SIZE_SAMPLES)
def test_cupy_graph_capture(array_backend, name):
    """Graph capture also fails if any operation synchronizes or runs on another stream."""
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        inputs, counts = make_batch(name, array_backend), SAMPLES[name][0]()
        batch_weight = float(counts.update(**inputs).total_weight)
        counts.reset()
        stream.begin_capture()
        counts.update(**inputs)
        graph = stream.end_capture()
        for _ in range(3):
            graph.launch(stream)
        assert_results_close(counts.total_weight, 3 * batch_weight)


@with_torch
def test_the_current_stream_is_used(array_backend):
    labels, counts = torch.zeros(1000, dtype=torch.int64, device="cuda"), xpm.ConfusionMatrix(2)
    counts.update(labels, labels).reset()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(500_000_000)  # On any other stream, the count would run before the fill.
        labels.fill_(1)
        assert_results_close(counts.update(labels, labels).support(), [0, 1000])


@with_torch
def test_deterministic_mode(array_backend):
    torch.manual_seed(0)
    labels, weight = (torch.randint(50_000, (1_000_000,), device="cuda"), torch.rand(1_000_000, device="cuda"))
    with patch_torch_setting(torch.use_deterministic_algorithms, True, False):
        torch.cuda.reset_peak_memory_stats()
        first, second = (xpm.ClassCounts(50_000).update(labels, labels, sample_weight=weight) for _ in range(2))
        assert torch.equal(first.support(), second.support())
        assert_results_close(xpm.matthews_corrcoef(labels, labels), 1)
        assert torch.cuda.max_memory_allocated() < 2**30


@with_triton
def test_inputs_larger_than_int32_range(array_backend):
    convert_tensor = (
        importlib.import_module("cupy").from_dlpack if array_backend.name.startswith("cupy") else lambda tensor: tensor
    )
    labels = torch.zeros(2**31 + 1000, dtype=torch.uint8, device="cuda")
    labels[-7:] = 1
    assert_results_close(
        xpm.ConfusionMatrix(2).update(convert_tensor(labels), convert_tensor(labels)).support(), [2**31 + 993, 7]
    )
    del labels
    logits = torch.zeros(17_000, 128_256, dtype=torch.float16, device="cuda")
    y_true = torch.arange(17_000, device="cuda") * 7
    logits[torch.arange(17_000), y_true] = 1
    assert_results_close(
        xpm.ClassCounts(128_256).update(convert_tensor(y_true), logits=convert_tensor(logits)).accuracy(), 1
    )


@with_triton
@pytest.mark.parametrize("class_count", [3, 100, 1000])
def test_atomic_additions_have_no_data_race(array_backend, class_count):
    """Integer weights sum exactly in any order, so only a data race can change these totals."""
    rng = np.random.default_rng(0)
    y_true, y_pred, weight = rng.integers(class_count, size=(3, 5_000_000))
    expected = np.bincount(y_true * class_count + y_pred, weight, class_count**2).reshape(class_count, class_count)
    counts = xpm.ConfusionMatrix(class_count)
    inputs = (array_backend(y_true), array_backend(y_pred), array_backend(weight))
    for _ in range(20):
        counts.update(*inputs[:2], sample_weight=inputs[2])
    assert_results_close(counts.to_array(), 20 * expected, 0)


def test_nccl(tmp_path):
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        for name, (make_counts, _, metric, expected) in SAMPLES.items():
            assert xpm.distributed.all_reduce(make_counts()).total_weight == 0
            total = xpm.distributed.all_reduce(
                make_counts().update(**make_batch(name, lambda values: torch.tensor(values).cuda()))
            )
            assert total.compute(metric).is_cuda
            assert_results_close(total.compute(metric), expected)
    finally:
        torch.distributed.destroy_process_group()
