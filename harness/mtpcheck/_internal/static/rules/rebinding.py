"""Decides whether a variable or attribute may hold a newer value than the one that was inferred.

The reader goes through a function once, from top to bottom, so it misses two kinds of assignment:

    model = Old()                       self.model = Old()
    for turn in turns:                  self.reload()      # assigns self.model
        if turn: model.run(batch)       self.model.run(batch)
        model = New()
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mtpcheck._internal.static.index.entities import Function, Module
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.receivers import receiver_key
from mtpcheck._internal.static.infer.values import BoundMethod
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import mutually_exclusive
from mtpcheck._internal.static.rules.reachability import transitive_self_calls


class Use(NamedTuple):
    """Where a value is used."""

    module: Module
    function: int
    line: int
    guard: ir.Guard

    def may_skip_first_turn(self, loop: ir.Loop) -> bool:
        """Whether the use is in a loop, and depends on a test that is in that loop too."""
        lines = range(loop.first_line, loop.last_line + 1)
        return self.line in lines and any(
            test.span.line in lines for test in ir.conditions(self.guard) if test.span
        )


def rebinding_doubt(program: Program, use: Use, values: Iterable[ir.Expr]) -> str:
    """Why one of some values may have been replaced before it is used, or "" if none can be."""
    rebound = {
        id(value) for value, loop in use.module.flow.rebindings if use.may_skip_first_turn(loop)
    }
    for source in _sources(values):
        if id(source) in rebound:
            return "an earlier turn of the loop may have assigned another value"
        if type(source) is ir.Latest and _is_assigned_by_a_call(program, use, source):
            return "a call since the assignment may have assigned another value"
    return ""


def _sources(values: Iterable[ir.Expr]) -> Iterator[ir.Expr]:
    """Some expressions and all that they are taken from, as `a.b[0]` is from `a.b` and `a`."""
    pending, seen = list(values), set()
    while pending:
        expr = pending.pop()
        if id(expr) in seen:
            continue
        seen.add(id(expr))
        yield expr
        if isinstance(expr, ir.Wrapper):
            pending.append(expr.inner)
        elif type(expr) is ir.Union:
            pending += expr.options
        elif (source := ir.source_of(expr)) is not None:
            pending.append(source)


def _is_assigned_by_a_call(program: Program, use: Use, assigned: ir.Latest) -> bool:
    """Whether a call between an attribute's assignment and its use may assign it again."""
    attribute, position = assigned.inner, assigned.calls_before
    if type(attribute) is not ir.Attr or position is None:
        return False
    sites = use.module.sites_by_function.get(use.function, [])
    # A loop around the assignment repeats it, which undoes what a call did in the turn before.
    repeating = [loop for site in sites[:position][-1:] for loop in site.loops]
    return any(
        _assigns(program, use.module, site.call, attribute)
        for site in sites[position:]
        if (site.span.line <= use.line and not mutually_exclusive(site.guard, use.guard))
        or any(use.may_skip_first_turn(loop) for loop in site.loops if loop not in repeating)
    )


def _assigns(program: Program, module: Module, call: ir.Call, attribute: ir.Attr) -> bool:
    """Whether a call of a method of an object, or a call that is given it, sets its attribute."""
    callee, owner, name = call.callee, receiver_key(attribute.owner), attribute.name
    is_method = type(callee) is ir.Attr and (
        receiver_key(callee.owner) == owner or (type(callee.owner) is ir.Super and owner == "self")
    )
    if not is_method and owner not in map(receiver_key, call.args + call.keyword_values):
        return False
    infer = program.inference.infer
    values = (v.function if type(v) is BoundMethod else v for v in infer(module, callee))
    functions = {value for value in values if type(value) is Function}
    if not is_method:
        return any(write.field == name for function in functions for write in function.writes)
    return any(
        store.function == method.number
        for cls in program.hierarchy.classes_of(infer(module, attribute.owner))
        for method in transitive_self_calls(program, cls, functions)
        if method.owner
        for store in method.owner.instance_assignments(name)
    )
