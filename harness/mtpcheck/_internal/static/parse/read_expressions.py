"""Turns the expressions of a file into the index's, noting each call on the way."""

import ast
import builtins
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Final, TypeAlias

from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import conjuncts, fact, platforms_where
from mtpcheck._internal.static.parse.ir import NONE, PLAIN, UNKNOWN, Expr, Guard, Span
from mtpcheck._internal.static.parse.platforms import ALL

# What each local name holds. An attribute that was narrowed or set is filed under its `id`.
Names: TypeAlias = dict[str | int, Expr]

_BUILTINS: Final = frozenset(dir(builtins))
_ADDS_ITEM: Final = frozenset({"append", "appendleft", "add", "insert", "put", "put_nowait"})
_CHANGES_ITEMS: Final = frozenset({"extend", "update", "setdefault", "pop", "popitem", "clear"})
_IN_PLACE: Final = frozenset({"fill", "set_value", "sort"})
_HAS_EFFECT: Final = _ADDS_ITEM | _CHANGES_ITEMS | _IN_PLACE
_MAY_BE_DICT: Final = (ir.DICT, ir.UNION, ir.TYPED)
_HARMLESS: Final = frozenset({"requires_grad_", "share_memory_"})


@dataclass(slots=True)
class Scope:
    """The state of the function, class body or module that is being read."""

    names: Names
    function: int = -1
    owner: int = -1  # the class that `super()` refers to
    in_class_body: bool = False
    guard: Guard = None
    loops: tuple[tuple[int, int], ...] = ()
    outer: dict[str | int, Expr] = field(default_factory=dict)  # names of enclosing functions
    bound: Names = field(default_factory=dict)  # the last binding of each name, on any path
    declared_global: set[str] = field(default_factory=set)
    watched: set[str] = field(default_factory=set)  # names whose reads matter
    forwarded: set[str] = field(default_factory=set)
    returns: list[tuple[Expr, Guard]] = field(default_factory=list)
    yields: list[Expr] = field(default_factory=list)
    reads: dict[str, tuple[int, Guard]] = field(default_factory=dict)
    pending: list[Callable[[Names], None]] = field(default_factory=list)  # bodies to read later
    touched: list[str | int] = field(default_factory=list)  # each key that was put into `names`

    def put(self, key: str | int, value: Expr) -> None:
        self.names[key] = value
        self.touched.append(key)


def span_of(node: ast.expr | ast.stmt) -> Span:
    return (node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0)


