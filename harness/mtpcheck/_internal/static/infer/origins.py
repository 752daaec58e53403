"""Traces a value back to where it was bound, dropping the paths that a guard rules out.

Inference merges all paths, which is enough when a call binds to every alternative. This slower walk
is only used for the calls that do not.
"""

from typing import Final, NamedTuple

from mtpcheck._internal.static.index.entities import Class, Function, Instance, Module
from mtpcheck._internal.static.infer.inference import Inference
from mtpcheck._internal.static.infer.values import BoundMethod, Constant, Value
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import facts_of, mutually_exclusive, platforms_of
from mtpcheck._internal.static.parse.platforms import ALL

_MAX_STEPS: Final = 400


class Origin(NamedTuple):
    """A value, and the platforms on which it is bound."""

    value: Value
    platforms: int


class Origins:
    """Traces values for one place in the code, which runs under `guard` on `platforms`."""

    def __init__(
        self, inference: Inference, module: Module, guard: ir.Guard, platforms: int
    ) -> None:
        self._inference, self._module, self._guard = inference, module, guard
        self._platforms = platforms
        self._active: set[int] = set()
        self._steps = 0
        self._tested = {fact.name for fact in facts_of(guard) if not fact.name.endswith("?")}
        # What the walk has noticed so far: that a constructor's argument chooses a value, and
        # that one setting decides both the value and whether this place runs.
        self.chosen_by_init_argument = False
        self.chosen_by_same_setting = False

    def of(self, module: Module, expr: ir.Expr) -> list[Origin]:
        self._steps += 1
        if id(expr) in self._active:
            return []
        inferred = self._inference.infer(module, expr)
        self._active.add(id(expr))
        found = self._follow(module, expr) if self._steps < _MAX_STEPS else None
        self._active.discard(id(expr))
        if found is None or not all(origin.value in inferred for origin in found):
            return [Origin(value, ALL) for value in inferred]
        return found

    def _of_guarded(self, module: Module, expr: ir.Expr, guard: ir.Guard) -> list[Origin]:
        mask = platforms_of(guard)
        if not mask & self._platforms or mutually_exclusive(
            guard, self._guard, same_file=module is self._module
        ):
            return []
        self.chosen_by_same_setting |= any(
            fact.name in self._tested and fact.holds for fact in facts_of(guard)
        )
        return [Origin(origin.value, origin.platforms & mask) for origin in self.of(module, expr)]

    def _follow(self, module: Module, expr: ir.Expr) -> list[Origin] | None:
        """Take one step back. None if the walk knows no more than inference does."""
        if type(expr) is ir.When:
            return self._of_guarded(module, expr.inner, expr.guard)
        if type(expr) is ir.Union:
            return [origin for option in expr.options for origin in self.of(module, option)]
        if type(expr) is ir.Global and (bound := module.global_named(expr.name)):
            return self.of(module, bound)
        if type(expr) is ir.Attr:
            return [
                Origin(
                    member.value,
                    member.platforms & owner.platforms & _platforms_of_class(owner.value),
                )
                for owner in self.of(module, expr.owner)
                for member in self._member(owner.value, expr.name)
            ]
        if type(expr) is ir.Latest:
            return self.of(module, expr.current) or None
        if type(expr) is ir.Typed and type(expr.inner) is not ir.Const:
            return self.of(module, expr.inner) or None
        return self._call(module, expr) if type(expr) is ir.Call else None

    def _member(self, owner: Value, name: str) -> list[Origin]:
        inferred = self._inference.members.of(owner, name)
        if isinstance(owner, Module) and (bound := owner.global_named(name)):
            return self.of(owner, bound)
        if not isinstance(owner, Instance):
            return [Origin(value, ALL) for value in inferred]
        stores = [
            (cls.module, store)
            for cls in self._inference.hierarchy.lineage(owner.cls)
            for store in cls.stores(name)
        ]
        self.chosen_by_init_argument |= any(
            _depends_on_init_argument(module, store) for module, store in stores
        )
        stored = {
            value
            for module, store in stores
            for value in self._inference.infer(module, store.value)
        }
        found = [
            origin
            for module, store in stores
            for origin in self._of_guarded(module, store.value, store.guard)
        ]
        others = [Origin(value, ALL) for value in inferred if value not in stored]
        return [origin for origin in found if origin.value in inferred] + others

    def _call(self, module: Module, call: ir.Call) -> list[Origin] | None:
        inferred = self._inference.infer(module, call)
        if len(call.args) == 1 and inferred and all(type(value) is Class for value in inferred):
            # The callee may be a helper that imports a class by its dotted name.
            named = [
                Origin(cls, argument.platforms)
                for argument in self.of(module, call.args[0])
                if isinstance(argument.value, Constant)
                for cls in self._inference.members.named_by(argument.value.value)
            ]
            if named:
                return named
        found = [
            Origin(result.value, result.platforms & callee.platforms)
            for callee in self.of(module, call.callee)
            for result in self._results(callee.value)
        ]
        return [origin for origin in found if origin.value in inferred] or None

    def _results(self, callee: Value) -> list[Origin]:
        results = self._inference.results.of_value(callee)
        function = callee.function if isinstance(callee, BoundMethod) else callee
        if not isinstance(function, Function):
            return [Origin(value, ALL) for value in results]
        module, returns = function.module, function.record.returns
        returned = {value for expr, _ in returns for value in self._inference.infer(module, expr)}
        origins = [Origin(value, ALL) for value in results if value not in returned]
        for expr, guard in returns:
            origins += self._of_guarded(module, expr, guard)
        return origins


def _depends_on_init_argument(module: Module, store: ir.Store) -> bool:
    """Whether a constructor chooses an attribute's value by testing one of its arguments.

    Instances of such a class play different roles, and need not all run every method.
    """
    setter = module.function(store.function) if store.function >= 0 else None
    names = setter.signature.positional if setter and setter.name == "__init__" else ()
    return any(fact.name.rstrip("?") in names for fact in facts_of(store.guard))


def _platforms_of_class(value: Value) -> int:
    """An instance of a platform-specific class only exists on that platform."""
    return value.cls.module.platforms if isinstance(value, Instance) and value.exact else ALL
