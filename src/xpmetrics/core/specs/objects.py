"""Counts of matched objects, whose rows are images.

The objects of a batch are matched while its arguments are converted. The `Batch` then contains the totals of each
image, so weights, groups and resampling work as for any other table.
"""

import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import Backend
from xpmetrics.core.resampling import ClusterUnits, Units
from xpmetrics.core.spec import share_specs
from xpmetrics.core.state import Arrays, State
from xpmetrics.core.table_spec import TableSpec
from xpmetrics.errors import format_truncated_list, import_optional_module
from xpmetrics.evaluators import objects
from xpmetrics.evaluators.metric_registry import Metric, normalize_metric_name
from xpmetrics.evaluators.object_matching import ImageMatches, match_instances
from xpmetrics.formulas.objects import OBJECT_RATIOS
from xpmetrics.inputs.arguments import Arguments
from xpmetrics.inputs.arrays import read_list
from xpmetrics.inputs.classes import Classes, Encoder, read_ignored_labels
from xpmetrics.inputs.id_maps import Overlaps, attach_crowd_mask, read_overlaps
from xpmetrics.inputs.labels import is_integral
from xpmetrics.kernels import Batch, PredictionType, Tables
from xpmetrics.kernels.matching import VOID
from xpmetrics.kernels.operations import match_segments
from xpmetrics.kernels.portable.count_dispatch import count_block

_PLACEHOLDER_ENCODER = Encoder(Classes(range(1)))


class ObjectSpec(TableSpec):
    """The base class of instance and panoptic counts. `evaluators/objects.py` describes the layout of the arrays."""

    operation, accepts_scores = "row_values", False
    has_class_channel: ClassVar[bool]
    extra_sum_count: ClassVar[int] = 0  # The number of sums after the IoU sums.

    @property
    def column_count(self) -> int:
        return self.classes.count

    def match_objects(self, overlaps: Overlaps, image_count: int) -> tuple[ImageMatches, *tuple[Array, ...]]:
        """Validate `overlaps`, and return the matches of each image, followed by any extra sums."""
        raise NotImplementedError

    @cached_property
    def ignored_labels(self) -> tuple[Label, ...]:
        return read_ignored_labels(self.ignore_index)

    @cached_property
    def encoder(self) -> Encoder:
        return _PLACEHOLDER_ENCODER  # Every label of the `Batch` is 0.

    def get_group_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"table": (3 * self.column_count + 1,), "sums": (self.column_count + self.extra_sum_count,)}

    def convert_arguments(
        self, arrays: Sequence[ArrayLike], prediction_type: PredictionType, backend: Backend | None = None
    ) -> Arguments:
        y_true, y_pred, weight, mask, group = arrays
        if prediction_type != "y_pred":
            raise ValueError(f"{self.kind} requires id maps in y_pred; got {prediction_type}=.")
        batch_backend, image_count, overlaps = read_overlaps(y_true, y_pred, mask, self.has_class_channel)
        (tp, fp, fn, iou_sums), *extra_sums = self.match_objects(overlaps, image_count)
        has_pixels = np.bincount(overlaps.image, None, image_count) > 0
        totals = np.concatenate((tp, fp, fn, has_pixels[:, None], iou_sums, *extra_sums), axis=1, dtype=float)
        labels, mask = (
            np.zeros(totals.shape, np.int8),
            None if np.count_nonzero(has_pixels) == image_count else has_pixels,
        )
        arguments = Arguments(labels, totals, weight, mask, group, backend=backend or batch_backend)
        for name, array in (("sample_weight", arguments.weight), ("group", arguments.group)):
            if array is not None and tuple(array.shape) not in ((), (image_count,), (image_count, 1)):
                raise ValueError(
                    f"{name} has shape {tuple(array.shape)}, but needs one value for each of the {image_count} images."
                )
        return arguments

    def accumulate_batch(self, batch: Batch, tables: Tables) -> None:
        if 0 not in batch.shape:  # There are too few values for a compiled kernel to be faster.
            count_block(self.operation, batch, tables)

    def validate_row_resampling(self, state: State, hint: str | None) -> None:
        if hint and state.has_multidimensional_labels:
            raise ValueError(f"counts does not store its images separately. {hint}")

    def create_cluster_pseudo_units(self, table: Array) -> list[Units]:
        return [self._create_pseudo_units(table, ("tp", "fp", "fn"))]

    def create_paired_pseudo_units(self, table: Array) -> tuple[list[Units], list[Units]]:
        return [self._create_pseudo_units(table, ("tp", "fn"))], [self._create_pseudo_units(table, ("fn", "tp"))]

    def get_pseudo_columns(self, table: Array) -> Array:
        """Return a matrix with a row for each type of object, which is 1 in the columns that count such an object."""
        raise NotImplementedError

    def _create_pseudo_units(self, table: Array, outcomes: Sequence[str]) -> Units:
        """Create an image with a single object for each of `outcomes` and each type of object. A match has IoU 1."""
        columns = self.get_pseudo_columns(table)
        tp, fp, fn = (np.vstack([columns * (o == name) for o in outcomes]) for name in ImageMatches._fields[:3])
        table = np.hstack((tp, fp, fn, np.ones((len(tp), 1))))
        return ClusterUnits({"table": table, "sums": np.pad(tp, ((0, 0), (0, self.extra_sum_count)))}, False)


