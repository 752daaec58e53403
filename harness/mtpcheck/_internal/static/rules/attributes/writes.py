"""Finds assignments to an attribute that the object's class does not allow."""

from collections.abc import Iterator
from typing import NamedTuple

from mtpcheck._internal.static.index.entities import Class, Instance, Module
from mtpcheck._internal.static.infer.hierarchy import is_nn_module_base
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.values import NONE_VALUE
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.rules.attributes.class_members import ClassMembers, slot_names
from mtpcheck._internal.static.rules.attributes.outside_bases import is_pydantic_model


class RefusedWrite(NamedTuple):
    """An assignment that raises."""

    cls: Class
    name: str
    why: str
    line: int
    function: int
    guard: ir.Guard


class Writes:
    """Checks assignments. Those to a frozen class are left to `frozen-field`."""

    def __init__(self, program: Program, members: ClassMembers) -> None:
        self._program, self._hierarchy, self._members = program, program.hierarchy, members
        self._fixed_by: dict[Class, str] = {}

    def refused(self, module: Module) -> Iterator[RefusedWrite]:
        for write in module.flow.writes:
            if write.field and write.span.line:
                values = self._program.inference.infer(module, write.target)
                owners = [value for value in values if value is not NONE_VALUE]
                if owners and all(type(owner) is Instance for owner in owners):
                    classes = self._hierarchy.classes_of(values)
                    if why := self._refusal_of_all(classes, write.field, write.value):
                        place = (write.span.line, write.function, write.guard)
                        yield RefusedWrite(classes[0], write.field, why, *place)
        for cls in module.classes:
            for name in cls.record.attributes:
                if self._refusal(cls, name, ir.NONE):
                    yield from self._refused_stores(cls, name)

    def _refused_stores(self, cls: Class, name: str) -> Iterator[RefusedWrite]:
        """Find the forbidden assignments to `self`.

        A mixin's subclasses may declare the slot, so an assignment counts only if every subclass
        forbids it.
        """
        for store in cls.instance_assignments(name):
            method = cls.module.function(store.function)
            is_mixin = slot_names(cls) == [] and not cls.subclasses and method.name != "__init__"
            classes = self._hierarchy.with_subclasses(cls)
            if not is_mixin and (why := self._refusal_of_all(classes, name, store.value)):
                yield RefusedWrite(cls, name, why, store.line, store.function, store.guard)

    def _refusal_of_all(self, classes: list[Class], name: str, value: ir.Expr) -> str:
        if all(self._refusal(cls, name, value) for cls in classes):
            return self._refusal(classes[0], name, value)
        return ""

    def _refusal(self, cls: Class, name: str, value: ir.Expr) -> str:
        """Why an object of exactly this class refuses the assignment, or "" if it may take it."""
        hierarchy = self._hierarchy
        if "__" in name:
            return ""
        if definer := hierarchy.defining_class(cls, name):
            getter = definer.method(name)
            is_read_only = (
                getter is not None
                and getter.decorators == ["property"]
                and self._assigns_plainly(cls, value)
                and not any(name in base.record.setters for base in hierarchy.lineage(cls))
                and "Protocol" not in hierarchy.outside_base_names(definer)
            )
            return "has it as a property without a setter" if is_read_only else ""
        if cls not in self._fixed_by:
            self._fixed_by[cls] = self._what_fixes_names(cls)
        fixed_by = self._fixed_by[cls]
        if not fixed_by or (name.startswith("_") and "pydantic" in fixed_by):
            return ""
        in_slots = any(name in (slot_names(base) or ()) for base in hierarchy.lineage(cls))
        return "" if in_slots else f"{fixed_by} no such field"

    def _assigns_plainly(self, cls: Class, value: ir.Expr) -> bool:
        """False if a `__setattr__` may intercept the assignment."""
        is_plain_value = type(ir.unwrap(value)) in (ir.Const, ir.Builtin)
        return not self._has_hook(cls) and all(
            isinstance(base, Class) or (is_nn_module_base(base) and is_plain_value)
            for base in self._hierarchy.mro(cls)
        )

    def _has_hook(self, cls: Class) -> bool:
        has_setattr = "__setattr__" in self._members.names(cls)
        return has_setattr or self._members.is_open(cls)

    def _what_fixes_names(self, cls: Class) -> str:
        """The start of a phrase that says why a class takes no new attributes, or ""."""
        lineage = self._hierarchy.lineage(cls)
        outside = [base for base in self._hierarchy.mro(cls) if isinstance(base, str)]
        specs = [self._program.inference.constructors.dataclass_spec(base) for base in lineage]
        if any(spec and spec.frozen for spec in specs):
            return ""
        if outside == ["msgspec.Struct"]:
            has_dict = any("dict" in base.record.keywords for base in lineage)
            is_struct = all(spec is not None for spec in specs)
            phrase = "is a Struct, and has" if is_struct and not has_dict else ""
        elif outside:
            is_model = all(map(is_pydantic_model, outside))
            phrase = "is a pydantic model, and has" if is_model else ""
        else:
            has_slots = all(
                "__dict__" not in names
                if (names := slot_names(base)) is not None
                else spec is not None and ir.is_constant(spec.options.get("slots"), True)
                for base, spec in zip(lineage, specs, strict=True)
            )
            phrase = "has slots, and" if has_slots else ""
        return "" if phrase and self._has_hook(cls) else phrase
