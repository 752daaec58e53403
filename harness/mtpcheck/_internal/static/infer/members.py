"""What `owner.name` is, for a module, a class or an instance."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Final

from mtpcheck._internal.static.index.entities import Class, Family, Function, Instance, Module
from mtpcheck._internal.static.infer.hierarchy import is_network_base
from mtpcheck._internal.static.infer.values import (
    NO_MEMBER,
    NULL,
    OUTSIDE,
    UNTYPED,
    Bound,
    Constant,
    Operator,
    Outside,
    Super,
    Unknown,
    Value,
    Values,
    is_vague,
    outside,
    union,
)
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.platforms import ALL, of_path

if TYPE_CHECKING:
    from mtpcheck._internal.static.infer.inference import Inference

_MOST_ASSIGNERS: Final = 6


def is_property(function: Function) -> bool:
    return any(name.endswith("property") for name in function.decorators)


class Members:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._index = inference.index
        self._hierarchy = inference.hierarchy
        self._known: dict[tuple[Value, str], Values] = {}
        self._methods: dict[tuple[Function, Class], Bound] = {}

    def of_all(self, owners: Values, name: str) -> Values:
        if len(owners) == 1:
            return self.of(owners[0], name)
        return union([self.of(owner, name) for owner in owners])

    def of(self, owner: Value, name: str) -> Values:
        key = (owner, name)
        values = self._known.get(key)
        if values is None:
            self._known[key] = ()
            values = self._find(owner, name)
            self._inference.allowance.keep(self._known, key, values)
        return values

    def global_name(self, module: Module, name: str) -> Values:
        values = self._in_module(module, name, set())
        if values is None and hasattr(builtins, name):
            return (outside(f"builtins.{name}"),)
        return NO_MEMBER if values is None else values

    def _find(self, owner: Value, name: str) -> Values:
        if isinstance(owner, Outside):
            return self._of_outside(owner, name)
        if isinstance(owner, Module):
            return self._of_module(owner, name)
        if isinstance(owner, Instance | Family | Class):
            return self._of_object(owner, name)
        if isinstance(owner, Super):
            return self.inherited(owner.cls, owner.cls, name)
        if isinstance(owner, Unknown):
            return (owner,) if not owner.base else UNTYPED
        if isinstance(owner, Operator):
            return (owner,) if name == "default" else OUTSIDE
        if isinstance(owner, Constant):
            named = self.named_by(owner.value)
            return self.of_all(named, name) if named else () if owner is NULL else OUTSIDE
        return OUTSIDE

    def named_by(self, text: object) -> Values:
        """The class or function that a text such as "package.module.Class" stands for."""
        if not isinstance(text, str) or "." not in text:
            return ()
        dotted, _, name = text.replace(":", ".").rpartition(".")
        if not name.isidentifier() or not all(map(str.isidentifier, dotted.split("."))):
            return ()
        module = self._index.find(self._index.modules[0], 0, dotted)
        found = self.of(module, name) if module else ()
        return tuple(value for value in found if isinstance(value, Class | Function))

    def _of_outside(self, owner: Outside, name: str) -> Values:
        package, _, last = owner.name.rpartition(".")
        if package == "torch.ops":
            if name in self._index.declarations or self._index.registrars[name]:
                return (Operator(name, last, ALL),)
        elif name in self._index.declarations and self._is_extension(owner.name):
            return (Operator(name, None, of_path(owner.name.replace(".", "/"))),)
        return (outside(f"{owner.name}.{name}"),) if owner.name else OUTSIDE

    def _is_extension(self, dotted: str) -> bool:
        """Whether a module that is missing from the tree would be built into a package of it."""
        top = dotted.partition(".")[0]
        return "." in dotted and (
            not top or self._index.find(self._index.modules[0], 0, top) is not None
        )

    def _of_module(self, module: Module, name: str) -> Values:
        values = self._in_module(module, name, set())
        if values:
            return values
        if submodule := self._index.submodule(module, name):
            return (submodule,)
        if name in self._index.declarations and module.was_read:
            return (Operator(name, None, self._index.built_for(module)),)
        if lazy := self._lazily_exported(module, name):
            return lazy
        loads_names = module.was_read and module.calls_by_name("globals")
        return OUTSIDE if loads_names else NO_MEMBER

    def _lazily_exported(self, module: Module, name: str) -> Values:
        """What a module's `__getattr__` gives."""
        hook = module.global_named("__getattr__")
        if hook is None or hook[0] != ir.FUNC:
            return ()
        found = []
        for value, guard in module.function(hook[1]).record.returns:
            facts = [fact for test in ir.conditions(guard) for fact in test.facts]
            if any(holds and name in values for _, values, holds in facts):
                found.append(self._inference.infer(module, value))
        return union(found)

    def _in_module(self, module: Module, name: str, seen: set[Module]) -> Values | None:
        expr = module.global_named(name)
        if expr is not None:
            return self._inference.infer(module, expr)
        seen.add(module)
        found = []
        for star in module.star_imports() if not name.startswith("_") else ():
            source = self._index.find(module, star[1], star[2])
            if source and source not in seen and (values := self._in_module(source, name, seen)):
                found.append(values)
        return union(found) if found else None

    def _of_object(self, owner: Instance | Family | Class, name: str) -> Values:
        cls = owner if isinstance(owner, Class) else owner.cls
        on_instance = isinstance(owner, Instance)
        if name == "__class__" and on_instance:
            return (cls.family,)
        values = self._of_class(cls, name, on_instance)
        exact = isinstance(owner, Class) or getattr(owner, "exact", False)
        if not exact and cls.subclasses:
            values = self._with_overrides(cls, name, on_instance, values)
        if values is None or all(value is NULL for value in values):
            return self._set_from_outside(cls, name) or values or self._absent(cls)
        return values

    def _with_overrides(
        self, cls: Class, name: str, on_instance: bool, values: Values | None
    ) -> Values | None:
        found = [] if values is None else [values]
        for subclass in self._hierarchy.family(cls)[1:]:
            record = subclass.record
            if name in record.members or name in record.attributes or len(subclass.bases) > 1:
                found.append(self._of_class(subclass, name, on_instance) or ())
        merged: dict[object, Value] = {}
        for value in union(found):
            merged.setdefault(value.function if type(value) is Bound else value, value)
        return tuple(merged.values()) or values

    def _absent(self, cls: Class) -> Values:
        bases = [each for each in self._hierarchy.order(cls) if isinstance(each, str)]
        dynamic = "?" in bases or self._hierarchy.owner(cls, "__getattr__")
        return UNTYPED if dynamic else OUTSIDE if bases else NO_MEMBER

    def _of_class(self, cls: Class, name: str, on_instance: bool) -> Values | None:
        """None if neither the class nor an ancestor has the name."""
        infer, holder = self._inference.infer, self._hierarchy.owner(cls, name)
        found = [self._member(holder, cls, name, on_instance)] if holder else []
        stores = self._stores(cls, name)
        if not found and not stores:
            return None
        # `self.x: Base | None = None` only makes room for what the other stores put there.
        given = [infer(module, value) for module, value in stores if not _is_placeholder(value)]
        exact = all(getattr(value, "exact", value is NULL) for value in union(given))
        has_room = len(given) < len(stores)
        if has_room and (not (given and exact) or self._may_be_set_from_outside(cls, name)):
            given = [infer(module, value) for module, value in stores]
        if holder and holder.method(name) and self._is_set_at_once(cls, holder, name):
            found = []
        found += given
        values = union(found)
        if Instance in map(type, values):
            values = tuple(dict.fromkeys([self._specialise(cls, value) for value in values]))
        # What one assignment leaves open, another may declare.
        if len(found) > 1 and any(type(v) is Instance and not v.exact for v in values):
            return tuple(value for value in values if type(value) is not Unknown)
        return values

    def _stores(self, cls: Class, name: str) -> list[tuple[Module, ir.Expr]]:
        """`self.x.add(item)` fills a container, unless `x` is an object with such a method."""
        stores = [
            (each.module, store)
            for each in self._hierarchy.lineage(cls)
            if name in each.record.attributes
            for store in each.stores(name)
        ]
        if len(stores) > 1 and any(store.partial for _, store in stores):
            whole = [(module, store.value) for module, store in stores if not store.partial]
            values = union([self._inference.infer(*each) for each in whole])
            if {type(value) for value in values if value is not NULL} == {Instance}:
                return whole
        return [(module, store.value) for module, store in stores]

    def _is_set_at_once(self, cls: Class, holder: Class, name: str) -> bool:
        """Whether a constructor always puts something in front of an inherited method."""
        lineage = self._hierarchy.lineage(cls)
        return any(
            store.function == init.number
            and not any(test.span for test in ir.conditions(store.guard))
            for each in lineage[: lineage.index(holder)]
            if (init := each.method("__init__"))
            for store in each.stores(name)
        )

    def _member(self, holder: Class, cls: Class, name: str, on_instance: bool) -> Values:
        member = holder.record.members[name]
        if member[0] == ir.CALL and ir.last_name(member[1]) == "staticmethod" and member[2]:
            return self._inference.infer(holder.module, member[2][0])
        values = self._inference.infer(holder.module, member)
        if (
            not on_instance
            and any("Enum" in base for base in holder.outside_bases)
            and not any(isinstance(value, Function) for value in values)
        ):
            return (holder.instance,)
        if member[0] == ir.TYPED and (holder.record.decorators or holder.outside_bases):
            held = self._inference.held.of(holder, name) if on_instance else None
            return held or values  # what is in a field does not become a method
        return union([self._through(value, cls, on_instance) for value in values])

    def _through(self, value: Value, cls: Class, on_instance: bool) -> Values:
        """A member of a class body, as it is seen through the class or an instance."""
        if isinstance(value, Instance) and self._hierarchy.owner(value.cls, "__get__"):
            return UNTYPED
        if not isinstance(value, Function) or "staticmethod" in value.decorators:
            return (value,)
        if value.decorators and is_property(value):
            return self._inference.results.of_function(value)
        to_class = "classmethod" in value.decorators or value.name == "__init_subclass__"
        binds = to_class or (on_instance and value.name != "__new__")
        return (self._bound(value, cls),) if binds else (value,)

    def _bound(self, function: Function, cls: Class) -> Bound:
        key = (function, cls)
        return self._methods.get(key) or self._methods.setdefault(key, Bound(function, cls))

    def _specialise(self, cls: Class, value: Value) -> Value:
        """A `TypeVar`, as the class that `cls` or an ancestor puts in the brackets of its base."""
        if type(value) is not Instance or value is not value.cls.variable:
            return value
        for each in self._hierarchy.lineage(cls):
            for base in (base for base in each.record.bases if base[0] == ir.INDEX):
                for argument in base[2][1] if base[2][0] == ir.TUPLE else (base[2],):
                    for given in self._inference.annotations.of(each.module, argument):
                        if type(given) is Instance and value.cls in self._hierarchy.lineage(
                            given.cls
                        ):
                            return given.cls.declared
        return value.cls.declared

    def inherited(self, cls: Class, after: Class, name: str) -> Values:
        """`super().name` in a method of `after`, for an instance of `cls`."""
        order = self._hierarchy.order(cls)
        for each in order[order.index(after) + 1 :]:
            if isinstance(each, Class):
                if name in each.record.members:
                    return self._member(each, cls, name, on_instance=True)
            elif each == "?":
                return UNTYPED
            elif name == "__init__" or not is_network_base(each):
                return OUTSIDE
        if name in vars(object) or any(isinstance(each, str) for each in order):
            return OUTSIDE
        # A mixin: what follows it is decided by the classes that use it.
        users = self._hierarchy.family(cls)[1:] if cls is after else []
        return union([self.inherited(user, after, name) for user in users]) or NO_MEMBER

    def _may_be_set_from_outside(self, cls: Class, name: str) -> bool:
        too_many = len(self._index.assigners[name]) > _MOST_ASSIGNERS
        return too_many or bool(self._set_from_outside(cls, name))

    def _set_from_outside(self, cls: Class, name: str) -> Values:
        """What other code puts into an attribute that the class leaves empty."""
        modules = self._index.assigners[name]
        infer, found = self._inference.infer, []
        for module in modules if len(modules) <= _MOST_ASSIGNERS else ():
            for target, value in module.writes_to(name):
                owners = infer(module, target)
                related = {c for o in owners for c in self._inference.classes_of((o,))}
                if cls in related or related.intersection(self._hierarchy.family(cls)):
                    found.append(infer(module, value))
                elif is_vague(owners):
                    found.append(UNTYPED)
        return union(found)


def _is_placeholder(value: ir.Expr) -> bool:
    return ir.bare(value)[:2] in (ir.NONE, ir.UNKNOWN)
