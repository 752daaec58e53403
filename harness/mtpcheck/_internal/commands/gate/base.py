"""What the gates of a revision and of a baseline have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from mtpcheck._internal.commands.budget import OUT_OF_TIME
from mtpcheck._internal.commands.no_gate import STOPPED_RUNNING, Checked, NoGate
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.baseline import STALE_LABEL
from mtpcheck._internal.results.kernel_faults import is_fatal
from mtpcheck._internal.results.law_record import Failure
from mtpcheck._internal.results.model import (
    BLOCKED,
    CheckResult,
    Finding,
    Gate,
    Measurement,
    Note,
    Run,
)
from mtpcheck._internal.results.source_pairing import NOT_RECHECKED, excused
from mtpcheck._internal.scenarios.extra_models import DEFAULT_MODEL
from mtpcheck._internal.search.gate.acceptance import compare_acceptance
from mtpcheck._internal.search.gate.gated_search import GatedSearch
from mtpcheck._internal.search.gate.known_bugs import KnownBug
from mtpcheck._internal.search.gate.law_gate import Earlier
from mtpcheck._internal.search.law_run import LawRun
from mtpcheck._internal.search.patch.changes import Patch
from mtpcheck._internal.search.witnesses import Witness


class KnownBugsGate(NoGate):
    """A run in which only new errors count. It collects what became of the known ones."""

    def __init__(self, summary: Gate) -> None:
        super().__init__()
        self.summary = summary
        self._fixed: list[Finding] = []
        self._not_rechecked: list[Finding] = []

    def finish(self, run: Run, pool: WorkerPool) -> Run:
        order = [check.check for check in run.checks]
        fixed, not_rechecked = (
            tuple(sorted(_joined(findings), key=lambda finding: order.index(finding.check)))
            for findings in (self._fixed, self._not_rechecked)
        )
        return replace(run, gate=replace(self.summary, fixed=fixed, not_rechecked=not_rechecked))

    def _collect_source_gate(self, scanned: Run) -> Run:
        """Collect what became of the known source findings."""
        if scanned.gate:
            self._fixed += scanned.gate.fixed
            self._not_rechecked += scanned.gate.not_rechecked
        return scanned

    def _find_new(
        self, law: LawRun, earlier: Earlier, patch: Patch | None = None
    ) -> tuple[CheckResult, list[Witness]]:
        """Search one law. Return its verdict, its new bugs, and the known ones that remain."""
        (check, search), rechecked = GatedSearch(law, earlier, patch).run()
        models = [law.extra.name] if law.extra else []
        self._fixed += [finding.on_models(models) for finding in rechecked.fixed]
        self._not_rechecked += [finding.on_models(models) for finding in rechecked.not_rechecked]
        if self.summary.since is None and check.verdict == "pass":
            check = _with_stale_notes(check, [*rechecked.fixed, *rechecked.unseen])
        return check, [*search.witnesses, *rechecked.still_there]

    def _compare_acceptance(
        self, checked: Checked, now: Measurement | None, then: Mapping[str, str], earlier: str
    ) -> Checked:
        """Report a drop in acceptance since the rounds `then`, which were measured `earlier`."""
        result, findings = checked
        if now is None:
            if then and result.verdict == "pass":
                reason = f"acceptance was measured {earlier}, and can no longer be"
                result = replace(result, verdict="inconclusive", reason=reason)
            return result, findings
        changes = compare_acceptance(then, now.rounds, earlier) if then else []
        if any(finding.severity == "error" for finding in changes):
            result = replace(result, verdict="fail")
        new = [finding for finding in findings if not finding.known]
        return result, [*new, *changes, *(finding for finding in findings if finding.known)]

    def _excuse_differences(
        self,
        result: CheckResult,
        findings: list[Finding],
        known: Sequence[KnownBug],
        has_same_prompts: bool = True,
    ) -> Checked:
        """Mark the findings of `compare` that are known, and note what became of the other bugs."""
        gone, findings = list(known), list(findings)
        for number, finding in enumerate(findings):
            same = [bug for bug in gone if bug.failure.is_like(Failure.of(finding))]
            same.sort(key=lambda bug: bug.finding.subject != finding.subject)
            if same:
                gone.remove(same[0])
                findings[number] = excused(finding, same[0].finding, same[0].reason)
        has_new_error = any(finding.severity == "error" for finding in findings)
        hidden = result.reason or ("a new difference may hide it" if has_new_error else None)
        if hidden or not has_same_prompts:
            note = Note(NOT_RECHECKED, hidden or "it did not come again, but on other prompts")
            self._not_rechecked += [replace(bug.finding, notes=(note,)) for bug in gone]
        else:
            self._fixed += [bug.finding for bug in gone]
        if not hidden and self.summary.since is None:
            result = _with_stale_notes(result, [bug.finding for bug in gone])
        if result.verdict == "fail" and not has_new_error:
            result = _without_known_errors(result, findings)
        return result, findings


def cannot_run(check: CheckResult) -> bool:
    """Say whether a check did not run, for another reason than the time budget."""
    return check.verdict == "not-run" and OUT_OF_TIME not in (check.reason or "")


def as_stopped_running(check: CheckResult, earlier: str) -> CheckResult:
    """Note that an extra model used to run. `earlier` says in words where it did."""
    text = f"decoding ran {earlier}, and no longer does: {check.reason}"
    return replace(check, notes=(Note(STOPPED_RUNNING, text), *check.notes))


def _joined(findings: Sequence[Finding]) -> list[Finding]:
    """List a bug once, with all the models for which it was noted. The default's comes first."""
    joined: list[Finding] = []
    for finding in findings:
        names = [(f.check, f.rule, f.subject) for f in joined]
        name = (finding.check, finding.rule, finding.subject)
        if finding.models and name in names:
            first = joined[names.index(name)]
            models = (*(first.models or [DEFAULT_MODEL]), *finding.models)
            joined[names.index(name)] = first.on_models(models)
        else:
            joined.append(finding)
    return joined


def _without_known_errors(result: CheckResult, findings: Sequence[Finding]) -> CheckResult:
    """Give the verdict of a comparison whose errors are all known."""
    in_doubt = any(note.label == "unsure" for finding in findings for note in finding.notes)
    is_blocked = any(map(is_fatal, findings))
    if result.reason and (in_doubt or not (result.cases or is_blocked)):
        return replace(result, verdict="inconclusive")
    fields = sorted({f.subject for f in findings if f.rule.startswith("other-")})
    texts = [f"further differences in '{name}', as it is known to differ" for name in fields]
    notes = [Note(BLOCKED, text) for text in (*texts, result.reason) if text]
    return replace(result, verdict="pass", reason=None, notes=(*notes, *result.notes))


def _with_stale_notes(result: CheckResult, entries: Sequence[Finding]) -> CheckResult:
    notes = (Note(STALE_LABEL, f"{entry.rule}: {entry.subject}", entry.path) for entry in entries)
    return replace(result, notes=(*result.notes, *notes))
