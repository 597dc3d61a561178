"""Logits whose class axis is sharded over processes. `test_on_ranks.py` runs the cases."""

import numpy as np
import pytest
import torch
import torch.distributed as dist
from backends import open_backend
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

import xpmetrics as xpm

METRIC_NAMES = ["accuracy", "top_1_accuracy", "top_3_accuracy", "mrr_at_3", "log_loss", "bits_per_byte"]
RNG = np.random.default_rng(0)
Y_TRUE = torch.tensor(np.where(RNG.random((4, 25)) < 0.1, -100, RNG.integers(7, size=(4, 25))))
HIDDEN_STATES, WEIGHT = (torch.tensor(RNG.integers(2, size=shape)).bfloat16() for shape in ((4, 25, 3), (7, 3)))
LOGITS = HIDDEN_STATES @ WEIGHT.T  # Most rows have ties.


def create_counts(**options):
    return xpm.TopKCounts(7, ignore_index=-100, class_axis=-1, max_k=3, token_byte_lengths=range(7), **options)


def assert_equals_unsharded(counts, logits=LOGITS):
    expected = create_counts().update(Y_TRUE, logits=logits)
    for actual in (counts, xpm.distributed.all_reduce(counts)):
        assert actual.total_weight == expected.total_weight
        assert actual.scalars(METRIC_NAMES) == pytest.approx(expected.scalars(METRIC_NAMES))


def get_columns(rank, world_size):
    """Return uneven shards. With three ranks, one is empty."""
    return [slice(0, 2), *[slice(2, 2)] * (world_size - 2), slice(2, 7)][rank]


def check_shards_equal_whole_logits(rank, world_size, output_directory):
    columns, options = get_columns(rank, world_size), {"vocab_group": dist.group.WORLD}
    infinite_logits = torch.where(LOGITS == 0, -torch.inf, torch.where(LOGITS == 2, torch.inf, LOGITS))
    for backend_name in ("numpy-scatter", "torch-deferred"):
        with open_backend(backend_name):
            for logits in (LOGITS, infinite_logits):
                assert_equals_unsharded(create_counts().update(Y_TRUE, logits=logits[..., columns], **options), logits)
            counts = create_counts(groups="per_row", per_class=True)
            assert_equals_unsharded(counts.update_from_hidden_states(Y_TRUE, HIDDEN_STATES, WEIGHT[columns], **options))
    counts = create_counts(groups="auto")
    for half in (slice(2), slice(2, 4)):
        counts = counts.empty().load_state_dict(counts.state_dict())
        counts.update(Y_TRUE[half], logits=LOGITS[half, :, columns], group=["a", "b"], **options)
    assert_equals_unsharded(counts)


def check_dtensors(rank, world_size, output_directory):
    mesh = init_device_mesh("cpu", (world_size,))
    assert_equals_unsharded(create_counts().update(Y_TRUE, logits=distribute_tensor(LOGITS, mesh, [Shard(2)])))
    hidden_states = distribute_tensor(HIDDEN_STATES, mesh, [Replicate()])
    weight = distribute_tensor(WEIGHT, mesh, [Shard(0)])
    assert_equals_unsharded(create_counts().update_from_hidden_states(Y_TRUE, hidden_states, weight))


def check_errors_are_raised_on_every_rank(rank, world_size, output_directory):
    shard, is_last = LOGITS[..., get_columns(rank, world_size)], rank == world_size - 1
    cases = [
        (Y_TRUE, shard[..., 1:] if is_last else shard, "add up to"),
        (Y_TRUE, shard * torch.nan if is_last else shard, "logits contains NaN"),
        (Y_TRUE.clip(0) % (6 if is_last else 7), shard, "differs between the ranks"),
    ]
    for backend_name in ("torch-deferred", "numpy-scatter"):
        with open_backend(backend_name):
            for y_true, logits, message in cases:
                with pytest.raises(ValueError, match=message):
                    create_counts().update(y_true, logits=logits, vocab_group=dist.group.WORLD).accuracy()
    counts = create_counts().update(Y_TRUE, logits=shard, vocab_group=dist.group.WORLD)
    with pytest.raises(ValueError, match="y_true has shape" if is_last else "has invalid arguments"):
        counts.update(Y_TRUE[1:] if is_last else Y_TRUE, logits=shard, vocab_group=dist.group.WORLD)
    assert_equals_unsharded(counts)
    with pytest.raises(ValueError, match="mix rows"):
        xpm.distributed.all_reduce(counts.update(Y_TRUE, logits=LOGITS) if is_last else counts)


DISTRIBUTED_CASES = [check_shards_equal_whole_logits, check_dtensors, check_errors_are_raised_on_every_rank]
