"""Count the overlaps of id maps: find the runs of equal pixels, and add each run to a small hash table.

The kernel reads raw bits from addresses, so one compiled variant handles every dtype and any number of maps. It lists
the runs of a block before it counts them, because a branch at the end of each run would be mispredicted.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.kernels.numba.intrinsics import count_trailing_zeros, keep_alive, offset_pointer
from xpmetrics.kernels.numba.jit_decorators import compile_helper, compile_inline, compile_kernel
from xpmetrics.threads import choose_thread_count, map_partitions

_BLOCK_SIZE, _MASK_BIT_COUNT = 4096, 64
_UNROLLED_RUN_COUNT = 8
_WORD_BIT_COUNT = 64
_INDEX_BIT_COUNT = 14
_MAX_KEY_COUNT = 2 * _BLOCK_SIZE  # A full table is emitted and restarted, so it always fits in the cache.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@intrinsic
def _load_bits(typing_context: Any, address: Any, offset: Any, prototype: Any) -> Any:
    """Load element `offset` of the unaligned integers at `address`, which have the type of `prototype`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], context.get_value_type(prototype).as_pointer())
        return builder.load(builder.gep(pointer, [arguments[1]]), align=1)

    return prototype(types.int64, types.int64, prototype), generate_code


@intrinsic
def _load_bitmask(typing_context: Any, flags: Any) -> Any:
    """Pack the first `_MASK_BIT_COUNT` bytes at the pointer `flags` into an integer, with a bit for each."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(ir.IntType(8), _MASK_BIT_COUNT)
        vector = builder.load(builder.bitcast(arguments[0], vector_type.as_pointer()), align=1)
        return builder.bitcast(builder.icmp_unsigned("!=", vector, vector_type(None)), ir.IntType(_MASK_BIT_COUNT))

    return types.int64(flags), generate_code


@compile_inline
def _flag_word_changes(flags: Any, address: int, count: int, word_count: int, prototype: Any) -> None:
    for i in range(count):
        is_changed, first_word = False, i * word_count
        for j in range(word_count):
            word = first_word + j
            is_changed |= _load_bits(address, word, prototype) != _load_bits(address, word + word_count, prototype)
        flags[i] |= np.uint8(is_changed)


@compile_helper
def _flag_changes(flags: Any, address: int, count: int, pixel_bytes: int) -> None:
    """Set `flags[i]` if pixels i and i + 1 at `address` differ. With a constant word count, the loop is vectorized."""
    if pixel_bytes == 1:
        _flag_word_changes(flags, address, count, 1, np.int8(0))
    elif pixel_bytes == 2:
        _flag_word_changes(flags, address, count, 1, np.int16(0))
    elif pixel_bytes == 4:
        _flag_word_changes(flags, address, count, 1, np.int32(0))
    elif pixel_bytes == 8:
        _flag_word_changes(flags, address, count, 1, np.int64(0))
    elif pixel_bytes == 16:
        _flag_word_changes(flags, address, count, 2, np.int64(0))
    elif pixel_bytes % 4 == 0:
        _flag_word_changes(flags, address, count, pixel_bytes // 4, np.int32(0))
    else:
        _flag_word_changes(flags, address, count, pixel_bytes, np.int8(0))


@compile_helper
def _find_run_ends(layouts: Array, start: int, count: int, flags: Any, run_ends: Any) -> int:
    """Store the exclusive end of each run of the `count` pixels from `start`, and return the number of runs."""
    for i in range(count + _MASK_BIT_COUNT):
        flags[i] = 0
    flags[count - 1], run_count = 1, 0
    for i in range(len(layouts)):
        _flag_changes(flags, layouts[i, 0] + start * layouts[i, 1], count - 1, layouts[i, 1])
    for offset in range(0, count, _MASK_BIT_COUNT):
        mask = _load_bitmask(offset_pointer(flags, offset))
        while mask:  # A fixed number of stores is faster than a mispredicted exit after each run.
            for _ in range(_UNROLLED_RUN_COUNT):
                run_ends[run_count] = start + offset + count_trailing_zeros(mask) + 1
                run_count, mask = run_count + (mask != 0), mask & mask - 1
    return run_count


@compile_inline
def _pack_items(words: Any, address: int, pixel_bytes: int, shift: int, runs: Any, prototype: Any) -> None:
    run_ends, run_count, word_count = runs
    for run in range(run_count):
        bits = np.uint64(_load_bits(address + (run_ends[run] - 1) * pixel_bytes, 0, prototype)) << np.uint64(shift)
        words[run * word_count] = words[run * word_count] | bits if shift else bits


@compile_helper
def _pack_keys(layouts: Array, keys: Any, run_ends: Any, run_count: int, word_count: int) -> int:
    """Pack the bytes of each run's pixel in all maps into `word_count` words of `keys`. Return the words needed."""
    word, shift, runs = -1, _WORD_BIT_COUNT, (run_ends, run_count, word_count)
    for i in range(len(layouts)):
        address, pixel_bytes = layouts[i, 0], layouts[i, 1]
        item_bytes = min(8, pixel_bytes & -pixel_bytes)
        for item_address in range(address, address + pixel_bytes, item_bytes):
            if shift + 8 * item_bytes > _WORD_BIT_COUNT:
                word, shift = word + 1, 0
            if item_bytes == 1:
                _pack_items(offset_pointer(keys, word), item_address, pixel_bytes, shift, runs, np.uint8(0))
            elif item_bytes == 2:
                _pack_items(offset_pointer(keys, word), item_address, pixel_bytes, shift, runs, np.uint16(0))
            elif item_bytes == 4:
                _pack_items(offset_pointer(keys, word), item_address, pixel_bytes, shift, runs, np.uint32(0))
            else:
                _pack_items(offset_pointer(keys, word), item_address, pixel_bytes, shift, runs, np.uint64(0))
            shift += 8 * item_bytes
    return word + 1


