"""The examples of docs/segmentation.md, compared with MONAI and with mmsegmentation's definitions."""

import numpy as np
import pytest
import sklearn.metrics as sk
import torch
from backends import assert_results_close
from monai_metrics import DiceMetric, MeanIoU

import xpmetrics as xpm
from xpmetrics.backends import to_host

RNG = np.random.default_rng(0)
# Four cases: all classes present; class 3 only in y_pred; class 3 in neither array; only background in y_true.
Y_TRUE = np.stack([RNG.integers(0, class_count, (1, 4, 5, 3)) for class_count in (4, 3, 3, 1)])
Y_PRED = np.stack([RNG.integers(0, class_count, (1, 4, 5, 3)) for class_count in (4, 4, 3, 2)])


def encode_one_hot(masks):
    return (masks == np.arange(4).reshape(4, 1, 1, 1)).astype("f4")


def compute_monai_metric(metric, y_true, y_pred, **options):
    metric = metric(**options)
    metric(torch.from_numpy(y_pred), torch.from_numpy(y_true))
    return metric.aggregate().item()


@pytest.mark.parametrize("include_background", [True, False])
@pytest.mark.parametrize("ignore_empty", [True, False])
def test_dice_per_case_equals_monai(array_backend, include_background, ignore_empty):
    monai_options = {"include_background": include_background, "ignore_empty": ignore_empty}
    options = {"average": "present"} if ignore_empty else {"average": "macro", "zero_division": 1}
    options["labels"] = range(0 if include_background else 1, 4)
    y_true, y_pred = encode_one_hot(Y_TRUE), encode_one_hot(Y_PRED)
    one_hot_options = {"class_axis": 1, "one_hot": True, "groups": "per_row"}
    patch_counts = xpm.ClassCounts(4, groups="auto")
    for patch_slice in (np.s_[..., :1], np.s_[..., 1:]):
        patch_counts.update(array_backend(Y_TRUE[patch_slice]), array_backend(Y_PRED[patch_slice]), group=list("dbca"))
    for case_counts in (
        patch_counts,
        xpm.ClassCounts(4, **one_hot_options).update(array_backend(y_true), array_backend(y_pred)),
        xpm.ConfusionMatrix(4, **one_hot_options).update(
            array_backend(0.6 * y_true + 0.4 * y_pred), logits=array_backend(y_pred)
        ),
        xpm.MultilabelCounts(4, class_axis=1, groups="per_row").update(array_backend(y_true), array_backend(y_pred)),
    ):
        assert_results_close(
            case_counts.group_mean(lambda c: c.dice(**options)),
            compute_monai_metric(DiceMetric, y_true, y_pred, **monai_options),
            1e-6,
        )
        assert_results_close(
            case_counts.group_mean(lambda c: c.iou(**options)),
            compute_monai_metric(MeanIoU, y_true, y_pred, **monai_options),
            1e-6,
        )


@pytest.mark.parametrize("dtype", ["f4", "f2", "u1", bool])
def test_one_hot_masks_of_several_blocks(host_backend, dtype):
    y_true, y_pred = np.random.default_rng(1).integers(0, 4, (2, 2, 1, 50, 40, 40))
    masks = encode_one_hot(y_true).astype(dtype), encode_one_hot(y_pred).astype(dtype)
    counts = xpm.ConfusionMatrix(4, class_axis=1, one_hot=True).update(*masks)
    for invalid_pixel in ([0, 0, 0, 0], [0, 1, 1, 0]):
        masks[0][1, :, 49, 7, 7] = invalid_pixel
        with pytest.raises(ValueError, match="y_true is not one-hot"):
            counts.update(*masks)
    assert_results_close(counts.to_array(), sk.confusion_matrix(y_true.ravel(), y_pred.ravel()))


def test_pooled_means_equal_mmsegmentation(array_backend):
    # Class 3 occurs only in y_pred, and class 4 in neither array. mmsegmentation's mean skips 0 / 0.
    y_true, y_pred = np.where(Y_TRUE == 3, 255, Y_TRUE), Y_PRED
    matrix = sk.confusion_matrix(y_true.ravel(), y_pred.ravel(), labels=range(5))
    tp, true_counts, predicted_counts = matrix.diagonal(), matrix.sum(1), matrix.sum(0)
    with np.errstate(invalid="ignore"):
        iou = tp / (true_counts + predicted_counts - tp)
        dice = 2 * tp / (true_counts + predicted_counts)
        recall = tp / true_counts
    pixel_counts = xpm.ConfusionMatrix(5, ignore_index=255).update(array_backend(y_true), array_backend(y_pred))
    assert_results_close(pixel_counts.iou(average="macro"), np.nanmean(iou))
    assert_results_close(pixel_counts.dice(average="macro"), np.nanmean(dice))
    assert_results_close(pixel_counts.recall(average="present"), np.nanmean(recall))
    assert_results_close(pixel_counts.iou(average=None, zero_division=np.nan), iou)
    assert_results_close(xpm.recall_score(array_backend([0, 0, 1]), array_backend([0, 2, 1]), average="present"), 0.75)


