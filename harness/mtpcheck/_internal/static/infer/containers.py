"""What comes out of a list, tuple or dictionary."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mtpcheck._internal.static.index.entities import Class, Family, Function, Instance, Module
from mtpcheck._internal.static.infer.values import (
    NULL,
    OUTSIDE,
    UNTYPED,
    Alias,
    Collection,
    Constant,
    Display,
    Launch,
    Outside,
    Row,
    Value,
    Values,
    union,
)
from mtpcheck._internal.static.parse import ir

if TYPE_CHECKING:
    from mtpcheck._internal.static.infer.inference import Inference


def is_mapping(value: Value) -> bool:
    if isinstance(value, Display):
        return bool(value.expr[0] == ir.DICT)
    return isinstance(value, Collection) and value.keys is not None


class Containers:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._known: dict[tuple[Display, ir.Expr | None], Values] = {}

    def subscript(self, module: Module, expr: ir.Expr) -> Values:
        key, found = expr[2], []
        if key[0] == ir.LATEST:
            key = key[2]
        for value in self._inference.infer(module, expr[1]):
            if isinstance(value, Outside):
                is_type = value.name.startswith(("typing", "builtins.", "collections."))
                found.append((Alias(module, expr),) if is_type else OUTSIDE)
            elif isinstance(value, Function):
                found.append((Launch(value),))
            elif isinstance(value, Class | Family):
                is_enum = any("Enum" in name for name in getattr(value, "outside_bases", ()))
                found.append((value.instance,) if is_enum and type(value) is Class else (value,))
            elif isinstance(value, Instance):
                found.append(self._inference.results.of_method(value, "__getitem__"))
            elif key[0] == ir.SLICE:
                found.append((Collection(self.items((value,), None)),))
            elif is_mapping(value):
                found.append(self.lookup(value, key))
            else:
                place = key[1] if key[0] == ir.CONST and type(key[1]) is int else None
                found.append(self.items((value,), place))
        return union(found)

    def lookup(self, mapping: Value, key: ir.Expr) -> Values:
        """The values of a mapping, but for those that are stored under another literal key."""
        if not isinstance(mapping, Display):
            return mapping.items if isinstance(mapping, Collection) else UNTYPED
        asked = (mapping, key if key[0] == ir.CONST else None)
        if asked not in self._known:
            self._known[asked] = ()
            self._inference.allowance.keep(self._known, asked, self._lookup(mapping, key))
        return self._known[asked]

    def _lookup(self, mapping: Display, key: ir.Expr) -> Values:
        infer, found = self._inference.infer, []
        for stored, value in zip(mapping.expr[1], mapping.expr[2], strict=True):
            if stored is None:
                spread = [each for each in infer(mapping.module, value) if is_mapping(each)]
                found += [self.lookup(each, key) for each in spread] or [UNTYPED]
                continue
            literal = stored[2] if stored[0] == ir.LATEST else stored
            if not (key[0] == literal[0] == ir.CONST) or key == literal:
                found.append(infer(mapping.module, value))
        return union(found)

    def items(self, values: Values, place: int | None) -> Values:
        """What iterating gives, or unpacking at one place."""
        return union([self._items(value, place) for value in values if value is not NULL])

    def _items(self, value: Value, place: int | None) -> Values:
        infer = self._inference.infer
        if isinstance(value, Collection):
            return value.items if value.keys is None else value.keys
        if isinstance(value, Row):
            known = place is not None and place < len(value.columns)
            return value.columns[place or 0] if known else union(value.columns)
        if isinstance(value, Display):
            parts = value.expr[1]
            ordered = value.expr[0] == ir.TUPLE and all(part[0] != ir.STAR for part in parts)
            if ordered and place is not None:
                parts = parts[place : place + 1]
            return union([infer(value.module, part) if part else UNTYPED for part in parts])
        if isinstance(value, Instance):
            return self._of_instance(value, place)
        return OUTSIDE if isinstance(value, Outside | Constant) else UNTYPED

    def _of_instance(self, value: Instance, place: int | None) -> Values:
        fields = value.cls.record.fields
        if "NamedTuple" in self._inference.hierarchy.outside_names(value.cls):
            chosen = fields if place is None else fields[place : place + 1]
            return union([self._inference.members.of(value, field[0]) for field in chosen])
        iterators = self._inference.results.of_method(value, "__iter__")
        return self.items(tuple(v for v in iterators if type(v) is not Instance), None) or UNTYPED

    def method_result(self, container: Value, name: str, key: ir.Expr) -> Values:
        """The result of `container.name(key)`."""
        if name == "copy":
            return (container,)
        if not is_mapping(container):
            takes_one = name in ("pop", "popleft", "get", "get_nowait")
            return self.items((container,), None) if takes_one else OUTSIDE
        if name in ("get", "pop", "setdefault"):
            return self.lookup(container, key)
        if name == "keys":
            return (Collection(self.items((container,), None)),)
        if name not in ("values", "items", "popitem"):
            return OUTSIDE
        values = self.lookup(container, ir.UNKNOWN)
        if name == "values":
            return (Collection(values),)
        pair = Row((self.items((container,), None), values))
        return (pair,) if name == "popitem" else (Collection((pair,)),)
