"""Reads one Python file into its summary: the definitions, and what their bodies do."""

import ast
import re
import warnings
from typing import Final, NamedTuple, TypeAlias

from mtpcheck._internal.static.parse import ir, storage
from mtpcheck._internal.static.parse.conditions import final_name
from mtpcheck._internal.static.parse.ir import NONE, Expr
from mtpcheck._internal.static.parse.read_expressions import Names, Scope
from mtpcheck._internal.static.parse.read_statements import SYS_MODULES, StatementReader
from mtpcheck._internal.worker.kernels.cuda.signature import Signature

Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_GLOBAL_STATEMENT: Final = re.compile(rb"global ([\w, ]+)")
_NONLOCAL_STATEMENT: Final = re.compile(rb"nonlocal ([\w, ]+)")
# A comment that comes before any code or docstring, and says where this very file comes from.
_GENERATED_FROM: Final = re.compile(
    rb"(?:#.*\n|[ \t\r]*\n)*?#.*\bThis file (?:was|is) [\w -]*generated from \S*?(\w+\.py)\b"
)
_UNTYPED: Final = frozenset({ir.Opaque, ir.Builtin, ir.Const})


class Summary(NamedTuple):
    """The three parts of a file's IR. Each is stored separately, so that it can load on demand."""

    header: bytes
    definitions: bytes
    flow: bytes


def summarise(source: bytes) -> Summary:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a bad escape in the checked code is not ours to report
        reader = FileReader()
        reader.nonlocals = _declared_names(_NONLOCAL_STATEMENT, source)
        header = reader.module(ast.parse(source), _declared_names(_GLOBAL_STATEMENT, source))
    if origin := _GENERATED_FROM.match(source, 0, 1000):
        header.generated_from = origin[1].decode()
    if b"modules[__name__]" in source or b"._convert_(" in source:
        header.stored_keys += (SYS_MODULES,)
    header.has_suppressions = b"mtpcheck:" in source
    definitions = ir.Definitions(reader.functions, reader.stores, reader.indirect_writes)
    flow = ir.Flow(
        reader.raw_sites,
        reader.builtin_calls,
        reader.decorations,
        reader.by_name,
        reader.writes,
        reader.aliases,
        reader.reads,
        reader.doubtful_reads(),
        reader.probes,
        reader.unpackings,
        reader.rebindings,
    )
    return Summary(storage.dumps(header), storage.dumps(definitions), storage.dumps(flow))


def _declared_names(statement: re.Pattern[bytes], source: bytes) -> set[str]:
    found = statement.findall(source)
    return {name.strip() for names in found for name in names.decode().split(",")}


