"""`CountsMetric.forward` with Triton, where one launch adds the batch to the total and computes its metric."""

import copy

import numpy as np
import pytest
import torch
from backends import interpreter_only, open_backend, requires_gpu
from samples import FIXED_SIZE_SAMPLES, SAMPLES, make_batch

import xpmetrics as xpm
from xpmetrics.backends import recording
from xpmetrics.counts import steps

torchmetrics = pytest.importorskip("torchmetrics")
from xpmetrics.integrations.torchmetrics import CountsMetric  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*may be off")
TRITON_BACKENDS = [
    pytest.param("torch-triton", marks=[interpreter_only, pytest.mark.slow]),
    pytest.param("cuda-triton", marks=requires_gpu),
]


@pytest.fixture(params=TRITON_BACKENDS)
def to_device(request):
    with open_backend(request.param) as backend:
        yield backend


def is_fused(metric):
    return metric._fused_step._zeroed_batch is not None


def make_batches(to_device, class_count, batch_count):
    random = np.random.default_rng(0)
    return [
        (to_device(random.dirichlet([1] * class_count, 20)), to_device(random.integers(class_count, size=20)))
        for _ in range(batch_count)
    ]


def run_program(program, arrays):
    """Interpret `program` with NumPy, one step at a time."""
    functions = [getattr(np, name) for name in recording._ELEMENTWISE_FUNCTIONS]
    inputs, slots = np.concatenate([np.ravel(array) for array in arrays]), program.slots.copy()
    slots[: len(inputs)] = inputs
    for step in program.code:
        earlier_slots = slots.copy()
        for opcode in set(step[0].tolist()) - {-1}:
            _, results, *operands = step[:, step[0] == opcode]
            with np.errstate(all="ignore"):
                slots[results] = functions[opcode](*earlier_slots[operands[: getattr(functions[opcode], "nin", 3)]])
    return slots[program.output_slots]


@pytest.mark.slow
@pytest.mark.parametrize("zero_division", [0.0, np.nan])
@pytest.mark.parametrize("sample_name", [*FIXED_SIZE_SAMPLES, "instances", "panoptic"])
def test_programs_equal_the_evaluators(sample_name, zero_division):
    template, program_count = SAMPLES[sample_name][0](), 0
    spec = template.spec
    names = [name for name in getattr(spec, "metrics", ()) if spec.find_metric_error(name) is None]
    with open_backend("torch-deferred") as convert_array:
        batches = [make_batch(sample_name, convert_array, rows) for rows in (slice(None), slice(2))]
        all_counts = [template.empty().update(**batch) for batch in batches]
        for name in [SAMPLES[sample_name][2], *names]:
            state = all_counts[0].state.replace(is_nonempty=False)
            if state.error_log is None or not (program := steps._record_program(spec, state, name, zero_division)):
                continue
            program_count += 1
            for counts in all_counts:
                value = run_program(program, steps._list_arrays(counts.state))
                expected = counts._compute_without_synchronization(name, zero_division)
                np.testing.assert_allclose(value, expected, rtol=1e-12, atol=1e-14, err_msg=name, strict=True)
    assert program_count


@pytest.mark.parametrize(
    ("counts", "name"),
    [
        (xpm.ClassCounts(5), "f1_macro"),
        (xpm.ConfusionMatrix(20, ignore_index=0), "mcc"),
        (xpm.ClassCounts(260), "recall_per_class"),
        (xpm.TopKCounts(5), "log_loss"),
        (xpm.ScoreCounts(2, bins=8), "roc_auc"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_fused_steps_equal_separate_counts(to_device, counts, name):
    metric = CountsMetric(counts, name, predictions="proba", zero_division=0)
    total, fused_flags = counts.empty(), []
    for index, (proba, y_true) in enumerate(make_batches(to_device, len(counts.labels), 6)):
        weight = proba[:, 0] if index > 2 else None
        with torch.inference_mode(index % 2 == 0):
            value = metric(proba, y_true, sample_weight=weight)
        fused_flags.append(is_fused(metric))
        batch = counts.empty().update(y_true, proba=proba, sample_weight=weight)
        torch.testing.assert_close(value, batch.compute(name, zero_division=0))
        total += batch
    assert fused_flags[:4] == [False, False, True, False]
    metric.update(proba, y_true)
    torch.testing.assert_close(metric.compute(), total.update(y_true, proba=proba).compute(name, zero_division=0))


def test_fused_steps_defer_input_errors(to_device):
    metric, ((proba, y_true),) = CountsMetric(xpm.ClassCounts(4), "accuracy"), make_batches(to_device, 4, 1)
    offsets = [0, 0, 0, 9, 0, 20]
    values = [metric(proba, y_true * (offset == 0) + offset) for offset in offsets]
    assert is_fused(metric)
    assert [bool(value.isnan()) for value in values] == [offset > 0 for offset in offsets]
    with pytest.raises(ValueError, match=r"target contains 9\b.* 40 rows"):
        metric.compute()


def test_fused_steps_in_compute_groups_and_copies(to_device):
    counts, batches = xpm.ClassCounts(4), make_batches(to_device, 4, 6)
    metrics = torchmetrics.MetricCollection([CountsMetric(counts, name) for name in ("accuracy", "f1_macro")])
    for _ in range(2):
        metrics.reset()
        metrics.update(*batches[0])
        for batch in batches[1:4]:
            metrics(*batch)
        assert all(map(is_fused, metrics.values(copy_state=False)))
        for copied in (copy.deepcopy(metrics), metrics):
            copied.update(*batches[4])
            copied(*batches[5])
            proba, y_true = map(torch.cat, zip(*batches, strict=True))
            expected = counts.empty().update(y_true, proba=proba).scalars(list(metrics))
            assert {name: float(value) for name, value in copied.compute().items()} == pytest.approx(expected)
