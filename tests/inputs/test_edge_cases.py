"""Input at the edges of what is accepted gives the right value, or an error that names the cause."""

import sys

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn.metrics as sk
import torch
from backends import assert_results_close

import xpmetrics as xpm
from xpmetrics.errors import import_optional_module

LABELS, SCORES = ["ham", "ham", "spam", "spam"] * 5, np.array([0.1, 0.4, 0.35, 0.8] * 5)


@pytest.mark.parametrize("make_series", [lambda s, name: pd.Series(s, name=name), lambda s, name: pl.Series(name, s)])
@pytest.mark.parametrize(
    "compute_auc",
    [
        xpm.roc_auc_score,
        lambda y_true, scores: xpm.ScoreCounts(["ham", "spam"]).update(y_true, proba=scores).roc_auc(),
        lambda y_true, scores: xpm.delong_interval(y_true, scores).estimate,
        lambda y_true, scores: xpm.delong_test(y_true, scores, np.zeros(20)).estimate + 0.5,
    ],
)
def test_score_series_named_after_the_first_class_raises(make_series, compute_auc):
    with pytest.raises(ValueError, match=r"columns \['ham'\]"):
        compute_auc(LABELS, make_series(1 - SCORES, "ham"))
    for name in ("spam", "score"):
        assert_results_close(compute_auc(LABELS, make_series(SCORES, name)), 0.75)


def test_brier_score_checks_the_name_of_its_column():
    scores = pd.Series(1 - SCORES, name="ham")
    with pytest.raises(ValueError, match=r"columns \['ham'\]"):
        xpm.brier_score_loss(LABELS, scores, pos_label="spam")
    assert_results_close(xpm.brier_score_loss(LABELS, scores, pos_label="ham"), 0.158125)


def test_delong_takes_pos_label():
    scores = pd.Series(1 - SCORES, name="ham")
    assert xpm.delong_interval(LABELS, scores, pos_label="ham") == pytest.approx(xpm.delong_interval(LABELS, SCORES))
    assert xpm.delong_test(LABELS, scores, np.zeros(20), pos_label="ham").estimate == pytest.approx(0.25)
    with pytest.raises(ValueError, match="pos_label is 'ham'"):
        xpm.delong_interval(xpm.ScoreCounts(["ham", "spam"]).update(LABELS, proba=SCORES), pos_label="ham")


@pytest.mark.parametrize(("labels", "ignore_index"), [(["a", "b"], -1), ([0, 1], "0")])
def test_ignore_index_of_another_type_raises(labels, ignore_index):
    for call in (
        lambda: xpm.ConfusionMatrix(labels, ignore_index=ignore_index),
        lambda: xpm.ScoreCounts(labels, ignore_index=ignore_index),
        lambda: xpm.MultilabelCounts(labels, ignore_index="0"),
        lambda: xpm.ClassCounts.from_predictions(labels, labels, ignore_index=ignore_index),
        lambda: xpm.ContingencyCounts(ignore_index=ignore_index).update(labels, labels),
    ):
        with pytest.raises(ValueError, match="ignore_index in the type of the labels"):
            call()


@pytest.mark.parametrize(("dtype", "label", "ignored"), [("uint8", 156, -100), ("uint8", 255, -1), ("int8", 44, 300)])
def test_ignore_index_does_not_wrap_to_a_narrow_dtype(array_backend, dtype, label, ignored):
    y_true = array_backend([label, label, 0], dtype)
    scores = array_backend(np.eye(256, dtype="f4")[[label, label, 0]])
    for ignore_index in (ignored, [ignored, -1000], [-1000, ignored, 1000]):
        for counts in (
            xpm.ClassCounts(256, ignore_index=ignore_index).update(y_true, y_true),
            xpm.ClassCounts([label, 0], ignore_index=ignore_index).update(y_true, y_true),
            xpm.ClassCounts.from_predictions(y_true, y_true, ignore_index=ignore_index),
            xpm.ContingencyCounts(ignore_index=ignore_index).update(y_true, y_true),
            xpm.TopKCounts(256, ignore_index=ignore_index).update(y_true, logits=scores),
            xpm.ScoreCounts(256, ignore_index=ignore_index).update(y_true, logits=scores),
        ):
            assert_results_close(counts.total_weight, 3)


@pytest.mark.filterwarnings("ignore:.*share a bin")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("class_count", [2, 3])
def test_extreme_logits_raise_no_floating_point_error(host_backend, dtype, class_count):
    y_true = np.arange(12) % class_count
    logits = np.random.default_rng(0).choice([0, 1e-30, 95, -95, 730, -730, 1e30, -1e30], (12, class_count))

    def compute_metrics():
        arguments = {"y_true": host_backend(y_true), "logits": host_backend(logits, dtype)}
        values = xpm.TopKCounts(class_count).update(**arguments).scalars(["log_loss", "perplexity"])
        for bins in (None, 10, "auto"):
            counts = xpm.ScoreCounts(class_count, bins=bins).update(**arguments)
            names = ["roc_auc", "average_precision", "calibration_error"]
            values |= counts.scalars(names, prefix=str(bins))
        return values

    with np.errstate(all="raise"):
        actual = compute_metrics()
    assert actual == pytest.approx(compute_metrics())


