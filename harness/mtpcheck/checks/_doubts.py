"""Reasons why a call that seems sure to fail may not. Each turns an error into a warning."""

from collections.abc import Iterator
from typing import Final

from mtpcheck.checks._candidates import Call, Candidate
from mtpcheck.source import _ir as ir
from mtpcheck.source._callees import Target
from mtpcheck.source._values import Outside, Unknown

_VERSION_TESTS: Final = ("version", "signature", "parameters", "co_varnames", "getfullargspec")
_REWRITES_FUNCTION: Final = frozenset({"__defaults__", "__kwdefaults__", "__code__"})


def reason_to_doubt(call: Call, failing: list[Candidate], passing: list[Candidate]) -> str:
    reasons = (
        _about_receiver(call, failing, passing),
        _about_callee(call, failing),
        _about_place(call, passing),
    )
    return next((reason for group in reasons for reason in group), "")


def _about_receiver(
    call: Call, failing: list[Candidate], passing: list[Candidate]
) -> Iterator[str]:
    if call.guess and not call.guess.why:
        yield "the receiver has no type, and only the method's name fits"
    if call.guess and all({"missing-argument", "unknown-argument"} <= c.rules for c in failing):
        yield "the receiver has no type, and may be of a class with another signature"
    if all(not candidate.platforms & call.platforms & ~call.outside for candidate in failing):
        yield "it may also reach code outside the tree"
    if not passing and call.has_hidden_signature:
        yield "it may be meant for an alternative whose signature is hidden"
    if not passing and not call.on_self and _fits_a_namesake(call, failing):
        yield "another class has a method with these keywords, so the annotation may be too narrow"
    sources = ir.alternatives(call.receiver)
    if (
        passing
        and call.receiver_is_class
        and any(part[0] in (ir.INDEX, ir.ITEM) for part in sources)
    ):
        yield "the class is taken from a table, by a key that may rule this one out"
    if call.guess and call.method.startswith("_"):
        yield "the receiver has no type, and a private method may be one of any class"
    outside = call.program.hierarchy.outside_names
    if call.on_self and any(c.cls and "type" in outside(c.cls) for c in failing):
        yield "the receiver is a class that this metaclass makes"


def _about_callee(call: Call, failing: list[Candidate]) -> Iterator[str]:
    failures = [candidate.failure for candidate in failing if candidate.failure]
    problems = [problem for failure in failures for problem in failure.problems]
    if all({*problem.names} & {*call.shape.sometimes} for problem in problems):
        yield "only some paths add that keyword"
    if not all((failure.forwarded_to or failure.target).direct for failure in failures):
        yield "a decorator of the class may supply arguments"
    if not call.on_self and all(_is_protocol(candidate.target) for candidate in failing):
        yield "only a protocol declares the method"
    if _may_be_another(call, failing):
        yield "the callee is passed in or looked up, and may be another"
    if _passes_launch_options(call, failing[0]):
        yield "other kernels are given the same keyword, so it may be a back end's option"
    if _is_patched(call) or _REWRITES_FUNCTION & {*call.module.header.assigned}:
        yield "other code replaces or changes the callee"


def _about_place(call: Call, passing: list[Candidate]) -> Iterator[str]:
    if any(word in test.lower() for test in call.tests for word in _VERSION_TESTS):
        yield "it is guarded by a test of a version or signature"
    if call.module.is_test:
        function = call.module.function(call.site.function) if call.site.function >= 0 else None
        held = call.method == "__call__" and ir.bare(call.receiver)[0] not in (
            ir.FUNC,
            ir.CLASS,
            ir.ATTR,
        )
        local = function and function.record.outer >= 0
        if passing or call.guess or call.may_be_unknown or held or local:
            yield "a test may use a stand-in here, or expect the error"


def _may_be_another(call: Call, failing: list[Candidate]) -> bool:
    if call.method != "__call__" or failing[0].target.kind == "kernel":
        return False
    callees = ir.alternatives(call.site.call[1], latest=True)
    if any(part[0] == ir.INDEX and type(part[2][-1]) is int for part in callees):
        return True  # one of a list, whose order is not known
    if not all(c.cls is None or c.target.kind == "constructor" for c in failing):
        return False
    tags = {part[0] for part in callees}
    is_chosen = bool(tags & {ir.INDEX, ir.ITEM, ir.CALL}) and len(failing) > 1
    return call.may_be_unknown or is_chosen or ir.PARAM in tags


def _fits_a_namesake(call: Call, failing: list[Candidate]) -> bool:
    if any(c.exact or c.cls is None for c in failing) or not call.shape.keywords:
        return False
    return call.method == "__call__" or any(
        all(map(target.signature.takes_keyword, call.shape.keywords))
        and not call.binder.failure(target, call.site, call.shape)
        for target in call.namesakes
    )


def _is_protocol(target: Target) -> bool:
    owner = target.function.owner if target.function else None
    return bool(owner and any(ir.last_name(base) == "Protocol" for base in owner.record.bases))


def _passes_launch_options(call: Call, first: Candidate) -> bool:
    if first.target.kind != "kernel" or not first.failure or first.rules != {"unknown-argument"}:
        return False
    program, names = call.program, set(first.failure.problems[0].names)
    launches = [s for s in call.module.sites if s.call[1][0] == ir.INDEX and names & {*s.call[3]}]
    kernels = {
        callee.function
        for site in launches
        for callee in program.callees.of_all(program.inference.infer(call.module, site.call[1]))
        if isinstance(callee, Target) and not any(map(callee.signature.takes_keyword, names))
    }
    return len(kernels) > 1


def _is_patched(call: Call) -> bool:
    callee, inference = call.site.call[1], call.program.inference
    modules = inference.index.assigners[callee[2]] if callee[0] == ir.ATTR else []
    owners = inference.infer(call.module, callee[1]) if modules else ()
    related = {*owners, *inference.classes_of(owners)}
    return any(
        value in related and not isinstance(value, Unknown | Outside)
        for module in modules
        for target, name, *_ in module.flow.writes
        if name == callee[2]
        for value in inference.infer(module, target)
    )
