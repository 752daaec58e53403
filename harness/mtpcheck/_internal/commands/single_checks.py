"""Runs one engine's checks one at a time, in any order, as a test runner asks for them.

Each check writes its result to a subfolder with the check's name, so that processes that run
different checks can share one output folder. `merge_report` then joins the results on one page.
"""

import io
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.commands.engine_info import describe_engine
from mtpcheck._internal.commands.plan import Plan, checks_of, laws_for
from mtpcheck._internal.commands.report import merge_results
from mtpcheck._internal.commands.run import run_engine
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.report.terminal import basis_lines, render_terminal
from mtpcheck._internal.report.text import count, first_line, printable
from mtpcheck._internal.results.model import CheckResult, Run

_NEVER_STARTED = "its test was skipped, or the session ended before it"


class SingleChecks:
    """The checks share one pool, because importing an engine takes longer than most checks."""

    def __init__(self, engine: Engine, plan: Plan, out: Path, process: str | None) -> None:
        """`process` names this process if several of them share the checks, as under xdist."""
        self.names = checks_of(engine, plan)
        self._engine, self._plan, self._out = engine, plan, out
        self._is_shared = process is not None
        log = out / (f"worker-{process}.log" if process else "worker.log")
        jobs = plan.jobs or (1 if process else None)  # Those processes already use the cores.
        self._pool = WorkerPool(engine, log, plan.timeout, jobs=jobs, preload=laws_for(self.names))

    def describe(self) -> str:
        """Say in one line which engine is checked, and how."""
        engine, plan = self._engine, self._plan
        location = engine.url or engine.package
        since = f", since {plan.since}" if plan.since else ""
        return f"{engine.spec.name} at {location}, profile {plan.profile}, seed {plan.seed}{since}"

    def folder_of(self, check: str) -> Path:
        return self._out / check

    def run(self, check: str) -> Run:
        if not self._pool.facts:  # The engine has not started, so any log is an earlier run's.
            self._pool.log.unlink(missing_ok=True)
        plan, progress = replace(self._plan, checks=(check,)), Progress(io.StringIO())
        # With xdist's `--dist each`, every process runs every check, so they take turns.
        with RunFolder(self.folder_of(check), wait=self._is_shared) as folder:
            try:
                return run_engine(self._engine, plan, folder, progress, self._pool)
            except UsageError as error:  # The report must not be green for lack of this result.
                folder.save(self._not_run(check, str(error)))
                raise

    def _not_run(self, check: str, reason: str) -> Run:
        checks, engine = [CheckResult(check, "not-run", reason)], describe_engine(self._pool)
        return Run(checks, engine=engine, seed=self._plan.seed, profile=self._plan.profile)

    def render(self, check: str, run: Run) -> str:
        """Render one check's run, without what only all the checks together can say."""
        gate = run.gate and replace(
            run.gate,
            not_rechecked=tuple(f for f in run.gate.not_rechecked if f.check == check),
        )
        return render_terminal(replace(run, gate=gate), self.folder_of(check), with_basis=False)

    def close(self) -> None:
        self._pool.close()

    def merge_report(self, selected: Sequence[str], started: Collection[str]) -> list[str]:
        """Write one report for the selected checks, of which some may never have started.

        Returns lines that say what its verdict rests on, what the verdict is, and where it is.
        """
        results = {check: self.folder_of(check) / "result.json" for check in selected}
        try:
            for check, result in results.items():
                if check not in started or not result.exists():
                    with RunFolder(result.parent) as folder:
                        folder.save(self._not_run(check, _NEVER_STARTED))
            page, dashboard = merge_results(list(results.values()), self._out)
        except UsageError as error:
            return [f"no report: {error}"]
        lines = [line for run in dashboard.runs for line in basis_lines(run)]
        return [*lines, str(dashboard.headline), f"report: {page}"]


def short_reason(run: Run) -> str:
    """Say in one line why a run did not pass: its first error, or why it has no verdict."""
    if not run.errors:
        return printable(f"{run.undecided[0].verdict}: {run.undecided[0].reason}")
    reason = first_line(run.errors[0])
    if others := len(run.errors) - 1:
        reason += f" (and {count(others, 'more error')})"
    return printable(reason)
