"""Epoch metrics, and early stopping on one of them, from one Lightning callback."""

import lightning
import torch
from digit_data import make_model, train, validation
from lightning.pytorch.callbacks import EarlyStopping
from torch.utils.data import DataLoader

import xpmetrics as xpm
from xpmetrics.integrations.lightning import MetricsCallback


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = make_model()

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.model(batch[0]), batch[1])

    def validation_step(self, batch):
        return {"y_true": batch[1], "logits": self.model(batch[0])}

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


metrics = MetricsCallback([xpm.ConfusionMatrix(10), xpm.ScoreCounts(10)], ["accuracy", "f1_macro", "roc_auc"])
callbacks = [metrics, EarlyStopping("val/f1_macro", mode="max")]
trainer = lightning.Trainer(max_epochs=3, devices=1, callbacks=callbacks, logger=False, enable_checkpointing=False)
trainer.fit(Classifier(), DataLoader(train, 32, shuffle=True), DataLoader(validation, 32))
print(trainer.callback_metrics)
print(metrics.latest["val"][0].report())
