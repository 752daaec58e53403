"""All that can go wrong between one call and one callee."""

from typing import Final, NamedTuple

from mtpcheck._internal.static.index.entities import Function
from mtpcheck._internal.static.index.signature import Problem, Shape, bind
from mtpcheck._internal.static.infer.callees import Target
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.shapes import length_of, shape_of
from mtpcheck._internal.static.infer.values import Display, Row
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import catches

_MOST_FORWARDS: Final = 5


class Failure(NamedTuple):
    target: Target
    problems: list[Problem]
    forwarded_to: Target | None = None  # where the arguments fail, if `target` only passes them on


class Binder:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._known: dict[tuple[Target, Shape], Failure | None] = {}
        self._lengths: dict[Function, frozenset[int]] = {}

    def failure(self, target: Target, site: ir.Site, shape: Shape) -> Failure | None:
        key = (target, shape)
        try:
            failure = self._known[key]
        except KeyError:
            failure = self._known[key] = self._bind(target, shape, _MOST_FORWARDS)
        if failure is None and site.unpacked and not catches(site.guard, "ValueError"):
            return self._unpacking(target, site.unpacked)
        return failure

    def _bind(self, target: Target, shape: Shape, depth: int) -> Failure | None:
        if target.preset:
            extra = tuple(name for name in target.preset if name not in shape.keywords)
            shape = shape._replace(keywords=shape.keywords + extra)
        if problems := bind(target.signature, shape, target.implicit):
            return Failure(target, problems)
        function = target.function
        if function and function.record.forwarded and depth and target.kind != "kernel":
            return self._forwarded(target, function, shape, depth)
        return None

    def _forwarded(
        self, target: Target, function: Function, shape: Shape, depth: int
    ) -> Failure | None:
        """Follow `*args` and `**kwargs` to where they go. It fails if it fails everywhere there."""
        failure = None
        for site in function.sites:
            inner = _substitute(function, site.call, shape, target.implicit)
            if inner is None:
                continue
            callees = self._callees(target, function, site.call[1])
            is_callback = any(
                # A decorator in a class body has its argument in the place of `self`.
                part[0] == ir.PARAM or (part[0] == ir.SELF and not function.owner)
                for part in ir.alternatives(site.call[1])
            )
            if not callees or is_callback or catches(site.guard, "TypeError"):
                return None
            for callee in callees:
                found = isinstance(callee, Target) and self._bind(callee, inner, depth - 1)
                if not found or not found.target.direct:
                    return None
                # What the forwarding call gets wrong by itself is reported there.
                if bind(found.target.signature, shape_of(site.call), found.target.implicit):
                    return None
                failure = Failure(target, found.problems, found.forwarded_to or found.target)
        return failure

    def _callees(self, target: Target, function: Function, callee: ir.Expr) -> tuple[object, ...]:
        inference, owner = self._program.inference, function.owner
        values = inference.infer(function.module, callee)
        if (
            callee[0] == ir.ATTR
            and callee[1][0] == ir.SUPER
            and owner
            and target.cls
            and owner in inference.hierarchy.lineage(target.cls)
        ):
            return self._program.callees.inherited(target.cls, owner, callee[2])
        return self._program.callees.of_all(values)

    def _unpacking(self, target: Target, names: int) -> Failure | None:
        function = target.function
        if not function or not function.returns_as_written or target.kind != "function":
            return None
        if function not in self._lengths:
            self._lengths[function] = self._returned_lengths(function)
        lengths = self._lengths[function]
        if not lengths or any(n == names or (names < 0 and n >= -names - 1) for n in lengths):
            return None
        given = names if names > 0 else -names - 1
        return Failure(target, [Problem("unpack-count", (), given, max(lengths))])

    def _returned_lengths(self, function: Function) -> frozenset[int]:
        """Empty unless each value that it returns, None aside, is a tuple of known length."""
        lengths: set[int | None] = set()
        for value, _ in () if function.record.yields else function.record.returns:
            for part in ir.alternatives(value):
                if part[0] == ir.TUPLE:
                    lengths.add(length_of(part) or None)
                elif part[0] == ir.CALL:
                    results = self._program.inference.infer(function.module, part)
                    lengths.update(map(_length, results or (None,)))
                elif part != ir.NONE:
                    lengths.add(None)
        return frozenset() if None in lengths else frozenset(n for n in lengths if n is not None)


def _length(value: object) -> int | None:
    if isinstance(value, Display) and value.expr[0] == ir.TUPLE:
        return length_of(value.expr)
    return len(value.columns) if isinstance(value, Row) and len(value.columns) > 1 else None


def _substitute(function: Function, call: ir.Expr, outer: Shape, implicit: int) -> Shape | None:
    """The shape of a call in a function's body, with what the function was given spread into it."""
    signature, forwarded = function.signature, function.record.forwarded
    star = (ir.STAR, (ir.PARAM, function.number, signature.varargs))
    double = (ir.PARAM, function.number, signature.varkw)
    has_star = signature.varargs in forwarded and star in call[2]
    pairs = list(zip(call[3], call[4], strict=True))
    has_double = signature.varkw in forwarded and (None, double) in pairs
    if not has_star and not has_double:
        return None
    pairs = [pair for pair in pairs if not (has_double and pair == (None, double))]
    arguments = tuple(part for part in call[2] if not (has_star and part == star))
    names, values = tuple(name for name, _ in pairs), tuple(value for _, value in pairs)
    own = shape_of((ir.CALL, call[1], arguments, names, values))
    surplus = max(0, outer.positional + implicit - len(signature.positional)) if has_star else 0
    extra = tuple(name for name in outer.keywords if not signature.takes_keyword(name))
    return Shape(
        own.positional + surplus,
        own.keywords + (extra if has_double else ()),
        own.more_positional or (has_star and outer.more_positional),
        own.more_keywords or (has_double and outer.more_keywords),
    )
