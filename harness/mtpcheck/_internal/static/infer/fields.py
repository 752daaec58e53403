"""The callables in the fields of dataclasses and NamedTuples: what their constructors are given."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Final

from mtpcheck._internal.static.index.entities import Class, Family, Function, Instance, Module
from mtpcheck._internal.static.index.signature import Signature
from mtpcheck._internal.static.infer.parameters import MOST_MODULES, argument_for
from mtpcheck._internal.static.infer.values import (
    UNTYPED,
    Bound,
    Partial,
    Producer,
    Value,
    Values,
    union,
)
from mtpcheck._internal.static.parse import ir

if TYPE_CHECKING:
    from mtpcheck._internal.static.infer.inference import Inference

# Calls that fill a field by its name, and are not calls of the class.
_FILLERS: Final = ("replace", "_replace", "partial", "__init__", "__setattr__")


class HeldCallables:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference

    def of(self, cls: Class, name: str) -> Values | None:
        """What a field is given. None if the name is no field, or not one for callables."""
        inference = self._inference
        holder = inference.hierarchy.owner(cls, name)
        if holder is None or (member := holder.record.members[name])[0] != ir.TYPED:
            return None
        declared = inference.annotations.of(holder.module, member[2])
        if UNTYPED[0] not in declared or inference.constructors.fields(holder) is None:
            return None
        given = inference.allowance.descend("callers", lambda: union(self._given(holder, name)))
        if Producer not in map(type, declared) and not any(map(self._is_callable, given)):
            return None
        return inference.sharpen(declared, lambda: given)

    def is_set_elsewhere(self, name: str) -> bool:
        """Whether some call may fill a field of this name unseen. This reads many files."""
        callers = self._inference.index.callers
        return any(
            name in call[3] or (ir.CONST, name) in call[2][1:2]
            for filler in _FILLERS
            for module in callers[filler]
            for call in module.calls_named(filler)
        )

    def _is_callable(self, value: Value) -> bool:
        if isinstance(value, Instance):
            return self._inference.hierarchy.owner(value.cls, "__call__") is not None
        return isinstance(value, Function | Bound | Partial | Class)

    def _given(self, holder: Class, name: str) -> Iterator[Values]:
        infer, is_built = self._inference.infer, False
        for cls in self._inference.hierarchy.family(holder):
            if self._inference.hierarchy.owner(cls, name) is not holder:
                continue
            signature = self._signature(cls)
            modules = self._inference.index.callers[cls.name]
            if signature is None or len(modules) > MOST_MODULES:
                yield UNTYPED
                continue
            for module, call in self._constructions(cls, modules):
                is_built = True
                if argument := argument_for(signature, name, call, 0):
                    yield infer(module, argument)
                else:
                    is_open = None in call[3] or any(part[0] == ir.STAR for part in call[2])
                    yield union([self._default(holder, name), UNTYPED if is_open else ()])
        if not is_built:
            yield union([self._default(holder, name), UNTYPED])

    def _signature(self, cls: Class) -> Signature | None:
        """None if its constructor is not the generated one."""
        constructors = self._inference.constructors
        for each in self._inference.hierarchy.lineage(cls):
            if constructors.generates_init(each):
                return constructors.signature(each)
            if "__init__" in each.record.members:
                break
        return None

    def _constructions(
        self, cls: Class, modules: Sequence[Module]
    ) -> Iterator[tuple[Module, ir.Expr]]:
        for module in modules:
            for call in module.calls_named(cls.name):
                callees = self._inference.infer(module, call[1])
                if any(v is cls or (type(v) is Family and v.cls is cls) for v in callees):
                    yield module, call

    def _default(self, holder: Class, name: str) -> Values:
        value = holder.record.members[name][1]
        if value[0] == ir.CALL and ir.last_name(value[1]).lower() == "field":
            value = ir.keyword(value, "default") or value
        return () if value == ir.UNKNOWN else self._inference.infer(holder.module, value)
