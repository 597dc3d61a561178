"""Convert between logits and probabilities. Infinite logits are allowed, and tied ones get equal probability."""

import math

from xpmetrics.aliases import Array, Namespace
from xpmetrics.formulas.confusion_counts import may_contain_true


def subtract_row_max(xp: Namespace, logits: Array) -> Array:
    """Subtract the maximum of each row from `logits`."""
    row_max = xp.max(logits, axis=-1, keepdims=True)
    if not may_contain_true(xp, xp.isinf(row_max)):
        return logits - row_max
    is_max = logits == row_max
    return xp.where(is_max, 0.0, logits) - xp.where(is_max, 0.0, row_max)


def compute_softmax(xp: Namespace, logits: Array) -> Array:
    exponentials = xp.exp(subtract_row_max(xp, logits))
    return exponentials / xp.sum(exponentials, axis=-1, keepdims=True)


def compute_sigmoid(xp: Namespace, logits: Array) -> Array:
    exponentials = xp.exp(-xp.abs(logits))
    return xp.where(logits >= 0, 1.0, exponentials) / (1 + exponentials)


def compute_logit(xp: Namespace, proba: Array) -> Array:
    return xp.log(proba) - xp.log1p(-proba)


def compute_ovr_log_odds(xp: Namespace, logits: Array) -> Array:
    """Compute one-vs-rest log-odds. They rank rows as softmax does, but do not saturate to ties at probability 1."""
    shifted_logits = subtract_row_max(xp, logits)
    is_max = shifted_logits == 0
    max_count = xp.sum(xp.astype(is_max, shifted_logits.dtype), axis=-1, keepdims=True)
    lower_logits = xp.where(is_max, -math.inf, shifted_logits)
    # The non-maximal logits are summed relative to `second_max`, so that their sum cannot underflow.
    second_max = xp.clip(xp.max(lower_logits, axis=-1, keepdims=True), xp.finfo(shifted_logits.dtype).min, None)
    exponentials = xp.exp(lower_logits - second_max)
    lower_sum, scale = xp.sum(exponentials, axis=-1, keepdims=True), xp.exp(second_max)
    others_logsumexp = xp.where(
        max_count == 1, second_max + xp.log(lower_sum), xp.log(max_count - 1 + scale * lower_sum)
    )
    return xp.where(is_max, -others_logsumexp, shifted_logits - xp.log(max_count + scale * (lower_sum - exponentials)))


def compute_log_loss(xp: Namespace, true_class_proba: Array, epsilon: float) -> Array:
    """Return -log(`true_class_proba`), with the probability clipped to [`epsilon`, 1 - `epsilon`]."""
    return -xp.log(xp.clip(true_class_proba, epsilon, 1 - epsilon))
