"""Interprets type annotations: what kinds of value an annotation allows."""

from typing import Final

from mtpcheck._internal.static.index.entities import Class, Instance, Module
from mtpcheck._internal.static.infer.evaluator import Evaluator
from mtpcheck._internal.static.infer.hierarchy import is_nn_module_base
from mtpcheck._internal.static.infer.module_names import global_or_builtin
from mtpcheck._internal.static.infer.values import (
    NONE_VALUE,
    OUTSIDE,
    UNTYPED,
    Collection,
    FixedTuple,
    Outside,
    TypedCallable,
    TypeExpr,
    Value,
    Values,
    union,
    unknown,
)
from mtpcheck._internal.static.parse import ir

# Names are compared in lower case, so that `List` and `list` are the same.
_UNINFORMATIVE: Final = frozenset(
    {"", "any", "object", "callable", "type", "self", "final", "classvar", "optional"}
)
_MAPPINGS: Final = frozenset(
    {"dict", "mapping", "mutablemapping", "defaultdict", "ordereddict", "weakvaluedictionary"}
)
_SEQUENCES: Final = frozenset(
    {"list", "set", "frozenset", "sequence", "mutablesequence", "deque", "collection", "tuple"}
    | {"iterable", "iterator", "generator", "asynciterator", "asyncgenerator", "queue"}
    | {"asynciterable", "contextmanager", "abstractcontextmanager", "modulelist", "layerlist"}
)
# Generics that stand for their first argument.
_TRANSPARENT: Final = frozenset(
    {"annotated", "final", "classvar", "required", "notrequired", "initvar", "awaitable"}
)


def of_outside_class(dotted: str) -> Values:
    """What an instance of a class from outside the tree is known to be."""
    name = dotted.rpartition(".")[2]
    if is_nn_module_base(dotted):
        return (unknown("it is only known to be some network", name),)
    lower = name.lower()
    if lower in _UNINFORMATIVE:
        return UNTYPED
    if lower in _MAPPINGS:
        return (Collection(UNTYPED, UNTYPED),)
    return (Collection(UNTYPED),) if lower in _SEQUENCES else OUTSIDE


class Annotations:
    """Resolves annotations."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator

    def of(self, module: Module, annotation: ir.Expr) -> Values:
        key = -id(annotation)  # the positive key caches the same expression as a value
        values = module.inferred.get(key)
        if values is None:
            module.inferred[key] = ()
            values = module.inferred[key] = self._resolve(module, annotation)
        return values

    def _resolve(self, module: Module, expr: ir.Expr) -> Values:
        if type(expr) is ir.Union:
            return union([self.of(module, option) for option in expr.options])
        if type(expr) is ir.Subscript:
            generics = self._evaluator.infer(module, expr.container)
            arguments = ir.tuple_items(expr.key)
            return union([self._generic(module, generic, arguments) for generic in generics])
        if type(expr) is ir.Call:  # a `TypeVar` or a `NewType`
            bound = expr.keyword("bound") or (expr.args[1] if len(expr.args) == 2 else None)
            return tuple(
                value.cls.type_variable if isinstance(value, Instance) else value
                for value in (self.of(module, bound) if bound else UNTYPED)
            )
        if type(expr) is ir.Const and isinstance(expr.value, str):  # a forward reference
            named = global_or_builtin(self._evaluator, module, expr.value)
            return union(map(self._instance_of, named))
        return union(map(self._instance_of, self._evaluator.infer(module, expr))) or UNTYPED

    def _instance_of(self, value: Value) -> Values:
        if type(value) is Class:
            return (value.declared,)
        if type(value) is Outside:
            return of_outside_class(value.name)
        if type(value) is TypeExpr:
            return self.of(value.module, value.expr)
        return (NONE_VALUE,) if value is NONE_VALUE else UNTYPED

    def _generic(self, module: Module, generic: Value, arguments: tuple[ir.Expr, ...]) -> Values:
        """Resolve `generic[arguments]`."""
        if not isinstance(generic, Outside) or not arguments:
            return self._instance_of(generic)
        name, first, last = generic.name.rpartition(".")[2].lower(), arguments[0], arguments[-1]
        if name in ("optional", "union"):
            return union([self.of(module, argument) for argument in arguments])
        if name in _TRANSPARENT:
            return self.of(module, first)
        if name == "type":
            return tuple(
                value.cls.any_subclass if isinstance(value, Instance) else value
                for value in self.of(module, first)
            )
        if name == "callable":
            return (TypedCallable(self.of(module, last)), *UNTYPED)
        if name == "tuple" and not ir.is_constant(last, ...):
            return (FixedTuple(tuple(self.of(module, argument) for argument in arguments)),)
        if name in _MAPPINGS:
            return (Collection(self.of(module, last), self.of(module, first)),)
        return (Collection(self.of(module, first)),) if name in _SEQUENCES else OUTSIDE


class IgnoredAnnotations(Annotations):
    """A replacement for `Annotations` that treats every annotation as unknown."""

    def of(self, module: Module, annotation: ir.Expr) -> Values:
        return UNTYPED
