"""`bins="auto"` on scores that its fixed bins do not resolve."""

import json
from pathlib import Path

import numpy as np
import pytest
import sklearn.metrics as sk
from scipy.stats import rankdata

import xpmetrics as xpm
from xpmetrics.backends import to_host

IGNORE_BINNING_WARNINGS = pytest.mark.filterwarnings("ignore:.*may be off")
REJECT_WARNINGS = pytest.mark.filterwarnings("error")


def make_scores(center, spread, row_count=4000, seed=0):
    rng = np.random.default_rng(seed)
    y_true = rng.integers(2, size=row_count)
    return y_true, (center + spread * (rng.normal(size=row_count) + 2 * y_true - 1)).astype("f4")


def compute_exact_auc(y_true, scores, **options):
    return sk.roc_auc_score(y_true, rankdata(scores), **options)  # scikit-learn rejects infinite scores.


@REJECT_WARNINGS
@pytest.mark.parametrize(
    ("score_type", "center", "spread"),
    [
        *[("logits", 0, 10.0**exponent) for exponent in range(-4, 5)],
        *[("logits", center, 1) for center in (-1000, 40, 1000, 1e5)],
        *[(score_type, 0.8, spread) for score_type in ("logits", "proba") for spread in (1e-4, 0.003, 0.02)],
        ("logits", 1e-3, 1e-6),
        ("logits", 1e9, 1e5),
    ],
)
def test_roc_auc_is_within_tolerance_at_any_scale(host_backend, score_type, center, spread):
    y_true, scores = make_scores(center, spread)
    counts = xpm.ScoreCounts(2, bins="auto").update(y_true, **{score_type: scores})
    assert counts.roc_auc() == pytest.approx(compute_exact_auc(y_true, scores), abs=1e-3)


@REJECT_WARNINGS
@pytest.mark.parametrize("center", [-1000, 0, 1000])
@pytest.mark.parametrize("spread", [0.01, 1])
@pytest.mark.parametrize("noise", ["sentinels", "outliers", "heavy_tails"])
def test_extreme_scores_keep_the_resolution(center, spread, noise):
    (y_true, scores), rng = make_scores(center, spread), np.random.default_rng(1)
    if noise == "sentinels":
        scores[:400] = rng.choice([-1e9, -np.inf, np.inf, 0], 400)
    elif noise == "outliers":
        scores[:20] = rng.choice([-1, 1], 20) * 10 ** rng.uniform(-30, 30, 20)
    else:
        scores += spread * rng.standard_cauchy(scores.size)
    counts = xpm.ScoreCounts(2, bins="auto").update(y_true, logits=scores)
    assert counts.roc_auc() == pytest.approx(compute_exact_auc(y_true, scores), abs=1e-3)


@IGNORE_BINNING_WARNINGS
@pytest.mark.parametrize("seed", range(20))
def test_error_bounds_hold_for_clusters_that_share_rows(seed):
    rng = np.random.default_rng(seed)
    y_true, scores = make_scores(10 ** rng.uniform(0, 4), 1, 1000, seed)
    scores += rng.choice(rng.uniform(0, 500, 3), scores.size, p=rng.dirichlet([0.5] * 3))
    weight = rng.random(scores.size) if seed % 2 else None
    counts = xpm.ScoreCounts(2, bins="auto").update(y_true, logits=scores, sample_weight=weight)
    for max_fpr in (None, 0.2):
        expected = compute_exact_auc(y_true, scores, sample_weight=weight, max_fpr=max_fpr)
        assert abs(counts.roc_auc(max_fpr=max_fpr) - expected) <= counts.roc_auc_error_bound(max_fpr=max_fpr) + 1e-12


def test_scores_beyond_float32_precision_warn():
    y_true, scores = make_scores(0, 1)
    with pytest.warns(UserWarning, match="ROC AUC may be off.*Leave bins unset"):
        xpm.ScoreCounts(2, bins="auto").update(y_true, logits=1e12 + scores.astype("f8")).roc_auc()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("center", [-1000, 0, 1000])
def test_curve_points_are_exact_at_their_thresholds(array_backend, dtype, center):
    y_true, scores = make_scores(center, 1 if center else 1e-4, 600)
    scores = scores.astype(dtype)
    scores[:8] = [-np.inf, np.inf, 0, -0.0, -1e-30, 1e-30, -1e9, 1e30]
    if array_backend.name != "jax-deferred":  # It has no float64.
        scores[8:300] = np.nextafter(scores[300:592], -np.inf)
    counts = xpm.ScoreCounts(2, bins="auto").update(array_backend(y_true), logits=array_backend(scores))
    _, fp, _, tp, thresholds = map(to_host, counts.confusion_matrix_at_thresholds())
    is_predicted = scores >= thresholds[:, None]
    assert (np.diff(thresholds) < 0).all()
    assert (fp.tolist(), tp.tolist()) == ((is_predicted @ (1 - y_true)).tolist(), (is_predicted @ y_true).tolist())
    assert float(counts.roc_auc()) == pytest.approx(compute_exact_auc(y_true, scores), abs=1e-3)


