"""Scores that compare a clustering with known classes. All are invariant to a relabelling of either argument."""

import re
from typing import Any, Literal, overload

import numpy as np

from xpmetrics.aliases import ArrayLike, Result
from xpmetrics.backends import disable_torch_compile
from xpmetrics.core import State, state_operations
from xpmetrics.core.specs.contingency import ContingencySpec
from xpmetrics.evaluators.clustering import ClusteringEvaluator
from xpmetrics.formulas.clustering import AverageMethod
from xpmetrics.functions.fast_path import add_fast_path
from xpmetrics.result_types import DeviceArray, HostArray

_SPEC = ContingencySpec.from_ignore_index(one_hot=False)  # Functions reject all multidimensional labels.


def _create_evaluator(state: State) -> ClusteringEvaluator:
    if state.has_multidimensional_labels:
        raise ValueError(
            "labels_true and labels_pred must contain one label per row. For one-hot rows, take the argmax. "
            "For label maps, flatten both or use ContingencyCounts."
        )
    return _SPEC.build_state_evaluator(  # type: ignore[no-any-return]
        state_operations.move_small_state_to_host(
            _SPEC, state_operations.merge_states(_SPEC, state) if state.needs_merge else state
        )
    )


def _count_labels(labels_true: ArrayLike, labels_pred: ArrayLike) -> State:
    try:
        return _SPEC.count_batch(labels_true, labels_pred)
    except ValueError as error:  # Input validation names these arguments y_true and y_pred.
        error.args = (re.sub(r"\by_(true|pred)\b", r"labels_\1", str(error)),)
        raise


def _get_max_exact_integer(dtype: np.dtype[Any]) -> int:
    """Return the largest n such that `dtype` represents every integer from 0 to n exactly."""
    if dtype.kind in "fc":
        return 1 << (int(np.finfo(dtype).nmant) + 1)
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


@disable_torch_compile
def _compute_score(metric_name: str, labels_true: ArrayLike, labels_pred: ArrayLike, *options: Any) -> Result:
    evaluator = _create_evaluator(_count_labels(labels_true, labels_pred))
    return evaluator.to_result(getattr(evaluator, metric_name)(*options))


@overload
def rand_score(labels_true: ArrayLike, labels_pred: DeviceArray) -> DeviceArray: ...
@overload
def rand_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> float: ...
@add_fast_path
def rand_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> Result:
    """Compute the Rand index: the fraction of row pairs that both partitions group together or both separate.

    With many clusters most pairs are separated, so even random labels score near 1. `adjusted_rand_score` corrects for
    chance.

    Args:
        labels_true: The class of each row, as integers or strings.
        labels_pred: The cluster of each row. Its labels need not match those of `labels_true`.

    Returns:
        A float. If `labels_pred` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.rand_score([0, 0, 1, 1], ["a", "a", "b", "c"])
        0.833...
    """
    return _compute_score("rand_score", labels_true, labels_pred)


@overload
def adjusted_rand_score(labels_true: ArrayLike, labels_pred: DeviceArray) -> DeviceArray: ...
@overload
def adjusted_rand_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> float: ...
@add_fast_path
def adjusted_rand_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> Result:
    """Compute the Rand index, scaled so that random labels score about 0 and equal partitions 1. It is at least -0.5.

    It counts pairs of rows, so the largest classes dominate it.

    Args:
        labels_true: The class of each row, as integers or strings.
        labels_pred: The cluster of each row. Its labels need not match those of `labels_true`.

    Returns:
        A float. If `labels_pred` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.adjusted_rand_score([0, 0, 1, 1], ["a", "a", "b", "c"])
        0.571...
    """
    return _compute_score("adjusted_rand_score", labels_true, labels_pred)


@overload
def fowlkes_mallows_score(labels_true: ArrayLike, labels_pred: DeviceArray) -> DeviceArray: ...
@overload
def fowlkes_mallows_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> float: ...
@add_fast_path
def fowlkes_mallows_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> Result:
    """Compute the geometric mean of precision and recall over the pairs of rows that have the same label.

    It is 0 if no pair has both the same class and the same cluster, even if the partitions are equal.

    Args:
        labels_true: The class of each row, as integers or strings.
        labels_pred: The cluster of each row. Its labels need not match those of `labels_true`.

    Returns:
        A float. If `labels_pred` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.fowlkes_mallows_score([0, 0, 1, 1], ["a", "a", "b", "c"])
        0.707...
    """
    return _compute_score("fowlkes_mallows_score", labels_true, labels_pred)


