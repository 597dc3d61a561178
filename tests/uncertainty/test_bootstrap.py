"""Bootstrap intervals of independent rows, compared with SciPy and closed-form values."""

import pickle

import numpy as np
import pytest
import scipy.stats
from backends import assert_results_close
from interval_samples import (
    assert_interval_close,
    compute_macro_f1,
    compute_scipy_interval,
    sample_labels,
    simulate_predictions,
)

import xpmetrics as xpm


def test_table_resampling_matches_scipy(array_backend):
    y_true, y_pred = sample_labels(np.random.default_rng(0), 300)
    counts = xpm.ConfusionMatrix(3).update(array_backend(y_true), array_backend(y_pred))
    interval = xpm.bootstrap(counts, "f1_macro", n_resamples=4000, rng=0)
    assert_results_close(interval.estimate, compute_macro_f1(y_true, y_pred))
    assert_interval_close(interval, compute_scipy_interval(compute_macro_f1, y_true, y_pred))


def test_a_function_and_a_name_give_the_same_interval():
    counts = xpm.ConfusionMatrix.from_predictions(*sample_labels(np.random.default_rng(0), 300))
    by_name = xpm.bootstrap(counts, "recall_per_class", n_resamples=200, rng=1)
    assert_results_close(
        tuple(xpm.bootstrap(counts, lambda c: c.to_array("true").diagonal(), n_resamples=200, rng=1)), tuple(by_name)
    )
    assert by_name.low.shape == (3,)


def test_cost_does_not_depend_on_the_row_count():
    counts = xpm.ConfusionMatrix.from_predictions(*sample_labels(np.random.default_rng(0), 1000))
    for _ in range(30):
        counts = counts + counts
    interval = xpm.bootstrap(counts, "accuracy", rng=0)
    fraction = interval.estimate
    assert interval.high - interval.low == pytest.approx(
        3.92 * (fraction * (1 - fraction) / counts.total_weight) ** 0.5, rel=0.1
    )


def test_row_resampling_matches_scipy():
    rng = np.random.default_rng(0)
    (y_true, y_pred), weight = sample_labels(rng, 200), rng.exponential(size=200)
    rows = {"y_true": y_true, "y_pred": y_pred, "sample_weight": weight}
    assert_interval_close(
        xpm.bootstrap(xpm.ConfusionMatrix(3), "f1_macro", rows=rows, n_resamples=4000, rng=0),
        compute_scipy_interval(compute_macro_f1, y_true, y_pred, weight),
    )

    labels = rng.integers(0, 2, (200, 4))
    predictions = labels ^ (rng.random((200, 1)) < 0.2)
    interval = xpm.bootstrap(
        xpm.MultilabelCounts(4), "hamming_loss", rows={"y_true": labels, "y_pred": predictions}, n_resamples=4000, rng=0
    )
    assert_interval_close(interval, compute_scipy_interval(np.mean, (labels != predictions).mean(axis=1)))

    scores = labels[:, 0] + rng.normal(size=200)
    interval = xpm.bootstrap(xpm.ScoreCounts(2).update(labels[:, 0], logits=scores), "roc_auc", n_resamples=4000, rng=0)
    assert_interval_close(interval, compute_scipy_interval(xpm.roc_auc_score, labels[:, 0], scores))


@pytest.mark.parametrize(("correct_count", "row_count"), [(50, 50), (0, 50), (49, 50), (997, 1000)])
def test_a_rate_near_0_or_1_matches_the_jeffreys_interval(correct_count, row_count):
    counts = xpm.ConfusionMatrix(2).update(np.ones(row_count, int), np.arange(row_count) < correct_count)
    interval = xpm.bootstrap(counts, "recall", n_resamples=20_000, rng=0)
    assert_interval_close(
        interval, scipy.stats.beta.interval(0.95, correct_count + 0.5, row_count - correct_count + 0.5)
    )
    assert 0 <= interval.low <= interval.estimate <= interval.high <= 1


