"""Finds what a function writes to in an argument, directly or through the functions it calls."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

from mtpcheck._internal.static.index.entities import Function, Module
from mtpcheck._internal.static.infer.arguments import shape_of
from mtpcheck._internal.static.infer.binding import bind
from mtpcheck._internal.static.infer.callees import Target
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.values import is_mapping
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import facts_of

# Tensor methods whose result shares memory with the tensor.
_VIEW_METHODS: Final = frozenset(
    {"view", "reshape", "flatten", "narrow", "squeeze", "unsqueeze", "numpy", "detach", "view_as"}
)
_ARRAY_TYPES: Final = ("Tensor", "ndarray", "NDArray")
_MAX_CALL_DEPTH: Final = 5


class _Access(NamedTuple):
    """How an expression is derived from a parameter."""

    path: tuple[str, ...] = ()  # the fields that lead from the parameter to the expression
    copied: bool = False  # whether the expression is a shallow copy of what the path leads to
    replaced: frozenset[str] = frozenset()  # the fields of that copy that were given new values


@dataclass(frozen=True)
class Effect:
    """A write to an argument."""

    path: tuple[str, ...]  # the fields that lead from the argument to what is written
    in_place: bool  # if False, the last field of the path is rebound
    function: Function  # the function that contains the write
    write: ir.Write
    # Whether other implementations of the called method leave this path alone. Callers then have
    # no reason to expect the write.
    unexpected: bool = False
    depth: int = 0  # the number of calls on the way to the write
    in_builder: bool = False  # whether the first of those calls is made for its result

    @property
    def survives_copy(self) -> bool:
        """Whether the original still sees the write if the callee is given a shallow copy."""
        return self.in_place or len(self.path) > 1


def copied_from(expr: ir.Expr) -> ir.Expr | None:
    """The object of which an expression makes a shallow copy, if it does."""
    if type(expr) is not ir.Call:
        return None
    name = ir.last_name(expr.callee)
    if name in ("copy", "replace") and len(expr.args) == 1:
        return expr.args[0]
    if type(expr.callee) is not ir.Attr or expr.args:
        return None
    is_copy = name in ("replace", "_replace") or (name == "copy" and not expr.keyword_names)
    return expr.callee.owner if is_copy else None


def _accesses(expr: ir.Expr, parameter: ir.Param, depth: int = 12) -> list[_Access]:
    """Each way in which an expression may be a parameter, a copy of it or a piece of it."""
    if type(expr) is ir.Param:
        is_same = expr.name == parameter.name and expr.function == parameter.function
        return [_Access()] if is_same else []
    if not depth or not expr.is_tracked:
        return []
    if type(expr) is ir.Latest:
        return _accesses(expr.current, parameter, depth - 1)
    if isinstance(expr, ir.Wrapper):
        return _accesses(expr.inner, parameter, depth)
    if type(expr) is ir.Union:
        options = ir.alternatives(expr, latest=True) if depth > 2 else []
        found = [access for option in options for access in _accesses(option, parameter, depth - 3)]
        return list(dict.fromkeys(found))
    if type(expr) is ir.Attr:
        return _field_accesses(expr.owner, expr.name, parameter, depth - 1)
    if type(expr) is ir.Subscript:
        if type(expr.key) is ir.Const and isinstance(expr.key.value, str):
            return _field_accesses(expr.container, expr.key.value, parameter, depth - 1)
        is_view = ir.Slice in map(type, ir.tuple_items(expr.key)[:1])
        return _accesses(expr.container, parameter, depth - 1) if is_view else []
    return _call_accesses(expr, parameter, depth - 1) if type(expr) is ir.Call else []


def _field_accesses(owner: ir.Expr, name: str, parameter: ir.Param, depth: int) -> list[_Access]:
    """Handle `owner.name` and `owner["name"]`."""
    accesses = _accesses(owner, parameter, depth)
    return [_Access((*access.path, name)) for access in accesses if name not in access.replaced]


def _call_accesses(call: ir.Call, parameter: ir.Param, depth: int) -> list[_Access]:
    """Handle the calls that make a view or a shallow copy."""
    if type(call.callee) is ir.Attr and call.callee.name in _VIEW_METHODS:
        return _accesses(call.callee.owner, parameter, depth)
    source = copied_from(call)
    if source is None:
        return []
    replaced = frozenset(filter(None, call.keyword_names))
    # A copy of a field is a new list or array. Only a copy of the whole object shares its fields.
    return [
        _Access((), True, access.replaced | replaced)
        for access in _accesses(source, parameter, depth)
        if not access.path
    ]


def _effect_on_parameter(access: _Access, effect: Effect) -> Effect | None:
    """Restate an effect on a derived expression as an effect on the parameter itself."""
    if access.copied and (
        not effect.survives_copy or not effect.path or effect.path[0] in access.replaced
    ):
        return None
    return replace(effect, path=access.path + effect.path)


def arguments(site: ir.CallSite) -> Iterator[tuple[int | str, ir.Expr]]:
    """Each argument of a call with its slot: its position or its keyword."""
    for position, argument in enumerate(site.call.args):
        if type(argument) is ir.Star:
            break
        yield position, argument
    if site.call.keyword_names:
        yield from ((name, value) for name, value in site.call.keywords() if name)


class Effects:
    """Computes and caches the effects of calls on their arguments."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._cache: dict[tuple[Function, str], list[Effect]] = {}
        self._depth = 0

    def targets(self, module: Module, site: ir.CallSite) -> list[Target]:
        """The Python functions that a call may reach, by inference or by a well-founded guess."""
        program, callee = self._program, site.call.callee
        callees = program.callees.of_all(program.inference.infer(module, callee))
        inferred = [target for target in callees if type(target) is Target and target.function]
        if inferred or type(callee) is not ir.Attr or not program.index.definers[callee.name]:
            return inferred
        guess, targets = program.guessed_targets(module, callee)
        return list(targets) if guess and (guess.why or guess.named) else []

    def of_argument(self, module: Module, site: ir.CallSite, slot: int | str) -> list[Effect]:
        """What a call does to one of its arguments, for every callee that it may reach."""
        by_function: dict[Function, list[Effect]] = {}
        targets, shape = self.targets(module, site), shape_of(site.call)
        # A target to which the call does not bind is probably not the one that is meant.
        binding = [
            target for target in targets if not bind(target.signature, shape, target.implicit)
        ]
        for target in binding or targets:
            function = target.function
            if function and not function.is_placeholder and target.kind != "kernel":
                name = _parameter_name(target, slot)
                by_function[function] = self._of_parameter(function, name) if name else []
        mostly_builders = any(by_function.values()) and (
            2 * sum(map(_is_builder, by_function)) >= len(by_function)
        )
        found = []
        for function, effects in by_function.items():
            for effect in effects:
                others_leave_it = any(
                    all(other.path != effect.path for other in others)
                    for others in by_function.values()
                )
                in_builder = mostly_builders and _is_builder(function)
                unexpected = effect.unexpected or (others_leave_it and in_builder)
                found.append(
                    replace(
                        effect, unexpected=unexpected, depth=effect.depth + 1, in_builder=in_builder
                    )
                )
        # If several call chains lead to one write, keep the shortest, which is the most certain.
        found.sort(key=lambda effect: -effect.depth)
        return list({(id(effect.write), effect.path): effect for effect in found}.values())

    def _of_parameter(self, function: Function, name: str) -> list[Effect]:
        key = (function, name)
        if key not in self._cache:
            if self._depth >= _MAX_CALL_DEPTH:
                return []
            self._cache[key] = []
            self._depth += 1
            try:
                self._cache[key] = self._analyse(function, ir.Param(function.number, name))
            finally:
                self._depth -= 1
        return self._cache[key]

    def _analyse(self, function: Function, parameter: ir.Param) -> list[Effect]:
        found: list[Effect | None] = []
        for write in function.writes:
            for access in _accesses(write.target, parameter):
                if effect := self._of_write(function, write, access):
                    found.append(_effect_on_parameter(access, effect))
        for site in function.sites:
            for slot, argument in arguments(site):
                accesses = _accesses(argument, parameter)
                for effect in self.of_argument(function.module, site, slot) if accesses else ():
                    if not is_rebound_before(function, argument, effect, site):
                        found += [_effect_on_parameter(access, effect) for access in accesses]
        return [effect for effect in found if effect]

    def _of_write(self, function: Function, write: ir.Write, access: _Access) -> Effect | None:
        """The effect of a write on its own target. None if the write is harmless."""
        name = write.field
        if name is None and not write.augmented and type(write.value) is ir.Const:
            name = write.value.value if isinstance(write.value.value, str) else None
        if name is None:
            if write.augmented and not (access.path and self._is_array(access.path[-1])):
                return None  # `n += 1` on a number only rebinds a local name
            if any(map(is_mapping, self._program.inference.infer(function.module, write.target))):
                return None  # a dictionary that its holders fill together
            return Effect((), True, function, write)
        if _is_restored(function, write) or _fills_cache(write):
            return None
        return Effect((name,), write.augmented and self._is_array(name), function, write)

    def _is_array(self, name: str) -> bool:
        """Whether most classes that declare a field of this name annotate it as a tensor."""
        votes = [
            any(ir.last_name(part) in _ARRAY_TYPES for part in _mentioned_types(field.annotation))
            for cls in self._program.index.definers[name]
            for field in cls.record.fields
            if field.name == name
        ]
        return sum(votes) * 2 > len(votes)