@dataclasses.dataclass(frozen=True, eq=False)
class InstanceSpec(ObjectSpec):
    """Matches at each IoU threshold. There is one class."""

    iou_thresholds: tuple[float, ...] = ()

    kind, metrics, has_class_channel, extra_sum_count = "InstanceCounts", objects.INSTANCE_METRICS, False, 2

    @classmethod
    @share_specs
    def from_thresholds(cls, iou_threshold: ArrayLike, **options: Any) -> Self:
        thresholds = _read_iou_thresholds(iou_threshold)
        if min(thresholds) < 0.5:  # Raise now, not at the first batch that needs an assignment solver.
            import_optional_module("scipy.optimize", "scipy")
        return cls.from_options(1, {"iou_thresholds": thresholds}, one_hot=False, **options)

    def get_settings(self) -> dict[str, Any]:
        base_settings = super().get_settings()
        del base_settings["classes"]
        return {"iou_threshold": list(self.iou_thresholds)} | base_settings

    @property
    def column_count(self) -> int:
        return len(self.iou_thresholds)

    def match_objects(self, overlaps: Overlaps, image_count: int) -> tuple[ImageMatches, Array]:
        if self.ignored_labels:
            overlaps = overlaps.select_entries(~np.isin(overlaps.true[:, 0], self.ignored_labels))
        _check_non_negative(overlaps.image, overlaps.true[:, 0], "y_true", " To skip its pixels, set ignore_index.")
        _check_non_negative(overlaps.image, overlaps.pred[:, 0], "y_pred")
        return match_instances(overlaps, image_count, self.iou_thresholds)

    def get_pseudo_columns(self, table: Array) -> Array:
        return np.ones((1, self.column_count))

    def get_metric(self, name: str) -> Metric:
        stem, _, suffix = name.partition("_at_") if isinstance(name, str) else ("", "", "")
        if not suffix or (stem := normalize_metric_name(stem)) not in OBJECT_RATIOS:
            return super().get_metric(name)
        threshold_names = [f"{threshold:g}" for threshold in self.iou_thresholds]
        if suffix.replace(".", "", 1).isdecimal() and (threshold_name := f"{float(suffix):g}") in threshold_names:
            return objects.create_threshold_metric(stem, threshold_names.index(threshold_name))
        raise ValueError(
            f"{name!r} is not a metric of these counts, whose IoU thresholds are {', '.join(threshold_names)}."
        )

    def create_evaluator(self, state: State, arrays: Arrays) -> objects.InstanceEvaluator:
        return objects.InstanceEvaluator(state.backend, Classes(range(self.column_count)), **arrays)


