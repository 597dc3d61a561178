"""Entity spans equal seqeval's, in every scheme and for ill-formed tags too."""

import math

import numpy as np
import pandas as pd
import pytest
from backends import assert_results_close
from optional_packages import import_optional

import xpmetrics as xpm
from xpmetrics.integrations.transformers import compute_metrics

seqeval_metrics = import_optional("seqeval.metrics")
seqeval_scheme = import_optional("seqeval.scheme")

PREFIXES = {None: "BIES", "IOB2": "BI", "IOE2": "IE", "IOBES": "BIES", "BILOU": "BILU"}
IOB = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def make_tag_data(scheme, shape, seed=0):
    """Return random, mostly ill-formed tags with short runs of each entity type. 20% of `y_true` is -100 (ignored)."""
    rng, prefixes = np.random.default_rng(seed), PREFIXES[scheme]
    tags = ["O", *(f"{prefix}-{name}" for name in ("PER", "WORK-OF-ART", "LOC") for prefix in prefixes)]
    types = np.cumsum(rng.random(shape) < 0.2, axis=1) % 3
    y_true = np.where(rng.random(shape) < 0.15, 0, 1 + types * len(prefixes) + rng.integers(len(prefixes), size=shape))
    y_pred = np.where(rng.random(shape) < 0.85, y_true, rng.integers(len(tags), size=shape))
    return tags, np.where(rng.random(shape) < 0.2, -100, y_true), y_pred


def to_tag_strings(tags, y_true, y_pred):
    return [
        [[tags[i] for i in row[keep_mask]] for row, keep_mask in zip(ids, y_true >= 0, strict=True)]
        for ids in (y_true, y_pred)
    ]


def compute_seqeval_metric(function, scheme, *tag_lists, **options):
    strict = {"mode": "strict", "scheme": getattr(seqeval_scheme, scheme)} if scheme else {}
    return getattr(seqeval_metrics, function)(*tag_lists, zero_division=0, **strict, **options)


@pytest.mark.parametrize("shape", [(12, 30), (3, 300), (40, 2)], ids=str)
@pytest.mark.parametrize("scheme", PREFIXES)
def test_ids_equal_seqeval(array_backend, scheme, shape):
    tags, y_true, y_pred = make_tag_data(scheme, shape)
    tag_lists = to_tag_strings(tags, y_true, y_pred)
    spans = xpm.SpanCounts(tags, scheme).update(array_backend(y_true), array_backend(y_pred))
    assert array_backend.is_native_result(spans.f1(zero_division=0))
    for name in ("precision", "recall", "f1"):
        assert_results_close(
            getattr(spans, name)(zero_division=0), compute_seqeval_metric(f"{name}_score", scheme, *tag_lists)
        )
        for average in ("macro", "weighted"):
            expected = compute_seqeval_metric(f"{name}_score", scheme, *tag_lists, average=average)
            assert_results_close(spans.compute(f"{name}_{average}", zero_division=0), expected)
    assert_results_close(spans.accuracy(), seqeval_metrics.accuracy_score(*tag_lists))
    assert_results_close(spans.total_weight, np.count_nonzero(y_true >= 0))


@pytest.mark.parametrize("outside_index", [0, 4])
def test_spans_continue_over_any_number_of_ignored_tokens(host_backend, outside_index):
    rng, tags = np.random.default_rng(0), np.roll(IOB, outside_index).tolist()
    y_true, y_pred = (rng.choice(3, (2, 30, 400), p=[0.4, 0.1, 0.5]) + outside_index) % 5
    y_true[rng.random(y_true.shape) < np.linspace(0, 0.99, 30)[:, None]] = -100
    y_true[0, 50:200] = -100
    expected = compute_seqeval_metric("f1_score", None, *to_tag_strings(tags, y_true, y_pred))
    assert_results_close(xpm.SpanCounts(tags).update(y_true, y_pred).f1(), expected)


