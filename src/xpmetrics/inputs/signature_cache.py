"""Cache the result of argument processing by signature, so that a later call with the same signature can skip it.

Converting arguments and configuring a kernel launch take longer than counting a small batch, and depend only on the
signature of the arguments: their types, dtypes, shapes and strides.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple, cast

from xpmetrics.aliases import ArrayLike
from xpmetrics.backends import Backend, CudaBackend
from xpmetrics.kernels import Batch, CachedLaunch
from xpmetrics.kernels.batch import ResizableLaunch
from xpmetrics.kernels.resize import ResizedScores

_MAX_ENTRY_COUNT = 1024


class SignatureCache[Plan](dict[Hashable, Plan]):
    """A bounded cache keyed by signature. It is cleared when it is full."""

    def store_entry(self, key: Hashable, plan: Plan, max_entry_count: int = _MAX_ENTRY_COUNT) -> None:
        if len(self) >= max_entry_count:
            self.clear()
        self[key] = plan


class _LaunchTemplate(NamedTuple):
    """A launch for every signature of one pattern, with the indices of the batch's sizes in the signature's sizes."""

    launch: ResizableLaunch
    shape_indices: list[int]
    stride_getters: list[Callable[[list[int]], Any] | None]


class LaunchCache(SignatureCache[CachedLaunch]):
    """The cached launches of one spec. A key is a tuple whose last element is the result of `get_signature`.

    For a new signature, the cache resizes the launch of an earlier one with the same pattern: the same dtypes and axis
    counts, and the same equalities among all lengths, strides and `_literal_sizes`. Shape validation tests only those
    equalities, so a pattern that was valid once is always valid.
    """

    def __init__(self) -> None:
        self._templates = SignatureCache[_LaunchTemplate]()
        self._literal_sizes: tuple[int, ...] = ()

    def resize_launch(self, key: tuple[Any, ...]) -> CachedLaunch | None:
        """Return a launch for a `key` that is not cached, or None if the batch must take the general path."""
        if not self._templates:
            return None
        pattern, sizes = self._compute_pattern(key)
        if (template := self._templates.get(pattern)) is None:
            return None
        resizable_launch, shape_indices, stride_getters = template
        launch = resizable_launch.resize(
            [sizes[i] for i in shape_indices], [get_strides and get_strides(sizes) for get_strides in stride_getters]
        )
        if launch is not None:
            self.store_entry(key, launch)
        return launch

    def store_launch(
        self, key: tuple[Any, ...], launch: CachedLaunch, batch: Batch, arrays: Sequence[ArrayLike]
    ) -> None:
        """Cache the `launch` that counted `batch`, if it can take the user's `arrays` in place of those of `batch`."""
        if not contains_only_views(batch, arrays):
            return
        self.store_entry(key, launch)
        if not isinstance(launch, ResizableLaunch):
            return
        self._literal_sizes = (0, 1, 2, batch.class_count)
        get_strides = cast(CudaBackend, batch.backend).get_strides
        # A pattern implies neither a variable column count, which is compiled in, nor the length of merged axes.
        if not set(batch.y_pred.shape[len(batch.shape) :]) <= set(self._literal_sizes) or any(
            _get_axes(*signature[1:3]) - _get_axes(array.shape, get_strides(array))
            for array, signature in zip(batch.arrays, key[-1], strict=True)
            if array is not None
        ):
            return
        pattern, sizes = self._compute_pattern(key)
        index_by_size = {size: sizes.index(size) for size in sizes}
        # Only an axis of length 1 can have a stride that is not in `sizes`, and any stride is valid for it.
        # The final stride of 0 makes every getter return a tuple.
        stride_getters: list[Any] = [
            None if array is None else itemgetter(*[index_by_size.get(stride, 0) for stride in get_strides(array)], 0)
            for array in batch.arrays
        ]
        shape_indices = [index_by_size[length] for length in batch.shape]
        self._templates.store_entry(pattern, _LaunchTemplate(launch, shape_indices, stride_getters))

    def _compute_pattern(self, key: tuple[Any, ...]) -> tuple[Hashable, list[int]]:
        """Return the pattern of `key`, which has the index of each size's first occurrence, and the list of sizes."""
        sizes, pattern = [*self._literal_sizes], [*key[:-1]]
        for signature in key[-1]:
            if signature:
                sizes += signature[1]
                sizes += signature[2]
                pattern += signature[0], signature[-1]  # The dtype and the address alignment.
            pattern.append(len(sizes))
        pattern += map(sizes.index, sizes)
        return tuple(pattern), sizes


def _get_axes(shape: Sequence[int], strides: Sequence[int]) -> set[tuple[int, int]]:
    """Return the (length, stride) of each axis that is longer than 1."""
    return {(length, stride) for length, stride in zip(shape, strides, strict=True) if length > 1}


def get_signature(backend: Backend, arrays: Sequence[ArrayLike]) -> tuple[Hashable, ...] | None:
    """Return the signature of `arrays`, or None if any is not a native array of `backend`."""
    layouts: list[Hashable] = []
    for array in arrays:
        if (layout := () if array is None else backend.get_signature(array)) is None:
            return None
        layouts.append(layout)
    return tuple(layouts)


def are_device_vectors(backend: Backend, arrays: Sequence[Any]) -> bool:
    """Return whether `arrays` are None or native 1-D arrays of the asynchronous `backend`, of one nonzero length."""
    if not backend.is_asynchronous or arrays[0] is None or get_signature(backend, arrays) is None:
        return False
    shape = arrays[0].shape
    return len(shape) == 1 and shape[0] > 0 and all(array is None or array.shape == shape for array in arrays)


def contains_only_views(batch: Batch, user_arrays: Sequence[ArrayLike]) -> bool:
    """Return whether every array of `batch` is a view of the corresponding array in `user_arrays`."""
    views, is_view = batch.arguments.views, batch.backend.is_view
    if batch.backend.is_cuda and isinstance(batch.y_pred, ResizedScores):  # Its kernel takes the source scores.
        batch = replace(batch, y_pred=batch.y_pred.source)
    return views is not None and all(
        batch_array is None if array is None else is_view(batch_array, view, array)
        for batch_array, view, array in zip(batch.arrays, views, user_arrays, strict=True)
    )