@overload
def mutual_info_score(labels_true: ArrayLike, labels_pred: ArrayLike, *, contingency: DeviceArray) -> DeviceArray: ...
@overload
def mutual_info_score(labels_true: ArrayLike, labels_pred: DeviceArray, *, contingency: None = None) -> DeviceArray: ...
@overload
def mutual_info_score(labels_true: ArrayLike, labels_pred: ArrayLike, *, contingency: ArrayLike = None) -> float: ...
@add_fast_path
def mutual_info_score(labels_true: ArrayLike, labels_pred: ArrayLike, *, contingency: ArrayLike = None) -> Result:
    """Compute the mutual information between the clusters and the classes, in nats.

    Splitting a cluster never lowers it, so it favours many clusters.

    Args:
        labels_true: The class of each row, as integers or strings.
        labels_pred: The cluster of each row. Its labels need not match those of `labels_true`.
        contingency: A dense or SciPy sparse table of counts. If it is given, the labels are not read and may be None,
            and the result is in the library of the table.

    Returns:
        A float. If `labels_pred` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.mutual_info_score([0, 0, 1, 1], ["a", "a", "b", "c"])
        0.693...
    """
    state = (
        _count_labels(labels_true, labels_pred) if contingency is None else _SPEC.from_table(contingency, "contingency")
    )
    evaluator = _create_evaluator(state)
    return evaluator.to_result(evaluator.mutual_info_score())


@overload
def normalized_mutual_info_score(
    labels_true: ArrayLike, labels_pred: DeviceArray, *, average_method: AverageMethod = "arithmetic"
) -> DeviceArray: ...
@overload
def normalized_mutual_info_score(
    labels_true: ArrayLike, labels_pred: ArrayLike, *, average_method: AverageMethod = "arithmetic"
) -> float: ...
@add_fast_path
def normalized_mutual_info_score(
    labels_true: ArrayLike, labels_pred: ArrayLike, *, average_method: AverageMethod = "arithmetic"
) -> Result:
    """Compute mutual information divided by a mean of the two entropies, from 0 to 1.

    Random labels score well above 0 if the clusters are small. `adjusted_mutual_info_score` corrects that.

    Args:
        labels_true: The class of each row, as integers or strings.
        labels_pred: The cluster of each row. Its labels need not match those of `labels_true`.
        average_method: The mean of the two entropies to normalize by: "min", "geometric", "arithmetic" or "max".

    Returns:
        A float. If `labels_pred` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.normalized_mutual_info_score([0, 0, 1, 1], ["a", "a", "b", "c"])
        0.8
    """
    return _compute_score("normalized_mutual_info_score", labels_true, labels_pred, average_method)


@overload
def adjusted_mutual_info_score(
    labels_true: ArrayLike, labels_pred: DeviceArray, *, average_method: AverageMethod = "arithmetic"
) -> DeviceArray: ...
@overload
def adjusted_mutual_info_score(
    labels_true: ArrayLike, labels_pred: ArrayLike, *, average_method: AverageMethod = "arithmetic"
) -> float: ...
@add_fast_path
def adjusted_mutual_info_score(
    labels_true: ArrayLike, labels_pred: ArrayLike, *, average_method: AverageMethod = "arithmetic"
) -> Result:
    """Compute mutual information, scaled so that random labels score about 0 and equal partitions 1.

    If one partition has a single cluster, or one cluster per row, any other partition scores 0.

    Args:
        labels_true: The class of each row, as integers or strings.
        labels_pred: The cluster of each row. Its labels need not match those of `labels_true`.
        average_method: The mean of the two entropies to normalize by: "min", "geometric", "arithmetic" or "max".

    Returns:
        A float. If `labels_pred` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.adjusted_mutual_info_score([0, 0, 1, 1], ["a", "a", "b", "c"])
        0.571...
    """
    return _compute_score("adjusted_mutual_info_score", labels_true, labels_pred, average_method)


@overload
def homogeneity_score(labels_true: ArrayLike, labels_pred: DeviceArray) -> DeviceArray: ...
@overload
def homogeneity_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> float: ...
@add_fast_path
def homogeneity_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> Result:
    """Compute homogeneity: the degree to which each cluster contains only one class, from 0 to 1.

    A cluster for each row scores 1, so report it with `completeness_score`.

    Args:
        labels_true: The class of each row, as integers or strings.
        labels_pred: The cluster of each row. Its labels need not match those of `labels_true`.

    Returns:
        A float. If `labels_pred` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.homogeneity_score([0, 0, 1, 1], ["a", "a", "b", "c"])
        1.0
    """
    return _compute_score("homogeneity_score", labels_true, labels_pred)


