"""The interface of each primitive. The dispatcher selects the kernel that implements it."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import HOST, Backend, is_sparse
from xpmetrics.kernels.batch import Batch, CachedLaunch, Operation, PredictionType, Tables
from xpmetrics.kernels.dispatcher import dispatch_kernel
from xpmetrics.kernels.input_errors import ERROR_LOG_SHAPE, PREDICTION_ERROR_CODES, InputErrorCode, get_valid_range

# mypy: disable-error-code="no-any-return"

type AucMetric = Literal["roc_auc", "average_precision"]
type RankingMetric = Literal["coverage", "ranking_loss", "ranking_precision"]
type RowLoss = Literal["squared_error", "hinge"]

SUM_TOLERANCE = 0.02  # Soft targets in bfloat16 sum to 1 only within this tolerance.
_SCORE_RANGES = {name: get_valid_range(error_code) for name, error_code in PREDICTION_ERROR_CODES.items()}
_MIN_WEIGHT, _MAX_WEIGHT = get_valid_range(InputErrorCode.WEIGHT)


class RangeCounts(NamedTuple):
    """A table whose classes are consecutive integers, starting at `label_offset`."""

    table: Array
    label_offset: int
    has_all_classes: bool = False  # Whether every class in the range is known to be present.
    error_log: Array | None = None


class GroupLayout(NamedTuple):
    """An arrangement in which each group's rows are consecutive. Each array has a host entry per group."""

    sizes: Array
    start_offsets: Array
    row_count: int  # This includes the padding between the groups.


class InputStatistics(NamedTuple):
    """The minimum and maximum values of a metric function's arguments. NaN propagates."""

    min_score: float
    max_score: float
    sum_error: float  # The maximum of |row sum of scores - 1|, if `check_row_sums` is set.
    min_weight: float
    max_weight: float
    min_label: float
    max_label: float
    has_all_labels: bool  # True only if the labels are `class_count` consecutive integers that are all present.

    def find_invalid_value(self, error_code: InputErrorCode) -> float | None:
        """Return a weight (for WEIGHT) or a score (for LOGITS or PROBA) outside its valid range, or None."""
        min_value, max_value = (
            (self.min_weight, self.max_weight)
            if error_code is InputErrorCode.WEIGHT
            else (self.min_score, self.max_score)
        )
        lower_bound, upper_bound = get_valid_range(error_code)
        if not min_value >= lower_bound:
            return min_value
        return None if max_value <= upper_bound else max_value

    def is_valid(self, prediction_type: PredictionType) -> bool:
        """Return whether the scores are valid as `prediction_type`, and the weights are valid and not all 0."""
        min_score, max_score = _SCORE_RANGES[prediction_type]
        return (
            min_score <= self.min_score <= self.max_score <= max_score
            and _MIN_WEIGHT <= self.min_weight <= self.max_weight <= _MAX_WEIGHT
            and self.max_weight > 0
        )


def count_batch(operation: Operation, batch: Batch, tables: Tables) -> CachedLaunch | None:
    """Add `batch` to `tables`, whose layout is described in `kernels.tables`.

    Invalid input raises `InvalidInputError` and leaves `tables` unchanged. On an asynchronous backend, invalid rows
    are logged and skipped instead. Return a cached launch for further batches of the same layout, or None.
    """
    backend = batch.backend
    if not prod(batch.shape):
        return None
    if tables.error_log is None and (backend.is_asynchronous or batch.logs_errors):
        tables.error_log = backend.zeros(ERROR_LOG_SHAPE, backend.float_dtype)
    if batch.count_function is not None:
        batch.count_function(operation, batch, tables)
        return None
    variant = operation, _get_batch_variant(batch)
    size = batch.y_pred.size if backend.is_host else prod(batch.y_pred.shape)  # A sparse array counts stored values.
    return dispatch_kernel("count_batch", backend, variant, size, operation, batch, tables)


def count_queries(batch: Batch, tables: Tables) -> CachedLaunch | None:
    """Add the ranking metrics of each row to "queries" tables. Errors and the result are as in `count_batch`.

    `y_pred` and `mask` have shape (queries, items). `y_true` contains one item index per query, or the relevance of
    each item, which on the host may be a CSR matrix without duplicates.
    """
    backend = batch.backend
    if not batch.shape[0]:
        return None
    if tables.error_log is None and (backend.is_asynchronous or batch.logs_errors):
        tables.error_log = backend.zeros(ERROR_LOG_SHAPE, backend.float_dtype)
    # The portable kernel selects and sorts, so it costs several times as much per score as other operations.
    size = 4 * prod(batch.y_pred.shape)
    dtypes = tuple(array is None or array.dtype for array in batch.arrays)
    variant: Hashable = dtypes, is_sparse(batch.y_true), batch.y_true.ndim
    return dispatch_kernel("count_queries", backend, variant, size, batch, tables)


