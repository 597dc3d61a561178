"""Print the seconds for two gloo ranks to count a batch and compute a synchronized F1: xpmetrics, then torchmetrics."""

import tempfile
import timeit

import data
import torch
from torchmetrics.classification import MulticlassF1Score

import xpmetrics as xpm


def run_rank(rank, rendezvous_directory, class_count):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{rendezvous_directory}/rendezvous", rank=rank, world_size=2)
    y_true, y_pred = data.make_labels(256, class_count)
    counts, metric = xpm.ClassCounts(class_count), MulticlassF1Score(class_count, validate_args=False)

    def run_xpmetrics():
        return xpm.distributed.all_reduce(counts.update(y_true, y_pred)).f1(average="macro")

    def run_baseline():
        metric.update(y_pred, y_true)
        return metric.compute()

    assert abs(run_xpmetrics() - run_baseline()) < 1e-5
    # The call count is fixed, because both ranks must make the same number of collective calls.
    times = [min(timeit.repeat(call, number=20, repeat=10)) / 20 for call in (run_xpmetrics, run_baseline)]
    if rank == 0:
        print(*times)
    torch.distributed.destroy_process_group()


def main(class_count):
    with tempfile.TemporaryDirectory() as rendezvous_directory:
        torch.multiprocessing.spawn(run_rank, (rendezvous_directory, class_count), nprocs=2)
