"""Each input container and dtype gives the same result as a NumPy array, or an error that names the cause."""

import enum
import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import sklearn.metrics as sk
import torch
from backends import assert_results_close
from optional_packages import import_optional

import xpmetrics as xpm

pl = import_optional("polars")

Y_TRUE, Y_PRED = np.array([0, 2, 1, 2, 2, 0, 1]), np.array([0, 1, 1, 2, 0, 0, 1])
MATRIX = sk.confusion_matrix(Y_TRUE, Y_PRED)
STRING_LABELS = np.array(["ant", "bée", "cat"])
Animal = enum.StrEnum("Animal", {"ant": "ant", "bee": "bée", "cat": "cat"})


def to_read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def to_unaligned_field(values):
    record = np.zeros(values.shape, [("pad", "u1"), ("value", values.dtype)])
    record["value"] = values
    return record["value"]


GENERIC_FORMS = {
    "list": lambda v: v.tolist(),
    "tuple": lambda v: tuple(v.tolist()),
    "list of scalars": list,
    "object": lambda v: v.astype(object),
    "column": lambda v: v[:, None],
    "nested list": lambda v: v[:, None].tolist(),
    "read-only": to_read_only,
    "strided": lambda v: np.repeat(v, 2)[::2],
    "reversed": lambda v: v[::-1].copy()[::-1],
    "unaligned": to_unaligned_field,
    "big-endian": lambda v: v.astype(v.dtype.newbyteorder(">")),
    "masked array, empty mask": np.ma.array,
    "pandas": lambda v: pd.Series(v, index=range(len(v), 0, -1)),
    "pandas object": lambda v: pd.Series(v, dtype=object),
    "pandas index": pd.Index,
    "pandas nullable": lambda v: pd.array(v.tolist()),
    "pandas categorical": lambda v: pd.Series(pd.Categorical(v, [v[1].item() * 3, *np.unique(v)[::-1]])),
    "pandas arrow": lambda v: pd.Series(v).convert_dtypes(dtype_backend="pyarrow"),
    "pandas frame": lambda v: pd.DataFrame({"label": v}),
    "polars": pl.Series,
    "polars frame": lambda v: pl.DataFrame({"label": v}),
    "arrow": pa.array,
    "arrow chunks": lambda v: pa.chunked_array([v[:2], v[2:]]),
    "arrow dictionaries": lambda v: pa.chunked_array([pa.array(p).dictionary_encode() for p in (v[:2], v[2:])]),
}
NUMERIC_FORMS = {
    "floats": lambda v: v.astype("f4"),
    "long floats": lambda v: v.astype(np.longdouble),
    "negative": lambda v: v - 5,
    "sparse": lambda v: v * 10**15 - 7,
    "large floats": lambda v: v * 1e18,
    "beyond int64": lambda v: v.astype("u8") + np.uint64(2**63),
    "beyond uint64": lambda v: [10**30 + x for x in v.tolist()],
    "bfloat16": lambda v: torch.tensor(v).bfloat16(),
    "list of tensors": lambda v: list(torch.tensor(v)),
    "pandas sparse": lambda v: pd.Series(pd.arrays.SparseArray(v)),
}
STRING_FORMS = {
    "bytes": lambda v: np.char.encode(v, "utf-8"),
    "StringDType": lambda v: v.astype(np.dtypes.StringDType()),
    "enum": lambda v: [Animal(x) for x in v],
    "polars categorical": lambda v: pl.Series(v).cast(pl.Categorical),
    "polars enum": lambda v: pl.Series(v).cast(pl.Enum(["cat", "unused", "bée", "ant"])),
}
FORMS = {
    **GENERIC_FORMS,
    **NUMERIC_FORMS,
    **{
        f"string: {name}": lambda v, form=form: form(STRING_LABELS[v])
        for name, form in (GENERIC_FORMS | STRING_FORMS).items()
    },
}


@pytest.mark.parametrize("name", FORMS)
def test_label_forms(host_backend, name):
    y_true, y_pred = FORMS[name](Y_TRUE), FORMS[name](Y_PRED)
    assert_results_close(xpm.confusion_matrix(y_true, y_pred), MATRIX)
    assert_results_close(xpm.accuracy_score(y_true, y_pred), 5 / 7)
    counts = xpm.ConfusionMatrix.from_predictions(y_true, y_pred)
    assert_results_close(counts.update(y_true, y_pred).to_array(), 2 * MATRIX)
    proba = np.eye(3)[Y_PRED] * 0.7 + 0.1
    assert_results_close(xpm.log_loss(y_true, proba), sk.log_loss(Y_TRUE, proba))
    if name in GENERIC_FORMS or name.startswith("string"):
        numpy_pred = STRING_LABELS[Y_PRED] if name.startswith("string") else Y_PRED
        assert_results_close(xpm.f1_score(y_true, numpy_pred, average=None), sk.f1_score(Y_TRUE, Y_PRED, average=None))


