"""The `init` check: finds base constructors that wipe what was set, or that never run."""

from collections.abc import Iterator
from typing import Final

from mtpcheck._internal.results.model import Finding, Note, Severity
from mtpcheck._internal.static.index.entities import Class, Function, Instance, Module
from mtpcheck._internal.static.infer.hierarchy import is_nn_module_base
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.values import Outside, Unknown
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import is_conditional, mutually_exclusive
from mtpcheck._internal.static.rules.init.construction import (
    Construction,
    Frame,
    Step,
    init_call_base,
)
from mtpcheck._internal.static.rules.init.skipped import SkippedBases
from mtpcheck._internal.static.rules.notes import line_note, quoted, reached_if
from mtpcheck._internal.static.rules.outcome import Outcome

_PARAMETER_FACTORIES: Final = ("Parameter", "create_parameter", "Buffer")


class InitCheck:
    """Checks the constructors of one module at a time."""

    def __init__(self, program: Program, outcome: Outcome) -> None:
        self._program, self._outcome = program, outcome

    def check(self, module: Module) -> None:
        for cls in module.classes:
            init = cls.method("__init__")
            if init is None or len(self._program.hierarchy.mro(cls)) < 2:
                continue
            self._outcome.cases["init"] += 1
            if _calls_super_first(cls, init) or init.is_placeholder:
                continue
            steps = list(Construction(self._program, cls).steps(init))
            self._outcome.findings += self._wiped_registrations(cls, steps)
            self._outcome.findings += self._reset_attributes(cls, steps)
            self._outcome.findings += self._missing_module_init(cls, init, steps)
            self._outcome.findings += SkippedBases(self._program, cls, init, steps).findings()

    def _wiped_registrations(self, cls: Class, steps: list[Step]) -> Iterator[Finding]:
        """Find a late or second `Module.__init__`, which drops submodules and parameters."""
        for position, step in enumerate(steps):
            if step.kind != "nn_module":
                continue
            earlier = [other for other in steps[:position] if _can_both_run(other, step)]
            first_run = next((other for other in earlier if other.kind == "nn_module"), None)
            # Losing an attribute that is set again is harmless. But if the constructor has not run
            # before, the first assignment already raises.
            set_again = {
                later.name for later in steps[position:] if first_run and later.sets_attribute
            }
            at_risk = {
                other.name: other
                for other in earlier
                if other.sets_attribute and other.name not in set_again
            }.values()
            lost = [setter for setter in at_risk if self._is_registered(setter)]
            shown = lost or [
                setter for setter in at_risk if first_run and self._is_registered(setter) is None
            ]
            if not shown:
                continue
            frame = _blamed_frame(step, shown[0])
            if frame.function.owner is cls or _introduces_multiple_inheritance(cls, frame):
                yield self._wipe_finding(cls, step, first_run, shown, certain=bool(lost))
                return

    def _wipe_finding(
        self, cls: Class, step: Step, first_run: Step | None, shown: list[Step], *, certain: bool
    ) -> Finding:
        frame = _blamed_frame(step, shown[0])
        base, names = step.name.rpartition(".")[2], quoted(setter.name for setter in shown)
        notes = [self._frame_note("set at", setter.frames[-1]) for setter in shown[:3]]
        if first_run:
            lost = names if certain else f"any submodule or parameter in {names}"
            message = f"this runs {base}.__init__() a second time, which drops {lost}"
            notes.append(self._frame_note("first run", first_run.frames[-1]))
        else:
            message = f"{names} must be set after {base}.__init__(), which only runs here"
        if step.frames[-1] is not frame:
            notes.append(self._frame_note("runs it at", step.frames[-1]))
        notes.append(Note("fix", "run each base constructor once, before anything is set"))
        severity: Severity = "error" if certain else "warning"
        return self._finding("reset-by-base", severity, cls, frame, message, notes, base)

    def _is_registered(self, step: Step) -> bool | None:
        """Whether a value is a submodule, parameter or buffer. None if that cannot be told."""
        if step.kind == "register":
            return True
        module, inference = step.frames[-1].function.module, self._program.inference
        calls = [option for option in ir.alternatives(step.value) if type(option) is ir.Call]
        for call in calls:
            for callee in inference.infer(module, call.callee):
                name = callee.name if isinstance(callee, Outside) else ""
                is_layer = ".nn." in name and name.rpartition(".")[2][:1].isupper()
                if is_layer or ir.last_name(call.callee) in _PARAMETER_FACTORIES:
                    return True
        values = inference.infer(module, step.value)
        if any(
            (isinstance(value, Instance) and inference.hierarchy.is_nn_module(value.cls))
            or (isinstance(value, Unknown) and value.base)
            for value in values
        ):
            return True
        return None if any(isinstance(value, Unknown) for value in values) else False

    def _reset_attributes(self, cls: Class, steps: list[Step]) -> Iterator[Finding]:
        """Find a late or second base constructor that puts an attribute back to its default."""
        last: dict[str, Step] = {}
        resets: dict[str, tuple[Step, Step]] = {}
        for step in (step for step in steps if step.kind == "set"):
            before = last.get(step.name)
            resets.pop(step.name, None)
            last[step.name] = step
            if (
                before
                and _is_reset(before, step)
                and _blamed_frame(step, before).function.owner is cls
            ):
                resets[step.name] = (before, step)
        for name, (before, step) in resets.items():
            frame, setter = _blamed_frame(step, before), step.frames[-1].function
            if _is_read_between(before, step):
                continue  # the value was set for the base constructor to use
            message = f"{setter.title}() runs here, and resets '{name}', which was already set"
            notes = [
                self._frame_note("set at", before.frames[-1]),
                self._frame_note("reset at", step.frames[-1]),
            ]
            notes.append(Note("fix", "call the base constructor first, and once"))
            yield self._finding("reset-by-base", "error", cls, frame, message, notes, name)

    def _missing_module_init(
        self, cls: Class, init: Function, steps: list[Step]
    ) -> Iterator[Finding]:
        """Find an `nn.Module` that stores a submodule but never runs its base constructor."""
        is_nn_module = any(isinstance(base, str) and is_nn_module_base(base) for base in cls.bases)
        if not is_nn_module or cls.subclasses or not all(step.sets_attribute for step in steps):
            return
        if registered := [step for step in steps if self._is_registered(step)]:
            message = f"no base constructor runs, so setting '{registered[0].name}' raises"
            notes = [
                self._frame_note("set at", registered[0].frames[-1]),
                Note("fix", "call super().__init__() first"),
            ]
            frame = Frame(init, init.record.line, None)
            yield self._finding("skipped-base", "error", cls, frame, message, notes, "network")

    def _frame_note(self, label: str, frame: Frame) -> Note:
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
        """Build a finding. The last of `notes` must be the fix."""
        module = frame.function.module
        notes[-1:-1] = reached_if(module, frame.guard)
        path = self._program.index.relative(module.path)
        subject = f"{cls.name}: {about}"
        return Finding(
            "init", rule, severity, message, path, frame.line, subject=subject, notes=tuple(notes)
        )


