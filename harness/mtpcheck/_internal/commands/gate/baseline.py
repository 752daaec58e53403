"""Holds a run against a baseline file, or writes that file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.commands.gate.base import KnownBugsGate, as_stopped_running, cannot_run
from mtpcheck._internal.commands.gate.fingerprints import empty_record, empty_record_of_model
from mtpcheck._internal.commands.no_gate import Checked
from mtpcheck._internal.commands.plan import Plan
from mtpcheck._internal.commands.source_gate import source_tree
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.baseline import (
    LISTED,
    BaselineFile,
    apply_baseline,
    read_baseline,
    save_baseline,
    with_findings,
)
from mtpcheck._internal.results.law_record import LawRecord
from mtpcheck._internal.results.model import (
    BLOCKED,
    CheckResult,
    Finding,
    Gate,
    Measurement,
    Note,
    Run,
)
from mtpcheck._internal.results.source_pairing import as_known
from mtpcheck._internal.scenarios.extra_models import ExtraModel
from mtpcheck._internal.search.gate.known_bugs import KnownBug
from mtpcheck._internal.search.gate.law_gate import Earlier
from mtpcheck._internal.search.gate.recording import record_law, recorded_outcomes
from mtpcheck._internal.search.law_run import LawRun
from mtpcheck._internal.search.witnesses import Witness


class Baseline:
    """What a baseline file says of one engine."""

    def __init__(self, engine: Engine, plan: Plan, path: Path) -> None:
        self._engine, self._plan, self.path = engine, plan, path
        is_new = plan.update_baseline and not path.exists()
        self._file = BaselineFile(()) if is_new else read_baseline(path)
        setup = empty_record(engine, plan, "decoding").setup
        #: The records of the extra models that ran beside this engine's default one, by name.
        self.extra_records = {r.model: r for r in self._file.laws if r.model and r.setup == setup}
        # A damaged scenario is refused before any work is done.
        for record in self._file.laws:
            self.bugs_of(record.check)
        for record in self.extra_records.values():
            self.bugs_in(record)

    def empty_record_of(self, law: str, extra: ExtraModel | None = None) -> LawRecord:
        if extra:
            return empty_record_of_model(self._engine, self._plan, extra)
        return empty_record(self._engine, self._plan, law)

    def record_of(self, law: str, extra: ExtraModel | None = None) -> LawRecord:
        """Return the law's record for this engine, without any outcome that is not comparable."""
        empty = self.empty_record_of(law, extra)
        key = (law, empty.setup, empty.model)
        records = (r for r in self._file.laws if (r.check, r.setup, r.model) == key)
        record = next(records, empty)
        return record if record.judge == empty.judge else replace(record, outcomes={}, rounds={})

    @property
    def has_same_prompts(self) -> bool:
        """Whether the entries of `compare` were found on the prompts of this run."""
        return empty_record(self._engine, self._plan, "compare") in self._file.laws

    def bugs_of(self, check: str, extra: ExtraModel | None = None) -> list[KnownBug]:
        """Return a bug for each of the check's entries, with its scenario if one is recorded."""
        return self.bugs_in(self.record_of(check, extra))

    def bugs_in(self, record: LawRecord) -> list[KnownBug]:
        """An entry that has no scenario on any model holds for the default one."""
        check, recorded = record.check, {(bug.rule, bug.subject): bug for bug in record.bugs}
        others = (other for other in self.extra_records.values() if other.check == check)
        elsewhere = {(bug.rule, bug.subject) for other in others for bug in other.bugs}
        bugs = []
        for entry in (entry for entry in self._file.known if entry.check == check):
            reason, severity = entry.reason or LISTED, entry.severity or "error"
            if bug := recorded.get((entry.rule, entry.subject)):
                try:
                    bug = replace(bug, severity=severity)
                    bugs.append(KnownBug.from_record(check, bug, reason))
                except (KeyError, ValueError) as error:
                    raise UsageError(f"{self.path} is not a valid baseline: {error}") from None
            elif not record.model and (entry.rule, entry.subject) not in elsewhere:
                name = entry.subject
                finding = Finding(check, entry.rule, severity, name, entry.path, subject=name)
                bugs.append(KnownBug(finding, reason))
        return bugs

    def apply_to(self, scanned: Run) -> Run:
        checks = {check.check for check in scanned.checks}
        entries = [entry for entry in self._file.known if entry.check in checks]
        return apply_baseline(scanned, entries, source_tree(self._engine.package))


