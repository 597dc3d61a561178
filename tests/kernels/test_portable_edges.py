"""The fast paths of the portable tier for large host batches."""

import numpy as np
import pytest
import sklearn.metrics as sk
from backends import assert_results_close

import xpmetrics as xpm
from xpmetrics.backends import HOST
from xpmetrics.kernels.operations import GroupLayout, arrange_rows_by_group, factorize_values
from xpmetrics.kernels.portable import groups
from xpmetrics.kernels.portable.validation import to_exact_integers

ROW_COUNT = 20_003


@pytest.fixture(autouse=True)
def portable_tier():
    with xpm.use_tier("scatter"):
        yield


def make_label_maps(min_label, class_count, run_length, dtype):
    rng = np.random.default_rng(run_length)
    y_true = rng.integers(min_label, min_label + class_count, ROW_COUNT)[np.arange(ROW_COUNT) // run_length]
    y_pred = np.where(rng.random(ROW_COUNT) < 0.97, y_true, rng.integers(min_label, min_label + class_count, ROW_COUNT))
    return y_true.astype(dtype), y_pred.astype(dtype)


@pytest.mark.parametrize("run_length", [1, 50, ROW_COUNT])
@pytest.mark.parametrize(
    ("min_label", "class_count", "dtype", "ignore_index"),
    [
        (0, 2, bool, None),
        (0, 19, np.uint8, 255),
        (0, 19, np.int8, -100),
        (1, 5, np.int16, 0),
        (-3, 7, np.int32, 100),
        (70_000, 4, np.int64, None),
        (70_000, 4, np.uint64, 255),
        (0, 33, np.int64, -100),
        (0, 33, np.int64, 2**20),
        (0, 9, np.float16, 255),
        (-2, 9, np.float16, None),
        (0, 9, np.float64, -1),
    ],
)
def test_pairs_of_labels(min_label, class_count, dtype, ignore_index, run_length):
    y_true, y_pred = make_label_maps(min_label, class_count, run_length, dtype)
    labels, keep_mask = list(range(min_label, min_label + class_count)), np.ones(ROW_COUNT, bool)
    if ignore_index is not None:
        y_true[100:900], keep_mask[100:900] = ignore_index, False
        y_pred[100:110] = 99  # Predictions in ignored rows are not validated.
    expected = sk.confusion_matrix(y_true[keep_mask].astype(int), y_pred[keep_mask].astype(int), labels=labels)
    counts = xpm.ConfusionMatrix(labels, ignore_index=ignore_index)
    assert_results_close(counts.update(y_true, y_pred).update(y_true[::-1], y_pred[::-1]).to_array(), 2 * expected)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float32])
@pytest.mark.parametrize(("min_label", "class_count"), [(0, 2), (-1, 3), (1, 4), (0, 9), (-128, 256)])
def test_pairs_of_inferred_classes(min_label, class_count, dtype):
    rows, columns = np.random.default_rng(0).integers(0, class_count, (2, 2 * 131_071))[:, ::2]
    rows[0] = -min_label % class_count  # The label 0 precedes any negative label.
    expected = np.bincount(rows * class_count + columns).reshape(class_count, class_count)
    y_true, y_pred = (rows + min_label).astype(dtype), (columns + min_label).astype(dtype)
    assert_results_close(xpm.confusion_matrix(y_true, y_pred), expected)


@pytest.mark.parametrize("run_length", [1, 50])
@pytest.mark.parametrize("argument_index", [0, 1])
@pytest.mark.parametrize(
    ("dtype", "invalid_label"),
    [(np.uint8, 5), (np.int8, -1), (np.int64, 2**16), (np.int64, -(2**63)), (np.uint64, 2**63), (np.float16, 0.5)],
)
def test_invalid_label_among_pairs_leaves_state_unchanged(dtype, invalid_label, argument_index, run_length):
    arrays, counts = make_label_maps(0, 5, run_length, dtype), xpm.ConfusionMatrix(5, ignore_index=100).update([0], [0])
    arrays[argument_index][-1] = invalid_label
    with pytest.raises(ValueError, match=("y_true", "y_pred")[argument_index]):
        counts.update(*arrays)
    assert counts.total_weight == 1


def test_every_float16_is_read_as_numpy_reads_it():
    float16_values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(invalid="ignore"):
        is_integral = np.isfinite(float16_values) & (float16_values == np.floor(float16_values))
    for integral_values in (float16_values[is_integral], float16_values[is_integral & ~np.signbit(float16_values)]):
        assert_results_close(to_exact_integers(integral_values), integral_values.astype(int))
    assert all(to_exact_integers(float16_value) is None for float16_value in float16_values[~is_integral, None])


