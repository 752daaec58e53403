"""`--update-baseline`: records a run's findings and outcomes in the baseline file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.commands.gate.base import cannot_run
from mtpcheck._internal.commands.gate.baseline import BaselineGate, as_earlier
from mtpcheck._internal.commands.gate.fingerprints import empty_record
from mtpcheck._internal.commands.no_gate import Checked
from mtpcheck._internal.commands.plan import Plan
from mtpcheck._internal.commands.source_gate import source_tree
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.baseline import (
    LISTED,
    save_baseline,
    with_findings,
)
from mtpcheck._internal.results.law_record import LawRecord
from mtpcheck._internal.results.model import (
    CheckResult,
    Finding,
    Measurement,
    Run,
)
from mtpcheck._internal.results.source_pairing import as_known
from mtpcheck._internal.search.gate.known_bugs import KnownBug
from mtpcheck._internal.search.gate.recording import record_law
from mtpcheck._internal.search.law_run import LawRun
from mtpcheck._internal.search.witnesses import Witness


class BaselineUpdate(BaselineGate):
    """Records every finding. The result is that of a run against the new baseline."""

    def __init__(self, engine: Engine, plan: Plan, path: Path, progress: Progress) -> None:
        super().__init__(engine, plan, path)
        self._progress = progress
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
        if self._plan.only_scenarios:
            record = self._added_to_earlier(record)
        self._records[record.model or law.law] = record
        reasons = _reasons(old)
        bugs = [
            KnownBug.from_record(law.law, bug, reasons.get((bug.rule, bug.subject), LISTED))
            for bug in record.bugs
        ]
        return self._find_new(law, as_earlier(bugs, record))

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
        self._progress.say(f"wrote the baseline {self._baseline.path}")
        return super().finish(run, pool)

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


def _reasons(bugs: Sequence[KnownBug]) -> dict[tuple[str, str], str]:
    return {(bug.finding.rule, bug.finding.subject): bug.reason for bug in bugs}
