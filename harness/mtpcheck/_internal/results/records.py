"""Dataclasses from JSON, with an error that names the value at fault.

This runs in workers too, where no validation library can be counted on.
"""

import dataclasses
import json
import types
import typing
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

from mtpcheck._internal.errors import UsageError

T = TypeVar("T")

_hints = cache(typing.get_type_hints)


def from_json(cls: type[T], data: object, where: str = "") -> T:
    """Build `cls` from parsed JSON. Unknown keys are ignored; a misfit is a ValueError."""
    return typing.cast(T, _convert(cls, data, where))


def read_versioned(path: Path, what: str, newest: int) -> dict[str, Any]:
    """The JSON object in one of mtpcheck's files, if this release can read its format."""
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {what} {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not a whole {what}: cut short or not JSON ({error})") from None
    schema = data.get("schema") if isinstance(data, dict) else None
    if type(schema) is not int or schema < 1:
        found = "" if schema is None else f", but {schema!r:.40}; it must be a whole number"
        raise UsageError(f"{path} is not a {what}: it has no format version under 'schema'{found}")
    if schema > newest:
        raise UsageError(
            f"{path} has format version {schema}, and this mtpcheck reads up to {newest}. "
            "Upgrade mtpcheck."
        )
    return typing.cast(dict[str, Any], data)


def read_record(cls: type[T], path: Path, what: str, newest: int) -> T:
    try:
        return from_json(cls, read_versioned(path, what, newest))
    except ValueError as error:
        raise UsageError(f"{path} is not a valid {what}: {error}") from None


def _convert(hint: Any, value: Any, where: str) -> Any:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return value
    if origin in (typing.Union, types.UnionType):
        return None if value is None and type(None) in args else _convert(args[0], value, where)
    if origin is Literal and value in args:
        return value
    if origin in (list, tuple) and isinstance(value, list | tuple):
        return origin(_convert(args[0], item, f"{where}[{i}]") for i, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {key: _convert(args[1], item, f"{where}.{key}") for key, item in value.items()}
    if dataclasses.is_dataclass(hint) and isinstance(value, dict):
        return _record(hint, value, where)
    if type(value) is hint or (hint is float and type(value) is int):
        return value
    raise ValueError(f"{where.lstrip('.') or 'the top level'} cannot be {value!r:.60}")


def _record(cls: Any, data: dict[str, Any], where: str) -> Any:
    given = {}
    for field in dataclasses.fields(cls):
        inner = f"{where}.{field.name}"
        if field.name in data:
            given[field.name] = _convert(_hints(cls)[field.name], data[field.name], inner)
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{inner.lstrip('.')} is missing")
    return cls(**given)
