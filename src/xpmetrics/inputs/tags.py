"""Parse tags such as "B-PER" in a tagging scheme, and encode each as the bit flags that the span kernels read."""

import functools
import re
from collections.abc import Mapping, Set
from typing import Any, Literal, NamedTuple

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.errors import format_truncated_list
from xpmetrics.inputs.classes import read_ignored_labels, read_unique_labels
from xpmetrics.kernels.batch import CAN_CONTINUE, CAN_END, CAN_START, IS_CONTINUATION, TYPE_SHIFT

type Scheme = Literal["IOB2", "IOE2", "IOBES", "BILOU", "BMES"] | None

OUTSIDE_TAG, PADDING_ID = "O", -100
_DEFAULT_ENTITY_TYPE = "_"  # The entity type of a "B" or "I" without a suffix, as in seqeval.
_TAG_PATTERN = re.compile(r"([A-Z])(?:-(\S(?:.*\S)?))?")


class _Prefixes(NamedTuple):
    allowed: str
    first: str  # The prefixes that a span may start with.
    last: str


SCHEMES: dict[Scheme, _Prefixes] = {
    None: _Prefixes("BIMES", "BIMES", "BIMES"),
    "IOB2": _Prefixes("BI", "B", "BI"),
    "IOE2": _Prefixes("IE", "IE", "E"),
    "IOBES": _Prefixes("BIES", "BS", "ES"),
    "BILOU": _Prefixes("BILU", "BU", "LU"),
    "BMES": _Prefixes("BMES", "BS", "ES"),
}


def read_tags(tags: ArrayLike) -> tuple[str, ...]:
    """Return `tags`, a list of tags or a mapping from ids to tags, as a tuple in id order."""
    if isinstance(tags, Mapping):
        tag_by_id = {str(key): tag for key, tag in tags.items()}  # The ids in a saved model's JSON are strings.
        if tag_by_id.keys() != set(map(str, range(len(tags)))):
            raise ValueError(
                f"tags must map the ids 0 to {len(tags) - 1} to tags, but has {format_truncated_list(list(tags))}."
            )
        tags = [tag_by_id[str(tag_id)] for tag_id in range(len(tags))]
    values: list[Any] = [tags] if isinstance(tags, int) else read_unique_labels(tags, "tags")
    if not isinstance(values[0], str):
        raise ValueError(f"tags must be strings such as 'O' and 'B-PER', in the order of their ids; got {values[0]!r}.")
    return tuple(values)


def read_ignored_tags(ignore_index: Label) -> list[Label]:
    """Return the labels in `ignore_index`, which may mix strings and numbers."""
    entries = ignore_index if isinstance(ignore_index, list | tuple | Set) else [ignore_index]
    return [label for entry in entries for label in read_ignored_labels(entry)]


def read_ignored_ids_and_padding(ignore_index: Label, tags: tuple[str, ...]) -> tuple[list[int], tuple[str, ...]]:
    """Return the ids to skip, and the strings to skip that are not tags. With any string, PADDING_ID is skipped too."""
    ignored_labels = read_ignored_tags(ignore_index)
    ignored_strings = {label for label in ignored_labels if isinstance(label, str)}
    ignored_ids = {int(label) for label in ignored_labels if label not in ignored_strings} | {
        tags.index(tag) for tag in ignored_strings & set(tags)
    }
    if OUTSIDE_TAG in tags and tags.index(OUTSIDE_TAG) in ignored_ids:
        raise ValueError(
            "ignore_index contains 'O', which is never an entity. Skipping it would hide false positives. "
            "If padding has the id of 'O', pass mask= to update."
        )
    if entity_types := ignored_strings & {match[2] for match in map(_TAG_PATTERN.fullmatch, tags) if match}:
        raise ValueError(
            f"ignore_index contains the entity type {min(entity_types)!r}. Pass labels= to the metric method."
        )
    return sorted(ignored_ids | {PADDING_ID} if ignored_strings else ignored_ids), tuple(
        sorted(ignored_strings - set(tags))
    )


@functools.lru_cache(16)
def encode_tags(tags: tuple[str, ...], scheme: Scheme, ignored_ids: tuple[int, ...]) -> tuple[list[str], Array]:
    """Return the sorted entity types and the code of each tag. Tags in `ignored_ids` are outside any entity."""
    parts = {i: _split_tag(tag, scheme) for i, tag in enumerate(tags) if tag != OUTSIDE_TAG and i not in ignored_ids}
    index_by_type = {name: type_index for type_index, name in enumerate(sorted({name for _, name in parts.values()}))}
    if not index_by_type:
        raise ValueError(f"tags contains no entity tag; got {format_truncated_list(list(tags))}.")
    prefixes, codes = SCHEMES[scheme], np.zeros(len(tags), np.int32)
    prefixes_by_flag = {CAN_CONTINUE: "BIM", IS_CONTINUATION: "IMEL", CAN_START: prefixes.first, CAN_END: prefixes.last}
    for i, (prefix, name) in parts.items():
        codes[i] = index_by_type[name] << TYPE_SHIFT | sum(
            flag for flag, flag_prefixes in prefixes_by_flag.items() if prefix in flag_prefixes
        )
    return list(index_by_type), codes


def _split_tag(tag: str, scheme: Scheme) -> tuple[str, str]:
    match, allowed_prefixes = _TAG_PATTERN.fullmatch(tag), SCHEMES[scheme].allowed
    if match and match[1] in allowed_prefixes:
        return match[1], match[2] or _DEFAULT_ENTITY_TYPE
    matching_schemes = [name for name, prefixes in SCHEMES.items() if name and match and match[1] in prefixes.allowed]
    hint = (
        f"It fits the scheme {matching_schemes[0]!r}."
        if matching_schemes
        else "Rename it, or if it is padding, ignore it."
    )
    raise ValueError(
        f"The tag {tag!r} does not fit scheme={scheme!r}, in which a tag is 'O', or one of "
        f"{', '.join(allowed_prefixes)} with a hyphen and a type, as in '{allowed_prefixes[0]}-PER'. {hint}"
    )