def test_two_columns_may_exceed_one_by_rounding(array_backend):
    y_true, proba = array_backend([0, 1, 1, 0]), np.array([[1, 0], [0, 1], [0.6, 0.4], [0.5, 0.5]]) + 1e-5
    for bins in (None, 100):
        assert_results_close(xpm.ScoreCounts(2, bins=bins).update(y_true, proba=array_backend(proba)).roc_auc(), 0.75)
    assert_results_close(xpm.roc_auc_score(y_true, array_backend(proba)), 0.75)
    assert_results_close(xpm.log_loss(y_true, array_backend(proba)), -np.log(0.2) / 4, 1e-4)
    with pytest.raises(ValueError, match=r"must be in \[0, 1\]"):
        xpm.ScoreCounts(2).update(y_true, proba=array_backend(proba + 1e-3)).roc_auc()


def test_columns_of_a_group_matrix_form_tuple_keys(array_backend):
    y_true, group = array_backend([0, 1, 1]), np.array([[1, 5], [0, 5], [1, 5]])
    counts = xpm.ClassCounts(2, groups="auto").update(y_true, y_true, group=array_backend(group))
    assert counts.groups == [(0, 5), (1, 5)]
    assert counts.empty().update(y_true, y_true, group=group.astype(str)).groups == [("0", "5"), ("1", "5")]
    tokens = array_backend(np.ones((3, 2), int))
    assert counts.empty().update(tokens, tokens, group=group).groups == [0, 1, 5]


def test_intervals_keep_their_order():
    ages, expected = pd.cut(pd.Series([50, 7, 3, 101]), [0, 5, 10, 100, 200]), [0, 1, 1, 0]
    names = list(map(str, ages.cat.categories))
    for groups in ("auto", ages.cat.categories):
        counts = xpm.ClassCounts(2, groups=groups).update([1, 1, 1, 1], [1, 1, 0, 0], group=ages)
        restored = counts.empty().load_state_dict(counts.state_dict())
        assert (counts.groups, restored.groups, restored.by_group().accuracy().tolist()) == (names, names, expected)


@pytest.mark.parametrize("categories", [["low", "high"], [2, 1]])
def test_ordered_categorical_scores_must_be_increasing_numbers(categories):
    with pytest.raises(ValueError, match=r"ordered categorical.*codes"):
        xpm.roc_auc_score([0, 1], pd.Categorical(categories, categories, ordered=True))
    assert xpm.roc_auc_score([0, 1], pd.Categorical([1, 2], ordered=True)) == 1


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_scores_on_the_host(dtype):
    import jax.numpy as jnp

    scores = torch.tensor([0.125, 0.5, 0.25, 1.0])
    jax_scores = jnp.asarray(scores.numpy(), getattr(jnp, dtype))
    for narrow_scores in (scores.to(getattr(torch, dtype)), jax_scores, np.asarray(jax_scores)):
        counts = xpm.ConfusionMatrix(2)
        with xpm.use_tier("numba"):
            for _ in range(4):
                counts.update(torch.tensor([0, 0, 1, 1]), proba=narrow_scores)
        assert (counts.accuracy(), xpm.roc_auc_score([0, 0, 1, 1], narrow_scores)) == (0.5, 0.75)


def test_arrow_extension_types():
    labels = pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 2, 1], pa.int8()))
    logits = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[1.0, 0], [0, 1], [1, 0]]))
    for convert in (lambda column: column, lambda column: pa.chunked_array([column[:1], column[1:]])):
        assert xpm.ClassCounts(2).update(convert(labels), logits=convert(logits)).recall() == 0.5


def test_dask_arrays_with_unknown_chunk_sizes():
    y_true, y_pred, keep_mask = np.random.default_rng(0).integers(2, size=(3, 40))
    expected_arrays = y_true[keep_mask > 0], y_pred[keep_mask > 0]

    def filter_lazily(array, chunk_size):
        return da.from_array(array, chunk_size)[da.from_array(keep_mask > 0, chunk_size)]

    for y_pred_form in (
        filter_lazily(y_pred, 10),
        filter_lazily(y_pred, 7),
        filter_lazily(y_pred, 11),
        expected_arrays[1],
    ):
        lazy_true = filter_lazily(y_true, 10)
        for name in ("f1_score", "roc_auc_score", "adjusted_rand_score"):
            assert_results_close(getattr(xpm, name)(lazy_true, y_pred_form), getattr(sk, name)(*expected_arrays))
        assert xpm.ClassCounts(2).update(lazy_true, y_pred_form).total_weight == keep_mask.sum()


def test_import_error_names_a_version_conflict(tmp_path, monkeypatch):
    (tmp_path / "conflicting_package.py").write_text("raise ImportError('needs NumPy 2.5 or less')")
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    with pytest.raises(ImportError, match=r"failed to import: needs NumPy 2\.5 or less$"):
        import_optional_module("conflicting_package", "conflicting-package")
    with pytest.raises(ImportError, match="pip install absent-package"):
        import_optional_module("absent_package.module", "absent-package")
