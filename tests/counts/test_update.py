"""`update` from scores in every layout and precision, with masks, weights and groups."""

import math

import numpy as np
import pytest
import sklearn.metrics as sk
import torch
from backends import assert_results_close, open_backend
from samples import SAMPLES, SCORE_SAMPLES, make_batch

import xpmetrics as xpm

parametrize_torch_tier = pytest.mark.parametrize(
    "array_backend", ["torch-numba", "torch-scatter", "torch-triton"], indirect=True
)
LAYOUTS = {
    "rows": lambda k: (torch.randn(37, k), -1),
    "transposed": lambda k: (torch.randn(k, 37).T, -1),
    "every other": lambda k: (torch.randn(20, 2 * k)[::2, ::2], 1),
    "shifted tokens": lambda k: (torch.randn(3, 6, k)[:, :-1], -1),
    "images": lambda k: (torch.randn(2, k, 5, 7), 1),
    "channels last": lambda k: (torch.randn(2, k, 5, 7).to(memory_format=torch.channels_last), 1),
    "cropped": lambda k: (torch.randn(2, k, 6, 7)[:, :, 1:-1, 2:], 1),
    "expanded": lambda k: (torch.randn(1, k).expand(4, k), 1),
}


def compute_expected_matrix(y_true, y_pred, class_count, weight=None):
    cells = np.zeros((class_count, class_count))
    np.add.at(cells, (np.asarray(y_true), np.asarray(y_pred)), 1 if weight is None else weight)
    return cells


@parametrize_torch_tier
@pytest.mark.parametrize("class_count", [3, 19, 150])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(array_backend, layout, class_count):
    torch.manual_seed(0)
    logits, axis = LAYOUTS[layout](class_count)
    y_pred = logits.argmax(axis)
    y_true = torch.randint(-1, class_count, y_pred.shape)
    counts = xpm.ConfusionMatrix(class_count, ignore_index=-1, class_axis=axis).update(y_true, logits=logits)
    assert_results_close(
        counts.to_array(), compute_expected_matrix(y_true[y_true >= 0], y_pred[y_true >= 0], class_count)
    )


@parametrize_torch_tier
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32])
@pytest.mark.parametrize("class_count", [2, 9, 64, 2500])
def test_precisions_with_ties_and_signs(array_backend, dtype, class_count):
    torch.manual_seed(0)
    logits = (torch.randn(24, class_count) * 2 - torch.arange(24)[:, None] / 2).round().to(dtype)
    logits.requires_grad_(dtype.is_floating_point)
    for input_logits in (logits, logits.T.contiguous().T):
        assert_results_close(xpm.ClassCounts(class_count).update(logits.argmax(1), logits=input_logits).accuracy(), 1)
    if dtype.is_floating_point:
        for nan in (torch.nan, -torch.nan):
            invalid_input = logits.detach().clone()
            invalid_input[5, -1] = nan
            with pytest.raises(ValueError, match="NaN"):
                xpm.ClassCounts(class_count).update(logits.argmax(1), logits=invalid_input).accuracy()


def test_every_half_precision_value_is_read_exactly():
    with open_backend("torch-numba"):
        for dtype in (torch.float16, torch.bfloat16):
            values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
            values = values[~values.isnan()]
            for threshold in (-3.0, 0.0, 3e-6, 1e30):
                counts = xpm.ConfusionMatrix(2, logit_threshold=threshold)
                assert_results_close(counts.update(values.float() >= threshold, logits=values).accuracy(), 1)


@pytest.mark.parametrize("shape", [(70_000, 40), (3, 21, 300, 310), (90, 40_000)])
def test_large_batches(host_backend, shape):
    rng = np.random.default_rng(0)
    logits, class_count = rng.random(shape, np.float32), shape[1]
    y_pred = logits.argmax(1)
    y_true = np.where(rng.random(y_pred.shape) < 0.5, y_pred, rng.integers(-1, class_count, y_pred.shape))
    counts = xpm.ClassCounts(class_count, class_axis=1, ignore_index=-1).update(y_true, logits=logits)
    assert_results_close(counts.accuracy(), np.mean((y_true == y_pred)[y_true >= 0]))
    assert_results_close(counts.support(), np.bincount(y_true[y_true >= 0], minlength=class_count))
    top_k_counts = xpm.TopKCounts(class_count, class_axis=1, ignore_index=-1).update(y_true, logits=logits)
    assert_results_close(
        top_k_counts.top_k_accuracy(1), counts.accuracy(), 1e-3
    )  # Top-k and argmax break ties differently.
    loss = torch.nn.functional.cross_entropy(torch.tensor(logits).double(), torch.tensor(y_true), ignore_index=-1)
    assert_results_close(top_k_counts.log_loss(), loss.item(), 1e-6)


