"""JSON that every parser accepts: a number that is not finite becomes null."""

import json
import math
from collections.abc import Mapping
from typing import Any


def to_json(value: object, indent: int | None = None) -> str:
    """Return JSON for nested mappings, sequences, NumPy arrays and scalars."""
    return json.dumps(_plain(value), indent=indent, allow_nan=False)


def _plain(value: Any) -> Any:
    if type(value) in (float, int, str):  # Nearly all values, and the checks below are slow.
        return None if type(value) is float and not math.isfinite(value) else value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
