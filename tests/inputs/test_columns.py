"""A column of any data frame library gives the result of a list, also if it is empty or has missing values."""

import datetime
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from optional_packages import import_optional
from processes import measure_peak_memory

import xpmetrics as xpm

pl = import_optional("polars")

Y_TRUE, Y_PRED = np.array([0, 1, 1, 0, 1, 0]), np.array([0, 1, 0, 0, 1, 1])
NAMES, SCORES = list("abbaba"), [0.1, 0.9, 0.4, 0.3, 0.8, 0.6]
DATES = [datetime.date(2020, 1, day) for day in (3, 1, 2, 3, 1, 2)]
CONVERTERS = {
    "arrow": lambda array: array,
    "arrow-chunks": lambda array: pa.chunked_array([array[:1], array[1:]]),
    "arrow-dictionaries": lambda array: pa.chunked_array([part.dictionary_encode() for part in (array[:2], array[2:])]),
    "polars": lambda array: pl.Series(array),
    "pandas": lambda array: array.to_pandas(),
    "pandas-arrow": lambda array: pd.Series(array, dtype=pd.ArrowDtype(array.type)),
    "pandas-nullable": lambda array: array.to_pandas().convert_dtypes(),
    "pandas-categorical": lambda array: array.to_pandas().astype("category"),
    "pandas-ordered": lambda array: pd.Categorical(array.to_pandas(), ordered=True),
}


def count_column(argument_name, column, mask):
    arguments = {"y_true": Y_TRUE[: len(column)], "y_pred": Y_PRED[: len(column)], argument_name: column}
    if argument_name == "proba":
        del arguments["y_pred"]
    counts = xpm.ConfusionMatrix(2, groups="auto" if argument_name == "group" else None).update(**arguments, mask=mask)
    by_group = counts.by_group() if counts.groups else counts
    return counts.groups, np.asarray(by_group).tolist()


@pytest.mark.parametrize("converter_name", CONVERTERS)
@pytest.mark.parametrize(
    ("argument_name", "values"),
    [
        ("y_true", Y_TRUE.tolist()),
        ("y_pred", Y_PRED.astype(bool).tolist()),
        ("proba", SCORES),
        ("sample_weight", SCORES),
        ("group", [5, 3, 5, 3, 9, 9]),
        ("group", NAMES),
        ("group", DATES),
    ],
)
def test_column_equals_list(converter_name, argument_name, values):
    convert, arrow_type = CONVERTERS[converter_name], pa.array(values).type
    incomplete_values, mask = [*values[:2], None, *values[3:]], np.arange(6) != 2
    for rows, row_mask in ((values, None), (incomplete_values, mask), ([], None)):
        actual = count_column(argument_name, convert(pa.array(rows, arrow_type)), row_mask)
        assert actual == count_column(argument_name, rows, row_mask)
    with pytest.raises(ValueError, match=f"{argument_name} contains"):
        count_column(argument_name, convert(pa.array(incomplete_values, arrow_type)), None)


parametrize_list_column = pytest.mark.parametrize(
    "convert",
    [
        pa.array,
        lambda rows: pa.chunked_array([rows[:1], rows[1:]], pa.large_list(pa.float64())),
        lambda rows: pa.array([[9.0], *rows])[1:],
        lambda rows: pl.Series(rows),
        pd.Series,
        lambda rows: pd.Series([torch.from_numpy(np.array(row, float)) for row in rows], dtype=object),
        lambda rows: pd.Series(rows, dtype=pd.ArrowDtype(pa.list_(pa.float64()))),
    ],
)


@parametrize_list_column
@pytest.mark.parametrize("logits", [[[-2.0, -1.0], [-3.0, -1.0, -2.0]], [[-2.0, -1.0], [-3.0, -1.0]]])
def test_column_of_choices_is_padded_below_every_score(convert, logits):
    counts = xpm.TopKCounts(3).update([1, 1], logits=convert(logits))
    assert counts.accuracy() == 1
    assert counts.log_loss() == xpm.TopKCounts(3).update([1, 1], logits=logits).log_loss()
    with pytest.raises(ValueError, match="choice that its item does not have"):
        counts.update([2, 1], logits=convert(logits))


