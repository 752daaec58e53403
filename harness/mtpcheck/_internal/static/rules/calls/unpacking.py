"""Finds values of a known length that are unpacked into another number of names."""

from collections.abc import Iterator
from typing import Final, TypeAlias

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.static.index.entities import Function, Instance, Module
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.values import (
    NONE_VALUE,
    BoundMethod,
    ContainerLiteral,
    FixedTuple,
    Outside,
    Value,
    Values,
)
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import catches, platforms_of, tested_names
from mtpcheck._internal.static.rules.factories import Factories
from mtpcheck._internal.static.rules.notes import line_note, qualified_name, reached_if
from mtpcheck._internal.static.rules.rebinding import Use, rebinding_doubt

# The lengths that a value may have. None if it may have one that is not known.
Lengths: TypeAlias = frozenset[int] | None

_STANDARD_RESULTS: Final = {
    **dict.fromkeys(("builtins.divmod", "os.path.split", "os.path.splitext", "os.pipe"), 2),
    **dict.fromkeys(("asyncio.wait", "concurrent.futures.wait", "multiprocessing.Pipe"), 2),
    **dict.fromkeys(("tempfile.mkstemp", "math.modf", "math.frexp", "socket.socketpair"), 2),
    **dict.fromkeys(("sys.exc_info", "shutil.disk_usage"), 3),
}
# These give the result of the coroutine that is their first argument.
_RUN_A_COROUTINE: Final = frozenset(
    {"asyncio.run", "asyncio.wait_for", "asyncio.shield", "asyncio.create_task"}
    | {"asyncio.ensure_future", "uvloop.run", "run_until_complete"}
)
# These give the result of calling the argument at a position.
_RUN_A_FUNCTION: Final = {"asyncio.to_thread": 0, "run_in_executor": 1, "submit": 0}


def fits(length: int, unpacked: int) -> bool:
    """See `ir.CallSite` for the meaning of `unpacked`."""
    return length == unpacked or (unpacked < 0 and length >= -unpacked - 1)


def count_names(unpacked: int) -> int:
    """How many values an unpacking needs."""
    return unpacked if unpacked > 0 else -unpacked - 1


def _merged(parts: list[Lengths]) -> Lengths:
    known = [part for part in parts if part is not None]
    return frozenset[int]().union(*known) if len(known) == len(parts) else None


class KnownLengths:
    """Infers the lengths of tuples and the like. A function's body outranks its annotation."""

    def __init__(self, program: Program) -> None:
        self._program, self._infer = program, program.inference.infer
        self._of_function: dict[Function, Lengths] = {}

    def of_function(self, function: Function) -> Lengths:
        if function not in self._of_function:
            self._of_function[function] = frozenset()  # the answer to a recursive query
            self._of_function[function] = self._returned(function)
        return self._of_function[function]

    def _returned(self, function: Function) -> Lengths:
        record = function.record
        if record.yields or not function.returns_as_written:
            return None
        if record.body == "code":
            return _merged([self.of(function.module, value) for value, _ in record.returns])
        return frozenset() if function.owner else None  # the overrides decide

    def of(self, module: Module, expr: ir.Expr) -> Lengths:
        return _merged([self._of_option(module, e) for e in ir.alternatives(expr, latest=True)])

    def _of_option(self, module: Module, expr: ir.Expr) -> Lengths:
        if type(expr) is ir.Tuple or (type(expr) is ir.List and expr.complete):
            return self._of_items(module, expr.items) if expr.items else None  # a placeholder
        if type(expr) is ir.Call:
            return self._of_call(module, expr)
        if type(expr) is ir.Const:
            return frozenset() if expr.value is None else None
        return self._of_values(self._infer(module, expr))

    def _of_items(self, module: Module, items: tuple[ir.Expr, ...]) -> Lengths:
        total = 0
        for item in items:
            lengths = self.of(module, item.iterable) if type(item) is ir.Star else frozenset({1})
            if lengths is None or len(lengths) != 1:
                return None
            total += min(lengths)
        return frozenset({total})

    def _of_call(self, module: Module, call: ir.Call) -> Lengths:
        callees = self._infer(module, call.callee)
        if callees and all(type(callee) in (Function, BoundMethod) for callee in callees):
            return self._of_callees(callees)
        name = ir.last_name(call.callee)
        if len(callees) == 1 and type(callees[0]) is Outside and "." in callees[0].name:
            name = callees[0].name
        if name in _STANDARD_RESULTS:
            return frozenset({_STANDARD_RESULTS[name]})
        if name in ("partition", "rpartition") and len(call.args) == 1:
            is_text = type(call.args[0]) is ir.Const and isinstance(call.args[0].value, str)
            return frozenset({3}) if is_text else None
        if name == "asyncio.gather":
            return None if ir.Star in map(type, call.args) else frozenset({len(call.args)})
        if name in _RUN_A_COROUTINE or name == "builtins.tuple":
            return self.of(module, call.args[0]) if call.args else None
        if len(call.args) > _RUN_A_FUNCTION.get(name, len(call.args)):
            return self._of_callees(self._infer(module, call.args[_RUN_A_FUNCTION[name]]))
        if name == "result" and type(call.callee) is ir.Attr:  # of a future
            futures = ir.alternatives(call.callee.owner)
            if all(ir.last_name(ir.without_call(future)) == "submit" for future in futures):
                return self.of(module, call.callee.owner)
        return self._of_named_tuple(module, call) or self._of_values(self._infer(module, call))

    def _of_named_tuple(self, module: Module, call: ir.Call) -> Lengths:
        """The length of `Pair(a, b)`, where `Pair = namedtuple(...)` in the same file."""
        made_by = module.global_named(ir.last_name(call.callee))
        is_factory = type(made_by) is ir.Call and len(made_by.args) == 2
        if not is_factory or type(ir.unwrap(call.callee)) is not ir.Global:
            return None
        assert type(made_by) is ir.Call
        if ir.last_name(made_by.callee).lower() != "namedtuple":
            return None
        fields = made_by.args[1]
        if type(fields) is ir.Const and isinstance(fields.value, str):
            return frozenset({len(fields.value.replace(",", " ").split())})
        return self.of(module, fields)

    def _of_callees(self, callees: Values) -> Lengths:
        functions = [c.function if type(c) is BoundMethod else c for c in callees]
        return _merged([self.of_function(f) if type(f) is Function else None for f in functions])

    def _of_values(self, values: Values) -> Lengths:
        return _merged(list(map(self.of_value, values))) if values else None

    def of_value(self, value: Value) -> Lengths:
        if type(value) is FixedTuple:  # `tuple[int]` is often meant as `tuple[int, ...]`
            return frozenset({len(value.positions)}) if len(value.positions) > 1 else None
        if type(value) is ContainerLiteral and type(value.expr) is ir.Tuple:
            items = value.expr.items  # an empty one is a placeholder
            return frozenset({len(items)}) if items and ir.Star not in map(type, items) else None
        if type(value) is Instance:
            lineage = self._program.hierarchy.lineage(value.cls)
            is_tuple = any(base.endswith(".NamedTuple") for base in lineage[-1].outside_bases)
            if is_tuple and not self._program.hierarchy.defining_class(value.cls, "__iter__"):
                return frozenset({len(lineage[-1].record.fields)})
        return frozenset() if value is NONE_VALUE else None


