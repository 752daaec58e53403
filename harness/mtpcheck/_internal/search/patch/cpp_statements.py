"""Splits C++ into functions and statements, so that two versions compare as Python's do.

It reads only tokens and brackets. So it also works on code that libclang cannot parse, such as a
kernel that needs CUTLASS, and on code that the preprocessor leaves out.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mtpcheck._internal.search.patch.statements import Scope, Statement

#: The name of the scope that has everything outside functions.
OUTSIDE_FUNCTIONS = ""
_TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?\*/)
    |(?P<directive>^[ \t]*\#(?:\\\n|/\*.*?\*/|[^\n])*)
    |"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+|\+\+|--|&&|\S""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_FUNCTION_NAME = re.compile(r"\b(?!__)(\w+) (?:[^\w\s(]+ )*\(")
_PUNCTUATION = frozenset("(){};")


class _Token(NamedTuple):
    text: str
    line: int


def cpp_scopes_of(path: Path) -> dict[str, Scope]:
    """Return each function's statements by its name. Overloads get a `'` after the name."""
    scopes: dict[str, Scope] = {OUTSIDE_FUNCTIONS: []}
    name, depth = OUTSIDE_FUNCTIONS, 0
    for tokens, end in _pieces(path.read_text(encoding="utf-8", errors="replace")):
        head = " ".join(token.text for token in tokens)
        if end == "{" and not depth and (function := _FUNCTION_NAME.search(head)):
            name = function[1]
            while name in scopes:
                name += "'"
            scopes[name] = []
        if statement := _statement(tokens, depth):
            scopes[name].append(statement)
        if name != OUTSIDE_FUNCTIONS:
            depth += (end == "{") - (end == "}")
            name = name if depth else OUTSIDE_FUNCTIONS
    return scopes


def _statement(tokens: list[_Token], depth: int) -> Statement | None:
    by_line = defaultdict(list)
    for token in tokens:
        by_line[token.line].append(token.text)
    lines = {n: tuple(texts) for n, texts in by_line.items() if not _PUNCTUATION.issuperset(texts)}
    code = tuple(token.text for token in tokens)
    return Statement(("body",) * depth, code, lines) if lines else None


def _pieces(source: str) -> Iterator[tuple[list[_Token], str]]:
    """Yield the tokens up to each `;` or brace outside parentheses, and that character.

    A line for the preprocessor is a piece of its own. A `#pragma` changes no result here.
    """
    tokens: list[_Token] = []
    line, position, parentheses = 1, 0, 0
    for found in _TOKEN.finditer(source):
        line += source.count("\n", position, found.start())
        position, text = found.start(), found[0]
        if found["directive"]:
            parts = _TOKEN.finditer(text.partition("#")[2].replace("\\\n", " "))
            words = [part[0] for part in parts if not part["comment"]]
            if words[:1] != ["pragma"]:
                yield [_Token(word, line) for word in ("#", *words)], ""
        elif text in (";", "{", "}") and not parentheses:
            yield tokens, text
            tokens = []
        elif not found["comment"]:
            parentheses = max(parentheses + (text == "(") - (text == ")"), 0)
            tokens.append(_Token(text, line))
    yield tokens, ""
