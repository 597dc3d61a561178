"""Boundary cases of the Numba kernels' label windows, sampling and tiles, and their compilation cache."""

import importlib.util
import itertools

import numpy as np
import pytest
import sklearn.metrics as sk
from backends import assert_results_close
from numba.core.caching import IndexDataCacheFile

import xpmetrics as xpm
from xpmetrics.kernels.numba import jit_decorators
from xpmetrics.kernels.numba.labels import count_streaming

SIZES = [*range(1, 19), 255, 257, 511, 512, 513, 551, 4099, 20_003]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("min_label", "class_count"), [(0, 3), (-4, 11), (1000, 40), (0, 300), (-9, 1100)])
def test_labels_of_every_length(host_backend, min_label, class_count, weighted):
    rng = np.random.default_rng(class_count)
    for size in SIZES[1:]:
        y_true, y_pred = rng.integers(min_label, min_label + class_count, (2, size))
        y_true[:2] = min_label, min_label + 1
        weight = np.append(1, rng.integers(3, size=size - 1) / 2) if weighted else None
        assert_results_close(
            xpm.confusion_matrix(y_true, y_pred, sample_weight=weight),
            sk.confusion_matrix(y_true, y_pred, sample_weight=weight),
        )
        options = {"sample_weight": weight, "average": None, "zero_division": 0}
        assert_results_close(xpm.f1_score(y_true, y_pred, **options), sk.f1_score(y_true, y_pred, **options))


@pytest.mark.parametrize("rare_label", [-7, 4, 9, 900, 2**32 + 1, -(2**31)])
@pytest.mark.parametrize("weight", [1.0, 0.0])
def test_rare_label_is_detected_at_any_index(host_backend, rare_label, weight):
    for index in (0, 777, 2500, 4990, 5002):
        y_true, y_pred, weights = np.arange(5003) % 3, np.arange(5003) % 2, np.ones(5003)
        y_pred[index], weights[index] = rare_label, weight
        assert_results_close(
            xpm.confusion_matrix(y_true, y_pred, sample_weight=weights),
            sk.confusion_matrix(y_true, y_pred, sample_weight=weights),
        )
        options = {"sample_weight": weights, "average": "macro", "zero_division": 0}
        assert_results_close(xpm.recall_score(y_true, y_pred, **options), sk.recall_score(y_true, y_pred, **options))


@pytest.mark.parametrize("class_count", [12, 45, 260])
@pytest.mark.parametrize("row_count", [4003, 9001, 30_005])
def test_zero_weight_classes_are_present_in_any_simd_lane(host_backend, class_count, row_count):
    y_true = np.arange(row_count) // 50 % (class_count - 9) + 9
    y_pred, weight = np.roll(y_true, 3), np.ones(row_count)
    y_true[1000:1008], y_pred[1000:1008], weight[1000:1008] = range(8), [8, *range(1, 8)], 0
    options = {"sample_weight": weight, "average": None, "zero_division": 0}
    assert_results_close(xpm.f1_score(y_true, y_pred, **options), sk.f1_score(y_true, y_pred, **options))
    assert_results_close(
        xpm.confusion_matrix(y_true, y_pred, sample_weight=weight),
        sk.confusion_matrix(y_true, y_pred, sample_weight=weight),
    )


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_wide_matrix_of_few_rows(host_backend, dtype, stride):
    y_true = (np.arange(900) % 300 * stride - 7).astype(dtype)
    y_pred, weight = np.roll(y_true, 5), (y_true > 0) * 0.5
    assert_results_close(
        xpm.confusion_matrix(y_true, y_pred, sample_weight=weight),
        sk.confusion_matrix(y_true, y_pred, sample_weight=weight),
    )
    assert xpm.ConfusionMatrix.from_predictions(y_true, y_pred).labels == np.unique(y_true).tolist()


@pytest.mark.parametrize("rare_label", [-1, 200, 203])
def test_a_rare_label_widens_a_large_matrix(host_backend, rare_label):
    y_true, y_pred = np.random.default_rng(0).integers(200, size=(2, 70_001))
    y_pred[40_123] = rare_label
    assert_results_close(xpm.confusion_matrix(y_true, y_pred), sk.confusion_matrix(y_true, y_pred))


