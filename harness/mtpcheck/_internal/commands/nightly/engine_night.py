"""One engine's part of a night: its self-test, its turns, and the result of them all."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.commands.budget import OUT_OF_TIME, Budget
from mtpcheck._internal.commands.nightly import cpu_path
from mtpcheck._internal.commands.nightly.answers import Answers
from mtpcheck._internal.commands.nightly.attempts import Attempt, Attempts
from mtpcheck._internal.commands.nightly.replay_text import replay_text
from mtpcheck._internal.commands.nightly.self_test import checks_that_need_it, reason_of, self_test
from mtpcheck._internal.commands.plan import (
    Plan,
    allowed_skips,
    checks_of,
    checks_that_apply,
    laws_for,
)
from mtpcheck._internal.commands.run import run_engine
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import Reply, WorkerPool, can_fork
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.changes import PROFILE_DEPTH
from mtpcheck._internal.results.merged_gates import merge_gates
from mtpcheck._internal.results.model import (
    LAWS,
    SOURCE_CHECKS,
    CheckResult,
    EngineInfo,
    Finding,
    Run,
)

UNFINISHED = "the night was stopped before this check ended"
#: The checks that run together, with their weights in the sharing of time. The cheap ones come
#: first, so that the time which they do not need goes to the others.
_GROUPS = {
    SOURCE_CHECKS: 1,
    ("batch",): 1,
    ("metadata",): 1,
    ("sampling",): 2,
    ("decoding", "compare"): 5,
    (cpu_path.CHECK,): 2,
}
_SELF_TEST_REPLAY = "replays/decoding-0.json"


class _SearchFolder(RunFolder):
    """Takes the place of a run's folder for one search, and writes no result or replay itself."""

    def __init__(self, part: RunFolder, on_save: Callable[[Run, dict[str, str]], None]) -> None:
        self.path, self._on_save = part.path, on_save
        self.replays: dict[str, str] = {}

    def write(self, name: str, content: str) -> None:
        if name.startswith("replays/"):
            self.replays[name] = content
        else:
            super().write(name, content)

    def save(self, run: Run) -> None:
        self._on_save(run, self.replays)


