"""What an annotation says that a value is."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from mtpcheck._internal.static.index.entities import Class, Instance, Module
from mtpcheck._internal.static.infer.hierarchy import is_network_base
from mtpcheck._internal.static.infer.values import (
    NULL,
    OUTSIDE,
    UNTYPED,
    Alias,
    Collection,
    Outside,
    Producer,
    Row,
    Value,
    Values,
    union,
    unknown,
)
from mtpcheck._internal.static.parse import ir

if TYPE_CHECKING:
    from mtpcheck._internal.static.infer.inference import Inference

_SAYS_NOTHING: Final = frozenset(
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
_TRANSPARENT: Final = frozenset(
    {"annotated", "final", "classvar", "required", "notrequired", "initvar", "awaitable"}
)


class Annotations:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference

    def of(self, module: Module, expr: ir.Expr) -> Values:
        key = -id(expr)  # beside what the same expression holds as a value
        values = module.inferred.get(key)
        if values is None:
            module.inferred[key] = ()
            values = module.inferred[key] = self._read(module, expr)
        return values

    def of_outside(self, dotted: str) -> Values:
        name = dotted.rpartition(".")[2]
        if is_network_base(dotted):
            return (unknown("it is only known to be some network", name),)
        lower = name.lower()
        if lower in _SAYS_NOTHING:
            return UNTYPED
        if lower in _MAPPINGS:
            return (Collection(UNTYPED, UNTYPED),)
        return (Collection(UNTYPED),) if lower in _SEQUENCES else OUTSIDE

    def _read(self, module: Module, expr: ir.Expr) -> Values:
        if expr[0] == ir.UNION:
            return union([self.of(module, part) for part in expr[1]])
        if expr[0] == ir.INDEX:
            generics = self._inference.infer(module, expr[1])
            arguments = expr[2][1] if expr[2][0] == ir.TUPLE else (expr[2],)
            return union([self._generic(module, each, arguments) for each in generics])
        if expr[0] == ir.CALL:  # a `TypeVar` or a `NewType`
            bound = ir.keyword(expr, "bound") or (expr[2][1] if len(expr[2]) == 2 else None)
            limits = self.of(module, bound) if bound else UNTYPED
            return tuple(v.cls.variable if isinstance(v, Instance) else v for v in limits)
        if expr[0] == ir.CONST and isinstance(expr[1], str):  # a forward reference in an alias
            named = self._inference.members.global_name(module, expr[1])
            return union(map(self._instance, named))
        return union(map(self._instance, self._inference.infer(module, expr))) or UNTYPED

    def _instance(self, value: Value) -> Values:
        if isinstance(value, Class):
            return (value.declared,)
        if isinstance(value, Outside):
            return self.of_outside(value.name)
        if isinstance(value, Alias):
            return self.of(value.module, value.expr)
        return (NULL,) if value is NULL else UNTYPED

    def _generic(self, module: Module, generic: Value, arguments: tuple[ir.Expr, ...]) -> Values:
        if not isinstance(generic, Outside) or not arguments:
            return self._instance(generic)
        name = generic.name.rpartition(".")[2].lower()
        if name in ("optional", "union"):
            return union([self.of(module, each) for each in arguments])
        if name in _TRANSPARENT:
            return self.of(module, arguments[0])
        if name == "type":
            named = self.of(module, arguments[0])
            return tuple(v.cls.family if isinstance(v, Instance) else v for v in named)
        if name == "callable":
            return (Producer(self.of(module, arguments[-1])), *UNTYPED)
        if name == "tuple" and arguments[-1] != (ir.CONST, ...):
            return (Row(tuple(self.of(module, each) for each in arguments)),)
        if name in _MAPPINGS:
            return (Collection(self.of(module, arguments[-1]), self.of(module, arguments[0])),)
        return (Collection(self.of(module, arguments[0])),) if name in _SEQUENCES else OUTSIDE
