"""The `aliasing` check: a callee writes to an object that has a second holder.

The second holder is either another name, made by an assignment such as `kept = meta`, or the next
iteration of a loop that hands the same tensor to each of several receivers.
"""

from collections.abc import Iterator
from itertools import product
from typing import Final

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.static.index.entities import Function, Module
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import mutually_exclusive
from mtpcheck._internal.static.rules.aliasing.effects import (
    Effect,
    Effects,
    arguments,
    copied_from,
    is_rebound_before,
)
from mtpcheck._internal.static.rules.aliasing.holders import (
    MAY_BE_INTENDED,
    AliasedArgument,
    SharedEffect,
    objects_of,
)
from mtpcheck._internal.static.rules.notes import code, line_note, reached_if
from mtpcheck._internal.static.rules.outcome import Outcome

_DRY_RUN_WORDS: Final = ("capture", "dummy", "warmup", "profile")
_INDEXERS: Final = ("loc", "iloc", "at", "iat", "flat")
_CONVERSIONS: Final = ("astype", "contiguous")
_MAX_CERTAIN_DEPTH: Final = 3  # a write that is more calls away than this is only a warning


class AliasingCheck:
    """Checks one module at a time. A finding is placed at the write, which may be in another."""

    def __init__(self, program: Program, outcome: Outcome) -> None:
        self._program, self._outcome = program, outcome
        self._effects = Effects(program)

    def check(self, module: Module) -> None:
        by_function: dict[int, list[ir.NameAlias]] = {}
        for alias in module.flow.aliases:
            by_function.setdefault(alias.function, []).append(alias)
        self._outcome.cases["aliasing"] += len(module.flow.aliases)
        for number, aliases in by_function.items():
            for site, shared in self._shared_by_alias(module.function(number), aliases):
                self._outcome.findings.append(self._finding(module, site, shared))
        for site in module.sites:
            if site.loops and site.function >= 0 and type(callee := site.call.callee) is ir.Attr:
                function = module.function(site.function)
                for shared in self._shared_by_loop(function, site, callee.owner):
                    self._outcome.findings.append(self._finding(module, site, shared))

    def _is_polymorphic(self, site: ir.CallSite) -> bool:
        """Whether a call passes something to a method that more than one class defines."""
        call, callee = site.call, site.call.callee
        if type(callee) is not ir.Attr or callee.name == "__init__":
            return False
        if not call.args and not call.keyword_names:
            return False
        if self._program.receivers.is_common_method(callee.name) and callee.name != "forward":
            return False
        return len(self._program.index.definers[callee.name]) > 1

    def _shared_by_alias(
        self, function: Function, aliases: list[ir.NameAlias]
    ) -> Iterator[tuple[ir.CallSite, SharedEffect]]:
        """Find the calls that are given an object after it has got a second name."""
        module = function.module
        only_attributes = all("." in alias.name for alias in aliases)
        if only_attributes and function.name == "__init__":
            return
        aliased_objects = [(alias, objects_of(alias.value)) for alias in aliases]
        for site in function.sites:
            if site.span.line < aliases[0].line:
                continue
            if only_attributes and not self._is_polymorphic(site):
                continue
            targets = len(self._effects.targets(module, site))
            if not targets:
                continue
            relevant = [
                (alias, objects)
                for alias, objects in aliased_objects
                if _is_relevant(function, alias, site, targets)
            ]
            for (slot, argument), (alias, objects) in product(arguments(site), relevant):
                if objects & objects_of(argument) and not mutually_exclusive(
                    alias.guard, site.guard
                ):
                    aliased = AliasedArgument(self._program, function, site, argument, alias)
                    effects = self._effects.of_argument(module, site, slot)
                    yield from ((site, shared) for shared in aliased.shared_effects(effects))

    def _shared_by_loop(
        self, function: Function, site: ir.CallSite, receiver: ir.Expr
    ) -> Iterator[SharedEffect]:
        """Find a tensor that each iteration of a loop hands, in some field, to another receiver."""
        module = function.module
        if not self._is_polymorphic(site) or not self._effects.targets(module, site):
            return
        self._outcome.cases["aliasing"] += 1
        call_lines = {id(other.call): other.span.line for other in function.sites}
        loops = [loop for loop in site.loops if _varies(receiver, loop, call_lines)]
        for (slot, argument), loop in product(arguments(site), loops):
            if not argument.is_tracked or (
                _varies(argument, loop, call_lines)
                and type(ir.unwrap(argument)) not in (ir.Call, ir.Union)
            ):
                continue
            for effect in self._effects.of_argument(module, site, slot):
                if not (effect.unexpected and effect.in_place and len(effect.path) == 1):
                    continue
                sources = [
                    _field_source(holder, effect.path[0], loop, call_lines)
                    for holder in ir.alternatives(argument)
                ]
                is_shared = any(
                    source and not _varies(source, loop, call_lines) for source in sources
                )
                if is_shared and not is_rebound_before(function, argument, effect, site):
                    yield SharedEffect(
                        effect,
                        holder="the next turn of the loop",
                        line=loop.first_line,
                        read_line=None,
                        shallow=True,
                        doubt="" if effect.in_builder else MAY_BE_INTENDED,
                    )

    def _finding(self, module: Module, site: ir.CallSite, shared: SharedEffect) -> Finding:
        index, effect = self._program.index, shared.effect
        writer, field = effect.function, ".".join(effect.path)
        holder = shared.holder if shared.read_line is None else f"'{shared.holder}'"
        if effect.survives_copy:
            rule = "shared-write"
            message = f"writes into '{field}' in place, and {holder} shares it"
            advice = f"write to a copy of '{field}'; a shallow copy of the object still shares it"
        else:
            rule = "shared-rebind"
            message = f"rebinds '{field}' on an object that {holder} holds too"
            advice = "give the writer a shallow copy of the object"
        notes = [
            line_note(index, "shared at" if shared.shallow else "alias", module, shared.line),
            Note("passed at", code(module, site.span), index.relative(module.path), site.span.line),
            line_note(index, "written at", writer.module, effect.write.span.line),
        ]
        if shared.read_line is not None:
            notes.append(line_note(index, "read at", module, shared.read_line))
        notes += reached_if(module, shared.guard or site.guard)
        if doubt := shared.doubt or _downgrade_reason(effect):
            notes.append(Note("unsure", doubt))
        return Finding(
            "aliasing",
            rule,
            "warning" if doubt else "error",
            f"{writer.title}() {message}",
            index.relative(writer.module.path),
            effect.write.span.line,
            subject=f"{writer.title}: {field}",
            notes=(*notes, Note("fix", advice)),
        )


