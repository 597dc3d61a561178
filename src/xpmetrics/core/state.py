"""The accumulated counts: named arrays of one backend, and metadata about the input data."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from xpmetrics.aliases import Array, Label
from xpmetrics.backends import HOST, Backend
from xpmetrics.inputs.keys import get_key_type
from xpmetrics.inputs.one_hot import OneHotMargins, copy_margins_to_host, merge_one_hot_margins

type Arrays = dict[str, Array]


@dataclass(frozen=True, eq=False)
class GroupKeys:
    """The keys of the groups that were inferred from the data."""

    index_by_key: dict[Label, int]  # In group axis order. An update mutates it in place, like the tables.
    columns: tuple[str, ...] | None = None  # The names of the columns that the keys came from.
    merged_group_count: int = -1  # The number of groups after the latest merge.

    @property
    def is_merged(self) -> bool:
        """Whether the keys are as `merge_states` leaves them: sorted, with no empty group and no unused capacity."""
        return self.merged_group_count == len(self.index_by_key)


@dataclass(eq=False)
class State:
    """The arrays that the `fields` of a `Spec` describe. A kind of counts adds its own metadata in a subclass.

    Attributes are never assigned after construction: `replace` returns a modified copy.
    """

    arrays: Arrays | None = None  # None until the first update, so that an empty state allocates no memory.
    backend: Backend = HOST
    # A linked list of (arrays, previous node, length), to which variable-size counts prepend each batch without
    # copying the earlier ones. `merge_states` concatenates these batches to `arrays`.
    pending_batches: tuple[Arrays, Any, int] | None = None
    addends: tuple["State", ...] = ()  # The operands of a sum that is not yet merged. There are no `arrays` then.
    residuals: Arrays | None = None  # On a float32 device, the rounding error of each array that is a running sum.
    error_log: Array | None = None  # Records invalid rows that could not raise an exception immediately.
    keys: GroupKeys | None = None
    has_multidimensional_labels: bool = False  # If True, the labels within a row are not independent.
    is_nonempty: bool = False  # True only if a row is known to be counted, which avoids reading the total.
    # A reset on a GPU preserves the metadata, because a captured CUDA graph may continue to count the same data
    # without running Python. If True, the next update clears it.
    was_reset: bool = False
    one_hot_margins: OneHotMargins | None = None  # None before any labels, and empty once one-hot is ruled out.
    traced_metadata: Array | None = None  # Inside `jax.jit`: the `get_flags` of earlier updates.

    def replace(self, **changes: Any) -> Self:
        """Return a copy with `changes` applied. `dataclasses.replace` takes five times as long."""
        state = object.__new__(type(self))
        state.__dict__ = self.__dict__ | changes
        if "arrays" in changes and "residuals" not in changes:  # They belong to the replaced arrays.
            state.residuals = None
        return state

    def to_empty(self) -> Self:
        """Return a state without counts, which keeps only the metadata that belongs to the classes."""
        return type(self)(backend=self.backend)

    def to_zeros(self) -> Self:
        """Return a state with the same metadata and new arrays of zeros. The arrays must have a fixed size."""
        zeros, arrays, log = self.backend.zeros, self.arrays, self.error_log
        return self.with_zeros(
            arrays and {name: zeros(array.shape, array.dtype) for name, array in arrays.items()},
            None if log is None else zeros(log.shape, log.dtype),
        )

    def with_zeros(self, arrays: Arrays | None, error_log: Array | None) -> Self:
        """Return a state with the same metadata, and these `arrays` and `error_log`, which contain only zeros."""
        margins = None if self.one_hot_margins else self.one_hot_margins
        return self.replace(arrays=arrays, error_log=error_log, is_nonempty=False, one_hot_margins=margins)

    def get_update_key(self) -> Hashable:
        """Return the metadata that a batch can change. A cached launch is valid only while it stays equal."""
        return (
            self.backend,
            self.has_multidimensional_labels,
            self.is_nonempty,
            self.was_reset,
            self.one_hot_margins == {},
        )

    def get_merge_key(self) -> Hashable:
        """Return a key such that nonempty states with equal keys merge without an error."""
        if self.keys is None:
            return self.backend
        return self.backend, self.keys.columns, get_key_type(next(iter(self.keys.index_by_key), 0))

    @classmethod
    def merge_metadata(cls, states: Sequence[Self]) -> dict[str, Any]:
        """Return the metadata fields of the sum of `states`."""
        traced_flags = [state.traced_metadata for state in states if state.traced_metadata is not None]
        return {
            "has_multidimensional_labels": any(state.has_multidimensional_labels for state in states),
            "is_nonempty": any(state.is_nonempty for state in states),
            "one_hot_margins": merge_one_hot_margins(state.one_hot_margins for state in states),
            "traced_metadata": sum(traced_flags[1:], traced_flags[0]) if traced_flags else None,
        }

    def serialize_metadata(self) -> dict[str, Any]:
        """Return the entries that the metadata adds to `state_dict()`."""
        return {"marks": {"scale": None, "gridded": self.has_multidimensional_labels, "grades": None}}

    @classmethod
    def deserialize_metadata(cls, state_dict: Any) -> dict[str, Any]:
        """Return the metadata fields that `serialize_metadata` saved in `state_dict`."""
        return {
            "has_multidimensional_labels": bool(state_dict["marks"]["gridded"]),
            "one_hot_margins": {} if state_dict["arrays"] else None,  # One-hot data cannot be saved.
        }

    def get_flags(self) -> list[bool]:
        """Encode the metadata that a batch can change as flags, which a compiled step can pass as an array."""
        return [self.has_multidimensional_labels]

    def with_flags(self, flags: Sequence[bool]) -> Self:
        """Return this state with the metadata that `get_flags` encoded."""
        return self.replace(has_multidimensional_labels=flags[0])

    @property
    def needs_merge(self) -> bool:
        """Whether `merge_states` must run before the state is evaluated."""
        return bool(self.pending_batches or self.addends or (self.keys and not self.keys.is_merged))

    @property
    def pending_batch_count(self) -> int:
        return self.pending_batches[2] if self.pending_batches else 0

    @property
    def parts(self) -> list[Arrays]:
        """The arrays and the pending batches, oldest first."""
        parts, node = [], self.pending_batches
        while node is not None:
            part, node, _ = node
            parts.append(part)
        return ([self.arrays] if self.arrays else []) + parts[::-1]

    def to_backend(self, backend: Backend) -> Self:
        """Return this state on `backend`. The arrays are copied unless both backends use host memory."""
        if backend is self.backend:
            return self
        if backend.is_host and self.backend.is_host:
            return self.replace(backend=backend)

        def transfer_array(name: str, array: Array) -> Array:
            transferred = backend.transfer_array(array, self.backend)
            # Totals use the dtypes of the target backend, which may be wider than those of the source backend.
            widest_dtype = backend.float_dtype if backend.get_dtype_kind(transferred) == "f" else backend.int_dtype
            return make_writable_copy(
                backend, transferred, transferred.dtype if name in ("scores", "truth") else widest_dtype
            )

        error_log = None if self.error_log is None else transfer_array("error_log", self.error_log)
        state = self.replace(arrays=None, pending_batches=None, error_log=error_log, backend=backend)
        state = state.replace(one_hot_margins=copy_margins_to_host(self.one_hot_margins))
        for part in self.parts:
            state = state.append_part({name: transfer_array(name, array) for name, array in part.items()})
        return state

    def append_part(self, arrays: Arrays) -> Self:
        """Return this state with `arrays` appended as one batch."""
        if self.arrays:
            return self.replace(pending_batches=(arrays, self.pending_batches, self.pending_batch_count + 1))
        return self.replace(arrays=arrays)


def make_writable_copy(backend: Backend, array: Array, dtype: object) -> Array:
    """Return a copy of `array` that supports in-place addition in any autograd or inference mode."""
    copy = backend.zeros(array.shape, dtype)
    copy += backend.xp.astype(array, dtype, copy=False)
    return copy
