"""`compute_metrics` for the Transformers `Trainer`."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np

from xpmetrics.aliases import ArrayLike, MetricsLike, ZeroDivision
from xpmetrics.backends import HOST, find_backend
from xpmetrics.counts.base import Counts
from xpmetrics.counts.top_k import TopKCounts
from xpmetrics.errors import check_choice, import_optional_module
from xpmetrics.integrations.epoch import AnyCounts, EpochMetrics, merge_values
from xpmetrics.integrations.mlflow_keys import escape_keys_if_run_is_active
from xpmetrics.integrations.outputs import PREDICTION_KEYWORDS, Predictions, check_predictions, has_class_axis

__all__ = ["compute_metrics"]

type Task = Literal["sequence", "token", "next_token"]
type Outputs = Predictions | Literal["losses"]

_IGNORE_INDEX = -100


def compute_metrics(
    counts: AnyCounts,
    names: MetricsLike,
    *,
    task: Task = "sequence",
    predictions: Outputs = None,
    group: ArrayLike = None,
    zero_division: ZeroDivision = "warn",
) -> "ComputeMetrics":
    """Create the function to pass as `Trainer(compute_metrics=...)`. Labels of -100 are ignored.

    With `batch_eval_metrics=True`, each batch is counted on its device, and the logits are not stored.

    Args:
        counts: The counts to accumulate, or a list of them. They are not modified. The classes are on
            the last axis, unless the counts have a `class_axis`.
        names: The metrics to return: names, or a mapping from keys to names or functions of the counts.
        task: "sequence" for a label per input, "token" for one per position or pixel, or
            "next_token" for a causal model, whose logits at one position predict the next label.
        predictions: What the model, or `preprocess_logits_for_metrics`, returns: "labels", "logits"
            or "proba". By default integers are labels, and floats with a class axis are logits. With "losses",
            the outputs are the arguments of `TopKCounts.update_from_losses`: losses, or losses and predicted labels.
        group: The group of each sample of the evaluation data set, in the order of the data set. Each named
            metric of counts with `groups` is then also returned per group, with a key such as "perplexity/code".
        zero_division: The value of a ratio that is undefined.

    Returns:
        A function from the `Trainer`'s predictions and labels to a dict of floats.

    Example:
        >>> metrics = compute_metrics(xpm.ClassCounts(3), "accuracy")
        >>> metrics((np.eye(3), np.array([0, 2, -100])))
        {'accuracy': 0.5}
    """
    check_choice("task", task, ("sequence", "token", "next_token"))
    epoch = EpochMetrics(counts, names, zero_division)
    if predictions != "losses":
        check_predictions(predictions)
    elif task == "next_token" or not all(isinstance(item, TopKCounts) for item in epoch.counts):
        raise ValueError(
            "predictions='losses' needs TopKCounts, and labels that are already aligned with the losses. "
            "For a causal model, return the shifted labels and pass task='token'."
        )
    if epoch.requires_groups != (group is not None):
        raise ValueError("group= and counts with groups= require each other. Pass both or neither.")
    return ComputeMetrics(epoch.map_counts(_with_class_axis), task, predictions, group)


class ComputeMetrics:
    """The result of `compute_metrics`. It does not reduce across ranks, because the `Trainer` gathers all outputs."""

    def __init__(self, epoch: EpochMetrics, task: Task, predictions: Outputs, group: ArrayLike) -> None:
        self._epoch, self._task, self._predictions = epoch, task, predictions
        self._group = None if group is None else group if hasattr(group, "shape") else list(group)
        self._sample_count = 0  # The number of samples that the current evaluation has counted.
        self._ordered_group = self._group  # In the order of the current evaluation.
        self._replicated_loader: Any = None  # The current loader, if the `Trainer` gathers copies of its samples.
        # Identifies the evaluation that the accumulated batches belong to.
        self._evaluation_id: object = None

    def __call__(self, eval_pred: Any, compute_result: bool | None = None) -> dict[str, float]:
        """Count the `Trainer`'s outputs.

        Args:
            eval_pred: An `EvalPrediction`, or a pair of predictions and labels.
            compute_result: With `batch_eval_metrics`, whether this is the last batch. Without it,
                `eval_pred` contains a complete evaluation.

        Returns:
            The metrics, or an empty dict before the last batch.

        Example:
            >>> metrics = compute_metrics(xpm.ClassCounts(2), "accuracy")
            >>> metrics((np.eye(2), np.array([0, 1])), compute_result=False)
            {}
            >>> metrics((np.eye(2), np.array([0, 0])), compute_result=True)
            {'accuracy': 0.75}
        """
        evaluation_id = None if compute_result is None else _get_evaluation_id()
        if evaluation_id != self._evaluation_id:
            self._reset_evaluation()
        has_more_batches = False
        try:
            if not self._sample_count:
                self._inspect_loader()
            for outputs, y_true in _iter_batches(eval_pred[0], eval_pred[1]):
                self._count_batch(outputs, y_true)
            has_more_batches = compute_result is not None and not compute_result
            return {} if has_more_batches else escape_keys_if_run_is_active(self._compute_scalars())
        finally:
            self._evaluation_id = evaluation_id if has_more_batches else None
            if not has_more_batches:
                self._reset_evaluation()

    def _reset_evaluation(self) -> None:
        self._epoch.reset_counts()
        self._sample_count, self._ordered_group, self._replicated_loader = 0, self._group, None

    def _inspect_loader(self) -> None:
        """Find the order of the samples and their copies, if a `Trainer` is the caller."""
        if "transformers.trainer" not in sys.modules:
            return
        from xpmetrics.integrations import trainer_samples  # It imports torch.

        is_replicated = trainer_samples.get_replica_count() > 1
        loader = trainer_samples.find_evaluation_loader() if is_replicated or self._group is not None else None
        if loader is None:
            return
        self._replicated_loader = loader if is_replicated else None
        if self._group is not None and (order := trainer_samples.get_sample_order(loader)) is not None:
            self._check_sample_count(len(order))
            self._ordered_group = _take_rows(self._group, order)

    def _check_sample_count(self, sample_count: int) -> None:
        if self._group is not None and sample_count != len(self._group):
            raise ValueError(f"group has {len(self._group)} entries, but the evaluation has {sample_count} samples.")

    def _count_batch(self, outputs: Any, y_true: Any) -> None:
        if self._predictions == "losses":
            losses, y_pred = outputs if isinstance(outputs, tuple | list) else (outputs, None)
        else:
            losses, y_pred = None, self._find_predictions(outputs, tuple(y_true.shape))
        if self._replicated_loader is not None:
            from xpmetrics.integrations.trainer_samples import find_distinct_rows

            rows = find_distinct_rows(self._replicated_loader, len(y_true))
            y_true, y_pred, losses = (None if array is None else array[rows] for array in (y_true, y_pred, losses))
        start, self._sample_count = self._sample_count, self._sample_count + len(y_true)
        keywords = {}
        if self._ordered_group is not None:
            if self._sample_count > len(self._ordered_group):
                raise ValueError(f"group has {len(self._ordered_group)} entries, but the evaluation has more samples.")
            keywords["group"] = self._ordered_group[start : self._sample_count]
        if self._predictions == "losses":
            keywords |= {"y_true": y_true, "losses": losses, "y_pred": y_pred, "mask": y_true != _IGNORE_INDEX}
            self._epoch.update_counts(keywords, method_name="update_from_losses")
        else:
            self._epoch.update_counts(keywords | self._build_keywords(y_pred, y_true))

    def _find_predictions(self, outputs: Any, label_shape: tuple[int, ...]) -> Any:
        """Return the first output with a value for each label, unless it is an auxiliary loss.

        A mixture-of-experts model first returns one such loss per batch, which is one per label at batch size 1.
        """
        first, *others = _list_candidates(outputs, label_shape)
        if first.ndim > 1 or _get_dtype_kind(first) != "f":
            return first
        spec = self._epoch.counts[0].spec
        if spec.ranks_items:  # Its number of items is not declared.
            return next((array for array in others if array.ndim > 1), first)
        class_count = spec.classes.count
        alternatives = [array for array in others if _may_be_predictions(array, class_count, self._predictions)]
        if alternatives and (class_count == 2 or self._predictions == "labels"):
            raise ValueError(
                f"The model's outputs of shapes {tuple(first.shape)} and {tuple(alternatives[0].shape)} could both be "
                "its predictions. Select one with the Trainer's preprocess_logits_for_metrics."
            )
        return alternatives[0] if alternatives else first

    def _compute_scalars(self) -> dict[str, float]:
        self._check_sample_count(self._sample_count)
        values = self._epoch.compute_scalars()
        return merge_values((values, self._epoch.compute_group_scalars())) if self._epoch.requires_groups else values

    def _build_keywords(self, y_pred: Any, y_true: Any) -> dict[str, Any]:
        spec, task = self._epoch.counts[0].spec, self._task
        y_true_has_class_axis = bool(spec.multilabel or spec.one_hot or spec.ranks_items)
        has_position_axis = y_true.ndim - y_true_has_class_axis > 1 and (y_true.shape[1] > 1 or task != "sequence")
        if spec.ranks_items and y_pred.ndim > 2:
            raise ValueError(
                f"The scores have shape {tuple(y_pred.shape)}, but RankingCounts needs one row per query. "
                "To rank the true item at each position, use TopKCounts."
            )
        if has_position_axis == (task == "sequence"):
            raise ValueError(
                f"task is {task!r}, but the labels have shape {tuple(y_true.shape)}. Pass task='sequence' for one "
                "label per input, 'token' for one per position, or 'next_token' for a causal language model."
            )
        if task == "next_token":
            is_class_axis_first = spec.class_axis in (1, -2)
            if is_class_axis_first and y_true_has_class_axis:
                y_pred, y_true = y_pred[:, :, :-1], y_true[:, :, 1:]
            else:
                y_pred = (
                    y_pred[:, :, :-1]
                    if is_class_axis_first and has_class_axis(y_pred, y_true, spec)
                    else y_pred[:, :-1]
                )
                y_true = y_true[:, 1:]
        predictions = self._predictions or "labels"
        if self._predictions is None and _get_dtype_kind(y_pred) == "f":
            if not (y_true_has_class_axis or has_class_axis(y_pred, y_true, spec)):
                raise ValueError(
                    f"predictions is None, but the outputs are floats of shape {tuple(y_pred.shape)}, which has no "
                    "class axis. Pass predictions='labels', 'logits' or 'proba'."
                )
            predictions = "logits"
        if predictions == "logits" and y_true.ndim == 1:
            y_pred = _replace_padding(y_pred)
        # Unsigned labels cannot be -100, and a comparison would wrap -100 around to a valid label.
        mask = None if _get_dtype_kind(y_true) in "bu" else y_true != _IGNORE_INDEX
        if mask is not None and spec.one_hot:
            mask = mask.any(spec.class_axis)
        return {"y_true": y_true, PREDICTION_KEYWORDS[predictions]: y_pred, "mask": mask}


def _replace_padding(logits: Any) -> Any:
    """Replace the -100 with which the `Trainer` pads batches of fewer choices, because real scores can be lower."""
    is_padded = isinstance(logits, np.ndarray) and logits.ndim == 2 and _IGNORE_INDEX in logits[:, -1:]
    return np.where(logits == _IGNORE_INDEX, -np.inf, logits) if is_padded else logits


def _take_rows(group: Any, rows: list[int]) -> Any:
    if isinstance(group, list):
        return [group[row] for row in rows]
    return getattr(group, "iloc", group)[np.asarray(rows)]  # pandas indexes by label otherwise.


def _get_dtype_kind(array: Any) -> str:
    backend = find_backend(array) or HOST
    # A working array may have a wider, signed dtype. It then cannot contain -100 either.
    return "u" if "uint" in str(array.dtype) else backend.get_dtype_kind(backend.get_array_view(array))


def _with_class_axis(counts: Counts) -> Counts:
    spec = counts.spec  # Images have no default class axis.
    return (
        counts
        if spec.class_axis is not None or spec.resize
        else counts.from_state(spec.replace_settings(class_axis=-1))
    )


def _get_evaluation_id() -> object:
    """Return a value that is equal for all batches of one evaluation, and differs for the next evaluation.

    The `Trainer` flags the last batch but not the first, so the counts of an interrupted evaluation would be added
    to the next one. Accelerate keeps a loader in `dataloader_references` from the start of a pass until it completes.
    """
    state = import_optional_module("accelerate.state", "accelerate").GradientState()
    loader = state.active_dataloader
    return None if loader is None else (loader, state.dataloader_references.count(loader))


def _iter_batches(y_pred: Any, y_true: Any) -> Iterator[tuple[Any, Any]]:
    # With `eval_do_concat_batches=False` both are lists, with an entry for each batch.
    is_batch_list = isinstance(y_true, list) and isinstance(y_pred, list) and len(y_pred) == len(y_true)
    for outputs, labels in zip(y_pred, y_true, strict=True) if is_batch_list else [(y_pred, y_true)]:
        if not hasattr(labels, "shape"):
            raise ValueError(
                f"eval_pred must contain one array of labels; got {type(labels).__name__}. "
                "Check the Trainer's label_names."
            )
        yield outputs, labels


def _may_be_predictions(array: Any, class_count: int, predictions: Outputs) -> bool:
    """Return whether `array` has the form of `predictions`, for one label per row."""
    if _get_dtype_kind(array) != "f":
        return predictions in (None, "labels") and tuple(array.shape[1:]) in ((), (1,))
    return predictions != "labels" and tuple(array.shape[1:]) in ((class_count,), (1,) if class_count == 2 else None)


def _list_candidates(outputs: Any, label_shape: tuple[int, ...]) -> list[Any]:
    """Return the arrays among a model's `outputs` that have at least one value for each label."""
    if isinstance(outputs, Mapping):
        outputs = outputs.get("logits", tuple(outputs.values()))
    arrays = [item for item in (outputs if isinstance(outputs, tuple | list) else [outputs]) if hasattr(item, "shape")]
    min_ndim = 1 + sum(length != 1 for length in label_shape[1:])
    candidates = [array for array in arrays if array.ndim >= min_ndim and tuple(array.shape[:1]) == label_shape[:1]]
    if not candidates:
        raise ValueError(
            f"The model returned no logits for labels of shape {label_shape}: its outputs have the shapes "
            f"{[tuple(array.shape) for array in arrays]}. Disable any option that skips the logits, such as a fused "
            "loss, or check preprocess_logits_for_metrics. For per-token losses, pass predictions='losses'."
        )
    return candidates
