"""Decides whether a call that fails for some callee is an error, a warning or nothing.

A failure is an error if the call fails for everything that it can reach, or for one class or
platform that is known to reach it. Where a receiver merely may be of such a class, the other
calls on that receiver decide.
"""

from dataclasses import dataclass, field
from typing import Final

from mtpcheck._internal.results.model import Severity
from mtpcheck._internal.static.index.entities import Class, Function
from mtpcheck._internal.static.infer.values import Unknown, is_vague
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import catches, facts_of
from mtpcheck._internal.static.parse.platforms import CUDA, of_path
from mtpcheck._internal.static.rules.calls.candidates import Call, Candidate
from mtpcheck._internal.static.rules.calls.downgrades import reason_to_doubt
from mtpcheck._internal.static.rules.calls.overrides import (
    FEW_CLASSES,
    implementations,
    stale_overrides,
    surely_gets_here,
)
from mtpcheck._internal.static.rules.calls.reachability import (
    enclosing_method,
    held_by,
    is_called_on,
    is_for_a_platform,
    is_test_double,
    only_borrows,
    reached_from,
    replaces_dispatch,
    runs,
    serves_others,
    turns_off,
)

_CPU: Final = of_path("cpu")


@dataclass
class Verdict:
    severity: Severity
    failing: list[Candidate]
    passing: list[Candidate] = field(default_factory=list)
    why: str = ""  # the evidence for an error that is not plain, or the doubt behind a warning
    sibling: ir.Site | None = None


def judge(call: Call) -> Verdict | None:
    if not call.platforms or catches(call.site.guard, "TypeError"):
        return None
    candidates = call.candidates()
    real = [candidate for candidate in candidates if not _is_placeholder(call, candidate)]
    failing = [candidate for candidate in real or candidates if candidate.failure]
    passing = [candidate for candidate in real or candidates if not candidate.failure]
    if len({(c.target.path, c.target.line) for c in failing + passing}) > 1:
        passing += [candidate for candidate in failing if _only_sometimes(call, candidate)]
        failing = [candidate for candidate in failing if not _only_sometimes(call, candidate)]
    failing = [candidate for candidate in failing if not _is_from_a_test(call, candidate)]
    if not failing or (call.guess and _is_wrong_guess(call, failing, passing)):
        return None
    if call.guess and not (call.guess.why or call.guess.named) and _is_a_namesake(call, failing):
        return None
    if not passing and call.may_be_unknown and _is_one_of_many(call, failing):
        return None
    verdict = _mixed(call, failing, passing) if passing else Verdict("error", failing)
    if (
        verdict
        and verdict.severity == "error"
        and (doubt := reason_to_doubt(call, verdict.failing, verdict.passing))
    ):
        verdict.severity, verdict.why = "warning", doubt
    if verdict and not verdict.why and call.guess:
        verdict.why = f"the receiver has no type, but {call.guess.why}"
    return verdict


def _is_placeholder(call: Call, candidate: Candidate) -> bool:
    target = candidate.target
    if target.kind == "constructor":
        return bool(target.cls and call.program.hierarchy.is_abstract(target.cls))
    return bool(target.function and target.function.is_placeholder)


def _is_from_a_test(call: Call, candidate: Candidate) -> bool:
    """A class that a test defines is no receiver for the code outside the tests."""
    function, classes = candidate.target.function, [candidate.cls]
    if function and function.name != call.method and not call.is_by_name:
        classes.append(function.owner)  # a method that is held in a variable
    return any(
        (cls.module.is_test and not call.module.is_test) or is_test_double(cls)
        for cls in classes
        if cls and cls.module is not call.module
    )


def _only_sometimes(call: Call, candidate: Candidate) -> bool:
    """Whether it only fails for keywords that some paths add, as for one kind of callee."""
    problems = candidate.failure.problems if candidate.failure else []
    return all(p.names and set(p.names) <= set(call.shape.sometimes) for p in problems)


def _is_wrong_guess(call: Call, failing: list[Candidate], passing: list[Candidate]) -> bool:
    """If nothing that is called on it binds, it is a class from elsewhere with the same names."""
    if any(argument[0] == ir.SELF for argument in call.site.call[2][:1]) and not passing:
        return call.guess is not None and not call.guess.why  # `SomeClass.method(self)`
    if not passing and any(
        not call.binder.failure(t, call.site, call.shape) for t in call.namesakes
    ):
        return True
    others = len(call.siblings)
    classes = [candidate.cls for candidate in failing + passing if candidate.cls]
    return bool(others) and all(2 * len(call.misfits(cls)) > others for cls in classes)


