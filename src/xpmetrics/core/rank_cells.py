"""Recover the rows of unweighted rank counts from their cells, for a bootstrap without the data."""

import numpy as np

from xpmetrics.core.resampling import CellUnits
from xpmetrics.core.state import Arrays
from xpmetrics.evaluators.metric_registry import normalize_metric_name, parse_reciprocal_rank_name, parse_top_k_name
from xpmetrics.kernels.tables import ERROR_SUM, RANK_SUM_COUNT


def create_rank_cell_units(arrays: Arrays, metric_name: str | None, keeps_groups: bool) -> CellUnits | None:
    """Return the units of the host `arrays`, or None if the metric needs values that the cells do not store."""
    if metric_name is None or arrays["table"].dtype.kind == "f":
        return None
    table, sums = (
        (array if keeps_groups else array.sum(axis=0)).reshape(-1, array.shape[-1])
        for array in (arrays["table"], arrays["sums"])
    )
    name, rank_count, row_counts = normalize_metric_name(metric_name), table.shape[-1], table.sum(axis=-1)
    k = rank_count if name == "mrr" else parse_reciprocal_rank_name(name) or (parse_top_k_name(name) or {}).get("k")
    if name == "accuracy":
        first_ranks = row_counts[:, None] - np.rint(sums[:, ERROR_SUM, None]).astype(np.int64)
    elif k is not None:
        first_ranks = table[:, : min(k, rank_count - 1)]
    else:
        return None
    # All later ranks have the same effect on the metric, so they form one column of units in the last cell.
    cells = np.column_stack((first_ranks, row_counts - first_ranks.sum(axis=-1)))
    table_rows, ranks = np.nonzero(cells)
    multiplicities, nonempty_rows = cells[table_rows, ranks], np.flatnonzero(row_counts)
    ranks = np.where(ranks < first_ranks.shape[-1], ranks, rank_count - 1)
    # Each class and group with rows gets one correct and one incorrect pseudo-observation.
    table_rows = np.concatenate((table_rows, np.repeat(nonempty_rows, 2)))
    ranks = np.concatenate((ranks, np.tile([0, rank_count - 1], nonempty_rows.size)))
    return CellUnits(
        np.pad(multiplicities, (0, 2 * nonempty_rows.size)).astype(np.int64),
        {
            "table": table_rows * rank_count + ranks,
            "sums": np.where(ranks > 0, table_rows * RANK_SUM_COUNT + ERROR_SUM, -1),
        },
    )
