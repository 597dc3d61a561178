"""Match the rows that the Transformers `Trainer` has gathered with the samples of its evaluation data set.

The `Trainer` passes only arrays to `compute_metrics`. Their rows are in the order of its sampler, and include one copy
of each batch for each tensor-parallel or context-parallel rank.
"""

import copy
import inspect
import sys
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, SequentialSampler

from xpmetrics.aliases import Array
from xpmetrics.distributed.padding import get_batch_layout, get_sampler_chain, is_dispatcher, is_replicating_dispatcher
from xpmetrics.distributed.replicas import get_accelerate_mesh_sizes


def find_evaluation_loader() -> Any:
    """Return the loader of the `Trainer` on the call stack, or None. No argument or global state refers to it."""
    module, frame = sys.modules.get("transformers.trainer"), inspect.currentframe()
    while module is not None and frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",) and isinstance(frame.f_locals.get("self"), module.Trainer):
            return frame.f_locals["self"].callback_handler.eval_dataloader
        frame = frame.f_back
    return None


def get_sample_order(loader: Any) -> list[int] | None:
    """Return the data set indices of the current pass over `loader`, or None if they are sequential."""
    sampler = (get_sampler_chain(loader) or [None])[-1]
    worker_count = getattr(loader, "num_workers", 0)
    if worker_count > 1 and not getattr(loader, "in_order", True):
        cause = "dataloader_in_order is False. Set it to True"
    elif isinstance(getattr(loader, "dataset", None), IterableDataset):
        if worker_count <= 1 and (is_dispatcher(loader) or _get_world_size() == 1):
            return None
        cause = "several workers or ranks read an IterableDataset. Pass a data set that can be indexed"
    elif type(sampler) is SequentialSampler:
        return None
    elif is_dispatcher(loader) and _get_world_size() > 1:
        cause = f"only rank 0 runs the {type(sampler).__name__}. Set dispatch_batches=False"
    elif (order := _replay_length_grouping(sampler, getattr(loader, "iteration", 0) + 1)) is not None:
        return order
    else:
        cause = f"the sampler is a {type(sampler).__name__}. Evaluate with a SequentialSampler"
    raise ValueError(f"group cannot be matched with the samples, whose order is unknown: {cause}.")


def _replay_length_grouping(sampler: Any, max_pass_count: int) -> list[int] | None:
    """Return the latest permutation of a `LengthGroupedSampler`, by replaying its generator up to its current state."""
    sampler_type = sys.modules["transformers.trainer_pt_utils"].LengthGroupedSampler
    if type(sampler) is not sampler_type or sampler.generator is None:
        return None
    replay = copy.copy(sampler)
    replay.generator = torch.Generator().manual_seed(sampler.generator.initial_seed())
    for _ in range(max_pass_count):
        order = list(replay)
        if torch.equal(replay.generator.get_state(), sampler.generator.get_state()):
            return order
    return None


def get_replica_count() -> int:
    """Return the number of consecutive ranks to which Accelerate's loaders give the same batch."""
    sizes = get_accelerate_mesh_sizes()
    return sizes.get("tp", 1) * sizes.get("cp", 1)


def find_distinct_rows(loader: Any, row_count: int) -> Array:
    """Return the indices of one copy of each sample, among `row_count` gathered rows of consecutive steps."""
    world_size, replica_count = _get_world_size(), get_replica_count()
    if is_dispatcher(loader):
        if not is_replicating_dispatcher(loader):
            return np.arange(row_count)
        replica_count = world_size
    layout = get_batch_layout(loader)
    batch_size = getattr(loader, "batch_size", None) if layout is None else layout.batch_size
    if batch_size is None or not hasattr(loader, "remainder"):
        raise ValueError(
            f"The Trainer gathers each sample from {replica_count} model-parallel ranks, and the copies cannot be "
            "identified. get_eval_dataloader must return a loader with a batch_size, from Accelerate's prepare."
        )
    # Accelerate truncates the last step to `remainder` rows, as if no rank were a replica.
    is_truncated = loader.remainder > 0 and not is_dispatcher(loader)
    if is_truncated and loader.remainder > batch_size:
        raise ValueError(
            f"With {replica_count} model-parallel ranks, the Trainer keeps only {batch_size} of the {loader.remainder} "
            "samples of its last step. Choose a per_device_eval_batch_size that fills the last step, or leaves it "
            "at most one batch."
        )
    rows = np.arange(row_count)
    full_steps, last_step = np.split(rows, [row_count - row_count % (world_size * batch_size)])
    if not is_truncated:
        last_step = last_step.reshape(world_size, -1)[::replica_count].ravel()
    return np.concatenate([full_steps.reshape(-1, batch_size)[::replica_count].ravel(), last_step])


def _get_world_size() -> int:
    return int(sys.modules["accelerate.state"].PartialState().num_processes)
