"""`ScoreCounts` with explicit bin edges."""

import json
import pickle

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn import metrics as sk

import xpmetrics as xpm
from xpmetrics.backends import to_host

pytestmark = pytest.mark.filterwarnings("ignore:.*may be off")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("score_type", ["logits", "proba"])
@pytest.mark.parametrize("edge_count", [1, 37])
def test_counts_equal_threshold_comparison(array_backend, rng, dtype, score_type, edge_count):
    edges = np.sort(rng.random(edge_count) if score_type == "proba" else 1000 * rng.normal(size=edge_count))
    rounded_edges, limits = edges.astype(dtype), np.array([0, 1] if score_type == "proba" else [-np.inf, np.inf], dtype)
    scores = np.concatenate([limits, rounded_edges, *(np.nextafter(rounded_edges, limit) for limit in limits)])
    y_true = rng.integers(2, size=scores.size)
    counts = xpm.ScoreCounts(2, bins=edges).update(array_backend(y_true), **{score_type: array_backend(scores)})
    _, fp, _, tp, thresholds = map(to_host, counts.confusion_matrix_at_thresholds())
    np.testing.assert_allclose(thresholds, [*edges[::-1], limits[0]], rtol=1e-6)
    if thresholds.dtype == np.float32:  # The device has no float64.
        scores = scores.astype("f4")
    is_predicted = scores >= thresholds.astype(scores.dtype)[:, None]
    assert (fp.tolist(), tp.tolist()) == ((is_predicted @ (1 - y_true)).tolist(), (is_predicted @ y_true).tolist())


def test_multiclass_edges_are_probabilities(array_backend, rng):
    y_true, logits, edges = rng.integers(3, size=200), rng.normal(size=(200, 3)), [0, 0.05, 0.3, 0.35, 0.9, 1]
    counts = xpm.ScoreCounts(3, bins=edges).update(array_backend(y_true), logits=array_backend(logits))
    bin_indices = np.digitize(softmax(logits, axis=1), edges)
    expected = [sk.roc_auc_score(y_true == column, bin_indices[:, column]) for column in range(3)]
    assert to_host(counts.roc_auc(average=None)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("score_type", ["logits", "proba"])
def test_calibration_is_exact_if_the_edges_include_its_own(rng, score_type):
    y_true, logits = rng.integers(2, size=500), rng.normal(size=500)
    edges = np.union1d(np.linspace(0, 1, 11), [0.01, 0.333])
    bins, scores = (edges, expit(logits)) if score_type == "proba" else (logit(edges), logits)
    counts, exact = (xpm.ScoreCounts(2, bins=b).update(y_true, **{score_type: scores}) for b in (bins, None))
    for n_bins in (None, 1, 5):
        assert counts.calibration_error(n_bins=n_bins) == pytest.approx(exact.calibration_error(n_bins=n_bins))
    with pytest.raises(ValueError, match=r"n_bins is 4, but bins has no edge at the probability 0\.25"):
        counts.calibration_error(n_bins=4)


def test_calibration_warns_if_a_bin_contains_a_calibration_edge():
    counts = xpm.ScoreCounts(2, bins=[0.25]).update([0, 1, 0], proba=[0.1, 0.3, 0.9])
    with pytest.warns(UserWarning, match="calibration error may be off.*edge at every probability k / 10"):
        assert counts.calibration_error() == pytest.approx((0.1 + 0.2) / 3)


def test_edges_are_saved_and_must_match():
    counts = xpm.ScoreCounts(2, bins=[-np.inf, -1, 2.5, np.inf]).update([0, 1, 1], logits=[-3.0, 0.0, 4.0])
    state_dict = json.loads(json.dumps(counts.state_dict(), allow_nan=False))
    loaded = xpm.ScoreCounts(2, bins=np.array([-1, 2.5]))
    loaded.load_state_dict(state_dict)
    assert (loaded + pickle.loads(pickle.dumps(counts))).confusion_matrix_at_thresholds()[3].tolist() == [2, 4, 4]
    with pytest.raises(ValueError, match=r"bins \[-1.0, 2.0\], but the others have \[-1.0, 2.5\]"):
        xpm.ScoreCounts(2, bins=[-1, 2]).load_state_dict(state_dict)


@pytest.mark.parametrize(
    ("classes", "bins", "message"),
    [
        (2, [], "at least one finite edge"),
        (2, [0.1, 0.1], r"strictly increasing, but bins\[1\] is 0.1"),
        (2, [0.1, np.nan], r"bins\[1\] is nan"),
        (2, ["low"], r"bins\[0\] is 'low'"),
        (2, [[0.1, 0.2]], "bins must be a flat sequence"),
        (2, range(2**20 + 1), "the limit is 1,048,576"),
        (3, [-1, 1], r"outside \[0, 1\], but multiclass"),
    ],
)
def test_invalid_edges_raise(classes, bins, message):
    with pytest.raises(ValueError, match=message):
        xpm.ScoreCounts(classes, bins=bins)


def test_probabilities_need_edges_in_the_unit_interval():
    with pytest.raises(ValueError, match=r"edges from -1.0 to 1.0, outside \[0, 1\].*logits="):
        xpm.ScoreCounts(2, bins=[-1, 1]).update([0], proba=[0.5])