@REJECT_WARNINGS
def test_other_metrics_use_the_same_resolution():
    y_true, scores = make_scores(1000, 1)
    binned, exact = (xpm.ScoreCounts(2, bins=bins).update(y_true, logits=scores) for bins in ("auto", None))
    names = ["average_precision", "eer", "tpr_at_fpr_0.1", "calibration_error"]
    assert binned.scalars(names) == pytest.approx(exact.scalars(names), abs=2e-3)
    threshold, value = binned.best_threshold("f1")
    assert value == pytest.approx(sk.f1_score(y_true, scores >= threshold))
    assert value == pytest.approx(exact.best_threshold("f1").value, abs=1e-3)
    assert binned.best_threshold(costs={"fp": 1}).value == 0


def test_each_label_and_group_has_its_own_scale(array_backend):
    scales = [(0, 1), (1000, 1), (0, 1e-4), (-50, 0.01)]
    y_true, scores = (np.stack(x, axis=1) for x in zip(*(make_scores(*s, 500) for s in scales), strict=True))
    group, weight = np.repeat([0, 1], 500), np.random.default_rng(0).random(1000).astype("f4")
    y_true, scores, mask = np.vstack([y_true, y_true]), np.vstack([scores, scores[:, ::-1]]), np.arange(1000) % 7 > 0
    counts = xpm.ScoreCounts(4, multilabel=True, bins="auto", groups=2)
    arrays = {"y_true": y_true, "logits": scores, "sample_weight": weight, "mask": mask, "group": group}
    counts.update(**{name: array_backend(array) for name, array in arrays.items()})
    for index in (0, 1):
        rows = mask & (group == index)
        expected = sk.roc_auc_score(y_true[rows], scores[rows], sample_weight=weight[rows], average=None)
        assert to_host(counts.by_group().roc_auc(average=None))[index] == pytest.approx(expected, abs=1e-3)


def test_state_does_not_depend_on_order_or_tier(array_backend):
    y_true, scores = make_scores(1000, 1, 300)
    scores[:100] *= np.logspace(-30, 30, 100) * np.resize([1, -1], 100)
    expected = xpm.ScoreCounts(2, bins="auto").update(y_true, logits=scores)
    first, second = xpm.ScoreCounts(2, bins="auto"), xpm.ScoreCounts(2, bins="auto")
    for counts, start in ((first, 200), (second, 100), (first, 0)):
        counts.update(array_backend(y_true[start : start + 100]), logits=array_backend(scores[start : start + 100]))
    assert (second + first).state_dict()["arrays"]["table"] == expected.state_dict()["arrays"]["table"]


@IGNORE_BINNING_WARNINGS
def test_format_2_loads_and_accepts_more_scores():
    state_dict = json.loads((Path(__file__).parents[1] / "saved" / "auto-bins-format-2.json").read_text())
    counts = xpm.ScoreCounts(2, bins="auto")
    counts.load_state_dict(state_dict)  # Negatives at -2, 0.5 and 1000, and positives at 0.501, 3 and 1001.
    assert (counts.roc_auc(), counts.roc_auc_error_bound()) == pytest.approx((6 / 9, 1 / 9))
    counts.update([0], logits=[-5.0])
    counts += xpm.ScoreCounts(2, bins="auto").update([1], logits=[5.0])
    assert counts.roc_auc() == pytest.approx(12 / 16)


def test_jit_resolves_scores_and_tolerates_both_score_types():
    jax = pytest.importorskip("jax")
    import xpmetrics.integrations.jax  # noqa: F401

    @jax.jit
    def run_step(counts, y_true, scores):
        counts = counts.update(y_true, **scores)
        return counts, counts.roc_auc()

    y_true, scores = make_scores(1000, 1, 500)
    _, value = run_step(xpm.ScoreCounts(2, bins="auto"), y_true, {"logits": scores})
    assert float(value) == pytest.approx(compute_exact_auc(y_true, scores), abs=1e-3)
    # As keys, the logit 0.4 would rank below the probability 0.55.
    counts, _ = run_step(xpm.ScoreCounts(2, bins="auto"), np.array([0, 1]), {"logits": np.array([0.4001, 0.4002])})
    counts, value = run_step(counts, np.array([0]), {"proba": np.array([0.55])})
    with pytest.warns(UserWarning, match="may be off"):
        assert (float(value), float(counts.roc_auc())) == (0.75, 0.75)
