"""`RankingCounts` in the adapters, which must take its scores without `predictions=`."""

import lightning
import pytest
import torch
from ignite.engine import Engine

import xpmetrics as xpm
from xpmetrics.integrations.ignite import attach
from xpmetrics.integrations.lightning import MetricsCallback
from xpmetrics.integrations.torchmetrics import CountsMetric
from xpmetrics.integrations.transformers import compute_metrics

SCORES = torch.tensor([[-1.0, -2.0, -3.0], [-1.0, -2.0, -3.0], [-1.0, -2.0, -3.0]])
# Both forms have a mean reciprocal rank of 2/3. The third dense query has no relevant item, so it is skipped.
pytestmark = pytest.mark.parametrize(
    "relevance", [torch.tensor([[1, 0, 0], [0, 0, 2], [0, 0, 0]]), torch.tensor([0, 1, 1])], ids=["dense", "indices"]
)
EXPECTED_MRR = pytest.approx(2 / 3)


def test_counts_metric(relevance):
    metric = CountsMetric(xpm.RankingCounts(3), "mrr@3")
    assert float(metric(SCORES, relevance)) == EXPECTED_MRR
    assert float(metric.compute()) == EXPECTED_MRR


def test_ignite(relevance):
    engine = Engine(lambda _, batch: batch)
    attach(engine, xpm.RankingCounts(3), "mrr@3")
    assert engine.run([(SCORES, relevance)]).metrics == {"mrr@3": EXPECTED_MRR}


def test_lightning(relevance):
    class Ranker(lightning.LightningModule):
        def validation_step(self, batch, batch_index):
            return {"y_true": batch[0], "scores": batch[1]}

    callback = MetricsCallback(xpm.RankingCounts(3), "mrr_at_3")
    trainer = lightning.Trainer(accelerator="cpu", callbacks=callback, logger=False, enable_progress_bar=False)
    loader = torch.utils.data.DataLoader(list(zip(relevance, SCORES, strict=True)), batch_size=2)
    assert list(trainer.validate(Ranker(), loader, verbose=False)[0].values()) == [EXPECTED_MRR]


def test_transformers(relevance):
    metrics = compute_metrics(xpm.RankingCounts(3), "mrr@3")
    assert metrics((SCORES.numpy(), relevance.numpy())) == {"mrr@3": EXPECTED_MRR}


def test_compiled_step_skips_the_same_queries(relevance):
    counts = xpm.RankingCounts(3)
    step = torch.compile(lambda y_true, x: counts.update(y_true, scores=x).mrr(), backend="aot_eager", fullgraph=True)
    assert float(step(relevance, SCORES)) == EXPECTED_MRR