class BaselineGate(KnownBugsGate):
    def __init__(self, engine: Engine, plan: Plan, path: Path) -> None:
        super().__init__(Gate(baseline=str(path)))
        self._engine, self._plan, self._baseline = engine, plan, Baseline(engine, plan, path)

    def after_scan(self, scanned: Run) -> Run:
        return self._take_gate_of(self._baseline.apply_to(scanned))

    def search(self, law: LawRun) -> tuple[CheckResult, list[Witness]]:
        record = self._baseline.record_of(law.law, law.extra)
        bugs = self._baseline.bugs_in(record)
        check, witnesses = self._find_new(law, _earlier(bugs, record))
        if bugs and (why := self._why_not_comparable(record)):
            text = f"{why}, so a known bug may look new, or hide one that shows as it does"
            note = Note("baseline", f"{text}; --update-baseline records this run's")
            check = replace(check, notes=(*check.notes, note))
            witnesses = [_with_note_if_new(witness, note) for witness in witnesses]
        return check, witnesses

    def search_extra_model(self, law: LawRun) -> tuple[CheckResult, list[Witness]]:
        """A baseline that has no record of a model cannot tell its old bugs from new ones.

        If it has none of any extra model, it gates the default model alone, as when it was written.
        """
        assert law.extra is not None
        if law.extra.name in self._baseline.extra_records:
            check, witnesses = self.search(law)
            ran_before = self._baseline.record_of(law.law, law.extra).outcomes
            if ran_before and cannot_run(check) and not check.cases:
                check = as_stopped_running(check, "when the baseline was written")
            return check, witnesses
        why = "the baseline has no record of this model; --update-baseline adds one"
        check, witnesses = self._find_new(law, Earlier(shared=self._baseline.bugs_of(law.law)))
        if all(witness.finding.known for witness in witnesses):
            return check, witnesses
        if self._baseline.extra_records:
            note = Note("baseline", f"the bug may be old, as {why}")
            return check, [_with_note_if_new(witness, note) for witness in witnesses]
        note = Note(BLOCKED, f"no bug fails the run, as {why}")
        check = replace(check, verdict="inconclusive", reason=why, notes=(note,))
        return check, [
            w if w.finding.known else replace(w, finding=as_known(w.finding, why))
            for w in witnesses
        ]

    def after_measuring(
        self, result: CheckResult, measurement: Measurement | None, findings: list[Finding]
    ) -> Checked:
        rounds = self._baseline.record_of("decoding").rounds
        if measurement and not rounds:
            text = "it was not compared, as the baseline has none for these settings and release"
            result = replace(result, notes=(*result.notes, Note("acceptance", text)))
        return self._compare_acceptance((result, findings), measurement, rounds, "in the baseline")

    def after_compare(self, result: CheckResult, findings: list[Finding]) -> Checked:
        bugs = self._baseline.bugs_of("compare")
        return self._excuse_differences(result, findings, bugs, self._baseline.has_same_prompts)

    def _why_not_comparable(self, record: LawRecord) -> str | None:
        if not record.outcomes:
            return "it has no scenarios' outcomes for these settings and this release of mtpcheck"
        if (record.profile, record.seed) != (self._plan.profile, self._plan.seed):
            return f"it has the scenarios of --profile {record.profile} --seed {record.seed}"
        return None


