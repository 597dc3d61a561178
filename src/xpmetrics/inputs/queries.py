"""Align the relevance and the scores of queries into a `Batch`, which has one row for each query."""

import numpy as np

from xpmetrics.aliases import Array, ArrayLike, Label
from xpmetrics.backends import Backend, is_sparse
from xpmetrics.inputs.arguments import Arguments, format_column_key
from xpmetrics.inputs.batch_builder import flag_inexact_scores
from xpmetrics.inputs.ragged import BatchArguments
from xpmetrics.inputs.shapes import broadcast_to_rows
from xpmetrics.kernels import Batch


class QueryArguments(BatchArguments):
    """The arguments of `RankingCounts.update`. If the queries differ in length, relevance and scores both do."""

    __slots__ = ()

    def _mask_padding(self) -> None:
        if self.y_true.ndim == 1 and self.prediction_name in self.item_shapes:
            raise ValueError(
                "y_true contains item indices, so scores must be one array, but it is a list of rows. Pad and stack "
                "them, and exclude the padding with mask=."
            )
        if "y_true" in self.item_shapes and self.y_true.shape != self.y_pred.shape:
            raise ValueError(
                f"y_true has rows of up to {self.y_true.shape[-1]} values, but scores has shape "
                f"{tuple(self.y_pred.shape)}. Each item needs a relevance. To list only the relevant items, pass a "
                "SciPy sparse matrix."
            )
        super()._mask_padding()


def read_queries(arguments: Arguments) -> Batch:
    """Return a batch whose `class_count` is the item count, and whose mask has the shape of the scores."""
    backend, xp, name = arguments.backend, arguments.backend.xp, arguments.prediction_name
    relevance, scores = arguments.decode_numbers(arguments.y_true, "y_true"), arguments.y_pred
    if scores.shape == relevance.shape == (0,):  # An empty list has no columns.
        scores = xp.reshape(scores, (0, 1))
    if scores.shape == relevance.shape and scores.shape[1:] == (0,):  # Every query is empty, as if it were padded.
        relevance = scores = backend.zeros((scores.shape[0], 1), backend.float_dtype)
        arguments.mask, arguments.masked_entries, arguments.views = scores != 0, {}, None
    shape = tuple(scores.shape)
    if len(shape) != 2 or (shape[0] and not shape[1]):
        raise ValueError(
            f"{name} has shape {shape}, but must have shape (queries, items), with at least one item. For flat rows "
            "with a query id, use ScoreCounts(2, groups='auto')."
        )
    if tuple(relevance.shape) == (shape[0], 1) != shape and not is_sparse(relevance):  # A column vector of indices.
        relevance = relevance[:, 0]
    if tuple(relevance.shape) not in (shape, shape[:1]):
        raise ValueError(
            f"y_true has shape {tuple(relevance.shape)}, but {name} has shape {shape}. Pass the relevance of each "
            f"item in that shape, or the index of each query's one relevant item in shape {shape[:1]}."
        )
    if relevance.ndim == 1 and backend.get_dtype_kind(relevance) == "b":
        raise ValueError("y_true has one boolean for each query, but must contain the index of its relevant item.")
    if relevance.ndim == 1:
        _check_columns_are_indices(arguments.columns.get(name, []), name)
    if is_sparse(relevance) and not relevance.has_canonical_format:
        relevance = relevance.copy()
        relevance.sum_duplicates()
    batch = Batch(backend, shape[:1], relevance, scores, shape[1], "logits", arguments=arguments)
    flag_inexact_scores(batch)
    if arguments.mask is not None:
        batch.mask = broadcast_to_rows(xp, arguments.mask, shape, "mask")
    for argument_name, masked_entries in arguments.masked_entries.items():
        is_masked = broadcast_to_rows(xp, masked_entries, shape, argument_name)
        batch.mask = ~is_masked if batch.mask is None else xp.where(is_masked, xp.zeros_like(batch.mask), batch.mask)
    if arguments.weight is not None:
        batch.weight = broadcast_to_rows(xp, arguments.weight, batch.shape, "sample_weight")
    if arguments.group is not None:
        batch.group = broadcast_to_rows(xp, arguments.group, batch.shape, "group")
    return batch


def _check_columns_are_indices(columns: list[Label], name: str) -> None:
    """Raise if the item indices in y_true could also be read as the column names of the scores."""
    for index, key in enumerate(map(format_column_key, columns)):
        if key.isdecimal() and key != str(index):
            raise ValueError(
                f"y_true must contain column indices, but column {index} of {name} is named {key}. Convert item ids to "
                f"indices, as with `frame.columns.get_indexer(ids)`, and pass {name} as an array."
            )


def densify_on_device(relevance: ArrayLike, backend: Backend) -> Array:
    """Return a SciPy sparse matrix as a dense array of `backend`. Only its stored entries are transferred."""
    entries = relevance.tocoo(copy=True)
    entries.sum_duplicates()
    is_int8 = (entries.data == np.clip(np.round(entries.data.astype(float)), 0, 127)).all()
    dense = backend.zeros(entries.shape, backend.xp.int8 if is_int8 else backend.float_dtype)
    if not entries.nnz:
        return dense
    indices = backend.from_numpy(np.ravel_multi_index(entries.coords, entries.shape))
    return backend.scatter_add(dense, indices, backend.from_numpy(entries.data.astype(np.int8 if is_int8 else float)))
