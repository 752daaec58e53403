"""One source tree: its modules, how imports find them, and where each name occurs."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from mtpcheck._internal.static.index.discover import Layout
from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.index.journal import Journal, Table
from mtpcheck._internal.static.parse import platforms
from mtpcheck._internal.worker.kernels.cuda.declarations import Declaration

_Holder = TypeVar("_Holder")


class Index:
    def __init__(
        self,
        layout: Layout,
        summaries: Mapping[str, Any],
        keys: Mapping[str, str],
        root: Path,
        contents: Mapping[str, bytes],
    ) -> None:
        self.contents = contents  # stands in for the disk, for the files that it names
        self.journal = Journal()
        self.keys = keys  # of each file's content
        self.root = root
        self._prefix = f"{root}{os.sep}"
        self.layout = layout
        self.modules: list[Module] = []
        self.skipped = [
            *layout.unreadable,
            *((path, made) for path, made in summaries.items() if isinstance(made, str)),
        ]
        self.declarations: dict[str, list[tuple[str, Declaration]]] = {}
        self._by_stem: dict[str, Module] = {}
        self._imports: dict[str, Module | None] = {}
        for path in layout.python:
            self._add(path, summaries[path])
        self._set_templates_aside()
        for path in layout.native:
            if not isinstance(summaries[path], str):
                for declaration in map(Declaration._make, summaries[path]):
                    self.declarations.setdefault(declaration.name, []).append((path, declaration))
        self.classes = [cls for module in self.modules for cls in module.classes]
        # For each name: the classes whose body defines it; the modules that call something by it,
        # that set it on another's object, and that register it as an operator.
        self.owners = Table(_by_name((cls, cls.record.members) for cls in self.classes))
        self.callers = Table(_by_name((m, m.header.called) for m in self.modules))
        self.assigners = Table(_by_name((m, m.header.assigned) for m in self.modules))
        self.registrars = Table(_by_name((m, _operator_names(m)) for m in self.modules))
        self.is_callable = Table(dict.fromkeys(self._callable_names(), (True,)))
        self.tables: list[Table[Any]] = [
            *(self.owners, self.callers, self.assigners, self.registrars, self.is_callable)
        ]

    def forget(self) -> None:
        """Start a new record of what is read."""
        self.journal.clear()
        for table in self.tables:
            table.clear()

    def _add(self, path: str, summary: Any) -> None:
        stem = path.removesuffix(".py").removesuffix(f"{os.sep}__init__")
        module = Module(self.journal, path, stem, None if isinstance(summary, str) else summary)
        module.platforms = self.platforms_of(path)
        module.content = self.contents.get(path)
        module.is_test = _is_test(self.relative(path))
        self.modules.append(module)
        self._by_stem[stem] = module
        folder = _parent(stem)
        while folder and folder not in self._by_stem and folder not in self._outermost:
            self._by_stem[folder] = Module(self.journal, folder, folder, None)
            folder = _parent(folder)

    def _set_templates_aside(self) -> None:
        """A file that only feeds a code generator is not Python that runs, however it looks."""
        made = {
            f"{_parent(module.path)}{os.sep}{module.header.generated_from}": module
            for module in self.modules
            if module.header.generated_from
        }
        for place, module in enumerate(self.modules):
            if made.get(module.path, module) is not module:
                reason = f"is the template of {Path(made[module.path].path).name}, which is checked"
                self.skipped.append((module.path, reason))
                self.modules[place] = self._by_stem[module.stem] = Module(
                    self.journal, module.path, module.stem, None
                )

    @cached_property
    def _outermost(self) -> list[str]:
        roots = self.layout.import_roots
        return [root for root in roots if not any(root.startswith(r + os.sep) for r in roots)]

    def platforms_of(self, path: str) -> int:
        """What a file's path says of its platforms. Where the tree was put says nothing."""
        roots = [root for root in self.layout.import_roots if path.startswith(root + os.sep)]
        inside = path[len(max(roots, key=len)) :] if roots else "/".join(Path(path).parts[-4:])
        return platforms.of_path(inside.replace(os.sep, "/"))

    def built_for(self, package: Module) -> int:
        """The platforms whose compiled operators a package holds: not those with one beside it."""
        mask, folder = package.platforms, _parent(package.stem)
        for word in platforms.words():
            sibling = self._by_stem.get(f"{folder}{os.sep}{word}")
            if sibling and sibling.platforms.bit_count() < package.platforms.bit_count():
                mask &= ~sibling.platforms
        return mask

    def relative(self, path: str) -> str:
        inside = path.removeprefix(self._prefix)
        return (os.path.relpath(path, self.root) if inside == path else inside).replace(os.sep, "/")

    def submodule(self, package: Module, name: str) -> Module | None:
        return self._by_stem.get(f"{package.stem}{os.sep}{name}")

    def find(self, importer: Module, level: int, dotted: str) -> Module | None:
        """The module that an import means, or None if it is not in the tree."""
        if not level and (known := self._imports.get(dotted)):
            return known
        tail = os.sep + dotted.replace(".", os.sep) if dotted else ""
        folder = _parent(importer.path)
        if level:
            for _ in range(level - 1):
                folder = _parent(folder)
            return self._by_stem.get(folder + tail)
        if dotted not in self._imports:
            found = (self._by_stem.get(root + tail) for root in self._roots)
            self._imports[dotted] = next((m for m in found if m and self._is_real(m, dotted)), None)
        if self._imports[dotted] is None and not self._in_package(folder):
            beside = self._by_stem.get(folder + tail)  # a script imports what lies next to it
            return beside if beside and beside.was_read and beside is not importer else None
        return self._imports[dotted]

    def _is_real(self, module: Module, dotted: str) -> bool:
        return module.was_read or module.path.endswith(".py") or dotted not in ("torch", "triton")

    def _in_package(self, folder: str) -> bool:
        while (module := self._by_stem.get(folder)) is not None:
            if module.was_read:
                return True
            folder = _parent(folder)
        return False

    @cached_property
    def _roots(self) -> list[str]:
        """The given roots, and the folders right under them that hold packages."""
        roots = self.layout.import_roots
        holders = {
            _parent(module.stem)
            for module in self.modules
            if module.path.endswith("__init__.py") and _parent(_parent(module.stem)) in roots
        }
        plain = [
            f for f in sorted(holders) if not self._in_package(f) and "test" not in Path(f).name
        ]
        return [*roots, *plain]

    def registrations(self, name: str) -> list[tuple[Module, tuple[Any, ...]]]:
        """Where Python registers an operator."""
        return [(m, e) for m in self.registrars[name] for e in m.header.operators if e[1] == name]

    def _callable_names(self) -> set[str]:
        """Every name under which an object or module of the tree may hold something to call."""
        names = {*self.declarations, "default"}
        names.update(self.owners.whole, self.assigners.whole, self.registrars.whole)
        for module in self.modules:
            names.update(module.header.names)
        for cls in self.classes:
            names.update(cls.record.attributes)
        return names


def _by_name(holders: Iterable[tuple[_Holder, Iterable[str]]]) -> dict[str, list[_Holder]]:
    found: dict[str, list[_Holder]] = {}
    for holder, names in holders:
        for name in names:
            found.setdefault(name, []).append(holder)
    return found


def _operator_names(module: Module) -> set[str]:
    return {entry[1] for entry in module.header.operators}


def _is_test(relative: str) -> bool:
    *folders, name = relative.split("/")
    return name.startswith("test_") or not {"test", "tests", "testing"}.isdisjoint(folders)


def _parent(path: str) -> str:
    return path.rpartition(os.sep)[0]
