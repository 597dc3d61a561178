"""GPU emulation on a CPU, shared by the benchmarks and the tests."""
