"""Traces running code, and records each line that writes to a field of certain objects."""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from mtpcheck._internal.worker.engines.protocol import Array
from mtpcheck._internal.worker.laws.arrays import (
    address_range,
    bitwise_equal,
    is_array,
    view_on_host,
)

#: How many levels of nested objects a snapshot includes.
_MAX_DEPTH = 3


@dataclass(frozen=True)
class FieldValue:
    """The value of one field at one moment."""

    #: The object itself. Keeping it alive keeps its memory from being reused for another array.
    target: Any
    #: A copy of its contents.
    value: Any

    @property
    def memory(self) -> range:
        return address_range(self.target) if is_array(self.target) else range(0)

    def equals(self, other: "FieldValue") -> bool:
        if self.value is other.value:  # This also makes a NaN equal itself.
            return True
        arrays = [isinstance(field_value.value, np.ndarray) for field_value in (self, other)]
        if any(arrays):
            return all(arrays) and bitwise_equal(self.value, other.value)
        return bool(self.value == other.value)


#: The fields of an object, by their dotted names.
Snapshot = dict[str, FieldValue]


def snapshot(holder: object, earlier: Snapshot | None = None) -> Snapshot:
    """Copy every array and plain value that an object holds.

    An array that is unchanged since the `earlier` snapshot shares that snapshot's copy, because a
    workspace of many megabytes would otherwise be copied after every traced line.
    """
    fields: Snapshot = {}
    for name, value in _leaves(holder, "", _MAX_DEPTH):
        if is_array(value):
            fields[name] = FieldValue(value, _copy_of(value, (earlier or {}).get(name)))
        else:
            fields[name] = FieldValue(value, _copy_of_plain(value))
    return fields


def _leaves(value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield the arrays and plain values in `value`, each with its dotted name."""
    if is_array(value) or _is_plain(value):
        yield name, value
    elif depth:
        for key, inner in _members(value).items():
            yield from _leaves(inner, f"{name}.{key}".lstrip("."), depth - 1)


def _copy_of(array: Any, earlier: FieldValue | None) -> Array:
    current, copy = view_on_host(array), earlier and earlier.value
    if (
        isinstance(copy, np.ndarray)
        and copy.dtype == current.dtype
        and bitwise_equal(copy, current)
    ):
        return copy
    return current.copy()


def _copy_of_plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_copy_of_plain(item) for item in value]
    if isinstance(value, tuple):
        return tuple(map(_copy_of_plain, value))
    return set(value) if isinstance(value, set) else value


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple | set):
        return not hasattr(value, "_fields") and all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str | np.generic)


def _members(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if callable(value):
        return {}
    slots = [slot for cls in type(value).__mro__ for slot in getattr(cls, "__slots__", ())]
    named = {slot: getattr(value, slot, None) for slot in slots if not slot.startswith("__")}
    return {**named, **getattr(value, "__dict__", {})}


def changed_fields(before: Snapshot, after: Snapshot) -> list[str]:
    """Return the names of the fields that differ between two snapshots.

    A private field that was None is taken for a cache that is being filled, and does not count.
    """
    return [
        name
        for name, field_value in before.items()
        if not (name.rpartition(".")[2].startswith("_") and field_value.value is None)
        and (name not in after or not field_value.equals(after[name]))
    ]


@dataclass(frozen=True)
class Write:
    """A change to one field, and the line that made it."""

    #: The name under which the object was passed to `WriteTracer.hold`.
    holder: str
    field: str
    #: Whether the array or container was mutated. Otherwise the field was bound to a new object.
    in_place: bool
    after: FieldValue
    filename: str
    line: int
    function: str


class WriteTracer:
    """A context manager that checks the held objects for changes after every traced line.

    It compares values instead of hooking setters, so it also sees what a compiled operator writes.
    `should_trace` takes a file name, and says whether to trace the lines of that file.
    """

    def __init__(self, should_trace: Callable[[str], object]) -> None:
        self.writes: list[Write] = []
        self._should_trace = should_trace
        self._held: dict[str, tuple[object, Snapshot]] = {}
        #: The file, line number and function of the line that is running.
        self._current_line = ("", 0, "")
        self._previous_trace: Any = None
        self._followed: tuple[FrameType, Any] | None = None

    def hold(self, name: str, holder: object) -> None:
        """Record writes to this object from here on, under the given name."""
        self._held[name] = (holder, snapshot(holder))

    def __enter__(self) -> "WriteTracer":
        self._previous_trace = sys.gettrace()
        sys.settrace(self._on_call)
        return self

    def __exit__(self, *exception: object) -> None:
        sys.settrace(self._previous_trace)
        if self._followed:
            frame, previous_trace = self._followed
            frame.f_trace = previous_trace
        self._record_writes()

    def follow(self, frame: FrameType) -> None:
        """Trace a frame that was already running, such as the one with the `with` statement."""
        self._followed = frame, frame.f_trace
        frame.f_trace = self._on_event
        self._set_current_line(frame)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        return self._on_event if self._should_trace(frame.f_code.co_filename) else None

    def _on_event(self, frame: FrameType, event: str, argument: object) -> Any:
        self._record_writes()
        running: FrameType | None = frame
        if event == "return":  # The rest of the caller's line runs next.
            running = frame.f_back
            while running is not None and not self._should_trace(running.f_code.co_filename):
                running = running.f_back
        self._set_current_line(running or frame)
        return self._on_event

    def _set_current_line(self, frame: FrameType) -> None:
        self._current_line = (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)

    def _record_writes(self) -> None:
        """Attribute every change since the previous call to the line that has just run."""
        for name, (holder, before) in self._held.items():
            after = snapshot(holder, before)
            for field in changed_fields(before, after):
                current = after.get(field, FieldValue(None, None))
                in_place = field in after and current.target is before[field].target
                self.writes.append(Write(name, field, in_place, current, *self._current_line))
            self._held[name] = (holder, after)
