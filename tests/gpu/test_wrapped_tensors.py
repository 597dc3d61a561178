"""Wrapper tensors, whose values are not at `data_ptr()`, are counted or raise a ValueError that names the wrapper."""

import pytest
import torch
from backends import assert_results_close, interpreter_only
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
from torch.testing._internal.two_tensor import TwoTensor

import xpmetrics as xpm

pytestmark = pytest.mark.parametrize(
    "array_backend",
    ["torch-numba", "torch-deferred", pytest.param("torch-triton", marks=interpreter_only)],
    indirect=True,
)
Y_TRUE, LOGITS = torch.tensor([0, 1, 1]), torch.eye(3)


@pytest.fixture
def counts(array_backend, monkeypatch):
    """Counts with a cached launch for plain tensors that have the layout and backend of the wrapper tensors."""
    for tensor_type in (AsyncCollectiveTensor, DTensor, TwoTensor, torch.nn.Parameter):
        monkeypatch.setitem(xpm.backends._backend_resolvers, tensor_type, lambda _: xpm.backends.find_backend(LOGITS))
    return xpm.ConfusionMatrix(3).update(Y_TRUE, logits=LOGITS).update(Y_TRUE, logits=LOGITS)


@pytest.fixture
def mesh(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    torch.distributed.destroy_process_group()


def test_the_result_of_an_asynchronous_collective_is_counted(counts):
    for _ in range(2):
        counts.update(AsyncCollectiveTensor(Y_TRUE), logits=AsyncCollectiveTensor(LOGITS))
    assert_results_close(counts.support(), [4, 8, 0])
    assert_results_close(xpm.accuracy_score(Y_TRUE, AsyncCollectiveTensor(torch.tensor([0, 1, 2]))), 2 / 3)


def test_distributed_tensor_raises(counts, mesh):
    y_true, logits = (DTensor.from_local(tensor, mesh, [Shard(0)]) for tensor in (Y_TRUE, LOGITS))
    for inputs in ((y_true, LOGITS), (Y_TRUE, logits), (Y_TRUE, logits.bfloat16())):
        with pytest.raises(ValueError, match=r"DTensor.*to_local\(\)"):
            counts.update(inputs[0], logits=inputs[1])
    assert_results_close(counts.update(y_true.to_local(), logits=logits.to_local()).support(), [3, 6, 0])


def test_other_wrapper_subclass_raises(counts):
    with pytest.raises(ValueError, match="TwoTensor has no dense memory"):
        counts.update(Y_TRUE, logits=TwoTensor(LOGITS, LOGITS))
    assert_results_close(counts.support(), [2, 4, 0])


def test_tensor_inside_vmap_raises(counts):
    with pytest.raises(ValueError, match=r"torch\.func"):
        torch.vmap(lambda logits: counts.update(Y_TRUE, logits=logits) and logits)(LOGITS[None])
    assert_results_close(counts.support(), [2, 4, 0])


def test_subclass_with_dense_storage_is_counted(counts):
    assert_results_close(counts.update(Y_TRUE, logits=torch.nn.Parameter(LOGITS)).support(), [3, 6, 0])
