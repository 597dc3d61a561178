"""`CountsMetric` and the equivalent torchmetrics metric must return equal values for the same sequence of calls."""

import copy
import io
import pickle
from unittest import mock

import pytest
import sklearn.metrics as sk
import torch
from backends import interpreter_only, open_backend
from ranks import LOGITS, Y_TRUE, compute_expected
from samples import FIXED_SIZE_SAMPLES, SAMPLES, make_batch
from torchmetrics import MetricCollection, classification, wrappers
from torchmetrics.utilities.exceptions import TorchMetricsUserError

import xpmetrics as xpm
from xpmetrics.backends.torch_recording import record_calls
from xpmetrics.core import field_merging
from xpmetrics.evaluators.host_transfer import call_without_synchronization
from xpmetrics.integrations.torchmetrics import CountsMetric

pytestmark = pytest.mark.filterwarnings("ignore:The ``compute`` method")

PROBA = LOGITS.softmax(1)
BATCHES = list(zip(PROBA[:100].split(25), Y_TRUE[:100].split(25), strict=True))
A, B, C, D = BATCHES

# For each counts class: the counts, a metric name, and the equivalent torchmetrics class.
METRIC_CASES = {
    "matrix": (xpm.ConfusionMatrix(4), "f1", classification.MulticlassF1Score),
    "per_row": (xpm.ClassCounts(4, groups="per_row"), "recall", classification.MulticlassRecall),
    "exact": (xpm.ScoreCounts(4), "roc_auc", classification.MulticlassAUROC),
}


def get_metric_factories(case_name):
    counts, name, reference_class = METRIC_CASES[case_name]

    def make_counts_metric(average="macro", **options):
        return CountsMetric(counts, f"{name}_{average or 'per_class'}", predictions="proba", **options)

    def make_reference(average="macro", **options):
        return reference_class(4, average=average, **options)

    return make_counts_metric, make_reference


def assert_scenario_matches(run_scenario, make_counts_metric, make_reference):
    actual, expected = list(run_scenario(make_counts_metric)), list(run_scenario(make_reference))
    assert actual
    torch.testing.assert_close(actual, expected, check_dtype=False, rtol=1e-5, atol=1e-6)


def update_metric(metric, *batches):
    for batch in batches:
        metric.update(*batch)
    return metric


def run_forward_and_reset(make_metric):
    metric = make_metric()
    for batch in (A, B):
        yield metric(*batch), metric.compute(), metric.update_count
    yield update_metric(metric, C).compute()
    metric.reset()
    yield metric.update_called, update_metric(metric, D).compute()


def run_copies(make_metric):
    metric = update_metric(make_metric(), A)
    for duplicate in (type(metric).clone, copy.deepcopy, lambda metric: pickle.loads(pickle.dumps(metric))):
        yield update_metric(duplicate(metric), B).compute()
    yield update_metric(metric, C).compute(), len({metric, metric, metric.clone()})


def run_merge_state(make_metric):
    metric, other = update_metric(make_metric(), A), update_metric(make_metric(), B)
    metric.merge_state(other)
    metric.merge_state(update_metric(make_metric(), C).metric_state)
    metric.merge_state(make_metric())
    yield metric.compute(), update_metric(other, D).compute(), update_metric(metric, D).compute()
    with pytest.raises(ValueError, match="Expected"):
        metric.merge_state({"other": 1})


