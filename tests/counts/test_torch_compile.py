"""`update` and `compute` inside `torch.compile`."""

import math

import numpy as np
import pytest
import torch
from backends import assert_results_close
from samples import SAMPLES, SCORE_SAMPLES, make_batch
from torch._dynamo.testing import CompileCounterWithBackend

import xpmetrics as xpm

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:ROC AUC.*may be off")]
parametrize_torch_backend = pytest.mark.parametrize("array_backend", ["torch-numba", "torch-deferred"], indirect=True)


@pytest.fixture(autouse=True)
def reset_compiler():
    torch.compiler.reset()


@parametrize_torch_backend
@pytest.mark.parametrize("name", SCORE_SAMPLES)
def test_one_graph_is_reused_across_steps_and_objects(array_backend, name):
    create_counts, _, metric, value = SAMPLES[name]
    compiler, batch = CompileCounterWithBackend("aot_eager"), make_batch(name, array_backend)

    @torch.compile(fullgraph=True, backend=compiler)
    def run_step(counts, proba):
        return counts.update(**batch | {"proba": proba * 1}).compute(metric), proba.sum()

    for _ in range(2):
        counts = create_counts().update(**batch)
        batch_weight = float(counts.total_weight)
        counts.reset()
        for _ in range(3):
            result, loss = run_step(counts, batch["proba"].clone().requires_grad_())
            loss.backward()
        assert_results_close((result, counts.total_weight), (value, 3 * batch_weight))
    assert compiler.frame_count == 1


def test_inductor_preserves_the_order_of_update_and_compute():
    counts, model = xpm.ConfusionMatrix(3), torch.nn.Identity()

    @torch.compile(fullgraph=True)
    def run_step(x, y):
        first = counts.update(y, logits=model(x) * 2).compute("accuracy")
        return first, counts.update(y, logits=-x).compute("recall_per_class") + 1

    with torch.inference_mode():
        assert_results_close(run_step(torch.eye(3), torch.arange(3)), (1, [1.5] * 3))
        assert_results_close(run_step(torch.eye(3), torch.arange(3)), (2 / 3, [1.5] * 3))


@parametrize_torch_backend
def test_invalid_rows_are_excluded_and_raise_at_the_next_eager_metric_call(array_backend):
    counts = xpm.ClassCounts(3)
    run_step = torch.compile(
        lambda y, z: counts.update(y, logits=z).compute("accuracy"), fullgraph=True, backend="aot_eager"
    )
    assert_results_close(run_step(array_backend([0, 1, 7]), array_backend(np.eye(3))), math.nan)
    with pytest.raises(ValueError, match="y_true contains 7"):
        counts.accuracy()
    assert_results_close(counts.discard_invalid().support(), [1, 1, 0])


@parametrize_torch_backend
def test_functions_and_other_metric_methods_break_the_graph_and_run_eagerly(array_backend):
    counts = xpm.ConfusionMatrix(3)

    @torch.compile(backend="aot_eager")
    def run_step(logits, y_true):
        counts.update([0, 1, 2], logits=logits * 2)
        total = xpm.f1_score(y_true, logits.argmax(1), average="macro") + counts.mcc()
        for name in ("accuracy_score", "matthews_corrcoef", "cohen_kappa_score", "balanced_accuracy_score") * 3:
            total = total + getattr(xpm, name)(y_true, y_true)
        return total + counts.kappa()

    for _ in range(2):
        assert_results_close(run_step(torch.eye(3), torch.arange(3)), 15)
