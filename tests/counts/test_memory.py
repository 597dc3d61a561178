"""Memory usage is bounded, and sizes above the limits raise `ValueError`."""

import numpy as np
import pytest
import torch
from backends import assert_results_close
from processes import linux_only, measure_peak_memory, run_python_script

import xpmetrics as xpm


def test_memory_is_independent_of_label_range(array_backend):
    labels = array_backend([7, 10**12, 7])
    assert_results_close(xpm.confusion_matrix(labels, labels), [[2, 0], [0, 1]])
    assert measure_peak_memory(lambda: xpm.confusion_matrix([7, 10**12], [7, 7])) < 50_000


@pytest.mark.parametrize("function", [xpm.balanced_accuracy_score, xpm.matthews_corrcoef, xpm.cohen_kappa_score])
def test_memory_is_linear_in_class_count(host_backend, function):
    labels = np.arange(50_000)
    assert function(labels, labels) == pytest.approx(1)
    assert measure_peak_memory(lambda: function(labels, labels)) < 30_000_000


def test_workspace_memory_is_independent_of_row_count(host_backend):
    def measure_f1_memory(row_count):
        labels = np.ones(row_count, np.int16)
        return measure_peak_memory(lambda: xpm.f1_score(labels, labels))

    assert measure_f1_memory(16_000_000) < 2 * measure_f1_memory(2_000_000) + 500_000


def test_matrix_above_the_size_limit_raises():
    labels = np.arange(1_000_000)
    for create_matrix in (lambda: xpm.confusion_matrix(labels, labels), lambda: xpm.ConfusionMatrix(10**6)):
        with pytest.raises(ValueError, match=r"limit is 536,870,912.*ClassCounts"):
            create_matrix()
    assert_results_close(xpm.confusion_matrix(labels, labels, labels=[5, 9]), np.eye(2))


@pytest.mark.slow
@linux_only
def test_size_limits_raise_under_a_memory_rlimit():
    run_python_script(
        """
        import resource, numpy as np, pytest, xpmetrics as xpm
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        labels = np.arange(1_000_000)
        for call in (
            lambda: xpm.ConfusionMatrix(23_170),
            lambda: xpm.ConfusionMatrix(1000, groups=1000),
            lambda: xpm.ConfusionMatrix(1000, groups="per_row").update(labels[:1000], labels[:1000]),
            lambda: xpm.ClassCounts(10**9),
            lambda: xpm.MultilabelCounts(10**9),
            lambda: xpm.TopKCounts(10**9),
            lambda: xpm.ScoreCounts(50_000, bins=10_000),
            lambda: xpm.ScoreCounts(2, bins=10**9),
            lambda: xpm.confusion_matrix(labels, labels),
            lambda: xpm.cohen_kappa_score(labels, labels, weights="linear"),
        ):
            with pytest.raises(ValueError, match="limit|must be from"):
                call()
        assert xpm.f1_score(labels, labels, average="macro") == 1
    """,
        OPENBLAS_NUM_THREADS="1",
    )


def test_device_without_triton_processes_logits_in_bounded_blocks():
    from torch.utils._python_dispatch import TorchDispatchMode

    allocation_sizes = []

    class AllocationRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **(kwargs or {}))
            allocation_sizes.extend([result.nbytes] if torch.is_tensor(result) and not operation.is_view else [])
            return result

    logits = torch.empty(32_768, 50_257, dtype=torch.bfloat16, device="meta")
    y_true = torch.empty(32_768, dtype=torch.int64, device="meta")
    with AllocationRecorder():
        xpm.TopKCounts(50_257).update(y_true, logits=logits)
    assert 0 < max(allocation_sizes) < logits.nbytes / 20
