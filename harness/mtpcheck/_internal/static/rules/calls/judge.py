"""Decides whether a call that fails for some target is an error, a warning or nothing.

It is an error if the call fails for everything that it can reach, or for one class or platform
that is known to reach it. If the receiver only may be of such a class, the other calls on the same
receiver (its "siblings") decide.

Throughout, `failing` and `passing` are the candidates for which the call fails and binds.
"""

from dataclasses import dataclass, field
from typing import Final

from mtpcheck._internal.results.model import Severity
from mtpcheck._internal.static.index.entities import Class, Function
from mtpcheck._internal.static.infer.values import Unknown, is_incomplete
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import (
    catches,
    is_conditional,
    may_select,
    tested_names,
)
from mtpcheck._internal.static.parse.platforms import CUDA, of_path
from mtpcheck._internal.static.rules.calls.candidates import Candidate, SuspectCall
from mtpcheck._internal.static.rules.calls.downgrades import downgrade_reason
from mtpcheck._internal.static.rules.calls.overrides import (
    FEW_CLASSES,
    count_implementations,
    is_intended_receiver,
    is_older_form,
    stale_overrides,
)
from mtpcheck._internal.static.rules.calls.redirects import is_redirected
from mtpcheck._internal.static.rules.reachability import (
    attribute_values,
    can_run,
    enclosing_method,
    is_called_on,
    is_mock_class,
    is_only_called_conditionally,
    is_only_called_on_others,
    is_platform_specific,
    never_enables_branch,
    replaces_dispatch,
    skips_parent_init,
    transitive_self_calls,
)

_CPU: Final = of_path("cpu")


@dataclass
class Verdict:
    """The decision to report a call."""

    severity: Severity
    failing: list[Candidate]
    passing: list[Candidate] = field(default_factory=list)
    why: str = ""  # the evidence for an error that is not obvious, or the doubt behind a warning
    sibling: ir.CallSite | None = None  # another call that serves as evidence


def judge(call: SuspectCall) -> Verdict | None:
    """None if the call should not be reported."""
    if not call.platforms or catches(call.site.guard, "TypeError"):
        return None
    candidates = call.candidates()
    concrete = [candidate for candidate in candidates if not _is_abstract(call, candidate)]
    failing = [candidate for candidate in concrete or candidates if candidate.failure]
    passing = [candidate for candidate in concrete or candidates if not candidate.failure]
    if len({(found.target.path, found.target.line) for found in failing + passing}) > 1:
        passing += [candidate for candidate in failing if _fails_conditionally(call, candidate)]
        failing = [candidate for candidate in failing if not _fails_conditionally(call, candidate)]
    failing = [candidate for candidate in failing if not _is_from_a_test(call, candidate)]
    if not failing or (call.guess and _is_wrong_guess(call, failing, passing)):
        return None
    is_name_only = call.guess and not (call.guess.why or call.guess.named)
    if is_name_only and _is_name_coincidence(call, failing):
        return None
    if not passing and call.may_be_unknown and _is_one_of_many(call, failing):
        return None
    verdict = _judge_mixed(call, failing, passing) if passing else Verdict("error", failing)
    if passing and (verdict is None or verdict.severity != "error"):
        verdict = _judge_products(call, failing, passing) or verdict
    verdict = _without_unreached(call, verdict) if verdict else None
    if (
        verdict
        and verdict.severity == "error"
        and (reason := downgrade_reason(call, verdict.failing, verdict.passing))
    ):
        verdict.severity, verdict.why = "warning", reason
    if verdict and not verdict.why and call.guess:
        verdict.why = f"the receiver has no type, but {call.guess.why}"
    return verdict


def _without_unreached(call: SuspectCall, verdict: Verdict) -> Verdict | None:
    """Drop the methods that something replaces, and the classes that a literal key rules out."""
    ruled_out = call.products.ruled_out if verdict.passing and not call.guess else []
    verdict.failing = [
        candidate
        for candidate in verdict.failing
        if candidate.made not in ruled_out and not is_redirected(call, candidate)
    ]
    return verdict if verdict.failing else None


def _is_abstract(call: SuspectCall, candidate: Candidate) -> bool:
    target = candidate.target
    if target.kind == "constructor":
        return bool(target.cls and call.program.hierarchy.is_abstract(target.cls))
    return bool(target.function and target.function.is_placeholder)


def _is_from_a_test(call: SuspectCall, candidate: Candidate) -> bool:
    """Whether the class belongs to some test, and so is not a receiver for other code."""
    function, classes = candidate.target.function, [candidate.cls]
    if function and function.name != call.method and not call.callee_is_global:
        classes.append(function.owner)  # a method that is held in a variable
    return any(
        (cls.module.is_test and not call.module.is_test) or is_mock_class(cls)
        for cls in classes
        if cls and cls.module is not call.module
    )


