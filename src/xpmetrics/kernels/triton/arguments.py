"""The three arguments of every counting kernel: its inputs, its outputs and its compile-time configuration."""

from typing import Any, NamedTuple

from xpmetrics.kernels.tables import RowSumLayout

THREAD_COUNT = 128  # A program has four warps.
VECTOR_BYTES = 16  # The size of the widest load, whose address must be a multiple of this.
MAX_SPLIT_COUNT = 128  # The maximum number of programs that share one row.


class StridedArray(NamedTuple):
    """An array whose rows are indexed by (outer, inner), with its strides in elements."""

    base_ptr: Any
    outer_stride: Any
    inner_stride: Any
    column_stride: Any


class ResizeAxis(NamedTuple):
    """A spatial axis along which `y_pred` is interpolated to the resolution of `y_true`."""

    stride: Any
    source_length: Any
    target_length: Any
    align_corners: Any


class KernelInputs(NamedTuple):
    """A batch. The first five fields are `StridedArray` values. A field that the batch lacks is None."""

    y_true: Any
    y_pred: Any
    weight: Any
    mask: Any
    group: Any
    thresholds_ptr: Any
    tag_codes_ptr: Any
    byte_lengths_ptr: Any
    label_offset: Any  # The label of class 0, if that is not 0.
    ignore_index: Any
    class_count: Any
    group_count: Any
    cells_per_group: Any
    threshold_count: Any  # The length of the array at `thresholds_ptr`.
    resize_axes: Any  # A tuple of `ResizeAxis`, which replaces the inner stride of `y_pred`.
    inner_length: Any
    inner_tile_count: Any  # The number of tiles along the inner axis.
    tile_count: Any
    split_count: Any  # The number of programs that share each row, or None if the kernel never splits rows.


class KernelOutputs(NamedTuple):
    """The arrays that a kernel adds to. Each program may first accumulate in a private part of the workspace."""

    table_ptr: Any
    sums_ptr: Any
    error_log_ptr: Any
    workspace_ptr: Any
    private_table_size: Any  # The cell count of the table if programs have private tables, otherwise 0.
    private_sums_size: Any


class KernelConfig(NamedTuple):
    """The compile-time constants of a kernel. None of them depends on the row count."""

    operation: str
    prediction_type: str
    is_multilabel: bool
    column_count: int  # The column count of `y_pred`, which is 1 if it has no class axis.
    has_columns: bool
    requires_unit_range: bool  # Whether scores outside [0, 1] are input errors.
    has_sums: bool
    has_per_label_thresholds: bool
    bins_per_logit: int
    epsilon: float
    contiguous_axis: str  # The axis along which `y_pred` is contiguous: "rows", "columns" or "neither".
    # For y_true, y_pred and mask: the alignment of every row in bytes, or 0 if the rows are not contiguous.
    alignments: tuple[int, ...]
    BLOCK_ROWS: int = 1  # A tile has BLOCK_ROWS rows, and is loaded BLOCK_COLUMNS columns at a time.
    BLOCK_COLUMNS: int = 1
    unroll_factor: int = 1  # The number of blocks per loop iteration, whose loads are in flight together.
    rows_per_thread: int = 1  # For multilabel counters in registers, the number of rows of a tile that share them.
    aligned_column_count: int = 0  # The number of scores per row that are loaded as aligned vectors.
    histogram_bin_count: int = 0  # The size of the histogram that accumulates a small table, or 0 for none.
    diagonal_bin_count: int = 0  # If there is no such histogram, the size of one for the correct rows, or 0.
    row_sums: RowSumLayout | None = None
    key_slot_count: int = 0  # The size of the key tables that follow the slots of each column's bins.
