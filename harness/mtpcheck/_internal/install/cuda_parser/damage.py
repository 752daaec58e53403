"""Finds the functions that a compile error may have silently changed.

Most files have errors, because the headers of other libraries are missing. Clang recovers from an
error without reporting the consequences: a typedef of an unknown type becomes `int`, an enumerator
with an unknown value becomes 0, and a loop over a variable of an unknown type disappears.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from clang.cindex import Diagnostic

from mtpcheck._internal.install.cuda_parser.libclang import (
    Cursor,
    Identity,
    descendants,
    has_global_storage,
    is_invalid,
    kind_name,
)

_REFERENCES = ("TYPE_REF", "TEMPLATE_REF", "DECL_REF_EXPR", "MEMBER_REF_EXPR")
_RECORDS = ("STRUCT_DECL", "CLASS_DECL", "UNION_DECL")
_FUNCTIONS = ("FUNCTION_DECL", "CXX_METHOD")
#: The declarations that stand for a type or a constant, and have no code that runs.
_DEFINITIONS = ("TYPEDEF_DECL", "TYPE_ALIAS_DECL", "TYPE_ALIAS_TEMPLATE_DECL", "ENUM_DECL")
_MACRO = re.compile(rb"^[ \t]*#[ \t]*define[ \t]+(\w+)((?:\\\r?\n|.)*)", re.M)
_WORD = re.compile(rb'//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|(\w+)', re.S)


class Problem(NamedTuple):
    line: int
    message: str


class Damage:
    def __init__(self, unit: Any, declarations: Sequence[Cursor], files: Sequence[Path]) -> None:
        """`declarations` are the namespace-level ones, and `files` the included project files."""
        self._declarations, self._files = declarations, files
        self._errors = [
            (error.location.file.name, Problem(error.location.line, error.spelling))
            for error in unit.diagnostics
            if error.severity >= Diagnostic.Error and error.location.file
        ]
        self._reasons: dict[Identity, str | None] = {}

    def problem_in(self, function: Cursor) -> Problem | None:
        """Return the first reason why clang's tree of a function cannot be trusted."""
        if not self._errors:
            return None
        if problem := self._error_in(function):
            return problem
        parts = descendants(function)
        for part in parts:
            if reason := self._reason_behind(part, follows_calls=False):
                return Problem(part.location.line, reason)
        return self._lost_name(function, parts)

    def _error_in(self, declaration: Cursor) -> Problem | None:
        start, end = declaration.extent.start, declaration.extent.end
        name = start.file and start.file.name
        for file, problem in self._errors:
            if file == name and start.line <= problem.line <= end.line:
                return problem
        return None

    def _reason_behind(self, part: Cursor, follows_calls: bool) -> str | None:
        """Return the error in the declaration that `part` refers to, if there is one.

        Without `follows_calls`, a called function is not inspected. It is checked when it is
        reached.
        """
        declaration = part.referenced if kind_name(part) in _REFERENCES else None
        if declaration is None:
            return None
        kind = kind_name(declaration)
        if kind in _FUNCTIONS and not follows_calls and not is_invalid(declaration):
            return None
        if kind == "ENUM_CONSTANT_DECL":
            declaration = declaration.semantic_parent
        key = Identity(declaration)
        if key not in self._reasons:
            self._reasons[key] = None  # A declaration may refer to itself.
            self._reasons[key] = self._reason(declaration)
        reason = self._reasons[key]
        return reason and f"in {part.referenced.spelling}: {reason}"

    def _reason(self, declaration: Cursor) -> str | None:
        kind = kind_name(declaration)
        if is_invalid(declaration):
            problem = self._error_in(declaration)
            return problem.message if problem else "the declaration is not valid"
        if kind in _RECORDS:
            parts = list(declaration.type.get_fields())
        elif kind in _DEFINITIONS or kind in _FUNCTIONS or has_global_storage(declaration) == 1:
            parts = [declaration.get_definition() or declaration]
        else:
            return None
        for part in parts:
            if problem := self._error_in(part):
                return problem.message
            for inner in descendants(part):
                if reason := self._reason_behind(inner, follows_calls=True):
                    return reason
        return None

    def _lost_name(self, function: Cursor, parts: list[Cursor]) -> Problem | None:
        """Find a broken declaration that the function's source uses, but that clang has dropped."""
        start, end = function.extent.start, function.extent.end
        text = Path(start.file.name).read_bytes()[start.offset : end.offset]
        for word in _WORD.finditer(text):
            for name in self._broken_names.get(word[1], ()):
                if all(part.spelling != name.decode() for part in [function, *parts]):
                    line = start.line + text.count(b"\n", 0, word.start())
                    return Problem(line, f"the declaration of {name.decode()} has an error")
        return None

    @cached_property
    def _broken_names(self) -> dict[bytes, set[bytes]]:
        """Map each identifier to the broken declarations that it names, directly or by a macro."""
        names = {
            cursor.spelling.encode()
            for cursor in self._declarations
            if is_invalid(cursor) or (kind_name(cursor) == "VAR_DECL" and self._error_in(cursor))
        }
        found = {name: {name} for name in names}
        macros = [
            (name, set(_WORD.findall(body)) - {b""})
            for path in self._files
            for name, body in _MACRO.findall(path.read_bytes())
        ]
        has_grown = True
        while has_grown:
            has_grown = False
            for macro, words in macros:
                reached = {name for word in words & found.keys() for name in found[word]}
                if not reached <= found.get(macro, set()):
                    found[macro], has_grown = reached | found.get(macro, set()), True
        return found
