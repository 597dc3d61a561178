"""Time one benchmark case on xpmetrics and on the baseline libraries, after checking that their results match."""

import contextlib
import math
import os
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

import xpmetrics as xpm
from xpmetrics.backends import to_host

CORE_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
NO_NUMBA = "no-numba"  # NumPy input on the scatter tier.
_ROUND_COUNT = 3
_read_executor = ThreadPoolExecutor(CORE_COUNT)

# torcheval and MONAI import two decorators that torch has removed. Without them, their code runs as plain Python.
for _decorator in ("script", "interface"):
    vars(torch.jit).setdefault(_decorator, lambda decorated: decorated)


@dataclass
class TimedCall:
    """A call to time. `get_result` returns the result if `call` does not."""

    call: Callable
    get_result: Callable | None = None


@dataclass
class BenchmarkCase:
    """A workload and its baselines. `make_xpmetrics_run` takes a converter from tensors to the tested array library."""

    make_xpmetrics_run: Callable[[Callable], TimedCall]
    baselines: dict[str, Callable[[], TimedCall]]
    inputs: list = field(default_factory=list)
    bincount: Callable | None = None
    tolerance: float = 1e-4


def to_numpy(tensor):
    # NumPy has no bfloat16, so such scores stay tensors.
    return tensor if tensor.dtype == torch.bfloat16 else tensor.cpu().numpy()


def get_array_converter(name):
    if name == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        return lambda tensor: jax.dlpack.from_dlpack(tensor.contiguous())
    if name == "cupy":
        import cupy

        return lambda tensor: tensor if tensor.dtype == torch.bfloat16 else cupy.from_dlpack(tensor)
    return to_numpy if name in ("numpy", NO_NUMBA) else lambda tensor: tensor


def _measure_mean_seconds(call, call_count):
    start = time.perf_counter()
    for _ in range(call_count):
        result = call()
    if hasattr(result, "block_until_ready"):  # JAX dispatches asynchronously.
        result.block_until_ready()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / call_count


def measure_seconds(call, budget_seconds=0.25):
    """Return the steady-state seconds per call: the minimum over several rounds."""
    time.sleep(0.015)  # Other libraries' threads busy-wait briefly after their last task.
    first_call_seconds = _measure_mean_seconds(call, 1)
    if first_call_seconds > 4 * budget_seconds:
        return first_call_seconds
    call_count = max(1, int(budget_seconds / 7 / first_call_seconds))
    return min(
        _measure_mean_seconds(call, call_count) for _ in range(7 if first_call_seconds < budget_seconds / 7 else 2)
    )


def _compute_result(run):
    result = run.call()
    result = result if run.get_result is None else run.get_result()
    return result if isinstance(result, str) else to_host(result).astype(float)


def _make_bandwidth_calls(tensors):
    """Return calls that measure the memory-bandwidth bound: they read `tensors` once, or on a GPU copy half of each."""
    byte_arrays = [t.contiguous().view(-1).view(torch.uint8) for t in tensors]
    if tensors[0].is_cuda:
        pairs = [array[: len(array) // 2 * 2].clone().chunk(2) for array in byte_arrays]
        return [lambda: [first.copy_(second) for first, second in pairs]]
    byte_arrays = [array.numpy() for array in byte_arrays]
    partitions = [[np.array_split(array, CORE_COUNT)[i] for array in byte_arrays] for i in range(CORE_COUNT)]

    def read_arrays(arrays):
        return [array.max() for array in arrays]

    def read_in_parallel():
        futures = [_read_executor.submit(read_arrays, partition) for partition in partitions[1:]]
        return read_arrays(partitions[0]), [future.result() for future in futures]

    return [lambda: read_arrays(byte_arrays), read_in_parallel]


def _iter_matching_baselines(case, expected):
    """Yield the name, call and first-call seconds of each installed baseline whose result matches `expected`."""
    for name, make_run in case.baselines.items():
        try:
            run = make_run()
        except ImportError as error:
            print(f"<!-- {name} is skipped: {error} -->")
            continue
        start = time.perf_counter()
        actual = _compute_result(run)
        first_call_seconds = time.perf_counter() - start
        if isinstance(actual, str):
            is_match = actual == expected
        else:
            is_match = np.allclose(actual, expected, rtol=case.tolerance, atol=case.tolerance / 10)
        if is_match:
            yield name, run, first_call_seconds
        else:
            print(f"<!-- {name} is excluded: it returns {actual!r:.60}, expected {expected!r:.60} -->")


def _use_library_tier(name):
    return xpm.use_tier("scatter") if name == NO_NUMBA else contextlib.nullcontext()


class Timings(NamedTuple):
    xpmetrics_seconds: dict[str, float]
    baseline_seconds: dict[str, float]
    bandwidth_seconds: float | None


def measure_case(case, libraries, budget_seconds=0.25, *, measure_bandwidth=False):
    """Time xpmetrics on each of `libraries`, and each baseline. Rounds are interleaved to spread system noise."""
    runs = {name: case.make_xpmetrics_run(get_array_converter(name)) for name in libraries}
    baseline_seconds = {}
    bandwidth_seconds = []
    xpmetrics_seconds = dict.fromkeys(libraries, math.inf)
    bandwidth_calls = _make_bandwidth_calls(case.inputs) if measure_bandwidth and case.inputs else []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in libraries:
            with _use_library_tier(name):
                expected = _compute_result(runs[name])
        for name, run, first_call_seconds in _iter_matching_baselines(case, expected):
            runs[name], baseline_seconds[name] = run, first_call_seconds
        for round_index in range(_ROUND_COUNT):
            for name in libraries:
                with _use_library_tier(name):
                    xpmetrics_seconds[name] = min(
                        xpmetrics_seconds[name], measure_seconds(runs[name].call, budget_seconds / _ROUND_COUNT)
                    )
            bandwidth_seconds += [
                measure_seconds(bandwidth_call, budget_seconds / _ROUND_COUNT) for bandwidth_call in bandwidth_calls
            ]
            for name, min_seconds in baseline_seconds.items():
                # A baseline is not timed again if it takes 2 s or more, or over 3 times as long as the fastest.
                if min_seconds < 2 and not (
                    min_seconds > 3 * min(baseline_seconds.values()) and (round_index or min_seconds > 0.3)
                ):
                    baseline_seconds[name] = min(
                        min_seconds, measure_seconds(runs[name].call, budget_seconds / _ROUND_COUNT)
                    )
    return Timings(xpmetrics_seconds, baseline_seconds, min(bandwidth_seconds, default=None))


def format_duration(seconds):
    if seconds is None:
        return ""
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}".replace("1e+03", "1000")


def format_ratio(value):
    return f"{value:.0f}x" if value >= 20 else f"{value:.1f}x"


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))
