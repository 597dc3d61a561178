"""Encode integers by table lookups. `np.unique` and `np.searchsorted` are several times as slow."""

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.kernels.portable import columns

_MIN_VALUE_COUNT = 1 << 11
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # This is 2**64 divided by the golden ratio.


def factorize_values(values: Array) -> tuple[Array, Array]:
    if values.dtype.kind not in "iu" or values.size < _MIN_VALUE_COUNT:
        return columns.factorize_values(values)
    is_run_start = _find_run_starts(values)
    if 4 * np.count_nonzero(is_run_start) <= values.size:
        run_starts = np.flatnonzero(is_run_start)
        codes, unique_values = factorize_values(values.take(run_starts))
        return codes.repeat(np.diff(run_starts, append=values.size)), unique_values
    min_value, max_value = values.min(), values.max()
    if int(max_value) - int(min_value) < 2 * values.size:
        # The conversions and the arithmetic may wrap around, but each result is in range and therefore exact.
        offsets = np.subtract(values, min_value, dtype=np.int64, casting="unsafe")
        is_present = np.zeros(int(max_value) - int(min_value) + 1, bool)
        is_present[offsets] = True
        return (is_present.cumsum() - 1).take(offsets), np.flatnonzero(is_present).astype(values.dtype) + min_value
    sorted_values = np.sort(values)
    unique_values = sorted_values[_find_run_starts(sorted_values)]
    return _find_indices(unique_values, values), unique_values


def _find_run_starts(values: Array) -> Array:
    return np.concatenate(([True], values[1:] != values[:-1]))


def _find_indices(unique_values: Array, values: Array) -> Array:
    """Return `unique_values.searchsorted(values)`, searching only for values that collide in a hash table."""
    bit_count = min(4 * unique_values.size, 2 * values.size).bit_length()

    def compute_slots(keys: Array) -> Array:
        slots = np.multiply(keys, _HASH_MULTIPLIER, dtype=np.uint64, casting="unsafe")
        slots >>= 64 - bit_count
        return slots.view(np.int64)

    table = np.zeros(1 << bit_count, np.min_scalar_type(unique_values.size))
    table[compute_slots(unique_values)] = np.arange(unique_values.size)
    indices = table.take(compute_slots(values)).astype(np.intp)
    collisions = np.flatnonzero(unique_values.take(indices) != values)
    indices[collisions] = unique_values.searchsorted(values.take(collisions))
    return indices
