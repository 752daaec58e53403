"""Finds the attributes that an object gets other than by `self.name = value`."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Final

from mtpcheck._internal.static.index.entities import AnySubclass, Class, Function, Instance, Module
from mtpcheck._internal.static.infer.arguments import argument_for
from mtpcheck._internal.static.infer.parameters import MAX_CALLER_MODULES
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.values import NONE_VALUE, Constant, Outside, Unknown, Values
from mtpcheck._internal.static.parse import ir

# Methods that only store what was assigned or copied in the ordinary way.
_PASS_THROUGH: Final = ("__setattr__", "__copy__", "__deepcopy__")
# A name that is taken from one of these is one that the class already declares.
_OWN_NAMES: Final = ("fields", "__slots__", "__annotations__", "__dataclass_fields__", "_fields")
# A pattern such as `layer_.*` is specific enough to count, even if the target object is unknown.
_SOME_WORD: Final = re.compile(r"[^\W_]{3}")


class Assignments:
    """Searches the tree for the code that may set an attribute on the objects of a class."""

    def __init__(self, program: Program) -> None:
        self._program, self._index = program, program.index
        self._infer, self._hierarchy = program.inference.infer, program.hierarchy
        self._names: dict[int, set[object] | None] = {}  # by the `id` of a write

    def sets_on_itself(self, cls: Class, name: str) -> bool:
        """Whether a method may set the attribute through `setattr`, `__dict__` or the like."""
        return any(
            isinstance(target := ir.unwrap(write.target), (ir.SelfRef, ir.ClsRef))
            and target.number == ancestor.number
            and self._may_set(ancestor.module, write, name)
            for ancestor in self._hierarchy.lineage(cls)
            for write in ancestor.module.indirect_writes()
        )

    def is_set_by(self, method: Function, name: str) -> bool:
        """Whether one particular method may set the attribute on `self` in such a way."""
        return any(
            write.function == method.number
            and type(ir.unwrap(write.target)) is ir.SelfRef
            and self._may_set(method.module, write, name)
            for write in method.module.indirect_writes()
        )

    def may_set_on_argument(self, module: Module, name: str) -> bool:
        """Whether some function of a file may set the attribute on what it is given."""
        return any(
            type(ir.root_of(write.target)) is ir.Param and self._may_set(module, write, name)
            for write in module.indirect_writes()
        )

    def is_set_from_outside(self, cls: Class, name: str) -> bool:
        lineage = self._hierarchy.lineage(cls)
        for module in self._index.assigners[name]:
            for target, _ in module.writes_to(name):
                if self._may_be(module, target, lineage) and _creates(module, target, name):
                    return True
        for module in self._index.indirect_assigners[name]:
            for write in module.indirect_writes():
                if ir.is_constant(write.name, name) and self._may_be(module, write.target, lineage):
                    return True
        is_quoted = (a.module.mentions(f"{q}{name}{q}") for a in lineage for q in "\"'")
        if None in self._computed_writes and any(is_quoted):
            return True  # some helper may be given the name
        return any(
            self._may_set(module, write, name)
            for ancestor in lineage
            for module, write in self._computed_writes.get(ancestor, ())
        ) or any(
            self._may_set(module, write, name)
            and (_SOME_WORD.search(write.pattern) or self._known_names(module, write) is not None)
            for module, write in self._computed_writes.get(None, ())
        )

    def _may_be(self, module: Module, target: ir.Expr, lineage: list[Class]) -> bool:
        """False if the target of a write is known to be of unrelated classes."""
        values = [value for value in self._infer(module, target) if value is not NONE_VALUE]
        if any(type(value) is Instance and not value.exact for value in values):
            flowing = self._program.flows.infer(module, target)  # an annotation may be loose
            values += [value for value in flowing if type(value) is Instance]
        if not values or any(isinstance(value, (Unknown, Outside)) for value in values):
            return True
        classes = self._hierarchy.classes_of(tuple(values))
        is_protocol = ("Protocol" in self._hierarchy.outside_base_names(cls) for cls in classes)
        return not set(lineage).isdisjoint(classes) or any(is_protocol)

    @cached_property
    def _computed_writes(self) -> dict[Class | None, list[tuple[Module, ir.IndirectWrite]]]:
        """The writes of a computed name to another object, by its class. None if it is unknown."""
        by_class: dict[Class | None, list[tuple[Module, ir.IndirectWrite]]] = {}
        for module in self._index.indirect_assigners[ir.ANY_NAME]:
            for write in module.indirect_writes():
                target = ir.unwrap(write.target)
                if type(write.name) is ir.Const or isinstance(target, (ir.SelfRef, ir.ClsRef)):
                    continue
                for value in self._infer(module, write.target):
                    if isinstance(value, (Instance, AnySubclass, Class)):
                        cls = value if isinstance(value, Class) else value.cls
                        by_class.setdefault(cls, []).append((module, write))
                    elif isinstance(value, (Unknown, Outside)):
                        by_class.setdefault(None, []).append((module, write))
        return by_class

    def _may_set(self, module: Module, write: ir.IndirectWrite, name: str) -> bool:
        if type(write.name) is ir.Const:
            return bool(write.name.value == name)
        if not re.fullmatch(write.pattern, name):
            return False
        names = self._known_names(module, write)
        if names is None or name in names:
            return True
        is_item = write.function >= 0 and module.function(write.function).name == "__setitem__"
        return is_item and bool(self._index.key_storers[name])

    def _known_names(self, module: Module, write: ir.IndirectWrite) -> set[object] | None:
        """The new attributes that a write can make. None if they are not all known."""
        if id(write) not in self._names:
            self._names[id(write)] = self._find_names(module, write)
        return self._names[id(write)]

    def _find_names(self, module: Module, write: ir.IndirectWrite) -> set[object] | None:
        function = module.function(write.function) if write.function >= 0 else None
        *steps, source = _derivation(write.name)
        words = set(map(ir.last_name, (*steps, source)))
        copies_self = "__dict__" in words and type(source) is ir.SelfRef
        if function and function.owner and function.name == "__setstate__":
            return None if any(self._calls_on(function.owner, function.name)) else set()
        if (function and function.name in _PASS_THROUGH) or copies_self or words & {*_OWN_NAMES}:
            return set()
        if function and function.owner and type(source) is ir.Param:
            if function.name == "__setitem__":
                return None if self._gets_computed_keys(function.owner) else set()
            if len(self._index.callers[function.name]) > MAX_CALLER_MODULES:
                return self._passed_names(function, source.name, is_mapping=bool(steps))
        return _literals(self._infer(module, write.name))

    def _users(self, cls: Class) -> list[Module]:
        """The files that define or construct a class or a subclass."""
        classes = self._hierarchy.with_subclasses(cls)
        modules = [module for cls in classes for module in self._index.callers[cls.name]]
        return list(dict.fromkeys([*(cls.module for cls in classes), *modules]))

    def _is_of(self, module: Module, expr: ir.Expr, cls: Class) -> bool:
        classes = self._hierarchy.classes_of(self._infer(module, expr))
        return any(cls in self._hierarchy.lineage(found) for found in classes)

    def _gets_computed_keys(self, cls: Class) -> bool:
        """Whether there is some `instance[key] = value` whose key is not a literal."""
        return any(
            write.field is None
            and not write.augmented
            and type(write.value) not in (ir.Const, ir.Opaque)
            and self._is_of(module, write.target, cls)
            for module in self._users(cls)
            for write in module.flow.writes
        )

    def _passed_names(
        self, method: Function, parameter: str, is_mapping: bool
    ) -> set[object] | None:
        """The names that a method with a common name, such as `update`, is given to set."""
        assert method.owner is not None
        if method.name == "__init__":
            return None
        names: set[object] = set()
        for module, call in self._calls_on(method.owner, method.name):
            if call.has_unpacking():
                return None
            if parameter == method.signature.varkw:
                names.update(call.keyword_names)
            elif argument := argument_for(method.signature, parameter, call, 1):
                values = self._infer(module, argument)
                if is_mapping:
                    values = self._program.inference.containers.items(values, None)
                if (literals := _literals(values)) is None:
                    return None
                names |= literals
        return names or None

    def _calls_on(self, cls: Class, name: str) -> Iterator[tuple[Module, ir.Call]]:
        for module in self._users(cls):
            for call in module.calls_named(name):
                if type(call.callee) is ir.Attr and self._is_of(module, call.callee.owner, cls):
                    yield module, call


def _literals(values: Values) -> set[object] | None:
    literals = [value.value for value in values if type(value) is Constant]
    return set(literals) if values and len(literals) == len(values) else None


def _derivation(expr: ir.Expr) -> list[ir.Expr]:
    """An expression, the one that it is taken from, and so on: `a.b[0]`, `a.b`, `a`."""
    chain = [expr := ir.unwrap(expr)]
    while (source := ir.source_of(expr)) is not None:
        chain.append(expr := ir.unwrap(source))
    return chain


def _creates(module: Module, target: ir.Expr, name: str) -> bool:
    """False if each write to `target.name` follows a read of it, which would have failed."""
    target, flow = ir.unwrap(target), module.flow
    reads = [
        (line, function, guard)
        for attribute, line, function, guard in flow.attribute_reads
        if attribute.name == name and ir.unwrap(attribute.owner) is target
    ]
    if not reads or any(probe.attribute == name for probe in flow.probes):
        return True
    return not all(
        any(
            function == write.function
            and line <= write.span.line
            and (guard is None or any(guard is test for test in ir.conditions(write.guard)))
            for line, function, guard in reads
        )
        for write in flow.writes
        if write.field == name and ir.unwrap(write.target) is target
    )
