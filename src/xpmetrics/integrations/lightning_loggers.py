"""Send scalars and confusion matrices to Lightning's loggers, which have no common method for figures."""

import posixpath
from typing import Any

import fsspec

from xpmetrics.aliases import Normalize
from xpmetrics.counts.single_label import ConfusionMatrix
from xpmetrics.integrations.mlflow_keys import escape_key, escape_keys


def log_scalars(module: Any, values: dict[str, float], *, prog_bar: bool, process_group: Any) -> None:
    """Log `values` through `module`, a `LightningModule`. If a logger is MLflow's, the loggers get escaped keys."""
    # `values` is equal on all ranks, but Lightning warns unless `sync_dist` is True.
    options = {"sync_dist": True, "sync_dist_group": process_group, "reduce_fx": "max", "add_dataloader_idx": False}
    has_mlflow = any(_is_logger_type(logger, "MLFlowLogger") for logger in module.trainer.loggers)
    logged_values = escape_keys(values) if has_mlflow else values
    module.log_dict(logged_values, prog_bar=prog_bar, **options)
    # Monitors use the unescaped keys.
    module.log_dict({key: value for key, value in values.items() if key not in logged_values}, logger=False, **options)


def send_confusion_matrix(trainer: Any, key: str, counts: ConfusionMatrix, normalize: Normalize) -> None:
    """Plot the matrix once, and log the figure to each of `trainer.loggers`."""
    if not trainer.is_global_zero or not trainer.loggers or trainer.fast_dev_run:
        return
    from matplotlib.figure import Figure

    from xpmetrics import plot

    # A figure that is not registered with pyplot opens no window and does not have to be closed.
    figure = Figure(figsize=(7.2, 6.4), layout="constrained")
    plot.confusion_matrix(counts, normalize, ax=figure.subplots()).set_title(key, parse_math=False)
    # Lightning logs scalars at this step, which no public API exposes. `global_step` also counts each optimizer.
    step = trainer.fit_loop.epoch_loop._batches_that_stepped - trainer.training
    for logger in trainer.loggers:
        _log_figure(logger, key, figure, step, trainer.default_root_dir)


def _is_logger_type(logger: Any, class_name: str) -> bool:
    """Like `isinstance`, by name: `lightning` and `pytorch_lightning` each define their own logger classes."""
    return any(base.__name__ == class_name for base in logger.__class__.__mro__)


def _log_figure(logger: Any, key: str, figure: Any, step: int, default_directory: str) -> None:
    file_name = f"step_{step}.png"
    if _is_logger_type(logger, "TensorBoardLogger"):
        logger.experiment.add_figure(key, figure, step, close=False)
    elif _is_logger_type(logger, "WandbLogger"):
        logger.log_image(key, [figure], step)
    elif _is_logger_type(logger, "MLFlowLogger"):
        logger.experiment.log_figure(logger.run_id, figure, f"{escape_key(key)}/{file_name}")
    elif _is_logger_type(logger, "CometLogger"):
        logger.experiment.log_figure(figure_name=key, figure=figure, step=step)
    else:
        path = posixpath.join(logger.log_dir or default_directory, key, file_name)
        filesystem = fsspec.url_to_fs(path)[0]
        filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
        with filesystem.open(path, "wb") as file:
            figure.savefig(file, format="png")
