"""Plots of counts. Each function draws on `ax`, or on a new figure, and returns the axes."""

import math
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label, Normalize
from xpmetrics.backends import to_host
from xpmetrics.counts.scores import ScoreCounts
from xpmetrics.counts.single_label import ConfusionMatrix
from xpmetrics.errors import import_optional_module
from xpmetrics.formulas.curves import compute_average_precision
from xpmetrics.inputs.classes import read_unique_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap

colors: Any = import_optional_module("matplotlib.colors", "matplotlib")
cbook: Any = import_optional_module("matplotlib.cbook", "matplotlib")
lines: Any = import_optional_module("matplotlib.lines", "matplotlib")

__all__ = ["confusion_matrix", "precision_recall_curve", "reliability_curve", "roc_curve"]

_MAX_ANNOTATED_CLASS_COUNT = 15
_MAX_LABELED_CLASS_COUNT = 40
_MAX_IMAGE_SIZE = 200
_MAX_NAMED_CURVE_COUNT = 10  # The length of Matplotlib's default color cycle.
_HIGHLIGHTED_CURVE_COUNT = 6
_MAX_NAME_LENGTH = 24
_COLORBAR_LABELS = {
    None: "count",
    "true": "fraction of the true class",
    "pred": "fraction of the predicted class",
    "all": "fraction of all rows",
}
# Matplotlib would parse a class name such as "$5 to $9" as mathtext.
_PLAIN_TEXT_OPTIONS = {"parse_math": False, "usetex": False}


def confusion_matrix(
    counts: ConfusionMatrix, normalize: Normalize = None, *, ax: "Axes | None" = None, cmap: "str | Colormap" = "Blues"
) -> "Axes":
    """Draw a confusion matrix as a heat map.

    With up to 15 classes, each cell is annotated with its value. With more than 200, blocks of cells are max-pooled,
    so that large errors stay visible.

    Args:
        counts: A `ConfusionMatrix`, or one group of it.
        normalize: Divide by the total of each row ("true"), of each column ("pred") or of "all" cells.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.
        cmap: A Matplotlib color map, or its name.

    Returns:
        The axes that were drawn on.

    Example:
        >>> counts = xpm.ConfusionMatrix(3).update([0, 1, 2, 2], [0, 1, 2, 1])
        >>> xpm.plot.confusion_matrix(counts, "true").get_xlabel()
        'Predicted class'
    """
    _validate_counts(counts, ConfusionMatrix)
    matrix, names = to_host(counts.to_array(normalize)), counts.target_names
    class_count = len(names)
    ax = ax or _create_axes(min(4.2 + 0.17 * class_count, 8.5))
    pool_size = math.ceil(class_count / _MAX_IMAGE_SIZE)
    pool_starts = np.arange(0, class_count, pool_size)
    pooled_matrix = np.maximum.reduceat(np.maximum.reduceat(matrix, pool_starts, axis=0), pool_starts, axis=1)
    # With many classes the errors are much smaller than the diagonal, so a square-root scale keeps them visible.
    max_value = 1 if normalize in ("true", "pred") else pooled_matrix.max() or 1
    norm = colors.PowerNorm(1 if class_count <= _MAX_ANNOTATED_CLASS_COUNT else 0.5, 0, max_value)
    image_end = len(pool_starts) * pool_size - 0.5
    image = ax.imshow(
        pooled_matrix, cmap=cmap, norm=norm, interpolation="nearest", extent=(-0.5, image_end, image_end, -0.5)
    )
    pooling_suffix = f" (largest in each {pool_size} x {pool_size} cells)" * (pool_size > 1)
    ax.figure.colorbar(image, ax=ax, shrink=0.8, label=_COLORBAR_LABELS[normalize] + pooling_suffix)
    ticks = range(
        0, class_count, 1 if class_count <= _MAX_LABELED_CLASS_COUNT else 10 ** int(math.log10(class_count / 2))
    )
    tick_labels = _shorten_names([names[i] for i in ticks])
    font_options = {"fontsize": 10 if len(tick_labels) <= _MAX_ANNOTATED_CLASS_COUNT else 8, **_PLAIN_TEXT_OPTIONS}
    rotation_options = {
        "rotation": 45 if len(tick_labels) <= _MAX_ANNOTATED_CLASS_COUNT else 90,
        "ha": "right",
        "va": "center",
        "rotation_mode": "anchor",
    }
    ax.set_xticks(ticks, tick_labels, **font_options, **(rotation_options if max(map(len, tick_labels)) > 3 else {}))
    ax.set_yticks(ticks, tick_labels, **font_options)
    ax.set(
        xlabel="Predicted class", ylabel="True class", xlim=(-0.5, class_count - 0.5), ylim=(class_count - 0.5, -0.5)
    )
    if class_count <= _MAX_ANNOTATED_CLASS_COUNT:
        _annotate_cells(ax, image, matrix, is_normalized=normalize is not None)
    return ax


