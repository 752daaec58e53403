"""Goes through the attributes that a file reads and writes, and reports the missing ones."""

import difflib
from collections.abc import Iterator
from typing import Final

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.static.index.entities import AnySubclass, Class, Instance, Module
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.values import OUTSIDE, Super, Value, Values
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import catches, platforms_of
from mtpcheck._internal.static.rules.attributes.class_members import ClassMembers
from mtpcheck._internal.static.rules.attributes.judge import Judge, Read, Verdict
from mtpcheck._internal.static.rules.attributes.module_members import ModuleMembers
from mtpcheck._internal.static.rules.attributes.writes import RefusedWrite, Writes
from mtpcheck._internal.static.rules.notes import line_note, listed, qualified_name, reached_if

# On an untyped parameter, these are not worth a search of the function's callers.
_TENSOR_ATTRIBUTES: Final = frozenset({"shape", "dtype", "device", "ndim", "data", "place"})
_RAISED_BY_WRITES: Final = ("AttributeError", "ValueError", "Exception", "BaseException")


class MissingAttributes:
    """The `missing-attribute` rule."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._classes, self._modules = ClassMembers(program), ModuleMembers(program)
        self._judge = Judge(program, self._classes, self._modules)
        self._writes = Writes(program, self._classes)
        self._is_suspect: dict[tuple[Values, str], bool] = {}

    def findings(self, module: Module) -> Iterator[Finding]:
        """Yield a module's findings. This visits most attributes of a tree, so it must be fast."""
        inferred, infer = module.inferred, self._program.inference.infer
        suspects = []
        for read in module.flow.attribute_reads:
            owner, name = read[0].owner, read[0].name
            owners = inferred.get(id(owner))
            if owners is None:
                if name in _TENSOR_ATTRIBUTES and module.is_untyped_parameter(owner):
                    continue
                owners = infer(module, owner)
            if owners is not OUTSIDE:
                is_suspect = self._is_suspect.get((owners, name))
                if is_suspect is None:
                    is_suspect = "__" not in name and any(self._lacks(v, name) for v in owners)
                    self._is_suspect[owners, name] = is_suspect
                if is_suspect:
                    suspects.append(Read(module, *read))
        yield from self.of_reads(suspects)
        for write in self._writes.refused(module):
            if platforms_of(write.guard) and not catches(write.guard, *_RAISED_BY_WRITES):
                yield self._write_finding(module, write)

    def of_reads(self, reads: list[Read]) -> Iterator[Finding]:
        """One finding for each attribute in each function, as the first read hides the others."""
        found: dict[str, Finding] = {}
        for read in reads:
            if verdict := self._judge.judge(read):
                finding = self._read_finding(read, verdict)
                earlier = found.setdefault(finding.subject, finding)
                if finding.severity == "error" and earlier.severity != "error":
                    found[finding.subject] = finding
        return iter(found.values())

    def _lacks(self, value: Value, name: str) -> bool:
        if type(value) is Instance or type(value) is AnySubclass:
            return not self._classes.declares(value.cls, name)
        if type(value) is Module:
            return not self._modules.declares(value, name)
        if type(value) is Super:
            return not self._classes.follows(value.cls, value.cls, name)
        return type(value) is Class and not self._classes.declares(value, name)

    def _read_finding(self, read: Read, verdict: Verdict) -> Finding:
        index, module, name = self._program.index, read.module, read.attribute.name
        first = verdict.lacking[0]
        titles = list(dict.fromkeys(map(self._title, verdict.lacking)))
        notes = [line_note(index, "read at", module, read.line)]
        if isinstance(first, Module):
            message = f"module {titles[0]} has no name '{name}'"
            notes.append(Note("defined at", "", index.relative(first.path), 1))
            names = set(first.header.names)
        else:
            verb = "has" if len(titles) == 1 else "have"
            message = f"{listed(titles, 3)} {verb} no attribute '{name}'"
            if type(read.attribute.owner) is ir.Super:
                message = f"no base of {titles[0]} has an attribute '{name}'"
            path = index.relative(first.module.path)
            notes.append(Note("defined at", "", path, first.record.line))
            names = self._classes.names(first)
        if verdict.having:
            notes.append(Note("exists for", listed(sorted({cls.name for cls in verdict.having}))))
        if verdict.why:
            notes.append(Note("because" if verdict.is_sure else "unsure", verdict.why))
        notes += reached_if(module, read.guard)
        if close := _similar_name(name, names):
            notes.append(Note("fix", f"perhaps '{name}' is meant to be '{close}'"))
        subject = f"{qualified_name(module, read.function)}: {titles[0]}.{name}"
        return Finding(
            "calls", "missing-attribute", "error" if verdict.is_sure else "warning", message,
            index.relative(module.path), read.line, subject=subject, notes=tuple(notes),
        )  # fmt: skip

    @staticmethod
    def _title(receiver: Class | Module) -> str:
        if isinstance(receiver, Class):
            return receiver.name
        return receiver.stem.replace("\\", "/").rpartition("/")[2]

    def _write_finding(self, module: Module, write: RefusedWrite) -> Finding:
        index, cls = self._program.index, write.cls
        notes = [
            line_note(index, "written at", module, write.line),
            Note("defined at", "", index.relative(cls.module.path), cls.record.line),
            *reached_if(module, write.guard),
        ]
        if module.is_test:
            notes.append(Note("unsure", "a test may use a mock here, or expect the error"))
        return Finding(
            "calls", "missing-attribute", "warning" if module.is_test else "error",
            f"'{write.name}' is assigned to, but {cls.name} {write.why}",
            index.relative(module.path), write.line, notes=tuple(notes),
            subject=f"{qualified_name(module, write.function)}: {cls.name}.{write.name}",
        )  # fmt: skip


def _similar_name(name: str, names: set[str]) -> str:
    """The name that is most like a missing one, among those that start or end as it does."""
    alike = [other for other in names if other[:2] == name[:2] or other[-3:] == name[-3:]]
    close = difflib.get_close_matches(name, sorted(set(alike) - {name})[:50], 1, 0.7)
    return close[0] if close else ""
