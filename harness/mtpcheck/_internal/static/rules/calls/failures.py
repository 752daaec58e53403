"""Finds everything that can go wrong between one call and one callee.

Beyond plain binding, that covers arguments which the callee forwards with `*args` and `**kwargs`,
and a result that is unpacked into the wrong number of names.
"""

from typing import Final, NamedTuple

from mtpcheck._internal.static.index.entities import Function
from mtpcheck._internal.static.infer.arguments import shape_of
from mtpcheck._internal.static.infer.binding import CallShape, Problem, bind
from mtpcheck._internal.static.infer.callees import Target
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import catches
from mtpcheck._internal.static.rules.calls.unpacking import KnownLengths, count_names, fits

_MAX_FORWARDING_DEPTH: Final = 5


class Failure(NamedTuple):
    """Why a call fails for one target."""

    target: Target
    problems: list[Problem]
    forwarded_to: Target | None = None  # where the arguments fail, if `target` only passes them on


class Binder:
    """Binds calls to targets, and caches the results."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._cache: dict[tuple[Target, CallShape], Failure | None] = {}
        self.lengths = KnownLengths(program)

    def failure(self, target: Target, site: ir.CallSite, shape: CallShape) -> Failure | None:
        key = (target, shape)
        try:
            failure = self._cache[key]
        except KeyError:
            failure = self._cache[key] = self._bind(target, shape, _MAX_FORWARDING_DEPTH)
        if failure is None and site.unpacked and not catches(site.guard, "ValueError"):
            return self._check_unpacking(target, site.unpacked)
        return failure

    def _bind(self, target: Target, shape: CallShape, depth: int) -> Failure | None:
        if target.preset:
            extra = tuple(name for name in target.preset if name not in shape.keywords)
            shape = shape._replace(keywords=shape.keywords + extra)
        if problems := bind(target.signature, shape, target.implicit):
            return Failure(target, problems)
        function = target.function
        if function and function.record.forwarded and depth and target.kind != "kernel":
            return self._bind_forwarded(target, function, shape, depth)
        return None

    def _bind_forwarded(
        self, target: Target, function: Function, shape: CallShape, depth: int
    ) -> Failure | None:
        """Follow `*args` and `**kwargs`. The call fails if it fails everywhere they go."""
        failure = None
        for site in function.sites:
            inner = _forwarded_shape(function, site.call, shape, target.implicit)
            if inner is None:
                continue
            callees = self._forwarding_callees(target, function, site.call.callee)
            is_callback = any(
                # A decorator defined in a class body gets its argument in the place of `self`.
                type(part) is ir.Param or (type(part) is ir.SelfRef and not function.owner)
                for part in ir.alternatives(site.call.callee)
            )
            if not callees or is_callback or catches(site.guard, "TypeError"):
                return None
            for callee in callees:
                found = isinstance(callee, Target) and self._bind(callee, inner, depth - 1)
                if not found or not found.target.direct:
                    return None
                # A mistake in the forwarding call itself is reported at that call.
                if bind(found.target.signature, shape_of(site.call), found.target.implicit):
                    return None
                failure = Failure(target, found.problems, found.forwarded_to or found.target)
        return failure

    def _forwarding_callees(
        self, target: Target, function: Function, callee: ir.Expr
    ) -> tuple[object, ...]:
        inference, owner = self._program.inference, function.owner
        values = inference.infer(function.module, callee)
        if (
            type(callee) is ir.Attr
            and type(callee.owner) is ir.Super
            and owner
            and target.cls
            and owner in inference.hierarchy.lineage(target.cls)
        ):
            return self._program.callees.inherited(target.cls, owner, callee.name)
        return self._program.callees.of_all(values)

    def _check_unpacking(self, target: Target, unpacked: int) -> Failure | None:
        """See `ir.CallSite` for the meaning of `unpacked`."""
        function = target.function
        if not function or not function.returns_as_written or target.kind != "function":
            return None
        lengths = self.lengths.of_function(function)
        if not lengths or any(fits(length, unpacked) for length in lengths):
            return None
        return Failure(target, [Problem("unpack-count", (), count_names(unpacked), max(lengths))])


def _forwarded_shape(
    function: Function, call: ir.Call, outer: CallShape, implicit: int
) -> CallShape | None:
    """The shape of a call in a function's body, once `*args` and `**kwargs` are filled in.

    `outer` is the call of the function itself. None if this call forwards neither.
    """
    signature, forwarded = function.signature, function.record.forwarded
    args, keywords = list(call.args), list(call.keywords())
    if signature.varargs in forwarded:
        star = ir.Star(ir.Param(function.number, signature.varargs))
        args = [argument for argument in args if argument != star]
    if signature.varkw in forwarded:
        double_star = (None, ir.Param(function.number, signature.varkw))
        keywords = [keyword for keyword in keywords if keyword != double_star]
    forwards_args = len(args) < len(call.args)
    forwards_kwargs = len(keywords) < len(call.keyword_names)
    if not forwards_args and not forwards_kwargs:
        return None
    names, values = tuple(name for name, _ in keywords), tuple(value for _, value in keywords)
    explicit = shape_of(ir.Call(call.callee, tuple(args), names, values))
    surplus = max(0, outer.positional + implicit - len(signature.positional))
    extra = tuple(name for name in outer.keywords if not signature.takes_keyword(name))
    return CallShape(
        explicit.positional + (surplus if forwards_args else 0),
        explicit.keywords + (extra if forwards_kwargs else ()),
        explicit.more_positional or (forwards_args and outer.more_positional),
        explicit.more_keywords or (forwards_kwargs and outer.more_keywords),
    )
