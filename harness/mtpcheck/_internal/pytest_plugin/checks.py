"""The checks as test items. One fails exactly where `mtpcheck run` would exit with 1 or 3."""

import io
import tempfile
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from mtpcheck._internal.commands.report import merge_results
from mtpcheck._internal.commands.run import checks_of, laws_for, run_engine
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.pytest_plugin import NAME
from mtpcheck._internal.pytest_plugin.settings import Settings
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.report.terminal import render_terminal
from mtpcheck._internal.report.text import count, printable
from mtpcheck._internal.results.model import SOURCE_CHECKS, Run


class Checks:
    """The hooks of a session that asked for the checks. Under xdist each process has its own."""

    def __init__(self, config: pytest.Config, settings: Settings, named: Sequence[str]) -> None:
        self.names = checks_of(settings.engine, settings.plan)
        self._settings, self._named = settings, named
        self._from_xdist: dict[str, Any] = getattr(config, "workerinput", {})
        self._out = self._folder(config)
        process = self._from_xdist.get("workerid")
        log = self._out / (f"worker-{process}.log" if process else "worker.log")
        # All laws share it, as importing an engine takes longer than most of them.
        plan, laws = settings.plan, laws_for(self.names)
        jobs = plan.jobs or (1 if process else None)  # xdist's processes already use the cores.
        self._pool = WorkerPool(settings.engine, log, plan.timeout, jobs=jobs, preload=laws)
        self._results: list[Path] = []
        self._summary: str | None = None

    def run(self, check: str) -> tuple[Run, Path]:
        engine, plan = self._settings.engine, replace(self._settings.plan, checks=(check,))
        if not self._pool.facts:
            self._pool.log.unlink(missing_ok=True)
        folder = RunFolder(self._out / check)
        return run_engine(engine, plan, folder, Progress(io.StringIO()), self._pool), folder.path

    def pytest_report_header(self) -> str:
        engine, plan = self._settings.engine, self._settings.plan
        where = engine.url or engine.package
        about = f"{engine.spec.name} at {where}, profile {plan.profile}, seed {plan.seed}"
        return printable(f"mtpcheck: {about}")

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["mtpcheck_out"] = str(self._out)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        """The id of a check names no file, so pytest must not look for one."""
        session.config.args = [arg for arg in session.config.args if arg not in self._named]
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed:
            path = collector.config.rootpath / NAME
            ours = _Engine.from_parent(collector, name=NAME, nodeid=NAME, path=path, checks=self)
            report.result.append(ours)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        start, _, check = report.nodeid.partition("::")
        result = self._out / check / "result.json"
        if start == NAME and report.when == "call" and result.exists():
            self._results += [result] * (result not in self._results)

    def pytest_sessionfinish(self) -> None:
        self._pool.close()
        if self._from_xdist or not self._results:
            return
        try:
            page, dashboard = merge_results(self._results, self._out)
        except UsageError as error:
            self._summary = f"no report: {error}"
        else:
            warnings = sum(f.severity == "warning" for run in dashboard.runs for f in run.findings)
            self._summary = f"{count(warnings, 'warning')}; " * bool(warnings) + f"report: {page}"

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._summary:
            terminalreporter.write_line(printable(f"mtpcheck: {self._summary}"))

    def _folder(self, config: pytest.Config) -> Path:
        """The user's repository gains no file unless they name a folder."""
        chosen = self._from_xdist.get("mtpcheck_out") or self._settings.out
        if chosen is None:
            cache = getattr(config, "cache", None)
            chosen = cache.mkdir(NAME) if cache else tempfile.mkdtemp(prefix="mtpcheck-")
        try:
            return RunFolder(Path(chosen)).path
        except UsageError as error:
            raise pytest.UsageError(printable(f"mtpcheck: {error}")) from None


class _Engine(pytest.Collector):
    def __init__(self, *, checks: Checks, **rest: Any) -> None:
        super().__init__(**rest)
        self._checks = checks

    def collect(self) -> Iterator[pytest.Item]:
        for name in self._checks.names:
            yield _Check.from_parent(self, name=name, checks=self._checks)


class _Check(pytest.Item):
    def __init__(self, *, checks: Checks, **rest: Any) -> None:
        super().__init__(**rest)
        self._checks = checks
        self.add_marker(NAME)
        self.add_marker("mtpcheck_source" if self.name in SOURCE_CHECKS else "mtpcheck_law")

    def runtest(self) -> None:
        try:
            run, folder = self._checks.run(self.name)
        except UsageError as error:
            raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None
        if run.interrupted:
            raise KeyboardInterrupt
        text = render_terminal(run, folder)
        if run.exit_status():
            # The first line is the one that pytest's short summary and JUnit's `message` show.
            pytest.fail(f"{_gist(run)}\n\n{text}", pytrace=False)
        self.add_report_section("call", NAME, text)
        if run.undecided:
            pytest.skip(_gist(run))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"mtpcheck {self.name}"


def _gist(run: Run) -> str:
    if not run.errors:
        return printable(f"{run.undecided[0].verdict}: {run.undecided[0].reason}")
    first, more = run.errors[0].message.partition("\n")[0], len(run.errors) - 1
    return printable(first + f" (and {count(more, 'more error')})" * bool(more))
