"""What some work has read of a tree, and whether another state of the tree is the same there."""

import hashlib
from functools import cached_property
from typing import NamedTuple

from mtpcheck.source._entities import Class, Module
from mtpcheck.source._index import Index


class Footprint(NamedTuple):
    modules: list[int]  # their places in the index
    names: list[list[str]]  # those asked for, in each table of the index
    digest: bytes  # of what was found there


class Footprints:
    def __init__(self, index: Index) -> None:
        """To be made once the hierarchy is linked, and before any work that is to be traced."""
        self._index = index
        self._places = {module: place for place, module in enumerate(index.modules)}
        self._states = [self._state(module) for module in index.modules]
        self._answers: list[dict[str, str]] = [{} for _ in index.tables]

    @cached_property
    def surroundings(self) -> tuple[object, ...]:
        """What any work may rest on: which files there are, and all of the C++."""
        index, layout = self._index, self._index.layout
        native = [(path, index.keys.get(path)) for path in layout.native]
        python = [(module.path, module.was_read) for module in index.modules]
        return (str(index.root), layout.import_roots, python, native)

    def take(self) -> Footprint:
        """Of the work since the index last forgot."""
        opened = self._index.journal.modules()
        modules = [self._places[module] for module in opened if module.was_read]
        names = [list(table) for table in self._index.tables]
        return Footprint(modules, names, self._digest(modules, names))

    def holds(self, footprint: Footprint) -> bool:
        """For a footprint that was taken in the same surroundings."""
        return self._digest(footprint.modules, footprint.names) == footprint.digest

    def _digest(self, modules: list[int], names: list[list[str]]) -> bytes:
        parts = [self._states[place] for place in modules]
        for table, known, asked in zip(self._index.tables, self._answers, names, strict=True):
            for name in asked:
                if name not in known:
                    known[name] = " ".join(map(self._address, table.whole.get(name, ())))
                parts.append(known[name])
        return hashlib.sha256("\n".join(parts).encode(errors="surrogatepass")).digest()

    def _state(self, module: Module) -> str:
        """Its content, and the links of its classes, which other files decide too."""
        parts = [self._index.keys.get(module.path, "")]
        for cls in module.classes:
            links = (*cls.bases, cls.base_is_guessed, *cls.subclasses)
            parts += ["|", *map(self._address, links)]
        return " ".join(parts)

    def _address(self, entry: object) -> str:
        if type(entry) is Class:
            return f"{self._places[entry.module]}.{entry.number}"
        return str(self._places[entry] if type(entry) is Module else entry)
