"""Plan and launch the counting kernels. A plan is independent of the batch size, and a launch adds the sizes."""

from collections.abc import Sequence
from math import prod
from typing import Any, cast

from xpmetrics.backends import CudaBackend
from xpmetrics.kernels.batch import Batch, Tables
from xpmetrics.kernels.triton.arguments import KernelConfig, KernelInputs, KernelOutputs, ResizeAxis, StridedArray
from xpmetrics.kernels.triton.config import Layout, compute_layout, get_max_split_count
from xpmetrics.kernels.triton.loader import PointerType, get_max_program_count, get_pointer_converter, load_kernel

# Programs get private tables if the row count is large enough for atomic contention and the table is small.
_MIN_PRIVATIZATION_ROW_COUNT, _MAX_PRIVATE_TABLE_SIZE, _MAX_WORKSPACE_SIZE = 1 << 13, 20_000, 1 << 23
_ALIGNED_ARRAY_INDICES = (0, 1, 3)  # The index in `Batch.arrays` of each entry of `KernelConfig.alignments`.


def needs_deterministic_order(backend: CudaBackend, tables: Tables) -> bool:
    """Return whether the user requested deterministic results, which atomic floating-point sums do not give."""
    return (tables.sums is not None or tables.table.dtype != backend.int_dtype) and backend.is_deterministic()


