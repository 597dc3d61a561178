"""InstanceCounts and PanopticCounts, against brute-force matchers and other libraries."""

import math
from fractions import Fraction

import monai_metrics  # noqa: F401
import numpy as np
import pytest
import torch
from backends import assert_results_close
from object_references import (
    VOID,
    compute_aggregated_jaccard,
    make_id_maps,
    make_segments,
    match_instances,
    match_segments,
)
from optional_packages import import_optional

import xpmetrics as xpm
from xpmetrics.backends import HOST
from xpmetrics.kernels.operations import count_overlaps

THRESHOLDS = [Fraction(1, 10), Fraction(1, 5), Fraction(1, 3), Fraction(1, 2), Fraction(3, 5), Fraction(1)]
QUALITIES = ["panoptic_quality", "segmentation_quality", "recognition_quality"]


def make_panoptic_counts(**options):
    return xpm.PanopticCounts(3, things=[1, 2], ignore_index=VOID, **options)


def assert_matches_equal(counts, expected):
    """Compare with `expected`, whose last axis is (tp, fp, fn, IoU sum)."""
    tp, fp, fn, iou_sum = np.moveaxis(np.array(expected, float), -1, 0)
    assert_results_close(counts.match_counts(), (tp, fp, fn))
    assert_results_close(counts.segmentation_quality(average=None, zero_division=0), iou_sum / np.maximum(tp, 1))


@pytest.mark.parametrize(("seed", "shape"), [(0, (12, 3, 4)), (1, (8, 6, 8)), (2, (5, 2, 3, 5))])
def test_instances_match_brute_force(array_backend, seed, shape):
    y_true, y_pred = make_id_maps(seed, shape)
    counts = xpm.InstanceCounts(list(map(float, THRESHOLDS)), groups="per_row")
    images = counts.update(array_backend(y_true), array_backend(y_pred)).by_group()
    pairs = list(zip(y_true, y_pred, strict=True))
    assert_matches_equal(images, [[match_instances(*pair, threshold) for threshold in THRESHOLDS] for pair in pairs])
    assert_results_close(images.aggregated_jaccard_index(), [compute_aggregated_jaccard(*pair) for pair in pairs])
    assert array_backend.is_native_result(counts.f1())


@pytest.mark.parametrize("seed", range(3))
def test_segments_match_brute_force(array_backend, seed):
    y_true, y_pred, crowd_mask = make_segments(seed, (20, 3, 8))
    expected = [[match_segments(*image, k) for k in range(3)] for image in zip(y_true, y_pred, crowd_mask, strict=True)]
    counts = make_panoptic_counts(groups="per_row")
    counts.update(array_backend(y_true), array_backend(y_pred), crowd_mask=array_backend(crowd_mask))
    assert_matches_equal(counts.by_group(), expected)
    with_crowd_channel = array_backend(np.concatenate((y_true, crowd_mask[..., None]), axis=-1))
    assert_matches_equal(make_panoptic_counts().update(with_crowd_channel, array_backend(y_pred)), np.sum(expected, 0))


@pytest.mark.parametrize(
    "thresholds", [np.arange(0.5, 0.99, 0.05), np.linspace(0.5, 0.95, 10), torch.linspace(0.5, 0.95, 10)]
)
def test_an_iou_equal_to_the_threshold_matches(thresholds):
    y_pred = np.arange(20) < np.arange(10, 20)[:, None, None]  # The IoU of image i is threshold i.
    counts = xpm.InstanceCounts(thresholds).update(np.ones((10, 1, 20), int), y_pred.astype(int))
    assert counts.match_counts()[0].tolist() == list(range(10, 0, -1))
    assert counts.scalars(["recall", "recall_at_0.6"]) == pytest.approx({"recall": 0.55, "recall_at_0.6": 0.8})


