"""Epoch metrics for PyTorch-Ignite."""

import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from xpmetrics.aliases import MetricsLike, ZeroDivision
from xpmetrics.errors import import_optional_module

import_optional_module("ignite", "pytorch-ignite")

import ignite.distributed
from ignite.engine import DeterministicEngine, Engine, Events

from xpmetrics.distributed.padding import BatchLayout, get_batch_layout, is_padded
from xpmetrics.integrations.checkpoints import (
    restore_epoch,
    save_epochs,
    save_interrupted_epochs,
    warn_about_missing_counts,
)
from xpmetrics.integrations.epoch import AnyCounts, EpochMetrics, check_disjoint_keys
from xpmetrics.integrations.mlflow_keys import escape_keys_if_run_is_active
from xpmetrics.integrations.outputs import (
    OPTIONAL_KEYWORDS,
    Predictions,
    add_predictions_note,
    check_predictions,
    get_shape,
    infer_prediction_keyword,
    select_keywords,
)
from xpmetrics.integrations.ranks import Ranks, check_process_group_exists
from xpmetrics.integrations.sampler_padding import drop_rows, find_padding_rows, get_row_count

__all__ = ["attach"]

_attached_keys: weakref.WeakKeyDictionary[Engine, set[str]] = weakref.WeakKeyDictionary()


def attach(
    engine: Engine,
    counts: AnyCounts,
    names: MetricsLike,
    *,
    predictions: Predictions = None,
    output_transform: Callable[[Any], Any] = lambda output: output,
    prefix: str = "",
    drop_padding: bool = True,
    zero_division: ZeroDivision = "warn",
    process_group: Any = None,
) -> "AttachedMetrics":
    """Write metrics, summed across all ranks, to `engine.state.metrics` after each epoch.

    Args:
        engine: Its output is `(y_pred, y)`, `{"y_pred": ..., "y": ...}`, or `(y_pred, y, options)`
            with a dict of `mask`, `sample_weight` or `group`.
        counts: The counts to accumulate, or a list of them. They are not modified.
        names: The metrics to compute: names, or a mapping from keys to names or functions of the counts.
        predictions: What `y_pred` contains: "labels", "logits" or "proba". By default labels, or
            scores whose argmax is the label.
        output_transform: Converts any other output to one of the forms listed under `engine`.
        prefix: The string to prepend to each metric key.
        drop_padding: Exclude the padding samples that the loader adds so that all ranks have equal sample counts.
        zero_division: The value of a ratio that is undefined.
        process_group: The ranks whose counts are summed, as the `group` of `xpmetrics.distributed.all_reduce`.

    Returns:
        The counts of the current epoch, to include in the objects that a `Checkpoint` saves.

    Example:
        >>> from ignite.engine import Engine
        >>> engine = Engine(lambda engine, batch: batch)
        >>> metrics = attach(engine, xpm.ClassCounts(2), "accuracy")
        >>> engine.run([(torch.eye(2), torch.tensor([0, 0]))]).metrics
        {'accuracy': 0.5}
    """
    check_predictions(predictions)
    epoch, position = EpochMetrics(counts, names, zero_division), _LoaderPosition()
    keys, used_keys = epoch.get_output_keys(prefix), _attached_keys.setdefault(engine, set())
    check_disjoint_keys(keys, used_keys, "calls of attach")
    used_keys |= keys

    def count_output(epoch: EpochMetrics) -> None:
        position.increment_position(engine)
        y_pred, y_true, options = _unpack_output(output_transform(engine.state.output))
        keyword = infer_prediction_keyword(epoch.counts, y_pred, y_true, predictions)
        keywords = {"y_true": y_true, keyword: y_pred, **options}
        unpadded_keywords = position.drop_padding_rows(keywords) if drop_padding else keywords
        try:
            if unpadded_keywords is not None:
                epoch.update_counts(unpadded_keywords)
        except ValueError as error:
            add_predictions_note(error, keyword)
            raise

    engine.add_event_handler(Events.STARTED | Events.TERMINATE_SINGLE_EPOCH, position.reset_position)
    return AttachedMetrics(engine, epoch, count_output, prefix, Ranks(process_group))


