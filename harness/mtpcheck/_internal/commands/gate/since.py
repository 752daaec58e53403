"""Compares a run with a git revision: only what is worse than there is an error.

A baseline can be given too. It then accepts the bugs that the revision does not have.
"""

from dataclasses import replace
from functools import partial

from mtpcheck._internal.commands.gate.base import KnownBugsGate, as_stopped_running, cannot_run
from mtpcheck._internal.commands.gate.baseline import Baseline
from mtpcheck._internal.commands.gate.revision import revision_of
from mtpcheck._internal.commands.gate.revision_run import RevisionRun
from mtpcheck._internal.commands.no_gate import Checked
from mtpcheck._internal.commands.plan import Plan, checks_of, laws_for
from mtpcheck._internal.commands.source_gate import against_earlier
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.baseline import with_findings
from mtpcheck._internal.results.model import CheckResult, Finding, Gate, Measurement, Note, Run
from mtpcheck._internal.search.gate.known_bugs import KnownBug
from mtpcheck._internal.search.gate.law_gate import Earlier
from mtpcheck._internal.search.law_run import LawRun
from mtpcheck._internal.search.locate.locator import Change
from mtpcheck._internal.search.patch.changes import Patch, read_patch
from mtpcheck._internal.search.patch.coverage import patch_coverage
from mtpcheck._internal.search.witnesses import Witness, is_symptom, key_of
from mtpcheck._internal.static.index.discover import NATIVE_FOLDERS


class SinceGate(KnownBugsGate):
    def __init__(self, engine: Engine, plan: Plan, since: str, progress: Progress) -> None:
        """An unknown revision is refused here, before any check runs."""
        self._revision = revision_of(engine, since)
        self._baseline = Baseline(engine, plan, plan.baseline) if plan.baseline else None
        baseline = str(plan.baseline) if plan.baseline else None
        super().__init__(Gate(since, self._revision.commit, baseline))
        self._engine, self._checks = engine, checks_of(engine, plan)
        self._steers = not plan.only_scenarios
        self._then = self.enter_context(RevisionRun(self._revision, plan, progress))
        self._reason = f"{since} has it too"
        if not self._revision.is_ancestor:
            progress.say(
                f"{since} is not in this branch's history, so a bug that is fixed only there will "
                f"look new. Compare with the fork point: --since $(git merge-base {since} HEAD)"
            )
        for folder in self._revision.borrowed_kernels:
            progress.say(
                f"{since} has no files in {folder}, so both sides run the work tree's kernels, "
                "and a new bug in those will look known. Use a baseline to gate them."
            )

    def prepare(self, pool: WorkerPool) -> None:
        engine = self._engine
        before = self._revision.engine.root
        package, kernels = engine.package.name, engine.interpreted_folders
        self.patch = read_patch(before, engine.root, package, NATIVE_FOLDERS, kernels)
        self.change = Change(self._revision.name, before, self.patch)
        pool.also_cover = self.patch.files
        self._then.run(self._checks, pool.log.with_name("revision.log"))

    def stop(self) -> None:
        self._then.stop()

    def after_scan(self, scanned: Run) -> Run:
        found = [self._then.checks[check.check] for check in scanned.checks]
        earlier = Run([old.result for old in found], [f for old in found for f in old.findings])
        packages = self._engine.package, self._revision.engine.package
        findings, fixed, not_rechecked = against_earlier(scanned, earlier, self._reason, *packages)
        gate = Gate(fixed=tuple(fixed), not_rechecked=tuple(not_rechecked))
        scanned = with_findings(replace(scanned, gate=gate), findings)
        return self._collect_source_gate(
            self._baseline.apply_to(scanned) if self._baseline else scanned
        )

    def search(self, law: LawRun) -> tuple[CheckResult, list[Witness]]:
        return self._search_against(law.law, law, self.patch if self._steers else None)

    def search_extra_model(self, law: LawRun) -> tuple[CheckResult, list[Witness]]:
        """Search the model at the revision too if it has bugs of its own, or if it does not run.

        Otherwise the revision plays only the scenarios that fail in the work tree.
        """
        assert law.extra is not None
        names = {key_of(bug.finding) for bug in self._then.bugs("decoding")}
        failures = [(f, scenario) for scenario, j in law.judgements.items() for f in j.findings]
        if all(key_of(f) in names and not is_symptom(f, scenario) for f, scenario in failures):
            with self._then.extra_model(law.extra, search=False) as name:
                check, witnesses = self._search_against(name, law, law.own_changes)
            if not cannot_run(check):
                return check, witnesses
        with self._then.extra_model(law.extra, search=True) as name:
            check, witnesses = self._search_against(name, law, law.own_changes)
        then = self._then.checks[name]
        # A search that found a bug has the verdict "fail", even if it was then stopped.
        stops_on_both_sides = then.was_stopped and check.cases
        if cannot_run(check) and then.result.verdict != "not-run" and not stops_on_both_sides:
            check = as_stopped_running(check, f"at {self._revision.name}")
        return check, witnesses

    def _search_against(
        self, name: str, law: LawRun, patch: Patch | None
    ) -> tuple[CheckResult, list[Witness]]:
        """`name` is the key in the revision's `checks`. The search is steered towards `patch`."""
        record = self._then.checks[name].record
        bugs = self._then.bugs(name, self._reason)
        shared = self._then.bugs(law.law) if law.extra else []
        accepted = self._baseline.bugs_of(law.law, law.extra) if self._baseline else []
        outcome, unmet = partial(self._then.outcome, name), record.unmet if record else ()
        earlier = Earlier(bugs, outcome, unmet, self._reason, accepted, shared)
        check, witnesses = self._find_new(law, earlier, patch)
        return self._with_note_if_not_run(check, name), witnesses

    def after_measuring(
        self, result: CheckResult, measurement: Measurement | None, findings: list[Finding]
    ) -> Checked:
        record = self._then.checks["decoding"].record
        accepted = self._baseline.record_of("decoding").rounds if self._baseline else {}
        if record is None or (measurement and measurement.rounds == accepted):
            return result, findings
        earlier = f"at {self._revision.name}"
        if measurement and not record.rounds:
            text = f"it was not compared, as it could not be measured {earlier}"
            result = replace(result, notes=(*result.notes, Note("acceptance", text)))
        return self._compare_acceptance((result, findings), measurement, record.rounds, earlier)

    def after_compare(self, result: CheckResult, findings: list[Finding]) -> Checked:
        bugs = [KnownBug(old, self._reason) for old in self._then.checks["compare"].findings]
        if self._baseline:
            there = {key_of(bug.finding) for bug in bugs}
            bugs += [
                bug for bug in self._baseline.bugs_of("compare") if key_of(bug.finding) not in there
            ]
        result, findings = self._excuse_differences(result, findings, bugs)
        return self._with_note_if_not_run(result, "compare"), findings

    def finish(self, run: Run, pool: WorkerPool) -> Run:
        if self.patch and laws_for(self._checks) and pool.facts:
            self.summary = replace(self.summary, patch=patch_coverage(self.patch, pool.reached))
        return super().finish(run, pool)

    def _with_note_if_not_run(self, result: CheckResult, name: str) -> CheckResult:
        then = self._then.checks[name].result
        if then.verdict != "not-run" or result.verdict == "not-run":
            return result
        text = f"it did not run at {self._revision.name}, so an old bug may look new: {then.reason}"
        return replace(result, notes=(Note("revision", text), *result.notes))
