"""Modules, classes and functions. Each loads its part of a summary when it is first asked for."""

from __future__ import annotations

import importlib.util
import marshal
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Final, TypeAlias

from mtpcheck._internal.static.index.journal import Journal, noted
from mtpcheck._internal.static.index.signature import Signature
from mtpcheck._internal.static.parse import ir

# A piece of a file, such as ("function", 3). `_likeness` compares each kind.
Part: TypeAlias = tuple[Any, ...]

_KEEP_RESULT = frozenset(
    {"staticmethod", "classmethod", "property", "cached_property", "override", "final", "jit"}
    | {"cache", "lru_cache", "no_grad", "inference_mode", "compile", "abstractmethod"}
)
_NO_SUMMARY = (
    marshal.dumps(({}, [], [], (), (), [], "")),
    marshal.dumps(([], [])),
    marshal.dumps(([], 0, [], {}, [], [], [])),
)


class Module:
    """A file. Without a summary: a folder with no `__init__.py`, or a file that was not read."""

    # To use one of these is to depend on all of the file. Its methods note just a part.
    WHOLE: Final = frozenset({"header", "flow", "sites", "sites_by_function", "lines"})

    def __init__(
        self, journal: Journal, path: str, stem: str, summary: tuple[bytes, bytes, bytes] | None
    ) -> None:
        self.journal = journal
        self.path = path
        self.stem = stem  # the path as an import finds it: no `.py`, no `/__init__`
        self.was_read = summary is not None
        self.platforms = 0
        self.is_test = False
        self.content: bytes | None = None  # set where the file on disk is not the one meant
        self._summary = summary or _NO_SUMMARY
        self._header = ir.Header._make(marshal.loads(self._summary[0]))
        self._classes = [
            Class(self, number, ir.ClassRecord._make(record))
            for number, record in enumerate(self._header.classes)
        ]
        self._definitions: ir.Definitions | None = None
        self._bodies: _Bodies | None = None

    @property
    def module(self) -> Module:
        return self

    @property
    def size(self) -> int:
        return len(self._summary[2])

    def release(self) -> None:
        """Free the largest part, which is seldom needed once the file itself has been checked."""
        self._bodies = None

    @noted
    def header(self) -> ir.Header:
        return self._header

    @noted
    def classes(self) -> list[Class]:
        return self._classes

    @noted
    def inferred(self) -> dict[int, tuple[Any, ...]]:
        """By the `id` of an expression."""
        return {}

    @noted
    def parts_read(self) -> set[Part]:
        return set()

    @noted
    def _functions(self) -> dict[int, Function]:
        return {}

    def _defined(self, part: Part) -> ir.Definitions:
        self.parts_read.add(part)
        if self._definitions is None:
            self._definitions = ir.Definitions._make(marshal.loads(self._summary[1]))
        return self._definitions

    def _opened(self, part: Part | None = None) -> _Bodies:
        if part:
            self.parts_read.add(part)
        if self._bodies is None:
            self._bodies = _Bodies(ir.Flow._make(marshal.loads(self._summary[2])))
        return self._bodies

    @noted
    def flow(self) -> ir.Flow:
        return self._opened().flow

    @noted
    def sites(self) -> list[ir.Site]:
        return self._opened().sites

    @noted
    def sites_by_function(self) -> dict[int, list[ir.Site]]:
        return self._opened().sites_by_function

    def global_named(self, name: str) -> ir.Expr | None:
        self.parts_read.add(("name", name))
        return self._header.names.get(name)

    def star_imports(self) -> list[ir.Expr]:
        self.parts_read.add(("stars",))
        return self._header.star_imports

    def calls_by_name(self, name: str) -> bool:
        self.parts_read.add(("called", name))
        return name in self._header.called

    def assigns(self, name: str) -> bool:
        """Whether it sets such an attribute on an object other than `self`."""
        self.parts_read.add(("assigned", name))
        return name in self._header.assigned

    def calls_named(self, name: str) -> list[ir.Expr]:
        """Its calls, and uses of decorators, that end in a name."""
        flow = self._opened(("calls", name)).flow
        places = flow.by_name.get(name, ())
        return [flow.sites[n][0] if n >= 0 else flow.decorations[~n] for n in places]

    def writes_to(self, name: str) -> list[tuple[ir.Expr, ir.Expr]]:
        """The object and the value of each `object.name = value`, but for `self`."""
        writes = self._opened(("writes", name)).flow.writes
        return [(write[0], write[2]) for write in writes if write[1] == name]

    @noted
    def lines(self) -> list[bytes]:
        """The text in UTF-8, in which `ast` counts columns. Only a finding needs it."""
        try:
            content = Path(self.path).read_bytes() if self.content is None else self.content
            return importlib.util.decode_source(content).encode().split(b"\n")
        except (OSError, SyntaxError, ValueError):
            return []

    def raw_text(self, span: ir.Span) -> str:
        lines = self.lines[span[0] - 1 : span[2]] or [b""]
        lines[-1] = lines[-1][: span[3]]
        lines[0] = lines[0][span[1] :]
        return b"\n".join(lines).decode(errors="replace")

    def text(self, span: ir.Span) -> str:
        """The source of an expression, on one line."""
        lines = self.raw_text(span).split("\n")
        code = [line if '"' in line or "'" in line else line.partition("#")[0] for line in lines]
        return (
            " ".join(map(str.strip, code)).replace("( ", "(").replace(", )", ")").replace(" )", ")")
        )

    def function(self, number: int) -> Function:
        function = self._functions.get(number)
        if function is None:
            record = tuple.__new__(
                ir.FunctionRecord, self._defined(("function", number)).functions[number]
            )
            function = self._functions[number] = Function(self, number, record)
        return function

    def name_of(self, expr: ir.Expr) -> str:
        """The name by which an expression of this module calls a thing."""
        expr = ir.bare(expr)
        if expr[0] == ir.FUNC:
            return str(self._defined(("function", expr[1])).functions[expr[1]][0])
        if expr[0] in (ir.CLASS, ir.CLS):
            return self.classes[expr[1]].name
        if expr[0] == ir.UNION:
            return self.name_of(expr[1][0])
        return ir.last_name(expr)


