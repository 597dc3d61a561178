"""The one-vs-rest confusion counts (tp, fp, fn, tn) of every class."""

from collections.abc import Callable

from xpmetrics.aliases import Array, Namespace


class ConfusionCounts:
    """Float arrays whose last axis is the class. Few metrics need `tn`, so it is computed lazily."""

    __slots__ = ("_compute_tn", "_tn", "fn", "fp", "is_integral", "tp", "xp")

    def __init__(
        self,
        xp: Namespace,
        tp: Array,
        fp: Array,
        fn: Array,
        tn: Callable[[], Array] | None = None,
        *,
        is_integral: bool = False,
    ) -> None:
        """If `tn` is None, it is derived from `tp`, `fp` and `fn`, which must cover all classes of single-label data.

        `is_integral` means that the counts are integers stored as float64, so their sums and differences are exact.
        """
        self.is_integral = is_integral
        self.xp, self.tp, self.fp, self.fn = xp, tp, fp, fn
        self._compute_tn, self._tn = tn, None

    @property
    def tn(self) -> Array:
        if self._tn is None:
            self._tn = self._compute_tn() if self._compute_tn else self._derive_true_negatives()
        return self._tn

    @property
    def support(self) -> Array:
        return self.tp + self.fn

    def map_arrays(self, transform: Callable[[Array], Array]) -> "ConfusionCounts":
        tp, fp, fn = transform(self.tp), transform(self.fp), transform(self.fn)
        return ConfusionCounts(self.xp, tp, fp, fn, lambda: transform(self.tn), is_integral=self.is_integral)

    def select_classes(self, index: Array, *, has_absent_class: bool) -> "ConfusionCounts":
        """Return the classes at `index`. If `has_absent_class`, the index `class_count` selects an absent class."""
        xp, padded_counts = self.xp, self
        if has_absent_class:
            zero_column = xp.zeros_like(self.tp[..., :1])
            tp, fp, fn = (xp.concat((x, zero_column), axis=-1) for x in (self.tp, self.fp, self.fn))
            padded_counts = ConfusionCounts(xp, tp, fp, fn, is_integral=self.is_integral)
        return padded_counts.map_arrays(lambda x: xp.take(x, index, axis=-1))

    def sum_classes(self, class_mask: Array | None) -> "ConfusionCounts":
        """Sum the classes that `class_mask` selects (all if None) into one class."""
        xp = self.xp
        return self.map_arrays(
            lambda x: xp.sum(x if class_mask is None else xp.where(class_mask, x, 0.0), axis=-1, keepdims=True)
        )

    def rescale_counts(self) -> "ConfusionCounts":
        """Return the counts scaled to a magnitude near 1, so that their products neither overflow nor underflow."""
        if self.is_integral:
            return self
        xp = self.xp
        total = xp.max(self.tp + self.fp + self.fn + self.tn, axis=-1, keepdims=True)
        # A power of two scales without rounding.
        scale = 2.0 ** xp.floor(xp.log2(xp.where(total > 0, total, 1.0)))
        return self.map_arrays(lambda x: x / scale)

    def _derive_true_negatives(self) -> Array:
        xp = self.xp
        if self.tp.shape[-1] == 2:
            return xp.flip(self.tp, axis=-1)
        if self.is_integral:
            support = self.support
            return xp.sum(support, axis=-1, keepdims=True) - support - self.fp
        # With weights, that subtraction would lose small counts to cancellation, so sum the other classes instead.
        other_fn, other_fp = _sum_other_classes(xp, self.fn), _sum_other_classes(xp, self.fp)
        errors = xp.minimum(other_fn, other_fp)
        other_errors = xp.where(other_fn < other_fp, other_fn - self.fp, other_fp - self.fn)
        tolerance = xp.clip(errors * (1024 * xp.finfo(errors.dtype).eps), None, 0.5)
        return _sum_other_classes(xp, self.tp) + xp.where(other_errors > tolerance, other_errors, 0.0)


def _sum_other_classes(xp: Namespace, x: Array) -> Array:
    prefix_sums = xp.cumulative_sum(x, axis=-1, include_initial=True)[..., :-1]
    suffix_sums = xp.cumulative_sum(xp.flip(x, axis=-1), axis=-1, include_initial=True)[..., :-1]
    return prefix_sums + xp.flip(suffix_sums, axis=-1)


def may_contain_true(xp: Namespace, mask: Array) -> bool:
    """Return whether `mask` contains True. On a device, always return True to avoid a host synchronization."""
    return not getattr(xp, "is_host_memory", False) or bool(xp.any(mask))


def divide_by_count(xp: Namespace, total: Array, count: int) -> Array:
    """Return `total / count`. CUDA multiplies by the reciprocal of a Python scalar, which would make 49 / 49 < 1."""
    return total / (count if getattr(xp, "is_host_memory", False) else xp.full_like(total, count))


def divide_safely(xp: Namespace, numerator: Array, denominator: Array, default: float = 0.0) -> Array:
    """Return `numerator / denominator`, or `default` where `denominator` is 0."""
    is_zero = denominator == 0
    if not may_contain_true(xp, is_zero):
        return numerator / denominator
    return xp.where(is_zero, default, numerator / xp.where(is_zero, 1.0, denominator))
