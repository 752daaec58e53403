"""Finds the constructors that are generated from fields: dataclasses, NamedTuples and the like."""

from dataclasses import dataclass
from typing import Final, NamedTuple

from mtpcheck._internal.static.index.entities import Class, Function
from mtpcheck._internal.static.infer.evaluator import Evaluator
from mtpcheck._internal.static.infer.values import BoundMethod, Outside, Values
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.worker.kernels.cuda.signature import Signature

# Class decorators from outside the tree that add no constructor.
_HARMLESS_DECORATORS: Final = frozenset(
    {"final", "total_ordering", "runtime_checkable", "deprecated"}
)
# The name endings of bases from outside the tree that are known to add no fields.
_FIELDLESS_BASES: Final = (
    ".NamedTuple",
    ".Struct",
    ".Module",
    ".Layer",
    "Exception",
    "Error",
    "Dict",
)


@dataclass(frozen=True)
class DataclassSpec:
    """How a dataclass, or a class like one, treats the fields in its body."""

    kind: str  # "dataclass", "NamedTuple" or "Struct"
    options: dict[str, ir.Expr]  # such as `frozen` and `kw_only`
    ignores_unknown_keywords: bool = False  # as pydantic does

    @property
    def frozen(self) -> bool:
        return self.kind == "NamedTuple" or ir.is_constant(self.options.get("frozen"), True)


class _Parameter(NamedTuple):
    optional: bool
    keyword_only: bool


class Constructors:
    """Resolves generated constructors."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._hierarchy = evaluator.hierarchy
        self._specs: dict[Class, DataclassSpec | None] = {}

    def dataclass_spec(self, cls: Class) -> DataclassSpec | None:
        """None for an ordinary class."""
        if cls not in self._specs:
            self._specs[cls] = self._find_spec(cls)
        return self._specs[cls]

    def _find_spec(self, cls: Class) -> DataclassSpec | None:
        if any(base.endswith(".NamedTuple") for base in cls.outside_bases):
            return DataclassSpec("NamedTuple", {})
        if "msgspec.Struct" in self._hierarchy.mro(cls):
            return DataclassSpec("Struct", cls.record.keywords)
        for decorator in cls.record.decorators:
            keywords = decorator.keywords() if type(decorator) is ir.Call else ()
            options = {name: value for name, value in keywords if name}
            for value in self._decorator_values(cls, decorator):
                if isinstance(value, Outside) and value.name.endswith(".dataclass"):
                    return DataclassSpec("dataclass", options, value.name.startswith("pydantic"))
                if isinstance(value, Function) and (
                    "dataclass_transform" in value.decorators or value.name == "dataclass"
                ):
                    return DataclassSpec("dataclass", options)
        return None

    def _decorator_values(self, cls: Class, decorator: ir.Expr) -> Values:
        return self._evaluator.infer(cls.module, ir.without_call(decorator))

    def is_rewritten(self, cls: Class, method: str) -> bool:
        """Whether a decorator may have given the class another `__init__` or `__call__`."""
        record = cls.record
        if self.dataclass_spec(cls) is not None:
            return False
        may_be_generated = bool(record.fields) and method not in record.members
        for decorator in record.decorators:
            for value in self._decorator_values(cls, decorator):
                function = value.function if isinstance(value, BoundMethod) else value
                if isinstance(function, Function):
                    makes_dataclass = function.module.has_call_named("dataclass")
                    if function.module.assigns(method) or (makes_dataclass and may_be_generated):
                        return True
                elif may_be_generated:
                    return getattr(value, "name", "").rpartition(".")[2] not in _HARMLESS_DECORATORS
        return False

    def generates_init(self, cls: Class) -> bool:
        spec = self.dataclass_spec(cls)
        if spec is None or ir.is_constant(spec.options.get("init"), False):
            return False
        return "__init__" not in cls.record.members

    def signature(self, cls: Class) -> Signature | None:
        """The generated constructor's signature, without `self`.

        None if a base that is not in the tree may have fields too.
        """
        hierarchy = self._hierarchy
        outside_bases = [base for base in hierarchy.mro(cls) if isinstance(base, str)]
        if not hierarchy.has_known_bases(cls):
            return None
        if not all(base.endswith(_FIELDLESS_BASES) for base in outside_bases):
            return None
        fields: dict[str, _Parameter | None] = {}
        takes_any_keyword = False
        for ancestor in reversed(hierarchy.lineage(cls)):
            if spec := self.dataclass_spec(ancestor):
                takes_any_keyword |= spec.ignores_unknown_keywords
                fields.update(self._own_fields(ancestor, spec))
            elif self.is_rewritten(ancestor, "__init__"):
                return None
        parameters = [(name, field) for name, field in fields.items() if field is not None]
        return Signature(
            positional=tuple(name for name, field in parameters if not field.keyword_only),
            keyword_only=tuple(name for name, field in parameters if field.keyword_only),
            optional=tuple(name for name, field in parameters if field.optional),
            varkw="extra" if takes_any_keyword else None,
        )

    def _own_fields(self, cls: Class, spec: DataclassSpec) -> dict[str, _Parameter | None]:
        """The fields in a class's own body. Those that the constructor does not take are None."""
        fields: dict[str, _Parameter | None] = {}
        keyword_only = ir.is_constant(spec.options.get("kw_only"), True)
        for name, annotation, default in cls.record.fields:
            generic = annotation.container if type(annotation) is ir.Subscript else annotation
            if ir.last_name(generic) == "KW_ONLY":
                keyword_only = True
            elif ir.last_name(generic) == "ClassVar":
                fields[name] = None
            elif type(default) is ir.Call and ir.last_name(default.callee).lower() == "field":
                fields[name] = _field_parameter(default, keyword_only)
            else:
                optional = default is not None or self._has_class_attribute(cls, name)
                fields[name] = _Parameter(optional, keyword_only)
        return fields

    def _has_class_attribute(self, cls: Class, name: str) -> bool:
        """Whether a class attribute, which may be inherited, gives a field its default."""
        members = (ancestor.record.members.get(name) for ancestor in self._hierarchy.lineage(cls))
        return any(member and not ir.is_bare_annotation(member) for member in members)


def _field_parameter(field: ir.Call, keyword_only: bool) -> _Parameter | None:
    """Read a call of `dataclasses.field`."""
    if ir.is_constant(field.keyword("init"), False):
        return None
    if override := field.keyword("kw_only"):
        keyword_only = ir.is_constant(override, True)
    optional = bool(field.args or {"default", "default_factory", None} & {*field.keyword_names})
    return _Parameter(optional, keyword_only)
