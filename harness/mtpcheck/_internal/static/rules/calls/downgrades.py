"""Reasons why a call that seems sure to fail may not. Each turns an error into a warning."""

from collections.abc import Iterator
from typing import Final

from mtpcheck._internal.static.infer.callees import Target
from mtpcheck._internal.static.infer.values import Outside, Unknown
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.rules.calls.candidates import Call, Candidate
from mtpcheck._internal.static.rules.calls.reachability import enclosing_method

_VERSION_TESTS: Final = ("version", "signature", "parameters", "co_varnames", "getfullargspec")
_REWRITES_FUNCTION: Final = frozenset({"__defaults__", "__kwdefaults__", "__code__"})


def reason_to_doubt(call: Call, failing: list[Candidate], passing: list[Candidate]) -> str:
    reasons = (
        _about_receiver(call, failing, passing),
        _about_callee(call, failing),
        _about_place(call, failing, passing),
    )
    return next((reason for group in reasons for reason in group), "")


def _about_receiver(
    call: Call, failing: list[Candidate], passing: list[Candidate]
) -> Iterator[str]:
    if call.guess and not call.guess.why:
        yield "the receiver has no type, and only the method's name fits"
    if call.guess and all({"missing-argument", "unknown-argument"} <= c.rules for c in failing):
        yield "the receiver has no type, and may be of a class with another signature"
    if call.method != "__call__" and all(_lacks_most_keywords(call, each) for each in failing):
        yield "it lacks most of these keywords, so a class that is not in view may be meant"
    if all(not candidate.platforms & call.platforms & ~call.outside for candidate in failing):
        yield "it may also reach code outside the tree"
    is_python = all(candidate.target.kind != "operator" for candidate in failing)
    if call.outside and is_python and call.is_used_elsewhere(failing):
        yield "it may be meant for a platform on which the name is bound outside the tree"
    caller = enclosing_method(call.module, call.site.function)
    if call.guess and any(candidate.target.function is caller for candidate in failing):
        yield "the receiver has no type, and may be what this class wraps"
    if not passing and call.has_hidden_signature:
        yield "it may be meant for an alternative whose signature is hidden"
    if not passing and not call.on_self and _fits_a_namesake(call, failing):
        yield "another class has a method with these keywords, and may be the one that comes"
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
    if call.is_of_field and _field_may_hold_another(call):
        yield "the field may be given a callable that is not in view"
    if _passes_launch_options(call, failing[0]):
        yield "other kernels are given the same keyword, so it may be a back end's option"
    if _is_patched(call) or _REWRITES_FUNCTION & {*call.module.header.assigned}:
        yield "other code replaces or changes the callee"


def _about_place(call: Call, failing: list[Candidate], passing: list[Candidate]) -> Iterator[str]:
    if any(word in test.lower() for test in call.tests for word in _VERSION_TESTS):
        yield "it is guarded by a test of a version or signature"
    if call.module.is_test:
        function = call.module.function(call.site.function) if call.site.function >= 0 else None
        held = call.method == "__call__" and ir.bare(call.receiver)[0] not in (
            ir.FUNC,
            ir.CLASS,
            ir.ATTR,
        )
        callees = ir.alternatives(call.site.call[1])
        local = function is not None and function.record.outer >= 0
        local = local or any(_is_local(candidate.target) for candidate in failing)
        held |= any(part[0] == ir.ATTR and ir.bare(part[1])[0] == ir.ITEM for part in callees)
        if passing or call.guess or call.may_be_unknown or held or local:
            yield "a test may use a stand-in here, or expect the error"


def _lacks_most_keywords(call: Call, candidate: Candidate) -> bool:
    keywords, takes = call.shape.keywords, candidate.target.signature.takes_keyword
    lacking = sum(not takes(name) for name in keywords)
    is_open = candidate.cls is not None and not candidate.exact and not call.on_self
    return is_open and lacking > max(3, len(keywords) - lacking)


def _is_local(target: Target) -> bool:
    defined = target.cls or target.function
    return defined is not None and defined.record.outer >= 0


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


def _field_may_hold_another(call: Call) -> bool:
    program, callee = call.program, call.site.call[1]
    callees = program.callees.of_all(program.inference.infer(call.module, callee))
    is_all_seen = all(isinstance(each, Target) for each in callees)
    return not is_all_seen or program.inference.held.is_set_elsewhere(callee[2])


def _fits_a_namesake(call: Call, failing: list[Candidate]) -> bool:
    """What one caller is seen to pass is no more the whole truth than an annotation is."""
    keywords = tuple(name for name in call.shape.keywords if name not in call.shape.sometimes)
    is_built_here = any(c.exact for c in failing) and not call.receiver_is_passed_in
    if is_built_here or any(c.cls is None for c in failing) or not keywords:
        return False
    shape = call.shape._replace(keywords=keywords, sometimes=())
    return (call.method == "__call__" and not any(c.exact for c in failing)) or any(
        all(map(target.signature.takes_keyword, keywords))
        and not call.binder.failure(target, call.site, shape)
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
        for target, _ in module.writes_to(callee[2])
        for value in inference.infer(module, target)
    )
