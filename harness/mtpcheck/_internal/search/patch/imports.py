"""Follows the imports between an engine's files, as their source states them."""

import ast
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

#: Parsing only these statements is far quicker than parsing whole files.
_IMPORT = re.compile(r"^[ \t]*((?:from [\w.]+ )?import (?:\([^)]*\)|[^\n]*))", re.MULTILINE)


class ImportGraph:
    """Paths start from `root`, which holds the engine's package."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._imported: dict[str, set[str]] = {}

    def belongs_to(self, path: str, module: str) -> bool:
        """Say whether a file is this module, or lies in this package."""
        stem = module.replace(".", "/")
        return path == f"{stem}.py" or path.startswith(f"{stem}/")

    def distance(self, modules: Collection[str], files: Collection[str], limit: int) -> int | None:
        """Count the fewest imports that lead from one of the modules to one of the files."""
        seen = level = set(filter(None, map(self._file_of, modules)))
        for distance in range(1, limit + 1):
            level = {path for importer in level for path in self._imports_of(importer)} - seen
            if not level.isdisjoint(files):
                return distance
            seen = seen | level
        return None

    def _imports_of(self, path: str) -> set[str]:
        if path not in self._imported:
            self._imported[path] = set(filter(None, map(self._file_of, self._names_in(path))))
        return self._imported[path]

    def _names_in(self, path: str) -> Iterator[str]:
        """Yield every dotted name that may be a module, also from imports inside functions."""
        for text in _IMPORT.findall((self._root / path).read_text(errors="replace")):
            with suppress(SyntaxError):  # It is a line of prose.
                node = ast.parse(text).body[0]
                if isinstance(node, ast.Import):
                    yield from (alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    package = Path(path).parts[: -node.level] if node.level else ()
                    module = ".".join(filter(None, (*package, node.module)))
                    yield from (module, *(f"{module}.{alias.name}" for alias in node.names))

    def _file_of(self, module: str) -> str | None:
        stem = module.replace(".", "/")
        paths = (f"{stem}.py", f"{stem}/__init__.py")
        return next((path for path in paths if (self._root / path).is_file()), None)
