"""The update and the resampling of counts that a kernel accumulates in a dense table."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from xpmetrics.aliases import Array, ArrayLike
from xpmetrics.backends import HOST, Backend
from xpmetrics.core.batch_spec import BatchSpec
from xpmetrics.core.compiled_updates import update_compiled
from xpmetrics.core.field_merging import Field, has_32_bit_dtypes
from xpmetrics.core.resampling import ClusterUnits, ObservedRows, Resampler, RowUnits, TableResampler, Units
from xpmetrics.core.state import Arrays, State, make_writable_copy
from xpmetrics.inputs.arrays import get_backend_or_host
from xpmetrics.inputs.shapes import is_multidimensional
from xpmetrics.inputs.signature_cache import LaunchCache, SignatureCache, contains_only_views, get_signature
from xpmetrics.kernels import (
    Batch,
    CachedLaunch,
    InvalidInputError,
    Operation,
    PredictionType,
    Tables,
    count_batch,
    get_forced_tier,
)
from xpmetrics.kernels.portable.validation import BatchValidator
from xpmetrics.kernels.tables import check_table_size

_MIN_PENDING_BATCH_COUNT, _ROWS_PER_PENDING_BATCH = 64, 512
ROWS_HINT = "Pass the data as rows=dict(y_true=..., ...), or count with groups= to resample clusters."

# Returns new arrays with the counts of the user's arrays, or None if the general path must run.
type PartCounter = Callable[[Sequence[ArrayLike]], Arrays | None]


class _CachedPart(NamedTuple):
    """A host update that adds new arrays to a state: the first one, or any of variable-size counts."""

    count_part: PartCounter
    metadata: dict[str, Any]  # The fields of the state that the update changes.


class TableSpec(BatchSpec):
    """A spec with a "table" of counts and, if the kernel computes them, "sums" of floats."""

    operation: ClassVar[Operation]  # The kernel that counts a batch.

    def validate_settings(self) -> None:
        self.get_table_shapes(self.groups.count if self.groups else 1)

    def get_table_shapes(self, group_count: int) -> dict[str, tuple[int, ...]]:
        shapes = {name: (group_count, *shape) for name, shape in self.get_group_shapes().items()}
        check_table_size(shapes["table"], self.operation)
        return shapes

    @cached_property
    def fields(self) -> dict[str, Field]:
        has_variable_group_count = self.has_group_per_row or self.has_dynamic_groups
        shapes = self.get_table_shapes(0 if has_variable_group_count else self.groups.count if self.groups else 1)
        merge: Any = "concatenate" if has_variable_group_count else "sum"
        return {name: Field(shape, merge, "counts" if name == "table" else "floats") for name, shape in shapes.items()}

    def get_saved_fields(self, format_version: int, group_count: int) -> dict[str, Field]:
        if not self.has_dynamic_groups:
            return self.fields
        return {name: Field((group_count, *f.shape[1:]), "sum", f.value_type) for name, f in self.fields.items()}

    # Updates.

    @cached_property
    def launch_cache(self) -> LaunchCache:
        return LaunchCache()

    @cached_property
    def _part_cache(self) -> SignatureCache[_CachedPart]:
        return SignatureCache()

    def update_from_arrays(
        self, state: State, prediction_type: PredictionType, arrays: Sequence[ArrayLike], logs_errors: bool = False
    ) -> State:
        """Count `arrays`. The kernel launch is cached, and reused for later batches with the same signature."""
        cache_key: Any = None
        if state.arrays and not self.has_variable_size and (layouts := get_signature(state.backend, arrays)):
            table = state.arrays["table"]
            cache_key = (
                prediction_type,
                get_forced_tier(),
                table.dtype,
                state.error_log is None,
                state.get_update_key(),
                layouts,
            )
            cached_launch = self.launch_cache.get(cache_key) or self.launch_cache.resize_launch(cache_key)
            if cached_launch and cached_launch(arrays, Tables(table, state.arrays.get("sums"), state.error_log)):
                if state.is_nonempty or not (arrays[2] is arrays[3] is self.encoder.ignored_code is None):
                    return state
                return state.replace(is_nonempty=True)  # Without weights, a mask or ignored labels, every row counts.
        backend, part_key = get_backend_or_host(arrays[1]), None
        is_on_host = backend.is_host and state.backend.is_host and state.error_log is None
        if is_on_host and (self.has_variable_size or not state.arrays) and (layouts := get_signature(backend, arrays)):
            part_key = prediction_type, get_forced_tier(), state.get_update_key(), backend, layouts
            if (cached := self._part_cache.get(part_key)) and (part := cached.count_part(arrays)):
                state = (state.replace(**cached.metadata) if cached.metadata else state).append_part(part)
                return self.merge_states([state]) if _has_many_small_batches(state) else state
        if backend.should_compile(arrays) and self._can_compile_update(state, prediction_type, arrays[0]):
            return update_compiled(self, state, prediction_type, arrays, backend)
        if backend.is_traced and (mesh := backend.find_explicit_mesh(arrays)) is not None:
            return self._update_on_mesh(state, prediction_type, arrays, backend, mesh)
        arguments = self.convert_arguments(arrays, prediction_type, state.backend if state.backend.is_traced else None)
        batch = self.read_arguments(arguments, prediction_type)
        checked_state = self.add_one_hot_margins(state, batch)
        try:
            updated_state, cached_launch = self.apply_batch(checked_state, batch)
        except ValueError:
            if not logs_errors:
                raise
            batch.logs_errors = True
            return self.update_state(checked_state, batch)
        # Only multidimensional labels can be one-hot, which makes the metadata depend on their values.
        if (
            part_key
            and (checked_state is state or prediction_type != "y_pred" or arrays[0].ndim == 1)
            and (count_part := self.create_part_counter(state, updated_state, batch, arrays, cached_launch))
        ):
            self._part_cache.store_entry(part_key, _CachedPart(count_part, _diff_metadata(state, updated_state)))
        # A launch stays valid if it sets only `is_nonempty`, which may be False for any state.
        if (
            cached_launch
            and cache_key
            and checked_state is state
            and updated_state.replace(is_nonempty=state.is_nonempty).get_update_key() == state.get_update_key()
        ):
            self.launch_cache.store_launch(cache_key, cached_launch, batch, arrays)
        return updated_state

    def create_part_counter(
        self, state: Any, updated_state: State, batch: Batch, arrays: Sequence[ArrayLike], launch: CachedLaunch | None
    ) -> PartCounter | None:
        """Return a function that counts host arrays with the signature of `arrays` into new arrays, or None."""
        if launch is None or not contains_only_views(batch, arrays):
            return None
        layouts = [(name, array.shape, array.dtype) for name, array in self.get_state_arrays(updated_state).items()]
        return partial(_launch_into_new_tables, launch, layouts)

    def _can_compile_update(self, state: State, prediction_type: PredictionType, y_true: Any) -> bool:
        """Return whether a traced update gives the same state as an eager one, which can accumulate one-hot margins."""
        if self.has_variable_size or self.operation == "row_values" or state.backend.is_traced or state.keys:
            return False
        if state.one_hot_margins is not None:
            return not state.one_hot_margins
        return self.multilabel or self.one_hot is not None or prediction_type != "y_pred" or y_true.ndim == 1

    def _update_on_mesh(
        self, state: State, prediction_type: PredictionType, arrays: Sequence[ArrayLike], backend: Backend, mesh: Any
    ) -> State:
        """Count explicitly sharded `arrays` into a new state, and merge that into `state`."""
        _check_state_is_traced(state, backend)
        batch_states = []

        def count_arrays(sharded_arrays: Sequence[ArrayLike]) -> tuple[list[Arrays], Array | None]:
            batch_states.append(self.update_from_arrays(self.create_state(), prediction_type, sharded_arrays))
            return batch_states[0].parts, batch_states[0].error_log

        parts, error_log = backend.call_with_auto_sharding(mesh, count_arrays, arrays)
        batch_state = batch_states[0].replace(arrays=parts[0] if parts else None, error_log=error_log)
        return self.merge_states([state.to_backend(batch_state.backend), batch_state])

    def update_state(self, state: State, batch: Batch) -> State:
        """Return `state` with `batch` added, on the backend of `batch`. `state` must not be used again."""
        return self.apply_batch(state, batch)[0]

    def apply_batch(self, state: Any, batch: Batch) -> tuple[State, CachedLaunch | None]:
        """Return the updated state and, unless it replaces the tables of `state`, a launch for similar batches."""
        _check_state_is_traced(state, batch.backend)
        state = _record_batch_metadata(state.to_backend(batch.backend), batch)
        try:
            if self.has_variable_size or has_32_bit_dtypes(state.backend):
                part, error_log = self.count_into_new_arrays(batch, state.error_log)
                state = (state if part is None else state.append_part(part)).replace(error_log=error_log)
                can_stay_pending = self.has_variable_size and not _has_many_small_batches(state)
                return (state if can_stay_pending else self.merge_states([state])), None
            tables = self._get_target_tables(state, batch)
            cached_launch = self.accumulate_batch(batch, tables)
        except InvalidInputError as error:
            original_labels = batch.arguments and batch.arguments.original_labels
            raise ValueError(self.format_input_error(error.error_code, error.value, original_labels)) from None
        if state.arrays and tables.table is state.arrays["table"] and tables.error_log is state.error_log:
            return state, cached_launch
        return state.replace(arrays=get_table_arrays(tables), error_log=tables.error_log), (
            None if state.arrays else cached_launch
        )

    def accumulate_batch(self, batch: Batch, tables: Tables) -> CachedLaunch | None:
        """Add `batch` to `tables` with the kernel for `operation`."""
        return count_batch(self.operation, batch, tables)

    def count_into_new_arrays(self, batch: Batch, error_log: Array | None) -> tuple[Arrays | None, Array | None]:
        """Return new arrays with the counts of `batch`, and `error_log` with the invalid rows of `batch` added."""
        tables = self.allocate_tables(batch, error_log)
        self.accumulate_batch(batch, tables)
        return get_table_arrays(tables), tables.error_log

    def allocate_tables(self, batch: Batch, error_log: Array | None) -> Tables:
        backend = batch.backend
        shapes = self.get_table_shapes(
            batch.shape[0] if self.has_group_per_row else self.groups.count if self.groups else 1
        )
        table = backend.zeros(shapes["table"], backend.int_dtype if batch.weight is None else backend.float_dtype)
        return Tables(
            table, backend.zeros(shapes["sums"], backend.float_dtype) if "sums" in shapes else None, error_log
        )

    def _get_target_tables(self, state: State, batch: Batch) -> Tables:
        """Return the tables to count `batch` into: those of `state`, or float copies on the first weighted batch."""
        backend = state.backend
        if not state.arrays:
            return self.allocate_tables(batch, state.error_log)
        table, sums = state.arrays["table"], state.arrays.get("sums")
        if batch.weight is not None and table.dtype != backend.float_dtype:
            table, sums = (
                None if a is None else make_writable_copy(backend, a, backend.float_dtype) for a in (table, sums)
            )
        return Tables(table, sums, state.error_log)

    # Resampling.

    @property
    def may_be_stratified(self) -> bool:
        """Whether intervals must allow for class sizes that were fixed by the sampling design."""
        return False

    def create_row_resampler(
        self, state: State, target_spec: Any, metric_name: str | None, batch: Batch | None
    ) -> Resampler:
        if batch is None:
            return TableResampler(target_spec, state, self.create_cell_units(state, target_spec, metric_name))
        batch.densify_labels()
        backend, validator = batch.backend, BatchValidator(batch, len(self.get_group_names(state) or [None]))
        y_true, counted_mask = backend.to_numpy(validator.y_true).astype(np.int32), validator.get_valid_mask()
        if counted_mask is not None:
            y_true = np.where(backend.to_numpy(counted_mask), y_true, -1)
        keep_mask = (y_true >= 0).any(axis=tuple(range(1, y_true.ndim)))
        parts: list[Units] = [
            RowUnits(batch, keep_mask.astype(np.int64))
            if keep_mask.all()
            else RowUnits.from_indices(batch, np.flatnonzero(keep_mask), 1)
        ]
        if keep_mask.any() and not state.has_multidimensional_labels:
            weight = np.ones(keep_mask.size) if validator.weight is None else backend.to_numpy(validator.weight).ravel()
            group = backend.to_numpy(validator.group).ravel() if target_spec.groups else np.zeros(keep_mask.size, int)
            rows = ObservedRows(batch, y_true, keep_mask, weight, group)
            parts += self.create_row_pseudo_units(state, target_spec, rows)
        return TableResampler(target_spec, state, parts)

    def create_cluster_resampler(self, state: State, target_spec: Any, group_indices: Array) -> Resampler:
        arrays = {name: array[group_indices] for name, array in self.get_host_arrays(state, target_spec).items()}
        parts: list[Units] = [ClusterUnits({name: array.astype(float) for name, array in arrays.items()})]
        if arrays["table"].dtype.kind != "f":  # Weighted tables do not record the weight of one row.
            parts += target_spec.create_cluster_pseudo_units(arrays["table"])
        return TableResampler(target_spec, state, parts)

    def get_host_arrays(self, state: State, target_spec: Any) -> Arrays:
        """Return the arrays of `state` on the host, with each group in the layout of `target_spec`."""
        return self.get_state_arrays(state.to_backend(HOST))

    def create_cell_units(self, state: State, target_spec: Any, metric_name: str | None) -> list[Units]:
        """Create the units of the counted rows from the table alone, followed by the pseudo-observations."""
        raise ValueError(f"{self.kind} does not store which values belong to the same row. {ROWS_HINT}")

    def create_row_pseudo_units(self, state: State, target_spec: Any, rows: ObservedRows) -> list[Units]:
        """Create the pseudo-observations for the observed `rows`."""
        return []

    def create_cluster_pseudo_units(self, table: Array) -> list[Units]:
        """Create the pseudo-observations for the clusters along the first axis of the unweighted host `table`."""
        return []

    def create_paired_pseudo_units(self, table: Array) -> tuple[list[Units], list[Units]]:
        """Create each of two models' pseudo-observations, on which only one model is correct."""
        return [], []


