"""Finds assignments to a field of a NamedTuple or of a frozen dataclass."""

from collections.abc import Iterator
from typing import Final

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.static.index.entities import Class, Instance, Module
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import catches, platforms_of
from mtpcheck._internal.static.rules.notes import code_line, qualified_name, reached_if

_RAISED_ERRORS: Final = ("AttributeError", "FrozenInstanceError")


class FrozenFields:
    """The `frozen-field` rule."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._frozen_names: dict[str, bool] = {}

    def _is_frozen(self, cls: Class) -> bool:
        spec = (
            self._program.inference.constructors.dataclass_spec(cls) if cls.record.fields else None
        )
        return spec is not None and spec.frozen

    def _is_frozen_name(self, name: str) -> bool:
        """Whether any frozen class of the tree has a member of this name."""
        if name not in self._frozen_names:
            self._frozen_names[name] = any(map(self._is_frozen, self._program.index.definers[name]))
        return self._frozen_names[name]

    def findings(self, module: Module) -> Iterator[Finding]:
        writes = [write for write in module.flow.writes if write.field and write.span.line]
        # A misspelt field is rejected too, so check every write to an object that may be frozen.
        suspects = {id(write.target) for write in writes if self._is_frozen_name(write.field or "")}
        for write in writes:
            if id(write.target) in suspects or type(ir.unwrap(write.target)) is ir.Call:
                yield from self._from_outside(module, write, write.field or "")
        for cls in module.classes:
            if cls.record.attributes and any(
                map(self._is_frozen, self._program.hierarchy.lineage(cls))
            ):
                yield from self._from_inside(cls)

    def _from_outside(self, module: Module, write: ir.Write, name: str) -> Iterator[Finding]:
        """Check `target.name = value`, where the target is not `self`."""
        owners = self._program.inference.infer(module, write.target)
        known = [value for value in owners if isinstance(value, Instance)]
        frozen = [value.cls for value in known if self._rejects_assignment(value, name)]
        if frozen and len(frozen) == len(known):
            yield from self._finding(
                frozen[0], name, module, write.function, write.span.line, write.guard
            )

    def _from_inside(self, cls: Class) -> Iterator[Finding]:
        """Check what a class's own methods store on `self`."""
        for name in cls.record.attributes:
            if self._rejects_assignment(cls.instance, name):
                for store in cls.instance_assignments(name):
                    yield from self._finding(
                        cls, name, cls.module, store.function, store.line, store.guard
                    )

    def _rejects_assignment(self, instance: Instance, name: str) -> bool:
        cls, hierarchy = instance.cls, self._program.hierarchy
        frozen = [ancestor for ancestor in hierarchy.lineage(cls) if self._is_frozen(ancestor)]
        if not frozen or hierarchy.defining_class(cls, "__setattr__"):
            return False
        # A plain subclass may add attributes of its own.
        is_final = frozen[0] is cls and (instance.exact or not cls.subclasses)
        return is_final or any(
            name == field.name for ancestor in frozen for field in ancestor.record.fields
        )

    def _finding(
        self, cls: Class, name: str, module: Module, function: int, line: int, guard: ir.Guard
    ) -> Iterator[Finding]:
        if catches(guard, *_RAISED_ERRORS) or not platforms_of(guard):
            return
        relative = self._program.index.relative
        is_tuple = "NamedTuple" in self._program.hierarchy.outside_base_names(cls)
        kind, replace = ("a NamedTuple", "._replace()") if is_tuple else ("frozen", "replace()")
        notes = [
            Note("written at", code_line(module, line), relative(module.path), line),
            Note("defined at", "", relative(cls.module.path), cls.record.line),
            *reached_if(module, guard),
        ]
        is_defined_in_test = module.is_test and cls.record.outer >= 0
        if is_defined_in_test:
            notes.append(Note("unsure", "a test may expect the error"))
        notes.append(Note("fix", f"build a new one with {replace}, and store that"))
        yield Finding(
            check="calls",
            rule="frozen-field",
            severity="warning" if is_defined_in_test else "error",
            message=f"'{name}' is assigned to, but {cls.name} is {kind}",
            path=relative(module.path),
            line=line,
            subject=f"{qualified_name(module, function)}: {cls.name}.{name}",
            notes=tuple(notes),
        )
