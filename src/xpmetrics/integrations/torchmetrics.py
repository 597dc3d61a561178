"""Counts as a `torchmetrics.Metric`, for `self.log`, `MetricCollection` and torchmetrics' wrappers."""

import functools
import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, SupportsIndex

from xpmetrics.aliases import ArrayLike, MetricLike, ZeroDivision
from xpmetrics.backends import disable_torch_compile, find_backend
from xpmetrics.core.options import check_same_settings
from xpmetrics.counts.base import Counts
from xpmetrics.counts.steps import FusedStep
from xpmetrics.errors import import_optional_module

import_optional_module("torchmetrics", "torchmetrics")

import torch
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from xpmetrics.backends.torch import get_float_dtype
from xpmetrics.distributed import all_reduce
from xpmetrics.evaluators.host_transfer import call_without_synchronization
from xpmetrics.integrations.epoch import get_value_settings
from xpmetrics.integrations.outputs import (
    Predictions,
    add_predictions_note,
    check_predictions,
    infer_prediction_keyword,
)
from xpmetrics.integrations.single_metric import (
    create_template,
    format_settings,
    get_display_name,
    is_higher_better,
    rename_arguments,
)

__all__ = ["CountsMetric"]


class _CountsState(list[torch.Tensor]):
    """Counts in the form of a torchmetrics state, which must be a tensor or a list of tensors.

    Most of torchmetrics only assigns a state from one metric to another, which does not copy the counts.
    To save, move or compare a state, torchmetrics iterates over it, which yields the serialized counts as bytes.
    """

    def __init__(self, counts: Counts | None, settings: dict[str, Any]) -> None:
        self.counts, self.settings = counts, settings

    def __iter__(self) -> Iterator[torch.Tensor]:
        if self.counts is not None:
            # The bytes include `settings`, so that a `MetricCollection` groups only metrics with equal settings.
            serialized = json.dumps({"counts": self.counts.state_dict(), "settings": self.settings})
            yield torch.frombuffer(bytearray(serialized.encode()), dtype=torch.uint8)

    def __len__(self) -> int:
        return int(self.counts is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.counts, self.settings)

    def clear(self) -> None:
        self.counts = None


