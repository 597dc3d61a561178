"""Seeded scores with ties and weights."""

import numpy as np
from scipy.special import expit, softmax


def make_score_data(seed, column_count=None, *, multilabel=False, row_count=60):
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(row_count, column_count) if column_count else row_count)
    logits = np.round(logits, 0 if column_count else 1) if seed % 2 else logits
    if column_count and not multilabel:
        y_true, proba = rng.permutation(np.arange(row_count) % column_count), softmax(logits, axis=1)
        proba = proba.round(12)  # Otherwise, rounding errors in the softmax sums would break ties arbitrarily.
    else:
        proba = expit(logits)
        y_true = (rng.random(logits.shape) < proba).astype(int)
    return y_true, logits, proba, rng.choice([0, 0.5, 1, 3], row_count) if seed % 4 > 1 else None
