"""A mock CUDA driver, so that Triton's real compiler and launcher can run without a GPU.

Kernels are compiled, loaded and launched, but they never run: each launch is only recorded. Installing
the mock changes the process irreversibly, so tests install it in a subprocess.
"""

import contextlib
import ctypes
import os
import re
import subprocess
import sys
import tempfile
import types
from pathlib import Path
from typing import NamedTuple

import numpy as np

MULTIPROCESSOR_COUNT = 4

# Every function of the library passes its name and first three arguments to the Python handler, if one is set.
_HANDLER_DECLARATION = "int (*handler)(const char *, long, long, long);\n"
_FUNCTION_TEMPLATE = 'int {0}(long a, long b, long c) {{ return handler ? handler("{0}", a, b, c) : 0; }}\n'
_Handler = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_long, ctypes.c_long, ctypes.c_long)
_MAX_THREADS_ATTRIBUTE, _MAX_SHARED_MEMORY_ATTRIBUTE = 0, 97  # CUfunction_attribute and CUdevice_attribute values.


class _LaunchConfig(ctypes.Structure):
    """The leading fields of CUlaunchConfig."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_size_t),
    )


class LaunchRecord(NamedTuple):
    program_count: int
    device: int
    stream: int
    parameters: list  # Decoded with the parameter widths in the PTX.
    ptx: str


class MockDriver:
    """`launches` and `kernels` list what has been launched and loaded. `device` and `stream` are the current ones."""

    def __init__(self, capability=90):
        os.environ.pop("TRITON_INTERPRET", None)
        import triton

        self.capability, self.device, self.stream = divmod(capability, 10), 0, 0
        self.launches, self.kernels = [], []
        self._library_directory = tempfile.TemporaryDirectory()
        self._library, self._handler = _build_library(Path(self._library_directory.name)), _Handler(self._handle_call)
        self._set_handler(self._handler)
        triton.knobs.nvidia.libcuda_path = self._library_directory.name
        triton.knobs.runtime.kernel_load_end_hook.add(self._record_kernel)

    def _set_handler(self, handler):
        ctypes.c_void_p.in_dll(self._library, "handler").value = ctypes.cast(handler, ctypes.c_void_p).value

    @contextlib.contextmanager
    def disable_recording(self):
        """Make the driver's functions return immediately, so that timings exclude them."""
        self._set_handler(None)
        yield
        self._set_handler(self._handler)

    @contextlib.contextmanager
    def select_device(self, index):
        previous_device, self.device = self.device, index
        yield
        self.device = previous_device

    def _record_kernel(self, module, function, name, files, key):
        self.kernels.append(next(Path(path).read_text() for path in files.values() if path.endswith(".ptx")))

    def _handle_call(self, name, first_argument, second_argument, third_argument):
        name = name.decode().removesuffix("_v2")
        if name == "cuLaunchKernelEx":
            self._record_launch(
                _LaunchConfig.from_address(first_argument), self.kernels[second_argument - 1], third_argument
            )
        elif name == "cuModuleGetFunction":
            ctypes.c_size_t.from_address(first_argument).value = len(self.kernels) + 1
        elif name in ("cuModuleLoadData", "cuCtxGetCurrent"):
            ctypes.c_size_t.from_address(first_argument).value = 1
        elif name in ("cuDeviceGetCount", "cuDeviceGet", "cuCtxGetDevice"):
            ctypes.c_int.from_address(first_argument).value = 2 if name == "cuDeviceGetCount" else self.device
        elif name == "cuFuncGetAttribute":
            ctypes.c_int.from_address(first_argument).value = (
                1024 if ctypes.c_int(second_argument).value == _MAX_THREADS_ATTRIBUTE else 0
            )
        elif name == "cuDeviceGetAttribute":
            attributes = {_MAX_SHARED_MEMORY_ATTRIBUTE: 48 << 10, 75: self.capability[0], 76: self.capability[1]}
            ctypes.c_int.from_address(first_argument).value = attributes.get(ctypes.c_int(second_argument).value, 0)
        return 0

    def _record_launch(self, configuration, ptx, parameters_address):
        bit_widths = re.findall(r"\.param \.[usb](32|64)", ptx[ptx.index(".entry") :].partition(")")[0])
        addresses = (ctypes.c_size_t * len(bit_widths)).from_address(parameters_address)
        integer_types = {"32": ctypes.c_int32, "64": ctypes.c_int64}
        parameters = [
            integer_types[bit_width].from_address(address).value
            for bit_width, address in zip(bit_widths, addresses, strict=True)
        ]
        self.launches.append(LaunchRecord(configuration.grid[0], self.device, configuration.stream, parameters, ptx))


