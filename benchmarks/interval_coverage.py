"""Measure how often 95% intervals contain the true value, in seeded simulations.

    python benchmarks/interval_coverage.py [--runs 600] [--resamples 300] [--only TEXT]

Each case samples a data set, and returns the interval and the population value of the metric.
"""

import argparse
import warnings
from functools import partial
from statistics import NormalDist

import numpy as np

import xpmetrics as xpm


def make_population_counts(class_fractions, accuracy):
    """Return the expected counts of a model that is correct with probability `accuracy`, with uniform errors."""
    class_count = len(class_fractions)
    cells = class_fractions[:, None] * np.where(np.eye(class_count), accuracy, (1 - accuracy) / (class_count - 1))
    return xpm.ConfusionMatrix(class_count).update(*np.indices(cells.shape).reshape(2, -1), sample_weight=cells.ravel())


def simulate_predictions(rng, y_true, class_count, accuracy):
    wrong_labels = (y_true + rng.integers(1, class_count, y_true.shape)) % class_count
    return np.where(rng.random(y_true.shape) < accuracy, y_true, wrong_labels)


def to_fractions(class_sizes):
    return np.asarray(class_sizes) / np.sum(class_sizes)


def make_label_simulation(metric, class_sizes, row_count, accuracy, is_balanced=False):
    class_fractions, class_count = to_fractions(class_sizes), len(class_sizes)
    true_value = make_population_counts(class_fractions, accuracy).compute(metric)

    def run_simulation(rng, **options):
        y_true = (
            np.arange(row_count) % class_count if is_balanced else rng.choice(class_count, row_count, p=class_fractions)
        )
        counts = xpm.ConfusionMatrix(class_count).update(
            y_true, simulate_predictions(rng, y_true, class_count, accuracy)
        )
        return xpm.bootstrap(counts, metric, rng=rng, **options), true_value

    return run_simulation


def simulate_weighted(rng, **options):
    y_true = rng.integers(0, 3, 300)
    batch = {
        "y_true": y_true,
        "y_pred": simulate_predictions(rng, y_true, 3, 0.9),
        "sample_weight": rng.exponential(size=300),
    }
    return xpm.bootstrap(xpm.ClassCounts(3), "f1_macro", rows=batch, rng=rng, **options), 0.9


def simulate_multilabel(rng, **options):
    y_true = rng.random((300, 10)) < 0.05
    batch = {"y_true": y_true, "y_pred": y_true ^ (rng.random(y_true.shape) < 0.02)}
    true_value = 2 * 0.05 * 0.98 / (2 * 0.05 * 0.98 + 0.02)
    return xpm.bootstrap(xpm.MultilabelCounts(10), "f1_macro", rows=batch, rng=rng, **options), true_value


def make_cluster_simulation(cluster_count, metric="accuracy", beta=(3.5, 1.5)):
    def run_simulation(rng, **options):
        y_true = rng.integers(0, 2, (cluster_count, 20))
        counts = xpm.ClassCounts(2, groups="per_row").update(
            y_true, simulate_predictions(rng, y_true, 2, rng.beta(*beta, (cluster_count, 1)))
        )
        return xpm.bootstrap(counts, metric, rng=rng, **options), beta[0] / sum(beta)

    return run_simulation


def make_slice_simulation(metric, gap, true_value):
    def run_simulation(rng, **options):
        y_true, group = rng.integers(0, 2, 2000), rng.integers(0, 10, 2000)
        y_pred = simulate_predictions(rng, y_true, 2, np.linspace(0.9 - gap, 0.9, 10)[group])
        counts = xpm.ConfusionMatrix(2, groups=10).update(y_true, y_pred, group=group)
        return xpm.bootstrap(counts, metric, rng=rng, **options), true_value

    return run_simulation


def make_calibration_simulation(error):
    def run_simulation(rng, **options):
        proba = rng.random(1000)
        batch = {"y_true": rng.random(1000) < proba + 4 * error * (0.5 - proba), "proba": proba}
        return xpm.bootstrap(xpm.ScoreCounts(2, bins=10), "calibration_error", rows=batch, rng=rng, **options), error

    return run_simulation