@dataclasses.dataclass(frozen=True, eq=False)
class PanopticSpec(ObjectSpec):
    """Matches by class, under COCO's panoptic rules."""

    things: tuple[int, ...] = ()

    kind, metrics, has_class_channel = "PanopticCounts", objects.PANOPTIC_METRICS, True

    @classmethod
    @share_specs
    def from_classes(cls, classes: int | ArrayLike, things: ArrayLike, **options: Any) -> Self:
        spec = cls.from_options(classes, one_hot=False, **options)
        if not all(map(is_integral, spec.classes.values)):
            raise ValueError(f"classes must be integers; got {classes!r:.200}. Pass their names as target_names.")
        thing_labels = read_list(list(things) if isinstance(things, set | frozenset | range) else things, "things")
        if any(isinstance(label, bool) for label in thing_labels):
            raise ValueError("things must list classes, but contains booleans. Convert flags with np.flatnonzero.")
        if unknown_labels := [label for label in thing_labels if label not in spec.classes.index_by_label]:
            raise ValueError(
                f"things contains {unknown_labels[0]!r}, which is not one of the classes "
                f"{format_truncated_list(spec.classes.values)}."
            )
        return spec.replace_settings(things=tuple(sorted(set(map(int, thing_labels)))))

    def get_settings(self) -> dict[str, Any]:
        return super().get_settings() | {"things": list(self.things)}

    def build_batch(
        self, y_true: ArrayLike, y_pred: ArrayLike = None, *, crowd_mask: ArrayLike = None, **options: ArrayLike
    ) -> Batch:
        return super().build_batch(attach_crowd_mask(y_true, crowd_mask), y_pred, **options)

    @cached_property
    def _labels_and_indices(self) -> Array:
        """The sorted labels of the classes and of void, and the class index of each."""
        index_by_label = self.classes.index_by_label | dict.fromkeys(self.ignored_labels, VOID)
        return np.array(sorted(index_by_label.items()), np.int64).T.copy()

    @cached_property
    def _is_thing(self) -> Array:
        return np.isin(self.classes.values, self.things)

    def match_objects(self, overlaps: Overlaps, image_count: int) -> tuple[ImageMatches]:
        true, pred = (
            self._encode_segments(overlaps.image, *side)
            for side in ((overlaps.true, "y_true"), (overlaps.pred, "y_pred"))
        )
        columns = overlaps.image, *true, *pred, overlaps.is_crowd, overlaps.pixel_count
        return (ImageMatches(*match_segments(columns, image_count, self.classes.count)),)

    def _encode_segments(self, images: Array, segments: Array, name: str) -> tuple[Array, Array]:
        """Validate (class, id) `segments`, and return their class indices and ids. Void has the id 0."""
        (labels, ids), (known_labels, known_indices) = segments.T, self._labels_and_indices
        positions = np.minimum(known_labels.searchsorted(labels), known_labels.size - 1)
        if (unknown_labels := labels[known_labels[positions] != labels]).size:
            raise ValueError(
                f"{name} contains the class {unknown_labels[0]}, which is not one of the classes "
                f"{format_truncated_list(self.classes.values)}. If it marks void, pass it as ignore_index."
            )
        class_indices = known_indices[positions]
        ids = np.where(class_indices == VOID, 0, ids)
        _check_non_negative(images, ids, name)
        _check_one_class_per_id(images, ids, labels, name)
        return class_indices, ids

    def get_pseudo_columns(self, table: Array) -> Array:
        is_present = table[:, :-1].reshape(-1, self.column_count).any(axis=0)
        return (np.flatnonzero(is_present)[:, None] == np.arange(self.column_count)).astype(float)

    def create_evaluator(self, state: State, arrays: Arrays) -> objects.PanopticEvaluator:
        return objects.PanopticEvaluator(state.backend, self.classes, **arrays, is_thing=self._is_thing)


def _read_iou_thresholds(iou_threshold: ArrayLike) -> tuple[float, ...]:
    if getattr(iou_threshold, "shape", None) == ():
        iou_threshold = iou_threshold.item()
    is_sequence = hasattr(iou_threshold, "__len__") and not isinstance(iou_threshold, str)
    values = read_list(iou_threshold, "iou_threshold") if is_sequence else [iou_threshold]
    thresholds = tuple(map(_read_iou_threshold, values))
    if not thresholds or len(set(thresholds)) < len(thresholds):
        raise ValueError(f"iou_threshold must contain one or more distinct values; got {list(thresholds)}.")
    return thresholds


def _read_iou_threshold(value: object) -> float:
    """Return `value`, made exact if it is a simple fraction up to rounding: `arange` gives 0.6000000000000001."""
    threshold = float(value) if isinstance(value, float | Real) else math.nan
    if 0 < threshold < 2 and threshold != round(threshold * 1000) / 1000:
        fraction = float(Fraction(threshold).limit_denominator(1000))
        tolerance = 3e-7 if float(np.float32(threshold)) == threshold else 1e-14
        threshold = fraction if abs(fraction - threshold) < tolerance else threshold
    if not 0 < threshold <= 1:
        raise ValueError(f"iou_threshold must be above 0 and at most 1; got {value!r}.")
    return threshold


def _check_non_negative(images: Array, ids: Array, name: str, hint: str = "") -> None:
    if ids.size and ids[index := ids.argmin()] < 0:
        raise ValueError(
            f"{name} contains the id {ids[index]} in image {images[index]}, but ids must be non-negative.{hint}"
        )


def _check_one_class_per_id(images: Array, ids: Array, labels: Array, name: str) -> None:
    order = np.lexsort((ids, images))
    images, ids, labels = images[order], ids[order], labels[order]
    has_two_classes = (labels[1:] != labels[:-1]) & (ids[1:] == ids[:-1]) & (images[1:] == images[:-1]) & (ids[1:] != 0)
    if has_two_classes.any():
        index = has_two_classes.argmax()
        raise ValueError(
            f"In image {images[index]} of {name}, the id {ids[index]} has the classes {labels[index]} and "
            f"{labels[index + 1]}. Only the id 0 may have several classes. If ids are numbered within each class, "
            "make them unique, for example as class * 1000 + id."
        )
