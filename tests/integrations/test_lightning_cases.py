"""The mean per-case Dice score as the monitored metric of `ModelCheckpoint`."""

import lightning
import pytest
import torch

import xpmetrics as xpm
from xpmetrics.integrations.lightning import MetricsCallback


class Segmenter(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def training_step(self, batch, index):
        return self.weight.sum()

    def validation_step(self, batch, index):
        y_true = [torch.tensor([[0, 1], [1, 2]]), torch.tensor([[0, 254, 1, 1]])]
        return {"y_true": y_true, "y_pred": [y_true[0], torch.tensor([[2, 0, 1, 0]])], "group": ["a", "b"]}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def compute_organ_dice(counts):
    return counts.group_mean(lambda case: case.dice(average="present", labels=[1, 2]))


def test_checkpoint_monitors_dice_over_cases_of_different_sizes(tmp_path):
    metrics = MetricsCallback(xpm.ClassCounts(3, groups="auto", ignore_index=[254, 255]), {"dice": compute_organ_dice})
    checkpoint = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, monitor="val/dice", mode="max")
    loader = torch.utils.data.DataLoader([0, 1], batch_size=2)
    trainer = lightning.Trainer(max_epochs=1, callbacks=[metrics, checkpoint], logger=False, accelerator="cpu")
    trainer.fit(Segmenter(), loader, loader)
    assert checkpoint.best_model_score.item() == pytest.approx((1 + 2 / 3) / 2)
