"""Compare the Triton kernels with the portable tier, on layouts and sizes that cover each code path."""

import numpy as np
import pytest
import torch
from backends import assert_results_close, interpreter_only, requires_gpu

import xpmetrics as xpm
from xpmetrics.backends.torch import TorchCuda
from xpmetrics.kernels.triton import launch

pytestmark = pytest.mark.parametrize(
    "array_backend",
    [pytest.param("torch-triton", marks=interpreter_only), pytest.param("cuda-triton", marks=requires_gpu)],
    indirect=True,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def forced_privatization(monkeypatch):
    """Enable private tables for small batches. The tests in other modules run without them."""
    monkeypatch.setattr(launch, "_MIN_PRIVATIZATION_ROW_COUNT", 1)


def assert_tiers_agree(make_counts, **batch):
    """Assert that both tiers give equal tables and error counts. The second update uses the cached launch."""
    with xpm.use_tier("scatter"):
        expected = make_counts().update(**batch).update(**batch).state
    actual = make_counts().update(**batch).update(**batch).state
    assert_results_close(actual.error_log[0], expected.error_log[0].cpu().numpy())
    for name, array in expected.arrays.items():
        assert_results_close(actual.arrays[name], array.cpu().numpy(), 1e-9 if name == "table" else 1e-5)


def make_batch_options(array_backend, rng, shape):
    """Return weights, a mask and indices of two groups, each with a few invalid values."""
    weight = rng.choice([0, 0.5, 2, -1], shape, p=[0.1, 0.44, 0.44, 0.02])
    mask, group = (rng.choice(3, shape, p=[0.2, 0.78, 0.02]) for _ in range(2))
    return {"sample_weight": array_backend(weight), "mask": array_backend(mask), "group": array_backend(group)}


def make_tied_logits(array_backend, rng, shape, dtype=torch.float32):
    """Return logits with few distinct values, so that maxima tie. Some rows contain extreme values or NaN."""
    logits = rng.integers(-3, 3, shape).astype(float)
    rows = logits.reshape(-1, shape[-1])
    rows[0], rows[1, -1], rows[2, 0], rows[3, shape[-1] // 2] = -np.inf, np.nan, np.nan, np.nan
    rows[4, -2:], rows[5, 0], rows[6, -1] = np.inf, 200, 5
    return array_backend(logits).to(dtype)


@pytest.mark.parametrize("counts_type", [xpm.ConfusionMatrix, xpm.ClassCounts])
@pytest.mark.parametrize(("class_count", "dtype"), [(3, np.int64), (100, np.uint8), (600, np.int16)])
def test_runs_of_labels(array_backend, rng, counts_type, class_count, dtype):
    y_true = np.repeat(rng.integers(class_count, size=1000), rng.integers(1, 12, 1000))[:4201]
    y_true[100:140], y_true[2000] = 127, -1
    y_true, y_pred = array_backend(y_true.astype(dtype)), array_backend(np.roll(y_true, 3).astype(dtype))
    assert_tiers_agree(lambda: counts_type(class_count, ignore_index=127), y_true=y_true, y_pred=y_pred)
    assert_tiers_agree(lambda: counts_type(class_count, ignore_index=127), y_true=y_true[1:], y_pred=y_pred[:-1])


@pytest.mark.parametrize("counts_type", [xpm.ConfusionMatrix, xpm.ClassCounts])
@pytest.mark.parametrize(("class_count", "group_count"), [(23, 11), (60, 4), (200, 10)])
def test_correct_rows_of_a_table_that_exceeds_a_histogram(array_backend, rng, counts_type, class_count, group_count):
    y_true, noise = rng.integers(-1, class_count, (2, 2500))
    assert_tiers_agree(
        lambda: counts_type(class_count, groups=group_count),
        y_true=array_backend(y_true),
        y_pred=array_backend(np.where(rng.random(2500) < 0.8, y_true, noise)),
        group=array_backend(rng.integers(group_count, size=2500)),
    )


@pytest.mark.parametrize("counts_type", [xpm.ConfusionMatrix, xpm.ClassCounts])
def test_labels_with_every_option(array_backend, rng, counts_type):
    y_true, y_pred = (array_backend(np.repeat(rng.integers(4, 10, 700), 3)) for _ in range(2))
    assert_tiers_agree(
        lambda: counts_type(range(5, 10), groups=2),
        y_true=y_true,
        y_pred=y_pred,
        **make_batch_options(array_backend, rng, 2100),
    )


@pytest.mark.parametrize("counts_type", [xpm.ClassCounts, xpm.TopKCounts])
@pytest.mark.parametrize(
    ("row_count", "class_count", "dtype"),
    [
        (700, 5, torch.float32),
        (300, 21, torch.float32),
        (70, 200, torch.float16),
        (40, 101, torch.float64),
        (8, 9001, torch.bfloat16),
    ],
)
def test_rows_of_logits_at_every_alignment(array_backend, rng, counts_type, row_count, class_count, dtype):
    y_true = rng.integers(class_count, size=row_count)
    y_true[4], y_true[-1] = class_count - 1, -100
    logits = make_tied_logits(array_backend, rng, (row_count, class_count), dtype)
    assert_tiers_agree(lambda: counts_type(class_count, ignore_index=-100), y_true=array_backend(y_true), logits=logits)


@pytest.fixture
def split_workspaces(monkeypatch):
    """Split rows as on a large GPU. The list receives each workspace, which starts with arbitrary bits."""
    workspaces, allocate_workspace = [], TorchCuda.allocate_workspace

    def allocate_random_workspace(backend, element_count):
        workspaces.append(allocate_workspace(backend, element_count))
        workspaces[-1].view(torch.int64).random_(-3, 4)
        return workspaces[-1]

    monkeypatch.setattr(launch, "get_max_program_count", lambda backend: 8 * 132)
    monkeypatch.setattr(TorchCuda, "allocate_workspace", allocate_random_workspace)
    return workspaces


@pytest.mark.parametrize(
    ("counts_type", "class_count", "dtype"),
    [
        (xpm.ClassCounts, 28_301, torch.bfloat16),
        (xpm.TopKCounts, 6_144, torch.float32),
        (xpm.TopKCounts, 4_203, torch.float64),
    ],
)
def test_split_rows(array_backend, rng, split_workspaces, counts_type, class_count, dtype):
    logits = make_tied_logits(array_backend, rng, (12, class_count), dtype)
    logits[7, [2500, 4100]], logits[8, [-20, 3000]], logits[9, -20] = 9, 9, 9  # Maxima in different parts.
    y_true = rng.integers(class_count, size=12)
    y_true[4], y_true[7], y_true[10], y_true[11] = class_count - 1, 2500, -100, class_count
    assert_tiers_agree(lambda: counts_type(class_count, ignore_index=-100), y_true=array_backend(y_true), logits=logits)
    assert len(split_workspaces) == 2
    assert not any(workspace.reshape(12, -1)[:, 0].any() for workspace in split_workspaces)  # Counters are cleared.


@pytest.mark.parametrize("counts_type", [xpm.ClassCounts, xpm.TopKCounts])
def test_split_rows_with_every_option(array_backend, rng, split_workspaces, counts_type):
    proba = rng.integers(17, size=(6, 8300)) / 16
    proba[1, 5000], proba[2, 3000] = 1.5, np.nan
    assert_tiers_agree(
        lambda: counts_type(8300, groups=2),
        y_true=array_backend(rng.integers(8300, size=6)),
        proba=array_backend(proba, np.float32),
        sample_weight=array_backend([2, 1, 1, 0, -1, 0.5]),
        mask=array_backend([1, 1, 1, 1, 1, 0]),
        group=array_backend([1, 0, 1, 0, 1, 0]),
    )
    assert len(split_workspaces) == 2


def make_shifted_tokens(create_integers, size):
    return {"y_true": create_integers(3, 4, size)[:, 1:], "logits": create_integers(9, 4, size, 3).float()[:, :-1]}


def make_weighted_images(create_integers, size):
    logits = create_integers(9, size - 6, 3, size, 5).float()
    return {
        "y_true": create_integers(3, size - 6, size, 5),
        "logits": logits,
        "sample_weight": create_integers(4, size - 6).float(),
    }


def make_masked_indicators(create_integers, size):
    return {
        "y_true": create_integers(2, size, 4),
        "logits": create_integers(9, size, 4) - 4.5,
        "mask": create_integers(2, size).bool(),
    }


def make_binary_scores(create_integers, size):
    return {"y_true": create_integers(2, size, 1), "proba": create_integers(9, size) / 8}


def make_tags(create_integers, size):
    return {
        "y_true": create_integers(3, 4, size),
        "logits": create_integers(9, 4, size, 3).float(),
        "sample_weight": create_integers(4, 4),
    }


@pytest.mark.parametrize(
    ("make_counts", "make_batch"),
    [
        (lambda: xpm.ClassCounts(3, class_axis=-1), make_shifted_tokens),
        (lambda: xpm.TopKCounts(3, class_axis=-1), make_shifted_tokens),
        (lambda: xpm.ConfusionMatrix(3, class_axis=1), make_weighted_images),
        (lambda: xpm.MultilabelCounts(4), make_masked_indicators),
        (lambda: xpm.ScoreCounts(2, bins=8), make_binary_scores),
        (lambda: xpm.SpanCounts(["O", "B-X", "I-X"]), make_tags),
    ],
)
def test_new_shapes_reuse_the_launch_plan(array_backend, rng, monkeypatch, make_counts, make_batch):
    def create_integers(stop, *shape):
        return array_backend(rng.integers(stop, size=shape))

    batches = [make_batch(create_integers, size) for size in (13, 13, 13, 10, 37, 14)]
    actual, expected = make_counts(), make_counts()
    for index, batch in enumerate(batches):
        with xpm.use_tier("scatter"):
            expected.update(**batch)
        if index == 3:
            monkeypatch.setattr(launch.LaunchPlan, "__init__", None)  # The general path would now raise.
        actual.update(**batch)
    for name, array in expected.state.arrays.items():
        assert_results_close(actual.state.arrays[name], array.cpu().numpy(), 1e-5)


def test_new_shapes_are_validated(array_backend):
    def update(counts, label_count, row_count, column_count):
        y_true = array_backend(np.zeros(label_count, int))
        return counts.update(y_true, logits=array_backend(np.ones((row_count, column_count))))

    counts = update(update(xpm.ConfusionMatrix(5), 8, 8, 5), 8, 8, 5)
    with pytest.raises(ValueError, match="y_true must have shape"):
        update(counts, 9, 10, 5)
    with pytest.raises(ValueError, match="each of the 5 classes"):
        update(counts, 9, 9, 6)
    assert update(counts, 0, 0, 5).total_weight == 16


def test_new_strides_with_less_alignment(array_backend, rng):
    counts = xpm.ClassCounts(32)
    for row_stride in (36, 36, 40, 37, 38):
        y_true = rng.integers(32, size=50)
        counts.update(array_backend(y_true), logits=array_backend(np.eye(row_stride)[y_true], np.float32)[:, :32])
    assert (counts.total_weight, counts.accuracy()) == (250, 1)


def test_short_sequences_with_per_sequence_weights(array_backend, rng):
    y_true, y_pred = (array_backend(rng.integers(4, size=(300, 3))) for _ in range(2))
    assert_tiers_agree(
        lambda: xpm.ConfusionMatrix(4), y_true=y_true, y_pred=y_pred, sample_weight=array_backend(rng.random(300))
    )


def test_boolean_scores(array_backend, rng):
    y_true, proba = array_backend(rng.integers(83, size=50)), array_backend(rng.random((50, 83)) < 0.05)
    assert_tiers_agree(lambda: xpm.ClassCounts(83), y_true=y_true, proba=proba)


def test_argmax_in_every_column(array_backend):
    counts = xpm.ClassCounts(45).update(array_backend(np.arange(45)), logits=array_backend(np.eye(45), np.half))
    assert_results_close(counts.accuracy(), 1)


@pytest.mark.parametrize("counts_type", [xpm.ConfusionMatrix, xpm.TopKCounts])
@pytest.mark.parametrize("image_size", [(32, 40), (33, 35)])
def test_planar_logits(array_backend, rng, counts_type, image_size):
    logits = make_tied_logits(array_backend, rng, (2, *image_size, 6)).movedim(-1, 1).contiguous()
    y_true = array_backend(rng.integers(6, size=(2, *image_size)), np.uint8)
    assert_tiers_agree(lambda: counts_type(6, class_axis=1), y_true=y_true, logits=logits)
    assert_tiers_agree(lambda: counts_type(6, class_axis=1), y_true=y_true[:, 1:9, 2:9], logits=logits[:, :, 1:9, 2:9])


@pytest.mark.parametrize(
    "make_counts", [lambda k: xpm.TopKCounts(k, groups=2), lambda k: xpm.ScoreCounts(k, bins=8, groups=2)]
)
@pytest.mark.parametrize(("row_count", "class_count"), [(400, 3), (150, 37)])
def test_probabilities_with_every_option(array_backend, rng, make_counts, row_count, class_count):
    proba = rng.integers(17, size=(row_count, class_count)) / 16
    proba[7, 1], proba[9, -1], proba[11, 0] = 1.5, -0.5, np.nan
    y_true = array_backend(rng.integers(class_count, size=row_count))
    assert_tiers_agree(
        lambda: make_counts(class_count),
        y_true=y_true,
        proba=array_backend(proba, np.float32),
        **make_batch_options(array_backend, rng, row_count),
    )


@pytest.mark.parametrize("bins", [8, "auto"])
@pytest.mark.parametrize("prediction_type", ["proba", "logits"])
def test_binned_scores_on_and_between_edges(array_backend, rng, bins, prediction_type):
    scores = rng.integers(33, size=1100) / 32
    if prediction_type == "logits":
        scores = np.concatenate([[-np.inf, np.inf, 1e30, np.nan], 64 * scores[4:] - 32])
    y_true = array_backend(rng.integers(2, size=1100))
    assert_tiers_agree(
        lambda: xpm.ScoreCounts(2, bins=bins), y_true=y_true, **{prediction_type: array_backend(scores, np.float32)}
    )


@pytest.mark.parametrize(("row_count", "label_count"), [(600, 5), (70, 100), (20, 300), (8, 2100)])
def test_multilabel_rows(array_backend, rng, row_count, label_count):
    y_true = array_backend(rng.random((row_count, label_count)) < 0.3)
    logits = make_tied_logits(array_backend, rng, (row_count, label_count))
    assert_tiers_agree(lambda: xpm.MultilabelCounts(label_count), y_true=y_true, logits=logits)


@pytest.mark.parametrize(("row_count", "label_count"), [(900, 6), (150, 100), (20, 512), (12, 513)])
def test_weighted_multilabel_rows(array_backend, rng, row_count, label_count):
    y_true, mask = (array_backend(rng.random((row_count, label_count)) < fraction) for fraction in (0.3, 0.6))
    weight = make_batch_options(array_backend, rng, row_count)["sample_weight"]
    weight[7], weight[8], mask[8] = -1, np.nan, False  # The weight of a fully masked row is not checked.
    batch = {"logits": make_tied_logits(array_backend, rng, (row_count, label_count)), "sample_weight": weight}
    assert_tiers_agree(lambda: xpm.MultilabelCounts(label_count), y_true=y_true, mask=mask, **batch)


def test_multilabel_counters_are_flushed_before_overflow(array_backend):
    ones = array_backend(np.ones((2100, 128), bool))
    assert_results_close(xpm.MultilabelCounts(128).update(ones, ones).support(), np.full(128, 2100))


def test_planar_multilabel_scores_with_per_label_thresholds(array_backend, rng):
    y_true = array_backend(rng.integers(-1, 2, (2, 3, 700)))
    proba = array_backend(rng.integers(5, size=(2, 3, 700)) / 4)
    settings = {"threshold": [0.25, 0.5, 1], "class_axis": 1, "ignore_index": -1}
    assert_tiers_agree(lambda: xpm.MultilabelCounts(3, **settings), y_true=y_true, proba=proba)


@pytest.mark.parametrize(
    "make_counts", [lambda: xpm.MultilabelCounts(6, groups=2), lambda: xpm.ScoreCounts(6, True, bins=8, groups=2)]
)
def test_multilabel_rows_with_every_option(array_backend, rng, make_counts):
    y_true = array_backend(rng.choice(3, (400, 6), p=[0.6, 0.39, 0.01]))
    batch = make_batch_options(array_backend, rng, 400) | {"mask": array_backend(rng.random((400, 6)) < 0.5)}
    assert_tiers_agree(make_counts, y_true=y_true, logits=make_tied_logits(array_backend, rng, (400, 6)), **batch)