def compute_monai_class_means(y_true, y_pred):
    metric = DiceMetric(reduction="mean_batch")
    metric(torch.from_numpy(y_pred), torch.from_numpy(y_true))
    return metric.aggregate().numpy()


def compute_dice_where_present(case):
    return np.where(to_host(case.support()) > 0, to_host(case.dice(average=None)), np.nan)


REGIONS = {"whole": [1, 2, 3], "core": [1, 3], "enhancing": [3]}


def encode_regions(masks):
    return np.concatenate([np.isin(masks, members) for members in REGIONS.values()], axis=1)


def count_cases(array_backend):
    return xpm.ConfusionMatrix(4, groups="per_row").update(array_backend(Y_TRUE), array_backend(Y_PRED))


def test_class_means_equal_monai_mean_batch(array_backend):
    cases = count_cases(array_backend)
    for counts, encode_masks in ((cases, encode_one_hot), (cases.merge_classes(REGIONS), encode_regions)):
        expected = compute_monai_class_means(encode_masks(Y_TRUE).astype("f4"), encode_masks(Y_PRED).astype("f4"))
        assert_results_close(counts.group_mean(compute_dice_where_present), expected, 1e-6)


def test_region_means_equal_nnunet_order(array_backend):
    # nnU-Net gives NaN to a region that neither mask contains, and averages the cases first and then the regions.
    y_true, y_pred = (encode_regions(masks).reshape(4, 3, -1) for masks in (Y_TRUE, Y_PRED))
    with np.errstate(invalid="ignore"):
        dice = 2 * (y_true & y_pred).sum(-1) / (y_true.sum(-1) + y_pred.sum(-1))
    assert np.isnan(dice).any()
    regions = count_cases(array_backend).merge_classes(REGIONS)
    assert_results_close(regions.group_mean("dice_per_class"), np.nanmean(dice, 0))
    assert_results_close(regions.group_gap("dice_per_class"), np.nanmax(dice, 0) - np.nanmin(dice, 0))
    expected_worst = zip(np.nanargmin(dice, 0), np.nanmin(dice, 0), strict=True)
    assert regions.worst_group("dice_per_class") == [(group, pytest.approx(value)) for group, value in expected_worst]


@pytest.mark.parametrize("metric", ["dice_per_class", compute_dice_where_present])
def test_class_means_are_logged_by_class_name(metric):
    # The group count equals the class count, so the shape of the result does not identify its axis.
    cases = xpm.ConfusionMatrix(4, groups="per_row").update(Y_TRUE[:3], Y_PRED[:3])
    scalars = cases.scalars({"dice": lambda counts: counts.merge_classes(REGIONS).group_mean(metric)})
    expected = cases.merge_classes(REGIONS).group_mean(metric)
    assert scalars == {f"dice/{name}": value for name, value in zip(REGIONS, expected, strict=True)}


@xpm.use_tier("scatter")  # The resamples would take long enough to compile a Numba kernel.
def test_class_means_skip_empty_groups_and_have_intervals():
    y_true, y_pred = np.random.default_rng(2).integers(0, 4, (2, 30, 20))
    cases = xpm.ConfusionMatrix(4, groups=31).update(y_true, y_pred, group=np.arange(30))
    expected = np.mean([sk.f1_score(*case, average=None) for case in zip(y_true, y_pred, strict=True)], axis=0)
    assert_results_close(cases.group_mean(lambda case: case.dice(average=None)), expected)
    interval = xpm.bootstrap(
        cases, lambda c: c.merge_classes(REGIONS).group_mean("dice_per_class"), n_resamples=100, rng=0
    )
    means = cases.merge_classes(REGIONS).group_mean("dice_per_class")
    assert ((interval.low < means) & (means < interval.high)).all()


