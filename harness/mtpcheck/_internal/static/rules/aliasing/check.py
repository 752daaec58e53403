"""The `aliasing` check: an object has two holders, and a callee writes to it behind one's back."""

from collections.abc import Iterator
from itertools import product

from mtpcheck._internal.results.model import Finding, Note, Severity
from mtpcheck._internal.static.index.entities import Function, Module
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import exclusive
from mtpcheck._internal.static.rules.aliasing.effects import (
    Effect,
    Effects,
    arguments,
    copied_from,
    rebinds,
)
from mtpcheck._internal.static.rules.aliasing.holders import (
    MAY_BE_A_COMMAND,
    Handover,
    Sharing,
    objects_of,
)
from mtpcheck._internal.static.rules.notes import code, line_note, reached_if
from mtpcheck._internal.static.rules.outcome import Outcome

_DRY_RUNS = ("capture", "dummy", "warmup", "profile")
_MOST_SURE_CALLS = 3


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
        return not everyday and len(self._program.index.owners[callee[2]]) > 1

    def _kept(self, function: Function, keeps: list[ir.Keep]) -> Iterator[tuple[ir.Site, Sharing]]:
        module, held = function.module, [(keep, objects_of(keep.value)) for keep in keeps]
        only_stored = all("." in keep.name for keep in keeps)
        if only_stored and function.name == "__init__":
            return
        for site in function.sites:
            if site.span[0] < keeps[0].line or (only_stored and not self._is_overridden(site)):
                continue
            callees = len(self._effects.targets(module, site))
            earlier = (
                [pair for pair in held if _counts(function, pair[0], site, callees)]
                if callees
                else []
            )
            for (which, argument), (keep, objects) in product(arguments(site), earlier):
                if objects & objects_of(argument) and not exclusive(keep.guard, site.guard):
                    handover = Handover(self._program, function, site, argument, keep)
                    effects = self._effects.of_argument(module, site, which)
                    yield from ((site, sharing) for sharing in handover.sharings(effects))

    def _looped(self, function: Function, site: ir.Site) -> Iterator[Sharing]:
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
                if not (effect.uneven and effect.in_place and len(effect.path) == 1):
                    continue
                holders = ir.alternatives(argument)
                shared = [_field_source(each, effect.path[0], loop, made) for each in holders]
                stays = any(each and not _varies(each, loop, made) for each in shared)
                if stays and not rebinds(function, argument, effect, site):
                    doubt = "" if effect.in_builder else MAY_BE_A_COMMAND
                    yield Sharing(
                        effect, "the next turn of the loop", loop[0], None, True, doubt=doubt
                    )

    def _finding(self, module: Module, site: ir.Site, sharing: Sharing) -> Finding:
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
        if doubt := sharing.doubt or _doubt(effect):
            severity = "warning"
            notes.insert(-1, Note("unsure", doubt))
        return Finding(
            "aliasing",
            rule,
            severity,
            f"{writer.title}() {message}",
            index.relative(writer.module.path),
            effect.write.span[0],
            subject=f"{writer.title}: {field}",
            notes=tuple(notes),
        )


def _counts(function: Function, keep: ir.Keep, site: ir.Site, callees: int) -> bool:
    """What is stored on `self` only counts before a call that has several implementations."""
    if "." in keep.name and (callees < 2 or function.name == "__init__"):
        return False
    return keep.line <= site.span[0]


def _doubt(effect: Effect) -> str:
    writer = effect.function
    if any(word in writer.name for word in _DRY_RUNS):
        return "by its name, the writer only runs on dummy inputs"
    if effect.depth > _MOST_SURE_CALLS:
        return "the write is many calls away, and not every path leads there"
    if ".clamp" in writer.module.text(effect.write.span):
        return "it only clamps, which the other holders may not mind"
    if effect.path[-1] == "__class__" or effect.write.value[0] == ir.FUNC:
        return "it patches behaviour, which may be meant for every holder"
    return (
        "a constructor may be meant to register itself there" if writer.name == "__init__" else ""
    )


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
