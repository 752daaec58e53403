"""Lists reasons why a call that seems sure to fail may not. Each turns an error into a warning."""

from collections.abc import Iterator
from itertools import chain
from typing import Final

from mtpcheck._internal.static.index.entities import Class
from mtpcheck._internal.static.infer.callees import Target
from mtpcheck._internal.static.infer.values import Outside, Unknown
from mtpcheck._internal.static.parse import ir, platforms
from mtpcheck._internal.static.parse.conditions import may_select
from mtpcheck._internal.static.rules.calls.candidates import Candidate, SuspectCall
from mtpcheck._internal.static.rules.reachability import enclosing_method
from mtpcheck._internal.static.rules.rebinding import Use, rebinding_doubt

_VERSION_TESTS: Final = ("version", "signature", "parameters", "co_varnames", "getfullargspec")
_SIGNATURE_ATTRIBUTES: Final = frozenset({"__defaults__", "__kwdefaults__", "__code__"})


def downgrade_reason(call: SuspectCall, failing: list[Candidate], passing: list[Candidate]) -> str:
    """The first reason that applies, or "" if the error stands."""
    reasons = chain(
        _about_receiver(call, failing, passing),
        _about_callee(call, failing, passing),
        _about_location(call, failing, passing),
    )
    return next(reasons, "")


def _about_receiver(
    call: SuspectCall, failing: list[Candidate], passing: list[Candidate]
) -> Iterator[str]:
    if call.guess and not call.guess.why:
        yield "the receiver has no type, and only the method's name fits"
    if call.guess and all(
        {"missing-argument", "unknown-argument"} <= candidate.rules for candidate in failing
    ):
        yield "the receiver has no type, and may be of a class with another signature"
    if call.guess and call.fits_a_stored_callable:
        yield "the receiver has no type, and another class stores a callable of that name"
    if call.method != "__call__" and all(
        _lacks_most_keywords(call, candidate) for candidate in failing
    ):
        yield "it lacks most of these keywords, so a class that is not in view may be meant"
    only_in_tree = call.platforms & ~call.outside_platforms
    if all(not candidate.platforms & only_in_tree for candidate in failing):
        yield "it may also reach code outside the tree"
    is_python = all(candidate.target.kind != "operator" for candidate in failing)
    if call.outside_platforms and is_python and call.another_call_fits(failing):
        yield "it may be meant for a platform on which the name is bound outside the tree"
    caller = enclosing_method(call.module, call.site.function)
    if call.guess and any(candidate.target.function is caller for candidate in failing):
        yield "the receiver has no type, and may be what this class wraps"
    if not passing and call.has_hidden_signature:
        yield "it may be meant for an alternative whose signature is hidden"
    if not passing and not call.on_self and _fits_another_class(call, failing):
        yield "another class has a method with these keywords, and may be the real receiver"
    sources = ir.alternatives(call.receiver)
    is_from_table = any(type(source) in (ir.Subscript, ir.Item) for source in sources)
    if passing and call.receiver_is_class and is_from_table and may_select(call.site.guard):
        yield "the class is taken from a table, by a key that may rule this one out"
    if call.guess and call.method.startswith("_"):
        yield "the receiver has no type, and a private method may be one of any class"
    if call.on_self and _tests_unknown_class(call):
        yield "a class check that is not understood may exclude it"
    base_names = call.program.hierarchy.outside_base_names
    if call.on_self and any(
        candidate.cls and "type" in base_names(candidate.cls) for candidate in failing
    ):
        yield "the receiver is a class that this metaclass makes"


def _about_callee(
    call: SuspectCall, failing: list[Candidate], passing: list[Candidate]
) -> Iterator[str]:
    failures = [candidate.failure for candidate in failing if candidate.failure]
    problems = [problem for failure in failures for problem in failure.problems]
    if all({*problem.names} & {*call.shape.conditional_keywords} for problem in problems):
        yield "only some paths add that keyword"
    if not all((failure.forwarded_to or failure.target).direct for failure in failures):
        yield "a decorator of the class may supply arguments"
    if not call.on_self and all(_is_protocol(candidate.target) for candidate in failing):
        yield "only a protocol declares the method"
    if _may_be_another_callee(call, failing, passing):
        yield "the callee is passed in or looked up, and may be another"
    if call.called_field and _field_may_hold_another(call, call.called_field):
        yield "the field may be given a callable that is not in view"
    if _passes_launch_options(call, failing[0]):
        yield "other kernels are given the same keyword, so it may be a back end's option"
    if _is_monkeypatched(call) or _SIGNATURE_ATTRIBUTES & {*call.module.header.assigned}:
        yield "other code replaces or changes the callee"


