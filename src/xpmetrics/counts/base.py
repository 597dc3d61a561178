"""The base class of all counts classes: updates, merging, serialization, and metric lookup by name."""

import copy
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from xpmetrics.aliases import ArrayLike, Label, MetricOf, MetricsOf, Result, ZeroDivision
from xpmetrics.backends import HOST, disable_torch_compile, is_torch_compiling
from xpmetrics.backends.handles import create_handle
from xpmetrics.core import Spec, State, recorded_metrics, serialization, state_operations
from xpmetrics.core.deferred_sum import add_states
from xpmetrics.core.device_replay import call_with_replay, can_replay
from xpmetrics.core.options import check_same_names, check_same_settings
from xpmetrics.core.spec import UpdateFunction, select_predictions
from xpmetrics.counts.groups import GroupMetricsMixin
from xpmetrics.counts.metric_functions import FunctionCall, build_element_keys, to_float_result
from xpmetrics.errors import format_truncated_list
from xpmetrics.evaluators.base import Evaluator
from xpmetrics.evaluators.diagnostics import emit_diagnostics, set_nan_on_error
from xpmetrics.evaluators.host_transfer import call_without_synchronization, defers_errors
from xpmetrics.evaluators.metric_registry import PER_CLASS_SUFFIX, to_metric_dict
from xpmetrics.kernels import PredictionType
from xpmetrics.locks import get_next_lock, synchronized
from xpmetrics.result_types import MetricValue

_READ_ONLY_MESSAGE = "The result of by_group() is read-only. Call update on the original counts."


