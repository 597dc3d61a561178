"""Match the output of a Lightning step with the loaders that its batch came from.

Lightning iterates over multiple loaders either sequentially, or combined, with one batch from each loader per
step. With combined loaders, a step may return the labels of one loader or the concatenated labels of all loaders.
Its "dataloader_idx" output can name those loaders.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from xpmetrics.distributed.padding import get_batch_layout, is_padded
from xpmetrics.integrations.sampler_padding import drop_rows, find_padding_rows, get_row_count


class StageLoaders:
    """The loaders of the trainer's active stage."""

    def __init__(self, trainer: Any) -> None:
        # During `validate`, `trainer.val_dataloaders` returns the loaders of an earlier `fit`, and
        # no public API exposes the mode of the combined loader.
        self._combined_loader = trainer._active_loop._combined_loader
        self._mode = self._combined_loader._mode
        self._is_padded = [is_padded(loader) for loader in self._combined_loader.flattened]
        self._layouts = (
            [get_batch_layout(loader) for loader in self._combined_loader.flattened] if any(self._is_padded) else []
        )
        # The number of distinct values of `dataloader_idx`.
        self.index_count = len(self._is_padded) if self._mode == "sequential" else 1

    def drop_padding_rows(
        self, keywords: dict[str, Any], batch: Any, batch_idx: int, dataloader_idx: int, loader_order: Any
    ) -> dict[str, Any] | None:
        """Return `keywords` without the padding rows, or None if no row remains."""
        if self.index_count < len(self._is_padded):
            return (
                drop_rows(keywords, self._find_combined_padding_rows(keywords, batch, batch_idx, loader_order))
                if self._layouts
                else keywords
            )
        if not self._is_padded[dataloader_idx]:
            return keywords
        return drop_rows(keywords, find_padding_rows(self._layouts[dataloader_idx], batch_idx, get_row_count(keywords)))

    def _find_combined_padding_rows(
        self, keywords: dict[str, Any], batch: Any, batch_idx: int, loader_order: Any
    ) -> Sequence[int] | None:
        """Return the padding rows of a step over combined loaders, or None if they cannot be determined."""
        sizes: dict[int, tuple[int, int]] = {}
        for loader_index, layout in enumerate(self._layouts):
            if layout is not None and (batch_idx < layout.batch_count or self._mode == "max_size_cycle"):
                sizes[loader_index] = layout.get_batch_sizes(batch_idx % layout.batch_count)

        # Maps each loader order that matches the step's row count to the padding rows that it implies.
        padding_by_order: dict[tuple[int, ...], tuple[int, ...]] = {}
        for order in self._get_loader_orders(loader_order, tuple(sizes)):
            end, padding_rows = 0, list[int]()
            for size, padding_count in map(sizes.__getitem__, order):
                end += size
                padding_rows += range(end - padding_count, end)
            if end == get_row_count(keywords):
                padding_by_order[order] = tuple(padding_rows)

        # Loaders that restart in a resumed epoch are not at their last batch when the epoch ends.
        full_sizes = [layout.batch_size for layout in self._layouts if layout is not None]
        if not padding_by_order and get_row_count(keywords) in (*full_sizes, sum(full_sizes)):
            return ()

        candidates = set(padding_by_order.values())
        if len(candidates) > 1:
            loader_batches = list(
                _iter_loader_batches(self._combined_loader.iterables, batch, self._combined_loader.flattened)
            )
            candidates = {
                padding_rows
                for (loader_index, *others), padding_rows in padding_by_order.items()
                if not others
                and any(_is_view(keywords["y_true"], tensor) for tensor in _iter_tensors(loader_batches[loader_index]))
            }
            if len(candidates) != 1:
                raise ValueError(
                    f"The loaders add different padding samples, and y_true has the batch size of each of the loaders "
                    f"{[list(order) for order in padding_by_order]}. Return the index of its loader as the step's "
                    "'dataloader_idx', or return the batch's own label tensor."
                )
        return candidates.pop() if candidates else None

    def _get_loader_orders(self, loader_order: Any, active_indices: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Return the possible sequences of loaders that a step's rows come from, given its "dataloader_idx"."""
        if loader_order is None:
            return [*((loader_index,) for loader_index in active_indices), active_indices]
        order = tuple(loader_order) if isinstance(loader_order, list | tuple) else (loader_order,)
        if not all(isinstance(index, int) and 0 <= index < len(self._layouts) for index in order):
            raise ValueError(
                f"The step's 'dataloader_idx' must be an integer below {len(self._layouts)}, or a list of those "
                f"integers; got {loader_order!r}."
            )
        return [tuple(index for index in order if index in active_indices)]


def _iter_loader_batches(nested_loaders: Any, batch: Any, loaders: list[Any]) -> Iterator[Any]:
    """Yield the part of `batch` from each loader. `batch` has the same nested structure as `nested_loaders`."""
    if any(nested_loaders is loader for loader in loaders):
        yield batch
    else:
        for key in nested_loaders if isinstance(nested_loaders, Mapping) else range(len(nested_loaders)):
            yield from _iter_loader_batches(nested_loaders[key], batch[key], loaders)


def _iter_tensors(batch: Any) -> Iterator[torch.Tensor]:
    if isinstance(batch, torch.Tensor):
        yield batch
    elif isinstance(batch, Mapping | list | tuple):
        for item in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _iter_tensors(item)


def _is_view(y_true: Any, tensor: torch.Tensor) -> bool:
    """Return whether `y_true` is `tensor` or shares its storage."""
    return y_true is tensor or (
        all(
            type(item) is torch.Tensor and item.layout is torch.strided and not item.is_xla for item in (y_true, tensor)
        )
        and y_true.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr()
    )
