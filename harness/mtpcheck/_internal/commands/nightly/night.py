"""Runs the nightly job from start to end.

The job has several parts: the GPU tests, and each engine. A CI system can kill it at any moment, so
every part first saves a result in which its checks are "not-run", and the night's report is written
again whenever a part saves. The night is added to the history only after all parts have finished.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from hypothesis.database import DirectoryBasedExampleDatabase

from mtpcheck._internal.commands.budget import Budget
from mtpcheck._internal.commands.nightly import gpu_tests
from mtpcheck._internal.commands.nightly.engine_night import UNFINISHED, EngineNight
from mtpcheck._internal.commands.nightly.machine import cpu_name, gpu_name
from mtpcheck._internal.commands.nightly.regressions import with_regression_checks
from mtpcheck._internal.commands.nightly.schedule import profiles_up_to, turns
from mtpcheck._internal.commands.plan import Plan
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import Engine, find_engine, installed_engines
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.report.terminal import basis_lines, check_line, headline, replay_command
from mtpcheck._internal.report.text import count, finding_text, printable
from mtpcheck._internal.results.baseline import (
    as_known,
    is_known,
    with_findings,
    without_stale_notes,
)
from mtpcheck._internal.results.changes import REPLAYED, changes_since, finding_key
from mtpcheck._internal.results.confirmed import merge_confirmed
from mtpcheck._internal.results.history import History, Night
from mtpcheck._internal.results.model import LAWS, CheckResult, Finding, Note, Run
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.results.shards import same_setup, same_suite
from mtpcheck._internal.scenarios.extra_models import DEFAULT_MODEL

#: The part of the budget that the GPU tests may take, if there are engines to check after them.
_SHARE_FOR_TESTS = 0.5
#: This part of the budget, up to this many seconds, is kept for ending workers and for the report.
_SHARE_FOR_ENDING, _MOST_SECONDS_FOR_ENDING = 0.05, 30.0


@dataclass(frozen=True)
class NightlyRequest:
    """The arguments of the command."""

    choice: EngineChoice  # the settings that all engines share
    engines: Sequence[str]  # if empty, the reference engine and every installed engine
    pythons: Sequence[str]
    plan: Plan  # its checks may name `gpu_tests`
    minutes: float
    history: Path
    tests: Path | None = None
    out: Path | None = None
    cpu: bool = False
    only_new_fail: bool = False
    new_norm: bool = False
    self_test: bool = True
    against_cpu: bool = False


def run_nightly(request: NightlyRequest, progress: Progress) -> tuple[str, int]:
    """Run the job, and return the text to print and the exit status."""
    progress.shows_verdicts = not request.only_new_fail
    return _NightlyJob(request, progress).run()


class _Part(RunFolder):
    """The subfolder of the GPU tests or of one engine. A save also updates the night's report."""

    def __init__(self, path: Path, initial: Run, on_save: Callable[[], None]) -> None:
        super().__init__(path)
        self.run, self._on_save = initial, on_save
        super().save(initial)

    def save(self, run: Run) -> None:
        super().save(run)
        self.run = run
        self._on_save()


