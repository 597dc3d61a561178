"""Read batches of id maps, and reduce them on their device to a small host table of overlaps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from xpmetrics.aliases import Array, ArrayLike
from xpmetrics.backends import Backend, call_without_float_warnings
from xpmetrics.inputs.arrays import RaggedInputError, convert_array, get_backend_or_host
from xpmetrics.inputs.items import find_items
from xpmetrics.inputs.labels import Categorical
from xpmetrics.inputs.lazy_arrays import compute_lazy_arguments, is_lazy, match_dimensions
from xpmetrics.inputs.shapes import broadcast_to_rows, match_shapes
from xpmetrics.kernels.operations import count_overlaps


@dataclass(frozen=True)
class _SegmentsWithCrowds:
    segments: ArrayLike
    crowd_mask: ArrayLike


class Overlaps(NamedTuple):
    """Host arrays with one entry per combination of unmasked values in an image. A combination may be repeated."""

    image: Array
    true: Array  # (entries, channels) of int64, like `pred`.
    pred: Array
    is_crowd: Array
    pixel_count: Array

    def select_entries(self, keep_mask: Array) -> "Overlaps":
        return Overlaps(*(array[keep_mask] for array in self))


def attach_crowd_mask(y_true: ArrayLike, crowd_mask: ArrayLike) -> ArrayLike:
    """Return one object that passes both arguments to `read_overlaps` as `y_true`."""
    return y_true if crowd_mask is None else _SegmentsWithCrowds(y_true, crowd_mask)


def read_overlaps(
    y_true: ArrayLike, y_pred: ArrayLike, mask: ArrayLike, has_classes: bool
) -> tuple[Backend, int, Overlaps]:
    """Return the backend of `y_pred`, the image count and the overlaps. `has_classes` means a last channel axis."""
    arguments = {"y_true": y_true, "y_pred": y_pred, "mask": mask}
    if isinstance(y_true, _SegmentsWithCrowds):
        arguments |= {"y_true": y_true.segments, "crowd_mask": y_true.crowd_mask}
    arguments = {name: _split_images(data) for name, data in arguments.items() if data is not None or name == "y_true"}
    y_pred = arguments["y_pred"]
    backend = get_backend_or_host(y_pred[0] if isinstance(y_pred, list) and y_pred else y_pred)
    if backend.is_traced or (backend.is_cuda and backend.is_capturing_graph()):
        raise TypeError("Objects are matched on the host, which jax.jit and CUDA graphs do not support.")
    parts, image_count = list[Overlaps](), 0
    for arrays in _iter_stacked_batches(backend, arguments):
        maps, shape = _align_maps(backend, arrays, has_classes)
        if prod(shape):
            parts.append(_compute_overlaps(backend, maps, prod(shape[1:]), image_count))
        image_count += shape[0]
    parts = parts or [_create_empty_overlaps(has_classes)]
    overlaps = parts[0] if len(parts) == 1 else Overlaps(*map(np.concatenate, zip(*parts, strict=True)))
    return backend, image_count, overlaps


def _create_empty_overlaps(has_classes: bool) -> Overlaps:
    values, counts = np.zeros((0, 1 + has_classes), np.int64), np.zeros(0, np.int64)
    return Overlaps(counts, values, values, np.zeros(0, bool), counts)


def _split_images(data: ArrayLike) -> ArrayLike:
    """Return a list if `data` contains separate images, which may differ in size, and otherwise one array-like."""
    if (items := find_items(data)) is None:
        return data
    if not items or getattr(items[0], "ndim", 0) > 0:
        return list(items)
    try:
        return np.asarray(items)
    except ValueError:
        return list(items)


def _iter_stacked_batches(backend: Backend, arguments: dict[str, ArrayLike]) -> Iterator[dict[str, Array]]:
    """Yield the arrays of the whole batch or, if any argument is a list, of each image as a batch of one."""
    lists = {name: data for name, data in arguments.items() if isinstance(data, list)}
    arrays = _convert_maps(backend, {name: data for name, data in arguments.items() if name not in lists})
    if not lists:
        yield arrays
        return
    image_counts = {name: len(data) for name, data in lists.items()}
    image_counts |= {name: array.shape[0] for name, array in arrays.items() if array.ndim}
    if len(set(image_counts.values())) > 1:
        raise ValueError(f"The arguments differ in their number of images: {image_counts}.")
    for index in range(max(image_counts.values())):
        image_arrays = _convert_maps(backend, {name: data[index] for name, data in lists.items()})
        yield {name: array[None, ...] for name, array in image_arrays.items()} | {
            name: array[index : index + 1, ...] if array.ndim else array for name, array in arrays.items()
        }


def _convert_maps(backend: Backend, arguments: dict[str, ArrayLike]) -> dict[str, Array]:
    """Convert `arguments`. The masked entries of a masked array are added under the key "masked <name>"."""
    if any(is_lazy(data.__class__) for data in arguments.values()):
        names = ("y_true", "y_pred", "mask", "crowd_mask")
        unwrapped_arguments = match_dimensions(compute_lazy_arguments([arguments.get(name) for name in names]))
        arguments = {name: unwrapped_arguments[names.index(name)] for name in arguments}
    arrays = {}
    for name, data in arguments.items():
        try:
            array, masked_entries = convert_array(data, name, backend)
        except RaggedInputError:
            raise ValueError(f"{name} contains an image whose rows differ in length.") from None
        if isinstance(array, Categorical):
            raise ValueError(f"{name} must contain integers; got {array.values[0]!r}.")
        arrays[name] = backend.to_float_array(array) if backend.get_dtype_kind(array) == "f" else array
        if masked_entries is not None:
            arrays[f"masked {name}"] = masked_entries
    return arrays


def _align_maps(
    backend: Backend, arrays: dict[str, Array], has_classes: bool
) -> tuple[dict[str, Array], Sequence[int]]:
    """Return each of `arrays` as (pixels, channels), and the shape (batch, *spatial)."""
    xp, y_true, y_pred = backend.xp, arrays["y_true"], arrays["y_pred"]
    shapes = f"y_true has shape {tuple(y_true.shape)} and y_pred has shape {tuple(y_pred.shape)}"
    if not has_classes:
        shape = tuple(match_shapes(xp, y_true, y_pred, "y_pred")[0].shape)
    elif y_true.shape[-1:] in ((2,), (3,)) and tuple(y_pred.shape) == (*y_true.shape[:-1], 2):
        shape = tuple(y_pred.shape[:-1])
    else:
        raise ValueError(f"{shapes}, but both must be (batch, *spatial, 2), with a class and an id for each pixel.")
    # The rows of an unbatched image would be matched as separate images. With a single row, both readings agree.
    if len(shape) < 2 or (len(shape) == 2 and shape[0] > 1):
        raise ValueError(f"{shapes}, but they need a batch axis and 2 or 3 spatial axes. For one image, pass [image].")
    maps = {}
    for name, array in arrays.items():
        # A mask in the shape of `y_true` excludes each pixel for which any channel is False.
        if name == "crowd_mask" or (name.endswith("mask") and array.shape != y_true.shape):
            array = broadcast_to_rows(xp, array, shape, name)
        elif name in ("y_true", "y_pred") and backend.get_dtype_kind(array) == "b":
            raise ValueError(
                f"{name} is boolean, but each object needs its own id. Label the connected components first, for "
                "example with scipy.ndimage.label."
            )
        maps[name] = xp.reshape(array, (prod(shape), prod(array.shape) // max(1, prod(shape))))
    return maps, shape


def _compute_overlaps(backend: Backend, maps: dict[str, Array], image_size: int, first_image: int) -> Overlaps:
    """Count the overlaps on the device. Every distinct value is in that table, so only the table is validated."""
    indices, pixel_counts = count_overlaps(backend, list(maps.values()), image_size)
    values = {name: backend.to_numpy(backend.xp.take(array, indices, axis=0)) for name, array in maps.items()}
    values |= {"image": backend.to_numpy(indices) // image_size, "pixel_count": backend.to_numpy(pixel_counts)}
    keep_masks = [~values.pop(name).any(axis=1) for name in maps if name.startswith("masked ")]
    if "mask" in values:
        keep_masks.append(_to_booleans(values.pop("mask"), "mask").all(axis=1))
    if keep_masks:
        keep_mask = np.logical_and.reduce(keep_masks)
        values = {name: array[keep_mask] for name, array in values.items()}
    true, pred = (_to_integers(values[name], name) for name in ("y_true", "y_pred"))
    is_crowd = np.zeros(len(true), bool)
    if true.shape[1] == 3:
        true, is_crowd = true[:, :2], _to_booleans(true[:, 2], "The crowd channel of y_true")
    if "crowd_mask" in values:
        is_crowd |= _to_booleans(values["crowd_mask"][:, 0], "crowd_mask")
    images, pixel_counts = (values[name].astype(np.int64, copy=False) for name in ("image", "pixel_count"))
    return Overlaps(images + first_image, true, pred, is_crowd, pixel_counts)


def _to_booleans(values: Array, name: str) -> Array:
    if values.dtype != bool and (invalid_values := values[(values != 0) & (values != 1)]).size:
        raise ValueError(f"{name} contains {invalid_values[0]}, but must contain only True (or 1) and False (or 0).")
    return values != 0


def _to_integers(values: Array, name: str) -> Array:
    if values.dtype.kind == "i":
        return values.astype(np.int64, copy=False)
    integers = call_without_float_warnings(values.astype, np.int64)
    if (invalid_values := values[integers != values]).size:
        raise ValueError(f"{name} contains {invalid_values[0]}, but id maps must contain integers that fit in int64.")
    return integers
