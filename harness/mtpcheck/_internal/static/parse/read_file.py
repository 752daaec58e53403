"""Reads one Python file into its summary: definitions, and the bodies in them."""

import ast
import marshal
import re
import warnings
from typing import Any, Final, TypeAlias

from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import final_name
from mtpcheck._internal.static.parse.ir import NONE, UNKNOWN, Expr
from mtpcheck._internal.static.parse.read_expressions import Names, Scope
from mtpcheck._internal.static.parse.read_statements import StatementReader

Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_GLOBAL: Final = re.compile(rb"global ([\w, ]+)")
_GENERATED: Final = re.compile(rb"generated from \S*?(\w+\.py)\b")
_GETS_CLASS: Final = ("__new__", "__init_subclass__", "__class_getitem__")


def summarise(source: bytes) -> tuple[bytes, bytes, bytes]:
    """The `Header`, `Definitions` and `Flow` of a file, each stored on its own."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a bad escape in the checked code is not ours to report
        reader = FileReader()
        rebound = {
            name.strip() for found in _GLOBAL.findall(source) for name in found.decode().split(",")
        }
        header = reader.module(ast.parse(source), rebound)
    if origin := _GENERATED.search(source, 0, 1000):
        header = header._replace(generated_from=origin[1].decode())
    definitions = ir.Definitions(reader.functions, reader.stores)
    flow = ir.Flow(
        reader.sites,
        reader.builtin_calls,
        reader.decorations,
        reader.by_name,
        reader.writes,
        reader.keeps,
        reader.reads,
    )
    return (
        marshal.dumps(tuple(header)),
        marshal.dumps(tuple(definitions)),
        marshal.dumps(tuple(flow)),
    )


class FileReader(StatementReader):
    """A body is read after the code around it, when all the names that it may use are known."""

    def __init__(self) -> None:
        super().__init__()
        self.functions: list[tuple[Any, ...]] = []
        self.classes: list[ir.ClassRecord] = []
        self.decorations: list[Expr] = []
        self.statements[ast.FunctionDef] = self.statements[ast.AsyncFunctionDef] = self._function
        self.statements[ast.ClassDef] = self._class
        self._selves: dict[tuple[int, int], Expr] = {}

    def module(self, tree: ast.Module, rebound: set[str]) -> ir.Header:
        scope = self.scope
        self.block(tree.body)
        known = scope.bound | scope.names
        self.all_globals_known(known, rebound, bool(self.star_imports))
        for read_body in scope.pending:
            read_body({})
        # The collector is off, so a cycle through one of these would keep the whole syntax tree.
        for holder in (scope.pending, self.statements, self._handlers):
            holder.clear()
        names = {name: value for name, value in known.items() if type(name) is str}
        for name, values in self.late_globals.items():
            names[name] = (ir.UNION, (names.get(name, NONE), *values))
        classes = [
            tuple(record._replace(attributes=tuple(stores)))
            for record, stores in zip(self.classes, self.stores, strict=True)
        ]
        assigned = sorted({write[1] for write in self.writes if write[1]})
        called = tuple(self.by_name)
        return ir.Header(
            names, self.star_imports, classes, called, tuple(assigned), self._operators()
        )

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        function = self.define(node)
        # The setter of a property is not what its name stands for.
        if not any(final_name(each) in ("setter", "deleter") for each in node.decorator_list):
            self.bind(node.name, function)

    def _decorators(self, nodes: list[ast.expr], decorated: Expr) -> tuple[Expr, ...]:
        decorators = tuple(map(self.read, nodes))
        for node, decorator in zip(nodes, decorators, strict=True):
            name = final_name(node.func if type(node) is ast.Call else node)
            self.by_name.setdefault(name, []).append(~len(self.decorations))
            self.decorations.append((ir.CALL, decorator, (decorated,), (), ()))
        return decorators

    def define(self, node: Definition) -> Expr:
        scope, arguments, number = self.scope, node.args, len(self.functions)
        self.functions.append(())
        function = (ir.FUNC, number)
        positional = arguments.posonlyargs + arguments.args
        with_default = positional[len(positional) - len(arguments.defaults) :]
        pairs = zip(
            with_default + arguments.kwonlyargs,
            arguments.defaults + arguments.kw_defaults,
            strict=True,
        )
        defaults = {each.arg: self.read(default) for each, default in pairs if default}
        annotations = {
            each.arg: self.annotation(each.annotation)
            for each in positional + arguments.kwonlyargs
            if each.annotation
        }
        if returns := getattr(node, "returns", None):
            annotations["return"] = self.annotation(returns)
        signature = (
            tuple([each.arg for each in positional]),
            len(arguments.posonlyargs),
            tuple([each.arg for each in arguments.kwonlyargs]),
            tuple(defaults),
            arguments.vararg and arguments.vararg.arg,
            arguments.kwarg and arguments.kwarg.arg,
        )
        record = ir.FunctionRecord(
            name=getattr(node, "name", "<lambda>"),
            line=node.lineno,
            owner=scope.owner if scope.in_class_body else -1,
            outer=scope.function,
            signature=signature,
            annotations=annotations,
            defaults=defaults,
            decorators=self._decorators(getattr(node, "decorator_list", []), function),
            returns=[],
            yields=[],
            body="code" if isinstance(node, ast.Lambda) else _kind_of_body(node.body),
            forwarded=(),
            reads={},
        )
        inner = Scope({}, number, scope.owner, guard=scope.guard)
        if scope.function >= 0 and not scope.in_class_body:
            inner.outer = dict(scope.names)
        elif scope.guard is not None:
            inner.guard = (None, scope.guard[1], None, True, (), ())  # only the platform carries in
        scope.pending.append(lambda outer: self._body(node, record, inner, outer))
        return function

    def _body(
        self, node: Definition, record: ir.FunctionRecord, scope: Scope, outer: Names
    ) -> None:
        around, self.scope = self.scope, scope
        early, scope.outer = scope.outer, dict(outer)
        for name, value in early.items():
            last = outer.get(name, value)
            same = ir.bare(last) is ir.bare(value)
            scope.outer[name] = value if same else (ir.UNION, (value, last))
        positional, _, keyword_only, _, *starred = record.signature
        scope.forwarded = set(filter(None, starred))
        scope.watched = set(scope.forwarded)
        for name in (*positional, *keyword_only, *scope.forwarded):
            scope.names[name] = (ir.PARAM, scope.function, name)
        if record.owner >= 0 and positional and (first := self._receiver(record)):
            scope.names[positional[0]] = first
        if isinstance(node, ast.Lambda):
            scope.returns.append((self.read(node.body), None))
        elif not self.block(node.body) and scope.returns:
            scope.returns.append((NONE, scope.guard))
        visible = scope.outer | scope.bound | scope.names if scope.pending else {}
        for read_body in scope.pending:
            read_body(visible)
        forwarded = () if scope.pending else tuple(sorted(scope.forwarded))
        self.functions[scope.function] = tuple(
            record._replace(
                returns=scope.returns, yields=scope.yields, forwarded=forwarded, reads=scope.reads
            )
        )
        self.scope = around

    def _receiver(self, record: ir.FunctionRecord) -> Expr | None:
        """What a method's first parameter is."""
        decorators = [ir.last_name(each) for each in record.decorators]
        if "staticmethod" in decorators and record.name != "__new__":
            return None
        tag = ir.CLS if "classmethod" in decorators or record.name in _GETS_CLASS else ir.SELF
        return self._selves.setdefault((tag, record.owner), (tag, record.owner))

    def _class(self, node: ast.ClassDef) -> None:
        around, number = self.scope, len(self.classes)
        record = ir.ClassRecord(
            name=node.name,
            line=node.lineno,
            outer=around.function,
            bases=tuple(map(self.read, node.bases)),
            keywords={each.arg: self.read(each.value) for each in node.keywords if each.arg},
            decorators=self._decorators(node.decorator_list, (ir.CLASS, number)),
            members={},
            fields=[],
            attributes=(),
        )
        self.classes.append(record)
        self.class_names.append(node.name)
        self.stores.append({})
        self.scope = Scope({}, around.function, number, in_class_body=True, guard=around.guard)
        self.scope.outer = around.outer | around.names if around.outer else around.names
        self.scope.pending = around.pending
        fields, self.fields = self.fields, record.fields
        self.block(node.body)
        record.members.update((k, v) for k, v in self.scope.names.items() if type(k) is str)
        self.scope, self.fields = around, fields
        self.bind(node.name, (ir.CLASS, number))

    def _operators(self) -> list[tuple[str, str, Expr, int]]:
        """The operators that this file registers with torch, by a function or by a schema."""
        found = []
        decorated = {id(call[1]): call[2][0] for call in self.decorations}
        names = [n for n in self.by_name if n == "define" or n.endswith(("custom_op", "triton_op"))]
        for place in (place for name in names for place in self.by_name[name] if place >= 0):
            call, span, *_ = self.sites[place]
            title = ir.keyword(call, "op_name") or (call[2][0] if call[2] else UNKNOWN)
            if title[0] != ir.CONST or not isinstance(title[1], str):
                continue
            qualified, bracket, schema = title[1].partition("(")
            namespace, _, operator = qualified.strip().rpartition("::")
            second = call[2][1] if len(call[2]) > 1 else None
            what = ir.keyword(call, "op_func") or second or decorated.get(id(call))
            if bracket:
                what = (ir.CONST, bracket + schema)
            if what is not None:
                found.append((namespace, operator, what, span[0]))
        return found


def _kind_of_body(body: list[ast.stmt]) -> str:
    for node in body:
        if type(node) is ast.Raise:
            return "raises"
        documentation = type(node) is ast.Expr and type(node.value) is ast.Constant
        if not documentation and type(node) is not ast.Pass:
            return "code"
    return "empty"
