"""Infers what a call returns."""

from typing import Final

from mtpcheck._internal.static.index.entities import AnySubclass, Class, Function, Instance, Module
from mtpcheck._internal.static.infer.annotations import Annotations
from mtpcheck._internal.static.infer.call_context import (
    CallContext,
    delegates,
    depends_on_arguments,
    table_lookup,
)
from mtpcheck._internal.static.infer.containers import Containers
from mtpcheck._internal.static.infer.evaluator import Evaluator
from mtpcheck._internal.static.infer.members import Members
from mtpcheck._internal.static.infer.narrowing import has_subclasses, is_protocol, refine
from mtpcheck._internal.static.infer.values import (
    DYNAMIC_LOOKUP,
    NO_MEMBER,
    NONE_VALUE,
    OUTSIDE,
    UNTYPED,
    BoundMethod,
    Collection,
    Constant,
    ContainerLiteral,
    FixedTuple,
    KernelLaunch,
    Operator,
    Outside,
    Partial,
    TypedCallable,
    TypeExpr,
    Unknown,
    Value,
    Values,
    is_mapping,
    union,
)
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.ir import Expr

# Functions whose result is, for our purposes, their first argument.
_SAME_OBJECT: Final = frozenset(
    {"copy.copy", "copy.deepcopy", "dataclasses.replace", "weakref.proxy", "torch.compile"}
)
# Functions that return a collection of the items of their first argument.
_SAME_ITEMS: Final = frozenset(
    {"list", "tuple", "set", "frozenset", "sorted", "reversed", "iter", "deque", "islice"}
    | {"ModuleList", "LayerList", "tqdm"}
)
_RETURNS_SELF: Final = frozenset({"to", "eval", "train", "cuda", "half", "float", "_replace"})
_CONTAINERS: Final = (ContainerLiteral, Collection, FixedTuple)
_MAX_CALLEES_IN_CONTEXT: Final = 80


