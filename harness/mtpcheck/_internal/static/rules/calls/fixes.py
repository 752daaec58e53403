"""Suggests how to fix a failing call, and builds the edit if the missing value is certain.

A value is certain if other calls in the same function pass it for a parameter of the same name.
"""

import ast
import difflib
import re
from bisect import bisect_left
from typing import NamedTuple

from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.infer.arguments import shape_of
from mtpcheck._internal.static.infer.binding import bind
from mtpcheck._internal.static.infer.callees import Target
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.receivers import receiver_key
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import mutually_exclusive
from mtpcheck._internal.static.rules.calls.judge import Verdict
from mtpcheck._internal.static.rules.notes import quoted
from mtpcheck._internal.static.rules.outcome import Fix


class _Example(NamedTuple):
    """What another call passes for a missing parameter."""

    site: ir.CallSite
    source: str
    value: ir.Expr


class _Examples(NamedTuple):
    """All the examples for one parameter in one function, in the order of their lines."""

    examples: list[_Example]
    callees: set[object]  # the `receiver_key` of each


class Adviser:
    """Suggests fixes, and caches what it learns about each function."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._examples: dict[tuple[Module, int, str], _Examples] = {}
        self._assignments: dict[tuple[Module, str], list[int]] = {}

    def advise(
        self, module: Module, site: ir.CallSite, verdict: Verdict, *, is_relayed: bool
    ) -> tuple[str, Fix | None]:
        """The text of a finding's "fix" note, which may be empty, and the edit for `--fix`."""
        failure = verdict.failing[0].failure
        assert failure is not None
        problem, target = failure.problems[0], failure.forwarded_to or failure.target
        if problem.rule == "unknown-argument":
            names = (
                *target.signature.positional[target.implicit :],
                *target.signature.keyword_only,
            )
            unused = [name for name in names if name not in site.call.keyword_names]
            if close := difflib.get_close_matches(problem.names[0], unused, 1, 0.8):
                return f"perhaps '{problem.names[0]}' is meant to be '{close[0]}'", None
        if verdict.passing and problem.rule in ("unknown-argument", "surplus-argument"):
            return f"give {target.title}() the parameters that the others have", None
        if (
            problem.rule != "missing-argument"
            or len(failure.problems) > 1
            or target.kind == "operator"
        ):
            return "", None
        searched = () if is_relayed else problem.names  # the site is not the failing call's own
        examples = [found for name in searched if (found := self._find_example(module, site, name))]
        if len(examples) < len(problem.names):
            return f"pass {quoted(problem.names)}", None
        arguments = tuple(zip(problem.names, (example.source for example in examples), strict=True))
        example_site = examples[0].site
        passed = ", ".join(f"{name}={value}" for name, value in arguments)
        advice = f"pass {passed}, as the call at line {example_site.span.line} does"
        if verdict.severity != "error" or not _is_safe(site, verdict, problem.names, example_site):
            return advice, None
        return f"{advice} (--fix)", Fix(
            module.path, site.span, module.raw_text(site.span), arguments
        )

    def _find_example(self, module: Module, site: ir.CallSite, name: str) -> _Example | None:
        """The nearest call in this function that passes a parameter, if all such calls agree."""
        key = (module, site.function, name)
        if key not in self._examples:
            self._examples[key] = _collect_examples(self._program, module, site.function, name)
        examples, callees = self._examples[key]
        if not examples:
            return None
        is_named_alike = examples[0].source.rpartition(".")[2].lstrip("_") == name
        if not is_named_alike and callees != {receiver_key(site.call.callee)}:
            return None  # the parameter may mean something else to another callee
        line = site.span.line
        after = bisect_left(examples, line, key=lambda example: example.site.span.line)
        near = [
            found for found in examples[max(0, after - 2) : after + 2] if found.site is not site
        ]
        nearest = min(near, key=lambda found: abs(found.site.span.line - line), default=None)
        if nearest is None or not _is_available(site, nearest):
            return None
        return None if self._is_assigned_between(module, site, nearest) else nearest

    def _is_assigned_between(self, module: Module, site: ir.CallSite, example: _Example) -> bool:
        """Whether the example's dotted name, or a part of it, may change between the two calls."""
        key = (module, example.source)
        if key not in self._assignments:
            parts = example.source.split(".")
            prefixes = "|".join(re.escape(".".join(parts[: end + 1])) for end in range(len(parts)))
            target = rf"(?<![\w.])({prefixes})(?![\w.])"
            assignment = re.compile(
                rf"^[^=\n(]*{target}[^=\n(]*\s(\S{{0,2}}=|in)\s|\bas {target}|{target} :="
            )
            self._assignments[key] = [
                number
                for number, line in enumerate(module.lines, 1)
                if parts[0].encode() in line and assignment.search(f"{line.decode()}\n")
            ]
        lines = self._assignments[key]
        first, last = sorted((site.span.line, example.site.span.line))
        return bisect_left(lines, first) != bisect_left(lines, last + 1)


