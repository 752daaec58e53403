"""The intermediate representation (IR): what a scan keeps of a Python file.

Local variables do not appear in the IR. The reader replaces each use of a local name with the
expression that the name holds at that point, much as a compiler's SSA form does:

    meta = self.build(batch)        Call(callee=Attr(Param(0, "runner"), "step"),
    runner.step(meta)                    args=(Call(Attr(SelfRef(0), "build"), ...),))

Two uses of one object are therefore the same `Expr` object. The checks rely on this identity to
recognise aliases, and inference caches its answers by `id(expr)`.

Functions and classes are referred to by number: their position in `Definitions.functions` and in
`Header.classes`. The number -1 means "none".
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import (
    Any,
    ClassVar,
    Final,
    NamedTuple,
    TypeAlias,
    TypeGuard,
    TypeVar,
    dataclass_transform,
)

from mtpcheck._internal.worker.kernels.cuda.signature import Signature

_Class = TypeVar("_Class")


class Node:
    """The base of expressions and records. Nodes of one class are equal if their fields are."""

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]]  # the field names, set by `dataclass`

    def field_values(self) -> list[Any]:
        return [getattr(self, name) for name in self.__match_args__]

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and self.field_values() == other.field_values()

    def __hash__(self) -> int:
        return hash(tuple(self.field_values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.field_values()))})"


@dataclass_transform()
def _node(cls: type[_Class]) -> type[_Class]:
    """Make a slotted dataclass that inherits its other methods, which keeps imports fast."""
    return dataclass(slots=True, eq=False, repr=False)(cls)


class Expr(Node):
    """An expression."""

    __slots__ = ()
    # Whether the expression stands for one particular object that aliases can be traced to.
    # That is false for constants, unknown values, globals and imports.
    is_tracked: ClassVar[bool] = True
    is_wrapper: ClassVar[bool] = False


@_node
class Opaque(Expr):
    """A value about which nothing is known."""

    is_tracked = False


@_node
class Builtin(Expr):
    """Some number, string or similar value, such as the result of arithmetic."""

    is_tracked = False


@_node
class Const(Expr):
    """A literal."""

    is_tracked = False
    value: Any


@_node
class Global(Expr):
    """A module-level or builtin name."""

    is_tracked = False
    name: str


@_node
class Import(Expr):
    """An imported module. `level` counts the leading dots of a relative import."""

    is_tracked = False
    level: int
    dotted: str


@_node
class Attr(Expr):
    """`owner.name`."""

    owner: Expr
    name: str


@_node
class Param(Expr):
    """A parameter of a function."""

    function: int
    name: str


@_node
class SelfRef(Expr):
    """The `self` of a method. `number` is that of the class."""

    number: int


@_node
class ClsRef(Expr):
    """The `cls` of a class method. `number` is that of the class."""

    number: int


@_node
class FunctionRef(Expr):
    """A function that is defined in this file."""

    number: int


@_node
class ClassRef(Expr):
    """A class that is defined in this file."""

    number: int


@_node
class Call(Expr):
    """A call, or the application of a decorator."""

    callee: Expr
    args: tuple[Expr, ...]
    keyword_names: tuple[str | None, ...]  # None for `**mapping`
    keyword_values: tuple[Expr, ...]

    def keyword(self, name: str) -> Expr | None:
        """The argument that is passed under a keyword."""
        names = self.keyword_names
        return self.keyword_values[names.index(name)] if name in names else None

    def keywords(self) -> Iterator[tuple[str | None, Expr]]:
        return zip(self.keyword_names, self.keyword_values, strict=True)

    def first_argument(self) -> Expr:
        return self.args[0] if self.args else UNKNOWN

    def has_unpacking(self) -> bool:
        """Whether the call has a `*` or `**` argument."""
        return None in self.keyword_names or Star in map(type, self.args)


@_node
class Subscript(Expr):
    """`container[key]`."""

    container: Expr
    key: Expr


@_node
class Slice(Expr):
    """A slice, with those of its bounds that are written."""

    bounds: tuple[Expr, ...]


@_node
class Item(Expr):
    """An item that is taken from an iterable by a loop or by unpacking."""

    iterable: Expr
    position: int | None  # None for any item


@_node
class Star(Expr):
    """`*iterable`."""

    iterable: Expr


@_node
class Union(Expr):
    """One of several expressions, as after an `if` that binds a name in both branches."""

    options: tuple[Expr, ...]


@_node
class Tuple(Expr):
    """A tuple literal."""

    items: tuple[Expr, ...]


@_node
class List(Expr):
    """A list, set or generator, with some of its items."""

    items: tuple[Expr, ...]
    complete: bool = False  # whether these are all the items, in order


@_node
class Dict(Expr):
    """A dictionary."""

    keys: tuple[Expr | None, ...]  # None for `**mapping`
    values: tuple[Expr, ...]
    complete: bool = True  # False if it may gain keys under another name, or in a closure


@_node
class Super(Expr):
    """`super()`. The method lookup starts after the class `after`."""

    after: Expr


@_node
class Enter(Expr):
    """What `with manager as name` binds."""

    manager: Expr


@_node
class Wrapper(Expr):
    """The base of expressions that stand for `inner`, and add something that is known about it."""

    is_wrapper = True
    inner: Expr


@_node
class When(Wrapper):
    """A value, with the guard under which it was bound."""

    guard: Guard


@_node
class Typed(Wrapper):
    """A value, with the annotation of its variable."""

    annotation: Expr


@_node
class Narrow(Wrapper):
    """A value for which `isinstance(value, classes)` has returned `holds`."""

    classes: Expr
    holds: bool


@_node
class Latest(Wrapper):
    """An attribute that was just set, or a name that was just found equal to a string."""

    current: Expr
    calls_before: int | None = None  # how many call sites of the function precede the assignment


@_node
class Inferred(Expr):
    """Stands for values that inference has already found. Only the rules make these."""

    is_tracked = False
    values: tuple[Any, ...]


# The pattern of an attribute's name about which nothing is known.
ANY_NAME: Final = ".*"
IMPLICIT_CLASS_METHODS: Final = ("__new__", "__init_subclass__", "__class_getitem__")
UNKNOWN: Final = Opaque()
BUILTIN: Final = Builtin()
NONE: Final = Const(None)


class Span(NamedTuple):
    """A range of source text, counted as the `ast` module does."""

    line: int
    column: int
    end_line: int
    end_column: int


# A `Span` as nodes store it. A tree has one for every call and few are ever read, and a plain tuple
# is several times faster to build, store and load.
RawSpan: TypeAlias = tuple[int, int, int, int]


class Loop(NamedTuple):
    """The lines of a loop or comprehension."""

    first_line: int
    last_line: int


class Fact(NamedTuple):
    """Says that a name has one of some values or, unless `holds`, none of them.

    A plain truth test such as `if flag:` has the name "flag?" and the values `(True,)`.
    """

    name: str
    values: tuple[object, ...]
    holds: bool


@_node
class Condition(Node):
    """One test on the path to a statement. `outer` links to the tests before it."""

    outer: Guard
    platforms: int  # the platforms on which this test and all outer ones can pass
    raw_span: RawSpan | None = None  # None if the test is not worth showing, as for an `assert`
    holds: bool = True
    facts: tuple[Fact, ...] = ()
    instance_tests: tuple[Narrow, ...] = ()
    # The attributes of `self` that were found true or not None, also through a local name.
    enabled: tuple[str, ...] = ()

    @property
    def span(self) -> Span | None:
        return tuple.__new__(Span, self.raw_span) if self.raw_span else None


# All the tests that must pass for a statement to run. None if it always runs.
Guard: TypeAlias = Condition | None


@_node
class CallSite(Node):
    """A call, and where it stands."""

    call: Call
    raw_span: RawSpan
    function: int
    guard: Guard
    loops: tuple[Loop, ...]  # the loops around the call
    # How many names the result is unpacked into: 0 if it is not, -(n + 1) for n names and a star.
    unpacked: int

    @property
    def span(self) -> Span:
        return tuple.__new__(Span, self.raw_span)


@_node
class Write(Node):
    """`target.field = value` or, if `field` is None, a write into `target` itself.

    For `target[key] = ...`, `value` is the key.
    """

    target: Expr
    field: str | None
    value: Expr
    augmented: bool
    raw_span: RawSpan  # all zeros for a call of `setattr`
    function: int
    guard: Guard

    @property
    def span(self) -> Span:
        return tuple.__new__(Span, self.raw_span)


@_node
class IndirectWrite(Node):
    """An attribute that is set through `setattr`, `__dict__`, `register_buffer` or the like."""

    target: Expr
    name: Expr  # for a whole dictionary of attributes, an `Item` of it
    pattern: str  # a regular expression that the name matches
    function: int


@_node
class Unpacking(Node):
    """An assignment to several names at once, also by a loop or a `with`."""

    value: Expr
    unpacked: int  # as in `CallSite`
    awaited: bool  # whether the value has been awaited
    line: int
    function: int
    guard: Guard


class Probe(NamedTuple):
    """A call that inspects an object, such as `hasattr`, `type` or `is_encoder`."""

    subject: Expr
    attribute: str  # the name that it asks for, or ""
    function: int


class Rebinding(NamedTuple):
    """What a variable or attribute holds when a loop starts, if the loop assigns to it."""

    value: Expr
    loop: Loop


# A read of an attribute, or an import of a name: the `Attr`, its line, function and guard.
RawRead: TypeAlias = tuple[Attr, int, int, Guard]


@_node
class NameAlias(Node):
    """`name = source`, where the source is another name or a shallow copy of one."""

    name: str  # a local name, or an attribute such as "self.meta"
    source_name: str
    value: Expr
    line: int
    function: int
    guard: Guard


@_node
class NameRead(Node):
    """A use of either name of a `NameAlias`."""

    name: str
    value: Expr
    field: str | None  # None if the whole object is used
    line: int
    function: int
    guard: Guard


@_node
class Store(Node):
    """`self.name = value` in a method."""

    value: Expr
    function: int
    line: int
    guard: Guard
    partial: bool  # whether it only updates the attribute, as `+=` and `.append()` do


class Return(NamedTuple):
    """A returned value, and the guard under which it is returned."""

    value: Expr
    guard: Guard


class AttributeRead(NamedTuple):
    """Where a method first reads an attribute of `self`."""

    line: int
    guard: Guard  # without the earlier operands of an `and` or `or` around the read
    all_guards: list[Guard]  # the whole guard of each read, up to the first that always runs


class Field(NamedTuple):
    """An annotated name in a class body."""

    name: str
    annotation: Expr
    default: Expr | None


class Registration(NamedTuple):
    """An operator that Python code registers with torch."""

    namespace: str
    name: str
    definition: Expr  # a function, or a schema as a `Const`
    line: int


@_node
class FunctionRecord(Node):
    """A function, method or lambda."""

    name: str
    line: int
    owner: int  # the class whose body defines it
    outer: int  # the function whose body defines it
    signature: Signature
    annotations: dict[str, Expr]  # by parameter name, or "return"
    defaults: dict[str, Expr]
    decorators: tuple[Expr, ...]
    returns: list[Return]
    yields: list[Expr]
    body: str  # "code", "empty" or "raises"
    forwarded: tuple[str, ...]  # the `*` and `**` parameters that are only ever passed on
    reads: dict[str, AttributeRead]  # the first read of each attribute of `self`
    is_async: bool = False
    # The calls that unpack one of its parameters, and whose callee may come from another parameter.
    relays: tuple[Call, ...] = ()

    def returned(self) -> list[Expr]:
        """Every alternative of every return value."""
        return [option for value, _ in self.returns for option in alternatives(value)]


@_node
class ClassRecord(Node):
    """A class."""

    name: str
    line: int
    outer: int  # the function whose body defines it
    bases: tuple[Expr, ...]
    keywords: dict[str, Expr]  # such as `metaclass`
    decorators: tuple[Expr, ...]
    members: dict[str, Expr]  # the names that its body binds
    fields: list[Field]
    attributes: tuple[str, ...]  # the names that its methods store on `self`
    only_updated: tuple[str, ...] = ()  # those of them that no method assigns, as with only `+=`
    setters: tuple[str, ...] = ()  # the properties that it gives a setter


@_node
class Header(Node):
    """The part of a file's summary that every scan loads."""

    names: dict[str, Expr]  # the module's globals
    star_imports: list[Import]
    classes: list[ClassRecord]
    called: tuple[str, ...]  # the last name of each callee
    assigned: tuple[str, ...]  # the attributes that it sets on objects other than `self`
    operators: list[Registration]
    # The names in its `IndirectWrite`s, with `ANY_NAME` for those that are computed.
    assigned_indirectly: tuple[str, ...] = ()
    stored_keys: tuple[str, ...] = ()  # each `name` of `container["name"] = value`
    generated_from: str = ""  # the neighbouring file that its first lines name as its source
    has_suppressions: bool = False  # whether it may hold a `# mtpcheck:` comment