class _NightlyJob:
    def __init__(self, request: NightlyRequest, progress: Progress) -> None:
        """Validate the whole request, so that bad input is refused before any check runs."""
        self._request, self._progress = request, progress
        seconds = 60 * request.minutes
        for_ending = min(_SHARE_FOR_ENDING * seconds, _MOST_SECONDS_FOR_ENDING)
        self._budget = Budget.of(seconds - for_ending)
        self._started = datetime.now(UTC).isoformat(timespec="seconds")
        if request.tests and not request.tests.is_dir():
            raise UsageError(f"--tests {request.tests} is not a folder")
        if request.cpu and request.against_cpu:
            raise UsageError(
                "--against-cpu compares a GPU with the CPU, so it does not go with --cpu"
            )
        self._machine = cpu_name() if request.cpu else gpu_name()
        chosen = request.plan.checks
        self._runs_gpu_tests = chosen is None or gpu_tests.CHECK in chosen
        checks = chosen and tuple(check for check in chosen if check != gpu_tests.CHECK)
        engines = _find_engines(request) if checks != () else []
        self._history = History(request.history)
        self._earlier = self._history.nights()
        # Each night has another seed. Without the stored examples, a rare failure would look fixed.
        self._examples = request.history / "examples"
        self._has_examples = self._examples.is_dir()
        database = DirectoryBasedExampleDatabase(self._examples)
        self._plan = replace(request.plan, checks=checks, database=database)
        self._engines = [
            EngineNight(
                engine,
                self._plan,
                progress,
                self._started,
                has_self_test=request.self_test,
                against_cpu=request.against_cpu,
            )
            for engine in engines
        ]
        self._folder = RunFolder(request.out)
        self._parts: dict[str, _Part] = {}

    def run(self) -> tuple[str, int]:
        try:
            return self._run_parts()
        finally:
            for one in self._engines:
                one.close()
            for folder in (self._folder, *self._parts.values()):
                folder.close()

    def _run_parts(self) -> tuple[str, int]:
        if self._runs_gpu_tests:
            unfinished = Run(
                [CheckResult(gpu_tests.CHECK, "not-run", UNFINISHED)],
                started=self._started,
                interrupted=True,
                allowed_skips=self._plan.allow_skip,
            )
            self._add_part(gpu_tests.CHECK, unfinished)
        for one in self._engines:
            self._add_part(one.name, one.result())
        self._write_report()
        try:
            if self._runs_gpu_tests:
                self._run_tests(self._budget.share(_SHARE_FOR_TESTS if self._engines else 1))
            self._run_engines()
        except KeyboardInterrupt:
            self._progress.clear()
            ending = (
                "Stopped. The night was not added to the history, but it may have added or removed "
                f"failing scenarios in {self._examples}."
            )
            return self._summary(ending), 130
        runs = [part.run for part in self._parts.values()]
        added = self._history.add(Night(self._started, runs, self._machine, self._request.new_norm))
        statuses = {run.exit_status() for run in runs}
        return self._summary(f"History: {added}"), 1 if 1 in statuses else max(statuses)

    def _add_part(self, name: str, unfinished: Run) -> None:
        self._parts[name] = _Part(self._folder.path / name, unfinished, self._write_report)

    def _run_tests(self, budget: Budget) -> None:
        part, request = self._parts[gpu_tests.CHECK], self._request
        folder, log = request.tests or gpu_tests.default_folder(), part.path / "pytest.log"
        self._progress.stage(f"running {folder.name}")
        result, findings = gpu_tests.run_tests(
            folder, not request.cpu, budget, log, self._progress.tick
        )
        self._progress.done(result)
        self._finish(part, replace(part.run, checks=[result], findings=findings, interrupted=False))

    def _run_engines(self) -> None:
        first, *deeper = profiles_up_to(self._plan.profile)
        if deeper and self._engines:
            self._progress.say(
                f"To reach a verdict in time, each check runs with the profile {first} first, "
                f"and then with {' and '.join(deeper)} while the budget lasts."
            )
        for one, profile, budget in turns(self._engines, self._plan.profile, self._budget):
            for other in self._engines:
                if other is not one:
                    other.free_memory()
            one.take_turn(profile, budget, self._parts[one.name])
        self._progress.clear()
        for one in self._engines:
            one.close()
            part = self._parts[one.name]
            self._finish_engine(one.engine, part, one.result(part, has_ended=True))

    def _finish_engine(self, engine: Engine, part: _Part, run: Run) -> None:
        if len(self._engines) > 1:  # a baseline entry that looks stale may be another engine's
            run = without_stale_notes(run)
        if self._has_examples:
            run.checks = list(map(_with_replayed_note, run.checks))
        norm = [] if self._request.new_norm else self._earlier
        if not engine.url:  # a server is not measured, as other clients may be using it
            run = with_regression_checks(run, norm, self._machine)
        self._finish(part, run)

    def _finish(self, part: _Part, run: Run) -> None:
        """Save a part's final result. With `--fail-on new`, earlier nights' findings are known."""
        if self._request.only_new_fail:
            run = _with_old_findings_known(run, self._earlier_runs(run))
        part.save(run)

    def _earlier_runs(self, run: Run) -> list[Run]:
        """The runs in the history that are of the same engine or test suite as `run`."""
        runs = (old for night in self._earlier for old in night.runs)
        return [old for old in runs if same_setup(old, run) or same_suite(old, run)]

    def _write_report(self) -> None:
        earlier = [run for night in self._earlier for run in night.runs]
        self._folder.write_reports(
            [(part.run, part.path) for part in self._parts.values()], earlier
        )

    def _summary(self, ending: str) -> str:
        """The text to print: each new error in full, then the verdicts of each part."""
        blocks, summaries = [], []
        for name, part in self._parts.items():
            run = part.run
            earlier = self._earlier_runs(run)
            changes = changes_since(run, earlier)
            new, known, fixed = (
                merge_confirmed(Run(findings=findings)).findings
                for findings in (changes.new, changes.known, changes.fixed)
            )
            errors = [finding for finding in new if finding.severity == "error"]
            blocks += [f"new {finding_text(f, replay_command(f, part.path))}" for f in errors]
            tally = f"{len(new)} new, {len(known)} known, {len(fixed)} fixed"
            if changes.unchecked:
                tally += f", {len(changes.unchecked)} not rechecked"
            lines = [
                f"{name}: {headline(merge_confirmed(run), bool(earlier))} {tally}.",
                *basis_lines(run),
                *(check_line(result, len("acceptance")) for result in run.checks),
            ]
            summaries.append(printable("\n  ".join(lines)))
        about = (
            f"{self._machine}; seed {self._plan.seed}; {count(len(self._earlier), 'earlier night')}"
        )
        footer = printable(f"Ran on {about}.\n{ending}\nReport: {self._folder.page}")
        return "\n\n".join([*blocks, *summaries, footer])