class _Bodies:
    def __init__(self, flow: ir.Flow) -> None:
        self.flow = flow

    @cached_property
    def sites(self) -> list[ir.Site]:
        return [tuple.__new__(ir.Site, site) for site in self.flow.sites]

    @cached_property
    def sites_by_function(self) -> dict[int, list[ir.Site]]:
        grouped: dict[int, list[ir.Site]] = {}
        for site in self.sites:
            grouped.setdefault(site.function, []).append(site)
        return grouped

    @cached_property
    def writes_by_function(self) -> dict[int, list[ir.Write]]:
        grouped: dict[int, list[ir.Write]] = {}
        for write in map(ir.Write._make, self.flow.writes):
            grouped.setdefault(write.function, []).append(write)
        return grouped


class Function:
    __slots__ = ("decorators", "module", "name", "number", "owner", "record", "signature")

    def __init__(self, module: Module, number: int, record: ir.FunctionRecord) -> None:
        self.module, self.number, self.record = module, number, record
        self.name = record.name
        self.signature = tuple.__new__(Signature, record.signature)
        self.owner = module.classes[record.owner] if record.owner >= 0 else None
        self.decorators = [
            module.name_of(each[1] if each[0] == ir.CALL else each) for each in record.decorators
        ]

    @property
    def title(self) -> str:
        return f"{self.owner.name}.{self.name}" if self.owner else self.name

    @property
    def is_placeholder(self) -> bool:
        """Whether it only stands for what subclasses define."""
        return self.record.body == "raises" or "abstractmethod" in self.decorators

    @property
    def returns_as_written(self) -> bool:
        """False if a decorator may put something else in the place of its result."""
        return all(name in _KEEP_RESULT for name in self.decorators)

    @property
    def sites(self) -> list[ir.Site]:
        return self.module._opened(("body", self.number)).sites_by_function.get(self.number, [])

    @property
    def writes(self) -> list[ir.Write]:
        return self.module._opened(("body", self.number)).writes_by_function.get(self.number, [])


class Class:
    """`Hierarchy` fills in how it is related to others."""

    def __init__(self, module: Module, number: int, record: ir.ClassRecord) -> None:
        self.module, self.number, self._record = module, number, record
        self._bases: list[Class | str] = []
        self._subclasses: list[Class] = []
        self._guessed = False
        self.instance = Instance(self, exact=True)
        self.declared = Instance(self, exact=False)
        self.variable = Instance(self, exact=False)  # a `TypeVar` that is bound to it
        self.family = Family(self)

    def link(self, base: Class | str, *, guessed: bool) -> None:
        """Add a base: one of the tree, a dotted name from outside it, or "?"."""
        self._bases.append(base)
        self._guessed |= guessed
        if isinstance(base, Class):
            base._subclasses.append(self)

    @property
    def links(self) -> tuple[Class | str | bool, ...]:
        return (*self._bases, self._guessed, *self._subclasses)

    @noted
    def record(self) -> ir.ClassRecord:
        return self._record

    @noted
    def bases(self) -> list[Class | str]:
        return self._bases

    @noted
    def subclasses(self) -> list[Class]:
        return self._subclasses

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def outside_bases(self) -> list[str]:
        return [base for base in self.bases if isinstance(base, str)]

    @property
    def base_is_guessed(self) -> bool:
        """Whether a base is only known at run time."""
        return bool(self.bases) and self._guessed

    def stores(self, name: str) -> list[ir.Store]:
        """Where its own methods set an attribute."""
        if name not in self.record.attributes:
            return []
        stores = self.module._defined(("stores", self.number, name)).stores[self.number][name]
        return [tuple.__new__(ir.Store, each) for each in stores]

    def method(self, name: str) -> Function | None:
        """The function of that name in its own body."""
        member = self.record.members.get(name)
        return self.module.function(member[1]) if member and member[0] == ir.FUNC else None


@dataclass(slots=True, eq=False)
class Instance:
    """An object of a class or, unless `exact`, of any subclass."""

    cls: Class
    exact: bool


@dataclass(slots=True, eq=False)
class Family:
    """A class or any subclass, as `cls` and `type[X]` are."""

    cls: Class
