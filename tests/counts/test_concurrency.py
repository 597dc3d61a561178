"""Threads, forks and KeyboardInterrupt."""

import itertools
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from processes import linux_only, run_python_script
from samples import SAMPLES, make_batch, make_updated_counts

import xpmetrics as xpm

LABELS = np.arange(2_000_000) % 7


def compute_f1(_=None):
    return xpm.f1_score(LABELS, LABELS, average="macro")


def test_calls_from_several_threads(host_backend):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_f1, range(12))) == [1] * 12


@pytest.mark.parametrize("name", SAMPLES)
def test_concurrent_updates_are_all_counted(host_backend, name):
    counts, batch = SAMPLES[name][0](), make_batch(name)
    batch_weight = counts.update(**batch).total_weight
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda _: counts.update(**batch).total_weight, range(199)))
    assert counts.total_weight == 200 * batch_weight
    assert all(total % batch_weight == 0 for total in totals)


@pytest.mark.slow
@linux_only
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fork_after_use(host_backend):
    compute_f1()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(compute_f1, range(2)).get(timeout=60) == [1, 1]
    loader = torch.utils.data.DataLoader(
        range(2), collate_fn=compute_f1, num_workers=2, timeout=60, multiprocessing_context="fork"
    )
    assert list(loader) == [1, 1]


def run_with_interrupt(line_index, function):
    """Call `function` and raise KeyboardInterrupt before traced line `line_index`. Return whether it was raised."""
    line_counter = itertools.count()

    def trace_lines(frame, event, _):
        # Python never delivers a signal on the line that releases a lock, but a trace function would.
        if not any(f"xpmetrics/{layer}/" in frame.f_code.co_filename for layer in ("core", "kernels", "backends")):
            return None
        if event == "line" and next(line_counter) == line_index:
            raise KeyboardInterrupt
        return trace_lines

    sys.settrace(trace_lines)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.slow
@linux_only
def test_signals_during_updates_leak_no_lock():
    run_python_script("""
        import signal, numpy as np, xpmetrics as xpm
        counts, labels = xpm.ConfusionMatrix(2), np.zeros(2, int)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with xpm.use_tier("scatter"):
            counts.update(labels, labels)
            for trial in range(3000):
                try:
                    signal.setitimer(signal.ITIMER_REAL, 1e-5 + trial * 1e-7)
                    while True:
                        counts.discard_invalid().update(labels, labels)
                except KeyboardInterrupt:
                    assert not counts._lock._is_owned()
    """)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("variant", ["none", "weights", "many rows"])
def test_interrupted_update_is_atomic(host_backend, name, variant):
    batch = make_batch(name) | (
        {"sample_weight": np.full(6, 0.5)} if variant == "weights" and name != "contingency" else {}
    )
    if variant == "many rows" and name != "per_row":
        batch = {keyword: np.concatenate([array] * 3000) for keyword, array in batch.items()}
    valid_states = make_updated_counts(name).state_dict(), make_updated_counts(name).update(**batch).state_dict()
    for line_index in itertools.count(step=3 if variant == "many rows" else 1):
        counts = make_updated_counts(name)
        is_interrupted = run_with_interrupt(line_index, partial(counts.update, **batch))
        assert counts.state_dict() in valid_states
        if not is_interrupted:
            break
    assert line_index > 30


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("phase", ["import", "compile"])
def test_calls_succeed_after_sigint_during_numba_startup(phase):
    process = run_python_script(f"""
        import signal, sys, xpmetrics as xpm

        def raise_sigint(event, arguments):
            is_kernel_load = event == "open" and str(arguments[0]).endswith(".nbi")
            is_numba_import = event == "import" and arguments[0] == "numba.core.cpu"
            if pending_signals and (is_kernel_load if {phase == "compile"} else is_numba_import):
                signal.raise_signal(pending_signals.pop())

        def compute_accuracy():
            with xpm.use_tier("numba"):
                return xpm.ConfusionMatrix(2).update([0, 1], [0, 0]).accuracy()

        pending_signals = [signal.SIGINT]
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(raise_sigint)
        try:
            compute_accuracy()
        except KeyboardInterrupt:
            print("interrupted", compute_accuracy())
    """)
    assert (process.stdout, process.stderr) == ("interrupted 0.5\n", "")


@pytest.mark.slow
@linux_only
def test_fork_while_another_thread_starts_numba_or_counts():
    run_python_script("""
        import os, signal, threading, time, numpy as np, xpmetrics as xpm
        import logging  # It registers an at-fork hook that acquires its module lock.
        labels, counts, stop_event = np.arange(1_000_000) % 3, xpm.ConfusionMatrix(3), threading.Event()

        def update_counts():
            with xpm.use_tier("numba"):
                return counts.update(labels, labels).total_weight

        def update_until_stopped():
            while not stop_event.is_set():
                update_counts()

        threading.Thread(target=update_until_stopped, daemon=True).start()
        for _ in range(6):
            time.sleep(0.05)
            if not (child_pid := os.fork()):
                signal.alarm(200)
                os._exit(update_counts() % labels.size != 0)
            assert os.waitpid(child_pid, 0)[1] == 0
        stop_event.set()
    """)
