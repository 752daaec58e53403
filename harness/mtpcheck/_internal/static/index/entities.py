"""The modules, classes and functions of a tree. Each loads its part of a summary on first use."""

from __future__ import annotations

import importlib.util
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeAlias

from mtpcheck._internal.static.index.access_log import AccessLog, logged_property
from mtpcheck._internal.static.parse import ir, storage
from mtpcheck._internal.static.parse.read_file import Summary

# Names a piece of a file by its kind and address, such as ("function", 3) or ("name", "step").
# `incremental.summary_diff` lists the kinds, and compares such a piece between two versions.
Part: TypeAlias = tuple[Any, ...]

_RESULT_PRESERVING_DECORATORS: Final = frozenset(
    {"staticmethod", "classmethod", "property", "cached_property", "override", "final", "jit"}
    | {"cache", "lru_cache", "no_grad", "inference_mode", "compile", "abstractmethod"}
)


_EMPTY_HEADER: Final = ir.Header({}, [], [], (), (), [])
_EMPTY_DEFINITIONS: Final = ir.Definitions([], [], [])
_EMPTY_FLOW: Final = ir.Flow([], 0, [], {}, [], [], [], [], [], [], [])


class Module:
    """A Python file.

    Without a summary, it is a folder that has no `__init__.py`, or a file that could not be read.
    """

    # Reading one of these attributes makes a result depend on the whole file. The methods below
    # log only the part that they return.
    WHOLE_FILE: Final = frozenset(
        {"header", "flow", "sites", "sites_by_function", "lines", "content_read"}
    )

    def __init__(
        self,
        access_log: AccessLog,
        path: str,
        stem: str,
        summary: Summary | None,
        is_test: bool = False,
    ) -> None:
        self.access_log = access_log
        self.path = path
        self.stem = stem  # the path as an import finds it: no `.py`, no `/__init__`
        self.was_read = summary is not None
        self.platforms = 0
        self.is_test = is_test
        self.content: bytes | None = None  # overrides the file on disk, for `--since`
        self._summary = summary
        self._header: ir.Header = storage.loads(summary.header) if summary else _EMPTY_HEADER
        self._classes = [
            Class(self, number, record) for number, record in enumerate(self._header.classes)
        ]
        self._definitions: ir.Definitions | None = None
        self._bodies: _Bodies | None = None

    @property
    def size(self) -> int:
        """A measure of the work that checking this file takes."""
        return len(self._summary.flow) if self._summary else 0

    def release(self) -> None:
        """Free the largest part, which is seldom needed once the file itself has been checked."""
        self._bodies = None

    @logged_property
    def header(self) -> ir.Header:
        return self._header

    @logged_property
    def classes(self) -> list[Class]:
        return self._classes

    @logged_property
    def inferred(self) -> dict[int, tuple[Any, ...]]:
        """Inference's cache for this module's expressions, keyed by their `id`."""
        return {}

    @logged_property
    def inferred_from_flow(self) -> dict[int, tuple[Any, ...]]:
        """The same for the inference that ignores annotations."""
        return {}

    @logged_property
    def parts_read(self) -> set[Part]:
        return set()

    @logged_property
    def _functions(self) -> dict[int, Function]:
        return {}

    def _load_definitions(self, part: Part) -> ir.Definitions:
        self.parts_read.add(part)
        if self._definitions is None:
            self._definitions = (
                storage.loads(self._summary.definitions) if self._summary else _EMPTY_DEFINITIONS
            )
        return self._definitions

    def _load_bodies(self, part: Part | None = None) -> _Bodies:
        if part:
            self.parts_read.add(part)
        if self._bodies is None:
            self._bodies = _Bodies(
                storage.loads(self._summary.flow) if self._summary else _EMPTY_FLOW
            )
        return self._bodies

    @logged_property
    def flow(self) -> ir.Flow:
        return self._load_bodies().flow

    @logged_property
    def sites(self) -> list[ir.CallSite]:
        return self._load_bodies().sites

    @logged_property
    def sites_by_function(self) -> dict[int, list[ir.CallSite]]:
        return self._load_bodies().sites_by_function

    def global_named(self, name: str) -> ir.Expr | None:
        self.parts_read.add(("name", name))
        return self._header.names.get(name)

    def star_imports(self) -> list[ir.Import]:
        self.parts_read.add(("stars",))
        return self._header.star_imports

    def has_call_named(self, name: str) -> bool:
        self.parts_read.add(("called", name))
        return name in self._header.called

    def assigns(self, name: str) -> bool:
        """Whether the file sets an attribute of this name on an object other than `self`."""
        self.parts_read.add(("assigned", name))
        return name in self._header.assigned

    def stores_key(self, key: str) -> bool:
        """Whether the file has some `container[key] = value` with this literal."""
        self.parts_read.add(("key", key))
        return key in self._header.stored_keys

    def indirect_writes(self) -> list[ir.IndirectWrite]:
        return self._load_definitions(("indirect",)).indirect_writes

    def calls_named(self, name: str) -> list[ir.Call]:
        """The calls, and the uses of decorators, whose callee ends in this name."""
        flow = self._load_bodies(("calls", name)).flow
        return [
            ir.CallSite(*flow.raw_sites[position]).call
            if position >= 0
            else flow.decorations[~position]
            for position in flow.by_name.get(name, ())
        ]

    def sites_named(self, name: str) -> list[ir.CallSite]:
        """The places of the calls whose callee ends in this name."""
        sites = self.sites
        return [sites[position] for position in self.flow.by_name.get(name, ()) if position >= 0]

    def writes_to(self, name: str) -> list[Assignment]:
        """Each `target.name = value` whose target is not `self`."""
        writes = self._load_bodies(("writes", name)).flow.writes
        return [Assignment(write.target, write.value) for write in writes if write.field == name]

    @logged_property
    def lines(self) -> list[bytes]:
        """The source lines in UTF-8, in which `ast` counts columns. Only findings need them."""
        try:
            return importlib.util.decode_source(self.source()).encode().split(b"\n")
        except (SyntaxError, ValueError):
            return []

    @logged_property
    def content_read(self) -> bytes:
        return self.source()

    def mentions(self, name: str) -> bool:
        """Whether a name occurs anywhere in the file's text."""
        return name.encode() in self.content_read

    def source(self) -> bytes:
        """The file's bytes, or none if it was not read or is gone."""
        if not self.was_read:
            return b""
        try:
            return Path(self.path).read_bytes() if self.content is None else self.content
        except OSError:
            return b""

    def raw_text(self, span: ir.Span) -> str:
        lines = self.lines[span.line - 1 : span.end_line] or [b""]
        lines[-1] = lines[-1][: span.end_column]
        lines[0] = lines[0][span.column :]
        return b"\n".join(lines).decode(errors="replace")

    def text(self, span: ir.Span) -> str:
        """The source of an expression, joined into one line."""
        lines = self.raw_text(span).split("\n")
        code = [line if '"' in line or "'" in line else line.partition("#")[0] for line in lines]
        return (
            " ".join(map(str.strip, code)).replace("( ", "(").replace(", )", ")").replace(" )", ")")
        )

    def function(self, number: int) -> Function:
        function = self._functions.get(number)
        if function is None:
            record = self._load_definitions(("function", number)).functions[number]
            function = self._functions[number] = Function(self, number, record)
        return function

    def is_untyped_parameter(self, expr: ir.Expr) -> bool:
        if type(expr) is not ir.Param:
            return False
        return expr.name not in self.function(expr.function).record.annotations

    def name_of(self, expr: ir.Expr) -> str:
        """The name of what an expression in this module refers to, or "" if it has none."""
        expr = ir.unwrap(expr)
        if type(expr) is ir.FunctionRef:
            return self._load_definitions(("function", expr.number)).functions[expr.number].name
        if type(expr) is ir.ClassRef or type(expr) is ir.ClsRef:
            return self.classes[expr.number].name
        if type(expr) is ir.Union:
            return self.name_of(expr.options[0])
        return ir.last_name(expr)


