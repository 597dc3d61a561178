"""PyTorch tensors."""

import functools
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

from xpmetrics.aliases import Array, Result
from xpmetrics.backends.base import Backend
from xpmetrics.backends.cuda import CudaBackend
from xpmetrics.backends.numpy import BFLOAT16, HostBackend


class _DLPackExporter(tuple[torch.Tensor]):
    """Exports a tensor to NumPy through DLPack. `Tensor.numpy` would make its storage permanently non-resizable."""

    __slots__ = ()

    def __dlpack__(self, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None) -> Any:
        return to_dlpack(self[0])


def _is_strided_tensor(data: Any) -> bool:
    return type(data) is torch.Tensor and data.layout is torch.strided and not (data.is_neg() or data.is_nested)


def _get_data_pointer(tensor: torch.Tensor) -> int:
    """Return the data pointer of `tensor`, or 0 if it has no storage."""
    try:
        return int(tensor.data_ptr())
    except RuntimeError:
        return 0


def _require_dense_storage(tensor: torch.Tensor) -> torch.Tensor:
    """Return `tensor` with its data at its data pointer. Raise ValueError for wrapper subclasses such as DTensor."""
    if hasattr(tensor, "trigger_wait"):  # The result of an asynchronous collective.
        return _require_dense_storage(tensor.trigger_wait())
    if tensor.is_meta or _get_data_pointer(tensor) or not tensor.numel():
        return tensor
    if hasattr(tensor, "full_tensor"):
        hint = "Pass its to_local() to count this rank's shard, or its full_tensor() to count all shards."
    else:
        hint = "Pass a regular dense tensor, outside any torch.func transform."
    raise ValueError(f"This {type(tensor).__name__} has no dense memory, so its values cannot be read. {hint}")


def _compute_logits(
    inputs: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    softcap: float | None,
    buffer: torch.Tensor | None,
) -> torch.Tensor:
    """Implement `Backend.compute_logits` in place. An `out` argument also exempts the product from autocast."""
    inputs = inputs.to(weight.dtype)
    logits = weight.new_empty((len(inputs), len(weight))) if buffer is None else buffer[: len(inputs)]
    if bias is None:
        torch.mm(inputs, weight.T, out=logits)
    else:
        torch.addmm(bias.to(weight.dtype), inputs, weight.T, out=logits)
    return logits if softcap is None else logits.div_(softcap).tanh_().mul_(softcap)


def _view_as_tensor(array: Array) -> Any:
    """Return a tensor that shares the memory of a host working `array`, even if NumPy marks it read-only."""
    if array is None:
        return None
    if array.dtype == BFLOAT16:
        return _view_as_tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_dlpack(array if min(array.strides) >= 0 else array.copy())


class TorchHost(HostBackend):
    def compute_logits(
        self, inputs: Array, weight: Array, bias: Array | None, softcap: float | None, buffer: Array | None
    ) -> Array:
        inputs, weight, bias, buffer = map(_view_as_tensor, (inputs, weight, bias, buffer))
        return self.get_array_view(_compute_logits(inputs, weight, bias, softcap, buffer))

    def get_signature(self, data: Any) -> Hashable | None:
        return (
            (data.dtype, data.shape, data.stride())
            if _is_strided_tensor(data) and data.is_cpu
            else super().get_signature(data)
        )

    def get_array_view(self, array: Array) -> Array:
        if type(array) is not torch.Tensor or not _get_data_pointer(array):
            array = _require_dense_storage(array)
        dtype = array.dtype
        if is_float := dtype.is_floating_point:
            if dtype is torch.bfloat16:
                return self.get_array_view(array.resolve_neg().view(torch.int16)).view(BFLOAT16)
            if dtype.itemsize == 1:  # NumPy has no float8.
                return self.get_array_view(array.float())
        if type(array) is not torch.Tensor or (is_float and array.is_neg()):
            return array.numpy(force=True)
        try:
            return np.from_dlpack(_DLPackExporter((array,)))
        except (RuntimeError, BufferError) as error:
            raise ValueError(
                f"Tensors of dtype {array.dtype} are not supported. Convert to a standard integer or float dtype."
            ) from error

    def get_numpy_view(self, data: Any) -> Array | None:
        if type(data) is torch.Tensor and data.is_cpu:
            return self.get_array_view(data)
        return data if type(data) is np.ndarray else None

    def to_native_array(self, array: Array) -> Array:
        # NumPy flags a reversed one-element array as contiguous, but torch rejects its negative stride.
        is_torch_compatible = array.flags.carray and (array.ndim == 0 or min(array.strides) >= 0)
        return torch.from_numpy(array if is_torch_compatible else np.array(array, order="C"))

    def to_native_result(self, value: Array) -> Result:
        return self.to_native_array(value) if value.ndim else torch.from_numpy(np.array(value))


def get_float_dtype(device: torch.device) -> torch.dtype:
    """Return float64, or float32 if `device` has no float64."""
    lacks_float64 = device.type == "mps" or (
        device.type == "xpu" and not torch.xpu.get_device_properties(device).has_fp64
    )
    return torch.float32 if lacks_float64 else torch.float64


