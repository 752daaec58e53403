"""Infers what a parameter holds, from its annotation or else from what its callers pass."""

from collections.abc import Iterator
from functools import partial
from typing import Final, NamedTuple

from mtpcheck._internal.static.index.entities import AnySubclass, Class, Function, Instance, Module
from mtpcheck._internal.static.infer.annotations import Annotations
from mtpcheck._internal.static.infer.arguments import argument_for
from mtpcheck._internal.static.infer.evaluator import Evaluator
from mtpcheck._internal.static.infer.narrowing import refine
from mtpcheck._internal.static.infer.values import (
    UNTYPED,
    BoundMethod,
    Collection,
    Value,
    Values,
    is_incomplete,
    union,
)
from mtpcheck._internal.static.parse import ir

# If more modules than this call a name, searching them costs much and says little.
MAX_CALLER_MODULES: Final = 16
# The limit for functions with "register" in their name, since registries fill from many files.
_MAX_REGISTERING_MODULES: Final = 400
_MAX_CALLING_TESTS: Final = 3


class KnownCall(NamedTuple):
    """A call that is known to reach some function."""

    module: Module
    call: ir.Call
    implicit: int  # the arguments that are put in front of the call's own


class Parameters:
    """Resolves parameters."""

    def __init__(self, evaluator: Evaluator, annotations: Annotations) -> None:
        self._evaluator, self._annotations = evaluator, annotations
        self._hierarchy, self._budget = evaluator.hierarchy, evaluator.budget
        self._cache: dict[tuple[Function, str], Values] = {}
        self._calls: dict[Function, list[KnownCall]] = {}

    def of(self, function: Function, name: str) -> Values:
        key = (function, name)
        if key not in self._cache:
            self._cache[key] = ()
            self._budget.store(self._cache, key, self._resolve(function, name))
        return self._cache[key]

    def _resolve(self, function: Function, name: str) -> Values:
        if name in (function.signature.varargs, function.signature.varkw):
            return (Collection(UNTYPED, UNTYPED if name == function.signature.varkw else None),)
        declared = self._declared(function, name)
        if not is_incomplete(declared):
            return declared
        passed = partial(self._passed, function, name)
        return refine(self._hierarchy, declared, lambda: self._budget.descend("callers", passed))

    def _declared(self, function: Function, name: str) -> Values:
        """A parameter's annotation, or else the one in the method that this one overrides."""
        lineage = self._hierarchy.lineage(function.owner) if function.owner else []
        for method in (function, *(base.method(function.name) for base in lineage[1:])):
            if method and name in method.record.annotations:
                return self._annotations.of(method.module, method.record.annotations[name])
        return UNTYPED

    def _passed(self, function: Function, name: str) -> Values:
        infer = self._evaluator.infer
        found = [infer(module, argument) for module, argument in self.arguments(function, name)]
        if not found:
            found += [UNTYPED, self._passed_by_tests(function, name)]
        if default := function.record.defaults.get(name):
            found.append(infer(function.module, default))
        return union(found)

    def arguments(self, function: Function, name: str) -> Iterator[tuple[Module, ir.Expr]]:
        """What the known calls of a function pass for a parameter."""
        for module, call, implicit in self.calls_of(function):
            if argument := argument_for(function.signature, name, call, implicit):
                yield module, argument

    def _passed_by_tests(self, function: Function, name: str) -> Values:
        """The real objects that hidden tests pass to a function which nothing else calls."""
        index, infer, owner = self._evaluator.index, self._evaluator.infer, function.owner
        called = owner.name if owner and function.name == "__init__" else function.name
        modules = index.callers.with_tests(called)
        if not index.access_log.hides_tests or len(modules) > _MAX_CALLING_TESTS:
            return ()
        passed = [
            infer(module, argument)
            for module in modules
            if module.is_test
            for call in module.calls_named(called)
            for callee in infer(module, call.callee)
            if (implicit := self._implicit_arguments(callee, function)) is not None
            if (argument := argument_for(function.signature, name, call, implicit))
        ]
        return tuple(
            value for value in union(passed) if type(value) is Instance and not value.cls.is_test
        )

    def calls_of(self, function: Function) -> list[KnownCall]:
        """The calls that are known to reach a function."""
        if function not in self._calls:
            self._calls[function] = []
            calls = []
            for module, call in self._calls_by_name(function):
                for callee in self._evaluator.infer(module, call.callee):
                    if (implicit := self._implicit_arguments(callee, function)) is not None:
                        calls.append(KnownCall(module, call, implicit))
                        break
            self._budget.store(self._calls, function, calls)
        return self._calls[function]

    def _calls_by_name(self, function: Function) -> Iterator[tuple[Module, ir.Call]]:
        """The calls that may reach a function, judging only by the callee's name."""
        hierarchy, owner = self._hierarchy, function.owner
        names = [function.name]
        searches = [(function.module, function.name)]
        if function.record.outer >= 0 and not owner:
            # A nested function may be a decorator, which is used under its factory's name.
            names = [function.module.function(function.record.outer).name]
        elif function.name == "__init__" and owner:
            classes = hierarchy.with_subclasses(owner)[:MAX_CALLER_MODULES]
            names = [cls.name for cls in classes if hierarchy.method(cls, "__init__") is function]
            searches += [(cls.module, "__init__") for cls in owner.subclasses[:MAX_CALLER_MODULES]]
        for name in names:
            modules = self._evaluator.index.callers[name]
            limit = _MAX_REGISTERING_MODULES if "register" in name else MAX_CALLER_MODULES
            if len(modules) <= limit:
                searches += [(module, name) for module in modules]
        for module, name in dict.fromkeys(searches):
            for call in module.calls_named(name):
                yield module, call

    def _implicit_arguments(self, callee: Value, function: Function) -> int | None:
        """How many arguments a callee adds when it runs a function. None if it does not run it."""
        if callee is function:
            return 0
        if isinstance(callee, BoundMethod):
            return 1 if callee.function is function else None
        if isinstance(callee, (Class, AnySubclass)) and function.name == "__init__":
            cls = callee if isinstance(callee, Class) else callee.cls
            return 1 if self._hierarchy.method(cls, "__init__") is function else None
        return None