def _fails_conditionally(call: SuspectCall, candidate: Candidate) -> bool:
    """Whether only keywords that some paths add are at fault. They may be for other callees."""
    problems = candidate.failure.problems if candidate.failure else []
    conditional = set(call.shape.conditional_keywords)
    return all(problem.names and set(problem.names) <= conditional for problem in problems)


def _is_wrong_guess(call: SuspectCall, failing: list[Candidate], passing: list[Candidate]) -> bool:
    """Whether the receiver is more likely some other class that has the same method names."""
    if type(call.site.call.first_argument()) is ir.SelfRef and not passing:
        return call.guess is not None and not call.guess.why  # `SomeClass.method(self)`
    if not passing and any(map(call.binds_to, call.same_named_methods)):
        return True
    siblings = len(call.siblings)
    classes = [candidate.cls for candidate in failing + passing if candidate.cls]
    return bool(siblings) and all(2 * len(call.failing_siblings(cls)) > siblings for cls in classes)


def _is_name_coincidence(call: SuspectCall, failing: list[Candidate]) -> bool:
    """Whether no candidate has parameters named like half of the call's arguments."""
    args, keywords = call.site.call.args, call.site.call.keyword_names
    if not args and not keywords:
        return "_" not in call.method.strip("_")  # too many classes share a one-word method name
    written = {*keywords, *map(ir.last_name, args)} - {None, ""}
    shared = max(
        len(written & {*signature.positional, *signature.keyword_only})
        for signature in (candidate.target.signature for candidate in failing)
    )
    return not shared or 2 * shared < len(written)


def _is_one_of_many(call: SuspectCall, failing: list[Candidate]) -> bool:
    """Whether the known targets are only a fallback, or a few of any number of `nn.Module`s."""
    if any(
        type(callee) is ir.Call and ir.last_name(callee.callee) == "getattr"
        for callee in ir.alternatives(call.callee, latest=True)
    ):
        return True
    if call.method != "__call__":
        is_common = call.program.receivers.is_common_method(call.method)
        return is_common or any(map(call.binds_to, call.same_named_methods))
    values = call.program.inference.infer(call.module, call.receiver)
    is_any_nn_module = any(isinstance(value, Unknown) and value.base for value in values)
    return is_any_nn_module and count_implementations(failing) < FEW_CLASSES


def _judge_mixed(
    call: SuspectCall, failing: list[Candidate], passing: list[Candidate]
) -> Verdict | None:
    """Judge a call that binds to some of its targets and fails for others."""
    if any(candidate.cls is None for candidate in failing + passing):
        return _judge_by_platform(call, failing, passing)
    if call.called_field:
        return _judge_alternatives(call, failing, passing)
    # One class may have both a method and a stored callable under one name.
    passing_classes = {candidate.cls for candidate in passing}
    failing = [
        candidate
        for candidate in failing
        if (cls := candidate.cls) and cls not in passing_classes and not call.has_own_branch(cls)
    ]
    failing = [
        candidate
        for candidate in failing
        if candidate.cls and not _is_only_held_elsewhere(call, candidate.cls)
    ]
    if not failing:
        return None
    if call.on_self:
        return _judge_by_subclass(call, failing, passing)
    return _judge_by_siblings(call, failing, passing)


def _judge_products(
    call: SuspectCall, failing: list[Candidate], passing: list[Candidate]
) -> Verdict | None:
    """Report a failing class that a factory or registry returns, unless a condition excludes it."""
    site = call.site
    operands = map(ir.last_name, (call.receiver, *site.call.args))
    if call.guess or call.on_self or may_select(site.guard, *operands):
        return None
    is_nn_module = call.program.hierarchy.is_nn_module
    if call.method == "__call__" and any(c.made and is_nn_module(c.made) for c in failing):
        return None  # the models in one table have many different roles
    fitting = {candidate.made for candidate in passing}
    if count_implementations(failing) > FEW_CLASSES * count_implementations(passing):
        return None  # the call is written for a few classes, so the others never reach it
    made = [
        candidate
        for candidate in failing
        if (cls := candidate.made) and cls in call.products.classes and cls not in fitting
        if not (candidate.cls and (call.has_own_branch(cls) or _is_only_held_elsewhere(call, cls)))
        if not _plays_another_part(call, cls) and _has_akin_signature(candidate, passing)
    ]
    if not made or _is_in_selected_function(call):
        return None
    return Verdict("error", made, passing, "a factory or a registry can return that class")


def _has_akin_signature(candidate: Candidate, passing: list[Candidate]) -> bool:
    """Whether a failing signature and a passing one could be two versions of the same."""
    if candidate.target.kind == "constructor":
        return True  # all classes in one table are meant to take the same arguments
    own = candidate.target.signature
    others = {other.target.signature for other in passing}
    return any(
        is_older_form(own, other) or is_older_form(other, own) or other.varkw for other in others
    )


