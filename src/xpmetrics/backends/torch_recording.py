"""Record the torch calls of a function, and replay them without the Python code between them.

On a GPU each call is a launch, so a replay also omits the calls that are unused, repeated or constant.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

type TensorFunction = Callable[[], Sequence[torch.Tensor]]
type Replay = Callable[..., Sequence[torch.Tensor]]

# The only calls without a tensor result that depend on no tensor's values or address.
_METADATA_CALLS = {"__get__", "__len__", "dim", "element_size", "is_floating_point", "numel", "result_type", "size"}
_SHAPE_ONLY_CALLS = {"full_like", "new_ones", "ones_like", "zeros_like"}


class _Call(NamedTuple):
    function: Any
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    results: list[torch.Tensor]
    returns_tuple: bool
    is_in_place: bool

    @property
    def operands(self) -> list[torch.Tensor]:
        """The tensors whose values the call reads."""
        is_shape_only = self.function.__name__ in _SHAPE_ONLY_CALLS
        return [] if is_shape_only else _collect_tensors([*self.arguments, *self.options.values()])


def _collect_tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _collect_tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _get_storage_id(tensor: torch.Tensor) -> int:
    return id(tensor.untyped_storage())


def _get_versions(tensors: list[torch.Tensor]) -> list[int]:
    return [tensor._version for tensor in tensors if not tensor.is_inference()]


class _CallRecorder(TorchFunctionMode):  # type: ignore[misc]
    """Lists the calls. They reference their tensors, so no ID is reused."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self.is_replayable = True
        self._variable_storage_ids = set(map(_get_storage_id, inputs))  # The memory that depends on `inputs`.

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operands = _collect_tensors([*args, *kwargs.values()])
        versions = _get_versions(operands)
        result = function(*args, **kwargs)
        is_in_place, results = versions != _get_versions(operands), _collect_tensors(result)
        is_variable = not self._variable_storage_ids.isdisjoint(map(_get_storage_id, operands))
        if not results:
            self.is_replayable &= function.__name__ in _METADATA_CALLS or not (is_variable or is_in_place)
        elif is_in_place or not (args and result is args[0]):  # A conversion to the same dtype returns its operand.
            if function is torch.where:  # It would allocate and fill a tensor for a scalar on every call.
                args = tuple(results[0].new_full((), a) if isinstance(a, int | float) else a for a in args)
            self.calls.append(_Call(function, args, kwargs, results, result is not results[0], is_in_place))
            self._variable_storage_ids.update(map(_get_storage_id, results) if is_variable else ())
        return result


def _remove_unused_calls(calls: list[_Call], outputs: Sequence[torch.Tensor]) -> list[_Call]:
    used_ids, used_storage_ids, used_calls = set(map(id, outputs)), set(map(_get_storage_id, outputs)), []
    for call in reversed(calls):
        if (
            _get_storage_id(call.results[0]) in used_storage_ids
            if call.is_in_place
            else not used_ids.isdisjoint(map(id, call.results))
        ):
            used_calls.append(call)
            used_ids.update(map(id, call.operands))
            used_storage_ids.update(map(_get_storage_id, call.operands))
    return used_calls[::-1]


def _generate_replay(calls: list[_Call], inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]) -> Replay:
    variables = {id(tensor): f"input_{index}" for index, tensor in enumerate(inputs)}
    parameters = ", ".join(variables.values())
    namespace: dict[str, Any] = {}
    constant_names: dict[Any, str] = {}
    targets_by_expression: dict[str, list[str]] = {}
    lines: list[str] = []
    # Each replay must create its own copy of a tensor that is modified, by a call or later by the caller.
    modified_ids = {_get_storage_id(call.results[0]) for call in calls if call.is_in_place}
    private_ids = modified_ids | set(map(_get_storage_id, outputs))

    def format_value(value: Any) -> str:
        if id(value) in variables:
            return variables[id(value)]
        if type(value) in (list, tuple) and _collect_tensors(value):
            items = "".join(f"{format_value(item)}, " for item in value)
            return f"[{items}]" if type(value) is list else f"({items})"
        key = repr(value) if isinstance(value, int | float | tuple | slice) else id(value)
        name = constant_names.setdefault(key, f"constant_{len(constant_names)}")
        namespace[name] = value
        return name

    for call in calls:
        is_shareable = private_ids.isdisjoint(map(_get_storage_id, call.results))
        if is_shareable and variables.keys().isdisjoint(map(id, call.operands)):
            continue  # The recorded results become constants.
        options = (f"{name}={format_value(value)}" for name, value in call.options.items())
        expression = f"{format_value(call.function)}({', '.join([*map(format_value, call.arguments), *options])})"
        targets = new_targets = [f"result_{len(lines)}_{index}" for index in range(len(call.results))]
        if is_shareable and modified_ids.isdisjoint(map(_get_storage_id, call.operands)):
            targets = targets_by_expression.setdefault(expression, targets)
        if targets is new_targets:
            lines.append(f"{', '.join(targets)}{',' * call.returns_tuple} = {expression}")
        variables.update(zip(map(id, call.results), targets, strict=True))
    exec("\n    ".join([f"def replay({parameters}):", *lines, f"return {format_value(list(outputs))}"]), namespace)
    return namespace["replay"]  # type: ignore[no-any-return]


def record_calls(function: TensorFunction, inputs: Sequence[torch.Tensor]) -> tuple[Any, Replay | None]:
    """Return the tensors that `function` computes from the distinct tensors `inputs`, and a replay of it.

    The replay takes tensors with the shapes and dtypes of `inputs`. It is None if `function` reads a tensor's values.
    """
    # A tensor that is created in inference mode has no version counter, and allows no later in-place update.
    with torch.inference_mode(False), _CallRecorder(inputs) as recorder:
        outputs = function()
    if not recorder.is_replayable:
        return outputs, None
    replay = _generate_replay(_remove_unused_calls(recorder.calls, outputs), inputs, outputs)

    def call_replay(*tensors: torch.Tensor) -> Sequence[torch.Tensor]:
        if not torch.is_inference_mode_enabled():
            return replay(*tensors)
        with torch.inference_mode(False):
            return replay(*tensors)

    return outputs, call_replay
