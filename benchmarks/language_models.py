"""Time and peak memory of perplexity and accuracy from hidden states. Each method runs in its own process.

Usage: python benchmarks/language_models.py [--tokens 16384] [--vocab-size 150000] [--hidden-size 1024]
"""

import argparse
import math
import multiprocessing
import resource
import time

import torch

import xpmetrics as xpm

SEQUENCE_LENGTH = 1024  # The baselines process one sequence at a time, because all the logits may not fit in memory.


def multiply_only(labels, hidden_states, weight):
    logits = weight.new_empty((hidden_states.shape[1], len(weight)))
    for sequence in hidden_states:
        torch.mm(sequence, weight.T, out=logits)


def compute_with_torch(labels, hidden_states, weight):
    loss_sum = correct_count = 0
    for sequence_labels, sequence in zip(labels, hidden_states, strict=True):
        logits = (sequence @ weight.T).float()
        loss_sum += torch.nn.functional.cross_entropy(logits, sequence_labels, reduction="sum").item()
        correct_count += (logits.argmax(-1) == sequence_labels).sum().item()
    return loss_sum / labels.numel(), correct_count / labels.numel()


def compute_with_xpmetrics(labels, hidden_states, weight):
    counts = xpm.TopKCounts(len(weight), max_k=5).update_from_hidden_states(labels, hidden_states, weight)
    return tuple(counts.scalars(["log_loss", "accuracy"]).values())


def measure_method(method, options):
    """Return the seconds, the growth of the peak resident memory in MB, and the result of one call."""
    torch.manual_seed(0)
    shape = (max(1, options.tokens // SEQUENCE_LENGTH), SEQUENCE_LENGTH)
    labels, hidden_states = torch.randint(options.vocab_size, shape), torch.randn(*shape, options.hidden_size)
    weight = torch.randn(options.vocab_size, options.hidden_size).mul_(options.hidden_size**-0.5)
    with xpm.use_tier("numba"):
        method(labels[:1, :8], hidden_states[:1, :8], weight)  # Load the kernels.
        start_kilobytes, start_time = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
        result = method(labels, hidden_states, weight)
        seconds = time.perf_counter() - start_time
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start_kilobytes) * 1024 / 1e6, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--tokens", 16_384), ("--vocab-size", 150_000), ("--hidden-size", 1024)):
        parser.add_argument(name, type=int, default=default)
    options, results = parser.parse_args(), []
    methods = {
        "the matrix product alone": multiply_only,
        "float32 `cross_entropy` and `argmax`": compute_with_torch,
        "`update_from_hidden_states`": compute_with_xpmetrics,
    }
    print("| method | seconds | extra peak MB |\n| --- | --- | --- |")
    for name, method in methods.items():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, megabytes, result = pool.apply(measure_method, (method, options))
        results.append(result)
        print(f"| {name} | {seconds:.1f} | {megabytes:,.0f} |", flush=True)
    assert all(math.isclose(*pair, rel_tol=1e-4, abs_tol=1e-3) for pair in zip(*results[1:], strict=True)), results


if __name__ == "__main__":
    main()
