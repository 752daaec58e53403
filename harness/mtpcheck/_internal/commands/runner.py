"""Runs every selected check on one engine, and keeps the output folder up to date.

With several jobs the checks overlap. The engine is imported while its source is scanned, and then
each law searches in a thread of its own, while the pool's scheduler shares the jobs among them.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from datetime import UTC, datetime
from math import inf
from typing import Any, TypeVar

from mtpcheck._internal.commands.budget import OUT_OF_TIME
from mtpcheck._internal.commands.compare import (
    reference_for,
    write_compare_replays,
)
from mtpcheck._internal.commands.engine_info import describe_engine, naming_model
from mtpcheck._internal.commands.extra_models.choice import has_extra_models
from mtpcheck._internal.commands.extra_models.search import ExtraModelSearch
from mtpcheck._internal.commands.listings import with_listings
from mtpcheck._internal.commands.no_gate import NoGate
from mtpcheck._internal.commands.own_scenarios.law_run import OwnScenarioRun
from mtpcheck._internal.commands.plan import (
    Plan,
    allowed_skips,
    checks_of,
    checks_that_apply,
    laws_for,
)
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.commands.source_pictures import Sources, scan_with_pictures
from mtpcheck._internal.commands.unreached import unreached_kernel_lines, unreached_lines
from mtpcheck._internal.compare.comparison import REQUEST_COUNTS, Comparison, Workload
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError, WorkerLostError
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.report.text import count
from mtpcheck._internal.results.model import (
    SCENARIOS_PROFILE,
    SOURCE_CHECKS,
    CheckResult,
    Finding,
    Measurement,
    Note,
    Run,
    Verdict,
)
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.results.replay import Origin, Replay, dump_replay
from mtpcheck._internal.search.judge import PRIORITIES
from mtpcheck._internal.search.law_run import LawRun
from mtpcheck._internal.search.locate.locator import Locator
from mtpcheck._internal.search.locate.source import EngineSource
from mtpcheck._internal.search.search import Search
from mtpcheck._internal.search.witnesses import LOSSES, Witness

T = TypeVar("T")

_UNFINISHED = "the run was stopped before this check ended"
#: How often each profile repeats the workload whose speed is measured.
_REPEATS = {"quick": 1, "ci": 1, "nightly": 7}
#: The part of a law's time in which scenarios are drawn. The rest is left for shrinking.
_SHARE_FOR_DRAWING = 0.7
#: The part of the remaining time that extra models may take. The rest is for the later checks.
_SHARE_FOR_EXTRA_MODELS = 0.7


def _names(witnesses: Sequence[Witness]) -> list[tuple[str, str]]:
    return [(witness.finding.rule, witness.finding.subject) for witness in witnesses]


class Runner:
    """One run. Each check passes through the gate before its verdict is shown."""

    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        folder: RunFolder,
        progress: Progress,
        gate: NoGate,
        borrowed_pool: WorkerPool | None = None,
    ) -> None:
        self._gate = gate
        self._engine, self._plan, self._folder, self._progress = engine, plan, folder, progress
        self._sources = Sources(engine.root)
        self._engine_source = EngineSource(engine.root)
        self._law_runs: dict[str, LawRun] = {}
        self._checks = checks_of(engine, plan)
        self._pool = borrowed_pool or WorkerPool(
            engine, folder.log, plan.timeout, self._tick, plan.jobs, laws_for(self._checks)
        )
        self._pool_lifetime = nullcontext() if borrowed_pool else self._pool
        self._recording = threading.RLock()
        self._stopping = self._side_by_side = False
        self._run = Run(
            checks=[CheckResult(check, "not-run", _UNFINISHED) for check in self._checks],
            engine=describe_engine(self._pool),
            seed=plan.seed,
            profile=SCENARIOS_PROFILE if plan.only_scenarios else plan.profile,
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            interrupted=True,  # It stays so until the end, so that a killed run's file says so.
            allowed_skips=allowed_skips(engine, plan),
            not_selected=tuple(c for c in checks_that_apply(engine) if c not in self._checks),
        )

    def run(self) -> Run:
        try:
            self._folder.save(self._run)
            with self._pool_lifetime, self._gate:
                self._gate.prepare(self._pool)
                self._run_checks()
            self._run.unreached = [
                *unreached_lines(self._pool.speculative_lines, self._engine.root),
                *unreached_kernel_lines(self._pool.reached, self._engine),
            ]
            self._run = self._gate.finish(replace(self._run, interrupted=False), self._pool)
            self._run = with_listings(self._run, self._engine.root)
        except KeyboardInterrupt:
            self._progress.say("Stopped. What was found so far is kept.")
        finally:
            self._progress.clear()
            self._folder.save(self._run)
        return self._run

    def _run_checks(self) -> None:
        source_checks = [check for check in self._checks if check in SOURCE_CHECKS]
        engine_checks = [check for check in self._checks if check not in SOURCE_CHECKS]
        has_spare_job = self._pool.scheduler.jobs > 1
        if engine_checks and has_spare_job:
            self._pool.begin_import()
        # The scan forks processes of its own, so it must end before any thread starts.
        if source_checks:
            self._scan(source_checks)
        self._side_by_side = (
            has_spare_job and len(engine_checks) > 1 and not self._must_run_in_turn()
        )
        if self._side_by_side:
            self._run_side_by_side(engine_checks)
        else:
            for check in engine_checks:
                self._run_check(check)

    def _must_run_in_turn(self) -> bool:
        """Say whether the checks must run one after the other, each with every job."""
        return (
            self._plan.budget.end < inf  # A time budget is shared out law by law.
            or _REPEATS[self._plan.profile] > 1  # Repeated timings need a quiet machine.
            or bool(self._engine.users_weights)  # Each law's workers would hold the weights.
        )

    def _run_side_by_side(self, checks: Sequence[str]) -> None:
        with ThreadPoolExecutor(len(checks)) as threads:
            try:
                for done in as_completed([threads.submit(self._run_check, c) for c in checks]):
                    done.result()
            except BaseException:
                self._stopping = True
                self._gate.stop()
                self._pool.close()  # Each thread then ends with CancelledError.
                raise

    def _run_check(self, check: str) -> None:
        if check == "compare":
            self._compare()
            return
        self._law(check)
        if not (check == "decoding" and "compare" in self._checks):
            self._pool.release(check)

    def _tick(self) -> None:
        """Pools call this while they wait, so the budget also ends an import or a hang."""
        if self._stopping:
            raise CancelledError
        self._progress.tick()
        if not self._plan.budget.left:
            raise RefusedError(OUT_OF_TIME)

    def _scan(self, checks: list[str]) -> None:
        engine = self._engine
        if engine.url or not self._plan.budget.left:
            reason = "a server shows no source" if engine.url else OUT_OF_TIME
            for check in checks:
                self._record(CheckResult(check, "not-run", reason), [])
            return
        self._progress.stage(f"reading {engine.package}")
        scanned = scan_with_pictures(engine.package, engine.root, checks, self._progress.stage)
        self._run.stats = scanned.stats
        scanned = self._gate.after_scan(scanned)
        for result in scanned.checks:
            self._record(result, [f for f in scanned.findings if f.check == result.check])
            self._progress.done(result)

    def _law(self, law: str) -> None:
        spec = self._engine.spec
        findings: list[Finding] = []
        try:
            if law not in spec.laws:
                raise RefusedError(f"the {spec.name} adapter does not run {law}")
            self._import_engine()
        except RefusedError as error:
            result = CheckResult(law, "not-run", str(error))
        else:
            result, findings = self._search(law)
            if not self._side_by_side:  # Otherwise `compare` may be using this law's workers.
                self._pool.cancel(law)  # They are still playing scenarios that nobody needs.
        self._record(result, findings)
        # A known hang or death must not keep the gate from seeing a drop in acceptance.
        lost_a_worker = any(finding.rule in LOSSES and not finding.known for finding in findings)
        can_measure = not (lost_a_worker or self._engine.url or self._plan.only_scenarios)
        if law == "decoding" and result.cases and can_measure:
            result, findings = self._gate.after_measuring(*self._measure(result), findings)
            locator, run = Locator(self._engine_source, self._gate.change), self._law_runs[law]
            # A drop in acceptance has no scenario.
            findings = [f if f.replay else locator.locate(f, None, run) for f in findings]
        self._progress.done(self._record(result, findings))

    def _compare(self) -> None:
        engine, plan = self._engine, self._plan

        def open_pool(side: Engine) -> AbstractContextManager[WorkerPool]:
            if side is not engine:
                return WorkerPool(side, self._folder.log, plan.timeout, self._tick)
            self._import_engine()
            return nullcontext(self._pool)

        def as_a_job(request: Callable[[], T]) -> T:
            return self._pool.scheduler.run(request, PRIORITIES["compare"].needed)

        def show_stage(text: str) -> None:
            self._progress.stage(text, check="compare")

        try:
            reference = reference_for(engine)
        except UsageError as error:
            self._progress.done(self._record(CheckResult("compare", "not-run", str(error)), []))
            return
        prompts, samples = REQUEST_COUNTS[plan.profile]
        if "sampling" in engine.spec.laws:  # That law sees far smaller biases.
            samples //= 4
        workload = Workload(count=prompts, samples=samples, seed=plan.seed)
        comparison = Comparison(workload, open_pool, show_stage, as_a_job)
        names = (engine.spec.name, "baseline" if engine.is_reference else "reference")
        try:
            comparison.run(engine, reference, names)
        finally:
            findings = write_compare_replays(comparison, engine, reference, names, self._folder)
            result = self._record(*self._gate.after_compare(comparison.result, findings))
        self._progress.done(result)

    def _measure(self, result: CheckResult) -> tuple[CheckResult, Measurement | None]:
        """Measure acceptance and speed. A failure is only a note."""
        self._progress.stage("measuring acceptance and speed", check="decoding")
        arguments = {"repeats": _REPEATS[self._plan.profile]}
        try:
            reply = self._pool.scheduler.run(
                lambda: self._pool.ask("decoding", "measure", arguments, slow=True),
                PRIORITIES["decoding"].needed,
            )
        except (RefusedError, WorkerLostError) as error:
            return replace(result, notes=(*result.notes, Note("not measured", str(error)))), None
        self._run.measurements.append(measurement := from_json(Measurement, reply.value))
        return result, measurement

    def _import_engine(self) -> None:
        self._tick()
        if not self._pool.facts:
            self._progress.stage(f"importing {self._engine.spec.package}")
        self._pool.start()
        with self._recording:
            if self._run.engine and self._run.engine.device is None:
                self._run.engine = describe_engine(self._pool)
                verb = "reached" if self._engine.url else "imported"
                self._progress.say(f"{verb} {self._pool.imported}")

    def _search(self, law: str) -> tuple[CheckResult, list[Finding]]:
        saved: list[Witness] = []

        def on_change(search: Search) -> None:
            found = count(len(search.witnesses), "finding")
            words = filter(None, (count(len(search.judgements), "case"), found, search.stage))
            self._progress.stage(f"{law}: {', '.join(words)}", check=law)
            if search.witnesses != saved:
                # Writing the report is slow. A smaller scenario for a known bug can wait for it.
                has_new_bugs = _names(search.witnesses) != _names(saved)
                saved[:] = search.witnesses
                findings = self._write_replays(law, search.witnesses)
                failed = any(finding.severity == "error" for finding in findings)
                verdict: Verdict = "fail" if failed else "not-run"
                cases = len(search.judgements)
                self._record(CheckResult(law, verdict, _UNFINISHED, cases), findings, has_new_bugs)

        self._progress.stage(f"{law}: setting up", check=law)
        plan = self._plan
        checks_left = len(self._checks) - self._checks.index(law)
        drawing = plan.budget.share(_SHARE_FOR_DRAWING / checks_left)
        arguments = self._pool, law, plan.profile, plan.seed, on_change, plan.database, drawing.end
        run: LawRun
        if files := plan.scenarios_of(law):
            run = OwnScenarioRun(*arguments, files=files, only_files=plan.only_scenarios)
            result, witnesses = self._gate.search(run)
            witnesses = [run.with_files(witness) for witness in witnesses]
        else:
            run = LawRun(*arguments)
            result, witnesses = self._gate.search(run)
        runs_extra_models = not plan.only_scenarios and has_extra_models(self._engine, plan.profile)
        if law == "decoding" and result.cases and runs_extra_models:
            return self._search_extra_models(run, result, witnesses)
        return result, self._write_replays(law, self._locate(witnesses, run, result))

    def _locate(
        self,
        witnesses: Sequence[Witness],
        default: LawRun,
        result: CheckResult,
        by_model: Mapping[str, LawRun] = {},
    ) -> list[Witness]:
        """Give each finding its suspects. Errors come first, as the replays are limited."""
        located = list(witnesses)
        self._law_runs[default.law] = default
        if not witnesses:
            return located
        self._progress.stage(f"{default.law}: locating the faults", check=default.law)
        with Locator(self._engine_source, self._gate.change, result.cases) as locator:
            for n in sorted(range(len(located)), key=lambda n: located[n].finding.severity):
                finding, scenario = located[n].finding, located[n].scenario
                run = by_model.get(next(iter(finding.models), ""), default)
                located[n] = Witness(locator.locate(finding, scenario, run), scenario)
        return located

    def _search_extra_models(
        self, default: LawRun, result: CheckResult, witnesses: Sequence[Witness]
    ) -> tuple[CheckResult, list[Finding]]:
        law = default.law

        def show_stage(text: str) -> None:
            self._progress.stage(f"{law}: {text}", check=law)

        def save(so_far: CheckResult, found: Sequence[Witness]) -> None:
            verdict: Verdict = "fail" if so_far.verdict == "fail" else "not-run"
            unfinished = replace(so_far, verdict=verdict, reason=_UNFINISHED)
            self._record(unfinished, self._write_replays(law, found, models.engines))

        budget = self._plan.budget.share(_SHARE_FOR_EXTRA_MODELS)
        with ExtraModelSearch(default, self._gate, budget, show_stage, save) as models:
            save(result, witnesses)
            result, witnesses = models.run(result, witnesses)
            witnesses = self._locate(witnesses, default, result, models.laws)
        with self._recording:
            if info := self._run.engine:
                stand_ins = tuple(dict.fromkeys((*info.stand_ins, *models.stand_ins)))
                self._run.engine = replace(info, stand_ins=stand_ins)
        return result, self._write_replays(law, witnesses, models.engines)

    def _write_replays(
        self, law: str, witnesses: Sequence[Witness], by_model: Mapping[str, Engine] = {}
    ) -> list[Finding]:
        """`by_model` has the engine of each extra model, by its name."""
        findings = []
        for number, witness in enumerate(witnesses, 1):
            name = f"replays/{law}-{number}.json"
            finding = replace(witness.finding, steps=tuple(witness.scenario.steps()))
            if law == "decoding":
                finding = naming_model(finding, self._engine)
            scenario: Any = witness.scenario
            engine = by_model.get(next(iter(finding.models), ""), self._engine)
            replay = Replay(replace(finding, picture=None), asdict(scenario), engine.choice)
            replay = replace(replay, origin=Origin.of(self._run.engine))
            self._folder.write(name, dump_replay(replay))
            with self._recording:
                findings.append(self._sources.illustrate(replace(finding, replay=name)))
        return findings

    def _record(
        self, result: CheckResult, findings: list[Finding], save: bool = True
    ) -> CheckResult:
        """Replace what is known of one check. Findings stay in the order of the checks."""
        with self._recording:
            run = self._run
            run.checks = [result if old.check == result.check else old for old in run.checks]
            others = [finding for finding in run.findings if finding.check != result.check]
            run.findings = sorted(others + findings, key=lambda f: self._checks.index(f.check))
            if save:
                self._folder.save(run)
        return result