@overload
def completeness_score(labels_true: ArrayLike, labels_pred: DeviceArray) -> DeviceArray: ...
@overload
def completeness_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> float: ...
@add_fast_path
def completeness_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> Result:
    """Compute completeness: the degree to which each class is assigned to only one cluster, from 0 to 1.

    One cluster for all rows scores 1, so report it with `homogeneity_score`.

    Args:
        labels_true: The class of each row, as integers or strings.
        labels_pred: The cluster of each row. Its labels need not match those of `labels_true`.

    Returns:
        A float. If `labels_pred` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.completeness_score([0, 0, 1, 1], ["a", "a", "b", "c"])
        0.666...
    """
    return _compute_score("completeness_score", labels_true, labels_pred)


@overload
def v_measure_score(labels_true: ArrayLike, labels_pred: DeviceArray, *, beta: float = 1.0) -> DeviceArray: ...
@overload
def v_measure_score(labels_true: ArrayLike, labels_pred: ArrayLike, *, beta: float = 1.0) -> float: ...
@add_fast_path
def v_measure_score(labels_true: ArrayLike, labels_pred: ArrayLike, *, beta: float = 1.0) -> Result:
    """Compute the V-measure: the harmonic mean of homogeneity and completeness.

    With `beta=1` it equals `normalized_mutual_info_score`. Neither is corrected for chance.

    Args:
        labels_true: The class of each row, as integers or strings.
        labels_pred: The cluster of each row. Its labels need not match those of `labels_true`.
        beta: The weight of completeness relative to homogeneity.

    Returns:
        A float. If `labels_pred` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.v_measure_score([0, 0, 1, 1], ["a", "a", "b", "c"])
        0.8
    """
    return _compute_score("v_measure_score", labels_true, labels_pred, beta)


@overload
def homogeneity_completeness_v_measure(
    labels_true: ArrayLike, labels_pred: DeviceArray, *, beta: float = 1.0
) -> tuple[DeviceArray, DeviceArray, DeviceArray]: ...
@overload
def homogeneity_completeness_v_measure(
    labels_true: ArrayLike, labels_pred: ArrayLike, *, beta: float = 1.0
) -> tuple[float, float, float]: ...
@disable_torch_compile
def homogeneity_completeness_v_measure(
    labels_true: ArrayLike, labels_pred: ArrayLike, *, beta: float = 1.0
) -> tuple[Result, ...]:
    """Compute homogeneity, completeness and the V-measure from one contingency table.

    Args:
        labels_true: The class of each row, as integers or strings.
        labels_pred: The cluster of each row. Its labels need not match those of `labels_true`.
        beta: The weight of completeness relative to homogeneity.

    Returns:
        Three floats. If `labels_pred` is a torch, CuPy or JAX array, 0-d arrays of that library on its device.

    Example:
        >>> xpm.homogeneity_completeness_v_measure([0, 0, 1, 1], ["a", "a", "b", "c"])
        (1.0, 0.666..., 0.8)
    """
    evaluator = _create_evaluator(_count_labels(labels_true, labels_pred))
    return evaluator.to_results(
        (evaluator.homogeneity_score(), evaluator.completeness_score(), evaluator.v_measure_score(beta))
    )


@overload
def variation_of_information(labels_true: ArrayLike, labels_pred: DeviceArray) -> DeviceArray: ...
@overload
def variation_of_information(labels_true: ArrayLike, labels_pred: ArrayLike) -> float: ...
@add_fast_path
def variation_of_information(labels_true: ArrayLike, labels_pred: ArrayLike) -> Result:
    """Compute the sum of the conditional entropies of each partition given the other, in nats.

    It is a distance: equal partitions have 0, and lower is better. Divide by log(2) for bits.

    Args:
        labels_true: The class of each row, as integers or strings.
        labels_pred: The cluster of each row. Its labels need not match those of `labels_true`.

    Returns:
        A float. If `labels_pred` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.variation_of_information([0, 0, 1, 1], ["a", "a", "b", "c"])
        0.346...
    """
    return _compute_score("variation_of_information", labels_true, labels_pred)


