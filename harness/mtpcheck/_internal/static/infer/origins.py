"""Narrows what an expression may hold to what can be there under one guard.

Inference merges all paths, which is enough where a call binds to every alternative. This slower
walk is for the calls that do not.
"""

from typing import Final, NamedTuple

from mtpcheck._internal.static.index.entities import Class, Function, Instance, Module
from mtpcheck._internal.static.infer.inference import Inference
from mtpcheck._internal.static.infer.values import Bound, Constant, Value
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import exclusive, facts_of, platforms_of
from mtpcheck._internal.static.parse.platforms import ALL

_MOST_STEPS: Final = 400


class Origin(NamedTuple):
    value: Value
    platforms: int  # on which it is bound


class Origins:
    """The walk for one place in the code."""

    def __init__(
        self, inference: Inference, module: Module, guard: ir.Guard, platforms: int
    ) -> None:
        self._inference, self._home, self._guard = inference, module, guard
        self._platforms = platforms
        self._active: set[int] = set()
        self._steps = 0
        self._tested = {fact[0] for fact in facts_of(guard) if not fact[0].endswith("?")}
        self.chosen_by_creator = False  # whether an argument of a constructor chooses a value
        self.selected = False  # whether one setting chooses both a value and this place

    def of(self, module: Module, expr: ir.Expr) -> list[Origin]:
        self._steps += 1
        if id(expr) in self._active:
            return []
        everything = self._inference.infer(module, expr)
        self._active.add(id(expr))
        found = self._follow(module, expr) if self._steps < _MOST_STEPS else None
        self._active.discard(id(expr))
        if found is None or not all(origin.value in everything for origin in found):
            return [Origin(value, ALL) for value in everything]
        return found

    def _under(self, module: Module, expr: ir.Expr, guard: ir.Guard) -> list[Origin]:
        mask = platforms_of(guard)
        if not mask & self._platforms or exclusive(
            guard, self._guard, same_file=module is self._home
        ):
            return []
        self.selected |= any(fact[0] in self._tested and fact[2] for fact in facts_of(guard))
        return [Origin(o.value, o.platforms & mask) for o in self.of(module, expr)]

    def _follow(self, module: Module, expr: ir.Expr) -> list[Origin] | None:
        tag = expr[0]
        if tag == ir.WHEN:
            return self._under(module, expr[1], expr[2])
        if tag == ir.UNION:
            return [origin for part in expr[1] for origin in self.of(module, part)]
        if tag == ir.GLOBAL and (bound := module.global_named(expr[1])):
            return self.of(module, bound)
        if tag == ir.ATTR:
            return [
                Origin(inner.value, inner.platforms & owner.platforms & _home_of(owner.value))
                for owner in self.of(module, expr[1])
                for inner in self._member(owner.value, expr[2])
            ]
        if tag == ir.LATEST:
            return self.of(module, expr[2]) or None
        if tag == ir.TYPED and expr[1][0] != ir.CONST:
            return self.of(module, expr[1]) or None
        return self._call(module, expr) if tag == ir.CALL else None

    def _member(self, owner: Value, name: str) -> list[Origin]:
        everything = self._inference.members.of(owner, name)
        if isinstance(owner, Module) and (bound := owner.global_named(name)):
            return self.of(owner, bound)
        if not isinstance(owner, Instance):
            return [Origin(value, ALL) for value in everything]
        stores = [
            (cls.module, store)
            for cls in self._inference.hierarchy.lineage(owner.cls)
            for store in cls.stores(name)
        ]
        self.chosen_by_creator |= any(_tests_an_argument(m, store) for m, store in stores)
        stored = {v for module, store in stores for v in self._inference.infer(module, store.value)}
        found = [o for module, s in stores for o in self._under(module, s.value, s.guard)]
        others = [Origin(value, ALL) for value in everything if value not in stored]
        return [origin for origin in found if origin.value in everything] + others

    def _call(self, module: Module, call: ir.Expr) -> list[Origin] | None:
        everything, found = self._inference.infer(module, call), []
        if len(call[2]) == 1 and everything and all(isinstance(v, Class) for v in everything):
            named_by = self._inference.members.named_by  # a helper that imports by a dotted name
            texts = [o for o in self.of(module, call[2][0]) if isinstance(o.value, Constant)]
            found = [
                Origin(v, o.platforms)
                for o in texts
                for v in named_by(getattr(o.value, "value", None))
            ]
            if found:
                return found
        for callee in self.of(module, call[1]):
            function = callee.value.function if isinstance(callee.value, Bound) else callee.value
            results = self._inference.results.of_value(callee.value)
            inner = [Origin(value, ALL) for value in results]
            if isinstance(function, Function) and function.record.returns:
                returns = function.record.returns
                seen = {v for e, _ in returns for v in self._inference.infer(function.module, e)}
                inner = [origin for origin in inner if origin.value not in seen]
                inner += [o for e, guard in returns for o in self._under(function.module, e, guard)]
            found += [Origin(o.value, o.platforms & callee.platforms) for o in inner]
        return [origin for origin in found if origin.value in everything] or None


def _tests_an_argument(module: Module, store: ir.Store) -> bool:
    """Then objects of one class play different parts, and need not all run each method."""
    setter = module.function(store.function) if store.function >= 0 else None
    names = setter.signature.positional if setter and setter.name == "__init__" else ()
    return any(fact[0].rstrip("?") in names for fact in facts_of(store.guard))


def _home_of(value: Value) -> int:
    """An object of a platform's own class only exists on that platform."""
    return value.cls.module.platforms if isinstance(value, Instance) and value.exact else ALL