@pytest.mark.parametrize("class_count", [3, 48, 127, 128, 300])
@pytest.mark.parametrize("distinct_score_count", [2, 10**9])
def test_ranks_with_and_without_ties(class_count, distinct_score_count):
    rng = np.random.default_rng(class_count)
    y_true, scores = (
        np.arange(900) % class_count,
        rng.integers(distinct_score_count, size=(900, class_count)).astype(float),
    )
    counts = xpm.TopKCounts(class_count).update(y_true, logits=scores)
    for k in (1, 2, class_count - 1):
        assert_results_close(counts.top_k_accuracy(k), sk.top_k_accuracy_score(y_true, scores, k=k))


@pytest.mark.parametrize("class_count", [3, 21, 31, 32])
def test_channels_last_ties_predict_the_first_class(class_count):
    rng = np.random.default_rng(class_count)
    y_true, logits = rng.integers(0, class_count, (2, 9, 11)), rng.integers(0, 3, (2, 9, 11, class_count)).astype("f4")
    expected = sk.confusion_matrix(y_true.ravel(), logits.argmax(-1).ravel(), labels=range(class_count))
    counts = xpm.ConfusionMatrix(class_count, class_axis=1)
    assert_results_close(counts.update(y_true, logits=np.moveaxis(logits, -1, 1)).to_array(), expected)
    logits[1, 4, 5, 2] = np.nan
    with pytest.raises(ValueError, match="logits"):
        counts.update(y_true, logits=np.moveaxis(logits, -1, 1))


@pytest.mark.parametrize("item_count", [4, 90, 2500])
@pytest.mark.parametrize("relevance_dtype", [bool, np.int64, np.float32])
def test_queries_with_and_without_ties_in_one_batch(item_count, relevance_dtype):
    rng = np.random.default_rng(item_count)
    relevance, scores = rng.random((80, item_count)) < 0.3, rng.normal(size=(80, item_count))
    relevance[:, 0], scores[::3] = True, scores[::3].round()
    relevance = relevance.astype(relevance_dtype)
    counts = xpm.RankingCounts(6).update(np.asfortranarray(relevance), scores=np.asfortranarray(scores))
    for k in (1, 6):
        assert_results_close(counts.ndcg(k), sk.ndcg_score(relevance, scores, k=k))


@pytest.mark.parametrize("dtype", [np.int16, np.int64, np.float64])
@pytest.mark.parametrize(("min_label", "class_count"), [(0, 3), (-7, 40), (200, 100), (0, 300), (65_500, 90), (0, 700)])
def test_blocks_with_different_label_ranges(min_label, class_count, dtype):
    rng, min_label = np.random.default_rng(class_count), min(min_label, 30_000) if dtype == np.int16 else min_label
    rows = np.sort(rng.integers(class_count - 1, size=300_001))
    columns = rows + rng.integers(2, size=len(rows))
    expected = np.bincount(rows * class_count + columns, minlength=class_count**2).reshape(class_count, class_count)
    y_true, y_pred = (rows + min_label).astype(dtype), (columns + min_label).astype(dtype)
    assert_results_close(xpm.confusion_matrix(y_true, y_pred), expected)
    assert_results_close(xpm.precision_score(y_true, y_pred, average=None), expected.diagonal() / expected.sum(0))


@pytest.mark.parametrize("invalid_label", [0.5, 256.5, np.nan, np.inf])
@pytest.mark.parametrize("row_index", [0, -1])
def test_invalid_float_among_inferred_classes(invalid_label, row_index):
    y_true, y_pred = make_label_maps(0, 5, 1, np.float32)
    y_true[row_index] = invalid_label
    with pytest.raises(ValueError, match="y_true"):
        xpm.f1_score(y_true, y_pred, average="macro")


