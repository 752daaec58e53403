"""What is kept of a Python file: expressions and records, as tuples that `marshal` can store.

An expression is a tuple whose first item is one of the tags below. Local names do not appear in
it: reading a file replaces each by the expression that it holds at that point. So two uses of one
object are the same tuple, which is how the checks tell that two names are aliases.
"""

from collections.abc import Iterator
from typing import Any, Final, NamedTuple, TypeAlias

Expr: TypeAlias = tuple[Any, ...]
Span: TypeAlias = tuple[int, int, int, int]  # line, column, end line, end column, as in `ast`

OPAQUE: Final = 0  # (): nothing is known
BUILTIN: Final = 1  # (): a number, text or the like
CONST: Final = 2  # (value)
GLOBAL: Final = 3  # (name)
IMPORT: Final = 4  # (level, dotted name)
ATTR: Final = 5  # (object, name)
PARAM: Final = 6  # (function number, name)
SELF: Final = 7  # (class number)
CLS: Final = 8  # (class number)
CALL: Final = 9  # (callee, positional, keyword names or None for `**`, keyword values)
INDEX: Final = 10  # (container, key)
ITEM: Final = 11  # (iterable, position or None for any)
UNION: Final = 12  # (alternatives)
WHEN: Final = 13  # (value, the guard under which it was bound)
TUPLE: Final = 14  # (items)
LIST: Final = 15  # (some of the items), or (items, True) where these are all, in order
DICT: Final = 16  # (keys or None for `**`, values)
FUNC: Final = 17  # (function number)
CLASS: Final = 18  # (class number)
TYPED: Final = 19  # (value, annotation)
NARROW: Final = 20  # (value, classes, whether `isinstance` held)
LATEST: Final = 21  # (attribute, what this function has just put there)
STAR: Final = 22  # (iterable)
SUPER: Final = 23  # (the class after which the search starts)
ENTER: Final = 24  # (context manager)
SLICE: Final = 25  # (its bounds)

UNKNOWN: Final[Expr] = (OPAQUE,)
PLAIN: Final[Expr] = (BUILTIN,)
NONE: Final[Expr] = (CONST, None)

# A name, and the values that it is known to have or not to have.
Fact: TypeAlias = tuple[str, tuple[object, ...], bool]
# A `Condition`, stored as a plain tuple.
Guard: TypeAlias = tuple[Any, ...] | None


class Condition(NamedTuple):
    """One test on the way to a statement. `outer` leads to the tests before it."""

    outer: Guard
    platforms: int  # of the whole chain
    span: Span | None  # None where the test is not worth showing, as for an `assert`
    holds: bool
    facts: tuple[Fact, ...]
    instances: tuple[tuple[Expr, Expr, bool], ...]  # value, classes, whether `isinstance` held


class Site(NamedTuple):
    """A call."""

    call: Expr
    span: Span
    function: int  # -1 outside any function
    guard: Guard
    loops: tuple[tuple[int, int], ...]  # first and last line of each loop around it
    unpacked: int  # names that take the result: 0 if it is not unpacked, -(n + 1) for n and a star


class Write(NamedTuple):
    """`target.field = value`, or with `field` None a write into `target` itself."""

    target: Expr
    field: str | None
    value: Expr
    augmented: bool
    span: Span
    function: int
    guard: Guard


class Keep(NamedTuple):
    """`name = source`, where the source is another name or a shallow copy of one."""

    name: str
    source_name: str
    value: Expr
    line: int
    function: int
    guard: Guard


class Read(NamedTuple):
    """A use of a name that took part in a `Keep`. `field` is None where all of it is used."""

    name: str
    value: Expr
    field: str | None
    line: int
    function: int
    guard: Guard


class Store(NamedTuple):
    """`self.name = value` in a method. `partial` if it only adds an item to a container."""

    value: Expr
    function: int
    line: int
    guard: Guard
    partial: bool


class FunctionRecord(NamedTuple):
    name: str
    line: int
    owner: int  # the class whose body holds it, or -1
    outer: int  # the function whose body holds it, or -1
    signature: tuple[Any, ...]
    annotations: dict[str, Expr]  # with "return"
    defaults: dict[str, Expr]
    decorators: tuple[Expr, ...]
    returns: list[tuple[Expr, Guard]]
    yields: list[Expr]
    body: str  # "code", "empty" or "raises"
    forwarded: tuple[str, ...]  # its `*` and `**` parameters that are only ever passed on
    reads: dict[str, tuple[int, Guard]]  # the first read of each attribute of `self`


class ClassRecord(NamedTuple):
    name: str
    line: int
    outer: int
    bases: tuple[Expr, ...]
    keywords: dict[str, Expr]
    decorators: tuple[Expr, ...]
    members: dict[str, Expr]
    fields: list[tuple[str, Expr, Expr | None]]  # name, annotation, default
    attributes: tuple[str, ...]  # what its methods store on `self`


class Header(NamedTuple):
    """The part of a file that every scan needs."""

    names: dict[str, Expr]
    star_imports: list[Expr]
    classes: list[tuple[Any, ...]]
    called: tuple[str, ...]
    assigned: tuple[str, ...]  # attributes that it sets on objects other than `self`
    operators: list[tuple[str, str, Expr, int]]  # registered here: namespace, name, what, line
    generated_from: str = ""  # the file beside it that its first lines name as its source


class Definitions(NamedTuple):
    """The part that is needed once something in the file is called."""

    functions: list[tuple[Any, ...]]
    stores: list[dict[str, list[tuple[Any, ...]]]]  # for each class


class Flow(NamedTuple):
    """The part that is needed to check the file."""

    sites: list[tuple[Any, ...]]
    builtin_calls: int
    decorations: list[Expr]
    by_name: dict[str, list[int]]  # the places in `sites`, and as `~place` in `decorations`
    writes: list[tuple[Any, ...]]
    keeps: list[tuple[Any, ...]]
    reads: list[tuple[Any, ...]]


def conditions(guard: Guard) -> Iterator[Condition]:
    """The tests of a guard, innermost first."""
    while guard is not None:
        yield Condition._make(guard)
        guard = guard[0]


def bare(expr: Expr) -> Expr:
    """An expression without the wrappers that only add knowledge about it."""
    while expr[0] in (WHEN, TYPED, NARROW, LATEST):
        expr = expr[1]
    return expr


def chain(guard: Guard) -> Iterator[Guard]:
    """A guard, and each that it extends."""
    while guard is not None:
        yield guard
        guard = guard[0]


def alternatives(expr: Expr, *, latest: bool = False) -> list[Expr]:
    """The bare expressions that one may stand for, each once.

    With `latest`, an attribute that has just been set stands for its new value.
    """
    found, pending, seen = [], [expr], set()
    while pending:
        part = pending.pop()
        while part[0] in (WHEN, TYPED, NARROW, LATEST):
            part = part[2] if latest and part[0] == LATEST else part[1]
        if id(part) not in seen:
            seen.add(id(part))
            if part[0] == UNION:
                pending += reversed(part[1])
            else:
                found.append(part)
    return found


def last_name(expr: Expr) -> str:
    """The `c` of `a.b.c`, or "" for an expression that ends in no name."""
    expr = bare(expr)
    if expr[0] == ATTR or expr[0] == PARAM:
        return str(expr[2])
    return str(expr[1]) if expr[0] == GLOBAL else ""


def keyword(call: Expr, name: str) -> Expr | None:
    """What a call passes under a keyword."""
    return call[4][call[3].index(name)] if name in call[3] else None