@parametrize_list_column
def test_column_of_lists_equals_nested_list(convert):
    proba = [[1 - score, score] for score in SCORES]
    assert xpm.log_loss(Y_TRUE, convert(proba)) == xpm.log_loss(Y_TRUE, np.array(proba))
    sentence_counts = xpm.ConfusionMatrix(2).update(convert([[0.0, 1.0], [1.0]]), [[0, 0], [1]])
    assert np.asarray(sentence_counts).tolist() == [[1, 0], [1, 1]]
    with pytest.raises(ValueError, match="contains"):
        xpm.log_loss([0, 1], convert([[0.5, 0.5], [0.5, None]]))


@parametrize_list_column
def test_one_long_list_does_not_pad_all_others(convert):
    sentences = convert([[1.0]] * 3000 + [[0.0] * 3000])
    counts = xpm.ConfusionMatrix(2).update(sentences, sentences)
    assert counts.to_array().tolist() == [[3000, 0], [0, 3000]]
    assert measure_peak_memory(lambda: counts.update(sentences, sentences)) < 3000 * 3000


@pytest.mark.parametrize("convert", [list, tuple, lambda values: np.array(values, object)])
@pytest.mark.parametrize("scores", [[1, 255, 2], [1, 256, -2], [1, 2.5, 2], [1.5, 3, 2], [True, 3, 2]])
def test_later_number_of_another_type_or_range_is_read_exactly(convert, scores):
    assert xpm.roc_auc_score([0, 1, 0], convert(scores)) == 1


def test_large_integers_in_a_list_stay_distinct():
    assert xpm.roc_auc_score([0, 1, 0], [1, 2**62 + 1, 2**62]) == 1


@pytest.mark.parametrize(
    "scores", [[0.5, "0.7"], [1, "2"], [0.5, None], [0.5, np.complex128(1j)], [[0.5, 0.5], [0.5, "0.5"]]]
)
def test_later_value_that_is_not_a_number_raises(scores):
    with pytest.raises(ValueError, match=r"y_score (contains|has dtype)"):
        xpm.roc_auc_score([0, 1], scores)


@pytest.mark.parametrize("converter_name", ["arrow", "arrow-chunks", "polars"])
def test_struct_column_is_a_key_of_several_columns(converter_name):
    group = pa.StructArray.from_arrays([NAMES, Y_PRED], ["name", "band"])
    expected = count_column("group", list(zip(NAMES, Y_PRED.tolist(), strict=True)), None)
    assert count_column("group", CONVERTERS[converter_name](group), None) == expected


def test_binary_ids_raise():
    with pytest.raises(ValueError, match=r"group contains .* not UTF-8"):
        count_column("group", [b"\xff"] * 6, None)


@pytest.mark.parametrize("is_truth_reordered", [False, True])
def test_default_column_names_match_their_permutation(is_truth_reordered):
    y_true = y_pred = pd.DataFrame([[1, 0, 0], [0, 1, 1], [0, 0, 1]])
    y_true, y_pred = (y_true[[2, 0, 1]], y_pred) if is_truth_reordered else (y_true, y_pred[[2, 0, 1]])
    assert xpm.f1_score(y_true, y_pred, average="micro") == xpm.roc_auc_score(y_true, y_pred) == 1
    assert xpm.RankingCounts(1).update(y_true, scores=y_pred).mrr() == 1
    assert xpm.ConfusionMatrix(2, one_hot=False).update(y_true, y_pred).accuracy() == 1


@pytest.mark.parametrize("convert", [pa.array, lambda rows: pl.Series(rows), lambda rows: list(map(pd.Series, rows))])
def test_named_fields_are_matched_to_the_classes(convert):
    proba = convert([{"dog": 0.25, "cat": 0.75}, {"cat": 0.25, "dog": 0.75}])
    assert xpm.ConfusionMatrix(["cat", "dog"]).update(["cat", "dog"], proba=proba).accuracy() == 1
    assert xpm.log_loss(["cat", "dog"], proba) == pytest.approx(-np.log(0.75))


def test_unnamed_mask_beside_reordered_columns_is_ambiguous():
    y_true = pd.DataFrame({"b": [1, 1], "a": [0, 0]})
    assert xpm.MultilabelCounts(["a", "b"]).update(y_true, y_true, mask=y_true == 1).support().tolist() == [0, 2]
    with pytest.raises(ValueError, match="either order"):
        xpm.MultilabelCounts(["a", "b"]).update(y_true, y_true, mask=np.asarray(y_true == 1))


