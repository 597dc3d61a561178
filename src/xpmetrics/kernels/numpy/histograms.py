"""Count small unsigned keys, and the true values of masks."""

import numpy as np

from xpmetrics.aliases import Array

_MAX_COMPARED_BIN_COUNT = 9  # Up to this count, one vectorized comparison per bin is faster than any increments.
_MIN_HALVED_KEY_COUNT = 1 << 15
_SAMPLE_SIZE = 512
_MAX_SUMMED_WIDTH = 2048  # On longer contiguous rows, one `count_nonzero` call per row is faster than `sum`.


def count_true_per_row(mask: Array) -> Array:
    """Return the number of true values in each row of a comparison result, in the narrowest unsigned dtype."""
    dtype = np.min_scalar_type(mask.shape[1])
    if mask.shape[1] > _MAX_SUMMED_WIDTH and mask.strides[1] == 1:
        return np.array([np.count_nonzero(row) for row in mask], dtype)
    return mask.view(np.uint8).sum(1, dtype)


def compute_joint_histogram(rows: Array, columns: Array, height: int, width: int, padding_row_count: int = 0) -> Array:
    """Count the pairs of two 1-D arrays of unsigned indices, and append `padding_row_count` rows of zeros."""
    keys = rows.astype(np.min_scalar_type(max(height * width - 1, width)))
    keys *= width
    keys += columns
    histogram = compute_histogram(keys, height * width, padding_row_count * width)
    return histogram.reshape(-1, width)


def compute_histogram(keys: Array, bin_count: int, padding_size: int = 0) -> Array:
    """Count each unsigned key with as few increments as possible, because `np.bincount` is not vectorized."""
    if bin_count <= _MAX_COMPARED_BIN_COUNT:
        counts = [np.count_nonzero(keys == key) for key in range(1, bin_count)]
        return np.array([keys.size - sum(counts), *counts, *[0] * padding_size], np.int64)
    # Run-length encoding is faster if the mean run length is at least 4, which a sample of adjacent keys estimates.
    stride = keys.size // _SAMPLE_SIZE | 1
    if np.count_nonzero(keys[1::stride] != keys[:-1:stride]) <= _SAMPLE_SIZE // 4:
        is_boundary = np.ones(keys.size + 1, bool)
        np.not_equal(keys[1:], keys[:-1], out=is_boundary[1:-1])
        boundaries, histogram = is_boundary.nonzero()[0], np.zeros(bin_count + padding_size, np.int64)
        np.add.at(histogram, keys.take(boundaries[:-1]), boundaries[1:] - boundaries[:-1])
        return histogram
    if keys.size < _MIN_HALVED_KEY_COUNT or bin_count**2 > min(keys.size // 8, 1 << 16):
        return np.bincount(keys, minlength=bin_count + padding_size)
    # One increment counts a key from each half. The margins of that joint histogram are the histograms of the halves.
    half_size = keys.size // 2
    joint = compute_joint_histogram(keys[:half_size], keys[-half_size:], bin_count, bin_count)
    histogram = np.zeros(bin_count + padding_size, np.int64)
    np.add.reduce(joint + joint.T, out=histogram[:bin_count])
    histogram[keys[half_size]] += keys.size % 2
    return histogram
