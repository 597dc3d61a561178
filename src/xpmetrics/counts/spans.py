"""Counts of the entity spans in tag sequences."""

from typing import Self

from xpmetrics.aliases import ArrayLike, Label
from xpmetrics.core.specs.spans import SpanSpec
from xpmetrics.counts.ratios import RatioCounts
from xpmetrics.inputs.batch_splitting import split_ragged_batch
from xpmetrics.inputs.labels import is_integral
from xpmetrics.inputs.ragged import BatchArguments
from xpmetrics.inputs.tags import OUTSIDE_TAG, PADDING_ID, Scheme, read_ignored_tags
from xpmetrics.inputs.unpadded_paths import pad_predicted_paths


class SpanCounts(RatioCounts):
    """Matched, missed and spurious entities by type. An entity matches only with the same type, start and end.

    `update` takes (sentences, positions) of tags or their ids, and predicted tags, ids or scores. Ignored and masked
    positions are skipped without breaking a span, and a span ends with its sentence. Weights and groups are by
    sentence. Ratios such as `f1()` are micro averages by default. `accuracy()` and `total_weight` count tokens.

    Args:
        tags: The tags in the order of their ids, such as ["O", "B-PER", "I-PER"], or a model's `id2label`.
        scheme: None parses tags as conlleval does, so that an "I-" with no "B-" starts an entity. With "IOB2", "IOE2",
            "IOBES", "BILOU" or "BMES", only spans that are well formed in that scheme are entities.
        ignore_index: The true ids or tags, one or several, whose positions are skipped.
        class_axis: The axis of the tags in scores.
        groups: A number or names of groups, "auto" to infer them, or "per_row" for one group per sentence, which
            confidence intervals require.

    Example:
        >>> spans = xpm.SpanCounts(["O", "B-PER", "I-PER"])
        >>> spans.update([[1, -100, 2, 0, 1]], [[1, 0, 2, 0, 0]]).recall()
        0.5
    """

    _spec: SpanSpec

    def __init__(
        self,
        tags: ArrayLike,
        scheme: Scheme = None,
        *,
        ignore_index: Label = -100,
        class_axis: int = -1,
        groups: int | ArrayLike = None,
    ) -> None:
        super().__init__(SpanSpec.from_tags(tags, scheme, ignore_index, class_axis=class_axis, groups=groups))

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        sample_weight: ArrayLike = None,
        *,
        scheme: Scheme = None,
        ignore_index: Label = -100,
        per_row: bool = False,
    ) -> Self:
        """Count sentences of string tags, and infer the tag set from them.

        Args:
            y_true: A list of tags for each sentence.
            y_pred: The predicted tags, in the same form.
            sample_weight: One weight per sentence.
            scheme: None to parse tags as conlleval does, or "IOB2", "IOE2", "IOBES", "BILOU" or "BMES" to be strict.
            ignore_index: The true tags, one or several, whose positions are skipped.
            per_row: Whether each sentence is a separate group, which confidence intervals require.

        Returns:
            Counts whose tags are "O" and those in the data, sorted. Later batches must also contain string tags.

        Example:
            >>> y_true, y_pred = [["B-PER", "I-PER", "O", "B-LOC"]], [["I-PER", "I-PER", "O", "B-LOC"]]
            >>> [xpm.SpanCounts.from_predictions(y_true, y_pred, scheme=s).recall() for s in (None, "IOB2")]
            [1.0, 0.5]
        """
        ignored_tags, tags = read_ignored_tags(ignore_index), set()
        arrays = pad_predicted_paths((y_true, y_pred, sample_weight, None, None), {PADDING_ID, *ignored_tags})
        batches = [BatchArguments(sub_batch, "y_pred") for sub_batch in split_ragged_batch(arrays)]
        if all(0 in arguments.y_true.shape for arguments in batches):
            raise ValueError("y_true and y_pred are empty. A metric needs at least one sentence.")
        for arguments in batches:
            for name, categories in arguments.categories.items():
                values = [PADDING_ID if is_integral(v) and v in ignored_tags else v for v in categories.values]
                arguments.categories[name] = categories._replace(values=values)
                tags |= {value for value in values if isinstance(value, str) and value not in ignored_tags}
        if not tags:
            raise ValueError("from_predictions needs lists of tags as strings. For ids, use SpanCounts(tags).update.")
        ignored_labels = [PADDING_ID, *(label for label in ignored_tags if isinstance(label, str))]
        counts = cls(
            sorted(tags | {OUTSIDE_TAG}), scheme, ignore_index=ignored_labels, groups="per_row" if per_row else None
        )
        spec = counts._spec.inferred_tags_spec
        state = spec.create_state()
        for arguments in batches:
            state = spec.update_state(state, spec.read_arguments(arguments, "y_pred"))
        return counts._copy_with_state(state, spec)

    @property
    def tags(self) -> list[str]:
        """The tags. `labels` returns the entity types, which are the classes of every result.

        Returns:
            The tags in the order of their ids.

        Example:
            >>> spans = xpm.SpanCounts({0: "O", 1: "B-PER", 2: "B-LOC"})
            >>> spans.tags, spans.labels
            (['O', 'B-PER', 'B-LOC'], ['LOC', 'PER'])
        """
        return list(self._spec.tags)