@pytest.mark.parametrize("convert", [pa.array, lambda rows: pl.Series(rows)])
@pytest.mark.parametrize("last_row", [[None], [None, 2**60]])
def test_large_integers_in_lists_with_a_null_stay_distinct(convert, last_row):
    y_true = [[2**60, 2**60 + 1], last_row]
    mask = [[label is not None for label in row] for row in y_true]
    assert xpm.ContingencyCounts().update(convert(y_true), mask, mask=mask).labels == [2**60, 2**60 + 1]


@pytest.mark.parametrize("convert", [pa.array, lambda rows: pl.Series(rows)])
@pytest.mark.parametrize("y_true", [[[0, 1, 1]], [[0, 1, 1], [0]], [[0, 1, 1], [], [1, 0, 0]]])
def test_column_of_token_logits(convert, y_true):
    logits = [np.eye(2)[labels].tolist() for labels in y_true]
    assert xpm.ConfusionMatrix(2, class_axis=-1).update(y_true, logits=convert(logits)).accuracy() == 1


def test_masked_entry_of_any_key_column_excludes_its_row():
    group = {"site": np.ma.MaskedArray([1, 2, 3], [0, 1, 0]), "band": [7, 7, 7]}
    assert xpm.ClassCounts(2, groups="auto").update([0, 1, 1], [0, 1, 1], group=group).groups == [(1, 7), (3, 7)]


def test_object_array_of_tuple_keys():
    keys = list(zip(NAMES, Y_PRED.tolist(), strict=True))
    assert count_column("group", pd.Series(keys).to_numpy(), None) == count_column("group", keys, None)


@parametrize_list_column
def test_unpadded_paths_in_columns(convert):
    y_true, paths = [[1.0, -100.0, 0.0], [1.0, 0.0]], [[1.0, 0.0], [1.0, 0.0]]
    for arguments in ((convert(y_true), paths), (y_true, convert(paths)), (convert(y_true), convert(paths))):
        assert xpm.SpanCounts(["O", "B-X"]).update(*arguments).f1() == 1


def test_series_of_images_of_different_sizes():
    images = pd.Series([np.ones((4, 4), int), np.ones((2, 4), int)], index=[7, 3])
    assert xpm.InstanceCounts().update(images, images).match_counts()[0].tolist() == [2]
    logits = np.broadcast_to(np.array([0.0, 1, 0])[:, None, None], (2, 3, 2, 2))
    assert xpm.ClassCounts(3, class_axis=1, resize="bilinear").update(images, logits=logits).accuracy() == 1


@pytest.mark.parametrize("convert", [pa.array, lambda rows: pl.Series(rows), lambda rows: list(map(pd.Series, rows))])
def test_named_scores_that_lack_a_class_are_not_padded(convert):
    with pytest.raises(ValueError, match="one entry for each of the 3 classes"):
        xpm.TopKCounts(list("abc")).update(["b", "a"], proba=convert([{"a": 0.3, "c": 0.7}, {"a": 0.8, "c": 0.2}]))


def test_empty_object_array_is_a_batch_of_no_images():
    images = np.empty(0, object)
    assert xpm.InstanceCounts().update(images, images).total_weight == 0


def test_pandas_rows_with_integer_keys_and_pandas_struct_column():
    rows = [pd.Series({1: 0.75, 0: 0.25}), pd.Series({1: 0.25, 0: 0.75})]
    assert xpm.ClassCounts(2).update([1, 0], proba=rows).accuracy() == 1
    struct = pa.array([row.rename(str).to_dict() for row in rows])
    assert xpm.ClassCounts(2).update([1, 0], proba=CONVERTERS["pandas-arrow"](struct)).accuracy() == 1
    group = [pd.Series([1, 2], list("xy")), pd.Series([1, 1], list("xy"))]
    assert xpm.ClassCounts(2, groups="auto").update([[0, 1], [1, 1]], [[0, 1], [1, 1]], group=group).groups == [1, 2]


@pytest.mark.filterwarnings("error")
def test_mixed_objects_cause_no_overflow_or_wide_strings():
    assert xpm.accuracy_score([-1, np.int8(100), np.int8(100)], [-1, 100, 100]) == 1
    y_true, counts = np.array([np.nan, "x" * 1000] + ["a"] * 5000, object), xpm.ClassCounts(["a"])
    update_counts = partial(counts.update, y_true, y_true, mask=y_true == "a")
    assert measure_peak_memory(update_counts) < 1000 * 5000
