"""Find the replica ranks, which receive the same batches as a lower rank and must not be counted again."""

import sys
from collections.abc import Iterable
from typing import Any

import torch.distributed as dist

from xpmetrics.core import State
from xpmetrics.core.specs.ranks import RankState


def drop_replicated_rows(state: State, rank: int, group_ranks: Iterable[int]) -> State:
    """Return `state`, without its rows if another of the global `group_ranks` contributes the same ones."""
    if not (isinstance(state, RankState) and state.replica_ranks):
        return state
    is_replica = rank in state.replica_ranks and rank != min(set(state.replica_ranks).intersection(group_ranks))
    return state.to_empty() if is_replica else state.replace(replica_ranks=())


def check_replicas_are_known(state: State) -> None:
    if isinstance(state, RankState) and state.replica_ranks is None:
        raise ValueError(
            "These counts mix rows from one vocab_group with other rows, so all_reduce cannot count each row once. "
            "Keep separate counts for each, and add them after all_reduce."
        )


def has_unknown_replicas(state: State) -> bool:
    """Return whether a device mesh has tensor-parallel ranks, and neither `state` nor Accelerate identifies them.

    torch keeps no registry of meshes, but it names their process groups. A name does not show that the mesh is in
    use, or how the data is sharded, so it cannot select the ranks to count.
    """
    if state.arrays is None or (isinstance(state, RankState) and state.replica_ranks) or get_accelerate_mesh_sizes():
        return False
    # A mesh dimension that spans all ranks reuses the default group. Only Lightning's other dimension then shows it.
    return any(
        (group.group_desc in ("mesh_tp", "mesh_tensor_parallel") and group.size() > 1)
        or (group.group_desc == "mesh_data_parallel" and group.size() < dist.get_world_size())
        for group in dist.distributed_c10d._world.pg_map
    )


def _get_accelerate_mesh() -> Any:
    module = sys.modules.get("accelerate.state")
    if module is None or not module.is_initialized():
        return None
    state = module.AcceleratorState()
    return getattr(state, "ds_device_mesh", None) or getattr(state, "device_mesh", None)


def get_accelerate_mesh_sizes() -> dict[str, int]:
    """Return the size of each dimension of Accelerate's device mesh, or an empty dict if it has none."""
    mesh = _get_accelerate_mesh()
    return {} if mesh is None else dict(zip(mesh.mesh_dim_names, mesh.shape, strict=True))


def is_accelerate_replica() -> bool:
    """Return whether Accelerate has made this process a tensor-parallel rank other than the first of its group."""
    sizes = get_accelerate_mesh_sizes()
    if sizes.get("cp", 1) > 1:
        raise ValueError(
            f"Accelerate runs {sizes['cp']} context-parallel ranks, which may count the same tokens or a shard each. "
            "Pass the process group whose ranks count different tokens."
        )
    return "tp" in sizes and bool(_get_accelerate_mesh().get_local_rank("tp"))