class FileReader(StatementReader):
    """The complete reader, which adds function and class definitions to `StatementReader`.

    A function's body is read after the code around it, when all the names it may use are known.
    """

    def __init__(self) -> None:
        super().__init__()
        self.functions: list[ir.FunctionRecord] = []
        self.classes: list[ir.ClassRecord] = []
        self.decorations: list[ir.Call] = []
        self.statements[ast.FunctionDef] = self.statements[ast.AsyncFunctionDef] = self._function
        self.statements[ast.ClassDef] = self._class
        self._receivers: dict[tuple[type, int], Expr] = {}  # one `self` and one `cls` per class

    def module(self, tree: ast.Module, rebound: set[str]) -> ir.Header:
        """Read a whole file. `rebound` has the names that appear in its `global` statements."""
        scope = self.scope
        self.block(tree.body)
        known = scope.bound | scope.names
        self.freeze_globals(known, rebound, bool(self.star_imports))
        for read_body in scope.deferred_bodies:
            read_body({})
        # The garbage collector is off, so a cycle through these would keep the syntax tree alive.
        for callbacks in (scope.deferred_bodies, self.statements, self._handlers):
            callbacks.clear()
        names = _variables(known)
        for name, values in self.global_assignments.items():
            names[name] = ir.Union((names.get(name, NONE), *values))
        for record, stores in zip(self.classes, self.stores, strict=True):
            record.attributes = tuple(stores)
            record.only_updated = tuple(
                name for name, places in stores.items() if all(store.partial for store in places)
            )
        indirect = [write.name for write in self.indirect_writes]
        literals = {str(name.value) if type(name) is ir.Const else ir.ANY_NAME for name in indirect}
        return ir.Header(
            names,
            self.star_imports,
            self.classes,
            called=tuple(self.by_name),
            assigned=tuple(sorted({write.field for write in self.writes if write.field})),
            operators=self._registrations(),
            assigned_indirectly=tuple(sorted(literals)),
            stored_keys=tuple(sorted(self.stored_keys)),
        )

    def doubtful_reads(self) -> list[ir.RawRead]:
        """The reads of attributes, less those on `self` that the class itself defines."""
        defined = [
            {*record.members, *record.attributes}.difference(record.only_updated)
            for record in self.classes
        ]
        return [
            read
            for read in self.attribute_reads
            if type(owner := read[0].owner) not in _UNTYPED
            and (type(owner) is not ir.SelfRef or read[0].name not in defined[owner.number])
        ]

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        function = self.define(node)
        # The name of a property stands for its getter.
        if {"setter", "deleter"}.isdisjoint(map(final_name, node.decorator_list)):
            self.bind(node.name, function)
        elif self.scope.in_class_body and "setter" in map(final_name, node.decorator_list):
            self.classes[self.scope.owner].setters += (node.name,)

    def _decorators(self, nodes: list[ast.expr], decorated: Expr) -> tuple[Expr, ...]:
        decorators = tuple(map(self.read, nodes))
        for node, decorator in zip(nodes, decorators, strict=True):
            name = final_name(node.func if type(node) is ast.Call else node)
            self.by_name.setdefault(name, []).append(~len(self.decorations))
            self.decorations.append(ir.Call(decorator, (decorated,), (), ()))
        return decorators

    def define(self, node: Definition) -> Expr:
        """Record a function's signature, and defer reading its body."""
        scope, arguments = self.scope, node.args
        function = ir.FunctionRef(len(self.functions))
        defaults = _defaults(arguments)
        record = ir.FunctionRecord(
            name=getattr(node, "name", "<lambda>"),
            line=node.lineno,
            owner=scope.owner if scope.in_class_body else -1,
            outer=scope.function,
            signature=_signature(arguments, optional=tuple(defaults)),
            annotations={},
            defaults={},
            decorators=(),
            returns=[],
            yields=[],
            body="code" if isinstance(node, ast.Lambda) else _kind_of_body(node.body),
            forwarded=(),
            reads={},
            is_async=type(node) is ast.AsyncFunctionDef,
        )
        self.functions.append(record)  # first, since a default or a decorator may hold a lambda
        for name, default in defaults.items():
            record.defaults[name] = self.read(default)
        for parameter in arguments.posonlyargs + arguments.args + arguments.kwonlyargs:
            if parameter.annotation:
                record.annotations[parameter.arg] = self.annotation(parameter.annotation)
        if not isinstance(node, ast.Lambda):
            if node.returns:
                record.annotations["return"] = self.annotation(node.returns)
            if node.decorator_list:
                record.decorators = self._decorators(node.decorator_list, function)
        inner = Scope({}, function.number, scope.owner, guard=scope.guard)
        if scope.function >= 0 and not scope.in_class_body:
            inner.outer = dict(scope.names)
        elif scope.guard is not None:
            # Of the tests around a top-level function or a method, only the platform carries in.
            inner.guard = ir.Condition(None, scope.guard.platforms)
        scope.deferred_bodies.append(lambda outer: self._body(node, record, inner, outer))
        return function

    def _body(
        self, node: Definition, record: ir.FunctionRecord, scope: Scope, outer: Names
    ) -> None:
        """Read a function's body. `outer` has the enclosing function's names as it ends."""
        enclosing, self.scope = self.scope, scope
        scope.first_site = len(self.raw_sites)
        # A closure may run at any time, so it sees both the earlier and the final value of a name.
        at_definition, scope.outer = scope.outer, dict(outer)
        for name, value in at_definition.items():
            final = outer.get(name, value)
            is_same = ir.unwrap(final) is ir.unwrap(value)
            scope.outer[name] = value if is_same else ir.Union((value, final))
        signature = record.signature
        if signature.varargs or signature.varkw:
            scope.forwarded = set(filter(None, (signature.varargs, signature.varkw)))
            scope.watched = set(scope.forwarded)
        for name in (*signature.positional, *signature.keyword_only, *scope.forwarded):
            scope.names[name] = ir.Param(scope.function, name)
        if record.owner >= 0 and signature.positional and (receiver := self._receiver(record)):
            scope.names[signature.positional[0]] = scope.receiver = receiver
        if isinstance(node, ast.Lambda):
            scope.returns.append(ir.Return(self.read(node.body), None))
        elif not self.block(node.body) and scope.returns:
            scope.returns.append(ir.Return(NONE, scope.guard))
        if scope.deferred_bodies:
            visible = scope.outer | scope.bound | scope.names
            for read_body in scope.deferred_bodies:
                read_body(visible)
        else:  # a nested function could use `*args` and `**kwargs` in other ways
            record.forwarded = tuple(sorted(scope.forwarded))
        record.returns, record.yields, record.reads = scope.returns, scope.yields, scope.reads
        if scope.relays:
            record.relays = tuple(scope.relays)
        self.scope = enclosing

    def _receiver(self, record: ir.FunctionRecord) -> Expr | None:
        """What a method's first parameter stands for. None for a static method."""
        if record.name == "<lambda>" and record.signature.positional[0] != "self":
            return None  # most lambdas in a class's body are arguments or entries of a table
        decorators = [ir.last_name(decorator) for decorator in record.decorators]
        if "staticmethod" in decorators and record.name != "__new__":
            return None
        gets_class = "classmethod" in decorators or record.name in ir.IMPLICIT_CLASS_METHODS
        kind = ir.ClsRef if gets_class else ir.SelfRef
        return self._receivers.setdefault((kind, record.owner), kind(record.owner))

    def _class(self, node: ast.ClassDef) -> None:
        enclosing, number = self.scope, len(self.classes)
        record = ir.ClassRecord(
            name=node.name,
            line=node.lineno,
            outer=enclosing.function,
            bases=tuple(map(self.read, node.bases)),
            keywords={item.arg: self.read(item.value) for item in node.keywords if item.arg},
            decorators=self._decorators(node.decorator_list, ir.ClassRef(number)),
            members={},
            fields=[],
            attributes=(),
        )
        self.classes.append(record)
        self.class_names.append(node.name)
        self.stores.append({})
        body = Scope({}, enclosing.function, number, in_class_body=True, guard=enclosing.guard)
        if enclosing.in_class_body:  # a nested class does not see the names of the outer class
            body.outer = enclosing.outer
        else:
            body.outer = enclosing.outer | enclosing.names if enclosing.outer else enclosing.names
        body.deferred_bodies, body.first_site = enclosing.deferred_bodies, enclosing.first_site
        enclosing_fields = self.fields
        self.scope, self.fields = body, record.fields
        self.block(node.body)
        record.members = _variables(body.names)
        self.scope, self.fields = enclosing, enclosing_fields
        self.bind(node.name, ir.ClassRef(number))

    def _registrations(self) -> list[ir.Registration]:
        """The operators that this file registers with torch, by a function or by a schema."""
        registrations = []
        decorated = {id(call.callee): call.args[0] for call in self.decorations}
        sites = [
            ir.CallSite(*self.raw_sites[position])
            for name, positions in self.by_name.items()
            if name == "define" or name.endswith(("custom_op", "triton_op"))
            for position in positions
            if position >= 0
        ]
        for site in sites:
            call = site.call
            title = call.keyword("op_name") or call.first_argument()
            if type(title) is not ir.Const or not isinstance(title.value, str):
                continue
            qualified, bracket, schema = title.value.partition("(")
            namespace, _, name = qualified.strip().rpartition("::")
            second_argument = call.args[1] if len(call.args) > 1 else None
            definition = call.keyword("op_func") or second_argument or decorated.get(id(call))
            if bracket:
                definition = ir.Const(bracket + schema)
            if definition is not None:
                registrations.append(ir.Registration(namespace, name, definition, site.span.line))
        return registrations


