"""Compile the Triton kernel variants for a compute capability, without a GPU: `python compile_variants.py 90`."""

import sys

import numpy as np
import torch
from emulation import mock_cuda_driver

import xpmetrics as xpm
from xpmetrics.backends import find_backend
from xpmetrics.counts.steps import FusedStep
from xpmetrics.kernels import operations


def generate_updates():
    labels, ones, bfloat16 = torch.zeros(4096, dtype=torch.int64), torch.ones(4096), torch.bfloat16
    options = {"sample_weight": ones, "mask": ones.bool(), "group": labels.int()}
    score_matrix, pixels, indicators = (torch.zeros(4096, 10), torch.zeros(2, 19, 64, 32), torch.zeros(4096, 10).bool())
    yield xpm.ConfusionMatrix(10), labels, {"y_pred": labels}
    yield xpm.ConfusionMatrix(100), labels, {"y_pred": labels}
    yield (xpm.ClassCounts(10, ignore_index=255), labels.byte(), {"y_pred": labels.float(), "mask": labels})
    yield xpm.ConfusionMatrix(1000, groups=3), labels.short(), {"y_pred": labels.bool(), **options}
    yield xpm.ConfusionMatrix(10), labels, {"logits": score_matrix.half()}
    yield (xpm.ClassCounts(50_257, ignore_index=-100), labels[:4], {"logits": torch.zeros(4, 50_257, dtype=bfloat16)})
    yield xpm.ConfusionMatrix(19, class_axis=1), labels.view(2, 64, 32), {"logits": pixels}
    yield (xpm.ClassCounts(2, groups="per_row"), labels.view(2, 64, 32), {"proba": pixels[:, 0].double()})
    yield xpm.ClassCounts(19, class_axis=1, resize="bilinear"), labels.view(2, 32, 64), {"logits": pixels.half()}
    yield xpm.ConfusionMatrix(2, resize="trilinear"), labels.view(2, 8, 16, 16), {"proba": pixels.double()}
    yield xpm.ClassCounts(1), labels[:1], {"logits": score_matrix[:1, :1]}
    yield xpm.MultilabelCounts(10), indicators, {"y_pred": indicators.long()}
    yield (
        xpm.MultilabelCounts(10, threshold=[0.3] * 10),
        indicators,
        {"logits": score_matrix.to(bfloat16), "sample_weight": ones},
    )
    yield (xpm.MultilabelCounts(10, ignore_index=-1, groups=2), indicators.float(), {"proba": score_matrix, **options})
    yield xpm.RankingCounts(), labels[:4], {"scores": torch.zeros(4, 50_257, dtype=bfloat16)}
    yield xpm.RankingCounts(groups=2), indicators.long(), {"scores": score_matrix, **options, "mask": indicators}
    tags, sentences = [f"{prefix}-{i}" for i in range(500) for prefix in "BI"], labels.view(64, 64)
    yield (
        xpm.SpanCounts(tags[:10], groups=2),
        sentences,
        {"y_pred": sentences, **{name: array[:64] for name, array in options.items()}},
    )
    yield xpm.SpanCounts(tags), sentences[:2], {"logits": torch.zeros(2, 64, 1000, dtype=bfloat16)}
    for scores in (
        {"logits": score_matrix.to(bfloat16)},
        {"logits": score_matrix.double()},
        {"proba": score_matrix, **options},
    ):
        groups = 2 if "group" in scores else None
        yield xpm.TopKCounts(10, groups=groups), labels, scores
        yield xpm.ScoreCounts(10, bins=100, groups=groups), labels, scores
        for bins in (100, "auto", [0.1, 0.5]):
            yield xpm.ScoreCounts(10, True, bins=bins, groups=groups), indicators, scores
        yield (
            xpm.ScoreCounts(2, bins=100, groups=groups),
            labels,
            {name: array[:, 0] if array.ndim == 2 else array for name, array in scores.items()},
        )


def run_reductions():
    """Call the fused reductions directly, because a public function would stop at the mock's all-zero results."""
    labels = torch.zeros(4096, dtype=torch.int64)
    weight = torch.ones(4096).double()
    score_matrix = torch.zeros(4096, 10)
    backend, outcomes, column = find_backend(score_matrix), labels.char(), score_matrix[:, 0].double()
    backend.to_numpy = lambda array: np.ones(array.shape)
    operations.compute_input_statistics(backend, labels, score_matrix.bfloat16(), weight, 10, True)
    operations.compute_input_statistics(backend, labels.bool(), column, None, 2, False)
    operations.compute_binary_auc(backend, "roc_auc", column, outcomes, None)
    operations.sum_positive_ranks(backend, labels.bool(), column)
    operations.sum_positive_ranks(backend, labels[:1].expand(1 << 22), score_matrix[0, :1].expand(1 << 22))
    operations.compute_ovr_auc(backend, "average_precision", score_matrix.T, labels, 0, weight)
    operations.count_rows_by_score(backend, labels, outcomes, weight)
    operations.compute_cumulative_counts(backend, column, outcomes, None)
    operations.sum_weights_by_rank(backend, score_matrix, score_matrix.bool(), score_matrix)
    operations.sum_ranking_metric(backend, "ranking_precision", score_matrix.char(), score_matrix, weight)
    operations.decode_one_hot(backend, score_matrix.half(), 0, -1)
    operations.sum_log_loss(backend, labels, column, None, 2.0**-52)
    operations.sum_row_loss(backend, "hinge", labels, score_matrix.half(), weight)
    for counts in (xpm.ClassCounts(10), xpm.TopKCounts(10)):
        step, total = FusedStep(), counts.update(labels, logits=score_matrix)
        step.register_miss(total, total, "accuracy", 0.0, 0.0)
        assert step.finish_step(total, total, "accuracy", 0.0)
    xpm.ScoreCounts(10, groups=2).update(
        labels, logits=score_matrix, sample_weight=weight, mask=labels.bool(), group=labels
    )


def main(capability):
    driver = mock_cuda_driver.MockDriver(capability)
    mock_cuda_driver.patch_torch_cuda(driver)
    with xpm.use_tier("triton"):
        for counts, y_true, batch in generate_updates():
            counts.update(y_true, **batch)
        run_reductions()
    assert all(f".target sm_{capability}" in ptx for ptx in driver.kernels)
    print(f"compiled {len(driver.kernels)} variants")


if __name__ == "__main__":
    main(int(sys.argv[1]))
