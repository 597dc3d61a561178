"""Automatic tier selection, and the fallback when Numba is missing or fails to import."""

import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from processes import run_python_script

import xpmetrics as xpm


@pytest.mark.slow
def test_import_and_a_small_call_load_only_required_dependencies():
    process = run_python_script("""
        import sys, numpy
        before = set(sys.modules)
        import xpmetrics
        xpmetrics.f1_score([0, 1], [0, 1])
        xpmetrics.roc_auc_score([0, 1], [0.2, 0.4])
        print(*sorted({name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names))
    """)
    assert set(process.stdout.split()) <= {"array_api_compat", "numpy", "xpmetrics"}


# The fake clock advances by 0.1 seconds per call, so that tier selection does not depend on the machine's speed.
FAKE_CLOCK_SCRIPT = """
    import itertools, sys, types, numpy as np, xpmetrics as xpm
    from xpmetrics.kernels import dispatcher
    dispatcher.time = types.SimpleNamespace(perf_counter=itertools.count(0, 0.1).__next__)
    labels = np.arange(2_000_000) % 3
"""
LARGE_CALL_SCRIPT = (
    FAKE_CLOCK_SCRIPT
    + """
    print(min(xpm.f1_score(labels, labels, average="macro") for _ in range(8)), xpm.kernel_tier(labels))
"""
)


@pytest.mark.slow
def test_numba_is_selected_once_its_load_cost_is_amortized():
    process = run_python_script(
        FAKE_CLOCK_SCRIPT
        + """
    counts = xpm.ConfusionMatrix(3)
    for _ in range(8):
        counts.update(labels[:100], labels[:100])
        kernels = sys.modules.get("xpmetrics.kernels.numba.labels")
        print(len(kernels.count_in_place.signatures) if kernels else "-", end="")
    assert counts.total_weight == 800
    """
    )
    assert process.stdout == "-----111"


@pytest.mark.slow
def test_short_script_does_not_import_numba():
    run_python_script("""
        import sys, time, types, numpy as np, xpmetrics as xpm
        from xpmetrics.kernels import dispatcher
        dispatcher.time = types.SimpleNamespace(perf_counter=time.thread_time)  # CPU time excludes system load.
        labels, scores = np.arange(700_000) % 2, np.linspace(0, 1, 700_000)
        for _ in range(4):
            assert xpm.f1_score(labels, labels) == 1
            assert 0.49 < xpm.roc_auc_score(labels, scores) < 0.51
        assert "numba" not in sys.modules
    """)


def test_tier_blocks_that_overlap_in_two_threads_end_with_no_tier_forced():
    second_entered, first_exited, array = threading.Event(), threading.Event(), np.zeros(1)

    def run_second_block():
        with xpm.use_tier("scatter"):
            second_entered.set()
            first_exited.wait()

    thread = threading.Thread(target=run_second_block)
    with xpm.use_tier("scatter"):
        thread.start()
        second_entered.wait()
    tier_during_second_block = xpm.kernel_tier(array)
    first_exited.set()
    thread.join()
    assert (tier_during_second_block, xpm.kernel_tier(array)) == ("scatter", "numba")


@pytest.mark.slow
def test_private_apis_of_numba_and_numpy_may_be_absent():
    process = run_python_script(
        """
    import numba.core.dispatcher, numpy as np
    numba.core.dispatcher.Dispatcher.enable_caching = lambda self: None
    count_nonzero = np.count_nonzero
    np.count_nonzero = lambda *arguments, **options: count_nonzero(*arguments, **options)
    import xpmetrics as xpm
    with xpm.use_tier("numba"):
        print(xpm.ConfusionMatrix(2).update([0, 1], [0, 0]).accuracy())
    """
    )
    assert (process.stdout, process.stderr) == ("0.5\n", "")


@pytest.mark.slow
def test_missing_numba():
    process = run_python_script("\n    import sys; sys.modules['numba'] = None" + LARGE_CALL_SCRIPT)
    assert (process.stdout, process.stderr) == ("1.0 scatter\n", "")


@pytest.mark.slow
def test_broken_numba(tmp_path):
    (tmp_path / "numba.py").write_text("raise OSError('libLLVM is missing')")
    process = run_python_script(LARGE_CALL_SCRIPT, PYTHONPATH=str(tmp_path))
    assert process.stdout == "1.0 scatter\n"
    assert process.stderr.count("libLLVM is missing") == 1


@pytest.mark.slow
def test_numba_with_jit_disabled():
    assert run_python_script(LARGE_CALL_SCRIPT, NUMBA_DISABLE_JIT="1").stdout == "1.0 scatter\n"


@pytest.mark.slow
def test_no_writable_cache_directory(tmp_path):
    # Permissions do not restrict root, so create regular files at the paths of the cache directories.
    package = shutil.copytree(
        Path(xpm.__file__).parent, tmp_path / "xpmetrics", ignore=shutil.ignore_patterns("__pycache__")
    )
    for blocking_file in (package / "kernels/numba/__pycache__", tmp_path / "home"):
        blocking_file.touch()
    home = str(tmp_path / "home")
    process = run_python_script(
        LARGE_CALL_SCRIPT, PYTHONPATH=str(tmp_path), HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR=""
    )
    assert (process.stdout, process.stderr) == ("1.0 numba\n", "")


@pytest.mark.slow
def test_the_thread_limit_is_respected():
    code = LARGE_CALL_SCRIPT + "    import threading; print(threading.active_count())"
    assert run_python_script(code, OMP_NUM_THREADS="1").stdout.split()[-1] == "1"


@pytest.mark.slow
def test_missing_extra_error_names_the_package():
    run_python_script("""
        import sys, pytest, xpmetrics
        sys.modules["matplotlib"] = None
        with pytest.raises(ImportError, match="pip install matplotlib"):
            xpmetrics.plot
    """)