def _annotate_cells(ax: Any, image: Any, matrix: Array, *, is_normalized: bool) -> None:
    for (row, column), value in np.ndenumerate(matrix):
        text = _format_count(value)
        if is_normalized and value:
            text = f"{value:.2f}" if value >= 0.005 else "<.01"
        is_dark = np.dot(image.to_rgba(value)[:3], (0.299, 0.587, 0.114)) < 0.5
        font_size = min(11, 95 / len(matrix), 400 / len(matrix) / len(text))
        ax.text(
            column,
            row,
            text,
            ha="center",
            va="center",
            fontsize=font_size,
            color="white" if is_dark else "black",
            alpha=1 if value else 0.35,
        )


class _Curve(NamedTuple):
    x: Array
    y: Array
    score: float  # Among many classes, those with the lowest scores are highlighted.
    legend_suffix: str
    point_counts: Array = ()


def roc_curve(
    counts: ScoreCounts, *, labels: ArrayLike = None, name: str | None = None, ax: "Axes | None" = None, **style: Any
) -> "Axes":
    """Draw the ROC curve of each class, with its area in the legend.

    With more than 10 classes, every curve plot names the six worst and draws the others in gray.

    Args:
        counts: A `ScoreCounts`, or one group of it.
        labels: The classes to draw. By default, the positive class of binary scores, otherwise all present classes.
        name: The name of the model in the legend, to tell apart several on one `ax`.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.
        **style: Options of Matplotlib's `plot`, such as `color` and `linestyle`.

    Returns:
        The axes that were drawn on.

    Example:
        >>> scores = xpm.ScoreCounts(2).update([0, 0, 1, 1], proba=[0.1, 0.6, 0.4, 0.8])
        >>> xpm.plot.roc_curve(scores).get_legend().get_texts()[0].get_text()
        '1 (AUC 0.750)'
    """

    def compute_curve(label: Label) -> _Curve:
        area = float(counts.roc_auc(labels=[label]))
        return _Curve(*counts.roc_curve(label)[:2], area, f" (AUC {area:.3f})")

    ax = _draw_curves(counts, _select_labels(counts, labels), compute_curve, name, ax, style, has_diagonal=True)
    return _add_legend(ax, "False-positive rate", "True-positive rate", "lower right")


def precision_recall_curve(
    counts: ScoreCounts, *, labels: ArrayLike = None, name: str | None = None, ax: "Axes | None" = None, **style: Any
) -> "Axes":
    """Draw the precision-recall curve of each class, with its average precision in the legend.

    Args:
        counts: A `ScoreCounts`, or one group of it.
        labels: The classes to draw. By default, the positive class of binary scores, otherwise all present classes.
        name: The name of the model in the legend, to tell apart several on one `ax`.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.
        **style: Options of Matplotlib's `plot`, such as `color` and `linestyle`.

    Returns:
        The axes that were drawn on.

    Example:
        >>> scores = xpm.ScoreCounts(2).update([0, 0, 1, 1], proba=[0.1, 0.6, 0.4, 0.8])
        >>> xpm.plot.precision_recall_curve(scores).get_legend().get_texts()[0].get_text()
        '1 (AP 0.833)'
    """

    def compute_curve(label: Label) -> _Curve:
        precision, recall, _ = counts.precision_recall_curve(label, drop_intermediate=True)
        area = float(counts.average_precision(labels=[label]))
        return _Curve(recall, precision, area, f" (AP {area:.3f})")

    style = _merge_styles({"drawstyle": "steps-post"}, style)
    ax = _draw_curves(counts, _select_labels(counts, labels), compute_curve, name, ax, style, has_diagonal=False)
    return _add_legend(ax, "Recall", "Precision", "lower left")


