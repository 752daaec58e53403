"""The `aliasing` check: an object has two holders, and a callee writes to it behind one's back."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from mtpcheck.checks._effects import Effect, Effects, arguments, copied_from, rebinds
from mtpcheck.checks._notes import code, line_note, reached_if
from mtpcheck.checks._outcome import Outcome
from mtpcheck.results._model import Finding, Note, Severity
from mtpcheck.source import _ir as ir
from mtpcheck.source._conditions import exclusive
from mtpcheck.source._entities import Function, Module
from mtpcheck.source._program import Program

_DRY_RUNS = ("capture", "dummy", "warmup", "profile")


@dataclass(frozen=True)
class _Sharing:
    """Who else holds what a call is given."""

    effect: Effect
    holder: str
    line: int  # where the sharing starts
    read: int | None  # None where the next turn of a loop reads it
    shallow: bool
    guard: ir.Guard = None


class AliasingCheck:
    def __init__(self, program: Program, outcome: Outcome) -> None:
        self._program, self._outcome = program, outcome
        self._effects = Effects(program)

    def check(self, module: Module) -> None:
        keeps: dict[int, list[ir.Keep]] = {}
        for keep in map(ir.Keep._make, module.flow.keeps):
            keeps.setdefault(keep.function, []).append(keep)
        self._outcome.cases["aliasing"] += len(module.flow.keeps)
        for number, kept in keeps.items():
            function = module.function(number)
            for site, sharing in self._kept(function, kept):
                self._outcome.findings.append(self._finding(module, site, sharing))
        for site in module.sites:
            if site.loops and site.function >= 0 and site.call[1][0] == ir.ATTR:
                for sharing in self._looped(module.function(site.function), site):
                    self._outcome.findings.append(self._finding(module, site, sharing))

    def _is_overridden(self, site: ir.Site) -> bool:
        """Whether a call gives something to a method that more than one class has."""
        _, callee, positional, names, _ = site.call
        if callee[0] != ir.ATTR or callee[2] == "__init__" or not (positional or names):
            return False
        everyday = self._program.receivers.is_everyday(callee[2]) and callee[2] != "forward"
        return not everyday and len(self._program.index.owners.get(callee[2], ())) > 1

    def _kept(self, function: Function, keeps: list[ir.Keep]) -> Iterator[tuple[ir.Site, _Sharing]]:
        held = [_objects(keep.value) | _objects(_source(keep)) for keep in keeps]
        first = min(keep.line for keep in keeps)
        only_stored = all("." in keep.name for keep in keeps)
        for site in function.sites:
            if site.span[0] < first or (only_stored and not self._is_overridden(site)):
                continue
            for which, argument in (
                arguments(site) if self._effects.targets(function.module, site) else ()
            ):
                objects = _objects(argument) | _objects(copied_from(argument) or ir.UNKNOWN)
                for keep in (
                    keep for keep, holds in zip(keeps, held, strict=True) if holds & objects
                ):
                    if keep.line <= site.span[0] and not exclusive(keep.guard, site.guard):
                        found = self._behind_back(function, site, keep, which, argument)
                        yield from ((site, sharing) for sharing in found)

    def _behind_back(
        self, function: Function, site: ir.Site, keep: ir.Keep, which: int | str, argument: ir.Expr
    ) -> Iterator[_Sharing]:
        """The effects of a call that a holder other than the one passed sees later."""
        module, source = function.module, _source(keep)
        on_self = "." in keep.name
        if on_self and (
            function.name == "__init__" or len(self._effects.targets(module, site)) < 2
        ):
            return  # to store an argument and then prepare it is everyday code
        effects = self._effects.of_argument(module, site, which)
        reads = (
            [ir.Read._make(r) for r in module.flow.reads if r[4] == site.function]
            if effects
            else []
        )
        passed = _names_at(reads, site, argument)
        is_copy = source is not keep.value
        holders = [(keep.name, keep.value), *([] if on_self else [(keep.source_name, source)])]
        for effect, (name, value) in product(effects, holders):
            if name in passed or not effect.path or rebinds(function, argument, effect, site):
                continue
            shallow = not _objects(value) & _objects(argument)
            if shallow and not _shares_field(function, site, effect, argument, value):
                continue
            if len(effect.path) > 1 and (is_copy or on_self) and not effect.in_place:
                continue  # a setting deep in a configuration, which its copies are meant to share
            # To work under a new name and read under the old one is only a renaming.
            renamed = name != keep.name and not is_copy
            if (on_self or renamed) and not effect.uneven:
                continue
            if renamed and (argument is not keep.value or len(effect.path) > 1):
                continue
            if on_self:
                line = self._attribute_read(function, site, name)
            else:
                line = _later_read(self._program, reads, site, name, _objects(value), effect)
            # A name that only starts out as the object, and is then chosen anew, is a default.
            is_default = any(
                r.name == name and r.line == line and r.value is not value for r in reads
            )
            if line is not None and (effect.uneven or not is_default or _waits(keep, reads)):
                yield _Sharing(effect, name, keep.line, line, shallow, keep.guard)

    def _attribute_read(self, function: Function, site: ir.Site, name: str) -> int | None:
        """Where another method reads what this one kept on `self`."""
        owner, attribute = function.owner, name.partition(".")[2]
        methods = [owner.method(each) for each in owner.record.members] if owner else []
        lines = [m.record.reads[attribute][0] for m in methods if m and attribute in m.record.reads]
        outside = [n for n in lines if not function.record.line <= n <= site.span[2]]
        return outside[0] if outside else None

    def _looped(self, function: Function, site: ir.Site) -> Iterator[_Sharing]:
        """Each turn of a loop hands the same tensor, in some field, to another receiver."""
        module, callee = function.module, site.call[1]
        if not self._is_overridden(site) or not self._effects.targets(module, site):
            return
        self._outcome.cases["aliasing"] += 1
        made = {id(other.call): other.span[0] for other in function.sites}
        loops = [loop for loop in site.loops if _varies(callee[1], loop, made)]
        for (which, argument), loop in product(arguments(site), loops):
            if argument[0] <= ir.IMPORT or (
                _varies(argument, loop, made) and ir.bare(argument)[0] not in (ir.CALL, ir.UNION)
            ):
                continue
            for effect in self._effects.of_argument(module, site, which):
                if not (effect.uneven and effect.in_place and effect.path):
                    continue
                holders = ir.alternatives(argument)
                shared = [_field_source(each, effect.path[0], loop, made) for each in holders]
                stays = any(each and not _varies(each, loop, made) for each in shared)
                if stays and not rebinds(function, argument, effect, site):
                    yield _Sharing(effect, "the next turn of the loop", loop[0], None, True)

    def _finding(self, module: Module, site: ir.Site, sharing: _Sharing) -> Finding:
        index, effect = self._program.index, sharing.effect
        writer, field = effect.function, ".".join(effect.path)
        holder = sharing.holder if sharing.read is None else f"'{sharing.holder}'"
        if effect.survives_copy:
            rule, message = (
                "shared-write",
                f"writes into '{field}' in place, and {holder} shares it",
            )
            cure = f"write to a copy of '{field}'; a shallow copy of the object still shares it"
        else:
            rule, message = (
                "shared-rebind",
                f"rebinds '{field}' on an object that {holder} holds too",
            )
            cure = "give the writer a shallow copy of the object"
        notes = [
            line_note(
                index,
                "shared at" if sharing.shallow or sharing.read is None else "alias",
                module,
                sharing.line,
            ),
            Note("passed at", code(module, site.span), index.relative(module.path), site.span[0]),
            line_note(index, "written at", writer.module, effect.write.span[0]),
        ]
        if sharing.read is not None:
            notes.append(line_note(index, "read at", module, sharing.read))
        notes += [*reached_if(module, sharing.guard or site.guard), Note("fix", cure)]
        severity: Severity = "error"
        if doubt := _doubt(effect):
            severity = "warning"
            notes.insert(-1, Note("unsure", doubt))
        return Finding(
            "aliasing", rule, severity, f"{writer.title}() {message}",
            index.relative(writer.module.path), effect.write.span[0],
            subject=f"{writer.title}: {field}", notes=tuple(notes),
        )  # fmt: skip


def _doubt(effect: Effect) -> str:
    writer = effect.function
    if any(word in writer.name for word in _DRY_RUNS):
        return "by its name, the writer only runs on dummy inputs"
    if ".clamp" in writer.module.text(effect.write.span):
        return "it only clamps, which the other holders may not mind"
    if effect.path[-1] == "__class__" or effect.write.value[0] == ir.FUNC:
        return "it patches behaviour, which may be meant for every holder"
    return (
        "a constructor may be meant to register itself there" if writer.name == "__init__" else ""
    )


def _objects(expr: ir.Expr) -> set[int]:
    if expr[0] in (ir.PARAM, ir.ATTR, ir.CALL):
        return {id(expr)}
    return {id(part) for part in ir.alternatives(expr) if part[0] > ir.IMPORT}


def _waits(keep: ir.Keep, reads: list[ir.Read]) -> bool:
    """Whether a name holds nothing but None and what this keep puts there."""
    held = [
        part for read in reads if read.name == keep.name for part in ir.alternatives(read.value)
    ]
    return all(part == ir.NONE or id(part) in _objects(keep.value) for part in held)


def _source(keep: ir.Keep) -> ir.Expr:
    """What the source's name holds."""
    return copied_from(ir.bare(keep.value)) or keep.value


