from unittest import mock

import matplotlib.pyplot as plt
import pytest
import sklearn.metrics as sk
from lightning.pytorch.loggers import CometLogger, CSVLogger, TensorBoardLogger
from ranks import DATASET, LOGITS, Y_TRUE
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_lightning import Model, make_trainer
from test_lightning_heads import MultiHeadModel, make_callback
from torch.utils.data import DataLoader

import xpmetrics as xpm
from xpmetrics.integrations.lightning import MetricsCallback

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def check_figures_in_tensorboard_and_files(rank, world_size, output_directory):
    tensorboard_logger = TensorBoardLogger(output_directory, "board", 0)
    csv_logger = CSVLogger(output_directory, "files", 0)
    metrics, open_figures = make_callback(log_confusion_matrix=True, stages=["val"]), plt.get_fignums()
    trainer = make_trainer(
        output_directory, metrics, logger=[tensorboard_logger, csv_logger], max_epochs=2, limit_train_batches=2
    )
    trainer.fit(MultiHeadModel(), DataLoader(DATASET, 10), DataLoader(DATASET, 30))
    if rank == 0:
        events = EventAccumulator(tensorboard_logger.log_dir).Reload()
        assert events.Tags()["images"] == ["val/topic/confusion_matrix"]
        assert (
            [image.step for image in events.Images("val/topic/confusion_matrix")]
            == [event.step for event in events.Scalars("val/topic/accuracy")]
            == [1, 3]
        )
        paths = sorted((output_directory / "files/version_0/val/topic/confusion_matrix").iterdir())
        assert [(path.name, plt.imread(path).ndim) for path in paths] == [("step_1.png", 3), ("step_3.png", 3)]
    assert plt.get_fignums() == open_figures


DISTRIBUTED_CASES = [check_figures_in_tensorboard_and_files]


def test_on_one_process(tmp_path):
    check_figures_in_tensorboard_and_files(0, 1, tmp_path)


@pytest.mark.parametrize("normalize", [None, "true", "all"])
def test_comet_receives_the_figure(normalize, tmp_path):
    logger = mock.MagicMock(spec=CometLogger, save_dir=str(tmp_path))
    metrics = MetricsCallback(xpm.ConfusionMatrix(4), [], log_confusion_matrix=normalize or True)
    make_trainer(tmp_path, metrics, logger=[logger]).validate(Model(), DataLoader(DATASET, 30), verbose=False)
    plotted_matrix = logger.experiment.log_figure.call_args.kwargs["figure"].axes[0].images[0].get_array().data
    assert plotted_matrix == pytest.approx(sk.confusion_matrix(Y_TRUE, LOGITS.argmax(1), normalize=normalize))


def test_log_confusion_matrix_is_validated():
    with pytest.raises(ValueError, match="needs a ConfusionMatrix"):
        MetricsCallback(xpm.ClassCounts(4), "accuracy", log_confusion_matrix=True)
    with pytest.raises(ValueError, match="log_confusion_matrix must be one of"):
        MetricsCallback(xpm.ConfusionMatrix(4), "accuracy", log_confusion_matrix="rows")
