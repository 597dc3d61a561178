"""The independent units that a bootstrap reweights, and the resamplers that convert their weights to states.

Weights are a matrix with a row for each resample and a column for each unit. Identical units use one column.

Pseudo-observations are units that could have been sampled: zero observed errors do not imply an error rate of 0. They
have weight 0 in the estimate and in the resamples, and the bounds account for those with the largest effect.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from xpmetrics.aliases import Array
from xpmetrics.backends import HOST
from xpmetrics.core.state import Arrays, State
from xpmetrics.kernels import Batch

if TYPE_CHECKING:
    from xpmetrics.core.table_spec import TableSpec

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]


class Resampler:
    """Converts unit weights to the states of resamples."""

    has_whole_rows = True  # Whether all labels in a row of the first axis belong to one unit.

    @property
    def multiplicities(self) -> Integers:
        """The number of identical units that each column represents. It is 0 for a pseudo-observation."""
        raise NotImplementedError

    @property
    def elements_per_resample(self) -> int:
        """The number of array elements needed to evaluate one resample."""
        return self.multiplicities.size

    def get_strata(self) -> Integers | None:
        """Return the true class of each column, if the class sizes may have been fixed by the sampling design."""
        return None

    def iter_resamples(self, weights: Floats, can_vectorize: bool) -> Iterator[tuple[Any, State, bool]]:
        """Yield (spec, state, by_group) for each resample or, if `can_vectorize`, once with a group per resample."""
        raise NotImplementedError


@dataclass
class RowUnits:
    """Units along the first axis of a batch, which is recounted with the weights of each resample."""

    batch: Batch
    multiplicities: Integers

    @classmethod
    def from_pseudo_observations(cls, batch: Batch) -> Self:
        return cls(batch, np.zeros(batch.shape, np.int64))

    @classmethod
    def from_indices(cls, batch: Batch, row_indices: Array, multiplicity: int) -> Self:
        """Select the rows at the host `row_indices`."""
        backend, shape = batch.backend, (row_indices.size, *batch.shape[1:])
        indices = backend.from_numpy(row_indices)
        y_true, y_pred, weight, mask, group = (
            a if a is None else backend.xp.take(a, indices, axis=0) for a in batch.arrays
        )
        selected = replace(batch, shape=shape, y_true=y_true, y_pred=y_pred, weight=weight, mask=mask, group=group)
        return cls(selected, np.full(row_indices.size, multiplicity))

    @property
    def elements_per_resample(self) -> int:
        return math.prod(self.batch.y_pred.shape)

    def count_resamples(self, spec: "TableSpec", weights: Floats) -> Arrays:
        """Return host tables with the leading axes (resamples, groups)."""
        batch, resample_count, group_count = self.batch, len(weights), spec.groups.count if spec.groups else 1
        backend, xp, shape = batch.backend, batch.backend.xp, (resample_count, *batch.shape)

        def broadcast_leading_axes(array: Array, target_shape: tuple[int, ...]) -> Array:
            return xp.broadcast_to(array[(..., *[None] * (len(target_shape) - array.ndim))], target_shape)

        y_true, y_pred = (xp.broadcast_to(x, (resample_count, *x.shape)) for x in (batch.y_true, batch.y_pred))
        weight = broadcast_leading_axes(backend.from_numpy(weights), shape)
        group = broadcast_leading_axes(backend.arange(resample_count) * group_count, shape)
        # A row of weight 0 would still mark its classes as present, so it is also masked.
        mask = broadcast_leading_axes(backend.from_numpy(weights > 0), y_true.shape)
        if batch.weight is not None:
            weight = weight * backend.to_float_array(batch.weight)
        if batch.mask is not None:
            mask = mask & (batch.mask != 0)
        if spec.groups:
            group = group + xp.astype(batch.group, backend.int_dtype)
        batch = replace(batch, shape=shape, y_true=y_true, y_pred=y_pred, weight=weight, mask=mask, group=group)
        spec = spec.replace_settings(groups=resample_count * group_count)
        arrays = spec.get_state_arrays(spec.update_state(spec.create_state(backend=backend), batch))
        return {
            name: backend.to_numpy(array).reshape(resample_count, group_count, *array.shape[1:])
            for name, array in arrays.items()
        }


@dataclass
class ClusterUnits:
    """Units with one host table per cluster. A matrix product computes their weighted sum."""

    arrays: Arrays
    is_observed: bool = True

    @classmethod
    def from_batch(cls, spec: "TableSpec", batch: Batch, cluster: Integers) -> "ClusterUnits":
        """Count a host `batch`. `cluster` is the zero-based cluster index of each row."""
        spec = spec.replace_settings(groups=int(cluster.max()) + 1)
        arrays = spec.get_state_arrays(spec.update_state(spec.create_state(), replace(batch, group=cluster)))
        return cls({name: array.astype(float) for name, array in arrays.items()})

    @functools.cached_property
    def multiplicities(self) -> Integers:
        return np.full(len(self.arrays["table"]), int(self.is_observed))

    @property
    def elements_per_resample(self) -> int:
        return self.multiplicities.size

    def count_resamples(self, spec: "TableSpec", weights: Floats) -> Arrays:
        """Return host tables with the leading axes (resamples, 1)."""
        return {name: np.tensordot(weights, array, axes=1)[:, None] for name, array in self.arrays.items()}


@dataclass
class CellUnits:
    """Units that each add 1 to one element of every array."""

    multiplicities: Integers
    indices: dict[str, Integers]  # For each array, the flat index of each column's element, or -1 for none.

    @property
    def elements_per_resample(self) -> int:
        return self.multiplicities.size

    def count_resamples(self, spec: "TableSpec", weights: Floats) -> Arrays:
        """Return host tables with the leading axes (resamples, groups)."""
        arrays = {name: np.zeros((len(weights), *field.shape)) for name, field in spec.fields.items()}
        for name, indices in self.indices.items():
            np.add.at(arrays[name].reshape(len(weights), -1).T, indices[indices >= 0], weights.T[indices >= 0])
        return arrays


type Units = RowUnits | ClusterUnits | CellUnits


class ObservedRows(NamedTuple):
    """A batch, with host copies of the values from which pseudo-observations are derived."""

    batch: Batch
    y_true: Array  # Class indices or indicators, with -1 for entries that are not counted.
    keep_mask: Array  # Whether each row has a counted entry.
    weight: Array
    group: Array


@dataclass
class TableResampler(Resampler):
    """A resampler of fixed-size counts. The columns of `parts` are concatenated, and their tables are summed."""

    spec: "TableSpec"  # It has groups only if the metric uses them.
    source_state: State  # Supplies the metadata. Its arrays are unused.
    parts: Sequence[Units]

    @functools.cached_property
    def multiplicities(self) -> Integers:
        return np.concatenate([part.multiplicities for part in self.parts])

    @property
    def elements_per_resample(self) -> int:
        return sum(part.elements_per_resample for part in self.parts) + math.prod(self.spec.fields["table"].shape)

    def get_strata(self) -> Integers | None:
        batches = [part.batch for part in self.parts if isinstance(part, RowUnits) and len(part.batch.shape) == 1]
        if len(batches) < len(self.parts) or not self.spec.may_be_stratified:
            return None
        return np.concatenate(
            [batch.backend.to_numpy(batch.y_true).astype(np.int64) - batch.label_offset for batch in batches]
        )

    def iter_resamples(self, weights: Floats, can_vectorize: bool) -> Iterator[tuple[Any, State, bool]]:
        totals: Arrays = {}
        start = 0
        for part in self.parts:
            part_weights, start = weights[:, start : start + part.multiplicities.size], start + part.multiplicities.size
            if part_weights.any():
                # While pseudo-observations are evaluated, the observed weights are constant and are counted once.
                distinct_weights = part_weights[:1] if (part_weights == part_weights[0]).all() else part_weights
                for name, array in part.count_resamples(self.spec, distinct_weights).items():
                    totals[name] = totals.get(name, 0.0) + np.broadcast_to(array, (len(part_weights), *array.shape[1:]))
        template = self.source_state.replace(
            backend=HOST, error_log=None, keys=None, is_nonempty=False, has_multidimensional_labels=False
        )
        spec = self.spec.replace_settings(groups=len(weights)) if can_vectorize else self.spec
        for index in [np.s_[:, 0]] if can_vectorize else range(len(weights)):
            yield spec, template.replace(arrays={name: array[index] for name, array in totals.items()}), can_vectorize


@dataclass
class RepeatedGroupResampler(Resampler):
    """A resampler of clusters for a metric that is computed per cluster, such as a mean over images.

    Scaling a group's counts would not change its contribution to such a metric. So the group is repeated
    round(2 * weight) times, with its counts scaled by 0.5.
    """

    spec: Any
    state: State
    group_indices: Integers  # The groups that have rows.

    @property
    def multiplicities(self) -> Integers:
        return np.ones(self.group_indices.size, np.int64)

    def iter_resamples(self, weights: Floats, can_vectorize: bool) -> Iterator[tuple[Any, State, bool]]:
        for repeat_counts in np.rint(2 * weights).astype(int):
            indices = np.repeat(self.group_indices, repeat_counts)
            state = self.state.replace(arrays=self.spec.repeat_groups(self.state, indices, 0.5), keys=None)
            yield self.spec.replace_settings(groups=indices.size), state, False