def _parameter_name(target: Target, slot: int | str) -> str | None:
    """The named parameter that receives an argument, if there is one."""
    positional = target.signature.positional[target.implicit :]
    if isinstance(slot, int):
        return positional[slot] if slot < len(positional) else None
    return slot if slot in positional or slot in target.signature.keyword_only else None


def is_rebound_before(
    function: Function, holder: ir.Expr, effect: Effect, site: ir.CallSite
) -> bool:
    """Whether the affected field of an object gets a fresh value on every path to a call."""
    enclosing_guards = {id(None), *map(id, ir.conditions(site.guard))}
    return bool(effect.path) and any(
        write.field == effect.path[0]
        and not write.augmented
        and ir.unwrap(write.target) is ir.unwrap(holder)
        and write.span < site.span
        and id(write.guard) in enclosing_guards
        and type(write.value) in (ir.Call, ir.Builtin)
        for write in function.writes
    )


def _is_builder(function: Function) -> bool:
    """Whether a function returns something new. If not, its job is to change its arguments."""
    return any(type(expr) not in (ir.Const, ir.Param) for expr in function.record.returned())


def _mentioned_types(annotation: ir.Expr) -> Iterator[ir.Expr]:
    for option in ir.alternatives(annotation):
        yield from (option.container, option.key) if type(option) is ir.Subscript else (option,)


def _is_restored(function: Function, write: ir.Write) -> bool:
    """Whether the function later puts the field's old value back."""
    return any(
        other.field == write.field
        and other.span >= write.span
        and type(other.value) is ir.Attr
        and other.value.owner is write.target
        and other.value.name == write.field
        for other in function.writes
    )


def _fills_cache(write: ir.Write) -> bool:
    """Whether a write has the form `if a.x is None: a.x = ...`."""
    return ir.Fact((write.field or "").lstrip("_"), (None,), True) in facts_of(write.guard)
