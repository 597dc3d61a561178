"""Send CPU tensors through the GPU code path."""

import contextlib

import pytest
import torch

from xpmetrics import backends
from xpmetrics.backends.torch import TorchCuda


class FakeCudaBackend(TorchCuda):
    """A backend that treats CPU tensors as GPU tensors.

    Input errors are deferred until a metric is computed. With `triton=True`, kernels run in the Triton interpreter.
    """

    def __init__(self, *, triton):
        super().__init__(torch.device("cpu"))
        self.is_cuda = triton

    def is_capturing_graph(self):
        return False


@contextlib.contextmanager
def patch_backend_lookup(array_type, backend):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(backends._backend_resolvers, array_type, lambda _: backend)
        yield
