"""Qualify a GPU machine from a checkout: run the tests, compute-sanitizer and the benchmark, then print a report.

Each result is appended to results.jsonl in the output directory as it arrives. A part that fails or reaches its
timeout does not stop the others.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from qualification.pytest_plugin import PART_VARIABLE
from qualification.records import LOG_PATH_VARIABLE, append_record, read_records
from qualification.report import format_report

ROOT = Path(__file__).resolve().parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "qualification.pytest_plugin"]
# Together, these modules launch every Triton kernel.
KERNEL_TESTS = [
    "tests/gpu/test_kernels.py",
    "tests/gpu/test_reductions.py",
    "tests/gpu/test_one_shot_paths.py",
    "tests/gpu/test_fused_steps.py",
    "tests/inputs/test_one_hot.py",
    "tests/counts/test_spans.py",
]
TEST_TIME_FRACTION = 0.55


def run_process(name, command, deadline, output_directory, **environment):
    """Run `command` until `deadline`, and return its status. Its output is appended to `name`.log."""
    if shutil.which(command[0]) is None:
        return f"skipped: {command[0]} is not on PATH"
    with open(output_directory / f"{name}.log", "ab") as log:
        environment = os.environ | environment | {PART_VARIABLE: name}
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True)
    try:
        return "failed" if process.wait(deadline - time.monotonic()) else "passed"
    except subprocess.TimeoutExpired:
        return "timeout"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)  # The group includes pytest's workers.
            process.wait()


def run_tests(name, options, deadline):
    if options.device == "cpu":
        selection = ["tests/functions/test_worked_values.py", "-k", "numpy-scatter"]
    else:
        selection = ["-m", "gpu", "-n", str(min(12, max(1, os.cpu_count() - 4)))]
    return run_process(name, [*PYTEST, *selection], deadline, options.output_directory, OMP_NUM_THREADS="1")


def run_sanitizer(tool, options, deadline):
    if options.device == "cpu":
        return "skipped: needs a GPU"
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    command += ["--kernel-name-exclude", "kns=native", "--kernel-name-exclude", "kns=cub"]  # torch's own kernels.
    command += [*PYTEST, "-n", "2", "-m", "gpu", "-k", "cuda-triton", *KERNEL_TESTS]
    # With torch's caching allocator, an out-of-bounds access would still be inside an allocation.
    return run_process(tool, command, deadline, options.output_directory, PYTORCH_NO_CUDA_MEMORY_CACHING="1")


def run_benchmark(name, options, deadline):
    command = [sys.executable, "-m", "qualification.timing", options.device, str(options.scale)]
    has_failed = False
    while True:
        started_count = len(read_records("case_start"))
        status = run_process(name, command, deadline, options.output_directory, XLA_PYTHON_CLIENT_PREALLOCATE="false")
        has_failed |= status == "failed"
        if status != "failed" or len(read_records("case_start")) == started_count:
            return "failed" if has_failed else status


PARTS = {"tests": run_tests, "memcheck": run_sanitizer, "racecheck": run_sanitizer, "benchmark": run_benchmark}


def run_part(name, options, deadline):
    start = time.monotonic()
    status = PARTS[name](name, options, deadline)
    append_record("part", name=name, status=status, seconds=time.monotonic() - start)
    (options.output_directory / "report.md").write_text(format_report())
    print(f"{name}: {status}", file=sys.stderr, flush=True)
    return status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-directory", type=lambda path: Path(path).resolve(), default="qualification")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--timeout", type=float, default=525, help="seconds for all parts together")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only checks this command")
    parser.add_argument("--scale", type=float, default=1, help="a factor for the row counts; 1 needs 30 GB")
    options = parser.parse_args()

    options.output_directory.mkdir(parents=True, exist_ok=True)
    log_path = options.output_directory / "results.jsonl"
    log_path.write_text("")
    search_paths = [ROOT / "src", ROOT / "benchmarks", *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ.update({LOG_PATH_VARIABLE: str(log_path), "PYTHONPATH": os.pathsep.join(map(str, search_paths))})

    # The checks run concurrently. The benchmark needs an idle device, so it follows them.
    start, has_benchmark = time.monotonic(), "benchmark" in options.parts
    check_deadline = start + options.timeout * (TEST_TIME_FRACTION if has_benchmark else 1)
    checks = [name for name in options.parts if name != "benchmark"]
    with ThreadPoolExecutor() as executor:
        statuses = list(executor.map(lambda name: run_part(name, options, check_deadline), checks))
    if has_benchmark:
        statuses.append(run_part("benchmark", options, start + options.timeout))
    print(format_report())
    return int(any(status in ("failed", "timeout") for status in statuses))


if __name__ == "__main__":
    sys.exit(main())
