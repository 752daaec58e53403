"""Follows the statements of one body, keeping track of what each name holds on each path."""

import ast
from collections.abc import Callable
from typing import Any, Final

from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import CATCHES, final_name, platforms_of
from mtpcheck._internal.static.parse.ir import NONE, PLAIN, UNKNOWN, Expr, Guard
from mtpcheck._internal.static.parse.read_expressions import ExpressionReader, Names

_Start = tuple[Names, Guard, int]  # before some paths part: names, guard and names touched

_COPIES: Final = ("copy", "replace", "_replace")


class StatementReader(ExpressionReader):
    """A handler returns True if its statement never lets the next one run."""

    def __init__(self) -> None:
        super().__init__()
        self.stores: list[dict[str, list[tuple[Any, ...]]]] = []
        self.keeps: list[tuple[Any, ...]] = []
        self.star_imports: list[Expr] = []
        self.late_globals: dict[str, list[Expr]] = {}  # what functions put into globals
        self.fields: list[tuple[str, Expr, Expr | None]] = []
        self.statements: dict[type, Callable[[Any], object]] = {
            ast.Expr: lambda node: self.read(node.value) is None,
            ast.Assign: self._assignment,
            ast.AnnAssign: self._annotated,
            ast.AugAssign: self._augmented,
            ast.Return: self._return,
            ast.Raise: lambda node: self._other(node) is not None,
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
        ended = False
        for node in body:
            handler = self.statements.get(type(node))
            if handler is not None and handler(node) and not ended:
                ended = True
                if node is not body[-1]:
                    self.scope.guard = (self.scope.guard, 0, None, True, (), ())  # dead code
        return ended

    def bind(self, name: str, value: Expr) -> None:
        scope = self.scope
        if name in scope.declared_global:
            self.late_globals.setdefault(name, []).append((ir.WHEN, value, scope.guard))
        scope.bound[name] = value
        scope.put(name, value)
        scope.forwarded.discard(name)

    def assign(self, target: ast.expr, value: Expr) -> None:
        if type(target) is ast.Name:
            self.bind(target.id, value)
        elif type(target) is ast.Attribute:
            self._set_attribute(target, value)
        elif type(target) is ast.Subscript:
            container, key = self.read(target.value), self.read(target.slice)
            self.note_write(container, None, key, target)
            if key[0] != ir.SLICE:
                self.add_items(target.value, (ir.DICT, (key,), (value,)))
        elif isinstance(target, ast.Tuple | ast.List):
            starred = any(type(part) is ast.Starred for part in target.elts)
            paired = value[0] == ir.TUPLE and len(value[1]) == len(target.elts) and not starred
            for place, part in enumerate(target.elts):
                item = (ir.ITEM, value, None if starred else place)
                self.assign(part, value[1][place] if paired else item)
        elif type(target) is ast.Starred:
            self.assign(target.value, (ir.LIST, (value,)))

    def _set_attribute(self, target: ast.Attribute, value: Expr, augmented: bool = False) -> None:
        scope = self.scope
        owner = self.peek(target.value)
        if owner is UNKNOWN:
            owner = self.read(target.value)
        if owner[0] in (ir.SELF, ir.CLS):
            store = (value, scope.function, target.lineno, scope.guard, augmented)
            self.stores[owner[1]].setdefault(target.attr, []).append(store)
        else:
            self.note_write(owner, target.attr, value, target, augmented)
        plain = self.member(owner, target.attr)
        if value is NONE:
            scope.names.pop(id(plain), None)  # a placeholder, which some call will fill
        elif not augmented:
            scope.put(id(plain), (ir.LATEST, plain, value))

    def add_items(self, container: ast.expr, items: Expr) -> None:
        scope = self.scope
        if type(container) is ast.Subscript:
            self.add_items(container.value, (ir.DICT, (UNKNOWN,), (items,)))
        elif type(container) is ast.Attribute:
            owner = self.peek(container.value)
            if owner[0] in (ir.SELF, ir.CLS, ir.CLASS):
                store = (items, scope.function, container.lineno, scope.guard, True)
                self.stores[owner[1]].setdefault(container.attr, []).append(store)
                scope.names.pop(id(self.member(owner, container.attr)), None)
        elif type(container) is ast.Name:
            name, held = container.id, self.lookup(container.id)
            if held[0] == ir.GLOBAL:
                self.late_globals.setdefault(name, []).append(items)
            elif name in scope.names and (grown := _grown(held, scope.bound.get(name), items)):
                scope.put(name, grown)

    def _assignment(self, node: ast.Assign) -> None:
        first, source = node.targets[0], node.value
        if type(source) is ast.Call and isinstance(first, ast.Tuple | ast.List):
            starred = any(type(part) is ast.Starred for part in first.elts)
            value = self.call(source, -len(first.elts) if starred else len(first.elts))
        else:
            value = self.read(source)
        for target in node.targets:
            self.assign(target, value)
            self._note_keep(target, source, value)

    def _note_keep(self, target: ast.expr, source: ast.expr, value: Expr) -> None:
        scope = self.scope
        if type(source) is ast.Call and final_name(source.func) in _COPIES:
            source = source.args[0] if source.args else getattr(source.func, "value", source)
        if type(source) is not ast.Name or scope.function < 0 or value[0] <= ir.IMPORT:
            return
        if type(target) is ast.Name:
            name = target.id
        elif type(target) is ast.Attribute and type(target.value) is ast.Name:
            name = f"{target.value.id}.{target.attr}"
        else:
            return
        scope.watched.update((name, source.id))
        self.keeps.append((name, source.id, value, target.lineno, scope.function, scope.guard))

    def _annotated(self, node: ast.AnnAssign) -> None:
        annotation = self.annotation(node.annotation)
        value = self.read(node.value) if node.value else None
        if self.scope.in_class_body and type(node.target) is ast.Name:
            self.fields.append((node.target.id, annotation, value))
        if value is not None and ir.last_name(annotation) == "TypeAlias":
            self.assign(node.target, value)
        elif value is not None or type(node.target) is not ast.Subscript:
            self.assign(node.target, (ir.TYPED, value or UNKNOWN, annotation))
        if node.value and value:
            self._note_keep(node.target, node.value, value)

    def _augmented(self, node: ast.AugAssign) -> None:
        value, target = self.read(node.value), node.target
        held = self.read(target.value if type(target) is ast.Subscript else target)
        if type(target) is ast.Attribute:
            self._set_attribute(target, PLAIN, augmented=True)
            return
        if type(target) is ast.Subscript:
            self.note_write(held, None, self.read(target.slice), target)
        elif type(target) is ast.Name:
            self.note_write(held, None, value, target, augmented=True)
            if self._holds_dict(target.id):
                self.add_items(target, (ir.DICT, (None,), (value,)))
            elif any(part[0] in (ir.TUPLE, ir.LIST) for part in ir.alternatives(held)):
                self.bind(target.id, (ir.LIST, ((ir.STAR, held), (ir.STAR, value))))
            elif held[0] == ir.CONST:
                self.bind(target.id, PLAIN)

    def _return(self, node: ast.Return) -> bool:
        value = self.read(node.value) if node.value else NONE
        self.scope.returns.append((value, self.scope.guard))
        return True

    def _assert(self, node: ast.Assert) -> bool:
        self.read(node.test)
        if node.msg:
            self.read(node.msg)
        if type(node.test) in (ast.Call, ast.BoolOp) or _compares_text(node.test):
            self.assume(node.test, True, shown=False)
        return type(node.test) is ast.Constant and not node.test.value

    def _delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if type(target) is ast.Subscript:
                self.read(target)
                self.forget_keys(target.value)

    def _if(self, node: ast.If) -> bool:
        scope = self.scope
        self.read(node.test)
        start = before, guard, mark = self._start()
        scope.names = dict(before)
        self.assume(node.test, True)
        paths = [] if self.block(node.body) else [(scope.names, scope.guard)]
        scope.names, scope.guard = before, guard
        if paths and not node.orelse and len(scope.touched) == mark:
            return False
        scope.names = dict(before)
        # That the code did not raise is no news to a reader.
        self.assume(
            node.test, False, shown=bool(node.orelse) or type(node.body[-1]) is not ast.Raise
        )
        if not self.block(node.orelse):
            paths.append((scope.names, scope.guard))
        return self._join(paths, start)

    def _start(self) -> _Start:
        return self.scope.names, self.scope.guard, len(self.scope.touched)

    def _join(self, paths: list[tuple[Names, Guard]], start: _Start) -> bool:
        """Go on from where several paths meet."""
        scope = self.scope
        before, guard, mark = start
        if len(paths) < 2:
            scope.names, scope.guard = paths[0] if paths else (before, guard)
            return not paths
        scope.names, scope.guard = dict(before), guard
        for key in dict.fromkeys(scope.touched[mark:]):
            options = [(names[key], taken) for names, taken in paths if key in names]
            old = before.get(key)
            if type(key) is int and options:  # an attribute keeps its value where it is not set
                old = old or ir.bare(options[0][0])
                options += [(old, guard)] * (len(options) < len(paths))
            if options and (old is None or not all(_only_narrows(v, old) for v, _ in options)):
                parts = tuple([(ir.WHEN, value, taken) for value, taken in options])
                scope.names[key] = parts[0] if len(parts) == 1 else (ir.UNION, parts)
        return False

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        scope = self.scope
        source = self.read(node.test if isinstance(node, ast.While) else node.iter)
        start = before, guard, mark = self._start()
        loops = scope.loops
        scope.names, scope.loops = dict(before), (*loops, (node.lineno, node.end_lineno or 0))
        if not isinstance(node, ast.While):
            self.assign(node.target, (ir.ITEM, source, None))
        self.block(node.body)
        paths = [(before, guard), (scope.names, guard)]
        # Paths that left by `break` or `continue` were dropped, but what they bound lives on.
        keys = [key for key in scope.touched[mark:] if key in scope.bound]
        if left := {k: scope.bound[k] for k in keys if scope.names.get(k) is before.get(k)}:
            paths.append((left, guard))
        scope.loops = loops
        self._join(paths, start)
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
                self.assign(item.optional_vars, (ir.ENTER, value))
        if not expected:
            return self.block(node.body)
        self._expect(expected)
        self.block(node.body)
        self.scope.guard = guard
        return False

    def _expect(self, errors: list[ast.expr]) -> None:
        parts = [part for error in errors for part in getattr(error, "elts", [error])]
        facts = ((CATCHES, tuple(map(final_name, parts)), True),)
        guard = self.scope.guard
        self.scope.guard = (guard, platforms_of(guard), None, True, facts, ())

    def _try(self, node: ast.Try | ast.TryStar) -> bool:
        scope = self.scope
        start = before, guard, _ = self._start()
        scope.names = dict(before)
        self._expect([handler.type for handler in node.handlers if handler.type])
        ended = self.block(node.body)
        tried, scope.guard = dict(scope.names), guard
        paths = [] if self.block(node.orelse) or ended else [(scope.names, guard)]
        for handler in node.handlers:
            scope.names, scope.guard = dict(tried), guard
            if handler.name:
                caught = self.annotation(handler.type) if handler.type else UNKNOWN
                self.bind(handler.name, (ir.TYPED, UNKNOWN, caught))
            if not self.block(handler.body):
                paths.append((scope.names, guard))
        ended = self._join(paths, start)
        return self.block(node.finalbody) or ended

    def _match(self, node: ast.Match) -> bool:
        scope = self.scope
        self.read(node.subject)
        start = before, guard, _ = self._start()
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
        return self._join(paths, start)

    def _import(self, node: ast.Import) -> None:
        for alias in node.names:
            dotted = alias.name if alias.asname else alias.name.partition(".")[0]
            self.bind(alias.asname or dotted, (ir.IMPORT, 0, dotted))

    def _import_from(self, node: ast.ImportFrom) -> None:
        module = (ir.IMPORT, node.level, node.module or "")
        for alias in node.names:
            if alias.name == "*":
                self.star_imports.append(module)
            else:
                self.bind(alias.asname or alias.name, (ir.ATTR, module, alias.name))


def _grown(held: Expr, first: Expr | None, items: Expr) -> Expr | None:
    """A local container with more items, or None if the name holds something else."""
    made = ir.bare(first or held)
    if made[0] == ir.DICT and items[0] == ir.DICT:
        if held[0] == ir.TYPED:
            return (ir.TYPED, _grown(held[1], first, items), held[2])
        if held[0] == ir.DICT:
            return (ir.DICT, held[1] + items[1], held[2] + items[2])
        return (ir.DICT, (None, *items[1]), (held, *items[2]))
    if made[0] in (ir.DICT, ir.LIST) or (
        made[0] == ir.CALL and ir.last_name(made[1]) in ("defaultdict", "deque", "set", "list")
    ):
        return (ir.UNION, (held, items, PLAIN))
    return None


def _compares_text(test: ast.expr) -> bool:
    other = test.comparators[0] if type(test) is ast.Compare else None
    return type(other) is ast.Constant and type(other.value) is str


def _only_narrows(value: Expr, old: Expr) -> bool:
    while value is not old and (
        value[0] == ir.NARROW or (value[0] == ir.LATEST and value[1][0] != ir.ATTR)
    ):
        value = value[1]
    return value is old


def _pattern_test(subject: ast.expr, pattern: ast.pattern) -> ast.expr | None:
    """The `if` test that says the same as a simple pattern."""
    if type(pattern) is ast.MatchValue:
        return ast.Compare(subject, [ast.Eq()], [pattern.value])
    if type(pattern) is ast.MatchClass:
        return ast.Call(ast.Name("isinstance"), [subject, pattern.cls], [])
    return None
