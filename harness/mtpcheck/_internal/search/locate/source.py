"""Reads an engine's files, to say which function a line is in and to show it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from mtpcheck._internal.results.evidence import Definition
from mtpcheck._internal.results.pictures import Excerpt, Listing
from mtpcheck._internal.search.patch.functions import read_functions

#: Line numbers, by the function that they are in. The lines outside functions have the name "".
LinesByFunction = dict[Definition, set[int]]

_CONTEXT_LINES = 4
_COMMENT = re.compile(r"(^|\s)(#|//).*")


class _File(NamedTuple):
    lines: list[str]
    functions: dict[int, Listing]  # by each of their lines


class EngineSource:
    """Each file is read once. One that cannot be read has no lines."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._files: dict[str, _File] = {}

    def function_at(self, path: str, line: int) -> Definition:
        listing = self._file(path).functions.get(line)
        return Definition(path, listing.name if listing else "")

    def by_function(self, lines: Mapping[str, Iterable[int]]) -> LinesByFunction:
        grouped: LinesByFunction = {}
        for path, numbers in lines.items():
            for line in numbers:
                if 0 < line <= len(self._file(path).lines):
                    grouped.setdefault(self.function_at(path, line), set()).add(line)
        return grouped

    def code(self, path: str, line: int) -> str:
        """Return a line without its comment."""
        return _COMMENT.sub("", "".join(self._file(path).lines[line - 1 : line])).strip()

    def signature(self, function: Definition) -> str:
        """Return a Python function's decorators and parameters, without the layout."""
        lines, functions = self._file(function.path)
        listing = next((f for f in functions.values() if f.name == function.name), None)
        text = "\n".join(lines[listing.first - 1 : listing.last]) if listing else ""
        return "".join(re.split(r":\s*(?:#.*)?\n", text, maxsplit=1)[0].split())

    def excerpt(self, path: str, line: int) -> Excerpt | None:
        lines, first = self._file(path).lines, max(line - _CONTEXT_LINES, 1)
        if line > len(lines):
            return None
        return Excerpt("", path, first, tuple(lines[first - 1 : line + _CONTEXT_LINES]), line, line)

    def _file(self, path: str) -> _File:
        if path not in self._files:
            try:
                lines, functions = read_functions(self.root / path)
            except (OSError, SyntaxError, ValueError, RecursionError):
                lines, functions = [], []
            by_line = {n: f for f in functions for n in range(f.first, f.last + 1)}
            self._files[path] = _File(lines, by_line)
        return self._files[path]
