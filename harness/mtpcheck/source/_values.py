"""What inference may say that an expression holds. The answer is a tuple of alternatives."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Final, TypeAlias

from mtpcheck.source._entities import Class, Family, Function, Instance, Module
from mtpcheck.source._ir import Expr


@dataclass(slots=True, eq=False)
class Unknown:
    """`base` names a class outside the tree, such as `Module`, of which this is an instance."""

    reason: str
    base: str = ""


@dataclass(slots=True, eq=False)
class Outside:
    """Something that the tree does not define. `name` is "" unless it is simply imported."""

    name: str


@dataclass(frozen=True, slots=True)
class Constant:
    value: object


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True, slots=True)
class Collection:
    """A mapping if it has `keys`."""

    items: "Values"
    keys: "Values | None" = None


@dataclass(frozen=True, slots=True)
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


@cache
def unknown(reason: str, base: str = "") -> Unknown:
    return Unknown(reason, base)


OUTSIDE: Final[Values] = (outside(""),)
UNTYPED: Final[Values] = (unknown("nothing in the tree says what it is"),)
NO_MEMBER: Final[Values] = (unknown("its module or class has no such member"),)
BY_NAME: Final[Values] = (unknown("it is looked up by a name that is computed"),)
NULL: Final = Constant(None)


def union(parts: Iterable[Values]) -> Values:
    merged = [value for part in parts for value in part]
    return tuple(merged if len(merged) < 2 else dict.fromkeys(merged))


def is_vague(values: Values) -> bool:
    """Whether they may be something that is not among them."""
    return all(value == NULL for value in values) or any(type(v) is Unknown for v in values)
