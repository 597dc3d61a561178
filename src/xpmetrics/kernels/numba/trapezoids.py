"""Compute the area under a curve and check the monotonicity of `x`, in one pass."""

from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.kernels.numba.intrinsics import offset_pointer
from xpmetrics.kernels.numba.jit_decorators import compile_kernel, compile_reduction


@compile_reduction
def _accumulate_trapezoids(x: Any, y: Any, interval_count: int) -> tuple[float, bool, bool]:
    area, increase_count, decrease_count = 0.0, 0, 0
    for i in range(interval_count):
        width = np.float64(x[i + 1]) - np.float64(x[i])
        area += width * (np.float64(y[i]) + np.float64(y[i + 1]))
        increase_count, decrease_count = increase_count + int(width > 0), decrease_count + int(width < 0)
    return area / 2, increase_count > 0, decrease_count > 0


@compile_kernel
def sum_trapezoids(x: Array, y: Array) -> tuple[float, bool, bool]:
    return _accumulate_trapezoids(offset_pointer(x, 0), offset_pointer(y, 0), x.size - 1)


def integrate_curve(backend: Backend, x: Array, y: Array) -> Any:
    if not (x.flags.aligned and y.flags.aligned):
        return NotImplemented
    area, has_increase, has_decrease = sum_trapezoids(x.ravel(), y.ravel())
    return np.float64(area), has_increase, has_decrease
