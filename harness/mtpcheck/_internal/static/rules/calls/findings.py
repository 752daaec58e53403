"""Turns the verdict on a call into a finding, with its message and notes."""

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.index.index import Index
from mtpcheck._internal.static.infer.binding import Problem
from mtpcheck._internal.static.infer.callees import Target
from mtpcheck._internal.static.infer.kernels import without_launch_options
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse import platforms as platforms_module
from mtpcheck._internal.static.rules.calls.candidates import Candidate, site_platforms
from mtpcheck._internal.static.rules.calls.failures import Failure
from mtpcheck._internal.static.rules.calls.judge import Verdict
from mtpcheck._internal.static.rules.notes import (
    code,
    listed,
    qualified_name,
    quoted,
    reached_if,
    shorten,
)


def call_finding(
    index: Index, module: Module, site: ir.CallSite, verdict: Verdict, advice: str, through: str
) -> Finding:
    failures = _distinct_failures(verdict.failing)
    first = failures[0]
    notes = [definition_note(index, failure.target) for failure in failures[:4]]
    if through:
        notes.append(Note("called by", f"{through}()"))
    if first.forwarded_to:
        notes.append(definition_note(index, first.forwarded_to, "passed on to"))
    if verdict.passing or len(failures) > 1:
        mask = site_platforms(module, site)
        notes.append(Note("fails for", _describe_candidates(verdict.failing, mask)))
        if verdict.passing:
            notes.append(Note("binds for", _describe_candidates(verdict.passing, mask)))
    if verdict.why:
        notes.append(Note("because" if verdict.severity == "error" else "unsure", verdict.why))
    path = index.relative(module.path)
    if verdict.sibling:
        span = verdict.sibling.span
        notes.append(Note("as at", code(module, span), path, span.line))
    notes += reached_if(module, site.guard)
    if advice:
        notes.append(Note("fix", advice))
    problem = first.problems[0]
    name = module.name_of(site.call.callee) or first.target.title
    subject = f"{qualified_name(module, site.function)}: {name}({', '.join(problem.names)})"
    return Finding(
        "calls", problem.rule, verdict.severity, message(first), path, site.span.line,
        subject=subject, notes=tuple(notes),
    )  # fmt: skip


def signature_text(target: Target) -> str:
    signature = (
        without_launch_options(target.signature) if target.kind == "kernel" else target.signature
    )
    return f"{target.title}{signature.describe(target.implicit)}"


def definition_note(index: Index, target: Target, label: str = "defined at") -> Note:
    return Note(label, shorten(signature_text(target)), index.relative(target.path), target.line)


def message(failure: Failure) -> str:
    title = f"{failure.target.title}()"
    if failure.forwarded_to:
        title += f" passes its arguments to {failure.forwarded_to.title}(), which"
    target = failure.forwarded_to or failure.target
    problems = [_describe_problem(problem, target) for problem in failure.problems]
    return f"{title} {', and '.join(problems)}"


def _describe_problem(problem: Problem, target: Target) -> str:
    names = quoted(problem.names) if problem.names else ""
    if problem.rule == "missing-argument":
        declared = len(target.signature.positional)
        if target.kind == "operator" and problem.given + len(problem.names) == declared:
            return f"gets {problem.given} arguments for {declared}, so none for {names}"
        return f"needs {names}"
    if problem.rule == "surplus-argument":
        if problem.limit < 0:
            return "has no parameter for the object that it is called on"
        plural = "" if problem.limit == 1 else "s"
        return f"takes {problem.limit} positional argument{plural} but gets {problem.given}"
    return {
        "unknown-argument": f"has no parameter {names}",
        "duplicate-argument": f"gets {names} twice",
        "positional-only": f"takes {names} by position only",
        "unpack-count": f"returns {problem.limit} values, which are unpacked into {problem.given}",
    }[problem.rule]


def _distinct_failures(candidates: list[Candidate]) -> list[Failure]:
    """The first failure for each definition, sorted by path and line."""
    by_place = {
        (candidate.target.path, candidate.target.line): candidate.failure
        for candidate in reversed(candidates)
        if candidate.failure
    }
    return [by_place[place] for place in sorted(by_place)]


def _describe_candidates(candidates: list[Candidate], platforms: int) -> str:
    names = set()
    for candidate in candidates:
        mask = candidate.platforms & platforms
        if candidate.cls:
            names.add(candidate.cls.name)
        elif mask and mask != platforms:
            names.add(f"{candidate.target.title} on {platforms_module.describe(mask)}")
        else:
            names.add(candidate.target.title)
    return listed(sorted(names))
