"""The parts of `benchmarks/qualify.py`. Each appends its results to one JSON Lines file."""
