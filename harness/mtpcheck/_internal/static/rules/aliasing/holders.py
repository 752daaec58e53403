"""Decides whether a second name for an object, or for a shallow copy, sees a callee's write.

kept = meta            # the alias
builder.build(meta)    # the call, whose callee writes to `meta.lengths`
return kept.lengths    # the later read, through the other holder
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Final

from mtpcheck._internal.static.index.entities import Function
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import mutually_exclusive
from mtpcheck._internal.static.rules.aliasing.effects import Effect, copied_from, is_rebound_before

MAY_BE_INTENDED: Final = "the method may be there to change its argument"


@dataclass(frozen=True)
class SharedEffect:
    """A callee's write to an argument, which another holder of that argument sees."""

    effect: Effect
    holder: str
    line: int  # where the sharing starts
    read_line: int | None  # None if the next iteration of a loop does the reading
    shallow: bool  # whether the holder has a shallow copy, and not the object itself
    guard: ir.Guard = None
    doubt: str = ""  # the reason why this is only a warning


def objects_of(expr: ir.Expr) -> set[int]:
    """The `id`s of the objects that an expression may be, or may be a shallow copy of."""
    source = copied_from(ir.unwrap(expr))
    return _objects(expr) | _objects(source) if source else _objects(expr)


class AliasedArgument:
    """One argument of one call, together with an earlier alias of that object or of a copy."""

    def __init__(
        self,
        program: Program,
        function: Function,
        site: ir.CallSite,
        argument: ir.Expr,
        alias: ir.NameAlias,
    ) -> None:
        self._program, self._function, self._site = program, function, site
        self._argument, self._alias = argument, alias
        self._source = copied_from(ir.unwrap(alias.value)) or alias.value
        self._is_copy = self._source is not alias.value
        self._is_attribute = "." in alias.name

    @cached_property
    def _reads(self) -> list[ir.NameRead]:
        reads = self._function.module.flow.reads
        return [read for read in reads if read.function == self._function.number]

    def shared_effects(self, effects: list[Effect]) -> Iterator[SharedEffect]:
        """Those effects of the call that a holder other than the passed one sees later."""
        alias, function, site, argument = self._alias, self._function, self._site, self._argument
        effects = [
            effect
            for effect in effects
            if effect.path and not is_rebound_before(function, argument, effect, site)
        ]
        for name, value in self._other_holders() if effects else ():
            shallow = not _objects(value) & _objects(argument)
            for effect in effects:
                if shallow and not _shares_field(function, site, effect, argument, value):
                    continue
                if self._is_normal_sharing(name, effect):
                    continue
                if (line := self._later_read(name, value, effect)) is not None:
                    doubt = self._sign_of_intent(name, effect)
                    yield SharedEffect(effect, name, alias.line, line, shallow, alias.guard, doubt)

    def _other_holders(self) -> list[tuple[str, ir.Expr]]:
        """The name and value of each side of the alias that is not the one passed."""
        alias, argument, span = self._alias, self._argument, self._site.span
        passed = {
            read.name
            for read in self._reads
            if span.line <= read.line <= span.end_line and not read.field and read.value is argument
        }
        if passed and not passed & {alias.name, alias.source_name}:
            return []  # a third name, holding what the same expression gave in another iteration
        shared = _objects(argument) & _objects(self._source)
        if shared and not self._is_copy and not _may_hold(argument, shared, alias.guard):
            return []  # on the path that makes the alias, the passed name is rebound
        holders = {alias.name: alias.value}
        if not self._is_attribute:
            holders.setdefault(alias.source_name, self._source)
        return [(name, value) for name, value in holders.items() if name not in passed]

    def _is_normal_sharing(self, name: str, effect: Effect) -> bool:
        """Whether this is one of the ways in which correct code commonly shares objects."""
        is_nested = len(effect.path) > 1
        if is_nested and (self._is_copy or self._is_attribute) and not effect.in_place:
            return True  # a nested setting, which the copies of a configuration are meant to share
        if self._is_attribute:
            return not effect.unexpected  # an argument is stored, and then prepared
        # Working under a new name and reading under the old one is only a renaming.
        is_renaming = name != self._alias.name and not self._is_copy
        return is_renaming and (
            is_nested or not effect.unexpected or self._argument is not self._alias.value
        )

    def _sign_of_intent(self, name: str, effect: Effect) -> str:
        """A reason to think that the other holder is meant to see the write, or ""."""
        if self._is_copy and name != self._alias.name and effect.depth > 1:
            return "the copy may only be meant to keep some other fields apart"
        if effect.unexpected:
            return ""
        if len(effect.path) > 1 or type(ir.unwrap(self._alias.value)) is ir.Item:
            return "both names may be meant for one and the same thing"
        is_mutator = type(self._site.call.callee) is ir.Attr and not effect.in_builder
        return MAY_BE_INTENDED if is_mutator else ""

    def _later_read(self, name: str, value: ir.Expr, effect: Effect) -> int | None:
        """The first line after the call at which a holder may see an effect."""
        if self._is_attribute:
            return self._read_in_any_method(name.partition(".")[2])
        site = self._site
        for read in self._reads:
            if (
                read.name == name
                and read.line > site.span.end_line
                and _may_hold(read.value, _objects(value), site.guard)
                and not _reads_other_field(self._program, read.field, effect)
                and not mutually_exclusive(read.guard, site.guard)
            ):
                return read.line if _holds_only(read.value, value) else None
        return None

    def _read_in_any_method(self, attribute: str) -> int | None:
        """A line of the class that reads an attribute, other than on the way to the call."""
        owner, start = self._function.owner, self._function.record.line
        methods = [owner.method(name) for name in owner.record.members] if owner else []
        lines = [
            method.record.reads[attribute].line
            for method in methods
            if method and attribute in method.record.reads
        ]
        return next((line for line in lines if not start <= line <= self._site.span.end_line), None)


