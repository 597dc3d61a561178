"""The Flax metric, and counts in the checkpoints of Flax and Orbax."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sklearn.metrics as sk
from samples import FIXED_SIZE_SAMPLES, SAMPLES, make_batch, make_updated_counts

import xpmetrics as xpm

pytest.importorskip("flax")

import orbax.checkpoint as ocp
from flax import nnx, serialization

from xpmetrics.integrations.flax import CountsMetric
from xpmetrics.integrations.jax import restore_counts

pytestmark = pytest.mark.filterwarnings("ignore:ROC AUC.*may be off")
RNG = np.random.default_rng(0)
LABELS = np.sort(RNG.integers(0, 3, 40)).astype("int32")
LOGITS = (RNG.normal(size=(40, 3)) + np.eye(3)[LABELS]).astype("float32")
SAVED_ARRAYS = Path(__file__).parent / "saved" / "flax-0.3.0.json"


@nnx.jit
def run_step(metric, keywords):
    metric.update(**keywords)
    return metric.compute()


def make_keywords(sample_name):
    keywords = make_batch(sample_name, jnp.asarray)
    return {"labels": keywords.pop("y_true"), **keywords}


def make_updated_metric(sample_name):
    create_counts, _, name, _ = SAMPLES[sample_name]
    metric = CountsMetric(create_counts(), name)
    metric.update(**make_keywords(sample_name))
    return metric


def assert_tables_close(actual, expected):
    for name, array in expected.state.arrays.items():
        assert actual.state.arrays[name].dtype == array.dtype
        np.testing.assert_allclose(actual.state.arrays[name], array, rtol=1e-6)


@pytest.fixture
def round_trip(tmp_path):
    def save_and_restore(tree, target=None):
        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(tmp_path / "checkpoint", tree, force=True)
            checkpointer.wait_until_finished()
            return checkpointer.restore(tmp_path / "checkpoint", target)

    return save_and_restore


@pytest.mark.parametrize("enable_x64", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_multi_metric_under_jit(enable_x64):
    traces, mask = [], np.arange(40) % 7 > 0

    @nnx.jit
    def update_metrics(metrics, logits, labels, mask):
        traces.append(None)
        metrics.update(logits=logits, labels=labels, mask=mask, unused=1.0)

    with jax.enable_x64(enable_x64):
        for _ in range(2):
            metrics = nnx.MultiMetric(accuracy=nnx.metrics.Accuracy(), f1=CountsMetric(xpm.ClassCounts(3), "f1_macro"))
            update_metrics(metrics, LOGITS[:8], LABELS[:8], mask[:8])
            metrics.reset()
            for rows in np.split(np.arange(40), 5):
                update_metrics(metrics, LOGITS[rows], LABELS[rows], mask[rows])
            expected = sk.f1_score(LABELS[mask], LOGITS[mask].argmax(1), average="macro")
            assert float(metrics.compute()["f1"]) == pytest.approx(expected)
    assert len(traces) == 1


@pytest.mark.slow
@pytest.mark.parametrize("sample_name", FIXED_SIZE_SAMPLES)
def test_every_fixed_size_kind(sample_name):
    metric, expected = make_updated_metric(sample_name), SAMPLES[sample_name][3]
    assert [float(run_step(metric, make_keywords(sample_name))), float(metric.compute())] == pytest.approx(
        [expected] * 2
    )
    assert_tables_close(metric.counts, make_updated_counts(sample_name) + make_updated_counts(sample_name))


def test_an_invalid_label_raises_after_a_compiled_step():
    metric, labels = CountsMetric(xpm.ClassCounts(2), "accuracy"), jnp.array([0, 1])
    run_step(metric, {"labels": jnp.array([0, 7]), "y_pred": labels})
    assert np.isnan(run_step(metric, {"labels": labels, "y_pred": labels}))
    with pytest.raises(ValueError, match="contains 7"):
        metric.compute()
    assert metric.counts.discard_invalid().total_weight == 3


def test_integer_counts_stay_exact_beyond_32_bits():
    metric, counts = CountsMetric(xpm.ConfusionMatrix(2), "accuracy"), xpm.ConfusionMatrix(2).update([0], [0])
    for _ in range(40):
        counts += counts
    metric.add_counts(counts.update([0], [0]))
    for _ in range(3):
        run_step(metric, {"labels": jnp.array([0]), "y_pred": jnp.array([0])})
    assert metric.counts.state.arrays["table"].max() == 2**40 + 4


def test_invalid_usage_raises():
    metric = CountsMetric(xpm.ClassCounts(2), "accuracy")
    with pytest.raises(ValueError, match="counts must have a fixed size"):
        CountsMetric(xpm.ClassCounts(2, groups="auto"), "accuracy")
    with pytest.raises(ValueError, match="Did you mean 'sample_weight'"):
        metric.update(labels=[0], y_pred=[0], sample_weights=[2])
    with pytest.raises(ValueError, match="equal settings"):
        metric.add_counts(xpm.ClassCounts(2, ignore_index=-1))
    with pytest.raises(ValueError, match=r"format_\d+_settings_"):
        nnx.update(metric, nnx.state(CountsMetric(xpm.ClassCounts(2, threshold=0.1), "accuracy")))


@pytest.mark.parametrize("sample_name", SAMPLES)
def test_flax_serialization_of_counts(sample_name):
    counts = make_updated_counts(sample_name)
    data = serialization.to_bytes({"counts": counts})
    assert serialization.from_bytes({"counts": counts.empty()}, data)["counts"].state_dict() == counts.state_dict()
    with pytest.raises(ValueError, match="equal settings"):
        serialization.from_bytes({"counts": xpm.ClassCounts(9)}, data)


def test_flax_serialization_of_a_metric():
    restored = CountsMetric(xpm.ClassCounts(3), "accuracy")
    data = serialization.to_bytes(nnx.to_pure_dict(nnx.state(make_updated_metric("weighted"))))
    state = nnx.state(restored)
    nnx.replace_by_pure_dict(state, serialization.from_bytes(nnx.to_pure_dict(state), data))
    nnx.update(restored, state)
    assert_tables_close(restored.counts, make_updated_counts("weighted"))


def test_orbax_checkpoints(round_trip):
    counts = {name: make_updated_counts(name) for name in FIXED_SIZE_SAMPLES}
    metrics = {name: make_updated_metric(name) for name in FIXED_SIZE_SAMPLES}
    tree = {"counts": counts, "metrics": {name: nnx.state(metric) for name, metric in metrics.items()}}
    restored, without_target = round_trip(tree, tree), round_trip(tree)
    for name, expected in counts.items():
        metrics[name].reset()
        nnx.update(metrics[name], restored["metrics"][name])
        assert_tables_close(metrics[name].counts, expected)
        assert_tables_close(restored["counts"][name], expected)
        for key in tree:
            assert_tables_close(restore_counts(expected.empty(), without_target[key][name]), expected)
    with pytest.raises(ValueError, match="Pass counts with the saved settings"):
        restore_counts(xpm.ConfusionMatrix(3), without_target["counts"]["matrix"])
    with pytest.raises(ValueError, match="format_"):
        round_trip({"counts": counts["matrix"]}, {"counts": xpm.ConfusionMatrix(3)})


def test_weighted_counts_are_not_truncated_silently(round_trip):
    tree, target = {"counts": make_updated_counts("weighted")}, {"counts": xpm.ClassCounts(3)}
    restored = round_trip(tree, target)["counts"]
    updated = jax.jit(lambda counts, batch: counts.update(**batch))(restored, make_batch("weighted"))
    for counts in (restored, updated):
        with pytest.raises(ValueError, match=r"cast to integers.*restore_counts"):
            counts.accuracy()


@pytest.mark.parametrize("counts", [xpm.SpanCounts(["O", "B-X"]), xpm.RankingCounts(1)])
def test_truncation_has_one_message_for_all_counts(round_trip, counts):
    weighted_counts = counts.empty().update([[1, 0], [1, 0]], np.eye(2), sample_weight=[0.9, 1.5])
    with pytest.raises(ValueError, match=r"cast to integers.*restore_counts\.$"):
        round_trip({"counts": weighted_counts}, {"counts": counts})["counts"].recall()


@pytest.mark.parametrize("container", ["counts", "metrics"])
def test_released_checkpoints_load(container):
    for name, saved in json.loads(SAVED_ARRAYS.read_text())[container].items():
        saved = {key: {k: np.array(*entry) for k, entry in arrays.items()} for key, arrays in saved.items()}
        create_counts, _, metric_name, expected = SAMPLES[name]
        assert restore_counts(create_counts(), saved).compute(metric_name) == pytest.approx(expected)


@pytest.mark.slow
def test_automatic_bins_resolve_scores_of_any_scale():
    labels, logits = LABELS == 0, LOGITS[:, 0] * 1e-4
    metric = CountsMetric(xpm.ScoreCounts(2, bins="auto"), "roc_auc")
    for rows in np.split(np.arange(40), 2):
        traced_value = run_step(metric, {"labels": labels[rows], "logits": logits[rows]})
    expected = float(xpm.ScoreCounts(2, bins="auto").update(labels, logits=logits).roc_auc())
    assert expected == pytest.approx(sk.roc_auc_score(labels, logits), abs=0.01)
    assert [float(traced_value), float(metric.compute())] == pytest.approx([expected] * 2)
