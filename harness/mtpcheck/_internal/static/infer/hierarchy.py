"""Answers questions about linked classes: ancestors, subclasses and method resolution order."""

from functools import cache
from typing import Final

from mtpcheck._internal.static.index.entities import AnySubclass, Class, Function, Instance
from mtpcheck._internal.static.infer.values import Values

# Bases from outside the tree that bring no constructor and no method of their own.
_EMPTY_BASES: Final = ("object", "ABC", "Generic", "Protocol")
_NN_MODULE_BASES: Final = ("Module", "Layer")


class Hierarchy:
    """Cached queries over the links between classes."""

    def __init__(self) -> None:
        self._mros: dict[Class, list[Class | str]] = {}
        self._lineages: dict[Class, list[Class]] = {}
        self._with_subclasses: dict[Class, list[Class]] = {}
        self._is_abstract: dict[Class, bool] = {}

    def reset(self) -> None:
        for answers in (self._mros, self._lineages, self._with_subclasses, self._is_abstract):
            answers.clear()

    def bases_changed(self, cls: Class) -> None:
        self._mros.pop(cls, None)
        self._lineages.pop(cls, None)

    def mro(self, cls: Class) -> list[Class | str]:
        """The method resolution order. A base from outside the tree appears as its dotted name."""
        mro = self._mros.get(cls)
        if mro is None:
            bases = [base for base in cls.bases if isinstance(base, Class) or not _is_empty(base)]
            orders: list[list[Class | str]] = [
                self.mro(base) if isinstance(base, Class) else [base] for base in bases
            ]
            merged = orders[0] if len(orders) == 1 else _c3_merge([*orders, bases])
            mro = self._mros[cls] = [cls, *merged]
        return mro

    def lineage(self, cls: Class) -> list[Class]:
        """The class itself and its ancestors in the tree, in method resolution order."""
        if cls not in self._lineages:
            self._lineages[cls] = [base for base in self.mro(cls) if isinstance(base, Class)]
        return self._lineages[cls]

    def with_subclasses(self, cls: Class) -> list[Class]:
        """The class itself, and then every class that derives from it."""
        if cls not in self._with_subclasses:
            classes = [cls]
            for subclass in cls.subclasses:
                classes += self.with_subclasses(subclass)
            self._with_subclasses[cls] = list(dict.fromkeys(classes))
        return self._with_subclasses[cls]

    def classes_of(self, values: Values) -> list[Class]:
        """Every class that one of the values may be, or may be an instance of."""
        classes: list[Class] = []
        for value in values:
            if type(value) is Class:
                classes.append(value)
            elif type(value) is Instance and value.exact:
                classes.append(value.cls)
            elif type(value) is Instance or type(value) is AnySubclass:
                classes += self.with_subclasses(value.cls)
        return list(dict.fromkeys(classes))

    def outside_base_names(self, cls: Class) -> list[str]:
        """The unqualified name of each ancestor outside the tree."""
        return [
            dotted.rpartition(".")[2]
            for ancestor in self.lineage(cls)
            for dotted in ancestor.outside_bases
        ]

    def is_nn_module(self, cls: Class) -> bool:
        """Whether a class derives from torch's `Module` or Paddle's `Layer`."""
        return any(isinstance(base, str) and is_nn_module_base(base) for base in self.mro(cls))

    def has_known_bases(self, cls: Class) -> bool:
        """False if the class or an ancestor has a base that is only known at run time."""
        return not any(ancestor.base_is_guessed for ancestor in self.lineage(cls))

    def method(self, cls: Class, name: str) -> Function | None:
        """The method that a class has under a name, whether its own or inherited."""
        definer = self.defining_class(cls, name)
        return definer.method(name) if definer else None

    def defining_class(self, cls: Class, name: str) -> Class | None:
        """The first class of the lineage whose body defines a name."""
        for ancestor in self.lineage(cls):
            if name in ancestor.record.members:
                return ancestor
        return None

    def is_abstract(self, cls: Class) -> bool:
        """Whether a class has subclasses, and an abstract method for them to implement."""
        if not cls.subclasses:
            return False
        if cls not in self._is_abstract:
            self._is_abstract[cls] = self._has_abstract_method(cls)
        return self._is_abstract[cls]

    def _has_abstract_method(self, cls: Class) -> bool:
        names = [name for ancestor in self.lineage(cls) for name in ancestor.record.members]
        methods = (self.method(cls, name) for name in names)
        return any(method and "abstractmethod" in method.decorators for method in methods)


@cache
def is_nn_module_base(dotted: str) -> bool:
    """Whether a dotted name is torch's `Module` or Paddle's `Layer`."""
    return dotted.rpartition(".")[2] in _NN_MODULE_BASES and ".nn." in dotted


@cache
def _is_empty(dotted: str) -> bool:
    return dotted.rpartition(".")[2] in _EMPTY_BASES


def _c3_merge(orders: list[list[Class | str]]) -> list[Class | str]:
    """Python's C3 linearisation. If none exists, as after a wrong guess, the first head wins."""
    merged: list[Class | str] = []
    while orders := [order for order in orders if order]:
        heads = [order[0] for order in orders]
        free = (head for head in heads if not any(head in order[1:] for order in orders))
        chosen = next(free, heads[0])
        merged.append(chosen)
        orders = [[base for base in order if base != chosen] for order in orders]
    return merged
