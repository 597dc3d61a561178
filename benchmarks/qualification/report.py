"""Format the result log as Markdown."""

from collections import Counter

from qualification.records import read_records

MIN_BANDWIDTH_BYTE_COUNT = 10**8  # Smaller inputs fit in the L2 cache or are bound by the launch.


def format_table(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows))


def format_microseconds(seconds):
    return "" if seconds is None else f"{seconds * 1e6:,.1f}"


def format_environment(environment):
    versions = ", ".join(f"{name} {version or 'absent (skipped)'}" for name, version in environment["versions"].items())
    bandwidth = environment["copy_bandwidth"] / 1e9
    return f"{environment['device']}; {versions}. A copy reads and writes {bandwidth:,.0f} GB/s."


def format_parts():
    tests, rows = read_records("test"), []
    collected = {record["part"]: record["test_count"] for record in read_records("collection")}
    for part in read_records("part"):
        outcomes = Counter(test["outcome"] for test in tests if test["part"] == part["name"])
        counts = [collected.get(part["name"], ""), *(outcomes[name] or "" for name in ("passed", "failed", "skipped"))]
        rows.append([part["name"], part["status"], *counts, f"{part['seconds']:.0f}"])
    return format_table(["part", "status", "tests", "passed", "failed", "skipped", "seconds"], rows)


def format_cases(copy_bandwidth):
    rows = []
    for case in read_records("case"):
        baseline, baseline_seconds = min(case["peer_seconds"].items(), key=lambda item: item[1], default=("none", None))
        ratio = baseline_seconds and baseline_seconds / max(case["seconds"].values())
        fraction = case["byte_count"] / case["seconds"]["torch"] / copy_bandwidth
        rows.append(
            [
                case["name"],
                *(format_microseconds(case["seconds"].get(library)) for library in ("torch", "cupy", "jax")),
                f"{fraction:.0%}" if case["byte_count"] >= MIN_BANDWIDTH_BYTE_COUNT else "",
                f"{baseline} {format_microseconds(baseline_seconds)}",
                f"{ratio:.1f}x" if ratio else "",
                f"{case['target_ratio']}x" + (" **missed**" if ratio and ratio < case["target_ratio"] else ""),
            ]
        )
    header = ["work", "torch µs", "CuPy µs", "JAX µs", "of copy bandwidth", "fastest baseline µs", "ratio", "target"]
    return format_table(header, rows)


def format_longest_kernels(row_count=10):
    kernels = [
        (seconds, kernel, case["name"])
        for case in read_records("case")
        for kernel, seconds in case["kernel_seconds"].items()
    ]
    rows = [[f"`{kernel}`", name, format_microseconds(seconds)] for seconds, kernel, name in sorted(kernels)[::-1]]
    return format_table(["kernel", "work", "µs"], rows[:row_count])


def format_problems():
    """Group failures and skips by the last line of their message."""
    problems = [test for test in read_records("test") if test["outcome"] != "passed"] + read_records("case_error")
    names_by_message = {}
    for problem in problems:
        lines = problem["details"].strip().splitlines() or [""]
        message = next((line[1:].strip() for line in lines if line.startswith("E ")), lines[-1])
        names_by_message.setdefault(message[:150].replace("|", "/"), []).append(problem["name"])
    rows = [[message, len(names), names[0]] for message, names in names_by_message.items()]
    return format_table(["message", "count", "first occurrence"], sorted(rows, key=lambda row: -row[1])[:40])


def format_report():
    sections = ["# GPU qualification", format_parts()]
    for environment in read_records("environment"):
        sections.insert(1, format_environment(environment))
        sections += ["## Timings", format_cases(environment["copy_bandwidth"])]
        sections += ["## Longest kernels", format_longest_kernels()]
    return "\n\n".join([*sections, "## Failures and skips", format_problems()]) + "\n"