def make_top_k_simulation(metric):
    def draw_sample(rng, row_count):
        y_true = rng.integers(0, 10, row_count)
        return {"y_true": y_true, "logits": 3 * (rng.normal(size=(row_count, 10)) + 3 * np.eye(10)[y_true])}

    true_value = xpm.TopKCounts(10).update(**draw_sample(np.random.default_rng(0), 10**6)).compute(metric)
    return lambda rng, **options: (
        xpm.bootstrap(xpm.TopKCounts(10), metric, rows=draw_sample(rng, 300), rng=rng, **options),
        true_value,
    )


def make_normal_scores(noise, y_true, auc, positive_scale=1.0):
    """Return normal scores with ROC AUC `auc`. The standard deviation of the positives is `positive_scale`."""
    return np.where(y_true, positive_scale * noise + NormalDist().inv_cdf(auc) * np.hypot(1, positive_scale), noise)


def make_auc_simulation(metric, positive_count, row_count, auc):
    def draw_sample(rng, size):
        y_true = rng.random(size) < positive_count / row_count
        return xpm.ScoreCounts(2).update(y_true, logits=make_normal_scores(rng.normal(size=size), y_true, auc))

    true_value = auc if metric == "roc_auc" else draw_sample(np.random.default_rng(0), 4 * 10**6).compute(metric)
    return lambda rng, **options: (xpm.bootstrap(draw_sample(rng, row_count), metric, rng=rng, **options), true_value)


def make_delong_simulation(positive_count, row_count, auc, positive_scale=1.0):
    y_true = np.arange(row_count) < positive_count
    return lambda rng, **_: (
        xpm.delong_interval(y_true, make_normal_scores(rng.normal(size=row_count), y_true, auc, positive_scale)),
        auc,
    )


def make_delong_pair_simulation(positive_count, row_count, first_auc, second_auc):
    def run_simulation(rng, **_):
        y_true = np.arange(row_count) < positive_count
        noise = 0.8 * rng.normal(size=row_count) + 0.6 * rng.normal(size=(2, row_count))
        return xpm.delong_test(
            y_true, make_normal_scores(noise[0], y_true, first_auc), make_normal_scores(noise[1], y_true, second_auc)
        ), first_auc - second_auc

    return run_simulation


def make_comparison_simulation(metric, class_sizes, row_count, first_accuracy, second_accuracy):
    class_fractions, class_count = to_fractions(class_sizes), len(class_sizes)
    true_value = make_population_counts(class_fractions, first_accuracy).compute(metric) - make_population_counts(
        class_fractions, second_accuracy
    ).compute(metric)

    def run_simulation(rng, **options):
        y_true = rng.choice(class_count, row_count, p=class_fractions)
        a, b = (
            simulate_predictions(rng, y_true, class_count, accuracy) for accuracy in (first_accuracy, second_accuracy)
        )
        return xpm.compare(y_true, a, b, metric, rng=rng, **options), true_value

    return run_simulation


def make_score_pair_simulation(metric, positive_count, row_count, first_auc, second_auc):
    def draw_sample(rng, size):
        y_true = rng.random(size) < positive_count / row_count
        noise = 0.8 * rng.normal(size=size) + 0.6 * rng.normal(size=(2, size))
        return (
            y_true,
            make_normal_scores(noise[0], y_true, first_auc) - 3,
            make_normal_scores(noise[1], y_true, second_auc) - 3,
        )

    y_true, *models = draw_sample(np.random.default_rng(0), 4 * 10**6)
    counts_type = xpm.TopKCounts if metric == "log_loss" else xpm.ScoreCounts
    true_value = np.subtract(*(counts_type(2).update(y_true, logits=logits).compute(metric) for logits in models))

    def run_simulation(rng, **options):
        weight = rng.uniform(0.5, 2, row_count)
        return xpm.compare(
            *draw_sample(rng, row_count), metric, scores="logits", sample_weight=weight, rng=rng, **options
        ), true_value

    return run_simulation