class Unpackings:
    """The `unpack-count` rule, for all but the direct calls that the binder has reported."""

    def __init__(self, program: Program, lengths: KnownLengths) -> None:
        self._program, self._lengths, self._factories = program, lengths, Factories(program)

    def findings(self, module: Module, judged: set[int]) -> Iterator[Finding]:
        """`judged` has the `id` of each call whose result has been checked already."""
        for unpacking in module.flow.unpackings:
            message = self._problem(module, unpacking, id(unpacking.value) in judged)
            guard = unpacking.guard
            if message and platforms_of(guard) and not catches(guard, "ValueError", "TypeError"):
                index, name = self._program.index, _name_of(module, unpacking.value)
                notes = [line_note(index, "unpacked at", module, unpacking.line)]
                yield Finding(
                    "calls", "unpack-count", "error", message, index.relative(module.path),
                    unpacking.line, subject=f"{qualified_name(module, unpacking.function)}: {name}",
                    notes=(*notes, *reached_if(module, guard)),
                )  # fmt: skip

    def _problem(self, module: Module, unpacking: ir.Unpacking, is_judged: bool) -> str:
        value = unpacking.value
        if not unpacking.awaited and self._factories.is_coroutine(module, value):
            return f"{_name_of(module, value)} gives a coroutine, which is unpacked but not awaited"
        lengths = None if is_judged else self._lengths.of(module, value)
        if not lengths or any(fits(length, unpacking.unpacked) for length in lengths):
            return ""
        if self._may_differ(module, unpacking):
            return ""
        name, names = _name_of(module, value), count_names(unpacking.unpacked)
        return f"{name} has {max(lengths)} values, which are unpacked into {names}"

    def _may_differ(self, module: Module, unpacking: ir.Unpacking) -> bool:
        """Whether the unpacking may succeed after all, as behind a test of the length."""
        for test in ir.conditions(unpacking.guard):
            if test.instance_tests or (test.span and "len(" in module.text(test.span)):
                return True
        use = Use(module, unpacking.function, unpacking.line, unpacking.guard)
        if rebinding_doubt(self._program, use, (unpacking.value,)):
            return True
        sources = ir.alternatives(unpacking.value)
        if any(type(s) is ir.Attr and self._program.index.assigners[s.name] for s in sources):
            return True
        flowing = self._program.flows.infer(module, unpacking.value)
        lengths = [self._lengths.of_value(value) or () for value in flowing]
        if any(fits(length, unpacking.unpacked) for some in lengths for length in some):
            return True
        # Other callers than those that were found may pass what this branch is for.
        is_passed_in = type(ir.root_of(unpacking.value)) is ir.Param
        return is_passed_in and bool(tested_names(unpacking.guard))


def _name_of(module: Module, expr: ir.Expr) -> str:
    """A short description of a value, which has no line number in it."""
    expr = ir.alternatives(expr)[0]
    if type(expr) is ir.Call:
        return f"the result of {module.name_of(expr.callee) or 'a call'}"
    if type(expr) is ir.Item or type(expr) is ir.Subscript:
        container = expr.iterable if isinstance(expr, ir.Item) else expr.container
        return f"an item of {_name_of(module, container)}"
    return f"'{name}'" if (name := ir.last_name(expr)) else "the sequence"