@_node
class Definitions(Node):
    """The part of a summary that is loaded once something in the file is called."""

    functions: list[FunctionRecord]
    stores: list[dict[str, list[Store]]]  # by class number, then by attribute
    indirect_writes: list[IndirectWrite]


@_node
class Flow(Node):
    """The part of a summary that is loaded to check the file, or to search its calls."""

    raw_sites: list[tuple[Any, ...]]  # the fields of each `CallSite`, which are faster to store
    builtin_calls: int  # these are only counted
    decorations: list[Call]  # each use of a decorator, as a call on what it decorates
    # By the callee's last name: positions in `raw_sites` or, as `~position`, in `decorations`.
    by_name: dict[str, list[int]]
    writes: list[Write]
    aliases: list[NameAlias]
    reads: list[NameRead]
    attribute_reads: list[RawRead]  # without those that the file itself shows to be defined
    probes: list[Probe]
    unpackings: list[Unpacking]
    rebindings: list[Rebinding]


def conditions(guard: Guard) -> Iterator[Condition]:
    """The tests of a guard, innermost first."""
    while guard is not None:
        yield guard
        guard = guard.outer


def unwrap(expr: Expr) -> Expr:
    """An expression without its `Wrapper`s."""
    while expr.is_wrapper:
        expr = expr.inner  # type: ignore[attr-defined]  # `isinstance` is much slower
    return expr