def _names_at(reads: list[ir.Read], site: ir.Site, argument: ir.Expr) -> set[str]:
    """The names under which a call is given an argument."""
    within = [read for read in reads if site.span[0] <= read.line <= site.span[2]]
    return {read.name for read in within if read.value is argument and read.field is None}


def _shares_field(function: Function, site: ir.Site, effect: Effect, *holders: ir.Expr) -> bool:
    """Whether an object and its shallow copy still have in common what an effect writes to."""
    copies = [part for holder in holders for part in ir.alternatives(holder) if copied_from(part)]
    return (
        effect.survives_copy
        and not any(effect.path[0] in copy[3] for copy in copies)
        and not any(rebinds(function, holder, effect, site) for holder in holders)
    )


def _still_holds(read: ir.Read, held: set[int], site: ir.Site) -> bool:
    """Whether a name holds the object at a read, on a path that went through the call."""
    pending, seen = [read.value], set()
    while pending:
        expr = pending.pop()
        if id(expr) in held:
            return True
        if id(expr) in seen or (expr[0] == ir.WHEN and _is_other_branch(expr[2], site)):
            continue
        seen.add(id(expr))
        if expr[0] == ir.UNION:
            pending += expr[1]
        elif expr[0] in (ir.WHEN, ir.TYPED, ir.NARROW, ir.LATEST):
            pending.append(expr[1])
    return False


