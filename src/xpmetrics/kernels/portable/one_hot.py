"""Decode one-hot and soft labels to class labels."""

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.kernels.operations import SUM_TOLERANCE
from xpmetrics.kernels.portable.validation import compute_row_argmax


def decode_one_hot(backend: Backend, array: Array, label_offset: int, invalid_label_code: int) -> Array:
    xp = backend.xp
    array = backend.to_float_array(array) if backend.get_dtype_kind(array) == "f" else xp.astype(array, xp.float32)
    is_distribution = (xp.abs(xp.sum(array, axis=-1) - 1) <= SUM_TOLERANCE) & (xp.min(array, axis=-1) >= 0)
    argmax = compute_row_argmax(array)[0] if backend.is_host else xp.argmax(array, axis=-1)
    return xp.where(is_distribution, xp.astype(argmax, xp.int32) + label_offset, invalid_label_code)
