"""Label metrics on seeded random data, compared with scikit-learn on every backend and tier."""

import itertools
import math

import numpy as np
import pytest
import sklearn.metrics as sk
from backends import assert_results_close
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate

import xpmetrics as xpm

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RATIOS = ["precision", "recall", "f1", "jaccard"]


def make_label_data(seed):
    rng = np.random.default_rng(seed)
    values = [[0, 1], [-1, 1], range(5), [-7, 3, 4, 10**10], range(3, 40)][seed % 5]
    y_true, y_pred = rng.choice(values, (2, rng.integers(4, 70)))
    y_pred = np.where(rng.random(y_true.size) < 0.4, y_true, y_pred)
    weight = np.append(1.5, rng.choice([0, 0.3, 1, 2.5], y_true.size - 1)) if seed % 2 else None
    subset = [y_true[0].item(), *[v for v in (*rng.permutation(values)[:2].tolist(), 99) if v != y_true[0]]]
    return list(values), y_true, y_pred, weight, subset


def make_batch_slices(rng, row_count):
    edges = [0, *np.sort(rng.integers(0, row_count + 1, 2)), row_count]
    return [slice(a, b) for a, b in itertools.pairwise(edges)]


def slice_optional(array, rows):
    return None if array is None else array[rows]


@pytest.mark.parametrize("seed", range(10))
def test_per_class_functions(array_backend, seed):
    values, y_true, y_pred, weight, subset = make_label_data(seed)
    averages = ["micro", "macro", "weighted", None] + ["binary"] * (len(values) == 2)
    for i, (average, labels) in enumerate(itertools.product(averages, [None, subset])):
        options = {"average": average, "labels": labels, "zero_division": [0, 1, math.nan, "warn"][(i + seed) % 4]}
        for name, extra_options in (
            ("precision_recall_fscore_support", {"beta": 0.5}),
            (f"{RATIOS[(i + seed) % 3]}_score", {}),
        ):
            expected = getattr(sk, name)(y_true, y_pred, sample_weight=weight, **options, **extra_options)
            assert_results_close(
                getattr(xpm, name)(
                    array_backend(y_true),
                    array_backend(y_pred),
                    sample_weight=array_backend(weight),
                    **options,
                    **extra_options,
                ),
                expected,
            )


@pytest.mark.parametrize("seed", range(10))
def test_other_functions(array_backend, seed):
    values, y_true, y_pred, weight, subset = make_label_data(seed)
    calls = [
        *((name, {}) for name in ("accuracy_score", "hamming_loss", "matthews_corrcoef", "cohen_kappa_score")),
        ("zero_one_loss", {"normalize": False}),
        ("jaccard_score", {"average": "weighted", "zero_division": 1}),
        ("balanced_accuracy_score", {"adjusted": bool(seed % 3)}),
        ("cohen_kappa_score", {"weights": "quadratic"}),
        ("cohen_kappa_score", {"weights": "linear", "labels": subset}),
        ("confusion_matrix", {"normalize": [None, "true", "pred", "all"][seed % 4]}),
        ("confusion_matrix", {"labels": subset}),
        ("multilabel_confusion_matrix", {}),
        ("multilabel_confusion_matrix", {"labels": subset}),
        *[("class_likelihood_ratios", {})] * (len(values) == 2),
    ]
    for name, options in calls:
        result = getattr(xpm, name)(
            array_backend(y_true), array_backend(y_pred), sample_weight=array_backend(weight), **options
        )
        assert_results_close(result, getattr(sk, name)(y_true, y_pred, sample_weight=weight, **options))
        assert array_backend.is_native_result(result[0] if isinstance(result, tuple) else result)


@pytest.mark.parametrize("seed", range(10))
def test_report(array_backend, seed):
    _, y_true, y_pred, weight, subset = make_label_data(seed)
    weight = None if weight is None else np.round(weight * 4) / 4  # Multiples of 0.25 sum exactly in any order.
    for labels in (None, subset):
        options = {"labels": labels, "digits": 5}
        actual = xpm.classification_report(
            array_backend(y_true), array_backend(y_pred), sample_weight=array_backend(weight), **options
        )
        assert actual == sk.classification_report(y_true, y_pred, sample_weight=weight, **options)
    actual = xpm.ConfusionMatrix.from_predictions(array_backend(y_true), array_backend(y_pred)).report().to_dict()
    expected = sk.classification_report(y_true, y_pred, output_dict=True)
    assert list(actual) == list(expected)
    for key, row in expected.items():
        assert actual[key] == pytest.approx(row)


