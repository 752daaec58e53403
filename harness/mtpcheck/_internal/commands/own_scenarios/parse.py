"""Builds a scenario from what a user wrote. Every error names the key, and what it may be.

Stored files are read by `results.records`, which must accept the keys of later releases. Here an
unknown key is most likely a typo, and ignoring it would play another scenario than was meant.
"""

import json
import types
import typing
from dataclasses import MISSING, fields, is_dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any, Literal

from mtpcheck._internal.commands.own_scenarios.limits import LENGTHS, RANGES, Range
from mtpcheck._internal.scenarios.params import Bias

_type_hints = cache(typing.get_type_hints)

_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
#: The names that engines have for some of the keys.
_SYNONYMS = {
    "num_speculative_tokens": "drafts",
    "max_new_tokens": "max_tokens",
    "max_model_len": "max_len",
    "max_num_seqs": "max_seqs",
    "enable_prefix_caching": "prefix_cache",
    "chunked_prefill": "chunk",
    "enable_chunked_prefill": "chunk",
    "prompt_token_ids": "prompt",
    "sampling_params": "params",
}


def parse_scenario(scenario_type: type[Any], data: object) -> Any:
    """Build a scenario from parsed JSON or TOML. Raises ValueError."""
    return _convert(scenario_type, data, "", "")


def _convert(hint: Any, value: Any, key: str, field: str) -> Any:
    """`key` is the value's place in the file, and `field` is its name in the tables of limits."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):  # The only union is `X | None`.
        return None if value is None else _convert(args[0], value, key, field)
    if origin is Literal:
        if value not in args:
            raise _wrong(key, value, f"one of {', '.join(args)}")
        return value
    if origin is tuple:
        return _convert_list(args[0], value, key, field)
    if is_dataclass(hint):
        return _convert_object(hint, value, key)
    if hint is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not hint and not (hint is float and type(value) is int):
        raise _wrong(key, value, _TYPE_NAMES[hint])
    if hint in (int, float) and not (allowed := RANGES.get(field.rstrip("[]"), Range())).holds(
        value
    ):
        raise _wrong(key, value, str(allowed))
    return hint(value)


def _convert_list(item_type: Any, value: Any, key: str, field: str) -> tuple[Any, ...]:
    if item_type is Bias and isinstance(value, dict):  # as in OpenAI's API
        value = [
            {"token": int(token) if str(token).isdecimal() else token, "amount": amount}
            for token, amount in value.items()
        ]
    if not isinstance(value, list | tuple):
        raise _wrong(key, value, "a list")
    if not (allowed := LENGTHS.get(field, Range())).holds(len(value)):
        raise ValueError(f"{key} has {len(value)} items, but it must have {allowed}")
    items = tuple(
        _convert(item_type, item, f"{key}[{index}]", f"{field}[]")
        for index, item in enumerate(value)
    )
    if item_type is Bias and len({bias.token for bias in items}) < len(items):
        raise ValueError(f"{key} names a token twice, and engines do not agree on what that means")
    return items


def _convert_object(cls: Any, data: Any, key: str) -> Any:
    hints, prefix = _type_hints(cls), f"{key}." if key else ""
    if not isinstance(data, dict):
        raise _wrong(
            key or "the scenario", data, f"an object with keys such as {next(iter(hints))}"
        )
    for name in data:
        if name not in hints:
            raise ValueError(f"{prefix}{name:.60} is not a known key. {_advice(cls, name, prefix)}")
    for field in fields(cls):
        if field.name not in data and field.default is field.default_factory is MISSING:
            raise ValueError(f"{prefix}{field.name} is missing")
    arguments = {
        name: _convert(hints[name], value, prefix + name, f"{cls.__name__}.{name}")
        for name, value in data.items()
    }
    try:
        return cls(**arguments)
    except ValueError as error:  # The values are each in range, but do not go together.
        raise ValueError(f"{key}: {error}" if key else str(error)) from None


def _advice(cls: Any, unknown: str, prefix: str) -> str:
    """Suggest the nearest key. It may belong one level down, as `temperature` in `params` does."""
    hints, places = _type_hints(cls), dict[str, str]()
    for name, hint in hints.items():
        inner = next(iter(typing.get_args(hint)), hint)
        if isinstance(inner, type) and is_dataclass(inner):
            index = "[0]" if typing.get_origin(hint) is tuple else ""
            places |= {own: f"{name}{index}.{own}" for own in typing.get_type_hints(inner)}
    own_keys = [*hints] if prefix else [*hints, "law", "description"]
    places |= {name: name for name in own_keys}
    wanted = unknown.lower().replace("-", "_")
    if nearest := get_close_matches(_SYNONYMS.get(wanted, wanted), places, n=1):
        return f"Did you mean {prefix}{places[nearest[0]]}?"
    return f"The keys here are {', '.join(own_keys)}."


def _wrong(key: str, value: object, allowed: str) -> ValueError:
    shown = json.dumps(value, default=str, ensure_ascii=False)
    shown = shown if len(shown) <= 60 else f"{shown[:57]}..."
    return ValueError(f"{key} is {shown}, but it must be {allowed}")
