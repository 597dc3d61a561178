"""The interface of a kind of counts. Its implementations are in `core/specs/`."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, wraps
from typing import Any, ClassVar, Self

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import HOST, Backend
from xpmetrics.core.device_replay import ReplayCache, call_with_replay, can_replay
from xpmetrics.core.field_merging import Field, merge_arrays
from xpmetrics.core.options import AUTO, PER_ROW, read_groups, validate_options
from xpmetrics.core.resampling import Resampler
from xpmetrics.core.state import Arrays, State
from xpmetrics.evaluators.base import Evaluator
from xpmetrics.evaluators.diagnostics import InputErrorLog
from xpmetrics.evaluators.host_transfer import defers_errors
from xpmetrics.evaluators.metric_registry import Metric, MetricRegistry, get_metric
from xpmetrics.evaluators.programs import ProgramSet, get_option_key
from xpmetrics.inputs.classes import Classes
from xpmetrics.inputs.error_messages import format_input_error
from xpmetrics.inputs.one_hot import check_not_one_hot
from xpmetrics.inputs.signature_cache import SignatureCache
from xpmetrics.inputs.thresholds import Bins
from xpmetrics.kernels import Batch, InputErrorCode, PredictionType

# Returns a state with a batch added, as `Spec.update_from_arrays` does. The batch's last array is `group`.
type UpdateFunction = Callable[[Any, State, Sequence[ArrayLike]], State]

_MAX_SHARED_SPEC_COUNT = 64
_shared_specs: SignatureCache[Any] = SignatureCache()


def share_specs[**Parameters, Value](create_spec: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
    """Decorate a class method that creates a spec, so that equal arguments return the same object.

    Counts that are created for each batch then reuse the launches and the recorded metrics of earlier ones.
    """

    @wraps(create_spec)
    def get_or_create_spec(*arguments: Parameters.args, **options: Parameters.kwargs) -> Value:
        value_keys = get_option_key(arguments[1:]), get_option_key(tuple(options.values()))
        if None in value_keys:
            return create_spec(*arguments, **options)
        key = create_spec, arguments[0], value_keys, *options
        if (spec := _shared_specs.get(key)) is None:
            _shared_specs.store_entry(key, spec := create_spec(*arguments, **options), _MAX_SHARED_SPEC_COUNT)
        return spec

    return get_or_create_spec


@dataclasses.dataclass(frozen=True, eq=False)
class Spec:
    """The settings of a counts object, and the operations on its state."""

    classes: Classes
    ignore_index: Label | tuple[Label, ...] = None  # A tuple only if there are several.
    class_axis: int | None = None
    one_hot: bool | None = None
    target_names: tuple[str, ...] | None = None
    threshold: tuple[float, ...] | None = None
    logit_threshold: tuple[float, ...] | None = None
    groups: Classes | None = None
    has_group_per_row: bool = False  # Whether each index of the first axis is a separate group.
    has_dynamic_groups: bool = False  # Whether groups are inferred from the data. The state then stores their keys.
    multilabel: bool = False
    bins: Bins | None = None
    has_declared_classes: bool = True  # If False, the classes were inferred, and may include absent classes.
    all_classes_present: bool = False  # Whether every class is known to occur.
    resize: str | None = None  # The mode in which scores are interpolated to the resolution of the labels.
    align_corners: bool = False

    kind: ClassVar[str]  # The name of the counts class, and of the kind in saved state.
    metrics: ClassVar[MetricRegistry]
    state_type: ClassVar[type[State]] = State
    accepts_labels: ClassVar[bool] = True  # Whether `update` takes `y_pred`.
    accepts_scores: ClassVar[bool] = True  # Whether `update` takes `logits` and `proba`.
    ranks_items: ClassVar[bool] = False  # Whether each row is a query, and only the order of its scores matters.
    silent_zero_division: ClassVar[float] = 0.0  # The `zero_division` that gives the values of "warn".
    is_evaluated_on_host: ClassVar[bool] = True  # Whether a small state may be copied to the host for evaluation.

    @classmethod
    @share_specs
    def from_options(
        cls, classes: int | ArrayLike, subclass_fields: dict[str, Any] | None = None, **options: Any
    ) -> Self:
        """Create a spec from the arguments of a counts class. `subclass_fields` contains a subclass's extra fields."""
        declared_classes = Classes.from_declaration(classes, "classes")
        spec = cls(declared_classes, **validate_options(declared_classes, **options), **subclass_fields or {})
        spec.validate_settings()
        return spec

    def replace_settings(self, **settings: Any) -> Self:
        """Return a copy with `settings` replaced. `groups` is a counts class argument or a list of dynamic keys."""
        if "groups" in settings:
            groups = settings.pop("groups")
            settings = read_groups(Classes(groups) if isinstance(groups, list) and groups else groups) | settings
        spec = dataclasses.replace(self, **settings)
        spec.validate_settings()
        return spec

    def validate_settings(self) -> None:
        """Raise `ValueError` if the settings are invalid or the arrays would be too large."""

    def get_settings(self) -> dict[str, Any]:
        """Return the settings that must be equal for two states to be compatible, as JSON-serializable values."""
        thresholds = {"threshold": self.threshold, "logit_threshold": self.logit_threshold}
        return {
            "kind": self.kind,
            "classes": self.classes.to_declaration(),
            "ignore_index": list(self.ignore_index) if isinstance(self.ignore_index, tuple) else self.ignore_index,
            "groups": PER_ROW
            if self.has_group_per_row
            else AUTO
            if self.has_dynamic_groups
            else self.groups and self.groups.to_declaration(),
            **{name: list(values) for name, values in thresholds.items() if values is not None},
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @cached_property
    def _identity(self) -> str:
        return repr(
            (
                type(self),
                self.get_settings(),
                self.class_axis,
                self.one_hot,
                self.resize,
                self.align_corners,
                self.target_names,
                self.has_declared_classes,
            )
        )

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the settings, because cached attributes may contain device arrays and compiled kernels."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    # The state.

    @cached_property
    def fields(self) -> dict[str, Field]:
        """The schema of each array of the state."""
        raise NotImplementedError

    @cached_property
    def has_variable_size(self) -> bool:
        """Whether the state grows with the data."""
        return any(field.merge == "concatenate" for field in self.fields.values())

    @cached_property
    def program_cache(self) -> SignatureCache[ProgramSet]:
        """The metrics that `core.recorded_metrics` has recorded."""
        return SignatureCache()

    @cached_property
    def replay_cache(self) -> ReplayCache:
        """The operations that `core.device_replay` has recorded."""
        return SignatureCache()

    def create_state(self, arrays: Arrays | None = None, backend: Backend = HOST, **metadata: Any) -> Any:
        return self.state_type(arrays, backend, **metadata)

    def get_state_arrays(self, state: State) -> Arrays:
        """Return the arrays of a state that has no pending batches, or zero-filled arrays if `state` is empty."""
        if state.arrays:
            return state.arrays
        backend = state.backend
        return {
            name: backend.zeros(
                field.shape, backend.float_dtype if field.value_type in ("floats", "scores") else backend.int_dtype
            )
            for name, field in self.fields.items()
            if field.default is None
        }

    def update_from_arrays(
        self, state: Any, prediction_type: PredictionType, arrays: Sequence[ArrayLike], logs_errors: bool = False
    ) -> State:
        """Return `state` with the user's `arrays` (y_true, predictions, sample_weight, mask, group) added.

        The result may reuse the arrays of `state`, which must not be used again. If this raises, `state` is unchanged.
        With `logs_errors`, invalid rows are recorded in the error log instead of raising, even on the host.
        """
        raise NotImplementedError

    def merge_states(self, states: Sequence[Any]) -> State:
        """Merge `states`, which have one backend and equal groups, into a state without pending batches."""
        metadata = self.state_type.merge_metadata(states)
        if not can_replay(self, states):
            return self.state_type(backend=states[0].backend, **merge_arrays(self.fields, states), **metadata)

        def merge_to_list() -> list[Array]:
            merged = merge_arrays(self.fields, states)
            return [merged["error_log"], *merged["arrays"].values()]

        error_log, *arrays = call_with_replay(self.replay_cache, "merge", merge_to_list, states)
        return self.state_type(
            dict(zip(self.fields, arrays, strict=True)), states[0].backend, error_log=error_log, **metadata
        )

    def get_saved_fields(self, format_version: int, group_count: int) -> dict[str, Field]:
        """Return the schema of a state with `group_count` groups that was saved in `format_version`."""
        return self.fields

    def validate_loaded_state(self, state: Any, format_version: int, group_count: int) -> State:
        """Return a deserialized host `state` in the current layout. Raise `ValueError` if it is inconsistent."""
        check_equal_lengths({name: len(array) for name, array in (state.arrays or {}).items()})
        return state  # type: ignore[no-any-return]

    # Groups. These defaults are for arrays whose first axis is the group.

    @property
    def requires_group(self) -> bool:
        """Whether `update` needs `group=`."""
        return self.groups is not None or self.has_dynamic_groups

    def require_groups(self) -> None:
        if not (self.requires_group or self.has_group_per_row):
            raise ValueError("These counts have no groups. Create them with groups=, and pass group= to update.")

    def get_group_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of one group's part of each array that has a group axis."""
        raise NotImplementedError

    def get_group_names(self, state: State) -> list[Label] | None:
        if self.has_dynamic_groups:
            return list(state.keys.index_by_key) if state.keys else []
        if self.has_group_per_row:
            return list(range(sum(part["table"].shape[0] for part in state.parts)))
        return None if self.groups is None else list(self.groups.values)

    def find_group_index(self, state: State, key: Label) -> int | None:
        """Return the index of the group `key` in a merged `state`, or None if there is no such group."""
        if self.has_group_per_row:
            is_in_range = isinstance(key, int | float) and 0 <= key < self.get_state_arrays(state)["table"].shape[0]
            return int(key) if is_in_range and key == int(key) else None
        index_by_key = state.keys.index_by_key if state.keys else self.groups.index_by_label if self.groups else {}
        return index_by_key.get(key)

    def take_group(self, state: State, index: int) -> Arrays:
        """Return the arrays of the group at `index`, in the layout of counts without groups."""
        return {name: array[index : index + 1, ...] for name, array in self.get_state_arrays(state).items()}

    def split_groups(self, state: State) -> Iterator[Arrays]:
        """Yield the result of `take_group` for each group."""
        return (self.take_group(state, index) for index in range(len(self.get_group_names(state) or ())))

    def sum_groups(self, state: State, arrays: Arrays) -> Arrays:
        xp = state.backend.xp
        return {name: a[0, ...] if a.shape[0] == 1 else xp.sum(a, axis=0) for name, a in arrays.items()}

    def repeat_groups(self, state: State, group_indices: Array, scale: float) -> Arrays:
        """Return the arrays of the groups at the host `group_indices`, with their weight multiplied by `scale`."""
        backend, xp, indices = state.backend, state.backend.xp, state.backend.from_numpy(group_indices)
        arrays = self.get_state_arrays(state)
        return {name: xp.astype(xp.take(a, indices, axis=0), backend.float_dtype) * scale for name, a in arrays.items()}

    def find_nonempty_groups(self, state: State) -> Array:
        """Return the host indices of the groups with at least one counted row."""
        backend, table = state.backend, self.get_state_arrays(state)["table"]
        return np.flatnonzero(backend.to_numpy(backend.xp.any(table != 0, axis=tuple(range(1, table.ndim)))))

    def reindex_groups(self, state: State, old_indices: Array, new_indices: Array, group_count: int) -> list[Arrays]:
        """Return parts with `group_count` groups, in which the groups at `old_indices` are at `new_indices`."""
        backend, xp, source_indices = state.backend, state.backend.xp, np.full(group_count, -1)
        source_indices[new_indices] = old_indices
        indices, is_present = backend.from_numpy(np.maximum(source_indices, 0)), backend.from_numpy(source_indices >= 0)
        arrays = {name: xp.take(array, indices, axis=0) for name, array in self.get_state_arrays(state).items()}
        if len(new_indices) < group_count:
            arrays = {name: xp.where(is_present[(..., *[None] * (a.ndim - 1))], a, 0) for name, a in arrays.items()}
        return [arrays]

    # Evaluation.

    @cached_property
    def result_classes(self) -> Classes:
        """The classes along the last axis of a per-class result."""
        return self.classes

    @property
    def per_class_shape(self) -> tuple[int, ...]:
        """The trailing shape of a per-class result."""
        return (self.result_classes.count,)

    def get_metric(self, name: str) -> Metric:
        return get_metric(self.metrics, name)

    def find_metric_error(self, name: str) -> ValueError | None:
        """Return the reason why these settings cannot give the metric `name` for any data, or None if they can."""
        try:  # The evaluators validate the settings, such as the class count of a binary metric.
            self.build_state_evaluator(self.create_state()).compute_metric(self.get_metric(name), math.nan)
        except ValueError as error:
            return error
        return None

    def create_evaluator(self, state: Any, arrays: Arrays) -> Evaluator:
        """Create the evaluator of `arrays`, which either are summed over the groups or have a group axis."""
        raise NotImplementedError

    def build_state_evaluator(self, state: Any, by_group: bool = False) -> Any:
        """Build the evaluator of a state without pending batches. With `by_group`, results have a first group axis."""
        if not defers_errors(state.backend):
            check_not_one_hot(state.one_hot_margins)
        arrays = self.get_state_arrays(state)
        evaluator = self.create_evaluator(state, arrays if by_group else self.sum_groups(state, arrays))
        evaluator.target_names, evaluator.may_be_empty = self.target_names, by_group or not state.is_nonempty
        if by_group:
            evaluator.groups = self.get_group_names(state)
        if state.error_log is not None:
            evaluator.error_log = InputErrorLog(state.error_log, self.format_input_error)
        return evaluator

    def format_input_error(
        self, error_code: InputErrorCode, value: float, original_labels: dict[str, list[Label]] | None = None
    ) -> str:
        """Return the error message for an invalid `value` that a kernel reported."""
        return format_input_error(error_code, value, self.classes, self.groups, original_labels)

    # Resampling. `target_spec` is the spec of the resamples, which has groups only if the metric uses them.

    def get_minimal_spec(self, metric_name: str | None) -> "Spec":
        """Return the spec with the smallest state from which the metric can be computed."""
        return self

    def validate_row_resampling(self, state: State, hint: str | None) -> None:
        """Raise if rows cannot be resampled. `hint` is None unless the labels must be independent."""
        if hint and state.has_multidimensional_labels:
            raise ValueError(
                "counts contains multidimensional labels, such as the pixels of images, which are not independent. "
                f"{hint} If they are independent, pass resample='rows' to bootstrap."
            )

    def create_row_resampler(
        self, state: State, target_spec: Any, metric_name: str | None, batch: Batch | None
    ) -> Resampler:
        """Create a resampler of the rows of `state`. `batch` contains those rows, if the user passed them."""
        raise NotImplementedError

    def create_cluster_resampler(self, state: State, target_spec: Any, group_indices: Array) -> Resampler:
        """Create a resampler of the groups at `group_indices`."""
        raise NotImplementedError


def check_equal_lengths(lengths: dict[str, int]) -> None:
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the arrays differ in length: {lengths}")


def select_predictions(y_pred: ArrayLike, logits: ArrayLike, proba: ArrayLike) -> tuple[PredictionType, ArrayLike]:
    if (y_pred is None) + (logits is None) + (proba is None) != 2:
        raise ValueError("update takes exactly one of y_pred, logits= and proba=.")
    return ("y_pred", y_pred) if y_pred is not None else ("proba", proba) if logits is None else ("logits", logits)
