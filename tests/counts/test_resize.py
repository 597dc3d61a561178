"""Counts with `resize` equal the counts of scores that torch has interpolated."""

import tracemalloc

import numpy as np
import pytest
import torch
from backends import assert_results_close

import xpmetrics as xpm

# The source and the target shape: integer and odd ratios, downsampling, unchanged axes and axes of length 1.
SHAPES = [
    ((4, 5), (16, 20)),
    ((5, 7), (13, 9)),
    ((17, 12), (5, 31)),
    ((1, 6), (4, 6)),
    ((3, 4), (1, 1)),
    ((3, 4, 2), (7, 6, 9)),
    ((7, 2, 5), (3, 5, 5)),
]
MODES = {2: "bilinear", 3: "trilinear"}


def interpolate_scores(scores, shape, align_corners=False):
    options = {"mode": MODES[len(shape)], "align_corners": align_corners}
    return torch.nn.functional.interpolate(torch.from_numpy(scores), shape, **options).numpy()


def make_batch(source_shape, target_shape, class_count=5, image_count=2, dtype="f4"):
    """Return labels and logits. Class 1 leads in half of each image, so that both paths of the Numba kernel run."""
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(image_count, class_count, *source_shape)).astype(dtype)
    logits[:, 1, : source_shape[0] // 2] += 4
    return rng.integers(0, class_count, (image_count, *target_shape)), logits


def assert_same_matrices(counts, expected_counts):
    assert_results_close(counts.multilabel_confusion_matrix(), expected_counts.multilabel_confusion_matrix())


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(("source_shape", "target_shape"), SHAPES)
def test_matrix_equals_torch_interpolation(array_backend, source_shape, target_shape, align_corners):
    y_true, logits = make_batch(source_shape, target_shape)
    y_pred = interpolate_scores(logits, target_shape, align_corners).argmax(1)
    counts = xpm.ConfusionMatrix(5, class_axis=1, resize=MODES[len(source_shape)], align_corners=align_corners)
    for _ in range(3):  # The last update uses a cached launch.
        counts.update(array_backend(y_true), logits=array_backend(logits))
    assert_results_close(counts.to_array(), 3 * np.bincount((y_true * 5 + y_pred).ravel(), minlength=25).reshape(5, 5))


@pytest.mark.parametrize("counts_type", [xpm.ConfusionMatrix, xpm.ClassCounts])
@pytest.mark.parametrize("groups", [3, "auto", "per_row"])
def test_options_apply_to_the_pixels_of_the_labels(array_backend, counts_type, groups):
    y_true, logits = make_batch((5, 7), (13, 9), dtype="f8")
    rng = np.random.default_rng(1)
    y_true[rng.random(y_true.shape) < 0.2] = 255
    options = {"sample_weight": rng.random(y_true.shape), "mask": rng.random(y_true.shape) < 0.8}
    options["group"] = None if groups == "per_row" else rng.integers(0, 3, y_true.shape if groups == 3 else 2)
    expected = counts_type(5, ignore_index=255, groups=groups, class_axis=1)
    expected.update(y_true, logits=interpolate_scores(logits, (13, 9)), **options)
    counts = counts_type(5, ignore_index=255, groups=groups, class_axis=-1, resize="bilinear").update(
        array_backend(y_true[..., None]),
        logits=array_backend(np.moveaxis(logits, 1, -1).copy()),
        **{name: array_backend(array) for name, array in options.items()},
    )
    assert_same_matrices(counts.by_group(), expected.by_group())


@pytest.mark.parametrize(
    ("counts_type", "channels", "options"),
    [
        (xpm.ConfusionMatrix, 0, {}),
        (xpm.ConfusionMatrix, slice(1), {"class_axis": 1, "threshold": 0.3}),
        (xpm.ClassCounts, slice(2), {"class_axis": 1, "threshold": 0.3}),
        (xpm.MultilabelCounts, slice(2), {"class_axis": 1, "threshold": [0.3, 0.6]}),
    ],
)
def test_thresholds_apply_to_interpolated_scores(array_backend, counts_type, channels, options):
    y_true, logits = make_batch((5, 7), (13, 9), class_count=2)
    y_true = np.stack([y_true, y_true[::-1]], 1) if counts_type is xpm.MultilabelCounts else y_true
    counts = counts_type(2, resize="bilinear", **options)
    counts.update(array_backend(y_true), logits=array_backend(logits[:, channels]))
    expected = counts_type(2, **options).update(y_true, logits=interpolate_scores(logits, (13, 9))[:, channels])
    assert_same_matrices(counts, expected)


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")  # Triton's interpreter computes with NumPy.
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("source_shape", "target_shape"), [SHAPES[0], SHAPES[3], SHAPES[5]])
def test_pixels_are_invalid_exactly_where_torch_gives_nan(array_backend, source_shape, target_shape, value):
    y_true, logits = make_batch(source_shape, target_shape)
    logits[1, 3, ..., 1] = value
    resized_logits = interpolate_scores(logits, target_shape)
    is_valid = ~np.isnan(resized_logits).any(1)
    counts = xpm.ConfusionMatrix(5, class_axis=1, resize=MODES[len(source_shape)])
    counts.update(array_backend(y_true), logits=array_backend(logits), mask=array_backend(is_valid))
    expected = xpm.ConfusionMatrix(5, class_axis=1).update(y_true, logits=resized_logits, mask=is_valid)
    assert_results_close(counts.to_array(), expected.to_array())
    with pytest.raises(ValueError, match="logits contains NaN"):
        counts.update(array_backend(y_true), logits=array_backend(logits)).accuracy()
    assert_results_close(counts.discard_invalid().to_array(), expected.to_array() * (1 + array_backend.is_asynchronous))


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(
    ("source_shape", "target_shape"), [((61, 40), (500, 333)), ((900, 30), (400, 410)), ((9, 20, 11), (31, 70, 80))]
)
def test_blocks_cover_the_batch_without_full_size_scores(host_backend, source_shape, target_shape, align_corners):
    y_true, logits = make_batch(source_shape, target_shape, class_count=40, dtype="f8")
    resized_logits = interpolate_scores(logits, target_shape, align_corners)
    counts = xpm.ConfusionMatrix(40, class_axis=1, resize=MODES[len(source_shape)], align_corners=align_corners)
    counts.update(y_true, logits=logits).reset()
    tracemalloc.start()
    counts.update(y_true, logits=logits)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < resized_logits.nbytes / 2
    assert_results_close(counts.to_array(), xpm.ConfusionMatrix(40).update(y_true, resized_logits.argmax(1)).to_array())


