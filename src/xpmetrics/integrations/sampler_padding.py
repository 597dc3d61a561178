"""Remove a loader's padding samples from the output of a step."""

from collections.abc import Mapping, Sequence
from typing import Any

from xpmetrics.distributed.padding import BatchLayout
from xpmetrics.integrations.outputs import get_shape, unpack_nested_tensor


def get_row_count(keywords: dict[str, Any]) -> int:
    """Return the length of the first axis of `keywords["y_true"]`."""
    return (*get_shape(keywords["y_true"]), 1)[0]


def find_padding_rows(layout: BatchLayout | None, batch_index: int, row_count: int) -> range | None:
    """Return the indices of the padding rows in a step's output, or None if its rows are not the batch's samples."""
    if layout is None:
        return None
    size, padding_count = layout.get_batch_sizes(batch_index)
    if layout.batch_size == 1:
        # All rows come from one sample, regardless of `row_count`.
        return range(row_count if padding_count else 0)
    if row_count == size:
        return range(size - padding_count, size)
    # A loader that restarts in a resumed epoch is not at its last batch when the epoch ends.
    return range(0) if row_count == layout.batch_size else None


def drop_rows(keywords: dict[str, Any], padding_rows: Sequence[int] | None) -> dict[str, Any] | None:
    """Return `keywords` without `padding_rows`, or None if no row remains."""
    row_count = get_row_count(keywords)
    if padding_rows is None:
        raise ValueError(
            f"The loader adds padding samples, which cannot be identified among the {row_count} rows of y_true. "
            "drop_padding=True requires a map-style dataset, a fixed batch_size, and labels with one row per sample. "
            "Return unflattened labels, or pass drop_padding=False to count the padding samples."
        )
    if not padding_rows:
        return keywords
    remaining_rows = sorted(set(range(row_count)).difference(padding_rows))
    return _select_rows(keywords, remaining_rows) if remaining_rows else None


def _select_rows(value: Any, row_indices: list[int]) -> Any:
    value = unpack_nested_tensor(value)
    if isinstance(value, Mapping):
        return {name: _select_rows(item, row_indices) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [value[row] for row in row_indices]
    return getattr(value, "iloc", value)[row_indices] if get_shape(value) else value