def _holds_only(read_value: ir.Expr, aliased: ir.Expr) -> bool:
    """False if a name may have been rebound since the alias, which was then only a default."""
    options = [option for option in ir.alternatives(read_value) if not ir.is_constant(option, None)]
    return all(objects_of(option) & objects_of(aliased) for option in options)


def _objects(expr: ir.Expr) -> set[int]:
    if type(expr) in (ir.Param, ir.Attr, ir.Call):
        return {id(expr)}
    return {id(option) for option in ir.alternatives(expr) if option.is_tracked}


def _shares_field(function: Function, site: ir.CallSite, effect: Effect, *holders: ir.Expr) -> bool:
    """Whether an object and its shallow copy still share the field that an effect writes to."""
    copies = [
        option
        for holder in holders
        for option in ir.alternatives(holder)
        if type(option) is ir.Call and copied_from(option)
    ]
    return (
        effect.survives_copy
        and not any(effect.path[0] in copy.keyword_names for copy in copies)
        and not any(is_rebound_before(function, holder, effect, site) for holder in holders)
    )


def _may_hold(value: ir.Expr, objects: set[int], guard: ir.Guard) -> bool:
    """Whether a value may be one of some objects, on a path that has passed a guard."""
    taken = {(test.span, test.holds) for test in ir.conditions(guard) if test.span}
    pending, seen = [value], set()
    while pending:
        expr = pending.pop()
        if id(expr) in objects:
            return True
        tests = ir.conditions(expr.guard) if type(expr) is ir.When else ()
        if id(expr) in seen or any((test.span, not test.holds) in taken for test in tests):
            continue
        seen.add(id(expr))
        if type(expr) is ir.Union:
            pending += expr.options
        elif isinstance(expr, ir.Wrapper):
            pending.append(expr.inner)
    return False


def _reads_other_field(program: Program, name: str | None, effect: Effect) -> bool:
    """Whether a read is of a field that the effect leaves alone. A method may read any field."""
    if name is None or name == effect.path[0]:
        return False
    return not any(cls.method(name) for cls in program.index.definers[name])
