"""Builds dataclasses from JSON, with errors that name the invalid value.

Workers use this module too, and an engine's environment may have no validation library.
"""

import dataclasses
import json
import types
import typing
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import check_nesting

T = TypeVar("T")

_type_hints = cache(typing.get_type_hints)


def from_json(cls: type[T], data: object, where: str = "") -> T:
    """Build `cls` from parsed JSON.

    Unknown keys are ignored. A value that is missing or has the wrong type raises a `ValueError`
    with the value's path, which starts with `where`.
    """
    return typing.cast(T, _convert(cls, data, where))


def read_versioned(path: Path, what: str, newest: int) -> dict[str, Any]:
    """Read the JSON object in one of mtpcheck's files, and check its format version.

    `what` names the kind of file in errors. `newest` is the latest version that this release reads.
    """
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {what} {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not a whole {what}: cut short or not JSON ({error})") from None
    try:
        check_nesting(data)
    except ValueError as error:
        raise UsageError(f"{path} is not a valid {what}: {error}") from None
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
    """Read one of mtpcheck's files as a `cls`. Any problem with the file raises a `UsageError`."""
    try:
        return from_json(cls, read_versioned(path, what, newest))
    except ValueError as error:
        raise UsageError(f"{path} is not a valid {what}: {error}") from None


def _convert(hint: Any, value: Any, where: str) -> Any:
    """Convert a JSON value to the type `hint`. The only union that is supported is `X | None`."""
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
        return _build_dataclass(hint, value, where)
    if type(value) is hint or (hint is float and type(value) is int):
        return value
    raise ValueError(f"{where.lstrip('.') or 'the top level'} cannot be {value!r:.60}")


def _build_dataclass(cls: Any, data: dict[str, Any], where: str) -> Any:
    arguments = {}
    for field in dataclasses.fields(cls):
        field_path = f"{where}.{field.name}"
        if field.name in data:
            arguments[field.name] = _convert(
                _type_hints(cls)[field.name], data[field.name], field_path
            )
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{field_path.lstrip('.')} is missing")
    return cls(**arguments)
