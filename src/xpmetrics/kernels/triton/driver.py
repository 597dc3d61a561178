"""Install a Triton driver if none is active, which happens when CuPy runs without a CUDA build of torch."""

import triton
from triton.backends.nvidia.driver import CudaDriver, CudaLauncher, CudaUtils

from xpmetrics.backends import CudaBackend


class _BackendDriver(CudaDriver):
    """Triton's CUDA driver, with the device and stream queries sent to a backend instead of torch."""

    def __init__(self, backend: CudaBackend) -> None:
        self.utils, self.launcher_cls = CudaUtils(), CudaLauncher
        self.get_current_device = backend.get_current_device_index
        self.get_device_capability = backend.get_compute_capability
        self.get_current_stream = backend.get_current_stream


def ensure_driver(backend: CudaBackend) -> None:
    """Install a driver for `backend` only if Triton has none, because the user's other kernels share the driver."""
    try:
        triton.runtime.driver.active  # noqa: B018
    except RuntimeError:
        triton.runtime.driver.set_active(_BackendDriver(backend))