def reliability_curve(
    counts: ScoreCounts,
    *,
    labels: ArrayLike = None,
    n_bins: int | None = None,
    name: str | None = None,
    ax: "Axes | None" = None,
    **style: Any,
) -> "Axes":
    """Draw the observed frequency against the predicted probability. A calibrated model follows the diagonal.

    If one curve is drawn, each point is annotated with the number of rows in its bin.

    Args:
        counts: A `ScoreCounts`, or one group of it.
        labels: The classes to draw. By default, the positive class of binary scores, the maximum of multiclass scores,
            or every multilabel column that has positives.
        n_bins: The number of equal-width bins, 10 by default. If `counts` has `bins`, it must be a divisor of `bins`,
            or of 60 for `bins="auto"`.
        name: The name of the model in the legend, to tell apart several on one `ax`.
        ax: The Matplotlib axes to draw on. By default, those of a new figure.
        **style: Options of Matplotlib's `plot`, such as `color` and `linestyle`.

    Returns:
        The axes that were drawn on.

    Example:
        >>> scores = xpm.ScoreCounts(2).update([0, 0, 1, 1], proba=[0.1, 0.6, 0.4, 0.8])
        >>> xpm.plot.reliability_curve(scores, n_bins=2).get_ylabel()
        'Observed frequency'
    """

    _validate_counts(counts, ScoreCounts)
    evaluator = counts.spec.build_state_evaluator(counts.state)
    bin_counts = to_host(evaluator.compute_calibration_totals(n_bins)[0])

    def compute_curve(label: Label) -> _Curve:
        frequencies, probabilities = map(to_host, counts.calibration_curve(label, n_bins=n_bins))
        sizes = bin_counts[-1 if label is None else evaluator.get_column_index(label)]
        sizes = sizes[sizes > 0]
        return _Curve(probabilities, frequencies, -float(np.abs(frequencies - probabilities) @ sizes), "", sizes)

    selected_labels = [None] if labels is None and evaluator.task == "multiclass" else _select_labels(counts, labels)
    style = _merge_styles({"marker": "o"}, style)
    ax = _draw_curves(counts, selected_labels, compute_curve, name, ax, style, has_diagonal=True)
    return _add_legend(ax, "Mean predicted probability", "Observed frequency", "upper left")


def _merge_styles(defaults: dict[str, Any], style: dict[str, Any]) -> dict[str, Any]:
    return defaults | cbook.normalize_kwargs(style, lines.Line2D)  # type: ignore[no-any-return]


def _draw_curves(
    counts: ScoreCounts,
    labels: list[Label],
    compute_curve: Callable[[Label], _Curve],
    model_name: str | None,
    ax: Any,
    style: dict[str, Any],
    *,
    has_diagonal: bool,
) -> "Axes":
    curves = list(map(compute_curve, labels))
    name_by_label = dict(zip(counts.labels, counts.target_names, strict=True)) | {None: "top score"}
    names = _shorten_names([name_by_label[label] for label in labels])
    prefix = "" if model_name is None else f"{model_name}: "
    ax = ax or _create_axes(5)
    if has_diagonal and not ax.lines:
        ax.plot((0, 1), (0, 1), color="0.6", linestyle=":", linewidth=1)

    def draw_curve(curve: _Curve, legend_text: str | None, options: dict[str, Any]) -> Any:
        (artist,) = ax.plot(to_host(curve.x), to_host(curve.y), **options)
        if legend_text is not None:
            artist.set(gid="xpmetrics", label=options.get("label", legend_text))
        return artist

    order, named_count = list(range(len(curves))), len(curves)
    if len(curves) > _MAX_NAMED_CURVE_COUNT:
        order, named_count = np.argsort([curve.score for curve in curves]).tolist(), _HIGHLIGHTED_CURVE_COUNT
    for index in order[:named_count]:
        curve = curves[index]
        text = model_name if model_name is not None and len(curves) == 1 else prefix + names[index]
        artist = draw_curve(curve, text + curve.legend_suffix, style)
        for x, y, count in zip(curve.x, curve.y, curve.point_counts if len(curves) == 1 else (), strict=False):
            options = {"xytext": (5, -9), "textcoords": "offset points", "fontsize": 7, "color": artist.get_color()}
            ax.annotate(_format_count(count), (x, y), **options)
    gray_style = _merge_styles({}, style) | {"color": "0.8", "linewidth": 0.6, "marker": "", "zorder": 1}
    for position, index in enumerate(order[named_count:]):
        draw_curve(
            curves[index], None if position else f"{prefix}{len(curves) - named_count} other classes", gray_style
        )
    return ax


