"""Which lines of an engine's speculative code the scenarios have reached."""

import ast
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import CO_OPTIMIZED
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from mtpcheck._internal.results.model import CallSite, Unreached


class LineTracer:
    """Traces a function only while it has lines that were not reached, so it soon costs little."""

    def __init__(self, files: list[Path]) -> None:
        self._files = {str(path) for path in files}
        self._left: dict[CodeType, set[int]] = {}
        self._fresh: list[tuple[str, int]] = []

    @contextmanager
    def tracing(self) -> Iterator[None]:
        outer = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(outer)

    def take(self) -> list[tuple[str, int]]:
        """The lines that were first reached since the last call."""
        fresh, self._fresh = self._fresh, []
        return fresh

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if code.co_filename not in self._files:
            return None
        if code not in self._left:
            self._left[code] = _own_lines(code)
        return self._on_line if self._left[code] else None

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        left = self._left[frame.f_code]
        if frame.f_lineno in left:
            left.remove(frame.f_lineno)
            self._fresh.append((frame.f_code.co_filename, frame.f_lineno))
        return self._on_line


def unreached(path: Path, name: str, reached: set[int]) -> Unreached:
    """The lines in a file's functions that are not among `reached`, and the calls on them."""
    tree = ast.parse(path.read_bytes())
    lines = _function_lines(compile(tree, str(path), "exec"))
    left = lines - reached
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and node.lineno in left]
    sites = sorted({(call.lineno, ast.unparse(call.func)[-80:]) for call in calls})
    return Unreached(name, len(lines), tuple(sorted(left)), tuple(CallSite(*s) for s in sites))


def _own_lines(code: CodeType) -> set[int]:
    return {line for _, _, line in code.co_lines() if line and line != code.co_firstlineno}


def _function_lines(code: CodeType) -> set[int]:
    lines = _own_lines(code) if code.co_flags & CO_OPTIMIZED else set()
    return lines.union(*(_function_lines(c) for c in code.co_consts if isinstance(c, CodeType)))
