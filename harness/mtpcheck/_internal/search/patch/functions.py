"""Splits a file of Python or C++ into its functions."""

import ast
import tokenize
from collections.abc import Iterator
from pathlib import Path

from mtpcheck._internal.results.pictures import Listing
from mtpcheck._internal.search.patch.cpp_statements import OUTSIDE_FUNCTIONS, cpp_scopes_of
from mtpcheck._internal.search.patch.parsing import parse_text

_MAX_LINE_LENGTH = 240


def read_functions(path: Path) -> tuple[list[str], list[Listing]]:
    """Return the lines of a Python or C++ file, and its outermost functions."""
    if path.suffix == ".py":
        with tokenize.open(path) as file:
            text = file.read()
        functions = list(_python_functions(parse_text(text)))
    else:
        text = path.read_text(encoding="utf-8", errors="replace")
        functions = list(_cpp_functions(path))
    return [line.rstrip()[:_MAX_LINE_LENGTH] for line in text.split("\n")], functions


def _python_functions(node: ast.AST, prefix: str = "") -> Iterator[Listing]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            first = min(part.lineno for part in (child, *child.decorator_list))
            yield Listing(prefix + child.name, first, child.end_lineno or first)
        elif isinstance(child, ast.ClassDef):
            yield from _python_functions(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from _python_functions(child, prefix)


def _cpp_functions(path: Path) -> Iterator[Listing]:
    for name, statements in cpp_scopes_of(path).items():
        lines = [line for statement in statements for line in statement.lines]
        if name != OUTSIDE_FUNCTIONS and lines:
            yield Listing(name.rstrip("'"), min(lines), max(lines))
