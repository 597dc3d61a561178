"""Pseudo-observations for the kinds of counts that take scores."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.core.resampling import ObservedRows, RowUnits, Units

_MAX_SCORE_COLUMN_COUNT = 250


class RelabelledRows(NamedTuple):
    """Pseudo-observations that have the scores of the observed rows at `row_indices`, and the labels `y_true`."""

    row_indices: Array
    y_true: Array
    weight: Array


def create_score_rows(backend: Backend, y_true: Array, scores: Array, weight: Array, group: Array) -> RelabelledRows:
    """Create four rows for each of the rarest classes of each group: two well-ranked copies and two relabelled rows.

    `scores` has shape (rows, columns) and stays on its backend. `y_true` contains class indices, or an indicator per
    column, with -1 for ignored entries.
    """
    column_count, has_indicators = scores.shape[1], y_true.ndim == 2
    candidates = []
    for group_index in np.unique(group):
        group_labels = y_true[group == group_index]
        positives = (
            (group_labels == 1).sum(axis=0)
            if has_indicators
            else np.bincount(group_labels[group_labels >= 0], minlength=column_count)
        )
        candidates += [(positives[column], group_index, column) for column in np.flatnonzero(positives).tolist()]
    row_indices, new_labels, weights = [], [], []
    for _, group_index, column in sorted(candidates)[:_MAX_SCORE_COLUMN_COUNT]:
        order = backend.to_numpy(backend.xp.argsort(backend.to_float_array(scores[:, column]), stable=True))
        labels = y_true[:, column] if has_indicators else y_true
        order = order[(group[order] == group_index) & (labels[order] >= 0)]
        is_positive = labels[order] == (1 if has_indicators else column)
        positives, negatives = order[is_positive], order[~is_positive]
        if not negatives.size:
            continue
        # The relabelled rows are at the quartiles: rows at the extremes made intervals too wide in simulations.
        for row, same_class_rows in (
            (positives[-1], positives),
            (negatives[0], negatives),
            (negatives[negatives.size // 4], positives),
            (positives[3 * positives.size // 4], negatives),
        ):
            row_indices.append(row)
            new_labels.append(
                np.where(np.arange(column_count) == column, labels[same_class_rows[0]], y_true[row])
                if has_indicators
                else labels[same_class_rows[0]]
            )
            weights.append(weight[same_class_rows].mean())
    return RelabelledRows(
        np.array(row_indices, int), np.array(new_labels, y_true.dtype).reshape(-1, *y_true.shape[1:]), np.array(weights)
    )


def create_score_pseudo_units(rows: ObservedRows, is_multilabel: bool) -> list[Units]:
    backend, row_count = rows.batch.backend, rows.keep_mask.size
    scores = backend.xp.reshape(rows.batch.y_pred, (row_count, -1))
    y_true = rows.y_true.reshape(row_count, -1) if is_multilabel or scores.shape[1] == 1 else rows.y_true.ravel()
    pseudo_rows = create_score_rows(backend, y_true, scores, rows.weight, rows.group)
    if not pseudo_rows.row_indices.size:
        return []
    units = RowUnits.from_indices(rows.batch, pseudo_rows.row_indices, 0)
    labels = backend.from_numpy(pseudo_rows.y_true.reshape(units.batch.y_true.shape))
    weight = backend.from_numpy(pseudo_rows.weight.reshape(units.batch.shape))
    units.batch = replace(units.batch, y_true=labels, label_offset=0, ignore_index=-1, weight=weight)
    return [units]
