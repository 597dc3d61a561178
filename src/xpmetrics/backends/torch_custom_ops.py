"""`Counts.update` and `Counts.compute` as custom operators, so that `torch.compile` needs no graph break for them.

An operator takes only tensors and primitive values, so it receives a handle that identifies its counts object. It
then runs the same kernels as an eager call.
"""

from typing import Any

import torch

from xpmetrics.aliases import Array, ZeroDivision
from xpmetrics.backends.handles import get_counts
from xpmetrics.backends.torch import get_float_dtype

# Every operator declares that it mutates this tensor, which prevents the compiler from removing or reordering them.
with torch.inference_mode(False):
    _ORDER_TOKEN = torch.zeros(1, device="cpu")
# The operators run Python code on each step, which CUDA graph replay would skip, so Inductor must not capture them.
_TAGS = (torch.Tag.cudagraph_unsafe,)


@torch.library.custom_op("xpmetrics::update", mutates_args=("order_token",), tags=_TAGS)
def _run_update_op(
    order_token: torch.Tensor, handle: torch.Tensor, prediction_type: str, arrays: list[torch.Tensor | None]
) -> None:
    get_counts(int(handle))._update_from_arrays(prediction_type, arrays, logs_errors=True)


@_run_update_op.register_fake
def _(*arguments: Any) -> None:
    return None


@torch.library.custom_op("xpmetrics::compute", mutates_args=("order_token",), tags=_TAGS)
def _run_compute_op(
    order_token: torch.Tensor,
    handle: torch.Tensor,
    name: str,
    zero_division_value: float,
    shape: list[int],
    device: torch.device,
) -> torch.Tensor:
    value = get_counts(int(handle))._compute_without_synchronization(name, zero_division_value)
    return torch.as_tensor(value, dtype=get_float_dtype(device), device=device).reshape(shape).contiguous()


@_run_compute_op.register_fake
def _(
    order_token: Any, handle: Any, name: str, zero_division_value: float, shape: list[int], device: torch.device
) -> torch.Tensor:
    return torch.empty(shape, dtype=get_float_dtype(device), device=device)


def update_counts(handle: Array, prediction_type: str, arrays: tuple[Any, ...]) -> None:
    tensors = [None if array is None else array.detach() for array in arrays]
    _run_update_op(_ORDER_TOKEN, torch.as_tensor(handle, device="cpu"), prediction_type, tensors)


def compute_metric(handle: Array, name: str, zero_division: ZeroDivision, shape: list[int], device: Any) -> Any:
    zero_division_value = float("nan") if zero_division == "raise" else zero_division
    return _run_compute_op(
        _ORDER_TOKEN,
        torch.as_tensor(handle, device="cpu"),
        name,
        float(zero_division_value),
        shape,
        torch.device(device),
    )