@overload
def clustering_accuracy_score(labels_true: ArrayLike, labels_pred: DeviceArray) -> DeviceArray: ...
@overload
def clustering_accuracy_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> float: ...
def clustering_accuracy_score(labels_true: ArrayLike, labels_pred: ArrayLike) -> Result:
    """Compute the fraction of rows that are correct under the optimal one-to-one matching of clusters to classes.

    Rows of an unmatched cluster are incorrect. The matching is computed on the host, and requires SciPy.

    Args:
        labels_true: The class of each row, as integers or strings.
        labels_pred: The cluster of each row. Its labels need not match those of `labels_true`.

    Returns:
        A float. If `labels_pred` is a torch, CuPy or JAX array, a 0-d array of that library on its device.

    Example:
        >>> xpm.clustering_accuracy_score([0, 0, 1, 1], ["a", "a", "b", "c"])
        0.75
    """
    return _compute_score("clustering_accuracy_score", labels_true, labels_pred)


@overload
def pair_confusion_matrix(labels_true: ArrayLike, labels_pred: DeviceArray) -> DeviceArray: ...
@overload
def pair_confusion_matrix(labels_true: ArrayLike, labels_pred: ArrayLike) -> HostArray: ...
def pair_confusion_matrix(labels_true: ArrayLike, labels_pred: ArrayLike) -> Result:
    """Count ordered pairs of rows by whether they have the same class (row 1) and the same cluster (column 1).

    Each pair counts twice, so n rows give a total of n (n - 1).

    Args:
        labels_true: The class of each row, as integers or strings.
        labels_pred: The cluster of each row. Its labels need not match those of `labels_true`.

    Returns:
        A 2 by 2 array in the library of `labels_pred`. It is int64, or float64 above 3,037,000,499 rows.

    Example:
        >>> xpm.pair_confusion_matrix([0, 0, 1, 1], ["a", "a", "b", "c"])
        array([[8, 0],
               [2, 2]])
    """
    return _compute_score("pair_confusion_matrix", labels_true, labels_pred)


@overload
def contingency_matrix(
    labels_true: ArrayLike,
    labels_pred: DeviceArray,
    *,
    eps: float | None = None,
    sparse: Literal[False] = False,
    dtype: Any = np.int64,
) -> DeviceArray: ...
@overload
def contingency_matrix(
    labels_true: ArrayLike,
    labels_pred: ArrayLike,
    *,
    eps: float | None = None,
    sparse: Literal[False] = False,
    dtype: Any = np.int64,
) -> HostArray: ...
@overload
def contingency_matrix(
    labels_true: ArrayLike, labels_pred: ArrayLike, *, eps: None = None, sparse: bool, dtype: Any = np.int64
) -> Any: ...
@disable_torch_compile
def contingency_matrix(
    labels_true: ArrayLike,
    labels_pred: ArrayLike,
    *,
    eps: float | None = None,
    sparse: bool = False,
    dtype: Any = np.int64,
) -> Result:
    """Count the rows of each (class, cluster) pair. The matrix axes are in the sorted order of their labels.

    Args:
        labels_true: The class of each row, as integers or strings.
        labels_pred: The cluster of each row. Its labels need not match those of `labels_true`.
        eps: A number to add to every cell of a dense table, which converts it to floats.
        sparse: Return a SciPy `csr_array`, which is on the host. A dense table has at most 2**29 cells.
        dtype: The dtype of the counts, as a NumPy dtype for every array library.

    Returns:
        A matrix with a row per class and a column per cluster. A dense one is in the library of `labels_pred`.

    Example:
        >>> xpm.contingency_matrix([0, 0, 1, 1], ["a", "a", "b", "c"])
        array([[2, 0, 0],
               [0, 1, 1]])
    """
    if eps is not None and sparse:
        raise ValueError(f"eps={eps!r} would fill every cell of a sparse table. Pass only one of eps and sparse=True.")
    evaluator, dtype = _create_evaluator(_count_labels(labels_true, labels_pred)), np.dtype(dtype)
    xp, counts = evaluator.xp, evaluator.contingency_table.table
    if counts.shape[0] and int(xp.max(counts)) > _get_max_exact_integer(dtype):
        raise ValueError(f"dtype {dtype} cannot represent every count up to the largest, {int(xp.max(counts)):,}.")
    table = evaluator.contingency_matrix(sparse)
    if sparse:
        return table.astype(dtype, copy=False)
    table = xp.astype(table, getattr(xp, dtype.name), copy=False)
    if eps is not None:
        table = (table if dtype.kind == "f" else xp.astype(table, evaluator.backend.float_dtype)) + eps
    return evaluator.to_result(table)
