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


def depends_on_arguments(function: Function) -> bool:
    """Whether a function returns, calls, hands on or tests an argument to produce its result."""
    returns, names = function.record.returns, set(function.signature.positional)
    for value, guard in returns:
        for option in ir.alternatives(value):
            if type(ir.unwrap(ir.without_call(option))) is ir.Param:
                return True
            if type(option) is ir.Call and delegates(function, option):
                return True
        for condition in ir.conditions(guard) if len(returns) > 1 else ():
            if condition.instance_tests or any(fact.name in names for fact in condition.facts):
                return True
    return False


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
        return [option for value in reachable for option in ir.alternatives(value)]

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
                passed = argument_for(self.function.signature, fact.name, self.call, self.implicit)
                if type(passed) in (ir.Const, ir.FunctionRef, ir.ClassRef):
                    matches = type(passed) is ir.Const and passed.value in fact.values
                    if matches != fact.holds:
                        return False
        return True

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
