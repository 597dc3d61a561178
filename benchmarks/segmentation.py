"""Benchmark cases for segmentation masks, and for labels in lists, dates and dataset columns."""

from functools import partial
from itertools import chain

import data
import numpy as np
import torch
from harness import BenchmarkCase, TimedCall
from jobs import import_symbol, make_function_baseline

import xpmetrics as xpm


def make_dice_case(shape, class_count, one_hot=False):
    """Make a case that computes the mean organ Dice from new counts. `shape` is (batch, 1, height, width, depth)."""
    y_true, y_pred = (tensor.to(torch.uint8) for tensor in data.make_labels(shape, class_count, "runs"))
    if one_hot:
        y_true, y_pred = (
            (tensor == torch.arange(class_count).view(-1, 1, 1, 1)).float() for tensor in (y_true, y_pred)
        )

    def compute_organ_dice(counts):
        return counts.dice(average="present", labels=range(1, class_count))

    def make_xpmetrics_run(convert):
        inputs = (convert(y_true), convert(y_pred))
        make_counts = partial(xpm.ClassCounts, class_axis=1, groups="per_row")
        return TimedCall(
            lambda: make_counts(class_count, one_hot=one_hot).update(*inputs).group_mean(compute_organ_dice)
        )

    def make_monai_run():
        metric = import_symbol("monai.metrics.DiceMetric")(include_background=False, num_classes=class_count)
        return TimedCall(lambda: (metric.reset(), metric(y_pred, y_true), metric.aggregate()[0])[-1])

    return BenchmarkCase(make_xpmetrics_run, {"MONAI": make_monai_run}, [y_true, y_pred])


def make_resize_case(class_count, is_noise=False):
    """Make a case that counts logits of 128 x 128 against masks of 512 x 512.

    Like a trained model's, the logits are smooth: a class boundary crosses 20 to 25% of the source pixels. With
    `is_noise`, boundaries cross all of them, which is the worst case on the CPU.
    """
    torch.manual_seed(0)
    interpolate, logits = torch.nn.functional.interpolate, torch.randn(2, class_count, 128, 128)
    if not is_noise:
        logits = 0.1 * logits + 4 * interpolate(torch.randn(2, class_count, 8, 8), (128, 128), mode="bicubic")
    y_true = logits.argmax(1).repeat_interleave(4, 1).repeat_interleave(4, 2).roll(3, 1)

    def make_xpmetrics_run(convert):
        counts = xpm.ConfusionMatrix(class_count, class_axis=1, resize="bilinear")
        return TimedCall(partial(counts.update, convert(y_true), logits=convert(logits)), counts.accuracy)

    def make_torchmetrics_run():
        metric_type = import_symbol("torchmetrics.classification.MulticlassConfusionMatrix")
        metric = metric_type(class_count, validate_args=False).to(logits.device)
        return TimedCall(
            lambda: metric.update(interpolate(logits, y_true.shape[1:], mode="bilinear"), y_true),
            lambda: metric.compute().trace() / metric.compute().sum(),
        )

    return BenchmarkCase(make_xpmetrics_run, {"torchmetrics": make_torchmetrics_run}, [y_true, logits])


def _make_host_case(run_xpmetrics, run_baseline):
    """Make a case on Python containers. The scikit-learn timing includes the conversion that it requires."""
    return BenchmarkCase(lambda _: TimedCall(run_xpmetrics), {"scikit-learn": lambda: TimedCall(run_baseline)})


def _make_label_lists(row_count, names, length_limit):
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, length_limit, row_count)
    return [[rng.permutation(names)[:size].tolist() for size in sizes] for _ in range(2)]


def make_token_list_case(row_count):
    lists = _make_label_lists(row_count, [f"tag {i}" for i in range(40)], 40)
    baseline = import_symbol("sklearn.metrics.confusion_matrix")
    return _make_host_case(
        lambda: xpm.ConfusionMatrix.from_predictions(*lists).to_array(),
        lambda: baseline(*(list(chain.from_iterable(sentences)) for sentences in lists)),
    )


def make_named_label_case(row_count):
    names = [f"tag {i}" for i in range(40)]
    lists = _make_label_lists(row_count, names, 5)
    binarizer = import_symbol("sklearn.preprocessing.MultiLabelBinarizer")(classes=names)
    return _make_host_case(
        lambda: xpm.MultilabelCounts(names).update(*lists).f1(average="macro"),
        lambda: import_symbol("sklearn.metrics.f1_score")(*map(binarizer.fit_transform, lists), average="macro"),
    )


def _make_matrix_case(y_true, y_pred):
    baselines = {"scikit-learn": make_function_baseline("sklearn.metrics.confusion_matrix", y_true, y_pred)}
    return BenchmarkCase(lambda _: TimedCall(partial(xpm.confusion_matrix, y_true, y_pred)), baselines)


def make_date_case(row_count):
    return _make_matrix_case(
        *(np.array(tensor.tolist(), "datetime64[D]") for tensor in data.make_labels(row_count, 10))
    )


def make_dataset_case(row_count):
    y_true, y_pred = (tensor.tolist() for tensor in data.make_labels(row_count, 10))
    dataset = import_symbol("datasets.Dataset").from_dict({"truth": y_true, "pred": y_pred})
    return _make_matrix_case(dataset["truth"], dataset["pred"])


def iter_cases():
    shape, row_count = (2, 1, 128, 128, 128), 2 * 128**3
    for class_count in (4, 14):
        yield (
            f"Dice per case, 2 x 128³ label maps, {class_count} classes",
            row_count,
            partial(make_dice_case, shape, class_count),
        )
    yield "Dice per case, 2 x 128³ one-hot masks, 14 classes", row_count, partial(make_dice_case, shape, 14, True)
    for class_count, is_noise in ((19, False), (150, False), (19, True)):
        yield (
            f"{'random ' * is_noise}logits of 2 x 128² against masks of 512², {class_count} classes",
            2 * 512**2,
            partial(make_resize_case, class_count, is_noise),
        )
    yield "token lists, 10,000 sentences", 200_000, partial(make_token_list_case, 10_000)
    yield "multilabel lists of names, 100,000", 100_000, partial(make_named_label_case, 100_000)
    yield "`confusion_matrix` of dates, 100,000", 100_000, partial(make_date_case, 100_000)
    yield "`confusion_matrix` of `datasets` columns, 100,000", 100_000, partial(make_dataset_case, 100_000)
