"""Time the GPU cases that the log has no record of: `python -m qualification.timing DEVICE SCALE`.

A CUDA error can corrupt the context, so a failed case ends the process and the caller starts another.
"""

import importlib.metadata
import logging
import platform
import sys
import traceback

import gpu_cases
import harness
import torch
from run import create_data_on_device

import xpmetrics as xpm
from qualification.records import append_record, read_records

PACKAGES = ("torch", "triton", "cupy", "jax", "numpy", "torchmetrics", "torcheval", "ignite")


def log_environment(device, scale):
    distributions = importlib.metadata.packages_distributions()
    versions = {
        package: importlib.metadata.version(distributions[package][0]) if package in distributions else None
        for package in PACKAGES
    }
    source, destination = torch.randint(256, (2, int(2**30 * scale)), dtype=torch.uint8, device=device)
    destination.copy_(source)
    append_record(
        "environment",
        device=torch.cuda.get_device_name() if device.type == "cuda" else "CPU",
        versions={"Python": platform.python_version(), **versions},
        copy_bandwidth=2 * source.nbytes / harness.measure_seconds(lambda: destination.copy_(source)),
    )


def profile_kernels(call, call_count=5):
    """Map each CUDA kernel's name to its seconds in one call."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(call_count):
            call()
        torch.cuda.synchronize()
    events = (event for event in profile.key_averages() if event.device_time_total)
    return {event.key[:60]: event.device_time_total / call_count / 1e6 for event in events}


def time_case(case, device, installed_packages):
    job = create_data_on_device(device, case.make_job)
    libraries = [name for name in case.libraries if name in installed_packages]
    times = harness.measure_case(job, libraries, budget_seconds=0.15)
    return {
        "seconds": times.xpmetrics_seconds,
        "peer_seconds": times.baseline_seconds,
        "byte_count": sum(tensor.nbytes for tensor in job.inputs),
        "kernel_seconds": profile_kernels(job.make_xpmetrics_run(harness.get_array_converter("torch")).call)
        if device.type == "cuda"
        else {},
    }


def main():
    logging.disable(logging.WARNING)
    device, scale = torch.device(sys.argv[1]), float(sys.argv[2])
    if not read_records("environment"):
        log_environment(device, scale)
    installed_packages = {name for name, version in read_records("environment")[0]["versions"].items() if version}
    started_names = {record["name"] for record in read_records("case_start")}
    for case in gpu_cases.list_cases(scale):
        if case.name not in started_names:
            append_record("case_start", name=case.name)
            try:
                result = time_case(case, device, installed_packages)
            except Exception:
                append_record("case_error", name=case.name, details=traceback.format_exc()[-3000:])
                raise
            append_record("case", name=case.name, target_ratio=case.target_ratio, **result)


if __name__ == "__main__":
    # Small inputs would otherwise stay on the portable tier for their first 1.5 s.
    with xpm.use_tier("triton" if sys.argv[1] == "cuda" else "scatter"):
        main()
