import json
from operator import itemgetter
from pathlib import Path

import lightning
import pytest
import sklearn.metrics as sk
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import CombinedLoader
from ranks import DATASET, LOGITS, METRIC_NAMES, Y_TRUE, compute_expected
from torch.utils.data import DataLoader, Subset

import xpmetrics as xpm
from xpmetrics.integrations.lightning import CountsMetric, MetricsCallback

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class Model(lightning.LightningModule):
    """Returns its inputs as logits, so the expected metrics are known."""

    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return {"y_true": batch[1], "logits": batch[0]}

    test_step = validation_step

    def training_step(self, batch, batch_idx):
        return self.validation_step(batch, batch_idx) | {"loss": self.unused.sum()}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def make_trainer(output_directory, *callbacks, **options):
    defaults = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    if torch.distributed.is_initialized():
        options |= {"devices": torch.distributed.get_world_size(), "strategy": "ddp", "plugins": LightningEnvironment()}
    return lightning.Trainer(
        default_root_dir=output_directory, accelerator="cpu", callbacks=list(callbacks), **defaults | options
    )


def get_logged_metrics(trainer, names):
    return {name: trainer.callback_metrics[name].item() for name in names}


def test_stages_loaders_and_monitors(tmp_path):
    metrics = MetricsCallback(
        [xpm.ConfusionMatrix(4, target_names=list("abcd")), xpm.TopKCounts(4)],
        [*METRIC_NAMES, "recall_per_class", "top_2_accuracy"],
    )
    monitor = {"monitor": "val/f1_macro/dataloader_idx_1", "mode": "max"}
    checkpoint = ModelCheckpoint(**monitor)
    trainer = make_trainer(tmp_path, metrics, checkpoint, EarlyStopping(**monitor, patience=1), max_epochs=9)
    trainer.fit(
        Model(), DataLoader(DATASET, 16), [DataLoader(Subset(DATASET, rows), 8) for rows in (range(40), range(40, 101))]
    )
    expected = (
        compute_expected(prefix="train/")
        | compute_expected(slice(40), "val/", "/dataloader_idx_0")
        | compute_expected(slice(40, None), "val/", "/dataloader_idx_1")
    )
    expected["train/recall/c"] = sk.recall_score(Y_TRUE, LOGITS.argmax(1), average=None)[2]
    expected["train/top_2_accuracy"] = sk.top_k_accuracy_score(Y_TRUE, LOGITS)
    assert get_logged_metrics(trainer, expected) == pytest.approx(expected)
    assert trainer.current_epoch == 2
    assert checkpoint.best_model_score.item() == pytest.approx(expected[monitor["monitor"]])
    assert {key: counts[0].total_weight for key, counts in metrics.latest.items()} == {
        "train": 101,
        "val/dataloader_idx_0": 40,
        "val/dataloader_idx_1": 61,
    }
    assert trainer.test(Model(), DataLoader(DATASET, 7), verbose=False)[0]["test/accuracy"] == pytest.approx(
        expected["train/accuracy"]
    )


class ResumableLoader(DataLoader):
    """Resumes at `batch_index`, as a stateful data loader does."""

    batch_index = 0

    def __iter__(self):
        for self.batch_index, batch in list(enumerate(super().__iter__(), 1))[self.batch_index % len(self) :]:  # noqa: B020
            yield batch

    def state_dict(self):
        return {"done": self.batch_index}

    def load_state_dict(self, state):
        self.batch_index = state["done"]


class ResumableModel(Model):
    def train_dataloader(self):
        world_size = self.trainer.world_size
        return ResumableLoader(
            DATASET, 10, sampler=torch.utils.data.DistributedSampler(DATASET, world_size, self.global_rank)
        )


ONE_EPOCH = {"max_epochs": 1, "limit_val_batches": 0}


def save_checkpoint_at_step_3(output_directory, *callbacks, loader=None):
    checkpoint = ModelCheckpoint(output_directory, "{step}", every_n_train_steps=3, save_top_k=-1)
    make_trainer(output_directory, *callbacks, checkpoint, **ONE_EPOCH).fit(
        Model() if loader else ResumableModel(), loader
    )
    return output_directory / "step=3.ckpt"


