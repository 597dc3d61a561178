"""Count the GPU operations of each call and its baselines, without a GPU: `python benchmarks/device_operations.py`.

emulation/operation_counter.py defines what is counted. Baselines run with validation off; the best one is shown.
"""

import dataclasses
import os

os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported.

import harness  # noqa: F401 (it lets torcheval be imported)
import torch
import torcheval.metrics
import torcheval.metrics.functional as te
import torchmetrics.classification
import torchmetrics.functional.classification as tm
from emulation.operation_counter import BUDGETED_CALLS, SampleData, emulate_gpu
from torch.nn import functional
from wide import compute_max_f1

ROW_COUNT = 50_000
# The interpreter is slow on these calls, so they get fewer rows.
REDUCED_ROW_COUNTS = dict.fromkeys(
    ("roc_auc_score", "average_precision_score", "label_ranking_loss", "roc_curve", "exact ScoreCounts.update"), 5_000
) | {"roc_auc_score, one-vs-rest": 500, "ScoreCounts.best_threshold": 5_000}
NO_VALIDATION = {"validate_args": False}


def make_compute_calls(inputs, *names):
    """Return, for each baseline library, a call that computes the already updated metrics in `names`."""
    options = {"num_classes": inputs.class_count, "average": "macro"}
    torcheval_metrics = [getattr(torcheval.metrics, f"Multiclass{name}")(**options) for name in names]
    torchmetrics_metrics = [
        getattr(torchmetrics.classification, f"Multiclass{name}")(**options, **NO_VALIDATION) for name in names
    ]
    for metric in torcheval_metrics + torchmetrics_metrics:
        metric.update(inputs.y_pred, inputs.y_true)
    return [
        lambda metrics=metrics: [metric.compute() for metric in metrics][-1]
        for metrics in (torcheval_metrics, torchmetrics_metrics)
    ]


def make_baseline_calls(inputs):
    class_count = inputs.class_count
    labels = (inputs.y_pred, inputs.y_true)
    binary = (inputs.binary_score, inputs.binary_y_true)
    scores = (inputs.proba, inputs.y_true)
    exact_auroc = torchmetrics.classification.MulticlassAUROC(class_count, **NO_VALIDATION)
    return {
        "counts.f1, macro": make_compute_calls(inputs, "F1Score"),
        "counts.report": make_compute_calls(inputs, "Precision", "Recall", "F1Score"),
        "counts.scalars": make_compute_calls(inputs, "Accuracy", "Precision", "Recall", "F1Score"),
        "f1_score, macro": [
            lambda: te.multiclass_f1_score(*labels, num_classes=class_count, average="macro"),
            lambda: tm.multiclass_f1_score(*labels, class_count, **NO_VALIDATION),
        ],
        # torcheval counts a matrix in a sparse tensor, whose operations the operation counter cannot observe.
        "confusion_matrix, normalized": [
            lambda: tm.multiclass_confusion_matrix(*labels, class_count, normalize="true", **NO_VALIDATION)
        ],
        "roc_auc_score": [lambda: te.binary_auroc(*binary), lambda: tm.binary_auroc(*binary, **NO_VALIDATION)],
        "average_precision_score": [
            lambda: te.binary_auprc(*binary),
            lambda: tm.binary_average_precision(*binary, **NO_VALIDATION),
        ],
        "roc_auc_score, one-vs-rest": [
            lambda: te.multiclass_auroc(*scores, num_classes=class_count),
            lambda: tm.multiclass_auroc(*scores, class_count, **NO_VALIDATION),
        ],
        "log_loss": [lambda: functional.nll_loss(inputs.proba.log(), inputs.y_true)],
        "top_k_accuracy_score": [
            lambda: te.multiclass_accuracy(*scores, k=3),
            lambda: tm.multiclass_accuracy(*scores, class_count, average="micro", top_k=3, **NO_VALIDATION),
        ],
        "brier_score_loss": [lambda: te.mean_squared_error(*binary)],
        "hinge_loss": [lambda: tm.multiclass_hinge_loss(*scores, class_count, **NO_VALIDATION)],
        "label_ranking_loss": [
            lambda: tm.multilabel_ranking_loss(inputs.proba, inputs.indicators, class_count, **NO_VALIDATION)
        ],
        "roc_curve": [lambda: tm.binary_roc(*binary, **NO_VALIDATION)],
        "ScoreCounts.best_threshold": [lambda: compute_max_f1(te.binary_precision_recall_curve(*binary))],
        # torcheval only keeps a reference to the batch, which its caller could then not reuse.
        "exact ScoreCounts.update": [lambda: exact_auroc.update(*scores)],
    }


def main():
    print("| call | rows | operations | synchronizations | KB accessed | KB of workspace |\n|" + " --- |" * 6)
    for name in make_baseline_calls(SampleData(10)):  # Some budgeted calls have no baseline.
        call, row_count = BUDGETED_CALLS[name], REDUCED_ROW_COUNTS.get(name, ROW_COUNT)
        with emulate_gpu() as measure:
            inputs, results = SampleData(row_count), []
            calls = [lambda: call.run(inputs), *make_baseline_calls(inputs)[name]]  # noqa: B023
            xpmetrics_costs, *baseline_costs = (
                dataclasses.astuple(measure(lambda: results.append(run())))  # noqa: B023
                for run in calls
            )
        if isinstance(results[0], torch.Tensor):  # Tensor results must match the baselines.
            for result in results[1:]:
                torch.testing.assert_close(results[0], result.double(), rtol=1e-4, atol=1e-6)
        columns = zip(xpmetrics_costs, map(min, zip(*baseline_costs, strict=True)), (1, 1, 1000, 1000), strict=True)
        cells = [
            f"{xpmetrics_cost / unit:,.0f} / {baseline_cost / unit:,.0f}"
            for xpmetrics_cost, baseline_cost, unit in columns
        ]
        print(f"| {name} | {row_count:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
