"""Real clients: TensorBoard, MLflow's file store and the offline mode of Weights & Biases."""

import importlib
import random

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import MLFlowLogger, WandbLogger
from ranks import DATASET, LOGITS, Y_TRUE
from sklearn.metrics import recall_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_all_adapters import run_ignite, run_transformers
from test_lightning import Model, make_trainer
from torch.utils.data import DataLoader

import xpmetrics as xpm
from xpmetrics.integrations.lightning import MetricsCallback
from xpmetrics.integrations.mlflow_keys import escape_key

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:::pytorch_lightning")

NAMED_COUNTS = xpm.ConfusionMatrix(4, target_names=[".", "C++", "C#", "C"])
RECALLS = recall_score(Y_TRUE, LOGITS.argmax(1), average=None)
EXPECTED = dict(zip(["recall/_2E", "recall/C_2B_2B", "recall/C_23", "recall/C"], RECALLS, strict=True))


@pytest.mark.parametrize("package_name", ["lightning.pytorch", "pytorch_lightning"])
def test_figures_have_the_step_of_the_scalars(package_name, tmp_path):
    package = importlib.import_module(package_name)

    class TwoOptimizerModel(package.LightningModule):
        validation_step = Model.validation_step

        def __init__(self):
            super().__init__()
            self.unused, self.automatic_optimization = torch.nn.Parameter(torch.zeros(1)), False

        def training_step(self, batch, batch_idx):
            for optimizer in self.optimizers():
                optimizer.step()
            return self.validation_step(batch, batch_idx)

        def configure_optimizers(self):
            return [torch.optim.SGD(self.parameters(), lr=0.1) for _ in range(2)]

    logger = package.loggers.TensorBoardLogger(tmp_path)
    metrics = MetricsCallback(xpm.ConfusionMatrix(4), "accuracy", log_confusion_matrix=True)
    options = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = package.Trainer(accelerator="cpu", callbacks=[metrics], logger=logger, max_epochs=1, **options)
    trainer.fit(TwoOptimizerModel(), DataLoader(DATASET, 40), DataLoader(DATASET, 101))
    trainer.validate(TwoOptimizerModel(), DataLoader(DATASET, 101), verbose=False)
    events = EventAccumulator(logger.log_dir).Reload()
    for stage in ("train", "val"):
        steps = [event.step for event in events.Scalars(f"{stage}/accuracy")]
        assert [image.step for image in events.Images(f"{stage}/confusion_matrix")] == steps


@pytest.mark.slow
def test_mlflow_stores_every_class_under_lightning(tmp_path):
    pytest.importorskip("mlflow")
    logger = MLFlowLogger(tracking_uri=(tmp_path / "runs").as_uri())
    metrics = MetricsCallback(NAMED_COUNTS, "recall_per_class", stages=["val"], log_confusion_matrix=True)
    checkpoint = ModelCheckpoint(tmp_path, monitor="val/recall/C++")
    trainer = make_trainer(tmp_path, metrics, checkpoint, logger=logger, max_epochs=1)
    trainer.fit(Model(), DataLoader(DATASET, 40), DataLoader(DATASET, 101))
    stored = logger.experiment.get_run(logger.run_id).data.metrics
    assert stored == pytest.approx({f"val/{key}": value for key, value in EXPECTED.items()} | {"epoch": 0})
    assert checkpoint.best_model_score.item() == pytest.approx(RECALLS[1])
    (metric,) = logger.experiment.get_metric_history(logger.run_id, "val/recall/C")
    (artifact,) = logger.experiment.list_artifacts(logger.run_id, "val/confusion_matrix")
    assert artifact.path == f"val/confusion_matrix/step_{metric.step}.png"


@pytest.mark.slow
@pytest.mark.parametrize("run_adapter", [run_transformers, run_ignite])
def test_keys_are_escaped_only_during_an_mlflow_run(run_adapter, tmp_path, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    arguments = NAMED_COUNTS, "recall_per_class", Y_TRUE[None], LOGITS.argmax(1)[None], tmp_path
    with mlflow.start_run() as run:
        mlflow.log_metrics(run_adapter(*arguments))
    assert mlflow.get_run(run.info.run_id).data.metrics == pytest.approx(EXPECTED)
    assert "recall/C++" in run_adapter(*arguments)


@pytest.mark.slow
def test_escaped_keys_are_distinct_and_valid():
    validation = pytest.importorskip("mlflow.utils.validation")
    generator = random.Random(0)
    keys = {"".join(generator.choices("a./ +:猫", k=generator.randrange(6))) for _ in range(3000)}
    keys |= {"猫" * 100 + suffix for suffix in "ab"}
    assert len(set(map(escape_key, keys))) == len(keys)
    for key in keys:
        validation._validate_metric_name(escape_key(key))


@pytest.mark.slow
def test_wandb_stores_the_figure_at_the_step_of_the_scalars(tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    # The system monitor would query the metadata services of cloud providers.
    settings = wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True, console="off")
    logger, rows = WandbLogger(save_dir=tmp_path, offline=True, settings=settings), []
    try:
        run, log_row = logger.experiment, logger.experiment.log
        monkeypatch.setattr(run, "log", lambda row: (rows.append(row), log_row(row)))
        metrics = MetricsCallback(NAMED_COUNTS, "recall_per_class", stages=["train"], log_confusion_matrix=True)
        make_trainer(tmp_path, metrics, logger=logger, max_epochs=1).fit(Model(), DataLoader(DATASET, 40))
        np.testing.assert_allclose(run.summary["train/recall/C++"], RECALLS[1], rtol=1e-6)
    finally:
        wandb.teardown()
    assert [row["trainer/global_step"] for row in rows] == [2, 2]
    assert len(list(tmp_path.rglob("media/images/train/confusion_matrix*.png"))) == 1
