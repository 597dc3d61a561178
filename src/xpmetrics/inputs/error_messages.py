"""Format the input errors that kernels report. Each message names the argument, the value and a fix."""

import math

from xpmetrics.aliases import Label
from xpmetrics.errors import format_truncated_list
from xpmetrics.inputs.classes import UNKNOWN_CODE, Classes
from xpmetrics.inputs.labels import format_label_error, is_integral
from xpmetrics.kernels import InputErrorCode

_ARGUMENT_NAMES = {InputErrorCode.Y_TRUE: "y_true", InputErrorCode.Y_PRED: "y_pred", InputErrorCode.GROUP: "group"}

# An input check on a device cannot raise without host synchronization. It replaces the labels with one of these
# sentinels instead, and the kernels reject those rows as invalid labels. float32 represents each sentinel exactly.
UNDECLARED_ONE_HOT, NOT_ONE_HOT, INEXACT_SCORES = (-UNKNOWN_CODE - (n << 10) for n in (101, 102, 103))
ABSENT_CHOICE, SHARD_WIDTH_MISMATCH, SHARD_LABEL_MISMATCH = (-UNKNOWN_CODE - (n << 10) for n in (111, 112, 113))
TRUNCATED_WEIGHTS = -UNKNOWN_CODE - (121 << 10)
_MESSAGE_BY_SENTINEL = {
    ABSENT_CHOICE: "{} selects a choice that its item does not have. Each item needs a score for its true choice.",
    SHARD_WIDTH_MISMATCH: "The widths of the shards in vocab_group do not add up to the number of classes.",
    SHARD_LABEL_MISMATCH: "{} differs between the ranks of vocab_group, which must all pass the same labels.",
    UNDECLARED_ONE_HOT: (
        "{} looks one-hot: along one axis it contains a single 1 and otherwise 0. If that is the class axis, pass "
        "the argmax, or one_hot=True where it is supported. If every entry is a label, pass one_hot=False."
    ),
    NOT_ONE_HOT: (
        "{} is not one-hot everywhere: along the class axis, its values must be non-negative and sum to 1. Mask the "
        "entries that have no class. For multiple classes per row, use MultilabelCounts."
    ),
    INEXACT_SCORES: "The scores contain integers that exceed float precision. Rank them or scale them down first.",
    TRUNCATED_WEIGHTS: (
        "These weighted counts were cast to integers, as when Orbax restores them into empty counts. Restore the "
        "checkpoint without a target, and pass its entry to xpmetrics.integrations.jax.restore_counts."
    ),
}


def format_input_error(
    error_code: InputErrorCode,
    value: Label,
    classes: Classes | None,
    groups: Classes | None = None,
    original_labels: dict[str, list[Label]] | None = None,
    *,
    score_argument_name: str | None = None,
) -> str:
    """Return the error message for an invalid `value`.

    `classes` is None for multilabel indicators. `original_labels[name][i]` is the label that was encoded as
    UNKNOWN_CODE + i. `score_argument_name` is the name of the argument that contained the scores.
    """
    if error_code is InputErrorCode.OVERFLOW:
        return "The counts would overflow the integers of this device. With 32-bit JAX, set `jax_enable_x64`."
    if error_code in (InputErrorCode.LOGITS, InputErrorCode.PROBA):
        name = score_argument_name or error_code.name.lower()
        if math.isnan(value):
            return f"{name} contains NaN. Find where the model produces it, or mask or drop those rows."
        hint = "Apply a sigmoid or softmax" if score_argument_name else "Pass raw scores as logits="
        return f"{name} contains {value:.9g}, but a probability must be in [0, 1]. {hint}."
    if error_code is InputErrorCode.WEIGHT:
        return f"sample_weight contains {value:.7g}. Weights must be finite and non-negative."
    if error_code is InputErrorCode.MASK:
        return f"mask contains {value:.7g}. Pass True (or 1) to include an entry and False (or 0) to exclude it."

    name, declared_values = _ARGUMENT_NAMES[error_code], groups if error_code is InputErrorCode.GROUP else classes
    value = int(value) if is_integral(value) else value
    if value in _MESSAGE_BY_SENTINEL:
        return _MESSAGE_BY_SENTINEL[value].format(name)
    formatted_value = repr(value)
    if original_labels and name in original_labels:
        value = original_labels[name][value - UNKNOWN_CODE] if value >= UNKNOWN_CODE else value
        formatted_value = repr(value)
    elif (
        declared_values is not None
        and declared_values.range_start != 0
        and value >= UNKNOWN_CODE
        and value - UNKNOWN_CODE <= declared_values.count
    ):
        formatted_value = "a value"  # The label was encoded on a device, so only its code is available.
    if reason := format_label_error(name, value):
        return reason
    if declared_values is None:
        return (
            f"{name} contains {formatted_value}, but multilabel indicators must be 0 or 1. Recode them, "
            "or exclude those entries with mask or ignore_index."
        )
    noun, hint = "classes", "Check the classes that were declared."
    if error_code is InputErrorCode.GROUP:
        noun, hint = "groups", "Declare it in groups=."
    elif declared_values.has_string_labels and not isinstance(value, str):
        hint = "For labels 0 to K-1 with names, declare K classes and pass target_names."
    elif error_code is InputErrorCode.Y_TRUE:
        hint = "If it marks rows to skip, pass it as ignore_index; else declare it as a class."
    return (
        f"{name} contains {formatted_value}, which is not one of the {noun} "
        f"{format_truncated_list(declared_values.values)}. {hint}"
    )
