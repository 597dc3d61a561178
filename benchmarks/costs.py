"""Costs other than a single call: start-up, containers, groups, bins, scaling, Lightning, ranks, plots and Dask."""

import compileall
import io
import logging
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial

import data
import jobs
import torch
from containers import measure_containers
from harness import format_duration, format_ratio, measure_case, measure_seconds, print_header, print_row

import xpmetrics as xpm

# Prints the time to import a library and make some calls.
START_UP_SCRIPT = """
import sys, time, numpy as np
{before}
y = np.arange({rows}) % 10
b, p = y % 2, np.random.default_rng(0).random({rows}, np.float32)
start = time.perf_counter()
import {library} as metrics
{calls}
print(time.perf_counter() - start)
"""
F1_CALL = "metrics.f1_score(y, y, average='macro')"
EIGHT_CALLS = f"""{F1_CALL}
metrics.accuracy_score(y, y)
metrics.confusion_matrix(y, y)
metrics.classification_report(y, y)
metrics.matthews_corrcoef(y, y)
metrics.roc_auc_score(b, p)
metrics.average_precision_score(b, p)
metrics.log_loss(b, p)"""


def run_python_process(code, **environment):
    start = time.perf_counter()
    completed_process = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, check=True, capture_output=True, text=True
    )
    return time.perf_counter() - start, completed_process.stdout


def measure_warm_seconds(call):
    call()  # The first call may compile.
    return measure_seconds(call)


def measure_start_up():
    compileall.compile_dir(xpm.__path__[0], quiet=1)  # pip does this on installation, but a checkout may lack bytecode.

    def measure_script(calls, row_count, library="xpmetrics", setup_code=""):
        script = START_UP_SCRIPT.format(library=library, calls=calls, rows=row_count, before=setup_code)
        return format_duration(min(float(run_python_process(script)[1]) for _ in range(3)))

    for row_count in (100, 10**7):
        yield (
            f"New process: import and one `f1_score`, {row_count:,} rows",
            f"{measure_script(F1_CALL, row_count)}; "
            f"scikit-learn {measure_script(F1_CALL, row_count, 'sklearn.metrics')}",
        )
    hide_numba = "sys.modules['numba'] = None"
    yield (
        "New process: import and eight different calls, 700,000 rows",
        f"{measure_script(EIGHT_CALLS, 700_000)}; "
        f"without Numba {measure_script(EIGHT_CALLS, 700_000, setup_code=hide_numba)}; "
        f"scikit-learn {measure_script(EIGHT_CALLS, 700_000, 'sklearn.metrics')}",
    )
    numba_call = f"with metrics.use_tier('numba'): {F1_CALL}"
    with tempfile.TemporaryDirectory() as cache_directory:
        script = START_UP_SCRIPT.format(library="xpmetrics", calls=numba_call, rows=100, before="")
        cold_seconds, warm_seconds = (
            float(run_python_process(script, NUMBA_CACHE_DIR=cache_directory)[1]) for _ in range(2)
        )
    yield (
        "Starting Numba for `f1_score`",
        f"{format_duration(warm_seconds)}, or {format_duration(cold_seconds)} with an empty kernel cache",
    )


def measure_without_numba():
    with xpm.use_tier("scatter"):
        for class_count in (10, 1000):
            xpmetrics_seconds, baseline_seconds, _ = measure_case(
                jobs.make_macro_f1_case(10**7, class_count), ["numpy"]
            )
            yield (
                f"Without Numba, `f1_score` of 1e7 labels, K={class_count}",
                f"{format_duration(xpmetrics_seconds['numpy'])}, "
                f"{format_ratio(min(baseline_seconds.values()) / xpmetrics_seconds['numpy'])} "
                "the fastest baseline",
            )


def measure_groups():
    (y_true, y_pred), group = data.make_labels(10**7, 10), torch.randint(100, (10**7,))
    ungrouped_seconds = measure_warm_seconds(partial(xpm.ConfusionMatrix(10).update, y_true, y_pred))
    per_label_seconds = measure_warm_seconds(
        partial(xpm.ConfusionMatrix(10, groups=100).update, y_true, y_pred, group=group)
    )
    per_row_seconds = measure_warm_seconds(
        partial(
            xpm.ConfusionMatrix(10, groups=100).update, y_true.view(1000, -1), y_pred.view(1000, -1), group=group[:1000]
        )
    )
    yield (
        "100 groups against none, 1e7 labels",
        f"{format_ratio(per_label_seconds / ungrouped_seconds)} the time with a group per label, "
        f"{format_ratio(per_row_seconds / ungrouped_seconds)} with one per row of 10,000",
    )


