"""Errors that kernels report for invalid input: raised immediately, or logged to avoid a host synchronization."""

import math
import sys
from enum import IntEnum

from xpmetrics.aliases import Array, Namespace


class InputErrorCode(IntEnum):
    Y_TRUE = 0
    Y_PRED = 1
    LOGITS = 2
    PROBA = 3
    WEIGHT = 4
    GROUP = 5
    MASK = 6
    OVERFLOW = 7  # A 32-bit counter would overflow.


# An error log has one column per error code. Row 0 contains the error count, and row 1 one invalid value.
ERROR_LOG_SHAPE = (2, len(InputErrorCode))
PREDICTION_ERROR_CODES = {
    "y_pred": InputErrorCode.Y_PRED,
    "logits": InputErrorCode.LOGITS,
    "proba": InputErrorCode.PROBA,
}


class InvalidInputError(Exception):
    """A kernel rejected a batch. The caller formats the message, because it has the class labels."""

    def __init__(self, error_code: InputErrorCode, value: float) -> None:
        super().__init__(error_code, value)
        self.error_code, self.value = error_code, value


def compute_error_log_increment(xp: Namespace, error_log: Array, new_errors: Array) -> Array:
    """Return the increment that merges `new_errors` into `error_log`, preserving the invalid values already logged."""
    return xp.stack((new_errors[0, :], xp.where(error_log[0, :] == 0, new_errors[1, :], 0.0)))


def get_valid_range(error_code: InputErrorCode, max_float: float = sys.float_info.max) -> tuple[float, float]:
    """Return the inclusive bounds of logits, probabilities or weights. NaN is always invalid.

    `max_float` is the largest finite value of the dtype in which weights are compared.
    """
    if error_code is InputErrorCode.WEIGHT:
        return 0, max_float
    return (0, 1) if error_code is InputErrorCode.PROBA else (-math.inf, math.inf)
