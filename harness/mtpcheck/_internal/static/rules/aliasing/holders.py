"""A second name for an object, or for a shallow copy of it, that sees what a callee does to it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Final

from mtpcheck._internal.static.index.entities import Function
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import exclusive
from mtpcheck._internal.static.rules.aliasing.effects import Effect, copied_from, rebinds

MAY_BE_A_COMMAND: Final = "the method may be there to change its argument"


@dataclass(frozen=True)
class Sharing:
    """Who else holds what a call is given."""

    effect: Effect
    holder: str
    line: int  # where the sharing starts
    read: int | None  # None where the next turn of a loop reads it
    shallow: bool
    guard: ir.Guard = None
    doubt: str = ""


def objects_of(expr: ir.Expr) -> set[int]:
    """The objects that an expression may be, or be a shallow copy of."""
    return _objects(expr) | _objects(copied_from(ir.bare(expr)) or ir.UNKNOWN)


class Handover:
    """One argument of one call, and an earlier keep of the same object or of a copy."""

    def __init__(
        self, program: Program, function: Function, site: ir.Site, argument: ir.Expr, keep: ir.Keep
    ) -> None:
        self._program, self._function, self._site = program, function, site
        self._argument, self._keep = argument, keep
        self._source = copied_from(ir.bare(keep.value)) or keep.value
        self._is_copy = self._source is not keep.value
        self._on_self = "." in keep.name

    @cached_property
    def _reads(self) -> list[ir.Read]:
        every = map(ir.Read._make, self._function.module.flow.reads)
        return [read for read in every if read.function == self._function.number]

    def sharings(self, effects: list[Effect]) -> Iterator[Sharing]:
        """The effects of the call that a holder other than the one passed sees later."""
        keep, function, site = self._keep, self._function, self._site
        effects = [e for e in effects if e.path and not rebinds(function, self._argument, e, site)]
        for name, value in self._other_holders() if effects else ():
            shallow = not _objects(value) & _objects(self._argument)
            for effect in effects:
                if shallow and not _shares_field(function, site, effect, self._argument, value):
                    continue
                line = None if self._is_everyday(name, effect) else self._read(name, value, effect)
                if line is not None:
                    doubt = self._intent(name, effect)
                    yield Sharing(effect, name, keep.line, line, shallow, keep.guard, doubt)

    def _other_holders(self) -> list[tuple[str, ir.Expr]]:
        keep, argument, (first, _, last, _) = self._keep, self._argument, self._site.span
        within = [read for read in self._reads if first <= read.line <= last and not read.field]
        passed = {read.name for read in within if read.value is argument}
        if passed and not passed & {keep.name, keep.source_name}:
            return []  # a third name, which holds what the same expression gave in another turn
        shared = _objects(argument) & _objects(self._source)
        if shared and not self._is_copy and not _may_hold(argument, shared, keep.guard):
            return []  # where the alias is made, the name that is passed goes on to something else
        holders = {keep.name: keep.value}
        if not self._on_self:
            holders.setdefault(keep.source_name, self._source)
        return [(name, value) for name, value in holders.items() if name not in passed]

    def _is_everyday(self, name: str, effect: Effect) -> bool:
        """Whether this is one of the ways in which sound code shares objects."""
        is_deep = len(effect.path) > 1
        if is_deep and (self._is_copy or self._on_self) and not effect.in_place:
            return True  # a setting deep in a configuration, which its copies are meant to share
        if self._on_self:
            return not effect.uneven  # an argument is stored, and then prepared
        # To work under a new name and read under the old one is only a renaming.
        renamed = name != self._keep.name and not self._is_copy
        return renamed and (is_deep or not effect.uneven or self._argument is not self._keep.value)

    def _intent(self, name: str, effect: Effect) -> str:
        """A sign that the other holder is meant to see the write."""
        if self._is_copy and name != self._keep.name and effect.depth > 1:
            return "the copy may only be meant to keep some other fields apart"
        if effect.uneven:
            return ""
        if len(effect.path) > 1 or ir.bare(self._keep.value)[0] == ir.ITEM:
            return "both names may be meant for one and the same thing"
        is_command = self._site.call[1][0] == ir.ATTR and not effect.in_builder
        return MAY_BE_A_COMMAND if is_command else ""

    def _read(self, name: str, value: ir.Expr, effect: Effect) -> int | None:
        """The first line after the call at which a holder may see an effect."""
        if self._on_self:
            return self._read_by_method(name.partition(".")[2])
        site = self._site
        for read in self._reads:
            if (
                read.name == name
                and read.line > site.span[2]
                and _may_hold(read.value, _objects(value), site.guard)
                and not _is_other_field(self._program, read.field, effect)
                and not exclusive(read.guard, site.guard)
            ):
                return read.line if _holds_only(read.value, value) else None
        return None

    def _read_by_method(self, attribute: str) -> int | None:
        owner, start = self._function.owner, self._function.record.line
        methods = [owner.method(each) for each in owner.record.members] if owner else []
        lines = [m.record.reads[attribute][0] for m in methods if m and attribute in m.record.reads]
        return next((line for line in lines if not start <= line <= self._site.span[2]), None)


def _holds_only(there: ir.Expr, value: ir.Expr) -> bool:
    """False for a name that starts out as the object and may be chosen anew: that is a default."""
    others = [part for part in ir.alternatives(there) if part != ir.NONE]
    return all(objects_of(part) & objects_of(value) for part in others)


def _objects(expr: ir.Expr) -> set[int]:
    if expr[0] in (ir.PARAM, ir.ATTR, ir.CALL):
        return {id(expr)}
    return {id(part) for part in ir.alternatives(expr) if part[0] > ir.IMPORT}


def _shares_field(function: Function, site: ir.Site, effect: Effect, *holders: ir.Expr) -> bool:
    """Whether an object and its shallow copy still have in common what an effect writes to."""
    copies = [part for holder in holders for part in ir.alternatives(holder) if copied_from(part)]
    return (
        effect.survives_copy
        and not any(effect.path[0] in copy[3] for copy in copies)
        and not any(rebinds(function, holder, effect, site) for holder in holders)
    )


def _may_hold(value: ir.Expr, held: set[int], guard: ir.Guard) -> bool:
    """Whether a name holds one of some objects, on a path that has passed a guard."""
    taken = {(c.span, c.holds) for c in ir.conditions(guard) if c.span}
    pending, seen = [value], set()
    while pending:
        expr = pending.pop()
        if id(expr) in held:
            return True
        tests = ir.conditions(expr[2]) if expr[0] == ir.WHEN else ()
        if id(expr) in seen or any((c.span, not c.holds) in taken for c in tests):
            continue
        seen.add(id(expr))
        if expr[0] == ir.UNION:
            pending += expr[1]
        elif expr[0] in (ir.WHEN, ir.TYPED, ir.NARROW, ir.LATEST):
            pending.append(expr[1])
    return False


def _is_other_field(program: Program, name: str | None, effect: Effect) -> bool:
    """A method may read any field."""
    if name is None or name == effect.path[0]:
        return False
    return not any(cls.method(name) for cls in program.index.owners[name])
