"""Match the true and predicted instances of each image on the host, at each IoU threshold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.evaluators.matching import find_max_weight_matching
from xpmetrics.inputs.id_maps import Overlaps
from xpmetrics.kernels.operations import pair_instances


class ImageMatches(NamedTuple):
    """The totals of each image, as (images, columns). A column is a class or an IoU threshold."""

    tp: Array
    fp: Array
    fn: Array
    iou_sum: Array


def match_instances(overlaps: Overlaps, image_count: int, thresholds: Sequence[float]) -> tuple[ImageMatches, Array]:
    """Return the matches at each threshold, and the (images, 2) intersections and unions of the aggregated Jaccard."""
    true, pred, images, ious, image_totals = pair_instances(
        overlaps.image, overlaps.true[:, 0], overlaps.pred[:, 0], overlaps.pixel_count, image_count
    )
    tp, iou_sums = np.empty((image_count, len(thresholds))), np.empty((image_count, len(thresholds)))
    for column, threshold in enumerate(thresholds):
        (matches,) = (ious >= threshold).nonzero()
        if threshold <= 0.5 and np.count_nonzero(ious > 0.5) < matches.size:  # An object has one IoU above 0.5 at most.
            matches = _resolve_conflicts(true, pred, images, ious, matches)
        tp[:, column] = np.bincount(images[matches], None, image_count)
        iou_sums[:, column] = np.bincount(images[matches], ious[matches], image_count)
    return ImageMatches(tp, image_totals[1, :, None] - tp, image_totals[0, :, None] - tp, iou_sums), image_totals[2:].T


def _resolve_conflicts(pair_true: Array, pair_pred: Array, images: Array, ious: Array, candidates: Array) -> Array:
    """Return the one-to-one subset of `candidates` that has the most pairs, and then the highest IoU sum."""
    true, pred = pair_true[candidates], pair_pred[candidates]
    has_conflict = (np.bincount(true)[true] > 1) | (np.bincount(pred)[pred] > 1)
    if not has_conflict.any():
        return candidates
    conflicts, matches = candidates[has_conflict], [candidates[~has_conflict]]
    for indices in np.split(conflicts, np.flatnonzero(np.diff(images[conflicts])) + 1):
        true, pred = pair_true[indices], pair_pred[indices]
        weights = ious[indices] + indices.size  # One more match outweighs any difference between IoU sums.
        hint = "Use an iou_threshold of at least 0.5."
        matches.append(indices[find_max_weight_matching(true - true.min(), pred - pred.min(), weights, hint)])
    return np.concatenate(matches)