def measure_dynamic_groups():
    import pandas
    from fairlearn.metrics import demographic_parity_difference

    y_true, y_pred = (labels.numpy() for labels in data.make_labels(10**5, 2))
    features = pandas.DataFrame({"site": list("abcdefgh") * 12_500, "band": torch.randint(5, (10**5,)).numpy()})

    def run_xpmetrics():
        return xpm.ConfusionMatrix(2, groups="auto").update(y_true, y_pred, group=features).group_gap("selection_rate")

    run_baseline = partial(demographic_parity_difference, y_true, y_pred, sensitive_features=features)
    assert abs(run_xpmetrics() - run_baseline()) < 1e-9
    xpmetrics_seconds, baseline_seconds = measure_warm_seconds(run_xpmetrics), measure_seconds(run_baseline, 1)
    yield (
        "Demographic parity gap, 1e5 rows in 40 groups found in two columns",
        f"{format_duration(xpmetrics_seconds)}, "
        f"{format_ratio(baseline_seconds / xpmetrics_seconds)} less than Fairlearn",
    )

    def run_updates(case_count):
        counts = xpm.ClassCounts(2, groups="auto")
        for case in range(case_count):
            counts.update(y_true[:64], y_pred[:64], group=f"case {case}")
        return counts.group_mean("accuracy")

    seconds_per_update = {
        case_count: measure_seconds(partial(run_updates, case_count), 1) / case_count for case_count in (1000, 30_000)
    }
    yield (
        "`update` with a new case id",
        ", ".join(f"{format_duration(t)} each for {n:,} cases" for n, t in seconds_per_update.items()),
    )


def measure_bins():
    y_true, proba = data.make_binary_scores(10**6)
    times = {
        bin_count: measure_warm_seconds(partial(xpm.ScoreCounts(2, bins=bin_count).update, y_true, proba=proba))
        for bin_count in (20, 200, 2000, 20_000)
    }
    yield (
        "Binned `update`, 1e6 scores",
        ", ".join(f"{format_duration(t)} with {bin_count:,} bins" for bin_count, t in times.items()),
    )


def measure_scaling():
    calls = {
        "f1_score": (partial(data.make_labels, class_count=10), {"average": "macro"}),
        "roc_auc_score": (data.make_binary_scores, {}),
    }
    for name, (make_inputs, options) in calls.items():
        descriptions = []
        for row_count in (10**7, 10**8):
            call = partial(getattr(xpm, name), *make_inputs(row_count), **options)
            elapsed = measure_warm_seconds(call)
            tracemalloc.start()
            call()
            descriptions.append(
                f"{format_duration(elapsed)} and a peak of {tracemalloc.get_traced_memory()[1] / 1e6:.3g} MB"
            )
            tracemalloc.stop()
        yield f"`{name}`, 1e7 then 1e8 rows", ", then ".join(descriptions)


def wrap_with_timer(call, durations):
    """Wrap `call` so that it appends the seconds of each call to `durations`."""

    def run_timed(*arguments, **options):
        start = time.perf_counter()
        call(*arguments, **options)
        durations.append(time.perf_counter() - start)

    return run_timed