@pytest.mark.parametrize("scheme", PREFIXES)
def test_lists_of_tags_give_seqevals_report(host_backend, scheme):
    tag_lists = to_tag_strings(*make_tag_data(scheme, (60, 25)))
    report = xpm.SpanCounts.from_predictions(*tag_lists, scheme=scheme).report(digits=4)
    assert str(report) == compute_seqeval_metric("classification_report", scheme, *tag_lists, digits=4)


@pytest.mark.parametrize("shape", [(3000, 60), (1, 600_000)], ids=str)
def test_blocks_do_not_split_sentences(host_backend, shape):
    y_true = np.resize([1, 2, 2, 2, 2, 2], shape)
    spans = xpm.SpanCounts(IOB, "IOB2").update(y_true, y_true).update(y_true, logits=np.eye(5, dtype="f4")[y_true])
    assert_results_close(spans.support(), [0, y_true.size // 3])
    assert_results_close(spans.f1(), 1)


@pytest.mark.parametrize("type_count", [1, 30])
@pytest.mark.parametrize("class_axis", [-1, 1])
def test_scores_count_as_their_argmax_in_every_batch(array_backend, type_count, class_axis):
    rng, tags = np.random.default_rng(0), ["O", *(f"{prefix}-{i}" for i in range(type_count) for prefix in "BI")]
    spans, expected = xpm.SpanCounts(tags, class_axis=class_axis), xpm.SpanCounts(tags)
    for _ in range(4):
        logits = rng.normal(size=(3, 40, len(tags))).astype("f4")
        y_true = np.where(rng.random((3, 40)) < 0.8, logits.argmax(-1), 0)
        spans.update(array_backend(y_true), logits=array_backend(np.moveaxis(logits, -1, class_axis).copy()))
        expected.update(y_true, logits.argmax(-1))
    assert spans.state_dict() == expected.state_dict()


def test_span_continues_over_ignored_positions_and_ends_with_its_row(array_backend):
    y_true, y_pred = array_backend([[1, -100, 2, 9], [2, 0, 3, 4]]), array_backend([[1, 3, 2, 9], [2, 0, 3, 0]])
    mask = array_backend([[1, 1, 1, 0], [1, 1, 1, 1]])
    assert_results_close(xpm.SpanCounts(IOB).update(y_true, y_pred, mask=mask).support(), [1, 2])
    strict = xpm.SpanCounts(IOB, "IOB2").update(y_true, y_pred, mask=mask)
    assert_results_close(strict.support(), [1, 1])
    assert_results_close(strict.f1(average=None), [0, 1])
    assert_results_close((strict.f1(pos_label="PER"), strict.f1(labels=["LOC"]), strict.f1()), (1, 0, 0.5))


def test_weights_and_groups_are_by_sentence(array_backend):
    y_true, y_pred = array_backend([[1, 2, 0], [3, 0, 1], [0, 0, 1]]), array_backend([[1, 2, 3], [3, 4, 1], [0, 0, 0]])
    for groups, group in ((2, array_backend([0, 1, 0])), ("auto", ["a", "b", "a"])):
        spans = xpm.SpanCounts(IOB, groups=groups).update(
            y_true, y_pred, sample_weight=array_backend([1, 2, 0.5]), group=group
        )
        assert_results_close(spans.recall(), 3 / 5.5)
        assert_results_close(spans.by_group().recall(), [1 / 1.5, 0.5])
    assert_results_close(xpm.SpanCounts(IOB, groups="per_row").update(y_true, y_pred).by_group().recall(), [1, 0.5, 0])
    with pytest.raises(ValueError, match="one value for each sentence"):
        xpm.SpanCounts(IOB).update(y_true, y_pred, sample_weight=y_true)


def test_tag_input_formats(array_backend):
    y_true, y_pred = [["B-PER", "I-PER"], [], ["B-LOC", "[PAD]", "O"]], [["B-PER", "I-PER"], [], ["O", "[PAD]", "O"]]
    for sentences in (y_true, pd.Series(y_true), [np.array(row, str) for row in y_true]):
        assert_results_close(xpm.SpanCounts.from_predictions(sentences, y_pred, ignore_index="[PAD]").recall(), 0.5)
    spans = xpm.SpanCounts({"1": "O", "0": "[PAD]", "2": "B", "3": "I"}, ignore_index=[0, -100])
    assert_results_close(spans.update(array_backend([[2, 0, 3, 2]]), array_backend([[2, 2, 3, 0]])).recall(), 0.5)
    assert_results_close(
        xpm.SpanCounts(IOB).update([["B-PER", "O"]], logits=array_backend(np.eye(5)[[[1, 3]]])).precision(), 0.5
    )
    assert_results_close(
        xpm.SpanCounts.from_predictions([["B-A", "B-B", 0]], [["B-A", "O", "B-A"]], ignore_index=0).f1(), 2 / 3
    )
    for ignored in ("[PAD]", ["[PAD]", -100]):
        padded = xpm.SpanCounts(IOB, ignore_index=ignored).update([["B-PER", "[PAD]"]], [["B-PER", "B-PER"]])
        assert_results_close(padded.update(array_backend([[1, -100]]), array_backend([[0, 1]])).f1(), 2 / 3)
    assert xpm.SpanCounts(IOB).update([], []).total_weight == 0


@pytest.mark.parametrize(
    ("tags", "scheme", "message"),
    [
        (["O", "U-PER"], None, "'U-PER' does not fit.*'BILOU'"),
        (["O", "PER"], None, "'PER' does not fit"),
        (["O", "S-PER"], "IOB2", "'S-PER' does not fit.*'IOBES'"),
        (["O", "B-PER "], None, "'B-PER ' does not fit"),
        (["O", "B-"], None, "'B-' does not fit"),
        ({0: "LABEL_0", 1: "LABEL_1"}, None, "'LABEL_0' does not fit"),
        ({1: "O", 2: "B-PER"}, None, "ids 0 to 1"),
        (["O"], None, "no entity"),
        (3, None, "must (be|contain) strings"),
        (IOB, "BIO", "scheme"),
    ],
)
def test_error_names_the_invalid_tag(tags, scheme, message):
    with pytest.raises(ValueError, match=message):
        xpm.SpanCounts(tags, scheme)


@pytest.mark.parametrize(
    ("invalid_arguments", "message"),
    [
        ({"y_true": [[1, 5]]}, "y_true contains 5, which is not one of the tags"),
        ({"y_pred": [[1, -100]]}, "y_pred contains -100.*needs a tag"),
        ({"y_pred": None, "logits": np.full((1, 2, 5), math.nan)}, "logits contains NaN"),
        ({"y_true": [1, 2], "y_pred": [1, 2]}, "Do not flatten"),
    ],
)
def test_invalid_input_raises_and_preserves_earlier_counts(array_backend, invalid_arguments, message):
    spans = xpm.SpanCounts(IOB).update(array_backend([[3, 4]]), array_backend([[3, 4]]))
    with pytest.raises(ValueError, match=message):
        spans.update(
            **{
                name: array_backend(v)
                for name, v in ({"y_true": [[1, 2]], "y_pred": [[1, 2]]} | invalid_arguments).items()
            }
        ).f1()
    assert_results_close(spans.discard_invalid().support(labels=["LOC"]), [1])
    assert array_backend.is_asynchronous or spans.total_weight == 2


def test_one_token_sentences_are_counted(array_backend):
    y_true, y_pred = np.array([[1], [2], [0]]), np.array([[1], [0], [0]])
    for predictions in ({"y_pred": array_backend(y_pred)}, {"logits": array_backend(np.eye(5)[y_pred])}):
        assert_results_close(xpm.SpanCounts(IOB).update(array_backend(y_true), **predictions).recall(), 0.5)


def test_predicted_padding_is_the_outside_tag():
    y_true, y_pred = [["B-PER", "B-LOC", "<pad>"]], [["B-PER", "<pad>", "B-PER"]]
    inferred = xpm.SpanCounts.from_predictions(y_true, y_pred, ignore_index="<pad>")
    for spans in (inferred, xpm.SpanCounts(IOB, ignore_index="<pad>").update(y_true, y_pred)):
        assert (spans.precision(), spans.recall()) == (1, 0.5)


@pytest.mark.parametrize("paths", [[[1, 2, 0], [3]], [[0, 1, 4, 2, 0], [3]], [[1, 2, 0], [3, 1, 1]]])
def test_unpadded_paths_align_with_padded_truth(array_backend, paths):
    y_true = np.array([[-100, 1, -100, 2, 3, -100], [3, -100, -100, -100, -100, -100]])
    masked = xpm.SpanCounts(IOB).update(array_backend(y_true.clip(0)), paths, mask=array_backend(y_true >= 0))
    for spans in (masked, xpm.SpanCounts(IOB).update(array_backend(y_true), paths)):
        assert_results_close((spans.precision(), spans.recall(), spans.total_weight), (1, 2 / 3, 4))
    with pytest.raises(ValueError, match=r"Item 0 of y_pred has 2 tags.*3 are neither"):
        xpm.SpanCounts(IOB).update(array_backend(y_true), [[1, 2], [3]])
    assert xpm.SpanCounts.from_predictions([["B-A", -100], ["B-A", "O"]], [["B-A"], ["O", "O"]]).recall() == 0.5


@pytest.mark.parametrize(("scheme", "equivalent_scheme"), [(None, None), ("BMES", "IOBES")])
def test_bmes_tags_equal_iobes_tags(array_backend, scheme, equivalent_scheme):
    tags, *ids = make_tag_data("IOBES", (12, 30))
    actual = xpm.SpanCounts([tag.replace("I-", "M-") for tag in tags], scheme).update(*map(array_backend, ids))
    assert_results_close(actual.f1(average=None), xpm.SpanCounts(tags, equivalent_scheme).update(*ids).f1(average=None))


def test_unsupported_operations_raise():
    spans = xpm.SpanCounts(IOB).update([[1, 2]], [[1, 2]])
    for call, message in (
        (spans.specificity, "true negatives"),
        (lambda: spans.f1(pos_label=1), "1 is not one of the entity types"),
        (lambda: spans.f1(labels=["B-PER"]), "not one of the entity types"),
        (lambda: spans.update([["B-ORG"]], [["O"]]), "contains 'B-ORG'"),
        (lambda: spans + xpm.SpanCounts(IOB, "IOB2"), "scheme"),
        (lambda: xpm.SpanCounts.from_predictions([[1]], [[1]]), "as strings"),
        (lambda: xpm.SpanCounts.from_predictions([], []), "empty"),
        (lambda: xpm.SpanCounts.from_predictions([["B-A", "O"]], [["B-A", 0]]), "y_pred must (be|contain) strings"),
        (
            lambda: xpm.SpanCounts.from_predictions([["B-A"]], [["B-A"]]).update([[0]], [[0]]),
            "y_true must (be|contain) strings",
        ),
        (lambda: xpm.SpanCounts.from_predictions([["B-A", "O"]], [["B-A", "O"]], ignore_index="O"), "false positives"),
        (lambda: xpm.SpanCounts(IOB, ignore_index=0), "false positives"),
        (lambda: xpm.SpanCounts(IOB, ignore_index="LOC"), "labels="),
    ):
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("name", ["f1", "f1_macro", "f1_weighted"])
def test_no_entities_are_undefined(array_backend, name):
    spans = xpm.SpanCounts(IOB).update(array_backend([[0, 0]]), array_backend([[0, 0]]))
    with pytest.warns(xpm.UndefinedMetricWarning):
        assert_results_close(spans.compute(name), 0)
    assert_results_close(spans.compute(name, zero_division=1), 1)


def test_trainer_adapter_accepts_id2label():
    tags, y_true, y_pred = make_tag_data(None, (8, 20))
    metrics = compute_metrics(xpm.SpanCounts(dict(enumerate(tags))), ["f1", "recall_per_class"], task="token")
    actual, tag_lists = metrics((np.eye(len(tags))[y_pred], y_true)), to_tag_strings(tags, y_true, y_pred)
    assert list(actual) == ["f1", "recall/LOC", "recall/PER", "recall/WORK-OF-ART"]
    assert_results_close(
        list(actual.values()),
        [
            compute_seqeval_metric("f1_score", None, *tag_lists),
            *compute_seqeval_metric("recall_score", None, *tag_lists, average=None),
        ],
    )


def test_intervals_resample_sentences():
    tags, y_true, y_pred = make_tag_data("IOB2", (200, 12))
    by_sentence = xpm.SpanCounts.from_predictions(*to_tag_strings(tags, y_true, y_pred), per_row=True)
    interval, rng = xpm.bootstrap(by_sentence, "f1", rng=0), np.random.default_rng(0)
    values = [xpm.SpanCounts(tags).update(y_true[i], y_pred[i]).f1() for i in rng.integers(200, size=(1000, 200))]
    assert interval[1:] == pytest.approx(np.quantile(values, [0.025, 0.975]), abs=0.005)
    assert xpm.bootstrap(xpm.SpanCounts(tags), "f1", rows={"y_true": y_true, "y_pred": y_pred}, rng=0) == interval
    assert xpm.bootstrap_report(by_sentence, rng=0).averages[0].intervals[2] == pytest.approx(interval[1:])
    with pytest.raises(ValueError, match=r"sentences separately.*per_row"):
        xpm.bootstrap(xpm.SpanCounts(tags).update(y_true, y_pred), "f1")


def test_bootstrap_of_a_group_resamples_its_sentences(host_backend):
    tags, y_true, y_pred = make_tag_data("IOB2", (100, 12))
    rows = {"y_true": y_true, "y_pred": y_pred, "group": np.arange(100) % 2}
    actual = xpm.bootstrap(xpm.SpanCounts(tags, groups=2), lambda c: c.group(0).f1(), rows=rows, n_resamples=500, rng=0)
    expected = xpm.bootstrap(xpm.SpanCounts(tags, groups="per_row").update(y_true[::2], y_pred[::2]), "f1", rng=0)
    assert actual == pytest.approx(expected, abs=0.015)


def test_compare_swaps_whole_sentences(array_backend):
    tags, y_true, a = make_tag_data("IOB2", (60, 12))
    b, spans = np.where(np.arange(60)[:, None] < 20, 0, a), xpm.SpanCounts(tags)
    result = xpm.compare(array_backend(y_true), array_backend(a), array_backend(b), "f1", counts=spans, rng=0)
    expected = [compute_seqeval_metric("f1_score", None, *to_tag_strings(tags, y_true, y_pred)) for y_pred in (a, b)]
    assert result.estimate == pytest.approx(expected[0] - expected[1])
    assert 0 < result.low < result.estimate < result.high
    assert result.pvalue < 0.01
    scores = (array_backend(np.eye(len(tags))[y_pred]) for y_pred in (a, b))
    assert xpm.compare(array_backend(y_true), *scores, "f1", counts=spans, scores="logits", rng=0) == result
    # Only 4 of the 12 clusters differ, which is too few for a significant permutation test.
    assert (
        xpm.compare(
            array_backend(y_true),
            array_backend(a),
            array_backend(b),
            "f1",
            counts=spans,
            cluster=np.arange(60) // 5,
            rng=0,
        ).pvalue
        > 0.1
    )


def test_compare_accepts_images():
    rng = np.random.default_rng(0)
    y_true, a, b = rng.integers(3, size=(3, 15, 4, 4))
    flat = xpm.compare(y_true.ravel(), a.ravel(), b.ravel(), "iou_macro", cluster=np.repeat(range(15), 16), rng=0)
    assert xpm.compare(y_true, a, b, "iou_macro", counts=xpm.ClassCounts(3), rng=0) == pytest.approx(flat, abs=0.02)
    with pytest.raises(ValueError, match="fixed size"):
        xpm.compare(y_true, a, b, "iou_macro", counts=xpm.ClassCounts(3, groups="per_row"))
