"""The ranks of `torch.distributed` over which the class axis of logits is sharded."""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from xpmetrics.aliases import Array
from xpmetrics.backends.base import Backend


class VocabGroup(NamedTuple):
    """A process group whose ranks have consecutive shards of the classes."""

    process_group: Any
    replica_ranks: tuple[int, ...]  # The global ranks that count the same rows.

    @classmethod
    def from_process_group(cls, process_group: Any) -> "VocabGroup":
        if not isinstance(process_group, dist.ProcessGroup):
            raise TypeError(f"vocab_group must be a process group that includes this rank; got {process_group!r:.100}.")
        return cls(process_group, tuple(sorted(dist.get_process_group_ranks(process_group))))

    @classmethod
    def from_dtensor(cls, tensor: Any, class_axis: int, name: str) -> "VocabGroup":
        """Return the group of the mesh axis over which `class_axis` of the DTensor `tensor` is sharded."""
        mesh, placements = tensor.device_mesh, tensor.placements
        class_mesh_axes = [axis for axis, placement in enumerate(placements) if placement.is_shard(class_axis)]
        if len(class_mesh_axes) != 1 or any(placement.is_partial() for placement in placements):
            raise ValueError(
                f"{name} is a DTensor with placements {placements}, but exactly one must be Shard({class_axis}) and "
                "none Partial. Pass its to_local() to count this rank's rows, or its full_tensor() to count all rows."
            )
        replica_index = tuple(
            slice(None) if axis in class_mesh_axes or placements[axis].is_replicate() else coordinate
            for axis, coordinate in enumerate(mesh.get_coordinate())
        )
        return cls(mesh.get_group(class_mesh_axes[0]), tuple(sorted(mesh.mesh[replica_index].flatten().tolist())))

    @property
    def shard_index(self) -> int:
        return int(dist.get_rank(self.process_group))

    def gather_shards(self, backend: Backend, array: Array) -> Array:
        """Return the working `array` of every rank, stacked along a new first axis."""
        tensor = torch.from_dlpack(backend.xp.asarray(array, copy=True)).contiguous()
        gathered = tensor.new_empty((dist.get_world_size(self.process_group), *tensor.shape))
        dist.all_gather(list(gathered), tensor, group=self.process_group)
        return backend.xp.from_dlpack(gathered)
