"""Tells a stale override from one that is deliberately called in a different way.

An override is stale if its base, or most of the other overrides, gained a parameter or a result
and it did not.
"""

from typing import Final, TypeAlias

from mtpcheck._internal.static.index.entities import Class, Function
from mtpcheck._internal.static.infer.binding import bind
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.rules.calls.candidates import Candidate, SuspectCall
from mtpcheck._internal.static.rules.reachability import (
    is_mock_class,
    is_platform_specific,
    skips_parent_init,
)
from mtpcheck._internal.worker.kernels.cuda.signature import Signature

FEW_CLASSES: Final = 4

# For each class, the implementations in it or below it to which the call binds.
_PassingByAncestor: TypeAlias = dict[Class, set[Function]]


def count_implementations(candidates: list[Candidate]) -> int:
    return len({candidate.target.function for candidate in candidates})


def stale_overrides(
    call: SuspectCall, failing: list[Candidate], passing: list[Candidate]
) -> list[Candidate]:
    """The failing candidates that seem to have missed a change of signature."""
    by_ancestor: _PassingByAncestor = {}
    for candidate in passing:
        for ancestor in call.program.hierarchy.lineage(candidate.cls) if candidate.cls else ():
            if candidate.target.function:
                by_ancestor.setdefault(ancestor, set()).add(candidate.target.function)
    has_member, definers = call.program.receivers.has_member, call.program.index.definers
    # A class is not the receiver if it lacks a method that is called here and most others have.
    classes = [candidate.cls for candidate in passing if candidate.cls]
    used = {name for name, _ in call.siblings if definers[name]}
    needed = [
        name for name in used if 2 * sum(has_member(cls, name) for cls in classes) > len(classes)
    ]
    plausible = [
        candidate
        for candidate in failing
        if candidate.cls and all(has_member(candidate.cls, name) for name in needed)
    ]
    failing_count = count_implementations(plausible)
    return [
        candidate
        for candidate in plausible
        if _offers_too_little(candidate)
        and _has_newer_version(call, candidate, by_ancestor, failing_count)
    ]


def _has_newer_version(
    call: SuspectCall, candidate: Candidate, by_ancestor: _PassingByAncestor, failing_count: int
) -> bool:
    """Whether a base, or enough related classes, have a newer form of the same signature."""
    function, cls = candidate.target.function, candidate.cls
    lineage = call.program.hierarchy.lineage(cls) if cls else []
    related = {other for ancestor in lineage for other in by_ancestor.get(ancestor, ())}
    if function is None or not related:
        return False
    if call.method == "__call__" and not candidate.exact:
        return False  # a subclass of an `nn.Module` often has a different role
    inherited = filter(None, (base.method(function.name) for base in lineage))
    for declared in inherited if "unpack-count" not in candidate.rules else ():
        explicit = declared.signature._replace(varargs=None, varkw=None)
        if not bind(explicit, call.shape, candidate.target.implicit):
            return is_older_form(function.signature, explicit)
    if call.method == "__call__" and candidate.target.kind != "constructor":
        return False  # modules that share a base need not share the signature of `forward`
    if any(
        name == "__call__" and site in call.failing_siblings(lineage[0])
        for name, site in call.siblings
    ):
        return False  # it cannot even be called as the receiver is, so it has a different role
    branches = [base for base in by_ancestor if base not in lineage and base.method(function.name)]
    if any(4 * len(by_ancestor[base]) > 3 * len(related) > 3 for base in branches):
        return False  # the call is written for another branch of the hierarchy
    newer = [other for other in related if is_older_form(function.signature, other.signature)]
    return len(newer) >= (failing_count if candidate.exact else 2 * failing_count + 1)


def _offers_too_little(candidate: Candidate) -> bool:
    """Whether an override takes or returns less than the call expects.

    One that needs more arguments, or returns more values, is a special case and not stale.
    """
    problems = candidate.failure.problems if candidate.failure else []
    if any(
        problem.rule == "unpack-count" and problem.limit > problem.given for problem in problems
    ):
        return False
    return not candidate.rules <= {"missing-argument", "duplicate-argument"}


