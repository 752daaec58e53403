"""A parent constructor that never runs, while the class still uses what it would have set."""

from collections.abc import Iterator
from functools import cached_property

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.static.index.entities import Class, Function
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.values import Unknown
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import HAS, catches, facts_of
from mtpcheck._internal.static.rules.calls.reachability import (
    explicit_calls,
    is_called_on,
    is_test_double,
    methods_of,
    ruled_out,
)
from mtpcheck._internal.static.rules.init.construction import Step
from mtpcheck._internal.static.rules.notes import line_note, quoted, reached_if


class SkippedBases:
    def __init__(self, program: Program, cls: Class, init: Function, steps: list[Step]) -> None:
        self._program, self._cls, self._init, self._steps = program, cls, init, steps
        self._hierarchy = program.hierarchy

    def findings(self) -> Iterator[Finding]:
        ran = {self._cls, *(step.cls for step in self._steps)}
        lineage = self._hierarchy.lineage(self._cls)
        skipped = [cls for cls in lineage if cls not in ran and cls.method("__init__")]
        for parent in skipped if skipped and self._is_all_in_view() else ():
            unset = self._unset(parent)
            reads = [
                (self._doubt(method, name), name, method)
                for method in self._methods
                for name in unset
                if name in method.record.reads and self._may_read(method, name)
            ]
            if reads:
                doubt, name, reader = min(reads, key=lambda read: bool(read[0]))
                names = dict.fromkeys([name, *(n for d, n, _ in reads if bool(d) == bool(doubt))])
                yield self._finding(parent, list(names), unset[name], reader, doubt)

    def _is_all_in_view(self) -> bool:
        """False if the object may get attributes that no text names."""
        reads, hierarchy = self._init.record.reads, self._hierarchy
        return (
            hierarchy.is_certain(self._cls)
            and not hierarchy.owner(self._cls, "__getattr__")
            and not any(step.kind == "unknown" and step.name == "?" for step in self._steps)
            and not {"__dict__", "__class__"} & reads.keys()
            and not self._init.module.calls_by_name("setattr")
        )

    @cached_property
    def _methods(self) -> list[Function]:
        return methods_of(self._program, self._cls)

    def _unset(self, parent: Class) -> dict[str, int]:
        """What a parent's constructor would set and nothing else does, with the line."""
        init, found = parent.method("__init__"), {}
        for name in parent.record.attributes:
            stores = [s for s in parent.stores(name) if init and s.function == init.number]
            lines = [store.line for store in stores if _gives_value(store.value)]
            if lines and not self._is_set_inside(name) and not self._is_set_from_outside(name):
                found[name] = lines[0]
        return found

    def _is_set_inside(self, name: str) -> bool:
        if any(step.name == name for step in self._steps):
            return True
        for cls in self._hierarchy.lineage(self._cls):
            if name in cls.record.members and _gives_value(cls.record.members[name]):
                return True
            setters = [s.function for s in cls.stores(name) if not s.partial and s.function >= 0]
            if any(cls.module.function(number) in self._methods for number in setters):
                return True
        below = self._hierarchy.family(self._cls)[1:]
        # A helper may be handed the name, as `register_buffer` is.
        named = (ir.CONST, name)
        return any(name in (*cls.record.attributes, *cls.record.members) for cls in below) or any(
            argument[:2] == named
            for method in self._methods
            for site in method.sites
            for argument in site.call[2][:2]
        )

    def _is_set_from_outside(self, name: str) -> bool:
        inference = self._program.inference
        for module in self._program.index.assigners[name]:
            for target, _ in module.writes_to(name):
                values = inference.infer(module, target)
                if self._cls in inference.classes_of(values) or Unknown in map(type, values):
                    return True
        return False

    def _may_read(self, method: Function, name: str) -> bool:
        guard = method.record.reads[name][1]
        if any(fact[0].startswith(HAS) for fact in facts_of(guard)):
            return False
        return not catches(guard, "AttributeError") and self._may_pass(guard)

    def _may_pass(self, guard: ir.Guard) -> bool:
        """False if it needs a flag that the class fixes, or that its constructor turns off."""
        flags = {name[:-1] for name, _, holds in facts_of(guard) if holds and name.endswith("?")}
        last = {step.name: ir.bare(step.value) for step in self._steps if step.kind == "set"}
        is_off = any(
            value[0] == ir.CONST and not value[1]
            for n, value in last.items()
            if n.lstrip("_") in flags
        )
        return not is_off and not ruled_out(self._program, self._cls, guard)

    def _doubt(self, method: Function, name: str) -> str:
        guard = method.record.reads[name][1]
        own = {step.name.lstrip("_") for step in self._steps}
        if any(fact[0].rstrip("?") in own for fact in facts_of(guard)):
            return "the read depends on a setting of this class"
        if any(fact[0].rstrip("?") in method.signature.optional for fact in facts_of(guard)):
            return "the read depends on an optional argument"
        if is_test_double(self._cls):
            return "a test's stand-in may leave out what the test does not use"
        if method in self._used:
            return ""
        return "nothing in this class calls that method"

    @cached_property
    def _used(self) -> set[Function]:
        """The class's own methods, those that its users call, and all that these call."""
        pending = [m for m in self._methods if m.owner is self._cls or self._is_called_on_it(m)]
        used = set(pending)
        while pending:
            method = pending.pop()
            names = [n for n, (_, guard) in method.record.reads.items() if self._may_pass(guard)]
            called = [self._hierarchy.method(self._cls, name) for name in names]
            for other in (*called, *explicit_calls(self._program, self._cls, method)):
                if other and other not in used:
                    used.add(other)
                    pending.append(other)
        return used

    def _is_called_on_it(self, method: Function) -> bool:
        if self._hierarchy.method(self._cls, method.name) is not method:
            return False
        is_entry = method.name in ("forward", "__call__")
        return is_entry or is_called_on(self._program, self._cls, method)

    def _finding(
        self, parent: Class, names: list[str], set_line: int, reader: Function, doubt: str
    ) -> Finding:
        index, cls = self._program.index, self._cls
        line, guard = reader.record.reads[names[0]]
        notes = (
            line_note(index, "set at", parent.module, set_line),
            line_note(index, "read at", reader.module, line),
            *reached_if(reader.module, guard),
            *([Note("unsure", doubt)] if doubt else []),
            Note("fix", f"call {parent.name}.__init__(), or set what it sets"),
        )
        return Finding(
            check="init",
            rule="skipped-base",
            severity="warning" if doubt else "error",
            message=(
                f"{cls.name} never runs {parent.name}.__init__(), which sets {quoted(names)}; "
                f"{reader.title}() reads '{names[0]}'"
            ),
            path=index.relative(cls.module.path),
            line=self._init.record.line,
            subject=f"{cls.name}: {parent.name}",
            notes=notes,
        )


def _gives_value(expr: ir.Expr) -> bool:
    """False for a bare annotation."""
    return bool(expr[0] != ir.TYPED or expr[1][0] != ir.OPAQUE)