class Counts(GroupMetricsMixin):
    """The base class of all counts classes, which accumulate batches, merge, serialize, and compute metrics by name.

    Instantiate a subclass, such as `ConfusionMatrix`. Counts with equal settings merge with `+` or `sum`, and the
    result does not depend on how the data is split into batches.

    Args:
        spec: The settings, as an `xpmetrics.core.Spec`.
        state: An `xpmetrics.core.State`, or a function that returns one when the counts are first used. By default
            nothing has been counted.
        by_group: Whether metric values have a leading axis with one entry per group.

    Example:
        >>> counts = xpm.ConfusionMatrix(2).update([0, 1, 1], [0, 1, 0])
        >>> isinstance(counts, xpm.Counts), (counts + counts).total_weight
        (True, 6.0)
    """

    _classes_by_kind: ClassVar[dict[str, type["Counts"]]] = {}
    _records_metrics: ClassVar[bool] = False  # Whether metric methods use `core.recorded_metrics`.
    _function_call: FunctionCall | None = None  # Set on the snapshot that is passed to a user-defined metric.

    def __init__(self, spec: Spec, state: State | Callable[[], State] | None = None, by_group: bool = False) -> None:
        self._spec, self._by_group, self._lock, self._handle = spec, by_group, get_next_lock(), create_handle(self)
        self._state_factory = state if callable(state) else None
        if not callable(state):
            self._state = state or spec.create_state()

    @cached_property
    def _state(self) -> State:
        assert self._state_factory is not None
        state, self._state_factory = self._state_factory(), None
        return state

    def __init_subclass__(cls) -> None:
        Counts._classes_by_kind.setdefault(cls.__name__, cls)

    # Access to the core, for adapters.

    @classmethod
    def from_state(cls, spec: Spec, state: State | Callable[[], State] | None = None, by_group: bool = False) -> Self:
        """Create counts from a spec and a state of `xpmetrics.core`.

        This is intended for adapter authors. The counts take ownership of `state`, so do not use it again.

        Args:
            spec: The settings, as an `xpmetrics.core.Spec`.
            state: An `xpmetrics.core.State`, or a function that returns one when the counts are first used. By default
                nothing has been counted.
            by_group: Whether metric values have a leading axis with one entry per group.

        Returns:
            Counts of this class or, if it is called on `Counts`, of the class that the spec is for.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([0, 1, 1], [0, 1, 0])
            >>> xpm.Counts.from_state(counts.spec, counts.state).total_weight
            3.0
        """
        counts: Any = object.__new__(cls._classes_by_kind[spec.kind] if cls is Counts else cls)
        Counts.__init__(counts, spec, state, by_group)
        return counts

    @property
    def spec(self) -> Spec:
        """The settings, which are immutable.

        This is intended for adapter authors.

        Returns:
            An `xpmetrics.core.Spec`.

        Example:
            >>> xpm.ConfusionMatrix(2, ignore_index=255).spec.ignore_index
            255
        """
        return self._spec

    @property
    @synchronized
    def state(self) -> State:
        """A snapshot of what has been counted.

        This is intended for adapter authors. To save counts, use `state_dict`.

        Returns:
            An `xpmetrics.core.State`, which later updates do not change.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([0, 1, 1], [0, 1, 0])
            >>> state = counts.state
            >>> xpm.Counts.from_state(counts.reset().spec, state).total_weight
            3.0
        """
        return state_operations.merge_states(self._spec, self._merge_pending_batches())

    @property
    def unused_state_source(self) -> Callable[[], State] | None:
        """The function that was passed to `from_state` as `state`, if it has not been called yet.

        This is intended for adapter authors.

        Returns:
            That function, or None.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([0, 1, 1], [0, 1, 0])
            >>> later = xpm.Counts.from_state(counts.spec, lambda: counts.state)
            >>> callable(later.unused_state_source), later.total_weight, later.unused_state_source
            (True, 3.0, None)
        """
        return self._state_factory

    @property
    def is_by_group(self) -> bool:
        """Whether these counts were returned by `by_group()`.

        This is intended for adapter authors.

        Returns:
            True if metric values have a leading axis with one entry per group.

        Example:
            >>> xpm.ConfusionMatrix(2, groups=3).by_group().is_by_group
            True
        """
        return self._by_group

    def empty(self, *, allocate: bool = False) -> Self:
        """Create empty counts with the same settings.

        This is intended for adapter authors.

        Args:
            allocate: Allocate fixed-size tables like those of these counts, so that the first `update` can use a
                cached kernel launch.

        Returns:
            A new object of the same class.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([0, 1, 1], [0, 1, 0])
            >>> counts.empty().total_weight, counts.total_weight
            (0.0, 3.0)
        """
        if allocate and not self._spec.has_variable_size:
            return self._copy_with_state(self._state.to_zeros())
        return self._copy_with_state(self._state.to_empty().replace(backend=HOST))

    def _copy_with_state(self, state: State, spec: Spec | None = None, by_group: bool | None = None) -> Self:
        """Return a shallow copy that uses `state`, including any attributes that a subclass has added."""
        copied = object.__new__(type(self))
        copied.__dict__.update(self.__dict__)
        Counts.__init__(copied, spec or self._spec, state, self._by_group if by_group is None else by_group)
        return copied

    def _merge_pending_batches(self) -> State:
        """Merge any pending batches into the state, and return it."""
        return self._replace_with_merged_state() if self._state.needs_merge else self._state

    @synchronized
    def _replace_with_merged_state(self) -> State:
        self._state = state_operations.merge_states(self._spec, self._state)
        return self._state

    # Counting.

    def update(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike = None,
        *,
        logits: ArrayLike = None,
        proba: ArrayLike = None,
        sample_weight: ArrayLike = None,
        mask: ArrayLike = None,
        group: ArrayLike = None,
    ) -> Self:
        """Count a batch. Pass exactly one of `y_pred`, `logits` and `proba`.

        `sample_weight`, `mask` and `group` contain one value per label, one per row of the first axis, or one for the
        whole batch. On the CPU, invalid input raises immediately and nothing is counted. On a GPU or inside
        `torch.compile`, it raises at the next metric computation.

        Args:
            y_true: The true labels, in any number of dimensions. Multilabel counts take 0 or 1 for each label.
            y_pred: The predicted labels, in the shape of `y_true`. `ScoreCounts` and `TopKCounts` need scores instead.
            logits: Raw scores with a class axis. Binary and multilabel scores may have the shape of `y_true`.
            proba: Probabilities, in the same form as `logits`.
            sample_weight: Finite, non-negative weights.
            mask: True for the entries to count. Other entries may contain any value.
            group: The group of each label, for counts that were created with "auto", an integer or names as `groups`.
                With "auto", it may be several columns: a data frame, a dict of columns or a list of tuples.

        Returns:
            These counts, so that calls can be chained.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([0, 1], [0, 0])
            >>> counts.update([0, 1], logits=[[2.0, -1.0], [0.0, 3.0]]).accuracy()
            0.75
        """
        if self._by_group:
            raise ValueError(_READ_ONLY_MESSAGE)
        prediction_type, predictions = select_predictions(y_pred, logits, proba)
        arrays = (y_true, predictions, sample_weight, mask, group)
        if is_torch_compiling() and all(array is None or hasattr(array, "detach") for array in arrays):
            from xpmetrics.backends import torch_custom_ops

            torch_custom_ops.update_counts(self._handle, prediction_type, arrays)
        else:
            self._update_from_arrays(prediction_type, arrays)
        return self

    @disable_torch_compile
    @synchronized
    def _update_from_arrays(
        self,
        prediction_type: PredictionType | UpdateFunction,
        arrays: Sequence[ArrayLike],
        *,
        logs_errors: bool = False,
    ) -> None:
        self._state = state_operations.update_from_arrays(self._spec, self._state, prediction_type, arrays, logs_errors)

    def _update_with_function(self, update_state: UpdateFunction, arrays: Sequence[ArrayLike]) -> Self:
        if self._by_group:
            raise ValueError(_READ_ONLY_MESSAGE)
        self._update_from_arrays(update_state, arrays)
        return self

    @disable_torch_compile
    @synchronized
    def reset(self) -> Self:
        """Clear the accumulated counts, and keep the settings.

        Returns:
            These counts.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([0, 1, 1], [0, 1, 0])
            >>> counts.reset().total_weight
            0.0
        """
        self._state = state_operations.reset_state(self._spec, self._state)
        return self

    @synchronized
    def discard_invalid(self) -> Self:
        """Clear the error that invalid rows logged on a GPU or inside `torch.compile`, so that metrics work again.

        The invalid rows were never counted, and the counts of the other rows are kept.

        Returns:
            These counts.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([0, 1, 1], [0, 1, 0])
            >>> counts.discard_invalid().total_weight
            3.0
        """
        self._state = state_operations.clear_error_log(self._merge_pending_batches())
        return self

    # Metric computation.

    @disable_torch_compile
    @synchronized
    def _run_evaluator[Value](
        self, callback: Callable[[Any], Value], *, by_group: bool = False, options: tuple[Any, ...] | None = None
    ) -> Value:
        """Call `callback` on an evaluator while holding the lock, then emit the evaluator's warnings and errors.

        If `options` is given, it identifies `callback`, so that repeated calls can replay a recording of it.
        """
        if self._function_call is not None:
            callback = partial(self._function_call.run_callback, callback)
        state = state_operations.move_small_state_to_host(self._spec, self._merge_pending_batches())
        programs = None if options is None else recorded_metrics.find_programs(self._spec, state, options)
        if programs is not None and (result := recorded_metrics.replay_metric(programs, state)) is not None:
            return result
        start_time = time.perf_counter()
        value, diagnostics, error_log = state_operations.compute_metric(
            self._spec, state, callback, by_group=by_group or self._by_group
        )
        if (diagnostics or error_log) and not defers_errors(state.backend):
            emit_diagnostics(state.backend, diagnostics, error_log)
        if programs is not None:
            recorded_metrics.register_miss(programs, self._spec, state, callback, time.perf_counter() - start_time)
        return value

    def _call_evaluator(self, method_name: str, *arguments: Any) -> Result:
        """Call the evaluator method `method_name`, and return its array or arrays in the user's array library."""

        def call_method(evaluator: Evaluator) -> Result:
            value = getattr(evaluator, method_name)(*arguments)
            return evaluator.to_results(value) if isinstance(value, tuple) else evaluator.to_result(value)

        is_recordable = self._records_metrics and self._function_call is None and not self._by_group
        return self._run_evaluator(call_method, options=(method_name, *arguments) if is_recordable else None)

    @property
    def labels(self) -> list[Label]:
        """The classes.

        Returns:
            Their labels, in the order of every per-class result.

        Example:
            >>> xpm.ConfusionMatrix(["cat", "dog"]).labels
            ['cat', 'dog']
        """
        return list(self._spec.result_classes.values)

    @property
    def target_names(self) -> list[str]:
        """The display names of the classes in reports and plots.

        Returns:
            The constructor's `target_names`, or else the labels as strings.

        Example:
            >>> xpm.ConfusionMatrix(2).target_names
            ['0', '1']
        """
        return list(self._spec.target_names or map(str, self.labels))

    @property
    def total_weight(self) -> MetricValue:
        """The number of rows counted, or their total weight.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([0, 1, 1], [0, 1, 0])
            >>> counts.total_weight
            3.0
        """
        return self._call_evaluator("compute_total_weight")

    def compute(self, name: MetricOf[Self], *, zero_division: ZeroDivision = "warn") -> MetricValue:
        """Compute a metric, specified by name or as a function, in the library and on the device of the counts.

        Args:
            name: A name such as "accuracy", "f1_macro", "iou_per_class" or "roc_auc", or a function of the counts.
                After `by_group()`, a function is called once per group.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise". It is the default for the metric methods that a function calls.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX. A name that ends in "_per_class"
            returns an array of one value per class.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([0, 1, 1], [0, 1, 0])
            >>> counts.compute("recall_macro"), counts.compute("recall_per_class")
            (0.75, array([1. , 0.5]))
            >>> counts.compute(lambda c: c.fbeta(2))
            0.555...
        """
        if callable(name):
            can_call_directly = zero_division == "warn" and not self._by_group
            return name(self) if can_call_directly else self._apply_function(name, zero_division)
        if is_torch_compiling():
            from xpmetrics.backends import torch_custom_ops

            shape = [len(self.groups or ())] if self._by_group else []
            shape += self._spec.per_class_shape if name.endswith(PER_CLASS_SUFFIX) else ()
            zero_division = self._spec.silent_zero_division if zero_division == "warn" else zero_division
            return torch_custom_ops.compute_metric(self._handle, name, zero_division, shape, self._state.backend.device)
        if can_replay(self._spec, [self._state]) and self._function_call is None and not self._by_group:
            return self._replay_metric(name, zero_division)
        return self._call_evaluator("compute_metric", self._get_metric(name), zero_division)

    @synchronized
    def _replay_metric(self, name: str, zero_division: ZeroDivision) -> Result:
        """Compute the metric of a training step on a device, by replaying the operations of an earlier step."""
        return call_with_replay(
            self._spec.replay_cache,
            (name, zero_division, self._state.get_update_key()),
            lambda: [self._call_evaluator("compute_metric", self._get_metric(name), zero_division)],
            [self._state],
        )[0]

    def _compute_without_synchronization(self, name: str, zero_division: float) -> Result:
        """Compute a metric on the device of the counts. The result is NaN where `compute` would raise."""
        state, metric = self.state, self._spec.get_metric(name)
        value, diagnostics, error_log = call_without_synchronization(
            state_operations.compute_metric,
            self._spec,
            state,
            lambda evaluator: evaluator.compute_metric(metric, zero_division),
            by_group=self._by_group,
        )
        return state.backend.to_native_result(set_nan_on_error(state.backend.xp, value, diagnostics, error_log))

    @disable_torch_compile
    def _apply_function(self, function: Callable[[Any], Any], zero_division: ZeroDivision) -> Result:
        """Call `function` on a snapshot, once per group after `by_group()`."""
        snapshot = self._create_snapshot()
        snapshot._function_call, backend = FunctionCall(zero_division), self._state.backend
        if not self._by_group:
            return function(snapshot)
        values = [to_float_result(function(group), backend) for group in snapshot._iter_groups()]
        return backend.to_native_result(
            backend.xp.stack(values) if values else backend.zeros((0,), backend.float_dtype)
        )

    def _create_snapshot(self) -> Self:
        """Return a copy for a user-defined metric, which must not run under the lock. Small tables move to the host."""
        return self._copy_with_state(state_operations.move_small_state_to_host(self._spec, self.state), by_group=False)

    def _iter_groups(self) -> Iterator[Self]:
        """Yield each group of a snapshot as counts without groups."""
        spec, state = self._spec.replace_settings(groups=None), self._state
        for arrays in self._spec.split_groups(state):
            yield self._copy_with_state(state.replace(arrays=arrays, is_nonempty=False, keys=None), spec)

    @disable_torch_compile
    def scalars(
        self, names: MetricsOf[Self], prefix: str = "", *, zero_division: ZeroDivision = "warn"
    ) -> dict[str, float]:
        """Compute several metrics as Python floats for a logger, with one device-to-host copy.

        Args:
            names: One or more names such as "accuracy", "f1_macro", "iou_per_class" or "roc_auc", or functions of the
                counts. Pass a mapping to choose their keys.
            prefix: A string to prepend to each key.
            zero_division: The value of an undefined ratio: "warn" (0, with a warning), 0, 1, nan (excluded from
                averages), or "raise". It is the default for the metric methods that a function calls.

        Returns:
            A flat dict. A metric with a value per class or group has one entry for each, such as "f1/cat". So does a
            function that returns a dict.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([0, 1, 1], [0, 1, 0])
            >>> counts.scalars(["f1_macro", "recall_per_class"], prefix="val/")
            {'val/f1_macro': 0.666..., 'val/recall/0': 1.0, 'val/recall/1': 0.5}
            >>> counts.scalars({"acc": "accuracy", "f2": lambda c: c.fbeta(2)})
            {'acc': 0.666..., 'f2': 0.555...}
        """
        metrics = to_metric_dict(names)
        named_metrics = {key: (name, self._get_metric(name)) for key, name in metrics.items() if not callable(name)}
        functions = {key: function for key, function in metrics.items() if callable(function)}
        counts, entries_by_key = self, {}
        if functions:
            counts = self._create_snapshot()
            entries_by_key = self._evaluate_functions(counts, functions, prefix, zero_division)

        def collect_entries(evaluator: Evaluator) -> None:
            evaluator.set_zero_division(zero_division)
            values = evaluator.copy_to_host(*(metric.compute_value(evaluator) for _, metric in named_metrics.values()))
            for (key, (name, _)), value in zip(named_metrics.items(), values, strict=True):
                key_prefix, axes = f"{prefix}{key}", [] if evaluator.groups is None else [evaluator.groups]
                if name.endswith(PER_CLASS_SUFFIX):
                    key_prefix, axes = key_prefix.removesuffix(PER_CLASS_SUFFIX), [*axes, evaluator.get_column_names()]
                if axes:
                    entries_by_key[key] = list(
                        zip(build_element_keys(key_prefix, axes), np.ravel(value).tolist(), strict=True)
                    )
                else:
                    entries_by_key[key] = [(key_prefix, float(value))]

        counts._run_evaluator(collect_entries, by_group=self._by_group)
        entries = [entry for key in metrics for entry in entries_by_key[key]]
        result = dict(entries)
        if len(result) < len(entries):
            duplicate_key = Counter(key for key, _ in entries).most_common(1)[0][0]
            raise ValueError(f"Two values have the key {duplicate_key!r}. Metric keys and target_names must be unique.")
        return result

    def _evaluate_functions(
        self, snapshot: Self, functions: Mapping[str, Callable[[Any], Any]], prefix: str, zero_division: ZeroDivision
    ) -> dict[str, list[tuple[str, float]]]:
        """Call each of `functions` on `snapshot`, and return its (key, value) pairs under the function's key."""
        backend, array_keys, arrays = self._state.backend, [], []
        snapshots = list(snapshot._iter_groups()) if self._by_group else [snapshot]
        for name, function in functions.items():
            key_prefixes = build_element_keys(f"{prefix}{name}", [snapshot.groups or []] if self._by_group else [])
            for key_prefix, group_snapshot in zip(key_prefixes, snapshots, strict=True):
                counts = group_snapshot._copy_with_state(group_snapshot._state)
                call = counts._function_call = FunctionCall(zero_division)
                for keys, array in call.iter_keyed_arrays(key_prefix, function(counts), backend):
                    array_keys.append((name, keys))
                    arrays.append(array)
        entries_by_key: dict[str, list[tuple[str, float]]] = {name: [] for name in functions}
        for (name, keys), values in zip(array_keys, emit_diagnostics(backend, [], None, *arrays), strict=True):
            entries_by_key[name] += zip(keys, np.ravel(values).tolist(), strict=True)
        return entries_by_key

    # Merging, copying and saving.

    @disable_torch_compile
    def __add__(self, other: Self) -> Self:
        """Merge two counts objects without modifying either.

        Args:
            other: Counts of the same class and settings.

        Returns:
            New counts that contain the rows of both.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([0, 1, 1], [0, 1, 0])
            >>> (counts + counts).total_weight
            6.0
        """
        if not isinstance(other, Counts):
            return NotImplemented
        if other._spec is not self._spec:
            check_same_settings(self._spec.get_settings(), other._spec.get_settings())
            check_same_names(self._spec.target_names, other._spec.target_names)
        # The tables of a training step's batch are read at once, and no other thread has them.
        is_step_batch = can_replay(self._spec, [other._state])
        return self._add_addends((other._state,) if is_step_batch else other._get_addends())

    @synchronized
    def _add_addends(self, addends: tuple[State, ...]) -> Self:
        # A fixed-size state is merged at once, so it needs no snapshot.
        left_addends = self._get_addends() if self._spec.has_variable_size else (self._state,)
        return self._copy_with_state(add_states(self._spec, left_addends, addends))

    @synchronized
    def _get_addends(self) -> tuple[State, ...]:
        """Return immutable states whose sum is the current state."""
        return self._state.addends or (self.state,)

    def __radd__(self, other: int) -> Self:
        """Return a copy if `other` is 0, the default start value of `sum`."""
        return copy.copy(self) if other == 0 else NotImplemented

    def __copy__(self) -> Self:
        return self._copy_with_state(self.state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._copy_with_state(self.state)

    def __getstate__(self) -> dict[str, Any]:
        # The backend can be restored on another device, as with `map_location`, so the arrays are saved apart from it.
        state = self.state
        transient_fields = dict.fromkeys(("_lock", "_handle", "_state_factory"))
        return {**self.__dict__, **transient_fields, "_state": (state.to_backend(HOST), state.backend)}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self.__dict__.update(fields)
        host_state, backend = fields["_state"]
        state = state_operations.merge_states(self._spec, host_state.to_backend(backend))
        Counts.__init__(self, self._spec, state, self._by_group)

    @synchronized
    def state_dict(self) -> dict[str, Any]:
        """Serialize the counts in a format that later releases can load. Pickles have no such guarantee.

        Returns:
            A dict of strings, numbers, lists and dicts, which can be saved as JSON or with `torch.save`.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([0, 1, 1], [0, 1, 0])
            >>> xpm.ConfusionMatrix(2).load_state_dict(counts.state_dict()).total_weight
            3.0
        """
        self._run_evaluator(Evaluator.copy_to_host)
        return serialization.serialize_state(self._spec, self._state)

    @synchronized
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> Self:
        """Load saved counts. If `state_dict` is corrupt or has different settings, raise and change nothing.

        Args:
            state_dict: The result of `state_dict()` for counts of the same class and settings.

        Returns:
            These counts.

        Example:
            >>> counts = xpm.ConfusionMatrix(2).update([0, 1, 1], [0, 1, 0])
            >>> xpm.ConfusionMatrix(2).load_state_dict(counts.state_dict()).total_weight
            3.0
        """
        loaded_state = serialization.deserialize_state(self._spec, state_dict)
        self._state = loaded_state.to_backend(self._state.backend)
        return self

    def __repr__(self) -> str:
        settings = {name: value for name, value in self._spec.get_settings().items() if value not in (None, False)}
        formatted_settings = (
            f"{k}={format_truncated_list(v) if isinstance(v, list) else repr(v)}"
            for k, v in settings.items()
            if k != "kind"
        )
        by_group = " by group" * self._by_group
        return f"<{type(self).__name__}({', '.join(formatted_settings)}){by_group}: {self._describe_contents()}>"

    def _describe_contents(self) -> str:
        try:
            backend = self._state.backend
        except (TypeError, ValueError):  # The leaves of a pytree may be batched arrays or placeholders.
            return "no concrete values"
        if backend.is_traced:
            return f"no concrete values, {backend}"
        try:
            return f"{np.sum(self._compute_group_sizes()):,.15g} counted, {backend}"
        except (ValueError, OverflowError):
            return f"contains invalid rows, {backend}"
