"""Describes one particular call of a function, for results that depend on the arguments.

A factory such as `def build(cls): return cls()` returns something different to each caller.
"""

from __future__ import annotations

from dataclasses import dataclass

from mtpcheck._internal.static.index.entities import Class, Function, Instance, Module
from mtpcheck._internal.static.infer.arguments import argument_for
from mtpcheck._internal.static.infer.evaluator import Evaluator
from mtpcheck._internal.static.infer.values import Values
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import tested_names


def depends_on_arguments(function: Function) -> bool:
    """Whether a function returns, calls, hands on or tests an argument to produce its result."""
    returns, names = function.record.returns, set(function.signature.positional)
    for value, guard in returns:
        for option in ir.alternatives(value):
            if type(ir.unwrap(ir.without_call(option))) is ir.Param:
                return True
            if type(option) is ir.Call and delegates(function, option):
                return True
            if (lookup := table_lookup(option)) and type(ir.unwrap(lookup.key)) is ir.Param:
                return True
        if type(value) is ir.Union and any(type(option) is ir.When for option in value.options):
            guards = [option.guard for option in value.options if type(option) is ir.When]
            if any(names & tested_names(chosen_under) for chosen_under in guards):
                return True
        for condition in ir.conditions(guard) if len(returns) > 1 else ():
            if condition.instance_tests or any(
                fact.name.rstrip("?") in names for fact in condition.facts
            ):
                return True
    return False


def table_lookup(expr: ir.Expr) -> ir.Subscript | None:
    """The lookup in `table[key]`, `table[key]()` or `table.get(key)()`."""
    for part in (expr, ir.unwrap(ir.without_call(expr))):
        if type(part) is ir.Subscript:
            return part
        callee = part.callee if type(part) is ir.Call and len(part.args) == 1 else None
        if type(part) is ir.Call and type(callee) is ir.Attr and callee.name == "get":
            return ir.Subscript(callee.owner, part.args[0])
    return None


def delegates(function: Function, call: ir.Call) -> bool:
    """Whether a call hands arguments to a function of the same name, as a wrapper does."""
    return ir.last_name(call.callee) == function.name and bool(call.args)


@dataclass(slots=True)
class CallContext:
    """A call in `module`, and the function that it reaches."""

    evaluator: Evaluator
    module: Module
    call: ir.Call
    function: Function
    implicit: int  # the arguments that are put in front of the call's own
    outer: CallContext | None = None  # the call in whose callee this call is made

    def returned(self) -> list[ir.Expr]:
        """The expressions that the function may return for this call."""
        returns = self.function.record.returns
        reachable = [value for value, guard in returns if self._may_pass(guard)]
        return [option for value in reachable for option in self._alternatives(value, 8)]

    def _alternatives(self, expr: ir.Expr, depth: int) -> list[ir.Expr]:
        """Like `ir.alternatives`, without those that were bound on a path that is ruled out."""
        if type(expr) is ir.When and depth:
            return self._alternatives(expr.inner, depth) if self._may_pass(expr.guard) else []
        if type(expr) is ir.Union and depth:
            return [leaf for part in expr.options for leaf in self._alternatives(part, depth - 1)]
        return ir.alternatives(expr)

    def literal(self, expr: ir.Expr) -> ir.Expr | None:
        """The literal or enum member that the call passes, if an expression is that parameter."""
        expr = ir.unwrap(expr)
        if type(expr) is not ir.Param or expr.function != self.function.number:
            return None
        passed = argument_for(self.function.signature, expr.name, self.call, self.implicit)
        return passed if passed and ir.literal_key(passed) is not None else None

    def argument(self, expr: ir.Expr) -> Values | None:
        """What the call passes, if an expression of the function is one of its parameters."""
        expr = ir.unwrap(expr)
        if type(expr) is not ir.Param or expr.function != self.function.number:
            return None
        passed = argument_for(self.function.signature, expr.name, self.call, self.implicit)
        if passed is None:
            return None
        from_outer = self.outer.argument(passed) if self.outer else None
        return from_outer or self.evaluator.infer(self.module, passed)

    def _may_pass(self, guard: ir.Guard) -> bool:
        """False if a test of an argument's class or value rules this path out."""
        for condition in ir.conditions(guard):
            if not all(map(self._may_hold, condition.instance_tests)):
                return False
            for fact in condition.facts:
                if not self._may_be_true(fact):
                    return False
        return True

    def _may_be_true(self, fact: ir.Fact) -> bool:
        name = fact.name.rstrip("?")
        passed = argument_for(self.function.signature, name, self.call, self.implicit)
        if name != fact.name:
            return type(passed) is not ir.Const or bool(passed.value) == fact.holds
        if type(passed) in (ir.Const, ir.FunctionRef, ir.ClassRef):
            return (type(passed) is ir.Const and passed.value in fact.values) == fact.holds
        member = ir.literal_key(passed) if passed else None
        if member is None or not all(str(value).startswith(".") for value in fact.values):
            return True
        return (member in fact.values) == fact.holds

    def _may_hold(self, test: ir.Narrow) -> bool:
        passed = self.argument(test.inner)
        if not passed or not all(isinstance(value, Instance) for value in passed):
            return True
        tested = self.evaluator.tested_classes(self.function.module, test.classes)
        if not all(isinstance(value, Class) for value in tested):
            return True
        hierarchy = self.evaluator.hierarchy
        return any(
            any(ancestor in tested for ancestor in hierarchy.lineage(cls)) == test.holds
            for cls in hierarchy.classes_of(passed)
        )