@pytest.mark.parametrize("name", [name for name in GENERIC_FORMS if "categorical" not in name])
def test_score_and_weight_forms(host_backend, name):
    scores, weights, form = np.linspace(0.1, 0.9, 7), np.arange(7) / 2, GENERIC_FORMS[name]
    assert_results_close(
        xpm.roc_auc_score(Y_TRUE == 2, form(scores), sample_weight=form(weights)),
        sk.roc_auc_score(Y_TRUE == 2, scores, sample_weight=weights),
    )
    counts = xpm.ConfusionMatrix(2).update(Y_TRUE == 2, proba=form(scores), sample_weight=form(weights))
    assert_results_close(counts.accuracy(), sk.accuracy_score(Y_TRUE == 2, scores >= 0.5, sample_weight=weights))


INDICATOR_FORMS = {
    "lists": lambda m: m.tolist(),
    "fortran": np.asfortranarray,
    "torch bool": lambda m: torch.tensor(m).bool(),
    "pandas": pd.DataFrame,
    "pandas mixed": lambda m: pd.DataFrame(m).astype({0: "boolean", 1: "Int8", 2: "float64[pyarrow]"}),
    "pandas sparse": lambda m: pd.DataFrame(m).astype(pd.SparseDtype(int, 0)),
    "series of lists": lambda m: pd.Series(m.tolist()),
    "polars": lambda m: pl.DataFrame(m.astype(bool), orient="row"),
    "polars lists": lambda m: pl.Series(m.tolist()),
    "arrow": lambda m: pa.table(dict(zip("abc", m.T, strict=True))),
    "csr": scipy.sparse.csr_array,
    "csc matrix": scipy.sparse.csc_matrix,
    "coo with stored zeros": lambda m: scipy.sparse.coo_array((m.ravel(), np.indices(m.shape).reshape(2, -1))),
}


@pytest.mark.parametrize("name", INDICATOR_FORMS)
@pytest.mark.parametrize("weight", [None, np.arange(7) / 3])
def test_indicator_forms(host_backend, name, weight):
    y_true = np.eye(3, dtype=int)[Y_TRUE] | [0, 0, 1]
    y_pred = 1 - np.eye(3, dtype=int)[Y_PRED]
    form = INDICATOR_FORMS[name]
    for data in ((form(y_true), form(y_pred)), (form(y_true), y_pred), (y_true, form(y_pred))):
        for options in ({}, {"samplewise": True, "labels": [2, 0]}):
            expected = sk.multilabel_confusion_matrix(y_true, y_pred, sample_weight=weight, **options)
            assert_results_close(
                xpm.multilabel_confusion_matrix(*data, sample_weight=weight, **options), np.round(expected, 12)
            )
    counts = xpm.MultilabelCounts(3).update(
        form(y_true), proba=y_pred * 0.8, sample_weight=weight, mask=np.arange(7) < 6
    )
    assert_results_close(
        counts.f1(average="samples"),
        sk.f1_score(y_true[:6], y_pred[:6], average="samples", sample_weight=None if weight is None else weight[:6]),
    )


def test_sparse_indicators_stay_sparse():
    labels = scipy.sparse.eye_array(300_000, format="csr")  # 90 GB if dense.
    assert xpm.f1_score(labels, labels, average="samples") == 1
    with pytest.raises(ValueError, match="y_pred contains 2"):
        xpm.f1_score(labels, 2 * labels, average="macro")


def test_memory_mapped(tmp_path, host_backend):
    np.save(tmp_path / "truth.npy", Y_TRUE)
    assert_results_close(xpm.confusion_matrix(np.load(tmp_path / "truth.npy", mmap_mode="r"), Y_PRED), MATRIX)


def test_bools_stored_as_255(host_backend):
    mask = np.array([255, 0, 255], np.uint8).view(bool)
    assert_results_close(xpm.confusion_matrix(mask, np.array([True, False, False])), [[1, 0], [1, 1]])
    assert_results_close(xpm.accuracy_score(mask, np.array([True, False, False])), 2 / 3)


