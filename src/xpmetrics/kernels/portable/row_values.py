"""Add values that were already computed for each row, such as the matches of an image, to the row's group."""

from xpmetrics.kernels.batch import Tables
from xpmetrics.kernels.portable.validation import BatchValidator


def add_row_values(validator: BatchValidator, tables: Tables) -> None:
    """Add the first columns of `y_pred` to `tables.table`, and the remaining columns to `tables.sums`."""
    assert tables.sums is not None
    backend, xp, shape, table_width = validator.backend, validator.xp, validator.batch.shape, tables.table.shape[1]
    values, valid_mask = validator.apply_weights(validator.batch.y_pred), validator.get_valid_mask()
    if validator.group is None:
        totals = xp.sum(values if valid_mask is None else xp.where(valid_mask, values, 0.0), axis=0)
        tables.add_increments(xp.astype(totals[:table_width], tables.table.dtype), totals[table_width:])
        return
    columns = xp.broadcast_to(backend.arange(shape[-1]), shape)
    is_count = columns < table_width
    count_mask, sum_mask = (mask if valid_mask is None else mask & valid_mask for mask in (is_count, ~is_count))
    validator.add_entries(tables, [(columns, values, count_mask)], [(columns - table_width, values, sum_mask)])
