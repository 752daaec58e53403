"""Translates Python expressions into IR, and records each call and write on the way."""

import ast
import builtins
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Final, TypeAlias

from mtpcheck._internal.static.parse import indirect_writes, ir
from mtpcheck._internal.static.parse.conditions import (
    catches,
    conjuncts,
    fact_from,
    platforms_of,
    platforms_where,
    tests_computed_name,
)
from mtpcheck._internal.static.parse.ir import BUILTIN, NONE, UNKNOWN, Expr, Guard

# What each local name holds. An attribute that was narrowed or set is keyed by `id` of its `Attr`.
Names: TypeAlias = dict[str | int, Expr]

_BUILTINS: Final = frozenset(dir(builtins))
# Methods that change the object on which they are called.
_ADDS_ITEM: Final = frozenset({"append", "appendleft", "add", "insert", "put", "put_nowait"})
_CHANGES_ITEMS: Final = frozenset(
    {"extend", "update", "setdefault", "pop", "popitem", "clear", "remove"}
)
_WRITES_IN_PLACE: Final = frozenset({"fill", "set_value", "sort"})
_HAS_EFFECT: Final = _ADDS_ITEM | _CHANGES_ITEMS | _WRITES_IN_PLACE
_PROBES: Final = frozenset(
    {"hasattr", "getattr", "isinstance", "issubclass", "type", "callable", "dir"}
)
_PROBE_PREFIXES: Final = ("is_", "_is_", "has_", "_has_", "supports_", "_supports_")
_TRUE: Final = ir.Const(True)
_FALSE: Final = ir.Const(False)
_NO_SPAN: Final = (0, 0, 0, 0)
_MAY_BE_DICT: Final = (ir.Dict, ir.Union, ir.Typed)
_MAY_BE_LIST: Final = (ir.List, ir.Union, ir.Typed)
# These end in an underscore like torch's in-place methods, but leave the data alone.
_NOT_IN_PLACE: Final = frozenset({"requires_grad_", "share_memory_"})


@dataclass(slots=True)
class Scope:
    """The state of the function, class body or module that is being read."""

    names: Names
    function: int = -1
    owner: int = -1  # the class that `super()` refers to
    in_class_body: bool = False
    first_site: int = 0  # the position of the function's first call among those of the file
    guard: Guard = None
    loops: tuple[ir.Loop, ...] = ()
    outer: Names = field(default_factory=dict)  # the names of enclosing functions
    bound: Names = field(default_factory=dict)  # the last binding of each name, on any path
    declared_global: set[str] = field(default_factory=set)
    watched: set[str] = field(default_factory=set)  # names whose reads are recorded
    forwarded: set[str] = field(default_factory=set)  # `*` and `**` names that are only passed on
    returns: list[ir.Return] = field(default_factory=list)
    yields: list[Expr] = field(default_factory=list)
    reads: dict[str, ir.AttributeRead] = field(default_factory=dict)
    receiver: Expr | None = None  # the `self` or `cls` of a method
    # The guard under which each attribute was last read, by the `id` of its `Attr`.
    read_under: dict[int, Guard] = field(default_factory=dict)
    before_operands: list[Guard] = field(default_factory=list)  # for each open `and` or `or`
    relays: list[ir.Call] = field(default_factory=list)
    deferred_bodies: list[Callable[[Names], None]] = field(default_factory=list)
    touched: list[str | int] = field(default_factory=list)  # each key that was put into `names`
    walruses: list[tuple[str, Expr]] = field(default_factory=list)  # each `name := value`

    def put(self, key: str | int, value: Expr) -> None:
        self.names[key] = value
        self.touched.append(key)


def span_of(node: ast.expr | ast.stmt) -> ir.RawSpan:
    return (node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0)