def alternatives(expr: Expr, *, latest: bool = False) -> list[Expr]:
    """The distinct unwrapped expressions that an expression may stand for.

    With `latest`, an attribute that has just been set stands for its new value.
    """
    found, pending, seen = [], [expr], set()
    while pending:
        option = pending.pop()
        while option.is_wrapper and isinstance(option, Wrapper):
            option = option.current if latest and type(option) is Latest else option.inner
        if id(option) not in seen:
            seen.add(id(option))
            if type(option) is Union:
                pending += reversed(option.options)
            else:
                found.append(option)
    return found


def last_name(expr: Expr) -> str:
    """The `c` of `a.b.c`, or "" if the expression does not end in a name."""
    expr = unwrap(expr)
    if type(expr) is Attr or type(expr) is Param or type(expr) is Global:
        return expr.name
    return ""


def root_of(expr: Expr) -> Expr:
    """The `a` of `a.b.c`, unwrapped."""
    expr = unwrap(expr)
    while type(expr) is Attr:
        expr = unwrap(expr.owner)
    return expr


def source_of(expr: Expr) -> Expr | None:
    """The `a` of `a.b`, `a()` and `a[i]`, and of an item of `a`."""
    if type(expr) is Attr:
        return expr.owner
    if type(expr) is Call:
        return expr.callee
    if type(expr) is Subscript:
        return expr.container
    return expr.iterable if type(expr) is Item else None


