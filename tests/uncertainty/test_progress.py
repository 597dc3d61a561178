"""Progress bars."""

import numpy as np
import pytest

import xpmetrics as xpm

pytest.importorskip("tqdm")
Y_TRUE, PRED_A, PRED_B = np.random.default_rng(0).integers(2, size=(3, 200))
COUNTS = xpm.ConfusionMatrix(2).update(Y_TRUE, PRED_A)
GROUPED_COUNTS = xpm.ConfusionMatrix(2, groups=2).update(Y_TRUE, PRED_A, group=PRED_B)


@pytest.mark.parametrize(
    ("run", "expected_texts"),
    [
        (lambda **options: xpm.bootstrap(COUNTS, lambda c: c.f1(), **options), ["Bootstrap", "250/250"]),
        (lambda **options: xpm.bootstrap_report(COUNTS, **options).to_dict(), ["250/250"]),
        (lambda **options: xpm.bootstrap_groups(GROUPED_COUNTS, "f1", **options).to_dict(), ["f1", "2/2"]),
        (lambda **options: xpm.compare(Y_TRUE, PRED_A, PRED_B, "f1", **options), ["Bootstrap", "Permutation test"]),
    ],
)
def test_progress_is_shown_and_does_not_change_the_result(capsys, run, expected_texts):
    expected = run(n_resamples=250, rng=0)
    assert not capsys.readouterr().err
    assert run(n_resamples=250, rng=0, progress=True) == expected
    output = capsys.readouterr().err
    assert all(text in output for text in expected_texts)
