"""Benchmark cases for flat rows with a user id."""

from functools import partial

import numpy as np
from harness import BenchmarkCase, TimedCall
from jobs import import_symbol

import xpmetrics as xpm


def make_user_auc_case(user_count, rows_per_user, *, is_sorted=False, has_string_ids=False):
    """Make a case that computes the mean ROC AUC per user from the columns of a Polars data frame."""
    rng, column = np.random.default_rng(0), import_symbol("polars.col")
    user = np.repeat(np.sort(rng.choice(1000 * user_count, user_count, replace=False)), rows_per_user)
    logits = rng.normal(size=user.size).astype(np.float32)
    clicked = (rng.logistic(size=user.size) < logits - 2).astype(np.int8)
    frame = import_symbol("polars.DataFrame")(
        {"user": user if is_sorted else rng.permutation(user), "clicked": clicked, "logit": logits}
    )
    if has_string_ids:
        frame = frame.with_columns(user="user_" + column("user").cast(str))

    def run_xpmetrics():
        counts = xpm.ScoreCounts(2, groups="auto")
        return counts.update(frame["clicked"], logits=frame["logit"], group=frame["user"]).group_mean("roc_auc")

    def run_polars():
        positives, rank_sum = column("clicked").sum(), (column("logit").rank() * column("clicked")).sum()
        auc = (rank_sum - positives * (positives + 1) / 2) / (positives * (column("clicked").len() - positives))
        return frame.group_by("user").agg(auc=auc)["auc"].fill_nan(None).mean()

    return BenchmarkCase(lambda _: TimedCall(run_xpmetrics), {"Polars": lambda: TimedCall(run_polars)})


def iter_cases():
    for user_count, rows_per_user in ((10_000, 100), (200_000, 5), (5, 200_000)):
        for order in ("shuffled", "sorted"):
            for id_type in ("integer", "string"):
                options = {"is_sorted": order == "sorted", "has_string_ids": id_type == "string"}
                yield (
                    f"mean ROC AUC per user, {user_count:,} x {rows_per_user:,}, {order}, {id_type} ids",
                    user_count * rows_per_user,
                    partial(make_user_auc_case, user_count, rows_per_user, **options),
                )