def _with_old_findings_known(run: Run, earlier: Sequence[Run]) -> Run:
    """Excuse the findings that earlier nights had, but not a warning that has become an error."""
    changes = changes_since(run, earlier)
    old = {finding for finding in changes.known if not is_known(finding)}
    spread = {f: models for f in old if (models := _models_new_to(f, earlier))}
    old -= spread.keys()
    findings = [
        as_known(f, f"since {changes.first_seen.get(finding_key(f))}") if f in old else f
        for f in run.findings
    ]
    findings = [
        replace(f, notes=(*f.notes, Note("new on", spread[f]))) if f in spread else f
        for f in findings
    ]
    # A failed check that gives a reason did not cover all that a pass needs.
    failed = {finding.check for finding in findings if finding.severity == "error"}
    checks = [
        replace(check, verdict="inconclusive")
        if check.verdict == "fail" and check.reason and check.check not in failed
        else check
        for check in run.checks
    ]
    return with_findings(replace(run, checks=checks), findings)


def _models_new_to(finding: Finding, earlier: Sequence[Run]) -> str:
    """Name the models on which a finding shows for the first time.

    Two models' own bugs can have one name. A bug that the default model has is in shared code.
    """
    same = [f for run in earlier for f in run.findings if finding_key(f) == finding_key(finding)]
    seen = {model for old in same for model in old.models or [DEFAULT_MODEL]}
    new = [] if DEFAULT_MODEL in seen else [model for model in finding.models if model not in seen]
    return "; ".join(new)


def _with_replayed_note(check: CheckResult) -> CheckResult:
    """Record that a law played the stored scenarios, so that their findings can count as fixed."""
    note = Note(REPLAYED, "the scenarios that failed on earlier nights")
    return replace(check, notes=(*check.notes, note)) if check.check in LAWS else check


def _find_engines(request: NightlyRequest) -> list[Engine]:
    """Find the engines to check, each with its Python interpreter and its device."""
    pythons: list[str | None] = [*request.pythons] or [None]
    if not request.engines:
        named = [(name, python) for python in pythons for name in installed_engines(python)]
        if unused := [p for p in request.pythons if all(p != python for _, python in named)]:
            raise UsageError(f"no engine is installed for --python {unused[0]}; name its checkout")
        named.insert(0, ("reference", None))
    elif len(pythons) in (1, len(request.engines)):
        named = list(zip(request.engines, pythons * len(request.engines), strict=False))
    else:
        raise UsageError("--python is given once for all engines, or once for each")
    engines = []
    for name, python in named:
        engine = find_engine(replace(request.choice, engine=name, python=python))
        device = "cuda" if engine.spec.gpu and not request.cpu else "cpu"
        engines.append(replace(engine, choice=replace(engine.choice, device=device)))
    ((name, times),) = Counter(engine.spec.name for engine in engines).most_common(1)
    if times > 1:
        raise UsageError(f"{name} is there {times} times; give each a job with its own --history")
    return engines
