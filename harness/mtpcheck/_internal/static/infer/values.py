"""The kinds of value that inference can report. Its answer is a tuple of alternatives.

Modules, classes, functions and instances, which are defined in `index.entities`, are values too.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Final, TypeAlias

from mtpcheck._internal.static.index.entities import AnySubclass, Class, Function, Instance, Module
from mtpcheck._internal.static.parse import ir


@dataclass(slots=True, eq=False)
class Unknown:
    """A value that inference could not determine."""

    reason: str
    base: str = ""  # "Module" or "Layer" if the value is known to be some neural network module


@dataclass(slots=True, eq=False)
class Outside:
    """A value from outside the tree. `name` is its dotted name if it is imported, else ""."""

    name: str


@dataclass(slots=True, eq=False)
class Constant:
    """A literal."""

    value: object


@dataclass(slots=True, eq=False)
class BoundMethod:
    """A method with its first argument filled in. `cls` is the class it was looked up on."""

    function: Function
    cls: Class


@dataclass(slots=True, eq=False)
class Partial:
    """The result of `functools.partial`."""

    callees: "Values"
    positional: int  # how many positional arguments it supplies
    keywords: tuple[str, ...]
    has_unpacking: bool  # whether it was also given a `*` or `**` argument


@dataclass(frozen=True, slots=True)
class KernelLaunch:
    """`kernel[grid]`, for a Triton kernel."""

    kernel: Function


@dataclass(frozen=True, slots=True)
class Operator:
    """A compiled operator, in a torch namespace or in an extension built for some platforms."""

    name: str
    namespace: str | None
    platforms: int


@dataclass(frozen=True, slots=True)
class Super:
    """`super()` in a method of `cls`."""

    cls: Class


@dataclass(slots=True, eq=False)
class ContainerLiteral:
    """A tuple, list or dictionary literal. Its items are inferred on demand."""

    module: Module
    expr: ir.Tuple | ir.List | ir.Dict


@dataclass(slots=True, eq=False)
class TypeExpr:
    """A type that is held as a value, such as `list[Request]` or a `TypeVar`."""

    module: Module
    expr: ir.Expr


@dataclass(slots=True, eq=False)
class Collection:
    """A container of which only the kinds of item are known. It is a mapping if it has `keys`."""

    items: "Values"
    keys: "Values | None" = None


@dataclass(slots=True, eq=False)
class FixedTuple:
    """A tuple of known length, with the alternatives for each position."""

    positions: "tuple[Values, ...]"


@dataclass(frozen=True, slots=True)
class TypedCallable:
    """A callable of which only the result is known."""

    results: "Values"


Value: TypeAlias = (
    Module
    | Class
    | AnySubclass
    | Instance
    | Function
    | Unknown
    | Outside
    | Constant
    | BoundMethod
    | Partial
    | KernelLaunch
    | Operator
    | Super
    | ContainerLiteral
    | TypeExpr
    | Collection
    | FixedTuple
    | TypedCallable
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
DYNAMIC_LOOKUP: Final[Values] = (unknown("it is looked up by a name that is computed"),)
NONE_VALUE: Final = constant(None)


def union(answers: Iterable[Values]) -> Values:
    """Merge some answers, without duplicates.

    Where possible the result is one of the given tuples, so that `is OUTSIDE` is a valid test.
    """
    first: Values = ()
    combined: list[Value] | None = None
    for answer in answers:
        if not first:
            first = answer
        elif answer and answer is not first:
            if combined is None:
                combined = list(first)
            combined += answer
    if combined is None:
        return first
    distinct = dict.fromkeys(combined)
    return first if len(distinct) == len(first) == 1 else tuple(distinct)


def is_incomplete(values: Values) -> bool:
    """Whether the real value may be something that is not among these alternatives."""
    return Unknown in map(type, values) or not values or values == (NONE_VALUE,)


def is_mapping(value: Value) -> bool:
    if type(value) is ContainerLiteral:
        return type(value.expr) is ir.Dict
    return type(value) is Collection and value.keys is not None