class BaselineUpdate(BaselineGate):
    """Records every finding. The result is that of a run against the new baseline."""

    def __init__(self, engine: Engine, plan: Plan, path: Path) -> None:
        super().__init__(engine, plan, path)
        #: By the name of the check, or of the extra model.
        self._records: dict[str, LawRecord] = {}
        #: The entries that stay although this run may not show them.
        self._kept: list[Finding] = []
        #: The extra models that no longer run. Without outcomes, a gate does not expect them to.
        self._not_running: list[LawRecord] = []

    def after_scan(self, scanned: Run) -> Run:
        listed = self._baseline.apply_to(scanned).findings
        return with_findings(scanned, [f if f.known else as_known(f, LISTED) for f in listed])

    def search(self, law: LawRun) -> tuple[CheckResult, list[Witness]]:
        old = self._baseline.bugs_of(law.law, law.extra)
        check, record, _ = record_law(law, self._baseline.empty_record_of(law.law, law.extra), old)
        if not check.cases:  # Nothing ran, so the old bugs stay.
            if cannot_run(check) and (earlier := self._baseline.extra_records.get(record.model)):
                self._not_running.append(replace(earlier, outcomes={}))
            return check, []
        if not law.searches:
            record = self._added_to_earlier(record)
        self._records[record.model or law.law] = record
        reasons = _reasons(old)
        bugs = [
            KnownBug.from_record(law.law, bug, reasons.get((bug.rule, bug.subject), LISTED))
            for bug in record.bugs
        ]
        return self._find_new(law, _earlier(bugs, record))

    def search_extra_model(self, law: LawRun) -> tuple[CheckResult, list[Witness]]:
        return self.search(law)

    def after_measuring(
        self, result: CheckResult, measurement: Measurement | None, findings: list[Finding]
    ) -> Checked:
        if measurement:
            self._records["decoding"] = replace(
                self._records["decoding"], rounds=measurement.rounds
            )
        return result, findings

    def after_compare(self, result: CheckResult, findings: list[Finding]) -> Checked:
        if findings:
            self._records["compare"] = empty_record(self._engine, self._plan, "compare")
        reasons = _reasons(self._baseline.bugs_of("compare"))
        bugs = [KnownBug(f, reasons.get((f.rule, f.subject), LISTED)) for f in findings]
        return self._excuse_differences(result, findings, bugs)

    def finish(self, run: Run, pool: WorkerPool) -> Run:
        tree = None if self._engine.url else source_tree(self._engine.package)
        findings = [*run.findings, *self._unlisted_bugs(run)]
        shown = {(f.check, f.rule, f.subject) for f in findings}
        findings += [f for f in self._kept if (f.check, f.rule, f.subject) not in shown]
        listed = replace(run, findings=findings)
        records = [*self._records.values(), *self._not_running]
        save_baseline(self._baseline.path, listed, tree, records)
        return super().finish(run, pool)

    @property
    def path(self) -> Path:
        return self._baseline.path

    def _added_to_earlier(self, record: LawRecord) -> LawRecord:
        """Scenario files look for none of the baseline's other bugs, so those stay."""
        earlier = self._baseline.record_of(record.check)
        listed = [bug.finding for bug in self._baseline.bugs_in(earlier)]
        self._kept += listed
        names = {(finding.rule, finding.subject) for finding in listed}
        bugs = {(b.rule, b.subject): b for b in earlier.bugs if (b.rule, b.subject) in names}
        added = tuple(bug for bug in record.bugs if (bug.rule, bug.subject) not in bugs)
        outcomes = dict(sorted((earlier.outcomes | record.outcomes).items()))
        return replace(earlier, bugs=(*bugs.values(), *added), outcomes=outcomes)

    def _unlisted_bugs(self, run: Run) -> list[Finding]:
        """Return the extra models' bugs that need an entry, and are not among the run's findings.

        The run lists them under another model's name for the bug, or has not run their model.
        """
        if "decoding" not in self._records:  # Every entry of that law stays.
            return []
        findings = [
            bug.finding
            for name, record in self._baseline.extra_records.items()
            if name not in self._records
            for bug in self._baseline.bugs_in(record)
        ]
        for record in filter(lambda record: record.model, self._records.values()):
            findings += [KnownBug.from_record(record.check, b, LISTED).finding for b in record.bugs]
        listed = {(f.rule, f.subject) for f in run.findings if f.check == "decoding"}
        by_name = {(finding.rule, finding.subject): finding for finding in findings}
        return [finding for name, finding in by_name.items() if name not in listed]


def _earlier(bugs: Sequence[KnownBug], record: LawRecord) -> Earlier:
    return Earlier(bugs, recorded_outcomes(record), record.unmet if record.outcomes else None)


def _reasons(bugs: Sequence[KnownBug]) -> dict[tuple[str, str], str]:
    return {(bug.finding.rule, bug.finding.subject): bug.reason for bug in bugs}


def _with_note_if_new(witness: Witness, note: Note) -> Witness:
    finding = witness.finding
    notes = finding.notes if finding.known else (*finding.notes, note)
    return replace(witness, finding=replace(finding, notes=notes))
