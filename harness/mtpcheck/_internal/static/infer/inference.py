"""Infers what an expression may hold. Answers are computed on demand, and cached."""

from collections.abc import Callable
from typing import Any, Final

from mtpcheck._internal.static.index.entities import Class, Function, Instance, Module
from mtpcheck._internal.static.index.index import Index
from mtpcheck._internal.static.infer.annotations import Annotations, IgnoredAnnotations
from mtpcheck._internal.static.infer.budget import Budget
from mtpcheck._internal.static.infer.constructors import Constructors
from mtpcheck._internal.static.infer.containers import Containers
from mtpcheck._internal.static.infer.field_callables import FieldCallables
from mtpcheck._internal.static.infer.hierarchy import Hierarchy
from mtpcheck._internal.static.infer.members import Members
from mtpcheck._internal.static.infer.module_names import global_or_builtin
from mtpcheck._internal.static.infer.narrowing import narrow, refine
from mtpcheck._internal.static.infer.parameters import Parameters
from mtpcheck._internal.static.infer.results import Results
from mtpcheck._internal.static.infer.values import (
    OUTSIDE,
    UNTYPED,
    ContainerLiteral,
    Super,
    Value,
    Values,
    constant,
    is_incomplete,
    outside,
    union,
)
from mtpcheck._internal.static.parse import ir

_MAX_ALTERNATIVES: Final = 600


