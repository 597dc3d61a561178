"""The fused reductions of score metrics, on data that spans several tiles and several programs."""

import numpy as np
import pytest
import sklearn.metrics as sk
import torch
from backends import GPU_BACKENDS, assert_results_close, interpreter_only, open_backend
from scipy.special import softmax

import xpmetrics as xpm
from xpmetrics.backends import to_host
from xpmetrics.kernels.triton.reductions import scan, threshold_counts

BLOCK_SIZE = threshold_counts._BLOCK_SIZE.value
ROW_COUNT = 9 * BLOCK_SIZE + 5  # With 4 or 8 programs, each scans several tiles, and the last tile is partial.
SCAN_ROW_COUNT = 5 * 2048 + 3


@pytest.fixture(params=[pytest.param("torch-triton", marks=interpreter_only), *GPU_BACKENDS[1::2]])
def array_backend(request):
    with open_backend(request.param) as backend:
        yield backend


def make_tied_scores(rng, *lengths):
    """Return shuffled scores whose highest tie segments have these `lengths`. The remaining segments are short."""
    remaining_ranks = rng.integers(0, ROW_COUNT // 4, ROW_COUNT - sum(lengths)) + len(lengths)
    return -rng.permutation(np.append(np.repeat(np.arange(len(lengths)), lengths), remaining_ranks)).astype("f4")


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "lengths",
    [
        (),
        (ROW_COUNT,),
        (3, 7 * BLOCK_SIZE),
        (BLOCK_SIZE, BLOCK_SIZE, BLOCK_SIZE, 3 * BLOCK_SIZE),
        (BLOCK_SIZE - 1, 2, 2 * BLOCK_SIZE, 3 * BLOCK_SIZE - 2),
    ],
    ids=str,
)
def test_tie_segments_cross_tiles_and_chunks(array_backend, lengths, is_weighted):
    rng = np.random.default_rng(0)
    scores, y_true = make_tied_scores(rng, *lengths), rng.integers(0, 2, ROW_COUNT)
    weight = rng.random(ROW_COUNT) * (rng.random(ROW_COUNT) < 0.8) if is_weighted else None
    for name in ("roc_auc_score", "average_precision_score", "confusion_matrix_at_thresholds"):
        result = getattr(xpm, name)(array_backend(y_true), array_backend(scores), sample_weight=array_backend(weight))
        # scikit-learn would round its counts and rates to the dtype of the scores.
        assert_results_close(result, getattr(sk, name)(y_true, scores.astype("f8"), sample_weight=weight))


def test_signed_zeros_tie_and_infinite_scores_are_valid(array_backend):
    rng = np.random.default_rng(0)
    ranks, y_true = rng.integers(0, 4, ROW_COUNT), rng.integers(0, 2, ROW_COUNT)
    scores = np.array([-np.inf, -0.0, 0.0, np.inf])[ranks]
    for name in ("roc_auc_score", "average_precision_score"):
        assert_results_close(
            getattr(xpm, name)(array_backend(y_true), array_backend(scores)), getattr(sk, name)(y_true, np.sign(scores))
        )


@pytest.mark.parametrize("scale", [1e-310, 1e-200, 1e200])
def test_auc_is_invariant_to_weight_scale(array_backend, scale):
    rng = np.random.default_rng(0)
    scores, y_true, weight = rng.random(40), rng.integers(0, 2, 40), rng.integers(1, 5, 40)
    for name in ("roc_auc_score", "average_precision_score"):
        result = getattr(xpm, name)(
            array_backend(y_true), array_backend(scores), sample_weight=array_backend(weight * scale)
        )
        assert_results_close(result, getattr(sk, name)(y_true, scores, sample_weight=weight))
        assert (
            float(
                getattr(xpm, name)(
                    array_backend(scores > 0.5), array_backend(scores), sample_weight=array_backend(scores * scale)
                )
            )
            == 1
        )


