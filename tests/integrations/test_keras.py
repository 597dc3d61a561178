"""The Keras metric. Keras selects its backend at import, so the last test repeats the others in a subprocess."""

import json
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
import sklearn.metrics as sk
from samples import FIXED_SIZE_SAMPLES, SAMPLES, make_batch

import xpmetrics as xpm

keras = pytest.importorskip("keras")

from xpmetrics.integrations.keras import CountsMetric  # noqa: E402

IS_JAX = keras.backend.backend() == "jax"
RNG = np.random.default_rng(0)
LABELS = np.sort(RNG.integers(0, 3, 40))  # No batch contains all classes, so a mean over batches would differ.
LOGITS = (RNG.normal(size=(40, 3)) + np.eye(3)[LABELS]).astype("float32")
WEIGHTS = RNG.random(40).astype("float32")
CROSS_ENTROPY = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
FIT_OPTIONS = {"batch_size": 8, "shuffle": False, "verbose": 0}
COMPILE_MODES = pytest.mark.parametrize("jit_compile", [False, pytest.param(True, marks=pytest.mark.slow)])


@pytest.fixture(autouse=True)
def compiler_without_code_generation(monkeypatch):
    if not IS_JAX:  # Inductor would compile C++ for a minute, and traces the same graphs.
        import torch

        compile_function = torch.compile
        monkeypatch.setattr(torch, "compile", lambda function: compile_function(function, backend="aot_eager"))


def build_identity_model(input_shape=(3,), first_layers=(), loss=CROSS_ENTROPY, **options):
    """Return a model that outputs its input, and that training does not change."""
    dense = keras.layers.Dense(input_shape[-1], kernel_initializer="identity")
    model = keras.Sequential([keras.Input(input_shape), *first_layers, dense])
    model.compile(keras.optimizers.SGD(0.0), loss, **options)
    return model


def test_queries_without_relevant_items_are_skipped():
    metric = CountsMetric(xpm.RankingCounts(2), "ndcg@2")
    metric.update_state(np.array([[1, 0], [0, 0]]), np.array([[2, 1], [2, 1]], "float32"))
    assert float(metric.result()) == 1


@COMPILE_MODES
def test_fit_is_exact_over_the_epoch(jit_compile):
    f1 = CountsMetric(xpm.ConfusionMatrix(3), "f1_macro")
    weighted_metrics = [CountsMetric(xpm.ClassCounts(3), "mcc")]
    model = build_identity_model(metrics=[f1], weighted_metrics=weighted_metrics, jit_compile=jit_compile)
    rows = slice(0, 32)
    validation_data = LOGITS[rows], LABELS[rows], WEIGHTS[rows]
    with warnings.catch_warnings(action="error", category=xpm.UndefinedMetricWarning):
        history = model.fit(
            LOGITS, LABELS, sample_weight=WEIGHTS, validation_data=validation_data, epochs=2, **FIT_OPTIONS
        ).history
    assert model.jit_compile == jit_compile
    for prefix, selection in (("", slice(None)), ("val_", rows)):
        y_true, y_pred = LABELS[selection], LOGITS[selection].argmax(1)
        assert history[f"{prefix}f1_macro"] == pytest.approx([sk.f1_score(y_true, y_pred, average="macro")] * 2)
        expected_mcc = sk.matthews_corrcoef(y_true, y_pred, sample_weight=WEIGHTS[selection])
        assert history[f"{prefix}mcc"] == pytest.approx([expected_mcc] * 2)
    assert f1.counts.to_array().tolist() == sk.confusion_matrix(y_true, y_pred).tolist()
    assert "int" in str(f1.counts.to_array().dtype)


