"""The `calls` check: classifies every call as bound, failed, outside the tree or unresolved."""

from collections.abc import Callable
from typing import Final, NamedTuple

from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.infer.arguments import shape_of
from mtpcheck._internal.static.infer.callees import Callee, Target
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.receivers import Guess
from mtpcheck._internal.static.infer.values import OUTSIDE, Operator, Outside, Unknown, Values
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.rules.calls.candidates import SuspectCall, site_platforms
from mtpcheck._internal.static.rules.calls.failures import Binder
from mtpcheck._internal.static.rules.calls.findings import call_finding, signature_text
from mtpcheck._internal.static.rules.calls.fixes import advise
from mtpcheck._internal.static.rules.calls.frozen import FrozenFields
from mtpcheck._internal.static.rules.calls.judge import judge
from mtpcheck._internal.static.rules.outcome import CallRecord, Definition, Outcome

# Reasons why a call is unresolved.
_UNKNOWN_NAME: Final = "the receiver has no type, and nothing in the tree has that name"
_NAME_ONLY: Final = "the receiver has no type, and only the method's name fits a class"
_NO_CALLEE: Final = "it is only ever None, or abstract"


class Resolution(NamedTuple):
    """What a callee is, before any argument is looked at."""

    status: str
    detail: str = ""
    targets: tuple[Target, ...] = ()
    guess: Guess | None = None


_OUTSIDE_THE_TREE: Final = Resolution("outside")
_UNKNOWN_METHOD: Final = Resolution("unresolved", _UNKNOWN_NAME)