class LaunchPlan:
    """A loaded kernel, and its arguments that do not depend on the batch size. It references no array of `batch`."""

    def __init__(
        self, kernel: Any, config: KernelConfig, batch: Batch, tables: Tables, resize_axes: tuple[ResizeAxis, ...] = ()
    ) -> None:
        self.backend = backend = cast(CudaBackend, batch.backend)
        self.config, self.max_split_count = config, get_max_split_count(config)
        argument_types = _get_argument_types(batch, tables, len(resize_axes), can_split_rows=self.max_split_count > 1)
        self.run_kernel = load_kernel(backend, kernel, argument_types, (("CONFIG", config),))
        self.get_pointer, self.max_program_count = get_pointer_converter(backend), get_max_program_count(backend)

        cell_count, group_count = prod(tables.table.shape), tables.table.shape[0]
        # This keeps the pointers in `settings` valid.
        self._constant_arrays = batch.thresholds, batch.tag_codes, batch.byte_lengths
        self.settings = (
            *[None if array is None else self.get_pointer(array) for array in self._constant_arrays],
            batch.label_offset or None,
            batch.ignore_index,
            batch.class_count,
            group_count,
            cell_count // group_count,
            0 if batch.thresholds is None else batch.thresholds.shape[0],
            resize_axes or None,
        )
        self.private_sizes = cell_count, 0 if tables.sums is None else prod(tables.sums.shape)
        max_private_size = _MAX_PRIVATE_TABLE_SIZE + 2 * config.key_slot_count  # Few cells of key tables are used.
        self.allows_private_tables = sum(self.private_sizes) <= max_private_size and (
            not config.histogram_bin_count or (tables.sums is not None and group_count > 1)
        )
        # For each array that is loaded as vectors: its index, and the divisor of its row strides.
        self.stride_divisors = [
            (index, alignment // batch.arrays[index].itemsize)  # type: ignore[union-attr]
            for index, alignment in zip(_ALIGNED_ARRAY_INDICES, config.alignments, strict=True)
            if alignment and alignment > batch.arrays[index].itemsize  # type: ignore[union-attr]
        ]


class KernelLaunch:
    """A cached launch for arrays of one layout. It references none of those arrays, so it is safe to retain."""

    __slots__ = ("plan", "private_sizes", "program_count", "sizes", "split_count", "strides", "workspace_size")

    def __init__(self, plan: LaunchPlan, layout: Layout) -> None:
        outer_length, inner_length, self.strides = layout
        inner_tile_count = -(-inner_length // plan.config.BLOCK_ROWS)
        tile_count, row_count = outer_length * inner_tile_count, outer_length * inner_length
        self.plan, self.sizes = plan, (inner_length, inner_tile_count, tile_count)
        self.program_count = min(tile_count, plan.max_program_count)
        self.split_count, self.private_sizes, self.workspace_size = 1, (0, 0), 0
        if plan.max_split_count > 1 and 4 * tile_count <= plan.max_program_count:
            # Half of `max_program_count` programs are resident at once. See `row_splits` for the workspace layout.
            self.split_count = min(plan.max_split_count, plan.max_program_count // (2 * tile_count))
            self.workspace_size = tile_count * (1 + 2 * self.split_count)
        elif plan.allows_private_tables and row_count >= _MIN_PRIVATIZATION_ROW_COUNT:
            private_size = sum(plan.private_sizes)
            program_count = min(self.program_count, _MAX_WORKSPACE_SIZE // private_size)
            # Zeroing and flushing the private tables must be cheap relative to loading the batch.
            if program_count * private_size <= 8 * row_count * plan.config.column_count:
                self.program_count, self.private_sizes = program_count, plan.private_sizes
                self.workspace_size = program_count * private_size

    def resize(self, shape: Sequence[int], strides: list[Any]) -> "KernelLaunch | None":
        """Implement `ResizableLaunch.resize`."""
        plan = self.plan
        layout = compute_layout(plan.config.operation, shape, strides)
        if layout is None:
            return None
        for index, divisor in plan.stride_divisors:
            outer_stride, inner_stride, _ = layout[2][index]
            if outer_stride % divisor or inner_stride % divisor:
                return None
        return KernelLaunch(plan, layout)

    def __call__(self, arrays: Sequence[Any], tables: Tables) -> bool:
        """Count (y_true, y_pred, weight, mask, group). Return False, with no launch, if determinism forbids it."""
        plan, private_sizes, split_count = self.plan, self.private_sizes, self.split_count
        backend, get_pointer = plan.backend, plan.get_pointer
        if needs_deterministic_order(backend, tables):
            return False
        error_log_ptr = workspace_ptr = get_pointer(tables.error_log)
        if self.workspace_size and (workspace := backend.allocate_workspace(self.workspace_size)) is not None:
            workspace_ptr = get_pointer(workspace)
        else:
            private_sizes, split_count = (0, 0), 1
        inputs = [
            strides and (get_pointer(array), *strides) for array, strides in zip(arrays, self.strides, strict=True)
        ]
        sums_ptr = None if tables.sums is None else get_pointer(tables.sums)
        plan.run_kernel(
            self.program_count * split_count,
            (*inputs, *plan.settings, *self.sizes, split_count),
            (get_pointer(tables.table), sums_ptr, error_log_ptr, workspace_ptr, *private_sizes),
        )
        return True


def _get_argument_types(
    batch: Batch, tables: Tables, resize_axis_count: int, *, can_split_rows: bool
) -> tuple[KernelInputs, KernelOutputs]:
    """Return the types of a counting kernel's run-time arguments. An absent argument is the constant None."""
    constant_arrays = batch.thresholds, batch.tag_codes, batch.byte_lengths
    *array_types, thresholds_type, tag_codes_type, byte_lengths_type, table_type, sums_type, error_log_type = (
        None if array is None else PointerType(array.dtype)
        for array in (*batch.arrays, *constant_arrays, tables.table, tables.sums, tables.error_log)
    )
    inputs = KernelInputs._make(
        (
            *[array_type and StridedArray(array_type, "i64", "i64", "i64") for array_type in array_types],
            thresholds_type,
            tag_codes_type,
            byte_lengths_type,
            "i32" if batch.label_offset else None,
            None if batch.ignore_index is None else "i32",
            *["i32"] * 4,
            (ResizeAxis("i64", "i32", "i32", "i32"),) * resize_axis_count or None,
            "i64",
            "i32",
            "i32",
            "i32" if can_split_rows else None,
        )
    )
    return inputs, KernelOutputs(table_type, sums_type, error_log_type, error_log_type, "i32", "i32")