class EngineNight:
    """Runs one engine's turns. Its folder always holds the result of the turns so far."""

    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        progress: Progress,
        started: str,
        *,
        has_self_test: bool,
        against_cpu: bool,
    ) -> None:
        self.engine, self._plan, self._progress = engine, plan, progress
        self.name = engine.spec.name
        own = checks_of(engine, plan)
        on_gpu, laws = engine.choice.device != "cpu", laws_for(own)
        checks = [*own, cpu_path.CHECK] if against_cpu and on_gpu and laws else own
        self._attempts = {check: Attempts() for check in checks}
        self._laws = laws
        self._needs_self_test = has_self_test and "decoding" in engine.spec.laws
        #: All of the result but its checks, its findings and its gate.
        self._details = Run(
            engine=EngineInfo(engine.spec.name, str(engine.root), device=engine.choice.device),
            seed=plan.seed,
            started=started,
            allowed_skips=allowed_skips(engine, plan),
            not_selected=tuple(check for check in checks_that_apply(engine) if check not in own),
        )
        self._answers, self._turn = Answers(), Budget()
        self._pool: WorkerPool | None = None
        #: The lines that ran in pools that have been closed.
        self._reached: dict[str, set[int]] = {}
        self._replays: dict[str, str] = {}
        self._saved: object = None

    def work_left(self, profile: str) -> float:
        return sum(self._waiting(profile).values())

    def take_turn(self, profile: str, budget: Budget, folder: RunFolder) -> None:
        """Search with each check that has not ended this profile, until the budget is spent."""
        if not budget.left:
            return
        engine, self._turn = self.engine, budget
        self._progress.say(
            f"{engine.spec.name} on {engine.choice.device}, profile {profile}, "
            f"for up to {budget.left:.0f} s"
        )
        self._run_self_test(folder)
        waiting = self._waiting(profile)
        if any(checks[0] not in SOURCE_CHECKS for checks in waiting):
            self._import_engine(folder)
        for checks, share in zip(waiting, budget.divide(list(waiting.values())), strict=True):
            if not share.left:
                break
            if checks == (cpu_path.CHECK,):
                self._compare_devices(profile, share, folder)
            else:
                self._search(checks, profile, share, folder)
        is_imported = self._pool and self._pool.facts and can_fork(engine)
        if not (budget.left or is_imported):  # After an import that was ended, a pool only refuses.
            self.close()

    def free_memory(self) -> None:
        """Free the memory of a GPU, or of large weights, before another engine's turn."""
        if not can_fork(self.engine):
            self.close()
        elif self._pool:
            self._pool.release()

    def close(self) -> None:
        if self._pool:
            self._reached = self._pool.reached
            self._pool.close()
        self._pool = None

    def result(self, folder: RunFolder | None = None, has_ended: bool = False) -> Run:
        """Join all searches into one run, and write its replay files into `folder`."""
        reason = OUT_OF_TIME if has_ended else UNFINISHED
        joined = [
            attempts.result(self._deepest(check))
            or Attempt("", CheckResult(check, "not-run", reason))
            for check, attempts in self._attempts.items()
        ]
        findings, replays = _with_replay_names(joined)
        if folder:
            self._write_replays(replays, folder)
        shards = [Run([one.check], [f for f, _ in one.findings], gate=one.gate) for one in joined]
        searched = [
            one.profile
            for one in joined
            if one.check.check not in SOURCE_CHECKS and one.check.verdict != "not-run"
        ]
        return replace(
            self._details,
            checks=[one.check for one in joined],
            findings=findings,
            gate=merge_gates(shards),
            profile=min(searched, key=PROFILE_DEPTH.__getitem__, default=self._plan.profile),
            interrupted=not has_ended,
        )

    def _deepest(self, check: str) -> str:
        """The source is read only once, as its checks are the same in every profile."""
        return "quick" if check in SOURCE_CHECKS else self._plan.profile

    def _waiting(self, profile: str) -> dict[tuple[str, ...], int]:
        """Return the groups of checks that have not ended this profile, with their weights."""
        waiting = [
            check
            for check, attempts in self._attempts.items()
            if not (attempts.has_ended(profile) or attempts.has_ended(self._deepest(check)))
        ]
        if cpu_path.CHECK in self._attempts and not set(waiting).isdisjoint(LAWS):
            waiting.append(cpu_path.CHECK)  # Those laws will play further scenarios.
        groups = {tuple(c for c in group if c in waiting): n for group, n in _GROUPS.items()}
        return {group: weight for group, weight in groups.items() if group}

    def _new_pool(self, engine: Engine, log: Path, jobs: int | None) -> WorkerPool:
        pool = WorkerPool(engine, log, self._plan.timeout, self._tick, jobs, self._laws)
        pool.interceptor = self._answers
        return pool

    def _open_pool(self, folder: RunFolder) -> WorkerPool:
        if self._pool is None:
            self._pool = self._new_pool(self.engine, folder.log, self._plan.jobs)
            self._pool.count_lines(Reply(None, {f: [*lines] for f, lines in self._reached.items()}))
        return self._pool

    def _import_engine(self, folder: RunFolder) -> None:
        """The import is no part of any check's time. If it fails, each check gives the cause."""
        self._progress.stage(f"importing {self.engine.spec.package}")
        with suppress(RefusedError):
            self._open_pool(folder).start()

    def _tick(self) -> None:
        """A check's time ends between two requests. The turn's end also stops one under way."""
        self._progress.tick()
        if not self._turn.left:
            raise RefusedError(OUT_OF_TIME)

    def _run_self_test(self, folder: RunFolder) -> None:
        needing = [c for c in checks_that_need_it(self.engine.choice.device) if c in self._attempts]
        if not (self._needs_self_test and needing):
            return
        self._progress.stage(f"self-test of {self.engine.spec.name}")
        self._answers.budget = self._turn
        pool = self._open_pool(folder)
        try:
            with self._new_pool(cpu_path.on_cpu(self.engine), folder.log, jobs=1) as on_cpu:
                failure = self_test(pool, None if self.engine.choice.device == "cpu" else on_cpu)
        except RefusedError as error:  # A check that cannot run for this cause will give it too.
            self._progress.say(f"the self-test of {self.name} did not run: {error}")
            self._needs_self_test = not self._turn.left
            return
        finally:
            pool.release()
        self._needs_self_test = False
        outcome = "failed" if failure else "found no fault of the machine"
        self._progress.say(f"the self-test of {self.name} {outcome}")
        if failure is None:
            return
        folder.write(_SELF_TEST_REPLAY, replay_text(failure, self.engine))
        reason = reason_of(failure.finding, str(folder.path / _SELF_TEST_REPLAY))
        for check in self._attempts.keys() & {*needing, cpu_path.CHECK}:
            self._attempts[check].add(Attempt("", CheckResult(check, "not-run", reason)))
        self._save(folder)

    def _search(
        self, checks: Sequence[str], profile: str, budget: Budget, folder: RunFolder
    ) -> None:
        def show(run: Run, replays: dict[str, str]) -> None:
            if run.interrupted:
                record(run, replays)

        def record(run: Run, replays: dict[str, str]) -> None:
            for check in run.checks:
                self._attempts[check.check].add(Attempt.of(check, run, replays))
            self._save(folder)

        self._answers.budget = budget
        plan = replace(self._plan, checks=checks, profile=profile, budget=budget)
        search_folder = _SearchFolder(folder, show)
        run = run_engine(self.engine, plan, search_folder, self._progress, self._open_pool(folder))
        self._update_details(run)
        if run.interrupted:
            raise KeyboardInterrupt
        record(run, search_folder.replays)

    def _update_details(self, run: Run) -> None:
        """Keep what a search says of the engine, the source, the coverage and the speed."""
        details = self._details
        if run.engine and details.engine and (run.engine.device or not details.engine.imported):
            stand_ins = tuple(dict.fromkeys((*details.engine.stand_ins, *run.engine.stand_ins)))
            # Nights are matched by device, and an engine that was not imported has reported none.
            device = run.engine.device or self.engine.choice.device
            details.engine = replace(run.engine, device=device, stand_ins=stand_ins)
        if any(check.check in SOURCE_CHECKS for check in run.checks):
            details.stats = run.stats
        details.unreached = run.unreached or details.unreached
        details.measurements = run.measurements or details.measurements

    def _compare_devices(self, profile: str, budget: Budget, folder: RunFolder) -> None:
        self._progress.stage(f"{cpu_path.CHECK}: playing the GPU's scenarios on the CPU")
        gpu = self._open_pool(folder)
        with self._new_pool(cpu_path.on_cpu(self.engine), folder.log, jobs=1) as cpu:
            attempt = cpu_path.compare_devices(gpu, cpu, self._answers, self._laws, profile, budget)
        self._attempts[cpu_path.CHECK].add(attempt)
        self._save(folder)

    def _save(self, folder: RunFolder) -> None:
        """Writing the pages is slow, so it waits until a verdict or a finding has changed."""
        run = self.result(folder)
        summary = ([(check.verdict, check.reason) for check in run.checks], run.findings)
        if summary != self._saved:
            self._saved = summary
            folder.save(run)

    def _write_replays(self, replays: dict[str, str], folder: RunFolder) -> None:
        for name, content in replays.items():
            if self._replays.get(name) != content:
                folder.write(name, content)
        for name in self._replays.keys() - replays.keys():
            (folder.path / name).unlink(missing_ok=True)
        self._replays = replays


def _with_replay_names(attempts: Sequence[Attempt]) -> tuple[list[Finding], dict[str, str]]:
    """Number the findings of all searches. Return them, and their replay files by name."""
    findings, replays = [], {}
    for attempt in attempts:
        for number, (finding, content) in enumerate(attempt.findings, 1):
            name = f"replays/{attempt.check.check}-{number}.json"
            findings.append(replace(finding, replay=name if content else None))
            if content:
                replays[name] = content
    return findings, replays
