"""The `calls` check: every call site is bound, failed, outside the tree or unresolved."""

from collections.abc import Callable

from mtpcheck.checks._advice import advise
from mtpcheck.checks._binding import Binder
from mtpcheck.checks._call_findings import call_finding, signature_text
from mtpcheck.checks._frozen import frozen_findings
from mtpcheck.checks._judge import Judge, site_platforms
from mtpcheck.checks._outcome import CallRecord, Outcome
from mtpcheck.source import _ir as ir
from mtpcheck.source._callees import Target
from mtpcheck.source._entities import Module
from mtpcheck.source._program import Program
from mtpcheck.source._receivers import Guess
from mtpcheck.source._shapes import shape_of
from mtpcheck.source._values import OUTSIDE, UNTYPED, Operator, Unknown

FOREIGN_NAME = "the receiver has no type, and nothing in the tree has that name"
NAME_ONLY = "the receiver has no type, and only the method's name fits a class"
NOTHING = "it is only ever None, or abstract"


class CallsCheck:
    def __init__(
        self, program: Program, outcome: Outcome, record: Callable[[str], bool] | None = None
    ) -> None:
        """`record` says by a callee's name whether to keep a `CallRecord`."""
        self._program, self._outcome, self._record = program, outcome, record
        self._binder = Binder(program)

    def check(self, module: Module) -> None:
        calls, unresolved = self._outcome.calls, self._outcome.unresolved
        calls["outside"] += module.flow.builtin_calls
        for site in module.sites:
            status, detail, targets = self._site(module, site)
            calls[status] += 1
            if status == "unresolved":
                unresolved[detail] += 1
            if self._record:
                self._keep(module, site, status, detail, targets)
        self._outcome.cases["calls"] += module.flow.builtin_calls + len(module.sites)
        self._outcome.findings += frozen_findings(self._program, module)

    def _site(self, module: Module, site: ir.Site) -> tuple[str, str, list[Target]]:
        program, callee = self._program, site.call[1]
        values = program.inference.infer(module, callee)
        if values is OUTSIDE:
            return "outside", "", []
        if callee[0] == ir.ATTR and callee[1][0] == ir.SUPER:
            callees = program.callees.of_super(module, callee)
        elif any(type(value) is Operator for value in values):
            callees = program.callees.of_all(values, site_platforms(module, site))
        else:
            callees = program.callees.of_all(values)
        targets = [each for each in callees if type(each) is Target]
        vague = next((each for each in callees if type(each) is Unknown), None)
        guess = None
        if not targets:
            if callees and vague is None:
                return "outside", "", []
            if callee[0] == ir.ATTR and callee[2] in program.index.owners:
                guess, targets = program.guessed_targets(module, callee)
            if guess is None:
                return "unresolved", self._reason(callee, vague), []
        status, detail = "bound", ""
        if not targets or (guess and not guess.why):
            status, detail = "unresolved", NAME_ONLY
        shape, failure = shape_of(site.call), self._binder.failure
        if any(failure(target, site, shape) for target in targets) and (
            message := self._judge(module, site, guess)
        ):
            return status if status == "unresolved" else "failed", detail or message, targets
        return status, detail, targets

    def _reason(self, callee: ir.Expr, vague: Unknown | None) -> str:
        if (
            callee[0] == ir.ATTR
            and callee[2] not in self._program.index.attribute_names
            and (vague is None or vague is UNTYPED[0])
        ):
            return FOREIGN_NAME
        return vague.reason if vague else NOTHING

    def _judge(self, module: Module, site: ir.Site, guess: Guess | None) -> str:
        """Report the call if it deserves it, and give the message."""
        verdict = Judge(self._program, self._binder, module, site, guess).verdict()
        if verdict is None:
            return ""
        advice, fix = advise(self._program, module, site, verdict)
        finding = call_finding(self._program.index, module, site, verdict, advice)
        self._outcome.findings.append(finding)
        if fix:
            self._outcome.fixes[finding] = fix
        return finding.message

    def _keep(
        self, module: Module, site: ir.Site, status: str, detail: str, targets: list[Target]
    ) -> None:
        callee, relative = site.call[1], self._program.index.relative
        name = module.name_of(callee[1] if callee[0] == ir.INDEX else callee)
        names = [name, *(target.title for target in targets)]
        if self._record and any(map(self._record, names)):
            definitions = {(relative(t.path), t.line, signature_text(t)) for t in targets}
            place = (relative(module.path), *site.span[:2])
            self._outcome.records.append(
                CallRecord(*place, name, status, detail, tuple(sorted(definitions)))
            )
