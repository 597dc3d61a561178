"""Print a table of timings in Markdown. Run it on an otherwise idle machine.

headline  the main cases against the fastest baseline, a hand-written bincount and the memory-bandwidth bound
wide      every function, class and adapter, sorted by ascending speedup
sklearn   every label function on a million labels of each dtype, against scikit-learn
costs     start-up, containers, groups, bins, scaling, Lightning, ranks, plots and Dask
"""

import argparse
import itertools
import logging
import re
from functools import partial
from statistics import median

import costs
import gpu_cases
import headline
import torch
import wide
from harness import NO_NUMBA, format_duration, format_ratio, measure_case, measure_seconds, print_header, print_row

import xpmetrics as xpm

PRIMARY_LIBRARIES = ("numpy", "torch", "cupy")  # A row's speedup is that of the slowest of these array libraries.


def find_fastest_baseline(baseline_seconds):
    return min(baseline_seconds.items(), key=lambda baseline: baseline[1], default=(None, float("nan")))


def create_data_on_device(device, make_case):
    # A default device slows every torch call, so it is set only while the data is created.
    with device:
        return make_case()


def print_headline(cases, libraries):
    print_header(
        "work", *libraries, "fastest baseline", "ratio", "target", "`bincount`", "bandwidth bound", "over the bound"
    )
    for name, target_ratio, make_case in cases:
        case = make_case()
        xpmetrics_seconds, baseline_seconds, bandwidth_seconds = measure_case(
            case, libraries, 0.6, measure_bandwidth=True
        )
        baseline, fastest_seconds = find_fastest_baseline(baseline_seconds)
        min_speedup = fastest_seconds / max(xpmetrics_seconds.values())
        print_row(
            name,
            *map(format_duration, xpmetrics_seconds.values()),
            f"{baseline} {format_duration(fastest_seconds)}",
            format_ratio(min_speedup),
            f"{target_ratio}x" + " **missed**" * (min_speedup < target_ratio),
            format_duration(case.bincount and measure_seconds(case.bincount)),
            format_duration(bandwidth_seconds),
            f"{max(xpmetrics_seconds.values()) / bandwidth_seconds:.2f}x"
            if bandwidth_seconds and bandwidth_seconds > 1e-3
            else "",
        )


def print_sorted_cases(cases, libraries):
    """Print the cases by ascending speedup, then a summary for each of `libraries`."""
    results = []
    for name, row_count, make_case in cases:
        xpmetrics_seconds, baseline_seconds, _ = measure_case(make_case(), libraries, budget_seconds=0.09)
        results.append((name, row_count, xpmetrics_seconds, *find_fastest_baseline(baseline_seconds)))

    def compute_min_speedup(result):
        _, _, xpmetrics_seconds, _, fastest_seconds = result
        return fastest_seconds / max(
            xpmetrics_seconds[name]
            for name in [name for name in xpmetrics_seconds if name in PRIMARY_LIBRARIES] or xpmetrics_seconds
        )

    compared_results = [result for result in results if result[3]]
    print_header("work", *libraries, "fastest baseline", "ratio")
    for result in sorted(compared_results, key=compute_min_speedup) + [result for result in results if not result[3]]:
        name, _, xpmetrics_seconds, baseline, fastest_seconds = result
        baseline_cells = (
            (f"{baseline} {format_duration(fastest_seconds)}", format_ratio(compute_min_speedup(result)))
            if baseline
            else ("none", "")
        )
        print_row(name, *map(format_duration, xpmetrics_seconds.values()), *baseline_cells)
    print()
    print_header("input", "rows", "cases", "median ratio", "under 2x", "slower than a baseline")
    for name, is_large in itertools.product(libraries, (False, True)):
        speedups = [
            fastest_seconds / xpmetrics_seconds[name]
            for _, row_count, xpmetrics_seconds, _, fastest_seconds in compared_results
            if (row_count >= 10**5) == is_large
        ]
        if speedups:
            below_threshold_counts = (str(sum(speedup < threshold for speedup in speedups)) for threshold in (2, 1))
            print_row(
                name,
                "from 1e5" if is_large else "under 1e5",
                str(len(speedups)),
                format_ratio(median(speedups)),
                *below_threshold_counts,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", nargs="?", default="headline", choices=["headline", "wide", "sklearn", "costs"])
    parser.add_argument("--gpu", action="store_true", help="put the inputs on the GPU")
    parser.add_argument("--libraries", nargs="+", choices=["numpy", "torch", "jax", "cupy", NO_NUMBA])
    parser.add_argument("--tier", choices=["scatter", "numba", "triton"])
    parser.add_argument("--only", type=re.compile, default="", help="a pattern for the rows to run")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    device = torch.device("cuda" if options.gpu else "cpu")
    libraries = options.libraries or (["torch", "cupy"] if options.gpu else ["numpy", "torch"])
    headline_cases = [case[:3] for case in gpu_cases.list_cases()] if options.gpu else headline.CPU_CASES
    cases = {
        "headline": [(name, target_ratio, make_case) for name, make_case, target_ratio in headline_cases],
        "wide": wide.iter_cases(),
        "sklearn": wide.iter_sklearn_cases(),
    }
    # The data is created in torch, but the dtype names apply to every library.
    named_cases = [(name.replace("torch.", ""), *rest) for name, *rest in cases.get(options.table, ())]
    selected_cases = [
        (name, row_count, partial(create_data_on_device, device, make_case))
        for name, row_count, make_case in named_cases
        if options.only.search(name)
    ]
    with xpm.use_tier(options.tier or xpm.kernel_tier(torch.empty(0, device=device))):
        if options.table == "costs":
            costs.main(options.only)
        else:
            (print_headline if options.table == "headline" else print_sorted_cases)(selected_cases, libraries)


if __name__ == "__main__":
    main()
