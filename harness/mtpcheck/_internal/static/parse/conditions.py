"""What the test of an `if` says about names and platforms, and which tests exclude each other."""

import ast

from mtpcheck._internal.static.parse import platforms
from mtpcheck._internal.static.parse.ir import Fact, Guard, conditions

CATCHES = "<catches>"
HAS = "<hasattr>"


def conjuncts(test: ast.expr, holds: bool) -> list[tuple[ast.expr, bool]]:
    """The simple tests whose outcome is certain, given that of the whole."""
    if type(test) is ast.UnaryOp and type(test.op) is ast.Not:
        return conjuncts(test.operand, not holds)
    if type(test) is ast.BoolOp and (type(test.op) is ast.And) == holds:
        return [part for value in test.values for part in conjuncts(value, holds)]
    return [(test, holds)]


def platforms_where(test: ast.expr, holds: bool) -> int:
    """The platforms on which a test can have this outcome."""
    if type(test) is ast.UnaryOp and type(test.op) is ast.Not:
        return platforms_where(test.operand, not holds)
    if type(test) is ast.BoolOp:
        every = (type(test.op) is ast.And) == holds
        mask = platforms.ALL if every else 0
        for value in test.values:
            part = platforms_where(value, holds)
            mask = mask & part if every else mask | part
        return mask
    if type(test) is ast.Constant:
        return platforms.ALL if bool(test.value) == holds else 0
    # `tensor.is_cuda` says where one tensor lives; `platform.is_cuda()` is the real thing.
    name = "" if type(test) is ast.Attribute else final_name(test)
    named = platforms.of_predicate(name) if "is_" in name or "IS_" in name else None
    if named is None:
        return platforms.ALL
    return named if holds else platforms.ALL & ~named


def final_name(node: ast.expr) -> str:
    """The `c` of `a.b.c` or of `a.b.c()`."""
    if type(node) is ast.Call and not node.args:
        node = node.func
    if type(node) is ast.Attribute:
        return node.attr
    return node.id if type(node) is ast.Name else ""


def fact(test: ast.expr, holds: bool) -> Fact | None:
    """A simple test as a fact. Only a name's last part counts, as settings are passed around."""
    if type(test) is ast.Compare and len(test.ops) == 1:
        operator, other = type(test.ops[0]), test.comparators[0]
        if operator in (ast.NotEq, ast.IsNot, ast.NotIn):
            holds = not holds
        elif operator not in (ast.Eq, ast.Is, ast.In):
            return None
        options = other.elts if isinstance(other, ast.Tuple | ast.List | ast.Set) else [other]
        values = tuple(map(_literal, options))
        name = final_name(test.left)
        return (name.lstrip("_"), values, holds) if name and ... not in values else None
    if type(test) is ast.Call and len(test.args) == 2 and final_name(test.func) == "hasattr":
        return (f"{HAS}{_literal(test.args[1])}", (True,), holds)
    name = final_name(test)
    return (name.lstrip("_") + "?", (True,), holds) if name else None


def _literal(node: ast.expr) -> object:
    if type(node) is ast.Constant:
        return node.value
    if type(node) is ast.Attribute and node.attr.isupper():
        return f".{node.attr}"  # a member of an enumeration
    return ...


def platforms_of(guard: Guard) -> int:
    return platforms.ALL if guard is None else int(guard[1])


def facts_of(guard: Guard) -> list[Fact]:
    return [fact for condition in conditions(guard) for fact in condition.facts]


def catches(guard: Guard, *errors: str) -> bool:
    """Whether the code expects one of these errors, as when it probes for a signature."""
    return any(
        name == CATCHES and any(error in values for error in errors)
        for name, values, _ in facts_of(guard)
    )


def exclusive(first: Guard, second: Guard, *, same_file: bool = True) -> bool:
    """Whether no run passes both guards."""
    if not platforms_of(first) & platforms_of(second):
        return True
    others = facts_of(second)
    if any(_contradict(mine, other) for mine in facts_of(first) for other in others):
        return True
    branches = {(c.span, c.holds) for c in conditions(first) if c.span and same_file}
    return any((c.span, not c.holds) in branches for c in conditions(second))


def _contradict(first: Fact, second: Fact) -> bool:
    if first[0] != second[0] or first[0] == CATCHES:
        return False
    if first[2] and second[2]:
        return not set(first[1]) & set(second[1])
    if first[2] == second[2]:
        return False
    allowed, refused = (first[1], second[1]) if first[2] else (second[1], first[1])
    return set(allowed) <= set(refused)