@compile_inline
def _add_runs(table: Any, key_count: int, runs: Any, word_count: int, image_start: int, start: int) -> int:
    """Add the `runs` from pixel `start` to `table`, and return its new key count. Earlier images' keys never match."""
    (slots, keys, pixel_indices, pixel_counts), (run_keys, run_ends, run_count) = table, runs
    seed = np.uint64(image_start) * _HASH_MULTIPLIER
    for run in range(run_count):
        key, digest = offset_pointer(run_keys, run * word_count), seed
        for word in range(word_count):
            digest = (digest ^ (digest >> np.uint64(29)) ^ key[word]) * _HASH_MULTIPLIER
        slot = np.int64(digest >> np.uint64(64 - _INDEX_BIT_COUNT))
        while slots[slot] >= 0:
            is_equal = pixel_indices[slots[slot]] >= image_start
            for word in range(word_count):
                is_equal &= keys[slots[slot] * word_count + word] == key[word]
            if is_equal:
                break
            slot = (slot + 1) & ((1 << _INDEX_BIT_COUNT) - 1)
        if slots[slot] < 0:
            slots[slot], pixel_indices[key_count], pixel_counts[key_count] = key_count, start, 0
            for word in range(word_count):
                keys[key_count * word_count + word] = key[word]
            key_count += 1
        pixel_counts[slots[slot]] += run_ends[run] - start
        start = run_ends[run]
    return key_count


@compile_kernel
def _count_runs(layouts: Array, image_size: int, start: int, stop: int) -> tuple[Array, int]:
    """Return the (pixel indices, pixel counts) of up to `_MAX_KEY_COUNT` keys, and the first uncounted index.

    `layouts` has a row for each map: (address, pixel bytes).
    """
    flag_array, run_end_array = np.empty(_BLOCK_SIZE + _MASK_BIT_COUNT, np.uint8), np.empty(_BLOCK_SIZE + 1, np.int64)
    zero: Any = np.int64(0)  # Numba would compile the helpers again for a literal 0.
    run_ends, key_count = offset_pointer(run_end_array, 0), zero
    word_count = _pack_keys(layouts, offset_pointer(run_end_array.view(np.uint64), 0), run_ends, zero, zero)
    slots, cells = np.full(1 << _INDEX_BIT_COUNT, -1, np.int16), np.empty((2, _MAX_KEY_COUNT), np.int64)
    key_array = np.empty((_BLOCK_SIZE + _MAX_KEY_COUNT) * word_count, np.uint64)
    run_keys, keys = offset_pointer(key_array, 0), offset_pointer(key_array, _BLOCK_SIZE * word_count)
    table = offset_pointer(slots, 0), keys, offset_pointer(cells, 0), offset_pointer(cells, _MAX_KEY_COUNT)
    while start < stop and key_count + _BLOCK_SIZE <= _MAX_KEY_COUNT:
        image_start = start - start % image_size
        count = min(_BLOCK_SIZE, stop - start, image_start + image_size - start)
        run_count = _find_run_ends(layouts, start, count, offset_pointer(flag_array, 0), run_ends)
        _pack_keys(layouts, run_keys, run_ends, run_count, word_count)
        if word_count == 1:  # The constant removes the loops over words.
            key_count = _add_runs(table, key_count, (run_keys, run_ends, run_count), 1, image_start, start)
        else:
            key_count = _add_runs(table, key_count, (run_keys, run_ends, run_count), word_count, image_start, start)
        start += count
    keep_alive((slots, flag_array, run_end_array, key_array))
    return cells[:, :key_count], start


def count_overlaps(backend: Backend, maps: Sequence[Array], image_size: int) -> tuple[Array, Array]:
    maps = [np.ascontiguousarray(array) for array in maps]
    layouts = np.array([(array.ctypes.data, array.shape[1] * array.itemsize) for array in maps], np.int64)

    def count_partition(pixels: Sequence[int]) -> list[Array]:
        start, stop, parts = pixels[0], pixels[-1] + 1, []
        while start < stop:
            cells, start = _count_runs(layouts, image_size, start, stop)
            parts.append(cells)
        return parts

    thread_count = choose_thread_count(sum(array.nbytes for array in maps))
    partitions = map_partitions(count_partition, range(len(maps[0])), thread_count)
    cells = np.concatenate([cells for parts in partitions for cells in parts], axis=1)
    return cells[0], cells[1]
