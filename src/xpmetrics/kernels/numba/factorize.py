"""Assign an integer code to each distinct value of a column, with a hash table."""

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.kernels.blocks import raise_malloc_thresholds
from xpmetrics.kernels.numba.intrinsics import keep_alive, offset_pointer
from xpmetrics.kernels.numba.jit_decorators import compile_inline, compile_kernel
from xpmetrics.threads import choose_thread_count, map_items_in_parallel

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@compile_inline
def _assign_codes(words: Array, words_per_key: int, codes: Array, distinct_words: Array, index_bit_count: int) -> int:
    """Assign codes in order of first occurrence. Return the key count, or -1 if `distinct_words` is too short."""
    slot_array = np.full(1 << index_bit_count, -1, np.int32)
    slots, out, distinct_count = offset_pointer(slot_array, 0), offset_pointer(codes, 0), 0
    for row in range(codes.size):
        key, digest = offset_pointer(words, row * words_per_key), np.uint64(0)
        for j in range(words_per_key):
            digest = (digest ^ (digest >> np.uint64(29)) ^ np.uint64(key[j])) * _HASH_MULTIPLIER
        slot = np.int64(digest >> np.uint64(64 - index_bit_count))
        while slots[slot] >= 0:
            stored_key, j = offset_pointer(distinct_words, slots[slot] * words_per_key), 0
            while j < words_per_key and stored_key[j] == key[j]:
                j += 1
            if j == words_per_key:
                break
            slot = (slot + 1) & ((1 << index_bit_count) - 1)
        if slots[slot] < 0:
            if distinct_count == len(distinct_words):
                return -1
            for j in range(words_per_key):
                distinct_words[distinct_count, j] = key[j]
            slots[slot] = distinct_count
            distinct_count += 1
        out[row] = slots[slot]
    return distinct_count * keep_alive(slot_array)


@compile_kernel
def _factorize_words(words: Array, codes: Array, distinct_words: Array, index_bit_count: int) -> int:
    if words.shape[1] == 1:  # The constant removes the loops over words.
        return _assign_codes(words, 1, codes, distinct_words, index_bit_count)
    return _assign_codes(words, words.shape[1], codes, distinct_words, index_bit_count)


@compile_kernel
def _replace_codes(codes: Array, new_codes: Array) -> None:
    codes_ptr, new_codes_ptr = offset_pointer(codes, 0), offset_pointer(new_codes, 0)
    for row in range(codes.size):
        codes_ptr[row] = new_codes_ptr[codes_ptr[row]]


def factorize_values(values: Array) -> tuple[Array, Array]:
    """Return the codes and distinct values of a flat array of numbers or fixed-width strings, by hashing.

    Each thread factorizes a partition of a large array. Their distinct values are then merged by sorting, which also
    saves the callers that need sorted values from another pass over the codes.
    """
    codes, byte_cost = np.empty(values.size, np.int32), max(values.nbytes, 16 * values.size)
    thread_count = choose_thread_count(byte_cost)
    if thread_count == 1:
        return codes, _factorize_partition(values, codes)
    raise_malloc_thresholds()
    code_partitions = np.array_split(codes, thread_count)
    partitions = list(zip(np.array_split(values, thread_count), code_partitions, strict=True))
    distinct_parts = map_items_in_parallel(lambda arrays: _factorize_partition(*arrays), partitions, byte_cost)
    distinct_values, merged_codes = np.unique(np.concatenate(distinct_parts), return_inverse=True)
    new_codes = np.split(merged_codes.astype(np.int32), np.cumsum([part.size for part in distinct_parts[:-1]]))
    partitions = list(zip(code_partitions, new_codes, strict=True))
    map_items_in_parallel(lambda arrays: _replace_codes(*arrays), partitions, byte_cost)
    return codes, distinct_values


def _factorize_partition(values: Array, codes: Array) -> Array:
    word_size = next(size for size in (8, 4, 2, 1) if values.itemsize % size == 0)
    words = np.ascontiguousarray(values).view(f"u{word_size}").reshape(values.size, -1)
    index_bit_count = 11
    while True:
        # The load factor of the hash table is at most 1/8, because each collision is a mispredicted branch.
        distinct_words = np.empty((min(values.size, 1 << index_bit_count - 3), words.shape[1]), words.dtype)
        if (distinct_count := _factorize_words(words, codes, distinct_words, index_bit_count)) >= 0:
            return distinct_words[:distinct_count].reshape(-1).view(values.dtype)
        index_bit_count = min(index_bit_count + 3, max(index_bit_count + 1, (8 * values.size).bit_length()))