class AttachedMetrics:
    """The result of `attach`. Checkpoint it with the engine to preserve the counts when resuming mid-epoch."""

    def __init__(
        self,
        engine: Engine,
        epoch: EpochMetrics,
        count_output: Callable[[EpochMetrics], None],
        prefix: str,
        ranks: Ranks,
    ) -> None:
        self._engine, self._epoch, self._count_output, self._prefix = engine, epoch, count_output, prefix
        self._ranks = ranks
        # The exception that the caller of `Engine.run` is handling. Any other exception has interrupted the epoch.
        self._outer_exception = sys.exception()
        # The last engine iteration included in the counts, and whether the counts were loaded from a checkpoint.
        self._iteration, self._is_loaded = 0, False
        engine.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._count_batch)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._write_metrics)

    def state_dict(self) -> dict[str, Any]:
        """Serialize the counts of the current epoch, summed across all ranks. Every rank must call this.

        Returns:
            A dict of strings, numbers, lists and dicts.

        Example:
            >>> from ignite.engine import Engine
            >>> attach(Engine(lambda engine, batch: batch), xpm.ClassCounts(2), "accuracy").state_dict()["iteration"]
            0
        """
        # A checkpoint handler that was registered first runs before `_count_batch`, but must save the current batch.
        state = self._engine.state
        epochs, is_interrupted = {"": self._epoch}, sys.exception() not in (None, self._outer_exception)
        if state.iteration == self._iteration + 1 and state.output is not None and not self._is_loaded:
            self._count_batch()
        if is_interrupted:
            states = save_interrupted_epochs(epochs, epochs.__getitem__, self._ranks, self._iteration)
        else:
            states = save_epochs(epochs, epochs.__getitem__, self._ranks)
        return {"iteration": self._iteration, "counts": states and states[""]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore saved counts. They apply only if the engine's next run resumes the epoch in which they were saved.

        Args:
            state_dict: The result of `state_dict`, from any number of ranks.

        Example:
            >>> from ignite.engine import Engine
            >>> metrics = attach(Engine(lambda engine, batch: batch), xpm.ClassCounts(2), "accuracy")
            >>> metrics.load_state_dict(metrics.state_dict())
        """
        if state_dict["counts"] is None:
            warn_about_missing_counts()
            self._epoch.reset_counts()
        else:
            self._epoch = restore_epoch(self._epoch, state_dict["counts"], self._ranks)
        self._iteration, self._is_loaded = state_dict["iteration"], True

    def _start_epoch(self) -> None:
        check_process_group_exists(ignite.distributed.get_world_size(), "Ignite's backend")
        self._ranks, self._outer_exception = self._ranks.start_run(), sys.exception()
        state = self._engine.state
        is_mid_epoch = state.epoch_length and state.iteration % state.epoch_length
        if not (self._is_loaded and is_mid_epoch and state.iteration == self._iteration):
            self._epoch.reset_counts()
        self._iteration, self._is_loaded = state.iteration, False

    def _count_batch(self) -> None:
        if self._iteration != self._engine.state.iteration:
            self._iteration = self._engine.state.iteration
            self._count_output(self._epoch)

    def _write_metrics(self) -> None:
        values = self._epoch.map_counts(self._ranks.sum_counts).compute_scalars(self._prefix)
        self._engine.state.metrics.update(escape_keys_if_run_is_active(values))


class _LoaderPosition:
    """Tracks the engine's batch index in its loader. With `epoch_length`, an epoch can differ from one pass."""

    def __init__(self) -> None:
        self._loader: object = None
        self._layout: BatchLayout | None = None
        self._is_padded = False
        self._step_index = 0

    def reset_position(self, *_: object, **__: object) -> None:
        self._loader = None

    def increment_position(self, engine: Engine) -> None:
        loader = engine.state.dataloader
        if loader is not self._loader:
            self._loader, self._is_padded = loader, is_padded(loader)
            self._layout = get_batch_layout(loader) if self._is_padded else None
            # Only a DeterministicEngine skips the consumed batches of its loader when it resumes.
            self._step_index = engine.state.iteration - 1 if isinstance(engine, DeterministicEngine) else 0
        else:
            self._step_index += 1

    def drop_padding_rows(self, keywords: dict[str, Any]) -> dict[str, Any] | None:
        if not self._is_padded:
            return keywords
        layout = self._layout
        padding_rows = layout and find_padding_rows(
            layout, self._step_index % layout.batch_count, get_row_count(keywords)
        )
        # If the padding rows cannot be identified, the step's own "mask" is assumed to exclude them.
        return keywords if padding_rows is None and "mask" in keywords else drop_rows(keywords, padding_rows)


def _unpack_output(output: Any) -> tuple[Any, Any, Mapping[str, Any]]:
    if isinstance(output, tuple | list) and len(output) in (2, 3):
        y_pred, y_true, options = output if len(output) == 3 else (*output, None)
        if get_shape(y_pred) or hasattr(y_pred, "shape"):
            if options is None:
                return y_pred, y_true, {}
            if isinstance(options, Mapping):
                return y_pred, y_true, select_keywords(options, OPTIONAL_KEYWORDS)
    elif isinstance(output, Mapping) and {"y_pred", "y"} <= output.keys():
        return output["y_pred"], output["y"], select_keywords(output, OPTIONAL_KEYWORDS)
    raise ValueError(
        "The engine's output must be (y_pred, y), (y_pred, y, options) or a dict with 'y_pred' and 'y', "
        f"but is a {type(output).__name__} with another structure. Pass output_transform to convert it."
    )