def test_half_floats_are_interpolated_in_float32_and_ties_go_to_the_first_class(array_backend):
    y_true, logits = make_batch((4, 5), (16, 20))
    logits = logits.round()
    counts = xpm.ConfusionMatrix(5, class_axis=1, resize="bilinear")
    counts.update(array_backend(y_true), logits=array_backend(logits, "f4" if "strict" in array_backend.name else "f2"))
    expected = xpm.ConfusionMatrix(5).update(y_true, interpolate_scores(logits, (16, 20)).argmax(1))
    assert_results_close(counts.to_array(), expected.to_array())


def test_each_image_of_a_list_is_resized_to_its_own_labels(array_backend):
    y_true, logits = make_batch((4, 5), (16, 20))
    masks, counts = [y_true[0], y_true[1, :9, :7]], xpm.ClassCounts(5, class_axis=1, resize="bilinear", groups="auto")
    counts.update([array_backend(mask) for mask in masks], logits=array_backend(logits), group=["a", "b"])
    y_pred = [interpolate_scores(image[None], m.shape)[0].argmax(0) for image, m in zip(logits, masks, strict=True)]
    expected = xpm.ClassCounts(5, groups="auto").update(masks, y_pred, group=["a", "b"])
    assert_same_matrices(counts.by_group(), expected.by_group())


def test_bootstrap_resamples_the_images_of_rows():
    y_true, logits = make_batch((3, 3), (5, 7), image_count=30)
    intervals = [
        xpm.bootstrap(
            xpm.ConfusionMatrix(5, class_axis=1, resize=resize),
            "iou_macro",
            rows={"y_true": y_true, "logits": scores},
            n_resamples=200,
            rng=0,
        )
        for resize, scores in (("bilinear", logits), (None, interpolate_scores(logits, (5, 7))))
    ]
    assert_results_close((intervals[0].low, intervals[0].high), (intervals[1].low, intervals[1].high))


@pytest.mark.parametrize(
    ("options", "true_shape", "score_shape", "message"),
    [
        ({}, (2, 8, 8), (2, 3, 4, 4), "pass resize='bilinear'"),
        ({}, (2, 8, 8, 8), (2, 3, 4, 4, 4), "pass resize='trilinear'"),
        ({"resize": "nearest"}, (), (), "resize.*'nearest'"),
        ({"align_corners": True}, (), (), "align_corners=True requires resize"),
        ({"resize": "trilinear"}, (2, 8, 8), (2, 3, 4, 4), "3 nonempty spatial axes"),
        ({"resize": "bilinear"}, (3, 8, 8), (2, 3, 4, 4), "the same first axis"),
        ({"resize": "bilinear"}, (2, 8, 8), (2, 3, 0, 4), "nonempty spatial axes"),
        ({"resize": "bilinear"}, (2, 8, 8), (2, 5, 4, 4), r"\(2, 5, 4, 4\).*each of the 3 classes"),
    ],
)
def test_invalid_settings_and_shapes_raise(options, true_shape, score_shape, message):
    with pytest.raises(ValueError, match=message):
        xpm.ClassCounts(3, class_axis=1, **options).update(np.zeros(true_shape, int), logits=np.zeros(score_shape))


@pytest.mark.parametrize("has_channel_axis", [False, True])
@pytest.mark.parametrize("class_axis", [1, -1])
def test_single_channel_logits(array_backend, class_axis, has_channel_axis):
    logits = torch.from_numpy(np.random.default_rng(0).normal(size=(2, 1, 3, 4)))
    y_true = (torch.nn.functional.interpolate(logits, (6, 12), mode="bilinear") >= 0).long()
    mask = torch.arange(y_true.numel()).reshape(y_true.shape) % 3 > 0
    y_true, mask = (array.movedim(1, class_axis) if has_channel_axis else array[:, 0] for array in (y_true, mask))
    counts = xpm.ConfusionMatrix(2, class_axis=class_axis, resize="bilinear")
    logits = array_backend(logits.movedim(1, class_axis).numpy())
    counts.update(array_backend(y_true.numpy()), logits=logits, mask=array_backend(mask.numpy()))
    assert_results_close(counts.to_array(), np.diag(np.bincount(y_true[mask])))