@pytest.mark.parametrize("bins", [None, 200])
def test_score_intervals_are_equal_on_every_backend(array_backend, bins):
    rng = np.random.default_rng(0)
    y_true, proba = rng.integers(0, 2, 60), rng.random(60, np.float32)
    actual, expected = (
        xpm.bootstrap(xpm.ScoreCounts(2, bins=bins), "roc_auc", rows=rows, n_resamples=20, confidence_level=0.8, rng=0)
        for rows in (
            {"y_true": array_backend(y_true), "proba": array_backend(proba)},
            {"y_true": y_true, "proba": proba},
        )
    )
    assert tuple(actual) == pytest.approx(tuple(expected), abs=0.01)


@pytest.mark.parametrize("labels", [[1, 2], [-1, 1], ["no", "yes"]])
def test_intervals_are_invariant_to_label_names(labels):
    rng = np.random.default_rng(0)
    y_true, proba = rng.integers(0, 2, 60), rng.random(60)
    for counts_class, metric in ((xpm.ClassCounts, "mcc"), (xpm.TopKCounts, "log_loss"), (xpm.ScoreCounts, "roc_auc")):
        actual, expected = (
            xpm.bootstrap(
                counts_class(names),
                metric,
                rows={"y_true": np.array(names)[y_true], "proba": proba},
                n_resamples=80,
                rng=0,
            )
            for names in (labels, [0, 1])
        )
        assert_results_close(tuple(actual), tuple(expected))


def test_intervals_are_invariant_to_the_weight_scale():
    rng = np.random.default_rng(0)
    (y_true, y_pred), weight = sample_labels(rng, 60), rng.random(60)
    small, large = (
        xpm.bootstrap(
            xpm.ClassCounts(3),
            "f1_macro",
            rows={"y_true": y_true, "y_pred": y_pred, "sample_weight": weight * weight_scale},
            rng=0,
        )
        for weight_scale in (1e-6, 1e6)
    )
    assert tuple(small) == pytest.approx(tuple(large))


def test_rows_must_be_the_data_that_was_counted():
    rng = np.random.default_rng(0)
    (y_true, y_pred), weight = sample_labels(rng, 60), rng.random(60)
    rows = {"y_true": y_true, "y_pred": y_pred, "sample_weight": weight / weight.mean()}
    counts = xpm.ConfusionMatrix(3).update(**rows)
    assert_results_close(
        xpm.bootstrap(counts, "f1_macro", rows=rows, rng=0).estimate, compute_macro_f1(y_true, y_pred, weight)
    )
    for other in ({"y_true": y_true, "y_pred": y_pred}, {name: column[:30] for name, column in rows.items()}):
        with pytest.raises(ValueError, match="not the data"):
            xpm.bootstrap(counts, "f1_macro", rows=other)
        with pytest.raises(ValueError, match="not the data"):
            xpm.bootstrap_report(counts, rows=other)


def test_counts_without_a_valid_resampler_raise():
    y_true, y_pred = sample_labels(np.random.default_rng(0), 60)
    multidimensional_counts = xpm.ConfusionMatrix(3).update(y_true.reshape(6, 10), y_pred.reshape(6, 10))
    for counts, message in (
        (xpm.ConfusionMatrix(3).update(y_true, y_pred, sample_weight=np.ones(60)), "Weighted.*rows="),
        (xpm.MultilabelCounts(3).update(np.eye(3)[y_true], np.eye(3)[y_pred]), "rows="),
        (xpm.ClassCounts(3).update(y_true, y_pred), "Use ConfusionMatrix"),
        (multidimensional_counts, "per_row"),
        (
            xpm.ConfusionMatrix(3).load_state_dict(multidimensional_counts.state_dict()) + xpm.ConfusionMatrix(3),
            "per_row",
        ),
        (xpm.ConfusionMatrix(3, groups=3).update(y_true, y_pred, group=y_true), "3 groups.*resample='rows'"),
        (xpm.ConfusionMatrix(3).update(y_true[:5], y_pred[:5]), "10 or more"),
    ):
        with pytest.raises(ValueError, match=message):
            xpm.bootstrap(counts, "f1_macro")


