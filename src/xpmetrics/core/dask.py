"""Count Dask arrays: run the in-memory kernels on each chunk, and merge the states with a tree reduction."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from xpmetrics.aliases import ArrayLike
from xpmetrics.backends import HOST
from xpmetrics.inputs.arrays import convert_array
from xpmetrics.inputs.labels import Categorical
from xpmetrics.inputs.shapes import broadcast_to_rows, match_shapes

_FAN_IN = 8


def reduce_chunks[Value](
    count_function: Callable[..., Value],
    merge_function: Callable[[list[Value]], Value],
    arguments: tuple[ArrayLike, ...],
    allow_any_shape: bool,
    option_name: str,
) -> Value:
    """Count each chunk and merge the results. `arguments` is `y_true`, `y_pred`, and `option_name`'s value or None."""
    names = "y_true", "y_pred", option_name
    arrays = [_to_dask_array(data, name) for data, name in zip(arguments, names, strict=True) if data is not None]
    # Arrays indexed by one boolean mask have matching chunks of unknown size. Computing the sizes reruns their graph.
    has_unknown_chunk_sizes = all(
        np.isnan(a.size) and a.numblocks[0] == a.npartitions == arrays[0].npartitions for a in arrays
    )
    if has_unknown_chunk_sizes:
        with contextlib.suppress(_ChunkMismatchError):
            return _reduce_aligned_chunks(partial(_count_if_aligned, count_function), merge_function, arrays)
    arrays = _align_chunks([_resolve_chunk_sizes(array) for array in arrays], allow_any_shape, option_name)
    return _reduce_aligned_chunks(count_function, merge_function, arrays)


class _ChunkMismatchError(Exception):
    """Corresponding chunks of unknown size turned out to have different row counts."""


def _count_if_aligned[Value](count_function: Callable[..., Value], *chunks: Any) -> Value:
    if len(set(map(len, chunks))) > 1:
        raise _ChunkMismatchError
    return count_function(*chunks)


def _reduce_aligned_chunks[Value](
    count_function: Callable[..., Value], merge_function: Callable[[list[Value]], Value], arrays: list[Any]
) -> Value:
    # Optimizing each array's graph separately would duplicate shared source tasks, which would then run repeatedly.
    chunks = [array.to_delayed(optimize_graph=False).ravel().tolist() for array in arrays]
    tasks = [
        dask.delayed(partial(_ChunkResult, count_function))(*chunk_arguments)
        for chunk_arguments in zip(*chunks, strict=True)
    ]
    while len(tasks) > 1:
        tasks = [
            dask.delayed(partial(_merge_results, merge_function))(*tasks[i : i + _FAN_IN])
            for i in range(0, len(tasks), _FAN_IN)
        ]
    result: Value = tasks[0].compute().value
    return result


class _ChunkResult:
    """An opaque wrapper that prevents Dask from traversing and rebuilding a chunk's result."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.value = function(*arguments)


def _merge_results(merge_function: Callable[[list[Any]], Any], *results: _ChunkResult) -> _ChunkResult:
    return _ChunkResult(merge_function, [result.value for result in results])


def _to_dask_array(data: ArrayLike, name: str) -> Any:
    if isinstance(data, list | tuple):  # NumPy would coerce mixed numbers to strings, and large integers to floats.
        data, masked_entries = convert_array(data, name, HOST)
        data = data.map_codes(np.array(data.values, object)) if isinstance(data, Categorical) else data
        data = data if masked_entries is None else np.ma.array(data, mask=masked_entries)
    if hasattr(data, "to_dask_array"):
        return data.to_dask_array()
    return data if isinstance(data, da.Array) else da.from_array(np.asanyarray(data), chunks=-1, name=False)


def _resolve_chunk_sizes(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


def _align_chunks(arrays: list[Any], allow_any_shape: bool, option_name: str) -> list[Any]:
    y_true, y_pred = match_shapes(np, arrays[0], arrays[1], "y_pred")
    chunks = max((y_pred, y_true), key=lambda array: array.npartitions).chunks
    if not allow_any_shape:
        # A multilabel row must be within one chunk. Use fewer rows per chunk, to preserve the chunk size.
        rows_per_chunk = max(1, max(chunks[0]) // max(1, np.prod([len(c) for c in chunks[1:]], dtype=int)))
        chunks = (chunks[0] if all(len(c) == 1 for c in chunks[1:]) else rows_per_chunk, *[-1] * (y_pred.ndim - 1))
    y_true, y_pred = y_true.rechunk(chunks), y_pred.rechunk(chunks)
    axis_count = y_pred.ndim if allow_any_shape else 1
    weights = [
        broadcast_to_rows(np, w, y_pred.shape[:axis_count], option_name).rechunk(y_pred.chunks[:axis_count])
        for w in arrays[2:]
    ]
    return [y_true, y_pred, *weights]
