"""Parses an engine's Python from any thread, without printing the compiler's warnings about it.

`warnings.catch_warnings` replaces the filters of the whole process, so threads would undo each
other's. Instead, the code gets a marked file name, and one filter ignores warnings under that mark.
"""

import ast
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType

_MARK = "<engine>/"
_LOCK = threading.Lock()


def parse(path: Path) -> ast.Module:
    return parse_text(path.read_bytes(), path.name)


def parse_text(source: str | bytes, name: str = "source") -> ast.Module:
    """`name` is what a SyntaxError calls the file."""
    with _ignoring_marked_warnings():
        return ast.parse(source, _MARK + name)


def compile_tree(tree: ast.Module) -> CodeType:
    """Compile a module only to inspect its code, which has no real file name."""
    with _ignoring_marked_warnings():
        return compile(tree, _MARK, "exec")


@contextmanager
def _ignoring_marked_warnings() -> Iterator[None]:
    with _LOCK:  # The filter is moved to the front each time, as pytest replaces the filters.
        warnings.filterwarnings("ignore", module=_MARK)
        yield