def _has_same_callee(first: ir.CallSite, second: ir.CallSite) -> bool:
    return receiver_key(first.call.callee) == receiver_key(second.call.callee)


def _is_safe(
    site: ir.CallSite, verdict: Verdict, names: tuple[str, ...], example: ir.CallSite
) -> bool:
    """Whether the call binds once `names` are added, and no argument seems to be misplaced."""
    shape = shape_of(site.call)
    if shape.more_positional or shape.more_keywords:
        return False
    mended = shape._replace(keywords=shape.keywords + names)
    candidates = verdict.failing + ([] if _has_same_callee(example, site) else verdict.passing)
    for candidate in candidates:
        target = candidate.target
        if bind(target.signature, mended, target.implicit):
            return False
        parameters = target.signature.positional[target.implicit :]
        for position, argument in enumerate(site.call.args):
            written = ir.last_name(argument)
            if written in parameters and parameters.index(written) != position:
                return False
    return True


def _collect_examples(program: Program, module: Module, function: int, name: str) -> _Examples:
    """The calls in a function that pass a parameter. None count unless all pass the same."""
    sites = sorted(module.sites_by_function[function], key=lambda site: site.raw_span)
    examples = [found for site in sites if (found := _passed_for(program, module, site, name))]
    if len({example.source for example in examples}) != 1:
        return _Examples([], set())
    return _Examples(examples, {receiver_key(example.site.call.callee) for example in examples})


def _passed_for(program: Program, module: Module, site: ir.CallSite, name: str) -> _Example | None:
    """What a call passes for a parameter of this name, by keyword or by position."""
    call = site.call
    positions = set()
    if name not in call.keyword_names:
        for callee in program.callees.of_all(program.inference.infer(module, call.callee)):
            if isinstance(callee, Target) and name in callee.signature.positional:
                positions.add(callee.signature.positional.index(name) - callee.implicit)
        if len(positions) != 1 or not 0 <= min(positions) < len(call.args):
            return None
        if ir.Star in map(type, call.args):
            return None
    try:
        node = ast.parse(f"({module.raw_text(site.span)})", mode="eval").body
    except SyntaxError:
        return None
    if not isinstance(node, ast.Call):
        return None
    if positions:
        position = positions.pop()
        return _Example(site, ast.unparse(node.args[position]), call.args[position])
    position = call.keyword_names.index(name)
    return _Example(site, ast.unparse(node.keywords[position].value), call.keyword_values[position])


def _is_available(site: ir.CallSite, example: _Example) -> bool:
    """Whether the example's value is a dotted name that is bound at the failing call too."""
    other = example.site
    if not re.fullmatch(r"[^\W\d][\w.]*", example.source) or type(example.value) is ir.Const:
        return False
    parts = example.source.split(".")
    root = ir.root_of(example.value)
    if type(root) is ir.SelfRef and parts[0] == "self":
        return True
    if type(root) is ir.Param and parts[0] in (root.name, "self"):
        return True
    # A local variable must be bound on every path to the failing call.
    dominates = other.guard is None or any(
        other.guard is test for test in ir.conditions(site.guard)
    )
    in_same_loops = set(other.loops) <= set(site.loops)
    in_scope = in_same_loops and not mutually_exclusive(other.guard, site.guard)
    return other.span < site.span and dominates and in_scope
