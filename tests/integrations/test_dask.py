import uuid

import numpy as np
import pytest
import sklearn.metrics as sk
from backends import assert_results_close
from optional_packages import import_optional

import xpmetrics as xpm

da = import_optional("dask.array")
Client = import_optional("distributed").Client

RNG = np.random.default_rng(0)
# Sorted, so that the chunks contain different classes.
Y_TRUE = np.sort(RNG.choice([-3, 0, 5, 6, 10**9], 500))
Y_PRED, WEIGHT = np.where(RNG.random(500) < 0.8, Y_TRUE, np.roll(Y_TRUE, 150)), RNG.random(500)
CALLS = [
    ("confusion_matrix", {}),
    ("confusion_matrix", {"labels": [6, 5, 7]}),
    ("precision_recall_fscore_support", {}),
    ("accuracy_score", {}),
    ("cohen_kappa_score", {"weights": "linear"}),
    ("matthews_corrcoef", {}),
]


@pytest.fixture(scope="module", autouse=True, params=["threads", pytest.param("cluster", marks=pytest.mark.slow)])
def scheduler(request):
    if request.param == "threads":
        yield
    else:
        with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
            yield


@pytest.mark.parametrize(("name", "options"), CALLS)
def test_chunked_labels(name, options):
    y_true = da.from_array(Y_TRUE, 37)
    y_pred = da.from_array(Y_PRED, ((200, 0, 300),))
    weight = da.from_array(WEIGHT, 100)
    xpm_function, sklearn_function = getattr(xpm, name), getattr(sk, name)
    assert_results_close(
        xpm_function(y_true, y_pred, sample_weight=weight, **options),
        sklearn_function(Y_TRUE, Y_PRED, sample_weight=WEIGHT, **options),
    )
    assert_results_close(xpm_function(Y_TRUE, y_pred[:, None], **options), sklearn_function(Y_TRUE, Y_PRED, **options))


def test_strings_and_unknown_chunk_sizes():
    y_true, y_pred, mask = (da.from_array(Y_TRUE.astype(str), 90), da.from_array(Y_PRED.astype(str), 90), WEIGHT > 0.5)
    lazy_mask = da.from_array(mask, 90)
    assert xpm.classification_report(y_true[lazy_mask], y_pred[lazy_mask]) == sk.classification_report(
        Y_TRUE.astype(str)[mask], Y_PRED.astype(str)[mask]
    )


def test_multidimensional_labels_and_indicators():
    y_true, y_pred = (da.from_array(Y_TRUE.reshape(20, 25), (7, 10)), da.from_array(Y_PRED.reshape(20, 25), (20, 4)))
    counts = xpm.ConfusionMatrix.from_predictions(y_true, y_pred, ignore_index=10**9)
    assert_results_close(counts.to_array(), sk.confusion_matrix(Y_TRUE[Y_TRUE < 99], Y_PRED[Y_TRUE < 99]))
    options = {"beta": 2, "average": "samples", "zero_division": 0}
    assert_results_close(
        xpm.fbeta_score(y_true > 0, y_pred > 0, **options),
        sk.fbeta_score(Y_TRUE.reshape(20, 25) > 0, Y_PRED.reshape(20, 25) > 0, **options),
    )


def test_invalid_input():
    with pytest.raises(ValueError, match="scores"):
        xpm.f1_score(da.from_array(Y_TRUE, 100), da.from_array(WEIGHT, 100))
    with pytest.raises(ValueError, match="Each label needs"):
        xpm.f1_score(da.from_array(Y_TRUE, 100), Y_PRED[1:])


def make_shuffled_labels(output_directory):
    """Return labels that are permuted on every evaluation. Each chunk evaluation creates a file."""

    def shuffle_block(block):
        (output_directory / uuid.uuid4().hex).touch()
        return np.random.default_rng().permutation(block)

    return da.from_array(np.arange(400) % 4, 200).map_blocks(shuffle_block, meta=np.empty(0, int))


@pytest.mark.parametrize(
    "compute_score",
    [
        lambda labels: xpm.accuracy_score(labels + 1, labels * 1 + 1),
        lambda labels: xpm.f1_score(labels[labels > 0], (labels * 1)[labels > 0], average="macro"),
        lambda labels: xpm.confusion_matrix(labels + 0, labels * 1, sample_weight=labels + 1).trace() / 1000,
        lambda labels: xpm.ConfusionMatrix(4).update(labels + 0, labels * 1).accuracy(),
        lambda labels: xpm.roc_auc_score(labels > 1, labels / 4),
    ],
)
def test_a_shared_task_graph_is_computed_once(tmp_path, compute_score):
    assert compute_score(make_shuffled_labels(tmp_path)) == pytest.approx(1)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_list_passed_with_a_dask_array_uses_the_standard_conversion():
    assert xpm.rand_score(da.arange(3), [2**63 + 1, 2**63, -1]) == 1
    with pytest.raises(ValueError, match="missing value"):
        xpm.accuracy_score(da.from_array(np.array(["a", "nan"])), ["a", np.nan])
