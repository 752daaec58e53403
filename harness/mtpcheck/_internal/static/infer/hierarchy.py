"""Bases, subclasses and the order in which methods are looked up."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Final

from mtpcheck._internal.static.index.entities import Class, Family, Function
from mtpcheck._internal.static.infer.values import Outside, Values
from mtpcheck._internal.static.parse import ir

if TYPE_CHECKING:
    from mtpcheck._internal.static.infer.inference import Inference

# Bases from outside the tree that bring no constructor and no method of their own.
_EMPTY_BASES: Final = ("object", "ABC", "Generic", "Protocol")
_NETWORK_BASES: Final = ("Module", "Layer")


class Hierarchy:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self.forget()

    def forget(self) -> None:
        self._orders: dict[Class, list[Class | str]] = {}
        self._lineages: dict[Class, list[Class]] = {}
        self._families: dict[Class, list[Class]] = {}
        self._abstract: dict[Class, bool] = {}

    def link(self) -> None:
        """A computed base may come from a method, so plain bases must be known before it."""
        computed = []
        for cls in self._inference.index.classes:
            if all(_is_plain(base) for base in cls.record.bases):
                self._link(cls)
            else:
                computed.append(cls)
        self._inference.forget()
        for cls in computed:
            self._link(cls)

    def _link(self, cls: Class) -> None:
        for expr in cls.record.bases:
            while expr[0] == ir.INDEX:
                expr = expr[1]
            values = self._inference.infer(cls.module, expr)
            base = self._choose(cls, values)
            is_outside = bool(values) and all(type(value) is Outside for value in values)
            cls.link(base, guessed=not is_outside and values != (base,))
        self._orders.pop(cls, None)
        self._lineages.pop(cls, None)

    def _choose(self, cls: Class, values: Values) -> Class | str:
        if values and all(type(value) is Outside for value in values):
            return getattr(values[0], "name", "") or "?"
        options = [v.cls if isinstance(v, Family) else v for v in values]
        classes = [v for v in options if isinstance(v, Class) and not _inherits(v, cls)]
        if len(values) == 1 and classes and classes[0] is values[0]:
            return classes[0]
        shared = [
            ancestor
            for ancestor in (self.lineage(classes[0]) if classes else ())
            if all(ancestor in self.lineage(other) for other in classes)
        ]
        return shared[0] if shared else "?"

    def order(self, cls: Class) -> list[Class | str]:
        """The method resolution order, with bases from outside the tree by their names."""
        order = self._orders.get(cls)
        if order is None:
            bases = [base for base in cls.bases if isinstance(base, Class) or not _is_empty(base)]
            lists: list[list[Class | str]] = [
                self.order(base) if isinstance(base, Class) else [base] for base in bases
            ]
            merged = lists[0] if len(lists) == 1 else _merge([*lists, bases])
            order = self._orders[cls] = [cls, *merged]
        return order

    def lineage(self, cls: Class) -> list[Class]:
        """The class and its ancestors in the tree, in that order."""
        if cls not in self._lineages:
            self._lineages[cls] = [each for each in self.order(cls) if isinstance(each, Class)]
        return self._lineages[cls]

    def family(self, cls: Class) -> list[Class]:
        """The class and all that derive from it."""
        if cls not in self._families:
            below = (each for subclass in cls.subclasses for each in self.family(subclass))
            self._families[cls] = list(dict.fromkeys((cls, *below)))
        return self._families[cls]

    def outside_names(self, cls: Class) -> list[str]:
        """The last part of the name of each ancestor outside the tree."""
        return [b.rpartition(".")[2] for each in self.lineage(cls) for b in each.outside_bases]

    def is_network(self, cls: Class) -> bool:
        """Whether it is a torch `Module` or a Paddle `Layer`."""
        return any(isinstance(each, str) and is_network_base(each) for each in self.order(cls))

    def is_certain(self, cls: Class) -> bool:
        return not any(each.base_is_guessed for each in self.lineage(cls))

    def method(self, cls: Class, name: str) -> Function | None:
        owner = self.owner(cls, name)
        return owner.method(name) if owner else None

    def owner(self, cls: Class, name: str) -> Class | None:
        """The first class of the lineage whose body defines a name."""
        for each in self.lineage(cls):
            if name in each.record.members:
                return each
        return None

    def is_abstract(self, cls: Class) -> bool:
        """Whether it has subclasses and leaves something to them."""
        if not cls.subclasses:
            return False
        if cls not in self._abstract:
            self._abstract[cls] = self._has_abstract_method(cls)
        return self._abstract[cls]

    def _has_abstract_method(self, cls: Class) -> bool:
        names = [name for each in self.lineage(cls) for name in each.record.members]
        methods = (self.method(cls, name) for name in names)
        return any(method and "abstractmethod" in method.decorators for method in methods)


@cache
def is_network_base(dotted: str) -> bool:
    return dotted.rpartition(".")[2] in _NETWORK_BASES and ".nn." in dotted


@cache
def _is_empty(dotted: str) -> bool:
    return dotted.rpartition(".")[2] in _EMPTY_BASES


def _is_plain(expr: ir.Expr) -> bool:
    while expr[0] in (ir.ATTR, ir.INDEX):
        expr = expr[1]
    return expr[0] in (ir.IMPORT, ir.CLASS, ir.GLOBAL)


def _inherits(cls: Class, ancestor: Class) -> bool:
    return cls is ancestor or any(
        isinstance(b, Class) and _inherits(b, ancestor) for b in cls.bases
    )


def _merge(lists: list[list[Class | str]]) -> list[Class | str]:
    """C3 linearisation. Where there is none, as after a wrong guess, the first head wins."""
    merged: list[Class | str] = []
    while lists := [each for each in lists if each]:
        heads = (each[0] for each in lists)
        head = next((h for h in heads if not any(h in each[1:] for each in lists)), lists[0][0])
        merged.append(head)
        lists = [[item for item in each if item != head] for each in lists]
    return merged
