"""The expected mutual information of two partitions under random permutation of the rows, with fixed cluster sizes.

The overlap n of a class and a cluster is then hypergeometric. Each (class, cluster) pair adds the expectation of
n log(n / mean), divided by the row count. That depends only on the two sizes, so it is computed once per size pair.
"""

from xpmetrics.aliases import Array, Namespace

_MAX_SIZE_PAIR_COUNT = 1 << 26
# For a mean overlap of at least this value, the total error of the moment series is below 1e-11 nats.
_MIN_SERIES_MEAN = 4096


def compute_expected_mutual_info(xp: Namespace, class_sizes: Array, cluster_sizes: Array) -> Array:
    """Compute the expectation in nats from 1-D float64 arrays of positive sizes, which must sum to at least 3."""
    row_count = xp.sum(class_sizes)
    unique_class_sizes, unique_cluster_sizes = map(xp.unique_counts, (class_sizes, cluster_sizes))
    height, width = unique_class_sizes.values.shape[0], unique_cluster_sizes.values.shape[0]
    if height * width > _MAX_SIZE_PAIR_COUNT:
        raise ValueError(
            f"There are {height:,} distinct class sizes and {width:,} distinct cluster sizes, but adjusted mutual "
            f"information supports at most {_MAX_SIZE_PAIR_COUNT:,} pairs of sizes. adjusted_rand_score has no such "
            "limit."
        )
    # On the host, blocks fit in the cache. On a device they are larger, to reduce the number of kernel launches.
    block_size = 1 << (14 if getattr(xp, "is_host_memory", False) else 22)
    total, step = xp.zeros_like(row_count), max(1, block_size // width)
    for start in range(0, height, step):
        block_slice = slice(start, min(start + step, height))
        multiplicities = xp.astype(
            unique_class_sizes.counts[block_slice, None] * unique_cluster_sizes.counts, row_count.dtype
        )
        broadcast_arrays = xp.broadcast_arrays(
            unique_class_sizes.values[block_slice, None], unique_cluster_sizes.values, multiplicities
        )
        a, b, multiplicities = (xp.reshape(array, (-1,)) for array in broadcast_arrays)
        total = total + _sum_expectations(xp, a, b, multiplicities, row_count, block_size)
    return total / row_count


def _sum_expectations(
    xp: Namespace, a: Array, b: Array, multiplicities: Array, row_count: Array, block_size: int
) -> Array:
    """Sum the expectations for class sizes `a` and cluster sizes `b`, weighted by `multiplicities`."""
    mean = a * b / row_count
    variance = mean * (row_count - a) * (row_count - b) / (row_count * (row_count - 1))
    third_moment = variance * (row_count - 2 * a) * (row_count - 2 * b) / (row_count * (row_count - 2))
    series = (variance / 2 + (variance * variance / (4 * mean) - third_moment / 6) / mean) / mean
    uses_series = mean >= _MIN_SERIES_MEAN
    total = xp.sum(multiplicities * xp.where(uses_series, series, 0.0))

    # The probability mass outside mean +/- radius is below 1e-12.
    radius = 7 * xp.sqrt(variance) + 8
    min_overlap = xp.maximum(xp.floor(mean - radius), xp.clip(a + b - row_count, 0.0, None))
    lengths = xp.where(uses_series, 0.0, xp.minimum(xp.ceil(mean + radius), xp.minimum(a, b)) - min_overlap + 1)
    order, start, end = xp.argsort(-lengths, stable=False), 0, int(xp.count_nonzero(lengths))
    a, b, multiplicities, min_overlap, lengths = (
        xp.take(array, order) for array in (a, b, multiplicities, min_overlap, lengths)
    )
    while start < end:  # Sums of similar length are computed in one block.
        length = int(lengths[start])
        block_slice = slice(start, min(end, start + max(1, block_size // length)))
        expected = _compute_direct_expectation(
            xp, a[block_slice, None], b[block_slice, None], row_count, min_overlap[block_slice, None], length
        )
        total, start = total + xp.sum(multiplicities[block_slice] * expected), block_slice.stop
    return total


def _compute_direct_expectation(
    xp: Namespace, a: Array, b: Array, row_count: Array, min_overlap: Array, length: int
) -> Array:
    """Compute the expectation by summing over `length` overlaps, starting at `min_overlap`.

    The probabilities come from a recurrence and are normalized by their sum, because factorials would lose precision.
    """
    n = min_overlap + xp.arange(length, dtype=a.dtype, device=a.device)
    previous_n, next_n = n[:, :-1], n[:, 1:]
    relative_probabilities = xp.cumulative_prod(
        (a - previous_n) * (b - previous_n) / (next_n * (next_n + (row_count - a - b))), axis=-1, include_initial=True
    )
    return xp.vecdot(relative_probabilities, n * xp.log(xp.clip(n, 1.0, None) * (row_count / (a * b)))) / xp.sum(
        relative_probabilities, axis=-1
    )
