"""Every metric is invariant to renaming the classes."""

import inspect
from functools import partial

import numpy as np
import pytest
from backends import assert_results_close

import xpmetrics as xpm

parametrize_label_names = pytest.mark.parametrize(
    "names", [[1, 2], [-1, 1], [-5, 10**12], [False, True], ["no", "yes"]], ids=str
)
RNG = np.random.default_rng(0)
Y_TRUE, PROBA, WEIGHT = RNG.integers(0, 2, 40), RNG.random(40).round(1), RNG.random(40)
Y_PRED = (PROBA > 0.4).astype(int)
# Public functions are discovered by introspection, so that new functions are tested automatically.
FUNCTIONS = {
    name: parameters
    for name, function in inspect.getmembers(xpm, inspect.isfunction)
    if function.__module__.split(".")[-1] in ("per_class", "overall", "matrices", "areas", "curves", "losses")
    and name not in ("auc", "metric_at_thresholds")
    and (parameters := inspect.signature(function).parameters)
}


@parametrize_label_names
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(host_backend, name, names):
    parameters = FUNCTIONS[name]

    def compute_metric(labels):
        options = {"beta": 2, "k": 1, "pos_label": labels[1], "target_names": ["a", "b"], "sample_weight": WEIGHT}
        options = {key: value for key, value in options.items() if key in parameters}
        options |= {"average": "binary"} if name == "precision_recall_fscore_support" else {}
        predictions = np.array(labels)[Y_PRED] if parameters.keys() & {"y_pred", "y2"} else PROBA
        return getattr(xpm, name)(np.array(labels)[Y_TRUE], predictions, **options)

    np.testing.assert_equal(compute_metric(names), compute_metric([0, 1]))


@parametrize_label_names
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "counts_class",
    [xpm.ConfusionMatrix, xpm.ClassCounts, xpm.ScoreCounts, partial(xpm.ScoreCounts, bins=1000), xpm.TopKCounts],
)
def test_counts(host_backend, counts_class, names, reverse):
    names = names[::-1] if reverse else names
    original, renamed = (
        counts_class(labels).update(np.array(labels)[Y_TRUE], proba=PROBA, sample_weight=WEIGHT)
        for labels in ([0, 1], names)
    )
    for name, metric in original.spec.metrics.items():
        if name.endswith(("_samples", "_quantile", "bits_per_byte")) or "likelihood" in name:
            continue
        if metric.ratio is not None and hasattr(original, name):  # Ratios depend on `pos_label`, which defaults to 1.
            assert_results_close(getattr(renamed, name)(pos_label=names[1]), original.compute(name))
        else:
            assert_results_close(renamed.compute(name), original.compute(name))
    if isinstance(original, xpm.ScoreCounts):
        assert_results_close(
            (*renamed.best_threshold("f1"), *renamed.roc_curve()),
            (*original.best_threshold("f1"), *original.roc_curve()),
        )
    elif not isinstance(original, xpm.TopKCounts):
        assert_results_close(renamed.likelihood_ratios(pos_label=names[1]), original.likelihood_ratios())
