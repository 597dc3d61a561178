"""The update of `TopKCounts` from one shard of the classes in each process."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from xpmetrics.aliases import ArrayLike
from xpmetrics.core.specs.ranks import RankSpec
from xpmetrics.core.state import State
from xpmetrics.core.token_updates import apply_batch, convert_arguments, read_output_layer, read_vector_rows
from xpmetrics.inputs.arrays import get_backend_or_host
from xpmetrics.inputs.batch_builder import flag_invalid_batch
from xpmetrics.inputs.error_messages import SHARD_LABEL_MISMATCH, SHARD_WIDTH_MISMATCH
from xpmetrics.inputs.shapes import move_axis_to_end, resolve_class_axis
from xpmetrics.kernels import Batch
from xpmetrics.kernels.hidden_states import OutputLayer, count_hidden_states
from xpmetrics.kernels.sharded_logits import Shard, count_sharded_logits

if TYPE_CHECKING:
    from xpmetrics.backends.torch_shards import VocabGroup


def is_dtensor(data: ArrayLike) -> bool:
    return hasattr(data, "device_mesh")


def to_local_arrays(*arrays: ArrayLike) -> list[ArrayLike]:
    return [array.to_local() if is_dtensor(array) else array for array in arrays]


def read_vocab_group(process_group: Any, sharded_array: ArrayLike, class_axis: int | None, name: str) -> "VocabGroup":
    """Return the group that the user passed, or else that of the DTensor `sharded_array`."""
    from xpmetrics.backends.torch_shards import VocabGroup

    if process_group is not None:
        return VocabGroup.from_process_group(process_group)
    return VocabGroup.from_dtensor(sharded_array, resolve_class_axis(sharded_array.ndim, class_axis, name), name)


def update_from_shard(
    vocab_group: "VocabGroup", layer: OutputLayer | None, spec: RankSpec, state: Any, arrays: Sequence[ArrayLike]
) -> State:
    """Count `arrays`, whose predictions are a shard of the logits, or the inputs of a shard of the output `layer`."""
    backend, error, header = get_backend_or_host(arrays[1]), None, [-1, 0]
    try:
        batch, layer = _read_shard(layer, spec, state, arrays)
        backend, header = batch.backend, [len(layer.weight) if layer else batch.y_pred.shape[-1], prod(batch.shape)]
    except (TypeError, ValueError) as local_error:
        error = local_error
    xp, headers = backend.xp, vocab_group.gather_shards(backend, backend.from_numpy(np.array(header, np.int64)))
    if error is not None:
        raise error
    if backend.is_asynchronous:
        flag_invalid_batch(batch, xp.sum(headers[:, 0]) != spec.classes.count, SHARD_WIDTH_MISMATCH)
    else:
        _check_headers(*backend.to_numpy(headers).T.tolist(), class_count=spec.classes.count)
    shard = Shard(xp.sum(headers[: vocab_group.shard_index, 0]), vocab_group.gather_shards, SHARD_LABEL_MISMATCH)
    count_logits = partial(count_sharded_logits, shard)
    batch.count_function = count_logits if layer is None else partial(count_hidden_states, layer, count_logits)
    replica_ranks = state.get_next_replica_ranks(vocab_group.replica_ranks)
    return apply_batch(spec, state, batch).replace(replica_ranks=replica_ranks)


def _read_shard(
    layer: OutputLayer | None, spec: RankSpec, state: State, arrays: Sequence[ArrayLike]
) -> tuple[Batch, OutputLayer | None]:
    arguments = convert_arguments(state, arrays, "logits" if layer is None else "hidden_states")
    if layer is None and arguments.y_pred.ndim:
        class_axis = resolve_class_axis(arguments.y_pred.ndim, spec.class_axis, "logits")
        arguments.y_pred = move_axis_to_end(arguments.backend.xp, arguments.y_pred, class_axis)
    batch = read_vector_rows(spec, arguments)
    return batch, layer and read_output_layer(layer, batch)


def _check_headers(widths: list[int], row_counts: list[int], *, class_count: int) -> None:
    if min(widths) < 0:
        raise ValueError(f"Rank {widths.index(-1)} of vocab_group has invalid arguments. See the error on that rank.")
    if sum(widths) != class_count:
        raise ValueError(
            f"The shards in vocab_group have widths {widths}, which add up to {sum(widths)}, but there are "
            f"{class_count} classes. If the vocabulary is padded, declare the padded size or slice the last shard."
        )
    if len(set(row_counts)) > 1:
        raise ValueError(f"The ranks of vocab_group must pass the same labels, but passed {row_counts} labels.")
