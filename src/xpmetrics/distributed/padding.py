"""Find the padding samples, which a data loader duplicates so that all ranks have equal sample counts.

torch's `DistributedSampler` and Accelerate's loaders both put the padding samples at the end of a rank's
last batch, regardless of shuffling.
"""

import math
from collections.abc import Iterator, Sized
from typing import Any, NamedTuple

from xpmetrics.errors import import_optional_module

import_optional_module("torch", "torch")

import torch
from torch.utils.data import DistributedSampler, IterableDataset


class BatchLayout(NamedTuple):
    """The sizes of the batches that a loader yields on this rank in one pass."""

    batch_count: int
    batch_size: int
    last_batch_size: int
    padding_count: int

    def get_batch_sizes(self, batch_index: int) -> tuple[int, int]:
        """Return the number of samples in batch `batch_index`, and the number of padding samples among them."""
        return (
            (self.last_batch_size, self.padding_count) if batch_index == self.batch_count - 1 else (self.batch_size, 0)
        )


def sampler_mask(sampler: Any) -> torch.Tensor:
    """Return a mask that excludes the padding samples of this rank.

    Args:
        sampler: A `DistributedSampler`. Any other sampler is assumed to add no padding samples.

    Returns:
        One bool for each sample that the sampler yields on this rank: False for a padding sample.

    Example:
        >>> sampler = torch.utils.data.DistributedSampler(range(5), num_replicas=2, rank=1)
        >>> xpm.distributed.sampler_mask(sampler)
        tensor([ True,  True, False])
    """
    return torch.arange(len(sampler)) < len(sampler) - _count_padding_samples(sampler)


def batch_masks(loader: Any) -> Iterator[torch.Tensor]:
    """Return masks that exclude the padding samples of each batch.

    Args:
        loader: A `DataLoader` with a `batch_size`, over a dataset that has a length. It may have a
            `DistributedSampler`, or come from Accelerate's `prepare` or Fabric's `setup_dataloaders`.

    Returns:
        One mask for each batch, to zip with the loader and pass to `update` as `mask=`.

    Example:
        >>> sampler = torch.utils.data.DistributedSampler(range(5), num_replicas=2, rank=1)
        >>> list(xpm.distributed.batch_masks(torch.utils.data.DataLoader(range(5), 2, sampler=sampler)))
        [tensor([True, True]), tensor([False])]
    """
    layout = get_batch_layout(loader)
    if layout is None or loader.batch_sampler is None:
        raise ValueError(
            "loader must be a DataLoader with a batch_size, over a dataset that is not an IterableDataset; "
            f"got an unsupported {type(loader).__name__}. Use sampler_mask or Accelerate's gather_for_metrics."
        )
    return (
        torch.arange(size) < size - padding_count
        for size, padding_count in map(layout.get_batch_sizes, range(layout.batch_count))
    )


def is_padded(loader: Any) -> bool:
    """Return whether `loader` may add padding samples on any rank. The result is the same on every rank."""
    if is_dispatcher(loader):
        return bool(loader.state.num_processes > 1) and not is_replicating_dispatcher(loader)
    sources: list[Any] = [*get_sampler_chain(loader), getattr(loader, "dataset", None)]
    for source in sources:
        if isinstance(source, DistributedSampler):
            return bool(source.total_size > len(source.dataset))
        if _is_shard(source):
            return bool(getattr(source, "even_batches", True) and not source.drop_last)
    return False


def get_batch_layout(loader: Any) -> BatchLayout | None:
    """Return the batch sizes of `loader`, or None if they cannot be determined without iterating over it."""
    if is_replicating_dispatcher(loader):
        return get_batch_layout(loader.base_dataloader)
    if not hasattr(loader, "batch_sampler") or isinstance(getattr(loader, "dataset", None), IterableDataset):
        return None
    samplers = get_sampler_chain(loader)
    if not samplers or not isinstance(samplers[-1], Sized):
        return None
    batch_sampler = next((sampler for sampler in samplers if getattr(sampler, "batch_size", None)), None)
    if batch_sampler is None and (loader.batch_sampler is not None or any(map(_is_shard, samplers))):
        return None
    # With `batch_size=None`, the loader yields one sample at a time.
    size, sample_count = batch_sampler.batch_size if batch_sampler else 1, len(samplers[-1])
    skipped_batch_count = sum(getattr(sampler, "skip_batches", 0) for sampler in samplers)
    last_batch_index = len(loader) + skipped_batch_count - 1

    if is_dispatcher(loader):
        # Rank 0 reads the batches of all ranks, and splits the remaining samples into slices of equal size.
        rank, world_size = loader.state.process_index, loader.state.num_processes
        global_batch_size = size if loader.split_batches else size * world_size
        remaining_count = min(
            global_batch_size, sample_count - skipped_batch_count * size - (len(loader) - 1) * global_batch_size
        )
        size, last_batch_size = global_batch_size // world_size, math.ceil(remaining_count / world_size)
        unpadded_count = _clamp_count(remaining_count - rank * last_batch_size, last_batch_size)
    elif batch_sampler is not None and _is_shard(batch_sampler):
        # Batches are assigned to the ranks round-robin, and the last round is padded to full batches.
        rank, world_size = batch_sampler.process_index, batch_sampler.num_processes
        size //= world_size if batch_sampler.split_batches else 1
        unpadded_count = _clamp_count(sample_count - (last_batch_index * world_size + rank) * size, size)
        last_batch_size = size if batch_sampler.even_batches else unpadded_count
        if not last_batch_size:
            # `len(loader)` includes a last batch that is empty on this rank.
            return BatchLayout(max(0, len(loader) - 1), size, size, 0)
    else:
        remaining_count = sample_count - last_batch_index * size
        last_batch_size = _clamp_count(remaining_count, size)
        unpadded_count = _clamp_count(remaining_count - _count_padding_samples(samplers[-1]), size)
    return BatchLayout(len(loader), size, last_batch_size, last_batch_size - unpadded_count)


def get_sampler_chain(loader: Any) -> list[Any]:
    """Return the batch sampler of `loader` and every sampler that it wraps, ending with the index sampler."""
    chain: list[Any] = []
    source = loader
    while not isinstance(source, DistributedSampler):
        inner = getattr(source, "batch_sampler", None)
        source = getattr(source, "sampler", None) if inner is None else inner
        if source is None:
            break
        chain.append(source)
    return chain


def _count_padding_samples(sampler: Any) -> int:
    if not isinstance(sampler, DistributedSampler):
        return 0
    return max(0, len(sampler) - len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas)))


# Accelerate is not a dependency, so its classes are detected by their attributes.


def _is_shard(source: Any) -> bool:
    """Return whether `source` is one rank's shard of a batch sampler or of an `IterableDataset`."""
    return hasattr(source, "process_index") and hasattr(source, "split_batches")


def is_dispatcher(loader: Any) -> bool:
    return hasattr(loader, "slice_fn")


def is_replicating_dispatcher(loader: Any) -> bool:
    """Return whether `loader` dispatches every batch to all ranks, as it does with tensor parallelism."""
    return getattr(loader, "submesh_tp", None) is not None and not loader.split_batches


def _clamp_count(count: int, max_count: int) -> int:
    return max(0, min(count, max_count))
