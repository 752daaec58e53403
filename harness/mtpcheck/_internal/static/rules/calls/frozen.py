"""Assignments to a field of a NamedTuple or of a frozen dataclass."""

from collections.abc import Iterator
from typing import Final

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.static.index.entities import Class, Instance, Module
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import catches, platforms_of
from mtpcheck._internal.static.rules.notes import code_line, reached_if, scope_name

_EXPECTED: Final = ("AttributeError", "FrozenInstanceError")


class FrozenFields:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._names: dict[str, bool] = {}

    def _is_frozen(self, cls: Class) -> bool:
        made = self._program.inference.constructors.fields(cls) if cls.record.fields else None
        return made is not None and made.frozen

    def _is_frozen_name(self, name: str) -> bool:
        if name not in self._names:
            self._names[name] = any(map(self._is_frozen, self._program.index.owners[name]))
        return self._names[name]

    def findings(self, module: Module) -> Iterator[Finding]:
        writes = [ir.Write._make(write) for write in module.flow.writes if write[1] and write[4][0]]
        # A misspelt field is refused too, so look at all that is set beside a real one.
        suspects = {id(w.target) for w in writes if self._is_frozen_name(w.field or "")}
        for write in writes:
            if id(write.target) in suspects or ir.bare(write.target)[0] == ir.CALL:
                yield from self._from_outside(module, write, write.field or "")
        for cls in module.classes:
            if cls.record.attributes and any(
                map(self._is_frozen, self._program.hierarchy.lineage(cls))
            ):
                yield from self._from_inside(cls)

    def _from_outside(self, module: Module, write: ir.Write, name: str) -> Iterator[Finding]:
        owners = self._program.inference.infer(module, write.target)
        known = [value for value in owners if isinstance(value, Instance)]
        frozen = [value.cls for value in known if self._refuses(value, name)]
        if frozen and len(frozen) == len(known):
            yield from self._finding(
                frozen[0], name, module, write.function, write.span[0], write.guard
            )

    def _from_inside(self, cls: Class) -> Iterator[Finding]:
        for name in cls.record.attributes:
            for store in cls.stores(name) if self._refuses(cls.instance, name) else ():
                if (
                    store.function < 0
                    or (store.partial and store.value[0] != ir.BUILTIN)
                    or store.value[:2] == (ir.TYPED, ir.UNKNOWN)
                ):
                    continue
                method = cls.module.function(store.function)
                if "classmethod" not in method.decorators and method.name != "__init_subclass__":
                    yield from self._finding(cls, name, cls.module, *store[1:4])

    def _refuses(self, instance: Instance, name: str) -> bool:
        cls, hierarchy = instance.cls, self._program.hierarchy
        frozen = [each for each in hierarchy.lineage(cls) if self._is_frozen(each)]
        if not frozen or hierarchy.owner(cls, "__setattr__"):
            return False
        # A plain subclass may add attributes of its own.
        is_final = frozen[0] is cls and (instance.exact or not cls.subclasses)
        return is_final or any(name == field[0] for each in frozen for field in each.record.fields)

    def _finding(
        self, cls: Class, name: str, module: Module, function: int, line: int, guard: ir.Guard
    ) -> Iterator[Finding]:
        if catches(guard, *_EXPECTED) or not platforms_of(guard):
            return
        relative = self._program.index.relative
        is_tuple = "NamedTuple" in self._program.hierarchy.outside_names(cls)
        kind, replace = ("a NamedTuple", "._replace()") if is_tuple else ("frozen", "replace()")
        notes = (
            Note("written at", code_line(module, line), relative(module.path), line),
            Note("defined at", "", relative(cls.module.path), cls.record.line),
            *reached_if(module, guard),
            Note("fix", f"build a new one with {replace}, and store that"),
        )
        is_probe = module.is_test and cls.record.outer >= 0
        doubt = [Note("unsure", "a test may expect the error")] if is_probe else []
        yield Finding(
            check="calls",
            rule="frozen-field",
            severity="warning" if doubt else "error",
            message=f"'{name}' is assigned to, but {cls.name} is {kind}",
            path=relative(module.path),
            line=line,
            subject=f"{scope_name(module, function)}: {cls.name}.{name}",
            notes=(*notes[:-1], *doubt, notes[-1]),
        )
