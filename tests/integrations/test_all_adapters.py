"""Properties that every adapter must have."""

import numpy as np
import pytest
import torch
from optional_packages import import_optional
from samples import SAMPLES, make_batch
from test_lightning import Model, make_trainer

import xpmetrics as xpm
from xpmetrics.integrations.lightning import CountsMetric, MetricsCallback
from xpmetrics.integrations.transformers import compute_metrics

ignite_engine = import_optional("ignite.engine")

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

INTEGER_DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def run_transformers(counts, names, y_true, y_pred, _):
    return compute_metrics(counts, names, task="token")((y_pred, y_true))


def run_ignite(counts, names, y_true, y_pred, _):
    engine = ignite_engine.Engine(lambda engine, batch: batch)
    xpm.integrations.ignite.attach(engine, counts, names)
    return engine.run([(y_pred, y_true)]).metrics


def run_lightning(counts, names, y_true, y_pred, output_directory):
    class LabelModel(Model):
        def validation_step(self, batch, batch_idx):
            return {"y_true": y_true, "logits" if y_pred.ndim > y_true.ndim else "y_pred": y_pred}

    trainer = make_trainer(output_directory, MetricsCallback(counts, names))
    (values,) = trainer.validate(LabelModel(), range(1), verbose=False)
    return {key.removeprefix("val/"): value for key, value in values.items()}


def run_torchmetrics(counts, names, y_true, y_pred, _):
    metrics = {key: CountsMetric(counts, name) for key, name in names.items()}
    step_values = {key: metric(y_pred, y_true).item() for key, metric in metrics.items()}
    assert step_values == {key: metric.compute().item() for key, metric in metrics.items()}
    return step_values


@pytest.mark.parametrize("run_adapter", [run_transformers, run_ignite, run_lightning, run_torchmetrics])
def test_labels_at_the_ends_of_every_integer_dtype(run_adapter, array_backend, tmp_path):
    if array_backend.name.startswith("strict") or array_backend.name in ("jax-deferred", "torch-triton"):
        pytest.skip("the adapters do not depend on the kernel tier, and these tiers take seconds per dtype")
    for dtype in INTEGER_DTYPES:
        limits = np.iinfo(dtype)
        # Classes are int64. In an unsigned dtype, -100 wraps around to `limits.max - 99`.
        highest = min(limits.max, np.iinfo(np.int64).max)
        classes = [limits.min, highest - 99, highest]
        y_true, y_pred = (array_backend([[classes[i] for i in row]], dtype) for row in ([0, 1, 1, 2], [0, 1, 2, 2]))
        names = {"accuracy": "accuracy", "row_count": lambda counts: counts.total_weight}
        actual = run_adapter(xpm.ClassCounts(classes), names, y_true, y_pred, tmp_path)
        assert actual == {"accuracy": 0.75, "row_count": 4}, dtype


@pytest.mark.parametrize("run_adapter", [run_transformers, run_ignite, run_lightning, run_torchmetrics])
def test_low_resolution_logits_are_resized(run_adapter, tmp_path):
    generator = torch.Generator().manual_seed(0)
    y_true, logits = torch.randint(3, (2, 16, 12), generator=generator), torch.randn(2, 3, 4, 3, generator=generator)
    y_pred = torch.nn.functional.interpolate(logits, (16, 12), mode="bilinear").argmax(1)
    counts = xpm.ConfusionMatrix(3, class_axis=1, resize="bilinear")
    actual = run_adapter(counts, {"accuracy": "accuracy"}, y_true, logits, tmp_path)
    assert actual == {"accuracy": pytest.approx((y_true == y_pred).double().mean().item())}


@pytest.mark.parametrize("run_adapter", [run_transformers, run_ignite, run_lightning])
@pytest.mark.parametrize("needs_data", [False, True])
def test_duplicate_keys_of_different_counts_raise(run_adapter, needs_data, tmp_path):
    labels = torch.tensor([[0, 1, 1]])
    # The function has its keys only after the first batch.
    metric = (lambda c: {0 if c.total_weight else "empty": c.compute("ari")}) if needs_data else "ari"
    names = {"recall_per_class": "recall_per_class", "recall" if needs_data else "recall/0": metric}
    with pytest.raises(ValueError, match=r"Two values have the key '(val/)?recall/0'"):
        run_adapter([xpm.ContingencyCounts(), xpm.ClassCounts(2)], names, labels, labels, tmp_path)


def test_duplicate_keys_of_different_heads_raise():
    heads = {"a": xpm.ClassCounts(2), "a/b": xpm.ClassCounts(2)}
    with pytest.raises(ValueError, match="Two values have the key 'val/a/b/score'"):
        MetricsCallback(heads, {"b/score": "accuracy", "score": "f1"}, stages=["val"])


@pytest.mark.parametrize("run_adapter", [run_transformers, run_ignite, run_lightning, run_torchmetrics])
@pytest.mark.parametrize("name", ["instances", "panoptic"])
def test_object_counts(run_adapter, name, tmp_path):
    (create_counts, _, metric, expected), batch = SAMPLES[name], make_batch(name, torch.tensor)
    actual = run_adapter(create_counts(), {"score": metric}, batch["y_true"], batch["y_pred"], tmp_path)
    assert actual == pytest.approx({"score": expected})


def test_a_step_can_return_a_crowd_mask(tmp_path):
    batch = make_batch("panoptic", torch.tensor) | {"crowd_mask": torch.arange(6) % 2 == 1}

    class CrowdModel(Model):
        def validation_step(self, _, batch_idx):
            return batch

    trainer = make_trainer(tmp_path, MetricsCallback(SAMPLES["panoptic"][0](), "f1"))
    assert trainer.validate(CrowdModel(), range(1), verbose=False) == [{"val/f1": 1}]
    engine = ignite_engine.Engine(lambda engine, _: batch | {"y": batch["y_true"]})
    xpm.integrations.ignite.attach(engine, SAMPLES["panoptic"][0](), "f1")
    assert engine.run(range(1)).metrics == {"f1": 1}
