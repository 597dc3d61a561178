"""Updates that do not receive whole logits. With its first arguments bound, each is an `UpdateFunction`."""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any

from xpmetrics.aliases import Array, ArrayLike
from xpmetrics.backends import Backend, call_without_float_warnings
from xpmetrics.core.state import State
from xpmetrics.core.table_spec import TableSpec
from xpmetrics.inputs.arguments import Arguments
from xpmetrics.inputs.arrays import read_numbers
from xpmetrics.inputs.ragged import BatchArguments
from xpmetrics.kernels import Batch, Operation, Tables, count_batch
from xpmetrics.kernels.hidden_states import OutputLayer, count_hidden_states
from xpmetrics.kernels.token_losses import count_losses


def update_from_losses(spec: TableSpec, state: State, arrays: Sequence[ArrayLike]) -> State:
    """Count `arrays`: y_true, losses, sample_weight, mask, y_pred or None, and group."""
    y_true, losses, weight, mask, y_pred, group = arrays
    batch = spec.read_rows(
        convert_arguments(state, (y_true, losses, weight, mask, group), "losses"), "logits", "y_pred"
    )
    if y_pred is not None:
        arguments = BatchArguments((y_true, y_pred, None, None, group), "y_pred", batch.backend)
        y_pred = batch.backend.xp.reshape(spec.read_rows(arguments, "y_pred", "y_pred").y_pred, batch.shape)
        batch.arguments.original_labels |= arguments.original_labels
    batch.count_function = partial(call_without_float_warnings, count_losses, y_pred)
    return apply_batch(spec, state, batch)


def update_from_hidden_states(layer: OutputLayer, spec: TableSpec, state: State, arrays: Sequence[ArrayLike]) -> State:
    """Count `arrays`: y_true, hidden_states, sample_weight, mask and group. `layer` contains the user's arguments."""
    batch = read_vector_rows(spec, convert_arguments(state, arrays, "hidden_states"))
    layer = read_output_layer(layer, batch)
    if layer.weight.shape[0] != spec.classes.count:
        raise ValueError(
            f"lm_head_weight has {layer.weight.shape[0]} rows, but there are {spec.classes.count} classes. If the "
            "vocabulary is padded, declare the padded size or slice the weight."
        )

    def count_logits(operation: Operation, chunk: Batch, tables: Tables) -> None:
        spec.prepare_batch(chunk)
        count_batch(operation, chunk, tables)

    batch.count_function = partial(count_hidden_states, layer, count_logits)
    return apply_batch(spec, state, batch)


def convert_arguments(state: State, arrays: Sequence[ArrayLike], name: str) -> Arguments:
    return BatchArguments(arrays, name, state.backend if state.backend.is_traced else None)


def apply_batch(spec: TableSpec, state: State, batch: Batch) -> State:
    batch.prediction_type = "logits"
    return spec.update_state(spec.add_one_hot_margins(state, batch), batch)


def read_vector_rows(spec: TableSpec, arguments: Arguments) -> Batch:
    """Return a batch whose `y_pred` has one vector per label, of any length."""
    xp, vectors, name = arguments.backend.xp, arguments.y_pred, arguments.prediction_name
    if not vectors.ndim:
        raise ValueError(f"{name} must contain one vector for each label; got a scalar.")
    arguments.y_pred = xp.zeros(vectors.shape[:-1], dtype=xp.bool, device=arguments.backend.device)
    arguments.prediction_name = f"{name}, without its vector axis,"
    if name in arguments.masked_entries:
        arguments.masked_entries[name] = xp.any(arguments.masked_entries[name], axis=-1)
    batch = spec.read_rows(arguments, "logits", "y_pred")
    batch.y_pred = xp.reshape(vectors, (*batch.shape, vectors.shape[-1]))
    return batch


def read_output_layer(layer: OutputLayer, batch: Batch) -> OutputLayer:
    """Validate the user's `layer` against the hidden states of `batch`, and convert its arrays."""
    backend, hidden_size, softcap = batch.backend, batch.y_pred.shape[-1], layer.softcap
    weight = _read_parameter(layer.weight, "lm_head_weight", backend)
    if weight.ndim != 2 or weight.shape[1] != hidden_size or not hidden_size:
        raise ValueError(
            f"lm_head_weight has shape {tuple(weight.shape)}, but must have shape (vocab_size, hidden_size), as in "
            f"nn.Linear. The hidden size is {hidden_size}."
        )
    bias = None if layer.bias is None else _read_parameter(layer.bias, "bias", backend)
    if bias is not None and tuple(bias.shape) != (weight.shape[0],):
        raise ValueError(f"bias has shape {tuple(bias.shape)}, but must have shape ({weight.shape[0]},).")
    if softcap is not None and not (isinstance(softcap, Real) and 0 < softcap < math.inf):
        raise ValueError(f"softcap must be a positive number or None; got {softcap!r}.")
    return OutputLayer(weight, bias, None if softcap is None else float(softcap))


def _read_parameter(data: Any, name: str, backend: Backend) -> Array:
    array = read_numbers(data, name, backend)[0]
    if backend.get_dtype_kind(array) != "f":
        raise ValueError(f"{name} has dtype {array.dtype}, but must contain floats. Dequantize it first.")
    return array
