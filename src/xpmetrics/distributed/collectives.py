"""Merge counts across the ranks of `torch.distributed`.

Each field of a spec declares whether it is summed or concatenated, so this module depends on no counts class.
"""

import copy
import hashlib
import math
from typing import Any, NamedTuple

import numpy as np

from xpmetrics.errors import import_optional_module

import_optional_module("torch", "torch")

import torch
import torch.distributed as dist

from xpmetrics.backends import HOST, Backend, find_backend
from xpmetrics.core import Spec, State, merge_states
from xpmetrics.core.options import check_same_names, check_same_settings
from xpmetrics.counts.base import Counts
from xpmetrics.distributed.replicas import (
    check_replicas_are_known,
    drop_replicated_rows,
    has_unknown_replicas,
    is_accelerate_replica,
)
from xpmetrics.evaluators.diagnostics import raise_logged_errors

type Tensors = dict[str, torch.Tensor]

# A collective aborts the process if the ranks pass buffers of different lengths. The first collective therefore
# has a fixed length, and verifies that the ranks agree. It also carries up to this many table elements.
_FIRST_MESSAGE_SIZE = 4096
_HASH_WORD_COUNT = 4


class _RankSummary(NamedTuple):
    """The metadata that a rank sends to the other ranks: everything except the contents of its arrays."""

    settings: dict[str, Any]
    target_names: tuple[str, ...] | None
    layouts: dict[str, tuple[tuple[int, ...], torch.dtype]]
    state: State  # Without arrays and error log. It includes the dynamic group keys, which `merge_states` aligns.
    error_log: list[list[float]] | None
    is_numpy: bool
    requires_group: bool  # Whether the default group may contain this rank's rows more than once.


def all_reduce[SomeCounts: Counts](counts: SomeCounts, group: "dist.ProcessGroup | None" = None) -> SomeCounts:
    """Merge the counts of all ranks. Every rank of the group must call this.

    Args:
        counts: This rank's counts, which may be empty. They are not modified.
        group: The process group. By default all ranks, with Accelerate's tensor-parallel ranks counted once.

    Returns:
        New counts that contain the rows of all ranks. Without a process group, a copy of `counts`.

    Raises:
        ValueError: On every rank, if the counts have different settings or any rank has invalid rows. Also if
            `group` is None and a device mesh other than Accelerate's has tensor-parallel ranks.

    Example:
        >>> counts = xpm.ConfusionMatrix(2).update([0, 1], [0, 0])
        >>> xpm.distributed.all_reduce(counts).accuracy()
        0.5
    """
    if not (dist.is_available() and dist.is_initialized()):
        return copy.copy(counts)
    spec, state = counts.spec, (counts.empty() if group is None and is_accelerate_replica() else counts).state
    requires_group = group is None and has_unknown_replicas(state)
    state = drop_replicated_rows(state, dist.get_rank(), dist.get_process_group_ranks(group))
    device = _get_collective_device(group, state.backend)
    collective_backend = find_backend(torch.empty(0, device=device))
    assert collective_backend is not None
    if "float64" not in str(collective_backend.float_dtype):
        raise TypeError(f"group communicates on {device}, which has no float64. Pass a group with the 'gloo' backend.")
    local_tensors = {
        name: collective_backend.to_native_array(collective_backend.transfer_array(array, state.backend))
        for name, array in (state.arrays or {}).items()
    }

    summaries, sums = _validate_and_sum(
        spec, _summarize_state(spec, state, local_tensors, requires_group), local_tensors, device, group
    )
    states: list[State] = []
    for summary, part in zip(summaries, _gather_arrays(spec, summaries, local_tensors, device, group), strict=True):
        if part or (sums and not states):
            # `sums` already includes every rank's contribution, so it must be merged only once.
            part |= {name: torch.zeros_like(total) if states else total for name, total in sums.items()}
        arrays = {name: collective_backend.get_array_view(tensor) for name, tensor in part.items()}
        states.append(summary.state.replace(arrays=arrays or None, backend=collective_backend))

    # A rank without data does not know the array library of the predictions, so it uses that of the other ranks.
    backend = state.backend if local_tensors or all(summary.is_numpy for summary in summaries) else collective_backend
    # The addition preserves the class and the attributes of a user's subclass.
    return counts.empty() + counts.from_state(spec, merge_states(spec, *states).to_backend(backend))


def _get_collective_device(group: Any, backend: Backend) -> torch.device:
    """Return the device for the collectives of `group`. Its type must not depend on whether this rank has data."""
    backend_names = dict(entry.split(":") for entry in dist.get_backend_config(group).split(","))
    # Gloo also lists "cuda", which it serves by copying to the host.
    device_types = [name for name, backend_name in backend_names.items() if backend_name != backend_names.get("cpu")]
    device = torch.device(device_types[0] if device_types else "cpu")
    return backend.device if isinstance(backend.device, torch.device) and backend.device.type == device.type else device


