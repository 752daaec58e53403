"""Infers what `owner.name` holds, for a module, a class or an instance."""

from typing import Final

from mtpcheck._internal.static.index.entities import AnySubclass, Class, Function, Instance, Module
from mtpcheck._internal.static.infer.annotations import Annotations
from mtpcheck._internal.static.infer.evaluator import Evaluator
from mtpcheck._internal.static.infer.field_callables import FieldCallables
from mtpcheck._internal.static.infer.hierarchy import is_nn_module_base
from mtpcheck._internal.static.infer.module_names import module_global
from mtpcheck._internal.static.infer.narrowing import has_subclasses, refine
from mtpcheck._internal.static.infer.values import (
    NO_MEMBER,
    NONE_VALUE,
    OUTSIDE,
    UNTYPED,
    BoundMethod,
    Constant,
    Operator,
    Outside,
    Super,
    Unknown,
    Value,
    Values,
    is_incomplete,
    outside,
    union,
)
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import facts_of, is_conditional
from mtpcheck._internal.static.parse.platforms import ALL, of_path

_MAX_ASSIGNING_MODULES: Final = 6


def is_property(function: Function) -> bool:
    return any(name.endswith("property") for name in function.decorators)


class Members:
    """Resolves attributes."""

    def __init__(
        self, evaluator: Evaluator, annotations: Annotations, field_callables: FieldCallables
    ) -> None:
        self._evaluator, self._index = evaluator, evaluator.index
        self._hierarchy = evaluator.hierarchy
        self._annotations, self._field_callables = annotations, field_callables
        self._cache: dict[tuple[Value, str], Values] = {}
        self._bound_methods: dict[tuple[Function, Class], BoundMethod] = {}

    def of_all(self, owners: Values, name: str) -> Values:
        if len(owners) == 1:
            return self.of(owners[0], name)
        return union([self.of(owner, name) for owner in owners])

    def of(self, owner: Value, name: str) -> Values:
        key = (owner, name)
        values = self._cache.get(key)
        if values is None:
            self._cache[key] = ()
            values = self._resolve(owner, name)
            self._evaluator.budget.store(self._cache, key, values)
        return values

    def _resolve(self, owner: Value, name: str) -> Values:
        if type(owner) is Outside:
            return self._of_outside(owner, name)
        if type(owner) is Module:
            return self._of_module(owner, name)
        if type(owner) is Instance or type(owner) is AnySubclass or type(owner) is Class:
            return self._of_object(owner, name)
        if type(owner) is Super:
            return self.inherited(owner.cls, owner.cls, name)
        if type(owner) is Unknown:
            return (owner,) if not owner.base else UNTYPED
        if type(owner) is Operator:
            return (owner,) if name == "default" else OUTSIDE
        if type(owner) is Constant and (named := self.named_by(owner.value)):
            return self.of_all(named, name)
        return () if owner is NONE_VALUE else OUTSIDE

    def named_by(self, text: object) -> Values:
        """The class or function that a string such as "package.module.Class" names."""
        if not isinstance(text, str) or "." not in text:
            return ()
        dotted, _, name = text.replace(":", ".").rpartition(".")
        if not name.isidentifier() or not all(map(str.isidentifier, dotted.split("."))):
            return ()
        module = self._index.find(self._index.modules[0], 0, dotted)
        found = self.of(module, name) if module else ()
        return tuple(value for value in found if isinstance(value, (Class, Function)))

    def _of_outside(self, owner: Outside, name: str) -> Values:
        """A member of something outside the tree, which may be a compiled operator."""
        package, _, last = owner.name.rpartition(".")
        if package == "torch.ops":
            if name in self._index.declarations or self._index.registrars[name]:
                return (Operator(name, last, ALL),)
        elif name in self._index.declarations and self._is_extension(owner.name):
            return (Operator(name, None, of_path(owner.name.replace(".", "/"))),)
        return (outside(f"{owner.name}.{name}"),) if owner.name else OUTSIDE

    def _is_extension(self, dotted: str) -> bool:
        """Whether a module that is missing from the tree would be compiled into its package."""
        top = dotted.partition(".")[0]
        return "." in dotted and (
            not top or self._index.find(self._index.modules[0], 0, top) is not None
        )

    def _of_module(self, module: Module, name: str) -> Values:
        values = module_global(self._evaluator, module, name, set())
        if values:
            return values
        if submodule := self._index.submodule(module, name):
            return (submodule,)
        if name in self._index.declarations and module.was_read:
            return (Operator(name, None, self._index.built_for(module)),)
        if lazy := self._lazily_exported(module, name):
            return lazy
        fills_globals = module.was_read and module.has_call_named("globals")
        return OUTSIDE if fills_globals else NO_MEMBER

    def _lazily_exported(self, module: Module, name: str) -> Values:
        """What a module-level `__getattr__` returns for a name."""
        hook = module.global_named("__getattr__")
        if hook is None or type(hook) is not ir.FunctionRef:
            return ()
        found = []
        for value, guard in module.function(hook.number).record.returns:
            if any(fact.holds and name in fact.values for fact in facts_of(guard)):
                found.append(self._evaluator.infer(module, value))
        return union(found)

    def _of_object(self, owner: Instance | AnySubclass | Class, name: str) -> Values:
        cls = owner if isinstance(owner, Class) else owner.cls
        on_instance = isinstance(owner, Instance)
        if name == "__class__" and on_instance:
            return (cls.any_subclass,)
        values = self._of_class(cls, name, on_instance)
        exact = isinstance(owner, Class) or getattr(owner, "exact", False)
        if not exact and cls.subclasses and not ir.is_private_name(name):
            values = self._with_overrides(cls, name, on_instance, values)
        if values is None or all(value is NONE_VALUE for value in values):
            return self._set_from_outside(cls, name) or values or self._missing_member(cls)
        return values

    def _with_overrides(
        self, cls: Class, name: str, on_instance: bool, values: Values | None
    ) -> Values | None:
        """Add what the subclasses of a class have under a name."""
        found = [] if values is None else [values]
        for subclass in self._hierarchy.with_subclasses(cls)[1:]:
            record = subclass.record
            if name in record.members or name in record.attributes or len(subclass.bases) > 1:
                found.append(self._of_class(subclass, name, on_instance) or ())
        merged: dict[object, Value] = {}
        for value in union(found):
            merged.setdefault(value.function if type(value) is BoundMethod else value, value)
        return tuple(merged.values()) or values

    def _missing_member(self, cls: Class) -> Values:
        """The answer for a name that no class of the lineage has."""
        outside_bases = [base for base in self._hierarchy.mro(cls) if isinstance(base, str)]
        if "?" in outside_bases or self._hierarchy.defining_class(cls, "__getattr__"):
            return UNTYPED
        return OUTSIDE if outside_bases else NO_MEMBER

    def _of_class(self, cls: Class, name: str, on_instance: bool) -> Values | None:
        """What a class and its ancestors define or store under a name. None if nothing."""
        definer = self._hierarchy.defining_class(cls, name)
        found = [self._class_member(definer, cls, name, on_instance)] if definer else []
        stores = self._stored_values(cls, name)
        if not stores:
            if not found:
                return None
            if Instance not in map(type, found[0]):
                return found[0]  # the common case: a method
        if definer and definer.method(name) and on_instance:
            # In `self.step = partial(self.step, k=2)`, the inner `self.step` is still the method.
            self._cache.update({(owner, name): found[0] for owner in self._pending(cls, name)})
        # `self.x: Base | None = None` is only a placeholder for what other stores assign.
        stored = [
            self._stored_in(cls, module, value)
            for module, value in stores
            if not _is_none_or_unknown(value)
        ]
        exact = all(getattr(value, "exact", value is NONE_VALUE) for value in union(stored))
        has_placeholder = len(stored) < len(stores)
        if has_placeholder and (not (stored and exact) or self._may_be_set_from_outside(cls, name)):
            stored = [self._stored_in(cls, module, value) for module, value in stores]
        if definer and definer.method(name) and self._is_shadowed_in_init(cls, definer, name):
            found = []
        found += stored
        values = union(found)
        if Instance in map(type, values):
            values = tuple(dict.fromkeys([self._specialise(cls, value) for value in values]))
        # If one assignment declares a class, the untyped ones are taken to agree with it.
        if len(found) > 1 and any(type(value) is Instance and not value.exact for value in values):
            return tuple(value for value in values if type(value) is not Unknown)
        return values

    def _stored_in(self, cls: Class, module: Module, expr: ir.Expr) -> Values:
        """What an assignment to an attribute stores, if `self` is of this class or a subclass.

        An inherited `self.part = self.make_part()` runs this class's `make_part`, and no other.
        """
        if type(expr) is ir.When or type(expr) is ir.Union:
            return union([self._stored_in(cls, module, option) for option in _branches(expr)])
        if type(expr) is ir.Call and self._has_fewer_overrides(cls, module, expr.callee):
            return self._evaluator.method_result(cls.declared, ir.last_name(expr.callee))
        if (
            type(expr) is ir.Typed
            and type(call := expr.inner) is ir.Call
            and self._has_fewer_overrides(cls, module, call.callee)
        ):
            declared = self._annotations.of(module, expr.annotation)
            return refine(self._hierarchy, declared, lambda: self._stored_in(cls, module, call))
        return self._evaluator.infer(module, expr)

    def _has_fewer_overrides(self, cls: Class, module: Module, callee: ir.Expr) -> bool:
        """Whether an ancestor's `self.method` may be a function that this class never runs."""
        if not ir.is_self_attribute(callee):
            return False
        own, every = (
            {value.function for value in values if type(value) is BoundMethod}
            for values in (
                self.of(cls.declared, callee.name),
                self._evaluator.infer(module, callee),
            )
        )
        return bool(own) and own < every

    def _pending(self, cls: Class, name: str) -> list[Value]:
        """The instances of a class for which a name is being resolved right now."""
        return [
            owner for owner in (cls.instance, cls.declared) if self._cache.get((owner, name)) == ()
        ]

    def _stored_values(self, cls: Class, name: str) -> list[tuple[Module, ir.Expr]]:
        """The expressions that methods assign to an attribute.

        `self.x.add(item)` counts as filling a container, unless `x` is an object with that method.
        """
        stores = [
            (ancestor.module, store)
            for ancestor in self._hierarchy.lineage(cls)
            if name in ancestor.record.attributes
            for store in ancestor.stores(name)
        ]
        if not stores:
            return []
        if len(stores) > 1 and any(store.partial for _, store in stores):
            assigned = [(module, store.value) for module, store in stores if not store.partial]
            values = union([self._evaluator.infer(module, value) for module, value in assigned])
            if {type(value) for value in values if value is not NONE_VALUE} == {Instance}:
                return assigned
        return [(module, store.value) for module, store in stores]

    def _is_shadowed_in_init(self, cls: Class, definer: Class, name: str) -> bool:
        """Whether a constructor always sets an attribute that hides an inherited method."""
        lineage = self._hierarchy.lineage(cls)
        return any(
            store.function == init.number and not is_conditional(store.guard)
            for subclass in lineage[: lineage.index(definer)]
            if (init := subclass.method("__init__"))
            for store in subclass.stores(name)
        )

    def _class_member(self, definer: Class, cls: Class, name: str, on_instance: bool) -> Values:
        """A member of the body of `definer`, looked up through `cls` or an instance of it."""
        member = definer.record.members[name]
        if (
            type(member) is ir.Call
            and ir.last_name(member.callee) == "staticmethod"
            and member.args
        ):
            return self._evaluator.infer(definer.module, member.args[0])
        values = self._evaluator.infer(definer.module, member)
        if (
            not on_instance
            and any("Enum" in base for base in definer.outside_bases)
            and not any(isinstance(value, Function) for value in values)
        ):
            return (definer.instance,)
        if type(member) is ir.Typed and (definer.record.decorators or definer.outside_bases):
            # A function in a field is not bound as a method.
            return self._field(definer, name, member, values) if on_instance else values
        return union([self._apply_descriptor(value, cls, on_instance) for value in values])

    def _field(self, definer: Class, name: str, field: ir.Typed, default: Values) -> Values:
        """What a field of a dataclass holds. Its constructor may be given another object."""
        if held := self._field_callables.of(definer, name):
            return held
        if any(type(value) is Instance and value.exact for value in default):
            declared = self._annotations.of(definer.module, field.annotation)
            if any(map(has_subclasses, declared)):
                return declared
        return default

    def _apply_descriptor(self, value: Value, cls: Class, on_instance: bool) -> Values:
        """Bind a method or evaluate a property, as looking it up on a class or instance does."""
        if isinstance(value, Instance) and self._hierarchy.defining_class(value.cls, "__get__"):
            return UNTYPED
        if not isinstance(value, Function) or "staticmethod" in value.decorators:
            return (value,)
        if value.decorators and is_property(value):
            return self._evaluator.function_result(value)
        to_class = "classmethod" in value.decorators or value.name == "__init_subclass__"
        binds = to_class or (on_instance and value.name != "__new__")
        return (self._bound_method(value, cls),) if binds else (value,)

    def _bound_method(self, function: Function, cls: Class) -> BoundMethod:
        key = (function, cls)
        return self._bound_methods.get(key) or self._bound_methods.setdefault(
            key, BoundMethod(function, cls)
        )

    def _specialise(self, cls: Class, value: Value) -> Value:
        """Replace a `TypeVar` with the class that `cls` gives it, as in `class C(Base[Audio])`."""
        if type(value) is not Instance or value is not value.cls.type_variable:
            return value
        lineage = self._hierarchy.lineage
        for ancestor in lineage(cls):
            for base in ancestor.record.bases:
                for argument in ir.tuple_items(base.key) if type(base) is ir.Subscript else ():
                    for given in self._annotations.of(ancestor.module, argument):
                        if type(given) is Instance and value.cls in lineage(given.cls):
                            return given.cls.declared
        return value.cls.declared

    def inherited(self, cls: Class, after: Class, name: str) -> Values:
        """`super().name` in a method of `after`, for an instance of `cls`."""
        mro = self._hierarchy.mro(cls)
        for base in mro[mro.index(after) + 1 :]:
            if isinstance(base, Class):
                if name in base.record.members:
                    return self._class_member(base, cls, name, on_instance=True)
            elif base == "?":
                return UNTYPED
            elif name == "__init__" or not is_nn_module_base(base):
                return OUTSIDE
        if name in vars(object) or any(isinstance(base, str) for base in mro):
            return OUTSIDE
        # For a mixin, the classes that use it decide what comes next.
        users = self._hierarchy.with_subclasses(cls)[1:] if cls is after else []
        return union([self.inherited(user, after, name) for user in users]) or NO_MEMBER

    def _may_be_set_from_outside(self, cls: Class, name: str) -> bool:
        too_many = len(self._index.assigners[name]) > _MAX_ASSIGNING_MODULES
        return too_many or bool(self._set_from_outside(cls, name))

    def _set_from_outside(self, cls: Class, name: str) -> Values:
        """The values that outside code assigns to an attribute which the class leaves empty."""
        modules = self._index.assigners[name]
        infer, found = self._evaluator.infer, []
        for module in modules if len(modules) <= _MAX_ASSIGNING_MODULES else ():
            for target, value in module.writes_to(name):
                owners = infer(module, target)
                related = set(self._hierarchy.classes_of(owners))
                if cls in related or related.intersection(self._hierarchy.with_subclasses(cls)):
                    found.append(infer(module, value))
                elif is_incomplete(owners):
                    found.append(UNTYPED)
        return union(found)


def _is_none_or_unknown(value: ir.Expr) -> bool:
    value = ir.unwrap(value)
    return type(value) is ir.Opaque or ir.is_constant(value, None)


def _branches(expr: ir.Expr) -> list[ir.Expr]:
    """Like `ir.alternatives`, but each keeps its annotation and what tests have shown about it."""
    found, pending, seen = [], [expr], set()
    while pending:
        option = pending.pop()
        if id(option) in seen:
            continue
        seen.add(id(option))
        if type(option) is ir.When:
            pending.append(option.inner)
        elif type(option) is ir.Union:
            pending += reversed(option.options)
        else:
            found.append(option)
    return found
