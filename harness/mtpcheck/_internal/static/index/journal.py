"""Notes which parts of a tree are looked at, so that a result is known to rest on no others."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

if TYPE_CHECKING:
    from mtpcheck._internal.static.index.entities import Module

_Part = TypeVar("_Part")
_Entry = TypeVar("_Entry")


class Journal:
    def __init__(self) -> None:
        self.opened: list[tuple[InModule, str]] = []  # an object, and its `noted` attribute

    def clear(self) -> None:
        for holder, name in self.opened:
            delattr(holder, name)
        self.opened.clear()


class InModule(Protocol):
    @property
    def module(self) -> Module: ...


class noted(Generic[_Part]):
    """A `cached_property` that lasts until the journal is cleared, and whose first use is noted.

    All that a module or class knows of its file lies behind one, so no check can forget to say
    what it has read. Later uses cost what a plain attribute does.
    """

    def __init__(self, fetch: Callable[[Any], _Part]) -> None:
        self._fetch = fetch

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, holder: InModule, owner: type | None = None) -> _Part:
        part = self._fetch(holder)
        setattr(holder, self._name, part)
        holder.module.journal.opened.append((holder, self._name))
        return part


class Table(dict[str, Sequence[_Entry]]):
    """`table[name]` is what the whole tree has under a name. The keys are the names asked for."""

    def __init__(self, whole: Mapping[str, Sequence[_Entry]]) -> None:
        self.whole = whole

    def __missing__(self, name: str) -> Sequence[_Entry]:
        entries = self[name] = self.whole.get(name, ())
        return entries
