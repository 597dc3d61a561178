"""Tensor parallelism, process groups, exceptions on some ranks, and launchers without `torch.distributed`."""

import datetime
import itertools
from unittest import mock

import lightning
import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration, ParallelismConfig
from accelerate.state import AcceleratorState, GradientState
from backends import open_backend
from lightning.fabric.strategies import ModelParallelStrategy as FabricModelParallelStrategy
from lightning.pytorch.callbacks import OnExceptionCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import ModelParallelStrategy, SingleDeviceStrategy
from ranks import DATASET, LOGITS, METRIC_NAMES, Y_TRUE, compute_expected
from test_lightning import ONE_EPOCH, Model, ResumableModel, assert_counts_match_rows, make_trainer
from test_transformers import assert_sources_are_exact
from test_transformers import make_trainer as make_transformers_trainer
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.utils.data import DataLoader, DistributedSampler

import xpmetrics as xpm
from xpmetrics.backends import HOST
from xpmetrics.backends.torch import TorchDevice
from xpmetrics.distributed import collectives
from xpmetrics.integrations import ranks
from xpmetrics.integrations.lightning import MetricsCallback
from xpmetrics.integrations.torchmetrics import CountsMetric
from xpmetrics.integrations.transformers import compute_metrics

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class TensorParallelModel(Model):
    def configure_model(self):
        self.layer = torch.nn.Linear(4, 4, bias=False)
        torch.nn.init.eye_(self.layer.weight)
        plan = ColwiseParallel(output_layouts=torch.distributed.tensor.Replicate())
        parallelize_module(self.layer, self.device_mesh["tensor_parallel"], plan)

    def validation_step(self, batch, batch_idx):
        return {"y_true": batch[1], "logits": self.layer(batch[0])}


def check_lightning_counts_tensor_parallel_ranks_once(rank, world_size, output_directory):
    for tensor_parallel_size in (world_size, 1):
        metrics = MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES)
        strategy = ModelParallelStrategy(world_size // tensor_parallel_size, tensor_parallel_size)
        options = {"logger": False, "enable_progress_bar": False, "inference_mode": False, "callbacks": metrics}
        trainer = lightning.Trainer(
            accelerator="cpu", devices=world_size, strategy=strategy, plugins=LightningEnvironment(), **options
        )
        trainer.validate(TensorParallelModel(), DataLoader(DATASET, 16), verbose=False)
        assert_counts_match_rows(metrics.latest["val"], slice(None))


# Accelerate rejects a `ParallelismConfig` on CPUs, although its mesh and its loaders work there.
@mock.patch.object(ParallelismConfig, "_validate_accelerator", lambda *_: None)
def check_accelerate_counts_tensor_parallel_ranks_once(rank, world_size, _):
    AcceleratorState._reset_state(reset_partial_state=True)  # It keeps the configuration of an earlier case.
    for dispatch_batches in (False, True):
        try:
            accelerator = Accelerator(
                cpu=True,
                parallelism_config=ParallelismConfig(tp_size=world_size),
                dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch_batches),
            )
            loader, counts = accelerator.prepare(DataLoader(DATASET, 16)), xpm.ConfusionMatrix(4)
            for (logits, y_true), mask in zip(loader, xpm.distributed.batch_masks(loader), strict=True):
                counts.update(y_true, logits=logits, mask=mask)
            assert_counts_match_rows(xpm.distributed.all_reduce(counts), slice(None))
            assert xpm.distributed.all_reduce(counts, torch.distributed.group.WORLD).total_weight == 101 * world_size
        finally:
            AcceleratorState._reset_state(reset_partial_state=True)
            GradientState._reset_state()


