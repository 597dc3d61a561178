"""Scores that are resized to the shape of the labels on demand, as by `torch.nn.functional.interpolate`."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple, Self

from xpmetrics.aliases import Array
from xpmetrics.backends import HOST, Backend


class ResizedAxis(NamedTuple):
    """A spatial axis. Target index `i` is at the source coordinate `scale * (i + offset) - offset`."""

    source_length: int
    target_length: int
    align_corners: bool
    target_indices: range  # The part of the target axis that is selected.

    def compute_samples(self, backend: Backend, dtype: Any) -> tuple[Array, Array, Array]:
        """Return the lower and the upper source index of each of `target_indices`, and the weight of the upper one."""
        if backend.is_traced:
            # XLA may compute a coordinate twice with different rounding, so an index and its weight could disagree.
            lower, upper, weight = map(backend.xp.asarray, self.compute_samples(HOST, dtype))
            return lower, upper, weight
        xp, (source_length, target_length, align_corners, indices) = backend.xp, self
        offset = 0.0 if align_corners else 0.5
        scale = (source_length - align_corners) / max(target_length - align_corners, 1)
        coordinates = (xp.astype(backend.arange(len(indices)), dtype) + (indices.start + offset)) * scale - offset
        coordinates = xp.where(coordinates > 0, coordinates, 0.0)
        lower = xp.astype(coordinates, backend.int_dtype)
        lower = xp.where(lower < source_length, lower, source_length - 1)
        upper = xp.where(lower < source_length - 1, lower + int(source_length != target_length), lower)
        return lower, upper, coordinates - xp.astype(lower, dtype)


@dataclass(frozen=True, slots=True)
class ResizedScores:
    """A lazy array that takes the role of `Batch.y_pred`. Slicing it is free, and kernels interpolate each block."""

    backend: Backend
    source: Array  # Its axes are the image, the spatial `axes`, and the class, if there is one.
    axes: tuple[ResizedAxis, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        source_shape = self.source.shape
        return source_shape[0], *(len(axis.target_indices) for axis in self.axes), *source_shape[1 + len(self.axes) :]

    @property
    def ndim(self) -> int:
        return int(self.source.ndim)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def dtype(self) -> Any:
        return self.source.dtype

    @property
    def nbytes(self) -> int:
        return int(self.source.nbytes)

    def __getitem__(self, index: tuple[Any, ...]) -> Self:
        """Select a block, with unit-step slices of the leading axes and an optional final ellipsis."""
        index = index[:-1] if index and index[-1] is ... else index
        full_index: list[Any] = [*index, *[slice(None)] * (1 + len(self.axes) - len(index))]
        images, slices = full_index[0], full_index[1:]
        axes = (a._replace(target_indices=a.target_indices[s]) for a, s in zip(self.axes, slices, strict=True))
        return replace(self, source=self.source[images, ...], axes=tuple(axes))

    def crop_source(self) -> tuple[Array, list[int]]:
        """Return a view of `source` that contains every score of this block, and its start on each spatial axis."""
        slices = []
        for source_length, target_length, _, indices in self.axes:
            # The margin covers the upper neighbor, either alignment, and the rounding of float32 coordinates.
            margin = 2 + source_length // target_length + (source_length >> 20)
            start, stop = (i * source_length // target_length for i in (indices.start, indices.stop))
            slices.append(slice(max(start - margin, 0), min(stop + margin, source_length)))
        return self.source[:, *slices, ...], [axis_slice.start for axis_slice in slices]

    def interpolate_axes(self, axis_count: int | None = None) -> Array:
        """Return the cropped source as floats, with the first `axis_count` spatial axes resized: by default, all."""
        xp, (scores, starts) = self.backend.xp, self.crop_source()
        scores = self.backend.to_float_array(scores)
        for axis_index, (axis, start) in enumerate(zip(self.axes[:axis_count], starts, strict=False), 1):
            lower, upper, weight = axis.compute_samples(self.backend, scores.dtype)
            weight = xp.reshape(weight, (-1, *[1] * (scores.ndim - axis_index - 1)))
            lower_scores, upper_scores = (xp.take(scores, i - start, axis=axis_index) for i in (lower, upper))
            lower_scores *= 1 - weight
            upper_scores *= weight
            lower_scores += upper_scores
            scores = lower_scores
        return scores
