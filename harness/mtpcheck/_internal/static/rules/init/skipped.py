"""Finds a parent constructor that never runs, while the class still uses what it would set."""

from collections.abc import Iterator
from functools import cached_property
from typing import Final, NamedTuple

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.static.index.entities import Class, Function
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.values import Unknown
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import (
    catches,
    facts_of,
    is_conditional,
    required_flags,
    tested_names,
    tests_hasattr,
)
from mtpcheck._internal.static.rules.attributes.assignments import Assignments
from mtpcheck._internal.static.rules.init.construction import Step
from mtpcheck._internal.static.rules.notes import line_note, quoted, reached_if
from mtpcheck._internal.static.rules.reachability import (
    guard_fails_for,
    is_called_on,
    is_mock_class,
    methods_of,
    transitive_self_calls,
)

# How vLLM and SGLang ask where a rank stands in a pipeline. Without a pipeline, both are true.
_STAGE_TESTS: Final = frozenset({"is_first_rank", "is_last_rank"})


class _UnsetRead(NamedTuple):
    """A method's read of an attribute that was never set."""

    attribute: str
    method: Function
    doubt: str  # the reason why this is only a warning


class SkippedBases:
    """The `skipped-base` rule for one class, given the steps of its construction."""

    def __init__(self, program: Program, cls: Class, init: Function, steps: list[Step]) -> None:
        self._program, self._cls, self._init, self._steps = program, cls, init, steps
        self._hierarchy = program.hierarchy

    def findings(self) -> Iterator[Finding]:
        ran = {self._cls, *(step.cls for step in self._steps)}
        lineage = self._hierarchy.lineage(self._cls)
        skipped = [cls for cls in lineage if cls not in ran and cls.method("__init__")]
        if not skipped or not self._has_only_visible_attributes():
            return
        for parent in skipped:
            unset = self._unset_attributes(parent)
            reads = [
                _UnsetRead(name, method, self._downgrade_reason(method, name))
                for method in self._methods
                for name in unset
                if name in method.record.reads and self._may_read(method, name)
            ]
            if reported := [read for read in reads if not read.doubt] or reads:
                first = reported[0]
                names = list(dict.fromkeys(read.attribute for read in reported))
                yield self._finding(
                    parent, names, unset[first.attribute], first.method, first.doubt
                )

    def _has_only_visible_attributes(self) -> bool:
        """False if instances may get attributes dynamically, under names not in the source."""
        reads, hierarchy = self._init.record.reads, self._hierarchy
        return (
            hierarchy.has_known_bases(self._cls)
            and not hierarchy.defining_class(self._cls, "__getattr__")
            and not hierarchy.defining_class(self._cls, "__getattribute__")
            and not any(step.kind == "unknown" and step.name == "?" for step in self._steps)
            and not {"__dict__", "__class__"} & reads.keys()
            and not self._init.module.has_call_named("setattr")
        )

    @cached_property
    def _methods(self) -> list[Function]:
        return methods_of(self._program, self._cls)

    @cached_property
    def _assignments(self) -> Assignments:
        return Assignments(self._program)

    @cached_property
    def _constructors(self) -> set[Function]:
        """The constructors that do run, and the methods that they call."""
        return transitive_self_calls(self._program, self._cls, [self._init])

    def _unset_attributes(self, parent: Class) -> dict[str, int]:
        """The attributes that only a parent's constructor sets, each with its line."""
        init, found = parent.method("__init__"), {}
        for name in parent.record.attributes:
            stores = [
                store for store in parent.stores(name) if init and store.function == init.number
            ]
            lines = [store.line for store in stores if not ir.is_bare_annotation(store.value)]
            if lines and not self._is_set_inside(name) and not self._is_set_from_outside(name):
                found[name] = lines[0]
        return found

    def _is_set_inside(self, name: str) -> bool:
        """Whether the class, an ancestor or a subclass may set an attribute in some other way."""
        if any(step.name == name for step in self._steps):
            return True
        for cls in self._hierarchy.lineage(self._cls):
            if name in cls.record.members and not ir.is_bare_annotation(cls.record.members[name]):
                return True
            stores = [
                store for store in cls.stores(name) if not store.partial and store.function >= 0
            ]
            if any(cls.module.function(store.function) in self._methods for store in stores):
                return True
        subclasses = self._hierarchy.with_subclasses(self._cls)[1:]
        if any(name in (*cls.record.attributes, *cls.record.members) for cls in subclasses):
            return True
        if any(self._assignments.is_set_by(method, name) for method in self._constructors):
            return True  # as by `self.__dict__ = other.__dict__`
        # A helper may be given the name as a string, as `register_buffer` is.
        return any(
            ir.is_constant(argument, name)
            for method in self._methods
            for site in method.sites
            for argument in site.call.args[:2]
        )

    def _is_set_from_outside(self, name: str) -> bool:
        inference = self._program.inference
        for module in self._program.index.assigners[name]:
            for target, _ in module.writes_to(name):
                values = inference.infer(module, target)
                if self._cls in inference.hierarchy.classes_of(values) or Unknown in map(
                    type, values
                ):
                    return True
        return False

    def _may_read(self, method: Function, name: str) -> bool:
        guard = method.record.reads[name].guard
        if tests_hasattr(guard) or catches(guard, "AttributeError"):
            return False
        return self._may_pass(guard)

    def _may_pass(self, guard: ir.Guard) -> bool:
        """False if a guard needs a flag that the class or its constructor turns off."""
        flags = required_flags(guard)
        last_values = {
            step.name: ir.unwrap(step.value) for step in self._steps if step.kind == "set"
        }
        is_off = any(
            ir.is_falsy_constant(value)
            for name, value in last_values.items()
            if name.lstrip("_") in flags
        )
        return not is_off and not guard_fails_for(self._program, self._cls, guard)

    def _downgrade_reason(self, method: Function, name: str) -> str:
        """Why a read may never happen, or "" if it is an error."""
        tested = tested_names(method.record.reads[name].guard)
        if tested & {step.name.lstrip("_") for step in self._steps}:
            return "the read depends on a setting of this class"
        if tested & {*method.signature.optional}:
            return "the read depends on an optional argument"
        if is_mock_class(self._cls):
            return "a test's stand-in may leave out what the test does not use"
        if method not in self._used_methods:
            return "nothing in this class calls that method"
        guards = method.record.reads[name].all_guards
        if method not in self._used_by_default or all(map(self._needs_option, guards)):
            return "the read depends on a feature that this class may never turn on"
        return ""

    def _needs_option(self, guard: ir.Guard) -> bool:
        """Whether a guard needs a feature of which the class's own code shows no sign."""
        if any(
            self._is_off_by_default(name) for test in ir.conditions(guard) for name in test.enabled
        ):
            return True
        needs_pipeline = any(
            fact.name.rstrip("?") in _STAGE_TESTS and not fact.holds for fact in facts_of(guard)
        )
        # A model that supports pipelines builds different layers for different stages.
        return needs_pipeline and not any(
            _STAGE_TESTS & tested_names(site.guard)
            for method in self._constructors
            for site in method.sites
        )

    def _is_off_by_default(self, name: str) -> bool:
        """Whether an attribute starts as None or False, and no method is sure to change that."""
        definer = self._hierarchy.defining_class(self._cls, name)
        values = [definer.record.members[name]] if definer else []
        values += [step.value for step in self._steps if step.name == name]
        return (
            bool(values)
            and ir.is_falsy_constant(ir.unwrap(values[-1]))
            and all(
                is_conditional(store.guard)
                or any(map(ir.is_falsy_constant, ir.alternatives(store.value)))
                for method in self._methods
                if method.owner
                for store in method.owner.instance_assignments(name)
                if store.function == method.number
            )
        )

    @cached_property
    def _used_methods(self) -> set[Function]:
        """The entry points, and all that they call in turn."""
        return transitive_self_calls(self._program, self._cls, self._entry_points, self._may_pass)

    @cached_property
    def _used_by_default(self) -> set[Function]:
        """Those `_used_methods` that are reached without an optional feature."""
        return transitive_self_calls(
            self._program,
            self._cls,
            self._entry_points,
            lambda guard: self._may_pass(guard) and not self._needs_option(guard),
        )

    @cached_property
    def _entry_points(self) -> list[Function]:
        """The class's own methods, and those that its users call."""
        return [
            method
            for method in self._methods
            if method.owner is self._cls or self._is_called_from_outside(method)
        ]

    def _is_called_from_outside(self, method: Function) -> bool:
        if self._hierarchy.method(self._cls, method.name) is not method:
            return False
        is_entry = method.name in ("forward", "__call__")
        return is_entry or is_called_on(self._program, self._cls, method)

    def _finding(
        self, parent: Class, names: list[str], set_line: int, reader: Function, doubt: str
    ) -> Finding:
        index, cls = self._program.index, self._cls
        line, guard, _ = reader.record.reads[names[0]]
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
