"""Counts of the rows in each pair of a class and a cluster."""

from typing import Any, Literal, Self

from xpmetrics.aliases import ArrayLike, Label
from xpmetrics.core.specs.contingency import ContingencySpec
from xpmetrics.counts.base import Counts
from xpmetrics.formulas.clustering import AverageMethod
from xpmetrics.result_types import MetricArray, MetricValue


class ContingencyCounts(Counts):
    """A contingency table for clustering scores. It infers the class and cluster labels, and stores the nonzero cells.

    `update` takes the class and the cluster of each row, in any number of dimensions, and `mask=`. It takes no scores,
    weights or groups. `compute` and `scalars` identify each score by the name of its function.

    Args:
        ignore_index: Rows with this true label, or with any in a list, are not counted.
        one_hot: By default, true labels that appear to be one-hot raise `ValueError`. Pass False for a
            multidimensional array of the labels 0 and 1.

    Example:
        >>> counts = xpm.ContingencyCounts().update([0, 0], ["a", "a"]).update([1, 1], ["b", "c"])
        >>> counts.compute("adjusted_rand_score")
        0.571...
    """

    _spec: ContingencySpec

    def __init__(self, *, ignore_index: Label = None, one_hot: Literal[False] | None = None) -> None:
        super().__init__(ContingencySpec.from_ignore_index(ignore_index, one_hot))

    @classmethod
    def from_array(cls, table: ArrayLike) -> Self:
        """Create counts from a precomputed contingency table.

        Args:
            table: A dense or SciPy sparse matrix of integers, with a row per class and a column per cluster.
                The labels are the index and columns of a pandas frame, or else the row and column indices.

        Returns:
            New counts, in the library of the table.

        Example:
            >>> xpm.ContingencyCounts.from_array([[2, 0, 0], [0, 1, 1]]).compute("rand_score")
            0.833...
        """
        spec = ContingencySpec.from_ignore_index()
        return cls.from_state(spec, spec.from_table(table, "table", use_axis_labels=True))

    @property
    def labels(self) -> list[Label]:
        """The classes that are present in the counted data.

        Returns:
            Their labels, sorted as the rows of `to_array` are.

        Example:
            >>> counts = xpm.ContingencyCounts().update([0, 0, 1, 1], ["a", "a", "b", "c"])
            >>> counts.labels
            [0, 1]
        """
        return self._spec.get_axis_labels(self.state, 0)

    @property
    def clusters(self) -> list[Label]:
        """The clusters that are present in the counted data.

        Returns:
            Their labels, sorted as the columns of `to_array` are.

        Example:
            >>> counts = xpm.ContingencyCounts().update([0, 0, 1, 1], ["a", "a", "b", "c"])
            >>> counts.clusters
            ['a', 'b', 'c']
        """
        return self._spec.get_axis_labels(self.state, 1)

    def to_array(self) -> MetricArray:
        """Return the dense table, which must have at most 2**29 cells.

        Returns:
            A new matrix in the library of the counts, with a row for each of `labels` and a column for each of
            `clusters`.

        Example:
            >>> counts = xpm.ContingencyCounts().update([0, 0, 1, 1], ["a", "a", "b", "c"])
            >>> counts.to_array().tolist()
            [[2, 0, 0], [0, 1, 1]]
        """
        return self._call_evaluator("contingency_matrix")

    def to_sparse(self) -> Any:
        """Return the table as a sparse matrix on the host. This requires SciPy.

        Returns:
            A `csr_array` with the same layout as `to_array`.

        Example:
            >>> counts = xpm.ContingencyCounts().update([0, 0, 1, 1], ["a", "a", "b", "c"])
            >>> counts.to_sparse().nnz
            3
        """
        return self._run_evaluator(lambda evaluator: evaluator.contingency_matrix(sparse=True))

    def pair_confusion_matrix(self) -> MetricArray:
        """Count ordered pairs of rows by whether they have the same class (row 1) and the same cluster (column 1).

        Returns:
            A 2 by 2 array in the library of the counts. It is int64, or float64 above 3,037,000,499 rows.

        Example:
            >>> counts = xpm.ContingencyCounts().update([0, 0, 1, 1], ["a", "a", "b", "c"])
            >>> counts.pair_confusion_matrix().tolist()
            [[8, 0], [2, 2]]
        """
        return self._call_evaluator("pair_confusion_matrix")

    def normalized_mutual_info(self, *, average_method: AverageMethod = "arithmetic") -> MetricValue:
        """Compute the mutual information divided by a mean of the two entropies, from 0 to 1.

        Args:
            average_method: The mean of the two entropies to normalize by: "min", "geometric", "arithmetic" or "max".

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> counts = xpm.ContingencyCounts().update([0, 0, 1, 1], ["a", "a", "b", "c"])
            >>> counts.normalized_mutual_info(average_method="min")
            1.0
        """
        return self._call_evaluator("compute_score_or_nan", "normalized_mutual_info_score", average_method)

    def adjusted_mutual_info(self, *, average_method: AverageMethod = "arithmetic") -> MetricValue:
        """Compute the mutual information, scaled so that random labels score about 0 and equal partitions 1.

        Args:
            average_method: The mean of the two entropies to normalize by: "min", "geometric", "arithmetic" or "max".

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> counts = xpm.ContingencyCounts().update([0, 0, 1, 1], ["a", "a", "b", "c"])
            >>> counts.adjusted_mutual_info(average_method="geometric")
            0.597...
        """
        return self._call_evaluator("compute_score_or_nan", "adjusted_mutual_info_score", average_method)

    def v_measure(self, *, beta: float = 1.0) -> MetricValue:
        """Compute the harmonic mean of homogeneity and completeness.

        Args:
            beta: The weight of completeness relative to homogeneity.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> counts = xpm.ContingencyCounts().update([0, 0, 1, 1], ["a", "a", "b", "c"])
            >>> counts.v_measure(beta=3)
            0.727...
        """
        return self._call_evaluator("compute_score_or_nan", "v_measure_score", beta)