def save_and_load_state(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def run_state_dict(make_metric):
    model, restored = (torch.nn.ModuleDict({"metric": make_metric()}) for _ in range(2))
    update_metric(model["metric"], A)
    yield len(model.state_dict())
    model["metric"].persistent(True)
    saved = model.state_dict()
    update_metric(model["metric"], B)
    update_metric(restored["metric"], D)
    restored.load_state_dict(save_and_load_state(saved))
    yield update_metric(restored["metric"], C).compute(), model["metric"].compute()


def run_moves_and_casts(make_metric):
    metric = update_metric(make_metric(), A)
    for move in (lambda m: m.to("cpu"), lambda m: m.cpu(), lambda m: m.half(), lambda m: m.to(torch.float64)):
        yield update_metric(move(metric), B).compute(), metric.device.type == "cpu"
    yield make_metric().to("meta").device.type == "meta"
    yield update_metric(make_metric(compute_on_cpu=True, compute_with_cache=False), A, B).compute()


def run_custom_sync_function(make_metric):
    metric = make_metric(dist_sync_fn=lambda tensor, group: [tensor, tensor], distributed_available_fn=lambda: True)
    yield update_metric(metric, A).compute(), update_metric(metric, B).compute()


def run_collections(make_metric):
    for groups in (True, False, [["macro", "weighted"]]):
        metrics = MetricCollection(
            {"macro": make_metric(), "weighted": make_metric("weighted")}, compute_groups=groups
        ).clone("val/")
        for _ in range(2):
            yield update_metric(metrics, A, B).compute(), metrics(*C), metrics.compute(), len(metrics.compute_groups)
            yield [metric.compute() for metric in metrics.values()], update_metric(metrics, D).compute()
            yield update_metric(metrics.clone(), A).compute(), update_metric(metrics.to("cpu"), B).compute()
            metrics.reset()
            yield metrics(*D), metrics(*A), metrics.compute()


def run_tracker(make_metric):
    for tracked in (make_metric(), MetricCollection({"macro": make_metric(), "weighted": make_metric("weighted")})):
        tracker = wrappers.MetricTracker(tracked)
        for batch in BATCHES:
            tracker.increment()
            yield update_metric(tracker, A)(*batch)
        yield tracker.compute_all(), tracker.best_metric(return_step=True)


def run_other_wrappers(make_metric):
    yield update_metric(wrappers.ClasswiseWrapper(make_metric(None), prefix="class_"), A, B).compute()
    min_max = wrappers.MinMaxMetric(make_metric())
    yield [update_metric(min_max, batch).compute() for batch in BATCHES]
    torch.manual_seed(0)
    yield update_metric(wrappers.BootStrapper(make_metric(), 3), (PROBA, Y_TRUE)).compute()
    tasks = wrappers.MultitaskWrapper({"a": make_metric(), "b": make_metric()})
    yield tasks({"a": A[0], "b": B[0]}, {"a": A[1], "b": B[1]}), tasks.compute()
    outputs = wrappers.MultioutputWrapper(make_metric(), 2)
    yield outputs(torch.stack([A[0], B[0]], -1), torch.stack([A[1], B[1]], -1)), outputs.compute()
    yield update_metric(1 - make_metric() * make_metric("weighted"), A, B).compute()


@pytest.mark.parametrize("case_name", METRIC_CASES)
@pytest.mark.parametrize(
    "run_scenario",
    [
        run_forward_and_reset,
        run_copies,
        run_merge_state,
        run_state_dict,
        run_moves_and_casts,
        run_custom_sync_function,
        run_collections,
        run_tracker,
        run_other_wrappers,
    ],
)
def test_matches_torchmetrics(run_scenario, case_name):
    assert_scenario_matches(run_scenario, *get_metric_factories(case_name))


@pytest.mark.parametrize("case_name", METRIC_CASES)
def test_running(case_name):
    # torchmetrics' own metrics lose their list states in `Running`, so each window uses a new reference metric.
    make_counts_metric, make_reference = get_metric_factories(case_name)
    window = wrappers.Running(make_counts_metric(), 2)
    for _ in range(2):
        for index, batch in enumerate(BATCHES):
            if index % 2:
                assert window(*batch).item() == pytest.approx(make_reference()(*batch).item())
                window = copy.deepcopy(window).to("cpu").set_dtype(torch.float16)
            else:
                window.update(*batch)
            expected = update_metric(make_reference(), *BATCHES[max(0, index - 1) : index + 1]).compute()
            assert window.compute().item() == pytest.approx(expected.item())
        window.reset()


def check_synchronization(rank, world_size, _):
    def run_scenario(make_metric):
        metric = update_metric(make_metric(), BATCHES[rank])
        yield metric.compute(), metric(*D), metric.compute()
        local = update_metric(make_metric(sync_on_compute=False, compute_with_cache=False), BATCHES[rank])
        local.sync()
        with pytest.raises(TorchMetricsUserError):
            local(*A)
        local.unsync()
        yield local.compute()
        with local.sync_context():
            yield local.compute()
        yield update_metric(local, D).compute()
        on_step = make_metric(dist_sync_on_step=True)
        yield on_step(*BATCHES[rank]), on_step(*D), on_step.compute()
        single_rank_group = [torch.distributed.new_group([group_rank]) for group_rank in range(world_size)][rank]
        yield update_metric(make_metric(process_group=single_rank_group), BATCHES[rank]).compute()
        metrics = MetricCollection({"macro": make_metric(), "weighted": make_metric("weighted")})
        yield update_metric(metrics, BATCHES[rank], D).compute(), update_metric(metrics, A).compute()

    for case_name in METRIC_CASES:
        assert_scenario_matches(run_scenario, *get_metric_factories(case_name))


DISTRIBUTED_CASES = [check_synchronization]


def test_metrics_with_different_settings_are_not_grouped():
    metrics = MetricCollection(
        {
            "logits": CountsMetric(xpm.ClassCounts(2), "accuracy", predictions="logits"),
            "proba": CountsMetric(xpm.ClassCounts(2), "accuracy", predictions="proba"),
            "strict": CountsMetric(xpm.ClassCounts(2, threshold=0.8), "accuracy", predictions="proba"),
        }
    )
    # All three metrics have equal tables after the first batch.
    update_metric(metrics, *((torch.tensor([score]), torch.tensor([1])) for score in (0.9, 0.6, 0.3, 0.3)))
    assert {name: value.item() for name, value in metrics.compute().items()} == {
        "logits": 1,
        "proba": 0.5,
        "strict": 0.25,
    }


def test_incompatible_counts_raise_and_preserve_the_state():
    metric, other = (update_metric(CountsMetric(xpm.ClassCounts(4, ignore_index=i), "accuracy"), A) for i in (None, 0))
    other.persistent(True)
    for import_state in (lambda: metric.merge_state(other), lambda: metric.load_state_dict(other.state_dict())):
        with pytest.raises(ValueError, match="ignore_index"):
            import_state()
    with pytest.raises(ValueError, match="target contains 9"):
        metric(LOGITS[:1], torch.tensor([9]))
    assert metric.compute().item() == pytest.approx(compute_expected(slice(25))["accuracy"])
    with pytest.raises(ValueError, match="ignore_index"):
        update_metric(MetricCollection({"a": metric, "b": other}, compute_groups=[["a", "b"]]), B).compute()


def test_merging_and_loading_clear_a_cached_result():
    metric, other = (update_metric(CountsMetric(xpm.ClassCounts(4), "f1_macro"), batch) for batch in (A, B))
    metric.compute()
    metric.merge_state(other)
    assert metric.compute().item() == pytest.approx(compute_expected(slice(50))["f1_macro"])
    other.persistent(True)
    metric.load_state_dict(other.state_dict())
    assert metric.compute().item() == pytest.approx(compute_expected(slice(25, 50))["f1_macro"])


def test_a_tracker_minimizes_a_loss():
    tracker = wrappers.MetricTracker(CountsMetric(xpm.TopKCounts(4), "log_loss", predictions="proba"))
    for batch in BATCHES:
        tracker.increment()
        tracker.update(*batch)
    assert tracker.best_metric() == pytest.approx(min(sk.log_loss(y_true, proba) for proba, y_true in BATCHES))


@pytest.mark.parametrize(
    ("preds", "target", "class_axis"),
    [
        (LOGITS[:100], Y_TRUE[:100, None], None),
        (LOGITS[:100].argmax(1), Y_TRUE[:100, None], None),
        (LOGITS[:100].argmax(1)[:, None], Y_TRUE[:100], None),
        (LOGITS[:100].reshape(4, 5, 5, 4).movedim(-1, 1), Y_TRUE[:100].reshape(4, 1, 5, 5), 1),
        (list(LOGITS[:100]), list(Y_TRUE[:100]), None),
        (LOGITS[:100].tolist(), Y_TRUE[:100].tolist(), None),
    ],
)
def test_input_formats(preds, target, class_axis):
    metric = CountsMetric(xpm.ClassCounts(4, class_axis=class_axis), "f1_macro")
    metric.update(preds[:0], target[:0])
    assert metric(preds, target).item() == pytest.approx(compute_expected(slice(100))["f1_macro"])


@pytest.mark.parametrize("lengths", [[0, 60, 40], [60, 0, 40]])
def test_ragged_logits_with_an_empty_item(lengths):
    metric = CountsMetric(xpm.ClassCounts(4, class_axis=-1), "f1_macro")
    metric.update([LOGITS[:0]] * 2, [Y_TRUE[:0]] * 2)
    metric.update(LOGITS[:100].split(lengths), Y_TRUE[:100].split(lengths))
    assert metric.compute().item() == pytest.approx(compute_expected(slice(100))["f1_macro"])


@pytest.mark.slow
def test_in_a_compiled_step():
    metric = CountsMetric(xpm.ClassCounts(4), "f1_macro")

    @torch.compile(backend="eager")
    def run_step(scores, y_true):
        metric.update(2 * scores[:10], y_true[:10])
        return metric(2 * scores[10:], y_true[10:])

    values = [run_step(*batch).item() for batch in BATCHES]
    assert values[-1] == pytest.approx(compute_expected(slice(85, 100))["f1_macro"])
    assert metric.compute().item() == pytest.approx(compute_expected(slice(100))["f1_macro"])


STEP_CASES = [
    (xpm.ClassCounts(4), "f1_macro"),
    (xpm.ConfusionMatrix(4, ignore_index=0), "recall_per_class"),
    (xpm.ConfusionMatrix(4), lambda counts: counts.fbeta(2, average="weighted")),
    (xpm.ClassCounts(4, groups="per_row"), "accuracy"),
    (xpm.TopKCounts(4), "log_loss"),
    (xpm.ScoreCounts(4, bins="auto"), "average_precision"),
    (xpm.ScoreCounts(4), "roc_auc"),
    (xpm.ScoreCounts(4), "calibration_error"),
]


@pytest.mark.slow
@interpreter_only
@pytest.mark.parametrize(("counts", "name"), STEP_CASES, ids=lambda case: case if isinstance(case, str) else "")
def test_forward_does_not_synchronize(counts, name):
    operation_counter = pytest.importorskip("emulation.operation_counter")
    metric, values = CountsMetric(counts, name, predictions="proba"), []
    with operation_counter.emulate_gpu() as count_operations:
        for batch in (A, B):
            assert count_operations(lambda batch=batch: values.append(metric(*batch))).sync_count == 0
        values.append(metric.compute())
    for value, rows in zip(values, (slice(25), slice(25, 50), slice(50)), strict=True):
        expected = counts.empty().update(Y_TRUE[rows], proba=PROBA[rows]).compute(name, zero_division=0)
        torch.testing.assert_close(value, expected)


@pytest.mark.parametrize("name", ["accuracy", "f1_macro", "recall_per_class", "kappa_quadratic", "mcc"])
def test_replayed_steps_equal_eager_steps(name):
    metric, counts = CountsMetric(xpm.ConfusionMatrix(4), name), xpm.ConfusionMatrix(4)
    with open_backend("torch-deferred"):
        for index, (scores, y_true) in enumerate(BATCHES * 2):
            weight = scores[:, 0] if index > 4 else None
            with torch.inference_mode(index % 2 == 0):
                value = metric(scores, y_true, sample_weight=weight)
            batch = counts.empty().update(y_true, proba=scores, sample_weight=weight)
            torch.testing.assert_close(value, batch.compute(name, zero_division=0))
            metric.update(scores, y_true)
            counts = (counts + batch).update(y_true, proba=scores)
        torch.testing.assert_close(metric.compute(), counts.compute(name))


@pytest.mark.parametrize("sample_name", FIXED_SIZE_SAMPLES)
def test_metrics_of_fixed_size_counts_are_replayed_with_the_eager_value(sample_name):
    template = SAMPLES[sample_name][0]()
    names = [name for name in getattr(template.spec, "metrics", ()) if template.spec.find_metric_error(name) is None]
    with open_backend("torch-deferred") as convert_array:
        batches = [make_batch(sample_name, convert_array, rows) for rows in (slice(None), slice(1, 5), slice(3))]
        all_counts = [template.empty().update(**batch) for batch in batches]
        for name in [SAMPLES[sample_name][2], *names[::5]]:
            for counts in all_counts:
                value = call_without_synchronization(counts.compute, name, zero_division=0)
                torch.testing.assert_close(value, counts._compute_without_synchronization(name, 0), equal_nan=True)
    assert all(replay is not None for (replay,) in template.spec.replay_cache.values())


def test_replay_omits_unused_repeated_and_constant_calls():
    def compute_outputs(values):
        (values * 7).sum()  # This result is unused.
        total = torch.zeros(3)
        total[1:].add_(values[1:])
        before = total + 1
        total.mul_(2)
        sorted_values, _ = torch.sort((values + 1) * (values + 1) + torch.arange(3.0).flip(0))
        return [before * (total + 1), torch.where(values > 1, sorted_values, -1.0), total]

    first, second = torch.tensor([1.0, 2.0, 3.0]), torch.tensor([5.0, 0.0, 4.0])
    _, replay = record_calls(lambda: compute_outputs(first), [first])
    for _ in range(2):
        with torch.profiler.profile() as profile:
            outputs = replay(second)
        torch.testing.assert_close(outputs, compute_outputs(second))
    call_names = [event.name.removeprefix("aten::") for event in profile.events() if event.cpu_parent is None]
    assert (call_names.count("add"), {"sum", "arange", "flip"} & set(call_names)) == (4, set())
    assert record_calls(lambda: [first * float(first[0])], [first])[1] is None


def test_forward_defers_the_one_hot_check_on_a_device():
    metric, one_hot = CountsMetric(xpm.ClassCounts(4), "accuracy"), torch.eye(4, dtype=torch.int64)[Y_TRUE]
    with open_backend("torch-deferred"):
        for _ in range(70):  # Evidence that doubled on each step would overflow int64.
            metric(one_hot, one_hot)
        with pytest.raises(ValueError, match="one-hot"):
            metric.compute()


def test_forward_defers_input_errors_on_a_device():
    metric = CountsMetric(xpm.ClassCounts(4), "accuracy")
    with open_backend("torch-deferred"):
        values = [metric(*A), metric(A[0], A[1] + 9), metric(*A), metric(A[0][:0], A[1][:0])]
        assert [value.isnan().item() for value in values] == [False, True, False, True]
        with pytest.raises(ValueError, match="target contains"):
            metric.compute()


@pytest.mark.parametrize("counts", [xpm.ScoreCounts(4), xpm.ScoreCounts(4, groups="per_row")], ids=["exact", "per_row"])
def test_forward_copies_each_row_a_logarithmic_number_of_times(counts):
    def count_copied_rows(step_count):
        metrics = MetricCollection({key: CountsMetric(counts, "roc_auc", predictions="proba") for key in "ab"})
        metrics.update(*A)
        with mock.patch.object(
            field_merging, "_get_field_arrays", wraps=field_merging._get_field_arrays
        ) as merge_field:
            for _ in range(step_count):
                metrics.to("cpu")(*A)  # Lightning calls `to` whenever a step logs a metric.
        expected = counts.empty().update(A[1], proba=A[0]).roc_auc()
        torch.testing.assert_close(metrics.compute(), {"a": expected, "b": expected})
        return sum(len(part[call.args[1]]) for call in merge_field.call_args_list for part in call.args[3])

    assert count_copied_rows(80) < 20 * count_copied_rows(8)


def test_scores_require_the_predictions_argument():
    with pytest.raises(ValueError, match="predictions='logits'"):
        CountsMetric(xpm.ScoreCounts(4), "roc_auc").update(LOGITS, Y_TRUE)


def test_plot():
    _, axes = update_metric(CountsMetric(xpm.ClassCounts(4), "accuracy"), A).plot()
    assert axes.lines[0].get_ydata() == pytest.approx(compute_expected(slice(25))["accuracy"])


def compute_min_recall(counts):
    return counts.compute("recall_per_class").min()


def test_metrics_are_named_after_their_metric():
    counts = xpm.ConfusionMatrix(4)
    metrics = MetricCollection([CountsMetric(counts, name) for name in ("accuracy", "f1_macro", compute_min_recall)])
    for copied in (metrics, metrics.clone(), pickle.loads(pickle.dumps(metrics))):
        assert list(update_metric(copied, A).compute()) == ["accuracy", "f1_macro", "compute_min_recall"]
        assert [type(metric).__name__ for metric in copied.values()] == list(copied)
        assert all(isinstance(metric, CountsMetric) for metric in copied.values())
    classwise = wrappers.ClasswiseWrapper(CountsMetric(counts, "f1_per_class"), labels=list("abcd"))
    assert list(classwise(*A)) == [f"f1_per_class_{label}" for label in "abcd"]
    tracker = wrappers.MetricTracker(MetricCollection([CountsMetric(counts, "f1_macro"), CountsMetric(counts, "mcc")]))
    tracker.increment()
    assert list(update_metric(tracker, A).best_metric()) == ["f1_macro", "mcc"]
    assert list(MetricCollection([CountsMetric(counts, lambda counts: counts.accuracy())])) == ["CountsMetric"]

    f1 = CountsMetric(counts, "f1_macro")
    f1.merge_state(update_metric(CountsMetric(counts, "accuracy"), A))
    assert f1.compute() == metrics["f1_macro"].compute()


def test_a_subclass_keeps_its_name():
    class MacroF1(CountsMetric):
        def __init__(self):
            super().__init__(xpm.ClassCounts(4), "f1_macro")

    assert list(MetricCollection([MacroF1().clone()])) == ["MacroF1"]


def test_repr_shows_the_settings():
    metric = CountsMetric(xpm.ClassCounts(4, ignore_index=-1), "f1_macro", predictions="proba")
    assert repr(metric) == (
        "CountsMetric(ClassCounts(classes=4, ignore_index=-1), 'f1_macro', predictions='proba', zero_division='warn')"
    )


@pytest.mark.parametrize(
    ("predictions", "preds", "target", "message"),
    [
        (None, [0, 7], [0, 1], "^preds contains 7"),
        (None, [0, 1], [0, 1, 1], r"^target has shape \(3,\) but preds has shape \(2,\)"),
        ("logits", [0.0, float("nan")], [0, 1], "^preds contains NaN"),
        ("proba", [0.0, 2.0], [0, 1], "^preds contains 2.* as predictions='logits'"),
        ("labels", [0.5, 0.2], [0, 1], "^preds contains 0.5.* pass predictions='proba' or predictions='logits'"),
    ],
)
def test_errors_name_the_arguments_of_update(predictions, preds, target, message):
    metric = CountsMetric(xpm.ClassCounts(2), "accuracy", predictions=predictions)
    with pytest.raises(ValueError, match=message):
        metric(torch.tensor(preds), torch.tensor(target))


def test_errors_name_the_arguments_of_the_constructor():
    with pytest.raises(TypeError, match="counts must be one counts object"):
        CountsMetric([xpm.ClassCounts(2), xpm.ScoreCounts(2)], "accuracy")
    with pytest.raises(TypeError, match="name must be one metric name"):
        CountsMetric(xpm.ClassCounts(2), ["accuracy", "f1"])


@pytest.mark.slow
@interpreter_only
def test_forward_resolves_raw_scores_without_synchronization():
    operation_counter = pytest.importorskip("emulation.operation_counter")
    metric, values = CountsMetric(xpm.ScoreCounts(2, bins="auto"), "roc_auc", predictions="logits"), []
    y_true, scores = torch.tensor([0, 0, 1, 1]), torch.tensor([0.1, 0.6, 0.4, 0.8])
    with operation_counter.emulate_gpu() as count_operations:
        for batch_scores in (scores, 1000 + scores, -1e-4 * scores):
            assert count_operations(lambda x=batch_scores: values.append(metric(x, y_true))).sync_count == 0
    assert [float(value) for value in values] == [0.75, 0.75, 0.25]


def test_collection_passes_the_crowd_mask():
    y_true, y_pred = torch.tensor([[[[0, 1], [0, 1], [0, 2]]]]), torch.tensor([[[[0, 1]] * 3]])
    counts, crowd_mask = xpm.PanopticCounts(1, things=[0]), torch.tensor([[[False, False, True]]])
    metrics = MetricCollection([CountsMetric(counts, "panoptic_quality")])
    metrics.update(y_pred, y_true, crowd_mask=crowd_mask)
    assert metrics.compute()["panoptic_quality"] == pytest.approx(2 / 3)  # The crowd is not a missed object.