def _about_location(
    call: SuspectCall, failing: list[Candidate], passing: list[Candidate]
) -> Iterator[str]:
    if any(word in test.lower() for test in call.tests for word in _VERSION_TESTS):
        yield "it is guarded by a test of a version or signature"
    if _fails_only_on_unnamed_gpus(call, failing):
        yield "it only fails on a kind of GPU that the project never mentions"
    site = call.site
    unpacked = [argument.iterable for argument in site.call.args if type(argument) is ir.Star]
    unpacked += [value for name, value in site.call.keywords() if name is None]
    use = Use(call.module, site.function, site.span.line, site.guard)
    if doubt := rebinding_doubt(call.program, use, (call.callee, *unpacked)):
        yield doubt
    if call.module.is_test:
        is_uncertain = passing or call.guess or call.may_be_unknown or _is_held_in_variable(call)
        is_patched = failing[0].target.kind == "constructor" and any(
            call.module.mentions(f"__init__{quote}") for quote in "\"'"
        )  # as in `patch.object(Engine, "__init__", ...)`
        if _involves_nested_definition(call, failing) or is_uncertain or is_patched:
            yield "a test may use a mock here, or expect the error"


def _fails_only_on_unnamed_gpus(call: SuspectCall, failing: list[Candidate]) -> bool:
    """Whether the call is in the `else` of a test that lists every GPU that the project supports.

    The scan knows more kinds of GPU than most projects do, and takes all of them to build the CUDA
    operators. A kind that no path and no test such as `is_musa()` names does not reach the call.
    """
    failing_on = 0
    for candidate in failing:
        failing_on |= candidate.platforms & call.platforms
    other_gpus = platforms.GPU & ~platforms.CUDA
    if not failing_on or failing_on & ~other_gpus or not call.platforms & ~other_gpus:
        return False
    index = call.program.index
    is_tested = any(index.callers[name] for name in platforms.predicates(failing_on))
    return not is_tested and not any(
        module.platforms & failing_on
        for module in index.modules
        if not module.platforms & platforms.CUDA
    )


def _tests_unknown_class(call: SuspectCall) -> bool:
    tested_classes = call.program.inference.tested_classes
    return any(
        type(ir.unwrap(test.inner)) is ir.SelfRef and type(cls) is not Class
        for condition in ir.conditions(call.site.guard)
        for test in condition.instance_tests
        for cls in tested_classes(call.module, test.classes)
    )


def _is_held_in_variable(call: SuspectCall) -> bool:
    """Whether the callee comes from a variable, or is a method of a loop's item."""
    is_named = type(ir.unwrap(call.receiver)) in (ir.FunctionRef, ir.ClassRef, ir.Attr)
    return (call.method == "__call__" and not is_named) or any(
        type(callee) is ir.Attr and type(ir.unwrap(callee.owner)) is ir.Item
        for callee in ir.alternatives(call.callee)
    )


def _involves_nested_definition(call: SuspectCall, failing: list[Candidate]) -> bool:
    """Whether the caller or a callee is defined inside a function."""
    caller = call.module.function(call.site.function) if call.site.function >= 0 else None
    callees = [candidate.target.cls or candidate.target.function for candidate in failing]
    return any(defined and defined.record.outer >= 0 for defined in (caller, *callees))


def _lacks_most_keywords(call: SuspectCall, candidate: Candidate) -> bool:
    keywords, takes = call.shape.keywords, candidate.target.signature.takes_keyword
    lacking = sum(not takes(name) for name in keywords)
    may_be_subclass = candidate.cls is not None and not candidate.exact and not call.on_self
    return may_be_subclass and lacking > max(3, len(keywords) - lacking)


