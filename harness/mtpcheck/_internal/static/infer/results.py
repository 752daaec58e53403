"""What a call returns."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, TypeVar

from mtpcheck._internal.static.index.entities import Class, Family, Function, Instance, Module
from mtpcheck._internal.static.infer.containers import is_mapping
from mtpcheck._internal.static.infer.context import Context, depends_on_arguments
from mtpcheck._internal.static.infer.values import (
    BY_NAME,
    NO_MEMBER,
    NULL,
    OUTSIDE,
    UNTYPED,
    Alias,
    Bound,
    Collection,
    Constant,
    Display,
    Launch,
    Operator,
    Outside,
    Partial,
    Producer,
    Row,
    Unknown,
    Value,
    Values,
    union,
)
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.ir import Expr

if TYPE_CHECKING:
    from mtpcheck._internal.static.infer.inference import Inference

_SAME_OBJECT: Final = frozenset(
    {"copy.copy", "copy.deepcopy", "dataclasses.replace", "weakref.proxy", "torch.compile"}
)
_SAME_ITEMS: Final = frozenset(
    {"list", "tuple", "set", "frozenset", "sorted", "reversed", "iter", "deque", "islice"}
    | {"ModuleList", "LayerList", "tqdm"}
)
_RETURNS_SELF: Final = frozenset({"to", "eval", "train", "cuda", "half", "float", "_replace"})
_CONTAINERS: Final = (Display, Collection, Row)
_MOST_CALLEES_IN_CONTEXT: Final = 80

_Body = TypeVar("_Body")


class Results:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._known: dict[Function, Values] = {}
        self._dependent: dict[Function, bool] = {}

    def of_call(self, module: Module, call: Expr, outer: Context | None = None) -> Values:
        infer, callee = self._inference.infer, call[1]
        callees = infer(module, callee)
        found = []
        if callee[0] == ir.ATTR and OUTSIDE[0] in callees:
            owners = infer(module, callee[1])
            if owners is OUTSIDE:
                return OUTSIDE
            callees = tuple([value for value in callees if value is not OUTSIDE[0]])
            found = [self._builtin_method(module, call, owner) for owner in owners]
        if len(callees) > _MOST_CALLEES_IN_CONTEXT:
            return union([*found, *map(self.of_value, callees)])
        return union(found + [self._in_context(module, call, value, outer) for value in callees])

    def _builtin_method(self, module: Module, call: Expr, owner: Value) -> Values:
        name, arguments = call[1][2], call[2]
        if isinstance(owner, _CONTAINERS):
            key = arguments[0] if arguments else ir.UNKNOWN
            values = self._inference.containers.method_result(owner, name, key)
            if len(arguments) == 2 and is_mapping(owner):
                return union([values, self._inference.infer(module, arguments[1])])
            return values
        if isinstance(owner, Instance | Class | Family):
            if self._inference.members.of(owner, name) != OUTSIDE:
                return ()
            return (owner,) if name in _RETURNS_SELF else UNTYPED
        return OUTSIDE if isinstance(owner, Outside | Constant) and owner is not NULL else ()

    def of_value(self, callee: Value) -> Values:
        """The result of calling something, whatever the arguments."""
        if isinstance(callee, Class):
            return (callee.instance,)
        if isinstance(callee, Family):
            return (callee.cls.declared,)
        if isinstance(callee, Function):
            return self.of_function(callee)
        if isinstance(callee, Bound):
            return self.of_function(callee.function)
        if isinstance(callee, Instance):
            is_network = self._inference.hierarchy.is_network(callee.cls)
            return self.of_method(callee, "forward" if is_network else "__call__")
        if isinstance(callee, Partial):
            return union(map(self.of_value, callee.callees))
        if isinstance(callee, Producer):
            return callee.results
        if isinstance(callee, Constant):
            return union(map(self.of_value, self._inference.members.named_by(callee.value)))
        if isinstance(callee, Unknown):
            return UNTYPED if not callee.base else (callee,)
        return OUTSIDE if isinstance(callee, Outside | Operator | Launch) else UNTYPED

    def of_method(self, owner: Value, name: str) -> Values:
        methods = self._inference.members.of(owner, name)
        return union([self.of_value(each) for each in methods if type(each) is Bound]) or UNTYPED

    def of_function(self, function: Function) -> Values:
        values = self._known.get(function)
        if values is None:
            self._known[function] = ()
            declared = self._declared(function)
            if declared is UNTYPED and function.is_placeholder:
                return ()
            values = self._inference.sharpen(
                declared, lambda: self._look_inside(self._body, function)
            )
            if not function.returns_as_written:
                values = tuple(v for v in values if not isinstance(v, Display | Row)) or UNTYPED
            self._inference.allowance.keep(self._known, function, values)
        return values

    def entered(self, managers: Values) -> Values:
        """What `with manager as name` binds."""
        return union(map(self._entered, managers))

    def _entered(self, manager: Value) -> Values:
        if not isinstance(manager, Instance):
            return self._inference.containers.items((manager,), None)
        enter = self._inference.hierarchy.method(manager.cls, "__enter__")
        if enter and all(value[0] == ir.SELF for value, _ in enter.record.returns):
            return (manager,)
        return self.of_method(manager, "__enter__")

    def _declared(self, function: Function) -> Values:
        annotation = function.record.annotations.get("return")
        if annotation is None:
            return UNTYPED
        if function.owner and ir.last_name(annotation) == "Self":
            return (function.owner.declared,)
        return self._inference.annotations.of(function.module, annotation)

    def _look_inside(self, read: Callable[[_Body], Values], body: _Body) -> Values:
        return self._inference.allowance.descend("bodies", lambda: read(body))

    def _body(self, function: Function) -> Values:
        module, record, infer = function.module, function.record, self._inference.infer
        if record.yields:
            return (Collection(union([infer(module, each) for each in record.yields])),)
        return union([infer(module, value) for value, _ in record.returns])

    def _in_context(
        self, module: Module, call: Expr, callee: Value, outer: Context | None
    ) -> Values:
        if type(callee) is Outside:
            return self._of_outside(module, call, callee.name)
        if not isinstance(callee, Function | Bound):
            return self.of_value(callee)
        function, implicit = (callee, 0) if isinstance(callee, Function) else (callee.function, 1)
        if function not in self._dependent:
            self._dependent[function] = self._is_dependent(function)
        if self._dependent[function]:
            context = Context(self._inference, module, call, function, implicit, outer)
            values = self._inference.sharpen(
                self._declared(function), lambda: self._look_inside(Context.results, context)
            )
        else:
            values = self.of_function(function)
        if isinstance(callee, Bound) and _returns_own_kind(function, values):
            return (callee.cls.declared,)
        return self._with_named(module, call, values) if BY_NAME[0] in values else values

    def _is_dependent(self, function: Function) -> bool:
        """Whether the arguments may say more about the result than the annotation does."""
        is_open = any(
            type(value) is Unknown
            or (isinstance(value, Instance | Family) and value.cls.subclasses)
            for value in self._declared(function)
        )
        plain = function.returns_as_written and not function.record.yields
        return is_open and plain and depends_on_arguments(function)

    def _with_named(self, module: Module, call: Expr, values: Values) -> Values:
        """A helper that imports by a dotted name returns what its argument names."""
        if len(call[2]) != 1:
            return values
        texts = [v.value for v in self._inference.infer(module, call[2][0]) if type(v) is Constant]
        return union(map(self._inference.members.named_by, texts)) or values

    def _of_outside(self, module: Module, call: Expr, dotted: str) -> Values:
        infer, arguments = self._inference.infer, call[2]
        name = dotted.rpartition(".")[2]
        if name in ("TypeVar", "NewType"):
            return (Alias(module, call),)
        if name == "field" and (factory := ir.keyword(call, "default_factory")):
            return union(map(self.of_value, infer(module, factory)))
        if not arguments:
            return (Collection(()),) if name in _SAME_ITEMS else OUTSIDE
        if name == "cast" and len(arguments) == 2:
            declared = self._inference.annotations.of(module, arguments[0])
            return self._inference.sharpen(declared, lambda: infer(module, arguments[1]))
        if dotted == "functools.partial":
            more = None in call[3] or any(part[0] == ir.STAR for part in arguments)
            keywords = tuple(filter(None, call[3]))
            given = sum(part[0] != ir.STAR for part in arguments[1:])
            return (Partial(infer(module, arguments[0]), given, keywords, more),)
        if dotted in _SAME_OBJECT:
            return infer(module, arguments[0])
        if name == "import_module":
            texts = [v.value for v in infer(module, arguments[0]) if type(v) is Constant]
            found = [self._inference.index.find(module, 0, str(text)) for text in texts]
            return tuple(filter(None, found)) or UNTYPED
        if dotted.startswith(("builtins.", "collections.")) or name in _SAME_ITEMS:
            return self._of_builtin(module, name, arguments)
        return UNTYPED if dotted.startswith(("pickle.", "cloudpickle.")) else OUTSIDE

    def _of_builtin(self, module: Module, name: str, arguments: tuple[Expr, ...]) -> Values:
        infer, items = self._inference.infer, self._inference.containers.items
        if name == "getattr" and len(arguments) > 1:
            names = [getattr(v, "value", None) for v in infer(module, arguments[1])]
            if not names or not all(isinstance(each, str) for each in names):
                return BY_NAME
            owners = infer(module, arguments[0])
            found = [self._inference.members.of_all(owners, str(each)) for each in names]
            lacks = any(NO_MEMBER[0] in values for values in found)
            return union([*found, *(infer(module, default) for default in arguments[2:] if lacks)])
        if name == "zip":
            return (Collection((Row(tuple(items(infer(module, a), None) for a in arguments)),)),)
        if name == "type":
            first = infer(module, arguments[0]) if len(arguments) == 1 else UNTYPED
            return tuple(v.cls.family if isinstance(v, Instance) else UNTYPED[0] for v in first)
        if name == "defaultdict":
            return (Collection(union(map(self.of_value, infer(module, arguments[0]))), UNTYPED),)
        if name in ("dict", "OrderedDict"):
            return tuple(filter(is_mapping, infer(module, arguments[0]))) or UNTYPED
        if name in ("next", "min", "max") and (name == "next" or len(arguments) == 1):
            return items(infer(module, arguments[0]), None)
        if name in _SAME_ITEMS or name == "enumerate":
            held = items(infer(module, arguments[0]), None)
            return (Collection((Row((OUTSIDE, held)),) if name == "enumerate" else held),)
        return UNTYPED if name in ("map", "filter", "eval", "vars") else OUTSIDE


def _returns_own_kind(method: Function, values: Values) -> bool:
    """Whether it returns `self` or `cls(...)`, which is of the class that it is called on."""
    owner = method.owner
    if owner is None or values != (owner.declared,):
        return False
    returned = [ir.bare(value) for value, _ in method.record.returns]
    return any(
        value[0] == ir.SELF or (value[0] == ir.CALL and value[1][0] == ir.CLS) for value in returned
    )
