"""What inference may say that an expression holds. The answer is a tuple of alternatives."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Final, TypeAlias

from mtpcheck._internal.static.index.entities import Class, Family, Function, Instance, Module
from mtpcheck._internal.static.parse.ir import Expr


@dataclass(slots=True, eq=False)
class Unknown:
    """`base` names a class outside the tree, such as `Module`, of which this is an instance."""

    reason: str
    base: str = ""


@dataclass(slots=True, eq=False)
class Outside:
    """Something that the tree does not define. `name` is "" unless it is simply imported."""

    name: str


@dataclass(slots=True, eq=False)
class Constant:
    value: object


@dataclass(slots=True, eq=False)
class Bound:
    """A method with its first argument filled in. `cls` is a class that inherits it."""

    function: Function
    cls: Class


@dataclass(slots=True, eq=False)
class Partial:
    callees: "Values"
    positional: int
    keywords: tuple[str, ...]
    more: bool  # it was given a `*` or `**` too


@dataclass(frozen=True, slots=True)
class Launch:
    """`kernel[grid]`."""

    kernel: Function


@dataclass(frozen=True, slots=True)
class Operator:
    """A compiled operator: of a torch namespace, or of an extension built for some platforms."""

    name: str
    namespace: str | None
    platforms: int


@dataclass(frozen=True, slots=True)
class Super:
    cls: Class


@dataclass(slots=True, eq=False)
class Display:
    """A tuple, list or dictionary that is written out. Its items are inferred when asked for."""

    module: Module
    expr: Expr


@dataclass(slots=True, eq=False)
class Alias:
    """A type that is held as a value, such as `list[Request]` or a `TypeVar`."""

    module: Module
    expr: Expr


@dataclass(slots=True, eq=False)
class Collection:
    """A mapping if it has `keys`."""

    items: "Values"
    keys: "Values | None" = None


@dataclass(slots=True, eq=False)
class Row:
    """A tuple of known length."""

    columns: "tuple[Values, ...]"


@dataclass(frozen=True, slots=True)
class Producer:
    """A callable of which only the result is known."""

    results: "Values"


Value: TypeAlias = (
    Module
    | Class
    | Family
    | Instance
    | Function
    | Unknown
    | Outside
    | Constant
    | Bound
    | Partial
    | Launch
    | Operator
    | Super
    | Display
    | Alias
    | Collection
    | Row
    | Producer
)
Values: TypeAlias = tuple[Value, ...]


@cache
def outside(name: str) -> Outside:
    return Outside(name)


@lru_cache(maxsize=None, typed=True)
def constant(value: object) -> Constant:
    return Constant(value)


@cache
def unknown(reason: str, base: str = "") -> Unknown:
    return Unknown(reason, base)


OUTSIDE: Final[Values] = (outside(""),)
UNTYPED: Final[Values] = (unknown("nothing in the tree says what it is"),)
NO_MEMBER: Final[Values] = (unknown("its module or class has no such member"),)
BY_NAME: Final[Values] = (unknown("it is looked up by a name that is computed"),)
NULL: Final = constant(None)


def union(parts: Iterable[Values]) -> Values:
    """Equal answers stay one object where they can, so that `is OUTSIDE` is a quick test."""
    first: Values = ()
    merged: dict[Value, None] | None = None
    for part in parts:
        if not first:
            first = part
        elif part and part is not first:
            merged = merged or dict.fromkeys(first)
            merged.update(dict.fromkeys(part))
    return first if merged is None or len(merged) == len(first) == 1 else tuple(merged)


def is_vague(values: Values) -> bool:
    """Whether they may be something that is not among them."""
    return Unknown in map(type, values) or not values or values == (NULL,)
