"""Serialize a state as strings, numbers, lists and dicts only, which both JSON and `weights_only=True` support."""

import base64
import json
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from xpmetrics.aliases import Array
from xpmetrics.core.dynamic_groups import check_group_count
from xpmetrics.core.field_merging import Field
from xpmetrics.core.options import check_same_names, check_same_settings
from xpmetrics.core.spec import Spec
from xpmetrics.core.state import GroupKeys, State
from xpmetrics.inputs.keys import check_key_types

FORMAT_VERSION = 3

_DTYPES = {"counts": ("<i8", "<f8"), "floats": ("<f8",), "scores": ("<f4", "<f8"), "integers": ("<i1", "<i4", "<i8")}
_DTYPES["labels"] = ("<i8",)
# Arrays are compressed at zlib level 1, whose compression ratio never exceeds about 230.
_MAX_COMPRESSION_RATIO = 300
_DESERIALIZATION_ERRORS = (AttributeError, KeyError, TypeError, ValueError, zlib.error)


def serialize_state(spec: Spec, state: State) -> dict[str, Any]:
    """Serialize a state that has no pending batches."""
    arrays = {}
    for name, array in (state.arrays or {}).items():
        host_array = state.backend.to_numpy(array)
        # Counts and sums are saved with 64 bits, regardless of the backend.
        item_size = 8 if spec.fields[name].value_type in ("counts", "floats") else host_array.itemsize
        dtype = f"<{host_array.dtype.kind}{item_size}"
        compressed = zlib.compress(host_array.astype(dtype, copy=False).tobytes(), 1)
        arrays[name] = {"dtype": dtype, "shape": list(host_array.shape), "data": base64.b64encode(compressed).decode()}
    state_dict = {
        "format": FORMAT_VERSION,
        "settings": spec.get_settings(),
        "target_names": spec.target_names and list(spec.target_names),
        **state.serialize_metadata(),
        "arrays": arrays,
    }
    if spec.has_dynamic_groups:
        keys = state.keys or GroupKeys({})
        values = [list(key) if isinstance(key, tuple) else key for key in keys.index_by_key]
        state_dict["keys"] = {"values": values, "columns": keys.columns and list(keys.columns)}
    return state_dict | {"checksum": _compute_checksum(state_dict)}


def deserialize_state(spec: Spec, state_dict: Mapping[str, Any]) -> State:
    """Return the host state in `state_dict`. Raise `ValueError`, before any large allocation, if it is invalid."""
    if not isinstance(state_dict, Mapping) or "format" not in state_dict:
        raise ValueError("The state is not a state_dict() of xpmetrics counts: expected a mapping with a 'format' key.")
    if state_dict["format"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"This state has format {state_dict['format']!r}, which this release cannot read. Upgrade xpmetrics."
        )
    try:
        if (
            _compute_checksum({key: value for key, value in state_dict.items() if key != "checksum"})
            != state_dict["checksum"]
        ):
            raise ValueError("'checksum' does not match the contents")
        settings, target_names = dict(state_dict["settings"]), list(state_dict.get("target_names") or ())
    except _DESERIALIZATION_ERRORS as error:
        raise _make_corrupt_state_error(error) from error
    check_same_settings(spec.get_settings(), settings)
    check_same_names(spec.target_names, target_names)
    try:
        return _decode_state(spec, state_dict)
    except _DESERIALIZATION_ERRORS as error:
        raise _make_corrupt_state_error(error) from error


def _make_corrupt_state_error(error: Exception) -> ValueError:
    return ValueError(f"The state is corrupt ({error}), and was not loaded.")


def _decode_state(spec: Spec, state_dict: Mapping[str, Any]) -> State:
    keys = _decode_group_keys(spec, **state_dict["keys"]) if spec.has_dynamic_groups else None
    group_count = len(keys.index_by_key) if keys else spec.groups.count if spec.groups else 0
    fields = spec.get_saved_fields(state_dict["format"], group_count)
    arrays = {name: _decode_array(name, fields[name], **encoded) for name, encoded in state_dict["arrays"].items()}
    if arrays and (missing := [name for name, field in fields.items() if field.default is None and name not in arrays]):
        raise ValueError(f"array {missing[0]!r} is missing")
    state = spec.create_state(arrays or None, keys=keys, **spec.state_type.deserialize_metadata(state_dict))
    return spec.validate_loaded_state(state, state_dict["format"], group_count)


def _decode_group_keys(spec: Spec, values: list[Any], columns: list[str] | None) -> GroupKeys:
    check_group_count(spec, len(values))
    index_by_key = {tuple(key) if isinstance(key, list) else key: index for index, key in enumerate(values)}
    if len(index_by_key) < len(values):
        raise ValueError("'keys' contains a duplicate group key")
    check_key_types(index_by_key)
    return GroupKeys(index_by_key, tuple(columns) if columns else None)


def _decode_array(name: str, field: Field, dtype: str, shape: list[int], data: str) -> Array:
    expected_shape = (shape[0] if field.merge == "concatenate" else field.shape[0], *field.shape[1:])
    if tuple(shape) != expected_shape or dtype not in _DTYPES[field.value_type]:
        raise ValueError(f"array {name!r} has dtype {dtype} and shape {tuple(shape)}, which these counts do not use")
    compressed, byte_count = base64.b64decode(data), math.prod(shape) * np.dtype(dtype).itemsize
    if not 0 <= byte_count <= _MAX_COMPRESSION_RATIO * len(compressed):
        raise ValueError(
            f"array {name!r} declares {byte_count:,} bytes, but has only {len(compressed):,} compressed bytes"
        )
    array = np.frombuffer(zlib.decompressobj().decompress(compressed, byte_count + 1), dtype).reshape(shape)
    min_value, max_value = array.min(initial=0), array.max(initial=0)
    # Only loss sums and scores can be infinite.
    is_min_valid = min_value >= {"scores": -math.inf, "labels": -math.inf, "integers": -1}.get(field.value_type, 0)
    if not is_min_valid or (max_value == math.inf and field.value_type != "scores" and name != "sums"):
        raise ValueError(f"array {name!r} contains {max_value if is_min_valid else min_value}")
    return array.astype(array.dtype.newbyteorder("="))


def _compute_checksum(state_dict: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(state_dict, sort_keys=True).encode())
