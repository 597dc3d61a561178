"""Areas, curves and calibration. Subclasses supply the counts, from bins or from exact scores."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Literal, NamedTuple

from xpmetrics.aliases import Array, ArrayLike, Label, Namespace
from xpmetrics.backends import HOST
from xpmetrics.errors import check_choice
from xpmetrics.evaluators.base import Evaluator
from xpmetrics.evaluators.host_transfer import copy_arrays_to_host
from xpmetrics.evaluators.multilabel import find_columns
from xpmetrics.formulas import curves
from xpmetrics.formulas.averages import compute_class_mean
from xpmetrics.formulas.curves import CalibrationNorm, CumulativeCounts
from xpmetrics.formulas.probabilities import compute_sigmoid
from xpmetrics.inputs.classes import read_unique_labels

type AreaAverage = Literal["micro", "macro", "weighted", "samples"] | None
type Formula = Callable[[Namespace, Array, Array], Array]
# (xp, scores, outcomes, epsilon). The scores are logits if epsilon is None, and otherwise probabilities, which a
# logarithm clips to [epsilon, 1 - epsilon]. The result is monotonic in the score.
type EntryFormula = Callable[[Namespace, Array, Array, float | None], Array]
type CalibrationStrategy = Literal["uniform", "quantile"]
type Task = Literal["binary", "multiclass", "multilabel"]

DEFAULT_CALIBRATION_BIN_COUNT = 10


class AucResult(NamedTuple):
    """A formula's value for each column, and the totals that it was computed from."""

    values: Array
    negatives: Array
    positives: Array


class EntryTotals(NamedTuple):
    """Weighted sums over the entries of each column."""

    negatives: Array
    positives: Array
    values: Array
    error_bounds: Array | None = None  # The maximum effect of binning on `values`.

    @property
    def weights(self) -> Array:
        return self.negatives + self.positives


def compute_auc_result(xp: Namespace, formula: Formula, negatives: Array, positives: Array) -> AucResult:
    return AucResult(formula(xp, negatives, positives), xp.sum(negatives, axis=-1), xp.sum(positives, axis=-1))


def read_max_fpr(max_fpr: float | None) -> float | None:
    """Validate `max_fpr`, and return None if it selects the whole curve."""
    if max_fpr is None or max_fpr == 1:
        return None
    if not isinstance(max_fpr, Real) or not 0 < max_fpr < 1:
        raise ValueError(f"max_fpr must be in (0, 1]; got {max_fpr!r}.")
    return float(max_fpr)