@pytest.mark.parametrize("per_row", [True, False])
def test_masks_weights_and_groups_per_row_or_per_element(array_backend, per_row):
    rng = np.random.default_rng(1)
    y_true, y_pred = rng.integers(0, 3, (2, 6, 6, 4))
    shape = (6, 1, 1) if per_row else y_true.shape
    mask, weight, group = rng.random(shape) < 0.7, rng.random(shape), rng.integers(0, 2, shape)
    counts = xpm.ConfusionMatrix(3, groups=2)
    counts.update(
        array_backend(y_true),
        array_backend(y_pred),
        mask=array_backend(mask.squeeze().astype(int)),
        sample_weight=array_backend(weight.squeeze()),
        group=array_backend(group.squeeze()),
    )
    expected = [
        compute_expected_matrix(y_true, y_pred, 3, np.broadcast_to(weight * mask * (group == g), y_true.shape))
        for g in range(2)
    ]
    assert_results_close(counts.by_group().to_array(), expected)
    assert_results_close(counts.to_array(), sum(expected))


def test_binary_scores_in_each_form(array_backend):
    y_true, logits = np.array([0, 1, 1, 0]), np.array([-2.0, 3.0, 0.5, 1.5])
    two_column_logits = np.stack([np.full(4, 10.0), 10 + logits], axis=1)
    for scores in (logits, logits[:, None], two_column_logits):
        for labels in (y_true, y_true[:, None]):
            assert_results_close(
                xpm.ConfusionMatrix(2).update(array_backend(labels), logits=array_backend(scores)).to_array(),
                [[1, 1], [0, 2]],
            )
            assert_results_close(
                xpm.ConfusionMatrix(2, threshold=0.9)
                .update(array_backend(labels), logits=array_backend(scores))
                .to_array(),
                [[2, 0], [1, 1]],
            )
    counts = xpm.ConfusionMatrix(2, class_axis=1).update(
        array_backend(y_true.reshape(1, 2, 2)), logits=array_backend(logits.reshape(1, 1, 2, 2))
    )
    assert_results_close(counts.to_array(), [[1, 1], [0, 2]])


def test_score_columns_follow_the_declared_labels(array_backend):
    counts = xpm.ConfusionMatrix([30, 10, 20], ignore_index=-5)
    counts.update(array_backend([10, 20, -5]), logits=array_backend(np.eye(3)[[1, 0, 2]]))
    assert_results_close(counts.to_array(), [[0, 0, 0], [0, 1, 0], [1, 0, 0]])
    with pytest.raises(ValueError, match="not one of the classes"):
        counts.update(array_backend([2]), array_backend([10])).accuracy()
    assert_results_close(
        xpm.ConfusionMatrix(["dog", "cat"]).update(["cat", "dog"], proba=array_backend([0.9, 0.2])).accuracy(), 1
    )


def test_multidimensional_multilabel_input(array_backend):
    rng = np.random.default_rng(0)
    y_true, proba = rng.integers(0, 2, (2, 3, 4, 5)), rng.random((2, 3, 4, 5))
    counts = xpm.MultilabelCounts(3, class_axis=1).update(
        array_backend(y_true), proba=array_backend(proba), mask=array_backend([False, True])
    )
    flat_y_true, flat_y_pred = (array[1].reshape(3, -1).T for array in (y_true, proba >= 0.5))
    assert_results_close(counts.multilabel_confusion_matrix(), sk.multilabel_confusion_matrix(flat_y_true, flat_y_pred))


