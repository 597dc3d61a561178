"""One-shot functions on a device, which synchronize once if the labels are like those of earlier calls."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
import sklearn.metrics as sk
from backends import GPU_BACKENDS, assert_results_close, interpreter_only, open_backend

import xpmetrics as xpm
from xpmetrics.backends import find_backend, to_host
from xpmetrics.core import range_prediction
from xpmetrics.functions import rank_sum_auc

DEVICE_BACKENDS = [
    "torch-deferred",
    pytest.param("torch-triton", marks=[interpreter_only, pytest.mark.slow]),
    *GPU_BACKENDS,
]
LABEL_FUNCTIONS = [
    ("f1_score", {"average": "macro", "zero_division": 0}),
    ("recall_score", {"average": None, "zero_division": 0}),
    ("confusion_matrix", {}),
    ("cohen_kappa_score", {"weights": "linear"}),
]


@pytest.fixture(params=DEVICE_BACKENDS)
def to_device(request):
    range_prediction._predictions.clear()
    rank_sum_auc._remaining_skip_counts.clear()
    with open_backend(request.param) as backend:
        yield backend


def call_and_count_copies(function, *arrays, **options):
    """Return the result of `function`, and the number of its device-to-host copies."""
    backend = find_backend(arrays[0])
    with mock.patch.object(backend, "to_numpy", wraps=backend.to_numpy) as to_numpy:
        return function(*arrays, **options), to_numpy.call_count


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("name", "options"), LABEL_FUNCTIONS, ids=[name for name, _ in LABEL_FUNCTIONS])
def test_results_do_not_depend_on_the_labels_of_earlier_calls(to_device, name, options, is_weighted):
    random, copy_counts = np.random.default_rng(0), []
    label_sets = [range(6)] * 3 + [[1, 2, 4], range(-1, 8), range(-1, 8), range(40, 43), range(6)]
    for labels in label_sets:
        y_true, y_pred = random.choice(list(labels), (2, 60))
        weight = random.integers(3, size=60) / 2 if is_weighted else None
        arrays = to_device(y_true), to_device(y_pred)
        result, copy_count = call_and_count_copies(
            getattr(xpm, name), *arrays, sample_weight=to_device(weight), **options
        )
        assert to_device.is_native_result(result)
        assert_results_close(result, getattr(sk, name)(y_true, y_pred, sample_weight=weight, **options))
        copy_counts.append(copy_count)
    assert [count == 1 for count in copy_counts] == [False, False, True, True, False, True, False, False]


def test_large_inputs_are_counted_as_a_matrix(to_device, monkeypatch):
    monkeypatch.setattr(range_prediction, "_MIN_MATRIX_ROW_COUNT", 1)
    y_true, y_pred = np.random.default_rng(0).integers(2, 7, (2, 90))
    for _ in range(3):
        result = xpm.precision_score(to_device(y_true, np.uint8), to_device(y_pred), average=None)
        assert_results_close(result, sk.precision_score(y_true, y_pred, average=None))


def test_a_predicted_range_keeps_the_input_checks(to_device):
    labels, weights = to_device([False, True, True]), to_device([1.0, 1.0, 2.0])
    for _ in range(3):
        assert xpm.f1_score(labels, labels, sample_weight=weights) == 1
        assert list(xpm.classification_report(labels, labels, output_dict=True))[:2] == ["False", "True"]
    with pytest.raises(ValueError, match="sample_weight contains -"):
        xpm.f1_score(labels, labels, sample_weight=-weights)
    with pytest.raises(ValueError, match="all zero"):
        xpm.f1_score(labels, labels, sample_weight=0 * weights)
    with pytest.raises(ValueError, match="shape"):
        xpm.f1_score(labels, labels[:2])


@pytest.mark.parametrize(
    ("distinct_score_count", "label_dtype", "score_dtype"),
    [(1, np.int64, np.float32), (3, bool, np.float64), (40, np.float32, np.float16), (10**6, np.uint8, np.float32)],
)
def test_roc_auc_synchronizes_once(to_device, distinct_score_count, label_dtype, score_dtype):
    random = np.random.default_rng(0)
    for row_count in (2, 64, 211) if to_device.name == "torch-triton" else (2, 1024, 3001, 200_000):
        y_true = random.permutation(np.arange(2 * row_count) % 3 == 0)
        y_true[0], y_true[2] = False, True
        scores = (random.integers(distinct_score_count, size=2 * row_count) - 1).astype(score_dtype)
        scores[::4][scores[::4] == 0] = -0.0
        arrays = to_device(y_true, label_dtype)[::2], to_device(scores)[::2]
        result, copy_count = call_and_count_copies(xpm.roc_auc_score, *arrays)
        assert (copy_count, to_device.is_native_result(result)) == (1, True)
        assert_results_close(result, sk.roc_auc_score(y_true[::2], scores[::2].astype(float)))


@pytest.mark.parametrize("narrows_labels", [False, True])
def test_roc_auc_of_other_labels_and_invalid_rows(to_device, narrows_labels, monkeypatch):
    if narrows_labels and "triton" in to_device.name:
        monkeypatch.setattr("xpmetrics.kernels.triton.reductions.rank_sum._MAX_GATHERED_BYTE_COUNT", 0)

    def compute_auc(y_true, scores=(-np.inf, 0.6, 0.4, np.inf)):
        rank_sum_auc._remaining_skip_counts.clear()
        return to_host(xpm.roc_auc_score(to_device(y_true), to_device(scores)))

    for negative, positive in ((0, 1), (-1, 1), (1, 2), (1, 256), (0.0, 1.0)):
        assert compute_auc([negative, negative, positive, positive]) == pytest.approx(0.75)
    with pytest.warns(xpm.UndefinedMetricWarning, match="only one outcome"):
        assert np.isnan(compute_auc([1, 1, 1, 1]))
    for compute_invalid_auc, message in (
        (partial(compute_auc, [0, 0, 1, 1], [0.1, np.nan, 0.2, 0.3]), "y_score contains NaN"),
        (partial(compute_auc, [0, 1, 2**32 + 1, 1]), "classes"),
        (partial(compute_auc, [0, 1, 0.5, 1]), "y_true"),
    ):
        with pytest.raises(ValueError, match=message):
            compute_invalid_auc()
