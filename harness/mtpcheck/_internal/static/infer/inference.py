"""Infers what an expression may hold, on demand and once."""

from collections.abc import Callable
from typing import Final

from mtpcheck._internal.static.index.entities import Class, Family, Instance, Module
from mtpcheck._internal.static.index.index import Index
from mtpcheck._internal.static.infer.allowance import Allowance
from mtpcheck._internal.static.infer.annotations import Annotations
from mtpcheck._internal.static.infer.constructors import Constructors
from mtpcheck._internal.static.infer.containers import Containers
from mtpcheck._internal.static.infer.fields import HeldCallables
from mtpcheck._internal.static.infer.hierarchy import Hierarchy
from mtpcheck._internal.static.infer.members import Members
from mtpcheck._internal.static.infer.parameters import Parameters
from mtpcheck._internal.static.infer.results import Results
from mtpcheck._internal.static.infer.values import (
    BY_NAME,
    NULL,
    OUTSIDE,
    UNTYPED,
    Display,
    Outside,
    Super,
    Unknown,
    Value,
    Values,
    constant,
    is_vague,
    outside,
    union,
)
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.ir import Expr

_MOST_ALTERNATIVES: Final = 600


class Inference:
    """Each part answers one kind of question, and asks the others through this object.

    A question that leads back to itself gets no alternatives from that path.
    """

    def __init__(self, index: Index) -> None:
        self.index = index
        self.hierarchy = Hierarchy(self)
        self.annotations = Annotations(self)
        self.held = HeldCallables(self)
        self._rules: dict[int, Callable[[Module, Expr], Values]] = {
            ir.OPAQUE: lambda module, expr: UNTYPED,
            ir.BUILTIN: lambda module, expr: OUTSIDE,
            ir.SLICE: lambda module, expr: OUTSIDE,
            ir.CONST: lambda module, expr: (constant(expr[1]),),
            ir.GLOBAL: lambda module, expr: self.members.global_name(module, expr[1]),
            ir.IMPORT: self._import,
            ir.ATTR: self._attribute,
            ir.PARAM: lambda module, expr: self.parameters.of(module.function(expr[1]), expr[2]),
            ir.SELF: lambda module, expr: (module.classes[expr[1]].declared,),
            ir.CLS: lambda module, expr: (module.classes[expr[1]].family,),
            ir.CALL: lambda module, expr: self.results.of_call(module, expr),
            ir.INDEX: lambda module, expr: self.containers.subscript(module, expr),
            ir.ITEM: lambda module, e: self.containers.items(self.infer(module, e[1]), e[2]),
            ir.STAR: lambda module, e: self.containers.items(self.infer(module, e[1]), None),
            ir.UNION: lambda module, expr: union([self.infer(module, e) for e in expr[1]]),
            ir.WHEN: lambda module, expr: self.infer(module, expr[1]),
            ir.TUPLE: lambda module, expr: (Display(module, expr),),
            ir.LIST: lambda module, expr: (Display(module, expr),),
            ir.DICT: lambda module, expr: (Display(module, expr),),
            ir.FUNC: lambda module, expr: (module.function(expr[1]),),
            ir.CLASS: lambda module, expr: (module.classes[expr[1]],),
            ir.TYPED: self._typed,
            ir.NARROW: self._narrow,
            ir.LATEST: self._latest,
            ir.SUPER: self._super,
            ir.ENTER: lambda module, expr: self.results.entered(self.infer(module, expr[1])),
        }
        self.forget()
        self.hierarchy.link()

    def forget(self) -> None:
        """Drop every answer, and the notes of what was read for it."""
        self.index.forget()
        self.hierarchy.forget()
        self.allowance = Allowance()
        self.constructors = Constructors(self)
        self.containers = Containers(self)
        self.members = Members(self)
        self.results = Results(self)
        self.parameters = Parameters(self)

    def infer(self, module: Module, expr: Expr) -> Values:
        known, key = module.inferred, id(expr)
        values = known.get(key)
        if values is None:
            known[key] = ()
            values = self._rules[expr[0]](module, expr)
            if len(values) > _MOST_ALTERNATIVES:
                values = UNTYPED
            known[key] = values
            if self.allowance.is_cut:
                self.allowance.keep(known, key, values)
        return values

    def classes_of(self, values: Values) -> list[Class]:
        """Every class that one of the values may be, or be an instance of."""
        classes: list[Class] = []
        for value in values:
            if isinstance(value, Class):
                classes.append(value)
            elif isinstance(value, Instance) and value.exact:
                classes.append(value.cls)
            elif isinstance(value, Instance | Family):
                classes += self.hierarchy.family(value.cls)
        return list(dict.fromkeys(classes))

    def _import(self, module: Module, expr: Expr) -> Values:
        return (self.index.find(module, expr[1], expr[2]) or outside("." * expr[1] + expr[2]),)

    def _attribute(self, module: Module, expr: Expr) -> Values:
        owner = expr[1]
        if owner[0] == ir.IMPORT and module.path.endswith("__init__.py"):
            found = self.index.find(module, owner[1], owner[2])
            if found is module and (sub := self.index.submodule(module, expr[2])):
                return (sub,)  # `from . import x` in a package's own `__init__.py`
        owners = self.infer(module, owner)
        return owners if owners is OUTSIDE else self.members.of_all(owners, expr[2])

    def _typed(self, module: Module, expr: Expr) -> Values:
        declared = self.annotations.of(module, expr[2])
        if expr[1][0] == ir.CALL and type(declared[0] if declared else None) is Instance:
            made = self.infer(module, expr[1][1])
            if len(made) == 1 and type(made[0]) is Class and made[0].declared in declared:
                return (made[0].instance,)  # it is built right here
        return self.sharpen(declared, lambda: self.infer(module, expr[1]))

    def sharpen(self, declared: Values, actual: Callable[[], Values]) -> Values:
        """What an annotation says, or what really flows there if that says more."""
        if declared is OUTSIDE:
            return declared
        if is_vague(declared):
            known = [value for value in actual() if value is not NULL]
            if known and not is_vague(tuple(known)):
                return union([tuple(v for v in declared if type(v) is not Unknown), tuple(known)])
            # A class that some path merely tested for says nothing about the other paths.
            seen = [v for v in known if type(v) is not Unknown and getattr(v, "exact", True)]
            lookups = tuple(value for value in known if value is BY_NAME[0])
            return union([declared, tuple(seen), lookups])
        if any(isinstance(v, Instance | Family) and v.cls.subclasses for v in declared):
            found = tuple(value for value in actual() if value is not NULL)
            if found and all(isinstance(value, Instance | Class | Family) for value in found):
                allowed = set(self.classes_of(declared))
                if all(getattr(value, "cls", value) in allowed for value in found):
                    return found
        return declared

    def _latest(self, module: Module, expr: Expr) -> Values:
        values = self.infer(module, expr[2])
        if expr[1][0] == ir.ATTR and (is_vague(values) or type(values[0]) is Display):
            return union([self.infer(module, expr[1]), values])
        return values

    def _super(self, module: Module, expr: Expr) -> Values:
        classes = [value for value in self.infer(module, expr[1]) if isinstance(value, Class)]
        return tuple(map(Super, classes)) or UNTYPED

    def _narrow(self, module: Module, expr: Expr) -> Values:
        return self.narrow(self.infer(module, expr[1]), self.tested(module, expr[2]), expr[3])

    def tested(self, module: Module, classes: Expr) -> Values:
        """The classes in the second argument of `isinstance`."""
        parts = classes[1] if classes[0] == ir.TUPLE else (classes,)
        values = union([self.infer(module, part) for part in parts])
        return union(
            [self.containers.items((v,), None) if type(v) is Display else (v,) for v in values]
        )

    def narrow(self, values: Values, tested: Values, holds: bool) -> Values:
        classes = [each for each in tested if isinstance(each, Class)]
        lineage = self.hierarchy.lineage

        def passes(value: Value) -> bool:
            return isinstance(value, Instance) and any(c in lineage(value.cls) for c in classes)

        if not holds:
            return tuple(value for value in values if not passes(value))
        kept = [value for value in values if passes(value)]
        rest = [value for value in values if not passes(value) and value is not NULL]
        if not kept or any(not getattr(value, "exact", False) for value in rest):
            kept += [cls.declared for cls in classes]
        for other in tested:
            if isinstance(other, Outside):
                declared = self.annotations.of_outside(other.name)
                kept += rest if is_vague(declared) else ()
                kept += [v for v in rest if not isinstance(v, Instance | Unknown)] or declared
            elif not isinstance(other, Class):
                kept += rest
        return tuple(dict.fromkeys(kept))
