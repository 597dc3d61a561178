"""`TopKCounts` on tokens: bounded state, tie rules, and updates without whole logits."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from backends import assert_results_close
from samples import SAMPLES, make_batch
from scipy.special import log_softmax

import xpmetrics as xpm
from xpmetrics.kernels import hidden_states as hidden_state_kernel

METRIC_NAMES = ["accuracy", "top_1_accuracy", "top_3_accuracy", "mrr_at_3", "log_loss", "bits_per_byte"]


def make_tokens(vocab_size, shape=(3, 7)):
    """Return labels with some -100, and logits in which the highest score is usually tied."""
    rng = np.random.default_rng(0)
    y_true, logits = rng.integers(vocab_size, size=shape), rng.integers(3, size=(*shape, vocab_size)).astype(np.float32)
    np.put_along_axis(logits, y_true[..., None], rng.integers(2, 4, (*shape, 1)), axis=-1)
    y_true[0, :3] = logits[0, :3].argmax(-1)
    y_true[1, :2] = -100
    return y_true, logits


def create_counts(vocab_size, **options):
    lengths = np.arange(vocab_size) % 4 + 1
    return xpm.TopKCounts(vocab_size, ignore_index=-100, max_k=3, token_byte_lengths=lengths, class_axis=-1, **options)


def compute_losses(y_true, logits):
    return -np.take_along_axis(log_softmax(logits.astype(float), -1), y_true.clip(0)[..., None], -1)[..., 0]


def compute_expected(y_true, logits, weight=1.0):
    weight, losses = weight * (y_true >= 0), compute_losses(y_true, logits)
    ranks = 1 + (logits.argsort(-1, kind="stable")[..., ::-1] == y_true[..., None]).argmax(-1)
    values = [logits.argmax(-1) == y_true, ranks == 1, ranks <= 3, (ranks <= 3) / ranks, losses]
    bits_per_byte = (weight * losses).sum() / (weight * (y_true % 4 + 1)).sum() / math.log(2)
    return [*(np.average(value, weights=weight) for value in values), bits_per_byte]


def assert_metrics_close(counts, expected, names=METRIC_NAMES):
    assert_results_close(list(counts.scalars(names).values()), expected, 1e-5)


@pytest.mark.parametrize(("vocab_size", "options"), [(4, {}), (70, {"per_class": True}), (4_203, {"groups": 2})])
def test_metrics_with_max_k_match_a_sort(array_backend, vocab_size, options):
    y_true, logits = make_tokens(vocab_size)
    weight, group = (np.array([0.5, 2, 1]), np.array([0, 1, 1])) if "groups" in options else (None, None)
    counts = create_counts(vocab_size, **options)
    arrays = {"y_true": y_true, "logits": logits, "sample_weight": weight, "group": group}
    for _ in range(3):  # The last update uses the cached launch.
        counts.update(**{name: array_backend(array) for name, array in arrays.items()})
    restored = create_counts(vocab_size, **options).load_state_dict((counts + counts).state_dict())
    assert_metrics_close(restored, compute_expected(y_true, logits, 1.0 if weight is None else weight[:, None]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ties_of_zeros_and_infinities(array_backend, dtype):
    values = np.array([-np.inf, -1, -0.0, 0, np.inf], dtype)
    logits = np.stack(np.meshgrid(values, values, values), -1).reshape(-1, 3).repeat(3, 0)
    y_true = np.arange(len(logits)) % 3
    counts = xpm.TopKCounts(3, groups="per_row").update(array_backend(y_true), logits=array_backend(logits)).by_group()
    ranks = 1 + (logits.argsort(-1, kind="stable")[:, ::-1] == y_true[:, None]).argmax(-1)
    assert_results_close((counts.accuracy(), counts.mean_reciprocal_rank()), (logits.argmax(-1) == y_true, 1 / ranks))


def test_accuracy_equals_that_of_class_counts_on_bfloat16_ties():
    logits = (8 + torch.randn(2_000, 50, generator=torch.Generator().manual_seed(0))).bfloat16()
    y_true = logits.argmax(-1)
    counts = xpm.TopKCounts(50).update(y_true, logits=logits)
    assert counts.compute("accuracy") == xpm.ClassCounts(50).update(y_true, logits=logits).accuracy() == 1
    assert counts.top_k_accuracy(1) == xpm.top_k_accuracy_score(y_true, logits, k=1, labels=range(50)) < 1


@pytest.mark.parametrize("scores", [{"proba": [0.5, 0.5, 0.5, 0.2, 0.9]}, {"logits": [0.0, 0, 0, -1, 2]}])
def test_accuracy_of_one_binary_score_follows_the_threshold(array_backend, scores):
    y_true, scores = array_backend([1, 1, 0, 0, -1]), {name: array_backend(values) for name, values in scores.items()}
    counts = xpm.TopKCounts(2, ignore_index=-1, per_class=True).update(y_true, **scores)
    assert_results_close(xpm.ClassCounts(2, ignore_index=-1).update(y_true, **scores).accuracy(), 3 / 4)
    assert_results_close((counts.accuracy(), counts.top_k_accuracy(1, average=None)), (3 / 4, [1, 0]))


def test_max_k_bounds_the_state():
    with pytest.raises(ValueError, match="max_k"):
        xpm.TopKCounts(150_000, groups=1_000_000)
    assert xpm.TopKCounts(150_000, groups=1_000_000, max_k=5).spec.fields["table"].shape == (1_000_000, 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: create_counts(9).compute("top_4_accuracy"), "first 4 ranks.*max_k=3"),
        (lambda: create_counts(9).mean_reciprocal_rank(), "first 9 ranks.*max_k=3"),
        (lambda: xpm.TopKCounts(3).bits_per_byte(), "token_byte_lengths"),
        (lambda: xpm.TopKCounts(3, max_k=0), "max_k must be.*0"),
        (lambda: xpm.TopKCounts(3, token_byte_lengths=[1, 2]), "2 entries for 3 classes"),
        (lambda: xpm.TopKCounts(2, token_byte_lengths=[1, -2]), "contains -2"),
        (lambda: create_counts(4) + xpm.TopKCounts(4, ignore_index=-100, max_k=3), "token_byte_lengths"),
    ],
)
def test_invalid_settings_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("format_version", [1, 2])
def test_states_of_earlier_formats_accept_updates(format_version):
    state = json.loads((Path(__file__).parents[1] / f"saved/format-{format_version}/top_k.json").read_text())
    counts, expected = SAMPLES["top_k"][0]().load_state_dict(state), SAMPLES["top_k"][0]().update(**make_batch("top_k"))
    names = ["accuracy", "mrr", "log_loss"]
    assert_metrics_close(counts.update(**make_batch("top_k")), list(expected.scalars(names).values()), names)


@pytest.mark.parametrize("options", [{}, {"groups": "auto", "per_class": True}, {"groups": "per_row"}], ids=str)
def test_losses_give_the_metrics_of_logits(array_backend, options):
    (y_true, logits), weight = make_tokens(9), np.array([0.5, 2, 1])
    losses = np.where(y_true < 0, np.nan, compute_losses(y_true, logits))
    group = array_backend([7, 3, 7]) if options.get("groups") == "auto" else None
    arrays = map(array_backend, (y_true, losses, logits.argmax(-1)))
    counts = create_counts(9, **options).update_from_losses(*arrays, sample_weight=array_backend(weight), group=group)
    counts = create_counts(9, **options).load_state_dict(counts.state_dict())
    accuracy, *_, log_loss, bits_per_byte = compute_expected(y_true, logits, weight[:, None])
    assert_metrics_close(counts, [accuracy, log_loss, bits_per_byte], ["accuracy", "log_loss", "bits_per_byte"])


def test_metrics_that_losses_cannot_give_raise(array_backend):
    counts = xpm.TopKCounts(3).update(array_backend([0]), logits=array_backend([[0.0, 0, 0]]))
    counts.update_from_losses(array_backend([1, 2]), array_backend([-1e-7, math.log(9)]))
    assert_results_close(counts.compute("perplexity"), 3)
    for name, message in (("accuracy", "Pass y_pred"), ("top_1_accuracy", "all classes"), ("mrr", "all classes")):
        with pytest.raises(ValueError, match=message):
            counts.compute(name)


@pytest.mark.parametrize(
    ("loss", "prediction", "message"),
    [(np.nan, 0, "losses contains NaN"), (-2.5, 0, "losses contains -2.5"), (1.0, 3, "y_pred contains 3")],
)
def test_invalid_losses_are_not_counted(array_backend, loss, prediction, message):
    counts = xpm.TopKCounts(3).update_from_losses(array_backend([0]), array_backend([2.0]))
    with pytest.raises(ValueError, match=message):
        counts.update_from_losses(*map(array_backend, ([1], [loss], [prediction]))).log_loss()
    assert_results_close((counts.discard_invalid().log_loss(), counts.total_weight), (2, 1))


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(hidden_state_kernel, "MAX_CHUNK_ELEMENT_COUNT", 4 * 9)


def make_output_layer():
    rng = np.random.default_rng(1)
    return rng.normal(size=(3, 7, 5)), rng.normal(size=(9, 5)), rng.normal(size=9)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("has_options", [False, True])
def test_hidden_states_give_the_metrics_of_logits(array_backend, has_options):
    y_true, (hidden_states, weight, bias) = make_tokens(9)[0], make_output_layer()
    logits = 2 * np.tanh((hidden_states @ weight.T + bias) / 2) if has_options else hidden_states @ weight.T
    arguments = [*map(array_backend, (y_true, hidden_states, weight)), *[array_backend(bias), 2.0] * has_options]
    counts = create_counts(9, groups="per_row" if has_options else None).update_from_hidden_states(*arguments)
    assert_metrics_close(counts, compute_expected(y_true, logits))
    expected = xpm.f1_score(y_true[y_true >= 0], logits.argmax(-1)[y_true >= 0], average="micro")
    assert_results_close(
        xpm.ClassCounts(9, ignore_index=-100).update_from_hidden_states(*arguments).accuracy(), expected
    )


@pytest.mark.usefixtures("small_chunks")
def test_an_invalid_chunk_leaves_no_partial_update(host_backend):
    y_true, (hidden_states, weight, _) = make_tokens(9)[0], make_output_layer()
    counts = create_counts(9).update_from_hidden_states(y_true, hidden_states, weight)
    expected, hidden_states[-1, -1] = counts.state_dict(), np.nan
    with pytest.raises(ValueError, match="NaN"):
        counts.update_from_hidden_states(y_true, hidden_states, weight)
    assert counts.state_dict() == expected


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_hidden_states_accept_parameters_and_shifted_views(dtype):
    torch.manual_seed(0)
    layer, hidden_states = torch.nn.Linear(5, 9, dtype=dtype), torch.randn(3, 8, 5, requires_grad=True)[:, :-1]
    y_true = torch.from_numpy(make_tokens(9)[0])
    with torch.autocast("cpu", enabled=dtype is torch.float32):
        counts = create_counts(9).update_from_hidden_states(y_true, hidden_states, layer.weight, layer.bias)
    logits = layer(hidden_states.to(dtype)).detach().float().numpy()
    assert_metrics_close(counts, compute_expected(y_true.numpy(), logits))
    assert not counts.log_loss().requires_grad


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lm_head_weight": np.ones((5, 9))}, r"lm_head_weight has shape \(5, 9\).*hidden size is 5"),
        ({"lm_head_weight": np.ones((16, 5))}, "16 rows.*9 classes"),
        ({"lm_head_weight": np.ones((9, 5), np.int8)}, "dtype int8"),
        ({"bias": np.ones(5)}, r"bias has shape \(5,\)"),
        ({"softcap": 0}, "softcap must be.*0"),
        ({"hidden_states": np.ones((3, 8, 5))}, r"\(3, 7\) but hidden_states.*\(3, 8\)"),
    ],
)
def test_an_invalid_output_layer_raises(options, message):
    arguments = {"hidden_states": np.ones((3, 7, 5)), "lm_head_weight": np.ones((9, 5))} | options
    with pytest.raises(ValueError, match=message):
        create_counts(9).update_from_hidden_states(make_tokens(9)[0], **arguments)


@pytest.mark.parametrize("score_type", ["logits", "proba"])
def test_items_may_have_different_choice_counts(array_backend, score_type):
    y_true, proba = [1, 0, 3, 2], [[0.25, 0.75], [0.2, 0.5, 0.3], [0.1, 0.2, 0.3, 0.4], [0.5, 0.5, 0.0]]
    with np.errstate(divide="ignore"):
        rows = [array_backend(np.log(row) if score_type == "logits" else row) for row in proba]
    single_batch, separate_batches = xpm.TopKCounts(5), xpm.TopKCounts(5)
    single_batch.update(array_backend(y_true), **{score_type: rows})
    for label, row in zip(y_true, rows, strict=True):
        separate_batches.update(array_backend([label]), **{score_type: [row]})
    for counts in (single_batch, separate_batches):
        assert_metrics_close(counts, [1 / 2, 1, 2 / 3], ["accuracy", "top_3_accuracy", "mrr"])
    counts = xpm.TopKCounts(5).update(array_backend(y_true[:2]), **{score_type: rows[:2]})
    assert_results_close(counts.log_loss(), -math.log(0.75 * 0.2) / 2)
    with pytest.raises(ValueError, match="choice that its item does not have"):
        counts.update(array_backend([2, 2]), **{score_type: rows[:2]}).accuracy()


@pytest.mark.parametrize("name", ["accuracy", "top_3_accuracy", "mrr_at_3", "top_2_accuracy_macro"])
def test_bootstrap_of_ranks_needs_no_rows(name):
    rng = np.random.default_rng(0)
    rows = {"y_true": rng.integers(6, size=300), "logits": rng.integers(4, size=(300, 6)).astype(float)}
    counts = xpm.TopKCounts(6, max_k=3, per_class=name.endswith("macro")).update(**rows)
    actual, expected = (xpm.bootstrap(counts, name, rng=0, n_resamples=1000, **o) for o in ({}, {"rows": rows}))
    assert actual.estimate == counts.compute(name)
    assert tuple(actual) == pytest.approx(tuple(expected), abs=0.015)
    assert actual.standard_error == pytest.approx(expected.standard_error, rel=0.15)
