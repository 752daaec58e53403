"""The `calls` check: every call site is bound, failed, outside the tree or unresolved."""

from collections.abc import Callable
from typing import Final, NamedTuple

from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.infer.callees import Callee, Target
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.receivers import Guess
from mtpcheck._internal.static.infer.shapes import shape_of
from mtpcheck._internal.static.infer.values import OUTSIDE, Operator, Outside, Unknown, Values
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.rules.calls.advice import advise
from mtpcheck._internal.static.rules.calls.binding import Binder
from mtpcheck._internal.static.rules.calls.candidates import Call, site_platforms
from mtpcheck._internal.static.rules.calls.findings import call_finding, signature_text
from mtpcheck._internal.static.rules.calls.frozen import FrozenFields
from mtpcheck._internal.static.rules.calls.judge import judge
from mtpcheck._internal.static.rules.outcome import CallRecord, Outcome

FOREIGN_NAME: Final = "the receiver has no type, and nothing in the tree has that name"
NAME_ONLY: Final = "the receiver has no type, and only the method's name fits a class"
NOTHING: Final = "it is only ever None, or abstract"


class Resolution(NamedTuple):
    """What a callee is, before any argument is looked at."""

    status: str
    detail: str = ""
    targets: tuple[Target, ...] = ()
    guess: Guess | None = None


_ELSEWHERE: Final = Resolution("outside")
_FOREIGN: Final = Resolution("unresolved", FOREIGN_NAME)


class CallsCheck:
    def __init__(
        self, program: Program, outcome: Outcome, record: Callable[[str], bool] | None = None
    ) -> None:
        """`record` says by a callee's name whether to keep a `CallRecord`."""
        self._program, self._outcome, self._record = program, outcome, record
        self._binder = Binder(program)
        self._frozen = FrozenFields(program)
        self._by_values: dict[Values, Resolution] = {OUTSIDE: _ELSEWHERE}

    def check(self, module: Module) -> None:
        """This loop runs for every call of the tree, so it does little for the common ones."""
        outcome, failure = self._outcome, self._binder.failure
        known: dict[int, Resolution] = {}
        statuses = []
        for site in module.sites:
            callee = site[0][1]
            resolution = known.get(id(callee)) or self._resolve(module, site, known)
            status, detail, targets, guess = resolution
            if targets:
                shape = shape_of(site[0])
                for target in targets:
                    if failure(target, site, shape):
                        status, detail = self._report(module, site, resolution)
                        break
            statuses.append(status)
            if status == "unresolved":
                outcome.unresolved[detail] += 1
            if self._record:
                self._keep(module, site, Resolution(status, detail, targets, guess))
        outcome.calls.update(statuses)
        outcome.calls["outside"] += module.flow.builtin_calls
        outcome.cases["calls"] += module.flow.builtin_calls + len(statuses)
        outcome.findings += self._frozen.findings(module)

    def _resolve(self, module: Module, site: ir.Site, known: dict[int, Resolution]) -> Resolution:
        program, callee = self._program, site.call[1]
        if callee[0] == ir.ATTR:
            if not program.index.is_callable[callee[2]]:
                resolution = _ELSEWHERE if self._is_typed(module, callee[1]) else _FOREIGN
                return known.setdefault(id(callee), resolution)
            if callee[1][0] == ir.SUPER:
                return _sort(program.callees.of_super(module, callee))
        values = program.inference.infer(module, callee)
        found = self._by_values.get(values)
        if found is None:
            if any(type(value) is Operator for value in values):  # it depends on the guard
                return _sort(program.callees.of_all(values, site_platforms(module, site)))
            found = self._by_values[values] = _sort(program.callees.of_all(values))
        if (
            found.status == "unresolved"
            and callee[0] == ir.ATTR
            and program.index.owners[callee[2]]
        ):
            guess, targets = program.guessed_targets(module, callee)
            if guess and guess.why and targets:
                found = Resolution("bound", "", targets, guess)
            elif guess:
                found = Resolution("unresolved", NAME_ONLY, targets, guess)
        known[id(callee)] = found
        return found

    def _is_typed(self, module: Module, receiver: ir.Expr) -> bool:
        """Whether a receiver is plainly from outside the tree.

        No class of the tree has the method, so only the count depends on the answer. That is not
        worth a search of callers or of what a method returns.
        """
        root = receiver
        while root[0] in (ir.INDEX, ir.WHEN, ir.ITEM, ir.NARROW, ir.LATEST) or (
            root[0] in (ir.ATTR, ir.CALL) and root[1][0] != ir.SELF
        ):
            root = root[1]
        if root[0] in (ir.BUILTIN, ir.CONST, ir.LIST, ir.DICT, ir.TUPLE):
            return root is receiver or root[0] == ir.BUILTIN or self._is_known(module, receiver)
        if root[0] == ir.PARAM and root[2] not in module.function(root[1]).record.annotations:
            return False
        return self._is_known(module, receiver)

    def _is_known(self, module: Module, receiver: ir.Expr) -> bool:
        values = self._program.inference.infer(module, receiver)
        return values is OUTSIDE or any(type(value) is not Unknown for value in values)

    def _report(self, module: Module, site: ir.Site, resolution: Resolution) -> tuple[str, str]:
        """Report the call if it deserves it. Gives the status and detail of the site."""
        verdict = judge(Call(self._program, self._binder, module, site, resolution.guess))
        if verdict is None:
            if resolution.guess and all(
                self._binder.failure(t, site, shape_of(site.call)) for t in resolution.targets
            ):
                return "unresolved", NAME_ONLY
            return resolution[:2]
        advice, fix = advise(self._program, module, site, verdict)
        finding = call_finding(self._program.index, module, site, verdict, advice)
        self._outcome.findings.append(finding)
        if fix:
            self._outcome.fixes[finding] = fix
        return resolution[:2] if resolution.status == "unresolved" else ("failed", finding.message)

    def _keep(self, module: Module, site: ir.Site, resolution: Resolution) -> None:
        callee, relative = site.call[1], self._program.index.relative
        name = module.name_of(callee[1] if callee[0] == ir.INDEX else callee)
        status, detail, targets, _ = resolution
        if self._record and any(map(self._record, (name, *(target.title for target in targets)))):
            definitions = {(relative(t.path), t.line, signature_text(t)) for t in targets}
            place = (relative(module.path), *site.span[:2])
            self._outcome.records.append(
                CallRecord(*place, name, status, detail, tuple(sorted(definitions)))
            )


def _sort(callees: tuple[Callee, ...]) -> Resolution:
    if targets := tuple([callee for callee in callees if type(callee) is Target]):
        return Resolution("bound", "", targets)
    if callees and all(type(callee) is Outside for callee in callees):
        return _ELSEWHERE
    reasons = [callee.reason for callee in callees if type(callee) is Unknown]
    return Resolution("unresolved", reasons[0] if reasons else NOTHING)
