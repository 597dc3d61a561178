"""The ranks over which an adapter sums its counts, and their communication."""

import datetime
import json
import uuid
from typing import Any, NamedTuple, Self

import torch.distributed as dist

from xpmetrics.counts.base import Counts
from xpmetrics.distributed import all_reduce
from xpmetrics.distributed.replicas import is_accelerate_replica

# The time that an interrupted rank waits for the other ranks, which may be blocked in a collective.
INTERRUPTED_TIMEOUT = datetime.timedelta(seconds=5)
_MAX_STORE_VALUE_BYTES = 1 << 22  # TCPStore closes the connection for a value of more than 8 MiB.


def _is_initialized() -> bool:
    return bool(dist.is_available() and dist.is_initialized())


def check_process_group_exists(world_size: int, launcher_name: str) -> None:
    """Raise RuntimeError if a framework runs `world_size` ranks without `torch.distributed`, as XLA and Horovod do."""
    if world_size > 1 and not _is_initialized():
        raise RuntimeError(
            f"{launcher_name} runs {world_size} ranks without torch.distributed, so their counts cannot be summed. "
            "Call torch.distributed.init_process_group on every rank; the 'gloo' backend is sufficient."
        )


class Ranks(NamedTuple):
    """A process group, or all ranks if `group` is None."""

    group: Any = None
    # Whether a lower rank receives the same batches, as in tensor parallelism. None if the framework does not know.
    is_replica: bool | None = None
    run_id: str = ""  # Equal on all ranks, and unique to one run of one adapter.

    def start_run(self) -> Self:
        """Return a copy with a new `run_id`. Every rank must call this."""
        return self._replace(run_id=self.gather_objects(uuid.uuid4().hex)[0])

    @property
    def is_first(self) -> bool:
        """Whether this is rank 0 of the group."""
        return not _is_initialized() or dist.get_rank(self.group) == 0

    def sum_counts(self, counts: Counts) -> Counts:
        """Return the sum of `counts` over the ranks that are not replicas. Every rank must call this."""
        group = self.group if self.is_replica is None or not _is_initialized() else self.group or dist.group.WORLD
        return all_reduce(counts.empty() if self.is_replica else counts, group)

    def gather_objects[Value](self, value: Value) -> list[Value]:
        """Return the `value` of each rank. Every rank must call this."""
        if not _is_initialized():
            return [value]
        gathered = [value] * dist.get_world_size(self.group)
        dist.all_gather_object(gathered, value, group=self.group)
        return gathered

    def gather_after_exception(self, value: Any, step: object) -> list[Any] | None:
        """Return the JSON `value` of each rank that is not a replica, or None unless all call this at `step`.

        After an exception, a collective may block forever or be paired with a different collective of another rank.
        This uses the group's key-value store instead. Only the first rank, which writes the checkpoint, reads it.
        """
        if not _is_initialized():
            return [value]
        is_replica = self.is_replica or (self.group is None and is_accelerate_replica())
        data, rank = json.dumps([] if is_replica else [value]).encode(), dist.get_rank(self.group)
        try:
            store = (self.group or dist.group.WORLD).get_group_store()
            prefix = f"xpmetrics/{self.run_id}/{step}"
            offsets = range(0, len(data), _MAX_STORE_VALUE_BYTES)
            for offset in offsets:
                store.set(f"{prefix}/{rank}/{offset}", data[offset : offset + _MAX_STORE_VALUE_BYTES])
            store.set(f"{prefix}/{rank}", json.dumps(list(offsets)))
            if rank:
                return None
            keys = [f"{prefix}/{other_rank}" for other_rank in range(dist.get_world_size(self.group))]
            store.wait(keys, INTERRUPTED_TIMEOUT)
            return [
                item
                for key in keys
                for item in json.loads(b"".join(store.get(f"{key}/{offset}") for offset in json.loads(store.get(key))))
            ]
        except RuntimeError:  # The timeout has expired, or the process that hosts the store has exited.
            return None