def test_an_object_split_in_halves_matches_one_instance_but_no_segment():
    y_true, y_pred = np.array([[[1, 1, 1, 1]]]), np.array([[[1, 1, 2, 2]]])
    assert_matches_equal(xpm.InstanceCounts().update(y_true, y_pred), [(1, 1, 0, 0.5)])
    assert_matches_equal(xpm.InstanceCounts(0.5 + 1e-9).update(y_true, y_pred), [(0, 2, 1, 0)])
    segments = (np.stack((0 * ids, ids), axis=-1) for ids in (y_true, y_pred))
    assert_matches_equal(xpm.PanopticCounts(1, things=[0]).update(*segments), [(0, 2, 1, 0)])


def test_the_assignment_prefers_more_matches_to_the_best_iou():
    y_true, y_pred = [[[1] * 8 + [2] * 2]], [[[4] * 2 + [3] * 8]]
    assert_matches_equal(xpm.InstanceCounts(0.25).update(y_true, y_pred), [(2, 0, 0, 0.5)])


def test_a_long_chain_of_conflicts_is_matched():
    y_true = np.repeat(np.arange(1, 2501), 2)[None, None]  # Each object overlaps two predictions with IoU 1/3.
    assert_matches_equal(xpm.InstanceCounts(0.3).update(y_true, np.roll(y_true, 1)), [(2500, 0, 0, 2500 / 3)])


def test_panoptic_averages():
    y_true = [[[[0, 0]] * 4 + [[1, 1]] * 2 + [[1, 2]] * 2]]
    y_pred = [[[[0, 0]] * 3 + [[2, 3]] + [[1, 1]] * 2 + [[VOID, -1]] * 2]]
    counts = xpm.PanopticCounts(4, things={1, 2}, ignore_index=VOID, target_names=list("abcd")).update(y_true, y_pred)
    assert_results_close(counts.panoptic_quality(average=None), [3 / 4, 2 / 3, 0, 0])
    expected = {"pq": 17 / 36, "pq_things": 1 / 3, "panoptic_quality_stuff": 3 / 4, "pq_micro": 7 / 12, "sq": 7 / 12}
    assert counts.scalars(list(expected)) == pytest.approx(expected)
    assert counts.scalars("rq_per_class") == pytest.approx({"rq/a": 1, "rq/b": 2 / 3, "rq/c": 0, "rq/d": 0})


@pytest.mark.parametrize("seed", range(3))
def test_panoptic_quality_equals_hotcoco(seed, tmp_path):
    y_true, y_pred, crowd_mask = make_segments(seed)
    categories = [{"id": label + 1, "name": str(label), "isthing": int(label > 0)} for label in range(3)]

    def write_dataset(name, segments, crowds):
        (tmp_path / name).mkdir()
        annotations = []
        for index, (image, is_crowd) in enumerate(zip(segments, crowds, strict=True)):
            ids = np.where(image[..., 0] == VOID, 0, image[..., 1] + 1).astype(np.uint8)
            import_optional("PIL.Image").fromarray(np.dstack((ids, 0 * ids, 0 * ids))).save(
                tmp_path / name / f"{index}.png"
            )
            masks = {int(value): ids == value for value in np.unique(ids[ids != 0])}
            segments_info = [
                {
                    "id": value,
                    "category_id": int(image[mask][0, 0]) + 1,
                    "area": int(mask.sum()),
                    "iscrowd": int(is_crowd[mask][0]),
                }
                for value, mask in masks.items()
            ]
            annotations.append({"image_id": index, "file_name": f"{index}.png", "segments_info": segments_info})
        images = [{"id": index, "file_name": f"{index}.jpg", "height": 6, "width": 8} for index in range(len(segments))]
        return {"images": images, "annotations": annotations, "categories": categories}

    datasets = write_dataset("true", y_true, crowd_mask), write_dataset("pred", y_pred, 0 * crowd_mask)
    baseline = import_optional("hotcoco").panoptic.PanopticEval(
        *datasets, gt_folder=tmp_path / "true", pred_folder=tmp_path / "pred"
    )
    baseline.evaluate()
    names = [name + suffix for suffix in ("", "_things", "_stuff") for name in QUALITIES]
    actual = make_panoptic_counts().update(y_true, y_pred, crowd_mask=crowd_mask).scalars(names)
    assert list(actual.values()) == pytest.approx(baseline.stats)


