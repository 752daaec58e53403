"""Compares a run with a baseline file. `baseline_update.py` writes that file."""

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
from mtpcheck._internal.results.baseline import (
    LISTED,
    BaselineFile,
    apply_baseline,
    read_baseline,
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
from mtpcheck._internal.search.gate.recording import recorded_outcomes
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
        """Return the record's bugs that have an entry.

        An entry that has no scenario on any model counts as a bug of the default model.
        """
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
        """Mark the listed source findings as known."""
        checks = {check.check for check in scanned.checks}
        entries = [entry for entry in self._file.known if entry.check in checks]
        return apply_baseline(scanned, entries, source_tree(self._engine.package))


class BaselineGate(KnownBugsGate):
    """A run in which the bugs that the baseline lists are no errors."""

    def __init__(self, engine: Engine, plan: Plan, path: Path) -> None:
        super().__init__(Gate(baseline=str(path)))
        self._engine, self._plan, self._baseline = engine, plan, Baseline(engine, plan, path)

    def after_scan(self, scanned: Run) -> Run:
        return self._collect_source_gate(self._baseline.apply_to(scanned))

    def search(self, law: LawRun) -> tuple[CheckResult, list[Witness]]:
        record = self._baseline.record_of(law.law, law.extra)
        bugs = self._baseline.bugs_in(record)
        check, witnesses = self._find_new(law, as_earlier(bugs, record))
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


def as_earlier(bugs: Sequence[KnownBug], record: LawRecord) -> Earlier:
    """Put the bugs that have an entry, and their law's record, into the form that a gate takes."""
    return Earlier(bugs, recorded_outcomes(record), record.unmet if record.outcomes else None)


def _with_note_if_new(witness: Witness, note: Note) -> Witness:
    finding = witness.finding
    notes = finding.notes if finding.known else (*finding.notes, note)
    return replace(witness, finding=replace(finding, notes=notes))