def count_in_range(operation: Operation, batch: Batch, max_class_count: int) -> RangeCounts | None:
    """Count labels of unknown classes. Return None unless they are integers within a range of `max_class_count`."""
    backend, variant = batch.backend, (batch.y_true.dtype, batch.y_pred.dtype, batch.weight is None, batch.mask is None)
    return dispatch_kernel("count_in_range", backend, variant, prod(batch.shape), operation, batch, max_class_count)


def factorize_values(values: Array) -> tuple[Array, Array]:
    """Return the codes and the unique values, in any order, of a 1-D host array of numbers or fixed-width strings."""
    return dispatch_kernel("factorize_values", HOST, values.dtype, values.size, values)


def count_overlaps(backend: Backend, maps: Sequence[Array], image_size: int) -> tuple[Array, Array]:
    """Count the pixels that have each combination of values in `maps`, which are nonempty (pixels, channels) arrays.

    Each `image_size` consecutive pixels are one image. Return, for each combination in each image, the index of one
    such pixel and the pixel count. A combination may be split over several entries. Long runs of equal pixels are fast.
    """
    return dispatch_kernel("count_overlaps", backend, None, maps[0].shape[0], backend, maps, image_size)


def pair_instances(images: Array, true_ids: Array, pred_ids: Array, pixel_counts: Array, image_count: int) -> Any:
    """Find the pairs of objects that overlap, given the int64 host columns of a table of overlaps. Id 0 is background.

    Return the true object, predicted object, image and IoU of each pair, in sorted order. Also return (4, images)
    totals: the true and the predicted objects, and the intersection and the union of the aggregated Jaccard index.
    """
    columns = map(np.array, (images, true_ids, pred_ids, pixel_counts))  # Copies have one Numba type.
    *pair_columns, totals = dispatch_kernel("pair_instances", HOST, None, images.size, *columns, image_count)
    return *pair_columns, totals.reshape(4, image_count)


def match_segments(columns: Sequence[Array], image_count: int, class_count: int) -> list[Array]:
    """Match by COCO's panoptic rules, and return tp, fp, fn and the IoU sum, each with shape (images, classes).

    The host `columns` are the image, true class, true id, predicted class, predicted id, crowd flag and pixel count of
    each overlap. A class is an index or `matching.VOID`.
    """
    arguments = *map(np.array, columns), image_count, class_count
    totals = dispatch_kernel("match_segments", HOST, None, columns[0].size, *arguments)
    return [array.reshape(image_count, class_count) for array in totals]


def add_group_sizes(backend: Backend, sizes: Array, group: Array) -> Array:
    """Return `sizes` plus the number of rows of each of the valid indices `group`, in place if possible."""
    return dispatch_kernel("add_group_sizes", backend, group.dtype, group.shape[0], backend, sizes, group)


def arrange_rows_by_group(backend: Backend, group: Array, layout: GroupLayout, arrays: Sequence[Array]) -> list[Array]:
    """Copy the rows of each of the nonempty `arrays` to `layout`, in stable order. Padding is -1."""
    variant, size = (group.dtype, *(array.dtype for array in arrays)), layout.row_count
    return dispatch_kernel("arrange_rows_by_group", backend, variant, size, backend, group, layout, arrays)


def decode_one_hot(backend: Backend, array: Array, label_offset: int, invalid_label_code: int) -> Array:
    """Return `label_offset` + the last-axis argmax, or `invalid_label_code` for a row that is not a distribution."""
    return dispatch_kernel(
        "decode_one_hot", backend, array.dtype, prod(array.shape), backend, array, label_offset, invalid_label_code
    )


def compute_input_statistics(
    backend: Backend, y_true: Array | None, scores: Array, weight: Array | None, class_count: int, check_row_sums: bool
) -> InputStatistics:
    """Compute the statistics for input validation with one device-to-host copy. `y_true` is 1-D integers or None."""
    variant = (scores.dtype, scores.ndim, None if y_true is None else y_true.dtype, weight is None)
    return dispatch_kernel(
        "compute_input_statistics",
        backend,
        variant,
        prod(scores.shape),
        backend,
        y_true,
        scores,
        weight,
        class_count,
        check_row_sums,
    )


def sum_log_loss(backend: Backend, y_true: Array, proba: Array, weight: Array | None, epsilon: float) -> Array:
    """Return the weighted sum of log losses. `y_true` contains valid column indices, or 0 and 1 for 1-D `proba`."""
    variant = (proba.dtype, proba.ndim, weight is None)
    return dispatch_kernel("sum_log_loss", backend, variant, y_true.shape[0], backend, y_true, proba, weight, epsilon)


def count_rows_by_score(
    backend: Backend,
    scores: Array,
    outcomes: Array,
    weight: Array | None,
    *,
    coarse: bool = False,
    thread_count: int = 1,
) -> Sequence[Array]:
    """Return the scores in ascending order along the last axis, and the negative and positive counts at each.

    `outcomes` is 1 for a positive, 0 for a negative and -1 for an ignored row. Some entries of the result may be
    empty. If `coarse`, adjacent scores without positives may be merged, which changes no area under a curve, and the
    scores may be omitted. `weight` has the shape of `scores`, or only its last axis.
    """
    variant, size = (scores.dtype, weight is None), prod(scores.shape)
    return dispatch_kernel(
        "count_rows_by_score", backend, variant, size, backend, scores, outcomes, weight, coarse, thread_count
    )


