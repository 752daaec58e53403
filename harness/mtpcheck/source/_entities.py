"""Modules, classes and functions. Each loads its part of a summary when it is first asked for."""

from __future__ import annotations

import importlib.util
import marshal
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mtpcheck.source import _ir as ir
from mtpcheck.source._signature import Signature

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

    def __init__(self, path: str, stem: str, summary: tuple[bytes, bytes, bytes] | None) -> None:
        self.path = path
        self.stem = stem  # the path as an import finds it: no `.py`, no `/__init__`
        self.was_read = summary is not None
        self._summary = summary or _NO_SUMMARY
        self.header = ir.Header._make(marshal.loads(self._summary[0]))
        self.classes = [
            Class(self, number, ir.ClassRecord._make(record))
            for number, record in enumerate(self.header.classes)
        ]
        self.inferred: dict[int, tuple[Any, ...]] = {}  # by the `id` of an expression
        self.platforms = 0
        self.content: bytes | None = None  # set where the file on disk is not the one meant
        self._functions: dict[int, Function] = {}

    @property
    def size(self) -> int:
        return len(self._summary[2])

    @cached_property
    def definitions(self) -> ir.Definitions:
        return ir.Definitions._make(marshal.loads(self._summary[1]))

    @cached_property
    def flow(self) -> ir.Flow:
        return ir.Flow._make(marshal.loads(self._summary[2]))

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

    def calls_named(self, name: str) -> list[ir.Expr]:
        """Its calls, and uses of decorators, that end in a name."""
        places = self.flow.by_name.get(name, ())
        return [self.flow.sites[n][0] if n >= 0 else self.flow.decorations[~n] for n in places]

    @cached_property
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
            record = tuple.__new__(ir.FunctionRecord, self.definitions.functions[number])
            function = self._functions[number] = Function(self, number, record)
        return function

    def name_of(self, expr: ir.Expr) -> str:
        """The name by which an expression of this module calls a thing."""
        expr = ir.bare(expr)
        if expr[0] == ir.FUNC:
            return str(self.definitions.functions[expr[1]][0])
        if expr[0] in (ir.CLASS, ir.CLS):
            return self.classes[expr[1]].name
        if expr[0] == ir.UNION:
            return self.name_of(expr[1][0])
        return ir.last_name(expr)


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
        return self.module.sites_by_function.get(self.number, [])

    @property
    def writes(self) -> list[ir.Write]:
        return self.module.writes_by_function.get(self.number, [])


class Class:
    """`Hierarchy` fills in how it is related to others."""

    def __init__(self, module: Module, number: int, record: ir.ClassRecord) -> None:
        self.module, self.number, self.record = module, number, record
        self.name = record.name
        self.bases: list[Class | str] = []
        self.outside_bases: list[str] = []  # dotted names; "?" for one that is not known
        self.subclasses: list[Class] = []
        self.instance = Instance(self, exact=True)
        self.declared = Instance(self, exact=False)
        self.variable = Instance(self, exact=False)  # a `TypeVar` that is bound to it
        self.family = Family(self)

    def stores(self, name: str) -> list[ir.Store]:
        """Where its own methods set an attribute."""
        if name not in self.record.attributes:
            return []
        return [ir.Store._make(each) for each in self.module.definitions.stores[self.number][name]]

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
