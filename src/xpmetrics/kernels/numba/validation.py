"""Determine which rows are included and valid, and their groups. Branches for None arguments are compiled out."""

from typing import Any

import numpy as np

from xpmetrics.kernels.numba.intrinsics import load_element, load_label
from xpmetrics.kernels.numba.jit_decorators import compile_helper, compile_inline
from xpmetrics.kernels.numba.simd import broadcast_scalar, get_lane_indices, load_label_vector, load_vector

_MAX_FLOAT64 = np.finfo(np.float64).max


@compile_inline
def _is_valid_weight(weight: Any) -> Any:
    return (weight >= 0) & (weight <= _MAX_FLOAT64)


@compile_helper
def is_valid_row(weight: Any, group: Any, group_count: int, i: int) -> Any:
    is_valid: Any = True
    if weight is not None:
        is_valid &= _is_valid_weight(weight[i])
    if group is not None:
        is_valid &= np.uint32(load_label(group, i)) < np.uint32(group_count)
    return is_valid


@compile_helper
def is_included_row(label: int, ignore_index: Any, mask: Any, i: int) -> Any:
    is_included = True
    if ignore_index is not None:
        is_included &= label != np.int32(ignore_index)
    if mask is not None:
        is_included &= load_element(mask, i)
    return is_included


@compile_helper
def get_group_offset(group: Any, group_stride: int, i: int) -> Any:
    if group is not None:
        return np.uint32(np.uint32(load_label(group, i)) * np.uint32(group_stride))
    return np.uint32(0)


@compile_helper
def get_row_weight(weight: Any, i: int) -> Any:
    if weight is not None:
        return weight[i]
    return 1


@compile_inline
def validate_lanes(
    labels: Any, weight: Any, mask: Any, group: Any, ignore_index: Any, group_count: int, start: int, row_count: int
) -> tuple[Any, Any, Any]:
    """Return the keep mask, the validity mask and the group indices of `row_count` rows from `start`, as vectors."""
    keep_mask = get_lane_indices() < row_count
    valid_mask = broadcast_scalar(True)
    group_indices = broadcast_scalar(np.uint32(0))
    if ignore_index is not None:
        keep_mask = keep_mask & (labels != ignore_index)
    if mask is not None:
        keep_mask = keep_mask & (load_vector(mask, start, row_count) != 0)
    if weight is not None:
        valid_mask = _is_valid_weight(load_vector(weight, start, row_count))
    if group is not None:
        group_indices = load_label_vector(group, start, row_count)
        valid_mask = valid_mask & (group_indices < group_count)
    return keep_mask, valid_mask, group_indices
