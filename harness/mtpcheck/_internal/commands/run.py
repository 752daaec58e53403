"""`mtpcheck run`: every selected check on one engine."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hypothesis.database import ExampleDatabase

from mtpcheck._internal.commands.budget import SPENT, Budget
from mtpcheck._internal.commands.compare import compares_with_reference, reference_for, with_replays
from mtpcheck._internal.commands.engine_info import describe
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.commands.source_pictures import Sources, scan_with_pictures
from mtpcheck._internal.compare.comparison import SIZES, Comparison, Workload
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_process import (
    DEFAULT_TIMEOUT,
    RefusedError,
    Worker,
    WorkerLostError,
)
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.report.text import count
from mtpcheck._internal.results.baseline import Entry, apply_baseline, load_baseline, save_baseline
from mtpcheck._internal.results.model import (
    SOURCE_CHECKS,
    CheckResult,
    Finding,
    Measurement,
    Note,
    Run,
    Unreached,
    Verdict,
)
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.results.replay import Replay, dump_replay
from mtpcheck._internal.search.law_run import run_law
from mtpcheck._internal.search.search import LOSSES, Search, Witness
from mtpcheck._internal.worker.line_coverage import unreached

_UNFINISHED = "the run was stopped before this check ended"
_REPEATS = {"quick": 1, "ci": 1, "nightly": 7}  # of the workload that is timed


@dataclass(frozen=True)
class Plan:
    checks: Sequence[str] | None = None  # by default, all that apply to the engine
    profile: str = "ci"
    seed: int = 0
    allow_skip: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT
    baseline: Path | None = None
    update_baseline: bool = False
    database: ExampleDatabase | None = None  # of scenarios that failed before
    budget: Budget = Budget()  # noqa: RUF009

    def __post_init__(self) -> None:
        if self.update_baseline and self.baseline is None:
            raise UsageError("--update-baseline needs --baseline FILE")
        if self.baseline and (self.baseline.exists() or not self.update_baseline):
            load_baseline(self.baseline)  # a bad file is refused before any work


def run_engine(
    engine: Engine, plan: Plan, folder: RunFolder, progress: Progress, worker: Worker | None = None
) -> Run:
    """Run the checks. The folder holds all that is known so far, whenever the run is stopped.

    A `worker` that is given is left running.
    """
    return _Runner(engine, plan, folder, progress, worker).run()


def checks_of(engine: Engine, plan: Plan) -> Sequence[str]:
    source = () if engine.url else SOURCE_CHECKS
    return plan.checks or (
        *source,
        *engine.kind.laws,
        *["compare"] * compares_with_reference(engine),
    )


def _with_baseline(run: Run, plan: Plan) -> Run:
    if plan.baseline is None:
        return run
    if plan.update_baseline:
        save_baseline(plan.baseline, run)
    return with_known(run, load_baseline(plan.baseline))


def with_known(run: Run, known: Sequence[Entry]) -> Run:
    """The run with these findings as warnings."""
    run = apply_baseline(run, known)
    # A known failure may have kept a law from all that a pass needs. Its reason then says so.
    checks = [
        replace(check, verdict="inconclusive")
        if check.verdict == "pass" and check.reason
        else check
        for check in run.checks
    ]
    return replace(run, checks=checks)


def _unreached(worker: Worker) -> list[Unreached]:
    found = []
    for name, lines in worker.reached.items():
        path = Path(name)
        with suppress(SyntaxError, ValueError, OSError):  # the source checks name such a file
            found.append(unreached(path, path.relative_to(worker.engine.root).as_posix(), lines))
    return [file for file in found if file.total]


class _Runner:
    def __init__(
        self, engine: Engine, plan: Plan, folder: RunFolder, progress: Progress, lent: Worker | None
    ) -> None:
        self._engine, self._plan, self._folder, self._progress = engine, plan, folder, progress
        self._sources = Sources(engine.root)
        self._checks = checks_of(engine, plan)
        self._worker = lent or Worker(engine, folder.log, plan.timeout, self._tick)
        self._lifetime = nullcontext() if lent else self._worker
        self._run = Run(
            checks=[CheckResult(check, "not-run", _UNFINISHED) for check in self._checks],
            engine=describe(self._worker),
            seed=plan.seed,
            profile=plan.profile,
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            interrupted=True,  # until the end, so that the file of a killed run says so
            allowed_skips=plan.allow_skip,
        )

    def run(self) -> Run:
        try:
            self._folder.save(self._run)
            if source_checks := [check for check in self._checks if check in SOURCE_CHECKS]:
                self._source(source_checks)
            with self._lifetime:
                for check in self._checks:
                    if check == "compare":
                        self._compare()
                    elif check not in SOURCE_CHECKS:
                        self._law(check)
            self._run.unreached = _unreached(self._worker)
            self._run.interrupted = False
            self._run = _with_baseline(self._run, self._plan)
        except KeyboardInterrupt:
            self._progress.say("Stopped. What was found so far is kept.")
        finally:
            self._progress.clear()
            self._folder.save(self._run)
        return self._run

    def _tick(self) -> None:
        """The worker calls it while it waits, so the budget also ends an import or a hang."""
        self._progress.tick()
        if not self._plan.budget.left:
            raise RefusedError(SPENT)

    def _source(self, checks: list[str]) -> None:
        if self._engine.url or not self._plan.budget.left:
            reason = "a server shows no source" if self._engine.url else SPENT
            for check in checks:
                self._record(CheckResult(check, "not-run", reason), [])
            return
        self._progress.stage(f"reading {self._engine.package}")
        engine = self._engine
        scanned = scan_with_pictures(engine.package, engine.root, checks, self._progress.stage)
        self._run.stats = scanned.stats
        for result in scanned.checks:
            self._record(result, [f for f in scanned.findings if f.check == result.check])
            self._progress.done(result)

    def _law(self, law: str) -> None:
        kind = self._engine.kind
        findings: list[Finding] = []
        try:
            if law not in kind.laws:
                raise RefusedError(f"the {kind.name} adapter does not run {law}")
            self._tick()
            self._import()
        except RefusedError as error:
            result = CheckResult(law, "not-run", str(error))
        else:
            result, findings = self._search(law)
        self._record(result, findings)
        lost = any(finding.rule in LOSSES for finding in findings)
        if law == "decoding" and result.cases and not lost and not self._engine.url:
            self._record(self._measure(result), findings)
        self._progress.done(result)

    def _compare(self) -> None:
        engine, plan = self._engine, self._plan

        def open_worker(which: Engine) -> AbstractContextManager[Worker]:
            if which is not engine:
                return Worker(which, self._folder.log, plan.timeout, self._tick)
            self._tick()
            self._import()
            return nullcontext(self._worker)

        try:
            reference = reference_for(engine)
        except UsageError as error:
            self._record(CheckResult("compare", "not-run", str(error)), [])
            return
        prompts, samples = SIZES[plan.profile]
        if "sampling" in engine.kind.laws:  # which sees far smaller biases
            samples //= 4
        workload = Workload(count=prompts, samples=samples, seed=plan.seed)
        comparison = Comparison(workload, open_worker, self._progress.stage)
        names = (engine.kind.name, "baseline" if engine.kind is reference.kind else "reference")
        try:
            comparison.run(engine, reference, names)
        finally:
            findings = with_replays(comparison, engine, reference, names, self._folder)
            self._record(comparison.result, findings)
        self._progress.done(comparison.result)

    def _measure(self, result: CheckResult) -> CheckResult:
        """It decides no verdict. If it cannot be done, the check's notes say why."""
        self._progress.stage("measuring acceptance and speed")
        try:
            answer = self._worker.ask("measure", slow=True, repeats=_REPEATS[self._plan.profile])
        except (RefusedError, WorkerLostError) as error:
            return replace(result, notes=(*result.notes, Note("not measured", str(error))))
        self._run.measurements.append(from_json(Measurement, answer))
        return result

    def _import(self) -> None:
        if not self._worker.facts:
            self._progress.stage(f"importing {self._engine.kind.package}")
            self._worker.start()
            self._run.engine = describe(self._worker)
            self._progress.say(
                f"{'reached' if self._engine.url else 'imported'} {self._worker.imported}"
            )
        self._worker.start()

    def _search(self, law: str) -> tuple[CheckResult, list[Finding]]:
        saved: list[Witness] = []

        def on_change(search: Search) -> None:
            found = count(len(search.witnesses), "finding")
            words = filter(None, (count(len(search.judgements), "case"), found, search.stage))
            self._progress.stage(f"{law}: {', '.join(words)}")
            if search.witnesses != saved:
                saved[:] = search.witnesses
                findings = self._write_replays(law, search)
                failed = any(finding.severity == "error" for finding in findings)
                verdict: Verdict = "fail" if failed else "not-run"
                self._record(
                    CheckResult(law, verdict, _UNFINISHED, len(search.judgements)), findings
                )

        self._progress.stage(f"{law}: setting up")
        plan = self._plan
        # Drawing stops early enough to leave time for shrinking, and for the laws to come.
        drawing = plan.budget.share(0.7 / (len(self._checks) - self._checks.index(law)))
        result, search = run_law(
            self._worker, law, plan.profile, plan.seed, on_change, plan.database, drawing.end
        )
        return result, self._write_replays(law, search)

    def _write_replays(self, law: str, search: Search) -> list[Finding]:
        findings = []
        for number, witness in enumerate(search.witnesses, 1):
            name = f"replays/{law}-{number}.json"
            finding = replace(witness.finding, steps=tuple(witness.scenario.steps()))
            scenario: Any = witness.scenario
            replay = Replay(replace(finding, picture=None), asdict(scenario), self._engine.choice)
            self._folder.write(name, dump_replay(replay))
            findings.append(self._sources.illustrate(replace(finding, replay=name)))
        return findings

    def _record(self, result: CheckResult, findings: list[Finding]) -> None:
        run = self._run
        run.checks = [result if old.check == result.check else old for old in run.checks]
        run.findings = [f for f in run.findings if f.check != result.check] + findings
        self._folder.save(run)
