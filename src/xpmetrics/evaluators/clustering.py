"""The clustering scores of a contingency table."""

import math
from functools import cached_property
from numbers import Real
from operator import methodcaller
from typing import Any, get_args

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend
from xpmetrics.errors import check_choice, import_optional_module
from xpmetrics.evaluators.base import Evaluator
from xpmetrics.evaluators.matching import find_max_weight_matching
from xpmetrics.evaluators.metric_registry import Metric, MetricRegistry
from xpmetrics.formulas import clustering as formulas
from xpmetrics.formulas.clustering import AverageMethod, EntropyTerms, PairCounts
from xpmetrics.formulas.confusion_counts import divide_safely
from xpmetrics.formulas.expected_mutual_info import compute_expected_mutual_info
from xpmetrics.inputs.classes import Classes
from xpmetrics.kernels.contingency import (
    ContingencyTable,
    encode_labels,
    encode_present_labels,
    find_nonzero_cells,
    sum_counts_by_index,
)
from xpmetrics.kernels.tables import MAX_CELL_COUNT


class ClusteringEvaluator(Evaluator):
    """Computes clustering scores. With no rows they are those of equal partitions, or NaN in `compute_score_or_nan`."""

    def __init__(self, backend: Backend, classes: Classes, contingency_table: ContingencyTable) -> None:
        super().__init__(backend, classes)
        self.contingency_table = contingency_table

    def compute_total_weight(self) -> Array:
        return self._to_float(self.xp.sum(self._marginals[0]))

    def compute_score_or_nan(self, name: str, *options: Any) -> Array:
        return self.set_nan_if_empty(getattr(self, name)(*options))

    def _to_float(self, counts: Array) -> Array:
        return self.xp.astype(counts, self.backend.float_dtype)

    @cached_property
    def _sparse_table(self) -> ContingencyTable:
        """The nonzero cells, with indices into `_marginals` instead of labels."""
        y_true, y_pred, table = self.contingency_table
        if table.ndim == 2:
            return find_nonzero_cells(self.backend, table)
        return ContingencyTable(encode_labels(self.backend, y_true)[0], encode_labels(self.backend, y_pred)[0], table)

    @cached_property
    def _marginals(self) -> list[Array]:
        """The sizes of the classes and of the clusters. Some may be 0."""
        xp, table = self.xp, self.contingency_table.table
        if table.ndim == 2:
            return [xp.sum(table, axis=1), xp.sum(table, axis=0)]
        lengths = (int(xp.max(indices)) + 1 if table.shape[0] else 0 for indices in self._sparse_table[:2])
        return [
            sum_counts_by_index(self.backend, indices, length, table)
            for indices, length in zip(self._sparse_table, lengths, strict=False)
        ]

    @cached_property
    def _exact_pair_counts(self) -> PairCounts:
        xp, row_count = self.xp, int(self.compute_total_weight())

        def sum_squares(sizes: Array) -> int:
            if row_count**2 >= 2**63:
                return sum(size * size for size in self.backend.to_numpy(sizes).tolist())
            return int(
                xp.vecdot(sizes, sizes) if self.backend.is_host else xp.sum(sizes * sizes)
            )  # On CUDA, vecdot supports only floats.

        return formulas.compute_pair_counts(
            row_count, *map(sum_squares, (xp.reshape(self.contingency_table.table, (-1,)), *self._marginals))
        )

    @cached_property
    def _pair_counts(self) -> PairCounts:
        pair_counts = self.backend.from_numpy(np.array(self._exact_pair_counts, np.float64))
        return PairCounts(*(pair_counts[i] for i in range(4)))

    @cached_property
    def _information(self) -> EntropyTerms:
        cell_marginals = (
            self.xp.take(self._to_float(sizes), indices)
            for sizes, indices in zip(self._marginals, self._sparse_table, strict=False)
        )
        return formulas.compute_entropy_terms(self.xp, self._to_float(self._sparse_table.table), *cell_marginals)

    def rand_score(self) -> Array:
        return divide_safely(self.xp, *formulas.compute_rand_terms(self._pair_counts), 1.0)

    def adjusted_rand_score(self) -> Array:
        return divide_safely(self.xp, *formulas.compute_adjusted_rand_terms(self._pair_counts), 1.0)

    def fowlkes_mallows_score(self) -> Array:
        return formulas.compute_fowlkes_mallows(self.xp, self._pair_counts)

    def mutual_info_score(self) -> Array:
        return self._information.mutual_info

    def variation_of_information(self) -> Array:
        return self._information.true_given_pred + self._information.pred_given_true

    def homogeneity_score(self) -> Array:
        return formulas.compute_homogeneity(self.xp, self._information)

    def completeness_score(self) -> Array:
        return formulas.compute_completeness(self.xp, self._information)

    def v_measure_score(self, beta: float = 1.0) -> Array:
        if not (isinstance(beta, Real) and 0 <= beta < math.inf):
            raise ValueError(f"beta must be a finite, non-negative number; got {beta!r}.")
        return formulas.compute_v_measure(self.xp, self._information, float(beta))

    def normalized_mutual_info_score(self, method: AverageMethod = "arithmetic") -> Array:
        check_choice("average_method", method, get_args(AverageMethod.__value__))
        return formulas.compute_normalized_mutual_info(self.xp, self._information, method)

    def adjusted_mutual_info_score(self, method: AverageMethod = "arithmetic") -> Array:
        check_choice("average_method", method, get_args(AverageMethod.__value__))
        sizes = [self._to_float(sizes[sizes > 0]) for sizes in self._marginals]
        row_count = int(self.compute_total_weight())
        # If a partition has one cluster or only singletons, every permutation has the same mutual information. Use that
        # value as the expectation, so that rounding error cannot make the two differ.
        is_permutation_invariant = any(marginal.shape[0] in (1, row_count) for marginal in sizes)
        expected_info = (
            self._information.mutual_info if is_permutation_invariant else compute_expected_mutual_info(self.xp, *sizes)
        )
        return formulas.compute_normalized_mutual_info(self.xp, self._information, method, expected_info)

    def clustering_accuracy_score(self) -> Array:
        import_optional_module("scipy.optimize", "scipy")  # Whether the matching needs it depends on the data.
        row, column, table = map(self.backend.to_numpy, self._sparse_table)
        matched_indices = find_max_weight_matching(row, column, table, "adjusted_rand_score needs no matching.")
        match_count = int(table[matched_indices].sum())
        return divide_safely(
            self.xp, self.backend.from_numpy(np.array(float(match_count))), self.compute_total_weight(), 1.0
        )

    def pair_confusion_matrix(self) -> Array:
        dtype = np.int64 if sum(self._exact_pair_counts) < 2**63 else np.float64
        return self.backend.from_numpy(np.array(self._exact_pair_counts, dtype).reshape(2, 2))

    def contingency_matrix(self, sparse: bool = False) -> Any:
        backend, table = self.backend, self._sparse_table.table
        (row, classes), (column, clusters) = (
            encode_present_labels(backend, indices) for indices in self._sparse_table[:2]
        )
        shape = class_count, cluster_count = classes.shape[0], clusters.shape[0]
        if sparse:
            table, *index = map(backend.to_numpy, (table, row, column))
            return import_optional_module("scipy.sparse", "scipy").csr_array((table, tuple(index)), shape, copy=True)
        if class_count * cluster_count > MAX_CELL_COUNT:
            raise ValueError(
                f"A dense table of {class_count:,} classes by {cluster_count:,} clusters exceeds the limit of "
                f"{MAX_CELL_COUNT:,} cells. Pass sparse=True, or call to_sparse() on counts."
            )
        return self.xp.reshape(
            sum_counts_by_index(backend, row * cluster_count + column, class_count * cluster_count, table), shape
        )


CLUSTERING_METRICS: MetricRegistry = {
    name: Metric(methodcaller("compute_score_or_nan", name), higher_is_better=name.endswith("_score"))
    for name in sorted(vars(ClusteringEvaluator))
    if name.endswith("_score") or name == "variation_of_information"
}