class Assignment(NamedTuple):
    """The part of an `ir.Write` that does not depend on where it stands in its file."""

    target: ir.Expr
    value: ir.Expr


class _Bodies:
    """A file's `Flow`, grouped by function on demand."""

    def __init__(self, flow: ir.Flow) -> None:
        self.flow = flow

    @cached_property
    def sites(self) -> list[ir.CallSite]:
        return list(starmap(ir.CallSite, self.flow.raw_sites))

    @cached_property
    def sites_by_function(self) -> dict[int, list[ir.CallSite]]:
        grouped: dict[int, list[ir.CallSite]] = {}
        for site in self.sites:
            grouped.setdefault(site.function, []).append(site)
        return grouped

    @cached_property
    def writes_by_function(self) -> dict[int, list[ir.Write]]:
        grouped: dict[int, list[ir.Write]] = {}
        for write in self.flow.writes:
            grouped.setdefault(write.function, []).append(write)
        return grouped


class Function:
    """A function, method or lambda. `owner` is the class of a method; `decorators` are names."""

    __slots__ = ("decorators", "module", "name", "number", "owner", "record", "signature")

    def __init__(self, module: Module, number: int, record: ir.FunctionRecord) -> None:
        self.module, self.number, self.record = module, number, record
        self.name = record.name
        self.signature = record.signature
        self.owner = module.classes[record.owner] if record.owner >= 0 else None
        self.decorators = [module.name_of(ir.without_call(expr)) for expr in record.decorators]

    @property
    def title(self) -> str:
        return f"{self.owner.name}.{self.name}" if self.owner else self.name

    @property
    def is_placeholder(self) -> bool:
        """Whether the function is abstract or only raises, and leaves the work to subclasses."""
        return self.record.body == "raises" or "abstractmethod" in self.decorators

    @property
    def is_class_method(self) -> bool:
        return "classmethod" in self.decorators or self.name in ir.IMPLICIT_CLASS_METHODS

    @property
    def returns_as_written(self) -> bool:
        """False if a decorator may replace the function's result."""
        return all(name in _RESULT_PRESERVING_DECORATORS for name in self.decorators)

    @property
    def may_be_property(self) -> bool:
        """Whether an unknown decorator, such as `cache_readonly`, may make this a property."""
        return (self.owner is not None and len(self.signature.positional) == 1) and any(
            name not in _RESULT_PRESERVING_DECORATORS and not name.endswith("property")
            for name in self.decorators
            if any(word in name for word in ("cache", "lazy", "memo", "attr"))
        )

    @property
    def sites(self) -> list[ir.CallSite]:
        bodies = self.module._load_bodies(("body", self.number))
        return bodies.sites_by_function.get(self.number, [])

    @property
    def writes(self) -> list[ir.Write]:
        bodies = self.module._load_bodies(("body", self.number))
        return bodies.writes_by_function.get(self.number, [])


