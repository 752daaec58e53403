"""Watches objects while code runs, and records each line that writes to one of their fields."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from mtpcheck._internal.worker.laws.arrays import is_array, memory, same, to_numpy

_DEPTH = 3


@dataclass(frozen=True)
class Cell:
    """One field at one moment."""

    target: Any  # the object itself, kept alive so that its memory is not given to another
    value: Any

    @property
    def memory(self) -> range:
        return memory(self.target) if is_array(self.target) else range(0)

    def equals(self, other: "Cell") -> bool:
        arrays = [isinstance(cell.value, np.ndarray) for cell in (self, other)]
        if any(arrays):
            return all(arrays) and same(self.value, other.value)
        return self.value is other.value or bool(self.value == other.value)  # NaN stays NaN


Snapshot = dict[str, Cell]


def snapshot(holder: object) -> Snapshot:
    """Every array and plain value that an object holds, by its dotted name."""
    cells: Snapshot = {}
    _collect(holder, "", cells, _DEPTH)
    return cells


def _collect(value: Any, name: str, cells: Snapshot, depth: int) -> None:
    if is_array(value):
        cells[name] = Cell(value, to_numpy(value))
    elif _is_plain(value):
        cells[name] = Cell(value, list(value) if isinstance(value, list) else value)
    elif depth:
        for key, inner in _members(value).items():
            _collect(inner, f"{name}.{key}".lstrip("."), cells, depth - 1)


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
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
    """The fields that differ. A private one that was None is a cache being filled."""
    return [
        name
        for name, cell in before.items()
        if not (name.rpartition(".")[2].startswith("_") and cell.value is None)
        and (name not in after or not cell.equals(after[name]))
    ]


@dataclass(frozen=True)
class Write:
    holder: str
    field: str
    in_place: bool  # into the array's memory; otherwise the field was given a new object
    cell: Cell  # the field after the write
    filename: str
    line: int
    function: str


class Watch:
    """A context in which every traced line is followed by a look at the held objects.

    Looking at values, and not hooking setters, also sees what a compiled operator writes.
    """

    def __init__(self, traced: Callable[[str], object]) -> None:
        self.writes: list[Write] = []
        self._traced = traced
        self._held: dict[str, tuple[object, Snapshot]] = {}
        self._line = ("", 0, "")
        self._outer: Any = None
        self._followed: tuple[FrameType, Any] | None = None

    def hold(self, name: str, holder: object) -> None:
        self._held[name] = (holder, snapshot(holder))

    def __enter__(self) -> "Watch":
        self._outer = sys.gettrace()
        sys.settrace(self._on_call)
        return self

    def __exit__(self, *exception: object) -> None:
        sys.settrace(self._outer)
        if self._followed:
            frame, earlier = self._followed
            frame.f_trace = earlier
        self._look()

    def follow(self, frame: FrameType) -> None:
        """Trace a frame that was already running, such as the one with the `with` statement."""
        self._followed = frame, frame.f_trace
        frame.f_trace = self._on_event
        self._stand_at(frame)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        return self._on_event if self._traced(frame.f_code.co_filename) else None

    def _on_event(self, frame: FrameType, event: str, argument: object) -> Any:
        self._look()
        at: FrameType | None = frame
        if event == "return":  # what follows is the rest of the caller's line
            at = frame.f_back
            while at is not None and not self._traced(at.f_code.co_filename):
                at = at.f_back
        self._stand_at(at or frame)
        return self._on_event

    def _stand_at(self, frame: FrameType) -> None:
        self._line = (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)

    def _look(self) -> None:
        for name, (holder, before) in self._held.items():
            after = snapshot(holder)
            for field in changed_fields(before, after):
                cell = after.get(field, Cell(None, None))
                mutable = is_array(cell.target) or isinstance(cell.target, list)
                in_place = mutable and cell.target is before[field].target
                self.writes.append(Write(name, field, in_place, cell, *self._line))
            self._held[name] = (holder, after)
