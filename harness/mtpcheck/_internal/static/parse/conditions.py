"""Turns the tests of `if` statements into facts, and decides which guards exclude each other."""

import ast

from mtpcheck._internal.static.parse import platforms
from mtpcheck._internal.static.parse.ir import Fact, Guard, conditions

# The names of two kinds of `Fact` that are not about a variable.
CATCHES = "<catches>"  # its values are the exceptions that the surrounding code handles
HASATTR = "<hasattr>"  # a prefix, which the attribute's name follows


def conjuncts(test: ast.expr, holds: bool) -> list[tuple[ast.expr, bool]]:
    """Split a test with a known outcome into the simple tests whose outcome follows from it."""
    if type(test) is ast.UnaryOp and type(test.op) is ast.Not:
        return conjuncts(test.operand, not holds)
    if type(test) is ast.BoolOp and (type(test.op) is ast.And) == holds:
        return [part for value in test.values for part in conjuncts(value, holds)]
    return [(test, holds)]


def platforms_where(test: ast.expr, holds: bool) -> int:
    """The platforms on which a test can have this outcome."""
    # `platform.is_cuda()` tests the platform, but `tensor.is_cuda` only says where a tensor lives.
    if type(test) is ast.Compare or type(test) is ast.Attribute:
        return platforms.ALL
    if type(test) is ast.UnaryOp and type(test.op) is ast.Not:
        return platforms_where(test.operand, not holds)
    if type(test) is ast.BoolOp:
        needs_all = (type(test.op) is ast.And) == holds
        mask = platforms.ALL if needs_all else 0
        for value in test.values:
            part = platforms_where(value, holds)
            mask = mask & part if needs_all else mask | part
        return mask
    if type(test) is ast.Constant:
        return platforms.ALL if bool(test.value) == holds else 0
    name = final_name(test)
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


def fact_from(test: ast.expr, holds: bool) -> Fact | None:
    """Turn a simple test into a fact.

    Only the last part of a dotted name is kept, because engines pass settings around:
    `config.method` and `self._method` are usually the same value.
    """
    if type(test) is ast.Compare and len(test.ops) == 1:
        operator, right = type(test.ops[0]), test.comparators[0]
        if operator in (ast.NotEq, ast.IsNot, ast.NotIn):
            holds = not holds
        elif operator not in (ast.Eq, ast.Is, ast.In):
            return None
        if type(right) is ast.Tuple or type(right) is ast.List or type(right) is ast.Set:
            values = tuple(map(_literal, right.elts))
        else:
            values = (_literal(right),)
        name = final_name(test.left)
        return Fact(name.lstrip("_"), values, holds) if name and ... not in values else None
    if type(test) is ast.Call and len(test.args) == 2 and final_name(test.func) == "hasattr":
        return Fact(f"{HASATTR}{_literal(test.args[1])}", (True,), holds)
    name = final_name(test)
    return Fact(name.lstrip("_") + "?", (True,), holds) if name else None


def _literal(node: ast.expr) -> object:
    """The value of a literal or of an enum member, and `...` for anything else."""
    if type(node) is ast.Constant:
        return node.value
    if type(node) is ast.Attribute and node.attr.isupper():
        return f".{node.attr}"
    return ...


def platforms_of(guard: Guard) -> int:
    return platforms.ALL if guard is None else guard.platforms


def facts_of(guard: Guard) -> list[Fact]:
    facts: list[Fact] = []
    while guard is not None:
        facts += guard.facts
        guard = guard.outer
    return facts


def tested_names(guard: Guard) -> set[str]:
    """The names that a guard tests, whether for truth or for a value."""
    return {fact.name.rstrip("?") for fact in facts_of(guard)}


def required_flags(guard: Guard) -> set[str]:
    """The names that must be true for a guard to pass."""
    return {fact.name[:-1] for fact in facts_of(guard) if fact.holds and fact.name.endswith("?")}


def tests_hasattr(guard: Guard) -> bool:
    return any(fact.name.startswith(HASATTR) for fact in facts_of(guard))


def tests_computed_name(guard: Guard) -> bool:
    """Whether a guard has passed `hasattr(target, name)`, for a name that is not a literal."""
    return Fact(f"{HASATTR}{...}", (True,), True) in facts_of(guard)


def is_conditional(guard: Guard) -> bool:
    """Whether a guard contains a real branch, as opposed to an `assert` or a `try`."""
    return any(condition.raw_span for condition in conditions(guard))


def may_select(guard: Guard, *operands: str) -> bool:
    """Whether a guard has a condition that may exclude some of a receiver's classes.

    A test of `__name__` excludes none. Nor does a test of whether the receiver or an argument is
    present. `operands` has the names of those.
    """
    names = {operand.lstrip("_") for operand in operands}
    return any(
        condition.raw_span
        and not (
            condition.facts
            and all(
                name == "name__" or (name.rstrip("?") in names and values in ((None,), (True,)))
                for name, values, _ in condition.facts
            )
        )
        for condition in conditions(guard)
    )


def catches(guard: Guard, *errors: str) -> bool:
    """Whether the guarded code expects one of these errors, as when it probes for a signature."""
    return any(
        fact.name == CATCHES and any(error in fact.values for error in errors)
        for fact in facts_of(guard)
    )


def mutually_exclusive(first: Guard, second: Guard, *, same_file: bool = True) -> bool:
    """Whether no run can pass both guards."""
    if not platforms_of(first) & platforms_of(second):
        return True
    second_facts = facts_of(second)
    if any(_contradict(fact, other) for fact in facts_of(first) for other in second_facts):
        return True
    if not same_file:
        return False
    branches = {(test.raw_span, test.holds) for test in conditions(first) if test.raw_span}
    return any((test.raw_span, not test.holds) in branches for test in conditions(second))


def _contradict(first: Fact, second: Fact) -> bool:
    if first.name != second.name or first.name == CATCHES:
        return False
    if first.holds and second.holds:
        return not set(first.values) & set(second.values)
    if first.holds == second.holds:
        return False
    allowed, refused = (first, second) if first.holds else (second, first)
    return set(allowed.values) <= set(refused.values)
