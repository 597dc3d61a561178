"""Sum unweighted log losses with one logarithm per product of probabilities."""

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.kernels.blocks import map_row_blocks
from xpmetrics.kernels.portable import row_sums

_FACTOR_COUNT = 16  # A product of this many probabilities of at least 2**-52 cannot underflow.
_MIN_ROW_COUNT = 1 << 11


def sum_log_loss(backend: Backend, y_true: Array, proba: Array, weight: Array | None, epsilon: float) -> Array:
    if weight is not None or len(y_true) < _MIN_ROW_COUNT:
        return row_sums.sum_log_loss(backend, y_true, proba, weight, epsilon)

    def sum_block(y_true: Array, proba: Array) -> Array:
        factors = row_sums.get_true_class_proba(backend, y_true, proba)
        factors.clip(epsilon, 1 - epsilon, out=factors)
        remainder_size = len(factors) % _FACTOR_COUNT
        products = np.multiply.reduce(factors[remainder_size:].reshape(_FACTOR_COUNT, -1))
        return -np.log(np.concatenate((factors[:remainder_size], products))).sum()

    return sum(map_row_blocks(backend, sum_block, y_true, proba))
