"""Infers the callables in fields of dataclasses and NamedTuples, from their constructors' calls."""

from collections.abc import Iterator, Sequence
from typing import Final

from mtpcheck._internal.static.index.entities import AnySubclass, Class, Function, Instance, Module
from mtpcheck._internal.static.infer.annotations import Annotations
from mtpcheck._internal.static.infer.arguments import argument_for
from mtpcheck._internal.static.infer.constructors import Constructors
from mtpcheck._internal.static.infer.evaluator import Evaluator
from mtpcheck._internal.static.infer.narrowing import refine
from mtpcheck._internal.static.infer.parameters import MAX_CALLER_MODULES
from mtpcheck._internal.static.infer.values import (
    UNTYPED,
    BoundMethod,
    Partial,
    TypedCallable,
    Value,
    Values,
    union,
)
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.worker.kernels.cuda.signature import Signature

# Functions that can fill a field by its name, without calling the class.
_FIELD_SETTERS: Final = ("replace", "_replace", "partial", "__init__", "__setattr__")


class FieldCallables:
    """Resolves fields that hold callables."""

    def __init__(
        self, evaluator: Evaluator, annotations: Annotations, constructors: Constructors
    ) -> None:
        self._evaluator, self._hierarchy = evaluator, evaluator.hierarchy
        self._annotations, self._constructors = annotations, constructors

    def of(self, cls: Class, name: str) -> Values | None:
        """What a field is given. None if the name is not a field that holds callables."""
        definer = self._hierarchy.defining_class(cls, name)
        member = definer.record.members[name] if definer else None
        if definer is None or type(member) is not ir.Typed:
            return None
        declared = self._annotations.of(definer.module, member.annotation)
        if UNTYPED[0] not in declared or self._constructors.dataclass_spec(definer) is None:
            return None
        given = self._evaluator.budget.descend(
            "callers", lambda: union(self._given(definer, name, member.inner))
        )
        if TypedCallable not in map(type, declared) and not any(map(self._is_callable, given)):
            return None
        return refine(self._hierarchy, declared, lambda: given)

    def is_set_elsewhere(self, name: str) -> bool:
        """Whether a call other than a constructor's may fill a field. This reads many files."""
        callers = self._evaluator.index.callers
        return any(
            name in call.keyword_names or ir.Const(name) in call.args[1:2]
            for setter in _FIELD_SETTERS
            for module in callers[setter]
            for call in module.calls_named(setter)
        )

    def _is_callable(self, value: Value) -> bool:
        if isinstance(value, Instance):
            return self._hierarchy.defining_class(value.cls, "__call__") is not None
        return isinstance(value, (Function, BoundMethod, Partial, Class))

    def _given(self, definer: Class, name: str, default: ir.Expr) -> Iterator[Values]:
        """What each construction of the class, or of a subclass, puts into a field."""
        is_constructed = False
        for cls in self._hierarchy.with_subclasses(definer):
            if self._hierarchy.defining_class(cls, name) is not definer:
                continue
            signature = self._generated_signature(cls)
            modules = self._evaluator.index.callers[cls.name]
            if signature is None or len(modules) > MAX_CALLER_MODULES:
                yield UNTYPED
                continue
            for module, call in self._constructions(cls, modules):
                is_constructed = True
                if argument := argument_for(signature, name, call, 0):
                    yield self._evaluator.infer(module, argument)
                else:
                    unpacked = UNTYPED if call.has_unpacking() else ()
                    yield union([self._default_values(definer, default), unpacked])
        if not is_constructed:
            yield union([self._default_values(definer, default), UNTYPED])

    def _generated_signature(self, cls: Class) -> Signature | None:
        """The signature of a class's constructor, or None if that is written by hand."""
        for ancestor in self._hierarchy.lineage(cls):
            if self._constructors.generates_init(ancestor):
                return self._constructors.signature(ancestor)
            if "__init__" in ancestor.record.members:
                break
        return None

    def _constructions(
        self, cls: Class, modules: Sequence[Module]
    ) -> Iterator[tuple[Module, ir.Call]]:
        for module in modules:
            for call in module.calls_named(cls.name):
                if any(
                    callee is cls or (type(callee) is AnySubclass and callee.cls is cls)
                    for callee in self._evaluator.infer(module, call.callee)
                ):
                    yield module, call

    def _default_values(self, definer: Class, default: ir.Expr) -> Values:
        if type(default) is ir.Call and ir.last_name(default.callee).lower() == "field":
            default = default.keyword("default") or default
        return () if type(default) is ir.Opaque else self._evaluator.infer(definer.module, default)
