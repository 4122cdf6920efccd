"""Dataclasses to JSON values and back, checked against their annotations."""

import math
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

from swarmfield.geometry import SPACES, Space

T = TypeVar("T")


def to_plain(value: object) -> Any:
    if is_dataclass(value):
        plain = {field.name: to_plain(getattr(value, field.name)) for field in fields(value)}
        if isinstance(value, Space):
            plain["name"] = next(name for name, kind in SPACES.items() if type(value) is kind)
        return plain
    return [to_plain(item) for item in value] if isinstance(value, tuple) else value


def from_plain(kind: type[T], value: object, name: str) -> T:
    """Raises ValueError naming the entry that is missing or of the wrong type."""
    return cast(T, _convert(kind, value, name))


def _convert(kind: Any, value: Any, name: str) -> Any:
    origin, members = get_origin(kind), get_args(kind)
    if origin is UnionType:
        if value is None and NoneType in members:
            return None
        return _convert(type(value) if type(value) in members else members[0], value, name)
    if kind is Space and isinstance(value, dict):
        kind = SPACES.get(str(value.get("name")))
    if is_dataclass(kind) and isinstance(value, dict):
        hints = get_type_hints(kind)
        if missing := [key for key in hints if key not in value]:
            raise ValueError(f"{name} lacks {missing[0]!r}")
        entries = {key: _convert(hint, value[key], f"{name}.{key}") for key, hint in hints.items()}
        return cast(Any, kind)(**entries)
    if origin in (tuple, Sequence) and isinstance(value, list):
        return tuple(_convert(members[0], item, name) for item in value)
    if kind is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if kind is not float and type(value) is kind:
        return value
    raise ValueError(f"{name} is {str(value)[:60]}")