@pytest.mark.parametrize(
    "create_counts",
    [lambda: xpm.MultilabelCounts(2), lambda: xpm.ScoreCounts(2, True), lambda: xpm.ScoreCounts(2, True, bins=4)],
)
def test_invalid_entry_drops_its_multilabel_row(array_backend, create_counts):
    counts = create_counts().update(array_backend([[1, 0]]), proba=array_backend([[0.5, 0.5]]))
    with pytest.raises(ValueError, match="proba contains 2"):
        counts.update(array_backend([[1, 1], [0, 1]]), proba=array_backend([[0.5, 2], [0.5, 0.5]])).state_dict()
    assert_results_close(counts.discard_invalid().total_weight, 2 if array_backend.is_asynchronous else 1)


@pytest.mark.parametrize(
    "create_counts", [lambda: xpm.TopKCounts(3), lambda: xpm.ScoreCounts(3), lambda: xpm.ScoreCounts(3, bins=4)]
)
@pytest.mark.parametrize(("score_type", "invalid_score"), [("proba", -0.5), ("proba", 1.5), ("logits", np.nan)])
def test_invalid_scores_are_never_counted(array_backend, create_counts, score_type, invalid_score):
    counts = create_counts().update(
        array_backend([0, 9], "i4"),
        mask=array_backend([True, False]),
        **{score_type: array_backend([[0.2, 0.3, 0.5], [invalid_score] * 3])},
    )
    with pytest.raises(ValueError, match=f"(?i){score_type} contains {invalid_score}"):
        counts.update(
            array_backend([1, 2]), **{score_type: array_backend([[0.2, invalid_score, 0.5], [0.2, 0.3, 0.5]])}
        ).state_dict()
    assert_results_close(counts.discard_invalid().total_weight, 2 if array_backend.is_asynchronous else 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xpm.ConfusionMatrix(3).update([0]), "exactly one of"),
        (lambda: xpm.ConfusionMatrix(3).update([0], [0], logits=[[1, 2, 3]]), "exactly one of"),
        (lambda: xpm.ConfusionMatrix(3).update([0], logits=[[1, 2]]), "each of the 3 classes"),
        (lambda: xpm.ConfusionMatrix(3).update([0, 1], [[1, 2, 3]] * 2), "argmax"),
        (lambda: xpm.ConfusionMatrix(3).update([0, 1], [0, 1], mask=[True]), "mask has shape"),
        (lambda: xpm.ConfusionMatrix(3).update([0], [0], group=[0]), "groups="),
        (lambda: xpm.ConfusionMatrix(3, groups=2).update([0], [0]), "needs group="),
        (lambda: xpm.ConfusionMatrix(3, threshold=0.5), "two classes"),
        (lambda: xpm.ConfusionMatrix(2, threshold=3), "logit_threshold"),
        (lambda: xpm.ConfusionMatrix(3).f1(), "'macro'"),
        (lambda: xpm.ConfusionMatrix(3).scalars(["f1_marco"]), "Did you mean 'f1_macro' or .{,60}$"),
        (lambda: xpm.ConfusionMatrix(["a", "b"]).update([0], [1]), "target_names"),
        (lambda: xpm.ConfusionMatrix(["a", "b"]).update(["a"], ["c"]), "y_pred contains 'c'"),
        (lambda: xpm.ConfusionMatrix.from_predictions([0, 1], [0, 2], labels=[0, 1]), r"contains \[2\]"),
        (lambda: xpm.ConfusionMatrix(["a", "b"], ignore_index="O").update(["a"], ["O"]), "y_pred contains 'O'"),
        (
            lambda: xpm.ClassCounts(2, target_names=["a", "b"]) + xpm.ClassCounts(2, target_names=["b", "a"]),
            "target_names",
        ),
        (
            lambda: xpm.ClassCounts(2, target_names=["a", "a"]).update([0, 1], [0, 1]).scalars("f1_per_class"),
            "must be unique",
        ),
        (lambda: xpm.ConfusionMatrix(0), "at least 1"),
        (lambda: xpm.ScoreCounts(2).update([0], [0]), "needs scores"),
    ],
)
def test_invalid_usage_raises_a_descriptive_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_infinite_scores_are_ranked(array_backend):
    assert_results_close(xpm.roc_auc_score(array_backend([0, 1, 0, 1]), array_backend([math.inf] * 4)), 0.5)
    assert_results_close(xpm.roc_auc_score(array_backend([0, 1, 0, 1]), array_backend([-math.inf, math.inf, 0, 1])), 1)
    logits = array_backend([[-math.inf, math.inf, math.inf], [-math.inf] * 3])
    assert_results_close(xpm.ConfusionMatrix(3).update(array_backend([1, 0]), logits=logits).accuracy(), 1)
    assert_results_close(
        xpm.TopKCounts(3).update(array_backend([1, 0]), logits=logits).log_loss(), math.log(6) / 2, 1e-6
    )