@pytest.mark.parametrize("counts_class", [xpm.ConfusionMatrix, xpm.ClassCounts])
@pytest.mark.parametrize("seed", range(10))
def test_results_are_invariant_to_batching_and_merging(array_backend, counts_class, seed):
    values, y_true, y_pred, weight, subset = make_label_data(seed)
    streamed, batch_counts = counts_class(values), []
    for rows in make_batch_slices(np.random.default_rng(seed), y_true.size):
        for counts in (streamed, new_counts := counts_class(values)):
            counts.update(
                array_backend(y_true[rows]),
                array_backend(y_pred[rows]),
                sample_weight=array_backend(slice_optional(weight, rows)),
            )
        batch_counts.append(new_counts)
    for counts in (streamed, sum(batch_counts)):
        for name, average, labels in zip(RATIOS, ["macro", "weighted", "micro", None], [None, subset] * 2, strict=True):
            options = {"average": average, "labels": labels, "zero_division": 0}
            assert_results_close(
                getattr(counts, name)(**options),
                getattr(sk, f"{name}_score")(y_true, y_pred, sample_weight=weight, **options),
            )
        assert_results_close(counts.mcc(), sk.matthews_corrcoef(y_true, y_pred, sample_weight=weight))
        assert_results_close(counts.kappa(), sk.cohen_kappa_score(y_true, y_pred, sample_weight=weight))
        assert_results_close(
            counts.balanced_accuracy(), sk.balanced_accuracy_score(y_true, y_pred, sample_weight=weight)
        )
        assert_results_close(
            counts.multilabel_confusion_matrix(),
            sk.multilabel_confusion_matrix(y_true, y_pred, labels=values, sample_weight=weight),
        )
        assert_results_close(counts.total_weight, y_true.size if weight is None else weight.sum())


def make_multilabel_data(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(5, 50), [2, 3, 9, 300][seed % 4])
    y_true, proba = rng.random(shape) < 0.3, rng.random(shape) ** 2
    return (y_true.astype(["i8", "?", "f4"][seed % 3]), proba, rng.random(shape[0]) if seed % 2 else None)


@pytest.mark.parametrize("seed", range(6))
def test_multilabel_functions(array_backend, seed):
    y_true, proba, weight = make_multilabel_data(seed)
    y_pred = (proba > 0.5).astype(y_true.dtype)
    calls = [("accuracy_score", {}), ("hamming_loss", {}), ("multilabel_confusion_matrix", {})]
    calls.append(("multilabel_confusion_matrix", {"samplewise": True, "labels": [1, 0]}))
    for i, average in enumerate(["micro", "macro", "weighted", "samples", None]):
        options = {"average": average, "labels": [1, 0] if seed > 3 else None}
        calls.append(
            (
                "precision_recall_fscore_support",
                {"beta": 1 + seed % 2, "zero_division": [0, 1, math.nan][(i + seed) % 3], **options},
            )
        )
        calls.append(("jaccard_score", options))
    for name, options in calls:
        result = getattr(xpm, name)(
            array_backend(y_true), array_backend(y_pred), sample_weight=array_backend(weight), **options
        )
        assert_results_close(
            result, getattr(sk, name)(y_true.astype(int), y_pred.astype(int), sample_weight=weight, **options)
        )
    assert xpm.classification_report(
        array_backend(y_true), array_backend(y_pred), digits=5
    ) == sk.classification_report(y_true, y_pred, digits=5)


