"""The `init` check: constructors that wipe what was set, and those that are left out."""

from collections.abc import Iterator
from typing import Final

from mtpcheck._internal.results.model import Finding, Note, Severity
from mtpcheck._internal.static.index.entities import Class, Function, Instance, Module
from mtpcheck._internal.static.infer.hierarchy import is_network_base
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.values import Outside, Unknown
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import exclusive
from mtpcheck._internal.static.rules.init.construction import (
    Construction,
    Frame,
    Step,
    is_constructor_call,
)
from mtpcheck._internal.static.rules.init.skipped import SkippedBases
from mtpcheck._internal.static.rules.notes import line_note, quoted, reached_if
from mtpcheck._internal.static.rules.outcome import Outcome

_HELD_BY_NETWORK: Final = ("Parameter", "create_parameter", "Buffer")


class InitCheck:
    def __init__(self, program: Program, outcome: Outcome) -> None:
        self._program, self._outcome = program, outcome

    def check(self, module: Module) -> None:
        for cls in module.classes:
            init = cls.method("__init__")
            if init is None or len(self._program.hierarchy.order(cls)) < 2:
                continue
            self._outcome.cases["init"] += 1
            if _is_plain(cls, init) or init.is_placeholder:
                continue
            steps = list(Construction(self._program, cls).steps(init))
            self._outcome.findings += self._wiped(cls, steps)
            self._outcome.findings += self._overwritten(cls, steps)
            self._outcome.findings += self._never_started(cls, init, steps)
            self._outcome.findings += SkippedBases(self._program, cls, init, steps).findings()

    def _wiped(self, cls: Class, steps: list[Step]) -> Iterator[Finding]:
        """A network's constructor empties its submodules, parameters and buffers."""
        for place, step in enumerate(steps):
            earlier = (
                [s for s in steps[:place] if _precedes(s, step)] if step.kind == "network" else []
            )
            first = next((s for s in earlier if s.kind == "network"), None)
            # What is set again does no harm, unless it raised for want of a first run.
            again = {s.name for s in steps[place:] if s.sets} if first else set()
            at_risk = {s.name: s for s in earlier if s.sets and s.name not in again}.values()
            lost = [s for s in at_risk if self._is_held(s)]
            shown = lost or [s for s in at_risk if first and self._is_held(s) is None]
            if not shown:
                continue
            frame = _blamed(step, shown[0])
            if frame.function.owner is cls or _is_first_to_mix(cls, frame):
                yield self._wipe_finding(cls, step, first, shown, sure=bool(lost))
                return

    def _wipe_finding(
        self, cls: Class, step: Step, first: Step | None, shown: list[Step], *, sure: bool
    ) -> Finding:
        frame = _blamed(step, shown[0])
        base, names = step.name.rpartition(".")[2], quoted(each.name for each in shown)
        notes = [self._at("set at", each.frames[-1]) for each in shown[:3]]
        if first:
            what = names if sure else f"any submodule or parameter in {names}"
            message = f"this runs {base}.__init__() a second time, which drops {what}"
            notes.append(self._at("first run", first.frames[-1]))
        else:
            message = f"{names} must be set after {base}.__init__(), which only runs here"
        if step.frames[-1] is not frame:
            notes.append(self._at("runs it at", step.frames[-1]))
        notes.append(Note("fix", "run each base constructor once, before anything is set"))
        severity: Severity = "error" if sure else "warning"
        return self._finding("reset-by-base", severity, cls, frame, message, notes, base)

    def _is_held(self, step: Step) -> bool | None:
        """Whether a network keeps the value in its own tables; None if that cannot be told."""
        if step.kind == "register":
            return True
        module, inference = step.frames[-1].function.module, self._program.inference
        for part in ir.alternatives(step.value):
            for callee in inference.infer(module, part[1]) if part[0] == ir.CALL else ():
                name = callee.name if isinstance(callee, Outside) else ""
                is_layer = ".nn." in name and name.rpartition(".")[2][:1].isupper()
                if is_layer or ir.last_name(part[1]) in _HELD_BY_NETWORK:
                    return True
        values = inference.infer(module, step.value)
        if any(
            (isinstance(v, Instance) and inference.hierarchy.is_network(v.cls))
            or (isinstance(v, Unknown) and v.base)
            for v in values
        ):
            return True
        return None if any(isinstance(value, Unknown) for value in values) else False

    def _overwritten(self, cls: Class, steps: list[Step]) -> Iterator[Finding]:
        """A base constructor that comes late, or again, puts an attribute back to its default."""
        last: dict[str, Step] = {}
        resets: dict[str, tuple[Step, Step]] = {}
        for step in (each for each in steps if each.kind == "set"):
            before = last.get(step.name)
            resets.pop(step.name, None)
            last[step.name] = step
            if before and _is_reset(before, step) and _blamed(step, before).function.owner is cls:
                resets[step.name] = (before, step)
        for name, (before, step) in resets.items():
            frame, setter = _blamed(step, before), step.frames[-1].function
            if _is_read_between(before, step):
                continue  # it was put there for the base constructor to use
            message = f"{setter.title}() runs here, and resets '{name}', which was already set"
            notes = [self._at("set at", before.frames[-1]), self._at("reset at", step.frames[-1])]
            notes.append(Note("fix", "call the base constructor first, and once"))
            yield self._finding("reset-by-base", "error", cls, frame, message, notes, name)

    def _never_started(self, cls: Class, init: Function, steps: list[Step]) -> Iterator[Finding]:
        """A network whose own base constructor never runs cannot hold a submodule."""
        is_network = any(isinstance(base, str) and is_network_base(base) for base in cls.bases)
        if not is_network or cls.subclasses or not all(step.sets for step in steps):
            return
        if held := [step for step in steps if self._is_held(step)]:
            message = f"no base constructor runs, so setting '{held[0].name}' raises"
            notes = [
                self._at("set at", held[0].frames[-1]),
                Note("fix", "call super().__init__() first"),
            ]
            frame = Frame(init, init.record.line, None)
            yield self._finding("skipped-base", "error", cls, frame, message, notes, "network")

    def _at(self, label: str, frame: Frame) -> Note:
        return line_note(self._program.index, label, frame.function.module, frame.line)

    def _finding(
        self,
        rule: str,
        severity: Severity,
        cls: Class,
        frame: Frame,
        message: str,
        notes: list[Note],
        about: str,
    ) -> Finding:
        module = frame.function.module
        notes[-1:-1] = reached_if(module, frame.guard)
        path = self._program.index.relative(module.path)
        subject = f"{cls.name}: {about}"
        return Finding(
            "init", rule, severity, message, path, frame.line, subject=subject, notes=tuple(notes)
        )