def test_small_weight_after_large_weight_keeps_its_threshold(array_backend):
    *_, thresholds = xpm.confusion_matrix_at_thresholds(
        array_backend([1, 1, 0]), array_backend([3.0, 2, 1]), sample_weight=array_backend([1e20, 1, 1])
    )
    assert_results_close(thresholds, [3, 2, 1])


def test_columns_of_strided_scores(array_backend):
    rng = np.random.default_rng(0)
    row_count = 2 * BLOCK_SIZE + 3
    base_scores = rng.integers(0, 5, (2 * row_count, 6)) / 4
    y_true = rng.integers(0, 3, 2 * row_count)
    weight = rng.random(2 * row_count)
    scores, indicators = base_scores[::2, ::2], np.eye(3, dtype=int)[y_true]
    expected = sk.average_precision_score(indicators[::2], scores, sample_weight=weight[::2], average=None)
    for labels in (y_true, indicators):
        inputs = array_backend(labels)[::2], array_backend(base_scores)[::2, ::2]
        assert_results_close(
            xpm.average_precision_score(*inputs, sample_weight=array_backend(weight)[::2], average=None), expected
        )


@pytest.mark.parametrize("class_count", [2, 5, 2100])
@pytest.mark.parametrize("dtype", ["f2", "f8"])
@pytest.mark.filterwarnings("ignore:The y_prob")
def test_losses(array_backend, class_count, dtype):
    rng = np.random.default_rng(0)
    row_count, labels = 1 + SCAN_ROW_COUNT // class_count, np.arange(class_count)
    proba = softmax(rng.normal(size=(row_count, class_count)), axis=1).astype(dtype)
    proba = proba[:, 1] if class_count == 2 else proba
    y_true = rng.integers(0, class_count, row_count)
    weight = rng.random(row_count)
    clipped_proba = proba.astype("f8")
    if dtype == "f2":  # Log loss clips at the precision of the probabilities.
        clipped_proba = np.clip(clipped_proba, 2.0**-10, None)
    for name in ("log_loss", "brier_score_loss", "hinge_loss", "top_k_accuracy_score"):
        options = {"labels": labels, "k": 1} if name.startswith("top") else {"labels": labels}
        result = getattr(xpm, name)(
            array_backend(y_true), array_backend(proba), sample_weight=array_backend(weight), **options
        )
        reference = clipped_proba if name == "log_loss" else proba.astype("f8")
        assert_results_close(result, getattr(sk, name)(y_true, reference, sample_weight=weight, **options), 1e-6)


@interpreter_only
def test_bfloat16():
    y_true = torch.arange(40) % 4
    proba = torch.rand(40, 4, generator=torch.Generator().manual_seed(0)).softmax(1).bfloat16()
    functions = xpm.log_loss, xpm.brier_score_loss, xpm.top_k_accuracy_score, xpm.average_precision_score
    expected = tuple(function(y_true, proba).numpy() for function in functions)
    with open_backend("torch-triton"):
        assert_results_close(tuple(function(y_true, proba) for function in functions), expected, 1e-6)


@pytest.mark.parametrize("row", [0, 2500, SCAN_ROW_COUNT - 1])
def test_invalid_value_is_detected_at_any_index(array_backend, row):
    def replace_entry(array, value):
        array = array.copy()
        array.reshape(SCAN_ROW_COUNT, -1)[row, -1] = value
        return array_backend(array)

    y_true = np.arange(SCAN_ROW_COUNT) % 3
    proba = np.full((SCAN_ROW_COUNT, 3), 1 / 3, "f4")
    weight = np.ones(SCAN_ROW_COUNT)
    for function in (xpm.log_loss, xpm.top_k_accuracy_score, xpm.hinge_loss):
        with pytest.raises(ValueError, match="contains NaN"):
            function(array_backend(y_true), replace_entry(proba, np.nan))
    with pytest.raises(ValueError, match="contains -2"):
        xpm.log_loss(array_backend(y_true), array_backend(proba), sample_weight=replace_entry(weight, -2))
    with pytest.raises(ValueError, match="4 classes"):
        xpm.log_loss(replace_entry(y_true, -1), array_backend(proba))
    with pytest.warns(UserWarning, match="do not sum to 1"):
        xpm.log_loss(array_backend(y_true), replace_entry(proba, 0.5))