def measure_lightning_step():
    import lightning
    import torchmetrics.classification as tm
    from torchmetrics import MetricCollection

    from xpmetrics.integrations.lightning import MetricsCallback

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    names, durations = ["accuracy", "precision_macro", "recall_macro", "f1_macro"], []

    class Model(lightning.LightningModule):
        def __init__(self, metrics):
            super().__init__()
            self.metrics = metrics

        def validation_step(self, batch, _):
            if self.metrics:
                wrap_with_timer(self.metrics.update, durations)(batch[1], batch[0])
            return {"y_true": batch[0], "logits": batch[1]}

    for class_count in (10, 1000):
        batches, median_seconds = torch.utils.data.DataLoader([data.make_logits((256, class_count))] * 400, None), []
        options = {"num_classes": class_count, "validate_args": False}
        baseline_metrics = [
            tm.MulticlassAccuracy(average="micro", **options),
            *(
                metric_type(**options)
                for metric_type in (
                    tm.MulticlassPrecision,
                    tm.MulticlassRecall,
                    tm.MulticlassF1Score,
                    tm.MulticlassConfusionMatrix,
                )
            ),
        ]
        callback = MetricsCallback(xpm.ConfusionMatrix(class_count), names, zero_division=0)
        callback.on_validation_batch_end = wrap_with_timer(callback.on_validation_batch_end, durations)
        for model, callbacks in ((Model(None), [callback]), (Model(MetricCollection(baseline_metrics)), [])):
            durations.clear()
            trainer = lightning.Trainer(accelerator="cpu", callbacks=callbacks, logger=False, enable_progress_bar=False)
            trainer.validate(model, batches, verbose=False)
            median_seconds.append(sorted(durations)[len(durations) // 2])
        yield (
            f"Lightning step, 256 x {class_count}, four metrics and a matrix",
            f"{format_duration(median_seconds[0])}, "
            f"{format_ratio(median_seconds[1] / median_seconds[0])} less than a `MetricCollection`",
        )


def measure_lightning_heads():
    import lightning
    from torchmetrics.classification import MulticlassF1Score
    from torchmetrics.wrappers import MultitaskWrapper

    from xpmetrics.integrations.lightning import MetricsCallback

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    class_counts, xpmetrics_durations, baseline_durations = {"topic": 20, "tone": 3}, [], []
    batch = {head: data.make_logits((256, class_count)) for head, class_count in class_counts.items()}
    y_true, logits = ({head: pair[index] for head, pair in batch.items()} for index in (0, 1))
    outputs = {head: {"y_true": y_true[head], "logits": logits[head]} for head in class_counts}
    baseline = MultitaskWrapper(
        {head: MulticlassF1Score(class_count, validate_args=False) for head, class_count in class_counts.items()}
    )

    class Model(lightning.LightningModule):
        def validation_step(self, _):
            wrap_with_timer(baseline.update, baseline_durations)(logits, y_true)
            return outputs

    callback = MetricsCallback(
        {head: xpm.ClassCounts(class_count) for head, class_count in class_counts.items()}, "f1_macro"
    )
    callback.on_validation_batch_end = wrap_with_timer(callback.on_validation_batch_end, xpmetrics_durations)
    trainer = lightning.Trainer(accelerator="cpu", callbacks=callback, logger=False, enable_progress_bar=False)
    trainer.validate(Model(), range(400), verbose=False)
    xpmetrics_seconds, baseline_seconds = (
        sorted(durations)[len(durations) // 2] for durations in (xpmetrics_durations, baseline_durations)
    )
    yield (
        "Lightning step, two heads of 256 rows",
        f"{format_duration(xpmetrics_seconds)}, "
        f"{format_ratio(baseline_seconds / xpmetrics_seconds)} less than `MultitaskWrapper`",
    )


def measure_all_reduce():
    for class_count in (10, 1000):
        stdout = run_python_process(f"import ranks; ranks.main({class_count})", PYTHONPATH=os.path.dirname(__file__))[1]
        xpmetrics_seconds, baseline_seconds = map(float, stdout.split()[-2:])
        yield (
            f"Update, `all_reduce` and F1 on two gloo ranks, K={class_count}",
            f"{format_duration(xpmetrics_seconds)}, "
            f"{format_ratio(baseline_seconds / xpmetrics_seconds)} less than torchmetrics",
        )


def measure_plots():
    from matplotlib.figure import Figure
    from sklearn import calibration, metrics

    labels = [tensor.numpy() for tensor in data.make_labels(130_000, 30)]
    y_true, proba = (tensor.numpy() for tensor in data.make_binary_scores(130_000))
    displays = {
        "confusion_matrix": metrics.ConfusionMatrixDisplay,
        "roc_curve": metrics.RocCurveDisplay,
        "precision_recall_curve": metrics.PrecisionRecallDisplay,
        "reliability_curve": calibration.CalibrationDisplay,
    }

    def plot_with_xpmetrics(name, ax):
        is_matrix = name == "confusion_matrix"
        counts = (
            xpm.ConfusionMatrix(30).update(*labels) if is_matrix else xpm.ScoreCounts(2).update(y_true, proba=proba)
        )
        getattr(xpm.plot, name)(counts, ax=ax)

    def plot_with_sklearn(name, ax):
        displays[name].from_predictions(*(labels if name == "confusion_matrix" else (y_true, proba)), ax=ax)

    def render_png(draw, name):
        figure = Figure()
        draw(name, figure.subplots())
        figure.savefig(io.BytesIO())

    for name in displays:
        xpmetrics_seconds, baseline_seconds = (
            measure_seconds(partial(render_png, draw, name), 1) for draw in (plot_with_xpmetrics, plot_with_sklearn)
        )
        yield (
            f"`plot.{name}`, 130,000 rows to PNG",
            f"{format_duration(xpmetrics_seconds)}, "
            f"{format_ratio(baseline_seconds / xpmetrics_seconds)} less than scikit-learn",
        )


DASK_SCRIPT = """
import dask.array as da, xpmetrics as xpm
rng = da.random.default_rng(0)
truth, pred = (rng.integers(10, size={}, chunks=5_000_000) for _ in range(2))
xpm.f1_score(truth, pred, average="macro")
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def measure_dask_memory():
    for row_count in (10**8, 10**9):
        elapsed, peak_kilobytes = run_python_process(DASK_SCRIPT.format(row_count))
        yield (
            f"Dask, {row_count:,} generated labels",
            f"{format_duration(elapsed)}, peak memory {int(peak_kilobytes) / 1e3:.0f} MB",
        )


def main(pattern):
    print_header("cost", "measured")
    for section in (
        measure_start_up,
        measure_without_numba,
        measure_containers,
        measure_groups,
        measure_dynamic_groups,
        measure_bins,
        measure_scaling,
        measure_lightning_step,
        measure_lightning_heads,
        measure_all_reduce,
        measure_plots,
        measure_dask_memory,
    ):
        if pattern.search(section.__name__):
            for row in section():
                print_row(*row)
