import os
from pathlib import Path

import pytest
import torch

# Triton reads TRITON_INTERPRET at import time.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
    os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_DEFAULT_DEVICE"] = "cpu"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX shares the GPU with torch and CuPy.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 10**6:  # A longer timeout overflows the milliseconds of `poll`.
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(10**6)
os.environ["MPLBACKEND"] = "Agg"
os.environ.setdefault("KERAS_BACKEND", "torch")
# The experiment trackers write to temporary directories, and contact no host.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", MLFLOW_ALLOW_FILE_STORE="true")
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
# Scripts that run in a subprocess also import the emulation package.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[1] / "benchmarks")])
)

from backends import BACKENDS, open_backend
from optional_packages import skip_if_missing

from xpmetrics.core import spec

JAX_DEVICE_BACKENDS = ("jax-deferred", "jax-gpu")
# These cover the portable tier, the Numba tier and an asynchronous device. Cases on other backends are marked slow.
QUICK_BACKENDS = ("numpy-scatter", "numpy-numba", "torch-numba", "torch-deferred")


def pytest_addoption(parser):
    parser.addoption(
        "--all-jax-cases", action="store_true", help="run every case on JAX devices, not only the first of each test"
    )


def pytest_configure(config):
    # These filters are not in pyproject.toml, because it also applies to other packages' tests that run from .venv.
    for warning_filter in ("error::RuntimeWarning:xpmetrics", "error::xpmetrics.UndefinedMetricWarning"):
        config.addinivalue_line("filterwarnings", warning_filter)


def get_backend_name(item):
    return item.callspec.params.get("array_backend") if hasattr(item, "callspec") else None


@pytest.hookimpl(tryfirst=True)  # The marks must be set before -m selects by them.
def pytest_collection_modifyitems(config, items):
    seen_tests = set()
    for item in items:
        backend_name = get_backend_name(item)
        if backend_name is not None and backend_name not in QUICK_BACKENDS:
            item.add_marker(pytest.mark.slow)
        if backend_name in JAX_DEVICE_BACKENDS and not config.getoption("--all-jax-cases"):
            if (backend_name, item.function) in seen_tests:
                item.add_marker(pytest.mark.skip("JAX compiles every operation for every shape: pass --all-jax-cases"))
            seen_tests.add((backend_name, item.function))


def pytest_runtest_call(item):
    if hasattr(item, "callspec"):
        skip_if_missing(item.callspec.params)


@pytest.fixture(autouse=True)
def fresh_specs():
    """Keep the launches and the recorded metrics that one test caches from the next."""
    spec._shared_specs.clear()


@pytest.fixture(params=BACKENDS)
def array_backend(request):
    """A converter from NumPy data to one backend. The backend's kernel tier is forced during the test."""
    with open_backend(request.param) as backend:
        yield backend


@pytest.fixture(params=["numpy-scatter", "numpy-numba"])
def host_backend(request):
    with open_backend(request.param) as backend:
        yield backend
