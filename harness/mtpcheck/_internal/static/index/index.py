"""The index of a source tree: its modules, how imports find them, and where names occur."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mtpcheck._internal.static.index.access_log import AccessLog, NameTable
from mtpcheck._internal.static.index.discover import Layout
from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.index.load import LoadedFiles
from mtpcheck._internal.static.parse import ir, platforms
from mtpcheck._internal.static.parse.read_file import Summary
from mtpcheck._internal.worker.kernels.cuda.declarations import Declaration

_Holder = TypeVar("_Holder")
# An import statement, or a dotted name in a string, as in a registry of lazily loaded classes.
_IMPORT = re.compile(
    rb"\n[ \t]*(?:from|import) [^(\n#]*(?:\([^)]*)?|[\"']\w*\.[\w.:]+(?<!\.py)[\"']"
)


class NativeDeclaration(NamedTuple):
    """An operator's declaration, and the C++ file that holds it."""

    path: str
    declaration: Declaration


class Index:
    """All modules of a tree, with tables that say in which of them a name occurs."""

    def __init__(
        self, layout: Layout, files: LoadedFiles, root: Path, contents: Mapping[str, bytes]
    ) -> None:
        self.contents = contents  # overrides the disk, for the files that it names
        self.access_log = AccessLog()
        self.cache_keys = files.cache_keys
        self.root = root
        self._prefix = f"{root}{os.sep}"
        self.layout = layout
        self.modules: list[Module] = []
        self.skipped = [*layout.unreadable, *files.unreadable.items()]  # path and reason
        self.templates: list[tuple[str, str]] = []  # likewise, but these never run
        self.declarations: dict[str, list[NativeDeclaration]] = {}  # by operator name
        self._by_stem: dict[str, Module] = {}
        self._imports: dict[str, Module | None] = {}
        for path in layout.python:
            self._add(path, files.summaries.get(path))
        self._skip_templates()
        for path in layout.native:
            for declaration in files.declarations.get(path, ()):
                entry = NativeDeclaration(path, declaration)
                self.declarations.setdefault(declaration.name, []).append(entry)
        modules = self.modules
        self.classes = [cls for module in modules for cls in module.classes]
        # The classes whose body defines a name.
        self.definers = self._table((cls, cls.record.members) for cls in self.classes)
        # The classes whose methods store a name on `self`.
        self.storers = self._table((cls, cls.record.attributes) for cls in self.classes)
        # The modules that call something by a name.
        self.callers = self._table((module, module.header.called) for module in modules)
        # The modules that set an attribute of a name on an object other than `self`.
        self.assigners = self._table((module, module.header.assigned) for module in modules)
        # The modules that set it by `setattr` or the like. See `ir.Header`.
        self.indirect_assigners = self._table((m, m.header.assigned_indirectly) for m in modules)
        # The modules that store an item under a name.
        self.key_storers = self._table((module, module.header.stored_keys) for module in modules)
        # The modules that register an operator under a name.
        self.registrars = self._table((module, _operator_names(module)) for module in modules)
        # Not empty if anything in the tree could be called by a name.
        self.is_callable = NameTable(self._callable_names(), self.access_log)
        self.tables: list[NameTable[Any]] = [
            *(self.definers, self.callers, self.assigners, self.registrars, self.is_callable),
            *(self.storers, self.indirect_assigners, self.key_storers),
        ]

    def _table(self, holders: Iterable[tuple[_Holder, Iterable[str]]]) -> NameTable[_Holder]:
        """Invert a list of the names in each class or module."""
        by_name: dict[str, list[_Holder]] = {}
        for holder, names in holders:
            for name in names:
                if name in by_name:
                    by_name[name].append(holder)
                else:
                    by_name[name] = [holder]
        return NameTable(by_name, self.access_log)

    def reset(self) -> None:
        """Clear the log of what has been read."""
        self.access_log.clear()
        for table in self.tables:
            table.clear()

    def _add(self, path: str, summary: Summary | None) -> None:
        """Add a file, and an empty module for each folder above it that has none yet."""
        stem = path.removesuffix(".py").removesuffix(f"{os.sep}__init__")
        module = Module(self.access_log, path, stem, summary, _is_test(self.relative(path)))
        module.platforms = self.platforms_of(path)
        module.content = self.contents.get(path)
        self.modules.append(module)
        self._by_stem[stem] = module
        folder = _parent(stem)
        while folder and folder not in self._by_stem and folder not in self._outermost_roots:
            self._by_stem[folder] = Module(self.access_log, folder, folder, None)
            folder = _parent(folder)

    def _skip_templates(self) -> None:
        """Leave out the files that are input to a code generator, and that no code imports."""
        output_of = {
            f"{_parent(module.path)}{os.sep}{module.header.generated_from}": module
            for module in self.modules
            if module.header.generated_from
        }
        templates = {m.path for m in self.modules if output_of.get(m.path, m) is not m}
        imported = {
            word
            for module in (self.modules if templates else ())
            if module.path not in templates
            for statement in _IMPORT.findall(b"\n" + module.source())
            for word in re.findall(r"\w+", statement.decode(errors="replace"))
        }
        for position, module in enumerate(self.modules):
            if module.path in templates and Path(module.stem).name not in imported:
                generated = Path(output_of[module.path].path).name
                reason = f"is the template of {generated}, which is checked"
                self.templates.append((module.path, reason))
                self.modules[position] = self._by_stem[module.stem] = Module(
                    self.access_log, module.path, module.stem, None
                )

    @cached_property
    def _outermost_roots(self) -> list[str]:
        roots = self.layout.import_roots
        return [
            root for root in roots if not any(root.startswith(other + os.sep) for other in roots)
        ]

    def platforms_of(self, path: str) -> int:
        """The platforms that a file's path names. Folders above the tree do not count."""
        for prefix in self._root_prefixes:
            if path.startswith(prefix):
                return platforms.of_path(path[len(prefix) :].replace(os.sep, "/"))
        return platforms.of_path("/".join(Path(path).parts[-4:]))

    @cached_property
    def _root_prefixes(self) -> list[str]:
        """The import roots with a trailing separator, innermost first."""
        return sorted((root + os.sep for root in self.layout.import_roots), key=len, reverse=True)

    def built_for(self, package: Module) -> int:
        """The platforms whose compiled operators a package holds.

        A platform that has a package of its own beside this one, such as `ops/metax` beside
        `ops/gpu`, is left out.
        """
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
        """The module that an import refers to, or None if it is not in the tree."""
        if not level and (known := self._imports.get(dotted)):
            return known
        tail = os.sep + dotted.replace(".", os.sep) if dotted else ""
        folder = _parent(importer.path)
        if level:
            for _ in range(level - 1):
                folder = _parent(folder)
            return self._by_stem.get(folder + tail)
        if dotted not in self._imports:
            candidates = (self._by_stem.get(root + tail) for root in self._search_roots)
            self._imports[dotted] = next(
                (
                    module
                    for module in candidates
                    if module and self._is_import_target(module, dotted)
                ),
                None,
            )
        if self._imports[dotted] is None and not self._in_package(folder):
            beside = self._by_stem.get(folder + tail)  # a script imports what lies next to it
            return beside if beside and beside.was_read and beside is not importer else None
        return self._imports[dotted]

    def _is_import_target(self, module: Module, dotted: str) -> bool:
        """False for a plain folder named `torch` or `triton`, which does not hide the library."""
        return module.was_read or module.path.endswith(".py") or dotted not in ("torch", "triton")

    def in_package(self, module: Module) -> bool:
        """False for a script, which imports what lies next to it first."""
        return self._in_package(_parent(module.path))

    def _in_package(self, folder: str) -> bool:
        while (module := self._by_stem.get(folder)) is not None:
            if module.was_read:
                return True
            folder = _parent(folder)
        return False

    @cached_property
    def _search_roots(self) -> list[str]:
        """The import roots, and the folders directly under them that hold packages."""
        roots = self.layout.import_roots
        parents = {
            _parent(module.stem)
            for module in self.modules
            if module.path.endswith("__init__.py") and _parent(_parent(module.stem)) in roots
        }
        source_folders = [
            folder
            for folder in sorted(parents)
            if not self._in_package(folder) and "test" not in Path(folder).name
        ]
        return [*roots, *source_folders]

    def registrations(self, name: str) -> list[tuple[Module, ir.Registration]]:
        """The places where Python code registers an operator."""
        return [
            (module, registration)
            for module in self.registrars[name]
            for registration in module.header.operators
            if registration.name == name
        ]

    def _callable_names(self) -> dict[str, tuple[bool]]:
        """Every name under which an object or module of the tree may hold something to call."""
        names = chain(
            ("default",),
            self.declarations,
            self.definers.complete,
            self.assigners.complete,
            self.registrars.complete,
            *(module.header.names for module in self.modules),
            *(cls.record.attributes for cls in self.classes),
        )
        return dict.fromkeys(names, (True,))


def _operator_names(module: Module) -> set[str]:
    return {registration.name for registration in module.header.operators}


def _is_test(relative: str) -> bool:
    *folders, name = relative.split("/")
    is_named = name.startswith("test_") or name.endswith("_test.py") or name == "conftest.py"
    return is_named or not {"test", "tests", "testing"}.isdisjoint(folders)


def _parent(path: str) -> str:
    return path.rpartition(os.sep)[0]