def test_two_score_columns_for_two_classes(array_backend):
    y_true, positive_proba = array_backend([0, 0, 1, 1]), np.array([0.1, 0.4, 0.35, 0.8])
    two_column_proba = array_backend(np.stack([1 - positive_proba, positive_proba], axis=1))
    assert_results_close(xpm.roc_auc_score(y_true, two_column_proba), 0.75)
    assert_results_close(xpm.ScoreCounts(2).update(y_true, proba=two_column_proba).roc_auc(), 0.75)
    assert_results_close(xpm.top_k_accuracy_score(y_true, two_column_proba, k=1), 0.75)
    assert_results_close(
        xpm.ScoreCounts(2).update(array_backend([0, 1]), logits=array_backend([[9.0, 5.0], [0.0, 1.0]])).roc_auc(), 1
    )


def test_ties_select_the_first_class_in_argmax_and_the_last_in_top_k(array_backend):
    logits = array_backend([[-0.0, 0.0, -1.0]])
    assert_results_close(xpm.ClassCounts(3).update(array_backend([0]), logits=logits).accuracy(), 1)
    assert_results_close(xpm.TopKCounts(3).update(array_backend([1]), logits=logits).top_k_accuracy(1), 1)


def test_a_score_equal_to_the_threshold_is_positive(array_backend):
    for dtype in ("f4", "f8"):
        assert_results_close(
            xpm.ConfusionMatrix(2, threshold=0.7)
            .update(array_backend([1]), proba=array_backend([0.7], dtype))
            .accuracy(),
            1,
        )
    assert_results_close(
        xpm.ConfusionMatrix(2).update(array_backend([1, 0]), logits=array_backend([0, -1e-30], "f4")).accuracy(), 1
    )
    with pytest.raises(ValueError, match=r"proba contains 1\.5.*logits="):
        xpm.ConfusionMatrix(2).update(array_backend([1]), proba=array_backend([1.5])).accuracy()


@pytest.mark.filterwarnings("ignore:ROC AUC.*may be off")
@pytest.mark.parametrize("name", SCORE_SAMPLES)
def test_cached_launch_reads_the_values_of_each_batch(array_backend, name):
    """From the third batch with the same layout, `update` uses a cached launch."""
    create_counts, _, metric, _ = SAMPLES[name]
    rng, counts, batches = np.random.default_rng(0), create_counts(), []
    for _ in range(4):
        batches.append(make_batch(name, rows=rng.permutation(6)))
        batches[-1]["proba"] = rng.dirichlet(np.ones(3), batches[-1]["proba"].shape[:-1])
        counts.update(**{keyword: array_backend(array) for keyword, array in batches[-1].items()})
    expected_counts = create_counts().update(
        **{keyword: np.concatenate([batch[keyword] for batch in batches]) for keyword in batches[0]}
    )
    assert_results_close(
        (counts.compute(metric), counts.total_weight), (expected_counts.compute(metric), expected_counts.total_weight)
    )
    with pytest.raises(ValueError, match="y_true contains 9"):
        invalid_input = batches[0] | {"y_true": batches[0]["y_true"] * 0 + 9}
        counts.update(**{keyword: array_backend(array) for keyword, array in invalid_input.items()}).state_dict()
    assert_results_close(counts.discard_invalid().total_weight, expected_counts.total_weight)


def test_launch_cache_skips_argument_parsing_and_is_bounded(monkeypatch):
    counts, labels = xpm.ConfusionMatrix(3), np.arange(1100) % 3
    with xpm.use_tier("numba"):
        for row_count in (*range(1, 1100), 9):
            counts.update(labels[:row_count], labels[:row_count])
        assert 0 < len(counts.spec.launch_cache) <= 1024
        monkeypatch.setattr(type(counts.spec), "read_arguments", None)
        assert counts.update(labels[:9], labels[:9]).total_weight == 1099 * 550 + 18
