"""Finds the line that last wrote a piece of state, by reading it again before every line."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from mtpcheck._internal.worker.locate.execution import Place
from mtpcheck._internal.worker.locate.request_state import Difference, StateReader


class Write(NamedTuple):
    order: int
    place: Place
    caller: Place | None


class WriteWatcher:
    """What has changed since the line before was written by that line."""

    def __init__(self, differences: Sequence[Difference], reader: StateReader) -> None:
        self._readers = [(one, reader.reader(one.name, one.moment.row)) for one in differences]
        #: Each piece has an entry for its first wrong element, and one for the whole of it.
        self._contents: dict[tuple[str, str], bytes] = {}
        self._writes: dict[tuple[str, str], Write] = {}
        self._order = count()
        self._running: tuple[Place, Place | None] | None = None
        self._in_python: Place | None = None

    def before_line(self, place: Place, caller: Place | None) -> None:
        self.look()
        self._running, self._in_python = (place, caller), place

    def before_kernel_write(self, place: Place) -> None:
        self.look()
        self._running = place, self._in_python

    def look(self) -> None:
        for key, content in self._read():
            if self._contents.setdefault(key, content) != content and self._running:
                self._contents[key] = content
                self._writes[key] = Write(next(self._order), *self._running)

    def last_write(self, name: str) -> Write | None:
        """If nothing wrote the wrong element, the last write to the piece has left it out."""
        return self._writes.get((name, "wrong")) or self._writes.get((name, "whole"))

    def _read(self) -> Iterator[tuple[tuple[str, str], bytes]]:
        for difference, read in self._readers:
            if (piece := read()) is not None:
                yield (difference.name, "whole"), piece.tobytes()
                if piece.ndim == difference.where.ndim:
                    yield (difference.name, "wrong"), difference.part_of(piece)[:1].tobytes()
