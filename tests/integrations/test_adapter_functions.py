"""Every adapter accepts a function of the counts instead of a metric name, and a mapping instead of a list."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics as sk
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from monai_metrics import DiceMetric
from optional_packages import import_optional
from ranks import DATASET, LOGITS, Y_TRUE
from test_ignite import run_engine
from test_lightning import (
    ONE_EPOCH,
    Model,
    ResumableLoader,
    ResumableModel,
    get_logged_metrics,
    make_trainer,
    save_checkpoint_at_step_3,
)
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from torchmetrics import MetricCollection

import xpmetrics as xpm
from xpmetrics.integrations.lightning import CountsMetric, MetricsCallback
from xpmetrics.integrations.outputs import select_head_keywords
from xpmetrics.integrations.transformers import compute_metrics

pl = import_optional("polars")

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

Y_PRED = LOGITS.argmax(1)
EXPECTED = {
    "acc": sk.accuracy_score(Y_TRUE, Y_PRED),
    "dice_fg": sk.f1_score(Y_TRUE, Y_PRED, average="macro", labels=[1, 2, 3]),
    "f2": sk.fbeta_score(Y_TRUE, Y_PRED, beta=2, average="macro"),
    "f1_of_2": sk.f1_score(Y_TRUE == 2, Y_PRED == 2),
}


def make_metrics():
    """Return new lambda objects on each call, as a restarted script would."""
    return {
        "acc": "accuracy",
        "dice_fg": lambda c: c.dice(average="macro", labels=[1, 2, 3]),
        "f2": lambda c: c.fbeta(2, average="macro"),
        "f1_of_2": lambda c: c.f1(average="macro", labels=[2]),
    }


def test_ignite_transformers_and_torchmetrics():
    with warnings.catch_warnings(action="error", category=xpm.UndefinedMetricWarning):
        assert run_engine(lambda *pair: pair, DataLoader(DATASET, 16), names=make_metrics()) == pytest.approx(EXPECTED)
        assert compute_metrics(xpm.ClassCounts(4), make_metrics())((LOGITS, Y_TRUE)) == pytest.approx(EXPECTED)
        collection = MetricCollection(
            {key: CountsMetric(xpm.ClassCounts(4), metric) for key, metric in make_metrics().items()}
        )
        # Most of these batches lack a class.
        for batch in DataLoader(DATASET, 3):
            collection(*batch)
        assert {key: value.item() for key, value in collection.compute().items()} == pytest.approx(EXPECTED)


def test_a_function_uses_the_counts_that_support_it():
    def compute_top_3(counts):
        return counts.top_k_accuracy(3)

    actual = compute_metrics([xpm.ClassCounts(4), xpm.TopKCounts(4)], ["accuracy", compute_top_3])((LOGITS, Y_TRUE))
    assert actual == pytest.approx(
        {"accuracy": EXPECTED["acc"], "compute_top_3": sk.top_k_accuracy_score(Y_TRUE, LOGITS, k=3)}
    )


def test_a_function_that_needs_data():
    names = {"errors_per_row": lambda c: float(c.zero_one_loss(normalize=False)) / float(c.total_weight)}
    actual = compute_metrics([xpm.TopKCounts(4), xpm.ClassCounts(4)], names)((LOGITS, Y_TRUE))
    assert actual == pytest.approx({"errors_per_row": 1 - EXPECTED["acc"]})


def test_invalid_functions_raise():
    with pytest.raises(ValueError, match=r"ClassCounts cannot compute 'auc'.*roc_auc"):
        MetricsCallback(xpm.ClassCounts(4), {"auc": lambda c: c.roc_auc()})
    with pytest.raises(ValueError, match="needs a key"):
        MetricsCallback(xpm.ClassCounts(4), [lambda c: c.accuracy()])
    with pytest.raises(ValueError, match=r"cannot compute 'mean'.*no groups"):
        compute_metrics(xpm.ClassCounts(4), {"mean": lambda c: c.group_mean("accuracy")})((LOGITS, Y_TRUE))


def check_resume_with_new_lambdas(rank, world_size, output_directory):
    path = save_checkpoint_at_step_3(output_directory, MetricsCallback(xpm.ClassCounts(4), make_metrics()))
    trainer = make_trainer(output_directory, MetricsCallback(xpm.ClassCounts(4), make_metrics()), **ONE_EPOCH)
    model = ResumableModel()
    trainer.fit(model, ckpt_path=path, weights_only=True)
    expected = {f"train/{key}": value for key, value in EXPECTED.items()}
    assert get_logged_metrics(trainer, expected) == pytest.approx(expected)


def make_segmentation_data():
    """Return seven images with three classes. Image 0 has no class 2, and is the sampler's padding sample."""
    rng = np.random.default_rng(1)
    y_true = torch.tensor(rng.integers(0, 3, (7, 6, 6)))
    y_true[0].clamp_(max=1)
    one_hot = torch.eye(3)[y_true].movedim(-1, 1)
    logits = torch.tensor(rng.normal(size=one_hot.shape)).float() + one_hot * torch.arange(7).view(7, 1, 1, 1) / 2
    return logits, y_true, one_hot