def _calls_super_first(cls: Class, init: Function) -> bool:
    """Whether a class has one base, and calls its constructor once before touching `self`."""
    calls = [site for site in init.sites if init_call_base(site)]
    if len(cls.bases) > 1 or len(calls) != 1:
        return False
    if init_call_base(calls[0]) != ir.Super(ir.ClassRef(cls.number)):
        return False
    stores = (store for name in cls.record.attributes for store in cls.stores(name))
    lines = [store.line for store in stores if store.function == init.number]
    lines += [read.line for read in init.record.reads.values()]
    return all(line >= calls[0].span.line for line in lines)


def _is_read_between(before: Step, step: Step) -> bool:
    """Whether a function on the way to an attribute's second assignment reads it first."""
    for depth, frame in enumerate(step.frames):
        read = frame.function.record.reads.get(step.name)
        start = before.frames[0].line if depth == 0 else 0
        if read and start <= read.line <= frame.line + 1:
            return True
    return False


def _divergence_depth(first: Step, second: Step) -> int:
    """The depth of the first frame in which the call stacks of two steps differ."""
    for depth, (frame, other) in enumerate(zip(first.frames, second.frames, strict=False)):
        if frame.function is not other.function or frame.line != other.line:
            return depth
    return 0


def _blamed_frame(step: Step, earlier: Step) -> Frame:
    """The statement to report: the frame at which the stacks of `step` and `earlier` diverge."""
    return step.frames[_divergence_depth(earlier, step)]


def _can_both_run(earlier: Step, step: Step) -> bool:
    depth = _divergence_depth(earlier, step)
    return not mutually_exclusive(earlier.frames[depth].guard, step.frames[depth].guard)


def _introduces_multiple_inheritance(cls: Class, frame: Frame) -> bool:
    """Whether this class's list of bases is what makes an ancestor's constructor misbehave."""
    return (
        len(cls.bases) > 1
        and not any(isinstance(base, Class) and len(base.bases) > 1 for base in cls.bases)
        and frame.function.owner is not None
        and len(frame.function.owner.bases) < 2
    )


def _is_reset(before: Step, step: Step) -> bool:
    """Whether a base constructor always replaces a real value with an empty one."""
    inner = step.frames[_divergence_depth(before, step) + 1 :]
    if not inner or inner[0].function.name != "__init__" or not _can_both_run(before, step):
        return False
    owners = {each.frames[-1].function.owner for each in (before, step)}
    if ir.is_private_name(step.name) and len(owners) > 1:
        return False
    always_runs = not any(is_conditional(frame.guard) for frame in inner)
    return always_runs and _is_empty_value(step.value) and not _is_empty_value(before.value)


def _is_empty_value(value: ir.Expr) -> bool:
    """Whether a value is None, zero, an empty container or the like."""
    value = ir.unwrap(value)
    if type(value) is ir.Call:
        return ir.last_name(value.callee) in ("set", "list", "deque") and not value.args
    if type(value) is ir.List or type(value) is ir.Tuple:
        return not value.items
    return not value.keys if type(value) is ir.Dict else ir.is_falsy_constant(value)