def is_older_form(old: Signature, new: Signature) -> bool:
    """Whether `new` could be `old` with a few parameters added, or with one renamed."""
    new_names = {"self", "cls", *new.positional, *new.keyword_only}
    dropped = [name for name in (*old.positional, *old.keyword_only) if name not in new_names]
    required = [name for name in new.positional if name not in new.optional]
    added = len(required) - len(old.positional)
    if len(old.positional) > len(new.positional) or len(dropped) > 1:
        return False
    if added > (0 if {*dropped} & {*old.positional} else max(2, len(old.positional))):
        return False
    pairs = zip(old.positional, new.positional, strict=False)
    if sum(before != after for before, after in pairs) <= 1:
        return True
    kept = [name for name in new.positional if name in old.positional]
    return kept == list(old.positional) and len(new.positional) - len(kept) <= 2


def is_intended_receiver(
    call: SuspectCall, candidate: Candidate, failing: list[Candidate], passing: list[Candidate]
) -> bool:
    """Whether the class of a stale override is one that the calling code is meant to work with."""
    cls, function = candidate.cls, candidate.target.function
    if cls is None or function is None or is_mock_class(cls):
        return False
    if call.method == "__call__":
        return candidate.target.kind == "constructor"
    is_parameter = type(ir.unwrap(call.receiver)) is ir.Param
    if is_platform_specific(cls):
        return candidate.exact or not _is_of_another_branch(call, candidate, passing)
    only_borrows = skips_parent_init(call.program, cls)
    if candidate.exact and not is_parameter:
        return not (only_borrows and call.may_be_unknown)
    if only_borrows:
        return False
    overridden = next(iter(_overridden(call, function, cls)), None)
    implements_abstract = overridden is not None and overridden.record.body != "code"
    # In a large hierarchy many classes have special roles. In a small one, each has to work.
    if len(failing + passing) <= FEW_CLASSES:
        return implements_abstract or (is_parameter and not call.tests)
    is_only_exception = count_implementations(failing) == 1 and not call.tests and not call.guess
    return (
        implements_abstract
        and is_only_exception
        and not _refuses_a_method(cls)
        and not _is_made_by_self(call.receiver)
    )


def _is_made_by_self(receiver: ir.Expr) -> bool:
    """Whether the receiver comes from a method of `self`, which picks a class that suits it."""
    source = ir.unwrap(receiver)
    while isinstance(source, (ir.Subscript, ir.Item)):
        source = ir.unwrap(source.iterable if isinstance(source, ir.Item) else source.container)
    return type(source) is ir.Call and ir.is_self_attribute(source.callee)


def _refuses_a_method(cls: Class) -> bool:
    """Whether a method only raises. Such a class is a component, and not for general use."""
    methods = map(cls.method, cls.record.members)
    return any(method and method.record.body == "raises" for method in methods)


def _overridden(call: SuspectCall, function: Function, cls: Class) -> list[Function]:
    methods = (base.method(function.name) for base in call.program.hierarchy.lineage(cls))
    return [method for method in methods if method and method is not function]


def _is_of_another_branch(
    call: SuspectCall, candidate: Candidate, passing: list[Candidate]
) -> bool:
    """Whether an override follows a base from which none of the passing classes derives."""
    function, cls = candidate.target.function, candidate.cls
    lineage = call.program.hierarchy.lineage
    passing_bases = {base for other in passing if other.cls for base in lineage(other.cls)}
    methods = [function, *_overridden(call, function, cls)] if function and cls else []
    return any(
        method.owner
        and method.owner not in passing_bases
        and not is_platform_specific(method.owner)
        and bind(method.signature, call.shape, candidate.target.implicit)
        for method in methods
    )