def test_an_average_over_many_low_support_classes_raises():
    rng, y_true = np.random.default_rng(0), np.arange(200) % 100
    counts = xpm.ConfusionMatrix(100).update(y_true, simulate_predictions(rng, y_true, 100, 0.7))
    for metric in ("f1_macro", "balanced_accuracy", lambda c: c.precision(average="macro", zero_division=0)):
        with pytest.raises(ValueError, match="one or two rows"):
            xpm.bootstrap(counts, metric, n_resamples=80, rng=0)
    with pytest.warns(xpm.UndefinedMetricWarning) as caught:
        accuracy, macro, _ = xpm.bootstrap_report(counts, n_resamples=80, rng=0).averages
    assert "one or two rows" in str(caught[-1].message)
    assert np.isnan(macro.intervals).all()
    assert np.isfinite(accuracy.intervals).all()


def test_ignored_rows_are_excluded_from_the_sample_size():
    rows = {"y_true": [0, 1, 1] + [-1] * 20, "y_pred": [0, 1, 0] + [0] * 20}
    with pytest.raises(ValueError, match="of 3 rows"):
        xpm.bootstrap(xpm.ConfusionMatrix(2, ignore_index=-1), "accuracy", rows=rows)
    with pytest.warns(xpm.UndefinedMetricWarning), pytest.raises(ValueError, match="of 0 rows"):
        xpm.bootstrap(xpm.ScoreCounts(2), "roc_auc")


def test_a_report_contains_intervals():
    counts = xpm.ConfusionMatrix.from_predictions(*sample_labels(np.random.default_rng(0), 300))
    report, recall = (xpm.bootstrap_report(counts, rng=0), xpm.bootstrap(counts, "recall_per_class", rng=0))
    assert_results_close(report.to_frame()["recall-low"].to_numpy()[:3], recall.low)
    assert f"[{recall.low[0]:.2f}, {recall.high[0]:.2f}]" in str(report)


def test_the_standard_error_is_an_attribute_of_a_three_tuple():
    counts = xpm.ConfusionMatrix(2).update(*np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [400, 100, 100, 400], axis=1))
    interval = xpm.bootstrap(counts, "accuracy", rng=0)
    assert interval == (interval.estimate, interval.low, interval.high)
    assert interval.standard_error == pytest.approx((0.8 * 0.2 / 1000) ** 0.5, rel=0.05)
    assert pickle.loads(pickle.dumps(interval)).standard_error == interval.standard_error
    assert xpm.bootstrap(counts, "recall_per_class", rng=0).standard_error == pytest.approx([0.0179] * 2, rel=0.05)
    odds_ratio = xpm.bootstrap(counts, "diagnostic_odds_ratio", rng=0)
    assert odds_ratio.standard_error == pytest.approx(16 * (2 / 400 + 2 / 100) ** 0.5, rel=0.05)


def test_sizes_that_would_exhaust_memory_raise():
    labels = np.arange(1000) % 200
    counts = xpm.ConfusionMatrix(200).update(labels, labels)
    with pytest.raises(ValueError, match="at most 1,000,000; got 1,000,000,000"):
        xpm.bootstrap(counts, "accuracy", n_resamples=10**9)
    with pytest.raises(ValueError, match="at most 1,000,000"):
        xpm.compare(labels, labels, labels, "accuracy", n_resamples=10**9)
    with pytest.raises(ValueError, match="200 values evaluates each 1,000,000 times"):
        xpm.bootstrap(counts, "f1_per_class", n_resamples=10**6)
