"""Calibration and losses of scores that are stored per row."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import HOST, Backend
from xpmetrics.evaluators.host_transfer import copy_arrays_to_host, should_reduce_on_host
from xpmetrics.evaluators.scores import DEFAULT_CALIBRATION_BIN_COUNT, EntryFormula, EntryTotals, ScoreEvaluator, Task
from xpmetrics.formulas import curves
from xpmetrics.formulas.confusion_counts import divide_safely
from xpmetrics.formulas.probabilities import compute_sigmoid
from xpmetrics.inputs.classes import Classes
from xpmetrics.inputs.thresholds import MAX_BIN_COUNT, compute_calibration_edges
from xpmetrics.kernels import Batch, PredictionType, Tables, count_batch
from xpmetrics.kernels.blocks import map_row_blocks
from xpmetrics.kernels.operations import add_group_sizes
from xpmetrics.kernels.tables import check_table_size, get_bins_shape

_POSITION_TOLERANCE = 1e-9  # Rounding in a sum of weights must not move a score at a bin boundary down.


class ExactProbabilityEvaluator(ScoreEvaluator):
    """`scores` is (rows, columns). `y_true` contains class indices, or binary labels per column; -1 is ignored."""

    group: Array | None = None  # Each row's group, if the result is by group.
    has_dropped_rows = True

    def __init__(
        self, backend: Backend, classes: Classes, task: Task, scores: Array, y_true: Array, weight: Array | None
    ) -> None:
        super().__init__(backend, classes)
        self.task, self.scores, self.y_true, self.weight = task, scores, y_true, weight
        self.is_weighted, self.reduces_on_host = weight is not None, should_reduce_on_host(backend)

    def _get_keep_mask(self) -> Array:
        return self.y_true >= 0 if self.y_true.ndim == 1 else self.xp.any(self.y_true >= 0, axis=-1)

    @cached_property
    def group_sizes(self) -> Array:
        """The number of stored rows in each group, including ignored rows."""
        sizes = self.backend.zeros((len(self.groups or ()),), self.backend.int_dtype)
        return add_group_sizes(self.backend, sizes, self.group)

    def compute_total_weight(self) -> Array:
        xp, backend = self.xp, self.backend
        if self.groups is not None and self.weight is None and backend.is_host and self.y_true.min(initial=0) == 0:
            return xp.astype(self.group_sizes, backend.float_dtype)
        keep_mask = self._get_keep_mask()
        increments = (
            xp.astype(keep_mask, backend.float_dtype) if self.weight is None else xp.where(keep_mask, self.weight, 0.0)
        )
        if self.group is None or self.groups is None:
            return xp.sum(increments)
        return backend.scatter_add(backend.zeros((len(self.groups),), backend.float_dtype), self.group, increments)

    def _get_outcomes(self, y_true: Array) -> Array:
        """Return 1 for each positive entry of the rows `y_true`, 0 for a negative and -1 for an ignored one."""
        if y_true.ndim == 2:
            return y_true
        xp, y_true = self.xp, y_true[:, None]
        is_positive = y_true == xp.astype(self.backend.arange(self.classes.count), y_true.dtype)
        return xp.astype(is_positive, xp.int8) - xp.astype(y_true < 0, xp.int8)

    def sum_entry_values(self, formula: EntryFormula) -> EntryTotals:
        xp, backend, column_count = self.xp, self.backend, self.scores.shape[1]
        epsilon = None if self.score_type == "logits" else backend.get_epsilon(self.scores.dtype)

        def compute_weighted_entries(scores: Array, y_true: Array, weight: Array | None) -> list[Array]:
            outcomes = xp.astype(self._get_outcomes(y_true), backend.float_dtype)
            weights = xp.astype(outcomes >= 0, outcomes.dtype)
            weights = weights if weight is None else weights * weight[:, None]
            values = xp.where(weights > 0, formula(xp, xp.astype(scores, outcomes.dtype), outcomes, epsilon), 0.0)
            return [weights * (1 - outcomes), weights * outcomes, weights * values]

        def sum_block(*arrays: Array) -> Array:
            return xp.stack([xp.sum(entries, axis=0) for entries in compute_weighted_entries(*arrays)])

        if self.group is None or self.groups is None:
            first_totals, *other_totals = map_row_blocks(backend, sum_block, self.scores, self.y_true, self.weight)
            return EntryTotals(*xp.unstack(sum(other_totals, first_totals)))
        indices = xp.astype(self.group, backend.int_dtype)[:, None] * column_count + backend.arange(column_count)
        entries = compute_weighted_entries(self.scores, self.y_true, self.weight)
        return EntryTotals(*self._sum_by_index(indices, entries, (len(self.groups), column_count)))

    def _sum_by_index(self, indices: Array, arrays: Sequence[Array], shape: tuple[int, ...]) -> list[Array]:
        """Sum each of `arrays` into a new table of `shape`, at the flat `indices`."""
        backend, indices = self.backend, self.xp.reshape(indices, (-1,))
        return [
            backend.scatter_add(backend.zeros(shape, backend.float_dtype), indices, self.xp.reshape(array, (-1,)))
            for array in arrays
        ]

    def compute_equal_mass_totals(self, n_bins: int | None) -> tuple[Array, Array, Array]:
        xp, backend, scores, outcomes = self.xp, self.backend, self.scores, self._get_outcomes(self.y_true)
        bin_count = _validate_bin_count(DEFAULT_CALIBRATION_BIN_COUNT if n_bins is None else n_bins)
        if self.task == "multiclass":
            argmax = xp.argmax(scores, axis=-1, keepdims=True)
            scores, outcomes = (xp.take_along_axis(array, argmax, axis=-1) for array in (scores, outcomes))
        shape = (1 if self.groups is None else len(self.groups), scores.shape[1], bin_count)
        check_table_size(shape, "n_bins")
        weights = xp.astype(outcomes >= 0, backend.float_dtype)
        weights = weights if self.weight is None else weights * self.weight[:, None]
        segments = backend.arange(shape[1])
        if self.group is not None:
            segments = segments + xp.astype(self.group, backend.int_dtype)[:, None] * shape[1]
        scores, outcomes, weights, segments = (
            xp.reshape(array, (-1,)) for array in xp.broadcast_arrays(scores, outcomes, weights, segments)
        )
        order = xp.argsort(scores, stable=False)
        if shape[0] * shape[1] > 1:
            order = xp.take(order, xp.argsort(xp.take(segments, order), stable=True))
        scores, outcomes, weights, segments = (xp.take(x, order) for x in (scores, outcomes, weights, segments))

        # The bin of a score follows from the fraction of its segment's weight that has lower scores.
        is_tie_start = (scores[1:] != scores[:-1]) | (segments[1:] != segments[:-1])
        tie_indices = xp.cumulative_sum(xp.astype(is_tie_start, backend.int_dtype), include_initial=True)
        tie_indices = tie_indices[: scores.shape[0]]
        (tie_weights,) = self._sum_by_index(tie_indices, [weights], scores.shape)
        (segment_weights,) = self._sum_by_index(segments, [weights], (shape[0] * shape[1],))
        lower_weights = xp.take(xp.cumulative_sum(tie_weights, include_initial=True), tie_indices)
        lower_weights -= xp.take(xp.cumulative_sum(segment_weights, include_initial=True), segments)
        positions = divide_safely(xp, lower_weights * bin_count, xp.take(segment_weights, segments))
        bin_indices = xp.astype(xp.clip(positions + _POSITION_TOLERANCE, 0.0, bin_count - 1.0), backend.int_dtype)

        proba = xp.astype(scores, backend.float_dtype)
        proba = xp.where(weights > 0, compute_sigmoid(xp, proba) if self.score_type == "logits" else proba, 0.0)
        increments = [weights, weights * xp.astype(outcomes, weights.dtype), weights * proba]
        totals = self._sum_by_index(segments * bin_count + bin_indices, increments, shape)
        totals = [total[0, ...] for total in totals] if self.groups is None else totals
        bin_counts, positives, sums = copy_arrays_to_host(backend, totals) if self.reduces_on_host else totals
        return bin_counts, positives, sums

    def compute_calibration_totals(self, n_bins: int | None) -> tuple[Array, Array, Array]:
        xp = self.xp
        backend = self.backend
        bin_count = _validate_bin_count(DEFAULT_CALIBRATION_BIN_COUNT if n_bins is None else n_bins)
        group_count = 1 if self.groups is None else len(self.groups)
        shape = (group_count, *get_bins_shape(self.classes.count, self.task == "multilabel", bin_count))
        check_table_size(shape, "bins")
        scores = backend.to_float_array(self.scores)
        y_true = self.y_true[:, 0] if self.task == "binary" else self.y_true
        prediction_type: PredictionType = "logits" if self.score_type == "logits" else "proba"
        if self.task == "multiclass" and prediction_type == "logits":
            scores, prediction_type = compute_sigmoid(xp, scores), "proba"
        thresholds = backend.from_numpy(
            compute_calibration_edges(bin_count, prediction_type, backend.get_epsilon(scores.dtype))
        )
        batch = Batch(
            backend,
            (y_true.shape[0],),
            y_true,
            scores,
            self.classes.count,
            prediction_type,
            -1,
            0,
            self.weight,
            None,
            self.group,
            thresholds,
        )
        dtype = backend.int_dtype if self.weight is None else backend.float_dtype
        tables = Tables(backend.zeros(shape, dtype), backend.zeros(shape[:-1], backend.float_dtype))
        count_batch("bins", batch, tables)
        table, sums = xp.astype(tables.table, backend.float_dtype, copy=False), tables.sums
        if self.reduces_on_host:
            xp, (table, sums) = HOST.xp, copy_arrays_to_host(backend, (table, sums))
        slots = xp.stack((table[..., 0] + table[..., 1], table[..., 1], sums))
        slots = slots if self.groups is not None else slots[:, 0, ...]
        # As in scikit-learn, a score equal to an edge belongs to the lower bin, and a score of 0 to the first bin.
        zero_padding = xp.zeros_like(slots[..., :1])
        totals = slots[..., 1::2] + xp.concat((slots[..., 2::2], zero_padding), axis=-1)
        totals = xp.concat((totals[..., :1] + slots[..., :1], totals[..., 1:]), axis=-1)
        return totals[0, ...], totals[1, ...], totals[2, ...]

    def compute_quantile_calibration(self, n_bins: int) -> tuple[Array, Array, Array]:
        """Return `compute_calibration_totals` for unweighted binary probabilities, in `n_bins` quantile bins."""
        xp, backend, proba = self.xp, self.backend, self.backend.to_float_array(self.scores[:, 0])
        # Multiplying and dividing by 100 reproduces the rounding of scikit-learn's percentiles.
        quantiles = np.linspace(0, 1, _validate_bin_count(n_bins) + 1)[1:-1] * 100 / 100
        fractional_indices = backend.from_numpy((proba.shape[0] - 1) * quantiles)
        edges = curves.interpolate_quantiles(xp, xp.sort(proba, stable=False), fractional_indices, backend.int_dtype)

        def sum_by_bin(proba: Array, positive: Array) -> Array:
            proba, positive = xp.astype(proba, backend.float_dtype), xp.astype(positive, backend.float_dtype)
            bin_indices, increments = xp.searchsorted(edges, proba), (xp.ones_like(proba), positive, proba)
            return xp.stack(
                [
                    backend.scatter_add(backend.zeros((1, n_bins), backend.float_dtype), bin_indices, increment)
                    for increment in increments
                ]
            )

        first_table, *other_tables = map_row_blocks(backend, sum_by_bin, proba, self.y_true[:, 0])
        table = sum(other_tables, first_table)
        return table[0, ...], table[1, ...], table[2, ...]


def _validate_bin_count(n_bins: int) -> int:
    if not isinstance(n_bins, int | np.integer) or not 1 <= n_bins <= MAX_BIN_COUNT:
        raise ValueError(f"n_bins must be an integer from 1 to {MAX_BIN_COUNT:,}; got {n_bins!r}.")
    return int(n_bins)