@COMPILE_MODES
def test_masked_time_steps_are_not_counted(jit_compile):
    mask = np.arange(40).reshape(8, 5) % 3 > 0
    logits, labels = LOGITS.reshape(8, 5, 3) * mask[..., None], LABELS.reshape(8, 5)
    metrics = [CountsMetric(xpm.ClassCounts(3), "accuracy"), keras.metrics.SparseCategoricalAccuracy()]
    model = build_identity_model((5, 3), [keras.layers.Masking()], metrics=metrics, jit_compile=jit_compile)
    assert model.test_on_batch(logits, labels)[1] == pytest.approx(np.mean(logits[mask].argmax(1) == labels[mask]))
    if not jit_compile:  # Keras's training step on JAX drops the mask, for its own metrics too.
        _, accuracy, keras_accuracy = model.train_on_batch(logits, labels)
        assert accuracy == pytest.approx(keras_accuracy)


@pytest.mark.parametrize("jit_compile", [False, True] if IS_JAX else [False])
def test_an_invalid_label_raises(jit_compile):
    metrics = [CountsMetric(xpm.ClassCounts(3), "accuracy")]
    model = build_identity_model(loss=lambda _, y_pred: y_pred[:, 0], metrics=metrics, jit_compile=jit_compile)
    with pytest.raises(ValueError, match="y_true contains 7"):
        model.evaluate(LOGITS, np.r_[7, LABELS[1:]], batch_size=8, verbose=0)
    assert model.evaluate(LOGITS, LABELS, batch_size=8, verbose=0)[1] == pytest.approx(
        np.mean(LOGITS.argmax(1) == LABELS)
    )


def test_one_hot_labels_and_column_vectors():
    metrics = [CountsMetric(xpm.ClassCounts(3, one_hot=True), "accuracy", "logits")]
    model = build_identity_model(loss="mse", metrics=metrics, jit_compile=False)
    assert model.evaluate(LOGITS, np.eye(3)[LABELS], verbose=0)[1] == pytest.approx(np.mean(LOGITS.argmax(1) == LABELS))
    for labels in (LABELS == 0, (LABELS == 0)[:, None].astype("float32")):
        model = build_identity_model(
            (1,), loss="mse", metrics=[CountsMetric(xpm.ClassCounts(2), "f1", "logits")], jit_compile=False
        )
        assert model.evaluate(LOGITS[:, :1], labels, verbose=0)[1] == pytest.approx(
            sk.f1_score(labels, LOGITS[:, 0] > 0)
        )


def test_early_stopping_infers_the_direction():
    model = build_identity_model(metrics=[CountsMetric(xpm.ClassCounts(3), "f1_macro")], jit_compile=False)
    callback = keras.callbacks.EarlyStopping("f1_macro")
    assert len(model.fit(LOGITS, LABELS, epochs=5, callbacks=[callback], verbose=0).epoch) == 2
    assert callback.monitor_op is keras.ops.greater


@keras.saving.register_keras_serializable()
def compute_min_recall(counts):
    return counts.compute("recall_per_class").min()


def test_a_saved_model_keeps_its_metrics(tmp_path):
    metrics = [CountsMetric(xpm.ClassCounts(3), name) for name in ("recall_per_class", compute_min_recall)]
    build_identity_model(metrics=metrics, jit_compile=False).save(tmp_path / "model.keras")
    logs = keras.saving.load_model(tmp_path / "model.keras").evaluate(LOGITS, LABELS, verbose=0, return_dict=True)
    expected = sk.recall_score(LABELS, LOGITS.argmax(1), average=None)
    np.testing.assert_allclose(logs["recall_per_class"], expected, rtol=1e-6)
    assert logs["compute_min_recall"] == pytest.approx(expected.min())