def _is_a_namesake(call: Call, failing: list[Candidate]) -> bool:
    """Whether no method of the called name has half of the names of the call's arguments."""
    _, _, positional, keywords, _ = call.site.call
    if not positional and not keywords:
        return "_" not in call.method.strip("_")  # one plain word is a method of too many things
    written = {*keywords, *map(ir.last_name, positional)} - {None, ""}
    signatures = (candidate.target.signature for candidate in failing)
    shared = max(len(written & {*each.positional, *each.keyword_only}) for each in signatures)
    return not shared or 2 * shared < len(written)


def _is_one_of_many(call: Call, failing: list[Candidate]) -> bool:
    """Whether all that is known of the callee is a fallback, or a few of any number of networks."""
    callees = ir.alternatives(call.site.call[1], latest=True)
    if any(part[0] == ir.CALL and ir.last_name(part[1]) == "getattr" for part in callees):
        return True
    if call.method != "__call__":
        is_everyday = call.program.receivers.is_everyday(call.method)
        return is_everyday or any(
            not call.binder.failure(t, call.site, call.shape) for t in call.namesakes
        )
    values = call.program.inference.infer(call.module, call.receiver)
    is_any_network = any(isinstance(value, Unknown) and value.base for value in values)
    return is_any_network and implementations(failing) < FEW_CLASSES


def _mixed(call: Call, failing: list[Candidate], passing: list[Candidate]) -> Verdict | None:
    """The call binds to some of what it may reach."""
    if any(candidate.cls is None for candidate in failing + passing):
        return _by_platform(call, failing, passing)
    if call.is_of_field:
        return _by_alternative(call, failing, passing)
    # One class may have a method and a stored callable under one name.
    served = {candidate.cls for candidate in passing}
    failing = [
        c for c in failing if c.cls and c.cls not in served and not call.has_own_branch(c.cls)
    ]
    failing = [c for c in failing if c.cls and not _is_held_elsewhere(call, c.cls)]
    if not failing:
        return None
    if call.on_self:
        return _by_subclass(call, failing, passing)
    return _by_siblings(call, failing, passing)


def _is_held_elsewhere(call: Call, cls: Class) -> bool:
    """Whether `self.x` is of a class only where `self` is of one that does not run this code."""
    program = call.program
    method = enclosing_method(call.module, call.site.function)
    if not method or not method.owner:
        return False
    held = {h: held_by(program, h, call.receiver) for h in program.hierarchy.family(method.owner)}
    if holders := [h for h, values in held.items() if {cls.instance, cls.declared} & {*values}]:
        return not any(runs(program, holder, method) for holder in holders)
    return not any(
        is_vague(values) or cls in program.inference.classes_of(values) for values in held.values()
    )


def _by_alternative(
    call: Call, failing: list[Candidate], passing: list[Candidate]
) -> Verdict | None:
    """One name holds one of several functions. Each may have a call of its own."""
    forgotten = [candidate for candidate in failing if not call.is_used_elsewhere([candidate])]
    why = "it binds to another of the alternatives"
    return Verdict("warning", forgotten, passing, why) if forgotten else None


def _by_platform(call: Call, failing: list[Candidate], passing: list[Candidate]) -> Verdict | None:
    covered = 0
    for candidate in passing:
        covered |= candidate.platforms
    alone = [candidate for candidate in failing if candidate.platforms & call.platforms & ~covered]
    if not alone:
        return _by_alternative(call, failing, passing)
    masks = [
        call.platforms,
        *(o.platforms for o in call.origins.of(call.module, call.site.call[1])),
    ]
    # The CPU is a fallback that runs few features, unless the call itself is meant for it.
    named = [mask for mask in masks if not mask & CUDA and (mask != _CPU or mask == call.platforms)]
    meant = [c for c in alone if c.platforms & CUDA or any(c.platforms & mask for mask in named)]
    if meant and not call.is_used_elsewhere(meant):
        return Verdict("error", meant, passing, "the name is bound to this on that platform")
    return Verdict("warning", alone, passing, "that platform may never run this code")


def _by_subclass(call: Call, failing: list[Candidate], passing: list[Candidate]) -> Verdict | None:
    method = enclosing_method(call.module, call.site.function)
    inheriting = reached = [
        c for c in failing if c.cls and method and runs(call.program, c.cls, method)
    ]
    if not reached:
        return None
    flags = {fact[0].rstrip("?") for fact in facts_of(call.site.guard)}
    if method and method.name == "__init__" and flags & {*method.signature.optional}:
        return Verdict("warning", reached, passing, "that class may turn this branch off")
    if method and not (reached := [c for c in reached if c.cls and _uses(call, c.cls, method)]):
        why = "that class is run in a way of its own, which may never lead here"
        return Verdict("warning", inheriting, passing, why)
    takes_instance = any(c.target.function and not c.target.function.decorators for c in reached)
    if call.method == "__call__" or (ir.bare(call.receiver)[0] == ir.CLS and takes_instance):
        return Verdict("warning", reached, passing, "that class may never get here")
    return Verdict("error", reached, passing, "that class inherits the code that calls it")