def test_repeated_calls_read_every_nonzero_bool_byte_as_true(host_backend):
    y_true, y_pred = np.array([1, 0, 2, 255], np.uint8).view(bool), np.array([True, False, True, False])
    for _ in range(2):  # The second call takes the fast path.
        assert_results_close(xpm.accuracy_score(y_true, y_pred), 3 / 4)
    scores = np.eye(3)
    xpm.top_k_accuracy_score(y_true[:3], scores[:, :2].copy(), k=1)
    with pytest.raises(ValueError, match="y_true has 2 classes"):
        xpm.top_k_accuracy_score(y_true[:3], scores, k=1)


def test_report_preserves_the_label_type():
    for labels, expected_key in (([True, False], "False"), ([1.0, 0.0], "0.0"), ([1, 0], "0")):
        assert next(iter(xpm.classification_report(labels, labels, output_dict=True))) == expected_key


def test_y_true_and_weights_move_to_the_backend_of_the_predictions(array_backend):
    for y_true in (Y_TRUE.tolist(), pd.Series(Y_TRUE, dtype="category"), torch.tensor(Y_TRUE).numpy()):
        result = xpm.confusion_matrix(y_true, array_backend(Y_PRED), sample_weight=[1.0] * 7)
        assert array_backend.is_native_result(result)
        assert_results_close(result, MATRIX)


def test_integers_beyond_float64_precision_stay_distinct(host_backend):
    large_integers = [2**53, 2**53 + 1]
    for y_true, y_pred in (
        (pd.Series(large_integers, dtype="Int64"), pd.Series(large_integers[::-1], dtype="Int64")),
        (np.array(large_integers, "i8"), np.array(large_integers[::-1], "u8")),
        ([2**63, -1], [2**63 + 1, 2**64 - 1]),
    ):
        assert xpm.accuracy_score(y_true, y_pred) == xpm.f1_score(y_true, y_pred, average="macro") == 0


def test_masked_entries_are_not_counted(array_backend):
    y_true = np.ma.array([0, 1, 99, 1], mask=[0, 0, 1, 0])
    assert_results_close(xpm.confusion_matrix(y_true, array_backend([0, 1, 5, 0])), [[1, 0], [1, 1]])
    assert_results_close(xpm.accuracy_score(y_true, array_backend([0, 1, 5, 0])), 2 / 3)
    assert_results_close(xpm.ConfusionMatrix(2).update(y_true, array_backend([0, 1, 5, 0])).accuracy(), 2 / 3)
    assert_results_close(xpm.roc_auc_score(y_true, array_backend([0.1, 0.2, math.nan, 0.3])), 1)
    assert_results_close(xpm.accuracy_score(np.ma.masked_invalid([0, 1, math.nan]), array_backend([0, 0, 0])), 0.5)
    assert_results_close(
        xpm.hamming_loss(np.ma.masked_equal([[0, 9], [1, 1]], 9), array_backend([[0, 1], [1, 0]])), 1 / 3
    )


def test_missing_values_may_be_masked_out():
    assert xpm.ConfusionMatrix(["a", "b"]).update(["a", None], ["a", "b"], mask=[True, False]).accuracy() == 1


@pytest.mark.parametrize(
    "y_true",
    [
        ["a", math.nan],
        ["a", None],
        [1, None],
        [1, pd.NA],
        np.array([1, math.nan]),
        np.array(["a", None], np.dtypes.StringDType(na_object=None)),
        pd.Series([1, None], dtype="Int64"),
        pd.Series(["a", None]),
        pd.Series(["a", None], dtype="category"),
        pl.Series([1, None]),
        pl.Series(["a", None]),
        pa.array([1, None]),
        pa.array(["a", None]),
    ],
)
def test_missing_values_raise(y_true):
    for call in (xpm.accuracy_score, xpm.f1_score, lambda a, _: xpm.roc_auc_score(a, [0.1, 0.2], max_fpr=0.5)):
        with pytest.raises(ValueError, match="y_true contains a missing value"):
            call(y_true, y_true)


@pytest.mark.parametrize(
    ("y_true", "y_pred", "message"),
    [
        ([1, "b"], ["1", "b"], "mix strings"),
        ([1, 2], ["1", "2"], "mix strings"),
        ([0, 1], [0, 1, 1], "Each label needs one prediction"),
        ([], [], "empty"),
        (1, 1, "sequences"),
        ([0, 1], [[0.2, 0.8], [0.6, 0.4]], "argmax"),
        ([[0], [1, 2]], [[0], [1, 2]], "unequal length"),
        ({0, 1}, [0, 1], "got set"),
        (np.array([1j, 2j]), [0, 1], "complex"),
        (pd.to_datetime(["2020-01-01"]), [0], "mix strings"),
        (pd.to_timedelta([1]), [0], "dtype timedelta"),
    ],
)
def test_ambiguous_input_raises(y_true, y_pred, message):
    for function in (xpm.accuracy_score, xpm.confusion_matrix):
        with pytest.raises(ValueError, match=message):
            function(y_true, y_pred)


