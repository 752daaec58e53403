"""Per-request fields, found by reflection: arrays, lists and dicts with an entry for each row."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mtpcheck._internal.scenarios.batch import CAPACITY
from mtpcheck._internal.worker.laws.arrays import is_array, memory, overlap, to_numpy

_DEPTH = 6
ABSENT = "<no entry>"


@dataclass(frozen=True)
class Field:
    """The way from a holder to one field. It outlives a reset, which makes new objects."""

    holder: str
    path: tuple[str | int, ...]

    @cached_property
    def name(self) -> str:
        steps = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in self.path)
        return f"{self.holder}{steps}".lstrip(".")

    def owner(self, holders: Mapping[str, object]) -> Any:
        """The object of which this field is an attribute."""
        last = max(i for i, step in enumerate(self.path) if isinstance(step, str))
        return _follow(holders[self.holder], self.path[:last])

    def length(self, holders: Mapping[str, object]) -> int:
        value = _follow(holders[self.holder], self.path)
        return 0 if value is None else len(value)

    def is_list_of(self, length: int, holders: Mapping[str, object]) -> bool:
        value = _follow(holders[self.holder], self.path)
        return isinstance(value, list) and len(value) == length

    def is_longer_array(self, holders: Mapping[str, object]) -> bool:
        value = _follow(holders[self.holder], self.path)
        return is_array(value) and len(value) > CAPACITY

    def read(self, holders: Mapping[str, object]) -> list[Any]:
        """A copy of every row."""
        value = _follow(holders[self.holder], self.path)
        rows: list[Any]
        if is_array(value):
            rows = [np.asarray(row) for row in to_numpy(value)]
        elif isinstance(value, dict):
            rows = [_plain(value.get(slot, ABSENT)) for slot in range(CAPACITY)]
        else:
            rows = [_plain(item) for item in (value or ())]
        return (rows + [ABSENT] * CAPACITY)[:CAPACITY]

    def mark(self, holders: Mapping[str, object], slot: int, number: int) -> None:
        """Give a row a value that stands for `number`.

        Only the first cell of an array's row is marked, as engines may move a ragged row up to
        its length and no further.
        """
        value = _follow(holders[self.holder], self.path)
        if is_array(value):
            cell = (slot, *[0] * (len(value.shape) - 1))
            value[cell] = bool(number % 2) if "bool" in str(value.dtype) else 100 + number
        elif isinstance(value, list) and slot < len(value):
            value[slot] = _like(value[slot], number)


def find_fields(holders: Mapping[str, object], is_engines: Callable[[object], bool]) -> list[Field]:
    """All that may have a row for each request. Of two views of one buffer, one is kept."""
    fields: list[Field] = []
    taken: list[range] = []
    seen = {id(holder) for holder in holders.values()}
    for name, holder in holders.items():
        found = list(_walk(holder, (), is_engines, seen))
        for path, value in sorted(found, key=lambda pair: _rank(pair[1])):
            if is_array(value):
                span = memory(value)
                if not span or any(overlap(span, other) for other in taken):
                    continue
                taken.append(span)
            fields.append(Field(name, path))
    return fields


def _rank(value: Any) -> tuple[bool, bool]:
    """Rows come before a flat buffer, and a NumPy view before the tensor behind it, as the code
    that moves rows names those."""
    return is_array(value) and len(value) != CAPACITY, not isinstance(value, np.ndarray)


def _walk(
    value: Any, path: tuple[str | int, ...], is_engines: Callable[[object], bool], seen: set[int]
) -> Iterator[tuple[tuple[str | int, ...], object]]:
    if path and id(value) in seen:
        return
    seen.add(id(value))
    if is_array(value):
        if len(value.shape) and value.shape[0] >= CAPACITY:
            yield path, value
    elif isinstance(value, dict):
        if all(type(key) is int and 0 <= key < CAPACITY for key in value):
            yield path, value
    elif isinstance(value, list) and (len(value) >= CAPACITY or not _nests(value, is_engines)):
        yield path, value
    elif len(path) < _DEPTH:
        for step, inner in _members(value, path, is_engines):
            yield from _walk(inner, (*path, step), is_engines, seen)


def _nests(items: list[Any], is_engines: Callable[[object], bool]) -> bool:
    """Whether this lists things that have rows themselves, such as a table for each KV group."""
    return bool(items) and all(is_array(item) or is_engines(item) for item in items)


def _members(
    value: Any, path: tuple[str | int, ...], is_engines: Callable[[object], bool]
) -> list[tuple[str | int, object]]:
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if (not path or is_engines(value)) and not type(value).__name__.endswith("Config"):
        return list(getattr(value, "__dict__", {}).items())
    return []


def _follow(value: Any, path: tuple[str | int, ...]) -> Any:
    """What lies at the end of a path, or None while the engine has not made it yet."""
    for step in path:
        if isinstance(step, str):
            value = getattr(value, step, None)
        else:
            value = value[step] if value and step < len(value) else None
    return value


class _Identity:
    """An object that is compared by who it is. It is kept alive, so its id stays its own."""

    def __init__(self, target: object) -> None:
        self._target = target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._target is self._target

    def __repr__(self) -> str:
        return f"<{type(self._target).__name__}>"


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str | bytes):
        return value
    if is_array(value) or isinstance(value, np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return set(value) if isinstance(value, set) else _Identity(value)


def _like(old: Any, number: int) -> Any:
    """A mark of the type that the row has now."""
    if isinstance(old, bool):
        return bool(number % 2)
    if isinstance(old, list | tuple | set):
        return type(old)([100 + number])
    if isinstance(old, dict):
        return {"mark": 100 + number}
    return type(old)(100 + number) if isinstance(old, int | float | str) else 100 + number
