"""A launcher for test cases on multiple processes that communicate over loopback, and the shared test data."""

import datetime
import multiprocessing
import os
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed

import numpy as np
import sklearn.metrics as sk
import torch

RNG = np.random.default_rng(0)
Y_TRUE = torch.tensor(RNG.integers(0, 4, 101))
LOGITS = torch.tensor(RNG.normal(size=(101, 4)), dtype=torch.float32) + 1.5 * torch.eye(4)[Y_TRUE]
DATASET = torch.utils.data.TensorDataset(LOGITS, Y_TRUE)
METRIC_NAMES = ["accuracy", "f1_macro"]


def compute_expected(rows=slice(None), prefix="", suffix=""):
    y_true, y_pred = Y_TRUE[rows], LOGITS[rows].argmax(1)
    values = sk.accuracy_score(y_true, y_pred), sk.f1_score(y_true, y_pred, average="macro")
    return {prefix + name + suffix: value for name, value in zip(METRIC_NAMES, values, strict=True)}


def _join_process_group(rank, world_size, store_path):
    # Lightning and Accelerate read these environment variables, and then join the existing process group.
    os.environ.update(
        RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world_size), LOCAL_WORLD_SIZE=str(world_size)
    )
    os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=120)
    torch.distributed.init_process_group("gloo", f"file://{store_path}", timeout, world_size, rank)


def _run_case_on_rank(case, rank, world_size, output_directory):
    try:
        case(rank, world_size, output_directory)
    except BaseException:  # pytest's own exceptions cannot be pickled.
        raise AssertionError(f"Rank {rank} failed:\n{traceback.format_exc()}") from None
    torch.distributed.barrier()
    # `all_reduce` detects a device mesh by its process groups, which must not affect the next case.
    for group in list(torch.distributed.distributed_c10d._world.pg_map):
        if group.group_desc.startswith("mesh_"):
            torch.distributed.destroy_process_group(group)


class RankPool:
    """`world_size` processes in one process group. They run one case after another, and restart after a failure."""

    def __init__(self, world_size, preloaded_modules):
        self.world_size, self._executors = world_size, []
        # The imports take seconds, so the fork server does them once for all ranks.
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(preloaded_modules)

    def run_case(self, case, output_directory):
        """Call `case(rank, world_size, output_directory)` on every rank, and raise the first error."""
        if not self._executors:
            self._start_processes()
        try:
            futures = [
                executor.submit(_run_case_on_rank, case, rank, self.world_size, output_directory)
                for rank, executor in enumerate(self._executors)
            ]
            for future in as_completed(futures):
                future.result()
        except BaseException:
            self.close()  # The other ranks may be blocked in a collective.
            raise

    def close(self):
        if self._executors:
            for executor in self._executors:
                executor.kill_workers()
            self._executors = []
            self._store_directory.cleanup()

    def _start_processes(self):
        self._store_directory = tempfile.TemporaryDirectory()
        store_path = os.path.join(self._store_directory.name, "store")
        self._executors = [
            ProcessPoolExecutor(1, self._context, _join_process_group, (rank, self.world_size, store_path))
            for rank in range(self.world_size)
        ]
