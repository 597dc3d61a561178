"""Macro F1 from logits through each framework adapter, against that framework's usual metric."""

from functools import partial

import data
import jobs
from harness import BenchmarkCase, TimedCall, to_numpy

import xpmetrics as xpm


def make_counts_metric_case(method, row_count, class_count):
    y_true, logits = data.make_logits((row_count, class_count), pattern="accurate")

    def make_run(metric):
        metric.to(y_true.device).update(logits, y_true)
        if method == "compute":  # The update clears torchmetrics' cached result.
            return TimedCall(lambda: (metric.update(logits, y_true), metric.compute())[1])
        return TimedCall(partial(getattr(metric, method), logits, y_true), metric.compute)

    def make_xpmetrics_run(_):
        return make_run(
            jobs.import_symbol("xpmetrics.integrations.torchmetrics.CountsMetric")(
                xpm.ClassCounts(class_count), "f1_macro"
            )
        )

    def make_baseline_run():
        return make_run(
            jobs.import_symbol("torchmetrics.classification.MulticlassF1Score")(class_count, validate_args=False)
        )

    return BenchmarkCase(make_xpmetrics_run, {"torchmetrics": make_baseline_run}, [y_true, logits])


def make_ignite_case(row_count, class_count):
    """Make a case of ten batches. The timing includes the engine's overhead."""
    y_true, logits = data.make_logits((row_count, class_count), pattern="accurate")

    def make_run(attach, *batch):
        engine = jobs.import_symbol("ignite.engine.Engine")(lambda _, output: output)
        attach(engine)
        return TimedCall(lambda: engine.run([batch] * 10).metrics["f1_macro"])

    def make_xpmetrics_run(convert):
        attach = jobs.import_symbol("xpmetrics.integrations.ignite.attach")
        return make_run(
            partial(attach, counts=xpm.ClassCounts(class_count), names="f1_macro"), convert(logits), convert(y_true)
        )

    def make_baseline_run():
        matrix = jobs.import_symbol("ignite.metrics.ConfusionMatrix")(class_count, device=y_true.device)
        dice = jobs.import_symbol("ignite.metrics.DiceCoefficient")(matrix)
        return make_run(partial(dice.mean().attach, name="f1_macro"), logits, y_true)

    return BenchmarkCase(make_xpmetrics_run, {"ignite": make_baseline_run}, [y_true, logits])


def make_trainer_case(row_count, class_count):
    y_true, logits = data.make_logits((row_count, class_count), pattern="accurate")

    def make_xpmetrics_run(convert):
        compute = jobs.import_symbol("xpmetrics.integrations.transformers.compute_metrics")(
            xpm.ClassCounts(class_count), "f1_macro"
        )
        inputs = convert(logits), convert(y_true)
        return TimedCall(lambda: compute(inputs)["f1_macro"])

    def make_sklearn_run():
        score, (labels, scores) = jobs.import_symbol("sklearn.metrics.f1_score"), map(to_numpy, (y_true, logits))
        return TimedCall(lambda: score(labels, scores.argmax(-1), average="macro"))

    baselines = {
        "torchmetrics": jobs.make_torchmetrics_baseline(
            "multiclass_f1_score", logits, y_true, class_count, ignore_index=-100
        ),
        "torcheval": jobs.make_torcheval_baseline(
            "multiclass_f1_score", logits, y_true, num_classes=class_count, average="macro"
        ),
        "scikit-learn": make_sklearn_run,
    }
    return BenchmarkCase(make_xpmetrics_run, baselines, [y_true, logits])


CASE_FACTORIES = {
    "`CountsMetric.update`": partial(make_counts_metric_case, "update"),
    "`CountsMetric.forward`": partial(make_counts_metric_case, "forward"),
    "`CountsMetric`, update and compute": partial(make_counts_metric_case, "compute"),
    "Ignite `attach`, 10 batches": make_ignite_case,
    "Transformers `compute_metrics`": make_trainer_case,
}
