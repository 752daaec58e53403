"""Decides whether a call that fails for some callee is an error, a warning or nothing.

A failure is an error if the call fails for everything that it can reach, or for one class or
platform that is known to reach it. Where a receiver merely may be of such a class, the other
calls on that receiver decide.
"""

from dataclasses import dataclass, field
from typing import Final

from mtpcheck.checks._candidates import Call, Candidate, site_platforms
from mtpcheck.checks._doubts import reason_to_doubt
from mtpcheck.checks._reach import enclosing_method, is_test_double, runs
from mtpcheck.results._model import Severity
from mtpcheck.source import _ir as ir
from mtpcheck.source._conditions import catches, facts_of
from mtpcheck.source._entities import Class, Function
from mtpcheck.source._platforms import ALL, CUDA
from mtpcheck.source._shapes import shape_of
from mtpcheck.source._signature import Signature, bind
from mtpcheck.source._values import Unknown

_FEW_CLASSES: Final = 4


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
        failing = [candidate for candidate in failing if not _only_sometimes(call, candidate)]
    failing = [candidate for candidate in failing if not _is_from_a_test(call, candidate)]
    if not failing or (call.guess and _is_wrong_guess(call, failing, passing)):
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
    cls = candidate.cls
    if cls is None or cls.module is call.module:
        return False
    is_theirs = cls.module.is_test and not call.module.is_test
    return is_theirs or is_test_double(cls)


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
    return is_any_network and call.method == "__call__" and _functions(failing) < _FEW_CLASSES


def _mixed(call: Call, failing: list[Candidate], passing: list[Candidate]) -> Verdict | None:
    """The call binds to some of what it may reach."""
    if any(candidate.cls is None for candidate in failing + passing):
        return _by_platform(call, failing, passing)
    # One class may have a method and a stored callable under one name.
    served = {candidate.cls for candidate in passing}
    failing = [
        c for c in failing if c.cls and c.cls not in served and not call.has_own_branch(c.cls)
    ]
    failing = [c for c in failing if c.cls and not _has_own_holder(call, c.cls)]
    if not failing:
        return None
    if call.on_self:
        return _by_subclass(call, failing, passing)
    return _by_siblings(call, failing, passing)


def _has_own_holder(call: Call, cls: Class) -> bool:
    """Whether `self.x` is of a class only in subclasses that do not run this code."""
    receiver, program = ir.bare(call.receiver), call.program
    method = enclosing_method(call.module, call.site.function)
    if receiver[0] != ir.ATTR or receiver[1][0] != ir.SELF or not method or not method.owner:
        return False
    holders = [
        holder
        for holder in program.hierarchy.family(method.owner)
        if {cls.instance, cls.declared}
        & {*program.inference.members.of(holder.instance, receiver[2])}
    ]
    return bool(holders) and not any(runs(program, holder, method) for holder in holders)


def _by_platform(call: Call, failing: list[Candidate], passing: list[Candidate]) -> Verdict:
    covered = 0
    for candidate in passing:
        covered |= candidate.platforms
    alone = [candidate for candidate in failing if candidate.platforms & call.platforms & ~covered]
    if not alone:
        return Verdict("warning", failing, passing, "it binds to another of the alternatives")
    masks = [
        call.platforms,
        *(o.platforms for o in call.origins.of(call.module, call.site.call[1])),
    ]
    named = [mask for mask in masks if not mask & CUDA]
    meant = [c for c in alone if c.platforms & CUDA or any(c.platforms & mask for mask in named)]
    if meant and not _is_used_elsewhere(call, meant):
        return Verdict("error", meant, passing, "the name is bound to this on that platform")
    return Verdict("warning", alone, passing, "that platform may never run this code")


def _is_used_elsewhere(call: Call, failing: list[Candidate]) -> bool:
    """Whether another call in the file is written for these callees."""
    callee = ir.bare(call.site.call[1])
    return any(
        site_platforms(call.module, site) & candidate.platforms
        and not call.binder.failure(candidate.target, site, shape_of(site.call))
        for site in call.module.sites
        if ir.bare(site.call[1]) is callee
        for candidate in failing
    )


def _by_subclass(call: Call, failing: list[Candidate], passing: list[Candidate]) -> Verdict | None:
    method = enclosing_method(call.module, call.site.function)
    reached = [c for c in failing if c.cls and method and runs(call.program, c.cls, method)]
    if not reached:
        return None
    flags = {fact[0].rstrip("?") for fact in facts_of(call.site.guard)}
    if method and method.name == "__init__" and flags & {*method.signature.optional}:
        return Verdict("warning", reached, passing, "that class may turn this branch off")
    takes_instance = any(c.target.function and not c.target.function.decorators for c in reached)
    if call.method == "__call__" or (ir.bare(call.receiver)[0] == ir.CLS and takes_instance):
        return Verdict("warning", reached, passing, "that class may never get here")
    return Verdict("error", reached, passing, "that class inherits the code that calls it")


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
    if stale := _stale_overrides(call, failing, passing):
        sure = [
            candidate
            for candidate in stale
            if _surely_gets_here(call, candidate, len(failing + passing))
        ]
        if sure:
            return Verdict("error", sure, passing, "it lacks what its base or its kin take")
        return Verdict(
            "warning", stale, passing, "it lacks what its kin take, but may not get here"
        )
    possible = [c for c in failing if not _misfits(call, c)]
    if not possible or call.guess or _functions(possible) > _functions(passing):
        return None  # the call is written for a few, so something else keeps the others away
    few = len(failing + passing) <= _FEW_CLASSES and all(c.exact for c in failing + passing)
    if (
        few
        and (not call.tests or call.origins.selected)
        and call.method != "__call__"
        and "unpack-count" not in possible[0].rules
    ):
        return Verdict("error", possible, passing, "the receiver is given that class")
    return Verdict("warning", possible, passing, "that class may never be the receiver here")