class ExpressionReader:
    """The lower half of the one pass over a file. `FileReader` adds statements."""

    def __init__(self) -> None:
        self.scope = Scope({})
        self.fixed_globals: dict[str, Expr] = {}  # imports and definitions, once all are known
        self.sure_builtins: frozenset[str] = frozenset()
        self.sites: list[tuple[Any, ...]] = []
        self.writes: list[tuple[Any, ...]] = []
        self.reads: list[tuple[Any, ...]] = []
        self.builtin_calls = 0
        self.class_names: list[str] = []
        self.by_name: dict[str, list[int]] = {}
        self._shared: dict[object, Expr] = {}
        self._handlers: dict[type, Callable[[Any], Expr]] = {
            ast.Name: self._name,
            ast.Attribute: self._attribute,
            ast.Constant: self._constant,
            ast.Call: self.call,
            ast.Subscript: self._subscript,
            ast.BinOp: self._arithmetic,
            ast.Compare: self._comparison,
            ast.BoolOp: self._boolean,
            ast.IfExp: self._choice,
            ast.Tuple: lambda node: (ir.TUPLE, tuple(map(self.read, node.elts))),
            ast.List: self._list,
            ast.Set: self._list,
            ast.Dict: self._dict,
            ast.ListComp: self._comprehension,
            ast.SetComp: self._comprehension,
            ast.GeneratorExp: self._comprehension,
            ast.DictComp: self._comprehension,
            ast.Starred: lambda node: (ir.STAR, self.read(node.value)),
            ast.Await: lambda node: self.read(node.value),
            ast.NamedExpr: self._walrus,
            ast.Yield: self._yield,
            ast.YieldFrom: self._yield,
            ast.Lambda: self.define,
            ast.UnaryOp: self._unary,
            ast.Slice: self._slice,
            ast.JoinedStr: self._text,
        }

    def assign(self, target: ast.expr, value: Expr) -> None:
        raise NotImplementedError

    def define(self, node: ast.Lambda) -> Expr:
        raise NotImplementedError

    def add_items(self, container: ast.expr, items: Expr) -> None:
        raise NotImplementedError

    def read(self, node: ast.expr) -> Expr:
        if type(node) is ast.Name and node.id not in self.scope.watched:  # half of all nodes
            return self.scope.names.get(node.id) or self.lookup(node.id)
        return self._handlers.get(type(node), self._other)(node)

    def all_globals_known(self, names: Names, rebound: set[str], star_imports: bool) -> None:
        """From here on an import or a definition stands for itself, which saves a look-up."""
        for name, value in names.items():
            root = value[1] if value[0] == ir.ATTR else value
            if root[0] in (ir.IMPORT, ir.FUNC, ir.CLASS) and name not in rebound:
                self.fixed_globals[str(name)] = value
        if not star_imports:
            self.sure_builtins = _BUILTINS.difference(names, rebound)

    def lookup(self, name: str) -> Expr:
        scope = self.scope
        value = scope.names.get(name) or scope.outer.get(name) or self.fixed_globals.get(name)
        if value is None:
            value = self._shared.get(name) or self._shared.setdefault(name, (ir.GLOBAL, name))
        return value

    def member(self, owner: Expr, name: str) -> Expr:
        """`owner.name`. It is the same tuple each time, so it is inferred only once."""
        key = (id(owner), name)
        return self._shared.get(key) or self._shared.setdefault(key, (ir.ATTR, owner, name))

    def annotation(self, node: ast.expr) -> Expr:
        if type(node) is ast.Name:
            return self.lookup(node.id)
        if type(node) is ast.Attribute:
            return self.member(self.annotation(node.value), node.attr)
        if type(node) is ast.Subscript:
            generic = self.annotation(node.value)
            if ir.last_name(generic) == "Literal":
                return PLAIN
            return (ir.INDEX, generic, self.annotation(node.slice))
        if type(node) is ast.BinOp:
            return (ir.UNION, (self.annotation(node.left), self.annotation(node.right)))
        if type(node) is ast.Tuple:
            return (ir.TUPLE, tuple(map(self.annotation, node.elts)))
        if type(node) is not ast.Constant:
            return UNKNOWN
        if not isinstance(node.value, str):
            return (ir.CONST, node.value)
        try:
            return self.annotation(ast.parse(node.value.strip(), mode="eval").body)
        except (SyntaxError, ValueError):
            return UNKNOWN

    def assume(self, test: ast.expr, holds: bool, *, shown: bool = True) -> None:
        """Go on as if a test, which has been read already, had this outcome."""
        scope, facts, instances = self.scope, [], []
        for part, outcome in conjuncts(test, holds):
            if (
                type(part) is ast.Call
                and len(part.args) == 2
                and (instance := self._narrow(part, outcome))
            ):
                instances.append(instance)
            if known := fact(part, outcome):
                facts.append(known)
                if type(part) is ast.Compare and known[2] and len(known[1]) == 1:
                    self._pin(part)
        platforms = platforms_where(test, holds) & (scope.guard[1] if scope.guard else ALL)
        span = span_of(test) if shown else None
        scope.guard = (scope.guard, platforms, span, holds, tuple(facts), tuple(instances))

    def _pin(self, test: ast.Compare) -> None:
        name, text = test.left, test.comparators[0]
        if (
            type(name) is ast.Name
            and type(text) is ast.Constant
            and type(text.value) is str
            and type(test.ops[0]) in (ast.Eq, ast.NotEq)
            and name.id in self.scope.names
        ):
            self.scope.put(name.id, (ir.LATEST, self.lookup(name.id), self._constant(text)))

    def _narrow(self, test: ast.Call, holds: bool) -> tuple[Expr, Expr, bool] | None:
        if type(test.func) is not ast.Name or test.func.id != "isinstance":
            return None
        subject = test.args[0]
        value, classes = self.peek(subject), self.annotation(test.args[1])
        if type(subject) is ast.Name:
            self.scope.put(subject.id, (ir.NARROW, value, classes, holds))
        elif type(subject) is ast.Attribute:
            key = id(self.member(self.peek(subject.value), subject.attr))
            self.scope.put(key, (ir.NARROW, value, classes, holds))
        return value, classes, holds

    def peek(self, node: ast.expr) -> Expr:
        """A dotted name's value, without noting that it was read."""
        if type(node) is ast.Name:
            return self.lookup(node.id)
        if type(node) is ast.Attribute:
            plain = self.member(self.peek(node.value), node.attr)
            return self.scope.names.get(id(plain), plain)
        return UNKNOWN

    def _name(self, node: ast.Name, used_field: str | None = None) -> Expr:
        scope, name = self.scope, node.id
        value = scope.names.get(name) or self.lookup(name)
        if name in scope.watched:
            scope.forwarded.discard(name)
            self.reads.append((name, value, used_field, node.lineno, scope.function, scope.guard))
        return value

    def _attribute(self, node: ast.Attribute) -> Expr:
        inner, scope = node.value, self.scope
        owner = self._name(inner, node.attr) if type(inner) is ast.Name else self.read(inner)
        if owner[0] == ir.SELF and node.attr not in scope.reads:
            scope.reads[node.attr] = (node.lineno, scope.guard)
        plain = self._shared.get((id(owner), node.attr)) or self.member(owner, node.attr)
        return scope.names.get(id(plain), plain)

    def _constant(self, node: ast.Constant) -> Expr:
        value = node.value
        if value is None:
            return NONE
        if type(value) in (int, bool) or (type(value) is str and len(value) < 2000):
            key = (type(value), value)
            return self._shared.get(key) or self._shared.setdefault(key, (ir.CONST, value))
        return PLAIN

    def call(self, node: ast.Call, unpacked: int = 0) -> Expr:
        function, scope = node.func, self.scope
        callee = (
            self._attribute(function) if type(function) is ast.Attribute else self.read(function)
        )
        positional = tuple(map(self._argument, node.args))
        names: tuple[str | None, ...] = ()
        values: tuple[Expr, ...] = ()
        if node.keywords:
            names = tuple([item.arg for item in node.keywords])
            values = tuple(map(self._keyword, node.keywords))
        call = (ir.CALL, callee, positional, names, values)
        name = ""
        if type(function) is ast.Attribute:
            name = function.attr
            if name in _HAS_EFFECT or name[-1] == "_":
                self._side_effects(function, call, node)
        elif type(function) is ast.Name:
            name = callee[2] if callee[0] == ir.ATTR else function.id
            if callee[0] == ir.GLOBAL and (builtin := self._builtin(name, call)):
                self.builtin_calls += 1
                return builtin
            if callee[0] == ir.CLS:
                name = self.class_names[callee[1]]
        if "out" in names:
            self.note_write(values[names.index("out")], None, UNKNOWN, node)
        self.by_name.setdefault(name, []).append(len(self.sites))
        self.sites.append((call, span_of(node), scope.function, scope.guard, scope.loops, unpacked))
        return call

    def _builtin(self, name: str, call: Expr) -> Expr | None:
        """The result of calling a builtin, or None if the name may mean something else."""
        positional = call[2]
        if name == "super" and self.scope.owner >= 0:
            return (ir.SUPER, positional[0] if positional else (ir.CLASS, self.scope.owner))
        if name not in self.sure_builtins:
            return None
        if name in ("globals", "setattr"):
            self.by_name.setdefault(name, [])
        if name == "dict" and not positional:
            return (ir.DICT, tuple(key and (ir.CONST, key) for key in call[3]), call[4])
        if name == "setattr" and len(positional) == 3 and positional[1][0] == ir.CONST:
            scope = self.scope
            place = (scope.function, scope.guard)
            self.writes.append(
                (positional[0], str(positional[1][1]), positional[2], False, (0, 0, 0, 0), *place)
            )
        return PLAIN if name in ("len", "isinstance", "int", "str", "range", "float") else call

    def _argument(self, node: ast.expr) -> Expr:
        if type(node) is ast.Starred:
            return (ir.STAR, self._passed_on(node.value))
        value = self.read(node)
        if value[0] in _MAY_BE_DICT and type(node) is ast.Name and self._holds_dict(node.id):
            self.scope.put(node.id, (ir.UNION, (value, UNKNOWN)))  # it may gain keys there
        return value

    def _holds_dict(self, name: str) -> bool:
        return (
            name in self.scope.names and ir.bare(self.scope.bound.get(name, UNKNOWN))[0] == ir.DICT
        )

    def _keyword(self, item: ast.keyword) -> Expr:
        return self._argument(item.value) if item.arg else self._passed_on(item.value)

    def _passed_on(self, node: ast.expr) -> Expr:
        return self.lookup(node.id) if type(node) is ast.Name else self.read(node)

    def _side_effects(self, method: ast.Attribute, call: Expr, node: ast.Call) -> None:
        name, positional = method.attr, call[2]
        if name in _ADDS_ITEM and positional:
            self.add_items(method.value, (ir.LIST, positional[-1:]))
        elif name == "setdefault" and len(positional) == 2:
            self.add_items(method.value, (ir.DICT, positional[:1], positional[1:]))
        elif name == "extend" and positional:
            self.add_items(method.value, (ir.LIST, ((ir.STAR, positional[0]),)))
        elif name == "update":
            keys = tuple(key and (ir.CONST, key) for key in call[3])
            items = (ir.DICT, (None,) * len(positional) + keys, positional + call[4])
            self.add_items(method.value, items)
        elif name in _CHANGES_ITEMS:
            self.forget_keys(method.value)
        elif name in _IN_PLACE or (name[-1] == "_" and name[0] != "_" and name not in _HARMLESS):
            self.note_write(ir.bare(call[1])[1], None, UNKNOWN, node)

    def forget_keys(self, node: ast.expr) -> None:
        if type(node) is ast.Name and self._holds_dict(node.id):
            values = (ir.INDEX, self.lookup(node.id), UNKNOWN)
            self.scope.put(node.id, (ir.DICT, (UNKNOWN,), (values,)))

    def note_write(
        self, target: Expr, name: str | None, value: Expr, node: ast.expr, augmented: bool = False
    ) -> None:
        scope = self.scope
        self.writes.append(
            (target, name, value, augmented, span_of(node), scope.function, scope.guard)
        )

    def _subscript(self, node: ast.Subscript) -> Expr:
        container, key = self.read(node.value), self.read(node.slice)
        if key[0] != ir.CONST:
            return (ir.INDEX, container, key)
        same = (id(container), id(key))
        return self._shared.get(same) or self._shared.setdefault(same, (ir.INDEX, container, key))

    def _slice(self, node: ast.Slice) -> Expr:
        bounds = (node.lower, node.upper, node.step)
        return (ir.SLICE, tuple([self.read(bound) for bound in bounds if bound]))

    def _arithmetic(self, node: ast.BinOp) -> Expr:
        left, right = self.read(node.left), self.read(node.right)
        if type(node.op) is ast.BitOr:
            if left[0] == ir.DICT or right[0] == ir.DICT:
                return (ir.DICT, (None, None), (left, right))
            return (ir.UNION, (left, right)) if self.scope.function < 0 else PLAIN  # a type alias
        if left[0] == ir.LIST or right[0] == ir.LIST:
            return (ir.LIST, ((ir.STAR, left), (ir.STAR, right)))
        return PLAIN

    def _unary(self, node: ast.UnaryOp) -> Expr:
        self.read(node.operand)
        return PLAIN

    def _text(self, node: ast.JoinedStr) -> Expr:
        for part in node.values:
            if type(part) is not ast.Constant:
                self.read(getattr(part, "value", part))
        return PLAIN

    def _comparison(self, node: ast.Compare) -> Expr:
        # Asking whether an alias is None does not use what it holds.
        if not (type(node.left) is ast.Name and type(node.ops[0]) in (ast.Is, ast.IsNot)):
            self.read(node.left)
        for other in node.comparators:
            self.read(other)
        return PLAIN

    def _boolean(self, node: ast.BoolOp) -> Expr:
        values = [self.read(node.values[0])]
        for test, value in zip(node.values, node.values[1:], strict=False):
            if type(value) is ast.Call and type(test) is ast.Call:
                values.append(self._under(test, type(node.op) is ast.And, value)[1])
            else:
                values.append(self.read(value))
        return (ir.UNION, tuple(values)) if type(node.op) is ast.Or else values[-1]

    def _choice(self, node: ast.IfExp) -> Expr:
        self.read(node.test)
        branches = (
            self._under(node.test, True, node.body),
            self._under(node.test, False, node.orelse),
        )
        return (ir.UNION, branches)

    def _under(self, test: ast.expr, holds: bool, node: ast.expr) -> Expr:
        scope = self.scope
        names, guard = scope.names, scope.guard
        scope.names = dict(names)
        self.assume(test, holds)
        value = (ir.WHEN, self.read(node), scope.guard)
        scope.names, scope.guard = names, guard
        return value

    def _list(self, node: ast.List | ast.Set) -> Expr:
        return (ir.LIST, tuple(map(self.read, node.elts)), type(node) is ast.List)

    def _dict(self, node: ast.Dict) -> Expr:
        keys = tuple([key and self.read(key) for key in node.keys])
        return (ir.DICT, keys, tuple(map(self.read, node.values)))

    def _comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
    ) -> Expr:
        scope = self.scope
        before = scope.names, scope.bound, scope.guard, scope.loops
        scope.names, scope.bound = dict(scope.names), {}
        scope.loops = (*scope.loops, (node.lineno, node.end_lineno or 0))
        for clause in node.generators:
            self.assign(clause.target, (ir.ITEM, self.read(clause.iter), None))
            for test in clause.ifs:
                self.read(test)
                self.assume(test, True)
        result: Expr
        if isinstance(node, ast.DictComp):
            result = (ir.DICT, (self.read(node.key),), (self.read(node.value),))
        else:
            result = (ir.LIST, (self.read(node.elt),))
        scope.names, scope.bound, scope.guard, scope.loops = before
        return result

    def _walrus(self, node: ast.NamedExpr) -> Expr:
        value = self.read(node.value)
        self.assign(node.target, value)
        return value

    def _yield(self, node: ast.Yield | ast.YieldFrom) -> Expr:
        value = self.read(node.value) if node.value else NONE
        self.scope.yields.append(value if type(node) is ast.Yield else (ir.STAR, value))
        return UNKNOWN

    def _other(self, node: ast.AST) -> Expr:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.read(child)
        return PLAIN