class ExpressionReader:
    """The part of the reader that handles expressions.

    `StatementReader` and `FileReader` build on it, and supply the three methods that are left
    unimplemented here.
    """

    def __init__(self) -> None:
        self.scope = Scope({})
        self.fixed_globals: dict[str, Expr] = {}  # imports and definitions, once all are known
        self.unshadowed_builtins: frozenset[str] = frozenset()
        self.raw_sites: list[tuple[Any, ...]] = []
        self.writes: list[ir.Write] = []
        self.reads: list[ir.NameRead] = []
        self.attribute_reads: list[ir.RawRead] = []
        self.indirect_writes: list[ir.IndirectWrite] = []
        self.probes: list[ir.Probe] = []
        self.rebindings: list[ir.Rebinding] = []
        self.awaited: dict[int, Expr] = {}  # by `id`
        self.builtin_calls = 0
        self.class_names: list[str] = []
        self.by_name: dict[str, list[int]] = {}
        self._interned: dict[object, Expr] = {}
        self._constants: dict[int | str, Expr] = {}
        self._facts: dict[ir.Fact, ir.Fact] = {}  # equal facts are stored once
        self._handlers: dict[type, Callable[[Any], Expr]] = {
            ast.Name: self._name,
            ast.Constant: self._constant,
            ast.Call: self.call,
            ast.Subscript: self._subscript,
            ast.BinOp: self._arithmetic,
            ast.Compare: self._comparison,
            ast.BoolOp: self._boolean,
            ast.IfExp: self._conditional,
            ast.Tuple: lambda node: ir.Tuple(tuple(map(self.read, node.elts))),
            ast.List: self._list,
            ast.Set: self._list,
            ast.Dict: self._dict,
            ast.ListComp: self._comprehension,
            ast.SetComp: self._comprehension,
            ast.GeneratorExp: self._comprehension,
            ast.DictComp: self._comprehension,
            ast.Starred: lambda node: ir.Star(self.read(node.value)),
            ast.Await: self.await_,
            ast.NamedExpr: self._walrus,
            ast.Yield: self._yield,
            ast.YieldFrom: self._yield,
            ast.Lambda: self.define,
            ast.UnaryOp: self._unary,
            ast.Slice: self._slice,
            ast.JoinedStr: self._formatted_string,
        }

    def assign(self, target: ast.expr, value: Expr) -> None:
        raise NotImplementedError

    def define(self, node: ast.Lambda) -> Expr:
        raise NotImplementedError

    def add_items(self, container: ast.expr, items: Expr) -> None:
        raise NotImplementedError

    def read(self, node: ast.expr) -> Expr:
        # Most nodes are names or attributes, so these skip the table of handlers.
        if type(node) is ast.Name:
            scope, name = self.scope, node.id
            if name not in scope.watched:
                return scope.names.get(name) or self.lookup(name)
        elif type(node) is ast.Attribute:
            return self._attribute(node)
        handler = self._handlers.get(type(node))
        return handler(node) if handler else self._read_children(node)

    def freeze_globals(self, names: Names, rebound: set[str], star_imports: bool) -> None:
        """Note the module's globals, before any function body is read.

        From here on, a global that is an import or a definition is replaced by its value, which
        saves a lookup during inference. `rebound` has the names in `global` statements.
        """
        for name, value in names.items():
            root = value.owner if type(value) is ir.Attr else value
            if isinstance(root, (ir.Import, ir.FunctionRef, ir.ClassRef)) and name not in rebound:
                self.fixed_globals[str(name)] = value
        if not star_imports:
            self.unshadowed_builtins = _BUILTINS.difference(names, rebound)

    def lookup(self, name: str) -> Expr:
        scope = self.scope
        value = scope.names.get(name) or scope.outer.get(name) or self.fixed_globals.get(name)
        if value is None:
            value = self._interned.get(name) or self._interned.setdefault(name, ir.Global(name))
        return value

    def member(self, owner: Expr, name: str) -> Expr:
        """`owner.name`. The same object is returned each time, so it is inferred only once."""
        key = (id(owner), name)
        return self._interned.get(key) or self._interned.setdefault(key, ir.Attr(owner, name))

    def annotation(self, node: ast.expr) -> Expr:
        """Translate a type annotation, which may be quoted."""
        if type(node) is ast.Name:
            return self.lookup(node.id)
        if type(node) is ast.Attribute:
            return self.member(self.annotation(node.value), node.attr)
        if type(node) is ast.Subscript:
            generic = self.annotation(node.value)
            if ir.last_name(generic) == "Literal":
                return BUILTIN
            return ir.Subscript(generic, self.annotation(node.slice))
        if type(node) is ast.BinOp:
            return ir.Union((self.annotation(node.left), self.annotation(node.right)))
        if type(node) is ast.Tuple:
            return ir.Tuple(tuple(map(self.annotation, node.elts)))
        if type(node) is not ast.Constant:
            return UNKNOWN
        if not isinstance(node.value, str):
            return NONE if node.value is None else ir.Const(node.value)
        try:
            return self.annotation(ast.parse(node.value.strip(), mode="eval").body)
        except (SyntaxError, ValueError):
            return UNKNOWN

    def assume(self, test: ast.expr, holds: bool, *, shown: bool = True) -> None:
        """Extend the current guard with the outcome of a test that has already been read.

        `shown` says whether a finding's "reached if" note should quote the test.
        """
        scope, facts, instance_tests, enabled = self.scope, [], [], []
        is_simple = type(test) is not ast.BoolOp and type(test) is not ast.UnaryOp
        for part, outcome in ((test, holds),) if is_simple else conjuncts(test, holds):
            if (
                type(part) is ast.Call
                and len(part.args) == 2
                and (narrowed := self._narrow(part, outcome))
            ):
                instance_tests.append(narrowed)
            if fact := fact_from(part, outcome):
                facts.append(self._facts.setdefault(fact, fact))
                if type(part) is ast.Compare and fact.holds and len(fact.values) == 1:
                    self._pin_to_string(part)
                if fact.values == ((True,) if fact.holds else (None,)):
                    subject = ir.unwrap(self.peek(part.left if type(part) is ast.Compare else part))
                    if ir.is_self_attribute(subject):
                        enabled.append(subject.name)
        platforms = platforms_where(test, holds) & platforms_of(scope.guard)
        span = span_of(test) if shown else None
        scope.guard = ir.Condition(
            scope.guard, platforms, span, holds, tuple(facts), tuple(instance_tests), tuple(enabled)
        )

    def _pin_to_string(self, test: ast.Compare) -> None:
        """After `name == "text"`, remember that the name holds this string."""
        name, text = test.left, test.comparators[0]
        if (
            type(name) is ast.Name
            and type(text) is ast.Constant
            and type(text.value) is str
            and type(test.ops[0]) in (ast.Eq, ast.NotEq)
            and name.id in self.scope.names
        ):
            self.scope.put(name.id, ir.Latest(self.lookup(name.id), self._constant(text)))

    def _narrow(self, test: ast.Call, holds: bool) -> ir.Narrow | None:
        """If a call is an `isinstance` test, attach its outcome to the tested name."""
        if type(test.func) is not ast.Name or test.func.id != "isinstance":
            return None
        subject = test.args[0]
        narrowed = ir.Narrow(self.peek(subject), self.annotation(test.args[1]), holds)
        if type(subject) is ast.Name:
            self.scope.put(subject.id, narrowed)
        elif type(subject) is ast.Attribute:
            self.scope.put(id(self.member(self.peek(subject.value), subject.attr)), narrowed)
        return narrowed

    def peek(self, node: ast.expr) -> Expr:
        """The value of a dotted name, without recording a read of it."""
        if type(node) is ast.Name:
            return self.lookup(node.id)
        if type(node) is ast.Attribute:
            attribute = self.member(self.peek(node.value), node.attr)
            return self.scope.names.get(id(attribute), attribute)
        return UNKNOWN

    def _name(self, node: ast.Name, used_field: str | None = None) -> Expr:
        scope, name = self.scope, node.id
        value = scope.names.get(name) or self.lookup(name)
        if name in scope.watched:
            scope.forwarded.discard(name)
            self.reads.append(
                ir.NameRead(name, value, used_field, node.lineno, scope.function, scope.guard)
            )
        return value

    def _attribute(self, node: ast.Attribute) -> Expr:
        inner, name, scope = node.value, node.attr, self.scope
        if type(inner) is not ast.Name:
            owner = self.read(inner)
        elif inner.id in scope.watched:
            owner = self._name(inner, name)
        else:
            owner = scope.names.get(inner.id) or self.lookup(inner.id)
        if type(owner) is ir.SelfRef:
            read = scope.reads.get(name)
            if read is None:
                guard = scope.before_operands[0] if scope.before_operands else scope.guard
                fields = (node.lineno, guard, [scope.guard])
                scope.reads[name] = tuple.__new__(ir.AttributeRead, fields)
            elif (last := read.all_guards[-1]) is not None and last is not scope.guard:
                read.all_guards.append(scope.guard)
        key = (id(owner), name)
        attribute = self._interned.get(key)
        if attribute is None:  # `member`, inlined. A new node cannot be in `scope.names` yet.
            attribute = self._interned[key] = ir.Attr(owner, name)
        elif (known := scope.names.get(id(attribute))) is not None:
            return known
        self.record_read(attribute, node.end_lineno or 0)
        return attribute

    def record_read(self, attribute: Any, line: int) -> None:
        """Record that an `Attr` is read, unless an earlier read of it would fail first."""
        scope = self.scope
        guard, earlier = scope.guard, scope.read_under.get(id(attribute), scope)
        if earlier is not None and earlier is not guard:
            scope.read_under[id(attribute)] = guard
            self.attribute_reads.append((attribute, line, scope.function, guard))

    def await_(self, node: ast.Await, unpacked: int = 0) -> Expr:
        """An awaited value stands for its result, so only `awaited` tells the two apart."""
        inner = node.value
        value = self.call(inner, unpacked) if type(inner) is ast.Call else self.read(inner)
        for option in ir.alternatives(value):
            self.awaited[id(option)] = option
        return value

    def _constant(self, node: ast.Constant) -> Expr:
        value = node.value
        if type(value) is int or (type(value) is str and len(value) < 2000):
            return self._constants.get(value) or self._constants.setdefault(value, ir.Const(value))
        if type(value) is bool:
            return _TRUE if value else _FALSE
        return NONE if value is None else BUILTIN

    def call(self, node: ast.Call, unpacked: int = 0) -> Expr:
        """Translate a call and record it. See `ir.CallSite` for `unpacked`."""
        function, scope = node.func, self.scope
        callee = (
            self._attribute(function) if type(function) is ast.Attribute else self.read(function)
        )
        positional = (
            tuple([self._argument(argument) for argument in node.args]) if node.args else ()
        )
        names: tuple[str | None, ...] = ()
        values: tuple[Expr, ...] = ()
        if node.keywords:
            names = tuple([item.arg for item in node.keywords])
            values = tuple(
                [
                    self._argument(item.value) if item.arg else self._unpacked(item.value)
                    for item in node.keywords
                ]
            )
        call = ir.Call(callee, positional, names, values)
        name = ""
        if type(function) is ast.Attribute:
            name = function.attr
            if name in _HAS_EFFECT or name[-1] == "_":
                self._side_effects(function, call, node)
        elif type(function) is ast.Name:
            name = callee.name if type(callee) is ir.Attr else function.id
        if positional:
            if name in _PROBES or name.startswith(_PROBE_PREFIXES):
                self._probe(name, positional, node)
            elif name in indirect_writes.SETTERS:
                self._setter(name, call, node)
            elif len(positional) > 2 and type(positional[1]) in (ir.Const, ir.Item):
                self._possible_setter(positional[0], positional[1])
        if names or (positional and type(positional[-1]) is ir.Star):
            self._special_arguments(name, call, node)
        if type(function) is ast.Name:
            if type(callee) is ir.Global and (builtin := self._builtin(name, call)):
                self.builtin_calls += 1
                return builtin
            if type(callee) is ir.ClsRef:
                name = self.class_names[callee.number]
        self.by_name.setdefault(name, []).append(len(self.raw_sites))
        self.raw_sites.append(
            (call, span_of(node), scope.function, scope.guard, scope.loops, unpacked)
        )
        return call

    def _special_arguments(self, name: str, call: ir.Call, node: ast.Call) -> None:
        """Record what a call's keywords write to, and whether it passes arguments on."""
        scope, names = self.scope, call.keyword_names
        if "out" in names:
            self.record_write(call.keyword_values[names.index("out")], None, UNKNOWN, node)
        elif "namespace" in names and name.startswith("parse"):  # argparse fills the object
            self.record_indirect_write(call.keyword_values[names.index("namespace")], UNKNOWN)
        if (None in names or (call.args and type(call.args[-1]) is ir.Star)) and _is_relay(call):
            is_tried = catches(scope.guard, "TypeError", "AttributeError")
            scope.relays.append(ir.Call(UNKNOWN, (), (), ()) if is_tried else call)

    def _probe(self, name: str, args: tuple[Expr, ...], node: ast.Call) -> None:
        asked = args[1] if len(args) > 1 and name.endswith("attr") else None
        attribute = asked.value if type(asked) is ir.Const and type(asked.value) is str else ""
        if name != "getattr" or len(args) != 2:
            self.probes.append(ir.Probe(args[0], attribute, self.scope.function))
        elif attribute:  # without a default, this is a plain read
            self.record_read(self.member(args[0], attribute), node.lineno)

    def _setter(self, name: str, call: ir.Call, node: ast.Call) -> None:
        if found := indirect_writes.in_call(name, call, self.scope.receiver):
            target, position = found
            if position < 0:
                self.record_indirect_write(target, UNKNOWN)
            else:
                self.record_indirect_write(target, call.args[position], node.args[position])

    def _possible_setter(self, target: Expr, name: Expr) -> None:
        """A helper that is called as `helper(layer, "scale", value)` may set that attribute."""
        for literal in indirect_writes.literal_names(name) if target.is_tracked else ():
            self.record_indirect_write(target, literal)

    def record_indirect_write(self, target: Expr, name: Expr, node: ast.expr | None = None) -> None:
        """Record that `target` gets an attribute whose name is the value of `name`, or `node`."""
        scope = self.scope
        if type(name) is not ir.Const and tests_computed_name(scope.guard):
            return  # it only overwrites what is there
        pattern = indirect_writes.name_pattern(node) if node else ir.ANY_NAME
        self.indirect_writes.append(ir.IndirectWrite(target, name, pattern, scope.function))

    def _builtin(self, name: str, call: ir.Call) -> Expr | None:
        """The result of calling a builtin, or None if the name may mean something else."""
        scope, args = self.scope, call.args
        if name == "super" and scope.owner >= 0:
            return ir.Super(args[0] if args else ir.ClassRef(scope.owner))
        if name not in self.unshadowed_builtins or name == "map" or _has_key_function(name, call):
            return None
        if name in ("globals", "setattr", "exec") or (
            name in ("locals", "vars") and not args and scope.function < 0
        ):  # the checks ask whether a file uses these
            self.by_name.setdefault(name, [])
        if name == "dict" and not args:
            return ir.Dict(_keywords_as_keys(call), call.keyword_values)
        if name == "setattr" and len(args) == 3:
            target, attribute, value = args
            if type(attribute) is ir.Const:
                written = str(attribute.value)
                self.writes.append(
                    ir.Write(target, written, value, False, _NO_SPAN, scope.function, scope.guard)
                )
        return BUILTIN if name in ("len", "isinstance", "int", "str", "range", "float") else call

    def _argument(self, node: ast.expr) -> Expr:
        if type(node) is not ast.Name:
            return (
                ir.Star(self._unpacked(node.value))
                if type(node) is ast.Starred
                else self.read(node)
            )
        scope, name = self.scope, node.id
        value = (
            self._name(node)
            if name in scope.watched
            else scope.names.get(name) or self.lookup(name)
        )
        if type(value) in _MAY_BE_DICT and self._holds_dict(name):
            scope.put(name, ir.Union((value, UNKNOWN)))  # the callee may add keys
        elif type(value) in _MAY_BE_LIST:
            self.forget_length(name)
        return value

    def forget_length(self, name: str) -> None:
        """Note that the list which a name was last given may grow or shrink."""
        held = ir.unwrap(self.scope.bound.get(name) or self.lookup(name))
        if type(held) is ir.List:
            held.complete = False

    def _holds_dict(self, name: str) -> bool:
        return (
            name in self.scope.names
            and type(ir.unwrap(self.scope.bound.get(name, UNKNOWN))) is ir.Dict
        )

    def _unpacked(self, node: ast.expr) -> Expr:
        """Read the operand of `*` or `**`. That does not count as a use of a forwarded name."""
        return self.lookup(node.id) if type(node) is ast.Name else self.read(node)

    def _side_effects(self, method: ast.Attribute, call: ir.Call, node: ast.Call) -> None:
        """Record what a method such as `append` or `zero_` does to its receiver."""
        name, positional = method.attr, call.args
        if name in indirect_writes.FILLS_DICT:
            self._fill_attributes(name, call)
        if name in _ADDS_ITEM and positional:
            self.add_items(method.value, ir.List(positional[-1:]))
        elif name == "setdefault" and len(positional) == 2:
            self.add_items(method.value, ir.Dict(positional[:1], positional[1:]))
        elif name == "extend" and positional:
            self.add_items(method.value, ir.List((ir.Star(positional[0]),)))
        elif name == "update":
            keys = (*(None for _ in positional), *_keywords_as_keys(call))
            self.add_items(method.value, ir.Dict(keys, positional + call.keyword_values))
        elif name in _CHANGES_ITEMS:
            self.forget_keys(method.value)
        elif name in _WRITES_IN_PLACE or (
            name[-1] == "_" and name[0] != "_" and name not in _NOT_IN_PLACE
        ):
            callee = ir.alternatives(call.callee)[0]
            assert type(callee) is ir.Attr
            self.record_write(callee.owner, None, UNKNOWN, node)

    def _fill_attributes(self, name: str, call: ir.Call) -> None:
        """Record a call such as `self.__dict__.update(values)`."""
        callee = ir.alternatives(call.callee)[0]
        if type(callee) is ir.Attr and (owner := indirect_writes.owner_of_dict(callee.owner)):
            if name != "update":
                self.record_indirect_write(owner, call.first_argument())
                return
            for keyword, value in (*((None, value) for value in call.args), *call.keywords()):
                key = ir.Const(keyword) if keyword else ir.Item(value, None)
                self.record_indirect_write(owner, key)

    def forget_keys(self, node: ast.expr) -> None:
        """Note that a local dictionary may have lost some keys, or a list some items."""
        if type(node) is not ast.Name:
            return
        self.forget_length(node.id)
        if self._holds_dict(node.id):
            values = ir.Subscript(self.lookup(node.id), UNKNOWN)
            self.scope.put(node.id, ir.Dict((UNKNOWN,), (values,)))

    def record_write(
        self, target: Expr, name: str | None, value: Expr, node: ast.expr, augmented: bool = False
    ) -> None:
        scope = self.scope
        self.writes.append(
            ir.Write(target, name, value, augmented, span_of(node), scope.function, scope.guard)
        )

    def _subscript(self, node: ast.Subscript) -> Expr:
        container, key = self.read(node.value), self.read(node.slice)
        if type(key) is ir.Tuple and _ends_in_ellipsis(node.slice):  # as in `tuple[int, ...]`
            key = ir.Tuple((*key.items[:-1], ir.Const(...)))
        if type(key) is not ir.Const:
            return ir.Subscript(container, key)
        identities = (id(container), id(key))
        return self._interned.get(identities) or self._interned.setdefault(
            identities, ir.Subscript(container, key)
        )

    def _slice(self, node: ast.Slice) -> Expr:
        bounds = (node.lower, node.upper, node.step)
        return ir.Slice(tuple([self.read(bound) for bound in bounds if bound]))

    def _arithmetic(self, node: ast.BinOp) -> Expr:
        left, right = self.read(node.left), self.read(node.right)
        if type(node.op) is ast.BitOr:
            if type(left) is ir.Dict or type(right) is ir.Dict:
                return ir.Dict((None, None), (left, right))
            return ir.Union((left, right)) if self.scope.function < 0 else BUILTIN  # a type alias
        if type(left) is ir.List or type(right) is ir.List:
            return ir.List((ir.Star(left), ir.Star(right)))
        return BUILTIN

    def _unary(self, node: ast.UnaryOp) -> Expr:
        self.read(node.operand)
        return BUILTIN

    def _formatted_string(self, node: ast.JoinedStr) -> Expr:
        for part in node.values:
            if type(part) is not ast.Constant:
                self.read(getattr(part, "value", part))
        return BUILTIN

    def _comparison(self, node: ast.Compare) -> Expr:
        # Asking whether an alias is None does not use what it holds.
        if not (type(node.left) is ast.Name and type(node.ops[0]) in (ast.Is, ast.IsNot)):
            self.read(node.left)
        for other in node.comparators:
            self.read(other)
        return BUILTIN

    def _boolean(self, node: ast.BoolOp) -> Expr:
        """Each operand is only evaluated if those before it have not decided the result."""
        scope = self.scope
        names, guard, probes = scope.names, scope.guard, len(self.probes)
        values = [self.read(node.values[0])]
        scope.before_operands.append(guard)
        for test, value in zip(node.values, node.values[1:], strict=False):
            if type(value) is not ast.Name and type(value) is not ast.Constant:
                if scope.names is names and (len(self.probes) > probes or _is_comparison(test)):
                    scope.names = dict(names)  # the test may narrow a name
                self.assume(test, type(node.op) is ast.And)
            values.append(self.read(value))
        if scope.names is not names:  # keep what `:=` has bound
            for key, bound in scope.names.items():
                if type(key) is str and ir.unwrap(bound) is not ir.unwrap(names.get(key, NONE)):
                    names[key] = scope.bound.get(key, bound)
        scope.names, scope.guard = names, scope.before_operands.pop()
        return ir.Union(tuple(values)) if type(node.op) is ast.Or else values[-1]

    def _conditional(self, node: ast.IfExp) -> Expr:
        self.read(node.test)
        branches = (
            self._read_assuming(node.test, True, node.body),
            self._read_assuming(node.test, False, node.orelse),
        )
        return ir.Union(branches)

    def _read_assuming(self, test: ast.expr, holds: bool, node: ast.expr) -> ir.When:
        scope = self.scope
        names, guard, walruses = scope.names, scope.guard, len(scope.walruses)
        scope.names = dict(names)
        self.assume(test, holds)
        value = ir.When(self.read(node), scope.guard)
        scope.names, scope.guard = names, guard
        self._keep_walruses(walruses)
        return value

    def _keep_walruses(self, start: int) -> None:
        """Keep what `:=` has bound, after a part of an expression that may not have run.

        The code that follows usually knows that it has run, so the old value counts as unknown.
        """
        scope = self.scope
        for name, value in dict(scope.walruses[start:]).items():
            scope.bound[name] = value
            scope.put(name, ir.Union((value, UNKNOWN)) if name in scope.names else value)

    def record_rebindings(self, keys: Iterable[str | int], before: Names, loop: ir.Loop) -> None:
        """Record the values from before a loop that only its first turn is sure to see."""
        for key in keys:
            first = before.get(key)
            if first is None and type(key) is str:  # a read took it for a name of an outer scope
                first = self._outer_name(key)
            if first is not None and type(first) not in (ir.Const, ir.Opaque, ir.Builtin):
                self.rebindings.append(ir.Rebinding(first, loop))

    def _outer_name(self, name: str) -> Expr | None:
        return (
            self.scope.outer.get(name) or self.fixed_globals.get(name) or self._interned.get(name)
        )

    def _list(self, node: ast.List | ast.Set) -> Expr:
        return ir.List(tuple(map(self.read, node.elts)), type(node) is ast.List)

    def _dict(self, node: ast.Dict) -> Expr:
        keys = tuple([self.read(key) if key else None for key in node.keys])
        return ir.Dict(keys, tuple(map(self.read, node.values)))

    def _comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
    ) -> Expr:
        scope = self.scope
        before = scope.names, scope.bound, scope.guard, scope.loops
        scope.names, scope.bound = dict(scope.names), {}
        loop, walruses = ir.Loop(node.lineno, node.end_lineno or 0), len(scope.walruses)
        scope.loops = (*scope.loops, loop)
        for clause in node.generators:
            self.assign(clause.target, ir.Item(self.read(clause.iter), None))
            for test in clause.ifs:
                self.read(test)
                self.assume(test, True)
        result: Expr
        if isinstance(node, ast.DictComp):
            result = ir.Dict((self.read(node.key),), (self.read(node.value),))
        else:
            result = ir.List((self.read(node.elt),))
        scope.names, scope.bound, scope.guard, scope.loops = before
        self.record_rebindings(dict(scope.walruses[walruses:]), scope.names, loop)
        self._keep_walruses(walruses)
        return result

    def _walrus(self, node: ast.NamedExpr) -> Expr:
        value = self.read(node.value)
        self.assign(node.target, value)
        self.scope.walruses.append((node.target.id, value))
        return value

    def _yield(self, node: ast.Yield | ast.YieldFrom) -> Expr:
        value = self.read(node.value) if node.value else NONE
        self.scope.yields.append(value if type(node) is ast.Yield else ir.Star(value))
        return UNKNOWN

    def _read_children(self, node: ast.AST) -> Expr:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.read(child)
        return BUILTIN


