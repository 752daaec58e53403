"""What a function writes to in an argument, itself or through the functions that it calls."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

from mtpcheck._internal.static.index.entities import Function, Module
from mtpcheck._internal.static.index.signature import bind
from mtpcheck._internal.static.infer.callees import Target
from mtpcheck._internal.static.infer.containers import is_mapping
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.shapes import shape_of
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import facts_of

_VIEWS: Final = frozenset(
    {"view", "reshape", "flatten", "narrow", "squeeze", "unsqueeze", "numpy", "detach", "view_as"}
)
_ARRAYS: Final = ("Tensor", "ndarray", "NDArray")
_MOST_DEPTH: Final = 5


class Part(NamedTuple):
    """How an expression is related to an object."""

    path: tuple[str, ...] = ()  # the fields that lead from the object to it
    copied: bool = False  # whether it is a shallow copy of what the path leads to
    fresh: frozenset[str] = frozenset()  # the fields of that copy that were replaced


@dataclass(frozen=True)
class Effect:
    path: tuple[str, ...]
    in_place: bool  # else the last field of the path is rebound
    function: Function
    write: ir.Write
    uneven: bool = False  # whether other implementations of the same method leave it alone
    depth: int = 0  # the calls on the way to the write
    in_builder: bool = False  # whether the first of them is there for its result

    @property
    def survives_copy(self) -> bool:
        return self.in_place or len(self.path) > 1


def copied_from(call: ir.Expr) -> ir.Expr | None:
    """The object of which a call makes a shallow copy."""
    name = ir.last_name(call[1]) if call[0] == ir.CALL else ""
    if name in ("copy", "replace") and len(call[2]) == 1:
        return call[2][0]  # type: ignore[no-any-return]
    is_method = name in ("replace", "_replace", "copy") and not call[2] and call[1][0] == ir.ATTR
    return call[1][1] if is_method and (name != "copy" or not call[3]) else None


def parts(expr: ir.Expr, is_object: Callable[[ir.Expr], bool], depth: int = 12) -> list[Part]:
    """Each way in which an expression may be the object, a copy of it or a piece of it."""
    tag = expr[0]
    if is_object(expr):
        return [Part()]
    if not depth or tag <= ir.IMPORT:
        return []
    if tag in (ir.WHEN, ir.TYPED, ir.NARROW):
        return parts(expr[1], is_object, depth)
    if tag == ir.LATEST:
        return parts(expr[2], is_object, depth - 1)
    if tag == ir.UNION:
        found = (
            [
                p
                for part in ir.alternatives(expr, latest=True)
                for p in parts(part, is_object, depth - 3)
            ]
            if depth > 2
            else []
        )
        return list(dict.fromkeys(found))
    name = field_name(expr)
    if name is not None:
        inner = parts(expr[1], is_object, depth - 1)
        return [Part((*part.path, name)) for part in inner if name not in part.fresh]
    return _views_and_copies(expr, is_object, depth - 1)


def _views_and_copies(
    expr: ir.Expr, is_object: Callable[[ir.Expr], bool], depth: int
) -> list[Part]:
    if expr[0] == ir.INDEX:
        key = expr[2][1][0] if expr[2][0] == ir.TUPLE and expr[2][1] else expr[2]
        return parts(expr[1], is_object, depth) if key[0] == ir.SLICE else []
    if expr[0] != ir.CALL:
        return []
    if expr[1][0] == ir.ATTR and expr[1][2] in _VIEWS:
        return parts(expr[1][1], is_object, depth)
    source = copied_from(expr)
    inner = parts(source, is_object, depth) if source else []
    fresh = frozenset(filter(None, expr[3]))
    # A copy of a field is a new list or array; only a copy of the whole shares its fields.
    return [Part((), True, part.fresh | fresh) for part in inner if not part.path]


def field_name(expr: ir.Expr) -> str | None:
    """The `x` of `a.x` or of `a["x"]`."""
    if expr[0] == ir.ATTR:
        return str(expr[2])
    is_key = expr[0] == ir.INDEX and expr[2][0] == ir.CONST and isinstance(expr[2][1], str)
    return str(expr[2][1]) if is_key else None


def through(part: Part, effect: Effect) -> Effect | None:
    """An effect on a part, as an effect on the whole."""
    if part.copied and (
        not effect.survives_copy or not effect.path or effect.path[0] in part.fresh
    ):
        return None
    return replace(effect, path=part.path + effect.path)


def arguments(site: ir.Site) -> Iterator[tuple[int | str, ir.Expr]]:
    for place, argument in enumerate(site.call[2]):
        if argument[0] == ir.STAR:
            break
        yield place, argument
    yield from ((n, value) for n, value in zip(site.call[3], site.call[4], strict=True) if n)


class Effects:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._known: dict[tuple[Function, str], list[Effect]] = {}
        self._depth = 0

    def targets(self, module: Module, site: ir.Site) -> list[Target]:
        program, callee = self._program, site.call[1]
        values = program.inference.infer(module, callee)
        callees = program.callees.of_all(values)
        found = [each for each in callees if type(each) is Target and each.function]
        if found or callee[0] != ir.ATTR or not program.index.owners[callee[2]]:
            return found
        guess, targets = program.guessed_targets(module, callee)
        return list(targets) if guess and (guess.why or guess.named) else []

    def of_argument(self, module: Module, site: ir.Site, which: int | str) -> list[Effect]:
        """What a call does to one of its arguments, for any callee that it may reach."""
        by_function: dict[Function, list[Effect]] = {}
        targets, shape = self.targets(module, site), shape_of(site.call)
        # One that could not take the call plays another part.
        for target in [t for t in targets if not bind(t.signature, shape, t.implicit)] or targets:
            names, function = target.signature.positional[target.implicit :], target.function
            name = which if isinstance(which, str) else names[which] if which < len(names) else ""
            if function and not function.is_placeholder and target.kind != "kernel":
                takes = name in names or name in target.signature.keyword_only
                by_function[function] = self._of_parameter(function, name) if takes else []
        found = []
        is_builder = any(by_function.values()) and (
            2 * sum(map(_builds, by_function)) >= len(by_function)
        )
        for function, effects in by_function.items():
            for effect in effects:
                spared = any(all(e.path != effect.path for e in es) for es in by_function.values())
                builds = is_builder and _builds(function)
                uneven = effect.uneven or (spared and builds)
                found.append(
                    replace(effect, uneven=uneven, depth=effect.depth + 1, in_builder=builds)
                )
        # Of several ways to one write, the shortest is the surest.
        found.sort(key=lambda effect: -effect.depth)
        return list({(id(e.write), e.path): e for e in found}.values())

    def _of_parameter(self, function: Function, name: str) -> list[Effect]:
        key = (function, name)
        if key not in self._known:
            if self._depth >= _MOST_DEPTH:
                return []
            self._known[key] = []
            self._depth += 1
            try:
                self._known[key] = self._find(function, name)
            finally:
                self._depth -= 1
        return self._known[key]

    def _find(self, function: Function, name: str) -> list[Effect]:
        parameter = (ir.PARAM, function.number, name)

        def is_parameter(expr: ir.Expr) -> bool:
            return expr[0] == ir.PARAM and expr == parameter

        found: list[Effect | None] = []
        for write in function.writes:
            for part in parts(write.target, is_parameter):
                if effect := self._own_effect(function, write, part):
                    found.append(through(part, effect))
        for site in function.sites:
            for which, argument in arguments(site):
                related = parts(argument, is_parameter)
                for effect in self.of_argument(function.module, site, which) if related else ():
                    if not rebinds(function, argument, effect, site):
                        found += [through(part, effect) for part in related]
        return [effect for effect in found if effect]

    def _own_effect(self, function: Function, write: ir.Write, part: Part) -> Effect | None:
        name = write.field
        if name is None and not write.augmented and write.value[0] == ir.CONST:
            name = write.value[1] if isinstance(write.value[1], str) else None
        if name is None:
            if write.augmented and not (part.path and self._is_array(part.path[-1])):
                return None  # `n += 1` on a number rebinds a local name
            if any(map(is_mapping, self._program.inference.infer(function.module, write.target))):
                return None  # a table that its holders fill together
            return Effect((), True, function, write)
        if _is_restored(function, write) or _fills_once(write):
            return None
        return Effect((name,), write.augmented and self._is_array(name), function, write)

    def _is_array(self, name: str) -> bool:
        """Whether the classes that declare a field of this name make it a tensor."""
        votes = [
            any(ir.last_name(part) in _ARRAYS for part in _mentions(annotation))
            for cls in self._program.index.owners[name]
            for field, annotation, _ in cls.record.fields
            if field == name
        ]
        return sum(votes) * 2 > len(votes)


def rebinds(function: Function, holder: ir.Expr, effect: Effect, site: ir.Site) -> bool:
    """Whether the holder was given a field of its own on every path to a call."""
    guards = {id(None), *(id(guard) for guard in ir.chain(site.guard))}
    return bool(effect.path) and any(
        write.field == effect.path[0]
        and not write.augmented
        and ir.bare(write.target) is ir.bare(holder)
        and write.span < site.span
        and id(write.guard) in guards
        and write.value[0] in (ir.CALL, ir.BUILTIN)
        for write in function.writes
    )


def _builds(function: Function) -> bool:
    """Whether it returns something new. One that does not is there to change its argument."""
    returned = [part for value, _ in function.record.returns for part in ir.alternatives(value)]
    return any(part[0] not in (ir.CONST, ir.PARAM) for part in returned)


def _mentions(annotation: ir.Expr) -> list[ir.Expr]:
    found = ir.alternatives(annotation)
    return [p for part in found for p in (part[1:] if part[0] == ir.INDEX else (part,))]


def _is_restored(function: Function, write: ir.Write) -> bool:
    """Whether the function later puts the old value back."""
    return any(
        other.field == write.field
        and other.span >= write.span
        and other.value[0] == ir.ATTR
        and other.value[1] is write.target
        and other.value[2] == write.field
        for other in function.writes
    )


def _fills_once(write: ir.Write) -> bool:
    """`if a.x is None: a.x = ...` fills a cache."""
    return ((write.field or "").lstrip("_"), (None,), True) in facts_of(write.guard)