@pytest.mark.parametrize("groups", [None, "auto", "per_row", ["a", "b"]])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_merged_counts_equal_counts_of_merged_labels(array_backend, groups, is_weighted):
    options = {"sample_weight": np.array([0.5, 2, 0, 1]) if is_weighted else None}
    options["group"] = None if groups in (None, "per_row") else list("baab")
    matrix = xpm.ConfusionMatrix(4, groups=groups).update(array_backend(Y_TRUE), array_backend(Y_PRED), **options)
    coarse = xpm.ConfusionMatrix([0, 1], groups=groups).update(Y_TRUE // 2, Y_PRED // 2, **options)
    regions = xpm.MultilabelCounts(list(REGIONS), class_axis=1, groups=groups)
    regions.update(encode_regions(Y_TRUE), encode_regions(Y_PRED), **options)
    for classes, expected in (({0: [0, 1], 1: [2, 3]}, coarse), (REGIONS, regions)):
        merged = matrix.merge_classes(classes)
        assert (type(merged), merged.labels, merged.groups) == (type(expected), expected.labels, expected.groups)
        assert array_backend.is_native_result(merged.accuracy())
        assert merged.report(zero_division=0).to_dict() == expected.report(zero_division=0).to_dict()
        assert (merged + expected).total_weight == 2 * expected.total_weight
        if groups:
            assert_results_close(merged.by_group().support(), expected.by_group().support())


def test_merged_classes_keep_ignored_and_zero_weight_classes():
    counts = xpm.ConfusionMatrix(4, ignore_index=0, target_names=["void", "cat", "dog", "car"])
    counts.update([0, 1, 2, 3], [1, 2, 0, 3], sample_weight=[1, 1, 1, 0])
    merged = counts.merge_classes({"void": 0, "animal": ["cat", "dog"], "vehicle": [3]})
    assert list(merged.report(zero_division=0).labels) == ["animal", "vehicle"]
    assert merged.recall(average="macro", zero_division=0) == 0.25
    assert xpm.ConfusionMatrix(4).merge_classes(REGIONS).total_weight == 0


@pytest.mark.parametrize(
    ("classes", "message"),
    [({"a": [1, 7]}, r"classes\['a'\] contains 7"), ({"a": []}, "is empty"), ([[0, 1]], "must map"), ({}, "must map")],
)
def test_invalid_merged_classes_raise(classes, message):
    with pytest.raises(ValueError, match=message):
        xpm.ConfusionMatrix(4).merge_classes(classes)


def test_merge_classes_reports_invalid_rows(array_backend):
    with pytest.raises(ValueError, match="y_true contains 9"):
        xpm.ConfusionMatrix(4).update(array_backend([9, 1]), array_backend([0, 1])).merge_classes(REGIONS)


def test_report_shows_iou_and_dice(array_backend):
    counts, flat_labels = count_cases(array_backend), (Y_TRUE.ravel(), Y_PRED.ravel())
    frame = counts.report(metrics=["iou", "dice"]).to_frame()
    assert list(frame) == ["iou", "dice", "support"]
    for name, score in (("iou", sk.jaccard_score), ("dice", sk.f1_score)):
        averages = [score(*flat_labels, average=average) for average in ("micro", "macro", "weighted")]
        assert_results_close(frame[name].to_numpy(), [*score(*flat_labels, average=None), *averages])
    assert frame.index[4] == "micro avg"
    assert "accuracy" in str(counts.report(metrics="dice"))
    assert "samples avg" not in str(counts.merge_classes(REGIONS).report(metrics="specificity", zero_division=0))
    with pytest.raises(ValueError, match=r"metrics.*'mcc'"):
        counts.report(metrics=["mcc"])


def test_report_of_iou_has_intervals():
    counts = xpm.ConfusionMatrix(4).update(Y_TRUE.ravel(), Y_PRED.ravel())
    row = xpm.bootstrap_report(counts, metrics=["iou"], n_resamples=200, rng=0).to_dict()["1"]
    assert row["iou-low"] < row["iou"] < row["iou-high"]


def test_matrix_converts_to_numpy_and_pandas(array_backend):
    counts = xpm.ConfusionMatrix(2, target_names=["sky", "road"], groups=["a", "b"])
    counts.update(array_backend([0, 1, 1]), array_backend([0, 0, 1]), group=["a", "b", "b"])
    assert np.asarray(counts).tolist() == [[1, 0], [1, 1]]
    assert np.array(counts.by_group(), "f4").shape == (2, 2, 2)
    assert counts.to_frame("true").loc["road", "sky"] == 0.5
    assert counts.by_group().to_frame().loc[("b", "road")].tolist() == [1, 1]
    assert xpm.ConfusionMatrix.from_array(counts.to_frame()).labels == ["sky", "road"]
    with pytest.raises(ValueError, match="copy is False"):
        np.asarray(counts, copy=False)