def _variables(names: Names) -> dict[str, Expr]:
    """Drop the entries that are about attributes."""
    return {name: value for name, value in names.items() if type(name) is str}


def _defaults(arguments: ast.arguments) -> dict[str, ast.expr]:
    if not arguments.defaults and not arguments.kw_defaults:
        return {}
    positional = arguments.posonlyargs + arguments.args
    parameters = positional[len(positional) - len(arguments.defaults) :] + arguments.kwonlyargs
    pairs = zip(parameters, arguments.defaults + arguments.kw_defaults, strict=True)
    return {parameter.arg: default for parameter, default in pairs if default}


def _signature(arguments: ast.arguments, optional: tuple[str, ...]) -> Signature:
    return Signature(
        tuple([parameter.arg for parameter in arguments.posonlyargs + arguments.args]),
        len(arguments.posonlyargs),
        tuple([parameter.arg for parameter in arguments.kwonlyargs]),
        optional,
        arguments.vararg.arg if arguments.vararg else None,
        arguments.kwarg.arg if arguments.kwarg else None,
    )


def _kind_of_body(body: list[ast.stmt]) -> str:
    for node in body:
        if type(node) is ast.Raise:
            return "raises"
        is_docstring = type(node) is ast.Expr and type(node.value) is ast.Constant
        if not is_docstring and type(node) is not ast.Pass:
            return "code"
    return "empty"