@mock.patch.object(ParallelismConfig, "_validate_accelerator", lambda *_: None)
@mock.patch.object(Accelerator, "_prepare_tp", lambda _, *arguments: arguments)
def check_trainer_counts_tensor_parallel_ranks_once(rank, world_size, output_directory):
    modes = [{}, {"batch_eval_metrics": True}, {"eval_do_concat_batches": False}]
    try:
        for mode, dispatch_batches in itertools.product(modes, (False, True)):
            AcceleratorState._reset_state(reset_partial_state=True)
            options = mode | {
                "parallelism_config": ParallelismConfig(tp_size=world_size),
                "accelerator_config": {"dispatch_batches": dispatch_batches},
            }
            metrics = compute_metrics(xpm.ClassCounts(5), {"rows": lambda counts: counts.total_weight}, task="token")
            trainer, y_true, _ = make_transformers_trainer(output_directory, "token", metrics, **options)
            for sample_count in (3, 8, 21):
                actual = trainer.evaluate(trainer.eval_dataset[:sample_count])
                assert actual["eval_rows"] == (y_true[:sample_count] != -100).sum()
            strategy = "random" if dispatch_batches else "group_by_length"
            assert_sources_are_exact(output_directory, None, train_sampling_strategy=strategy, **options)
        with pytest.raises(ValueError, match="only rank 0 runs the LengthGroupedSampler"):
            assert_sources_are_exact(output_directory, None, train_sampling_strategy="group_by_length", **options)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
        GradientState._reset_state()


def check_fabric_tensor_parallelism_requires_a_group(rank, world_size, _):
    strategy = FabricModelParallelStrategy(lambda model, _: model, 1, world_size)
    fabric = lightning.Fabric(accelerator="cpu", devices=world_size, strategy=strategy, plugins=LightningEnvironment())
    fabric.launch()
    counts, metric = xpm.ConfusionMatrix(4), CountsMetric(xpm.ConfusionMatrix(4), "accuracy")
    for logits, y_true in fabric.setup_dataloaders(DataLoader(DATASET, 16)):
        counts.update(y_true, logits=logits)
        metric.update(logits.argmax(1), y_true)
    # A rank without rows must raise too, or it would block.
    for reduce in (lambda: xpm.distributed.all_reduce(counts.empty() if rank else counts), metric.compute):
        with pytest.raises(ValueError, match="group is None, but a device mesh has tensor-parallel ranks"):
            reduce()
    group = strategy.device_mesh["data_parallel"].get_group()
    assert_counts_match_rows(xpm.distributed.all_reduce(counts, group), slice(None))


def check_explicit_process_group(rank, world_size, output_directory):
    group, _ = torch.distributed.new_subgroups(1)
    metrics = MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES, process_group=group)
    (actual,) = make_trainer(output_directory, metrics).validate(Model(), DataLoader(DATASET, 16), verbose=False)
    assert actual == pytest.approx(compute_expected(slice(rank, None, world_size), "val/"))


class StepError(Exception):
    pass


def save_on_exception(output_directory, raises):
    """Train three steps, and raise if `raises`. Otherwise stay out of every collective until the checkpoint exists."""
    checkpoint = OnExceptionCheckpoint(output_directory)

    class RaisingModel(ResumableModel):
        def on_train_batch_end(self, outputs, batch, batch_idx):
            if batch_idx == 2:
                if not raises:
                    # This is paired with the barrier after `save_checkpoint`.
                    self.trainer.strategy.barrier()
                    self.trainer.callbacks.remove(checkpoint)
                raise StepError

    metrics = MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES)
    with pytest.raises(StepError):
        make_trainer(output_directory, metrics, checkpoint, **ONE_EPOCH).fit(RaisingModel())
    return torch.load(checkpoint.ckpt_path, weights_only=True)["callbacks"][metrics.state_key]


def check_exception_on_one_rank(rank, world_size, output_directory):
    with mock.patch.object(ranks, "INTERRUPTED_TIMEOUT", datetime.timedelta(seconds=0.1)):
        state = save_on_exception(output_directory, raises=rank == 0)
    with pytest.warns(UserWarning, match="only its remaining batches"):
        MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES).load_state_dict(state)
    # The ranks have called `state_dict` a different number of times, which must not affect the next run.
    check_exception_on_all_ranks(rank, world_size, output_directory / "next_run")