def _build_library(output_directory):
    """Compile and load a libcuda.so.1 that exports every function that Triton's sources reference."""
    import triton.backends.nvidia

    sources = Path(triton.backends.nvidia.__file__).parent.glob("driver.*")
    names = {name for source in sources for name in re.findall(r"\bcu[A-Z]\w+", source.read_text())}
    code = _HANDLER_DECLARATION + "".join(
        _FUNCTION_TEMPLATE.format(name + version) for name in names | {"cuInit"} for version in ("", "_v2")
    )
    path = output_directory / "libcuda.so.1"
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-xc", "-", "-o", path]
    subprocess.run(command, input=code, text=True, check=True)
    return ctypes.CDLL(str(path))


def patch_torch_cuda(driver):
    """Patch torch to report `driver` as its GPU, and xpmetrics to treat CPU tensors as tensors on that GPU."""
    import torch

    from xpmetrics import backends
    from xpmetrics.backends.torch import TorchCuda

    torch.cuda.is_available = lambda: True
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.current_device = lambda: driver.device
    torch.cuda.device = lambda device: driver.select_device(0)
    torch.cuda.get_device_capability = lambda device: driver.capability
    torch.cuda.get_device_properties = lambda device: types.SimpleNamespace(multi_processor_count=MULTIPROCESSOR_COUNT)
    torch._C._cuda_getCurrentRawStream = lambda index: driver.stream
    backend = TorchCuda(torch.device("cpu"))
    backends._backend_resolvers[torch.Tensor] = lambda _: backend


def install_mock_cupy(driver):
    """Install a mock `cupy` module with the API subset that xpmetrics uses. Its arrays subclass NumPy's."""
    import array_api_compat.numpy

    class Device(contextlib.nullcontext):
        def __init__(self, index):
            super().__init__()
            self.id, self.attributes = index, {"MultiProcessorCount": MULTIPROCESSOR_COUNT}
            self.compute_capability = "{}{}".format(*driver.capability)

    class ndarray(np.ndarray):
        device = Device(0)
        data = property(lambda self: types.SimpleNamespace(ptr=self.ctypes.data))

    def wrap_array_factory(function):
        return lambda *arguments, device=None, **options: function(*arguments, **options).view(ndarray)

    def get_current_stream(index):
        return types.SimpleNamespace(ptr=driver.stream, is_capturing=lambda: cupy.is_capturing)

    array_factories = {
        name: wrap_array_factory(getattr(np, name)) for name in ("arange", "asarray", "empty", "eye", "ones", "zeros")
    }
    runtime = types.SimpleNamespace(is_hip=False, getDevice=lambda: driver.device)
    cupy, compat_module = types.ModuleType("cupy"), types.ModuleType("array_api_compat.cupy")
    vars(cupy).update(
        array_factories, ndarray=ndarray, add=np.add, clip=np.clip, float64=np.float64, asnumpy=np.asarray
    )
    cupy.cuda = types.SimpleNamespace(Device=Device, get_current_stream=get_current_stream, runtime=runtime)
    cupy.is_capturing, cupy.take_along_axis = False, np.take_along_axis
    cupy.ascontiguousarray = wrap_array_factory(np.ascontiguousarray)
    vars(compat_module).update(vars(array_api_compat.numpy) | array_factories | {"__name__": compat_module.__name__})
    sys.modules["cupy"], sys.modules[compat_module.__name__], array_api_compat.cupy = cupy, compat_module, compat_module
    return cupy