def _is_other_branch(guard: ir.Guard, site: ir.Site) -> bool:
    taken = {(c.span, c.holds) for c in ir.conditions(site.guard) if c.span}
    return any((c.span, not c.holds) in taken for c in ir.conditions(guard))


def _later_read(
    program: Program, reads: list[ir.Read], site: ir.Site, name: str, held: set[int], effect: Effect
) -> int | None:
    lines = (
        read.line
        for read in reads
        if read.name == name
        and read.line > site.span[2]
        and _still_holds(read, held, site)
        and not _is_other_field(program, read.field, effect)
        and not exclusive(read.guard, site.guard)
    )
    return next(lines, None)


def _is_other_field(program: Program, name: str | None, effect: Effect) -> bool:
    """A method may read any field."""
    if name is None or name == effect.path[0]:
        return False
    return not any(cls.method(name) for cls in program.index.owners.get(name, []))


def _field_source(
    holder: ir.Expr, name: str, loop: tuple[int, int], made: dict[int, int]
) -> ir.Expr | None:
    """Where an object got a field from: itself, unless the loop builds or copies it."""
    if holder[0] != ir.CALL or not _varies(holder, loop, made):
        return holder
    return ir.keyword(holder, name) or copied_from(holder)


def _varies(expr: ir.Expr, loop: tuple[int, int], made: dict[int, int], depth: int = 8) -> bool:
    """Whether an expression may be another object in each turn of a loop."""
    tag = expr[0]
    if tag <= ir.IMPORT or tag in (ir.PARAM, ir.SELF, ir.CLS):
        return False
    if tag == ir.CALL:
        return loop[0] <= made.get(id(expr), loop[0]) <= loop[1]
    if (tag == ir.ITEM and expr[2] is None) or not depth:
        return True
    if tag in (ir.UNION, ir.SLICE, ir.TUPLE):
        inner = expr[1]
    elif tag in (ir.INDEX, ir.LATEST):
        inner = expr[1:3]
    elif tag in (ir.ATTR, ir.WHEN, ir.TYPED, ir.NARROW, ir.ITEM):
        inner = expr[1:2]
    else:
        return True
    return any(_varies(part, loop, made, depth - 1) for part in inner)