def _is_in_selected_function(call: SuspectCall) -> bool:
    """Whether the function that contains the call may run for only some classes."""
    number = call.site.function
    return number >= 0 and is_only_called_conditionally(call.program, call.module.function(number))


def _plays_another_part(call: SuspectCall, cls: Class) -> bool:
    """Whether a class has another role: it fails many of the other calls on this receiver."""
    misfits = call.failing_siblings(cls)
    is_uncallable = any(name == "__call__" and site in misfits for name, site in call.siblings)
    return is_uncallable or len(misfits) > max(1, len(call.siblings) // 2)


def _is_only_held_elsewhere(call: SuspectCall, cls: Class) -> bool:
    """Whether the receiver `self.x` only has this class in subclasses that never run the call."""
    program = call.program
    method = enclosing_method(call.module, call.site.function)
    if not method or not method.owner:
        return False
    held = {
        holder: attribute_values(program, holder, call.receiver)
        for holder in program.hierarchy.with_subclasses(method.owner)
    }
    instances = {cls.instance, cls.declared}
    if holders := [holder for holder, values in held.items() if instances & {*values}]:
        return not any(can_run(program, holder, method) for holder in holders)
    return not any(
        is_incomplete(values) or cls in program.hierarchy.classes_of(values)
        for values in held.values()
    )


def _judge_alternatives(
    call: SuspectCall, failing: list[Candidate], passing: list[Candidate]
) -> Verdict | None:
    """Judge a name that holds one of several functions, each of which may have its own call."""
    never_fitted = [candidate for candidate in failing if not call.another_call_fits([candidate])]
    why = "it binds to another of the alternatives"
    return Verdict("warning", never_fitted, passing, why) if never_fitted else None


def _judge_by_platform(
    call: SuspectCall, failing: list[Candidate], passing: list[Candidate]
) -> Verdict | None:
    """Judge a name that may be bound to a different function on each platform."""
    uncovered = call.platforms
    for candidate in passing:
        uncovered &= ~candidate.platforms
    broken = [candidate for candidate in failing if candidate.platforms & uncovered]
    if not broken:
        return _judge_alternatives(call, failing, passing)
    origins = call.origins.of(call.module, call.callee)
    # CUDA always counts. Another platform counts if the code singles it out. The CPU is a fallback
    # that runs few features, so it only counts if the call itself is meant for it.
    supported = CUDA
    for mask in (call.platforms, *(origin.platforms for origin in origins)):
        if not mask & CUDA and (mask != _CPU or mask == call.platforms):
            supported |= mask
    intended = [candidate for candidate in broken if candidate.platforms & supported]
    if intended and not call.another_call_fits(intended):
        return Verdict(
            "error", intended, passing, "on that platform, the name refers to this function"
        )
    return Verdict("warning", broken, passing, "that platform may never run this code")


def _judge_by_subclass(
    call: SuspectCall, failing: list[Candidate], passing: list[Candidate]
) -> Verdict | None:
    """Judge a call on `self` that fails for the override in some subclass."""
    method = enclosing_method(call.module, call.site.function)
    if method is None:
        return None
    inheriting = [
        candidate
        for candidate in failing
        if candidate.cls and can_run(call.program, candidate.cls, method)
    ]
    if not inheriting:
        return None
    if method.name == "__init__" and tested_names(call.site.guard) & {*method.signature.optional}:
        return Verdict("warning", inheriting, passing, "that class may turn this branch off")
    reaching = [
        candidate
        for candidate in inheriting
        if candidate.cls and _reaches_call(call, candidate.cls, method)
    ]
    if not reaching:
        why = "that class is used differently, and may never reach this call"
        return Verdict("warning", inheriting, passing, why)
    functions = [candidate.target.function for candidate in reaching]
    needs_instance = any(function and not function.decorators for function in functions)
    on_cls = type(ir.unwrap(call.receiver)) is ir.ClsRef
    if call.method == "__call__" or (on_cls and needs_instance):
        return Verdict("warning", reaching, passing, "that class may never get here")
    return Verdict("error", reaching, passing, "that class inherits the code that calls it")


def _reaches_call(call: SuspectCall, cls: Class, method: Function) -> bool:
    """Whether a subclass is used in a way that leads to the call, in an inherited method.

    A subclass that can substitute for its parent is assumed to be used as the parent is.
    """
    program = call.program
    is_generic = not is_platform_specific(cls)
    if is_generic and never_enables_branch(program, cls, method, call.site.guard):
        return False
    is_used_differently = is_generic and (
        skips_parent_init(program, cls) or is_only_called_on_others(program, cls, method)
    )
    if not is_used_differently and not replaces_dispatch(program, cls, method):
        return True
    entry_points = [*map(cls.method, cls.record.members), program.hierarchy.method(cls, "forward")]
    reached = transitive_self_calls(program, cls, entry_points)
    return method in reached or (is_used_differently and is_called_on(program, cls, method))


def _count_failing_siblings(call: SuspectCall, candidate: Candidate) -> int:
    return len(call.failing_siblings(candidate.cls)) if candidate.cls else 0


def _judge_by_siblings(
    call: SuspectCall, failing: list[Candidate], passing: list[Candidate]
) -> Verdict | None:
    """Judge a call whose receiver may have several classes, by the other calls on that receiver."""

    def conflicts(candidate: Candidate) -> int:
        return _count_failing_siblings(call, candidate)

    best_passing = next((candidate for candidate in passing if not conflicts(candidate)), None)
    best_passing = best_passing or min(passing, key=conflicts)
    fewest = min(map(conflicts, failing))
    if fewest < conflicts(best_passing):
        likeliest = [candidate for candidate in failing if conflicts(candidate) == fewest]
        if verdict := _judge_contradiction(call, likeliest, passing, best_passing):
            return verdict
    if call.tests_receiver:
        return None
    if stale := stale_overrides(call, failing, passing):
        intended = [
            candidate
            for candidate in stale
            if is_intended_receiver(call, candidate, failing, passing)
        ]
        if intended:
            return Verdict(
                "error",
                intended,
                passing,
                "its signature lacks what its base class or related classes take",
            )
        return Verdict(
            "warning", stale, passing, "it lacks what related classes take, but may not get here"
        )
    possible = [candidate for candidate in failing if not conflicts(candidate)]
    candidates = failing + passing
    if call.method == "__call__" and len(candidates) > FEW_CLASSES:
        # No base class fixes the signature of a constructor or a `forward`, so in a large
        # hierarchy it is normal that some classes need more arguments.
        possible = [
            candidate
            for candidate in possible
            if candidate.exact or candidate.rules != {"missing-argument"}
        ]
    if not possible or call.guess:
        return None
    if count_implementations(possible) > count_implementations(passing):
        return None  # the call is written for a few classes, so the others never reach it
    if earlier := _earlier_complete_call(call, possible):
        return Verdict(
            "error", possible, passing, "an earlier call passes the missing argument", earlier
        )
    origins = call.origins
    if (
        len(candidates) <= FEW_CLASSES
        and all(candidate.exact for candidate in candidates)
        and (origins.chosen_by_same_setting or not (call.tests or origins.chosen_by_init_argument))
        and call.method != "__call__"
        and "unpack-count" not in possible[0].rules
        and (origins.chosen_by_same_setting or not _is_in_selected_function(call))
    ):
        return Verdict("error", possible, passing, "an object of that class reaches this call")
    return Verdict("warning", possible, passing, "that class may never be the receiver here")


def _only_lacks_arguments(candidates: list[Candidate]) -> bool:
    return all(candidate.rules == {"missing-argument"} for candidate in candidates)


def _earlier_complete_call(call: SuspectCall, failing: list[Candidate]) -> ir.CallSite | None:
    """An earlier call of the same method, on every path to this one, with the missing arguments.

    Only the failing classes need those arguments, so the function is written for them too.
    """
    if call.method == "__call__" or not _only_lacks_arguments(failing):
        return None
    enclosing_guards = [None, *ir.conditions(call.site.guard)]
    earlier = (
        site
        for name, site in call.siblings
        if name == call.method and site.function == call.site.function
        if site.span < call.site.span and site.guard in enclosing_guards
    )
    return next(earlier, None)


def _judge_contradiction(
    call: SuspectCall, likeliest: list[Candidate], passing: list[Candidate], best_passing: Candidate
) -> Verdict | None:
    """No class supports both this call and its siblings. Decide whether this call is at fault."""
    assert likeliest[0].cls is not None
    assert best_passing.cls is not None
    fail_anyway = call.failing_siblings(likeliest[0].cls)
    fail_for_passing = call.failing_siblings(best_passing.cls)
    evidence = [site for site in fail_for_passing if site not in fail_anyway]
    strong = [site for site in evidence if site.function == call.site.function]
    lacks_arguments = _only_lacks_arguments(likeliest)
    if lacks_arguments and call.method != "__call__":
        strong += [site for site in evidence if not is_conditional(site.guard)]
    # In a tie, the call that leaves an argument out is to blame.
    if strong and (lacks_arguments or len(fail_anyway) + 1 < len(fail_for_passing)):
        why = "the other calls on this receiver only fit that class"
        nearest = min(strong, key=lambda site: abs(site.span.line - call.site.span.line))
        return Verdict("error", likeliest, passing, why, nearest)
    return None
