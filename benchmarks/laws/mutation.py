"""Makes mutants of Python source, each with one small mechanical change."""

import ast
import copy
import tomllib
from dataclasses import dataclass
from pathlib import Path

_SWAPS = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.FloorDiv: ast.Mod,
    ast.Mod: ast.FloorDiv, ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.Is: ast.IsNot, ast.IsNot: ast.Is,
    ast.In: ast.NotIn, ast.BitAnd: ast.BitOr,
}  # fmt: skip


@dataclass(frozen=True)
class Mutant:
    function: str
    line: int
    old: str
    new: str
    source: str  # the whole file, with every other line where it was


def survivors(engine):
    """Load the groups of mutants that are known not to change an engine's behaviour."""
    return tomllib.loads(Path(__file__).with_name("survivors.toml").read_text())[engine]


def replaced(source, function, node, text):
    """Make the mutant that has `text` in place of `node`. All line numbers stay the same."""
    lines = source.encode().splitlines(keepends=True)
    head = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
    tail = lines[node.end_lineno - 1][node.end_col_offset :] + b"".join(lines[node.end_lineno :])
    blank = "\n" * (node.end_lineno - node.lineno)
    padded = f"({text}{blank})" if isinstance(node, ast.expr) else text + blank
    changed = head.decode() + padded + tail.decode()
    return Mutant(function, node.lineno, ast.unparse(node), text, changed)


def functions(source):
    """Yield each function and method with its qualified name."""
    for node in ast.parse(source).body:
        prefix = f"{node.name}." if isinstance(node, ast.ClassDef) else ""
        for inner in node.body if prefix else [node]:
            if isinstance(inner, ast.FunctionDef):
                yield prefix + inner.name, inner


def has_effect(node):
    """Say whether this is a simple statement that does more than assign to a local name."""
    if isinstance(node, ast.Assign):
        return any(not isinstance(target, ast.Name) for target in node.targets)
    is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
    return is_call or isinstance(node, ast.AugAssign | ast.Delete)


def operator_mutants(source):
    """Drop a statement, negate a condition, swap an operator, or add one to an integer."""
    for name, function in functions(source):
        for node in (node for statement in function.body for node in ast.walk(statement)):
            if has_effect(node):
                yield replaced(source, name, node, "pass")
            elif isinstance(node, ast.If | ast.IfExp):
                yield replaced(source, name, node.test, f"not ({ast.unparse(node.test)})")
            elif isinstance(node, ast.Constant) and type(node.value) is int:
                yield replaced(source, name, node, str(node.value + 1))
            elif isinstance(node, ast.BinOp) and type(node.op) in _SWAPS:
                mutated = ast.BinOp(node.left, _SWAPS[type(node.op)](), node.right)
                yield replaced(source, name, node, ast.unparse(mutated))
            elif isinstance(node, ast.Compare) and type(node.ops[0]) in _SWAPS:
                ops = [_SWAPS[type(node.ops[0])](), *node.ops[1:]]
                yield replaced(
                    source, name, node, ast.unparse(ast.Compare(node.left, ops, node.comparators))
                )


def line_mutants(source, names, rows):
    """Drop each statement of these functions, and also make it use the wrong row index once.

    `rows` maps the name of each row index to the other one.
    """
    for name, function in functions(source):
        for node in ast.walk(function) if name in names else ():
            if has_effect(node):
                yield replaced(source, name, node, "pass")
            if has_effect(node) or isinstance(node, ast.Assign):
                mutated = copy.deepcopy(node)
                uses = [n for n in ast.walk(mutated) if isinstance(n, ast.Name) and n.id in rows]
                if uses := [use for use in uses if isinstance(use.ctx, ast.Load)]:
                    last = max(uses, key=lambda use: (use.lineno, use.col_offset))
                    last.id = rows[last.id]
                    yield replaced(source, name, node, ast.unparse(mutated))