class Class:
    """A class. Its bases and subclasses are filled in later, by `infer.linking`."""

    def __init__(self, module: Module, number: int, record: ir.ClassRecord) -> None:
        self.access_log = module.access_log
        self.module, self.number, self._record = module, number, record
        self.is_test = module.is_test
        self._bases: list[Class | str] = []
        self._subclasses: list[Class] = []
        self._guessed = False
        # Inference compares values by identity, so each of these exists once per class.
        self.instance = Instance(self, exact=True)  # the result of `C()`
        self.declared = Instance(self, exact=False)  # a value that is annotated as `C`
        self.type_variable = Instance(self, exact=False)  # annotated with a `TypeVar` bound to `C`
        self.any_subclass = AnySubclass(self)

    def link(self, base: Class | str, *, guessed: bool) -> None:
        """Add a base: a class of the tree, a dotted name from outside it, or "?" if unknown."""
        self._bases.append(base)
        self._guessed |= guessed
        if isinstance(base, Class):
            base._subclasses.append(self)

    @property
    def links(self) -> tuple[Class | str | bool, ...]:
        """Everything that `link` has set, without logging the access."""
        return (*self._bases, self._guessed, *self._subclasses)

    @logged_property
    def record(self) -> ir.ClassRecord:
        return self._record

    @logged_property
    def bases(self) -> list[Class | str]:
        return self._bases

    @logged_property
    def subclasses(self) -> list[Class]:
        if self.access_log.hides_tests and not self.is_test:
            return [cls for cls in self._subclasses if not cls.is_test]
        return self._subclasses

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def outside_bases(self) -> list[str]:
        return [base for base in self.bases if isinstance(base, str)]

    @property
    def base_is_guessed(self) -> bool:
        """Whether one of the bases is only known at run time."""
        return bool(self.bases) and self._guessed

    def stores(self, name: str) -> list[ir.Store]:
        """The places where this class's own methods set an attribute."""
        if name not in self.record.attributes:
            return []
        definitions = self.module._load_definitions(("stores", self.number, name))
        return definitions.stores[self.number][name]

    def instance_assignments(self, name: str) -> list[ir.Store]:
        """Those `stores` that assign to an instance, and do not just fill or annotate a field."""
        return [
            store
            for store in self.stores(name)
            if store.function >= 0
            and not (store.partial and type(store.value) is not ir.Builtin)
            and not ir.is_bare_annotation(store.value)
            and not self.module.function(store.function).is_class_method
        ]

    def method(self, name: str) -> Function | None:
        """The method of that name in this class's own body."""
        member = self.record.members.get(name)
        return self.module.function(member.number) if type(member) is ir.FunctionRef else None


@dataclass(slots=True, eq=False)
class Instance:
    """An instance of a class or, unless `exact`, of any subclass."""

    cls: Class
    exact: bool


@dataclass(slots=True, eq=False)
class AnySubclass:
    """A class object or any of its subclasses, as `cls` and `type[X]` are."""

    cls: Class
