"""What a parameter holds: by its annotation, or else by what its callers pass."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Final

from mtpcheck._internal.static.index.entities import Class, Family, Function, Module
from mtpcheck._internal.static.index.signature import Signature
from mtpcheck._internal.static.infer.values import (
    UNTYPED,
    Bound,
    Collection,
    Value,
    Values,
    is_vague,
    union,
)
from mtpcheck._internal.static.parse import ir

if TYPE_CHECKING:
    from mtpcheck._internal.static.infer.inference import Inference

MOST_MODULES: Final = 16  # that call a name; more would cost much and say little
_MOST_REGISTERING_MODULES: Final = 400


def argument_for(signature: Signature, name: str, call: ir.Expr, implicit: int) -> ir.Expr | None:
    """The expression that a call passes for a parameter."""
    if name in call[3]:
        return ir.keyword(call, name)
    positional = signature.positional
    place = positional.index(name) - implicit if name in positional else -1
    if 0 <= place < len(call[2]) and all(part[0] != ir.STAR for part in call[2][: place + 1]):
        return call[2][place]  # type: ignore[no-any-return]
    return None


class Parameters:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._known: dict[tuple[Function, str], Values] = {}
        self._calls: dict[Function, list[tuple[Module, ir.Expr, int]]] = {}

    def of(self, function: Function, name: str) -> Values:
        key = (function, name)
        if key not in self._known:
            self._known[key] = ()
            self._inference.allowance.keep(self._known, key, self._find(function, name))
        return self._known[key]

    def _find(self, function: Function, name: str) -> Values:
        if name in (function.signature.varargs, function.signature.varkw):
            return (Collection(UNTYPED, UNTYPED if name == function.signature.varkw else None),)
        declared = self._declared(function, name)
        if not is_vague(declared):
            return declared
        passed = partial(self._passed, function, name)
        return self._inference.sharpen(
            declared, lambda: self._inference.allowance.descend("callers", passed)
        )

    def _declared(self, function: Function, name: str) -> Values:
        """An override without an annotation takes that of the method that it overrides."""
        lineage = self._inference.hierarchy.lineage(function.owner) if function.owner else []
        for each in (function, *(cls.method(function.name) for cls in lineage[1:])):
            if each and name in each.record.annotations:
                return self._inference.annotations.of(each.module, each.record.annotations[name])
        return UNTYPED

    def _passed(self, function: Function, name: str) -> Values:
        infer, found = self._inference.infer, []
        for module, call, implicit in self.calls_of(function):
            if argument := argument_for(function.signature, name, call, implicit):
                found.append(infer(module, argument))
        if not found:
            found.append(UNTYPED)
        if default := function.record.defaults.get(name):
            found.append(infer(function.module, default))
        return union(found)

    def calls_of(self, function: Function) -> list[tuple[Module, ir.Expr, int]]:
        """The calls that are known to reach a function, with the arguments that each leaves out."""
        if function not in self._calls:
            self._calls[function] = []
            found = []
            for module, call in self._candidates(function):
                for callee in self._inference.infer(module, call[1]):
                    if (implicit := self._reaches(callee, function)) is not None:
                        found.append((module, call, implicit))
                        break
            self._inference.allowance.keep(self._calls, function, found)
        return self._calls[function]

    def _candidates(self, function: Function) -> Iterator[tuple[Module, ir.Expr]]:
        callers, hierarchy = self._inference.index.callers, self._inference.hierarchy
        names, most = [function.name], MOST_MODULES
        places = [(function.module, function.name)]
        if function.record.outer >= 0 and not function.owner:
            names = [function.module.function(function.record.outer).name]  # a decorator's factory
        elif function.name == "__init__" and function.owner:
            family = hierarchy.family(function.owner)[:MOST_MODULES]
            names = [cls.name for cls in family if hierarchy.method(cls, "__init__") is function]
            places += [(cls.module, "__init__") for cls in function.owner.subclasses[:most]]
        for name in names:
            modules = callers[name]
            if len(modules) <= (_MOST_REGISTERING_MODULES if "register" in name else most):
                places += [(module, name) for module in modules]
        for module, name in dict.fromkeys(places):
            for call in module.calls_named(name):
                yield module, call

    def _reaches(self, callee: Value, function: Function) -> int | None:
        if callee is function:
            return 0
        if isinstance(callee, Bound):
            return 1 if callee.function is function else None
        if isinstance(callee, Class | Family) and function.name == "__init__":
            cls = callee if isinstance(callee, Class) else callee.cls
            return 1 if self._inference.hierarchy.method(cls, "__init__") is function else None
        return None