def check_resume_mid_epoch(rank, world_size, output_directory):
    path = save_checkpoint_at_step_3(output_directory, MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES))
    trainer = make_trainer(output_directory, MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES), **ONE_EPOCH)
    trainer.fit(ResumableModel(), ckpt_path=path, weights_only=True)
    assert get_logged_metrics(trainer, compute_expected(prefix="train/")) == pytest.approx(
        compute_expected(prefix="train/")
    )
    assert trainer.callbacks[0].latest["train"].total_weight == 101


def check_resume_with_restarting_loader(rank, world_size, output_directory):
    # The epoch then ends on a full batch, which has no padding sample.
    initial_callback, metrics = (MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES) for _ in range(2))
    path = save_checkpoint_at_step_3(output_directory, initial_callback, loader=DataLoader(DATASET, 10))
    trainer = make_trainer(output_directory, metrics, **ONE_EPOCH)
    trainer.fit(Model(), DataLoader(DATASET, 10), ckpt_path=path, weights_only=True)
    assert metrics.latest["train"].total_weight == trainer.num_training_batches * 10 * world_size


def test_a_checkpoint_of_release_0_1_1_resumes_with_its_counts(tmp_path):
    path = save_checkpoint_at_step_3(tmp_path)
    checkpoint = torch.load(path)
    checkpoint["callbacks"] = json.loads((Path(__file__).parent / "saved/lightning-0.1.1.json").read_text())
    torch.save(checkpoint, path)
    named_counts = xpm.ClassCounts(4, ignore_index=-100, target_names=list("abcd"))
    multi_counts_callback = MetricsCallback(
        [named_counts, xpm.TopKCounts(4), xpm.ScoreCounts(4), xpm.ScoreCounts(4, bins=8)],
        ["recall_per_class", "top_2_accuracy", "roc_auc"],
        stages=["val", "train"],
    )
    trainer = make_trainer(
        tmp_path, MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES), multi_counts_callback, **ONE_EPOCH
    )
    trainer.fit(ResumableModel(), ckpt_path=path, weights_only=True)
    assert [counts.total_weight for counts in multi_counts_callback.latest["train"]] == [101] * 4
    auc = sk.roc_auc_score(Y_TRUE, LOGITS.double().softmax(1), multi_class="ovr")
    expected = compute_expected(prefix="train/") | {"train/roc_auc": auc}
    assert get_logged_metrics(trainer, expected) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("counts", "names", "setup_hash"),
    [
        (xpm.MultilabelCounts(2, threshold=[0.25, 0.5]), "f1_macro", 3276837905),
        (xpm.ClassCounts(["a", "b"], logit_threshold=1, groups=["x", "y"]), "accuracy", 2443231101),
        (xpm.ClassCounts(3, groups="per_row", class_axis=1), "dice_macro", 1074746181),
        ([xpm.ConfusionMatrix(10), xpm.TopKCounts(10)], ["accuracy", "log_loss"], 2212805708),
        (xpm.ScoreCounts(3, multilabel=True), "roc_auc", 4248410809),
    ],
)
def test_state_keys_are_those_of_release_0_1_1(counts, names, setup_hash):
    assert MetricsCallback(counts, names).state_key == f"MetricsCallback{{'setup': {setup_hash}}}"


class CountsMetricModel(Model):
    def __init__(self):
        super().__init__()
        self.f1 = CountsMetric(xpm.ClassCounts(4), "f1_macro")

    def validation_step(self, batch, batch_idx):
        self.f1(*batch)
        self.log("wrapped", self.f1)
        return super().validation_step(batch, batch_idx)


def check_padding_is_dropped(rank, world_size, output_directory):
    trainer = make_trainer(output_directory, MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES))
    (actual,) = trainer.validate(CountsMetricModel(), DataLoader(DATASET, 11), verbose=False)
    # Like any torchmetrics metric, CountsMetric has no access to the sampler, so it counts the padding samples.
    wrapped = compute_expected([*range(101), *range(-101 % world_size)])["f1_macro"]
    assert actual == pytest.approx(compute_expected(prefix="val/") | {"wrapped": wrapped})


def make_subset_loader(sample_count, batch_size):
    return DataLoader(Subset(DATASET, range(sample_count)), batch_size)


