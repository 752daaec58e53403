"""Tells an override that missed a change from one that is called in its own way."""

from typing import Final

from mtpcheck._internal.static.index.entities import Class, Function
from mtpcheck._internal.static.index.signature import Signature, bind
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.rules.calls.candidates import Call, Candidate
from mtpcheck._internal.static.rules.calls.reachability import (
    is_for_a_platform,
    is_test_double,
    only_borrows,
)

FEW_CLASSES: Final = 4


def implementations(candidates: list[Candidate]) -> int:
    return len({candidate.target.function for candidate in candidates})


def stale_overrides(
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
    behind = implementations(meant)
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
    return not candidate.rules <= {"missing-argument", "duplicate-argument"}


def _resembles(old: Signature, new: Signature) -> bool:
    """Whether one is the other with a few parameters added, or one renamed: not a thing apart."""
    names = {"self", "cls", *new.positional, *new.keyword_only}
    own = [name for name in (*old.positional, *old.keyword_only) if name not in names]
    required = [name for name in new.positional if name not in new.optional]
    grown = len(required) - len(old.positional)
    if len(old.positional) > len(new.positional) or len(own) > 1:
        return False
    if grown > (0 if {*own} & {*old.positional} else max(2, len(old.positional))):
        return False
    if sum(a != b for a, b in zip(old.positional, new.positional, strict=False)) <= 1:
        return True
    kept = [name for name in new.positional if name in old.positional]
    return kept == list(old.positional) and len(new.positional) - len(kept) <= 2


def surely_gets_here(
    call: Call, candidate: Candidate, failing: list[Candidate], passing: list[Candidate]
) -> bool:
    """Whether a class that missed a change is one that this code is meant to work with."""
    cls, function = candidate.cls, candidate.target.function
    if cls is None or function is None or is_test_double(cls):
        return False
    if call.method == "__call__":
        return candidate.target.kind == "constructor"
    is_parameter = ir.bare(call.receiver)[0] == ir.PARAM
    if is_for_a_platform(cls):
        return candidate.exact or not _is_of_another_branch(call, candidate, passing)
    borrows = only_borrows(call.program, cls)
    if candidate.exact and not is_parameter:
        return not (borrows and call.may_be_unknown)
    if borrows:
        return False
    overridden = next(iter(_overridden(call, function, cls)), None)
    implements = overridden is not None and overridden.record.body != "code"
    # In a large family, many classes have parts of their own. In a small one, each must serve.
    if len(failing + passing) <= FEW_CLASSES:
        return implements or (is_parameter and not call.tests)
    is_last = implements and implementations(failing) == 1 and not call.tests and not call.guess
    return is_last and not _is_partial(cls) and not _is_made_by_self(call.receiver)


def _is_made_by_self(receiver: ir.Expr) -> bool:
    """What an object makes for itself is of the class that suits it, and not any of the family."""
    source = ir.bare(receiver)
    while source[0] in (ir.INDEX, ir.ITEM):
        source = ir.bare(source[1])
    return bool(source[0] == ir.CALL and source[1][0] == ir.ATTR and source[1][1][0] == ir.SELF)


def _is_partial(cls: Class) -> bool:
    """Whether it refuses a method. It is then a part of something, and not for general use."""
    methods = map(cls.method, cls.record.members)
    return any(method and method.record.body == "raises" for method in methods)


def _overridden(call: Call, function: Function, cls: Class) -> list[Function]:
    methods = (base.method(function.name) for base in call.program.hierarchy.lineage(cls))
    return [method for method in methods if method and method is not function]


def _is_of_another_branch(call: Call, candidate: Candidate, passing: list[Candidate]) -> bool:
    """Whether it has the signature of a base from which no class that takes the call derives."""
    function, cls, lineage = (
        candidate.target.function,
        candidate.cls,
        call.program.hierarchy.lineage,
    )
    served = {base for each in passing if each.cls for base in lineage(each.cls)}
    methods = [function, *_overridden(call, function, cls)] if function and cls else []
    return any(
        method.owner
        and method.owner not in served
        and not is_for_a_platform(method.owner)
        and bind(method.signature, call.shape, candidate.target.implicit)
        for method in methods
    )