@pytest.mark.parametrize("counts_class", [xpm.ConfusionMatrix, xpm.ClassCounts])
@pytest.mark.parametrize("invalid_value", [-1, 200, 2**32, 2**32 + 1, -(2**32)])
def test_invalid_label_raises_at_any_index(host_backend, counts_class, invalid_value):
    counts = counts_class(200)
    for size in (5, 50_003):
        for index in {0, size // 2, max(size - 36, 0), size - 1}:
            y_pred = np.zeros(size, np.int64)
            y_pred[index] = invalid_value
            with pytest.raises(ValueError, match=f"y_pred contains {invalid_value},"):
                counts.update(np.zeros(size, np.int64), y_pred)
    assert counts.total_weight == 0


@pytest.mark.parametrize("size", [3, 1001, 600_001])
@pytest.mark.parametrize("stride", [3, -1])
def test_strided_columns(host_backend, size, stride):
    table = np.random.default_rng(0).integers(5, size=(2, 3 * size))
    y_true, y_pred = table[0, ::stride][:size], np.broadcast_to(table[1, 0], size)
    assert_results_close(
        xpm.confusion_matrix(y_true, y_pred, labels=range(5)), sk.confusion_matrix(y_true, y_pred, labels=range(5))
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_rows_of_every_length_with_ties(host_backend, dtype):
    rng = np.random.default_rng(0)
    for length in (*range(3, 19), 256, 257):
        for row_count in (4, 90):
            scores = rng.integers(-3, 4, (row_count, length)).astype(dtype)
            relevant = rng.random((row_count, length)) < 0.4
            for name in ("label_ranking_loss", "coverage_error", "dcg_score"):
                assert_results_close(getattr(xpm, name)(relevant, scores), getattr(sk, name)(relevant, scores))
            y_true, labels = rng.integers(length, size=row_count), np.arange(length)
            assert_results_close(
                xpm.top_k_accuracy_score(y_true, scores, labels=labels),
                sk.top_k_accuracy_score(y_true, scores, labels=labels),
            )


@pytest.mark.parametrize("length", [3, 8, 9, 300])
@pytest.mark.parametrize(("invalid_value", "message"), [(np.nan, "NaN"), (-0.5, "-0.5"), (1.5, "1.5"), (np.inf, "inf")])
def test_invalid_probability_raises_at_any_index(host_backend, length, invalid_value, message):
    for cell in ((0, 0), (1, length // 2), (length - 1, length - 1)):
        proba = np.full((length, length), 1 / length, np.float32)
        proba[cell] = invalid_value
        with pytest.raises(ValueError, match=f"y_proba contains {message}"):
            xpm.log_loss(np.arange(length), proba)


@pytest.mark.parametrize("length", [3, 7, 8])
@pytest.mark.parametrize("sum_error", [-0.01, 0.01])
def test_unnormalized_row_warns_at_any_index(host_backend, length, sum_error):
    for row in (0, 7, 8, 150, 399, 402):
        proba = np.full((403, length), 1 / length)
        proba[row, row % length] += sum_error
        with pytest.warns(UserWarning, match="do not sum to 1"):
            xpm.log_loss(np.arange(403) % length, proba)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("class_count", [3, 7, 8])
def test_top_k_skips_ignored_rows_and_raises_on_invalid_rows(host_backend, dtype, class_count):
    rng = np.random.default_rng(class_count)
    y_true, logits = rng.integers(5, 5 + class_count, 1003), rng.integers(-2, 3, (1003, class_count)).astype(dtype)
    y_true[::9], logits[900] = -100, np.nan
    counts = xpm.TopKCounts(range(5, 5 + class_count), ignore_index=-100).update(y_true, logits=logits)
    for row, invalid_value in itertools.product((1, 500, 1002), (4, 5 + class_count, 2**32 + 5)):
        with pytest.raises(ValueError, match=f"y_true contains {invalid_value},"):
            counts.update(np.where(np.arange(1003) == row, invalid_value, y_true), logits=logits)
    y_true, logits = y_true[y_true > 0], logits[y_true > 0].astype(float)
    for k in range(1, class_count):
        assert_results_close(counts.top_k_accuracy(k), sk.top_k_accuracy_score(y_true, logits, k=k))
    odds = np.exp(logits)
    assert counts.log_loss() == pytest.approx(sk.log_loss(y_true, odds / odds.sum(1, keepdims=True)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.int64])
def test_score_columns_map_to_the_present_labels(host_backend, dtype):
    proba = np.random.default_rng(0).dirichlet(np.ones(4), 5000)
    y_true = np.array([1, 2, 4], dtype)[np.arange(5000) % 3]
    with pytest.raises(ValueError, match="y_true has 3 classes"):
        xpm.log_loss(y_true, proba)
    for rare_label in (0, 3, 127):
        y_true[2501] = rare_label
        assert_results_close(xpm.log_loss(y_true, proba), sk.log_loss(y_true, proba))


def test_long_float32_rows_still_sum_to_one(host_backend):
    class_count = 70_001
    proba = np.full((3, class_count), 1 / class_count, np.float32)
    assert xpm.roc_auc_score([0, 1, 2], proba, labels=np.arange(class_count), multi_class="ovr", average="micro") == 0.5
    proba[1, -1] += 1e-4
    with pytest.raises(ValueError, match="sum to 1"):
        xpm.roc_auc_score([0, 1, 2], proba, labels=np.arange(class_count), multi_class="ovr", average="micro")


@pytest.mark.parametrize("size", [2, 9, 1_200_001])
def test_auc_across_thread_partitions(host_backend, size):
    x = np.linspace(0, 1, size) ** 2
    assert_results_close(xpm.auc(x, 2 * x), 1.0)
    assert_results_close(xpm.auc(x[::-1], 2 * x[::-1]), 1.0)
    with pytest.raises(ValueError, match="must be monotonic"):
        xpm.auc(np.append(x, 0.5), np.append(x, 1))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_argmax_selects_the_first_maximum_and_detects_nan_in_any_column(host_backend, dtype, order):
    rng = np.random.default_rng(0)
    for class_count in (3, 7, 8, 9, 17, 63, 64, 65, 255, 256, 257, 1023, 1030):
        logits = rng.choice([-np.inf, -1, -0.0, 0.0, 2], (70, class_count), p=[0.5, 0.47, 0.01, 0.01, 0.01])
        logits[0], logits[1, -1] = -np.inf, np.inf
        logits = logits.astype(dtype, order=order)
        counts = xpm.ClassCounts(class_count).update(logits.argmax(1), logits=logits)
        for column in {0, 1, class_count // 2, class_count - 1}:
            invalid_logits = logits.copy(order)
            invalid_logits[1, column] = np.nan
            with pytest.raises(ValueError, match="NaN"):
                counts.update(logits.argmax(1), logits=invalid_logits)
        assert counts.accuracy(normalize=False) == counts.total_weight == 70


@pytest.mark.parametrize(
    ("row_count", "label_count"), [(3000, 3), (3000, 9), (1100, 40), (300, 248), (300, 249), (30, 489), (5, 2100)]
)
def test_indicator_rows_that_could_overflow_a_byte(host_backend, row_count, label_count):
    rng = np.random.default_rng(0)
    y_true = (rng.random((row_count, label_count)) < np.linspace(0, 2, row_count)[:, None]) * 1
    proba = rng.random((row_count, label_count))
    proba[row_count // 2 :] = 1
    counts = xpm.MultilabelCounts(label_count).update(y_true, proba=proba)
    y_true[-1, -1] = 2
    with pytest.raises(ValueError, match="contains 2"):
        counts.update(y_true, proba=proba)
    y_true[-1, -1] = 1
    assert_results_close(counts.multilabel_confusion_matrix(), sk.multilabel_confusion_matrix(y_true, proba >= 0.5))
    options = {"average": "samples", "zero_division": 1}
    beta = 2 if label_count < 127 else 1
    assert_results_close(counts.fbeta(beta, **options), sk.fbeta_score(y_true, proba >= 0.5, beta=beta, **options))
    assert_results_close(counts.accuracy(), sk.accuracy_score(y_true, proba >= 0.5))


@pytest.mark.parametrize("size", [2, 127, 129, 70_001])
def test_log_loss_of_zero_probabilities_does_not_underflow(host_backend, size):
    y_true = np.arange(size) % 2
    assert_results_close(xpm.log_loss(y_true, 1.0 - y_true), 52 * np.log(2))


def test_hinge_loss_of_many_medium_length_rows(host_backend):
    rng = np.random.default_rng(0)
    y_true, scores = np.arange(900) % 45, rng.normal(size=(900, 45))
    assert_results_close(xpm.hinge_loss(y_true, scores), sk.hinge_loss(y_true, scores))


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_invalid_rows_write_nothing_outside_the_table(per_class, weight):
    for label_pair in itertools.product((-1, 0, 3, 4, 5), repeat=2):
        y_true, y_pred, memory = np.zeros(999, np.int64), np.zeros(999, np.int64), np.zeros(60)
        y_true[100], y_pred[100] = label_pair
        table = memory[24:36].reshape(1, 4, 3)
        is_valid = count_streaming(y_true, y_pred, np.full(999, weight), None, None, None, 0, 0, table, per_class)
        assert is_valid == (label_pair == (0, 0))
        assert not memory[:24].any()
        assert not memory[36:].any()


@pytest.fixture
def load_kernel(tmp_path):
    """A function that imports one kernel with no in-memory cache, as a new process would."""
    source = tmp_path / "toy.py"
    source.write_text(
        "from xpmetrics.kernels.numba.jit_decorators import compile_kernel\n"
        "@compile_kernel\ndef get_first(x): return "
        "x[0]"
    )

    def import_kernel():
        spec = importlib.util.spec_from_file_location("toy", source)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        module.get_first.py_func.__module__ = __name__
        return module.get_first

    return import_kernel


def test_concurrent_compilations_do_not_overwrite_cache_entries(load_kernel):
    arrays, writes, save_data = (np.ones(1), np.ones(1, np.int64)), [], IndexDataCacheFile._save_data
    with pytest.MonkeyPatch.context() as patch:
        # Simulate a race: neither process reads the other's index, and data files are written in reverse index order.
        patch.setattr(IndexDataCacheFile, "_load_index", lambda _: {})
        patch.setattr(IndexDataCacheFile, "_save_data", lambda *arguments: writes.append(arguments))
        for array in arrays:
            load_kernel()(array)
    for arguments in reversed(writes):
        save_data(*arguments)
    for array in arrays:
        kernel = load_kernel()
        assert kernel(array) == 1
        assert sum(kernel.stats.cache_hits.values()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_truncated_cache_file_is_replaced(load_kernel, tmp_path, suffix):
    load_kernel()(np.ones(1))
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:100])
    for expected_hit_count in (0, 1):
        kernel = load_kernel()
        assert kernel(np.ones(1)) == 1
        assert sum(kernel.stats.cache_hits.values()) == expected_hit_count


def test_change_to_any_kernel_file_invalidates_the_cache(load_kernel, monkeypatch):
    load_kernel()(np.ones(1))
    modified_hash = jit_decorators._SOURCE_HASH.copy()
    modified_hash.update(b"a changed helper")
    monkeypatch.setattr(jit_decorators, "_SOURCE_HASH", modified_hash)
    kernel = load_kernel()
    assert kernel(np.ones(1)) == 1
    assert not kernel.stats.cache_hits


def test_rare_label_outside_the_sample_is_detected(host_backend):
    y_true = np.zeros(100_001, np.int64)
    y_true[[12_345, 54_321]] = 700, -3
    assert_results_close(xpm.confusion_matrix(y_true, y_true), np.diag([1, 99_999, 1]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint64])
@pytest.mark.parametrize("distinct_score_count", [1, 3, 100])
def test_areas_with_ties_across_blocks_of_positives(host_backend, dtype, distinct_score_count):
    rng = np.random.default_rng(distinct_score_count)
    for positive_count, negative_count in itertools.product((1, 7, 8, 9, 15, 16, 17, 33, 400), (1, 300)):
        y_true = np.repeat([1, 0], [positive_count, negative_count])
        scores = (rng.integers(distinct_score_count, size=y_true.size) - distinct_score_count // 2).astype(dtype)
        ranks = np.unique(scores, return_inverse=True)[1]
        assert_results_close(xpm.roc_auc_score(y_true, scores), sk.roc_auc_score(y_true, ranks))
        assert_results_close(xpm.average_precision_score(y_true, scores), sk.average_precision_score(y_true, ranks))