@pytest.mark.parametrize("seed", range(3))
def test_panoptic_quality_equals_torchmetrics_without_predicted_void(seed):
    y_true, y_pred, _ = map(torch.from_numpy, make_segments(seed))
    y_pred[y_pred[..., 0] == VOID] = torch.tensor([0, 1])
    expected = import_optional("torchmetrics.functional.detection").panoptic_quality(
        y_pred, y_true, {1, 2}, {0}, return_sq_and_rq=True
    )
    actual = make_panoptic_counts().update(y_true, y_pred).scalars(QUALITIES)
    assert list(actual.values()) == pytest.approx(expected.tolist(), rel=1e-6)


@pytest.mark.parametrize("threshold", [0.51, 0.58])
def test_instance_quality_equals_monai(threshold):
    y_true, y_pred = (torch.from_numpy(ids[0]) for ids in make_id_maps(4, (1, 16, 16), run_length=8))
    expected = import_optional("monai.metrics").compute_panoptic_quality(y_pred, y_true, match_iou_threshold=threshold)
    assert 0 < expected < 1
    assert_results_close(xpm.InstanceCounts(threshold).update([y_true], [y_pred]).panoptic_quality(), expected, 1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "uint32", "uint64", "float16", "float32", "float64"])
def test_id_dtypes(array_backend, dtype):
    if (array_backend.name, dtype) == ("strict-scatter", "float16"):
        pytest.skip("the array API has no float16")
    y_true, y_pred = make_id_maps(3)
    expected = np.sum([match_instances(*pair, Fraction(1, 2)) for pair in zip(y_true, y_pred, strict=True)], axis=0)
    assert expected[0] > 0
    counts = xpm.InstanceCounts().update(array_backend(y_true // 1000, dtype), array_backend(y_pred << 57))
    assert_matches_equal(counts, [expected])


@pytest.mark.parametrize("run_length", [1, 7, 300])
def test_overlaps_of_large_strided_maps(host_backend, run_length):
    rng, pixel_count = np.random.default_rng(0), 300_000  # Several threads, and more keys than one hash table holds.
    first = np.repeat(rng.integers(50, size=(pixel_count, 2)) << 40, run_length, axis=0)[:pixel_count]
    second = np.repeat(rng.integers(3, size=pixel_count, dtype=np.uint8), run_length + 1)[pixel_count - 1 :: -1, None]
    indices, pixel_counts = count_overlaps(HOST, (first, second), pixel_count // 3)
    keys = (((first >> 40) @ [50, 1]) * 3 + second[:, 0]) * 3 + np.arange(pixel_count) // (pixel_count // 3)
    np.testing.assert_array_equal(np.bincount(keys[indices], pixel_counts), np.bincount(keys))


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
@pytest.mark.parametrize("channel_count", [1, 2, 3])
def test_overlaps_detect_a_change_in_any_channel(host_backend, dtype, channel_count):
    pixels = np.repeat(np.random.default_rng(0).integers(-1, 1, (1000, channel_count)), 5, axis=0).astype(dtype)
    pixels *= np.iinfo(dtype).max // 2 + 1  # The values differ only in their highest byte.
    indices, pixel_counts = count_overlaps(HOST, [pixels], len(pixels))
    keys = (pixels != 0) @ (1 << np.arange(channel_count))
    np.testing.assert_array_equal(np.bincount(keys[indices], pixel_counts), np.bincount(keys))


@pytest.mark.parametrize("dtypes", [("i1", "i2", "i4", "i1"), ("i4", "i1", "i8", "i2"), ("i2",) * 5], ids=str)
def test_overlaps_of_maps_with_different_dtypes(host_backend, dtypes):
    is_set = np.random.default_rng(0).integers(2, size=(len(dtypes), 5000))
    maps = [-row.astype(dtype)[:, None] for row, dtype in zip(is_set, dtypes, strict=True)]
    indices, pixel_counts = count_overlaps(HOST, maps, 100)
    keys = (1 << np.arange(len(dtypes))) @ is_set + (np.arange(5000) // 100 << len(dtypes))
    np.testing.assert_array_equal(np.bincount(keys[indices], pixel_counts), np.bincount(keys))


def test_contingency_counts_of_sparse_ids_in_runs(array_backend):
    y_true, y_pred = (np.repeat(ids, 40, axis=-1) for ids in make_id_maps(0))
    counts = xpm.ContingencyCounts().update(array_backend(y_true * 9973), array_backend(y_pred - 2**40))
    assert_results_close(counts.to_array(), xpm.contingency_matrix(y_true.ravel() // 1000, y_pred.ravel()))


def test_images_of_different_sizes_and_empty_images(array_backend):
    pairs = [[ids[0] for ids in make_id_maps(seed, (1, 3 + seed, 9 - seed))] for seed in range(3)]
    pairs += [np.zeros((2, 4, 4), int), np.zeros((2, 0, 4), int)]
    y_true, y_pred = ([array_backend(pair[side]) for pair in pairs] for side in range(2))
    counts = xpm.InstanceCounts(groups="per_row").update(y_true, y_pred).update([], [])
    expected = np.array([match_instances(*pair, Fraction(1, 2)) for pair in pairs])
    assert_matches_equal(counts, [expected.sum(axis=0)])
    assert_results_close(counts.by_group().total_weight, [1, 1, 1, 1, 0])
    assert counts.group_mean("jaccard") == pytest.approx(np.mean(expected[:3, 0] / expected[:3, :3].sum(axis=1)))


def test_containers_and_compiled_updates():
    y_true, y_pred = make_id_maps(0)
    expected, tensors = xpm.InstanceCounts(0.3).update(y_true, y_pred).f1(), list(map(torch.tensor, (y_true, y_pred)))
    assert 0 < expected < 1
    data_array, dask = import_optional("xarray").DataArray, import_optional("dask.array")
    for maps in (
        [torch.nested.nested_tensor(list(tensor), layout=torch.jagged) for tensor in tensors],
        [dask.from_array(ids, (1, 3, 4)) for ids in (y_true, y_pred)],
        [data_array(y_true, dims=list("byx")), data_array(y_pred, dims=list("byx")).transpose("b", "x", "y")],
    ):
        assert_results_close(xpm.InstanceCounts(0.3).update(*maps).f1(), expected)
    counts = xpm.InstanceCounts(0.3)
    torch.compile(lambda true, pred: (counts.update(true, pred + 0), true)[1], backend="eager", fullgraph=True)(
        *tensors
    )
    assert_results_close(counts.f1(), expected)


def test_ragged_segments_with_crowds():
    images = [[array[0] for array in make_segments(seed, (1, 2 + seed, 8))] for seed in range(3)]
    y_true, y_pred, crowd_mask = zip(*images, strict=True)
    expected = np.sum([[match_segments(*image, label) for label in range(3)] for image in images], axis=0)
    assert_matches_equal(make_panoptic_counts().update(y_true, y_pred, crowd_mask=crowd_mask), expected)
    y_true, y_pred, crowd_mask = ([image.tolist() for image in data] for data in (y_true, y_pred, crowd_mask))
    assert_matches_equal(make_panoptic_counts().update(y_true, y_pred, crowd_mask=crowd_mask), expected)


def test_masked_and_ignored_pixels_are_removed(array_backend):
    y_true, y_pred = make_id_maps(5)
    mask = np.random.default_rng(0).random(y_true.shape) < 0.7
    expected = [match_instances(t[m], p[m], Fraction(1, 2)) for t, p, m in zip(y_true, y_pred, mask, strict=True)]
    y_true, invalid_y_pred = np.where(mask, y_true, -1), array_backend(np.where(mask, y_pred, math.nan))
    for counts in (
        xpm.InstanceCounts().update(array_backend(y_true), invalid_y_pred, mask=array_backend(mask)),
        xpm.InstanceCounts().update(np.ma.MaskedArray(y_true, ~mask), invalid_y_pred),
        xpm.InstanceCounts(ignore_index=-1).update(array_backend(y_true), array_backend(y_pred)),
    ):
        assert_matches_equal(counts, [np.sum(expected, axis=0)])


@pytest.mark.parametrize("groups", ["auto", ["a", "b"]])
def test_weights_and_groups_are_by_image(array_backend, groups):
    y_true, y_pred, crowd_mask = make_segments(0)
    counts = make_panoptic_counts(groups=groups)
    options = {"crowd_mask": array_backend(crowd_mask), "sample_weight": [0.5, 2, 3], "group": ["b", "a", "b"]}
    counts.update(array_backend(y_true), array_backend(y_pred), **options)
    images = [[match_segments(*image, k) for k in range(3)] for image in zip(y_true, y_pred, crowd_mask, strict=True)]
    assert_matches_equal(counts.by_group(), np.tensordot([[0, 2, 0], [0.5, 0, 3]], images, 1))


def test_images_without_objects_are_undefined():
    counts = xpm.InstanceCounts([0.5, 0.7], groups="per_row").update([[[0, 0]]], [[[0, 0]]])
    for name in ("f1", "f1_at_0.7", "aji", *QUALITIES):
        with pytest.warns(xpm.UndefinedMetricWarning, match="no true or predicted objects"):
            assert counts.compute(name) == 0
        assert counts.compute(name, zero_division=1) == 1
    counts.update([[[1, 1]], [[1, 1]]], [[[0, 0]], [[2, 2]]])
    assert [counts.group_mean(name) for name in ("precision", "aji", *QUALITIES)] == [0.5] * 5


def test_intervals_resample_images():
    y_true, y_pred = make_id_maps(0, (60, 6, 8))
    counts = xpm.InstanceCounts(groups="per_row").update(y_true, y_pred)
    tp, fp, fn, iou_sum = np.array([match_instances(*pair, 0.5) for pair in zip(y_true, y_pred, strict=True)]).T
    samples = np.random.default_rng(0).integers(60, size=(4000, 60))
    expected = np.quantile(iou_sum[samples].sum(1) / (tp + fp / 2 + fn / 2)[samples].sum(1), [0.025, 0.975])
    for interval in (
        xpm.bootstrap(counts, "panoptic_quality", rng=0),
        xpm.bootstrap(xpm.InstanceCounts(), "pq", rows={"y_true": y_true, "y_pred": y_pred}, rng=0),
    ):
        assert [interval.low, interval.high] == pytest.approx(expected, abs=0.01)
    interval = xpm.bootstrap(counts, lambda c: c.group_mean("aji"), n_resamples=200, rng=0)
    assert interval.low < counts.group_mean("aji") < interval.high
    assert xpm.compare(y_true, y_true, y_pred, "pq", counts=xpm.InstanceCounts(), rng=0).low > 0
    with pytest.raises(ValueError, match="does not store its images separately"):
        xpm.bootstrap(xpm.InstanceCounts().update(y_true, y_pred), "f1")


def test_panoptic_intervals_by_class_and_slice():
    y_true, y_pred, crowd_mask = make_segments(0, (60, 4, 8))
    rows = {"y_true": y_true, "y_pred": y_pred, "crowd_mask": crowd_mask}
    interval = xpm.bootstrap(make_panoptic_counts(), "pq_per_class", rows=rows, n_resamples=200, rng=0)
    assert ((interval.low < interval.estimate) & (interval.estimate < interval.high)).all()
    rows["group"] = np.arange(60) % 2
    interval = xpm.bootstrap(
        make_panoptic_counts(groups=2), lambda c: c.group(1).f1(), rows=rows, n_resamples=200, rng=0
    )
    assert interval.low < interval.estimate < interval.high


@pytest.mark.parametrize(
    ("y_true", "y_pred", "options", "message"),
    [
        ([[[1, 2]], [[1, -3]]], [[[1, 2]]] * 2, {}, "y_true contains the id -3 in image 1"),
        ([[[1, 2]]], [[[1, -1]]], {}, "y_pred contains the id -1"),
        ([[[1, 2]]], [[[1, 0.5]]], {}, "y_pred contains 0.5"),
        ([[[1, math.nan]]], [[[1, 2]]], {}, "y_true contains nan"),
        ([[[1, 2]]], [[[True, False]]], {}, "y_pred is boolean"),
        ([[1, 2], [1, 2]], [[1, 2], [1, 2]], {}, "need a batch axis"),
        ([[[1, 2]]], [[[1, 2, 3]]], {}, r"shape \(1, 1, 2\)"),
        ([[[1, 2]]], [[[1, 2]]], {"mask": [[[1, 2]]]}, "mask contains 2"),
        ([[[1, 2]]], [[[1, 2]]], {"sample_weight": [[[1, 2]]]}, "one value for each of the 1 images"),
        ([[[[1, 4], [2, 4]]]], [[[[1, 1], [1, 1]]]], {}, "image 0 of y_true, the id 4 has the classes 1 and 2"),
        ([[[[1, 1], [1, 1]]]], [[[[1, 1], [7, 2]]]], {}, "y_pred contains the class 7"),
        ([[[[1, 1], [1, -2]]]], [[[[1, 1], [1, 1]]]], {}, "y_true contains the id -2"),
        ([[[[1, 1, 1, 1]]]], [[[[1, 1, 1, 1]]]], {}, r"\(batch, \*spatial, 2\)"),
        ([[[[1, 1, 9]]]], [[[[1, 1]]]], {}, "crowd channel of y_true contains 9"),
        ([[[[1, 1]]]], [[[[1, 1]]]], {"crowd_mask": [[[1, 1]]]}, "crowd_mask has shape"),
    ],
)
def test_invalid_maps_raise_and_count_nothing(array_backend, y_true, y_pred, options, message):
    counts = make_panoptic_counts() if np.ndim(y_true) == 4 else xpm.InstanceCounts()
    with pytest.raises(ValueError, match=message):
        counts.update(array_backend(y_true), array_backend(y_pred), **options)
    assert_results_close(counts.total_weight, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xpm.InstanceCounts(0), "above 0"),
        (lambda: xpm.InstanceCounts([0.5, math.nan]), "got nan"),
        (lambda: xpm.InstanceCounts("0.5"), "got '0.5'"),
        (lambda: xpm.InstanceCounts([0.5, 0.5]), "distinct"),
        (lambda: xpm.InstanceCounts(ignore_index="void"), "ignore_index contains 'void'"),
        (lambda: xpm.InstanceCounts().compute("f1_at_0.6"), "thresholds are 0.5"),
        (lambda: xpm.InstanceCounts().f1(average="things"), "average must be"),
        (lambda: xpm.InstanceCounts().update([[[1]]], logits=[[[1.0]]]), "requires id maps"),
        (lambda: xpm.InstanceCounts().update([np.ones((2, 2))] * 2, [np.ones((2, 2))]), "number of images"),
        (lambda: xpm.InstanceCounts(0.5) + xpm.InstanceCounts(0.6), "iou_threshold"),
        (lambda: xpm.PanopticCounts(2, things=[2]), "things contains 2"),
        (lambda: xpm.PanopticCounts(["a", "b"], things=["a"]), "classes must be integers"),
        (lambda: xpm.PanopticCounts(2, things=[]).f1(average="things"), "no class is things"),
        (lambda: xpm.PanopticCounts(2, things=[0]) + xpm.PanopticCounts(2, things=[1]), "things"),
    ],
)
def test_invalid_options_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_jit_raises():
    jax = import_optional("jax")
    with pytest.raises(TypeError, match=r"jax\.jit"):
        jax.jit(lambda ids: xpm.InstanceCounts().update(ids, ids).f1())(np.ones((1, 2, 2), np.int32))


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor])
def test_things_as_flags_are_rejected(convert):
    with pytest.raises(ValueError, match="things must list classes"):
        xpm.PanopticCounts(3, things=convert([False, False, True]))
