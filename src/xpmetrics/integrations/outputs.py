"""Convert the output of a framework's step to the keywords of `Counts.update`."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Literal

from xpmetrics.core import Spec
from xpmetrics.counts.base import Counts
from xpmetrics.errors import check_choice
from xpmetrics.inputs.items import is_nested_tensor
from xpmetrics.inputs.shapes import SPATIAL_AXIS_COUNTS, resolve_class_axis
from xpmetrics.kernels import PredictionType

type Predictions = Literal["labels", "logits", "proba"] | None

PREDICTION_KEYWORDS: dict[str, PredictionType] = {"labels": "y_pred", "logits": "logits", "proba": "proba"}
OPTIONAL_KEYWORDS = ("sample_weight", "mask", "group", "crowd_mask")
KEYWORDS = ("y_true", *PREDICTION_KEYWORDS.values(), *OPTIONAL_KEYWORDS)


def check_predictions(predictions: Predictions) -> None:
    """Raise ValueError unless `predictions` is "labels", "logits", "proba" or None."""
    check_choice("predictions", predictions, (*PREDICTION_KEYWORDS, None))


def select_keywords(output: Mapping[str, Any], keywords: Sequence[str] = KEYWORDS) -> dict[str, Any]:
    """Return the entries of `output` whose key is in `keywords`. Other entries, such as "loss", are ignored."""
    _validate_key_spelling(tuple(output))
    if "scores" in output and "logits" in keywords and output.keys().isdisjoint(PREDICTION_KEYWORDS.values()):
        keywords = (*keywords, "scores")  # The keyword of `RankingCounts`. Beside other predictions, it is ignored.
    return {name: output[name] for name in keywords if name in output}


def select_head_keywords(output: Mapping[str, Any], heads: Collection[str]) -> dict[str, dict[str, Any]]:
    """Return the keywords of `update` for each head in `output`. Top-level keywords apply to all heads."""
    for key, value in output.items():
        if key in heads and not (value is None or isinstance(value, Mapping)):
            raise ValueError(
                f"The step returned a {type(value).__name__} for the head {key!r}. "
                "Return a dict with 'y_true' and one of 'logits', 'proba' and 'y_pred'."
            )
        if (
            key not in heads
            and isinstance(value, Mapping)
            and not value.keys().isdisjoint((*PREDICTION_KEYWORDS.values(), "scores"))
        ):
            raise ValueError(f"The step returned predictions under {key!r}, but the heads are {list(heads)}.")
    shared_keywords = select_keywords({key: value for key, value in output.items() if key != "scores"})
    keywords_by_head = {
        head: shared_keywords | select_keywords(output[head]) for head in heads if output.get(head) is not None
    }
    for head, keywords in keywords_by_head.items():
        if "y_true" not in keywords:
            raise ValueError(f"The step returned no 'y_true' for the head {head!r}, only {list(output[head])}.")
    return keywords_by_head


@functools.lru_cache(maxsize=64)
def _validate_key_spelling(keys: tuple[object, ...]) -> None:
    # Only the optional keywords need this check, because `update` raises if a required keyword is missing.
    spellings = {name: name for name in OPTIONAL_KEYWORDS} | {"weight": "sample_weight"}
    for key in keys:
        for match in get_close_matches(str(key).lower(), spellings, n=1, cutoff=0.88):
            if spellings[match] not in keys:
                raise ValueError(
                    f"The step returned the key {key!r}, which would be ignored. Did you mean {spellings[match]!r}? "
                    "If it is not an input of the metrics, rename it to a less similar key."
                )


def unpack_nested_tensor(data: Any) -> Any:
    """Return the items of a nested tensor, whose shape cannot be compared or indexed, or other `data` unchanged."""
    return data.unbind() if is_nested_tensor(data) else data


def get_shape(data: Any) -> tuple[int, ...]:
    """Return the shape of an array, or of a list of arrays or labels, without converting it.

    The items of a list may differ in size. The shape is that of the first nonempty item, if there is one.
    """
    data = unpack_nested_tensor(data)
    if not isinstance(data, list | tuple):
        return getattr(data, "shape", ())
    if not data:
        return (0,)
    return (len(data), *(next((shape for shape in map(get_shape, data) if 0 not in shape), None) or get_shape(data[0])))


def has_class_axis(y_pred: Any, y_true: Any, spec: Spec) -> bool:
    """Return whether `y_pred` has more than one value for each label of `y_true`. Axes of length 0 are ignored."""
    if spec.resize:  # The resolutions may differ, so only `class_axis` can identify that axis.
        shape = get_shape(y_pred)
        if len(shape) != SPATIAL_AXIS_COUNTS[spec.resize] + 2 or (spec.one_hot and shape == get_shape(y_true)):
            return False
        return shape[resolve_class_axis(len(shape), spec.class_axis, "y_pred")] > 1
    return math.prod(filter(None, get_shape(y_pred))) > math.prod(filter(None, get_shape(y_true)))


def infer_prediction_keyword(counts: Sequence[Counts], y_pred: Any, y_true: Any, predictions: Predictions) -> str:
    """Return the keyword of `update` for `y_pred`, whose prediction type the framework does not specify."""
    if predictions is not None:
        return PREDICTION_KEYWORDS[predictions]
    # Logits and probabilities have the same argmax. Every other use of scores requires `predictions`.
    # A multilabel row has no argmax, although a list of predicted labels may be longer than the list of true labels.
    uses_argmax = has_class_axis(y_pred, y_true, counts[0].spec) and not counts[0].spec.multilabel
    for item in counts:
        spec = item.spec
        if spec.ranks_items or not spec.accepts_scores:  # `update` takes any scores, or raises its own error.
            continue
        if not spec.accepts_labels or (uses_argmax and (spec.threshold or spec.logit_threshold)):
            raise ValueError("predictions is None, but these counts require predictions='logits' or 'proba'.")
    return "logits" if uses_argmax else "y_pred"


def add_predictions_note(error: ValueError, keyword: str) -> None:
    """Add a note about `predictions=` to `error` if the predictions were interpreted as labels."""
    if keyword == "y_pred":
        error.add_note("If the model's outputs are scores, pass predictions='logits' or 'proba'.")
