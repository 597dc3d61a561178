"""The update from a model's last hidden states, for counts that take logits."""

from functools import partial
from typing import Any, Self

from xpmetrics.aliases import ArrayLike
from xpmetrics.backends import disable_torch_compile
from xpmetrics.core.sharded_updates import is_dtensor, read_vocab_group, to_local_arrays, update_from_shard
from xpmetrics.core.specs.ranks import RankSpec
from xpmetrics.core.token_updates import update_from_hidden_states
from xpmetrics.counts.base import Counts
from xpmetrics.kernels.hidden_states import OutputLayer


class HiddenStateCounts(Counts):
    """Counts that can apply the output layer themselves."""

    @disable_torch_compile
    def update_from_hidden_states(
        self,
        y_true: ArrayLike,
        hidden_states: ArrayLike,
        lm_head_weight: ArrayLike,
        bias: ArrayLike = None,
        softcap: float | None = None,
        *,
        sample_weight: ArrayLike = None,
        mask: ArrayLike = None,
        group: ArrayLike = None,
        vocab_group: Any = None,
    ) -> Self:
        """Count the logits `hidden_states @ lm_head_weight.T + bias`, without holding all of them in memory.

        The logits are computed 2**26 at a time, with no gradient. As in `update`, the caller shifts the labels.

        Args:
            y_true: The true labels, in any number of dimensions.
            hidden_states: The inputs of the output layer, with the shape of `y_true` plus a last axis.
            lm_head_weight: The weight, with shape (vocab_size, hidden_size) as in `torch.nn.Linear`. The logits have
                its dtype. For `TopKCounts`, it may be a `DTensor` that is sharded on its first axis.
            bias: One value per row of `lm_head_weight`.
            softcap: If not None, the logits become `softcap * tanh(logits / softcap)`.
            sample_weight: Finite, non-negative weights.
            mask: True for the entries to count. Other entries may contain any value.
            group: The group of each label, or of each row of the first axis.
            vocab_group: For `TopKCounts`, the process group over which the rows of `lm_head_weight` are sharded.

        Returns:
            These counts, so that calls can be chained.

        Example:
            >>> weight = np.array([[1.0, 0.0], [0.0, 1.0], [-1.0, -1.0]])
            >>> xpm.TopKCounts(3).update_from_hidden_states([0, 2], [[2.0, 1.0], [0.0, 3.0]], weight).accuracy()
            0.5
        """
        arrays = y_true, hidden_states, sample_weight, mask, group
        if vocab_group is None and not (is_dtensor(lm_head_weight) and isinstance(self._spec, RankSpec)):
            layer = OutputLayer(lm_head_weight, bias, softcap)
            return self._update_with_function(partial(update_from_hidden_states, layer), arrays)
        if not isinstance(self._spec, RankSpec):
            raise ValueError(f"vocab_group is supported by TopKCounts, but not by {self._spec.kind}.")
        shard_group = read_vocab_group(vocab_group, lm_head_weight, 0, "lm_head_weight")
        weight, bias = to_local_arrays(lm_head_weight, bias)
        update_state = partial(update_from_shard, shard_group, OutputLayer(weight, bias, softcap))
        return self._update_with_function(update_state, to_local_arrays(*arrays))
