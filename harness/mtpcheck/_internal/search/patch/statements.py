"""Compares two versions of Python code statement by statement, so that layout does not matter."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")


@dataclass(frozen=True)
class Statement:
    """One statement, or one `except` or `case` clause, without the blocks inside it."""

    #: The blocks that enclose it in its scope, such as `("body", "orelse")`.
    blocks: tuple[str, ...]
    code: tuple[str, ...]
    #: The parts of `code` that start on each line. The first line is the statement's own.
    lines: dict[int, tuple[str, ...]] = field(compare=False)

    @property
    def line(self) -> int:
        return next(iter(self.lines))


#: The statements of a module, class or function, without those of the definitions inside it.
Scope = list[Statement]


def scopes_of(tree: ast.Module) -> dict[str, Scope]:
    """Return the scopes by their qualified names. That of the module has the name ""."""
    scopes: dict[str, Scope] = {"": []}

    def add_inner(parent: ast.AST, name: str, blocks: tuple[str, ...]) -> None:
        for block in _BLOCKS:
            if block == "body" and _is_for_type_checkers(parent):
                continue
            for node in getattr(parent, block, ()):
                if isinstance(node, _DEFINITIONS):
                    inner = f"{name}.{node.name}"
                    while inner in scopes:  # A property's setter has the name of its getter.
                        inner += "'"
                    scopes[inner] = [_statement(node, ())]
                    add_inner(node, inner, ())
                elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
                    scopes[name].append(_statement(node, (*blocks, block)))
                    add_inner(node, name, (*blocks, block))

    add_inner(tree, "", ())
    return scopes


def changed_lines(old: Scope, new: Scope) -> set[int]:
    """Return the lines of `new` that were added or changed, or that stand next to a deletion."""
    lines = set()
    for tag, start, end, new_start, new_end in _matcher(old, new).get_opcodes():
        if tag == "equal":
            continue
        removed, added = old[start:end], new[new_start:new_end]
        old_lines = {parts for statement in removed for parts in statement.lines.values()}
        for statement in added:
            differing = {line for line, parts in statement.lines.items() if parts not in old_lines}
            lines |= differing or {statement.line}
        if not added and new:
            lines.add(_neighbour(new, new_start, removed[0].blocks).line)
    return lines


def similarity(old: Scope, new: Scope) -> float:
    """Return the share of statements that the two have in common, in whatever order."""
    return _matcher(old, new).quick_ratio()


def _matcher(old: Scope, new: Scope) -> "SequenceMatcher[Statement]":
    return SequenceMatcher(None, old, new, autojunk=False)


def _neighbour(scope: Sequence[Statement], index: int, blocks: tuple[str, ...]) -> Statement:
    """Return the statement that runs when a deleted one would have, in its block if possible."""
    if index < len(scope) and scope[index].blocks == blocks:
        return scope[index]
    earlier = (s for s in reversed(scope[:index]) if s.blocks == blocks[: len(s.blocks)])
    return next(earlier, scope[min(index, len(scope) - 1)])


def _is_for_type_checkers(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test).split(".")[-1] == "TYPE_CHECKING"


def _statement(node: ast.AST, blocks: tuple[str, ...]) -> Statement:
    first = node.pattern.lineno if isinstance(node, ast.match_case) else vars(node)["lineno"]
    parts = list(_parts(node, first, is_root=True))
    lines = defaultdict(list)
    for line, part in parts:
        lines[line].append(part)
    code = tuple(part for _, part in parts)
    return Statement(blocks, code, {line: tuple(parts) for line, parts in lines.items()})


def _parts(node: ast.AST, line: int, is_root: bool = False) -> Iterator[tuple[int, str]]:
    """Yield a description of each node, with a line that a probe records when the node runs."""
    if isinstance(node, ast.expr | ast.pattern) and not isinstance(node, ast.IfExp):
        line = node.lineno
    children: list[ast.AST] = []
    shape = []
    for name, value in ast.iter_fields(node):
        if not (is_root and name in _BLOCKS):
            values = value if isinstance(value, list) else [value]
            children += [item for item in values if isinstance(item, ast.AST)]
            shape.append(["node" if isinstance(item, ast.AST) else item for item in values])
    yield line, f"{type(node).__name__}{shape!r}"
    for child in children:
        yield from _parts(child, line)
