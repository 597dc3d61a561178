"""Measure the host time of one GPU `update`, without a GPU: `python benchmarks/launch.py`.

Triton's real launcher runs on a mock CUDA driver, so the driver's launch latency is excluded.
The baseline counts the same small batch on the CPU, in several operations that would each be a launch on a GPU.
"""

import itertools
import time

import harness  # noqa: F401 (it lets torcheval be imported)
import torch
from emulation import mock_cuda_driver
from torcheval.metrics import MulticlassF1Score

import xpmetrics as xpm

CLASS_COUNT, CALL_COUNT, ROUND_COUNT = 10, 1500, 15


def measure_microseconds(update, batches):
    """Return the CPU time of one `update` call, in the fastest round."""
    update(*batches[0])
    durations = []
    for _ in range(ROUND_COUNT):
        start = time.process_time()
        for batch in itertools.islice(itertools.cycle(batches), CALL_COUNT):
            update(*batch)
        durations.append(time.process_time() - start)
    return min(durations) / CALL_COUNT * 1e6


def make_batch(*shape):
    return torch.randint(CLASS_COUNT, shape), torch.randn(*shape, CLASS_COUNT)


def main():
    torch.set_num_threads(1)
    baseline = MulticlassF1Score(num_classes=CLASS_COUNT, average="macro")
    baseline_microseconds = measure_microseconds(
        lambda y_true, logits: baseline.update(logits, y_true), [make_batch(32)]
    )
    print(f"| update | us | speedup |\n| --- | --- | --- |\n| torcheval | {baseline_microseconds:.1f} | |")

    # The last two cases have more shapes than the launch cache stores, so every batch resizes an earlier launch.
    cases = {
        "the same shape": [make_batch(32)],
        "50 batch sizes in turn": [make_batch(row_count) for row_count in range(1, 51)],
        "a new batch size on every call": [make_batch(row_count) for row_count in range(1, CALL_COUNT + 1)],
        "a new sequence length on every call": [
            (y_true[:, 1:], logits[:, :-1])
            for y_true, logits in (make_batch(4, length) for length in range(2, CALL_COUNT + 2))
        ],
    }
    driver = mock_cuda_driver.MockDriver()
    mock_cuda_driver.patch_torch_cuda(driver)
    for name, batches in cases.items():
        counts = xpm.ConfusionMatrix(CLASS_COUNT, class_axis=-1)
        with xpm.use_tier("triton"):
            counts.update(batches[0][0], logits=batches[0][1])  # This compiles the kernel.
            with driver.disable_recording():
                xpmetrics_microseconds = measure_microseconds(
                    lambda y_true, logits, counts=counts: counts.update(y_true, logits=logits), batches
                )
        print(f"| {name} | {xpmetrics_microseconds:.1f} | {baseline_microseconds / xpmetrics_microseconds:.1f}x |")


if __name__ == "__main__":
    main()
