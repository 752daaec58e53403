"""One call of a function, for the results that depend on its arguments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from mtpcheck._internal.static.index.entities import Class, Function, Instance, Module
from mtpcheck._internal.static.infer.parameters import argument_for
from mtpcheck._internal.static.infer.values import Values, union
from mtpcheck._internal.static.parse import ir

if TYPE_CHECKING:
    from mtpcheck._internal.static.infer.inference import Inference


def depends_on_arguments(function: Function) -> bool:
    """Whether it returns an argument, builds one, hands one on, or chooses by testing one."""
    returns, names = function.record.returns, set(function.signature.positional)
    for value, guard in returns:
        for part in ir.alternatives(value):
            if ir.bare(part[1] if part[0] == ir.CALL else part)[0] == ir.PARAM:
                return True
            if _delegates(function, part):
                return True
        for condition in ir.conditions(guard) if len(returns) > 1 else ():
            if condition.instances or any(fact[0] in names for fact in condition.facts):
                return True
    return False


def _delegates(function: Function, expr: ir.Expr) -> bool:
    return expr[0] == ir.CALL and ir.last_name(expr[1]) == function.name and bool(expr[2])


@dataclass(slots=True)
class Context:
    inference: Inference
    module: Module
    call: ir.Expr
    function: Function
    implicit: int
    outer: Context | None = None  # the call in whose callee this one is made

    def results(self) -> Values:
        returned = [value for value, guard in self.function.record.returns if self._may_pass(guard)]
        return union([self._value(part) for value in returned for part in ir.alternatives(value)])

    def _argument(self, expr: ir.Expr) -> Values | None:
        expr = ir.bare(expr)
        if expr[0] != ir.PARAM or expr[1] != self.function.number:
            return None
        passed = argument_for(self.function.signature, expr[2], self.call, self.implicit)
        if passed is None:
            return None
        from_outer = self.outer._argument(passed) if self.outer else None
        return from_outer or self.inference.infer(self.module, passed)

    def _value(self, expr: ir.Expr) -> Values:
        results = self.inference.results
        passed = self._argument(expr[1] if expr[0] == ir.CALL else expr)
        if passed is not None:
            return union(map(results.of_value, passed)) if expr[0] == ir.CALL else passed
        if _delegates(self.function, expr):
            # One level deep is enough for a wrapper. Deeper, it may be this very function again.
            return () if self.outer else results.of_call(self.function.module, expr, self)
        return self.inference.infer(self.function.module, expr)

    def _may_pass(self, guard: ir.Guard) -> bool:
        """False if a test of an argument's class or value rules this path out."""
        for condition in ir.conditions(guard):
            for subject, classes, holds in condition.instances:
                if not self._may_be(self._argument(subject), classes, holds):
                    return False
            for name, options, holds in condition.facts:
                passed = argument_for(self.function.signature, name, self.call, self.implicit)
                is_literal = passed and passed[0] in (ir.CONST, ir.FUNC, ir.CLASS)
                if (
                    passed
                    and is_literal
                    and (passed[0] == ir.CONST and passed[1] in options) != holds
                ):
                    return False
        return True

    def _may_be(self, passed: Values | None, classes: ir.Expr, holds: bool) -> bool:
        if not passed or not all(isinstance(value, Instance) for value in passed):
            return True
        tested = self.inference.tested(self.function.module, classes)
        if not all(isinstance(each, Class) for each in tested):
            return True
        lineage = self.inference.hierarchy.lineage
        return any(
            any(each in tested for each in lineage(cls)) == holds
            for cls in self.inference.classes_of(passed)
        )
