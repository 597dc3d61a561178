"""Run code in a subprocess, and measure the peak memory of a call."""

import os
import subprocess
import sys
import textwrap
import tracemalloc

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals or resource limits")


def run_python_script(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
    return process


def measure_peak_memory(function):
    function()
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes
