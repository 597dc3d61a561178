"""Checks of the real compiler and launcher on the mock driver: `python launcher_checks.py SETUP`."""

import contextlib
import gc
import importlib.abc
import sys
import weakref

import ml_dtypes
import numpy as np
from emulation import mock_cuda_driver

import xpmetrics as xpm


class TorchImportBlocker(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name == "torch":
            raise ModuleNotFoundError("No module named 'torch'", name=name)


def get_address(array):
    return array.data_ptr() if hasattr(array, "data_ptr") else array.data.ptr


def check_arguments(driver, to_device):
    """Check that the first launch and the cached launches pass the current addresses, strides and sizes."""
    counts = xpm.ConfusionMatrix(7, ignore_index=-100, class_axis=-1)
    batches = [
        (to_device(np.zeros((3, 6), np.int64))[:, 1:], to_device(np.zeros((3, 6, 7), np.float32))[:, :-1])
        for _ in range(3)
    ]
    for stream, (y_true, logits) in enumerate(batches):
        driver.stream, initial_count = stream, len(driver.launches)
        counts.update(y_true, logits=logits)
        [launch] = driver.launches[initial_count:]
        assert launch.stream == stream
        assert launch.program_count == 3
        assert launch.parameters[:9] == [get_address(y_true), 6, 1, 0, get_address(logits), 42, 7, 1, -100]
        assert launch.parameters[13:16] == [5, 1, 3]  # inner_length, inner_tile_count and tile_count.
        assert ".target sm_90" in launch.ptx
    assert xpm.kernel_tier(logits) == "triton"


def check_new_shapes_do_not_compile(driver, to_device):
    def make_token_batch(row_count, length):
        return to_device(np.zeros((row_count, length + 1), np.int64))[:, 1:], to_device(
            np.zeros((row_count, length + 1, 51), np.half)
        )[:, :-1]

    def make_planar_batch(row_count, length):
        return to_device(np.zeros((row_count, length), np.uint8)), to_device(
            np.zeros((row_count, 51, length), np.float32)
        )

    for counts, make_batch in (
        (xpm.TopKCounts(51, class_axis=-1), make_token_batch),
        (xpm.ClassCounts(51, class_axis=1), make_planar_batch),
    ):
        initial_count = len(driver.kernels)
        for shape in ((2, 16), (1, 16), (3, 1), (1, 1), (16, 33), (5, 2048)):
            y_true, logits = make_batch(*shape)
            counts.update(y_true, logits=logits)
        assert len(driver.kernels) == initial_count + 1


def check_no_array_is_retained(driver, to_device):
    counts = xpm.ConfusionMatrix(7, ignore_index=-100, class_axis=-1)
    y_true = to_device(np.zeros(4, int))
    logits = to_device(np.zeros((4, 7), "f"))
    counts.update(y_true, logits=logits).update(y_true, logits=logits)
    references = [weakref.ref(y_true), weakref.ref(logits)]
    del y_true, logits
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def get_private_table_size(driver, to_device, row_count):
    """Return the cell count of each program's private table for a batch of `row_count` rows."""
    labels = to_device(np.zeros(row_count, np.int64))
    xpm.ConfusionMatrix(10).update(labels, labels, sample_weight=to_device(np.ones(row_count)))
    return driver.launches[-1].parameters[-4]  # Triton appends two parameters.


def check_only_large_batches_allocate_workspace(driver, to_device):
    assert (get_private_table_size(driver, to_device, 100), get_private_table_size(driver, to_device, 100_000)) == (
        0,
        110,
    )


def check_few_wide_rows_are_split(driver, to_device):
    """Check that 3 rows use more programs than there are multiprocessors, and that 40 rows use the same kernel."""
    for counts in (xpm.ClassCounts(20_000), xpm.TopKCounts(20_000)):
        for row_count in (3, 40):
            counts.update(to_device(np.zeros(row_count, int)), logits=to_device(np.zeros((row_count, 20_000), "f")))
        split_launch, unsplit_launch = driver.launches[-2:]
        assert split_launch.program_count > mock_cuda_driver.MULTIPROCESSOR_COUNT
        assert split_launch.ptx is unsplit_launch.ptx


def check_torch(driver, torch):
    counts, labels, weight = xpm.ConfusionMatrix(10), torch.zeros(8, dtype=torch.int64), torch.ones(8).double()
    counts.update(labels, labels, sample_weight=weight)
    with driver.select_device(1):
        counts.update(labels, labels, sample_weight=weight)
        assert (driver.launches[-1].device, driver.device) == (0, 1)
    # The mock driver runs no kernel, so a nonzero total must come from the portable tier.
    torch.use_deterministic_algorithms(True)
    assert counts.update(labels, labels, sample_weight=weight).total_weight == 8


def check_cupy(driver, cupy):
    y_true, logits = cupy.asarray([0, 1, 1]), cupy.asarray(np.eye(3), ml_dtypes.bfloat16)
    xpm.ConfusionMatrix(3).update(y_true, logits=logits)
    assert "bf16" in driver.launches[-1].ptx
    with xpm.use_tier("scatter"):
        assert xpm.ConfusionMatrix(3).update(y_true, logits=logits).accuracy() == 2 / 3
        assert xpm.TopKCounts(3).update(y_true, proba=logits).top_k_accuracy(1) == 2 / 3
        assert xpm.roc_auc_score(y_true, logits[1]) == 3 / 4
    # A captured graph would keep writing to a workspace that the memory pool has reallocated.
    counts, labels, weight = xpm.ConfusionMatrix(10), cupy.zeros(100_000, np.int64), cupy.ones(100_000)
    counts.update(labels, labels, sample_weight=weight)
    cupy.is_capturing = True
    counts.update(labels, labels, sample_weight=weight)
    assert [launch.parameters[-4] for launch in driver.launches[-2:]] == [110, 0]


def main(setup):
    if setup == "cupy-alone":
        sys.meta_path.insert(0, TorchImportBlocker())
    else:
        import torch
    driver = mock_cuda_driver.MockDriver()
    if setup == "torch":
        mock_cuda_driver.patch_torch_cuda(driver)
        library, to_device, check_library = torch, torch.from_numpy, check_torch
    else:
        library = mock_cuda_driver.install_mock_cupy(driver)
        to_device, check_library = library.asarray, check_cupy
    # CuPy uses Triton from the first call by default.
    with xpm.use_tier("triton") if setup == "torch" else contextlib.nullcontext():
        check_arguments(driver, to_device)
        check_new_shapes_do_not_compile(driver, to_device)
        check_no_array_is_retained(driver, to_device)
        check_only_large_batches_allocate_workspace(driver, to_device)
        check_few_wide_rows_are_split(driver, to_device)
        check_library(driver, library)
    assert ("torch" in sys.modules) == (setup != "cupy-alone")
    print("passed")


if __name__ == "__main__":
    main(sys.argv[1])