def literal_key(expr: Expr) -> object:
    """The value of a literal, ".NAME" for an enum member, and None for anything else."""
    if type(expr) is Latest:
        expr = expr.current
    if type(expr) is Const:
        return expr.value
    is_member = type(expr) is Attr and expr.name.isupper() and type(expr.owner) is not SelfRef
    return f".{last_name(expr)}" if is_member else None


def without_call(expr: Expr) -> Expr:
    """The `f` of both `f` and `f(...)`."""
    return expr.callee if type(expr) is Call else expr


def tuple_items(expr: Expr) -> tuple[Expr, ...]:
    """The items of a tuple literal. Any other expression counts as a single item."""
    return expr.items if type(expr) is Tuple else (expr,)


def is_bare_annotation(expr: Expr) -> bool:
    """Whether a value comes from `name: Type`, which assigns nothing."""
    return type(expr) is Typed and type(expr.inner) is Opaque


def is_constant(expr: Expr | None, value: object) -> bool:
    """Whether an expression is a literal that equals a value."""
    return type(expr) is Const and bool(expr.value == value)


def is_self_attribute(expr: Expr) -> TypeGuard[Attr]:
    return type(expr) is Attr and type(expr.owner) is SelfRef


def is_private_name(name: str) -> bool:
    """Whether Python mangles an attribute's name, so that each class has its own `self.__name`."""
    return name.startswith("__") and not name.endswith("__")


def is_falsy_constant(expr: Expr) -> bool:
    return type(expr) is Const and not expr.value
