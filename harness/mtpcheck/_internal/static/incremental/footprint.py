"""What some work has read of a tree, and whether another state of the tree is the same there."""

import hashlib
import marshal
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from mtpcheck._internal.static.incremental.summary_diff import is_same
from mtpcheck._internal.static.index.cache import Cache
from mtpcheck._internal.static.index.entities import Class, Module, Part
from mtpcheck._internal.static.index.index import Index
from mtpcheck._internal.static.index.journal import Journal


class Footprint(NamedTuple):
    # A module's place in the index, the key of its content, and its parts or None for all of it.
    modules: list[tuple[int, str, bytes | None]]
    names: list[list[str]]  # those asked for, in each table of the index
    digest: bytes  # of the tables' answers, and of how the modules' classes are linked


class Footprints:
    def __init__(self, index: Index, cache: Cache) -> None:
        """To be made once the hierarchy is linked, and before any work that is to be traced."""
        self._index, self._cache = index, cache
        self._places = {module: place for place, module in enumerate(index.modules)}
        self._keys = [index.keys.get(module.path, "") for module in index.modules]
        self._links = [" ".join(map(self._linking, module.classes)) for module in index.modules]
        self._answers: list[dict[str, str]] = [{} for _ in index.tables]
        self._earlier: dict[str, Module | None] = {}
        self._compared: dict[tuple[int, str, Part], bool] = {}

    @cached_property
    def surroundings(self) -> tuple[object, ...]:
        """What any work may rest on: which files there are, and all of the C++."""
        index, layout = self._index, self._index.layout
        native = [(path, index.keys.get(path)) for path in layout.native]
        python = [(module.path, module.was_read) for module in index.modules]
        return (str(index.root), layout.import_roots, python, native)

    def take(self, whole: Iterable[Module]) -> Footprint:
        """Of the work since the index last forgot. Not a line of the `whole` modules may move."""
        read: dict[Module, set[Part] | None] = {}
        for holder, attribute in list(self._index.journal.opened):
            parts = read.setdefault(holder.module, set())
            if isinstance(holder, Class):
                if parts is not None and attribute == "record":
                    parts.add(("class", holder.number))
            elif attribute in Module.WHOLE:
                read[holder.module] = None
        read.update(dict.fromkeys(whole))
        modules = [
            (place, self._keys[place], None if parts is None else _packed(module, parts))
            for module, parts in read.items()
            if module.was_read
            for place in [self._places[module]]
        ]
        names = [list(table) for table in self._index.tables]
        return Footprint(modules, names, self._digest(modules, names))

    def holds(self, footprint: Footprint) -> bool:
        """For a footprint that was taken in the same surroundings."""
        changed = [entry for entry in footprint.modules if entry[1] != self._keys[entry[0]]]
        return all(self._has_kept(*entry) for entry in changed) and (
            self._digest(footprint.modules, footprint.names) == footprint.digest
        )

    def _has_kept(self, place: int, key: str, parts: bytes | None) -> bool:
        if parts is None:
            return False
        new = self._index.modules[place]
        if key not in self._earlier:
            summary = self._cache.get(key)
            self._earlier[key] = summary and Module(Journal(), new.path, new.stem, summary)
        old = self._earlier[key]
        for part in marshal.loads(parts):
            if (place, key, part) not in self._compared:
                self._compared[place, key, part] = old is not None and is_same(part, old, new)
            if not self._compared[place, key, part]:
                return False
        return True

    def _digest(
        self, modules: list[tuple[int, str, bytes | None]], names: list[list[str]]
    ) -> bytes:
        texts = [self._links[entry[0]] for entry in modules]
        for table, known, asked in zip(self._index.tables, self._answers, names, strict=True):
            for name in asked:
                if name not in known:
                    known[name] = " ".join(map(self._address, table.whole.get(name, ())))
                texts.append(known[name])
        return hashlib.sha256("\n".join(texts).encode(errors="surrogatepass")).digest()

    def _linking(self, cls: Class) -> str:
        """Other files decide this too."""
        return ",".join(map(self._address, cls.links))

    def _address(self, entry: object) -> str:
        if type(entry) is Class:
            return f"{self._places[entry.module]}.{entry.number}"
        return str(self._places[entry] if type(entry) is Module else entry)


def _packed(module: Module, classes: set[Part]) -> bytes:
    """As bytes, since it is only looked into if the file changes."""
    return marshal.dumps([*classes, *module.parts_read])