@pytest.mark.parametrize(
    ("counts", "name"),
    [
        (xpm.ConfusionMatrix([5, 7], ignore_index=[-1, 0], target_names=["a", "b"], threshold=0.3), "accuracy"),
        (xpm.ClassCounts(3, class_axis=1, one_hot=False, resize="bilinear"), "accuracy"),
        (xpm.MultilabelCounts(2, logit_threshold=[0.1, 0.2]), "f1_macro"),
        (xpm.ScoreCounts(3, multilabel=True, bins="auto"), "roc_auc"),
        (xpm.TopKCounts(3, per_class=True, max_k=2, token_byte_lengths=[1, 2, 3]), "log_loss"),
        (xpm.SpanCounts(["O", "B-a", "I-a"], "IOB2"), "f1"),
        (xpm.InstanceCounts([0.5, 0.75], ignore_index=255), "panoptic_quality"),
        (xpm.PanopticCounts([3, 5, 8], things=[5]), "panoptic_quality"),
    ],
)
def test_the_config_keeps_the_settings(counts, name):
    config = json.loads(json.dumps(CountsMetric(counts, name, "proba", zero_division=1).get_config()))
    restored = CountsMetric.from_config(config)
    assert restored.counts.spec == counts.spec
    assert repr(restored).endswith(f"{name!r}, predictions='proba', zero_division=1)")


@pytest.mark.filterwarnings("ignore:ROC AUC.*may be off")
@pytest.mark.parametrize("sample_name", [name for name in FIXED_SIZE_SAMPLES if "group" not in SAMPLES[name][1]])
def test_every_fixed_size_kind(sample_name):
    create_counts, _, name, expected = SAMPLES[sample_name]
    batch = make_batch(sample_name, keras.ops.convert_to_tensor)
    predictions = "labels" if "y_pred" in batch else "proba"
    metric = CountsMetric.from_config(CountsMetric(create_counts(), name, predictions).get_config())
    for _ in range(2):
        metric.update_state(batch["y_true"], batch.get("y_pred", batch.get("proba")), batch.get("sample_weight"))
    assert float(metric.result()) == pytest.approx(expected)


def test_binary_scores_need_their_type():
    y_true, proba = np.array([0, 1]), np.array([[0.2], [0.9]])
    with pytest.raises(ValueError, match="pass predictions='logits' or 'proba'"):
        CountsMetric(xpm.ClassCounts(2), "accuracy").update_state(y_true, proba)
    metric = CountsMetric(xpm.ClassCounts(2), "accuracy", "proba")
    metric.update_state(y_true, proba)
    assert float(metric.result()) == 1


def test_totals_stay_exact_beyond_32_bits():
    metric = CountsMetric(xpm.ClassCounts(2), "accuracy", "labels")
    metric.update_state([0], [0], [2.0**35 + 1])
    for _ in range(3):
        metric.update_state([0], [0])
    assert metric.counts.state.arrays["table"].max() == 2**35 + 4


def test_unsupported_settings_raise(monkeypatch):
    with pytest.raises(ValueError, match="counts must have a fixed size"):
        CountsMetric(xpm.ScoreCounts(2), "roc_auc")
    with pytest.raises(ValueError, match="counts must not have groups"):
        CountsMetric(xpm.ClassCounts(2, groups=2), "accuracy")
    with pytest.raises(ValueError, match="predictions must be one of"):
        CountsMetric(xpm.ClassCounts(2), "accuracy", "scores")
    with pytest.raises(ValueError, match="not a counts class"):
        CountsMetric.from_config({"name": "f1", "counts": {"kind": "f1_score", "arguments": {}}})
    monkeypatch.setattr(keras.backend, "backend", lambda: "tensorflow")
    with pytest.raises(RuntimeError, match=r"'tensorflow' backend.*KERAS_BACKEND"):
        CountsMetric(xpm.ClassCounts(2), "accuracy")


@pytest.mark.slow
@pytest.mark.skipif(IS_JAX, reason="this is the subprocess")
def test_the_jax_backend():
    command = [sys.executable, "-m", "pytest", __file__, "-q", "--tb=short", "-p", "no:cacheprovider"]
    process = subprocess.run(command, env=os.environ | {"KERAS_BACKEND": "jax"}, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