def compute_binary_auc(
    backend: Backend, metric: AucMetric, scores: Array, outcomes: Array, weight: Array | None, thread_count: int = 1
) -> Sequence[Array]:
    """Compute `metric` as in `formulas.curves` along the last axis, and the totals of the negatives and positives.

    A compiled kernel accumulates the area while it scans the sorted scores, so it allocates no array of counts.
    """
    variant, size = (scores.dtype, weight is None, backend.is_host and scores.ndim), prod(scores.shape)
    return dispatch_kernel(
        "compute_binary_auc", backend, variant, size, backend, metric, scores, outcomes, weight, thread_count
    )


def sum_positive_ranks(backend: Backend, y_true: Array, scores: Array) -> Array:
    """Return twice the rank sum of the rows with label 1, their count, and a count that is 0 only for valid input.

    The arrays are nonempty device vectors, and `scores` is float32 or float64. Ranks start at 0, and tied rows have
    their mean rank. A label other than 0 and 1 is invalid, and so is a NaN score.
    """
    variant = y_true.dtype, scores.dtype
    return dispatch_kernel("sum_positive_ranks", backend, variant, scores.shape[0], backend, y_true, scores)


def sum_weights_by_rank(
    backend: Backend, scores: Array, first_weights: Array, second_weights: Array
) -> Sequence[Array]:
    """Sort both weight arrays by each row's ascending `scores`. The weights of a tie are summed at its first rank."""
    return dispatch_kernel(
        "sum_weights_by_rank", backend, scores.dtype, prod(scores.shape), backend, scores, first_weights, second_weights
    )


def integrate_curve(backend: Backend, x: Array, y: Array) -> tuple[Array, bool, bool]:
    """Return the signed trapezoidal area for 1-D floats, whether `x` ever increases, and whether it ever decreases."""
    return dispatch_kernel("integrate_curve", backend, (x.dtype, y.dtype), x.shape[0], backend, x, y)


def compute_ovr_auc(
    backend: Backend, metric: AucMetric, scores: Array, labels: Array, first_class: int, weight: Array | None
) -> Sequence[Array]:
    """Apply `compute_binary_auc` to row i of `scores`, for class `first_class` + i. Label -1 is ignored."""
    variant, size = (metric, scores.dtype, weight is None), prod(scores.shape)
    return dispatch_kernel(
        "compute_ovr_auc", backend, variant, size, backend, metric, scores, labels, first_class, weight
    )


def compute_cumulative_counts(
    backend: Backend, scores: Array, outcomes: Array, weight: Array | None, thread_count: int = 1
) -> Sequence[Array]:
    """Compute the `CumulativeCounts` of one nonempty column. `outcomes` is as in `count_rows_by_score`."""
    variant, size = (scores.dtype, weight is None), scores.shape[0]
    return dispatch_kernel(
        "compute_cumulative_counts", backend, variant, size, backend, scores, outcomes, weight, thread_count
    )


def sum_ranking_metric(
    backend: Backend, metric: RankingMetric, y_true: Array, scores: Array, weight: Array | None
) -> Array:
    """Return the weighted sum of `metric` (see `formulas.row_scores`). `y_true` contains valid indicators."""
    variant, size = (metric, scores.dtype, weight is None), prod(scores.shape)
    return dispatch_kernel("sum_ranking_metric", backend, variant, size, backend, metric, y_true, scores, weight)


def sum_row_loss(backend: Backend, loss: RowLoss, y_true: Array, scores: Array, weight: Array | None) -> Array:
    """Return the weighted sum of `loss` (see `formulas.row_scores`). `y_true` is as in `sum_log_loss`."""
    variant, size = (loss, scores.dtype, scores.ndim, weight is None), prod(scores.shape)
    return dispatch_kernel("sum_row_loss", backend, variant, size, backend, loss, y_true, scores, weight)


def copy_score_rows(
    batch: Batch, group_count: int, error_log: Array | None, keep_all_rows: bool
) -> tuple[dict[str, Array], Array | None]:
    """Return flattened copies of the arrays of `batch`, and `error_log` updated with its invalid rows.

    The keys are "scores" (rows by columns), "truth" (-1 for skipped entries), and optionally "weight" and "group".
    Multiclass logits are converted to log-odds. On the host, skipped rows are dropped unless `keep_all_rows`.
    """
    variant, size = _get_batch_variant(batch), prod(batch.y_pred.shape)
    return dispatch_kernel(
        "copy_score_rows", batch.backend, variant, size, batch, group_count, error_log, keep_all_rows
    )


def _get_batch_variant(batch: Batch) -> tuple[Hashable, ...]:
    """Return the properties of `batch` that select the compiled code. On a GPU, the class count is one."""
    return (
        batch.y_true.dtype,
        batch.y_pred.dtype,
        batch.prediction_type,
        batch.weight is None,
        batch.mask is None,
        None if batch.backend.is_host else batch.class_count,
    )
