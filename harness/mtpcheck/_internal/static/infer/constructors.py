"""The constructors that are generated from fields: dataclasses, NamedTuples and the like."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

from mtpcheck._internal.static.index.entities import Class, Function, Module
from mtpcheck._internal.static.index.signature import Signature
from mtpcheck._internal.static.infer.values import Bound, Outside
from mtpcheck._internal.static.parse import ir

if TYPE_CHECKING:
    from mtpcheck._internal.static.infer.inference import Inference

_TRUE: Final = (ir.CONST, True)
_FALSE: Final = (ir.CONST, False)
_HARMLESS: Final = frozenset({"final", "total_ordering", "runtime_checkable", "deprecated"})


@dataclass(frozen=True)
class Fields:
    """How a class treats the fields in its body."""

    kind: str  # "dataclass", "NamedTuple" or "Struct"
    options: dict[str, ir.Expr]
    lenient: bool = False  # pydantic drops keywords that it does not know

    @property
    def frozen(self) -> bool:
        return self.kind == "NamedTuple" or self.options.get("frozen") == _TRUE


class Constructors:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._fields: dict[Class, Fields | None] = {}

    def fields(self, cls: Class) -> Fields | None:
        if cls not in self._fields:
            self._fields[cls] = self._find_fields(cls)
        return self._fields[cls]

    def _find_fields(self, cls: Class) -> Fields | None:
        if any(base.endswith(".NamedTuple") for base in cls.outside_bases):
            return Fields("NamedTuple", {})
        if "msgspec.Struct" in self._inference.hierarchy.order(cls):
            return Fields("Struct", cls.record.keywords)
        for expr in cls.record.decorators:
            options = dict(zip(expr[3], expr[4], strict=True)) if expr[0] == ir.CALL else {}
            for value in self._decorator(cls.module, expr):
                if isinstance(value, Outside) and value.name.endswith(".dataclass"):
                    return Fields("dataclass", options, value.name.startswith("pydantic"))
                if isinstance(value, Function) and (
                    "dataclass_transform" in value.decorators or value.name == "dataclass"
                ):
                    return Fields("dataclass", options)
        return None

    def _decorator(self, module: Module, expr: ir.Expr) -> tuple[object, ...]:
        return self._inference.infer(module, expr[1] if expr[0] == ir.CALL else expr)

    def is_rewritten(self, cls: Class, method: str) -> bool:
        """Whether a decorator may have given the class another `__init__` or `__call__`."""
        for expr in cls.record.decorators if self.fields(cls) is None else ():
            for value in self._decorator(cls.module, expr):
                function = value.function if isinstance(value, Bound) else value
                if isinstance(function, Function):
                    makes_fields = function.module.calls_by_name("dataclass")
                    if function.module.assigns(method) or (
                        makes_fields and cls.record.fields and method not in cls.record.members
                    ):
                        return True
                elif method not in cls.record.members and cls.record.fields:
                    return getattr(value, "name", "").rpartition(".")[2] not in _HARMLESS
        return False

    def generates_init(self, cls: Class) -> bool:
        fields = self.fields(cls)
        if fields is None or fields.options.get("init") == _FALSE:
            return False
        return "__init__" not in cls.record.members

    def signature(self, cls: Class) -> Signature | None:
        """Without `self`. None if a base that is not in the tree may have fields too."""
        hierarchy = self._inference.hierarchy
        order = [each for each in hierarchy.order(cls) if isinstance(each, str)]
        known = (".NamedTuple", ".Struct", ".Module", ".Layer", "Exception", "Error", "Dict")
        if not hierarchy.is_certain(cls) or not all(base.endswith(known) for base in order):
            return None
        found: dict[str, tuple[bool, bool] | None] = {}  # optional, keyword-only
        lenient = False
        for each in reversed(hierarchy.lineage(cls)):
            if fields := self.fields(each):
                lenient |= fields.lenient
                found.update(self._own_fields(each, fields))
            elif self.is_rewritten(each, "__init__"):
                return None
        taken = {name: flags for name, flags in found.items() if flags}
        return Signature(
            positional=tuple(name for name, flags in taken.items() if not flags[1]),
            keyword_only=tuple(name for name, flags in taken.items() if flags[1]),
            optional=tuple(name for name, flags in taken.items() if flags[0]),
            varkw="extra" if lenient else None,
        )

    def _own_fields(self, cls: Class, fields: Fields) -> dict[str, tuple[bool, bool] | None]:
        found: dict[str, tuple[bool, bool] | None] = {}
        by_keyword = fields.options.get("kw_only") == _TRUE
        for name, annotation, default in cls.record.fields:
            kind = ir.last_name(annotation[1] if annotation[0] == ir.INDEX else annotation)
            if kind == "KW_ONLY":
                by_keyword = True
            elif kind == "ClassVar":
                found[name] = None
            elif default and default[0] == ir.CALL and ir.last_name(default[1]).lower() == "field":
                optional = bool(default[2] or {"default", "default_factory", None} & {*default[3]})
                chosen = ir.keyword(default, "kw_only")
                flags = (optional, chosen == _TRUE if chosen else by_keyword)
                found[name] = None if ir.keyword(default, "init") == _FALSE else flags
            else:
                found[name] = (default is not None or self._has_default(cls, name), by_keyword)
        return found

    def _has_default(self, cls: Class, name: str) -> bool:
        """A field without a value takes that of a class attribute, which may be inherited."""
        members = (each.record.members.get(name) for each in self._inference.hierarchy.lineage(cls))
        return any(m and not (m[0] == ir.TYPED and m[1] == ir.UNKNOWN) for m in members)