class ScoreEvaluator(Evaluator):
    task: Task
    score_type = "proba"  # The units of the scores: "proba" or "logits".
    is_weighted = False
    ignored_classes: tuple[int, ...] = ()
    skips_absent_classes = True  # Whether averages exclude the classes that are not in `y_true`.
    # Whether small totals, such as areas, are copied to the host, so that the remaining steps need no kernel launches.
    reduces_on_host = False

    def compute_column_auc(self, formula: Formula, columns: list[int]) -> AucResult:
        raise NotImplementedError

    def compute_pooled_auc(self, formula: Formula, columns: list[int]) -> AucResult:
        """Compute one area from the pooled scores of `columns`."""
        raise NotImplementedError

    def compute_row_auc(self, formula: Formula, columns: list[int]) -> tuple[AucResult, Array]:
        """Return the area of each multilabel row across `columns`, and the row weights."""
        raise ValueError("average='samples' needs exact scores: leave bins unset.")

    def accumulate_counts(self, column: int) -> Sequence[Array]:
        """Return the cumulative fp and tp at each score with nonzero weight, and those scores, in descending order."""
        raise NotImplementedError

    def compute_calibration_totals(self, n_bins: int | None) -> tuple[Array, Array, Array]:
        """Return the row counts, positive counts and probability sums by column and bin.

        They are host arrays if `reduces_on_host` is True.
        """
        raise NotImplementedError

    def compute_equal_mass_totals(self, n_bins: int | None) -> tuple[Array, Array, Array]:
        """Return `compute_calibration_totals` for bins of equal total weight. Tied scores share a bin."""
        raise ValueError("strategy='quantile' needs exact scores: leave bins unset.")

    def sum_entry_values(self, formula: EntryFormula) -> EntryTotals:
        raise NotImplementedError

    def compute_bin_corners(self, column: int) -> tuple[Array, Array] | None:
        """Return the extreme fp and tp of a threshold inside each bin, with shape (4, bins), or None if exact."""
        return None

    def report_binning_error(self, name: str, error_bound: Array) -> None:
        """Add a diagnostic if `error_bound`, the maximum effect of binning on the result `name`, is too large."""
        raise NotImplementedError

    def get_max_threshold(self, column: int = 0) -> float:
        """Return a threshold that exceeds every score of `column`, unless the highest one reaches it."""
        return 1.0 if self.score_type == "proba" or self.task == "multiclass" else math.inf

    def to_output_thresholds(self, thresholds: Array) -> Array:
        """Convert `thresholds` to output units. Multiclass logits are stored as log-odds, but output as probability."""
        if self.task != "multiclass" or self.score_type == "proba":
            return thresholds
        return compute_sigmoid(self.xp, thresholds)

    def get_column_names(self) -> list[Label]:
        return self.get_class_names()[1:] if self.task == "binary" else self.get_class_names()

    def get_column_indices(self, labels: ArrayLike = None) -> list[int]:
        if self.task == "binary":
            if labels is not None and self.classes.find_indices(read_unique_labels(labels, "labels")) != [1]:
                raise ValueError(f"Binary scores are for the second class, {self.classes.values[1]!r}.")
            return [0]
        if labels is None:
            return list(range(self.classes.count))
        return find_columns(self.classes, read_unique_labels(labels, "labels"))

    def get_column_index(self, label: Label) -> int:
        """Return the score column of class `label`, which may be None if there is only one column."""
        if label is None and self.task != "binary" and self.classes.count > 1:
            raise ValueError(f"There is one curve per class. Pass label, as in roc_curve({self.classes.values[0]!r}).")
        return self.get_column_indices(None if label is None else [label])[0]

    def roc_auc(self, average: AreaAverage = "macro", labels: ArrayLike = None, max_fpr: float | None = None) -> Array:
        formula: Formula = curves.compute_roc_auc
        if (max_fpr := read_max_fpr(max_fpr)) is not None:
            formula = partial(curves.compute_partial_roc_auc, max_fpr=max_fpr)
        return self.average_auc("ROC AUC", formula, average, labels, needs_both_classes=True)

    def roc_auc_error_bound(
        self, average: AreaAverage = "macro", labels: ArrayLike = None, max_fpr: float | None = None
    ) -> Array:
        return 0 * self.roc_auc(average, labels, max_fpr)

    def average_precision(self, average: AreaAverage = "macro", labels: ArrayLike = None) -> Array:
        return self.average_auc(
            "Average precision", curves.compute_average_precision, average, labels, needs_both_classes=False
        )

    def compute_operating_point(
        self, description: str, formula: Formula, average: AreaAverage, needs_both_classes: bool
    ) -> Array:
        return self.average_auc(description, formula, average, None, needs_both_classes=needs_both_classes)

    def average_auc(
        self, name: str, formula: Formula, average: AreaAverage, labels: ArrayLike, *, needs_both_classes: bool
    ) -> Array:
        check_choice("average", average, ("micro", "macro", "weighted", "samples", None))
        xp, columns = self.xp, self.get_column_indices(labels)
        average = "micro" if self.task == "binary" else average  # One column has nothing to average.
        if average is not None:
            columns = [column for column in columns if column not in self.ignored_classes or self.task == "binary"]
        else:
            self.has_class_axis = True
            self.result_labels = None if labels is None else read_unique_labels(labels, "labels")
        keep_mask = weights = None
        if average == "micro":
            auc_result = self.compute_pooled_auc(formula, columns)
            if self.backend.is_host and self.groups is None and auc_result.negatives and auc_result.positives:
                return xp.asarray(auc_result.values)  # The value is defined, so no diagnostic is needed.
            auc_result = AucResult(*map(xp.asarray, auc_result))
        elif average == "samples":
            auc_result, weights = self.compute_row_auc(formula, columns)
            keep_mask = weights > 0
        else:
            auc_result = self.compute_column_auc(formula, columns)
        is_on_host = self.reduces_on_host and average != "samples"
        if is_on_host:
            xp, auc_result = HOST.xp, AucResult(*copy_arrays_to_host(self.backend, auc_result))
        if average == "weighted":
            weights = auc_result.positives
        is_undefined = auc_result.positives == 0
        if self.skips_undefined:
            auc_result = auc_result._replace(values=xp.where(is_undefined, math.nan, auc_result.values))
        fallback_description = "NaN" if needs_both_classes else "0"
        if (
            self.task == "multiclass"
            and self.skips_absent_classes
            and labels is None
            and average in ("macro", "weighted")
        ):
            keep_mask, fallback_description = ~is_undefined, "excluded from the average if the class never occurs"
        elif self.skips_undefined and average in ("macro", "weighted"):
            keep_mask = ~xp.isnan(auc_result.values)
        if needs_both_classes:
            is_undefined = is_undefined | (auc_result.negatives == 0)

        def format_message(undefined_flags: Array) -> str:
            subject = self.format_group_clause(undefined_flags)
            if average != "micro":
                names = self.get_class_names()
                subject = (
                    " for some rows"
                    if average == "samples"
                    else " " + self.format_class_clause(undefined_flags, [names[c] for c in columns])
                )
            reason = "only one outcome" if needs_both_classes else "no positives"
            return f"{name} is undefined{subject}, as y_true has {reason}. It is {fallback_description}."

        warning_mask = is_undefined & keep_mask if average == "samples" else is_undefined
        if not is_on_host or xp.any(warning_mask):
            flags = self.backend.from_numpy(warning_mask) if is_on_host else warning_mask
            self.add_undefined_diagnostic(
                flags, format_message, "raise" if self.undefined_action == "raise" else "warn"
            )
        value = (
            auc_result.values
            if average in ("micro", None)
            else compute_class_mean(xp, auc_result.values, keep_mask, weights)
        )
        return self.set_nan_if_empty(self.backend.convert_numpy_result(value) if is_on_host else value)

    def _require_no_groups(self) -> None:
        if self.groups is not None:
            raise ValueError("Curves differ in length, so they have no group axis. Use counts.group(name).")

    def compute_curve_counts(self, column: int = 0) -> CumulativeCounts:
        self._require_no_groups()
        self.copy_to_host()
        fp, tp, thresholds = self.accumulate_counts(column)
        if not thresholds.shape[0]:
            raise ValueError("There is no curve, because nothing has been counted.")
        return CumulativeCounts(fp, tp, self.to_output_thresholds(thresholds))

    def _add_diagnostic_if_zero(self, total: Array, message: str) -> None:
        if not self.reduces_on_host or copy_arrays_to_host(self.backend, [total])[0] == 0:
            self.add_diagnostic(total == 0, lambda _: message)

    def compute_threshold_matrices(self, label: Label = None) -> tuple[Array, ...]:
        fp, tp, thresholds = self.compute_curve_counts(self.get_column_index(label))
        return fp[-1] - fp, fp, tp[-1] - tp, tp, thresholds

    def roc_curve(self, label: Label = None, drop_intermediate: bool = True) -> tuple[Array, ...]:
        cumulative_counts = self.compute_curve_counts(self.get_column_index(label))
        self._add_diagnostic_if_zero(
            cumulative_counts.fp[-1], "y_true has no negatives, so the false-positive rate is NaN."
        )
        self._add_diagnostic_if_zero(
            cumulative_counts.tp[-1], "y_true has no positives, so the true-positive rate is NaN."
        )
        return curves.compute_roc_curve(
            self.xp,
            cumulative_counts.drop_intermediate_points(self.xp, is_roc=True)
            if drop_intermediate
            else cumulative_counts,
        )

    def precision_recall_curve(self, label: Label = None, drop_intermediate: bool = False) -> tuple[Array, ...]:
        cumulative_counts = self.compute_curve_counts(self.get_column_index(label))
        self._add_diagnostic_if_zero(
            cumulative_counts.tp[-1], "y_true has no positives, so recall is set to 1 throughout."
        )
        return curves.compute_precision_recall_curve(
            self.xp,
            cumulative_counts.drop_intermediate_points(self.xp, is_roc=False)
            if drop_intermediate
            else cumulative_counts,
        )

    def det_curve(self, label: Label = None, drop_intermediate: bool = False) -> tuple[Array, ...]:
        cumulative_counts = self.compute_curve_counts(self.get_column_index(label)).prepend_origin(self.xp)
        if cumulative_counts.fp[-1] == 0 or cumulative_counts.tp[-1] == 0:
            raise ValueError("y_true has only one class, but a DET curve needs both.")
        return curves.compute_det_curve(
            self.xp,
            cumulative_counts.drop_intermediate_points(self.xp, is_roc=False)
            if drop_intermediate
            else cumulative_counts,
        )

    def calibration_error(
        self, n_bins: int | None = None, norm: CalibrationNorm = "l1", strategy: CalibrationStrategy = "uniform"
    ) -> Array:
        """Compute the error of the maximum score for multiclass data, or the mean over labels for multilabel data."""
        check_choice("norm", norm, ("l1", "l2", "max"))
        check_choice("strategy", strategy, ("uniform", "quantile"))
        if n_bins is None and norm != "l1":  # Only the L1 norm has an error bound for approximated bin edges.
            n_bins = DEFAULT_CALIBRATION_BIN_COUNT
        compute_totals = self.compute_calibration_totals if strategy == "uniform" else self.compute_equal_mass_totals
        xp = HOST.xp if self.reduces_on_host else self.xp
        errors = curves.compute_calibration_error(xp, *compute_totals(n_bins), norm)
        value = errors[..., -1] if self.task == "multiclass" else compute_class_mean(xp, errors, ~xp.isnan(errors))
        return self.set_nan_if_empty(self._restore_device(value))

    def calibration_curve(self, label: Label, n_bins: int | None) -> tuple[Array, Array]:
        self._require_no_groups()
        column = -1 if label is None and self.task == "multiclass" else self.get_column_index(label)
        observed_frequency, mean_proba = curves.compute_calibration_curve(
            *(x[column, :] for x in self.compute_calibration_totals(n_bins))
        )
        return self._restore_device(observed_frequency), self._restore_device(mean_proba)

    def _restore_device(self, value: Array) -> Array:
        """Copy `value` back to the device if it was computed on the host because of `reduces_on_host`."""
        return self.backend.convert_numpy_result(value) if self.reduces_on_host else value