def _may_be_another_callee(
    call: SuspectCall, failing: list[Candidate], passing: list[Candidate]
) -> bool:
    if call.method != "__call__" or failing[0].target.kind == "kernel":
        return False
    callees = ir.alternatives(call.callee, latest=True)
    is_item = any(type(each) is ir.Subscript and _may_be_position(each.key) for each in callees)
    if is_item and (passing or call.may_be_unknown or any(found.cls for found in failing)):
        return True  # it is an item of a list, whose order is not known
    if not all(
        candidate.cls is None or candidate.target.kind == "constructor" for candidate in failing
    ):
        return False
    return call.may_be_unknown or ir.Param in map(type, callees)


def _may_be_position(key: ir.Expr) -> bool:
    """Whether a subscript is treated as a position in a list."""
    if type(key) is ir.Const:
        return type(key.value) is int
    if type(key) is ir.Item:
        return key.position is not None
    return type(key) in (ir.Opaque, ir.Builtin, ir.SelfRef, ir.ClsRef, ir.FunctionRef, ir.ClassRef)


def _field_may_hold_another(call: SuspectCall, field: str) -> bool:
    inference = call.program.inference
    callees = call.program.callees.of_all(inference.infer(call.module, call.callee))
    all_known = all(isinstance(callee, Target) for callee in callees)
    return not all_known or inference.field_callables.is_set_elsewhere(field)


def _fits_another_class(call: SuspectCall, failing: list[Candidate]) -> bool:
    """Whether another class has a method of this name that takes the call's keywords.

    That class may be the real receiver: neither an annotation nor the callers that were found
    prove that nothing else is passed in.
    """
    shape = call.shape
    keywords = tuple(name for name in shape.keywords if name not in shape.conditional_keywords)
    has_exact_class = any(candidate.exact for candidate in failing)
    is_constructed_here = has_exact_class and not call.receiver_is_passed_in
    if is_constructed_here or any(candidate.cls is None for candidate in failing) or not keywords:
        return False
    shape = shape._replace(keywords=keywords, conditional_keywords=())
    return (call.method == "__call__" and not has_exact_class) or any(
        all(map(target.signature.takes_keyword, keywords))
        and not call.binder.failure(target, call.site, shape)
        for target in call.same_named_methods
    )


def _is_protocol(target: Target) -> bool:
    owner = target.function.owner if target.function else None
    return bool(owner and any(ir.last_name(base) == "Protocol" for base in owner.record.bases))


def _passes_launch_options(call: SuspectCall, first: Candidate) -> bool:
    """Whether this file passes the same unknown keywords to several Triton kernels."""
    if first.target.kind != "kernel" or not first.failure or first.rules != {"unknown-argument"}:
        return False
    program, names = call.program, set(first.failure.problems[0].names)
    launches = [
        site.call
        for site in call.module.sites
        if type(site.call.callee) is ir.Subscript and names & {*site.call.keyword_names}
    ]
    kernels = {
        callee.function
        for launch in launches
        for callee in program.callees.of_all(program.inference.infer(call.module, launch.callee))
        if isinstance(callee, Target) and not any(map(callee.signature.takes_keyword, names))
    }
    return len(kernels) > 1


def _is_mock(value: ir.Expr) -> bool:
    return type(value) is ir.Call and ir.last_name(value.callee).endswith(("Mock", "autospec"))


def _is_monkeypatched(call: SuspectCall) -> bool:
    """Whether some code assigns to the called attribute, on the same module, class or object.

    In the call's own file, a function that is assigned to an object of unknown class counts too.
    """
    callee, inference = call.callee, call.program.inference
    if type(callee) is not ir.Attr:
        return False
    assignments = [
        (module, target, value)
        for module in inference.index.assigners[callee.name]
        for target, value in module.writes_to(callee.name)
        if call.module.is_test or not _is_mock(value)
    ]
    assignments += [
        (call.module, write.target, ir.UNKNOWN)
        for write in call.module.indirect_writes()
        if write.pattern == callee.name and write.function == call.site.function
    ]
    owners = inference.infer(call.module, callee.owner) if assignments else ()
    classes = inference.hierarchy.classes_of(owners)
    related = {*owners, *classes, *(cls.instance for cls in classes if call.on_self)}
    return any(
        module is call.module and type(assigned) in (ir.FunctionRef, ir.Call)
        if isinstance(value, (Unknown, Outside))
        else value in related
        for module, target, assigned in assignments
        for value in inference.infer(module, target)
    )
