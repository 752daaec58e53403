"""Runs the checks on the revision, unless its results are cached, and plays scenarios on it."""

import io
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.commands.gate.fingerprints import empty_record, empty_record_of_model
from mtpcheck._internal.commands.gate.revision import Revision
from mtpcheck._internal.commands.gate.revision_cache import CheckAtRevision, RevisionCache
from mtpcheck._internal.commands.no_gate import Checked, NoGate
from mtpcheck._internal.commands.plan import Plan, laws_for
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.commands.runner import Runner
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import WorkerPool, can_fork
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.law_record import LawRecord, Outcome, digest
from mtpcheck._internal.results.model import CheckResult, Finding, Measurement, Run
from mtpcheck._internal.scenarios.extra_models import ExtraModel
from mtpcheck._internal.scenarios.protocols import Scenario
from mtpcheck._internal.search.gate.known_bugs import KnownBug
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
        #: What each check found there, and what `decoding` did on extra models.
        self.checks: dict[str, CheckAtRevision] = {}
        self._extended: set[str] = set()
        self._pool: WorkerPool | None = None
        self._model_pools: dict[str, WorkerPool] = {}
        self._lock = threading.Lock()

    def run(self, checks: Sequence[str], log: Path) -> None:
        """Fill in `checks`. What the revision's workers print goes to `log`."""
        self.checks = {check: found for check in checks if (found := self._cache.load(check))}
        # It imports the revision only if something that is needed is not in the cache.
        engine, plan, label = self._revision.engine, self._plan, self._revision.name
        self._pool = self.enter_context(
            WorkerPool(engine, log, plan.timeout, self._progress.tick, plan.jobs, laws_for(checks))
        )
        if missing := [check for check in checks if check not in self.checks]:
            self._progress.say(f"checking {label} first; its results are then cached")
            self._record(missing, log)
        else:
            self._progress.say(f"using the cached results of {label}")
        self.callback(self._save_extended)

    @contextmanager
    def extra_model(self, extra: ExtraModel, search: bool) -> Iterator[str]:
        """Add an extra model to `checks`, and yield its name there. It can play until the end.

        Without `search`, its record starts with no bug and no outcome.
        """
        assert self._pool is not None
        engine, plan = self._revision.engine, self._plan
        name = f"decoding-{digest([extra.name, extra.effort, search])}"
        found, record = self._cache.load(name), empty_record_of_model(engine, plan, extra)
        with self._pool.for_model(engine.with_extra(extra)) as pool:
            if search and not found:
                self._progress.stage(f"decoding: {extra.name} at {self._revision.name}", "decoding")
                law = LawRun(pool, "decoding", plan.profile, plan.seed, lambda _: None, extra=extra)
                bugs = self.bugs("decoding")
                law.bugs_elsewhere = [Witness(b.finding, b.scenario) for b in bugs if b.scenario]
                recorded = record_law(law, record)
                found = CheckAtRevision(recorded.check, (), recorded.record, recorded.was_stopped)
                self._cache.save(name, found)
            unsearched = CheckAtRevision(CheckResult("decoding", "inconclusive"), (), record)
            self.checks[name], self._model_pools[name] = found or unsearched, pool
            yield name

    def bugs(self, name: str, reason: str = "") -> list[KnownBug]:
        """Return the bugs that a law found there, each to be excused with `reason`."""
        record = self.checks[name].record
        return (
            [KnownBug.from_record(record.check, b, reason) for b in record.bugs] if record else []
        )

    def outcome(self, check: str, scenario: Scenario) -> Outcome | None:
        """Return a scenario's outcome on the revision, or None if it cannot be played there."""
        record, name = self.checks[check].record, name_of(scenario)
        pool = self._model_pools.get(check, self._pool)
        if record is None or pool is None:
            return None
        if name not in record.outcomes:
            try:
                judgement = Judge(pool, record.check).judge(scenario)
            except RefusedError:
                return None
            with self._lock:
                record.outcomes[name] = str(Outcome.of(judgement))
                self._extended.add(check)
        return Outcome.parse(record.outcomes[name])

    def stop(self) -> None:
        """Cancel the scenarios that are under way."""
        if self._pool:
            self._pool.close()

    def _record(self, checks: Sequence[str], log: Path) -> None:
        engine = replace(self._revision.engine, without_extra_models=True)
        # A process that only forks holds no model, so it can stay and spare a second import.
        pool = self._pool if can_fork(engine) else None
        plan = replace(self._plan, checks=checks, allow_skip=(), baseline=None, database=None)
        recorder = _Recorder(engine, plan)
        with tempfile.TemporaryDirectory(prefix="mtpcheck-") as scratch:
            folder = _ScratchFolder(Path(scratch), log)
            progress = _RevisionProgress(self._progress, self._revision.name)
            run = Runner(engine, plan, folder, progress, recorder, pool).run()
        if pool:
            pool.release()
        if run.interrupted:
            raise KeyboardInterrupt
        for result in run.checks:
            own = (f for f in run.findings if f.check == result.check)
            findings = tuple(replace(f, picture=None, replay=None, trace=None) for f in own)
            found = CheckAtRevision(result, findings, recorder.records.get(result.check))
            self.checks[result.check] = found
            self._cache.save(result.check, found)

    def _save_extended(self) -> None:
        for name in self._extended:
            self._cache.save(name, self.checks[name])


class _Recorder(NoGate):
    """Has each law record its bugs and its scenarios' outcomes, in place of reporting findings."""

    def __init__(self, engine: Engine, plan: Plan) -> None:
        super().__init__()
        self._engine, self._plan = engine, plan
        self.records: dict[str, LawRecord] = {}

    def search(self, law: LawRun) -> tuple[CheckResult, list[Witness]]:
        recorded = record_law(law, empty_record(self._engine, self._plan, law.law))
        self.records[law.law] = recorded.record
        return recorded.check, []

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
