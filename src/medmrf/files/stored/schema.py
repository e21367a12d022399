"""Typed records as JSON, with their arrays beside it.

A record's keys are its dataclass's fields, and a file names no class. Where a slot takes several kinds of
record, the key "type" tells which. A key that a file lacks was added later, and takes its default.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from medmrf.runtime.arrays import Array, Floats, Ints
from medmrf.runtime.errors import InputError

ARRAY_KINDS = {Floats: "f", Ints: "iu", Array: "biuf"}


def encoded(value: Any, arrays: dict[str, Array]) -> Any:
    """Return the JSON of a value, and put its arrays in `arrays`."""
    if isinstance(value, np.ndarray):
        arrays[name := str(len(arrays))] = value
        return {"array": name}
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        value = {"type": value.stored_as, **fields} if hasattr(value, "stored_as") else fields
    if isinstance(value, dict):
        return {key: encoded(entry, arrays) for key, entry in value.items()}
    if isinstance(value, tuple):
        return [encoded(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def decoded(data: Any, kind: Any, arrays: Mapping[str, Array], slots: Mapping[Any, Sequence[str]]) -> Any:
    """Build a value of the type `kind`, or raise. `slots` names the classes that each open slot takes."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in slots:
        name = data["type"]
        if not (kind := next((one for one in map(resolve_name, slots[kind]) if one.stored_as == name), None)):
            raise InputError(f"it holds a part of the type {name}, which this medmrf does not know")
    elif origin is UnionType and arguments[1] is NoneType:
        return None if data is None else decoded(data, arguments[0], arrays, slots)
    if kind in ARRAY_KINDS:
        array = arrays[data["array"]]
        if array.dtype.kind not in ARRAY_KINDS[kind] or not np.isfinite(array).all():
            raise ValueError("it holds numbers that are not finite, or of another type")
        return array
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints, data = get_type_hints(kind), {key: data[key] for key in data if key != "type"}
        return kind(**{key: decoded(value, hints[key], arrays, slots) for key, value in data.items()})
    if origin in (dict, Mapping):
        return {key: decoded(value, arguments[1], arrays, slots) for key, value in data.items()}
    if origin is tuple and isinstance(data, list):
        kinds = arguments[:1] * len(data) if arguments[-1] is ... else arguments
        return tuple(decoded(item, own, arrays, slots) for item, own in zip(data, kinds, strict=True))
    if not (type(data) in (int, float) and math.isfinite(data) if kind is float else type(data) is kind):
        raise TypeError(f"{data!r} is no {kind}")
    return data
