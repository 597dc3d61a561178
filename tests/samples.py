"""Sample instances of each counts class. `tests/saved` contains their serialized states in each format version."""

import numpy as np

import xpmetrics as xpm

Y_TRUE = np.array([0, 1, 2, 2, 1, 0])
PROBA = np.array([[6, 1, 1], [1, 5, 2], [2, 2, 4], [4, 3, 1], [1, 3, 4], [3, 4, 1]]) / 8
INDICATORS = np.eye(3, dtype=int)[Y_TRUE]
GROUPS = {"group": np.array([0, 0, 1, 1, 1, 0])}
SENTENCES = {"y_true": np.c_[Y_TRUE, [-100] * 6], "proba": np.stack([PROBA, PROBA], axis=1)}
# Each image has one object. It is matched in the even images, with IoU 2/3.
ID_MAPS = {"y_true": np.array([[[4, 4, 4]]] * 6), "y_pred": np.array([[[9, 9, 0]], [[0, 0, 1]]] * 3)}
SEGMENTS = {name: np.stack((np.where(ids, 1, 255), ids), axis=-1) for name, ids in ID_MAPS.items()}

# name: (constructor, overrides of the default batch, metric name, expected value)
SAMPLES = {
    "matrix": (lambda: xpm.ConfusionMatrix(3, ignore_index=-100), {}, "accuracy", 1 / 2),
    "classes": (lambda: xpm.ClassCounts(3, groups=2), GROUPS, "accuracy", 1 / 2),
    "weighted": (lambda: xpm.ClassCounts(3), {"sample_weight": np.arange(6) / 2}, "accuracy", 1 / 5),
    "per_row": (lambda: xpm.ClassCounts(3, groups="per_row"), {}, "accuracy", 1 / 2),
    "found": (lambda: xpm.ClassCounts(3, groups="auto"), {"group": np.array([70, 70, 5, 9, 5, 70])}, "accuracy", 1 / 2),
    "multilabel": (lambda: xpm.MultilabelCounts(3), {"y_true": INDICATORS}, "f1_samples", 1 / 2),
    "exact": (lambda: xpm.ScoreCounts(3, groups=2), GROUPS, "roc_auc", 3 / 4),
    "binned": (lambda: xpm.ScoreCounts(3, bins=8), {}, "roc_auc", 3 / 4),
    "contingency": (
        xpm.ContingencyCounts,
        {"y_pred": np.array([-4, 9, 70, -4, 70, 9])},
        "nmi",
        1 - np.log(2) / np.log(3),
    ),
    "instances": (lambda: xpm.InstanceCounts([0.5, 0.6]), ID_MAPS, "panoptic_quality", 1 / 3),
    "panoptic": (lambda: xpm.PanopticCounts(3, things=[1], ignore_index=255), SEGMENTS, "panoptic_quality", 1 / 3),
    "top_k": (lambda: xpm.TopKCounts(3), {}, "top_2_accuracy", 5 / 6),
    "ranking": (lambda: xpm.RankingCounts(2), {}, "mrr_at_2", 2 / 3),
    "spans": (lambda: xpm.SpanCounts(["O", "B-a", "B-b"]), SENTENCES, "f1", 1 / 2),
}


SCORE_SAMPLES = [name for name, (_, overrides, *_) in SAMPLES.items() if "y_pred" not in overrides]
# The excluded samples copy new group keys, labels or overlaps to the host in `update`.
SYNC_FREE_SAMPLES = [name for name in SAMPLES if name not in ("found", "contingency", "instances", "panoptic")]
FIXED_SIZE_SAMPLES = [name for name in SYNC_FREE_SAMPLES if not SAMPLES[name][0]().spec.has_variable_size]


def make_batch(name, convert_array=np.array, rows=slice(None)):
    arrays = {"y_true": Y_TRUE, "proba": PROBA} | SAMPLES[name][1]
    if "y_pred" in arrays:
        del arrays["proba"]
    return {keyword: convert_array(array[rows]) for keyword, array in arrays.items()}


def make_updated_counts(name, convert_array=np.array):
    return SAMPLES[name][0]().update(**make_batch(name, convert_array))