def compute_accuracy_gap(counts):
    return counts.group_gap("accuracy")


LONG_TAIL = 1 / np.arange(1, 101)
# Each case has a name, a simulation factory and a multiplier for --runs, which is lower for slow cases.
CASES = [
    ("macro F1, 3 classes, 200 rows", partial(make_label_simulation, "f1_macro", [5, 3, 2], 200, 0.75), 1),
    ("macro F1, 3 classes, 30 rows", partial(make_label_simulation, "f1_macro", [1] * 3, 30, 0.8), 1),
    ("accuracy 0.99, 500 rows", partial(make_label_simulation, "accuracy", [1, 1], 500, 0.99), 1),
    ("MCC, 10% positive, 200 rows", partial(make_label_simulation, "mcc", [9, 1], 200, 0.9), 1),
    ("diagnostic odds ratio, 120 rows", partial(make_label_simulation, "diagnostic_odds_ratio", [1, 1], 120, 0.85), 1),
    ("F1, 10 of 500 positive", partial(make_label_simulation, "f1", [49, 1], 500, 0.97), 1),
    ("recall 0.8, 20 of 1000 positive", partial(make_label_simulation, "recall", [49, 1], 1000, 0.8), 1),
    ("recall 0.95, 20 of 1000 positive", partial(make_label_simulation, "recall", [49, 1], 1000, 0.95), 1),
    (
        "F1 per class, 100 long-tailed classes",
        partial(make_label_simulation, "f1_per_class", LONG_TAIL, 5000, 0.8),
        0.1,
    ),
    (
        "macro F1, 100 long-tailed classes, 2000 rows",
        partial(make_label_simulation, "f1_macro", LONG_TAIL, 2000, 0.8),
        0.5,
    ),
    ("macro F1, 200 classes, 2000 rows", partial(make_label_simulation, "f1_macro", [1] * 200, 2000, 0.7), 0.4),
    (
        "macro precision, 200 classes, 2000 rows",
        partial(make_label_simulation, "precision_macro", [1] * 200, 2000, 0.7),
        0.4,
    ),
    (
        "macro precision, 200 classes, 10 rows in each",
        partial(make_label_simulation, "precision_macro", [1] * 200, 2000, 0.7, True),
        0.4,
    ),
    ("macro F1, 200 classes, 600 rows", partial(make_label_simulation, "f1_macro", [1] * 200, 600, 0.7), 0.1),
    ("macro F1, 1000 classes, 10,000 rows", partial(make_label_simulation, "f1_macro", [1] * 1000, 10_000, 0.7), 0.07),
    (
        "macro F1, 1000 classes, 50 rows in each",
        partial(make_label_simulation, "f1_macro", [1] * 1000, 50_000, 0.7, True),
        0.07,
    ),
    ("macro F1, random weights, 300 rows", lambda: simulate_weighted, 1),
    ("macro F1, 10 rare labels a row, 300 rows", lambda: simulate_multilabel, 0.25),
    ("accuracy, 12 clusters", partial(make_cluster_simulation, 12), 1),
    ("accuracy, 50 clusters", partial(make_cluster_simulation, 50), 1),
    ("accuracy, 12 clusters, few of which have errors", partial(make_cluster_simulation, 12, beta=(4, 0.2)), 1),
    ("accuracy, 50 clusters, few of which have errors", partial(make_cluster_simulation, 50, beta=(4, 0.2)), 1),
    ("mean accuracy over 20 clusters", partial(make_cluster_simulation, 20, lambda c: c.group_mean("accuracy")), 0.25),
    ("accuracy of one of 10 slices", partial(make_slice_simulation, lambda c: c.group(9).accuracy(), 0.1, 0.9), 0.25),
    ("gap of 0.1 over 10 slices", partial(make_slice_simulation, compute_accuracy_gap, 0.1, 0.1), 0.25),
    ("gap of 0 over 10 slices", partial(make_slice_simulation, compute_accuracy_gap, 0, 0), 0.25),
    ("calibration error 0, 1000 rows", partial(make_calibration_simulation, 0), 1),
    ("calibration error 0.02, 1000 rows", partial(make_calibration_simulation, 0.02), 1),
    ("calibration error 0.08, 1000 rows", partial(make_calibration_simulation, 0.08), 1),
    ("top-2 accuracy 0.97, 300 rows", partial(make_top_k_simulation, "top_2_accuracy"), 0.25),
    ("log loss, 300 rows", partial(make_top_k_simulation, "log_loss"), 0.25),
    ("ROC AUC 0.95, 20 of 500 positive", partial(make_auc_simulation, "roc_auc", 20, 500, 0.95), 0.15),
    ("average precision, 20 of 500 positive", partial(make_auc_simulation, "average_precision", 20, 500, 0.95), 0.15),
    (
        "`compare`, macro F1, 3 classes, 300 rows",
        partial(make_comparison_simulation, "f1_macro", [5, 3, 2], 300, 0.8, 0.7),
        1,
    ),
    (
        "`compare`, accuracy 0.99 and 0.98, 300 rows",
        partial(make_comparison_simulation, "accuracy", [1, 1], 300, 0.99, 0.98),
        1,
    ),
    (
        "`compare`, macro F1, 200 classes, 2000 rows",
        partial(make_comparison_simulation, "f1_macro", [1] * 200, 2000, 0.9, 0.6),
        0.1,
    ),
    (
        "`compare`, weighted average precision, 20 of 500 positive",
        partial(make_score_pair_simulation, "average_precision", 20, 500, 0.95, 0.85),
        0.25,
    ),
    (
        "`compare`, weighted log loss, 20 of 500 positive",
        partial(make_score_pair_simulation, "log_loss", 20, 500, 0.95, 0.85),
        1,
    ),
    ("`delong_interval`, 0.75, 150 of 300 positive", partial(make_delong_simulation, 150, 300, 0.75), 2),
    ("`delong_interval`, 0.95, 20 of 1000 positive", partial(make_delong_simulation, 20, 1000, 0.95), 2),
    ("`delong_interval`, 0.99, 100 of 200 positive", partial(make_delong_simulation, 100, 200, 0.99), 2),
    (
        "`delong_interval`, 0.95, 50 of 1000, positives twice as spread",
        partial(make_delong_simulation, 50, 1000, 0.95, 2),
        2,
    ),
    (
        "`delong_test`, 0.95 and 0.85, 20 of 1000 positive",
        partial(make_delong_pair_simulation, 20, 1000, 0.95, 0.85),
        2,
    ),
    (
        "`delong_test`, 0.99 and 0.97, 100 of 200 positive",
        partial(make_delong_pair_simulation, 100, 200, 0.99, 0.97),
        2,
    ),
]


def measure_coverage(case, run_count, resample_count):
    """Return the formatted fractions of intervals that contain the true value and of runs that give no interval."""
    rng, coverages = np.random.default_rng(1), []
    for _ in range(run_count):
        try:
            interval, true_value = case(rng, n_resamples=resample_count)
        except ValueError:
            continue
        if not np.isnan(interval.low).all():
            coverages.append(np.mean((interval.low <= true_value) & (true_value <= interval.high)))
    return f"{np.mean(coverages):.1%}" if coverages else "", f"{1 - len(coverages) / run_count:.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=600)
    parser.add_argument("--resamples", type=int, default=300)
    parser.add_argument("--only", default="", help="run the cases whose names contain this substring")
    options = parser.parse_args()
    warnings.simplefilter("ignore", xpm.UndefinedMetricWarning)
    print("| case | runs | covered | no interval |\n| --- | --- | --- | --- |")
    for name, make_simulation, run_fraction in CASES:
        if options.only in name:
            run_count = max(1, round(options.runs * run_fraction))
            print(
                "|",
                " | ".join((name, str(run_count), *measure_coverage(make_simulation(), run_count, options.resamples))),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()
