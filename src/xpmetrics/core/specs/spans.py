"""Counts of entity spans, whose rows are sentences of tags."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import Backend
from xpmetrics.core.resampling import ClusterUnits, Units
from xpmetrics.core.spec import share_specs
from xpmetrics.core.state import Arrays, State
from xpmetrics.core.table_spec import TableSpec
from xpmetrics.errors import check_choice, format_truncated_list
from xpmetrics.evaluators import metric_registry
from xpmetrics.evaluators.spans import SpanEvaluator
from xpmetrics.inputs.arguments import Arguments
from xpmetrics.inputs.classes import UNKNOWN_CODE, Classes
from xpmetrics.inputs.labels import format_label_error, is_integral
from xpmetrics.inputs.shapes import is_multidimensional
from xpmetrics.inputs.tags import (
    OUTSIDE_TAG,
    PADDING_ID,
    SCHEMES,
    Scheme,
    encode_tags,
    read_ignored_ids_and_padding,
    read_tags,
)
from xpmetrics.inputs.unpadded_paths import pad_predicted_paths
from xpmetrics.kernels import Batch, CachedLaunch, InputErrorCode, PredictionType, Tables
from xpmetrics.kernels.tables import (
    FALSE_NEGATIVES,
    FALSE_POSITIVES,
    TRUE_POSITIVES,
    get_span_table_size,
    get_span_type_count,
)

_TAG_ARGUMENT_NAMES = {InputErrorCode.Y_TRUE: "y_true", InputErrorCode.Y_PRED: "y_pred"}


@dataclasses.dataclass(frozen=True, eq=False)
class SpanSpec(TableSpec):
    """True positive, false negative and false positive spans by entity type. `classes` contains the tag ids."""

    tags: tuple[str, ...] = ()
    scheme: Scheme = None
    padding: tuple[str, ...] = ()  # Strings that are not tags, and that mark tokens to skip.

    kind = "SpanCounts"
    operation = "spans"
    metrics = metric_registry.SPAN_METRICS

    @classmethod
    @share_specs
    def from_tags(cls, tags: ArrayLike, scheme: Scheme, ignore_index: Label, **options: object) -> Self:
        check_choice("scheme", scheme, tuple(SCHEMES))
        tags = read_tags(tags)
        ignored_ids, padding = read_ignored_ids_and_padding(ignore_index, tags)
        subclass_fields = {"tags": tags, "scheme": scheme, "padding": padding}
        return cls.from_options(len(tags), subclass_fields, ignore_index=ignored_ids, one_hot=False, **options)

    def get_settings(self) -> dict[str, object]:
        base_settings = super().get_settings()
        del base_settings["classes"]  # The tags determine the classes.
        return {"tags": list(self.tags), "scheme": self.scheme, "padding": list(self.padding) or None} | base_settings

    @cached_property
    def inferred_tags_spec(self) -> Self:
        """This spec for tags that were inferred from the data."""
        return self.replace_settings(has_declared_classes=False)

    @cached_property
    def _types_and_codes(self) -> tuple[list[str], Array]:
        return encode_tags(self.tags, self.scheme, self.encoder.ignored_classes)

    @cached_property
    def result_classes(self) -> Classes:
        return Classes(self._types_and_codes[0])

    @cached_property
    def _id_by_tag(self) -> dict[str, dict[Label, int]]:
        """For each argument, the id of each string. Padding is skipped in `y_true`, and is "O" in `y_pred`."""
        id_by_tag = Classes(self.tags).index_by_label
        padding_ids = {"y_true": PADDING_ID, "y_pred": id_by_tag.get(OUTSIDE_TAG, PADDING_ID)}
        return {name: id_by_tag | dict.fromkeys(self.padding, tag_id) for name, tag_id in padding_ids.items()}

    @cached_property
    def _ignored_ids_and_tags(self) -> set[Label]:
        ignored_ids = set(self.encoder.ignored_labels)
        return ignored_ids | {tag for tag, tag_id in self._id_by_tag["y_true"].items() if tag_id in ignored_ids}

    @cached_property
    def _codes_by_backend(self) -> dict[Backend, Array]:
        return {}

    def get_group_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"table": (get_span_table_size(self.result_classes.count),)}

    def convert_arguments(
        self, arrays: Sequence[ArrayLike], prediction_type: PredictionType, backend: Backend | None = None
    ) -> Arguments:
        if prediction_type == "y_pred":
            arrays = pad_predicted_paths(arrays, self._ignored_ids_and_tags)
        return super().convert_arguments(arrays, prediction_type, backend)

    def read_arguments(self, arguments: Arguments, prediction_type: PredictionType) -> Batch:
        if not self.has_declared_classes and 0 not in arguments.y_true.shape:
            _validate_string_tags(arguments, prediction_type)
        for name in arguments.categories.keys() & _TAG_ARGUMENT_NAMES.values():
            categorical, id_by_tag = arguments.categories[name], self._id_by_tag[name]
            arguments.categories[name] = categorical._replace(
                values=[id_by_tag.get(value, value) for value in categorical.values]
            )
        for name, array in (("sample_weight", arguments.weight), ("group", arguments.group)):
            if array is not None and is_multidimensional(array.shape):
                raise ValueError(f"{name} has shape {tuple(array.shape)}, but spans need one value for each sentence.")
        batch = super().read_arguments(arguments, prediction_type)
        is_batch = len(batch.shape) == 2 and batch.y_pred.ndim == 2 + (prediction_type != "y_pred")
        if prod(batch.shape) and not is_batch:
            raise ValueError(
                f"y_true has shape {tuple(batch.y_true.shape)} and {prediction_type} has shape "
                f"{tuple(batch.y_pred.shape)}, but spans need shape (sentences, tokens), and scores need an additional "
                "tag axis. Do not flatten a batch, because a span ends with its sentence. Pass a single sentence as a "
                "list of length 1."
            )
        if batch.backend not in self._codes_by_backend:
            self._codes_by_backend[batch.backend] = batch.backend.from_numpy(self._types_and_codes[1])
        batch.tag_codes = self._codes_by_backend[batch.backend]
        return batch

    def accumulate_batch(self, batch: Batch, tables: Tables) -> CachedLaunch | None:
        # The bootstrap inserts a resample axis before the sentence axis.
        return super().accumulate_batch(batch.flatten_rows(-1) if len(batch.shape) > 2 else batch, tables)

    def format_input_error(
        self, error_code: InputErrorCode, value: float, original_labels: dict[str, list[Label]] | None = None
    ) -> str:
        if error_code not in _TAG_ARGUMENT_NAMES:
            return super().format_input_error(error_code, value, original_labels)
        name, label = _TAG_ARGUMENT_NAMES[error_code], int(value) if is_integral(value) else value
        if original_labels and name in original_labels and label >= UNKNOWN_CODE:
            label = original_labels[name][int(label) - UNKNOWN_CODE]
        hint = "If it marks tokens to skip, pass it as ignore_index."
        if error_code is InputErrorCode.Y_PRED:
            hint = "Every unmasked token needs a tag."
        # Strings are encoded before the transfer to a device, so only the code is available.
        formatted_label = "a tag" if isinstance(label, int) and label >= UNKNOWN_CODE else repr(label)
        return format_label_error(name, label) or (
            f"{name} contains {formatted_label}, which is not one of the tags {format_truncated_list(list(self.tags))} "
            f"or their ids 0 to {len(self.tags) - 1}. {hint}"
        )

    def create_evaluator(self, state: State, arrays: Arrays) -> SpanEvaluator:
        return SpanEvaluator(state.backend, self.result_classes, arrays["table"])

    def validate_row_resampling(self, state: State, hint: str | None) -> None:
        if hint and state.has_multidimensional_labels:
            raise ValueError(f"counts does not store its sentences separately. {hint}")

    def create_cluster_pseudo_units(self, table: Array) -> list[Units]:
        return [ClusterUnits({"table": np.vstack(_create_pseudo_tables(table))}, is_observed=False)]

    def create_paired_pseudo_units(self, table: Array) -> tuple[list[Units], list[Units]]:
        tp_tables, fn_tables, _ = _create_pseudo_tables(table)
        return (
            [ClusterUnits({"table": np.vstack((tp_tables, fn_tables))}, is_observed=False)],
            [ClusterUnits({"table": np.vstack((fn_tables, tp_tables))}, is_observed=False)],
        )


def _create_pseudo_tables(table: Array) -> Array:
    """Create the tables of a sentence with one true positive, false negative or false positive, per type in `table`."""
    type_count = get_span_type_count(table.shape[1])
    present_types = np.flatnonzero(table.sum(axis=0)[: 3 * type_count].reshape(3, type_count).any(axis=0))
    cell_indices = np.array([TRUE_POSITIVES, FALSE_NEGATIVES, FALSE_POSITIVES])[:, None] * type_count + present_types
    tables = (cell_indices[..., None] == np.arange(table.shape[1])).astype(float)
    tables[0, :, -1] = tables[1:, :, -2] = 1  # Its one token is correct only for the true positive.
    return tables


def _validate_string_tags(arguments: Arguments, prediction_type: PredictionType) -> None:
    """Raise unless the tags are strings. Inferred tags are sorted, so their indices may differ from the user's ids."""
    for name in _TAG_ARGUMENT_NAMES.values():
        categorical = arguments.categories.get(name)
        if (
            prediction_type != "y_pred"
            or categorical is None
            or any(is_integral(value) and value != PADDING_ID for value in categorical.values)
        ):
            raise ValueError(f"{name} must contain strings when the tags are inferred. For ids, use SpanCounts(tags).")