def assert_counts_match_rows(counts, rows):
    expected = sk.confusion_matrix(Y_TRUE[rows], LOGITS[rows].argmax(1), labels=range(4))
    assert counts.to_array().tolist() == expected.tolist()


def check_nested_validation_loaders(rank, world_size, output_directory):
    metrics = MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES)
    trainer = make_trainer(output_directory, metrics, max_epochs=1, enable_checkpointing=False)
    # The validation loader of `fit` must not be reused for `validate`.
    trainer.fit(Model(), make_subset_loader(6, 2), make_subset_loader(12, 3))
    trainer.validate(
        Model(),
        {"a": [make_subset_loader(31, 4), make_subset_loader(18, 5)], "b": {"c": make_subset_loader(47, 7)}},
        verbose=False,
    )
    for index, sample_count in enumerate((31, 18, 47)):
        assert_counts_match_rows(metrics.latest[f"val/dataloader_idx_{index}"], slice(sample_count))


class BatchSelectingModel(Model):
    """Receives one batch from each loader per step, and evaluates `select_batch(batch)`."""

    def __init__(self, select_batch):
        super().__init__()
        self.select_batch = select_batch

    def validation_step(self, batch, batch_idx):
        logits, y_true, *loader_order = self.select_batch(batch)
        output = super().validation_step((logits, y_true), batch_idx)
        return output | {"dataloader_idx": loader_order or None}


def concatenate_batches(*batches):
    return [torch.cat(parts) for parts in zip(*batches, strict=True)]


def check_two_training_loaders(rank, world_size, output_directory):
    # Each rank gets the same number of batches from both loaders, and the second loader needs one padding sample.
    even, padded = range(12 * world_size), range(50, 50 + 12 * world_size - 1)
    for select_batch, rows in (
        (lambda batch: batch["even"], even),
        (lambda batch: batch["padded"], padded),
        (lambda batch: (batch["padded"][0], batch["padded"][1][:, None]), padded),
        (lambda batch: (batch["padded"][0], batch["padded"][1].float(), 1), padded),
        (lambda batch: concatenate_batches(batch["even"], batch["padded"]), [*even, *padded]),
        (lambda batch: (*concatenate_batches(batch["padded"], batch["even"]), 1, 0), [*even, *padded]),
    ):
        metrics = MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES)
        loaders = {"even": DataLoader(Subset(DATASET, even), 6), "padded": DataLoader(Subset(DATASET, padded), 6)}
        make_trainer(output_directory, metrics, enable_checkpointing=False, **ONE_EPOCH).fit(
            BatchSelectingModel(select_batch), loaders
        )
        assert_counts_match_rows(metrics.latest["train"], list(rows))


