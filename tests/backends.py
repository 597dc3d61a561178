"""Every combination of an array library and a kernel tier, with a common interface."""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import xpmetrics as xpm
from xpmetrics.backends import to_host
from xpmetrics.backends.torch import TorchDevice

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))  # Scripts import this module without pytest.
from emulation.fake_backend import FakeCudaBackend, patch_backend_lookup

HAS_GPU = torch.cuda.is_available()


@dataclass
class BackendFixture:
    name: str
    convert_array: Callable
    is_asynchronous: bool = False

    def __call__(self, values, dtype=None):
        return None if values is None else self.convert_array(np.array(values, dtype))

    def is_native_result(self, result):
        """Return whether `result` has the array type and device of this backend."""
        reference_array = self([0])
        if isinstance(reference_array, np.ndarray):
            return type(result) in (float, np.ndarray)
        return type(result) is type(reference_array) and result.device == reference_array.device


@contextlib.contextmanager
def open_backend(name):
    library, _, tier = name.partition("-")
    with contextlib.ExitStack() as stack:
        stack.enter_context(xpm.use_tier(tier if tier in ("numba", "triton") else "scatter"))
        convert_array, is_asynchronous = np.asarray, False
        if library == "torch":
            convert_array, is_asynchronous = torch.from_numpy, tier in ("deferred", "triton")
            if tier != "numba":
                cpu_backend = TorchDevice(torch.device("cpu"))
                backend = FakeCudaBackend(triton=tier == "triton") if is_asynchronous else cpu_backend
                stack.enter_context(patch_backend_lookup(torch.Tensor, backend))
        elif library == "jax":
            import jax

            from xpmetrics.backends.jax import JaxDevice

            stack.enter_context(jax.enable_x64())
            convert_array, is_asynchronous = jax.numpy.asarray, tier == "deferred"
            if tier == "gpu":
                convert_array, is_asynchronous = (lambda array: jax.device_put(array, jax.devices("gpu")[0])), True
            elif is_asynchronous:
                backend = JaxDevice("mock device", supports_64_bit=True)
                stack.enter_context(patch_backend_lookup(type(convert_array(0)), backend))
        elif library == "strict":
            strict = pytest.importorskip("array_api_strict")
            convert_array = lambda array: strict.asarray(array, device=strict.Device("device1"))  # noqa: E731
        elif library == "cuda":
            convert_array, is_asynchronous = (lambda array: torch.from_numpy(array).cuda()), True
        elif library == "cupy":
            convert_array, is_asynchronous = pytest.importorskip("cupy").asarray, True
        yield BackendFixture(name, convert_array, is_asynchronous)


requires_gpu = [pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="requires a GPU")]
interpreter_only = pytest.mark.skipif(HAS_GPU, reason="the Triton interpreter is disabled when a GPU is available")

GPU_BACKENDS = [
    pytest.param(f"{library}-{tier}", marks=requires_gpu)
    for library in ("cuda", "cupy")
    for tier in ("scatter", "triton")
]
BACKENDS = [
    "numpy-scatter",
    "numpy-numba",
    "torch-numba",
    "torch-scatter",
    "torch-deferred",
    pytest.param("torch-triton", marks=interpreter_only),
    "jax-numba",
    "jax-deferred",
    "strict-scatter",
    *GPU_BACKENDS,
    pytest.param("jax-gpu", marks=requires_gpu),
]


def assert_results_close(actual, expected, tolerance=1e-9):
    """Assert that `actual`, an array of any library or a tuple of arrays, equals `expected` within `tolerance`."""
    if isinstance(expected, tuple):
        assert len(actual) == len(expected)
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_results_close(actual_item, expected_item, tolerance)
    elif expected is None:
        assert actual is None
    else:
        assert to_host(actual).shape == np.shape(expected)
        np.testing.assert_allclose(to_host(actual), expected, rtol=tolerance, atol=tolerance / 1000)
