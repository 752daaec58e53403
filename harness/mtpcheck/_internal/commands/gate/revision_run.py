"""Runs the checks on the revision, unless its results are cached, and plays scenarios on it."""

import io
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.commands.gate.fingerprints import empty_record
from mtpcheck._internal.commands.gate.revision import Revision
from mtpcheck._internal.commands.gate.revision_cache import CheckAtRevision, RevisionCache
from mtpcheck._internal.commands.no_gate import Checked, NoGate
from mtpcheck._internal.commands.plan import Plan
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.commands.runner import Runner
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.law_record import LawRecord, Outcome
from mtpcheck._internal.results.model import LAWS, CheckResult, Finding, Measurement, Run
from mtpcheck._internal.scenarios.protocols import Scenario
from mtpcheck._internal.search.gate.recording import name_of, record_law
from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.search.law_run import LawRun
from mtpcheck._internal.search.witnesses import Witness


class RevisionRun(ExitStack):
    """The revision's side of `--since`. Closing it ends its workers and updates the cache."""

    def __init__(self, revision: Revision, plan: Plan, progress: Progress) -> None:
        super().__init__()
        self._revision, self._plan, self._progress = revision, plan, progress
        self._cache = RevisionCache(revision, plan)
        #: What each check found there.
        self.checks: dict[str, CheckAtRevision] = {}
        self._extended: set[str] = set()
        self._pool: WorkerPool | None = None
        self._lock = threading.Lock()

    def run(self, checks: Sequence[str], log: Path) -> None:
        """Fill in `checks`. What the revision's workers print goes to `log`."""
        self.checks = {check: found for check in checks if (found := self._cache.load(check))}
        label = self._revision.name
        if missing := [check for check in checks if check not in self.checks]:
            self._progress.say(f"checking {label} first; its results are then cached")
            self._record(missing, log)
        else:
            self._progress.say(f"using the cached results of {label}")
        self.callback(self._save_extended)
        # It imports the revision only if a failing scenario is not in the cache.
        laws = [check for check in checks if check in LAWS]
        pool = WorkerPool(self._revision.engine, log, self._plan.timeout, jobs=1, preload=laws)
        self._pool = self.enter_context(pool)

    def outcome(self, law: str, scenario: Scenario) -> Outcome | None:
        """Return a scenario's outcome on the revision, or None if it cannot be played there."""
        record, name = self.checks[law].record, name_of(scenario)
        if record is None or self._pool is None:
            return None
        if name not in record.outcomes:
            try:
                judgement = Judge(self._pool, law).judge(scenario)
            except RefusedError:
                return None
            with self._lock:
                record.outcomes[name] = str(Outcome.of(judgement))
                self._extended.add(law)
        return Outcome.parse(record.outcomes[name])

    def stop(self) -> None:
        """Cancel the scenarios that are under way."""
        if self._pool:
            self._pool.close()

    def _record(self, checks: Sequence[str], log: Path) -> None:
        engine = self._revision.engine
        plan = replace(self._plan, checks=checks, allow_skip=(), baseline=None, database=None)
        recorder = _Recorder(engine, plan)
        with tempfile.TemporaryDirectory(prefix="mtpcheck-") as scratch:
            folder = _ScratchFolder(Path(scratch), log)
            progress = _RevisionProgress(self._progress, self._revision.name)
            run = Runner(engine, plan, folder, progress, recorder).run()
        if run.interrupted:
            raise KeyboardInterrupt
        for result in run.checks:
            own = (f for f in run.findings if f.check == result.check)
            findings = tuple(replace(f, picture=None, replay=None) for f in own)
            found = CheckAtRevision(result, findings, recorder.records.get(result.check))
            self.checks[result.check] = found
            self._cache.save(found)

    def _save_extended(self) -> None:
        for law in self._extended:
            self._cache.save(self.checks[law])


class _Recorder(NoGate):
    """Has each law record its bugs and its scenarios' outcomes."""

    def __init__(self, engine: Engine, plan: Plan) -> None:
        super().__init__()
        self._engine, self._plan = engine, plan
        self.records: dict[str, LawRecord] = {}

    def search(self, law: LawRun) -> tuple[CheckResult, list[Witness]]:
        found, self.records[law.law] = record_law(
            law, empty_record(self._engine, self._plan, law.law)
        )
        return found.check, found.search.witnesses

    def after_measuring(
        self, result: CheckResult, measurement: Measurement | None, findings: list[Finding]
    ) -> Checked:
        if measurement:
            self.records["decoding"] = replace(self.records["decoding"], rounds=measurement.rounds)
        return result, findings


class _RevisionProgress(Progress):
    """Shows what the revision's run is doing, but not its verdicts, which are not the change's."""

    def __init__(self, shown: Progress, name: str) -> None:
        super().__init__(io.StringIO())
        self._shown_as, self._name = shown, name

    def stage(self, text: str, check: str = "") -> None:
        self._shown_as.stage(f"at {self._name}, {text}")

    def tick(self) -> None:
        self._shown_as.tick()

    def clear(self) -> None:
        self._shown_as.clear()


class _ScratchFolder(RunFolder):
    """Nobody reads the revision's reports, so none are written."""

    def __init__(self, path: Path, log: Path) -> None:
        super().__init__(path)
        self._log = log

    @property
    def log(self) -> Path:
        return self._log

    def save(self, run: Run) -> None:
        pass
