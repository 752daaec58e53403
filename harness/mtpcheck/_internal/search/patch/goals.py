"""What steering aims at, and how near a scenario has come to it."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from mtpcheck._internal.search.judge import Lines
from mtpcheck._internal.search.patch.changes import Patch
from mtpcheck._internal.search.patch.routes import Hurdle, Source, Sources

#: How many calls away from a function a scenario still counts as near it.
_MOST_CALLS = 2
_MOST_ROUTES = 24


class Condition(NamedTuple):
    """An expression without `and`, `or` or `not`, and the truth value that it must have."""

    source: Source
    test: ast.expr
    wanted: bool

    @property
    def key(self) -> str:
        return f"{self.source.filename}:{self.test.lineno}:{self.test.col_offset}"

    def held(self, lines: Lines) -> bool:
        return f"{self.key}:{self.wanted}" in lines.conditions

    def distance(self, lines: Lines) -> float | None:
        """How far apart the numbers were that it compared, at their nearest."""
        return lines.conditions.get(self.key)


class Route(NamedTuple):
    """The hurdles before a goal, or before a call that is `calls` calls away from it."""

    source: Source
    hurdles: list[Hurdle]
    calls: int


@dataclass(frozen=True)
class Approach:
    """How far one scenario came."""

    #: Greater is nearer. It is empty if the scenario came nowhere near.
    nearness: tuple[float, ...] = ()
    #: The conditions that have yet to hold, starting with the one that stopped the scenario.
    ahead: tuple[Condition, ...] = ()


@dataclass(frozen=True, eq=False)
class Goal:
    """A changed line that should run, or an outcome that a condition on such a line should have."""

    sources: Sources
    source: Source
    node: ast.AST
    line: int
    condition: Condition | None = None

    def is_met(self, lines: Lines) -> bool:
        if self.condition:
            return self.condition.held(lines)
        return self.line in lines.get(self.source.filename, ())

    def approach(self, lines: Lines) -> Approach:
        own = _approach(self._route, lines)
        if own.nearness:
            return own
        approaches = (_approach(route, lines) for route in self._routes_of_callers)
        return max(approaches, key=lambda approach: approach.nearness, default=own)

    @cached_property
    def _route(self) -> Route:
        hurdles = self.source.route_to(self.node)
        if self.condition:
            hurdles.append(Hurdle(self.line, self.line, "", *self.condition[1:]))
        return Route(self.source, hurdles, 0)

    @cached_property
    def _routes_of_callers(self) -> list[Route]:
        routes: list[Route] = []
        places = [(self.source, self.node)]
        for calls in range(1, _MOST_CALLS + 1):
            places = [
                site
                for source, node in places
                if (function := source.function_of(node))
                for site in self.sources.call_sites(source, function)
                if site[0].function_of(site[1])
            ]
            routes += [Route(source, source.route_to(node), calls) for source, node in places]
        return routes[:_MOST_ROUTES]


def goals_of(patch: Patch, sources: Sources) -> list[Goal]:
    """List the goals inside functions: first the lines, and then the outcomes of conditions.

    Of the lines that follow each other with no condition between them, the last stands for all.
    """
    lines, outcomes = {}, []
    for path, changed in patch.lines.items():
        with suppress(SyntaxError, ValueError, OSError, KeyError):  # It was edited meanwhile.
            source = sources[str(patch.root / path)]
            for line in sorted(changed):
                node = source.node_at(line)
                if source.function_of(node) and not source.compiler_of(node):
                    turns = [h.passed_at for h in source.route_to(node) if not h.is_certain]
                    lines[path, *turns] = Goal(sources, source, node, source.probed_line(line))
            for test in _conditions_on(source, changed):
                outcomes += [
                    Goal(sources, source, test, test.lineno, Condition(source, test, wanted))
                    for wanted in (True, False)
                ]
    return [*lines.values(), *outcomes]


def _conditions_on(source: Source, lines: frozenset[int]) -> Iterator[ast.expr]:
    """Yield the conditions that start on these lines. Those of assertions should always hold."""
    found: dict[ast.expr, None] = {}
    for node in ast.walk(source.tree):
        if isinstance(node, ast.If | ast.IfExp | ast.While):
            found.update((part.test, None) for part in _parts(source, node.test, True))
        elif isinstance(node, ast.Compare):
            found[node] = None
    for test in found:
        if test.lineno not in lines or not source.function_of(test) or source.compiler_of(test):
            continue
        if not any(isinstance(node, ast.Assert) for node in source.ancestors(test)):
            yield test


def _parts(source: Source, test: ast.expr, wanted: bool) -> Iterator[Condition]:
    if isinstance(test, ast.BoolOp):
        for operand in test.values:
            yield from _parts(source, operand, wanted)
    elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _parts(source, test.operand, not wanted)
    else:
        yield Condition(source, test, wanted)


def _approach(route: Route, lines: Lines) -> Approach:
    source, ran = route.source, lines.get(route.source.filename, ())
    passed, progress = 0, 0.0
    for hurdle in route.hurdles:
        progress = _progress(source, hurdle.test, hurdle.wanted, lines) if hurdle.test else 0.0
        # A line cannot show what happened within it.
        within_line = hurdle.test and hurdle.passed_at == hurdle.line
        if not (progress == 1 if within_line else hurdle.passed_at in ran):
            break
        passed, progress = passed + 1, 0.0
    if not passed:
        return Approach()
    tests = [(h.test, h.wanted) for h in route.hurdles[passed:] if h.test]
    parts = [part for test, wanted in tests for part in _parts(source, test, wanted)]
    ahead = [part for part in parts if not part.held(lines)] or parts
    return Approach((-route.calls, passed - len(route.hurdles), progress), tuple(ahead))


def _progress(source: Source, test: ast.expr, wanted: bool, lines: Lines) -> float:
    """Return 1 if the test had the wanted outcome, and less the further it was from it."""
    if isinstance(test, ast.BoolOp):
        shares = [_progress(source, operand, wanted, lines) for operand in test.values]
        needs_all = isinstance(test.op, ast.And) == wanted
        return sum(shares) / len(shares) if needs_all else max(shares)
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _progress(source, test.operand, not wanted, lines)
    condition = Condition(source, test, wanted)
    if condition.held(lines):
        return 1.0
    distance = condition.distance(lines)
    return 0.0 if distance is None else 0.5 / (1 + distance)