class TorchDevice(Backend):
    def __init__(self, device: torch.device) -> None:
        import array_api_compat.torch as xp

        super().__init__(xp, device, supports_64_bit=True)
        self._has_data_pointers = device.type in ("cpu", "cuda")  # Tensors on a lazy device have no data pointer.
        self.is_asynchronous = self.is_cuda or device.type != "cpu"
        self.float_dtype = get_float_dtype(device)
        self.can_record_calls = self.float_dtype is torch.float64  # A replay does not carry float32 residuals.

    def get_array_view(self, array: Array) -> Array:
        if type(array) is not torch.Tensor or (self._has_data_pointers and not _get_data_pointer(array)):
            array = _require_dense_storage(array)
        array = array.detach().resolve_neg() if array.requires_grad or array.is_neg() else array
        # Few torch operations support float8, uint16, uint32 or uint64.
        if array.itemsize == 1 and array.is_floating_point():
            return array.float()
        return array.long() if array.dtype in (torch.uint16, torch.uint32, torch.uint64) else array

    def to_numpy(self, array: Array) -> Array:
        return (array.float() if array.dtype is torch.bfloat16 else array).numpy(force=True)

    def _upload_array(self, array: Array) -> Array:
        # The copy is in pageable memory, so the driver has read it when `to` returns.
        return self.get_array_view(torch.from_numpy(np.array(array)).to(self.device, non_blocking=self.is_cuda))

    def convert_numpy_result(self, value: Array) -> Array:
        if value.ndim or value.dtype != np.float64:
            return super().convert_numpy_result(value)
        return torch.scalar_tensor(float(value), dtype=self.float_dtype, device=self.device)  # This copies no buffer.

    def transfer_array(self, array: Array, source_backend: Backend) -> Array:
        if isinstance(source_backend, TorchDevice) and self.float_dtype == source_backend.float_dtype:
            return array.to(self.device)
        return super().transfer_array(array, source_backend)

    def zeros(self, shape: Sequence[int], dtype: Any) -> Array:
        if not torch.is_inference_mode_enabled():
            return super().zeros(shape, dtype)
        with torch.inference_mode(False):
            return super().zeros(shape, dtype)

    def create_temporary(self, shape: Sequence[int], dtype: Any) -> Array:
        return torch.zeros(shape, dtype=dtype, device=self.device)

    def add_arrays(self, first: Array, second: Array) -> Array:
        with torch.inference_mode(False):
            return first + second

    def get_dtype_kind(self, array: Array) -> str:
        dtype = array.dtype
        if dtype.is_floating_point:
            return "f"
        return "b" if dtype is torch.bool else "?" if dtype.is_complex else "iu"[not dtype.is_signed]

    def compute_logits(
        self, inputs: Array, weight: Array, bias: Array | None, softcap: float | None, buffer: Array | None
    ) -> Array:
        return _compute_logits(inputs, weight, bias, softcap, buffer)

    def find_largest(self, array: Array, count: int) -> Array:
        return torch.topk(array, count).indices

    def _scatter_add_native(self, table: Array, indices: Array, increments: Array | None) -> Array:
        if increments is None:
            increments = table.new_ones(1).expand(indices.shape)
        table.view(-1).scatter_add_(0, indices, increments.to(table.dtype))
        return table


class TorchCuda(TorchDevice, CudaBackend):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.device_index = device.index or 0

    def get_signature(self, data: Any) -> Hashable | None:
        address = _is_strided_tensor(data) and data.device == self.device and _get_data_pointer(data)
        return (data.dtype, data.shape, data.stride(), address % 16) if address else None

    def is_capturing_graph(self) -> bool:
        return bool(torch.cuda.is_current_stream_capturing())

    def sort_with_indices(self, array: Array) -> tuple[Array, Array]:
        values, order = torch.sort(array.contiguous())
        return values.contiguous(), order.contiguous()

    def use_device(self) -> AbstractContextManager[Any]:
        device: AbstractContextManager[Any] = torch.cuda.device(self.device)
        return device

    def get_current_device_index(self) -> int:
        return int(torch.cuda.current_device())

    def get_current_stream(self, device_index: int) -> int:
        # Triton and Inductor use the same private API. The public one builds a Stream object, which takes microseconds.
        return int(torch._C._cuda_getCurrentRawStream(device_index))

    def get_compute_capability(self, device_index: int) -> tuple[int, ...]:
        return tuple(torch.cuda.get_device_capability(device_index))

    def allocate_workspace(self, element_count: int) -> Array | None:
        return torch.empty(element_count, dtype=torch.float64, device=self.device)

    def allocate_arrays_like(self, arrays: Sequence[Array]) -> list[Array]:
        if not torch.is_inference_mode_enabled():
            return list(map(torch.empty_like, arrays))
        with torch.inference_mode(False):
            return list(map(torch.empty_like, arrays))

    def get_multiprocessor_count(self) -> int:
        return int(torch.cuda.get_device_properties(self.device).multi_processor_count)

    get_address = staticmethod(torch.Tensor.data_ptr)  # A Python wrapper would add a call per pointer.

    def get_strides(self, array: Array) -> tuple[int, ...]:
        return tuple(array.stride())

    def is_deterministic(self) -> bool:
        return bool(torch.are_deterministic_algorithms_enabled())


TORCH_HOST = TorchHost()


@functools.cache
def get_device_backend(device: torch.device) -> TorchDevice:
    return (TorchCuda if device.type == "cuda" and torch.version.hip is None else TorchDevice)(device)


def get_array_backend(tensor: torch.Tensor) -> Backend:
    return TORCH_HOST if tensor.is_cpu else get_device_backend(tensor.device)
