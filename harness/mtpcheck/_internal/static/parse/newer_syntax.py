"""Distinguishes a file that needs a newer Python from one that has a syntax error.

libcst parses the syntax of every Python that it knows, but it also accepts some code that no Python
does. So a newer version is only named if the file has syntax which that version introduced.
"""

import ast
import re
import sys
from typing import Any, Final

# Importing libcst is slow, so it is only asked if the error has one of these signs.
_SIGNS: Final = re.compile(
    r"""\b(type|lazy|except)\b|\b(def|class)\s+\w+\s*\[|\b[rR]?[fFtT][rR]?['"]|f-string|unpacking"""
)
# By the name of libcst's node, the minor version of Python 3 that introduced it.
_NODES: Final = {
    "TypeAlias": (12, "a type statement"),
    "TypeParameters": (12, "type parameters"),
    "TemplatedString": (14, "a template string"),
    "LazyImport": (15, "a lazy import"),
    "LazyImportFrom": (15, "a lazy import"),
    "StarredDictComp": (15, "unpacking in a comprehension"),
}


def newer_python(source: bytes, error: SyntaxError) -> str | None:
    """Advice for a file that a newer Python would read, or None if nothing shows that one would."""
    if not _SIGNS.search(f"{error.msg} {error.text}") or "too many" in error.msg:
        return None
    import libcst

    try:
        module = libcst.parse_module(source)
    except (libcst.ParserSyntaxError, libcst.CSTValidationError, SyntaxError, ValueError):
        return None
    needs = []
    pending: list[libcst.CSTNode] = [module]
    while pending:
        node = pending.pop()
        pending += node.children
        if need := _need_of(node, module):
            needs.append(need)
    minor, syntax = max(needs, default=(0, ""))
    if (3, minor) <= sys.version_info[:2]:
        return None
    return f"It uses {syntax}, so run mtpcheck under Python 3.{minor} or newer"


def _need_of(node: Any, module: Any) -> tuple[int, str] | None:
    kind = type(node).__name__
    if kind == "TypeParam" and node.default is not None:
        return 13, "a default for a type parameter"
    if kind in ("ExceptHandler", "ExceptStarHandler") and type(node.type).__name__ == "Tuple":
        return None if node.type.lpar or node.name else (14, "'except' without parentheses")
    if kind in ("ListComp", "SetComp", "GeneratorExp"):
        return _NODES["StarredDictComp"] if type(node.elt).__name__ == "StarredElement" else None
    if kind == "FormattedString":
        try:
            ast.parse(module.code_for_node(node))
        except SyntaxError:
            return 12, "an f-string with nested quotes, a backslash or a line break"
    return _NODES.get(kind)
