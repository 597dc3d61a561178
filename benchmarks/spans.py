"""Entity-level scores, against seqeval."""

from functools import partial

import torch
from harness import BenchmarkCase, TimedCall
from jobs import import_symbol, make_function_baseline

import xpmetrics as xpm


def make_entity_f1_case(sentence_count, max_length=40, input_format="ids", type_count=4, scheme=None):
    """Make a case of sentences of up to `max_length` tags, about 20% in entities. seqeval gets lists of tags."""
    torch.manual_seed(0)
    shape, tags = (sentence_count, max_length), ["O", *(f"{prefix}-T{i}" for i in range(type_count) for prefix in "BI")]
    begin_tags = (torch.rand(shape) < 0.14) * (1 + 2 * torch.randint(type_count, shape))
    is_inside = (begin_tags.roll(1, 1) > 0) & (torch.rand(shape) < 0.5)
    y_true = torch.where(is_inside, begin_tags.roll(1, 1) + 1, begin_tags)
    y_pred = torch.where(torch.rand(shape) < 0.97, y_true, torch.randint(len(tags), shape))
    lengths = torch.randint(max_length // 2, max_length + 1, (sentence_count,))
    y_true[torch.arange(max_length) >= lengths[:, None]] = -100
    lists = [
        [[tags[i] for i in row[:size]] for row, size in zip(ids.tolist(), lengths.tolist(), strict=True)]
        for ids in (y_true, y_pred)
    ]
    scores = torch.nn.functional.one_hot(y_pred, len(tags)).float() if input_format == "logits" else y_pred

    def make_xpmetrics_run(convert):
        if input_format == "lists":
            return TimedCall(lambda: xpm.SpanCounts.from_predictions(*lists, scheme=scheme).f1())
        inputs = {"y_true": convert(y_true), "logits" if input_format == "logits" else "y_pred": convert(scores)}
        return TimedCall(lambda: xpm.SpanCounts(tags, scheme).update(**inputs).f1())

    def make_seqeval_run():
        strict_options = {"mode": "strict", "scheme": import_symbol(f"seqeval.scheme.{scheme}")} if scheme else {}
        return make_function_baseline("seqeval.metrics.f1_score", *lists, **strict_options)()

    return BenchmarkCase(
        make_xpmetrics_run, {"seqeval": make_seqeval_run}, [] if input_format == "lists" else [y_true, scores]
    )


def iter_cases():
    for sentence_count, max_length, type_count in ((8, 30, 4), (32, 512, 18), (3000, 70, 66), (2, 90_000, 1)):
        for input_format in ("ids", "logits", "lists"):
            name = f"entity F1, {sentence_count:,} x {max_length:,} as {input_format}, {type_count} types"
            yield (
                name,
                sentence_count * max_length,
                partial(make_entity_f1_case, sentence_count, max_length, input_format, type_count),
            )
    yield "entity F1, 3,000 x 70 as ids, strict", 210_000, partial(make_entity_f1_case, 3000, 70, scheme="IOB2")
