"""mypy accepts valid user code and rejects type errors. Each line with a type error ends in `# rejected`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import xpmetrics as xpm

SAMPLE = """
from typing import Any, assert_type

import jax
import numpy as np
import torch
from numpy.typing import NDArray

import xpmetrics as xpm

y, s = np.array([0, 1]), np.array([0.2, 0.7])
assert_type(xpm.roc_auc_score(y, s), float)
assert_type(xpm.f1_score([0, 1], [0, 1], average="macro", zero_division=0), float)
assert_type(xpm.f1_score(y_true=y, y_pred=y, average=None), NDArray[Any])
assert_type(xpm.precision_recall_fscore_support(y, y, average="macro"), tuple[float, float, float, None])
assert_type(xpm.classification_report(y, y), str)
assert_type(xpm.classification_report(y, y, output_dict=True), dict[str, Any])
fpr, tpr, thresholds = xpm.roc_curve(y, s)
assert_type(xpm.auc(fpr, tpr), float)
print(xpm.roc_auc_score(y, s, average=None)[0])


def check_device_types(tensor: torch.Tensor, array: jax.Array) -> None:
    assert_type(xpm.f1_score(y, tensor), torch.Tensor)
    assert_type(xpm.roc_curve(y, tensor)[0], torch.Tensor)
    assert_type(xpm.log_loss(y, array), jax.Array)
    assert_type(xpm.accuracy_score(tensor, y), float)
    xpm.f1_score(tensor, tensor).missing_method()  # rejected


counts = xpm.ConfusionMatrix(2, groups=2).update(y, proba=s, group=y)
score, per_class = counts.f1(), counts.iou(average=None)
float_score: float = score
print(score > 0.5, f"{score:.2f}", 1 - score, round(score, 2), score.item(), score.cpu(), np.mean(score))
print(per_class[0], per_class.mean(), (per_class > 0.5).any(), per_class.cpu().numpy(), counts.to_array().tolist())
print(counts.by_group().accuracy()[0], counts.compute("f1_per_class").tolist(), counts.worst_group("f1").value)
print(round(xpm.bootstrap(counts, "f1").low, 2), xpm.bootstrap(counts, "f1_per_class").standard_error[0])
print(round(xpm.compare(y, y, y, "f1").pvalue, 2), round(xpm.delong_interval(y, s).standard_error, 2))
best = xpm.ScoreCounts(2).update(y, proba=s).best_threshold()
xpm.plot.confusion_matrix(xpm.ConfusionMatrix(2, threshold=best.threshold)).set_title("Tuned")

xpm.f1_scor  # rejected
xpm.integrations.lightnin  # rejected
xpm.roc_auc_score(y, s).missing_method()  # rejected
xpm.f1_score(y, y)[0]  # rejected
xpm.f1_score(y, y, average="marco")  # rejected
xpm.f1_score(y, y, sample_weights=s)  # rejected
xpm.classification_report(y, y).keys()  # rejected
precision, recall = xpm.precision_recall_curve(y, s)  # rejected
score.missing_method()  # rejected
per_class.missing_method()  # rejected
best.threshold.missing_method()  # rejected
counts.report().missing_method()  # rejected
counts.scalars({"f2": lambda c: c.fbeta(2), "accuracy": "accuracy"}), counts.group_mean(lambda c: c.f1())
counts.compute(lambda c: c.roc_auc())  # rejected
counts.scalars({"f2": lambda c: c.f_beta(2)})  # rejected
xpm.bootstrap(counts, lambda c: c.f_beta(2))  # rejected
xpm.ScoreCounts(2).best_threshold(lambda c: c.f_beta(2))  # rejected
"""


@pytest.mark.slow
def test_mypy_rejects_exactly_the_marked_lines(tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLE)
    # The training frameworks are slow to check, and the sample uses none of them.
    frameworks = "ignite.*,lightning.*,torchmetrics.*,transformers.*,dask.*,numba.*,triton.*"
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nfollow_imports = silent\n[mypy-{frameworks}]\nfollow_imports = skip\n")
    environment = os.environ | {"MYPYPATH": str(Path(xpm.__file__).parent.parent)}
    process = subprocess.run(
        [sys.executable, "-m", "mypy", "sample.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    rejected_lines = {
        int(line_number) for line_number in re.findall(r"^sample\.py:(\d+): error", process.stdout, re.MULTILINE)
    }
    expected_lines = {
        line_number for line_number, line in enumerate(SAMPLE.splitlines(), 1) if line.endswith("# rejected")
    }
    assert rejected_lines == expected_lines, process.stdout + process.stderr
