"""Validate the options of a counts class, and convert them to the fields of a `Spec`."""

import operator
from collections.abc import Sequence
from typing import Any

from xpmetrics.aliases import ArrayLike, Label
from xpmetrics.errors import check_choice
from xpmetrics.inputs.arrays import read_target_names
from xpmetrics.inputs.classes import Classes, check_ignored_label_type, read_ignored_labels
from xpmetrics.inputs.shapes import SPATIAL_AXIS_COUNTS
from xpmetrics.inputs.thresholds import read_bins, read_thresholds

PER_ROW, AUTO = "per_row", "auto"


def validate_options(
    classes: Classes,
    *,
    ignore_index: Label = None,
    class_axis: int | None = None,
    one_hot: bool | None = None,
    target_names: Sequence[str] | None = None,
    groups: ArrayLike = None,
    multilabel: bool = False,
    bins: ArrayLike = None,
    resize: str | None = None,
    align_corners: bool = False,
    **thresholds: ArrayLike,
) -> dict[str, Any]:
    options: dict[str, Any] = {"multilabel": bool(multilabel), "one_hot": one_hot, **read_groups(groups)}
    check_choice("one_hot", one_hot, (None, False) if multilabel else (None, False, True))
    check_choice("resize", resize, (None, *SPATIAL_AXIS_COUNTS))
    check_choice("align_corners", align_corners, (False, True))
    if align_corners and resize is None:
        raise ValueError("align_corners=True requires resize='bilinear' or 'trilinear'; got resize=None.")
    options |= {"resize": resize, "align_corners": bool(align_corners)}
    if ignored_labels := read_ignored_labels(ignore_index):
        options["ignore_index"] = ignored_labels if len(ignored_labels) > 1 else ignored_labels[0]
        check_ignored_label_type(ignored_labels, [0] if multilabel else classes.values[:1])
    if class_axis is not None:
        options["class_axis"] = operator.index(class_axis)
    if bins is not None:
        options["bins"] = read_bins(bins)
    if target_names is not None:
        names = options["target_names"] = tuple(read_target_names(target_names))
        if len(names) != classes.count:
            raise ValueError(f"target_names has {len(names)} names for {classes.count} classes.")
    specified_thresholds = {name: value for name, value in thresholds.items() if value is not None}
    if len(specified_thresholds) > 1:
        raise ValueError("Pass threshold or logit_threshold, not both.")
    for name, value in specified_thresholds.items():
        if not multilabel and classes.count != 2:
            raise ValueError(
                f"{name} requires two classes; got {classes.count}, for which the argmax is the prediction. "
                "For one threshold per label, use MultilabelCounts."
            )
        options[name] = read_thresholds(value, name, classes.count if multilabel else 1)
    return options


def read_groups(groups: ArrayLike) -> dict[str, Any]:
    if isinstance(groups, str):
        if groups not in (AUTO, PER_ROW):
            raise ValueError(f"groups must be 'auto', 'per_row', an integer or a list of names; got {groups!r}.")
        return {"groups": None, "has_group_per_row": groups == PER_ROW, "has_dynamic_groups": groups == AUTO}
    declared_groups = (
        groups if groups is None or isinstance(groups, Classes) else Classes.from_declaration(groups, "groups")
    )
    return {"groups": declared_groups, "has_group_per_row": False, "has_dynamic_groups": False}


def check_same_settings(self_settings: dict[str, Any], other_settings: dict[str, Any]) -> None:
    for name in (*self_settings, *other_settings):
        if self_settings.get(name) != other_settings.get(name):
            raise ValueError(
                f"These counts have {name} {self_settings.get(name)!r:.200}, but the others have "
                f"{other_settings.get(name)!r:.200}. Only counts with equal settings can be combined."
            )


def check_same_names(self_names: Sequence[str] | None, other_names: Sequence[str] | None) -> None:
    """Raise `ValueError` if both sides have `target_names` and they differ, which implies different classes."""
    if self_names and other_names:
        check_same_settings({"target_names": list(self_names)}, {"target_names": list(other_names)})