@pytest.mark.parametrize(("row_count", "label_count"), [(40_001, 2), (5000, 7), (700, 48), (60, 300)])
@pytest.mark.parametrize("dtype", [bool, np.int64, np.float32])
def test_indicators_equal_the_weighted_kernel(row_count, label_count, dtype):
    rng = np.random.default_rng(label_count)
    y_true, proba = (rng.random((row_count, label_count)) < 0.9).astype(dtype), rng.random((row_count, label_count))
    for thresholds in (0.1, rng.random(label_count)):
        counts, labels_counts, expected = (xpm.MultilabelCounts(label_count, threshold=thresholds) for _ in range(3))
        counts.update(y_true, proba=proba)
        labels_counts.update(y_true, np.asfortranarray(proba >= thresholds).astype(dtype))
        expected.update(y_true, proba=proba, sample_weight=np.ones(row_count))
        for actual in (counts, labels_counts):
            assert_results_close(actual.accuracy(), expected.accuracy())
            for average in (None, "samples"):
                assert_results_close(*(c.f1(average=average, zero_division=0) for c in (actual, expected)))


@pytest.mark.parametrize(("name", "value"), [("y_true", 2), ("y_true", -1), ("y_pred", 256), ("proba", 2)])
def test_invalid_indicator_leaves_state_unchanged(name, value):
    arguments = {key: np.ones((ROW_COUNT, 3), int) for key in ("y_true", "proba" if name == "proba" else "y_pred")}
    arguments[name][-1, -1] = value
    counts = xpm.MultilabelCounts(3).update([[0, 1, 1]], [[0, 1, 1]])
    with pytest.raises(ValueError, match=name):
        counts.update(**arguments)
    assert counts.total_weight == 1


@pytest.mark.parametrize("class_count", [3, 20])
@pytest.mark.parametrize("decimal_count", [0, 15])
def test_rank_totals_of_a_large_batch(class_count, decimal_count):
    rng = np.random.default_rng(class_count)
    y_true, logits = rng.integers(class_count, size=9001), rng.normal(size=(9001, class_count)).round(decimal_count)
    proba = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    counts = xpm.TopKCounts(class_count, max_k=2, ignore_index=-100).update(y_true, logits=logits)
    assert_results_close(counts.top_k_accuracy(2), sk.top_k_accuracy_score(y_true, logits, k=2))
    assert_results_close(counts.accuracy(), np.mean(logits.argmax(1) == y_true))
    assert_results_close(counts.log_loss(), sk.log_loss(y_true, proba))


@pytest.mark.parametrize("proba", [0.0, 1e-9, 0.3, 1.0])
def test_product_of_extreme_probabilities(proba):
    y_true, y_proba = np.arange(ROW_COUNT) > 0, np.full(ROW_COUNT, proba)
    assert_results_close(xpm.log_loss(y_true, y_proba), sk.log_loss(y_true, y_proba))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("decimal_count", [0, 3, 7])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_curves_of_signed_and_tied_scores(dtype, decimal_count, is_weighted):
    rng = np.random.default_rng(decimal_count)
    y_true, scores = rng.random(9001) < 0.4, rng.normal(size=9001).round(decimal_count).astype(dtype)
    options = {"sample_weight": rng.integers(3, size=9001) / 2 if is_weighted else None}
    for name in ("roc_auc_score", "average_precision_score", "roc_curve"):
        assert_results_close(*(getattr(module, name)(y_true, scores, **options) for module in (xpm, sk)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64, np.uint64])
@pytest.mark.parametrize("run_length", [1, 4, 100])
def test_factorized_integers(dtype, run_length):
    rng, limits = np.random.default_rng(run_length), np.iinfo(dtype)
    for low, high in [(limits.min, limits.min + 99), (limits.max - 99, limits.max), (limits.min, limits.max)]:
        values = rng.choice(rng.integers(low, high, 3000, dtype, endpoint=True), 9000).repeat(run_length)
        codes, unique_values = factorize_values(values)
        np.testing.assert_array_equal(np.sort(unique_values), np.unique(values), strict=True)
        np.testing.assert_array_equal(unique_values[codes], values)


@pytest.mark.parametrize("group_count", [3, 300, 70_000])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_rows_are_arranged_in_stable_order(group_count, is_sorted):
    rng = np.random.default_rng(group_count)
    group, scores = rng.integers(group_count, size=5000), rng.random((5000, 2))
    group = np.sort(group) if is_sorted else group
    sizes = np.bincount(group, minlength=group_count)
    layout = GroupLayout(sizes, rng.permutation(group_count) * sizes.max(), group_count * sizes.max())
    arguments = HOST, group, layout, [scores, np.ones(5000, np.int8)]
    for actual, expected in zip(
        arrange_rows_by_group(*arguments), groups.arrange_rows_by_group(*arguments), strict=True
    ):
        np.testing.assert_array_equal(actual, expected, strict=True)