def compute_foreground_dice(case):
    return case.dice(average="present", labels=[1, 2])


def check_per_case_dice_monitor(rank, world_size, output_directory):
    logits, y_true, one_hot = make_segmentation_data()
    reference = DiceMetric(include_background=False)(torch.eye(3)[logits.argmax(1)].movedim(-1, 1), one_hot)
    counts = xpm.ClassCounts(3, groups="per_row", class_axis=1)
    callback = MetricsCallback(counts, {"dice": lambda c: c.group_mean(compute_foreground_dice)})
    checkpoint = ModelCheckpoint(output_directory, monitor="val/dice", mode="max")
    loader = DataLoader(TensorDataset(logits, y_true), 2)
    make_trainer(output_directory, callback, checkpoint, max_epochs=2).fit(Model(), loader, loader)
    assert checkpoint.best_model_score.item() == pytest.approx(reference.nanmean(1).mean().item())
    assert len(callback.latest["val"].groups) == 7
    assert torch.load(checkpoint.best_model_path, weights_only=True)["epoch"] == 0


SITES = ["north", "south", "east"]
# With two ranks, all sites except one occur on a single rank.
ROW_SITES = np.array([SITES[row % 6 // 4 + row % 2] if row < 100 else "west" for row in range(101)])
SITE_DATASET = [(*DATASET[row], str(ROW_SITES[row])) for row in range(101)]


def compute_site_accuracy(counts):
    return {str(key): counts.group(key).accuracy() for key in counts.groups}


def compute_expected_accuracies(format_key=str):
    return {
        format_key(site): sk.accuracy_score(Y_TRUE[site == ROW_SITES], Y_PRED[site == ROW_SITES])
        for site in set(ROW_SITES.tolist())
    }


def check_dynamic_groups_in_lightning(rank, world_size, output_directory):
    class WithSites(Model):
        def train_dataloader(self):
            return ResumableLoader(
                SITE_DATASET, 10, sampler=DistributedSampler(SITE_DATASET, world_size, rank, shuffle=False)
            )

        def validation_step(self, batch, batch_idx):
            return super().validation_step(batch, batch_idx) | {"group": batch[2]}

    def make_callback():
        names = {"acc": "accuracy", "site": compute_site_accuracy, "east": lambda c: c.group("east").accuracy()}
        return MetricsCallback([xpm.ConfusionMatrix(4), xpm.ClassCounts(4, groups="auto")], names)

    checkpoint = ModelCheckpoint(output_directory, "{step}", every_n_train_steps=3, save_top_k=-1)
    make_trainer(output_directory, make_callback(), checkpoint, **ONE_EPOCH).fit(WithSites())
    trainer = make_trainer(output_directory, make_callback(), **ONE_EPOCH)
    trainer.fit(WithSites(), ckpt_path=output_directory / "step=3.ckpt", weights_only=True)
    expected = compute_expected_accuracies("train/site/{}".format) | {
        "train/acc": EXPECTED["acc"],
        "train/east": compute_expected_accuracies()["east"],
    }
    assert get_logged_metrics(trainer, trainer.callback_metrics) == pytest.approx(expected)


def check_dynamic_groups_in_ignite(rank, world_size, _):
    loader = DataLoader(SITE_DATASET, 10, sampler=DistributedSampler(SITE_DATASET, world_size, rank))
    for table_type in (dict, pd.DataFrame, pl.DataFrame):

        def run_step(logits, y_true, sites, table_type=table_type):
            return logits, y_true, {"group": table_type({"site": list(sites), "year": [2020] * len(sites)})}

        actual = run_engine(run_step, loader, xpm.ClassCounts(4, groups="auto"), compute_site_accuracy)
        assert actual == pytest.approx(
            compute_expected_accuracies(lambda site: f"compute_site_accuracy/{(site, 2020)}")
        )


def check_dynamic_groups_in_torchmetrics(rank, world_size, _):
    metric = CountsMetric(xpm.ClassCounts(4, groups="auto"), lambda c: c.group_mean("accuracy"))
    for logits, y_true, sites in DataLoader(SITE_DATASET[rank::world_size], 10):
        metric(logits, y_true, group=sites)
    assert metric.compute().item() == pytest.approx(np.mean(list(compute_expected_accuracies().values())))


DISTRIBUTED_CASES = [
    check_resume_with_new_lambdas,
    check_per_case_dice_monitor,
    check_dynamic_groups_in_lightning,
    check_dynamic_groups_in_ignite,
    check_dynamic_groups_in_torchmetrics,
]


@pytest.mark.parametrize("case", DISTRIBUTED_CASES)
def test_on_one_process(case, tmp_path):
    case(0, 1, tmp_path)


def test_misspelled_head_with_ranking_scores_raises():
    output = {"ranking": {"y_true": [0], "scores": [[1.0, 0.0]]}}
    with pytest.raises(ValueError, match="predictions under 'ranking'"):
        select_head_keywords(output, ["rank"])
