"""Convert a histogram of scores to the cumulative counts of a curve."""

from collections.abc import Sequence

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.formulas.curves import compute_monotone_cumsum


def accumulate_histogram(
    backend: Backend, scores: Array, negatives: Array, positives: Array, *, is_weighted: bool
) -> Sequence[Array]:
    """Return the cumulative fp and tp at each score with nonzero weight, and those scores, in descending order.

    `scores` is in ascending order, and `negatives` and `positives` contain the counts at each score.
    """
    xp, score_weights = backend.xp, negatives + positives
    if not (backend.is_host and score_weights.size and xp.min(score_weights) > 0):
        (index,) = xp.nonzero(score_weights)
        scores, negatives, positives = (xp.take(x, index) for x in (scores, negatives, positives))
    if not scores.shape[0]:
        return negatives, positives, scores

    def accumulate_counts(counts: Array) -> Array:
        if is_weighted and not backend.is_host:
            return compute_monotone_cumsum(xp, xp.flip(counts), backend.int_dtype)
        return xp.cumulative_sum(xp.flip(counts))

    return accumulate_counts(negatives), accumulate_counts(positives), xp.flip(scores)
