"""The `calls` check: classifies every call as bound, failed, outside the tree or unresolved."""

from collections.abc import Callable
from dataclasses import replace
from typing import Final, NamedTuple

from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.infer.arguments import shape_of
from mtpcheck._internal.static.infer.callees import Callee, Target
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.receivers import Guess
from mtpcheck._internal.static.infer.values import OUTSIDE, Operator, Outside, Unknown, Values
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.rules.attributes.check import MissingAttributes
from mtpcheck._internal.static.rules.attributes.judge import Read
from mtpcheck._internal.static.rules.calls import relays
from mtpcheck._internal.static.rules.calls.candidates import SuspectCall, site_platforms
from mtpcheck._internal.static.rules.calls.failures import Binder
from mtpcheck._internal.static.rules.calls.findings import call_finding, signature_text
from mtpcheck._internal.static.rules.calls.fixes import Adviser
from mtpcheck._internal.static.rules.calls.frozen import FrozenFields
from mtpcheck._internal.static.rules.calls.judge import judge
from mtpcheck._internal.static.rules.calls.relays import Relays
from mtpcheck._internal.static.rules.calls.unpacking import Unpackings
from mtpcheck._internal.static.rules.outcome import CallRecord, Definition, Outcome

# With more possible targets than this, the callee is effectively unknown, and some would always
# fail.
_MAX_TARGETS: Final = 1500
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
    may_relay: bool = False  # whether its target may call one of the arguments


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
        self._adviser = Adviser(program)
        self._frozen = FrozenFields(program)
        self._attributes = MissingAttributes(program)
        self._unpackings = Unpackings(program, self._binder.lengths)
        self._relays = Relays(program)
        self._failed_partials: set[tuple[str, int]] = set()  # where their functions are defined
        self._by_values: dict[Values, Resolution] = {OUTSIDE: _OUTSIDE_THE_TREE}

    def check(self, module: Module) -> None:
        """Check a module. The loop runs for every call of a tree, so its common path is short."""
        outcome, failure = self._outcome, self._binder.failure
        by_callee: dict[int, Resolution] = {}
        statuses = []
        relaying: dict[int, ir.CallSite] = {}
        failed: set[int] = set()
        judged: set[int] = set()  # the calls whose result the binder has checked
        self._failed_partials.clear()
        for site in module.sites:
            callee = site.call.callee
            resolution = by_callee.get(id(callee)) or self._resolve(module, site, by_callee)
            status, detail, targets, guess, may_relay = resolution
            if targets:
                if may_relay:
                    relaying[id(site)] = site
                if site.unpacked and targets[0].kind == "function":
                    judged.add(id(site.call))
                shape = shape_of(site.call)
                for target in targets:
                    if failure(target, site, shape):
                        status, detail = self._report(module, site, resolution)
                        if status == "failed":
                            failed.add(id(site))
                        break
            statuses.append(status)
            if status == "unresolved":
                outcome.unresolved[detail] += 1
            if self._record:
                self._add_record(module, site, Resolution(status, detail, targets, guess))
        outcome.calls.update(statuses)
        outcome.calls["outside"] += module.flow.builtin_calls
        outcome.cases["calls"] += statuses.count("bound") + statuses.count("failed")
        names = filter(relays.may_relay, module.flow.by_name)
        for name in sorted(names, key=lambda name: name == "partial"):  # its calls come first
            relaying.update({id(site): site for site in module.sites_named(name)})
        for site in (site for key, site in relaying.items() if key not in failed):
            self._check_relays(module, site, by_callee)
        outcome.findings += self._frozen.findings(module)
        outcome.findings += self._unpackings.findings(module, judged)
        outcome.findings += self._attributes.findings(module)

    def _check_relays(
        self, module: Module, site: ir.CallSite, by_callee: dict[int, Resolution]
    ) -> None:
        """Check the calls that a thread, an executor or the like makes for this one."""
        own = by_callee.get(id(site.call.callee)) or self._resolve(module, site, by_callee)
        for call, through, is_complete in self._relays.of(module, site.call, own.targets):
            relayed, callee = replace(site, call=call, unpacked=0), call.callee
            resolution = self._resolve(module, relayed, by_callee)
            targets, shape = resolution.targets, shape_of(call)
            if type(callee) is ir.Attr and type(callee.owner) is ir.Inferred and not targets:
                read = Read(module, callee, site.span.line, site.function, site.guard)
                self._outcome.findings += self._attributes.of_reads([read])
            if not is_complete and any((t.path, t.line) in self._failed_partials for t in targets):
                continue  # the call of the partial has been reported
            if any(self._binder.failure(target, relayed, shape) for target in targets):
                self._report(module, relayed, resolution, through)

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
        return not module.is_untyped_parameter(root) and self._is_inferred(module, receiver)

    def _is_inferred(self, module: Module, receiver: ir.Expr) -> bool:
        values = self._program.inference.infer(module, receiver)
        return values is OUTSIDE or any(type(value) is not Unknown for value in values)

    def _report(
        self, module: Module, site: ir.CallSite, resolution: Resolution, through: str = ""
    ) -> tuple[str, str]:
        """Report a suspect call if it deserves that. Returns the site's status and detail.

        `through` names the function that makes the call, if the site only hands it over.
        """
        if len(resolution.targets) > _MAX_TARGETS:
            return (resolution.status, resolution.detail)
        verdict = judge(SuspectCall(self._program, self._binder, module, site, resolution.guess))
        if verdict is None:
            if resolution.guess and all(
                self._binder.failure(target, site, shape_of(site.call))
                for target in resolution.targets
            ):
                return "unresolved", _NAME_ONLY
            return (resolution.status, resolution.detail)
        advice, fix = self._adviser.advise(module, site, verdict, is_relayed=bool(through))
        finding = call_finding(self._program.index, module, site, verdict, advice, through)
        self._failed_partials.update(
            (target.path, target.line) for target in resolution.targets if target.is_partial
        )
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
        status, detail, targets, *_ = resolution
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
        function = targets[0].function
        return Resolution("bound", "", targets, None, bool(function and function.record.relays))
    if callees and all(type(callee) is Outside for callee in callees):
        return _OUTSIDE_THE_TREE
    reasons = [callee.reason for callee in callees if type(callee) is Unknown]
    return Resolution("unresolved", reasons[0] if reasons else _NO_CALLEE)


def _source_of(expr: ir.Expr) -> ir.Expr | None:
    """The expression from which this one is derived. The chain stops short of `self`."""
    if (source := ir.source_of(expr)) is not None:
        return None if type(source) is ir.SelfRef else source
    return expr.inner if isinstance(expr, ir.Wrapper) and type(expr) is not ir.Typed else None