def _add_legend(ax: Any, x_label: str, y_label: str, location: str) -> "Axes":
    ax.set(xlabel=x_label, ylabel=y_label, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    artists = [artist for artist in ax.lines if artist.get_gid() == "xpmetrics"]
    if artists:
        is_long = len(artists) > _HIGHLIGHTED_CURVE_COUNT  # It would cover the curves.
        placement = {"loc": "center left", "bbox_to_anchor": (1, 0.5)} if is_long else {"loc": location}
        # The labels are set afterwards, because `legend` skips labels that start with an underscore.
        legend = ax.legend(artists, ["-"] * len(artists), fontsize=9, **placement)
        for text, artist in zip(legend.get_texts(), artists, strict=True):
            text.set(text=artist.get_label(), **_PLAIN_TEXT_OPTIONS)
    return ax


def _select_labels(counts: ScoreCounts, labels: ArrayLike) -> list[Label]:
    _validate_counts(counts, ScoreCounts)
    if labels is not None:
        return read_unique_labels(labels, "labels")
    evaluator = counts.spec.build_state_evaluator(counts.state)
    if evaluator.task == "binary":
        return counts.labels[1:]
    (positives,) = evaluator.copy_to_host(
        evaluator.compute_column_auc(compute_average_precision, evaluator.get_column_indices()).positives
    )
    return [label for label, weight in zip(counts.labels, positives, strict=True) if weight]


def _validate_counts(counts: Any, expected_type: type) -> None:
    if not isinstance(counts, expected_type) or counts.is_by_group:  # type: ignore[attr-defined]
        description = (
            "all its groups. Select one with group()" if isinstance(counts, expected_type) else type(counts).__name__
        )
        raise TypeError(f"counts must be a {expected_type.__name__}, or one group of it; got {description}.")


def _create_axes(height_inches: float) -> "Axes":
    return import_optional_module("matplotlib.pyplot", "matplotlib").subplots(
        figsize=(height_inches + 0.8, height_inches), layout="constrained"
    )[1]


def _format_count(value: float) -> str:
    """Format `value` in at most five characters."""
    if value < 9999.5:
        return f"{value:,.0f}" if value == round(value) or value >= 100 else f"{value:.3g}"
    rounded_value = float(f"{value:.3g}")
    exponent = min(int(math.log10(rounded_value)) // 3, 4)
    return f"{rounded_value / 1000**exponent:.3g}{' kMGT'[exponent]}"


def _shorten_names(names: list[str]) -> list[str]:
    """Shorten long names by replacing their middle with an ellipsis, and keep distinct names distinct."""

    def shorten_name(name: str, start: int) -> str:
        if len(name) <= _MAX_NAME_LENGTH:
            return name
        name, half_length = "…" * (start > 0) + name[start:], _MAX_NAME_LENGTH // 2
        return name if len(name) <= _MAX_NAME_LENGTH else f"{name[:half_length]}…{name[1 - half_length :]}"

    names_by_short_name: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        names_by_short_name.setdefault(shorten_name(name, 0), []).append(name)
    short_names: dict[str, str] = {}
    for similar_names in names_by_short_name.values():  # Start shortly before the first character that differs.
        start = max(0, _count_common_characters(similar_names) - 4) if len(similar_names) > 1 else 0
        short_names |= {name: shorten_name(name, start) for name in similar_names}
    repetitions = Counter(short_names.values())
    return [short_names[name] if repetitions[short_names[name]] == 1 else name for name in names]


def _count_common_characters(names: list[str]) -> int:
    return next(
        (i for i, characters in enumerate(zip(*names, strict=False)) if len(set(characters)) > 1), min(map(len, names))
    )
