"""Runs one engine's checks one at a time, in any order, as a test runner asks for them.

Each check writes its result to a subfolder with the check's name, so that processes that run
different checks can share one output folder. `merge_report` then joins the results on one page.
"""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.commands.report import merge_results
from mtpcheck._internal.commands.run import Plan, checks_of, laws_for, run_engine
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.report.text import count, printable
from mtpcheck._internal.results.model import Run


class SingleChecks:
    """The checks share one pool, because importing an engine takes longer than most checks."""

    def __init__(self, engine: Engine, plan: Plan, out: Path, process: str | None) -> None:
        """`process` names this process if several of them share the checks, as under xdist."""
        self.names = checks_of(engine, plan)
        self._engine, self._plan, self._out = engine, plan, out
        log = out / (f"worker-{process}.log" if process else "worker.log")
        jobs = plan.jobs or (1 if process else None)  # Those processes already use the cores.
        self._pool = WorkerPool(engine, log, plan.timeout, jobs=jobs, preload=laws_for(self.names))

    def describe(self) -> str:
        """Say in one line which engine is checked, and how."""
        engine, plan = self._engine, self._plan
        location = engine.url or engine.package
        return f"{engine.spec.name} at {location}, profile {plan.profile}, seed {plan.seed}"

    def folder_of(self, check: str) -> Path:
        return self._out / check

    def run(self, check: str) -> Run:
        if not self._pool.facts:  # The engine has not started, so any log is an earlier run's.
            self._pool.log.unlink(missing_ok=True)
        plan, folder = replace(self._plan, checks=(check,)), RunFolder(self.folder_of(check))
        return run_engine(self._engine, plan, folder, Progress(io.StringIO()), self._pool)

    def close(self) -> None:
        self._pool.close()

    def merge_report(self, results: Sequence[Path]) -> str:
        """Write one report for these result files, and return a line that says where it is."""
        try:
            page, dashboard = merge_results(results, self._out)
        except UsageError as error:
            return f"no report: {error}"
        warnings = sum(f.severity == "warning" for run in dashboard.runs for f in run.findings)
        return f"{count(warnings, 'warning')}; report: {page}" if warnings else f"report: {page}"


def short_reason(run: Run) -> str:
    """Say in one line why a run did not pass: its first error, or why it has no verdict."""
    if not run.errors:
        return printable(f"{run.undecided[0].verdict}: {run.undecided[0].reason}")
    reason = run.errors[0].message.partition("\n")[0]
    if others := len(run.errors) - 1:
        reason += f" (and {count(others, 'more error')})"
    return printable(reason)
