"""Metrics of scores that were counted into bins."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label, Namespace
from xpmetrics.backends import Backend
from xpmetrics.evaluators.key_histogram import KeyHistogram, decode_key_tables
from xpmetrics.evaluators.scores import (
    DEFAULT_CALIBRATION_BIN_COUNT,
    AreaAverage,
    AucResult,
    EntryFormula,
    EntryTotals,
    Formula,
    ScoreEvaluator,
    Task,
    compute_auc_result,
    read_max_fpr,
)
from xpmetrics.formulas import binning_errors, curves
from xpmetrics.formulas.confusion_counts import divide_safely, may_contain_true
from xpmetrics.inputs.classes import Classes
from xpmetrics.inputs.thresholds import AUTO_CALIBRATION_BINS, Bins, compute_bin_edges, format_bins, from_logits
from xpmetrics.kernels.histograms import accumulate_histogram
from xpmetrics.kernels.key_tables import MAX_SCORE, compute_min_scores

_MAX_ERROR_WITHOUT_WARNING = 0.01
# With key tables, the fixed bins are used if they meet these bounds on the error of ROC AUC: in total, and in any bin.
# The actual error is then far lower, because the errors of many narrow bins cancel.
_MAX_FIXED_ERROR, _MAX_FIXED_BIN_ERROR = 0.005, 0.0005
_MAX_BLOCK_CELL_COUNT = 1 << 23
_EDGE_TOLERANCE = 1e-7  # An edge that was rounded to float32 still matches a calibration edge.


@dataclass(frozen=True)
class _SlotFormula:
    """An error bound, which takes the two slots of each bin and not their sum."""

    function: Formula
    # The part of the bound that is due to the estimated counts of a key histogram.
    get_estimation_error: Callable[[KeyHistogram], Array] = attrgetter("rate_error")

    def __call__(self, xp: Namespace, negatives: Array, positives: Array) -> Array:
        return self.function(xp, negatives, positives)


class _DecodedTables(NamedTuple):
    is_finer: Array  # For each column, whether `histogram` has a lower error bound than the fixed bins.
    histogram: KeyHistogram


class _ColumnHistogram(NamedTuple):
    negatives: Array  # By slot.
    positives: Array
    keys: Array | None = None  # The minimum key of each bin, or None for the fixed bins.
    rate_error: Array = 0.0


class BinnedEvaluator(ScoreEvaluator):
    def __init__(self, backend: Backend, classes: Classes, task: Task, bins: Bins, table: Array, sums: Array) -> None:
        super().__init__(backend, classes)
        self.task, self.bins, self.table, self.sums = task, bins, table, sums
        self.is_weighted = table.dtype != backend.int_dtype
        self._latest_decoded: dict[Hashable, _DecodedTables | None] = {}  # A metric and its error bound share this.

    @cached_property
    def _slots(self) -> Array:
        """The slots of the fixed bins, without the key tables."""
        return self.xp.astype(self.table[..., : self.sums.shape[-1], :], self.backend.float_dtype, copy=False)

    def _get_decoded_tables(self, table: Array, cache_key: Hashable) -> _DecodedTables | None:
        if cache_key not in self._latest_decoded:
            self._latest_decoded = {cache_key: self._decode_tables(table)}
        return self._latest_decoded[cache_key]

    def _decode_tables(self, table: Array) -> _DecodedTables | None:
        """Decode the key tables of `table`, or return None if there are none or the fixed bins are known to suffice."""
        xp, float_dtype, slot_count = self.xp, self.backend.float_dtype, self.sums.shape[-1]
        if table.shape[-2] == slot_count:
            return None
        negatives, positives = (xp.astype(table[..., :slot_count, i], float_dtype) for i in (0, 1))
        bin_errors = binning_errors.compute_roc_auc_bin_errors(xp, negatives, positives)
        error_bound = xp.sum(bin_errors, axis=-1)
        is_coarse = (error_bound > _MAX_FIXED_ERROR) | (xp.max(bin_errors, axis=-1) > _MAX_FIXED_BIN_ERROR)
        if not may_contain_true(xp, is_coarse):
            return None
        histogram = decode_key_tables(
            self.backend, xp.astype(table[..., slot_count:, :], float_dtype), self.is_weighted
        )
        key_error_bound = binning_errors.compute_roc_auc_error(xp, *_to_interior_slots(xp, histogram))
        is_finer = is_coarse & (key_error_bound + histogram.auc_error < error_bound)
        min_fraction = 1 - math.sqrt(xp.finfo(float_dtype).eps)  # The key tables lack scores saved in formats 1 and 2.
        for key_counts, counts in ((histogram.negatives, negatives), (histogram.positives, positives)):
            is_finer = is_finer & (xp.sum(key_counts, axis=-1) >= min_fraction * xp.sum(counts, axis=-1))
        return _DecodedTables(is_finer, histogram)

    def _get_histogram(self, column: int) -> _ColumnHistogram:
        """Return the fixed bins of `column`, or its decoded key tables if those are finer."""
        decoded = self._get_decoded_tables(self.table[column, ...], column)
        if decoded is None or not decoded.is_finer:
            return _ColumnHistogram(self._slots[column, :, 0], self._slots[column, :, 1])
        histogram = decoded.histogram
        return _ColumnHistogram(*_to_interior_slots(self.xp, histogram), histogram.keys, histogram.rate_error)

    def get_max_threshold(self, column: int = 0) -> float:
        if self._get_histogram(column).keys is not None:
            return min(super().get_max_threshold(), MAX_SCORE / 2)  # The last key includes infinity.
        return float(compute_bin_edges(self.bins)[self.score_type][-1])  # The last bin may contain a probability of 1.

    def compute_total_weight(self) -> Array:
        # Every row of a multiclass or binary problem is in every column.
        return self.xp.max(self.xp.sum(self._slots, axis=(-2, -1)), axis=-1)

    def _compute_auc(self, formula: Formula, columns: list[int], is_pooled: bool = False) -> AucResult:
        xp, float_dtype = self.xp, self.backend.float_dtype
        table = xp.take(self.table, self.backend.from_numpy(np.array(columns, np.int64)), axis=-3)
        if is_pooled:
            table = table[..., 0, :, :] if len(columns) == 1 else xp.sum(table, axis=-3, dtype=float_dtype)
        slots = xp.astype(table[..., : self.sums.shape[-1], :], float_dtype, copy=False)
        counts = slots if isinstance(formula, _SlotFormula) else _sum_slots_by_bin(slots)
        result = compute_auc_result(xp, formula, counts[..., 0], counts[..., 1])
        if (decoded := self._get_decoded_tables(table, (is_pooled, *columns))) is None:
            return result
        is_finer, histogram = decoded
        if isinstance(formula, _SlotFormula):
            values = formula(xp, *_to_interior_slots(xp, histogram)) + formula.get_estimation_error(histogram)
        else:
            values = formula(xp, histogram.negatives, histogram.positives)
        return result._replace(values=xp.where(is_finer, values, result.values))

    def compute_column_auc(self, formula: Formula, columns: list[int]) -> AucResult:
        # A formula allocates many times the size of its input, so a large table is processed in blocks of columns.
        block_size = max(1, _MAX_BLOCK_CELL_COUNT * self.table.shape[-3] // max(1, math.prod(self.table.shape)))
        if len(columns) <= block_size:
            return self._compute_auc(formula, columns)
        results = [self._compute_auc(formula, columns[i : i + block_size]) for i in range(0, len(columns), block_size)]
        return AucResult(*(self.xp.concat(parts, axis=-1) for parts in zip(*results, strict=True)))

    def compute_pooled_auc(self, formula: Formula, columns: list[int]) -> AucResult:
        return self._compute_auc(formula, columns, is_pooled=True)

    def roc_auc(self, average: AreaAverage = "macro", labels: ArrayLike = None, max_fpr: float | None = None) -> Array:
        area = super().roc_auc(average, labels, max_fpr)
        self.report_binning_error("ROC AUC", self.roc_auc_error_bound(average, labels, max_fpr))
        return area

    def roc_auc_error_bound(
        self, average: AreaAverage = "macro", labels: ArrayLike = None, max_fpr: float | None = None
    ) -> Array:
        formula = _SlotFormula(binning_errors.compute_roc_auc_error, attrgetter("auc_error"))
        if (fpr_limit := read_max_fpr(max_fpr)) is not None:
            partial_auc = partial(curves.compute_partial_roc_auc, max_fpr=fpr_limit)
            formula = _SlotFormula(
                partial(binning_errors.compute_order_error, formula=partial_auc),
                lambda histogram: histogram.auc_error / fpr_limit,
            )
        return self.average_auc("ROC AUC", formula, average, labels, needs_both_classes=True)

    @property
    def _average_precision_error(self) -> Formula:
        return partial(binning_errors.compute_average_precision_error, row_weight=float(not self.is_weighted))

    def average_precision(self, average: AreaAverage = "macro", labels: ArrayLike = None) -> Array:
        name, formula = "Average precision", _SlotFormula(self._average_precision_error)
        self.report_binning_error(name, self.average_auc(name, formula, average, labels, needs_both_classes=False))
        return super().average_precision(average, labels)

    def compute_operating_point(
        self, description: str, formula: Formula, average: AreaAverage, needs_both_classes: bool
    ) -> Array:
        error_formula = _SlotFormula(partial(binning_errors.compute_order_error, formula=formula))
        error_bound = super().compute_operating_point(description, error_formula, average, needs_both_classes)
        self.report_binning_error(description, error_bound)
        return super().compute_operating_point(description, formula, average, needs_both_classes)

    def _get_slot_limits(self) -> tuple[Array, Array]:
        """Return the minimum and the maximum probability of each slot."""
        edges = np.repeat(np.append(self._proba_edges, 1.0), 2)
        return self.backend.from_numpy(edges[:-2].copy()), self.backend.from_numpy(edges[1:-1].copy())

    def sum_entry_values(self, formula: EntryFormula) -> EntryTotals:
        """Evaluate `formula` at the mean probability of each slot, and bound it by the values at the slot's limits."""
        xp, column_count, limits = self.xp, len(self.get_column_indices()), self._get_slot_limits()
        counts, outcomes = self._slots[..., :column_count, :, :], xp.astype(self.backend.arange(2), self._slots.dtype)
        mean_proba = divide_safely(xp, self.sums[..., :column_count, :], xp.sum(counts, axis=-1))
        values = formula(xp, xp.clip(mean_proba, *limits)[..., None], outcomes, float(xp.finfo(counts.dtype).eps))

        def sum_slots(slot_values: Array) -> Array:
            return xp.sum(xp.where(counts > 0, slot_values, 0.0) * counts, axis=(-2, -1))

        min_proba = float(xp.finfo(counts.dtype).smallest_normal)  # The loss of a logit is not clipped.
        first_values, second_values = (formula(xp, limit[:, None], outcomes, min_proba) for limit in limits)
        max_increase = sum_slots(xp.maximum(first_values, second_values) - values)
        max_decrease = sum_slots(values - xp.minimum(first_values, second_values))
        negatives, positives = xp.unstack(xp.sum(counts, axis=-2), axis=-1)
        return EntryTotals(negatives, positives, sum_slots(values), xp.maximum(max_increase, max_decrease))

    def roc_curve(self, label: Label = None, drop_intermediate: bool = True) -> tuple[Array, ...]:
        curve = super().roc_curve(label, drop_intermediate)
        self._report_curve_error("The ROC curve", binning_errors.compute_roc_curve_error, label)
        return curve

    def det_curve(self, label: Label = None, drop_intermediate: bool = False) -> tuple[Array, ...]:
        curve = super().det_curve(label, drop_intermediate)
        self._report_curve_error("The DET curve", binning_errors.compute_roc_curve_error, label)
        return curve

    def precision_recall_curve(self, label: Label = None, drop_intermediate: bool = False) -> tuple[Array, ...]:
        curve = super().precision_recall_curve(label, drop_intermediate)
        self._report_curve_error("The mean precision of the curve", self._average_precision_error, label)
        return curve

    def _report_curve_error(self, name: str, formula: Formula, label: Label) -> None:
        negatives, positives, _, rate_error = self._get_histogram(self.get_column_index(label))
        self.report_binning_error(name, formula(self.xp, negatives, positives) + rate_error)

    def report_binning_error(self, name: str, error_bound: Array, suggestion: str | None = None) -> None:
        if suggestion is None:
            prefix = (
                "Leave" if self.bins == "auto" else 'Pass bins="auto", which resolves scores at any scale, or leave'
            )
            suggestion = f"{prefix} bins unset to store every score."
        self.add_diagnostic(
            error_bound > _MAX_ERROR_WITHOUT_WARNING,
            lambda flags: (
                f"{name}{self.format_group_clause(flags)} may be off by more than {_MAX_ERROR_WITHOUT_WARNING}, "
                f"because many scores share a bin. {suggestion}"
            ),
            "user_warning",
        )

    def compute_bin_corners(self, column: int) -> tuple[Array, Array] | None:
        xp, (negatives, positives, _, _) = self.xp, self._get_histogram(column)
        slot_weights = negatives + positives
        interior_weights, bin_weights = slot_weights[1::2], binning_errors.sum_slots(slot_weights)
        (indices,) = xp.nonzero((interior_weights > 0) & (bin_weights > (0 if self.is_weighted else 1)))
        if not indices.shape[0]:
            return None

        def compute_limits(counts: Array) -> tuple[Array, Array]:
            max_counts = xp.take(curves.compute_reverse_cumsum(xp, counts)[1::2], indices)
            return max_counts - xp.take(counts[1::2], indices), max_counts

        (min_fp, max_fp), (min_tp, max_tp) = compute_limits(negatives), compute_limits(positives)
        return xp.stack((min_fp, min_fp, max_fp, max_fp)), xp.stack((min_tp, max_tp, min_tp, max_tp))

    def accumulate_counts(self, column: int) -> Sequence[Array]:
        negatives, positives, keys, _ = self._get_histogram(column)
        if keys is None:
            host_edges = compute_bin_edges(self.bins)[self.score_type].copy()
        else:
            host_edges = compute_min_scores(self.backend.to_numpy(keys))
        edges, counts = self.backend.from_numpy(host_edges), map(binning_errors.sum_slots, (negatives, positives))
        return accumulate_histogram(self.backend, edges, *counts, is_weighted=self.is_weighted)

    @cached_property
    def _proba_edges(self) -> Array:
        """The lower edge of each bin as a probability, on the host."""
        edges = compute_bin_edges(self.bins)
        if isinstance(self.bins, tuple) and self.score_type == "logits":
            return from_logits(edges["logits"])["proba"]
        return edges["proba"]

    def _find_calibration_edges(self, n_bins: int | None) -> tuple[Array, Array]:
        """Return the indices of the bins that start a calibration bin, and the probability at which each starts."""
        edges, is_explicit = np.append(self._proba_edges, np.inf), isinstance(self.bins, tuple)
        bin_count = AUTO_CALIBRATION_BINS if self.bins == "auto" else len(edges) - 1
        if n_bins is not None and not (1 <= n_bins <= bin_count and (is_explicit or bin_count % n_bins == 0)):
            requirement = "be from 1 to" if is_explicit else "divide"
            raise ValueError(
                f"n_bins is {n_bins}, but with {format_bins(self.bins)} it must {requirement} {bin_count}."
            )
        expected_edges = np.linspace(0, 1, (n_bins or DEFAULT_CALIBRATION_BIN_COUNT) + 1)[1:-1]
        indices = np.searchsorted(edges, expected_edges - _EDGE_TOLERANCE)
        is_missing = edges[indices] > expected_edges + _EDGE_TOLERANCE
        if is_missing.any():
            if n_bins is not None:
                raise ValueError(
                    f"n_bins is {n_bins}, but bins has no edge at the probability {expected_edges[is_missing][0]:g}."
                )
            self._report_calibration_error(np.unique(indices[is_missing]) - 1)
        # The next edge replaces a missing one, and may replace several.
        is_used = indices < np.append(indices[1:], len(edges) - 1)
        return indices[is_used], np.where(is_missing, edges[indices], expected_edges)[is_used]

    def compute_calibration_totals(self, n_bins: int | None) -> tuple[Array, Array, Array]:
        xp, edges, (indices, calibration_edges) = self.xp, self._proba_edges, self._find_calibration_edges(n_bins)
        thresholds, threshold_slots = edges[indices], (2 * indices).tolist()
        totals = xp.stack((self._slots[..., 0] + self._slots[..., 1], self._slots[..., 1], self.sums))
        # Add the slot of scores equal to each threshold to the lower bin, then move it if its score exceeds the edge.
        slot_bounds = [0, *(slot + 1 for slot in threshold_slots), 2 * len(edges)]
        pooled = xp.stack([xp.sum(totals[..., start:end], axis=-1) for start, end in pairwise(slot_bounds)], axis=-1)
        if threshold_slots:
            threshold_totals = xp.take(totals, self.backend.from_numpy(np.array(threshold_slots)), axis=-1)
            moved_totals = xp.where(
                self._is_above_edge(threshold_totals, thresholds, calibration_edges), threshold_totals, 0.0
            )
            zero_padding = xp.zeros_like(pooled[..., :1])
            pooled = (
                pooled
                - xp.concat((moved_totals, zero_padding), axis=-1)
                + xp.concat((zero_padding, moved_totals), axis=-1)
            )
        return pooled[0, ...], pooled[1, ...], pooled[2, ...]

    def _report_calibration_error(self, indices: Array) -> None:
        """Report the effect of the bins at the host `indices`, which contain edges of the default calibration bins."""
        xp, to_device, edges = self.xp, self.backend.from_numpy, np.append(self._proba_edges, 1.0)
        counts = xp.take(_sum_slots_by_bin(self._slots), to_device(indices), axis=-2)
        error_bounds = binning_errors.compute_calibration_error_bound(
            xp,
            xp.sum(counts, axis=-1),
            counts[..., 1],
            to_device(edges[indices]),
            to_device(edges[indices + 1]),
            xp.sum(self._slots, axis=(-2, -1)),
        )
        suggestion = (
            f"Give bins an edge at every probability k / {DEFAULT_CALIBRATION_BIN_COUNT}."
            if isinstance(self.bins, tuple)
            else f"Pass an n_bins that divides {self.bins}, or make bins a multiple of {DEFAULT_CALIBRATION_BIN_COUNT}."
        )
        self.report_binning_error("The calibration error", error_bounds, suggestion)

    def _is_above_edge(self, threshold_totals: Array, thresholds: Array, calibration_edges: Array) -> Array:
        """Return whether the scores equal to each of `thresholds` exceed the matching entry of `calibration_edges`.

        The scores equal the threshold in their own dtype, and float32(0.1) > 0.1. Their mean identifies that dtype.
        """
        xp = self.xp
        to_device = self.backend.from_numpy
        float32_thresholds = thresholds.astype(np.float32).astype(np.float64)
        mean_score = divide_safely(xp, threshold_totals[2, ...], threshold_totals[0, ...])
        is_float32 = xp.abs(mean_score - to_device(float32_thresholds)) <= xp.abs(mean_score - to_device(thresholds))
        return (is_float32 & to_device(float32_thresholds > calibration_edges)) | (
            ~is_float32 & to_device(thresholds > calibration_edges)
        )


def _to_interior_slots(xp: Namespace, histogram: KeyHistogram) -> tuple[Array, Array]:
    """Return the negatives and the positives by slot. No score is known to be on an edge."""
    zeros, shape = xp.zeros_like(histogram.negatives), (*histogram.keys.shape[:-1], 2 * histogram.keys.shape[-1])
    negatives, positives = (xp.reshape(xp.stack((zeros, counts), axis=-1), shape) for counts in histogram[:2])
    return negatives, positives


def _sum_slots_by_bin(slots: Array) -> Array:
    return slots[..., 0::2, :] + slots[..., 1::2, :]
