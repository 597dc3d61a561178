"""The arguments of every counting kernel: a batch of rows, and the tables that accumulate its counts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal, Protocol, Self, runtime_checkable

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.backends import Backend, call_without_float_warnings, is_sparse
from xpmetrics.kernels.resize import ResizedScores

type Operation = Literal["matrix", "classes", "indicators", "bins", "ranks", "spans", "row_values", "queries"]
type PredictionType = Literal["y_pred", "logits", "proba"]
type Index = tuple[Any, ...]
# Kernels require class labels and `ignore_index` below this magnitude. Larger labels are encoded first.
LABEL_LIMIT = 1 << 30
IRREGULAR_BINS = -1  # The bin edges have no formula, so kernels find a score's bin by binary search.
# A tag code is (entity type index << TYPE_SHIFT) | flags. The code of "O" is 0. A tag with IS_CONTINUATION extends the
# run of the previous tag if that tag has CAN_CONTINUE and the same entity type. A run is a span if its first tag has
# CAN_START and its last tag has CAN_END.
CAN_CONTINUE, IS_CONTINUATION, CAN_START, CAN_END, TYPE_SHIFT = 1, 2, 4, 8, 4


@dataclass(slots=True)
class Batch:
    """Working arrays of one backend. Their leading axes are `shape`, and a class axis, if any, is last."""

    backend: Backend
    shape: tuple[int, ...]
    y_true: Array
    y_pred: Array  # Scores may be lazy `ResizedScores`.
    class_count: int
    prediction_type: PredictionType = "y_pred"
    ignore_index: int | None = None
    label_offset: int = 0  # The label of class 0.
    weight: Array | None = None
    mask: Array | None = None  # Has the shape of `y_true`.
    group: Array | None = None
    # Scores at or above a threshold are positive. There is one threshold per column, or the lower edge of each bin.
    thresholds: Array | None = None
    # The bin count per unit of log-odds, 0 if the bins are uniform in probability, or `IRREGULAR_BINS`.
    bins_per_logit: int = 0
    epsilon: float = 2.0**-52  # Log loss clips probabilities to [epsilon, 1 - epsilon].
    logs_errors: bool = False  # Log and skip invalid rows, even on a backend that could raise immediately.
    tag_codes: Array | None = None  # The tag code of each class, if `shape` is (sentences, tokens).
    byte_lengths: Array | None = None  # The length of each class's token in bytes, as floats.
    has_labels_in_range: bool = False  # The bounds of `y_true` and `y_pred` are known to lie within the classes.
    # If `y_pred` contains neither labels nor whole scores, this counts the batch instead of the operation's kernel.
    count_function: "Callable[[Operation, Batch, Tables], object] | None" = None
    arguments: Any = None  # The arguments that this batch was built from. Kernels do not read them.

    @property
    def arrays(self) -> tuple[Array, Array, Array | None, Array | None, Array | None]:
        return self.y_true, self.y_pred, self.weight, self.mask, self.group

    @property
    def is_multilabel(self) -> bool:
        return bool(self.y_true.ndim > len(self.shape))

    @property
    def has_uniform_rows(self) -> bool:
        """Whether the rows have no weights, mask or groups."""
        return self.weight is None and self.mask is None and self.group is None

    @property
    def min_block_row_count(self) -> int:
        """The minimum row capacity of a block. A sentence is never split across blocks."""
        return 1 if self.tag_codes is None else self.shape[-1]

    def flatten_rows(self, split_axis: int) -> Self:
        """Reshape the rows to two axes: those before `split_axis`, and the remaining ones. This may copy."""
        shape, row_axis_count, xp = (
            (prod(self.shape[:split_axis]), prod(self.shape[split_axis:])),
            len(self.shape),
            self.backend.xp,
        )
        arrays = zip(("y_true", "y_pred", "weight", "mask", "group"), self.arrays, strict=True)
        flat_arrays = {name: xp.reshape(a, (*shape, *a.shape[row_axis_count:])) for name, a in arrays if a is not None}
        return replace(self, shape=shape, **flat_arrays)

    def densify_labels(self) -> None:
        """Convert sparse indicators to dense arrays, for callers that need that much memory anyway."""
        if is_sparse(self.y_true) or is_sparse(self.y_pred):
            self.y_true, self.y_pred = (x.toarray() if is_sparse(x) else x for x in (self.y_true, self.y_pred))
            self.mask = None if self.mask is None else np.broadcast_to(self.mask[:, None], self.y_true.shape)

    def interpolate_scores(self) -> Self:
        """Return this batch with `ResizedScores` converted to an array."""
        if not isinstance(self.y_pred, ResizedScores):
            return self
        return replace(self, y_pred=call_without_float_warnings(self.y_pred.interpolate_axes))

    def slice_rows(self, index: Index) -> Self:
        """Return the rows at `index`, a tuple of slices."""
        y_true, weight, mask, group = self.y_true[index], self.weight, self.mask, self.group
        return type(self)(
            self.backend,
            y_true.shape[: len(self.shape)],
            y_true,
            self.y_pred[(*index, ...)],
            self.class_count,
            self.prediction_type,
            self.ignore_index,
            self.label_offset,
            None if weight is None else weight[index],
            None if mask is None else mask[index],
            None if group is None else group[index],
            self.thresholds,
            self.bins_per_logit,
            self.epsilon,
            self.logs_errors,
            self.tag_codes,
            self.byte_lengths,
            self.has_labels_in_range,
        )


@dataclass(slots=True)
class Tables:
    """Accumulators. The first axis of `table` and `sums` is the group."""

    table: Array  # Counts: integers, or floats after any weighted update.
    sums: Array | None = None  # Sums of scores or losses: always floats.
    error_log: Array | None = None  # The log of invalid rows, on an asynchronous backend.
    per_row_counts: Array | None = None  # If not None, receives the (tn, fp, fn, tp) of each multilabel row.
    is_temporary: bool = False  # The tables are discarded after invalid input, so a partial update is allowed.

    def add_increments(self, counts: Array, sums: Array | None) -> None:
        """Add to `table` and `sums` atomically: no call separates the additions, so a KeyboardInterrupt cannot."""
        if sums is None:
            self.table += counts
        else:
            self.table += counts; self.sums += sums  # noqa: E702  # fmt: skip


# A cached launch counts native arrays, in the order of `Batch.arrays`, that have the same layout as the batch that it
# was created for. It returns False if it counted nothing, and the caller must then use the general path.
type CachedLaunch = Callable[[Sequence[Any], Tables], bool]


@runtime_checkable
class ResizableLaunch(Protocol):
    """A cached launch whose kernel takes the sizes of a batch at run time."""

    def resize(self, shape: Sequence[int], strides: list[Any]) -> CachedLaunch | None:
        """Return the launch for a batch with `shape` and these `strides` of `Batch.arrays`, or None if there is none.

        The batch must have the same dtypes, column count and address alignments, and unit strides on the same axes.
        Each entry of `strides` is None or has a final extra stride of 0.
        """


def split_into_blocks(shape: tuple[int, ...], max_row_count: int) -> Iterator[Index]:
    """Split `shape` into consecutive blocks of at most `max_row_count` rows, and yield each as a tuple of slices."""
    axis = next(a for a in range(len(shape)) if prod(shape[a + 1 :]) <= max_row_count)
    block_count = -(-shape[axis] // (max_row_count // max(prod(shape[axis + 1 :]), 1)))
    for outer_index in np.ndindex(*shape[:axis]) if axis else [()]:
        outer_slices = tuple(slice(i, i + 1) for i in outer_index)
        for i in range(block_count):
            yield (*outer_slices, slice(shape[axis] * i // block_count, shape[axis] * (i + 1) // block_count))