def _ends_in_ellipsis(node: ast.expr) -> bool:
    last = node.elts[-1] if type(node) is ast.Tuple and node.elts else None
    return type(last) is ast.Constant and last.value is ...


def _has_key_function(name: str, call: ir.Call) -> bool:
    """Whether a builtin calls one of its arguments, as `map` does too."""
    return name in ("sorted", "min", "max") and "key" in call.keyword_names


def _is_comparison(test: ast.expr) -> bool:
    """Whether a test may compare a name with a string."""
    if type(test) is ast.Compare:
        return type(test.left) is ast.Name and type(test.ops[0]) in (ast.Eq, ast.NotEq)
    return type(test) is ast.BoolOp or type(test) is ast.UnaryOp


def _is_relay(call: ir.Call) -> bool:
    """Whether the callee is a parameter, comes from `getattr`, or is a function like `submit`."""
    for callee in ir.alternatives(call.callee):
        if type(callee) is ir.Param or (
            type(callee) is ir.Call and ir.last_name(callee.callee) == "getattr"
        ):
            return True
    return ir.last_name(call.callee) in ("submit", "to_thread", "run_in_executor")


def _keywords_as_keys(call: ir.Call) -> tuple[Expr | None, ...]:
    return tuple(ir.Const(name) if name else None for name in call.keyword_names)