def _summarize_state(spec: Spec, state: State, local_tensors: Tensors, requires_group: bool) -> _RankSummary:
    error_log = None if state.error_log is None else state.backend.to_numpy(state.error_log)
    return _RankSummary(
        spec.get_settings(),
        spec.target_names,
        {name: (tuple(tensor.shape), tensor.dtype) for name, tensor in local_tensors.items()},
        state.replace(arrays=None, error_log=None).to_backend(HOST),
        error_log.tolist() if error_log is not None and error_log.any() else None,
        state.backend is HOST,
        requires_group,
    )


def _validate_and_sum(
    spec: Spec, summary: _RankSummary, local_tensors: Tensors, device: torch.device, group: Any
) -> tuple[list[_RankSummary], Tensors]:
    """Return the validated summaries of all ranks, and the totals of the fields with `merge == "sum"`."""
    shapes = {name: field.shape for name, field in spec.fields.items() if field.merge == "sum"}
    sizes = [math.prod(shape) for shape in shapes.values()]
    # float64 represents integers exactly up to 2**53, so one buffer handles ranks with and without weights.
    buffer = torch.zeros(
        2 * _HASH_WORD_COUNT + max(sum(sizes), _FIRST_MESSAGE_SIZE), dtype=torch.float64, device=device
    )
    header, *totals = buffer[: 2 * _HASH_WORD_COUNT + sum(sizes)].split([2 * _HASH_WORD_COUNT, *sizes])
    hash_words = np.frombuffer(
        hashlib.blake2b(repr(summary).encode(), digest_size=2 * _HASH_WORD_COUNT).digest(), "<u2"
    )
    header.copy_(torch.from_numpy(np.concatenate([hash_words, np.square(hash_words, dtype=float)])))
    for name, total in zip(shapes, totals, strict=True):
        if name in local_tensors:
            total.copy_(local_tensors[name].reshape(-1))

    first_message, second_message = buffer.tensor_split([2 * _HASH_WORD_COUNT + _FIRST_MESSAGE_SIZE])
    dist.all_reduce(first_message, group=group)
    world_size, moments = dist.get_world_size(group), [int(moment) for moment in header.tolist()]
    summaries = [summary] * world_size
    # A hash word has zero variance only if it is equal on all ranks. Usually all are, and the gather is skipped.
    if any(
        moments[word_index] ** 2 != world_size * moments[word_index + _HASH_WORD_COUNT]
        for word_index in range(_HASH_WORD_COUNT)
    ):
        with torch.cuda.device(device if device.type == "cuda" else -1):
            dist.all_gather_object(summaries, summary, group=group)
    _validate_summaries(spec, summaries)
    if len(second_message):
        dist.all_reduce(second_message, group=group)

    sums = {}
    for (name, shape), total in zip(shapes.items(), totals, strict=True):
        if dtypes := {rank_summary.layouts[name][1] for rank_summary in summaries if name in rank_summary.layouts}:
            sums[name] = (total if any(dtype.is_floating_point for dtype in dtypes) else total.long()).reshape(shape)
    return summaries, sums


def _validate_summaries(spec: Spec, summaries: list[_RankSummary]) -> None:
    """Validate `summaries`. Every rank raises the same error, so that no rank blocks in a later collective."""
    names = next((summary.target_names for summary in summaries if summary.target_names), None)
    for summary in summaries:
        check_same_settings(summaries[0].settings, summary.settings)
        check_same_names(names, summary.target_names)
        check_replicas_are_known(summary.state)
        if summary.requires_group:
            raise ValueError(
                "group is None, but a device mesh has tensor-parallel ranks, which may count the same rows. "
                "Pass the ranks that count different rows as group= (process_group= in an adapter): "
                "mesh['data_parallel'].get_group(), or torch.distributed.group.WORLD if all do."
            )
    for summary in summaries:
        if summary.error_log is not None:
            raise_logged_errors(np.array(summary.error_log), spec.format_input_error)


def _gather_arrays(
    spec: Spec, summaries: list[_RankSummary], local_tensors: Tensors, device: torch.device, group: Any
) -> list[Tensors]:
    """Return each rank's arrays for the fields that are concatenated."""
    parts: list[Tensors] = [{} for _ in summaries]
    for name, field in spec.fields.items():
        if field.merge == "sum":
            continue
        layouts = {
            rank: rank_summary.layouts[name]
            for rank, rank_summary in enumerate(summaries)
            if name in rank_summary.layouts
        }
        if not layouts:
            continue
        # The arrays differ in length and possibly in dtype, so they are sent as bytes, padded to a common length.
        sizes = {rank: math.prod(shape) * dtype.itemsize for rank, (shape, dtype) in layouts.items()}
        padded = torch.zeros(max(8, *sizes.values()), dtype=torch.uint8, device=device)
        if name in local_tensors:
            padded[: local_tensors[name].nbytes] = local_tensors[name].contiguous().view(-1).view(torch.uint8)
        received = [torch.empty_like(padded) for _ in summaries]
        dist.all_gather(received, padded, group=group)
        for rank, (shape, dtype) in layouts.items():
            parts[rank][name] = received[rank][: sizes[rank]].view(dtype).reshape(shape)
    return parts