def test_missing_label_is_detected(array_backend):
    with pytest.raises(ValueError, match="y_true has 2 classes"):
        xpm.log_loss(array_backend([0, 2, 2, 0]), array_backend(np.full((4, 3), 1 / 3)))


@pytest.mark.parametrize(
    ("dtype", "min_label", "class_count"), [("u1", 250, 6), ("i2", -70, 140), ("i8", 3, 4), ("f4", -1, 3)]
)
def test_the_range_of_the_labels(array_backend, dtype, min_label, class_count):
    y_true, y_pred = (
        np.random.default_rng(0).integers(min_label + 1, min_label + class_count - 1, (2, SCAN_ROW_COUNT)).astype(dtype)
    )
    y_true[-1], y_pred[3000] = min_label, min_label + class_count - 1
    assert_results_close(
        xpm.confusion_matrix(array_backend(y_true), array_backend(y_pred)), sk.confusion_matrix(y_true, y_pred)
    )


def test_many_short_rows(array_backend):
    rng = np.random.default_rng(0)
    scores, y_true = rng.integers(0, 4, (300, 7)) / 2, rng.integers(0, 2, (300, 7))
    y_true[:, :2] = 0, 1
    for name in ("coverage_error", "label_ranking_loss", "label_ranking_average_precision_score", "ndcg_score"):
        assert_results_close(
            getattr(xpm, name)(array_backend(y_true), array_backend(scores)), getattr(sk, name)(y_true, scores)
        )
    expected = sk.roc_auc_score(y_true, scores, average="samples")
    assert_results_close(xpm.roc_auc_score(array_backend(y_true), array_backend(scores), average="samples"), expected)


