"""The cost of reading each container of a data frame library, beside NumPy arrays of the same values."""

from functools import partial

import numpy as np
from harness import format_duration, measure_seconds
from jobs import import_symbol

import xpmetrics as xpm


def _make_calls(row_count):
    """Return each call by name, with the columns that it reads. A row of a column may be a list."""
    rng = np.random.default_rng(0)
    y_true, proba = rng.integers(10, size=row_count), rng.dirichlet(np.ones(10), row_count)
    users = np.char.add("user_", rng.integers(row_count // 20, size=row_count).astype(str))
    sentences = np.split(y_true, np.sort(rng.choice(row_count, row_count // 20, replace=False)))

    def compute_user_auc(clicked, scores, user):
        return xpm.ScoreCounts(2, groups="auto").update(clicked, proba=scores, group=user).group_mean("roc_auc")

    return {
        "`roc_auc_score`": (xpm.roc_auc_score, [y_true % 2, proba[:, 0].copy()]),
        "`log_loss`, K=10": (xpm.log_loss, [y_true, proba]),
        "ROC AUC per user with string ids": (compute_user_auc, [y_true % 2, proba[:, 0].copy(), users]),
        "`update` on sentences of different lengths": (xpm.ConfusionMatrix(10).update, [sentences, sentences]),
    }


def measure_containers():
    converters = {
        "list": list,
        "pandas": import_symbol("pandas.Series"),
        "Polars": import_symbol("polars.Series"),
        "Arrow": import_symbol("pyarrow.array"),
    }
    for row_count in (500, 200_000):
        for name, (function, columns) in _make_calls(row_count).items():
            lists = [[row.tolist() for row in column] for column in columns]
            inputs = {"NumPy": columns} | {key: list(map(convert, lists)) for key, convert in converters.items()}
            durations = []
            for container, arguments in inputs.items():
                with xpm.use_tier("numba"):
                    for _ in range(2):  # The second call may compile a fast path.
                        function(*arguments)
                    durations.append(f"{container} {format_duration(measure_seconds(partial(function, *arguments)))}")
            yield f"{name}, {row_count:,} rows", "; ".join(durations)