class CountsMetric(Metric):
    """A `torchmetrics.Metric` that computes one metric from counts.

    torchmetrics derives keys from class names, so each instance belongs to a subclass that is named after its metric.

    Args:
        counts: The counts to accumulate. They are not modified.
        name: The metric: a name such as "f1_macro", or a function of the counts. For a function,
            `higher_is_better` is None.
        predictions: What `preds` contains: "labels", "logits" or "proba". By default labels, or
            scores whose argmax is the label.
        zero_division: The value of a ratio that is undefined.
        **kwargs: The options of every `Metric`, such as `sync_on_compute` and `process_group`.

    Example:
        >>> metric = CountsMetric(xpm.ClassCounts(2), "accuracy")
        >>> float(metric(torch.eye(2), torch.tensor([0, 0])))
        0.5
        >>> from torchmetrics import MetricCollection
        >>> list(MetricCollection([metric, CountsMetric(xpm.ClassCounts(2), "f1_macro")]))
        ['accuracy', 'f1_macro']
    """

    is_differentiable = False
    full_state_update = False

    # After loading, torchmetrics stores a plain list of tensors here. Access it through `_get_counts`.
    counts_state: list[torch.Tensor]

    def __init__(
        self,
        counts: Counts,
        name: MetricLike,
        *,
        predictions: Predictions = None,
        zero_division: ZeroDivision = "warn",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_predictions(predictions)
        self._template = create_template(counts, name)
        if type(self) is CountsMetric:
            self.__class__ = _get_named_class(get_display_name(name).replace(".", "_"))  # A module name has no dot.
        self._name, self._predictions, self._zero_division = name, predictions, zero_division
        self._settings = get_value_settings(self._template) | {"predictions": predictions}
        self.num_classes = len(self._template.labels)
        # `Metric.__setattr__` rejects `higher_is_better`, because it expects a class-level constant.
        self.__dict__["higher_is_better"] = is_higher_better(self._template, name)
        self._batch_device: torch.device | None = None
        self._fused_step = FusedStep()
        self.add_state("counts_state", [])
        self._set_counts(self._template.empty())

    def update(
        self,
        preds: ArrayLike,
        target: ArrayLike,
        sample_weight: ArrayLike = None,
        mask: ArrayLike = None,
        group: ArrayLike = None,
        crowd_mask: ArrayLike = None,
    ) -> None:
        """Count a batch.

        Args:
            preds: The predicted labels or the scores.
            target: The true labels.
            sample_weight: A weight for each label, or for each row of the first axis.
            mask: True for the labels or rows to include.
            group: The group of each label or row, if the counts have groups.
            crowd_mask: For `PanopticCounts`, True for the pixels of crowds.

        Example:
            >>> metric = CountsMetric(xpm.ClassCounts(2), "accuracy")
            >>> metric.update(torch.tensor([0, 1]), torch.tensor([0, 0]), sample_weight=torch.tensor([3, 1]))
            >>> float(metric.compute())
            0.75
        """
        keyword = infer_prediction_keyword([self._template], preds, target, self._predictions)
        keywords = {keyword: preds} if crowd_mask is None else {keyword: preds, "crowd_mask": crowd_mask}
        try:
            self._get_counts().update(target, **keywords, sample_weight=sample_weight, mask=mask, group=group)
        except ValueError as error:
            rename_arguments(error, "target", "preds")
            add_predictions_note(error, keyword)
            raise
        self._batch_device = getattr(preds, "device", None)

    @disable_torch_compile
    def forward(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        """Count a batch, and compute the metric of that batch only.

        Args:
            *args: The arguments of `update`.
            **kwargs: The keywords of `update`.

        Returns:
            The metric of the batch. With `dist_sync_on_step`, of the batches of all ranks. On a GPU it is computed
            without a host synchronization, so it is NaN for invalid input, which raises in `compute`.

        Example:
            >>> metric = CountsMetric(xpm.ClassCounts(2), "accuracy")
            >>> [float(metric(torch.tensor([label]), torch.tensor([1]))) for label in (0, 1)]
            [0.0, 1.0]
        """
        if self._is_synced:
            raise TorchMetricsUserError("The metric is synced, so it cannot count a batch. Call unsync() first.")
        # The metrics of a compute group share one counts object, so the batch is added out of place.
        previous_counts = self._get_counts()
        batch = self._fused_step.create_batch(previous_counts)
        self._set_counts(batch)
        try:
            self.update(*args, **kwargs)
        finally:
            self._set_counts(previous_counts)
        # A single batch often lacks a class, so an undefined ratio must not warn here.
        zero_division = batch.spec.silent_zero_division if isinstance(self._zero_division, str) else self._zero_division
        is_synced_on_step = self.dist_sync_on_step and self.distributed_available_fn()
        step = (
            None if is_synced_on_step or callable(self._name) else (previous_counts, batch, self._name, zero_division)
        )
        if step and (total_and_value := self._fused_step.finish_step(*step)):
            self._set_counts(total_and_value[0])
            value: torch.Tensor = total_and_value[1]
        else:
            start_time = time.perf_counter()
            self._set_counts(call_without_synchronization(previous_counts.__add__, batch))
            if is_synced_on_step:
                batch = self._reduce_across_ranks(batch, self.dist_sync_fn, self.process_group)
            value = call_without_synchronization(self._compute_value, batch, zero_division)
            if step:
                self._fused_step.register_miss(*step, time.perf_counter() - start_time)
        self._forward_cache = value
        return value

    def compute(self) -> torch.Tensor:
        """Compute the metric of all batches since the last `reset`, across ranks unless `sync_on_compute` is False.

        Returns:
            The metric, on the device of the predictions.

        Example:
            >>> metric = CountsMetric(xpm.ClassCounts(2), "recall_per_class")
            >>> metric.update(torch.tensor([0, 1, 1]), torch.tensor([0, 0, 1]))
            >>> metric.compute().tolist()
            [0.5, 1.0]
        """
        try:
            return self._compute_value(self._get_counts(), self._zero_division)
        except ValueError as error:  # On a GPU, invalid input raises here.
            rename_arguments(error, "target", "preds")
            raise

    def reset(self) -> None:
        """Discard all accumulated batches.

        Example:
            >>> metric = CountsMetric(xpm.ClassCounts(2), "accuracy")
            >>> metric.update(torch.tensor([0]), torch.tensor([1]))
            >>> metric.reset()
            >>> metric.update_count
            0
        """
        # `Metric.reset` clears the state in place, but `Running` still references the previous state.
        self.counts_state = []
        super().reset()
        self._set_counts(self._template.empty())

    def plot(self, val: torch.Tensor | Sequence[torch.Tensor] | None = None, ax: Any = None) -> tuple[Any, Any]:
        """Plot values of this metric, as other torchmetrics metrics do.

        Args:
            val: One result, or one for each step. By default the result of `compute`.
            ax: The Matplotlib axes to draw on. By default new ones.

        Returns:
            The figure and the axes.

        Example:
            >>> figure, axes = CountsMetric(xpm.ClassCounts(2), "accuracy").plot(torch.tensor(0.5))
        """
        return self._plot(val, ax)

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        # `Metric` requires an instance of the same class, but the counts of any metric can be merged.
        super().merge_state(incoming_state.metric_state if isinstance(incoming_state, CountsMetric) else incoming_state)

    def _compute_value(self, counts: Counts, zero_division: ZeroDivision) -> torch.Tensor:
        value = counts.compute(self._name, zero_division=zero_division)
        if isinstance(value, torch.Tensor):
            return value
        return torch.as_tensor(value, dtype=get_float_dtype(self.device), device=self.device)

    def _set_counts(self, counts: Counts) -> None:
        self.counts_state = _CountsState(counts, self._settings)

    def _get_counts(self) -> Counts:
        state = self.counts_state
        if isinstance(state, _CountsState) and state.settings is self._settings and state.counts is not None:
            return state.counts
        counts = self._read_state(state)
        self._set_counts(counts)
        return counts

    def _read_state(self, state: Sequence[torch.Tensor]) -> Counts:
        """Return the counts in a `state` from another metric, a checkpoint or other ranks."""
        if isinstance(state, _CountsState) and state.counts is not None:
            self._check_settings(state.settings)
            return state.counts
        total = self._template.empty()
        for tensor in state:
            # `set_dtype` casts the byte tensor like every other state, which preserves its values.
            serialized = json.loads(tensor.to("cpu", torch.uint8).numpy().tobytes())
            self._check_settings(serialized["settings"])
            total += self._template.empty().load_state_dict(serialized["counts"])
        return total

    def _check_settings(self, settings: dict[str, Any]) -> None:
        # These settings only affect how a batch is parsed, so counts that differ in them can still be merged.
        ignored = dict.fromkeys(("predictions", "class_axis", "one_hot", "resize", "align_corners"))
        check_same_settings(self._settings | ignored, settings | ignored)

    def _reduce_across_ranks(self, counts: Counts, gather_fn: Callable[..., Any] | None, group: Any) -> Counts:
        if gather_fn is None or gather_fn is gather_all_tensors:
            return all_reduce(counts, group)
        (serialized,) = _CountsState(counts, self._settings)
        return self._read_state(gather_fn(serialized.to(self.device), group=group))

    def _move_counts(self, device: torch.device) -> None:
        counts, backend = self._get_counts(), find_backend(torch.empty(0, device=device))
        assert backend is not None
        self._batch_device = device
        self._set_counts(counts.from_state(counts.spec, counts.state.to_backend(backend)))

    # `Metric` implements `merge_state`, `sync`, `load_state_dict` and `to` with the methods below.

    def _reduce_states(self, incoming_state: Mapping[str, Any]) -> None:
        if "counts_state" not in incoming_state:
            raise ValueError(f"Expected the metric_state of a CountsMetric, but got the keys {list(incoming_state)}.")
        self._set_counts(self._get_counts() + self._read_state(incoming_state["counts_state"]))
        self._computed = None

    def _copy_state_dict(self) -> dict[str, Any]:
        # `sync` replaces the state and never mutates it, so `unsync` can restore it without a copy.
        return self.metric_state

    def _sync_dist(self, dist_sync_fn: Callable[..., Any] | None = None, process_group: Any = None) -> None:
        self._set_counts(
            self._reduce_across_ranks(self._get_counts(), dist_sync_fn, process_group or self.process_group)
        )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if prefix + "counts_state" in state_dict:
            self._set_counts(self._read_state(state_dict.pop(prefix + "counts_state")))
            self._computed = None
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _apply(self, fn: Callable[..., Any], exclude_state: Sequence[str] = ()) -> Self:
        super()._apply(fn, exclude_state=["counts_state"])
        # Lightning calls `to` on every step, when the counts are already on the device of the latest batch.
        if self.update_called and self._batch_device != self.device:
            self._move_counts(self.device)
        return self

    def _move_list_states_to_cpu(self) -> None:
        self._move_counts(torch.device("cpu"))

    def __setattr__(self, name: str, value: Any) -> None:
        # Each step sets these, and `Module.__setattr__` takes microseconds to check for parameters and buffers.
        if name in ("counts_state", "_batch_device", "_computed", "_forward_cache", "_update_count"):
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def __hash__(self) -> int:
        # `Metric` hashes the items of its states, which would serialize the counts on each call.
        return id(self)

    def extra_repr(self) -> str:
        return format_settings(
            self._template, self._name, predictions=self._predictions, zero_division=self._zero_division
        )


class _NamedCountsMetric(CountsMetric):
    """The base class of the classes that `_get_named_class` creates, which pickle cannot import."""

    def _get_name(self) -> str:
        return CountsMetric.__name__

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return _create_uninitialized_metric, (type(self).__name__,), self.__getstate__()


@functools.cache
def _get_named_class(class_name: str) -> type[CountsMetric]:
    return type(class_name, (_NamedCountsMetric,), {"__module__": __name__})


def _create_uninitialized_metric(class_name: str) -> CountsMetric:
    return object.__new__(_get_named_class(class_name))
