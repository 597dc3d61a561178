"""The key tables, by which `bins="auto"` resolves scores at any scale. They follow the slots of each column's bins.

A score's key is an integer with the same order: its float32 exponent and mantissa, rounded down. Each level is a
histogram of `key >> shift`. The first level covers all keys, with 16 bins for each power of 2. Each further level
splits a bin of the previous level into a row of 64 cells. It has only 32 rows for each sign, and is indexed modulo its
size, so distant bins share a row. `evaluators.key_histogram` uses the rows in which one bin dominates.

No index depends on other scores. So the tables are plain sums, like all other counts, and an outlier changes only its
own cells.
"""

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend

KEY_SHIFTS = (19, 13, 7, 1)
ROW_COUNT, ROW_SIZE = 32, 64
CELLS_PER_SIGN = ROW_COUNT * ROW_SIZE
LEVEL_SIZE = 2 * CELLS_PER_SIGN
KEY_SLOT_COUNT = len(KEY_SHIFTS) * LEVEL_SIZE
# Keys distinguish the magnitudes from 2**-64, whose float32 bits are `KEY_BIAS`, to `MAX_SCORE`.
KEY_BIAS, MAX_KEY, MAX_SCORE = 63 << 23, (1 << 30) - 1, 2.0**64
# Placeholder scores can be frequent enough to dominate a row, so the usual ones are counted in the first level only:
# scores below -2**29, such as -1e9, and the bins of 0 and of infinity.
MIN_REFINED_KEY, MAX_REFINED_KEY = -((64 + 29) << 23), MAX_KEY - (1 << KEY_SHIFTS[0])


def compute_keys(backend: Backend, scores: Array) -> Array:
    xp = backend.xp
    scores = xp.clip(backend.to_float_array(scores), -MAX_SCORE, MAX_SCORE)
    rounded_scores = xp.astype(scores, xp.float32, copy=False)
    magnitudes = xp.clip(backend.view_as_int32(xp.abs(rounded_scores)) - KEY_BIAS, 0, MAX_KEY)
    is_negative = scores < 0
    keys = xp.where(is_negative, -magnitudes, magnitudes)
    if scores.dtype != xp.float32:
        keys = keys - xp.astype(rounded_scores > scores, xp.int32)
    return xp.where(is_negative, xp.clip(keys, None, -1), xp.clip(keys, 0, None))


def is_refined_key(keys: Array) -> Array:
    """Return whether `keys` are counted in all levels."""
    return (keys >= MIN_REFINED_KEY) & (keys <= MAX_REFINED_KEY) & (keys >> KEY_SHIFTS[0] != 0)


def compute_min_scores(keys: Array) -> Array:
    """Return the lower edges of the bins that start at the host `keys`."""
    magnitudes = (np.abs(keys) + KEY_BIAS).astype(np.int32).view(np.float32).astype(np.float64)
    return np.where(keys < -MAX_KEY, -np.inf, np.sign(keys) * magnitudes)