class Inference:
    """Dispatches each kind of expression to its resolver. It implements `Evaluator`.

    A query that leads back to itself, as in recursive code, gets no alternatives from that path.
    """

    def __init__(self, index: Index, hierarchy: Hierarchy | None = None) -> None:
        self.index = index
        self.hierarchy = hierarchy or Hierarchy()
        self._handlers: dict[type, Callable[[Module, Any], Values]] = {
            ir.Opaque: lambda module, expr: UNTYPED,
            ir.Builtin: lambda module, expr: OUTSIDE,
            ir.Slice: lambda module, expr: OUTSIDE,
            ir.Const: lambda module, expr: (constant(expr.value),),
            ir.Global: lambda module, expr: global_or_builtin(self, module, expr.name),
            ir.Import: self._import,
            ir.Attr: self._attribute,
            ir.Param: self._parameter,
            ir.SelfRef: lambda module, expr: (module.classes[expr.number].declared,),
            ir.ClsRef: lambda module, expr: (module.classes[expr.number].any_subclass,),
            ir.Call: lambda module, expr: self.results.of_call(module, expr),
            ir.Subscript: lambda module, expr: self.containers.subscript(module, expr),
            ir.Item: self._item,
            ir.Star: self._star,
            ir.Union: self._union,
            ir.When: lambda module, expr: self.infer(module, expr.inner),
            ir.Tuple: lambda module, expr: (ContainerLiteral(module, expr),),
            ir.List: lambda module, expr: (ContainerLiteral(module, expr),),
            ir.Dict: lambda module, expr: (ContainerLiteral(module, expr),),
            ir.FunctionRef: lambda module, expr: (module.function(expr.number),),
            ir.ClassRef: lambda module, expr: (module.classes[expr.number],),
            ir.Typed: self._typed,
            ir.Narrow: self._narrow,
            ir.Latest: self._latest,
            ir.Super: self._super,
            ir.Enter: lambda module, expr: self.results.entered(self.infer(module, expr.manager)),
            ir.Inferred: lambda module, expr: expr.values,
        }
        self._make_resolvers(self._annotations())

    def _annotations(self) -> Annotations:
        return Annotations(self)

    def reset(self) -> None:
        """Drop every cached answer, and the log of what was read to compute it."""
        self.index.reset()
        self.hierarchy.reset()
        self._make_resolvers(self._annotations())

    def _make_resolvers(self, annotations: Annotations) -> None:
        self.budget = Budget()
        self.annotations = annotations
        self.constructors = Constructors(self)
        self.parameters = Parameters(self, self.annotations)
        self.field_callables = FieldCallables(self, self.annotations, self.constructors)
        self.members = Members(self, self.annotations, self.field_callables)
        self.containers = Containers(self, self.members)
        self.results = Results(self, self.annotations, self.members, self.containers)

    def infer(self, module: Module, expr: ir.Expr) -> Values:
        cache, key = module.inferred, id(expr)
        values = cache.get(key)
        if values is None:
            cache[key] = ()  # the answer to a recursive query
            values = self._handlers[type(expr)](module, expr)
            if len(values) > _MAX_ALTERNATIVES:
                values = UNTYPED
            if self.budget.limit_hit:
                self.budget.store(cache, key, values)
            else:  # the same, without the cost of a call
                cache[key] = values
        return values

    def tested_classes(self, module: Module, classes: ir.Expr) -> Values:
        values = union([self.infer(module, item) for item in ir.tuple_items(classes)])
        return union(
            self.containers.items((value,), None) if type(value) is ContainerLiteral else (value,)
            for value in values
        )

    def function_result(self, function: Function) -> Values:
        return self.results.of_function(function)

    def method_result(self, owner: Value, name: str) -> Values:
        return self.results.of_method(owner, name)

    def _import(self, module: Module, expr: ir.Import) -> Values:
        imported = self.index.find(module, expr.level, expr.dotted)
        return (imported or outside("." * expr.level + expr.dotted),)

    def _attribute(self, module: Module, expr: ir.Attr) -> Values:
        owner = expr.owner
        if type(owner) is ir.Import and module.path.endswith("__init__.py"):
            imported = self.index.find(module, owner.level, owner.dotted)
            if imported is module and (submodule := self.index.submodule(module, expr.name)):
                return (submodule,)  # `from . import x` in a package's own `__init__.py`
        owners = self.infer(module, owner)
        return owners if owners is OUTSIDE else self.members.of_all(owners, expr.name)

    def _parameter(self, module: Module, expr: ir.Param) -> Values:
        return self.parameters.of(module.function(expr.function), expr.name)

    def _item(self, module: Module, expr: ir.Item) -> Values:
        return self.containers.items(self.infer(module, expr.iterable), expr.position)

    def _star(self, module: Module, expr: ir.Star) -> Values:
        return self.containers.items(self.infer(module, expr.iterable), None)

    def _union(self, module: Module, expr: ir.Union) -> Values:
        return union([self.infer(module, option) for option in expr.options])

    def _typed(self, module: Module, expr: ir.Typed) -> Values:
        declared = self.annotations.of(module, expr.annotation)
        if type(expr.inner) is ir.Call and declared and type(declared[0]) is Instance:
            callees = self.infer(module, expr.inner.callee)
            cls = callees[0] if len(callees) == 1 else None
            if type(cls) is Class and cls.declared in declared:
                return (cls.instance,)  # `x: C = C()` holds exactly that class
        if type(expr.inner) in (ir.Dict, ir.List) and _is_table_of_callables(expr.annotation):
            return self.infer(module, expr.inner)  # its entries say more than the annotation
        return refine(self.hierarchy, declared, lambda: self.infer(module, expr.inner))

    def _latest(self, module: Module, expr: ir.Latest) -> Values:
        values = self.infer(module, expr.current)
        if type(expr.inner) is ir.Attr and (
            is_incomplete(values) or type(values[0]) is ContainerLiteral
        ):
            # Other methods may declare the attribute, or fill the container.
            return union([self.infer(module, expr.inner), values])
        return values

    def _super(self, module: Module, expr: ir.Super) -> Values:
        classes = [value for value in self.infer(module, expr.after) if isinstance(value, Class)]
        return tuple(map(Super, classes)) or UNTYPED

    def _narrow(self, module: Module, expr: ir.Narrow) -> Values:
        values = self.infer(module, expr.inner)
        return narrow(self.hierarchy, values, self.tested_classes(module, expr.classes), expr.holds)


def _is_table_of_callables(annotation: ir.Expr) -> bool:
    """Whether an annotation is like `dict[str, Callable[..., int]]` or `list[type]`."""
    if type(annotation) is not ir.Subscript:
        return False
    item = ir.tuple_items(annotation.key)[-1]
    generic = item.container if type(item) is ir.Subscript else item
    return ir.last_name(generic) == "Callable" or ir.last_name(item) in ("type", "Type")


class FlowInference(Inference):
    """Inference that ignores annotations, and so only reports what is seen to flow somewhere.

    It searches much more of a tree, so the rules only use it for code that is already suspect.
    """

    def _annotations(self) -> Annotations:
        return IgnoredAnnotations(self)

    def infer(self, module: Module, expr: ir.Expr) -> Values:
        cache, key = module.inferred_from_flow, id(expr)
        if key not in cache:
            cache[key] = ()
            values = self._handlers[type(expr)](module, expr)
            self.budget.store(cache, key, UNTYPED if len(values) > _MAX_ALTERNATIVES else values)
        return cache[key]