class CallsCheck:
    """Checks the calls of one module at a time."""

    def __init__(
        self, program: Program, outcome: Outcome, record: Callable[[str], bool] | None = None
    ) -> None:
        """`record` says, by the callee's name, whether to keep a `CallRecord` of a call."""
        self._program, self._outcome, self._record = program, outcome, record
        self._binder = Binder(program)
        self._frozen = FrozenFields(program)
        self._by_values: dict[Values, Resolution] = {OUTSIDE: _OUTSIDE_THE_TREE}

    def check(self, module: Module) -> None:
        """Check a module. The loop runs for every call of a tree, so its common path is short."""
        outcome, failure = self._outcome, self._binder.failure
        by_callee: dict[int, Resolution] = {}
        statuses = []
        for site in module.sites:
            callee = site.call.callee
            resolution = by_callee.get(id(callee)) or self._resolve(module, site, by_callee)
            status, detail, targets, guess = resolution
            if targets:
                shape = shape_of(site.call)
                for target in targets:
                    if failure(target, site, shape):
                        status, detail = self._report(module, site, resolution)
                        break
            statuses.append(status)
            if status == "unresolved":
                outcome.unresolved[detail] += 1
            if self._record:
                self._add_record(module, site, Resolution(status, detail, targets, guess))
        outcome.calls.update(statuses)
        outcome.calls["outside"] += module.flow.builtin_calls
        outcome.cases["calls"] += statuses.count("bound") + statuses.count("failed")
        outcome.findings += self._frozen.findings(module)

    def _resolve(
        self, module: Module, site: ir.CallSite, by_callee: dict[int, Resolution]
    ) -> Resolution:
        """Find a call's targets, and store them in `by_callee` if other calls can reuse them."""
        program, callee = self._program, site.call.callee
        if type(callee) is ir.Attr:
            if not program.index.is_callable[callee.name]:
                resolution = (
                    _OUTSIDE_THE_TREE if self._is_typed(module, callee.owner) else _UNKNOWN_METHOD
                )
                return by_callee.setdefault(id(callee), resolution)
            if type(callee.owner) is ir.Super:
                return _classify(program.callees.of_super(module, callee))
        values = program.inference.infer(module, callee)
        resolved = self._by_values.get(values)
        if resolved is None:
            if Operator in map(type, values):  # these depend on the platform
                return _classify(program.callees.of_all(values, site_platforms(module, site)))
            resolved = self._by_values[values] = _classify(program.callees.of_all(values))
        if (
            resolved.status == "unresolved"
            and type(callee) is ir.Attr
            and program.index.definers[callee.name]
        ):
            guess, targets = program.guessed_targets(module, callee)
            if guess and guess.why and targets:
                resolved = Resolution("bound", "", targets, guess)
            elif guess:
                resolved = Resolution("unresolved", _NAME_ONLY, targets, guess)
        by_callee[id(callee)] = resolved
        return resolved

    def _is_typed(self, module: Module, receiver: ir.Expr) -> bool:
        """Whether the type of a receiver is known, for a method that no class of the tree has.

        Only the statistics depend on the answer, so it is not worth a search of callers.
        """
        root = receiver
        while (source := _source_of(root)) is not None:
            root = source
        if type(root) in (ir.Builtin, ir.Const, ir.List, ir.Dict, ir.Tuple):
            return (
                root is receiver or type(root) is ir.Builtin or self._is_inferred(module, receiver)
            )
        if (
            type(root) is ir.Param
            and root.name not in module.function(root.function).record.annotations
        ):
            return False
        return self._is_inferred(module, receiver)

    def _is_inferred(self, module: Module, receiver: ir.Expr) -> bool:
        values = self._program.inference.infer(module, receiver)
        return values is OUTSIDE or any(type(value) is not Unknown for value in values)

    def _report(self, module: Module, site: ir.CallSite, resolution: Resolution) -> tuple[str, str]:
        """Report a suspect call if it deserves that. Returns the site's status and detail."""
        verdict = judge(SuspectCall(self._program, self._binder, module, site, resolution.guess))
        if verdict is None:
            if resolution.guess and all(
                self._binder.failure(target, site, shape_of(site.call))
                for target in resolution.targets
            ):
                return "unresolved", _NAME_ONLY
            return (resolution.status, resolution.detail)
        advice, fix = advise(self._program, module, site, verdict)
        finding = call_finding(self._program.index, module, site, verdict, advice)
        self._outcome.findings.append(finding)
        if fix:
            self._outcome.fixes[finding] = fix
        return (
            (resolution.status, resolution.detail)
            if resolution.status == "unresolved"
            else ("failed", finding.message)
        )

    def _add_record(self, module: Module, site: ir.CallSite, resolution: Resolution) -> None:
        callee, relative = site.call.callee, self._program.index.relative
        name = module.name_of(callee.container if type(callee) is ir.Subscript else callee)
        status, detail, targets, _ = resolution
        if self._record and any(map(self._record, (name, *(target.title for target in targets)))):
            definitions = {
                Definition(relative(target.path), target.line, signature_text(target))
                for target in targets
            }
            place = (relative(module.path), site.span.line, site.span.column)
            self._outcome.records.append(
                CallRecord(*place, name, status, detail, tuple(sorted(definitions)))
            )


def _classify(callees: tuple[Callee, ...]) -> Resolution:
    if targets := tuple([callee for callee in callees if type(callee) is Target]):
        return Resolution("bound", "", targets)
    if callees and all(type(callee) is Outside for callee in callees):
        return _OUTSIDE_THE_TREE
    reasons = [callee.reason for callee in callees if type(callee) is Unknown]
    return Resolution("unresolved", reasons[0] if reasons else _NO_CALLEE)


def _source_of(expr: ir.Expr) -> ir.Expr | None:
    """The expression from which this one is derived. The chain stops short of `self`."""
    if type(expr) is ir.Attr:
        return None if type(expr.owner) is ir.SelfRef else expr.owner
    if type(expr) is ir.Call:
        return None if type(expr.callee) is ir.SelfRef else expr.callee
    if type(expr) is ir.Subscript:
        return expr.container
    if type(expr) is ir.Item:
        return expr.iterable
    return expr.inner if isinstance(expr, ir.Wrapper) and type(expr) is not ir.Typed else None
