"""Escape metric keys for MLflow, which validates a key as a file path. Class and group names can be any text."""

import re
import sys
import zlib
from collections.abc import Mapping

from xpmetrics.integrations.epoch import merge_values

_MAX_KEY_LENGTH = 200  # MLflow's limit is 250, which includes the prefix that a framework or a logger adds.
# A character that MLflow rejects or that Lightning's logger deletes, or a path segment that consists of dots.
_INVALID_TEXT = re.compile(r"[^a-zA-Z0-9_/. -]|(?<![^/])\.+(?![^/])|^\.\.")


def escape_key(key: str) -> str:
    """Return `key` with each invalid UTF-8 byte as "_" and two hex digits. A valid `key` is returned unchanged."""
    escaped = _INVALID_TEXT.sub(lambda match: "".join(f"_{byte:02X}" for byte in match[0].encode()), key)
    escaped = "/".join(segment or "_00" for segment in escaped.split("/"))
    if len(escaped) <= _MAX_KEY_LENGTH:
        return escaped
    return f"{escaped[: _MAX_KEY_LENGTH - 9]}_{zlib.crc32(key.encode()):08X}"


def escape_keys(values: Mapping[str, float]) -> dict[str, float]:
    """Return `values` under their escaped keys. Raise ValueError if two of those are equal."""
    return merge_values({escape_key(key): value} for key, value in values.items())


def escape_keys_if_run_is_active(values: dict[str, float]) -> dict[str, float]:
    """Escape the keys of `values` during an MLflow run, for frameworks whose loggers an adapter cannot access."""
    mlflow = sys.modules.get("mlflow")
    return escape_keys(values) if mlflow is not None and mlflow.active_run() else values
