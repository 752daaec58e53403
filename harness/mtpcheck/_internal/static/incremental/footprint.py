"""Records what a batch read from a tree, and checks whether all of that is still the same."""

import hashlib
import marshal
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

from mtpcheck._internal.static.incremental.summary_diff import is_same
from mtpcheck._internal.static.index.access_log import AccessLog
from mtpcheck._internal.static.index.cache import Cache
from mtpcheck._internal.static.index.entities import Class, Module, Part
from mtpcheck._internal.static.index.index import Index
from mtpcheck._internal.static.parse.read_file import Summary


class ModuleRead(NamedTuple):
    """What was read from one module."""

    position: int  # in `Index.modules`
    cache_key: str  # of the content that the module had
    # The marshalled `Part`s, which are only unpacked if the file changes. None for the whole file.
    parts: bytes | None


class Footprint(NamedTuple):
    """Everything on which a result depends, apart from `Footprints.environment`."""

    modules: list[ModuleRead]
    names: list[list[str]]  # the names that were looked up in each table of the index
    digest: bytes  # a hash of the tables' answers, and of how the modules' classes are linked

    def to_plain(self) -> tuple[Any, ...]:
        """Convert to builtin types, for the cache."""
        return ([tuple(read) for read in self.modules], self.names, self.digest)

    @classmethod
    def from_plain(cls, plain: tuple[Any, ...]) -> "Footprint":
        modules, names, digest = plain
        return cls([tuple.__new__(ModuleRead, read) for read in modules], names, digest)


class Footprints:
    """Takes and validates footprints.

    Create it after the classes have been linked, and before any work that is to be traced.
    """

    def __init__(self, index: Index, cache: Cache) -> None:
        self._index, self._cache = index, cache
        self._positions = {module: position for position, module in enumerate(index.modules)}
        self._cache_keys = [index.cache_keys.get(module.path, "") for module in index.modules]
        # How each entry of the index's tables is written in a digest.
        self._addresses: dict[object, str] = {True: "True"}
        for module, position in self._positions.items():
            self._addresses[module] = str(position)
            for cls in module.classes:
                self._addresses[cls] = f"{position}.{cls.number}"
        self._links = [" ".join(map(self._links_of, module.classes)) for module in index.modules]
        self._table_answers: list[dict[str, str]] = [{} for _ in index.tables]
        self._old_modules: dict[str, Module | None] = {}
        self._is_same: dict[tuple[int, str, Part], bool] = {}

    @cached_property
    def environment(self) -> tuple[object, ...]:
        """What every result may depend on: which files exist, and all of the C++."""
        index, layout = self._index, self._index.layout
        native = [(path, index.cache_keys.get(path)) for path in layout.native]
        python = [(module.path, module.was_read) for module in index.modules]
        return (str(index.root), layout.import_roots, python, native)

    def take(self, whole_files: Iterable[Module]) -> Footprint:
        """The footprint of the work since the index was last reset.

        Any change to one of `whole_files` invalidates it, even one that only moves a line.
        """
        classes_read: dict[Module, set[Part] | None] = {}  # None if the whole file was read
        for holder, attribute in list(self._index.access_log.accesses):
            module = holder.module if isinstance(holder, Class) else holder
            parts = classes_read.setdefault(module, set())
            if isinstance(holder, Class):
                if parts is not None and attribute == "record":
                    parts.add(("class", holder.number))
            elif attribute in Module.WHOLE_FILE:
                classes_read[module] = None
        classes_read.update(dict.fromkeys(whole_files))
        modules = [
            self._module_read(module, parts)
            for module, parts in classes_read.items()
            if module.was_read
        ]
        names = [list(table) for table in self._index.tables]
        return Footprint(modules, names, self._digest(modules, names))

    def is_valid(self, footprint: Footprint) -> bool:
        """Whether nothing in a footprint has changed. It must come from the same `environment`."""
        return all(
            read.cache_key == self._cache_keys[read.position] or self._parts_are_same(read)
            for read in footprint.modules
        ) and (self._digest(footprint.modules, footprint.names) == footprint.digest)

    def _module_read(self, module: Module, classes: set[Part] | None) -> ModuleRead:
        position = self._positions[module]
        parts = None if classes is None else marshal.dumps([*classes, *module.parts_read])
        return ModuleRead(position, self._cache_keys[position], parts)

    def _parts_are_same(self, read: ModuleRead) -> bool:
        """For a file that has changed, compare the parts that were read with the old summary."""
        if read.parts is None:
            return False
        new = self._index.modules[read.position]
        if read.cache_key not in self._old_modules:
            stored = self._cache.get(read.cache_key)
            self._old_modules[read.cache_key] = (
                Module(AccessLog(), new.path, new.stem, Summary(*stored)) if stored else None
            )
        old = self._old_modules[read.cache_key]
        for part in marshal.loads(read.parts):
            key = (read.position, read.cache_key, part)
            if key not in self._is_same:
                self._is_same[key] = old is not None and is_same(part, old, new)
            if not self._is_same[key]:
                return False
        return True

    def _digest(self, modules: list[ModuleRead], names: list[list[str]]) -> bytes:
        texts = [self._links[read.position] for read in modules]
        address_of = self._addresses.__getitem__
        tables = zip(self._index.tables, self._table_answers, names, strict=True)
        for table, answers, looked_up in tables:
            for name in set(looked_up).difference(answers):
                answers[name] = " ".join(map(address_of, table.complete.get(name, ())))
            texts += map(answers.__getitem__, looked_up)
        return hashlib.sha256("\n".join(texts).encode(errors="surrogatepass")).digest()

    def _links_of(self, cls: Class) -> str:
        """A class's bases and subclasses as text. They can change when another file does."""
        return ",".join([self._addresses.get(link) or str(link) for link in cls.links])