def check_exception_on_all_ranks(rank, world_size, output_directory):
    with mock.patch.object(ranks, "_MAX_STORE_VALUE_BYTES", 100):
        (state,) = save_on_exception(output_directory, raises=True)["train/0"]
    rows = [row for other in range(world_size) for row in list(DistributedSampler(DATASET, world_size, other))[:30]]
    assert_counts_match_rows(xpm.ConfusionMatrix(4).load_state_dict(state), rows)


def check_exception_under_ignite(rank, world_size, _):
    from ignite.engine import Engine, Events

    engine, states = Engine(lambda engine, batch: batch or 1 / 0), []
    metrics = xpm.integrations.ignite.attach(engine, xpm.ConfusionMatrix(4), "accuracy")
    engine.add_event_handler(Events.EXCEPTION_RAISED, lambda *_: rank or states.append(metrics.state_dict()))
    with mock.patch.object(ranks, "INTERRUPTED_TIMEOUT", datetime.timedelta(seconds=0.1)):
        engine.run([(LOGITS, Y_TRUE), None])
    if rank == 0:
        with pytest.warns(UserWarning, match="only its remaining batches"):
            metrics.load_state_dict(*states)


DISTRIBUTED_CASES = [
    check_lightning_counts_tensor_parallel_ranks_once,
    check_accelerate_counts_tensor_parallel_ranks_once,
    check_trainer_counts_tensor_parallel_ranks_once,
    check_fabric_tensor_parallelism_requires_a_group,
    check_explicit_process_group,
    check_exception_on_one_rank,
    check_exception_under_ignite,
]


@pytest.mark.parametrize(
    ("backend_config", "device_type"),
    [("cpu:gloo,cuda:gloo", "cpu"), ("cpu:gloo,cuda:nccl", "cuda"), ("xpu:xccl", "xpu"), ("xla:xla", "xla")],
)
def test_collectives_use_the_device_of_the_group(backend_config, device_type, monkeypatch):
    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda group: backend_config)
    assert collectives._get_collective_device(None, HOST).type == device_type


def test_devices_without_float64_use_float32(monkeypatch):
    monkeypatch.setattr(torch.xpu, "get_device_properties", lambda device: mock.Mock(has_fp64=device.index == 1))
    dtypes = [TorchDevice(torch.device(name)).float_dtype for name in ("mps", "xpu:0", "xpu:1")]
    assert dtypes == [torch.float32, torch.float32, torch.float64]


def test_exception_on_one_process(tmp_path):
    check_exception_on_all_ranks(0, 1, tmp_path)


def test_a_logged_input_error_does_not_prevent_the_checkpoint(tmp_path):
    class InvalidLabelModel(Model):
        def training_step(self, batch, batch_idx):
            if batch_idx:
                raise StepError
            return super().training_step((batch[0], batch[1] + 1), batch_idx)

    metrics = MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES)
    trainer = make_trainer(tmp_path, metrics, OnExceptionCheckpoint(tmp_path), **ONE_EPOCH)
    with open_backend("torch-deferred"), pytest.raises(StepError):
        trainer.fit(InvalidLabelModel(), DataLoader(DATASET, 50))
    assert (tmp_path / "on_exception.ckpt").exists()


def test_ranks_without_a_process_group_raise_under_lightning(tmp_path):
    strategy = SingleDeviceStrategy()
    strategy.world_size = 2
    trainer = make_trainer(tmp_path, MetricsCallback(xpm.ConfusionMatrix(4), METRIC_NAMES), strategy=strategy)
    with pytest.raises(RuntimeError, match=r"2 ranks without torch\.distributed"):
        trainer.validate(Model(), DataLoader(DATASET, 50))


def test_ranks_without_a_process_group_raise_under_ignite(monkeypatch):
    engine = pytest.importorskip("ignite.engine").Engine(lambda engine, batch: batch)
    monkeypatch.setattr("ignite.distributed.get_world_size", lambda: 2)
    xpm.integrations.ignite.attach(engine, xpm.ConfusionMatrix(4), METRIC_NAMES)
    with pytest.raises(RuntimeError, match=r"2 ranks without torch\.distributed"):
        engine.run([(LOGITS, Y_TRUE)])