@pytest.mark.parametrize("has_invalid_rows", [False, True])
@pytest.mark.parametrize(
    ("class_count", "is_multilabel", "prediction_type", "dtype"),
    [(2, False, "proba", "f2"), (5, False, "logits", "f4"), (600, False, "logits", "f8"), (3, True, "logits", "f8")],
)
def test_exact_update_matches_portable_tier(
    array_backend, class_count, is_multilabel, prediction_type, dtype, has_invalid_rows
):
    rng = np.random.default_rng(0)
    label_shape = (4, 3 + 300 // class_count)
    scores = rng.random(label_shape if class_count == 2 else (*label_shape, class_count)).astype(dtype)
    y_true = rng.integers(1, 1 + class_count, label_shape) if not is_multilabel else rng.integers(0, 2, scores.shape)
    if prediction_type == "logits":
        scores[0, :5, :2] = [[np.inf, np.inf], [np.inf, 0], [-np.inf, 900], [7, 7], [-np.inf, -np.inf]][
            : label_shape[1]
        ]
    batch = {"y_true": y_true, prediction_type: scores}
    if has_invalid_rows:
        batch |= {
            "sample_weight": rng.random(label_shape),
            "mask": rng.random(label_shape) < 0.9,
            "group": rng.integers(0, 3, label_shape),
        }
        batch["mask"][1:, :3] = True
        y_true[1, 0], y_true[1, 1], scores[1, 2] = -100, 7000, np.nan
        batch["sample_weight"][2, 0], batch["group"][3, 1] = -1, 3

    def compute_state():
        options = {
            "ignore_index": -100,
            "groups": 3 if has_invalid_rows else None,
            "class_axis": None if class_count == 2 else -1,
        }
        counts = xpm.ScoreCounts(class_count if is_multilabel else range(1, 1 + class_count), is_multilabel, **options)
        return counts.update(**{name: array_backend(array) for name, array in batch.items()}).state

    actual = compute_state()
    with xpm.use_tier("scatter"):
        expected = compute_state()
    assert {name: array.dtype for name, array in actual.arrays.items()} == {
        name: array.dtype for name, array in expected.arrays.items()
    }
    for name, array in expected.arrays.items():
        assert_results_close(actual.arrays[name], to_host(array))
    assert_results_close(actual.error_log, to_host(expected.error_log))
    assert to_host(actual.error_log)[0].sum() == 4 * has_invalid_rows


def test_curve_excludes_scores_of_ignored_rows(array_backend):
    rng = np.random.default_rng(0)
    y_true, scores = rng.integers(-1, 2, ROW_COUNT), make_tied_scores(rng, 2 * BLOCK_SIZE) + 2.5
    counts = xpm.ScoreCounts(2, ignore_index=-1).update(array_backend(y_true), logits=array_backend(scores))
    keep_mask = y_true >= 0
    assert_results_close(
        counts.confusion_matrix_at_thresholds(), sk.confusion_matrix_at_thresholds(y_true[keep_mask], scores[keep_mask])
    )
    with pytest.raises(ValueError, match="nothing has been counted"):
        counts.reset().update(array_backend([-1, -1]), logits=array_backend([0.0, 1.0])).roc_curve()


def test_undefined_auc_warns(array_backend):
    y_true, scores = array_backend([[1, 0], [1, 1]]), array_backend([[0.1, 0.2], [0.3, 0.4]])
    with pytest.warns(xpm.UndefinedMetricWarning, match=r"for classes \[0\]"):
        assert_results_close(xpm.roc_auc_score(y_true, scores, average=None), [np.nan, 1])
    with pytest.warns(xpm.UndefinedMetricWarning, match="no negatives"):
        assert_results_close(xpm.roc_curve(y_true[:, 0], scores[:, 0])[1], [0, 0.5, 1])


def test_portable_tier_on_gpu_matches_sklearn(array_backend):
    rng = np.random.default_rng(0)
    y_true, proba = np.arange(30) % 3, softmax(rng.normal(size=(30, 3)), axis=1)
    with xpm.use_tier("scatter"):
        for name in ("log_loss", "top_k_accuracy_score", "hinge_loss", "brier_score_loss", "average_precision_score"):
            assert_results_close(
                getattr(xpm, name)(array_backend(y_true), array_backend(proba)), getattr(sk, name)(y_true, proba)
            )
        assert_results_close(
            xpm.roc_curve(array_backend(y_true == 0), array_backend(proba[:, 0])),
            sk.roc_curve(y_true == 0, proba[:, 0]),
        )
        proba[-1, -1] = np.nan
        with pytest.raises(ValueError, match="y_score contains NaN"):
            xpm.top_k_accuracy_score(array_backend(y_true), array_backend(proba))


@pytest.mark.parametrize("rare_label", [3, -2, 40, 0.5])
def test_labels_outside_the_sampled_range_are_detected(array_backend, monkeypatch, rare_label):
    monkeypatch.setattr(scan, "_MIN_SAMPLING_ROW_COUNT", 100)
    monkeypatch.setattr(scan, "_SAMPLE_SIZE", 50)
    y_true, y_pred = np.random.default_rng(0).integers(0, 5, (2, 500)).astype(type(rare_label))
    y_pred[1] = rare_label
    if rare_label == 0.5:
        with pytest.raises(ValueError, match=r"0\.5"):
            xpm.confusion_matrix(array_backend(y_true), array_backend(y_pred))
    else:
        assert_results_close(
            xpm.confusion_matrix(array_backend(y_true), array_backend(y_pred)), sk.confusion_matrix(y_true, y_pred)
        )
        assert_results_close(
            xpm.f1_score(array_backend(y_true), array_backend(y_pred), average=None),
            sk.f1_score(y_true, y_pred, average=None),
        )
