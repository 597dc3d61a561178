"""Merge counts across the ranks of `torch.distributed`, and mask padding samples."""

from xpmetrics.distributed.collectives import all_reduce
from xpmetrics.distributed.padding import batch_masks, sampler_mask

__all__ = ["all_reduce", "batch_masks", "sampler_mask"]
