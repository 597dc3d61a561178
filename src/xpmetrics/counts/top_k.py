"""Counts of the rank of the true class among each row's scores."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any, Self

from xpmetrics.aliases import ArrayLike, Label
from xpmetrics.backends import disable_torch_compile
from xpmetrics.core.sharded_updates import is_dtensor, read_vocab_group, to_local_arrays, update_from_shard
from xpmetrics.core.specs.ranks import ClassRankSpec, RankSpec, read_byte_lengths
from xpmetrics.core.token_updates import update_from_losses
from xpmetrics.counts.hidden_states import HiddenStateCounts
from xpmetrics.evaluators.top_k import RankAverage
from xpmetrics.result_types import MetricValue


class TopKCounts(HiddenStateCounts):
    """Top-k accuracy for every k, and log loss, from one pass over the scores and with no sort.

    Args:
        classes: A number K for the labels 0 to K-1, or the labels in the order of the score columns.
        max_k: The largest k of any metric. Each group then stores `max_k` + 6 numbers instead of K + 5.
        token_byte_lengths: The length of each class's token in bytes, for "bits_per_byte".
        per_class: Count ranks separately per true class, for macro and per-class accuracy. This stores K by K counts.
        ignore_index: Rows with this true label, or with any in a list, are not counted.
        class_axis: The axis of the classes in scores and one-hot labels. It is needed if they have more than two
            dimensions.
        one_hot: True if `y_true` has a class axis, of which the argmax is the label.
        target_names: The display names of the classes, in class order.
        groups: A number of groups, their names, "auto" to infer them, or "per_row" for one per row of the first axis.

    Example:
        >>> ranks = xpm.TopKCounts(3).update([0, 1], proba=[[0.5, 0.3, 0.2], [0.6, 0.25, 0.15]])
        >>> ranks.scalars(["top_1_accuracy", "top_2_accuracy"])
        {'top_1_accuracy': 0.5, 'top_2_accuracy': 1.0}
    """

    def __init__(
        self,
        classes: int | ArrayLike,
        *,
        max_k: int | None = None,
        token_byte_lengths: ArrayLike = None,
        per_class: bool = False,
        ignore_index: Label = None,
        class_axis: int | None = None,
        one_hot: bool | None = None,
        target_names: Sequence[str] | None = None,
        groups: int | ArrayLike = None,
    ) -> None:
        options = {"ignore_index": ignore_index, "class_axis": class_axis, "one_hot": one_hot}
        spec_type = ClassRankSpec if per_class else RankSpec
        rank_fields = {
            "max_k": int(max_k) if isinstance(max_k, Integral) else max_k,
            "byte_lengths": None if token_byte_lengths is None else read_byte_lengths(token_byte_lengths),
        }
        super().__init__(
            spec_type.from_options(classes, rank_fields, target_names=target_names, groups=groups, **options)
        )

    def update(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike = None,
        *,
        logits: ArrayLike = None,
        proba: ArrayLike = None,
        sample_weight: ArrayLike = None,
        mask: ArrayLike = None,
        group: ArrayLike = None,
        vocab_group: Any = None,
    ) -> Self:
        """Count a batch, as `Counts.update` does. Pass exactly one of `logits` and `proba`.

        For multiple-choice items, the scores may be a list of rows with different lengths, up to the class count.

        Args:
            y_true: The true labels, in any number of dimensions.
            y_pred: Not supported, because a predicted label has no rank. See `update_from_losses`.
            logits: Raw scores with a class axis, which may be sharded if they are a `DTensor`.
            proba: Probabilities, with a class axis.
            sample_weight: Finite, non-negative weights.
            mask: True for the entries to count. Other entries may contain any value.
            group: The group of each label, or of each row of the first axis.
            vocab_group: A `torch.distributed` process group whose ranks have consecutive shards of `logits`, of any
                widths. Every rank must pass the same other arguments, and gets the counts of the whole logits.

        Returns:
            These counts, so that calls can be chained.

        Example:
            >>> xpm.TopKCounts(4).update([1, 3], logits=[[-2.0, -1.0], [-3.0, -1.0, -4.0, -2.0]]).accuracy()
            0.5
        """
        if vocab_group is None and not is_dtensor(logits):
            return super().update(
                y_true, y_pred, logits=logits, proba=proba, sample_weight=sample_weight, mask=mask, group=group
            )
        if logits is None or y_pred is not None or proba is not None:
            raise ValueError("With vocab_group, update takes logits=, and neither y_pred nor proba=.")
        return self._update_from_shard(vocab_group, (y_true, logits, sample_weight, mask, group))

    @disable_torch_compile
    def _update_from_shard(self, process_group: Any, arrays: Sequence[ArrayLike]) -> Self:
        vocab_group = read_vocab_group(process_group, arrays[1], self._spec.class_axis, "logits")
        return self._update_with_function(partial(update_from_shard, vocab_group, None), to_local_arrays(*arrays))

    def update_from_losses(
        self,
        y_true: ArrayLike,
        losses: ArrayLike,
        y_pred: ArrayLike = None,
        *,
        sample_weight: ArrayLike = None,
        mask: ArrayLike = None,
        group: ArrayLike = None,
    ) -> Self:
        """Count per-token losses, such as those of a fused cross-entropy kernel.

        They give log loss, perplexity and bits per byte, and with `y_pred` also accuracy. Other metrics then raise.

        Args:
            y_true: The true labels, in any number of dimensions.
            losses: The negative log-likelihood of each label in nats, without label smoothing or a z-loss.
            y_pred: The predicted labels, in the shape of `y_true`.
            sample_weight: Finite, non-negative weights.
            mask: True for the entries to count. Other entries may contain any value.
            group: The group of each label, or of each row of the first axis.

        Returns:
            These counts, so that calls can be chained.

        Example:
            >>> tokens = xpm.TopKCounts(9, ignore_index=-100)
            >>> _ = tokens.update_from_losses([4, 7, -100], [1.0, 3.0, 0.0], [4, 2, 0])
            >>> tokens.scalars(["log_loss", "accuracy"])
            {'log_loss': 2.0, 'accuracy': 0.5}
        """
        return self._update_with_function(update_from_losses, (y_true, losses, sample_weight, mask, y_pred, group))

    def accuracy(self, *, normalize: bool = True) -> MetricValue:
        """Compute the fraction of rows whose argmax is the true class. It equals `ClassCounts.accuracy`, ties included.

        Args:
            normalize: If False, return the number (or total weight) of correct rows instead of the fraction.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> ranks = xpm.TopKCounts(3).update([0], logits=[[2.0, 2.0, 1.0]])
            >>> ranks.accuracy(), ranks.top_k_accuracy(1)
            (1.0, 0.0)
        """
        return self._call_evaluator("accuracy", normalize)

    def mean_reciprocal_rank(self, k: int | None = None) -> MetricValue:
        """Compute the mean of 1 / (the rank of the true class). Ties are ranked as in `top_k_accuracy`.

        Args:
            k: If not None, a row whose true class is not among the `k` highest scores contributes 0.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> ranks = xpm.TopKCounts(3).update([0, 1], proba=[[0.5, 0.3, 0.2], [0.6, 0.25, 0.15]])
            >>> ranks.mean_reciprocal_rank(), ranks.mean_reciprocal_rank(1)
            (0.75, 0.5)
        """
        return self._call_evaluator("mean_reciprocal_rank", k)

    def bits_per_byte(self) -> MetricValue:
        """Compute the total log loss in bits, divided by the total `token_byte_lengths` of the true tokens.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> tokens = xpm.TopKCounts(2, token_byte_lengths=[1, 3])
            >>> tokens.update([0, 1], proba=[[0.5, 0.5], [0.5, 0.5]]).bits_per_byte()
            0.5
        """
        return self._call_evaluator("bits_per_byte")

    def top_k_accuracy(self, k: int = 2, *, average: RankAverage = "micro", normalize: bool = True) -> MetricValue:
        """Compute the fraction of rows whose true class is among the `k` highest scores.

        Among tied scores the higher class index ranks first, as in scikit-learn. An argmax selects the lower, so with
        ties `k=1` can differ from `accuracy`.

        Args:
            k: The number of highest-scoring classes that count as correct.
            average: "micro" (over all rows), "macro" (the mean over the classes in `y_true`), or None (a value per
                class, NaN for one with no rows). The last two need `per_class=True`.
            normalize: If False, return the number (or total weight) of correct rows instead of the fraction.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX. With `average=None`, an array.

        Example:
            >>> ranks = xpm.TopKCounts(3).update([0, 1], proba=[[0.5, 0.3, 0.2], [0.6, 0.25, 0.15]])
            >>> ranks.top_k_accuracy(1)
            0.5
        """
        return self._call_evaluator("top_k_accuracy", k, normalize, average)

    def log_loss(self, *, normalize: bool = True) -> MetricValue:
        """Compute log loss or cross-entropy: the mean of -log(the probability of the true class).

        Probabilities are clipped at the machine epsilon and logits are not, so a confident error can cost more as
        logits.

        Args:
            normalize: If False, return the sum over the rows instead of the mean.

        Returns:
            A float, or a 0-d array if the latest batch was from torch, CuPy or JAX.

        Example:
            >>> ranks = xpm.TopKCounts(3).update([0, 1], proba=[[0.5, 0.3, 0.2], [0.6, 0.25, 0.15]])
            >>> ranks.log_loss()
            1.039...
        """
        return self._call_evaluator("log_loss", normalize)