def _is_plain(cls: Class, init: Function) -> bool:
    """One base, whose constructor is called once and before anything else is done to `self`."""
    calls = [site for site in init.sites if is_constructor_call(site)]
    own_super = (ir.SUPER, (ir.CLASS, cls.number))
    if len(cls.bases) > 1 or [site.call[1][1] for site in calls] != [own_super]:
        return False
    stores = (store for name in cls.record.attributes for store in cls.stores(name))
    lines = [store.line for store in stores if store.function == init.number]
    lines += [line for line, _ in init.record.reads.values()]
    return all(line >= calls[0].span[0] for line in lines)


def _is_read_between(before: Step, step: Step) -> bool:
    """Whether a function on the way to the second setting of an attribute first reads it."""
    reads = [(frame.function.record.reads.get(step.name), frame.line) for frame in step.frames]
    starts = [before.frames[0].line] + [0] * (len(reads) - 1)
    pairs = zip(reads, starts, strict=True)
    return any(read and start <= read[0] <= line + 1 for (read, line), start in pairs)


def _parting(first: Step, second: Step) -> int:
    """The depth at which the ways to two steps part."""
    pairs = zip(first.frames, second.frames, strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a[:2] != b[:2]), 0)


def _blamed(step: Step, earlier: Step) -> Frame:
    return step.frames[_parting(earlier, step)]


def _precedes(earlier: Step, step: Step) -> bool:
    depth = _parting(earlier, step)
    return not exclusive(earlier.frames[depth].guard, step.frames[depth].guard)


def _is_first_to_mix(cls: Class, frame: Frame) -> bool:
    """A fault in an ancestor's constructor is this class's only if its list of bases brings it."""
    return (
        len(cls.bases) > 1
        and not any(isinstance(b, Class) and len(b.bases) > 1 for b in cls.bases)
        and frame.function.owner is not None
        and len(frame.function.owner.bases) < 2
    )


def _is_reset(before: Step, step: Step) -> bool:
    depth = _parting(before, step)
    inner = step.frames[depth + 1 :]
    if not inner or inner[0].function.name != "__init__" or not _precedes(before, step):
        return False
    certain = all(not any(c.span for c in ir.conditions(frame.guard)) for frame in inner)
    return certain and _is_default(step.value) and not _is_default(before.value)


def _is_default(value: ir.Expr) -> bool:
    value = ir.bare(value)
    if value[0] == ir.CALL:
        return ir.last_name(value[1]) in ("set", "list", "deque") and not value[2]
    return value[0] in (ir.CONST, ir.LIST, ir.DICT, ir.TUPLE) and not value[1]