def check_combined_validation_loaders(rank, world_size, output_directory):
    short_length = 8 * world_size - 1
    for mode, index, rows in (
        ("max_size_cycle", 1, range(101)),
        ("max_size", 1, range(101)),
        ("min_size", 0, range(short_length)),
        ("max_size_cycle", 0, [*range(short_length)] * 2),
    ):
        metrics = MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES)
        loaders = CombinedLoader([make_subset_loader(short_length, 4), make_subset_loader(101, 30 // world_size)], mode)
        (actual,) = make_trainer(output_directory, metrics).validate(
            BatchSelectingModel(itemgetter(index)), loaders, verbose=False
        )
        assert actual == pytest.approx(compute_expected(list(rows), "val/"))
        assert_counts_match_rows(metrics.latest["val"], list(rows))


@pytest.mark.parametrize(
    ("loader_order", "message"), [((), "'dataloader_idx', or return"), ((2,), r"an integer below 2.*got \[2\]")]
)
def test_a_copy_of_the_labels_of_combined_loaders_needs_a_valid_loader_index(loader_order, message, tmp_path):
    subsets = [Subset(DATASET, range(sample_count)) for sample_count in (12, 11)]
    loaders = [DataLoader(rows, 3, sampler=torch.utils.data.DistributedSampler(rows, 2, 1)) for rows in subsets]
    model = BatchSelectingModel(lambda batch: (batch[1][0], batch[1][1].clone(), *loader_order))
    trainer = make_trainer(tmp_path, MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES))
    with pytest.raises(ValueError, match=message):
        trainer.validate(model, CombinedLoader(loaders, "min_size"), verbose=False)


class BatchSkippingModel(Model):
    """Skips the first batch of rank 0, and every batch of the other ranks."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def validation_step(self, batch, batch_idx):
        return super().validation_step(batch, batch_idx) if batch_idx and not self.global_rank else None

    def training_step(self, batch, batch_idx):
        self.optimizers().step()
        return self.validation_step(batch, batch_idx)


def check_steps_that_return_none(rank, world_size, output_directory):
    for stages in (None, ["train", "val"]):
        metrics = MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES, stages=stages)
        trainer = make_trainer(output_directory, metrics, ModelCheckpoint(every_n_train_steps=2), max_epochs=2)
        trainer.fit(BatchSkippingModel(), make_subset_loader(30, 5), make_subset_loader(30, 5))
        assert metrics.latest["train"].total_weight == 30 // world_size - 5
        assert_counts_match_rows(metrics.latest["val"], slice(5 * world_size, 30, world_size))


DISTRIBUTED_CASES = [
    check_resume_mid_epoch,
    check_resume_with_restarting_loader,
    check_padding_is_dropped,
    check_nested_validation_loaders,
    check_two_training_loaders,
    check_combined_validation_loaders,
    check_steps_that_return_none,
]


@pytest.mark.parametrize("case", DISTRIBUTED_CASES)
def test_on_one_process(case, tmp_path):
    case(0, 1, tmp_path)


def test_a_skipped_batch_under_automatic_optimization(tmp_path):
    class FirstBatchSkippingModel(Model):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch, batch_idx) if batch_idx else None

    metrics = MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES, stages=["train"])
    make_trainer(tmp_path, metrics, **ONE_EPOCH).fit(FirstBatchSkippingModel(), make_subset_loader(101, 20))
    assert_counts_match_rows(metrics.latest["train"], slice(20, None))


def test_two_callbacks_cannot_share_a_key(tmp_path):
    def run_validation(**options):
        foreground = MetricsCallback(xpm.ConfusionMatrix(4, ignore_index=0), "accuracy", **options)
        trainer = make_trainer(
            tmp_path, MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES, stages=["val"]), foreground
        )
        return trainer.validate(Model(), make_subset_loader(101, 50), verbose=False)[0]

    with pytest.raises(ValueError, match=r"both write 'val/accuracy'.*prefix="):
        run_validation()
    assert run_validation(stages=["test"]) == pytest.approx(compute_expected(prefix="val/"))
    expected = compute_expected(prefix="val/") | {"val/fg_accuracy": compute_expected(Y_TRUE != 0)["accuracy"]}
    assert run_validation(prefix="fg_") == pytest.approx(expected)


def test_usage_errors_raise_before_the_first_training_step(tmp_path):
    class TensorOutputModel(Model):
        def validation_step(self, batch, batch_idx):
            return batch[0]

    class NoneOutputModel(Model):
        def validation_step(self, batch, batch_idx):
            pass

    class MisspelledKeyModel(Model):
        def validation_step(self, batch, batch_idx):
            return super().validation_step(batch, batch_idx) | {"sample_weights": batch[1]}

    with pytest.raises(ValueError, match="Did you mean 'f1_macro'"):
        MetricsCallback(xpm.ConfusionMatrix(4), ["f1_macros"])
    with pytest.raises(ValueError, match="cannot compute 'f1'"):
        MetricsCallback(xpm.ConfusionMatrix(4), ["f1"])
    for model, class_count, message in (
        (TensorOutputModel(), 4, "validation_step must return a dict"),
        (NoneOutputModel(), 4, "returned None for every batch"),
        (MisspelledKeyModel(), 4, "Did you mean 'sample_weight'"),
        (Model(), 5, "each of the 5 classes"),
    ):
        trainer = make_trainer(tmp_path, MetricsCallback(xpm.ConfusionMatrix(class_count), METRIC_NAMES))
        with pytest.raises(ValueError, match=message):
            trainer.fit(model, DataLoader(DATASET), DataLoader(DATASET))
        assert trainer.global_step == 0