def _is_relevant(function: Function, alias: ir.NameAlias, site: ir.CallSite, targets: int) -> bool:
    """Whether an alias precedes a call. An alias on `self` also needs several targets."""
    if "." in alias.name and (targets < 2 or function.name == "__init__"):
        return False
    return alias.line <= site.span.line


def _downgrade_reason(effect: Effect) -> str:
    """Why a write may be harmless, or "" if it is an error."""
    writer = effect.function
    if any(word in writer.name for word in _DRY_RUN_WORDS):
        return "by its name, the writer only runs on dummy inputs"
    if effect.depth > _MAX_CERTAIN_DEPTH:
        return "the write is many calls away, and not every path leads there"
    if ".clamp" in writer.module.text(effect.write.span):
        return "it only clamps, which the other holders may not mind"
    if effect.path[-1] in _INDEXERS:
        return "it writes into an array or a table, whose copies share nothing"
    if _only_converts(effect.write):
        return "it only converts the field, which the other holders may not mind"
    if effect.path[-1] == "__class__" or type(effect.write.value) is ir.FunctionRef:
        return "it patches behaviour, which may be meant for every holder"
    if writer.name == "__init__":
        return "a constructor may be meant to register itself there"
    return ""


def _only_converts(write: ir.Write) -> bool:
    """Whether a write is like `x.indices = x.indices.astype(...)`."""
    callee = write.value.callee if type(write.value) is ir.Call else None
    is_conversion = type(callee) is ir.Attr and callee.name in _CONVERSIONS
    return is_conversion and type(callee) is ir.Attr and ir.last_name(callee.owner) == write.field


def _field_source(
    holder: ir.Expr, name: str, loop: ir.Loop, call_lines: dict[int, int]
) -> ir.Expr | None:
    """Where an object's field comes from: the object, unless the loop builds or copies it."""
    if type(holder) is not ir.Call or not _varies(holder, loop, call_lines):
        return holder
    return holder.keyword(name) or copied_from(holder)


def _varies(expr: ir.Expr, loop: ir.Loop, call_lines: dict[int, int], depth: int = 8) -> bool:
    """Whether an expression may be a different object in each iteration of a loop.

    `call_lines` has the line of each call in the function, by the call's `id`.
    """
    if not expr.is_tracked or type(expr) in (ir.Param, ir.SelfRef, ir.ClsRef):
        return False
    if type(expr) is ir.Call:
        return loop.first_line <= call_lines.get(id(expr), loop.first_line) <= loop.last_line
    operands = _operands(expr) if depth else None
    if operands is None:
        return True
    return any(_varies(operand, loop, call_lines, depth - 1) for operand in operands)


def _operands(expr: ir.Expr) -> tuple[ir.Expr, ...] | None:
    """The expressions that determine a value. None if it can differ even when they do not."""
    match expr:
        case ir.Union(operands) | ir.Slice(operands) | ir.Tuple(operands):
            return operands
        case ir.Subscript(first, second) | ir.Latest(first, second):
            return (first, second)
        case ir.Attr(operand) | ir.Wrapper(operand):
            return (operand,)
        case ir.Item(iterable, position) if position is not None:
            return (iterable,)
    return None
