"""The classification report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xpmetrics.aliases import ArrayLike, Average, Label, ZeroDivision
from xpmetrics.errors import check_choice, emit_warning, import_optional_module
from xpmetrics.evaluators.metric_registry import RATIOS_BY_NAME
from xpmetrics.evaluators.multilabel import ROW_SECTIONS
from xpmetrics.evaluators.ratios import ClassSelection, RatioEvaluator
from xpmetrics.inputs.classes import read_unique_labels

if TYPE_CHECKING:
    from pandas import DataFrame

DEFAULT_METRICS = ("precision", "recall", "f1")


class ReportRow(NamedTuple):
    name: str
    scores: tuple[float, ...]  # One per metric of the report.
    support: float
    intervals: tuple[tuple[float, float], ...] | None = None


@dataclass(frozen=True, repr=False)
class Report:
    """The scores and the support of each class, and their averages, as `counts.report()` returns them.

    It prints in the format of scikit-learn's report, and renders as an HTML table in notebooks.

    Attributes:
        classes: One row per class, with its `name`, its `scores`, its `support` and any `intervals`.
        averages: One such row per average.
        labels: The label of each row of `classes`.
        digits: The number of decimal places in the formatted report.
        metrics: The name of each of a row's `scores`.

    Example:
        >>> report = xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [0, 1, 2, 1]).report()
        >>> print(report)
                      precision    recall  f1-score   support
        <BLANKLINE>
                   0       1.00      1.00      1.00         1
                   1       0.50      1.00      0.67         1
                   2       1.00      0.50      0.67         2
        <BLANKLINE>
            accuracy                           0.75         4
           macro avg       0.83      0.83      0.78         4
        weighted avg       0.88      0.75      0.75         4
        <BLANKLINE>
    """

    classes: tuple[ReportRow, ...]
    averages: tuple[ReportRow, ...]
    labels: tuple[Label, ...] = field(compare=False)
    digits: int = 2
    metrics: tuple[str, ...] = DEFAULT_METRICS

    def __str__(self) -> str:
        sections = [[("", *self._columns)], *(list(map(self._format_cells, rows)) for rows in self._sections)]
        lines = [line for section in sections for line in section]
        name_width = max(self.digits, *[len(line[0]) for line in lines])
        # As in scikit-learn, many digits do not widen a column.
        width = max(9, *(len(cell) for line in lines[: None if self._has_intervals else 1] for cell in line[1:-1]))
        line_format = f"%{name_width}s {f' %{width}s' * len(self.metrics)} %9s\n"
        return "\n".join(["".join(map(line_format.__mod__, section)) for section in sections])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        rows = [self._format_cells(row) for row in (*self.classes, *self.averages)]
        return format_html_table(("", *self._columns), rows)

    def to_dict(self) -> dict[str, Any]:
        """Return the report in the format of scikit-learn's dictionary, with unrounded values.

        Returns:
            A dict from each row's name to a dict of its values, but "accuracy" maps to a float unless it has an
            interval. Intervals add keys such as "recall-low" and "recall-high".

        Example:
            >>> report = xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [0, 1, 2, 1]).report()
            >>> report.to_dict()["2"]
            {'precision': 1.0, 'recall': 0.5, 'f1-score': 0.666..., 'support': 2.0}
        """
        result: dict[str, Any] = {row.name: _to_record(row, self._columns) for row in self.classes}
        for row in self.averages:
            is_scalar = row.name == "accuracy" and row.intervals is None
            result[row.name] = row.scores[0] if is_scalar else _to_record(row, self._columns)
        if len(result) < len(self.classes) + len(self.averages):
            raise ValueError("Two rows of the report have the same name. Pass distinct target_names.")
        return result

    def to_frame(self) -> "DataFrame":
        """Return the report as a data frame, which requires pandas.

        Returns:
            A data frame with one row per class and per average.

        Example:
            >>> report = xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [0, 1, 2, 1]).report()
            >>> float(report.to_frame().loc["2", "recall"])
            0.5
        """
        rows = (*self.classes, *self.averages)
        return import_optional_module("pandas", "pandas").DataFrame(
            [_to_record(r, self._columns) for r in rows], index=[r.name for r in rows]
        )

    @property
    def _columns(self) -> tuple[str, ...]:
        return *("f1-score" if name == "f1" else name for name in self.metrics), "support"

    @property
    def _sections(self) -> list[tuple[ReportRow, ...]]:
        return [self.classes, self.averages]

    @property
    def _has_intervals(self) -> bool:
        return self.averages[0].intervals is not None

    def _format_cells(self, row: ReportRow) -> tuple[str, ...]:
        digits = self.digits
        cells = list(map(f"%.{digits}f".__mod__, row.scores))
        if row.intervals is not None:
            bounds = zip(cells, row.intervals, strict=True)
            cells = [f"{cell} [{low:.{digits}f}, {high:.{digits}f}]" for cell, (low, high) in bounds]
        if row is self.averages[0] and row.name == "accuracy":
            cells[:-1] = [""] * (len(cells) - 1)
        return (row.name, *cells, str(row.support))


def _to_record(row: ReportRow, columns: tuple[str, ...]) -> dict[str, float]:
    record = dict(zip(columns, (*row.scores, float(row.support)), strict=True))
    for column, (low, high) in zip(columns, row.intervals or (), strict=False):
        record |= {f"{column}-low": low, f"{column}-high": high}
    return record


def format_html_table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    """Return an HTML table whose first column contains row headers. Cells are escaped for HTML and MathJax."""

    def format_row(cells: tuple[str, ...], tag: str) -> str:
        first_cell, *other_cells = (escape(cell).replace("$", "<span>$</span>") for cell in cells)
        return f"<tr><th>{first_cell}</th>{''.join(f'<{tag}>{cell}</{tag}>' for cell in other_cells)}</tr>"

    body = "".join(format_row(row, "td") for row in rows)
    # These CSS classes prevent notebooks from rendering names such as "$5 to $9" with MathJax.
    head = format_row(header, "th")
    return f'<table class="tex2jax_ignore mathjax_ignore"><thead>{head}</thead><tbody>{body}</tbody></table>'


def make_report(
    evaluator: RatioEvaluator,
    labels: ArrayLike = None,
    target_names: list[str] | None = None,
    digits: int = 2,
    zero_division: ZeroDivision = "warn",
    metrics: str | Sequence[str] = DEFAULT_METRICS,
) -> Report:
    metrics = (metrics,) if isinstance(metrics, str) else tuple(metrics)
    if not metrics or len(set(metrics)) < len(metrics):
        raise ValueError(f"metrics must contain one or more distinct names; got {metrics!r}.")
    for name in metrics:
        check_choice("metrics", name, tuple(RATIOS_BY_NAME))
    ratios = [RATIOS_BY_NAME[name] for name in metrics]
    if not isinstance(digits, int | np.integer) or digits < 0:
        raise ValueError(f"digits must be a non-negative integer; got {digits!r}.")
    xp, requested_labels = evaluator.xp, None if labels is None else read_unique_labels(labels, "labels")
    evaluator.set_zero_division(zero_division)
    selection = evaluator.select_classes(requested_labels)
    confusion_counts, class_mask, _ = selection
    average_types: list[Average] = ["micro", "macro", "weighted"]
    has_sample_average = evaluator.is_multilabel and all(ratio.name in ROW_SECTIONS for ratio in ratios)
    if has_sample_average and requested_labels in (None, evaluator.classes.values):
        average_types.append("samples")
    per_class = [evaluator.average_ratio(ratio, selection, None, skip_diagnostics=True) for ratio in ratios]
    # The diagnostics of the macro averages list every undefined class, so the other averages skip theirs.
    pooled_class = ClassSelection(confusion_counts.sum_classes(class_mask), None, None)  # For every micro average.
    means = [evaluator.average_ratio(ratio, pooled_class, "binary", skip_diagnostics=True) for ratio in ratios] + [
        evaluator.average_ratio(ratio, selection, average_type, skip_diagnostics=average_type == "weighted")
        for average_type in average_types[1:]
        for ratio in ratios
    ]
    display_mask = xp.ones_like(confusion_counts.tp, dtype=xp.bool) if class_mask is None else class_mask
    scores, support, averages, display_mask, present_mask, tp_total = evaluator.copy_to_host(
        xp.stack(per_class, axis=-1), confusion_counts.support, xp.stack(means), display_mask,
        evaluator.get_present_class_mask(), xp.sum(evaluator.confusion_counts.tp),
    )  # fmt: skip
    index = display_mask.nonzero()[0].tolist()
    all_labels, all_names = requested_labels or evaluator.classes.values, evaluator.get_label_names(requested_labels)
    displayed_labels = [all_labels[i] for i in index]
    names = _resolve_row_names([all_names[i] for i in index], target_names, has_labels=requested_labels is not None)
    # scikit-learn prints supports as floats if they are weighted, and also if no prediction is correct.
    has_integer_support = evaluator.count_dtype == evaluator.backend.int_dtype and (
        tp_total or not evaluator.micro_is_accuracy
    )
    support = support[index].astype(np.int64 if has_integer_support else np.float64)
    present_labels, total_support = set(compress(evaluator.classes.values, present_mask.tolist())), support.sum().item()
    titles = [f"{average_type} avg" for average_type in average_types]
    is_accuracy = evaluator.micro_is_accuracy and all(ratio.name in DEFAULT_METRICS for ratio in ratios)
    if is_accuracy and present_labels <= set(displayed_labels):
        titles[0] = "accuracy"
    return Report(
        tuple(map(ReportRow, names, map(tuple, scores[index].tolist()), support.tolist())),
        tuple(
            ReportRow(title, tuple(average_scores), total_support)
            for title, average_scores in zip(titles, averages.reshape(-1, len(ratios)).tolist(), strict=True)
        ),
        tuple(displayed_labels),
        int(digits),
        metrics,
    )


def _resolve_row_names(default_names: list[Label], target_names: list[str] | None, *, has_labels: bool) -> list[str]:
    if target_names is None:
        return [str(name) for name in default_names]
    if len(target_names) != len(default_names):
        message = f"target_names has {len(target_names)} names for {len(default_names)} classes."
        if not has_labels:
            raise ValueError(f"{message} Pass labels= to specify the class of each name.")
        emit_warning(message)
    return target_names
