"""The GPU benchmark cases, with the most informative first."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import adapters
import clusters
import data
import jobs
import ranking
import segmentation
import torch
from harness import BenchmarkCase, TimedCall

import xpmetrics as xpm


class GpuCase(NamedTuple):
    name: str
    make_job: Callable[[], BenchmarkCase]
    target_ratio: float
    libraries: tuple[str, ...] = ("torch", "cupy")


def make_label_update(row_count, class_count, *, weighted=False, group_count=None):
    y_true, y_pred = data.make_labels(row_count, class_count, "accurate")
    batch = {"y_pred": y_pred}
    if weighted:
        batch["sample_weight"] = torch.rand(row_count)
    if group_count:
        batch["group"] = torch.randint(group_count, (row_count,))

    def count_with_bincount():
        offset = batch["group"] * class_count if group_count else 0
        size, weights = class_count * (group_count or 1), batch.get("sample_weight")
        is_correct = y_true == y_pred
        true_positives, support, predicted = (
            torch.bincount(labels + offset, increments, size).view(-1, class_count).sum(0)
            for labels, increments in (
                (y_true, is_correct * weights.double() if weighted else is_correct.double()),
                (y_true, weights.double() if weighted else None),
                (y_pred, weights.double() if weighted else None),
            )
        )
        return (2 * true_positives / (support + predicted)).nanmean()

    baselines = {"torch.bincount": lambda: TimedCall(count_with_bincount)}
    if not weighted and not group_count:
        baselines |= jobs.make_f1_metric_baselines(y_pred, y_true, class_count)
    counts_type = xpm.ConfusionMatrix if class_count <= 1000 else xpm.ClassCounts
    make_counts = partial(counts_type, class_count, groups=group_count)
    return jobs.make_update_case(make_counts, lambda counts: counts.f1(average="macro"), baselines, y_true, **batch)


def make_shifted_update(batch_size, sequence_length, vocabulary_size):
    """Next-token logits as the view `logits[:, :-1]`. Baselines must copy it to flatten it."""
    y_true, logits = data.make_logits((batch_size * sequence_length, vocabulary_size), torch.bfloat16, "accurate")
    y_true = y_true.view(batch_size, -1)[:, :-1]
    logits = logits.view(batch_size, sequence_length, -1)[:, :-1]
    baselines = {"torch.argmax": lambda: TimedCall(lambda: (logits.argmax(-1) == y_true).float().mean())}
    make_counts = partial(xpm.ClassCounts, vocabulary_size, class_axis=-1)
    return jobs.make_update_case(make_counts, lambda counts: counts.accuracy(), baselines, y_true, logits=logits)


def make_top_k_update(row_count, vocabulary_size):
    y_true, logits = data.make_logits((row_count, vocabulary_size), torch.bfloat16, "accurate")
    baselines = {"cross_entropy": lambda: TimedCall(lambda: torch.nn.functional.cross_entropy(logits.float(), y_true))}
    make_counts = partial(xpm.TopKCounts, vocabulary_size)
    return jobs.make_update_case(make_counts, lambda counts: counts.log_loss(), baselines, y_true, logits=logits)


def make_weighted_multilabel_update(row_count, label_count):
    (y_true, proba), weights = data.make_binary_scores((row_count, label_count)), torch.rand(row_count)

    def count_with_matrix_products():
        y_pred, is_true = (proba >= 0.5).float(), y_true.float()
        return (2 * (weights @ (y_pred * is_true)) / (weights @ y_pred + weights @ is_true)).mean()

    return jobs.make_update_case(
        partial(xpm.MultilabelCounts, label_count),
        lambda counts: counts.f1(average="macro"),
        {"torch.matmul": lambda: TimedCall(count_with_matrix_products)},
        y_true,
        proba=proba,
        sample_weight=weights,
    )


def make_metric_method(class_count):
    y_true, y_pred = data.make_labels(50_000, class_count, "accurate")

    def make_xpmetrics_run(convert):
        return TimedCall(
            partial(xpm.ClassCounts(class_count).update(convert(y_true), convert(y_pred)).f1, average="macro")
        )

    def make_baseline_run(make_update_run):
        run = make_update_run()
        run.call()
        return TimedCall(run.get_result)

    baselines = jobs.make_f1_metric_baselines(y_pred, y_true, class_count)
    return BenchmarkCase(
        make_xpmetrics_run, {name: partial(make_baseline_run, make) for name, make in baselines.items()}
    )


def make_compiled_step(row_count, class_count):
    """A linear layer and an update, compiled to a CUDA graph."""
    y_true, logits = data.make_logits((row_count, class_count), pattern="accurate")
    weight = torch.eye(class_count)
    options = {"mode": "reduce-overhead"} if logits.is_cuda else {"backend": "aot_eager"}

    def make_run(update, compute):
        update(logits)  # Allocate the state before the capture.
        return TimedCall(partial(torch.compile(lambda inputs: update(inputs @ weight), **options), logits), compute)

    def make_xpmetrics_run(_):
        counts = xpm.ClassCounts(class_count)
        return make_run(lambda scores: counts.update(y_true, logits=scores) and None, counts.accuracy)

    def make_torchmetrics_run():
        metric_type = jobs.import_symbol("torchmetrics.classification.MulticlassAccuracy")
        metric = metric_type(class_count, average="micro", validate_args=False).to(logits.device)
        # Its state would be an output of the CUDA graph, which the next replay overwrites, so it stays outside.
        return make_run(torch.compiler.disable(lambda scores: metric.update(scores, y_true)), metric.compute)

    return BenchmarkCase(make_xpmetrics_run, {"torchmetrics": make_torchmetrics_run})


def list_cases(scale=1.0):
    """List the cases. `scale` multiplies the row counts of the large ones."""

    def scale_rows(row_count):
        return max(2, int(row_count * scale))

    def make_logits_case(name, shape, dtype=torch.float32, target_ratio=2, libraries=("torch", "cupy"), **options):
        if shape[0] > 256 or len(shape) > 2:
            shape = (scale_rows(shape[0]), shape[1], *(max(8, int(size * scale**0.5)) for size in shape[2:]))
        job = partial(jobs.make_logits_update_case, shape, dtype, **options)
        return GpuCase(f"`update`, {name} {' x '.join(f'{size:,}' for size in shape)}", job, target_ratio, libraries)

    def make_labels_case(class_count, name="", **options):
        row_count = scale_rows(10**8)
        job = partial(make_label_update, row_count, class_count, **options)
        return GpuCase(f"`update`, {row_count:,} labels, K={class_count:,}{name}", job, 5)

    def make_sized_case(name, make_job, row_count, *arguments, target_ratio=2):
        row_count = scale_rows(row_count)
        return GpuCase(name.format(f"{row_count:,}"), partial(make_job, row_count, *arguments), target_ratio)

    label_maps = {"ignore_index": 255, "pattern": "runs"}
    to_channels_last = partial(torch.Tensor.contiguous, memory_format=torch.channels_last)
    torch_only, torch_and_jax = ("torch",), ("torch", "jax")
    return [
        make_logits_case("float32 logits", (256, 10), target_ratio=3),
        make_logits_case("bfloat16 logits", (16_384, 50_257), torch.bfloat16, libraries=torch_only),
        make_logits_case("float32 logits", (16, 19, 1024, 1024), **label_maps),
        make_logits_case("float32 logits", (500_000, 1000)),
        make_labels_case(10),
        make_labels_case(1000),
        GpuCase("`counts.f1`, macro, K=10", partial(make_metric_method, 10), 2),
        GpuCase(
            "`CountsMetric.forward`, 256 x 10",
            partial(adapters.make_counts_metric_case, "forward", 256, 10),
            2,
            torch_only,
        ),
        make_sized_case("`f1_score`, macro, {} labels, K=10", jobs.make_macro_f1_case, 10**5, 10),
        make_logits_case("bfloat16 logits", (16, 150_000), torch.bfloat16, 3, torch_only),
        make_logits_case("bfloat16 logits", (256, 150_000), torch.bfloat16, 3, torch_only),
        make_sized_case("multilabel macro F1, probabilities {} x 100", jobs.make_multilabel_f1_case, 10**6, 100),
        make_sized_case("`roc_auc_score`, {} float32", jobs.make_roc_auc_case, 10**7),
        make_logits_case("float32 logits", (256, 1000), target_ratio=3),
        make_logits_case("float32 logits", (20_000_000, 10)),
        make_logits_case("float32 logits", (5_000_000, 100)),
        *(make_labels_case(class_count) for class_count in (2, 23, 100, 50_000)),
        make_labels_case(10, ", weighted", weighted=True),
        make_labels_case(10, ", 100 groups", group_count=100),
        GpuCase(
            "`update`, bfloat16 `logits[:, :-1]`, 50,257 classes",
            partial(make_shifted_update, 8, scale_rows(1024), 50_257),
            2,
            torch_only,
        ),
        GpuCase(
            "`TopKCounts.update`, bfloat16, 50,257 classes",
            partial(make_top_k_update, scale_rows(8192), 50_257),
            2,
            torch_only,
        ),
        make_logits_case("float32 logits", (16, 21, 513, 769), **label_maps),
        make_logits_case("channels-last logits", (16, 19, 1024, 1024), prepare=to_channels_last, **label_maps),
        make_sized_case("weighted multilabel `update`, {} x 100", make_weighted_multilabel_update, 10**6, 100),
        make_sized_case("`f1_score`, macro, {} labels, K=10", jobs.make_macro_f1_case, 10**8, 10, target_ratio=5),
        make_sized_case("binned `ScoreCounts.update`, {} scores", jobs.make_binned_update_case, 10**6, target_ratio=3),
        make_sized_case(
            "binned `ScoreCounts.update`, {} x 10", jobs.make_binned_update_case, 10**5, 10, target_ratio=3
        ),
        make_sized_case("`roc_auc_score`, {} float32", jobs.make_roc_auc_case, 10**5),
        make_sized_case(
            "`normalized_mutual_info_score`, {} labels, K=100",
            partial(clusters.make_score_case, "normalized_mutual_info_score"),
            10**7,
            100,
        ),
        make_sized_case("NDCG at 10, {} queries x 100 items", ranking.make_ndcg_case, 10_000, 100),
        make_sized_case("NDCG at 10, {} queries x 50,000 items", ranking.make_ndcg_case, 1024, 50_000),
        *(
            GpuCase(
                f"`update`, logits of 128 x 128 for masks of 512 x 512, K={class_count}",
                partial(segmentation.make_resize_case, class_count),
                2,
            )
            for class_count in (19, 150)
        ),
        make_logits_case("float32 logits", (100_000, 1000), libraries=torch_and_jax),
        GpuCase("step under `reduce-overhead`, 256 x 10", partial(make_compiled_step, 256, 10), 1, torch_only),
    ]