@pytest.mark.parametrize("seed", range(8))
def test_multilabel_streams(array_backend, seed):
    y_true, proba, weight = make_multilabel_data(seed)
    rng = np.random.default_rng(seed)
    threshold = rng.uniform(0.4, 0.9, y_true.shape[1]) if seed > 3 else 0.6
    counts = xpm.MultilabelCounts(y_true.shape[1], threshold=threshold)
    for i, rows in enumerate(make_batch_slices(rng, len(y_true))):
        predictions = [{"proba": proba}, {"logits": np.log(proba / (1 - proba))}, {"y_pred": proba >= threshold}][i]
        counts.update(
            array_backend(y_true[rows]),
            sample_weight=array_backend(slice_optional(weight, rows)),
            **{k: array_backend(v[rows]) for k, v in predictions.items()},
        )
    data = {"y_true": y_true.astype(int), "y_pred": (proba >= threshold).astype(int), "sample_weight": weight}
    for name, average in itertools.product(RATIOS, ["samples", "macro"]):
        options = {"average": average, "zero_division": seed % 2}
        assert_results_close(getattr(counts, name)(**options), getattr(sk, f"{name}_score")(**data, **options))
    options = {"beta": 2, "average": "samples", "zero_division": math.nan}
    assert_results_close(counts.fbeta(**options), sk.fbeta_score(**data, **options))
    assert_results_close(counts.exact_match(), sk.accuracy_score(**data))
    assert_results_close(counts.hamming_loss(), sk.hamming_loss(**data))


def test_multilabel_entries_can_be_ignored(array_backend):
    y_true = array_backend([[1, -1, 0], [-1, -1, -1], [1, 1, 0]])
    proba = array_backend([[0.9, math.nan, 0.1], [7, 7, 7], [0.9, 0.2, 0.8]])
    mask = array_backend([[True] * 3, [True] * 3, [True, True, False]])
    counts = xpm.MultilabelCounts(3, ignore_index=-1).update(y_true, proba=proba, mask=mask)
    assert_results_close(counts.multilabel_confusion_matrix(), [[[0, 0], [0, 2]], [[0, 0], [1, 0]], [[1, 0], [0, 0]]])
    assert_results_close((counts.accuracy(), counts.hamming_loss(), counts.f1(average="samples")), (0.5, 0.25, 5 / 6))


def test_unsupported_streamed_sample_averages_raise():
    counts = xpm.MultilabelCounts(200).update(np.ones((1, 200)), np.ones((1, 200)))
    for compute_metric in (
        lambda: counts.fbeta(2, average="samples"),
        lambda: counts.npv(average="samples"),
        lambda: counts.f1(average="samples", labels=[0]),
    ):
        with pytest.raises(ValueError, match="samples"):
            compute_metric()


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "u4", "u8", "f2", "f4", ">i4"])
def test_large_inputs_in_blocks_and_on_threads(host_backend, dtype):
    rng = np.random.default_rng(0)
    y_true, y_pred = rng.integers(0, 2 if dtype == "?" else 150, (2, 600_001))
    weight = rng.choice([0, 0.5, 2], y_true.size) if dtype in ("u1", "f4") else None
    expected = np.zeros((y_true.max() + 1,) * 2)
    np.add.at(expected, (y_true, y_pred), 1 if weight is None else weight)
    data = {"y_true": y_true.astype(dtype), "y_pred": y_pred.astype(dtype), "sample_weight": weight}
    assert_results_close(xpm.confusion_matrix(**data), expected)
    assert_results_close(xpm.precision_score(**data, average=None), np.diag(expected) / expected.sum(axis=0))
    assert_results_close(xpm.accuracy_score(**data), np.trace(expected) / expected.sum())


def test_functions_work_as_scorers_in_other_processes():
    features, y_true = load_iris(return_X_y=True)
    model = LogisticRegression(max_iter=500, alpha=100)
    scoring = {"f1": sk.make_scorer(xpm.f1_score, average="macro"), "sklearn_f1": "f1_macro"}
    scoring["auc"] = sk.make_scorer(xpm.roc_auc_score, response_method="predict_proba", multi_class="ovr")

    results = cross_validate(model, features, y_true, scoring=scoring | {"sklearn_auc": "roc_auc_ovr"}, n_jobs=2)
    assert_results_close(results["test_f1"], results["test_sklearn_f1"])
    assert_results_close(results["test_auc"], results["test_sklearn_auc"])
    search = GridSearchCV(model, {"alpha": [1e4, 0.1]}, scoring=sk.make_scorer(xpm.matthews_corrcoef), n_jobs=2)
    assert search.fit(features, y_true).best_params_ == {"alpha": 0.1}