def _uses(call: Call, cls: Class, method: Function) -> bool:
    """A class that stands in for its parent is used as the parent is."""
    program = call.program
    is_generic = not is_for_a_platform(cls)
    if is_generic and turns_off(program, cls, method, call.site.guard):
        return False
    is_apart = is_generic and (only_borrows(program, cls) or serves_others(program, cls, method))
    if not is_apart and not replaces_dispatch(program, cls, method):
        return True
    own = [each for name in cls.record.members if (each := cls.method(name))]
    starts = [*own, program.hierarchy.method(cls, "forward")]
    reached = reached_from(program, cls, list(filter(None, starts)))
    return method in reached or (is_apart and is_called_on(program, cls, method))


def _misfits(call: Call, candidate: Candidate) -> int:
    return len(call.misfits(candidate.cls)) if candidate.cls else 0


def _by_siblings(call: Call, failing: list[Candidate], passing: list[Candidate]) -> Verdict | None:
    best = next((c for c in passing if not _misfits(call, c)), None)
    best = best or min(passing, key=lambda candidate: _misfits(call, candidate))
    fewest = min(_misfits(call, candidate) for candidate in failing)
    if fewest < _misfits(call, best):
        likeliest = [candidate for candidate in failing if _misfits(call, candidate) == fewest]
        if verdict := _contradiction(call, likeliest, passing, best):
            return verdict
    if call.tests_receiver:
        return None
    if stale := stale_overrides(call, failing, passing):
        sure = [
            candidate for candidate in stale if surely_gets_here(call, candidate, failing, passing)
        ]
        if sure:
            return Verdict("error", sure, passing, "it lacks what its base or its kin take")
        return Verdict(
            "warning", stale, passing, "it lacks what its kin take, but may not get here"
        )
    possible = [c for c in failing if not _misfits(call, c)]
    if call.method == "__call__" and len(failing + passing) > FEW_CLASSES:
        # No base binds a constructor or a `forward`, so in a large family some want more.
        possible = [c for c in possible if c.exact or c.rules != {"missing-argument"}]
    if not possible or call.guess or implementations(possible) > implementations(passing):
        return None  # the call is written for a few, so something else keeps the others away
    if fuller := _fuller_call_before(call, possible):
        return Verdict("error", possible, passing, "the call before it passes that", fuller)
    few = len(failing + passing) <= FEW_CLASSES and all(c.exact for c in failing + passing)
    if (
        few
        and (call.origins.selected or not (call.tests or call.origins.chosen_by_creator))
        and call.method != "__call__"
        and "unpack-count" not in possible[0].rules
    ):
        return Verdict("error", possible, passing, "the receiver is given that class")
    return Verdict("warning", possible, passing, "that class may never be the receiver here")


def _fuller_call_before(call: Call, failing: list[Candidate]) -> ir.Site | None:
    """A call of the same method that runs whenever this one does, and has what this one lacks.

    Only the failing classes need that, so the function is written for them too.
    """
    if call.method == "__call__" or any(c.rules != {"missing-argument"} for c in failing):
        return None
    around = [None, *ir.chain(call.site.guard)]
    before = (
        site
        for name, site in call.siblings
        if name == call.method and site.function == call.site.function
        if site.span < call.site.span and site.guard in around
    )
    return next(before, None)


def _contradiction(
    call: Call, likeliest: list[Candidate], passing: list[Candidate], best: Candidate
) -> Verdict | None:
    """No class bears both this call and its siblings. Is this the one at fault?"""
    assert likeliest[0].cls is not None
    assert best.cls is not None
    own = call.misfits(likeliest[0].cls)
    proof = [site for site in call.misfits(best.cls) if site not in own]
    near = [site for site in proof if site.function == call.site.function]
    leaves_out = all(candidate.rules == {"missing-argument"} for candidate in likeliest)
    if leaves_out and call.method != "__call__":
        near += [site for site in proof if not any(c.span for c in ir.conditions(site.guard))]
    # In a tie, the call that leaves an argument out is to blame.
    if near and (leaves_out or len(own) + 1 < _misfits(call, best)):
        why = "the other calls on this receiver only fit that class"
        nearest = min(near, key=lambda site: abs(site.span[0] - call.site.span[0]))
        return Verdict("error", likeliest, passing, why, nearest)
    return None
