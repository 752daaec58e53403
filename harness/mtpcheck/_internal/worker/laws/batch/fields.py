"""Finds an engine's per-request fields by reflection, and reads and marks their rows.

A field is an array, list or dict with an entry for each row of the batch.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mtpcheck._internal.scenarios.batch import CAPACITY
from mtpcheck._internal.worker.laws.arrays import address_range, is_array, overlap, to_numpy

#: How many levels of nested objects are searched for fields.
_MAX_DEPTH = 6
#: The value of a row for which a list or dict has no entry.
ABSENT = "<no entry>"
#: Stands for a NaN in a list or dict, because a NaN does not equal itself.
_NAN = "<NaN>"


@dataclass(frozen=True)
class Field:
    """The path to one field. It stays valid after a reset of the batch, which makes new objects."""

    #: A key of `BatchDriver.holders`.
    holder: str
    #: The attribute names and list indices that lead from the holder to the field.
    path: tuple[str | int, ...]

    @cached_property
    def name(self) -> str:
        steps = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in self.path)
        return f"{self.holder}{steps}".lstrip(".")

    def owner(self, holders: Mapping[str, object]) -> Any:
        """Return the object of which this field is an attribute."""
        last = max(i for i, step in enumerate(self.path) if isinstance(step, str))
        return _follow(holders[self.holder], self.path[:last])

    def length(self, holders: Mapping[str, object]) -> int:
        value = _follow(holders[self.holder], self.path)
        return 0 if value is None else len(value)

    def is_list_of(self, length: int, holders: Mapping[str, object]) -> bool:
        value = _follow(holders[self.holder], self.path)
        return isinstance(value, list) and len(value) == length

    def is_longer_array(self, holders: Mapping[str, object]) -> bool:
        """Say whether the field is an array with more rows than the batch has."""
        value = _follow(holders[self.holder], self.path)
        return is_array(value) and len(value) > CAPACITY

    def read(self, holders: Mapping[str, object]) -> list[Any]:
        """Return a copy of every row."""
        value = _follow(holders[self.holder], self.path)
        rows: list[Any]
        if is_array(value):
            rows = [np.asarray(row) for row in to_numpy(value)]
        elif isinstance(value, dict):
            rows = [_comparable_copy(value.get(slot, ABSENT)) for slot in range(CAPACITY)]
        else:
            rows = [_comparable_copy(item) for item in (value or ())]
        return (rows + [ABSENT] * CAPACITY)[:CAPACITY]

    def mark(self, holders: Mapping[str, object], slot: int, number: int) -> None:
        """Write a marker to a row: a recognisable value that stands for request `number`.

        Markers let the law follow a field in which the engine gives all requests the same value. In
        an array, only the first cell of the row is marked, because an engine may move a ragged row
        only up to its length.
        """
        value = _follow(holders[self.holder], self.path)
        if is_array(value):
            cell = (slot, *[0] * (len(value.shape) - 1))
            value[cell] = bool(number % 2) if "bool" in str(value.dtype) else 100 + number
        elif isinstance(value, list) and slot < len(value):
            value[slot] = _marker_like(value[slot], number)


class _Candidate(NamedTuple):
    path: tuple[str | int, ...]
    value: object


def find_fields(
    holders: Mapping[str, object], is_engine_object: Callable[[object], bool]
) -> list[Field]:
    """Find everything that may have a row for each request. Views of one buffer count once."""
    fields: list[Field] = []
    claimed_memory: list[range] = []
    seen = {id(holder) for holder in holders.values()}
    for name, holder in holders.items():
        found = list(_walk(holder, (), is_engine_object, seen))
        for path, value in sorted(found, key=lambda candidate: _view_preference(candidate.value)):
            if is_array(value):
                span = address_range(value)
                if not span or any(overlap(span, other) for other in claimed_memory):
                    continue
                claimed_memory.append(span)
            fields.append(Field(name, path))
    return fields


def _view_preference(value: Any) -> tuple[bool, bool]:
    """Return a sort key that decides which of several views of one buffer is kept.

    A view with rows comes before a flat buffer, and a NumPy view before the tensor behind it,
    because those are the views that the engine's code for moving rows uses.
    """
    return is_array(value) and len(value) != CAPACITY, not isinstance(value, np.ndarray)


def _walk(
    value: Any,
    path: tuple[str | int, ...],
    is_engine_object: Callable[[object], bool],
    seen: set[int],
) -> Iterator[_Candidate]:
    if path and id(value) in seen:
        return
    seen.add(id(value))
    if is_array(value):
        if len(value.shape) and value.shape[0] >= CAPACITY:
            yield _Candidate(path, value)
    elif isinstance(value, dict):
        if all(type(key) is int and 0 <= key < CAPACITY for key in value):
            yield _Candidate(path, value)
    elif isinstance(value, list) and (
        len(value) >= CAPACITY or not _is_list_of_holders(value, is_engine_object)
    ):
        yield _Candidate(path, value)
    elif len(path) < _MAX_DEPTH:
        for step, inner in _members(value, path, is_engine_object):
            yield from _walk(inner, (*path, step), is_engine_object, seen)


def _is_list_of_holders(items: list[Any], is_engine_object: Callable[[object], bool]) -> bool:
    """Say whether the items have rows themselves, like the block tables of the KV cache groups."""
    return bool(items) and all(is_array(item) or is_engine_object(item) for item in items)


def _members(
    value: Any, path: tuple[str | int, ...], is_engine_object: Callable[[object], bool]
) -> list[tuple[str | int, object]]:
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if (not path or is_engine_object(value)) and not type(value).__name__.endswith("Config"):
        return list(getattr(value, "__dict__", {}).items())
    return []


def _follow(value: Any, path: tuple[str | int, ...]) -> Any:
    """Return the value at the end of a path, or None if the engine has not created it yet."""
    for step in path:
        if isinstance(step, str):
            value = getattr(value, step, None)
        else:
            value = value[step] if value and step < len(value) else None
    return value


class _Identity:
    """Compares an object by identity, and keeps it alive so that its `id` is not reused."""

    def __init__(self, target: object) -> None:
        self._target = target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._target is self._target

    def __repr__(self) -> str:
        return f"<{type(self._target).__name__}>"


def _comparable_copy(value: Any) -> Any:
    if isinstance(value, float) and math.isnan(value):
        return _NAN
    if value is None or isinstance(value, bool | int | float | str | bytes):
        return value
    if is_array(value) or isinstance(value, np.generic):
        return _comparable_copy(value.tolist())
    if isinstance(value, dict):
        return {key: _comparable_copy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_comparable_copy(item) for item in value]
    return set(value) if isinstance(value, set) else _Identity(value)


def _marker_like(old: Any, number: int) -> Any:
    """Return a marker with the same builtin type as the value that it replaces.

    A subclass, such as an enum or a named tuple, would refuse to be made from a marker.
    """
    if isinstance(old, bool):
        return bool(number % 2)
    marker = 100 + number
    markers = ([marker], (marker,), {marker}, {"mark": marker}, float(marker), str(marker))
    return next((like for like in markers if isinstance(old, type(like))), marker)
