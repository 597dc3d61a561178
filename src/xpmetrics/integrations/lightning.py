"""Epoch metrics for Lightning."""

import importlib.util
import itertools
import json
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from xpmetrics.aliases import MetricsLike, ZeroDivision
from xpmetrics.counts.single_label import ConfusionMatrix
from xpmetrics.errors import check_choice, import_optional_module

if importlib.util.find_spec("lightning") or not importlib.util.find_spec("pytorch_lightning"):
    import_optional_module("lightning", "lightning")
    from lightning.pytorch import Callback, LightningModule, Trainer
else:  # The standalone package. If both are installed, each `Trainer` accepts the other package's callbacks.
    from pytorch_lightning import Callback, LightningModule, Trainer

from xpmetrics.integrations.checkpoints import (
    restore_epoch,
    save_epochs,
    save_interrupted_epochs,
    warn_about_missing_counts,
)
from xpmetrics.integrations.epoch import AnyCounts, EpochMetrics, check_disjoint_keys, create_head_metrics, merge_values
from xpmetrics.integrations.lightning_loaders import StageLoaders
from xpmetrics.integrations.lightning_loggers import log_scalars, send_confusion_matrix
from xpmetrics.integrations.outputs import select_head_keywords, select_keywords
from xpmetrics.integrations.ranks import Ranks, check_process_group_exists
from xpmetrics.integrations.torchmetrics import CountsMetric

__all__ = ["CountsMetric", "MetricsCallback"]

type Stage = Literal["train", "val", "test"]

_STEP_METHOD_NAMES = {"train": "training_step", "val": "validation_step", "test": "test_step"}
_FIGURE_KEY = "confusion_matrix"
_MISSING_COUNTS_STATE = {"has_missing_counts": True}

# A checkpoint is matched to its callback by a hash of these settings, in this order. If the tuple changes,
# older checkpoints resume without their counts.
_HASHED_SETTINGS = ("kind", "classes", "ignore_index", "groups", "threshold", "logit_threshold", "multilabel", "bins")


class _CountsKey(NamedTuple):
    """Identifies one set of counts. `head` is "" for a callback without heads."""

    stage: str
    loader_index: int
    head: str

    def __str__(self) -> str:
        return f"{self.stage}/{self.loader_index}" + (self.head and f"/{self.head}")

    @classmethod
    def from_string(cls, key: str) -> "_CountsKey":
        stage, loader_index, head = [*key.split("/", 2), ""][:3]
        return cls(stage, int(loader_index), head)


