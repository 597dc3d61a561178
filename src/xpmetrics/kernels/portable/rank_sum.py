"""The rank sum of the positive rows."""

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend


def sum_positive_ranks(backend: Backend, y_true: Array, scores: Array) -> Array:
    xp = backend.xp
    order = xp.argsort(scores, stable=False)
    scores, y_true = scores[order], y_true[order]
    double_ranks = xp.searchsorted(scores, scores) + xp.searchsorted(scores, scores, side="right") - 1
    is_positive = y_true == 1
    is_invalid = ((y_true != 0) & ~is_positive) | xp.isnan(scores)
    return xp.stack([xp.sum(terms) for terms in (double_ranks * is_positive, is_positive, is_invalid)])
