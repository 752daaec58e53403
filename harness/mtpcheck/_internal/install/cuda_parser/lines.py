"""Lists the statements of a file's functions, each with the condition that guards it.

A template is listed as it is written, without being instantiated. `install/kernel_lines.py` starts
this module in a process of its own, and describes the result.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from mtpcheck._internal.install.cuda_parser.libclang import (
    Cursor,
    child_of_kind,
    is_expression,
    kind_name,
)
from mtpcheck._internal.install.cuda_parser.statements import own_lines
from mtpcheck._internal.install.cuda_parser.unit import Unit

_BLOCKS = ("COMPOUND_STMT", "UNEXPOSED_STMT")  # `UNEXPOSED_STMT` wraps `#pragma unroll`.
_LOOPS = ("FOR_STMT", "WHILE_STMT", "CXX_FOR_RANGE_STMT")
_EXITS = ("RETURN_STMT", "BREAK_STMT", "CONTINUE_STMT", "CXX_THROW_EXPR")


def serve(request: TextIO, replies: TextIO) -> None:
    """Write one line of JSON for each file of the request."""
    asked = json.load(request)
    for file in asked["files"]:
        listed = _ListedUnit(Path(asked["root"]), asked["folders"], file)
        print(json.dumps(listed.describe_functions()), file=replies, flush=True)


class _ListedUnit(Unit):
    def describe_functions(self) -> list[dict[str, Any]]:
        source = Path(self._unit.spelling).read_bytes()
        return [_Listing(source).function(*found) for found in self._definitions(self._unit.cursor)]

    def _definitions(self, scope: Cursor) -> Iterator[tuple[Cursor, Cursor]]:
        """Yield each function and method of the file itself, with its body."""
        for cursor in scope.get_children():
            if cursor.location.file and cursor.location.file.name == self._unit.spelling:
                if body := child_of_kind(cursor, "COMPOUND_STMT"):
                    yield cursor, body
                elif not is_expression(cursor):
                    yield from self._definitions(cursor)


class _Way(NamedTuple):
    """The condition under which the next statement is reached, as fields of `KernelStatement`."""

    after: int | None
    guard: str
    leads: tuple[int, ...] = ()

    def through(self, first: int, last: int) -> "_Way":
        return self._replace(leads=(*self.leads, *range(first, last + 1)))


class _Listing:
    """Walks one function."""

    def __init__(self, source: bytes) -> None:
        self._source = source
        self._statements: list[dict[str, Any]] = []
        self._hidden: set[int] = set()

    def function(self, function: Cursor, body: Cursor) -> dict[str, Any]:
        first, last = _first(function), _last(function)
        self._add(body, _Way(None, "").through(first, _first(body)))
        hidden = sorted(self._hidden)
        return {"first": first, "last": last, "statements": self._statements, "hidden": hidden}

    def _add(self, statement: Cursor, way: _Way) -> _Way:
        """List a statement and those inside it, and return how the next one is reached."""
        kind, children = kind_name(statement), list(statement.get_children())
        if kind in _BLOCKS:
            for child in children:
                way = self._add(child, way)
            return way
        if kind == "DO_STMT":
            way = way.through(_first(statement), _first(statement))
            return self._add(children[0], way.through(_first(children[1]), _last(statement)))
        if not (lines := own_lines(statement)):
            return way
        index = len(self._statements)
        self._statements.append({"lines": lines, **way._asdict()})
        if kind == "IF_STMT":
            if onward := self._add_branches(children, index):
                return onward
        elif kind in _LOOPS:
            head = self._text(statement, children[-1].extent.start.offset)
            self._add(children[-1], _Way(index, f"the loop {head} never ran"))
        elif kind == "SWITCH_STMT":
            self._add_cases(children, index)
        else:
            self._hide_inner_blocks(statement, lines)
        if any(kind_name(part) in _EXITS for part in statement.walk_preorder()):
            return _Way(index, f"the statement at line {lines[0]} always left the block")
        return _Way(index, f"a crash came before it: line {lines[0]} never finished")

    def _add_branches(self, children: Sequence[Cursor], index: int) -> _Way | None:
        """List an `if`'s branches. If one leaves the block, return how the rest is reached."""
        position = next(i for i, child in enumerate(children) if is_expression(child))
        condition, branches = self._text(children[position]), children[position + 1 :]
        ways = [_Way(index, condition), _Way(index, f"!({condition})")]
        self._add(branches[0], ways[0])
        for branch in branches[1:]:
            self._add(branch, ways[1].through(_last(branches[0]), _first(branch)))
        passing = (way for way, b in zip(reversed(ways), branches, strict=False) if _leaves(b))
        return next(passing, None)

    def _add_cases(self, children: Sequence[Cursor], index: int) -> None:
        value, way = self._text(children[-2]), _Way(index, "no case comes before it")
        for statement in children[-1].get_children():
            labels, first = [], _first(statement)
            while kind_name(statement) in ("CASE_STMT", "DEFAULT_STMT"):
                *label, inner = statement.get_children()
                labels.append(self._text(label[0]) if label else "no other case")
                way = _Way(index, f"{value} matches {' or '.join(labels)}")
                way, statement = way.through(first, _first(statement)), inner
            way = self._add(statement, way)

    def _hide_inner_blocks(self, statement: Cursor, lines: Sequence[int]) -> None:
        """Mark the lines of a lambda's body as unmeasurable: the statement can run without them."""
        for part in statement.walk_preorder():
            if kind_name(part) == "COMPOUND_STMT":
                self._hidden.update(line for line in lines if _first(part) < line < _last(part))

    def _text(self, cursor: Cursor, end: int | None = None) -> str:
        text = self._source[cursor.extent.start.offset : end or cursor.extent.end.offset]
        return " ".join(text.decode(errors="replace").split())


def _leaves(branch: Cursor) -> bool:
    last = [branch, *branch.get_children()][-1] if kind_name(branch) in _BLOCKS else branch
    return kind_name(last) in _EXITS


def _first(cursor: Cursor) -> int:
    return int(cursor.extent.start.line)


def _last(cursor: Cursor) -> int:
    return int(cursor.extent.end.line)
