"""What to do about a failing call, and the edit where the missing value is certain."""

import ast
import difflib
import re
from dataclasses import dataclass

from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.index.signature import bind
from mtpcheck._internal.static.infer.callees import Target
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.receivers import identity
from mtpcheck._internal.static.infer.shapes import shape_of
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import exclusive
from mtpcheck._internal.static.rules.calls.judge import Verdict
from mtpcheck._internal.static.rules.notes import quoted


@dataclass(frozen=True)
class Fix:
    """Keyword arguments to add to one call."""

    path: str  # absolute
    span: ir.Span
    source: str  # of the call as it stands
    arguments: tuple[tuple[str, str], ...]  # name, source of the value


def advise(
    program: Program, module: Module, site: ir.Site, verdict: Verdict
) -> tuple[str, Fix | None]:
    failure = verdict.failing[0].failure
    assert failure is not None
    problem, target = failure.problems[0], failure.forwarded_to or failure.target
    if problem.rule == "unknown-argument":
        names = (*target.signature.positional[target.implicit :], *target.signature.keyword_only)
        free = [name for name in names if name not in site.call[3]]
        if close := difflib.get_close_matches(problem.names[0], free, 1, 0.8):
            return f"perhaps '{problem.names[0]}' is meant to be '{close[0]}'", None
    if verdict.passing and problem.rule in ("unknown-argument", "surplus-argument"):
        return f"give {target.title}() the parameters that the others have", None
    if problem.rule != "missing-argument" or len(failure.problems) > 1 or target.kind == "operator":
        return "", None
    donors = [_donor(program, module, site, name) for name in problem.names]
    if not all(donors):
        return f"pass {quoted(problem.names)}", None
    arguments = tuple((n, d[0]) for n, d in zip(problem.names, donors, strict=True) if d)
    donor = next(filter(None, donors))[1]
    passed = ", ".join(f"{name}={value}" for name, value in arguments)
    advice = f"pass {passed}, as the call at line {donor.span[0]} does"
    if verdict.severity != "error" or not _is_safe(site, verdict, problem.names, donor):
        return advice, None
    return f"{advice} (--fix)", Fix(module.path, site.span, module.raw_text(site.span), arguments)


def _is_safe(site: ir.Site, verdict: Verdict, names: tuple[str, ...], donor: ir.Site) -> bool:
    """Whether the call then binds, and no argument may be sitting in another's place."""
    shape = shape_of(site.call)
    mended = shape._replace(keywords=shape.keywords + names)
    same_callee = identity(donor.call[1]) == identity(site.call[1])
    candidates = verdict.failing + ([] if same_callee else verdict.passing)
    if shape.more_positional or shape.more_keywords:
        return False
    for candidate in candidates:
        target = candidate.target
        if bind(target.signature, mended, target.implicit):
            return False
        parameters = target.signature.positional[target.implicit :]
        for place, argument in enumerate(site.call[2]):
            written = ir.last_name(argument)
            if written in parameters and parameters.index(written) != place:
                return False
    return True


def _donor(
    program: Program, module: Module, site: ir.Site, name: str
) -> tuple[str, ir.Site] | None:
    """The value that the other calls of this function pass for a parameter, if they agree."""
    found: dict[str, ir.Site] = {}
    others = module.sites_by_function[site.function]
    for other in sorted(others, key=lambda other: abs(other.span[0] - site.span[0])):
        if other is site or (passed := _passed(program, module, other, name)) is None:
            continue
        text, value = passed
        same_callee = identity(other.call[1]) == identity(site.call[1])
        if not same_callee and text.rpartition(".")[2].lstrip("_") != name:
            return None  # the name may mean something else there
        if text not in found and _is_available(module, site, other, text, value):
            found[text] = other
        elif text not in found:
            return None
    return next(iter(found.items())) if len(found) == 1 else None


def _passed(
    program: Program, module: Module, site: ir.Site, name: str
) -> tuple[str, ir.Expr] | None:
    call = site.call
    places = set()
    if name not in call[3]:
        for callee in program.callees.of_all(program.inference.infer(module, call[1])):
            if isinstance(callee, Target) and name in callee.signature.positional:
                places.add(callee.signature.positional.index(name) - callee.implicit)
        if len(places) != 1 or not 0 <= min(places) < len(call[2]):
            return None
        if any(argument[0] == ir.STAR for argument in call[2]):
            return None
    try:
        node = ast.parse(f"({module.raw_text(site.span)})", mode="eval").body
    except SyntaxError:
        return None
    if not isinstance(node, ast.Call):
        return None
    if places:
        return ast.unparse(node.args[min(places)]), call[2][min(places)]
    place = call[3].index(name)
    return ast.unparse(node.keywords[place].value), call[4][place]


def _is_available(module: Module, site: ir.Site, donor: ir.Site, text: str, value: ir.Expr) -> bool:
    """Whether a dotted name means at one call what it means at the other."""
    if not re.fullmatch(r"[^\W\d][\w.]*", text) or value[0] == ir.CONST:
        return False
    first, last = sorted((site.span[0], donor.span[0]))
    between = b"\n".join(module.lines[first - 1 : last]).decode()
    parts = text.split(".")
    prefixes = "|".join(re.escape(".".join(parts[: n + 1])) for n in range(len(parts)))
    target = rf"(?<![\w.])({prefixes})(?![\w.])"
    if re.search(
        rf"^[^=\n(]*{target}[^=\n(]*\s(\S{{0,2}}=|in)\s|\bas {target}|{target} :=", between, re.M
    ):
        return False
    root = ir.bare(value)
    while root[0] == ir.ATTR:
        root = ir.bare(root[1])
    if root[0] in (ir.SELF, ir.PARAM) and parts[0] in (root[-1], "self"):
        return True
    # A local must be bound on every path to this call.
    outer = [id(condition) for condition in ir.chain(site.guard)]
    dominates = donor.guard is None or id(donor.guard) in outer
    in_scope = set(donor.loops) <= set(site.loops) and not exclusive(donor.guard, site.guard)
    return donor.span < site.span and dominates and in_scope
