"""DeLong's interval and test, compared with their definitions."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
import sklearn.metrics as sk
from backends import assert_results_close

import xpmetrics as xpm


def make_paired_scores(row_count):
    rng = np.random.default_rng(0)
    y_true = rng.integers(0, 2, row_count)
    return y_true, *np.round(y_true + rng.normal(size=(2, row_count)) * [[1], [2]], 1)


def compare_score_pairs(y_true, scores):
    return (1 + np.sign(scores[y_true == 1][:, None] - scores[y_true == 0])) / 2


def compute_standard_error(pairs):
    return sum(pairs.mean(axis).var(ddof=1) / pairs.shape[1 - axis] for axis in (0, 1)) ** 0.5


def test_with_many_rows_the_interval_is_delongs_on_the_logit_scale(array_backend):
    y_true, scores, _ = make_paired_scores(1000)
    auc = sk.roc_auc_score(y_true, scores)
    half_width = 1.959964 * compute_standard_error(compare_score_pairs(y_true, scores)) / (auc * (1 - auc))
    expected = scipy.special.expit(scipy.special.logit(auc) + np.array([0, -half_width, half_width]))
    assert tuple(xpm.delong_interval(array_backend(y_true), array_backend(scores))) == pytest.approx(expected, abs=1e-4)
    counts = xpm.ScoreCounts(2).update(array_backend(y_true), logits=array_backend(scores))
    assert tuple(xpm.delong_interval(counts)) == pytest.approx(expected, abs=1e-4)


def test_the_standard_error_is_delongs(array_backend):
    y_true, scores, _ = make_paired_scores(40)
    actual = xpm.delong_interval(array_backend(y_true), array_backend(scores)).standard_error
    assert actual == pytest.approx(compute_standard_error(compare_score_pairs(y_true, scores)), rel=1e-5)


def test_pos_label_selects_the_class_of_the_scores():
    y_true, a, b = make_paired_scores(40)
    names = np.array(["well", "ill"])[y_true]
    assert xpm.delong_interval(names, a, pos_label="ill") == xpm.delong_interval(y_true, a)
    assert xpm.delong_test(names, a, b, pos_label="ill") == xpm.delong_test(y_true, a, b)
    for arguments in ((y_true, a), (xpm.ScoreCounts(2).update(y_true, logits=a),)):
        with pytest.raises(ValueError, match="pos_label is 2"):
            xpm.delong_interval(*arguments, pos_label=2)


def test_reversed_scores_mirror_the_interval():
    y_true, scores, _ = make_paired_scores(40)
    auc, low, high = xpm.delong_interval(y_true, scores)
    assert_results_close(tuple(xpm.delong_interval(y_true, -scores)), (1 - auc, 1 - high, 1 - low))


def test_the_pvalue_is_delongs(array_backend):
    y_true, a, b = make_paired_scores(80)
    actual = xpm.delong_test(array_backend(y_true), array_backend(a), array_backend(b))
    differences = compare_score_pairs(y_true, a) - compare_score_pairs(y_true, b)
    assert_results_close(
        (actual.estimate, actual.pvalue),
        (differences.mean(), 2 * scipy.stats.norm.sf(abs(differences.mean()) / compute_standard_error(differences))),
    )
    assert actual.high - actual.low == pytest.approx(3.92 * compute_standard_error(differences), rel=0.15)


def test_scores_without_variance_and_dependent_rows_raise():
    y_true, scores, _ = make_paired_scores(40)
    for zero_variance_scores in (y_true * 1.0, np.zeros(40)):
        with pytest.raises(ValueError, match="too narrow"):
            xpm.delong_interval(y_true, zero_variance_scores)
    for counts in (
        xpm.ScoreCounts(2, bins=10).update(y_true, logits=scores),
        xpm.ScoreCounts(2).update(y_true, logits=scores, sample_weight=np.ones(40)),
        xpm.ScoreCounts(2).update(y_true.reshape(4, 10), logits=scores.reshape(4, 10)),
    ):
        with pytest.raises(ValueError, match="exact, unweighted"):
            xpm.delong_interval(counts)
