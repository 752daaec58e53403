"""Logs which parts of the index are read, so that a result is known to depend on no others."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

_Value = TypeVar("_Value")
_Entry = TypeVar("_Entry")


class AccessLog:
    """The `logged_property` attributes that have been read since the log was last cleared."""

    def __init__(self) -> None:
        self.accesses: list[tuple[Any, str]] = []  # the object, and the attribute's name
        # While this is set, lookups across the tree leave out what its tests define and do.
        self.hides_tests = False

    def clear(self) -> None:
        for holder, attribute in self.accesses:
            delattr(holder, attribute)
        self.accesses.clear()


class _HasAccessLog(Protocol):
    access_log: AccessLog


class logged_property(Generic[_Value]):
    """A `cached_property` that logs its first use, and is cached until the log is cleared.

    Everything that a module or class knows about its file is behind such a property, so a check
    cannot forget to declare what it has read. Later uses cost the same as a plain attribute.
    """

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute = compute

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, holder: _HasAccessLog, owner: type | None = None) -> _Value:
        value = self._compute(holder)
        setattr(holder, self._name, value)
        holder.access_log.accesses.append((holder, self._name))
        return value


class NameTable(dict[str, Sequence[_Entry]]):
    """A tree-wide lookup table that logs its queries.

    `table[name]` gives the entries for any name. The dictionary's own keys are the names that have
    been asked for, and `complete` gives access to the entries without logging.
    """

    def __init__(self, complete: Mapping[str, Sequence[_Entry]], log: AccessLog) -> None:
        self.complete, self._log = complete, log

    def __missing__(self, name: str) -> Sequence[_Entry]:
        entries = self.complete.get(name, ())
        if self._log.hides_tests:
            entries = [entry for entry in entries if not getattr(entry, "is_test", False)]
        self[name] = entries
        return entries

    def with_tests(self, name: str) -> Sequence[_Entry]:
        """The entries for a name, even while tests are hidden."""
        self[name]  # logs the query
        return self.complete.get(name, ())
