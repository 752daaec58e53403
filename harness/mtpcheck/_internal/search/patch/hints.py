"""Reads from a condition which words it is about, and which numbers it may be waiting for."""

import ast
from dataclasses import dataclass

from mtpcheck._internal.search.patch.knobs.knob import words_of
from mtpcheck._internal.search.patch.routes import Source

#: How many assignments are followed from a name in a condition.
_MOST_ASSIGNMENTS = 2
_BOUNDS = {ast.Gt: (1, True), ast.GtE: (1, False), ast.Lt: (-1, True), ast.LtE: (-1, False)}


@dataclass(frozen=True)
class Hint:
    #: The words of the condition's own names, and those of what was assigned to these names.
    words: frozenset[str]
    other_words: frozenset[str]
    numbers: tuple[float, ...]
    #: 1 if something must grow beyond a bound, -1 if it must shrink, and otherwise 0.
    direction: int
    #: Whether it is not enough to meet the bound.
    is_strict: bool


def hint_of(source: Source, condition: ast.expr, wanted: bool) -> Hint:
    """In `if n == LIMIT`, the assignments `n = len(batch)` and `LIMIT = 7` give "batch" and 7."""
    scope = source.function_of(condition) or source.tree
    assignments = [*ast.walk(scope), *source.tree.body]
    parts, numbers = [condition], _numbers_in(condition)
    for _ in range(_MOST_ASSIGNMENTS):
        names = {node.id for part in parts for node in ast.walk(part) if isinstance(node, ast.Name)}
        values = (_value_assigned(statement, names) for statement in assignments)
        parts += [value for value in values if value and value not in parts]
    numbers += [n for part in parts[1:] if _is_literal(part) for n in _numbers_in(part)]
    words = words_of(ast.unparse(condition))
    others = words_of(" ".join(map(ast.unparse, parts[1:])))
    return Hint(words, others - words, tuple(dict.fromkeys(numbers)), *_bound(condition, wanted))


def _bound(condition: ast.expr, wanted: bool) -> tuple[int, bool]:
    if not isinstance(condition, ast.Compare) or type(condition.ops[0]) not in _BOUNDS:
        return 0, False
    direction, is_strict = _BOUNDS[type(condition.ops[0])]
    if _is_literal(condition.left) == wanted:
        direction = -direction
    return direction, is_strict == wanted


def _value_assigned(statement: ast.AST, names: set[str]) -> ast.expr | None:
    """Return the expression from which the statement gives one of the names a value."""
    if isinstance(statement, ast.Assign):
        targets, value = statement.targets, statement.value
    elif isinstance(statement, ast.For | ast.comprehension):
        targets, value = [statement.target], statement.iter
    elif isinstance(statement, ast.AnnAssign | ast.NamedExpr) and statement.value:
        targets, value = [statement.target], statement.value
    else:
        return None
    parts = (part for target in targets for part in getattr(target, "elts", [target]))
    return value if any(isinstance(p, ast.Name) and p.id in names for p in parts) else None


def _is_literal(node: ast.expr) -> bool:
    return not any(isinstance(part, ast.Name) for part in ast.walk(node))


def _numbers_in(node: ast.AST) -> list[float]:
    if isinstance(node, ast.Constant):
        is_number = type(node.value) in (int, float)
        return [node.value] if is_number and abs(node.value) < 1e9 else []  # type: ignore[arg-type, list-item]
    if isinstance(node, ast.Subscript):  # An index is not what is compared.
        return _numbers_in(node.value)
    numbers = [n for child in ast.iter_child_nodes(node) for n in _numbers_in(child)]
    return [-n for n in numbers] if isinstance(getattr(node, "op", None), ast.USub) else numbers