class Results:
    """Resolves the results of calls."""

    def __init__(
        self,
        evaluator: Evaluator,
        annotations: Annotations,
        members: Members,
        containers: Containers,
    ) -> None:
        self._evaluator, self._annotations = evaluator, annotations
        self._members, self._containers = members, containers
        self._hierarchy, self._budget = evaluator.hierarchy, evaluator.budget
        self._cache: dict[Function, Values] = {}
        self._is_context_sensitive: dict[Function, bool] = {}

    def of_call(self, module: Module, call: ir.Call, outer: CallContext | None = None) -> Values:
        infer, callee = self._evaluator.infer, call.callee
        callees = infer(module, callee)
        found = []
        if type(callee) is ir.Attr and OUTSIDE[0] in callees:
            owners = infer(module, callee.owner)
            if owners is OUTSIDE:
                return OUTSIDE
            callees = tuple([value for value in callees if value is not OUTSIDE[0]])
            found = [self._builtin_method(module, call, owner, callee.name) for owner in owners]
        if len(callees) > _MAX_CALLEES_IN_CONTEXT:
            return union([*found, *map(self.of_value, callees)])
        return union(found + [self._in_context(module, call, value, outer) for value in callees])

    def _builtin_method(self, module: Module, call: ir.Call, owner: Value, name: str) -> Values:
        """The result of a method that the tree does not define, such as `dict.get`."""
        arguments = call.args
        if isinstance(owner, _CONTAINERS):
            values = self._containers.method_result(owner, name, call.first_argument())
            if len(arguments) == 2 and is_mapping(owner):
                return union([values, self._evaluator.infer(module, arguments[1])])
            return values
        if isinstance(owner, (Instance, Class, AnySubclass)):
            if self._members.of(owner, name) != OUTSIDE:
                return ()
            return (owner,) if name in _RETURNS_SELF else UNTYPED
        return OUTSIDE if isinstance(owner, (Outside, Constant)) and owner is not NONE_VALUE else ()

    def of_value(self, callee: Value) -> Values:
        """The result of calling a value, whatever the arguments."""
        if isinstance(callee, Class):
            return (callee.instance,)
        if isinstance(callee, AnySubclass):
            return (callee.cls.declared,)
        if isinstance(callee, Function):
            return self.of_function(callee)
        if isinstance(callee, BoundMethod):
            return self.of_function(callee.function)
        if isinstance(callee, Instance):
            is_nn_module = self._hierarchy.is_nn_module(callee.cls)
            return self.of_method(callee, "forward" if is_nn_module else "__call__")
        if isinstance(callee, Partial):
            return union(map(self.of_value, callee.callees))
        if isinstance(callee, TypedCallable):
            return callee.results
        if isinstance(callee, Constant):
            return union(map(self.of_value, self._members.named_by(callee.value)))
        if isinstance(callee, Unknown):
            return UNTYPED if not callee.base else (callee,)
        return OUTSIDE if isinstance(callee, (Outside, Operator, KernelLaunch)) else UNTYPED

    def of_method(self, owner: Value, name: str) -> Values:
        methods = self._members.of(owner, name)
        return (
            union([self.of_value(method) for method in methods if type(method) is BoundMethod])
            or UNTYPED
        )

    def of_function(self, function: Function) -> Values:
        values = self._cache.get(function)
        if values is None:
            self._cache[function] = ()
            declared = self._declared(function)
            if declared is UNTYPED and function.is_placeholder:
                return ()
            if function.may_be_property:
                self._cache[function] = UNTYPED
                return UNTYPED
            values = refine(
                self._hierarchy,
                declared,
                lambda: self._budget.descend("bodies", lambda: self._of_body(function)),
            )
            if not function.returns_as_written:
                values = (
                    tuple(
                        value
                        for value in values
                        if not isinstance(value, (ContainerLiteral, FixedTuple))
                    )
                    or UNTYPED
                )
            self._budget.store(self._cache, function, values)
        return values

    def entered(self, managers: Values) -> Values:
        """What `with manager as name` binds."""
        return union(map(self._entered, managers))

    def _entered(self, manager: Value) -> Values:
        if not isinstance(manager, Instance):
            return self._containers.items((manager,), None)
        enter = self._hierarchy.method(manager.cls, "__enter__")
        if enter and all(type(value) is ir.SelfRef for value, _ in enter.record.returns):
            return (manager,)
        return self.of_method(manager, "__enter__")

    def _declared(self, function: Function) -> Values:
        annotation = function.record.annotations.get("return")
        if annotation is None:
            return UNTYPED
        if function.owner and ir.last_name(annotation) == "Self":
            return (function.owner.declared,)
        return self._annotations.of(function.module, annotation)

    def _of_body(self, function: Function) -> Values:
        module, record, infer = function.module, function.record, self._evaluator.infer
        if record.yields:
            return (Collection(union([infer(module, value) for value in record.yields])),)
        return union([infer(module, value) for value, _ in record.returns])

    def _in_context(
        self, module: Module, call: ir.Call, callee: Value, outer: CallContext | None
    ) -> Values:
        """The result of one call, using its arguments where they matter."""
        if type(callee) is Outside:
            return self._of_outside(module, call, callee.name)
        if not isinstance(callee, (Function, BoundMethod)):
            return self.of_value(callee)
        function, implicit = (callee, 0) if isinstance(callee, Function) else (callee.function, 1)
        if function not in self._is_context_sensitive:
            self._is_context_sensitive[function] = self._needs_context(function)
        if self._is_context_sensitive[function]:
            context = CallContext(self._evaluator, module, call, function, implicit, outer)
            values = refine(
                self._hierarchy,
                self._declared(function),
                lambda: self._budget.descend("bodies", lambda: self._of_context(context)),
            )
        else:
            values = self.of_function(function)
        if isinstance(callee, BoundMethod) and _returns_own_class(function, values):
            return (callee.cls.declared,)
        return (
            self._resolve_dotted_name(module, call, values)
            if DYNAMIC_LOOKUP[0] in values
            else values
        )

    def _of_context(self, context: CallContext) -> Values:
        return union([self._returned_value(context, expr) for expr in context.returned()])

    def _returned_value(self, context: CallContext, expr: Expr) -> Values:
        module = context.function.module
        passed = context.argument(ir.without_call(expr))
        if passed is not None:
            return union(map(self.of_value, passed)) if type(expr) is ir.Call else passed
        if type(expr) is ir.Call and delegates(context.function, expr):
            # One level is enough for a wrapper. Deeper, the callee may be this function again.
            return () if context.outer else self.of_call(module, expr, context)
        if (lookup := table_lookup(expr)) and (key := context.literal(lookup.key)):
            tables = self._evaluator.infer(module, lookup.container)
            if tables and all(map(is_mapping, tables)):
                entries = union([self._containers.lookup(table, key) for table in tables])
                is_called = table_lookup(ir.unwrap(ir.without_call(expr))) and type(expr) is ir.Call
                return union(map(self.of_value, entries)) if is_called else entries
        return self._evaluator.infer(module, expr)

    def _needs_context(self, function: Function) -> bool:
        """Whether the arguments may say more about the result than the annotation does."""
        declared = self._declared(function)
        is_open = any(
            type(value) is Unknown or has_subclasses(value) or is_protocol(value)
            for value in declared
        )
        is_plain = function.returns_as_written and not function.record.yields
        return is_open and is_plain and depends_on_arguments(function)

    def _resolve_dotted_name(self, module: Module, call: ir.Call, values: Values) -> Values:
        """For a helper that imports by a dotted name, what its string argument names."""
        if len(call.args) != 1:
            return values
        texts = [
            value.value
            for value in self._evaluator.infer(module, call.args[0])
            if type(value) is Constant
        ]
        return union(map(self._members.named_by, texts)) or values

    def _of_outside(self, module: Module, call: ir.Call, dotted: str) -> Values:
        """The result of a function from outside the tree. A few well-known ones are modelled."""
        infer, arguments = self._evaluator.infer, call.args
        name = dotted.rpartition(".")[2]
        if name in ("TypeVar", "NewType"):
            return (TypeExpr(module, call),)
        if name == "field" and (factory := call.keyword("default_factory")):
            return union(map(self.of_value, infer(module, factory)))
        if not arguments:
            return (Collection(()),) if name in _SAME_ITEMS else OUTSIDE
        if name == "cast" and len(arguments) == 2:
            declared = self._annotations.of(module, arguments[0])
            return refine(self._hierarchy, declared, lambda: infer(module, arguments[1]))
        if dotted == "functools.partial":
            keywords = tuple(filter(None, call.keyword_names))
            given = sum(type(argument) is not ir.Star for argument in arguments[1:])
            return (Partial(infer(module, arguments[0]), given, keywords, call.has_unpacking()),)
        if dotted in _SAME_OBJECT:
            return infer(module, arguments[0])
        if name == "import_module":
            texts = [
                value.value for value in infer(module, arguments[0]) if type(value) is Constant
            ]
            found = [self._evaluator.index.find(module, 0, str(text)) for text in texts]
            return tuple(filter(None, found)) or UNTYPED
        if dotted.startswith(("builtins.", "collections.")) or name in _SAME_ITEMS:
            return self._of_builtin(module, name, arguments)
        return UNTYPED if dotted.startswith(("pickle.", "cloudpickle.")) else OUTSIDE

    def _of_builtin(self, module: Module, name: str, arguments: tuple[Expr, ...]) -> Values:
        infer, items = self._evaluator.infer, self._containers.items
        if name == "getattr" and len(arguments) > 1:
            names = [getattr(value, "value", None) for value in infer(module, arguments[1])]
            if not names or not all(isinstance(attribute, str) for attribute in names):
                return DYNAMIC_LOOKUP
            owners = infer(module, arguments[0])
            found = [self._members.of_all(owners, str(attribute)) for attribute in names]
            may_be_missing = any(NO_MEMBER[0] in values for values in found)
            return union(
                [*found, *(infer(module, default) for default in arguments[2:] if may_be_missing)]
            )
        if name == "zip" and ir.Star in map(type, arguments):
            return (Collection((Collection(UNTYPED),)),)
        if name == "zip":
            return (
                Collection(
                    (
                        FixedTuple(
                            tuple(items(infer(module, argument), None) for argument in arguments)
                        ),
                    )
                ),
            )
        if name == "type":
            first = infer(module, arguments[0]) if len(arguments) == 1 else UNTYPED
            return tuple(
                value.cls.any_subclass if isinstance(value, Instance) else UNTYPED[0]
                for value in first
            )
        if name == "defaultdict":
            return (Collection(union(map(self.of_value, infer(module, arguments[0]))), UNTYPED),)
        if name in ("dict", "OrderedDict"):
            return tuple(filter(is_mapping, infer(module, arguments[0]))) or UNTYPED
        if name in ("next", "min", "max") and (name == "next" or len(arguments) == 1):
            return items(infer(module, arguments[0]), None)
        if name in _SAME_ITEMS or name == "enumerate":
            held = items(infer(module, arguments[0]), None)
            return (Collection((FixedTuple((OUTSIDE, held)),) if name == "enumerate" else held),)
        return UNTYPED if name in ("map", "filter", "eval", "vars") else OUTSIDE


def _returns_own_class(method: Function, values: Values) -> bool:
    """Whether a method returns `self` or `cls(...)`, whose class is that of the receiver."""
    owner = method.owner
    if owner is None or values != (owner.declared,):
        return False
    returned = [ir.unwrap(value) for value, _ in method.record.returns]
    return any(
        type(value) is ir.SelfRef or (type(value) is ir.Call and type(value.callee) is ir.ClsRef)
        for value in returned
    )