def test_jax_without_64_bits():
    import jax
    from backends import patch_backend_lookup

    from xpmetrics.backends.jax import JaxDevice

    y_true, y_pred = jax.numpy.asarray(Y_TRUE), jax.numpy.asarray(Y_PRED)
    assert isinstance(xpm.f1_score(y_true, y_pred, average="macro"), jax.Array)
    assert_results_close(
        xpm.ConfusionMatrix(3).update(y_true, logits=jax.nn.one_hot(y_pred, 3, dtype="bfloat16")).to_array(), MATRIX
    )
    with pytest.raises(TypeError, match="traced"):
        jax.jit(xpm.accuracy_score)(y_true, y_pred)
    with patch_backend_lookup(type(y_pred), JaxDevice("mock device", supports_64_bit=False)):
        counts = xpm.ConfusionMatrix(3).update(Y_TRUE, y_pred)
        assert_results_close(counts.to_array(), MATRIX)
        assert_results_close(counts.mcc(), sk.matthews_corrcoef(Y_TRUE, Y_PRED), 1e-6)
        for _ in range(28):
            counts = counts + counts
        assert_results_close(counts.to_array(), MATRIX * 2**28)
        with pytest.raises(OverflowError, match="jax_enable_x64"):
            (counts + counts).to_array()


def test_a_device_without_float64():
    import array_api_strict as strict

    device = strict.Device("no_float64")
    y_true, y_pred = (strict.asarray(np.tile(v, 3000).astype("i4"), device=device) for v in (Y_TRUE, Y_PRED))
    result = xpm.f1_score(y_true, y_pred, average="macro", sample_weight=np.full(21_000, 0.1))
    assert (result.device, result.dtype) == (device, strict.float32)
    assert float(result) == pytest.approx(sk.f1_score(Y_TRUE, Y_PRED, average="macro"), rel=1e-6)
    assert float(xpm.roc_auc_score(y_true == 2, strict.astype(y_pred, strict.float32))) == pytest.approx(
        sk.roc_auc_score(Y_TRUE == 2, Y_PRED)
    )


def test_masks_are_preserved_in_lists_and_dask_arrays():
    import dask.array as da

    y_true = np.ma.array([0, 1, 1], mask=[0, 0, 1])
    assert xpm.ConfusionMatrix(2).update([y_true, y_true], [[0, 1, 0]] * 2).accuracy() == 1
    assert xpm.roc_auc_score(da.from_array(y_true, asarray=False), [0.5, 0.9, 0.1]) == 1


def test_a_list_of_tensors_with_gradients():
    assert xpm.roc_auc_score([0, 1], list(torch.tensor([0.1, 0.5], requires_grad=True).bfloat16())) == 1


@pytest.mark.parametrize("bins", [None, 10])
def test_sparse_y_true_with_streamed_scores(bins):
    counts = xpm.ScoreCounts(2, True, bins).update(
        scipy.sparse.eye_array(2), proba=[[0.9, 0.1], [0.75, 0.9]], mask=[1, 1]
    )
    assert counts.roc_auc() == 1


def test_empty_lists_count_nothing():
    assert xpm.ConfusionMatrix(3).update([], logits=[]).total_weight == 0
    assert xpm.MultilabelCounts(3).update([], []).total_weight == 0
    assert xpm.ScoreCounts(2).update([], logits=[]).update([0, 1], proba=[0.1, 0.2]).roc_auc() == 1


@pytest.mark.parametrize("enable_x64", [False, True])
def test_jax_results_under_a_transfer_guard(enable_x64):
    import jax

    with jax.enable_x64(enable_x64):
        labels = jax.numpy.arange(6) % 3
        with jax.transfer_guard_host_to_device("disallow"):
            results = [xpm.f1_score(labels, labels, average=average) for average in ("macro", None)]
    for result, expected in zip(results, (1, [1, 1, 1]), strict=True):
        assert (result.dtype, result.device) == ("float64" if enable_x64 else "float32", labels.device)
        assert_results_close(result, expected)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="long double is float64 here")
def test_long_double_labels_are_never_merged():
    labels = np.array([0, 1, 2], np.longdouble)
    assert xpm.accuracy_score(labels, labels[::-1]) == 1 / 3
    with pytest.raises(ValueError, match="y_true contains numbers that exceed"):
        xpm.accuracy_score(labels + 2**60, labels[::-1] + 2**60)