class MetricsCallback(Callback):
    """Logs metrics such as "val/f1_macro" at the end of each epoch, summed across the data-parallel ranks.

    A step returns a dict with the keywords of `update`, such as `{"y_true": y, "logits": logits}`,
    or None to skip its batch. With several heads, it returns one such dict under each head's name.

    Args:
        counts: The counts to accumulate, such as `ConfusionMatrix(10)`, or a list of them. They are
            not modified: each stage and dataloader gets its own copy. For several heads, a mapping
            from their names to their counts, which logs keys such as "val/topic/f1_macro".
        names: The metrics to log: names, or a mapping from keys to names or functions of the counts.
        stages: The stages to evaluate, a subset of "train", "val" and "test". By default validation and
            test, and training if its step returns "y_true".
        prefix: The string to insert between the stage and each key. Required if two callbacks log the same metric.
        drop_padding: Exclude the padding samples that `DistributedSampler` adds.
        zero_division: The value of a ratio that is undefined.
        prog_bar: Show the metrics in the progress bar.
        log_confusion_matrix: Send a plot of each head's first `ConfusionMatrix` to the loggers after
            every epoch: True for its counts, or "true", "pred" or "all" for fractions of those totals.
        process_group: The ranks whose counts are summed. By default the data-parallel ranks, so that
            tensor-parallel ranks, which receive the same batches, are counted once.

    Attributes:
        latest: The summed counts of each stage's last epoch, under keys such as "val" and
            "val/dataloader_idx_1". With heads, each is a dict by head.

    Example:
        >>> import lightning
        >>> class Model(lightning.LightningModule):
        ...     def validation_step(self, batch):
        ...         return {"y_true": torch.tensor([0, 0]), "logits": torch.eye(2)}
        >>> callback = MetricsCallback(xpm.ConfusionMatrix(2), "accuracy")
        >>> trainer = lightning.Trainer(callbacks=callback, devices=1, logger=False, enable_progress_bar=False)
        >>> trainer.validate(Model(), range(1), verbose=False)
        [{'val/accuracy': 0.5}]
    """

    def __init__(
        self,
        counts: AnyCounts | Mapping[str, AnyCounts],
        names: MetricsLike,
        *,
        stages: Collection[Stage] | None = None,
        prefix: str = "",
        drop_padding: bool = True,
        zero_division: ZeroDivision = "warn",
        prog_bar: bool = False,
        log_confusion_matrix: bool | Literal["true", "pred", "all"] = False,
        process_group: Any = None,
    ) -> None:
        for stage in stages or ():
            check_choice("Each of stages", stage, tuple(_STEP_METHOD_NAMES))
        if isinstance(counts, Mapping):
            self._templates = create_head_metrics(counts, names, zero_division)
        else:
            self._templates, counts = {"": EpochMetrics(counts, names, zero_division)}, {"": counts}
        self._requires_groups = any(template.requires_groups for template in self._templates.values())
        self._is_counts_list = {head: isinstance(head_counts, Sequence) for head, head_counts in counts.items()}
        check_choice("log_confusion_matrix", log_confusion_matrix, (False, True, "true", "pred", "all"))
        self._log_confusion_matrix = log_confusion_matrix
        if log_confusion_matrix:
            import_optional_module("matplotlib", "matplotlib")
            if all(_find_confusion_matrix(template) is None for template in self._templates.values()):
                raise ValueError("log_confusion_matrix needs a ConfusionMatrix among the counts.")
        self._stages = tuple(_STEP_METHOD_NAMES) if stages is None else tuple(stages)
        self._is_training_optional = stages is None
        self._prefix, self._drop_padding, self._prog_bar = prefix, drop_padding, prog_bar
        self._setup_hash = _hash_setup(self._templates, stages, prefix)
        self._active_epochs: dict[_CountsKey, EpochMetrics] = {}
        self._loaders: dict[str, StageLoaders] = {}
        self._ranks = Ranks(process_group)
        self._trainer_state: Any = None
        self._last_step: tuple[str, int, int] | None = (
            None  # The stage, loader index and batch index of the latest batch.
        )
        self.latest: dict[str, Any] = {}
        self._get_logged_keys()  # Raises for duplicate keys.

    # The public members below are Lightning hooks, which only a `Trainer` calls.

    @property
    def state_key(self) -> str:
        """The key of this callback's state in a checkpoint."""
        return self._generate_state_key(setup=self._setup_hash)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Find the data-parallel ranks. Raise ValueError if another `MetricsCallback` logs the same key."""
        for other in trainer.callbacks:
            if isinstance(other, MetricsCallback) and other is not self:
                check_disjoint_keys(self._get_logged_keys(), other._get_logged_keys(), "MetricsCallbacks")
        check_process_group_exists(trainer.world_size, type(trainer.strategy).__name__)
        self._trainer_state = trainer.state
        group = self._ranks.group
        self._ranks = Ranks(group, is_replica=group is None and _is_replica(trainer)).start_run()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        """Count a training batch."""
        self._count_batch(trainer, "train", outputs, batch, batch_idx, 0)

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        """Count a validation batch."""
        self._count_batch(trainer, "val", outputs, batch, batch_idx, dataloader_idx)

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        """Count a test batch."""
        self._count_batch(trainer, "test", outputs, batch, batch_idx, dataloader_idx)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Log the training metrics."""
        self._log_epoch_metrics(trainer, pl_module, "train")

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Log the validation metrics, unless this was the sanity check."""
        self._log_epoch_metrics(trainer, pl_module, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Log the test metrics."""
        self._log_epoch_metrics(trainer, pl_module, "test")

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        """Clear the cached loaders, because the next run may use different ones."""
        self._loaders.clear()

    def state_dict(self) -> dict[str, Any]:
        """Return the counts of the current epochs, summed across ranks. Unless interrupted, every rank must call it."""
        epochs = {str(counts_key): epoch for counts_key, epoch in self._active_epochs.items()}
        if self._trainer_state is None or self._trainer_state.status != "interrupted":
            return save_epochs(epochs, self._get_template, self._ranks)
        states = save_interrupted_epochs(epochs, self._get_template, self._ranks, self._last_step)
        return dict(_MISSING_COUNTS_STATE) if states is None else states

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the counts from a checkpoint."""
        if state_dict == _MISSING_COUNTS_STATE:
            warn_about_missing_counts()
            state_dict = {}
        self._active_epochs = {
            _CountsKey.from_string(key): restore_epoch(self._get_template(key), state, self._ranks)
            for key, state in state_dict.items()
        }

    def _get_template(self, key: str) -> EpochMetrics:
        return self._templates[_CountsKey.from_string(key).head]

    def _get_key_prefix(self, stage: str, head: str) -> str:
        return f"{stage}/{self._prefix}" + (head and f"{head}/")

    def _get_logged_keys(self) -> set[str]:
        key_sets = []
        for stage, (head, template) in itertools.product(set(self._stages), self._templates.items()):
            prefix = self._get_key_prefix(stage, head)
            key_sets.append(template.get_output_keys(prefix))
            if self._log_confusion_matrix and _find_confusion_matrix(template) is not None:
                key_sets.append({prefix + _FIGURE_KEY})
        return set(merge_values(map(dict.fromkeys, key_sets)))

    def _count_batch(
        self, trainer: Trainer, stage: str, outputs: Any, batch: Any, batch_idx: int, loader_index: int
    ) -> None:
        if stage not in self._stages:
            return
        self._last_step = stage, loader_index, batch_idx
        if stage not in self._loaders:
            self._loaders[stage] = StageLoaders(trainer)
        # Resetting at `batch_idx == 0`, not at the start of the epoch, preserves the counts of a resumed epoch.
        if batch_idx == 0:
            self._active_epochs = {
                counts_key: epoch
                for counts_key, epoch in self._active_epochs.items()
                if counts_key[:2] != (stage, loader_index)
            }
        loaders = self._loaders[stage]
        loader_order = outputs.get("dataloader_idx") if isinstance(outputs, Mapping) else None
        for head, keywords in self._extract_keywords(stage, outputs).items():
            unpadded_keywords = (
                loaders.drop_padding_rows(keywords, batch, batch_idx, loader_index, loader_order)
                if self._drop_padding
                else keywords
            )
            counts_key = _CountsKey(stage, loader_index, head)
            if counts_key not in self._active_epochs:
                self._active_epochs[counts_key] = self._templates[head].create_empty_copy()
            try:
                if unpadded_keywords is not None:
                    self._active_epochs[counts_key].update_counts(
                        unpadded_keywords, others_take_groups=self._requires_groups
                    )
            except ValueError as error:
                if head:
                    error.add_note(f"Raised while updating the head {head!r}.")
                raise

    def _extract_keywords(self, stage: str, outputs: Any) -> dict[str, dict[str, Any]]:
        """Return the keywords of `update` for each head in the step's `outputs`."""
        is_dict = isinstance(outputs, Mapping)
        has_y_true = is_dict and "y_true" in outputs
        if has_y_true and "" in self._templates:
            return {"": select_keywords(outputs)}
        if is_dict and not outputs.keys().isdisjoint(self._templates):
            return select_head_keywords(outputs, self._templates)
        # Lightning converts a None from `training_step` to an empty dict.
        is_skipped = outputs is None or (is_dict and not outputs)
        if is_skipped or (stage == "train" and self._is_training_optional and not has_y_true):
            return {}
        raise self._make_output_error(stage, f"the keys {list(outputs)}" if is_dict else type(outputs).__name__)

    def _log_epoch_metrics(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if stage not in self._stages:
            return
        has_steps = self._loaders.pop(stage, None) is not None
        loader_count = StageLoaders(trainer).index_count
        local_keys = [key for key in self._active_epochs if key.stage == stage and key.loader_index < loader_count]
        # A rank that skipped every batch must still join each reduction.
        counts_keys = sorted(set[_CountsKey]().union(*self._ranks.gather_objects(local_keys)))
        if has_steps and not counts_keys and stage != "train":
            raise self._make_output_error(stage, "None for every batch")
        latest: dict[str, dict[str, Any]] = {}
        results = []
        for counts_key in counts_keys:
            epoch = self._active_epochs.pop(counts_key, self._templates[counts_key.head])
            if trainer.sanity_checking:
                continue
            total = epoch.map_counts(self._ranks.sum_counts)
            prefix = self._get_key_prefix(stage, counts_key.head)
            suffix = f"/dataloader_idx_{counts_key.loader_index}" if loader_count > 1 else ""
            heads = latest.setdefault(stage + suffix, {})
            heads[counts_key.head] = total.counts if self._is_counts_list[counts_key.head] else total.counts[0]
            self.latest[stage + suffix] = heads.get("", heads)
            results.append({name + suffix: value for name, value in total.compute_scalars(prefix).items()})
            if self._log_confusion_matrix and (matrix := _find_confusion_matrix(total)) is not None:
                normalize = self._log_confusion_matrix if isinstance(self._log_confusion_matrix, str) else None
                send_confusion_matrix(trainer, prefix + _FIGURE_KEY + suffix, matrix, normalize)
        log_scalars(module, merge_values(results), prog_bar=self._prog_bar, process_group=self._ranks.group)

    def _make_output_error(self, stage: str, description: str) -> ValueError:
        head_clause = "" if "" in self._templates else f", under the name of each of the heads {list(self._templates)}"
        return ValueError(
            f"{_STEP_METHOD_NAMES[stage]} must return a dict with 'y_true' and one of 'logits', 'proba' and "
            f"'y_pred'{head_clause}, but returned {description}. To skip this stage, pass stages=."
        )


def _find_confusion_matrix(epoch: EpochMetrics) -> ConfusionMatrix | None:
    return next((counts for counts in epoch.counts if isinstance(counts, ConfusionMatrix)), None)


def _hash_setup(templates: dict[str, EpochMetrics], stages: Collection[Stage] | None, prefix: str) -> int:
    """Return a hash that identifies the callback. It covers the metric keys, so functions are never serialized."""
    setups = []
    for head, template in sorted(templates.items()):
        all_settings = [counts.spec.get_settings() for counts in template.counts]
        settings = [
            {name: spec_settings[name] for name in _HASHED_SETTINGS if name in spec_settings}
            for spec_settings in all_settings
        ]
        setups.append(json.dumps([[template.keys_by_source, settings], stages and sorted(stages)]) + head)
    return zlib.crc32(("".join(setups) + prefix).encode())


def _is_replica(trainer: Trainer) -> bool:
    """Return whether a lower rank has the same data-parallel rank, and therefore receives the same batches."""
    sampler_options = trainer.distributed_sampler_kwargs
    if sampler_options is None or sampler_options["num_replicas"] == trainer.world_size:
        return False
    data_parallel_ranks = Ranks().gather_objects(sampler_options["rank"])
    return sampler_options["rank"] in data_parallel_ranks[: trainer.global_rank]
