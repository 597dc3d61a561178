"""Count the overlaps of id maps: find their runs, and sum the equal runs after sorting them by a hash."""

from collections.abc import Sequence

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend, call_without_float_warnings
from xpmetrics.kernels.contingency import sum_runs

_HASH_MULTIPLIER = 1_000_003


def count_overlaps(backend: Backend, maps: Sequence[Array], image_size: int) -> tuple[Array, Array]:
    xp, pixel_count = backend.xp, maps[0].shape[0]
    columns = [array[:, channel] for array in maps for channel in range(array.shape[1])]
    is_boundary = _find_boundaries(columns)
    if image_size < pixel_count:
        is_image_end = xp.broadcast_to(
            backend.arange(image_size) == image_size - 1, (pixel_count // image_size, image_size)
        )
        is_boundary |= xp.reshape(is_image_end, (-1,))[:-1]
    pixel_indices, run_lengths = sum_runs(backend, is_boundary, None)
    columns = [pixel_indices // image_size, *(xp.take(column, pixel_indices) for column in columns)]
    digests = columns[0]
    for column in columns[1:]:  # A collision can only split a cell, because the values themselves are compared below.
        digests = digests * _HASH_MULTIPLIER + call_without_float_warnings(xp.astype, column, digests.dtype)
    order = xp.argsort(digests, stable=False)
    is_boundary = _find_boundaries([xp.take(column, order) for column in columns])
    cell_ends, pixel_counts = sum_runs(backend, is_boundary, xp.take(run_lengths, order))
    return xp.take(pixel_indices, xp.take(order, cell_ends)), pixel_counts


def _find_boundaries(columns: Sequence[Array]) -> Array:
    """Return whether rows i and i + 1 differ in any of `columns`."""
    is_boundary = columns[0][1:] != columns[0][:-1]
    for column in columns[1:]:
        is_boundary |= column[1:] != column[:-1]
    return is_boundary
