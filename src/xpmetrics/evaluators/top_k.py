"""Top-k accuracy, reciprocal rank and log loss, from rows counted by the rank of their true class."""

import math
from numbers import Integral
from typing import Literal

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.errors import check_choice
from xpmetrics.evaluators.base import Evaluator
from xpmetrics.formulas.averages import compute_class_mean
from xpmetrics.formulas.confusion_counts import divide_safely
from xpmetrics.inputs.classes import Classes
from xpmetrics.kernels.tables import BYTE_SUM, ERROR_SUM, LOSS_SUM, UNPREDICTED_SUM, UNRANKED_SUM

type RankAverage = Literal["micro", "macro"] | None

BYTE_LENGTHS_REQUIRED_MESSAGE = "bits_per_byte needs the length of each token: TopKCounts(..., token_byte_lengths=)."
PER_CLASS_REQUIRED_MESSAGE = (
    "Top-k accuracy by class needs separate counts for each class: TopKCounts(..., per_class=True)."
)


def check_rank_limit(k: int, rank_count: int, class_count: int) -> None:
    """Raise `ValueError` unless a table with `rank_count` cells has a separate cell for each of the first `k` ranks."""
    if not isinstance(k, (int, Integral)) or k < 1:
        raise ValueError(f"k must be a positive integer; got {k!r}.")
    if rank_count <= k and rank_count < class_count:
        raise ValueError(
            f"This metric needs the first {k} ranks, but these counts have max_k={rank_count - 1}. "
            "Use a smaller k, or count with a larger max_k."
        )


class RankEvaluator(Evaluator):
    has_byte_lengths = False

    def __init__(self, backend: Backend, classes: Classes, table: Array, sums: Array | None, per_class: bool) -> None:
        """Initialize from `table`, which has a true-class axis before the rank axis if `per_class` is True."""
        super().__init__(backend, classes)
        self.class_rank_table = table if per_class else None
        self.sums: Array = self.xp.sum(sums, axis=-2) if per_class else sums
        self.rank_counts = self.xp.astype(self.xp.sum(table, axis=-2) if per_class else table, backend.float_dtype)

    def compute_total_weight(self) -> Array:
        return self.xp.sum(self.rank_counts, axis=-1)

    def accuracy(self, normalize: bool = True) -> Array:
        self._require_zero_sum(UNPREDICTED_SUM, "Accuracy needs predictions. Pass y_pred to update_from_losses.")
        correct_weight = self.compute_total_weight() - self.sums[..., ERROR_SUM]
        # The two weighted totals have different rounding errors.
        return self._normalize_total(self.xp.where(correct_weight < 0, 0.0, correct_weight), normalize)

    def mean_reciprocal_rank(self, k: int | None = None) -> Array:
        rank_counts = self.rank_counts[..., self._select_top_ranks(self.classes.count if k is None else k)]
        ranks = self.xp.astype(self.backend.arange(rank_counts.shape[-1]), self.backend.float_dtype) + 1
        return self._normalize_total(self.xp.sum(rank_counts / ranks, axis=-1), True)

    def top_k_accuracy(self, k: int, normalize: bool = True, average: RankAverage = "micro") -> Array:
        top_ranks = self._select_top_ranks(k)
        if average == "micro":
            return self._normalize_total(self.xp.sum(self.rank_counts[..., top_ranks], axis=-1), normalize)
        check_choice("average", average, ("micro", "macro", None))
        if self.class_rank_table is None:
            raise ValueError(PER_CLASS_REQUIRED_MESSAGE)
        xp, table = self.xp, self.class_rank_table
        correct_weights, class_weights = (
            xp.astype(xp.sum(part, axis=-1), self.backend.float_dtype) for part in (table[..., top_ranks], table)
        )
        values = divide_safely(xp, correct_weights, class_weights, math.nan) if normalize else correct_weights
        if average == "macro":
            return self.set_nan_if_empty(compute_class_mean(xp, values, class_weights > 0))
        self.has_class_axis = True
        self.add_undefined_diagnostic(
            class_weights == 0,
            lambda flags: (
                f"Top-k accuracy is NaN {self.format_class_clause(flags, self.get_class_names())}, which have no rows."
            ),
            self.undefined_action if normalize else None,
        )
        return self.set_nan_if_empty(values) if normalize else values

    def log_loss(self, normalize: bool = True) -> Array:
        return self._normalize_total(self.xp.asarray(self.sums[..., LOSS_SUM], copy=True), normalize)

    def bits_per_byte(self) -> Array:
        if not self.has_byte_lengths:
            raise ValueError(BYTE_LENGTHS_REQUIRED_MESSAGE)
        byte_count = self.sums[..., BYTE_SUM]
        self.add_undefined_diagnostic(
            byte_count == 0,
            lambda flags: f"bits_per_byte is NaN{self.format_group_clause(flags)}, because the tokens have 0 bytes.",
            self.undefined_action,
        )
        bit_count = self.sums[..., LOSS_SUM] / math.log(2)
        return self.set_nan_if_empty(divide_safely(self.xp, bit_count, byte_count, math.nan))

    def _select_top_ranks(self, k: int) -> slice:
        check_rank_limit(k, self.rank_counts.shape[-1], self.classes.count)
        self._require_zero_sum(
            UNRANKED_SUM,
            "Top-k accuracy and reciprocal rank need the scores of all classes, which update_from_losses does not "
            "receive. Use update or update_from_hidden_states, or compute 'accuracy'.",
        )
        return slice(min(k, self.classes.count))

    def _require_zero_sum(self, sum_index: int, message: str) -> None:
        if self.sums is not None:
            self.add_diagnostic(self.sums[..., sum_index] > 0, lambda _: message, "value_error")

    def _normalize_total(self, total: Array, normalize: bool) -> Array:
        return self.set_nan_if_empty(divide_safely(self.xp, total, self.compute_total_weight())) if normalize else total