def _launch_into_new_tables(
    launch: CachedLaunch, layouts: list[tuple[str, tuple[int, ...], Any]], arrays: Sequence[ArrayLike]
) -> Arrays | None:
    part = {name: np.zeros(shape, dtype) for name, shape, dtype in layouts}
    return part if launch(arrays, Tables(part["table"], part.get("sums"))) else None


def _diff_metadata(state: State, updated_state: State) -> dict[str, Any]:
    """Return the fields of `updated_state` that contain no counts and differ from those of `state`."""
    return {
        name: value
        for name, value in vars(updated_state).items()
        if name not in ("arrays", "pending_batches") and value is not getattr(state, name)
    }


def _check_state_is_traced(state: State, batch_backend: Backend) -> None:
    if batch_backend.is_traced and state.arrays and not state.backend.is_traced:
        raise TypeError(
            "These counts would change only while JAX traces. Pass them in as an argument, and return them."
        )


def _has_many_small_batches(state: State) -> bool:
    """Return whether to concatenate the pending batches, whose Python objects take about 500 bytes each.

    The threshold grows with the merged rows, so the cost of the copies for each batch is constant.
    """
    if state.pending_batch_count < _MIN_PENDING_BATCH_COUNT or not state.arrays:
        return False
    return bool(state.pending_batch_count * _ROWS_PER_PENDING_BATCH > next(iter(state.arrays.values())).shape[0])


def _record_batch_metadata(state: State, batch: Batch) -> State:
    """Return `state` with the metadata of `batch` added. It is `state` itself if nothing changes."""
    was_multidimensional = state.has_multidimensional_labels and not state.was_reset
    has_multidimensional_labels = was_multidimensional or is_multidimensional(batch.shape)
    counts_every_row = batch.weight is None and batch.mask is None and batch.ignore_index is None
    is_nonempty = state.is_nonempty or (counts_every_row and prod(batch.shape) > 0)
    if has_multidimensional_labels == was_multidimensional and is_nonempty == state.is_nonempty and not state.was_reset:
        return state
    return state.replace(
        has_multidimensional_labels=has_multidimensional_labels, is_nonempty=is_nonempty, was_reset=False
    )


def get_table_arrays(tables: Tables) -> Arrays:
    return {"table": tables.table} if tables.sums is None else {"table": tables.table, "sums": tables.sums}