def _surely_gets_here(call: Call, candidate: Candidate, classes: int) -> bool:
    """Whether a class that missed a change is one that this code is meant to work with."""
    cls, function = candidate.cls, candidate.target.function
    if cls is None or function is None or is_test_double(cls):
        return False
    if call.method == "__call__":
        return candidate.target.kind == "constructor"
    is_parameter = ir.bare(call.receiver)[0] == ir.PARAM
    if (candidate.exact and not is_parameter) or cls.module.platforms != ALL:
        return True
    # In a large family, many classes have parts of their own. In a small one, each must serve.
    inherited = [base.method(function.name) for base in call.program.hierarchy.lineage(cls)[1:]]
    implements = any(method and method.record.body != "code" for method in inherited)
    return classes <= _FEW_CLASSES and (implements or (is_parameter and not call.tests))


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


def _functions(candidates: list[Candidate]) -> int:
    return len({candidate.target.function for candidate in candidates})


def _stale_overrides(
    call: Call, failing: list[Candidate], passing: list[Candidate]
) -> list[Candidate]:
    """Those that missed a change which their base, or most of their kin, have had."""
    kin: dict[Class, dict[Function, None]] = {}  # the implementations that bind, by ancestor
    for candidate in passing:
        for ancestor in call.program.hierarchy.lineage(candidate.cls) if candidate.cls else ():
            if candidate.target.function:
                kin.setdefault(ancestor, {})[candidate.target.function] = None
    has, owners = call.program.receivers.has, call.program.index.owners
    # A class without a method that is called here, and that most others have, is not meant.
    classes = [candidate.cls for candidate in passing if candidate.cls]
    used = {name for name, _ in call.siblings if owners[name]}
    needed = [name for name in used if 2 * sum(has(cls, name) for cls in classes) > len(classes)]
    meant = [c for c in failing if c.cls and all(has(c.cls, name) for name in needed)]
    behind = _functions(meant)
    return [c for c in meant if _is_behind(call, c) and _has_model(call, c, kin, behind)]


def _has_model(
    call: Call, candidate: Candidate, kin: dict[Class, dict[Function, None]], behind: int
) -> bool:
    """Whether a base, or enough kin, have a newer form of the same signature."""
    function, cls = candidate.target.function, candidate.cls
    lineage = call.program.hierarchy.lineage(cls) if cls else []
    others = {other for ancestor in lineage for other in kin.get(ancestor, ())}
    if function is None or not others:
        return False
    if call.method == "__call__" and not candidate.exact:
        return False  # a subclass of a network often plays another part
    inherited = filter(None, (base.method(function.name) for base in lineage))
    for declared in inherited if "unpack-count" not in candidate.rules else ():
        named = declared.signature._replace(varargs=None, varkw=None)
        if not bind(named, call.shape, candidate.target.implicit):
            return _resembles(function.signature, named)
    if call.method == "__call__" and candidate.target.kind != "constructor":
        return False  # networks that share a base need not share a `forward`
    if any(name == "__call__" and site in call.misfits(lineage[0]) for name, site in call.siblings):
        return False  # it cannot even be run as the receiver is, so it plays another part
    branches = [base for base in kin if base not in lineage and base.method(function.name)]
    if any(4 * len(kin[base]) > 3 * len(others) > 3 for base in branches):
        return False  # the call is written for another branch of the family
    alike = [other for other in others if _resembles(function.signature, other.signature)]
    return len(alike) >= (behind if candidate.exact else 2 * behind + 1)


def _is_behind(call: Call, candidate: Candidate) -> bool:
    """Whether it takes or gives less than the call wants. One that wants more is a special case."""
    problems = candidate.failure.problems if candidate.failure else []
    if any(p.rule == "unpack-count" and p.limit > p.given for p in problems):
        return False
    return candidate.rules != {"missing-argument"}


def _resembles(old: Signature, new: Signature) -> bool:
    """Whether one is the other with parameters added, or one renamed, and not a thing apart."""
    if len(old.positional) > len(new.positional):
        return False
    if sum(a != b for a, b in zip(old.positional, new.positional, strict=False)) <= 1:
        return True
    kept = [name for name in new.positional if name in old.positional]
    return kept == list(old.positional) and len(new.positional) - len(kept) <= 2
