"""Save and restore the counts of the current epochs. One rank writes a checkpoint, so it holds the sum of all ranks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xpmetrics.errors import emit_warning
from xpmetrics.integrations.epoch import EpochMetrics
from xpmetrics.integrations.ranks import Ranks

type EpochState = Sequence[Mapping[str, Any]]


def save_epochs(
    epochs: Mapping[str, EpochMetrics], get_template: Callable[[str], EpochMetrics], ranks: Ranks
) -> dict[str, EpochState]:
    """Return the state of each of `epochs`, summed over `ranks`. Every rank must call this."""
    keys = sorted(set().union(*ranks.gather_objects(list(epochs))))
    return {key: _serialize_epoch(epochs.get(key, get_template(key)).map_counts(ranks.sum_counts)) for key in keys}


def save_interrupted_epochs(
    epochs: Mapping[str, EpochMetrics], get_template: Callable[[str], EpochMetrics], ranks: Ranks, step: object
) -> dict[str, EpochState] | None:
    """Like `save_epochs` after an exception. Return None unless all ranks were interrupted at the same `step`."""
    try:
        local_states = {key: _serialize_epoch(epoch) for key, epoch in epochs.items()}
    except (ValueError, OverflowError):  # An error that a device has logged must not prevent the checkpoint.
        local_states = None
    gathered = ranks.gather_after_exception(local_states, step)
    if gathered is None or None in gathered:
        return None
    totals = {}
    for key in sorted({key for states in gathered for key in states}):
        template = get_template(key)
        rank_counts = [_deserialize_epoch(template, states[key]).counts for states in gathered if key in states]
        sums = [sum(others, first) for first, *others in zip(*rank_counts, strict=True)]
        totals[key] = _serialize_epoch(template.copy_with_counts(sums))
    return totals


def restore_epoch(template: EpochMetrics, state: EpochState, ranks: Ranks) -> EpochMetrics:
    """Return a copy of `template` with the counts of `state`. Every rank validates them, and the first keeps them."""
    epoch = _deserialize_epoch(template, state)
    return epoch if ranks.is_first else template.create_empty_copy()


def warn_about_missing_counts() -> None:
    """Warn that a checkpoint was saved when `save_interrupted_epochs` returned None."""
    emit_warning(
        "The checkpoint was saved after an exception, when the valid counts of some ranks were not available. "
        "The metrics of the resumed epoch include only its remaining batches."
    )


def _serialize_epoch(epoch: EpochMetrics) -> EpochState:
    return [counts.state_dict() for counts in epoch.counts]


def _deserialize_epoch(template: EpochMetrics, state: EpochState) -> EpochMetrics:
    if len(state) != len(template.counts):
        raise ValueError(f"The checkpoint contains {len(state)} counts objects; expected {len(template.counts)}.")
    return template.copy_with_counts(
        [counts.empty().load_state_dict(item) for counts, item in zip(template.counts, state, strict=True)]
    )
