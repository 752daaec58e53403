"""Follows the statements of one body, and tracks what each name holds on each path.

Every branch works on its own copy of the names. Where the branches meet, a name that differs
between them becomes a `Union` of `When`s, so each value remembers the guard that led to it.
"""

import ast
from collections.abc import Callable
from typing import Any, Final, TypeAlias

from mtpcheck._internal.static.parse import indirect_writes, ir
from mtpcheck._internal.static.parse.conditions import CATCHES, final_name, platforms_of
from mtpcheck._internal.static.parse.ir import BUILTIN, NONE, UNKNOWN, Expr, Guard
from mtpcheck._internal.static.parse.read_expressions import ExpressionReader, Names

#: Among a file's stored keys, this says that it may change a module through `sys.modules`.
SYS_MODULES: Final = "<sys.modules>"
_COPY_FUNCTIONS: Final = ("copy", "replace", "_replace")


# The reader's names and guard at the end of one branch.
_Path: TypeAlias = tuple[Names, Guard]
# Its names and guard just before control flow splits, and the length of `Scope.touched` then.
_Fork: TypeAlias = tuple[Names, Guard, int]


class StatementReader(ExpressionReader):
    """The part of the reader that handles statements.

    A statement's handler returns True if control never reaches the next statement.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stores: list[dict[str, list[ir.Store]]] = []
        self.aliases: list[ir.NameAlias] = []
        self.unpackings: list[ir.Unpacking] = []
        self.nonlocals: set[str] = set()  # the names in the file's `nonlocal` statements
        self.stored_keys: set[str] = set()
        self.star_imports: list[ir.Import] = []
        self.global_assignments: dict[str, list[Expr]] = {}  # what functions put into globals
        self.fields: list[ir.Field] = []  # of the class whose body is being read
        self.statements: dict[type, Callable[[Any], object]] = {
            ast.Expr: self._expression,
            ast.Assign: self._assignment,
            ast.AnnAssign: self._annotated,
            ast.AugAssign: self._augmented,
            ast.Return: self._return,
            ast.Raise: self._raise,
            ast.Break: lambda node: True,
            ast.Continue: lambda node: True,
            ast.Assert: self._assert,
            ast.If: self._if,
            ast.For: self._loop,
            ast.AsyncFor: self._loop,
            ast.While: self._loop,
            ast.With: self._with,
            ast.AsyncWith: self._with,
            ast.Try: self._try,
            ast.TryStar: self._try,
            ast.Match: self._match,
            ast.Import: self._import,
            ast.ImportFrom: self._import_from,
            ast.Global: lambda node: self.scope.declared_global.update(node.names),
            ast.Delete: self._delete,
        }

    def block(self, body: list[ast.stmt]) -> bool:
        """Read some statements. Returns True if control never falls out of their end."""
        ended = False
        for node in body:
            handler = self.statements.get(type(node))
            if handler is not None and handler(node) and not ended:
                ended = True
                if node is not body[-1]:
                    # What follows is dead code, which runs on no platform.
                    self.scope.guard = ir.Condition(self.scope.guard, platforms=0)
        return ended

    def bind(self, name: str, value: Expr) -> None:
        scope = self.scope
        if name in scope.declared_global:
            self.global_assignments.setdefault(name, []).append(ir.When(value, scope.guard))
        if name in self.nonlocals:
            value = ir.Union((value, UNKNOWN))  # an inner function may bind it again
        scope.bound[name] = scope.names[name] = value
        scope.touched.append(name)
        scope.forwarded.discard(name)

    def assign(self, target: ast.expr, value: Expr) -> None:
        if type(target) is ast.Name:
            self.bind(target.id, value)
        elif type(target) is ast.Attribute:
            self._set_attribute(target, value)
        elif type(target) is ast.Subscript:
            container, key = self.read(target.value), self.read(target.slice)
            self.record_write(container, None, key, target)
            if type(key) is ir.Slice:
                self.forget_keys(target.value)
            else:
                self.add_items(target.value, ir.Dict((key,), (value,)))
            if owner := indirect_writes.owner_of_dict(container):
                self.record_indirect_write(owner, key, target.slice)
            elif ir.last_name(container) == "modules":  # `sys.modules[name] = replacement`
                self.stored_keys.add(SYS_MODULES)
            elif type(key) is ir.Const and type(key.value) is str:
                self.stored_keys.add(key.value)
        elif isinstance(target, (ast.Tuple, ast.List)):
            starred = any(type(part) is ast.Starred for part in target.elts)
            items = value.items if type(value) is ir.Tuple else ()
            paired = len(items) == len(target.elts) and not starred
            if not paired and value is not UNKNOWN and value is not BUILTIN:
                self._record_unpacking(target, value)
            for position, part in enumerate(target.elts):
                if paired:
                    self.assign(part, items[position])
                else:
                    self.assign(part, ir.Item(value, None if starred else position))
        elif type(target) is ast.Starred:
            self.assign(target.value, ir.List((value,)))

    def _record_unpacking(self, target: ast.Tuple | ast.List, value: Expr) -> None:
        scope = self.scope
        awaited = bool(self.awaited) and id(ir.alternatives(value)[0]) in self.awaited
        place = (target.lineno, scope.function, scope.guard)
        self.unpackings.append(ir.Unpacking(value, _count_names(target), awaited, *place))

    def _record_reads_in(self, node: ast.expr) -> None:
        """Record the attributes that are read on the way to the target of an assignment."""
        if type(node) is ast.Attribute:
            self._record_reads_in(node.value)
            if type(attribute := self.peek(node)) is ir.Attr:
                self.record_read(attribute, node.end_lineno or 0)

    def _set_attribute(self, target: ast.Attribute, value: Expr, augmented: bool = False) -> None:
        scope = self.scope
        owner = self.peek(target.value)
        if owner is UNKNOWN:
            owner = self.read(target.value)
        elif not augmented:
            self._record_reads_in(target.value)
        if target.attr == "__dict__":
            self.record_indirect_write(owner, ir.Item(value, None))
        if isinstance(owner, (ir.SelfRef, ir.ClsRef)):
            store = ir.Store(value, scope.function, target.lineno, scope.guard, augmented)
            self.stores[owner.number].setdefault(target.attr, []).append(store)
        else:
            self.record_write(owner, target.attr, value, target, augmented)
        attribute = self.member(owner, target.attr)
        if value is NONE:
            scope.names.pop(id(attribute), None)  # a placeholder, which a later call may fill
        elif not augmented:
            calls_before = len(self.raw_sites) - scope.first_site
            scope.put(id(attribute), ir.Latest(attribute, value, calls_before))

    def add_items(self, container: ast.expr, items: Expr) -> None:
        """Record that a container gains the items of a `List` or `Dict`."""
        scope = self.scope
        if type(container) is ast.Subscript:
            self.add_items(container.value, ir.Dict((UNKNOWN,), (items,)))
        elif type(container) is ast.Attribute:
            owner = self.peek(container.value)
            if isinstance(owner, (ir.SelfRef, ir.ClsRef, ir.ClassRef)):
                store = ir.Store(items, scope.function, container.lineno, scope.guard, True)
                self.stores[owner.number].setdefault(container.attr, []).append(store)
                scope.names.pop(id(self.member(owner, container.attr)), None)
        elif type(container) is ast.Name:
            name, held = container.id, self.lookup(container.id)
            if type(held) is ir.Global:
                self.global_assignments.setdefault(name, []).append(items)
            elif name in scope.names and (grown := _with_items(held, scope.bound.get(name), items)):
                scope.put(name, grown)
            elif name not in scope.names:  # a variable of an enclosing function
                _mark_incomplete(held)

    def _assignment(self, node: ast.Assign) -> None:
        first, source = node.targets[0], node.value
        if type(source) is ast.Call and isinstance(first, (ast.Tuple, ast.List)):
            value = self.call(source, _count_names(first))
        elif type(source) is ast.Await and isinstance(first, (ast.Tuple, ast.List)):
            value = self.await_(source, _count_names(first))
        else:
            value = self.read(source)
        if type(source) is ast.Name or len(node.targets) > 1:
            _mark_incomplete(value)
        for target in node.targets:
            self.assign(target, value)
            if type(source) is ast.Name or type(source) is ast.Call:
                self._record_alias(target, source, value)

    def _record_alias(self, target: ast.expr, source: ast.expr, value: Expr) -> None:
        """Record `target = source` if it gives an object, or a shallow copy, a second name."""
        scope = self.scope
        if type(source) is ast.Call and final_name(source.func) in _COPY_FUNCTIONS:
            source = source.args[0] if source.args else getattr(source.func, "value", source)
        if type(source) is not ast.Name or scope.function < 0 or not value.is_tracked:
            return
        if type(target) is ast.Name:
            name = target.id
        elif type(target) is ast.Attribute and type(target.value) is ast.Name:
            name = f"{target.value.id}.{target.attr}"
        else:
            return
        scope.watched.update((name, source.id))
        self.aliases.append(
            ir.NameAlias(name, source.id, value, target.lineno, scope.function, scope.guard)
        )

    def _annotated(self, node: ast.AnnAssign) -> None:
        annotation = self.annotation(node.annotation)
        value = self.read(node.value) if node.value else None
        if self.scope.in_class_body and type(node.target) is ast.Name:
            self.fields.append(ir.Field(node.target.id, annotation, value))
        if value is not None and ir.last_name(annotation) == "TypeAlias":
            self.assign(node.target, value)
        elif value is not None or type(node.target) is not ast.Subscript:
            self.assign(node.target, ir.Typed(value or UNKNOWN, annotation))
        if node.value and value:
            if type(node.value) is ast.Name:
                _mark_incomplete(value)
            self._record_alias(node.target, node.value, value)

    def _augmented(self, node: ast.AugAssign) -> None:
        value, target = self.read(node.value), node.target
        held = self.read(target.value if type(target) is ast.Subscript else target)
        if type(target) is ast.Attribute:
            if target.attr == "__dict__" and type(held) is ir.Attr:
                self.record_indirect_write(held.owner, ir.Item(value, None))
            self._set_attribute(target, BUILTIN, augmented=True)
            if type(held) is ir.Latest and isinstance(held.current, (ir.Tuple, ir.List)):
                self.scope.names.pop(id(held.inner), None)  # its length has changed
            return
        if type(target) is ast.Subscript:
            self.record_write(held, None, self.read(target.slice), target)
        elif type(target) is ast.Name:
            self.record_write(held, None, value, target, augmented=True)
            if self._holds_dict(target.id):
                self.add_items(target, ir.Dict((None,), (value,)))
            elif any(isinstance(part, (ir.Tuple, ir.List)) for part in ir.alternatives(held)):
                self.bind(target.id, ir.List((ir.Star(held), ir.Star(value))))
            elif type(held) is ir.Const:
                self.bind(target.id, BUILTIN)

    def _expression(self, node: ast.Expr) -> None:
        self.read(node.value)

    def _raise(self, node: ast.Raise) -> bool:
        self._read_children(node)
        return True

    def _return(self, node: ast.Return) -> bool:
        value = self.read(node.value) if node.value else NONE
        self.scope.returns.append(ir.Return(value, self.scope.guard))
        return True

    def _assert(self, node: ast.Assert) -> bool:
        self.read(node.test)
        if node.msg:
            self.read(node.msg)
        if type(node.test) in (ast.Call, ast.BoolOp) or _compares_with_string(node.test):
            self.assume(node.test, True, shown=False)
        return type(node.test) is ast.Constant and not node.test.value

    def _delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if type(target) is ast.Subscript:
                self.read(target)
                self.forget_keys(target.value)
            else:
                self._record_reads_in(target)

    def _if(self, node: ast.If) -> bool:
        scope = self.scope
        self.read(node.test)
        fork = before, guard, touched = self._fork()
        scope.names = dict(before)
        self.assume(node.test, True)
        paths = [] if self.block(node.body) else [(scope.names, scope.guard)]
        scope.names, scope.guard = before, guard
        if paths and not node.orelse and len(scope.touched) == touched:
            return False
        scope.names = dict(before)
        # After `if test: raise`, a finding need not say that the test was false.
        self.assume(
            node.test, False, shown=bool(node.orelse) or type(node.body[-1]) is not ast.Raise
        )
        if not self.block(node.orelse):
            paths.append((scope.names, scope.guard))
        return self._join(paths, fork)

    def _fork(self) -> _Fork:
        return self.scope.names, self.scope.guard, len(self.scope.touched)

    def _join(self, paths: list[_Path], fork: _Fork) -> bool:
        """Merge the paths that have come through since a fork. Returns True if there are none."""
        scope = self.scope
        before, guard, touched = fork
        if len(paths) < 2:
            scope.names, scope.guard = paths[0] if paths else (before, guard)
            return not paths
        scope.names, scope.guard = dict(before), guard
        for key in dict.fromkeys(scope.touched[touched:]):
            options = []
            for names, taken in paths:
                if key in names:
                    options.append(ir.When(names[key], taken))
            if not options:
                continue
            old = before.get(key)
            if type(key) is int:  # an attribute keeps its value on the paths that do not set it
                old = old or ir.unwrap(options[0])
                if len(options) < len(paths):
                    options.append(ir.When(old, guard))
            if old is None or not _only_narrow(options, old):
                scope.names[key] = options[0] if len(options) == 1 else ir.Union(tuple(options))
        return False

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        scope = self.scope
        source = self.read(node.test if isinstance(node, ast.While) else node.iter)
        fork = before, guard, touched = self._fork()
        loops, loop = scope.loops, ir.Loop(node.lineno, node.end_lineno or 0)
        scope.names, scope.loops = dict(before), (*loops, loop)
        if not isinstance(node, ast.While):
            self.assign(node.target, ir.Item(source, None))
        elif type(node.test) in (ast.Call, ast.BoolOp):
            self.assume(node.test, True, shown=False)
        bound, body_start = dict(scope.bound), len(scope.touched)
        self.block(node.body)
        rebound = [
            key
            for key in dict.fromkeys(scope.touched[body_start:])
            if type(key) is not str
            or scope.bound.get(key) is not bound.get(key)
            or self._holds_dict(key)
        ]
        self.record_rebindings(rebound, before, loop)
        paths = [(before, guard), (scope.names, guard)]
        # Paths that left by `break` or `continue` were dropped, but what they bound lives on.
        keys = [key for key in scope.touched[touched:] if key in scope.bound]
        if left_early := {
            key: scope.bound[key] for key in keys if scope.names.get(key) is before.get(key)
        }:
            paths.append((left_early, guard))
        scope.loops, scope.guard = loops, guard
        self._join(paths, fork)
        self.block(node.orelse)

    def _with(self, node: ast.With | ast.AsyncWith) -> bool:
        guard, expected = self.scope.guard, []
        for item in node.items:
            manager = item.context_expr
            value = self.read(manager)
            name = final_name(manager.func).lower() if type(manager) is ast.Call else ""
            if type(manager) is ast.Call and ("raises" in name or name == "suppress"):
                expected += [*manager.args, ast.Name("TypeError" if "type_error" in name else "")]
            if item.optional_vars is not None:
                self.assign(item.optional_vars, ir.Enter(value))
        if not expected:
            return self.block(node.body)
        self._assume_caught(expected)
        self.block(node.body)
        self.scope.guard = guard
        return False

    def _assume_caught(self, errors: list[ast.expr]) -> None:
        """Extend the current guard with the exceptions that the surrounding code handles."""
        classes = [cls for error in errors for cls in getattr(error, "elts", [error])]
        caught = ir.Fact(CATCHES, tuple(map(final_name, classes)), True)
        guard = self.scope.guard
        self.scope.guard = ir.Condition(guard, platforms_of(guard), facts=(caught,))

    def _try(self, node: ast.Try | ast.TryStar) -> bool:
        scope = self.scope
        fork = before, guard, touched = self._fork()
        scope.names = dict(before)
        handled = [handler for handler in node.handlers if not _only_raises(handler)]
        self._assume_caught([handler.type or ast.Name("BaseException") for handler in handled])
        ended = self.block(node.body)
        tried, scope.guard = dict(scope.names), guard
        for key in set(scope.touched[touched:]) if scope.function >= 0 else ():
            if (
                type(key) is str
                and key in before
                and tried.get(key, before[key]) is not before[key]
            ):
                tried[key] = ir.Union((before[key], tried[key]))  # it may fail before it binds
        paths = [] if self.block(node.orelse) or ended else [(scope.names, guard)]
        for handler in node.handlers:
            scope.names, scope.guard = dict(tried), guard
            if handler.name:
                caught = self.annotation(handler.type) if handler.type else UNKNOWN
                self.bind(handler.name, ir.Typed(UNKNOWN, caught))
            if not self.block(handler.body):
                paths.append((scope.names, guard))
        ended = self._join(paths, fork)
        return self.block(node.finalbody) or ended

    def _match(self, node: ast.Match) -> bool:
        scope = self.scope
        self.read(node.subject)
        fork = before, guard, _ = self._fork()
        paths = [(before, guard)]
        for case in node.cases:
            scope.names, scope.guard = dict(before), guard
            for part in ast.walk(case.pattern):
                if name := getattr(part, "name", None) or getattr(part, "rest", None):
                    self.bind(name, UNKNOWN)
            if test := _pattern_test(node.subject, case.pattern):
                self.assume(ast.copy_location(test, case.pattern), True, shown=False)
            if case.guard:
                self.read(case.guard)
                self.assume(case.guard, True)
            if not self.block(case.body):
                paths.append((scope.names, scope.guard))
        return self._join(paths, fork)

    def _import(self, node: ast.Import) -> None:
        for alias in node.names:
            dotted = alias.name if alias.asname else alias.name.partition(".")[0]
            self.bind(alias.asname or dotted, ir.Import(0, dotted))

    def _import_from(self, node: ast.ImportFrom) -> None:
        module = ir.Import(node.level, node.module or "")
        for alias in node.names:
            if alias.name == "*":
                self.star_imports.append(module)
            else:
                imported = ir.Attr(module, alias.name)
                self.bind(alias.asname or alias.name, imported)
                self.record_read(imported, alias.lineno)


def _count_names(target: ast.Tuple | ast.List) -> int:
    """See `ir.CallSite.unpacked`."""
    starred = any(type(part) is ast.Starred for part in target.elts)
    return -len(target.elts) if starred else len(target.elts)


def _only_raises(handler: ast.ExceptHandler) -> bool:
    """Whether a handler passes the failure on, as itself or as another exception, on every path."""
    return type(handler.body[-1]) is ast.Raise and not any(
        isinstance(node, (ast.Return, ast.Continue, ast.Break))
        for statement in handler.body[:-1]
        for node in ast.walk(statement)
    )


def _mark_incomplete(value: Expr) -> None:
    """Note that a list or dictionary literal may gain items in ways that are not followed."""
    for option in ir.alternatives(value):
        if type(option) is ir.Dict or type(option) is ir.List:
            option.complete = False


def _with_items(held: Expr, last_bound: Expr | None, items: Expr) -> Expr | None:
    """A local container with more items, or None if the name does not hold a container."""
    created = ir.unwrap(last_bound or held)
    if type(created) is ir.Dict and type(items) is ir.Dict:
        return _merged_dict(held, items)
    if isinstance(created, (ir.Dict, ir.List)) or (
        type(created) is ir.Call
        and ir.last_name(created.callee) in ("defaultdict", "deque", "set", "list")
    ):
        return ir.Union((held, items, BUILTIN))
    return None


def _merged_dict(held: Expr, items: ir.Dict) -> Expr:
    if type(held) is ir.Typed:
        return ir.Typed(_merged_dict(held.inner, items), held.annotation)
    if type(held) is ir.Dict:
        return ir.Dict(held.keys + items.keys, held.values + items.values, held.complete)
    return ir.Dict((None, *items.keys), (held, *items.values))


def _compares_with_string(test: ast.expr) -> bool:
    other = test.comparators[0] if type(test) is ast.Compare else None
    return type(other) is ast.Constant and type(other.value) is str


def _only_narrow(options: list[ir.When], old: Expr) -> bool:
    """Whether every option is the old value, with only the outcomes of tests added to it."""
    for option in options:
        value = option.inner
        while value is not old:
            if type(value) is ir.Narrow or (
                type(value) is ir.Latest and type(value.inner) is not ir.Attr
            ):
                value = value.inner
            else:
                return False
    return True


def _pattern_test(subject: ast.expr, pattern: ast.pattern) -> ast.expr | None:
    """The `if` test that is equivalent to a simple `case` pattern."""
    if type(pattern) is ast.MatchValue:
        return ast.Compare(subject, [ast.Eq()], [pattern.value])
    if type(pattern) is ast.MatchClass:
        return ast.Call(ast.Name("isinstance"), [subject, pattern.cls], [])
    return None
